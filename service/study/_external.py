"""An external cohort: a second table, read as the training file was, and joined to it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows, unknown
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Feature
from gpq.service.study._groups import read_groups
from gpq.service.study._new_rows import NewRows
from gpq.service.study._schema import ROLES, Schema, TargetRules, checked
from gpq.service.tables._cells import read_categories, read_labels, read_numbers, recode
from gpq.service.tables._names import find_cells
from gpq.service.tables._summaries import check_no_summary

_LEAST_DISTINCT = 0.99  # a share of the training rows


def read_external(
    table: pd.DataFrame, training: Dataset, schema: Schema, rules: TargetRules, where: str
) -> tuple[Dataset, list[str]]:
    """The cohort, whose categories are the training file's and then any new ones, and notes."""
    check_no_summary(table, where)
    columns = [*training.features, training.target, *training.roles.values()]
    optional = [name for name in (schema.group, schema.frequency) if name]
    cells = find_cells(table, [*(column.name for column in columns), *optional], where)
    if absent := [column.name for column in columns if column.name not in cells]:
        raise InputError(
            f"{where} lacks the training file's column {listing(absent)}. Add it, or name the "
            "columns that both files have under `predictors`."
        )
    target, groups = cells[training.target.name], None
    if schema.group in cells:
        groups = read_groups(pd.DataFrame(cells), str(schema.group), where)[0][:, None]
    elif schema.group:
        groups = np.arange(len(table))[:, None]
    cohort = replace(
        training,
        features=tuple(
            _read_like(column, cells[column.name], where) for column in training.features
        ),
        target=_coded(training.target, target, read_labels(target, training.target.levels), where)
        if training.target.levels
        else rules.read(target, schema, where),
        roles={
            role: ROLES[role](cells[name], schema, where)
            for role, name in schema.roles.items()
            if name in cells
        },
        groups=groups,
    )
    if event := training.roles.get("event"):
        known = {*event.levels, *map(str, schema.censored_labels)}
        if new := [label for label in cohort.roles["event"].levels if label not in known]:
            raise InputError(
                f"{where}: column {event.name!r} has {listing(new)}, but in the training file it "
                f"has {listing(event.levels)}. Recode those cells."
            )
    if len(training.target.levels) > 2:  # it may lack some of the classes
        rules = replace(rules, review=lambda *_: [])
    cohort, notes = checked(cohort, table.index, schema, rules, where)
    return cohort, notes + [f"{where}: {note}" for note in _differences(training, cohort)]


def joined(training: Dataset, cohort: Dataset) -> Dataset:
    """The cohort's rows come last, in new groups. Its new categories are in no training row."""

    def both(first: Column, second: Column) -> Column:
        return replace(second, values=np.r_[first.values, second.values])

    groups = None
    if training.groups is not None and cohort.groups is not None:
        groups = np.r_[training.groups, cohort.groups + training.groups.max() + 1]
    return replace(
        training,
        features=tuple(map(both, training.features, cohort.features)),
        target=both(training.target, cohort.target),
        roles={role: both(column, cohort.roles[role]) for role, column in training.roles.items()},
        groups=groups,
        file_rows=None,
    )


def _read_like(trained: Column, cells: pd.Series, where: str) -> Column:
    if trained.kind == "number":
        values = read_numbers(cells, where, "It is one in the training file. Correct the cell.")
        return replace(trained, values=values)
    return _coded(trained, cells, read_categories(cells, trained.levels), where)


def _coded(
    trained: Column, cells: pd.Series, read: tuple[np.ndarray, tuple[str, ...]], where: str
) -> Column:
    codes, found = read
    levels = tuple(dict.fromkeys([*trained.levels, *found]))
    if trained.kind == "scale" and (new := levels[len(trained.levels) :]):
        place = rows(cells.index[codes == found.index(new[0])])
        problem = unknown("category", new[0], trained.levels)
        raise InputError(f"{where}: column {trained.name!r}, {place}: {problem}")
    positions = {level: float(position) for position, level in enumerate(levels)}
    return replace(
        trained, values=recode(codes, [positions[level] for level in found]), levels=levels
    )


def _differences(training: Dataset, cohort: Dataset) -> Iterator[str]:
    learnt = list(zip(map(Feature.learn, training.features), cohort.features, strict=True))
    if outside := NewRows(learnt).describe_outside(pd.Index(cohort.file_rows)):
        yield outside
    for feature, column in learnt:
        present = np.unique(column.values[~np.isnan(column.values) & bool(column.levels)])
        if new := sorted({column.levels[int(code)] for code in present} - {*feature.levels}):
            yield f"column {column.name!r} has {listing(new)}, which the training file lacks."
    known, tested = _fingerprints(training), _fingerprints(cohort)
    # Where training rows repeat each other, as with a few yes/no columns, a match is no sign.
    if known.nunique() >= _LEAST_DISTINCT * len(known) and (count := tested.isin(known).sum()):
        yield (
            f"{count:,} of its {len(cohort):,} rows are also in the training file. If they are "
            "the same subjects, the test is not external, and its scores flatter."
        )


def _fingerprints(dataset: Dataset) -> pd.Series:
    cells = np.column_stack([column.values for column in (*dataset.features, dataset.target)])
    return pd.util.hash_pandas_object(pd.DataFrame(cells), index=False)
