import numpy as np
import pandas as pd
import pytest
from estimators import (
    GroupLassoRegressor,
    LassoRegressor,
    LogisticGroupClassifier,
    LogisticL1Classifier,
)
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LassoCV
from sklearn.preprocessing import scale

from gpq.engine import InputError
from gpq.engine._splits import cross_validation_folds

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(120, 8)) * np.arange(1, 9) + 10
SIGNAL = scale(X)[:, :3] @ [2, -1.5, 1]
Y = 5 * (SIGNAL + RNG.normal(size=120)) + 100
EVENTS = RNG.random(120) < expit(SIGNAL)


def standardised_weights(model):
    moved = X.mean(axis=0) + np.vstack([np.zeros(8), np.diag(X.std(axis=0))])
    values = model.expression_.evaluate(moved)
    return values[1:] - values[0]


def test_the_lasso_is_scikit_learns_on_standardised_columns():
    model, reference = LassoRegressor(tau=1.0).fit(X, Y), Lasso(1.0, tol=1e-12).fit(scale(X), Y)
    np.testing.assert_allclose(model.predict(X), reference.predict(scale(X)), atol=1e-5)
    assert model.size_ == 1 + 4 * np.count_nonzero(reference.coef_) < 33
    assert model.tau_ == 1.0


def test_cross_validation_chooses_as_scikit_learn_does():
    labels = np.arange(120) // 4
    folds = cross_validation_folds(120, 5, np.random.RandomState(0), labels)
    taus = np.abs(scale(X).T @ Y).max() / 120 * np.geomspace(1, 1e-4, 61)
    splits = [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in folds]
    reference = LassoCV(alphas=taus, cv=splits, tol=1e-10).fit(scale(X), Y)
    assert LassoRegressor(random_state=0).fit(X, Y, labels).tau_ == pytest.approx(reference.alpha_)


@pytest.mark.parametrize(("penalty", "norm", "power"), [("l2", 2, 0.5), ("linf", np.inf, 1)])
def test_overlapping_groups_agree_with_cvxpy(penalty, norm, power):
    cp = pytest.importorskip("cvxpy")
    groups = [[0, 1], [1, 2, 3], [4, 5]]
    parts = [(group, cp.Variable(len(group))) for group in [*groups, [6], [7]]]
    z = sum(scale(X)[:, group] @ w for group, w in parts) + cp.Variable()
    size = sum(len(group) ** power * cp.norm(w, norm) for group, w in parts)
    loss = (cp.sum(cp.logistic(z)) - (1.0 * EVENTS) @ z) / 120
    cp.Problem(cp.Minimize(loss + 0.03 * size)).solve(solver="CLARABEL")
    named = [[f"x{j}" for j in groups[0]], *groups[1:]]
    model = LogisticGroupClassifier(groups=named, penalty=penalty, tau=0.03).fit(X, EVENTS)
    np.testing.assert_allclose(model.decision_function(X), z.value, atol=2e-3)


@pytest.mark.parametrize("n_terms", [0, 1, 3, 6, 20])
def test_the_wanted_number_of_terms_is_met(n_terms):
    model = LogisticL1Classifier(n_terms=n_terms).fit(X, EVENTS)
    assert np.count_nonzero(standardised_weights(model)) == min(n_terms, 8)
    again = LogisticL1Classifier(tau=model.tau_).fit(X, EVENTS)
    np.testing.assert_allclose(again.decision_function(X), model.decision_function(X), atol=1e-5)


def test_a_group_that_would_exceed_the_wanted_number_stays_out():
    model = GroupLassoRegressor(groups=[[0, 1], [2, 3, 4]], n_terms=4).fit(X, Y)
    assert np.flatnonzero(standardised_weights(model)).tolist() == [0, 1]


def test_the_path_has_one_exact_formula_of_each_size():
    table = pd.DataFrame(X, columns=list("abcdefgh"))
    model = LogisticL1Classifier(random_state=0).fit(table, np.where(EVENTS, "yes", "no"))
    sizes = [point.n_terms for point in model.path_]
    assert sizes == sorted(set(sizes)) and (sizes[0], sizes[-1]) == (0, 8)
    assert all(point.expression.size == 1 + 4 * point.n_terms for point in model.path_)
    assert model.expression_ in [point.expression for point in model.path_]
    log_odds = eval(model.formula_, dict(table.items()))
    np.testing.assert_array_equal(model.predict_proba(table)[:, 1], expit(log_odds))


@pytest.mark.parametrize(
    "model",
    [
        LogisticL1Classifier(random_state=0),
        LogisticL1Classifier(tau=1e-300),
        LogisticGroupClassifier(groups=[[0, 8], [0, 1, 9]], n_folds=2, random_state=0),
        LogisticGroupClassifier(groups=[[0, 8], [0, 1, 9]], penalty="linf", tau=1e-8),
    ],
    ids=repr,
)
def test_separable_classes_and_duplicate_columns_give_finite_weights(model):
    wide = np.column_stack([X, X[:, 0], np.full(120, 7.0)])
    assert model.fit(wide, X[:, 0] > 10).score(wide, X[:, 0] > 10) > 0.97
    assert np.isfinite(model.decision_function(wide)).all() and "x9" not in model.formula_


def test_complementary_columns_are_one_term():
    wide = np.column_stack([X[:, 3:], EVENTS, ~EVENTS])
    assert LassoRegressor(n_terms=1).fit(wide, Y).formula_.endswith("*x5")


@pytest.mark.parametrize("model", [LassoRegressor(), LassoRegressor(tau=1), GroupLassoRegressor()])
def test_nothing_to_learn_gives_a_constant(model):
    assert model.fit(X, np.full(120, 0.1)).formula_ == "0.1"
    assert model.fit(np.ones((120, 2)), Y).predict(X[:1, :2]) == pytest.approx(Y.mean())


@pytest.mark.parametrize("unit", [1e150, 1e-150])
def test_units_do_not_matter(unit):
    model = LassoRegressor(n_terms=3)
    moved = clone(model).fit(X * unit, Y * unit).predict(X * unit) / unit
    np.testing.assert_allclose(moved, model.fit(X, Y).predict(X), rtol=1e-6)


def test_a_solver_that_stops_early_says_so():
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        assert not LogisticL1Classifier(tau=0.01, max_steps=1).fit(X, EVENTS).converged_


@pytest.mark.parametrize(
    ("settings", "y", "labels", "message"),
    [
        ({"groups": [["age"]]}, EVENTS, None, "has no column 'age'"),
        ({"groups": [[8]]}, EVENTS, None, "has no column 8"),
        ({"groups": ["x0", "x1"]}, EVENTS, None, "a list of columns for each group"),
        ({"tau": 1, "n_terms": 1}, EVENTS, None, "only one"),
        ({}, np.arange(120) == 0, None, "Class True has one row"),
        ({}, EVENTS, EVENTS, "No cross-validation split"),
        ({}, EVENTS, [1, 2], "shape"),
    ],
)
def test_bad_input_is_named(settings, y, labels, message):
    with pytest.raises(InputError, match=message):
        LogisticGroupClassifier(**settings).fit(X, y, labels)


def test_folds_are_stratified():
    events = 1.0 * (np.arange(100) < 10)
    folds = cross_validation_folds(100, 5, np.random.RandomState(0), events=events)
    assert [(held.sum(), events[held].sum()) for _, held in folds] == [(20, 2)] * 5
    assert (sum(held for _, held in folds) == 1).all()


@pytest.mark.parametrize("labels", [np.arange(120) // 7, np.transpose(np.triu_indices(16, 1))])
def test_no_label_is_on_both_sides_of_a_fold(labels):
    folds = cross_validation_folds(120, 5, np.random.RandomState(0), labels, 1.0 * EVENTS)
    assert len(folds) == 5
    assert not any(np.isin(labels[held], labels[training]).any() for training, held in folds)
