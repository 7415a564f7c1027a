"""The one place that decides what a table means. What the user said always wins."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Source
from gpq.service._text import listing
from gpq.service.study._building import check_table
from gpq.service.study._columns import (
    Profile,
    checked_missing_codes,
    holds_codes,
    may_hold_codes,
    missing_codes,
    unit_in_name,
    unusable,
)
from gpq.service.study._dataset import Dataset
from gpq.service.study._endpoints import Endpoints, happened, is_about_a_death
from gpq.service.study._entry import (
    check_entries_filled,
    check_no_entry_missed,
    check_one_outcome_each,
    is_an_end,
    subject_of_intervals,
)
from gpq.service.study._groups import identifies, subject_column
from gpq.service.study._leaks import (
    error_bars,
    filled_in_later,
    follows_up,
    is_cut_from,
    names_bands,
    restates,
)
from gpq.service.study._origin import settle_origin, with_times
from gpq.service.study._schema import ROLES, Schema, without_codes
from gpq.service.study._tasks import settle_frequency, settle_task
from gpq.service.study._time_leaks import time_leaks
from gpq.service.tables._cells import as_label, find_category
from gpq.service.tables._names import columns_meant, find_columns, loose, tidy
from gpq.service.tables._reader import Purpose

S = TypeVar("S", bound=Schema)

_MOST_CLASSES_SPELT = 40
_FEW_GAPS = 0.05  # a share of the rows; up to it, filling in the median biases little
# Beyond these, fitting every imputed copy takes too long for a default.
_MOST_IMPUTED_COLUMNS, _MOST_IMPUTED_ROWS = 100, 50_000
_ONE_COLUMN = ("target", "time", "group", "id", "other_time", "origin", *ROLES)
_MANY_COLUMNS = "targets", "predictors", "keep", "one_hot", "ordinal", "drop", "reference", "units"


class Study(Generic[S]):
    """A table with the user's keys. `decide` settles the others, and says why."""

    def __init__(
        self, table: pd.DataFrame, schema: S, where: str, asked: Collection[str] = ()
    ) -> None:
        # With gaps in place of `missing_codes`, and every row's time in the target.
        self.table, self.schema, self.where = table, schema, where
        self.listed = {*schema.listed, *asked}  # the columns that stay predictors
        self.columns = {name: Profile(name, cells) for name, cells in table.items() if name}
        self.left_out: dict[str, str] = {}  # the reason for each column that gpq leaves out
        self.missing_codes: dict[str, list[str]] = {}  # by column
        self.subject: str | None = None  # the column that says whose follow-up a row is part of
        self.decisions: list[str] = []  # each names the key that overrules it

    @property
    def target(self) -> Profile:
        return self.columns[str(self.schema.target)]

    @property
    def event(self) -> Profile | None:
        return self.columns.get(self.schema.event or "")

    @property
    def undecided(self) -> list[Profile]:
        """Those that the user dropped are among them: they may still be the event or the group."""
        taken = {*self.schema.assigned, *self.listed, *self.left_out}
        return [column for name, column in self.columns.items() if name not in taken]

    @property
    def predictors(self) -> list[Profile]:
        out = {*self.schema.assigned, *self.schema.left_out(self.columns), *self.left_out}
        return [column for name, column in self.columns.items() if name not in out]

    def settle(self, line: str = "", **keys: Any) -> None:
        """Sets keys of the schema. The `line` tells the user, if that is needed."""
        self.schema = self.schema.model_copy(update=keys)
        if line:
            self.decisions.append(f"{self.where}: {line}.")

    def revise(self, table: pd.DataFrame, changed: Iterable[str]) -> None:
        self.table = table
        self.columns |= {name: Profile(name, table[name]) for name in changed}

    def value_labels(self, name: str) -> Mapping[str, str]:
        """In the order of their codes, if the file has labels for this column."""
        return self.table.attrs.get("value_labels", {}).get(name, {})

    def label_of(self, column: Profile, given: object) -> str:
        """The column's label that the user means, by its text or by its code in the file."""
        if (label := find_category(given, column.labels)) in column.labels:
            return label
        return find_category(
            self.value_labels(column.name).get(as_label(given), given), column.labels
        )


def purpose_of(schema: Schema) -> Purpose:
    """How to read a table so that `decide` sees the spelling of labels, and skips unused cells."""
    labels = _loosely([schema.group, *schema.one_hot])
    target = _loosely([schema.target if schema.task in (None, "classification") else None])
    amounts = _loosely(schema.ordinal)
    orders = schema.ordinal if isinstance(schema.ordinal, dict) else {}
    unordered = [name for name in schema.ordinal if not orders.get(name)]
    unused, used = _loosely([schema.group, schema.id, *schema.drop]), _loosely(schema.assigned)
    used |= _loosely(schema.predictors or ())

    def keeps_spelling(name: str, cells: Sequence[str]) -> bool:
        if loose(name) in target:
            return len(set(cells)) <= min(_MOST_CLASSES_SPELT, max(len(cells) // 2, 2))
        return loose(name) in labels or (loose(name) not in amounts and may_hold_codes(name, cells))

    def is_used(name: str) -> bool:
        return name not in unused and (schema.predictors is None or name in used)

    return Purpose(
        used=lambda names: [name for name in names if is_used(loose(name))],
        keeps_spelling=keeps_spelling,
        target=schema.target,
        amounts=_loosely([*unordered, schema.target]) - target,
        as_they_are=_loosely([*schema.keep, *schema.one_hot, schema.event]),
    )


def _loosely(names: Iterable[str | bool | None]) -> set[str]:
    return {loose(tidy(name)) for name in names if name}


def begin_study(table: pd.DataFrame, given: S, where: str, asked: Collection[str]) -> Study[S]:
    """The keys are checked against the table, and codes for missing become gaps."""
    if given.target is None:
        raise InputError(f"{where}: set `target` to one of {listing(filter(None, table))}.")
    schema = _as_the_table_spells(given, table)
    check_table(table, schema, where)
    study = Study(table, schema, where, asked)
    _remove_missing_codes(study)
    return study


def decide(table: pd.DataFrame, given: S, where: str, asked: Collection[str] = ()) -> Study[S]:
    """Settles the keys that the user left out. Raises `InputError` if the table is ambiguous.

    The columns that are `asked` for elsewhere, as in a method's `form`, stay predictors.
    """
    study = begin_study(table, given, where, asked)
    # In this order, since each step sees only the columns that the earlier ones have left.
    endpoints = _settle_outcome(study)
    check_entries_filled(study)
    _settle_subjects(study)
    check_no_entry_missed(study)
    study.left_out |= dict(time_leaks(study))
    _leave_out_leaks(study, endpoints)
    settle_frequency(study)
    _settle_error_bars(study)
    _settle_predictors(study)
    _settle_coding(study)
    study.left_out |= dict.fromkeys(study.schema.other_targets, "another target")
    return study


def _as_the_table_spells(schema: S, table: pd.DataFrame) -> S:
    """A key may name a column in another case, or with other spaces."""

    def spelt(name: str) -> str:
        if name in table or not name:
            return name
        found = find_columns([name], table.columns)[name]
        return table.columns[found[0]] if len(found) == 1 else name

    keys: dict[str, Any] = {key: spelt(v) for key in _ONE_COLUMN if (v := getattr(schema, key))}
    for key in _MANY_COLUMNS:
        if isinstance(names := getattr(schema, key), dict):
            keys[key] = {spelt(name): value for name, value in names.items()}
        elif names:
            keys[key] = list(map(spelt, names))
    return schema.model_copy(update=keys)


def _remove_missing_codes(study: Study) -> None:
    schema = study.schema
    if schema.na_values is not None:  # the user's word on what is missing
        return
    exempt = {*schema.left_out(study.columns), *schema.keep, *schema.one_hot, *schema.ordinal}
    exempt |= {name for name in (schema.group, schema.id, schema.frequency, schema.time) if name}
    for name, column in study.columns.items():
        is_amount = name not in exempt and not identifies(column) and not holds_codes(column)
        if is_amount and (found := checked_missing_codes(column, study.where)):
            study.missing_codes[name] = found
    if codes := study.missing_codes:
        study.revise(without_codes(study.table, codes), codes)
        study.settle(
            f"{listing(dict.fromkeys(chain(*codes.values())))} counts as missing in "
            f"{listing(codes)}, far from its other values; `keep` takes a column as it is"
        )


def _settle_outcome(study: Study) -> Endpoints:
    """The task and its columns, with every row's time in the target."""
    dates, table, name = settle_origin(study), study.table, study.target.name

    def count_time(other_time: str | None, entry: str | None) -> None:
        origin = study.schema.origin or None
        timed = with_times(
            table, name, study.where, other_time=other_time, origin=origin, entry=entry
        )
        study.revise(timed, filter(None, [name, entry]) if timed is not table else ())

    count_time(None, None)
    is_time = bool(study.schema.origin) or is_an_end(study.target, study.undecided)
    endpoints = Endpoints.among(study.columns.values(), study.target, study.event, is_time)
    settle_task(study, endpoints, dates)
    study.left_out.pop(study.schema.other_time or "", None)
    if study.schema.other_time or study.schema.entry:
        count_time(study.schema.other_time or None, study.schema.entry or None)
    return endpoints


def _settle_subjects(study: Study) -> None:
    schema, columns, target = study.schema, study.undecided, study.target
    classes = target if schema.task == "classification" and len(columns) > 1 else None
    ids = {column: reason for column in columns if (reason := identifies(column, classes))}
    if len(ids) == len(columns) and not schema.listed:  # such as n = 1, 2, 3, … with nothing else
        ids = {column: reason for column, reason in ids.items() if reason != "a row number"}
    followed = subject_of_intervals(study, list(ids)) if schema.entry else None
    subject = None
    if schema.group is None:
        subject = followed or subject_column(columns, list(ids), target)
    if followed:
        study.subject = followed.name
        ids |= {followed: "an id"} if followed.name != schema.id else {}
    if followed and schema.group not in (None, followed.name):
        study.settle(f"{followed.name!r} marks the subjects within each group; `id` names another")
    # The only column is a predictor, such as a dose with several rows at each level.
    if subject and (followed or subject in ids or len(columns) + len(schema.listed) > 1):
        study.settle(
            f"{subject.name!r} marks {len(subject.counts):,} subjects, and each one's rows stay on "
            "one side of a split; `group` names another column, or false",
            group=subject.name,
            drop=[name for name in schema.drop if name != subject.name],
        )
    unique = [c.name for c, why in ids.items() if why == "an id" and c.name not in schema.drop]
    if unique and schema.id is None and not (subject or schema.group):
        study.settle(id=unique[0])
    if schema.entry and schema.group is False and any(c.counts.max(initial=0) > 1 for c in ids):
        study.settle(
            "with `group = false` each row counts as another subject, although an id repeats; if "
            "subjects have several rows, the scores flatter and the intervals are too narrow"
        )
    check_one_outcome_each(study, list(ids))
    study.left_out |= {c.name: why for c, why in ids.items() if c.name != study.schema.group}


def _leave_out_leaks(study: Study, endpoints: Endpoints) -> None:
    target, event, columns = study.target, study.event, study.undecided
    outcome = target if study.schema.task == "classification" else None
    outcome = happened(event, str(study.schema.positive)) if event else outcome
    outcomes = [outcome] if outcome else []
    if event and event.labels[2:]:  # a flag may also mark any event, or one that competes
        censored = list(map(str, study.schema.censored_labels))
        outcomes += [happened(event, *censored)]
        outcomes += [happened(event, label) for label in event.labels if label not in censored]
    later = endpoints.known_later(target, event, has_visits=bool(study.schema.group))
    is_endpoint = event is not None or target in endpoints.events
    for column in columns:
        later += follows_up(column, target, columns) if event else []
        later += [column] * (is_endpoint and is_about_a_death(column))
    has_others = len(columns) + len(study.listed) > 1
    for column in columns:
        if reason := filled_in_later(column, outcome):
            study.left_out[column.name] = reason
        elif column in later:
            study.left_out[column.name] = "an endpoint, which is not known beforehand"
        elif has_others and outcome and any(restates(column, x, is_endpoint) for x in outcomes):
            study.left_out[column.name] = f"it only restates {outcome.name!r}"
        elif has_others and outcome is not target and is_cut_from(column, target):
            study.left_out[column.name] = f"{target.name!r} cut into bands"
        elif has_others and names_bands(target, column) and is_cut_from(target, column):
            study.left_out[column.name] = f"{target.name!r} is cut from it"


def _settle_error_bars(study: Study) -> None:
    """They stay out, unless the target has just one such column and it can serve as `sigma`."""
    schema, target = study.schema, study.target
    found = {} if schema.sigma is False else error_bars(study.predictors, target)
    bars = {bar: measured for bar, measured in found.items() if bar.name not in study.listed}
    may_infer = schema.sigma is None and schema.task == "regression"
    for other in map(study.columns.__getitem__, schema.other_targets):
        of_other = error_bars(study.predictors, other).items()
        bars |= {bar: x for bar, x in of_other if x is other and bar.name not in study.listed}
    of_target = [bar for bar, measured in bars.items() if measured is target]
    for bar, measured in bars.items():
        if may_infer and of_target == [bar] and np.asarray(bar.numbers).all():
            study.settle(
                f"{bar.name!r} is taken for the error bars of {target.name!r}, each one standard "
                "deviation; `sigma = false` makes it a predictor",
                sigma=bar.name,
            )
        else:
            study.left_out[bar.name] = f"the error bar of {measured.name!r}"


def _settle_predictors(study: Study) -> None:
    unfit = {c.name: why for c in study.undecided if (why := unusable(c, study.target))}
    # With nothing else to predict from, reading the column says what is wrong with it.
    if any(column.name not in unfit for column in study.predictors):
        study.left_out |= unfit
    study.left_out = {n: study.left_out[n] for n in study.columns if n in study.left_out}
    dropped = set(study.schema.left_out(study.columns))
    news = [name for name in study.left_out if name not in dropped]
    for reason in dict.fromkeys(study.left_out[name] for name in news):
        names = listing(name for name in news if study.left_out[name] == reason)
        line = f"left out {names} ({reason}); `keep` overrules this"
        if not study.predictors:
            raise InputError(f"{study.where} has no column left to predict from: {line}.")
        study.settle(line)
    if study.schema.predictors is None:
        study.settle(drop=[*study.schema.drop, *news])


def _settle_coding(study: Study) -> None:
    schema, features = study.schema, study.predictors
    declared = {*schema.one_hot, *schema.ordinal, *schema.keep}
    if codes := [c.name for c in features if c.name not in declared and holds_codes(c)]:
        study.settle(
            f"the numbers in {listing(codes)} are taken for categories; "
            "`keep` uses them as amounts",
            one_hot=[*schema.one_hot, *codes],
        )
    if schema.missing is None:
        _settle_gaps(study)
    if schema.units is None and schema.task == "regression" and not study.table.attrs.get("units"):
        coded = {*schema.one_hot, *schema.ordinal, *codes}
        amounts = [c.name for c in (study.target, *features) if c.numbers is not None]
        if all(unit_in_name(name) for name in amounts if name not in coded):
            units = {name: unit_in_name(name) for name in amounts if name not in coded}
            study.settle("the units are taken from the names; `units = {}` uses none", units=units)


def _settle_gaps(study: Study) -> None:
    schema, features = study.schema, study.predictors
    if not any(column.gaps.any() for column in features):
        study.settle(missing="drop")  # the model then refuses to guess a new row's missing cell
        return
    outcomes = [study.target, *(study.columns[name] for name in schema.roles.values())]
    counts = 1.0 * ~np.any([column.gaps for column in outcomes], axis=0)
    if schema.frequency and (frequency := study.columns[schema.frequency].numbers) is not None:
        counts *= np.nan_to_num(frequency)
    n_incomplete = counts[np.any([column.gaps for column in features], axis=0)].sum()
    one_hot = {c.name for c in features if c.is_text}.union(schema.one_hot) - {*schema.ordinal}
    width = sum(len(column.counts) if column.name in one_hot else 1 for column in features)
    if n_incomplete <= _FEW_GAPS * counts.sum():
        study.settle(missing="impute")
    elif width <= _MOST_IMPUTED_COLUMNS and counts.sum() <= _MOST_IMPUTED_ROWS:
        study.settle(missing="multiple")
    else:
        study.settle(
            f"{n_incomplete / counts.sum():.0%} of the rows have gaps, and filling them once can "
            'bias coefficients; `missing = "multiple"` avoids that, but is slow on a large table',
            missing="impute",
        )


def as_in_training(table: pd.DataFrame, training: Dataset, source: Source) -> pd.DataFrame:
    """New rows with their outcomes, with the training file's repairs and any new missing codes."""
    where, target = table.attrs["file"], training.target.name
    codes = dict(source.missing_codes)
    known = {c.name: c.values for c in training.columns if c.kind == "number"}
    known.pop(source.subject or "", None)
    names = list(known) if table.attrs["na_values"] is None else []
    for name, at in find_columns(names, table.columns).items():
        found = missing_codes(Profile(name, table.iloc[:, at[0]])) if len(at) == 1 else []
        if found := [code for code in found if float(code) not in known[name]]:
            codes[name] = [*codes.get(name, ()), *found]
    entry = training.roles["entry"].name if "entry" in training.roles else None
    end, origin = source.end or target, source.origin
    table = without_codes(table, codes)
    table = with_times(table, end, where, other_time=source.other_time, origin=origin, entry=entry)
    if origin:
        table[target] = table[columns_meant([end], table.columns)[0]]
    return table
