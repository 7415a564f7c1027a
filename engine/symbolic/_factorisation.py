"""A product of powers of small sums that fits every row, found without a search.

Its logarithm is a sparse sum of the factors' logarithms. Forward selection may take wrong terms on
the way, but their weights fall to 0 once it has all the right ones.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations, permutations, product

import numpy as np

from gpq.engine.expression._program import Node, Program, run, weighted_sum
from gpq.engine.symbolic._atoms import monomial

_MOST_TRIPLED = 8  # columns; more have too many sums of three
_MOST_STEPS, _ROWS_PER_STEP, _MOST_TERMS = 48, 2, 10
_MOST_FREE = 3  # exponents; with more, a product comes near any smooth curve
_ROUNDING, _COLLINEAR, _NEGLIGIBLE = 1e-20, 1e-13, 1e-7  # the first two are shares of squares
_SECONDS_PER_TERM, _SECONDS_PER_STEP, _SECONDS_PER_VALUE = 2e-5, 4e-5, 4e-10  # of one AMD EPYC core
_LARGEST_EXPONENT = 700.0  # of a float, to the base e
_SIGNS = ("add", "sub")


class Factorisation:
    def __init__(
        self, bases: Sequence[Program], X: np.ndarray, allows: Callable[[Program], bool]
    ) -> None:
        self._bases, self._X = bases, X
        self._n_steps = min(_MOST_STEPS, len(np.unique(X, axis=0)) // _ROWS_PER_STEP)
        factors = list(filter(allows, _factors(bases)))
        self._programs = factors + list(filter(allows, _exponents(bases)))
        self._n_factors = len(factors)
        with np.errstate(all="ignore"):
            values = np.array([run(program, X) for program in self._programs])
            values[: len(factors)] = np.log(np.abs(values[: len(factors)]))
            self._values = np.where(np.isfinite(values).all(axis=1)[:, None], values, 0.0)
            self._unit = _standardised(self._values)
        self.seconds = _SECONDS_PER_TERM * len(values)

    def formulas(self, y: np.ndarray) -> Iterator[Program]:
        """Of the target, or of what is left of it without a column that is a part of it."""
        if program := self._product(y):
            yield program
            return
        for base, (name, sign) in product(self._bases, zip(_SIGNS, (1, -1), strict=True)):
            rest = y - sign * run(base, self._X)
            if np.median(np.abs(rest)) < np.median(np.abs(y)) and (program := self._product(rest)):
                yield name, *program, *base

    def _product(self, y: np.ndarray) -> Program | None:
        if not y.all() or not (chosen := self._selected(logs := np.log(np.abs(y)))):
            return None
        chosen = self._pruned(chosen, logs)
        if len(chosen) > _MOST_TERMS:
            return None
        chosen = self._pruned(self._spanned(chosen), logs)
        intercept, *weights = self._weights(chosen, logs).tolist()
        powers, exponents = dict[Program, float](), dict[Program, float]()
        for k, weight in zip(chosen, weights, strict=True):
            (powers if k < self._n_factors else exponents)[self._programs[k]] = _tidy(weight)
        if sum(exponent % 0.5 != 0 for exponent in powers.values()) > _MOST_FREE:
            return None
        rest = _exponentials(exponents, powers)
        for sign, program in self._signed(powers, y):
            scale = sign * math.exp(min(intercept, _LARGEST_EXPONENT))
            return *["mul"] * (len(rest) + 1), scale, *program, *chain(*rest)
        return None

    def _selected(self, target: np.ndarray) -> list[int]:
        """By orthogonal least squares. None are, unless they fit every row."""
        unit, residuals = self._unit, _standardised(target[None])[0]
        own, pulls = np.ones(len(unit)), unit @ residuals
        chosen, axes = list[int](), np.empty((0, len(target)))
        for step in range(self._n_steps):
            self.seconds += _SECONDS_PER_STEP + _SECONDS_PER_VALUE * unit.size
            gains = np.where(own > _COLLINEAR, pulls**2 / np.maximum(own, _COLLINEAR), 0)
            if step < len(self._bases) and gains[step]:  # most columns are factors themselves
                gains[step] = math.inf
            if not gains.any():
                break
            # Of terms that are the same on these rows, the first is the shortest.
            chosen.append(k := int(np.argmax(gains >= gains.max() * (1 - _NEGLIGIBLE))))
            axis = unit[k] - axes @ unit[k] @ axes
            axis -= axes @ axis @ axes
            axes = np.vstack([axes, axis := axis / np.linalg.norm(axis)])
            residuals = residuals - axis * (axis @ residuals)
            if residuals @ residuals < _ROUNDING:
                return chosen
            shared, pulls = (unit @ np.column_stack([axis, residuals])).T
            own -= shared**2
        return []

    def _pruned(self, chosen: list[int], target: np.ndarray) -> list[int]:
        """Without those that the fit does not need, of which the longest go first."""
        for k in sorted(chosen, key=lambda k: -len(self._programs[k])):
            intercept, *weights = self._weights(others := [j for j in chosen if j != k], target)
            misses = target - intercept - np.array(weights) @ self._values[others]
            if np.mean(misses**2) < _ROUNDING * target.var():
                chosen = others
        return chosen

    def _spanned(self, chosen: list[int]) -> list[int]:
        """With every term that is a sum of these, as log(1 - x) is of two longer ones."""
        axes = np.linalg.qr(self._unit[chosen].T).Q
        shares = ((self._unit @ axes) ** 2).sum(axis=1)
        return sorted({*chosen, *np.flatnonzero(shares > 1 - _COLLINEAR)[:_MOST_STEPS].tolist()})

    def _weights(self, chosen: list[int], target: np.ndarray) -> np.ndarray:
        design = np.vstack([np.ones(len(target)), self._values[chosen]]).T
        sizes = np.linalg.norm(design, axis=0)
        return np.linalg.lstsq(design / sizes, target)[0] / sizes

    def _signed(
        self, powers: dict[Program, float], y: np.ndarray
    ) -> Iterator[tuple[float, Program]]:
        """The products that have the target's signs, from the fewest absolute values."""
        ways = []
        for base, exponent in powers.items():
            values = run(base, self._X)
            if values.min() > 0 or exponent % 2 == 0:
                ways.append([base])
            elif values.max() < 0:
                ways.append([("neg", *base)])
            else:
                ways.append([base] * (exponent % 1 == 0) + [("abs", *base)])
        for bases in product(*ways):
            program = monomial(*zip(bases, powers.values(), strict=True))
            if np.ptp(signs := np.sign(run(program, self._X)) * np.sign(y)) == 0:
                yield float(signs[0]), program


def _exponentials(exponents: dict[Program, float], powers: dict[Program, float]) -> list[Program]:
    """The factors that have these logarithms. It takes from `powers` what joins an exponent."""
    plain, raised = dict[Program, float](), defaultdict[Node, dict[Program, float]](dict)
    for term, weight in exponents.items():
        if term[:2] == ("mul", "log"):
            raised[term[-1]][term[2:-1]] = weight
        else:
            plain[term] = weight
    factors = [("exp", *weighted_sum(None, [*plain.values()], [*plain]))] if plain else []
    for column, bases in raised.items():
        rate = max(bases.values())
        shift = powers.pop(next(iter(bases)), None) if len(bases) == 1 else None
        base = monomial(*((base, _tidy(weight / rate)) for base, weight in bases.items()))
        factors.append(("pow", *base, *weighted_sum(shift, [rate], [(column,)])))
    return factors


def _tidy(exponent: float) -> float:
    half = round(2 * exponent) / 2
    return half if abs(exponent - half) < _NEGLIGIBLE else exponent


def _standardised(values: np.ndarray) -> np.ndarray:
    """Each row with a mean of 0 and a length of 1, or all 0 if it is constant."""
    values = values / np.maximum(np.abs(values).max(axis=1, keepdims=True), 1e-300)
    values = values - values.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(values, axis=1, keepdims=True)
    return values / np.where(lengths > _NEGLIGIBLE, lengths, math.inf)


def _of_one(x: Program) -> list[Program]:
    return [x, ("add", 1.0, *x), ("sub", 1.0, *x)]


def _factors(bases: Sequence[Program]) -> Iterator[Program]:
    """The shortest come first."""
    yield from bases
    for x in bases:
        yield from ((name, *x) for name in ("sin", "cos", "log"))
        parts = [x, *((name, *x) for name in ("square", "sin", "cos", "exp"))]
        yield from ((sign, 1.0, *part) for part, sign in product(parts, _SIGNS))
    for (x, z), sign in product(combinations(bases, 2), _SIGNS):
        yield sign, *x, *z
        yield from ((name, sign, *x, *z) for name in ("sin", "cos"))
        yield from ((sign, 1.0, "mul", *x, *z), (sign, "square", *x, "square", *z))
    for (x, z), sign in product(permutations(bases, 2), _SIGNS):
        yield from ((sign, *x, "square", *z), (sign, *x, "mul", 2.0, *z))
    for x, z, w in combinations(bases, 3) if len(bases) <= _MOST_TRIPLED else ():
        yield from ((a, b, *x, *z, *w) for a, b in product(_SIGNS, repeat=2))
        for (a, b, c), sign in product(((x, z, w), (z, x, w), (w, x, z)), _SIGNS):
            yield sign, *a, "mul", *b, *c
    for x, *others in combinations(bases, 4) if len(bases) <= _MOST_TRIPLED else ():
        for k, sign in product(range(3), _SIGNS):
            yield sign, "mul", *x, *others[k], "mul", *others[k - 1], *others[k - 2]


def _exponents(bases: Sequence[Program]) -> Iterator[Program]:
    """What the logarithm may hold apart from those of factors."""
    for x in bases:
        yield from (x, ("square", *x), ("div", 1.0, *x))
    yield from (("mul", *x, *z) for x, z in combinations(bases, 2))
    yield from (("div", *x, *z) for x, z in permutations(bases, 2))
    for x, z in product(bases, repeat=2):
        if len(z) == 1:
            yield from (("mul", "log", *base, *z) for base in (*_of_one(x), ("neg", *x)))
