"""Calibration, ROC and decision curves, from test predictions."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from gpq.service.outcomes._survival import state_at_horizon
from gpq.service.reports.statistics._tested import Tested

_POINTS = 41
_Z = 1.96
_FARTHEST_SHIFT = 30.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Paired:
    """What was predicted and what happened, on one scale: a number, a rate or a risk."""

    predicted: np.ndarray
    happened: np.ndarray
    weights: np.ndarray  # 0 for a row that was censored before the horizon
    is_risk: bool

    def mean(self, values: np.ndarray) -> float:
        total = self.weights.sum()
        return float(self.weights @ values / total) if total else math.nan


@dataclass(frozen=True, eq=False)
class Calibration:
    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray  # of a pointwise 95% interval
    high: np.ndarray


def paired(task: str, tested: Tested) -> Paired | None:
    """None for more than two classes, and for a class or an event without a probability."""
    seen, (output, chance) = tested.observed, tested.forecast
    happened, weights = seen.values, seen.counts
    if task == "regression":
        return Paired(predicted=output, happened=happened, weights=weights, is_risk=False)
    if task == "count":
        exposure = 1.0 if seen.exposure is None else seen.exposure
        rates, expected = happened / exposure, np.exp(output.clip(max=300))
        return Paired(predicted=expected, happened=rates, weights=weights * exposure, is_risk=False)
    if chance is None or chance.ndim > 1:
        return None
    if task == "survival":
        if (state := state_at_horizon(seen)) is None:
            return None
        happened, weights = state[0], weights * state[1]
    return Paired(predicted=chance, happened=happened, weights=weights, is_risk=True)


def calibration_curve(pairs: Paired, tested: Tested) -> Calibration:
    """Local means of both, under a Gaussian kernel on the rank of the prediction.

    Both are smoothed alike, so a calibrated model stays on the diagonal, at the ends too.
    """
    level = np.unique(pairs.predicted, return_inverse=True)[1]
    mass = np.bincount(level, tested.shares) / tested.shares.sum()
    ranks = (mass.cumsum() - mass / 2)[level]
    width = 0.25 * tested.n_rows**-0.2  # narrows at the usual rate for a kernel
    points = []
    for centre in np.linspace(ranks.min(), ranks.max(), _POINTS):
        near = pairs.weights * np.exp(-0.5 * ((ranks - centre) / width) ** 2)
        near /= near.sum()
        observed = near @ pairs.happened
        errors = np.bincount(tested.units, near * (pairs.happened - observed))
        margin = _Z * np.linalg.norm(errors)
        low, high = observed - margin, observed + margin
        if pairs.is_risk:  # where no row has the event, the errors alone would claim certainty
            least, most = _wilson(observed, 1 / (np.bincount(tested.rows, near) ** 2).sum())
            low, high = max(min(low, least), 0), min(max(high, most), 1)
        points.append((near @ pairs.predicted, observed, low, high))
    return Calibration(*np.array(points).T)


def _wilson(share: float, n: float) -> tuple[float, float]:
    pull = _Z**2 / n
    half = math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)


def calibration_intercept(task: str, pairs: Paired) -> float:
    """What to add to the model's output, so that the mean prediction is the mean outcome."""
    from scipy.optimize import brentq

    happened, predicted = pairs.mean(pairs.happened), pairs.mean(pairs.predicted)
    if not pairs.is_risk:
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(
                np.log(np.divide(happened, predicted)) if task == "count" else happened - predicted
            )

    def excess(shift: float) -> float:
        if task == "survival":
            return pairs.mean(1 - (1 - pairs.predicted) ** math.exp(shift)) - happened
        return pairs.mean(expit(logit(pairs.predicted) + shift)) - happened

    if not excess(-_FARTHEST_SHIFT) < 0 < excess(_FARTHEST_SHIFT):
        return math.nan
    return float(brentq(excess, -_FARTHEST_SHIFT, _FARTHEST_SHIFT))


def net_benefit(pairs: Paired, thresholds: np.ndarray, treat_all: bool = False) -> np.ndarray:
    """True positives minus false ones, which count by the odds of the threshold, for each row."""
    gains = (
        (treat_all | (pairs.predicted >= t)) * (pairs.happened - (1 - pairs.happened) * t / (1 - t))
        for t in thresholds
    )
    return np.array([pairs.mean(own) for own in gains])


def mean_roc(tested: Tested) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean of the runs' curves: pooling different models' outputs would bias the area."""
    from sklearn.metrics import roc_curve

    grid, curves = np.linspace(0, 1, 501), []
    for own in tested.by_run():
        truth = own.observed.values
        if np.ptp(truth):
            weights = own.observed.counts / own.shares
            false, true, _ = roc_curve(truth, own.forecast.output, sample_weight=weights)
            curves.append(np.interp(grid, false, true))
    return (np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)]) if curves else None
