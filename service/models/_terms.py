"""A formula as a sum of terms."""

import re
from dataclasses import dataclass, replace

from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Program, knots_of, subtree

_CONSTANT = re.compile(r"(?<![\w.])(?<!\*\*)\d+(\.\d+)?(e[+-]\d+)?")


@dataclass(frozen=True, kw_only=True)
class Term:
    coefficient: float
    body: Formula  # what the coefficient multiplies
    whole: Formula  # their product, in the formula's order of operations
    primes: int = 0  # its place among the nonlinear terms of a spline, from 1

    @property
    def name(self) -> str:
        """Such as `max(age, 62.5)`, or `age''` in a spline."""
        if self.primes:
            return "".join(self.body._variables.values()) + "'" * self.primes
        return self.body.text()

    @property
    def shape(self) -> str:
        """Such as `max(age, #)`: without the constants, which differ from sample to sample."""
        return _CONSTANT.sub("#", self.name)


@dataclass(frozen=True)
class SumOfTerms:
    intercept: float | None
    terms: tuple[Term, ...]


def split_terms(formula: Formula) -> SumOfTerms:
    """In the formula's order. A formula that is no sum is one term."""
    program, start = formula._program, 0
    constants, terms = [], list[Term]()
    signs = [1.0]  # one for each operand that is still to come
    while signs:
        node, sign = program[start], signs.pop()
        if node in ("add", "sub"):
            signs += [-sign if node == "sub" else sign, sign]
            start += 1
            continue
        part = subtree(program, start)
        start += len(part)
        if isinstance(node, float):
            constants.append(sign * node)
        else:
            factor, body = _without_factor(part)
            whole = replace(formula, _program=part if sign > 0 else ("mul", -1.0, *part))
            body_formula = replace(formula, _program=body, _precision=formula._digits)
            term = Term(coefficient=sign * factor, body=body_formula, whole=whole)
            if knots_of(body):
                earlier = (
                    t for t in terms if t.primes and t.body._variables == body_formula._variables
                )
                term = replace(term, primes=1 + sum(1 for _ in earlier))
            terms.append(term)
    return SumOfTerms(sum(constants) if constants else None, tuple(terms))


def _without_factor(product: Program) -> tuple[float, Program]:
    """Takes out the constant or the minus that a product starts with."""
    first = next(place for place, node in enumerate(product) if node not in ("mul", "div"))
    before, leader, after = product[:first], product[first], product[first + 1 :]
    if leader == "neg":
        factor, body = _without_factor(before + after)
        return -factor, body
    if not (first and isinstance(leader, float)):
        return 1.0, product
    return leader, before[:-1] + after if before[-1] == "mul" else (*before, 1.0, *after)
