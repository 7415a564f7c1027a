"""The code that computes a trial, which is the cached tree with some genes changed.

The outputs of one tree's nodes are cached, and a trial computes only the nodes that changed and
those above them. It writes to spare values and columns, so rejecting it costs nothing.

Trees are too varied for the CPU to predict branches on them, so this works on masks where it can.
"""

from typing import Any, NamedTuple

import numpy as np

from gpq.engine.gomea._templates import (
    FIRST_CONSTANT,
    NONE,
    WORD,
    bit,
    blank_trees,
    constant_of,
    constants,
    contains,
    count_nodes,
    highest,
    lowest,
    word_of,
)
from gpq.engine.kernels._compilation import any_int, kernel, step
from gpq.engine.kernels._machine import Machine, build_machine, emit, set_column, set_constant
from gpq.engine.kernels._primitives import FIRST_COLUMN, Primitives, arity, is_operator
from gpq.engine.kernels._scaled_error import LARGEST_BLOCK


class TreeCache(NamedTuple):
    """The machine's values are the cached tree's nodes, the trial's nodes, and the columns."""

    machine: Machine
    n_nodes: int
    primitives: Primitives
    trial: np.ndarray
    cached: np.ndarray  # mask: the active nodes of the cached tree
    changed: np.ndarray  # mask: the genes in which the trial differs from it
    active: np.ndarray  # mask: the active nodes of the trial
    stale: np.ndarray  # mask: those of them whose outputs are not cached
    node_columns: np.ndarray  # where each inner node keeps its output
    spare_columns: np.ndarray  # where each instruction of a trial writes
    code_length: np.ndarray  # one number
    keeps_outputs: bool  # else a trial starts from its leaves, and each block overwrites the last


def build_tree_cache(
    X: np.ndarray,
    order: np.ndarray,
    height: int,
    primitives: Primitives,
    *,
    has_singles: bool = False,
    keeps_outputs: bool = True,
) -> TreeCache:
    n_nodes = count_nodes(height)
    machine, columns = build_machine(
        X, order, n_values=2 * n_nodes + X.shape[1], n_outputs=n_nodes - 1, has_singles=has_singles
    )
    _set_columns(machine, 2 * n_nodes)
    trial = blank_trees(1, height)[0]
    cached, changed, active, stale = np.zeros((4, len(trial) // WORD), np.uint64)
    return TreeCache(
        machine=machine,
        n_nodes=n_nodes,
        primitives=primitives,
        trial=trial,
        cached=cached,
        changed=changed,
        active=active,
        stale=stale,
        node_columns=columns[: n_nodes // 2],
        spare_columns=columns[n_nodes // 2 :],
        code_length=np.zeros(1, np.int64),
        keeps_outputs=keeps_outputs,
    )


@kernel
def _set_columns(machine: Machine, first: int) -> None:
    for column in range(len(machine.ranges)):
        set_column(machine, first + column, FIRST_COLUMN + column)


@step
def clear(cache: TreeCache) -> None:
    """Forget the cached tree, so that the next trial computes its tree whole."""
    for word in range(len(cache.cached)):
        cache.cached[word] = NONE


@step
def plan(cache: TreeCache, n_words: int) -> bool:
    """Write the code of the trial. False if the intervals say that it may be undefined."""
    machine, symbols = cache.machine, cache.trial
    _list_stale(cache, n_words)
    for at in range(np.uint64(n_instructions(cache))):
        result = machine.code[at]["result"]
        node = result - cache.n_nodes
        symbol = symbols[np.uint64(node)]
        operands = _value(cache, 2 * node + 1), _value(cache, 2 * node + arity(symbol)), result
        if not emit(machine, at, symbol, operands, cache.spare_columns[at]):
            return False
        if not cache.keeps_outputs:
            machine.values[result]["rows"] = LARGEST_BLOCK - 1
    if _is_column(symbols[0]):
        set_column(machine, cache.n_nodes, symbols[0])
    return True


@step
def _list_stale(cache: TreeCache, n_words: int) -> None:
    """Find the stale nodes, and give each operator among them an instruction, children first."""
    stale, trial, length = cache.stale, cache.trial, 0
    for word in range(n_words):
        kept = cache.cached[word] & ~cache.changed[word] if cache.keeps_outputs else NONE
        stale[word] = cache.active[word] & ~kept
        _set_constants(cache, word, cache.n_nodes)
    for word in range(n_words - 1, -1, -1):
        waiting = stale[word]
        while waiting != NONE:
            node = highest(waiting, word)
            parent = max(node - 1, 0) >> 1
            stale[word_of(parent)] |= bit(parent)
            # Only the first word holds both a node and its parent.
            waiting = (waiting | (NONE if word else bit(parent))) & ~bit(node)
            cache.machine.code[np.uint64(length)]["result"] = cache.n_nodes + node
            length += is_operator(trial[np.uint64(node)])
    cache.code_length[0] = length


@step
def _set_constants(cache: TreeCache, word: int, first_value: int) -> None:
    waiting = cache.stale[word] & constants(word, cache.trial)
    while waiting != NONE:
        node, waiting = lowest(waiting, word)
        set_constant(
            cache.machine,
            first_value + any_int(node),
            constant_of(cache.trial[node], cache.primitives),
        )


@step
def _value(cache: TreeCache, node: int) -> int:
    """The machine's value for an active node of the trial."""
    symbol = any_int(cache.trial[np.uint64(node)])
    own = node + cache.n_nodes * contains(cache.stale, node)
    return own + (2 * cache.n_nodes + symbol - FIRST_COLUMN - own) * _is_column(symbol)


@step
def _is_column(gene: int) -> bool:
    return (gene >= FIRST_COLUMN) & (gene < FIRST_CONSTANT)


@step
def trial_output(cache: TreeCache) -> Any:
    """The machine's value for the root of the trial."""
    return cache.machine.values[np.uint64(cache.n_nodes)]


@step
def n_instructions(cache: TreeCache) -> int:
    return cache.code_length[0]


@step
def accept(cache: TreeCache) -> None:
    """Make the trial, which must have run on all rows, the cached tree."""
    values = cache.machine.values
    values[0] = trial_output(cache)
    for at in range(n_instructions(cache)):
        result = cache.machine.code[at]["result"]
        node = np.uint64(result - cache.n_nodes)
        values[node] = values[result]
        if cache.keeps_outputs:
            spare = cache.spare_columns[at]
            cache.spare_columns[at] = cache.node_columns[node]
            cache.node_columns[node] = spare
    for word in range(len(cache.cached)):
        _set_constants(cache, word, any_int(0))
        cache.cached[word] = cache.active[word]
