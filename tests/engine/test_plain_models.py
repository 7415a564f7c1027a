"""Logistic, Poisson and Cox regression against statsmodels, lifelines and closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from estimators import CoxModel, LinearRegressor, LogisticModel, PoissonModel
from lifelines import CoxPHFitter
from scipy.optimize import minimize_scalar

from gpq.engine.baselines._splines import spline_knots

RNG = np.random.default_rng(0)
X = RNG.normal([0, 2000, 0], [1, 10, 1e-3], (200, 3))
ETA = X[:, 0] - 0.05 * (X[:, 1] - 2000)
WEIGHTS = RNG.uniform(0.5, 3, 200)
DESIGN = sm.add_constant(X)


def coefficients(formula):
    at = formula.evaluate(np.vstack([np.zeros(len(formula.columns)), np.eye(len(formula.columns))]))
    return np.r_[at[0], at[1:] - at[0]]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_coefficients_equal_statsmodels(weights):
    rng = np.random.default_rng(1)
    exposure = rng.uniform(1, 9, 200)
    for model, family, y, keys in [
        (LinearRegressor(), sm.families.Gaussian(), ETA + rng.normal(size=200), {}),
        (LogisticModel(), sm.families.Binomial(), 1 * (rng.logistic(size=200) < ETA), {}),
        (PoissonModel(), sm.families.Poisson(), rng.poisson(np.exp(ETA)), {"exposure": exposure}),
    ]:
        expected = sm.GLM(y, DESIGN, family, var_weights=weights, **keys).fit().params
        found = coefficients(model.fit(X, y, weights, **keys).expression_)
        assert found == pytest.approx(expected, rel=1e-5)


def test_more_classes_equal_statsmodels():
    y = np.digitize(ETA + np.random.default_rng(2).logistic(size=200), [-1, 1])
    model = LogisticModel().fit(X, y)
    found = np.column_stack([coefficients(formula) for formula in model.expression_])
    assert found == pytest.approx(sm.MNLogit(y, DESIGN).fit(disp=0).params, rel=1e-5)
    assert not model.separated_


@pytest.mark.parametrize("weights", [np.ones(200), WEIGHTS])
def test_cox_equals_lifelines_with_ties(weights):
    rng = np.random.default_rng(3)
    time, event = np.ceil(5 * rng.exponential(np.exp(-ETA))), rng.random(200) < 0.7
    table = pd.DataFrame(X[:, :2]).assign(time=time, event=event, w=weights)
    options = {"precision": 1e-12, "r_precision": 1e-14}
    expected = CoxPHFitter().fit(table, "time", "event", weights_col="w", fit_options=options)
    model = CoxModel().fit(X[:, :2], np.rec.fromarrays([event, time]), weights)
    assert coefficients(model.expression_) == pytest.approx([0, *expected.params_], rel=1e-4)


def test_later_collinear_columns_are_left_out():
    y = np.random.default_rng(4).logistic(size=200) < ETA
    model = LogisticModel().fit(np.c_[X, X[:, 0] - X[:, 1], np.ones(200)], y)
    assert model.collinear_ == ["x3", "x4"]
    expected = sm.Logit(y, DESIGN).fit(disp=0).params
    assert coefficients(model.expression_) == pytest.approx([*expected, 0, 0], rel=1e-5)


@pytest.mark.parametrize("cells", [[[8, 4], [0, 6]], [[8, 0], [0, 6]], [[8, 4, 0], [0, 6, 3]]])
def test_firth_adds_a_half_to_each_cell_of_a_separated_table(cells):
    x, y = (codes.ravel().repeat(np.ravel(cells)) for codes in np.indices(np.shape(cells)))
    model = LogisticModel().fit(x[:, None], y)
    assert model.separated_ and model.converged_
    padded = np.add(cells, 0.5)
    expected = padded / padded.sum(axis=1, keepdims=True)
    assert model.predict_proba([[0], [1]]) == pytest.approx(expected, rel=1e-4)


def test_a_group_without_events_gets_firths_estimate():
    x = np.repeat([0.0, 1.0], 4)
    counts = PoissonModel().fit(x[:, None], [1, 2, 3, 1, 0, 0, 0, 0])
    assert counts.predict([[0], [1]]) == pytest.approx([7.5 / 4, 0.5 / 4], rel=1e-4)

    def penalised(beta):
        shares = 4 * np.exp(beta) / (np.arange(4, 0, -1) + 4 * np.exp(beta))
        return -np.log(1 - shares).sum() - np.log(shares @ (1 - shares)) / 2

    cox = CoxModel().fit(x[:, None], np.rec.fromarrays([x == 0, np.arange(8.0)]))
    assert cox.separated_
    assert cox.predict([[1]])[0] == pytest.approx(minimize_scalar(penalised).x, rel=1e-4)


@pytest.mark.parametrize(
    ("column", "count", "knots"),
    [
        (np.arange(40.0) ** 2, 4, [16.00, 186.55, 642.85, 1225.00]),
        (np.r_[np.zeros(90), np.arange(1, 151) ** 1.5], 3, [1.000000, 662.552639, 1572.050387]),
        (np.arange(200.0).clip(30, 160), 3, [31, 95, 159]),
        (np.r_[np.arange(200.0), np.full(150, 80)], 5, [17.450, 80.000, 103.025, 181.550]),
        (np.arange(300.0) % 9, 4, []),
    ],
)
def test_knots_with_few_rows_and_with_ties(column, count, knots):
    """All but the last, which stays linear, were recorded from R's Hmisc::rcspline.eval."""
    assert spline_knots(column, count) == pytest.approx(knots)
