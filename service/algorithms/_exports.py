"""What gpq takes from a fitted estimator, for each family of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit

from gpq.engine._budget import TracePoint
from gpq.engine._front import Constant
from gpq.service._records import LOSS_USED, Json
from gpq.service._wording import listing
from gpq.service.models._kinds import Expression, StoredPatterns, evaluate, stored_expression
from gpq.service.models._stored_model import ReadableModel

if TYPE_CHECKING:
    import pandas as pd

# A forest can be unanimous, and one such miss would make its log loss infinite.
_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Alternative:
    """A model on the size-accuracy front."""

    formula: Expression
    facts: Json = field(default_factory=dict)
    constants: Sequence[Constant] | None = None  # of a law


@dataclass(frozen=True, kw_only=True)
class Fitted:
    output: Callable[["pd.DataFrame"], np.ndarray]  # for encoded rows, on the scale of the link
    # Makes the model, given its `frame`. Without it, the run is stored as a recipe.
    readable: Callable[..., ReadableModel] | None = None
    on_link_scale: bool = True  # False for a margin, which only ranks rows
    counts_constants: bool = False  # whether a formula's numbers are all that was fitted
    front: Sequence[Alternative] = ()
    trace: Sequence[TracePoint] = ()
    facts: Json = field(default_factory=dict)  # stored beside the scores


def _of_formula(estimator: Any, **rest: Any) -> Fitted:
    expression = estimator.expression_
    readable = partial(stored_expression, expression)
    return Fitted(output=partial(evaluate, expression), readable=readable, **rest)


def formula(estimator: Any) -> Fitted:
    """For an estimator whose `expression_` is its model."""
    return _of_formula(estimator)


def linear(estimator: Any) -> Fitted:
    return _of_formula(estimator, counts_constants=True)


def plain(estimator: Any) -> Fitted:
    """For a linear model by maximum likelihood."""
    found = {"separated": estimator.separated_, "collinear": listing(estimator.collinear_)}
    facts = {name: value for name, value in found.items() if value}
    return _of_formula(estimator, facts={**_convergence(estimator), **facts})


def evolved(estimator: Any) -> Fitted:
    return _of_formula(
        estimator,
        front=[Alternative(point.expression) for point in estimator.front_],
        trace=estimator.trace_,
        facts={"evaluations": int(estimator.n_evaluations_)},
    )


def guarded(estimator: Any) -> Fitted:
    """For a search that proves its formulas defined on a box around the training rows."""
    constants = getattr(estimator._point, "constants", None)
    searched = evolved(estimator)
    is_chosen = getattr(estimator, "loss", None) == "auto"
    return replace(
        searched,
        facts={**searched.facts, **({LOSS_USED: estimator.loss_} if is_chosen else {})},
        readable=partial(stored_expression, estimator.expression_, estimator._domain, constants),
        counts_constants=True,
        front=[
            Alternative(
                point.expression,
                {"train_loss": loss} if math.isfinite(loss := _loss_of(point)) else {},
                getattr(point, "constants", None),
            )
            for point in estimator.front_
        ],
    )


def _loss_of(point: Any) -> float:
    return math.nan if point.train_loss is None else float(point.train_loss)


def penalised(estimator: Any) -> Fitted:
    return _of_formula(
        estimator,
        front=[Alternative(p.expression, {"tau": float(p.tau)}) for p in estimator.path_],
        facts={
            "tau": float(estimator.tau_),
            "shrunk": not estimator.relaxed and estimator.path_[-1].n_terms > 0,
            **_convergence(estimator),
        },
    )


def patterns(estimator: Any) -> Fitted:
    return Fitted(
        output=estimator.model_.evaluate,
        readable=partial(StoredPatterns, patterns=estimator.model_),
        facts={
            "shrunk": not estimator.prune and bool(estimator.model_.patterns),
            **_convergence(estimator),
        },
    )


def linear_margin(estimator: Any) -> Fitted:
    return _of_formula(estimator, on_link_scale=False, facts=_convergence(estimator))


def margin(estimator: Any) -> Fitted:
    return Fitted(
        output=estimator.decision_function, on_link_scale=False, facts=_convergence(estimator)
    )


def predictions(estimator: Any) -> Fitted:
    """For a black box whose `predict` is on the scale of the link."""
    return Fitted(output=estimator.predict)


def rates(estimator: Any) -> Fitted:
    """For a black box whose `predict` is the count for one unit of exposure."""
    return Fitted(output=lambda X: np.log(estimator.predict(X)))


def probabilities(estimator: Any) -> Fitted:
    bounds = _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY

    def log_odds(X: "pd.DataFrame") -> np.ndarray:
        chances = estimator.predict_proba(X).clip(*bounds)
        if chances.shape[1] == 2:
            return logit(chances[:, 1])
        return np.log(chances[:, 1:] / chances[:, :1])

    return Fitted(output=log_odds)


def _convergence(estimator: Any) -> Json:
    return {"converged": bool(estimator.converged_)}
