"""The one reader of users' tables, for every command, and the keys that steer it."""

import codecs
import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pandas as pd
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows
from gpq.service.tables._cells import (
    MISSING,
    DecimalEvidence,
    Spelling,
    has_lost_digits,
    holds_numbers,
    with_points,
)
from gpq.service.tables._files import WORKBOOKS, check_shape, read_parquet, read_text, read_workbook
from gpq.service.tables._labelled import PROGRAMS, read_labelled
from gpq.service.tables._layout import (
    WHITESPACE,
    Row,
    are_units,
    find_header,
    first_rows,
    without_comments,
)
from gpq.service.tables._names import (
    ByColumn,
    bare_unit,
    distinct,
    spelt_otherwise,
)
from gpq.service.tables._value_labels import with_labels


class Keys(BaseModel):
    """A table of a grid file."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


_LONGEST_NAME = 200


def check_name(name: str) -> str:
    """Of an experiment, a dataset, a case or a method."""
    if not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise ValueError(f"a name is 1 to {_LONGEST_NAME} printable characters")
    return name


def check_name_option(name: str | None) -> None:
    try:
        if name is not None:
            check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}.") from error


Name = Annotated[str, AfterValidator(check_name)]


class Reading(Keys):
    """The grid's keys that settle how a file is read. Each is found out if it is not given."""

    sheet: str | int | None = None
    encoding: str | None = None
    separator: Literal[",", ";", "\t", "|", " "] | None = None
    decimal: Literal[".", ","] | None = None
    header: Annotated[int, Field(ge=0, le=10_000)] | None = None  # its row; 0 for none
    na_values: list[str] | None = None  # in place of the usual texts that mean missing

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError('no such encoding; try "utf-8" or "cp1250"') from None

    @field_validator("na_values", mode="before")
    @classmethod
    def _as_texts(cls, codes: object) -> object:
        if not isinstance(codes, list):
            return codes
        return [str(code) if type(code) in (int, float) else code for code in codes]


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What a table is read for."""

    # From all names, the columns whose numbers are used. Only they decide the decimal mark.
    used: Callable[[Sequence[str]], Sequence[str]] = list
    # From a column's name and its first cells, whether it stays text, so that 038 is not 38.
    keeps_spelling: Callable[[str, Sequence[str]], bool] = lambda _name, _cells: False
    target: str | None = None  # a workbook's sheet of data has this column
    trained: Spelling | None = None  # that of the training file, if a model is to take the rows
    amounts: Collection[str] = ()  # in any case: those that keep their codes, even if labelled
    as_they_are: Collection[str] = ()  # in any case: those whose odd codes the user has settled
    modelled: Sequence[str] = ()  # a model's columns, whose value labels the caller will match


_SETTLE = "If it was misread, set `separator` or `header`."


class _Top(NamedTuple):
    """What the first rows tell."""

    header: Row | None
    units: Row | None
    titles: list[int]
    body: list[Row]  # a sample of the data
    first_row: int  # of the data
    start: int  # of the data, in the text
    width: int


def _parse(
    text: str,
    separator: str,
    reading: Reading,
    verbatim: Sequence[str],
    purpose: Purpose,
    where: str,
) -> pd.DataFrame:
    top = _find_top(text, separator, reading.header, where)
    check_shape(where, 0, top.width)
    notes: list[str] = []
    headers = top.header.cells if top.header else [f"x{j + 1}" for j in range(top.width)]
    names = distinct(headers, notes)
    as_text = [j for j, name in enumerate(names) if name.lower() in verbatim]
    wanted = set(purpose.used(names))
    used = [j for j, name in enumerate(names) if name in wanted and j not in as_text]
    labels = [
        j
        for j, name in enumerate(names)
        if purpose.keeps_spelling(name, [row.cells[j] for row in top.body if j < len(row.cells)])
    ]
    read = partial(_read_cells, text, separator, top, reading.na_values)

    first = reading.decimal or ("," if "," in _sampled(top.body, used).certain else ".")
    table = read(decimal=first, dtype=dict.fromkeys(as_text + labels, str))
    spelling = Spelling(first, is_given=True)
    if not reading.decimal:
        evidence = _evidence(table, top.body, used, separator, read)
        spelling = evidence.spelling(first, separator, purpose.trained or Spelling(), where)
        if (spelling.decimal or first) != first:
            table = read(decimal=spelling.decimal, dtype=dict.fromkeys(as_text + labels, str))
        if spelling.is_given and evidence.doubtful and not evidence.certain:
            notes.append(f"took {spelling.decimal!r} for the decimal mark, as in training")
    if long := [j for j in table if has_lost_digits(table[j])]:
        for j, cells in read(usecols=long, dtype=str).items():
            if cells.dropna().str.fullmatch(r"\s*\d+\s*").all():
                table[j] = cells

    table = table.drop(_blank_rows(table))
    _check_widths(table, len(names), separator, where)
    names += [""] * (top.width - len(names))
    for j in [j for j in table if not holds_numbers(table[j])]:
        if '"' in text and top.width > 1:
            _check_quotes(table[j], separator, top.width, where)
        if j not in as_text:
            # An unused column may be spelt in any way.
            is_strict = names[j] in wanted and not spelling.is_given
            place = f"{where}: column {names[j]!r}" if is_strict else None
            table[j] = with_points(table[j], spelling, place)
    kept = [j for j in table if (top.header and names[j]) or table[j].notna().any()]
    table = table[kept].set_axis([names[j] for j in kept], axis="columns")

    if reading.header is None and top.titles:
        notes.append(f"took {rows(top.titles)} for a title; `header` gives the row of column names")
    if reading.header is None and not top.header and kept:
        notes.append(
            f"found no header, so the columns are x1 to x{kept[-1] + 1}; `header` gives its row"
        )
    read_as = [f"header in row {top.header.number}" if top.header else "no header"]
    read_as += [f"units in row {top.units.number}"] if top.units else []
    read_as += ["decimal commas"] * (spelling.decimal == ",")
    units = zip(names, map(bare_unit, top.units.cells if top.units else ()), strict=False)
    table.attrs = {
        "first_row": top.first_row,
        "read_as": read_as,
        "notes": notes,
        "spelling": spelling,
        "headers": spelt_otherwise(headers),
        "units": ByColumn((name, unit) for name, unit in units if name and unit),
    }
    return table


def _find_top(text: str, separator: str, header_row: int | None, where: str) -> _Top:
    sample = first_rows(text, separator, header_row or 0)
    if not sample:
        raise InputError(f"{where} is empty.")
    if header_row is None:
        header, top = find_header(sample, where)
    elif header_row == 0:
        header, top = None, sample[0]
    elif header := next((row for row in sample if row.number == header_row), None):
        top = header
    else:
        raise InputError(f"{where}: `header` is {header_row}, but that row is empty.")
    body = [row for row in sample if row.number >= top.number + bool(header)]
    units = body.pop(0) if header and body and are_units(body[0].cells, body[1:]) else None
    if units and separator == WHITESPACE and len(units.cells) != len(top.cells):
        raise InputError(
            f"{where}: row {units.number} has units, but not one for each column. "
            "Write - for a column that has none."
        )
    last = units or header
    first_row, start = (last.number + 1, last.stop) if last else (top.number, top.start)
    titles = [row.number for row in sample if row.number < top.number]
    width = max(len(row.cells) for row in [top, *body])
    return _Top(header, units, titles, body, first_row, start, width)


def _read_cells(
    text: str, separator: str, top: _Top, na_values: Sequence[str] | None, **options: Any
) -> pd.DataFrame:
    with warnings.catch_warnings():
        # pandas only warns when it cuts off rows that are longer than the header.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        table = pd.read_csv(
            # The empty lines keep the line numbers in pandas' messages right.
            io.BytesIO(("\n" * (top.first_row - 1) + text[top.start :]).encode(errors="replace")),
            sep=r"\s+" if separator == WHITESPACE else separator,
            skiprows=top.first_row - 1,
            names=range(top.width),
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
            keep_default_na=False,
            na_values=MISSING if na_values is None else ["", *na_values],
            low_memory=False,
            **options,
        )
    table.index += top.first_row
    return table


def _sampled(body: Sequence[Row], columns: Sequence[int]) -> DecimalEvidence:
    evidence = DecimalEvidence()
    for j in columns:
        cells = ((row.number, row.cells[j]) for row in body if j < len(row.cells))
        evidence.add(cell for cell in cells if cell[1] not in MISSING)
    return evidence


def _evidence(
    table: pd.DataFrame,
    body: Sequence[Row],
    used: Sequence[int],
    separator: str,
    read: Callable[..., pd.DataFrame],
) -> DecimalEvidence:
    """From every row of the used columns."""
    floats = [j for j in used if table[j].dtype.kind == "f"]
    texts = [table[j] for j in used if not holds_numbers(table[j])]
    # Columns that were read as numbers have one mark throughout, so one sure cell speaks for all.
    evidence = _sampled(body, floats)
    if not evidence.certain:
        evidence, unsure = DecimalEvidence(), floats
    else:  # Among semicolons, each column has to settle its points itself
        unsure = [j for j in floats if separator == ";" and not _sampled(body, [j]).certain]
        evidence.among_whole = None
    if unsure:
        texts += [cells for _, cells in read(usecols=unsure, dtype=str).items()]
    for cells in texts:
        if cells.astype(str).str.contains(r"[.,]\d").any():
            evidence.add(cells.dropna().drop_duplicates().items())
    return evidence


def _blank_rows(table: pd.DataFrame) -> pd.Index:
    """Those that hold nothing but white space. Numbers rule most rows out quickly."""
    blank = table.index[table.select_dtypes("number").isna().all(axis=1)]
    for _, cells in table.loc[blank].select_dtypes(exclude="number").items():
        blank = blank[cells[blank].astype(str).fillna("").str.strip() == ""]
    return blank


def _check_widths(table: pd.DataFrame, n_names: int, separator: str, where: str) -> None:
    """A row of another length may have its cells under the wrong names."""
    if (longer := table.iloc[:, n_names:].notna().any(axis=1)).any():
        raise InputError(
            f"{where}: {rows(table.index[longer][:1])} has more cells than the header. Name every "
            f"column. {_SETTLE}"
        )
    if separator == WHITESPACE and (shorter := table.iloc[:, n_names - 1].isna()).any():
        raise InputError(
            f"{where}: the last cell is missing in {rows(table.index[shorter])}. With spaces "
            "between cells, that could be a gap in any column. Save the table as CSV."
        )


def _check_quotes(cells: pd.Series, separator: str, width: int, where: str) -> None:
    """A quote that opens a cell by accident takes in the rows up to the next one."""
    after = width - 1 - int(str(cells.name))  # the columns that follow this one
    for cell in map(str, cells.dropna().unique()):
        if "\n" in cell and separator != WHITESPACE and _holds_rows(cell, separator, after, width):
            raise InputError(
                f"{where}: a cell in {rows(cells.index[cells == cell][:1])} opens with a quote and "
                "runs on over other rows. Remove that quote, or the cell's line breaks."
            )


def _holds_rows(cell: str, separator: str, after: int, width: int) -> bool:
    """Whether the cell has the rest of its row, any whole rows, and the start of another."""
    first, *others = cell.split("\n")
    counts = [line.count(separator) for line in others if line.strip() and line[0] != "#"]
    return (
        bool(counts)
        and first.count(separator) >= after
        and all(count >= width - 1 for count in counts[:-1])
        and after + sum(counts) >= width - 1
    )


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
    that are `comments`, the columns that are `left_out`, and by column any `stored_labels`. Those
    that became categories are also `value_labels`, and those whose codes stay `code_labels`.
    Among the latter, the `missing_codes` have become gaps.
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
        raise InputError(f"{path}: a row has more cells than the header. {_SETTLE}") from error
    except (pd.errors.ParserError, csv.Error, OverflowError) as error:
        raise InputError(f"{path} is not a table: {str(error).strip()}. {_SETTLE}") from error
    if table.empty:
        raise InputError(f"{path} has a header but no rows.")
    table.attrs = {"units": ByColumn(), "comments": (), "left_out": [], **table.attrs}
    table.attrs |= {"file": str(path), "notes": [f"{path}: {n}." for n in table.attrs["notes"]]}
    table.attrs["na_values"] = reading.na_values
    return table


def _read(path: Path, reading: Reading, verbatim: Sequence[str], purpose: Purpose) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".numbers", ".sas7bcat", ".zip"):
        raise InputError(f"{path}: gpq does not read {suffix} files. Save it as .xlsx or CSV.")
    if suffix in WORKBOOKS:
        text, sheet, others = read_workbook(path, reading.sheet, purpose.target)
        table = _parse(text, ",", reading, verbatim, purpose, str(path))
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
    if suffix in PROGRAMS:
        return with_labels(read_labelled(path, reading.encoding), reading, purpose, str(path))
    return _read_plain(path, reading, verbatim, purpose)


def _read_plain(
    path: Path, reading: Reading, verbatim: Sequence[str], purpose: Purpose
) -> pd.DataFrame:
    text, encoding = read_text(path, reading.encoding)
    text, separator, comments = without_comments(text, reading.separator, reading.header)
    table = _parse(text, separator, reading, verbatim, purpose, str(path))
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
