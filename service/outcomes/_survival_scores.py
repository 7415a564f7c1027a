"""The scores of a model of survival. The chance of being censored is that of the scored rows."""

import math

import numpy as np

from gpq.engine._scores import concordance, harrell_c
from gpq.engine.likelihoods._cox import Cox, StratifiedCox, survival_array
from gpq.service.outcomes._outcome import (
    Forecast,
    brier_metric,
    likelihood_slope,
    share_metric,
    slope_metric,
)
from gpq.service.study._dataset import Observed


def times_and_events(seen: Observed) -> np.ndarray:
    return survival_array(np.asarray(seen.events), seen.values, seen.entries)


def kaplan_meier(seen: Observed, of_censoring: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the chance of no event, or of no censoring, up to and at each.

    At one time, events come before censoring.
    """
    times, step = np.unique(seen.values, return_inverse=True)
    is_event = np.asarray(seen.events)
    events, censored = (np.bincount(step, seen.counts * side) for side in (is_event, 1 - is_event))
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


def _slope(seen: Observed, said: Forecast, folds: np.ndarray | None = None) -> float:
    """Stratified by any `folds`, since each fold's model has an arbitrary offset."""
    y = times_and_events(seen)
    if not y["event"].any():
        return math.nan
    loss = Cox(y, seen.counts) if folds is None else StratifiedCox(y, seen.counts, folds)
    return likelihood_slope(loss, said.output)


METRICS = (
    share_metric(
        name="c",
        label="C",
        meaning=(
            "C is Harrell's concordance: how often, of two rows, the one with the higher "
            "predicted hazard has its event first. Chance gives 0.5. Uno's C corrects it for "
            "censoring."
        ),
        function=lambda seen, said: harrell_c(times_and_events(seen), said.output, seen.counts),
    ),
    share_metric(name="uno_c", label="Uno's C", on_front=False, function=_uno_c),
    brier_metric(function=_brier),
    slope_metric(_slope, of_folds=_slope),
)
