"""Laws: losses, transforms, units, what the user knows, and how the result is written."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from formulas import evaluate_text, printed_nodes
from scipy.optimize import curve_fit
from scipy.special import expit

from gpq.engine import InputError, SymbolicClassifier, SymbolicRegressor

make = partial(SymbolicRegressor, max_evaluations=200_000, random_state=0)


def table(n, seed=0, decades=False, **ranges):
    rng = np.random.default_rng(seed)
    draw = (lambda a, b: np.exp(rng.uniform(*np.log([a, b]), n))) if decades else None
    return pd.DataFrame(
        {name: draw(*ends) if draw else rng.uniform(*ends, n) for name, ends in ranges.items()}
    )


def noisy(y, share, seed=1):
    return y * np.exp(np.random.default_rng(seed).normal(0, share, len(y)))


def values(law, X):
    return evaluate_text(law, {name: X[name].to_numpy() for name in X})


@pytest.mark.parametrize(
    "law",
    [
        "a*b/c**2",
        "2.1*a**0.3/b**0.55",
        "a/sqrt(1 - (b/c)**2)",
        "a*exp(-b/c)",
        "sqrt(a**2 + b**2 + c**2)",
        "3*a/(0.4 + a)",
        "a*tanh(b/c)",
    ],
)
@pytest.mark.slow
def test_an_exact_law_is_printed_as_in_a_textbook_and_ends_the_search(law):
    X = table(300, a=(1, 5), b=(1, 2), c=(3, 10))
    model = make(max_evaluations=3_000_000).fit(X, values(law, X))
    assert model.expression_.text() == law
    assert model.size_ == printed_nodes(model.formula_)
    assert model.n_evaluations_ < 3_000_000


def test_a_fast_wave_is_found_exactly():
    """Which of its equal forms is found, a squared sine or a cosine, depends on the seed."""
    X = table(300, a=(1, 5), b=(1, 2), c=(3, 10))
    y = values("sin(2*c - 1.32)**2", X)
    model = make(max_evaluations=3_000_000).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-9)
    assert model.size_ <= 10
    assert model.n_evaluations_ < 3_000_000


def test_relative_error_fits_every_decade():
    X = table(200, decades=True, a=(1e9, 1e13), M=(1e29, 1e32))
    model = make(loss="relative").fit(X, noisy(values("769000*sqrt(a**3/M)", X), 0.02))
    (constant,) = model.constants_
    assert model.expression_.text().endswith("*sqrt(a**3/M)")
    assert abs(constant.value - 769000) < 3 * constant.standard_error


@pytest.mark.parametrize("bars", ["sigma", "sample_weight"])
def test_error_bars_may_span_twenty_decades(bars):
    X = table(60, T=(250, 700))
    truth = values("1e13*exp(-12028/T)", X)
    k = noisy(truth, 0.05)
    model = make().fit(X, k, **{bars: 0.05 * k if bars == "sigma" else 1 / (0.05 * k) ** 2})
    assert model.size_ == 6
    np.testing.assert_allclose(model.predict(X), truth, rtol=0.05)


@pytest.mark.slow
def test_the_automatic_loss_is_relative_for_a_law_with_relative_noise_alone():
    X, rng = table(60, decades=True, a=(1, 100)), np.random.default_rng(2)
    truth = values("2.3*a**2", X)
    model = make().fit(X, noisy(truth, 0.05))
    assert model.loss_ == "relative"
    np.testing.assert_allclose(model.predict(X), truth, rtol=0.05)
    assert make().fit(X, truth + rng.uniform(-1, 1, 60)).loss_ == "squared"
    assert make().fit(X, truth * rng.lognormal(0, 1, 60)).loss_ == "squared"


def test_constants_have_robust_errors_under_weights():
    import statsmodels.api as sm

    X, rng = table(80, a=(1, 5)), np.random.default_rng(0)
    y, weights = 3 + 2 * X["a"] + rng.normal(0, X["a"]), rng.integers(1, 500, 80)
    model = make(form="b + k*a").fit(X, y, sample_weight=weights)
    expected = sm.WLS(y, sm.add_constant(X), weights).fit(cov_type="HC0").bse * (80 / 79) ** 0.5
    found = [constant.standard_error for constant in model.constants_]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_huber_ignores_outliers():
    X, rng = table(300, a=(1, 5), b=(1, 5)), np.random.default_rng(2)
    truth = values("2.3*a*b + 4.1", X)
    y = truth + rng.normal(0, 0.2, 300) + 500 * (np.arange(300) < 20)
    assert np.abs(make(loss="huber").fit(X, y).predict(X) - truth).max() < 0.2


@pytest.mark.slow
def test_units_are_given_to_the_constants_that_need_them():
    X = table(80, T=(300, 600))
    k = noisy(values("1e13*exp(-12028/T)", X), 0.05)
    model = make(loss="relative", units={"T": "K"}, target_units="1/s").fit(X, k)
    assert [constant.unit for constant in model.constants_] == ["1/s", "K"]


def test_units_tell_a_law_from_its_lookalike():
    X = table(200, m=(1, 5), v=(1, 5), h=(1, 5))
    X["also_v"] = X.v * noisy(np.ones(200), 1e-4, seed=9)
    y = noisy(values("m*v**2/2", X), 0.02)
    model = make(loss="relative", units=["kg", "m/s", "m", "A"], target_units="J").fit(X, y)
    assert model.expression_.text() == "m*v**2/2"


@pytest.mark.parametrize(
    ("form", "function", "truth"),
    [
        ("A*exp(-E/x)", lambda x, A, E: A * np.exp(-E / x), (1e5, 3000)),
        ("A*sin(w*x + p) + c", lambda x, A, w, p, c: A * np.sin(w * x + p) + c, (2, 0.11, 1, 5)),
        ("top/(1 + (half/x)**n)", lambda x, top, half, n: top / (1 + (half / x) ** n), (9, 400, 6)),
    ],
)
def test_a_form_gets_the_constants_and_standard_errors_of_scipy(form, function, truth):
    X = table(80, x=(300, 600))
    y = function(X.x, *truth) + np.random.default_rng(3).normal(0, 0.1, 80)
    model = make(form=form).fit(X, y)
    best, covariance = curve_fit(function, X.x, y, truth)
    np.testing.assert_allclose(model.predict(X), function(X.x, *best), rtol=1e-5)
    errors = [constant.standard_error for constant in model.constants_]
    np.testing.assert_allclose(errors[:2], np.sqrt(covariance.diagonal())[:2], rtol=1e-3)


def test_error_bars_that_overstate_the_scatter_set_the_standard_errors():
    X = table(50, x=(1, 5))
    y, sigma = 3 * X.x + np.random.default_rng(0).normal(0, 0.01, 50), 0.1 * X.x
    (slope,) = make(form="b*x").fit(X, y, sigma=sigma).constants_
    assert (slope.name, slope.standard_error) == ("b", pytest.approx(0.1 / 50**0.5, rel=1e-5))


def test_a_guess_is_found_at_once():
    X = table(200, a=(1, 5), b=(1, 5))
    y = values("2.5*sin(7.3*a*b)/a", X)
    model = make(guesses=["k*sin(w*a*b)/a"], max_evaluations=20_000).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-8)


@pytest.mark.parametrize("kind", [SymbolicRegressor, SymbolicClassifier])
def test_required_columns_and_directions_hold_against_the_data(kind):
    X, rng = table(600, a=(0, 4), b=(0, 4), idle=(0, 1)), np.random.default_rng(4)
    z = values("(a - 1.5)**2 - b", X)
    y = rng.normal(z) if kind is SymbolicRegressor else rng.random(600) < expit(z)
    wishes = {"require": ["idle"], "monotone": {"a": 1, "b": -1}}
    model = kind(max_evaluations=100_000, max_size=30, random_state=0, **wishes).fit(X, y)
    assert model.score(X, y) > 0.7
    for point in model.front_:
        assert "idle" in point.formula
        assert point.size <= 30
        for name, direction in wishes["monotone"].items():
            higher = X.assign(**{name: (X[name] + X[name].max()) / 2})
            change = point.expression.evaluate(higher) - point.expression.evaluate(X)
            assert (direction * change >= -1e-12).all()


def test_a_sine_appears_only_where_there_is_a_period():
    X, noise = table(400, t=(0, 48), x=(0, 3)), np.random.default_rng(5).normal(0, 0.3, 400)
    bent = make().fit(X, values("3*x - x**2 + 0.02*t", X) + noise).formula_
    daily = make().fit(X, values("sin(0.5236*t) + x", X) + noise).formula_
    assert "sin" not in bent and "cos" not in bent
    assert "sin" in daily or "cos" in daily


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"units": {"a": "furlongs per nonsense"}}, "unit of 'a'.*is not known"),
        ({"units": {"a": "m**9**9**9"}}, "is not known"),
        ({"units": ["m"]}, "1 units for 2 columns"),
        ({"units": {"z": "m"}}, "`units` has no column 'z'"),
        ({"units": ["m", "s"], "target_units": "m", "form": "k*(a + b)"}, "units in 'a \\+ b'"),
        ({"units": ["m", "s"], "target_units": "kg", "form": "a/b"}, "target's units"),
        ({"form": "__import__('os').getcwd()"}, "`form` cannot hold"),
        ({"form": "k*x"}, "uses no column"),
        ({"form": "k*log(-a)"}, "defined on every row"),
        ({"form": "k*a", "require": ["b"]}, "lacks 'b'"),
        ({"guesses": ["a +"]}, "`guesses` cannot be read"),
        ({"monotone": {"a": 2}}, "Use 1 if"),
        ({"require": ["a", "b"], "max_size": 5}, "set `max_size` to 9"),
    ],
)
def test_bad_wishes_are_explained(keys, message):
    X = table(20, a=(1, 2), b=(1, 2))
    with pytest.raises(InputError, match=message):
        make(**keys).fit(X, X.a + X.b)


def test_a_constant_with_a_unit_is_not_rounded():
    X = table(80, s=(0.1, 10))
    y = values("1.004*s/(3.01 + s)", X) * np.random.default_rng(0).normal(1, 0.02, len(X))
    model = make(max_evaluations=200_000, loss="relative", units=["mM"], target_units="mM/s")
    found = {constant.unit: constant for constant in model.fit(X, y).constants_}
    assert found.keys() == {"mM", "mM/s"}
    assert abs(found["mM"].value - 3.01) < 3 * found["mM"].standard_error
