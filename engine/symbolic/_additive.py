"""The search for a sum of plain terms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter

import numpy as np
from scipy.special import expit

from gpq.engine._curve_fit import Rival
from gpq.engine._front import FrontPoint, front_through
from gpq.engine._resuming import Leader
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Program, subtree
from gpq.engine.symbolic._averaging import averaged
from gpq.engine.symbolic._constant_fit import ConstantFit
from gpq.engine.symbolic._criterion import RIVAL_NATS
from gpq.engine.symbolic._grammar import Term
from gpq.engine.symbolic._least_squares_rows import LeastSquaresRows
from gpq.engine.symbolic._linear_start import best_columns, has_joint_signal, weak_evidence
from gpq.engine.symbolic._measurements import Measurements, Scored
from gpq.engine.symbolic._search import Point, Search, SearchOptions
from gpq.engine.symbolic._stepwise import Stepwise, Terms
from gpq.engine.symbolic._sum_rivals import Finalist, sum_rivals
from gpq.engine.symbolic._sum_rows import Selection, SumRows
from gpq.engine.symbolic._terms import MAX_TERMS, SMALLEST_TERM

_SHARE_BEFORE_FREE = 0.5  # of the evaluations, at most


class AdditiveSearch(Search[Point]):
    """A generation is one change of the sum."""

    def __init__(self, rows: SumRows[Point], options: SearchOptions) -> None:
        self._rows: SumRows[Point] = rows
        self.domain, self._options, self._budget = rows.domain, options, options.budget
        self._finishing_seconds = options.settings.finishing_share * options.budget.max_seconds
        self._is_directed = bool(options.knowledge.directions)
        self._stepwise = stepwise = Stepwise(rows, options)
        room = min((options.max_size - 1) // SMALLEST_TERM, MAX_TERMS, int(rows.effective_rows / 2))
        self.linear: list[Term] = list(
            map(rows.grammar.bare, best_columns(rows.X, rows.loss, room))
        )
        stepwise.learn_from(linear := stepwise.fit(self.linear))
        rows.grammar.sparsity *= 2 * float(expit(-weak_evidence(rows, linear)))
        self._has_signal = has_joint_signal(rows.X, rows.loss)
        self._constant, self.best = stepwise.fit([]), stepwise.start([])
        self._steps, self._has_ended = self._improvements(), False

    @property
    def is_settled(self) -> bool:
        return self._has_ended

    @property
    def explained(self) -> float:
        return max(1 - self.best.loss / self._constant.loss, 0) if self._constant.loss > 0 else 0.0

    def advance(self) -> float:
        self._step()
        self._budget.generations += 1
        return self.explained

    def complete(self, time_share: float) -> None:
        """Ahead of the free search, whose generations are the ones that count."""
        budget, share = self._budget, _SHARE_BEFORE_FREE
        most = (1 - share) * budget.evaluations + share * budget.max_evaluations
        self._stepwise.candidates.most_evaluations = most
        deadline = budget.seconds + time_share * budget.seconds_left
        while not self._has_ended and budget.seconds < deadline:
            self._step()

    def error(self) -> float:
        return self._rows.error(self.best.loss)

    def leaders(self, seconds: float) -> Sequence[Leader]:
        terms, rows = tuple(self.best.programs), self._rows
        return rows.leaders.among({terms: partial(rows.leader, terms)}, seconds)

    def error_of(self, terms: Sequence[Term]) -> float:
        return self._rows.error(self._stepwise.fit(terms).loss)

    def seconds_to_finish(self) -> float:
        return self._rows.seconds_for(1 + sum(term.size for term in self.best.terms))

    def finish(self) -> tuple[list[Point], Point]:
        deadline = self._budget.clock() + self._finishing_seconds
        chosen = self.finalist(self.best)
        self.chosen: Finalist[Point] = chosen
        smaller = self.smaller_points(deadline)
        front = front_through(smaller, chosen.point, attrgetter("size_and_loss"))
        self.rivals = self.rivals_of([chosen])
        return front, chosen.point

    def finalist(self, selection: Selection) -> Finalist[Point]:
        stepwise = self._stepwise
        point, nats = self._rows.finalist(self._programs(selection), stepwise.searched(selection))
        return Finalist(point, selection, stepwise.nats(selection) + nats)

    def ranked(self, selections: Iterable[Selection]) -> list[Finalist[Point]]:
        """With their formulas, in the order of the criterion."""
        finalists = map(self.finalist, selections)
        return sorted(finalists, key=lambda f: (self._is_ruled_out(f.selection.terms), f.nats))

    def rivals_of(self, ranked: Sequence[Finalist[Point]], *others: Stepwise) -> list[Rival]:
        """Of the first, among the rest and the sums that this search or the `others` scored."""
        offers = [(finalist.nats, finalist.selection.terms) for finalist in ranked[1:]]
        for stepwise in self._stepwise, *others:
            offers += stepwise.scored_near(ranked[0].selection)
        near = (
            terms
            for nats, terms in sorted(offers, key=itemgetter(0))
            if nats < ranked[0].nats + RIVAL_NATS and not self._is_ruled_out(terms)
        )
        return sum_rivals(ranked[0], near, self.finalist, self._rows, self._options)

    def smaller_points(self, deadline: float) -> Iterator[Point]:
        """The constant, and while there is time the best sum with ever fewer terms."""
        budget, stepwise = self._budget, self._stepwise
        yield self._rows.point([], 0.0)
        for count, selection in enumerate(stepwise.smaller(self.best)):
            seconds = self._rows.seconds_for(1 + sum(term.size for term in selection.terms))
            if count >= budget.max_front_points or budget.clock() + seconds > deadline:
                return
            yield self._rows.point(self._programs(selection), stepwise.searched(selection))

    def _programs(self, selection: Selection) -> list[Program]:
        # A direction is held term by term, so its terms stay as they were checked.
        return (
            selection.programs
            if self._is_directed
            else self._rows.grammar.readable(selection.terms)
        )

    def _step(self) -> None:
        current = next(self._steps, None)
        self.best, self._has_ended = (
            min(self.best, current or self.best, key=self._rank),
            not current,
        )

    def _improvements(self) -> Iterator[Selection]:
        """Forwards from no terms, then back from the linear model, as weak ones pay together."""
        stepwise, fewest = self._stepwise, self.best
        self._budget.evaluations += stepwise.candidates.evaluations_left >= 1
        yield (linear := stepwise.start(self.linear))  # first, in case the budget ends early
        yield from stepwise.improvements(fewest)
        yield from stepwise.improvements(linear, rival=self.best)

    def _rank(self, selection: Selection) -> tuple[bool, float]:
        return self._is_ruled_out(selection.terms), self._stepwise.nats(selection)

    def _is_ruled_out(self, terms: Terms) -> bool:
        """A constant is, if the columns together have signal."""
        return self._has_signal and not terms


_ROBUST_ROUNDS = 3  # Huber's target is renewed from the last sum


class AdditiveRegression(Search[FrontPoint]):
    """For a number under any loss. Terms are chosen by the squared error that is most like it."""

    def __init__(self, measurements: Measurements, options: SearchOptions) -> None:
        self._all = self.measurements = measurements
        self._options = options
        self._rounds_left = _ROBUST_ROUNDS if measurements.kind == "huber" else 1
        self._start((float(np.median(measurements.sample.y)),))
        self.domain = self._inner.domain

    @property
    def is_settled(self) -> bool:
        return self._inner.is_settled and not self._rounds_left

    def advance(self) -> float:
        if self._inner.is_settled:
            self._start(self._polished(self._inner.finalist(self._inner.best).point.expression))
        return self._inner.advance()

    def leaders(self, seconds: float) -> Sequence[Leader]:
        return self._inner.leaders(seconds)

    def error(self) -> float:
        if self._all.has_plain_loss:
            return self._inner.error()
        return self._all.loss_of(1 - self._inner.explained)

    def seconds_to_finish(self) -> float:
        return self._inner.seconds_to_finish() * (1 if self._all.has_plain_loss else 2)

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        front, chosen = self._inner.finish()
        self.rivals = self._inner.rivals
        if self._all.has_plain_loss:
            front, chosen, self.rivals = averaged(
                self._inner.chosen, front, self.rivals, self._rows, self._options
            )
            return front, chosen

        def scored(formula: Formula) -> Scored:
            return self._all.scored(self._polished(formula))

        self.rivals = [
            replace(rival, expression=scored(rival.expression).point.expression)
            for rival in self.rivals
        ]
        winner = scored(chosen.expression)
        others = (scored(point.expression) for point in front if point is not chosen)
        kept = front_through(others, winner, lambda other: (other.point.size, other.error))
        return [other.point for other in kept], winner.point

    def _start(self, leader: Program) -> None:
        self._rows = LeastSquaresRows(self._all.for_least_squares(leader), self._options)
        self._inner = AdditiveSearch(self._rows, self._options)
        self._rounds_left -= 1

    def _polished(self, formula: Formula) -> Program:
        """With the weights that the loss itself gives. Each is the first number of its term."""
        program, start, weights = formula._program, 0, []
        if self._all.kind == "squared":
            return program
        while program[start] == "add":
            start += 1
        while start < len(program):
            term = subtree(program, start)
            weights.append((start + [isinstance(node, float) for node in term].index(True),))
            start += len(term)
        fit = ConstantFit(program, tuple(weights), self._all.rows)
        polished = self._all.on_all_rows(fit).polished().program
        return polished if self._options.knowledge.is_honoured(polished) else program
