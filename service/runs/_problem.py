"""A dataset as one run sees it: split, encoded, and with the parameters that tuning chose."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.utils.validation import has_fit_parameter

from gpq.engine._errors import GpqError, InputError
from gpq.engine._estimators import Imputed
from gpq.engine._resuming import StateError
from gpq.engine._scores import effective_rows
from gpq.engine._splits import cross_validation_folds
from gpq.service._records import INNER_FOLDS, Facts, Json, RunSpec, combinations, settings_of
from gpq.service._splits import Split, read_split
from gpq.service.models._model import ReadableModel
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._outcome import Link
from gpq.service.outcomes._regression import judged_on
from gpq.service.outcomes._survival import published_link
from gpq.service.runs._algorithm import Fitted
from gpq.service.runs._causes import FEWEST_EVENTS, by_the_same_score, joined, without_predictors
from gpq.service.runs._checkpoints import RunMonitor
from gpq.service.runs._knowledge import KNOWLEDGE, encoded, encoded_knowledge
from gpq.service.runs._pooling import (
    encoded_copies,
    gap_shares,
    incomplete_rows,
    stacked,
    with_pooled_coefficients,
    with_pooled_errors,
)
from gpq.service.runs._table import algorithm_of, pooling_of
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding
from gpq.service.study._fills import with_fills

# From encoded rows to a model's output, on the scale of its link.
Predictor = Callable[[np.ndarray], np.ndarray]


class Rows(NamedTuple):
    """One side of a split."""

    X: np.ndarray
    data: Dataset
    rows: np.ndarray  # positions in the whole dataset

    @property
    def y(self) -> np.ndarray:
        return self.data.target.values

    def output(self, predict: Predictor) -> np.ndarray:
        return predict(self.X) if len(self.X) else np.empty(0)


class Problem(NamedTuple):
    """Only training rows reach the encoding and the estimator."""

    spec: RunSpec
    dataset: Dataset
    encoding: Encoding
    train: Rows
    test: Rows
    split: Split
    held_out_groups: np.ndarray | None  # None if the split takes no heed of groups
    monitor: RunMonitor | None = None  # of a search

    @classmethod
    def of(cls, spec: RunSpec, dataset: Dataset, sides: Sequence[np.ndarray] = ()) -> Self:
        """`sides` are the training rows and the test rows, by default those of the run's split."""
        split = read_split(spec.split)
        sides = sides or split.rows(dataset)
        parts = [dataset.take(rows) for rows in sides]
        encoding = Encoding.learn(parts[0], algorithm_of(spec).contrasts)
        encoding = with_fills(encoding, parts[0], range(len(encoding.names)))
        train, test = (
            Rows(encoding.apply(part.features), part, rows)
            for part, rows in zip(parts, sides, strict=True)
        )
        return cls(spec, dataset, encoding, train, test, split, split.held_out_groups(dataset))

    def filled_for(self, model: ReadableModel) -> Self:
        """With gaps filled from only the columns that the model reads."""
        with np.errstate(invalid="ignore"):
            linear = model.linear_columns(self.train.X)
        return self.encoded_by(with_fills(self.encoding, self.train.data, model.variables, linear))

    def encoded_by(self, encoding: Encoding) -> Self:
        if not self.dataset.imputes_multiply:
            return self
        train, test = (
            s._replace(X=encoding.apply(s.data.features)) for s in (self.train, self.test)
        )
        return self._replace(encoding=encoding, train=train, test=test)

    @property
    def has_imputations(self) -> bool:
        return self.dataset.imputes_multiply and bool(incomplete_rows(self.train.data).any())

    def imputations(self) -> Iterator[np.ndarray]:
        """The encoded training rows: once, or for each imputation that knows their outcomes."""
        if not self.has_imputations:
            return iter([self.train.X])
        return encoded_copies(self.train.data, self.encoding)

    @property
    def copies(self) -> np.ndarray | None:
        """If some training rows are drawn more than once, a label that a row's copies share."""
        return self.train.rows if (np.diff(self.train.rows) == 0).any() else None

    @property
    def groups(self) -> np.ndarray | None:
        """Of the training rows, for validation inside a method to respect as the split does."""
        return self.copies if self.held_out_groups is None else self.train.data.groups

    def estimator(self) -> Any:
        algorithm, params = algorithm_of(self.spec), settings_of(self.spec.params)
        if self.spec.algorithm == "formula" or (
            algorithm.takes_knowledge and any(map(params.get, KNOWLEDGE))
        ):
            params = encoded_knowledge(params, self.encoding, Encoding.learn(self.dataset))
        if algorithm.takes_knowledge and params.get("require") and len(self.test.rows):
            # A split may lack a rare value, and must still be scored.
            varies = dict(zip(self.encoding.names, np.ptp(self.train.X, axis=0), strict=True))
            params = {**params, "require": [name for name in params["require"] if varies[name]]}
        return algorithm.build(
            params if algorithm.package else encoded(params, self.encoding), self.spec.seed
        )

    def named(self, X: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(X, columns=self.encoding.names, copy=False)

    def fit(self, estimator: Any = None) -> Fitted:
        """By default, the run's estimator."""
        own, *competing = outcome_of(self.dataset).causes(self.train.data)
        fitted = self._watched(self.estimator() if estimator is None else estimator, own, 0)
        if fitted.baseline_survival:
            return fitted
        others = [self._fit_competing(fitted, *cause) for cause in enumerate(competing, 1)]
        return joined(fitted, others) if others else fitted

    def _fit_competing(self, event: Fitted, number: int, cause: Dataset) -> Fitted:
        algorithm, X = algorithm_of(self.spec), self.named(self.train.X)
        if cause.roles["event"].values.sum() < FEWEST_EVENTS:
            return without_predictors(event, X)
        if algorithm.is_one_score:
            return by_the_same_score(event, X, cause)
        # What the user knows of the formula is about the event.
        unknown = (
            dict.fromkeys(self.spec.params.keys() & KNOWLEDGE) if algorithm.takes_knowledge else {}
        )
        return self._watched(_with(self, unknown).estimator(), cause, number)

    def _watched(self, estimator: Any, training: Dataset, cause: int) -> Fitted:
        with self.monitor.fitting(estimator, cause) if self.monitor else nullcontext():
            return self._fit(estimator, training)

    def _fit(self, estimator: Any, training: Dataset) -> Fitted:
        if not self._pools:
            return self._fit_rows(estimator, self.train.X, training)
        if self._pools == "coefficients":
            fitted = self._fit_rows(estimator, next(self.imputations()), training)
            return with_pooled_coefficients(fitted, training, self.imputations)
        X, rows, shares = stacked(self.train.data, self.imputations)
        weights, groups = training.observed.counts, self.groups
        fitted = self._fit_rows(
            estimator,
            X,
            training.take(rows),
            groups=None if groups is None else groups[rows],
            sample_weight=weights[rows] * shares,
            imputed=Imputed(effective_rows(weights), gap_shares(training, self.encoding)),
        )
        return with_pooled_errors(fitted, training, self.imputations)

    @property
    def _pools(self) -> str | None:
        return pooling_of(self.spec) if self.has_imputations else None

    def _fit_rows(self, estimator: Any, X: np.ndarray, training: Dataset, **given: Any) -> Fitted:
        algorithm, seen = algorithm_of(self.spec), training.observed
        validates = self.groups is not None and has_fit_parameter(estimator, "groups")
        extras = {
            "groups": self.groups if validates else None,
            "copies": self.copies if has_fit_parameter(estimator, "copies") else None,
            # With a mean of 1, as an outside estimator weighs them against its penalty.
            "sample_weight": None if seen.weights is None else seen.counts,
            "exposure": seen.exposure,
        }
        if algorithm.takes_knowledge:
            extras["sigma"] = seen.sigma
        elif seen.sigma is not None and algorithm.heeds_sigma:
            extras["sample_weight"] = seen.precisions
        given = {name: value for name, value in (extras | given).items() if value is not None}
        estimator.fit(self.named(X), outcome_of(training).y(training), **given)
        return algorithm.fitted(estimator, [self.named(side.X) for side in (self.train, self.test)])

    def predictor(self, fitted: Fitted) -> Predictor:
        return lambda X: fitted.output(self.named(X))

    def training_output(self, predict: Predictor) -> np.ndarray:
        """The training rows' output. A log hazard is that of its mean over any imputations."""
        if not (self.dataset.task == "survival" and self._pools):
            return self.train.output(predict)
        outputs = [predict(X) for X in self.imputations()]
        return logsumexp(outputs, axis=0) - math.log(len(outputs))

    def link(self, predict: Predictor, fitted: Fitted) -> Link:
        if fitted.baseline_survival:
            return published_link(self.train.data, fitted.baseline_survival)
        output = self.training_output(predict)
        return outcome_of(self.dataset).link(self.train.data, output, fitted.on_link_scale)


_FIX = "Add rows, or set the parameters in place of `tune`."

Fit = Callable[[Problem], Fitted]


def tuned(problem: Problem, fit: Fit) -> tuple[Problem, Facts]:
    """The problem with its best candidate, the first among equals, and what was chosen."""
    if not problem.spec.tune:
        return problem, Facts()
    candidates = combinations(problem.spec.tune)
    scores, errors, monitor = [], [], problem.monitor
    for inner in _inner_problems(problem):  # one at a time, as each copies the rows
        of_fold = []
        for candidate in candidates:
            score = partial(_score, _with(inner, candidate)._replace(monitor=monitor), fit)
            try:
                of_fold.append(monitor.scored(score) if monitor else score())
            except StateError:
                raise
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
    return _with(problem, best), Facts(tuned=best, failed_inner_fits=len(errors) or None)


def as_chosen(spec: RunSpec, choice: Json | None) -> RunSpec:
    """A run's specification, with the values that tuning chose."""
    return replace(spec, params={**spec.params, **(choice or {})})


def _with(problem: Problem, choice: Json) -> Problem:
    return problem._replace(spec=as_chosen(problem.spec, choice))


def _inner_problems(problem: Problem) -> Iterator[Problem]:
    training = problem.train
    strata = outcome_of(training.data).strata(training.data).codes
    counts = np.bincount(strata)
    is_stratified = np.count_nonzero(counts) > 1
    # A fold has a score only with two rows, or with two kinds of row.
    most = np.sort(counts)[-2] if is_stratified else len(strata) // 2
    n_folds = int(np.clip(most, 2, INNER_FOLDS))
    rng, events = np.random.RandomState(problem.spec.seed), strata if is_stratified else None
    folds = cross_validation_folds(len(strata), n_folds, rng, problem.groups, events, _FIX)
    for masks in folds:
        if np.isin(strata, strata[masks[0]]).all() or not training.data.target.levels:
            # Encoded afresh, so that the fold's test rows have no say in what fills the gaps.
            yield Problem.of(problem.spec, problem.dataset, [training.rows[mask] for mask in masks])


def _score(inner: Problem, fit: Fit) -> float:
    """More is better. NaN if the fold's rows give no model a score."""
    fitted = fit(inner)
    outcome = judged_on(outcome_of(inner.dataset), inner.dataset, inner.spec.params)
    predict, metric = inner.predictor(fitted), outcome.headline
    forecast = inner.link(predict, fitted).forecast(inner.test.output(predict))
    if not np.isfinite(forecast.output).all():
        return -math.inf
    return metric.sign * metric.score(inner.test.data.observed, forecast)
