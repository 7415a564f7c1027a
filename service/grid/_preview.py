"""What `--dry-run` tells: how each column was read, and how long the runs can take."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpq.service._records import INNER_FOLDS, Json, RunSpec, combinations
from gpq.service._wording import listing
from gpq.service.algorithms._table import algorithm_of
from gpq.service.datasets._dataset import Column, Dataset
from gpq.service.datasets._schema import Schema


def describe_columns(dataset: Dataset, table: pd.DataFrame, schema: Schema) -> Iterator[str]:
    how = ", ".join(table.attrs.get("read_as", ["from scikit-learn"]))
    yield f"{len(table):,} rows × {table.shape[1]:,} columns ({how})"
    if dataset.pairing:
        yield f"{len(dataset):,} pairs"
    stated = {**table.attrs.get("units", {}), **(schema.units or {})}
    units = {name: f" [{unit}]" for name, unit in stated.items()}
    for column in dataset.features:
        yield f"{column.name}{units.get(column.name, '')}: {_content(column)}"
    target = dataset.target
    content = (
        f"negative and positive {listing(target.levels)}" if target.levels else _content(target)
    )
    if len(target.levels) > 2:
        content = f"{len(target.levels)} classes, the reference first: {listing(target.levels)}"
    yield f"{target.name}{units.get(target.name, '')}: the target, {content}"
    for role, column in dataset.roles.items():
        content = f"marked by {column.levels[-1]!r}" if column.levels else _content(column)
        yield f"{column.name}: the {'error bars' if role == 'sigma' else role}, {content}"
    if schema.group and dataset.groups is not None:
        yield f"{schema.group}: {dataset.groups.max() + 1:,} groups"
    yield from (f"{name}: dropped" for name in schema.left_out(table) if name != target.name)


def most_seconds(spec: RunSpec) -> float | None:
    """A run's time limit, or about the time of its default budget of work, if it has either."""
    from gpq.engine._budget import USUAL_SECONDS

    if spec.package:
        return None
    limits = [
        USUAL_SECONDS if _has_default_budget(spec, params) else params.get("max_seconds")
        for params in _candidates(spec)
    ]
    known = [limit for limit in limits if limit]
    if len(known) < len(limits):
        return None
    return max(known) + INNER_FOLDS * sum(known) * bool(spec.tune)


def has_default_budget(spec: RunSpec) -> bool:
    """Then `most_seconds` is an estimate, and no limit."""
    return any(_has_default_budget(spec, params) for params in _candidates(spec))


def _candidates(spec: RunSpec) -> list[Json]:
    return [{**spec.params, **choice} for choice in combinations(spec.tune)]


def _has_default_budget(spec: RunSpec, params: Json) -> bool:
    if spec.package or "max_seconds" not in params or algorithm_of(spec).iterations:
        return False
    return not any(params[key] for key in ("max_seconds", "max_generations", "max_evaluations"))


def _content(column: Column) -> str:
    gaps = np.isnan(column.values).sum()
    missing = f"; {gaps:,} missing" if gaps else ""
    if column.kind == "number":
        return f"numbers from {np.nanmin(column.values):g} to {np.nanmax(column.values):g}{missing}"
    coding = "one-hot" if column.kind == "one_hot" else "coded in order"
    return f"{len(column.levels):,} categories, {coding}: {listing(column.levels)}{missing}"
