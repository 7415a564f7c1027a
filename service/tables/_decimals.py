"""Whether a point or a comma marks a table's decimals."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import rows
from gpq.service.tables._cells import NO_NUMBER, as_number

# A number that is a thousand times larger if its mark only groups the digits.
GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}
_DECIMAL = {mark: re.compile(rf"[+-]?\d*\{mark}\d+([eE][+-]?\d+)?") for mark in ".,"}
_SPELT_WITH = {
    mark: re.compile(
        rf"[+-]?(\d*\{mark}\d+([eE][+-]?\d+)?|[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d+)?)"
    )
    for mark, other in (".,", ",.")
}
_OTHER = {".": ",", ",": "."}
# A number whose digits the other mark groups, and that can be read in no other way.
_SURELY_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d+|\{other}\d{{3}})")
    for mark, other in _OTHER.items()
}
_SPACED = re.compile(r"[+-]?[1-9]\d{0,2}([ '’]\d{3})+([.,]\d+)?")
_WIDE = re.compile("[\uff01-\uff5e]+")
_CURRENCY = re.compile(r" ?[$€£¥₹] ?")
_NEGATIVE = re.compile(r"\((\d[\d.,'’ ]*)\)|(\d[\d.,'’ ]*)-")  # as in accounts
_MOST_GRADES = 10  # up to this many values such as 1, 2- and (3) are labels
_STARTS_AS_NUMBER = re.compile(r"\W{0,3}\d")


@dataclass(frozen=True)
class Spelling:
    """How a file spells its numbers."""

    decimal: str | None = None  # None if no number shows it
    is_given: bool = False  # by the user, which lets the other mark group thousands


@dataclass
class DecimalEvidence:
    """What the cells say of each mark."""

    certain: set[str] = field(default_factory=set)
    # The first cell that reads both ways, in a column that does not settle it, and its row.
    doubtful: dict[str, tuple[int, str]] = field(default_factory=dict)
    # The first such cell with a point in a column of whole numbers, as 1.500 among 900 and 750.
    among_whole: tuple[int, str] | None = None

    def add(self, column: Iterable[tuple[int, object]]) -> None:
        """Takes a column's rows and cells. One of words says nothing, even if it has a `1,2`."""
        cells = [(row, _plain(str(cell))) for row, cell in column]
        n_numbers = sum(bool(_STARTS_AS_NUMBER.match(cell)) for _, cell in cells)
        if 2 * n_numbers < sum(len(cell) > 0 for _, cell in cells) - 1:
            return
        for mark, pattern in _DECIMAL.items():
            found = [(row, cell) for row, cell in cells if pattern.fullmatch(cell)]
            is_grouped = any(_SURELY_GROUPED[mark].fullmatch(cell) for _, cell in cells)
            if is_grouped or any(not GROUPED[mark].fullmatch(cell) for _, cell in found):
                self.certain.add(mark)
            elif found:
                self.doubtful.setdefault(mark, found[0])
                if mark == "." and any(cell.lstrip("+-").isdigit() for _, cell in cells):
                    self.among_whole = self.among_whole or found[0]

    def spelling(self, first: str, separator: str, trained: Spelling, where: str) -> Spelling:
        """`first` is the mark of the first rows, and `trained` that of a model's training file."""
        # Semicolons come from places where a point groups thousands, whatever other columns do.
        is_open = separator == ";" and "," not in self.certain and not trained.is_given
        if self.among_whole and is_open:
            row, cell = self.among_whole
            raise _ambiguous(f"{where}, row {row}", cell)
        if trained.decimal and _OTHER[trained.decimal] not in self.certain:
            if trained.is_given or _OTHER[trained.decimal] not in self.doubtful:
                return trained
            if not self.certain:
                raise self._refusal(_OTHER[trained.decimal], where)
        if len(self.certain) == 2:
            if "," in self.doubtful:
                raise self._refusal(",", where)
            return Spelling(first)
        if self.certain:
            return Spelling(min(self.certain))
        if "," in self.doubtful:
            raise self._refusal(",", where)
        if "." in self.doubtful and separator == ";":
            raise self._refusal(".", where)
        return Spelling("." if self.doubtful else None)

    def _refusal(self, mark: str, where: str) -> InputError:
        row, cell = self.doubtful[mark]
        return _ambiguous(f"{where}, row {row}", cell)


def respelt(text: str, decimal: str) -> str:
    """A number as Python spells it. Other text stays as it is."""
    if not _SPELT_WITH[decimal].fullmatch(bare := text.strip()):
        return text
    return bare.replace(_OTHER[decimal], "").replace(decimal, ".")


def with_points(cells: pd.Series, spelling: Spelling, place: str | None) -> pd.Series:
    """Text cells, with their numbers spelt as Python does.

    Given a `place` to name, it refuses points that may group thousands.
    """
    mark, texts = spelling.decimal or ".", {cell: cell for cell in cells.dropna().unique()}
    written = [cell for cell in texts if isinstance(cell, str) and cell.strip() not in NO_NUMBER]
    plain = _plain_column(written, mark)
    texts |= plain
    is_sure = any(_SURELY_GROUPED[mark].fullmatch(texts[cell].strip()) for cell in written)
    if mark == "." and not (is_sure or spelling.is_given):
        return cells.map(texts) if plain else cells
    for cell in written:
        if place and not is_sure and GROUPED["."].fullmatch(texts[cell].strip()):
            raise _ambiguous(f"{place}, {rows(cells.index[cells == cell][:1])}", cell.strip())
        texts[cell] = respelt(texts[cell], mark)
    return cells.map(texts)


def _plain(text: str) -> str:
    """A number without wide digits, a currency or spaces in it, and with any minus in front."""
    # Not NFKC throughout, which would make 10² into 102.
    text = _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    text = _CURRENCY.sub("", " ".join(text.split())).replace("−", "-")
    if negative := _NEGATIVE.fullmatch(text):
        text = f"-{negative[1] or negative[2]}"
    return re.sub("[ '’]", "", text) if _SPACED.fullmatch(text) else text


def _plain_column(cells: Sequence[str], mark: str) -> dict[str, str]:
    """The cells that `_plain` changes, if that makes numbers of all. Labels stay as they are."""
    changed = {}
    for cell in cells:
        if as_number(respelt(text := _plain(cell), mark)) is None:
            return {}
        if text != cell.strip():
            changed[cell] = text
    are_grades = len(cells) <= _MOST_GRADES and any(
        _NEGATIVE.fullmatch(cell.strip()) and mark not in cell for cell in changed
    )
    currencies = {sign.strip() for cell in changed for sign in _CURRENCY.findall(cell)}
    return {} if are_grades or len(currencies) > 1 else changed


def _ambiguous(place: str, cell: str) -> InputError:
    return InputError(
        f"{place}: {cell!r} can be read with a decimal mark or with a thousands mark. "
        'Set `decimal` to "," or ".".'
    )
