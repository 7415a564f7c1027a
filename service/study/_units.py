"""The units of a dataset's columns, from the grid and from the file's row of units."""

import math
import re
import unicodedata
from collections.abc import Mapping

import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine._units import read_unit
from gpq.service._text import listing, unknown
from gpq.service.study._dataset import Dataset
from gpq.service.tables._names import is_unit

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
