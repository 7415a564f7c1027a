"""Records as strict JSON and as CSV, at full precision."""

import json
import math
from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from typing import Any

import numpy as np

from gpq.service._records import Json
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports._across import rankings
from gpq.service.reports._analysis import DatasetAnalysis
from gpq.service.reports._experiment import DatasetReport, Report
from gpq.service.reports._method import MethodReport
from gpq.service.reports._pairs import MOST_WITH_INTERVALS, comparison_records
from gpq.service.reports._parts import PARTS, UNSCORED_PARTS
from gpq.service.reports._significance import ALPHA
from gpq.service.reports.formats._listing import records_csv, run_records


def dumped(record: Any) -> Any:
    """As JSON takes it. A dataclass gives its fields, and a number that is not finite gives None.

    A field with `repr=False` is left out, and so is one while it has its default, None.
    """
    match record:
        case float():
            return record if math.isfinite(record) else None
        case None | str() | int():
            return record
        case dict():
            return {key: dumped(value) for key, value in record.items()}
        case list() | tuple():
            return list(map(dumped, record))
        case np.ndarray() | np.generic():
            return dumped(record.tolist())
        case Metric():
            return record.name
        case datetime():
            return record.isoformat()
    values = ((field, getattr(record, field.name)) for field in fields(record) if field.repr)
    return {f.name: dumped(value) for f, value in values if not (value is f.default is None)}


def to_json(record: object, indent: int | None = 2) -> str:
    return json.dumps(dumped(record), allow_nan=False, indent=indent)


def report_json(report: Report) -> str:
    analyses = [DatasetAnalysis(report, dataset) for dataset in report.datasets]
    content = {
        "experiment": report.name,
        "test": report.test,
        "correction": report.correction,
        "alpha": ALPHA,
        "runs": report.runs,
        "datasets": list(map(_dataset, analyses)),
        "studies": [
            _merged({"dataset": analysis.dataset.name}, (part.records(analysis) for part in PARTS))
            for analysis in analyses
            if analysis.has_rows
        ],
        "estimates": [
            {"dataset": d.name, "method": m.name, **dumped(found), "constant": d.constant.get(name)}
            for d in report.datasets
            for m in d.methods
            for name, found in m.estimates.items()
        ],
        "cases": [
            {"name": runs.name, **part.records(runs, report.load_run), "failures": runs.failures}
            for runs in report.unscored
            if (part := UNSCORED_PARTS.get(runs.kind)) and part.records
        ],
        "across_datasets": rankings(report),
    }
    # Indenting is several times slower, and nobody reads a sweep's pairs by eye.
    is_small = sum(len(dataset.methods) for dataset in report.datasets) <= MOST_WITH_INTERVALS
    return to_json(content, 2 if is_small else None)


def _dataset(analysis: DatasetAnalysis) -> Json:
    dataset = analysis.dataset
    methods = [
        _merged(
            dumped(method) | {f"test_{name}": found for name, found in method.companions.items()},
            (part.method_records(analysis, method) for part in PARTS),
        )
        for method in dataset.methods
    ]
    pairs = comparison_records(dataset, analysis.report.correction)
    return {**dumped(dataset), "methods": methods, **pairs}


def _merged(first: Json, others: Iterable[Json]) -> dict[str, Any]:
    return {key: value for records in (first, *others) for key, value in records.items()}


def report_csv(report: Report) -> str:
    """One table, with a row for each method on each dataset."""
    records = [_csv_row(dataset, m) for dataset in report.datasets for m in dataset.methods]
    return records_csv(records + [r for runs in report.unscored for r in run_records(runs.rows)])


def _csv_row(dataset: DatasetReport, method: MethodReport) -> dict[str, Any]:
    score, comparison, run = dataset.score.name, dataset.comparison, method.median_run
    record: dict[str, Any] = {"dataset": dataset.name, "method": method.name}
    record |= {"runs": method.runs.total(), "done": method.runs["done"]}
    record |= {"failed": method.runs["failed"], "non_finite": method.non_finite}
    summaries = {f"train_{score}": method.train, f"test_{score}": method.test}
    summaries |= {f"test_{name}": summary for name, summary in method.companions.items()}
    numbers = {
        f"{name}_{statistic}": getattr(summary, statistic, math.nan)
        for name, summary in (summaries | {"size": method.size}).items()
        for statistic in ("mean", "sd", "median")
    }
    for name, found in method.estimates.items():
        ends = {"estimate": found.value, "low": found.low, "high": found.high}
        numbers |= {f"{name}_{end}": value for end, value in ends.items()}
    record |= {key: None if math.isnan(value) else value for key, value in numbers.items()}
    record = _merged(record, (part.method_columns(method) for part in PARTS))
    record["best"] = comparison is not None and comparison.best == method.name
    record |= {"median_run": run and run.id, "formula": run and run.formula}
    return record | {"formula_gives": method.formula_gives}
