"""The search for a number: the plain one, and beside it those for a law."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, starmap, zip_longest
from operator import attrgetter

import numpy as np

from gpq.engine._front import FrontPoint
from gpq.engine._resuming import Leader, State, WarmStart, restored_programs, saved_programs
from gpq.engine.expression._program import Program, run
from gpq.engine.symbolic._additive import log_linear
from gpq.engine.symbolic._choice import Choice
from gpq.engine.symbolic._constant_fit import ConstantFit
from gpq.engine.symbolic._criterion import Candidate
from gpq.engine.symbolic._drafts import (
    count_finalists,
    logarithm_candidates,
    promising_drafts,
    tidy_finalists,
)
from gpq.engine.symbolic._forms import fitted_guess
from gpq.engine.symbolic._law_search import MOST_COLUMNS, LawSearch
from gpq.engine.symbolic._leaders import NumberLeaders
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._rational import exact_ratio
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._saving import attributes, set_attributes
from gpq.engine.symbolic._search import Search, SearchOptions
from gpq.engine.symbolic._selection import CandidateMaker
from gpq.engine.symbolic._sum_search import LeastSquaresSearch
from gpq.engine.symbolic._terms import terms_of_formula
from gpq.engine.symbolic._transforms import (
    TransformedSearch,
    TransformedSearches,
    TransformProposer,
)
from gpq.engine.symbolic._workspace import data_ranges, spans_decades

# The laws' share of the time grows from none to most as the error falls between these.
_ROUGH, _PRECISE = 0.05, 0.005
_FEWEST_TELLING = 20  # rows; a law of few constants is still judged by so many
_LENIENCY = {1: 12, 2: 4}  # by the number of columns: with so few, a rough fit may be a law too
_EDITS_SHARE, _MOST_FOR_NAMED, _SEEDS = 0.75, 0.5, 6  # two shares of the budget; drafts to edit
# Evolution finds most of its laws early, and the hardest ones late. The edits therefore get no
# share of up to so many first evaluations, and half of theirs after so many.
_HEAD_START, _LATE = 400_000, 3_500_000
_MOST_FOR_LAWS, _WITH_UNITS = 0.8, 0.7
# A narrow table may hide a law that the plain search cannot approach, such as a fast wave.
_NARROW, _EXPLORATION = 10, 0.3
_APPROACHED, _EXPLORED_FROM = 0.6, 1_000_000  # with this R², that waits for so many evaluations
_LOGARITHM_SHARE = 0.9  # of the time that the laws leave, under the relative loss
_FIRST_REVIEW, _REVIEW_GROWTH = 20_000, 1.7  # in evaluations
_NEAR = 4.0  # times the leader's error: a product that is further off is no law
_WORTH_NOTING = 0.1  # a fall in the log error of the searches for a law
_MOVED = 0.1  # of the error: a change of Huber's target that is worth a new start

_NEARLY_EXACT = 1e-6  # a search's own error, from which polishing may reach rounding
_RETRY_GAIN = 0.1  # its formula is polished again when the error has fallen to this share
_AFTER_EXACT = 60_000  # evaluations, and half as many again as it took, to find a shorter form
_SHORT_EXACT = 13  # nodes; a longer formula is likelier to have a shorter form, and gets more

_SECONDS_FOR_EACH, _DRAFTS_FOR_EACH = 0.06, 2  # finalist
_MOST_OVERFIT = 40  # nats; a log-linear formula that is further behind lost on Dow and Houses
_LEAST_EXPLAINED = 0.75  # of the leader's R²; heavy tails make the criterion indifferent to it

_SHOWN = 6  # of the edits' best formulas, on the front so far
_TRAITS = "risk", "is_refined", "is_exact", "is_proven", "has_idle_wave"
_COUNTERS = (
    *("_plain_spent", "_law_spent", "_edits_spent", "_law_share", "_next_review", "_settled_at"),
    *("_explained", "_least_expected", "_edits_error", "_laws_error", "_leader_error"),
    *("_floor", "_laws_floor"),
)


class SearchScheduler(Search[FrontPoint]):
    """Shares the budget between the searches of a number, and collects what they propose.

    The plain search always runs. That of the logarithm joins it under the relative loss. Those of
    other transforms, and the edits, take turns when the data look like a law. The leader is the
    formula whose residuals are likeliest so far, which tells whether the noise is even or relative.
    """

    def __init__(
        self,
        measurements: Measurements,
        options: SearchOptions,
        law_functions: Sequence[str],
        *,
        has_named_forms: bool,
        chooses_noise: bool,
    ) -> None:
        self._all, self._options, self._budget = measurements, options, options.budget
        law_options = replace(options, functions=law_functions)
        self._loss, self._X = measurements.rows.loss, measurements.sample.X
        self._telling_rows = _telling_rows(measurements)
        self._selection = CandidateMaker(measurements, options)
        self._proposer = TransformProposer(measurements)
        self._candidates: list[Candidate] = []
        self._chooses_noise, self._edits, self._edits_spent = chooses_noise, None, 0
        if self._proposer.is_applicable and self._X.shape[1] <= MOST_COLUMNS:
            for_named = options.vocabulary if has_named_forms else None
            self._edits = LawSearch(measurements, law_options, for_named)
        self._polished: dict[LeastSquaresSearch, tuple[float, int]] = {}
        self._laws_floor, self._laws_error, self._law_share = math.nan, math.inf, 0.0
        self._plain_spent = self._law_spent = 0
        self._next_review, self._settled_at = 0.0, math.inf  # in evaluations
        self._explained, self._least_expected, self._edits_error = 0.0, math.inf, math.inf
        self._leader: Program = (float(np.median(measurements.sample.y)),)
        self._leader_error = self._floor = math.inf
        self._note(self._leader)
        guesses = [fitted_guess(form, measurements, options) for form in options.knowledge.guesses]
        self._guesses = [terms_of_formula(guess) for guess in guesses]
        for program in guesses:
            self.offer(program)
        self._earlier = self._take_up(options.knowledge.warm_start)
        if self._proposer.is_applicable:
            self._note(product := self._proposer.power_product())
            self._seed(product)
            if self._proposer.unexplained < _ROUGH and self._proposer.plane.is_flat:
                self.offer(product)
        self._restarts: list[Program] = []  # the leaders with which the plain search began again
        self._start_plain()
        self._transformed = TransformedSearches(measurements, self._proposer, options, law_options)
        self._logarithm = self._transformed.logarithm
        self._log_linear = list(log_linear(measurements, options, self._plain.additive))

    @property
    def is_settled(self) -> bool:
        return self._budget.evaluations >= self._settled_at

    def offer(self, program: Program) -> None:
        """Refine a formula from any source, and let it compete at the finish."""
        self._keep(self._selection.refined(program))
        self._seed(program)

    def advance(self) -> float:
        spent, logarithm, edits = self._budget.evaluations, self._logarithm, self._edits
        if spent >= self._next_review and self._plain_spent:
            self._next_review = max(spent * _REVIEW_GROWTH, _FIRST_REVIEW)
            self._review()
        for_laws = self._transformed.for_laws
        if edits and self._plain_spent and self._is_turn_of(edits):
            self._edit(edits)
        elif for_laws and self._law_spent < self._law_share * (spent - self._edits_spent):
            self._run(min(for_laws, key=attrgetter("spent")))
            self._law_spent += self._budget.evaluations - spent
        elif logarithm and logarithm.spent < _LOGARITHM_SHARE * (
            logarithm.spent + self._plain_spent
        ):
            self._run(logarithm)
        else:
            explained = self._plain.advance()
            self._plain_spent += max(self._budget.evaluations - spent, 1)
            self._explained = max(self._explained, explained * self._all.has_plain_loss)
            self._polish_if_nearly_exact(self._plain, None)
        return self._explained

    def leaders(self, seconds: float) -> list[Leader]:
        leaders, laws = self._leaders, [candidate.program for candidate in self._candidates[::-1]]
        for search in self._transformed.started:
            laws.append(search.formula(search.inner.evolution.chosen_size()))
        if self._edits:
            laws += [entry.fit.program for entry in self._edits.named(1)]
            laws += self._edits.drafts(_SHOWN)
        of_laws = leaders.drafts(law for law in laws if len(law) <= self._options.max_size)
        sums = self._plain.leading_sums(
            lambda terms: leaders.scored(self._plain.rows.draft(terms, 0))
        )
        in_turn = filter(None, chain(*zip_longest(sums.items(), of_laws.items())))
        return leaders.among(dict(in_turn), seconds)

    @cached_property
    def _leaders(self) -> NumberLeaders:
        return NumberLeaders(self._all.data, self._plain.rows.effective_rows)

    def population(self) -> State:
        return self._plain.population()

    def state(self) -> State | None:
        if (edits := self._edits.state() if self._edits else {}) is None:
            return None
        return {
            "edits": edits,
            "plain": self._plain.state(),
            "transformed": self._transformed.state(),
            "polished": [self._polished.get(search) for search in self._sum_searches()],
            "leaders": saved_programs([self._leader, self._plain_leader]),
            "restarts": saved_programs(self._restarts),
            "candidates": saved_programs(c.fit.program for c in self._candidates),
            "traits": [attributes(candidate, _TRAITS) for candidate in self._candidates],
            **attributes(self, _COUNTERS),
        }

    def restore(self, state: State) -> None:
        programs = {
            key: restored_programs(state[key], self._X.shape[1])
            for key in ("leaders", "restarts", "candidates")
        }
        leader, plain_leader = programs["leaders"]
        if programs["restarts"]:
            self._options.go_to(state["plain"]["origin"])
            self._leader, self._restarts = plain_leader, programs["restarts"]
            self._start_plain()
        self._plain.restore(state["plain"])
        self._transformed.restore(state["transformed"])
        polished = zip(self._sum_searches(), state["polished"], strict=True)
        self._polished = {search: (last[0], last[1]) for search, last in polished if last}
        self._candidates = [
            replace(self._selection.as_it_is(program), **{name: own[name] for name in _TRAITS})
            for program, own in zip(programs["candidates"], state["traits"], strict=True)
        ]
        if self._edits:
            self._edits.restore(state["edits"])
        self._leader = leader
        set_attributes(self, _COUNTERS, state)

    def error(self) -> float:
        if self._settled_at < math.inf:
            return 0.0
        errors = [self._all.loss_of(candidate.fit.error) for candidate in self._candidates]
        if self._all.has_plain_loss:
            return min([*errors, self._plain.error() or self._all.loss_of(EXACT)])
        return min([*errors, self._all.loss_of(max(1 - self._explained, EXACT))])

    def seconds_to_finish(self) -> float:
        of_sums = [search.seconds_to_finish() for search in self._guarded_searches()]
        refining = count_finalists(self._budget) * _SECONDS_FOR_EACH * (self._law_likeness() > 0)
        is_rescored = bool(refining or not self._all.has_plain_loss)
        refining = min(refining, self._options.settings.finishing_share * self._budget.max_seconds)
        return refining + (1 + is_rescored) * sum(of_sums)

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        self.domain, self.measurements = self._plain.domain, self._all
        front, finalists = self._plain.finalists()
        selection, law_likeness = self._selection, self._law_likeness()
        near = [found for found in self._log_linear if self._is_near(found[0], finalists[0][0])]
        if self._all.has_plain_loss and not (law_likeness or self._candidates):
            del finalists[1:]  # the criterion has ranked them, and no prior for laws applies
            if not near:
                front, chosen, self.rivals = self._plain.averaged(
                    front, finalists[0][0], self._plain.sum_rivals()
                )
                return front, chosen
        sums = [selection.as_it_is(point.expression._program, risk) for point, risk in finalists]
        contenders = [*sums, *self._candidates]
        contenders += filter(None, starmap(selection.vetted, near))
        if self._earlier and not self._all.has_plain_loss:
            contenders += filter(None, [selection.vetted(self._earlier)])
        if self._earlier and law_likeness:
            contenders += filter(None, [selection.refined(self._earlier)])
        others = [selection.as_it_is(point.expression._program) for point in front]
        if self._logarithm and self._logarithm.has_started:
            of_front, of_chosen = logarithm_candidates(self._logarithm, selection)
            others, contenders = others + of_front, contenders + of_chosen
        if self._settled_at == math.inf:
            if not self._all.has_plain_loss:
                contenders += filter(None, map(selection.polished, sums))
            if law_likeness:
                drafts = self._drafts(_DRAFTS_FOR_EACH * count_finalists(self._budget))
                to_beat = min(contender.fit.error for contender in contenders)
                tidy = tidy_finalists(drafts, self._all, self._budget, to_beat)
                contenders += filter(None, map(selection.refined, tidy))
        choice = Choice(selection, law_likeness, self._plain.rows, self._budget)
        if self._edits and law_likeness:
            contenders += choice.laws(self._edits, contenders, self._chooses_noise)
        front, chosen, winner, self.rivals = choice.finish(contenders, others)
        if self._all.has_plain_loss and not winner.is_law:
            front, chosen, self.rivals = self._plain.averaged(front, chosen, self.rivals)
        if not winner.is_proven:
            self.domain = data_ranges(self._all.data.X)
        self.measurements = winner.measurements
        return front, chosen

    def _take_up(self, start: WarmStart | None) -> Program | None:
        """The last fit's model, if it is allowed and no constant. Its front is edited further."""
        candidates = list(map(self._selection.vetted, start.programs)) if start else [None]
        for candidate in filter(None, candidates):
            self._note(candidate.program)
            self._seed(candidate.program)
        if model := candidates[0]:
            self._keep(self._selection.exact(model.program))
            if start and self._edits:
                self._edits.take_up(model.program, start.name)
        return model.program if model and model.program[1:] else None

    def _is_near(self, program: Program, leader: FrontPoint) -> bool:
        """On all rows, of which the criterion sees only a sample."""
        own, best = self._all.data.scored(program).train_r2, leader.train_r2
        nats = math.log(max(1 - own, EXACT) / max(1 - best, EXACT)) * len(self._all.data.y) / 2
        return nats < _MOST_OVERFIT and own > _LEAST_EXPLAINED * best

    def _expect(self, fit: ConstantFit) -> None:
        # Two operators count as one constant.
        spent = len(fit.free) + sum(isinstance(node, str) for node in fit.program) / 2
        expected = _prediction_error(fit.error, spent, min(self._telling_rows, fit.rows.n_rows))
        self._least_expected = min(self._least_expected, expected)

    def _note(self, program: Program) -> None:
        self._expect(fit := self._selection.as_it_is(program).fit)
        self._explained = max(self._explained, 1 - fit.error)
        floor, error = self._proposer.likeliest_floor(fit.predictions)
        if error < self._leader_error:
            self._leader, self._floor, self._leader_error = program, floor, error

    def _keep(self, candidate: Candidate | None) -> None:
        if candidate:
            self._candidates.append(candidate)
            self._note(candidate.program)
            if candidate.is_exact:
                spent, length = self._budget.evaluations, len(candidate.program) / _SHORT_EXACT
                further = _AFTER_EXACT * max(length, 1) ** 3
                self._settled_at = min(self._settled_at, spent and 1.5 * spent + further)
                self._seed(candidate.program)

    def _seed(self, program: Program) -> None:
        if self._edits:
            self._edits.offer(program)

    def _is_turn_of(self, edits: LawSearch) -> bool:
        share = _EDITS_SHARE * self._law_share / _MOST_FOR_LAWS
        if edits.is_naming:
            return self._edits_spent < _MOST_FOR_NAMED * self._budget.max_evaluations
        spent = self._budget.evaluations
        if not edits.is_at_rest and spent > edits.usual_budget:
            return True  # a long search could otherwise go without a checkpoint
        shared = spent - min(spent / 3, _HEAD_START) - max(spent - _LATE, 0) / 2
        return not edits.is_exhausted and self._edits_spent < share * shared

    def _edit(self, edits: LawSearch) -> None:
        before = self._budget.evaluations
        for program in edits.advance():
            self._keep(self._selection.exact(program))
        self._edits_spent += max(self._budget.evaluations - before, 1)
        if (leader := edits.leader) and leader.error < self._edits_error * math.exp(-_WORTH_NOTING):
            self._edits_error = leader.error
            self._note(leader.program)
            self._expect(leader)

    def _run(self, search: TransformedSearch) -> None:
        if search.seeks_law and not search.has_started:
            rows = search.transformed
            if ratio := exact_ratio(rows.data.X, rows.data.y):
                self._keep(self._selection.exact(rows.formula(ratio)))
        search.advance()
        size = int((errors := search.log_errors()).argmin())
        if errors[size] < self._laws_error - _WORTH_NOTING and search.seeks_law:
            self._laws_error = errors[size]
            self._note(search.formula(size))
        self._polish_if_nearly_exact(search.inner, search)

    def _polish_if_nearly_exact(
        self, inner: LeastSquaresSearch, outer: TransformedSearch | None
    ) -> None:
        errors = inner.evolution.archive["error"]
        if errors.min() > _NEARLY_EXACT:
            return
        size = int(np.maximum(errors, max(errors.min(), EXACT) / _RETRY_GAIN).argmin())
        error = max(errors[size], EXACT)
        last_error, last_size = self._polished.get(inner, (math.inf, 0))
        if error < _RETRY_GAIN * last_error or (error <= last_error and size < last_size):
            self._polished[inner] = error, size
            self._keep(self._selection.exact(outer.formula(size) if outer else inner.draft(size)))

    def _review(self) -> None:
        """Set the laws' share of the time, and restart them if the noise looks different."""
        if self._all.kind == "huber":
            self._renew_outliers()
        if self._logarithm and self._logarithm.has_started:
            best = self._logarithm.formula(self._logarithm.inner.evolution.chosen_size())
            self._explained = max(self._explained, 1 - self._loss.error(run(best, self._X)))
        is_narrow = self._X.shape[1] <= _NARROW and self._proposer.is_applicable
        is_narrow &= self._explained < _APPROACHED or self._budget.evaluations > _EXPLORED_FROM
        self._law_share = _MOST_FOR_LAWS * max(self._law_likeness(), _EXPLORATION * is_narrow)
        if self._law_share or not self._all.has_plain_loss:
            self._note(self._plain.draft(self._plain.evolution.chosen_size()))
        if self._law_share and self._edits:
            self._edits.review()
            for draft in self._drafts(_SEEDS):
                self._edits.offer(draft)
        if self._law_share and self._floor != self._laws_floor:
            self._start_law_searches()

    def _law_likeness(self) -> float:
        """From 0 to 1: how much the data look like a law."""
        if not self._proposer.is_applicable:
            return 0.0
        errors = []
        for evolution in (search.evolution for search in self._guarded_searches()):
            best = evolution.archive[evolution.chosen_size()]
            final = _prediction_error(best["error"], best["freedom"], self._telling_rows)
            errors.append(max(evolution.expected_error(), final))
        if self._X.shape[1] <= _NARROW or self._proposer.plane.is_flat:
            errors.append(self._proposer.unexplained)  # among many columns, curves fit anything
        error = max(min(self._least_expected, *errors), EXACT)
        rough = _ROUGH * _LENIENCY.get(self._X.shape[1], 1)
        ramp = math.log(rough / error) / math.log(_ROUGH / _PRECISE)
        return min(max(ramp, _WITH_UNITS * bool(self._all.units), 0.0), 1.0)

    def _start_plain(self) -> None:
        data, options = self._all.for_least_squares(self._leader), self._options
        if data.weights is not None and spans_decades(data.weights):
            # Beside the heavy rows' spread, every term would seem to stray.
            options = replace(options, settings=options.settings._replace(reach_cost=0.0))
        guesses = [*map(terms_of_formula, reversed(self._restarts)), *self._guesses]
        warm_start = options.knowledge.warm_start
        self._plain = LeastSquaresSearch(data, options, guesses, warm_start=warm_start)
        self._plain_leader = self._leader
        self._winsorised = self._loss.winsorised(run(self._leader, self._X))

    def _renew_outliers(self) -> None:
        draft = self._selection.as_it_is(self._plain.draft(self._plain.evolution.chosen_size()))
        self._note(draft.fit.polished().program)
        predictions, roots = run(self._leader, self._X), self._loss.roots
        y = self._loss.winsorised(predictions)
        moved, left = (((roots * (y - z)) ** 2).sum() for z in (self._winsorised, predictions))
        if moved > _MOVED * left:
            self._restarts.append(self._leader)
            self._start_plain()
            self._laws_floor = math.nan

    def _start_law_searches(self) -> None:
        self._laws_floor, self._laws_error = self._floor, math.inf
        to_beat = min(_ROUGH, _NEAR * self._loss.error(run(self._leader, self._X)))
        for product in self._transformed.start_laws(self._leader, self._floor):
            if self._loss.error(run(product, self._X)) < to_beat:
                self.offer(product)

    def _guarded_searches(self) -> list[LeastSquaresSearch]:
        """Those that guard against noise and straying, and may thus give an approximation."""
        search = self._logarithm
        return [self._plain, search.inner] if search and search.has_started else [self._plain]

    def _sum_searches(self) -> list[LeastSquaresSearch]:
        return [self._plain, *(search.inner for search in self._transformed.started)]

    def _drafts(self, count: int) -> list[Program]:
        for_laws = self._transformed.for_laws
        return promising_drafts(self._plain, for_laws, self._all.independent_rows, count)


def _telling_rows(measurements: Measurements) -> float:
    """The rows that R² rests on. A skewed target has few, which any formula can fit."""
    n_rows, data = measurements.independent_rows, measurements.data
    if not measurements.has_plain_loss:
        return n_rows
    kurtosis = float(np.average(data.z.values**4, weights=data.weights))
    return min(max(3 * n_rows / kurtosis, _FEWEST_TELLING), n_rows)


def _prediction_error(error: float, n_constants: float, n_rows: float) -> float:
    """Akaike's final prediction error."""
    return float(error * (n_rows + n_constants) / max(n_rows - n_constants, 0.5))
