"""The columns of a time to an event: how they are read, and what they must satisfy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import rows
from gpq.service.study._dataset import Column, Dataset, Observed
from gpq.service.study._groups import read_groups
from gpq.service.study._schema import Schema, TargetRules, read_amounts
from gpq.service.tables._names import columns_meant

_FEW_ROWS = 10  # fewer are too few for a steady risk
_FEWEST_CONTINUED = 5  # rows that start where another stops; fewer could by chance
_NEARLY_ALL = 0.95


def _read_target(cells: pd.Series, _schema: Schema, where: str) -> Column:
    return read_amounts(cells, "a time to an event", where)


def check_entries(
    entry: Column, time: Column, file_rows: np.ndarray | pd.Index | None, where: str
) -> None:
    if (late := entry.values > time.values).any():
        raise InputError(
            f"{where}: the `entry` {entry.name!r} is after the end of follow-up, {time.name!r}, in "
            f"{rows(np.unique(np.asarray(file_rows)[late]).tolist())}. Both count from the same "
            "zero, in the same unit. Correct those cells, or set `entry = false`."
        )


def _review(dataset: Dataset, where: str) -> list[str]:
    event, times = dataset.roles["event"], dataset.target.values
    marked = f"{event.name!r} = {event.levels[-1]!r}"
    if entry := dataset.roles.get("entry"):
        check_entries(entry, dataset.target, dataset.file_rows, where)
    if not event.values.any():
        raise InputError(f"{where}: no row has an event, {marked}. Check `event` and `positive`.")
    notes = [
        f"the event is {marked}, in {event.values.sum():,.0f} of {len(dataset):,} rows; "
        "`positive` names another"
    ]
    if n_zero := np.count_nonzero(times == 0):
        notes.append(f"the time is 0 in {n_zero:,} of the rows, which count as the earliest")
    if dataset.horizon is not None:
        notes += _review_horizon(dataset, dataset.horizon, where)
    return notes


def _review_horizon(dataset: Dataset, horizon: float, where: str) -> Iterator[str]:
    seen, name = dataset.observed, dataset.target.name
    times, event_times = seen.values, seen.values[seen.events == 1]
    if not event_times.min() <= horizon <= times.max():
        raise InputError(
            f"{where}: the data say nothing about a `horizon` of {horizon:g}: the first event is "
            f"at {event_times.min():g} and follow-up ends at {times.max():g}. Choose a time "
            f"between them, in the unit of {name!r}."
        )
    entries = np.full(len(times), -1.0) if seen.entries is None else np.sort(seen.entries)
    moments = np.r_[np.unique(event_times[event_times <= horizon]), horizon]
    at_risk = np.asarray(entries.searchsorted(moments) - np.sort(times).searchsorted(moments))
    if at_risk[-1] < _FEW_ROWS:
        yield (
            f"follow-up reaches the `horizon` in only {at_risk[-1]} of the rows, so risks are "
            "unsteady and some splits have no Brier score; an earlier one is safer"
        )
    elif at_risk.min() < _FEW_ROWS:
        yield (
            f"at the event at {moments[at_risk.argmin()]:g}, only {at_risk.min()} of the rows had "
            "entered and were at risk, so all risks are unsteady; start follow-up later"
        )
    if entries[0] > 0:
        yield (
            f"no row enters before {entries[0]:g}, so a risk by the `horizon` is that of someone "
            "who is free of the event until then"
        )


FOLLOW_UP = TargetRules(
    read=_read_target,
    review=_review,
    keys=("event", "positive", "censored", "other_time", "entry", "origin", "horizon"),
)


def successive_rows(
    subjects: np.ndarray, entries: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of each row that has a next one of its subject, and of that one."""
    order = np.lexsort((times, entries, subjects))
    order = order[((subjects >= 0) & (entries < times))[order]]
    is_same = np.diff(subjects[order]) == 0
    return order[:-1][is_same], order[1:][is_same]


def read_subjects(
    table: pd.DataFrame, name: str | None, seen: Observed, where: str
) -> np.ndarray | None:
    """A number for the subject of each of the table's rows. None if each has one row.

    `name` is the subjects' column, if one is known. `seen` is what happened in these rows.
    """
    if (entries := seen.entries) is None:
        return None
    subjects = np.arange(len(table))
    if name and (spelt := columns_meant([name], table.columns)):
        subjects = read_groups(table, spelt[0], where)[0]
    earlier, later = successive_rows(subjects, entries, seen.values)
    if not len(later):
        if _continue_each_other(entries, seen.values):
            column = f"the column {name!r}" if name else "a column of subjects, named under `id`"
            raise InputError(
                f"{where}: rows start where others stop, so a subject seems to have several, but "
                f"no column says whose they are. They could fall on both sides of a split. Add "
                f"{column}. If each row is another subject, set `group = false`."
            )
        return None
    if (overlap := entries[later] < seen.values[earlier]).any():
        pair = [earlier[overlap][0], later[overlap][0]]
        spans = " and ".join(f"{entries[at]:g} to {seen.values[at]:g}" for at in pair)
        raise InputError(
            f"{where}: {rows(table.index[pair])} are of one subject in {name!r}, and overlap: "
            f"{spans}. Correct them, so that each starts no sooner than the last stops. If "
            f"{name!r} marks a family or a centre, make it the `group` and set `id = false`."
        )
    _check_events_vary(np.asarray(seen.events), earlier, later, table.index, where)
    return np.unique(subjects, return_inverse=True)[1].astype(float)


def _continue_each_other(entries: np.ndarray, times: np.ndarray) -> bool:
    """Whether the late rows start where others stop, more often than ties would explain."""
    is_late = (entries > np.nanmin(entries, initial=np.inf)) & (entries < times)
    if is_late.sum() < _FEWEST_CONTINUED:
        return False
    stops = pd.Series(times).value_counts()

    def share_matched(starts: np.ndarray) -> float:
        counts = pd.Series(starts).value_counts()
        return np.minimum(counts, stops.reindex(counts.index, fill_value=0)).sum() / len(starts)

    if np.count_nonzero(is_late[1:] & (entries[1:] == times[:-1])) > is_late.sum() / 2:
        return True
    step = np.diff(np.unique(np.r_[entries[is_late], times[is_late]])).min()
    by_chance = share_matched(entries[is_late] + step)
    return share_matched(entries[is_late]) >= _NEARLY_ALL and by_chance < 0.75


def _check_events_vary(
    events: np.ndarray, earlier: np.ndarray, later: np.ndarray, index: pd.Index, where: str
) -> None:
    """A subject's final status, copied to all its rows, would count as an event in each."""
    n_events = events[earlier] + events[later]
    counts = [np.count_nonzero(n_events == n) for n in range(3)]
    if not counts[1] and min(counts[0], counts[2]) >= _FEWEST_CONTINUED:
        pair = [earlier[n_events == 2][0], later[n_events == 2][0]]
        raise InputError(
            f"{where}: the `event` is the same in all rows of each subject, as in "
            f"{rows(index[pair])}, so it would count once for each row. Mark it only in the row "
            "at whose end it happened, or set `event` to a column that does."
        )


def with_subjects(
    dataset: Dataset, table: pd.DataFrame, name: str | None, where: str
) -> tuple[Dataset, list[str]]:
    """With the role "subject" if some subject has several rows, and notes."""
    if "entry" not in dataset.roles:
        return dataset, []
    file_rows, once = np.unique(np.asarray(dataset.file_rows), return_index=True)
    seen = dataset.observed.take(once)
    if (subjects := read_subjects(table.loc[file_rows], name, seen, where)) is None:
        return dataset, []
    if len(once) < len(dataset):
        raise InputError(
            f"{where}: a subject in {name!r} has several rows, so `frequency` cannot say how many "
            "subjects a row stands for. Give each subject its own rows."
        )
    if dataset.groups is not None:
        earlier, later = successive_rows(subjects, np.asarray(seen.entries), seen.values)
        if (moved := dataset.groups[earlier, 0] != dataset.groups[later, 0]).any():
            pair = file_rows[[earlier[moved][0], later[moved][0]]].tolist()
            raise InputError(
                f"{where}: {rows(pair)} are of one subject in {name!r} but differ in their "
                "`group`, so they could fall on both sides of a split. Give each subject one group."
            )
    notes = []
    if n_again := np.count_nonzero(np.bincount(subjects.astype(np.intp), seen.events) > 1):
        if dataset.horizon:
            raise InputError(
                f"{where}: {n_again:,} of the subjects in {name!r} have the event more than once, "
                "and a rate of repeated events gives no risk by a `horizon`. Remove that key, or "
                "keep only each subject's rows up to its first event."
            )
        notes.append(
            f"{where}: {n_again:,} of the subjects have the event more than once, and each time "
            "counts; for the first alone, keep the rows up to it."
        )
    roles = {**dataset.roles, "subject": Column(str(name), "number", subjects)}
    return replace(dataset, roles=roles), notes
