"""The generations of the symbolic search: which models are improved, replaced and remembered.

A task reads only what stood at the generation's start, and has its own seed and quota. Any number
of threads therefore give the same result.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import intrinsic

from gpq.engine._budget import Budget
from gpq.engine._resuming import State as Saved
from gpq.engine._resuming import require, restore, restoring, saved
from gpq.engine.expression._program import Program
from gpq.engine.kernels._compilation import Records, kernel, step
from gpq.engine.symbolic._improvement import improve_a_term, start_task, trim
from gpq.engine.symbolic._risks import EXACT, appraise, penalised_loss
from gpq.engine.symbolic._saving import (
    attributes,
    restored_members,
    restored_sums,
    saved_members,
    saved_sums,
    set_attributes,
)
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._terms import (
    MAX_TERMS,
    SMALLEST_TERM,
    Summand,
    SumModel,
    constant_sums,
    copy_sum,
    sum_of,
    unappraised_terms,
)
from gpq.engine.symbolic._variation import INVALID, plan
from gpq.engine.symbolic._workspace import (
    TASK,
    Sample,
    State,
    Task,
    WorkingTarget,
    Workspace,
    build_workspaces,
    retargeted,
)


class ModelPool(NamedTuple):
    models: np.ndarray  # the best of each size, and after them the population
    losses: np.ndarray
    n_sizes: int
    offspring: Records[SumModel]  # one for each task
    next_task: np.ndarray  # one counter


class ThreadArchive(NamedTuple):
    """One thread's best model of each size, and the task that it came from."""

    models: np.ndarray
    losses: np.ndarray
    tasks: np.ndarray


@kernel
def work(
    space: Workspace, pool: ModelPool, found: ThreadArchive, tasks: np.ndarray, n_donors: int
) -> None:
    state = space.state[0]
    settings = state["settings"]
    donors: Records[SumModel] = pool.models[pool.n_sizes : pool.n_sizes + n_donors]
    while True:
        number = _take_next(pool.next_task)
        if number >= len(tasks):
            return
        task: Task = tasks[number]
        start_task(space, state, task, pool.models)
        # Bounded, since with some sets of functions hardly any trial is valid.
        for burst in range(task["evaluations"] + settings.spare_bursts):
            is_late = state["evaluations_left"] <= settings.trimming_share * task["evaluations"]
            if task["slack"] and (is_late or burst == task["evaluations"]):
                task["slack"] = 0
                trim(space, state, task)
            _note(state, found, number)
            if state["evaluations_left"] == 0:
                break
            improve_a_term(space, task, donors)
        task["evaluations"] -= state["evaluations_left"]
        copy_sum(pool.offspring[number], state["model"])


@kernel
def settle(states: Records[State], pool: ModelPool, tasks: np.ndarray) -> None:
    """Let each offspring of the population replace its parent, unless it is worse."""
    for number in range(len(tasks)):
        task: Task = tasks[number]
        place, child = task["parent"], pool.offspring[number]
        growth = child["size"] - pool.models[place]["size"]
        value = penalised_loss(states[0], child)
        if place >= pool.n_sizes and value + task["price"] * growth <= pool.losses[place]:
            copy_sum(pool.models[place], child)
            pool.losses[place] = value


@kernel
def _admit(space: Workspace, terms: Records[Summand]) -> None:
    """Appraise terms that no search has made. One that may be undefined gets a length of 0."""
    for j in range(len(terms)):
        appraise(space.state[0], terms[j])
        if plan(space.machine, space.state[0], terms[j]) == INVALID:
            terms[j]["length"] = 0


@step
def _note(state: State, found: ThreadArchive, task: int) -> None:
    size, value = state["model"]["size"], penalised_loss(state, state["model"])
    if size < len(found.losses) and value < found.losses[size]:
        copy_sum(found.models[size], state["model"])
        found.losses[size], found.tasks[size] = value, task


@intrinsic
def _take_next(_: Any, counter: Any) -> Any:
    """Add 1 to counter[0] atomically, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        one = context.get_constant(types.int64, 1)
        return builder.atomic_rmw("add", array.data, one, "monotonic")

    return types.int64(counter), generate


_LEAST_VALID = 0.1  # if the functions allow fewer new trials, the others take from the budget too
_SECONDS_PER_CALL = 0.25  # threads wait for each other at the end of a call
_SHARE_PER_CALL = 0.25  # of the time left, so that a slow call does not overrun it
_SECONDS_PER_ROW = 1.8e-10  # of an evaluation, which took 1.5 µs on 2,048 rows and 7 on 32,768
_COUNTERS = "_size", "_stalled", "_record", "_rows_allowed", "_spent"


class Evolution:
    """The population starts small, so that seconds count, and doubles whenever progress stalls."""

    def __init__(
        self,
        sample: Sample,
        options: SearchOptions,
        start: np.ndarray | None,
        steepness: float = 1.0,
        guesses: Sequence[Sequence[Program]] = (),
        population: Saved | None = None,
    ) -> None:
        """`start` is a `SumModel` from which some of the models grow, such as the plain model.

        A guess is a model's terms. Without a `start`, the last guess takes its place.
        """
        self._options, self._rng, self._max_size = options, options.rng, options.max_size
        self._settings = settings = options.settings
        self._spaces = spaces = build_workspaces(
            sample,
            replace(options.vocabulary, functions=tuple(options.functions)),
            settings,
            options.knowledge.directions,
            options.n_threads,
        )
        self._rows_allowed, self._spent = settings.first_rows, 0
        n_sizes, largest = options.max_size + 1, settings.largest_population
        self._pool = ModelPool(
            models=constant_sums(n_sizes + largest),
            losses=np.full(n_sizes + largest, math.inf),
            n_sizes=n_sizes,
            offspring=constant_sums(1 + n_sizes + largest + self._count_front_tasks(largest)),
            next_task=np.zeros(1, np.int64),
        )
        self._found = [
            ThreadArchive(constant_sums(n_sizes), np.zeros(n_sizes), np.zeros(n_sizes, np.int64))
            for _ in spaces
        ]
        self._ages = np.zeros(largest, np.int64)
        self._size = min(settings.first_population, largest)
        self._tasks_per_call, self._stalled = len(spaces), 0
        self._record = math.inf  # the least penalised loss, when it last moved
        seeds = [self.admitted(guess) for guess in guesses]
        if start is None:
            start = seeds.pop() if seeds else constant_sums(1)[0]
        members = n_sizes + np.arange(largest)
        self._pool.models[members[:: round(1 / settings.plain_start)]] = start
        # A guess enters the archive, and while there is room the population too.
        for places in range(2, n_sizes), members[1::2]:
            for place, seed in zip(places, seeds, strict=False):
                self._pool.models[place] = seed
        self._n_columns = sample.X.shape[1]
        if population:
            self._take_in(population)
        self.retarget(
            WorkingTarget(sample.y, sample.weights, steepness, sample.effective_rows), start
        )

    @property
    def archive(self) -> np.ndarray:
        """The best model of each size, indexed by size; a constant where there is none."""
        return self._pool.models[: self._pool.n_sizes]

    @property
    def effective_rows(self) -> float:
        """How many independent rows the archive's errors rest on."""
        return self._seen.effective_rows

    def chosen_size(self) -> int:
        """That of the least penalised loss, unless a smaller model fits as well.

        The search can lower a law's risk by disguising it, as 500*sin(law/500). That is no gain.
        """
        losses = self._pool.losses[: self._pool.n_sizes]
        rivals = self.archive[: losses.argmin() + 1]
        fits_as_well = rivals["error"] <= max(self._settings.as_well * rivals["error"][-1], EXACT)
        return int(np.where(fits_as_well, losses[: len(rivals)] - rivals["risk"], np.inf).argmin())

    def expected_error(self) -> float:
        """On new rows, of the best model, as its penalised loss foresees it."""
        return math.exp(min(self._pool.losses[: self._pool.n_sizes].min(), 0.0))

    def improving_sizes(self) -> np.ndarray:
        """The sizes whose models beat all smaller ones, risk included."""
        errors = self.working.steepness * np.log(np.maximum(self.archive["error"], EXACT))
        lowest = np.minimum.accumulate(errors + self.archive["risk"])
        return np.flatnonzero(np.diff(lowest, prepend=math.inf) < 0)

    def leaders(self, count: int) -> np.ndarray:
        """The archive's models of least penalised loss, the best first."""
        losses = self._pool.losses[: self._pool.n_sizes]
        sizes = np.argsort(losses, kind="stable")[:count]
        return self.archive[sizes[losses[sizes] < math.inf]]

    def advance(self) -> None:
        """One generation, or as much of it as the budget allows."""
        budget = self._options.budget
        tasks = self._draw_tasks(budget.max_evaluations - budget.evaluations)
        allowed = tasks["evaluations"].cumsum()
        done = self._work_off(tasks, budget, self._options.threads)
        budget.evaluations += (spent := int(done["evaluations"].sum()))
        self._spent += spent
        if len(done) and spent < _LEAST_VALID * (unspent := int(allowed[len(done) - 1]) - spent):
            budget.max_evaluations -= unspent
        further_rows = max(len(self._seen.y) - self._settings.first_rows, 0)
        budget.charge(spent * further_rows * _SECONDS_PER_ROW)
        budget.generations += len(done) == len(tasks)
        settle(self._spaces[0].state, self._pool, done)
        self._merge_archives()
        self._renew()
        best = self._pool.losses[: self._pool.n_sizes].min()
        self._stalled += 1
        if best < self._record - self._settings.progress:
            self._record, self._stalled = best, 0
        is_stalled = self._stalled >= self._settings.stall
        is_due = self._spent >= self._settings.evaluations_per_row * self._rows_allowed
        if self._seen is not self.working and (is_stalled or is_due):
            self._rows_allowed, self._stalled = self._settings.row_growth * self._rows_allowed, 0
            self.retarget(self.working, self._start)
        elif is_stalled:
            self._size, self._stalled = min(2 * self._size, len(self._ages)), 0

    def retarget(self, working: WorkingTarget, start: np.ndarray) -> None:
        """Go on with the same models towards another target, which is no count of evaluations."""
        self._aim_at(working)
        pool, self._start = self._pool, start
        pool.models[0] = start  # no model has size 0, so its place is free
        places = np.r_[1, np.flatnonzero(pool.models["n_terms"][: pool.n_sizes + self._size])]
        tasks = np.zeros(len(places), TASK)
        tasks["parent"], tasks["max_size"] = places, self._max_size
        for losses in pool.losses, *(found.losses for found in self._found):
            losses[:] = math.inf
        pool.next_task[0] = 0
        work(self._spaces[0], pool, self._found[0], tasks, self._size)
        settle(self._spaces[0].state, pool, tasks)
        self.archive[:] = constant_sums(1)
        self._merge_archives()
        self._record = pool.losses[: pool.n_sizes].min()

    def population(self) -> Saved:
        members = self._pool.models[self._pool.n_sizes :][: self._size]
        return {"rows": self._rows_allowed, **saved_members(members, self._options.vocabulary)}

    def state(self) -> Saved:
        """The caller gives `restore` the working target."""
        models = saved_sums(self._pool.models), saved_sums(np.array([self._start]))
        arrays = {"losses": saved(self._pool.losses), "ages": saved(self._ages)}
        return {"models": models, **arrays, **attributes(self, _COUNTERS)}

    def restore(self, state: Saved, working: WorkingTarget | None = None) -> None:
        pool, vocabulary = self._pool, self._options.vocabulary
        models, start = (restored_sums(s, self._n_columns, vocabulary) for s in state["models"])
        pool.models[:], (self._start,) = models, start
        restore(pool.losses, state["losses"])
        restore(self._ages, state["ages"])
        set_attributes(self, _COUNTERS, state)
        require(self._size in range(1, len(self._ages) + 1) and self._rows_allowed >= 1)
        self._aim_at(working or self.working)

    def _take_in(self, population: Saved) -> None:
        with restoring("population"):
            members = restored_members(population, self._n_columns)[: len(self._ages)]
            self._rows_allowed = max(self._rows_allowed, int(population["rows"]))
        for place, terms in enumerate(members, self._pool.n_sizes):
            self._pool.models[place] = self.admitted(terms)
        self._size = max(self._size, len(members))

    def _aim_at(self, working: WorkingTarget) -> None:
        self.working, self._seen = working, working.on_first(self._rows_allowed)
        self._spaces = retargeted(self._spaces, self._seen)

    def admitted(self, guess: Sequence[Program]) -> np.ndarray:
        """Without the terms that the search could not have made itself."""
        terms = unappraised_terms(guess, self._options.vocabulary)[:MAX_TERMS]
        _admit(self._spaces[0], terms)
        return sum_of(terms[terms["length"] > 0])

    def _draw_tasks(self, evaluations_left: float) -> np.ndarray:
        """One for each of the population, and a few that improve the smaller formulas."""
        settings = self._settings
        size, n_sizes, each = self._size, self._pool.n_sizes, settings.task_evaluations
        tasks = np.zeros(size + self._count_front_tasks(size), TASK)
        tasks["seed"] = self._rng.integers(2**63, size=len(tasks))
        tasks["max_size"] = self._max_size
        population, front = tasks[:size], tasks[size:]
        population["parent"] = n_sizes + np.arange(size)
        population["price"] = settings.node_price
        mates, chances = n_sizes + self._rng.integers(size, size=size), self._rng.random((2, size))
        population["mate"] = mates * (chances[0] < settings.crossover)
        is_full = self._pool.models["size"][population["parent"]] > self._max_size - settings.slack
        population["slack"] = settings.slack * (is_full & (chances[1] < settings.overgrowth))
        losses = self._pool.losses[:n_sizes]
        for task, limit in zip(
            front, self._rng.integers(1 + SMALLEST_TERM, n_sizes, len(front)), strict=True
        ):
            # A somewhat larger model is cut down to the limit.
            task["max_size"], task["parent"] = limit, losses[: limit + SMALLEST_TERM].argmin()
        tasks["evaluations"] = np.clip(evaluations_left - each * np.arange(len(tasks)), 0, each)
        return tasks[tasks["evaluations"] > 0]

    def _work_off(self, tasks: np.ndarray, budget: Budget, threads: Executor) -> np.ndarray:
        """The tasks that there was time for. Kernels return often, since signals wait for them."""
        pool, stop = self._pool, 0
        for found in self._found:
            found.losses[:] = pool.losses[: pool.n_sizes]
        while stop < len(tasks) and not (stop and budget.out_of_time()):
            start, stop = stop, min(stop + self._tasks_per_call, len(tasks))
            began, pool.next_task[0] = budget.seconds, start
            first, *others = (
                (space, pool, found, tasks[:stop], self._size)
                for space, found in zip(self._spaces, self._found, strict=True)
            )
            pending = [threads.submit(work, *arguments) for arguments in others]
            work(*first)
            for future in pending:
                future.result()
            pace = (stop - start) / max(budget.seconds - began, 1e-6)
            seconds = min(_SECONDS_PER_CALL, _SHARE_PER_CALL * budget.seconds_left)
            self._tasks_per_call = max(int(pace * seconds), 2 * len(self._spaces))
        return tasks[:stop]

    def _merge_archives(self) -> None:
        pool = self._pool
        losses = np.array([found.losses for found in self._found])
        # Ties go to the earlier task, whichever thread had it.
        winners = np.lexsort(([found.tasks for found in self._found], losses), axis=0)[0]
        for size in np.flatnonzero(losses.min(axis=0) < pool.losses[: pool.n_sizes]):
            found = self._found[winners[size]]
            pool.models[size], pool.losses[size] = found.models[size], found.losses[size]

    def _renew(self) -> None:
        """Replace the worst of the models that have had time to grow."""
        pool, size = self._pool, self._size
        self._ages[:size] += 1
        losses = pool.losses[pool.n_sizes :][:size]
        grown = np.flatnonzero(self._ages[:size] > self._settings.protected_age)
        ranked = grown[np.argsort(losses[grown], kind="stable")]
        count = int(len(grown) * self._settings.renewal + self._rng.random())
        for member in ranked[1:][::-1][:count]:
            is_plain = self._rng.random() < self._settings.plain_start
            pool.models[pool.n_sizes + member] = self._start if is_plain else pool.models[0]
            losses[member], self._ages[member] = math.inf, 0

    def _count_front_tasks(self, population_size: int) -> int:
        return 1 + population_size // self._settings.models_per_front_task
