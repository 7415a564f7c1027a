"""The terms that a rate may have: products of powers, and the rate laws that have names."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations, combinations_with_replacement, product
from typing import NamedTuple, Self

import numpy as np

from gpq.engine.expression._parsing import parse
from gpq.engine.expression._program import (
    Node,
    Program,
    Variable,
    columns_of,
    simplified,
    substituted,
)
from gpq.engine.symbolic._constant_fit import Places
from gpq.engine.symbolic._law_prior import Prior, exponent_bases, number_nats, round_nats
from gpq.engine.symbolic._named_forms import COMMON_NATS


@dataclass(frozen=True)
class Term:
    """Without its weight. Its other constants are fitted if they are `free`."""

    program: Program
    nats: float
    free: Places = ()
    is_positive: tuple[bool, ...] = ()  # for each of `free`
    # Its column and letters. Terms that agree in those, as x/(K + x) and 1/(K + x) do, are akin.
    kin: tuple[int | str, ...] = ()

    @cached_property
    def shape(self) -> tuple[Node | None, ...]:
        """Terms of one shape share their constants, in whichever equation they are."""
        places = {place for places in self.free for place in places}
        return tuple(None if at in places else node for at, node in enumerate(self.program))

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return columns_of(self.program)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is a product of whole powers, as in the law of mass action."""
        operators = {node for node in self.program if isinstance(node, str)}
        numbers = [node for node in self.program if isinstance(node, float)]
        is_whole = all(number > 0 and number.is_integer() for number in numbers)
        return not self.free and is_whole and operators <= {"mul", "square", "pow"}

    @property
    def values(self) -> list[float]:
        return [float(self.program[places[0]]) for places in self.free]  # type: ignore[arg-type]

    def at(self, values: Sequence[float]) -> Self:
        nodes = list(self.program)
        for value, places in zip(values, self.free, strict=True):
            for place in places:
                nodes[place] = float(value)
        return replace(self, program=tuple(nodes))

    def fixing(self, k: int, value: float) -> "Term":
        """With one of its constants at a round number."""
        marks = {place: _mark(j) for j, places in enumerate(self.free) for place in places}
        marks |= dict.fromkeys(self.free[k], value)
        others = [j for j in range(len(self.free)) if j != k]
        program, free = _unmarked(
            tuple(marks.get(*entry) for entry in enumerate(self.program)), others
        )
        nats = self.nats + (round_nats(value, self.is_exponent(k)) or 0.0)
        term = Term(program, nats, free, tuple(self.is_positive[j] for j in others))
        return term.at([self.values[j] for j in others])

    def is_exponent(self, k: int) -> bool:
        return self.free[k][0] in exponent_bases(self.program)


class _RateLaw(NamedTuple):
    """`m` is a product of columns, or 1. `_starts` explains the letters of the constants."""

    text: str
    degree: int = 1  # of `m`, at most
    nats: float | None = None  # if it has a name, that is shorter to give than its nodes
    is_ordered: bool = False  # whether x and z give another term when they change places


_RATE_LAWS = (
    _RateLaw("m*x/(K + x)", 1, COMMON_NATS),  # Michaelis–Menten, Monod, Holling's type II
    _RateLaw("m/(K + x)", 2, COMMON_NATS + 1),
    _RateLaw("m*x**n/(L**n + x**n)", 1, COMMON_NATS + 1),  # Hill
    _RateLaw("m/(L**n + x**n)", 1, COMMON_NATS + 1),
    _RateLaw("m*x**2/(K**2 + x**2)", 1, COMMON_NATS + 1.5),  # Holling's type III
    _RateLaw("m/(K**2 + x**2)", 2, COMMON_NATS + 1.5),
    _RateLaw("m/(1 + exp(k*(x - c)))", 1, COMMON_NATS + 1),  # logistic
    _RateLaw("m/(1 + exp(k*x))", 0, COMMON_NATS + 1),
    _RateLaw("m*exp(k*x)", 1, COMMON_NATS),
    _RateLaw("m*x**p", 1, COMMON_NATS),
    _RateLaw("m*log(x)", 1, COMMON_NATS),  # Gompertz
    _RateLaw("m*sqrt(x)"),
    _RateLaw("m*abs(x)"),
    _RateLaw("m/x", 2),
    _RateLaw("m/x**2"),
    _RateLaw("m/x**3", 0),
    _RateLaw("m*sin(x)", 2),
    _RateLaw("m*cos(x)", 2),
    _RateLaw("m*sin(x)/cos(x)", 0),
    _RateLaw("m*sin(x)/z", 0, is_ordered=True),
    _RateLaw("m*cos(x)/z", 0, is_ordered=True),
    _RateLaw("m*tanh(x/K)", 0),
    _RateLaw("m*sin(x)*cos(x)"),
    _RateLaw("m*sin(x - z)"),
    _RateLaw("m*cos(x - z)"),
    _RateLaw("m*sin(x)*cos(z)", 0, is_ordered=True),
    _RateLaw("m*sin(x)*sin(z)", 0),
    _RateLaw("m*cos(x)*cos(z)", 0),
    _RateLaw("m*x*z/(x + z)", 0),  # frequency-dependent transmission
)
_LETTERS = "K", "L", "n", "k", "c", "p"
_POSITIVE = "K", "L", "n"
_FEW_COLUMNS = 4
_SWITCH_LEVELS = 3  # off, on, and their mean at a step. No curve can be told from so few
_DEGREE, _DEGREE_OF_ONE = 3, 5  # of a product of several columns, and of one column's power


def monomials(prior: Prior, degree: int) -> list[Term]:
    return [term_of(program, prior) for program in _products(prior.n_columns, degree)]


def term_of(program: Program, prior: Prior, is_fitted: bool = False) -> Term:
    """With `is_fitted`, its numbers are free, except the 1 of a reciprocal and round exponents."""
    exponents = exponent_bases(program)
    free = [
        place
        for place, node in enumerate(program)
        if is_fitted and isinstance(node, float) and node != 1
        if not (place in exponents and round_nats(node, True))
    ]
    numbers = tuple(0.0 if node == 1.0 or at in free else node for at, node in enumerate(program))
    nats = prior.structure_nats(program) + number_nats(numbers, ())
    return Term(program, nats, tuple((place,) for place in free), (False,) * len(free))


def usual_terms(columns: np.ndarray, prior: Prior) -> list[Sequence[Term]]:
    """Each shape, at several values of its constants that suit the columns' ranges."""
    n_columns = columns.shape[1]
    plain = _products(n_columns, _DEGREE + (n_columns <= 2))
    plain += [_power(j, k) for j in range(n_columns) for k in range(4, _DEGREE_OF_ONE + 1)]
    families = [[term_of(program, prior)] for program in plain]
    starts = [_starts(column) for column in columns.T]
    is_graded = [len(np.unique(column)) > _SWITCH_LEVELS for column in columns.T]
    for law in _RATE_LAWS:
        body = _parsed(law.text)
        letters = [name for name in _LETTERS if Variable(3 + _LETTERS.index(name)) in body]
        pairs = [(x, x) for x in range(n_columns)]
        if Variable(2) in body:
            pairs = [*combinations(range(n_columns), 2)]
            pairs += [(z, x) for x, z in pairs if law.is_ordered]
        degree = min(law.degree, 1) if n_columns > _FEW_COLUMNS else law.degree
        for (x, z), factor in product(pairs, _products(n_columns, degree)):
            if not (is_graded[x] and is_graded[z]) or (Variable(x) in factor and "p" in letters):
                continue
            term = _built(law, letters, factor, (x, z), prior)
            values = product(*(starts[x][letter] for letter in letters))
            families.append([term.at(chosen) for chosen in values])
    return [family for family in families if family]


def _starts(column: np.ndarray) -> dict[str, list[float]]:
    """K and L are levels of the column, n is a Hill exponent, k a rate, c a centre, p a power."""
    low, high, size = column.min(), column.max(), np.abs(column).max() or 1.0
    rates = np.array([0.7, 1.5, 3, 6, 12]) / (high - low or 1.0)
    return {
        "K": (size * np.geomspace(0.01, 2, 7)).tolist(),
        "L": (size * np.array([0.05, 0.15, 0.3, 0.45, 0.65, 0.9, 1.4])).tolist(),
        "n": [1.5, 3.0, 7.0],
        "k": [*-rates, *rates],
        "c": np.linspace(low, high, 5)[1:-1].tolist(),
        "p": [-1.5, -0.5, 0.3, 0.7, 1.4, 2.5],
    }


def _built(
    law: _RateLaw, letters: Sequence[str], factor: Program, pair: tuple[int, int], prior: Prior
) -> Term:
    operands = [
        factor,
        *((Variable(j),) for j in pair),
        *((_mark(k),) for k in range(len(_LETTERS))),
    ]
    program, free = _unmarked(
        substituted(_parsed(law.text), operands), [*map(_LETTERS.index, letters)]
    )
    nats = prior.structure_nats(program)
    if law.nats is not None:
        named = simplified(("mul", *factor, Variable(pair[0])), may_square=False)
        nats = min(nats, prior.structure_nats(named) + law.nats)
    is_positive = tuple(letter in _POSITIVE for letter in letters)
    return Term(program, nats, free, is_positive, (pair[0], *letters) if letters else ())


def _mark(number: int) -> Node:
    """Stands for a constant as a column would, so that simplifying leaves it alone."""
    return Variable(-1 - number)


def _unmarked(program: Program, numbers: Sequence[int]) -> tuple[Program, Places]:
    """Simplified, with 1 for each of these marks, and their places."""
    nodes, marks = simplified(program, may_square=False), [*map(_mark, numbers)]
    free = tuple(tuple(at for at, node in enumerate(nodes) if node == mark) for mark in marks)
    return tuple(1.0 if node in marks else node for node in nodes), free


@cache
def _parsed(text: str) -> Program:
    return parse(text, ["m", "x", "z", *_LETTERS])


def _products(n_columns: int, degree: int) -> list[Program]:
    orders = (combinations_with_replacement(range(n_columns), k) for k in range(degree + 1))
    return [product_of(Counter(columns).items()) for order in orders for columns in order]


def product_of(powers: Iterable[tuple[int, int]]) -> Program:
    """Of columns and their exponents, in the one spelling."""
    factors = [_power(*power) for power in sorted(powers)] or [(1.0,)]
    return (*["mul"] * (len(factors) - 1), *(node for factor in factors for node in factor))


def _power(column: int, exponent: int) -> Program:
    if exponent > 2:
        return "pow", Variable(column), float(exponent)
    return ("square", Variable(column))[2 - exponent :]
