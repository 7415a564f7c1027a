"""A report as strict JSON, with every method and every pair at full precision."""

import json
import math
from collections import Counter
from typing import Any, get_args

import numpy as np

from gpq.service._records import Json, Status
from gpq.service.reports.sections._plans import case_json
from gpq.service.reports.statistics._across import Across
from gpq.service.reports.statistics._comparison import SIGNS, Comparison
from gpq.service.reports.statistics._estimates import Estimate
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import (
    DatasetReport,
    Failures,
    Report,
)
from gpq.service.reports.statistics._significance import ALPHA
from gpq.service.reports.statistics._study import Analysis, study_of

# Indenting is several times slower, and nobody reads a sweep's pairs by eye.
_MOST_METHODS_INDENTED = 50
_OBJECTS = ("run", "expression")


def to_json(report: Report) -> str:
    content = {
        "experiment": report.name,
        "test": report.test,
        "correction": report.correction,
        "alpha": ALPHA,
        "runs": _counts(report.statuses),
        "datasets": [_dataset(dataset) for dataset in report.datasets],
        "studies": [
            _study(study, report) for own in report.datasets if (study := study_of(report, own))
        ],
        "estimates": [
            {"dataset": dataset.name, "method": method.name, **_estimate(found, dataset)}
            for dataset in report.datasets
            for method in dataset.methods
            for found in method.estimates.values()
        ],
        "cases": [
            {
                "name": part.name,
                **case_json(part.rows, report.load_run),
                "failures": _failures(part.failures),
            }
            for part in report.unscored
            if part.kind == "plan"
        ],
        "across_datasets": [_across(across) for across in report.across],
    }
    small = sum(len(dataset.methods) for dataset in report.datasets) <= _MOST_METHODS_INDENTED
    return json.dumps(content, allow_nan=False, indent=2 if small else None)


def _counts(statuses: Counter[str]) -> dict[str, int]:
    return {status: statuses[status] for status in get_args(Status)}


def _dataset(dataset: DatasetReport) -> Json:
    comparison = dataset.comparison
    return {
        "name": dataset.name,
        "score": dataset.score.name,
        "validation": dataset.split.validation,
        "best": comparison.best if comparison else None,
        "best_on_train": dataset.best_on_train,
        "repeats_needed": comparison.repeats_needed if comparison else None,
        "floored": comparison.floored if comparison else 0,
        "methods": [_method(method) for method in dataset.methods],
        "comparisons": _pairs(comparison) if comparison else [],
        "failures": _failures(dataset.failures),
        "splits_pairs": dataset.splits_pairs,
    }


def _study(study: Analysis, report: Report) -> Json:
    """Stability takes many runs to read, so with many datasets it is left to `--dataset`."""
    source = study.source
    left_out = {name: source.reasons.get(name) for name in source.dropped} if source else {}
    stability = {} if report.has_many_datasets else study.stability
    return {
        "dataset": study.dataset.name,
        "left_out": left_out,
        "sample_size": _fields(study.sample_size),
        "stability": {name: _fields(own) for name, own in stability.items()},
        "subgroups": [
            {"method": name, **(_fields(own) or {}), "score": _fields(own.score)}
            for name, scores in study.subgroups.items()
            for own in scores
        ],
    }


def _estimate(found: Estimate, dataset: DatasetReport) -> Json:
    record = {
        "metric": found.metric.name,
        **{name: getattr(found, name) for name in ("value", "low", "high", "basis", "n")},
        "constant": dataset.constant.get(found.metric.name),
    }
    if found.out_of_bag:
        record |= {"apparent": found.apparent, "corrected": found.corrected}
        record["out_of_bag"] = _fields(found.out_of_bag)
    if found.groups:
        record["groups"] = {label: _fields(own) for label, own in found.groups.items()}
        record["over_groups"] = _fields(found.over_groups)
        record["new_group"] = _fields(found.new_group)
    return {name: _finite(value) for name, value in record.items()}


def _failures(failures: Failures) -> list[Json]:
    return [{"cause": cause, "runs": ids} for cause, ids in failures.items()]


def _across(across: Across) -> Json:
    pairs = [
        {"a": a, "b": b, "signed_rank_p_adjusted": p, "differ": across.differ(a, b)}
        for (a, b), p in across.pairs.items()
    ]
    return {**vars(across), "pairs": pairs}


def _method(method: MethodReport) -> Json:
    return {
        "name": method.name,
        "algorithm": method.algorithm,
        "runs": _counts(method.statuses),
        "non_finite": method.non_finite,
        "train": _fields(method.train),
        "test": _fields(method.test),
        **{f"test_{name}": _fields(summary) for name, summary in method.companions.items()},
        "size": _fields(method.size),
        "not_converged": method.not_converged,
        **({"tuned": method.choices} if method.choices else {}),
        "matching": method.matching or None,
        "patterns": None if method.patterns is None else list(map(_fields, method.patterns)),
        "variables": method.variables,
        "formula_gives": method.median_run and method.median_run.formula_gives,
        "median_run": _fields(method.median_run),
        "final_run": _fields(method.final_run),
        "by_features": [
            {"n_features": step.n_features, "test": list(map(_finite, step.scores))}
            for step in method.steps
        ],
    }


def _fields(record: object) -> Json | None:
    if record is None:
        return None
    return {name: _finite(value) for name, value in vars(record).items() if name not in _OBJECTS}


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _pairs(comparison: Comparison) -> list[Json]:
    first, second = np.triu_indices(len(comparison.methods), 1)
    names = np.array(comparison.methods, dtype=object)
    columns: dict[str, Any] = {
        "a": names[first],
        "b": names[second],
        "verdict": [SIGNS[verdict] for verdict in comparison.verdicts[first, second].tolist()],
    }
    for name, p in (comparison.unheeded | comparison.p_values | comparison.effects).items():
        columns[name] = [value if math.isfinite(value) else None for value in p.tolist()]
    if len(names) <= _MOST_METHODS_INDENTED:
        differences = map(comparison.difference, first.tolist(), second.tolist())
        columns["difference"] = list(map(_fields, differences))
    return [dict(zip(columns, pair, strict=True)) for pair in zip(*columns.values(), strict=True)]
