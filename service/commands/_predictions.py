"""`predictions`: what a run predicted for the rows that trained and tested it."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpq.service.jobs._predictions import PredictionReader, Predictions
from gpq.service.models._reading import required_model
from gpq.service.splits._table import read_split
from gpq.service.store._store import Store

from ._applying import Rows
from ._watcher import Watcher


def predictions(id: int, watcher: Watcher, *, db: str | None) -> Rows:
    with Store(db) as store:
        run, reader = store.run(id), PredictionReader(store)
        required_model(run)
        train, test = read_split(run.spec.split).rows(reader.dataset(run))
        rows = np.r_[train, test]
        order = rows.argsort(kind="stable")
        found, source = reader.of_rows(run, rows[order]), reader.source(run)
    if source is None:
        watcher.note(
            "This run was stored without its file's row numbers. If rows were dropped for missing "
            "cells, `row` does not count them; submit the grid again to mend that."
        )
    if found.link.probability_of:
        watcher.note(f"The column `probability` is {found.link.probability_of}.")
    columns = {
        "row": found.numbers.tolist(),
        "part": np.where(order < len(train), "train", "test").tolist(),
        **_values(found, source.labels if source else {}),
    }
    return Rows(columns=list(columns), values=list(zip(*columns.values(), strict=True)))


def _values(found: Predictions, spelling: Mapping[str, str]) -> dict[str, Sequence[object]]:
    """As `predict` writes them, beside what happened."""
    seen, (output, chances) = found.observed, found.forecast
    predicted = found.link.prediction(output)
    spelt = {label: spelling.get(label, label) for label in found.data.target.levels}
    columns: dict[str, Sequence[object]]
    if classes := list(spelt.values()):
        columns = {
            "observed": [classes[code] for code in seen.values.astype(int)],
            "prediction": list(map(spelt.get, predicted)),
        }
    else:
        exposure = 1.0 if seen.exposure is None else seen.exposure
        columns = {"observed": seen.values.tolist(), "prediction": (predicted * exposure).tolist()}
    if chances is not None:
        names = ["probability"] if chances.ndim == 1 else [f"probability_{c}" for c in classes]
        columns |= dict(zip(names, np.c_[chances].T.tolist(), strict=True))
    return columns
