"""The paper's baselines on standardised columns: least squares, SVMs and random forests."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.svm import SVC, SVR
from sklearn.utils.validation import check_consistent_length, validate_data

from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    BinaryClassifier,
    Estimator,
    FormulaMixin,
    Interval,
    ProbabilityClassifier,
    check_parameters,
    check_sample_weight,
    class_codes,
    column_names,
    with_parameters,
)
from gpq.engine._front import FARTHEST, Scaling
from gpq.engine._scores import standardise
from gpq.engine.baselines._splines import SplineEstimator
from gpq.engine.expression._formula import Formula


class WeightedRows(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "WeightedRows":
        return WeightedRows(self.X[rows], self.y[rows], self.weights[rows])


def weighted_sample(
    rows: np.ndarray, y: np.ndarray, sample_weight: ArrayLike | None, groups: ArrayLike | None
) -> tuple[WeightedRows, np.ndarray | None]:
    """The rows that have any weight, with weights whose mean is 1, and their groups."""
    check_consistent_length(rows, y, groups)
    weights = check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    if not (kept := weights > 0).any():
        raise InputError("Every sample weight is zero. Give some row a positive weight.")
    shares = weights[kept] / weights.max()
    sample = WeightedRows(rows[kept], y[kept], shares / shares.mean())
    return sample, None if groups is None else np.asarray(groups)[kept]


def unless_equal(weights: np.ndarray) -> np.ndarray | None:
    """scikit-learn takes a quicker way, and draws other random numbers, when it has no weights."""
    return None if (weights == 1).all() else weights


# Standardised columns that differ by less than this count as collinear.
COLLINEAR_COLUMNS = 1e-10


class _StandardisedRegressor(RegressorMixin, Estimator):
    """Fits on standardised columns and target, so that units and offsets do not matter."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_parameters(self)
        rows, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self.learner_ = self._learner(rows.shape[1]).fit(*self._standardised(rows, target))
        return self

    def _standardised(
        self, rows: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        columns = [standardise(column, weights) for column in rows.T]
        self._means = np.array([column.mean for column in columns])
        self._spreads = np.array([column.spread or np.inf for column in columns])
        target, self._y_mean, self._y_spread = standardise(target.astype(np.float64), weights)
        return np.column_stack([column.values for column in columns]), target

    def predict(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        with np.errstate(over="ignore"):
            scaled = np.clip((rows - self._means) / self._spreads, -FARTHEST, FARTHEST)
        return self._y_mean + self._y_spread * self.learner_.predict(scaled)

    def _learner(self, n_columns: int) -> Any:
        raise NotImplementedError


class LinearRegressor(FormulaMixin, _StandardisedRegressor, SplineEstimator):
    """Least squares as a formula of 4p + 1 nodes. Collinear columns share their weight."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        check_parameters(self)
        rows, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        (rows, target, weights), _ = weighted_sample(rows, target, sample_weight, None)
        basis, roots = self._basis(rows), np.sqrt(weights / weights.mean())
        rows, target = self._standardised(basis.values, target, unless_equal(weights))
        line = self._line(rows * roots[:, None], target * roots, basis.names)
        self.expression_ = basis.in_columns(line)
        return self

    def _line(self, rows: np.ndarray, target: np.ndarray, names: Sequence[str]) -> Formula:
        left, singular, right = np.linalg.svd(rows, full_matrices=False)
        # A far-offset column has few digits left for its spread. A direction no larger than
        # that rounding would get huge weights, which cancel badly in the formula.
        rounding = 2 * np.finfo(np.float64).eps * np.abs(self._means / self._spreads)
        noise = np.maximum(np.linalg.norm(right * rounding, axis=1), COLLINEAR_COLUMNS)
        kept = singular > noise * np.sqrt(len(rows))
        standardised_weights = right[kept].T @ (target @ left[:, kept] / singular[kept])
        with np.errstate(over="ignore", invalid="ignore"):
            weights = standardised_weights * (self._y_spread / self._spreads)
            intercept = self._y_mean - weights @ self._means
        if not np.isfinite(intercept):
            raise InputError("The weights overflow: rescale the target or the smallest columns.")
        return Formula._linear(float(intercept), weights.tolist(), names)

    def predict(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.expression_.evaluate(rows)


@with_parameters
class SVMRegressor(_StandardisedRegressor):
    """ε-regression with a Gaussian kernel and R's defaults. `gamma=None` is 1/p."""

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "C": [Interval(Real, 0, None, closed="neither")],
        "epsilon": [Interval(Real, 0, None, closed="left")],
        "gamma": [Interval(Real, 0, None, closed="neither"), None],
    }

    C: float = 1.0
    epsilon: float = 0.1
    gamma: float | None = None

    def _learner(self, n_columns: int) -> SVR:
        return SVR(C=self.C, epsilon=self.epsilon, gamma=self.gamma or 1 / n_columns)


@with_parameters
class ForestRegressor(_StandardisedRegressor):
    """A random forest with R's defaults. `max_features=None` is a third of the columns."""

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, 100_000, closed="both")],
        "max_features": [Interval(Integral, 1, None, closed="left"), None],
        "min_samples_split": [Interval(Integral, 2, None, closed="left")],
        "max_depth": [Interval(Integral, 1, None, closed="left"), None],
        "random_state": ["random_state"],
    }

    n_estimators: int = 500
    max_features: int | None = None
    min_samples_split: int = 5
    max_depth: int | None = None
    random_state: int | np.random.RandomState | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        check_parameters(self)
        rows, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        (rows, target, weights), _ = weighted_sample(rows, target, sample_weight, None)
        rows, target = self._standardised(rows, target)
        self.learner_ = self._learner(rows.shape[1]).fit(rows, target, unless_equal(weights))
        return self

    def _learner(self, n_columns: int) -> RandomForestRegressor:
        max_features = min(self.max_features or max(1, n_columns // 3), n_columns)
        return RandomForestRegressor(**{**self.get_params(), "max_features": max_features})


@with_parameters
class ForestClassifier(ProbabilityClassifier, Estimator):
    """A random forest of full trees, with R's defaults. `max_features=None` is ⌊√p⌋."""

    _constraints: ClassVar[dict[str, list[Any]]] = {**ForestRegressor._constraints}

    n_estimators: int = 500
    max_features: int | None = None
    min_samples_split: int = 2
    max_depth: int | None = None
    random_state: int | np.random.RandomState | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        check_parameters(self)
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        (rows, labels, weights), _ = weighted_sample(rows, labels, sample_weight, None)
        self.classes_, codes = class_codes(labels)
        self._scaling = Scaling(rows)
        max_features = min(self.max_features or math.isqrt(rows.shape[1]), rows.shape[1])
        forest = RandomForestClassifier(**{**self.get_params(), "max_features": max_features})
        self.learner_ = forest.fit(self._scaling.apply(rows), codes, unless_equal(weights))
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.learner_.predict_proba(self._scaling.apply(rows))


# libsvm can take without end when the penalty is tiny and the classes overlap.
_MAX_ITERATIONS = 10_000_000


@with_parameters
class LinearSVMClassifier(FormulaMixin, BinaryClassifier):
    """Minimises (lam/2)·‖w‖² + mean max(1 − y·(Xw + b), 0), for standardised X and y = ±1."""

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "lam": [Interval(Real, 1e-12, 1e12, closed="both")],
    }

    lam: float = 0.01

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_parameters(self)
        rows, events = self._training_data(X, y)
        scaling = Scaling(rows)
        # Not LinearSVC, which would penalise the intercept too.
        svm = SVC(kernel="linear", C=1 / (self.lam * len(rows)), tol=1e-6, max_iter=_MAX_ITERATIONS)
        svm.fit(scaling.apply(rows), events)
        self.expression_ = scaling.formula(svm.intercept_[0], svm.coef_[0], column_names(self))
        self.converged_ = svm.fit_status_ == 0
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.expression_.evaluate(rows)


@with_parameters
class SVMClassifier(BinaryClassifier):
    """A Gaussian kernel on standardised columns, with R's defaults. `gamma=None` is 1/p."""

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "C": [Interval(Real, 0, None, closed="neither")],
        "gamma": [Interval(Real, 0, None, closed="neither"), None],
    }

    C: float = 1.0
    gamma: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_parameters(self)
        rows, events = self._training_data(X, y)
        self._scaling = Scaling(rows)
        self.learner_ = SVC(
            C=self.C, gamma=self.gamma or 1 / rows.shape[1], max_iter=_MAX_ITERATIONS
        ).fit(self._scaling.apply(rows), events)
        self.converged_ = self.learner_.fit_status_ == 0
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.learner_.decision_function(self._scaling.apply(rows))
