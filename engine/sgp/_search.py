"""The generations of standard GP: evaluation with a cache of subtrees, and survival.

The cache has a fixed number of slots, and a subtree's serial number names the one it may use. A
subtree enters only when it is inherited, since most new ones are never seen again. What the
cache holds changes the speed and never a result.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.kernels._compilation import Index, kernel, step
from gpq.engine.kernels._machine import (
    Machine,
    build_machine,
    emit,
    padded_length,
    set_column,
    set_constant,
)
from gpq.engine.kernels._primitives import (
    CONSTANT,
    LARGEST_PRINTED_SIZE,
    Primitives,
    arity,
    is_column,
    primitives_for,
)
from gpq.engine.kernels._scaled_error import (
    LARGEST_BLOCK,
    Target,
    build_target,
    note_record,
    scaled_error,
)
from gpq.engine.sgp._trees import (
    MAX_SIZE,
    NODE,
    Forest,
    Population,
    add_member,
    begin_generation,
    build_population,
    draw_new_tree,
    draw_operators,
    length_of,
    living,
    longest_tree,
    node_at,
    tournament,
    vary,
)

_CACHE_BYTES = 2**27
_MAX_SLOTS = 2**12
# Smaller subtrees are computed sooner than they are fetched from memory.
_SHORTEST_CACHED = 6
_NONE = -1
# `plan` is the last plan that needed the slot, and which must not write over it.
_SLOT = np.dtype([("serial", "f8"), ("plan", "i8")])
_VISIT = np.dtype([("position", "i8"), ("slot", "i8")])  # the slot that has its output, if any
_PLAN = np.dtype([("number", "i8"), ("n_instructions", "i8"), ("n_computed", "i8")])


class Evaluator(NamedTuple):
    """Value i of the machine is slot i, and len(slots) + k is visit k."""

    machine: Machine
    slots: np.ndarray
    columns: np.ndarray  # the address of each slot's output, then of each level of the stack
    visits: np.ndarray  # in prefix order
    stack: np.ndarray  # values that wait for their operator
    claims: np.ndarray  # for each instruction, the serial number of its subtree
    plan: np.ndarray  # one record


def _build_evaluator(X: np.ndarray, height: int, population_size: int) -> Evaluator:
    longest = longest_tree(height)
    room = min(_CACHE_BYTES // (8 * padded_length(len(X))), _MAX_SLOTS, height * population_size)
    n_slots = 1 << max(room.bit_length() - 1, 0)
    machine, columns = build_machine(
        X, np.arange(len(X)), n_values=n_slots + longest, n_outputs=n_slots + height + 1
    )
    return Evaluator(
        machine=machine,
        slots=np.full(n_slots, _NONE, _SLOT),
        columns=columns,
        visits=np.zeros(longest, _VISIT),
        stack=np.zeros(height + 1, np.uint32),
        claims=np.zeros(longest),
        plan=np.zeros(1, _PLAN),
    )


@step
def plan(evaluator: Evaluator, forest: Forest, root: Index, first_new: float) -> bool:
    """Write the tree's code. False if it may be undefined, or prints too long; if not, the code
    must then run on all rows. Serial numbers below `first_new` are inherited."""
    machine, stack, n_slots = evaluator.machine, evaluator.stack, len(evaluator.slots)
    n_visits = _list_visits(evaluator, forest, root)
    top = n_instructions = n_cached = 0
    for k in range(n_visits - 1, -1, -1):
        visit = evaluator.visits[np.uint64(k)]
        node, value = node_at(forest, visit["position"]), n_slots + k
        symbol = node["symbol"]
        if visit["slot"] != _NONE:
            value = visit["slot"]
            n_cached += 1
        elif is_column(symbol):
            set_column(machine, np.uint32(value), symbol)
        elif symbol == CONSTANT:
            set_constant(machine, np.uint32(value), node["tag"])
        else:
            left = stack[np.uint64(top - 1)]
            top -= arity(symbol)
            right, column = stack[np.uint64(top)], n_slots + top
            if node["tag"] < first_new and _claim_slot(evaluator, node):
                value = column = _slot_of(evaluator, node)
            at, address = np.uint64(n_instructions), evaluator.columns[np.uint64(column)]
            if not emit(machine, at, symbol, (left, right, value), address):
                return False
            evaluator.claims[at] = node["tag"]
            n_instructions += 1
        stack[np.uint64(top)] = value
        top += 1
    if _planned_output(evaluator)["size"] > MAX_SIZE:
        return False
    for k in range(n_instructions):
        if machine.code[k]["result"] < n_slots:
            evaluator.slots[machine.code[k]["result"]]["serial"] = evaluator.claims[k]
    evaluator.plan[0]["n_instructions"] = n_instructions
    evaluator.plan[0]["n_computed"] = n_visits - n_cached
    return True


@step
def _planned_output(evaluator: Evaluator) -> Any:
    """The machine's value for the root."""
    return evaluator.machine.values[evaluator.stack[0]]


@step
def _list_visits(evaluator: Evaluator, forest: Forest, root: Index) -> int:
    """List the nodes that are not below a cached one, and hold the slots of the cached."""
    evaluator.plan[0]["number"] += 1
    n_visits, position, end = 0, root, root + node_at(forest, root)["length"]
    while position < end:
        node, visit = node_at(forest, position), evaluator.visits[np.uint64(n_visits)]
        visit["position"], visit["slot"] = position, _NONE
        n_visits += 1
        position += 1
        if node["length"] >= _SHORTEST_CACHED:
            slot = evaluator.slots[np.uint64(_slot_of(evaluator, node))]
            if slot["serial"] == node["tag"]:
                slot["plan"] = evaluator.plan[0]["number"]
                visit["slot"] = _slot_of(evaluator, node)
                position += node["length"] - 1
    return n_visits


@step
def _slot_of(evaluator: Evaluator, node: Any) -> Any:
    return np.int64(node["tag"]) & (len(evaluator.slots) - 1)


@step
def _claim_slot(evaluator: Evaluator, node: Any) -> bool:
    """Empty the subtree's slot for it, unless it is too small or this plan needs the slot."""
    if node["length"] < _SHORTEST_CACHED:
        return False
    slot = evaluator.slots[np.uint64(_slot_of(evaluator, node))]
    if slot["plan"] == evaluator.plan[0]["number"]:
        return False
    slot["serial"], slot["plan"] = _NONE, evaluator.plan[0]["number"]
    return True


def _offspring_and_elite(errors: np.ndarray, n_parents: int) -> np.ndarray:
    """The offspring replace all parents but the best, which is member 0."""
    kept = np.arange(n_parents, len(errors))
    if n_parents:
        kept = np.append(kept, 0)
    return kept[np.argsort(errors[kept], kind="stable")]


def least_dominated(errors: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """NSGA-II: of parents and offspring together, by front and then by crowding distance."""
    fronts = front_numbers(errors, sizes)
    return np.lexsort((-crowding_distances(errors, sizes, fronts), fronts))[:count]


def front_numbers(errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Non-dominated sorting. Of members that tie in both, the later dominates the earlier:
    copies of the smallest trees would otherwise fill the first front, and so the population."""
    order = len(errors) - 1 - np.lexsort((errors[::-1], _small(sizes[::-1])))
    fronts = np.empty(len(errors), np.int64)
    _sweep(order, np.ascontiguousarray(errors), np.empty(len(errors)), fronts)
    return fronts


def crowding_distances(errors: np.ndarray, sizes: np.ndarray, fronts: np.ndarray) -> np.ndarray:
    """The gaps between a member's neighbours in its front, as shares of the front's extent."""
    order = np.lexsort((_small(sizes), _small(fronts)))
    counts = np.bincount(fronts)
    ends = np.cumsum(counts)
    first, last = np.repeat(ends - counts, counts), np.repeat(ends - 1, counts)
    positions = np.arange(len(order))
    inner = np.flatnonzero((first < positions) & (positions < last))
    distances = np.full(len(order), np.inf)
    distances[order[inner]] = sum(
        (values[inner + 1] - values[inner - 1]) / (values[last[inner]] - values[first[inner]])
        for values in (errors[order], sizes[order])
    )
    return distances


def _small(counts: np.ndarray) -> np.ndarray:
    """NumPy sorts short integers in linear time."""
    return counts.astype(np.min_scalar_type(counts.max()))


@kernel
def _sweep(
    by_size: np.ndarray, errors: np.ndarray, least_errors: np.ndarray, fronts: np.ndarray
) -> None:
    """In order of size, each member joins the first front whose least error it beats."""
    n_fronts = 0
    for i in by_size:
        low, high = 0, n_fronts
        while low < high:
            middle = (low + high) // 2
            if errors[i] < least_errors[middle]:
                high = middle
            else:
                low = middle + 1
        fronts[i], least_errors[low] = low, errors[i]
        n_fronts = max(n_fronts, low + 1)


# Selection ranks every member, so none may stop early. No error is above 1.
_NO_LIMIT = 2.0
# The nodes of all evaluated trees, and those of them that were not in a cached subtree.
_NODE_COUNTS = np.dtype([("evaluated", "i8"), ("computed", "i8")])


class ProgramArchive(NamedTuple):
    """The best tree of each size."""

    errors: np.ndarray
    roots: np.ndarray
    nodes: np.ndarray


class SGPState(NamedTuple):
    population: Population
    evaluator: Evaluator
    target: Target
    archive: ProgramArchive
    primitives: Primitives
    rng: np.ndarray
    node_counts: np.ndarray  # one record


def build_search(
    X: np.ndarray, z: np.ndarray, functions: Sequence[str], size: int, height: int, rng: np.ndarray
) -> SGPState:
    """For a standardised target z, and a population of this size and greatest height."""
    sizes = np.arange(min(LARGEST_PRINTED_SIZE * longest_tree(height), MAX_SIZE) + 1)
    return SGPState(
        population=build_population(size, height),
        evaluator=_build_evaluator(X, height, size),
        target=_in_long_blocks(build_target(z)),
        archive=ProgramArchive(
            np.ones(len(sizes)), sizes.cumsum() - sizes, np.zeros(sizes.sum(), NODE)
        ),
        primitives=primitives_for(X, functions),
        rng=rng,
        node_counts=np.zeros(1, _NODE_COUNTS),
    )


def generations(search: SGPState, budget: Budget, *, multi_objective: bool) -> Iterator[None]:
    """Evolve until the budget is spent, pausing after the first draw and after each generation."""
    population = search.population
    census, size = population.census[0], len(population.members) // 2
    while True:
        budget.visit()
        budget.spend(partial(_advance, search))
        if census["n_parents"] and census["n_members"] == census["goal"]:
            budget.generations += 1
        yield
        if budget.is_spent():
            return
        errors, sizes = living(population)["error"], living(population)["size"]
        if multi_objective:
            begin_generation(population, least_dominated(errors, sizes, size), size)
        else:
            parents = _offspring_and_elite(errors, census["n_parents"])
            begin_generation(population, parents, size - 1)


def _in_long_blocks(target: Target) -> Target:
    """Merge the short first blocks, which serve only to stop early."""
    kept = np.diff(target.blocks["stop"], prepend=0) >= LARGEST_BLOCK
    kept[-1] = True
    return target._replace(blocks=target.blocks[kept])


@kernel
def _advance(search: SGPState, quota: int) -> int:
    """Add members until the generation is whole or `quota` were evaluated; return how many were."""
    population, evaluator, archive = search.population, search.evaluator, search.archive
    forest, census = population.forest, population.census[0]
    evaluations = 0
    while evaluations < quota and census["n_members"] < census["goal"]:
        if not _next_offspring(search):
            continue
        root, output, code = census["free"], _planned_output(evaluator), evaluator.plan[0]
        size, length = np.int64(output["size"]), length_of(forest, root)
        error = scaled_error(
            evaluator.machine, code["n_instructions"], output, search.target, _NO_LIMIT
        )[0]
        add_member(population, root, size, error)
        if error < archive.errors[size]:
            note_record(archive.errors, size, error)
            for i in range(length):
                archive.nodes[archive.roots[size] + i] = node_at(forest, root + i)
        search.node_counts[0]["evaluated"] += length
        search.node_counts[0]["computed"] += code["n_computed"]
        evaluations += 1
    return evaluations


@step
def _next_offspring(search: SGPState) -> bool:
    """Write a new tree and its code, or add a copy of a parent and return False."""
    population, primitives, rng = search.population, search.primitives, search.rng
    forest, census = population.forest, population.census[0]
    first_new = forest.serial[0]
    crosses, mutates, reproduces = draw_operators(rng)
    if census["n_parents"] > 0 and (crosses or mutates or reproduces):
        parent = tournament(population, rng)
        is_new = vary(population, parent["root"], (crosses, mutates), primitives, rng)
        if is_new and plan(search.evaluator, forest, census["free"], first_new):
            return True
        add_member(population, parent["root"], parent["size"], parent["error"])
        return False
    n_failures = 0
    while True:
        draw_new_tree(population, n_failures, primitives, rng)
        if plan(search.evaluator, forest, census["free"], first_new):
            return True
        n_failures += 1
