"""One form with constants for each group, against R's nls, SciPy and closed forms."""

import io
import math
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit, least_squares
from servers import find_binary
from sklearn.base import clone

from gpq.engine import InputError, SymbolicRegressor

DECAY = "A*exp(-k*t) + c"


def decays(seed=0, n_groups=6, n_rows=9, noise=0.2, share=0.0, spread_of_k=0.05):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(n_groups), n_rows)
    t = np.tile(np.geomspace(0.3, 14, n_rows), n_groups)
    A, k = rng.normal(10, 2, n_groups)[groups], rng.normal(0.3, spread_of_k, n_groups)[groups]
    y = (A * np.exp(-k * t) + 1) * np.exp(rng.normal(0, share, len(t)))
    order = rng.permutation(len(t))
    return pd.DataFrame({"t": t[order]}), (y + rng.normal(0, noise, len(t)))[order], groups[order]


def model(**parameters):
    usual = {"form": DECAY, "per_group": ["A", "k"], "loss": "squared", "max_evaluations": 30_000}
    return SymbolicRegressor(**usual | parameters, random_state=0)


def numbers(fitted):
    """(2, constants): values and errors. Each own one has all its groups; shared ones follow."""
    own = [c for column in zip(*fitted.group_constants_.values(), strict=True) for c in column]
    shared = [c for c in fitted.constants_ if c.name not in {each.name for each in own}]
    return np.array([[c.value, c.standard_error] for c in own + shared]).T


def dense(X, groups):
    n, t = groups.max() + 1, X.t.to_numpy()
    start = np.r_[[10.0] * n, [0.3] * n, 1]
    return lambda _, *p: np.take(p, groups) * np.exp(-np.take(p, n + groups) * t) + p[-1], start


@pytest.mark.parametrize(
    ("table", "target", "form", "own", "in_r"),
    [
        (
            "transform(Puromycin, g = as.integer(state), state = NULL)",
            "rate",
            "V*conc/(K + conc)",
            ["V"],
            "V[g]*conc/(K + conc), d, list(V = c(200, 160), K = 0.1)",
        ),
        (
            "transform(Orange, g = as.integer(Tree), Tree = NULL)",
            "circumference",
            "A/(1 + exp((m - age)/s))",
            ["A", "m"],
            "A[g]/(1 + exp((m[g] - age)/s)), d, list(A = rep(190, 5), m = rep(700, 5), s = 350)",
        ),
        (
            "transform(DNase, g = as.integer(Run), Run = NULL)",
            "density",
            "A/(1 + (K/conc)**n)",
            True,
            "A[g]/(1 + (K[g]/conc)^n[g]), d, lapply(c(A = 2.4, K = 4, n = 1), rep, 11)",
        ),
    ],
)
def test_constants_errors_and_aic_are_those_of_nls(table, target, form, own, in_r):
    script = (
        f"d <- {table}; write.csv(d, row.names = FALSE); "
        f"m <- nls({target} ~ {in_r}, nls.control(tol = 1e-7)); "
        "cat(coef(m), sqrt(diag(vcov(m))), AIC(m))"
    )
    text = subprocess.check_output([find_binary("Rscript"), "-e", script], text=True)
    rows, last = text.rsplit("\n", 1)
    data, (*expected, aic) = pd.read_csv(io.StringIO(rows)), map(float, last.split())
    fitted = model(form=form, per_group=own)
    fitted.fit(data.drop(columns=[target, "g"]), data[target], groups=data.g)
    assert numbers(fitted).ravel() == pytest.approx(expected, rel=2e-5)
    assert fitted.front_[0].curve.aic == pytest.approx(aic, rel=1e-6)


def test_error_bars_and_the_relative_loss_agree_with_curve_fit():
    X, y, groups = decays()
    (law, start), bars = dense(X, groups), 0.3 + 0.02 * X.t.to_numpy()
    best, covariance = curve_fit(law, X.t, y, start, bars, absolute_sigma=True)
    fitted = model().fit(X, y, groups=groups, sigma=bars)
    assert numbers(fitted) == pytest.approx(np.array([best, covariance.diagonal() ** 0.5]), 1e-4)
    best, covariance = curve_fit(lambda *p: np.log(law(*p)), X.t, np.log(y), start)
    fitted = model(loss="relative").fit(X, y, groups=groups)
    assert numbers(fitted) == pytest.approx(np.array([best, covariance.diagonal() ** 0.5]), 1e-4)


def test_weights_get_sandwich_errors_and_a_known_group_the_interval_of_a_regression():
    X, y, groups = decays()
    design, weights = np.c_[np.eye(6)[groups], X.t], 1 + np.arange(len(y)) % 3
    line = model(form="a + b*t", per_group=["a"])
    found = sm.WLS(y, design, weights).fit(cov_type="HC2")
    line.fit(X, y, weights, groups)
    assert numbers(line) == pytest.approx(np.array([found.params, found.bse]))
    expected = sm.OLS(y, design).fit().get_prediction(design).conf_int(obs=True, alpha=0.1)
    assert line.fit(X, y, groups=groups).predict_interval(X, 0.9, groups) == pytest.approx(expected)


def test_bounds_hold_in_every_group_and_a_constant_on_one_has_no_error():
    X, y, groups = decays()
    law, start = dense(X, groups)
    highs = np.r_[[11.0] * 6, [np.inf] * 6, 0.8]
    start[-1] = 0.5
    best = least_squares(lambda p: law(0, *p) - y, start, bounds=(0, highs), ftol=1e-14).x
    fitted = model(bounds={"A": [0, 11], "c": [-np.inf, 0.8]}).fit(X, y, groups=groups)
    values, errors = numbers(fitted)
    assert values == pytest.approx(best, rel=1e-4)
    assert np.isinf(errors).tolist() == np.isclose(best, highs).tolist()
    assert [c.on_bound for c in fitted.constants_] == [False, False, True]
    plain = model(per_group=False, bounds={"c": [2, np.inf]}).fit(X, y).constants_[-1]
    assert (plain.value, plain.standard_error, plain.on_bound) == (2, math.inf, True)


def test_a_new_group_gets_the_mean_constants_and_a_known_one_its_own():
    X, y, groups = decays()
    labels = np.array(list("fbdace"))[groups]
    fitted = model(per_group=True).fit(X, y, groups=labels)
    assert list(fitted.group_constants_) == list("abcdef")
    own = numbers(fitted)[0].reshape(3, 6)
    assert [c.value for c in fitted.constants_] == pytest.approx(own.mean(axis=1))
    assert fitted.covariance_ == pytest.approx(np.cov(own) / 6)
    new, (A, k, c) = pd.DataFrame({"t": [2.0, 2.0]}), np.c_[own[:, 1], own.mean(axis=1)]
    assert fitted.predict(new, groups=["b", "z"]) == pytest.approx(A * np.exp(-2 * k) + c)
    assert fitted.predict(new)[0] == pytest.approx(fitted.expression_.evaluate(new)[0])
    known, unknown = np.ptp(fitted.predict_interval(new, groups=["b", "z"]), axis=1)
    assert unknown > 3 * known


def test_a_group_with_too_few_rows_is_undetermined_and_changes_nothing():
    X, y, groups = decays()
    before = model().fit(X, y, groups=groups)
    X.loc[len(X)] = 1.0
    after = model().fit(X, np.r_[y, 500], groups=np.r_[groups, 6])
    assert all(math.isnan(c.value) and c.is_undetermined for c in after.group_constants_[6])
    assert after.predict(X[:3], groups=[6] * 3) == pytest.approx(before.predict(X[:3]))
    assert after.covariance_ == pytest.approx(before.covariance_, rel=1e-4)


def test_terms_that_could_change_places_mean_the_same_in_every_group():
    rng, t = np.random.default_rng(1), np.tile(np.geomspace(0.1, 24, 10), 8)
    ka = rng.uniform(1, 3, 8).repeat(10)
    y = 10 * (np.exp(-0.1 * t) - np.exp(-ka * t)) + rng.normal(0, 0.1, 80)
    fitted = model(form="A*(exp(-ke*t) - exp(-ka*t))", per_group=True, max_evaluations=None)
    fitted.fit(pd.DataFrame({"t": t}), y, groups=np.arange(80) // 10)
    assert numbers(fitted)[0] == pytest.approx(np.r_[[10] * 8, [0.1] * 8, ka[::10]], rel=0.12)


def test_the_noise_model_is_chosen_and_an_outlier_is_resisted():
    X, y, groups = decays(n_groups=10, noise=0, share=0.05)
    noise = model(loss="auto").fit(X, y, groups=groups).noise_
    assert (noise.kind, noise.scale) == ("relative", pytest.approx(0.05, rel=0.25))
    X, y, groups = decays(n_rows=14)
    clean = model(loss="auto").fit(X, y, groups=groups)
    assert (clean.noise_.kind, clean.noise_.outliers) == ("even", 0)
    y[np.abs(X.t - 2).argmin()] += 6
    for loss in "auto", "huber":
        fitted = model(loss=loss).fit(X, y, groups=groups)
        assert fitted.noise_.outliers in (1, 1 + (loss == "huber"))
        assert fitted.predict(X, groups) == pytest.approx(clean.predict(X, groups), abs=0.25)


@pytest.mark.slow
def test_intervals_cover_new_groups_and_the_true_mean():
    covered = []
    for seed in range(200):
        X, y, groups = decays(seed)
        fitted = model(max_evaluations=5000).fit(X, y, groups=groups)
        (X, y, _), mean = decays(1000 + seed, 50), fitted.constants_[0]
        low, high = fitted.predict_interval(X).T
        is_near = abs(mean.value - 10) < 2.571 * mean.standard_error  # t for six groups
        covered.append([np.mean((low < y) & (y < high)), is_near])
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.03)


@pytest.mark.slow
def test_a_thousand_groups_are_all_fitted_however_small_the_budget():
    X, y, groups = decays(n_groups=1000)
    fitted = model(max_evaluations=100).fit(X, y, groups=groups)
    assert [c.value for c in fitted.constants_] == pytest.approx([10, 0.3, 1], rel=0.03)
    assert fitted.noise_.scale == pytest.approx(0.2, rel=0.03)


@pytest.mark.slow
def test_the_search_finds_the_shared_form_and_what_differs():
    X, y, groups = decays(spread_of_k=0)
    search = model(form=None, per_group=True, loss="auto", max_evaluations=700_000)
    fitted = search.fit(X, y, groups=groups)
    assert fitted.front_[0].curve.name == "exponential approach to a level"
    given = model(form="y0 + A*exp(-k*t)", per_group=["A"]).fit(X, y, None, groups)
    assert numbers(fitted) == pytest.approx(numbers(given))
    assert fitted.n_evaluations_ <= 700_000
    assert all(rival.nats >= 0 for rival in fitted.rivals_)
    assert clone(search).fit(X, y, groups=groups).formula_ == fitted.formula_


def test_a_form_that_leads_only_once_some_constants_are_shared_is_found():
    rng, groups = np.random.default_rng(2), np.arange(6).repeat(11)
    t = np.tile(np.geomspace(0.25, 8, 11), 6)
    k, B = rng.normal(1.7, 0.4, 6)[groups], rng.normal(0.3, 0.08, 6)[groups]
    y = (2.5 * np.exp(-k * t) + B * np.exp(-0.18 * t)) * np.exp(rng.normal(0, 0.12, 66))
    search = model(form=None, per_group=True, loss="auto", max_evaluations=2_000_000)
    assert search.fit(t[:, None], y, groups=groups).front_[0].curve.name == "two-phase decay"


@pytest.mark.parametrize("parameters", [{}, {"named_forms": False}, {"monotone": {"t": -1}}])
def test_the_least_budget_still_gives_a_model(parameters):
    X, y, groups = decays()
    fitted = model(form=None, per_group=True, max_evaluations=1, **parameters)
    assert np.isfinite(fitted.fit(X, y, groups=groups).predict_interval(X, groups=groups)).all()


def test_groups_alone_give_no_constants_of_their_own():
    X, y, groups = decays()
    fitted = model(per_group=False).fit(X, y, groups=groups)
    assert fitted.group_constants_ == {}
    assert fitted.predict(X, groups).tolist() == fitted.predict(X).tolist()


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({"form": None}, None, "Give the form, or set `per_group` to true"),
        ({"per_group": ["t"]}, None, "no constant of `form`. Its constants are A, k, c"),
        ({"loss": "poisson"}, None, "not for counts"),
        ({"form": None, "per_group": True, "grammar": "additive"}, None, "Remove one"),
        ({"form": "a*b*t", "per_group": ["a"]}, None, "No group's rows determine its own a"),
        ({"form": None, "per_group": False, "bounds": {"A": [0, 1]}}, None, "of a `form`"),
        ({"bounds": {"A": [np.inf, 0]}}, None, "the lowest value and a higher one"),
        ({}, lambda _: None, r"fit\(X, y, groups=labels\)"),
        ({}, lambda g: np.c_[g, g], "Join them"),
        ({}, lambda g: np.where(g, g, np.nan), "missing label"),
        ({}, lambda g: np.arange(len(g)), "The largest group has 1 row"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_fix(parameters, change, message):
    X, y, groups = decays()
    with pytest.raises(InputError, match=message):
        model(**parameters).fit(X, y, groups=change(groups) if change else groups)
