"""Scores of censored times. The chance of being censored is estimated from the scored rows."""

import math

import numpy as np

from gpq.engine._scores import concordance, harrell_c
from gpq.engine.likelihoods._cox import SURVIVAL, Cox, StratifiedCox
from gpq.service.datasets._dataset import Observed
from gpq.service.outcomes._calibration import likelihood_slope, slope_metric
from gpq.service.outcomes._metric import Forecast, Metric


def times_and_events(seen: Observed) -> np.ndarray:
    y = np.empty(len(seen.values), SURVIVAL)
    y["time"], y["event"] = seen.values, seen.events
    return y


def kaplan_meier(seen: Observed, of_censoring: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the chance of no event, or of no censoring, up to and at each.

    At one time, events come before censoring.
    """
    times, step = np.unique(seen.values, return_inverse=True)
    is_event = np.asarray(seen.events)
    events, censored = (np.bincount(step, seen.counts * own) for own in (is_event, 1 - is_event))
    later = np.r_[(events + censored)[:0:-1].cumsum()[::-1], 0]
    lost, kept = (censored, later) if of_censoring else (events, later + censored)
    return times, np.divide(kept, kept + lost, out=np.ones(len(times)), where=lost > 0).cumprod()


def _followed_until(seen: Observed, times: np.ndarray) -> np.ndarray:
    """The chance of not being censored before each time."""
    steps, chances = kaplan_meier(seen, of_censoring=True)
    return np.r_[1.0, chances][np.searchsorted(steps, times)]


def _uno_c(seen: Observed, said: Forecast) -> float:
    counted = seen.values <= (seen.horizon or math.inf)
    as_first = counted * seen.counts / _followed_until(seen, seen.values) ** 2
    return concordance(times_and_events(seen), said.output, as_first, seen.counts)


def state_at_horizon(seen: Observed) -> tuple[np.ndarray, np.ndarray] | None:
    """Whether each row has had its event by then, and a weight. None if nobody is followed so long.

    Rows whose state is known stand in for those censored earlier, which get the weight 0.
    """
    horizon = seen.horizon or math.inf
    if not _followed_until(seen, np.array([horizon]))[0]:
        return None
    happened = (seen.values <= horizon) & (seen.events == 1)
    is_known = happened | (seen.values >= horizon)
    followed = _followed_until(seen, np.minimum(seen.values, horizon))
    return 1.0 * happened, is_known / followed


def _brier(seen: Observed, said: Forecast) -> float:
    if (state := state_at_horizon(seen)) is None:
        return math.nan
    happened, weights = state
    return seen.mean(weights * (happened - np.asarray(said.probability)) ** 2)


def _slope(seen: Observed, said: Forecast) -> float:
    y = times_and_events(seen)
    return likelihood_slope(Cox(y, seen.counts), said.output) if y["event"].any() else math.nan


def _slope_of_folds(seen: Observed, said: Forecast, folds: np.ndarray) -> float:
    """Stratified, since each fold's model has an arbitrary offset."""
    y = times_and_events(seen)
    if not y["event"].any():
        return math.nan
    return likelihood_slope(StratifiedCox(y, seen.counts, folds), said.output)


SURVIVAL_METRICS = (
    Metric(
        name="c",
        label="C",
        meaning=(
            "C is Harrell's concordance: how often, of two rows, the one with the higher "
            "predicted hazard has its event first. Chance gives 0.5. Uno's C corrects it for "
            "censoring."
        ),
        floor=0.0,
        bounds=(0, 1),
        function=lambda seen, said: harrell_c(times_and_events(seen), said.output, seen.counts),
    ),
    Metric(
        name="uno_c", label="Uno's C", floor=0.0, bounds=(0, 1), on_front=False, function=_uno_c
    ),
    Metric(
        name="brier",
        label="Brier",
        meaning="The Brier score is the squared error of the probabilities, so lower is better.",
        higher_is_better=False,
        needs_probability=True,
        bounds=(0, 1),
        follows_mix=True,
        function=_brier,
    ),
    slope_metric(_slope, of_folds=_slope_of_folds),
)
