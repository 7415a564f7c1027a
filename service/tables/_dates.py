"""Dates as spreadsheets and statistics programs save them → days. Nothing is guessed."""

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service.tables._cells import NO_NUMBER, as_number, holds_numbers, read_categories, recode

# A time of day, whose zone is ignored: follow-up is counted by the clock on the wall.
_CLOCK = re.compile(
    r"[t ,:]+(\d\d?):(\d\d)(?::(\d\d)([.,]\d+)?)? ?([ap]m)?"
    r" ?(?:z|utc|gmt|([+-])(\d\d):?(\d\d))?$"
)
_DURATION = re.compile(r"(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?) ?([ap]m)?")
_DECORATION = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|\b(of|de)\b")
# How each month's name starts in other European languages, where English differs.
_MONTHS = {
    "ene": "jan",
    "gen": "jan",
    "jän": "jan",
    "fév": "feb",
    "fev": "feb",
    "mär": "mar",
    "mrz": "mar",
    "mrt": "mar",
    "avr": "apr",
    "abr": "apr",
    "mai": "may",
    "mei": "may",
    "mag": "may",
    "juin": "jun",
    "giu": "jun",
    "juil": "jul",
    "lug": "jul",
    "aoû": "aug",
    "ago": "aug",
    "set": "sep",
    "okt": "oct",
    "ott": "oct",
    "out": "oct",
    "dez": "dec",
    "déc": "dec",
    "dic": "dec",
}
_NO_DAY = re.compile(
    r"(19|20)\d\d[-/m](0?[1-9]|1[0-2])|(0?[1-9]|1[0-2])[-/](19|20)\d\d"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/ ]?(19|20)?\d\d",
    re.IGNORECASE,
)
_PLAIN = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
# Days that any program's calendar gives to recent dates. Ages and years are below, seconds above.
_SERIALS = 3000, 80_000
_YEARS = 1700, 2098  # beyond them, a date such as 9999-12-31 stands for none
_DAY_ZERO = ("1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01")  # programs' empty dates
# These are placeholders too, but may be real, as days of birth.
_EPOCHS = ("1800-01-01", "1901-01-01", "1904-01-01", "1960-01-01", "1969-12-31", "1970-01-01")
_LONG_BEFORE = 5 * 365  # days
_SAMPLED_CELLS = 200
_FEWEST_SWAPPED = 5  # dates with a day of at most 12, which chance gives once in a hundred times
_AS_ISO = "Write the dates year first, as in 2020-12-31."


class _Dates(NamedTuple):
    """For each row, the days since 1970 by either order. NaN where it gives no date."""

    cells: pd.Series
    is_filled: np.ndarray
    day_first: np.ndarray
    month_first: np.ndarray
    is_plain: np.ndarray  # whether its spelling shows the order
    clock: np.ndarray  # as a share of the day

    def first(self, marked: np.ndarray) -> str:
        return _first(self.cells, marked)


def _first(cells: pd.Series, marked: np.ndarray) -> str:
    at = int(marked.argmax())
    return f"column {cells.name!r}, row {cells.index[at]}: {str(cells.iloc[at])[:60]!r}"


def holds_dates(cells: pd.Series) -> bool:
    """Whether most of its first cells are dates. Serial numbers do not count."""
    dates = _parse(cells.dropna().iloc[:_SAMPLED_CELLS])
    is_date = np.isfinite(dates.day_first) | np.isfinite(dates.month_first)
    return bool(2 * is_date.sum() > dates.is_filled.sum())


def holds_serials(cells: pd.Series) -> bool:
    return _serials(cells) is not None


def read_days(
    columns: Sequence[pd.Series], others: Iterable[pd.Series], where: str
) -> list[np.ndarray]:
    """Each column in days from one common day, with NaN for a gap.

    The table's `others` may show whether day or month comes first. Times of day count only if
    every column has them.
    """
    serials = [days for cells in columns if (days := _serials(cells)) is not None]
    if len(serials) == len(columns):
        return serials
    read = [_parse(cells) for cells in columns]
    for dates in read:
        _check_cells(dates, where)
    is_day_first = _is_day_first(read, others, where)
    has_clock = all(dates.clock.any() for dates in read if dates.is_filled.any())
    return [(d.day_first if is_day_first else d.month_first) + has_clock * d.clock for d in read]


def read_seconds(cells: pd.Series, others: Iterable[pd.Series], where: str) -> np.ndarray | None:
    """Dates or h:mm:ss as seconds that have passed, with NaN for a gap. None for other cells."""
    if not holds_dates(cells):
        return None if holds_numbers(cells) else _durations(cells, where)
    codes, labels = read_categories(cells)
    rest = []  # what `read_days` leaves out: parts of a second, and the zone
    for clock in (_CLOCK.search(label.lower()) for label in labels):
        part, sign, hours, minutes = clock.group(4, 6, 7, 8) if clock else [None] * 4
        ahead = int(f"{sign}1") * _seconds(hours or "0", minutes or "0", None, None) if sign else 0
        rest.append(_seconds("0", "0", part, None) - ahead)
    (days,) = read_days([cells], others, where)
    return (86_400 * days).round() + recode(codes, rest)


def _durations(cells: pd.Series, where: str) -> np.ndarray | None:
    codes, labels = read_categories(cells)
    found = [_DURATION.fullmatch(label.lower()) for label in labels]
    if not any(found):
        return None
    is_bad = [not m and label not in NO_NUMBER for m, label in zip(found, labels, strict=True)]
    if (bad := recode(codes, [*map(float, is_bad)]) == 1).any():
        raise InputError(
            f"{where}: {_first(cells, bad)} is not h:mm:ss, as others are. Correct it."
        )
    seconds = (86_400 * int(m[1] or 0) + _seconds(*m.groups()[1:]) if m else np.nan for m in found)
    return recode(codes, list(seconds))


def check_has_days(cells: pd.Series, where: str) -> None:
    """Refuses dates such as 2018-11."""
    if holds_numbers(cells):
        return
    months = [cell for cell in cells.dropna().unique() if _NO_DAY.fullmatch(str(cell).strip())]
    if months:
        raise InputError(
            f"{where}: {_first(cells, cells.isin(months).to_numpy())} is a date without a day. "
            "Add one, such as the 15th in 2020-12-15, or give the time as a number of months."
        )


def check_follow_up(
    cells: Mapping[str, pd.Series], days: Mapping[str, np.ndarray], origin: str, where: str
) -> None:
    """Refuses possible dates that only stand for none. The `days` are from `read_days`."""
    if holds_serials(cells[origin]):
        return
    start = np.floor(days[origin])
    is_epoch = np.isin(start, np.array(_EPOCHS, "datetime64[D]").astype(float))
    if len(others := start[~is_epoch & ~np.isnan(start)]):
        early = is_epoch & (others.min() - start > max(_LONG_BEFORE, np.ptp(others) / 2))
        if early.any():
            raise InputError(
                f"{where}: {_first(cells[origin], early)} is long before the other dates, and "
                "programs write it for a missing one. Correct or empty such cells."
            )
    after = (np.datetime64("today") + 2).astype(float)  # in any time zone
    if (start >= after).any():  # all dates were shifted, to hide who the subjects are
        return
    for name, ends in days.items():
        if (late := ends >= after).any():
            raise InputError(
                f"{where}: {_first(cells[name], late)} is in the future. Give the date on which "
                "the subject was last seen, or empty the cell."
            )


def _serials(cells: pd.Series) -> np.ndarray | None:
    """Programs count from different days, so these can be compared only with each other."""
    codes, labels = read_categories(cells)
    numbers = [np.nan if label in NO_NUMBER else as_number(label) for label in labels]
    if any(number is None or number < _SERIALS[0] or number > _SERIALS[1] for number in numbers):
        return None
    return recode(codes, np.array(numbers, float))


def _parse(cells: pd.Series) -> _Dates:
    codes, labels = read_categories(cells)
    parts = [_split(label) for label in labels]
    of_day, days = pd.factorize(pd.Series([day for day, _ in parts], dtype=str))
    plain, day_first, month_first = (
        recode(codes, _days(days, formats)[of_day])
        for formats in (_PLAIN, _DAY_FIRST, _MONTH_FIRST)
    )
    is_plain = np.isfinite(plain)
    return _Dates(
        cells,
        recode(codes, [label not in NO_NUMBER for label in labels]) == 1,
        np.where(is_plain, plain, day_first),
        np.where(is_plain, plain, month_first),
        is_plain,
        np.nan_to_num(recode(codes, [clock for _, clock in parts])),
    )


def _split(label: str) -> tuple[str, float]:
    """The date's three parts with spaces between them, and the time as a share of the day."""
    text, seconds = label.lower(), 0.0
    if clock := _CLOCK.search(text):
        text, seconds = text[: clock.start()], _seconds(*clock.group(1, 2, 3, 5))
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", _DECORATION.sub("", text))
    parts = [
        part if part.isdigit() else _MONTHS.get(part[:4]) or _MONTHS.get(part[:3], part[:3])
        for part in re.findall(r"\d+|[^\W\d_]+", text)
    ]
    return " ".join(parts) if len(parts) == 3 else "", seconds / 86_400


def _seconds(hours: str, minutes: str, seconds: str | None, half: str | None) -> float:
    hour = int(hours) % 12 + 12 * (half == "pm") if half else int(hours)
    return 3600 * hour + 60 * int(minutes) + float((seconds or "0").replace(",", "."))


def _days(texts: pd.Index, formats: Sequence[str]) -> np.ndarray:
    days, next_year = np.full(len(texts), np.nan), datetime.date.today().year + 1
    for spelling in formats:
        dates = pd.to_datetime(texts, format=spelling, errors="coerce")
        if "%y" in spelling:  # a year of two digits lies in the past
            dates = dates.where(dates.year <= next_year, dates - pd.DateOffset(years=100))
        is_real = (dates.year >= _YEARS[0]) & (dates.year <= _YEARS[1])
        is_real &= ~dates.isin(pd.to_datetime(_DAY_ZERO))
        found = dates.to_numpy("datetime64[D]").astype(float)
        days = np.where(np.isnan(days) & is_real, found, days)
    return days


def _check_cells(dates: _Dates, where: str) -> None:
    check_has_days(dates.cells, where)
    if (bad := dates.is_filled & np.isnan(dates.day_first) & np.isnan(dates.month_first)).any():
        fix = "Correct the cell, as in 2020-12-31, or empty it."
        if as_number(str(dates.cells[bad].iloc[0])) is not None:
            fix = "Format the cells as dates, or remove `origin` if the target is a time already."
        raise InputError(f"{where}: {dates.first(bad)} is not a possible date. {fix}")
    # A spreadsheet that expects the other order converts the dates that it can, and swaps them.
    converted = pd.to_datetime(np.unique(dates.day_first[dates.is_plain]), unit="D")
    is_text = dates.is_filled & ~dates.is_plain
    if is_text.any() and len(converted) >= _FEWEST_SWAPPED and converted.day.max() <= 12:
        raise InputError(
            f"{where}: {dates.first(dates.is_plain)} is spelt unlike {dates.first(is_text)}, and "
            "no such date has a day above 12, so a spreadsheet may have swapped day and month. "
            f"Check them against their source. {_AS_ISO}"
        )


def _is_day_first(read: Sequence[_Dates], others: Iterable[pd.Series], where: str) -> bool:
    shown = _orders_shown(read)
    if len(shown) == 2:
        raise InputError(
            f"{where}: {shown[True]} has the day first, but {shown[False]} has the month first. "
            f"Correct the one that is wrong. {_AS_ISO}"
        )
    doubtful = [d.first(both) for d in read if (both := abs(d.day_first - d.month_first) > 0).any()]
    if doubtful and not shown:
        shown = _orders_shown(_parse(cells) for cells in others if holds_dates(cells))
    if doubtful and len(shown) != 1:
        raise InputError(
            f"{where}: {doubtful[0]} can be read with the day or the month first, and no other "
            f"date settles it. {_AS_ISO}"
        )
    return True in shown


def _orders_shown(read: Iterable[_Dates]) -> dict[bool, str]:
    """By whether the day is first: a cell that can be read in that order only."""
    shown: dict[bool, str] = {}
    for dates in read:
        has_day, has_month = np.isfinite(dates.day_first), np.isfinite(dates.month_first)
        for is_day_first, marked in (True, has_day & ~has_month), (False, has_month & ~has_day):
            if marked.any():
                shown.setdefault(is_day_first, dates.first(marked))
    return shown
