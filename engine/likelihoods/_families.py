"""Negative log-likelihoods of a model's output z, as weighted means over rows."""

import copy
import math
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp, softmax, xlogy

from gpq.engine._errors import InputError


class Likelihood(ABC):
    """Shares are the rows' `counts` scaled to sum to 1, and may be 0."""

    has_intercept: ClassVar[bool] = True
    shape: tuple[int, ...] = ()  # of one row's output

    def __init__(self, y: np.ndarray, counts: np.ndarray | None = None) -> None:
        self.y = y
        self.counts = np.ones(len(y)) if counts is None else counts
        self.total = float(self.counts.sum())  # times `value`, the negative log-likelihood
        self.shares = self.counts / self.total

    @abstractmethod
    def value(self, z: np.ndarray) -> float: ...

    @abstractmethod
    def gradient(self, z: np.ndarray) -> np.ndarray:
        """The gradient of `value`."""

    @abstractmethod
    def curvature(self, z: np.ndarray) -> np.ndarray:
        """The diagonal of the Hessian of `value`, or a bound on it."""

    @abstractmethod
    def best_constant(self) -> float | np.ndarray:
        """The intercept of the model without terms."""

    def information(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        """The Hessian of `value` in the weights of z = design @ weights, flattened."""
        return (design.T * self.curvature(z)) @ design

    def row_gradients(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Each row's part in the gradient of `value` in those weights, for one output."""
        return design * self.gradient(z)[:, None]

    def take(self, rows: np.ndarray, counts: np.ndarray) -> Self:
        return type(self)(self.y[rows], counts)

    def discounted(self, dispersion: float) -> Self:
        """The same loss, for rows that are so many times less evidence."""
        other = copy.copy(self)
        other.total = self.total / dispersion
        return other


class RowLikelihood(Likelihood):
    """Σ share_i·ℓ(y_i, z_i)"""

    # How far any z may move before a Hessian is computed again.
    hessian_reach: ClassVar[float]

    def value(self, z: np.ndarray) -> float:
        return float(self.shares @ self.of_rows(z))

    @abstractmethod
    def of_rows(self, z: np.ndarray) -> np.ndarray:
        """ℓ(y_i, z_i), without the shares."""

    @abstractmethod
    def best_constant(self) -> float: ...


class Squared(RowLikelihood):
    """ℓ = ½(y − z)²"""

    hessian_reach = math.inf

    def of_rows(self, z: np.ndarray) -> np.ndarray:
        return 0.5 * (z - self.y) ** 2

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.shares * (z - self.y)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        return self.shares

    def best_constant(self) -> float:
        return float(self.shares @ self.y)


class Logistic(RowLikelihood):
    """ℓ = log(1 + eᶻ) − y·z, where y is 0, 1 or the share of events among merged rows."""

    # A curvature changes by a factor of at most exp(|Δz|).
    hessian_reach = 0.05

    def of_rows(self, z: np.ndarray) -> np.ndarray:
        return np.maximum(z, 0) - self.y * z + np.log1p(np.exp(-np.abs(z)))

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.shares * (expit(z) - self.y)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        odds = np.exp(-np.abs(z))
        return self.shares * odds / (1 + odds) ** 2

    def best_constant(self) -> float:
        return math.log((self.shares @ self.y) / (self.shares @ (1 - self.y)))


class Poisson(RowLikelihood):
    """ℓ = μ − y − y·log(μ/y), which is half the deviance, where μ = exposure·eᶻ."""

    hessian_reach = 0.05

    def __init__(
        self, y: np.ndarray, counts: np.ndarray | None = None, exposure: np.ndarray | None = None
    ) -> None:
        super().__init__(y, counts)
        self.exposure = np.ones(len(y)) if exposure is None else exposure
        self._saturated = xlogy(y, y / self.exposure) - y

    def of_rows(self, z: np.ndarray) -> np.ndarray:
        return self._means(z) - self.y * z + self._saturated

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.shares * (self._means(z) - self.y)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        return self.shares * self._means(z)

    def best_constant(self) -> float:
        return math.log((self.shares @ self.y) / (self.shares @ self.exposure))

    def take(self, rows: np.ndarray, counts: np.ndarray) -> Self:
        return type(self)(self.y[rows], counts, self.exposure[rows])

    def _means(self, z: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.exposure * np.exp(z)


class Multinomial(Likelihood):
    """y has a column for each class, with a 1 in each row's own.

    z has one column less: the log-odds of each class but the first against the first.
    """

    def __init__(self, y: np.ndarray, counts: np.ndarray | None = None) -> None:
        super().__init__(y, counts)
        self.shape = (y.shape[1] - 1,)

    @staticmethod
    def with_reference(z: np.ndarray) -> np.ndarray:
        return np.column_stack([np.zeros(len(z)), z])

    @classmethod
    def probabilities(cls, z: np.ndarray) -> np.ndarray:
        return softmax(cls.with_reference(z), axis=1)

    def value(self, z: np.ndarray) -> float:
        scores = self.with_reference(z)
        return float(self.shares @ (logsumexp(scores, axis=1) - (self.y * scores).sum(axis=1)))

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.shares[:, None] * (self.probabilities(z) - self.y)[:, 1:]

    def curvature(self, z: np.ndarray) -> np.ndarray:
        chances = self.probabilities(z)[:, 1:]
        return self.shares[:, None] * chances * (1 - chances)

    def best_constant(self) -> np.ndarray:
        log_shares = np.log(self.shares @ self.y)
        return log_shares[1:] - log_shares[0]

    def information(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        chances, width = self.probabilities(z)[:, 1:], self.shape[0]
        spread = (design[:, :, None] * chances[:, None, :]).reshape(len(z), -1)
        hessian = -(spread.T * self.shares) @ spread
        for k in range(width):
            hessian[k::width, k::width] += (design.T * (self.shares * chances[:, k])) @ design
        return hessian


def class_likelihood(codes: np.ndarray, n_classes: int, counts: np.ndarray | None) -> Likelihood:
    """For rows whose classes are numbered from 0."""
    if n_classes == 2:
        return Logistic(codes.astype(np.float64), counts)
    return Multinomial(np.eye(n_classes)[codes], counts)


def checked_exposure(counts: np.ndarray, exposure: ArrayLike | None) -> np.ndarray:
    """The exposure of each row, which is 1 if none is given."""
    if (counts < 0).any():
        raise InputError(f"A count cannot be negative, as that of row {(counts < 0).argmax()} is.")
    if not counts.any():
        raise InputError("Every count is 0, so there is no rate to model.")
    given = np.ones(len(counts)) if exposure is None else np.asarray(exposure, dtype=np.float64)
    if given.shape != counts.shape or not (np.isfinite(given) & (given > 0)).all():
        raise InputError("`exposure` needs one number above 0 for each row.")
    return given
