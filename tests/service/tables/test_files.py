"""Workbooks, Parquet, gzip, the keys that settle a reading, and files as people saved them."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from odf.opendocument import load
from odf.table import TableCell
from tables import dataset_of

from gpq.engine import InputError
from gpq.service.tables._reader import Reading, read_table

TABLE = pd.DataFrame(
    {"dose (Gy)": [1 / 4, 2e-9, np.nan, 1234.5], "côté": list("éaéb"), "y": [1, 2, 3, 4]}
)


def key(path, **reading):
    return dataset_of(path, **reading).to_snapshot().key


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.csv.gz", lambda path: TABLE.to_csv(path, index=False)),
        ("t.parquet", lambda path: TABLE.set_axis([9, 3, 5, 1]).to_parquet(path)),
        ("t.xlsx", lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1)),
        (
            "t.txt",
            lambda path: TABLE.to_csv(path, sep=";", decimal=",", na_rep="-", encoding="cp1252"),
        ),
    ],
)
def test_each_format_gives_the_same_dataset(tmp_path, name, save):
    TABLE.to_csv(tmp_path / "clean.csv", index=False)
    save(tmp_path / name)
    assert key(tmp_path / name) == key(tmp_path / "clean.csv")


def test_sheets(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        TABLE[:3].to_excel(book, sheet_name="pilot", index=False)
        TABLE.to_excel(book, sheet_name="main", index=False)
    assert "read the sheet 'pilot'; `sheet` picks 'main'" in read_table(path).attrs["notes"][0]
    assert (
        len(read_table(path, Reading(sheet="main"))) == len(read_table(path, Reading(sheet=2))) == 4
    )
    with pytest.raises(InputError, match="Did you mean 'main'"):
        read_table(path, Reading(sheet="mian"))


@pytest.mark.parametrize(
    ("content", "keys", "expected"),
    [
        (b"a;b\n1,500;2\n", {"decimal": ","}, {"a": [1.5], "b": [2]}),
        (b"a;b\n1,500;2\n", {"decimal": "."}, {"a": [1500], "b": [2]}),
        (b"a;b\n1.200,5;2\n", {"decimal": ","}, {"a": [1200.5], "b": [2]}),
        (
            b"a,b,note\n1,2,\n",
            {},
            {"a": [1], "b": [2], "note": [pytest.approx(np.nan, nan_ok=True)]},
        ),
        (b"2019,2020\n1,2\n", {"header": 1}, {"2019": [1], "2020": [2]}),
        (b"2019,2020\n1,2\n", {}, {"x1": [2019, 1], "x2": [2020, 2]}),
        ("żółć,b\n1,2\n".encode("cp1250"), {"encoding": "cp1250"}, {"żółć": [1], "b": [2]}),
    ],
)
def test_keys_settle_what_is_ambiguous(tmp_path, content, keys, expected):
    (tmp_path / "t.csv").write_bytes(content)
    assert read_table(tmp_path / "t.csv", Reading(**keys)).astype(float).to_dict("list") == expected


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz", "t.xls"])
def test_a_file_that_is_not_what_its_suffix_says(tmp_path, name):
    (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)


def test_a_small_file_that_unpacks_past_the_limits(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 1_000_000) * 2000)
    with pytest.raises(InputError, match="10,000,000 rows"):
        read_table(tmp_path / "t.csv.gz")


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ENB2012_data.csv", (768, 10)),
        ("data_akbilgic.xlsx", (536, 10)),
        ("dowchemical_test.dat", (268, 58)),
        ("yacht_hydrodynamics.data", (308, 7)),
    ],
)
def test_real_files(shared_data, name, shape):
    table = read_table(shared_data / "messy" / name)
    assert table.shape == shape
    assert table.iloc[:, 1:].dtypes.map(lambda dtype: dtype.kind in "if").all()
    if "Y1" in table:
        assert table["Y1"].sum() == pytest.approx(17131.93)


def test_a_workbooks_numbers_stay_as_they_are_and_merged_cells_fill_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["arm", "x"], ["A", 1.125], [None, "4,5"], ["B", 12.375], [None, 2], [None, 3]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("A4:A5")
    book.save(tmp_path / "t.xlsx")
    for reading in Reading(), Reading(decimal=","):
        table = read_table(tmp_path / "t.xlsx", reading)
        assert table.x.astype(float).tolist() == [1.125, 4.5, 12.375, 2, 3]
        assert table.arm.fillna("").tolist() == ["A", "A", "B", "B", ""]


@pytest.mark.parametrize(("suffix", "engine"), [("xlsx", "openpyxl"), ("ods", "odf")])
@pytest.mark.parametrize(
    "cover",
    [
        [["The dose study"], [None], ["Do not pass on"]],
        [["Study", "Dose"], ["Year", 2024], ["Patients", 4], ["Version", 2]],
        [["no.", "name", "meaning", "least"], *([j, name, "", 0] for j, name in enumerate(TABLE))],
    ],
)
def test_a_cover_sheet_is_passed_over(tmp_path, cover, suffix, engine):
    with pd.ExcelWriter(path := tmp_path / f"t.{suffix}", engine=engine) as book:
        pd.DataFrame(cover).to_excel(book, sheet_name="about", index=False, header=False)
        TABLE.to_excel(book, sheet_name="data", index=False)
        pd.DataFrame({"log": range(99), "t": range(99)}).to_excel(book, sheet_name="log")
    assert read_table(path).attrs["read_as"][0] == "sheet 'data'"


def test_merged_cells_of_an_ods_file(tmp_path):
    table = pd.DataFrame({"x": [1, 2, 3], "arm": ["A", None, "B"]})
    table.to_excel(path := tmp_path / "t.ods", index=False, startrow=1, engine="odf")
    book = load(path)
    cell = next(cell for cell in book.getElementsByType(TableCell) if str(cell) == "A")
    cell.setAttribute("numberrowsspanned", 2)
    book.save(path)
    assert read_table(path).arm.tolist() == ["A", "A", "B"]


def test_a_strict_workbook_with_escapes_and_errors(tmp_path):
    book = openpyxl.Workbook()
    for row in [["arm_x000D_", "x"], ["A_x000D_\nB", "#NAME?"], ["C_x000D_", 2]]:
        book.active.append(row)
    book.save(usual := tmp_path / "usual.xlsx")
    with zipfile.ZipFile(usual) as source, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as strict:
        for name in source.namelist():
            text = source.read(name).decode()
            for part in "spreadsheetml", "officeDocument":
                old = f"schemas.openxmlformats.org/{part}/2006"
                text = text.replace(old, f"purl.oclc.org/ooxml/{part}")
            strict.writestr(name, text)
    table = read_table(tmp_path / "t.xlsx").fillna({"x": 0})
    assert table.to_dict("list") == {"arm": ["A\nB", "C"], "x": [0, 2]}


def test_a_given_encoding_is_not_overruled(tmp_path):
    (tmp_path / "t.csv").write_bytes("płeć,y\n1,2\n".encode("cp1250"))
    with pytest.raises(InputError, match="not in the `encoding` utf-8"):
        read_table(tmp_path / "t.csv", Reading(encoding="UTF8"))


@pytest.mark.parametrize(
    "front",
    [
        {"Table": [1, 2, 3], "Title": [*"abc"], "Page": [4, 5, 6]},
        {"stat": ["mean", "sd", "max"], "x": [1.5, 2, 3], "z": [1, 2, 9], "y": [2.5, 1, 7]},
    ],
)
def test_a_sheet_of_contents_or_of_statistics_is_passed_over(tmp_path, front):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=[*"xzy"])
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame(front).to_excel(book, sheet_name="front", index=False)
        data.to_excel(book, sheet_name="data", index=False)
    assert len(dataset_of(tmp_path / "t.xlsx")) == 30
