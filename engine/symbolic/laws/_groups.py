"""Frames from units: dimensionless groups, and products with the target's dimensions."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice

import numpy as np

from gpq.engine._units import Powers, Unit
from gpq.engine.symbolic.laws._frames import Exponents, PowerBasis, exponents_of

_MOST_SUBSETS = 1500  # of columns; nine columns have fewer
_SPARE_GROUPS = 3  # beyond a basis, which is arbitrary and may lack the law's own groups
_PREFACTORS = 3
_ZERO = 1e-9


def power_matrix(powers: Sequence[Powers]) -> tuple[list[str], np.ndarray]:
    """The names that occur, and (units, names)."""
    names = list(dict.fromkeys(name for own in powers for name in own))
    rows = [[own.get(name, 0.0) for name in names] for own in powers]
    return names, np.array(rows).reshape(len(powers), len(names))


def unit_frames(
    units: Sequence[Unit], target: Unit, X: np.ndarray, y: np.ndarray
) -> list[PowerBasis]:
    """None if no product of the columns has the target's dimensions."""
    matrix = power_matrix([unit.dimensions for unit in [*units, target]])[1]
    circuits = sorted(_circuits(matrix), key=_intricacy)
    groups = [own for c in circuits if not c[-1] and (own := _defined(_whole(c[:-1]), X))]
    prefactors = [exponents_of(-c[:-1] / c[-1]) for c in circuits if c[-1]]
    prefactors = [own for own in prefactors if _is_defined(own, X)]

    inputs: list[Exponents] = []
    n_spare = 0
    for group in groups:
        is_new = np.linalg.matrix_rank(np.array([*inputs, group])) > len(inputs) - n_spare
        if is_new or n_spare < _SPARE_GROUPS:
            inputs.append(group)
            n_spare += not is_new

    def scatter(prefactor: Exponents) -> float:
        with np.errstate(all="ignore"):
            ratios = np.log(np.abs(y / np.prod(X**prefactor, axis=1)))
        finite = ratios[np.isfinite(ratios)]
        return float(np.abs(finite - np.median(finite)).mean()) if len(finite) else np.inf

    chosen = dict.fromkeys([*sorted(prefactors, key=scatter)[: _PREFACTORS - 1], *prefactors])
    return [PowerBasis(prefactor, tuple(inputs)) for prefactor in islice(chosen, _PREFACTORS)]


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
            if lengths[0] < _ZERO:
                found.append(set(subset))
                circuit = np.zeros(len(matrix))
                circuit[list(subset)] = axes[:, 0] / np.abs(axes[:, 0]).min()
                yield circuit


def _whole(exponents: np.ndarray) -> np.ndarray:
    """With the first positive, and all whole if a small multiple makes them so."""
    exponents = exponents * np.sign(exponents[exponents != 0][0])
    multiples = (k * exponents for k in range(1, 7))
    return next((own for own in multiples if np.allclose(own, np.rint(own))), exponents)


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
