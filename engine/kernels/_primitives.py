"""The integer symbols for a formula's nodes, and random numbers (SplitMix64) to draw them with.

Only this module knows how symbols are numbered. Others ask `OP.add`, `is_operator` or `arity`.
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import OPERATORS, Operator
from gpq.engine.expression._program import Node, Program, Variable
from gpq.engine.kernels._compilation import step

FUNCTIONS = tuple(OPERATORS)
PAPER_FUNCTIONS = ("add", "sub", "mul", "div", "square", "exp", "log")

_Opcodes = namedtuple("_Opcodes", FUNCTIONS)  # type: ignore[misc]
OP: Any = _Opcodes._make(range(len(FUNCTIONS)))  # each operator's symbol, by its name
MOST_DEFINED = 8  # operators of the user's. Each has a symbol for one operand, and one for two
FIRST_DEFINED = len(FUNCTIONS)
N_OPERATORS = FIRST_DEFINED + 2 * MOST_DEFINED
CONSTANT = N_OPERATORS
FIRST_COLUMN = CONSTANT + 1  # column j is FIRST_COLUMN + j
SYMBOL = np.uint16
MAX_COLUMNS = 60_000
LARGEST_PRINTED_SIZE = max(operator.size for operator in OPERATORS.values())


def _tabulated(
    trait: Callable[[Operator], int], of_terminals: int, of_defined: tuple[int, int] = (0, 0)
) -> np.ndarray:
    """A trait for kernels to look up by `_row`."""
    return np.array(
        [*map(trait, OPERATORS.values()), *of_defined * MOST_DEFINED, of_terminals], np.int64
    )


_ARITIES = _tabulated(lambda operator: operator.arity, 0, (1, 2))
_SIZES = _tabulated(lambda operator: operator.size, 1)
_HAS_RATE = _tabulated(lambda operator: operator.has_rate, False, (True, True))
_DERIVATIVES = np.array([operator.derivative for operator in OPERATORS.values()])
_OSCILLATES = _tabulated(lambda operator: operator.oscillates, False)


@step
def _row(symbol: int) -> np.uint64:
    return np.uint64(min(symbol, N_OPERATORS))


@step
def is_operator(symbol: int) -> bool:
    return symbol < N_OPERATORS


@step
def is_call(symbol: int) -> bool:
    """Whether it is an operator of the user's."""
    return FIRST_DEFINED <= symbol < N_OPERATORS


@step
def definition_number(symbol: int) -> int:
    return (symbol - FIRST_DEFINED) // 2


def defined_symbol(number: int, arity: int) -> int:
    return FIRST_DEFINED + 2 * number + arity - 1


@step
def is_column(symbol: int) -> bool:
    return symbol >= FIRST_COLUMN


_FIRST_RELEASED = FUNCTIONS.index("atan") + 1


@step
def lasting_number(symbol: int) -> int:
    """One that a new operator leaves as it is, so that hashes and seeded results stay the same."""
    if symbol >= CONSTANT:
        return symbol - CONSTANT + _FIRST_RELEASED
    return symbol if symbol < _FIRST_RELEASED else -symbol


@step
def arity(symbol: int) -> int:
    return _ARITIES[_row(symbol)]


@step
def printed_size(symbol: int) -> int:
    return _SIZES[_row(symbol)]


@step
def has_rate(symbol: int) -> bool:
    return _HAS_RATE[_row(symbol)] != 0


@step
def oscillates(symbol: int) -> bool:
    return _OSCILLATES[_row(symbol)] != 0


@step
def derivative_bounds(operator: int) -> tuple[float, float]:
    return _DERIVATIVES[operator, 0], _DERIVATIVES[operator, 1]


def function_symbols(names: Sequence[str]) -> np.ndarray:
    """The symbols of the named functions, whatever their order."""
    unknown = [name for name in names if name not in FUNCTIONS]
    if unknown or not names:
        found = f"has {unknown[0]!r}" if unknown else "is empty"
        raise InputError(f"'functions' {found}. Choose from {', '.join(FUNCTIONS)}.")
    return np.array(sorted({FUNCTIONS.index(name) for name in names}), dtype=SYMBOL)


def operator_of(symbol: int) -> Operator:
    return OPERATORS[FUNCTIONS[symbol]]


def symbol_of(node: Node) -> int:
    if isinstance(node, Variable):
        return FIRST_COLUMN + node.position
    return FUNCTIONS.index(node) if isinstance(node, str) else CONSTANT


def arity_of(symbol: int) -> int:
    """`arity`, for Python."""
    return int(_ARITIES[min(symbol, N_OPERATORS)])


def arities(symbols: np.ndarray) -> np.ndarray:
    return _ARITIES[np.minimum(symbols, N_OPERATORS)]


def subprogram(symbol: int, constant: float, *children: Program) -> Program:
    """The prefix program of one node over its children's programs."""
    if symbol == CONSTANT:
        return (float(constant),)
    if symbol >= FIRST_COLUMN:
        return (Variable(int(symbol) - FIRST_COLUMN),)
    parts = zip(operator_of(symbol).before_operands, children, strict=True)
    return tuple(node for before, child in parts for node in (*before, *child))


_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIX = np.uint64(0x94D049BB133111EB)


def seeded_state(random_state: Any) -> np.ndarray:
    """A generator's state, from anything that scikit-learn takes as `random_state`."""
    return check_random_state(random_state).randint(2**63, size=1, dtype=np.uint64)


@step
def random_word(rng: np.ndarray) -> np.uint64:
    rng[0] += _INCREMENT
    word = rng[0]
    word = (word ^ (word >> np.uint64(30))) * _FIRST_MIX
    word = (word ^ (word >> np.uint64(27))) * _SECOND_MIX
    return word ^ (word >> np.uint64(31))


@step
def random_below(rng: np.ndarray, limit: int) -> Any:
    """An integer in [0, limit), for a limit below 2³²."""
    return np.int64(((random_word(rng) >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@step
def one_in(rng: np.ndarray, n: int) -> bool:
    """True with a chance of 1/n."""
    return random_below(rng, n) == 0


@step
def random_fraction(rng: np.ndarray) -> Any:
    """A float in [0, 1)."""
    return np.int64(random_word(rng) >> np.uint64(11)) * 2.0**-53


class Primitives(NamedTuple):
    functions: np.ndarray
    n_columns: int
    lowest_constant: float
    highest_constant: float


def primitives_for(X: np.ndarray, functions: Sequence[str]) -> Primitives:
    """Constants come from the range of all of X, as in the paper."""
    return Primitives(function_symbols(functions), X.shape[1], float(X.min()), float(X.max()))


@step
def random_function(primitives: Primitives, rng: np.ndarray) -> Any:
    return primitives.functions[random_below(rng, len(primitives.functions))]


@step
def random_terminal(primitives: Primitives, rng: np.ndarray) -> tuple[Any, float]:
    """A symbol and its constant. The ephemeral constant is as likely as any one column."""
    symbol = CONSTANT + random_below(rng, primitives.n_columns + 1)
    if symbol != CONSTANT:
        return symbol, 0.0
    share = random_fraction(rng)
    return symbol, (1 - share) * primitives.lowest_constant + share * primitives.highest_constant
