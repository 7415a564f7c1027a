"""GP-GOMEA for regression. Its fitness is the error after linear scaling.

A trial is screened in float32 where that is faithful, and scored in float64 where it counts.
"""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpq.engine._budget import Budget, Work, evolution_work, extend_trace
from gpq.engine._estimators import (
    BUDGET_CONSTRAINTS,
    EvolvedRegressor,
    Interval,
    StrOptions,
    with_parameters,
)
from gpq.engine._front import TrainingSet
from gpq.engine._scores import standardise
from gpq.engine.expression._program import Program, run
from gpq.engine.gomea._linkage import LINKAGES, generations
from gpq.engine.gomea._mixing import (
    Mixer,
    TreeCache,
    begin_parent,
    build_mixer,
    build_tree_cache,
    copy_trial,
    incumbent,
    is_parent,
    n_instructions,
    next_trial,
    plan_whole,
    settle,
    trial_output,
)
from gpq.engine.gomea._templates import (
    MAX_HEIGHT,
    Trees,
    active_program,
    blank_trees,
    check_population,
    count_nodes,
    tree_at,
)
from gpq.engine.kernels._compilation import any_int, kernel, routine, step
from gpq.engine.kernels._machine import Machine, execute, execute_singles, lay_out
from gpq.engine.kernels._primitives import (
    LARGEST_PRINTED_SIZE,
    PAPER_FUNCTIONS,
    function_symbols,
    primitives_for,
    seeded_state,
)
from gpq.engine.kernels._scaled_error import (
    LARGEST_BLOCK,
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
_FAITHFUL = 1e-3  # the share of its spread by which an output in float32 may be off
_USELESS = 0.99  # an error so large that no rounding can have flattered it
_LARGEST_OVERFLOWING = 6  # nodes; exp(x) may rightly exceed float32, but a larger tree is wild
_RANGE = 1e9  # of a column's size, either way; its fourth power is then within float32
_LEAST_SPREAD = 2e-2  # beside a column's size; a timestamp has less
_MANY_ROWS = 8192  # from here on the outputs of a tree no longer fit the second-level cache


class Scorer(NamedTuple):
    target: Target
    whole: TreeCache  # computes a trial from its leaves, in float64
    is_screening: np.ndarray  # one flag, for the individual in hand


def _suits_singles(X: np.ndarray) -> bool:
    sizes, spreads = np.abs(X).max(axis=0), np.ptp(X, axis=0)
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
        active=np.zeros_like(cache.active),
        visits=cache.visits.copy(),
        trial=cache.trial.copy(),
    )
    return Scorer(target, whole, np.zeros(1, np.bool_))


@step
def _parent_error(cache: TreeCache, scorer: Scorer, known: float) -> float:
    """Compute the individual's outputs, in float32 if they agree with float64 on its first rows."""
    machine, size, output = cache.machine, n_instructions(cache), trial_output(cache)
    scorer.is_screening[0] = False
    if len(machine.singles) and known > _PRECISE:
        error = _screened(cache, scorer.target, math.inf)
        if not error < _USELESS:
            scorer.is_screening[0] = True
            return known
        if error > _PRECISE:
            _run_doubles(machine, size, any_int(0), any_int(LANES))
            scorer.is_screening[0] = _agree(machine, output["address"])
            if scorer.is_screening[0]:
                return error
    return _exact(cache, scorer.target, math.inf)


@step
def _trial_error(mixer: Mixer, scorer: Scorer, to_beat: float, record: float) -> float:
    """Infinite if it loses to both. An error under the `record` of its size is in float64."""
    cache, limit = mixer.cache, max(to_beat, record)
    is_drawn = mixer.cursor[0]["drawing"] != 0
    if not (len(cache.machine.singles) if is_drawn else scorer.is_screening[0]):
        return _exact(cache, scorer.target, limit)
    is_streamed = cache.machine.n_rows >= _MANY_ROWS
    if is_streamed:
        _keep_rows(cache, any_int(LARGEST_BLOCK - 1))
    error = _screened(cache, scorer.target, limit)
    if math.isnan(error) and trial_output(cache)["size"] > _LARGEST_OVERFLOWING:
        error = math.inf if to_beat < math.inf else 1.0
    if record - _ROUNDING < error < record:  # most likely the record's holder itself
        error = record
    is_doubtful = not error >= max(record, _PRECISE)
    if is_doubtful:
        plan_whole(mixer, scorer.whole)
        error = _exact(scorer.whole, scorer.target, limit)
    if error <= to_beat and (is_streamed or is_doubtful) and not is_drawn:
        _keep_rows(cache, any_int(-1))
        for start in range(0, cache.machine.n_rows, LARGEST_BLOCK):
            stop = min(start + LARGEST_BLOCK, cache.machine.n_rows)
            _run_singles(cache.machine, n_instructions(cache), start, stop)
    return error


@step
def _keep_rows(cache: TreeCache, rows: int) -> None:
    """Most trials lose, so on a large table they write one block over and over."""
    for at in range(n_instructions(cache)):
        cache.machine.values[cache.machine.code[at]["result"]]["rows"] = rows


@step
def _agree(machine: Machine, address: int) -> bool:
    exact = load(machine.memory, address)
    misses = as_doubles(load(machine.singles, address)) - exact
    spreads = exact - total(exact) / LANES
    return total(misses * misses) <= _FAITHFUL**2 * total(spreads * spreads)


@routine
def _exact(cache: TreeCache, target: Target, limit: float) -> float:
    return scaled_error(cache.machine, n_instructions(cache), trial_output(cache), target, limit)


@step
def _screened(cache: TreeCache, target: Target, limit: float) -> float:
    return screened_error(cache.machine, n_instructions(cache), trial_output(cache), target, limit)


@routine
def _run_doubles(machine: Machine, size: int, start: int, stop: int) -> None:
    execute(machine, size, start, stop)


@routine
def _run_singles(machine: Machine, size: int, start: int, stop: int) -> None:
    execute_singles(machine, machine.singles, size, start, stop)


_WITNESSES = 4  # individuals, from the better half or so
_GRADES = 16  # for a root-mean-square miss


class TreeArchive(NamedTuple):
    """The best tree of each size."""

    errors: np.ndarray
    trees: Trees


def _build_archive(height: int) -> TreeArchive:
    inner = count_nodes(height) // 2
    n_sizes = inner * LARGEST_PRINTED_SIZE + (inner + 1) + 1
    return TreeArchive(np.ones(n_sizes), blank_trees(n_sizes, height))


def archived_programs(archive: TreeArchive) -> list[Program]:
    symbols, constants = archive.trees
    return [active_program(symbols[s], constants[s]) for s in archived_sizes(archive.errors)]


@kernel
def advance(mixer: Mixer, scorer: Scorer, archive: TreeArchive, quota: int) -> int:
    """Score up to `quota` trials, and return how many there were."""
    evaluations = 0
    while evaluations < quota and next_trial(mixer):
        if is_parent(mixer):
            begin_parent(mixer, _parent_error(mixer.cache, scorer, incumbent(mixer)))
            continue
        size = np.uint64(trial_output(mixer.cache)["size"])
        # A trial that loses to its parent may still be the best of its size.
        error = _trial_error(mixer, scorer, incumbent(mixer), archive.errors[size])
        if error < archive.errors[size]:
            copy_trial(mixer, tree_at(archive.trees, size))
            note_record(archive.errors, size, error)
        settle(mixer, error)
        evaluations += 1
    return evaluations


def _rows_most_missed(mixer: Mixer, data: TrainingSet) -> np.ndarray:
    """An order of rows in which a trial that is like the population loses soon."""
    ranked = np.argsort(mixer.fitness, kind="stable")
    z, misses = data.z.values, np.zeros(len(data.y))
    for member in ranked[: 2 * len(ranked) // 3 + 1][:: len(ranked) // (2 * _WITNESSES) + 1]:
        output = run(active_program(*(genes[member] for genes in mixer.population)), data.X)
        if np.isfinite(output).all():
            f = standardise(output).values
            misses += (z - np.mean(f * z) * f) ** 2
    # Grades sort in linear time, and hide the last bits, which vary with NumPy's build.
    grades = _GRADES * np.sqrt(misses / (misses.mean() or 1))
    return np.argsort(-grades.clip(0, 127).astype(np.int8), kind="stable")


_FIRST_BLOCK = 128  # rows; in float32 fewer take less time than the check that follows them
_SORTING_EVALUATIONS = 1000  # for each column: sorting the rows then costs about 1% of the time
_PAPER_HEIGHT = 5
_SLOWDOWN_PER_LEVEL = 1.41  # evaluations took 2.8 times as long at height 8 as at 5
_UNCACHED_ROWS, _UNCACHED_COLUMNS = 20_000, 100  # on such a table they took 2.2 times as long


@with_parameters
class GPGOMEARegressor(EvolvedRegressor):
    """Symbolic regression by GP-GOMEA, with the defaults of Virgolin et al. (GECCO 2018).

    The model is intercept + slope·tree, for the tree with the least squared training error.

    Parameters
    ----------
    population_size : int
    max_height : int
        Height of the template, from 1 to 10. A tree has at most 2^(height + 1) − 1 nodes.
    functions : sequence of str
        From add, sub, mul, div, square, exp, log, sqrt, sin, cos and aq, a/sqrt(1 + b**2).
    linkage : {"mutual-information", "normalised", "random", "tree-distance"}
        What the linkage tree clusters positions by. "normalised" is mutual information with
        each entropy divided by its value in the first generation.
    max_seconds, max_generations, max_evaluations : number or None
        The first that is reached ends the search; with none, a number of evaluations that takes
        a few seconds on a table of this shape. Seconds are wall time, without compilation.
    random_state : int, RandomState or None
        Unless `max_seconds` ends the search, one seed gives one result.

    Attributes
    ----------
    formula_ : str
        A Python expression that gives `predict`.
    expression_ : Formula
    size_ : int
        The nodes of `formula_`, including the four of linear scaling.
    front_ : list
        The best formula of each size that beats all smaller ones, each with `size`, `train_r2`,
        `formula` and `expression`. The last is the model.
    trace_ : list of (generation, evaluations, seconds, train_r2)
    n_evaluations_ : int
        Candidates whose output was computed, to the end or until they had provably lost.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "population_size": [Interval(Integral, 2, None, closed="left")],
        "max_height": [Interval(Integral, 1, MAX_HEIGHT, closed="both")],
        "functions": [list, tuple],
        "linkage": [StrOptions(set(LINKAGES))],
        **BUDGET_CONSTRAINTS,
    }

    population_size: int = 2000
    max_height: int = 5
    functions: Sequence[str] = PAPER_FUNCTIONS
    linkage: str = "mutual-information"

    def _search(self, data: TrainingSet, budget: Budget) -> None:
        height = int(self.max_height)
        order = telling_rows_first(data.X, data.z.values)
        mixer = build_mixer(
            build_tree_cache(data.X, order, height, has_singles=_suits_singles(data.X)),
            height,
            primitives_for(data.X, self.functions),
            self.population_size,
            seeded_state(self.random_state),
        )
        archive = _build_archive(height)
        budget.reserve = lambda: data.seconds_to_score(archived_sizes(archive.errors))
        scorer = _build_scorer(mixer.cache, build_target(data.z.values[order], _FIRST_BLOCK))
        sorted_at = 0

        def score(quota: int) -> int:
            return advance(mixer, scorer, archive, quota)

        for _ in generations(mixer, self.linkage, budget, score):
            extend_trace(self.trace_, budget, float(1 - archive.errors[-1]))
            is_due = budget.evaluations > sorted_at + _SORTING_EVALUATIONS * (10 + data.X.shape[1])
            if is_due and not budget.is_spent():
                order, sorted_at = _rows_most_missed(mixer, data), budget.evaluations
                lay_out(mixer.cache.machine, data.X, order)
                scorer = scorer._replace(target=build_target(data.z.values[order], _FIRST_BLOCK))
        self.front_ = data.front(map(data.scaled, archived_programs(archive)))
        self.expression_ = self.front_[-1].expression

    def _default_work(self, n_rows: int, n_columns: int) -> Work:
        slowdown = _SLOWDOWN_PER_LEVEL ** max(self.max_height - _PAPER_HEIGHT, 0)
        slowdown *= 1 + 1.2 * min(n_rows / _UNCACHED_ROWS, 1) * min(
            n_columns / _UNCACHED_COLUMNS, 1
        )
        return evolution_work("gp-gomea", n_rows, n_columns, slowdown)

    def _check_values(self) -> None:
        function_symbols(self.functions)
        check_population(self.population_size, self.max_height)
