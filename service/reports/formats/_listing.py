"""One record for each run, as data, CSV or a table."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from gpq.service._records import RunRow, flattened
from gpq.service._splits import read_split
from gpq.service._text import csv_table
from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._regression import as_judged
from gpq.service.reports._cautions import settings_text
from gpq.service.reports._document import Table
from gpq.service.reports._estimates import score_text
from gpq.service.reports.formats._text import listing_text
from gpq.service.store._store import Store

_LEADING = "id", "dataset", "method", "repeat", "fold", "algorithm", "status", "attempts", "seconds"
_TRAILING = ("size", "formula", "error")
_OTHER_RESULTS = ("objective", "n_beams", "distance")
_TEXT_COLUMNS = "dataset", "method", "status", "tuned"


def listed_runs(store: Store, name: str | None) -> Sequence[RunRow]:
    """The store numbers a method's splits in one sequence. Users know them by repeat and fold."""
    rows = store.runs(store.experiment_name(name))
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
    return records_csv(run_records(rows)) if format == "csv" else _text(rows)


def records_csv(records: Sequence[dict[str, Any]]) -> str:
    keys = list(dict.fromkeys(key for record in records for key in record))
    for record in records:
        # A spreadsheet would compute -2*x1 from its cell X1. In brackets it is text, and Python.
        if (record.get("formula") or "").startswith("-"):
            record["formula"] = f"({record['formula']})"
    return csv_table([keys, *(map(record.get, keys) for record in records)]).removesuffix("\n")


def _text(rows: Sequence[RunRow]) -> str:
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
    columns["status"] = [row.status for row in rows]
    columns["seconds"] = cells((row.seconds for row in rows), ".2f")
    columns["size"] = cells(row.size for row in rows)
    present = {name for row in rows for name in row.scores}
    headlines = {outcome.headline.name: outcome.headline for outcome in OUTCOMES.values()}
    scores = [score for name, score in headlines.items() if f"train_{name}" in present]
    if judged := [row for row in rows if row.facts.sigma or row.facts.judged_by]:
        scores += [m for m in as_judged(OUTCOMES["regression"], judged).metrics if m.is_ratio]
    for score, part in itertools.product(scores, ("train", "test")):
        columns[f"{part} {score.label}"] = [score_text(score, score.of(row, part)) for row in rows]
    for name in _OTHER_RESULTS:
        values = [row.scores.get(name, getattr(row.facts, name, None)) for row in rows]
        if any(value is not None for value in values):
            columns[name] = cells(values, "g")
    if any(row.facts.tuned for row in rows):
        columns["tuned"] = [settings_text(row.facts.tuned or {}) or "-" for row in rows]
    align = "".join("<" if name in _TEXT_COLUMNS else ">" for name in columns)
    return listing_text(Table.of_columns(columns, align))
