"""Named forms: their names and letters, the limits that they obey, and their rivals."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.optimize import curve_fit

from gpq.engine import SymbolicRegressor

make = partial(SymbolicRegressor, max_evaluations=200_000, random_state=0, loss="squared")
HILL = "Emax*x**n/(K**n + x**n)", {"Emax": 95, "n": 1.73, "K": 4.3}, np.geomspace(0.2, 80, 40)
BATEMAN = "A*(exp(-ke*x) - exp(-ka*x))", {"A": 12, "ke": 0.13, "ka": 1.4}, np.geomspace(0.1, 24, 40)
LAWS = {
    "Hill": HILL,
    "Gompertz": ("A*exp(-B*exp(-k*x))", {"A": 31, "B": 4.3, "k": 0.42}, np.linspace(0, 16, 40)),
    "Bateman": BATEMAN,
    "two-phase decay": (
        "A1*exp(-k1*x) + A2*exp(-k2*x)",
        {"A1": 63, "k1": 1.7, "A2": 37, "k2": 0.13},
        np.geomspace(0.05, 30, 40),
    ),
    "exponential approach to a level": (
        "A*exp(-k*x) + y0",
        {"A": 52, "k": 0.37, "y0": 17},
        np.linspace(0, 12, 40),
    ),
}


def measured(form, constants, x):
    """With even noise of 0.3% of the largest value."""
    y = sympy.lambdify(["x", *constants], form)(x, *constants.values())
    return pd.DataFrame({"x": x}), y + np.random.default_rng(0).normal(0, 0.003 * y.max(), len(y))


def formulas(model):
    return [model.expression_, *(rival.expression for rival in model.rivals_)]


@pytest.mark.parametrize("name", LAWS)
def test_a_match_has_its_name_its_letters_and_the_constants_of_scipy(name):
    form, constants, x = LAWS[name]
    model = make().fit(*(table := measured(*LAWS[name])))
    found = {constant.name: constant for constant in model.constants_}
    assert model._curve.name == name and found.keys() == constants.keys()
    # From the found values, since two terms of one shape may come in either order.
    start = [constant.value for constant in found.values()]
    best, covariance = curve_fit(sympy.lambdify(["x", *found], form), x, table[1], start)
    assert start == pytest.approx(best, rel=1e-5)
    assert sorted(np.abs(best)) == pytest.approx(sorted(constants.values()), rel=0.05)
    np.testing.assert_allclose(model.covariance_, covariance, rtol=1e-2)


def test_a_product_over_two_columns_names_both_factors():
    s, t = (grid.ravel() for grid in np.meshgrid(np.geomspace(0.2, 30, 8), np.linspace(0, 9, 6)))
    y = 47 * s / (2.3 + s) * np.exp(-0.27 * t) + np.random.default_rng(0).normal(0, 0.1, 48)
    model = make(max_evaluations=400_000).fit(pd.DataFrame({"s": s, "t": t}), y)
    assert "Michaelis–Menten" in model._curve.name and "exponential decay" in model._curve.name
    values = sorted(constant.value for constant in model.constants_)
    assert values == pytest.approx([0.27, 2.3, 47], rel=0.02)


def test_without_named_forms_nothing_has_a_name():
    model = make(named_forms=False).fit(*measured(*HILL))
    assert not any([model._curve.name, *(rival.name for rival in model.rivals_)])
    assert not any(constant.name for constant in model.constants_)


def test_named_forms_obey_the_functions():
    model = make(functions=["add", "sub", "mul", "div"]).fit(*measured(*BATEMAN))
    assert not any(formula.sympy().atoms(sympy.Function) for formula in formulas(model))


def test_named_forms_obey_the_size():
    model = make(max_size=7).fit(*measured(*BATEMAN))
    assert max(formula.size for formula in formulas(model)) <= 7


def test_named_forms_obey_a_direction():
    model = make(monotone={"x": -1}).fit(*measured(*BATEMAN))
    for formula in formulas(model):
        assert (np.diff(formula.evaluate(np.c_[np.linspace(0.1, 24, 500)])) <= 1e-12).all()


def test_named_forms_obey_a_required_column():
    X, y = measured(*HILL)
    model = make(require=["z"]).fit(X.assign(z=np.random.default_rng(1).uniform(1, 2, len(y))), y)
    assert all(sympy.Symbol("z") in formula.sympy().free_symbols for formula in formulas(model))


@pytest.mark.parametrize("budget", [500, 20_000])
def test_named_forms_count_against_the_budget(budget):
    assert 0 < make(max_evaluations=budget).fit(*measured(*HILL)).n_evaluations_ <= budget


def test_rivals_are_close_where_the_range_is_too_short_to_tell():
    def fitted(highest):
        x = np.linspace(0.05, 1, 24) * highest
        y = 50 * x / (2.3 + x) + np.random.default_rng(0).normal(0, 0.3, 24)
        return make().fit(x[:, None], y)

    short, long = fitted(1), fitted(25)
    nats = [rival.nats for rival in short.rivals_]
    assert 2 <= len(nats) <= 5 and nats == sorted(nats) and nats[0] < 3
    assert len(set(map(str, formulas(short)))) == len(nats) + 1
    assert "Michaelis–Menten" in long._curve.name
    assert not any("exponential rise" in (r.name or "") and r.nats < 3 for r in long.rivals_)


def rounded_power_law():
    x = np.geomspace(3, 40, 30)
    y = 1.737 * x**2 + np.random.default_rng(0).normal(0, 10, 30)
    return x, y, make(named_forms=False).fit(pd.DataFrame({"x": x}), y)


def test_rounding_an_exponent_does_not_shrink_the_error_of_the_factor():
    x, y, model = rounded_power_law()
    free = curve_fit(lambda x, a, b: a * x**b, x, y, [2, 2])[1][0, 0] ** 0.5
    fixed = curve_fit(lambda x, a: a * x**2, x, y)[1][0, 0] ** 0.5
    (factor,) = model.constants_
    assert factor.standard_error == pytest.approx(free, rel=0.1) and free > 5 * fixed


def test_sympy_keeps_a_rounded_constant_as_a_float():
    x = np.linspace(0, 2, 30)
    y = 3 * np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.01, 30)
    for model in rounded_power_law()[2], make(named_forms=False).fit(x[:, None], y):
        numbers = model.expression_.sympy().atoms(sympy.Number)
        assert any(n.is_Float and float(n) == 2 for n in numbers), model.formula_


def test_arrhenius_is_found_from_celsius():
    T = np.linspace(5, 95, 25)
    y = 2e9 * np.exp(-8400 / (T + 273.15) + np.random.default_rng(0).normal(0, 0.01, 25))
    model = make(loss="auto", units={"T": "degC"}, target_units="1/s")
    model.fit(pd.DataFrame({"T": T}), y)
    slope, intercept = np.polyfit(-1 / (T + 273.15), np.log(y), 1)
    assert model._curve.name == "Arrhenius" and "(T + 273.15)" in model.formula_
    assert [(c.name, c.unit) for c in model.constants_] == [("A", "1/s"), ("B", "K")]
    assert [c.value for c in model.constants_] == pytest.approx([np.exp(intercept), slope], 1e-3)


def test_a_decay_is_found_in_seconds_since_1970():
    t = np.linspace(0, 15_000, 30)
    y = 4 + 50 * np.exp(-t / 3600) + np.random.default_rng(0).normal(0, 0.5, 30)
    model = make().fit(1_700_000_123 + t[:, None], y)
    expected = curve_fit(lambda t, y0, A, k: y0 + A * np.exp(-k * t), t, y, [4, 50, 1 / 3600])[0]
    assert [c.value for c in model.constants_] == pytest.approx(expected, 1e-4)


def test_four_rows_give_no_exact_law():
    model = make().fit([[1.0], [2], [3], [4]], [1, 0.5, 0.26, 0.12])
    assert model.noise_.scale > 1e-3
