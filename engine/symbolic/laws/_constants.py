"""Fitting the constants of a program, and how well the rows then know them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import leastsq

from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Column, Node, Program, fold
from gpq.engine.symbolic.laws._misfit import Residuals

ROUNDING = 1e-22  # an error that arithmetic alone can leave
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
    misfit: Residuals
    n_steps: int = 0  # that polishing took to reach it

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([self.program[places[0]] for places in self.free], np.float64)

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.outputs(self.values[None])[0]

    @cached_property
    def error(self) -> float:
        return max(self.misfit.error(self.predictions), ROUNDING)

    def outputs(self, trials: np.ndarray) -> np.ndarray:
        """(trials, rows), for (trials, free constants)."""
        nodes: list[Any] = list(self.program)
        for column, places in zip(trials.T, self.free, strict=True):
            for place in places:
                nodes[place] = column[:, None]

        def visit(node: Node, *operands: Any) -> Any:
            if isinstance(node, str):
                return OPERATORS[node].numpy(*operands)
            return self.X[:, node.position] if isinstance(node, Column) else node

        with np.errstate(all="ignore"):
            return np.broadcast_to(fold(nodes, visit), (len(trials), len(self.X)))

    def at(self, values: Sequence[float] | np.ndarray, fixing: int | None = None) -> Self:
        nodes = list(self.program)
        for value, places in zip(values, self.free, strict=True):
            for place in places:
                nodes[place] = float(value)
        free = tuple(places for k, places in enumerate(self.free) if k != fixing)
        return type(self)(tuple(nodes), free, self.X, self.misfit)

    def polished(self, steps: int = _STEPS) -> Self:
        """By Levenberg and Marquardt's method, with Huber's weights renewed until they settle."""
        fit = self
        if not 0 < len(self.free) <= len(self.X) or self.error == math.inf:
            return self
        for _ in range(_HUBER_ROUNDS):
            before, fit = fit, fit._least_squares(steps)
            if self.misfit.kind != "huber" or abs(math.log(fit.error / before.error)) < _SETTLED:
                break
        return fit

    @cached_property
    def information(self) -> np.ndarray:
        """On the constants' relative changes, for residuals of variance 1."""
        slopes = self._slopes(self.values, self._units) * (self.trust == 1)
        return slopes @ slopes.T

    @cached_property
    def variance(self) -> float:
        """Of a residual, as it bears on the constants."""
        misses = self.misfit.residuals(self.predictions) * self.trust
        unspent = max(len(misses) - len(self.free), 1) * np.mean(self.trust == 1)
        return max(float(misses @ misses / unspent), ROUNDING)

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
        misses = self.misfit.residuals(self.predictions) * self.trust
        influences = self.covariance / self.variance @ self._slopes(self.values, self._units)
        variances = influences**2 @ misses**2 * len(misses) / max(len(misses) - 1, 1)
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
        return self.misfit.trust(self.misfit.residuals(self.predictions))

    def _slopes(self, values: np.ndarray, units: np.ndarray) -> np.ndarray:
        """(constants, rows): of the residuals, for a change of one unit."""
        nudges = _NUDGE * np.where(values != 0, np.abs(values), units)
        misses = self.misfit.residuals(self.outputs(np.vstack([values, values + np.diag(nudges)])))
        return (misses[1:] - misses[0]) * (units / nudges)[:, None]

    def _least_squares(self, steps: int) -> Self:
        roots, units = np.sqrt(self.trust), self._units

        # With redundant constants, SciPy's result depends on the memory that follows its slopes.
        # An idle constant and an idle row put zeros there, so that one seed gives one result.
        def misses(x: np.ndarray) -> np.ndarray:
            output = self.outputs((x[:-1] * units)[None])[0]
            return np.append(self.misfit.residuals(output) * roots, 0.0)

        def slopes(x: np.ndarray) -> np.ndarray:
            padded = np.zeros((len(x), len(self.X) + 1))
            padded[:-1, :-1] = self._slopes(x[:-1] * units, units) * roots
            return padded

        with np.errstate(all="ignore"):
            found, _, counts, *_ = leastsq(
                misses,
                np.append(self.values / units, 0.0),
                Dfun=slopes,
                col_deriv=True,
                full_output=True,
                ftol=1e-9,
                xtol=1e-14,
                maxfev=steps,
            )
            fit = replace(self.at(found[:-1] * units), n_steps=self.n_steps + counts["nfev"])
        return fit if np.isfinite(fit.values).all() and fit.error < math.inf else self
