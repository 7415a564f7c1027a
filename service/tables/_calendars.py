"""The numbers that SPSS, Stata and SAS show as dates or times → text, by the format's family."""

import re
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

_DAY = 86_400  # seconds
_MOST_DAYS = 1e7  # keeps damaged cells from overflowing; they are no possible dates either way


class _Calendar(NamedTuple):
    formats: str  # a pattern for the start of the format
    unit: Literal["seconds", "clock", "days", "weeks", "months"]
    size: float = 1  # of one step, in that unit
    zero: str = "1960-01-01"


_WIDTH = r"\d*\.?\d*$"
# The first that matches counts. Stata's years and SPSS's MONTH and WKDAY are plain numbers.
_CALENDARS = {
    "Stata": (
        _Calendar(r"%-?t[cC](?=.*[Hh])(?:[HhMSsAaPp]|(?<=[aApP.])m|mm|\W|_)+$", "clock", 1e-3),
        _Calendar(r"%-?t[cC]", "seconds", 1e-3),
        _Calendar(r"%-?t?d", "days"),
        _Calendar(r"%-?tw", "weeks"),
        _Calendar(r"%-?tm", "months"),
        _Calendar(r"%-?tq", "months", 3),
        _Calendar(r"%-?th", "months", 6),
    ),
    "SPSS": (
        _Calendar(rf"[DM]?TIME{_WIDTH}", "clock"),
        _Calendar(rf"(DATETIME|YMDHMS){_WIDTH}", "seconds", zero="1582-10-14"),
        _Calendar(rf"([AEJS]?DATE|(Q|MO|WK)YR){_WIDTH}", "days", 1 / _DAY, "1582-10-14"),
    ),
    "SAS": (
        _Calendar(
            rf"(?i)(TIME(AMPM)?|HHMM|MMSS|HOUR|TOD|NLTIM(E|AP)|(B|E|IS)8601(T[MZX]|LZ)){_WIDTH}",
            "clock",
        ),
        _Calendar(
            r"(?i)(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM[A-Z]*"
            rf"|[A-Z]{{3}}DFDT|(B|E|IS)8601(D[NTXZ]|LX)){_WIDTH}",
            "seconds",
        ),
        _Calendar(
            r"(?i)(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(WEEK|WORD)DAT[EX]"
            r"|MONYY|YYMON|JULIAN|JULDAY|(YY)?WEEK[UVW]|YEAR|QTRR?|MONTH|(WEEK)?DAY|(MON|DOW)NAME"
            r"|MINGUO|NENGO|NLDATE[A-Z]*|[A-Z]{3}DF(D[DEN]|DWN|M[NY]|W[DK]X)"
            rf"|(B|E|IS)8601DA){_WIDTH}",
            "days",
        ),
    ),
}


def calendar_of(program: str, shown_as: str) -> _Calendar | None:
    """None if the format is not one of dates or times."""
    return next((c for c in _CALENDARS[program] if re.match(c.formats, shown_as)), None)


def as_dates(cells: pd.Series, calendar: _Calendar) -> pd.Series:
    """A week or a longer period becomes its first day."""
    filled = cells.dropna()
    texts = _texts(filled.to_numpy(float), calendar)
    return pd.Series(texts, filled.index, "str").reindex(cells.index)


def _texts(numbers: np.ndarray, calendar: _Calendar) -> list[str]:
    most = _MOST_DAYS * (_DAY if calendar.unit in ("seconds", "clock") else 1)
    steps = np.floor((numbers * calendar.size).clip(-most, most).round(6)).astype(np.int64)
    zero = np.datetime64(calendar.zero)
    match calendar.unit:
        case "clock":
            return [f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}" for s in steps.tolist()]
        case "seconds":
            moments = zero.astype("datetime64[s]") + steps
            return [text.replace("T", " ") for text in moments.astype(str).tolist()]
        case "days":
            days = zero + steps
        case "weeks":  # every year has 52, and the last is longer
            days = (zero.astype("datetime64[Y]") + steps // 52).astype(zero.dtype) + steps % 52 * 7
        case "months":
            days = (zero.astype("datetime64[M]") + steps).astype(zero.dtype)
    return days.astype(str).tolist()
