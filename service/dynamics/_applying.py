"""A stored system applied to new rows, and to those of its run."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._own_tasks import Rows
from gpq.service._records import Source, StoredRun
from gpq.service._splits import read_split
from gpq.service._text import rows
from gpq.service.dynamics._reading import check_given, new_courses, read_new_table
from gpq.service.dynamics._system import Course, StoredSystem, encoded, first_state, measured
from gpq.service.runs._restoring import row_numbers
from gpq.service.store._sources import source_of_run
from gpq.service.store._store import Store
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._new_rows import read_new_rows
from gpq.service.tables._reader import Reading


@dataclass(frozen=True, repr=False)
class SystemModel:
    _stored: StoredSystem
    _source: Source

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """The time and the states of each row, simulated from the first row of its trajectory."""
        if not isinstance(table, pd.DataFrame):
            raise InputError("Columns are matched by name, so `predict` needs a pandas DataFrame.")
        model, where, index = self._stored, table.attrs.get("file", "The table"), table.index
        t, groups, given = new_courses(table, model.clock, model.states, self._source)
        if (untimed := np.isnan(t)).any():
            raise InputError(
                f"{where}: {given.columns[-1]!r} is empty in {rows(index[untimed])}. Fill it."
            )
        n_states = len(model.states)
        used = sorted({*range(n_states), *model.encoding.inputs_of(model.used)})
        new = replace(read_new_rows(model.encoding, table, where, used)[1], extrapolates=True)
        for at, reason in new.unsupported():
            raise InputError(f"{where}, {rows(index[at[:1]])}: {reason}. Correct the cell.")
        columns = [Column(f.name, f.kind, np.full(len(t), np.nan)) for f in model.encoding.inputs]
        for position, (_, column) in zip(used, new.columns, strict=True):
            check_given(column, groups, index, where, "Give its value there.")
            columns[position] = column
        X, inputs = np.hsplit(encoded(model.encoding, columns), [n_states])
        simulated, starts = np.full(X.shape, np.nan), np.full(X.shape, np.nan)
        is_early = np.zeros(len(t), bool)
        for at in pd.Series(t).groupby(groups).indices.values():
            origin = first_state(t[at], X[at])
            assert origin
            course = Course(0, True, at, *origin, t[at], inputs[at])
            simulated[at], is_early[at] = model.simulate(course, t[at]), t[at] < course.time
            starts[at[t[at] == course.time][0]] = course.start
        # Later measurements of a state take no part, so only its start is checked.
        checked = [
            (f, replace(c, values=x)) for (f, c), x in zip(new.columns, starts.T, strict=False)
        ]
        outside = replace(new, columns=[*checked, *new.columns[n_states:]]).describe_outside(index)
        failed = np.isnan(simulated).any(axis=1) & ~is_early
        messages = [
            outside,
            bool(is_early.any())
            * f"nan in {rows(index[is_early])}, as a state has no value by then.",
            bool(failed.any()) * f"the simulation failed, hence nan in {rows(index[failed])}.",
        ]
        for message in filter(None, messages):
            warnings.warn(f"{where}: {message}", stacklevel=2)
        return pd.concat([given, pd.DataFrame(simulated, index, model.states)], axis=1)


def load_system(store: Store, run: StoredRun) -> SystemModel:
    return SystemModel(StoredSystem.of(run), source_of_run(store, run.id) or Source(file=""))


def simulate_file(store: Store, run: StoredRun, file: Path, reading: Reading) -> Rows:
    model = load_system(store, run)
    stored = model._stored
    features = [*stored.encoding.inputs[: len(stored.states)], *stored.inputs]
    table = read_new_table(file, reading, stored.clock, features, model._source)
    for message in table.attrs["notes"]:
        warnings.warn(message, stacklevel=2)
    found = model.predict(table).astype(object)
    # An empty row between others keeps its line, so that the two files stay aligned.
    lines = range(table.attrs["first_row"], table.index[-1] + 1)
    found = found.reindex(sorted({*lines} - {*table.attrs["comments"]}))
    if len(empty := found.index.difference(table.index)):
        warnings.warn(f"{file}: rows without values give nan: {rows(empty)}.", stacklevel=2)
    return [list(found), *found.to_numpy().tolist()]


def stored_simulations(store: Store, run: StoredRun) -> Rows:
    model, split = StoredSystem.of(run), read_split(run.spec.split)
    dataset = Dataset.from_snapshot(store.snapshot(run.spec.snapshot))
    t, X, each = dataset.target.values, measured(dataset), np.arange(len(dataset))
    simulated = np.full(X.shape, np.nan)
    for course in model.courses(dataset, split):
        simulated[course.rows] = model.simulate(course, t[course.rows])
    parts = np.where(np.isin(each, split.rows(dataset)[0]), "train", "test").tolist()
    numbers = row_numbers(source_of_run(store, run.id), each)
    names = [f"{kind}_{state}" for kind in ("observed", "prediction") for state in model.states]
    lines = zip(numbers, parts, *np.c_[t, X, simulated].T.tolist(), strict=True)
    return [["row", "part", model.clock, *names], *lines]
