"""Predictions beside what happened: the calibration curve, its intercept, and the net benefit."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from gpq.service.outcomes._risk_sets import (
    RiskSets,
    case_mix,
    has_happened,
    observed_risk,
    shares_by_risk_group,
)
from gpq.service.outcomes._survival_scores import has_risks
from gpq.service.reports._analysis import PooledPredictions
from gpq.service.study._dataset import Observed

_POINTS = 41
_Z = 1.96
_FARTHEST_SHIFT = 30.0
# Of the kernel's peak. Rows further out must not supply the follow-up that a window lacks.
_KERNEL_EDGE = 1e-3


class Paired(NamedTuple):
    """What was predicted and what happened, on one scale: a number, a rate or a risk."""

    predicted: np.ndarray
    happened: np.ndarray
    weights: np.ndarray  # the part of the population that each row stands for
    is_risk: bool
    follow_up: Observed | None = None  # for survival, where `happened` is not known of every row

    def mean(self, values: np.ndarray) -> float:
        total = self.weights.sum()
        return float(self.weights @ values / total) if total else math.nan

    def known(self, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shares by which to average `happened` over some rows, and each row's part in the error.

        `among` weighs the rows, and censoring is estimated from them alone. The shares are NaN if
        there is no estimate.
        """
        shares, errors, rows = among * self.weights, np.zeros(len(among)), np.flatnonzero(among)
        if not shares.any():
            return shares * math.nan, errors
        if self.follow_up is None:
            shares /= shares.sum()
            return shares, shares * (self.happened - shares @ self.happened)
        sets = RiskSets(self.follow_up._replace(weights=among * self.follow_up.counts).take(rows))
        within = sets.shares_at_horizon()
        shares[rows] = math.nan if within is None else within
        parts = (shares * self.happened)[rows]
        errors[rows] = parts + sets.influence(parts)
        return shares, errors

    def shares(self, marked: np.ndarray) -> np.ndarray:
        """Those of `known`, for rows whose risks differ too much for one rate of censoring."""
        shares = marked * self.weights
        if self.follow_up and marked.any():
            found = shares_by_risk_group(self.follow_up.take(marked), self.predicted[marked])
            shares[marked] = found[0] if found else math.nan
        return shares / (shares.sum() or math.nan)

    def observed(self, marked: np.ndarray | None = None) -> float:
        """The mean outcome. For survival it is Aalen and Johansen's risk by the horizon."""
        marked = np.ones(len(self.happened), bool) if marked is None else marked
        return float(self.shares(marked) @ self.happened)


class CalibrationCurve(NamedTuple):
    predicted: np.ndarray
    observed: np.ndarray
    low: np.ndarray  # of a pointwise 95% interval
    high: np.ndarray


def paired(task: str, tested: PooledPredictions) -> Paired | None:
    """None for more than two classes, and for a class or an event without a probability."""
    seen, (output, chance, _) = tested.observed, tested.forecast
    happened, weights = seen.values, seen.counts
    if task == "regression":
        return Paired(output, happened, weights, is_risk=False)
    if task == "count":
        exposure = 1.0 if seen.exposure is None else seen.exposure
        rates, expected = happened / exposure, np.exp(output.clip(max=300))
        return Paired(expected, rates, weights * exposure, is_risk=False)
    if chance is None or chance.ndim > 1:
        return None
    if task != "survival":
        return Paired(chance, happened, weights, is_risk=True)
    if not has_risks(seen) or math.isnan(observed_risk(seen)):
        return None
    return Paired(chance, has_happened(seen), case_mix(seen, chance), is_risk=True, follow_up=seen)


def calibration_curve(pairs: Paired, tested: PooledPredictions) -> CalibrationCurve:
    """Local means of both, under a Gaussian kernel on the rank of the prediction.

    Both are smoothed alike, so a calibrated model stays on the diagonal, at the ends too. A
    window in which nobody is followed to the horizon gives NaN.
    """
    level = np.unique(pairs.predicted, return_inverse=True)[1]
    mass = np.bincount(level, tested.shares) / tested.shares.sum()
    ranks = (mass.cumsum() - mass / 2)[level]
    width = 0.25 * tested.n_rows**-0.2  # narrows at the usual rate for a kernel
    points = []
    for centre in np.linspace(ranks.min(), ranks.max(), _POINTS):
        kernel = np.exp(-0.5 * ((ranks - centre) / width) ** 2)
        if pairs.follow_up:
            kernel *= kernel > _KERNEL_EDGE * kernel.max()
        near, errors = pairs.known(kernel)
        observed = near @ pairs.happened
        margin = _Z * np.linalg.norm(np.bincount(tested.units, errors))
        low, high = observed - margin, observed + margin
        if pairs.is_risk:  # where no row has the event, the errors alone would claim certainty
            least, most = wilson(observed, 1 / (np.bincount(tested.rows, near) ** 2).sum())
            low, high = max(min(low, least), 0), min(max(high, most), 1)
        predicted = pairs.mean(kernel * pairs.predicted) / (pairs.mean(kernel) or math.nan)
        points.append((predicted, observed, low, high))
    return CalibrationCurve(*np.array(points).T)


def wilson(share: float, n: float) -> tuple[float, float]:
    pull = _Z**2 / n
    half = math.sqrt(max(pull * share * (1 - share), 0) + pull**2 / 4)
    return (share + pull / 2 - half) / (1 + pull), (share + pull / 2 + half) / (1 + pull)


def calibration_intercept(task: str, pairs: Paired) -> float:
    """What to add to the model's output, so that the mean prediction is the mean outcome."""
    from scipy.optimize import brentq

    happened, predicted = pairs.observed(), pairs.mean(pairs.predicted)
    if task == "regression":
        return happened - predicted
    if task == "count":
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.log(np.divide(happened, predicted)))

    def excess(shift: float) -> float:
        if task == "survival":
            return pairs.mean(1 - (1 - pairs.predicted) ** math.exp(shift)) - happened
        return pairs.mean(expit(logit(pairs.predicted) + shift)) - happened

    if not excess(-_FARTHEST_SHIFT) < 0 < excess(_FARTHEST_SHIFT):
        return math.nan
    return float(brentq(excess, -_FARTHEST_SHIFT, _FARTHEST_SHIFT))


def net_benefit(pairs: Paired, thresholds: np.ndarray, treat_all: bool = False) -> np.ndarray:
    """True positives minus false ones, which count by the odds of the threshold, for each row.

    For survival this is Vickers's estimate, but within the risk groups of the treated rows.
    """
    if treat_all:
        return (pairs.observed() - thresholds) / (1 - thresholds)
    gains = (
        pairs.mean(flagged) * (pairs.observed(flagged) - t) / (1 - t) if flagged.any() else 0.0
        for t, flagged in ((t, pairs.predicted >= t) for t in thresholds)
    )
    return np.fromiter(gains, float)
