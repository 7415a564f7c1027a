"""Programs as sums of products of powers, in which like terms and like factors meet.

Rules that need a sign, such as √(a²) = a, take it from some rows of the data.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Node, Program, Variable, fold

_ROUNDING = 1e-13  # a relative difference that arithmetic alone can cause
_MOST_EXPANDED = 24  # terms; a longer expansion is never the shorter formula
_LARGEST_FOLDED = 300.0  # exp of more would leave the range of floats once it is squared
_NEARLY_IN_PHASE = 0.1  # a sine so close to a cosine is written as one
_ODD, _EVEN = ("sin", "tan", "sinh", "tanh", "asin", "atan", "erf"), ("cos", "cosh", "abs")


@dataclass(frozen=True)
class Applied:
    name: str
    operands: tuple["Polynomial", ...]

    @cached_property
    def order(self) -> tuple[Any, ...]:
        return 2, self.name, *(operand.order for operand in self.operands)

    def __hash__(self) -> int:
        return hash(self.operands[0])


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple["Product", float], ...]  # each with its coefficient

    @cached_property
    def order(self) -> tuple[Any, ...]:
        return 1, *((_order(product), coefficient) for product, coefficient in self.terms)

    @cached_property
    def _hash(self) -> int:
        return hash(self.terms)

    def __hash__(self) -> int:
        return self._hash

    @property
    def value(self) -> float | None:
        """If it is a constant."""
        return None if any(product for product, _ in self.terms) else self.offset

    @property
    def offset(self) -> float:
        return dict(self.terms).get((), 0.0)


Base = Variable | Applied | Polynomial
Product = tuple[tuple[Base, float], ...]  # each with its exponent


def _constant(value: float) -> Polynomial:
    return collected([((), value)])


def collected(terms: Iterable[tuple[Product, float]]) -> Polynomial:
    totals: dict[Product, float] = {}
    for product, coefficient in terms:
        total = totals.get(product, 0.0) + coefficient
        totals[product] = 0.0 if abs(total) < _ROUNDING * abs(coefficient) else total
    kept = ((product, whole_if_near(total)) for product, total in totals.items() if total)
    return Polynomial(tuple(sorted(kept, key=lambda term: _order(term[0]))))


def multiplied(*products: Product) -> Product:
    exponents: dict[Base, float] = {}
    rates: list[tuple[Product, float]] = []
    for base, exponent in (factor for product in products for factor in product):
        if isinstance(base, Applied) and base.name == "exp":
            rates += scaled(base.operands[0], exponent).terms
        else:
            exponents[base] = exponents.get(base, 0.0) + exponent
    if (rate := collected(rates)).terms:
        exponents[Applied("exp", (rate,))] = 1.0
    factors = ((b, whole_if_near(e)) for b, e in exponents.items() if abs(e) > _ROUNDING)
    return tuple(sorted(factors, key=lambda factor: _order((factor,))))


def raised(product: Product, power: float) -> Product:
    return multiplied(tuple((base, exponent * power) for base, exponent in product))


def scaled(total: Polynomial, factor: float, product: Product = ()) -> Polynomial:
    return collected((multiplied(term, product), factor * c) for term, c in total.terms)


def _order(product: Product) -> tuple[Any, ...]:
    return tuple(
        ((0, base.position) if isinstance(base, Variable) else base.order, -exponent)
        for base, exponent in product
    )


def whole_if_near(value: float) -> float:
    whole = round(2 * value) / 2 if abs(value) < 1e7 else 0.0
    return whole if abs(value - whole) <= _ROUNDING * abs(value) < 1e-6 else value


class Algebra:
    """With `expands`, products of sums are multiplied out. Without, they stay factors."""

    def __init__(self, rows: np.ndarray, expands: bool) -> None:
        self._rows, self._expands = rows, expands
        self._known: dict[Base, Any] = {}

    def of(self, program: Program) -> Polynomial:
        with np.errstate(all="ignore"):
            return fold(program, self._visit)

    def sign(self, base: Base) -> int:
        """0 if it has both signs on the rows."""
        values = self._values(base)
        return int(np.all(values >= 0)) or -int(np.all(values <= 0))

    def factored(self, total: Polynomial) -> tuple[Product, float]:
        """As one product. A sum in it has no common factor, no fractions, and leads with ±1."""
        if len(total.terms) < 2:
            return total.terms[0] if total.terms else ((), 0.0)
        exponents = [dict(product) for product, _ in total.terms]
        bases = dict.fromkeys(base for term in exponents for base in term)
        common = multiplied(tuple((b, min(t.get(b, 0.0) for t in exponents)) for b in bases))
        rest = scaled(total, 1.0, raised(common, -1))
        if len(rest.terms) < 2:
            return multiplied(common, ((rest, 1.0),)), 1.0
        opened = collected(inner for term in rest.terms for inner in _opened(Polynomial((term,))))
        if len(opened.terms) == 1:  # as in 3 − 1.2/(0.4 + x), whose numerator is 3·x
            return multiplied(common, opened.terms[0][0]), opened.terms[0][1]
        if square := _as_square(rest):
            product, coefficient = self.factored(square[0])
            return multiplied(common, raised(product, 2)), square[1] * coefficient**2
        leader = rest.terms[0][1]
        leader *= self.sign(scaled(rest, 1 / leader)) or 1
        return multiplied(common, ((scaled(rest, 1 / leader), 1.0),)), leader

    def _visit(self, node: Node, *operands: Polynomial) -> Polynomial:
        if not isinstance(node, str):
            return _alone(node) if isinstance(node, Variable) else _constant(node)
        values = [operand.value for operand in operands]
        if None not in values:
            return _constant(float(OPERATORS[node].numpy(*map(np.float64, values))))
        a, b = operands[0], operands[-1]
        match node:
            case "add" | "sub":
                terms = _opened(a) + _opened(scaled(b, 1.0 if node == "add" else -1.0))
                return self._complemented(collected(terms))
            case "neg":
                return scaled(a, -1.0)
            case "mul" | "div":
                return self._times(a, b if node == "mul" else self._power(b, -1.0))
            case "square" | "sqrt":
                return self._power(a, 2.0 if node == "square" else 0.5)
            case "pow" if b.value is not None:
                return self._power(a, b.value)
            case "exp":
                return self._exp(collected(_opened(a)))
            case "abs" if self.sign(a):
                return scaled(a, self.sign(a))
        return self._applied(node, [collected(_opened(operand)) for operand in operands])

    def _complemented(self, total: Polynomial) -> Polynomial:
        """c - c·sin(u)² is c·sin(u + π/2)², and likewise for a cosine."""
        for product, coefficient in total.terms if len(total.terms) == 2 else ():
            match product:
                case ((Applied(("sin" | "cos") as name, (angle,)), 2),):
                    if math.isclose(-coefficient, total.offset, rel_tol=_ROUNDING):
                        turned = collected([*angle.terms, ((), math.pi / 2)])
                        return scaled(self._power(self._applied(name, [turned]), 2.0), total.offset)
        return total

    def _times(self, a: Polynomial, b: Polynomial) -> Polynomial:
        is_short = len(a.terms) * len(b.terms) <= _MOST_EXPANDED
        if a.value is not None or b.value is not None or (self._expands and is_short):
            return collected((multiplied(p, q), c * d) for p, c in a.terms for q, d in b.terms)
        (p, c), (q, d) = self.factored(a), self.factored(b)
        return collected([(multiplied(p, q), c * d)])

    def _power(self, total: Polynomial, power: float) -> Polynomial:
        if power in (0, 1):
            return total if power else _constant(1.0)
        if self._expands and power == 2:
            return self._times(total, total)
        product, coefficient = self.factored(total)
        if power.is_integer():
            whole = tuple(_without_needless_abs(b, e * power) for b, e in product)
            return collected([(multiplied(whole), float(np.float64(coefficient) ** power))])
        # Only what is positive can take a real power alone. The rest takes it together.
        apart = [(b, e) for b, e in product if self.sign(b) > 0]
        signed = [(b, e) for b, e in product if self.sign(b) <= 0]
        apart += [(Applied("abs", (_alone(b),)), e) for b, e in signed if e % 2 == 0]
        rest = tuple((b, e) for b, e in signed if e % 2)
        factors = [_without_needless_abs(b, e * power) for b, e in apart]
        if rest:
            factors.append((collected([(rest, math.copysign(1, coefficient))]), power))
        return collected([(multiplied(tuple(factors)), float(np.abs(coefficient) ** power))])

    def _exp(self, rate: Polynomial) -> Polynomial:
        result, rest = _constant(1.0), []
        for product, coefficient in rate.terms:
            if logarithm := _only_call(product, "log"):
                result = self._times(result, self._power(logarithm, coefficient))
            elif not product and abs(coefficient) < _LARGEST_FOLDED:
                result = scaled(result, math.exp(coefficient))
            else:
                rest.append((product, coefficient))
        return scaled(result, 1.0, ((Applied("exp", (collected(rest),)), 1.0),))

    def _applied(self, name: str, operands: list[Polynomial]) -> Polynomial:
        a, sign = operands[0], 1.0
        if name == "log" and len(a.terms) == 1 and a.terms[0][1] > 0:
            ((product, coefficient),) = a.terms
            if rate := _only_call(product, "exp"):
                return collected([*rate.terms, ((), math.log(coefficient))])
            if len(product) == 1 and coefficient == 1 and self.sign(product[0][0]) > 0:
                ((base, sign),) = product
                return scaled(_alone(Applied("log", (collected(_opened(_alone(base))),))), sign)
        if name in _ODD + _EVEN and next(c for product, c in a.terms if product) < 0:
            a, sign = scaled(a, -1.0), -1.0 if name in _ODD else 1.0
        if OPERATORS[name].oscillates and math.isfinite(a.offset):
            quarters = float(np.rint(a.offset / (math.pi / 2)))
            if abs(a.offset - quarters * math.pi / 2) > _NEARLY_IN_PHASE:
                quarters = 2 * float(np.rint(a.offset / math.pi))
            a = collected([*a.terms, ((), -quarters * math.pi / 2)])
            quarters += name == "cos"
            name, sign = ("sin", "cos")[int(quarters % 2)], sign * (1 if quarters % 4 < 2 else -1)
        return scaled(_alone(Applied(name, (a, *operands[1:]))), sign)

    def _values(self, base: Base) -> Any:
        if isinstance(base, Variable):
            return self._rows[:, base.position]
        if base not in self._known:
            if isinstance(base, Applied):
                values = OPERATORS[base.name].numpy(*map(self._values, base.operands))
            else:
                values = sum(
                    coefficient * math.prod(self._values(b) ** e for b, e in product)
                    for product, coefficient in base.terms
                )
            self._known[base] = np.asarray(values, np.float64)
        return self._known[base]


def _alone(base: Base) -> Polynomial:
    return Polynomial(((((base, 1.0),), 1.0),))


def _opened(total: Polynomial) -> list[tuple[Product, float]]:
    """Its terms, without the brackets of c·(a + b)."""
    match total.terms:
        case ((((Polynomial() as inner, 1.0),), coefficient),):
            return list(scaled(inner, coefficient).terms)
    return list(total.terms)


def _as_square(total: Polynomial) -> tuple[Polynomial, float] | None:
    """c·(a + b)² as a + b and c, if that is what it has been expanded from."""
    for middle, twice in total.terms if len(total.terms) == 3 else ():
        (p, c), (q, d) = (term for term in total.terms if term[0] != middle)
        are_even = all(exponent % 2 == 0 for _, exponent in p + q)
        is_double = math.isclose(twice / c * twice / d, 4, rel_tol=_ROUNDING)
        if are_even and is_double and raised(middle, 2) == multiplied(p, q):
            return collected([(raised(p, 0.5), 1.0), (raised(q, 0.5), twice / c / 2)]), c
    return None


def _only_call(product: Product, name: str) -> Polynomial | None:
    match product:
        case ((Applied() as call, 1.0),) if call.name == name:
            return call.operands[0]
    return None


def _without_needless_abs(base: Base, exponent: float) -> tuple[Base, float]:
    if isinstance(base, Applied) and base.name == "abs" and exponent % 2 == 0:
        match base.operands[0].terms:
            case ((((inner, 1.0),), 1.0),):
                return inner, exponent
        return base.operands[0], exponent
    return base, exponent
