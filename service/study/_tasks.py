"""The task that a target calls for, and the columns that go with that task."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, unknown
from gpq.service.study._columns import Profile
from gpq.service.study._endpoints import (
    Endpoints,
    conventional_event,
    event_by_values,
    flag_order,
    happened,
    is_censoring_flag,
    is_follow_up,
    positive_class,
    shares_a_word,
)
from gpq.service.study._schema import Schema
from gpq.service.tables._cells import are_dates, find_category

_CLASS = re.compile(r"\b(class|type|species|label|category|diagnosis|cultivar|variety|subtype)\b")
_MOST_NUMBERED_CLASSES = 10
_COUNT = re.compile(
    r"\b(counts?|cases|claims|events|deaths|visits|incidents|accidents|admissions|infections|falls"
    r"|seizures|failures|defects|relapses|exacerbations|anzahl)\b|^(n|num|number|no of) "
)
# A count whose smallest value is larger, such as one of platelets, is a measurement.
_SMALL_COUNT = 10
_EXPOSURE = re.compile(
    r"^exposure$|\b((person|patient) ?(years?|months?|days?|time)|p ?years|pyrs?|at risk)\b"
)
# These are exposures only beside a target that is named as a count.
_EXPOSURE_OF_COUNT = re.compile(
    r"^(total |n |num )?(population|pop|(policy)?holders|policies|insured|service|observed"
    r"|(days |months |years )?(follow ?up|exposure|observation)( time| days| months| years)?)$"
)
# Beside a time, these are as often its event as they are predictors.
_MAY_BE_AN_EVENT = re.compile(
    r"reject\w*|tumou?r|metasta\w*|infect\w*|stroke|readmi\w*|(re)?arrest\w*|cured?|healed"
    r"|recovered|discharged|(in )?remission"
)
_FREQUENCY = re.compile(
    r"freq|frequency|counts?|total|cases|people|persons|patients|anzahl|häufigkeit|effectif"
    r"|(n|num|number)( .*)?"
)
_MOST_TABULATED_LEVELS, _MOST_LEVELS = 20, 8  # of the target, and of the other columns
_MOSTLY = 0.9


@dataclass(frozen=True)
class Decision:
    """Keys of the schema that gpq sets, and the line that tells the user, if any is needed."""

    keys: dict[str, Any]
    line: str = ""


def task_decisions(
    target: Profile, others: Sequence[Profile], endpoints: Endpoints, schema: Schema, where: str
) -> Iterator[Decision]:
    """`others` are the columns to which the user has given no job."""
    task = schema.task or _task_by_keys(schema)
    event = next((c for c in endpoints.events if c.name == schema.event), None)
    if task in (None, "survival") and schema.event is None:
        event, schema = _event_beside(target, others, endpoints, schema, where)
        task = "survival" if event else task
    task = task or _task_by_values(target, others)
    yield Decision({"task": task}, "" if schema.task else _task_line(task, target, event))
    if task == "survival" and event:
        _check_one_endpoint(others, where)
        positive, censored = _event_labels(event, schema, where)
        competing = [label for label in event.labels if label not in (positive, *censored)]
        line = (
            f"{listing(competing)} count as censored, so the hazard is that of {positive!r} among "
            "those still free of every event; `censored` lists the labels that are no event"
        )
        keys = {"event": event.name, "positive": positive, "censored": censored or None}
        yield Decision(keys, line * (len(event.labels) > 2 and bool(competing)))
        yield from _other_time(target, event, positive, endpoints, schema, where)
    elif task == "classification" and schema.positive is None and target.has_at_most(2):
        if len(target.labels) == 2 and target.name not in schema.reference:
            yield Decision({"positive": positive_class(target.labels)})
    elif task == "count" and schema.exposure is None:
        usable = [column for column in others if column.name not in schema.drop]
        if exposure := _exposure(target, usable):
            line = (
                f"{exposure.name!r} is taken for the exposure; `exposure` names another, or false"
            )
            yield Decision({"exposure": exposure.name}, line)
    elif task == "regression" and not schema.task:
        _check_not_censored(target, others, endpoints, where)


def _task_by_keys(schema: Schema) -> str | None:
    survival = [schema.event, schema.censored, schema.horizon, schema.other_time or None]
    if any(key is not None for key in survival):
        return "survival"
    return "count" if schema.exposure else "regression" if schema.sigma else None


def _task_line(task: str, target: Profile, event: Profile | None) -> str:
    if task == "regression":
        return ""
    what = "a count of events" if task == "count" else "a class"
    what = f"the time to the event in {event.name!r}" if event and task == "survival" else what
    other = "`task` overrules this" if target.is_text else '`task = "regression"` fits a number'
    return f"{target.name!r} is taken for {what}; {other}"


def _event_beside(
    target: Profile, others: Sequence[Profile], endpoints: Endpoints, schema: Schema, where: str
) -> tuple[Profile | None, Schema]:
    """The column that goes with a target that is a time, and the label if the values show it."""
    is_survival = bool(schema.task or _task_by_keys(schema))
    if not (is_survival or target in endpoints.times):
        return None, schema
    events = [event for event in endpoints.events_of(target) if event in others]
    if events[1:]:
        raise InputError(
            f"{where}: each of {listing(event.name for event in events)} could say whether the "
            f"event happened at the time in {target.name!r}. Set `event` to the right one."
            + ' If the target is a plain number, set `task` to "regression".'
            * (not is_survival)
        )
    if events:
        return events[0], schema
    if (found := event_by_values(target, others)) and schema.positive is None:
        return found[0], schema.model_copy(update={"positive": found[1]})
    if is_survival:
        raise InputError(
            f"{where}: survival needs `event`, the column that says whether the event happened "
            f"at the time in {target.name!r}, or follow-up ended without it."
        )
    return None, schema


def _event_labels(event: Profile, schema: Schema, where: str) -> tuple[str, list[str]]:
    """The label of the event, and those that are known to mean censored."""
    labels = event.labels
    censored = [find_category(label, labels) for label in schema.censored_labels]
    positive = None if schema.positive is None else find_category(schema.positive, labels)
    for key, label in [*(("censored", label) for label in censored), ("positive", positive)]:
        if label is not None and label not in labels:
            raise InputError(
                f"{where}: `{key}` of {event.name!r}: {unknown('label', label, labels)}"
            )
    if positive in censored:
        raise InputError(f"{where}: {positive!r} is both `positive` and `censored`. Keep one.")
    if censored:
        rest = [label for label in labels if label not in censored]
        positive = positive or (rest[0] if len(rest) == 1 else None)
    elif (known := conventional_event(event)) and positive in (None, known):
        positive, censored = known, [label for label in labels if label != known]
    if positive is None:
        raise InputError(
            f"{where}: the `event` column {event.name!r} has {listing(labels) or 'no values'}, and "
            "neither they nor its name say which marks the event. Set `positive` to that one."
            + " The others then count as censored, competing events too." * (len(labels) > 2)
            + (' If the target is no time to an event, set `task` to "regression".')
            * (schema.event is None)
        )
    return positive, censored


def _check_one_endpoint(others: Sequence[Profile], where: str) -> None:
    """CDISC's tables have a row for each subject and endpoint."""
    for column in others:
        if column.phrase in ("paramcd", "param", "endpoint") and len(column.counts) > 1:
            raise InputError(
                f"{where}: {column.name!r} has {listing(column.labels)}, so the rows are of "
                "several endpoints. Save the rows of one as a table. To pool them, list it under "
                "`keep`."
            )


def _task_by_values(target: Profile, others: Sequence[Profile]) -> str:
    if isinstance(target.cells.dtype, pd.CategoricalDtype):
        return "classification"
    if target.has_at_most(2) and len(target.counts) == 2 < len(target.cells):
        return "classification"
    if target.is_text and not are_dates(target.labels):
        return "classification"
    if (numbers := target.numbers) is None or not target.is_whole or target.has_at_most(2):
        return "regression"
    if _CLASS.search(target.phrase) and target.has_at_most(_MOST_NUMBERED_CLASSES):
        return "classification"
    least = np.nanmin(numbers)
    signs = [_COUNT.search(target.phrase), _exposure(target, others), least <= _SMALL_COUNT]
    return "count" if least >= 0 and sum(map(bool, signs)) >= 2 else "regression"


def _exposure(target: Profile, others: Sequence[Profile]) -> Profile | None:
    if target.numbers is None:
        return None
    for pattern in [_EXPOSURE, _EXPOSURE_OF_COUNT][: 1 + bool(_COUNT.search(target.phrase))]:
        for column in others:
            if not pattern.search(column.phrase) or column.numbers is None:
                continue
            # Being exposed or not, as a risk factor, is 0 for some who have events.
            if not (column.numbers[target.numbers > 0] <= 0).any():
                return column
    return None


def _other_time(
    target: Profile, event: Profile, positive: str, endpoints: Endpoints, schema: Schema, where: str
) -> Iterator[Decision]:
    """Registries keep the time to death in one column, and the survivors' time in another."""
    if schema.other_time is not None:
        return
    is_event = np.asarray(happened(event, positive).numbers) == 1
    sides = {"the event": is_event, "no event": ~is_event & ~event.gaps}
    times = [time for time in endpoints.times if time is not target]
    for words, side in sides.items():
        if not side.any() or target.gaps[side].mean() < 0.5:
            continue
        lacking = side & target.gaps
        filling = [time for time in times if time.gaps[lacking].mean() < 0.5]
        # A column that is filled for the other rows too may be another endpoint's time.
        filling = [t for t in filling if t.gaps[~side].mean() > 0.5 or "follow" in t.phrase]
        if len(filling) != 1:
            raise InputError(
                f"{where}: {target.name!r} is empty in {lacking.sum():,} of the {side.sum():,} "
                f"rows with {words}, and leaving them out would bias every risk. Set `other_time` "
                "to the column that has their time, or fill the cells."
            )
        line = (
            f"{lacking.sum():,} rows with {words} take their time from {filling[0].name!r}; "
            "`other_time` names another column"
        )
        yield Decision({"other_time": filling[0].name}, line)
        return
    for time in times if "follow" in target.phrase and all(map(np.any, sides.values())) else ():
        is_of_events = time.gaps[~is_event].all() and time.gaps[is_event].mean() < 0.5
        differs = np.not_equal(np.asarray(time.numbers), np.asarray(target.numbers))[~time.gaps]
        if is_of_events and event in endpoints.events_of(time) and differs.any():
            raise InputError(
                f"{where}: the events have their own time in {time.name!r}, which differs from "
                f"{target.name!r}. Make {time.name!r} the `target`, or set `other_time = false`."
            )


def _check_not_censored(
    target: Profile, others: Sequence[Profile], endpoints: Endpoints, where: str
) -> None:
    """Regression is the answer when nothing else fits, but it is wrong for censored times."""
    plain = 'If it is a plain number, set `task` to "regression".'
    flags = [event for event in endpoints.events if event in others]
    if target in endpoints.times:
        flags = [flag for flag in flags if is_censoring_flag(flag) or not endpoints.times[1:]]
        two_valued = [c for c in others if c.has_at_most(2) and len(c.counts) == 2]
        flags += [c for c in two_valued if _MAY_BE_AN_EVENT.fullmatch(c.phrase)]
        flags += [column for column in two_valued if shares_a_word(target, column)]
        if is_follow_up(target):  # which is seldom complete, so any flag may be its event
            flags += [column for column in two_valued[::-1] if flag_order(column.labels)]
    else:
        flags = [flag for flag in flags if is_censoring_flag(flag) and not endpoints.times]
    if flags:
        raise InputError(
            f"{where}: {flags[0].name!r} may say that {target.name!r} is a censored time. If it "
            f"does, set `event` to {flags[0].name!r}. {plain}"
        )
    for time in endpoints.times if target in endpoints.times and target.gaps.any() else ():
        if (time.gaps != target.gaps).mean() > _MOSTLY:
            raise InputError(
                f"{where}: {time.name!r} is filled where {target.name!r} is empty, as if it held "
                "the times of those without an event. Add a column that says whether the event "
                f"happened, and name it under `event`. {plain}"
            )


def frequency_decision(
    target: Profile, columns: Sequence[Profile], schema: Schema, where: str
) -> Iterator[Decision]:
    """In a table of counts, each row stands for many. `columns` are the possible predictors."""
    if schema.frequency is not None or not target.has_at_most(_MOST_TABULATED_LEVELS):
        return
    # A table of counts has few columns, and a wide one would take long to rule out.
    for column in columns if len(columns) <= _MOST_TABULATED_LEVELS else ():
        if column.name in schema.listed or not column.is_whole:
            continue
        others = [other for other in columns if other is not column]
        is_named = _FREQUENCY.fullmatch(column.phrase) or column.name == schema.weights
        # Under any other name, it has to be the only column that is not a few categories.
        if not is_named and (column.has_at_most(_MOST_LEVELS) or not _are_few([target, *others])):
            continue
        if not _is_tabulated(target, others):
            continue
        if not is_named:
            raise InputError(
                f"{where} has a row for each combination of its other columns, so {column.name!r} "
                "may count individuals. Name it under `frequency` if it does, and otherwise set "
                "`frequency = false`."
            )
        if column.name == schema.weights:
            raise InputError(
                f"{where} has a row for each combination of its columns, so {column.name!r} seems "
                "to count individuals. Name it under `frequency` in place of `weights`, so that "
                "splits divide the individuals. If it is a weight, add `frequency = false`."
            )
        line = f"each row stands for as many as {column.name!r} says; `frequency = false` for one"
        yield Decision({"frequency": column.name}, line)
        return


def _are_few(columns: Iterable[Profile]) -> bool:
    return all(column.has_at_most(_MOST_LEVELS) for column in columns)


def _is_tabulated(target: Profile, predictors: Sequence[Profile]) -> bool:
    """Whether no row repeats, although most share their predictors with one of another outcome."""
    varied = [column for column in predictors if len(column.counts) < len(target.cells)]
    if not varied or not all(c.has_at_most(len(target.cells) // 2) for c in varied):
        return False
    patterns = pd.DataFrame({at: column.codes for at, column in enumerate(varied)})
    is_shared = patterns.duplicated(keep=False).mean() > 0.5
    return is_shared and not patterns.assign(target=target.codes).duplicated().any()
