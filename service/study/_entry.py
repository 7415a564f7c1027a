"""Delayed entry and start–stop rows: the column of entries, and the subjects."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows
from gpq.service.study._columns import Profile
from gpq.service.study._endpoints import happened
from gpq.service.study._follow_up import successive_rows
from gpq.service.study._groups import names_a_subject

if TYPE_CHECKING:
    from gpq.service.study._study import Study

_UNIT = r"age|day|week|month|year"
_AROUND = rf"(?:(?:{_UNIT})s?|t|time|date|dt|at|of|to|in|study|interval|followup|fu|obs|risk|left)*"
_STARTS = r"start|begin|entry|enter(?:ed)?|enroll?(?:ed|ment)?|inclusion|recruit(?:ed|ment)"
_START = re.compile(rf"{_AROUND}(?:{_STARTS}|trunc\w*){_AROUND}|(t|time|age)(0|in|from)")
_STOP = re.compile(rf"{_AROUND}(?:stop|end|exit){_AROUND}|(t|time|age)(out|to)|to")
_NUMBERED = re.compile(r"(t|time|age)([12])")
_AGE = re.compile(r"^age(?!n[ct])|\bage\b|(entry|exit|start|stop|end)age")
# Without one of these, a name such as `enrolled` or `T0` may be that of a flag or a wave.
_PLAINLY_A_TIME = re.compile(rf"entry|enter$|start|begin|trunc|time|from|{_UNIT}")
_MOST_CODES, _MOST_WAVES = 5, 12
_MOST_OF_A_PAIR = 0.75  # of the rows; a measurement at the start exceeds that at the end more often
_MOSTLY = 0.9  # of the rows; the rest are slips, which are then refused with their rows
_MOST_CANDIDATES = 50  # columns that are tried as subjects
_FEWEST = 5  # subjects, and pairs of successive rows; fewer could fit by chance


def _letters(column: Profile) -> str:
    return "".join(column.words)


def _unit(column: Profile) -> str | None:
    if _AGE.search(column.phrase):
        return "age"
    return next(iter(re.findall(_UNIT.removeprefix("age|"), _letters(column))), None)


def _is_before(start: Profile, stop: Profile, share: float = _MOSTLY) -> bool:
    if start.numbers is None or stop.numbers is None or (start.gaps | stop.gaps).all():
        return False
    lengths = (stop.numbers - start.numbers)[~start.gaps & ~stop.gaps]
    return bool((lengths >= 0).mean() >= share and (lengths > 0).mean() > 0.5)


def _may_be_codes(start: Profile, stop: Profile, most: int) -> bool:
    """Whether it has few values, and a name that is not plainly that of a time."""
    name, end = _letters(start), _letters(stop)
    is_plain = _PLAINLY_A_TIME.search(name) or name.rstrip("01") == end.rstrip("12")
    return not is_plain and start.is_whole and start.has_at_most(most)


def starts_of(stop: Profile, columns: Sequence[Profile]) -> list[Profile]:
    """The columns that are named, and filled, as the start of the time that ends at `stop`."""
    numbered = _NUMBERED.fullmatch(_letters(stop))
    before = f"{numbered[1]}{int(numbered[2]) - 1}" if numbered else None
    # With an event of its own, as `status1`, a `time1` is another endpoint.
    if before and sum(_letters(column).endswith(before[-1]) for column in columns) > 1:
        before = None
    before = "from" if _letters(stop) == "to" else before
    found = []
    for start in columns:
        if start.numbers is None or not (
            _START.fullmatch(name := _letters(start)) or name == before
        ):
            continue
        if _may_be_codes(start, stop, _MOST_CODES) and not (start.numbers > _MOST_CODES).any():
            continue
        is_pair = _STOP.fullmatch(_letters(stop)) and _unit(start) == _unit(stop)
        # An age at entry is a predictor, unless the time is an age too.
        is_alike = _unit(start) != "age" or _unit(stop) == "age" or _STOP.fullmatch(_letters(stop))
        if start is not stop and (is_pair or (is_alike and _is_before(start, stop))):
            found.append(start)
    return found


def is_an_end(target: Profile, columns: Sequence[Profile]) -> bool:
    """Whether it is the end of follow-up although it is not named as a time, as `age_at_exit`."""
    is_age, name = _unit(target) == "age", _letters(target)
    if is_age and re.search("exit|end|stop|last|event|cens|follow|death", name):
        return True
    is_named = is_age or _STOP.fullmatch(name) or _NUMBERED.fullmatch(name)
    return bool(is_named) and _has_a_start(target, columns)


def _has_a_start(stop: Profile, columns: Sequence[Profile]) -> bool:
    """Names alone do not make a time. Once it is one, a start after its end is refused."""
    return any(_is_before(start, stop, _MOST_OF_A_PAIR) for start in starts_of(stop, columns))


def check_not_a_start(study: "Study") -> None:
    target = study.target
    for stop in study.undecided if _START.fullmatch(_letters(target)) else ():
        is_named = _STOP.fullmatch(_letters(stop)) or _unit(stop) == _unit(target) == "age"
        if (is_named or is_an_end(stop, [])) and _has_a_start(stop, [target]):
            raise InputError(
                f"{study.where}: {target.name!r} is when each row came under observation, and "
                f"{stop.name!r} is when that ended. Make {stop.name!r} the `target`. If "
                f'{target.name!r} is a plain number to predict, set `task` to "regression".'
            )


def settle_entry(study: "Study", dates: Sequence[Profile]) -> None:
    """`dates` are the other dates in days, if the target is one."""
    schema, target = study.schema, study.target
    if schema.entry:
        return
    starts = starts_of(target, dates if schema.origin else study.undecided)
    if schema.entry is False:
        study.left_out |= {start.name: "the start of follow-up" for start in starts}
        return
    doubtful = [
        start
        for start in starts
        if _unit(start) not in (None, _unit(target)) or _may_be_codes(start, target, _MOST_WAVES)
    ]
    if schema.origin:  # a date such as `start` may be a treatment's, and one of entry the origin
        starts = [start for start in starts if (np.asarray(start.numbers) > 0).any()]
        doubtful = [start for start in starts if not re.search("ent|enrol|recr", start.phrase)]
    elif not starts and _unit(target) == "age":
        starts = doubtful = [
            c for c in study.undecided if _unit(c) == "age" and _is_before(c, target)
        ]
    if doubtful or starts[1:]:
        raise InputError(
            f"{study.where}: {listing(start.name for start in starts)} may say when each row came "
            f"under observation, on the scale of {target.name!r}. If so, name it under `entry`, "
            "and otherwise set `entry = false`."
        )
    for start in starts:
        study.left_out.pop(start.name, None)
        study.settle(
            f"each row is at risk only after its time in {start.name!r}; `entry` names another "
            "column, or false",
            entry=start.name,
            drop=[name for name in schema.drop if name != start.name],
        )


def check_entries_filled(study: "Study") -> None:
    """An empty entry often stands for the start of follow-up, so those rows are no random few."""
    schema = study.schema
    if not schema.entry or study.event is None or schema.missing == "drop":
        return
    if (gaps := study.columns[schema.entry].gaps & ~study.target.gaps & ~study.event.gaps).any():
        zero = f"the date in {schema.origin!r}" if schema.origin else "0"
        raise InputError(
            f"{study.where}: the `entry` {schema.entry!r} is empty in "
            f"{rows(study.table.index[gaps])}, and leaving them out can bias every risk. Fill the "
            f"cells, with {zero} for a row that is at risk from the start. If the entries are "
            'unknown, set `missing = "drop"`.'
        )


def check_no_entry_missed(study: "Study") -> None:
    """Under any name, a column in which a subject's rows start where its last one stopped."""
    schema, times = study.schema, study.target.numbers
    subjects = study.columns.get(schema.group or schema.id or "")
    if schema.entry is not None or not study.event or subjects is None or times is None:
        return
    earlier, later = successive_rows(subjects.codes, times - 1, times)
    is_longer = times[later] > times[earlier]
    earlier, later = earlier[is_longer], later[is_longer]
    for column in study.undecided if len(later) >= _FEWEST else ():
        if (
            column.numbers is not None
            and (column.numbers[later] == times[earlier]).mean() >= _MOSTLY
        ):
            raise InputError(
                f"{study.where}: {column.name!r} is the time at which the subject's last row "
                "ended, so each row seems to start then. Name it under `entry`, or set "
                "`entry = false`."
            )


def subject_of_intervals(study: "Study", ids: Sequence[Profile]) -> Profile | None:
    """The column that says whose follow-up a row is part of. `ids` are columns that may be ids."""
    schema = study.schema
    entries, times = study.columns[str(schema.entry)].numbers, study.target.numbers
    if entries is None or times is None or schema.group is False:
        return None
    given = [study.columns[name] for name in (schema.id, schema.group) if name]
    others = [c for c in study.undecided if c not in ids and (c.numbers is None or c.is_whole)]
    for column in [*given, *ids, *others[:_MOST_CANDIDATES]]:
        earlier, later = successive_rows(column.codes, entries, times)
        if not len(later):
            continue
        pauses = entries[later] - times[earlier]
        is_chained = (pauses == 0).mean() > 0.5
        is_named = column.name == schema.id or (schema.id is not False and names_a_subject(column))
        if column in given or column in ids:
            # The patients of a centre or a family are followed side by side.
            if is_named or is_chained or pauses.min() >= 0:
                return column
        elif is_chained and pauses.min() >= 0 and min(len(later), len(column.counts)) >= _FEWEST:
            return column
    return None


def check_one_outcome_each(study: "Study", ids: Sequence[Profile]) -> None:
    """A table of visits repeats a subject's outcome. Two eyes or a litter differ in their times."""
    schema, event, times = study.schema, study.event, study.target.numbers
    if schema.entry or schema.group is False or event is None or times is None:
        return
    given = [study.columns[name] for name in (schema.id, schema.group) if name]
    is_event = happened(event, str(schema.positive)).numbers
    table = pd.DataFrame({"time": times, "event": is_event}, study.table.index)
    for column in [*given, *filter(names_a_subject, ids)]:
        known = ~(column.gaps | event.gaps | study.target.gaps)
        subjects = table[known].groupby(column.codes[known])
        # Rows without the event end together in any cluster, when its follow-up does.
        telling = (subjects.size() > 1) & (subjects.event.max() == 1)
        repeats = (subjects.nunique().max(axis=1) == 1)[telling]
        if repeats.sum() >= max(_FEWEST, _MOSTLY * len(repeats)):
            first = table.index[column.codes == repeats.idxmax()]
            raise InputError(
                f"{study.where}: the rows of a subject in {column.name!r} repeat one time and one "
                f"{event.name!r}, as {rows(first)} do, so its event would count once for each. "
                "Keep one row for each subject, such as its first, or give each row its own start "
                "and stop, with the event only in the last."
            )
