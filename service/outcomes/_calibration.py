"""The calibration slope: the factor by which a model's output would best be multiplied."""

import math
from collections.abc import Callable

import numpy as np

from gpq.engine._scores import standardise
from gpq.engine.likelihoods._families import Likelihood
from gpq.engine.likelihoods._newton import maximise_likelihood
from gpq.service.datasets._dataset import Observed
from gpq.service.outcomes._metric import Forecast, Metric

_FLAT = 1e-8  # the likelihood's curvature for each row, when the slope runs off to infinity


def slope_metric(
    function: Callable[[Observed, Forecast], float],
    needs_probability: bool = False,
    of_folds: Callable[[Observed, Forecast, np.ndarray], float] | None = None,
) -> Metric:
    return Metric(
        name="slope",
        label="calibration slope",
        meaning=(
            "A calibration slope of 1 is ideal. Below 1 the predictions are too extreme, and "
            "above 1 too cautious. It is undefined for a constant."
        ),
        function=function,
        of_folds=of_folds or (lambda seen, said, _: function(seen, said)),
        ideal=1.0,
        on_front=False,
        needs_probability=needs_probability,
    )


def likelihood_slope(loss: Likelihood, output: np.ndarray) -> float:
    """NaN if the output is constant, or orders the rows so well that no slope is the best."""
    scaled, _, spread = standardise(output)
    if not spread:
        return math.nan
    design, start = scaled[:, None], np.zeros(1)
    if loss.has_intercept:
        design, start = np.c_[scaled, np.ones(len(scaled))], np.r_[0, loss.best_constant()]
    fit = maximise_likelihood(loss, design, start=start)
    is_finite = fit.converged and np.linalg.eigvalsh(fit.information)[0] > _FLAT * loss.total
    return float(fit.weights[0] / spread) if is_finite else math.nan
