"""The table of a cohort's characteristics."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpq.service.reports._document import Block, Note, Table
from gpq.service.reports.statistics._study import Analysis
from gpq.service.study._dataset import Column

_MOST_CLASSES = 4  # with more, the columns fit no page
_MOST_LEVELS, _MOST_COLUMNS = 12, 100
_LINES_IN_TEXT = 16


def cohort_blocks(study: Analysis) -> Iterator[Block]:
    table, parts = study.table, _parts(study)
    # An event's codes are 0 and 1, however many labels count as censored.
    roles = [replace(own, levels=own.levels[-2:]) for own in table.roles.values()]
    outcomes = [table.target, *(own for own in roles if len(own.levels) != 1)]
    rows = [["rows", *(f"{len(own):,}" for own in parts.values())]]
    for column in [*outcomes, *table.features[:_MOST_COLUMNS]]:
        rows += _rows(column, [column.values[own] for own in parts.values()])
    yield Table(["", *parts], rows, "<" + ">" * len(parts), most_in_text=_LINES_IN_TEXT)
    yield Note(
        "Cells give the median [quartiles] or the count (share) of the known values"
        + ", without the weights" * ("weights" in table.roles)
        + "."
        + f" Only the first {_MOST_COLUMNS} predictors are shown."
        * (len(table.features) > _MOST_COLUMNS)
    )


def _parts(study: Analysis) -> dict[str, np.ndarray]:
    """The rows of each column of the table."""
    table, target = study.training, study.table.target
    every = np.arange(len(table))
    parts = {"all" if study.cohort is None else "development": every}
    if (events := table.observed.events) is not None:
        parts |= {"censored": every[events == 0], "event": every[events == 1]}
    elif len(target.levels) <= _MOST_CLASSES:
        for code, level in enumerate(target.levels):
            parts[f"{target.name} = {level}"] = every[table.target.values == code]
    if study.cohort is not None:
        parts["external"] = np.arange(len(table), len(study.table))
    return {name: rows for name, rows in parts.items() if len(rows)}


def _rows(column: Column, parts: Sequence[np.ndarray]) -> Iterator[list[str]]:
    known = [own[~np.isnan(own)] for own in parts]
    distinct, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    if column.levels or (len(distinct) == 2 and {*distinct} == {0, 1}):
        shown = np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        for code in shown[len(shown) == 2 :]:
            label = column.levels[int(code)] if column.levels else "1"
            yield [f"{column.name} = {label}", *(_share(own == code) for own in known)]
        if len(distinct) > len(shown):
            yield [f"{column.name}: other", *(_share(~np.isin(own, shown)) for own in known)]
    else:
        yield [column.name, *map(_quartiles, known)]
    if np.isnan(column.values).any():
        yield [f"{column.name}: missing", *(_share(np.isnan(own)) for own in parts)]


def _share(holds: np.ndarray) -> str:
    return f"{holds.sum():,} ({holds.mean():.1%})" if len(holds) else "-"


def _quartiles(values: np.ndarray) -> str:
    if not len(values):
        return "-"
    quartiles = np.quantile(values, [0.25, 0.5, 0.75])
    low, middle, high = (f"{v:.0f}" if 100 <= abs(v) < 1e7 else f"{v:z.3g}" for v in quartiles)
    return f"{middle} [{low}, {high}]"
