"""Likelihoods of a measured number whose noise has an unknown scale: even, relative or robust."""

import math
from functools import cached_property
from typing import Literal, Self

import numpy as np

from gpq.engine._scores import log_ratios, relative_floor, standardise
from gpq.engine.likelihoods._families import Likelihood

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
