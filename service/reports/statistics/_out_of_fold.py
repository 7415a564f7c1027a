"""R² and the calibration slope from all of a repeat's test predictions together.

Within a small fold the target hardly varies, so the mean of the folds' R² is far too low, and that
of their slopes too high.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gpq.engine._errors import GpqError
from gpq.engine._scores import standardise
from gpq.service._records import Json, RunRow
from gpq.service.outcomes._intervals import Interval
from gpq.service.outcomes._outcome import Forecast, Metric
from gpq.service.reports.statistics._runs import RunLoader
from gpq.service.reports.statistics._significance import t_quantile
from gpq.service.runs._fitting import SHARE, SPREAD, pooling_facts
from gpq.service.runs._restoring import PredictionReader, Predictions
from gpq.service.splits._split import Split
from gpq.service.splits._table import read_split
from gpq.service.study._dataset import Observed

WITHIN_FOLD = "test_r2_within"  # a fold's R² against its own variance, which a group is shown by
_MOST_BLOCKS = 10  # of the jackknife; further folds are left out together


@dataclass(frozen=True)
class OutOfFold:
    of_repeats: Sequence[float]
    interval: Interval  # around their mean
    n_runs: int


def against_the_table(
    rows: Sequence[RunRow], load_run: RunLoader, predictions: PredictionReader | None
) -> Sequence[RunRow]:
    """One dataset's rows, with each fold's test R² taken over the variance of the whole table.

    They stay as they are if an earlier release made them, and an export has left out the data.
    """
    tested = {row.repeat: row.id for row in rows if "test_rmse" in row.metrics}

    @cache
    def facts(repeat: int) -> Json:
        run = load_run(tested[repeat])
        if predictions is None:
            raise GpqError("There are no rows.")
        table, split = predictions.dataset(run), read_split(run.spec.split)
        return pooling_facts(table.observed, split.rows(table)[1])

    def rescored(row: RunRow) -> RunRow:
        metrics = {**row.metrics} if SPREAD in row.metrics else {**row.metrics, **facts(row.repeat)}
        if spread := metrics[SPREAD]:
            metrics[WITHIN_FOLD] = metrics["test_r2"]
            metrics["test_r2"] = _r2(metrics["test_rmse"], spread)
            metrics.pop("untestable", None)
        return replace(row, metrics=metrics)

    try:
        return [rescored(row) if "test_rmse" in row.metrics else row for row in rows]
    except GpqError:
        return rows


def _r2(rmse: float | None, spread: float) -> float | None:
    score = math.nan if rmse is None else 1 - (rmse / spread) * (rmse / spread)
    return score if math.isfinite(score) else None


def pooled_r2(done: Sequence[RunRow], split: Split, overlap: float) -> OutOfFold | None:
    """Of rows from `against_the_table`. The interval is Nadeau and Bengio's."""
    if not (done and all(WITHIN_FOLD in row.metrics for row in done)):
        return None
    scores = np.array([row.metrics["test_r2"] for row in done], dtype=float)
    scores[np.isnan(scores)] = -math.inf
    shares = np.array([row.metrics[SHARE] for row in done])
    repeats = np.unique([split.position(row.repeat)[0] for row in done], return_inverse=True)[1]
    of_repeats = np.bincount(repeats, shares * scores) / np.bincount(repeats, shares)
    return _with_interval(of_repeats.tolist(), scores, overlap, len(done))


def pooled_slope(
    metric: Metric,
    done: Sequence[RunRow],
    split: Split,
    predictions: PredictionReader | None,
    most_runs: int,
) -> OutOfFold:
    """From as many repeats as fit within `most_runs`. NaN if the predictions are not to be had.

    The interval is Nadeau and Bengio's, on the pseudo-values of a jackknife over the folds.
    """
    of_repeats, pseudo_values, n_runs, n_blocks = [], [], 0, 0
    for runs in _repeats(done, split):
        if n_runs + len(runs) > most_runs or not (folds := _read(runs, predictions)):
            break
        n_runs += len(runs)
        slope, of_blocks = _jackknife(metric, folds)
        if not math.isnan(slope):
            of_repeats.append(slope)
            pseudo_values += of_blocks
            n_blocks = max(n_blocks, len(of_blocks))
    overlap = 1 / (n_blocks - 1) if n_blocks > 1 else math.nan
    return _with_interval(of_repeats, np.array(pseudo_values), overlap, n_runs)


def _repeats(done: Sequence[RunRow], split: Split) -> Iterable[list[RunRow]]:
    repeats = defaultdict(list)
    for row in done:
        repeats[split.position(row.repeat)[0]].append(row)
    return repeats.values()


def _read(runs: Sequence[RunRow], predictions: PredictionReader | None) -> list[Predictions]:
    try:
        if predictions and predictions.has_predictions(runs[0].id):
            return predictions.tested(row.id for row in runs)
    except GpqError:  # an export without data has no rows
        pass
    return []


def _jackknife(metric: Metric, folds: Sequence[Predictions]) -> tuple[float, list[float]]:
    """The slope and its pseudo-values. A constant has none, though it differs between folds."""
    assert metric.of_folds
    output = np.concatenate([fold.forecast.output for fold in folds])
    varies = any(np.ptp(fold.forecast.output, axis=0).any() for fold in folds)
    if not (np.isfinite(output).all() and (varies or len(output) == len(folds))):
        return math.nan, []
    parts = zip(*(fold.observed for fold in folds), strict=True)
    seen = Observed._make(
        np.concatenate(p) if isinstance(p[0], np.ndarray) else p[0] for p in parts
    )
    labels = np.repeat(np.arange(len(folds)), [len(fold.rows) for fold in folds])
    slope, n_blocks = metric.of_folds(seen, Forecast(output), labels), min(len(folds), _MOST_BLOCKS)
    kept = (labels % n_blocks != block for block in range(n_blocks * (n_blocks > 1)))
    others = [metric.of_folds(seen.take(k), Forecast(output[k]), labels[k]) for k in kept]
    return slope, [n_blocks * slope - (n_blocks - 1) * other for other in others]


def _with_interval(
    of_repeats: Sequence[float], of_folds: np.ndarray, overlap: float, n_runs: int
) -> OutOfFold:
    value = sum(score / len(of_repeats) for score in of_repeats) if of_repeats else math.nan
    count, margin = len(of_folds), math.nan
    if count > 1 and np.isfinite(of_folds).all():
        spread = standardise(of_folds).spread * math.sqrt(count / (count - 1))
        margin = t_quantile(count - 1) * math.sqrt(1 / count + overlap) * spread
    return OutOfFold(of_repeats, Interval(value, value - margin, value + margin), n_runs)
