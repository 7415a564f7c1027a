"""Columns that follow from when follow-up ended."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpq.service.study._columns import Profile, ranked
from gpq.service.study._endpoints import happened

if TYPE_CHECKING:
    from gpq.service.study._study import Study

_STSET = ("_st", "_d", "_t", "_t0", "_origin", "_insmpl")
_NAMED_AS_NUMBER = re.compile(r"\b(enum|episode|interval|spell|seq\w*|order|num(ber)?|n[or])\b")
_MOSTLY = 0.9  # of the rows; the rest are slips
_SAMPLED_ROWS, _FEWEST_ROWS, _FEWEST_VALUES = 1000, 20, 6
_DAYS = np.array([1 / 1440, 1 / 24, 1, 7, 365.25 / 12, 365.25])
_UNIT_RATIOS = np.unique(_DAYS[:, None] / _DAYS)[:, None]
_CALENDAR = 0.02  # the error of taking 30 days for a month
_BY_ROUNDING = 0.4  # of the rows may lose by it, if follow-up is short
_STANDARD_ERRORS = 4  # of a correlation
_DIRECTIONS, _NEIGHBOURS, _NEAR = 12, 4, 0.6  # unrelated columns lie about 1.4 apart


def time_leaks(study: "Study") -> Iterator[tuple[str, str]]:
    """Each such column, with the reason."""
    target, event, columns = study.target, study.event, study.undecided
    if event is None or (times := target.numbers) is None:
        return
    if target.name == "_t":
        yield from ((c.name, "written by Stata's stset") for c in columns if c.name in _STSET)
    entries = study.columns[study.schema.entry].numbers if study.schema.entry else None
    others = [c for c in study.columns.values() if c is not target and c.numbers is not None]
    for span in [times] if entries is None else [times, times - entries]:
        for start, end in _spanning(others, span, entries):
            if end in columns:
                yield end.name, f"it is {start.name!r} plus the time of follow-up"
    if entries is None:
        return
    derived = [(times - entries, "the length of each row's follow-up")]
    numbers = []
    if study.subject:
        is_event = happened(event, str(study.schema.positive)).numbers
        rows = pd.DataFrame({"time": times, "event": is_event})
        subjects = rows.groupby(study.columns[study.subject].codes)
        totals = [subjects.time.transform("max"), subjects.time.transform("size")]
        totals += [subjects.event.transform(how) for how in ("sum", "max")]
        derived += [(total.to_numpy(), "known only when follow-up has ended") for total in totals]
        numbers = [subjects.time.rank(method="first").to_numpy() - first for first in (0, 1)]
    # With two rows at most, a treatment that starts in the second would look the same.
    has_more = bool(numbers) and np.nanmax(numbers[0]) > 2
    for column in columns:
        yield from ((column.name, why) for values, why in derived if _equals(column, values))
        may_number = has_more or _NAMED_AS_NUMBER.search(column.phrase)
        if may_number and any(_equals(column, number) for number in numbers):
            yield column.name, "it numbers each subject's rows"


def _equals(column: Profile, values: np.ndarray) -> bool:
    """In most rows, also of those that lack the commonest value, which any rare flag has."""
    if column.numbers is None or column.gaps.all():
        return False
    is_same = np.isclose(column.numbers, values)
    if is_same[~column.gaps].mean() < _MOSTLY:
        return False
    is_rarer = ~column.gaps & (column.codes != column.counts.argmax())
    return bool(is_rarer.any() and is_same[is_rarer].mean() >= _MOSTLY)


def _spanning(
    columns: Sequence[Profile], times: np.ndarray, entries: np.ndarray | None
) -> Iterator[tuple[Profile, Profile]]:
    """The pairs whose difference is the time, as two ages' may be."""
    rows = np.flatnonzero(~np.isnan(times))
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    columns = [c for c in columns if not (c.has_at_most(2) or c.gaps[rows].all())]
    if len(columns) < 2 or len(rows) < _FEWEST_ROWS:
        return
    table, times = np.array([np.asarray(c.numbers)[rows] for c in columns]), times[rows]
    for a, b in _alike_given(table, times):
        known = ~np.isnan(gain := table[b] - table[a])
        if columns[b].has_at_most(_FEWEST_VALUES - 1) or known.sum() < _FEWEST_ROWS:
            continue
        gain, time = gain[known], times[known]
        if (gain < 0).mean() > _BY_ROUNDING:
            continue
        # An age that is updated at the start of each row is known in time.
        by_entry = 0 if entries is None else _agreement(gain, entries[rows][known])
        if _agreement(gain, time) > max(_STANDARD_ERRORS / np.sqrt(len(time)), by_entry):
            rounding = max(_step(table[a, known]), _step(table[b, known]))
            allowed = rounding + _UNIT_RATIOS * (_step(time) + _CALENDAR * time)
            if (abs(gain - _UNIT_RATIOS * time) <= allowed).mean(axis=1).max() >= _MOSTLY:
                yield columns[a], columns[b]


def _alike_given(table: np.ndarray, times: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of its series that are close once the time is taken out, without trying every pair."""
    from scipy.spatial import KDTree

    # Ranks would undo the sum, so slips and gaps are only pulled in.
    medians = np.nanmedian(table, axis=1, keepdims=True) if np.isnan(table).any() else 0
    table = np.where(np.isnan(table), medians, table)
    low, high = np.quantile(table, [0.05, 0.95], axis=1, keepdims=True)
    table = table.clip(2 * low - high, 2 * high - low)
    basis = np.linalg.qr(np.c_[np.ones(len(times)), times])[0]
    directions = np.random.default_rng(0).normal(size=(len(times), _DIRECTIONS))
    points = table @ (directions - basis @ (basis.T @ directions))
    points /= np.linalg.norm(points, axis=1, keepdims=True) + np.finfo(float).tiny
    near = KDTree(points).query(points, _NEIGHBOURS, eps=1, distance_upper_bound=2 * _NEAR)
    pairs = {(a, int(near[1][a, k])) for a, k in np.argwhere(near[0] <= _NEAR).tolist()}
    return sorted({pair for a, b in pairs if a != b for pair in ((a, b), (b, a))})


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    if not (np.ptp(first) > 0 and np.ptp(second) > 0):
        return 0.0
    return float(np.corrcoef(ranked(first), ranked(second))[0, 1])


def _step(values: np.ndarray) -> float:
    """To which they are rounded."""
    return next((10.0**-n for n in range(4) if abs(values - values.round(n)).max() < 1e-5), 0.0)
