"""The columns of a time to an event: how they are read, and what they must satisfy."""

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._schema import Schema, TargetRules, read_amounts

_FEW_ROWS = 10  # fewer are too few for a steady risk


def _read_target(cells: pd.Series, _schema: Schema, where: str) -> Column:
    return read_amounts(cells, "a time to an event", where)


def _review(dataset: Dataset, where: str) -> list[str]:
    event, times = dataset.roles["event"], dataset.target.values
    marked = f"{event.name!r} = {event.levels[-1]!r}"
    if not event.values.any():
        raise InputError(f"{where}: no row has an event, {marked}. Check `event` and `positive`.")
    if (entry := dataset.roles.get("entry")) and (entry.values >= times).any():
        raise InputError(f"{where}: {entry.name!r} is not always before {dataset.target.name!r}.")
    notes = [
        f"the event is {marked}, in {event.values.sum():,.0f} of {len(dataset):,} rows; "
        "`positive` names another"
    ]
    if n_zero := np.count_nonzero(times == 0):
        notes.append(f"the time is 0 in {n_zero:,} of the rows, which count as the earliest")
    if (horizon := dataset.horizon) is None:
        return notes
    first, last = times[event.values == 1].min(), times.max()
    if not first <= horizon <= last:
        raise InputError(
            f"{where}: the data say nothing about a `horizon` of {horizon:g}: the first event is "
            f"at {first:g} and follow-up ends at {last:g}. Choose a time between them, in the unit "
            f"of {dataset.target.name!r}."
        )
    if (n_left := np.count_nonzero(times >= horizon)) < _FEW_ROWS:
        notes.append(
            f"follow-up reaches the `horizon` in only {n_left} of the rows, so risks are unsteady "
            "and some splits have no Brier score; an earlier one is safer"
        )
    return notes


FOLLOW_UP = TargetRules(
    read=_read_target,
    review=_review,
    keys=("event", "positive", "censored", "other_time", "entry", "horizon"),
)
