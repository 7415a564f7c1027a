"""Full binary template trees in heap order: node i has the children 2i + 1 and 2i + 2.

A unary operator leaves its right subtree unused, and a terminal both: those nodes are introns.
A tree is an array of 32-bit genes, padded to whole words. A gene is a symbol, or has its top bit
set and is a constant: the other bits give its place in the range of constants.
Sets of positions are bit masks of 64-bit words.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numba.extending import intrinsic

from gpq.engine._errors import InputError
from gpq.engine.expression._program import Program
from gpq.engine.kernels._compilation import step
from gpq.engine.kernels._machine import aligned_zeros
from gpq.engine.kernels._primitives import (
    CONSTANT,
    FIRST_COLUMN,
    FUNCTIONS,
    Primitives,
    arity_of,
    random_below,
    random_function,
    subprogram,
)
from gpq.engine.kernels._simd import splat

WORD = 64
NONE = np.uint64(0)
_ONE = np.uint64(1)
GENE = np.uint32
FIRST_CONSTANT = 2**31
_FLAGS = ir.VectorType(ir.IntType(1), WORD)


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


@step
def highest(bits: Any, word: int) -> Any:
    """The last position in a word."""
    return word * WORD + WORD - 1 - np.int64(leading_zeros(bits))


def _word_pointer(context: Any, builder: Any, signature: Any, arguments: Any, which: int) -> Any:
    """Emit the address of a word of an array, for arguments that start (word, array, ...)."""
    array = context.make_array(signature.args[which])(context, builder, arguments[which])
    word = context.cast(builder, arguments[0], signature.args[0], types.intp)
    kind = ir.VectorType(context.get_value_type(signature.args[which].dtype), WORD)
    return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [word])


def _load_word(context: Any, builder: Any, signature: Any, arguments: Any, which: int) -> Any:
    return builder.load(_word_pointer(context, builder, signature, arguments, which), align=2)


@intrinsic
def differing(_: Any, word: Any, genes: Any, others: Any) -> Any:
    """The positions in a word at which two trees differ."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_load_word(context, builder, signature, arguments, i) for i in (1, 2))
        return builder.bitcast(builder.icmp_unsigned("!=", a, b), ir.IntType(WORD))

    return types.uint64(word, genes, others), generate


@intrinsic
def holding(_: Any, word: Any, values: Any, value: Any) -> Any:
    """The positions in a word that hold the value."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = _load_word(context, builder, signature, arguments, 1)
        wanted = context.cast(builder, arguments[2], value, values.dtype)
        equal = builder.icmp_unsigned("==", found, splat(builder, wanted, WORD))
        return builder.bitcast(equal, ir.IntType(WORD))

    return types.uint64(word, values, value), generate


def _finder(symbols: Sequence[int]) -> Any:
    """A function that gives the positions in a word that hold any of these rising symbols."""
    runs = np.split(symbols, np.flatnonzero(np.diff(symbols) > 1) + 1)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = _load_word(context, builder, signature, arguments, 1)
        offsets = ((builder.sub(found, found.type(int(run[0]))), len(run)) for run in runs)
        in_runs = (builder.icmp_unsigned("<", offset, found.type(n)) for offset, n in offsets)
        return builder.bitcast(functools.reduce(builder.or_, in_runs), ir.IntType(WORD))

    return intrinsic(lambda _, word, genes: (types.uint64(word, genes), generate))


operators = _finder(range(len(FUNCTIONS)))
_binary_operators = _finder([symbol for symbol in range(len(FUNCTIONS)) if arity_of(symbol) == 2])


@intrinsic
def constants(_: Any, word: Any, genes: Any) -> Any:
    """The positions in a word that hold constants."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = _load_word(context, builder, signature, arguments, 1)
        return builder.bitcast(builder.icmp_signed("<", found, found.type(0)), ir.IntType(WORD))

    return types.uint64(word, genes), generate


@intrinsic
def merge(_: Any, word: Any, into: Any, genes: Any, others: Any, bits: Any) -> Any:
    """Write a word of `genes`, with the `others` at the given positions."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        old, new = (_load_word(context, builder, signature, arguments, i) for i in (2, 3))
        mixed = builder.select(builder.bitcast(arguments[4], _FLAGS), new, old)
        builder.store(mixed, _word_pointer(context, builder, signature, arguments, 1), align=4)

    return types.void(word, into, genes, others, bits), generate


@intrinsic
def weighted_sum(_: Any, word: Any, genes: Any, weights: Any, bits: Any) -> Any:
    """Σ weight·gene modulo 2³², over the given positions in a word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found, factors = (_load_word(context, builder, signature, arguments, i) for i in (1, 2))
        kept = builder.select(builder.bitcast(arguments[3], _FLAGS), found, found.type(None))
        kind = ir.FunctionType(found.type.element, [found.type])
        add = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.add.v64i32")
        return builder.call(add, [builder.mul(kept, factors)])

    return types.uint32(word, genes, weights, bits), generate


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
_MAX_GENES = 2**25  # under 1 GB with donors and linkage
_MIN_INITIAL_HEIGHT = 2


def count_nodes(height: int) -> int:
    return 2 ** (height + 1) - 1


def check_population(size: int, height: int) -> None:
    largest = _MAX_GENES // max(count_nodes(height) + 1, WORD)
    if size > largest:
        raise InputError(
            f"'population_size' is {size:,}; at height {height} it can be at most {largest:,}."
        )


def blank_trees(count: int, height: int) -> np.ndarray:
    trees = aligned_zeros((count, max(count_nodes(height) + 1, WORD)), GENE)
    trees[:] = FIRST_COLUMN
    return trees


def subtree_members(height: int) -> np.ndarray:
    """[i, j] tells whether node j is node i or lies below it."""
    members = np.eye(count_nodes(height), dtype=bool)
    for node in range(len(members) - 1, 0, -1):
        members[(node - 1) // 2] |= members[node]
    return members


@step
def find_active(tree: np.ndarray, active: np.ndarray, n_words: int) -> None:
    """Set the mask of the nodes that are no introns."""
    used = _children(operators(0, tree), _binary_operators(0, tree))
    children = NONE
    for _ in range(5):  # the levels below the root that the first word holds in full
        parents = children << _ONE | _ONE
        children = used & _children(parents, parents)
    active[0] = children << _ONE | _ONE
    # Each half of a word has its children in one word, moved up by a position.
    for word in range(n_words if n_words > 1 else 0):
        above, half = word // 2, np.uint64(word % 2 * WORD // 2)
        left = (active[above] & operators(above, tree)) >> half
        right = (active[above] & _binary_operators(above, tree)) >> half
        carried = children >> np.uint64(WORD - 1) if word else _ONE
        children = _children(left, right)
        active[word] = children << _ONE | carried


@step
def _children(left: Any, right: Any) -> Any:
    """Interleave two sets of the first 32 positions: bit i of `left` goes to 2i."""
    return _spread(left) | _spread(right) << _ONE


@step
def _spread(bits: Any) -> Any:
    bits &= np.uint64(0xFFFFFFFF)
    bits = (bits | bits << np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    bits = (bits | bits << np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    bits = (bits | bits << np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
    bits = (bits | bits << np.uint64(2)) & np.uint64(0x3333333333333333)
    return (bits | bits << _ONE) & np.uint64(0x5555555555555555)


def constant_in_range(gene: Any, primitives: Primitives) -> Any:
    share = gene / FIRST_CONSTANT - 1
    return (1 - share) * primitives.lowest_constant + share * primitives.highest_constant


constant_of = step(constant_in_range)


def active_program(tree: np.ndarray, primitives: Primitives, node: int = 0) -> Program:
    """A tree without its introns."""
    gene = int(tree[node])
    if gene >= FIRST_CONSTANT:
        return (constant_in_range(gene, primitives),)
    children = range(2 * node + 1, 2 * node + 1 + arity_of(gene))
    return subprogram(gene, 0.0, *(active_program(tree, primitives, c) for c in children))


@step
def copy_tree(into: np.ndarray, tree: np.ndarray) -> None:
    for word in range(len(tree) // WORD):
        merge(word, into, tree, tree, NONE)


@step
def draw_terminal(primitives: Primitives, rng: np.ndarray) -> int:
    """The ephemeral constant is as likely as any one column."""
    symbol = CONSTANT + random_below(rng, primitives.n_columns + 1)
    return FIRST_CONSTANT + random_below(rng, FIRST_CONSTANT) if symbol == CONSTANT else symbol


@step
def draw_half_and_half(
    tree: np.ndarray, height: int, primitives: Primitives, rng: np.ndarray
) -> None:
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
                tree[node] = random_function(primitives, rng)
            else:
                tree[node] = draw_terminal(primitives, rng)
