"""`predict` and `match`: a stored model on new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from gpq.service._records import Source
from gpq.service.datasets._cells import as_number
from gpq.service.datasets._decimals import Spelling
from gpq.service.datasets._declared_units import check_row_of_units
from gpq.service.datasets._encoding import Feature
from gpq.service.datasets._names import columns_meant, find_columns, loose
from gpq.service.datasets._patients import read_patients
from gpq.service.datasets._reader import Reading, read_table
from gpq.service.datasets._reading import Purpose
from gpq.service.jobs._ranking import Match, rank_candidates
from gpq.service.jobs._restoring import Model, restore_model, with_training_facts
from gpq.service.models._sizes import with_size
from gpq.service.store._sources import source_of_run
from gpq.service.store._store import Store
from gpq.service.study._subjects import may_be_an_id

from ._watcher import Watcher


@dataclass(frozen=True, kw_only=True)
class Rows:
    columns: Sequence[str]
    values: Sequence[Sequence[object]]


def stored_model(run: int, *, size: int | None, db: str | None) -> Model:
    return _model_and_source(run, size, db)[0]


def _model_and_source(run: int, size: int | None, db: str | None) -> tuple[Model, Source | None]:
    with Store(db) as store:
        stored, source = with_size(store.run(run), size), source_of_run(store, run)
        stored = with_training_facts(stored, source, store.snapshot)
        return restore_model(stored, store.snapshot), source


def _as_in_training(
    reading: Reading, model: Model, source: Source | None, features: Sequence[Feature]
) -> tuple[Reading, Purpose]:
    """How to read new rows for a model that uses these features."""
    numeric = [f.name for f in features if all(as_number(level) is not None for level in f.levels)]
    amounts = {loose(f.name) for f in features if f.kind == "number"}
    if reading.na_values is None:
        na_values = model._stored.frame.encoding.na_values
        reading = reading.model_copy(update={"na_values": na_values})
    texts = {loose(name) for name in (*(f.name for f in features), *_id_names(source))} - amounts
    return reading, Purpose(
        used=lambda names: columns_meant(numeric, names),
        keeps_spelling=lambda name, _: (
            loose(name) in texts or (loose(name) not in amounts and may_be_an_id(name))
        ),
        trained=Spelling(source.decimal, source.decimal_is_given) if source else Spelling(),
    )


def _id_names(source: Source | None) -> list[str]:
    return [name for name in (source.id, source.group) if name] if source else []


def _id_column(table: pd.DataFrame, model: Model, source: Source | None) -> dict[str, list[object]]:
    """The training file's id, or else the first column that is named as one."""
    inputs = {loose(feature.name) for feature in model._stored.frame.encoding.inputs}
    trained = [at[0] for at in find_columns(_id_names(source), table.columns).values() if at]
    named = [j for j, name in enumerate(table) if loose(name) not in inputs and may_be_an_id(name)]
    positions = trained + named if source and source.id else named + trained
    if not positions:
        return {}
    cells = table.iloc[:, positions[0]]
    return {str(cells.name): cells.astype(object).where(cells.notna(), "").tolist()}


def check_units(source: Source | None, features: Sequence[Feature], table: pd.DataFrame) -> None:
    trained = source.units if source else {}
    units = {own.name: trained[own.name] for own in features if own.name in trained}
    check_row_of_units(units, "the training file", table, table.attrs["file"])


def predict(
    run: int, file: Path, watcher: Watcher, *, reading: Reading, size: int | None, db: str | None
) -> Rows:
    model, source = _model_and_source(run, size, db)
    frame = model._stored.frame
    features = model._stored.used_features
    if frame.link.exposure:
        features.append(Feature(frame.link.exposure, "number", [], 1.0))
    reading, purpose = _as_in_training(reading, model, source, features)
    table = read_table(file, reading, purpose=purpose)
    for note in table.attrs["notes"]:
        watcher.note(note)
    check_units(source, features, table)
    output, new = model._supported_output(table)
    ids = _id_column(table, model, source)
    predicted = model._prediction(table, output).tolist()
    columns = {**ids, "prediction": ["nan" if value is None else value for value in predicted]}
    if model._has_probabilities:
        chances = model._probability(table, output)
        if chances.ndim == 1:
            columns["probability"] = chances.tolist()
            watcher.note(f"The column `probability` is {frame.link.probability_of}.")
        else:
            columns |= {f"probability_{label}": own.tolist() for label, own in chances.items()}
    blank = [""] * len(ids) + ["nan"] * (len(columns) - len(ids))
    if notes := new.notes():
        columns["note"] = [notes.get(position, "") for position in range(len(table))]
        blank.append("")

    # An empty row between others keeps its line, so that the two files stay aligned.
    found = dict(zip(table.index, zip(*columns.values(), strict=True), strict=True))
    comments = set(table.attrs["comments"])
    rows = [r for r in range(table.attrs["first_row"], table.index[-1] + 1) if r not in comments]
    if empty := [row for row in rows if row not in found]:
        watcher.note(f"{file}: {len(empty):,} rows without values give nan, first row {empty[0]}.")
    return Rows(columns=list(columns), values=[found.get(row, blank) for row in rows])


def match(
    run: int,
    query: Path,
    candidates: Path,
    *,
    top: int | None,
    reading: Reading,
    size: int | None,
    db: str | None,
) -> Rows:
    model, source = _model_and_source(run, size, db)
    how = _as_in_training(reading, model, source, model._stored.frame.encoding.features)
    matches = rank_candidates(
        model, read_patients(query, *how), read_patients(candidates, *how), top
    )
    return Rows(columns=Match._fields, values=list(matches))
