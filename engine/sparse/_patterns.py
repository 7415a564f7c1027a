"""Columns cut into yes/no factors, and all their patterns as a design that is never built.

Each factor points the way that has the higher share of events. Patterns are numbered by their
order, and within it as `itertools.combinations` gives them.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from gpq.engine._errors import InputError
from gpq.engine._estimators import column_position
from gpq.engine._splits import distinct_rows
from gpq.engine.kernels._compilation import kernel
from gpq.engine.sparse._pattern_model import Factor

# A learned cutpoint other than the median leaves this share of the rows on each side.
_LEAST_SHARE = 0.1


def risk_factors(
    rows: np.ndarray,
    events: np.ndarray,
    names: Sequence[str],
    cutpoints: Mapping[Any, Any],
    n_cutpoints: int = 1,
) -> list[Factor]:
    """The factors, in the order of the columns. None is constant, and no two are the same."""
    given = {
        column_position(column, names, "cutpoints"): _numbers(column, value)
        for column, value in cutpoints.items()
    }
    is_flag = ((rows == 0) | (rows == 1)).all(axis=0)
    varies = (rows != rows[0]).any(axis=0)
    learned = set(np.flatnonzero(varies & ~is_flag).tolist()) - set(given)
    # BIC's price for a parameter, raised for having this many columns to find one in.
    price = math.log(len(rows)) + 2 * math.log(max(len(learned), 1))
    distinct: dict[bytes, Factor] = {}
    for column, name in enumerate(names):
        values = np.ascontiguousarray(rows[:, column])
        if column in learned and n_cutpoints > 1:
            kind, cuts = "learned", _even_cutpoints(values, n_cutpoints)
        elif column in learned:
            kind, cuts = "learned", [_learn_cutpoint(values, events, price)]
        else:
            kind, cuts = ("given", given[column]) if column in given else ("flag", [0.5])
        for cutpoint in cuts:
            high = values > cutpoint
            if high.all() or not high.any():
                if kind == "given":
                    warnings.warn(
                        f"The cutpoint {cutpoint:g} is ignored: {name!r} runs from "
                        f"{values.min():g} to {values.max():g} in the training rows.",
                        stacklevel=3,
                    )
                continue
            # Whole numbers, so that a tie is exact; it goes to the side of the first row, so that
            # complementary columns still give one factor.
            excess = events[high].sum() * len(rows) - events.sum() * high.sum()
            above = bool(excess > 0 if excess else high[0])
            factor = Factor(column=column, name=name, cutpoint=cutpoint, above=above, kind=kind)
            members = np.packbits(high == above).tobytes()
            # Of two one-hot columns, `sex_male` reads better than `no sex_female`.
            if members not in distinct or factor.size < distinct[members].size:
                distinct[members] = factor
    return sorted(distinct.values(), key=lambda factor: (factor.column, factor.cutpoint))


def _numbers(column: Any, value: Any) -> list[float]:
    cuts = value if isinstance(value, list | tuple) else [value]
    are_numbers = all(isinstance(cut, Real) and not isinstance(cut, bool) for cut in cuts)
    if not cuts or not are_numbers or not all(abs(cut) < 1e308 for cut in cuts):
        raise InputError(
            f"'cutpoints' has {value!r} for {column!r}. Give a finite number, or a list of them."
        )
    return [float(cut) for cut in cuts]


def _even_cutpoints(values: np.ndarray, count: int) -> list[float]:
    """Cuts into parts that are as equal as ties allow. Ties can leave fewer than `count`."""
    levels, sizes = np.unique(values, return_counts=True)
    wanted = len(values) * np.arange(1, count + 1) / (count + 1)
    gaps = {int(np.abs(sizes.cumsum()[:-1] - n_below).argmin()) for n_below in wanted}
    return [_shortest_between(float(levels[i]), float(levels[i + 1])) for i in sorted(gaps)]


def _learn_cutpoint(values: np.ndarray, events: np.ndarray, price: float) -> float:
    """The median, unless another cut lowers the deviance by more than `price`.

    The best cut of a column of noise looks like an effect, and would pass the later steps.
    """
    order, n = values.argsort(), len(values)
    values, running = values[order], events[order].cumsum()
    n_below = np.flatnonzero(values[1:] > values[:-1]) + 1
    below = running[n_below - 1]
    deviances = _deviance(below, n_below) + _deviance(running[-1] - below, n - n_below)
    charged = deviances + price
    charged[np.minimum(n_below, n - n_below) < _LEAST_SHARE * n] = np.inf
    median = np.abs(n_below - n / 2).argmin()
    charged[median] = deviances[median]
    first_above = n_below[charged.argmin()]
    return _shortest_between(float(values[first_above - 1]), float(values[first_above]))


def _deviance(n_events: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
    others = n_rows - n_events
    return -2 * (xlogy(n_events, n_events / n_rows) + xlogy(others, others / n_rows))


def _shortest_between(low: float, high: float) -> float:
    """A number of few digits from `low` up to, but not including, `high`."""
    for digits in range(1, 17):
        for value in (low / 2 + high / 2, low):
            if low <= (rounded := float(f"{value:.{digits}g}")) < high:
                return rounded
    return low


_MAX_PATTERNS = 5_000_000
# Patterns times distinct rows, which bounds the time of one gradient.
_MAX_WORK = 20_000_000_000


class Cells(NamedTuple):
    """Rows with the same factors, merged: 10,000 subjects with 7 factors make 128 cells."""

    factors: np.ndarray  # cells × factors, of 0 and 1
    n_rows: np.ndarray
    n_events: np.ndarray
    of_row: np.ndarray  # the cell of each row


def merge_rows(factors: np.ndarray, events: np.ndarray) -> Cells:
    firsts, cell_of = distinct_rows(np.packbits(factors, axis=1))
    merged = np.ascontiguousarray(factors[firsts], dtype=np.uint8)
    return Cells(
        merged, np.bincount(cell_of).astype(np.float64), np.bincount(cell_of, events), cell_of
    )


class _Walk(NamedTuple):
    """The state of a depth-first walk over patterns, with an entry for each depth."""

    members: np.ndarray  # the cells that have the pattern so far
    n_members: np.ndarray
    next_factor: np.ndarray
    cursor: np.ndarray  # where the next sums of this order go


class PatternDesign:
    """The patterns that occur. Of those that occur in the same rows, only the first is a column."""

    def __init__(self, factors: np.ndarray, order: int) -> None:
        self._factors = factors
        self._offsets = np.cumsum([0, *_pattern_counts(len(factors), factors.shape[1], order)])
        self._numbers = self._distinct_patterns()
        self.size = len(self._numbers)

    def correlate(self, values: np.ndarray) -> np.ndarray:
        return self._sums(values)[self._numbers]

    def columns(self, positions: np.ndarray) -> np.ndarray:
        columns = np.empty((len(positions), len(self._factors)))
        for column, position in zip(columns, positions, strict=True):
            column[:] = self._factors[:, self.factors_of(position)].all(axis=1)
        return columns

    def factors_of(self, position: int) -> tuple[int, ...]:
        number = self._numbers[position]
        order = int(self._offsets.searchsorted(number, side="right"))
        return _combination(self._factors.shape[1], order, int(number - self._offsets[order - 1]))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        order, n_cells = len(self._offsets) - 1, len(self._factors)
        members = np.empty((order, n_cells), np.int64)
        members[0] = np.arange(n_cells)
        n_members, next_factor = np.full(order, n_cells), np.zeros(order, np.int64)
        walk = _Walk(members, n_members, next_factor, self._offsets[:-1].copy())
        sums = np.zeros(self._offsets[-1])
        _sum_over_patterns(self._factors, values, walk, sums)
        return sums

    def _distinct_patterns(self) -> np.ndarray:
        # Sums of whole numbers are exact, and two such sums tell sets of cells apart.
        shape = (2, len(self._factors))
        probes = np.random.default_rng(0).integers(1, 2**53 // shape[1], shape).astype(np.float64)
        marks = self._sums(probes[0]) + 1j * self._sums(probes[1])
        firsts = np.sort(np.unique(marks, return_index=True)[1])
        return firsts[marks[firsts] != 0]


def _pattern_counts(n_cells: int, n_factors: int, order: int) -> list[int]:
    """The number of patterns of each order from 1, or a refusal."""
    most, counts = min(_MAX_PATTERNS, _MAX_WORK // n_cells), list[int]()
    for size in range(1, min(order, n_factors) + 1):
        counts.append(math.comb(n_factors, size))
        if sum(counts) > most:
            fix = f"Set max_order = {size - 1}, or use" if size > 1 else "Use"
            raise InputError(
                f"{n_factors:,} factors have {sum(counts):,} patterns up to order {size}, and the "
                f"limit for these rows is {most:,}. {fix} fewer columns."
            )
    return counts


@lru_cache(maxsize=4096)
def _combination(n: int, size: int, rank: int) -> tuple[int, ...]:
    chosen, candidate = [], 0
    for later in range(size - 1, 0, -1):
        while rank >= (count := math.comb(n - candidate - 1, later)):
            rank, candidate = rank - count, candidate + 1
        chosen.append(candidate)
        candidate += 1
    return (*chosen, candidate + rank)


@kernel
def _sum_over_patterns(
    factors: np.ndarray, values: np.ndarray, walk: _Walk, sums: np.ndarray
) -> None:
    """Add to each pattern's sum the values of the cells that have it."""
    n_factors, deepest = factors.shape[1], len(walk.cursor) - 1
    depth = 0
    while True:
        # All extensions of the current pattern by one later factor.
        first = walk.next_factor[depth]
        width = n_factors - first
        extensions = sums[walk.cursor[depth] : walk.cursor[depth] + width]
        walk.cursor[depth] += width
        for i in range(walk.n_members[depth]):
            cell = walk.members[depth, i]
            value, later = values[cell], factors[cell, first:]
            for j in range(width):
                extensions[j] += value * later[j]
        # Back up to a pattern with an extension that can itself be extended, and take that.
        while depth == deepest or walk.next_factor[depth] >= n_factors - 1:
            depth -= 1
            if depth < 0:
                return
        factor, count = walk.next_factor[depth], 0
        for i in range(walk.n_members[depth]):
            cell = walk.members[depth, i]
            walk.members[depth + 1, count] = cell
            count += factors[cell, factor]
        walk.next_factor[depth] = walk.next_factor[depth + 1] = factor + 1
        depth += 1
        walk.n_members[depth] = count
