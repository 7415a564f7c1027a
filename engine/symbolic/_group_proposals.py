"""Forms that groups of rows may share: those that the usual searches find in some of the rows."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, zip_longest
from typing import NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._front import FrontPoint
from gpq.engine._resuming import Leader, State, restored_programs, saved_programs
from gpq.engine.expression._parsing import Form
from gpq.engine.expression._program import (
    Program,
    Variable,
    sum_of_parts,
    summands,
    weighted,
    weighted_sum,
)
from gpq.engine.symbolic._constant_fit import ConstantFit
from gpq.engine.symbolic._criterion import LAW_LIKE
from gpq.engine.symbolic._forms import Starts
from gpq.engine.symbolic._group_fit import Work
from gpq.engine.symbolic._law_prior import FITTED_NATS, number_nats
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._named_search import NamedSearch
from gpq.engine.symbolic._refining import OFF_ROUND, loose_fit, with_free_constants
from gpq.engine.symbolic._search import Search, SearchOptions
from gpq.engine.symbolic._starts import Template

SchedulerOf = Callable[[Measurements, SearchOptions], Search[FrontPoint]]

EVALUATIONS_PER_SECOND = 900_000  # of the plain search, in whose unit other work is counted
_ROWS = 256  # to which the named forms are fitted
_NAMED_COLUMNS = 3  # if more vary within the groups, only the usual search proposes forms
_NAMED = 14  # forms from each set of rows
_SEARCHED = 2  # the sets of rows that get the usual search, which takes longest
_MOST_CONSTANTS = 6
_SECONDS_TO_FINISH = 0.1  # of a search


class Proposal(NamedTuple):
    template: Template
    start: np.ndarray
    nats: float  # of its structure
    name: str | None = None


class Proposer:
    """`columns` are those that vary within the groups."""

    def __init__(
        self,
        options: SearchOptions,
        columns: Sequence[int],
        scheduler_of: SchedulerOf,
        has_named_forms: bool,
        work: Work,
    ) -> None:
        self._options, self._columns, self._scheduler_of = options, columns, scheduler_of
        self._has_names = has_named_forms and len(columns) <= _NAMED_COLUMNS
        self._work, self._named = work, list[NamedSearch]()
        self._guessed, self._unnamed = list[Proposal](), list[list[Proposal]]()
        self._formulas: list[list[Program]] = []  # of each search that has ended
        self._running: tuple[Search[FrontPoint], Budget, State] | None = None
        self.checkpoint: State | None = None  # `search` skips to it, and then clears it

    def state(self) -> State | None:
        """Only during the usual searches, which take nearly all of a long budget."""
        if not self._running:
            return None
        search, budget, start = self._running
        ended = [saved_programs(formulas) for formulas in self._formulas]
        own = search.state()
        return own and {**start, "own": own, "budget": budget.state(), "ended": ended}

    def leaders(self, seconds: float) -> Sequence[Leader]:
        return self._running[0].leaders(seconds) if self._running else ()

    def search(self, sources: Sequence[Measurements], share: float) -> Iterator[None]:
        """Until this share of the budget is spent. It pauses after each piece of work."""
        options, budget = self._options, self._options.budget
        for form in options.knowledge.guesses:
            template = Template.of(form, len(sources[0].data.columns))
            starts = Starts(template, sources[0].rows, options)
            starts.advance()
            if starts.best and template.free:
                self._guessed.append(_proposal(template, starts.best, sources[0]))
        if (start := options.knowledge.warm_start) and start.name and self._has_names:
            deque(self._name(sources[0], start.name), maxlen=0)
        elif start:
            self._guessed += _unnamed(start.programs[0], sources[0])
        for source in sources if self._has_names else ():
            for seconds in self._name(source):
                self._work.seconds += seconds
                yield
                if budget.share_spent > share:
                    return
        searched = [source for source in sources if source.data.z.spread > 0][:_SEARCHED]
        for count, source in enumerate(searched):
            left = (share - budget.share_spent) / (len(searched) - count)
            left -= _SECONDS_TO_FINISH * max(
                EVALUATIONS_PER_SECOND / budget.max_evaluations, 1 / budget.max_seconds
            )
            if self.checkpoint and count < len(ended := self.checkpoint["ended"]):
                self._keep(restored_programs(ended[count], len(source.data.columns)), source)
            elif self.checkpoint:
                options.go_to(self.checkpoint["origin"])
                yield from self._search(source, self.checkpoint["share"])
            elif left > 0:
                yield from self._search(source, left)
            else:
                self._keep([], source)

    def proposals(self, source: Measurements) -> list[Proposal]:
        """Each form once: guesses, a constant, the most promising of the others, and a plane."""
        named = (
            [
                Proposal(
                    entry.shape.template,
                    entry.fit.values,
                    entry.shape.nats + source.prior.surcharge(entry.fit.program),
                    entry.shape.name,
                )
                for entry in search.best(_NAMED)
            ]
            for search in self._named
        )
        found = [*self._guessed, *_unnamed((1.0,), source)]
        found += filter(None, chain(*zip_longest(*named, *self._unnamed)))
        used = dict.fromkeys([*self._columns[:1], *self._options.knowledge.required])
        plane = weighted_sum(1.0, [1.0] * len(used), [(Variable(j),) for j in used])
        found += _unnamed(plane, source)
        first: dict[object, Proposal] = {}
        for proposal in found:
            other = first.setdefault(
                key := (proposal.template.free, proposal.template.program), proposal
            )
            if (proposal.start < 0).sum() < (
                other.start < 0
            ).sum():  # the same curve, as it is meant
                first[key] = proposal
        return list(first.values())

    def _name(self, source: Measurements, only: str | None = None) -> Iterator[float]:
        rows = source.rows.part(np.arange(min(len(source.rows.X), _ROWS)))
        search = NamedSearch(rows, len(rows.X), self._options.vocabulary.allows, self._options.rng)
        search.only = only
        self._named.append(search)
        for j in self._columns:
            for column in dict.fromkeys([(Variable(j),), source.base(j)]):
                yield from search.alone([column])
        for first, second in combinations(map(source.base, self._columns), 2):
            yield from search.alone([first, second])
            yield from search.multiplied(first, second)

    def _search(self, source: Measurements, share: float) -> Iterator[None]:
        whole, start = self._options.budget, {"origin": self._options.position(), "share": share}
        budget = Budget(share * whole.max_seconds, None, None, whole.clock)
        budget.max_evaluations = max(share * whole.max_evaluations, 1)
        budget.max_generations = max(share * whole.max_generations, 1)
        if budget.max_evaluations < math.inf:
            budget.max_evaluations = math.ceil(budget.max_evaluations)
        # A required column may have one value within a group.
        knowledge = replace(self._options.knowledge, required=())
        options = replace(self._options, budget=budget, knowledge=knowledge)
        # The search chooses its own noise model, and takes the loss only from the user.
        if not source.noise.is_plain:
            source = Measurements(source.data, "squared", None, source.units, options)
        search = self._scheduler_of(source, options)
        self._running = search, budget, start
        if checkpoint := self.checkpoint:
            search.restore(checkpoint["own"])
            budget.restore(checkpoint)
            self.checkpoint = None
            yield
        while not (budget.generations and (budget.is_spent() or search.is_settled)):
            before = budget.evaluations
            search.advance()
            whole.count(budget.evaluations - before)
            yield
        self._running = None
        front, chosen = search.finish()
        self._work.seconds += _SECONDS_TO_FINISH
        formulas = [chosen.expression, *(rival.expression for rival in search.rivals)]
        formulas += [point.expression for point in front]
        self._keep([formula._program for formula in formulas], source)

    def _keep(self, formulas: list[Program], source: Measurements) -> None:
        self._formulas.append(formulas)
        self._unnamed.append([p for formula in formulas for p in _unnamed(formula, source)])


def _unnamed(program: Program, source: Measurements) -> Iterator[Proposal]:
    """Each term gets a factor, since one that is round in these rows may differ in others.

    The same may hold of its other round numbers, so it comes once with those and once without.
    """
    weighted_terms = sum_of_parts([weighted(OFF_ROUND, term) for term in summands(program)])
    width = len(source.data.columns)
    for fit in (freed(weighted_terms, source.rows) for freed in (with_free_constants, loose_fit)):
        if len(program) <= LAW_LIKE and 0 < len(fit.free) <= _MOST_CONSTANTS:
            unknowns = {places[0]: Variable(width + k) for k, places in enumerate(fit.free)}
            nodes = tuple(unknowns.get(place, node) for place, node in enumerate(fit.program))
            form = Form(nodes, tuple(f"c{k + 1}" for k in range(len(unknowns))))
            yield _proposal(Template.of(form, width), fit, source)


def _proposal(template: Template, fit: ConstantFit, source: Measurements) -> Proposal:
    free = {place for places in fit.free for place in places}
    nats = source.prior.structure_nats(fit.program) + number_nats(fit.program, free)
    return Proposal(template, fit.values, nats - FITTED_NATS * len(free))  # the groups count those
