"""A numeric target with its loss and units, and the fit of a formula's constants to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import leastsq

from gpq.engine._curve_fit import Constant, CurveFit, Noise
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._splits import count_groups
from gpq.engine._units import TableUnits
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Node, Program, Variable, fold, run
from gpq.engine.likelihoods._families import (
    ROUNDING,
    HuberResiduals,
    LossName,
    Residuals,
    residuals_of,
)
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._workspace import MAX_SEARCH_ROWS, draw_sample

_NUDGE = 1e-7  # relative; near the root of the rounding error, as one-sided differences need
_STEPS = 25
_HUBER_ROUNDS = 12
_SETTLED = 1e-3  # a relative change of the error
_UNKNOWABLE = 1e-14  # added to the information, so that a redundant constant gets a huge error


@dataclass(frozen=True)
class ConstantFit:
    """A program, some of whose constants are free, on some rows."""

    program: Program
    free: tuple[tuple[int, ...], ...]  # each constant's places: an unknown may appear twice
    X: np.ndarray
    loss: Residuals
    n_steps: int = 0  # that polishing took to reach it

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([self.program[places[0]] for places in self.free], np.float64)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.outputs(self.values[None])[0]

    @cached_property
    def error(self) -> float:
        return max(self.loss.error(self.predictions), ROUNDING)

    def outputs(self, trials: np.ndarray) -> np.ndarray:
        """(trials, rows), for (trials, free constants)."""
        nodes: list[Any] = list(self.program)
        for column, places in zip(trials.T, self.free, strict=True):
            for place in places:
                nodes[place] = column[:, None]

        def visit(node: Node, *operands: Any) -> Any:
            if isinstance(node, str):
                return OPERATORS[node].numpy(*operands)
            return self.X[:, node.position] if isinstance(node, Variable) else node

        with np.errstate(all="ignore"):
            return np.broadcast_to(fold(nodes, visit), (len(trials), len(self.X)))

    def at(self, values: Sequence[float] | np.ndarray, fixing: int | None = None) -> Self:
        nodes = list(self.program)
        for value, places in zip(values, self.free, strict=True):
            for place in places:
                nodes[place] = float(value)
        free = tuple(places for k, places in enumerate(self.free) if k != fixing)
        return type(self)(tuple(nodes), free, self.X, self.loss)

    def polished(self, steps: int = _STEPS) -> Self:
        """By Levenberg and Marquardt's method, with Huber's weights renewed until they settle."""
        fit, is_robust = self, isinstance(self.loss, HuberResiduals)
        if not 0 < len(self.free) <= len(self.X) or self.error == math.inf:
            return self
        for _ in range(_HUBER_ROUNDS):
            before, fit = fit, fit._least_squares(steps)
            if not is_robust or abs(math.log(fit.error / before.error)) < _SETTLED:
                break
        return fit

    @cached_property
    def information(self) -> np.ndarray:
        """On the constants' relative changes, for residuals of variance 1."""
        jacobian = self._jacobian(self.values, self._units) * (self.trust == 1)
        return jacobian @ jacobian.T

    @cached_property
    def variance(self) -> float:
        """Of a residual, as it bears on the constants."""
        residuals = self.loss.residuals(self.predictions) * self.trust
        unspent = max(len(residuals) - len(self.free), 1) * np.mean(self.trust == 1)
        return max(float(residuals @ residuals / unspent), ROUNDING)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the constants' relative changes."""
        norms = np.sqrt(self.information.diagonal()).clip(1e-100)
        scales = np.outer(norms, norms)
        curvatures, axes = np.linalg.eigh(self.information / scales)
        return self.variance * (axes / curvatures.clip(_UNKNOWABLE)) @ axes.T / scales

    @property
    def standard_errors(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal()) * self._units

    @property
    def robust_errors(self) -> np.ndarray:
        """The sandwich estimates, which hold whatever the rows' weights stand for."""
        residuals = self.loss.residuals(self.predictions) * self.trust
        influences = self.covariance / self.variance @ self._jacobian(self.values, self._units)
        variances = influences**2 @ residuals**2 * len(residuals) / max(len(residuals) - 1, 1)
        # A constant that the rows do not determine has no influence, but must keep its huge error.
        is_unknown = self.covariance.diagonal() * self.information.diagonal() > (
            self.variance / math.sqrt(_UNKNOWABLE)
        )
        return np.where(is_unknown, self.standard_errors, np.sqrt(variances) * self._units)

    def expected_given(self, k: int, value: float) -> np.ndarray:
        """Where the other constants would move to, if constant k had this value."""
        shares = self.covariance[k] / self.covariance[k, k] * (self._units / self._units[k])
        moved = self.values + shares * (value - self.values[k])
        moved[k] = value
        return moved

    @cached_property
    def _units(self) -> np.ndarray:
        return np.where(self.values != 0, np.abs(self.values), 1.0)

    @cached_property
    def trust(self) -> np.ndarray:
        return self.loss.trust(self.loss.residuals(self.predictions))

    def _jacobian(self, values: np.ndarray, units: np.ndarray) -> np.ndarray:
        """(constants, rows): of the residuals, for a change of one unit."""
        nudges = _NUDGE * np.where(values != 0, np.abs(values), units)
        residuals = self.loss.residuals(self.outputs(np.vstack([values, values + np.diag(nudges)])))
        return (residuals[1:] - residuals[0]) * (units / nudges)[:, None]

    def _least_squares(self, steps: int) -> Self:
        roots, units = np.sqrt(self.trust), self._units

        # With redundant constants, SciPy's result depends on the memory that follows the Jacobian.
        # An idle constant and an idle row put zeros there, so that one seed gives one result.
        def weighted(x: np.ndarray) -> np.ndarray:
            output = self.outputs((x[:-1] * units)[None])[0]
            return np.append(self.loss.residuals(output) * roots, 0.0)

        def jacobian(x: np.ndarray) -> np.ndarray:
            padded = np.zeros((len(x), len(self.X) + 1))
            padded[:-1, :-1] = self._jacobian(x[:-1] * units, units) * roots
            return padded

        with np.errstate(all="ignore"):
            found, _, counts, *_ = leastsq(
                weighted,
                np.append(self.values / units, 0.0),
                Dfun=jacobian,
                col_deriv=True,
                full_output=True,
                ftol=1e-9,
                xtol=1e-14,
                maxfev=steps,
            )
            fit = replace(self.at(found[:-1] * units), n_steps=self.n_steps + counts["nfev"])
        return fit if np.isfinite(fit.values).all() and fit.error < math.inf else self


_LAW_ROWS = 2048  # a precise law shows on few rows, and few make the transforms' searches fast
_MOST_FITTED = 4 * MAX_SEARCH_ROWS  # a law's few constants gain nothing from more
_UNDETERMINED = 1e5  # a standard error of so many times the value


class Scored(NamedTuple):
    point: FrontPoint
    error: float


class Measurements:
    def __init__(
        self,
        data: TrainingSet,
        kind: LossName,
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
        self.loss = residuals_of(data.y, weights, kind)
        self.has_plain_loss = kind == "squared" and sigma is None
        self._weighted = (
            data if sigma is None else replace(data, weights=weights, are_precisions=True)
        )
        self.sample = sample = draw_sample(self._weighted, options.settings, options.rng, _LAW_ROWS)
        self.sample_loss = residuals_of(sample.y, sample.weights, kind)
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

    def for_least_squares(self, best: Program) -> TrainingSet:
        """A target and weights whose squared error is most like the loss, near this formula."""
        if self.kind == "relative":
            roots = self.loss.linear_roots
            weights = ((roots / roots.max()) ** 2).clip(1e-200)
            return replace(self.data, weights=weights, are_precisions=True)
        if self.kind == "huber":
            return replace(self._weighted, y=self.loss.winsorised(run(best, self.data.X)))
        return self._weighted

    def on_all_rows(self, fit: ConstantFit) -> ConstantFit:
        rows = self._fitting_rows
        return ConstantFit(fit.program, fit.free, self.data.X[rows], self.loss.on_rows(rows))

    def scored(self, program: Program, curve: CurveFit | None = None) -> Scored:
        predictions = run(program, self.data.X)
        point, error = self.data.point(program, predictions), self.loss.error(predictions)
        loss = None if self.has_plain_loss else self.loss_of(error)
        return Scored(replace(point, train_loss=loss, curve=curve), error)

    def loss_of(self, error: float) -> float:
        return error * self._loss_unit

    def curve(self, fit: ConstantFit, names: Sequence[str] = ()) -> CurveFit:
        constants, columns = self.constants(fit), self.data.columns
        constants = (
            tuple(replace(c, name=n) for c, n in zip(constants, names, strict=False)) or constants
        )
        nodes, n_rows = list(fit.program), len(fit.X)
        for k, places in enumerate(fit.free):
            for place in places:
                nodes[place] = Variable(len(columns) + k)
        labels = [c.name or f"c{k + 1}" for k, c in enumerate(constants)]
        variances, axes = np.linalg.eigh(fit.covariance)
        loadings = axes * np.sqrt(variances.clip(0))
        errors = np.nan_to_num([c.standard_error for c in constants], posinf=0)
        loadings *= (errors / np.linalg.norm(loadings, axis=1))[:, None]
        is_relative = self.kind == "relative"
        scale = math.sqrt(fit.variance / np.mean(fit.loss.roots**2))
        return CurveFit(
            form=Formula(tuple(nodes), (*columns, *labels)),
            constants=constants,
            loadings=loadings,
            noise=Noise(
                kind="relative" if is_relative else "even",
                scale=scale,
                power=float(is_relative),
                floor=fit.loss.floor * is_relative,
            ),
            freedom=max(n_rows - len(constants), 1),
            n_rows=n_rows,
            log_likelihood=float(
                np.log(fit.loss.linear_roots).sum()
                - n_rows * (1 + math.log(math.tau * fit.error)) / 2
            ),
        )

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
        """The loss in its natural units when the scaled error is 1. With error bars, χ²/n."""
        weights = self.data.weights
        roots = np.ones(len(self.data.y)) if weights is None else np.sqrt(weights / weights.mean())
        heaviest = self.loss.roots.argmax()
        bar = 1.0 if self._sigma is None else self._sigma[heaviest]
        ratio = float(roots[heaviest] / bar / self.loss.roots[heaviest])
        return ratio * ratio
