"""What happened in a table of new rows, read as the training rows were."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._resampling import FEWEST_UNITS, count_units
from gpq.service.study._dataset import Column, Dataset, Observed
from gpq.service.study._follow_up import check_entries, read_subjects
from gpq.service.study._groups import read_groups
from gpq.service.study._schema import (
    Schema,
    read_amounts,
    read_competing,
    read_frequency,
    read_sigma,
    rows_of_individuals,
)
from gpq.service.tables._cells import read_labels, read_numbers, recode
from gpq.service.tables._names import columns_meant, find_cells

_OTHER_FLAG = {"0": "1", "false": "true", "yes": "no", "no": "yes"}
_IF_LACKING = {"weights": "every row counts alike", "sigma": "there is no χ²"}


def as_individuals(table: pd.DataFrame, frequency: str | None, where: str) -> pd.DataFrame:
    if frequency is None or (cells := _find(table, frequency, where)) is None:
        return table
    counts = np.nan_to_num(read_frequency(cells, where).values)
    return table.take(rows_of_individuals(counts, table.shape[1], where))


def _find(table: pd.DataFrame, name: str, where: str) -> pd.Series | None:
    return find_cells(table, [name], where).get(name)


def read_observed(
    training: Dataset, table: pd.DataFrame, where: str, subject: str | None
) -> Observed:
    """With NaN where a cell is missing. `subject` is the column of subjects, if one is known."""
    values: dict[str, np.ndarray] = {}
    columns = {"target": training.target, **training.roles}
    for role, column in columns.items():
        if role == "subject":
            continue
        if (cells := _find(table, column.name, where)) is None:
            lacks = f"{where} lacks the {role} column {column.name!r}"
            if role not in _IF_LACKING:
                raise InputError(f"{lacks}, which the scores need. Add it, or use `gpq predict`.")
            warnings.warn(f"{lacks}, so {_IF_LACKING[role]}.", stacklevel=2)
        elif role == "competing":
            values[role] = read_competing(
                cells, column.levels, training.roles["event"].levels
            ).values
        elif column.levels:
            values[role] = _codes(cells, column, role == "event", where)
        elif role == "sigma":
            values[role] = read_sigma(cells, where).values
        elif role != "target":
            values[role] = read_amounts(cells, f"the {role}", where).values
        elif training.task == "regression":
            values[role] = read_numbers(cells, where)
        else:
            values[role] = outcome_of(training).columns.read(cells, Schema(), where).values
    read = {role: replace(columns[role], values=found) for role, found in values.items()}
    target = read.pop("target")
    if "entry" in read:
        check_entries(read["entry"], target, table.index, where)
    seen = replace(training, target=target, roles=read).observed
    if subject is None or table.index.has_duplicates:  # as `frequency` makes it
        return seen
    return seen._replace(subjects=read_subjects(table, subject, seen, where))


def _codes(cells: pd.Series, trained: Column, is_event: bool, where: str) -> np.ndarray:
    known = {level: float(code) for code, level in enumerate(trained.levels)}
    if is_event:
        known = {level: float(level == trained.levels[-1]) for level in trained.levels}
    if is_event and len(known) == 1:  # no row was censored, so its flag's other value is unseen
        known = {_OTHER_FLAG.get(trained.levels[0], "0"): 0.0, **known}
    codes, levels = read_labels(cells, list(known))
    if unseen := [level for level in levels if level not in known]:
        raise InputError(
            f"{where}: column {cells.name!r} has {listing(unseen)}, but in training it had "
            f"{listing(trained.levels)}. Recode those cells."
        )
    return recode(codes, [known[level] for level in levels])


def read_clusters(
    training: Dataset, table: pd.DataFrame, name: str | None, where: str
) -> np.ndarray | None:
    if training.groups is None:
        return None
    if name is None:
        problem = "This run does not record the name of a `group` column"
    elif _find(table, name, where) is None:
        problem = f"{where} lacks the `group` column {name!r}"
    else:
        groups = read_groups(table, columns_meant([name], table.columns)[0], where)[0]
        if count_units(len(table), groups) >= FEWEST_UNITS:
            return groups
        problem = f"{where} has under {FEWEST_UNITS} groups in {name!r}, too few to resample"
    warnings.warn(f"{problem}, so the intervals take the rows to be independent.", stacklevel=2)
    return None
