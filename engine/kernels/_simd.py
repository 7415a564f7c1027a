"""A vector of floats for kernels, which LLVM maps onto whatever registers the CPU has.

Loops written with it need no alias checks and no remainder, which matters on blocks of 64 rows.
Its elementary functions use range reduction, a polynomial and bit arithmetic. They are within a few
units in the last place on the domains that the intervals admit.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

from gpq.engine.kernels._compilation import step

# Several registers wide, so that independent chains hide the latency of polynomials.
LANES = 32

Vector = Any  # exists only inside kernels


class _VectorType(types.Type):
    def __init__(self, element: Any, scalar: Any, bits: int) -> None:
        super().__init__(name=f"gpq_vector{bits}")
        self.scalar, self.floats = scalar, ir.VectorType(element, LANES)


_VECTOR = _VectorType(ir.DoubleType(), types.float64, 64)
_SINGLES = _VectorType(ir.FloatType(), types.float32, 32)  # twice as many fit a register


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.floats)


def _common(*kinds: Any) -> _VectorType:
    """Scalars take the precision of the vectors beside them."""
    return _SINGLES if _SINGLES in kinds else _VECTOR


def _held_in(memory: Any) -> _VectorType:
    return _SINGLES if memory.dtype == types.float32 else _VECTOR


def _bits(vector: Any) -> int:
    return 32 if vector.type == _SINGLES.floats else 64


def splat(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector with `value` in each lane."""
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), lanes)(None))


def _element_pointer(context: Any, builder: Any, signature: Any, arguments: Any, to: Any) -> Any:
    """Emit the address of a flat element of the first argument, given by the second."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(array.data, [index]), to.as_pointer())


def _call(builder: Any, name: str, *arguments: Any) -> Any:
    kind, suffix = arguments[0].type, f"v{LANES}f{_bits(arguments[0])}"
    signature = ir.FunctionType(kind, [kind] * len(arguments))
    function = cgutils.get_or_insert_function(builder.module, signature, f"{name}.{suffix}")
    return builder.call(function, arguments)


def _lanewise(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A code generator that calls `emit(builder, *vectors)`, with scalars broadcast."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar = _common(*signature.args).scalar
        vectors = [
            value
            if isinstance(kind, _VectorType)
            else splat(builder, context.cast(builder, value, kind, scalar), LANES)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return generate


def _unary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a: (_common(a)(a), _lanewise(emit)))


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b: (_common(a, b)(a, b), _lanewise(emit)))


def _ternary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda _, a, b, c: (_common(a, b, c)(a, b, c), _lanewise(emit)))


def llvm_function(name: str, arity: int) -> Any:
    """One of LLVM's functions of floats, such as "llvm.sqrt", applied to each lane."""
    wrap = {1: _unary, 2: _binary, 3: _ternary}[arity]
    return wrap(lambda builder, *vectors: _call(builder, name, *vectors))


def _on_bits(name: str) -> Any:
    """An integer instruction on the floats' bit patterns."""

    def emit(builder: Any, *vectors: Any) -> Any:
        integers = ir.VectorType(ir.IntType(_bits(vectors[0])), LANES)
        words = [builder.bitcast(vector, integers) for vector in vectors]
        return builder.bitcast(getattr(builder, name)(*words), vectors[0].type)

    return _binary(emit)


def _define_operator(symbol: Any, instruction: str) -> None:
    def result(a: Any, b: Any) -> Any:
        return _common(a, b) if isinstance(a, _VectorType) or isinstance(b, _VectorType) else None

    type_callable(symbol)(lambda _: result)
    generate = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b))
    for kinds in [(_VectorType,) * 2, (_VectorType, types.Float), (types.Float, _VectorType)]:
        lower_builtin(symbol, *kinds)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")

broadcast = _unary(lambda _, a: a)
square_root = llvm_function("llvm.sqrt", 1)
# a·b + c: fused where that is faster, or always, where exactness depends on it.
multiply_add = llvm_function("llvm.fmuladd", 3)
fused_multiply_add = llvm_function("llvm.fma", 3)
# c where a ≥ b, else 0.
where_at_least = _ternary(
    lambda builder, a, b, c: builder.select(builder.fcmp_ordered(">=", a, b), c, c.type(None))
)
absolute = llvm_function("llvm.fabs", 1)
with_sign_of = llvm_function("llvm.copysign", 2)
# One instruction each, where LLVM's own would also look for NaN.
lesser = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
greater = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
bits_add = _on_bits("add")
bits_subtract = _on_bits("sub")
bits_xor = _on_bits("xor")
bits_shift_left = _on_bits("shl")
bits_shift_right = _on_bits("lshr")


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _common(a, b, then, otherwise)(a, b, then, otherwise), _lanewise(emit)


@intrinsic
def load(_: Any, memory: Any, address: Any) -> Any:
    """The LANES floats of `memory` from `address` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _element_pointer(context, builder, signature, arguments, kind.floats)
        return builder.load(pointer, align=4)

    kind = _held_in(memory)
    return kind(memory, address), generate


@intrinsic
def store(_: Any, memory: Any, address: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _element_pointer(context, builder, signature, arguments, vector.floats)
        builder.store(arguments[2], pointer, align=4)

    return (types.void(memory, address, vector), generate) if vector == _held_in(memory) else None


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, pairwise and in one order on every CPU."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (values,) = arguments
        while (half := values.type.count // 2) > 0:
            lanes = ir.VectorType(ir.IntType(32), half)
            low = builder.shuffle_vector(values, values, lanes(list(range(half))))
            high = builder.shuffle_vector(values, values, lanes(list(range(half, 2 * half))))
            values = builder.fadd(low, high)
        whole = builder.extract_element(values, ir.IntType(32)(0))
        return context.cast(builder, whole, vector.scalar, types.float64)

    return types.float64(vector), generate


@intrinsic
def filled_like(_: Any, memory: Any, value: Any) -> Any:
    """`broadcast`, in the precision of this memory."""
    kind = _held_in(memory)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return splat(builder, context.cast(builder, arguments[1], value, kind.scalar), LANES)

    return kind(memory, value), generate


def _conversion(kind: _VectorType, instruction: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_needed = signature.args[0] != kind
        return getattr(builder, instruction)(*arguments, kind.floats) if is_needed else arguments[0]

    return intrinsic(lambda _, vector: (kind(vector), generate))


as_doubles = _conversion(_VECTOR, "fpext")
as_singles = _conversion(_SINGLES, "fptrunc")


EXP_UNDERFLOW = -708.0  # below this, exp gives 0
LARGEST_ANGLE = 1e12
LARGEST_HYPERBOLIC = 709.0  # beyond this, exp(|x|) overflows on the way to sinh and cosh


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
_TANH_IS_ONE, _ERF_IS_ONE = 20.0, 6.0
# erf(x)/x in x², for |x| ≤ 1.
_ERF = _economised(
    [(-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in range(20)],
    0,
    1,
    12,
)


def _scaled_erfc(t: float) -> float:
    """erfc(x)·exp(x²) in t = (x − 3)/(x + 3), where it is smooth enough for a short polynomial."""
    x = 3 * (1 + t) / (1 - t)
    return math.erfc(x) * math.exp(x * x)


_ERFC_SERIES = Chebyshev.interpolate(
    np.vectorize(_scaled_erfc), 12, [-1 / 2, 1 / 3]
)  # x from 1 to 6
_ERFC = tuple(map(float, _ERFC_SERIES.convert(kind=Polynomial).coef[::-1]))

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
def _expm1(x: Vector) -> Vector:
    """exp(x) − 1 for x ≥ 0, without cancelling."""
    exponent_bits, r, quotient = _reduced_exp(x)
    power = bits_add(1.0, exponent_bits)
    return multiply_add(power, quotient * r, power - 1.0)


@step
def tanh(x: Vector) -> Vector:
    m = _expm1(2.0 * lesser(absolute(x), _TANH_IS_ONE))
    return with_sign_of(m / (m + 2.0), x)


@step
def sinh_and_cosh(x: Vector) -> tuple[Vector, Vector]:
    m = _expm1(absolute(x))
    share = m / (m + 1.0)
    return with_sign_of(0.5 * (m + share), x), multiply_add(0.5 * m, share, 1.0)


@step
def erf(x: Vector) -> Vector:
    a = lesser(absolute(x), _ERF_IS_ONE)
    far = 1.0 - exp(-1.0 * a * a) * _polynomial((a - 3.0) / (a + 3.0), _ERFC)
    return with_sign_of(if_less(a, 1.0, a * _polynomial(a * a, _ERF), far), x)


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
