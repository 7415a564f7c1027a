"""Users' files → text or a table, refused early if they are past the limits.

A workbook's sheet becomes CSV text, so that every table is read by the same rules.
"""

import codecs
import csv
import gzip
import io
import re
import socket
import statistics
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from gpq.engine._errors import InputError
from gpq.service._text import listing, unknown
from gpq.service.tables._cells import GROUPED, has_lost_digits
from gpq.service.tables._layout import SUMMARY_LABEL, cell_kind
from gpq.service.tables._names import loose, tidy

MAX_ROWS = 10_000_000
MAX_COLUMNS = 10_000
# At 8 bytes a cell, a snapshot stays below the 1 GB that both databases allow for one value.
MAX_CELLS = 120_000_000
# Once unpacked. Reading takes several times as much memory.
MAX_FILE_BYTES = 2_000_000_000
MAX_WORKBOOK_BYTES = 300_000_000


def check_bytes(where: str, count: int, limit: int = MAX_FILE_BYTES) -> None:
    if count > limit:
        raise InputError(
            f"{where} holds more than the limit of {limit:,} bytes. Use a part of the table, "
            "or save it as Parquet."
        )


def check_shape(where: str, n_rows: int, n_columns: int) -> None:
    for count, limit, unit in [
        (n_rows, MAX_ROWS, "rows"),
        (n_columns, MAX_COLUMNS, "columns"),
        (n_rows * n_columns, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise InputError(
                f"{where} has more than the limit of {limit:,} {unit}. Use a part of the table."
            )


_BLOCK_BYTES = 1 << 22
# A table has too few words to tell one code page from another, so the rest need `encoding`.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """A plain or gzipped file's text, and its encoding."""
    _check_size(path)
    if not (content := b"".join(_blocks(path))).lstrip(b"\xef\xbb\xbf\xff\xfe"):
        raise InputError(f"{path} is empty.")
    encoding_name = codecs.lookup(encoding or _detected_encoding(content)).name
    try:
        text = content.decode(encoding_name)
    except (UnicodeError, LookupError) as error:
        if encoding:
            problem = f"is not in the `encoding` {encoding}. Give another, or none."
        else:
            problem = "is neither Unicode nor Windows-1252. Set `encoding`, or save it as UTF-8."
        raise InputError(f"{path} {problem}") from error
    if "\0" in text:  # at which pandas would cut a cell short
        raise InputError(
            f"{path} holds NUL bytes, so it is not plain text. Give it the suffix of its type "
            "(.xlsx, .parquet or .gz), set `encoding`, or save it as CSV."
        )
    # A table that has been through a workbook may keep its spelling of a carriage return.
    return text.removeprefix("\ufeff").replace("_x000D_", ""), encoding_name


def _detected_encoding(content: bytes) -> str:
    if content.isascii() and b"\0" not in content:  # chardet would go on to guess the language
        return "ascii"
    import chardet

    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content))
    return found["encoding"] or "latin-1"  # it finds none for binary content


def read_parquet(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The table, and the names of the binary columns that it leaves out."""
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            check_shape(str(path), file.metadata.num_rows, file.metadata.num_columns)
            stored = file.read()
        columns = [
            (name, _as_cells(column))
            for name, column in zip(stored.column_names, stored.columns, strict=True)
            if not name.startswith("__index_level_")
        ]
    except pa.ArrowException as error:
        raise InputError(f"{path} is no readable Parquet file: {error}") from error
    kept = [(name, cells) for name, cells in columns if cells is not None]
    table = pd.DataFrame(dict(enumerate(cells for _, cells in kept)))
    table.columns = [name for name, _ in kept]
    return table, [name for name, cells in columns if cells is None]


def _as_cells(column: Any) -> pd.Series | None:
    """None for bytes that are no text."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type) and "binary" in str(column.type):
        column = column.cast(column.type.value_type)
    cells = column.to_pandas()
    if pa.types.is_integer(column.type) and has_lost_digits(cells):
        return column.cast(pa.string()).to_pandas()
    if cells.dtype != object:
        return cells
    try:
        texts = cells.astype("str")
    except UnicodeDecodeError:
        return None
    is_binary = "binary" in str(column.type) and not all(map(str.isprintable, texts.dropna()))
    return None if is_binary else texts


def _blocks(path: Path) -> Iterator[bytes]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield block
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is no whole gzip file: {error}. Compress it again.") from error


def _check_size(path: Path) -> None:
    """Counts as it reads, so that an oversized file never takes its size in memory."""
    check_bytes(str(path), path.stat().st_size)
    n_bytes = feeds = returns = n_columns = 0
    for block in _blocks(path):
        if not n_bytes:
            lines = [line for line in block.splitlines()[:50] if line.strip()] or [b""]
            marks = (max(map(line.count, b",;\t|")) or len(line.split()) - 1 for line in lines)
            n_columns = 1 + statistics.median_high(marks)
        n_bytes += len(block)
        feeds += block.count(b"\n")
        returns += block.count(b"\r")
        check_bytes(str(path), n_bytes)
        check_shape(str(path), max(feeds, returns) - 1, n_columns)


_SILENCE_SECONDS = 15.0  # after which a download counts as stalled
_SHIPPED = [f"sklearn:{name}" for name in ("breast_cancer", "diabetes", "iris", "linnerud", "wine")]


def load_source(source: str) -> tuple[pd.DataFrame, str | None]:
    """The table, with rows counted from 1, and its target if it has just one."""
    from sklearn import datasets

    if source in _SHIPPED:
        options = {"scaled": False} if source == "sklearn:diabetes" else {}
        loaded = getattr(datasets, source.replace("sklearn:", "load_"))(as_frame=True, **options)
    elif openml := re.fullmatch(r"openml:([0-9]{1,9})", source):
        loaded = _download(int(openml[1]))
    else:
        problem = unknown("source", source, [*_SHIPPED, "openml:ID"])
        raise InputError(f"{problem} (An OpenML ID is a number, as in 'openml:531'.)")
    table = loaded.frame.set_axis(pd.RangeIndex(1, len(loaded.frame) + 1))
    return table, loaded.target.name if isinstance(loaded.target, pd.Series) else None


def _download(id: int) -> Any:
    from http.client import HTTPException

    from sklearn import datasets

    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_SILENCE_SECONDS)  # the loader has no timeout
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A network error|Invalid cache")
            return datasets.fetch_openml(data_id=id, as_frame=True, n_retries=1)
    except (OSError, ValueError, EOFError, HTTPException, zlib.error) as error:
        raise InputError(
            f"openml:{id} could not be fetched: {error}. Check the id and the network, "
            "or download the table and give its `path`."
        ) from error
    finally:
        socket.setdefaulttimeout(before)


WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SAMPLED_ROWS = 200
_HEADER_ROWS = 10  # room for a title above the names
_MOST_COVER_ROWS = 40
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# The column, and the rows that show the cell above them. All count from 0.
_Merged = tuple[int, range]


class _Outline(NamedTuple):
    """What tells a sheet of data from a cover."""

    name: str
    n_rows: int
    n_cells: float  # that are filled, going by the first rows
    rows: list[list[str]]  # the first that are not empty


def read_workbook(
    path: Path, sheet: str | int | None, target: str | None
) -> tuple[str, str, list[str]]:
    """One sheet as CSV text, its name, and the names of the other sheets that have cells."""
    try:
        check_bytes(str(path), _unpacked_size(path), MAX_WORKBOOK_BYTES)
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            filled = list(_outlines(book)) if sheet is None else []
            name = (
                _data_sheet(filled, target)
                if filled
                else _named_sheet(path, book.sheet_names, sheet)
            )
            chosen = book.get_sheet_by_name(name)
            check_shape(str(path), *(chosen.end or (0, 0)))
            text = _as_csv(chosen.to_python(skip_empty_area=False), _merged(path, chosen))
    except PasswordError as error:
        raise InputError(f"{path} is protected by a password. Save a copy without it.") from error
    except InputError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, ValueError, SyntaxError) as error:
        raise InputError(f"{path} is no readable workbook: {error}. Save it again.") from error
    return text, name, [other.name for other in filled if other.name != name]


def _unpacked_size(path: Path) -> int:
    if not zipfile.is_zipfile(path):
        return path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        return sum(member.file_size for member in archive.infolist())


def _named_sheet(path: Path, names: list[str], sheet: str | int | None) -> str:
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    wanted = "1" if sheet is None else str(sheet)
    if name := (by_number | dict(zip(names, names, strict=True))).get(wanted):
        return name
    raise InputError(f"{path}: {unknown('sheet', wanted, names)} It has {listing(names)}.")


def _outlines(book: CalamineWorkbook) -> Iterator[_Outline]:
    """Of the visible sheets that have cells."""
    for listed in book.sheets_metadata:
        if listed.visible != SheetVisibleEnum.Visible or listed.typ != SheetTypeEnum.WorkSheet:
            continue
        sheet = book.get_sheet_by_name(listed.name)
        sample = [[str(c).strip() for c in row] for row in sheet.to_python(nrows=_SAMPLED_ROWS)]
        if rows := [row for row in sample if any(row)]:
            n_cells = sum(bool(cell) for row in rows for cell in row) * sheet.height / len(sample)
            yield _Outline(listed.name, sheet.height, n_cells, rows)


def _data_sheet(sheets: Sequence[_Outline], target: str | None) -> str:
    def has_target(sheet: _Outline) -> bool:
        cells = (cell for row in sheet.rows[:_HEADER_ROWS] for cell in row)
        return loose(tidy(target)) in (loose(tidy(cell)) for cell in cells)

    sheets = (target and list(filter(has_target, sheets))) or sheets
    return next(
        sheet.name
        for place, sheet in enumerate(sheets, 1)
        if not any(_is_cover(sheet, later) for later in sheets[place:])
    )


def _is_cover(sheet: _Outline, later: _Outline) -> bool:
    """Whether it is a title page, some notes, or a list of the later sheet's columns."""
    header = max(later.rows[:_HEADER_ROWS], key=lambda row: sum(map(bool, row)))
    names = {name.lower() for name in header if name and cell_kind([name], 0) < 0}

    def has_the_names(cells: Iterable[str]) -> bool:
        return 2 * len(names & {cell.lower() for cell in cells}) >= max(len(names), 3)

    if any(map(has_the_names, sheet.rows[:_HEADER_ROWS])):
        # Both hold data of the same kind, unless this one sums the other up.
        return sum(bool(SUMMARY_LABEL.match(row[0])) for row in sheet.rows) > len(sheet.rows) / 4
    if any(map(has_the_names, zip(*sheet.rows, strict=True))):
        return sheet.n_rows < later.n_rows or _count_numeric(sheet) < _count_numeric(later)
    if not _count_numeric(sheet) and _count_numeric(later) > 1 and len(sheet.rows[-1]) < 3:
        return sheet.n_rows < _SAMPLED_ROWS
    is_small = len(sheet.rows) <= _MOST_COVER_ROWS and sheet.n_cells < later.n_cells
    return is_small and _count_numeric(sheet) < 2


def _count_numeric(sheet: _Outline) -> int:
    """The columns that hold mostly numbers."""
    body = sheet.rows[1:]
    return sum(sum(cell_kind(row, j) for row in body) > 0 for j in range(len(sheet.rows[0])))


def _as_csv(rows: Iterable[Sequence[Any]], merged: Iterable[_Merged]) -> str:
    text = io.StringIO()
    above: list[Any] = []
    writer, ahead = csv.writer(text), defaultdict(list)
    for column, span in sorted(merged, key=lambda block: -block[1].start):
        ahead[column].append(span)
    for count, row in enumerate(rows):
        cells = list(map(_as_cell, row))
        for column, ranges in ahead.items():
            while ranges and ranges[-1].stop <= count:
                ranges.pop()
            if ranges and count in ranges[-1] and column < len(above):
                cells[column] = above[column]
        writer.writerow(above := cells)
    return text.getvalue()


def _as_cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").rstrip("\r")
    if not isinstance(value, float):
        return value
    if value.is_integer() and abs(value) < 2**63:
        return int(value)
    # With an exponent, a number's point cannot be taken for a thousands mark.
    return f"{value}e0" if GROUPED["."].fullmatch(str(value)) else value


def _merged(path: Path, sheet: CalamineSheet) -> list[_Merged]:
    if (blocks := sheet.merged_cell_ranges) is not None:
        return [(left, range(top + 1, bottom + 1)) for (top, left), (bottom, _) in blocks]
    with zipfile.ZipFile(path) as archive:
        if "content.xml" not in archive.namelist():
            return []
        content = archive.read("content.xml")
    return list(_merged_in_ods(content, sheet.name)) if b"rows-spanned" in content else []


def _merged_in_ods(content: bytes, name: str) -> Iterator[_Merged]:
    """Calamine lists no merged cells for this format."""
    row, is_wanted = 0, False
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if (event, element.tag) == ("start", f"{_ODS}table"):
            is_wanted = element.get(f"{_ODS}name") == name
        elif (event, element.tag) == ("end", f"{_ODS}table-row"):
            column = 0
            for cell in element if is_wanted else ():
                repeats = int(cell.get(f"{_ODS}number-columns-repeated", 1))
                if (span := int(cell.get(f"{_ODS}number-rows-spanned", 1))) > 1:
                    check_shape(name, row, column + repeats)
                    yield from ((column + j, range(row + 1, row + span)) for j in range(repeats))
                column += repeats
            row += is_wanted * int(element.get(f"{_ODS}number-rows-repeated", 1))
            element.clear()
