"""The search of GP-GOMEA for regression. Its fitness is the error after linear scaling.

A trial is screened in float32 where that is faithful, and scored in float64 where it counts.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._evolved import Evolution
from gpq.engine._front import TrainingSet
from gpq.engine._populations import Trees
from gpq.engine._resuming import State, checked, require, restore, saved
from gpq.engine._scores import standardise
from gpq.engine.expression._program import Program, run
from gpq.engine.gomea._linkage import LinkageLearner, generations
from gpq.engine.gomea._mixing import (
    Mixer,
    begin_parent,
    build_mixer,
    incumbent,
    is_drawn,
    is_known_loser,
    is_parent,
    is_resumed,
    next_trial,
    remember,
    resume_parent,
    settle,
)
from gpq.engine.gomea._states import (
    checked_genes,
    give_trees,
    population_trees,
    restore_mixer,
    saved_mixer,
)
from gpq.engine.gomea._templates import (
    active_program,
    blank_trees,
    copy_tree,
    count_nodes,
)
from gpq.engine.gomea._trials import TreeCache, build_tree_cache, n_instructions, plan, trial_output
from gpq.engine.kernels._compilation import any_int, kernel, routine, step
from gpq.engine.kernels._machine import Machine, execute, execute_singles, lay_out, padded_length
from gpq.engine.kernels._primitives import (
    LARGEST_PRINTED_SIZE,
    primitives_for,
)
from gpq.engine.kernels._scaled_error import (
    Target,
    archived_sizes,
    build_target,
    note_record,
    scaled_error,
    screened_error,
    telling_rows_first,
)
from gpq.engine.kernels._simd import LANES, as_doubles, load, total

_PRECISE = 1e-3  # an error so small that float32's rounding would decide between rivals
_ROUNDING = 2e-6  # of an error in float32
_BOUND_ROUNDING = 1e-4  # the most by which another order of rows changes a bound
_FAITHFUL = 1e-3  # the share of its spread by which an output in float32 may be off
_USELESS = 0.99  # an error so large that no rounding can have flattered it
_LARGEST_OVERFLOWING = 6  # nodes; exp(x) may rightly exceed float32, but a larger tree is wild
_RANGE = 1e9  # of a column's size, either way; its fourth power is then within float32
_LEAST_SPREAD = 2e-2  # beside a column's size; a timestamp has less
# From here on rows are shuffled for the sequential test, and no outputs are kept. On 20,000 rows
# the test took 6% longer than sorted rows, and on 50,000 it took 23% less.
_MANY_ROWS = 32_768


class Scorer(NamedTuple):
    target: Target
    whole: TreeCache  # computes a trial from its leaves, in float64
    is_screening: np.ndarray  # one flag, for the individual in hand
    n_repeats: np.ndarray  # one counter


def _suits_singles(X: np.ndarray) -> bool:
    lows, highs = X.min(axis=0), X.max(axis=0)
    sizes, spreads = np.maximum(-lows, highs), highs - lows
    is_held = (sizes < _RANGE) & (sizes > 1 / _RANGE) & (spreads > _LEAST_SPREAD * sizes)
    return bool((is_held | ((spreads == 0) & (sizes < _RANGE))).all())


def _build_scorer(cache: TreeCache, target: Target) -> Scorer:
    """The second cache borrows the memory in float64, which screening leaves unused."""
    machine = cache.machine
    doubles = machine._replace(
        singles=machine.singles[:0], values=machine.values.copy(), code=machine.code.copy()
    )
    whole = cache._replace(
        machine=doubles,
        keeps_outputs=False,
        stale=cache.stale.copy(),
        code_length=cache.code_length.copy(),
    )
    return Scorer(target, whole, np.zeros(1, np.bool_), np.zeros(1, np.int64))


@step
def _parent_error(cache: TreeCache, scorer: Scorer, known: float) -> float:
    """Compute the individual's outputs, in float32 if they agree with float64 on its first rows."""
    machine, size, output = cache.machine, n_instructions(cache), trial_output(cache)
    scorer.is_screening[0] = False
    if len(machine.singles) and known > _PRECISE:
        if cache.keeps_outputs:
            error = _screened(cache, scorer.target, math.inf)[0]
        else:
            error = known
            _run_singles(machine, size, any_int(0), any_int(LANES))
        if not error < _USELESS:
            if math.isnan(error):  # which stopped it early
                _run_singles(machine, size, any_int(0), machine.n_rows)
            scorer.is_screening[0] = True
            return known
        if error > _PRECISE:
            _run_doubles(machine, size, any_int(0), any_int(LANES))
            scorer.is_screening[0] = _agree(machine, output["address"])
            if scorer.is_screening[0]:
                return error
    return _exact(cache, scorer.target, math.inf)[0]


@step
def _run_whole(cache: TreeCache, in_singles: bool) -> None:
    if in_singles:
        _run_singles(cache.machine, n_instructions(cache), any_int(0), cache.machine.n_rows)
    else:
        _run_doubles(cache.machine, n_instructions(cache), any_int(0), cache.machine.n_rows)


@step
def _trial_error(mixer: Mixer, scorer: Scorer, record: float) -> tuple[float, float]:
    """Its error, or infinity if it loses to its parent and the `record` of its size; and a bound.

    An error under the record is in float64.
    """
    cache, to_beat = mixer.cache, incumbent(mixer)
    limit = max(to_beat, record)
    if not (len(cache.machine.singles) if is_drawn(mixer) else scorer.is_screening[0]):
        return _exact(cache, scorer.target, limit)
    error, bound = _screened(cache, scorer.target, limit)
    is_overflowing = math.isnan(error)
    if is_overflowing and trial_output(cache)["size"] > _LARGEST_OVERFLOWING:
        error = math.inf if to_beat < math.inf else 1.0
    if record - _ROUNDING < error < record:  # most likely the record's holder itself
        error = record
    if not error >= max(record, _PRECISE):
        error, exact_bound = _exact_from_leaves(scorer, limit)
        bound = exact_bound if is_overflowing else min(bound, exact_bound)
    if is_overflowing and error <= to_beat and cache.keeps_outputs:
        _run_singles(cache.machine, n_instructions(cache), any_int(0), cache.machine.n_rows)
    return error, bound


@step
def _exact_from_leaves(scorer: Scorer, limit: float) -> tuple[float, float]:
    plan(scorer.whole, len(scorer.whole.active))
    return _exact(scorer.whole, scorer.target, limit)


@step
def _agree(machine: Machine, address: int) -> bool:
    exact = load(machine.memory, address)
    misses = as_doubles(load(machine.singles, address)) - exact
    spreads = exact - total(exact) / LANES
    return total(misses * misses) <= _FAITHFUL**2 * total(spreads * spreads)


@routine
def _exact(cache: TreeCache, target: Target, limit: float) -> tuple[float, float]:
    return scaled_error(cache.machine, n_instructions(cache), trial_output(cache), target, limit)


@step
def _screened(cache: TreeCache, target: Target, limit: float) -> tuple[float, float]:
    return screened_error(cache.machine, n_instructions(cache), trial_output(cache), target, limit)


@routine
def _run_doubles(machine: Machine, size: int, start: int, stop: int) -> None:
    execute(machine, size, start, stop)


@routine
def _run_singles(machine: Machine, size: int, start: int, stop: int) -> None:
    execute_singles(machine, machine.singles, size, start, stop)


_WITNESSES = 8  # individuals, from the better half or so
_EXTREMES = 0.5  # the weight of z² beside their misses; it saved 4% of the rows on four tables
_GRADES = 16  # for a root-mean-square miss


class TreeArchive(NamedTuple):
    """The best tree of each size."""

    errors: np.ndarray
    trees: np.ndarray


def _build_archive(height: int) -> TreeArchive:
    inner = count_nodes(height) // 2
    n_sizes = inner * LARGEST_PRINTED_SIZE + (inner + 1) + 1
    return TreeArchive(np.ones(n_sizes), blank_trees(n_sizes, height))


@kernel
def advance(mixer: Mixer, scorer: Scorer, archive: TreeArchive, quota: int) -> int:
    """Score up to `quota` trials, and return how many there were."""
    evaluations = 0
    while evaluations < quota:
        if not next_trial(mixer):  # in the loop's condition, Python would make two copies of it
            break
        if is_parent(mixer):
            if is_resumed(mixer):
                _run_whole(mixer.cache, scorer.is_screening[0])
                resume_parent(mixer)
                continue
            error = _parent_error(mixer.cache, scorer, incumbent(mixer))
            begin_parent(mixer, error, any_int(not scorer.is_screening[0]))
            continue
        evaluations += 1
        if is_known_loser(mixer):
            scorer.n_repeats[0] += 1
            continue
        size = np.uint64(trial_output(mixer.cache)["size"])
        # A trial that loses to its parent may still be the best of its size.
        error, bound = _trial_error(mixer, scorer, archive.errors[size])
        if not is_drawn(mixer):
            remember(mixer, bound - _BOUND_ROUNDING)
        if error < archive.errors[size]:
            copy_tree(archive.trees[size], mixer.cache.trial)
            note_record(archive.errors, size, error)
        settle(mixer, error)
    return evaluations


def _rows_most_missed(mixer: Mixer, data: TrainingSet) -> np.ndarray:
    """An order of rows in which a trial that is like the population loses soon."""
    ranked = np.argsort(mixer.fitness, kind="stable")
    z, misses = data.z.values, _EXTREMES * data.z.values**2
    for member in ranked[: 2 * len(ranked) // 3 + 1][:: len(ranked) // (2 * _WITNESSES) + 1]:
        output = run(active_program(mixer.population[member], mixer.cache.primitives), data.X)
        if np.isfinite(output).all():
            f = standardise(output).values
            misses += (z - np.mean(f * z) * f) ** 2
    # Grades sort in linear time, and hide the last bits, which vary with NumPy's build.
    grades = _GRADES * np.sqrt(misses / (misses.mean() or 1))
    return np.argsort(-grades.clip(0, 127).astype(np.int8), kind="stable")


_FIRST_BLOCK = 128  # rows; in float32 fewer take less time than the check that follows them
_FIRST_SHARE = 0.25  # of sorted rows; few trials lose sooner, and it saved 10% on three tables
_SORTING_EVALUATIONS = 1000  # for each column: sorting the rows then costs about 1% of the time


def _target(z: np.ndarray) -> Target:
    if len(z) >= _MANY_ROWS:
        return build_target(z, _FIRST_BLOCK, is_shuffled=True)
    return build_target(z, max(padded_length(int(_FIRST_SHARE * len(z))), _FIRST_BLOCK))


class GOMEASearch(Evolution):
    def __init__(
        self,
        data: TrainingSet,
        functions: Sequence[str],
        size: int,
        height: int,
        linkage: str,
        rng: np.ndarray,
    ) -> None:
        self._data, self._is_shuffled = data, len(data.y) >= _MANY_ROWS
        if self._is_shuffled:
            order = np.random.default_rng(rng).permutation(len(data.y))
        else:
            order = telling_rows_first(data.X, data.z.values)
        cache = build_tree_cache(
            data.X,
            order,
            height,
            primitives_for(data.X, functions),
            has_singles=_suits_singles(data.X),
            keeps_outputs=not self._is_shuffled,
        )
        self._mixer = build_mixer(cache, height, size, rng)
        self._learner = LinkageLearner(linkage, height, rng)
        self._archive = _build_archive(height)
        self._scorer = _build_scorer(cache, _target(data.z.values[order]))
        self._order, self._sorted_at = order, 0
        self.errors, self.n_repeats = self._archive.errors, self._scorer.n_repeats

    def generations(self, budget: Budget) -> Iterator[None]:
        def score(quota: int) -> int:
            return advance(self._mixer, self._scorer, self._archive, quota)

        interval = _SORTING_EVALUATIONS * (10 + self._data.X.shape[1])
        for _ in generations(self._mixer, self._learner, budget, score):
            yield
            is_due = budget.evaluations > 2 * self._sorted_at + interval
            if is_due and not self._is_shuffled and not budget.is_spent():
                self._sort_rows(_rows_most_missed(self._mixer, self._data), budget.evaluations)

    def _sort_rows(self, order: np.ndarray, evaluations: int) -> None:
        self._order, self._sorted_at = order, evaluations
        lay_out(self._mixer.cache.machine, self._data.X, order)
        self._scorer = self._scorer._replace(target=_target(self._data.z.values[order]))

    def archived(self, size: int) -> Program:
        return active_program(self._archive.trees[size], self._mixer.cache.primitives)

    def start_from(self, trees: Trees) -> None:
        give_trees(self._mixer, trees)

    def population(self) -> Trees:
        return population_trees(self._mixer)

    def state(self) -> State:
        """A shuffled order of rows follows from the seed."""
        archive = self._archive.trees[archived_sizes(self.errors)]
        return {
            "mixer": saved_mixer(self._mixer),
            "learner": self._learner.state(),
            "errors": saved(self.errors),
            "archive": archive[:, : self._mixer.cache.n_nodes].copy(),
            "order": None if self._is_shuffled else self._order.astype(np.int32),
            "sorted_at": self._sorted_at,
            "n_repeats": saved(self.n_repeats),
        }

    def restore(self, state: State) -> None:
        mixer, n_rows = self._mixer, len(self._order)
        restore_mixer(mixer, state["mixer"])
        if not mixer.cursor[0]["drawing"]:
            self._scorer.is_screening[0] = not mixer.cursor[0]["kind"]
            require(len(mixer.cache.machine.singles) or not self._scorer.is_screening[0])
        self._learner.restore(state["learner"])
        restore(self.errors, state["errors"])
        restore(self.n_repeats, state["n_repeats"])
        sizes = archived_sizes(self.errors)
        genes = checked_genes(mixer, state["archive"], len(sizes))
        self._archive.trees[sizes, : mixer.cache.n_nodes] = genes
        if not self._is_shuffled:
            require(np.sort(checked(state["order"], np.int32, n_rows)) == np.arange(n_rows))
            self._sort_rows(state["order"], int(state["sorted_at"]))
