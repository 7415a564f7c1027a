"""The searches for one form with constants for each group: the user's form, or the best one."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from gpq.engine._curve_fit import Rival
from gpq.engine._errors import InputError
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._resuming import Leader, State, require
from gpq.engine._scores import decades_of
from gpq.engine._splits import label_numbers
from gpq.engine.expression._parsing import Form
from gpq.engine.expression._program import run
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.symbolic._choice import NAME_NATS
from gpq.engine.symbolic._criterion import MOST_RIVALS, RIVAL_NATS
from gpq.engine.symbolic._forms import Starts, check_form
from gpq.engine.symbolic._group_choice import (
    GroupCandidate,
    under_each_noise,
    with_best_sharing,
)
from gpq.engine.symbolic._group_fit import GroupFit, GroupRows, Work
from gpq.engine.symbolic._group_proposals import (
    EVALUATIONS_PER_SECOND,
    Proposal,
    Proposer,
    SchedulerOf,
)
from gpq.engine.symbolic._leaders import NumberLeaders
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._search import Search, SearchOptions
from gpq.engine.symbolic._starts import Template
from gpq.engine.symbolic._workspace import data_ranges

_FEW_GROUPS, _MORE_GROUPS = 12, 48  # on which starts and forms are screened, and forms are chosen
_SINGLE_GROUPS = 3  # the largest, each of which suggests starts or forms
_START_ROUNDS, _QUIET_RESTARTS = 2, 2  # the second are in a row, without a better optimum
_RESTARTED_GROUPS = 60  # with fewer, restarts go on until they have been tried on so many in all
_SAME_OPTIMUM, _EXACT = 1e-5, 1e-20  # a relative and an absolute difference of errors
_TOLERANCE = 1e-14
_PROPOSING, _SCREENING = 0.5, 0.75  # the shares of the budget at which these stages end
_REFITTED = 16  # forms that are fitted to more groups, and whose sharing is chosen
_FEWEST_SCREENED, _LAST_FINALISTS = 8, 3  # forms for the first and the last stage, on any budget
_FITS_TO_FINISH = 12  # to choose the noise model and to restart; each is about as long as the first
_SECONDS_PER_TURN = 0.03
_BY_NATS = attrgetter("nats")


def group_numbers(groups: np.ndarray | None) -> tuple[np.ndarray, list[Hashable]]:
    """Each row's position among the sorted labels, and those."""
    if groups is None:
        raise InputError(
            "`per_group` needs each row's group. Pass them as in fit(X, y, groups=labels)."
        )
    numbers = label_numbers(groups, len(groups))
    if numbers.shape[1] > 1:
        raise InputError(
            "`per_group` needs one label for each row, and `groups` has two. Join them into one."
        )
    if (groups != groups).any():
        raise InputError("`groups` has a missing label. Fill it, or leave its row out.")
    return numbers[:, 0], groups.ravel()[np.unique(numbers, return_index=True)[1]].tolist()


class _GroupSearch(Search[FrontPoint]):
    def __init__(
        self, measurements: Measurements, options: SearchOptions, chooses_noise: bool
    ) -> None:
        self.measurements = self._all = measurements
        self._options, self._budget, self._chooses_noise = options, options.budget, chooses_noise
        groups = measurements.data.groups
        self._numbers, self._labels = group_numbers(None if groups is None else np.asarray(groups))
        self._sizes, self._work = np.bincount(self._numbers), Work()
        self._largest = np.lexsort((options.rng.random(len(self._sizes)), -self._sizes))
        self._rows = self._of_largest(len(self._sizes))
        self._error, self._steps, self._is_done = math.inf, self._search(), False
        self.domain = measurements.sample.safe_ranges

    @property
    def is_settled(self) -> bool:
        return self._is_done

    def advance(self) -> float:
        budget, until = self._budget, self._budget.evaluations
        until += math.ceil(_SECONDS_PER_TURN * EVALUATIONS_PER_SECOND)
        while True:
            self._is_done = next(self._steps, True) is True
            budget.count(math.ceil(self._work.seconds * EVALUATIONS_PER_SECOND))
            self._work.seconds = 0.0
            if self._is_done or budget.evaluations >= until or budget.is_spent():
                break
        budget.generations += 1
        return max(1 - self._error, 0.0)

    def error(self) -> float:
        return math.inf  # an early stop at `target_error` would leave some groups half fitted

    def seconds_to_finish(self) -> float:
        return 0.15 + _FITS_TO_FINISH * 2e-4 * len(self._sizes)

    @abstractmethod
    def _search(self) -> Iterator[None]:
        """Pauses wherever the budget may end."""

    def _of_largest(self, count: int) -> GroupRows:
        groups = np.sort(self._largest[:count])
        return GroupRows(self._measurements_of(groups), self._sizes[groups], self._work)

    def _measurements_of(self, groups: np.ndarray, *, is_scaled: bool = False) -> Measurements:
        """In the order of the groups. `is_scaled` brings each group's target to the mean size."""
        whole, data = self._all, self._all.data
        rows = np.flatnonzero(np.isin(self._numbers, groups))
        rows = rows[np.argsort(self._numbers[rows], kind="stable")]
        factors = np.ones(len(rows))
        if is_scaled:
            sizes = np.bincount(self._numbers, np.abs(data.y)) / self._sizes
            factors = (sizes.mean() / np.where(sizes > 0, sizes, 1))[self._numbers[rows]]
        weights = None if data.weights is None else data.weights[rows]
        part = TrainingSet(
            data.X[rows], data.y[rows] * factors, data.columns, weights, evenness=data.evenness
        )
        sigma = None if whole.sigma is None else whole.sigma[rows] * factors
        return Measurements(part, whole.kind, sigma, whole.units, self._options)

    def _sources(self, n_constants: int) -> Iterator[Measurements]:
        """Rows to which a curve can be fitted as usual: many groups together, and single ones."""
        yield self._measurements_of(self._largest[:_MORE_GROUPS], is_scaled=True)
        for group in self._largest[:_SINGLE_GROUPS]:
            if self._sizes[group] > n_constants:
                yield self._measurements_of(np.array([group]))

    def _at_first(self, rows: GroupRows) -> GroupRows:
        """Under the noise model to search with."""
        whole = rows.measurements
        if not (self._chooses_noise and decades_of(whole.data.y)):
            return rows
        return GroupRows(whole.under(*whole.noise_choice.relative), rows.sizes, rows.work)

    def _restarted(self, fit: GroupFit) -> GroupFit:
        other = fit.restarted(self._options.rng).polished()
        return fit if _is_better(fit, other) else other

    def _with_noise(self, candidate: GroupCandidate, plain: GroupRows) -> GroupCandidate:
        fits = under_each_noise(candidate, plain) if self._chooses_noise else []
        return min([*filter(self._is_allowed, fits), candidate], key=_BY_NATS)

    def _is_allowed(self, candidate: GroupCandidate) -> bool:
        return True

    def _follows_directions(self, candidate: GroupCandidate) -> bool:
        knowledge, fit, errors = self._options.knowledge, candidate.fit, candidate.errors
        curves = (errors.mean, *fit.values[errors.is_in_mean]) if knowledge.directions else ()
        return all(knowledge.keeps_directions(fit.program(values)) for values in curves)

    def _leaders_among(self, candidates: Sequence[GroupCandidate]) -> Sequence[Leader]:
        """With the groups' median constants, as the mean ones take long to estimate."""
        programs = (c.fit.program(np.median(c.fit.values, axis=0)) for c in candidates)
        return NumberLeaders(self._all.data, self._all.independent_rows).of(programs)

    def _point(self, chosen: GroupCandidate) -> FrontPoint:
        """It is scored with the mean constants, as its formula is."""
        curve = chosen.errors.curve(self._labels, chosen.fit.template.letters, chosen.name)
        if not is_defined_on(chosen.program, self.domain):
            self.domain = data_ranges(self._all.data.X)
        self.measurements = chosen.fit.rows.measurements
        return replace(self._all.data.scored(chosen.program), curve=curve)


def _is_better(fit: GroupFit, other: GroupFit) -> bool:
    return fit.error < other.error * (1 - _SAME_OPTIMUM) - _EXACT


class GroupFormSearch(_GroupSearch):
    """For the user's form. It starts from fits to the pooled rows and to single groups."""

    def __init__(
        self,
        form: Form,
        is_own: np.ndarray,
        bounds: np.ndarray,
        measurements: Measurements,
        options: SearchOptions,
        chooses_noise: bool,
    ) -> None:
        columns = measurements.data.columns
        check_form(form, columns, options.knowledge.required, measurements.units)
        super().__init__(measurements, options, chooses_noise)
        self._template, self._is_own = (
            replace(Template.of(form, len(columns)), bounds=bounds),
            is_own,
        )
        self._best: GroupFit | None = None

    def leaders(self, seconds: float) -> Sequence[Leader]:
        return self._leaders_among([GroupCandidate(self._best)] if self._best else [])

    def _search(self) -> Iterator[None]:
        template, rows = self._template, self._at_first(self._rows)
        few = (
            rows
            if len(self._sizes) <= _FEW_GROUPS
            else self._at_first(self._of_largest(_FEW_GROUPS))
        )
        for start in self._starts(is_relative=bool(few.measurements.noise.power)):
            fit = self._restarted(GroupFit.starting(template, self._is_own, start, few).polished())
            if not self._best or _is_better(fit, self._best):
                self._best, self._error = fit, fit.error
            yield
        quiet = 0
        while self._best and quiet < max(_QUIET_RESTARTS, _RESTARTED_GROUPS / len(self._sizes)):
            before, self._best = self._best, self._restarted(self._best.on(rows))
            is_same = before.rows is rows and not _is_better(self._best, before)
            quiet, self._error = (quiet + 1) * is_same, self._best.error
            yield

    def _starts(self, *, is_relative: bool) -> Iterator[np.ndarray]:
        """Positive ones come first, and so win a tie: people write the sign into the formula."""
        given = self._template
        lows, highs = given.bounds
        positive = replace(given, bounds=np.array([np.where(highs > 0, lows.clip(0), lows), highs]))
        for source in self._sources(len(given.free)):
            rows = source.noise_choice.relative[1] if is_relative else source.rows
            for starts in (Starts(each, rows, self._options) for each in (positive, given)):
                for _ in range(_START_ROUNDS):
                    starts.advance()
                if starts.best:
                    yield starts.best.values

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        while not (self._best or self._is_done):
            self.advance()
        fit = self._best
        if fit and len(fit.values) < len(self._sizes):
            fit = self._restarted(fit.on(self._at_first(self._rows)))
        if not fit or fit.error == math.inf:
            raise InputError(
                "No constants were found for which `form` is defined on every row. Look for a "
                "logarithm or root of a negative number, or a division by zero."
            )
        fit = self._with_noise(GroupCandidate(fit), self._rows).fit
        chosen = GroupCandidate(fit.polished(_TOLERANCE))
        if not chosen.errors.is_in_mean.any():
            names = ", ".join(np.array(fit.template.letters)[fit.is_own])
            raise InputError(
                f"No group's rows determine its own {names}. The largest group has "
                f"{self._sizes.max():,} row(s). List fewer constants under `per_group`, or remove "
                "from `form` any that only repeats another's effect."
            )
        if not self._follows_directions(chosen):
            raise InputError(
                "The best fit of `form` is not proved to follow `monotone` in every group. Hold "
                "the signs of its constants with `bounds`, or remove `monotone`."
            )
        point = self._point(chosen)
        return [point], point


class SharedFormSearch(_GroupSearch):
    """Forms that suit single groups or the pooled rows are fitted to the groups, and compared."""

    def __init__(
        self,
        measurements: Measurements,
        options: SearchOptions,
        scheduler_of: SchedulerOf,
        *,
        has_named_forms: bool,
        chooses_noise: bool,
    ) -> None:
        super().__init__(measurements, options, chooses_noise)
        X, firsts = self._rows.X, self._rows.firsts
        varies = (np.maximum.reduceat(X, firsts) > np.minimum.reduceat(X, firsts)).any(axis=0)
        if not varies.any():
            raise InputError(
                "`per_group` needs a column that varies within the groups, such as a time or a "
                "dose. Check which column is the `group`, or remove `per_group`."
            )
        columns = np.flatnonzero(varies).tolist()
        self._proposer = Proposer(options, columns, scheduler_of, has_named_forms, self._work)
        self._found, self._n_screened = list[GroupCandidate](), 0

    def leaders(self, seconds: float) -> Sequence[Leader]:
        return self._leaders_among(self._found[:1]) or self._proposer.leaders(seconds)

    def state(self) -> State | None:
        return self._proposer.state()

    def restore(self, state: State) -> None:
        self._proposer.checkpoint = state
        while self._proposer.checkpoint:
            require(next(self._steps, True) is None)
        self._work.seconds = 0.0

    def _search(self) -> Iterator[None]:
        sources = [self._at_first(GroupRows(s, np.ones(1), self._work)) for s in self._sources(3)]
        yield from self._proposer.search([rows.measurements for rows in sources], _PROPOSING)
        yield from self._screen_proposals()
        if not self._found:
            return
        plain = self._of_largest(_MORE_GROUPS)
        rows = self._with_noise(self._found[0].on(self._at_first(plain)), plain).fit.rows
        refitted: list[GroupCandidate] = []
        for candidate in self._found[:_REFITTED]:
            refitted.append(self._refitted(candidate, rows))
            yield
        self._found = _distinct(list(filter(self._is_allowed, refitted))) or self._found
        # A form of many constants gains most by sharing some, so its place so far says little.
        yield from self._choose_sharing(_REFITTED)

    def _refitted(self, candidate: GroupCandidate, rows: GroupRows) -> GroupCandidate:
        near = candidate.on(rows)
        other = replace(near, fit=self._restarted(near.fit))
        is_kept = self._is_allowed(near) and not (
            other.nats < near.nats and self._is_allowed(other)
        )
        return near if is_kept else other

    def _choose_sharing(self, count: int) -> Iterator[None]:
        for place, candidate in enumerate(self._found[:count]):
            for best in with_best_sharing(candidate, self._is_allowed):
                self._found[place] = best
                yield

    @property
    def _is_late(self) -> bool:
        return self._budget.seconds > self._budget.max_seconds

    def _screen_proposals(self) -> Iterator[None]:
        few = self._at_first(self._of_largest(_FEW_GROUPS))
        for proposal in self._proposer.proposals(self._all)[self._n_screened :]:
            has_enough = self._found and self._n_screened >= _FEWEST_SCREENED
            if has_enough and self._budget.share_spent > _SCREENING:
                return
            self._screen(proposal, few)
            self._n_screened += 1
            yield

    def _screen(self, proposal: Proposal, rows: GroupRows) -> None:
        """With all constants for each group, and with only the linear ones, or else none."""
        template, is_any = proposal.template, np.ones(len(proposal.start), bool)
        start = GroupFit.starting(template, is_any, proposal.start, rows)
        first, is_linear = GroupCandidate(start, proposal.nats, proposal.name), start.jacobian[1]
        choices = [is_any, ~is_any if is_linear.all() else is_linear]
        fits = filter(self._is_allowed, map(first.owning, choices))
        if best := min(fits, key=_BY_NATS, default=None):
            self._found = _distinct([*self._found, best])
            self._error = min(self._error, best.fit.error)

    def _is_allowed(self, candidate: GroupCandidate) -> bool:
        if candidate.nats == math.inf or not candidate.is_proper:
            return False
        options, program = self._options, candidate.program
        return (
            len(program) <= options.max_size
            and options.vocabulary.allows(program)
            and options.knowledge.is_honoured(program)
            and self._follows_directions(candidate)
            and bool(np.isfinite(run(program, candidate.fit.rows.X)).all())
        )

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        for _ in self._screen_proposals() if self._n_screened < _FEWEST_SCREENED else ():
            if self._found and self._is_late:
                break
        for _ in self._choose_sharing(0 if self._is_done else _LAST_FINALISTS):
            if self._is_late:
                break
        found, rows = _distinct(self._found), None
        finalists: list[GroupCandidate] = []
        for candidate in found[: 1 + MOST_RIVALS]:
            if finalists and (self._is_late or candidate.nats > found[0].nats + RIVAL_NATS):
                break
            has_all = len(candidate.fit.values) == len(self._sizes)
            first = candidate.fit.rows if has_all else self._at_first(self._rows)
            candidate = self._refitted(candidate, rows or first)
            candidate = candidate if rows else self._with_noise(candidate, self._rows)
            if self._is_allowed(candidate):
                rows = candidate.fit.rows
                finalists.append(candidate)
        if not finalists:
            raise InputError(
                "No form was found that suits every group. Give one as `form`, allow more time, or "
                "loosen `functions`, `require` and `monotone`."
            )
        best, *others = _distinct(finalists)
        self.rivals = [
            Rival(
                expression=self._all.data.formula(other.program),
                name=other.name,
                nats=max(other.nats - best.nats, 0.0),
            )
            for other in others
            if other.nats <= best.nats + RIVAL_NATS
        ]
        exact = replace(best, fit=best.fit.polished(_TOLERANCE))
        point = self._point(exact if self._is_allowed(exact) else best)
        return [point], point


def _distinct(candidates: Sequence[GroupCandidate]) -> list[GroupCandidate]:
    """The best first. Of those that are one curve in other letters, only the likeliest."""
    kept: list[GroupCandidate] = []
    for candidate in sorted(candidates, key=_BY_NATS):
        errors = (
            math.isclose(k.fit.error, candidate.fit.error, rel_tol=_SAME_OPTIMUM, abs_tol=_EXACT)
            for k in kept
        )
        twin = next((place for place, is_same in enumerate(errors) if is_same), None)
        if twin is None:
            kept.append(candidate)
        elif candidate.name and not (other := kept[twin]).name:
            is_as_short = len(candidate.fit.is_own) <= len(other.fit.is_own)
            if is_as_short and candidate.nats < other.nats + NAME_NATS:
                kept[twin] = candidate
    return kept
