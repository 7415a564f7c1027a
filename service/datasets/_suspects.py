"""What a column of text holds: dates, ids, categories, or numbers with slips among them."""

import re
from collections.abc import Sequence

import numpy as np

from gpq.service.datasets._cells import NO_NUMBER, as_number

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
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?!\d)|\d\d?:\d\d|(\d\d?\W*)?{_MONTH}\W+\d", re.IGNORECASE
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
