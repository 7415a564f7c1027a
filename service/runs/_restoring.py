"""A finished run's model, brought back to predict new rows or the rows of its dataset."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Snapshot, Source, StoredRun
from gpq.service._splits import read_split
from gpq.service._text import rows
from gpq.service.models._model import ReadableModel, Recipe, StoredModel
from gpq.service.models._reading import Outputs, model_of, panel_rows, required_model, with_size
from gpq.service.outcomes._classification import Softmax
from gpq.service.outcomes._counts import without_exposure
from gpq.service.outcomes._outcome import Forecast, Link
from gpq.service.runs._fitting import fit_enriched
from gpq.service.runs._problem import Predictor, Problem, as_chosen
from gpq.service.store._sources import source_of_run, sources_of
from gpq.service.store._store import Store
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding
from gpq.service.study._new_rows import NewRows, read_exposure, read_new_rows
from gpq.service.tables._cells import MISSING

# As a share of the target's range.
_REFIT_TOLERANCE = 1e-9
_MOST_REASONS = 10


@dataclass(frozen=True, repr=False)
class Model:
    _stored: StoredModel
    _predictor: Predictor

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        """A value or a label for each row. Columns are matched by name, and others are ignored.

        A row that the training rows say nothing about gets NaN or None, with a warning.
        """
        return self._prediction(table, self._supported_rows(table)[0])

    def probability(self, table: pd.DataFrame) -> Any:
        """For each row, the probability of the positive class, or of the event by the horizon.

        With more than two classes it is a DataFrame, with a column for each class.
        """
        if not self._has_probabilities:
            hint = "Use `predict`, or for survival fit it with a `horizon`."
            raise InputError(f"This model gives no probabilities. {hint}")
        return self._probability(table, self._supported_rows(table)[0])

    def _prediction(self, table: pd.DataFrame, output: np.ndarray) -> np.ndarray:
        frame, where = self._stored.frame, table.attrs.get("file", "The table")
        prediction = frame.link.prediction(output)
        if (name := frame.link.exposure) is None:
            return prediction
        if (exposure := read_exposure(frame.encoding, table, name, where)) is None:
            warnings.warn(f"{where} {without_exposure(name)}", stacklevel=3)
            return prediction
        return prediction * exposure

    def _probability(self, table: pd.DataFrame, output: np.ndarray) -> Any:
        link = self._stored.frame.link
        chances = link.forecast(output).probability
        if isinstance(link, Softmax):
            return pd.DataFrame(chances, table.index, list(link.classes))
        return chances

    @property
    def _has_probabilities(self) -> bool:
        return self._stored.frame.link.gives_probability

    def _read(self, table: pd.DataFrame) -> tuple[np.ndarray, NewRows]:
        if not isinstance(table, pd.DataFrame):
            raise InputError("Columns are matched by name, so `predict` needs a pandas DataFrame.")
        stored, where = self._stored, table.attrs.get("file", "The table")
        matrix, new = read_new_rows(stored.frame.encoding, table, where, stored.used_inputs)
        return matrix, replace(new, extrapolates=stored.extrapolates)

    def _supported_rows(self, table: pd.DataFrame) -> tuple[np.ndarray, NewRows, np.ndarray]:
        """The output, with NaN for the rows that get no prediction, and last the encoded rows."""
        matrix, new = self._read(table)
        where, is_refused = table.attrs.get("file", "The table"), np.zeros(len(table), bool)
        for count, (positions, reason) in enumerate(new.refused()):
            is_refused[positions] = True
            if count < _MOST_REASONS:
                found = rows(table.index[positions])
                warnings.warn(f"{where}: no prediction for {found}: {reason}.", stacklevel=3)
        output = np.array(self._output(table, matrix, new, ~is_refused), np.float64)
        output[is_refused] = np.nan
        return output, new, matrix

    def _output(
        self, table: pd.DataFrame, matrix: np.ndarray, new: NewRows, wanted: np.ndarray
    ) -> np.ndarray:
        """For every row, with warnings about those that are `wanted`."""
        where, index = table.attrs.get("file", "The table"), table.index
        kept = replace(new, columns=[(f, column.take(wanted)) for f, column in new.columns])
        messages = [
            f"column {name!r} is missing in {rows(index[wanted][positions])}; imputed from the "
            "training rows."
            for name, positions in kept.gaps()
        ]
        messages.append(kept.describe_outside(index[wanted]))
        output = self._predictor(matrix) if len(table) else np.empty(0)
        if (undefined := wanted & ~np.isfinite(np.c_[output]).all(axis=1)).any():
            messages.append(
                f"the prediction is not finite in {rows(index[undefined])}. "
                "A formula can be undefined outside the ranges of its training rows."
            )
        if isinstance(self._stored, ReadableModel):
            doubtful = self._stored.doubtful_rows(matrix) & wanted & ~undefined
            if doubtful.any():
                messages.append(
                    f"the formula is not known to be defined in {rows(index[doubtful])}, far "
                    "outside the ranges of its training rows."
                )
        for message in filter(None, messages):
            warnings.warn(f"{where}: {message}", stacklevel=4)
        return output


def sides_of(run: StoredRun, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The rows that trained the run, and those that tested it."""
    return read_split(run.spec.split).rows(dataset)


def run_as_used(store: Store, id: int, size: int | None) -> StoredRun:
    """The run within a size. Its model knows its file's spelling and its training rows' ranges."""
    run, source = with_size(store.run(id), size), source_of_run(store, id)
    if run.result is None or (stored := model_of(run)) is None:
        return run
    model, encoding = dict(run.result.model), stored.frame.encoding
    if any(feature.has_gaps is None for feature in encoding.features):
        dataset = Dataset.from_snapshot(store.snapshot(run.spec.snapshot))
        learnt = Encoding.learn(dataset.take(sides_of(run, dataset)[0])).features
        features = tuple(
            replace(feature, span=again.span, has_gaps=again.has_gaps)
            for feature, again in zip(encoding.features, learnt, strict=True)
        )
        model["encoding"] = replace(encoding, features=features).to_json()
    # A text that means missing today may have been a category when the model was fitted.
    levels = {level for feature in encoding.features for level in feature.levels}
    usual = [label for label in MISSING if label not in levels] if levels & {*MISSING} else None
    na_values = source.na_values if source and source.na_values is not None else usual
    model["encoding"] = {**model["encoding"], "na_values": na_values}
    if source:
        decimal = source.decimal if source.decimal == "," or source.decimal_is_given else None
        spelling = {"missing_codes": source.missing_codes, "headers": source.headers}
        model["encoding"] |= {"decimal": decimal, **spelling}
        if "classes" in model:
            model["classes"] = [source.labels.get(label, label) for label in model["classes"]]
    return replace(run, result=replace(run.result, model=model))


def restore_model(run: StoredRun, load_snapshot: Callable[[str], Snapshot]) -> Model:
    """Reads a formula back; fits any other model again, and warns if it comes out different."""
    stored = required_model(run)
    if isinstance(stored, ReadableModel):
        return Model(stored, stored.output)
    spec = as_chosen(run.spec, run.result.facts.tuned if run.result else None)
    problem = Problem.of(spec, Dataset.from_snapshot(load_snapshot(spec.snapshot)))
    features = stored.frame.features
    fitted = fit_enriched(problem, problem.estimator(), features) if features else problem.fit()
    predict = problem.predictor(fitted)
    if isinstance(stored, Recipe) and stored.training_rows:
        _check_refit(run, stored, predict, problem)
    return Model(stored, predict)


def _check_refit(run: StoredRun, recipe: Recipe, predict: Predictor, problem: Problem) -> None:
    stored = np.array(recipe.outputs, dtype=np.float64)
    again = predict(problem.train.X[recipe.training_rows])
    tolerance = _REFIT_TOLERANCE * np.ptp(problem.train.y)
    if not np.allclose(again, stored, rtol=1e-14, atol=tolerance):
        used = run.result.versions if run.result else {}
        versions = ", ".join(f"{name} {version}" for name, version in used.items())
        warnings.warn(
            f"The refit of run {run.id} differs from the model that was scored, by up to "
            f"{np.abs(again - stored).max():.3g} on a sample of rows. The run used {versions}.",
            stacklevel=3,
        )


_RUNS_KEPT = 256  # a report reads one method's runs for several purposes


class Predictions(NamedTuple):
    """One run's, for some rows."""

    run: StoredRun
    rows: np.ndarray  # positions in the dataset
    data: Dataset  # of these rows
    link: Link
    output: np.ndarray  # of the model
    forecast: Forecast


def row_numbers(source: Source | None, rows: np.ndarray) -> list[int]:
    """Those of a dataset's rows among their file's data rows, from 1."""
    stretches = [*source.kept_rows, *source.kept_test_rows] if source else [(1, rows.max() + 1)]
    return np.concatenate([np.arange(first, last + 1) for first, last in stretches])[rows].tolist()


class PredictionReader:
    """A model without a formula is fitted again only for rows on which it stored nothing."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._dataset = lru_cache(2)(lambda key: Dataset.from_snapshot(store.snapshot(key)))
        self.run = lru_cache(_RUNS_KEPT)(store.run)
        self.sources = lru_cache(1)(partial(sources_of, store))  # of an experiment, by dataset
        self.grid = lru_cache(1)(store.grid)

    def dataset(self, run: StoredRun) -> Dataset:
        return self._dataset(run.spec.snapshot)

    def has_predictions(self, run: int) -> bool:
        """Whether they can be had without a new fit."""
        if isinstance(required_model(self.run(run)), ReadableModel):
            return True
        return (stored := self.outputs(run)) is not None and len(stored.rows) > 0

    def outputs(self, run: int) -> Outputs | None:
        stored = self.store.outputs(run)
        return None if stored is None else Outputs.from_bytes(stored)

    def tested(self, runs: Iterable[int]) -> list[Predictions]:
        """Of each finished run that has test rows, such as those of one method on one dataset."""
        tested = (run for run in map(self.run, runs) if run.result and run.spec.split)
        return [self.of_rows(run, sides_of(run, self.dataset(run))[1]) for run in tested]

    def on_panel(self, runs: Iterable[int]) -> list[Predictions]:
        """Of each finished run, for the same rows, whether it trained on them or not."""
        finished = (run for run in map(self.run, runs) if run.result)
        return [self.of_rows(run, panel_rows(len(self.dataset(run)))) for run in finished]

    def of_rows(self, run: StoredRun, rows: np.ndarray) -> Predictions:
        model, data = required_model(run), self.dataset(run).take(rows)
        stored = None if isinstance(model, ReadableModel) else self.outputs(run.id)
        if (output := stored.on(rows) if stored else None) is None:
            matrix = model.frame.encoding.apply(data.features)
            if isinstance(model, ReadableModel):
                output = model.output(matrix)
            else:
                output = restore_model(run, self.store.snapshot)._predictor(matrix)
        link = model.frame.link
        return Predictions(run, rows, data, link, output, link.forecast(output))
