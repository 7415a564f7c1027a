"""Each score against scikit-learn, statsmodels, lifelines or its definition."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import expit, softmax
from sklearn import metrics

from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._outcome import Forecast
from gpq.service.study._dataset import Observed

RNG = np.random.default_rng(0)
Z = RNG.normal(size=150).round(1)
COPIES = RNG.integers(1, 4, 150)
TIME, EVENT = RNG.exponential(np.exp(-Z)), 1.0 * (RNG.random(150) < 0.7)
weighted = pytest.mark.parametrize("w", [None, COPIES * 0.37])


def slope(y, family, w, **keys):
    return sm.GLM(y, sm.add_constant(Z), family, var_weights=w, **keys).fit().params[1]


@weighted
def test_numbers(w):
    y = 2 * Z + np.random.default_rng(1).normal(size=150)
    assert OUTCOMES["regression"].scores(Observed(y, w), Forecast(Z)) == pytest.approx(
        {
            "r2": metrics.r2_score(y, Z, sample_weight=w),
            "rmse": metrics.root_mean_squared_error(y, Z, sample_weight=w),
            "mae": metrics.mean_absolute_error(y, Z, sample_weight=w),
            "slope": slope(y, sm.families.Gaussian(), w),
        }
    )


@weighted
def test_two_classes(w):
    y, p = 1.0 * (np.random.default_rng(2).logistic(size=150) < Z), expit(Z)
    assert OUTCOMES["classification"].scores(Observed(y, w), Forecast(Z, p)) == pytest.approx(
        {
            "auc": metrics.roc_auc_score(y, p, sample_weight=w),
            "log_loss": metrics.log_loss(y, p, sample_weight=w),
            "accuracy": metrics.accuracy_score(y, Z > 0, sample_weight=w),
            "brier": metrics.brier_score_loss(y, p, sample_weight=w),
            "slope": slope(y, sm.families.Binomial(), w),
        },
        rel=1e-5,
    )


@weighted
def test_more_classes(w):
    rng = np.random.default_rng(3)
    scores = np.c_[np.zeros(150), rng.normal(size=(150, 2))]
    y, p = (scores + rng.gumbel(size=(150, 3))).argmax(axis=1), softmax(scores, axis=1)
    found = OUTCOMES["classification"].scores(Observed(1.0 * y, w), Forecast(scores[:, 1:], p))
    assert [found["auc"], found["log_loss"], found["brier"]] == pytest.approx(
        [
            metrics.roc_auc_score(y, p, sample_weight=w, multi_class="ovr"),
            metrics.log_loss(y, p, sample_weight=w),
            metrics.brier_score_loss(y, p, sample_weight=w),
        ]
    )


@weighted
def test_counts(w):
    y = 1.0 * np.random.default_rng(4).poisson(TIME * 5)
    assert OUTCOMES["count"].scores(Observed(y, w, exposure=TIME), Forecast(Z)) == pytest.approx(
        {
            "deviance": metrics.mean_poisson_deviance(y, TIME * np.exp(Z), sample_weight=w),
            "slope": slope(y, sm.families.Poisson(), w, exposure=TIME),
        },
        rel=1e-5,
    )


def test_survival():
    risk, followed = expit(Z), KaplanMeierFitter().fit(TIME, 1 - EVENT).predict
    first = np.where((TIME <= 1) * EVENT, 1 / followed(TIME).to_numpy().clip(1e-9), 0)
    pairs = first[:, None] ** 2 * (TIME[:, None] < TIME)
    cox = CoxPHFitter().fit(pd.DataFrame({"z": Z, "t": TIME, "e": EVENT}), "t", "e")
    seen = Observed(TIME, events=EVENT, horizon=1.0)
    assert OUTCOMES["survival"].scores(seen, Forecast(Z, risk)) == pytest.approx(
        {
            "c": concordance_index(TIME, -Z, EVENT),
            "uno_c": (pairs * (np.sign(Z[:, None] - Z) + 1) / 2).sum() / pairs.sum(),
            "brier": np.mean(first * (1 - risk) ** 2 + (TIME > 1) * risk**2 / followed(1.0)),
            "slope": cox.params_["z"],
        },
        rel=1e-4,
    )


def test_a_whole_weight_is_so_many_rows_with_tied_times():
    seen = Observed(np.ceil(4 * TIME), events=EVENT, horizon=4.0)
    said, rows = Forecast(Z, expit(Z)), np.arange(150).repeat(COPIES)
    once = OUTCOMES["survival"].scores(seen._replace(weights=1.0 * COPIES), said)
    repeated = OUTCOMES["survival"].scores(seen.take(rows), said.take(rows))
    for name in "c", "uno_c", "brier":
        assert once[name] == pytest.approx(repeated[name])


@pytest.mark.parametrize("output", [Z, 0 * Z])
def test_no_slope_is_given_for_a_perfect_order_or_a_constant(output):
    found = OUTCOMES["classification"].scores(Observed(1.0 * (Z > 0)), Forecast(output, expit(Z)))
    assert np.isnan(found["slope"])
