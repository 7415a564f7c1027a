"""A report as one table, with a row for each method on each dataset, at full precision."""

import math
from collections.abc import Iterator
from typing import Any

from gpq.service.reports.formats._listing import records_csv, run_records
from gpq.service.reports.statistics._report import DatasetReport, Report


def to_csv(report: Report) -> str:
    records = [record for dataset in report.datasets for record in _records(dataset)]
    for part in report.unscored:
        records += run_records(part.rows)
    return records_csv(records)


def _records(dataset: DatasetReport) -> Iterator[dict[str, Any]]:
    score, comparison = dataset.score.name, dataset.comparison
    for method in dataset.methods:
        record: dict[str, Any] = {"dataset": dataset.name, "method": method.name}
        record |= {"runs": method.statuses.total(), "done": method.statuses["done"]}
        record |= {"failed": method.statuses["failed"], "non_finite": method.non_finite}
        summaries = {f"train_{score}": method.train, f"test_{score}": method.test}
        summaries |= {f"test_{name}": own for name, own in method.companions.items()}
        for name, summary in (summaries | {"size": method.size}).items():
            for statistic in "mean", "sd", "median":
                value = getattr(summary, statistic, math.nan)
                record[f"{name}_{statistic}"] = None if math.isnan(value) else value
        for name, found in method.estimates.items():
            ends = {"estimate": found.value, "low": found.low, "high": found.high}
            record |= {f"{name}_{k}": None if math.isnan(v) else v for k, v in ends.items()}
        record |= {f"{pick}_distance": value for pick, value in method.matching.items()}
        record["best"] = comparison is not None and comparison.best == method.name
        run = method.median_run
        record |= {"median_run": run and run.id, "formula": run and run.formula}
        yield record | {"formula_gives": run and run.formula_gives}
