"""Users' text on its way to a terminal or a spreadsheet, and pieces of the messages about it."""

import difflib
import re
from collections.abc import Iterable

# A signed number, a sign before plain words as in +ve, or signs alone as in ++ and +/-.
# None has the digits of a cell's address, the brackets of a call or an operator between operands.
_HARMLESS = re.compile(r"[+-](\d+(\.\d+)?(e[+-]?\d+)?|[^\W\d_]+( [^\W\d_]+)*|[+/-]*)")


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


_SHOWN = 10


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
