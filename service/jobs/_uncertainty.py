"""What a run adds to its scores, so that a report can give them intervals without the rows."""

import math
from collections.abc import Iterator

import numpy as np

from gpq.engine._scores import standardise
from gpq.service._records import Json
from gpq.service.datasets._dataset import Observed
from gpq.service.jobs._problem import Problem, strict
from gpq.service.outcomes._intervals import count_units, percentile_interval, resampled_scores
from gpq.service.outcomes._link import Link
from gpq.service.outcomes._metric import Forecast
from gpq.service.outcomes._table import outcome_of

_SAMPLES_OF_A_GROUP = 400  # there may be hundreds of groups, and each is a run
_NUDGE = 1e-4  # of a stratum's weight, for a derivative

# The target's standard deviation in the whole table, and the test rows' share of its weight.
SPREAD, SHARE = "target_sd", "n_test_share"

_Named = Iterator[tuple[str, float]]


def uncertainty(output: np.ndarray, link: Link, problem: Problem) -> tuple[Json, np.ndarray]:
    """Further metrics, and the first metric on resamples of an external cohort.

    `output` is the model's on every row of the dataset.
    """
    outcome = outcome_of(problem.dataset).on(problem.dataset.observed)
    combining = problem.split.combining
    tested, resampled = link.forecast(output[problem.test.rows]), np.empty(0)
    numbers = dict(_of_the_mix(tested, problem))
    if problem.split.tests_every_row and problem.dataset.task == "regression":
        numbers |= pooling_facts(problem.dataset.observed, problem.test.rows)
    if combining == "optimism":
        scores = outcome.scores(problem.dataset.observed, link.forecast(output))
        numbers |= {f"all_rows_{name}": score for name, score in scores.items()}
    elif combining in ("pooled", "fixed"):
        seen, clusters = problem.test.data.observed, problem.split.test_clusters(problem.dataset)
        most = _SAMPLES_OF_A_GROUP if combining == "pooled" else None
        samples = resampled_scores(outcome, seen, tested, clusters, most)
        n_units = numbers["n_resampled"] = count_units(len(seen.values), clusters)
        for name, score in outcome.scores(seen, tested).items():
            numbers |= _interval(f"test_{name}", score, samples[name], n_units)
        resampled = samples[outcome.headline.name] if combining == "fixed" else resampled
    return {name: strict(number) for name, number in numbers.items()}, resampled


def pooling_facts(whole: Observed, test_rows: np.ndarray) -> dict[str, float]:
    """With a fold's RMSE, they give its part in the R² of all folds together."""
    share = float(whole.counts[test_rows].sum() / len(whole.values))
    return {SPREAD: standardise(whole.values, whole.weights).spread, SHARE: share}


def _interval(name: str, score: float, samples: np.ndarray, n_units: int) -> dict[str, float]:
    interval = percentile_interval(score, samples, n_units)
    with np.errstate(over="ignore"):
        error = samples[np.isfinite(samples)].std() if math.isfinite(interval.low) else math.nan
    return {f"{name}_low": interval.low, f"{name}_high": interval.high, f"{name}_se": error}


def _of_the_mix(tested: Forecast, problem: Problem) -> _Named:
    """The standard error that a score owes to the table's mix of classes, or of events.

    Stratified splits all have the same mix, so their spread does not show that another table would
    have another. With few events, that is most of the error of a Brier score.
    """
    metrics = [
        metric
        for metric in outcome_of(problem.dataset).metrics
        if metric.follows_mix and (tested.probability is not None or not metric.needs_probability)
    ]
    kept = problem.split.kept_strata(problem.dataset) if metrics else None
    if kept is None or np.count_nonzero(kept[1]) < 2:
        return
    strata, n_units, seen = kept[0][problem.test.rows], kept[1], problem.test.data.observed
    nudged = {
        code: seen._replace(weights=seen.counts * (1 + _NUDGE * (strata == code)))
        for code in np.unique(strata)
    }
    for metric in metrics:
        score = metric.score(seen, tested)
        parts = (
            (metric.score(own, tested) - score) / _NUDGE / math.sqrt(n_units[code])
            for code, own in nudged.items()
        )
        yield f"test_{metric.name}_mix_se", math.hypot(*parts)
