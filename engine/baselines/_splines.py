"""Restricted cubic splines, with the knots and the basis of R's rms (Harrell 2015, section 2.4)."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine._estimators import Estimator, column_names, with_parameters
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import Program, Variable, run, spline_term

FEWEST_VALUES = 10  # distinct ones; a column with fewer is a code or a grade, and stays linear
# By the number of knots, the share of the rows that lies beyond each outer one.
_TAILS = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}
_PILE = 0.05  # a value is a pile if it has this share of the rows
_FEW_ROWS, _OUTER_RANK = 100, 5  # with fewer rows, outer knots are the fifth values from the ends


def spline_knots(column: np.ndarray, count: int) -> list[float]:
    """In ascending order. Ties can change their number, and a column that stays linear has none."""
    distinct, ties = np.unique(column, return_counts=True)
    if not count or len(distinct) < FEWEST_VALUES:
        return []
    # A pile at an end, such as the zeros of a dose, gets a knot at the next value. The other
    # knots are then placed among the rows beyond that, unless there are piles among those too.
    is_pile = ties / len(column) >= _PILE
    at_low, at_high = (is_pile[[0, -1]] & ~is_pile[1:-1].any()).tolist()
    beside_piles = distinct[[1, -2]][[at_low, at_high]]
    rest = np.repeat(distinct, ties)[at_low * ties[:2].sum() :]
    rest = rest[: len(rest) - at_high * ties[-2:].sum()]
    n_free, tail = count - len(beside_piles), _TAILS[count]

    def quantiles(first: float, number: int) -> np.ndarray:
        ranks = np.linspace(first, 1 - tail, number) * (len(rest) - 1)
        # A rank that misses a whole number by rounding would make two knots of a tie.
        ranks = np.where(abs(ranks - ranks.round()) < 1e-8, ranks.round(), ranks)
        return np.interp(ranks, np.arange(len(rest)), rest)

    free = quantiles(tail if n_free > 2 else 0.5, n_free)
    if len(set(free)) < min(n_free, 3):
        free = quantiles(tail, 2 * n_free)
        if len(set(free)) < 3:
            return []
    if len(rest) < _FEW_ROWS and n_free > 1:
        free[0] = free[0] if at_low else rest[_OUTER_RANK - 1]
        free[n_free - 1] = free[n_free - 1] if at_high else rest[-_OUTER_RANK]
    knots = sorted({float(f"{knot:.15g}") for knot in (*free, *beside_piles)})
    return knots if len(knots) >= 3 else []


class Basis(NamedTuple):
    """Each column, followed by its nonlinear terms."""

    values: np.ndarray  # (rows, terms)
    names: Sequence[str]  # such as age, age' and age''
    terms: Sequence[Formula]  # of the columns

    def in_columns(self, line: Formula) -> Formula:
        """A formula of the terms, written out."""
        return line._over(self.terms)._rounded_for(np.asarray(self.terms[0]._precision))


@with_parameters
class SplineEstimator(Estimator):
    """A linear model in which each continuous column may be a spline of `splines` knots."""

    _constraints: ClassVar[dict[str, list[Any]]] = {"splines": [Integral]}

    splines: int = 0

    def _check_values(self) -> None:
        if self.splines and self.splines not in _TAILS:
            raise InputError(
                f"`splines` is the number of knots, from 3 to 7, and not {self.splines}. "
                "4 suits most tables, and 0 keeps every column linear."
            )

    def _basis(self, rows: np.ndarray) -> Basis:
        columns, terms = column_names(self), list[tuple[str, Program]]()
        for position, name in enumerate(columns):
            terms.append((name, (column := Variable(position),)))
            knots = spline_knots(rows[:, position], self.splines)
            if knots and not 1e-90 < knots[-1] - knots[0] <= np.ptp(rows[:, position]) < 1e90:
                raise InputError(f"The cubes of {name!r} are out of range: rescale the column.")
            for primes, knot in enumerate(knots[:-2], 1):
                terms.append((name + "'" * primes, spline_term(column, knot, knots)))
        names, programs = zip(*terms, strict=True)
        values = np.column_stack([run(p, rows) for p in programs]) if self.splines else rows
        telling = telling_rows(rows)
        return Basis(values, names, [Formula(program, columns, telling) for program in programs])
