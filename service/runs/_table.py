"""The table of algorithms. A new algorithm is an estimator and a row here."""

from collections.abc import Callable
from typing import Any

from gpq.engine._errors import GpqError
from gpq.service._records import Json, RunSpec
from gpq.service.runs import _fitted as export
from gpq.service.runs._algorithm import Algorithm
from gpq.service.runs._outside import outside_algorithm

_NUMBERS, _CLASSES = ["regression"], ["classification"]
_BASELINES, _SPARSE = "gpq.engine.baselines", "gpq.engine.sparse"


def _symbolic(task: str, estimator: str, fixed: Json | None = None, **keys: Any) -> Algorithm:
    estimator, fixed = f"gpq.engine.symbolic.{estimator}", {"callback": None, **(fixed or {})}
    keys.setdefault("revision", 2)
    keys["compiles_for"] = {"monotone": {"has_directions": True}}
    return Algorithm("symbolic", [task], estimator, export.guarded, fixed=fixed, **keys)


def _plain(name: str, task: str, estimator: str) -> Algorithm:
    estimator = f"{_BASELINES}._plain_models:{estimator}"
    return Algorithm(name, [task], estimator, export.plain, many_classes=True, contrasts=True)


def _sgp(name: str, **fixed: Any) -> Algorithm:
    estimator = "gpq.engine.sgp._regressor:SGPRegressor"
    return Algorithm(name, _NUMBERS, estimator, export.evolved, revision=2, fixed=fixed)


def _penalised(name: str, tasks: list[str], estimator: str) -> Algorithm:
    path = f"{_SPARSE}._linear:{estimator}"
    return Algorithm(name, tasks, path, export.penalised)


def _boosting(task: str, estimator: str, of_fit: Callable[[Any], export.Fitted]) -> Algorithm:
    return Algorithm("boosting", [task], f"{_BASELINES}.{estimator}", of_fit, many_classes=True)


def _construction(learner: str, of_learner: Callable[[Any], export.Fitted]) -> Algorithm:
    return Algorithm(
        f"e{learner}",
        _NUMBERS,
        "gpq.engine.construction._constructor:FeatureConstructor",
        of_learner,
        fixed={"estimator": learner},
        job="construct",
        iterations="n_features",
        compiles={"learner": learner},
    )


def _distance(name: str, estimator: str) -> Algorithm:
    return Algorithm(name, ["distance"], f"gpq.engine.anatomy.{estimator}", job="distance")


_ROWS = [
    Algorithm(
        "gp-gomea",
        _NUMBERS,
        "gpq.engine.gomea._regressor:GPGOMEARegressor",
        export.evolved,
        revision=3,
    ),
    _symbolic(
        "regression",
        "_regressor:SymbolicRegressor",
        revision=3,
        misplaced={("loss", "poisson"): "count"},
    ),
    _symbolic("classification", "_classifier:SymbolicClassifier", many_classes=True),
    _symbolic("survival", "_survival:SymbolicSurvival"),
    _symbolic("count", "_regressor:SymbolicRegressor", {"loss": "poisson"}),
    _plain("logistic", "classification", "LogisticModel"),
    _plain("cox", "survival", "CoxModel"),
    _plain("poisson", "count", "PoissonModel"),
    _sgp("sgp", multi_objective=False),
    _sgp("sgp-bounded", multi_objective=False, max_height=5),
    _sgp("sgp-mo", multi_objective=True),
    Algorithm("lr", _NUMBERS, f"{_BASELINES}._regressors:LinearRegressor", export.linear),
    Algorithm("svm", _NUMBERS, f"{_BASELINES}._regressors:SVMRegressor"),
    Algorithm("rf", _NUMBERS, f"{_BASELINES}._regressors:ForestRegressor"),
    Algorithm(
        "formula",
        _NUMBERS,
        f"{_BASELINES}._given_formula:GivenFormulaRegressor",
        export.formula,
        revision=2,
    ),
    _construction("lr", export.formula),
    _construction("svm", export.predictions),
    _construction("rf", export.predictions),
    _penalised("lasso", _NUMBERS, "LassoRegressor"),
    _penalised("group-lasso", _NUMBERS, "GroupLassoRegressor"),
    Algorithm(
        "pattern-search",
        _CLASSES,
        f"{_SPARSE}._pattern_search:PatternSearchClassifier",
        export.patterns,
    ),
    _penalised("logistic-l1", _CLASSES, "LogisticL1Classifier"),
    _penalised("logistic-group", _CLASSES, "LogisticGroupClassifier"),
    Algorithm("svm-linear", _CLASSES, f"{_SPARSE}._svm:LinearSVMClassifier", export.linear_margin),
    Algorithm("svm", _CLASSES, f"{_SPARSE}._svm:SVMClassifier", export.margin),
    Algorithm(
        "rf",
        _CLASSES,
        f"{_BASELINES}._classifiers:ForestClassifier",
        export.probabilities,
        many_classes=True,
    ),
    _boosting("regression", "_histogram_boosting:BoostingRegressor", export.predictions),
    _boosting("classification", "_histogram_boosting:BoostingClassifier", export.probabilities),
    _boosting("count", "_histogram_boosting:BoostingPoisson", export.rates),
    _boosting("survival", "_survival_boosting:BoostingSurvival", export.predictions),
    _distance("overlap", "_overlap:OverlapDistance"),
    _distance("deformation", "_deformation:DeformationDistance"),
    Algorithm("eud-plan", ["plan"], "gpq.engine.planning._planner:EUDPlanner", job="plan"),
]

# By kind of run, then by the name that grids use.
ALGORITHMS = {
    kind: {row.name: row for row in _ROWS if kind in row.kinds}
    for kind in dict.fromkeys(kind for row in _ROWS for kind in row.kinds)
}


def algorithms_named(name: str) -> dict[str, Algorithm]:
    """By kind of run. No plug-in can take over a built-in name."""
    if built_in := {kind: table[name] for kind, table in ALGORITHMS.items() if name in table}:
        return built_in
    outside = outside_algorithm(name)
    return dict.fromkeys(outside.kinds, outside) if outside else {}


def algorithm_of(spec: RunSpec) -> Algorithm:
    if algorithm := algorithms_named(spec.algorithm).get(spec.kind):
        return algorithm
    remedy = f"Install {spec.package}." if spec.package else "Upgrade it."
    raise GpqError(f"This gpq has no {spec.kind} algorithm {spec.algorithm!r}. {remedy}")
