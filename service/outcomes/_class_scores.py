"""Scores of two classes or more."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import log_softmax, logsumexp

from gpq.engine.likelihoods._families import Logistic, Multinomial
from gpq.service.datasets._dataset import Observed
from gpq.service.outcomes._calibration import likelihood_slope, slope_metric
from gpq.service.outcomes._metric import Forecast, Metric


def against_the_rest(seen: Observed, said: Forecast) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By class: 1 where it is the true one, and its log-odds. Of two classes, only the second."""
    if said.output.ndim == 1:
        return {1: (seen.values, said.output)}
    scores = Multinomial.with_reference(said.output)
    return {
        code: (1.0 * (seen.values == code), own - logsumexp(np.delete(scores, code, 1), axis=1))
        for code, own in enumerate(scores.T)
    }


def _over_classes(
    score: Callable[[np.ndarray, np.ndarray, np.ndarray], float],
) -> Callable[[Observed, Forecast], float]:
    def mean(seen: Observed, said: Forecast) -> float:
        pairs = against_the_rest(seen, said).values()
        scores = [score(own, output, seen.counts) for own, output in pairs if np.ptp(own)]
        defined = [value for value in scores if not math.isnan(value)]
        return float(np.mean(defined)) if defined else math.nan

    return mean


def _auc(events: np.ndarray, output: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a positive row's output exceeds a negative one's, ties counting half."""
    level = np.unique(output, return_inverse=True)[1]
    positives, negatives = (np.bincount(level, weights * own) for own in (events, 1 - events))
    pairs = positives.sum() * negatives.sum()
    return positives @ (negatives.cumsum() - negatives / 2) / pairs


def _slope(events: np.ndarray, output: np.ndarray, weights: np.ndarray) -> float:
    return likelihood_slope(Logistic(events, weights), output)


def _log_loss(seen: Observed, said: Forecast) -> float:
    if said.output.ndim == 1:
        return seen.mean(np.logaddexp(0, np.where(seen.values, -said.output, said.output)))
    logs = log_softmax(Multinomial.with_reference(said.output), axis=1)
    return -seen.mean(logs[np.arange(len(logs)), seen.values.astype(np.intp)])


def _brier(seen: Observed, said: Forecast) -> float:
    chances = np.asarray(said.probability)
    if chances.ndim == 1:
        return seen.mean((chances - seen.values) ** 2)
    truth = seen.values[:, None] == np.arange(chances.shape[1])
    return seen.mean(((chances - truth) ** 2).sum(axis=1))


def _accuracy(seen: Observed, said: Forecast) -> float:
    return seen.mean(Multinomial.with_reference(said.output).argmax(axis=1) == seen.values)


CLASS_METRICS = (
    Metric(name="auc", label="AUC", floor=0.0, bounds=(0, 1), function=_over_classes(_auc)),
    Metric(
        name="log_loss",
        label="log loss",
        meaning="Lower is better for the log loss.",
        higher_is_better=False,
        needs_probability=True,
        bounds=(0, math.inf),
        follows_mix=True,
        function=_log_loss,
    ),
    Metric(
        name="accuracy",
        label="accuracy",
        floor=0.0,
        bounds=(0, 1),
        follows_mix=True,
        function=_accuracy,
    ),
    Metric(
        name="brier",
        label="Brier",
        meaning="The Brier score is the squared error of the probabilities, so lower is better.",
        higher_is_better=False,
        needs_probability=True,
        bounds=(0, 1),
        most_of_many_classes=2,
        follows_mix=True,
        function=_brier,
    ),
    slope_metric(_over_classes(_slope), needs_probability=True),
)
