"""The prior on a law: the nats that name its structure, and its round numbers."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Node, Program, Variable
from gpq.engine.symbolic._vocabulary import Vocabulary

# About the log of how rare each is in laws. They also have to exceed what a search can gain from
# noise with it.
ARITHMETIC_NATS, _RARE_FUNCTION_NATS, _CONSTANT_NATS, _COLUMN_NATS = 1.5, 6.0, 1.0, 0.5
_ALGEBRAIC = {"add": 1.8, "sub": 1.8, "mul": 1.2, "div": 1.5, "neg": 0.5}
_ALGEBRAIC |= {"square": 1.5, "pow": 1.2, "sqrt": 2.5}
_FUNCTIONS = {"exp": 2.5, "log": 3.2, "sin": 3.5, "cos": 3.5, "abs": 4.5, "min": 5.0, "max": 5.0}
_DEFINED_NATS = 2.5  # the user expects it
_NESTED_NATS = 2.5  # more for a function inside another
_RAISED_NATS = 2.0  # more for a power of a logarithm, or any other function that is not squared
_VARIABLE_EXPONENT_NATS = 3.5
_REPEAT_NATS = 0.5  # more for a column that is already in
_UNNAMED_NATS = 1.5  # the named forms have the rest of the prior
FITTED_NATS = math.log(4)  # a fitted constant lies within about this factor of its own size
# Real measurements have systematic errors, which a plain law does not follow. It is listed as a
# rival if it would be near the best on so few rows.
FEW_ROWS = 6.0

# The prior on round numbers: the rarer in laws, the more nats.
_LARGEST_WHOLE = 16
_RARE = 7.0  # π or a root has to be right to about 0.1%, or 0.316 would pass for 1/π
_DECIMAL = 6.0  # two zeros have to follow the last digit
_MOST_DECIMALS = 10
ABSOLUTE_ZEROS = (
    273.15,
    459.67,
)  # in °C and °F. Units bring them in, and no estimate is rounded so
_NEAR = 5.0  # standard errors, beyond which no round number is looked for


@dataclass(frozen=True)
class Prior:
    vocabulary: Vocabulary
    n_columns: int

    def structure_nats(self, program: Program) -> float:
        """To name each node, but not the values of its constants."""
        nodes, operators = self.vocabulary.folded(program), self._operators
        nats, columns, of_column = (
            _UNNAMED_NATS,
            set[int](),
            _COLUMN_NATS + math.log(self.n_columns),
        )
        stack: list[tuple[Node, bool]] = []  # each subtree's root, and whether it has a function
        for node in reversed(nodes):
            if isinstance(node, str):
                cost, is_binary, is_function = operators[node]
                first, has_function = stack.pop()
                if is_binary:
                    last, is_inside = stack.pop()
                    has_function |= is_inside
                    cost += _VARIABLE_EXPONENT_NATS * (
                        node == "pow" and not isinstance(last, float)
                    )
                if node in ("pow", "sqrt") and isinstance(first, str) and operators[first][2]:
                    cost += _RAISED_NATS
                nats += cost + _NESTED_NATS * (is_function and has_function)
                stack.append((node, has_function or is_function))
                continue
            if isinstance(node, Variable):
                nats += of_column + _REPEAT_NATS * (node.position in columns)
                columns.add(node.position)
            else:
                nats += _CONSTANT_NATS
            stack.append((node, False))
        return nats

    def surcharge(self, program: Program) -> float:
        """What the user's costs add to the usual ones."""
        usual = replace(self, vocabulary=replace(self.vocabulary, costs={}))
        return (
            self.structure_nats(program) - usual.structure_nats(program)
            if self.vocabulary.costs
            else 0.0
        )

    @cached_property
    def _operators(self) -> dict[str, tuple[float, bool, bool]]:
        """Each one's nats, whether it has two operands, and whether it is a function."""
        vocabulary = self.vocabulary
        nats = dict.fromkeys(OPERATORS, _RARE_FUNCTION_NATS) | _ALGEBRAIC | _FUNCTIONS
        nats |= dict.fromkeys(vocabulary.defined, _DEFINED_NATS)
        return {
            name: (
                usual * vocabulary.costs.get(name, 1),
                vocabulary.arity(name) == 2,
                name not in _ALGEBRAIC,
            )
            for name, usual in nats.items()
        }


def number_nats(program: Program, free: Collection[int]) -> float:
    """To give the round numbers, and roughly those at the places `free`, which are fitted."""
    exponents, nats = exponent_bases(program), 0.0
    for place, node in enumerate(program):
        if not isinstance(node, float):
            continue
        if place not in free:
            nats += round_nats(node, place in exponents) or 0.0
        else:
            nats += math.log(min(_span(node, place in exponents) / (abs(node) or 1.0), 1e300))
    return nats


def exponent_bases(program: Program) -> dict[int, int]:
    """The place of each exponent that is a number, and that of its base."""
    found, starts = {}, list[int]()
    for place in range(len(program) - 1, -1, -1) if "pow" in program else ():
        if isinstance(node := program[place], str):
            first, last = starts.pop(), starts.pop() if OPERATORS[node].arity == 2 else place
            if node == "pow" and isinstance(program[last], float):
                found[last] = first
        starts.append(place)
    return found


def _coefficients() -> dict[float, float]:
    ratios = {Fraction(p, q) for p in range(1, 33) for q in range(1, 33) if min(p, q) <= 5}
    nats = {}
    for irrational, extra in (math.pi, 0), (math.pi**2, 2):
        for ratio in ratios:
            for power in 1, -1:
                cost = _RARE + extra + math.log(ratio.numerator * ratio.denominator)
                nats[ratio.numerator * irrational**power / ratio.denominator] = cost
    for square in 2, 3, math.pi, 2 * math.pi:
        nats |= dict.fromkeys((math.sqrt(square), 1 / math.sqrt(square)), _RARE + 1)
    for ratio in ratios:
        nats[float(ratio)] = _RARE + math.log(ratio.numerator * ratio.denominator) / 2
    for whole in range(1, _LARGEST_WHOLE + 1):
        nats[whole + 0.5] = 5.0 + math.log(whole)
        nats[1 / whole] = 2.5 + 1.5 * math.log(whole)
        nats[float(whole)] = 2.0 + 1.5 * math.log(whole)
    return nats


def _exponents() -> dict[float, float]:
    costs = {3: 4.5, 4: 3.0, 2: 2.0, 1: 0.5}  # by denominator
    return {p / q: cost + 0.3 * p / q for q, cost in costs.items() for p in range(1, 12 * q + 1)}


_TABLES = [(sorted(table), table) for table in (_coefficients(), _exponents())]
_MOST_NEAR = 40
_SIMPLE = [sorted(table, key=table.__getitem__)[:_MOST_NEAR] for _, table in _TABLES]


def round_nats(value: float, is_exponent: bool) -> float | None:
    """None unless it is a round number."""
    (values, nats), size = _TABLES[is_exponent], abs(value)
    place = bisect_left(values, size * (1 - 1e-14))
    if place < len(values) and values[place] <= size * (1 + 1e-14):
        return nats[values[place]]
    return 0.0 if size in (0, *ABSOLUTE_ZEROS) else None


def likeliest_round(value: float, error: float, is_exponent: bool) -> tuple[float, float]:
    """The round number that best explains an estimate, and the nats that it takes to name."""
    (values, nats), size, error = _TABLES[is_exponent], abs(value), max(error, 1e-300)
    near = values[
        bisect_left(values, size - _NEAR * error) : bisect_right(values, size + _NEAR * error)
    ]
    if len(near) > _MOST_NEAR:  # so uncertain an estimate goes to a simple number, or to none
        near = [number for number in _SIMPLE[is_exponent] if near[0] <= number <= near[-1]]
    offers = [(number, nats[number]) for number in near]
    for digits in range(1, _MOST_DECIMALS + 1):
        offers.append((float(f"{size:.{digits}g}"), _DECIMAL + math.log(10) * digits))
        if abs(offers[-1][0] - size) < error:
            break
    best, cost = min(offers, key=lambda o: o[1] + min(abs(o[0] - size) / error, 1e100) ** 2 / 2)
    return math.copysign(best, value), cost


def free_nats(value: float, error: float, is_exponent: bool) -> float:
    """To give a number to its precision."""
    return math.log(max(_span(value, is_exponent) / max(error, 1e-300), math.exp(FITTED_NATS)))


def _span(value: float, is_exponent: bool) -> float:
    """Where a fitted number was expected: an exponent within a few, and others within decades."""
    return 1.6 + abs(value) / 2 if is_exponent else 4 * (abs(value) or 1.0)
