"""Sums of plain terms, and the choice between them and free forms."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import sympy
from estimators import SYMBOLIC, outcome
from sklearn.linear_model import RidgeCV

from gpq.engine import InputError, SymbolicClassifier, SymbolicRegressor


def additive(task="numbers", **parameters):
    return SYMBOLIC[task](grammar="additive", **parameters)


def terms(model):
    """As text, without their weights."""
    text, number = model.expression_.text(6), r"\d[\d.]*(?:e[-+]\d+)?"
    parts = re.split(r" [-+] (?![^(]*\))", text.removeprefix("-"))
    return {re.sub(rf"^{number}\*", "", part) for part in parts if not re.fullmatch(number, part)}


def columns_of(model):
    return {symbol.name for symbol in model.expression_.sympy().free_symbols}


def patients(seed, n=2000):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.uniform(40, 85, n), "marker": rng.lognormal(0, 0.8, n)}
    columns |= {"smoker": (rng.random(n) < 0.4) * 1.0, "dose": rng.uniform(0, 2, n)}
    X = pd.DataFrame(columns | {"noise": rng.normal(size=n)})
    z = 0.1 * np.maximum(X.age, 60) + 0.8 * np.log(X.marker) + X.smoker * X.dose - 7
    return rng, X, z.to_numpy()


@pytest.mark.parametrize("task", SYMBOLIC)
@pytest.mark.parametrize("grammar", ["additive", "auto"])
def test_a_hinge_a_logarithm_and_a_product_are_found_as_such(task, grammar):
    rng, X, z = patients(0, 4000)
    model = SYMBOLIC[task](grammar=grammar, max_evaluations=60_000, random_state=0)
    model.fit(X, outcome(task, z, rng))
    assert terms(model) == {"max(age, 60)", "log(marker)", "smoker*dose"}


@pytest.mark.parametrize("task", SYMBOLIC)
def test_the_additive_search_takes_no_seed(task):
    rng, X, z = patients(1, 12_000)
    y = outcome(task, z, rng)
    first, second = (additive(task, random_state=seed).fit(X, y) for seed in (0, None))
    assert first.front_ == second.front_
    assert first.front_[0].size == 1 < first.front_[1].size < first.size_
    assert (np.diff([point.train_r2 for point in first.trace_]) >= 0).all()


def test_well_known_weights_are_those_of_least_squares():
    rng, X, z = patients(2)
    y = z + rng.normal(0, 0.05, len(z))
    design = sm.add_constant(np.c_[np.maximum(X.age, 60), np.log(X.marker), X.smoker * X.dose])
    assert additive().fit(X, y).predict(X) == pytest.approx(sm.OLS(y, design).fit().fittedvalues)


@pytest.mark.parametrize("task", ["classes", "survival", "counts"])
def test_a_free_form_is_chosen_where_it_clearly_pays(task):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 3000, 4))
    z, truth = (1.5 * np.minimum(rows[:, :3].max(axis=1), 1.5) - 1 for rows in (X, new))
    y = outcome(task, z, rng)
    chosen = SYMBOLIC[task](max_evaluations=150_000, random_state=0).fit(X, y)
    misses = [
        np.var(m.expression_.evaluate(new) - truth) for m in (chosen, additive(task).fit(X, y))
    ]
    assert misses[0] < misses[1] / 2


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_noise_columns_stay_out(task):
    n_noise = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 20))
        found = columns_of(additive(task).fit(X, outcome(task, X[:, :3] @ [1, -0.8, 0.7], rng)))
        assert found >= {"x0", "x1", "x2"}
        n_noise.append(len(found) - 3)
    assert np.mean(n_noise) <= 1


def test_categories_stand_bare_against_the_commonest():
    rng = np.random.default_rng(0)
    stage = rng.choice(4, 1000, p=[0.2, 0.4, 0.2, 0.2])
    X = pd.get_dummies(pd.Series(stage), prefix="stage").astype(float)
    model = additive().fit(X, np.array([1, 2, 4, -1])[stage] + rng.normal(size=1000))
    assert terms(model) == {"stage_0", "stage_2", "stage_3"}


@pytest.mark.parametrize("grammar", ["additive", "auto", "free"])
def test_no_term_is_there_for_one_or_two_rows(grammar):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(200, 2)), np.zeros((200, 2))]
    X[0, 1], X[1, 2], X[2:4, 3] = 12, 1, 1
    y = 2 * X[:, 0] + rng.normal(size=200) + 15 * (np.arange(200) < 4)
    model = SymbolicRegressor(grammar=grammar, max_evaluations=60_000, random_state=0).fit(X, y)
    assert model.predict(X) == pytest.approx(2 * X[:, 0], abs=1.5)


@pytest.mark.parametrize("grammar", ["additive", "auto"])
def test_a_positive_target_gets_a_positive_formula(grammar):
    n_negative_lines = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.uniform(0, 1, (150, 5))
        dose = np.exp(X @ [-1.2, 0.9, -0.7, 0.6, 0.5] + rng.normal(0, 0.45, 150))
        model = SymbolicRegressor(grammar=grammar, max_evaluations=30_000, random_state=0)
        curves = np.tile(np.median(X, axis=0), (10, 1))
        curves[np.arange(10), np.arange(10) // 2] = np.c_[X.min(axis=0), X.max(axis=0)].ravel()
        assert model.fit(X, dose).predict(np.vstack([X, curves])).min() > 0
        n_negative_lines += sm.OLS(dose, sm.add_constant(X)).fit().fittedvalues.min() < 0
    assert n_negative_lines >= 3


def test_positivity_is_a_cost_and_no_ban():
    rng = np.random.default_rng(0)
    low = rng.uniform(0, 100, 300)
    X = np.c_[low + rng.uniform(1, 10, 300), low]
    model = additive().fit(X, X[:, 0] - X[:, 1] + rng.normal(0, 0.1, 300))
    assert model.predict([[0, 50]]) == pytest.approx(-50, rel=0.01)


@pytest.mark.parametrize("task", SYMBOLIC)
def test_it_keeps_to_what_the_user_asks(task):
    rng, X, z = patients(3, 800)
    y = outcome(task, z, rng)
    text = additive(task, functions=["add", "sqrt"]).fit(X, y).formula_
    assert not re.search(r"log|max|min|[a-z)][*/]", text)
    assert additive(task, max_size=12).fit(X, y).front_[-1].size <= 12
    assert "noise" in columns_of(additive(task, require=["noise"]).fit(X, y))
    model = additive(task, monotone={"age": -1, "marker": 1}).fit(X, y)
    assert "marker" in columns_of(model)
    for point in model.front_:
        assert (point.expression.evaluate(X.assign(age=85)) <= point.expression.evaluate(X)).all()


@pytest.mark.parametrize("grammar", ["additive", "auto"])
def test_it_keeps_to_the_budget(grammar):
    rng, X, z = patients(4, 500)
    y = outcome("classes", z, rng)
    for evaluations in 1, 40, 1500:
        model = SymbolicClassifier(grammar=grammar, max_evaluations=evaluations).fit(X, y)
        assert model.trace_[-1].evaluations == model.n_evaluations_ <= evaluations
    model = SymbolicClassifier(grammar=grammar, max_generations=2).fit(X, y)
    assert [point.generation for point in model.trace_] == [1, 2]


def test_other_losses_choose_and_weigh_the_terms():
    rng, X, z = patients(5, 500)
    wild = np.where(rng.random(500) < 0.08, 40, 0)
    robust = additive(loss="huber").fit(X, z + rng.normal(0, 0.1, 500) + wild)
    assert np.std(robust.predict(X) - z) < 0.05
    cost = 0.1 + X.smoker * X.dose * 20 + X.marker
    relative = additive(loss="relative").fit(X, cost * rng.lognormal(0, 0.05, 500))
    assert relative.predict(X) == pytest.approx(cost, rel=0.05)


def test_a_target_error_holds_for_the_formula_that_is_chosen():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (200, 4))
    y = X[:, 0] + np.tanh(2 * X[:, 1] * X[:, 2]) + rng.normal(0, 0.6, 200)
    target = 0.97 * np.mean((additive().fit(X, y).predict(X) - y) ** 2)
    model = SymbolicRegressor(target_error=target, max_evaluations=400_000, random_state=0)
    error = np.mean((model.fit(X, y).predict(X) - y) ** 2)
    assert (error <= target) == (model.n_evaluations_ < 400_000)


def test_guesses_need_the_free_search():
    with pytest.raises(InputError, match="Remove one of them"):
        additive(guesses=["x0**2"]).fit([[1], [2]], [1, 4])


def test_a_skewed_cost_gets_the_exponential_of_a_sum_for_its_mean():
    rng, X, _ = patients(0, 400)
    mean = np.exp(5 + 0.04 * X.age + 0.8 * X.smoker + 0.5 * X.dose)
    cost = mean * rng.lognormal(-(0.4**2) / 2, 0.4, 400)
    model = SymbolicRegressor(max_evaluations=100_000, random_state=0).fit(X, cost)
    assert re.fullmatch(r"exp\([^()]*\)", model.formula_)
    assert model.predict(X).mean() == pytest.approx(cost.mean())
    assert model.predict(X) == pytest.approx(mean, rel=0.15)


def test_a_required_column_does_not_push_out_the_real_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    cost = np.exp(X @ [0.6, 0.4, 0] + 0.3 * rng.normal(size=200))
    model = SymbolicRegressor(max_size=9, require=[2], max_evaluations=30_000, loss="squared")
    assert columns_of(model.set_params(random_state=0).fit(X, cost)) == {"x0", "x2"}


def test_a_category_of_two_rows_does_not_enter_with_the_others():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = pd.get_dummies([*"zz", *rng.choice([*"abc"], 298)]).astype(float)
        assert "z" not in columns_of(additive().fit(X, X.a - X.b + rng.normal(size=300)))


@pytest.mark.slow
def test_no_term_is_added_to_a_law_for_a_mistyped_row():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.uniform(1, 1.1, 25), rng.normal(60, 5, 25)]
        y = 495 / X[:, 0] - 450 + rng.normal(0, 0.05, 25)
        y[X[:, 1].argmax()] -= 3
        model = SymbolicRegressor(max_evaluations=100_000, random_state=0).fit(X, y)
        assert model.predict([[1.05, 85]]) == pytest.approx(495 / 1.05 - 450, abs=2)


def test_a_ratio_that_comes_near_zero_may_be_zero_in_a_new_row():
    rng = np.random.default_rng(0)
    ratio = np.r_[0.04, rng.normal(0.33, 0.06, 999)][:, None]
    model = additive().fit(ratio, np.log(ratio[:, 0]) + rng.normal(0, 0.2, 1000))
    assert np.isfinite(model.predict([[0.0]])).all()


def related_columns(seed, n):
    """Eight noisy readings of one quantity, which the target follows."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=(n, 1))
    return hidden + 0.8 * rng.normal(size=(n, 8)), hidden[:, 0] + 0.6 * rng.normal(size=n)


@pytest.mark.parametrize("grammar", ["additive", "auto"])
def test_a_tiny_table_of_related_columns_is_predicted_nearly_as_well_as_by_ridge(grammar):
    X_new, y_new = related_columns(99, 2000)
    behind, n_with_rival = [], 0
    for seed in range(12):
        X, y = related_columns(seed, 35)
        model = SymbolicRegressor(grammar=grammar, max_evaluations=20_000, random_state=0).fit(X, y)
        ridge = RidgeCV(np.logspace(-2, 3, 11)).fit(X, y)
        behind.append(ridge.score(X_new, y_new) - model.score(X_new, y_new))
        printed = sympy.lambdify(sympy.symbols("x:8"), sympy.sympify(model.formula_))
        assert printed(*X.T) == pytest.approx(model.predict(X))
        assert model.size_ in [point.size for point in model.front_]
        n_with_rival += any(r.expression.size < model.size_ and not r.nats for r in model.rivals_)
    assert np.mean(behind) < 0.04
    assert n_with_rival >= 8


def test_averaging_with_ridge_keeps_the_limits_on_a_formula():
    for seed in range(6):
        X, y = related_columns(seed, 35)
        model = additive(max_size=13, monotone={0: -1}).fit(X, y)
        assert model.size_ <= 13
        assert (model.predict(X + np.eye(8)[0]) <= model.predict(X) + 1e-12).all()


def test_a_skewed_table_gets_no_law_from_its_few_largest_rows():
    rng = np.random.default_rng(0)
    X = rng.lognormal(0, 1, (3150, 4))
    y = (2 * X[:, 0] + X[:, 1] * X[:, 2]) * rng.lognormal(0, 0.3, len(X))
    for seed in range(3):
        rows = slice(50 * seed, 50 * seed + 150)
        model = SymbolicRegressor(max_evaluations=100_000, random_state=0).fit(X[rows], y[rows])
        assert model.score(X[300:], y[300:]) > 0.6


def test_a_law_gives_way_to_a_sum_that_finds_a_pattern_in_what_it_misses():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 1, (1400, 4))
    bumps = 0.12 * (np.abs(X[:, 1] - 0.5) + X[:, 2] * X[:, 3] - np.minimum(X[:, 3], 0.3))
    y = np.exp(3 * X[:, 0]) * (1 + bumps) * rng.lognormal(0, 0.01, len(X))
    model = SymbolicRegressor(max_evaluations=200_000, random_state=0).fit(X[:400], y[:400])
    one_column = np.polyfit(X[:400, 0], y[:400], 6)
    missed = np.mean((y[400:] - np.polyval(one_column, X[400:, 0])) ** 2)
    assert np.mean((y[400:] - model.predict(X[400:])) ** 2) < missed / 2
