"""The free search for a sum of terms, and the choice between its best and the plain one."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._curve_fit import Rival
from gpq.engine._front import FrontPoint, TrainingSet, front_through
from gpq.engine._resuming import Leader, State, WarmStart
from gpq.engine.expression._program import Program
from gpq.engine.symbolic._additive import AdditiveSearch
from gpq.engine.symbolic._averaging import Averaged, averaged
from gpq.engine.symbolic._evolution import Evolution
from gpq.engine.symbolic._grammar import Term
from gpq.engine.symbolic._leaders import Drafts
from gpq.engine.symbolic._least_squares_rows import LeastSquaresRows
from gpq.engine.symbolic._search import Point, Search, SearchOptions
from gpq.engine.symbolic._stepwise import Stepwise
from gpq.engine.symbolic._sum_rivals import Finalist
from gpq.engine.symbolic._sum_rows import MERGED, Selection, SumRows
from gpq.engine.symbolic._terms import (
    TermSimplifier,
    plain_sum,
    printable_terms,
    sum_of,
    terms_of,
    terms_of_formula,
)
from gpq.engine.symbolic._workspace import draw_sample

_PRECISE = 1e-6  # a sum with less error needs no more terms, and has none to spare
_PRUNING_SHARE = 0.05  # of the search's evaluations, which finishing may take beyond them


class SumSearch(Search[Point]):
    """Evolves an intercept plus weighted terms of any form, after the search for plain ones."""

    evolution: Evolution
    _plain_time_share = 0.5  # of `max_seconds`, at most

    def __init__(
        self, rows: SumRows[Point], options: SearchOptions, *, starts_plain: bool = True
    ) -> None:
        self._rows: SumRows[Point] = rows
        self._options, self._settings = options, options.settings
        self._origin, self._earlier = options.position(), list[Program]()
        self.domain = rows.domain
        self._simplifier = TermSimplifier(
            rows.X, rows.domain, options.functions, options.vocabulary
        )
        self._finishing_seconds = options.settings.finishing_share * options.budget.max_seconds
        self._plain_guesses: list[list[Program]] = []
        self._plain_explained = self._seconds_to_choose = 0.0
        if starts_plain:
            began = options.budget.clock()
            self.additive.complete(self._plain_time_share)
            # Pruning and the plain sums' front take about so much of that again.
            self._seconds_to_choose = (
                min(options.budget.clock() - began, self._finishing_seconds) / 2
            )
            self._plain_guesses = [self.additive.best.programs]
            self._plain_explained = self.additive.explained

    @cached_property
    def additive(self) -> AdditiveSearch[Point]:
        return AdditiveSearch(self._rows, self._options)

    def state(self) -> State:
        parts = {"evolution": self.evolution.state(), "rows": self._rows.state()}
        return {"origin": self._origin, **parts}

    def population(self) -> State:
        return self.evolution.population()

    def leaders(self, seconds: float) -> Sequence[Leader]:
        return self._rows.leaders.among(self.leading_sums(self._rows.leader), seconds)

    def leading_sums(self, leader: Callable[[Sequence[Program]], Leader]) -> Drafts:
        """Of the best model, the plain sum, and the best of each size."""
        evolution: Evolution = self.evolution

        def drafts(sizes: Iterable[int]) -> dict[Hashable, Callable[[], Leader]]:
            return {
                (size, float(evolution.archive["error"][size])): partial(of_size, size)
                for size in sizes
            }

        def of_size(size: int) -> Leader:
            return leader(self._terms(evolution.archive[size]))

        plain = {tuple(terms): partial(leader, terms) for terms in self._plain_guesses}
        return drafts([evolution.chosen_size()]) | plain | drafts(evolution.improving_sizes())

    def _warm_guesses(self, start: WarmStart | None) -> list[list[Program]]:
        """The last fit's front. Its model will also compete at the finish."""
        allows = self._options.vocabulary.allows
        programs = start.programs if start else ()
        guesses = [list(filter(allows, terms_of_formula(program))) for program in programs]
        self._earlier = next(iter(guesses), [])
        return guesses

    def finish(self) -> tuple[list[Point], Point]:
        front, finalists = self.finalists()
        self.rivals = self.sum_rivals()
        return front, finalists[0][0]

    def sum_rivals(self) -> list[Rival]:
        """Of the first formula that `finalists` last gave."""
        return self.additive.rivals_of(self._ranked, self._pruning)

    def finalists(self) -> tuple[list[Point], list[tuple[Point, float]]]:
        """The front, and the best of each search with its risk, in the criterion's order.

        Short of time on a large table, the front is thinned.
        """
        began = self._options.budget.clock()
        deadline, additive = began + self._finishing_seconds, self.additive
        found: list[Selection] = [self._pruned(self._best_model()), additive.best]
        if self._earlier:
            found.append(self._pruned(self.evolution.admitted(self._earlier)))
        sums = {frozenset(selection.terms): selection for selection in found}
        self._ranked: list[Finalist[Point]] = additive.ranked(sums.values())
        finalists = [(point, self._risk(selection)) for point, selection, _ in self._ranked]
        chosen = finalists[0][0]
        others = [point for point, _ in finalists[1:]]
        others += additive.smaller_points(began + 2 * self._finishing_seconds / 3)
        for size in self._front_sizes(chosen.size, deadline):
            model = self.evolution.archive[size]
            terms = self._simplifier(self._terms(model), is_chosen=False)
            others.append(self._rows.point(terms, float(model["description"])))
        return front_through(others, chosen, attrgetter("size_and_loss")), finalists

    @abstractmethod
    def _best_model(self) -> np.ndarray:
        """The `SumModel` of least penalised loss."""

    def _terms(self, model: np.ndarray) -> list[Program]:
        return printable_terms(model, self._options.vocabulary)

    def _pruned(self, model: np.ndarray) -> Selection:
        """Without the terms that the criterion finds too dear, and with plain ones that pay."""
        rows, terms, is_precise = self._rows, list[Term](), model["error"] < _PRECISE
        for summand in terms_of(model):
            risk = float(summand["risk"]) * rows.effective_rows / 2
            programs = self._terms(sum_of(summand[None]))
            if not is_precise:
                programs = list(filter(None, map(self._simplifier.without_lone_caps, programs)))
            terms += [
                rows.grammar.found(term, risk)
                for term in self._simplifier(programs, is_chosen=True)
            ]
        budget = self._options.budget
        evaluations = 1 + int(_PRUNING_SHARE * budget.evaluations)
        finishing = Budget(self._finishing_seconds / 3, None, evaluations, budget.clock)
        stepwise: Stepwise = Stepwise(rows, replace(self._options, budget=finishing))
        self._pruning: Stepwise = stepwise
        terms = list({term.program: term for term in terms}.values())
        if is_precise:
            return stepwise.fit(terms)
        start: Selection = stepwise.start(terms or self.additive.linear)
        stepwise.learn_from(start)
        return self._with_luck_charged([start, *stepwise.improvements(start, n_rounds=1)][-1])

    def _with_luck_charged(self, free: Selection) -> Selection:
        """If two rows make most of its lead over the plain sum, a free form pays for their part."""
        rows, plain = self._rows, self.additive.best
        z, shift = plain.estimate.z, free.estimate.z - plain.estimate.z
        leads = -shift * (rows.loss.gradient(z) + rows.loss.gradient(z + shift)) / 2
        leads = leads.reshape(len(z), -1).sum(axis=1)
        luck = np.sort(leads * (rows.loss.counts < MERGED))[-2:].sum()
        place = next((j for j, term in enumerate(free.terms) if not term.factors), None)
        if place is None or not luck > leads.sum() / 2 > 0:
            return free
        with_them, without = rows.gain(free.loss + np.array([0, luck]))
        terms = list(free.terms)
        terms[place] = terms[place]._replace(nats=terms[place].nats + float(with_them - without))
        return free._replace(terms=tuple(terms))

    def _risk(self, selection: Selection) -> float:
        """In log error."""
        nats = sum(term.nats for term in selection.terms if not term.factors)
        return 2 * (nats + sum(selection.risks)) / self._rows.effective_rows

    def _front_sizes(self, first: int, deadline: float) -> Iterator[int]:
        """Sizes to finish after `first`, in an order that leaves an even front if time runs out."""
        budget, finished = self._options.budget, [1, first]
        pending = set(self.evolution.improving_sizes().tolist()) - set(finished)
        while pending and len(finished) - 2 < budget.max_front_points:
            size = max(sorted(pending), key=lambda size: min(abs(size - done) for done in finished))
            if budget.clock() + self._rows.seconds_for(size) > deadline:
                return
            pending.remove(size)
            finished.append(size)
            yield size


class LeastSquaresSearch(SumSearch[FrontPoint]):
    """A search for the sum of least squared error."""

    _plain_time_share = 0.2  # on a table that needs more, evolution gains more in that time

    def __init__(
        self,
        data: TrainingSet,
        options: SearchOptions,
        guesses: Sequence[Sequence[Program]] = (),
        *,
        starts_plain: bool = True,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.rows = LeastSquaresRows(data, options)
        super().__init__(self.rows, options, starts_plain=starts_plain)
        sample = draw_sample(data, options.settings, options.rng)
        start = (
            plain_sum([term.columns[0] for term in self.additive.linear]) if starts_plain else None
        )
        guesses = [*guesses, *self._warm_guesses(warm_start), *self._plain_guesses]
        population = warm_start.population if warm_start else None
        self.evolution = Evolution(sample, options, start, guesses=guesses, population=population)

    def restore(self, state: State) -> None:
        self.evolution.restore(state["evolution"])
        self.rows.restore(state["rows"])

    def advance(self) -> float:
        self.evolution.advance()
        return max(float(1 - self.evolution.archive["error"].min()), self._plain_explained)

    def averaged(
        self, front: list[FrontPoint], chosen: FrontPoint, rivals: Sequence[Rival]
    ) -> Averaged:
        """With ridge regression, if the chosen formula is one of the sums that `finalists` gave."""
        for finalist in self._ranked:
            if finalist.point.expression._program == chosen.expression._program:
                return averaged(finalist, front, rivals, self.rows, self._options)
        return Averaged(front, chosen, rivals)

    def error(self) -> float:
        return self.rows.error(float(self._best_model()["error"]) / 2)

    def seconds_to_finish(self) -> float:
        nodes = self.rows.seconds_per_node * self.evolution.improving_sizes()
        front = min(nodes.sum() + self._seconds_to_choose, self._finishing_seconds)
        return float(max(2 * nodes.max(), front))

    def draft(self, size: int) -> Program:
        """The archive's model of this size, with its weights but not yet tidied."""
        model = self.evolution.archive[size]
        return self.rows.draft(self._terms(model), float(model["description"]))

    def _best_model(self) -> np.ndarray:
        return self.evolution.archive[self.evolution.chosen_size()]
