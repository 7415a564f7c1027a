"""A system's rates at one point, for SciPy's solver, and the recursion of its sensitivities."""

import numpy as np

from gpq.engine.kernels._compilation import kernel
from gpq.engine.kernels._levenberg import applied
from gpq.engine.kernels._primitives import CONSTANT, FIRST_COLUMN
from gpq.engine.kernels._simd import LANES, broadcast, load, store

# The rows of `code`, which has a column for each node of the equations, one after the other.
SYMBOLS, LAST_OPERANDS, ROOT_OF = range(3)


@kernel
def rates_at(
    state: np.ndarray,
    time: float,
    code: np.ndarray,
    numbers: np.ndarray,
    knots: np.ndarray,
    tape: np.ndarray,
    rates: np.ndarray,
) -> None:
    """Each row of `knots` has a time, and then each input's value and its slope from there on."""
    knot, after = 0, len(knots)
    while after - knot > 1:
        middle = (knot + after) // 2
        if knots[middle, 0] < time:
            knot = middle
        else:
            after = middle
    for node in range(code.shape[1] - 1, -1, -1):
        symbol = code[SYMBOLS, node]
        if symbol >= FIRST_COLUMN + len(state):
            at = 1 + 2 * (symbol - FIRST_COLUMN - len(state))
            y = broadcast(knots[knot, at] + knots[knot, at + 1] * (time - knots[knot, 0]))
        elif symbol >= CONSTANT:
            y = broadcast(numbers[node] if symbol == CONSTANT else state[symbol - FIRST_COLUMN])
        else:
            first = load(tape, (node + 1) * LANES)
            y = applied(symbol, first, load(tape, code[LAST_OPERANDS, node] * LANES))
        store(tape, node * LANES, y)
        if code[ROOT_OF, node] >= 0:
            rates[code[ROOT_OF, node]] = tape[node * LANES]


@kernel
def propagate(
    steps: np.ndarray,
    forcing: np.ndarray,
    equations: np.ndarray,
    rows: np.ndarray,
    is_start: np.ndarray,
    work: np.ndarray,
    responses: np.ndarray,
) -> None:
    """How the states respond to each column of `forcing`, added to the rate of its equation.

    `steps` is (steps, 4, states, states): the matrices that take the response at a step's start,
    and the forcing at its start, middle and end, to the response at its end. `rows` has the row of
    `responses` for each step's start, or -1. The last columns get the responses to the start.
    """
    n_states, n_forced, width = steps.shape[2], forcing.shape[1], responses.shape[2]
    for node in range(len(rows)):
        old, new, row = work[node % 2], work[1 - node % 2], rows[node]
        for i in range(n_states):
            now = new[i]
            for k in range(width):
                now[k] = 0.0
            if row >= 0 and is_start[row]:
                now[n_forced + i] = 1.0
            else:
                step = steps[node - 1]
                start, middle, end = forcing[2 * node - 2], forcing[2 * node - 1], forcing[2 * node]
                for j in range(n_states):
                    carried, before = step[0, i, j], old[j]
                    for k in range(width):
                        now[k] += carried * before[k]
                    a, b, c = step[1, i, j], step[2, i, j], step[3, i, j]
                    for k in range(np.uint64(equations[j]), np.uint64(equations[j + 1])):
                        now[k] += a * start[k] + b * middle[k] + c * end[k]
            if row >= 0:
                kept = responses[row, i]
                for k in range(width):
                    kept[k] = now[k]
