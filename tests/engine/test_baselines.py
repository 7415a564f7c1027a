import numpy as np
import pytest
from estimators import ForestRegressor, LinearRegressor, SVMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import scale
from sklearn.svm import SVR
from sklearn.utils.estimator_checks import check_estimator

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 6))
Y = X @ np.arange(6) + RNG.normal(size=80)
BASELINES = [LinearRegressor(), SVMRegressor(), ForestRegressor(n_estimators=5, random_state=0)]


def test_lr_is_least_squares_despite_collinear_and_constant_columns():
    wide = np.column_stack([X, np.eye(4)[np.arange(80) % 4], np.full(80, 7.0), X[:, 0]])
    model = LinearRegressor().fit(wide, Y)
    expected = LinearRegression().fit(wide[:, :9], Y).predict(wide[:, :9])
    np.testing.assert_allclose(model.predict(wide), expected, atol=1e-10)
    assert model.size_ == 4 * 12 + 1


def test_lr_ignores_the_rounding_between_a_column_and_its_far_offset_copy():
    wide = np.column_stack([X, X[:, 1] + 1e9])
    expected = LinearRegression().fit(X, Y).predict(X)
    np.testing.assert_allclose(LinearRegressor().fit(wide, Y).predict(wide), expected, atol=1e-5)


def test_svm_has_the_defaults_of_r():
    reference = SVR(C=1, epsilon=0.1, gamma=1 / 6).fit(scale(X), scale(Y))
    expected = reference.predict(scale(X)) * Y.std() + Y.mean()
    np.testing.assert_allclose(SVMRegressor().fit(X, Y).predict(X), expected, atol=0.02)


def test_rf_has_the_defaults_of_r():
    reference = RandomForestRegressor(500, max_features=2, min_samples_split=5)
    assert ForestRegressor()._learner(6).get_params() == reference.get_params()


@pytest.mark.parametrize("model", BASELINES, ids=repr)
@pytest.mark.parametrize(("unit", "offset"), [(1e200, 0), (1e-200, 0), (1, 1e10)])
def test_units_and_offsets_do_not_matter(model, unit, offset):
    expected = model.fit(X, Y).predict(X)
    moved = model.fit(X * unit + offset, Y * unit + offset).predict(X * unit + offset)
    assert np.median(np.abs((moved - offset) / unit - expected)) < 0.01


@pytest.mark.parametrize("model", BASELINES, ids=repr)
def test_a_constant_target_is_predicted(model):
    assert (model.fit(X, np.full(80, 0.1)).predict(X) == 0.1).all()


@pytest.mark.parametrize("model", BASELINES, ids=repr)
@pytest.mark.slow
def test_scikit_learn_checks(model):
    # As for scikit-learn's own forests: a tree's sample draws a row once, whatever its weight.
    bagged = {"check_sample_weight_equivalence_on_dense_data": "bagging"}
    is_forest = "Forest" in type(model).__name__
    check_estimator(model, on_skip=None, expected_failed_checks=bagged if is_forest else None)
