"""Standard GP's checkpoints and warm starts.

Trees are stored as a table of nodes, from which their lengths, depths and serial numbers follow.
"""

from collections.abc import Iterator

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._evolved import Evolution
from gpq.engine._populations import (
    Trees,
    collect,
    levels,
    restored_trees,
    saved_trees,
    subtree_lengths,
)
from gpq.engine._resuming import State, checked, require, restore, saved
from gpq.engine.expression._program import Program
from gpq.engine.kernels._primitives import CONSTANT
from gpq.engine.kernels._scaled_error import archived_sizes
from gpq.engine.sgp._search import SGPState, generations, least_dominated
from gpq.engine.sgp._trees import MAX_SIZE, living, program_at


class SGPSearch(Evolution):
    def __init__(self, search: SGPState, *, multi_objective: bool) -> None:
        self._search, self._multi_objective = search, multi_objective
        self._population, self._forest = search.population, search.population.forest
        self._census, self._size = search.population.census[0], len(search.population.members) // 2
        self.errors = search.archive.errors

    def generations(self, budget: Budget) -> Iterator[None]:
        return generations(self._search, budget, multi_objective=self._multi_objective)

    def archived(self, size: int) -> Program:
        return program_at(self._search.archive.nodes, self._search.archive.roots[size])

    def start_from(self, trees: Trees) -> None:
        lengths = self._lengths(trees)
        roots = trees.roots[lengths[trees.roots] <= self._population.max_length][: self._size]
        self._census["given"] = start = self._size * self._population.max_length
        self._census["given_end"] = self._plant(trees._replace(roots=roots), lengths, start)[-1]

    def population(self) -> Trees:
        members = living(self._population)
        if self._multi_objective and len(members):
            best = least_dominated(members["error"], members["size"], self._size)
        else:
            best = np.argsort(members["error"], kind="stable")[: self._size]
        return self._with_given(members["root"][best])

    def state(self) -> State:
        members, archive = living(self._population), self._search.archive
        archived = _collected(archive.nodes, archive.roots[archived_sizes(self.errors)])
        return {
            "trees": saved_trees(self._with_given(members["root"])),
            "members": saved(members[["size", "error"]]),
            "has_parents": bool(self._census["n_parents"]),
            "errors": saved(self.errors),
            "archive": saved_trees(archived),
            "rng": saved(self._search.rng),
        }

    def restore(self, state: State) -> None:
        search, size, census = self._search, self._size, self._census
        restore(search.rng, state["rng"])
        if state["has_parents"]:
            census["n_parents"], census["goal"] = size, 2 * size - (not self._multi_objective)
        census["n_members"] = count = len(state["members"]["size"])
        members, trees = living(self._population), self._restored(state["trees"])
        require(census["n_parents"] <= count <= min(census["goal"], len(trees.roots)))
        restore(members[["size", "error"]], state["members"])
        require((members["size"] > 0) & (members["size"] <= MAX_SIZE))
        lengths = self._lengths(trees)
        require(lengths[trees.roots] <= self._population.max_length)
        if count < len(trees.roots):
            require(not census["n_parents"])
            self.start_from(trees._replace(roots=trees.roots[count:]))
        roots, shared = np.unique(trees.roots[:count], return_inverse=True)
        places = self._plant(trees._replace(roots=roots), lengths, 0)
        members["root"], census["free"] = places[shared], places[-1]

        restore(self.errors, state["errors"])
        trees, sizes = self._restored(state["archive"]), archived_sizes(self.errors)
        lengths = self._lengths(trees)
        require(lengths[checked(trees.roots, np.int32, len(sizes))] <= sizes)
        # Serial numbers that no tree of the forest has, as `_collected` will compare them.
        _write(trees, lengths, search.archive.roots[sizes], search.archive.nodes, -len(lengths))

    def _restored(self, state: State) -> Trees:
        return restored_trees(state, self._search.primitives.n_columns)

    def _lengths(self, trees: Trees) -> np.ndarray:
        return subtree_lengths(trees, self._search.primitives, self._population.max_height)

    def _with_given(self, roots: np.ndarray) -> Trees:
        """These trees, and then those of a warm start that are yet to be scored."""
        start, end = self._census["given"], self._census["given_end"]
        given = start + np.flatnonzero(self._forest.depths[start:end] == 0)
        return _collected(self._forest.nodes, np.r_[roots, given])

    def _plant(self, trees: Trees, lengths: np.ndarray, start: int) -> np.ndarray:
        """Write the trees into the forest. Returns where each starts, and where the last ends."""
        places = np.cumsum(np.r_[start, lengths[trees.roots]]).astype(np.int64)
        _write(trees, lengths, places[:-1], self._forest.nodes, 0, self._forest.depths)
        self._forest.serial[0] = len(lengths)
        return places


def _collected(nodes: np.ndarray, roots: np.ndarray) -> Trees:
    """Operators of one serial number become one node."""
    symbols, lengths, tags = nodes["symbol"], nodes["length"], nodes["tag"]

    def operand_places(places: np.ndarray) -> np.ndarray:
        left = np.minimum(places + 1, len(nodes) - 1)
        return np.column_stack([left, left + lengths[left]])

    def key(places: np.ndarray) -> np.ndarray:
        return np.where(symbols[places] < CONSTANT, tags[places], places + 0.5)

    return collect(roots, lambda places: (symbols[places], tags[places]), operand_places, key)


def _write(
    trees: Trees,
    lengths: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    first_serial: int,
    depths: np.ndarray | None = None,
) -> None:
    """In prefix order, at the places `roots`. Serial numbers count the table's rows."""

    def operand_places(places: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([places, places + lengths[trees.operands[rows, 0]].astype(int)]) + 1

    serials = first_serial + np.arange(len(trees.symbols))
    tags = np.where(trees.symbols < CONSTANT, serials, trees.constants)
    for depth, (rows, places) in enumerate(levels(trees, roots, operand_places)):
        for name, values in ("symbol", trees.symbols), ("length", lengths), ("tag", tags):
            nodes[name][places] = values[rows]
        if depths is not None:
            depths[places] = depth
