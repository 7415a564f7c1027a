"""One measure for every dataset and method, as the table of a paper has it."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpq.engine._errors import InputError
from gpq.service._text import unknown
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports.statistics._chains import last_iterations
from gpq.service.reports.statistics._comparison import Comparison, compare
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import DatasetReport

COSTS = ("size", "seconds")
_DECIMALS = 12  # as in the tests across datasets


@dataclass(frozen=True, kw_only=True)
class Standings:
    """Of one dataset."""

    medians: Mapping[str, float]  # by method
    best: Sequence[str]
    level: Sequence[str]  # not shown by the paired test to be worse than the best


@dataclass(frozen=True, kw_only=True)
class Overview:
    measure: str  # the name of a metric, or one of `COSTS`
    metric: Metric | None
    rows: Mapping[str, Standings]  # by dataset
    mean_ranks: Mapping[str, float]  # of the methods that have a value in every row
    is_pooled: bool  # whether some scores are of pooled predictions, and no medians


def measures_of(datasets: Iterable[DatasetReport]) -> list[str]:
    names = (metric.name for own in datasets for metric in (own.score, *own.companions))
    return [*dict.fromkeys(names), *COSTS]


def check_measures(wanted: Iterable[str], datasets: Sequence[DatasetReport]) -> None:
    valid = [*(metric.name for own in datasets for metric in own.outcome.metrics), *COSTS]
    for name in wanted:
        if name not in valid:
            raise InputError(f"--metric: {unknown('metric', name, valid)}")


def overview(datasets: Sequence[DatasetReport], measure: str, correction: str) -> Overview | None:
    """The datasets have one task. None if no method has the measure."""
    from scipy.stats import rankdata

    metrics = (metric for own in datasets for metric in own.outcome.metrics)
    metric = next((own for own in metrics if own.name == measure), None)
    rows = {own.name: _standings(own, measure, metric, correction) for own in datasets}
    if not (rows := {name: own for name, own in rows.items() if own.medians}):
        return None
    contested = [own.medians for own in rows.values() if len(own.medians) > 1]
    counts = Counter(name for own in contested for name in own)
    ranked = [name for name, count in counts.items() if count == len(contested)]
    ranks = {}
    if ranked[1:]:
        merits = [[_merit(own[name], metric) for name in ranked] for own in contested]
        means = rankdata(-np.array(merits), axis=1).mean(axis=0)
        ranks = dict(zip(ranked, means.tolist(), strict=True))
    estimates = (
        method.estimates.get(measure) for dataset in datasets for method in dataset.methods
    )
    is_pooled = any(found and found.basis == "out-of-fold" for found in estimates)
    return Overview(
        measure=measure, metric=metric, rows=rows, mean_ranks=ranks, is_pooled=is_pooled
    )


def _standings(
    dataset: DatasetReport, measure: str, metric: Metric | None, correction: str
) -> Standings:
    found = {method.name: _median(method, measure) for method in dataset.methods}
    medians = {name: value for name, value in found.items() if value is not None}
    merits = {name: _merit(value, metric) for name, value in medians.items()}
    most = max(merits.values()) if len(merits) > 1 else None
    best, level = [name for name, merit in merits.items() if merit == most], []
    tests = _comparison(dataset, metric, correction) if best and metric else None
    if tests and best[0] in tests.methods:
        verdicts = tests.verdicts[tests.methods.index(best[0])]
        pairs = zip(tests.methods, verdicts, strict=True)
        level = [name for name, verdict in pairs if verdict < tests.decisive and name not in best]
    return Standings(medians=medians, best=best, level=level)


def _merit(value: float, metric: Metric | None) -> float:
    """More is better."""
    if metric and metric.ideal is not None:
        value = -abs(value - metric.ideal)
    else:
        value *= metric.sign if metric else -1
    return value if metric and metric.has_unit else round(value, _DECIMALS)


def _median(method: MethodReport, measure: str) -> float | None:
    if measure == "seconds":
        return _seconds(method)
    if measure == "size":
        return method.size.median if method.size else None
    return method.typical(measure)


def _seconds(method: MethodReport) -> float | None:
    """A chain of runs counts as one, once it is whole."""
    timed = [row for row in method.iterations if row.status == "done"]
    seconds = [row.seconds or 0.0 for row in timed]
    if method.n_features:
        totals = np.bincount([row.repeat for row in timed], seconds)
        seconds = [totals[row.repeat] for row in timed if row.iteration == method.n_features]
    return float(statistics.median(seconds)) if seconds else None


def _comparison(dataset: DatasetReport, metric: Metric, correction: str) -> Comparison | None:
    headline = dataset.comparison
    if metric == dataset.score or headline is None:
        return headline
    if metric.ideal is not None or dataset.split.combining == "fixed":
        return None
    scores = np.full((len(dataset.methods), headline.scores.shape[1]), math.nan)
    for own, method in zip(scores, dataset.methods, strict=True):
        done = [row for row in last_iterations(method.iterations) if row.status == "done"]
        own[[row.repeat for row in done]] = [metric.of(row.metrics, "test") for row in done]
    return compare(
        [method.name for method in dataset.methods],
        metric.compared(scores),
        test="paired",
        correction=correction,
        floor=metric.floor,
        sign=metric.sign,
        test_to_train=headline.test_to_train,
    )
