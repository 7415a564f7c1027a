"""A candidate's error after linear scaling, in one pass that stops once it has lost."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._scores import ROUNDING_NOISE, standardise
from gpq.engine.kernels._compilation import Index, step
from gpq.engine.kernels._machine import (
    Machine,
    aligned_zeros,
    execute_doubles,
    execute_singles,
    padded_length,
)
from gpq.engine.kernels._simd import LANES, filled_like, load, multiply_add, total

# Of some rows: one over their number, and the target's mean and squared deviation.
_ROWS = np.dtype([("per_row", "f8"), ("mean", "f8"), ("deviation", "f8")])
# `share` is that of the block in the rows that are left, where it is a random sample; else 0.
_BLOCK = np.dtype([("stop", "i8"), ("so_far", _ROWS), ("own", _ROWS), ("share", "f8")])
_SMALLEST_BLOCK = 64
LARGEST_BLOCK = 512  # a candidate's columns then stay in the first-level cache
_MAX_PLANE_CELLS, _MAX_PLANE_COLUMNS = 2_000_000, 100
_UNDERFLOW = 1e-280
_ROUNDING_MARGIN = 1e-9
# Under these, float32 has rounded or flushed too much of an output's spread away.
_SINGLE_NOISE, _SINGLE_UNDERFLOW = 1e-3, 1e-26
_CANCELLATION = 1e-3  # a variance below this share of the sum of squares has lost too many digits
_EVIDENCE = 1e6  # the sequential test wrongly stops at most one candidate in so many
_STAKE = 0.95  # under 1, so that a block without error does not end the test
_TESTED_BLOCKS = 64  # evidence grows by the block, so this many stay small


_Sums = tuple[float, float, float]  # of f, f² and f·z, for an output f


class Target(NamedTuple):
    z: np.ndarray  # standardised and divided by √n, so that an error is 1 − R²; padded with 0
    singles: np.ndarray  # z in float32
    blocks: np.ndarray


def telling_rows_first(X: np.ndarray, z: np.ndarray) -> np.ndarray:
    """An order of rows in which a loser's error grows quickly; it changes nothing but speed.

    Poor candidates miss the extreme targets, and fair ones the rows that a plane misses.
    """
    if X.size > _MAX_PLANE_CELLS or X.shape[1] > _MAX_PLANE_COLUMNS:
        # A few grades sort in linear time, and leave the rows in runs that copy quickly.
        return np.argsort(-np.minimum(3 * np.abs(z), 9).astype(np.int8), kind="stable")
    columns = np.column_stack([standardise(column).values for column in X.T])
    missed = z - columns @ np.linalg.lstsq(columns, z, rcond=1e-6)[0]
    # Single precision hides the last bits, which vary with the number of BLAS threads.
    return np.argsort(-(missed**2 + 0.1 * z**2).astype(np.float32), kind="stable")


def build_target(
    z: np.ndarray, first_block: int = _SMALLEST_BLOCK, *, is_shuffled: bool = False
) -> Target:
    """From a standardised target, in the machine's order of rows, which may be a random one."""
    padded = aligned_zeros(padded_length(len(z)))
    padded[: len(z)] = z / math.sqrt(len(z))
    stops = _block_stops(len(padded), first_block, _TESTED_BLOCKS if is_shuffled else 2)
    counts = np.minimum(stops, len(z))
    sums, squares = np.cumsum(padded)[counts - 1], np.cumsum(padded**2)[counts - 1]
    blocks = np.zeros(len(stops), _BLOCK)
    blocks["stop"] = stops
    so_far = np.array([counts, sums, squares])
    own = np.diff(so_far, prepend=0)
    for rows, (n, s, ss) in (blocks["so_far"], so_far), (blocks["own"], own):
        rows["per_row"], rows["mean"], rows["deviation"] = 1 / n, s / n, ss - s**2 / n
    if is_shuffled:
        blocks["share"][:-1] = (own[0] / (len(z) - counts + own[0]))[:-1]
    singles = aligned_zeros(len(padded), np.float32)
    singles[:] = padded
    return Target(padded, singles, blocks)


def _block_stops(n_rows: int, first_block: int, per_growth: int) -> np.ndarray:
    """Where blocks end. They start small, since most candidates lose early."""
    stops = [0]
    while stops[-1] < n_rows:
        length = min(max(padded_length(stops[-1] // per_growth), first_block), LARGEST_BLOCK)
        stops.append(n_rows if stops[-1] + 1.5 * length > n_rows else stops[-1] + length)
    return np.array(stops[1:])


@step
def _moments(rows: Any, sums: _Sums) -> tuple[float, float]:
    """The output's variance and its covariance with the target, as sums over the rows."""
    sum_f, sum_ff, sum_fz = sums
    return sum_ff - sum_f * sum_f * rows["per_row"], sum_fz - sum_f * rows["mean"]


@step
def _least_error(rows: Any, sums: _Sums) -> float:
    """That of the best line through the rows, or 0 where rounding would spoil it."""
    variance, covariance = _moments(rows, sums)
    is_sound = variance > _CANCELLATION * sums[1] + _SINGLE_UNDERFLOW
    return rows["deviation"] - covariance * covariance / variance if is_sound else 0.0


def _scorer(execute: Any, is_single: bool) -> Any:
    noise, underflow = (
        (_SINGLE_NOISE, _SINGLE_UNDERFLOW) if is_single else (ROUNDING_NOISE, _UNDERFLOW)
    )

    def score(
        machine: Machine,
        arrays: tuple[np.ndarray, np.ndarray],
        size: int,
        output: Any,
        blocks: np.ndarray,
        limit: float,
    ) -> tuple[float, float]:
        (memory, z), address, rows = arrays, output["address"], output["rows"]
        scale = 1 / max(-output["low"], output["high"], _UNDERFLOW)
        limit = min(limit, 1.0) + _ROUNDING_MARGIN  # no error is larger, and ∞·0 is NaN
        first = covariance = variance = 0.0
        sums, seen = (0.0, 0.0, 0.0), blocks[0]["so_far"]
        start, is_flat, evidence = 0, True, 1.0
        for block in blocks:
            stop = block["stop"]
            execute(machine, memory, size, start, stop)
            # Shifting by row 0 spares far-offset outputs from cancellation, and zeroes the padding.
            if not start:
                first = memory[np.uint64(address)]
                if is_single and first:  # intervals are too loose for float32's range
                    scale = 1 / abs(first)
            fs = ffs = fzs = filled_like(memory, 0.0)
            at = address + (start & rows)
            while start < stop:
                x = load(memory, at)
                f = multiply_add(x, scale, -first * scale) if is_single else (x - first) * scale
                fs = fs + f
                ffs = multiply_add(f, f, ffs)
                fzs = multiply_add(f, load(z, start), fzs)
                start, at = start + LANES, at + (LANES & rows)
            own = total(fs), total(ffs), total(fzs)
            if block["share"]:
                allowed = block["share"] * (limit - _least_error(seen, sums))
                evidence *= 1 + _STAKE * (_least_error(block["own"], own) / allowed - 1)
            sums, seen = (sums[0] + own[0], sums[1] + own[1], sums[2] + own[2]), block["so_far"]
            variance, covariance = _moments(seen, sums)
            is_flat = variance * seen["per_row"] <= (noise * first * scale) ** 2 + underflow
            if not (seen["deviation"] - limit) * variance <= covariance * covariance + underflow:
                return (
                    (math.inf, _least_error(seen, sums)) if variance < math.inf else (math.nan, 0.0)
                )
            if is_single and is_flat and seen["deviation"] > limit:
                return math.inf, 0.0
            if evidence > _EVIDENCE:
                return math.inf, limit
        if is_flat:
            return 1.0, 0.0
        return max(1 - covariance * covariance / variance, 0.0), _least_error(seen, sums)

    return step(score)


_in_doubles = _scorer(execute_doubles, is_single=False)
_in_singles = _scorer(execute_singles, is_single=True)


@step
def scaled_error(
    machine: Machine, n_instructions: int, output: Any, target: Target, limit: float
) -> tuple[float, float]:
    """min over a, b of Σ(z − a − b·output)², or infinity once that is sure to exceed `limit`.

    The best line through some rows leaves no more error on them than the best line through all
    rows does, so stopping is exact. The second result is that lower bound, or 0 where rounding
    spoils it. The outputs are complete only if the error is finite.

    Shuffled rows allow a sequential test too. If the whole error is within the limit, a block's
    error is on average at most its share of what the limit leaves. A product of such ratios is a
    non-negative supermartingale, so by Ville's inequality it reaches E with a chance under 1/E.
    """
    arrays = machine.memory, target.z
    return _in_doubles(machine, arrays, n_instructions, output, target.blocks, limit)


@step
def screened_error(
    machine: Machine, n_instructions: int, output: Any, target: Target, limit: float
) -> tuple[float, float]:
    """The same in float32, to about 1e-6; or NaN if float32 cannot hold the output."""
    arrays = machine.singles, target.singles
    return _in_singles(machine, arrays, n_instructions, output, target.blocks, limit)


@step
def note_record(errors: np.ndarray, size: Index, error: float) -> None:
    """`errors` holds, for each size, the least error at that size or below."""
    for larger in range(size, len(errors)):
        errors[larger] = min(errors[larger], error)


def archived_sizes(errors: np.ndarray) -> np.ndarray:
    """The sizes whose records still stand."""
    return np.flatnonzero(np.diff(errors) < 0) + 1
