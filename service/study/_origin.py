"""A time to an event that the table gives as dates, or in two columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows
from gpq.service.study._columns import Profile
from gpq.service.study._follow_up import successive_rows
from gpq.service.study._groups import identifies, names_a_subject
from gpq.service.tables._cells import holds_numbers, read_numbers
from gpq.service.tables._dates import (
    check_follow_up,
    check_has_days,
    holds_dates,
    holds_serials,
    read_days,
)
from gpq.service.tables._names import find_cells, find_columns

if TYPE_CHECKING:
    from gpq.service.study._study import Study

_NAMED_AS_DATE = re.compile(
    r"\b(date|dt|datum|fecha|dob|dod)\b|^last (contact|seen|visit|fu|follow)|^(diagnosed|enrolled)$"
)
_BIRTH = re.compile(r"birth|born|\bdob\b|\bgeb|naiss|nacim|nascit|brth")
_MOSTLY = 0.9  # of the rows; the rest are slips, which are then refused with their rows
_CONTINUED = 0.1  # a share of the rows that start where the one above ends, as chance does not give
_MOST_CANDIDATES = 50  # columns that are tried as subjects
_FEWEST_CONTINUED = 5  # rows; fewer could by chance
_MOST_CLASSES = 10  # such as the seasons 2010-11 and 2011-12
_FIRST_COMPACT_DATE = 19000101


def is_dated(column: Profile) -> bool:
    """Serial numbers are dates only under a name that says so."""
    if column.numbers is None:
        return holds_dates(column.cells)
    if (
        _NAMED_AS_DATE.search(column.phrase)
        and not column.gaps.all()
        and holds_serials(column.cells)
    ):
        return True
    return not (column.numbers < _FIRST_COMPACT_DATE).any() and holds_dates(column.cells)


def settle_origin(study: "Study") -> list[Profile]:
    """Gives the table's other dates, in days since the origin."""
    schema, target, where = study.schema, study.target, study.where
    may_infer = schema.origin is None and schema.task in (None, "survival")
    if may_infer and not target.has_at_most(_MOST_CLASSES):
        check_has_days(target.cells, where)
    if not (schema.origin or (may_infer and not target.has_at_most(2) and is_dated(target))):
        return []
    dates = [column for column in study.undecided if is_dated(column)]
    if schema.origin is None:
        name = _plain_origin(study, dates)
        study.settle(origin=name, drop=[other for other in schema.drop if other != name])
    if (origin := study.columns[str(study.schema.origin)]).gaps.all():
        raise InputError(
            f"{where}: the `origin` {origin.name!r} is empty. Fill it, or name another."
        )
    study.settle(
        f"time counts in days from {origin.name!r} to {target.name!r}; `origin` names another start"
    )
    others = []
    for column in (column for column in dates if column is not origin):
        study.left_out[column.name] = "dates; turn any that are known at the origin into numbers"
        with suppress(InputError):  # a column that stays out may be spelt in any way
            start, end = read_days([origin.cells, column.cells], _texts(study.table), where)
            others.append(Profile(column.name, pd.Series(end - start, column.cells.index)))
    return others


def _texts(table: pd.DataFrame) -> list[pd.Series]:
    return [cells for _, cells in table.items() if not holds_numbers(cells)]


def _plain_origin(study: "Study", dates: Sequence[Profile]) -> str:
    """The only column of dates before the target's, apart from that of birth."""
    target, where, earlier = study.target, study.where, {}
    for column in (column for column in dates if column.gaps.mean() <= 0.5):
        start, end = read_days([column.cells, target.cells], _texts(study.table), where)
        days = (end - start)[~np.isnan(end - start)]
        if len(days) and (days > 0).mean() > 0.5 and (days >= 0).mean() >= _MOSTLY:
            earlier[column] = start, end
    plain = [column for column in earlier if not _BIRTH.search(column.phrase)]
    if len(plain) != 1:
        choice = f"Choose from {listing(column.name for column in earlier)}."
        raise InputError(
            f"{where}: the target {target.name!r} holds dates. Set `origin` to the column of dates "
            "from which time counts. "
            + (choice if earlier else "The target is the date on which follow-up ended.")
        )
    if sign := _sign_of_intervals(study, *earlier[plain[0]]):
        raise InputError(
            f"{where}: {plain[0].name!r} {sign}. Name it under `entry`, and set `origin` to a "
            "column with each subject's first date. To count time anew in each row, set `origin` "
            f"to {plain[0].name!r}."
        )
    return plain[0].name


def _sign_of_intervals(study: "Study", start: np.ndarray, end: np.ndarray) -> str | None:
    """What shows that `start` is that of a row, and not of its subject's follow-up."""
    schema = study.schema
    if schema.group is False:
        return None
    columns = list(study.columns.values())
    named = [c for c in columns if schema.id is not False and names_a_subject(c) and identifies(c)]
    ids = [study.columns[schema.id]] if schema.id else named
    for column in [*ids, *columns[:_MOST_CANDIDATES]]:
        earlier, later = successive_rows(column.codes, start, end + 1)
        differs, pauses = start[later] != start[earlier], start[later] - end[earlier]
        # Without an id, any trait of the subjects brings together the rows that continue.
        continues = differs & (pauses >= 0) & (pauses <= 1)
        is_chained = continues.sum() >= max(_FEWEST_CONTINUED, len(later) / 2)
        if (telling := differs if column in ids else continues & is_chained).any():
            pair = study.table.index[sorted([earlier[telling][0], later[telling][0]])]
            return f"differs between {rows(pair)}, which are of one subject by {column.name!r}"
    if (start[1:] == end[:-1]).mean() > _CONTINUED:
        return "is often the date on which the row above ends"
    return None


def time_name(target: str, origin: str | None, table: pd.DataFrame) -> str:
    """What results call the time, since a date's name would hide its unit and its zero."""
    if not origin:
        return target
    name = f"days since {origin}"
    return f"days from {origin} to {target}" if name in table else name


def with_times(
    table: pd.DataFrame,
    target: str,
    where: str,
    *,
    other_time: str | None,
    origin: str | None,
    entry: str | None,
) -> pd.DataFrame:
    """With every row's time in the target, and with days since the `origin` in place of dates."""
    if not (other_time or origin):
        return table
    names = [name for name in (target, other_time, origin, origin and entry) if name]
    cells = find_cells(table, names, where)
    if absent := [name for name in names if name not in cells and name != other_time]:
        raise InputError(f"{where} lacks the column {listing(absent)}, which the time needs.")
    if origin:
        days = dict(zip(cells, read_days([*cells.values()], _texts(table), where), strict=True))
        check_follow_up(cells, days, origin, where)
        times = {name: (days[name] - days[origin]).round(6) for name in cells if name != origin}
    else:
        times = {name: read_numbers(column, where) for name, column in cells.items()}
    gaps = np.isnan(times[target])
    if other_time and other_time not in cells and gaps.any():
        raise InputError(
            f"{where} lacks the column {other_time!r}, which has the time of the rows "
            f"where {target!r} is empty. Add it under that name."
        )
    if other_time in times:
        times[other_time] = np.where(gaps, times[other_time], np.nan)
    for name, values in times.items() if origin else ():
        if (early := values < 0).any():
            date, start = (str(cells[str(key)][early].iloc[0]) for key in (name, origin))
            raise InputError(
                f"{where}: {name!r} is before the `origin` {origin!r} in "
                f"{rows(table.index[early])}, as {date!r} is before {start!r}. Correct those "
                "dates, with four digits for the year."
            )
    if other_time in times:
        times[target] = np.where(gaps, times.pop(other_time), times[target])
    table = table.copy(deep=False)
    for name, at in find_columns(list(times), table.columns).items():
        table.isetitem(at[0], times[name])
    return table
