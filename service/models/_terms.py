"""A formula as a sum of named terms, and what a user has to know about its columns."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Program, arity
from gpq.service.models._model import ReadableModel
from gpq.service.study._encoding import Feature

_CONSTANT = re.compile(r"(?<![\w.])(?<!\*\*)\d+(\.\d+)?(e[+-]\d+)?")


@dataclass(frozen=True, kw_only=True)
class Term:
    coefficient: float
    body: Formula  # what the coefficient multiplies
    whole: Formula  # their product, in the formula's order of operations

    @property
    def name(self) -> str:
        """Such as `max(age, 62.5)`."""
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
    program, ends = formula._program, _subtree_ends(formula._program)
    constants, terms, pending = [], [], [(0, 1.0)]
    while pending:
        start, sign = pending.pop()
        node, subtree = program[start], program[start : ends[start]]
        if node in ("add", "sub"):
            pending += [(ends[start + 1], -sign if node == "sub" else sign), (start + 1, sign)]
        elif isinstance(node, float):
            constants.append(sign * node)
        else:
            factor, body = _without_factor(subtree)
            whole = replace(formula, _program=subtree if sign > 0 else ("mul", -1.0, *subtree))
            body_formula = replace(formula, _program=body, _precision=formula._digits)
            terms.append(Term(coefficient=sign * factor, body=body_formula, whole=whole))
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


def _subtree_ends(program: Program) -> list[int]:
    ends = [0] * len(program)
    for start in reversed(range(len(program))):
        end = start + 1
        for _ in range(arity(program[start])):
            end = ends[end]
        ends[start] = end
    return ends


INPUT_HEADER = ("column", "valid values", "if missing")


def describe_inputs(model: ReadableModel) -> list[tuple[str, str, str]]:
    """A row under `INPUT_HEADER` for each column. Valid values are those of the training rows."""
    encoding, used = model.frame.encoding, defaultdict(set)
    for origin in map(encoding.origin, model.variables):
        for position in origin.inputs:
            used[position].add(origin.level)
    rows = []
    for position in sorted(used):
        feature = encoding.inputs[position]
        fill = _typical(feature) if encoding.impute else "no prediction"
        rows.append((feature.name, valid_values(feature, used[position]), fill))
    if exposure := model.frame.link.exposure:
        rows.append((exposure, "0 or more (the exposure)", "no prediction"))
    return rows


def valid_values(feature: Feature, used: Collection[int | None] = ()) -> str:
    """The categories that are not `used` in a formula are together its reference."""
    if feature.kind == "number":
        return " to ".join(f"{end:.10g}" for end in feature.span or ()) or "not stored"
    if feature.kind != "one_hot":
        return ", ".join(f"{level!r} = {code}" for code, level in enumerate(feature.levels))
    return ", ".join(
        repr(level) + " (reference)" * (code not in used)
        for code, level in enumerate(feature.levels)
    )


def _typical(feature: Feature) -> str:
    return (
        repr(feature.levels[int(feature.typical)]) if feature.levels else f"{feature.typical:.10g}"
    )
