"""The one reader of users' tables, for every command."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._keys import Reading as Reading
from gpq.service._text import listing, rows
from gpq.service.tables._cells import holds_numbers
from gpq.service.tables._files import read_parquet, read_text
from gpq.service.tables._layout import WHITESPACE, without_comments
from gpq.service.tables._names import Units, distinct
from gpq.service.tables._parsing import SETTLE, Purpose, parse
from gpq.service.tables._workbooks import WORKBOOKS, read_workbook

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", WHITESPACE: "spaces"}
_NA = re.compile(r"\bNA\b")
_CODE = re.compile(r"(?!YES|NO$)[A-Z]{2,5}")


def read_table(
    path: Path,
    reading: Reading | None = None,
    verbatim: Sequence[str] = (),
    purpose: Purpose | None = None,
) -> pd.DataFrame:
    """A table without its empty rows. Columns that have no name are named "".

    The index holds row numbers as a spreadsheet shows them. `attrs` has the `file`, its
    `first_row` of data, how it was `read_as`, and `notes` on what the user might not expect.
    It also has the `units` by column, the `spelling` of numbers, the given `na_values`, the rows
    that are `comments`, and the columns that are `left_out`.
    Columns with a `verbatim` name, in either case, stay text: 007 is not 7.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    reading = reading or Reading()
    try:
        table = _read(path, reading, verbatim, purpose or Purpose())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error
    except pd.errors.ParserWarning as error:
        raise InputError(f"{path}: a row has more cells than the header. {SETTLE}") from error
    except (pd.errors.ParserError, csv.Error, OverflowError) as error:
        raise InputError(f"{path} is not a table: {str(error).strip()}. {SETTLE}") from error
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    table.attrs = {"units": Units(), "comments": (), "left_out": [], **table.attrs}
    table.attrs |= {"file": str(path), "notes": [f"{path}: {n}." for n in table.attrs["notes"]]}
    table.attrs["na_values"] = reading.na_values
    return table


def _read(path: Path, reading: Reading, verbatim: Sequence[str], purpose: Purpose) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".numbers", ".sav", ".zip"):
        raise InputError(f"{path}: gpq does not read {suffix} files. Save it as .xlsx or CSV.")
    if suffix in WORKBOOKS:
        text, sheet, others = read_workbook(path, reading.sheet, purpose.target)
        table = parse(text, ",", reading, verbatim, purpose, str(path))
        table.attrs["read_as"].insert(0, f"sheet {sheet!r}")
        if others:
            table.attrs["notes"].append(
                f"read the sheet {sheet!r}; `sheet` picks {listing(others)}"
            )
        return table
    if suffix in (".parquet", ".pq"):
        table, binary = read_parquet(path)
        notes = [f"left out the binary column {listing(binary)}"] * bool(binary)
        table.columns = distinct(table.columns, notes)
        table.index += 1
        table.attrs = {"first_row": 1, "read_as": ["Parquet"], "notes": notes, "left_out": binary}
        return table
    return _read_plain(path, reading, verbatim, purpose)


def _read_plain(
    path: Path, reading: Reading, verbatim: Sequence[str], purpose: Purpose
) -> pd.DataFrame:
    text, encoding = read_text(path, reading.encoding)
    text, separator, comments = without_comments(text, reading.separator, reading.header)
    table = parse(text, separator, reading, verbatim, purpose, str(path))
    table.attrs["read_as"][:0] = [encoding, _SEPARATOR_NAMES.get(separator, repr(separator))]
    notes = table.attrs["notes"]
    if not reading.encoding and not encoding.startswith(("utf", "ascii")):
        notes.append(
            f"it is not UTF-8, and was read as {encoding}; if names look garbled, set `encoding`"
        )
    if reading.na_values is None and (coded := _lacking_a_code(table)) and _NA.search(text):
        notes.append(
            f"NA counts as missing; if it is a category of {listing(coded)}, set `na_values` to []"
        )
    if among_data := [row for row in comments if row >= table.attrs["first_row"]]:
        notes.append(f"took {rows(among_data)} for comments")
    table.attrs["comments"] = tuple(among_data)
    return table


def _lacking_a_code(table: pd.DataFrame) -> list[str]:
    """The columns with gaps among codes such as EU and ASIA, of which NA could be one."""
    return [
        name
        for name, cells in table.items()
        if not holds_numbers(cells)
        and cells.hasnans
        and len(codes := cells.dropna().unique()) > 1
        and all(isinstance(code, str) and _CODE.fullmatch(code) for code in codes)
    ]
