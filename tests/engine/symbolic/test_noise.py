"""The choice of the noise model, and the covariance, criteria and bands that follow from it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit
from sklearn.metrics import r2_score

from gpq.engine import SymbolicRegressor

make = partial(SymbolicRegressor, max_evaluations=200_000, random_state=0)
X = pd.DataFrame({"x": (x := np.linspace(0, 12, 120))})
TRUTH, ERRORS = 2000 * np.exp(-0.37 * x), np.random.default_rng(0).normal(size=len(x))
DECAY, OUTLIERS = "A*exp(-k*x)", [17, 71]
TARGETS = {
    "even": TRUTH + 5 * ERRORS,
    "relative": TRUTH * np.exp(0.05 * ERRORS),
    "power": TRUTH + np.sqrt(TRUTH) * ERRORS,
    "outliers": TRUTH + 5 * ERRORS + 400 * np.isin(np.arange(len(x)), OUTLIERS),
}


def decay(x, A, k):
    return A * np.exp(-k * x)


@pytest.mark.parametrize("form", [DECAY, None])
@pytest.mark.parametrize(
    ("case", "kind", "power", "scale", "outliers"),
    [
        ("even", "even", 0, 5, 0),
        ("relative", "relative", 1, 0.05, 0),
        ("power", "power", 0.5, 1, 0),
        ("outliers", "even", 0, 5, 2),
    ],
)
def test_each_noise_model_is_chosen_on_clear_data(form, case, kind, power, scale, outliers):
    noise = make(form=form).fit(X, TARGETS[case]).noise_
    assert (noise.kind, noise.power, noise.outliers) == (kind, power, outliers)
    assert noise.scale == pytest.approx(scale, rel=0.15)


def test_a_given_loss_is_not_overruled():
    noise = make(form=DECAY, loss="squared").fit(X, TARGETS["relative"]).noise_
    assert (noise.kind, noise.outliers) == ("even", 0)


def test_an_approximation_of_skewed_values_stays_under_the_squared_loss():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = 1000 * np.exp(0.5 * X[:, 0] + 0.3 * X[:, 1] + rng.normal(0, 0.8, 400))
    model = make().fit(X, y)
    assert (model.loss_, model.noise_.kind, model.noise_.outliers) == ("squared", "even", 0)
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)


@pytest.mark.parametrize("case", ["power", "outliers"])
def test_the_covariance_is_that_of_a_weighted_fit(case):
    model, y = make(form=DECAY).fit(X, TARGETS[case]), TARGETS[case]
    kept = ~np.isin(np.arange(len(x)), OUTLIERS if case == "outliers" else [])
    sigma = np.sqrt(TRUTH) if case == "power" else None
    best, covariance = curve_fit(decay, x[kept], y[kept], [2000, 0.4], sigma)
    assert [constant.value for constant in model.constants_] == pytest.approx(best, rel=1e-3)
    np.testing.assert_allclose(model.covariance_, covariance, rtol=0.05)


def test_relative_noise_is_a_line_through_the_logarithms():
    model = make(form="exp(a + b*x)").fit(X, y := TARGETS["relative"])
    line = sm.OLS(np.log(y), sm.add_constant(x)).fit()
    np.testing.assert_allclose(model.covariance_, line.cov_params(), rtol=1e-3)
    ends = line.get_prediction().conf_int(obs=True, alpha=0.1)
    np.testing.assert_allclose(model.predict_interval(X, level=0.9), np.exp(ends), rtol=1e-4)
    # The variance is a parameter, and the density of y is that of its logarithm over y.
    deviance = -2 * (line.llf - np.log(y).sum())
    criteria = deviance + 3 * np.array([2, np.log(len(y))])
    assert [model._curve.aic, model._curve.bic] == pytest.approx(criteria, abs=0.01)


def test_a_target_over_many_decades_is_fitted_in_each():
    T = np.linspace(280, 450, 40)
    truth = 1e13 * np.exp(-12000 / T)
    model = make().fit(T[:, None], truth * np.exp(0.05 * ERRORS[:40]))
    assert model.noise_.kind == "relative"
    np.testing.assert_allclose(model.predict(T[:, None]), truth, rtol=0.05)


def test_a_constant_at_zero_keeps_its_standard_error():
    x = np.arange(1.0, 11)
    model = make(form="a*x + b").fit(pd.DataFrame({"x": x}), x, sigma=np.ones(10))
    terms = np.c_[x, np.ones(10)]
    np.testing.assert_allclose(model.covariance_, np.linalg.inv(terms.T @ terms), rtol=1e-5)
    assert model.constants_[1].value == pytest.approx(0, abs=1e-9)


def test_counts_get_the_noise_of_counts():
    x = np.linspace(635, 690, 56)
    for seed in range(3):
        y = np.random.default_rng(seed).poisson(2 + 40 * np.exp(-((x - 662) ** 2) / 50))
        model = SymbolicRegressor(max_evaluations=600_000, random_state=0).fit(x[:, None], y)
        assert (model.noise_.kind, model.noise_.power) == ("power", 0.5)
        assert model.noise_.scale == pytest.approx(1, abs=0.3)


def test_a_target_of_one_value_has_no_noise():
    model = SymbolicRegressor().fit(np.arange(6.0)[:, None], np.full(6, 2.5))
    assert model.noise_.scale == 0 and model.predict_interval([[9.0]]).tolist() == [[2.5, 2.5]]


@pytest.mark.slow
def test_a_short_formula_does_not_pass_off_the_other_columns_as_noise():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (500, 6))
    wave = np.sin(X[:, 1:] ** 2 @ [0.3, 0.2, -0.2, 0.1, -0.1])
    y = X[:, 0] ** 5 * (1 + 0.25 * wave + 0.1 * (X[:, 3] - X[:, 4] * X[:, 5] / 2))
    y *= 1 + 0.05 * rng.normal(size=500)
    model = SymbolicRegressor(max_evaluations=10**6, random_state=0).fit(X[:200], y[:200])
    first_alone = r2_score(y[200:], np.polyval(np.polyfit(X[:200, 0], y[:200], 5), X[200:, 0]))
    assert 1 - model.score(X[200:], y[200:]) < 0.6 * (1 - first_alone)
