"""The estimators that users reach through a grid. Only this file knows where they live."""

from functools import partial

import numpy as np
from scipy.special import expit

from gpq.engine import SymbolicClassifier, SymbolicRegressor, SymbolicSurvival
from gpq.engine.baselines._boosting import (
    BoostingClassifier,
    BoostingPoisson,
    BoostingRegressor,
    BoostingSurvival,
)
from gpq.engine.baselines._given import GivenFormulaRegressor
from gpq.engine.baselines._learners import (
    ForestClassifier,
    ForestRegressor,
    LinearRegressor,
    LinearSVMClassifier,
    SVMClassifier,
    SVMRegressor,
)
from gpq.engine.baselines._plain_models import (
    CoxModel,
    LogisticModel,
    PoissonModel,
)
from gpq.engine.baselines._points import PointsClassifier, PointsSurvival
from gpq.engine.radiotherapy._distances import DeformationDistance, OverlapDistance
from gpq.engine.radiotherapy._planner import EUDPlanner
from gpq.engine.sparse._linear import (
    GroupLassoRegressor,
    LassoRegressor,
    LogisticGroupClassifier,
    LogisticL1Classifier,
)

__all__ = [
    "BoostingClassifier",
    "BoostingPoisson",
    "BoostingRegressor",
    "BoostingSurvival",
    "CoxModel",
    "DeformationDistance",
    "EUDPlanner",
    "ForestClassifier",
    "ForestRegressor",
    "GivenFormulaRegressor",
    "GroupLassoRegressor",
    "LassoRegressor",
    "LinearRegressor",
    "LinearSVMClassifier",
    "LogisticGroupClassifier",
    "LogisticL1Classifier",
    "LogisticModel",
    "OverlapDistance",
    "PointsClassifier",
    "PointsSurvival",
    "PoissonModel",
    "SVMClassifier",
    "SVMRegressor",
]


SYMBOLIC = {
    "classes": SymbolicClassifier,
    "survival": SymbolicSurvival,
    "counts": partial(SymbolicRegressor, loss="poisson"),
    "numbers": SymbolicRegressor,
}


def outcome(task, z, rng):
    if task == "survival":
        times, ends = rng.exponential(np.exp(-z)), rng.exponential(3, len(z))
        return np.rec.fromarrays([times <= ends, np.minimum(times, ends)])
    draws = {"classes": rng.random(len(z)) < expit(z), "numbers": rng.normal(z)}
    return draws[task] if task in draws else rng.poisson(np.exp(z))
