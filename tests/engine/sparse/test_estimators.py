import numpy as np
import pytest
from estimators import (
    ForestClassifier,
    GroupLassoRegressor,
    LassoRegressor,
    LinearSVMClassifier,
    LogisticGroupClassifier,
    LogisticL1Classifier,
    SVMClassifier,
)
from sklearn.ensemble import RandomForestClassifier
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from gpq.engine import InputError, PatternSearchClassifier

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 5)) * [1, 2, 3, 4, 5] + 3
EVENTS = X[:, 0] + RNG.normal(size=100) / 2 > 3.3
CLASSIFIERS = [
    LogisticL1Classifier(n_folds=2, random_state=0),
    LogisticGroupClassifier(tau=0.05),
    PatternSearchClassifier(max_order=2),
    LinearSVMClassifier(lam=0.1),
    SVMClassifier(),
]
REGRESSORS = [LassoRegressor(tau=0.05), GroupLassoRegressor(n_terms=2)]


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS, ids=repr)
@pytest.mark.slow
def test_scikit_learn_checks(model, monkeypatch):
    for module in "_linear", "_pattern_search":  # a coarse path is enough for the interface
        monkeypatch.setattr(f"gpq.engine.sparse.{module}._TAUS_PER_DECADE", 2)
    model._compile()
    check_estimator(model, on_skip=None)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_any_two_labels_and_only_two(model):
    for labels in (np.where(EVENTS, "case", "control"), np.where(EVENTS, 1.5, 0.5)):
        assert (model.fit(X, labels).predict(X) == labels).mean() > 0.75
    with pytest.raises(InputError, match="one class only, 'case'"):
        model.fit(X, ["case"] * 100)
    with pytest.raises(InputError, match=r"3 labels \(0, 1, 2\)"):
        model.fit(X, np.arange(100) % 3)


@pytest.mark.slow
def test_the_linear_svm_minimises_the_hinge_loss_with_its_lambda():
    cp = pytest.importorskip("cvxpy")
    w, b = cp.Variable(5), cp.Variable()
    hinges = cp.pos(1 - cp.multiply(2.0 * EVENTS - 1, scale(X) @ w + b))
    cp.Problem(cp.Minimize(0.1 / 2 * cp.sum_squares(w) + cp.sum(hinges) / 100)).solve("CLARABEL")
    model = LinearSVMClassifier(lam=0.1).fit(X, EVENTS)
    np.testing.assert_allclose(model.decision_function(X), scale(X) @ w.value + b.value, atol=1e-4)
    assert not hasattr(model, "predict_proba")


def test_the_gaussian_svm_has_the_defaults_of_r():
    expected = SVC(C=1, gamma=1 / 5).fit(scale(X), EVENTS).decision_function(scale(X))
    scores = SVMClassifier().fit(X, EVENTS).decision_function(X)
    np.testing.assert_allclose(scores, expected, atol=1e-2)


def test_the_forest_has_the_defaults_of_r():
    forest = ForestClassifier(n_estimators=3).fit(X, EVENTS).learner_
    assert forest.get_params() == RandomForestClassifier(3, max_features=2).get_params()
    assert ForestClassifier().n_estimators == 500
