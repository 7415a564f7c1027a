"""The search for a law among whole formulas: the named forms first, and then edits of the best."""

import inspect
import math
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from itertools import chain, combinations

import numpy as np

from gpq.engine._budget import symbolic_work
from gpq.engine._resuming import State, restored_programs, saved_programs
from gpq.engine._scores import decades_of
from gpq.engine.expression._program import Program, Variable, columns_of
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._edit_search import EditSearch
from gpq.engine.symbolic._factorisation import Factorisation
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._named_search import NamedFit, NamedSearch
from gpq.engine.symbolic._noise_models import NoiseChoice, NoiseModel
from gpq.engine.symbolic._refining import with_free_constants
from gpq.engine.symbolic._saving import attributes, restored_noise, saved_noise, set_attributes
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._vocabulary import Vocabulary
from gpq.engine.symbolic._workspace import spans_decades

_ROWS = 128  # of the sample; the finalists are fitted on all of it
MOST_COLUMNS = 12
_NAMED_COLUMNS = 2  # of a wider table, forms are fitted to the columns of the best formula
_SECONDS_PER_TURN, _FEWEST_TURNS = 0.03, 20
_FAR_ORIGIN = 200  # ranges of a column; exp(-k*x) would overflow so far from 0
_SEEDS, _NAMED_PILOTS = 10, 4
_SHORT_ROWS = 10.0  # if the errors count as those of so few rows, short formulas lead
_SWITCH_NATS = 2.0  # by which another noise model has to lead, for the search to turn to it
_SECONDS_PER_PILOT = 3e-3
_FLAGS = "is_naming", "is_exhausted", "_is_review_due", "_is_editing"


class LawSearch:
    """It works under the likeliest noise model, whichever loss is to judge what it finds."""

    def __init__(
        self, measurements: Measurements, options: SearchOptions, for_named: Vocabulary | None
    ) -> None:
        self._all, self._budget = measurements, options.budget
        vocabulary = replace(options.vocabulary, functions=tuple(options.functions))
        self._prior = replace(measurements.prior, vocabulary=vocabulary)
        sample, few = measurements.sample, np.arange(min(len(measurements.sample.y), _ROWS))
        self._n_rows = measurements.independent_rows * len(few) / len(sample.y)
        self._noise, self._rows, self._choice = NoiseModel(), measurements.rows.part(few), None
        if not spans_decades(sample.weights) and measurements.sigma is None:
            self._choice = choice = NoiseChoice(
                sample.X[few], sample.y[few], sample.weights[few], self._n_rows, may_reject=True
            )
            is_relative = measurements.kind == "relative" or decades_of(sample.y)
            self._noise, self._rows = choice.relative if is_relative else choice.even
        # Its work is counted in evaluations of the plain search.
        self.usual_budget, _, self._rate = symbolic_work("squared", len(sample.y), 0)
        self._named = for_named and NamedSearch(
            self._rows, self._n_rows, for_named.allows, options.rng
        )
        self._bases = [measurements.base(j) for j in range(sample.X.shape[1])]
        self._named_columns: set[tuple[int, ...]] = set()
        self._commonly_named: set[Program] = set()
        self._searches: dict[object, EditSearch] = {}
        self._offers: list[Program] = [(float(np.median(sample.y)),)]
        self._exact: list[Program] = []
        self._earlier: list[ConstantFit] = []
        self._is_review_due = self._is_editing = False
        self._noises: dict[object, NoiseModel] = {}  # under which each search began
        self.is_naming = bool(self._named) and sample.X.shape[1] <= _NAMED_COLUMNS
        self._steps, self.is_exhausted = self._work(), False

    def offer(self, program: Program) -> None:
        """A formula to start from."""
        self._offers.append(program)

    def take_up(self, program: Program, name: str | None) -> None:
        """The last fit's model suggests a noise model, and its named form is fitted at once."""
        self._earlier = [with_free_constants(program, self._rows)]
        if name and self._named and 0 < len(columns := columns_of(program)) <= _NAMED_COLUMNS:
            self._named.only = name
            deque(self._name(columns), maxlen=0)
            self._named.only, self._named_columns, self._commonly_named = None, set(), set()

    def review(self) -> None:
        """Before the next edit, choose the noise model again."""
        self._is_review_due = True

    def advance(self) -> list[Program]:
        """Work for about as long as a generation takes. Returns formulas that may be exact."""
        budget, seconds = self._budget, 0.0
        turn = min(_SECONDS_PER_TURN, budget.max_evaluations / self._rate / _FEWEST_TURNS)
        while seconds < turn and not budget.is_spent():
            seconds += (step := next(self._steps))
            budget.count(math.ceil(step * self._rate))
        budget.generations += 1
        exact, self._exact = self._exact, []
        return exact

    @property
    def is_at_rest(self) -> bool:
        """It has no state to save while it fits named forms or chooses the noise."""
        return self._is_editing or inspect.getgeneratorstate(self._steps) == "GEN_CREATED"

    def state(self) -> State | None:
        if not self.is_at_rest:
            return None
        searches = [
            [saved_noise(self._noises[key]), search.state(), search.rows.seconds]
            for key, search in self._searches.items()
        ]
        search = self._searches.get(self._noise.key)
        return {
            "noise": saved_noise(self._noise),
            "searches": searches,
            "has_rows_of_search": bool(search and search.rows is self._rows),
            "seconds": [(each.seconds, each.linearised.seconds) for each in self._timed_rows],
            "named": self._named and self._named.state(),
            "named_columns": sorted(self._named_columns),
            "programs": [saved_programs(each) for each in (self._commonly_named, self._offers)],
            **attributes(self, _FLAGS),
        }

    def restore(self, state: State) -> None:
        n_columns = self._rows.X.shape[1]
        for noise, own, seconds in state["searches"]:
            self._turn_to(restored_noise(noise, n_columns))
            self._search().restore(own)
            self._rows.seconds = seconds + 0.0
        self._turn_to(restored_noise(state["noise"], n_columns))
        if state["has_rows_of_search"]:
            self._rows = self._search().rows
        for each, seconds in zip(self._timed_rows, state["seconds"], strict=True):
            each.seconds, each.linearised.seconds = map(float, seconds)
        if self._named:
            self._named.restore(state["named"], self._rows)
        self._named_columns = set(map(tuple, state["named_columns"]))
        named, self._offers = (restored_programs(each, n_columns) for each in state["programs"])
        self._commonly_named = set(named)
        set_attributes(self, _FLAGS, state)
        if self._is_editing:
            self._steps = self._edit_on()

    @property
    def leader(self) -> ConstantFit | None:
        search = self._searches.get(self._noise.key)
        fits = search.best(1) if search else [entry.fit for entry in self.named(1)]
        return next(iter(fits), None)

    def pilots(self) -> list[ConstantFit]:
        """The best formula, and short ones, which cannot have bent to take in an outlier."""
        search = self._searches.get(self._noise.key)
        fits = [*search.best(1), *search.best(1, _SHORT_ROWS)] if search else []
        named = self.named(_NAMED_PILOTS) + self.common(self._rows, 1)
        fits += [entry.fit for entry in named] + self._earlier
        return list({round(math.log(fit.error), 3): fit for fit in fits[::-1]}.values())

    def named(self, count: int) -> list[NamedFit]:
        return self._named.best(count) if self._named else []

    def common(self, rows: FitRows, count: int, most_rows: float = math.inf) -> list[NamedFit]:
        return self._named.common(rows, count, most_rows) if self._named else []

    def drafts(self, count: int) -> list[Program]:
        """The best first. Those under other noise models than the present one get fewer places."""
        fits = []
        for key, search in sorted(self._searches.items(), key=lambda s: s[0] != self._noise.key):
            fits += search.best(count if key == self._noise.key else count // 4)
            fits += search.best(count // 6, _SHORT_ROWS)
        return list(dict.fromkeys(fit.program for fit in fits))

    def _work(self) -> Generator[float, None, None]:
        """Each step gives the seconds that it counts as."""
        if self.is_naming:
            yield from self._name(tuple(range(self._rows.X.shape[1])))
        self.is_naming = False
        products = Factorisation(self._bases, self._rows.X, self._prior.vocabulary.allows)
        self._exact += products.formulas(self._all.sample.y[:_ROWS])
        yield products.seconds
        yield from self._edit_on()

    def _edit_on(self) -> Generator[float, None, None]:
        while True:
            if self._is_review_due:
                self._is_review_due = self._is_editing = False
                yield from self._choose_noise()
                used = columns_of(leader.program) if (leader := self.leader) else ()
                if 0 < len(used) <= _NAMED_COLUMNS:
                    yield from self._name(used)
            self._is_editing = True
            yield self._edit()

    def _name(self, columns: tuple[int, ...]) -> Iterator[float]:
        if not (named := self._named) or columns in self._named_columns:
            return
        self._named_columns.add(columns)
        ways = [self._ways(j) for j in columns]
        for column in chain(*ways):
            if column not in self._commonly_named:
                self._commonly_named.add(column)
                yield from named.alone([column], lambda shape: shape.is_common)
        if len(columns) == 1:
            for column in ways[0]:
                yield from named.alone([column], lambda shape: not shape.is_common)
            yield from self._choose_noise()
            yield from named.summed(ways[0][0])
        for first, second in combinations(ways, 2):
            yield from named.alone([first[-1], second[-1]])
            yield from named.multiplied(first[-1], second[-1])
            yield from self._choose_noise()
        self._offers += [entry.fit.program for entry in named.best(_SEEDS)]

    def _ways(self, column: int) -> list[Program]:
        """To take a column: as it is, from its start if that is a date, and as laws take it."""
        values, plain = self._rows.X[:, column], (Variable(column),)
        ways = list(dict.fromkeys([plain, self._all.base(column)]))
        if len(ways) == 1 and values.min() > _FAR_ORIGIN * np.ptp(values):
            ways.append(("sub", *plain, float(values.min())))
        return ways

    def _choose_noise(self) -> Iterator[float]:
        if not (self._choice and (pilots := self.pilots())):
            return
        offers = self._choice.likeliest(pilots, self._prior)
        yield _SECONDS_PER_PILOT * len(pilots)
        present = min((nats for nats, n, _ in offers if n.key == self._noise.key), default=math.inf)
        nats, noise, rows = offers[0]
        if nats < present - _SWITCH_NATS:
            self._offers += self.drafts(_SEEDS)
            self._noise, self._rows = noise, rows
            yield from self._named.refit(rows) if self._named else ()

    @property
    def _timed_rows(self) -> list[FitRows]:
        """Work is counted by differences of their `seconds`, whose rounding must stay the same."""
        lasting = (self._choice.even, self._choice.relative) if self._choice else ()
        return [self._rows, *(rows for _, rows in lasting)]

    def _turn_to(self, noise: NoiseModel) -> None:
        if self._choice:
            self._noise, self._rows = noise, self._choice.rows_under(noise)

    def _search(self) -> EditSearch:
        if (key := self._noise.key) not in self._searches:
            self._noises[key] = self._noise
            self._searches[key] = EditSearch(self._rows, self._n_rows, self._bases, self._prior)
        return self._searches[key]

    def _edit(self) -> float:
        is_new, search = self._noise.key not in self._searches, self._search()
        before = 0.0 if is_new else search.seconds
        while self._offers:
            search.offer(self._offers.pop())
        search.advance()
        self._exact += search.exact
        search.exact.clear()
        self.is_exhausted = search.is_exhausted
        return _SECONDS_PER_TURN if self.is_exhausted else search.seconds - before
