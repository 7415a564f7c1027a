"""Gradient-boosted trees, whose depth and number are chosen on the training rows."""

from abc import abstractmethod
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data

from gpq.engine._estimators import (
    Estimator,
    Interval,
    SurvivalEstimator,
    check_parameters,
    class_codes,
    thread_pools,
    with_parameters,
)
from gpq.engine._front import Scaling
from gpq.engine._scores import standardise
from gpq.engine._splits import cross_validation_folds
from gpq.engine.baselines._learners import WeightedRows, unless_equal, weighted_sample
from gpq.engine.likelihoods._cox import Cox, survival_target
from gpq.engine.likelihoods._families import checked_exposure

_DEPTHS = (1, 3, 6)  # no interactions, a few, and many; tried in turn for as long as they gain
_USUAL_DEPTH = 3
_MOST_TREES = 2000
_FOLDS = 5
_ENOUGH_VALIDATION_ROWS = 2000  # further folds would change the choice little
# A leaf holds a twentieth of the rows, within these bounds, so that small tables can be split.
_LEAF_SHARE, _LEAF_ROWS = 0.05, (2, 20)
_PATIENCE = 20  # trees without a gain, after which a fold stops
_LEAF_RIDGE = 1.0  # keeps a leaf with few events from taking a long step
_COLUMN_SHARE = 0.5  # offered to each split, which spreads an effect over correlated columns


class TreeSettings(NamedTuple):
    """How to grow them, by scikit-learn's names."""

    max_iter: int
    max_depth: int
    min_samples_leaf: int
    learning_rate: float
    random_state: int


@with_parameters
class Boosting(Estimator):
    """Cross-validation chooses the depth and the number of trees, which then grow on all rows.

    Parameters
    ----------
    n_estimators : The number of trees. Setting it turns cross-validation off.
    max_depth : None is the best of 1, 3 and 6, or 3 without cross-validation.
    min_samples_leaf : None is a twentieth of the rows, but from 2 to 20.

    Attributes
    ----------
    n_estimators_, max_depth_ : As chosen.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "n_estimators": [Interval(Integral, 1, 100_000, closed="both"), None],
        "learning_rate": [Interval(Real, 0, 1, closed="right")],
        "max_depth": [Interval(Integral, 1, 30, closed="both"), None],
        "min_samples_leaf": [Interval(Integral, 1, 10_000_000, closed="both"), None],
        "random_state": ["random_state"],
    }

    n_estimators: int | None = None
    learning_rate: float = 0.1
    max_depth: int | None = None
    min_samples_leaf: int | None = None
    random_state: int | np.random.RandomState | None = None

    @abstractmethod
    def _grow(self, trees: TreeSettings, training: WeightedRows) -> Any:
        """A learner with all the trees."""

    @abstractmethod
    def _losses(
        self, trees: TreeSettings, training: WeightedRows, validation: WeightedRows
    ) -> np.ndarray:
        """The mean validation loss with 0, 1, 2, … trees, until `_PATIENCE` runs out."""

    def _boost(
        self, sample: WeightedRows, groups: ArrayLike | None, strata: np.ndarray | None
    ) -> None:
        """Folds keep `strata` in proportion, and train on at least two of them."""
        rng = check_random_state(self.random_state)
        self._scaling = Scaling(sample.X)
        sample = sample._replace(X=self._scaling.apply(sample.X))
        trees = TreeSettings(
            max_iter=self.n_estimators or _MOST_TREES,
            max_depth=self.max_depth or _USUAL_DEPTH,
            min_samples_leaf=self.min_samples_leaf
            or int(np.clip(_LEAF_SHARE * len(sample.y), *_LEAF_ROWS)),
            learning_rate=self.learning_rate,
            random_state=int(rng.randint(2**31 - 1)),
        )
        with _one_thread():
            if self.n_estimators is None:
                trees = self._validated(trees, sample, _folds(len(sample.y), rng, groups, strata))
            self.learner_ = self._grow(trees, sample)
        self.n_estimators_, self.max_depth_ = trees.max_iter, trees.max_depth

    def _validated(
        self, trees: TreeSettings, sample: WeightedRows, folds: list[tuple[np.ndarray, np.ndarray]]
    ) -> TreeSettings:
        best, least = trees._replace(max_iter=1), np.inf
        for depth in [self.max_depth] if self.max_depth else _DEPTHS:
            trial, totals = trees._replace(max_depth=depth), np.zeros(_MOST_TREES + 1)
            for training, validation in folds:
                losses = self._losses(trial, sample.take(training), sample.take(validation))
                # A fold that has stopped keeps its last loss.
                padded = np.pad(losses, (0, len(totals) - len(losses)), mode="edge")
                totals += sample.weights[validation].sum() * padded
            if not totals.min() < least:
                break
            best, least = trial._replace(max_iter=max(int(totals.argmin()), 1)), totals.min()
        return best

    def _new_rows(self, X: ArrayLike) -> np.ndarray:
        rows = super()._new_rows(X)
        return self._scaling.apply(rows)


def _folds(
    n_rows: int, rng: np.random.RandomState, groups: ArrayLike | None, strata: np.ndarray | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    varied = None if strata is None or (strata == strata[0]).all() else strata.astype(np.float64)
    folds = cross_validation_folds(n_rows, _FOLDS, rng, groups, varied, fix="Set 'n_estimators'.")
    validated = np.cumsum([validation.sum() for _, validation in folds])
    return folds[: validated.searchsorted(_ENOUGH_VALIDATION_ROWS) + 1]


def _one_thread() -> Any:
    """Runs share the cores among themselves, and a process that has started threads cannot fork."""
    return thread_pools().limit(limits=1, user_api="openmp")


class _HistogramBoosting(Boosting):
    _learner_class: ClassVar[type] = HistGradientBoostingRegressor
    _loss: ClassVar[str]
    # In nats for each row. Separated classes would otherwise gain a little from every tree.
    _least_gain: ClassVar[float] = 1e-4

    def _grow(self, trees: TreeSettings, training: WeightedRows) -> Any:
        learner = self._learner(trees, early_stopping=False)
        return learner.fit(training.X, training.y, unless_equal(training.weights))

    def _losses(
        self, trees: TreeSettings, training: WeightedRows, validation: WeightedRows
    ) -> np.ndarray:
        learner = self._learner(trees, early_stopping=True).fit(
            training.X,
            training.y,
            unless_equal(training.weights),
            X_val=validation.X,
            y_val=validation.y,
            sample_weight_val=unless_equal(validation.weights),
        )
        return -learner.validation_score_

    def _learner(self, trees: TreeSettings, early_stopping: bool) -> Any:
        return self._learner_class(
            **trees._asdict(),
            loss=self._loss,
            max_leaf_nodes=None,
            l2_regularization=_LEAF_RIDGE,
            max_features=_COLUMN_SHARE,
            early_stopping=early_stopping,
            n_iter_no_change=_PATIENCE,
            tol=self._least_gain,
        )

    def _call(self, method: str, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        with _one_thread():
            return getattr(self.learner_, method)(rows)


class BoostingRegressor(RegressorMixin, _HistogramBoosting):
    """Boosting under squared error."""

    _loss = "squared_error"
    _least_gain = 1e-6  # in half variances, of which precise measurements leave little

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        check_parameters(self)
        rows, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        sample, groups = weighted_sample(rows, target.astype(np.float64), sample_weight, groups)
        values, self._y_mean, self._y_spread = standardise(sample.y)
        self._boost(sample._replace(y=values), groups, None)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._call("predict", X) * self._y_spread + self._y_mean


class BoostingPoisson(RegressorMixin, _HistogramBoosting):
    """Boosting under Poisson's likelihood."""

    _loss = "poisson"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        check_parameters(self)
        rows, counts = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        both = np.column_stack([counts, checked_exposure(counts, exposure)])
        sample, groups = weighted_sample(rows, both, sample_weight, groups)
        counts, exposures = sample.y[:, 0], checked_exposure(*sample.y.T)
        # Rates that are weighted by their exposure have the likelihood of the counts.
        self._unit = exposures.mean()
        shares = exposures / self._unit
        self._boost(
            WeightedRows(sample.X, counts / shares, sample.weights * shares), groups, counts > 0
        )
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The expected count for one unit of exposure."""
        return self._call("predict", X) / self._unit

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class BoostingClassifier(ClassifierMixin, _HistogramBoosting):
    """Boosting under log loss, for any number of classes."""

    _learner_class = HistGradientBoostingClassifier
    _loss = "log_loss"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        check_parameters(self)
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        sample, groups = weighted_sample(rows, labels, sample_weight, groups)
        self.classes_, codes = class_codes(sample.y)
        self._boost(sample._replace(y=codes), groups, codes)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The log-odds against `classes_[0]`: of the other class, or with more, of each class."""
        scores = self._call("decision_function", X)
        return scores if scores.ndim == 1 else scores - scores[:, :1]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return self._call("predict_proba", X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        likeliest = self._call("predict", X)
        return self.classes_[likeliest]

    def _losses(
        self, trees: TreeSettings, training: WeightedRows, validation: WeightedRows
    ) -> np.ndarray:
        # A class that the fold has never seen says nothing about when to stop.
        known = np.isin(validation.y, training.y)
        if not known.any():
            return np.zeros(1)
        return super()._losses(trees, training, validation.take(known))


# Each tree's splits are chosen on a random half of the rows, and on no more than this.
_MOST_ROWS = 10_000


class _Step(NamedTuple):
    tree: DecisionTreeRegressor
    values: np.ndarray  # by node

    def output(self, rows: np.ndarray) -> np.ndarray:
        return self.values[self.tree.apply(rows)]


class BoostingSurvival(SurvivalEstimator, Boosting):
    """A sum of trees for the log relative hazard. Tied times are treated as by Efron."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """`y` is a structured array of two fields: whether the event happened, and the time."""
        check_parameters(self)
        rows = validate_data(self, X, dtype=np.float64)
        sample, groups = weighted_sample(rows, survival_target(y), sample_weight, groups)
        self._boost(sample, groups, survival_target(sample.y)["event"])
        hazards = self._output(self._scaling.apply(sample.X))
        self._baseline = Cox(sample.y, sample.weights).baseline(hazards)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The log relative hazard: the higher, the sooner the event."""
        return self._output(self._new_rows(X))

    def _output(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.astype(np.float32)
        return sum((step.output(rows) for step in self.learner_), np.zeros(len(rows)))

    def _grow(self, trees: TreeSettings, training: WeightedRows) -> list[_Step]:
        return list(_steps(trees, training))

    def _losses(
        self, trees: TreeSettings, training: WeightedRows, validation: WeightedRows
    ) -> np.ndarray:
        if not validation.y["event"].any():
            return np.zeros(1)
        loss, z = Cox(validation.y, validation.weights), np.zeros(len(validation.y))
        losses = [loss.value(z)]
        for step in _steps(trees, training):
            z += step.output(validation.X)
            losses.append(loss.value(z))
            if len(losses) - np.argmin(losses) > _PATIENCE:
                break
        return np.array(losses)


def _steps(trees: TreeSettings, sample: WeightedRows) -> Iterator[_Step]:
    rng, n_rows = np.random.RandomState(trees.random_state), len(sample.y)
    loss, z, rows = Cox(sample.y, sample.weights), np.zeros(n_rows), sample.X.astype(np.float32)
    for _ in range(trees.max_iter):
        expected = loss.total * loss.curvature(z)
        residuals = sample.weights * sample.y["event"] - expected
        drawn = rng.permutation(n_rows)[: min((n_rows + 1) // 2, _MOST_ROWS)]
        tree = DecisionTreeRegressor(
            max_depth=trees.max_depth,
            min_samples_leaf=(trees.min_samples_leaf + 1) // 2,
            max_features=_COLUMN_SHARE,
            random_state=rng,
        ).fit(rows[drawn], (residuals / sample.weights)[drawn], sample.weights[drawn])
        leaves = tree.apply(rows)
        newton = np.bincount(leaves, residuals) / (np.bincount(leaves, expected) + _LEAF_RIDGE)
        step = _Step(tree, trees.learning_rate * newton)
        z += step.values[leaves]
        yield step
