"""`tune`: choosing parameters by cross-validation within a run's training rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gpq.engine._errors import GpqError, InputError
from gpq.engine._splits import cross_validation_folds
from gpq.service._records import INNER_FOLDS, TUNED, Json, RunSpec, combinations
from gpq.service.algorithms._exports import Fitted
from gpq.service.jobs._problem import Problem
from gpq.service.outcomes._judging import judged_on
from gpq.service.outcomes._table import outcome_of

_FIX = "Add rows, or set the parameters in place of `tune`."

Fit = Callable[[Problem], Fitted]


def tuned(problem: Problem, fit: Fit) -> tuple[Problem, Json]:
    """The problem with its best candidate, the first among equals, and what its metrics gain."""
    if not problem.spec.tune:
        return problem, {}
    candidates = combinations(problem.spec.tune)
    scores, errors = [], []
    for inner in _inner_problems(problem):  # one at a time, as each copies the rows
        of_fold = []
        for candidate in candidates:
            try:
                of_fold.append(_score(_with(inner, candidate), fit))
            except (ValueError, ArithmeticError, GpqError) as error:  # say, too many neighbours
                errors.append(error)
                of_fold.append(-math.inf)
        if not np.isnan(of_fold).any():
            scores.append(of_fold)
    if not scores:
        raise InputError(f"No fold of the training rows can be scored. {_FIX}")
    means = np.mean(scores, axis=0)
    if errors and not np.isfinite(means).any():
        raise errors[0]
    best = candidates[int(means.argmax())]
    facts = {TUNED + name: value for name, value in best.items()}
    if errors:
        facts["failed_inner_fits"] = len(errors)
    return _with(problem, best), facts


def as_chosen(spec: RunSpec, metrics: Json) -> RunSpec:
    """A finished run's specification, with the parameters that it chose."""
    return _settled(spec, {name: metrics[TUNED + name] for name in spec.tune})


def _settled(spec: RunSpec, choice: Json) -> RunSpec:
    return replace(spec, params={**spec.params, **choice})


def _with(problem: Problem, choice: Json) -> Problem:
    return problem._replace(spec=_settled(problem.spec, choice))


def _inner_problems(problem: Problem) -> Iterator[Problem]:
    training = problem.train
    strata = outcome_of(training.data).strata(training.data).codes
    counts = np.bincount(strata)
    is_stratified = np.count_nonzero(counts) > 1
    # A fold has a score only with two rows, or with two kinds of row.
    n_folds = int(
        np.clip(np.sort(counts)[-2] if is_stratified else len(strata) // 2, 2, INNER_FOLDS)
    )
    rng, events = np.random.RandomState(problem.spec.seed), strata if is_stratified else None
    folds = cross_validation_folds(len(strata), n_folds, rng, problem.groups, events, _FIX)
    for masks in folds:
        if np.isin(strata, strata[masks[0]]).all() or not training.data.target.levels:
            # Encoded afresh, so that the fold's test rows have no say in what fills the gaps.
            sides = [training.rows[mask] for mask in masks]
            yield Problem.divided(problem.spec, problem.dataset, problem.split, sides)


def _score(inner: Problem, fit: Fit) -> float:
    """More is better. NaN if the fold's rows give no model a score."""
    fitted = fit(inner)
    outcome = judged_on(outcome_of(inner.dataset), inner.dataset, inner.spec.params)
    predict, metric = inner.predictor(fitted), outcome.headline
    link = outcome.link(inner.train.data, inner.train.output(predict), fitted.on_link_scale)
    forecast = link.forecast(inner.test.output(predict))
    if not np.isfinite(forecast.output).all():
        return -math.inf
    return metric.sign * metric.score(inner.test.data.observed, forecast)
