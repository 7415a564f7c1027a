"""`evaluate`: a stored model's scores on new rows."""

from pathlib import Path

from gpq.service.datasets._dataset import Dataset
from gpq.service.datasets._encoding import Feature
from gpq.service.datasets._reader import Reading, read_table
from gpq.service.jobs import _evaluation
from gpq.service.reports.formats._evaluation_view import render_evaluation
from gpq.service.splits._table import read_split
from gpq.service.store._store import Store

from ._applying import _as_in_training, _model_and_source, check_units
from ._watcher import Watcher


def evaluate(
    run: int,
    file: Path,
    watcher: Watcher,
    *,
    format: str,
    reading: Reading,
    size: int | None,
    db: str | None,
) -> str:
    model, source = _model_and_source(run, size, db)
    with Store(db) as store:
        spec = store.run(run).spec
        dataset = Dataset.from_snapshot(store.snapshot(spec.snapshot))
    training = dataset.take(read_split(spec.split).rows(dataset)[0])
    features = model._stored.used_features
    features += map(Feature.learn, [training.target, *training.roles.values()])
    reading, purpose = _as_in_training(reading, model, source, features)
    table = read_table(file, reading, purpose=purpose)
    for note in table.attrs["notes"]:
        watcher.note(note)
    check_units(source, features, table)
    found = _evaluation.evaluate(model, training, table, source, spec.params)
    return render_evaluation(found, f"Run {run} on {file}", format)
