"""The task that a target calls for, and the columns that go with that task."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing
from gpq.service.study._columns import Profile
from gpq.service.study._endpoints import (
    Endpoints,
    event_by_values,
    happened,
    is_censoring_flag,
    is_follow_up,
    shares_a_word,
)
from gpq.service.study._entry import check_not_a_start, settle_entry
from gpq.service.study._events import settle_event
from gpq.service.study._labels import flag_order, positive_class
from gpq.service.study._schema import Schema
from gpq.service.tables._cells import are_dates

if TYPE_CHECKING:
    from gpq.service.study._study import Study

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
_LAST_SEEN = re.compile(r"follow|\blast ?(contact|seen|visit|fu|known|alive|news)|censor|\bfu d")
_FREQUENCY = re.compile(
    r"freq|frequency|counts?|total|cases|people|persons|patients|anzahl|häufigkeit|effectif"
    r"|(n|num|number)( .*)?"
)
_MOST_TABULATED_LEVELS, _MOST_LEVELS = 20, 8  # of the target, and of the other columns
_MOSTLY = 0.9


def settle_task(study: "Study", endpoints: Endpoints, dates: Sequence[Profile]) -> None:
    """With its event, its positive class or its exposure. `dates` are in days since the origin."""
    given, target, others = study.schema, study.target, study.undecided
    task = given.task or _task_by_keys(given)
    if task == "survival" or (task is None and any(e in others for e in endpoints.events)):
        check_not_a_start(study)
    if task in (None, "survival") and given.event is None:
        event = _event_beside(study, endpoints, is_survival=bool(task))
    else:
        event = study.event
    task = task or ("survival" if event else _task_by_values(target, others))
    study.settle("" if given.task or given.origin else _task_line(task, target, event), task=task)
    if task == "survival" and event:
        _check_one_endpoint(others, study.where)
        settle_event(study, event)
        settle_entry(study, dates)
        if given.other_time is None:
            _settle_other_time(study, event, endpoints, dates)
    elif task == "classification" and given.positive is None and target.has_at_most(2):
        if len(target.labels) == 2 and target.name not in given.reference:
            by_code = [x for x in study.value_labels(target.name).values() if x in target.labels]
            study.settle(positive=positive_class(by_code if by_code[1:] else target.labels))
    elif task == "classification" and given.positive is not None:
        if study.value_labels(target.name):
            study.settle(positive=study.label_of(target, given.positive))
    elif task == "count" and given.exposure is None:
        if exposure := _exposure(target, [c for c in others if c.name not in given.drop]):
            study.settle(
                f"{exposure.name!r} is taken for the exposure; `exposure` names another, or false",
                exposure=exposure.name,
            )
    elif task == "regression" and not given.task:
        _check_not_censored(target, others, endpoints, study.where)


def _task_by_keys(schema: Schema) -> str | None:
    if any(map(schema.sets, ["event", "censored", "horizon", "other_time", "entry", "origin"])):
        return "survival"
    return "count" if schema.exposure else "regression" if schema.sigma else None


def _task_line(task: str, target: Profile, event: Profile | None) -> str:
    if task == "regression":
        return ""
    what = "a count of events" if task == "count" else "a class"
    what = f"the time to the event in {event.name!r}" if event and task == "survival" else what
    other = "`task` overrules this" if target.is_text else '`task = "regression"` fits a number'
    return f"{target.name!r} is taken for {what}; {other}"


def _event_beside(study: "Study", endpoints: Endpoints, is_survival: bool) -> Profile | None:
    """The column that goes with a target that is a time. Its values may also settle `positive`."""
    target, others = study.target, study.undecided
    if not (is_survival or target in endpoints.times):
        return None
    events = [event for event in endpoints.events_of(target) if event in others]
    if events[1:]:
        plain = ' If the target is a plain number, set `task` to "regression".' * (not is_survival)
        raise InputError(
            f"{study.where}: each of {listing(event.name for event in events)} could say whether "
            f"the event happened at the time in {target.name!r}. Set `event` to the right one."
            + plain
        )
    if events:
        return events[0]
    if (found := event_by_values(target, others)) and study.schema.positive is None:
        study.settle(positive=found[1])
        return found[0]
    if is_survival:
        raise InputError(
            f"{study.where}: survival needs `event`, the column that says whether the event "
            f"happened at the time in {target.name!r}, or follow-up ended without it."
        )
    return None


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


def _settle_other_time(
    study: "Study", event: Profile, endpoints: Endpoints, dates: Sequence[Profile]
) -> None:
    """Registries keep the time to death in one column, and the survivors' time in another."""
    target, where = study.target, study.where
    is_event = np.asarray(happened(event, str(study.schema.positive)).numbers) == 1
    sides = {"the event": is_event, "no event": ~is_event & ~event.gaps}
    times = dates if study.schema.origin else endpoints.times
    times = [time for time in times if time.name not in study.schema.assigned]
    for words, side in sides.items():
        if not side.any() or target.gaps[side].mean() < 0.5:
            continue
        lacking = side & target.gaps
        filling = [time for time in times if time.gaps[lacking].mean() < 0.5]
        # A column that is filled for the other rows too may be another endpoint's time.
        filling = [t for t in filling if t.gaps[~side].mean() > 0.5 or _LAST_SEEN.search(t.phrase)]
        if len(filling) != 1:
            raise InputError(
                f"{where}: {target.name!r} is empty in {lacking.sum():,} of the {side.sum():,} "
                f"rows with {words}, and leaving them out would bias every risk. Set `other_time` "
                "to the column that has their time, or fill the cells."
            )
        study.settle(
            f"{lacking.sum():,} rows with {words} take their time from {filling[0].name!r}; "
            "`other_time` names another column",
            other_time=filling[0].name,
            drop=[name for name in study.schema.drop if name != filling[0].name],
        )
        return
    is_last_seen = _LAST_SEEN.search(target.phrase) and all(map(np.any, sides.values()))
    for time in times if is_last_seen else ():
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


def settle_frequency(study: "Study") -> None:
    """In a table of counts, each row stands for many."""
    schema, target, where = study.schema, study.target, study.where
    columns = study.predictors + ([study.columns[schema.weights]] if schema.weights else [])
    if schema.frequency is not None or not target.has_at_most(_MOST_TABULATED_LEVELS):
        return
    # A table of counts has few columns, and a wide one would take long to rule out.
    for column in columns if len(columns) <= _MOST_TABULATED_LEVELS else ():
        if column.name in schema.listed or not column.is_whole:
            continue
        others = [other for other in columns if other is not column]
        is_named = _FREQUENCY.fullmatch(column.phrase) or column.name == schema.weights
        # Under any other name, it has to be the only column that is not a few categories.
        many_valued = [c for c in (target, *columns) if not c.has_at_most(_MOST_LEVELS)]
        if not (is_named or many_valued == [column]) or not _is_tabulated(target, others):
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
        study.settle(line, frequency=column.name)
        return


def _is_tabulated(target: Profile, predictors: Sequence[Profile]) -> bool:
    """Whether no row repeats, although most share their predictors with one of another outcome."""
    varied = [column for column in predictors if len(column.counts) < len(target.cells)]
    if not varied or not all(c.has_at_most(len(target.cells) // 2) for c in varied):
        return False
    patterns = pd.DataFrame({at: column.codes for at, column in enumerate(varied)})
    is_shared = patterns.duplicated(keep=False).mean() > 0.5
    return is_shared and not patterns.assign(target=target.codes).duplicated().any()
