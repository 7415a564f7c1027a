"""The fitness for `SVMRegressor`, by sequential minimal optimisation with a Gaussian kernel.

Minimises ½βᵀKβ − zᵀβ + ε‖β‖₁ subject to Σβ = 0 and |β| ≤ C, two weights at a time. The pairs are
chosen by second-order gain, and the stopping rule is that of scikit-learn's `SVR`.
The old columns' factor of the kernel is computed once.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gpq.engine._scores import standardise
from gpq.engine.baselines._learners import SVMRegressor
from gpq.engine.construction._fitness import (
    CACHE_BYTES,
    Fitness,
    FitnessData,
    standardise_columns,
    standardise_split,
    training_first,
)
from gpq.engine.kernels._compilation import kernel, step
from gpq.engine.kernels._machine import aligned_zeros, padded_length
from gpq.engine.kernels._simd import LANES, broadcast, exp, load, multiply_add, store

_LEAST_CURVATURE = 1e-12
_NOWHERE = -1


class SVMSplit(NamedTuple):
    """One split, with its training rows first and everything standardised by them."""

    order: np.ndarray
    n_train: int
    z: np.ndarray
    columns: np.ndarray  # (old columns, padded rows)
    distances: np.ndarray  # (training rows, padded rows), squared; or empty, to compute them anew


class SMOState(NamedTuple):
    C: float
    epsilon: float
    gamma: float
    tolerance: float
    candidate: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray  # z − Kβ, on the validation rows too
    # Added to a residual, the gain of raising and the cost of lowering its weight; infinite at ±C.
    raising: np.ndarray
    lowering: np.ndarray
    kernel_rows: np.ndarray  # a ring of slots
    slots: np.ndarray  # of each training row
    owners: np.ndarray  # of each slot
    next_slot: np.ndarray  # one number


def _build_solver(
    n_rows: int, n_bytes: int, *, C: float, epsilon: float, gamma: float, tolerance: float
) -> SMOState:
    width = padded_length(n_rows)
    n_slots = max(2, min(n_rows, n_bytes // (8 * width)))
    return SMOState(
        C=C,
        epsilon=epsilon,
        gamma=gamma,
        tolerance=tolerance,
        candidate=aligned_zeros(width),
        weights=aligned_zeros(width),
        residuals=aligned_zeros(width),
        raising=aligned_zeros(width),
        lowering=aligned_zeros(width),
        kernel_rows=aligned_zeros((n_slots, width)),
        slots=np.zeros(n_rows, np.int64),
        owners=np.zeros(n_slots, np.int64),
        next_slot=np.zeros(1, np.int64),
    )


@kernel
def _solve(
    solver: SMOState, sample: SVMSplit, column: np.ndarray, resume: bool, steps: int
) -> float:
    """The mean squared validation error, or NaN if it takes more `steps`: then resume."""
    if not resume:
        _start(solver, sample, column)
    residuals, n = solver.residuals, _padded(sample.n_train)
    for _ in range(steps):
        i = _best_to_raise(solver, n)
        gain = residuals[i] + solver.raising[i]
        row_i = solver.kernel_rows[_slot_of(solver, sample, i, _NOWHERE)]
        j, violation = _best_to_lower(solver, n, gain, row_i)
        if not violation >= solver.tolerance:
            return _validation_error(solver, sample, gain)
        row_j = solver.kernel_rows[_slot_of(solver, sample, j, solver.slots[i])]
        slope = gain - (residuals[j] + solver.lowering[j])
        moved = _move(solver, i, j, slope / max(2 - 2 * row_i[j], _LEAST_CURVATURE))
        for k in range(0, len(residuals), LANES):
            change = load(row_j, k) - load(row_i, k)
            store(residuals, k, multiply_add(change, moved, load(residuals, k)))
    return math.nan


@step
def _padded(n_rows: int) -> int:
    return (n_rows + LANES - 1) // LANES * LANES


@step
def _start(solver: SMOState, sample: SVMSplit, column: np.ndarray) -> None:
    standardise_split(column, sample.order, sample.n_train, solver.candidate)
    for k in range(len(solver.weights)):
        solver.weights[k], solver.residuals[k] = 0.0, sample.z[k]
        margin = solver.epsilon if k < sample.n_train else math.inf
        solver.raising[k], solver.lowering[k] = -margin, margin
    for k in range(len(solver.slots)):
        solver.slots[k] = _NOWHERE
    for k in range(len(solver.owners)):
        solver.owners[k] = _NOWHERE
    solver.next_slot[0] = 0


# Floats are compared by their bits, with a row in the lowest ones: unlike a search for the
# largest float and its place, a maximum of integers becomes vector instructions.
@step
def _bits(value: float) -> Any:
    return np.float64(value).view(np.int64)


@step
def _row_mask(n: int) -> int:
    return (1 << math.frexp(float(n))[1]) - 1


@step
def _best_to_raise(solver: SMOState, n: int) -> Any:
    mask, best = _row_mask(n), -(2**63)
    for k in range(n):
        bits = _bits(solver.residuals[k] + solver.raising[k])
        in_order = bits ^ ((bits >> 63) & (2**63 - 1))
        best = max(best, (in_order & ~mask) | k)
    return np.uint64(best & mask)


@step
def _best_to_lower(solver: SMOState, n: int, gain: float, row_i: np.ndarray) -> tuple[Any, float]:
    """The partner with which the objective falls most, and the steepest slope with any."""
    mask, best, steepest = _row_mask(n), 0, 0
    for k in range(n):
        slope = gain - (solver.residuals[k] + solver.lowering[k])
        fall = slope * abs(slope) / (1 + _LEAST_CURVATURE - row_i[k])
        best = max(best, (_bits(fall) & ~mask) | k)
        steepest = max(steepest, _bits(slope))
    return np.uint64(best & mask), np.int64(steepest).view(np.float64)


@step
def _move(solver: SMOState, i: int, j: int, wanted: float) -> float:
    """Shift weight from j to i, no further than to a bound or to the kink at 0."""
    at_i, at_j = solver.weights[i], solver.weights[j]
    ceiling, floor = (0.0 if at_i < 0 else solver.C), (0.0 if at_j > 0 else -solver.C)
    moved = min(wanted, ceiling - at_i, at_j - floor)
    _set_weight(solver, i, ceiling if moved == ceiling - at_i else at_i + moved)
    _set_weight(solver, j, floor if moved == at_j - floor else at_j - moved)
    return moved


@step
def _set_weight(solver: SMOState, row: int, weight: float) -> None:
    epsilon = solver.epsilon
    solver.weights[row] = weight
    solver.raising[row] = -math.inf if weight >= solver.C else epsilon if weight < 0 else -epsilon
    solver.lowering[row] = math.inf if weight <= -solver.C else -epsilon if weight > 0 else epsilon


@step
def _slot_of(solver: SMOState, sample: SVMSplit, row: int, slot_in_use: int) -> Any:
    """Where a row of the kernel is, once it has been computed if need be."""
    if solver.slots[row] == _NOWHERE:
        slot = solver.next_slot[0]
        slot = (slot + (slot == slot_in_use)) % len(solver.owners)
        solver.next_slot[0] = (slot + 1) % len(solver.owners)
        if solver.owners[slot] != _NOWHERE:
            solver.slots[solver.owners[slot]] = _NOWHERE
        solver.slots[row], solver.owners[slot] = slot, row
        _compute_row(solver, sample, row, solver.kernel_rows[slot])
    return np.uint64(solver.slots[row])


@step
def _compute_row(solver: SMOState, sample: SVMSplit, row: int, into: np.ndarray) -> None:
    for k in range(0, len(into), LANES):
        if len(sample.distances):
            distance = load(sample.distances[row], k)
        else:
            distance = broadcast(0.0)
            for j in range(len(sample.columns)):
                difference = load(sample.columns[j], k) - sample.columns[j, row]
                distance = multiply_add(difference, difference, distance)
        difference = load(solver.candidate, k) - solver.candidate[row]
        store(into, k, exp(multiply_add(difference, difference, distance) * -solver.gamma))


@step
def _validation_error(solver: SMOState, sample: SVMSplit, most_gain: float) -> float:
    """The intercept is the mean over the free weights, or else the middle of its range."""
    free_sum, n_free, least_cost = 0.0, 0, math.inf
    for k in range(sample.n_train):
        cost = solver.residuals[k] + solver.lowering[k]
        least_cost = min(least_cost, cost)
        if solver.raising[k] == solver.lowering[k]:
            free_sum, n_free = free_sum + cost, n_free + 1
    intercept = free_sum / n_free if n_free else (most_gain + least_cost) / 2
    squares = 0.0
    for k in range(sample.n_train, len(sample.order)):
        miss = solver.residuals[k] - intercept
        squares += miss * miss
    return squares / (len(sample.order) - sample.n_train)


_CELLS_PER_CALL = 50_000_000
# Rounding these bits away makes a·x + b equal to x, and is far within the solver's tolerance.
_NOISY_BITS = 22


class SVMFitness(Fitness):
    def __init__(
        self, problem: FitnessData, *, tolerance: float = 1e-3, cache_bytes: int = CACHE_BYTES
    ) -> None:
        super().__init__(problem)
        n_rows, n_columns = problem.X.shape
        svr = SVMRegressor()._learner(n_columns + 1)
        self._solver = _build_solver(
            n_rows,
            cache_bytes // 2,
            C=svr.C,
            epsilon=svr.epsilon,
            gamma=svr.gamma,
            tolerance=tolerance,
        )
        self._z = standardise(problem.y).values
        self._all_rows = np.arange(n_rows, dtype=np.uint32)
        self._scratch = np.zeros(n_rows)
        self._steps_per_call = max(1, _CELLS_PER_CALL // problem.X.size)
        self._samples: dict[int, tuple[SVMSplit, float]] = {}
        self._bytes_left = cache_bytes // 2

    def view(self, column: np.ndarray) -> np.ndarray:
        """Without offset, scale and sign. About the median, so that outliers cost no digits."""
        if standardise_split(column, self._all_rows, len(column), self._scratch)[1] == 0:
            return np.zeros(len(column))
        first_change = column[np.argmax(column != column[0])]
        seen = column / (2 if first_change > column[0] else -2)
        seen -= np.partition(seen, len(seen) // 2)[len(seen) // 2]
        seen /= np.abs(seen).max() or 1.0
        seen += 0.0  # no −0
        bits = seen.view(np.int64)
        bits += 1 << (_NOISY_BITS - 1)
        bits &= -1 << _NOISY_BITS
        return seen

    def error(self, split: int, seen: np.ndarray) -> float:
        sample, spread = self._samples.get(split) or self._sample(split)
        if spread == 0:
            train, validation = self.problem.splits[split]
            return float(np.mean((self._z[validation] - self._z[train[0]]) ** 2))
        resume = False
        while math.isnan(error := _solve(self._solver, sample, seen, resume, self._steps_per_call)):
            self.problem.check_time()
            resume = True
        return error * spread**2

    def _sample(self, split: int) -> tuple[SVMSplit, float]:
        """A split and its target's spread, kept with the distances while there is room."""
        order = training_first(self.problem.splits[split])
        n_train, width = len(self.problem.splits[split][0]), padded_length(len(order))
        columns = standardise_columns(self.problem.X, order, n_train)[0]
        z = aligned_zeros(width)
        spread = standardise_split(self._z, order, n_train, z)[1]
        n_bytes = 8 * width * (n_train + len(columns))
        is_kept = n_bytes <= self._bytes_left
        distances = aligned_zeros((n_train if is_kept else 0, width))
        sample = SVMSplit(order, n_train, z, columns, distances), spread
        if is_kept:
            rows = np.ascontiguousarray(columns.T)
            cdist(rows[:n_train], rows, "sqeuclidean", out=distances)
            self._samples[split] = sample
            self._bytes_left -= n_bytes
        return sample
