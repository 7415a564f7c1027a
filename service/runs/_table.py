"""The table of algorithms, and what is taken from their fits. A new one is a row here."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gpq.engine._errors import GpqError
from gpq.service._records import Facts, RunSpec
from gpq.service._text import listing
from gpq.service.models._law import formulas_in
from gpq.service.models._model import StoredFormula, StoredPatterns, StoredPoints, evaluate_all
from gpq.service.runs._algorithm import (
    FIT,
    Algorithm,
    Fitted,
    FrontFormula,
    Job,
    is_as_given,
    predictions,
    probabilities,
)
from gpq.service.runs._outside import outside_algorithm

_NUMBERS, _CLASSES = ["regression"], ["classification"]
_SURVIVAL, _COUNTS = ["survival"], ["count"]
_CONSTRUCTOR = "gpq.engine.construction._constructor:FeatureConstructor"
_SPLINES = ["splines"]
_COLD = {"warm_start": False}  # `gpq resume` sets it
_SGP = "gpq.engine.sgp._regressor:SGPRegressor"

_CONSTRUCT = FIT._replace(run="gpq.service.runs._fitting:run_iteration")
_SYSTEM = FIT._replace(run="gpq.service.dynamics._run:run_system")
_DISTANCE = Job(
    "gpq.service.radiotherapy._images:pair_of", "gpq.service.radiotherapy._distances:run_distance"
)
_PLAN = Job(
    "gpq.service.radiotherapy._case:from_snapshot", "gpq.service.radiotherapy._plans:run_plan"
)


def _of_formula(estimator: Any, **rest: Any) -> Fitted:
    """For an estimator whose `expression_` is its model."""
    formulas = formulas_in(estimator.expression_)
    readable = partial(StoredFormula, formulas=formulas)
    return Fitted(output=partial(evaluate_all, formulas), readable=readable, **rest)


def _of_plain(estimator: Any) -> Fitted:
    """For a linear model by maximum likelihood."""
    facts = _convergence(estimator)._replace(
        separated=bool(estimator.separated_) or None,
        collinear=listing(estimator.collinear_) or None,
    )
    return _of_formula(estimator, facts=facts)


def _of_given(estimator: Any) -> Fitted:
    baseline = None if estimator.rescale else getattr(estimator, "baseline_survival", None)
    return _of_formula(estimator, baseline_survival=baseline)


def _of_points(estimator: Any) -> Fitted:
    readable = partial(StoredPoints, formulas=(estimator.expression_,), items=estimator.items_)
    return Fitted(output=estimator.expression_.evaluate, readable=readable)


def _of_evolved(estimator: Any) -> Fitted:
    return _of_formula(
        estimator,
        front=[FrontFormula(formulas_in(point.expression)) for point in estimator.front_],
        trace=estimator.trace_,
        facts=Facts(evaluations=int(estimator.n_evaluations_)),
    )


def _of_guarded(estimator: Any) -> Fitted:
    """For a search that proves its formulas defined on a box around the training rows."""
    searched, is_chosen = _of_evolved(estimator), getattr(estimator, "loss", None) == "auto"
    assert searched.readable
    return replace(
        searched,
        facts=searched.facts._replace(loss_used=estimator.loss_ if is_chosen else None),
        readable=partial(
            searched.readable,
            domain=estimator._domain,
            curve=getattr(estimator._point, "curve", None),
            noise=getattr(estimator, "noise_", None),
            rivals=estimator.rivals_,
        ),
        counts_constants=True,
        front=[
            FrontFormula(formulas_in(p.expression), p.train_loss, getattr(p, "curve", None))
            for p in estimator.front_
        ],
    )


def _of_penalised(estimator: Any) -> Fitted:
    return _of_formula(
        estimator,
        front=[FrontFormula(formulas_in(p.expression), tau=float(p.tau)) for p in estimator.path_],
        facts=_convergence(estimator)._replace(
            tau=float(estimator.tau_),
            shrunk=not estimator.relaxed and estimator.path_[-1].n_terms > 0,
        ),
    )


def _of_patterns(estimator: Any) -> Fitted:
    return Fitted(
        output=estimator.model_.evaluate,
        readable=partial(StoredPatterns, patterns=estimator.model_),
        facts=_convergence(estimator)._replace(
            shrunk=not estimator.prune and bool(estimator.model_.patterns)
        ),
    )


def _of_linear_margin(estimator: Any) -> Fitted:
    return _of_formula(estimator, on_link_scale=False, facts=_convergence(estimator))


def _of_margin(estimator: Any) -> Fitted:
    facts = _convergence(estimator)
    return Fitted(output=estimator.decision_function, on_link_scale=False, facts=facts)


def _of_rates(estimator: Any) -> Fitted:
    """For a black box whose `predict` is the count for one unit of exposure."""
    return Fitted(output=lambda X: np.log(estimator.predict(X)))


def _convergence(estimator: Any) -> Facts:
    return Facts(converged=bool(estimator.converged_))


_of_linear = partial(_of_formula, counts_constants=True)
_symbolic = partial(
    Algorithm,
    "symbolic",
    export=_of_guarded,
    revision=6,
    pools="stack",
    fixed={"callback": None, **_COLD},
    added=("define", "costs", "named_forms", "bounds", "per_group", *_COLD),
    compiles_for={"monotone": {"has_directions": True}},
)
_plain = partial(
    Algorithm,
    export=_of_plain,
    many_classes=True,
    contrasts=True,
    added=_SPLINES,
    pools="coefficients",
)
_given = partial(Algorithm, "formula", export=_of_given, is_one_score=True, pools="coefficients")
_sgp = partial(
    Algorithm, kinds=_NUMBERS, estimator=_SGP, export=_of_evolved, revision=2, added=_COLD
)
_penalised = partial(Algorithm, export=_of_penalised)
_boosting = partial(Algorithm, "boosting", many_classes=True)
_system = partial(Algorithm, kinds=["dynamics"], job=_SYSTEM)
_distance = partial(Algorithm, job=_DISTANCE)


def _construction(learner: str, of_learner: Callable[[Any], Fitted]) -> Algorithm:
    return Algorithm(
        f"e{learner}",
        _NUMBERS,
        _CONSTRUCTOR,
        of_learner,
        fixed={"estimator": learner},
        job=_CONSTRUCT,
        iterations="n_features",
        compiles={"learner": learner},
        revision=2,
    )


_ROWS = [
    Algorithm(
        "gp-gomea",
        _NUMBERS,
        "gpq.engine.gomea._regressor:GPGOMEARegressor",
        _of_evolved,
        revision=4,
        fixed=_COLD,
        added=_COLD,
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
        fixed={"callback": None, "loss": "poisson", **_COLD},
    ),
    _plain("logistic", _CLASSES, "gpq.engine.baselines._plain_models:LogisticModel"),
    _plain("cox", _SURVIVAL, "gpq.engine.baselines._plain_models:CoxModel"),
    _plain("poisson", _COUNTS, "gpq.engine.baselines._plain_models:PoissonModel"),
    Algorithm("points", _CLASSES, "gpq.engine.baselines._points:PointsClassifier", _of_points),
    Algorithm(
        "points",
        _SURVIVAL,
        "gpq.engine.baselines._points:PointsSurvival",
        _of_points,
        is_one_score=True,
    ),
    _sgp("sgp", fixed={"multi_objective": False, **_COLD}),
    _sgp("sgp-bounded", fixed={"multi_objective": False, "max_height": 5, **_COLD}),
    _sgp("sgp-mo", fixed={"multi_objective": True, **_COLD}),
    Algorithm(
        "lr",
        _NUMBERS,
        "gpq.engine.baselines._learners:LinearRegressor",
        _of_linear,
        added=_SPLINES,
        pools="coefficients",
    ),
    Algorithm("svm", _NUMBERS, "gpq.engine.baselines._learners:SVMRegressor"),
    Algorithm("rf", _NUMBERS, "gpq.engine.baselines._learners:ForestRegressor"),
    Algorithm(
        "formula",
        _NUMBERS,
        "gpq.engine.baselines._given:GivenFormulaRegressor",
        _of_formula,
        revision=2,
        pools="coefficients",
    ),
    _given(_CLASSES, "gpq.engine.baselines._given:GivenLogOdds"),
    _given(_SURVIVAL, "gpq.engine.baselines._given:GivenLogHazard"),
    _given(_COUNTS, "gpq.engine.baselines._given:GivenLogRate"),
    _construction("lr", _of_formula),
    _construction("svm", predictions),
    _construction("rf", predictions),
    _penalised("lasso", _NUMBERS, "gpq.engine.sparse._linear:LassoRegressor"),
    _penalised("group-lasso", _NUMBERS, "gpq.engine.sparse._linear:GroupLassoRegressor"),
    Algorithm(
        "pattern-search",
        _CLASSES,
        "gpq.engine.sparse._pattern_search:PatternSearchClassifier",
        _of_patterns,
    ),
    _penalised("logistic-l1", _CLASSES, "gpq.engine.sparse._linear:LogisticL1Classifier"),
    _penalised("logistic-group", _CLASSES, "gpq.engine.sparse._linear:LogisticGroupClassifier"),
    Algorithm(
        "svm-linear",
        _CLASSES,
        "gpq.engine.baselines._learners:LinearSVMClassifier",
        _of_linear_margin,
    ),
    Algorithm("svm", _CLASSES, "gpq.engine.baselines._learners:SVMClassifier", _of_margin),
    Algorithm(
        "rf",
        _CLASSES,
        "gpq.engine.baselines._learners:ForestClassifier",
        probabilities,
        many_classes=True,
    ),
    _boosting(_NUMBERS, "gpq.engine.baselines._boosting:BoostingRegressor"),
    _boosting(_CLASSES, "gpq.engine.baselines._boosting:BoostingClassifier", probabilities),
    _boosting(_COUNTS, "gpq.engine.baselines._boosting:BoostingPoisson", _of_rates),
    _boosting(_SURVIVAL, "gpq.engine.baselines._boosting:BoostingSurvival"),
    _system("symbolic", estimator="gpq.engine.dynamics._estimator:SymbolicDynamics"),
    _system("polynomial", estimator="gpq.engine.dynamics._estimator:PolynomialDynamics"),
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


def pooling_of(spec: RunSpec) -> str | None:
    """How the run uses multiple imputation, as `Algorithm.pools` says."""
    return None if spec.package or is_as_given(spec) else algorithm_of(spec).pools
