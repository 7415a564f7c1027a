"""What the columns of a time course mean: its clock, its trajectories and its inputs."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows
from gpq.service.grid._specification import DatasetEntry
from gpq.service.study._columns import Profile, holds_codes, unusable, words_of
from gpq.service.study._groups import identifies, may_be_an_id, read_groups
from gpq.service.study._leaks import error_bars
from gpq.service.study._study import Study, begin_study
from gpq.service.tables._cells import read_labels, read_numbers
from gpq.service.tables._dates import read_seconds
from gpq.service.tables._names import columns_meant

_NUMBERED = r"( ?(id|no|nr|num|number|name|label|index))?"
_CLOCK = re.compile(r"t|time( \w+)?|(second|minute|hour|day|week|month|year)s?|zeit")
_DATES = re.compile(r"(\w+ )?(date|datum|(date ?)?time|(time ?)?stamp|elapsed)")
SECONDS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_FEWEST_UNITS = 5  # that the longest trajectory lasts
_TRAJECTORY = re.compile(
    r"(trajectory|traj|run|experiment|exp|series|batch|trial|culture|well|flask|reactor|course"
    rf"|track|curve|group|seed|plot|site){_NUMBERED}"
)
_REPLICATE = re.compile(rf"(\w+ )?(rep|repl|replicate|replica|repeat|repetition){_NUMBERED}")
_OVERLAP = 1.2  # the labels' spans of time together, over the whole span
_COPY = 0.9999  # a correlation; a copy in other units may be rounded
_EXACT = 1e-12  # a share of the variance; a few smooth courses add up to nearly any other
_FEWEST_COMPARED = 3  # rows for each column
_MOST_EXAMINED = 50  # trajectories


def study_courses(
    table: pd.DataFrame, entry: DatasetEntry, where: str, asked: Collection[str]
) -> Study[DatasetEntry]:
    """Settles `time`, `group` and `drop`. The study's predictors are the inputs."""
    clock = entry.time or _named_clock(table, entry, where)
    study = begin_study(table, entry.model_copy(update={"time": clock}), where, asked)
    if not entry.time:
        study.settle(f"{clock!r} is taken for the clock; `time` names another column")
    t, _ = read_clock(study.table, study.table[study.schema.time], where)
    _settle_group(study, t)
    _settle_inputs(study, t, groups_of(study.table, study.schema.group or None, where))
    return study


def _named_clock(table: pd.DataFrame, entry: DatasetEntry, where: str) -> str:
    names = [name for name in table if name]
    others = [name for name in names if name not in columns_meant([*entry.assigned], names)]
    phrases = {name: " ".join(words_of(name)) for name in others}
    named = [name for name in others if _CLOCK.fullmatch(phrases[name])]
    named = named or [name for name in others if _DATES.fullmatch(phrases[name])]
    if len(named) != 1:
        raise InputError(
            f"{where}: set `time` to the column of times. Beside the states under `target`, the "
            f"table has {listing(others) or 'none'}."
        )
    return named[0]


def read_clock(table: pd.DataFrame, cells: pd.Series, where: str) -> tuple[np.ndarray, bool]:
    """The times, and whether they are seconds, as those of dates and of h:mm:ss are."""
    if (seconds := read_seconds(cells, (other for _, other in table.items()), where)) is not None:
        return seconds, True
    fix = "Give a number, a date such as 2020-12-31 14:05, or h:mm:ss with all three parts."
    return read_numbers(cells, where, fix), False


def elapsed(
    seconds: np.ndarray, groups: np.ndarray, cells: pd.Series, where: str, unit: str | None = None
) -> tuple[np.ndarray, str]:
    """The time since each trajectory's first, and its unit."""
    times = pd.Series(seconds, cells.index).groupby(groups)
    steps = times.diff()
    # Rows may come in any order, but in rows that mostly advance, this is a new day.
    is_new_day = (steps < 0) & (seconds < times.transform("first"))
    is_new_day &= times.transform("max") < SECONDS["day"]
    if is_new_day.any() and 4 * (steps < 0).sum() < (steps > 0).sum():
        raise InputError(
            f"{where}: {cells.name!r} seems to pass midnight in "
            f"{rows(cells.index[is_new_day][:1])}. Put the dates in the same column, or else sort "
            "the rows."
        )
    since = (seconds - times.transform("min")).round(6)
    unit = unit or next((u for u in SECONDS if since.max() >= _FEWEST_UNITS * SECONDS[u]), "second")
    return since.to_numpy() / SECONDS[unit], unit


def per(clock: str) -> str:
    is_unit = clock.lower() in (*SECONDS, "week", "month", "year")
    return f"per {'' if is_unit else 'unit of '}{clock}"


def groups_of(table: pd.DataFrame, group: str | None, where: str) -> np.ndarray:
    if not group:
        return np.zeros(len(table), np.intp)
    groups, written = read_groups(table, group, where)[0], read_labels(table[group])[0]
    # It joins the groups that an unlabelled row could be of, which would mix their measurements.
    if (pd.Series(written).groupby(groups).nunique() > 1).any():
        raise InputError(
            f"{where}: {group!r} is empty in {rows(table.index[np.isnan(written)])}. Give each row "
            "its trajectory."
        )
    return groups


def _settle_group(study: Study[DatasetEntry], t: np.ndarray) -> None:
    schema, where = study.schema, study.where
    if schema.group is False:
        return
    others = [c for name, c in study.columns.items() if name not in schema.assigned - {schema.id}]
    if schema.group is None and (named := named_trajectories(others, t)):
        study.settle(
            f"{named.name!r} marks {len(named.counts):,} trajectories; `group` names another "
            "column, or false for a single trajectory",
            group=named.name,
            drop=[name for name in schema.drop if name != named.name],
        )
    group = study.schema.group or None
    unused = schema.left_out(study.columns) if group else schema.drop
    others = [column for column in others if column.name not in (group, *unused)]
    if not (found := separating(others, t, groups_of(study.table, group, where))):
        return
    if group:
        raise InputError(
            f"{where}: within a value of {group!r}, {found.name!r} marks several courses over the "
            "same times. If they are separate trajectories, give `group` a column with one value "
            f"for each. If they are replicates, `drop` {found.name!r}."
        )
    raise InputError(
        f"{where}: {found.name!r} marks several courses over the same times. If they are separate "
        "trajectories, set `group` to it, and list it under `keep` too if the rates depend on its "
        "value. If they are replicates of one trajectory, set `group` to false."
    )


def named_trajectories(columns: Sequence[Profile], t: np.ndarray) -> Profile | None:
    """The finest of the columns that are named as labels, and have several times for each."""
    named = [
        column
        for column in columns
        if _is_label(column, t) and len(column.counts) > 1
        if pd.Series(t).groupby(column.codes).nunique().median() > 1
    ]
    return max(named, key=lambda column: len(column.counts), default=None)


def _is_label(column: Profile, t: np.ndarray) -> bool:
    """Replicates that were run one after the other, as their dates show, each have a start."""
    if not _REPLICATE.fullmatch(column.phrase):
        return may_be_an_id(column.name) or bool(_TRAJECTORY.fullmatch(column.phrase))
    spans = pd.Series(t).groupby(column.codes).agg(["min", "max"]).sort_values("min")
    return bool((spans["min"].to_numpy()[1:] > spans["max"].to_numpy()[:-1]).all())


def separating(columns: Sequence[Profile], t: np.ndarray, groups: np.ndarray) -> Profile | None:
    """The finest column that tells courses apart within a group, unless it names replicates."""
    found = [c for c in columns if not _REPLICATE.fullmatch(c.phrase) and _separates(c, t, groups)]
    return max(found, key=lambda column: len(column.counts), default=None)


def _separates(column: Profile, t: np.ndarray, groups: np.ndarray) -> bool:
    """An input that goes on and off overlaps in time too, but has one value at a time."""
    if column.has_at_most(1) or not column.has_at_most(len(t) // 2):
        return False
    frame = pd.DataFrame({"t": t, "label": column.codes})[~column.gaps & ~np.isnan(t)]
    for _, own in list(frame.groupby(groups[frame.index]))[:_MOST_EXAMINED]:
        times = own.groupby("label").t
        if (times.max() - times.min()).sum() <= _OVERLAP * np.ptp(own.t):
            continue
        side_by_side = own.groupby("t").label.transform("nunique") > max(times.ngroups / 2, 1)
        is_stacked = np.count_nonzero(np.diff(own.label)) < times.ngroups
        if is_stacked or side_by_side[own.t.idxmin()] or side_by_side.mean() > 0.5:
            return True
    return False


def inputs_of(study: Study[DatasetEntry]) -> list[Profile]:
    """The group is among them if the user keeps it, as a dose that also names its trajectory."""
    schema, group = study.schema, study.schema.group
    kept = group and group in (*schema.keep, *(schema.predictors or ()))
    return study.predictors + ([study.columns[str(group)]] if kept else [])


def _settle_inputs(study: Study[DatasetEntry], t: np.ndarray, groups: np.ndarray) -> None:
    schema = study.schema
    states = [study.columns[name] for name in schema.targets or [str(schema.target)]]
    candidates = [column for column in study.predictors if column.name not in study.listed]
    bars = {
        bar: f"the error bar of {measured.name!r}"
        for state in states
        for bar, measured in error_bars(study.predictors, state).items()
    }
    for column in candidates:
        reason = bars.get(column) or _why_no_input(column, t, groups)
        if reason := reason or _repeats_states(column, states, groups):
            study.left_out[column.name] = reason
            study.settle(f"left out {column.name!r} ({reason}); `keep` overrules this")
    if schema.predictors is None:
        study.settle(drop=[*schema.drop, *study.left_out])
    if codes := [c.name for c in candidates if c in study.predictors and holds_codes(c)]:
        study.settle(
            f"the numbers in {listing(codes)} are taken for categories; `keep` overrules this",
            one_hot=[*schema.one_hot, *codes],
        )
    if inputs := [column.name for column in inputs_of(study)]:
        study.settle(
            f"the rates may depend on {listing(inputs)}, taken as known at all times; `drop` "
            "leaves a column out, and `target` makes it a state"
        )


def _why_no_input(column: Profile, t: np.ndarray, groups: np.ndarray) -> str | None:
    if column.has_at_most(1):
        return "empty" if column.gaps.all() else "constant"
    if _REPLICATE.fullmatch(column.phrase) or _separates(column, t, groups):
        return "a label of replicates"
    if reason := identifies(column):
        return reason
    if column.numbers is not None:
        return "an id" if _TRAJECTORY.fullmatch(column.phrase) else _counts_time(column, t, groups)
    known = ~column.gaps
    n_pairs = len(np.unique(np.c_[groups, column.codes][known], axis=0))
    if n_pairs == len(column.counts) == len(np.unique(groups)):
        return "it only names the trajectories"
    return unusable(column, column)


def _repeats_states(column: Profile, states: Sequence[Profile], groups: np.ndarray) -> str | None:
    """Such an input would hand the simulation the values that it is scored on."""
    known = {state.name: state.numbers for state in states if state.numbers is not None}
    if (x := column.numbers) is None or not known:
        return None
    with np.errstate(all="ignore"):
        for name, y in known.items():
            pairs = (x, y), (x, np.log(y)), (np.log(x), y)
            if any(_unexplained(np.c_[pair], groups) < 1 - _COPY**2 for pair in pairs):
                return f"a copy of the state {name!r}"
        if _unexplained(np.column_stack([x, *known.values()]), groups) < _EXACT:
            return "a sum of the states"
    return None


def _unexplained(table: np.ndarray, groups: np.ndarray) -> float:
    """The share of the first column's variance within trajectories that the others leave."""
    frame = pd.DataFrame(table)[np.isfinite(table).all(axis=1)]
    within = (frame - frame.groupby(groups[frame.index]).transform("first")).to_numpy()
    if np.count_nonzero(within[:, 0]) < _FEWEST_COMPARED * table.shape[1]:
        return 1.0
    x, others = within[:, 0], within[:, 1:]
    return float(np.var(x - others @ np.linalg.lstsq(others, x)[0]) / np.var(x))


def _counts_time(column: Profile, t: np.ndarray, groups: np.ndarray) -> str | None:
    frame = pd.DataFrame({"t": t, "x": column.numbers, "group": groups}).dropna()
    if column.is_whole and len(column.counts) == len(t) == np.ptp(frame.x) + 1 > len(set(groups)):
        return "a row number"
    by_time = frame.groupby(["group", "t"]).x.mean()
    if len(by_time) < 3 * frame.group.nunique():
        return None
    if column.is_whole and (by_time.groupby("group").diff().dropna() == 1).all():
        return "it counts the times"
    within = frame[["t", "x"]] - frame.groupby("group")[["t", "x"]].transform("mean")
    return "a copy of the clock" if abs(within.corr().t.x) > _COPY else None
