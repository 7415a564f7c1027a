"""What a report learns from a dataset's rows and predictions. Each part is read when asked for."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from gpq.engine._errors import GpqError
from gpq.service._records import Source, StoredRun
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import DatasetReport, Report
from gpq.service.reports.statistics._sample_size import SampleSize, sample_size
from gpq.service.reports.statistics._settings import StoredGrid
from gpq.service.reports.statistics._stability import Stability, stability_of
from gpq.service.reports.statistics._subgroups import SubgroupScore, subgroup_scores
from gpq.service.reports.statistics._tested import Tested, tested_together
from gpq.service.runs._restoring import PredictionReader
from gpq.service.study._dataset import Column, Dataset

_MOST_EXAMINED = 4
_MANY_RUNS = 10_000  # the report of such a sweep is slow enough without a look at four methods
_Found = TypeVar("_Found")


@dataclass(frozen=True, kw_only=True)
class Analysis:
    dataset: DatasetReport
    predictions: PredictionReader
    source: Source | None  # the first release kept none
    grid: StoredGrid
    examined: Sequence[MethodReport]  # the leading methods, whose predictions are read
    runs: Sequence[StoredRun]  # one of each method that has finished any
    table: Dataset  # with the predictors of all methods

    @cached_property
    def training(self) -> Dataset:
        """The rows from which models are developed."""
        if self.cohort is None:
            return self.table
        return self.table.take(self.dataset.split.rows(self.table)[0])

    @cached_property
    def cohort(self) -> Dataset | None:
        split = self.dataset.split
        return self.table.take(split.rows(self.table)[1]) if split.combining == "fixed" else None

    @cached_property
    def sample_size(self) -> SampleSize | None:
        # Riley's criteria are for a linear model that is judged by R².
        if self.table.pairing or self.dataset.score.is_ratio:
            return None
        lows = [m.estimate.low for m in self.dataset.methods if m.estimate]
        parameters = max(sum(map(_parameters, self.training.features)), 1)
        shown = float(np.nan_to_num([0.0, *lows]).max())
        # Groups that are left out in turn are centres or studies, whose rows are the subjects.
        groups = None if self.dataset.split.combining == "pooled" else self.training.groups
        return sample_size(self.table.task, self.training.observed, parameters, shown, groups)

    @cached_property
    def tested(self) -> dict[str, Tested]:
        return self._of_each(lambda m: tested_together(m, self.dataset.split, self.predictions))

    @cached_property
    def stability(self) -> dict[str, Stability]:
        return self._of_each(lambda method: stability_of(method, self.predictions))

    @cached_property
    def subgroups(self) -> dict[str, list[SubgroupScore]]:
        if not (columns := self.source and self.source.subgroups):
            return {}
        outcome = self.dataset.outcome
        return {
            name: [*subgroup_scores(outcome, own, columns)] for name, own in self.tested.items()
        }

    def _of_each(self, find: Callable[[MethodReport], _Found | None]) -> dict[str, _Found]:
        found = {}
        for method in self.examined:
            with suppress(GpqError):  # a model that cannot be read costs only these details
                if (own := find(method)) is not None:
                    found[method.name] = own
        return found


def study_of(report: Report, dataset: DatasetReport) -> Analysis | None:
    """None if no run is done, or the rows are not to be had."""
    predictions = report.predictions
    finished = [method for method in dataset.methods if method.median_run]
    if predictions is None or not finished:
        return None
    runs = [method.median_run.run for method in finished if method.median_run]
    try:
        table = _joined(map(predictions.dataset, {r.spec.snapshot: r for r in runs}.values()))
    except GpqError:
        return None
    ranked = sorted(finished, key=lambda method: method.standing, reverse=True)
    is_large = report.has_many_datasets or report.statuses.total() >= _MANY_RUNS
    examined = ranked[: 1 if is_large else _MOST_EXAMINED]
    # The best formula is what the user may publish, however many black boxes beat it.
    readable = next((method for method in ranked if method.size), None)
    if readable and all(method is not readable for method in examined):
        examined.append(readable)
    return Analysis(
        dataset=dataset,
        predictions=predictions,
        source=predictions.sources(report.name).get(dataset.name),
        grid=StoredGrid.parse(predictions.grid(report.name)),
        examined=examined,
        runs=runs,
        table=table,
    )


def _joined(tables: Iterable[Dataset]) -> Dataset:
    first, *others = sorted(tables, key=lambda own: -len(own.features))
    columns = {column.name: column for own in (first, *others) for column in own.features}
    return replace(first, features=tuple(columns.values()))


def _parameters(column: Column) -> int:
    if column.kind != "one_hot":
        return 1
    return max(len(np.unique(column.values[~np.isnan(column.values)])) - 1, 0)
