"""Documents for a terminal, and as GitHub-flavoured Markdown."""

import re
import textwrap
from collections.abc import Sequence

from tabulate import SEPARATING_LINE, tabulate
from wcwidth import wcswidth

from gpq.service._text import printable
from gpq.service.reports._document import Block, Equation, Figure, Note, Section, Strong, Table

_PROSE_WIDTH = 80
_TABLE_WIDTH = 100
_NARROWEST_WRAPPED_COLUMN = 20
_GAP = "  "  # that tabulate puts between columns
_INDENT = "    "
_SIDES = {"<": "left", "^": "center", ">": "right"}
_RULES = {"<": ":--", "^": ":-:", ">": "--:"}
# `max_height`, `>>` and `<<` are no markup, and stay readable in the source.
_INLINE_MARKUP = re.compile(r"[\\`*\[\]|&#~$]|<(?=[^\s<])|(?<![^\W_])_|_(?![^\W_])")
_BLOCK_MARKUP = re.compile(r"^(\d+(?=[.)])|(?=[-+>]))")


def to_text(block: Block, depth: int = 0) -> str:
    match block:
        case Section():
            title = printable(block.title)
            rule = "\n" + "=-"[depth] * min(wcswidth(title), _PROSE_WIDTH) if depth < 2 else ":"
            return "\n\n".join([title + rule, *(to_text(b, depth + 1) for b in block.written)])
        case Note():
            return _fill(block.text)
        case Equation():
            formula = _INDENT + printable(block.line) if block.exact else _fill(block.line, _INDENT)
            glossary = [_fill(f"where {entry}", _INDENT) for entry in block.glossary]
            return "\n".join([_fill(block.caption), formula, *glossary])
        case Table():
            return "\n".join(filter(None, [_fill(block.caption), _table_text(block)]))
    return ""


def _table_text(table: Table) -> str:
    """Aligned columns. To keep within the width, the widest column of text is wrapped."""
    rows = [[printable(cell) for cell in row] for row in [table.header, *table.rows] if row]
    widths, limits = [max(map(wcswidth, column)) for column in zip(*rows, strict=True)], None
    if (excess := sum(widths) + len(_GAP) * (len(widths) - 1) - _TABLE_WIDTH) > 0:
        widest = max(range(len(widths)), key=lambda i: (table.sides[i] == "<", widths[i]))
        limit = max(widths[widest] - excess, _NARROWEST_WRAPPED_COLUMN)
        limits = [limit if i == widest else None for i in range(len(widths))]
    # The header goes in as a row, since tabulate would pad it and not wrap it.
    text = tabulate(
        [rows[0], SEPARATING_LINE, *rows[1:]] if table.header and table.rows else rows,
        colalign=[_SIDES[side] for side in table.sides],
        maxcolwidths=limits,
        disable_numparse=True,
    )
    return "\n".join(text.split("\n")[1:-1])  # without the rules above and below


def listing_text(table: Table) -> str:
    """Without wrapping, and for any number of rows.

    tabulate takes microseconds for each cell, so it is given each column's distinct cells only.
    """
    columns = []
    for cells, side in zip(zip(table.header, *table.rows, strict=True), table.sides, strict=True):
        distinct = dict.fromkeys(cells)
        rows = [[printable(cell)] for cell in distinct]
        framed = tabulate(rows, tablefmt="orgtbl", colalign=[_SIDES[side]], disable_numparse=True)
        aligned = dict(zip(distinct, (line[2:-2] for line in framed.split("\n")), strict=True))
        header, *body = map(aligned.__getitem__, cells)
        columns.append([header, "-" * wcswidth(header), *body])
    return "\n".join(_GAP.join(row).rstrip() for row in zip(*columns, strict=True))


def _fill(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _PROSE_WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + indent[:2],
        break_long_words=False,
        break_on_hyphens=False,
    )


def to_markdown(block: Block, depth: int = 0) -> str:
    match block:
        case Section():
            title = f"{'#' * (depth + 1)} {_escape(block.title)}"
            return "\n\n".join([title, *(to_markdown(b, depth + 1) for b in block.written)])
        case Note():
            return _paragraph(block.text)
        case Equation():
            glossary = [_paragraph(f"where {entry}") for entry in block.glossary]
            code = f"    {printable(block.line)}"
            return "\n\n".join([_paragraph(block.caption), code, *glossary])
        case Table():
            header = block.header or [""] * len(block.sides)
            rule = [_RULES[side] for side in block.sides]
            caption = f"{_paragraph(block.caption)}\n\n" * bool(block.caption)
            return caption + "\n".join(map(_table_row, [header, rule, *block.rows]))
        case Figure():
            return f"![{_escape(block.name)}]({block.file})\n\n{_paragraph(block.caption)}"
    return ""


def _table_row(row: Sequence[str]) -> str:
    cells = (f"**{_escape(cell)}**" if isinstance(cell, Strong) else _escape(cell) for cell in row)
    return f"| {' | '.join(cells)} |"


def _paragraph(text: str) -> str:
    return _BLOCK_MARKUP.sub(r"\1\\", _escape(text).lstrip())


def _escape(text: str) -> str:
    return _INLINE_MARKUP.sub(r"\\\g<0>", printable(text))
