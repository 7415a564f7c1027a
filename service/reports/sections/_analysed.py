"""What was analysed: the rows, the outcome, the predictors and the settings."""

import json
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gpq.service._records import Source
from gpq.service.reports._document import Block, Note, Table, counted, some
from gpq.service.reports.statistics._sample_size import USUAL_SHARE, SampleSize
from gpq.service.reports.statistics._study import Analysis
from gpq.service.study._dataset import Dataset

_MOST_METHODS = 8
_OVERFIT = (
    "Unless the signal is stronger than assumed, expect an overfitted or unsteady model. Add rows, "
    "or name fewer `predictors`, chosen without regard to the outcome."
)
_IMPRECISE = "It takes that many to know the overall risk, or the size of the errors, precisely."
_SCHEMES = {
    "resplit": "random splits",
    "bootstrap": "bootstrap samples",
}


def analysed_blocks(study: Analysis) -> Iterator[Block]:
    yield Table([], [list(fact) for fact in _facts(study) if fact[1]], "<<")
    if (size := study.sample_size) and size.rows < size.needed:
        short = (
            f"Warning: {size.rows:,} {size.unit} are fewer than Riley's minimum of {size.needed:,}."
        )
        yield Note(f"{short} {_OVERFIT if size.overfits else _IMPRECISE}")


def _facts(study: Analysis) -> Iterator[tuple[str, str]]:
    table, source, cohort = study.training, study.source, study.cohort
    file = source or Source(file="")
    yield "rows", _rows(table, file, file.file, file.n_rows, file.n_lost)
    yield "groups", f"by {file.group}" if file.group else ""
    yield "outcome", outcome_text(table)
    if cohort is not None:
        yield (
            "external rows",
            _rows(cohort, file, file.test_file or "", file.n_test_rows, file.n_test_lost),
        )
        yield "their outcome", outcome_text(cohort)
    yield (
        "predictors",
        f"{len(table.features):,}: {some([c.name for c in table.features], most=20)}",
    )
    yield "error bars", table.roles["sigma"].name if "sigma" in table.roles else ""
    names = [column.name for column in (table.target, *table.features)]
    units = [f"{name} in {file.units[name]}" for name in names if name in file.units]
    yield "units", some(units, most=20) if units else ""
    yield "columns left out", _left_out(file)
    yield "imputed cells", imputed(study.table)
    yield "validation", scheme_text(study)
    if size := study.sample_size:
        yield (
            f"{size.unit} needed",
            f"{size.needed:,} by Riley's criteria, for {assumptions(size, table)}",
        )
    for name, text in list(settings(study).items())[:_MOST_METHODS]:
        yield f"method {name}", text
    if (more := len(study.runs) - _MOST_METHODS) > 0:
        yield "other methods", f"{more:,}; `gpq show RUN` gives a run's settings"
    seconds = sum(row.seconds or 0 for m in study.dataset.methods for row in m.iterations)
    facts = [f"seed {study.grid.seed}" * (study.grid.seed is not None), software(study)]
    yield "computing", ", ".join(filter(None, [*facts, f"{_duration(seconds)} over all runs"]))


def _rows(table: Dataset, source: Source, file: str, n_in_file: int | None, lost: int) -> str:
    text = f"{len(table):,}" + " pairs" * bool(table.pairing)
    if table.groups is not None:
        units = "patient" if table.pairing else "group"
        text += f" in {counted(len(np.unique(table.groups)), units)}"
    text += f" from {file}" * bool(file)
    if lost:
        text += f"; {lost:,} of its {n_in_file:,} were dropped for {drop_reasons(table, source)}"
    return text + f"; each row counts as often as {source.frequency} says" * bool(source.frequency)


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
        event, n = table.roles["event"], int(seen.events.sum())
        return (
            f"{target.name} until {event.name} = {event.levels[-1]}, with {counted(n, 'event')} "
            f"({n / len(table):.1%})"
        )
    if len(target.levels) == 2:
        n = int(seen.values.sum())
        return f"{target.name} = {target.levels[1]}, in {counted(n, 'row')} ({n / len(table):.1%})"
    if target.levels:
        return f"{target.name}, with {len(target.levels)} classes"
    if table.task == "count":
        return f"{target.name}, a count of {seen.values.sum():,.0f} events in all"
    return f"{target.name}, a number from {seen.values.min():.4g} to {seen.values.max():.4g}"


def imputed(table: Dataset) -> str:
    gaps = {column.name: int(np.isnan(column.values).sum()) for column in table.features}
    named = [f"{name} ({count:,})" for name, count in gaps.items() if count]
    return some(named, most=10) if named else ""


def scheme_text(study: Analysis) -> str:
    split, count = study.dataset.split, study.dataset.n_splits
    if split.validation == "none":
        return "none"
    if split.combining == "fixed":
        return "an external cohort"
    if split.combining == "pooled":
        return f"leaving out each of {count:,} groups in turn"
    facts = next((r.metrics for r in study.examined[0].iterations if r.metrics.get("n_test")), {})
    kept = ", with each group kept whole" * ("n_test_groups" in facts and not study.table.pairing)
    repeat, fold = split.position(count - 1)
    if split.validation == "k-fold" and fold is not None:
        repeated = f", repeated {repeat + 1:,} times" * bool(repeat)
        return f"{fold + 1}-fold cross-validation{repeated}{kept}"
    text = f"{count:,} {_SCHEMES.get(split.validation, 'splits')}"
    if split.validation == "resplit" and facts:
        share = facts["n_test"] / (facts["n_test"] + facts["n_train"])
        text += f", each testing about {share:.0%} of the rows"
    return text + kept


def assumptions(size: SampleSize, table: Dataset) -> str:
    parameters = counted(size.parameters, "candidate parameter")
    if table.task != "regression":
        return f"{parameters} and an assumed Nagelkerke R² of {USUAL_SHARE}"
    if size.r2 > USUAL_SHARE:
        return f"{parameters} and an R² of {size.r2:.2f}, the low end of the best test interval"
    return f"{parameters} and an assumed R² of {USUAL_SHARE}"


def settings(study: Analysis) -> dict[str, str]:
    """By method: its algorithm, and the parameters that the grid sets."""
    found = {}
    for method in study.dataset.methods:
        if method.median_run:
            run = method.median_run.run
            given = study.grid.settings(method.name, run.spec)
            parts = [f"{key} = {json.dumps(v, ensure_ascii=False)}" for key, v in given.items()]
            found[method.name] = f"{method.algorithm} with {', '.join(parts) or 'its defaults'}"
    return found


def software(study: Analysis) -> str:
    versions = {run.result.versions.get("gpq") for run in study.runs if run.result}
    return f"gpq {' and '.join(sorted(filter(None, versions)))}".strip()


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
