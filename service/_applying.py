"""A stored model applied to a file of rows: its predictions, its scores and its matches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpq.engine._curve_fit import CurveFit
from gpq.engine._errors import InputError
from gpq.service._own_tasks import Rows, task_of_run
from gpq.service._records import Source, StoredRun
from gpq.service.models._groups import known_groups
from gpq.service.models._model import curve_per_group
from gpq.service.models._reading import required_model, with_size
from gpq.service.models._uncertainty import Uncertainty
from gpq.service.outcomes._classification import Softmax
from gpq.service.radiotherapy._matching import rank_candidates, read_patients
from gpq.service.reports._evaluation import Evaluation, evaluate
from gpq.service.reports._intervals import uncertainty_of
from gpq.service.runs._restoring import (
    Model,
    PredictionReader,
    Predictions,
    restore_model,
    row_numbers,
    run_as_used,
    sides_of,
)
from gpq.service.store._sources import source_of_run
from gpq.service.store._store import Store
from gpq.service.study._columns import check_row_of_units
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Feature
from gpq.service.study._groups import may_be_an_id
from gpq.service.study._new_rows import NewRows
from gpq.service.study._recoding import as_coded_in_training, outcome_features
from gpq.service.tables._cells import Spelling, as_number
from gpq.service.tables._names import columns_meant, find_cells, find_columns, loose
from gpq.service.tables._reader import Purpose, Reading, read_table

_Note = Callable[[str], None]
_MEAN_CONSTANTS = "Every row gets the mean constants, as a new group does."


def stored_model(store: Store, run: int, size: int | None) -> Model:
    return restore_model(run_as_used(store, run, size), store.snapshot)


@dataclass(frozen=True, repr=False)
class ModelWithIntervals(Model):
    _uncertainty: Uncertainty | str  # or why there are no intervals
    _source: Source | None = None

    @property
    def interval_note(self) -> str:
        """What the intervals are for and where they come from, or why there are none."""
        if isinstance(self._uncertainty, str):
            return f"There are no 95% intervals, because {self._uncertainty}."
        note = self._uncertainty.describe(self._stored.frame.link)
        of_own = " A group that has its own constants has their errors in place of that spread."
        return note + of_own * bool(curve_per_group(self._stored))

    def predict_interval(self, table: pd.DataFrame) -> pd.DataFrame:
        """The columns `low` and `high`: each row's 95% interval, as `gpq predict` gives it.

        With more than two classes there are two such columns for each.
        """
        output, _, matrix = self._supported_rows(table)
        return pd.DataFrame(self._intervals(table, matrix, output), table.index)

    def _own_curves(self, table: pd.DataFrame) -> list[tuple[list[int], CurveFit]]:
        """The rows of each group that has constants of its own, and its curve."""
        curve = curve_per_group(self._stored)
        return list(curve.by_group(known_groups(self._source, table))) if curve else []

    def _output(
        self, table: pd.DataFrame, matrix: np.ndarray, new: NewRows, wanted: np.ndarray
    ) -> np.ndarray:
        def with_own_constants(X: np.ndarray) -> np.ndarray:
            output = self._predictor(X)
            for rows, curve in self._own_curves(table):
                output[rows] = curve.values(X[rows])
            return output

        return Model(self._stored, with_own_constants)._output(table, matrix, new, wanted)

    def _intervals(
        self, table: pd.DataFrame, matrix: np.ndarray, output: np.ndarray
    ) -> dict[str, np.ndarray]:
        if isinstance(found := self._uncertainty, str):
            raise InputError(self.interval_note)
        link, bars = self._stored.frame.link, np.full(len(table), np.nan)
        names = [found.sigma] if found.sigma else []
        for cells in find_cells(table, names, table.attrs.get("file", "The table")).values():
            bars = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        ends = found.ends(link, matrix, output, bars := np.where(bars > 0, bars, np.nan))
        for rows, curve in self._own_curves(table):
            band = curve.band(matrix[rows], sigma=bars[rows]).T
            ends[:, rows] = np.where(np.isnan(output[rows]), np.nan, band)
        if link.exposure:  # the expected count of a rate of 1
            ends = ends * self._prediction(table, np.zeros(len(table)))
        labels = [f"_{label}" for label in link.classes] if isinstance(link, Softmax) else [""]
        return {
            side + label: np.c_[end][:, place]
            for place, label in enumerate(labels)
            for side, end in zip(("low", "high"), ends, strict=True)
        }


def model_with_intervals(store: Store, run: int, size: int | None) -> ModelWithIntervals:
    model = restore_model(used := run_as_used(store, run, size), store.snapshot)
    source = source_of_run(store, run)
    return ModelWithIntervals(model._stored, model._predictor, row_uncertainty(store, used), source)


def model_of_any_task(store: Store, run: int, size: int | None) -> Any:
    if task := task_of_run(stored := with_size(store.run(run), size)):
        return task.model(store, stored)
    return model_with_intervals(store, run, size)


def row_uncertainty(store: Store, used: StoredRun) -> Uncertainty | str:
    """Of single predictions, or why there is none. The run may be within a size."""
    if used.spec.kind == "survival" and not required_model(used).frame.link.gives_probability:
        return "a relative hazard has no fixed zero. For risks, set the dataset's `horizon`"
    whole = store.run(used.id).result
    is_resized = bool(whole and used.result and whole.formula != used.result.formula)
    return uncertainty_of(used, PredictionReader(store), is_resized=is_resized)


def predict_file(
    store: Store, run: int, size: int | None, file: Path, reading: Reading, note: _Note
) -> Rows:
    if task := task_of_run(stored := with_size(store.run(run), size)):
        return task.predict(store, stored, file, reading)
    model, source = model_with_intervals(store, run, size), source_of_run(store, run)
    link, features = model._stored.frame.link, model._stored.used_features
    found = model._uncertainty if isinstance(model._uncertainty, Uncertainty) else None
    amounts = filter(None, [link.exposure, found.sigma if found else None])
    features += [Feature(name, "number", [], 1.0) for name in amounts]
    table = _new_rows(file, reading, model, source, features, note)
    output, new, matrix = model._supported_rows(table)
    ids = _id_column(table, model, source)
    predicted = model._prediction(table, output).tolist()
    prediction = {"prediction": ["nan" if value is None else value for value in predicted]}
    columns = ids | ({} if model._has_probabilities else prediction)  # a risk leads
    if model._has_probabilities:
        chances = model._probability(table, output)
        if chances.ndim == 1:
            columns["probability"] = chances.tolist()
            note(f"The column `probability` is {link.probability_of}.")
        else:
            columns |= {f"probability_{label}": chances[label].tolist() for label in chances}
    if found:
        columns |= {k: ends.tolist() for k, ends in model._intervals(table, matrix, output).items()}
    note(model.interval_note)
    columns |= prediction
    blank = [""] * len(ids) + ["nan"] * (len(columns) - len(ids))
    if curve_per_group(model._stored):
        own = {row for rows, _ in model._own_curves(table) for row in rows}
        columns["constants"] = ["own" if row in own else "mean" for row in range(len(table))]
        blank.append("")
        note(_constants_note(len(own), len(table), source))
    if notes := new.notes():
        columns["note"] = [notes.get(position, "") for position in range(len(table))]
        blank.append("")

    # An empty row between others keeps its line, so that the two files stay aligned.
    lines = dict(zip(table.index, zip(*columns.values(), strict=True), strict=True))
    comments = set(table.attrs["comments"])
    rows = [r for r in range(table.attrs["first_row"], table.index[-1] + 1) if r not in comments]
    if empty := [row for row in rows if row not in lines]:
        note(f"{file}: {len(empty):,} rows without values give nan, first row {empty[0]}.")
    return [list(columns), *(lines.get(row, blank) for row in rows)]


def _constants_note(n_own: int, n_rows: int, source: Source | None) -> str:
    if not (source and source.group_digests):
        return f"{_MEAN_CONSTANTS} `gpq export --no-data` left out the groups' own."
    return (
        f"{n_own:,} of the {n_rows:,} rows have the {source.group!r} of a training group, and get "
        "its own constants. Any others get the mean constants. See the column `constants`."
    )


def evaluate_file(
    store: Store, run: int, size: int | None, file: Path, reading: Reading, note: _Note
) -> Evaluation:
    model, source = stored_model(store, run, size), source_of_run(store, run)
    stored = store.run(run)
    dataset = Dataset.from_snapshot(store.snapshot(stored.spec.snapshot))
    training = dataset.take(sides_of(stored, dataset)[0])
    features = model._stored.used_features
    features += outcome_features(training)
    table = _new_rows(file, reading, model, source, features, note, training)
    if curve_per_group(model._stored):
        note(_MEAN_CONSTANTS)
    return evaluate(model, training, table, source, stored.spec.params)


def match_files(
    store: Store,
    run: int,
    size: int | None,
    files: Sequence[Path],
    reading: Reading,
    top: int | None,
) -> Rows:
    """`files` hold the query patients and the candidates."""
    model, source = stored_model(store, run, size), source_of_run(store, run)
    features = model._stored.frame.encoding.features
    how = _as_in_training(reading, model, source, features)
    query, candidates = (
        as_coded_in_training(read_patients(file, *how), features, source) for file in files
    )
    return list(rank_candidates(model, query, candidates, top))


def stored_predictions(store: Store, id: int, note: _Note) -> Rows:
    """What a run predicted for the rows that trained and tested it."""
    run, reader = store.run(id), PredictionReader(store)
    if task := task_of_run(run):
        return task.predictions(store, run)
    required_model(run)
    train, test = sides_of(run, reader.dataset(run))
    rows = np.r_[train, test]
    order = rows.argsort(kind="stable")
    found, source = reader.of_rows(run, rows[order]), source_of_run(store, id)
    if source is None:
        note(
            "This run was stored without its file's row numbers. If rows were dropped for missing "
            "cells, `row` does not count them; submit the grid again to mend that."
        )
    if curve_per_group(required_model(run)):
        note(f"{_MEAN_CONSTANTS} `gpq predict` gives a known group its own.")
    if found.link.probability_of:
        note(f"The column `probability` is {found.link.probability_of}.")
    columns = {
        "row": row_numbers(source, found.rows),
        "part": np.where(order < len(train), "train", "test").tolist(),
        **_observed_and_predicted(found, source.labels if source else {}),
    }
    return [list(columns), *zip(*columns.values(), strict=True)]


def _observed_and_predicted(
    found: Predictions, spelling: Mapping[str, str]
) -> dict[str, Sequence[object]]:
    seen, chances = found.data.observed, found.forecast.probability
    predicted = found.link.prediction(found.output)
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
    if seen.events is not None:
        columns["event"] = seen.events.astype(int).tolist()
    if seen.competing is not None:
        labels = found.data.roles["competing"].levels
        columns["competing"] = [labels[code] for code in seen.competing.astype(int)]
    if seen.entries is not None:
        columns["entry"] = seen.entries.tolist()
    return columns


def _new_rows(
    file: Path,
    reading: Reading,
    model: Model,
    source: Source | None,
    features: Sequence[Feature],
    note: _Note,
    training: Dataset | None = None,
) -> pd.DataFrame:
    """The file, read as the training file was. Other units than in that file are refused."""
    reading, purpose = _as_in_training(reading, model, source, features)
    table = read_table(file, reading, purpose=purpose)
    table = as_coded_in_training(table, features, source, training)
    for message in table.attrs["notes"]:
        note(message)
    trained = source.units if source else {}
    units = {f.name: trained[f.name] for f in features if f.name in trained}
    check_row_of_units(units, "the training file", table, table.attrs["file"])
    return table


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
        modelled=[feature.name for feature in features],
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
