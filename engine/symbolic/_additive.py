"""The search for a sum of plain terms, from the linear model, and for the exponential of one."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp

from gpq.engine._curve_fit import Rival
from gpq.engine._front import FrontPoint, front_through
from gpq.engine._resuming import Leader
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Program, run, subtree
from gpq.engine.likelihoods._families import Likelihood, Squared
from gpq.engine.likelihoods._newton import Quadratic, design_of, fitted
from gpq.engine.symbolic._averaging import averaged
from gpq.engine.symbolic._constant_fit import ConstantFit
from gpq.engine.symbolic._criterion import RIVAL_NATS
from gpq.engine.symbolic._grammar import Term, standardised
from gpq.engine.symbolic._least_squares_rows import LeastSquaresRows
from gpq.engine.symbolic._measurements import Measurements, Scored
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._search import Point, Search, SearchOptions
from gpq.engine.symbolic._selection import straying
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
            map(rows.grammar.bare, _best_columns(rows.X, rows.loss, room))
        )
        stepwise.learn_from(linear := stepwise.fit(self.linear))
        rows.grammar.sparsity *= 2 * float(expit(-_weak_evidence(rows, linear)))
        self._has_signal = _has_joint_signal(rows.X, rows.loss)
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


_SHORTLIST = 64  # columns beyond those that there is room for; more would only cost time
_COLLINEAR = 1e-4  # the share of a column that the others have to leave unexplained
_MOST_TESTED = 200  # among more columns, only a strong one is a sign of any signal
_STRONG_NATS = 1.0  # beyond those that name a column
_JOINT_PROOF = 1.4  # nats of evidence under a shared prior; noise has it one time in thirty


def _best_columns(X: np.ndarray, loss: Likelihood, room: int) -> list[int]:
    """Up to `room` columns, the most useful first."""
    shortlist, bare = _around_a_constant(X, loss, room + _SHORTLIST)
    left = bare.with_prior(bare.best_prior().precision)
    least, added = _COLLINEAR * bare.blocks().trace(axis1=1, axis2=2), list[int]()
    while len(added) < room and (is_new := bare.blocks().trace(axis1=1, axis2=2) > least).any():
        best = int(np.where(is_new, left.gains(), -1).argmax())
        bare, left = bare.given(best), left.given(best)
        added.append(int(shortlist[best]))
    return added


def _has_joint_signal(X: np.ndarray, loss: Likelihood) -> bool:
    """Whether all columns together predict better than chance, although none alone may."""
    if X.shape[1] > _MOST_TESTED:
        return False
    return _around_a_constant(X, loss, _MOST_TESTED)[1].best_prior().evidence > _JOINT_PROOF


def _weak_evidence(rows: SumRows[Any], linear: Selection) -> float:
    """The nats for many weak effects, among the columns that are not strong ones by themselves."""
    loss = rows.loss
    # With fewer rows, the chosen columns would fit noise and make the rest seem precise.
    if rows.X.shape[1] > min(_MOST_TESTED, rows.effective_rows / 3) or not linear.terms:
        return 0.0
    held = [term.columns[0] for term in linear.terms]
    others = standardised(np.delete(rows.X, held, axis=1).T, loss.counts)
    if isinstance(loss, Squared):
        unspent = max(rows.effective_rows - 1 - len(held), 1)
        loss = loss.discounted(max(2 * linear.loss, EXACT) * rows.effective_rows / unspent)
    design = design_of(loss, np.vstack([linear.columns, others]).T)
    left = Quadratic.around(loss, design, linear.estimate.z, linear.estimate.weights)
    weak, strong = list(range(left.n_columns)), _STRONG_NATS + math.log(left.n_columns)
    floor = _COLLINEAR * left.blocks().trace(axis1=1, axis2=2).mean()
    while (
        weak
        and (gains := left.over(weak).with_prior(floor).gains()).max() > strong + left.width - 1
    ):
        left = left.given(weak.pop(gains.argmax()))
    return max(left.over(weak).best_prior().evidence, 0.0)


def _around_a_constant(X: np.ndarray, loss: Likelihood, count: int) -> tuple[np.ndarray, Quadratic]:
    """So many columns that follow the target most closely, and the likelihood of their weights."""
    columns, constant = standardised(X.T, loss.counts), fitted(loss, X[:, :0], 1.0, None)
    pulls = (columns @ loss.gradient(constant.z)).reshape(len(columns), -1)
    best = np.argsort(-(pulls**2).sum(axis=1), kind="stable")[:count]
    design = design_of(loss, columns[best].T)
    return best, Quadratic.around(loss, design, constant.z, constant.weights)


_NARROWER = 0.9  # of the noise at the target's geometric mean. With no such test, Dow lost 0.03
_PROMISING = 0.98  # the same with the terms at hand, for the search to be worth its time
_TIME_SHARE = 0.15  # of what is left of `max_seconds`
_SKEWED = 0.5  # below this skewness, a target's logarithm is nearly the target


def log_linear(
    measurements: Measurements, options: SearchOptions, plain: AdditiveSearch[FrontPoint]
) -> Iterator[tuple[Program, float]]:
    """exp(a sum of plain terms) and its risk, if the noise is clearly a share of the target.

    `plain` is the finished search for the target itself.
    """
    data, known = measurements.data, options.knowledge
    is_allowed = options.grammar == "auto" and "exp" in options.functions
    is_suited = measurements.has_plain_loss and known.is_positive
    if not (
        is_allowed and is_suited and np.average(data.z.values**3, weights=data.weights) > _SKEWED
    ):
        return
    options = replace(
        options, max_size=options.max_size - 1, knowledge=replace(known, is_positive=False)
    )
    logarithms = replace(data, y=np.log(data.y))
    scale, at_hand = (
        math.exp(logarithms.z.mean),
        [*dict.fromkeys([*plain.best.terms, *plain.linear])],
    )
    search = AdditiveSearch(LeastSquaresRows(logarithms, options), options)
    if not math.sqrt(search.error_of(at_hand)) * scale < _PROMISING * math.sqrt(
        plain.error_of(at_hand)
    ):
        return
    search.complete(_TIME_SHARE)
    if not math.sqrt(search.error()) * scale < _NARROWER * math.sqrt(plain.error()):
        return
    exponent = list(search.ranked([search.best])[0][0].expression._program)
    # That gives the median, so the intercept is moved until the mean is right.
    actual, fitted = (logsumexp(z, b=data.weights) for z in (logarithms.y, run(exponent, data.X)))
    place = next(place for place, node in enumerate(exponent) if node != "add")
    if place and isinstance(intercept := exponent[place], float):
        exponent[place] = intercept + float(actual - fitted)
        program = ("exp", *exponent)
        yield program, straying(program, measurements, options.settings)
