"""Least squares on nested samples of the rows, by a Cholesky factor that grows a column at a time.

Level 0 is a few rows, each further level three times as many, and the last level all. Columns
live in the machine's memory, multiplied by the roots of the rows' weights.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from gpq.engine.kernels._compilation import Array, routine, step
from gpq.engine.kernels._machine import Machine, execute
from gpq.engine.kernels._scaled_error import LARGEST_BLOCK
from gpq.engine.kernels._simd import LANES, broadcast, load, multiply_add, store, total
from gpq.engine.symbolic._terms import MAX_TERMS

TUNED_AT_ONCE = 4
TARGET, INTERCEPT, FIRST_TERM = range(3)
SLOTS = FIRST_TERM + MAX_TERMS + 1 + TUNED_AT_ONCE
LEVELS = 7
_FIRST_LEVEL = 3 * LANES
_UNDERFLOW = 1e-280


class GramFactor(TypedDict):
    """Columns are kept in slots. `gram` is indexed by slot, the factor by place in `basis`."""

    n_levels: int
    # Level l adds the rows from stops[l] to stops[l + 1].
    stops: Annotated[np.ndarray, Array(int, LEVELS + 1)]
    shifts: int  # 0 if the weights span decades: a light row's output may then dwarf the others
    rotation: int  # the row that counts as the first, so that the samples vary
    addresses: Annotated[np.ndarray, Array(int, SLOTS)]
    origins: Annotated[np.ndarray, Array(float, SLOTS)]  # a slot holds (output − origin)·scale
    scales: Annotated[np.ndarray, Array(float, SLOTS)]
    basis: Annotated[np.ndarray, Array(int, SLOTS)]  # the slots in the fit, from the intercept on
    gram: Annotated[np.ndarray, Array(float, (LEVELS, SLOTS, SLOTS))]
    # Lower triangular; its diagonal is kept inverted.
    factor: Annotated[np.ndarray, Array(float, (LEVELS, SLOTS, SLOTS))]
    projections: Annotated[np.ndarray, Array(float, (LEVELS, SLOTS))]  # of the target
    errors: Annotated[np.ndarray, Array(float, (LEVELS, SLOTS + 1))]  # left by the first k columns
    weights: Annotated[np.ndarray, Array(float, SLOTS)]
    drops: Annotated[np.ndarray, Array(float, (SLOTS, 2))]  # written by `errors_without`
    incumbent: int  # the slot that the last column is to replace; or TARGET, for none
    incumbent_factor: Annotated[np.ndarray, Array(float, (LEVELS, SLOTS))]  # its row, from before


def level_stops(n_rows: int) -> list[int]:
    samples = (_FIRST_LEVEL * 3**level for level in range(LEVELS - 1))
    return [0, *(rows for rows in samples if 2 * rows <= n_rows), n_rows]


@routine
def add_rows(machine: Machine, fit: GramFactor, n_instructions: int, k: int, level: int) -> None:
    """Run the machine's code on a level's own rows, as column k of the basis."""
    slot, memory, output = fit["basis"][k], machine.memory, machine.values[0]
    products = fit["gram"][level, slot]
    first = 0 if slot == TARGET else -1 - (fit["incumbent"] != TARGET)
    for i in range(first, k + 1):
        other = _partner(fit, i)
        products[other] = fit["gram"][level - 1, slot, other] if level else 0.0

    column, roots = fit["addresses"][slot], fit["addresses"][INTERCEPT]
    done, wanted = fit["stops"][level], fit["stops"][level + 1]
    while done < wanted:
        start = done + fit["rotation"]
        start -= machine.n_rows * (start >= machine.n_rows)
        stop = min(start + min(wanted - done, LARGEST_BLOCK), machine.n_rows)
        if slot >= FIRST_TERM:
            execute(machine, n_instructions, start, stop)
            if done == 0:  # a shift spares far-offset outputs from cancellation
                fit["origins"][slot] = memory[output["address"] + start] * fit["shifts"]
                fit["scales"][slot] = 1 / max(-output["low"], output["high"], _UNDERFLOW)
            origin, scale, address = fit["origins"][slot], fit["scales"][slot], output["address"]
            for row in range(start, stop, LANES):
                shifted = (load(memory, address + row) - origin) * scale
                store(memory, column + row, shifted * load(memory, roots + row))
        for i in range(first, k + 1):
            other = _partner(fit, i)
            products[other] += _dot(memory, column, fit["addresses"][other], start, stop)
        done += stop - start


@step
def _partner(fit: GramFactor, i: int) -> np.uint64:
    """The slot at place i of the basis; the target is at −1, and the incumbent at −2."""
    return np.uint64(fit["basis"][i] if i >= 0 else TARGET if i == -1 else fit["incumbent"])


@step
def _dot(memory: np.ndarray, a: int, b: int, row: int, stop: int) -> float:
    sums = broadcast(0.0)
    while row < stop:
        sums = multiply_add(load(memory, a + row), load(memory, b + row), sums)
        row += LANES
    return total(sums)


@routine
def share_products(fit: GramFactor, k: int) -> None:
    """Let the other columns know their products with column k, which is to stay."""
    slot = fit["basis"][k]
    for level in range(fit["n_levels"]):
        for i in range(k):
            other = fit["basis"][i]
            fit["gram"][level, other, slot] = fit["gram"][level, slot, other]


@routine
def extend(fit: GramFactor, k: int, level: int, collinear: float) -> float:
    """The error once column k joins those before it.

    It is left out if they explain all but the share `collinear` of it.
    """
    k, level = np.uint64(k), np.uint64(level)  # type: ignore[assignment]
    products = fit["gram"][level, np.uint64(fit["basis"][k])]
    factor, projections = fit["factor"][level], fit["projections"][level]
    square = products[np.uint64(fit["basis"][k])]
    unexplained, covariance = square, products[TARGET]
    for i in range(k):
        entry = products[np.uint64(fit["basis"][i])]
        for j in range(i):
            entry -= factor[i, j] * factor[k, j]
        entry *= factor[i, i]
        factor[k, i] = entry
        unexplained -= entry * entry
        covariance -= entry * projections[i]
    factor[k, k] = (
        1 / math.sqrt(unexplained) if unexplained > collinear * square + _UNDERFLOW else 0.0
    )
    projections[k] = covariance * factor[k, k]
    error = max(fit["errors"][level, k] - projections[k] ** 2, 0.0)
    fit["errors"][level, k + np.uint64(1)] = error
    return error


@routine
def hold_incumbent(fit: GramFactor, k: int) -> None:
    """Remember column k, so that those that try for its place can be compared with it."""
    fit["incumbent"] = fit["basis"][k]
    for level in range(fit["n_levels"]):
        for i in range(k + 1):
            fit["incumbent_factor"][level, i] = fit["factor"][level, k, i]


@step
def correlation_with_incumbent(fit: GramFactor, k: int, level: int) -> float:
    """The size of their correlation, in what the columns before them leave unexplained."""
    if fit["incumbent"] == TARGET:
        return 0.0
    row, incumbent = fit["factor"][level, k], fit["incumbent_factor"][level]
    covariance = fit["gram"][level, fit["basis"][k], fit["incumbent"]]
    for i in range(k):
        covariance -= row[i] * incumbent[i]
    return min(abs(covariance) * row[k] * incumbent[k], 1.0)


@step
def solve_new_part(fit: GramFactor, k: int, level: int) -> None:
    """The weights that sum the basis to what is new in column k, with a spread of 1."""
    factor = fit["factor"][level]
    fit["weights"][k] = factor[k, k]
    for i in range(k - 1, -1, -1):
        weight = 0.0
        for later in range(i + 1, k + 1):
            weight -= factor[later, i] * fit["weights"][later]
        fit["weights"][i] = weight * factor[i, i]


@step
def errors_without(fit: GramFactor, stop: int, level: int) -> None:
    """Set drops[k, 0] to the error without column k, when the basis has `stop` columns."""
    drops = fit["drops"]
    for k in range(stop):
        solve_new_part(fit, k, level)
        drops[k, 0] = drops[k, 1] = 0.0  # its weight, and the variance of that
        for i in range(k + 1):
            drops[i, 0] += fit["weights"][i] * fit["projections"][level, k]
            drops[i, 1] += fit["weights"][i] ** 2
    for k in range(stop):
        drops[k, 0] = fit["errors"][level, stop] + drops[k, 0] ** 2 / max(drops[k, 1], _UNDERFLOW)


@routine
def solve_last(fit: GramFactor, first: int, stop: int, level: int) -> None:
    """The weights of the basis from `first` on, when it has `stop` columns."""
    factor = fit["factor"][level]
    for k in range(stop - 1, first - 1, -1):
        weight = fit["projections"][level, k]
        for later in range(k + 1, stop):
            weight -= factor[later, k] * fit["weights"][later]
        fit["weights"][k] = weight * factor[k, k]
