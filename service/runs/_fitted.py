"""What gpq takes from a fitted estimator, for each family of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit

from gpq.engine._budget import TracePoint
from gpq.engine._front import Constant
from gpq.engine.expression._formula import Formula
from gpq.service._records import Facts
from gpq.service._text import listing
from gpq.service.models._model import (
    ReadableModel,
    StoredFormula,
    StoredPatterns,
    evaluate_all,
)

if TYPE_CHECKING:
    import pandas as pd

# A forest can be unanimous, and one such miss would make its log loss infinite.
_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class FrontFormula:
    """A model on the size-accuracy front."""

    formulas: tuple[Formula, ...]
    train_loss: float | None = None
    tau: float | None = None
    constants: Sequence[Constant] | None = None  # of a law


@dataclass(frozen=True, kw_only=True)
class Fitted:
    output: Callable[["pd.DataFrame"], np.ndarray]  # for encoded rows, on the scale of the link
    # Makes the model, given its `frame`. Without it, the run is stored as a recipe.
    readable: Callable[..., ReadableModel] | None = None
    on_link_scale: bool = True  # False for a margin, which only ranks rows
    counts_constants: bool = False  # whether a formula's numbers are all that was fitted
    front: Sequence[FrontFormula] = ()
    trace: Sequence[TracePoint] = ()
    facts: Facts = field(default_factory=Facts)


def _formulas(expression: Formula | tuple[Formula, ...]) -> tuple[Formula, ...]:
    """An estimator of more than two classes has a tuple."""
    return expression if isinstance(expression, tuple) else (expression,)


def _of_formula(estimator: Any, **rest: Any) -> Fitted:
    formulas = _formulas(estimator.expression_)
    readable = partial(StoredFormula, formulas=formulas)
    return Fitted(output=partial(evaluate_all, formulas), readable=readable, **rest)


def formula(estimator: Any) -> Fitted:
    """For an estimator whose `expression_` is its model."""
    return _of_formula(estimator)


def linear(estimator: Any) -> Fitted:
    return _of_formula(estimator, counts_constants=True)


def plain(estimator: Any) -> Fitted:
    """For a linear model by maximum likelihood."""
    facts = _convergence(estimator)._replace(
        separated=bool(estimator.separated_) or None,
        collinear=listing(estimator.collinear_) or None,
    )
    return _of_formula(estimator, facts=facts)


def evolved(estimator: Any) -> Fitted:
    return _of_formula(
        estimator,
        front=[FrontFormula(_formulas(point.expression)) for point in estimator.front_],
        trace=estimator.trace_,
        facts=Facts(evaluations=int(estimator.n_evaluations_)),
    )


def guarded(estimator: Any) -> Fitted:
    """For a search that proves its formulas defined on a box around the training rows."""
    constants = getattr(estimator._point, "constants", None)
    searched = evolved(estimator)
    is_chosen = getattr(estimator, "loss", None) == "auto"
    return replace(
        searched,
        facts=searched.facts._replace(loss_used=estimator.loss_ if is_chosen else None),
        readable=partial(
            StoredFormula,
            formulas=_formulas(estimator.expression_),
            domain=estimator._domain,
            constants=constants,
        ),
        counts_constants=True,
        front=[
            FrontFormula(
                _formulas(point.expression),
                point.train_loss,
                constants=getattr(point, "constants", None),
            )
            for point in estimator.front_
        ],
    )


def penalised(estimator: Any) -> Fitted:
    return _of_formula(
        estimator,
        front=[FrontFormula(_formulas(p.expression), tau=float(p.tau)) for p in estimator.path_],
        facts=_convergence(estimator)._replace(
            tau=float(estimator.tau_),
            shrunk=not estimator.relaxed and estimator.path_[-1].n_terms > 0,
        ),
    )


def patterns(estimator: Any) -> Fitted:
    return Fitted(
        output=estimator.model_.evaluate,
        readable=partial(StoredPatterns, patterns=estimator.model_),
        facts=_convergence(estimator)._replace(
            shrunk=not estimator.prune and bool(estimator.model_.patterns)
        ),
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


def _convergence(estimator: Any) -> Facts:
    return Facts(converged=bool(estimator.converged_))
