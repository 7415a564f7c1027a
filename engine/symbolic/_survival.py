"""Formulas for the hazard of an event, from times that may be censored."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from gpq.engine._concordance import harrell_c
from gpq.engine._cox import Cox, survival_target
from gpq.engine._weights import as_counts
from gpq.engine.symbolic._estimator import SymbolicEstimator
from gpq.engine.symbolic._rows import weighted_rows


class SymbolicSurvival(SymbolicEstimator):
    """A formula for the log relative hazard, which starts from Cox's model and adds what pays.

    Hazards are taken to be proportional, and tied times are treated as by Efron. The parameters
    are those of `SymbolicRegressor`.

    Attributes
    ----------
    formula_, expression_, size_
        The log relative hazard. It has no intercept, which the baseline hazard would absorb.
    front_
        The best formula of each size, with its `train_loss`: the negative partial log-likelihood,
        divided by the number of rows.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """`y` is a structured array of two fields: whether the event happened, and the time."""
        budget = self._start()
        rows = validate_data(self, X, dtype=np.float64, order="F")
        check_consistent_length(rows, target := survival_target(y))
        kept, weights, groups = weighted_rows(rows, sample_weight, groups)
        loss = Cox(survival_target(target[kept]), as_counts(weights))
        self._search_likelihood(rows[kept], loss, groups, budget)
        self._baselines = {
            point.size: loss.baseline(point.expression.evaluate(rows[kept]))
            for point in self.front_
        }
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The log relative hazard: the higher, the sooner the event."""
        check_is_fitted(self)
        return self._outputs(X, [self.expression_])[:, 0]

    def predict_survival(self, X: ArrayLike, times: ArrayLike) -> np.ndarray:
        """(rows, times): the chance of no event up to each time.

        It stays as it is after the last event of the training rows, where nothing is known.
        """
        hazards = self.predict(X)
        return self._baselines[self.size_].survival(hazards, times)

    def score(self, X: ArrayLike, y: ArrayLike) -> float:
        """Harrell's C."""
        return harrell_c(survival_target(y), self.predict(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
