"""How far predictions of a number miss: by squared, relative or Huber's error."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from gpq.engine._scores import log_ratios, relative_floor, standardise

Kind = Literal["squared", "relative", "huber"]
_HUBER = 1.345  # standard deviations; it costs 5% of the precision on normal noise
_SCALE_QUANTILE, _NORMAL_QUANTILE = 0.75, 1.1503  # of |residual|; a median fails on many zeros
_FARTHEST = 3.0  # standard deviations; a robust score counts no miss as larger
_WORST = 1e50  # stands for an undefined prediction


@dataclass(frozen=True)
class Residuals:
    """Its residuals are scaled so that the best constant has an error of about 1."""

    y: np.ndarray
    roots: np.ndarray  # of the rows' weights, with that scale
    kind: Kind
    floor: float  # for relative errors: a target nearer to 0 counts as this large

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None, kind: Kind) -> Self:
        floor = relative_floor(y)
        shares = np.ones(len(y)) if weights is None else weights / weights.mean()
        target = log_ratios(y, 0.0, floor) if kind == "relative" else y
        spread = standardise(target, shares).spread
        if kind == "huber":
            spread = robust_scale(np.sqrt(shares) * (y - np.median(y))) or spread
        return cls(y, np.sqrt(shares) / (spread or 1.0), kind, floor)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, y=self.y[rows], roots=self.roots[rows])

    def as_relative(self) -> Self:
        """Under which every row has to fit, however small its target."""
        return replace(self, roots=np.ones(len(self.y)), kind="relative")

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        """Of one prediction for each row, or of a stack of them."""
        with np.errstate(all="ignore"):
            if self.kind == "relative":
                misses = log_ratios(predictions, self.y, self.floor)
            else:
                misses = predictions - self.y
            misses = misses * self.roots
        return np.fmax(np.fmin(misses, _WORST), -_WORST)

    def error(self, predictions: np.ndarray) -> float:
        if not np.isfinite(predictions).all():
            return math.inf
        misses = self.residuals(predictions)
        if self.kind == "huber" and (scale := robust_scale(misses)):
            misses = misses.clip(-_FARTHEST * scale, _FARTHEST * scale)
        return float(misses @ misses / len(misses))

    def trust(self, residuals: np.ndarray) -> np.ndarray:
        """Huber's weight for each row, which is under 1 for an outlier."""
        bound = _HUBER * robust_scale(residuals) if self.kind == "huber" else 0.0
        return bound / np.maximum(np.abs(residuals), bound) if bound else np.ones(len(self.y))

    def tamed(self, predictions: np.ndarray) -> np.ndarray:
        """The target with its outliers drawn in, so that least squares gives Huber's fit."""
        trust = self.trust(self.residuals(predictions))
        return np.where(trust < 1, predictions + trust * (self.y - predictions), self.y)

    @cached_property
    def linear_roots(self) -> np.ndarray:
        """Those of the squared error that is most like it."""
        return self.roots / np.hypot(self.y, self.floor) if self.kind == "relative" else self.roots


def robust_scale(residuals: np.ndarray) -> float:
    return float(np.quantile(np.abs(residuals), _SCALE_QUANTILE)) / _NORMAL_QUANTILE
