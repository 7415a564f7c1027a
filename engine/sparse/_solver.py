"""Minimises loss(b + Xw) + τ·P(w) by prox-linear and reduced Newton steps on a working set."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from gpq.engine.likelihoods._families import RowLikelihood
from gpq.engine.sparse._penalties import Penalty, face_at, newton_trials

TOLERANCE = 1e-6
MAX_STEPS = 500
# Gradients of standardised columns are not known better than this.
_GRADIENT_ROUNDING = 1e-13
_OBJECTIVE_ROUNDING = 1e-15
_FEWEST_NEWCOMERS = 10
_SUFFICIENT_DECREASE = 1e-3


class DesignMatrix(Protocol):
    """X, which need not exist as a matrix. Its columns have a spread of about 1 or less."""

    def correlate(self, values: np.ndarray) -> np.ndarray:
        """Xᵀ·values"""

    def columns(self, positions: np.ndarray) -> np.ndarray:
        """These columns, as the rows of an array."""


class DenseDesign:
    def __init__(self, transposed: np.ndarray) -> None:
        self._transposed = np.ascontiguousarray(transposed)

    def correlate(self, values: np.ndarray) -> np.ndarray:
        return self._transposed @ values

    def columns(self, positions: np.ndarray) -> np.ndarray:
        return self._transposed[positions]


class Solution(NamedTuple):
    """`values` are the non-zero entries of w, and `positions` their places."""

    tau: float
    intercept: float
    positions: np.ndarray
    values: np.ndarray
    converged: bool


class Solver:
    """Each `solve` starts from the last solution, so falling values of τ give continuation.

    A solve ends when ‖w − prox(w − ∇loss, τ)‖∞, which is 0 only at a minimum, and the intercept's
    gradient are at most `tol`·τ over all of X, or else after `max_steps` pairs of steps.
    """

    def __init__(
        self,
        design: DesignMatrix,
        loss: RowLikelihood,
        penalty: Penalty,
        *,
        tol: float = TOLERANCE,
        max_steps: int = MAX_STEPS,
    ) -> None:
        self._design, self._loss, self._penalty = design, loss, penalty
        self._tol, self._max_steps = tol, max_steps
        # The intercept, then w.
        self._point = np.zeros(penalty.starts[-1] + 1)
        self._point[0] = loss.best_constant()
        self._gradient = np.empty_like(self._point)
        self._alpha = 1.0
        self._move_to(np.full(len(loss.y), self._point[0]))
        # The least τ at which w = 0. It is 0 if no column is of any use.
        largest = float(penalty.dual_norms(self._gradient[1:]).max(initial=0))
        self._tau = self.largest_tau = largest if largest > _GRADIENT_ROUNDING else 0.0
        # How the last solve changed the point, and the factor by which it changed τ.
        self._last_move, self._last_ratio = np.zeros_like(self._point), 1.0

    def solve(self, tau: float) -> Solution:
        limit, steps = max(self._tol * tau, _GRADIENT_ROUNDING), 0
        start, ratio = self._point.copy(), tau / self._tau if self._tau else 1.0
        # On an even grid, the path's next move is much like its last.
        is_steady = math.isclose(ratio, self._last_ratio, rel_tol=1e-6)
        while True:
            distance = _distance(self._penalty, self._point, self._gradient, tau)
            if distance <= limit or steps >= self._max_steps:
                break
            blocks = self._working_set(tau)
            positions = self._penalty.positions(blocks)
            columns = np.empty((len(positions) + 1, len(self.z)))
            columns[0], columns[1:] = 1, self._design.columns(positions)
            moving = np.concatenate([[0], positions + 1])
            part = _Subproblem(columns, self._loss, self._penalty.subset(blocks), tau, self._alpha)
            part.start_at(self._point[moving])
            if is_steady and steps == 0:
                part.extrapolate(self._last_move[moving])
            steps += part.minimise(limit / 2, self._max_steps - steps)
            self._point[moving], self._alpha = part.point, part.alpha
            self._move_to(part.z)
        self._tau, self._last_move, self._last_ratio = tau, self._point - start, ratio
        positions = self._point[1:].nonzero()[0]
        values = self._point[positions + 1]
        return Solution(tau, float(self._point[0]), positions, values, distance <= limit)

    def _move_to(self, z: np.ndarray) -> None:
        # The linear predictor of the current point, for all rows.
        self.z = z
        by_row = self._loss.gradient(z)
        self._gradient[0], self._gradient[1:] = by_row.sum(), self._design.correlate(by_row)

    def _working_set(self, tau: float) -> np.ndarray:
        """The non-zero blocks, and at most as many again of those likeliest to join them."""
        active = self._penalty.norms(self._point[1:]) > 0
        pulls = self._penalty.dual_norms(self._gradient[1:])
        n_active = int(np.count_nonzero(active))
        pulls[active] = np.inf
        # A gradient seldom changes faster than τ does.
        blocks = (pulls >= min(tau - abs(self._tau - tau), pulls.max())).nonzero()[0]
        size = n_active + max(n_active, _FEWEST_NEWCOMERS)
        if len(blocks) > size:
            blocks = np.sort(blocks[np.argpartition(pulls[blocks], -size)[-size:]])
        return blocks


class _Subproblem:
    """The problem on the working set. The first of `columns` is the intercept's."""

    def __init__(
        self, columns: np.ndarray, loss: RowLikelihood, penalty: Penalty, tau: float, alpha: float
    ) -> None:
        self._columns, self._loss, self._penalty, self._tau = columns, loss, penalty, tau
        # The inverse of the prox-linear step's length.
        self.alpha = alpha
        # The last Hessian: each entry's row in it or -1, and z at the time.
        self._hessian = np.empty((0, 0))
        self._hessian_rows = np.full(len(columns), -1)
        self._hessian_z = np.empty(0)

    def start_at(self, point: np.ndarray) -> None:
        self._try(point, math.inf)

    def extrapolate(self, move: np.ndarray) -> None:
        """Make this move if it helps, but take no weight from or through 0."""
        trial = self.point + move
        trial[1:][trial[1:] * self.point[1:] <= 0] = 0
        self._try(trial, self._objective)

    def minimise(self, limit: float, max_steps: int) -> int:
        """Returns the number of steps taken, which is at least 1."""
        steps, distance = 0, self._distance()
        while steps == 0 or (distance > limit and steps < max_steps):
            self._prox_linear_step()
            # Damping that fades with the distance allows dependent columns, yet converges fast.
            self._newton_step(damping=1e-3 * distance + 1e-13)
            steps, distance = steps + 1, self._distance()
        if distance <= limit:
            self._drop_dust(limit)
        return steps

    def _prox_linear_step(self) -> None:
        while math.isfinite(self.alpha):
            trial = self.point - self._gradient / self.alpha
            trial[1:] = self._penalty.prox(trial[1:], self._tau / self.alpha)
            step = trial - self.point
            decrease = _SUFFICIENT_DECREASE * self.alpha * float(step @ step)
            if self._try(trial, self._objective - decrease):
                self.alpha = max(0.8 * self.alpha, 1e-8)
                return
            self.alpha *= 3
        self.alpha = 1.0

    def _newton_step(self, damping: float) -> None:
        face = face_at(self._penalty, self.point)
        gradient, hessian = self._gradient[face.positions], self._hessian_at(face.positions)
        trial = self.point.copy()
        for values in newton_trials(face, gradient, hessian, self._tau, damping):
            trial[face.positions] = values
            if self._try(trial, self._objective):
                return

    def _hessian_at(self, positions: np.ndarray) -> np.ndarray:
        rows = self._hessian_rows[positions]
        if rows.min() >= 0 and np.abs(self.z - self._hessian_z).max() <= self._loss.hessian_reach:
            return self._hessian.take(rows, axis=0).take(rows, axis=1)
        scaled = self._columns[positions]
        scaled *= np.sqrt(self._loss.curvature(self.z))
        self._hessian, self._hessian_z = scaled @ scaled.T, self.z
        self._hessian_rows[:] = -1
        self._hessian_rows[positions] = np.arange(len(positions))
        return self._hessian.copy()

    def _drop_dust(self, limit: float) -> None:
        """Blocks that only rounding keeps from 0 would count as terms."""
        norms = self._penalty.norms(self.point[1:])
        dust = (norms > 0) & (norms <= min(limit, 1e-12))
        if dust.any():
            clean = self.point.copy()
            clean[self._penalty.positions(dust.nonzero()[0]) + 1] = 0
            self._try(clean, math.inf)

    def _try(self, point: np.ndarray, ceiling: float) -> bool:
        """Move to `point` if its objective is at most `ceiling`."""
        z = point @ self._columns
        objective = self._loss.value(z) + self._tau * self._penalty.value(point[1:])
        if not objective <= ceiling + _OBJECTIVE_ROUNDING:
            return False
        self.point, self.z, self._objective = point, z, objective
        self._gradient = self._columns @ self._loss.gradient(z)
        return True

    def _distance(self) -> float:
        return _distance(self._penalty, self.point, self._gradient, self._tau)


def falling_taus(largest: float, smallest: float, per_decade: int) -> np.ndarray:
    """Values evenly spaced in the logarithm, with both ends."""
    if smallest >= largest:
        return np.array([smallest])
    decades = math.log10(largest) - math.log10(smallest)
    return np.geomspace(largest, smallest, max(round(per_decade * decades), 1) + 1)


def _distance(penalty: Penalty, point: np.ndarray, gradient: np.ndarray, tau: float) -> float:
    """The measure of optimality: the longest entry of a prox-linear step of length 1."""
    step = point[1:] - penalty.prox(point[1:] - gradient[1:], tau)
    return float(max(np.abs(step).max(initial=0), abs(gradient[0])))
