import numpy as np
import pytest
from estimators import LassoRegressor, LogisticGroupClassifier, LogisticL1Classifier
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import scale

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 12)) * np.arange(1, 13) + 5
LOG_ODDS = scale(X)[:, :3] @ [1.5, -1.0, 0.8]
EVENTS = RNG.random(400) < expit(LOG_ODDS)


def logistic(columns, events):
    reference = LogisticRegression(C=1, tol=1e-12, solver="newton-cholesky")
    return reference.fit(scale(columns), events).decision_function(scale(columns))


def test_every_formula_on_the_path_is_refitted():
    model = LogisticL1Classifier(n_terms=3, relaxed=True).fit(X, EVENTS)
    assert [point.n_terms for point in model.path_] == [0, 1, 2, 3]
    for point in model.path_[1:]:
        expected = logistic(X[:, : point.n_terms], EVENTS)
        np.testing.assert_allclose(point.expression.evaluate(X), expected, atol=1e-5)


def test_overlapping_groups_refit_each_column_once():
    model = LogisticGroupClassifier(groups=[[0, 1], [0, 2]], n_terms=3, relaxed=True).fit(X, EVENTS)
    np.testing.assert_allclose(model.decision_function(X), logistic(X[:, :3], EVENTS), atol=1e-5)


def test_the_relaxed_lasso_is_least_squares():
    y = 100 + 7 * LOG_ODDS + np.random.default_rng(1).normal(size=400)
    expected = LinearRegression().fit(X[:, :2], y).predict(X[:, :2])
    assert LassoRegressor(n_terms=2, relaxed=True).fit(X, y).predict(X) == pytest.approx(expected)


def test_separated_classes_get_finite_weights():
    events = X[:, 0] > 5
    model = LogisticL1Classifier(n_terms=1, relaxed=True).fit(X, events)
    assert model.converged_
    np.testing.assert_allclose(model.decision_function(X), logistic(X[:, :1], events), atol=1e-4)


def test_cross_validation_judges_the_refit_and_so_needs_fewer_terms():
    shrunk, relaxed = (
        LogisticL1Classifier(relaxed=relaxed, random_state=0).fit(X, EVENTS)
        for relaxed in (False, True)
    )
    assert relaxed.size_ == 13 < shrunk.size_
