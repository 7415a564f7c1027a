"""Columns that are neither predictors nor the target, such as the weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._wording import listing, rows
from gpq.service.datasets._cells import read_labels, read_numbers
from gpq.service.datasets._dataset import Column, Dataset
from gpq.service.datasets._limits import check_shape
from gpq.service.datasets._names import find_columns

if TYPE_CHECKING:
    from gpq.service.datasets._schema import Schema


def read_amounts(cells: pd.Series, what: str, where: str) -> Column:
    values = read_numbers(cells, where)
    if (negative := values < 0).any():
        raise InputError(
            f"{where}: column {cells.name!r} is negative in {rows(cells.index[negative])}, which "
            f"{what} cannot be. Correct or empty those cells."
        )
    return Column(cells.name, "number", values)


def read_sigma(cells: pd.Series, where: str) -> Column:
    column = read_amounts(cells, "an error bar", where)
    if (exact := column.values == 0).any():
        raise InputError(
            f"{where}: the error bar {cells.name!r} is 0 in {rows(cells.index[exact])}, which "
            "would outweigh all other rows. Correct or empty those cells."
        )
    return column


def read_frequency(cells: pd.Series, where: str) -> Column:
    column = read_amounts(cells, "a count of rows", where)
    if (broken := column.values % 1 > 0).any():
        raise InputError(
            f"{where}: the `frequency` {cells.name!r} is no whole number in "
            f"{rows(cells.index[broken])}. If the column holds sampling weights, use `weights`."
        )
    return column


def rows_of_individuals(counts: np.ndarray, n_columns: int, where: str) -> np.ndarray:
    """Each row's position, as often as its `frequency` says."""
    check_shape(f"{where}, with `frequency`,", int(counts.sum()), n_columns)
    return np.arange(len(counts)).repeat(counts.astype(int))


def _read_event(cells: pd.Series, schema: "Schema", where: str) -> Column:
    """1 for an event and 0 otherwise. The levels are the column's labels, the event's last."""
    positive = str(schema.positive)
    censored = [str(label) for label in schema.censored_labels]
    codes, levels = read_labels(cells, [positive, *censored])
    others = tuple(level for level in levels if level != positive)
    if others[1:] and not set(others) <= set(censored) and schema.horizon is not None:
        raise InputError(
            f"{where}: the `event` column {cells.name!r} has {listing(levels)}, so other events "
            f"may compete with {positive!r}, and the risk by the `horizon` would be overstated. "
            "Remove `horizon` to model the hazard of this cause alone. If all other labels only "
            "mean that follow-up ended, list them under `censored`."
        )
    is_event = codes == (levels.index(positive) if positive in levels else -1)
    return Column(
        cells.name, "scale", np.where(np.isnan(codes), np.nan, is_event), (*others, positive)
    )


# By the key of `Schema` that names the column, which is also its key in `Dataset.roles`.
ROLES: Mapping[str, Callable[[pd.Series, "Schema", str], Column]] = {
    "event": _read_event,
    "exposure": lambda cells, _, where: read_amounts(cells, "an exposure", where),
    "weights": lambda cells, _, where: read_amounts(cells, "a weight", where),
    "frequency": lambda cells, _, where: read_frequency(cells, where),
    "sigma": lambda cells, _, where: read_sigma(cells, where),
}


def repaired(
    table: pd.DataFrame,
    target: str,
    other_time: str | None,
    missing_codes: Mapping[str, Sequence[str]],
) -> pd.DataFrame:
    """With gaps in place of the codes for missing, and the target's gaps filled by `other_time`."""
    found = find_columns([target, other_time or target, *missing_codes], table.columns)
    names = {name: table.columns[at[0]] for name, at in found.items() if len(at) == 1}
    table, where = table.copy(deep=False), table.attrs.get("file", "The table")
    for name in names.keys() & missing_codes:
        values = read_numbers(table[names[name]], where)
        is_code = np.isin(values, [float(code) for code in missing_codes[name]])
        table[names[name]] = np.where(is_code, np.nan, values)
    if other_time and other_time in names and target in names:
        times, others = (read_numbers(table[names[name]], where) for name in (target, other_time))
        table[names[target]] = np.where(np.isnan(times), others, times)
    return table


def idle_rows(dataset: Dataset) -> dict[str, np.ndarray]:
    """The rows that say nothing about any model, by the reason."""
    seen, idle = dataset.observed, {}
    if seen.weights is not None:
        idle["a weight of 0"] = seen.weights == 0
    if "frequency" in dataset.roles:
        idle["a frequency of 0"] = dataset.roles["frequency"].values == 0
    if seen.exposure is not None:
        idle["no exposure and a count of 0"] = (seen.exposure == 0) & (seen.values == 0)
    return idle
