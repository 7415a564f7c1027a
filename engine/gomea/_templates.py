"""Full binary template trees in heap order: node i has the children 2i + 1 and 2i + 2.

A unary operator leaves its right subtree unused, and a terminal both: those nodes are introns.
Sets of positions are bit masks of 64-bit words.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from gpq.engine._errors import InputError
from gpq.engine.expression._program import Program
from gpq.engine.kernels._compilation import Index, step
from gpq.engine.kernels._machine import aligned_zeros
from gpq.engine.kernels._primitives import (
    FIRST_COLUMN,
    SYMBOL,
    Primitives,
    arity_of,
    random_below,
    random_function,
    random_terminal,
    subprogram,
)
from gpq.engine.kernels._simd import splat

WORD = 64
NONE = np.uint64(0)
_ONE = np.uint64(1)
_SYMBOLS = ir.VectorType(ir.IntType(16), WORD)
_FLAGS = ir.VectorType(ir.IntType(1), WORD)


def pack(members: np.ndarray) -> np.ndarray:
    """(sets, positions) booleans → (sets, words) masks."""
    padded = np.pad(members, [(0, 0), (0, -members.shape[1] % WORD)])
    return np.packbits(padded, axis=1, bitorder="little").view("<u8")


@step
def bit(position: int) -> Any:
    """The position's bit within its word."""
    return _ONE << np.uint64(position & (WORD - 1))


@step
def word_of(position: int) -> Any:
    return np.uint64(position) >> np.uint64(6)


@step
def contains(mask: np.ndarray, position: int) -> bool:
    return (mask[word_of(position)] & bit(position)) != NONE


@step
def lowest(bits: Any, word: int) -> Any:
    """The first position in a word, and the word without it."""
    return np.uint64(word * WORD) + trailing_zeros(bits), bits & (bits - _ONE)


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any, which: int) -> Any:
    """Emit the address of a word of symbols, for arguments that start (word, symbols, ...)."""
    array = context.make_array(signature.args[which])(context, builder, arguments[which])
    word = context.cast(builder, arguments[0], signature.args[0], types.intp)
    return builder.gep(builder.bitcast(array.data, _SYMBOLS.as_pointer()), [word])


@intrinsic
def differing(_: Any, word: Any, symbols: Any, others: Any) -> Any:
    """The positions in a word at which two trees' symbols differ."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = (_word_pointer(context, builder, signature, arguments, i) for i in (1, 2))
        a, b = (builder.load(pointer, align=2) for pointer in pointers)
        return builder.bitcast(builder.icmp_unsigned("!=", a, b), ir.IntType(WORD))

    return types.uint64(word, symbols, others), generate


@intrinsic
def holding(_: Any, word: Any, symbols: Any, symbol: Any) -> Any:
    """The positions in a word that hold the symbol."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = builder.load(_word_pointer(context, builder, signature, arguments, 1), align=2)
        wanted = context.cast(builder, arguments[2], signature.args[2], types.uint16)
        equal = builder.icmp_unsigned("==", found, splat(builder, wanted, WORD))
        return builder.bitcast(equal, ir.IntType(WORD))

    return types.uint64(word, symbols, symbol), generate


@intrinsic
def copy_symbols(_: Any, word: Any, symbols: Any, source: Any, bits: Any) -> Any:
    """Overwrite the given positions in a word with the source's symbols."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old, new = (_word_pointer(context, builder, signature, arguments, i) for i in (1, 2))
        chosen = builder.bitcast(arguments[3], _FLAGS)
        mixed = builder.select(chosen, builder.load(new, align=2), builder.load(old, align=2))
        builder.store(mixed, old, align=2)

    return types.void(word, symbols, source, bits), generate


@intrinsic
def prefetch(_: Any, genes: Any, position: Any) -> Any:
    """Start loading a gene into the cache. A position past the end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        pointer = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
        read, keep, data = map(cgutils.int32_t, (0, 3, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, read, keep, data])

    return types.void(genes, position), generate


MAX_HEIGHT = 10
_MAX_GENES = 2**25  # about 1 GB with donors and linkage
_MIN_INITIAL_HEIGHT = 2


class Trees(NamedTuple):
    """One tree, or with a leading axis several. Positions are padded to whole mask words."""

    symbols: np.ndarray
    constants: np.ndarray  # meaningful where the symbol is CONSTANT


def count_nodes(height: int) -> int:
    return 2 ** (height + 1) - 1


def check_population(size: int, height: int) -> None:
    largest = _MAX_GENES // max(count_nodes(height) + 1, WORD)
    if size > largest:
        raise InputError(
            f"'population_size' is {size:,}; at height {height} it can be at most {largest:,}."
        )


def blank_trees(count: int, height: int) -> Trees:
    shape = count, max(count_nodes(height) + 1, WORD)
    symbols = aligned_zeros(shape, SYMBOL)
    symbols[:] = FIRST_COLUMN
    return Trees(symbols, aligned_zeros(shape))


def subtree_members(height: int) -> np.ndarray:
    """[i, j] tells whether node j is node i or lies below it."""
    members = np.eye(count_nodes(height), dtype=bool)
    for node in range(len(members) - 1, 0, -1):
        members[(node - 1) // 2] |= members[node]
    return members


def subtree_masks(height: int) -> np.ndarray:
    """Each node's subtree, followed by empty ones for the children that leaves lack."""
    return pack(np.pad(subtree_members(height), [(0, count_nodes(height) + 1), (0, 0)]))


def active_program(symbols: np.ndarray, constants: np.ndarray, node: int = 0) -> Program:
    """A tree without its introns."""
    symbol = int(symbols[node])
    children = range(2 * node + 1, 2 * node + 1 + arity_of(symbol))
    return subprogram(
        symbol, constants[node], *(active_program(symbols, constants, c) for c in children)
    )


@step
def tree_at(trees: Trees, index: Index) -> Trees:
    return Trees(trees.symbols[np.uint64(index)], trees.constants[np.uint64(index)])


@step
def copy_tree(tree: Trees, source: Trees) -> None:
    for node in range(len(tree.symbols)):
        tree.symbols[node] = source.symbols[node]
        tree.constants[node] = source.constants[node]


@step
def draw_half_and_half(tree: Trees, height: int, primitives: Primitives, rng: np.ndarray) -> None:
    """Koza's ramped half-and-half: a full or a grown tree of a random height, amid introns."""
    lowest = min(_MIN_INITIAL_HEIGHT, height)
    drawn_height = lowest + random_below(rng, height - lowest + 1)
    full = random_below(rng, 2) == 0
    for depth in range(height + 1):
        first = (1 << depth) - 1
        for node in range(first, 2 * first + 1):
            is_function = random_below(rng, 2) == 0
            # A grown tree reaches the least height along its leftmost branch, which is active.
            is_function |= (depth < drawn_height) & (full | ((node == first) & (depth < lowest)))
            if is_function & (depth != drawn_height) & (depth != height):
                tree.symbols[node] = random_function(primitives, rng)
            else:
                tree.symbols[node], tree.constants[node] = random_terminal(primitives, rng)
