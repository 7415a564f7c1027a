"""Regression trees on ranked columns, grown only to predict a split's validation rows.

They follow scikit-learn's rules. A node's random draws depend only on its path from the root,
and sums are in integers, so a subtree comes out the same whenever it is grown.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from gpq.engine.gomea._templates import NONE, holding, lowest
from gpq.engine.kernels._compilation import routine, step
from gpq.engine.kernels._primitives import random_below, random_word
from gpq.engine.kernels._simd import splat

_THRESHOLDS = 16
_WORD = ir.IntType(64)
_RANKS = ir.VectorType(ir.IntType(32), _THRESHOLDS)
_WORDS = ir.VectorType(_WORD, _THRESHOLDS)
_FLOATS = ir.VectorType(ir.DoubleType(), _THRESHOLDS)


@intrinsic
def _best_threshold(
    _: Any, ranks: Any, loads: Any, count: Any, first: Any, node_load: Any, shift: Any
) -> Any:
    """The best split of `count` rows just below one of ranks[first : first + THRESHOLDS], or −1.

    The work is quadratic, but free of the unpredictable branches that sorting small nodes has.
    Loads and splits are encoded as in `RankedData`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ranks, loads = (
            context.make_array(signature.args[k])(context, builder, arguments[k]).data
            for k in range(2)
        )
        count, first, node_load, shift = arguments[2:]

        def spread(value: Any) -> Any:
            return splat(builder, value, _THRESHOLDS)

        def element(array: Any, index: Any) -> Any:
            return spread(builder.load(builder.gep(array, [index])))

        pointer = builder.bitcast(builder.gep(ranks, [first]), _RANKS.as_pointer())
        thresholds = builder.load(pointer, align=4)
        left = cgutils.alloca_once_value(builder, _WORDS(None))
        with cgutils.for_range(builder, count) as loop:
            is_left = builder.icmp_signed("<", element(ranks, loop.index), thresholds)
            before = builder.load(left)
            added = builder.add(before, element(loads, loop.index))
            builder.store(builder.select(is_left, added, before), left)

        mask = spread(builder.sub(builder.shl(_WORD(1), shift), _WORD(1)))
        (left_sum, weight), (node_sum, node_weight) = (
            (builder.ashr(load, spread(shift)), builder.and_(load, mask))
            for load in (builder.load(left), spread(node_load))
        )
        excess = builder.sub(builder.mul(left_sum, node_weight), builder.mul(node_sum, weight))
        excess = builder.sitofp(excess, _FLOATS)
        pairs = builder.sitofp(builder.mul(weight, builder.sub(node_weight, weight)), _FLOATS)
        gains = builder.bitcast(builder.fdiv(builder.fmul(excess, excess), pairs), _WORDS)
        splits = builder.and_(gains, builder.not_(mask))
        splits = builder.or_(splits, builder.zext(thresholds, _WORDS))

        lanes = _WORDS(list(range(_THRESHOLDS)))
        is_row = builder.icmp_signed("<", lanes, spread(builder.sub(count, first)))
        is_split = builder.and_(is_row, builder.icmp_signed("!=", weight, _WORDS(None)))
        largest = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(_WORD, [_WORDS]),
            f"llvm.vector.reduce.smax.v{_THRESHOLDS}i64",
        )
        return builder.call(largest, [builder.select(is_split, splits, spread(_WORD(-1)))])

    return types.int64(ranks, loads, *[types.int64] * 4), generate


# A node holds rows[start:stop] of the bootstrap sample and rows[first:last] for validation.
# `bar` is the gain that the candidate has to exceed to split it.
NODE = np.dtype(
    [(name, "u4") for name in ("start", "stop", "first", "last")]
    + [("load", "i8"), ("seed", "u8"), ("bar", "i8")],
    align=True,
)
NO_SPLIT = -1
SMALL_NODE = 3 * _THRESHOLDS
_NOT_DRAWN = 2**63 - 1


class RankedData(NamedTuple):
    """The candidate is the last column.

    A row's load is weight·(y·2^shift + 1): one addition sums both targets and weights. A split is
    one integer too: the bits of its gain, and in the lowest `shift` the least rank on its right.
    """

    ranks: np.ndarray  # (columns, rows), without gaps
    levels: np.ndarray  # (columns, ranks): the values, halfway between which thresholds lie
    n_levels: np.ndarray
    y: np.ndarray  # integers
    shift: int
    max_features: int
    min_samples_split: int
    shuffles: np.ndarray  # random orders of the columns
    # Scratch:
    bins: np.ndarray  # a load for each rank; zero between uses
    occupied: np.ndarray  # a flag for each rank; zero between uses
    node_ranks: np.ndarray  # of a small node's rows
    node_loads: np.ndarray
    pending: np.ndarray  # nodes
    rng: np.ndarray


class Tree(NamedTuple):
    loads: np.ndarray  # by row
    rows: np.ndarray  # each node's rows lie together
    predictions: np.ndarray  # by row
    openings: np.ndarray  # the nodes that drew the candidate, parents first and left to right


@routine
def grow(table: RankedData, tree: Tree, first_split: Any, has_candidate: Any) -> int:
    """Grow the node table.pending[0], which the candidate splits if `first_split` is one.

    Without the candidate, its column counts as constant; returns the number of openings noted.
    """
    pending, candidate = table.pending, len(table.ranks) - 1
    n_pending, n_openings = 1, 0
    column, split = candidate, first_split
    while n_pending:
        n_pending -= 1
        node = pending[np.uint64(n_pending)]
        if split == NO_SPLIT and _is_worth_splitting(table, tree, node):
            column, split = _choose_split(table, tree, node, has_candidate)
            if not has_candidate and node["bar"] != _NOT_DRAWN:
                tree.openings[np.uint64(n_openings)] = node
                n_openings += 1
        if split == NO_SPLIT:
            mean = np.int64((node["load"] >> table.shift) / (node["load"] & _low_bits(table)))
            for k in range(node["first"], node["last"]):
                tree.predictions[tree.rows[k]] = mean
        else:
            _divide(table, tree, node, pending[np.uint64(n_pending + 1)], np.uint64(column), split)
            n_pending += 2
        split = NO_SPLIT
    return n_openings


@step
def _low_bits(table: RankedData) -> int:
    return (1 << table.shift) - 1


@step
def gain_of(table: RankedData, split: int) -> int:
    """NO_SPLIT stays as it is."""
    return split >> table.shift


@step
def best_split(table: RankedData, tree: Tree, node: Any, column: Any) -> int:
    """The split by one column that lowers the squared error most, if the column varies."""
    count = np.int64(node["stop"]) - np.int64(node["start"])
    if count > SMALL_NODE:
        return _best_split_by_bins(table, tree, node, column)
    ranks, loads = table.node_ranks, table.node_loads
    k = np.uint64(0)
    while np.int64(k) < count:
        row = tree.rows[node["start"] + k]
        ranks[k], loads[k] = table.ranks[np.uint64(column), row], tree.loads[row]
        k += np.uint64(1)
    best, first = NO_SPLIT, 0
    while first < count:
        best = max(best, _best_threshold(ranks, loads, count, first, node["load"], table.shift))
        first += _THRESHOLDS
    return best


@step
def _best_split_by_bins(table: RankedData, tree: Tree, node: Any, column: Any) -> int:
    bins, occupied, ranks = table.bins, table.occupied, table.ranks[np.uint64(column)]
    for k in range(node["start"], node["stop"]):
        row = tree.rows[k]
        bins[ranks[row]] += tree.loads[row]
        occupied[ranks[row]] = 1
    mask = _low_bits(table)
    node_sum, node_weight = node["load"] >> table.shift, node["load"] & mask
    best: Any = 0
    left = n_values = 0
    for word in range((table.n_levels[np.uint64(column)] + 63) >> 6):
        remaining = holding(word, occupied, 1)
        while remaining != NONE:
            rank, remaining = lowest(remaining, word)
            weight = left & mask
            excess = float((left >> table.shift) * node_weight - node_sum * weight)
            gain = excess * excess / max(weight * (node_weight - weight), 1)
            best = max(best, (np.float64(gain).view(np.int64) & ~mask) | np.int64(rank))
            left += bins[rank]
            bins[rank] = occupied[rank] = 0
            n_values += 1
    return best if n_values > 1 else NO_SPLIT


@step
def _is_worth_splitting(table: RankedData, tree: Tree, node: Any) -> bool:
    if (node["stop"] - node["start"] < table.min_samples_split) | (node["first"] == node["last"]):
        return False
    k, y = np.int64(node["start"]) + 1, table.y[tree.rows[node["start"]]]
    while k < node["stop"] and table.y[tree.rows[k]] == y:
        k += 1
    return k < node["stop"]


@step
def _choose_split(table: RankedData, tree: Tree, node: Any, has_candidate: bool) -> tuple[int, int]:
    """Try `max_features` random columns, and more while all are constant. The first wins ties."""
    n_columns = len(table.ranks)
    table.rng[0] = node["seed"]
    # A stored shuffle is quicker than a new one, and turning it gives all columns equal chances.
    shuffle = table.shuffles[np.uint64(random_below(table.rng, len(table.shuffles)))]
    turn = random_below(table.rng, n_columns)
    best_column, best, bar = 0, NO_SPLIT, _NOT_DRAWN
    for k in range(n_columns):
        if (k >= table.max_features) & (best != NO_SPLIT):
            break
        column = shuffle[k] + turn
        column -= n_columns * (column >= n_columns)
        if not has_candidate and column == n_columns - 1:
            bar = gain_of(table, best)
            continue
        split = best_split(table, tree, node, column)
        is_better = gain_of(table, split) > gain_of(table, best)
        best_column, best = (column if is_better else best_column), (split if is_better else best)
        if k < table.max_features:
            bar = max(bar, gain_of(table, split) - 1)
    node["bar"] = bar
    return best_column, best


@step
def _divide(table: RankedData, tree: Tree, node: Any, left: Any, column: Any, split: int) -> None:
    """Partition the node's rows. It becomes its right child."""
    rows, ranks, levels = tree.rows, table.ranks[column], table.levels[column]
    above = split & _low_bits(table)
    middle, below, load = np.uint64(node["start"]), 0, 0
    for k in range(node["start"], node["stop"]):
        row = rows[k]
        goes_left = np.int64(ranks[row] < above)
        rows[k], rows[middle] = rows[middle], row
        middle += np.uint64(goes_left)
        below = max(below, ranks[row] * goes_left)
        load += tree.loads[row] * goes_left
    left["start"], left["stop"], left["load"] = node["start"], middle, load
    node["start"], node["load"] = middle, node["load"] - load

    threshold = (levels[np.uint64(below)] + levels[np.uint64(above)]) / 2
    middle = np.uint64(node["first"])
    for k in range(node["first"], node["last"]):
        row = rows[k]
        rows[k], rows[middle] = rows[middle], row
        middle += np.uint64(levels[ranks[row]] <= threshold)
    left["first"], left["last"] = node["first"], middle
    node["first"] = middle

    table.rng[0] = ~node["seed"]
    left["seed"], node["seed"] = random_word(table.rng), random_word(table.rng)
