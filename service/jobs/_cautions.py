"""Runs that ended without an error, but whose model should not be taken at its word."""

import numpy as np

from gpq.service._records import Json
from gpq.service.algorithms._exports import Fitted
from gpq.service.jobs._problem import Problem
from gpq.service.models._stored_model import ReadableModel

# In left-out R². The best of several penalties gains about 1/n on pure noise.
_LEAST_GAIN, _GAIN_BY_CHANCE = 0.02, 4.0
_MOST_ROWS = 5000  # enough to see a linear trend
_PENALTIES = np.logspace(-4, 2, 7)  # times the number of rows


def caution(fitted: Fitted, model: ReadableModel | None, problem: Problem) -> Json:
    """What a result's metrics gain. Reports put it into words."""
    if not np.ptp(problem.train.y):
        return {}
    dataset = problem.dataset
    # A line through times, rates or the codes of many classes would say nothing.
    suits_a_line = not dataset.roles and len(dataset.target.levels) <= 2
    if fitted.facts.get("evaluations") == 0:
        return {"caution": "no evaluations"}
    if fitted.trace and model and model.size == 1 and suits_a_line and _line_does_better(problem):
        return {"caution": "constant"}
    return {}


def _line_does_better(problem: Problem) -> bool:
    """Than the mean, on each training row in turn when that row is left out."""
    from sklearn.linear_model import RidgeCV

    from gpq.engine._front import Scaling

    distinct = np.unique(problem.train.rows, return_index=True)[1]  # a copy would give a row away
    rows = distinct[:: 1 + len(distinct) // _MOST_ROWS]
    X, y = problem.train.X[rows], problem.train.y[rows, None]
    if (n := len(y)) < 3 or not np.ptp(y):
        return False
    ridge = RidgeCV(n * _PENALTIES).fit(Scaling(X).apply(X), Scaling(y).apply(y).ravel())
    gain = 1 + ridge.best_score_ / (n / (n - 1)) ** 2
    return bool(gain > max(_LEAST_GAIN, min(_GAIN_BY_CHANCE / n, 0.5)))
