"""The plain terms that may enter a sum next, computed as far as the budget allows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.expression._program import Program, run
from gpq.engine.symbolic._grammar import Term, as_factor, column_of, is_hinge, standardised
from gpq.engine.symbolic._score_tests import ScoreTests
from gpq.engine.symbolic._sum_rows import Selection, SumRows

# Capacities, which bound the time and the memory of a step on any table.
_OPEN_COLUMNS, _FIRST_FACTORS, _PRODUCTS, _PRODUCTS_OF_A_PAIR, _PRODUCTS_SEEN = 48, 24, 48, 4, 1000
_SHAPED_CELLS = 180_000  # rows times the columns that come in every shape
_CELLS_IN_CACHE = 16_384
SECONDS_PER_PRODUCT = 1e-10  # of two numbers, within a product of matrices


class Pool(NamedTuple):
    terms: list[Term]
    values: np.ndarray  # (terms, rows), standardised
    squares: np.ndarray
    products: Sequence[Term] = ()  # of those, the likeliest first, if their columns enter too


class Candidates:
    """A term counts as an evaluation when it is first computed, a product when it is scored."""

    def __init__(self, rows: SumRows[Any], budget: Budget) -> None:
        self._rows, self._grammar, self._budget = rows, rows.grammar, budget
        self._counted = set[Program]()
        self._values: dict[Program, np.ndarray] = {}
        self.most_evaluations = math.inf

    @property
    def evaluations_left(self) -> float:
        return min(self.most_evaluations, self._budget.max_evaluations) - self._budget.evaluations

    def pool(self, current: Selection, tests: ScoreTests, *, has_products: bool) -> Pool:
        grammar, n_shaped = self._grammar, min(_SHAPED_CELLS // len(self._rows.X), _OPEN_COLUMNS)
        columns = self._ranked_columns(current, tests, n_shaped)
        factors = list(dict.fromkeys(f for term in current.terms for f in term.factors))
        bare = list(map(grammar.bare, sorted(columns[:_OPEN_COLUMNS])))
        shaped = (term for j in sorted(columns[:n_shaped]) for term in grammar.singles(j))
        singles = self._affordable([*bare, *shaped])
        bent = sorted({column_of(factor) for factor in factors if is_hinge(factor)})
        finer = (term for j in bent for term in grammar.singles(j, has_fine_knots=True))
        terms = [*singles, *current.terms, *self._affordable(finer)]
        products = []
        if has_products and singles:
            firsts = list(dict.fromkeys([*factors, *(term.program for term in bare)]))
            products = self._products(current, tests, firsts, self._pooled(singles))
            terms += products + self._affordable(self._reshaped(current))
        pool = self._pooled(list(dict.fromkeys(terms)))
        self._values = {term.program: self._values[term.program] for term in pool.terms}
        return pool._replace(products=products)

    def values(self, terms: Sequence[Term]) -> np.ndarray:
        """(terms, rows), standardised."""
        known, X = self._values, self._rows.X
        new = [term.program for term in terms if term.program not in known]
        for start in range(0, len(new), step := 1 + _CELLS_IN_CACHE // len(X)):
            block = new[start : start + step]
            outputs = np.array([run(program, X) for program in block])
            known |= zip(block, standardised(outputs, self._rows.loss.counts), strict=True)
        return np.array([known[term.program] for term in terms]).reshape(len(terms), len(X))

    def _ranked_columns(self, current: Selection, tests: ScoreTests, n_wanted: int) -> list[int]:
        """Those in the sum, then by how the residuals follow them, their square or a product."""
        X, counts = self._rows.X, self._rows.loss.counts
        if X.shape[1] <= n_wanted:
            return list(range(X.shape[1]))
        scores, multipliers = np.empty(X.shape[1]), np.vstack([np.ones(len(X)), current.columns])
        for start in range(0, X.shape[1], _OPEN_COLUMNS):
            block = slice(start, start + _OPEN_COLUMNS)
            values = standardised(X[:, block].T, counts)
            scores[block] = np.maximum(
                tests.following(standardised(values**2, counts), multipliers[:1]),
                tests.following(values, multipliers),
            )
        scores[[j for term in current.terms for j in term.columns]] = math.inf
        return np.argsort(-scores, kind="stable").tolist()

    def _products(
        self, current: Selection, tests: ScoreTests, firsts: list[Program], singles: Pool
    ) -> list[Term]:
        """The likeliest of these shapes times any other, and the products of their bare columns."""
        rows, grammar, width = self._rows, self._grammar, len(singles.terms)
        if not (
            firsts := firsts[: int(np.clip(self.evaluations_left / width / 2, 0, _FIRST_FACTORS))]
        ):
            return []
        self._budget.evaluations += len(firsts) * width
        self._budget.charge(
            8 * len(firsts) * singles.values.size * math.prod(rows.loss.shape) * SECONDS_PER_PRODUCT
        )
        raw = np.array([run(as_factor(shape), rows.X) for shape in firsts])
        raw /= np.abs(raw).max(axis=1, keepdims=True).clip(1e-300)
        # Centred, it stands for a product beside which both columns have terms of their own.
        both = tests.products(
            np.vstack([raw, standardised(raw, rows.loss.counts)]), singles.values, singles.squares
        )
        gains = rows.gain(current.loss - np.maximum(*np.split(both, 2)) / rows.loss.total)
        gains -= np.add.outer(
            [grammar.term(f).nats for f in firsts], [t.nats for t in singles.terms]
        )
        by_pair: dict[frozenset[int], list[Term]] = {}
        found: list[Term | None] = []
        for place in np.argsort(-gains, axis=None, kind="stable")[:_PRODUCTS_SEEN].tolist():
            pair = firsts[place // width], singles.terms[place % width].program
            of_pair = by_pair.setdefault(frozenset(map(column_of, pair)), [])
            if (
                len(found) < _PRODUCTS
                and len(of_pair) < _PRODUCTS_OF_A_PAIR
                and (term := grammar.product(*pair))
            ):
                plainest = (
                    []
                    if of_pair
                    else [grammar.product(*(grammar.bare(j).program for j in term.columns))]
                )
                of_pair.append(term)
                found += [term, *plainest]
        return list(filter(None, found))

    def _reshaped(self, current: Selection) -> Iterator[Term]:
        """Each product of the sum, with one factor in another shape."""
        for term in current.terms:
            for kept, other in (term.factors, term.factors[::-1]) if term.factors[1:] else ():
                shapes = self._grammar.singles(column_of(other))
                yield from filter(None, (self._grammar.product(kept, t.program) for t in shapes))

    def _affordable(self, terms: Iterable[Term]) -> list[Term]:
        """Half of the evaluations are kept for fits."""
        terms = list(dict.fromkeys(terms))
        new = [term.program for term in terms if term.program not in self._counted]
        new = new[: int(np.clip(self.evaluations_left / 2, 0, len(new)))]
        self._counted.update(new)
        self._budget.evaluations += len(new)
        return [term for term in terms if term.program in self._counted]

    def _pooled(self, terms: list[Term]) -> Pool:
        values = self.values(terms)
        return Pool(terms, values, values * values)
