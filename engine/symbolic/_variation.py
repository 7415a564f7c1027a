"""Trials: small edits of one term, its machine code, and Gauss-Newton steps on its constants."""

import math

import numpy as np

from gpq.engine.kernels._compilation import Records, any_bool, any_int, routine, step
from gpq.engine.kernels._machine import Machine, Value, emit, set_column, set_constant
from gpq.engine.kernels._primitives import (
    CONSTANT,
    FIRST_COLUMN,
    OP,
    arity,
    definition_number,
    has_rate,
    is_call,
    is_column,
    is_operator,
    one_in,
    random_below,
    random_fraction,
)
from gpq.engine.symbolic._definitions import emit_call, tighten
from gpq.engine.symbolic._least_squares import TUNED_AT_ONCE, add_rows, extend, solve_last
from gpq.engine.symbolic._search import PLAIN_FACTORS
from gpq.engine.symbolic._terms import (
    LONGEST_OPERAND,
    LONGEST_TERM,
    TERM_CAPACITY,
    Summand,
    SumModel,
    copy_nodes,
    copy_subtree,
    copy_term,
    resize,
    subtree_end,
)
from gpq.engine.symbolic._workspace import State, Urn

UNDRAWN = math.inf  # a constant that gets its value when its term is planned
INVALID = -1
_NARROWEST_RANGE = 1e-300  # keeps a factor finite


@routine
def plan(machine: Machine, state: State, term: Summand) -> int:
    """Write the code, whose output is value 0, and return its length.

    INVALID if the term may be undefined on the machine's ranges, or computes with constants alone.
    """
    stack, depth, n_instructions, n_values = state["stack"], 0, any_int(0), any_int(TERM_CAPACITY)
    for position in range(term["length"] - 1, -1, -1):
        node = np.uint64(position)
        symbol = term["symbols"][node]
        if is_column(symbol):
            set_column(machine, node, symbol)
        elif symbol == CONSTANT:
            set_constant(machine, node, term["constants"][node])
        else:
            left = stack[np.uint64(depth - 1)]
            depth -= arity(symbol)
            right = stack[np.uint64(depth)]
            has_wild_exponent = symbol == OP.pow and term["symbols"][np.uint64(right)] != CONSTANT
            if has_wild_exponent or not state["allowed"][symbol]:
                return INVALID
            for child, sibling in (left, right), (right, left):
                if term["symbols"][np.uint64(child)] == CONSTANT:
                    if term["symbols"][np.uint64(sibling)] == CONSTANT:
                        return INVALID
                    if term["constants"][child] == UNDRAWN:
                        is_data = is_column(term["symbols"][np.uint64(sibling)])
                        constant = _draw_constant(machine, state, symbol, sibling, is_data)
                        term["constants"][child] = constant
                        set_constant(machine, child, constant)
            at, to = np.uint64(n_instructions), state["scratch"][np.uint64(depth)]
            if is_call(symbol):
                definition = state["definitions"][definition_number(symbol)]
                n_instructions = emit_call(
                    machine, definition, n_instructions, (left, right, position), to, n_values
                )
                n_values += definition["length"]
                if not n_instructions:
                    return INVALID
                if state["wants_tight_bounds"]:
                    tighten(machine, definition, machine.values[node])
            elif emit(machine, at, symbol, (left, right, position), to):
                n_instructions += 1
            else:
                return INVALID
        stack[np.uint64(depth)] = position
        depth += 1
    return INVALID if term["symbols"][0] == CONSTANT else n_instructions


@routine
def _draw_constant(
    machine: Machine, state: State, operator: int, other: int, is_data: bool
) -> float:
    """A plain number, or one on the scale of the other operand, so that units do not matter."""
    sibling: Value = machine.values[other]
    rng, low, high = state["rng"], sibling["low"], sibling["high"]
    if operator == OP.min or operator == OP.max or is_call(operator):
        if is_data:  # the value of a random row, which suits a skewed column
            return machine.memory[sibling["address"] + random_below(rng, machine.n_rows)]
        return low + (high - low) * random_fraction(rng)
    settings = state["settings"]
    is_plain = one_in(rng, settings.plain_one_in)
    sign = 1.0 if random_below(rng, 2) else -1.0
    if operator == OP.pow:
        return sign * settings.steepest_power * random_fraction(rng)
    if operator == OP.mul:
        if is_plain:
            return PLAIN_FACTORS[random_below(rng, len(PLAIN_FACTORS))]
        rate = _log_uniform(rng, settings.slowest_rate, settings.fastest_rate)
        return sign * rate / max(high - low, _NARROWEST_RANGE)
    if is_plain or (operator != OP.add and operator != OP.sub):
        return sign if operator == OP.add else 1.0
    # The point at which the sum or difference is zero: inside the range, or to one side.
    zero = low + (high - low) * random_fraction(rng)
    if random_below(rng, 2):
        distance = _log_uniform(rng, settings.nearest_origin, settings.farthest_origin)
        zero = (high if sign > 0 else low) + sign * (high - low) * distance
    return -zero if operator == OP.add else zero


@step
def _log_uniform(rng: np.ndarray, low: float, high: float) -> float:
    return low * math.exp(random_fraction(rng) * math.log(high / low))


# Kinds of operand. Any other is a bare column.
_UNDER_FUNCTION, _WITH_CONSTANT, _WITH_COLUMN, _WITH_THRESHOLD = range(4)


@routine
def propose(state: State, donors: Records[SumModel]) -> bool:
    """Write a trial for the term in focus. False if it came out too long."""
    rng, trial, model = state["rng"], state["trial"], state["model"]
    settings = state["settings"]
    n_edits = 1
    if state["focus"] < model["n_terms"]:
        copy_term(trial, model["terms"][state["focus"]])
    else:
        _draw_operand(state, trial, donors, one_in(rng, settings.whole_donor_one_in))
        n_edits = random_below(rng, settings.most_first_edits + 1)
    for _ in range(n_edits):
        _edit(state, donors)
        if trial["length"] > LONGEST_TERM:
            return False
    return True


@step
def _edit(state: State, donors: Records[SumModel]) -> None:
    rng, term, operand = state["rng"], state["trial"], state["operand"]
    node = random_below(rng, term["length"])
    symbol, end = term["symbols"][node], subtree_end(term, node)
    settings, move = state["settings"], random_fraction(rng)
    is_binary = arity(symbol) == 2
    if symbol == CONSTANT and move < settings.redraw_below:
        constant = term["constants"][node] * (settings.least_rescaling + random_fraction(rng))
        is_rescaled = move < settings.rescale_below and constant != -UNDRAWN
        term["constants"][node] = constant if is_rescaled else UNDRAWN
    elif is_operator(symbol) and move < settings.prune_below:
        keeps_right = is_binary and move < settings.prune_to_right_below
        start = subtree_end(term, node + 1) if keeps_right else node + 1
        resize(term, subtree_end(term, start), end, any_int(0))
        resize(term, node, start, any_int(0))
    elif is_operator(symbol) and move < settings.swap_below:
        term["symbols"][node] = _pick(rng, state["binary"] if is_binary else state["unary"])
    elif move < settings.replace_below:
        _draw_operand(state, operand, donors, any_bool(False))
        resize(term, node, end, operand["length"])
        copy_nodes(term, node, operand, any_int(0), operand["length"])
    elif move < settings.combine_below and state["binary"]["count"]:
        _draw_operand(state, operand, donors, any_bool(False))
        operator = _pick(rng, state["binary"])
        _combine(term, node, operator, operand, one_in(rng, settings.operand_first_one_in))
    elif move < settings.shift_below and state["binary"]["count"]:
        operator = _pick(rng, state["binary"]) if move < settings.any_constant_below else OP.add
        _with_constant(term, node, operator)
    elif settings.threshold_below <= move < settings.power_below and state["allowed"][OP.pow]:
        _with_constant(term, node, any_int(OP.pow))
    elif move >= settings.threshold_below or not _with_threshold(state, term, node):
        _apply_function(state, term, node)


@routine
def _draw_operand(state: State, operand: Summand, donors: Records[SumModel], whole: bool) -> None:
    """A donor's subtree, or its `whole` term; or else a column, at times under an operator."""
    rng = state["rng"]
    donor = donors[random_below(rng, len(donors))]
    if donor["n_terms"] and random_fraction(rng) < state["settings"].mixing * (1 + whole):
        source = donor["terms"][random_below(rng, donor["n_terms"])]
        start = 0 if whole else random_below(rng, source["length"])
        stop = subtree_end(source, start)
        if whole or stop - start <= LONGEST_OPERAND:
            copy_subtree(operand, source, start, stop)
            return
    operand["length"] = 1
    operand["symbols"][0] = FIRST_COLUMN + random_below(rng, state["n_columns"])
    kind = random_below(rng, state["settings"].operand_kinds)
    if kind == _UNDER_FUNCTION:
        _apply_function(state, operand, any_int(0))
    elif kind == _WITH_CONSTANT:
        _with_constant(operand, any_int(0), OP.add if random_below(rng, 2) else OP.mul)
    elif kind == _WITH_THRESHOLD:
        _with_threshold(state, operand, any_int(0))
    elif kind == _WITH_COLUMN and state["binary"]["count"]:
        operand["length"], operand["symbols"][1] = 3, operand["symbols"][0]
        operand["symbols"][0] = _pick(rng, state["binary"])
        operand["symbols"][2] = FIRST_COLUMN + random_below(rng, state["n_columns"])


@step
def _combine(term: Summand, node: int, symbol: int, operand: Summand, operand_first: bool) -> None:
    at = node if operand_first else subtree_end(term, node)
    resize(term, at, at, operand["length"])
    copy_nodes(term, at, operand, any_int(0), operand["length"])
    _insert(term, node, symbol)


@routine
def _apply_function(state: State, term: Summand, node: int) -> None:
    """Often with the constant that gives the function its shape: a rate, or an origin."""
    if state["unary"]["count"]:
        symbol = _pick(state["rng"], state["unary"])
        if is_call(symbol) and random_below(state["rng"], 2):  # it may need both
            _with_constant(term, node, any_int(OP.add))
        if random_below(state["rng"], 2):
            _with_constant(term, node, OP.mul if has_rate(symbol) else OP.add)
        _insert(term, node, symbol)


@routine
def _with_threshold(state: State, term: Summand, node: int) -> bool:
    symbol = OP.min if random_below(state["rng"], 2) else OP.max
    if state["allowed"][symbol]:
        _with_constant(term, node, symbol)
    return state["allowed"][symbol] != 0


@routine
def _with_constant(term: Summand, node: int, symbol: int) -> None:
    at = subtree_end(term, node) if symbol in (OP.add, OP.min, OP.max, OP.pow) else node
    _insert(term, at, any_int(CONSTANT))
    term["constants"][at] = UNDRAWN
    _insert(term, node, symbol)


@step
def _insert(term: Summand, at: int, symbol: int) -> None:
    resize(term, at, at, any_int(1))
    term["symbols"][at] = symbol


@step
def _pick(rng: np.ndarray, urn: Urn) -> int:
    return urn["symbols"][random_below(rng, urn["count"])]


_NUDGE = 1e-4  # relative: small beside any curvature, and large beside rounding
_NUDGED_COLLINEAR = 1e-13  # a nudged copy differs so little that only rounding may exclude it


@routine
def tune(machine: Machine, state: State) -> None:
    """Improve the trial's constants.

    A copy of the term with one constant nudged joins the fit for each constant. The share of the
    total weight that a copy gets tells how many nudges that constant should move.
    """
    trial, backup, fit = state["trial"], state["backup"], state["fit"]
    settings, level = state["settings"], fit["n_levels"] - 1
    nodes, count, k = state["tuned_nodes"], _choose_constants(state), state["n_basis"]
    error = _error(machine, state, k, level) if count else math.inf
    for _ in range(settings.tuning_steps):
        copy_term(backup, trial)
        for i in range(count if error < math.inf else 0):
            trial["constants"][nodes[i]] *= 1 + _NUDGE
            defined = _error(machine, state, k + 1 + i, level) < math.inf
            trial["constants"][nodes[i]] = backup["constants"][nodes[i]]
            if not defined:
                return
        if error == math.inf:
            return
        solve_last(fit, k, k + 1 + count, level)
        whole = 0.0
        for i in range(k, k + 1 + count):
            fit["weights"][i] *= fit["scales"][fit["basis"][i]]
            whole += fit["weights"][i]

        length, before = _NUDGE / whole, error
        for _ in range(settings.shortenings if math.isfinite(length) else 0):
            for i in range(count):
                moved = 1 + length * fit["weights"][k + 1 + i]
                trial["constants"][nodes[i]] = backup["constants"][nodes[i]] * moved
            error = _error(machine, state, k, level)
            if error < before:
                break
            length /= settings.shortening
        if not error < before:
            copy_term(trial, backup)
        if not error < settings.worth_another_step * before:
            return


@step
def _choose_constants(state: State) -> int:
    """List the trial's constants, or a random few of them."""
    trial, nodes, count = state["trial"], state["tuned_nodes"], 0
    for node in range(trial["length"]):
        if trial["symbols"][node] == CONSTANT:
            place = random_below(state["rng"], count + 1)
            nodes[count], nodes[place] = nodes[place], node
            count += 1
    return min(count, TUNED_AT_ONCE)


@routine
def _error(machine: Machine, state: State, k: int, level: int) -> float:
    """The error with the trial as column k. One evaluation is kept back for the race."""
    n_instructions = plan(machine, state, state["trial"])
    if n_instructions == INVALID or state["evaluations_left"] <= 1:
        return math.inf
    state["evaluations_left"] -= 1
    for each in range(level + 1):
        add_rows(machine, state["fit"], n_instructions, k, each)
    return extend(state["fit"], k, level, np.float64(_NUDGED_COLLINEAR))
