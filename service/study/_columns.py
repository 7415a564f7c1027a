"""A column's profile and unit, and whether it holds codes in place of amounts, or no values."""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine._units import read_unit
from gpq.service._text import listing, rows, unknown
from gpq.service.study._dataset import Dataset
from gpq.service.tables._cells import (
    are_dates,
    are_ids,
    are_numbers,
    as_label,
    category_key,
    holds_numbers,
    past_limits,
    read_labels,
    read_numbers,
)
from gpq.service.tables._names import is_unit

_FIRST_ROWS = 1000  # they rule most things out, and spare a pass over a long table


def ranked(values: np.ndarray) -> np.ndarray:
    """Ranks down each column, with ties averaged. SciPy's would cost `gpq fit` a long import."""
    return pd.DataFrame(values).rank().to_numpy(copy=True).reshape(values.shape)


def words_of(name: str) -> list[str]:
    """In lower case, and without a unit in brackets after a space."""
    name = re.sub(r"\s+[\[(].*[\])]$", "", name).replace("+/-", "±")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+|±", name.lower())


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    cells: pd.Series

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.name)

    @cached_property
    def phrase(self) -> str:
        return " ".join(self.words)

    def has_word(self, words: Collection[str]) -> bool:
        return any(word in words for word in self.words)

    @cached_property
    def is_text(self) -> bool:
        """False also for numbers with a slip among them, which reading them will point out."""
        return not (holds_numbers(self.cells) or are_numbers(*self._categories))

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """With NaN for a gap. None unless every other cell is a number."""
        if self.is_text:
            return None
        try:
            return read_numbers(self.cells, "")
        except InputError:
            return None

    @cached_property
    def is_whole(self) -> bool:
        if (numbers := self.numbers) is None:
            return False
        return not ((numbers[:_FIRST_ROWS] % 1 > 0).any() or (numbers % 1 > 0).any())

    @property
    def labels(self) -> tuple[str, ...]:
        return self._categories[1]

    @cached_property
    def codes(self) -> np.ndarray:
        """Each cell's position among the sorted distinct values, or -1 for a gap."""
        if holds_numbers(self.cells) and self.numbers is not None:
            return pd.factorize(self.numbers, sort=True)[0]
        return np.nan_to_num(self._categories[0], nan=-1).astype(np.intp)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows have each distinct value."""
        return np.bincount(self.codes[self.codes >= 0])

    @cached_property
    def gaps(self) -> np.ndarray:
        return self.codes < 0 if self.numbers is None else np.isnan(self.numbers)

    def has_at_most(self, n_values: int) -> bool:
        if self.numbers is not None and len(pd.unique(self.numbers[:_FIRST_ROWS])) > n_values + 1:
            return False
        return len(self.counts) <= n_values

    @cached_property
    def _categories(self) -> tuple[np.ndarray, tuple[str, ...]]:
        return read_labels(self.cells)


_NAMED_AS_CODE = re.compile(r"(.* )?(code|icd|icd ?\w{1,2}|drg|cpt|opcs|zip|postcode)( ?\d+)?")
_NAMED_AS_DIAGNOSIS = re.compile(r"\b(icd|dx|diag|code)")
_MOST_CODES = 100
_PADDED = re.compile(r"0\d\d+(\.\d+)?")
_LIKE_ICD_9 = re.compile(r"\d{3}(\.\d\d?)?")
_MISSING_CODE = re.compile(r"-9+(\.9+)?|-?(99+[6-9]|888+|777+)(\.9+)?")
# These stand for missing in some tables, and are measurements in others.
_DOUBTFUL_CODE = re.compile(r"-([1-8]|[1-9]00+)|-?(77|88|9[7-9])(\.9+)?")
_FEWEST_VALUES = 5
_MOST_MISSING_CODES = 4


def may_hold_codes(name: str, cells: Sequence[str]) -> bool:
    """From a column's first cells, whether its numbers may be labels whose spelling counts."""
    phrase, distinct = " ".join(words_of(name)), set(cells) - {""}
    is_named = _NAMED_AS_CODE.fullmatch(phrase) or _NAMED_AS_DIAGNOSIS.search(phrase)
    is_icd = len(distinct) <= _MOST_CODES and all(map(_LIKE_ICD_9.fullmatch, distinct))
    return bool(is_named) or is_icd or any(map(_PADDED.fullmatch, distinct))


def holds_codes(column: Profile) -> bool:
    """Whether its numbers are categories: it is named so, or has both 038 and 38."""
    is_named = bool(_NAMED_AS_CODE.fullmatch(column.phrase))
    if column.numbers is None or (holds_numbers(column.cells) and not is_named):
        return False
    if not column.has_at_most(min(_MOST_CODES, len(column.cells) // 2)) or column.has_at_most(2):
        return False
    is_spelt = len(set(map(category_key, column.labels))) < len(column.labels)
    return is_named or (is_spelt and may_hold_codes(column.name, column.labels))


def unusable(column: Profile, target: Profile) -> str | None:
    """Why no model can take the column as it is, if none can."""
    gaps = column.gaps if target.gaps.all() else column.gaps[~target.gaps]
    if gaps.all():
        return "empty"
    if column.numbers is None and not holds_numbers(column.cells):
        labels = column.labels
        if are_dates(labels):
            return "dates; turn them into numbers, such as days since a start"
        if (limits := past_limits(labels)) and not column.has_at_most(_FEWEST_VALUES):
            return (
                f"cells past a limit of measurement, such as {limits[0]!r}; replace them by "
                "numbers, such as half the limit"
            )
        if column.is_text and are_ids(labels, len(column.cells)):
            return f"{len(labels):,} different texts"
    if (share := gaps.mean()) > 0.5:
        return f"missing in {share:.0%} of the rows"
    return None


def checked_missing_codes(column: Profile, where: str) -> list[str]:
    """`missing_codes`, except that a column with only doubtful ones, such as −1, is refused."""
    if (found := _far_codes(column)) and not any(map(_MISSING_CODE.fullmatch, found)):
        place = rows(column.cells.index[column.numbers == float(found[0])])
        raise InputError(
            f"{where}: column {column.name!r} has {found[0]} in {place}, far from its other "
            f"values. If that means missing, set `na_values` to {json.dumps([*found, 'NA'])}. If "
            "it is a number, list the column under `keep`."
        )
    return found


def missing_codes(column: Profile) -> list[str]:
    """Values such as −999 that lie far from all others."""
    found = _far_codes(column)
    return found if any(map(_MISSING_CODE.fullmatch, found)) else []


def _far_codes(column: Profile) -> list[str]:
    if column.numbers is None or column.gaps.all():
        return []
    ends = [as_label(end(column.numbers)) for end in (np.nanmin, np.nanmax)]
    if not any(map(_is_code, ends)):
        return []
    values, found = np.unique(column.numbers[~column.gaps]), []
    for step in 1, -1:
        labels = [as_label(value) for value in values[::step][:_MOST_MISSING_CODES]]
        for count in range(len(labels), 0, -1):
            codes = labels[:count]
            rest = _without_codes(values[::step][count:][::step])
            if all(map(_is_code, codes)) and _stands_apart(float(codes[-1]), rest, column):
                found += codes
                break
    return found


def _is_code(label: str) -> bool:
    return bool(_MISSING_CODE.fullmatch(label) or _DOUBTFUL_CODE.fullmatch(label))


def _without_codes(values: np.ndarray) -> np.ndarray:
    """Sorted values, without a code at either end, which would hide the one at the other."""
    first, last = (len(values) > 0 and _is_long_code(values[at]) for at in (0, -1))
    return values[int(first) : len(values) - int(last)]


def _is_long_code(value: float) -> bool:
    return abs(value) >= 99 and bool(_MISSING_CODE.fullmatch(as_label(value)))


def _stands_apart(code: float, others: np.ndarray, column: Profile) -> bool:
    if len(others) < (2 if abs(code) >= 77 and code % 100 else _FEWEST_VALUES):
        return False
    gap = np.abs(others - code).min()
    is_repeated = bool(
        np.count_nonzero(np.asarray(column.numbers) * np.sign(code) >= abs(code)) > 1
    )
    if code < 0 <= others[0] and is_repeated:
        return bool(gap > 3 * np.median(np.diff(others)))
    # One row at 99 or -100 may just be the largest of a skewed column.
    return bool(gap > np.ptp(others)) and (is_repeated or _is_long_code(code))


_BARE_POWER = re.compile(r"(?<=[A-Za-z])(-?[1-4])\b")  # as in kg/m3 and s-1
_AFTER_THE_NAME = re.compile(r".*\S\s*\[([^\]]+)\]|.*\S\s+\(([^)]+)\)")


def settle_units(
    given: Mapping[str, str] | None, table: pd.DataFrame, dataset: Dataset, where: str
) -> tuple[dict[str, str], list[str]]:
    """By column, the units that a search is to use, and notes. An empty `given` asks for none."""
    _check_given(given or {}, table, dataset, where)
    if given and dataset.task != "regression":
        raise InputError(
            f"{where}: `units` guides the search for a measured target, and cannot be used for "
            f'task = "{dataset.task}". Remove it.'
        )
    if dataset.task != "regression" or given == {}:
        return {}, []
    in_file, names = table.attrs.get("units", {}), measured_columns(dataset)
    units = {**{n: in_pint(in_file[n]) for n in names if n in in_file}, **(given or {})}
    if unread := [name for name, unit in units.items() if unit is None]:
        problem = f"{where}: the unit {in_file[unread[0]]!r} of column {unread[0]!r} is not known"
        fix = 'Give that column under `units`, as in "kg*m/s**2", or as "1" for a pure number.'
        if given:
            raise InputError(f"{problem}. {fix}")
        return {}, [f"{problem}, so no units are used. {fix}"]
    used = {name: unit for name in names if (unit := units.get(name))}
    bare = [name for name in names if name not in units]
    note = f"{where}: column {listing(bare)} has no unit, so it counts as a pure number."
    return used, [note] * bool(used and bare)


def measured_columns(dataset: Dataset) -> list[str]:
    return [
        column.name for column in (*dataset.features, dataset.target) if column.kind == "number"
    ]


def in_pint(text: str) -> str | None:
    """A file's unit as Pint reads it, or None if it cannot."""
    for spelling in text, _BARE_POWER.sub(r"**\1", text):
        try:
            read_unit(spelling, "")
        except InputError:
            continue
        return spelling
    return None


def unit_in_name(name: str) -> str | None:
    """As in `T [K]` or `Force (N)`."""
    found = _AFTER_THE_NAME.fullmatch(name)
    text = (found[1] or found[2]).strip() if found else ""
    return in_pint(text) if text and is_unit(text) else None


def check_row_of_units(
    units: Mapping[str, str], owner: str, table: pd.DataFrame, where: str
) -> None:
    """gpq converts nothing, so a file that states other units is refused."""
    for name, text in table.attrs.get("units", {}).items():
        if name in units and not _is_same(text, units[name]):
            raise InputError(
                f"{where}: the row of units gives column {name!r} in {text!r}, but {owner} has "
                f"it in {units[name]!r}. No values are converted, so correct one of them."
            )


def _check_given(
    given: Mapping[str, str], table: pd.DataFrame, dataset: Dataset, where: str
) -> None:
    categories = {
        column.name for column in (*dataset.features, dataset.target) if column.kind != "number"
    }
    for name, text in given.items():
        if name not in table:
            raise InputError(f"{where}: `units`: {unknown('column', name, filter(None, table))}")
        try:
            unit = read_unit(text, repr(name))
        except InputError as error:
            raise InputError(f"{where}: `units`: {error}") from error
        if name in categories and unit.symbols:
            raise InputError(f"{where}: `units`: column {name!r} holds categories. Remove it.")
    # Where Pint cannot read the file's unit, `units` is how the user says what it means.
    in_file = table.attrs.get("units", {})
    readable = {name: text for name, text in given.items() if in_pint(in_file.get(name, ""))}
    check_row_of_units(readable, "`units`", table, where)


def check_unit_of_sigma(
    given: Mapping[str, str] | None, table: pd.DataFrame, dataset: Dataset, where: str
) -> None:
    if (sigma := dataset.roles.get("sigma")) is None:
        return
    units = {**table.attrs.get("units", {}), **(given or {})}
    texts = [units.get(column.name) for column in (sigma, dataset.target)]
    if texts[0] and texts[1] and not _is_same(texts[0], texts[1], as_differences=True):
        raise InputError(
            f"{where}: the error bars {sigma.name!r} are in {texts[0]!r}, but the target is in "
            f"{texts[1]!r}. Convert them to the target's unit."
        )


def _is_same(first: str, second: str, *, as_differences: bool = False) -> bool:
    """However they are spelt, as N and kg*m/s**2. A difference of 1 K is one of 1 °C.

    Units that Pint cannot read are the same only if their letters are.
    """
    if first == second:
        return True
    if not ((one := in_pint(first)) and (other := in_pint(second))):
        return _letters(first) == _letters(second)
    a, b = read_unit(one, ""), read_unit(other, "")
    has_same_zero = as_differences or a.offset == b.offset
    return a.dimensions == b.dimensions and has_same_zero and math.isclose(a.step, b.step)


def _letters(unit: str) -> str:
    """Without case, spaces, the signs of powers, or the plural of a word."""
    text = unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u")
    return re.sub(r"(?<=[a-z]{3})s\b|[\s^*]|\.(?!\d)", "", text)
