"""What the estimators share: checks of parameters, rows and weights, and their base classes.

Only this module reaches scikit-learn's private names.
"""

import difflib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, TypeVar, cast, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from gpq.engine._budget import Budget
from gpq.engine._concordance import harrell_c
from gpq.engine._errors import InputError
from gpq.engine._resuming import Monitor, State, WarmStart
from gpq.engine.expression._formula import Formula
from gpq.engine.likelihoods._cox import Baseline, survival_target

__all__ = ["HasMethods", "Interval", "StrOptions", "check_feature_names_in", "check_sample_weight"]

T = TypeVar("T")
thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


class Estimator(BaseEstimator):
    """An estimator whose parameters can be checked before there is any data."""

    # For each parameter, the kinds of value that it takes: types, intervals, options or None.
    _constraints: ClassVar[dict[str, list[Any]]] = {}

    def _check_values(self) -> None:
        """Raise `InputError` for what `_constraints` cannot express. They are checked first."""

    @classmethod
    def _compile(cls) -> None:
        """Load or compile the kernels, where there are any."""

    def _new_rows(self, X: ArrayLike) -> np.ndarray:
        """The rows to predict for, checked against the training columns."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)


def check_parameters(estimator: BaseEstimator) -> None:
    """Raise a `ValueError` that names the first bad parameter of any scikit-learn estimator."""
    kind = type(estimator)
    validate_parameter_constraints(
        _constraints_of(kind), estimator.get_params(deep=False), caller_name=kind.__name__
    )
    if isinstance(estimator, Estimator):
        estimator._check_values()


def accepts_booleans(estimator_class: type, name: str) -> bool:
    """Whether True is a value of the parameter; scikit-learn would also take it for the number 1.

    A parameter that declares no constraints accepts anything.
    """
    constraints = _constraints_of(estimator_class).get(name, "no_validation")
    return constraints == "no_validation" or any(
        kind is bool or kind in ("boolean", "verbose") for kind in constraints
    )


def listed_texts(estimator_class: type, name: str) -> set[str]:
    """The texts that the estimator itself lists as values of the parameter."""
    constraints = _constraints_of(estimator_class).get(name, ())
    return {text for kind in constraints if isinstance(kind, StrOptions) for text in kind.options}


def _constraints_of(estimator_class: type) -> dict[str, Any]:
    if issubclass(estimator_class, Estimator):
        return estimator_class._constraints
    return getattr(estimator_class, "_parameter_constraints", {})


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def with_parameters(estimator_class: type[T]) -> type[T]:
    """Give an estimator the `__init__` that scikit-learn expects, from its annotated fields."""
    return dataclass(kw_only=True, eq=False, repr=False)(estimator_class)


# Weights are rounded to so many bits. Otherwise w and 1000·w would differ in the last bit of their
# shares, and a search would magnify that.
_BITS = 32


def relative_weights(
    rows: np.ndarray, sample_weight: ArrayLike | None
) -> tuple[np.ndarray | slice, np.ndarray | None]:
    """The rows that have any weight, and their weights as shares of the largest. None if equal."""
    if sample_weight is None:
        return slice(None), None
    weights = check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some row a positive weight.")
    fractions, exponents = np.frexp(weights / weights.max())
    shares = np.ldexp(np.ldexp(fractions, _BITS).round(), exponents - _BITS)
    kept = shares > 0
    return kept, None if (shares[kept] == 1).all() else shares[kept]


def class_codes(labels: np.ndarray, is_any_target: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The classes, sorted, and each row's position among them.

    Many labels that look like measurements are refused, unless `is_any_target`.
    """
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError("Labels must be all text or all numbers, with none missing.") from error
    if len(classes) == 1:
        raise InputError(
            f"The target has one class only, {classes.tolist()[0]!r}. Add rows of another."
        )
    if len(classes) > 2 and not is_any_target:
        check_classification_targets(labels)
    return classes, codes


class Imputed(NamedTuple):
    """What a search must know of rows that are a stack of imputed copies, weighted as such."""

    effective_rows: float
    gap_shares: Mapping[int, float]  # by column


def weighted_rows(
    rows: np.ndarray,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    imputed: Imputed | None = None,
) -> tuple[np.ndarray | slice, np.ndarray | None, np.ndarray | None]:
    """The rows that have any weight, their weights and their groups."""
    check_consistent_length(rows, groups)
    kept, weights = relative_weights(rows, sample_weight)
    if imputed and weights is None:
        weights = np.ones(len(rows))[kept]
    return kept, weights, None if groups is None else np.asarray(groups)[kept]


def column_names(estimator: Any) -> tuple[str, ...]:
    """The names that a fitted estimator's formulas use."""
    default = (f"x{j}" for j in range(estimator.n_features_in_))
    return tuple(map(str, getattr(estimator, "feature_names_in_", default)))


class FormulaMixin:
    """`fit` sets `expression_`; the printed formula and its size follow."""

    expression_: Formula

    @property
    def formula_(self) -> str:
        return str(self.expression_)

    @property
    def size_(self) -> int:
        return self.expression_.size


class FormulaRegressor(FormulaMixin, RegressorMixin, Estimator):
    """A regressor whose predictions are the values of `expression_`."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The formula's values. Outside the training ranges they may be NaN or infinite."""
        rows = self._new_rows(X)
        return self.expression_.evaluate(rows)

    def _training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        rows, target = validate_data(self, X, y, dtype=np.float64, order="F", y_numeric=True)
        return rows, target.astype(np.float64)


class ProbabilityClassifier(ClassifierMixin):
    """A classifier that predicts the class of highest probability."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class SurvivalEstimator(Estimator):
    """`predict` gives the log relative hazard, and `fit` sets the baseline that goes with it."""

    _baseline: Baseline

    def predict_survival(self, X: ArrayLike, times: ArrayLike) -> np.ndarray:
        """(rows, times): the chance of no event up to each time.

        It stays as it is after the last event of the training rows, where nothing is known.
        """
        hazards = self.predict(X)
        return self._baseline.survival(hazards, times)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Harrell's C."""
        return harrell_c(survival_target(y), self.predict(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


BUDGET_CONSTRAINTS: dict[str, list[Any]] = {
    "max_seconds": [Interval(Real, 0, None, closed="neither"), None],
    "max_generations": [Interval(Integral, 1, None, closed="left"), None],
    "max_evaluations": [Interval(Integral, 1, None, closed="left"), None],
    "random_state": ["random_state"],
}


@with_parameters
class BudgetedEstimator(Estimator):
    """A random search that ends at the first limit that it reaches."""

    max_seconds: float | None = None
    max_generations: int | None = None
    max_evaluations: int | None = None
    random_state: Any = None
    _clock: ClassVar[Any] = None  # tests set their own
    _monitor = Monitor()  # a worker sets its own

    def _start(self) -> Budget:
        """The clock starts after compilation, and before the data is looked at."""
        check_parameters(self)
        self._compile()
        limits = self.max_seconds, self.max_generations, self.max_evaluations
        return Budget(*limits, self._clock, self._monitor)


RESUMING_CONSTRAINTS: dict[str, list[Any]] = {**BUDGET_CONSTRAINTS, "warm_start": ["boolean"]}


@with_parameters
class ResumableEstimator(BudgetedEstimator):
    """With `warm_start`, a fit searches on from where the last one ended, with a new budget."""

    warm_start: bool = False
    _ended = cast(WarmStart | None, None)  # a worker sets it from the run that is resumed

    def _warm_start(self) -> WarmStart | None:
        """Once the new columns are known."""
        if not (self.warm_start and (ended := self._ended)):
            return None
        if ended.columns != (columns := column_names(self)):
            raise InputError(
                f"`warm_start` needs the columns of the last fit, in their order: "
                f"{', '.join(ended.columns[:10])}{', …' * (len(ended.columns) > 10)}. This table "
                f"has {', '.join(columns[:10])}{', …' * (len(columns) > 10)}."
            )
        return ended

    def _end(
        self,
        budget: Budget,
        formulas: Sequence[Formula],
        population: State | None,
        name: str | None = None,
    ) -> None:
        """`formulas` are the model, and then the others of the front."""
        self.trace_, self.n_evaluations_ = budget.trace, budget.evaluations
        self._is_stopped_early = budget.is_stopped_early
        programs = list(dict.fromkeys(formula._program for formula in formulas))
        self._ended = WarmStart(column_names(self), programs, population, name)


class BinaryClassifier(ClassifierMixin, Estimator):
    """For two labels, of which the second is the event."""

    def _training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and 1.0 where the label is `classes_[1]`, else 0.0."""
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        classes, events = class_codes(labels, is_any_target=True)
        if len(classes) > 2:
            shown = ", ".join(map(repr, classes[:4].tolist())) + (", …" if len(classes) > 4 else "")
            kind = "a continuous target" if type_of_target(labels) == "continuous" else "a target"
            raise InputError(
                f"Only binary classification is supported. This is {kind} with "
                f"{len(classes):,} labels ({shown}): merge them into two, or drop rows."
            )
        self.classes_ = classes
        return rows, events.astype(np.float64)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    @abstractmethod
    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """A score for each row, which is positive for `classes_[1]`."""

    def predict(self, X: ArrayLike) -> np.ndarray:
        is_event = self.decision_function(X) > 0
        return self.classes_[is_event.astype(np.intp)]


class LogOddsClassifier(BinaryClassifier):
    """The score is the log-odds of `classes_[1]`."""

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        log_odds = self.decision_function(X)
        return np.column_stack([expit(-log_odds), expit(log_odds)])


def column_position(column: Any, names: Sequence[str], key: str) -> int:
    """Where the column is that the parameter `key` gives by name, or in Python by number."""
    if isinstance(column, str) and column in names:
        return names.index(column)
    is_index = isinstance(column, Integral) and not isinstance(column, bool)
    if is_index and 0 <= int(column) < len(names):
        return int(column)
    nearest = difflib.get_close_matches(str(column), names, n=5, cutoff=0)
    raise InputError(f"`{key}` has no column {column!r}. The nearest are {', '.join(nearest)}.")
