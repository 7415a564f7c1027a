"""Formulas for classes, survival and counts."""

import numpy as np
import pandas as pd
import pytest
from estimators import SYMBOLIC, outcome
from formulas import default_variables, evaluate_text, printed_nodes
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

from gpq.engine import InputError, SymbolicClassifier
from gpq.engine._concordance import harrell_c
from gpq.engine.likelihoods._cox import survival_target


def fitted(task, X, y, evaluations=30_000, seed=0, **extras):
    return SYMBOLIC[task](max_evaluations=evaluations, random_state=seed).fit(X, y, **extras)


def cohort(rng, n=3000):
    columns = {"age": rng.uniform(40, 85, n), "marker": rng.lognormal(0, 0.8, n)}
    X = pd.DataFrame(columns | {name: rng.normal(size=n) for name in ("a", "b", "c")})
    return X, 0.12 * np.maximum(X.age, 62) + 0.8 * np.log(X.marker) - 8.3


@pytest.mark.parametrize("task", SYMBOLIC)
def test_a_threshold_and_a_logarithm_are_found(task):
    rng = np.random.default_rng(0)
    (X, z), (new, truth) = cohort(rng), cohort(rng)
    model = fitted(task, X, outcome(task, z.to_numpy(), rng), 100_000)
    line = LinearRegression().fit(X, z).predict(new)
    assert np.std(model.expression_.evaluate(new) - truth) < 0.5 * np.std(line - truth)
    assert model.size_ == printed_nodes(model.formula_) <= 30
    assert model.formula_ in [point.formula for point in model.front_]


@pytest.mark.parametrize("task", SYMBOLIC)
@pytest.mark.slow
def test_noise_gives_a_constant(task):
    sizes = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(150, 6)), outcome(task, np.zeros(150), rng)
        sizes.append(fitted(task, X, y, 12_000, seed).size_)
    assert sizes.count(1) >= 18


@pytest.mark.slow
def test_many_weak_columns_predict_nearly_as_well_as_in_the_plain_model():
    gains = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, new = rng.normal(size=(250, 10)), rng.normal(size=(5000, 10))
        y, new_y = (outcome("classes", 0.3 * rows.sum(axis=1), rng) for rows in (X, new))
        models = fitted("classes", X, y), LogisticRegression(C=np.inf).fit(X, y)
        symbolic, plain = (roc_auc_score(new_y, model.decision_function(new)) for model in models)
        gains.append(symbolic - plain)
    assert np.mean(gains) > -0.015


@pytest.mark.slow
def test_scikit_learn_checks():
    relative = {"check_sample_weight_equivalence_on_dense_data": "weights are relative"}
    model = SymbolicClassifier(max_size=13, max_evaluations=100, random_state=0)
    check_estimator(model, on_skip=None, expected_failed_checks=relative)


def test_the_printed_formula_is_the_log_odds():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = np.where(outcome("classes", 2 * X[:, 0] * X[:, 1], rng), "yes", "no")
    model = fitted("classes", X, y)
    log_odds = evaluate_text(model.formula_, default_variables(X))
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], expit(log_odds))
    assert (model.predict(X) == np.where(log_odds > 0, "yes", "no")).all()
    assert expit(log_odds).mean() == pytest.approx(np.mean(y == "yes"), abs=1e-3)
    for point in model.front_:
        probabilities = model.with_size(point.size).predict_proba(X)
        assert point.train_loss == pytest.approx(log_loss(y, probabilities))
    assert (np.diff([point.train_loss for point in model.front_]) < 0).all()
    assert fitted("classes", X, y).set_params(n_jobs=2).fit(X, y).front_ == model.front_


def test_each_class_but_the_first_has_a_formula():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 4))
    scores = np.column_stack([X[:, 0], 2 * X[:, 1] ** 2 - 2, 2 * X[:, 2] * X[:, 3]])
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    model = fitted("classes", X, y, 150_000)
    printed = [evaluate_text(text, default_variables(X)) for text in model.formula_]
    np.testing.assert_allclose(model.decision_function(X), np.column_stack([0 * y, *printed]))
    truth = scores[:, 1:] - scores[:, :1]
    assert np.var(np.transpose(printed) - truth) < 0.1 * np.var(truth)
    assert model.size_ == sum(map(printed_nodes, model.formula_))


def test_separated_classes_get_finite_odds():
    X = np.random.default_rng(0).normal(size=(80, 2))
    model = fitted("classes", X, X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) > 0.97
    assert np.abs(model.decision_function(X)).max() < 200


@pytest.mark.parametrize("task", ["classes", "numbers", "counts"])
def test_equal_rows_keep_their_evidence(task):
    cells = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 2, float)
    rows = np.arange(8).repeat([600, 600, 600, 450, 400, 400, 400, 550])
    model = fitted(task, cells[rows], (rows >= 4) * 1)
    found = model.predict_proba(cells)[:4, 1] if task == "classes" else model.predict(cells[:4])
    assert found == pytest.approx([0.4, 0.4, 0.4, 0.55], abs=0.025)


@pytest.mark.parametrize("task", SYMBOLIC)
def test_weights_add_no_evidence(task):
    rng = np.random.default_rng(4)
    X, y = rng.normal(size=(300, 5)), outcome(task, np.zeros(300), rng)
    assert fitted(task, X, y, sample_weight=rng.lognormal(5, 1, 300).round()).size_ == 1


@pytest.mark.parametrize("task", ["classes", "survival", "counts"])
def test_copies_of_a_row_are_no_evidence(task):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(120, 4)), outcome(task, np.zeros(120), rng)
    copies = np.arange(120).repeat(8)
    grouped, loose = (fitted(task, X[copies], y[copies], groups=g) for g in (copies, None))
    assert grouped.size_ == 1 < loose.size_


def test_rare_events_in_a_large_table_are_all_seen():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150_000, 2))
    y = outcome("classes", np.maximum(X[:, 0], 0) * 1.5 - 8, rng)
    model = fitted("classes", X, y, 3000)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.01)
    assert model.decision_function([[2, 0]]) == pytest.approx(-5, abs=0.4)


def test_exposure_turns_counts_into_rates():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (500, 2))
    years = np.exp(2 * X[:, 1])
    model = fitted("counts", X, rng.poisson(0.05 * years * X[:, 0]), exposure=years)
    assert model.predict(X) == pytest.approx(0.05 * X[:, 0], rel=0.1)
    with pytest.raises(InputError, match="above 0"):
        fitted("counts", X, X[:, 0], exposure=0 * years)
    with pytest.raises(InputError, match="negative"):
        fitted("counts", X, -X[:, 0])


def test_overdispersed_counts_are_not_taken_for_signal():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 4)), rng.poisson(rng.gamma(1, 20, 400))
    assert fitted("counts", X, y).size_ == 1


def test_survival_agrees_with_kaplan_and_meier():
    rng = np.random.default_rng(0)
    X = (rng.random((3000, 1)) < 0.5) + 2000.0
    y = outcome("survival", X[:, 0] - 2000.5, rng)
    model, times = fitted("survival", X, y, 3000), [0.2, 0.5, 1]
    for value in 2000, 2001:
        arm = y[X[:, 0] == value]
        expected = KaplanMeierFitter().fit(arm.f1, arm.f0).predict(times)
        assert model.predict_survival([[value]], times)[0] == pytest.approx(expected, abs=0.02)
    assert model.score(X, y) == pytest.approx(concordance_index(y.f1, -model.predict(X), y.f0))


@pytest.mark.parametrize("n", [2, 7, 64, 301])
def test_concordance_with_ties(n):
    rng = np.random.default_rng(n)
    times, risks = np.r_[0, rng.integers(1, 9, n - 1)], rng.integers(0, 6, n)
    events = np.r_[True, rng.random(n - 1) < 0.6]
    y = survival_target(np.rec.fromarrays([events, times]))
    assert harrell_c(y, risks) == pytest.approx(concordance_index(times, -risks, events))
