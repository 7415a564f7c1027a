"""A table and the user's word on its columns → a checked dataset."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows, unknown
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._groups import read_groups
from gpq.service.study._origin import time_name
from gpq.service.tables._cells import (
    alike_but_for_case,
    are_dates,
    are_ids,
    are_numbers,
    as_label,
    find_category,
    holds_numbers,
    in_order,
    read_categories,
    read_labels,
    read_numbers,
    recode,
)
from gpq.service.tables._files import check_shape
from gpq.service.tables._layout import check_no_summary
from gpq.service.tables._names import find_columns
from gpq.service.tables._reader import Reading

Label = str | int | float | bool
# A column, or false for none where gpq would choose one.
Role = str | Literal[False] | None

_KEYS_OF_LABELS = "positive", "censored"  # under which false is a label


class Schema(Reading):
    """The grid's keys that say how to use a table's columns. A `Study` settles those left out."""

    target: str | None = None
    task: str | None = None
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

    @property
    def roles(self) -> dict[str, str]:
        """The column for each key of `ROLES` that is set."""
        return {role: name for role in ROLES if (name := getattr(self, role))}

    @property
    def assigned(self) -> set[str]:
        """The columns that have a job other than to predict."""
        names = [
            self.target,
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
        return {*(self.predictors or ()), *named} - {self.target}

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


def build_dataset(
    table: pd.DataFrame, schema: Schema, rules: TargetRules, where: str
) -> tuple[Dataset, list[str]]:
    """The dataset, and notes on what the user might not expect. The schema is a settled one."""
    features = tuple(read_features(table, schema, where))
    target = rules.read(table[schema.target], schema, where)
    target = replace(target, name=time_name(target.name, schema.origin or None, table))
    groups = read_groups(table, schema.group, where)[0][:, None] if schema.group else None
    dataset = Dataset(
        str(schema.task),
        features,
        target,
        schema.missing in ("impute", "multiple"),
        groups,
        roles=read_roles(table, schema, where),
        horizon=schema.horizon,
        reference=_read_reference(features, target, schema, where),
        imputes_multiply=schema.missing == "multiple",
    )
    dataset, notes = checked(dataset, table.index, schema, rules, where)
    return dataset, [f"{where}: a column without a name is left out."] * ("" in table) + notes


def read_features(table: pd.DataFrame, schema: Schema, where: str) -> list[Column]:
    unused = {"", *schema.assigned, *schema.left_out(table)}
    features = [_read_feature(table[name], schema, where) for name in table if name not in unused]
    if not features:
        raise InputError(f"{where} has no column to predict {schema.target or 'distance'!r} from.")
    return features


def checked(
    dataset: Dataset, index: pd.Index, schema: Schema, rules: TargetRules, where: str
) -> tuple[Dataset, list[str]]:
    """The dataset's usable rows, and notes. `index` has the rows' numbers in the file."""
    notes = []
    dataset = replace(dataset, file_rows=index.to_numpy())
    if (incomplete := _rows_to_drop(dataset, index, schema, where)).any():
        dataset = dataset.take(~incomplete)
        notes.append(
            f"dropped {incomplete.sum():,} of {len(index):,} rows for missing cells: "
            f"{rows(index[incomplete])}"
        )
    is_idle = np.zeros(len(dataset), dtype=bool)
    for reason, idle in _idle_rows(dataset).items():
        is_idle |= idle
        notes += [f"left out {idle.sum():,} of the rows for {reason}"] * bool(idle.any())
    if is_idle.any():
        dataset = dataset.take(~is_idle)
    roles = dict(dataset.roles)
    if frequency := roles.pop("frequency", None):  # so that splits and scores count individuals
        repeated = rows_of_individuals(frequency.values, len(dataset.features) + 1, where)
        dataset = replace(dataset, roles=roles).take(repeated)
    if len(dataset) < 2:
        raise InputError(f"{where} has {len(dataset)} usable rows, and a model needs at least 2.")
    if dataset.groups is not None:
        dataset = replace(dataset, groups=np.unique(dataset.groups, return_inverse=True)[1])
    width = sum(column.width for column in dataset.features)
    check_shape(f"{where}, once one-hot encoded,", len(dataset), width)
    notes += rules.review(dataset, where) + _observations(dataset)
    return dataset, [f"{where}: {note}." for note in notes]


def _read_reference(
    features: Sequence[Column], target: Column, schema: Schema, where: str
) -> dict[str, str]:
    """That of the predictors. A target's reference is its first level."""
    columns = {column.name: column for column in (*features, target)}
    place, reference = f"{where}: `reference`", {}
    for name, label in schema.reference.items():
        if (column := columns.get(name)) is None:
            raise InputError(f"{place}: {unknown('predictor', name, columns)}")
        if column is target and target.levels:
            continue
        if column.kind != "one_hot":
            fix = "Remove it." if column is target else "List it under `one_hot`."
            raise InputError(f"{place}: column {name!r} is not read as categories. {fix}")
        if column.unpooled is not None:
            raise InputError(
                f"{place}: column {name!r} has so many categories that the rare ones are pooled as "
                "its reference. Remove it, or merge categories."
            )
        if (level := find_category(label, column.levels)) not in column.levels:
            raise InputError(f"{place} of {name!r}: {unknown('category', level, column.levels)}")
        reference[name] = level
    return reference


def check_table(table: pd.DataFrame, schema: Schema, where: str) -> None:
    """Its size, its rows of totals, and the columns that the user's keys name."""
    check_shape(where, *table.shape)
    _check_names(table, schema, where)
    check_no_summary(table, where)


def _check_names(table: pd.DataFrame, schema: Schema, where: str) -> None:
    names = [name for name in table if name]
    if schema.predictors is not None and schema.drop:
        raise InputError(f"{where}: `predictors` takes the place of `drop`. Keep one.")
    roles = {
        "target": [] if schema.target is None else [schema.target],
        "other_time": [schema.other_time] if schema.other_time else [],
        "origin": [schema.origin] if schema.origin else [],
        "group": [schema.group] if schema.group else [],
        "id": [schema.id] if schema.id and schema.id not in (schema.group, *schema.drop) else [],
        **{role: [name] for role, name in schema.roles.items()},
        "predictors": schema.predictors or [],
        "keep": schema.keep,
        "one_hot": schema.one_hot,
        "ordinal": list(schema.ordinal),
        "drop": [name for name in schema.drop if name not in table.attrs.get("left_out", ())],
    }
    for role, listed in roles.items():
        for name in listed:
            if not name or name not in table:
                problem = f"{where}: `{role}`: {unknown('column', name, names)}"
                raise InputError("\n".join([problem, *table.attrs.get("notes", ())]))
    coded = {*schema.one_hot, *schema.ordinal}
    roles["keep"] = [name for name in roles["keep"] if name not in coded]
    roles["predictors"] = [
        n for n in roles["predictors"] if n not in coded and n not in schema.keep
    ]
    uses = Counter(name for listed in roles.values() for name in set(listed))
    for name, count in uses.items():
        if count > 1:
            both = " and ".join(f"`{role}`" for role, listed in roles.items() if name in listed)
            raise InputError(f"{where}: column {name!r} is under {both}. Keep one.")


def _read_feature(cells: pd.Series, schema: Schema, where: str) -> Column:
    name = cells.name
    if isinstance(schema.ordinal, dict) and schema.ordinal.get(name):
        return _read_scale(cells, tuple(map(as_label, schema.ordinal[name])), where)
    if name not in schema.one_hot and holds_numbers(cells):
        return Column(name, "number", read_numbers(cells, where))
    codes, levels = read_categories(cells)
    if name in schema.ordinal:
        return Column(name, "ordinal", codes, levels)
    if name in schema.one_hot or isinstance(cells.dtype, pd.CategoricalDtype):
        return Column(name, "one_hot", codes, levels)
    declare = "list the column under `one_hot`, `ordinal` or `drop`."
    if are_dates(levels):
        raise InputError(
            f"{where}: column {name!r} holds dates or times, such as {levels[0][:60]!r}. "
            f"Turn them into numbers, such as days since a start, or {declare}"
        )
    if are_numbers(codes, levels):
        fix = f"Correct the cell, set `decimal`, or {declare}"
        return Column(name, "number", read_numbers(cells, where, fix))
    if are_ids(levels, len(cells)):
        raise InputError(
            f"{where}: column {name!r} has {len(levels):,} different texts in {len(cells):,} rows, "
            f"like an id. To settle it, {declare} A subject's id can also be the `group`."
        )
    if alike := alike_but_for_case(levels):
        raise InputError(
            f"{where}: column {name!r} has {listing(alike)}, which differ only in case. If they "
            "are different categories, list the column under `one_hot`. Otherwise spell them alike."
        )
    return Column(name, "one_hot", codes, levels)


def _read_scale(cells: pd.Series, order: tuple[str, ...], where: str) -> Column:
    place = f"{where}: `ordinal` column {cells.name!r}"
    if len(set(order)) < len(order):
        raise InputError(f"{place} lists a category twice.")
    codes, levels = read_categories(cells, order)
    for code, level in enumerate(levels):
        if level not in order:
            found = rows(cells.index[codes == code])
            raise InputError(f"{place}, {found}: {unknown('category', level, order)}")
    return Column(cells.name, "scale", in_order(codes, levels, order), order)


def _rows_to_drop(dataset: Dataset, index: pd.Index, schema: Schema, where: str) -> np.ndarray:
    incomplete = np.zeros(len(dataset), dtype=bool)
    problems = []
    outcomes, competing = (dataset.target, *dataset.roles.values()), dataset.roles.get("competing")
    for column in dataset.columns:
        gaps = np.isnan(column.values)
        if gaps.all():
            raise InputError(f"{where}: column {column.name!r} is empty. Fill it, or `drop` it.")
        if gaps.any() and schema.missing == "refuse" and column is not competing:
            problems.append(f"column {column.name!r}, {rows(index[gaps])}")
        # An imputed target would be scored against an invented value.
        if not dataset.impute or column in outcomes:
            incomplete |= gaps
    if problems:
        more = f"; and {len(problems) - 5} more columns" if len(problems) > 5 else ""
        raise InputError(
            f"{where} has missing cells: {'; '.join(problems[:5])}{more}. "
            'Fill them, or set `missing` to "multiple", "impute" or "drop".'
        )
    return incomplete


def _observations(dataset: Dataset) -> list[str]:
    gaps = {column.name: int(np.isnan(column.values).sum()) for column in dataset.features}
    notes = []
    if imputed := [name for name, count in gaps.items() if count]:
        how = 'by the median or the commonest category; `missing` may be "multiple" or "drop"'
        if dataset.imputes_multiply:
            how = (
                "in training rows several times, by chained equations with the outcome, and in "
                "test and new rows by regression on the model's other predictors; "
                '`missing = "impute"` takes the median, and "drop" leaves the rows out'
            )
        notes.append(
            f"gaps are imputed in {listing(imputed)}, {sum(gaps.values()):,} in all, {how}"
        )
    for column in dataset.features:
        if (unpooled := column.unpooled) is not None:
            share = 1 - column.counts[unpooled].sum() / column.counts.sum()
            notes.append(
                f"column {column.name!r} has {len(column.levels):,} categories, so a model tells "
                f"apart only the {len(unpooled):,} commonest, and the rest, with {share:.0%} of "
                "the rows, are pooled as their reference; merge some by meaning to use all"
            )
    return notes + [
        f"column {column.name!r} is coded in the order {listing(column.levels)}"
        for column in dataset.features
        if column.kind == "ordinal"
    ]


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


def _idle_rows(dataset: Dataset) -> dict[str, np.ndarray]:
    """The rows that say nothing about any model, by the reason."""
    seen, idle = dataset.observed, {}
    if seen.weights is not None:
        idle["a weight of 0"] = seen.weights == 0
    if "frequency" in dataset.roles:
        idle["a frequency of 0"] = dataset.roles["frequency"].values == 0
    if seen.exposure is not None:
        idle["no exposure and a count of 0"] = (seen.exposure == 0) & (seen.values == 0)
    if seen.entries is not None:
        is_empty = seen.entries == seen.values
        n_lost = np.count_nonzero(is_empty & (seen.events == 1))
        place = rows(np.asarray(dataset.file_rows)[is_empty].tolist())
        idle[f"ending at their entry, with no time at risk ({place}; events: {n_lost:,})"] = (
            is_empty
        )
    return idle
