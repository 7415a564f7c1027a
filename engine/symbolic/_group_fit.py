"""The fit of one form to several groups of rows, each with its own values of some constants.

The shared constants move by Levenberg and Marquardt's method, and each group's own are fitted
afresh after every step, as in variable projection. The work is linear in the number of groups.
"""

import copy
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gpq.engine.expression._program import Node, Program, Variable, run
from gpq.engine.likelihoods._families import ROUNDING, HuberResiduals, Residuals
from gpq.engine.symbolic._constant_errors import COLLINEAR
from gpq.engine.symbolic._constant_fit import HUBER_ROUNDS, SETTLED, ConstantFit, FitRows
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._starts import Template, drawn

_SWEEPS, _STEPS, _TOLERANCE = 200, 100, 1e-6  # of a group; of the shared constants; of the error
_FIRST_DAMPING, _MOST_DAMPING = 1e-6, 1e6
_STARTS, _PEERS, _POLISHED = 48, 8, 4  # for a group: random, from other groups, and followed up
_SAME_OPTIMUM, _EXACT = 1e-6, 1e-22  # a relative and an absolute difference of errors
# Of one core, beside the kernel's time: to fit a group, to draw its starts, and to take a step.
_SECONDS_PER_GROUP, _SECONDS_PER_DRAW, _SECONDS_PER_STEP = 1.5e-5, 2e-4, 4e-4


@dataclass
class Work:
    seconds: float = 0.0  # an estimate, which is the same on every machine


class GroupRows:
    """Rows in the order of their groups, which have these `sizes`."""

    def __init__(self, measurements: Measurements, sizes: np.ndarray, work: Work) -> None:
        self.measurements, self.sizes, self.work = measurements, sizes, work
        self.X, self.loss = measurements.data.X, measurements.loss
        self.firsts = np.cumsum(sizes) - sizes

    def under(self, loss: Residuals) -> "GroupRows":
        measurements = copy.copy(self.measurements)
        measurements.loss = loss
        return GroupRows(measurements, self.sizes, self.work)

    @cached_property
    def parts(self) -> list[FitRows]:
        rows = FitRows(self.X, self.loss)
        return [rows.part(part) for part in np.split(np.arange(len(self.X)), self.firsts[1:])]

    def sums(self, of_rows: np.ndarray) -> np.ndarray:
        """(..., rows) → (..., groups)"""
        return np.add.reduceat(of_rows, self.firsts, axis=-1)

    def repeated(self, of_groups: np.ndarray) -> np.ndarray:
        """(..., groups) → (..., rows)"""
        return np.repeat(of_groups, self.sizes, axis=-1)


class Blocks(NamedTuple):
    """The Jacobian's QR decomposition within each group, by the group's own constants."""

    axes: np.ndarray  # (own, rows): orthonormal within a group, or 0 where an effect is not new
    factors: np.ndarray  # (groups, own, constants): the Jacobian on those axes
    rest: np.ndarray  # (constants + 1, rows): what they leave of it, and of the residuals
    lengths: np.ndarray  # (groups, constants): of the Jacobian


@dataclass(frozen=True, eq=False)
class GroupFit:
    template: Template
    is_own: np.ndarray  # (constants,)
    values: np.ndarray  # (groups, constants); a shared one is the same in every group
    rows: GroupRows

    @classmethod
    def starting(
        cls, template: Template, is_own: np.ndarray, start: np.ndarray, rows: GroupRows
    ) -> Self:
        return cls(template, is_own, np.tile(start, (len(rows.sizes), 1)), rows)

    @property
    def centre(self) -> np.ndarray:
        return np.median(self.values, axis=0)

    def program(self, values: np.ndarray) -> Program:
        return ConstantFit(self.template.program, self.template.free, _NO_ROWS).at(values).program

    def with_columns(self, first: int) -> Program:
        """With a column for each constant, from this position on."""
        columns = {p: Variable(first + k) for k, own in enumerate(self.template.free) for p in own}
        return tuple(columns.get(place, node) for place, node in enumerate(self.template.program))

    @cached_property
    def predictions(self) -> np.ndarray:
        return run(self.with_columns(self.rows.X.shape[1]), self._table)

    @cached_property
    def error(self) -> float:
        return max(self.rows.loss.error(self.predictions), ROUNDING)

    @cached_property
    def flat(self) -> ConstantFit:
        """Its predictions as a formula without constants, for what takes a fit to plain rows."""
        rows = FitRows(np.column_stack([self.rows.X, self.predictions]), self.rows.loss)
        return ConstantFit((Variable(self.rows.X.shape[1]),), (), rows)

    @cached_property
    def jacobian(self) -> tuple[np.ndarray, np.ndarray]:
        """(constants + 1, rows), with the residuals last; and which constants enter linearly."""
        width, nodes = self.rows.X.shape[1], list[Node]()
        free: list[list[int]] = [[] for _ in self.template.free]
        for node in self.with_columns(width):  # the kernel differentiates in an added 0
            if isinstance(node, Variable) and node.position >= width:
                free[node.position - width].append(len(nodes) + 1)
                nodes += "add", 0.0
            nodes.append(node)
        rows, zeros = FitRows(self._table, self.rows.loss), np.zeros((1, len(free)))
        solution = rows.solve(tuple(nodes), tuple(map(tuple, free)), zeros, 1)
        self.rows.work.seconds += _SECONDS_PER_STEP + 10 * rows.seconds
        return np.nan_to_num(solution.jacobian).clip(-1e150, 1e150), solution.is_linear > 0

    def blocks(self, is_held: np.ndarray | None = None) -> Blocks:
        """By Gram and Schmidt, in all groups at once. `is_held` is (groups, constants)."""
        rows, rest, own = self.rows, self.jacobian[0].copy(), np.flatnonzero(self.is_own)
        lengths = np.sqrt(rows.sums(rest[:-1] ** 2))
        axes = np.zeros((len(own), len(rows.X)))
        factors = np.zeros((len(rows.sizes), len(own), len(self.is_own)))
        for j, k in enumerate(own):
            length = np.sqrt(rows.sums(rest[k] ** 2))
            is_new = length > np.maximum(COLLINEAR * lengths[k], 1e-150)
            is_new &= True if is_held is None else ~is_held[:, k]
            axes[j] = rest[k] * rows.repeated(is_new / np.where(is_new, length, 1))
            for _ in range(2):  # once leaves rounding errors that would pass for effects
                along = rows.sums(axes[j] * rest)
                rest -= axes[j] * rows.repeated(along)
                factors[:, j] += along[:-1].T
        return Blocks(axes, factors, rest, lengths.T.clip(1e-150))

    def on(self, rows: GroupRows) -> Self:
        """The same groups under another loss, or other groups, which start from the centre."""
        if len(rows.sizes) == len(self.values):
            return replace(self, rows=rows)
        return self.starting(self.template, self.is_own, self.centre, rows)

    def owning(self, is_own: np.ndarray) -> Self:
        return replace(self, is_own=is_own, values=np.where(is_own, self.values, self.centre))

    def polished(self, tolerance: float = _TOLERANCE) -> Self:
        """At the nearest optimum, with Huber's weights renewed until they settle."""
        loss, fit = self.rows.loss, self
        if not isinstance(loss, HuberResiduals):
            return self._descended(tolerance)
        trust = np.ones(len(loss.y))
        for _ in range(HUBER_ROUNDS):
            rows = self.rows.under(Residuals(loss.y, loss.roots * np.sqrt(trust), loss.floor))
            before, fit = fit, fit.on(rows)._descended(tolerance).on(self.rows)
            is_settled = not abs(math.log(fit.error) - math.log(before.error)) >= SETTLED
            if fit.error == math.inf or (is_settled and trust.min() < 1):
                break
            trust = fit.flat.trust
        return fit

    def restarted(self, rng: np.random.Generator) -> Self:
        """With each group's own constants at the best of several optima.

        Of equal ones it takes that nearest to the other groups, so that two terms that could
        change places, or a width that could change sign, mean the same in every group.
        """
        if not self.is_own.any():
            return self
        template, own, values = self.template, self.is_own, self.values.copy()
        centre, program, free = self.centre[own], self.program(values[0]), self._own_places
        bounds, units = template.bounds[:, own], np.abs(values[:, own]).mean(axis=0) + 1e-300
        for group, part in enumerate(self.rows.parts):
            before, table = (
                part.seconds,
                np.column_stack([part.X[:, template.columns], part.loss.y]),
            )
            peers = self.values[rng.integers(len(values), size=_PEERS)]
            starts = np.vstack([peers, drawn(template, table, _STARTS, rng)])[:, own]
            rough = part.linearised.solve(program, free, starts, 0, bounds=bounds)
            best = rough.values[np.argsort(rough.errors)[:_POLISHED]]
            starts = np.vstack([values[group, own], centre, best])
            found = part.solve(program, free, starts, _SWEEPS, bounds=bounds)
            is_best = found.errors <= found.errors.min() * (1 + _SAME_OPTIMUM) + _EXACT
            distances = np.nan_to_num(
                np.abs((found.values - centre) / units).sum(axis=1), nan=np.inf
            )
            values[group, own] = found.values[is_best][distances[is_best].argmin()]
            self.rows.work.seconds += part.seconds - before + _SECONDS_PER_DRAW
        return replace(self, values=values)

    @property
    def _table(self) -> np.ndarray:
        return np.column_stack([self.rows.X, self.rows.repeated(self.values.T).T])

    @property
    def _own_places(self) -> tuple[tuple[int, ...], ...]:
        return tuple(self.template.free[k] for k in np.flatnonzero(self.is_own))

    def _with_own_fitted(self, tolerance: float) -> Self:
        own, values, free = self.is_own, self.values.copy(), self._own_places
        program, bounds = self.program(values[0]), self.template.bounds[:, own]
        fitted = values[:, own]
        for start, part in zip(fitted, self.rows.parts, strict=True) if free else ():
            before = part.seconds
            found = part.solve(
                program, free, start[None], _SWEEPS, tolerance=tolerance, bounds=bounds
            )
            start[:] = found.values[0]
            self.rows.work.seconds += part.seconds - before + _SECONDS_PER_GROUP
        values[:, own] = fitted
        return replace(self, values=values)

    def _descended(self, tolerance: float) -> Self:
        fit, shared, damping = self._with_own_fitted(tolerance), ~self.is_own, _FIRST_DAMPING
        lows, highs = self.template.bounds
        for _ in range(_STEPS if shared.any() and fit.error < math.inf else 0):
            is_low, is_high = fit.values <= lows, fit.values >= highs
            blocks = fit.blocks(is_low | is_high)
            effects, residuals = blocks.rest[:-1][shared], blocks.rest[-1]
            is_held = np.where(effects @ residuals > 0, is_low[0, shared], is_high[0, shared])
            lengths = np.hypot.reduce(blocks.lengths[:, shared], axis=0)
            scaled = effects * (~is_held / lengths)[:, None]
            turn, sizes, axes = np.linalg.svd(scaled, full_matrices=False)
            pulls = axes @ residuals * (sizes > COLLINEAR)
            if pulls @ pulls <= tolerance * (residuals @ residuals):
                break
            units = blocks.lengths[:, self.is_own]
            inverses = np.linalg.pinv(blocks.factors[:, :, self.is_own] / units[:, None], 1e-7)
            following = inverses @ blocks.factors[:, :, shared] / units[:, :, None]
            while damping < _MOST_DAMPING:
                step = -turn @ (pulls * sizes / (sizes**2 + damping + 1e-300)) / lengths
                values = fit.values.copy()
                values[:, shared] = (values[0, shared] + step).clip(lows[shared], highs[shared])
                values[:, self.is_own] -= following @ (values - fit.values)[0, shared]
                trial = replace(fit, values=values.clip(lows, highs))._with_own_fitted(tolerance)
                if trial.error < fit.error or fit.error - trial.error > -tolerance * fit.error:
                    break
                damping = max(10 * damping, sizes[-1] ** 2 / 10, 1e-16)
            if not trial.error < fit.error:
                break
            fit, damping = trial, damping / 10
        return fit


_NO_ROWS = FitRows.of_ones(1)
