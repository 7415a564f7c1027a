"""What the generations minimise, and the signs of weights that `monotone` forbids.

The penalised loss is the log of the error, plus costs that foresee the error on new rows.
"""

import math

import numpy as np

from gpq.engine.kernels._compilation import any_int, routine, step
from gpq.engine.kernels._intervals import chain_rule
from gpq.engine.kernels._machine import Machine
from gpq.engine.kernels._primitives import (
    CONSTANT,
    FIRST_COLUMN,
    OP,
    arity,
    definition_number,
    is_call,
    is_column,
    oscillates,
    printed_size,
)
from gpq.engine.kernels._simd import LANES, broadcast, load, multiply_add, total
from gpq.engine.symbolic._least_squares import INTERCEPT, solve_last, solve_new_part
from gpq.engine.symbolic._search import Settings
from gpq.engine.symbolic._terms import SMALLEST_TERM, TERM_CAPACITY, Summand, SumModel, subtree_end
from gpq.engine.symbolic._variation import INVALID, plan
from gpq.engine.symbolic._workspace import State

# Errors below this are rounding, so that the smallest of the exact formulas wins.
EXACT = 1e-12
_ROUNDING = 1e-13  # a spread below this share of the values themselves


@step
def complexity_cost(settings: Settings, n_rows: float, description: float, freedom: int) -> float:
    """What a model has to gain for having been picked from so many, in log error.

    The first searched terms pay their whole description length, since the search would find as
    much in noise. Once they have, the table is known to hold more than lines, and further terms
    pay less. Fitted constants leave fewer rows to judge by, which raises every cost.
    """
    span = settings.strict_span
    strict_part = span * (1 - math.exp(-description / span))
    nats = settings.lenient * description + (settings.strict - settings.lenient) * strict_part
    nats *= 1 + settings.few_rows / n_rows
    unspent = n_rows - 1 - freedom
    return 2 * (nats + settings.freedom_cost * freedom) / unspent if unspent > 0 else math.inf


@routine
def _penalty(state: State, description: float, freedom: int, risk: float) -> float:
    return risk + complexity_cost(state["settings"], state["n_rows"], description, freedom)


@step
def penalised_loss(state: State, model: SumModel) -> float:
    extra = _penalty(state, model["description"], model["freedom"], model["risk"])
    return state["steepness"] * math.log(max(model["error"], EXACT)) + extra


@step
def error_to_match(
    state: State, model: SumModel, without: Summand, joining: Summand, price: float
) -> float:
    """The error at which the model would keep its penalised loss if one term replaced another."""
    extra = _penalty(
        state,
        model["description"] - without["description"] + joining["description"],
        model["freedom"] - without["freedom"] + joining["freedom"],
        model["risk"] - without["risk"] + joining["risk"],
    )
    wanted = penalised_loss(state, model) + price * (without["size"] - joining["size"])
    return math.exp((wanted - extra) / state["steepness"])


@step
def appraise(state: State, term: Summand) -> None:
    """Set what its nodes tell. The weight takes the place of a leading constant, as in w/x."""
    settings, first = state["settings"], 0
    size, n_constants, n_columns, n_waves = SMALLEST_TERM - 1, 0, 0, 0
    cost, has_calls = 0.0, False
    for node in range(term["length"]):
        symbol = term["symbols"][node]
        size += printed_size(symbol)
        n_constants += symbol == CONSTANT
        n_columns += is_column(symbol)
        n_waves += oscillates(symbol)
        cost += state["costs"][np.uint64(min(symbol, CONSTANT))]
        has_calls |= is_call(symbol)
    if has_calls:
        size, inner_waves = _written_out(state, term)
        size, n_waves = size + SMALLEST_TERM - 1, n_waves + inner_waves
    n_operators = term["length"] - n_constants - n_columns
    while term["symbols"][first] == OP.mul or term["symbols"][first] == OP.div:
        first += 1
    leads = term["symbols"][first] == CONSTANT
    term["size"], term["freedom"] = size - 2 * leads, 1 + n_constants - leads
    inner = cost * settings.operator_nats + (n_constants - leads) * settings.constant_nats
    term["description"] = inner + n_columns * state["column_nats"] if n_operators else 0.0
    # A sine of high frequency fits any noise, so each has to earn its place.
    term["risk"] = n_waves * (settings.wave_cost + settings.wave_freedom / state["n_rows"])


_TOO_LARGE = 10**6  # nodes; nested calls multiply a size, which must not overflow


@routine
def _written_out(state: State, term: Summand) -> tuple[int, int]:
    """Its printed size, and the sines inside the operators that the user has defined."""
    sizes, depth, n_waves = state["stack"], 0, 0
    for node in range(term["length"] - 1, -1, -1):
        symbol = term["symbols"][node]
        size, n_operands = printed_size(symbol), arity(symbol)
        for k in range(n_operands):
            depth, uses = depth - 1, 1
            if is_call(symbol):
                uses = state["definitions"][definition_number(symbol)]["uses"][k]
            size += uses * sizes[depth]
        if is_call(symbol):
            definition = state["definitions"][definition_number(symbol)]
            size, n_waves = size + definition["size"], n_waves + definition["n_waves"]
        sizes[depth] = min(size, _TOO_LARGE)
        depth += 1
    return sizes[0], n_waves


@step
def wave_risk(machine: Machine, levels: np.ndarray, state: State) -> float:
    """The planned trial's cost for sines whose period the data do not show.

    They show one if it repeats along columns that have several values in each turn.
    Any other sine is only a flexible curve, or a way to give each level its own value.
    """
    term, settings, risk = state["trial"], state["settings"], 0.0
    for node in range(term["length"]):
        if oscillates(term["symbols"][node]):
            n_columns, n_levels = 0, machine.n_rows
            for inner in range(node + 1, subtree_end(term, node)):
                if is_column(term["symbols"][inner]):
                    n_columns += 1
                    n_levels = min(levels[term["symbols"][inner] - FIRST_COLUMN], n_levels)
            angle = machine.values[node + 1]
            turns = (angle["high"] - angle["low"]) / math.tau
            is_shown = settings.least_turns <= turns <= n_levels / settings.levels_per_turn
            risk += settings.wave_cost * (n_columns - 1) if is_shown else settings.unshown_wave_cost
    return risk


@routine
def shape_risk(machine: Machine, far_ranges: np.ndarray, state: State) -> float:
    """The trial's cost for resting on few rows, and for straying far beyond the training ranges.

    Both go by the part of it that the other terms do not explain. Otherwise it could hide its
    shape under a large multiple of another term, which that term's weight then cancels.
    Its column must be complete. Infinite if it varies by no more than rounding.
    """
    fit, settings, k = state["fit"], state["settings"], state["n_basis"]
    slot = fit["basis"][k]
    products = fit["gram"][fit["n_levels"] - 1, slot]
    mean, origin, scale = products[INTERCEPT], fit["origins"][slot], fit["scales"][slot]
    variance = products[slot] - mean * mean
    if not variance > (_ROUNDING * origin * scale) ** 2:
        return math.inf
    if state["trial"]["length"] == 1:
        return 0.0  # the plain model would have it too
    solve_new_part(fit, k, fit["n_levels"] - 1)

    squared_shares = broadcast(0.0)
    for row in range(0, machine.n_rows, LANES):
        new_part = broadcast(0.0)
        for i in range(k + 1):
            column = load(machine.memory, fit["addresses"][fit["basis"][i]] + row)
            new_part = multiply_add(column, fit["weights"][i], new_part)
        squared_shares = multiply_add(new_part * new_part, new_part * new_part, squared_shares)

    memory, singles, _, values, code, n_rows, stride, first_constant = machine
    far = Machine(memory, singles, far_ranges, values, code, n_rows, stride, first_constant)
    reach, state["wants_tight_bounds"] = settings.farthest_reach, 1
    if plan(far, state, state["trial"]) != INVALID:
        low, high = far.values[0]["low"], far.values[0]["high"]
        distance = max((high - origin) * scale - mean, mean - (low - origin) * scale)
        reach = min(distance * fit["weights"][k], reach)
    state["wants_tight_bounds"] = 0
    straying = math.log1p(settings.far_rows * reach * reach / state["n_rows"])
    concentration = total(squared_shares) * state["distinct_share"]
    return settings.reach_cost * straying + settings.concentration_cost * concentration


_NO_POSITIVE, _NO_NEGATIVE = 1, 2  # the weights that a term may not have


@step
def note_direction(
    machine: Machine, state: State, directed: np.ndarray | None, term: Summand, size: int, slot: int
) -> None:
    """For the term that was planned last, in `size` instructions, whose column is in this slot.

    numba drops what a None makes unreachable, so most searches compile nothing of this module.
    """
    if directed is not None:
        state["forbidden"][slot] = _forbidden_signs(machine, state, directed, term, size)


@step
def wrong_way(state: State, directed: np.ndarray | None, n_columns: int) -> int:
    """The place in the basis of a term whose weight breaks a direction, or 0."""
    if directed is not None:
        fit = state["fit"]
        solve_last(fit, 1, n_columns, fit["n_levels"] - 1)
        for k in range(n_columns - 1, 0, -1):
            sign = _NO_POSITIVE if fit["weights"][k] > 0 else _NO_NEGATIVE
            if state["forbidden"][fit["basis"][k]] & sign:
                return k
    return any_int(0)


@routine
def _forbidden_signs(
    machine: Machine, state: State, directed: np.ndarray, term: Summand, n_instructions: int
) -> int:
    derivatives, values, forbidden = state["derivatives"], machine.values, 0
    for k in range(len(directed)):
        column, direction = directed[k, 0], directed[k, 1]
        for node in range(term["length"]):
            is_directed = term["symbols"][node] == FIRST_COLUMN + column
            derivatives[node, 0] = derivatives[node, 1] = direction * is_directed
        for at in range(n_instructions):
            code = machine.code[at]
            for operand in code["left"], code["right"]:
                if operand >= TERM_CAPACITY and not values[operand]["rows"]:  # in a definition
                    derivatives[operand, 0] = derivatives[operand, 1] = 0.0
            a, b, y = values[code["left"]], values[code["right"]], values[code["result"]]
            derivatives[code["result"], 0], derivatives[code["result"], 1] = chain_rule(
                any_int(code["symbol"]),
                ((a["low"], a["high"]), (b["low"], b["high"]), (y["low"], y["high"])),
                (derivatives[code["left"], 0], derivatives[code["left"], 1]),
                (derivatives[code["right"], 0], derivatives[code["right"], 1]),
            )
        forbidden |= _NO_POSITIVE * (derivatives[0, 0] < 0) | _NO_NEGATIVE * (derivatives[0, 1] > 0)
    return forbidden
