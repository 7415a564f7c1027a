"""The files of SPSS, Stata and SAS → a table, with their value labels, missing codes and dates."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service.tables._cells import as_label, holds_numbers
from gpq.service.tables._files import MAX_CELLS, check_bytes, check_shape
from gpq.service.tables._names import ByColumn, distinct
from gpq.service.tables._value_labels import Labelled

# By suffix: the program, and pyreadstat's function.
PROGRAMS = {
    ".sav": ("SPSS", "read_sav"),
    ".zsav": ("SPSS", "read_sav"),
    ".dta": ("Stata", "read_dta"),
    ".sas7bdat": ("SAS", "read_sas7bdat"),
    ".xpt": ("SAS transport", "read_xport"),
}
_SECONDS, _BYTES_A_SECOND = 60, 100_000  # far more time than reading takes; damage can hang it
_XPT_RECORD = 80  # bytes; the format states no number of rows, so only this shows a cut


def read_labelled(path: Path, encoding: str | None) -> pd.DataFrame:
    """The codes as they are stored, with their labels in `attrs["stored_labels"]`."""
    catalog, program = _catalog(path), PROGRAMS[path.suffix.lower()][0]
    columns, meta = _read(path, catalog, encoding)
    notes = [f"took the value labels from {catalog.name}"] if catalog else []
    table, by_column = {}, ByColumn()
    for name, (stored, values) in zip(distinct(columns, notes), columns.items(), strict=True):
        cells = _as_cells(values, meta["types"].get(stored)).rename(name)
        labels = _labels(dict(meta["labels"].get(stored, ())), holds_numbers(cells))
        calendar = _calendar_of(program.split()[0], meta["formats"].get(stored) or "")
        if calendar and holds_numbers(cells):
            cells = _as_dates(Labelled(cells, labels, None, notes).as_amounts(), calendar)
        elif labels:
            by_column[name] = labels
        table[name] = cells
    frame = pd.DataFrame(table)
    frame.index += 1
    frame = frame.dropna(how="all")
    frame.attrs = {"first_row": 1, "read_as": [program], "notes": notes, "stored_labels": by_column}
    return frame


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    if not PROGRAMS[path.suffix.lower()][0].startswith("SAS"):
        return None
    beside = {file.name.lower(): file for file in path.parent.iterdir()}
    return beside.get(f"{path.stem.lower()}.sas7bcat") or beside.get("formats.sas7bcat")


def _read(path: Path, catalog: Path | None, encoding: str | None) -> tuple[Any, Any]:
    """The cells by column, with every kind of missing value as None or NaN, and the metadata."""
    (program, reader), size = PROGRAMS[path.suffix.lower()], path.stat().st_size
    check_bytes(str(path), size)
    request: dict[str, Any] = {
        "reader": reader,
        "path": str(path),
        "catalog": catalog and str(catalog),
    }
    request |= {"most_cells": MAX_CELLS, "encoding": encoding}
    try:
        answer = json.loads(
            subprocess.run(
                [sys.executable, "-P", str(Path(__file__).with_name("_readstat.py"))],
                input=json.dumps(request).encode(),
                capture_output=True,
                check=True,
                timeout=_SECONDS + size / _BYTES_A_SECOND,
            ).stdout
        )
    except subprocess.SubprocessError:
        answer = "it is damaged"
    if not isinstance(answer, str):
        columns, meta = answer
        n_rows = max(map(len, columns.values())) if columns else 0
        check_shape(str(path), max(n_rows, meta["n_rows"]), meta["n_columns"])
        if n_rows >= meta["n_rows"] and not (reader == "read_xport" and size % _XPT_RECORD):
            return columns, meta
        answer = "it is cut short"
    both = f", or its labels in {catalog.name} are not" if catalog else ""
    fix = "Set `encoding`, as in cp1252." if re.search("(en|de)cod", answer) else "Save it again."
    raise InputError(f"{path} is no readable {program} file{both}: {answer.rstrip('.')}. {fix}")


def _as_cells(values: Sequence[Any], stored_as: str | None) -> pd.Series:
    """As they would be read from the same table in a text file."""
    cells = pd.Series(values, dtype=object)
    if pd.api.types.infer_dtype(cells) not in (
        "floating",
        "integer",
        "mixed-integer-float",
        "empty",
    ):
        texts = cells.astype("str")
        return texts.mask(texts.str.strip() == "")
    numbers = cells.to_numpy(np.float64, na_value=np.nan)
    if stored_as == "float":  # Stata's default has seven digits, and 0.1 is not 0.10000000149
        numbers = numbers.astype(np.float32).astype(str).astype(np.float64)
    is_whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
    return pd.Series(numbers.astype(np.int64) if is_whole else numbers)


def _labels(stored: Mapping[Any, str], of_numbers: bool) -> dict[str, str]:
    """By code, in their order. Letters among numbers are the missing values of Stata and SAS."""
    codes = sorted(code for code in stored if isinstance(code, str) != of_numbers and code == code)
    return {
        as_label(code) if of_numbers else code.strip(): stored[code].strip()
        for code in codes
        if stored[code].strip()
    }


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


def _calendar_of(program: str, shown_as: str) -> _Calendar | None:
    """None if the format is not one of dates or times."""
    return next((c for c in _CALENDARS[program] if re.match(c.formats, shown_as)), None)


def _as_dates(cells: pd.Series, calendar: _Calendar) -> pd.Series:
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
