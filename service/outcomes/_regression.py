"""An outcome that is a number, and the choice of the score by which its methods are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpq.engine._scores import decades_of, r2, standardise
from gpq.engine.likelihoods._families import Squared
from gpq.service._records import Facts, Json, Result, RunRow
from gpq.service._text import listing
from gpq.service.outcomes._outcome import (
    ExportedColumn,
    ExportSteps,
    Forecast,
    Link,
    Metric,
    Outcome,
    error_metric,
    slope_metric,
)
from gpq.service.study._dataset import Column, Dataset, Observed
from gpq.service.study._schema import Schema, TargetRules
from gpq.service.tables._cells import holds_numbers, read_labels, read_numbers


def _chi2(seen: Observed, said: Forecast) -> float:
    if seen.sigma is None:
        return math.nan
    return seen.mean(((seen.values - said.output) / seen.sigma) ** 2)


RELATIVE_ERROR = error_metric(
    name="relative_error",
    label="relative error",
    meaning="The relative error is the mean of |predicted − observed|/|observed|: 0.05 is 5%.",
    is_ratio=True,
    applies=lambda seen: bool(seen.values.min() > 0 or seen.values.max() < 0),
    function=lambda seen, said: seen.mean(np.abs(said.output / seen.values - 1)),
)

CHI2 = error_metric(
    name="chi2",
    label="χ²/n",
    meaning=(
        "χ²/n is the mean of ((observed − predicted)/error bar)². Nothing is fitted to test rows, "
        "so there it is χ² per degree of freedom, and is near 1 if the model and the error bars "
        "are right."
    ),
    is_ratio=True,
    applies=lambda seen: seen.sigma is not None,
    function=_chi2,
)


@dataclass(frozen=True)
class Identity(Link):
    latex = r"\hat{y}"

    def exported(
        self, target: str, formulas: Sequence[str], steps: ExportSteps
    ) -> list[ExportedColumn]:
        return [ExportedColumn("prediction", f"the predicted {target!r}", formulas[0])]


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
    x, y = (standardise(values, seen.weights) for values in (said.output, seen.values))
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
    likelihood=lambda dataset, counts: Squared(dataset.target.values, counts),
    plain_model=("Linear", "lr"),
    metrics=(
        R2,
        error_metric(
            name="rmse",
            label="RMSE",
            meaning="RMSE is the root mean squared error, and MAE the mean absolute error.",
            has_unit=True,
            function=_rmse,
        ),
        error_metric(
            name="mae",
            label="MAE",
            has_unit=True,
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


def has_relative_loss(params: Json) -> bool:
    return "relative" in params.get("tune", {}).get("loss", [params.get("loss")])


def judging_facts(dataset: Dataset, params: Json) -> Facts:
    """Those that `as_judged` reads."""
    if dataset.task != "regression":
        return Facts()
    is_relative = has_relative_loss(params) and "package" not in params
    return Facts(
        sigma=dataset.roles["sigma"].name if "sigma" in dataset.roles else None,
        judged_by=RELATIVE_ERROR.name if is_relative else None,
        decades=round(decades_of(dataset.target.values), 1) or None,
    )


def loss_of_run(params: Json, facts: Facts) -> str | None:
    """The loss by which a finished run was fitted, whether it was given, tuned or automatic."""
    return facts.loss_used or (facts.tuned or {}).get("loss") or params.get("loss")


def as_judged(outcome: Outcome, runs: Sequence[Result | RunRow]) -> Outcome:
    """With the scores to show for one dataset's finished runs, and the deciding one first.

    The largest values decide R², so it gives way where the user has said how errors are to count.
    """
    is_relative = any(run.facts.judged_by for run in runs)
    wanted = {
        CHI2: any(run.facts.sigma for run in runs),
        RELATIVE_ERROR: is_relative or any(run.facts.decades for run in runs),
    }
    stored = {m: [f"train_{m.name}" in run.scores for run in runs] for m in outcome.occasional}
    shown = [metric for metric in stored if wanted[metric] and any(stored[metric])]
    leading = [m for m in shown if (m is CHI2 or is_relative) and all(stored[m])][:1]
    others = [metric for metric in (*outcome.metrics, *shown) if metric not in leading]
    return replace(outcome, metrics=(*leading, *others))


def judged_on(outcome: Outcome, dataset: Dataset, params: Json) -> Outcome:
    """As a run with these parameters on these rows would be."""
    scores = {f"train_{metric.name}": None for metric in outcome.on(dataset.observed).metrics}
    return as_judged(
        outcome, [Result(scores=scores, facts=judging_facts(dataset, params), model={})]
    )
