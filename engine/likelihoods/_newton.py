"""The weights of a sum of columns that maximise a likelihood, alone or under a normal prior.

The prior's width is the one that makes the data likeliest. Columns are standardised, so one width
serves all. With precise data it is so wide that the weights are those of maximum likelihood.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from gpq.engine.likelihoods._families import Likelihood

_MOST_STEPS = 50  # it takes under 10, unless the classes are separated
_MOST_HALVINGS = 40
_COLLINEAR = 1e-12  # beside the largest curvature


class WeightEstimate(NamedTuple):
    weights: np.ndarray  # (columns, *loss.shape)
    z: np.ndarray
    nats: float  # the negative log-likelihood, without the penalty
    information: np.ndarray  # its Hessian in the flattened weights, also without the penalty
    score: np.ndarray  # the log-likelihood's gradient
    converged: bool


def maximise_likelihood(
    loss: Likelihood,
    design: np.ndarray,
    penalty: np.ndarray | None = None,
    start: np.ndarray | None = None,
    tolerance: float = 1e-12,
) -> WeightEstimate:
    """`design` holds the intercept's column too, and its columns should be of like scale.

    ½·wᵀ·penalty·w is added to the negative log-likelihood, for the flattened weights w. The
    steps end when the next would gain less than `tolerance`, in nats.
    """
    shape = design.shape[1], *loss.shape
    weights = np.zeros(np.prod(shape)) if start is None else start.ravel()
    ridge = np.zeros((len(weights), len(weights))) if penalty is None else penalty

    def at(weights: np.ndarray) -> tuple[np.ndarray, float, float]:
        z = design @ weights.reshape(shape)
        nats = loss.total * loss.value(z)
        return z, nats, nats + weights @ ridge @ weights / 2

    z, nats, objective = at(weights)
    for count in range(_MOST_STEPS + 1):
        score = -loss.total * (design.T @ loss.gradient(z)).ravel()
        information = loss.total * loss.information(z, design)
        downhill = score - ridge @ weights
        step = solve_semidefinite(information + ridge, downhill)
        converged = step @ downhill / 2 <= tolerance + 1e-15 * abs(objective)
        if converged or count == _MOST_STEPS:
            break
        for _ in range(_MOST_HALVINGS):
            if (trial := at(weights + step))[2] <= objective:
                break
            step /= 2
        else:
            converged = True  # as far as rounding allows
            break
        weights, (z, nats, objective) = weights + step, trial
    return WeightEstimate(weights.reshape(shape), z, nats, information, score, bool(converged))


def solve_semidefinite(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Directions in which the matrix is flat, as those of collinear columns, get no part."""
    curvatures, directions = np.linalg.eigh(matrix)
    kept = directions[:, curvatures > _COLLINEAR * curvatures.max(initial=0)]
    return kept / curvatures[len(curvatures) - kept.shape[1] :] @ (kept.T @ right)


# Precisions of the prior, beside the mean information on a weight. The last shrinks by two thirds.
_RELATIVE_PRECISIONS = np.logspace(-10, math.log10(2), 125)
_MOST_PRIOR_ROUNDS = 4
_SETTLED = 0.3  # a change in the precision's logarithm that hardly moves a weight
_TOLERANCE = 1e-4  # nats


class Quadratic(NamedTuple):
    """log-likelihood ≈ pull·w − ½·w·information·w, with the intercept at its best.

    Each column has `width` weights: one, or one for each class but the first.
    """

    information: np.ndarray
    pull: np.ndarray
    width: int = 1

    @classmethod
    def around(
        cls, loss: Likelihood, design: np.ndarray, z: np.ndarray, weights: np.ndarray
    ) -> Self:
        """`weights` are those of the first columns of `design`, and give z."""
        information = loss.total * loss.information(z, design)
        score = -loss.total * (design.T @ loss.gradient(z)).ravel()
        return cls._profiled(loss, information, score, weights)

    @classmethod
    def of(cls, loss: Likelihood, estimate: WeightEstimate) -> Self:
        return cls._profiled(loss, estimate.information, estimate.score, estimate.weights)

    @classmethod
    def _profiled(
        cls, loss: Likelihood, information: np.ndarray, score: np.ndarray, weights: np.ndarray
    ) -> Self:
        width = math.prod(loss.shape)
        whole = cls(information, score + information[:, : weights.size] @ weights.ravel(), width)
        return whole.given(0).over(range(1, whole.n_columns)) if loss.has_intercept else whole

    @property
    def n_columns(self) -> int:
        return len(self.pull) // self.width

    def places(self, columns: range | list[int]) -> np.ndarray:
        return (self.width * np.array(columns, np.intp)[:, None] + np.arange(self.width)).ravel()

    def over(self, columns: range | list[int]) -> Self:
        """With the other columns' weights at 0."""
        places = self.places(columns)
        return self._replace(
            information=self.information[np.ix_(places, places)], pull=self.pull[places]
        )

    def given(self, column: int) -> Self:
        """What is left for the other columns to explain, once this one's weight is free."""
        places = self.places([column])
        shares = self.information[:, places] @ np.linalg.pinv(
            self.information[np.ix_(places, places)]
        )
        return self._replace(
            information=self.information - shares @ self.information[places],
            pull=self.pull - shares @ self.pull[places],
        )

    def with_prior(self, precision: float) -> Self:
        ridge = precision * _prior_shape(self.n_columns, self.width)
        return self._replace(information=self.information + ridge)

    def blocks(self) -> np.ndarray:
        """(columns, width, width): the information on each column alone."""
        shape = self.n_columns, self.width, self.n_columns, self.width
        return np.einsum("iaib->iab", self.information.reshape(shape))

    def gains(self) -> np.ndarray:
        """In nats, of each column alone."""
        pulls = self.pull.reshape(-1, self.width)
        return np.einsum("ia,iab,ib->i", pulls, np.linalg.pinv(self.blocks()), pulls) / 2

    def losses(self) -> np.ndarray:
        """In nats, of dropping each column alone."""
        covariance = np.linalg.pinv(self.information)
        return self._replace(information=covariance, pull=covariance @ self.pull).gains()

    def best_prior(self) -> "Prior":
        if not (len(self.pull) and self.information.trace() > 0):
            return Prior(1.0, 0.0)
        root = np.linalg.inv(np.linalg.cholesky(_prior_shape(self.n_columns, self.width)))
        curvatures, directions = np.linalg.eigh(root @ self.information @ root.T)
        curvatures, pulls = curvatures.clip(0), directions.T @ root @ self.pull
        precisions = curvatures.mean() * _RELATIVE_PRECISIONS[:, None]
        evidence = pulls**2 / (curvatures + precisions) - np.log1p(curvatures / precisions)
        best = evidence.sum(axis=1).argmax()
        precision = float(precisions[best, 0])
        return Prior(precision, float(evidence[best].sum() / 2))

    def calibration(self, precision: float, searched: float) -> float:
        """The factor on the weights under this prior that is expected to suit new rows best.

        The fit is flattered by its effective number of weights, and by `searched` more.
        """
        posterior = self.with_prior(precision).information
        weights = solve_semidefinite(posterior, self.pull)
        freedom = solve_semidefinite(posterior, self.information).trace() + searched
        spread = weights @ self.information @ weights
        return float(min((self.pull @ weights - freedom) / spread, 1)) if spread > 0 else 1.0


class Prior(NamedTuple):
    precision: float
    evidence: float  # in nats, for the columns against a constant


def _prior_shape(n_columns: int, width: int) -> np.ndarray:
    """For classes it holds a column's weights near their mean, so no class is special."""
    return np.kron(np.eye(n_columns), np.eye(width) - (width > 1) / (width + 1))


def design_of(loss: Likelihood, columns: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(columns)), columns]) if loss.has_intercept else columns


def weights_near(loss: Likelihood, columns: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Those whose output is nearest to z, for a fit to start from."""
    design = design_of(loss, columns)
    return solve_semidefinite(design.T @ design, design.T @ z)


def fitted(
    loss: Likelihood, columns: np.ndarray, precision: float, start: np.ndarray | None
) -> WeightEstimate:
    width, free = math.prod(loss.shape), int(loss.has_intercept)
    penalty = np.pad(precision * _prior_shape(columns.shape[1], width), (free * width, 0))
    if start is None:
        start = np.zeros((free + columns.shape[1], *loss.shape))
        start[:free] = loss.best_constant()
    return maximise_likelihood(loss, design_of(loss, columns), penalty, start, _TOLERANCE)


def shrunk(
    loss: Likelihood,
    columns: np.ndarray,
    precision: float,
    start: np.ndarray | None,
    least: float,
    share: float = 1.0,
) -> tuple[WeightEstimate, float]:
    """The estimate and its prior's precision: this `share` of the best, but at least `least`."""
    estimate = fitted(loss, columns, precision, start)
    for _ in range(_MOST_PRIOR_ROUNDS if columns.shape[1] else 0):
        better = max(share * Quadratic.of(loss, estimate).best_prior().precision, least)
        if abs(math.log(better / precision)) < _SETTLED:
            break
        precision, estimate = better, fitted(loss, columns, better, estimate.weights)
    return estimate, precision
