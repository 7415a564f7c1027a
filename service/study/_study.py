"""The one place that decides what a table means. What the user said always wins."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Source
from gpq.service._text import listing
from gpq.service.study._columns import (
    Profile,
    checked_missing_codes,
    holds_codes,
    may_hold_codes,
    missing_codes,
    unusable,
)
from gpq.service.study._dataset import Dataset
from gpq.service.study._endpoints import Endpoints, happened, is_about_a_death
from gpq.service.study._groups import identifies, subject_column
from gpq.service.study._leaks import (
    error_bars,
    filled_in_later,
    follows_up,
    is_cut_from,
    names_bands,
    restates,
)
from gpq.service.study._schema import ROLES, Schema, check_table, repaired
from gpq.service.study._tasks import Decision, frequency_decision, task_decisions
from gpq.service.study._units import unit_in_name
from gpq.service.tables._names import find_columns, loose, tidy
from gpq.service.tables._reader import Purpose

S = TypeVar("S", bound=Schema)

_MOST_CLASSES_SPELT = 40
_ONE_COLUMN = ("target", "group", "id", "other_time", *ROLES)
_MANY_COLUMNS = ("predictors", "keep", "one_hot", "ordinal", "drop", "reference", "units")


@dataclass(frozen=True, kw_only=True)
class Study(Generic[S]):
    table: pd.DataFrame  # with gaps in place of `missing_codes`, and every row's time in the target
    schema: S  # the user's keys, and those that gpq has decided
    left_out: Mapping[str, str]  # the reason for each column that gpq leaves out
    missing_codes: Mapping[str, Sequence[str]]  # by column
    decisions: Sequence[str]  # each names the key that overrules it


def purpose_of(schema: Schema) -> Purpose:
    """How to read a table so that `decide` sees the spelling of labels, and skips unused cells."""
    labels = _loosely([schema.group, *schema.one_hot])
    target = _loosely([schema.target if schema.task in (None, "classification") else None])
    amounts = _loosely(schema.ordinal)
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
    )


def _loosely(names: Iterable[str | bool | None]) -> set[str]:
    return {loose(tidy(name)) for name in names if name}


def decide(table: pd.DataFrame, given: S, where: str, asked: Collection[str] = ()) -> Study[S]:
    """Settles the keys that the user left out. Raises `InputError` if the table is ambiguous.

    The columns that are `asked` for elsewhere, as in a method's `form`, stay predictors.
    """
    if given.target is None:
        raise InputError(f"{where}: set `target` to one of {listing(filter(None, table))}.")
    schema = _as_the_table_spells(given, table)
    check_table(table, schema, where)
    draft = _Draft(table, schema, {*schema.listed, *asked}, where)
    # In this order, since each step sees only the columns that the earlier ones have left.
    codes = draft.remove_missing_codes()
    endpoints = draft.settle_task()
    draft.settle_subjects()
    draft.leave_out_leaks(endpoints)
    draft.settle_frequency_and_error_bars()
    draft.settle_predictors()
    return Study(
        table=draft.table,
        schema=draft.schema,
        left_out=draft.left_out,
        missing_codes=codes,
        decisions=[f"{where}: {line}." for line in draft.lines],
    )


class _Draft(Generic[S]):
    """A study while it is being decided."""

    def __init__(self, table: pd.DataFrame, schema: S, listed: set[str], where: str) -> None:
        self.table, self.schema, self.listed, self.where = table, schema, listed, where
        self.columns = {name: Profile(name, cells) for name, cells in table.items() if name}
        self.left_out: dict[str, str] = {}
        self.lines: list[str] = []

    @property
    def target(self) -> Profile:
        return self.columns[str(self.schema.target)]

    @property
    def undecided(self) -> list[Profile]:
        """Those that the user dropped are among them: they may still be the event or the group."""
        taken = {*self.schema.assigned, *self.listed, *self.left_out}
        return [column for name, column in self.columns.items() if name not in taken]

    @property
    def predictors(self) -> list[Profile]:
        out = {*self.schema.assigned, *self.schema.left_out(self.columns), *self.left_out}
        return [column for name, column in self.columns.items() if name not in out]

    def settle(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            self.schema = self.schema.model_copy(update=decision.keys)
            self.lines += filter(None, [decision.line])

    def remove_missing_codes(self) -> dict[str, list[str]]:
        if codes := _missing_codes(self.columns, self.schema, self.where):
            self._repair(None, codes)
            found = listing(dict.fromkeys(chain(*codes.values())))
            self.lines.append(
                f"{found} counts as missing in {listing(codes)}, far from its other values; "
                "`keep` takes a column as it is"
            )
        return codes

    def settle_task(self) -> Endpoints:
        event = self.columns.get(self.schema.event or "")
        endpoints = Endpoints.among(self.columns.values(), self.target, event)
        self.settle(task_decisions(self.target, self.undecided, endpoints, self.schema, self.where))
        if self.schema.other_time:
            self._repair(self.schema.other_time, {})
        return endpoints

    def settle_subjects(self) -> None:
        ids = _ids(self.undecided, self.target, self.schema)
        self.settle(_subject_decisions(self.undecided, ids, self.target, self.schema))
        self.left_out |= {c.name: why for c, why in ids.items() if c.name != self.schema.group}

    def leave_out_leaks(self, endpoints: Endpoints) -> None:
        target, event = self.target, self.columns.get(self.schema.event or "")
        outcome = target if self.schema.task == "classification" else None
        outcome = happened(event, str(self.schema.positive)) if event else outcome
        later = endpoints.known_later(target, event, has_visits=bool(self.schema.group))
        is_endpoint = event is not None or target in endpoints.events
        columns = self.undecided
        for column in columns:
            later += follows_up(column, target, columns) if event else []
            later += [column] * (is_endpoint and is_about_a_death(column))
        has_others = len(columns) + len(self.listed) > 1
        for column in columns:
            if reason := filled_in_later(column, outcome):
                self.left_out[column.name] = reason
            elif column in later:
                self.left_out[column.name] = "an endpoint, which is not known beforehand"
            elif has_others and outcome and restates(column, outcome, is_endpoint):
                self.left_out[column.name] = f"it only restates {outcome.name!r}"
            elif has_others and outcome is not target and is_cut_from(column, target):
                self.left_out[column.name] = f"{target.name!r} cut into bands"
            elif has_others and names_bands(target, column) and is_cut_from(target, column):
                self.left_out[column.name] = f"{target.name!r} is cut from it"

    def settle_frequency_and_error_bars(self) -> None:
        weights = [self.columns[self.schema.weights]] if self.schema.weights else []
        columns = [*self.predictors, *weights]
        self.settle(frequency_decision(self.target, columns, self.schema, self.where))
        if self.schema.sigma is False:
            return
        found = error_bars(self.predictors, self.target)
        bars = {bar: measured for bar, measured in found.items() if bar.name not in self.listed}
        self.settle(_sigma_decision(bars, self.target, self.schema))
        for bar in (bar for bar in bars if bar.name != self.schema.sigma):
            self.left_out[bar.name] = f"the error bar of {bars[bar].name!r}"

    def settle_predictors(self) -> None:
        unfit = {c.name: why for c in self.undecided if (why := unusable(c, self.target))}
        # With nothing else to predict from, reading the column says what is wrong with it.
        if any(column.name not in unfit for column in self.predictors):
            self.left_out |= unfit
        self.left_out = {n: self.left_out[n] for n in self.columns if n in self.left_out}
        dropped = set(self.schema.left_out(self.columns))
        news = {name: why for name, why in self.left_out.items() if name not in dropped}
        if news and not self.predictors:
            reason = _leaving_out(news)[0]
            raise InputError(f"{self.where} has no column left to predict from: {reason}.")
        self.lines += _leaving_out(news)
        self.settle(_coding_decisions(self.predictors, self.target, self.table, self.schema))
        if self.schema.predictors is None:
            self.settle([Decision({"drop": [*self.schema.drop, *news]})])

    def _repair(self, other_time: str | None, codes: Mapping[str, Sequence[str]]) -> None:
        self.table = repaired(self.table, self.target.name, other_time, codes)
        changed = [self.target.name] if other_time else codes
        self.columns |= {name: Profile(name, self.table[name]) for name in changed}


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


def _missing_codes(
    columns: Mapping[str, Profile], schema: Schema, where: str
) -> dict[str, list[str]]:
    """A list under `na_values` is the user's word on what is missing."""
    if schema.na_values is not None:
        return {}
    exempt = {*schema.left_out(columns), *schema.keep, *schema.one_hot, *schema.ordinal}
    exempt |= {name for name in (schema.group, schema.id, schema.frequency) if name}
    found = {
        name: checked_missing_codes(column, where)
        for name, column in columns.items()
        if name not in exempt and not identifies(column) and not holds_codes(column)
    }
    return {name: codes for name, codes in found.items() if codes}


def _ids(columns: Sequence[Profile], target: Profile, schema: Schema) -> dict[Profile, str]:
    classes = target if schema.task == "classification" and len(columns) > 1 else None
    ids = {column: reason for column in columns if (reason := identifies(column, classes))}
    if len(ids) == len(columns) and not schema.listed:  # such as n = 1, 2, 3, … with nothing else
        return {column: reason for column, reason in ids.items() if reason != "a row number"}
    return ids


def _subject_decisions(
    columns: Sequence[Profile], ids: Mapping[Profile, str], target: Profile, schema: Schema
) -> Iterator[Decision]:
    subject = subject_column(columns, list(ids), target) if schema.group is None else None
    # The only column is a predictor, such as a dose with several rows at each level.
    if subject and (subject in ids or len(columns) + len(schema.listed) > 1):
        line = (
            f"{subject.name!r} marks {len(subject.counts):,} subjects, and each one's rows stay on "
            "one side of a split; `group` names another column, or false"
        )
        drop = [name for name in schema.drop if name != subject.name]
        yield Decision({"group": subject.name, "drop": drop}, line)
    unique = [c.name for c, why in ids.items() if why == "an id" and c.name not in schema.drop]
    if unique and schema.id is None and not (subject or schema.group):
        yield Decision({"id": unique[0]})


def _sigma_decision(
    bars: Mapping[Profile, Profile], target: Profile, schema: Schema
) -> Iterator[Decision]:
    """If the target has just one column of error bars, and it can serve as such."""
    of_target = [bar for bar, measured in bars.items() if measured is target]
    if schema.sigma is not None or schema.task != "regression" or len(of_target) != 1:
        return
    bar = of_target[0]
    if bar.numbers is not None and not (bar.numbers == 0).any():
        line = (
            f"{bar.name!r} is taken for the error bars of {target.name!r}, each one standard "
            "deviation; `sigma = false` makes it a predictor"
        )
        yield Decision({"sigma": bar.name}, line)


def _coding_decisions(
    features: Sequence[Profile], target: Profile, table: pd.DataFrame, schema: Schema
) -> Iterator[Decision]:
    declared = {*schema.one_hot, *schema.ordinal, *schema.keep}
    if codes := [c.name for c in features if c.name not in declared and holds_codes(c)]:
        line = (
            f"the numbers in {listing(codes)} are taken for categories; `keep` uses them as amounts"
        )
        yield Decision({"one_hot": [*schema.one_hot, *codes]}, line)
    if schema.missing is None:
        # Without gaps, the model stays one that refuses to guess a new row's missing cell.
        yield Decision({"missing": "impute" if any(c.gaps.any() for c in features) else "drop"})
    if schema.units is None and schema.task == "regression" and not table.attrs.get("units"):
        coded = {*schema.one_hot, *schema.ordinal, *codes}
        amounts = [c.name for c in (target, *features) if c.numbers is not None]
        units = {}
        for name in (name for name in amounts if name not in coded):
            if not (unit := unit_in_name(name)):
                return
            units[name] = unit
        yield Decision(
            {"units": units}, "the units are taken from the names; `units = {}` uses none"
        )


def _leaving_out(left_out: Mapping[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in left_out.items():
        by_reason[reason].append(name)
    return [
        f"left out {listing(names)} ({reason}); `keep` overrules this"
        for reason, names in by_reason.items()
    ]


def as_in_training(table: pd.DataFrame, training: Dataset, source: Source) -> pd.DataFrame:
    """New rows with their outcomes, with the training file's repairs and any new missing codes."""
    where, target = table.attrs["file"], training.target.name
    codes = dict(source.missing_codes)
    columns = [training.target, *training.features, *training.roles.values()]
    names = [c.name for c in columns if c.kind == "number" and table.attrs["na_values"] is None]
    known = {c.name: c.values for c in columns}
    for name, at in find_columns(names, table.columns).items():
        found = missing_codes(Profile(name, table.iloc[:, at[0]])) if len(at) == 1 else []
        if found := [code for code in found if float(code) not in known[name]]:
            codes[name] = [*codes.get(name, ()), *found]
    table = repaired(table, target, source.other_time, codes)
    if source.other_time:
        found_at = find_columns([target, source.other_time], table.columns)
        if not found_at[source.other_time] and table.iloc[:, found_at[target]].isna().any(
            axis=None
        ):
            raise InputError(
                f"{where} lacks the column {source.other_time!r}, which has the time of the rows "
                f"where {target!r} is empty. Add it under that name."
            )
    return table
