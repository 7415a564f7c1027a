"""Negative log-likelihoods of a model's output z, as weighted means over rows.

`Residuals` are those of a measured number whose noise has an unknown scale.
"""

import copy
import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logsumexp, softmax, xlogy

from gpq.engine._errors import InputError
from gpq.engine._scores import log_ratios, relative_floor, standardise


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


LossName = Literal["squared", "relative", "huber"]
ROUNDING = 1e-22  # an error that arithmetic alone can leave
_HUBER = 1.345  # standard deviations; it costs 5% of the precision on normal noise
_SCALE_QUANTILE, _NORMAL_QUANTILE = 0.75, 1.1503  # of |residual|; a median fails on many zeros
_FARTHEST = 3.0  # standard deviations; a robust score counts no residual as larger
_WORST = 1e50  # stands for an undefined prediction


class Residuals(Likelihood):
    """Normal noise of one size. With its scale at its best, the value is ½·log(mean residual²).

    `roots` are those of the rows' weights, scaled so that a constant has an error of about 1.
    A target nearer to 0 than `floor` counts as that large in a relative error.
    """

    def __init__(self, y: np.ndarray, roots: np.ndarray, floor: float) -> None:
        super().__init__(y)
        self.roots, self.floor = roots, floor

    def value(self, z: np.ndarray) -> float:
        return math.log(max(self.error(z), ROUNDING)) / 2

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.curvature(z) * self.residuals(z) / self._derivatives(z)

    def curvature(self, z: np.ndarray) -> np.ndarray:
        """By Gauss and Newton, at the present scale and robust weights."""
        weights = self.shares * self.trust(self.residuals(z))
        return weights * self._derivatives(z) ** 2 / max(self.error(z), ROUNDING)

    def best_constant(self) -> float:
        roots = self.linear_roots
        return float(np.average(self.y, weights=(roots / roots.max()) ** 2))

    def on_rows(self, rows: np.ndarray) -> Self:
        return type(self)(self.y[rows], self.roots[rows], self.floor)

    def as_relative(self) -> "RelativeResiduals":
        """Under which every row has to fit, however small its target."""
        return RelativeResiduals(self.y, np.ones(len(self.y)), self.floor)

    def residuals(self, z: np.ndarray) -> np.ndarray:
        """Of one prediction for each row, or of a stack of them."""
        with np.errstate(all="ignore"):
            return np.fmax(np.fmin(self._differences(z) * self.roots, _WORST), -_WORST)

    def error(self, z: np.ndarray) -> float:
        if not np.isfinite(z).all():
            return math.inf
        residuals = self._scored(self.residuals(z))
        return float(residuals @ residuals / len(residuals))

    def trust(self, residuals: np.ndarray) -> np.ndarray:
        """Each row's robust weight, which is under 1 for an outlier."""
        return np.ones(len(self.y))

    def winsorised(self, z: np.ndarray) -> np.ndarray:
        """The target with its outliers drawn in, so that least squares gives the robust fit."""
        trust = self.trust(self.residuals(z))
        return np.where(trust < 1, z + trust * (self.y - z), self.y)

    @cached_property
    def linear_roots(self) -> np.ndarray:
        """Those of the squared error that is most like this one."""
        return self._derivatives(self.y)

    def _differences(self, z: np.ndarray) -> np.ndarray:
        return z - self.y

    def _derivatives(self, z: np.ndarray) -> np.ndarray:
        """Of the residuals."""
        return self.roots

    def _scored(self, residuals: np.ndarray) -> np.ndarray:
        return residuals


class RelativeResiduals(Residuals):
    """Noise that is a share of the value: a residual is log(prediction/target)."""

    def _differences(self, z: np.ndarray) -> np.ndarray:
        return log_ratios(z, self.y, self.floor)

    def _derivatives(self, z: np.ndarray) -> np.ndarray:
        return self.roots / np.hypot(z, self.floor)


class HuberResiduals(Residuals):
    """Noise with outliers. The gradient is that of Huber's loss. The value caps each residual."""

    def trust(self, residuals: np.ndarray) -> np.ndarray:
        bound = _HUBER * _robust_scale(residuals)
        return bound / np.maximum(np.abs(residuals), bound) if bound else super().trust(residuals)

    def is_outlier(self, residuals: np.ndarray) -> np.ndarray:
        return self._scored(residuals) != residuals

    def _scored(self, residuals: np.ndarray) -> np.ndarray:
        bound = _FARTHEST * _robust_scale(residuals)
        return residuals.clip(-bound, bound) if bound else residuals


def residuals_of(y: np.ndarray, weights: np.ndarray | None, name: LossName) -> Residuals:
    floor = relative_floor(y)
    shares = np.ones(len(y)) if weights is None else weights / weights.mean()
    spread = standardise(log_ratios(y, 0.0, floor) if name == "relative" else y, shares).spread
    if name == "huber":
        spread = _robust_scale(np.sqrt(shares) * (y - np.median(y))) or spread
    kind = {"squared": Residuals, "relative": RelativeResiduals, "huber": HuberResiduals}[name]
    return kind(y, np.sqrt(shares) / (spread or 1.0), floor)


def _robust_scale(residuals: np.ndarray) -> float:
    return float(np.quantile(np.abs(residuals), _SCALE_QUANTILE)) / _NORMAL_QUANTILE
