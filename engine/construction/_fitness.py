"""The paper's Algorithm 2: a learner's worst validation error with the candidate as a column."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from gpq.engine._front import FARTHEST
from gpq.engine._scores import ROUNDING_NOISE, standardise
from gpq.engine.baselines._learners import COLLINEAR_COLUMNS, LinearRegressor
from gpq.engine.kernels._compilation import kernel, specialised, step
from gpq.engine.kernels._machine import aligned_zeros, padded_length
from gpq.engine.kernels._simd import LANES, broadcast, load, multiply_add, store, total


def training_first(split: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.concatenate(split).astype(np.uint32)


def standardise_columns(
    X: np.ndarray, order: np.ndarray, n_train: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`standardise_split` for each column: (columns, padded rows), the means and the spreads."""
    columns = aligned_zeros((X.shape[1], padded_length(len(order))))
    moments = [
        standardise_split(np.array(column), order, n_train, into)
        for column, into in zip(X.T, columns, strict=True)
    ]
    means, spreads = np.transpose(moments)
    return columns, means, spreads


@kernel
def standardise_split(
    column: np.ndarray, order: np.ndarray, n_train: int, into: np.ndarray
) -> tuple[float, float]:
    """Write column[order], standardised by its first `n_train`; return their mean and spread.

    As in `standardise`, a constant has spread 0 and values 0.
    """
    for k in range(len(order)):
        into[k] = column[order[k]]
    largest = 1e-300
    for k in range(n_train):
        largest = abs(into[k]) if abs(into[k]) > largest else largest
    scale = math.ldexp(1.0, 1 - math.frexp(largest)[1])
    first = into[0] * scale
    offset = squares = 0.0
    for k in range(n_train):
        offset += into[k] * scale - first
    offset /= n_train
    for k in range(len(order)):
        into[k] = into[k] * scale - first - offset
    for k in range(n_train):
        squares += into[k] * into[k]
    mean, spread = first + offset, math.sqrt(squares / n_train)
    if spread <= ROUNDING_NOISE * abs(mean):
        for k in range(len(order)):
            into[k] = 0.0
        return mean / scale, 0.0
    per_spread = 1 / spread
    for k in range(len(order)):
        value = into[k] * per_spread
        value = value if value < FARTHEST else FARTHEST
        into[k] = value if value > -FARTHEST else -FARTHEST
    return mean / scale, spread / scale


# What a fitness may keep of its work on the old columns.
CACHE_BYTES = 2**29
# Errors are compared at this precision, so that equivalent candidates tie despite rounding.
_BITS = 24
_PERFECT = 1e-18
_MEMO_ENTRIES = 500_000


class OutOfTimeError(Exception):
    """The budget ended in the middle of a score."""


@dataclass(frozen=True, kw_only=True)
class FitnessData:
    """What one iteration holds fixed."""

    X: np.ndarray  # the original columns, and the features so far
    y: np.ndarray  # not constant
    splits: Sequence[tuple[np.ndarray, np.ndarray]]  # training and validation rows
    seed: int
    out_of_time: Callable[[], bool]

    def check_time(self) -> None:
        if self.out_of_time():
            raise OutOfTimeError


class Fitness(ABC):
    """The largest mean squared validation error over the splits, as a share of var(y)."""

    def __init__(self, problem: FitnessData) -> None:
        self.problem = problem
        self._hardest_first = np.arange(len(problem.splits))
        self._memo: dict[int, tuple[float, bool]] = {}

    def __call__(self, column: np.ndarray, limit: float = math.inf) -> float:
        """The fitness, or if that exceeds `limit`, any value that does."""
        seen = self.view(column)
        key = hash(seen.tobytes())
        fitness, is_complete = self._memo.get(key, (0.0, False))
        if is_complete or fitness > limit:
            return fitness
        beyond_ties = limit * (1 + 2.0 ** (2 - _BITS))
        error = self._worst_error(seen, beyond_ties)
        if len(self._memo) == _MEMO_ENTRIES:
            self._memo.clear()
        fitness = rounded(error)
        self._memo[key] = fitness, error <= beyond_ties
        return fitness

    def view(self, column: np.ndarray) -> np.ndarray:
        """The column in a form that is the same for all that the learner cannot tell apart."""
        return column

    @abstractmethod
    def error(self, split: int, seen: np.ndarray) -> float:
        """The error on one split, given a column's view. Never NaN."""

    def _worst_error(self, seen: np.ndarray, limit: float) -> float:
        order = self._hardest_first.tolist()
        worst, hardest = 0.0, order[0]
        for split in order:
            self.problem.check_time()
            if (error := self.error(split, seen)) > worst:
                worst, hardest = error, split
            if worst > limit:
                break
        if hardest != order[0]:
            self._hardest_first[:] = [hardest, *(split for split in order if split != hardest)]
        return worst


def rounded(error: float) -> float:
    if not error < 1e300:
        return math.inf
    mantissa, exponent = math.frexp(max(error, _PERFECT))
    return math.ldexp(round(mantissa * 2**_BITS), exponent - _BITS)


class RefitFitness(Fitness):
    """For any scikit-learn regressor: a fit for each split."""

    def __init__(self, problem: FitnessData, regressor: Any) -> None:
        super().__init__(problem)
        self._regressor = regressor
        self._spread = standardise(problem.y).spread
        self._is_sound = False

    def error(self, split: int, seen: np.ndarray) -> float:
        try:
            error = self._refit(split, seen)
        except (ValueError, ArithmeticError):
            # Many learners refuse a column such as exp(x²). One that refuses a tame column too
            # has a fault that the user must hear of.
            if not self._is_sound:
                self._refit(split, self.problem.X[:, 0])
                self._is_sound = True
            return math.inf
        return math.inf if math.isnan(error) else error

    def _refit(self, split: int, column: np.ndarray) -> float:
        train, validation = self.problem.splits[split]
        X, y = np.column_stack([self.problem.X, column]), self.problem.y
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            prediction = clone(self._regressor).fit(X[train], y[train]).predict(X[validation])
            return float(np.mean(((y[validation] - np.ravel(prediction)) / self._spread) ** 2))


_ROUNDING = 2 * float(np.finfo(np.float64).eps)
# The final model is fitted on other rows, and its weights must not overflow either.
_LARGEST_WEIGHT = 1e305


class _Planes(NamedTuple):
    """The old columns' fit on each split, along the first axis. Training rows come first."""

    order: np.ndarray
    n_train: np.ndarray
    rank: np.ndarray
    basis: np.ndarray  # (splits, rank, padded rows): orthonormal on the training rows
    loadings: np.ndarray  # (splits, rank, columns): the basis in terms of the old columns
    weights: np.ndarray  # (splits, columns)
    rounding: np.ndarray  # (splits, columns): each column's noise, in units of its spread
    residuals: np.ndarray
    y_spread: float
    # For the candidate:
    missed: np.ndarray
    training_part: np.ndarray
    shares: np.ndarray  # of each old column in it


def linear_fitness(problem: FitnessData) -> Fitness:
    n_rows, n_columns = problem.X.shape
    factor_bytes = 8 * len(problem.splits) * min(n_rows, n_columns) * (n_rows + n_columns)
    if factor_bytes > CACHE_BYTES:
        return RefitFitness(problem, LinearRegressor())
    return LinearFitness(problem)


class LinearFitness(Fitness):
    """For `LinearRegressor`: one factorisation a split, and a rank-one update a candidate.

    With u the part of the candidate that the old columns miss and r their residual, the new
    residual is r − u·(u·r)/(u·u), where the products run over the training rows.
    """

    def __init__(self, problem: FitnessData) -> None:
        super().__init__(problem)
        n_splits, (n_rows, n_columns) = len(problem.splits), problem.X.shape
        width, rank = padded_length(n_rows), min(n_rows, n_columns)
        z = standardise(problem.y)
        self._planes = _Planes(
            order=np.array([training_first(split) for split in problem.splits]),
            n_train=np.array([len(train) for train, _ in problem.splits]),
            rank=np.zeros(n_splits, np.int64),
            basis=aligned_zeros((n_splits, rank, width)),
            loadings=np.zeros((n_splits, rank, n_columns)),
            weights=np.zeros((n_splits, n_columns)),
            rounding=np.zeros((n_splits, n_columns)),
            residuals=np.zeros((n_splits, n_rows)),
            y_spread=z.spread,
            missed=aligned_zeros(width),
            training_part=aligned_zeros(width),
            shares=np.zeros(n_columns),
        )
        self._score = specialised(_worst_error, self._planes, self._hardest_first, z.values, 0.0)
        for split in range(n_splits):
            problem.check_time()
            self._factorise(split, z.values)

    def error(self, split: int, seen: np.ndarray) -> float:
        return _worst_error(self._planes, np.array([split]), seen, math.inf)

    def _worst_error(self, seen: np.ndarray, limit: float) -> float:
        # A split takes about as long as a call from Python, so this loop is compiled too.
        return self._score(self._planes, self._hardest_first, np.ascontiguousarray(seen), limit)

    def _factorise(self, split: int, z: np.ndarray) -> None:
        """Keeps the directions that `LinearRegressor` keeps."""
        planes = self._planes
        order, n_train = planes.order[split], int(planes.n_train[split])
        columns, means, spreads = standardise_columns(self.problem.X, order, n_train)
        left, singular, right = np.linalg.svd(columns[:, :n_train].T, full_matrices=False)
        planes.rounding[split] = _ROUNDING * np.abs(means / np.where(spreads, spreads, np.inf))
        noise = np.maximum(
            np.linalg.norm(right * planes.rounding[split], axis=1), COLLINEAR_COLUMNS
        )
        kept = singular > noise * math.sqrt(n_train)
        rank = planes.rank[split] = kept.sum()
        loadings, basis = planes.loadings[split, :rank], planes.basis[split, :rank]
        loadings[:] = right[kept] / singular[kept, None]
        basis[:, :n_train] = left[:, kept].T
        basis[:, n_train:] = loadings @ columns[:, n_train:]
        centred = z[order] - z[order[:n_train]].mean()
        coordinates = basis[:, :n_train] @ centred[:n_train]
        planes.weights[split] = coordinates @ loadings
        planes.residuals[split] = centred - coordinates @ basis[:, : len(order)]


@kernel
def _worst_error(planes: _Planes, splits: np.ndarray, column: np.ndarray, limit: float) -> float:
    """Stops beyond `limit`, and moves the worst of `splits` to the front."""
    worst, hardest = 0.0, 0
    for k in range(len(splits)):
        error = _error(planes, splits[k], column)
        if error > worst:
            worst, hardest = error, k
        if worst > limit:
            break
    for k in range(hardest, 0, -1):
        splits[k], splits[k - 1] = splits[k - 1], splits[k]
    return worst


@step
def _error(planes: _Planes, split: int, column: np.ndarray) -> float:
    n_train, missed, residuals = planes.n_train[split], planes.missed, planes.residuals[split]
    mean, spread = standardise_split(column, planes.order[split], n_train, missed)
    weight = 0.0
    if spread > 0:
        _remove_old_columns(planes, split)
        weight = _weight(planes, split, _ROUNDING * mean / spread)
        if not abs(weight) * (planes.y_spread / spread) * max(abs(mean), 1.0) < _LARGEST_WEIGHT:
            return math.inf
    squares = 0.0
    for row in range(np.uint64(n_train), np.uint64(len(residuals))):
        miss = residuals[row] - weight * missed[row]
        squares += miss * miss
    return squares / (len(residuals) - n_train)


@step
def _remove_old_columns(planes: _Planes, split: int) -> None:
    missed, training_part, shares = planes.missed, planes.training_part, planes.shares
    n_train = planes.n_train[split]
    for row in range(len(missed)):
        training_part[row] = missed[row] if row < n_train else 0.0
    for j in range(len(shares)):
        shares[j] = 0.0
    for k in range(planes.rank[split]):
        direction = planes.basis[split, k]
        products = broadcast(0.0)
        for row in range(0, n_train, LANES):
            products = multiply_add(load(direction, row), load(training_part, row), products)
        coordinate = total(products)
        for row in range(0, len(missed), LANES):
            store(missed, row, multiply_add(load(direction, row), -coordinate, load(missed, row)))
        loadings = planes.loadings[split, k]
        for j in range(len(shares)):
            shares[j] += coordinate * loadings[j]


@step
def _weight(planes: _Planes, split: int, rounding: float) -> float:
    """The candidate's weight. One that is collinear takes its part of the shortest solution."""
    missed, residuals, n_train = planes.missed, planes.residuals[split], planes.n_train[split]
    squares = product = 0.0
    for row in range(n_train):
        squares += missed[row] * missed[row]
        product += missed[row] * residuals[row]
    length, noise, overlap = 1.0, rounding * rounding, 0.0
    for j in range(len(planes.shares)):
        share = planes.shares[j]
        share_noise = share * planes.rounding[split, j]
        length += share * share
        noise += share_noise * share_noise
        overlap += share * planes.weights[split, j]
    if squares > n_train * max(noise, COLLINEAR_COLUMNS * COLLINEAR_COLUMNS * length):
        return product / squares
    return overlap / length
