"""The test predictions of a method's runs, taken together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gpq.service._records import RunRow
from gpq.service.outcomes._outcome import Forecast
from gpq.service.outcomes._survival import LogHazard
from gpq.service.reports.statistics._chains import last_iterations
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.runs._restoring import PredictionReader, Predictions
from gpq.service.splits._split import Split
from gpq.service.study._dataset import Dataset, Observed

# Further repeats of the same rows would cost time and change no curve. Each row is still covered.
_ENOUGH_A_ROW, _ENOUGH_IN_ALL = 10, 100_000


@dataclass(frozen=True, kw_only=True, eq=False)
class Tested:
    """A row comes once for each run that tested it, and its copies share its one weight.

    The predictions for a row are not averaged, which would score an ensemble that nobody has.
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

    def by_run(self) -> list[Self]:
        starts = np.flatnonzero(np.diff(self.runs)) + 1
        return [self.take(own) for own in np.split(np.arange(len(self.runs)), starts)]


def tested_runs(method: MethodReport, predictions: PredictionReader) -> Sequence[RunRow]:
    """Those whose predictions need no new fit, as a black box of the first release would."""
    rows = [row for row in last_iterations(method.iterations) if row.metrics.get("n_test")]
    return rows if rows and predictions.has_predictions(rows[0].id) else []


def tested_together(
    method: MethodReport, split: Split, predictions: PredictionReader
) -> Tested | None:
    """None if there are no test predictions, or if a model is undefined on a test row."""
    ids, count = [], 0
    for row in tested_runs(method, predictions):
        n_rows = row.metrics["n_train"] + row.metrics["n_test"]
        if count >= max(min(_ENOUGH_A_ROW * n_rows, _ENOUGH_IN_ALL), n_rows):
            break
        ids.append(row.id)
        count += row.metrics["n_test"]
    found = predictions.tested(ids)
    if not found or not all(np.isfinite(own.forecast.output).all() for own in found):
        return None
    dataset = predictions.dataset(found[0].run)
    rows = np.concatenate([own.rows for own in found])
    shares, seen = 1 / np.bincount(rows)[rows], dataset.observed.take(rows)
    parts = zip(*(_comparable(own, dataset) for own in found), strict=True)
    return Tested(
        rows=rows,
        runs=np.repeat(np.arange(len(found)), [len(own.rows) for own in found]),
        units=np.unique(_units(dataset, split)[rows], return_inverse=True)[1],
        shares=shares,
        observed=seen._replace(weights=shares * seen.counts),
        forecast=Forecast._make(None if own[0] is None else np.concatenate(own) for own in parts),
    )


def _comparable(own: Predictions, dataset: Dataset) -> Forecast:
    """Each run's hazards are relative to a baseline of its own, so that is added to them."""
    if not isinstance(own.link, LogHazard):
        return own.forecast
    seen = dataset.observed
    time = seen.horizon or float(np.median(seen.values[seen.events == 1]))
    return own.forecast._replace(output=own.forecast.output + own.link.baseline_at(time))


def _units(dataset: Dataset, split: Split) -> np.ndarray:
    """As for the scores, rows stand in where a centre or a cohort of a few centres is tested."""
    is_clustered = split.combining in ("mean", "optimism") or (
        split.test_clusters(dataset) is not None
    )
    if dataset.groups is None or not is_clustered:
        return np.arange(len(dataset))
    return dataset.groups[:, 0]
