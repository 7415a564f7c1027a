"""The user's own operators, and what operators cost."""

import numpy as np
import pandas as pd
import pytest
from formulas import default_variables, evaluate_text
from scipy.special import erf, expit

from gpq.engine import InputError, SymbolicClassifier, SymbolicRegressor

ARITHMETIC = ["add", "sub", "mul"]
SIGMOID = {"sigmoid": "1/(1 + exp(-u))"}
BUDGET = {"max_evaluations": 100_000, "random_state": 0}
rng = np.random.default_rng(0)
X, NEW = rng.uniform(-2, 2, (2, 400, 3))
NOISE = rng.normal(size=400)


def miss(model, truth):
    return np.std(model.expression_.evaluate(NEW) - truth(*NEW.T))


@pytest.mark.parametrize(
    ("define", "truth"),
    [
        (SIGMOID, lambda a, b, c: 3 * expit(4 * a - 2) + b),
        ({"bump": "erf(u**3)*cosh(u)"}, lambda a, b, c: erf(b**3) * np.cosh(b) * c),
        ({"mix": "u*sq(v)/(1 + sq(u))", "sq": "u**2"}, lambda a, b, c: c * a**2 / (1 + c**2) - b),
    ],
)
def test_the_search_uses_a_definition_whose_operators_it_lacks(define, truth):
    y = truth(*X.T) + 0.01 * NOISE
    model = SymbolicRegressor(functions=ARITHMETIC, define=define, **BUDGET).fit(X, y)
    assert miss(model, truth) < 0.01 and model.size_ < 25
    assert not any(name in model.formula_ for name in define)
    assert miss(SymbolicRegressor(functions=ARITHMETIC, **BUDGET).fit(X, y), truth) > 0.03


def test_a_classifier_affords_a_definition_as_one_operator():
    def truth(a, b, c):
        return 8 * a * b / (1 + a**2 + b**4)

    y = truth(*X.T) + np.random.default_rng(1).logistic(size=400) > 0
    plain = SymbolicClassifier(**BUDGET).fit(X, y)
    model = SymbolicClassifier(define={"f": "u*v/(1 + u**2 + v**4)"}, **BUDGET).fit(X, y)
    assert miss(model, truth) < 0.6 < miss(plain, truth)
    printed = evaluate_text(model.formula_, default_variables(NEW))
    np.testing.assert_allclose(printed, model.decision_function(NEW))


def test_size_direction_and_threads_hold_with_definitions():
    y = 3 * expit(4 * X[:, 0] - 2) + np.sin(2 * X[:, 1]) + 0.05 * NOISE
    params = {"define": {**SIGMOID, "twice": "u*sin(u)"}, "max_size": 19, "monotone": {0: 1}}
    one, two = (SymbolicRegressor(**params, **BUDGET, n_jobs=n).fit(X, y) for n in (1, 2))
    assert one.formula_ == two.formula_ and max(point.size for point in one.front_) <= 19
    rising = np.c_[np.linspace(-1.9, 1.9, 50), np.ones((50, 2))]
    assert np.diff(one.predict(rising)).min() >= 0 and one.score(X, y) > 0.9


def test_a_form_and_a_guess_may_call_a_definition():
    y = 3 * expit(4 * X[:, 0] - 2)
    model = SymbolicRegressor(form="A*sigmoid(k*x0 - c)", define=SIGMOID).fit(X, y)
    assert {c.name: c.value for c in model.constants_} == pytest.approx({"A": 3, "k": 4, "c": 2})
    guessing = SymbolicClassifier(
        guesses=["f(x0*x1*x2)"],
        define={"f": "atan(5*u)"},
        functions=ARITHMETIC,
        max_evaluations=300,
        random_state=0,
    )
    labels = 3 * np.arctan(5 * X.prod(axis=1)) + np.random.default_rng(1).logistic(size=400) > 0
    assert "atan" in guessing.fit(X, labels).formula_


@pytest.mark.parametrize("grammar", ["additive", "free"])
def test_costs_decide_between_operators_that_fit_alike(grammar):
    x = np.exp(X[:, :1] / 2)
    y = 4 * (x[:, 0] ** 0.25 - 1) * 4 + np.random.default_rng(1).logistic(size=400) > 0
    for dear, cheap in ("log", "sqrt"), ("sqrt", "log"):
        params = {"functions": [dear, cheap], "costs": {dear: 30, cheap: 0}, "grammar": grammar}
        formula = SymbolicClassifier(**params, **BUDGET).fit(x, y).formula_
        assert dear not in formula


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"define": {"a b": "u + 1"}}, "a name of letters"),
        ({"define": {"f": 3}}, "a formula in quotes"),
        ({"define": {"exp": "u + 1"}}, "'exp', which already has a meaning"),
        ({"define": {"dose": "u + 1"}}, "'dose', which is a column"),
        ({"define": {"f": "k*u"}}, "`define.f` has 'k'"),
        ({"define": {"f": "2*v"}}, "does nothing with u"),
        ({"define": {"f": "g(u)", "g": "1 + f(u)"}}, "calls f.*cannot call itself"),
        ({"define": {"f": "u*u*u", "g": "f(f(f(u)))"}}, "`define.g` has 53 nodes"),
        ({"define": {"f": "__import__('os')"}}, "`define.f` cannot hold"),
        ({"define": {f"f{k}": "-u" for k in range(9)}}, "limit of 8"),
        ({"define": SIGMOID, "guesses": ["sigmoid(dose, 2)"]}, "sigmoid takes 1 argument"),
        ({"costs": {"sine": 2}}, "`costs` has 'sine'. Choose from"),
        ({"costs": {"sin": -1}}, "a number from 0"),
        ({"costs": {"sin": "3"}}, "a number from 0"),
    ],
)
def test_a_mistake_is_named(params, message):
    with pytest.raises(InputError, match=message):
        SymbolicRegressor(**params).fit(pd.DataFrame({"dose": X[:, 0]}), NOISE)
