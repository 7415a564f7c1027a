"""Optimal mixing of one model: vary a term at a time, and keep each trial that is not worse.

A task remembers the hashes of the models that it has tried, so that none is evaluated twice.
"""

import math

import numpy as np

from gpq.engine.kernels._compilation import Records, any_int, routine, step
from gpq.engine.kernels._machine import Machine
from gpq.engine.kernels._primitives import (
    CONSTANT,
    lasting_number,
    one_in,
    random_below,
    random_fraction,
)
from gpq.engine.kernels._simd import LANES
from gpq.engine.symbolic._least_squares import (
    FIRST_TERM,
    INTERCEPT,
    SLOTS,
    TARGET,
    add_rows,
    correlation_with_incumbent,
    errors_without,
    extend,
    hold_incumbent,
    share_products,
)
from gpq.engine.symbolic._risks import (
    EXACT,
    appraise,
    error_to_match,
    note_direction,
    shape_risk,
    wave_risk,
    wrong_way,
)
from gpq.engine.symbolic._terms import (
    MAX_TERMS,
    SMALLEST_TERM,
    Summand,
    SumModel,
    add_term,
    copy_sum,
    copy_term,
)
from gpq.engine.symbolic._variation import INVALID, UNDRAWN, plan, propose, tune
from gpq.engine.symbolic._workspace import MEMORY_BITS, State, Task, Workspace

_UNKNOWN = np.uint64(0)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
_HALF, _SHIFT = np.uint64(32), np.uint64(64 - MEMORY_BITS)


@step
def _forget(state: State) -> None:
    """Each task starts afresh, so that its result does not depend on its thread."""
    for place in range(2**MEMORY_BITS):
        state["tried"][place] = _UNKNOWN


@step
def _hash_other_terms(state: State) -> None:
    """Once the focus has moved. The term in focus has itself been tried beside the others."""
    model, others_hash = state["model"], _UNKNOWN
    for j in range(model["n_terms"]):
        others_hash += _hash(model["terms"][j])
    state["tried"][others_hash >> _SHIFT] = others_hash
    if state["focus"] < model["n_terms"]:
        others_hash -= _hash(model["terms"][state["focus"]])
    state["others_hash"] = others_hash


@step
def was_tried(state: State) -> bool:
    """Whether the model with the trial in focus is known. From now on it is."""
    of_trial = _hash(state["trial"])
    if of_trial == _UNKNOWN:
        return False
    whole = state["others_hash"] + of_trial
    is_known = state["tried"][whole >> _SHIFT] == whole
    state["tried"][whole >> _SHIFT] = whole
    return bool(is_known)


@routine
def _hash(term: Summand) -> np.uint64:
    """Unknown while one of its constants is still to be drawn."""
    result = _MULTIPLIER
    for node in range(term["length"]):
        symbol = any_int(term["symbols"][node])
        word = np.uint64(lasting_number(symbol))
        if symbol == CONSTANT:
            if term["constants"][node] == UNDRAWN:
                return _UNKNOWN
            word = np.float64(term["constants"][node]).view(np.uint64)
        result = (result ^ word) * _MULTIPLIER
        result ^= result >> _HALF
    return result * _MULTIPLIER


# Terms more alike than this would get huge weights that cancel only on the training rows.
_COLLINEAR = 1e-7


@step
def start_task(space: Workspace, state: State, task: Task, models: Records[SumModel]) -> None:
    """Compute the parent's columns. So that it can change, it gets a mate's terms or slack, or
    else most often loses a term.
    """
    machine, model, fit, rng = space.machine, state["model"], state["fit"], state["rng"]
    rng[0], state["evaluations_left"] = task["seed"], task["evaluations"]
    fit["rotation"] = LANES * random_below(rng, machine.n_rows // LANES)
    fit["incumbent"] = TARGET
    _forget(state)
    copy_sum(model, models[task["parent"]])
    for j in range(SLOTS - FIRST_TERM):
        state["slots"][j] = FIRST_TERM + j
    shaken = random_fraction(rng) < state["settings"].shake and task["evaluations"] > 0
    shaken &= not (task["mate"] or task["slack"])
    while model["n_terms"] and (shaken or model["size"] > task["max_size"]):
        _remove(state, random_below(rng, model["n_terms"]))
        shaken = False
    if task["mate"]:
        _join(model, models[task["mate"]])

    for column in range(-1, model["n_terms"] + 1):
        k, n_instructions = max(column, 0), any_int(0)
        fit["basis"][k] = TARGET if column < 0 else INTERCEPT
        if column > 0:
            fit["basis"][k] = state["slots"][k - 1]
            term = model["terms"][k - 1]
            n_instructions = plan(machine, state, term)
            note_direction(machine, state, space.directed, term, n_instructions, fit["basis"][k])
        for level in range(fit["n_levels"]):
            add_rows(machine, fit, n_instructions, k, level)
            fit["errors"][level, 0] = fit["gram"][level, TARGET, TARGET]
        share_products(fit, k)
    trim(space, state, task)


@step
def _join(model: SumModel, mate: SumModel) -> None:
    for j in range(mate["n_terms"]):
        term, is_new = mate["terms"][j], model["n_terms"] < MAX_TERMS
        of_term = _hash(term)
        for i in range(model["n_terms"]):
            is_new &= _hash(model["terms"][i]) != of_term
        if is_new:
            copy_term(model["terms"][model["n_terms"]], term)
            add_term(model, term, 1)
            model["n_terms"] += 1


@routine
def trim(space: Workspace, state: State, task: Task) -> None:
    """Drop the terms that break a direction, and the weakest while the model is too large."""
    model = state["model"]
    while True:
        _focus(state, model["n_terms"])
        place = wrong_way(state, space.directed, model["n_terms"] + 1)
        if not place and model["size"] <= task["max_size"] + task["slack"]:
            return
        _remove(state, place - 1 if place else _weakest(state))


@step
def _weakest(state: State) -> int:
    """The term that lowers the penalised loss least, for its size."""
    model, fit, weakest, least = state["model"], state["fit"], any_int(0), math.inf
    errors_without(fit, model["n_terms"] + 1, fit["n_levels"] - 1)
    for j in range(model["n_terms"]):
        term = model["terms"][j]
        needed = error_to_match(state, model, term, state["no_term"], 0.0)
        worth = math.log(max(fit["drops"][j + 1, 0], EXACT) / needed) / term["size"]
        if worth < least:
            weakest, least = j, worth
    return weakest


@step
def improve_a_term(space: Workspace, task: Task, donors: Records[SumModel]) -> None:
    """One burst of trials on a random term, or on a new one."""
    state = space.state[0]
    model, rng, settings = state["model"], state["rng"], state["settings"]
    n_terms = model["n_terms"]
    room = task["max_size"] + task["slack"] - model["size"]
    has_room = n_terms < MAX_TERMS and room >= SMALLEST_TERM
    focus = random_below(rng, n_terms + has_room)
    _focus(state, focus)
    if focus < n_terms and _is_dead(state, task):
        _remove(state, focus)
        _focus(state, model["n_terms"])

    is_untuned = False
    for count in range(settings.burst):
        if state["evaluations_left"] == 0:
            return
        is_last = count == settings.burst - 1
        tunes = is_untuned and (is_last or one_in(rng, settings.retuning_one_in))
        if tunes:
            copy_term(state["trial"], model["terms"][state["focus"]])
            is_untuned = False
        elif not propose(state, donors):
            continue
        if _try(space, state, task, tunes):
            is_untuned = not tunes and _has_constant(state["trial"])


@step
def _try(space: Workspace, state: State, task: Task, tunes: bool) -> bool:
    """Put the trial in the place of the term in focus, unless that makes the model worse."""
    machine, model, trial, focus = space.machine, state["model"], state["trial"], state["focus"]
    is_new = focus == model["n_terms"]
    replaced = state["no_term"] if is_new else model["terms"][focus]
    appraise(state, trial)
    if model["size"] + trial["size"] - replaced["size"] > task["max_size"] + task["slack"]:
        return False
    if not tunes and was_tried(state):
        return False
    if tunes and state["settings"].tuning_steps:
        tune(machine, state)
    n_instructions = plan(machine, state, trial)
    if n_instructions == INVALID:
        return False

    state["evaluations_left"] -= 1
    trial["risk"] += wave_risk(machine, space.levels, state)
    price = state["settings"].slack_price if task["slack"] else task["price"]
    limit = error_to_match(state, model, replaced, trial, price)
    error = _race(machine, state, n_instructions, limit)
    if not max(error, EXACT) <= limit:
        return False
    k = state["n_basis"]
    note_direction(machine, state, space.directed, trial, n_instructions, state["fit"]["basis"][k])
    if wrong_way(state, space.directed, k + 1):
        return False
    risk = shape_risk(machine, space.far_ranges, state)
    if not max(error, EXACT) <= limit * math.exp(-risk / state["steepness"]):
        return False

    trial["risk"] += risk
    add_term(model, replaced, -1)
    add_term(model, trial, 1)
    copy_term(model["terms"][focus], trial)
    model["n_terms"] += is_new
    model["error"] = error
    _keep_column(state, is_new)
    return True


@step
def _race(machine: Machine, state: State, n_instructions: int, limit: float) -> float:
    """The trial's error, or infinity as soon as a sample of rows makes it unlikely to win.

    A term's t-statistic on a sample has a standard error of about 1. Its difference from that of
    the term in focus has less, the more alike the two are.
    """
    fit, k = state["fit"], state["n_basis"]
    needed_ratio = limit / max(state["model"]["error"], EXACT)
    error = math.inf
    for level in range(fit["n_levels"]):
        add_rows(machine, fit, n_instructions, k, level)
        error = extend(fit, k, level, np.float64(_COLLINEAR))
        without, to_beat = fit["errors"][level, k], state["to_beat"][level]
        n_seen = fit["stops"][level + 1]
        unlikeness = 2 * (1 - correlation_with_incumbent(fit, k, level))
        noise = max(to_beat, EXACT) * (1 / n_seen - 1 / machine.n_rows) * min(unlikeness, 1.0)
        credit = math.sqrt(without - error) + state["settings"].patience * math.sqrt(noise)
        if n_seen < machine.n_rows and credit * credit < without - to_beat * needed_ratio:
            return math.inf
    return error if fit["factor"][fit["n_levels"] - 1, k, k] else math.inf


@routine
def _focus(state: State, focus: int) -> None:
    """Factor the intercept and the other terms, so that a trial only has to join them."""
    fit, n_terms = state["fit"], state["model"]["n_terms"]
    k = 1
    for j in range(n_terms):
        if j != focus:
            fit["basis"][k] = state["slots"][j]
            k += 1
    state["focus"], state["n_basis"] = focus, k
    fit["basis"][k] = state["slots"][focus]
    for level in range(fit["n_levels"]):
        for column in range(n_terms + 1):
            state["to_beat"][level] = extend(fit, column, level, np.float64(_COLLINEAR))
    state["model"]["error"] = state["to_beat"][fit["n_levels"] - 1]
    fit["incumbent"] = TARGET
    if focus < n_terms:
        hold_incumbent(fit, k)
    _hash_other_terms(state)
    _line_up_spares(state)


@step
def _keep_column(state: State, is_new: bool) -> None:
    fit, slots, k = state["fit"], state["slots"], state["n_basis"]
    share_products(fit, k)
    hold_incumbent(fit, k)
    for level in range(fit["n_levels"]):
        state["to_beat"][level] = fit["errors"][level, k + 1]
    if not is_new:
        focus, spare = state["focus"], state["model"]["n_terms"]
        slots[focus], slots[spare] = slots[spare], slots[focus]
    _line_up_spares(state)


@step
def _line_up_spares(state: State) -> None:
    n_terms = state["model"]["n_terms"]
    for spare in range(SLOTS - FIRST_TERM - n_terms):
        state["fit"]["basis"][state["n_basis"] + spare] = state["slots"][n_terms + spare]


@step
def _is_dead(state: State, task: Task) -> bool:
    model, fit = state["model"], state["fit"]
    term = model["terms"][state["focus"]]
    without = max(fit["errors"][fit["n_levels"] - 1, state["n_basis"]], EXACT)
    return without <= error_to_match(state, model, term, state["no_term"], task["price"])


@routine
def _remove(state: State, j: int) -> None:
    model, slots = state["model"], state["slots"]
    last = model["n_terms"] = model["n_terms"] - 1
    add_term(model, model["terms"][j], -1)
    copy_term(model["terms"][j], model["terms"][last])
    slots[j], slots[last] = slots[last], slots[j]


@step
def _has_constant(term: Summand) -> bool:
    found = False
    for node in range(term["length"]):
        found |= term["symbols"][node] == CONSTANT
    return found
