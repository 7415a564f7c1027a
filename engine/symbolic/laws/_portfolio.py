"""The search for a numeric target: the plain one, and beside it the views that the data suggest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._front import FrontPoint
from gpq.engine.expression._program import Program, run, simplified
from gpq.engine.symbolic._least_squares_search import LeastSquaresSearch
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._search import Search, SearchOptions
from gpq.engine.symbolic._terms import terms_of_formula
from gpq.engine.symbolic._workspace import spans_decades
from gpq.engine.symbolic.laws._finalists import LAW_LIKE, finalists, seconds_for_finalists
from gpq.engine.symbolic.laws._findings import Findings
from gpq.engine.symbolic.laws._forms import fitted_guess
from gpq.engine.symbolic.laws._lanes import TransformedSearch, next_lane
from gpq.engine.symbolic.laws._measurements import Measurements
from gpq.engine.symbolic.laws._referee import Candidate, ModelSelection
from gpq.engine.symbolic.laws._refinement import tidied
from gpq.engine.symbolic.laws._scouting import TransformRanking
from gpq.engine.symbolic.laws._views import projected

# The laws' share of the time grows from none to most as the error falls between these.
_ROUGH, _PRECISE = 0.05, 0.005
_MOST_FOR_LAWS, _WITH_UNITS = 0.8, 0.7
# A narrow table may hide a law that the plain search cannot approach, such as a fast wave.
_NARROW, _CURIOSITY, _WHEN_STALLED = 10, 0.08, 0.6
_FAIR, _WHEN_OUTRUN = 1e-3, 0.4  # an error, and what is left of the laws' share above it
_PROGRESS = 0.99  # a ratio of errors
_FOR_THE_SECOND = 0.1  # of the rest: the share of the target or its logarithm, whichever trails
_CLEAR = 0.2  # a lead in the log of the error
_SKEWED = 10.0  # a target whose ninth decile is so many times its first gets a logarithm
_FIRST_REVIEW, _REVIEW_GROWTH = 20_000, 1.7  # in evaluations
_NOISE_WIDTH = 4.0  # root-mean-square errors
_NEAR = 4.0  # times the leader's error: a product that is further off is no law
_WORTH_NOTING = 0.1  # a fall in the log of the lanes' error
_MOVED = 0.1  # of the error: a change of Huber's target that is worth a new start


class SearchScheduler(Search[FrontPoint]):
    def __init__(
        self, measurements: Measurements, options: SearchOptions, law_functions: Sequence[str]
    ) -> None:
        self._all, self._options = measurements, options
        self._law_options = replace(options, functions=law_functions)
        self._misfit, self._X = measurements.sample_misfit, measurements.sample.X
        self._referee, self._scout = (
            ModelSelection(measurements, options),
            TransformRanking(measurements),
        )
        self._findings = Findings(measurements, self._referee, self._scout, options.budget)
        self._lanes: list[TransformedSearch] = []
        self._retired: list[TransformedSearch] = []
        self._lanes_floor, self._lanes_error, self._law_share = math.nan, math.inf, 0.0
        self._plain_spent = self._law_spent = self._plain_record_at = 0
        self._least_of_lanes = math.inf  # of their errors on the target itself
        self._plain_record, self._next_review = math.inf, 0.0
        self._spent_before = options.budget.evaluations  # under another loss

        guesses = [fitted_guess(form, measurements, options) for form in options.knowledge.guesses]
        self._guesses = [terms_of_formula(guess) for guess in guesses]
        for program in guesses:
            self._findings.offer(program)
        if self._scout.can_look:
            self._findings.note(product := self._scout.power_product())
            if self._scout.unexplained < _ROUGH and self._scout.plane.is_flat:
                self._findings.offer(product)
        self._start_plain()
        self.domain = self._plain.domain
        self._logarithm = self._broad_logarithm()
        self._logarithm_share = 1 - _FOR_THE_SECOND if measurements.kind == "relative" else 0.5

    @property
    def is_settled(self) -> bool:
        return self._options.budget.evaluations >= self._findings.settled_at

    def advance(self) -> float:
        budget, findings = self._options.budget, self._findings
        before, spent = budget.evaluations, budget.evaluations - self._spent_before
        if spent >= self._next_review and self._plain_spent:
            self._next_review = max(spent * _REVIEW_GROWTH, _FIRST_REVIEW)
            self._review()
        if self._lanes and self._law_spent < self._law_share * spent:
            self._run(next_lane(self._lanes))
            self._law_spent += budget.evaluations - before
        elif self._logarithm and self._is_logarithm_due(self._logarithm):
            self._run(self._logarithm)
        else:
            explained = self._plain.advance()
            self._plain_spent += max(budget.evaluations - before, 1)
            findings.explained = max(findings.explained, explained * self._all.has_plain_loss)
            findings.try_for_exactness(self._plain, None)
        return findings.explained

    def offer(self, program: Program) -> None:
        """A formula from elsewhere, to be refined and to compete at the finish."""
        self._findings.offer(program)

    def error(self) -> float:
        if self._findings.has_exact:
            return 0.0
        errors = [self._all.loss_of(found.fit.error) for found in self._findings.candidates]
        if self._all.has_plain_loss:
            return min([*errors, self._plain.error() or self._all.loss_of(EXACT)])
        return min([*errors, self._all.loss_of(max(1 - self._findings.explained, EXACT))])

    def seconds_to_finish(self) -> float:
        budget, broad = self._options.budget, self._broad_searches()
        refining = seconds_for_finalists(budget) * (self._lawfulness() > 0)
        is_rescored = refining or broad[1:] or not self._all.has_plain_loss
        refining = min(refining, self._options.settings.finishing_share * budget.max_seconds)
        return refining + (1 + bool(is_rescored)) * sum(own.seconds_to_finish() for own in broad)

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        front, chosen = self._plain.finish()
        referee, findings, is_lawful = self._referee, self._findings, self._lawfulness() > 0
        has_rivals = is_lawful or findings.candidates or self._broad_searches()[1:]
        if self._all.has_plain_loss and not has_rivals:
            return front, chosen
        plain = referee.as_it_is(chosen.expression._program, self._plain.evolution.chosen_risk())
        rivals = [plain, *findings.candidates]
        others = [referee.as_it_is(point.expression._program) for point in front]
        if self._logarithm and self._logarithm.has_started:
            own, best = self._broad_candidates(self._logarithm)
            others, rivals = others + own, rivals + best
        if not findings.has_exact:
            if not self._all.has_plain_loss:
                rivals += filter(None, [referee.polished(plain)])
            if is_lawful:
                lanes = [lane for lane in self._lanes + self._retired if lane.has_started]
                least = min(own.fit.error for own in rivals)
                drafts = finalists(self._plain, lanes, self._all, self._options.budget, least)
                rivals += filter(None, map(referee.refined, drafts))
        winner = referee.choose(rivals, self._lawfulness())
        if not winner.is_proven:
            self.domain = self._all.data_ranges
        return referee.front(others + rivals, winner)

    def _start_plain(self) -> None:
        data, options = self._all.for_least_squares(self._findings.leader), self._options
        if data.weights is not None and spans_decades(data.weights):
            # Beside the heavy rows' spread, every term would seem to stray.
            options = replace(options, settings=options.settings._replace(reach_cost=0.0))
        self._plain = LeastSquaresSearch(data, options, self._guesses)
        self._tamed = self._misfit.tamed(run(self._findings.leader, self._X))

    def _broad_logarithm(self) -> TransformedSearch | None:
        """A search of log(target) with the guards of the plain one, for a noisy table."""
        data, misfit, view = self._all.data, self._all.misfit, self._scout.logarithm()
        low, high = np.quantile(np.abs(self._misfit.y), [0.1, 0.9])
        is_due = misfit.kind == "relative" or (high > _SKEWED * low and misfit.kind != "huber")
        if not (is_due and self._referee.allows(view.operators)):
            return None
        projection = projected(view, data.X, data.y, misfit.linear_roots, 0.0, data.groups)
        if projection:
            projection.data.evenness = data.evenness
        return TransformedSearch(projection, self._options, seeks_law=False) if projection else None

    def _broad_searches(self) -> list[LeastSquaresSearch]:
        lane = self._logarithm
        return [self._plain, lane.objective] if lane and lane.has_started else [self._plain]

    def _is_logarithm_due(self, lane: TransformedSearch) -> bool:
        return lane.spent < self._logarithm_share * (lane.spent + self._plain_spent)

    def _share_for(self, lane: TransformedSearch, error: float) -> float:
        """By its error on the target itself, which its own stand-in for that error flatters."""
        search = lane.objective.evolution
        size = search.chosen_size()
        inflation = search.expected_error() / max(search.archive["error"][size], EXACT)
        expected = error * inflation
        lead = math.log(max(self._plain.evolution.expected_error(), EXACT) / max(expected, EXACT))
        return float(np.interp(lead, [-_CLEAR, _CLEAR], [_FOR_THE_SECOND, 1 - _FOR_THE_SECOND]))

    def _review(self) -> None:
        if self._all.kind == "huber":
            self._renew_outliers()
        if (lane := self._logarithm) and lane.has_started:
            size = lane.objective.evolution.chosen_size()
            error = self._misfit.error(run(lane.formula(size), self._X))
            if self._all.kind == "relative":
                self._findings.explained = max(self._findings.explained, 1 - error)
            else:
                self._logarithm_share = self._share_for(lane, error)
        search = self._plain.evolution
        # Time is of little use to a plain search that has stalled.
        if search.expected_error() < _PROGRESS * self._plain_record:
            self._plain_record, self._plain_record_at = search.expected_error(), self._plain_spent
        stalled = 1 - self._plain_record_at / self._plain_spent
        is_narrow = self._X.shape[1] <= _NARROW and self._scout.can_look
        curiosity = (_CURIOSITY + _WHEN_STALLED * stalled) * is_narrow
        self._law_share = _MOST_FOR_LAWS * max(self._lawfulness(), curiosity)
        if self._is_outrun(search.expected_error()):
            self._law_share *= _WHEN_OUTRUN
        if self._law_share or not self._all.has_plain_loss:
            self._findings.note(self._plain.draft(search.chosen_size()))
        if self._law_share and self._findings.floor != self._lanes_floor:
            self._open_lanes()

    def _is_outrun(self, plain_error: float) -> bool:
        """Whether the lanes trail a plain search that is itself far from exact."""
        is_fair = plain_error > _FAIR and self._all.has_plain_loss and not self._all.units
        return is_fair and plain_error < self._least_of_lanes < math.inf

    def _renew_outliers(self) -> None:
        draft = self._referee.as_it_is(self._plain.draft(self._plain.evolution.chosen_size()))
        self._findings.note(draft.fit.polished().program)
        predictions, roots = run(self._findings.leader, self._X), self._misfit.roots
        tamed = self._misfit.tamed(predictions)
        moved, left = (((roots * (tamed - own)) ** 2).sum() for own in (self._tamed, predictions))
        if moved > _MOVED * left:
            self._guesses.insert(0, terms_of_formula(self._findings.leader))
            self._start_plain()
            self._lanes_floor = math.nan

    def _lawfulness(self) -> float:
        """From 0 to 1: how much the data look like a law."""
        if not self._scout.can_look:
            return 0.0
        errors = [own.evolution.expected_error() for own in self._broad_searches()]
        if self._X.shape[1] <= _NARROW or self._scout.plane.is_flat:
            errors.append(self._scout.unexplained)  # among many columns, curves fit anything
        error = max(min(self._findings.least_expected, *errors), EXACT)
        ramp = math.log(_ROUGH / error) / math.log(_ROUGH / _PRECISE)
        return min(max(ramp, _WITH_UNITS * bool(self._all.units), 0.0), 1.0)

    def _open_lanes(self) -> None:
        """Afresh, since the rows' weights have changed. The best of the old lanes are kept."""
        self._lanes_floor, self._lanes_error = self._findings.floor, math.inf
        predictions = run(self._findings.leader, self._X)
        y, roots = self._misfit.tamed(predictions), self._scout.roots(self._lanes_floor)
        misses = (y - predictions) * (roots / roots.max())
        noise = _NOISE_WIDTH * math.hypot(*misses) / math.sqrt(len(y))
        leading = self._misfit.error(predictions)
        views, products = self._scout.survey(y, self._lanes_floor)
        for product in products:
            if self._misfit.error(run(product, self._X)) < min(_ROUGH, _NEAR * leading):
                self._findings.offer(product)
        self._retired = sorted(self._lanes, key=lambda lane: lane.standing)[:1]
        allowed = (view for view in views if self._referee.allows(view.operators))
        projections = (projected(view, self._X, y, roots, noise) for view in allowed)
        self._lanes = [
            TransformedSearch(own, self._law_options, seeks_law=True) for own in projections if own
        ]

    def _run(self, lane: TransformedSearch) -> None:
        lane.advance()
        size = int((errors := lane.log_errors()).argmin())
        if errors[size] < self._lanes_error - _WORTH_NOTING and lane.seeks_law:
            self._lanes_error = errors[size]
            error = self._findings.note(lane.formula(size))
            self._least_of_lanes = min(self._least_of_lanes, error)
        self._findings.try_for_exactness(lane.objective, lane)

    def _broad_candidates(self, lane: TransformedSearch) -> tuple[list[Candidate], list[Candidate]]:
        """Those for the front, and those that may be chosen."""
        front, chosen = lane.objective.finish()

        def vetted(point: FrontPoint, risk: float = 0.0) -> Candidate | None:
            program = lane.projection.formula(point.expression._program)
            return self._referee.vetted(simplified(program, may_square=False), risk)

        risk = lane.objective.evolution.chosen_risk()
        rivals = [best := vetted(chosen, risk)]
        if best and len(best.program) <= LAW_LIKE:
            rivals.append(self._referee.refined(best.program, risk))
        elif best:  # at least its factor and the intercept in its exponent merge
            tidy = self._referee.vetted(tidied(best.program, self._X, is_hasty=True), risk)
            rivals = [tidy if tidy and tidy.is_proven else best]
        return list(filter(None, map(vetted, front))), list(filter(None, rivals))
