"""The units that a formula's constants need, for it to give the target's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpq.engine._units import Powers, Unit, written
from gpq.engine.expression._program import Column, Node, Program, fold

_ZERO = 1e-8
_CLASH = 3  # in breaches: the constant's subtree, and the nats that its value would take
_KEEP_UNITS = {"add", "sub", "min", "max", "neg", "abs"}


@dataclass(frozen=True)
class UnitAnalysis:
    units: tuple[str, ...]  # of each free constant
    n_bare: int  # places where a quantity has to be read as a number, as in log(T)
    clash: Program | None  # a sum of unlike quantities, or () if the whole lacks the target's units

    @property
    def n_breaches(self) -> int:
        """A clash hides a constant with a unit, and also takes it to be exactly 1."""
        return sum(map(bool, self.units)) + self.n_bare + _CLASH * (self.clash is not None)


@dataclass(frozen=True)
class TableUnits:
    columns: Sequence[Unit]
    target: Unit

    def as_written(self, program: Program, free: Sequence[Sequence[int]]) -> UnitAnalysis:
        """In the user's subtree units, so that a constant which turns km into m has m/km."""
        return _analysed(program, free, [unit.symbols for unit in [*self.columns, self.target]])

    def by_dimension(self, program: Program, free: Sequence[Sequence[int]]) -> UnitAnalysis:
        return _analysed(program, free, [unit.dimensions for unit in [*self.columns, self.target]])


def _analysed(
    program: Program, free: Sequence[Sequence[int]], units: Sequence[Powers]
) -> UnitAnalysis:
    """A subtree's unit is linear in the free constants' units: a vector over them and the bases."""
    names, known = power_matrix(units)
    n_free, position = len(free), len(program)
    axes, known = np.eye(n_free, n_free + len(names)), np.pad(known, ((0, 0), (n_free, 0)))
    unknown = {place: axes[k] for k, places in enumerate(free) for place in places}
    pure = np.zeros(known.shape[1])
    alike: list[tuple[np.ndarray, Program]] = []
    numbers: list[np.ndarray] = []

    def visit(node: Node, *operands: tuple[Any, Program]) -> tuple[Any, Program]:
        nonlocal position
        position -= 1
        subtree = (node, *(inner for _, operand in operands for inner in operand))
        if not isinstance(node, str):
            is_column = isinstance(node, Column)
            return known[node.position] if is_column else unknown.get(position, pure), subtree  # type: ignore[union-attr]
        (a, _), (b, last) = operands[0], operands[-1]
        if node in _KEEP_UNITS:
            # A fixed number, as in T + 273.15, takes the unit of what it is added to.
            if a is not pure and b is not pure:
                alike.append((a - b, subtree))
            elif (1.0,) in (part for _, part in operands):
                numbers.append(a + b)
            return b if a is pure else a, subtree
        if node in ("mul", "div"):
            return a + b if node == "mul" else a - b, subtree
        power = {"square": 2.0, "sqrt": 0.5, "pow": last[0]}.get(node)
        if isinstance(power, float):
            numbers.extend([b] * (node == "pow"))
            return a * power, subtree
        numbers.extend(unit for unit, _ in operands)
        return 0 * pure, subtree

    whole = fold(program, visit)[0]
    system = _System(n_free)
    clashes = [part for rule, part in [*alike, (whole - known[-1], ())] if not system.add(rule)]
    n_bare = sum(not system.add(rule) for rule in numbers)
    for axis in axes[::-1]:  # what is still open is a pure number
        system.add(axis)
    powers = (system.reduced(axis)[n_free:] for axis in axes)
    found = tuple(written(dict(zip(names, row.tolist(), strict=True))) for row in powers)
    return UnitAnalysis(found, n_bare, clashes[0] if clashes else None)


class _System:
    """Linear equations "vector = 0", eliminated as they come."""

    def __init__(self, n_unknowns: int) -> None:
        self._n_unknowns, self._pivots = n_unknowns, list[tuple[int, np.ndarray]]()

    def reduced(self, vector: np.ndarray) -> np.ndarray:
        for pivot, rule in self._pivots:
            vector = vector - vector[pivot] * rule
        return vector

    def add(self, rule: np.ndarray) -> bool:
        """False, and without effect, if it contradicts the others."""
        rule = self.reduced(rule)
        if len(open_ := np.flatnonzero(np.abs(rule[: self._n_unknowns]) > _ZERO)):
            self._pivots.append((int(open_[0]), rule / rule[open_[0]]))
        return bool(len(open_) or (np.abs(rule) < _ZERO).all())


def power_matrix(powers: Sequence[Powers]) -> tuple[list[str], np.ndarray]:
    """The names that occur, and (units, names)."""
    names = list(dict.fromkeys(name for unit in powers for name in unit))
    rows = [[unit.get(name, 0.0) for name in names] for unit in powers]
    return names, np.array(rows).reshape(len(powers), len(names))
