"""One record for each run, as data, CSV or a table."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from gpq.service._records import TUNED, Json, RunRow
from gpq.service._text import csv_text
from gpq.service.outcomes._regression import as_judged
from gpq.service.outcomes._table import OUTCOMES
from gpq.service.reports._document import Table
from gpq.service.reports.formats._plain_text import table_text
from gpq.service.reports.sections._estimates import score_text
from gpq.service.reports.statistics._runs import with_folds
from gpq.service.store._store import Store

_LEADING = (
    "id",
    "dataset",
    "method",
    "repeat",
    "fold",
    "algorithm",
    "status",
    "attempts",
    "seconds",
)
_TRAILING = ("size", "formula", "error")
_OTHER_RESULTS = ("objective", "n_beams", "distance")


def listed_runs(store: Store, name: str | None) -> Sequence[RunRow]:
    return with_folds(store.runs(store.experiment_name(name)), store.run)


def run_records(rows: Sequence[RunRow]) -> list[dict[str, Any]]:
    """Flat records that all have the same keys. A metric that a run lacks is None."""
    no_metrics = dict.fromkeys(name for row in rows for name in row.metrics)
    leading = [*_LEADING, "iteration"] if any(row.iteration for row in rows) else _LEADING
    blank = dict.fromkeys([*leading, *no_metrics, *_TRAILING])
    own = (*leading, *_TRAILING)
    return [{**blank, **row.metrics, **{key: getattr(row, key) for key in own}} for row in rows]


def render_runs(rows: Sequence[RunRow], format: str) -> str:
    """The runs in one of `LISTING_FORMATS`, with no final newline."""
    return {"text": _text, "csv": _csv, "json": _json}[format](rows)


def _json(rows: Sequence[RunRow]) -> str:
    encode = json.JSONEncoder(allow_nan=False).encode
    return "[\n" + ",\n".join(map(encode, run_records(rows))) + "\n]"


def _csv(rows: Sequence[RunRow]) -> str:
    return records_csv(run_records(rows)) if rows else ",".join([*_LEADING, *_TRAILING])


def records_csv(records: Sequence[Json]) -> str:
    keys = list(dict.fromkeys(key for record in records for key in record))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(keys)
    writer.writerows(map(_csv_cell, keys, map(record.get, keys)) for record in records)
    return output.getvalue().removesuffix("\n")


def _csv_cell(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # A spreadsheet would compute -2*x1 from its cell X1. In brackets it is text, and still Python.
    return csv_text(f"({value})" if key == "formula" and value.startswith("-") else value)


def _text(rows: Sequence[RunRow]) -> str:
    has_folds = any(row.fold is not None for row in rows)
    header = [
        "id",
        "dataset",
        "method",
        "repeat",
        *["fold"] * has_folds,
        "status",
        "seconds",
        "size",
    ]
    present = {name for row in rows for name in row.metrics}
    headlines = {outcome.headline.name: outcome.headline for outcome in OUTCOMES.values()}
    scores = [score for name, score in headlines.items() if f"train_{name}" in present]
    if judged := [row.metrics for row in rows if row.metrics.keys() & {"sigma", "judged_by"}]:
        scores += [own for own in as_judged(OUTCOMES["regression"], judged).metrics if own.is_ratio]
    parts = [(score, part) for score in scores for part in ("train", "test")]
    others = [name for name in _OTHER_RESULTS if name in present]
    header += [*(f"{part} {score.label}" for score, part in parts), *others]
    is_tuned = any(name.startswith(TUNED) for name in present)
    cells = [
        [
            str(row.id),
            row.dataset,
            f"{row.method}, feature {row.iteration}" if row.iteration else row.method,
            str(row.repeat),
            *["-" if row.fold is None else str(row.fold)] * has_folds,
            row.status,
            "-" if row.seconds is None else f"{row.seconds:.2f}",
            "-" if row.size is None else str(row.size),
            *(score_text(score, score.of(row.metrics, part)) for score, part in parts),
            *(f"{row.metrics[name]:g}" if name in row.metrics else "-" for name in others),
            *([_choice(row)] if is_tuned else ()),
        ]
        for row in rows
    ]
    alignment = f"><<>{'>' * has_folds}<".ljust(len(header), ">") + "<" * is_tuned
    return table_text(Table(header + ["tuned"] * is_tuned, cells, alignment))


def _choice(row: RunRow) -> str:
    chosen = ((name, value) for name, value in row.metrics.items() if name.startswith(TUNED))
    return ", ".join(f"{name[len(TUNED) :]}={json.dumps(value)}" for name, value in chosen) or "-"
