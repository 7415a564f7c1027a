"""Measured time courses: in order, with replicates averaged, and the inputs between their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from gpq.engine._errors import InputError

FEWEST_TIMES = 6  # a start and two constants leave three to judge by
MOST_STATES, MOST_INPUTS = 8, 8
MOST_TIMES = 100_000  # distinct ones, over all trajectories
# What a search works on. Its best systems are then fitted to all rows.
_SEARCHED_VALUES, _SEARCHED_TIMES, _SEARCHED_COURSES, _SEARCHED_IN_A_COURSE = 1200, 250, 4, 25
_SMOOTH = 0.2  # of the variance, that a change between kept rows may have: 14 rows in a cycle
_FEWEST_STEPS = 120  # of the grid on which sensitivities are computed, over all trajectories


def averaged(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For keys that count from 0: the mean of each column's known values, and their number."""
    is_known, shape = ~np.isnan(values), (keys.max() + 1, values.shape[1])
    sums, counts, some = np.zeros(shape), np.zeros(shape), np.full(shape, np.nan)
    # Around one of the values, so that equal replicates keep their every digit.
    np.fmax.at(some, keys, values)
    np.add.at(sums, keys, np.where(is_known, values - some[keys], 0))
    np.add.at(counts, keys, is_known)
    return some + sums / counts.clip(1), counts


def knots_of(times: np.ndarray, inputs: np.ndarray, held: Sequence[bool]) -> np.ndarray:
    """For each time of a trajectory: the time, and each input's value and slope from there on."""
    knots = np.zeros((len(times), 1 + 2 * len(held)))
    knots[:, 0] = times
    for j, (column, is_held) in enumerate(zip(inputs.T, held, strict=True)):
        if not len(known := np.flatnonzero(~np.isnan(column))):
            raise InputError(f"Input {j + 1} has no value in a trajectory. Give it one.")
        if is_held:
            latest = np.searchsorted(times[known], times, side="right") - 1
            knots[:, 1 + 2 * j] = column[known[latest.clip(0)]]
        else:
            knots[:, 1 + 2 * j] = values = np.interp(times, times[known], column[known])
            knots[:-1, 2 + 2 * j] = np.diff(values) / np.diff(times)
    return knots


@dataclass(frozen=True, eq=False)
class Grid:
    """The measured times, with steps between them. Even points start a step, and odd ones halve it.

    A step of length 0 leads from one trajectory to the next.
    """

    times: np.ndarray  # (points,)
    lengths: np.ndarray  # (steps,)
    points: np.ndarray  # of each measured time
    rows: np.ndarray  # for each even point, the measured time that it is, or -1
    inputs: np.ndarray  # (points, inputs)


@dataclass(frozen=True, eq=False)
class Courses:
    """One row for each distinct time of each trajectory, counted from the trajectory's first."""

    times: np.ndarray
    trajectories: np.ndarray  # the number of each row's, ascending
    values: np.ndarray  # (rows, states), NaN where unmeasured
    counts: np.ndarray  # of the replicates behind each value
    knots: Sequence[np.ndarray]  # of each trajectory's inputs
    held: tuple[bool, ...]

    @classmethod
    def of(cls, t: np.ndarray, X: np.ndarray, groups: np.ndarray, inputs: np.ndarray) -> Self:
        """`groups` are numbers from 0."""
        order = np.lexsort(
            [*X.T, *inputs.T, t, groups]
        )  # so that no sum depends on the rows' order
        t, X, groups, inputs = t[order], X[order], groups[order], inputs[order]
        is_new = np.r_[True, (np.diff(t) != 0) | (np.diff(groups) != 0)]
        keys, trajectories = is_new.cumsum() - 1, groups[is_new]
        (values, counts), (inputs, _) = averaged(keys, X), averaged(keys, inputs)
        times = t[is_new] - t[is_new][np.searchsorted(trajectories, trajectories)]
        held = tuple(_is_held(column, trajectories) for column in inputs.T)
        knots = [knots_of(times[rows], inputs[rows], held) for rows in _slices(trajectories)]
        return cls(times, trajectories, values, counts, knots, held)

    def check(self, names: Sequence[str]) -> None:
        if len(self.times) > MOST_TIMES:
            raise InputError(
                f"The trajectories have {len(self.times):,} times, and the limit is "
                f"{MOST_TIMES:,}. Keep fewer, or round them, so that near ones are replicates."
            )
        for name, is_measured in zip(names, self.counts.T > 0, strict=True):
            # Each further trajectory spends one time on its start.
            spent = max(len(np.unique(self.trajectories[is_measured])) - 1, 0)
            if (n_times := int(is_measured.sum())) < FEWEST_TIMES + spent:
                raise InputError(
                    f"The state {name!r} is measured at {n_times} distinct times, and needs "
                    f"at least {FEWEST_TIMES + spent}. Add times."
                )

    def thinned(self) -> Self:
        """Few enough rows to search on: fewer times if the signal allows, then fewer courses."""
        most = max(_SEARCHED_VALUES // self.n_states, _SEARCHED_TIMES)
        if len(self.times) <= most:
            return self
        parts = [self._every(rows, -(-len(self.times) // most)) for rows in self.slices]
        n_parts = max(len(parts) * most // sum(map(len, parts)), min(len(parts), _SEARCHED_COURSES))
        chosen = np.unique(np.linspace(0, len(parts) - 1, n_parts).round().astype(np.intp))
        longest = max(2 * most // len(chosen), FEWEST_TIMES)
        kept = np.concatenate([parts[k][:longest] for k in chosen])
        for known in (self.counts > 0).T:  # a state may be measured only where no row was kept
            if known[kept].sum() < FEWEST_TIMES + len(chosen):
                kept = np.union1d(kept, np.flatnonzero(known)[: most // self.n_states])
        times, trajectories = self.times[kept], self.trajectories[kept]
        return replace(
            self,
            times=times,
            trajectories=trajectories,
            values=self.values[kept],
            counts=self.counts[kept],
        )

    def _every(self, rows: slice, stride: int) -> np.ndarray:
        """Of one trajectory, at most so far apart, and those at which an input steps."""
        inputs = self.knots[self.trajectories[rows.start]][:, 1::2][:, list(self.held)]
        kept = [np.flatnonzero(np.r_[True, np.diff(inputs, axis=0).any(axis=1)])]
        for column in self.values[rows].T:
            known = np.flatnonzero(~np.isnan(column))
            values = column[known]
            own = max(
                min(stride * len(known) // len(column), len(known) // _SEARCHED_IN_A_COURSE), 1
            )
            while own > 1 and (
                np.var(values[own:] - values[:-own]) - np.var(np.diff(values))
                > _SMOOTH * values.var()
            ):
                own = own * 2 // 3
            kept.append(known[::own])
        return rows.start + np.unique(np.concatenate(kept))

    @property
    def n_states(self) -> int:
        return self.values.shape[1]

    @cached_property
    def slices(self) -> list[slice]:
        """The rows of each trajectory."""
        return _slices(self.trajectories)

    @cached_property
    def is_first(self) -> np.ndarray:
        return np.r_[True, np.diff(self.trajectories) != 0]

    @cached_property
    def n_measured(self) -> np.ndarray:
        return (self.counts > 0).sum(axis=0)

    @cached_property
    def scales(self) -> np.ndarray:
        """Each state's spread, or its size if it never changes."""
        sizes = np.nanmax(np.abs(self.values), axis=0)
        spreads = np.nanstd(self.values / np.where(sizes, sizes, 1), axis=0) * sizes
        return np.where(spreads > 1e-12 * sizes, spreads, np.where(sizes, sizes, 1))

    @cached_property
    def lowest(self) -> np.ndarray:
        """0 for a state that is never negative, and else -inf."""
        return np.where(np.nanmin(self.values, axis=0) >= 0, 0.0, -np.inf)

    @cached_property
    def grid(self) -> Grid:
        intervals = np.where(self.is_first[1:], 0, np.diff(self.times))
        longest = intervals.sum() / max(np.count_nonzero(intervals), _FEWEST_STEPS)
        n_steps = np.ceil(intervals / longest - 0.2).clip(1).astype(np.intp)
        points = 2 * np.r_[0, n_steps.cumsum()]
        times = np.interp(np.arange(points[-1] + 1), points, self.times)
        times[points[1:][self.is_first[1:]] - 1] = self.times[:-1][self.is_first[1:]]
        rows = np.full(points[-1] // 2 + 1, -1)
        rows[points // 2] = np.arange(len(points))
        inputs = np.empty((len(times), len(self.held)))
        for own in self.slices:
            knots = self.knots[self.trajectories[own.start]]
            span = slice(points[own.start], points[own.stop - 1] + 2)
            # At a step of a held input, the mean of both sides keeps the integral right.
            sides = [
                knots[(np.searchsorted(knots[:, 0], times[span], side) - 1).clip(0)]
                for side in ("left", "right")
            ]
            inputs[span] = (
                sum(k[:, 1::2] + k[:, 2::2] * (times[span, None] - k[:, :1]) for k in sides) / 2
            )
        return Grid(times, (intervals / n_steps).repeat(n_steps), points, rows, inputs)


def _slices(trajectories: np.ndarray) -> list[slice]:
    bounds = [0, *(np.flatnonzero(np.diff(trajectories)) + 1).tolist(), len(trajectories)]
    return [slice(*ends) for ends in pairwise(bounds)]


def _is_held(column: np.ndarray, trajectories: np.ndarray) -> bool:
    """Whether an input goes in steps: from most rows to the next it stays the same."""
    is_known = ~np.isnan(column)
    changes = np.diff(column[is_known])[np.diff(trajectories[is_known]) == 0]
    return bool(2 * np.count_nonzero(changes) <= len(changes))
