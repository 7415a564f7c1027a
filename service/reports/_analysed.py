"""What was analysed: as a table of facts, as the cohort's characteristics, and as a paragraph."""

import json
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from gpq.service._records import Facts, Json, Source
from gpq.service._text import counted, some
from gpq.service.models._reading import required_model
from gpq.service.outcomes._hazards import CauseHazards
from gpq.service.reports._analysis import DatasetAnalysis, Part, commonest_values
from gpq.service.reports._document import Block, Note, Section, Table
from gpq.service.reports._estimates import pooled_labels
from gpq.service.reports._follow_up import (
    by_ending,
    by_subject,
    entry_cautions,
    events_text,
    follow_up_sentences,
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
_INTERVALS = {
    "mean": (
        "Scores are means over the test sets. Their 95% intervals allow for the overlap of the "
        "training sets (Nadeau and Bengio)."
    ),
    "optimism": (
        "The scores of the fit on all rows were corrected for optimism, with 95% intervals from "
        "the spread over the samples."
    ),
    "pooled": "The groups' scores were pooled by random effects, with 95% intervals.",
    "fixed": "The 95% intervals come from resampling that cohort, without fitting again.",
}
_POOLED = "symbolic", "formula", "lr", "logistic", "cox", "poisson"  # by Rubin's rules
_BY_REGRESSION = "by regression on the model's other predictors, without the outcome"
_TESTS = {
    "rank_sum": "the rank-sum test",
    "corrected_t": "the corrected resampled t-test",
    "resampled_t": "a paired test on the same resamples",
}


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
    yield "outcome", _outcome(table)
    yield "entry", table.roles["entry"].name if "entry" in table.roles else ""
    yield "follow-up", follow_up_text(table) if "event" in table.roles else ""
    if cohort is not None:
        rows = _rows(cohort, file, file.test_file or "", file.n_test_rows, file.n_test_lost)
        yield "external rows", rows
        yield "their outcome", _outcome(cohort)
        yield "their follow-up", follow_up_text(cohort) if "event" in table.roles else ""
    predictors = [column.name for column in table.features]
    yield "predictors", f"{len(predictors):,}: {some(predictors, most=20)}"
    yield "error bars", table.roles["sigma"].name if "sigma" in table.roles else ""
    names = [table.target.name, *predictors]
    units = [f"{name} in {file.units[name]}" for name in names if name in file.units]
    yield "units", some(units, most=20) if units else ""
    yield "columns left out", _left_out(file)
    yield "imputed cells", _imputed(analysis.table)
    yield "validation", _scheme(analysis)
    if size := sample_size_of(analysis):
        needed = f"{size.needed:,} by Riley's criteria, for {assumptions(size, table)}"
        yield f"{size.unit} needed", needed
    for name, text in list(settings_of(analysis).items())[:_MOST_METHODS]:
        yield f"method {name}", text
    if (more := len(analysis.runs) - _MOST_METHODS) > 0:
        yield "other methods", f"{more:,}; `gpq show RUN --full` gives a run's settings"
    seconds = sum(row.seconds or 0 for m in analysis.dataset.methods for row in m.iterations)
    grid = _grid(analysis)
    facts = [f"seed {grid.get('seed', 0)}" * bool(grid), _software(analysis)]
    yield "computing", ", ".join(filter(None, [*facts, f"{_duration(seconds)} over all runs"]))


def _rows(table: Dataset, source: Source, file: str, n_in_file: int | None, lost: int) -> str:
    text = f"{len(table):,}" + " pairs" * bool(table.pairing)
    text += _of_subjects(table)
    n_groups = 0 if table.groups is None else len(np.unique(table.groups))
    if n_groups and not ("subject" in table.roles and n_groups == len(by_subject(table))):
        text += f" in {counted(n_groups, 'patient' if table.pairing else 'group')}"
    text += f" from {PurePath(file).name}" * bool(file)
    if lost:
        text += f"; {lost:,} of its {n_in_file:,} were dropped for {_drop_reasons(table, source)}"
    return text + f"; each row counts as often as {source.frequency} says" * bool(source.frequency)


def _of_subjects(table: Dataset) -> str:
    return f" of {counted(len(by_subject(table)), 'subject')}" if "subject" in table.roles else ""


def _left_out(source: Source) -> str:
    by_reason = defaultdict(list)
    for name in source.dropped:
        by_reason[source.reasons.get(name)].append(name)
    return "; ".join(
        some(names, most=10) + f" ({reason or 'as asked'})" * bool(source.reasons)
        for reason, names in by_reason.items()
    )


def _drop_reasons(table: Dataset, source: Source) -> str:
    idle = [role for role in ("weights", "exposure") if role in table.roles]
    idle += ["a frequency"] * bool(source.frequency)
    return " or ".join(["missing cells", *(f"{role} of 0" for role in idle)])


def _outcome(table: Dataset) -> str:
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


def _imputed(table: Dataset) -> str:
    gaps = {column.name: int(np.isnan(column.values).sum()) for column in table.features}
    named = [f"{name} ({count:,})" for name, count in gaps.items() if count]
    return some(named, most=10) if named else ""


def _scheme(analysis: DatasetAnalysis) -> str:
    split, count = analysis.dataset.split, analysis.dataset.n_splits
    if split.validation == "none":
        return "none"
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


def _software(analysis: DatasetAnalysis) -> str:
    versions = {run.result.versions.get("gpq") for run in analysis.runs.values() if run.result}
    return f"gpq {' and '.join(sorted(filter(None, versions)))}".strip()


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def _grid(analysis: DatasetAnalysis) -> Json:
    """Empty if the experiment has no grid that can be read."""
    try:
        return tomllib.loads(analysis.predictions.grid(analysis.report.name))
    except tomllib.TOMLDecodeError:
        return {}


def settings_of(analysis: DatasetAnalysis) -> dict[str, str]:
    """By method: its algorithm, and the parameters that the grid sets."""
    methods = _grid(analysis).get("methods", ())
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
        return params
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


def _paragraph(analysis: DatasetAnalysis) -> Iterator[Block]:
    """Each sentence is written only if the runs bear it out."""
    if analysis.table.pairing:
        return
    sentences = [*data_sentences(analysis), *_models(analysis), *validation_sentences(analysis)]
    sentences.append(software_sentence(analysis))
    items = ["10 (sample size)"] * bool(sample_size_of(analysis))
    items += ["11 (missing data)"] * bool(analysis.source)
    items += ["12 (methods)", "20 (participants)", "21 (numbers and events)"]
    items += ["23 (performance)"] * any(method.estimate for method in analysis.dataset.methods)
    rest = (
        f"This report gives material for the TRIPOD+AI items {some(items, ' and', 10)}. "
        "For item 22, the full model, run `gpq fit GRID --method NAME --full`. "
        "The rest is yours to write, such as the source of the data, who was eligible, and any "
        "analyses that you tried before this one."
    )
    yield Section("Methods, for a paper", [Note(" ".join(sentences)), Note(rest)], folded=True)


def software_sentence(analysis: DatasetAnalysis) -> str:
    grid = _grid(analysis)
    seed = f", with the seed {grid.get('seed', 0)}" * bool(grid)
    return f"The analysis used {_software(analysis)}{seed}."


def data_sentences(analysis: DatasetAnalysis) -> Iterator[str]:
    table, source, cohort = analysis.training, analysis.source, analysis.cohort
    yield f"We analysed {counted(len(table), 'row')}{_of_subjects(table)}."
    yield f"The outcome was {_outcome(table)}."
    if "event" in table.roles:
        links = (required_model(run).frame.link for run in analysis.runs.values())
        yield from follow_up_sentences(table, any(isinstance(k, CauseHazards) for k in links))
    names = [column.name for column in table.features]
    listed = f": {some(names, ' and', 12)}" * (len(names) <= 12)
    yield f"We considered {counted(len(names), 'candidate predictor')}{listed}."
    if source and (lost := source.n_lost):
        reasons = _drop_reasons(table, source)
        yield f"We had left out {lost:,} of {source.n_rows:,} rows for {reasons}."
    if source and cohort and (lost := source.n_test_lost):
        yield f"We left out {counted(lost, 'external row')} for {_drop_reasons(table, source)}."
    yield from _imputation(analysis) if _imputed(analysis.table) else ()
    if weights := table.roles.get("weights"):
        yield f"Fits and scores were weighted by {weights.name}."
    if sigma := table.roles.get("sigma"):
        yield f"The error bars in {sigma.name} weighted the fits of the methods that take weights."
    if exposure := table.roles.get("exposure"):
        yield f"The exposure was {exposure.name}."
    if size := sample_size_of(analysis):
        verdict = "meet" if size.rows >= size.needed else "fall short of"
        yield (
            f"The data {verdict} Riley's minimum of {size.needed:,} {size.unit}, which was "
            f"computed afterwards for {assumptions(size, table)}."
        )


def _imputation(analysis: DatasetAnalysis) -> Iterator[str]:
    table = analysis.training
    if not table.imputes_multiply:
        yield (
            "Missing predictors were replaced by the median or the commonest category of the "
            "training rows (single imputation)."
        )
        return
    algorithms = {name: run.spec.algorithm for name, run in analysis.runs.items()}
    if pooled := [name for name, algorithm in algorithms.items() if algorithm in _POOLED]:
        outcome = (
            "the event and the Nelson–Aalen hazard" if "event" in table.roles else "the outcome"
        )
        only = (
            f"For {some(pooled, ' and')}, missing" if len(pooled) < len(algorithms) else "Missing"
        )
        yield (
            f"{only} predictors were imputed 5 to 20 times within each set of training rows, by "
            f"chained equations with predictive mean matching that included {outcome}."
        )
        if "symbolic" in algorithms.values():
            yield "One formula was chosen on the stacked copies."
        yield "Coefficients were fitted on each copy, and pooled by Rubin's rules."
        yield f"Gaps in test rows were filled {_BY_REGRESSION}."
    if others := [name for name in algorithms if name not in pooled]:
        yield f"For {some(others, ' and')}, gaps in all rows were filled once, {_BY_REGRESSION}."


def _models(analysis: DatasetAnalysis) -> Iterator[str]:
    described = [
        text if text.startswith(f"{name} with ") else f"{name} ({text})"
        for name, text in settings_of(analysis).items()
    ]
    yield f"We fitted {some(described, ' and', 8)}."
    if any(run.spec.tune for run in analysis.runs.values()):
        yield "Parameters under tune were chosen by cross-validation within the training rows."


def validation_sentences(analysis: DatasetAnalysis) -> Iterator[str]:
    dataset, combining = analysis.dataset, analysis.dataset.split.combining
    models, each = ("models", "each") if dataset.methods[1:] else ("model", "the")
    if not (scored := [method for method in dataset.methods if method.estimate]):
        yield f"We did not validate the {models}."
        return
    if (cohort := analysis.cohort) is not None:
        size = counted(len(cohort), "row") + _of_subjects(cohort)
        yield f"We tested the {models} on an external cohort of {size}."
    else:
        yield (
            f"We validated {each} method by {_scheme(analysis)}. Every step of fitting was "
            "repeated on each set of training rows alone."
        )
    total = sum(method.runs.total() for method in dataset.methods)
    if lacking := total - sum(method.runs["done"] for method in dataset.methods):
        yield f"Of {total:,} runs, {lacking:,} failed or were not finished, and were left out."
    labels = [metric.label for metric in dataset.metrics]
    yield f"We measured {some(labels, ' and', 10)}."
    if "competing" in analysis.table.roles and "subject" not in analysis.table.roles:
        yield "C was in Wolbers's form for competing events."
    left_out = [m.name for m in scored if m.estimate and m.estimate.basis == "out-of-bag"]
    if len(left_out) < len(scored):
        yield _INTERVALS[combining]
    if pooled := pooled_labels(scored[0].estimates):
        yield f"For {pooled}, we pooled the test predictions within each repeat instead."
    if left_out:
        yield f"For {some(left_out, ' and')}, we give out-of-bag scores in place of corrected ones."
    if comparison := dataset.comparison:
        tests = " and ".join(_TESTS[test] for test in comparison.tests)
        is_corrected = analysis.report.correction == "holm" and len(comparison.methods) > 2
        holm = ", with Holm's correction" * is_corrected
        score = "out-of-bag " * (combining == "optimism") + dataset.score.compared_label
        yield f"Methods were compared on {score} by {tests}, two-sided at the 5% level{holm}."
    if analysis.source and analysis.source.subgroups and analysis.tested:
        yield f"We also scored subgroups by {some(list(analysis.source.subgroups), ' and')}."


ANALYSED = Part(_analysed, needs_rows=True, records=_records)
METHODS_PARAGRAPH = Part(_paragraph, needs_rows=True)
