"""The table of algorithms. A new algorithm is an estimator and a row here."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gpq.engine._errors import GpqError
from gpq.service._records import RunSpec
from gpq.service.runs import _fitted as export
from gpq.service.runs._algorithm import FIT, Algorithm, Job
from gpq.service.runs._outside import outside_algorithm

_NUMBERS, _CLASSES = ["regression"], ["classification"]
_SURVIVAL, _COUNTS = ["survival"], ["count"]
_CONSTRUCTOR = "gpq.engine.construction._constructor:FeatureConstructor"
_SGP = "gpq.engine.sgp._regressor:SGPRegressor"

_CONSTRUCT = FIT._replace(run="gpq.service.runs._fitting:run_iteration")
_DISTANCE = Job(
    "gpq.service.radiotherapy._images:pair_of", "gpq.service.radiotherapy._distances:run_distance"
)
_PLAN = Job(
    "gpq.service.radiotherapy._case:from_snapshot", "gpq.service.radiotherapy._plans:run_plan"
)

_symbolic = partial(
    Algorithm,
    "symbolic",
    export=export.guarded,
    revision=4,
    fixed={"callback": None},
    compiles_for={"monotone": {"has_directions": True}},
)
_plain = partial(Algorithm, export=export.plain, many_classes=True, contrasts=True)
_sgp = partial(Algorithm, kinds=_NUMBERS, estimator=_SGP, export=export.evolved, revision=2)
_penalised = partial(Algorithm, export=export.penalised)
_boosting = partial(Algorithm, "boosting", many_classes=True)
_distance = partial(Algorithm, job=_DISTANCE)


def _construction(learner: str, of_learner: Callable[[Any], export.Fitted]) -> Algorithm:
    return Algorithm(
        f"e{learner}",
        _NUMBERS,
        _CONSTRUCTOR,
        of_learner,
        fixed={"estimator": learner},
        job=_CONSTRUCT,
        iterations="n_features",
        compiles={"learner": learner},
    )


_ROWS = [
    Algorithm(
        "gp-gomea",
        _NUMBERS,
        "gpq.engine.gomea._regressor:GPGOMEARegressor",
        export.evolved,
        revision=3,
    ),
    _symbolic(
        _NUMBERS,
        "gpq.engine.symbolic._regressor:SymbolicRegressor",
        misplaced={("loss", "poisson"): "count"},
    ),
    _symbolic(_CLASSES, "gpq.engine.symbolic._estimator:SymbolicClassifier", many_classes=True),
    _symbolic(_SURVIVAL, "gpq.engine.symbolic._estimator:SymbolicSurvival"),
    _symbolic(
        _COUNTS,
        "gpq.engine.symbolic._regressor:SymbolicRegressor",
        fixed={"callback": None, "loss": "poisson"},
    ),
    _plain("logistic", _CLASSES, "gpq.engine.baselines._plain_models:LogisticModel"),
    _plain("cox", _SURVIVAL, "gpq.engine.baselines._plain_models:CoxModel"),
    _plain("poisson", _COUNTS, "gpq.engine.baselines._plain_models:PoissonModel"),
    _sgp("sgp", fixed={"multi_objective": False}),
    _sgp("sgp-bounded", fixed={"multi_objective": False, "max_height": 5}),
    _sgp("sgp-mo", fixed={"multi_objective": True}),
    Algorithm("lr", _NUMBERS, "gpq.engine.baselines._learners:LinearRegressor", export.linear),
    Algorithm("svm", _NUMBERS, "gpq.engine.baselines._learners:SVMRegressor"),
    Algorithm("rf", _NUMBERS, "gpq.engine.baselines._learners:ForestRegressor"),
    Algorithm(
        "formula",
        _NUMBERS,
        "gpq.engine.baselines._plain_models:GivenFormulaRegressor",
        export.formula,
        revision=2,
    ),
    _construction("lr", export.formula),
    _construction("svm", export.predictions),
    _construction("rf", export.predictions),
    _penalised("lasso", _NUMBERS, "gpq.engine.sparse._linear:LassoRegressor"),
    _penalised("group-lasso", _NUMBERS, "gpq.engine.sparse._linear:GroupLassoRegressor"),
    Algorithm(
        "pattern-search",
        _CLASSES,
        "gpq.engine.sparse._pattern_search:PatternSearchClassifier",
        export.patterns,
    ),
    _penalised("logistic-l1", _CLASSES, "gpq.engine.sparse._linear:LogisticL1Classifier"),
    _penalised("logistic-group", _CLASSES, "gpq.engine.sparse._linear:LogisticGroupClassifier"),
    Algorithm(
        "svm-linear",
        _CLASSES,
        "gpq.engine.baselines._learners:LinearSVMClassifier",
        export.linear_margin,
    ),
    Algorithm("svm", _CLASSES, "gpq.engine.baselines._learners:SVMClassifier", export.margin),
    Algorithm(
        "rf",
        _CLASSES,
        "gpq.engine.baselines._learners:ForestClassifier",
        export.probabilities,
        many_classes=True,
    ),
    _boosting(_NUMBERS, "gpq.engine.baselines._boosting:BoostingRegressor"),
    _boosting(_CLASSES, "gpq.engine.baselines._boosting:BoostingClassifier", export.probabilities),
    _boosting(_COUNTS, "gpq.engine.baselines._boosting:BoostingPoisson", export.rates),
    _boosting(_SURVIVAL, "gpq.engine.baselines._boosting:BoostingSurvival"),
    _distance("overlap", ["distance"], "gpq.engine.radiotherapy._distances:OverlapDistance"),
    _distance(
        "deformation", ["distance"], "gpq.engine.radiotherapy._distances:DeformationDistance"
    ),
    Algorithm("eud-plan", ["plan"], "gpq.engine.radiotherapy._planner:EUDPlanner", job=_PLAN),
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
