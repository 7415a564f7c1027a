"""An ansatz: the target as a product of powers, times a function of fewer or better inputs.

It is read from a regression in logarithms, where a product of powers is a plane, or from units.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, combinations_with_replacement, islice

import numpy as np

from gpq.engine._units import Unit, power_matrix

Exponents = tuple[float, ...]  # of each column, in one product

_MOST_CROSSED = 12  # columns; the products of more would take too many rows and too long
_MOST_ROWS = 2000  # of a sample in random order; more would take the search's time
_ROWS_PER_FEATURE = 3
_CURVED = 3.0  # an F ratio; generous, as the residuals come from the model rather than from noise
_ROUND_WITHIN = 3.5  # standard errors
_IDLE = 2.0  # standard errors, within which an exponent is 0
_FLAT = 1.5  # a ratio of variances
_ALWAYS_ROUND = 0.02
_SURE_HALF = 0.05  # a standard error under which ½ can be told from its neighbours
_ROUGH = 0.05  # with more unexplained, a column that seems a mere factor may be more
_RANK_DEGREE = 4
_LEAST_SPREAD = 1e-9


@dataclass(frozen=True)
class Ansatz:
    """target = prefactor·f(inputs)"""

    prefactor: Exponents
    inputs: tuple[Exponents, ...]


def exponents_of(vector: np.ndarray) -> Exponents:
    return tuple((np.round(vector, 9) + 0.0).tolist())


def plain_ansatz(n_columns: int) -> Ansatz:
    return Ansatz((0.0,) * n_columns, tuple(map(exponents_of, np.eye(n_columns))))


class LogPlane:
    """log|y| on the log|xⱼ|. A column with zeros takes part by its ranks alone."""

    def __init__(self, X: np.ndarray, y: np.ndarray, floor: float) -> None:
        """Rows whose target is expected below the `floor` are mostly noise."""
        rows = np.flatnonzero(y)[:_MOST_ROWS]
        X, y = X[rows], y[rows]
        self._is_signed = (X < 0).any(axis=0)
        self._has_log = (X != 0).all(axis=0)
        logs = np.log(np.abs(np.where(self._has_log, X, 1.0)))
        self._has_log &= logs.std(axis=0) > _LEAST_SPREAD
        self._logs, self._target = logs - logs.mean(axis=0), np.log(np.abs(y))
        ranks = (X[:, None] > np.quantile(X, np.linspace(0, 1, 32), axis=0)).mean(axis=1)
        self._ranks, self._columns = 2 * ranks - 1, list(range(X.shape[1]))
        self._all_curves, self._owners = self._features()
        self._roots = np.ones(len(y))
        expected = self._target - self._fit(self._logs)[1]
        self._roots = 1 / np.hypot(1, np.exp((np.log(floor) - expected).clip(-50, 50)))
        self.has_room = len(y) >= _ROWS_PER_FEATURE * (1 + X.shape[1] + self._all_curves.shape[1])

    def exponents(self) -> np.ndarray:
        """Of the best product of real powers. A column of both signs gets a whole one."""
        slopes, errors = self._slopes(self._curves([]))
        if self.has_room and (is_idle := np.abs(slopes) < _IDLE * errors).any():
            slopes = self._fit(self._logs * ~is_idle)[0] * ~is_idle
        return np.where(self._is_signed, np.rint(slopes), slopes) * self._has_log

    def unexplained(self) -> float:
        """The share of the variance of log|y| that the plane leaves, with its curves if any."""
        curves = self._curves(self._columns * self.has_room)
        return self._variance(self._logs, curves) / self._variance()

    @cached_property
    def is_flat(self) -> bool:
        """Whether the plane leaves little for its curves to explain."""
        return self._variance(self._logs) / self._variance() < _FLAT * self.unexplained()

    def ansatzes(self) -> Iterator[Ansatz]:
        """The likeliest first."""
        columns = plain_ansatz(len(self._columns)).inputs
        product = self._halves(self.exponents())
        if self.has_room:
            curved = self._curved()
            slopes, errors = self._slopes(self._curves(curved))
            halves = self._halves(slopes, errors)
            is_round = np.abs(halves - slopes) < np.maximum(_ROUND_WITHIN * errors, _ALWAYS_ROUND)
            is_round &= (halves % 1 == 0) | (errors < _SURE_HALF)
            inputs = [j for j in self._columns if j in curved or not is_round[j]]
            product = np.where(np.isin(self._columns, inputs), product, halves)
            halves[inputs] = 0
            yield Ansatz(exponents_of(halves), tuple(columns[j] for j in inputs))
            yield Ansatz(exponents_of(product), tuple(columns[j] for j in inputs))
            if len(inputs) < len(columns):
                if self.unexplained() > _ROUGH:
                    yield Ansatz(exponents_of(halves), columns)
                return
        yield Ansatz(exponents_of(product), columns)

    def _curved(self) -> list[int]:
        """The columns that are more than a power in front."""
        every = self._curves(self._columns)
        least, curved = self._variance(self._logs, every), []
        unspent = len(self._target) - 1 - len(self._columns) - every.shape[1]
        for j in self._columns:
            others = self._curves([k for k in self._columns if k != j])
            n_dropped = every.shape[1] - others.shape[1]
            gain = self._variance(self._logs, others) * (unspent + n_dropped) - least * unspent
            if gain > _CURVED * n_dropped * least or not self._has_log[j]:
                curved.append(j)
        return curved

    def _halves(self, slopes: np.ndarray, errors: np.ndarray | float = 0.0) -> np.ndarray:
        """Whole numbers are likelier, and a column of both signs can have no other."""
        is_whole = np.abs(slopes - np.rint(slopes)) < np.maximum(2 * errors, 1 / 3)
        return np.where(is_whole | self._is_signed, np.rint(slopes), np.rint(2 * slopes) / 2)

    def _curves(self, columns: list[int]) -> np.ndarray:
        """Features by which these columns can bend the plane, alone and in pairs."""
        return self._all_curves[:, np.isin(self._owners, columns).all(axis=1)]

    def _features(self) -> tuple[np.ndarray, np.ndarray]:
        """Every curve, and the two columns that each is made of."""
        bases = np.where(self._has_log, self._logs, self._ranks)
        is_narrow = len(self._columns) <= _MOST_CROSSED
        pairs = combinations_with_replacement(self._columns, 2)
        owners = [(i, j) for i, j in pairs if is_narrow or i == j]
        features = [bases[:, i] * bases[:, j] for i, j in owners]
        # A polynomial in the ranks shows a fast wave, which takes three times as long without it.
        if len(bases) > 10 * _ROWS_PER_FEATURE * len(self._columns):
            for j in self._columns:
                features += list(np.vander(self._ranks[:, j], 1 + _RANK_DEGREE, True).T[1:])
                owners += [(j, j)] * _RANK_DEGREE
        return np.array(features).T, np.array(owners)

    def _design(self, *blocks: np.ndarray) -> np.ndarray:
        return np.column_stack([*blocks, np.ones(len(self._roots))]) * self._roots[:, None]

    def _fit(self, *blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes, and the residuals without their weights."""
        design = self._design(*blocks)
        pull = design.T @ (self._target * self._roots)
        slopes = np.linalg.lstsq(design.T @ design, pull, rcond=1e-13)[0]
        return slopes[:-1], self._target - design @ slopes / self._roots

    def _variance(self, *blocks: np.ndarray) -> float:
        residuals = self._fit(*blocks)[1] * self._roots
        unspent = max(len(residuals) - 1 - sum(block.shape[1] for block in blocks), 1)
        return max(float(residuals @ residuals) / unspent, _LEAST_SPREAD**2)

    def _slopes(self, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the plane, beside these curves, with their standard errors."""
        design, of_plane = self._design(self._logs, curves), slice(len(self._columns))
        spreads = np.linalg.pinv(design.T @ design, hermitian=True).diagonal()[of_plane]
        errors = np.sqrt(np.abs(spreads) * self._variance(self._logs, curves))
        return self._fit(self._logs, curves)[0][of_plane] * self._has_log, errors


_MOST_SUBSETS = 1500  # of columns; nine columns have fewer
_PREFACTORS = 3
_NULL_LENGTH = 1e-9


def unit_ansatzes(units: Sequence[Unit], target: Unit, X: np.ndarray) -> list[Ansatz]:
    """None if no product of the columns has the target's dimensions."""
    matrix = power_matrix([unit.dimensions for unit in [*units, target]])[1]
    circuits = sorted(_circuits(matrix), key=_intricacy)
    groups = [group for c in circuits if not c[-1] and (group := _defined(_whole(c[:-1]), X))]
    prefactors = [exponents_of(-c[:-1] / c[-1]) for c in circuits if c[-1]]
    prefactors = [powers for powers in prefactors if _is_defined(powers, X)]

    inputs: list[Exponents] = []
    for group in groups:
        if np.linalg.matrix_rank(np.array([*inputs, group])) > len(inputs):
            inputs.append(group)
    return [Ansatz(prefactor, tuple(inputs)) for prefactor in prefactors[:_PREFACTORS]]


def _circuits(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """The dimensionless products from which no factor can be left out."""
    places = range(len(matrix))[::-1]
    sizes = range(1, matrix.shape[1] + 2)
    found: list[set[int]] = []
    subsets = chain.from_iterable(combinations(places, size) for size in sizes)
    for subset in islice(subsets, _MOST_SUBSETS):
        if not any(smaller.issubset(subset) for smaller in found):
            rows = matrix[list(subset)]
            lengths, axes = np.linalg.eigh(rows @ rows.T)
            if lengths[0] < _NULL_LENGTH:
                found.append(set(subset))
                circuit = np.zeros(len(matrix))
                circuit[list(subset)] = axes[:, 0] / np.abs(axes[:, 0]).min()
                yield circuit


def _whole(exponents: np.ndarray) -> np.ndarray:
    """With the first positive, and all whole if a small multiple makes them so."""
    exponents = exponents * np.sign(exponents[exponents != 0][0])
    multiples = (k * exponents for k in range(1, 7))
    return next(
        (multiple for multiple in multiples if np.allclose(multiple, np.rint(multiple))), exponents
    )


def _intricacy(circuit: np.ndarray) -> tuple[float, int]:
    return round(float(np.abs(_whole(circuit)).sum()), 6), int(np.count_nonzero(circuit))


def _defined(group: np.ndarray, X: np.ndarray) -> Exponents | None:
    """The group or its inverse: a column that reaches zero cannot divide."""
    ways = exponents_of(group), exponents_of(-group)
    return next((way for way in ways if _is_defined(way, X, may_cross=False)), None) or next(
        (way for way in ways if _is_defined(way, X)), None
    )


def _is_defined(exponents: Exponents, X: np.ndarray, may_cross: bool = True) -> bool:
    crosses = (X.min(axis=0) < 0) & (X.max(axis=0) > 0) & (np.array(exponents) < 0)
    with np.errstate(all="ignore"):
        return bool(np.isfinite(X**exponents).all() and (may_cross or not crosses.any()))
