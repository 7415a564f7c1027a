"""What every small change of a fitted sum would gain, from a few products of matrices.

Near a fit, a likelihood is a weighted least squares. Of several classes there is one for each
against the rest, and for Cox's the risk sets are ignored. The results only rank the changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpq.engine.likelihoods._families import Likelihood, Multinomial
from gpq.engine.likelihoods._newton import solve_semidefinite
from gpq.engine.symbolic._sum_rows import Selection

_COLLINEAR = 1e-6  # the share of a term that the others have to leave unexplained


class _Output(NamedTuple):
    score: np.ndarray  # of each row
    curvature: np.ndarray
    weights: np.ndarray  # (terms, 1)
    covariance: np.ndarray  # of the intercept and the weights

    @property
    def variances(self) -> np.ndarray:
        return self.covariance.diagonal()[1:, None]


class ScoreTests:
    """Gains are of the log-likelihood. Candidates come standardised, as (candidates, rows)."""

    def __init__(self, loss: Likelihood, fit: Selection, precision: float) -> None:
        z, weights = fit.estimate.z, fit.estimate.weights[loss.has_intercept :]
        self._design, self._precision = np.vstack([np.ones(len(z)), fit.columns]), precision
        if isinstance(loss, Multinomial):
            chances, shares = loss.probabilities(z).T, loss.shares
            scores, curvatures = shares * (loss.y.T - chances), shares * chances * (1 - chances)
            weights = loss.with_reference(weights).T
            weights = weights - loss.shares @ loss.y @ weights
        else:
            scores, curvatures, weights = (
                -loss.gradient(z)[None],
                loss.curvature(z)[None],
                weights[None],
            )
        self._share = 1 - 1 / len(scores) or 1.0  # the last class follows from the others
        ridge, self._outputs = precision * np.eye(len(self._design)), []
        for score, curvature, of_terms in zip(
            loss.total * scores, loss.total * curvatures, weights, strict=True
        ):
            covariance = np.linalg.pinv(
                (self._design * curvature) @ self._design.T + ridge, hermitian=True
            )
            self._outputs.append(_Output(score, curvature, of_terms[:, None], covariance))

    @np.errstate(all="ignore")
    def changes(self, values: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """(terms + 1, candidates + 1): for dropping that term and adding that candidate.

        The last row drops none, and the last column adds none.
        """
        changes = np.zeros((len(self._design), len(values) + 1))
        for output in self._outputs:
            shared = (self._design * output.curvature) @ values.T
            slopes, whole = output.covariance @ shared, squares @ output.curvature
            left = whole - np.einsum("tc,tc->c", shared, slopes)
            scores = values @ output.score - (self._design @ output.score) @ slopes
            scores = np.vstack([scores + output.weights * slopes[1:] / output.variances, scores])
            left = np.vstack([left + slopes[1:] ** 2 / output.variances, left])
            gains = scores**2 / (left + self._precision) / 2
            changes[:, :-1] += np.where(left > _COLLINEAR * whole, gains, 0)
            changes[:-1] -= output.weights**2 / output.variances / 2
        return self._share * np.nan_to_num(changes)

    def following(self, values: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
        """How closely the residuals follow each candidate, times its best multiplier."""
        outputs, squares = self._outputs, values * values
        scores = sum((values @ (multipliers * output.score).T) ** 2 for output in outputs)
        spreads = sum(squares @ (multipliers**2 * output.curvature).T for output in outputs)
        return np.max(scores / np.maximum(spreads, np.finfo(float).tiny), axis=1)

    @np.errstate(all="ignore")
    def products(self, firsts: np.ndarray, values: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """(firsts, candidates): for adding their product to a sum that has the first alone."""
        gains = np.zeros((len(firsts), len(values)))
        for score, curvature, *_ in self._outputs:
            once, twice, total = firsts * curvature, firsts * firsts * curvature, curvature.sum()
            stacked = np.vstack([firsts * score, once, twice]) @ values.T
            scores, sums, with_first = np.split(stacked, 3)
            mean = once.sum(axis=1, keepdims=True) / total
            spread = twice.sum(axis=1, keepdims=True) - total * mean**2
            slope, whole = (with_first - mean * sums) / spread, twice @ squares.T
            left = whole - sums**2 / total - slope**2 * spread
            scores = scores - slope * (firsts @ score)[:, None]
            gains += np.where(left > _COLLINEAR * whole, scores**2 / left / 2, 0)
        return self._share * gains

    @np.errstate(all="ignore")
    def shares_of_rows(self, sets: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """(sets of terms, rows), twice: in the evidence for a set, and the information on it."""
        shares = np.zeros((2, len(sets), self._design.shape[1]))
        for output in self._outputs:
            covariance, mixtures = (
                output.covariance[1:, 1:],
                np.zeros((len(sets), len(output.weights))),
            )
            for mixture, places in zip(mixtures, sets, strict=True):
                block = covariance[np.ix_(places, places)]
                mixture[places] = solve_semidefinite(block, output.weights[places, 0])
            # What the set adds to the output, beyond what the other terms could.
            effects = mixtures @ output.covariance[1:] @ self._design
            information = output.curvature * effects**2
            shares += [effects * output.score + information, information]
        return tuple(np.nan_to_num(shares / shares.sum(axis=2, keepdims=True)))
