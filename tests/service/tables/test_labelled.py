"""The files of SPSS, Stata and SAS give what the same table gives as CSV."""

import gzip
import io
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from tables import dataset_of

from gpq.engine._errors import InputError
from gpq.service.tables._reader import read_table

RNG = np.random.default_rng(0)
N = 80
START = pd.Timestamp("2015-01-01") + pd.to_timedelta(RNG.integers(0, 900, N), "D")
CODED = pd.DataFrame(
    {
        "weight": np.where(np.arange(N) % 9, RNG.normal(70, 9, N).round(1), np.nan),
        "stage": RNG.integers(1, 4, N),
        "pain": RNG.integers(0, 6, N),
        "ward": RNG.choice(["east", "west", ""], N),
        "dx": START.date,
        "seen": (START + pd.to_timedelta(RNG.integers(1, 900, N), "D")).date,
        "status": RNG.integers(0, 2, N),
    }
)
LABELS = {
    "stage": {1: "local", 2: "regional", 3: "distant"},
    "pain": {0: "none", 5: "worst"},
    "status": {0: "waiting", 1: "operated"},
}
SPELT = CODED.assign(**{name: CODED[name].map(LABELS[name]) for name in ("stage", "status")})
SURVIVAL = {"target": "seen", "task": None, "event": "status"}
pytestmark = pytest.mark.usefixtures("command")  # for its empty folder


def write(path):
    if path.endswith("sav"):
        table = CODED.assign(weight=CODED.weight.fillna(pd.Series(np.resize([1, 500, 510], N))))
        missing = {"weight": [1, {"lo": 500, "hi": 600}]}
        options = {"missing_ranges": missing, "compress": path.endswith("zsav")}
        pyreadstat.write_sav(table, path, variable_value_labels=LABELS, **options)
    elif path.endswith("dta"):
        table = CODED.assign(weight=CODED.weight.astype(object).fillna("a"))
        labels, missing = {**LABELS, "weight": {"a": "refused"}}, {"weight": ["a"]}
        pyreadstat.write_dta(table, path, variable_value_labels=labels, missing_user_values=missing)
    else:
        pyreadstat.write_xport(SPELT, path)
    return path


@pytest.mark.parametrize("path", ["t.sav", "t.zsav", "t.dta", "t.xpt"])
def test_a_file_gives_the_dataset_of_its_csv_unless_it_is_damaged(path):
    SPELT.to_csv("t.csv", index=False)
    keys = {**SURVIVAL, "positive": "operated"}
    expected = dataset_of("t.csv", **keys).to_snapshot().key
    assert dataset_of(write(path), **keys).to_snapshot().key == expected
    Path(path).write_bytes(Path(path).read_bytes()[:-900])
    with pytest.raises(InputError, match="is no readable"):
        dataset_of(path, **keys)


def test_codes_keep_their_meaning_under_labels():
    write("t.sav")
    dataset = dataset_of("t.sav", **SURVIVAL, ordinal=["stage"])
    assert dataset.observed.events.tolist() == CODED.status.tolist()
    assert dataset.features[1].values.tolist() == CODED.stage.tolist()
    assert dataset_of("t.sav", **SURVIVAL, censored=1).roles["event"].levels[-1] == "waiting"
    assert dataset_of("t.sav", target="status", task=None).target.levels[-1] == "operated"


def test_statas_short_floats_and_labels_for_no_answer():
    table = pd.DataFrame({"x": np.float32([0.1, 0.2, 0.3, 0.4]), "y": np.int16([4, 7, 9, 12])})
    table.to_stata("t.dta", write_index=False, value_labels={"y": {9: "Don't know"}})
    assert dataset_of("t.dta").features[0].values.tolist() == [0.1, 0.2, 0.4]


def test_statas_months_are_dates(tmp_path):
    months = pd.DataFrame({"seen": pd.to_datetime(["1959-11-01", None, "2020-02-01"]), "y": 1})
    months.to_stata(tmp_path / "t.dta", convert_dates={"seen": "tm"}, write_index=False)
    assert read_table(tmp_path / "t.dta").seen.fillna("").tolist() == [
        "1959-11-01",
        "",
        "2020-02-01",
    ]


def test_sas_labels_come_from_the_catalog_beside_the_file():
    """The fixtures were written by ReadStat: `sex` has a format, and `y` starts with .A and ._."""
    for packed in (Path(__file__).parents[2] / "fixtures").glob("*.sas7b*.gz"):
        Path(packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    table = read_table(Path("cohort.sas7bdat"))
    assert table.sex.tolist() == ["male", "female"] * 2
    assert table.y.isna().tolist() == [True, True, False, False]
    assert table.d[1] == "2014-10-04"


def test_a_stated_size_is_checked_before_reading():
    content = bytearray(Path(write("t.sav")).read_bytes())
    content[80:84] = struct.pack("<i", 50_000_000)  # the number of cases
    Path("t.sav").write_bytes(content)
    with pytest.raises(InputError, match="more than the limit"):
        dataset_of("t.sav")


@pytest.mark.parametrize("trained", [CODED, SPELT])
def test_new_rows_take_codes_or_labels_as_the_model_does(command, trained):
    trained.to_csv("t.csv", index=False)
    command("fit t.csv --target pain --algorithm lr --missing impute --task regression")
    text, spss = (command(f"predict 1 {file}").stdout for file in ("t.csv", write("t.sav")))
    assert pd.read_csv(io.StringIO(spss)).equals(pd.read_csv(io.StringIO(text)))
