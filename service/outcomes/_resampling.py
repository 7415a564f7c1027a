"""The intervals of a fixed model's scores, by resampling the rows or their groups."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, stdtrit

from gpq.service.outcomes._outcome import Forecast, Outcome
from gpq.service.study._dataset import Observed

_MOST_SAMPLES, _FEWEST_SAMPLES = 1000, 200
_ROWS_IN_ALL = 4_000_000  # a large table gets fewer samples, and its intervals are narrow anyway
SHORTCUT_ROWS = 1000  # up to here, every resample is scored in full
FEWEST_UNITS = 5  # fewer rows or groups say too little about their spread
_LEAST_DEFINED = 0.9  # the share of samples that must have a score, or the rest are a biased lot


@dataclass(frozen=True)
class Interval:
    """NaN stands for no score, or for no valid interval."""

    value: float
    low: float
    high: float


def count_units(n_rows: int, groups: np.ndarray | None) -> int:
    return n_rows if groups is None else len(np.unique(groups))


def _draws(n_rows: int, groups: np.ndarray | None, most: int | None) -> Iterator[np.ndarray]:
    """How often each row is drawn. `groups` has a label for each, and a group is drawn whole.

    The samples are the same on every call, so that those of two models on the same rows are paired.
    """
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = count_units(n_rows, groups)
    generator = np.random.RandomState(0)  # NumPy keeps this one's stream in every version
    for _ in range(min(max(_ROWS_IN_ALL // n_rows, _FEWEST_SAMPLES), _MOST_SAMPLES))[:most]:
        draws = np.bincount(generator.randint(n_units, size=n_units), minlength=n_units)
        yield draws[units.ravel()]


def resampled_scores(
    outcome: Outcome,
    observed: Observed,
    forecast: Forecast,
    groups: np.ndarray | None = None,
    most: int | None = None,
) -> dict[str, np.ndarray]:
    """By metric, the score on each sample: NaN where it is undefined."""
    n_rows = len(observed.values)
    samples = _draws(n_rows, groups, most)
    if n_rows > SHORTCUT_ROWS and all(metric.shortcut for metric in outcome.metrics):
        whole = outcome.scores(observed, forecast)
        quick = {
            metric.name: metric.shortcut(observed, forecast, score)
            for metric in outcome.metrics
            if metric.shortcut and math.isfinite(score := whole.get(metric.name, math.nan))
        }
        scores = [whole | {name: of(draws) for name, of in quick.items()} for draws in samples]
    else:
        drawn = (np.repeat(np.arange(n_rows), draws) for draws in samples)
        scores = [outcome.scores(observed.take(rows), forecast.take(rows)) for rows in drawn]
    return {name: np.array([sample[name] for sample in scores]) for name in scores[0]}


def percentile_interval(value: float, samples: np.ndarray, n_units: int) -> Interval:
    """Hesterberg's expanded percentiles: plain ones are too narrow for few rows or groups."""
    defined = samples[np.isfinite(samples)]
    is_valid = math.isfinite(value) and len(defined) >= _LEAST_DEFINED * len(samples)
    if n_units < FEWEST_UNITS or not is_valid:
        return Interval(value, math.nan, math.nan)
    tail = ndtr(math.sqrt(n_units / (n_units - 1)) * stdtrit(n_units - 1, 0.025))
    low, high = np.quantile(defined, [tail, 1 - tail]).tolist()
    return Interval(value, min(low, value), max(high, value))


def score_intervals(
    outcome: Outcome, observed: Observed, forecast: Forecast, groups: np.ndarray | None = None
) -> dict[str, Interval]:
    """By name, each metric that the forecast allows."""
    samples = resampled_scores(outcome, observed, forecast, groups)
    n_units = count_units(len(observed.values), groups)
    return {
        name: percentile_interval(value, samples[name], n_units)
        for name, value in outcome.scores(observed, forecast).items()
    }
