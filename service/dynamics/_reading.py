"""A table of time courses → a `Dataset`, whose target is the clock and whose roles are states."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine.dynamics._courses import MOST_STATES, MOST_TIMES
from gpq.service._records import Source
from gpq.service._text import counted, listing, rows
from gpq.service.dynamics._columns import (
    elapsed,
    groups_of,
    inputs_of,
    named_trajectories,
    read_clock,
    separating,
    study_courses,
)
from gpq.service.dynamics._system import measured, scorable, states_of
from gpq.service.grid._loading import Loaded, as_runs, column_content, explained, loaded_from
from gpq.service.grid._specification import DatasetEntry
from gpq.service.study._building import read_features
from gpq.service.study._columns import Profile, check_row_of_units
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Feature
from gpq.service.study._new_rows import joined, read_like
from gpq.service.study._recoding import as_coded_in_training
from gpq.service.study._schema import without_codes
from gpq.service.study._study import purpose_of
from gpq.service.tables._cells import Spelling, read_numbers
from gpq.service.tables._names import columns_meant, find_cells, loose
from gpq.service.tables._reader import Purpose, Reading, read_table

_KEYS = {"name", "path", "test", "task", "target", "targets", "time", "group", "id"}
_KEYS |= {"predictors", "keep", "drop", "one_hot", "ordinal", *Reading.model_fields}
_INSTEAD = {"missing": " A gap in a state is an unmeasured value, and needs no filling."}


def load_courses(entry: DatasetEntry, folder: Path, asked: Collection[str]) -> Loaded:
    for key in filter(entry.sets, sorted(entry.model_fields_set - _KEYS)):
        raise InputError(
            f'`{key}` does not go with task = "dynamics". Remove it.{_INSTEAD.get(key, "")}'
        )
    if len(entry.targets) > MOST_STATES:
        raise InputError(
            f"`target` lists {len(entry.targets)} states, and the limit is {MOST_STATES}. Leave "
            "some out of it, and they count as known inputs."
        )
    where = str(path := folder / str(entry.path))
    study = study_courses(read_table(path, entry, purpose=purpose_of(entry)), entry, where, asked)
    table, schema, inputs = study.table, study.schema, [c.name for c in inputs_of(study)]
    fix = "A state is an amount. Correct the cell, or empty it if nothing was measured."
    with explained(study.decisions):
        states = [
            Column(name, "number", read_numbers(table[name], where, fix))
            for name in schema.targets or [str(schema.target)]
        ]
        coding = schema.model_copy(update={"group": None, "id": None, "predictors": None})
        features = read_features(table[inputs], coding, where) if inputs else []
        groups, name = groups_of(table, schema.group or None, where), str(schema.time)
        t, is_dated = read_clock(table, table[name], where)
        if is_dated:
            t, name = elapsed(t, groups, table[name], where)
            whose = "each" if schema.group else "the only"
            study.settle(f"time counts in {name}s, from {whose} trajectory's first {schema.time!r}")
        clock = Column(name, "number", t)
        dataset, notes = _checked(clock, states, features, groups, table.index, where)
        for state in states_of(dataset):
            if np.nanmin(state.values) == np.nanmax(state.values):
                raise InputError(
                    f"{where}: the state {state.name!r} never changes. Remove it from `target`."
                )
    loaded = loaded_from(study, dataset, table, notes, {})
    parts = {"the clock": [dataset.target], "a state": states_of(dataset), "an input": features}
    readings = [
        loaded.readings[0],
        *(f"{c.name}: {role}, {column_content(c)}" for role in parts for c in parts[role]),
        f"{schema.group}: {len(loaded.group_labels):,} trajectories"
        if schema.group
        else "one trajectory",
        *(f"{name}: dropped" for name in loaded.source.dropped),
    ]
    source = replace(loaded.source, clock=schema.time if is_dated else None)
    return replace(loaded, source=source, readings=readings)


def _checked(
    clock: Column,
    states: Sequence[Column],
    inputs: Sequence[Column],
    groups: np.ndarray,
    index: pd.Index,
    where: str,
) -> tuple[Dataset, list[str]]:
    """The usable rows, and notes."""
    roles = {f"state {number:02}": state for number, state in enumerate(states, 1)}
    dataset = Dataset(
        "dynamics", tuple(inputs), clock, False, groups[:, None], None, index.to_numpy(), roles
    )
    t, X = clock.values, measured(dataset)
    counts = pd.Series(t).where(~np.isnan(X).all(axis=1)).groupby(groups).transform("nunique")
    reasons = {"without a time": np.isnan(t)}
    reasons["of trajectories that were measured only once"] = ~np.isnan(t) & (counts < 2).values
    notes = [f"left out {rows(index[out])}, {why}" for why, out in reasons.items() if out.any()]
    dataset = dataset.take(~np.any([*reasons.values()], axis=0))
    for column in states_of(dataset):
        if np.isnan(column.values).all():
            raise InputError(
                f"{where} has no trajectory with {column.name!r} and at least two measured times. "
                "Check `time`, `target` and `group`."
            )
    groups = np.unique(np.asarray(dataset.groups)[:, 0], return_inverse=True)[1]
    t, index = dataset.target.values, pd.Index(dataset.file_rows)
    for column in dataset.features:
        check_given(column, groups, index, where, "Fill a cell, or `drop` the column.")
    n_again = pd.DataFrame({"group": groups, "t": t}).duplicated().sum()
    if (n_times := len(t) - n_again) > MOST_TIMES:
        raise InputError(
            f"{where} has {n_times:,} distinct times, and the limit is {MOST_TIMES:,}. Keep fewer "
            "rows, or round the times, so that near ones are replicates."
        )
    if n_again:
        notes.append(
            f"{counted(n_again, 'row')} at repeated times count as replicates; if they are of "
            "other experiments, give `group` a column that tells those apart"
        )
    dataset = replace(dataset, groups=groups[:, None])
    if lacking := [
        index[groups == n][0] for n in np.setdiff1d(groups, groups[scorable(dataset).any(axis=1)])
    ]:
        notes.append(
            f"the trajectory that starts in {rows(lacking)} has no measured start for some state, "
            "or nothing after it, so it is never scored as a test"
        )
    return dataset, [f"{where}: {note}." for note in notes]


def check_given(column: Column, groups: np.ndarray, index: pd.Index, where: str, fix: str) -> None:
    is_empty = pd.Series(np.isnan(column.values)).groupby(groups).transform("all").to_numpy()
    if is_empty.any():
        raise InputError(
            f"{where}: column {column.name!r} is empty in the whole trajectory that starts in row "
            f"{index[is_empty][0]}. {fix}"
        )


def read_new_table(
    path: Path, reading: Reading, clock: str, features: Sequence[Feature], source: Source
) -> pd.DataFrame:
    """A file of other trajectories, read as the training file was."""
    numeric = [source.clock or clock, *(f.name for f in features if f.kind == "number")]
    texts = {loose(name) for name in (source.group or "", *(f.name for f in features))}
    purpose = Purpose(
        used=lambda names: columns_meant(numeric, names),
        keeps_spelling=lambda name, _: loose(name) in texts - {*map(loose, numeric)},
        trained=Spelling(source.decimal, source.decimal_is_given),
        modelled=[feature.name for feature in features],
    )
    if reading.na_values is None and source.na_values is not None:
        reading = reading.model_copy(update={"na_values": list(source.na_values)})
    table = as_coded_in_training(read_table(path, reading, purpose=purpose), features, source)
    units = {name: source.units[name] for name in numeric if name in source.units}
    check_row_of_units(units, "the training file", table, str(path))
    return without_codes(table, source.missing_codes)


def new_courses(
    table: pd.DataFrame,
    clock: str,
    states: Sequence[str],
    source: Source,
    note: Callable[[str], None] = warnings.warn,
) -> tuple[np.ndarray, np.ndarray, pd.DataFrame]:
    """The times of new rows, the numbers of their trajectories, and the columns that give both."""
    where, column = table.attrs.get("file", "The table"), source.clock or clock
    cells = find_cells(table, [column, *states], where)
    if absent := [name for name in (column, *states) if name not in cells]:
        raise InputError(
            f"{where} lacks the column {listing(absent)}. A simulation needs the times, and each "
            f"state in the first row. It has {listing(filter(None, table))}."
        )
    t, is_dated = read_clock(table, cells[column], where)
    group = _new_group(table, t, [column, *states], source.group, note)
    groups = groups_of(table, group, where)
    given = {group: table[group]} if group else {}
    given[column] = cells[column] if is_dated else pd.Series(t, table.index)
    if is_dated and not source.clock:
        raise InputError(
            f"{where}: {column!r} has dates or h:mm:ss, but had numbers in training. Give numbers "
            "in the same unit."
        )
    if is_dated:
        t, _ = elapsed(t, groups, cells[column], where, clock)
    elif source.clock:
        note(f"{where}: the numbers in {column!r} are taken for {clock}s.")
    return t, groups, pd.DataFrame(given)


def _new_group(
    table: pd.DataFrame,
    t: np.ndarray,
    used: Sequence[str],
    group: str | None,
    note: Callable[[str], None],
) -> str | None:
    where = table.attrs.get("file", "The table")
    if group and find_cells(table, [group], where):
        return columns_meant([group], table.columns)[0]
    taken = {"", *columns_meant(used, table.columns)}
    others = [Profile(str(name), cells) for name, cells in table.items() if name not in taken]
    if named := named_trajectories(others, t):
        note(f"{where}: {named.name!r} is taken to name the trajectories.")
        return named.name
    if found := separating(others, t, np.zeros(len(t), np.intp)):
        raise InputError(
            f"{where}: {found.name!r} marks several courses over the same times. Add a column "
            f"{group or 'trajectory'!r} that names each row's trajectory."
        )
    if group and len(np.unique(t)) < len(t):
        note(f"{where} lacks the column {group!r}, so its rows are one trajectory.")
    return None


def with_test_file(loaded: Loaded, path: Path) -> Loaded:
    training, source, where = loaded.dataset, loaded.source, str(path)
    clock, states, notes = training.target, states_of(training), list[str]()
    columns = [*states, *training.features]
    table = read_new_table(path, loaded.entry, clock.name, [*map(Feature.learn, columns)], source)
    t, groups, _ = new_courses(table, clock.name, [c.name for c in states], source, notes.append)
    cells = find_cells(table, [column.name for column in columns], where)
    if absent := [column.name for column in columns if column.name not in cells]:
        raise InputError(
            f"{where} lacks the training file's column {listing(absent)}. Add it, or `drop` it."
        )
    read = [read_like(column, cells[column.name], where) for column in columns]
    test, more = _checked(
        replace(clock, values=t),
        read[: len(states)],
        read[len(states) :],
        groups,
        table.index,
        where,
    )
    known, new = (
        {x.tobytes() for x in np.c_[d.target.values, measured(d)]} for d in (training, test)
    )
    if 2 * len(new & known) > len(new):
        more.append(f"{where}: most rows are also in the training file, so the scores flatter.")
    source = replace(
        source,
        notes=[*source.notes, *table.attrs["notes"], *notes, *more],
        test_file=loaded.entry.test,
        n_test_rows=len(table),
        kept_test_rows=as_runs(table.index.get_indexer(test.file_rows) + 1),
    )
    readings = [*loaded.readings, f"tested on {len(test):,} rows of {loaded.entry.test}"]
    return replace(loaded, dataset=joined(training, test), source=source, readings=readings)
