"""What the cells of a column mean. Training and prediction read them by the same rules."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._wording import rows

# Not pandas' list, which would take the category "None" for a gap.
MISSING: tuple[str, ...] = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
MISSING += ("#NAME?", "#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#ERROR!")
MISSING += ("#UNKNOWN!", "#PYTHON!", "#GETTING_DATA", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!")
MISSING += ("#NOM?", "#NOMBRE!", "#¡VALOR!", "#¡DIV/0!", "#¡REF!", "#¿NOMBRE?", "#N/D", "Err:502")
MISSING += ("N.A.", "n.a.", "<NA>", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NV")
# These could be categories, so they are gaps only among numbers.
NO_NUMBER = frozenset([*MISSING, "-", "--", "–", "—", ".", "na", "Na", "NAN", "None", "none"])
NO_NUMBER |= {"missing", "Missing", "MISSING", "unknown", "Unknown", "nil"}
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


def read_categories(
    cells: pd.Series, known: Sequence[str] = ()
) -> tuple[np.ndarray, tuple[str, ...]]:
    """The sorted labels, and each cell's position among them: NaN where it is missing.

    A column takes `attrs["na_values"]` from its table. Labels that differ only in the kind of their
    spaces take one spelling, by preference a `known` one.
    """
    missing = missing_labels(cells.attrs.get("na_values"))
    codes, distinct = pd.factorize(cells)
    labels = [as_label(cell) for cell in distinct]
    if any(" " in label or not label.isascii() for label in [*labels, *known]):
        spelt = {_spaced(label): label for label in [*sorted(labels, reverse=True), *known]}
        exact = set(known)
        labels = [label if label in exact else spelt[_spaced(label)] for label in labels]
    levels = tuple(sorted(set(labels).difference(missing), key=_numbers_first))
    positions = {level: position for position, level in enumerate(levels)}
    # The code of a missing cell is -1, which picks the last entry.
    return np.array([*(positions.get(label, np.nan) for label in labels), np.nan])[codes], levels


def read_labels(cells: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """`read_categories`, except that among numbers a dash or the like is a gap."""
    codes, levels = read_categories(cells)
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


def _spaced(label: str) -> str:
    return label.replace("\xa0", " ").replace("\u202f", " ")


def _numbers_first(label: str) -> tuple[bool, float, str]:
    number = as_number(label)
    return number is None, number or 0.0, label
