"""Units as Pint reads them, and those that a formula's constants need to give the target's."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.expression._program import Node, Program, Variable, fold

_LONGEST = 100  # characters
# Pint computes what it reads, so a tower of powers would never end.
_POWER_OF_A_NUMBER = re.compile(r"[\d⁰¹²³⁴-⁹][\s)]*(\*\*|\^)")
Powers = Mapping[str, float]

# Pint takes no number in a unit, so 10^9/L is read as billion/L.
_MULTIPLES = {3: "thousand", 4: "ten_thousand", 6: "million", 9: "billion", 12: "trillion"}
_MULTIPLE = re.compile(r"^[x×*]?\s*(?:10\s*(?:\^|\*\*?|[eE])\s*|1[eE]|10(?=[¹³⁴⁶⁹]))([\d¹²³⁴⁶⁹]+)")
_DEFINITIONS = (
    "international_unit = enzyme_unit = IU = iu",
    "equivalent = [equivalents] = Eq = eq",
    "beats_per_minute = 1 / minute = bpm",
    *(f"{name} = 1e{power}" for power, name in _MULTIPLES.items()),
)
# What Pint lacks or misreads: to it Nm is a yarn count, pct a picocarat, and deg C has a coulomb.
_SPELLINGS = {
    r"\b([kmM]?N)m\b": r"(\1*m)",
    r"(?i)\b(pct|per ?cent)\b": "percent",
    r"(?i)\ba\. ?u\b\.?|\barb\.? ?units?\b": "1",
    r"(?:\b[Dd]eg(?:rees?)?[ ._]*|[°º] ?)(?:([CFK])|(C)elsius|(F)ahrenheit)\b": r"deg\1\2\3",
    r"(?i)\b(wks?|weeks?)\b": "week",
    r"(?i)\b(mos?|months?)\b": "month",
    r"\by\b|(?i:\b(yrs?|years?)\b)": "year",
    r"(?i)\bdays?\b": "day",
    r"(?i)\b(hrs?|hours?)\b": "hour",
    r"\bBPM\b": "bpm",
    r"\bmcg\b": "ug",
    r"(?i)\bmm ?hg\b": "mmHg",
    r"(?i)^\s*(beats|breaths|cells)?\s*/": "1/",
}


@dataclass(frozen=True)
class Unit:
    symbols: Powers  # as it was written: km/h is {"km": 1, "h": -1}
    dimensions: Powers  # {"[length]": 1, "[time]": -1}
    offset: float = 0.0  # to add, for a scale whose zero is absolute: 273.15 for °C
    factor: float = 1.0  # to a pure number, if it is one: π/180 for degrees
    step: float = 1.0  # its size in base units: 1000 for km


_DIMENSIONLESS = Unit({}, {})


@cache
def _registry() -> Any:
    import pint  # slow, and most runs have no units

    registry: Any = pint.UnitRegistry()
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry


def _for_pint(text: str) -> str:
    def named(found: re.Match[str]) -> str:
        return _MULTIPLES.get(int(unicodedata.normalize("NFKC", found[1])), found[0])

    text = _MULTIPLE.sub(named, text.strip())
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    return text


@cache
def read_unit(text: str, owner: str) -> Unit:
    """`owner` is what has this unit, for the error."""
    if text.strip() in ("", "1", "-"):
        return _DIMENSIONLESS
    registry = _registry()
    try:
        if len(text) > _LONGEST or _POWER_OF_A_NUMBER.search(spelt := _for_pint(text)):
            raise ValueError(text)
        unit = registry.parse_units(spelt)
        zero, one = (registry.Quantity(x, unit).to_base_units().magnitude for x in (0.0, 1.0))
        powers = registry.Quantity(1, unit).unit_items()
        symbols = {registry.get_symbol(name): float(power) for name, power in powers}
    except Exception as error:  # Pint's parser raises a dozen kinds
        raise InputError(
            f"The unit of {owner}, {text[:_LONGEST]!r}, is not known. Write it as Pint does, such "
            'as "kg*m/s**2", "mmol/L" or "degC", or "1" for a pure number.'
        ) from error
    dimensions = {name: float(power) for name, power in unit.dimensionality.items()}
    if not dimensions:
        return Unit(symbols, {}, factor=1.0 if zero else float(one), step=float(one))
    offset = round(float(zero / (one - zero)), 9)
    absolute = {_absolute(name): power for name, power in symbols.items()}
    return Unit(absolute, dimensions, offset, step=float(one - zero))


def _absolute(symbol: str) -> str:
    return {"°C": "K", "Δ°C": "K", "°F": "°R", "Δ°F": "°R"}.get(symbol, symbol)


def written(symbols: Powers) -> str:
    """As Pint would read it again; empty for a pure number."""

    def factors(sign: int) -> Sequence[str]:
        powers = {name: round(sign * power, 4) for name, power in symbols.items()}
        return [name + f"**{p:g}" * (p != 1) for name, p in powers.items() if p > 0]

    above, below = "*".join(factors(1)), factors(-1)
    if not below:
        return above
    return f"{above or 1}/" + (below[0] if len(below) == 1 else f"({'*'.join(below)})")


_ZERO = 1e-8
_CLASH = 3  # in breaches: the hidden constant's unit, and the nats that its value would take
_KEEP_UNITS = {"add", "sub", "min", "max", "neg", "abs"}


@dataclass(frozen=True)
class UnitAnalysis:
    units: tuple[str, ...]  # of each free constant
    powers: np.ndarray  # the same, as (constants, base units)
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
        """In the units that the user wrote, so that a constant which turns km into m has m/km."""
        return _analysed(program, free, [unit.symbols for unit in [*self.columns, self.target]])

    def by_dimension(self, program: Program, free: Sequence[Sequence[int]]) -> UnitAnalysis:
        return _analysed(program, free, [unit.dimensions for unit in [*self.columns, self.target]])


def constant_powers(
    program: Program, free: Sequence[Sequence[int]], columns: Sequence[int]
) -> np.ndarray:
    """(constants, columns + 1): their dimensions, if each column and the target has its own."""
    units = {Variable(column): Variable(k) for k, column in enumerate(columns)}
    renumbered = tuple(units.get(node, node) for node in program)  # type: ignore[arg-type]
    return _analysed(renumbered, free, [{str(k): 1} for k in range(len(columns) + 1)]).powers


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
            is_column = isinstance(node, Variable)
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
    powers = np.array([system.reduced(axis)[n_free:] for axis in axes]).reshape(n_free, len(names))
    found = tuple(written(dict(zip(names, row.tolist(), strict=True))) for row in powers)
    return UnitAnalysis(found, powers, n_bare, clashes[0] if clashes else None)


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
