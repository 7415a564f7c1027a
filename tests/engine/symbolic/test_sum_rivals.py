"""The other sums that the data support, and how a fitted model shows in a notebook."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from gpq.engine import SymbolicClassifier, SymbolicRegressor, SymbolicSurvival

N = 300
QUICK = {"max_evaluations": 20_000, "random_state": 0}
rng = np.random.default_rng(0)
A = rng.normal(size=N)
TWINS = pd.DataFrame({"a": A, "b": A + 0.15 * rng.normal(size=N), "c": rng.normal(size=N)})
NUMBER, LABEL = A + rng.normal(size=N), 1.5 * A + rng.logistic(size=N) > 0
COUNT, TIME = rng.poisson(np.exp(A / 2)), rng.exponential(np.exp(-A))
FOLLOW_UP = np.rec.fromarrays([np.ones(N, bool), TIME], names="event,time")
TASKS = {
    "number": (SymbolicRegressor(grammar="additive"), NUMBER, lambda x: sm.OLS(NUMBER, x)),
    "classes": (SymbolicClassifier(**QUICK), LABEL, lambda x: sm.Logit(LABEL, x)),
    "counts": (SymbolicRegressor(loss="poisson", **QUICK), COUNT, lambda x: sm.Poisson(COUNT, x)),
    "survival": (SymbolicSurvival(**QUICK), FOLLOW_UP, lambda x: sm.PHReg(TIME, x.iloc[:, 1:])),
}


def terms(formula):
    """Without their numbers."""
    text = re.sub(r"-?(?<![\w*]\*\*)\b\d[\d.]*(e[+-]\d+)?\*?", "", str(formula))
    return tuple(sorted(filter(None, re.split(" [+-] ", text))))


@pytest.mark.parametrize("task", TASKS)
def test_a_twin_column_is_behind_by_its_log_likelihood(task):
    model, y, reference = TASKS[task]
    model.fit(TWINS, y)
    behind = {terms(rival.expression): rival.nats for rival in model.rivals_}
    assert 1 < len(behind) == len(model.rivals_) <= 5 and terms(model.expression_) not in behind
    assert [*behind.values()] == sorted(behind.values()) and min(behind.values()) >= 0
    assert max(behind.values()) <= 7
    ((chosen,), twin) = terms(model.expression_), "b" if "a" in model.formula_ else "a"
    own, other = (reference(sm.add_constant(TWINS[[c]])).fit().llf for c in (chosen, twin))
    assert behind[twin,] == pytest.approx(own - other, rel=0.2, abs=0.1)
    assert model.with_size(1).rivals_ == () and model.rivals_


def test_another_knot_or_reference_category_is_no_rival():
    rng = np.random.default_rng(1)
    x, kind = rng.uniform(0, 100, N), rng.integers(0, 3, N)
    X = np.c_[x, np.eye(3)[kind]]
    y = np.maximum(x, 60) / 5 + x / 20 + 2 * kind + rng.normal(size=N)
    model = SymbolicRegressor(grammar="additive").fit(X, y)
    formulas = [model.expression_, *(rival.expression for rival in model.rivals_)]
    assert len(set(map(terms, formulas))) == len(formulas) > 1
    for formula in formulas[1:]:
        assert np.abs(formula.evaluate(X) - model.predict(X)).max() > 0.02


def test_an_exact_sum_has_no_rivals():
    assert SymbolicRegressor(grammar="additive").fit(TWINS, 2 * A + 1).rivals_ == ()


def test_a_rival_keeps_what_the_user_requires():
    model = SymbolicClassifier(require=["c"], max_size=9, **QUICK).fit(TWINS, LABEL)
    assert model.rivals_
    for rival in model.rivals_:
        assert "c" in str(rival.expression) and rival.expression.size <= 9


def test_a_notebook_shows_the_formula_once_there_is_one():
    model = SymbolicClassifier(grammar="additive")
    assert "text/html" in model._repr_mimebundle_() and model._repr_latex_() is None
    model.fit(TWINS[["a"]].set_axis(["$<b>\\a %"], axis=1), np.digitize(NUMBER, [-1, 1]))
    shown = model._repr_mimebundle_()
    assert set(shown) == {"text/plain", "text/latex"} and not hasattr(model, "_repr_html_")
    assert all(formula.latex() in shown["text/latex"] for formula in model.expression_)
    assert len(model.rivals_[0].expression) == 2
    for latex in shown["text/latex"], model.expression_[0]._repr_latex_():
        assert re.fullmatch(r"\$[^$<%]+\$", latex)
