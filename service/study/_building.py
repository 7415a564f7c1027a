"""A table and its settled schema → a checked dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows, unknown
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._groups import read_groups
from gpq.service.study._origin import time_name
from gpq.service.study._schema import Schema, TargetRules, read_roles, rows_of_individuals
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
    read_numbers,
)
from gpq.service.tables._files import check_shape
from gpq.service.tables._layout import check_no_summary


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
        "target": schema.targets or ([] if schema.target is None else [schema.target]),
        "time": [schema.time] if schema.time else [],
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
    if len(set(schema.targets)) < len(schema.targets):
        raise InputError(f"{where}: `target` lists a column twice.")
    coded = {*schema.one_hot, *schema.ordinal}
    if schema.time:  # a state may be kept as it is, and a trajectory's label may be a condition
        coded |= {*roles["target"], *roles["group"]}.intersection(schema.keep)
        coded |= {*roles["group"]}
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
