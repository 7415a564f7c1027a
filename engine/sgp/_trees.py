"""Trees as flat prefix programs in one array, their population, and crossover and mutation.

A subtree is a slice. The parents come first, from best to worst, and then the offspring. A new one
is written at the forest's free end, with room for two drafts beyond it.
"""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.expression._program import Program
from gpq.engine.kernels._compilation import Index, kernel, step
from gpq.engine.kernels._primitives import (
    OP,
    Primitives,
    arity,
    is_operator,
    operator_of,
    random_below,
    random_fraction,
    random_function,
    random_terminal,
    subprogram,
)

MAX_SIZE = 4000  # printed nodes
# Python reads 200 nested brackets, and an analytic quotient prints up to three.
MAX_HEIGHT = 50
# `length` counts the subtree's nodes. `tag` is a constant's value, or an operator's serial number:
# copies keep it and a change below renews it, so equal numbers mean equal subtrees.
NODE = np.dtype([("symbol", "i4"), ("length", "i4"), ("tag", "f8")])
# What each operator prints before each of its operands, and those that print before the second.
_BEFORE = {symbol: operator_of(symbol).before_operands for symbol in OP}
_SPREAD_OUT = [symbol for symbol, before in _BEFORE.items() if any(before[1:])]


class Forest(NamedTuple):
    """A tree, or a subtree, is named by the position of its root."""

    nodes: np.ndarray
    depths: np.ndarray
    serial: np.ndarray  # one number: the next to give out


def _blank_forest(n_nodes: int) -> Forest:
    return Forest(np.zeros(n_nodes, NODE), np.zeros(n_nodes, np.uint8), np.zeros(1))


def longest_tree(height: int) -> int:
    return min(2 ** (height + 1) - 1, MAX_SIZE)


def program_at(nodes: np.ndarray, root: int) -> Program:
    tree = nodes[root : root + nodes[root]["length"]]
    symbols, tags = tree["symbol"].tolist(), tree["tag"].tolist()
    pieces = [
        _BEFORE[symbol][0] if symbol in _BEFORE else subprogram(symbol, tag)
        for symbol, tag in zip(symbols, tags, strict=True)
    ]
    for node in np.flatnonzero(np.isin(tree["symbol"], _SPREAD_OUT)):
        right = node + 1 + tree["length"][node + 1]
        pieces[right] = _BEFORE[symbols[node]][1] + pieces[right]
    return tuple(chain.from_iterable(pieces))


@step
def node_at(forest: Forest, position: Index) -> Any:
    return forest.nodes[np.uint64(position)]


@step
def length_of(forest: Forest, root: Index) -> Any:
    return np.int64(node_at(forest, root)["length"])


@step
def _depth_of(forest: Forest, position: Index) -> Any:
    return np.int64(forest.depths[np.uint64(position)])


@step
def _height_of(forest: Forest, root: Index) -> Any:
    deepest = np.uint8(0)
    for i in range(length_of(forest, root)):
        deepest = max(deepest, forest.depths[np.uint64(root + i)])
    return np.int64(deepest) - _depth_of(forest, root)


@step
def _are_copies(forest: Forest, first: Index, second: Index) -> bool:
    a, b = node_at(forest, first), node_at(forest, second)
    return (a["symbol"] == b["symbol"]) & (a["tag"] == b["tag"])


@step
def copy_nodes(forest: Forest, to: Index, source: Index, count: int, deeper: int) -> None:
    """The ranges may overlap if `to` comes first."""
    for i in range(count):
        forest.nodes[np.uint64(to + i)] = forest.nodes[np.uint64(source + i)]
    for i in range(count):
        forest.depths[np.uint64(to + i)] = forest.depths[np.uint64(source + i)] + deeper


@step
def uniform_depth_node(forest: Forest, root: Index, rng: np.ndarray) -> Any:
    """A node of a whole tree: each depth is equally likely, and then each node at that depth."""
    depth = np.uint8(random_below(rng, _height_of(forest, root) + 1))
    count = 0
    for i in range(length_of(forest, root)):
        count += forest.depths[np.uint64(root + i)] == depth
    position, remaining = root - 1, random_below(rng, count) + 1
    while remaining > 0:
        position += 1
        remaining -= forest.depths[np.uint64(position)] == depth
    return position


@step
def _splice(forest: Forest, to: Index, root: Index, cut: Index, graft: Index) -> None:
    """Write at `to` the tree `root`, with the subtree `graft` in place of its subtree `cut`."""
    before, removed, added = cut - root, length_of(forest, cut), length_of(forest, graft)
    after = length_of(forest, root) - before - removed
    copy_nodes(forest, to, root, before, 0)
    copy_nodes(forest, to + before, graft, added, _depth_of(forest, cut) - _depth_of(forest, graft))
    copy_nodes(forest, to + before + added, cut + removed, after, 0)
    ancestor = root
    while ancestor != cut:
        copy = node_at(forest, to + ancestor - root)
        copy["length"] += added - removed
        copy["tag"] = _next_serial(forest)
        left = ancestor + 1
        right = left + length_of(forest, left)
        ancestor = left if cut < right else right


@step
def draw_half_and_half(
    forest: Forest, to: Index, heights: tuple[int, int], primitives: Primitives, rng: np.ndarray
) -> None:
    """Koza's ramped half-and-half: a full or a grown tree, of a height between the two given."""
    lowest, highest = heights
    height = lowest + random_below(rng, highest - lowest + 1)
    full = random_below(rng, 2) == 0
    length = depth = 0
    awaited = 0  # bit d: a right child at depth d is still to come
    while depth >= 0:
        node = node_at(forest, to + length)
        forest.depths[np.uint64(to + length)] = depth
        # A grown tree reaches the least height along its leftmost branch.
        if depth < height and (full or length < lowest or random_below(rng, 2) == 0):
            node["symbol"], node["tag"] = random_function(primitives, rng), _next_serial(forest)
            depth += 1
            awaited |= int(arity(node["symbol"]) == 2) << depth
        else:
            node["symbol"], node["tag"] = random_terminal(primitives, rng)
            while depth >= 0 and not awaited >> depth & 1:
                depth -= 1
            awaited &= ~(1 << max(depth, 0))
        length += 1
    _measure_subtrees(forest, to, length)


@step
def _measure_subtrees(forest: Forest, root: Index, length: int) -> None:
    for position in range(root + length - 1, root - 1, -1):
        node, end = node_at(forest, position), position + 1
        if is_operator(node["symbol"]):
            end += length_of(forest, end)
        if arity(node["symbol"]) == 2:
            end += length_of(forest, end)
        node["length"] = end - position


@step
def _next_serial(forest: Forest) -> float:
    forest.serial[0] += 1
    return forest.serial[0] - 1


_TOURNAMENT_SIZE = 7
_MAX_NODES = 40_000_000  # 1.4 GB with the offspring, if every tree is as long as it can be
_MAX_MEMBERS = 500_000
# Members that are copies of each other share a root.
_MEMBER = np.dtype([("root", "i8"), ("size", "i8"), ("error", "f8")])
# The trees end at `free`, and the generation when there are `goal` members. The trees of a warm
# start wait from `given` to `given_end`, in the half of the forest that the first draw leaves free.
_CENSUS = np.dtype(
    [(name, "i8") for name in ("n_parents", "n_members", "goal", "free", "given", "given_end")]
)


class Population(NamedTuple):
    forest: Forest
    members: np.ndarray
    census: np.ndarray  # one record
    max_height: int
    max_length: int


def check_population(size: int, height: int) -> None:
    largest = min(_MAX_NODES // longest_tree(height), _MAX_MEMBERS)
    if size > largest:
        raise InputError(
            f"'population_size' is {size:,}; at height {height} it can be at most {largest:,}."
        )


def build_population(size: int, height: int) -> Population:
    """Without parents, so that its first `size` members are random trees."""
    longest = longest_tree(height)
    census = np.zeros(1, _CENSUS)
    census["goal"] = size
    # Variation drafts in the room of two more trees. Unused pages take no memory.
    forest = _blank_forest((2 * size + 2) * longest)
    return Population(forest, np.zeros(2 * size, _MEMBER), census, height, longest)


def living(population: Population) -> np.ndarray:
    return population.members[: population.census[0]["n_members"]]


def begin_generation(population: Population, survivors: np.ndarray, n_offspring: int) -> None:
    """Make these members, best first, the parents, and drop the rest."""
    n_parents = len(survivors)
    population.members[:n_parents] = population.members.take(survivors)
    free = _close_gaps(population, np.argsort(population.members["root"][:n_parents]))
    population.census[0] = n_parents, n_parents, n_parents + n_offspring, free, 0, 0


@kernel
def _close_gaps(population: Population, by_position: np.ndarray) -> int:
    """Move these members' trees to the start of the forest, and return where they end."""
    free, old_root, new_root = 0, -1, -1
    for index in by_position:
        member = population.members[index]
        if member["root"] != old_root:
            old_root, new_root = member["root"], free
            length = length_of(population.forest, old_root)
            if new_root != old_root:
                copy_nodes(population.forest, new_root, old_root, length, 0)
            free += length
        member["root"] = new_root
    return free


@step
def tournament(population: Population, rng: np.ndarray) -> Any:
    """The best of some parents drawn with replacement."""
    winner = n_parents = population.census[0]["n_parents"]
    for _ in range(_TOURNAMENT_SIZE):
        winner = min(winner, random_below(rng, n_parents))
    return population.members[np.uint64(winner)]


@step
def add_member(population: Population, root: int, size: Index, error: float) -> None:
    census = population.census[0]
    member = population.members[np.uint64(census["n_members"])]
    member["root"], member["size"], member["error"] = root, size, error
    census["n_members"] += 1
    if root == census["free"]:
        census["free"] += length_of(population.forest, root)


_CROSSOVER_RATE, _MUTATION_RATE, _REPRODUCTION_RATE = 0.9, 0.1, 0.1
_LOWEST_NEW_TREE, _HIGHEST_NEW_TREE = 2, 5
# Some functions are defined nowhere on the data; a lone terminal always is.
_DRAWS_BEFORE_TERMINAL = 100


@step
def draw_operators(rng: np.ndarray) -> tuple[bool, bool, bool]:
    """Whether crossover, mutation and reproduction fire, each by its own chance."""
    return (
        random_fraction(rng) < _CROSSOVER_RATE,
        random_fraction(rng) < _MUTATION_RATE,
        random_fraction(rng) < _REPRODUCTION_RATE,
    )


@step
def draw_new_tree(
    population: Population, n_failures: int, primitives: Primitives, rng: np.ndarray
) -> None:
    """Write the next of the given trees, or if there is none, a random one."""
    forest, census = population.forest, population.census[0]
    if census["given"] < census["given_end"]:
        length = length_of(forest, census["given"])
        copy_nodes(forest, census["free"], census["given"], length, 0)
        census["given"] += length
        return
    highest = min(_HIGHEST_NEW_TREE, population.max_height)
    if n_failures >= _DRAWS_BEFORE_TERMINAL:
        highest = 0
    heights = min(_LOWEST_NEW_TREE, highest), highest
    draw_half_and_half(forest, census["free"], heights, primitives, rng)


@step
def vary(
    population: Population,
    parent: Index,
    operators: tuple[bool, bool],
    primitives: Primitives,
    rng: np.ndarray,
) -> bool:
    """Apply crossover, mutation or both. False if the result is the parent, or too large."""
    crosses, mutates = operators
    forest, offspring = population.forest, population.census[0]["free"]
    crossed, mutant = offspring + population.max_length, offspring + 2 * population.max_length
    root: Any = parent
    if crosses:
        cut = uniform_depth_node(forest, root, rng)
        graft = uniform_depth_node(forest, tournament(population, rng)["root"], rng)
        if not _are_copies(forest, cut, graft):
            to = crossed if mutates else offspring
            if not _graft(population, to, root, cut, graft):
                return False
            root = to
    if mutates:
        cut = uniform_depth_node(forest, root, rng)
        highest = min(_HIGHEST_NEW_TREE, population.max_height - _depth_of(forest, cut))
        draw_half_and_half(forest, mutant, (0, highest), primitives, rng)
        return _graft(population, offspring, root, cut, mutant)
    return root == offspring


@step
def _graft(population: Population, to: Index, root: Index, cut: Index, graft: Index) -> bool:
    """Splice, unless the tree would be too high or too long."""
    forest = population.forest
    length = length_of(forest, root) - length_of(forest, cut) + length_of(forest, graft)
    height = _depth_of(forest, cut) + _height_of(forest, graft)
    if height > population.max_height or length > population.max_length:
        return False
    _splice(forest, to, root, cut, graft)
    return True
