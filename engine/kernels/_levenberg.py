"""Nonlinear least squares for the constants of one formula, by Levenberg and Marquardt's method.

Derivatives are exact, by reverse accumulation. Constants that enter linearly are solved for after
any step that overshoots, as in variable projection, which straightens the long curved valleys of
exponentials. Nothing is proved about the formula, so undefined values travel on as NaN.
"""

import math
from typing import NamedTuple

import numpy as np

from gpq.engine.kernels._compilation import any_bool, kernel, routine, step
from gpq.engine.kernels._machine import rarer
from gpq.engine.kernels._primitives import CONSTANT, FIRST_COLUMN, OP, arity
from gpq.engine.kernels._simd import (
    LANES,
    Vector,
    absolute,
    broadcast,
    exp,
    greater,
    if_less,
    lesser,
    load,
    log,
    multiply_add,
    square_root,
    store,
    total,
)

# The rows of `code`, which has a column for each node. The caller fills the first two.
SYMBOLS, SLOTS, _RIGHT, _DEGREE, _IS_LINEAR = range(5)
CODE_ROWS = 5
# The rows of `vectors`, which has a column for each constant. The caller fills the first two.
LOWS, HIGHS, _UNITS, _TRIAL, _STEP, _SCALES = range(6)
VECTOR_ROWS = 6
# The matrices: products of the Jacobian's rows and the residuals, which come last.
GRAM, _TRIAL_GRAM, _FACTOR = range(3)
MATRICES = 3

_FIRST_DAMPING, _MOST_DAMPING, _LEAST_DAMPING = 1e-4, 1e8, 1e-15
_REDUNDANT = 1e-15  # a constant with less of its own effect than this share stays as it is
_DIFFERENCE = 1e-5  # relative; near the cube root of the rounding error
_ROUNDER = 1.5 * 2.0**52


class Problem(NamedTuple):
    code: np.ndarray
    numbers: np.ndarray  # of the nodes that are fixed constants
    table: np.ndarray  # (columns + 2, padded rows): the columns, the target, its weight's root
    floor: float  # above 0 for log ratios, and the target is then exp(-asinh(y/floor))
    tape: np.ndarray  # (2, nodes, LANES or all rows): values, and the residual's derivatives
    jacobian: np.ndarray  # (constants + 1, padded rows), for a change of one unit
    vectors: np.ndarray
    matrices: np.ndarray


@routine
def _exp(x: Vector) -> Vector:
    return if_less(x, 709.0, exp(x), x * math.inf)


@routine
def _log(x: Vector) -> Vector:
    return if_less(x, 1e-307, if_less(x, 0.0, math.nan, -math.inf), log(x) + (x - x))


@step
def _power(a: Vector, b: Vector) -> Vector:
    odd = absolute(0.5 * b - ((0.5 * b + _ROUNDER) - _ROUNDER))
    sign = if_less(odd, 1e-300, 1.0, if_less(odd, 0.5, math.nan, -1.0))
    return _exp(b * _log(absolute(a))) * if_less(a, 0.0, sign, 1.0)


@step
def applied(symbol: int, a: Vector, b: Vector) -> Vector:
    if symbol == OP.mul:
        return a * b
    if symbol == OP.add:
        return a + b
    if symbol == OP.sub:
        return a - b
    if symbol == OP.div:
        return a / b
    if symbol == OP.square:
        return a * a
    if symbol == OP.sqrt:
        return square_root(a)
    if symbol == OP.pow:
        return _power(a, b)
    if symbol == OP.exp:
        return _exp(a)
    if symbol == OP.log:
        return _log(a)
    if symbol == OP.min:
        return lesser(a, b)
    if symbol == OP.max:
        return greater(a, b)
    return rarer(symbol, a)


@step
def _partials(symbol: int, a: Vector, b: Vector, y: Vector) -> tuple[Vector, Vector]:
    one = broadcast(1.0)
    if symbol == OP.mul:
        return b, a
    if symbol == OP.add:
        return one, one
    if symbol == OP.sub or symbol == OP.neg:
        return broadcast(1.0 if symbol == OP.sub else -1.0), -1.0 * one
    if symbol == OP.div:
        inverse = 1.0 / b
        return inverse, -1.0 * y * inverse
    if symbol == OP.square:
        return a + a, one
    if symbol == OP.sqrt:
        return 0.5 / y, one
    if symbol == OP.pow:
        return b * y / a, y * _log(absolute(a))
    if symbol == OP.exp:
        return y, one
    if symbol == OP.log:
        return 1.0 / a, one
    if symbol == OP.min or symbol == OP.max:
        of_a = if_less(0.0, absolute(y - a), 0.0, 1.0)
        return of_a, 1.0 - of_a
    if symbol == OP.sin or symbol == OP.cos:
        other = rarer(OP.sin + OP.cos - symbol, a)
        return other if symbol == OP.sin else -1.0 * other, one
    width = multiply_add(absolute(a), _DIFFERENCE, 1e-300)
    return (rarer(symbol, a + width) - rarer(symbol, a - width)) / (width + width), one


@routine
def _sweep(problem: Problem, values: np.ndarray, gram: np.ndarray) -> float:
    """Fill the Jacobian and its products at these values. Returns the sum of squares."""
    code, table, tape, jacobian = problem.code, problem.table, problem.tape, problem.jacobian
    n_nodes, n_free, n_rows, stride = code.shape[1], len(values), table.shape[1], tape.shape[2]
    target, floor = (len(table) - 2) * n_rows, problem.floor
    for row in range(0, n_rows, LANES):
        at = row if stride > LANES else 0
        back = at + n_nodes * stride
        for node in range(n_nodes - 1, -1, -1):
            symbol, slot = code[SYMBOLS, node], code[SLOTS, node]
            if symbol >= FIRST_COLUMN:
                y = load(table, (symbol - FIRST_COLUMN) * n_rows + row)
            elif symbol == CONSTANT:
                y = broadcast(problem.numbers[node] if slot < 0 else values[slot])
            else:
                a = load(tape, at + (node + 1) * stride)
                y = applied(symbol, a, load(tape, at + code[_RIGHT, node] * stride))
            store(tape, at + node * stride, y)
        y, roots = load(tape, at), load(table, target + n_rows + row)
        if floor > 0:
            size = absolute(y)
            longer = greater(size, floor)
            share = lesser(size, floor) / longer
            length = longer * square_root(multiply_add(share, share, 1.0))
            growth = (size + length) / floor
            residuals = _log(if_less(y, 0.0, 1.0 / growth, growth) * load(table, target + row))
            store(tape, back, roots / length)
        else:
            residuals = y - load(table, target + row)
            store(tape, back, roots)
        store(jacobian, n_free * n_rows + row, residuals * roots)
        for slot in range(n_free):
            store(jacobian, slot * n_rows + row, broadcast(0.0))
        for node in range(n_nodes):
            symbol, slot, right = code[SYMBOLS, node], code[SLOTS, node], code[_RIGHT, node]
            effect = load(tape, back + node * stride)
            if slot >= 0:
                # NaN is 0·∞ here, as for the exponent of a base of 0, whose limit is 0.
                effect = if_less(absolute(effect), math.inf, effect, 0.0)
                place, unit = slot * n_rows + row, problem.vectors[_UNITS, slot]
                store(jacobian, place, multiply_add(effect, unit, load(jacobian, place)))
            elif symbol < CONSTANT:
                a, b = load(tape, at + (node + 1) * stride), load(tape, at + right * stride)
                by_a, by_b = _partials(symbol, a, b, load(tape, at + node * stride))
                store(tape, back + right * stride, effect * by_b)
                store(tape, back + (node + 1) * stride, effect * by_a)
    for j in range(n_free + 1):
        for k in range(j + 1):
            sums = broadcast(0.0)
            for row in range(0, n_rows, LANES):
                left = load(jacobian, j * n_rows + row)
                sums = multiply_add(left, load(jacobian, k * n_rows + row), sums)
            gram[j, k] = gram[k, j] = total(sums)
    return gram[n_free, n_free] if gram[n_free, n_free] < math.inf else math.inf


@step
def _analyse(code: np.ndarray, n_free: int) -> None:
    """Find each operator's last operand, and as many constants as the formula is linear in."""
    n_nodes = code.shape[1]
    for node in range(n_nodes - 1, -1, -1):  # for now, `_DEGREE` is where each subtree ends
        n_operands = arity(code[SYMBOLS, node])
        code[_RIGHT, node] = code[_DEGREE, node + 1] if n_operands == 2 else node + 1
        code[_DEGREE, node] = code[_DEGREE, code[_RIGHT, node]] if n_operands else node + 1
        code[_IS_LINEAR, node] = 0
    for tried in range(n_free):
        code[_IS_LINEAR, tried] = 1
        for node in range(n_nodes - 1, -1, -1):
            symbol, slot = code[SYMBOLS, node], code[SLOTS, node]
            degree = code[_IS_LINEAR, slot] if slot >= 0 else 0
            if symbol < CONSTANT:
                a, b = code[_DEGREE, node + 1], code[_DEGREE, code[_RIGHT, node]]
                if symbol == OP.add or symbol == OP.sub or symbol == OP.neg:
                    degree = a if a > b else b
                elif symbol == OP.mul or (symbol == OP.div and b == 0):
                    degree = a + b
                else:
                    degree = 2 * (a + b > 0)
            code[_DEGREE, node] = degree
        code[_IS_LINEAR, tried] = code[_DEGREE, 0] < 2


@routine
def _move(
    problem: Problem, gram: np.ndarray, start: np.ndarray, damping: float, only_linear: bool
) -> float:
    """Set the trial to one step from `start`, within the bounds. Returns its expected squares."""
    vectors, factor, n_free = problem.vectors, problem.matrices[_FACTOR], len(start)
    for j in range(n_free):  # Cholesky's factor; a constant that stays gets an infinite pivot
        is_linear, pull = problem.code[_IS_LINEAR, j], -gram[j, n_free]
        for k in range(j + 1):
            rest = gram[j, k]
            for i in range(k):
                rest -= factor[j, i] * factor[k, i]
            if k < j:
                factor[j, k] = rest / factor[k, k]
                continue
            rest += damping * vectors[_SCALES, j] * (1e-4 if is_linear else 1.0)
            is_held = start[j] >= vectors[HIGHS, j] if pull > 0 else start[j] <= vectors[LOWS, j]
            moves = rest > _REDUNDANT * gram[j, j] and not is_held and is_linear >= only_linear
            factor[j, j] = math.sqrt(rest) if moves else math.inf
        for i in range(j):
            pull -= factor[j, i] * vectors[_STEP, i]
        vectors[_STEP, j] = pull / factor[j, j]
    for j in range(n_free - 1, -1, -1):
        for i in range(j + 1, n_free):
            vectors[_STEP, j] -= factor[i, j] * vectors[_STEP, i]
        vectors[_STEP, j] /= factor[j, j]
    expected = gram[n_free, n_free]
    for j in range(n_free):
        origin = start[j]
        moved = origin + vectors[_STEP, j] * vectors[_UNITS, j]
        moved = moved if moved < vectors[HIGHS, j] else vectors[HIGHS, j]
        vectors[_TRIAL, j] = moved if moved > vectors[LOWS, j] else vectors[LOWS, j]
        change = vectors[_STEP, j] = (vectors[_TRIAL, j] - origin) / vectors[_UNITS, j]
        expected += change * (2 * gram[j, n_free] + change * gram[j, j])
        for i in range(j):
            expected += 2 * change * vectors[_STEP, i] * gram[j, i]
    return expected if expected < math.inf else math.inf


@step
def _descend(
    problem: Problem, values: np.ndarray, most: int, tolerance: float
) -> tuple[float, int]:
    """The least sum of squares that so many sweeps reach, and how many were made."""
    vectors, n_free = problem.vectors, len(values)
    gram, other, trial = problem.matrices[GRAM], problem.matrices[_TRIAL_GRAM], vectors[_TRIAL]
    for j in range(n_free):
        vectors[_UNITS, j], vectors[_SCALES, j] = abs(values[j]) if values[j] else 1.0, 0.0
        if most == 0 and problem.code[_IS_LINEAR, j]:  # else their size would cancel its digits
            low, high = vectors[LOWS, j], vectors[HIGHS, j]
            values[j] = low if low > 0 else high if high < 0 else 0.0
    least, sweeps, damping = _sweep(problem, values, gram), 1, _FIRST_DAMPING
    if most == 0 and least < math.inf:
        least = _move(problem, gram, values, 0.0, any_bool(True))
        for j in range(n_free):
            values[j] = trial[j]
    while sweeps < most and least < math.inf and damping < _MOST_DAMPING:
        for j in range(n_free):  # a constant that has lost its effect must not run away
            faded = 0.1 * vectors[_SCALES, j]
            vectors[_SCALES, j] = gram[j, j] if gram[j, j] > faded else faded
        hoped = least - _move(problem, gram, values, damping, any_bool(False))
        if 0 <= hoped <= tolerance * least:
            if damping == _LEAST_DAMPING or damping > _FIRST_DAMPING:
                break
            damping = max(damping / 100, _LEAST_DAMPING)
            continue
        found, sweeps = _sweep(problem, trial, other), sweeps + 1
        if least <= found < math.inf and _move(problem, other, trial, 0.0, any_bool(True)) < least:
            found, sweeps = _sweep(problem, trial, other), sweeps + 1
        if found < least:
            damping = max(damping / (8 if least - found > hoped / 2 else 1), _LEAST_DAMPING)
            least = found
            for j in range(n_free + 1):
                for k in range(n_free + 1):
                    gram[j, k] = other[j, k]
            for j in range(n_free):
                values[j] = trial[j]
        else:
            damping = max(10 * damping, 1e-10)
    return least, sweeps


@kernel
def fit_constants(
    code: np.ndarray,
    numbers: np.ndarray,
    table: np.ndarray,
    floor: float,
    tape: np.ndarray,
    jacobian: np.ndarray,
    vectors: np.ndarray,
    matrices: np.ndarray,
    starts: np.ndarray,
    most_sweeps: int,
    tolerance: float,
) -> int:
    """Improve each row of `starts`, whose last column gets its sum of squares. Counts the sweeps.

    With `most_sweeps` 0 only the linear constants are solved for. With 1 nothing moves, which
    leaves the tape and the Jacobian at the last start. Its products are always left in `GRAM`, for
    changes that are shares of the values.
    """
    problem = Problem(code, numbers, table, floor, tape, jacobian, vectors, matrices)
    n_free, sweeps = starts.shape[1] - 1, 0
    _analyse(code, n_free)
    for start in range(len(starts)):
        squares, count = _descend(problem, starts[start][:n_free], most_sweeps, tolerance)
        starts[start, n_free] = squares
        sweeps += count
    for j in range(n_free):
        share = (abs(starts[-1, j]) if starts[-1, j] else 1.0) / vectors[_UNITS, j]
        for k in range(n_free):
            matrices[GRAM, j, k] *= share
            matrices[GRAM, k, j] *= share
    return sweeps
