"""The user's operators in the compiled search: one node of a term, and several instructions."""

import math
from typing import Annotated, TypedDict

import numpy as np

from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Node, Program, U, V, fold
from gpq.engine.kernels._compilation import Array, dtype_of, routine
from gpq.engine.kernels._intervals import image
from gpq.engine.kernels._machine import Machine, Value, emit, set_constant
from gpq.engine.kernels._primitives import CONSTANT, symbol_of
from gpq.engine.symbolic._terms import TERM_CAPACITY
from gpq.engine.symbolic._vocabulary import LONGEST_DEFINITION

_HIGHEST_POWER = 8  # up to this, whole powers are products, which take a base of any sign
LONGEST_CODE = 4 * LONGEST_DEFINITION  # such a power has two nodes, and at most seven steps
VALUE_CAPACITY = TERM_CAPACITY + 2 * LONGEST_CODE  # for a term's nodes, then for those steps
_N_OPERANDS = 2
_PIECES = 16  # of an operand's range; a call of two operands takes the square of this in bounds


class Definition(TypedDict):
    """Its steps refer to u as 0, to v as 1, and to each other from 2 on."""

    size: int  # the nodes that it prints beside its operands
    uses: Annotated[np.ndarray, Array(int, _N_OPERANDS)]  # how often it prints each of those
    n_waves: int
    length: int
    steps: Annotated[np.ndarray, Array(int, (LONGEST_CODE, 3))]  # symbol, left, right
    constants: Annotated[np.ndarray, Array(float, LONGEST_CODE)]
    addresses: Annotated[np.ndarray, Array(int, LONGEST_CODE)]  # of the steps' outputs
    values: Annotated[np.ndarray, Array(int, _N_OPERANDS + LONGEST_CODE)]  # in the call in hand
    bounds: Annotated[np.ndarray, Array(float, (_N_OPERANDS + LONGEST_CODE, 2))]


def compiled(body: Program) -> np.ndarray:
    """Its `Definition`, still without addresses."""
    steps: list[tuple[Node, int, int]] = []

    def place(node: Node, left: int = 0, right: int | None = None) -> int:
        if node in (U, V):
            return (U, V).index(node)
        if node == "pow" and right is not None and right >= _N_OPERANDS:
            exponent = steps[right - _N_OPERANDS][0]
            if isinstance(exponent, float) and abs(exponent) in range(2, _HIGHEST_POWER + 1):
                raised = power(left, int(abs(exponent)))
                return raised if exponent > 0 else place("div", place(1.0), raised)
        steps.append((node, left, left if right is None else right))
        return _N_OPERANDS + len(steps) - 1

    def power(base: int, exponent: int) -> int:
        if exponent == 1:
            return base
        square = place("square", power(base, exponent // 2))
        return place("mul", square, base) if exponent % 2 else square

    fold(body, place)
    record = np.zeros(1, dtype_of(Definition))[0]
    record["uses"] = body.count(U), body.count(V)
    record["size"], record["length"] = len(body) - record["uses"].sum(), len(steps)
    record["n_waves"] = sum(OPERATORS[node].oscillates for node in body if isinstance(node, str))
    for k, (node, left, right) in enumerate(steps):
        record["steps"][k] = symbol_of(node), left, right
        record["constants"][k] = node if isinstance(node, float) else 0.0
    return record


@routine
def emit_call(
    machine: Machine,
    definition: Definition,
    at: int,
    operands: tuple[int, int, int],
    to: int,
    first: int,
) -> int:
    """As `emit`, but gives the place of the next instruction, or 0 if it may be undefined.

    Its steps take the values from `first` on.
    """
    steps, values, length = definition["steps"], definition["values"], definition["length"]
    values[0], values[1], result = operands
    if first + length > VALUE_CAPACITY:
        return 0
    for k in range(length):
        symbol, left, right = steps[k, 0], steps[k, 1], steps[k, 2]
        is_last = k == length - 1
        value = values[_N_OPERANDS + k] = result if is_last else first + k
        if symbol == CONSTANT:
            set_constant(machine, value, definition["constants"][k])
            continue
        output = to if is_last else definition["addresses"][k]
        if not emit(machine, at, symbol, (values[left], values[right], value), output):
            return 0
        at += 1
    return at


@routine
def tighten(machine: Machine, definition: Definition, result: Value) -> None:
    """Bound the call that was emitted last piece by piece, as an operand that recurs loosens it."""
    steps, bounds, uses = definition["steps"], definition["bounds"], definition["uses"]
    counts = _PIECES if uses[0] > 1 else 1, _PIECES if uses[1] > 1 else 1
    low, high = math.inf, -math.inf
    for piece in range(counts[0] * counts[1]):
        for k, place in enumerate((piece % counts[0], piece // counts[0])):
            operand: Value = machine.values[definition["values"][k]]
            width = (operand["high"] - operand["low"]) / counts[k]
            bounds[k, 0] = operand["low"] + place * width
            bounds[k, 1] = min(bounds[k, 0] + width, operand["high"])
        for k in range(definition["length"]):
            symbol, a, b = steps[k, 0], bounds[steps[k, 1]], bounds[steps[k, 2]]
            ends = definition["constants"][k], definition["constants"][k]
            if symbol != CONSTANT:
                ends = image(symbol, (a[0], a[1]), (b[0], b[1]))
            bounds[_N_OPERANDS + k, 0], bounds[_N_OPERANDS + k, 1] = ends
        whole = bounds[_N_OPERANDS + definition["length"] - 1]
        low, high = min(low, whole[0]), max(high, whole[1])
    result["low"], result["high"] = low, high
