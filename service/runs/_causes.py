"""Competing events: a fit for each cause, joined into one model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gpq.engine.expression._formula import Formula, telling_rows
from gpq.service._records import Facts
from gpq.service.models._model import ModelFrame, ReadableModel, StoredFormula
from gpq.service.models._terms import split_terms
from gpq.service.outcomes._survival_scores import times_and_events
from gpq.service.runs._algorithm import Fitted
from gpq.service.study._dataset import Dataset

FEWEST_EVENTS = 5  # a competing cause with fewer gets one hazard for all rows


def without_predictors(event: Fitted, X: pd.DataFrame) -> Fitted:
    return _of_formula(Formula((0.0,), tuple(X.columns))) if event.readable else _NOTHING


_NOTHING = Fitted(output=lambda X: np.zeros(len(X)))


def by_the_same_score(event: Fitted, X: pd.DataFrame, cause: Dataset) -> Fitted:
    """Cox's model of a competing cause on the event's formula, so one score gives the incidence."""
    from gpq.engine.baselines._plain_models import CoxModel

    assert event.readable
    (score,), seen = event.readable(frame=None).formulas, cause.observed
    if len(terms := split_terms(score).terms) == 1:
        score = terms[0].body
    fit = CoxModel().fit(np.c_[score.evaluate(X)], times_and_events(seen), seen.weights)
    if not (slope := float(fit.predict([[1.0]])[0])):
        return without_predictors(event, X)
    program = "mul", slope, *score._program
    return _of_formula(Formula(program, score.columns, telling_rows(X.to_numpy())))


def _of_formula(formula: Formula) -> Fitted:
    return Fitted(output=formula.evaluate, readable=partial(StoredFormula, formulas=(formula,)))


def joined(event: Fitted, others: Sequence[Fitted]) -> Fitted:
    """The front is the event's, and each of its models has the chosen formulas of the others."""
    fits = [event, *others]

    def output(X: pd.DataFrame) -> np.ndarray:
        return np.column_stack([fit.output(X) for fit in fits])

    facts = event.facts | Facts(
        evaluations=sum(fit.facts.evaluations or 0 for fit in fits) or None,
        converged=False if any(fit.facts.converged is False for fit in fits) else None,
    )
    models = [fit.readable(frame=None) for fit in fits if fit.readable]
    if len(models) < len(fits):
        return replace(event, output=output, readable=None, front=(), facts=facts)
    further = tuple(model.formulas[0] for model in models[1:])

    def readable(frame: ModelFrame) -> ReadableModel:
        return replace(models[0], frame=frame, formulas=(*models[0].formulas, *further))

    front = [replace(member, formulas=(*member.formulas, *further)) for member in event.front]
    return replace(event, output=output, readable=readable, front=front, facts=facts)
