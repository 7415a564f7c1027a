"""An outcome that is a number of events, over an exposure such as years of follow-up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine.likelihoods._families import Poisson
from gpq.service._records import Json
from gpq.service._text import rows
from gpq.service.outcomes._outcome import (
    ExportedColumn,
    ExportSteps,
    Forecast,
    Link,
    Outcome,
    error_metric,
    likelihood_slope,
    slope_metric,
)
from gpq.service.study._dataset import Column, Dataset, Observed
from gpq.service.study._schema import Schema, TargetRules, read_amounts


def without_exposure(name: str) -> str:
    return f"has no column {name!r}, so the prediction is the rate for one unit of it."


@dataclass(frozen=True)
class LogRate(Link):
    column: str | None  # of the exposure
    latex = r"\log\mathrm{rate}"

    @property
    def exposure(self) -> str | None:
        return self.column

    def prediction(self, output: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(output)

    @property
    def meaning(self) -> str:
        unit = f" for each unit of {self.column!r}" if self.column else ""
        return f", log of the expected count{unit}"

    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        rate = "exp", formulas[0]
        count = ("mul", rate, ("amount", steps.exposure(self.column))) if self.column else rate
        return [
            ExportedColumn("prediction", f"the expected {target!r}", steps.step("count", count))
        ]

    def to_json(self) -> Json:
        return {"exposure": self.column}


def _link(training: Dataset, *_: object) -> Link:
    exposure = training.roles.get("exposure")
    return LogRate(exposure.name if exposure else None)


def _read_target(cells: pd.Series, _schema: Schema, where: str) -> Column:
    column = read_amounts(cells, "a count", where)
    if (broken := column.values % 1 > 0).any():
        raise InputError(
            f"{where}: the count {cells.name!r} is no whole number in {rows(cells.index[broken])}. "
            "If it is a rate, give the number of events as `target` and its denominator as "
            '`exposure`. Otherwise set `task` to "regression".'
        )
    return column


def _review(dataset: Dataset, where: str) -> list[str]:
    seen = dataset.observed
    if not seen.values.any():
        raise InputError(f"{where}: every count is 0, so there is no rate to model.")
    if seen.exposure is None:
        return ["there is no `exposure`, so every row counts as equally exposed"]
    if (unexposed := seen.exposure == 0).any():
        found = rows(np.asarray(dataset.file_rows)[unexposed].tolist())
        raise InputError(
            f"{where}: the exposure {dataset.roles['exposure'].name!r} is 0 in {found}, "
            "where events were counted. Correct or empty those cells."
        )
    return []


def _loss(seen: Observed) -> Poisson:
    return Poisson(seen.values, seen.counts, seen.exposure)


def _constant(training: Dataset) -> float:
    seen = training.observed
    return _loss(seen).best_constant() if seen.values.any() else -math.inf


def _slope(seen: Observed, said: Forecast) -> float:
    return likelihood_slope(_loss(seen), said.output) if seen.values.any() else math.nan


COUNT = Outcome(
    task="count",
    columns=TargetRules(read=_read_target, review=_review, keys=("exposure",)),
    likelihood=lambda dataset, counts: Poisson(
        dataset.target.values, counts, dataset.observed.exposure
    ),
    plain_model=("Poisson", "poisson"),
    metrics=(
        error_metric(
            name="deviance",
            label="deviance",
            meaning=(
                "The deviance is the mean Poisson deviance of a row, and lower is better. It is "
                "near 1 for a true model of counts that are not small."
            ),
            function=lambda seen, said: 2 * _loss(seen).value(said.output),
        ),
        slope_metric(_slope),
    ),
    constant=_constant,
    link=_link,
    read_link=lambda model: LogRate(model["exposure"]),
)
