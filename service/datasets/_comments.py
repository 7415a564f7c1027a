"""Lines that start with `#`, as instruments and NumPy write them, and Markdown's fences."""

import csv
import io
import re
import statistics
from collections.abc import Iterator, Sequence

from gpq.service.datasets._cells import MISSING
from gpq.service.datasets._layout import (
    WHITESPACE,
    Row,
    are_units,
    cell_kind,
    find_separator,
    first_rows,
)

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
