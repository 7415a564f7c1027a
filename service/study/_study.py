"""The one place that decides what a table means. What the user said always wins."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._wording import listing
from gpq.service.datasets._declared_units import unit_in_name
from gpq.service.datasets._names import find_columns, loose, tidy
from gpq.service.datasets._reading import Purpose
from gpq.service.datasets._roles import ROLES, repaired
from gpq.service.datasets._schema import Schema, check_table
from gpq.service.study._columns import holds_codes, may_hold_codes, missing_codes, unusable
from gpq.service.study._endpoints import Endpoints
from gpq.service.study._leaks import error_bars, filled_in_later, is_cut_from, restates
from gpq.service.study._profiles import Profile
from gpq.service.study._subjects import identifies, subject_column
from gpq.service.study._tasks import Decision, frequency_decision, task_decisions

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
    )


def _loosely(names: Any) -> set[str]:
    return {loose(tidy(name)) for name in names if name}


def decide(table: pd.DataFrame, given: S, where: str, asked: Collection[str] = ()) -> Study[S]:
    """Settles the keys that the user left out. Raises `InputError` if the table is ambiguous.

    The columns that are `asked` for elsewhere, as in a method's `form`, stay predictors.
    """
    if given.target is None:
        raise InputError(f"{where}: set `target` to one of {listing(filter(None, table))}.")
    schema = _as_the_table_spells(given, table)
    check_table(table, schema, where)
    listed = schema.listed | {*asked}
    target_name, lines = str(schema.target), list[str]()

    def settle(decision: Decision) -> None:
        nonlocal schema
        schema = schema.model_copy(update=decision.keys)
        lines.extend(filter(None, [decision.line]))

    columns = {name: Profile(name, cells) for name, cells in table.items() if name}
    codes = _missing_codes(columns, schema, where)
    if codes:
        table = repaired(table, target_name, None, codes)
        columns |= {name: Profile(name, table[name]) for name in codes}
        found = listing(dict.fromkeys(code for of_column in codes.values() for code in of_column))
        lines.append(
            f"{found} counts as missing in {listing(codes)}, far from its other values; "
            "`keep` takes a column as it is"
        )
    target = columns[target_name]

    def unassigned() -> list[Profile]:
        taken = schema.assigned | listed
        return [column for name, column in columns.items() if name not in taken]

    def predictors() -> list[Profile]:
        out = {*schema.assigned, *schema.left_out(columns), *left_out}
        return [column for name, column in columns.items() if name not in out]

    endpoints = Endpoints.among(columns.values(), target, columns.get(schema.event or ""))
    for decision in task_decisions(target, unassigned(), endpoints, schema, where):
        settle(decision)

    if schema.other_time:
        table = repaired(table, target_name, schema.other_time, {})
        target = Profile(target_name, table[target_name])

    left_out: dict[str, str] = {}
    ids = _ids(unassigned(), schema)
    for decision in _subject_decisions(unassigned(), ids, target, schema):
        settle(decision)
    left_out |= {column.name: reason for column, reason in ids.items()}
    left_out |= _leaks(unassigned(), target, columns.get(schema.event or ""), endpoints, schema)
    weights = [columns[schema.weights]] if schema.weights else []
    for decision in frequency_decision(target, [*predictors(), *weights], schema, where):
        settle(decision)
    bars = error_bars(predictors(), target)
    bars = {bar: of for bar, of in bars.items() if bar.name not in listed}
    for decision in _sigma_decision(bars, target, schema):
        settle(decision)
    if schema.sigma is not False:
        left_out |= {bar.name: f"the error bar of {of.name!r}" for bar, of in bars.items()}
    unfit = {
        c.name: why for c in predictors() if c.name not in listed and (why := unusable(c, target))
    }
    # With nothing else to predict from, reading the column says what is wrong with it.
    if len(unfit) < len(predictors()):
        left_out |= unfit
    unused = {*schema.assigned - {schema.id}, *schema.left_out(columns)}
    left_out = {name: left_out[name] for name in columns if name in left_out and name not in unused}
    if not (features := predictors()) and left_out:
        raise InputError(
            f"{where} has no column left to predict from: {_leaving_out(left_out)[0]}."
        )
    lines += _leaving_out(left_out)
    for decision in _coding_decisions(features, target, table, schema):
        settle(decision)
    if schema.predictors is None:
        schema = schema.model_copy(update={"drop": [*schema.drop, *left_out]})
    decisions = [f"{where}: {line}." for line in lines]
    return Study(
        table=table, schema=schema, left_out=left_out, missing_codes=codes, decisions=decisions
    )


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
        name: missing_codes(column, where)
        for name, column in columns.items()
        if name not in exempt and not identifies(column, False) and not holds_codes(column)
    }
    return {name: codes for name, codes in found.items() if codes}


def _ids(columns: Sequence[Profile], schema: Schema) -> dict[Profile, str]:
    """A number can be a function of a running number, as of a wavelength. A class seldom is."""
    numbers_are_ids = schema.task in ("classification", "survival") and len(columns) > 1
    found = {column: identifies(column, numbers_are_ids) for column in columns}
    ids = {column: reason for column, reason in found.items() if reason}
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


def _leaks(
    columns: Sequence[Profile],
    target: Profile,
    event: Profile | None,
    endpoints: Endpoints,
    schema: Schema,
) -> dict[str, str]:
    outcome = target if schema.task == "classification" else event
    later = endpoints.known_later(target, event, has_visits=bool(schema.group))
    unused, found = set(schema.left_out(c.name for c in columns)), {}
    has_others = len(columns) + len(schema.listed) > 1
    for column in (column for column in columns if column.name not in unused):
        if reason := filled_in_later(column, outcome):
            found[column.name] = reason
        elif column in later:
            found[column.name] = "an endpoint, which is not known beforehand"
        elif has_others and outcome and restates(column, outcome):
            found[column.name] = f"it only restates {outcome.name!r}"
        elif has_others and schema.task != "classification" and is_cut_from(column, target):
            found[column.name] = f"{target.name!r} cut into bands"
    return found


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
