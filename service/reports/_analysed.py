"""What was analysed: as a table of facts, and as the cohort's characteristics."""

import json
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from gpq.service._records import OF_ONE_RUN, Facts, Json, Source
from gpq.service._splits import SingleSplit
from gpq.service._text import counted, some
from gpq.service.reports._analysis import DatasetAnalysis, Part, commonest_values
from gpq.service.reports._document import Block, Note, Section, Table
from gpq.service.reports._follow_up import (
    by_ending,
    by_subject,
    entry_cautions,
    events_text,
    follow_up_text,
    with_last_values,
)
from gpq.service.reports._sample_size import assumptions, sample_size_of, shortfall
from gpq.service.study._dataset import Column, Dataset

_MOST_METHODS = 8
_SCHEMES = {"resplit": "random splits", "bootstrap": "bootstrap samples"}
_MOST_CLASSES = 4  # with more, the columns fit no page
_MOST_LEVELS, _MOST_COLUMNS = 12, 100
_MOST_GRADES = 4  # a column with so few numbers has quartiles that say little


def _analysed(analysis: DatasetAnalysis) -> Iterator[Block]:
    facts = Table([], [list(fact) for fact in facts_of(analysis) if fact[1]])
    yield Section("What was analysed", [facts, *cohort_cautions(analysis)])
    if not analysis.table.pairing:
        yield Section("Characteristics of the rows", list(characteristics(analysis)), folded=True)


def cohort_cautions(analysis: DatasetAnalysis) -> Iterator[Block]:
    yield from shortfall(sample_size_of(analysis))
    yield from entry_cautions(analysis.training)


def _records(analysis: DatasetAnalysis) -> Json:
    source = analysis.source or Source(file="")
    left_out = {name: source.reasons.get(name) for name in source.dropped}
    return {"left_out": left_out, "sample_size": sample_size_of(analysis)}


def facts_of(analysis: DatasetAnalysis) -> Iterator[tuple[str, str]]:
    table, source, cohort = analysis.training, analysis.source, analysis.cohort
    file = source or Source(file="")
    yield "rows", _rows(table, file, file.file, file.n_rows, file.n_lost)
    yield "groups", f"by {file.group}" if file.group else ""
    yield "outcome", outcome_text(table)
    yield "entry", table.roles["entry"].name if "entry" in table.roles else ""
    yield "follow-up", follow_up_text(table) if "event" in table.roles else ""
    if cohort is not None:
        rows = _rows(cohort, file, file.test_file or "", file.n_test_rows, file.n_test_lost)
        yield "external rows", rows
        yield "their outcome", outcome_text(cohort)
        yield "their follow-up", follow_up_text(cohort) if "event" in table.roles else ""
    predictors = [column.name for column in table.features]
    yield "predictors", f"{len(predictors):,}: {some(predictors, most=20)}"
    yield "error bars", table.roles["sigma"].name if "sigma" in table.roles else ""
    names = [table.target.name, *predictors]
    units = [f"{name} in {file.units[name]}" for name in names if name in file.units]
    yield "units", some(units, most=20) if units else ""
    yield "columns left out", _left_out(file)
    yield "imputed cells", imputed_text(analysis.table)
    yield "validation", scheme_text(analysis)
    if size := sample_size_of(analysis):
        needed = f"{size.needed:,} by Riley's criteria, for {assumptions(size, table)}"
        yield f"{size.unit} needed", needed
    for name, text in list(settings_of(analysis).items())[:_MOST_METHODS]:
        yield f"method {name}", text
    if (more := len(analysis.runs) - _MOST_METHODS) > 0:
        yield "other methods", f"{more:,}; `gpq show RUN --full` gives a run's settings"
    seconds = sum(row.seconds or 0 for m in analysis.dataset.methods for row in m.iterations)
    grid = grid_of(analysis)
    facts = [f"seed {grid.get('seed', 0)}" * bool(grid), software_text(analysis)]
    yield "computing", ", ".join(filter(None, [*facts, f"{_duration(seconds)} over all runs"]))


def _rows(table: Dataset, source: Source, file: str, n_in_file: int | None, lost: int) -> str:
    text = f"{len(table):,}" + " pairs" * bool(table.pairing)
    text += subjects_text(table)
    n_groups = 0 if table.groups is None else len(np.unique(table.groups))
    if n_groups and not ("subject" in table.roles and n_groups == len(by_subject(table))):
        text += f" in {counted(n_groups, 'patient' if table.pairing else 'group')}"
    text += f" from {PurePath(file).name}" * bool(file)
    if lost:
        text += f"; {lost:,} of its {n_in_file:,} were dropped for {drop_reasons(table, source)}"
    return text + f"; each row counts as often as {source.frequency} says" * bool(source.frequency)


def subjects_text(table: Dataset) -> str:
    return f" of {counted(len(by_subject(table)), 'subject')}" if "subject" in table.roles else ""


def _left_out(source: Source) -> str:
    by_reason = defaultdict(list)
    for name in source.dropped:
        by_reason[source.reasons.get(name)].append(name)
    return "; ".join(
        some(names, most=10) + f" ({reason or 'as asked'})" * bool(source.reasons)
        for reason, names in by_reason.items()
    )


def drop_reasons(table: Dataset, source: Source) -> str:
    idle = [role for role in ("weights", "exposure") if role in table.roles]
    idle += ["a frequency"] * bool(source.frequency)
    return " or ".join(["missing cells", *(f"{role} of 0" for role in idle)])


def outcome_text(table: Dataset) -> str:
    target, seen = table.target, table.observed
    if seen.events is not None:
        return events_text(table)
    if len(target.levels) == 2:
        n = int(seen.values.sum())
        return f"{target.name} = {target.levels[1]}, in {counted(n, 'row')} ({n / len(table):.1%})"
    if target.levels:
        return f"{target.name}, with {len(target.levels)} classes"
    if table.task == "count":
        return f"{target.name}, a count of {seen.values.sum():,.0f} events in all"
    return f"{target.name}, a number from {seen.values.min():.4g} to {seen.values.max():.4g}"


def imputed_text(table: Dataset) -> str:
    gaps = {column.name: int(np.isnan(column.values).sum()) for column in table.features}
    named = [f"{name} ({count:,})" for name, count in gaps.items() if count]
    return some(named, most=10) if named else ""


def scheme_text(analysis: DatasetAnalysis) -> str:
    split, count = analysis.dataset.split, analysis.dataset.n_splits
    if split.validation == "none":
        return "none"
    if isinstance(split, SingleSplit):
        return "one split into training and test rows"
    if split.combining == "fixed":
        return "an external cohort"
    if split.combining == "pooled":
        return f"leaving out each of {count:,} groups in turn"
    facts = next((r.facts for r in analysis.examined[0].iterations if r.facts.n_test), Facts())
    kept = ", with each group kept whole" * bool(facts.n_test_groups and not analysis.table.pairing)
    repeat, fold = split.position(count - 1)
    if split.validation == "k-fold" and fold is not None:
        repeated = f", repeated {repeat + 1:,} times" * bool(repeat)
        return f"{fold + 1}-fold cross-validation{repeated}{kept}"
    text = f"{count:,} {_SCHEMES.get(split.validation, 'splits')}"
    if split.validation == "resplit" and facts.n_test and facts.n_train:
        share = facts.n_test / (facts.n_test + facts.n_train)
        text += f", each testing about {share:.0%} of the rows"
    return text + kept


def software_text(analysis: DatasetAnalysis) -> str:
    versions = {run.result.versions.get("gpq") for run in analysis.runs.values() if run.result}
    return f"gpq {' and '.join(sorted(filter(None, versions)))}".strip()


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def grid_of(analysis: DatasetAnalysis) -> Json:
    """Empty if the experiment has no grid that can be read."""
    try:
        return tomllib.loads(analysis.predictions.grid(analysis.report.name))
    except tomllib.TOMLDecodeError:
        return {}


def settings_of(analysis: DatasetAnalysis) -> dict[str, str]:
    """By method: its algorithm, and the parameters that the grid sets."""
    methods = grid_of(analysis).get("methods", ())
    entries, found = {entry.get("name", entry.get("algorithm")): entry for entry in methods}, {}
    for name, run in analysis.runs.items():
        given = _given(name, entries, run.spec.params)
        parts = [f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in given.items()]
        found[name] = f"{run.spec.algorithm} with {', '.join(parts) or 'its defaults'}"
    return found


def _given(method: str, entries: Json, params: Json) -> Json:
    """The keys of the method's entry in the grid. A run's `params` include every default."""
    swept = (entry for name, entry in entries.items() if method.startswith(f"{name} ("))
    if (entry := entries.get(method) or next(swept, None)) is None:
        return {key: value for key, value in params.items() if key not in OF_ONE_RUN}
    given = {key: v for key, v in entry.items() if key not in ("name", "algorithm", "sweep")}
    # A swept value that is no parameter of the run stands in the method's name.
    shown = [*entry.get("sweep", ()), "package"]
    return given | {key: params[key] for key in shown if key in params}


def characteristics(analysis: DatasetAnalysis) -> Iterator[Block]:
    table = with_last_values(analysis.table)
    parts = _parts(table, len(analysis.training))
    unit = "subjects" if "subject" in table.roles else "rows"
    rows = [[unit, *(f"{len(part):,}" for part in parts.values())]]
    for whole, *columns in zip(*map(_shown_columns, [table, *parts.values()]), strict=True):
        rows += _described(whole, [column.values for column in columns])
    yield Table(["", *parts], rows, "<>")
    yield Note(
        "Cells give the median [quartiles] or the count (share) of the known values"
        + ", without the weights" * ("weights" in table.roles)
        + "."
        + " A predictor that changes has each subject's first and last value."
        * (unit == "subjects")
        + f" Only the first {_MOST_COLUMNS} predictors are shown."
        * (len(table.features) > _MOST_COLUMNS)
    )


def _shown_columns(table: Dataset) -> list[Column]:
    # An event's codes are 0 and 1, however many labels count as censored.
    roles = [
        replace(column, levels=column.levels[-2:])
        for role, column in table.roles.items()
        if role not in ("subject", "competing") and len(column.levels) != 1
    ]
    if competing := table.roles.get("competing"):
        roles += [
            Column(
                table.roles["event"].name, "one_hot", 1.0 * (competing.values == code), ("", label)
            )
            for code, label in enumerate(competing.levels[1:], 1)
        ]
    return [table.target, *roles, *table.features[:_MOST_COLUMNS]]


def _parts(whole: Dataset, n_training: int) -> dict[str, Dataset]:
    """The rows or subjects of each column of the table."""
    table, cohort = map(whole.take, np.split(np.arange(len(whole)), [n_training]))
    table, target, marks = by_subject(table), whole.target, {}
    if "event" in table.roles:
        marks = by_ending(table)
    elif len(target.levels) <= _MOST_CLASSES:
        for code, level in enumerate(target.levels):
            marks[f"{target.name} = {level}"] = table.target.values == code
    parts = {
        name: table.take(np.flatnonzero(marked)) for name, marked in marks.items() if marked.any()
    }
    if not len(cohort):
        return {"all": table, **parts}
    return {"development": table, **parts, "external": by_subject(cohort)}


def _described(column: Column, parts: Sequence[np.ndarray]) -> Iterator[list[str]]:
    known = [part[~np.isnan(part)] for part in parts]
    shown, n_distinct = commonest_values(column, _MOST_LEVELS)
    if column.levels or 1 < n_distinct <= _MOST_GRADES:
        for code in shown[len(shown) == 2 :]:
            label = column.levels[int(code)] if column.levels else f"{code:g}"
            yield [f"{column.name} = {label}", *(_share(part == code) for part in known)]
        if n_distinct > len(shown):
            yield [f"{column.name}: other", *(_share(~np.isin(part, shown)) for part in known)]
    else:
        yield [column.name, *map(_quartiles, known)]
    if np.isnan(column.values).any():
        yield [f"{column.name}: missing", *(_share(np.isnan(part)) for part in parts)]


def _share(holds: np.ndarray) -> str:
    return f"{holds.sum():,} ({holds.mean():.1%})" if len(holds) else "-"


def _quartiles(values: np.ndarray) -> str:
    if not len(values):
        return "-"
    quartiles = np.quantile(values, [0.25, 0.5, 0.75])
    low, middle, high = (f"{v:.0f}" if 100 <= abs(v) < 1e7 else f"{v:z.3g}" for v in quartiles)
    return f"{middle} [{low}, {high}]"


ANALYSED = Part(_analysed, needs_rows=True, records=_records)
