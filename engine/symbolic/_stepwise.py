"""Stepwise choice of a sum's terms by the criterion: add one, drop one, or swap one for another.

Score tests foresee all such changes at once. The likeliest are then fitted, and the first that the
criterion prefers is taken. Nothing is drawn at random.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from gpq.engine.expression._program import Program
from gpq.engine.likelihoods._families import Likelihood, Squared
from gpq.engine.likelihoods._newton import (
    Quadratic,
    WeightEstimate,
    fitted,
    solve_semidefinite,
    weights_near,
)
from gpq.engine.symbolic._candidates import SECONDS_PER_PRODUCT, Candidates, Pool
from gpq.engine.symbolic._criterion import concentration_nats, searched_nats, sum_nats, weight_nats
from gpq.engine.symbolic._grammar import Term
from gpq.engine.symbolic._score_tests import ScoreTests
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._sum_rows import MERGED, Selection, SumRows
from gpq.engine.symbolic._terms import MAX_TERMS

# Capacities: the changes that a step prices and fits, and how often the candidates are renewed.
_PRICED, _FITTED, _SETS_FITTED, _RANKINGS, _ROUNDS = 48, 4, 5, 4, 8
_SLACK = 1.0  # nats by which a score test may understate a change
_LEAST_GAIN = 0.05  # nats; less is a matter of rounding, or of which category is the reference
# Without its two most favourable rows, a term has to keep these nats or this share of its worth.
# On 40 rows, real terms often lose two thirds.
_LEAST_SUPPORT, _LEAST_SHARE = 1.5, 0.1
_LUCKY_NATS, _MOST_INFORMATION = 3.0, 0.8  # a weaker term is tested if two rows have this share
_WEIGHTLESS = 1e-12  # a count of 0 could leave no event, or no row of a class

Terms = tuple[Term, ...]


class _Step(NamedTuple):
    """A sum that the search has stood on, and what the score tests foresaw from there."""

    terms: Terms
    loss: float
    entering: Sequence[Term]
    losses: np.ndarray  # without each term or none, and with each entering one or none
    likeliest: list[int]  # flat places in those


class Stepwise:
    def __init__(self, rows: SumRows[Any], options: SearchOptions) -> None:
        self._rows, self._grammar, self._options = rows, rows.grammar, options
        self._required, self._budget = set(options.knowledge.required), options.budget
        self._width = math.prod(rows.loss.shape)
        self._keeps_directions = cache(options.knowledge.keeps_directions)
        # What entering has cost a term beyond its price: infinite if it has proved unsound.
        self._risks: dict[Program, float] = {}
        self._steps: dict[tuple[Program, ...], _Step] = {}
        self._tested: tuple[tuple[object, ...], ScoreTests] | None = None
        self.candidates = Candidates(rows, options.budget)

    def nats(self, selection: Selection) -> float:
        """The criterion, less that of a constant."""
        return self._price(selection.terms) + sum(selection.risks) - self._gain(selection)

    def searched(self, selection: Selection) -> float:
        return searched_nats(selection.terms, self._rows.signal, self._grammar)

    def learn_from(self, selection: Selection) -> None:
        """Set the dispersion and the strength of the signal by a good sum."""
        self._rows.learn_dispersion(selection.estimate)
        by_chance = self._width * len(selection.terms) / 2
        self._rows.signal = max(self._rows.signal, self._gain(selection) - by_chance)

    def fit(self, terms: Sequence[Term], near: Selection | None = None) -> Selection:
        loss, columns = self._rows.loss, self.candidates.values(terms)
        estimate = self._estimate(loss, columns, near)
        self._budget.charge(
            (4 * self._width**2 + 36) * len(terms) * columns.size * SECONDS_PER_PRODUCT
        )
        selection = Selection(tuple(terms), columns, estimate, estimate.nats / loss.total)
        risks = np.zeros(len(terms))
        if shaped := [[j] for j, term in enumerate(terms) if term.factors and term.program[1:]]:
            shares = self._tests(selection).shares_of_rows(shaped)[1]
            concentrations = shares**2 @ (1 / np.maximum(loss.counts, 1))
            risks[np.ravel(shaped)] = concentration_nats(concentrations, self._rows.effective_rows)
        return selection._replace(risks=tuple(risks.tolist()))

    def start(self, terms: Sequence[Term]) -> Selection:
        """These terms and the required columns, less any that is unsound or has no room."""
        missing = self._required.difference(*(term.columns for term in terms))
        whole = self.fit([*terms, *map(self._grammar.bare, sorted(missing))])
        options = (s for s in chain([whole], self.smaller(whole)) if self._fits(s.terms, s))
        return self._sound(next(options, None) or (self.start([]) if terms else whole))

    def improvements(
        self, current: Selection, rival: Selection | None = None, n_rounds: int = _ROUNDS
    ) -> Iterator[Selection]:
        """Each better sum in turn. Products are sought once no single term helps.

        They are not sought for a sum that is by then no better than its `rival`.
        """
        for turn in range(n_rounds):
            if self._budget.out_of_time():
                return
            before = current
            pool = self.candidates.pool(current, self._tests(current), has_products=turn > 0)
            while better := self._better(current, pool):
                yield (current := better)
                if self._budget.out_of_time():
                    return
            has_lost = rival and self.nats(current) > self.nats(rival) - _LEAST_GAIN
            if has_lost or (turn and current is before):
                return
            self.learn_from(current)

    def smaller(self, current: Selection) -> Iterator[Selection]:
        """Ever fewer terms, by dropping the weakest that is not required."""
        while True:
            weakest = np.argsort(
                self._quadratic(self._rows.loss, current.estimate).losses(), kind="stable"
            )
            rests = (_without(current.terms, j) for j in weakest)
            if not (
                rest := next((terms for terms in rests if self._has_required(terms, current)), None)
            ):
                return
            yield (current := self.fit(rest, current))

    def scored_near(self, selection: Selection) -> list[tuple[float, Terms]]:
        """Sums with their rough nats: those on the way, and one change away from this one."""
        offers = [(step.terms, step.loss) for step in self._steps.values()]
        if step := self._steps.get(tuple(selection.programs)):
            for place in step.likeliest:
                j, c = divmod(place, len(step.entering) + 1)
                changed = (*_without(selection.terms, j), *step.entering[c : c + 1])
                if self._fits(changed, selection):
                    offers.append((changed, step.losses[j, c]))
        gains = self._rows.gain(np.array([loss for _, loss in offers])).tolist()
        return [
            (self._price(terms) - gain, terms)
            for (terms, _), gain in zip(offers, gains, strict=True)
        ]

    def is_sound(self, selection: Selection) -> bool:
        return next(self._unsound(selection), None) is None

    def _price(self, terms: Terms) -> float:
        rows = self._rows
        return sum_nats(terms, rows.signal, rows.effective_rows, self._grammar, self._width)

    def _gain(self, selection: Selection) -> float:
        return float(self._rows.gain(np.array(selection.loss)))

    def _tests(self, selection: Selection) -> ScoreTests:
        """A sum is tested several times in a row."""
        key = selection.estimate, self._rows.loss
        if not (self._tested and all(map(is_, key, self._tested[0]))):
            self._tested = key, ScoreTests(self._rows.loss, selection, self._rows.precision)
        return self._tested[1]

    def _better(self, current: Selection, pool: Pool) -> Selection | None:
        to_beat, n_known = self.nats(current) - _LEAST_GAIN, -1
        # A term that proves risky has taken another's place, so the changes are ranked again.
        for _ in range(_RANKINGS):
            if n_known == (n_known := len(self._risks)):
                break
            # No step leads to the constant, which is compared at the end.
            for terms in filter(None, self._proposals(current, pool, to_beat + _SLACK)):
                if self.candidates.evaluations_left < 1:
                    return None
                self._budget.evaluations += 1
                trial = self.fit(self._with_usual_references(terms, current), current)
                sound = self._sound(trial) if self.nats(trial) < to_beat else trial
                if self.nats(sound) < to_beat:
                    return sound
                for program, risk in zip(trial.programs, trial.risks, strict=True):
                    risk = risk if program in sound.programs else math.inf
                    if risk > _SLACK and program not in current.programs:
                        self._risks[program] = risk
        return None

    def _proposals(self, current: Selection, pool: Pool, to_beat: float) -> Iterator[Terms]:
        """Changes of one term, the likeliest first. Then terms that only pay together."""
        terms, rows = current.terms, self._rows
        changes = self._tests(current).changes(pool.values, pool.squares)
        self._budget.charge(
            self._width * (len(terms) + 20) * pool.values.size * SECONDS_PER_PRODUCT
        )
        gains = rows.gain(losses := current.loss - changes / rows.loss.total)
        kept, risks = (
            [*(_without(terms, j) for j in range(len(terms))), terms],
            self._risks | dict.fromkeys(current.programs, math.inf),
        )
        # What a term costs by itself is the least that it costs in a sum.
        weight = weight_nats(rows.signal)
        least = [term.nats + weight + risks.get(term.program, 0.0) for term in pool.terms]
        of_kept = sum(current.risks) - np.array([*current.risks, 0.0])
        bounds = np.add.outer(list(map(self._price, kept)) + of_kept, [*least, 0.0]) - gains
        bounds[-1, -1], offers = math.inf, list[tuple[float, int, Terms]]()
        places = np.argsort(bounds, axis=None, kind="stable")[:_PRICED].tolist()
        possible = [place for place in places if bounds.flat[place] < math.inf]
        self._steps[tuple(current.programs)] = _Step(
            terms, current.loss, pool.terms, losses, possible
        )
        for place in places:
            j, c = divmod(place, len(pool.terms) + 1)
            changed = (*kept[j], *pool.terms[c : c + 1])
            if sum(nats < bounds[j, c] for nats, *_ in offers) >= _FITTED:
                break
            if bounds[j, c] < to_beat and self._fits(changed, current):
                risk = of_kept[j] + sum(
                    risks.get(term.program, 0) for term in pool.terms[c : c + 1]
                )
                offers.append((self._price(changed) + risk - gains[j, c], len(offers), changed))
        yield from (changed for nats, _, changed in sorted(offers)[:_FITTED] if nats < to_beat)
        likeliest = np.argsort(bounds[-1, :-1], kind="stable")[:_PRICED].tolist()
        entering = (pool.terms[c] for c in likeliest if gains[-1, c] > gains[-1, -1] + _SLACK)
        leading = (term for term in pool.products[:2] if term.program not in risks)
        sets = dict.fromkeys(self._with_companions(terms, term) for term in (*leading, *entering))
        yield from islice((new for new in sets if new and self._fits(new, current)), _SETS_FITTED)
        for members, whole in self._categories(terms):
            rest = tuple(term for term in terms if term not in members)
            changed_sets = [(*rest, *whole)] * (len(members) == len(whole) - 1) + [rest] * (
                len(members) > 1
            )
            yield from (changed for changed in changed_sets if self._fits(changed, current))

    def _with_companions(self, terms: Terms, term: Term) -> Terms:
        """With the term, and its other categories or its bare columns; or () if it has none."""
        grammar = self._grammar
        if len(term.program) == 1:
            wanted = grammar.whole_predictor(term.columns[0])
        else:
            alone = {other.columns for other in terms}
            wanted = [term, *(grammar.bare(j) for j in term.columns if (j,) not in alone)]
        new = [other for other in wanted if other not in terms]
        return (*terms, *new) if new[1:] else ()

    def _categories(self, terms: Terms) -> Iterator[tuple[list[Term], list[Term]]]:
        """For each predictor of several categories, those among the terms and all that it needs."""
        held: dict[int, list[Term]] = {}
        for term in terms:
            if len(term.program) == 1:
                held.setdefault(self._grammar.predictors[term.columns[0]], []).append(term)
        wholes = map(self._grammar.whole_predictor, held)
        return (pair for pair in zip(held.values(), wholes, strict=True) if pair[1])

    def _with_usual_references(self, terms: Terms, current: Selection) -> Terms:
        """A predictor that has all its categories gets the same reference, however they came in."""
        for members, whole in self._categories(terms):
            usual = (*(term for term in terms if term not in members), *whole)
            if len(members) >= len(whole) and self._fits(usual, current):
                terms = usual
        return terms

    def _fits(self, terms: Terms, current: Selection) -> bool:
        """Whether they keep within the size, and have the required columns that `current` has."""
        size = (1 if self._rows.loss.has_intercept else -1) + sum(term.size for term in terms)
        most = min(MAX_TERMS, max(self._rows.effective_rows / 2, len(current.terms)))
        is_small = size <= self._options.max_size and len(terms) <= most
        return is_small and self._has_required(terms, current)

    def _has_required(self, terms: Terms, current: Selection) -> bool:
        needed = self._required.intersection(j for term in current.terms for j in term.columns)
        return not needed.difference(*(term.columns for term in terms))

    def _estimate(
        self, loss: Likelihood, columns: np.ndarray, near: Selection | None
    ) -> WeightEstimate:
        # From close by, precise rows would end the one step of least squares early.
        start = None
        if near and not isinstance(loss, Squared):
            start = weights_near(loss, columns.T, near.estimate.z)
        return fitted(loss, columns.T, self._rows.precision, start)

    def _sound(self, selection: Selection) -> Selection:
        """Without the terms that go against a direction, or that only fit one or two rows."""
        while (j := next(self._unsound(selection), None)) is not None:
            selection = self.fit(_without(selection.terms, j), selection)
        return selection

    def _unsound(self, selection: Selection) -> Iterator[int]:
        terms, loss = selection.terms, self._rows.loss
        if self._options.knowledge.directions:
            signs = np.sign(selection.estimate.weights[loss.has_intercept :]).tolist()
            for j in reversed(range(len(terms))):
                if not self._keeps_directions(("mul", signs[j], *terms[j].program)):
                    yield j
        columns = sorted({column for term in terms for column in term.columns})
        sharing = (
            [j for j, term in enumerate(terms) if column in term.columns] for column in columns
        )
        sets = [*([j] for j in range(len(terms))), *(places for places in sharing if places[1:])]
        shares = (
            found * (loss.counts < MERGED) for found in self._tests(selection).shares_of_rows(sets)
        )
        for places, evidence, information in zip(sets, *shares, strict=True):
            if self._rests_on_two_rows(places, selection, evidence, information):
                yield from (j for j in places[::-1] if self._fits(_without(terms, j), selection))

    def _rests_on_two_rows(
        self, places: list[int], selection: Selection, evidence: np.ndarray, information: np.ndarray
    ) -> bool:
        for shares, most in (information, _MOST_INFORMATION), (evidence, 1 / 2):
            few = np.argpartition(shares, len(shares) - 2)[-2:]
            if shares[few].sum() > most:
                worth = self._worth(places, selection, few[:0])
                least = min(_LEAST_SUPPORT * len(places), _LEAST_SHARE * worth)
                # Any two rows may make most of the evidence for a term that has next to none.
                if shares is information or worth > _LUCKY_NATS:
                    return self._worth(places, selection, few) < least
        return False

    def _worth(self, places: list[int], selection: Selection, without: np.ndarray) -> float:
        """The nats that these terms gain together, without these rows."""
        loss = whole = self._rows.loss
        estimate, counts = selection.estimate, whole.counts.copy()
        if len(without):
            counts[without] *= np.where(counts[without] < MERGED, _WEIGHTLESS, 1)
            loss = whole.take(np.arange(len(counts)), counts).discounted(
                whole.counts.sum() / whole.total
            )
            estimate = self._estimate(loss, selection.columns, selection)
        quadratic = self._quadratic(loss, estimate)
        rest = quadratic.over([j for j in range(len(selection.terms)) if j not in places])
        lost = np.subtract(
            *(q.pull @ solve_semidefinite(q.information, q.pull) for q in (quadratic, rest))
        )
        return float(
            -np.diff(self._rows.gain(selection.loss + np.array([0, lost / 2 / whole.total])))[0]
        )

    def _quadratic(self, loss: Likelihood, estimate: WeightEstimate) -> Quadratic:
        return Quadratic.of(loss, estimate).with_prior(self._rows.precision)


def _without(terms: Terms, place: int) -> Terms:
    return terms[:place] + terms[place + 1 :]
