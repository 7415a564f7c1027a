"""The plain terms of a table, and the nats that it takes to name a term among those of its columns.

A plain term is a column, a category, a logarithm, a simple power, a hinge at a round value, or the
product of two of these. Any other term is a free form.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpq.engine._scores import roundest
from gpq.engine.expression._program import Program, Variable, run, subtree, weighted
from gpq.engine.symbolic._search import SearchOptions

# The prior on a column's shape, in nats beyond the column as it stands.
_LOG_NATS, _POWER_NATS, _RECIPROCAL_NATS, _HINGE_NATS = 1.0, 1.5, 2.0, 2.0
_FINE_KNOT_NATS = 1.5  # there are about five fine knots for each coarse one
_PRODUCT_NATS = 1.5
# For each e-fold of kurtosis beyond the normal's: a few rows would set the weight, and new ones
# stray. This is why a skewed column enters by its logarithm, unless the data say otherwise.
_LEVERAGE_NATS = 0.7
# Quantiles. A knot is the roundest number between two of them.
_COARSE, _FINE = np.linspace(0.05, 0.95, 10), np.linspace(0.05, 0.95, 46)
_RARE_REFERENCE = 0.25
_STEPS_FROM_ZERO = 2.5
# In quartile distances; that of 10,000 log-normal values is 5.6. Of real columns with a few zeros,
# those of all but the smallest tables had over 7.
_LONGEST_TAIL, _FAR_FROM_ZERO = 6.5, 0.35
_NEAREST_POLE = 0.1  # of the median; a column that comes nearer to 0 is no divisor
_FEWEST_BEYOND = 4  # rows on either side of a knot
_LEAST_WINDOW = 0.003  # of the range, so that tied values have a round knot too

_ROUNDING = 1e-13  # a spread below this share of the values themselves


class Term(NamedTuple):
    program: Program
    nats: float  # of its shape; for a free form, of its risks
    size: int  # with its weight, and the sign that joins it to the sum
    columns: tuple[int, ...]
    factors: tuple[Program, ...]  # the shapes of a plain term; none for a free form


class Grammar:
    """Under the name "free", only the columns as they stand are plain."""

    def __init__(
        self, X: np.ndarray, counts: np.ndarray, ranges: np.ndarray, options: SearchOptions
    ) -> None:
        """`X` may be a sample. `ranges`, (columns, 2), are those of all rows."""
        self._X, self._counts, self._ranges = X, counts, ranges
        self.sparsity = 1.0  # a factor on the nats that name the predictors
        self.gap_shares, self.vocabulary = options.knowledge.gap_shares, options.vocabulary
        self.is_preferred = options.grammar != "free"
        self._functions = set(options.functions if self.is_preferred else ())
        self._shapes, self.term = cache(self._priced_shapes), cache(self._term)

    @cached_property
    def predictors(self) -> list[int]:
        """For each column, the first of its predictor.

        Neighbouring columns of 0 and 1, of which no row has two, are one predictor's categories.
        """
        firsts, taken = list[int](), None
        for column, values in enumerate(self._X.T):
            ones = values == 1
            if not (ones | (values == 0)).all():
                taken = None
            elif taken is not None and not (ones & taken).any():
                taken |= ones
                firsts.append(firsts[-1])
                continue
            else:
                taken = ones
            firsts.append(column)
        return firsts

    @cached_property
    def categories(self) -> dict[int, list[int]]:
        """For each predictor of several columns, the columns of all but the reference category.

        That is the one without a column, or else the first that is not rare beside the commonest.
        """
        members: dict[int, list[int]] = {}
        for column, first in enumerate(self.predictors):
            members.setdefault(first, []).append(column)
        found = {}
        for first, columns in members.items():
            if columns[1:]:
                counts = self._counts @ (block := self._X[:, columns])
                if block.any(axis=1).all():
                    del columns[int((counts >= _RARE_REFERENCE * counts.max()).argmax())]
                found[first] = columns
        return found

    @cached_property
    def n_predictors(self) -> int:
        return len(set(self.predictors))

    def bare(self, column: int) -> Term:
        return self.term((Variable(column),))

    def whole_predictor(self, column: int) -> list[Term]:
        """If the column is one of several categories, all of them but the reference."""
        return list(map(self.bare, self.categories.get(self.predictors[column], ())))

    def singles(self, column: int, *, has_fine_knots: bool = False) -> list[Term]:
        return list(map(self.term, self._shapes(column, has_fine_knots)))

    def product(self, a: Program, b: Program) -> Term | None:
        """Of two shapes, with a category first and a divisor last. None if it is not allowed."""
        a, b = sorted((a, b), key=self._place_in_product)
        if a[0] == "div" or len({self.predictors[column_of(f)] for f in (a, b)}) == 1:
            return None
        program = (
            ("div", *as_factor(a), b[-1])
            if b[0] == "div"
            else ("mul", *as_factor(a), *as_factor(b))
        )
        return self.term(program) if self._allows(program) else None

    def readable(self, terms: Sequence[Term]) -> list[Program]:
        """The same sum. Beside its bare column, a hinge bends the smaller part of the rows."""
        programs = [term.program for term in terms]
        for place, term in enumerate(terms):
            if (
                term.factors == (term.program,)
                and is_hinge(term.program)
                and (term.program[1],) in programs
            ):
                _, x, knot = term.program
                is_upper = (
                    self._counts @ (self._X[:, term.columns[0]] > knot) <= self._counts.sum() / 2
                )
                if self._allows(hinge := ("max" if is_upper else "min", x, knot)):
                    programs[place] = hinge
        return programs

    def found(self, program: Program, risk: float) -> Term:
        """A term of the free search: as this grammar writes it, or else with these nats of risk."""
        term = self.term(program)
        if term.factors[1:]:
            return self.product(*term.factors) or term._replace(nats=risk, factors=())
        return self.term(*term.factors) if term.factors else term._replace(nats=risk)

    def _place_in_product(self, shape: Program) -> tuple[int, ...]:
        return (
            shape[0] == "div",
            not self.is_category(column_of(shape)),
            len(shape),
            column_of(shape),
        )

    def is_category(self, column: int) -> bool:
        values, (low, high) = self._X[:, column], self._ranges[column]
        return bool(((values == low) | (values == high)).all())

    def _term(self, program: Program) -> Term:
        """Of any program that uses a column. Its constant factors are ignored."""
        columns = tuple(dict.fromkeys(n.position for n in program if isinstance(n, Variable)))
        factors, size = list(_factors(program)), len(weighted(2.0, program)) + 1
        if len(factors) == len(columns) <= 1 + self.is_preferred:
            shapes, prices = zip(*map(self._as_shape, factors), strict=True)
            if all(shapes) and shapes[1:]:
                values = standardised(run(program, self._X)[None], self._counts)
                prices += (_PRODUCT_NATS + float(self._leverage_nats(values)[0]),)
            if all(shapes):
                return Term(program, sum(prices), size, columns, shapes)
        return Term(program, 0.0, size, columns, ())

    def _as_shape(self, factor: Program) -> tuple[Program, float]:
        """The shape that it is and its nats, or else ()."""
        for has_fine_knots in (False, True)[: 1 + is_hinge(factor)]:
            shapes = self._shapes(column_of(factor), has_fine_knots)
            if factor in shapes:
                return factor, shapes[factor]
            if shape := next((s for s in shapes if factor == as_factor(s)), None):
                return shape, shapes[shape]
        return (), 0.0

    def _priced_shapes(self, column: int, has_fine_knots: bool) -> dict[Program, float]:
        """The cheapest costs nothing."""
        x, values, low = Variable(column), self._X[:, column], self._ranges[column, 0]
        if not self._functions or self.is_category(column):
            return {(x,): 0.0}
        priors: dict[Program, float] = {(x,): 0.0, ("square", x): _POWER_NATS}
        if low >= 0:
            may_vanish = _may_vanish(np.r_[self._ranges[column], values])
            logarithm: Program = ("log", "add", x, 1.0) if may_vanish else ("log", x)
            priors |= {logarithm: _LOG_NATS, ("sqrt", x): _POWER_NATS}
            if not may_vanish and low > _NEAREST_POLE * np.median(values):
                priors["div", 1.0, x] = _RECIPROCAL_NATS
        for quantiles, nats in [(_COARSE, 0.0), (_FINE, _FINE_KNOT_NATS)][: 1 + has_fine_knots]:
            for knot in self._knots(values, quantiles):
                for kind in "max", "min":
                    priors.setdefault((kind, x, knot), _HINGE_NATS + nats)
        shapes = list(filter(self._allows, priors))
        outputs = standardised(np.array([run(shape, self._X) for shape in shapes]), self._counts)
        prices = np.array([priors[shape] for shape in shapes]) + self._leverage_nats(outputs)
        return dict(zip(shapes, (prices - prices.min()).tolist(), strict=True))

    def _leverage_nats(self, standard: np.ndarray) -> np.ndarray:
        kurtosis = np.square(standard * standard) @ self._counts / self._counts.sum()
        return _LEVERAGE_NATS * np.log(np.maximum(kurtosis / 3, 1))

    def _knots(self, values: np.ndarray, quantiles: np.ndarray) -> Iterator[float]:
        order = np.argsort(values)
        values, below = values[order], np.r_[0, self._counts[order].cumsum()]
        ends = values[np.searchsorted(below[1:-1], quantiles * below[-1])].tolist()
        margin = _LEAST_WINDOW * ends[-1] - _LEAST_WINDOW * ends[0]
        for low, high in pairwise(ends):
            knot = roundest(low - margin, high + margin) if margin else low
            under, up_to = (
                below[np.searchsorted(values, knot, side)] for side in ("left", "right")
            )
            if min(under, below[-1] - up_to) >= _FEWEST_BEYOND:
                yield knot

    def _allows(self, program: Program) -> bool:
        return self._functions.issuperset(node for node in program if isinstance(node, str))


def column_of(shape: Program) -> int:
    return next(node.position for node in shape if isinstance(node, Variable))


def is_hinge(shape: Program) -> bool:
    return shape[0] in ("max", "min")


def as_factor(shape: Program) -> Program:
    """In a product, a hinge is 0 where it is flat, so that the term is too."""
    if not is_hinge(shape) or not shape[2]:
        return shape
    kind, x, knot = shape
    return ("max", "sub", *((x, knot) if kind == "max" else (knot, x)), 0.0)


def standardised(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of (terms, rows). A term that is constant or undefined becomes 0."""
    shares = counts / counts.sum()
    with np.errstate(all="ignore"):
        scaled = values / np.abs(values).max(axis=1, keepdims=True)
        scaled -= (scaled @ shares)[:, None]
        spreads = np.sqrt((scaled * scaled) @ shares)
        scaled /= spreads[:, None]
    scaled[~(spreads > _ROUNDING)] = 0
    return scaled


def _may_vanish(values: np.ndarray) -> bool:
    """Whether a column without negative values may be 0 in other rows, if it is not in these.

    A count that starts at 1 or 2 may. So may a column whose logarithm trails off downwards.
    """
    low, quartile, median = np.quantile(values, [0, 0.25, 0.5]).tolist()
    if low <= _STEPS_FROM_ZERO * np.diff(np.unique(values)).min():
        return True
    trails = math.log(median / low) > _LONGEST_TAIL * math.log(median / quartile)
    return trails and low < _FAR_FROM_ZERO * median


def _factors(program: Program, is_divisor: bool = False) -> Iterator[Program]:
    """Those that use a column. A divisor comes as its reciprocal."""
    if program[0] in ("mul", "div"):
        left = subtree(program, 1)
        yield from _factors(left, is_divisor)
        yield from _factors(program[1 + len(left) :], is_divisor != (program[0] == "div"))
    elif any(isinstance(node, Variable) for node in program):
        yield ("div", 1.0, *program) if is_divisor else program
