"""Gene-pool optimal mixing (the paper's Algorithm 1), for any fitness.

Mixing is a cursor that stops at each candidate that needs a score:

    while next_trial(mixer):
        if is_parent(mixer):
            compute its outputs on mixer.cache; begin_parent(mixer, its fitness)
        else:
            settle(mixer, fitness of the trial on mixer.cache)

Lower is better. The loop can be left after any `settle` and resumed later.

The outputs of one tree's nodes are cached, and a trial computes only the nodes that changed and
those above them. It writes to spare values and columns, so rejecting it costs nothing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpq.engine.gomea._templates import (
    NONE,
    Trees,
    bit,
    blank_trees,
    contains,
    copy_symbols,
    copy_tree,
    count_nodes,
    differing,
    draw_half_and_half,
    holding,
    lowest,
    prefetch,
    subtree_masks,
    tree_at,
    word_of,
)
from gpq.engine.kernels._compilation import step
from gpq.engine.kernels._machine import Machine, build_machine, emit, set_column, set_constant
from gpq.engine.kernels._primitives import (
    CONSTANT,
    Primitives,
    arity,
    is_operator,
    random_below,
    random_terminal,
)

# A node that the trial computes; `left` and `right` index the machine's values.
_VISIT = np.dtype([("node", "u4"), ("symbol", "u4"), ("left", "u4"), ("right", "u4")])
_TRIAL = np.dtype([("n_visits", "i8"), ("n_instructions", "i8")])


class TreeCache(NamedTuple):
    """Value i of the machine is node i of the cached tree, and n_nodes + k is visit k."""

    machine: Machine
    n_nodes: int
    subtrees: np.ndarray  # (nodes, words)
    active: np.ndarray  # mask: the nodes whose outputs are cached
    changed: np.ndarray  # mask: the genes that the trial takes from the donor
    visits: np.ndarray  # parents before children
    node_columns: np.ndarray  # where each inner node keeps its output
    spare_columns: np.ndarray  # where each instruction of a trial writes
    trial: np.ndarray  # one record


def build_tree_cache(
    X: np.ndarray, order: np.ndarray, height: int, *, has_singles: bool = False
) -> TreeCache:
    n_nodes = count_nodes(height)
    machine, columns = build_machine(
        X, order, n_values=2 * n_nodes, n_outputs=n_nodes - 1, has_singles=has_singles
    )
    subtrees = subtree_masks(height)
    return TreeCache(
        machine=machine,
        n_nodes=n_nodes,
        subtrees=subtrees,
        active=np.zeros_like(subtrees[0]),
        changed=np.zeros_like(subtrees[0]),
        visits=np.zeros(n_nodes, _VISIT),
        node_columns=columns[: n_nodes // 2],
        spare_columns=columns[n_nodes // 2 :],
        trial=np.zeros(1, _TRIAL),
    )


@step
def _clear(cache: TreeCache) -> None:
    """Forget the cached tree, so that the next trial computes its tree whole."""
    for word in range(len(cache.active)):
        cache.active[word] = cache.changed[word] = NONE


@step
def propose(cache: TreeCache, tree: Trees, donor: Trees, subset: np.ndarray) -> bool:
    """Mark the genes of the subset in which the donor differs. True if an active one does."""
    meaningful = NONE
    for word in range(len(subset)):
        changed = subset[word] & differing(word, tree.symbols, donor.symbols)
        both_constant = subset[word] & ~changed & holding(word, tree.symbols, CONSTANT)
        while both_constant != NONE:
            node, both_constant = lowest(both_constant, word)
            if tree.constants[node] != donor.constants[node]:
                changed |= bit(node)
        cache.changed[word] = changed
        meaningful |= changed & cache.active[word]
    return meaningful != NONE


@step
def _take_genes(cache: TreeCache, tree: Trees, donor: Trees) -> None:
    """Copy the marked genes from the donor."""
    for word in range(len(cache.changed)):
        constants = cache.changed[word] & holding(word, donor.symbols, CONSTANT)
        copy_symbols(word, tree.symbols, donor.symbols, cache.changed[word])
        while constants != NONE:
            node, constants = lowest(constants, word)
            tree.constants[node] = donor.constants[node]


@step
def plan(cache: TreeCache, tree: Trees, donor: Trees) -> bool:
    """Write the code of the trial. False if the intervals say that it may be undefined."""
    machine, visits = cache.machine, cache.visits
    visits[0]["node"] = 0
    n_visits, k = 1, 0
    while k < n_visits:
        visit = visits[np.uint64(k)]
        node = visit["node"]
        is_donated = contains(cache.changed, node)
        symbol = donor.symbols[node] if is_donated else tree.symbols[node]
        visit["symbol"] = symbol
        if is_operator(symbol):
            visit["left"], n_visits = _find_output(cache, 2 * node + 1, n_visits)
            visit["right"] = visit["left"]
            if arity(symbol) == 2:
                visit["right"], n_visits = _find_output(cache, 2 * node + 2, n_visits)
        elif symbol == CONSTANT:
            constant = donor.constants[node] if is_donated else tree.constants[node]
            set_constant(machine, np.uint32(cache.n_nodes + k), constant)
        else:
            set_column(machine, np.uint32(cache.n_nodes + k), symbol)
        k += 1

    n_instructions = 0
    for k in range(n_visits - 1, -1, -1):
        visit = visits[np.uint64(k)]
        if is_operator(visit["symbol"]):
            at = np.uint64(n_instructions)
            operands = visit["left"], visit["right"], cache.n_nodes + k
            if not emit(machine, at, visit["symbol"], operands, cache.spare_columns[at]):
                return False
            n_instructions += 1
    cache.trial[0]["n_visits"], cache.trial[0]["n_instructions"] = n_visits, n_instructions
    return True


@step
def _find_output(cache: TreeCache, node: int, n_visits: int) -> tuple[int, int]:
    """The value for a node's output, and the number of visits: one more unless it is cached."""
    stale = ~cache.active[word_of(node)] & bit(node)
    word = 0
    while True:
        stale |= cache.subtrees[np.uint64(node), word] & cache.changed[word] & cache.active[word]
        word += 1
        if (word == len(cache.active)) | (stale != NONE):
            break
    cache.visits[np.uint64(n_visits)]["node"] = node
    return (node if stale == NONE else cache.n_nodes + n_visits), n_visits + (stale != NONE)


@step
def trial_output(cache: TreeCache) -> Any:
    """The machine's value for the root of the trial."""
    return cache.machine.values[np.uint64(cache.n_nodes)]


@step
def n_instructions(cache: TreeCache) -> int:
    return cache.trial[0]["n_instructions"]


@step
def _accept(cache: TreeCache, tree: Trees, donor: Trees) -> None:
    """Make the trial, which must have run on all rows, the cached tree."""
    _take_genes(cache, tree, donor)
    machine = cache.machine
    at = n_instructions(cache)
    for k in range(cache.trial[0]["n_visits"]):
        node, symbol = cache.visits[k]["node"], cache.visits[k]["symbol"]
        machine.values[node] = machine.values[cache.n_nodes + k]
        if symbol == CONSTANT:
            set_constant(machine, node, tree.constants[node])
        elif is_operator(symbol):
            at -= 1
            spare = cache.spare_columns[at]
            cache.spare_columns[at] = cache.node_columns[node]
            cache.node_columns[node] = spare
        cache.active[word_of(node)] |= bit(node)
        for unused in range(2 * node + 1 + arity(symbol), 2 * node + 3):
            for word in range(len(cache.active)):
                cache.active[word] &= ~cache.subtrees[unused, word]


# `step` counts the subsets that the individual has been through; while `drawing`, individuals
# are drawn anew in place of being mixed.
_CURSOR = np.dtype([("individual", "i8"), ("step", "i8"), ("donor", "i8"), ("drawing", "i8")])
_STEP = np.dtype([("subset", "u4"), ("donor", "u4")])
_UNLOADED = -1
_LOOKAHEAD = 4
# Some function sets can build no tree that is defined on the data; a terminal always is.
_MAX_DRAWS = 100


class Mixer(NamedTuple):
    cache: TreeCache
    height: int
    primitives: Primitives
    population: Trees  # changed in place
    fitness: np.ndarray
    donors: Trees  # the population as the generation began
    subsets: np.ndarray  # (subsets, words): the family of subsets
    schedule: np.ndarray  # the individual's steps: a subset and a donor each
    cursor: np.ndarray  # one record
    rng: np.ndarray


def build_mixer(
    cache: TreeCache, height: int, primitives: Primitives, size: int, rng: np.ndarray
) -> Mixer:
    # A linkage tree without its root.
    n_subsets = 2 * count_nodes(height) - 2
    schedule = np.zeros(n_subsets + _LOOKAHEAD, _STEP)
    schedule["subset"][:n_subsets] = range(n_subsets)
    return Mixer(
        cache=cache,
        height=height,
        primitives=primitives,
        population=blank_trees(size, height),
        fitness=np.full(size, math.inf),
        donors=blank_trees(size, height),
        subsets=np.zeros((n_subsets, len(cache.active)), np.uint64),
        schedule=schedule,
        cursor=np.zeros(1, _CURSOR),
        rng=rng,
    )


def begin_mixing(mixer: Mixer, subsets: np.ndarray) -> None:
    """Have the cursor mix each individual once."""
    mixer.subsets[:] = subsets
    for donors, population in zip(mixer.donors, mixer.population, strict=True):
        donors[:] = population
    mixer.cursor[0] = 0, _UNLOADED, 0, False


def begin_drawing(mixer: Mixer, count: int) -> None:
    """Have the cursor replace the `count` worst individuals with random ones."""
    best_first = np.argsort(mixer.fitness, kind="stable")
    for array in (*mixer.population, mixer.fitness):
        array[:] = array[best_first]
    first = len(best_first) - count
    mixer.fitness[first:] = math.inf
    mixer.cursor[0] = first, _UNLOADED, 0, True


@step
def next_trial(mixer: Mixer) -> bool:
    """Plan the next candidate that needs a score. False when the population is through."""
    cache, cursor = mixer.cache, mixer.cursor[0]
    draws = 0
    while cursor["individual"] < len(mixer.fitness):
        tree = _current(mixer)
        if cursor["step"] == len(mixer.subsets):
            cursor["individual"], cursor["step"] = cursor["individual"] + 1, _UNLOADED
            continue
        if cursor["step"] == _UNLOADED:
            _clear(cache)
            if cursor["drawing"]:
                draws += 1
                _draw(mixer, tree, draws > _MAX_DRAWS)
        else:
            _prefetch_donors(mixer, cursor["step"])
            scheduled = mixer.schedule[np.uint64(cursor["step"])]
            subset, cursor["donor"] = mixer.subsets[scheduled["subset"]], scheduled["donor"]
            cursor["step"] += 1
            if not propose(cache, tree, _donor(mixer), subset):
                _take_genes(cache, tree, _donor(mixer))
                continue
        if plan(cache, tree, _donor(mixer)):
            return True
    return False


@step
def is_parent(mixer: Mixer) -> bool:
    """Whether the trial is the next individual itself, whose outputs its own trials will use."""
    return (mixer.cursor[0]["step"] == _UNLOADED) & (mixer.cursor[0]["drawing"] == 0)


@step
def begin_parent(mixer: Mixer, fitness: float) -> None:
    mixer.fitness[mixer.cursor[0]["individual"]] = fitness
    _accept(mixer.cache, _current(mixer), _current(mixer))
    _schedule_steps(mixer)


@step
def plan_whole(mixer: Mixer, cache: TreeCache) -> None:
    """Plan the trial on a `TreeCache` that holds no outputs, and shares the mixer's `changed`."""
    plan(cache, _current(mixer), _donor(mixer))


@step
def incumbent(mixer: Mixer) -> float:
    """The fitness that the trial has to equal or beat. Any worse score may stand for another."""
    return mixer.fitness[np.uint64(mixer.cursor[0]["individual"])]


@step
def settle(mixer: Mixer, fitness: float) -> None:
    """Keep the trial unless it is worse."""
    cursor = mixer.cursor[0]
    if fitness <= incumbent(mixer):
        mixer.fitness[cursor["individual"]] = fitness
        _accept(mixer.cache, _current(mixer), _donor(mixer))
    if cursor["drawing"]:
        cursor["step"] = len(mixer.subsets)


@step
def copy_trial(mixer: Mixer, into: Trees) -> None:
    copy_tree(into, _current(mixer))
    _take_genes(mixer.cache, into, _donor(mixer))


@step
def _current(mixer: Mixer) -> Trees:
    return tree_at(mixer.population, mixer.cursor[0]["individual"])


@step
def _donor(mixer: Mixer) -> Trees:
    return tree_at(mixer.donors, mixer.cursor[0]["donor"])


@step
def _schedule_steps(mixer: Mixer) -> None:
    """Shuffle the subsets, and pick a donor for each."""
    for k in range(len(mixer.subsets)):
        here, there = mixer.schedule[k], mixer.schedule[np.uint64(random_below(mixer.rng, k + 1))]
        here["subset"], there["subset"] = there["subset"], here["subset"]
        here["donor"] = random_below(mixer.rng, len(mixer.fitness))
    mixer.cursor[0]["step"] = 0


@step
def _prefetch_donors(mixer: Mixer, now: int) -> None:
    """Random donors miss the cache: ask early for their symbols, and then for a constant."""
    far = tree_at(mixer.donors, mixer.schedule[np.uint64(now + _LOOKAHEAD)]["donor"])
    prefetch(far.symbols, 0)
    prefetch(far.symbols, 32)
    soon = mixer.schedule[np.uint64(now + _LOOKAHEAD // 2)]
    near = tree_at(mixer.donors, soon["donor"])
    constants = mixer.subsets[soon["subset"], 0] & holding(0, near.symbols, CONSTANT)
    prefetch(near.constants, lowest(constants, 0)[0])


@step
def _draw(mixer: Mixer, tree: Trees, terminal_only: bool) -> None:
    draw_half_and_half(tree, mixer.height, mixer.primitives, mixer.rng)
    if terminal_only:
        tree.symbols[0], tree.constants[0] = random_terminal(mixer.primitives, mixer.rng)
