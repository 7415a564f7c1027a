"""Stepwise choice of a sum's terms by the criterion: add one, drop one, or swap one for another.

Score tests foresee all such changes at once, by a few matrix products. The likeliest are then
fitted, and the first that the criterion prefers is taken. Nothing is drawn at random.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Generic, NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.expression._program import Program, run
from gpq.engine.likelihoods._families import Likelihood, Multinomial
from gpq.engine.likelihoods._newton import Quadratic, WeightEstimate, design_of, fitted
from gpq.engine.symbolic._criterion import searched_nats, sum_nats, weight_nats
from gpq.engine.symbolic._grammar import (
    Grammar,
    Term,
    as_factor,
    column_of,
    is_hinge,
    standardised,
)
from gpq.engine.symbolic._search import Point, SearchOptions
from gpq.engine.symbolic._terms import MAX_TERMS

MOST_ROWS = 10_000  # a term that more are needed to see adds too little to be printed
# Capacities, which bound the time and memory of a step.
_OPEN_COLUMNS, _FIRST_FACTORS, _PRODUCTS, _PRODUCTS_OF_A_PAIR = 48, 24, 48, 4
_PRICED, _FITTED, _SETS_FITTED, _ROUNDS = 48, 4, 3, 8
_SLACK = 1.0  # nats by which a score test may understate a change
_LEAST_GAIN = 0.05  # nats; less is a matter of rounding, or of which category is the reference
_COLLINEAR = 1e-6  # the share of a term that the others have to leave unexplained
_LEAST_SUPPORT = 0.5  # nats that a term keeps without the two rows that favour it most
_MERGED = 2.5  # a row with a higher count stands for more than two
_SECONDS_PER_PRODUCT = 1e-10  # of two numbers, in a product of matrices


class SumRows(ABC, Generic[Point]):
    """A sample on which terms are chosen, and the fit of the chosen ones on all rows."""

    X: np.ndarray
    loss: Likelihood
    effective_rows: float
    precision: float  # of a weak prior on the weights of standardised terms
    domain: np.ndarray
    grammar: Grammar
    signal = 0.0  # the most nats that a sum has gained, beyond chance

    @abstractmethod
    def gain(self, mean_loss: np.ndarray) -> np.ndarray:
        """The nats by which a model with this loss beats a constant."""

    @abstractmethod
    def point(self, terms: Sequence[Program], description: float) -> Point:
        """The terms with their weights from all rows, within what the user requires.

        The weights are shrunk the more, the longer the `description` of what was searched for.
        """

    @abstractmethod
    def error(self, mean_loss: float) -> float:
        """The mean squared error, or the mean deviance."""

    @abstractmethod
    def seconds_for(self, size: int) -> float:
        """Roughly how long `point` takes for a formula of this size."""

    def finalist(self, terms: Sequence[Program], description: float) -> tuple[Point, float]:
        """The same for a formula that may be chosen, and any nats that its values cost."""
        return self.point(terms, description), 0.0

    def learn_dispersion(self, estimate: WeightEstimate) -> None:
        """From a good model, if the likelihood leaves it open."""


class Selection(NamedTuple):
    terms: tuple[Term, ...]
    columns: np.ndarray  # (terms, rows), standardised
    estimate: WeightEstimate
    loss: float  # the mean, which does not depend on the dispersion

    @property
    def programs(self) -> list[Program]:
        return [term.program for term in self.terms]


class _Pool(NamedTuple):
    """The terms that may enter."""

    terms: list[Term]
    values: np.ndarray  # (terms, rows), standardised
    squares: np.ndarray


class _Working(NamedTuple):
    """One output's weighted least squares that is like the likelihood near a fit."""

    score: np.ndarray  # of each row
    curvature: np.ndarray
    weights: np.ndarray  # of the terms
    design: np.ndarray  # (1 + terms, rows)
    covariance: np.ndarray


class Stepwise:
    def __init__(self, rows: SumRows[Point], options: SearchOptions) -> None:
        self._rows, self._grammar, self._options = rows, rows.grammar, options
        self._required = set(options.knowledge.required)
        self._width = math.prod(rows.loss.shape)
        self._keeps_directions = cache(options.knowledge.keeps_directions)
        self._counted, self._barred = set[Program](), set[Program]()
        self._values: dict[Program, np.ndarray] = {}
        self.budget: Budget = options.budget
        self.most_evaluations = math.inf

    def nats(self, selection: Selection) -> float:
        """The criterion, less that of a constant."""
        return self._price(selection.terms) - float(self._rows.gain(np.array(selection.loss)))

    def searched(self, selection: Selection) -> float:
        """The nats that say which terms it has: about what choosing them has gained from noise."""
        return searched_nats(selection.terms, self._rows.signal, self._grammar)

    def learn_from(self, selection: Selection) -> None:
        """Set the dispersion and the strength of the signal by a good sum."""
        rows = self._rows
        rows.learn_dispersion(selection.estimate)
        by_chance = self._width * len(selection.terms) / 2
        rows.signal = max(rows.signal, float(rows.gain(np.array(selection.loss))) - by_chance)

    def start(self, terms: Sequence[Term]) -> Selection:
        """These terms and the required columns, less any that is not allowed."""
        missing = self._required.difference(*(term.columns for term in terms))
        return self._sound(self.fit((*terms, *map(self._grammar.bare, sorted(missing))), None))

    def improvements(
        self, current: Selection, rival: Selection | None = None, n_rounds: int = _ROUNDS
    ) -> Iterator[Selection]:
        """Each better sum in turn. Products are sought once no single term helps.

        They are not sought for a sum that is by then no better than its `rival`.
        """
        for turn in range(n_rounds):
            before, pool = current, self._pool(current, has_products=turn > 0)
            while better := self._better(current, pool):
                yield (current := better)
            if (turn and current is before) or (
                rival and self.nats(current) > self.nats(rival) - _LEAST_GAIN
            ):
                return
            self.learn_from(current)
            current = self.fit(current.terms, current)

    def smaller(self, current: Selection) -> Iterator[Selection]:
        """Ever fewer terms, by dropping the weakest that is not required."""
        while True:
            losses = self._losses(self._rows.loss, current.estimate)
            options = (_without(current.terms, j) for j in np.argsort(losses, kind="stable"))
            rest = next((terms for terms in options if self._fits(terms, current)), None)
            if not rest:
                return
            yield (current := self.fit(rest, current))

    def _price(self, terms: Sequence[Term]) -> float:
        rows = self._rows
        return sum_nats(terms, rows.signal, rows.effective_rows, self._grammar, self._width)

    def _better(self, current: Selection, pool: _Pool) -> Selection | None:
        to_beat = self.nats(current) - _LEAST_GAIN
        for terms in self._proposals(current, pool, to_beat + _SLACK):
            if self._allowance < 1 or self.budget.out_of_time():
                return None
            self.budget.evaluations += 1
            if terms and self.nats(trial := self.fit(terms, current)) < to_beat:
                if self.nats(sound := self._sound(trial)) < to_beat:
                    return sound
                self._barred.update(set(trial.programs) - {*sound.programs, *current.programs})
        return None

    def _proposals(
        self, current: Selection, pool: _Pool, to_beat: float
    ) -> Iterator[tuple[Term, ...]]:
        """Changes of one term, the likeliest first. Then terms that only pay together."""
        terms, rows = current.terms, self._rows
        gains = rows.gain(current.loss - self._changes(current, pool) / rows.loss.total)
        kept = [*(_without(terms, j) for j in range(len(terms))), terms]
        gain = float(gains[-1, -1])
        # What a term costs by itself is a bound on what it costs in the sum.
        least = [term.nats + weight_nats(rows.signal) for term in pool.terms]
        least = [
            math.inf if t.program in self._barred else n
            for t, n in zip(pool.terms, least, strict=True)
        ]
        prices = list(map(self._price, kept))
        bounds = np.array(prices)[:, None] + np.array([*least, 0.0]) - gains
        bounds[-1, -1] = math.inf
        offers = []
        for place in np.argsort(bounds, axis=None, kind="stable")[:_PRICED].tolist():
            j, c = divmod(place, len(pool.terms) + 1)
            if bounds[j, c] < to_beat and self._fits(
                changed := (*kept[j], *pool.terms[c : c + 1]), current
            ):
                offers.append((self._price(changed) - gains[j, c], len(offers), changed))
        yield from (changed for nats, _, changed in sorted(offers)[:_FITTED] if nats < to_beat)
        ranked = np.argsort(bounds[-1, :-1], kind="stable")[:_PRICED].tolist()
        sets = (
            self._with_companions(terms, pool.terms[c]) for c in ranked if gains[-1, c] > gain + 1
        )
        fitting = (
            changed for changed in dict.fromkeys(sets) if changed and self._fits(changed, current)
        )
        yield from list(fitting)[:_SETS_FITTED]
        yield from self._by_whole_predictors(current)

    def _with_companions(self, terms: tuple[Term, ...], term: Term) -> tuple[Term, ...]:
        """With the term, and its other categories or its columns as they stand. () if it has none."""
        grammar = self._grammar
        if len(term.program) == 1:
            columns = grammar.categories.get(grammar.predictors[term.columns[0]], [])
            wanted = list(map(grammar.bare, columns))
        else:
            alone = {other.columns for other in terms}
            wanted = [term, *(grammar.bare(j) for j in term.columns if (j,) not in alone)]
        new = [other for other in wanted if other not in terms]
        return (*terms, *new) if new[1:] else ()

    def _by_whole_predictors(self, current: Selection) -> Iterator[tuple[Term, ...]]:
        """A predictor's categories completed or dropped together, as they cost less together."""
        grammar = self._grammar
        held: dict[int, list[Term]] = {}
        for term in current.terms:
            if len(term.program) == 1:
                held.setdefault(grammar.predictors[term.columns[0]], []).append(term)
        for first, members in held.items():
            if columns := grammar.categories.get(first):
                rest = tuple(term for term in current.terms if term not in members)
                whole = [(*rest, *map(grammar.bare, columns))] * (len(members) == len(columns) - 1)
                changes = whole + [rest] * (len(members) > 1)
                yield from (terms for terms in changes if self._fits(terms, current))

    def _fits(self, terms: Sequence[Term], current: Selection) -> bool:
        """Whether they keep within the size, and have the required columns that `current` has."""
        size = self._rows.loss.has_intercept * 2 - 1 + sum(term.size for term in terms)
        needed = self._required.intersection(j for term in current.terms for j in term.columns)
        is_small = size <= self._options.max_size and len(terms) <= MAX_TERMS
        return is_small and not needed.difference(*(term.columns for term in terms))

    def _changes(self, current: Selection, pool: _Pool) -> np.ndarray:
        """(terms + 1, pool + 1): the log-likelihood gained by dropping one and adding one.

        The last row drops none, and the last column adds none.
        """
        n_terms, ridge = len(current.terms), self._rows.precision
        changes = np.zeros((n_terms + 1, len(pool.terms) + 1))
        for working in self._working(current):
            shared = (working.design * working.curvature) @ pool.values.T
            slopes = working.covariance @ shared
            whole = pool.squares @ working.curvature
            left = whole - np.einsum("tc,tc->c", shared, slopes)
            spreads, weights = working.covariance.diagonal()[1:, None], working.weights[:, None]
            scores = pool.values @ working.score - (working.design @ working.score) @ slopes
            scores = np.vstack([scores + weights * slopes[1:] / spreads, scores])
            left = np.vstack([left + slopes[1:] ** 2 / spreads, left])
            with np.errstate(all="ignore"):
                changes[:, :-1] += np.where(
                    left > _COLLINEAR * whole, scores**2 / (left + ridge) / 2, 0
                )
            changes[:-1] -= weights**2 / spreads / 2
        self.budget.charge(self._width * (n_terms + 20) * pool.values.size * _SECONDS_PER_PRODUCT)
        held = set(current.programs)
        changes[:, [c for c, term in enumerate(pool.terms) if term.program in held]] = -math.inf
        return changes * (self._width / (self._width + 1) if self._width > 1 else 1)

    def _working(self, current: Selection) -> Iterator[_Working]:
        """Of several classes, one for each against the rest."""
        loss, z = self._rows.loss, current.estimate.z
        weights = current.estimate.weights[loss.has_intercept :]
        if isinstance(loss, Multinomial):
            chances, shares = loss.probabilities(z), loss.shares[:, None]
            scores, curvatures = shares * (loss.y - chances), shares * chances * (1 - chances)
            weights = loss.with_reference(weights)
            weights = weights - (weights @ (loss.shares @ loss.y))[:, None]
            outputs = zip(scores.T, curvatures.T, weights.T, strict=True)
        else:
            outputs = zip([-loss.gradient(z)], [loss.curvature(z)], [weights], strict=True)
        design = np.vstack([np.ones(len(z)), current.columns])
        ridge = self._rows.precision * np.eye(len(design))
        for score, curvature, of_terms in outputs:
            covariance = np.linalg.inv(loss.total * (design * curvature) @ design.T + ridge)
            yield _Working(loss.total * score, loss.total * curvature, of_terms, design, covariance)

    def _pool(self, current: Selection, *, has_products: bool) -> _Pool:
        grammar, columns = self._grammar, self._open_columns(current)
        factors = list(dict.fromkeys(f for term in current.terms for f in term.factors))
        bent = {column_of(factor) for factor in factors if is_hinge(factor)}
        terms = [*map(grammar.bare, columns), *(t for j in columns for t in grammar.singles(j))]
        singles = self._pooled(self._affordable(terms))
        finer = [t for j in sorted(bent) for t in grammar.singles(j, has_fine_knots=True)]
        terms = [*singles.terms, *current.terms, *self._affordable(finer)]
        if has_products and singles.terms:
            firsts = [*factors, *(term.program for term in terms if len(term.program) == 1)]
            terms += self._products(current, list(dict.fromkeys(firsts))[:_FIRST_FACTORS], singles)
            terms += self._affordable(list(self._reshaped(current)))
        return self._pooled(list(dict.fromkeys(terms)))

    def _open_columns(self, current: Selection) -> list[int]:
        """Those in the sum, and of the others those that the residuals follow, or whose square."""
        X, held = self._rows.X, [j for term in current.terms for j in term.columns]
        scores = np.zeros(X.shape[1])
        if X.shape[1] > _OPEN_COLUMNS:
            workings = list(self._working(current))
            for start in range(0, X.shape[1], _OPEN_COLUMNS):
                block = values = X[:, start : start + _OPEN_COLUMNS].T
                for _ in range(2):
                    values = standardised(values, self._rows.loss.counts)
                    gains = sum((values @ working.score) ** 2 for working in workings)
                    best = scores[start : start + len(block)]
                    best[:], values = np.maximum(best, gains), values * values
        scores[held] = math.inf
        return sorted(np.argsort(-scores, kind="stable")[:_OPEN_COLUMNS].tolist())

    def _products(self, current: Selection, firsts: list[Program], singles: _Pool) -> list[Term]:
        """The likeliest of these shapes times any other, judged as they stand and centred."""
        firsts = firsts[: int(min(self._allowance / len(singles.terms) / 2, len(firsts)))]
        if not firsts:
            return []
        self.budget.evaluations += len(firsts) * len(singles.terms)
        raw = np.array([run(as_factor(shape), self._rows.X) for shape in firsts])
        raw /= np.abs(raw).max(axis=1, keepdims=True).clip(1e-300)
        a = np.vstack([raw, standardised(raw, self._rows.loss.counts)])
        gains = np.zeros((len(a), len(singles.terms)))
        for working in self._working(current):
            w = working.curvature
            scores, of_ab, of_aab = np.split(
                np.vstack([a * working.score, a * w, a * a * w]) @ singles.values.T, 3
            )
            total, mean = w.sum(), (a @ w / w.sum())[:, None]
            variance = ((a * a) @ w)[:, None] - total * mean**2
            whole = (a * a * w) @ singles.squares.T
            with np.errstate(all="ignore"):
                slope = (of_aab - mean * of_ab) / variance
                left = whole - of_ab**2 / total - slope**2 * variance
                scores = scores - slope * (a @ working.score)[:, None]
                gains += np.where(left > _COLLINEAR * whole, scores**2 / left / 2, 0)
        self.budget.charge(self._width * 4 * len(a) * singles.values.size * _SECONDS_PER_PRODUCT)
        gains = self._rows.gain(
            current.loss - np.maximum(*np.split(gains, 2)) / self._rows.loss.total
        )
        gains -= np.add.outer(
            [self._grammar.term(shape).nats for shape in firsts], [t.nats for t in singles.terms]
        )
        found: dict[frozenset[int], list[Term]] = {}
        count = 0
        for place in np.argsort(-gains, axis=None, kind="stable")[: _PRODUCTS * 20].tolist():
            first, second = (
                firsts[place // len(singles.terms)],
                singles.terms[place % len(singles.terms)],
            )
            of_pair = found.setdefault(frozenset((column_of(first), *second.columns)), [])
            if (
                len(of_pair) < _PRODUCTS_OF_A_PAIR
                and count < _PRODUCTS
                and (term := self._grammar.product(first, second.program))
            ):
                of_pair.append(term)
                count += 1
        plainest = (
            self._grammar.product(*(self._grammar.bare(j).program for j in pair))
            for pair, terms in found.items()
            if terms
        )
        return [*(term for terms in found.values() for term in terms), *filter(None, plainest)]

    def _reshaped(self, current: Selection) -> Iterator[Term]:
        """Each product of the sum, with one factor in another shape."""
        for term in current.terms:
            for kept, other in (term.factors, term.factors[::-1]) if term.factors[1:] else ():
                shapes = self._grammar.singles(column_of(other))
                yield from filter(None, (self._grammar.product(kept, t.program) for t in shapes))

    @property
    def _allowance(self) -> float:
        budget = self.budget
        return min(self.most_evaluations, budget.max_evaluations) - budget.evaluations

    def _affordable(self, terms: list[Term]) -> list[Term]:
        """A term counts as one evaluation, when it is first computed. Half are kept for fits."""
        new = [term.program for term in dict.fromkeys(terms) if term.program not in self._counted]
        new = new[: int(min(max(self._allowance / 2, 0), len(new)))]
        self._counted.update(new)
        self.budget.evaluations += len(new)
        return [term for term in dict.fromkeys(terms) if term.program in self._counted]

    def _pooled(self, terms: list[Term]) -> _Pool:
        values = self._standard(terms)
        self._values = {term.program: row for term, row in zip(terms, values, strict=True)}
        return _Pool(terms, values, values * values)

    def _standard(self, terms: Sequence[Term]) -> np.ndarray:
        known, X = self._values, self._rows.X
        if new := [term.program for term in terms if term.program not in known]:
            outputs = np.array([run(program, X) for program in new])
            known |= zip(new, standardised(outputs, self._rows.loss.counts), strict=True)
        return np.array([known[term.program] for term in terms]).reshape(len(terms), len(X))

    def fit(self, terms: Sequence[Term], near: Selection | None) -> Selection:
        loss, columns, start = self._rows.loss, self._standard(terms), None
        if near and getattr(loss, "hessian_reach", 0) < math.inf:  # least squares needs no start
            design = design_of(loss, columns.T)
            gram = design.T @ design + _COLLINEAR * np.eye(design.shape[1])
            start = np.linalg.solve(gram, design.T @ near.estimate.z)
        estimate = fitted(loss, columns.T, self._rows.precision, start)
        self.budget.charge(40 * self._width**2 * len(terms) * columns.size * _SECONDS_PER_PRODUCT)
        return Selection(tuple(terms), columns, estimate, estimate.nats / loss.total)

    def _losses(self, loss: Likelihood, estimate: WeightEstimate) -> np.ndarray:
        return Quadratic.of(loss, estimate).with_prior(self._rows.precision).losses()

    def _sound(self, selection: Selection) -> Selection:
        """Without the terms that go against a direction, or that only fit one or two rows."""
        while (j := next(self._unsound(selection), None)) is not None:
            selection = self.fit(_without(selection.terms, j), selection)
        return selection

    def _unsound(self, selection: Selection) -> Iterator[int]:
        terms, loss = selection.terms, self._rows.loss
        if self._options.knowledge.directions:
            signs = np.sign(selection.estimate.weights[loss.has_intercept :]).tolist()
            signed = (("mul", sign, *term.program) for sign, term in zip(signs, terms, strict=True))
            yield from [j for j, term in enumerate(signed) if not self._keeps_directions(term)][
                ::-1
            ]
        # Each row's part in the score that a term would have if it were left out.
        support = np.zeros_like(selection.columns)
        for working in self._working(selection):
            new_parts = (working.covariance @ working.design)[1:] / working.covariance.diagonal()[
                1:, None
            ]
            effects = working.weights[:, None] * new_parts
            support += effects * (working.score + working.curvature * effects)
        for j, of_rows in enumerate(support):
            few = np.argpartition(-of_rows * (loss.counts < _MERGED), 1)[:2]
            few = few[loss.counts[few] < _MERGED]
            if of_rows[few].sum() > of_rows.sum() / 2 and self._fits(_without(terms, j), selection):
                if self._nats_without(selection, few)[j] < _LEAST_SUPPORT:
                    yield j

    def _nats_without(self, selection: Selection, few: np.ndarray) -> np.ndarray:
        """What each term is worth without these rows."""
        whole, counts = self._rows.loss, self._rows.loss.counts.copy()
        counts[few] = 0
        if counts.sum() <= len(selection.terms) + 1:
            return np.full(len(selection.terms), math.inf)
        loss = whole.take(np.arange(len(counts)), counts).discounted(
            whole.counts.sum() / whole.total
        )
        start = selection.estimate.weights if getattr(loss, "hessian_reach", 0) < math.inf else None
        losses = self._losses(loss, fitted(loss, selection.columns.T, self._rows.precision, start))
        gains = self._rows.gain(selection.loss + np.r_[0, losses] / whole.total)
        return gains[0] - gains[1:]


def _without(terms: tuple[Term, ...], place: int) -> tuple[Term, ...]:
    return terms[:place] + terms[place + 1 :]
