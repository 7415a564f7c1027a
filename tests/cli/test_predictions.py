"""`predict`, `load_model` and exported Python agree, and say what is unusual in new rows."""

import io
import json
import sqlite3
import unicodedata
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpq.service import load_model
from gpq.service._text import csv_text

RNG = np.random.default_rng(0)
A, B = RNG.uniform(1, 5, (2, 40)).round(2)
FIT = "fit t.csv --target y --algorithm lr"


def exported(command):
    module = {}
    exec(command("show 1 --format python").stdout, module)
    return module["predict"]


def predicted(command, arguments="t.csv"):
    return pd.read_csv(io.StringIO(command(f"predict 1 {arguments}").stdout), keep_default_na=False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("flags", ["", "--na-values -200"])
def test_all_three_agree_on_the_file_as_pandas_reads_it(command, flags):
    site = np.arange(40) % 3
    sites = np.array([unicodedata.normalize("NFD", "Liège"), "Gent", "NA" if flags else "None"])
    gappy = np.where(np.arange(40) % 7, B.astype(str), "-200" if flags else "-")
    y = A + 1000 * site + 3 * np.where(np.arange(40) % 7, B, np.median(B[np.arange(40) % 7 > 0]))
    names = ["age  at\nvisit", unicodedata.normalize("NFD", "côté"), "m", "m", "y"]
    table = pd.DataFrame(dict(enumerate([A, sites[site], gappy, A * B, y])))
    table.to_csv("t.csv", index=False, header=names)
    command(f"{FIT} --missing impute {flags}")
    assert predicted(command).prediction.to_numpy() == pytest.approx(y)
    for predict in load_model(1).predict, exported(command):
        assert predict(pd.read_csv("t.csv")) == pytest.approx(y)
        assert predict(pd.read_csv("t.csv", keep_default_na=False)) == pytest.approx(y)


def test_only_used_columns_are_needed_in_any_case(command):
    pd.DataFrame({"Dose": A, "b": B, "y": 2 * A}).to_csv("t.csv", index=False)
    command("fit t.csv --target y --algorithm formula --set formula=2*Dose")
    Path("new.csv").write_text("DOSE\n3\n")
    assert command("predict 1 new.csv").stdout.split() == ["prediction,low,high", "6.0,6.0,6.0"]
    assert exported(command)({"dose": [3]}) == [6]


def test_the_kind_of_space_makes_no_category(command):
    cities = ["New York", "Gent", "New\xa0York", "Gent"] * 10
    pd.DataFrame({"city": cities, "y": [1, 5] * 20}).to_csv("t.csv", index=False)
    command(f"{FIT} --task regression")
    new = pd.DataFrame({"city": ["New\u202fYork"]})
    assert load_model(1).predict(new) == exported(command)(new) == pytest.approx([1])


def test_an_unused_column_does_not_set_the_decimal_mark(command):
    pd.DataFrame({"b": 400 * B, "y": 800 * B}).to_csv("t.csv", index=False)
    command(FIT)
    Path("new.csv").write_text('b,visits\n"1,500","1,2"\n900,1\n')
    assert "'1,500' can be read" in command("predict 1 new.csv", code=2).stderr
    assert predicted(command, "new.csv --decimal .").prediction[0] == pytest.approx(3000)


@pytest.mark.slow
def test_predict_starts_from_the_training_files_decimal_mark(command):
    pd.DataFrame({"b": B, "y": 2 * B}).to_csv("t.csv", index=False, sep=";", decimal=",")
    command(FIT)
    for text, expected in ("b;c\n1,500;2.5\n", 3), ("b,c\n1.25,1\n", 2.5):
        Path("new.csv").write_text(text)
        assert predicted(command, "new.csv").prediction[0] == pytest.approx(expected)


@pytest.mark.parametrize("labels", [("+ve", "-ve"), ("TRUE", "FALSE"), ("01", "02")])
@pytest.mark.slow
def test_labels_are_spelt_as_in_the_input(command, labels):
    table = pd.DataFrame({"a": A, "y": np.where(A > 3, *labels)})
    table.to_csv("t.csv", index=False)
    command("fit t.csv --target y --algorithm logistic")
    found = [line.split(",")[-1] for line in command("predict 1 t.csv").stdout.split()[1:]]
    assert set(found) == set(labels)
    assert found == list(load_model(1).predict(table)) == list(exported(command)(table))


def test_formulas_stay_defused():
    for text in "=1+1", "@SUM(A1)", "-2+3", "+A1", "+cmd|' /C calc'!A0", "-NOW()", " +ve":
        assert csv_text(text) == f"'{text}"


@pytest.mark.parametrize("lacks_ranges", [False, True])
def test_unusual_rows_are_counted_and_marked(command, lacks_ranges):
    pd.DataFrame({"a": A, "g": ["p", "q"] * 20, "y": A + [0, 1] * 20}).to_csv("t.csv", index=False)
    command(FIT)
    if lacks_ranges:
        with closing(sqlite3.connect("gpq.db")) as database, database:
            model = json.loads(database.execute("SELECT model FROM results").fetchone()[0])
            for feature in model["encoding"]["features"]:
                del feature["span"], feature["has_gaps"]
            database.execute("UPDATE results SET model = ?", [json.dumps(model)])
            database.execute("DELETE FROM sources")
    Path("new.csv").write_text("a,g\n3,p\n# other ward\n9,p\n0,z\n")
    span = f"({A.min():g} to {A.max():g})"
    outside = f"a is outside the training range {span}"
    found = predicted(command, "new.csv")
    assert list(found) == ["prediction", "low", "high", "note"]
    assert found.note.tolist() == ["", outside, "no prediction: g has the unknown category 'z'"]
    told = command("predict 1 new.csv").stderr
    assert f"1 of 2 rows is outside the training range: 'a' {span} in 1" in told
    assert "no prediction for row 5" in told


@pytest.mark.slow
def test_rows_that_training_says_nothing_about_get_no_number(command, few_resamples):
    sex, level = np.array(["Male", "Female"] * 20), 10 ** (2 * B - 6)
    table = pd.DataFrame({"a": A, "sex": sex, "smoker": B > 3, "level": level})
    table = table.assign(y=A + 10 * (sex == "Male") + 100 * (B > 3))
    table.assign(a=table.a.mask(np.sort(A)[20] == A)).to_csv("t.csv", index=False)
    command(FIT)
    rows = ["007,3,Male,TRUE,1", "b,3,male.,1,1e9", "c,3,Mael,1,1", "d,6000,Male,1,1"]
    rows += ["e,,Male,0,1", "f,3,Male,1,1e200"]
    Path("new.csv").write_text("\n".join(["id,a,sex,smoker,level", *rows]))
    text = command("predict 1 new.csv").stdout
    found = pd.read_csv(io.StringIO(text), dtype={"id": str})
    assert list(found) == ["id", "prediction", "low", "high", "note"] and found.id[0] == "007"
    assert found.prediction.isna().tolist() == [False, False, True, True, False, True]
    assert found.prediction[0] == pytest.approx(113, abs=0.1)
    assert ["Mael" in found.note[2], "far outside" in found.note[3]] == [True, True]
    assert found.note[4] == "a is imputed"
    with pytest.warns(UserWarning):
        for predict in load_model(1).predict, exported(command):
            assert predict(pd.read_csv("new.csv")) == pytest.approx(found.prediction, nan_ok=True)

    pd.read_csv("new.csv").assign(y=range(6)).to_csv("new.csv", index=False)
    scores = json.loads(command("evaluate 1 new.csv --format json").stdout)
    assert (scores["n"], scores["n_unsupported"]) == (6, 3)


def test_a_form_may_extrapolate(command):
    pd.DataFrame({"a": A, "y": 2 * A}).to_csv("t.csv", index=False)
    command("fit t.csv --target y --form k*a")
    Path("new.csv").write_text("a\n6000\n")
    assert predicted(command, "new.csv").prediction[0] == pytest.approx(12000)


def test_codes_that_differ_by_spelling_stay_apart(command):
    codes = ["038", "38", "250.1", "250.10"]
    pd.DataFrame({"icd": codes * 10, "y": [1, 2, 3, 4] * 10}).to_csv("t.csv", index=False)
    command(FIT)
    Path("new.csv").write_text("\n".join(["icd", *codes, "0038"]))
    found = pd.read_csv(io.StringIO(command("predict 1 new.csv").stdout))
    assert found.prediction.tolist() == pytest.approx([1, 2, 3, 4, np.nan], nan_ok=True)
    with pytest.warns(UserWarning) as told:
        assert np.isnan(load_model(1).predict(pd.read_csv("new.csv"))).all()
    assert "'038 or 38'" in str(told[0].message)  # pandas has read both as 38
    assert np.isnan(exported(command)(pd.read_csv("new.csv"))).all()
    assert exported(command)(pd.DataFrame({"icd": codes})) == pytest.approx([1, 2, 3, 4])


def test_a_unit_in_a_name_keeps_its_case(command):
    pd.DataFrame({"P [mW]": A, "y": 2 * A}).to_csv("t.csv", index=False)
    command(FIT)
    for header, code in ("p [mW]", 0), ("P [MW]", 2):
        Path("new.csv").write_text(f"{header}\n3\n")
        command("predict 1 new.csv", code=code)
    assert exported(command)({"p [mW]": [3]}) == pytest.approx([6])
    with pytest.raises(KeyError, match="needs one column"):
        exported(command)({"P [MW]": [3]})
