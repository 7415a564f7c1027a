"""Constants that differ between groups: their table, their record, and what the scores are of."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._curve_fit import Constant, CurveFit, Group, PerGroup
from gpq.service._records import Json, Result, Source, StoredRun, strict
from gpq.service._text import counted, some
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports._constant_text import digits_text, error_text, value_text
from gpq.service.reports._document import Block, Caution, Table
from gpq.service.reports._estimates import score_text

_MOST_ON_SCREEN = 15  # groups
_FEW_GROUPS = 5  # with fewer, their spread is uncertain by over a third


def group_name(group: Group, source: Source | None) -> str:
    """A place keeps its label, and a subject gets a number."""
    assert isinstance(group.label, int)
    names = source.group_names if source else ()
    return names[group.label] if group.label < len(names) else f"group {group.label + 1}"


def deviations(found: PerGroup) -> list[float]:
    """Of each constant's fitted values, between the groups of the mean. NaN if there is one."""
    sizes = np.hypot.reduce(found.scatter, axis=1, initial=0)
    return [size if found.n_in_mean > 1 else math.nan for size in sizes.tolist()]


def group_record(curve: CurveFit, source: Source | None, has_errors: bool) -> Json:
    found, hidden = curve.per_group, {} if has_errors else {"standard_error": None}
    assert found
    return {
        "column": source and source.group,
        "constants": [curve.constants[k].name for k in found.positions],
        "standard_deviations": list(map(strict, deviations(found))),
        "groups": [
            {
                "group": group_name(group, source),
                "n_rows": group.n_rows,
                "in_mean": group.is_in_mean,
                "constants": [constant.to_json() | hidden for constant in group.constants],
            }
            for group in found.groups
        ],
    }


def group_blocks(
    run: StoredRun, curve: CurveFit, source: Source | None, has_errors: bool
) -> Iterator[Block]:
    found, column = curve.per_group, f" of {source.group!r}" if source and source.group else ""
    assert found
    if not (means := [curve.constants[k] for k in found.positions]):
        yield Caution(
            f"No constant differs enough between the groups{column} to need its own value."
        )
        return
    if found.groups:
        table = _table(found, means, source, has_errors)
        yield replace(table, on_screen=True, abridged=_abridged(table, len(found.groups)))
    text = f"The means are over {counted(found.n_in_mean, 'group')}{column}."
    if has_errors and found.n_in_mean > 1:
        text += " Their standard errors include the spread between groups."
    if not run.spec.params.get("form"):
        text += " The search chose which constants differ."
    if not found.groups:
        text += " `gpq export --no-data` left out each group's own."
    elif not (source and source.group_names):
        text += " Groups are numbered by their sorted labels: numbers by value, and then texts."
    yield Caution(text)
    yield from _cautions(found, source)


def _table(
    found: PerGroup, means: Sequence[Constant], source: Source | None, has_errors: bool
) -> Table:
    def cells(constant: Constant) -> list[str]:
        return [value_text(constant), *[error_text(constant)] * has_errors]

    header, has_notes = ["group", "rows"], found.n_in_mean < len(found.groups)
    rows = [[group_name(group, source), f"{group.n_rows:,}"] for group in found.groups]
    rows += [["mean", ""], ["SD", ""]]
    for place, (mean, deviation) in enumerate(zip(means, deviations(found), strict=True)):
        header += [mean.name, *["SE"] * has_errors]
        spread = [digits_text(deviation, 2) if deviation >= 0 else "-", *[""] * has_errors]
        of_groups = (cells(group.constants[place]) for group in found.groups)
        for row, added in zip(rows, [*of_groups, cells(mean), spread], strict=True):
            row += added
    if has_notes:
        header.append("in the mean")
        marks = ["yes" if group.is_in_mean else "no" for group in found.groups]
        rows = [[*row, mark] for row, mark in zip(rows, [*marks, "", ""], strict=True)]
    return Table(header, rows, "<>", caption="Each group's constants")


def _abridged(table: Table, n_groups: int) -> Table | None:
    if n_groups <= _MOST_ON_SCREEN + 1:
        return None
    first = replace(table, rows=table.rows[:n_groups]).head(_MOST_ON_SCREEN)
    return replace(table, rows=[*first.rows, *table.rows[n_groups:]])


def _cautions(found: PerGroup, source: Source | None) -> Iterator[Caution]:
    def named(groups: Sequence[Group]) -> str:
        return some([group_name(group, source) for group in groups], " and")

    if unknown := [group for group in found.groups if not group.is_determined]:
        yield Caution(
            f"Warning: the rows of {named(unknown)} do not determine every constant, as they are "
            "too few or show too little of the curve. Such a group stays out of the mean, and is "
            "predicted as a new one."
        )
    if vague := [group for group in found.groups if group.is_determined and not group.is_in_mean]:
        yield Caution(
            f"The constants of {named(vague)} are far less certain than the other groups', and "
            "stay out of the mean."
        )
    if bounded := [g for g in found.groups if any(c.on_bound for c in g.constants)]:
        yield Caution(
            f"Warning: a constant ends on its bound in {named(bounded)}. It has no standard error "
            "there, and the mean depends on that bound."
        )
    if found.n_in_mean < 2:
        yield Caution("Warning: one group shows no spread, so a new group has no interval.")
    elif found.n_in_mean < _FEW_GROUPS:
        yield Caution(
            f"With {found.n_in_mean} groups the spread is poorly known, so the interval for a new "
            "group is wide."
        )


def scores_per_group(table: Table, result: Result, metrics: Sequence[Metric]) -> Iterator[Block]:
    """A run's table of scores, which says whose constants each row has if they can differ."""
    if "own_r2" not in result.scores:
        yield table
        return
    own = np.array([result.scores.get(f"own_{metric.name}") for metric in metrics], float)
    labels = {"train": "train, mean constants", "test": "test, new groups"}
    rows = [[labels.get(first, first), *cells] for first, *cells in table.rows]
    yield replace(table, rows=[["train, own constants", *map(score_text, metrics, own)], *rows])
