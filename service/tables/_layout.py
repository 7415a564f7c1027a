"""How a table is laid out: its separator, header, row of units, comments and rows of totals."""

import csv
import io
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import rows
from gpq.service.tables._cells import MISSING, NO_NUMBER, as_number, holds_numbers
from gpq.service.tables._names import is_unit

WHITESPACE = " "
_SEVERAL_NUMBERS = re.compile(r"[-+\d.eE]*\d( +[-+\d.eE]*\d)+")
_SPACED_THOUSANDS = re.compile(r"[+-]?\d{1,3}( \d{3})+([.,]\d+)?")
_WORD = re.compile(r'"[^"]*"|\S+')
_NUMERIC = re.compile(r"[+-]?\d[\d.,]*([eE][+-]?\d+)?")
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 200
_SNIFFED_CHARACTERS = 5000


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it
    start: int  # in the text
    stop: int
    cells: list[str]


def find_separator(text: str) -> str:
    lines = [line for line in text[: 20 * _SNIFFED_CHARACTERS].splitlines() if line.strip()]
    lines = lines[:_SAMPLE_ROWS]
    if lines and (named := re.fullmatch(f"sep=([{_SEPARATORS}])", lines[0])):  # Excel's convention
        return named[1]
    common = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in lines) > len(lines)]
    if common == ["\t"] and _mixes_spaces_with_tabs(lines):
        return WHITESPACE
    if len(common) > 1:
        import clevercsv

        sample = "\n".join(lines)[:_SNIFFED_CHARACTERS]
        dialect = clevercsv.Sniffer().sniff(sample, delimiters=common)
        if dialect and dialect.delimiter:
            return dialect.delimiter
    if common:
        return common[-1]  # commas come first, and are the likeliest to be inside the cells
    return WHITESPACE if all(len(line.split()) > 1 for line in lines[-3:]) else ","


def _mixes_spaces_with_tabs(lines: Sequence[str]) -> bool:
    """Whether the rows are equally long once spaces separate cells too, and tabs are not enough."""
    first = next(index for index, line in enumerate(lines) if "\t" in line)
    if first and _NUMERIC.fullmatch(lines[first].split()[0]):
        first -= 1  # the names are above the first row of numbers
    if len({len(_WORD.findall(line)) for line in lines[first:]}) > 1:
        return False
    rows = [[cell.strip() for cell in line.strip().split("\t")] for line in lines[first:]]
    n_crowded = sum(
        any(_SEVERAL_NUMBERS.fullmatch(c) and not _SPACED_THOUSANDS.fullmatch(c) for c in cells)
        for cells in rows
    )
    return len({*map(len, rows)}) > 1 or 2 * n_crowded > len(rows)


def first_rows(text: str, separator: str, at_least: int) -> list[Row]:
    """The first rows that are not empty."""
    rows: list[Row] = []
    position = 0

    def lines() -> Iterator[str]:
        nonlocal position
        for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", text):
            position = line.end()
            yield " ".join(line[0].split()) if separator == WHITESPACE else line[0]

    start = 0
    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=separator != "\t")
    for number, cells in enumerate(reader, 1):
        if any(stripped := [cell.strip() for cell in cells]):
            rows.append(Row(number, start, position, stripped))
        if len(rows) >= _SAMPLE_ROWS and number > at_least:
            break
        start = position
    return rows


def find_header(rows: Sequence[Row], where: str) -> tuple[Row | None, Row]:
    """The row of column names, if there is one, and the table's first row. Titles come before."""
    body = [row.cells for row in rows[len(rows) // 2 :]]
    used = {j for cells in body for j, cell in enumerate(cells) if cell}
    width = max(map(len, body))
    numeric = {j for j in used if sum(cell_kind(cells, j) for cells in body) > 0}

    def fit(row: Row) -> tuple[int, int]:
        filled = {j for j, cell in enumerate(row.cells) if cell}
        return len(filled & used), -max(len(row.cells), width)

    def is_data(row: Row) -> bool:
        kinds = [cell_kind(row.cells, j) for j in numeric]
        return 1 in kinds and -1 not in kinds and 2 * fit(row)[0] > len(used)

    def is_names(row: Row) -> bool:
        return 2 * fit(row)[0] > len(used) and all(cell_kind(row.cells, j) < 1 for j in numeric)

    first = next((index for index, row in enumerate(rows) if is_data(row)), len(rows))
    width = max([width, *(len(row.cells) for row in rows[first : first + 1])])
    # A row with a number among the numbers is more likely data that has a stray word.
    # Where only the first column is filled throughout, a title fits it as well as the names do.
    header = max(
        rows[:first],
        key=lambda row: (is_names(row), fit(row), sum(map(bool, row.cells)) > 1),
        default=None,
    )
    if header and (first == len(rows) or 2 * fit(header)[0] > len(used)):
        below = [row for row in rows[:first] if row.number > header.number]
        # A heading that repeats over several columns stands above their names, even above T and V.
        is_distinct = len({*filter(None, header.cells)}) == sum(map(bool, header.cells))
        if below and is_distinct and are_units(below[0].cells, rows[first:]):
            return header, header
        if below and first < len(rows) and sum(cell_kind(below[0].cells, j) for j in numeric) < -1:
            raise InputError(
                f"{where}: rows {header.number} and {below[0].number} both look like headers. "
                "Keep one row of names, or give it as `header` if it is the lower one."
            )
        return header, header
    return None, rows[first]


def are_units(cells: Sequence[str], body: Sequence[Row]) -> bool:
    """Whether the cells above the body's columns of numbers are units, and so no names or data."""
    numeric = [j for j in range(len(cells)) if sum(cell_kind(row.cells, j) for row in body) > 0]
    words = [cells[j] for j in numeric if cell_kind(cells, j) < 0]
    if any(cell_kind(cells, j) > 0 and cells[j] != "1" for j in numeric):
        return False
    return 2 * sum(map(is_unit, words)) >= len(words) > 0


def cell_kind(cells: Sequence[str], column: int) -> int:
    """1 for a number, −1 for a word and 0 for a gap."""
    if column >= len(cells) or cells[column] in NO_NUMBER:
        return 0
    cell = cells[column]
    return 1 if _NUMERIC.fullmatch(cell) or as_number(cell) is not None else -1


_ERRORS = "|".join(re.escape(text[1:]) for text in MISSING if text.startswith("#"))
# Quoted cells are matched too, so that a search passes over the lines inside them.
_QUOTED = r'(?P<quoted>(?<![^\s,;|])"(?:[^"]++|"")*+"(?![^\s,;|]))'
_MARKED = re.compile(rf"(?<![^\r\n]) *(#(?!(?:{_ERRORS})(?!\w))|```)[^\r\n]*|{_QUOTED}")
_AFTER_NUMBERS = re.compile(
    rf"^(?P<numbers>[-+\d.eE \t]*\d)[ \t]+#[ \t][^\r\n]*|(?P<comment>^ *#[^\r\n]*)|{_QUOTED}",
    re.MULTILINE,
)
_KEPT = r"\g<numbers>\g<comment>\g<quoted>"
_NAME_WITH_UNIT = re.compile(r"\S+(?: [\[(][^\[\]()]*[\])])?")
_SAMPLED_CHARACTERS = 1_000_000


def without_comments(
    text: str, separator: str | None, header: int | None
) -> tuple[str, str, list[int]]:
    """The text with its comments emptied, its separator, and the numbers of the emptied rows."""
    has_marks = "#" in text or text.startswith("```")
    plain = _MARKED.sub(r"\g<quoted>", text[:_SAMPLED_CHARACTERS]) if has_marks else ""
    if not plain.strip():
        return text, separator or find_separator(text), []
    plain = _AFTER_NUMBERS.sub(_KEPT, plain)
    separator = separator or find_separator(plain)
    if separator == WHITESPACE:
        text = _AFTER_NUMBERS.sub(_KEPT, text)
    if not (rows := first_rows(plain, separator, 0)):
        return text, separator, []
    width = statistics.median_high(len(row.cells) for row in rows[(len(rows) - 1) // 2 :])
    has_ids = sum(cell_kind(row.cells, 0) for row in rows[len(rows) // 2 :]) <= 0
    comments = {
        number: line
        for number, line in _marked_lines(text)
        if len(cells := _cells(line[0], separator)) != width
        or not _is_a_cell(cells[0], number, rows[0], separator, has_ids)
    }
    lines = {number: line[0] for number, line in comments.items()}
    kept = _header_lines(lines, rows, separator, width, header)
    pieces, position = [], 0
    for number, line in comments.items():
        pieces += [text[position : line.start()], kept.get(number, "")]
        position = line.end()
    return "".join([*pieces, text[position:]]), separator, [n for n in comments if n not in kept]


def _marked_lines(text: str) -> Iterator[tuple[int, re.Match[str]]]:
    """With their rows' numbers. A line inside a quoted cell is none."""
    number, position = 1, 0
    for line in _MARKED.finditer(text):
        between, position = text[position : line.start()], line.end()
        number += between.count("\n") + between.count("\r") - between.count("\r\n")
        if line["quoted"] is None:
            yield number, line


def _is_a_cell(cell: str, number: int, first: Row, separator: str, has_ids: bool) -> bool:
    """Whether the mark belongs to a row's first cell, as in the id `#12` or the name `#`."""
    if cell == "#":
        return separator != WHITESPACE
    if number < first.number:
        return cell.startswith("# of ") or (first.number == 2 and _is_glued(cell, first))
    return has_ids and not cell.startswith(("# ", "```"))


def _is_glued(name: str, below: Row) -> bool:
    """`#cases` is a name. In `#x` or `#T`, the mark hides a header of symbols."""
    return bool(re.match(r"#\w{2}", name)) and _has_numbers(below.cells)


def _header_lines(
    comments: dict[int, str], rows: Sequence[Row], separator: str, width: int, header: int | None
) -> dict[int, str]:
    """The comments that hold the names and their units, without the mark."""
    fitting = {
        number: cells
        for number, line in comments.items()
        if number < rows[0].number and (cells := _as_names(line, separator, width))
    }
    if header is None and fitting and _has_numbers(rows[0].cells):
        header = max(fitting)
        if header - 1 in fitting and are_units(fitting[header], rows):
            header -= 1
    if header is None or header not in fitting:
        return {}
    has_units = are_units(fitting.get(header + 1, []), rows)
    return {n: _line(fitting[n], separator) for n in range(header, header + 1 + has_units)}


def _as_names(line: str, separator: str, width: int) -> list[str] | None:
    # NumPy leaves it to the user to separate the names as the numbers are.
    bare = line.lstrip("# ")
    splits = [_cells(bare, mark) for mark in (separator, ",", "\t", WHITESPACE)]
    for cells in [*splits, _NAME_WITH_UNIT.findall(bare)]:
        if len(cells) == width and re.search(r"[^\W\d]", line):
            is_sentence = cells[0].endswith(":") or "=" in cells
            return None if is_sentence or _has_numbers([c for c in cells if c != "1"]) else cells
    return None


def _has_numbers(cells: Sequence[str]) -> bool:
    return any(cell_kind(cells, column) > 0 for column in range(len(cells)))


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == WHITESPACE else line
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _line(cells: Sequence[str], separator: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="").writerow(cells)
    return text.getvalue()


SUMMARY_LABEL = re.compile(
    r"\W*((grand )?totals?|sum|mean|average|avg|median|sd|std)\b", re.IGNORECASE
)
_END_ROWS = 12  # room for the usual statistics and a few lines of notes
_FEWEST_SUMMARISED = 4
_MOST_COLUMNS = 30
_MOST_CELLS = 3_000_000  # keeps long tables quick
_SAMPLED_ROWS = 5000
# A row of data may match by chance this often, and a clean file is then refused.
_CHANCE = 1e-4
# The chance of each sign that a row is unlike the others: a label, a gap or further decimals.
_ODDITY = 0.01
_NO_EVIDENCE = 0.2  # a cell that matches this easily, as a 0 among 0s and 1s, says nothing


class _Body(NamedTuple):
    """The rows that may have been summarised."""

    sample: np.ndarray
    statistics: dict[str, np.ndarray]


def check_no_summary(table: pd.DataFrame, where: str) -> None:
    """Refuse rows of totals or means at either end, which would pass for subjects.

    They are known by their values, so the language of their labels does not matter. A row is a
    summary if its numbers equal statistics of the other rows more closely than chance would have.
    """
    if len(table) <= _FEWEST_SUMMARISED:
        return
    numbers, texts = _split(table)
    for step in (1, -1) if numbers.size else ():
        with np.errstate(all="ignore"):
            found = _last_summaries(numbers[::step], texts.iloc[::step])
        if at := sorted(table.index[::step][found]):
            raise InputError(
                f"{where}: {rows(at)} {'holds' if len(at) == 1 else 'hold'} totals or means of "
                "the other rows. Delete such rows and any notes under them. If it is data after "
                "all, move it to the middle of the table."
            )


def _split(table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """The columns of numbers, in which a label or note is NaN, and the columns that have text."""
    numbers: list[np.ndarray] = []
    texts = []
    for position in range(table.shape[1]):
        if len(numbers) >= min(_MOST_COLUMNS, max(4, _MOST_CELLS // len(table))):
            break
        cells = table.iloc[:, position]
        if not holds_numbers(cells):
            texts.append(position)
            first = pd.to_numeric(cells.iloc[:100].astype(str), errors="coerce")
            if first.notna().mean() < 0.5:
                continue
            cells = pd.to_numeric(cells.astype(str), errors="coerce")
        numbers.append(cells.to_numpy(np.float64, na_value=np.nan))
    matrix = np.array(numbers).T
    return np.where(np.isfinite(matrix), matrix, np.nan), table.iloc[:, texts[:_MOST_COLUMNS]]


def _last_summaries(numbers: np.ndarray, texts: pd.DataFrame) -> list[int]:
    first = max(len(numbers) - _END_ROWS, _FEWEST_SUMMARISED)
    head = pd.DataFrame(numbers[:first])
    centre = head.mean().fillna(0).to_numpy()
    squares = ((head - centre) ** 2).sum().to_numpy()
    count, total, low, high = (f().to_numpy() for f in (head.count, head.sum, head.min, head.max))
    for start in range(first, len(numbers)):
        sample = numbers[: start : 1 + start // _SAMPLED_ROWS]
        spread = squares - count * (total / count - centre) ** 2
        statistics = {
            "sum": total,
            "mean": total / count,
            "median": _medians(sample),
            "sd": np.sqrt(spread / (count - 1)),
            "population sd": np.sqrt(spread / count),
            "se": np.sqrt(spread / (count - 1) / count),
            "count": count,
            "min": low,
            "max": high,
        }
        if found := _summaries_from(start, numbers, texts, _Body(sample, statistics)):
            return found
        row = numbers[start]
        count, total = count + ~np.isnan(row), total + np.nan_to_num(row)
        squares = squares + np.nan_to_num(row - centre) ** 2
        low, high = np.fmin(low, row), np.fmax(high, row)
    return []


def _medians(sample: np.ndarray) -> np.ndarray:
    """Of each column, without its gaps. On short tables `nanmedian` is many times slower."""
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    middle = np.array([(counts - 1) // 2, counts // 2])
    return np.take_along_axis(np.sort(sample, axis=0), middle, axis=0).mean(axis=0)


def _summaries_from(start: int, numbers: np.ndarray, texts: pd.DataFrame, body: _Body) -> list[int]:
    """The run of rows from `start` that look like statistics, if one of them surely is."""
    found, least = [], 1.0
    for position in range(start, len(numbers)):
        row = numbers[position]
        if not (n_filled := np.count_nonzero(~np.isnan(row))):
            continue
        rounding = np.maximum(0.5001 * 10.0 ** -_decimals(row), 1e-9 * np.abs(row))
        equals = {name: np.abs(row - value) <= rounding for name, value in body.statistics.items()}
        if 2 * np.any([*equals.values()], axis=0).sum() > n_filled:
            found.append(position)
            if (chance := _chance(row, rounding, equals, body)) < 1:
                least = min(least, chance * _oddity(position, start, row, texts, body))
        elif not found:
            break
        elif _oddity(position, start, row, texts, body) == 1:
            # What looks like data seldom follows a summary, so this one has to be surer.
            return found if least < _CHANCE**3 else []
    return found if least < _CHANCE else []


def _chance(
    row: np.ndarray, rounding: np.ndarray, equals: dict[str, np.ndarray], body: _Body
) -> float:
    """Roughly, that of a row of data coming as close to the statistics."""
    sample, of = body
    as_close = (np.abs(sample - row) <= rounding).mean(axis=0)
    chances = np.maximum(as_close, rounding / of["sd"])
    # The centre of an experiment's design is the mean of its other points on purpose.
    is_designed = np.isclose(of["mean"], (of["min"] + of["max"]) / 2) & ~equals["sum"]
    is_median = equals["median"] & (as_close * len(sample) <= 2)
    is_match = equals["sum"] | equals["mean"] | equals["sd"] | equals["population sd"] | is_median
    # A total lies beyond every row, which keeps a lone 1 among 0s from matching.
    is_total = equals["sum"] & (np.abs(row) > 1.5 * np.fmax(-of["min"], of["max"]))
    is_total &= (np.nan_to_num(sample) != 0).sum(axis=0) > 2
    chances = np.where(is_total, np.fmin(chances, _ODDITY / 2), chances)
    chances[equals["mean"] & (_decimals(row) > _decimals(sample[:100]).max(axis=0))] *= _ODDITY
    columns = np.flatnonzero(is_match & (is_total | ~is_designed) & (chances < _NO_EVIDENCE))
    if not len(columns):
        return 1.0
    columns = columns[np.argsort(chances[columns])]
    # Where one column follows another, a row near the mean of one is near that of both.
    shared = np.tril(pd.DataFrame(sample[:, columns]).corr().fillna(0) ** 2, -1).max(axis=1)
    return float(np.prod(chances[columns] ** np.where(is_total[columns], 1, 1 - shared)))


def _oddity(position: int, start: int, row: np.ndarray, texts: pd.DataFrame, body: _Body) -> float:
    """The chance of a row of data having such labels and gaps."""
    is_odd = (np.isnan(row) & ~np.isnan(body.sample).any(axis=0)).any()
    for _, cells in texts.items():
        label, others = cells.iloc[position], cells.iloc[:start].tail(_SAMPLED_ROWS)
        if pd.isna(label):
            is_odd |= others.notna().all()
        elif not (others == label).any():
            if SUMMARY_LABEL.match(str(label)):
                return _ODDITY**2
            # A label that several rows share is that of a last subject or group.
            shapes, is_alone = set(map(_shape, others)), (cells.iloc[start:] == label).sum() == 1
            is_odd |= is_alone and 2 * len(shapes) <= len(others) and _shape(label) not in shapes
    return _ODDITY if is_odd else 1.0


def _shape(label: object) -> str:
    """The codes WI-1 and WY-12 are alike."""
    return re.sub(r"[A-Z]*\W?\d+", "0", str(label))


def _decimals(values: np.ndarray) -> np.ndarray:
    """How many places each number has after its point."""
    places = [len(np.format_float_positional(value).partition(".")[2]) for value in values.flat]
    return np.reshape(places, values.shape)
