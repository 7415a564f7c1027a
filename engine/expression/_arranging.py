"""The shortest way to write a program that a textbook would also use."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from gpq.engine.expression._algebra import (
    Algebra,
    Applied,
    Base,
    Polynomial,
    Product,
    collected,
    multiplied,
    raised,
    scaled,
    whole_if_near,
)
from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Program, Variable, run, simplified, subtree

_LARGEST_DIVISOR = 12  # x/3 reads better than 0.3333*x, but x/50 no better than 0.02*x
_MOST_REARRANGED = 4  # the terms of a sum; a longer one is no ratio or correction factor
_LONGEST_EXPANDED = 40  # nodes
_SHORTEST_SPLIT = 8  # nodes
_MOST_TRIED = 60  # ways to write a sum; nested sums would multiply them without end
_SAME = 1e-9  # as a share of the values: rewriting may change only their rounding


def arranged(
    program: Program,
    rows: np.ndarray,
    *,
    spare_nodes: int = 0,
    up_to_a_factor: bool = False,
    is_hasty: bool = False,
) -> Program:
    """With the same values on `rows`. Its first factor is its coefficient.

    It may have `spare_nodes` more nodes than before, since exp(-x/2) is longer than 1/sqrt(exp(x)).
    With `up_to_a_factor` the coefficient is left out, as a weight is to take its place.
    A hasty arrangement collects powers and like terms, but tries no other way to write a sum.
    """
    plain = simplified(program, may_square=False)
    values, choices = run(program, rows), list[Program]()
    for expands in (False, True)[: 1 + (len(plain) <= _LONGEST_EXPANDED and not is_hasty)]:
        algebra = Algebra(rows, expands)
        with np.errstate(all="ignore"):
            total = algebra.of(plain)
            if _is_finite(total):
                writer = _Arranger(algebra, 0 if is_hasty else _MOST_TRIED)
                choices += [writer.shape(total)] if up_to_a_factor else [writer.sum(total)]
    for choice in sorted(choices, key=_clumsiness):
        if len(choice) <= len(plain) + spare_nodes and _agree(
            run(choice, rows), values, up_to_a_factor
        ):
            return choice
    if is_hasty or up_to_a_factor or len(plain) < _SHORTEST_SPLIT:
        return plain
    # A common denominator has made the whole longer, but its operands may still be tidied.
    first = subtree(plain, 1)
    parts = (arranged(part, rows) for part in (first, plain[1 + len(first) :]) if part)
    return simplified((plain[0], *chain(*parts)), may_square=False)


class _Arranger:
    def __init__(self, algebra: Algebra, tries: int) -> None:
        self._algebra = algebra
        self._written: dict[Polynomial, Program] = {}
        self._bases: dict[Base, Program] = {}
        self._tries_left = tries

    def sum(self, total: Polynomial) -> Program:
        """Term by term, or with what the terms share in front."""
        if total not in self._written:
            ways = [self._term_by_term(total)]
            if len(total.terms) > 1:
                ways.append(self._product(*self._algebra.factored(total)))
            self._written[total] = min(ways, key=_clumsiness)
        return self._written[total]

    def shape(self, total: Polynomial) -> Program:
        return self._product(self._algebra.factored(total)[0], None)

    def _term_by_term(self, total: Polynomial) -> Program:
        if not total.terms:
            return (0.0,)
        leader, *terms = sorted(total.terms, key=lambda term: term[1] < 0)
        program = self._product(*leader)
        for product, coefficient in terms:
            operator = "add" if coefficient > 0 else "sub"
            program = (operator, *program, *self._product(product, abs(coefficient)))
        return program

    def _product(self, product: Product, coefficient: float | None) -> Program:
        """Each sum in it is divided by whichever of its terms makes the whole shortest."""
        best = (product, 1.0 if coefficient is None else coefficient)

        def written(choice: tuple[Product, float]) -> Program:
            return self._fraction(choice[0], 1.0 if coefficient is None else choice[1])

        for base, exponent in product:
            if isinstance(base, Polynomial) and self._tries_left > 0:
                others = multiplied(best[0], ((base, -exponent),))
                ways = [
                    (multiplied(others, rescaled), best[1] * factor)
                    for rescaled, factor in self._rescalings(base, exponent)
                ]
                self._tries_left -= len(ways)
                best = min([*ways, best], key=lambda way: _clumsiness(written(way)))
        return written(best)

    def _rescalings(self, total: Polynomial, exponent: float) -> Iterator[tuple[Product, float]]:
        """Other ways to write total**exponent."""
        for product, coefficient in total.terms[::-1][:_MOST_REARRANGED]:
            sizes = [abs(coefficient)]
            if exponent % 2 and exponent.is_integer() and not self._algebra.sign(total):
                sizes.append(-sizes[0])
            is_positive = all(self._algebra.sign(base) > 0 for base, _ in product)
            may_divide = len(total.terms) <= _MOST_REARRANGED and product
            for shared in [(), product] if may_divide and is_positive else [()]:
                for size in sizes:
                    rest = scaled(total, 1 / size, raised(shared, -1))
                    outside = multiplied(((rest, exponent),), raised(shared, exponent))
                    yield outside, float(np.float64(size) ** exponent)

    def _fraction(self, product: Product, coefficient: float) -> Program:
        """Factors with one exponent may share it, as in (v/c)**2, and halves one root."""
        ways = []
        halves = tuple((base, exponent) for base, exponent in product if exponent % 1 == 0.5)
        sizes = dict.fromkeys(abs(exponent) for _, exponent in product if abs(exponent) != 1)
        groups = [(tuple(f for f in product if abs(f[1]) == size), size) for size in sizes]
        for group, power in [(halves, 0.5), *groups]:
            if len(group) > 1:
                power *= 1 if any(exponent > 0 for _, exponent in group) else -1
                inner = self._quotient([(self._base(b), e / power) for b, e in group], 1.0)
                rest = [(self._base(b), e) for b, e in product if (b, e) not in group]
                ways.append(self._quotient([*rest, (inner, power)], coefficient))
        ways.append(self._quotient([(self._base(b), e) for b, e in product], coefficient))
        return min(ways, key=len)

    def _quotient(self, factors: Sequence[tuple[Program, float]], coefficient: float) -> Program:
        above = [_power(base, exponent) for base, exponent in factors if exponent > 0]
        below = [_power(base, -exponent) for base, exponent in factors if exponent < 0]
        size = abs(coefficient := whole_if_near(coefficient))
        if above and 0 < coefficient < 1 and (divisor := _whole_inverse(size)):
            below.insert(0, (divisor,))
        elif size != 1 or not above:
            above.insert(0, (coefficient,))
            coefficient = size
        if coefficient < 0:
            above[0] = ("neg", *above[0])
        return ("div", *_chained(above), *_chained(below)) if below else _chained(above)

    def _base(self, base: Base) -> Program:
        if base not in self._bases:
            self._bases[base] = self._write_base(base)
        return self._bases[base]

    def _write_base(self, base: Base) -> Program:
        if isinstance(base, Variable):
            return (base,)
        if isinstance(base, Applied):
            first = base.operands[0]
            if OPERATORS[base.name].oscillates and (phase := first.offset) > 0:
                return (base.name, "add", *self.sum(collected(first.terms[1:])), phase)
            return (base.name, *(node for operand in base.operands for node in self.sum(operand)))
        return self._term_by_term(collected(base.terms))


def _power(base: Program, exponent: float) -> Program:
    if exponent in (0.5, 1, 2):
        return {0.5: ("sqrt", *base), 1: base, 2: ("square", *base)}[exponent]
    return ("pow", *base, float(exponent))


def _chained(factors: Sequence[Program]) -> Program:
    return (*["mul"] * (len(factors) - 1), *(node for factor in factors for node in factor))


def _whole_inverse(size: float) -> float:
    if size * _LARGEST_DIVISOR < 1:
        return 0.0
    whole = float(round(1 / size))
    return whole if math.isclose(whole * size, 1, rel_tol=1e-14) else 0.0


def _clumsiness(program: Program) -> tuple[int, int, int, int]:
    """Its nodes; and between equals, its fractions, then its minus signs, then its numbers."""
    negatives = sum(isinstance(node, float) and node < 0 for node in program)
    numbers = sum(isinstance(node, float) for node in program)
    return len(program), program.count("div"), program.count("neg") + negatives, numbers


def _is_finite(total: Polynomial) -> bool:
    def is_finite(base: Base) -> bool:
        if isinstance(base, Applied):
            return all(map(_is_finite, base.operands))
        return isinstance(base, Variable) or _is_finite(base)

    return all(
        math.isfinite(coefficient) and all(is_finite(base) for base, _ in product)
        for product, coefficient in total.terms
    )


def _agree(new: np.ndarray, old: np.ndarray, up_to_a_factor: bool) -> bool:
    with np.errstate(all="ignore"):
        if up_to_a_factor:
            largest = np.abs(old).argmax()
            new = new * (old[largest] / new[largest])
        sizes = np.abs(old)
        return bool((np.abs(new - old) <= _SAME * np.maximum(sizes, np.median(sizes))).all())
