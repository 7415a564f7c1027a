"""Scores of a few yes/no items with small whole points, for two classes and for survival."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from sklearn.utils.validation import check_consistent_length, validate_data

from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    Estimator,
    FormulaMixin,
    Interval,
    LogOddsClassifier,
    SurvivalEstimator,
    check_parameters,
    class_codes,
    column_names,
    weighted_rows,
    with_parameters,
)
from gpq.engine._front import Item
from gpq.engine._scores import as_counts, roundest
from gpq.engine._splits import cross_validation_folds
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import Program, Variable, above, weighted_sum
from gpq.engine.likelihoods._cox import Cox, survival_target
from gpq.engine.likelihoods._families import Likelihood, Logistic
from gpq.engine.likelihoods._newton import WeightEstimate, design_of, maximise_likelihood

# A column offers the roundest threshold between each two of these quantiles.
_QUANTILES = (0.01, 0.04, 0.08, *np.arange(0.15, 0.9, 0.1), 0.92, 0.96, 0.99)
_FEWEST_ROWS = 5  # on each side of an item
_RIDGE = 0.25  # a prior with a deviation of 2 on an item's log ratio, which keeps it finite
_TRIED = 3  # of the items with the best score statistics, by an exact fit
_FOLDS = 5
_INDIFFERENT = 1.0  # nats; within so many of the best, fewer items and smaller points win
_BLOCK = 64  # items whose information is computed together


@with_parameters
class _PointsModel(FormulaMixin, Estimator):
    """intercept + factor·points, by forward selection with exchanges, and then rounding.

    Cross-validation of the selection gives the number of items, and shrinks the factor.

    Attributes
    ----------
    items_ : By column and threshold. All points are positive.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "max_items": [Interval(Integral, 1, 20, closed="both")],
        "max_points": [Interval(Integral, 1, 20, closed="both")],
    }

    max_items: int = 8
    max_points: int = 5

    def _fit(
        self, rows: np.ndarray, loss: Likelihood, events: np.ndarray, groups: np.ndarray | None
    ) -> None:
        check_parameters(self)
        is_flag = np.isin(rows, (0, 1)).min(axis=0).tolist()
        thresholds = ((j, k) for j, column in enumerate(rows.T) for k in _thresholds(column))
        offered = [Item(j, k, is_flag=is_flag[j]) for j, k in thresholds]
        flags = np.array([item.holds(rows[:, item.column]) for item in offered], bool)
        selection = _Selection(loss, flags.reshape(-1, len(rows)).T)
        count, shrinkage = selection.validated(self.max_items, events, groups)
        *_, chosen = itertools.islice(selection.forward(), count + 1)
        chosen = selection.exchanged(chosen)
        signed = zip(chosen.items, _whole_points(chosen, self.max_points), strict=True)
        self.items_ = sorted(
            offered[at]._replace(is_below=points < 0, points=abs(points))
            for at, points in signed
            if points
        )
        self.expression_ = self._formula(rows, loss, shrinkage)

    def _formula(self, rows: np.ndarray, loss: Likelihood, shrinkage: float) -> Formula:
        names, items = column_names(self), self.items_
        if not items:
            return Formula((float(loss.best_constant()),), names, telling_rows(rows))
        points = [item.points for item in items]
        totals = np.array([item.holds(rows[:, item.column]) for item in items]).T @ points
        fit = _penalised(loss, totals[:, None], _RIDGE * np.dot(points, points))
        factor = shrinkage * float(fit.weights[-1])
        total = weighted_sum(
            None, points, [_indicator(item, rows[:, item.column]) for item in items]
        )
        program: Program = ("mul", factor, *total)
        if loss.has_intercept:  # the mean risk stays the observed one
            reach = abs(factor) * sum(points) + 1 + abs(float(loss.best_constant()))
            level = brentq(lambda a: loss.gradient(a + factor * totals).sum(), -reach, reach)
            program = ("add", float(level), *program)
        formula = Formula(program, names, telling_rows(rows))
        # A threshold is never printed rounded.
        exact = (next(d for d in range(1, 18) if float(f"{k:.{d}g}") == k) for _, k, *_ in items)
        return replace(formula, _precision=max(formula._digits, *exact))


class PointsClassifier(LogOddsClassifier, _PointsModel):
    """The formula is the log-odds of `classes_[1]`."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        rows, events = self._training_data(X, y)
        kept, weights, groups = weighted_rows(rows, sample_weight, groups)
        class_codes(self.classes_[events[kept].astype(int)])  # refuses weights on one class only
        self._fit(rows[kept], Logistic(events[kept], as_counts(weights)), events[kept], groups)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.expression_.evaluate(rows)


class PointsSurvival(SurvivalEstimator, _PointsModel):
    """The formula is the log hazard against 0 points. `y` is as for `SymbolicSurvival`."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        rows = validate_data(self, X, dtype=np.float64)
        check_consistent_length(rows, target := survival_target(y))
        kept, weights, groups = weighted_rows(rows, sample_weight, groups)
        loss = Cox(survival_target(target[kept]), as_counts(weights))
        self._fit(rows[kept], loss, 1.0 * loss.y["event"], groups)
        self._baseline = loss.baseline(self.expression_.evaluate(rows[kept]))
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.expression_.evaluate(rows)


def _thresholds(column: np.ndarray) -> list[float]:
    edges, ties = np.unique(column, return_counts=True)
    if len(edges) > len(_QUANTILES):
        # An end that many rows share, such as a dose of 0, is also parted from the next value.
        beside_piles = edges[[1, -2]][ties[[0, -1]] >= len(column) / 10]
        edges = np.union1d(np.quantile(column, _QUANTILES, method="nearest"), beside_piles)
    found = itertools.starmap(roundest, itertools.pairwise(edges.tolist()))
    return [k for k in found if _FEWEST_ROWS <= (column >= k).sum() <= len(column) - _FEWEST_ROWS]


def _indicator(item: Item, column: np.ndarray) -> Program:
    x = Variable(item.column)
    if item.is_flag:
        return ("sub", 1.0, x) if item.is_below else (x,)
    gap = item.threshold - column[column < item.threshold].max()
    slope = float(f"1e{min(max(9, 3 - math.floor(math.log10(gap))), 300)}")
    below = above((item.threshold,), (x,), slope)
    return below if item.is_below else ("sub", 1.0, *below)


def _penalised(loss: Likelihood, columns: np.ndarray, ridge: float) -> WeightEstimate:
    """Its `nats` and `information` include the penalty."""
    design = design_of(loss, columns.astype(np.float64))
    penalty = np.diag([0.0] * loss.has_intercept + [ridge] * columns.shape[1])
    start = np.r_[[loss.best_constant()] * loss.has_intercept, np.zeros(columns.shape[1])]
    fit = maximise_likelihood(loss, design, penalty, start, tolerance=1e-6)
    nats = fit.nats + fit.weights @ penalty @ fit.weights / 2
    return fit._replace(nats=nats, information=fit.information + penalty)


class _Chosen(NamedTuple):
    items: Sequence[int]
    fit: WeightEstimate

    @property
    def weights(self) -> np.ndarray:
        """Without the intercept."""
        return self.fit.weights[len(self.fit.weights) - len(self.items) :]


class _Selection(NamedTuple):
    loss: Likelihood
    flags: np.ndarray  # (rows, items on offer)

    def fitted(self, items: Sequence[int]) -> _Chosen:
        return _Chosen(items, _penalised(self.loss, self.flags[:, items], _RIDGE))

    def extended(self, chosen: _Chosen) -> _Chosen:
        """With the best further item, if any is left."""
        loss, (items, fit) = self.loss, chosen
        design = design_of(loss, self.flags[:, items])
        width, covariance = design.shape[1], np.linalg.inv(fit.information)
        gradient, statistics = loss.total * loss.gradient(fit.z), []
        for start in range(0, self.flags.shape[1], _BLOCK):
            block = self.flags[:, start : start + _BLOCK].astype(np.float64)
            cross, own = np.vsplit(
                loss.total * loss.information(fit.z, np.c_[design, block])[:, width:], [width]
            )
            left = own.diagonal() + _RIDGE - (cross * (covariance @ cross)).sum(axis=0)
            statistics += ((gradient @ block) ** 2 / left).tolist()
        # Rounded, so that equal items are taken in the order of their columns on any machine.
        order = np.argsort(-np.round(statistics, 6), kind="stable").tolist()
        trials = (self.fitted([*items, at]) for at in [j for j in order if j not in items][:_TRIED])
        return min(trials, key=lambda trial: round(trial.fit.nats, 4), default=chosen)

    def forward(self) -> Iterator[_Chosen]:
        """With 0, 1, 2, … items."""
        chosen = self.fitted([])
        while True:
            yield chosen
            chosen = self.extended(chosen)

    def exchanged(self, chosen: _Chosen) -> _Chosen:
        """Once no item is better replaced."""
        for item in chosen.items:
            trial = self.extended(self.fitted([other for other in chosen.items if other != item]))
            if trial.fit.nats < chosen.fit.nats - _INDIFFERENT / 10:
                return self.exchanged(trial)
        return chosen

    def validated(
        self, most: int, events: np.ndarray, groups: np.ndarray | None
    ) -> tuple[int, float]:
        """The number of items that predicts left-out rows best, and its calibration slope."""
        loss, flags = self
        if min(events.sum(), (1 - events).sum() if loss.has_intercept else np.inf) < _FOLDS:
            raise InputError(
                f"A score needs at least {_FOLDS} training rows of each class, or as many events. "
                "Add rows, or use the plain model."
            )
        outputs, rng = np.zeros((most + 1, len(flags))), np.random.RandomState(0)
        fix = "A score needs more groups: use the plain model."
        strata = None if events.all() else events
        for train, test in cross_validation_folds(len(flags), _FOLDS, rng, groups, strata, fix):
            inner = _Selection(loss.take(train, loss.counts[train]), flags[train])
            for output, chosen in zip(outputs, inner.forward(), strict=False):
                z = flags[:, chosen.items] @ chosen.weights
                output[test] = z[test] - inner.loss.shares @ z[train]
        fits = [_penalised(loss, output[:, None], _RIDGE) for output in outputs]
        nats = np.array([fit.nats if fit.weights[-1] > 0 else fits[0].nats for fit in fits])
        count = int(np.argmax(nats <= nats.min() + _INDIFFERENT))
        return count, min(float(fits[count].weights[-1]), 1.0)


def _whole_points(chosen: _Chosen, most: int) -> list[int]:
    """The smallest that do nearly as well as any, where the log-likelihood is a quadratic."""
    if not len(weights := chosen.weights) or not weights.any():
        return [0] * len(weights)
    count = len(weights)
    information = np.linalg.inv(np.linalg.inv(chosen.fit.information)[-count:, -count:])
    moves = np.r_[np.zeros((1, count)), np.eye(count), -np.eye(count)]

    def improved(points: np.ndarray, largest: int) -> tuple[float, np.ndarray]:
        trials = (points + moves).clip(-largest, largest)
        spreads = ((trials @ information) * trials).sum(axis=1).clip(1e-300)
        gains = (trials @ information @ weights).clip(0) ** 2 / spreads / 2
        if gains.max() > gains[0] + 1e-9:
            return improved(trials[gains.argmax()], largest)
        return gains[0], points

    shares = weights / np.abs(weights).max()
    found = [
        improved((shares * top).round().clip(-largest, largest), largest)
        for largest in range(1, most + 1)
        for top in largest + np.array([0, -0.3, 0.3, 1])
    ]
    enough = max(gain for gain, _ in found) - _INDIFFERENT
    largest = min(abs(points).max() for gain, points in found if gain >= enough)
    best = max((pair for pair in found if abs(pair[1]).max() <= largest), key=lambda pair: pair[0])
    return best[1].astype(int).tolist()
