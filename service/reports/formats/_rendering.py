"""A report or a run in the format that was asked for, with no final newline."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.service._records import Json, StoredRun
from gpq.service.outcomes._outcome import Metric
from gpq.service.radiotherapy._report import weights_csv
from gpq.service.reports._across import rankings
from gpq.service.reports._analysis import DatasetAnalysis
from gpq.service.reports._document import Section, one_screen
from gpq.service.reports._evaluation import Evaluation, evaluation_section
from gpq.service.reports._experiment import DatasetReport, Report
from gpq.service.reports._method import MethodReport
from gpq.service.reports._pairs import MOST_WITH_INTERVALS, comparison_records
from gpq.service.reports._parts import PARTS, UNSCORED_PARTS, lay_out, lay_out_screen
from gpq.service.reports._run import run_record, run_section
from gpq.service.reports._significance import ALPHA
from gpq.service.reports.formats._html import to_html
from gpq.service.reports.formats._listing import records_csv, run_records
from gpq.service.reports.formats._text import to_markdown, to_text
from gpq.service.store._store import Store


def render(report: Report, format: str, *, full: bool = True) -> str:
    """In one of `REPORT_FORMATS`. Unless `full`, text is only the one screen."""
    match format:
        case "json":
            return _report_json(report)
        case "csv":
            rows = [_csv_row(dataset, m) for dataset in report.datasets for m in dataset.methods]
            rows += [record for runs in report.unscored for record in run_records(runs.rows)]
            return records_csv(rows)
        case "markdown":
            return to_markdown(lay_out(report))
        case "html":
            return to_html(lay_out(report))
        case "latex":
            from gpq.service.reports.formats._latex import to_latex

            return to_latex(lay_out(report))
    return to_text(lay_out(report) if full else lay_out_screen(report))


def render_run(store: Store, run: StoredRun, format: str, *, full: bool = True) -> str:
    """In one of the `RUN_FORMATS` that are no exports."""
    if format == "json":
        return _json(run_record(store, run))
    if format == "csv":
        if run.spec.kind != "plan" or run.result is None:
            raise InputError(
                f"--format csv gives the weights of a finished plan, and run {run.id} is none. "
                "Use --format json."
            )
        return weights_csv(run.result)
    document = run_section(store, run)
    if format == "latex":
        from gpq.service.reports.formats._latex import run_latex

        return run_latex(run, to_text(document))
    more = f"More on this run, such as terms and smaller formulas: `gpq show {run.id} --full`."
    return to_text(document if full else one_screen(document, more))


def render_fit(store: Store, run: StoredRun, validation: Sequence[Section], *, full: bool) -> str:
    document = run_section(store, run, exact=full)
    document = Section(document.title, [*document.blocks, *validation])
    more = f"The exact model, its terms and smaller formulas: `gpq show {run.id} --full`."
    return to_text(document if full else one_screen(document, more))


def render_evaluation(found: Evaluation, title: str, format: str) -> str:
    return _json(found) if format == "json" else to_text(evaluation_section(found, title))


def _dumped(record: Any) -> Any:
    """As JSON takes it. A dataclass gives its fields, and a number that is not finite gives None.

    A field with `repr=False` is left out, and so is one while it has its default, None.
    """
    match record:
        case float():
            return record if math.isfinite(record) else None
        case None | str() | int():
            return record
        case dict():
            return {key: _dumped(value) for key, value in record.items()}
        case list() | tuple():
            return list(map(_dumped, record))
        case np.ndarray() | np.generic():
            return _dumped(record.tolist())
        case Metric():
            return record.name
        case datetime():
            return record.isoformat()
    values = ((field, getattr(record, field.name)) for field in fields(record) if field.repr)
    return {f.name: _dumped(value) for f, value in values if not (value is f.default is None)}


def _json(record: object, indent: int | None = 2) -> str:
    return json.dumps(_dumped(record), allow_nan=False, indent=indent)


def _report_json(report: Report) -> str:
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
            {
                "dataset": d.name,
                "method": m.name,
                **_dumped(found),
                "constant": d.constant.get(name),
            }
            for d in report.datasets
            for m in d.methods
            for name, found in m.estimates.items()
        ],
        "cases": [
            {"name": runs.name, **part.records(runs), "failures": runs.failures}
            for runs in report.unscored
            if (part := UNSCORED_PARTS.get(runs.kind)) and part.records
        ],
        "across_datasets": rankings(report),
    }
    # Indenting is several times slower, and nobody reads a sweep's pairs by eye.
    is_small = sum(len(dataset.methods) for dataset in report.datasets) <= MOST_WITH_INTERVALS
    return _json(content, 2 if is_small else None)


def _dataset(analysis: DatasetAnalysis) -> Json:
    dataset = analysis.dataset
    methods = [
        _merged(
            _dumped(method) | {f"test_{name}": found for name, found in method.companions.items()},
            (part.method_records(analysis, method) for part in PARTS),
        )
        for method in dataset.methods
    ]
    return {**_dumped(dataset), "methods": methods, **comparison_records(dataset)}


def _merged(first: Json, others: Iterable[Json]) -> dict[str, Any]:
    return {key: value for records in (first, *others) for key, value in records.items()}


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
