"""A user's formula → a program. The text is parsed, and never run."""

import ast
import difflib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import called
from gpq.engine.expression._printing import identifiers
from gpq.engine.expression._program import Node, Program, Variable, above

_MAX_LENGTH = 10_000
_MAX_NODES = 10_000
_BINARY = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_COMPARISONS: dict[type, Callable[[Program, Program], Program]] = {
    ast.Gt: above,
    ast.Lt: lambda a, b: above(b, a),
    ast.GtE: lambda a, b: ("sub", 1.0, *above(b, a)),
    ast.LtE: lambda a, b: ("sub", 1.0, *above(a, b)),
    ast.Eq: lambda a, b: ("sub", 1.0, *above(("abs", "sub", *a, *b), (0.0,))),
}


class Form(NamedTuple):
    """A formula with unknown constants, which its program reads as columns after the real ones."""

    program: Program
    unknowns: tuple[str, ...]


def parse(text: str, columns: Sequence[str] | None) -> Program:
    """A formula without unknowns. With `columns=None` any name passes, to check the syntax."""
    form = parse_form(text, columns or (), "formula")
    if form.unknowns and columns is not None:
        name = form.unknowns[0]
        nearest = difflib.get_close_matches(name, _positions(columns), n=5, cutoff=0)
        raise InputError(f"`formula` has no column {name!r}. The nearest are {', '.join(nearest)}.")
    return form.program


def parse_form(text: str, columns: Sequence[str], key: str) -> Form:
    """`pi` is π, and any other name that is no column is an unknown. Errors name the `key`."""
    names, unknowns = _positions(columns), dict[str, int]()

    def variable(name: str) -> Node:
        if name in names:
            return Variable(names[name])
        if name == "pi":
            return math.pi
        return Variable(unknowns.setdefault(name, len(columns) + len(unknowns)))

    return Form(_Reader(key, variable).read(text), tuple(unknowns))


@dataclass(frozen=True)
class _Reader:
    key: str
    variable: Callable[[str], Node]

    def read(self, text: str) -> Program:
        if len(text) > _MAX_LENGTH:
            raise self._error(f"has more than the limit of {_MAX_LENGTH:,} characters.")
        try:
            return self._program(ast.parse(" ".join(text.split()), mode="eval").body)
        except InputError:
            raise
        except SyntaxError as error:
            place = f" at character {error.offset}" if error.offset else ""
            raise self._error(f"cannot be read{place}. Use {_allowed()}.") from error
        except (RecursionError, MemoryError, OverflowError, ValueError) as error:
            raise self._error("is nested too deeply, or has too large a number.") from error

    def _program(self, node: ast.expr) -> Program:
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                if math.isfinite(value):
                    return (float(value),)
            case ast.Name(id=name):
                return (self.variable(name),)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._program(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                inner = self._program(node.operand)
                return (-inner[0],) if isinstance(inner[0], float) else ("neg", *inner)
            case ast.BinOp(op=ast.Pow()):
                base, exponent = self._program(node.left), self._program(node.right)
                return self._bounded(_power(base, exponent))
            case ast.BinOp() if type(node.op) in _BINARY:
                left, right = self._program(node.left), self._program(node.right)
                return self._bounded((_BINARY[type(node.op)], *left, *right))
            case ast.Compare(ops=signs) if all(type(sign) in _COMPARISONS for sign in signs):
                sides = [self._program(side) for side in (node.left, *node.comparators)]
                flags = [
                    _COMPARISONS[type(s)](a, b)
                    for s, a, b in zip(signs, sides, sides[1:], strict=False)
                ]
                return self._bounded(("mul",) * (len(flags) - 1) + sum(flags, ()))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in called():
                if len(arguments) != (arity := called()[name].arity):
                    raise self._error(
                        f"cannot hold {ast.unparse(node)[:60]!r}: "
                        f"{name} takes {arity} argument{'s' * (arity > 1)}."
                    )
                return self._bounded((name, *chain.from_iterable(map(self._program, arguments))))
        raise self._error(f"cannot hold {ast.unparse(node)[:60]!r}. Use {_allowed()}.")

    def _bounded(self, program: Program) -> Program:
        if len(program) > _MAX_NODES:
            raise self._error(f"has more than the limit of {_MAX_NODES:,} nodes.")
        return program

    def _error(self, fault: str) -> InputError:
        return InputError(f"`{self.key}` {fault}")


def _allowed() -> str:
    return f"numbers, columns, + - * / **, < <= == >= >, and {', '.join(called())}"


def _positions(columns: Sequence[str]) -> dict[str, int]:
    """A column that is named like a function prints as `max` or `max_`, so both are read."""
    spellings = identifiers(columns), identifiers(columns, called())
    return {name: j for names in spellings for j, name in enumerate(names)}


def _power(base: Program, exponent: Program) -> Program:
    named = {(2.0,): "square", (0.5,): "sqrt"}.get(exponent)  # type: ignore[arg-type]
    return (named, *base) if named else ("pow", *base, *exponent)
