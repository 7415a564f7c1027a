"""Users' text on its way to a terminal or a spreadsheet, and numbers and lists in words."""

import csv
import difflib
import io
import math
import re
from collections.abc import Iterable, Sequence

# A signed number, a sign before plain words as in +ve, or signs alone as in ++ and +/-.
# None has the digits of a cell's address, the brackets of a call or an operator between operands.
_HARMLESS = re.compile(r"[+-](\d+(\.\d+)?(e[+-]?\d+)?|[^\W\d_]+( [^\W\d_]+)*|[+/-]*)")
_SHOWN = 10


def printable(text: str) -> str:
    """Spell out control characters, line breaks too, so that text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def printable_lines(text: str) -> str:
    """`printable` for a message of several lines."""
    return "\n".join(map(printable, text.split("\n")))


def csv_text(text: str) -> str:
    """A cell that a spreadsheet will not compute. A number or a label such as +ve stays."""
    text = printable(text)
    is_computed = text.lstrip().startswith(("=", "+", "-", "@")) and not _HARMLESS.fullmatch(text)
    return f"'{text}" if is_computed else text


def csv_table(rows: Iterable[Iterable[object]]) -> str:
    """With a final newline, and no text that a spreadsheet would compute."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([csv_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    return text.getvalue()


def unknown(what: str, name: str, valid: Iterable[str]) -> str:
    """Says that `name` is unknown, with the nearest valid name or else the choice."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    if nearest := difflib.get_close_matches(name[:200].casefold(), by_folded, n=1):
        return f"unknown {what} {name!r}. Did you mean {by_folded[nearest[0]]!r}?"
    choice = f"Choose from {listing(by_folded.values())}." if by_folded else "There are none."
    return f"unknown {what} {name!r}. {choice}"


def listing(items: Iterable[object]) -> str:
    """The first few items, quoted so that control characters stay text."""
    every = list(items)
    rest = f" and {len(every) - _SHOWN:,} more" if len(every) > _SHOWN else ""
    return ", ".join(map(repr, every[:_SHOWN])) + rest


def rows(labels: Iterable[object]) -> str:
    every = list(labels)
    return f"{'row' if len(every) == 1 else 'rows'} {listing(every)}"


def number(value: float, decimals: int = 3) -> str:
    """A score in a few characters, however large it is. NaN stands for no score."""
    if math.isnan(value):
        return "-"
    if math.isinf(value):
        return "non-finite"
    return f"{value:z.{decimals}f}" if abs(value) < 1e4 else f"{value:.1e}"


def significant(value: float, digits: int) -> str:
    """With so many significant digits, trailing zeros among them."""
    return f"{value:z#.{digits}g}".replace(".e", "e").removesuffix(".")


def percent(risk: float) -> str:
    return "< 0.1%" if risk < 0.001 else "> 99.9%" if risk > 0.999 else f"{risk:.1%}"


def p_value(p: float, *, relation: bool = False) -> str:
    if p < 0.001:
        return "< 0.001"
    return f"= {number(p)}" if relation else number(p)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[object], last: str = ",", most: int = 5) -> str:
    """The first few names. `last` comes before the last one, if all are named."""
    if len(names) > most:
        return f"{', '.join(map(str, names[:most]))} and {len(names) - most:,} more"
    *others, final = map(str, names or [""])
    return f"{', '.join(others)}{last} {final}" if others else final
