"""Logistic, Poisson and Cox regression, without a penalty, as formulas."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from gpq.engine._counts import checked_exposure
from gpq.engine._cox import Cox, survival_target
from gpq.engine._errors import InputError
from gpq.engine._formula_regressor import column_names
from gpq.engine._losses import Logistic, Loss, Multinomial, Poisson
from gpq.engine._parameters import Estimator
from gpq.engine._weights import as_counts, relative_weights
from gpq.engine.baselines._maximum_likelihood import fit_linear
from gpq.engine.expression._formula import Formula
from gpq.engine.sparse._columns import Scaling


class _PlainModel(Estimator):
    """
    Attributes
    ----------
    expression_
        The linear predictor. With more than two classes, one for each of `classes_[1:]`.
    collinear_
        The columns that were left out because they are constant, or earlier ones determine them.
    separated_
        Whether a coefficient would be infinite, so that all are Firth's estimates.
    """

    def _fit(self, rows: np.ndarray, loss: Loss) -> Self:
        scaling, names, first = Scaling(rows), column_names(self), int(loss.has_intercept)
        fit = fit_linear(loss, np.c_[np.ones((len(rows), first)), scaling.apply(rows)])
        self._formulas = tuple(
            scaling.formula(own[0], own[1:], names)
            if first
            else _without_intercept(scaling.formula(0.0, own, names))
            for own in fit.weights.T
        )
        self.expression_: Any = self._formulas if self._formulas[1:] else self._formulas[0]
        self.collinear_ = [names[j - first] for j in fit.collinear]
        self.separated_, self.converged_ = fit.separated, fit.converged
        return self

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        return np.column_stack([formula.evaluate(rows) for formula in self._formulas])


class LogisticModel(ClassifierMixin, _PlainModel):
    """The log-odds of each other class against `classes_[0]`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        kept, counts = _counted(rows, sample_weight)
        self.classes_, codes = np.unique(labels[kept], return_inverse=True)
        if (n_classes := len(self.classes_)) == 1:
            raise InputError("The target has one class only. Add rows of another.")
        if n_classes == 2:
            return self._fit(rows[kept], Logistic(codes.astype(np.float64), counts))
        return self._fit(rows[kept], Multinomial(np.eye(n_classes)[codes], counts))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return Multinomial.probabilities(self._outputs(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class PoissonModel(RegressorMixin, _PlainModel):
    """The formula is the log of the rate, and `predict` the rate for each unit of exposure."""

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        rows, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        kept, counts = _counted(rows, sample_weight)
        exposure = checked_exposure(target, exposure)[kept]
        return self._fit(rows[kept], Poisson(target[kept].astype(np.float64), counts, exposure))

    def predict(self, X: ArrayLike) -> np.ndarray:
        return np.exp(self._outputs(X)[:, 0])


class CoxModel(_PlainModel):
    """The log relative hazard, with Efron's treatment of ties. `y` is as for `SymbolicSurvival`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows = validate_data(self, X, dtype=np.float64)
        check_consistent_length(rows, target := survival_target(y))
        kept, counts = _counted(rows, sample_weight)
        return self._fit(rows[kept], Cox(survival_target(target[kept]), counts))

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._outputs(X)[:, 0]


def _counted(
    rows: np.ndarray, sample_weight: ArrayLike | None
) -> tuple[np.ndarray | slice, np.ndarray | None]:
    """The rows that have weight, and what each counts for, which matters to Firth's penalty."""
    kept, weights = relative_weights(rows, sample_weight)
    return kept, as_counts(weights)


def _without_intercept(line: Formula) -> Formula:
    n_terms = len(line._variables)  # the program is so many additions, the intercept, the terms
    program = line._program[1:n_terms] + line._program[n_terms + 1 :]
    return Formula(program or (0.0,), line.columns, line._precision)
