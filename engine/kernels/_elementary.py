"""Elementary functions on vectors: range reduction, a polynomial, and bit arithmetic.

They are within a few units in the last place on the domains that the intervals admit.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gpq.engine.kernels._compilation import step
from gpq.engine.kernels._simd import (
    Vector,
    absolute,
    bits_add,
    bits_shift_left,
    bits_shift_right,
    bits_subtract,
    bits_xor,
    fused_multiply_add,
    greater,
    if_less,
    lesser,
    multiply_add,
    where_at_least,
    with_sign_of,
)

EXP_UNDERFLOW = -708.0  # below this, exp gives 0
LARGEST_ANGLE = 1e12


def _economised(series: Sequence[float], low: float, high: float, terms: int) -> tuple[float, ...]:
    """A Taylor series cut to fewer terms with its error spread over [low, high]; highest first."""
    shortened = Polynomial(series).convert(kind=Chebyshev, domain=[low, high]).truncate(terms)
    return tuple(map(float, shortened.convert(kind=Polynomial).coef[::-1]))


def _with_bits(word: int) -> float:
    return float(np.uint64(word).view(np.float64))


# (exp(r) − 1 − r)/r² in r; (2·atanh(s) − 2s)/s³ in s²; (sin(r) − r)/r³ in r².
_EXP = _economised([1 / math.factorial(k + 2) for k in range(16)], -0.347, 0.347, 10)
_LOG = _economised([2 / (2 * k + 3) for k in range(14)], 0, 0.0295, 7)
_SIN = _economised([-((-1) ** k) / math.factorial(2 * k + 3) for k in range(14)], 0, 2.47, 8)
# (atan(r) − r)/r³ in r², for |r| ≤ tan(π/8).
_ATAN = _economised([-((-1) ** k) / (2 * k + 3) for k in range(24)], 0, 0.1716, 11)
_TAN_EIGHTH = math.sqrt(2) - 1
_TANH_IS_ONE = 20.0

# Adding this rounds to an integer, and leaves that integer in the lowest bits.
_ROUNDER = 1.5 * 2.0**52
_MANTISSA_BITS = _with_bits(52)
_SIGN_BIT = _with_bits(63)
_LN2 = math.log(2)
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32  # short enough for its multiples to be exact
_LN2_LOW = (_LN2 - _LN2_HIGH) + 2.3190468138462996e-17
_PI_LOW = 1.2246467991473532e-16
_SQRT_HALF = math.sqrt(0.5)
_EXPONENT_BIAS = _with_bits(1023 << 52)


@step
def _polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    value = multiply_add(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        value = multiply_add(value, x, coefficient)
    return value


@step
def exp(x: Vector) -> Vector:
    """exp(x) = 2ᵏ·exp(r), with |r| ≤ log(2)/2."""
    exponent_bits, r, quotient = _reduced_exp(x)
    return where_at_least(x, EXP_UNDERFLOW, bits_add(multiply_add(quotient, r, 1.0), exponent_bits))


@step
def _reduced_exp(x: Vector) -> tuple[Vector, Vector, Vector]:
    """k where a float keeps its exponent, r, and (exp(r) − 1)/r."""
    rounded = multiply_add(x, 1 / _LN2, _ROUNDER)
    k = rounded - _ROUNDER
    r = multiply_add(k, -_LN2_LOW, multiply_add(k, -_LN2_HIGH, x))
    return bits_shift_left(rounded, _MANTISSA_BITS), r, multiply_add(_polynomial(r, _EXP), r, 1.0)


@step
def tanh(x: Vector) -> Vector:
    """m/(m + 2), where m = exp(2|x|) − 1 is computed without cancelling."""
    exponent_bits, r, quotient = _reduced_exp(2.0 * lesser(absolute(x), _TANH_IS_ONE))
    power = bits_add(1.0, exponent_bits)
    m = multiply_add(power, quotient * r, power - 1.0)
    return with_sign_of(m / (m + 2.0), x)


@step
def angle(rise: Vector, run: Vector) -> Vector:
    """atan(rise/run), for run ≥ 0, reduced to at most an eighth of π."""
    height = absolute(rise)
    short, long = lesser(height, run), greater(height, run)
    edge = _TAN_EIGHTH * long
    r = if_less(short, edge, short, short - long) / if_less(short, edge, long, short + long)
    r2 = r * r
    acute = multiply_add(_polynomial(r2, _ATAN) * r2, r, r) + if_less(short, edge, 0.0, math.pi / 4)
    return with_sign_of(if_less(run, height, math.pi / 2 - acute, acute), rise)


@step
def log(x: Vector) -> Vector:
    """log(x) = k·log(2) + 2·atanh((m − 1)/(m + 1)), where x = 2ᵏ·m and √½ ≤ m < √2."""
    recentred = bits_add(bits_subtract(x, _SQRT_HALF), _EXPONENT_BIAS)
    biased_k = bits_shift_right(recentred, _MANTISSA_BITS)
    m = bits_add(bits_subtract(x, bits_shift_left(biased_k, _MANTISSA_BITS)), _EXPONENT_BIAS)
    k = bits_add(biased_k, _ROUNDER) - (_ROUNDER + 1023)
    s = (m - 1.0) / (m + 1.0)
    s2 = s * s
    return multiply_add(k, _LN2, s * multiply_add(_polynomial(s2, _LOG), s2, 2.0))


@step
def sine(x: Vector, half_turns: float) -> Vector:
    """sin(x + π·half_turns) = ±sin(r), with |r| ≤ π/2. The cosine is half_turns = ½."""
    rounded = multiply_add(x, 1 / math.pi, half_turns) + _ROUNDER
    k = (rounded - _ROUNDER) - half_turns
    r = multiply_add(k, -_PI_LOW, fused_multiply_add(k, -math.pi, x))
    r2 = r * r
    sin_r = multiply_add(_polynomial(r2, _SIN) * r2, r, r)
    return bits_xor(sin_r, bits_shift_left(rounded, _SIGN_BIT))


def _single_with_bits(word: int) -> np.float32:
    return np.uint32(word).view(np.float32)


# For float32, which needs no division: (exp(r) − 1)/r and log(1 + r)/r, in r.
_SINGLE_EXP = _economised([1 / math.factorial(k + 1) for k in range(16)], -0.347, 0.347, 6)
_SINGLE_LOG = _economised([(-1) ** k / (k + 1) for k in range(28)], -0.293, 0.415, 9)
_SINGLE_EXP_RANGE = -87.0, 88.0
_SINGLE_ROUNDER = 1.5 * 2.0**23
_SINGLE_MANTISSA, _SINGLE_BIAS = _single_with_bits(23), _single_with_bits(127 << 23)
_SINGLE_LN2_HIGH = math.floor(_LN2 * 2**12) / 2**12


@step
def single_exp(x: Vector) -> Vector:
    """Infinite where float32 cannot hold it, so that the caller turns to float64."""
    rounded = multiply_add(x, 1 / _LN2, _SINGLE_ROUNDER)
    k = rounded - _SINGLE_ROUNDER
    r = multiply_add(k, _SINGLE_LN2_HIGH - _LN2, multiply_add(k, -_SINGLE_LN2_HIGH, x))
    y = bits_add(
        multiply_add(_polynomial(r, _SINGLE_EXP), r, 1.0),
        bits_shift_left(rounded, _SINGLE_MANTISSA),
    )
    return if_less(x, _SINGLE_EXP_RANGE[1], where_at_least(x, _SINGLE_EXP_RANGE[0], y), math.inf)


@step
def single_log(x: Vector) -> Vector:
    recentred = bits_add(bits_subtract(x, _SQRT_HALF), _SINGLE_BIAS)
    biased_k = bits_shift_right(recentred, _SINGLE_MANTISSA)
    r = bits_add(bits_subtract(x, bits_shift_left(biased_k, _SINGLE_MANTISSA)), _SINGLE_BIAS) - 1.0
    k = bits_add(biased_k, _SINGLE_ROUNDER) - (_SINGLE_ROUNDER + 127)
    # The last term is 0, but carries an infinite x on as NaN.
    return multiply_add(k, _LN2, multiply_add(_polynomial(r, _SINGLE_LOG), r, x - x))
