"""Interval arithmetic, which takes the place of protected operators.

Bounds on values prove that a formula is defined on a box of inputs. Bounds on derivatives prove
that it only rises or only falls with a column.
"""

import math
from typing import NamedTuple

import numpy as np

from gpq.engine.expression._program import Node, Program, Variable, fold
from gpq.engine.kernels._compilation import kernel, routine, step
from gpq.engine.kernels._primitives import OP, arity, derivative_bounds
from gpq.engine.kernels._simd import EXP_UNDERFLOW, LARGEST_ANGLE, LARGEST_HYPERBOLIC

Interval = tuple[float, float]

_UNDEFINED = (math.nan, math.nan)
_LARGEST = 8e307  # keeps the difference of two outputs finite too
_SMALLEST = 1e-307
# Rounding is monotone for arithmetic and sqrt, but libraries differ in the other functions.
_SLACK = 2e-15


@step
def is_defined(interval: Interval) -> bool:
    return (interval[0] >= -_LARGEST) & (interval[1] <= _LARGEST)


@kernel
def _image_of(symbol: int, a: Interval, b: Interval) -> Interval:
    """`image`, for Python."""
    return image(symbol, a, b)


@step
def image(symbol: int, a: Interval, b: Interval) -> Interval:
    """Bounds on an operator's output. They fail `is_defined` if it may be undefined or overflow."""
    if symbol == OP.add:
        return a[0] + b[0], a[1] + b[1]
    if symbol == OP.sub:
        return a[0] - b[1], a[1] - b[0]
    if symbol == OP.mul:
        return _product(a, b)
    if symbol == OP.div:
        return _quotient(a, b) if (b[0] > 0) | (b[1] < 0) else _UNDEFINED
    if symbol == OP.square:
        return _square(a)
    if symbol == OP.exp:
        low = math.exp(a[0]) if a[0] >= EXP_UNDERFLOW else 0.0
        return _loosened(low, math.exp(a[1]))
    if symbol == OP.log:
        return _loosened(math.log(a[0]), math.log(a[1])) if a[0] >= _SMALLEST else _UNDEFINED
    if symbol == OP.sqrt:
        return (math.sqrt(a[0]), math.sqrt(a[1])) if a[0] >= 0 else _UNDEFINED
    if symbol == OP.min:
        return _lesser(a[0], b[0]), _lesser(a[1], b[1])
    if symbol == OP.max:
        return _greater(a[0], b[0]), _greater(a[1], b[1])
    if symbol == OP.aq:
        squared = _square(b)
        divisor = math.sqrt(1 + squared[0]), math.sqrt(1 + squared[1])
        return _quotient(a, divisor) if is_defined(squared) else _UNDEFINED
    if symbol == OP.sin or symbol == OP.cos:
        return _wave_bounds(a, 0.25 if symbol == OP.sin else 0.0)
    if symbol == OP.pow:
        return _power(a, b) if a[0] >= _SMALLEST else _UNDEFINED
    if symbol == OP.neg:
        return -a[1], -a[0]
    if symbol == OP.abs:
        return _magnitudes(a)
    return _rarer_image(symbol, a)


@routine
def _rarer_image(symbol: int, a: Interval) -> Interval:
    if symbol == OP.tanh:
        return _loosened(math.tanh(a[0]), math.tanh(a[1]))
    if symbol == OP.asin:  # NaN beyond ±1
        return _loosened(math.asin(a[0]), math.asin(a[1]))
    if symbol == OP.atan:
        return _loosened(math.atan(a[0]), math.atan(a[1]))
    if symbol == OP.acos:
        return _loosened(math.acos(a[1]), math.acos(a[0]))
    if symbol == OP.tan:  # its poles are the cosine's zeros
        low, high = _wave_bounds(a, 0.0)
        return _loosened(math.tan(a[0]), math.tan(a[1])) if low > 0 or high < 0 else _UNDEFINED
    if symbol == OP.sinh or symbol == OP.cosh:
        nearest, farthest = _magnitudes(a)
        if not farthest <= LARGEST_HYPERBOLIC:
            return _UNDEFINED
        if symbol == OP.sinh:
            return _loosened(math.sinh(a[0]), math.sinh(a[1]))
        return _loosened(math.cosh(nearest), math.cosh(farthest))
    if symbol == OP.log10:
        return _loosened(math.log10(a[0]), math.log10(a[1])) if a[0] >= _SMALLEST else _UNDEFINED
    if symbol == OP.erf:
        return _loosened(math.erf(a[0]), math.erf(a[1]))
    raise NotImplementedError("An operator has no interval rule in kernels/_intervals.py.")


@step
def _product(a: Interval, b: Interval) -> Interval:
    return _hull(a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1])


@step
def _hull(p: float, q: float, r: float, s: float) -> Interval:
    return _lesser(_lesser(p, q), _lesser(r, s)), _greater(_greater(p, q), _greater(r, s))


# These compile to one instruction each; `min` and `max` also look for NaN.
@step
def _lesser(p: float, q: float) -> float:
    return p if p < q else q


@step
def _greater(p: float, q: float) -> float:
    return p if p > q else q


@step
def _quotient(a: Interval, b: Interval) -> Interval:
    return _hull(a[0] / b[0], a[0] / b[1], a[1] / b[0], a[1] / b[1])


@step
def _square(a: Interval) -> Interval:
    nearest, farthest = _magnitudes(a)
    return nearest * nearest, farthest * farthest


@step
def _magnitudes(a: Interval) -> Interval:
    return _greater(_greater(a[0], -a[1]), 0.0), _greater(-a[0], a[1])


@step
def _power(a: Interval, b: Interval) -> Interval:
    """As exp(b·log a), whose rounding grows with the exponent."""
    low, high = math.log(a[0]), math.log(a[1])
    low, high = _loosened(*_hull(b[0] * low, b[0] * high, b[1] * low, b[1] * high))
    return _loosened(math.exp(low) if low >= EXP_UNDERFLOW else 0.0, math.exp(high))


@step
def _loosened(low: float, high: float) -> Interval:
    return low - _SLACK * abs(low), high + _SLACK * abs(high)


@step
def _wave_bounds(a: Interval, peak: float) -> Interval:
    """Of the sinusoid that peaks at 0, ¼ or ¾ of a turn: cos, sin or −sin."""
    if max(-a[0], a[1]) > LARGEST_ANGLE:
        return _UNDEFINED
    if a[1] - a[0] >= math.tau:
        return _loosened(-1.0, 1.0)
    first, last = (math.sin(a[0]), math.sin(a[1])) if peak else (math.cos(a[0]), math.cos(a[1]))
    if peak > 0.5:
        first, last = -first, -last
    start, end = _loosened(a[0] / math.tau, a[1] / math.tau)
    start, end = start - peak - _SLACK, end - peak + _SLACK
    high = 1.0 if math.floor(end) >= start else _greater(first, last)
    low = -1.0 if math.floor(end - 0.5) >= start - 0.5 else _lesser(first, last)
    return _loosened(low, high)


_ANY = (-1e300, 1e300)  # finite, so that a slope of 0 times it is 0


@kernel
def _derivative_of(
    symbol: int, values: tuple[Interval, Interval, Interval], da: Interval, db: Interval
) -> Interval:
    """`chain_rule`, for Python."""
    return chain_rule(symbol, values, da, db)


@routine
def chain_rule(
    symbol: int, values: tuple[Interval, Interval, Interval], da: Interval, db: Interval
) -> Interval:
    """`values` bound the operands and the result. A unary operator's `db` is ignored."""
    by_a, by_b = _partials(symbol, *values)
    first, second = _product(_finite(by_a), da), _product(_finite(by_b), db)
    return _finite((first[0] + second[0], first[1] + second[1]))


@step
def _partials(symbol: int, a: Interval, b: Interval, y: Interval) -> tuple[Interval, Interval]:
    """Bounds on the derivative by each operand: from a rule here, or from the operator's row."""
    none = 0.0, 0.0
    if symbol == OP.add or symbol == OP.sub:
        return (1.0, 1.0), (1.0, 1.0) if symbol == OP.add else (-1.0, -1.0)
    if symbol == OP.mul:
        return b, a
    if symbol == OP.div:
        return _inverse(b), _product(_inverse(b), (-y[1], -y[0]))
    if symbol == OP.min or symbol == OP.max:
        return (0.0, 1.0), (0.0, 1.0)
    if symbol == OP.square:
        return (2 * a[0], 2 * a[1]), none
    if symbol == OP.exp:
        return y, none
    if symbol == OP.log:
        return _inverse(a), none
    if symbol == OP.log10:
        return _inverse((math.log(10) * a[0], math.log(10) * a[1])), none
    if symbol == OP.cosh:
        return (math.sinh(a[0]), math.sinh(a[1])), none
    if symbol == OP.sqrt:
        return _inverse((2 * y[0], 2 * y[1])), none
    if symbol == OP.pow:
        return _product(_product(b, y), _inverse(a)), _product(y, (math.log(a[0]), math.log(a[1])))
    if symbol == OP.sin or symbol == OP.cos:
        return _wave_bounds(a, 0.0 if symbol == OP.sin else 0.75), none
    if symbol == OP.abs:
        return (1.0 if a[0] >= 0 else -1.0, -1.0 if a[1] <= 0 else 1.0), none
    return (derivative_bounds(symbol), none) if arity(symbol) == 1 else (_ANY, _ANY)


@step
def _inverse(a: Interval) -> Interval:
    return 1 / a[1], 1 / a[0]


@step
def _finite(a: Interval) -> Interval:
    """NaN becomes the widest bound."""
    low, high = a[0] if a[0] > _ANY[0] else _ANY[0], a[1] if a[1] < _ANY[1] else _ANY[1]
    return min(low, _ANY[1]), max(high, _ANY[0])


_MOST_BOXES = 128  # a column that appears twice loosens the bounds, and halving it mends that
_FLAT = 0.0, 0.0


class _Bounds(NamedTuple):
    values: Interval
    slope: Interval


def is_defined_on(program: Program, box: np.ndarray) -> bool:
    """`box` is (columns, 2)."""
    return _holds(program, box, -1, 0)


def is_monotone_on(program: Program, box: np.ndarray, column: int, direction: int) -> bool:
    """Whether it is proved never to move against `direction`, ±1, as the column rises."""
    return Variable(column) not in program or _holds(program, box, column, direction)


def _holds(program: Program, box: np.ndarray, column: int, direction: int) -> bool:
    columns = [node.position for node in program if isinstance(node, Variable)]
    repeated = [j for j in dict.fromkeys(columns) if columns.count(j) > 1]
    pending = [(box, 0)]
    for _ in range(_MOST_BOXES):
        part, depth = pending.pop()
        values, slope = _bounds(program, part, column)
        if math.isnan(values[0]) or min(direction * end for end in slope) < 0:
            if not repeated:
                return False
            j = repeated[depth % len(repeated)]
            lower, upper = part.copy(), part.copy()
            lower[j, 1] = upper[j, 0] = _middle(*part[j])
            pending += [(lower, depth + 1), (upper, depth + 1)]
        if not pending:
            return True
    return False


def _middle(low: float, high: float) -> float:
    return math.sqrt(low) * math.sqrt(high) if low > 0 else low / 2 + high / 2


def _bounds(program: Program, box: np.ndarray, column: int) -> _Bounds:
    """The values are NaN if it may be undefined."""
    ranges = box.tolist()

    def visit(node: Node, *operands: _Bounds) -> _Bounds:
        if isinstance(node, Variable):
            low, high = ranges[node.position]
            return _Bounds((low, high), (1.0, 1.0) if node.position == column else _FLAT)
        if not isinstance(node, str):
            return _Bounds((float(node), float(node)), _FLAT)
        a, b = operands[0], operands[-1]
        power = b.values[0]
        if node == "pow" and a.values[0] <= 0 and power == b.values[1] and power > 0:
            return _power_through_zero(a, power)
        return _applied(node, a, b)

    return fold(program, visit)


def _applied(name: str, a: _Bounds, b: _Bounds) -> _Bounds:
    symbol, slope = getattr(OP, name), _FLAT
    values = _image_of(symbol, a.values, b.values)
    if not a.slope == b.slope == _FLAT:
        slope = _derivative_of(symbol, (a.values, b.values, values), a.slope, b.slope)
    is_defined = values[0] >= -_LARGEST and values[1] <= _LARGEST
    if is_defined and not math.isnan(a.values[0] + b.values[0]):
        return _Bounds(values, slope)
    return _Bounds((math.nan, math.nan), _FLAT)


def _power_through_zero(a: _Bounds, power: float) -> _Bounds:
    """The searches' own powers need a positive base, but a printed x**3 does not."""

    def raised(exponent: float) -> Interval:
        ends = np.array(a.values) ** exponent
        crosses = a.values[0] < 0 < a.values[1]
        return float(np.min([*ends, 0.0] if crosses else ends)), float(ends.max())

    with np.errstate(all="ignore"):
        low, high = raised(power - 1)
        values = _Bounds(raised(power), _FLAT)
    steepness = _Bounds((power * low, power * min(high, 1e300)), _FLAT)
    slope = _applied("mul", _Bounds((0.0, 0.0), a.slope), steepness).slope
    return _applied("add", values, _Bounds(_FLAT, slope))
