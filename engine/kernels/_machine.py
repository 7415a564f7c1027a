"""The vector machine on which every search evaluates its candidates.

One flat array holds the data's columns, the nodes' outputs and the constants. A candidate is a
short list of instructions over addresses in it, which can be run on any block of rows.
"""

import math
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from gpq.engine._errors import InputError
from gpq.engine.kernels._compilation import Index, any_int, dtype_of, routine, step
from gpq.engine.kernels._intervals import image, is_defined
from gpq.engine.kernels._primitives import FIRST_COLUMN, MAX_COLUMNS, OP, arity, printed_size
from gpq.engine.kernels._simd import (
    LANES,
    Vector,
    absolute,
    angle,
    as_doubles,
    as_singles,
    broadcast,
    erf,
    exp,
    filled_like,
    greater,
    lesser,
    load,
    log,
    multiply_add,
    sine,
    single_exp,
    single_log,
    sinh_and_cosh,
    square_root,
    store,
    tanh,
)


class Value(TypedDict):
    """What is known of a subtree. A block of its output starts at address + (row & rows)."""

    address: int
    rows: np.int32  # all bits are set for a column, and none for a constant, which takes one vector
    size: np.int32
    low: float
    high: float


_VALUE = dtype_of(Value)
# `left`, `right` and `result` index the values.
_INSTRUCTION = np.dtype([("symbol", "u4"), ("left", "u4"), ("right", "u4"), ("result", "u4")])
_EVERY_ROW = -1
_CACHE_LINE = 64  # bytes
_LN10 = math.log(10)


class Machine(NamedTuple):
    memory: np.ndarray
    singles: np.ndarray  # the same in float32, for screening; or empty
    ranges: np.ndarray  # (columns, 2): the interval of each column of the data
    values: np.ndarray
    code: np.ndarray
    n_rows: int  # padded to whole vectors with copies of row 0
    stride: int  # from one column to the next
    first_constant: int  # each value has a vector from here on, for when it is a constant


def build_machine(
    X: np.ndarray, order: np.ndarray, *, n_values: int, n_outputs: int, has_singles: bool = False
) -> tuple[Machine, np.ndarray]:
    """A machine over the rows X[order], and the addresses of its `n_outputs` free columns."""
    n_columns = X.shape[1]
    if n_columns > MAX_COLUMNS:
        raise InputError(f"X has {n_columns:,} columns; select at most {MAX_COLUMNS:,}.")
    n_rows = padded_length(len(order))
    # An odd number of cache lines keeps the columns from competing for the same cache sets.
    stride = n_rows + _CACHE_LINE // (4 if has_singles else 8)
    first_constant = (n_columns + n_outputs) * stride
    memory = aligned_zeros(first_constant + n_values * LANES)
    machine = Machine(
        memory=memory,
        singles=aligned_zeros(len(memory) * has_singles, np.float32),
        ranges=np.column_stack([X.min(axis=0), X.max(axis=0)]),
        values=np.zeros(n_values, _VALUE),
        code=np.zeros(n_values, _INSTRUCTION),
        n_rows=n_rows,
        stride=stride,
        first_constant=first_constant,
    )
    lay_out(machine, X, order)
    return machine, (n_columns + np.arange(n_outputs)) * stride


def lay_out(machine: Machine, X: np.ndarray, order: np.ndarray) -> None:
    """Copy the rows in, which leaves all outputs stale."""
    padded = np.pad(order, (0, machine.n_rows - len(order)), constant_values=order[0])
    for j in range(X.shape[1]):
        place = slice(j * machine.stride, j * machine.stride + machine.n_rows)
        machine.memory[place] = X[:, j][padded]
        if len(machine.singles):
            machine.singles[place] = machine.memory[place]


def padded_length(n_rows: int) -> int:
    return -(-n_rows // LANES) * LANES


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """Zeros that start on a cache line. Pages that are never written take no memory."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + _CACHE_LINE, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


@step
def set_column(machine: Machine, index: Index, symbol: int) -> None:
    """Make a value stand for a column of the data, which is not copied."""
    column = np.uint64(symbol - FIRST_COLUMN)
    value = machine.values[index]
    value["address"] = np.int64(column) * machine.stride
    value["rows"] = _EVERY_ROW
    value["size"] = 1
    value["low"] = machine.ranges[column, 0]
    value["high"] = machine.ranges[column, 1]


@step
def set_constant(machine: Machine, index: Index, constant: float) -> None:
    value = machine.values[index]
    value["address"] = machine.first_constant + index * LANES
    value["rows"] = 0
    value["size"] = 1
    value["low"] = constant
    value["high"] = constant
    store(machine.memory, value["address"], broadcast(constant))
    if len(machine.singles):
        store(machine.singles, value["address"], filled_like(machine.singles, constant))


@step
def emit(machine: Machine, at: Index, symbol: int, operands: tuple[Any, Any, Any], to: int) -> bool:
    """Write instruction `at`, with its output at address `to`. False if it may be undefined.

    `operands` are the values (left, right, result); a unary operator repeats its left.
    """
    instruction = machine.code[at]
    instruction["symbol"] = symbol
    instruction["left"], instruction["right"], instruction["result"] = operands
    left, right = machine.values[instruction["left"]], machine.values[instruction["right"]]
    interval = image(any_int(symbol), (left["low"], left["high"]), (right["low"], right["high"]))
    result = machine.values[instruction["result"]]
    result["address"] = to
    result["rows"] = _EVERY_ROW
    result["size"] = printed_size(symbol) + left["size"] + right["size"] * (arity(symbol) - 1)
    result["low"], result["high"] = interval
    return is_defined(interval)


class _Precision(NamedTuple):
    """The rarer functions are computed in float64, and rounded."""

    exp: Any
    log: Any
    rounded: Any


def _executor(precision: _Precision) -> Any:
    exp, log, rounded = precision

    def execute(machine: Machine, memory: np.ndarray, size: int, start: int, stop: int) -> None:
        for at in range(size):
            instruction = machine.code[at]
            symbol, result = instruction["symbol"], machine.values[instruction["result"]]
            left, right = machine.values[instruction["left"]], machine.values[instruction["right"]]
            a, da = left["address"] + (start & left["rows"]), LANES & left["rows"]
            b, db = right["address"] + (start & right["rows"]), LANES & right["rows"]
            to = result["address"] + (start & result["rows"])
            end = to + stop - start
            # The common operators are so quick that they need loops without a choice in them.
            if symbol == OP.add or symbol == OP.sub:
                sign = 1.0 if symbol == OP.add else -1.0
                while to < end:
                    store(memory, to, multiply_add(load(memory, b), sign, load(memory, a)))
                    a, b, to = a + da, b + db, to + LANES
            elif symbol == OP.mul or symbol == OP.square:
                b, db = (a, da) if symbol == OP.square else (b, db)
                while to < end:
                    store(memory, to, load(memory, a) * load(memory, b))
                    a, b, to = a + da, b + db, to + LANES
            elif symbol == OP.div:
                while to < end:
                    store(memory, to, load(memory, a) / load(memory, b))
                    a, b, to = a + da, b + db, to + LANES
            elif symbol == OP.log:
                while to < end:
                    store(memory, to, log(load(memory, a)))
                    a, to = a + da, to + LANES
            while to < end:
                x = load(memory, a)
                if symbol == OP.exp:
                    y = exp(x)
                elif symbol == OP.sqrt:
                    y = square_root(x)
                elif symbol == OP.min:
                    y = lesser(x, load(memory, b))
                elif symbol == OP.max:
                    y = greater(x, load(memory, b))
                elif symbol == OP.aq:
                    other = load(memory, b)
                    y = x / square_root(1.0 + other * other)
                elif symbol == OP.pow:
                    y = exp(log(x) * load(memory, b))
                else:
                    y = rounded(rarer(symbol, as_doubles(x)))
                store(memory, to, y)
                a, b, to = a + da, b + db, to + LANES

    return step(execute)


@routine
def rarer(symbol: int, x: Vector) -> Vector:
    if symbol == OP.sin or symbol == OP.cos:
        return sine(x, 0.0 if symbol == OP.sin else 0.5)
    if symbol == OP.neg:
        return -1.0 * x
    if symbol == OP.abs:
        return absolute(x)
    if symbol == OP.tanh:
        return tanh(x)
    if symbol == OP.atan or symbol == OP.asin:
        run = broadcast(1.0) if symbol == OP.atan else square_root((1.0 - x) * (1.0 + x))
        return angle(x, run)
    if symbol == OP.acos:
        return 2.0 * angle(square_root(1.0 - x), square_root(1.0 + x))
    if symbol == OP.tan:
        return sine(x, 0.0) / sine(x, 0.5)
    if symbol == OP.sinh or symbol == OP.cosh:
        odd, even = sinh_and_cosh(x)
        return odd if symbol == OP.sinh else even
    if symbol == OP.log10:
        return log(x) / _LN10
    if symbol == OP.erf:
        return erf(x)
    raise NotImplementedError("An operator has no vector kernel in kernels/_machine.py.")


execute_doubles = _executor(_Precision(exp, log, as_doubles))
execute_singles = _executor(_Precision(single_exp, single_log, as_singles))


@step
def execute(machine: Machine, n_instructions: int, start: int, stop: int) -> None:
    """Run the code on the rows from `start` to `stop`, both multiples of LANES."""
    execute_doubles(machine, machine.memory, n_instructions, start, stop)
