"""What the cells of a column mean. Training and prediction read them by the same rules."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import rows
from gpq.service.tables._names import tidy

# Not pandas' list, which would take the category "None" for a gap.
MISSING: tuple[str, ...] = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
MISSING += ("#NAME?", "#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#ERROR!")
MISSING += ("#UNKNOWN!", "#PYTHON!", "#GETTING_DATA", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!")
MISSING += ("#NOM?", "#NOMBRE!", "#¡VALOR!", "#¡DIV/0!", "#¡REF!", "#¿NOMBRE?", "#N/D", "Err:502")
MISSING += ("N.A.", "n.a.", "<NA>", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NV")
# As the cancer registries TCGA and GDC write them.
MISSING += ("'--", "[Not Available]", "[Not Applicable]", "[Not Evaluated]", "[Unknown]")
MISSING += ("[Discrepancy]", "[Pending]")
# These could be categories, so they are gaps only among numbers.
_NO_NUMBER_WORDS = (
    *("na", "nan", "none", "nil", "missing", "unknown"),
    *("not available", "not applicable", "not reported", "not recorded"),
)
NO_NUMBER = frozenset([*MISSING, "-", "--", "---", "–", "—", "."]) | {
    spell(word)
    for word in _NO_NUMBER_WORDS
    for spell in (str.lower, str.upper, str.title, str.capitalize)
}
TRUTH_KEYS = {"true": "1", "false": "0"}
# One or two letters, or a genotype such as AaBb. Their case may be what tells them apart.
_CASE_MAY_COUNT = re.compile(r"[a-z]{1,2}|(([a-z])\2)+")
_SHORT_WORDS = ({"m", "f", "w"}, {"y", "n"}, {"t", "f"}, {"l", "r"}, {"i", "ii", "iii", "iv", "v"})
# Stricter than float(), which reads "1_2" as 12.
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)


def as_number(text: str) -> float | None:
    text = text.replace("−", "-")
    return float(text) if _NUMBER.fullmatch(text) else None


def as_label(cell: object) -> str:
    """One spelling for a category, whichever type its column was parsed as: 5.0 is "5"."""
    text = unicodedata.normalize("NFC", str(cell).strip())
    if text.isascii() and text.isdigit():
        return text.lstrip("0") or "0"
    if (number := as_number(text)) is not None:
        return repr(number + 0.0).removesuffix(".0")
    return text.lower() if text.lower() in ("true", "false") else text


def holds_numbers(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def has_lost_digits(cells: pd.Series) -> bool:
    """Whether the cells are floats too large to tell whole numbers apart, as long ids need."""
    return cells.dtype.kind == "f" and bool((np.abs(cells.to_numpy()) >= 2.0**53).any())


def missing_labels(na_values: Sequence[str] | None) -> tuple[str, ...]:
    """The labels that mean missing. An empty cell always does."""
    if na_values is None:
        return MISSING
    with_points = (re.sub(r"^(-?\d+),(\d{1,2})$", r"\1.\2", code) for code in na_values)
    return ("", *dict.fromkeys(map(as_label, [*na_values, *with_points])))


def category_key(label: str) -> str:
    """What the spellings of a category share: `South.` is `south`, `+3` is `3`, `true` is `1`."""
    label = as_label(unicodedata.normalize("NFKC", tidy(label)))
    return TRUTH_KEYS.get(label, label.lower().removesuffix(".") or label)


def unique_keys(known: Sequence[str]) -> dict[str, str]:
    """Each `category_key` that only one of the categories has → that category."""
    keys = [category_key(level) for level in known]
    counts = Counter(keys)
    return {key: level for key, level in zip(keys, known, strict=True) if counts[key] == 1}


def find_category(label: object, known: Sequence[str]) -> str:
    """The known category that a user's label means. If there is none, the label."""
    text = str(label).strip()
    return _as_known([text], known).get(text, text)


def read_categories(
    cells: pd.Series, known: Sequence[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The sorted labels, and each cell's position among them: NaN where it is missing.

    A column takes `attrs["na_values"]` from its table. The spellings of a category become one
    label, by preference a `known` one.
    """
    missing = set(missing_labels(cells.attrs.get("na_values")))
    codes, distinct = pd.factorize(cells)
    if holds_numbers(cells):
        # A number has lost its spelling, so it cannot choose between the known 038 and 38.
        alike = defaultdict(list)
        for level in known:
            alike[category_key(level)].append(level)
        labels = [" or ".join(alike.get(label, [label])) for label in map(as_label, distinct)]
    else:
        texts = [_as_text(cell) for cell in distinct]
        counts = Counter[str]()
        for text, count in zip(texts, np.bincount(codes[codes >= 0]).tolist(), strict=True):
            counts[text] += count
        present = [text for text in counts if as_label(text) not in missing]
        spelt = _as_known(present, known)
        new = _merged({text: counts[text] for text in present if text not in spelt})
        # Beside the known 038 and 38, the text 0038 must not become either.
        taken = set(known)
        spelt |= {text: text if label in taken else label for text, label in new.items()}
        labels = [spelt.get(text, "") for text in texts]
    levels = tuple(sorted(set(labels).difference(missing), key=_numbers_first))
    positions = {level: position for position, level in enumerate(levels)}
    # The code of a missing cell is -1, which picks the last entry.
    return np.array([*(positions.get(label, np.nan) for label in labels), np.nan])[codes], levels


def _as_text(cell: object) -> str:
    return unicodedata.normalize("NFC", cell.strip()) if isinstance(cell, str) else as_label(cell)


def _as_known(texts: Sequence[str], known: Sequence[str]) -> dict[str, str]:
    """An exact match comes first. Case or numeric value decide only if they leave one category."""
    if not known:
        return {}
    exact = {tidy(level): level for level in known} | {level: level for level in known}
    by_key = unique_keys(known)
    found = {t: exact.get(t) or exact.get(tidy(t)) or by_key.get(category_key(t)) for t in texts}
    return {text: level for text, level in found.items() if level}


def _merged(counts: Mapping[str, int]) -> dict[str, str]:
    """Each spelling → its category's label, which is the most common spelling."""
    alike = defaultdict(list)
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        alike[category_key(text)].append(text)
    if alike.keys() <= {"0", "1"} and any(text.lower() in TRUTH_KEYS for text in counts):
        return {text: word for word, key in TRUTH_KEYS.items() for text in alike.get(key, ())}
    is_plain = any(words.issuperset(alike) for words in _SHORT_WORDS)
    # Where all are whole numbers, 5.0 is only how a program wrote 5.
    is_whole = not any("." in key for key in alike)
    labels = {}
    for key, spellings in alike.items():
        first: dict[str, str] = {}
        for text in spellings:
            if len(spellings) == 1 or key in ("no", "ok"):
                mark = key
            elif as_number(text) is not None:
                mark = text.removeprefix("+").replace("−", "-")
                mark = re.sub(r"\.0*$", "", mark) if is_whole else mark
            elif not is_plain and _CASE_MAY_COUNT.fullmatch(key):
                mark = tidy(text).removesuffix(".")
            else:
                mark = key
            labels[text] = first.setdefault(mark, text)
        if len(first) == 1:
            labels |= dict.fromkeys(spellings, as_label(spellings[0]))
    return labels


def alike_but_for_case(levels: Sequence[str]) -> list[str]:
    """The categories that `read_categories` kept apart because their case may mean something."""
    counts = Counter(map(category_key, levels))
    return [lv for lv in levels if counts[category_key(lv)] > 1 and as_number(lv) is None]


def read_labels(cells: pd.Series, known: Sequence[str] = ()) -> tuple[np.ndarray, tuple[str, ...]]:
    """`read_categories`, except that among numbers a dash or the like is a gap."""
    codes, levels = read_categories(cells, known)
    kept = tuple(level for level in levels if level not in NO_NUMBER)
    if len(kept) < 2 or any(as_number(level) is None for level in kept):
        return codes, levels
    # Numbers sort first, so the gaps' codes are the last.
    return np.where(codes < len(kept), codes, np.nan), kept


def read_numbers(cells: pd.Series, where: str, fix: str = "Correct the cell.") -> np.ndarray:
    """Finite numbers, with NaN where a cell is missing."""
    if holds_numbers(cells):
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        if na_values := cells.attrs.get("na_values"):
            gaps = np.array([as_number(code) for code in missing_labels(na_values)], np.float64)
            values = np.where(np.isin(values, gaps), np.nan, values)
    else:
        codes, levels = read_categories(cells)
        numbers = np.array([as_number(level) for level in levels], dtype=np.float64)
        is_word = np.isnan(numbers) & np.array([level not in NO_NUMBER for level in levels], bool)
        if (words := np.isin(codes, np.flatnonzero(is_word))).any():
            raise InputError(
                f"{where}: column {cells.name!r}, {rows(cells.index[words][:1])}: "
                f"{str(cells[words].iloc[0])[:60]!r} is not a number. {fix}"
            )
        values = recode(codes, numbers)
    if (infinite := np.isinf(values)).any():
        raise InputError(
            f"{where}: column {cells.name!r} is infinite in {rows(cells.index[infinite])}. "
            "Correct or empty those cells."
        )
    return values


def recode(codes: np.ndarray, replacements: np.ndarray | list[float]) -> np.ndarray:
    """replacements[code] for each code; NaN stays NaN."""
    return np.append(replacements, np.nan)[np.nan_to_num(codes, nan=-1).astype(np.intp)]


def in_order(codes: np.ndarray, levels: Sequence[str], order: Sequence[str]) -> np.ndarray:
    """Positions among the `levels` → positions in `order`, which has them all."""
    positions = {level: float(position) for position, level in enumerate(order)}
    return recode(codes, [positions[level] for level in levels])


def _numbers_first(label: str) -> tuple[bool, float, str]:
    number = as_number(label)
    return number is None, number or 0.0, label


_MAX_UNDECLARED_LEVELS = 100
_MIN_IDS = 10
# Such as "1,5", "<0.01" and "12 kg".
_LIKE_A_NUMBER = re.compile(r"\W{0,3}\d[\d.,/' ]*([eE][+-]?\d+)?(\D*|\s*[-±+(].*|.*[/^].*)")
# Categories such as "<=20", "20-50", "50+", "1-2 cm" and "2nd".
_UNIT = r"( ?[a-zA-Z]{1,6})?"
_BAND = re.compile(rf"\d[\d.]* ?[-–] ?\d[\d.]*{_UNIT}|\d+(st|nd|rd|th)")
_BAND_OR_BOUND = re.compile(rf"{_BAND.pattern}|([<>≤≥]=? ?\d[\d.]*|\d[\d.]*\+){_UNIT}")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?!\d)|\d\d?:\d\d|(\d\d?\W*)?{_MONTH}\W+\d"
    rf"|\d\d?{_MONTH}\d\d",
    re.IGNORECASE,
)
_MOST_MIXED_LABELS = 12
_ROWS_FOR_A_LABEL = 5  # on average; with fewer, the words may as well be slips among numbers
_MISSPELT_NUMBER = re.compile(r"[+-]?\d[\d.' ]*,[\d.,]*")
_PAST_LIMIT = re.compile(
    r"[<>≤≥]=?\s*([-\d.,]+(e[+-]?\d+)?|[a-z]{2,4})|n\.?d\.?|b[dq]l|bl[dq]|l?lo[dq]", re.IGNORECASE
)


def are_dates(levels: Sequence[str]) -> bool:
    return 2 * sum(bool(_DATE.match(level)) for level in levels) > len(levels)


def are_numbers(codes: np.ndarray, levels: Sequence[str]) -> bool:
    """Whether the categories were meant as numbers, well spelt or not."""
    if any(map(_BAND.fullmatch, levels)) and all(map(_BAND_OR_BOUND.fullmatch, levels)):
        return False
    if _are_mixed_labels(codes, levels):
        return False
    words = [level for level in levels if level not in NO_NUMBER]
    is_number = [bool(_LIKE_A_NUMBER.fullmatch(w)) or as_number(w) is not None for w in words]
    return 2 * sum(is_number) >= len(words) > 0


def _are_mixed_labels(codes: np.ndarray, levels: Sequence[str]) -> bool:
    """A few labels, such as the stages 1, 2, 3 and 3b, of which every word is used repeatedly."""
    if len(levels) > min(_MOST_MIXED_LABELS, len(codes) / _ROWS_FOR_A_LABEL):
        return False
    words = {
        level: int(np.count_nonzero(codes == code))
        for code, level in enumerate(levels)
        if as_number(level) is None and level not in NO_NUMBER
    }
    has_numbers = any(as_number(level) is not None for level in levels)
    is_repeated = min(words.values(), default=0) > has_numbers
    return is_repeated and not any(map(_MISSPELT_NUMBER.fullmatch, words))


def are_ids(levels: Sequence[str], n_rows: int) -> bool:
    return len(levels) > min(_MAX_UNDECLARED_LEVELS, max(_MIN_IDS, n_rows / 2))


def past_limits(levels: Sequence[str]) -> list[str]:
    """Among numbers, the cells such as `<0.6` that only say that a value was not measurable."""
    found = [level for level in levels if _PAST_LIMIT.fullmatch(level)]
    return found if any(as_number(level) is not None for level in levels) else []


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
            raise _ambiguous(where, *self.among_whole)
        if trained.decimal and _OTHER[trained.decimal] not in self.certain:
            if trained.is_given or _OTHER[trained.decimal] not in self.doubtful:
                return trained
            if not self.certain:
                raise _ambiguous(where, *self.doubtful[_OTHER[trained.decimal]])
        if len(self.certain) == 1:
            return Spelling(min(self.certain))
        if "," in self.doubtful:
            raise _ambiguous(where, *self.doubtful[","])
        if self.certain:
            return Spelling(first)
        if "." in self.doubtful and separator == ";":
            raise _ambiguous(where, *self.doubtful["."])
        return Spelling("." if self.doubtful else None)


def _respelt(text: str, decimal: str) -> str:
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
            raise _ambiguous(place, cells.index[cells == cell][0], cell.strip())
        texts[cell] = _respelt(texts[cell], mark)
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
        if as_number(_respelt(text := _plain(cell), mark)) is None:
            return {}
        if text != cell.strip():
            changed[cell] = text
    are_grades = len(cells) <= _MOST_GRADES and any(
        _NEGATIVE.fullmatch(cell.strip()) and mark not in cell for cell in changed
    )
    currencies = {sign.strip() for cell in changed for sign in _CURRENCY.findall(cell)}
    return {} if are_grades or len(currencies) > 1 else changed


def _ambiguous(place: str, row: int, cell: str) -> InputError:
    return InputError(
        f"{place}, row {row}: {cell!r} can be read with a decimal mark or with a thousands mark. "
        'Set `decimal` to "," or ".".'
    )
