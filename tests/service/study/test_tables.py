import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from tables import dataset_of

from gpq.engine import GpqError, InputError
from gpq.service._splits import read_split
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding

CLEAN = "x,g,y\n1,a,2\n2.5,None,3\n0,a,5\n"
GAPS = "x,g,y\n1,b,1\n,b,2\n3,NA,3\n8,a,\n9,c,5\n"


@pytest.fixture
def load(tmp_path):
    def load(content, **keys):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dataset_of(path, **{"missing": "refuse", **keys})

    return load


def encoded(dataset):
    return Encoding.learn(dataset).apply(dataset.features).tolist()


def test_floats_survive_file_and_snapshot_exactly(load):
    values = np.random.default_rng(0).normal(size=500) * np.logspace(-300, 300, 500)
    dataset = load("x,y\n" + "".join(f"{v!r},1\n" for v in values.tolist()))
    assert (Dataset.from_snapshot(dataset.to_snapshot()).features[0].values == values).all()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n\n") + ",,\n",
        'y,x,g\n2.0,1e0,"a"\n3,2.50,None\n5,-0.0,a',
        ",x,g,y\n0,1,a,2\n1,2.5,None,3\n2,0,a,5\n",
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("2.5", '"2,5"'),
        CLEAN.replace(",", "   ").replace("\n", " \n "),
        CLEAN.replace(",", "|").replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        ("Étude, été 2024\n\n" + CLEAN + " , , \n").encode("cp1252"),
    ],
)
def test_the_key_depends_on_content_only(load, content):
    assert load(content).to_snapshot().key == load(CLEAN).to_snapshot().key
    assert load(content).to_snapshot().key != load(CLEAN.replace("2.5", "2.6")).to_snapshot().key


def test_a_damaged_snapshot_is_noticed(load):
    snapshot = load(CLEAN).to_snapshot()
    with pytest.raises(GpqError, match="damaged"):
        Dataset.from_snapshot(replace(snapshot, payload=snapshot.payload[:-3]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("1,2\n3,4\n", "(?s)unknown column 'y'.*no header"),
        ("x;y\n1,500;2\n3;4", "row 2: '1,500' can be read .* `decimal`"),
        ("x;y\n1.500;2,5\n3;4", "'x', row 2: '1.500' can be read"),
        ("x,y,y\n1,2,3\n", "(?s)unknown column 'y'.*'y_1', 'y_2'"),
        ("x y\nr1 1 2\nr2 3 4\n", "more cells"),
        ("x z y\n1 2 3\n4 5\n6 7 8\n", "row 3. With spaces"),
        ("x,y\n1,2,3\n4,5,6\n", "more cells"),
        ("x,y\n1,2\n4,5,6\n", "row 3 has more cells"),
        ("x,y\n1\0002,2\n3,4\n", "NUL"),
        ("x,y\n1,2\n\nlow,3\n4,5\n", "column 'x', row 4: 'low' is not a number"),
        ("x,y\n5 kg,2\n7 kg,3\n", "'5 kg' is not a number"),
        ("x,y\n2024-01-02,2\n2024-01-03,3\n", "holds dates"),
        ("x,y\nJan 2 2024,2\nMay 9 2024,3\n", "holds dates"),
        ("x,y\n" + "".join(f"p{i},{i}\n" for i in range(30)), "no column left.*an id"),
        ("x,y\n1,a\n2,b\n", "target must be numeric"),
        ("x,y\n1,2\n-inf,3\n", "'x' is infinite in row 3"),
        ("n,x,y\na,1,2\nb,2,3\na,3,5\nb,4,1\nMean,2.5,2.75\n", "row 6 holds totals or means"),
        ("x,y\n1,2\n2,3\n3,5\n4,1\n10,11\n", "row 6 holds totals"),
        ('g,y\n"big,1\na,2\n"big,3\na,4\n', "row 2 opens with a quote"),
        ("x,y\nweight,dose\n1,2\n3,4\n", "rows 1 and 2 both look like headers"),
        ("g,y\nAA,2\nAa,3\naa,4\n", "'AA', 'Aa', 'aa', which differ only in case"),
        (",x,y\n0,<5,3\n1,2,4\n2,3,5\n", "row 2: '<5' is not a number"),
        ("x,y\n,2\n,3\n", "'x' is empty"),
        (GAPS, "column 'x', row 3; column 'g', row 4; column 'y', row 5"),
    ],
)
def test_bad_tables_are_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_limits(load, monkeypatch):
    with pytest.raises(InputError, match="10,000 columns"):
        load("x," * 10_000 + "y\n")
    monkeypatch.setattr("gpq.service.tables._files.MAX_ROWS", 3)
    assert len(load(CLEAN)) == 3
    with pytest.raises(InputError, match="3 rows"):
        load(CLEAN + "1,a,2\n")


def test_missing_cells_are_dropped_or_imputed(load):
    assert encoded(load(GAPS, missing="drop")) == [[1, 1, 0], [9, 0, 1]]
    assert encoded(load(GAPS, missing="impute")) == [[1, 1, 0], [3, 1, 0], [3, 1, 0], [9, 0, 1]]


def test_categories(load):
    table = "g,n,y\nlow,10,1\nhigh,9.0,2\n"
    assert encoded(load(table, ordinal=["g"], one_hot=["n"])) == [[1, 0, 1], [0, 1, 0]]
    assert encoded(load(table, ordinal={"g": ["low", "mid", "high"]}, drop=["n"])) == [[0], [2]]
    with pytest.raises(InputError, match="row 3: unknown category 'high'"):
        load(table, ordinal={"g": ["low"]})


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (
            ["south", "SOUTH", "south.", "south", "\u00e9t\u00e9", "e\u0301te\u0301"],
            ("south", "été"),
        ),
        (["M", "m", "M", "F", "f", "F"], ("F", "M")),
        (["true", "1", "TRUE", "false", "0", "false"], ("false", "true")),
        (["250.1", "250.10", "038", "38"], ("038", "38", "250.1", "250.10")),
        (["1", "1.0", "+1", "2"], ("1", "2")),
        (["AA", "Aa", "aa"], ("AA", "Aa", "aa")),
    ],
)
def test_the_spellings_of_a_category(load, cells, levels):
    table = pd.DataFrame({"g": cells * 5, "y": np.arange(5 * len(cells)) ** 2 % 7})
    assert load(table.to_csv(index=False), one_hot=["g"]).features[0].levels == levels


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["<=20", "20-50", ">50"], "one_hot"),
        (["1st", "2nd", "Crew"], "one_hot"),
        (["1", "2", "3", "3b"], "one_hot"),
        (["1", "2", "3", "Unknown"], "number"),
        (["2.5", "2.50", "3", "3.0", "4"], "number"),
        (["038", "38", "250"], "one_hot"),
    ],
)
def test_numbers_or_categories(load, cells, kind):
    table = pd.DataFrame({"g": cells * 10, "y": np.arange(10 * len(cells)) ** 2 % 7})
    assert load(table.to_csv(index=False), missing="impute").features[0].kind == kind


def test_one_hot_names_avoid_other_columns(load):
    assert Encoding.learn(load("g,g_a,y\na,1,1\nb,2,2\n")).names == ["g_a_2", "g_b", "g_a"]


def test_a_split_is_defined_without_numpy(load):
    stream = hashlib.shake_128(b"7").digest(8 * 20)
    order = sorted(range(20), key=lambda i: int.from_bytes(stream[8 * i : 8 * i + 8], "little"))
    table = load("x,y\n" + "1,2\n" * 20)
    train, test = read_split({"scheme": "holdout", "seed": 7, "n_test": [6]}).rows(table)
    assert (test.tolist(), train.tolist()) == (sorted(order[:6]), sorted(order[6:]))
