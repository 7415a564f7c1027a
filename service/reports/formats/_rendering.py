"""A report, a run or a list of runs in the format that was asked for, with no final newline."""

import itertools
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._errors import InputError
from gpq.service._own_tasks import OWN_TASKS
from gpq.service._records import Json, RunRow, StoredRun, flattened
from gpq.service._splits import read_split
from gpq.service._text import csv_table
from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._outcome import Metric
from gpq.service.outcomes._regression import as_judged
from gpq.service.radiotherapy._report import weights_csv
from gpq.service.reports._across import rankings
from gpq.service.reports._analysis import DatasetAnalysis
from gpq.service.reports._cautions import settings_text, status_text
from gpq.service.reports._document import Section, Table, one_screen
from gpq.service.reports._estimates import score_text
from gpq.service.reports._evaluation import Evaluation, evaluation_section
from gpq.service.reports._experiment import DatasetReport, Report
from gpq.service.reports._method import MethodReport
from gpq.service.reports._pairs import MOST_WITH_INTERVALS, comparison_records
from gpq.service.reports._parts import PARTS, lay_out, lay_out_screen, unscored_part
from gpq.service.reports._run import run_record, run_section
from gpq.service.reports._significance import ALPHA
from gpq.service.reports.formats._html import to_html
from gpq.service.reports.formats._text import listing_text, to_markdown, to_text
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
    return render_document(
        lay_out(report) if full or format != "text" else lay_out_screen(report), format
    )


def render_document(document: Section, format: str) -> str:
    match format:
        case "markdown":
            return to_markdown(document)
        case "html":
            return to_html(document)
        case "latex":
            from gpq.service.reports.formats._latex import to_latex

            return to_latex(document)
    return to_text(document)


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

        return run_latex(run, document)
    more = f"More on this run, such as terms and {_others(run)}: `gpq show {run.id} --full`."
    return to_text(document if full else one_screen(document, more))


def _others(run: StoredRun) -> str:
    return "rivals" if run.spec.kind in OWN_TASKS else "smaller formulas"


def render_fit(store: Store, run: StoredRun, validation: Sequence[Section], *, full: bool) -> str:
    document = run_section(store, run, exact=full)
    document = Section(document.title, [*document.blocks, *validation])
    more = (
        f"The exact model, its terms and {_others(run)}: `gpq show {run.id} --full`. "
        f"For a paper: `gpq report --run {run.id} -o model.html`."
    )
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
    content: dict[str, Any] = {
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
        "cases": [],
        "across_datasets": rankings(report),
    }
    for runs in report.unscored:
        if (own := unscored_part(runs.kind)) and own.records:
            record = {"name": runs.name, **own.records(runs), "failures": runs.failures}
            content.setdefault(own.key, []).append(record)
            content["estimates"] += own.estimates(runs)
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


_LEADING = "id", "dataset", "method", "repeat", "fold", "algorithm", "status", "attempts", "seconds"
_TRAILING = ("size", "formula", "error")
_OTHER_RESULTS = ("objective", "n_beams", "distance")
_TEXT_COLUMNS = "dataset", "method", "status", "tuned"


def listed_runs(store: Store, name: str | None) -> Sequence[RunRow]:
    return with_folds(store, store.runs(store.experiment_name(name)))


def with_folds(store: Store, rows: Sequence[RunRow]) -> Sequence[RunRow]:
    """The store numbers a method's splits in one sequence. Users know them by repeat and fold."""
    last = {row.dataset: row for row in rows if row.repeat}
    splits = {name: read_split(store.run(row.id).spec.split) for name, row in last.items()}
    folded = {name: split for name, split in splits.items() if split.position(0)[1] is not None}

    def placed(row: RunRow) -> RunRow:
        repeat, fold = folded[row.dataset].position(row.repeat)
        return replace(row, repeat=repeat, fold=fold)

    return [placed(row) if row.dataset in folded else row for row in rows]


def run_records(rows: Sequence[RunRow]) -> list[dict[str, Any]]:
    """Flat records that all have the same keys. A score or fact that a run lacks is None."""
    results = [flattened(row.scores, row.facts) for row in rows]
    leading = [*_LEADING, "iteration"] if any(row.iteration for row in rows) else _LEADING
    blank = dict.fromkeys([*leading, *(name for result in results for name in result), *_TRAILING])
    return [
        {**blank, **result, **{key: getattr(row, key) for key in (*leading, *_TRAILING)}}
        for row, result in zip(rows, results, strict=True)
    ]


def render_runs(rows: Sequence[RunRow], format: str) -> str:
    """The runs in one of `LISTING_FORMATS`, with no final newline."""
    if format == "json":
        encode = json.JSONEncoder(allow_nan=False).encode
        return "[\n" + ",\n".join(map(encode, run_records(rows))) + "\n]"
    if format == "csv":
        return records_csv(run_records(rows))
    columns = run_columns(rows)
    align = "".join("<" if column.is_text else ">" for column in columns)
    return listing_text(Table.of_columns({c.label: c.cells for c in columns}, align))


def records_csv(records: Sequence[dict[str, Any]]) -> str:
    keys = list(dict.fromkeys(key for record in records for key in record))
    for record in records:
        # A spreadsheet would compute -2*x1 from its cell X1. In brackets it is text, and Python.
        if (record.get("formula") or "").startswith("-"):
            record["formula"] = f"({record['formula']})"
    return csv_table([keys, *(map(record.get, keys) for record in records)]).removesuffix("\n")


class RunColumn(NamedTuple):
    label: str
    key: str  # in `run_records`
    cells: Sequence[str]
    is_text: bool


def run_columns(rows: Sequence[RunRow]) -> list[RunColumn]:
    """Those of `gpq runs` that some of the rows fill."""

    def cells(values: Iterable[object], spelling: str = "") -> list[str]:
        return ["-" if value is None else format(value, spelling) for value in values]

    columns = {
        "id": cells(row.id for row in rows),
        "dataset": [row.dataset for row in rows],
        "method": [r.method + f", feature {r.iteration}" * bool(r.iteration) for r in rows],
        "repeat": cells(row.repeat for row in rows),
    }
    if any(row.fold is not None for row in rows):
        columns["fold"] = cells(row.fold for row in rows)
    columns["status"] = [status_text(row.status, row.facts) for row in rows]
    columns["seconds"] = cells((row.seconds for row in rows), ".2f")
    columns["size"] = cells(row.size for row in rows)
    present = {name for row in rows for name in row.scores}
    headlines = {outcome.headline.name: outcome.headline for outcome in OUTCOMES.values()}
    scores = [score for name, score in headlines.items() if f"train_{name}" in present]
    if judged := [row for row in rows if row.facts.sigma or row.facts.judged_by]:
        scores += [m for m in as_judged(OUTCOMES["regression"], judged).metrics if m.is_ratio]
    keys = {}
    for score, part in itertools.product(scores, ("train", "test")):
        keys[label := f"{part} {score.label}"] = f"{part}_{score.name}"
        columns[label] = [score_text(score, score.of(row, part)) for row in rows]
    for name in _OTHER_RESULTS:
        values = [row.scores.get(name, getattr(row.facts, name, None)) for row in rows]
        if any(value is not None for value in values):
            columns[name] = cells(values, "g")
    if any(row.facts.tuned for row in rows):
        columns["tuned"] = [settings_text(row.facts.tuned or {}) or "-" for row in rows]
    return [
        RunColumn(label, keys.get(label, label), found, label in _TEXT_COLUMNS)
        for label, found in columns.items()
    ]
