"""What a part of the report is, and what it is given: one dataset's runs, rows and predictions."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from gpq.engine._errors import GpqError
from gpq.service._records import Json, Result, RunRow, Source, StoredRun
from gpq.service._splits import Split
from gpq.service.outcomes._hazards import CauseHazards, LogHazard
from gpq.service.outcomes._outcome import Forecast
from gpq.service.reports._document import Block
from gpq.service.reports._experiment import DatasetReport, Report, UnscoredReport
from gpq.service.reports._method import MethodReport, ranked
from gpq.service.runs._restoring import PredictionReader, Predictions
from gpq.service.study._dataset import Column, Dataset, Observed

MOST_IN_DETAIL = 16  # methods; a larger matrix does not fit a terminal
_MOST_EXAMINED = 4
_MANY_RUNS = 10_000  # the report of such a sweep is slow enough without a look at four methods
_Found = TypeVar("_Found")
# Further repeats of the same rows would cost time and change no curve. Each row is still covered.
_ENOUGH_A_ROW, _ENOUGH_IN_ALL = 10, 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class PooledPredictions:
    """The test predictions of a method's runs, taken together.

    A row comes once for each run that tested it, and its copies share its one weight. The
    predictions for a row are not averaged, which would score an ensemble that nobody has.
    """

    rows: np.ndarray  # positions in the dataset
    runs: np.ndarray  # numbered from 0
    units: np.ndarray  # the row or the group that is one piece of evidence
    shares: np.ndarray  # those of a row add up to 1
    observed: Observed
    forecast: Forecast

    @property
    def n_rows(self) -> int:
        return round(self.shares.sum())

    def take(self, kept: np.ndarray) -> Self:
        arrays = {name: getattr(self, name)[kept] for name in ("rows", "runs", "units", "shares")}
        return replace(
            self, **arrays, observed=self.observed.take(kept), forecast=self.forecast.take(kept)
        )


@dataclass(frozen=True)
class DatasetAnalysis:
    """One dataset of a report. The rows and the predictions are read when they are asked for."""

    report: Report
    dataset: DatasetReport

    @cached_property
    def methods(self) -> Sequence[MethodReport]:
        """In the grid's order, or the best first if there are many."""
        methods = self.dataset.methods
        return ranked(methods) if len(methods) > MOST_IN_DETAIL else methods

    @property
    def leaders(self) -> Sequence[MethodReport]:
        """The methods that are shown in detail."""
        return self.methods[:MOST_IN_DETAIL]

    @cached_property
    def featured(self) -> set[str]:
        """The methods whose formulas are on the screen: the best that has one, and the first."""
        readable = [method for method in self.leaders if method.size]
        return {method.name for method in [*ranked(readable)[:1], *readable[:1]]}

    @cached_property
    def runs(self) -> dict[str, StoredRun]:
        """The median run of each method that has finished any."""
        return {m.name: m.median_run.run for m in self.dataset.methods if m.median_run}

    @cached_property
    def has_rows(self) -> bool:
        """False if no run is done, or the data are left out or damaged. All below needs them."""
        with suppress(GpqError):
            return bool(self.runs and len(self.table))
        return False

    @property
    def predictions(self) -> PredictionReader:
        return self.report.predictions

    @cached_property
    def table(self) -> Dataset:
        """All rows, with the predictors of all methods."""
        distinct = {run.spec.snapshot: run for run in self.runs.values()}.values()
        tables = sorted(map(self.predictions.dataset, distinct), key=lambda t: -len(t.features))
        columns = {column.name: column for table in tables for column in table.features}
        return replace(tables[0], features=tuple(columns.values()))

    @cached_property
    def training(self) -> Dataset:
        """The rows from which models are developed."""
        if self.cohort is None:
            return self.table
        return self.table.take(self.dataset.split.rows(self.table)[0])

    @cached_property
    def cohort(self) -> Dataset | None:
        """The rows of the external cohort."""
        split = self.dataset.split
        return self.table.take(split.rows(self.table)[1]) if split.combining == "fixed" else None

    @property
    def source(self) -> Source | None:
        """None if nothing is recorded about the dataset's file."""
        return self.predictions.sources(self.report.name).get(self.dataset.name)

    @cached_property
    def examined(self) -> Sequence[MethodReport]:
        """The leading methods, whose predictions are read."""
        finished = ranked(method for method in self.dataset.methods if method.median_run)
        is_large = self.report.has_many_datasets or self.report.runs.total() >= _MANY_RUNS
        examined = finished[: 1 if is_large else _MOST_EXAMINED]
        # The best formula is what the user may publish, however many black boxes beat it.
        readable = next((method for method in finished if method.size), None)
        if readable and all(method is not readable for method in examined):
            examined.append(readable)
        return examined

    @cached_property
    def tested(self) -> dict[str, PooledPredictions]:
        return self.of_examined(lambda m: _pooled(m, self.dataset.split, self.predictions))

    def of_examined(self, find: Callable[[MethodReport], _Found | None]) -> dict[str, _Found]:
        """By name, what is found for each examined method."""
        found = {}
        for method in self.examined:
            with suppress(GpqError):  # a model that cannot be read costs only these details
                if (record := find(method)) is not None:
                    found[method.name] = record
        return found


@dataclass(frozen=True)
class Part:
    """A part of each dataset's report. `formats/_rendering.py` dumps its records as JSON."""

    blocks: Callable[[DatasetAnalysis], Iterable[Block]]  # its words and figures
    _: KW_ONLY
    needs_rows: bool = False  # if so, it is left out unless `DatasetAnalysis.has_rows`
    # By key, for the dataset's entry under "studies". That entry needs the rows.
    records: Callable[[DatasetAnalysis], Json] = lambda _analysis: {}
    # By key, for a method's entry under "datasets".
    method_records: Callable[[DatasetAnalysis, MethodReport], Json] = lambda _analysis, _method: {}
    method_columns: Callable[[MethodReport], Json] = lambda _method: {}  # for its row of the CSV


@dataclass(frozen=True)
class UnscoredPart:
    """How a kind of run that is no `Outcome` is shown."""

    blocks: Callable[[UnscoredReport], Iterable[Block]]
    _: KW_ONLY
    key: str = "cases"  # in the report's JSON, of the list that gets its `records`
    records: Callable[[UnscoredReport], Json] | None = None
    estimates: Callable[[UnscoredReport], Iterable[Json]] = lambda _runs: ()
    run_blocks: Callable[[Result], Iterable[Block]] | None = None  # for `gpq show`


def runs_with_predictions(method: MethodReport, predictions: PredictionReader) -> Sequence[RunRow]:
    """The tested runs, unless their predictions would need a new fit."""
    rows = method.tested
    return rows if rows and predictions.has_predictions(rows[0].id) else []


def commonest_values(column: Column, most: int) -> tuple[np.ndarray, int]:
    """In ascending order, and how many distinct values the column has."""
    distinct, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:most]]), len(distinct)


def _pooled(
    method: MethodReport, split: Split, predictions: PredictionReader
) -> PooledPredictions | None:
    """None if there are no test predictions, or if a model is undefined on a test row."""
    ids, count = [], 0
    for row in runs_with_predictions(method, predictions):
        n_test = row.facts.n_test or 0
        n_rows = (row.facts.n_train or 0) + n_test
        if count >= max(min(_ENOUGH_A_ROW * n_rows, _ENOUGH_IN_ALL), n_rows):
            break
        ids.append(row.id)
        count += n_test
    found = predictions.tested(ids)
    if not found or not all(np.isfinite(run.forecast.output).all() for run in found):
        return None
    dataset = predictions.dataset(found[0].run)
    rows = np.concatenate([run.rows for run in found])
    shares, seen = 1 / np.bincount(rows)[rows], dataset.observed.take(rows)
    # The independent unit is a row's group, or the row itself if one or a few centres are tested.
    by_groups = split.combining in ("mean", "optimism") or split.test_clusters(dataset) is not None
    units = dataset.groups[rows, 0] if by_groups and dataset.groups is not None else rows
    return PooledPredictions(
        rows=rows,
        runs=np.repeat(np.arange(len(found)), [len(run.rows) for run in found]),
        units=np.unique(units, return_inverse=True)[1],
        shares=shares,
        observed=seen._replace(weights=shares * seen.counts),
        forecast=Forecast.joined(_comparable(run, dataset) for run in found),
    )


def _comparable(run: Predictions, dataset: Dataset) -> Forecast:
    """Each run's hazards are relative to a baseline of its own, so that is added to them."""
    if not isinstance(run.link, LogHazard) or isinstance(run.link, CauseHazards):
        return run.forecast
    seen = dataset.observed
    time = seen.horizon or float(np.median(seen.values[seen.events == 1]))
    return run.forecast._replace(output=run.forecast.output + run.link.baseline_at(time))
