"""Flat prefix programs: the body of a formula, with subtrees as slices.

Simplifying never makes a program longer, nor undefined where it was defined.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpq.engine.expression._operators import OPERATORS

STEEP = 1e9  # the least slope of a ramp that stands for a comparison


class Variable(NamedTuple):
    """A reference to an input column."""

    position: int


# An operator's name, a column or a constant.
Node = str | Variable | float
Program = tuple[Node, ...]
U, V = Variable(0), Variable(1)  # the operands in the body of a defined operator
T = TypeVar("T")
_ROWS_IN_CACHE = 16_384


def arity(node: Node) -> int:
    return OPERATORS[node].arity if isinstance(node, str) else 0


def is_column(node: Node) -> bool:
    return isinstance(node, Variable)


def columns_of(program: Sequence[Node]) -> tuple[int, ...]:
    """The positions of those that it uses, in order."""
    return tuple(sorted({node.position for node in program if isinstance(node, Variable)}))


def fold(program: Sequence[Node], visit: Callable[..., T]) -> T:
    """Call `visit(node, *results of its children)` bottom-up; no recursion, so any depth."""
    stack: list[T] = []
    for node in reversed(program):
        stack.append(visit(node, *[stack.pop() for _ in range(arity(node))]))
    (result,) = stack
    return result


def subtree(program: Program, start: int) -> Program:
    end, missing = start, 1
    while missing:
        missing += arity(program[end]) - 1
        end += 1
    return program[start:end]


def operands_of(program: Program) -> list[Program]:
    """Of its root."""
    return list(_operands(program)) if arity(program[0]) == 2 else [program[1:]] * arity(program[0])


def substituted(body: Program, operands: Sequence[Program]) -> Program:
    """With each column replaced by the operand at its position."""
    parts = (operands[node.position] if isinstance(node, Variable) else (node,) for node in body)
    return tuple(node for part in parts for node in part)


def run(program: Sequence[Node], X: np.ndarray) -> np.ndarray:
    """The program's output for each row of X, unprotected: NaN or ±inf where undefined."""

    def visit(node: Node, *arguments: Any) -> Any:
        if isinstance(node, str):
            return OPERATORS[node].numpy(*arguments)
        return X[rows, node.position] if isinstance(node, Variable) else np.float64(node)

    output = np.empty(len(X))
    with np.errstate(all="ignore"):
        for start in range(0, len(X), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            output[rows] = fold(program, visit)
    return output


def weighted_sum(
    intercept: float | None, weights: Sequence[float], terms: Sequence[Program]
) -> Program:
    """intercept + w₁·term₁ + w₂·term₂ + …, which is 0 if it has none of them."""
    parts: list[Program] = [] if intercept is None else [(float(intercept),)]
    parts += [("mul", float(weight), *term) for weight, term in zip(weights, terms, strict=True)]
    return sum_of_parts(parts)


def sum_of_parts(parts: Sequence[Program]) -> Program:
    return (*["add"] * (len(parts) - 1), *(node for part in parts for node in part)) or (0.0,)


def above(a: Program, b: Program, slope: float = STEEP) -> Program:
    """1 if a > b, and else 0. Formulas have no comparisons, so it is a ramp too steep to lie on."""
    return "min", "max", "mul", slope, "sub", *a, *b, 0.0, 1.0


def spline_term(column: Variable, knot: float, knots: Sequence[float]) -> Program:
    """The term of a restricted cubic spline that starts at `knot`. It is linear beyond the last."""
    *_, inner, last = knots
    own, second, third = (("pow", "max", "sub", column, k, 0.0, 3.0) for k in (knot, inner, last))
    down, up = ((end - knot) / (last - inner) for end in (last, inner))
    cubes = ("add", "sub", *own, "mul", down, *second, "mul", up, *third)
    return ("div", *cubes, (last - knots[0]) ** 2)


def knots_of(term: Program) -> tuple[float, ...]:
    """Those in a `spline_term`: its own and the last two. () for any other program."""
    if len(term) < 7 or not isinstance(column := term[6], Variable):
        return ()
    shapes = [
        [None if isinstance(node, float) else node for node in program]
        for program in (term, spline_term(column, 0.0, (0.0, 1.0, 2.0)))
    ]
    constants = [node for node in term if isinstance(node, float)]
    return tuple(constants[::4]) if shapes[0] == shapes[1] else ()


def simplified(program: Program, may_square: bool) -> Program:
    """With constants folded, and without operations that do nothing."""

    def visit(node: Node, *children: Program) -> Program:
        if not isinstance(node, str):
            return (node,)
        if all(map(_is_constant, children)):
            with np.errstate(all="ignore"):
                value = float(OPERATORS[node].numpy(*(child[0] for child in children)))
            if math.isfinite(value):
                return (value,)
        if len(children) == 1:
            (child,) = children
            return child[1:] if child[0] == OPERATORS[node].undoes else (node, *child)
        if may_square and node == "mul" and children[0] == children[1]:
            return ("square", *children[0])
        return _binary(node, *children)

    return fold(program, visit)


def shape_of(program: Program) -> Program:
    """With 0 for each number."""
    return tuple(0.0 if isinstance(node, float) else node for node in program)


def without_scaling(term: Program) -> Program:
    """The term less the constants that an intercept and a weight make up for. () if all are."""
    while term[0] in ("add", "sub", "mul", "div"):
        left, right = _operands(term)
        if _is_constant(right):
            term = left
        elif _is_constant(left) and term[0] != "div":
            term = right
        else:
            break
    return () if _is_constant(term) else term


def summands(program: Program) -> list[Program]:
    """The parts of its outer sum, each with its sign."""
    parts: list[Program] = []
    while program[0] in ("add", "sub"):
        left, right = _operands(program)
        parts.append(right if program[0] == "add" else weighted(-1.0, right))
        program = left
    return [program, *parts[::-1]]


def weighted(weight: float, term: Program) -> Program:
    """weight·term, with the weight as the first factor: w*a/b, or w/b for the term 1/b."""
    first = _first_factor(term)
    leader = term[first]
    if isinstance(leader, float):
        return (*term[:first], weight * leader, *term[first + 1 :])
    return (*term[:first], "mul", weight, *term[first:])


def unweighted(term: Program) -> Program:
    """Without the first factor, if that is a constant: a/b for w*a/b, and 1/b for w/b."""
    first = _first_factor(term)
    if not isinstance(term[first], float):
        return term
    if first and term[first - 1] == "mul":
        return term[: first - 1] + term[first + 1 :]
    return (*term[:first], 1.0, *term[first + 1 :])


def weight_and_term(part: Program) -> tuple[float, Program]:
    """Of a part of a sum."""
    at = _first_factor(part)
    if (first := part[at]) == "neg":
        return -1.0, (*part[:at], *part[at + 1 :])
    return first if isinstance(first, float) else 1.0, unweighted(part)


def _binary(operator: str, left: Program, right: Program) -> Program:
    if operator in ("add", "mul") and _is_constant(left if operator == "add" else right):
        if left == (0.0,):
            return right
        if operator == "mul":
            left, right = right, left
    if operator in ("sub", "div") and left == right:
        return (float(operator == "div"),)
    if (operator in ("add", "sub") and right == (0.0,)) or (
        operator in ("div", "pow") and right == (1.0,)
    ):
        return left
    if operator == "sub" and left == (0.0,) and len(negated := weighted(-1.0, right)) == len(right):
        return negated
    if operator in ("mul", "div") and left == (0.0,):
        return left
    if operator == "mul" and isinstance(factor := left[0], float):
        scaled = weighted(factor, right)
        if factor == 1 or len(scaled) == len(right):
            return right if factor == 1 else scaled
    if operator == "add" and (negated := _without_minus_one(right)):
        return ("sub", *left, *negated)
    shift, inner = right[0], _operands(left)[1][0] if left[0] == "add" else None
    if operator in ("add", "sub") and isinstance(shift, float) and isinstance(inner, float):
        return (*left[:-1], inner + (shift if operator == "add" else -shift))
    return (operator, *left, *right)


def _without_minus_one(product: Program) -> Program:
    """The product less its first factor if that is −1, or else ()."""
    first = _first_factor(product)
    if first and product[first - 1 : first + 1] == ("mul", -1.0):
        return product[: first - 1] + product[first + 1 :]
    return ()


def _first_factor(product: Program) -> int:
    return next(place for place, node in enumerate(product) if node not in ("mul", "div"))


def _is_constant(program: Program) -> bool:
    return isinstance(program[0], float)


def _operands(program: Program) -> tuple[Program, Program]:
    left = subtree(program, 1)
    return left, program[1 + len(left) :]
