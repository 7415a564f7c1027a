"""Logistic, Poisson and Cox regression without a penalty."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from gpq.engine._estimators import (
    ProbabilityClassifier,
    check_parameters,
    class_codes,
    relative_weights,
)
from gpq.engine._front import Scaling
from gpq.engine._scores import as_counts
from gpq.engine.baselines._splines import SplineEstimator
from gpq.engine.likelihoods._cox import Cox, survival_target
from gpq.engine.likelihoods._families import (
    Likelihood,
    Multinomial,
    Poisson,
    checked_exposure,
    class_likelihood,
)
from gpq.engine.likelihoods._inference import fit_linear


class _PlainModel(SplineEstimator):
    """A linear predictor by maximum likelihood.

    Attributes
    ----------
    expression_
        The linear predictor. With more than two classes, one for each of `classes_[1:]`.
    collinear_
        The columns that were left out because they are constant, or earlier ones determine them.
    separated_
        Whether a coefficient would be infinite, so that all are Firth's estimates.
    """

    def _fit(self, rows: np.ndarray, loss: Likelihood) -> Self:
        check_parameters(self)
        basis, first = self._basis(rows), int(loss.has_intercept)
        scaling, names = Scaling(basis.values), basis.names
        fit = fit_linear(loss, np.c_[np.ones((len(rows), first)), scaling.apply(basis.values)])
        lines = (scaling.formula(w[0] if first else None, w[first:], names) for w in fit.weights.T)
        self._formulas = tuple(map(basis.in_columns, lines))
        self.expression_: Any = self._formulas if self._formulas[1:] else self._formulas[0]
        self.collinear_ = [names[j - first] for j in fit.collinear]
        self.separated_, self.converged_ = fit.separated, fit.converged
        return self

    def _outputs(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return np.column_stack([formula.evaluate(rows) for formula in self._formulas])


class LogisticModel(ProbabilityClassifier, _PlainModel):
    """The log-odds of each other class against `classes_[0]`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        rows, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        kept, counts = _counted(rows, sample_weight)
        self.classes_, codes = class_codes(labels[kept])
        return self._fit(rows[kept], class_likelihood(codes, len(self.classes_), counts))

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return Multinomial.probabilities(self._outputs(X))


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
