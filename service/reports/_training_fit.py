"""A model on its training rows, and the noise that a new measurement adds to its interval."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpq.engine._curve_fit import CurveFit
from gpq.engine.expression._formula import Formula
from gpq.engine.likelihoods._families import Likelihood
from gpq.service._records import RunRow
from gpq.service.models._model import (
    ReadableModel,
    StoredFormula,
    term_values,
)
from gpq.service.models._uncertainty import Uncertainty, derivative
from gpq.service.reports._coefficients import (
    clusters_of,
)
from gpq.service.reports._noise import is_uneven, uneven_noise
from gpq.service.reports._significance import t_quantile
from gpq.service.study._dataset import Dataset

Z = 1.959963984540054
_WILDEST = 10  # times the median run's squared error, or one run's pole would widen every row
_EXACT = 1e-6  # residuals this small beside the output are rounding
_NO_FREEDOM = "there are too few rows to measure the noise"
_UNDEFINED_RUNS = "most runs that validate the model are undefined on some of their test rows"


class TrainingFit(NamedTuple):
    """A model on its training rows."""

    model: ReadableModel
    data: Dataset
    X: np.ndarray
    output: np.ndarray
    loss: Likelihood
    is_relative: bool  # whether its noise is a share of the value

    @property
    def curve(self) -> CurveFit | None:
        curve = self.model.curve if isinstance(self.model, StoredFormula) else None
        ignores_bars = curve and "sigma" in self.data.roles and not curve.noise.per_error_bar
        return curve.of_new_group() if curve and not ignores_bars else None

    @property
    def scale(self) -> np.ndarray:
        """(rows, 1): by which the errors of the output are divided."""
        return np.abs(np.c_[self.output]) if self.is_relative else np.ones((len(self.X), 1))

    @property
    def residuals(self) -> np.ndarray:
        y = self.data.target.values
        return np.log(y / self.output) if self.is_relative else y - self.output


def derivatives_of(fit: TrainingFit) -> list[Formula]:
    """Of a number's formula, in the logarithm of each constant that was fitted."""
    if fit.curve:
        return [slope for slope in fit.curve.slopes if np.isfinite(slope.evaluate(fit.X)).all()]
    (formula,) = fit.model.formulas
    sizes = {abs(node) for node in formula._program if isinstance(node, float)}
    if isinstance(fit.model, StoredFormula) and fit.model.constants is not None:
        fitted = {abs(constant.value) for constant in fit.model.constants}
        sizes = fitted if fitted <= sizes else sizes  # else simplifying has merged some of them
    found = (derivative(formula, size) for size in sorted(sizes))
    return [slope for slope in found if np.isfinite(slope.evaluate(fit.X)).all()]


def _with_noise_of_law(
    found: Uncertainty, fit: TrainingFit, curve: CurveFit, rows: Sequence[RunRow]
) -> Uncertainty | str:
    noise, bars = curve.noise, fit.data.roles.get("sigma")
    if curve.n_rows <= len(curve.constants) and not noise.per_error_bar:
        return _NO_FREEDOM
    if rows and noise.kind == "even" and not (noise.outliers or bars):
        if not math.isfinite(variance := _variance_in_runs(rows)):
            return _UNDEFINED_RUNS
        curve = replace(curve, noise=replace(noise, scale=max(noise.scale, math.sqrt(variance))))
    return replace(
        found,
        curve=curve,
        noise=curve.reach() * noise.widening(0.95) * curve.noise.scale,
        sigma=bars.name if bars and noise.per_error_bar else None,
    )


def _variance_in_runs(rows: Sequence[RunRow]) -> float:
    """A run's training error lies as far below the noise as its test error lies above it."""
    errors = [[row.scores[f"{part}_rmse"] for part in ("train", "test")] for row in rows]
    squares = np.nan_to_num(np.mean(np.array(errors, dtype=float) ** 2, axis=1), nan=np.inf)
    return float(squares.clip(max=_WILDEST * np.median(squares)).mean())


def with_noise(
    found: Uncertainty, fit: TrainingFit, loss: str | None, rows: Sequence[RunRow]
) -> Uncertainty | str:
    if fit.curve:
        return _with_noise_of_law(found, fit, fit.curve, rows)
    seen, residuals, model = fit.data.observed, fit.residuals, fit.model
    slopes = derivatives_of(fit) if model.extrapolates else list(model.sums[0][1])
    values = term_values(slopes, fit.X)[:, int(model.extrapolates) :] / fit.scale
    if (freedom := len(residuals) - orthonormal(values)[0].shape[1]) < 1:
        return _NO_FREEDOM
    variance = seen.mean(residuals**2)
    if loss == "huber":  # outliers would decide the mean square
        variance = (float(np.quantile(np.abs(residuals), 0.95)) / Z) ** 2
    inflation, reach = len(residuals) / freedom, t_quantile(freedom)
    variance *= inflation
    if rows and not (fit.is_relative or loss == "huber"):
        variance = max(variance, _variance_in_runs(rows))
    if seen.sigma is not None and not fit.is_relative:
        widening = math.sqrt(max(inflation * seen.mean((residuals / seen.sigma) ** 2), 1))
        found = replace(found, sigma=fit.data.roles["sigma"].name, noise_by_sigma=reach * widening)
    if not math.isfinite(variance):
        return _UNDEFINED_RUNS
    found = replace(found, noise=reach * math.sqrt(variance))
    is_exact = np.abs(residuals).mean() <= _EXACT * np.abs(fit.output / fit.scale[:, 0]).mean()
    if seen.sigma is not None or is_exact:
        return found
    if not is_uneven(fit.output, residuals, freedom, clusters_of(fit.data)[1]):
        return found
    optimism = inflation if loss == "huber" else variance / seen.mean(residuals**2)
    return replace(found, uneven=uneven_noise(fit.output, seen, reach / Z * math.sqrt(optimism)))


def orthonormal(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes that span the columns, and the weights of the columns that give each axis."""
    sizes = np.abs(values).max(axis=0, initial=1e-300)
    axes, lengths, turn = np.linalg.svd(values / sizes, full_matrices=False)
    kept = lengths > 1e-7 * lengths.max(initial=0)  # a central difference has about nine digits
    return axes[:, kept], turn[kept].T / lengths[kept] / sizes[:, None]
