"""The user's word on a table's columns, and how a column with a role is read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from gpq.engine._errors import InputError
from gpq.service._own_tasks import OWN_TASKS
from gpq.service._text import rows, unknown
from gpq.service.study._dataset import Column, Dataset
from gpq.service.tables._cells import (
    read_labels,
    read_numbers,
    recode,
)
from gpq.service.tables._files import check_shape
from gpq.service.tables._names import find_columns
from gpq.service.tables._reader import Reading

Label = str | int | float | bool
# A column, or false for none where gpq would choose one.
Role = str | Literal[False] | None

_KEYS_OF_LABELS = "positive", "censored"  # under which false is a label


class Schema(Reading):
    """The grid's keys that say how to use a table's columns. A `Study` settles those left out."""

    target: str | None = None
    targets: list[str] = Field(default=[])  # no key: all that a list under `target` names
    task: str | None = None
    time: str | None = None
    positive: Label | None = None
    event: str | None = None
    censored: Label | list[Label] | None = None
    other_time: Role = None
    entry: Role = None
    origin: Role = None
    horizon: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    exposure: Role = None
    weights: str | None = None
    frequency: Role = None
    sigma: Role = None
    units: dict[str, str] | None = None  # None takes the file's, and {} takes none
    group: Role = None
    id: Role = None
    predictors: Annotated[list[str], Field(min_length=1)] | None = None
    keep: list[str] = Field(default=[])
    reference: dict[str, Label] = Field(default={})
    one_hot: list[str] = Field(default=[])
    ordinal: list[str] | dict[str, list[str | int | float]] = Field(default=[])
    drop: list[str] = Field(default=[])
    missing: Literal["refuse", "drop", "impute", "multiple"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _may_list_targets(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and "targets" in keys:
            raise ValueError(unknown("key", "targets", ["target"]))
        if not (isinstance(keys, dict) and isinstance(names := keys.get("target"), list)):
            return keys
        if not (names and all(isinstance(name, str) for name in names)):
            raise ValueError('`target` is a column in quotes, or a list of them, as in ["a", "b"]')
        if len(set(names)) < len(names):
            raise ValueError("`target` lists a column twice")
        return {**keys, "target": names[0], "targets": names if names[1:] else []}

    @property
    def other_targets(self) -> list[str]:
        """Empty for a task that models all its targets together."""
        return [] if self.task in OWN_TASKS else [n for n in self.targets if n != self.target]

    @property
    def roles(self) -> dict[str, str]:
        """The column for each key of `ROLES` that is set."""
        return {role: name for role in ROLES if (name := getattr(self, role))}

    @property
    def assigned(self) -> set[str]:
        """The columns that have a job other than to predict."""
        names = [
            self.target,
            *self.targets,
            self.time,
            self.group,
            self.id,
            self.other_time,
            self.origin,
            *self.roles.values(),
        ]
        return {name for name in names if name}

    @property
    def listed(self) -> set[str]:
        """The columns that are predictors by the user's word."""
        named = {*self.keep, *self.one_hot, *self.ordinal, *self.reference}
        return {*(self.predictors or ()), *named} - {self.target, *self.targets}

    @property
    def censored_labels(self) -> list[Label]:
        labels = self.censored if isinstance(self.censored, list) else [self.censored]
        return [label for label in labels if label is not None and label != ""]

    def sets(self, key: str) -> bool:
        value = getattr(self, key)
        return value is not None and (value is not False or key in _KEYS_OF_LABELS)

    def left_out(self, names: Iterable[str]) -> list[str]:
        """Those of a table's columns that serve no purpose."""
        if self.predictors is None:
            return self.drop
        used = {"", *self.assigned, *self.predictors}
        return [name for name in names if name not in used]


@dataclass(frozen=True, kw_only=True)
class TargetRules:
    """How a task reads its target."""

    read: Callable[[pd.Series, Schema, str], Column]
    # Gives notes on the rows that are left, or raises `InputError` if the task cannot use them.
    review: Callable[[Dataset, str], list[str]]
    keys: Sequence[str] = ()  # those that it takes, of the keys that only some tasks do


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


def _read_event(cells: pd.Series, schema: Schema, where: str) -> Column:
    """1 for an event and 0 otherwise. The levels are the column's labels, the event's last."""
    positive = str(schema.positive)
    censored = [str(label) for label in schema.censored_labels]
    codes, levels = read_labels(cells, [positive, *censored])
    others = tuple(level for level in levels if level != positive)
    is_event = codes == (levels.index(positive) if positive in levels else -1)
    return Column(
        cells.name, "scale", np.where(np.isnan(codes), np.nan, is_event), (*others, positive)
    )


# By the key of `Schema` that names the column, which is also its key in `Dataset.roles`.
ROLES: Mapping[str, Callable[[pd.Series, Schema, str], Column]] = {
    "event": _read_event,
    "entry": lambda cells, _, where: read_amounts(cells, "a time of entry", where),
    "exposure": lambda cells, _, where: read_amounts(cells, "an exposure", where),
    "weights": lambda cells, _, where: read_amounts(cells, "a weight", where),
    "frequency": lambda cells, _, where: read_frequency(cells, where),
    "sigma": lambda cells, _, where: read_sigma(cells, where),
}


def read_roles(
    cells: Mapping[str, pd.Series], schema: Schema, where: str, trained: Dataset | None = None
) -> dict[str, Column]:
    """Those whose column is among the `cells`. A cohort has the causes that were `trained` on."""
    roles = {
        role: ROLES[role](cells[name], schema, where)
        for role, name in schema.roles.items()
        if name in cells
    }
    if event := roles.get("event"):
        labels = (trained.roles["event"] if trained else event).levels[:-1]
        if causes := sorted(set(labels).difference(map(str, schema.censored_labels))):
            roles["competing"] = read_competing(cells[event.name], ("", *causes), event.levels)
    return roles


def read_competing(cells: pd.Series, causes: Sequence[str], known: Sequence[str]) -> Column:
    """`causes` start with "" for none, and `known` are all the labels of the event's column."""
    codes, levels = read_labels(cells, known)
    numbers = [float(causes.index(level)) if level in causes else 0.0 for level in levels]
    return Column(cells.name, "scale", recode(codes, numbers), tuple(causes))


def without_codes(table: pd.DataFrame, missing_codes: Mapping[str, Sequence[str]]) -> pd.DataFrame:
    """With gaps in place of the codes for missing."""
    table, where = table.copy(deep=False), table.attrs.get("file", "The table")
    for name, at in find_columns(list(missing_codes), table.columns).items():
        if len(at) == 1:
            values = read_numbers(table.iloc[:, at[0]], where)
            is_code = np.isin(values, [float(code) for code in missing_codes[name]])
            table.isetitem(at[0], np.where(is_code, np.nan, values))
    return table
