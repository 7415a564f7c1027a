"""The linkage tree, which says what positions are mixed together, and the loop of generations."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.special import xlogy

from gpq.engine._budget import Budget
from gpq.engine._resuming import State, checked, require
from gpq.engine.gomea._mixing import Mixer, begin_drawing, begin_mixing
from gpq.engine.gomea._templates import FIRST_CONSTANT, WORD, count_nodes, subtree_members
from gpq.engine.kernels._compilation import kernel, step

LINKAGES = ("mutual-information", "normalised", "random", "tree-distance")
# Constants are all distinct, so without bins any two positions would seem to tell of each other.
# Each further bin adds to that bias, and 25 fitted worse than 3 on every table tried.
_CONSTANT_BINS = 3
_UNIT = 2.0**-32  # sums are in fixed point, since integers add without waiting on each other
_LEAST_ENTROPY = 1e-12  # of a divisor
_GENES_PER_CALL = 20_000_000


class _Tally(NamedTuple):
    count_log_count: np.ndarray
    by_letter: np.ndarray  # the individuals, grouped by their letter at one position
    ends: np.ndarray  # of each letter's group
    counts: np.ndarray  # (positions, letters), within one group


class LinkageLearner:
    """Builds a family of subsets for each generation, by UPGMA on a similarity of positions."""

    def __init__(self, kind: str, height: int, seed: np.ndarray | np.random.Generator) -> None:
        self._kind = kind
        self._height = height
        self._rng = np.random.default_rng(seed)
        self._first_entropies: np.ndarray | None = None

    def learn(self, population: np.ndarray, out_of_time: Callable[[], bool]) -> np.ndarray:
        """Masks of all clusters but the one of all positions, which would only copy a donor."""
        return _linkage_tree(self._similarity(population, out_of_time), self._rng)

    def state(self) -> State:
        first = None if self._first_entropies is None else self._first_entropies.copy()
        return {"rng": self._rng.bit_generator.state, "first_entropies": first}

    def restore(self, state: State) -> None:
        require(state["rng"]["state"]["inc"] % 2)  # with an even increment, PCG64 can get stuck
        self._rng.bit_generator.state = state["rng"]
        if (first := state["first_entropies"]) is not None:
            self._first_entropies = checked(first, np.float64, *[count_nodes(self._height)] * 2)
            require(first >= _LEAST_ENTROPY)

    def _similarity(self, population: np.ndarray, out_of_time: Callable[[], bool]) -> np.ndarray:
        n_nodes = count_nodes(self._height)
        if self._kind == "random":
            return self._rng.random((n_nodes, n_nodes))
        if self._kind == "tree-distance":
            return -tree_distances(self._height)
        entropies = joint_entropies(letters(population, n_nodes), out_of_time)
        if self._kind == "normalised":
            # Random trees are not uniform, so only a change since the start tells of linkage.
            if self._first_entropies is None:
                self._first_entropies = np.maximum(entropies, _LEAST_ENTROPY)
            entropies = entropies / self._first_entropies * (2 - np.eye(n_nodes))
        single = np.diag(entropies)
        return single[:, None] + single[None, :] - entropies


def _linkage_tree(similarity: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(2n − 2, words) masks: the single positions, and then each merger except the last."""
    n = len(similarity)
    order = rng.permutation(n)  # breaks ties at random
    pairs = similarity[order][:, order][~np.tri(n, dtype=bool)]
    mergers = hierarchy.average(pairs.max() - pairs)[:-1, :2].astype(int)
    members = [1 << position for position in order.tolist()]
    for first, second in mergers.tolist():
        members.append(members[first] | members[second])
    masks = b"".join(mask.to_bytes((n + WORD - 1) // WORD * 8, "little") for mask in members)
    return np.frombuffer(masks, "<u8").reshape(len(members), -1)


def tree_distances(height: int) -> np.ndarray:
    """The number of edges between each two positions."""
    above = subtree_members(height).T.astype(np.float32)
    common = above @ above.T
    return np.diag(common)[:, None] + np.diag(common)[None, :] - 2 * common


def letters(population: np.ndarray, n_nodes: int) -> np.ndarray:
    """(individuals, positions) small integers: one for each symbol, or bin of constants."""
    genes = population[:, :n_nodes].ravel()
    places = np.flatnonzero(genes >= FIRST_CONSTANT)
    values = genes[places]
    genes = genes.astype(np.uint16) + np.uint16(_CONSTANT_BINS)
    if len(places):
        edges = np.linspace(values.min(), values.max(), _CONSTANT_BINS + 1)
        genes[places] = np.searchsorted(edges[1:-1], values)
    return genes.reshape(-1, n_nodes)


def joint_entropies(genes: np.ndarray, out_of_time: Callable[[], bool]) -> np.ndarray:
    """H(i, j) in nats for all pairs of columns; H(i, i) is H(i). Partial if time runs out."""
    n, n_positions = genes.shape
    alphabet = int(genes.max()) + 1
    tally = _Tally(
        count_log_count=(xlogy(np.arange(n + 1), np.arange(n + 1)) / _UNIT).astype(np.int64),
        by_letter=np.zeros(n, np.uint32),
        ends=np.zeros(alphabet, np.uint32),
        counts=np.zeros((n_positions, alphabet), np.uint32),
    )
    sums = np.zeros((n_positions, n_positions))
    per_call = max(1, _GENES_PER_CALL // genes.size)
    for first in range(0, n_positions, per_call):
        if first and out_of_time():
            break
        _sum_joint_counts(genes, first, min(first + per_call, n_positions), tally, sums)
    return np.log(n) - (sums + np.tril(sums, -1).T) / n


@kernel
def _sum_joint_counts(
    genes: np.ndarray, first: int, last: int, tally: _Tally, sums: np.ndarray
) -> None:
    """sums[i, j] = Σ c·log(c) over the counts c of the pairs of letters at i and j ≤ i."""
    counts = tally.counts
    for i in range(first, last):
        _group_by_letter(genes[:, i], tally)
        start, n_pairs = 0, np.uint64(i + 1)
        for end in tally.ends:
            group = tally.by_letter[start:end]
            start = end
            if len(group) < 2:
                continue
            for individual in group:
                for j in range(n_pairs):
                    counts[j, genes[individual, j]] += 1
            for j in range(n_pairs):
                total = 0
                if len(group) < counts.shape[1]:
                    for individual in group:
                        total += tally.count_log_count[counts[j, genes[individual, j]]]
                        counts[j, genes[individual, j]] = 0
                else:
                    for letter in range(counts.shape[1]):
                        total += tally.count_log_count[counts[j, letter]]
                        counts[j, letter] = 0
                sums[np.uint64(i), j] += total * _UNIT


@step
def _group_by_letter(column: np.ndarray, tally: _Tally) -> None:
    """A counting sort."""
    ends = tally.ends
    for letter in range(len(ends)):
        ends[letter] = 0
    for letter in column:
        ends[letter] += 1
    start = 0
    for letter in range(len(ends)):
        start, ends[letter] = start + ends[letter], start
    for individual, letter in enumerate(column):
        tally.by_letter[ends[letter]] = individual
        ends[letter] += 1


def generations(
    mixer: Mixer, learner: LinkageLearner, budget: Budget, advance: Callable[[int], int]
) -> Iterator[None]:
    """Evolve until the budget is spent, pausing after the first draw and after each generation.

    `advance(quota)` scores up to that many trials of the mixer, and returns their number.
    It goes on from wherever the cursor is.
    """
    cursor, size = mixer.cursor[0], len(mixer.fitness)

    def complete() -> None:
        if budget.spend(advance) and not cursor["drawing"]:
            # Against premature convergence. At least one, so that counted budgets do run out.
            begin_drawing(mixer, max(size // 3, 1))
            budget.spend(advance)
        if cursor["drawing"] and mixer.subsets.any():  # the first draw has no subsets
            budget.generations += 1

    def is_interrupted() -> bool:
        budget.visit()
        return budget.out_of_time()

    if cursor["individual"] < size:
        complete()
        yield
    while not budget.is_spent():
        budget.visit()
        begin_mixing(mixer, learner.learn(mixer.population, is_interrupted))
        complete()
        yield
