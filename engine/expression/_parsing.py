"""A user's formula → a program. The text is parsed, and never run."""

import ast
import difflib
import keyword
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import OPERATORS, called
from gpq.engine.expression._printing import identifiers
from gpq.engine.expression._program import Node, Program, U, V, Variable, above, substituted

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


def parse_form(
    text: str, columns: Sequence[str], key: str, defined: Mapping[str, Program] | None = None
) -> Form:
    """`pi` is π, and any other name that is no column is an unknown. Errors name the `key`.

    A call of a `defined` operator is written out.
    """
    names, unknowns = _positions(columns), dict[str, int]()

    def variable(name: str) -> Node:
        if name in names:
            return Variable(names[name])
        if name == "pi":
            return math.pi
        return Variable(unknowns.setdefault(name, len(columns) + len(unknowns)))

    return Form(_Reader(key, variable, defined or {}).read(text), tuple(unknowns))


_EXAMPLE = 'sigmoid = "1/(1 + exp(-u))"'


def parse_definitions(texts: Mapping[Any, Any], most_nodes: int = _MAX_NODES) -> dict[str, Program]:
    """The bodies of the user's operators, in the order of their names. One may call another."""
    for name, text in texts.items():
        is_name = isinstance(name, str) and name.isascii() and name.isidentifier()
        if not is_name or not isinstance(text, str):
            raise InputError(
                f"`define` has {name!r} = {text!r:.60}. Give a name of letters, digits and _, "
                f"and a formula in quotes, as in {_EXAMPLE}."
            )
        if name in (*OPERATORS, "u", "v", "pi", *keyword.kwlist):
            raise InputError(f"`define` has {name!r}, which already has a meaning. Rename it.")
    calls = {name: texts.keys() & re.findall(r"\w+", text) for name, text in texts.items()}
    try:
        order = list(TopologicalSorter(calls).static_order())
    except CycleError as error:
        cycle = " calls ".join(error.args[1][::-1])
        raise InputError(f"In `define`, {cycle}. An operator cannot call itself.") from error
    bodies: dict[str, Program] = {}
    for name in order:
        body, unknowns = parse_form(texts[name], ("u", "v"), key := f"define.{name}", bodies)
        if unknowns or U not in body or len(body) == 1:
            fault = f"has {unknowns[0]!r}" if unknowns else "does nothing with u"
            raise InputError(
                f"`{key}` {fault}. Write it in numbers and u, or u and v, as in {_EXAMPLE}."
            )
        if len(body) > most_nodes:
            raise InputError(
                f"`{key}` has {len(body):,} nodes when it is written out. Shorten it to "
                f"{most_nodes:,}."
            )
        bodies[name] = body
    return dict(sorted(bodies.items()))


@dataclass(frozen=True)
class _Reader:
    key: str
    variable: Callable[[str], Node]
    defined: Mapping[str, Program]

    def read(self, text: str) -> Program:
        if len(text) > _MAX_LENGTH:
            raise self._error(f"has more than the limit of {_MAX_LENGTH:,} characters.")
        try:
            return self._program(ast.parse(" ".join(text.split()), mode="eval").body)
        except InputError:
            raise
        except SyntaxError as error:
            place = f" at character {error.offset}" if error.offset else ""
            raise self._error(f"cannot be read{place}. Use {self._allowed()}.") from error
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
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if (
                body := self._body(name)
            ):
                if len(arguments) != (arity := 1 + (V in body)):
                    raise self._error(
                        f"cannot hold {ast.unparse(node)[:60]!r}: "
                        f"{name} takes {arity} argument{'s' * (arity > 1)}."
                    )
                return self._bounded(substituted(body, list(map(self._program, arguments))))
        raise self._error(f"cannot hold {ast.unparse(node)[:60]!r}. Use {self._allowed()}.")

    def _body(self, name: str) -> Program | None:
        row = called().get(name)
        return (name, *(U, V)[: row.arity]) if row else self.defined.get(name)

    def _allowed(self) -> str:
        functions = ", ".join([*called(), *self.defined])
        return f"numbers, columns, + - * / **, < <= == >= >, and {functions}"

    def _bounded(self, program: Program) -> Program:
        if len(program) > _MAX_NODES:
            raise self._error(f"has more than the limit of {_MAX_NODES:,} nodes.")
        return program

    def _error(self, fault: str) -> InputError:
        return InputError(f"`{self.key}` {fault}")


def _positions(columns: Sequence[str]) -> dict[str, int]:
    """A column that is named like a function prints as `max` or `max_`, so both are read."""
    spellings = identifiers(columns), identifiers(columns, called())
    return {name: j for names in spellings for j, name in enumerate(names)}


def _power(base: Program, exponent: Program) -> Program:
    named = {(2.0,): "square", (0.5,): "sqrt"}.get(exponent)  # type: ignore[arg-type]
    return (named, *base) if named else ("pow", *base, *exponent)
