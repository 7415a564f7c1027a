"""Many trees as one table of nodes, in which GP-GOMEA and standard GP store a population.

Trees may share subtrees, and those of standard GP share most of their nodes. In a search's own
arrays a node is known by its place.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpq.engine._resuming import COLUMN, NUMBER, State, checked, require
from gpq.engine.expression._program import Node, Program, fold, without_scaling
from gpq.engine.kernels._primitives import (
    CONSTANT,
    FIRST_COLUMN,
    FUNCTIONS,
    Primitives,
    arities,
    operator_of,
    symbol_of,
)

_BEFORE_DIVISOR = operator_of(symbol_of("aq")).before_operands[1]


class Trees(NamedTuple):
    symbols: np.ndarray
    constants: np.ndarray
    operands: np.ndarray  # (nodes, 2): rows of this table, or -1 for none
    roots: np.ndarray


def _has_operands(symbols: np.ndarray) -> np.ndarray:
    return arities(symbols)[:, None] > np.arange(2)


def collect(
    roots: np.ndarray,
    read: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    operand_places: Callable[[np.ndarray], np.ndarray],
    key: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Trees:
    """The trees at these places. `read` gives symbols and constants; one `key` is one subtree."""
    levels = [roots]
    while len(level := levels[-1]):
        level = level[np.unique(key(level), return_index=True)[1]]
        levels.append(operand_places(level)[_has_operands(read(level)[0])])
    places = np.concatenate(levels)
    keys, first = np.unique(key(places), return_index=True)
    symbols, constants = read(places[first])
    operands, used = np.full((len(keys), 2), -1), _has_operands(symbols)
    operands[used] = np.searchsorted(keys, key(operand_places(places[first])[used]))
    constants = np.where(symbols == CONSTANT, constants, 0.0)
    return Trees(symbols, constants, operands, np.searchsorted(keys, key(roots)))


def levels(
    trees: Trees, places: np.ndarray, operand_places: Callable[..., np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The nodes of each depth and their places, with the roots at `places`. For finite trees."""
    nodes = trees.roots
    while len(nodes):
        yield nodes, places
        used = trees.operands[nodes] >= 0
        nodes, places = trees.operands[nodes][used], operand_places(places, nodes)[used]


def subtree_lengths(trees: Trees, primitives: Primitives, height: int) -> np.ndarray:
    """Infinite for one that is too high or has another function. Row -1, for no operand, has 0."""
    is_allowed = (trees.symbols >= CONSTANT) | np.isin(trees.symbols, primitives.functions)
    own, (left, right) = np.where(is_allowed, 1, np.inf), trees.operands.T
    lengths = np.append(np.full(len(own), np.inf), 0)
    for _ in range(height + 1):
        lengths[:-1] = own + lengths[left] + lengths[right]
    return lengths


def with_programs(
    trees: Trees, programs: Iterable[Program], functions: Sequence[str], n_ahead: int
) -> Trees:
    """With these formulas less their linear scaling, of which `n_ahead` go before the trees."""
    rows: list[tuple[int, float, int, int]] = []

    def add(node: Node, left: int = -1, right: int = -1) -> int:
        rows.append((symbol_of(node), node if isinstance(node, float) else 0.0, left, right))
        return len(trees.symbols) + len(rows) - 1

    terms = filter(None, map(without_scaling, programs))
    roots = [fold(_with_quotients(term) if "aq" in functions else term, add) for term in terms]
    table, roots_ = np.reshape(rows, (-1, 4)), np.array(roots, np.int64)
    return Trees(
        np.r_[trees.symbols, table[:, 0].astype(int)],
        np.r_[trees.constants, table[:, 1]],
        np.r_[trees.operands, table[:, 2:].astype(int)],
        np.r_[roots_[:n_ahead], trees.roots, roots_[n_ahead:]],
    )


def _with_quotients(program: Program) -> Program:
    """With aq(a, b) where a formula prints a/sqrt(1 + b**2)."""

    def visit(node: Node, left: Program = (), right: Program = ()) -> Program:
        if node == "div" and right[: len(_BEFORE_DIVISOR)] == _BEFORE_DIVISOR:
            node, right = "aq", right[len(_BEFORE_DIVISOR) :]
        return (node, *left, *right)

    return fold(program, visit)


def saved_trees(trees: Trees) -> State:
    """Later releases read this, so it has operators by name and columns by position."""
    symbols = trees.symbols.astype(np.int64)
    kinds = np.select([symbols < CONSTANT, symbols == CONSTANT], [symbols, NUMBER], COLUMN)
    return {
        "operators": list(FUNCTIONS),
        "kinds": kinds.astype(np.int8),
        "values": np.where(kinds == COLUMN, symbols - FIRST_COLUMN, trees.constants),
        "operands": trees.operands.astype(np.int32),
        "roots": trees.roots.astype(np.int32),
    }


def restored_trees(state: State, n_columns: int) -> Trees:
    """Within `restoring`. Only `subtree_lengths` rules out cycles."""
    n = len(state["kinds"])
    kinds, values = checked(state["kinds"], np.int8, n), checked(state["values"], np.float64, n)
    operands = checked(state["operands"], np.int32, n, 2)
    roots = checked(state["roots"], np.int32, len(state["roots"]))
    require(np.isfinite(values) & (kinds >= NUMBER) & (kinds < len(state["operators"])))
    require(np.isin(values[kinds == COLUMN], np.arange(n_columns)))
    symbols = np.array([*map(FUNCTIONS.index, state["operators"]), CONSTANT, FIRST_COLUMN])[kinds]
    symbols[kinds == COLUMN] += values[kinds == COLUMN].astype(int)
    require(np.where(_has_operands(symbols), (operands >= 0) & (operands < n), operands == -1))
    require((roots >= 0) & (roots < n))
    return Trees(symbols, np.where(kinds == NUMBER, values, 0.0), operands, roots)


NO_TREES = Trees(np.zeros(0, int), np.zeros(0), np.zeros((0, 2), int), np.zeros(0, int))
