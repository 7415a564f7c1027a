"""Comments, units, codes for missing, long ids, summary rows and the older workbooks."""

import numpy as np
import pandas as pd
import pytest
import xlwt
from tables import dataset_of

from gpq.engine import InputError
from gpq.service.grid._loading import load_dataset
from gpq.service.grid._specification import DatasetEntry
from gpq.service.tables._layout import check_no_summary
from gpq.service.tables._reader import Reading, read_table

XY = {"T": [1.5, 2.5, 4.0], "k": [3, 5, 8]}


@pytest.fixture
def read(tmp_path):
    def read(text, **keys):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(tmp_path / "t.csv", Reading(**keys))

    return read


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ('# run 12, 5" furnace\nT,k\n1.5,3\n# door, opened\n2.5,5\n#9.5,1\n4,8\n# end\n', {}),
        ("# made today by me\n# T k\n1.5 3\n2.5 5 # odd\n4 8\n", {}),
        ("# T k\n1.5,3\n2.5,5\n4,8\n", {}),
        ("#T,k\r\n1.5,3\r\n2.5,5\r\n4,8\r\n", {}),
        ("# T\tk\n# K\t1/s\n1.5\t3\n2.5\t5\n4\t8\n", {"T": "K", "k": "1/s"}),
        ("T;k\n[°C];-\n1,5;3\n2,5;5\n4;8\n", {"T": "°C"}),
        ("Furnace\nT,k\nмм,kg/m^3\n1.5,3\n2.5,5\n4,8\n", {"T": "мм", "k": "kg/m^3"}),
        ("```csv\nT,k\n1.5,3\n2.5,5\n4,8\n```\n", {}),
        ("T k\n1.5\t3\n2.5 \t5\n4\t8\n", {}),
        ("T\tk\n1.5  3\n2.5\t5\n4\t8\n", {}),
    ],
)
def test_lab_files_need_no_flag(read, text, units):
    table = read(text)
    assert table.to_dict("list") == XY
    assert table.attrs["units"] == units


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("#,y\n1,2\n2,4\n", {"#": [1, 2]}),
        ("#cases,y\n1,2\n2,4\n", {"#cases": [1, 2]}),
        ("id,y\n#1,2\n#2,4\n", {"id": ["#1", "#2"]}),
        ('n,y\n"a\n# b",2\nc,4\n', {"n": ["a\n# b", "c"]}),
        ('n,y\n"a\n# b, ""c""\n#d",2\n# 5" disk\n"e\n#f",4\n', {"n": ['a\n# b, "c"\n#d', "e\n#f"]}),
        ('n;y\r\n"a_x000D_\n# b";2\r\n"1 # c";4\r\n', {"n": ["a\n# b", "1 # c"]}),
        ("n\ty\na b\t2\nc d\t4\n", {"n": ["a b", "c d"]}),
    ],
)
def test_a_mark_or_space_inside_a_cell_stays(read, text, first):
    assert read(text).to_dict("list") == first | {"y": [2, 4]}


def test_names_are_not_taken_for_units(read):
    assert list(read("# T (K)  k [1/s]\n1 2\n3 4\n")) == ["T (K)", "k [1/s]"]
    with pytest.raises(InputError, match="both look like headers"):
        read("Probe,Probe\nT,V\n1,2\n3,4\n")


def test_spaces_before_a_tab(read):
    table = read('2.5  7  143.2\t"pump a"\n3.5  3  227.0\t"pump b"\n')
    assert table.iloc[1].tolist() == [3.5, 3, 227, "pump b"]


def test_the_decimal_mark_comes_from_every_row(read):
    assert read("a;b\n" + "1,500;2\n" * 300 + "2,25;3\n").a.tolist() == [1.5] * 300 + [2.25]
    with pytest.raises(InputError, match=r"row 302: '1.500' can be read"):
        read("a;b\n" + "1;2\n" * 300 + "1.500;3\n")
    with pytest.raises(InputError, match=r"row 302: '1.500' can be read"):
        read("a;b\n" + "900;0.25\n" * 300 + "1.500;3\n")
    assert read("a;b\n" + "1;0.25\n1.125;1\n" * 150 + "1.25;3\n").a.max() == 1.25
    with pytest.raises(InputError, match="'1,500' can be read"):
        read('a,b,c\n"1,500","1,2",0.5\n900,3,1.5\n')


@pytest.mark.parametrize(
    "cells",
    [
        ["1,556.5", "-2.25", "3,000"],
        ["1.556,5", "-2,25", "3.000"],
        ["1\xa0556,5", "2,25-", "3 000"],
        ["1'556.5", "(2.25)", "3'000"],
        ["$1556.50", "-$2.25", "$3000.00"],
        ["１５５６．５", "−2.25", "3000"],
    ],
)
def test_numbers_as_people_write_them(read, cells):
    table = read("x;y\n" + "".join(f"{cell};1\n" for cell in cells))
    assert table.x.astype(float).tolist() == [1556.5, -2.25, 3000]


@pytest.mark.parametrize("cells", [["1", "2-", "3"], ["$1", "€1", "$2"], ["1", "10²", "2"]])
def test_labels_that_resemble_such_numbers_stay(read, cells):
    assert read("x,y\n" + "".join(f"{cell},1\n" for cell in cells)).x.tolist() == cells


def test_a_spreadsheets_errors_are_gaps_and_no_comments(read):
    table = read("x,y\n#NAME?,1\n2,#SPILL!\n#WERT!,3\n4,5\n")
    assert table.fillna(0).to_dict("list") == {"x": [0, 2, 0, 4], "y": [1, 0, 3, 5]}


def test_long_ids_stay_apart(tmp_path):
    ids = [202401150000000001 + i // 2 for i in range(8)]
    text = "id,x,y\n\n" + "".join(f"{id},{i * i},{i % 3}\n" for i, id in enumerate(ids))
    (tmp_path / "ids.csv").write_text(text)
    dataset = dataset_of(tmp_path / "ids.csv", group="id")
    assert dataset.groups.ravel().tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    pd.DataFrame({"id": pd.array([*ids, None])}).to_parquet(tmp_path / "t.parquet")
    assert read_table(tmp_path / "t.parquet").id.nunique() == 4


def test_a_guessed_encoding_and_a_binary_column_are_noted(read, tmp_path):
    text = "возраст,y\n1,2\n".encode("cp1251")
    assert "cp1252; if names look garbled, set `encoding`" in read(text).attrs["notes"][0]
    assert not read(text, encoding="cp1251").attrs["notes"]
    pd.DataFrame({"blob": [b"\xff\x00"] * 3, **XY}).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    assert table.to_dict("list") == XY
    assert "binary column 'blob'" in table.attrs["notes"][0]


def test_xls_and_ods(tmp_path):
    expected = pd.DataFrame({"arm": ["A", "A", "B"], "x": [1.125, 2, 3.5], "n": [1, 2, 3]})
    expected.to_excel(tmp_path / "t.ods", engine="odf", index=False, startrow=1, startcol=1)
    book = xlwt.Workbook()
    book.add_sheet("empty")
    sheet = book.add_sheet("data")
    for i, row in enumerate([list(expected), *expected.to_numpy().tolist()]):
        for j, cell in enumerate(row):
            if (i, j) != (2, 0):
                sheet.write(i, j, cell)
    sheet.merge(1, 2, 0, 0)
    book.save(tmp_path / "t.xls")
    for name, first_row in ("t.ods", 3), ("t.xls", 2):
        table = read_table(tmp_path / name)
        pd.testing.assert_frame_equal(table, expected.set_axis(range(first_row, first_row + 3)))


def test_the_source_tells_what_became_of_the_file(tmp_path):
    (tmp_path / "t.csv").write_text(
        "n;x;region;y\n;mm;;N\na;1,5;NA;1\n\nb;-200,0;EU;2\n# pause\nc;3;EU;4\nd;NA;EU;3\n"
        "e;7;NA;9\nf;2;EU;5\n"
    )
    entry = DatasetEntry(path="t.csv", target="y", drop=["n"], missing="drop", na_values=[-200])
    loaded = load_dataset(entry, tmp_path)
    x, region = loaded.dataset.features
    assert (x.values.tolist(), region.levels) == ([1.5, 3, 7, 2], ("EU", "NA"))
    source = loaded.source
    assert (source.n_rows, source.kept_rows) == (6, [[1, 1], [3, 3], [5, 6]])
    assert (source.dropped, source.units) == (["n"], {"x": "mm", "y": "N"})
    assert (source.decimal, source.na_values) == (",", ["-200"])


def subjects(seed, n=30):
    rng = np.random.default_rng(seed)
    age, weight = rng.integers(20, 80, n), rng.normal(75, 12, n).round(1)
    return pd.DataFrame({"age": age, "weight": weight, "y": (2 * age + 3 * weight).round(1)})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("statistics", "label", "digits"),
    [
        (["mean"], None, 12),
        (["mean"], None, 2),
        (["sum"], None, 1),
        (["mean"], "Mittelwert", 0),
        (["median"], "中央値", 2),
        (["min", "max", "mean", "std"], "Итого", 1),
        (["count", "sum"], "Yhteensä", 1),
    ],
)
def test_summary_rows_are_known_by_their_values(read, seed, statistics, label, digits):
    table = subjects(seed)
    table = pd.concat([table, table.agg(statistics).round(digits)])
    if label:
        table.insert(0, "id", [f"P{i}" for i in range(30)] + [label] * len(statistics))
    numbers = ", ".join(map(str, range(32, 32 + len(statistics))))
    with pytest.raises(InputError, match=f"rows? {numbers} holds? totals"):
        check_no_summary(read(table.to_csv(index=False) + "Quelle: Klinik\n"), "t")


def test_data_is_not_taken_for_a_summary():
    for seed in range(40):
        check_no_summary(subjects(seed, 8 + seed), "t")
    corners = [(t, p, t + p / 2) for t in (100, 200) for p in (10, 50) for _ in range(2)]
    check_no_summary(pd.DataFrame([*corners, (150, 30, 165)]), "t")
