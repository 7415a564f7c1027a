import numpy as np
import pytest
from estimators import (
    BoostingClassifier,
    BoostingPoisson,
    BoostingRegressor,
    BoostingSurvival,
    ForestClassifier,
    ForestRegressor,
)
from scipy.special import expit, logit, softmax
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

from gpq.engine import InputError

X = np.random.default_rng(0).normal(size=(1500, 2))
HIGH = X[:, 0] > 0
QUICK = {"max_depth": 1, "learning_rate": 0.3, "random_state": 0}


def step(outputs):
    return outputs[HIGH].mean() - outputs[~HIGH].mean()


@pytest.mark.parametrize(
    "model",
    [
        BoostingRegressor(n_estimators=8, learning_rate=0.5),
        BoostingClassifier(n_estimators=4, learning_rate=0.5),
        ForestClassifier(n_estimators=5),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_scikit_learn_checks(model):
    relative = {"check_sample_weight_equivalence_on_dense_data": "weights are relative"}
    check_estimator(model, on_skip=None, expected_failed_checks=relative)


def test_log_odds_of_two_classes_and_chances_of_three():
    rng = np.random.default_rng(1)
    events = rng.random(1500) < expit(2 * HIGH - 1)
    model = BoostingClassifier(**QUICK).fit(X, events)
    observed = logit(events[HIGH].mean()) - logit(events[~HIGH].mean())
    assert step(model.decision_function(X)) == pytest.approx(observed, rel=0.15)  # it stops early
    chances = softmax(np.outer(HIGH, [0, 1, -1]), axis=1)
    labels = np.array([*"abc"])[rng.multinomial(1, chances).argmax(axis=1)]
    assert np.abs(model.fit(X, labels).predict_proba(X) - chances).mean() < 0.03
    assert softmax(model.decision_function(X), axis=1) == pytest.approx(model.predict_proba(X))


@pytest.mark.slow
def test_rates_are_for_one_unit_of_exposure():
    rng = np.random.default_rng(2)
    exposure, rates = rng.uniform(100, 1000, 1500) * (1 + 3 * HIGH), 0.004 / (1 + HIGH)
    model = BoostingPoisson(**QUICK).fit(X, rng.poisson(rates * exposure), exposure=exposure)
    assert np.abs(model.predict(X) / rates - 1).mean() < 0.06


@pytest.mark.slow
def test_log_hazards_and_survival_under_censoring():
    rng = np.random.default_rng(3)
    times, ends = rng.exponential(np.exp(-1.0 * HIGH)), rng.exponential(1.5, 1500)
    y = np.rec.fromarrays([times < ends, np.minimum(times, ends)])
    model = BoostingSurvival(**QUICK).fit(X, y)
    assert step(model.predict(X)) == pytest.approx(1, abs=0.15)
    expected = np.exp(-0.5 * np.exp(1.0 * HIGH))
    assert np.abs(model.predict_survival(X, [0.5])[:, 0] - expected).mean() < 0.04
    assert (clone(model).fit(X, y).predict(X) == model.predict(X)).all()


@pytest.mark.slow
def test_copies_of_a_row_in_one_group_do_not_prolong_the_fit():
    rows, noise = X[:60].repeat(5, axis=0), np.random.default_rng(4).normal(size=60).repeat(5)
    model = BoostingRegressor(max_depth=3, learning_rate=0.5, random_state=0)
    assert model.fit(rows, noise).n_estimators_ > 30
    assert model.fit(rows, noise, groups=np.arange(60).repeat(5)).n_estimators_ < 10


def test_an_interaction_gets_deeper_trees():
    model = BoostingRegressor(learning_rate=1, random_state=0)
    y = np.sign(X[:, 0] * X[:, 1]) + np.random.default_rng(5).normal(size=1500) / 2
    assert model.fit(X[:300], y[:300]).max_depth_ > 1
    assert model.score(X[300:], y[300:]) > 0.4


@pytest.mark.parametrize(
    "model",
    [
        BoostingRegressor(n_estimators=5),
        BoostingClassifier(n_estimators=5),
        BoostingPoisson(n_estimators=5),
        ForestRegressor(n_estimators=30, random_state=0),
        ForestClassifier(n_estimators=30, random_state=0),
    ],
    ids=repr,
)
def test_weights_move_the_mean(model):
    y, constant = np.arange(200) % 2, np.zeros((200, 1))
    model.fit(constant, y, sample_weight=1 + 2.0 * y)
    mean = (
        model.predict_proba(constant)[0, 1] if hasattr(model, "classes_") else model.predict([[0]])
    )
    assert mean == pytest.approx(0.75, abs=0.02)


def test_a_class_of_one_row_is_kept_and_one_group_is_refused():
    labels = np.r_[2, np.arange(39) % 2]
    model = BoostingClassifier(max_depth=1, learning_rate=1, random_state=0)
    assert model.fit(X[:40], labels).predict_proba(X).shape == (1500, 3)
    with pytest.raises(InputError, match="Set 'n_estimators'"):
        BoostingClassifier().fit(X[:40], labels, groups=np.zeros(40))
