"""A search under a likelihood: least squares on a working response, renewed as the model improves.

The generations only propose. Every decision that lasts is made by the true likelihood.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._front import LikelihoodPoint
from gpq.engine._losses import Loss
from gpq.engine._newton import Estimate
from gpq.engine.expression._program import Column, Program
from gpq.engine.symbolic._evidence import Evidence, working_response
from gpq.engine.symbolic._merit import charge
from gpq.engine.symbolic._objective import Brief, Objective, spread_out
from gpq.engine.symbolic._plain_terms import PlainTerms
from gpq.engine.symbolic._search import Search
from gpq.engine.symbolic._sums import (
    MAX_TERMS,
    SMALLEST_TERM,
    plain_sum,
    sum_of,
    term_programs,
    terms_of,
)
from gpq.engine.symbolic._terms import Tidier, guessed_terms, printable_terms
from gpq.engine.symbolic._workspace import Aim, Sample, guarded_ranges, most_search_rows


class _Judged(NamedTuple):
    model: np.ndarray  # a `Sum`
    estimate: Estimate
    loss: float  # the mean, which does not depend on the dispersion


class LikelihoodObjective(Objective[LikelihoodPoint]):
    def __init__(
        self,
        X: np.ndarray,
        loss: Loss,
        columns: Sequence[str],
        groups: ArrayLike | None,
        brief: Brief,
    ) -> None:
        self._brief, self._settings = brief, brief.settings
        self._all = Evidence(np.asfortranarray(X), loss, columns, groups, brief.settings)
        self._seen = self._all.sample(most_search_rows(X.shape[1]), brief.rng)
        self._plain = PlainTerms(self._seen.X, brief.settings)
        self.domain, far = guarded_ranges(X, brief.settings)
        self._tidier = Tidier(self._seen.X, self.domain, brief.functions)

        began = brief.budget.clock()
        self._constant = self._seen.fit([])
        room = min((brief.max_size - 1) // SMALLEST_TERM, MAX_TERMS)
        plain, directed = (
            self._additions([], self._constant, room),
            dict(brief.knowledge.directions),
        )
        linear = plain_sum([column for column in plain if column not in directed])
        self._best = self._judge(linear, None)
        self._adopt(self._best)
        self._seconds_per_fit = (brief.budget.clock() - began) / 2 * len(X) / len(self._seen.X)
        self._turn, self._next_review, self._tried = 0, 0.0, set[tuple[Program, ...]]()
        target, weights, steepness = working_response(self._seen, self._best.estimate.z, 0)
        sample = Sample(self._seen.X, target, weights, self.domain, far, self._seen.effective_rows)
        guesses = [guessed_terms(form, X.shape[1]) for form in brief.knowledge.guesses]
        self._search = Search(sample, brief, self._best.model, steepness, guesses)

    def advance(self) -> float:
        self._search.advance()
        if (evaluations := self._brief.budget.evaluations) >= self._next_review:
            self._next_review = evaluations * self._settings.review_growth
            has_improved = self._review()
            if has_improved or self._seen.loss.shape:  # classes take turns
                self._turn += 1
                working = working_response(self._seen, self._best.estimate.z, self._turn)
                self._search.retarget(Aim(*working, self._seen.effective_rows), self._best.model)
        constant = self._seen.loss.value(self._constant.z)
        return 1 - self._best.loss / constant if constant > 0 else 0.0

    def error(self) -> float:
        return 2 * self._best.loss

    def seconds_to_finish(self) -> float:
        least = self._settings.fits_to_finish * self._seconds_per_fit
        whole_front = least + len(self._search.improving_sizes()) * self._seconds_per_fit / 2
        return max(least, min(whole_front, self._allowance))

    def finish(self) -> tuple[list[LikelihoodPoint], LikelihoodPoint]:
        clock = self._brief.budget.clock
        deadline = clock() + self._allowance
        self._review()
        self._all.trust_like(self._seen)
        terms = self._rounded_out() if self._shows_signal() else []
        chosen = self._point(
            self._tidier(terms, is_chosen=True), float(self._best.model["description"])
        )
        points = [self._point([], 0.0), chosen]

        def has_time(_size: int) -> bool:
            return clock() + self._seconds_per_fit < deadline

        sizes = self._search.improving_sizes().tolist()
        for size in spread_out(sizes, chosen.size, self._brief.budget, has_time):
            model = self._search.archive[size]
            terms = self._tidier(self._terms(model), is_chosen=False)
            point = self._point(terms, float(model["description"]))
            # A formula that fits better in no more nodes lost for its risk, and stays out.
            if point.size > chosen.size or point.train_loss > chosen.train_loss:
                points.append(point)
        front: list[LikelihoodPoint] = []
        for point in sorted(points, key=lambda point: (point.size, point.train_loss)):
            if not front or point.train_loss < front[-1].train_loss:
                front.append(point)
        return front, [point for point in front if point.size <= chosen.size][-1]

    def _point(self, terms: Sequence[Program], description: float) -> LikelihoodPoint:
        points = []

        def fit(own: Sequence[Program]) -> Program:
            points.append(self._all.point(own, description))
            return points[-1].expressions[0]._program

        program = self._brief.knowledge.honouring(terms, fit, self._brief.max_size)
        first, *others = points[-1].expressions
        return replace(points[-1], expressions=(replace(first, _program=program), *others))

    @property
    def _allowance(self) -> float:
        return self._settings.finishing_share * self._brief.budget.max_seconds

    def _review(self) -> bool:
        """Fit the search's proposals by the likelihood. True if one is the new best."""
        before = self._best
        for model in self._proposals():
            if (key := tuple(term_programs(model))) not in self._tried:
                self._tried.add(key)
                self._best = min(self._best, self._judge(model, self._best), key=self._cost)
        if self._best is not before:
            self._adopt(self._best)
        return self._best is not before

    def _proposals(self) -> Iterator[np.ndarray]:
        leaders = self._search.leaders(self._settings.proposals)
        yield from leaders
        if self._seen.loss.shape and len(leaders):
            # The search saw one class, and has dropped the terms that only the others need.
            for term in terms_of(leaders[0]):
                own = terms_of(self._best.model)
                if term["description"] and len(own) < MAX_TERMS:
                    yield self._within_size(np.append(own, term))

    def _within_size(self, terms: np.ndarray) -> np.ndarray:
        while 1 + terms["size"].sum() > self._brief.max_size:
            losses = self._seen.losses_without(term_programs(sum_of(terms)))
            terms = np.delete(terms, (losses / terms["size"]).argmin())
        return sum_of(terms)

    def _judge(self, model: np.ndarray, near: _Judged | None) -> _Judged:
        estimate = self._seen.fit(self._terms(model), near and near.estimate.z)
        return _Judged(model.copy(), estimate, estimate.nats / self._seen.loss.total)

    def _adopt(self, judged: _Judged) -> None:
        estimate = self._seen.learn_from(self._terms(judged.model), judged.estimate)
        self._best = judged._replace(estimate=estimate, loss=self._seen.loss.value(estimate.z))

    def _cost(self, judged: _Judged) -> float:
        """In nats."""
        model, n_rows = judged.model, self._seen.effective_rows
        freedom = model["freedom"] + model["n_terms"] * (math.prod(self._seen.loss.shape) - 1)
        extra = charge.py_func(self._settings, n_rows, model["description"], freedom)  # type: ignore[attr-defined]
        return float(judged.loss * self._seen.loss.total + (extra + model["risk"]) * n_rows / 2)

    def _shows_signal(self) -> bool:
        model, loss = self._best.model, self._seen.loss
        gain = loss.total * (loss.value(self._constant.z) - self._best.loss)
        needed = self._settings.needed_gain(model, self._seen.X.shape[1], math.prod(loss.shape))
        return gain > needed or self._plain.show_signal(loss)

    def _rounded_out(self) -> list[Program]:
        """The best model's terms, with the weak columns that are worth their room."""
        terms = self._terms(self._best.model)
        room = (self._brief.max_size - int(self._best.model["size"])) // SMALLEST_TERM
        terms += [(Column(j),) for j in self._additions(terms, self._best.estimate, room)]
        estimate = self._seen.learn_from(terms, self._seen.fit(terms, self._best.estimate.z))
        kept = self._plain.worth_keeping(self._seen.loss, estimate, self._seen.precision)
        return [terms[place] for place in kept]

    def _additions(self, terms: list[Program], estimate: Estimate, room: int) -> list[int]:
        columns, precision = self._seen.standardised(terms)[0], self._seen.precision
        return self._plain.additions(
            self._seen.loss, columns, estimate, precision if terms else None, room
        )

    def _terms(self, model: np.ndarray) -> list[Program]:
        return printable_terms(model, self._brief.functions)
