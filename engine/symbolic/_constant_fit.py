"""The fit of a formula's constants to some rows, under a loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gpq.engine.expression._program import Node, Program, Variable, run
from gpq.engine.kernels._levenberg import (
    CODE_ROWS,
    GRAM,
    HIGHS,
    LOWS,
    MATRICES,
    SLOTS,
    SYMBOLS,
    VECTOR_ROWS,
    fit_constants,
)
from gpq.engine.kernels._machine import padded_length
from gpq.engine.kernels._primitives import CONSTANT, FIRST_COLUMN, FUNCTIONS
from gpq.engine.kernels._simd import LANES
from gpq.engine.likelihoods._families import ROUNDING, HuberResiduals, RelativeResiduals, Residuals

Places = tuple[tuple[int, ...], ...]  # of each free constant: an unknown may appear twice

_SWEEPS, _TOLERANCE = 60, 1e-10  # a share of the error, which a further step is expected to gain
HUBER_ROUNDS = 12
SETTLED = 1e-3  # a relative change of the error
_UNKNOWABLE = 1e-14  # added to the information, so that a redundant constant gets a huge error
_NARROW = 32  # columns; of a wider table, only those in use are laid out
# Of one AMD EPYC core: a call from Python, and each node and product in a sweep of `LANES` rows.
_SECONDS_PER_CALL, _SECONDS_PER_NODE, _SECONDS_PER_PRODUCT = 2e-5, 3e-8, 6e-9


class Solution(NamedTuple):
    values: np.ndarray  # (starts, constants)
    errors: np.ndarray  # (starts,)
    information: np.ndarray  # at the last start, on the constants' relative changes
    jacobian: np.ndarray  # (constants + 1, rows): at the last sweep, and then its residuals
    tape: np.ndarray  # (2, nodes, rows), if it was asked for: values, and effects on the residuals
    is_linear: np.ndarray


class FitRows:
    """Rows and their loss, as the kernel takes them. A row whose root is 0 does not count."""

    def __init__(self, X: np.ndarray, loss: Residuals) -> None:
        self.X, self.loss = X, loss
        self.n_rows = int(np.count_nonzero(loss.roots))
        self.seconds = 0.0  # an estimate of the work so far, which is the same on every machine
        self._order = np.arange(padded_length(len(X))) % len(X)
        self._layouts: dict[tuple[int, ...], tuple[dict[Node, int], np.ndarray]] = {}

    @classmethod
    def of_ones(cls, n_columns: int) -> Self:
        return cls(np.ones((1, n_columns)), Residuals(np.ones(1), np.ones(1), 1.0))

    def part(self, rows: np.ndarray) -> "FitRows":
        return FitRows(self.X[rows], self.loss.on_rows(rows))

    @cached_property
    def linearised(self) -> "FitRows":
        """Under the squared error that is most like the loss."""
        loss = self.loss
        if not isinstance(loss, RelativeResiduals):
            return self
        return FitRows(self.X, Residuals(loss.y, loss.linear_roots, loss.floor))

    def solve(
        self,
        program: Program,
        free: Places,
        starts: np.ndarray | Sequence[Sequence[float]],
        sweeps: int,
        *,
        tolerance: float = _TOLERANCE,
        bounds: np.ndarray | None = None,
        trust: np.ndarray | None = None,
        keeps_tape: bool = False,
    ) -> Solution:
        """See `fit_constants`. `bounds` is (2, constants), and `trust` reweights the rows."""
        symbols, table = self._layout(program)
        n_nodes, n_free, n_padded, n_rows = len(program), len(free), table.shape[1], len(self.X)
        slots = [-1] * n_nodes
        for slot, places in enumerate(free):
            for place in places:
                slots[place] = slot
        code = np.empty((CODE_ROWS, n_nodes), np.int64)
        code[SYMBOLS], code[SLOTS] = [symbols.get(node, CONSTANT) for node in program], slots
        numbers = np.array([node if isinstance(node, float) else 0.0 for node in program])
        if trust is not None:
            table = table.copy()
            table[-1, :n_rows] *= np.sqrt(trust)
        vectors, found = np.empty((VECTOR_ROWS, n_free)), np.empty((len(starts), n_free + 1))
        vectors[LOWS], vectors[HIGHS] = (-math.inf, math.inf) if bounds is None else bounds
        found[:, :-1] = starts
        tape = np.empty((2, n_nodes, n_padded if keeps_tape else LANES))
        jacobian = np.empty((n_free + 1, n_padded))
        matrices = np.empty((MATRICES, n_free + 1, n_free + 1))
        floor = self.loss.floor if isinstance(self.loss, RelativeResiduals) else 0.0
        made = fit_constants(
            code, numbers, table, floor, tape, jacobian, vectors, matrices, found, sweeps, tolerance
        )
        of_block = _SECONDS_PER_NODE * n_nodes + _SECONDS_PER_PRODUCT * (n_free + 1) ** 2
        self.seconds += _SECONDS_PER_CALL + made * of_block * (1 + n_padded // LANES)
        return Solution(
            found[:, :-1],
            found[:, -1] / n_rows,
            matrices[GRAM, :-1, :-1],
            jacobian[:, :n_rows],
            tape[:, :, :n_rows],
            code[-1, :n_free],
        )

    def _layout(self, program: Program) -> tuple[dict[Node, int], np.ndarray]:
        width, loss = self.X.shape[1], self.loss
        used = () if width <= _NARROW else {n.position for n in program if isinstance(n, Variable)}
        if (key := tuple(sorted(used))) not in self._layouts:
            columns, target = key if width > _NARROW else range(width), loss.y
            if isinstance(loss, RelativeResiduals):
                growth = (np.abs(target) + np.hypot(target, loss.floor)) / loss.floor
                target = np.where(target < 0, growth, 1 / growth)
            table = np.vstack([self.X[:, list(columns)].T, target, loss.roots])[:, self._order]
            table[-1, len(self.X) :] = 0
            symbols: dict[Node, int] = {name: symbol for symbol, name in enumerate(FUNCTIONS)}
            symbols |= {Variable(j): FIRST_COLUMN + k for k, j in enumerate(columns)}
            self._layouts = {key: (symbols, np.ascontiguousarray(table))}
        return self._layouts[key]


@dataclass(frozen=True, eq=False)
class ConstantFit:
    """A program, some of whose constants are free, on some rows."""

    program: Program
    free: Places
    rows: FitRows
    bounds: np.ndarray | None = None  # (2, constants)
    _solution: Solution | None = field(default=None, repr=False)  # that led to it, by plain squares

    @property
    def X(self) -> np.ndarray:
        return self.rows.X

    @property
    def loss(self) -> Residuals:
        return self.rows.loss

    @cached_property
    def values(self) -> np.ndarray:
        return np.array([self.program[places[0]] for places in self.free], np.float64)

    @cached_property
    def predictions(self) -> np.ndarray:
        return run(self.program, self.X)

    @cached_property
    def error(self) -> float:
        solved = self._solution
        return max(
            float(solved.errors[0]) if solved else self.loss.error(self.predictions), ROUNDING
        )

    def on(self, rows: FitRows) -> Self:
        return type(self)(self.program, self.free, rows, self.bounds)

    def at(self, values: np.ndarray, fixing: int | None = None) -> Self:
        if fixing is None:
            return type(self)(self._with(values), self.free, self.rows, self.bounds)
        return type(self)(
            self._with(values), self.free[:fixing] + self.free[fixing + 1 :], self.rows
        )

    def polished(self, sweeps: int = _SWEEPS, tolerance: float = _TOLERANCE) -> Self:
        """At the nearest optimum, with Huber's weights renewed until they settle."""
        fit, is_robust = self, isinstance(self.loss, HuberResiduals)
        if len(self.free) > len(self.X) or (is_robust and self.error == math.inf):
            return self
        for _ in range(HUBER_ROUNDS if is_robust else 1):
            found = self.rows.solve(
                self.program,
                self.free,
                fit.values[None],
                sweeps,
                tolerance=tolerance,
                bounds=self.bounds,
                trust=fit.trust if is_robust else None,
            )
            program, solved = self._with(found.values[0]), None if is_robust else found
            before, fit = fit, type(self)(program, self.free, self.rows, self.bounds, solved)
            if is_robust and not abs(math.log(fit.error / before.error)) >= SETTLED:
                break
        return fit

    @cached_property
    def jacobian(self) -> np.ndarray:
        """(constants, rows): of the residuals, for the constants' relative changes."""
        return self.rows.solve(self.program, self.free, self.values[None], 1).jacobian[:-1]

    @cached_property
    def information(self) -> np.ndarray:
        """On the constants' relative changes, for residuals of variance 1."""
        if self._solution:
            return self._solution.information
        jacobian = self.jacobian * (self.trust == 1)
        with np.errstate(over="ignore", invalid="ignore"):
            return jacobian @ jacobian.T

    @cached_property
    def variance(self) -> float:
        """Of a residual, as it bears on the constants."""
        squares, unspent = self.error * len(self.X), max(self.rows.n_rows - len(self.free), 1)
        if isinstance(self.loss, HuberResiduals):
            residuals = self.loss.residuals(self.predictions) * self.trust
            squares = float(residuals @ residuals / np.mean(self.trust == 1))
        return max(squares / unspent, ROUNDING)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Of the constants' relative changes."""
        norms = np.sqrt(self.information.diagonal()).clip(1e-100)
        scales = np.outer(norms, norms)
        curvatures, axes = np.linalg.eigh(self.information / scales)
        return self.variance * (axes / curvatures.clip(_UNKNOWABLE)) @ axes.T / scales

    @property
    def standard_errors(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal()) * self.units

    @property
    def is_sound(self) -> bool:
        """Whether it is defined on every row, and so are the errors of its constants."""
        return self.error < math.inf and bool(np.isfinite(self.information).all())

    def precision_nats(self, n_rows: float) -> float:
        """To give the constants as precisely as so many independent rows determine them."""
        precisions = np.linalg.eigvalsh(self.information) / self.variance * n_rows / len(self.X)
        return float(np.log1p(precisions.clip(0)).sum()) / 2

    def expected_given(self, k: int, value: float) -> np.ndarray:
        """Where the other constants would move to, if constant k had this value."""
        shares = self.covariance[k] / self.covariance[k, k] * (self.units / self.units[k])
        moved = self.values + shares * (value - self.values[k])
        moved[k] = value
        return moved

    @cached_property
    def units(self) -> np.ndarray:
        """What a relative change is a share of."""
        return np.where(self.values != 0, np.abs(self.values), 1.0)

    @cached_property
    def trust(self) -> np.ndarray:
        return self.loss.trust(self.loss.residuals(self.predictions))

    def _with(self, values: np.ndarray) -> Program:
        nodes = list(self.program)
        for value, places in zip(values.tolist(), self.free, strict=True):
            for place in places:
                nodes[place] = value
        return tuple(nodes)
