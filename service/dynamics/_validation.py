"""What a grid leaves out of time courses: whole trajectories, or the end of the only one."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine._splits import hashed_order
from gpq.engine.dynamics._courses import FEWEST_TIMES, MOST_INPUTS
from gpq.service._splits import AllRows, EndLeftOut, External, GroupsLeftOut, Split, derive_seed
from gpq.service.dynamics._reading import with_test_file
from gpq.service.dynamics._system import measured, scorable, states_of
from gpq.service.grid._loading import Loaded
from gpq.service.grid._methods import Method
from gpq.service.grid._specification import Grid
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding

USUAL_SPLITS = 5  # a search takes seconds for each state
_FEWEST_TESTED = 3  # times at the end of a single trajectory
_DRAWS = 20  # for each split that is wanted; few trajectories have few distinct ones


def plan_splits(
    loaded: Loaded, grid: Grid | None, methods: Sequence[Method], folder: Path
) -> tuple[Loaded, Sequence[Split]]:
    dataset, notes = loaded.dataset, []
    for method in methods:
        _check_method(method, dataset)
    splits: Sequence[Split] = [AllRows()]
    needed = FEWEST_TIMES
    if loaded.entry.test:
        loaded = with_test_file(loaded, folder / loaded.entry.test)
        splits = [External(scheme="external", n_train=len(dataset))]
        if not scorable(loaded.dataset)[len(dataset) :].any():
            raise InputError(f"{loaded.entry.test} has nothing to score after its first rows.")
    elif grid and grid.validation == "bootstrap":
        raise InputError(
            "the rows of a time course depend on each other, so the bootstrap cannot draw them. "
            'Remove `validation`, or set it to "k-fold" or "leave-group-out".'
        )
    elif grid and np.any(dataset.groups):
        splits = _of_trajectories(dataset, grid)
    elif grid:
        splits, needed = _of_the_end(dataset, grid.test_fraction)
        if unheeded := sorted(grid.model_fields_set & {"validation", "folds", "repeats"}):
            notes.append(
                f"{loaded.source.file} has one trajectory, so there is one split, which leaves out "
                f"its end, and `{unheeded[0]}` has no effect."
            )
    _check_times(dataset, needed, "")
    for split in splits:
        training = loaded.dataset.take(split.rows(loaded.dataset)[0])
        _check_times(training, FEWEST_TIMES, " in the rows that validation leaves for training")
    source = replace(loaded.source, notes=[*loaded.source.notes, *notes])
    return replace(loaded, source=source), splits


def _check_method(method: Method, dataset: Dataset) -> None:
    if "tune" in method.params:
        raise InputError(f"method {method.name!r}: `tune` is not for time courses. Use `sweep`.")
    if (width := len(Encoding.learn(method.narrowed(dataset), True).names)) > MOST_INPUTS:
        raise InputError(
            f"there are {width:,} inputs, counting each category but a column's first, and the "
            f"limit is {MOST_INPUTS}. Name the ones that matter under `predictors`."
        )


def _check_times(dataset: Dataset, needed: int, where: str) -> None:
    occasions = np.c_[dataset.groups, dataset.target.values]
    for state in states_of(dataset):
        known = np.unique(occasions[~np.isnan(state.values)], axis=0)
        n_further = max(len(np.unique(known[:, 0])) - 1, 0)  # each spends a time on its start
        if (count := len(known)) < needed + n_further:
            why = f": {FEWEST_TIMES} to fit, and the last ones to test" * (needed > FEWEST_TIMES)
            raise InputError(
                f"the state {state.name!r} is measured at {count} distinct times{where}, and at "
                f"least {needed + n_further} are needed{why}. Add times."
            )


def _of_the_end(dataset: Dataset, share: float) -> tuple[list[Split], int]:
    """The split, and the times that it needs."""

    def n_trained(count: int) -> int:
        return count - max(math.ceil(round(count * share, 6)), _FEWEST_TESTED)

    t = dataset.target.values
    times = np.unique(t[~np.isnan(measured(dataset)).all(axis=1)])
    last = times[max(n_trained(len(times)), 1) - 1]
    near = max(math.floor(FEWEST_TIMES / (1 - share)) - 1, 0)
    needed = next(n for n in itertools.count(near) if n_trained(n) >= FEWEST_TIMES)
    return [EndLeftOut(scheme="end", n_times=len(np.unique(t[t <= last])))], needed


def _of_trajectories(dataset: Dataset, grid: Grid) -> list[Split]:
    """No two splits are the same, so there may be fewer than the grid asks for."""
    testable = np.unique(np.asarray(dataset.groups)[scorable(dataset).any(axis=1)])
    if not (count := len(testable)):
        raise InputError(
            "no trajectory has every state measured, so none can be simulated as a test. To fit "
            "without validation, give the table to `gpq fit`."
        )
    is_resplit = grid.validation == "resplit"
    folds = {"k-fold": grid.folds, "leave-group-out": count}.get(grid.validation, USUAL_SPLITS)
    folds, repeats = min(folds, count), grid.repeats or 1
    parts = [slice(fold, None, folds) for fold in range(folds)]
    if is_resplit and grid.model_fields_set & {"validation", "repeats", "test_fraction"}:
        n_tested = min(math.ceil(round(count * grid.test_fraction, 6)), count - 1) or 1
        parts, folds, repeats = [slice(n_tested)], 0, grid.repeats or USUAL_SPLITS
    rounds: set[tuple[tuple[int, ...], ...]] = set()
    splits: list[Split] = []
    for draw in range(1 if folds == count else _DRAWS * repeats):
        order = testable[hashed_order(derive_seed("folds", grid.seed, draw), count)]
        tested = tuple(sorted(tuple(sorted(order[part].tolist())) for part in parts))
        if tested not in rounds:
            rounds.add(tested)
            splits += [GroupsLeftOut(scheme="listed", tested=[*t], folds=folds) for t in tested]
        if len(rounds) == repeats:
            break
    return splits
