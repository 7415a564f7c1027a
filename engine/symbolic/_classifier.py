"""Formulas for the log-odds of classes."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gpq.engine._errors import InputError
from gpq.engine._losses import Logistic, Multinomial
from gpq.engine._weights import as_counts
from gpq.engine.symbolic._estimator import SymbolicEstimator
from gpq.engine.symbolic._rows import merged_copies, weighted_rows

MAX_CLASSES = 30  # the work grows with their square, and nobody reads more formulas


class SymbolicClassifier(ClassifierMixin, SymbolicEstimator):
    """A formula for the log-odds, which starts from logistic regression and adds what pays.

    The parameters are those of `SymbolicRegressor`. With more than two classes, `max_size` holds
    for each formula.

    Attributes
    ----------
    classes_
        The labels, sorted.
    formula_, expression_
        For two classes, the log-odds of `classes_[1]`. For more, a tuple with the log-odds of each
        of `classes_[1:]` against `classes_[0]`. They have the same terms, with other weights.
    size_
        The nodes of all formulas together.
    front_
        The best model of each size, with its `train_loss`: the mean log loss.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Only the ratios of the weights matter. Rows of one group count as less evidence."""
        budget = self._start()
        rows, labels = validate_data(self, X, y, dtype=np.float64, order="F")
        check_classification_targets(labels)
        kept, weights, groups = weighted_rows(rows, sample_weight, groups)
        classes, codes = np.unique(labels[kept], return_inverse=True)
        if len(classes) == 1:
            raise InputError(
                f"The target has one class only, {classes.tolist()[0]!r}. Add rows of another."
            )
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"The target has {len(classes):,} classes, over the limit of {MAX_CLASSES}. "
                "Merge some, or use regression."
            )
        self.classes_, rows = classes, rows[kept]
        firsts, groups, counts = merged_copies([rows, codes], groups, as_counts(weights))
        rows, codes = rows[firsts], codes[firsts]
        is_binary = len(classes) == 2
        target = codes.astype(np.float64) if is_binary else np.eye(len(classes))[codes]
        loss = Logistic(target, counts) if is_binary else Multinomial(target, counts)
        return self._search_likelihood(rows, loss, groups, budget)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The log-odds against `classes_[0]`: of the other class, or with more, of each class."""
        check_is_fitted(self)
        log_odds = self._outputs(X, self._point.expressions)
        return log_odds[:, 0] if len(self.classes_) == 2 else Multinomial.with_reference(log_odds)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return Multinomial.probabilities(self._outputs(X, self._point.expressions))

    def predict(self, X: ArrayLike) -> Any:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]
