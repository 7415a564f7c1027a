"""The operators that a search may use: built-in ones, the user's own, and what each costs.

Formulas hold a defined operator written out, so its price rests on recognising it again.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any, Self

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._parsing import parse_definitions
from gpq.engine.expression._printing import identifiers
from gpq.engine.expression._program import (
    Node,
    Program,
    U,
    V,
    Variable,
    fold,
    is_column,
    operands_of,
    substituted,
    unweighted,
    weighted,
    without_scaling,
)
from gpq.engine.kernels._primitives import (
    FUNCTIONS,
    MOST_DEFINED,
    defined_symbol,
    subprogram,
    symbol_of,
)

LONGEST_DEFINITION = 40  # nodes; a longer one would leave no room under the default `max_size`
_HIGHEST_COST = 1000
_ALWAYS_ALLOWED = {"add", "sub", "mul", "neg"}  # weights and sums need them
_REMEMBERED = 4096  # programs; a stepwise search prices the same terms again and again


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    functions: tuple[str, ...]  # the built-in ones
    defined: Mapping[str, Program] = field(default_factory=dict)  # over `U`, or `U` and `V`
    costs: Mapping[str, float] = field(default_factory=dict)  # in ordinary operators

    @classmethod
    def read(
        cls,
        functions: Sequence[str],
        define: Mapping[Any, Any] | None,
        costs: Mapping[Any, Any] | None,
    ) -> Self:
        """From an estimator's parameters, which it checks."""
        if len(define or ()) > MOST_DEFINED:
            raise InputError(f"`define` has more than the limit of {MOST_DEFINED} operators.")
        defined = parse_definitions(define or {}, LONGEST_DEFINITION)
        names = [*FUNCTIONS, *defined]
        for key, given in ("functions", functions), ("costs", costs or ()):
            if unknown := [name for name in given if name not in names]:
                raise InputError(f"`{key}` has {unknown[0]!r}. Choose from {', '.join(names)}.")
        if not (functions or defined):
            raise InputError(f"`functions` is empty. Choose from {', '.join(names)}.")
        for name, cost in (costs or {}).items():
            is_number = isinstance(cost, Real) and not isinstance(cost, bool)
            if not (is_number and 0 <= float(cost) <= _HIGHEST_COST):
                raise InputError(
                    f"`costs` has {cost!r} for {name!r}. Give a number from 0 to "
                    f"{_HIGHEST_COST:,}, where an ordinary operator costs 1."
                )
        return cls(
            functions=tuple(name for name in functions if name not in defined),
            defined=defined,
            costs={name: float(cost) for name, cost in (costs or {}).items()},
        )

    def check_columns(self, columns: Sequence[str]) -> None:
        if self.defined and (taken := sorted(self.defined.keys() & identifiers(columns))):
            raise InputError(f"`define` has {taken[0]!r}, which is a column. Choose another name.")

    def arity(self, name: str) -> int:
        return 1 + (V in self.defined[name]) if name in self.defined else OPERATORS[name].arity

    def applied(self, name: str, *operands: Program) -> Program:
        """Any operator over these operands, written out."""
        if name in self.defined:
            return fold(substituted(self.defined[name], operands), _with_sign_merged)
        return subprogram(symbol_of(name), 0.0, *operands)

    def folded(self, program: Program) -> tuple[Node, ...]:
        """Its nodes in prefix order, with each written-out definition as its name and operands.

        This is for prices and starting points, as it may differ from the program by constants.
        """
        return self._folded(program) if self._patterns else program

    def operators(self, program: Program) -> list[str]:
        """A written-out definition counts once, under its own name."""
        return [node for node in self.folded(program) if isinstance(node, str)]

    def cost(self, name: str) -> float | None:
        """None unless the user has set one."""
        return self.costs.get(name)

    def cost_of(self, nodes: Iterable[Node]) -> float:
        """Of all the operators among them."""
        return sum(self.costs.get(node, 1.0) for node in nodes if isinstance(node, str))

    @cached_property
    def allowed(self) -> frozenset[str]:
        """The names that `operators` may give for a formula."""
        parts = (part for name in self.functions for part in OPERATORS[name].before_operands)
        nodes = (node for part in parts for node in part if isinstance(node, str))
        return frozenset({*_ALWAYS_ALLOWED, *self.functions, *self.defined, *nodes})

    def allows(self, program: Program) -> bool:
        return self.allowed.issuperset(self.operators(program))

    def rewritten(self, program: Program, shorter: Program) -> Program:
        """The shorter form, unless it hides a definition or has dearer operators."""
        if not (self.defined or self.costs):
            return shorter
        old, new = (self.cost_of(self.folded(either)) for either in (program, shorter))
        return shorter if new <= old and self.allows(shorter) else program

    @cached_property
    def symbols(self) -> dict[str, int]:
        """By which the compiled search knows the defined operators."""
        return {name: defined_symbol(k, self.arity(name)) for k, name in enumerate(self.defined)}

    @cached_property
    def _patterns(self) -> list[tuple[str, Program]]:
        """The longest first. A term has lost the constants that its weight makes up for."""
        bodies = dict(self.defined)
        if "aq" in self.costs:  # it too is written out
            bodies["aq"] = self.applied("aq", (U,), (V,))
        forms = dict.fromkeys(
            (name, form)
            for name, body in bodies.items()
            for form in (body, unweighted(without_scaling(body)))
            if form[1:]
        )
        return sorted(forms, key=lambda named: -len(named[1]))

    @cached_property
    def _folded(self) -> Callable[[Program], tuple[Node, ...]]:
        @lru_cache(_REMEMBERED)
        def folded(program: Program) -> tuple[Node, ...]:
            nodes, pending = list[Node](), [program] * bool(program)
            while pending:
                part = pending.pop()
                head, operands = next(self._calls(part), None) or (part[:1], operands_of(part))
                nodes += head
                pending += operands[::-1]
            return tuple(nodes)

        return folded

    def _calls(self, program: Program) -> Iterator[tuple[Program, list[Program]]]:
        """Ways to read it as a defined operator: the nodes that lead, and the parts that follow."""
        for name, pattern in self._patterns:
            if program[0] != pattern[0]:
                continue
            readings: list[tuple[Program, Program]] = [(program, ())]
            if pattern[0] == "div" and isinstance(pattern[1], float):  # a/b is a·(1/b)
                numerator, divisor = operands_of(program)
                readings.append(((*pattern[:2], *divisor), numerator))
            elif (rest := unweighted(program)) != program:
                readings.append((rest, (next(n for n in program if isinstance(n, float)),)))
            for reading, factor in readings:
                bound = _bindings(pattern, reading, {})
                operands = [bound[x] for x in (U, V) if x in bound] if bound else []
                if operands and all(len(operand) < len(program) for operand in operands):
                    yield (("mul", name), [*operands, factor]) if factor else ((name,), operands)


def _with_sign_merged(node: Node, *operands: Program) -> Program:
    """2*x in place of -(-2*x)."""
    whole = (node, *(inner for operand in operands for inner in operand))
    return min(whole, weighted(-1.0, *operands), key=len) if node == "neg" else whole


_Bindings = dict[Node, Program]


def _bindings(pattern: Program, program: Program, bound: _Bindings) -> _Bindings | None:
    """The operands for which the pattern is the program, apart from what simplifying does."""
    head, first = pattern[0], program[0]
    if isinstance(head, Variable):
        known = bound.get(head, program)
        is_alike = unweighted(known) == unweighted(program)  # a weight merges with a first factor
        return {**bound, head: program} if is_alike else None
    if isinstance(first, float):
        if isinstance(head, float):
            return bound if math.isclose(head, first) else None
        # A part whose operands are constants has been computed.
        operands: _Bindings = {node: program for node in pattern if is_column(node)}
        is_constant = all(isinstance(bound.get(node, program)[0], float) for node in operands)
        return operands | bound if is_constant else None
    if head == "neg":
        negated = program[1:] if first == "neg" else weighted(-1.0, program)
        return _bindings(pattern[1:], negated, bound)
    if head != first:
        return None
    parts = operands_of(program)
    for order in (parts, parts[::-1])[: 1 + (head in ("add", "mul", "min", "max"))]:
        found: _Bindings | None = bound
        for wanted, part in zip(operands_of(pattern), order, strict=True):
            found = None if found is None else _bindings(wanted, part, found)
        if found is not None:
            return found
    return None
