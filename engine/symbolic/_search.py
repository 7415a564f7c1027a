"""The generations of the symbolic search: who is improved, replaced and remembered."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.expression._program import Program
from gpq.engine.symbolic._merit import EXACT
from gpq.engine.symbolic._objective import Brief
from gpq.engine.symbolic._settings import FEW_TERMS
from gpq.engine.symbolic._state import TASK
from gpq.engine.symbolic._sums import (
    MAX_TERMS,
    SMALLEST_TERM,
    constant_sums,
    sum_of,
    unappraised_terms,
)
from gpq.engine.symbolic._tasks import Board, Finds, admit, settle, work
from gpq.engine.symbolic._workspace import Aim, Sample, aimed, build_workspaces

_SECONDS_PER_CALL = 0.25  # threads wait for each other at the end of a call
_SHARE_PER_CALL = 0.25  # of the time left, so that a slow call does not overrun it
_SECONDS_PER_ROW = 1.8e-10  # of an evaluation, which took 1.5 µs on 2,048 rows and 7 on 32,768


class Search:
    """The population starts small, so that seconds count, and doubles whenever progress stalls."""

    def __init__(
        self,
        sample: Sample,
        brief: Brief,
        start: np.ndarray | None,
        steepness: float = 1.0,
        guesses: Sequence[Sequence[Program]] = (),
    ) -> None:
        """`start` is a `Sum` from which some of the models grow, such as the plain model.

        A guess is a model's terms. Without a `start`, the last guess takes its place.
        """
        self._brief, self._rng, self._max_size = brief, brief.rng, brief.max_size
        self._settings = settings = brief.settings
        self._spaces = spaces = build_workspaces(
            sample, brief.functions, settings, brief.knowledge.directions, brief.n_threads
        )
        self._rows_allowed, self._spent = settings.first_rows, 0
        n_sizes, largest = brief.max_size + 1, settings.largest_population
        self._board = Board(
            models=constant_sums(n_sizes + largest),
            merits=np.full(n_sizes + largest, math.inf),
            n_sizes=n_sizes,
            offspring=constant_sums(1 + n_sizes + largest + self._count_front_tasks(largest)),
            next_task=np.zeros(1, np.int64),
        )
        self._finds = [
            Finds(constant_sums(n_sizes), np.zeros(n_sizes), np.zeros(n_sizes, np.int64))
            for _ in spaces
        ]
        self._max_terms = np.full(largest, MAX_TERMS)
        narrow = np.flatnonzero(np.diff(np.floor(np.arange(largest + 1) * settings.few_terms)))
        self._max_terms[narrow] = np.resize(FEW_TERMS, len(narrow))
        self._ages = np.zeros(largest, np.int64)
        self._size = min(settings.first_population, largest)
        self._price = settings.first_price
        self._tasks_per_call, self._stalled = len(spaces), 0
        self._record = math.inf  # the best merit, when it last moved
        seeds = [self._admitted(guess) for guess in guesses]
        if start is None:
            start = seeds.pop() if seeds else constant_sums(1)[0]
        wide = n_sizes + np.flatnonzero(self._max_terms == MAX_TERMS)
        self._board.models[wide[:: round(1 / settings.plain_start)]] = start
        # A guess enters the archive, and while there is room the population too.
        for places in range(2, n_sizes), wide[1::2]:
            for place, seed in zip(places, seeds, strict=False):
                self._board.models[place] = seed
        self.retarget(Aim(sample.y, sample.weights, steepness, sample.effective_rows), start)

    @property
    def archive(self) -> np.ndarray:
        """The best model of each size, indexed by size; a constant where there is none."""
        return self._board.models[: self._board.n_sizes]

    @property
    def effective_rows(self) -> float:
        """How many independent rows the archive's errors rest on."""
        return self._seen.effective_rows

    def chosen_size(self) -> int:
        """That of the best merit, unless a smaller model fits as well.

        The search can lower a law's risk by disguising it, as 500*sin(law/500). That is no gain.
        """
        merits = self._board.merits[: self._board.n_sizes]
        rivals = self.archive[: merits.argmin() + 1]
        fits_as_well = rivals["error"] <= max(self._settings.as_well * rivals["error"][-1], EXACT)
        return int(np.where(fits_as_well, merits[: len(rivals)] - rivals["risk"], np.inf).argmin())

    def chosen_risk(self) -> float:
        return float(self.archive["risk"][self.chosen_size()])

    def expected_error(self) -> float:
        """On new rows, of the best model, as its merit foresees it."""
        return math.exp(min(self._board.merits[: self._board.n_sizes].min(), 0.0))

    def improving_sizes(self) -> np.ndarray:
        """The sizes whose models beat all smaller ones, risk included."""
        errors = self._aim.steepness * np.log(np.maximum(self.archive["error"], EXACT))
        lowest = np.minimum.accumulate(errors + self.archive["risk"])
        return np.flatnonzero(np.diff(lowest, prepend=math.inf) < 0)

    def leaders(self, count: int) -> np.ndarray:
        """The archive's models of best merit, the best first."""
        merits = self._board.merits[: self._board.n_sizes]
        sizes = np.argsort(merits, kind="stable")[:count]
        return self.archive[sizes[merits[sizes] < math.inf]]

    def advance(self) -> None:
        """One generation, or as much of it as the budget allows."""
        budget = self._brief.budget
        tasks = self._draw_tasks(budget.max_evaluations - budget.evaluations)
        done = self._work_off(tasks, budget, self._brief.threads)
        budget.evaluations += int(done["evaluations"].sum())
        self._spent += int(done["evaluations"].sum())
        further_rows = max(len(self._seen.y) - self._settings.first_rows, 0)
        budget.charge(int(done["evaluations"].sum()) * further_rows * _SECONDS_PER_ROW)
        budget.generations += len(done) == len(tasks)
        settle(self._spaces[0].state, self._board, done)
        self._gather_finds()
        self._adjust_price()
        self._renew()
        best = self._board.merits[: self._board.n_sizes].min()
        self._stalled += 1
        if best < self._record - self._settings.progress:
            self._record, self._stalled = best, 0
        is_stalled = self._stalled >= self._settings.stall
        is_due = self._spent >= self._settings.evaluations_per_row * self._rows_allowed
        if self._seen is not self._aim and (is_stalled or is_due):
            self._rows_allowed, self._stalled = self._settings.row_growth * self._rows_allowed, 0
            self.retarget(self._aim, self._start)
        elif is_stalled:
            self._size, self._stalled = min(2 * self._size, len(self._ages)), 0

    def retarget(self, aim: Aim, start: np.ndarray) -> None:
        """Go on with the same models towards another target, which is no count of evaluations."""
        self._aim, self._seen = aim, aim.on_first(self._rows_allowed)
        self._spaces = aimed(self._spaces, self._seen)
        board, self._start = self._board, start
        board.models[0] = start  # no model has size 0, so its place is free
        places = np.r_[1, np.flatnonzero(board.models["n_terms"][: board.n_sizes + self._size])]
        tasks = np.zeros(len(places), TASK)
        tasks["parent"], tasks["max_size"], tasks["max_terms"] = places, self._max_size, MAX_TERMS
        for merits in board.merits, *(finds.merits for finds in self._finds):
            merits[:] = math.inf
        board.next_task[0] = 0
        work(self._spaces[0], board, self._finds[0], tasks, self._size)
        settle(self._spaces[0].state, board, tasks)
        self.archive[:] = constant_sums(1)
        self._gather_finds()
        self._record = board.merits[: board.n_sizes].min()

    def _admitted(self, guess: Sequence[Program]) -> np.ndarray:
        """Without the terms that the search could not have made itself."""
        terms = unappraised_terms(guess)[:MAX_TERMS]
        admit(self._spaces[0], terms)
        return sum_of(terms[terms["length"] > 0])

    def _draw_tasks(self, evaluations_left: float) -> np.ndarray:
        """One for each of the population, and a few that improve the smaller formulas."""
        size, n_sizes, each = self._size, self._board.n_sizes, self._settings.task_evaluations
        tasks = np.zeros(size + self._count_front_tasks(size), TASK)
        tasks["seed"] = self._rng.integers(2**63, size=len(tasks))
        tasks["max_size"], tasks["max_terms"] = self._max_size, MAX_TERMS
        population, front = tasks[:size], tasks[size:]
        population["parent"], population["price"] = n_sizes + np.arange(size), self._price
        population["max_terms"] = self._max_terms[:size]
        merits = self._board.merits[:n_sizes]
        for task, limit in zip(
            front, self._rng.integers(1 + SMALLEST_TERM, n_sizes, len(front)), strict=True
        ):
            # A somewhat larger model is cut down to the limit.
            task["max_size"], task["parent"] = limit, merits[: limit + SMALLEST_TERM].argmin()
        tasks["evaluations"] = np.clip(evaluations_left - each * np.arange(len(tasks)), 0, each)
        return tasks[tasks["evaluations"] > 0]

    def _work_off(self, tasks: np.ndarray, budget: Budget, threads: Executor) -> np.ndarray:
        """The tasks that there was time for. Kernels return often, since signals wait for them."""
        board, stop = self._board, 0
        for finds in self._finds:
            finds.merits[:] = board.merits[: board.n_sizes]
        while stop < len(tasks) and not (stop and budget.out_of_time()):
            start, stop = stop, min(stop + self._tasks_per_call, len(tasks))
            began, board.next_task[0] = budget.seconds, start
            own, *others = (
                (space, board, finds, tasks[:stop], self._size)
                for space, finds in zip(self._spaces, self._finds, strict=True)
            )
            pending = [threads.submit(work, *arguments) for arguments in others]
            work(*own)
            for future in pending:
                future.result()
            pace = (stop - start) / max(budget.seconds - began, 1e-6)
            seconds = min(_SECONDS_PER_CALL, _SHARE_PER_CALL * budget.seconds_left)
            self._tasks_per_call = max(int(pace * seconds), 2 * len(self._spaces))
        return tasks[:stop]

    def _gather_finds(self) -> None:
        board = self._board
        merits = np.array([finds.merits for finds in self._finds])
        # Ties go to the earlier task, whichever thread had it.
        winners = np.lexsort(([finds.tasks for finds in self._finds], merits), axis=0)[0]
        for size in np.flatnonzero(merits.min(axis=0) < board.merits[: board.n_sizes]):
            finds = self._finds[winners[size]]
            board.models[size], board.merits[size] = finds.models[size], finds.merits[size]

    def _adjust_price(self) -> None:
        """Hold the models just under the size limit, where they still have room to change."""
        sizes = self._board.models["size"][self._board.n_sizes :][: self._size]
        settings = self._settings
        n_crowded = np.count_nonzero(sizes > self._max_size - settings.least_room)
        direction = 1 if n_crowded > settings.crowded_share * self._size else -1
        self._price = max(self._price * settings.price_step**direction, settings.lowest_price)

    def _renew(self) -> None:
        """Replace the worst of the models that have had time to grow."""
        board, size = self._board, self._size
        self._ages[:size] += 1
        merits = board.merits[board.n_sizes :][:size]
        for is_narrow in False, True:
            group = np.flatnonzero((self._max_terms[:size] < MAX_TERMS) == is_narrow)
            group = group[self._ages[group] > self._settings.protected_age]
            ranked = group[np.argsort(merits[group], kind="stable")]
            count = int(len(group) * self._settings.renewal + self._rng.random())
            for member in ranked[1:][::-1][:count]:
                place = board.n_sizes + member
                if not is_narrow and self._rng.random() < self._settings.copying:
                    n_elite = 1 + len(ranked) // self._settings.elite_one_in
                    source = board.n_sizes + ranked[self._rng.integers(n_elite)]
                    board.models[place], board.merits[place] = board.models[source], math.inf
                else:
                    is_plain = not is_narrow and self._rng.random() < self._settings.plain_start
                    board.models[place] = self._start if is_plain else board.models[0]
                    board.merits[place] = math.inf
                self._ages[member] = 0

    def _count_front_tasks(self, population_size: int) -> int:
        return 1 + population_size // self._settings.models_per_front_task
