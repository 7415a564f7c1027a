"""The formulas that lie one edit from a fitted one.

Thousands of atoms could be brought in at each place. Rao's score test says what each would gain,
for the cost of one product of matrices, and only the best are fitted.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from gpq.engine.expression._program import Program, U, V, Variable, arity, substituted, weighted
from gpq.engine.symbolic._atoms import Atoms
from gpq.engine.symbolic._constant_fit import ConstantFit
from gpq.engine.symbolic._refining import OFF_ROUND

_SUMS, _PRODUCTS = ("add", "sub"), ("mul", "div", "neg")
_SMALL = 1e-3  # of its expected size: a new weight starts there, and all constants then move
_OWN_EFFECT = 1e-12  # the least share of an atom's squares that the formula's constants lack
_SCREENED, _OF_EACH_TEST = 8, 3
_MOST_POWERS = 7
_WIDE = 10  # times its median: a part that reaches so far may also bend in its middle
_MOST_WRAPPED = 2  # places, for each kind of curvature
_C = V  # in the patterns below, a small number in units of 1/U
# Each is nearly its operand while the number is small. The first add its square, the rest its cube.
_BENDS: tuple[tuple[Program, ...], ...] = (
    (
        ("div", 1.0, "add", "div", 1.0, U, _C),
        ("div", "log", "add", 1.0, "mul", _C, U, _C),
        ("div", "sub", 1.0, "exp", "neg", "mul", _C, U, _C),
    ),
    tuple(("div", name, "mul", _C, U, _C) for name in ("sin", "tanh", "atan", "asin")),
)
_FUNCTIONS: tuple[Program, ...] = (
    *((name, U) for name in ("exp", "log", "sin", "cos", "sqrt", "square")),
    (U,),
    ("div", 1.0, "sub", 1.0, U),
    ("exp", "neg", U),
)


class _Test(NamedTuple):
    """What the atoms would gain at a place. An atom times `effect` changes the residuals."""

    kind: str
    place: int
    effect: np.ndarray
    residuals: np.ndarray
    axes: np.ndarray  # orthonormal: the changes that the other constants can make
    factor: int = -1  # the place of a factor that the atom replaces


class Edits:
    def __init__(self, fit: ConstantFit) -> None:
        self._fit, self._program = fit, fit.program
        found = fit.rows.solve(fit.program, fit.free, fit.values[None], 1, keeps_tape=True)
        self._values, self._effects = (
            found.tape[0],
            np.nan_to_num(found.tape[1], posinf=0, neginf=0),
        )
        self._jacobian, self._residuals = found.jacobian[:-1], found.jacobian[-1]
        self._ends = [0] * len(fit.program)
        for place in reversed(range(len(fit.program))):
            end = place + 1
            for _ in range(arity(fit.program[place])):
                end = self._ends[end]
            self._ends[place] = end
        self._totals: list[int] = []  # where a term can be added
        self._terms: dict[int, list[tuple[int, int]]] = {}  # each product's factors, with ±1
        self._visit_total(0)

    @property
    def has_pole(self) -> bool:
        """Whether a divisor changes its sign among the rows."""
        divisors = [self._ends[p + 1] for p, node in enumerate(self._program) if node == "div"]
        values = self._values[divisors]
        return bool(((values.min(axis=1) < 0) & (values.max(axis=1) > 0)).any())

    @property
    def parts(self) -> tuple[list[Program], np.ndarray]:
        """Its own larger factors and terms, and their inverses, which a law often repeats."""
        places = {*self._terms, *(place for each in self._terms.values() for place, _ in each)}
        larger = [place for place in sorted(places) if 3 < self._ends[place] - place < 12]
        programs, values = [self._at(place) for place in larger], self._values[larger]
        with np.errstate(all="ignore"):
            values = np.vstack([values, 1 / values])
        return programs + [("div", 1.0, *program) for program in programs], values

    def screened(self, atoms: Atoms, n_rows: float) -> Iterator[Program]:
        """The atoms that should pay best, if the errors count as those of `n_rows`."""
        tests, z = list(self._tests()), atoms.values
        with np.errstate(all="ignore"):
            sizes = np.array([np.abs(test.effect).max() for test in tests])
            effects = np.nan_to_num(np.array([test.effect for test in tests]) / sizes[:, None])
            residuals = np.array([test.residuals for test in tests])
            squares = effects**2 @ (z * z).T
            shared = np.vstack([t.axes * e for t, e in zip(tests, effects, strict=True)]) @ z.T
            firsts = np.cumsum([0, *(len(test.axes) for test in tests[:-1])])
            own = squares - np.add.reduceat(shared * shared, firsts)
            weights = np.where(own > _OWN_EFFECT * squares, -(effects * residuals) @ z.T / own, 0)
            before = (residuals**2).sum(axis=1)[:, None]
            left = np.maximum(before - weights**2 * own, 1e-13 * before)
            nats = np.where(weights != 0, n_rows / 2 * np.log(left) + atoms.nats, math.inf)
            nats = np.nan_to_num(nats, nan=math.inf, posinf=math.inf)
        best = np.argpartition(nats, count := min(_OF_EACH_TEST, len(z) - 1), axis=1)[:, :count]
        offers = sorted((nats[t, k], t, k) for t, each in enumerate(best.tolist()) for k in each)
        taken, seen = dict.fromkeys(("add", "correct", "replace"), 0), set[tuple[str, float]]()
        for cost, t, k in offers:
            test = tests[t]
            key = test.kind, round(float(cost), 5)  # as one change can be made at several places
            if cost < math.inf and key not in seen and taken[test.kind] < _SCREENED:
                seen.add(key)
                taken[test.kind] += 1
                weight = float(weights[t, k] / sizes[t] / atoms.sizes[k])
                yield from self._with_atom(test, atoms.programs[k], weight)

    def others(self, defined: Sequence[Program]) -> Iterator[Program]:
        """Without a part, with an exponent set free, or with another function or column.

        `defined` are the user's operators of one operand.
        """
        program, values = self._program, self._values
        columns = list(dict.fromkeys(node for node in program if isinstance(node, Variable)))
        middles = np.median(values, axis=1).tolist()
        is_positive = (values.min(axis=1) >= 0).tolist()
        for place, node in enumerate(program):
            if node in _SUMS:
                left, right = self._at(place + 1), self._at(self._ends[place + 1])
                yield self._with(place, left)
                yield self._with(place, right if node == "add" else ("neg", *right))
        factors = [place for each in self._terms.values() for place, _ in each]
        for place in dict.fromkeys([0, *factors]):
            node, part = program[place], self._at(place)
            if place:
                yield self._with(place, (middles[place] or 1.0,))
            if is_positive[place] and node not in ("pow", "exp", "square", "sqrt"):
                yield self._with(place, ("pow", *part, OFF_ROUND))
            if isinstance(node, Variable):
                yield from (self._with(place, (other,)) for other in columns if other != node)
            elif node in ("pow", "square", "sqrt"):
                yield from self._other_powers(place, is_positive[place + 1], middles[place])
            if node == "exp":  # the limit of a power
                bent = _filled(
                    _BENDS[0][1], part[1:], 0.3 / float(np.abs(values[place + 1]).max() or 1)
                )
                yield self._with(place, ("exp", *bent))
            if arity(node) == 1:
                yield from (
                    self._with(place, _filled(f, part[1:])) for f in (*_FUNCTIONS, *defined)
                )
            scale = 1 / (float(np.abs(values[place]).max()) or 1.0)
            for operator in defined:
                yield self._with(place, _filled(operator, ("add", "mul", 2 * scale, *part, _SMALL)))
        yield from self._bent(list(dict.fromkeys([0, *self._terms, *factors])))

    def with_powers(self, bases: Sequence[Program]) -> Iterator[Program]:
        """With one term times a free power of each of these positive bases."""
        powers = [node for base in bases for node in ("mul", "pow", *base, _SMALL)]
        for place in self._terms if 1 < len(bases) <= _MOST_POWERS else ():
            yield self._with(place, (*powers, *self._at(place)))

    def _other_powers(self, place: int, is_positive: bool, size: float) -> Iterator[Program]:
        node, base = self._program[place], self._at(place + 1)
        exponent = {"square": 2.0, "sqrt": 0.5}.get(node, self._at(place)[-1])  # type: ignore[arg-type]
        if not isinstance(exponent, float) or len(self._at(place)) > len(base) + 2:
            return
        if is_positive:
            yield self._with(place, ("pow", *base, exponent * OFF_ROUND))
            middle = float(np.median(self._values[place + 1])) or 1.0
            rate = ("mul", exponent / middle * OFF_ROUND, *base)  # the same slope in the middle
            yield self._with(
                place, ("mul", size * math.exp(-min(abs(exponent), 50)) * 1.0, "exp", *rate)
            )
            yield self._with(place, ("log", *base))
        for other in {math.floor(exponent), math.ceil(exponent), round(exponent) + 1} - {
            exponent,
            0,
        }:
            yield self._with(place, ("pow", *base, float(other)))

    def _bent(self, places: list[int]) -> Iterator[Program]:
        """With a function around the parts whose square or cube would gain most."""
        places = [place for place in places if not isinstance(self._program[place], float)]
        axes, values = self._axes(), self._values[places]
        with np.errstate(all="ignore"):
            sizes = np.abs(values).max(axis=1, initial=0)
            for power, patterns in enumerate(_BENDS, 1):
                changes = self._effects[places] * values * (values / sizes[:, None]) ** power
                changes -= changes @ axes.T @ axes
                pulls = changes @ self._residuals
                gains = np.nan_to_num(pulls**2 / (changes**2).sum(axis=1))
                for k in np.argsort(-gains)[:_MOST_WRAPPED].tolist():
                    numbers = [math.copysign(0.8 / float(sizes[k] or 1), pulls[k])]
                    if 0 < _WIDE * (middle := np.median(np.abs(values[k]))) < sizes[k]:
                        numbers.append(math.copysign(1 / float(middle), values[k].sum()))
                    for pattern, number in product(patterns, numbers):
                        yield self._with(places[k], _filled(pattern, self._at(places[k]), number))

    def _tests(self) -> Iterator[_Test]:
        axes, residuals = self._axes(), self._residuals
        for place in self._totals:
            yield _Test("add", place, self._effects[place], residuals, axes)
        for place in dict.fromkeys([0, *self._terms]):
            with np.errstate(all="ignore"):
                whole = np.nan_to_num(self._effects[place] * self._values[place])
            if not isinstance(self._program[place], float):
                yield _Test("correct", place, whole, residuals, axes)
            if place in self._terms:
                others = self._axes(without=range(place, self._ends[place]))
                rest = residuals - whole
                rest -= others.T @ (others @ rest)
                yield _Test("replace", place, whole, rest, others)
                for factor, sign in self._terms[place]:
                    with np.errstate(all="ignore"):
                        effect = whole / self._values[factor] ** sign
                    yield _Test("replace", place, effect, rest, others, factor)

    def _with_atom(self, test: _Test, atom: Program, weight: float) -> Iterator[Program]:
        place, part = test.place, self._at(test.place)
        small = weighted(_SMALL * weight, atom)
        if test.kind == "add":
            yield self._with(place, ("add", *part, *small))
        elif test.kind == "correct" and atom[0] == "log":
            yield self._with(place, ("mul", *part, "pow", *atom[1:], _SMALL * weight))
        elif test.kind == "correct":
            yield self._with(place, ("mul", *part, "add", 1.0, *small))
            yield self._with(place, ("div", *part, "sub", 1.0, *small))
            yield self._with(place, ("mul", *part, "exp", *small))
        else:
            if test.factor >= 0:
                first, last = test.factor - place, self._ends[test.factor] - place
                part = (*part[:first], 1.0, *part[last:])
            yield self._with(place, ("mul", *weighted(weight, part), *atom))

    def _axes(self, without: range = range(0)) -> np.ndarray:
        """Orthonormal rows that span the effects of the constants outside these places."""
        kept = [k for k, places in enumerate(self._fit.free) if places[0] not in without]
        effects = self._jacobian[kept]
        if not kept:
            return np.zeros((1, len(self._residuals)))
        effects = effects / np.abs(effects).max(axis=1, initial=1e-300)[:, None]
        _, sizes, axes = np.linalg.svd(effects, full_matrices=False)
        return axes * (sizes > 1e-8 * sizes[0])[:, None]

    def _visit_total(self, place: int) -> None:
        self._totals.append(place)
        pending = [place]
        while pending:
            if self._program[place := pending.pop()] in _SUMS:
                pending += [place + 1, self._ends[place + 1]]
            elif not isinstance(self._program[place], float):
                self._visit_product(place, 1, self._terms.setdefault(place, []))

    def _visit_product(self, place: int, sign: int, factors: list[tuple[int, int]]) -> None:
        node = self._program[place]
        if node in _PRODUCTS:
            self._visit_product(place + 1, sign, factors)
            if node != "neg":
                self._visit_product(
                    self._ends[place + 1], -sign if node == "div" else sign, factors
                )
        elif not isinstance(node, float):
            factors.append((place, sign))
            if node in _SUMS:
                self._visit_total(place)
                return
            self._totals.append(place)
            operands = [place + 1, self._ends[place + 1]][: arity(node)] if arity(node) else []
            for operand in operands:
                if isinstance(self._program[operand], Variable):
                    self._totals.append(operand)
                else:
                    self._visit_total(operand)

    def _at(self, place: int) -> Program:
        return self._program[place : self._ends[place]]

    def _with(self, place: int, part: Program) -> Program:
        return (*self._program[:place], *part, *self._program[self._ends[place] :])


def _filled(pattern: Program, operand: Program, number: float = 0.0) -> Program:
    return substituted(pattern, [operand, (number,)])
