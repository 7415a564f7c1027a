"""An outcome that is a number."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpq.engine._scores import r2, standardise
from gpq.service._records import Json
from gpq.service._wording import listing
from gpq.service.datasets._cells import holds_numbers, read_labels, read_numbers
from gpq.service.datasets._dataset import Column, Dataset, Observed
from gpq.service.datasets._schema import Schema, TargetRules
from gpq.service.outcomes._calibration import slope_metric
from gpq.service.outcomes._link import Link
from gpq.service.outcomes._measurement_scores import CHI2, RELATIVE_ERROR
from gpq.service.outcomes._metric import Forecast, Metric
from gpq.service.outcomes._outcome import Outcome


@dataclass(frozen=True)
class Identity(Link):
    latex = r"\hat{y}"

    def prediction(self, output: np.ndarray) -> np.ndarray:
        return output

    @property
    def meaning(self) -> str:
        return ""

    def python(self) -> str:
        return "\ndef predict(table):\n    return _output(table)\n"

    def to_json(self) -> Json:
        return {}


def _read_target(cells: pd.Series, _schema: Schema, where: str) -> Column:
    found = "" if holds_numbers(cells) else f" It has {listing(read_labels(cells)[1])}."
    fix = f'The target must be numeric, or labels with `task` set to "classification".{found}'
    return Column(cells.name, "number", read_numbers(cells, where, fix))


def _review(dataset: Dataset, _where: str) -> list[str]:
    values = dataset.target.values
    if values.min() == values.max():
        return [f"the target {dataset.target.name!r} is constant, so R² says nothing"]
    return []


def _rmse(seen: Observed, said: Forecast) -> float:
    errors = np.abs(seen.values - said.output)
    largest = errors.max() or 1.0  # squares could overflow or vanish
    return largest * math.sqrt(seen.mean((errors / largest) ** 2))


def _slope(seen: Observed, said: Forecast) -> float:
    x, y = (standardise(own, seen.weights) for own in (said.output, seen.values))
    return seen.mean(x.values * y.values) * y.spread / x.spread if x.spread else math.nan


R2 = Metric(
    name="r2",
    label="R²",
    floor=-1.0,
    bounds=(-math.inf, 1),
    function=lambda seen, said: r2(seen.values, said.output, seen.weights),
)

REGRESSION = Outcome(
    task="regression",
    columns=TargetRules(read=_read_target, review=_review, keys=("sigma",)),
    metrics=(
        R2,
        Metric(
            name="rmse",
            label="RMSE",
            meaning="RMSE is the root mean squared error, and MAE the mean absolute error.",
            higher_is_better=False,
            has_unit=True,
            bounds=(0, math.inf),
            function=_rmse,
        ),
        Metric(
            name="mae",
            label="MAE",
            higher_is_better=False,
            has_unit=True,
            bounds=(0, math.inf),
            function=lambda seen, said: seen.mean(np.abs(seen.values - said.output)),
        ),
        slope_metric(_slope),
    ),
    occasional=(CHI2, RELATIVE_ERROR),
    constant=lambda training: float(
        np.average(training.target.values, weights=training.observed.precisions)
    ),
    link=lambda *_: Identity(),
    read_link=lambda _: Identity(),
)
