"""One iteration of feature construction: add a feature, and score the learner with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpq.engine.expression._formula import Formula, telling_rows
from gpq.service._records import Json, Result, RunSpec
from gpq.service.algorithms._exports import Fitted
from gpq.service.algorithms._table import algorithm_of
from gpq.service.datasets._dataset import Dataset
from gpq.service.jobs._fitting import describe
from gpq.service.jobs._problem import Problem
from gpq.service.jobs._tuning import tuned
from gpq.service.models._kinds import StoredFormula
from gpq.service.models._reading import read_model
from gpq.service.models._stored_model import Frame, ReadableModel


def run_iteration(spec: RunSpec, dataset: Dataset, before: Json | None = None) -> Result:
    earlier = read_model(spec.kind, before).frame.features if before else []

    def resumed(own: Problem) -> Any:
        constructor = own.estimator()
        constructor._resume(own.named(own.train.X), own.train.y, earlier, own.groups)
        return constructor

    def fit(inner: Problem) -> Fitted:
        constructor = resumed(inner)
        return fit_enriched(inner, constructor, constructor.expressions_)

    problem, choice = tuned(Problem.of(spec, dataset), fit)
    constructor = resumed(problem)
    features = constructor.expressions_
    result = describe(fit_enriched(problem, constructor, features), problem, features)
    metrics = {**result.metrics, **choice, "evaluations": int(constructor.n_evaluations_)}
    if not earlier:
        plain = describe(problem.fit(constructor._learner(spec.seed)), problem)
        leading = plain.metrics.keys() & {"test_r2", "test_chi2", "test_relative_error"}
        metrics |= {f"plain_{name}": plain.metrics[name] for name in sorted(leading)}
    return replace(result, metrics=metrics, size=features[-1].size, formula=str(features[-1]))


def fit_enriched(problem: Problem, constructor: Any, features: Sequence[Formula]) -> Fitted:
    """The constructor's learner, on the original columns and the constructed ones."""

    def enriched(X: pd.DataFrame) -> np.ndarray:
        return np.column_stack([X, *(feature.evaluate(X) for feature in features)])

    learner = constructor._learner(problem.spec.seed)
    learner.fit(enriched(problem.named(problem.train.X)), problem.train.y)
    fitted = algorithm_of(problem.spec).export(learner)

    def output(X: pd.DataFrame) -> np.ndarray:
        """NaN for a row on which a feature is undefined."""
        rows = enriched(X)
        defined = np.isfinite(rows).all(axis=1)
        predictions = np.full(len(rows), np.nan)
        if defined.any():
            predictions[defined] = fitted.output(rows[defined])
        return predictions

    def written_out(frame: Frame) -> ReadableModel:
        formula = learner.expression_._over(features)._rounded_for(telling_rows(problem.train.X))
        return StoredFormula(frame=frame, formula=formula)

    return Fitted(output=output, readable=written_out if fitted.readable else None)
