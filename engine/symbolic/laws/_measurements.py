"""The rows of a numeric target with their loss and units, and the scores of a formula on them."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpq.engine._front import Constant, FrontPoint, TrainingSet
from gpq.engine._splits import count_groups
from gpq.engine.expression._program import Program, run
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._workspace import MAX_SEARCH_ROWS, draw_sample
from gpq.engine.symbolic.laws._constants import ConstantFit
from gpq.engine.symbolic.laws._dimensions import TableUnits
from gpq.engine.symbolic.laws._misfit import Kind, Residuals

LAW_ROWS = 2048  # a precise law shows on few rows, and the views then search many times as fast
_MOST_FITTED = 4 * MAX_SEARCH_ROWS  # a law's few constants gain nothing from more
_UNDETERMINED = 1e5  # a standard error of so many times the value


class Scored(NamedTuple):
    point: FrontPoint
    error: float


class Measurements:
    def __init__(
        self,
        data: TrainingSet,
        kind: Kind,
        sigma: np.ndarray | None,
        units: TableUnits | None,
        options: SearchOptions,
    ) -> None:
        self.data, self.kind, self.units, self._sigma = data, kind, units, sigma
        weights = data.weights
        if sigma is not None:
            weights = ((sigma.min() / sigma) ** 2).clip(1e-200) * (
                1 if weights is None else weights
            )
        self.misfit = Residuals.of(data.y, weights, kind)
        self.has_plain_loss = kind == "squared" and sigma is None
        self._weighted = data if sigma is None else self._reweighted(data.y, weights)
        self.sample = sample = draw_sample(self._weighted, options.settings, options.rng, LAW_ROWS)
        self.sample_misfit = Residuals.of(sample.y, sample.weights, kind)
        n_rows, self._design_effect = sample.n_observations, 1.0
        if data.groups is not None:
            self._design_effect = math.sqrt(max(n_rows / count_groups(data.groups, len(data.y)), 1))
        trusted = min(n_rows, options.settings.trusted_weighted_rows)
        self.independent_rows = max(n_rows * data.evenness, trusted) / self._design_effect
        self._fitting_rows = np.arange(len(data.y))
        if len(data.y) > _MOST_FITTED:
            self._fitting_rows = np.sort(
                options.rng.choice(len(data.y), _MOST_FITTED, replace=False)
            )

    @property
    def data_ranges(self) -> np.ndarray:
        return np.column_stack([self.data.X.min(axis=0), self.data.X.max(axis=0)])

    def for_least_squares(self, best: Program) -> TrainingSet:
        """A target and weights whose squared error is most like the loss, near this formula."""
        if self.kind == "relative":
            roots = self.misfit.linear_roots
            return self._reweighted(self.data.y, ((roots / roots.max()) ** 2).clip(1e-200))
        if self.kind == "huber":
            data, tamed = self._weighted, self.misfit.tamed(run(best, self.data.X))
            return TrainingSet(
                data.X, tamed, data.columns, data.weights, data.groups,
                are_precisions=data.are_precisions, evenness=data.evenness,
            )  # fmt: skip
        return self._weighted

    def on_all_rows(self, fit: ConstantFit) -> ConstantFit:
        rows = self._fitting_rows
        return ConstantFit(fit.program, fit.free, self.data.X[rows], self.misfit.take(rows))

    def scored(self, program: Program, constants: tuple[Constant, ...] | None = None) -> Scored:
        predictions = run(program, self.data.X)
        point, error = self.data.point(program, predictions), self.misfit.error(predictions)
        loss = None if self.has_plain_loss else self.loss_of(error)
        return Scored(replace(point, train_loss=loss, constants=constants), error)

    def loss_of(self, error: float) -> float:
        return error * self._loss_unit

    def constants(self, fit: ConstantFit) -> tuple[Constant, ...]:
        """Error bars set the least that a standard error can be. More scatter widens it.

        Under weights they are the robust ones.
        """
        n_rows = len(fit.X)
        widening = math.sqrt(self._design_effect)
        if self._sigma is not None:
            widening *= math.sqrt(max(1 / self._loss_unit / fit.variance, 1))
        with np.errstate(over="ignore", invalid="ignore"):  # such an error is as good as infinite
            plain = fit.standard_errors if self.data.weights is None else fit.robust_errors
            errors = plain * widening if n_rows > len(fit.free) else fit.values * np.inf
            errors = np.where(np.abs(errors) < _UNDETERMINED * np.abs(fit.values), errors, np.inf)
        errors = np.where(fit.values == 0, plain, errors)
        found = self.units.as_written(fit.program, fit.free).units if self.units else None
        return tuple(
            Constant(value=value, standard_error=error, unit=found[k] if found else "")
            for k, (value, error) in enumerate(
                zip(fit.values.tolist(), errors.tolist(), strict=True)
            )
        )

    @property
    def _loss_unit(self) -> float:
        """The loss in its natural units, where the misfit's error is 1. With error bars, χ²/n."""
        weights = self.data.weights
        roots = np.ones(len(self.data.y)) if weights is None else np.sqrt(weights / weights.mean())
        heaviest = self.misfit.roots.argmax()
        bar = 1.0 if self._sigma is None else self._sigma[heaviest]
        ratio = float(roots[heaviest] / bar / self.misfit.roots[heaviest])
        return ratio * ratio

    def _reweighted(self, y: np.ndarray, weights: np.ndarray | None) -> TrainingSet:
        data = self.data
        return TrainingSet(
            data.X, y, data.columns, weights, data.groups,
            are_precisions=True, evenness=data.evenness,
        )  # fmt: skip
