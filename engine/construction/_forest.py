"""The fitness for `ForestRegressor`.

Each split's forest is grown once without the candidate. With it, a tree differs only below the
nodes that draw the candidate and prefer it, so only those subtrees are grown again.
"""

from typing import NamedTuple

import numpy as np

from gpq.engine._scores import standardise
from gpq.engine.baselines._learners import ForestRegressor
from gpq.engine.construction._fitness import (
    CACHE_BYTES,
    Fitness,
    FitnessData,
    standardise_split,
    training_first,
)
from gpq.engine.construction._trees import (
    NO_SPLIT,
    NODE,
    SMALL_NODE,
    RankedData,
    Tree,
    best_split,
    gain_of,
    grow,
)
from gpq.engine.gomea._templates import WORD
from gpq.engine.kernels._compilation import kernel, step
from gpq.engine.kernels._primitives import random_below, random_word

N_TREES = 100
# scikit-learn's trees work in single precision, and take values this close to be equal.
_INDISTINCT = 1e-7
_SHUFFLED_CELLS, _FEWEST_SHUFFLES = 2**15, 64
_CELLS_PER_CALL = 1_000_000
_BYTES_PER_ROW = 20 + NODE.itemsize


class _Bagging(NamedTuple):
    order: np.ndarray  # training rows first
    n_train: int
    seeds: np.ndarray  # of each tree


class _BaseForest(NamedTuple):
    """Trees without the candidate."""

    trees: Tree  # each array with a leading axis
    n_openings: np.ndarray
    totals: np.ndarray  # of the predictions, by row


class ForestFitness(Fitness):
    def __init__(
        self, problem: FitnessData, *, n_trees: int = N_TREES, cache_bytes: int = CACHE_BYTES
    ) -> None:
        super().__init__(problem)
        n_rows = len(problem.y)
        self._all_rows = np.arange(n_rows, dtype=np.uint32)
        rng = np.random.default_rng(problem.seed)
        self._table, self._z_unit = self._build_table(rng)
        self._scratch = Tree(*(array[0] for array in _blank_trees(1, n_rows)))
        seeds = rng.integers(2**64, size=(len(problem.splits), n_trees), dtype=np.uint64)
        self._baggings = [
            _Bagging(training_first(split), len(split[0]), tree_seeds)
            for split, tree_seeds in zip(problem.splits, seeds, strict=True)
        ]
        per_call = max(1, _CELLS_PER_CALL // problem.X.size)
        self._batches = [(k, min(k + per_call, n_trees)) for k in range(0, n_trees, per_call)]
        self._forests: dict[int, _BaseForest] = {}
        self._max_forests = cache_bytes // (n_trees * n_rows * _BYTES_PER_ROW)

    def view(self, column: np.ndarray) -> np.ndarray:
        """Ranks, in the same direction for a column and its negative."""
        ranks, levels = self._ranked(column)
        mirrored = np.uint32(len(levels) - 1) - ranks
        first_difference = np.argmax(ranks != mirrored)
        return ranks if ranks[first_difference] <= mirrored[first_difference] else mirrored

    def error(self, split: int, seen: np.ndarray) -> float:
        table, bagging = self._table, self._baggings[split]
        table.ranks[-1], table.n_levels[-1] = seen, seen.max() + 1
        forest = self._forest(split)
        totals = np.zeros(len(seen), np.int64) if forest is None else forest.totals.copy()
        for batch in self._batches:
            self.problem.check_time()
            if forest is None:
                _grow_whole(table, bagging, self._scratch, totals, *batch)
            else:
                _revise(table, forest, self._scratch, totals, *batch)
        validation = self.problem.splits[split][1]
        misses = (totals[validation] / len(bagging.seeds) - table.y[validation]) * self._z_unit
        return float(np.square(misses).sum()) / len(misses)

    def _forest(self, split: int) -> _BaseForest | None:
        """None if there is no room to keep it."""
        if split not in self._forests and len(self._forests) < self._max_forests:
            bagging = self._baggings[split]
            n_trees, n_rows = len(bagging.seeds), len(bagging.order)
            trees = _blank_trees(n_trees, n_rows)
            forest = _BaseForest(trees, np.zeros(n_trees, np.int64), np.zeros(n_rows, np.int64))
            for batch in self._batches:
                self.problem.check_time()
                _plant(self._table, bagging, forest, *batch)
            trees.predictions.sum(axis=0, out=forest.totals)
            self._forests[split] = forest
        return self._forests.get(split)

    def _build_table(self, rng: np.random.Generator) -> tuple[RankedData, float]:
        """Also the unit of the table's integer target, in standard deviations."""
        n_rows, n_columns = self.problem.X.shape[0], self.problem.X.shape[1] + 1
        rules = ForestRegressor()._learner(n_columns)
        n_shuffles = max(_SHUFFLED_CELLS // n_columns, _FEWEST_SHUFFLES)
        shift = n_rows.bit_length()
        z = standardise(self.problem.y).values
        # A sum of targets, times a sum of weights, has to fit 63 bits.
        unit = float(np.abs(z).max()) / 2.0 ** min(61 - 2 * shift, 40)
        table = RankedData(
            ranks=np.zeros((n_columns, n_rows), np.uint32),
            levels=np.zeros((n_columns, n_rows)),
            n_levels=np.zeros(n_columns, np.int64),
            y=np.rint(z / unit).astype(np.int64),
            shift=shift,
            max_features=rules.max_features,
            min_samples_split=rules.min_samples_split,
            shuffles=rng.permuted(
                np.tile(np.arange(n_columns, dtype=np.uint16), (n_shuffles, 1)), axis=1
            ),
            bins=np.zeros(n_rows, np.int64),
            occupied=np.zeros(n_rows + WORD, np.uint16),
            node_ranks=np.zeros(SMALL_NODE, np.uint32),
            node_loads=np.zeros(SMALL_NODE, np.int64),
            pending=np.zeros(n_rows + 1, NODE),
            rng=np.zeros(1, np.uint64),
        )
        for j, column in enumerate(self.problem.X.T):
            self.problem.check_time()
            table.ranks[j], levels = self._ranked(np.array(column))
            table.levels[j, : len(levels)], table.n_levels[j] = levels, len(levels)
        table.levels[-1] = self._all_rows
        return table, unit

    def _ranked(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's rank among the values that the final forest can tell apart, and those."""
        values = np.empty(len(column))
        standardise_split(column, self._all_rows, len(column), values)
        order = values.argsort()
        ascending = values[order].astype(np.float32)
        is_new = np.concatenate([[True], ascending[1:] - ascending[:-1] > _INDISTINCT])
        ranks = np.empty(len(column), np.uint32)
        ranks[order] = is_new.cumsum() - 1
        return ranks, ascending[is_new]


def _blank_trees(n_trees: int, n_rows: int) -> Tree:
    kinds = np.int64, np.uint32, np.int64, NODE
    return Tree(*(np.zeros((n_trees, n_rows), kind) for kind in kinds))


@kernel
def _plant(
    table: RankedData, bagging: _Bagging, forest: _BaseForest, start: int, stop: int
) -> None:
    for index in range(start, stop):
        tree = _tree_at(forest.trees, index)
        _draw_root(table, bagging, index, tree)
        forest.n_openings[index] = grow(table, tree, np.int64(NO_SPLIT), np.bool_(False))


@kernel
def _revise(
    table: RankedData, forest: _BaseForest, scratch: Tree, totals: np.ndarray, start: int, stop: int
) -> None:
    """Add to `totals` what the candidate changes in these trees' predictions."""
    for index in range(start, stop):
        tree = _tree_at(forest.trees, index)
        revised = Tree(tree.loads, scratch.rows, scratch.predictions, scratch.openings)
        revised_until = np.int64(0)
        for node in tree.openings[: forest.n_openings[index]]:
            if node["start"] < revised_until:
                continue
            split = best_split(table, tree, node, len(table.ranks) - 1)
            if gain_of(table, split) <= node["bar"]:
                continue
            for k in range(node["start"], node["stop"]):
                revised.rows[k] = tree.rows[k]
            for k in range(node["first"], node["last"]):
                revised.rows[k] = tree.rows[k]
            table.pending[0] = node
            grow(table, revised, split, np.bool_(True))
            for row in tree.rows[node["first"] : node["last"]]:
                totals[row] += revised.predictions[row] - tree.predictions[row]
            revised_until = np.int64(node["stop"])


@kernel
def _grow_whole(
    table: RankedData, bagging: _Bagging, scratch: Tree, totals: np.ndarray, start: int, stop: int
) -> None:
    """Add these trees' predictions to `totals`."""
    for index in range(start, stop):
        _draw_root(table, bagging, index, scratch)
        grow(table, scratch, np.int64(NO_SPLIT), np.bool_(True))
        for row in bagging.order[bagging.n_train :]:
            totals[row] += scratch.predictions[row]


@step
def _tree_at(trees: Tree, k: int) -> Tree:
    return Tree(trees.loads[k], trees.rows[k], trees.predictions[k], trees.openings[k])


@step
def _draw_root(table: RankedData, bagging: _Bagging, index: int, tree: Tree) -> None:
    """Draw a bootstrap sample, and make it the pending node."""
    order, n_train, root = bagging.order, bagging.n_train, table.pending[0]
    table.rng[0] = bagging.seeds[index]
    for k in range(len(order)):
        tree.loads[k], tree.rows[k] = 0, order[k]
    root["load"] = 0
    for _ in range(n_train):
        row = order[random_below(table.rng, n_train)]
        load = (table.y[row] << table.shift) + 1
        tree.loads[row] += load
        root["load"] += load
    n_drawn = 0
    for row in order[:n_train]:
        tree.rows[n_drawn] = row
        n_drawn += tree.loads[row] != 0
    root["start"], root["stop"], root["first"], root["last"] = 0, n_drawn, n_train, len(order)
    root["seed"] = random_word(table.rng)
