"""Differential equations, against closed forms and SciPy's solver and least squares."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpq.engine import InputError, SymbolicDynamics
from gpq.engine.dynamics._estimator import PolynomialDynamics

pytestmark = pytest.mark.filterwarnings("error")
T = np.linspace(0, 25, 60)
PREDATION = ["0.8*x0 - 0.04*x0*x1", "0.01*x0*x1 - 0.5*x1"]


def course(rates, start, t, tolerance=1e-10, method="DOP853"):
    states = sympy.symbols([f"x{j}" for j in range(len(start))])
    function = sympy.lambdify(["t", states], sympy.sympify(rates))
    settings = {"rtol": tolerance, "atol": tolerance / 1000, "method": method}
    return solve_ivp(function, (t[0], t[-1]), start, t_eval=t, **settings).y.T


def noisy(X, share=0.03, seed=0):
    return X * (1 + share * np.random.default_rng(seed).normal(size=X.shape))


def fitted(*data, **keys):
    return SymbolicDynamics(random_state=0, max_evaluations=2500).fit(*data, **keys)


def assert_terms(model, rates, within):
    for found, rate in zip(model.expressions_, rates, strict=True):
        own, true = (sympy.sympify(str(e)).expand().as_coefficients_dict() for e in (found, rate))
        assert {k: float(v) for k, v in own.items()} == pytest.approx(
            {k: float(v) for k, v in true.items()}, rel=within
        )


@pytest.mark.parametrize(
    ("rates", "start", "other", "end"),
    [
        (["-2.6*x0/(3.4 + x0)"], [12], [30], 12),
        (["0.2 + 2.7*x0**4/(3.1 + x0**4) - 0.8*x0"], [1.3], [0.1], 12),
        (["x1", "-6.1*sin(x0) - 0.3*x1"], [2.7, 0], [0.5, 3], 10),
        (PREDATION, [100, 8], [20, 30], 25),
        (
            ["1.9/(1 + x2**8) - 0.45*x0", "0.7*x0 - 0.5*x1", "0.8*x1 - 0.55*x2"],
            [0.1, 0.2, 0.3],
            [2, 1, 1],
            30,
        ),
    ],
)
def test_one_exact_trajectory_predicts_another(rates, start, other, end):
    t = np.linspace(0, end, 120)
    model = SymbolicDynamics(random_state=0).fit(t, course(rates, start, t))
    assert model.simulate(other, t) == pytest.approx(course(rates, other, t), rel=1e-3, abs=1e-4)


def test_noise_uneven_times_and_gaps():
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 25, 70))
    X = noisy(course(PREDATION, [100, 8], t), 0.05)
    X[rng.random(X.shape) < 0.2] = np.nan
    assert_terms(fitted(t, X), PREDATION, 0.08)


def test_the_errors_of_a_coarse_solver_get_no_terms():
    assert_terms(fitted(T, course(PREDATION, [100, 8], T, 1e-5, "RK45")), PREDATION, 1e-3)


def test_a_close_approximation_does_not_lose_to_no_rate():
    rates, t = ["-x0", "exp(-x0) - x1"], np.linspace(0, 5, 40)
    X = np.vstack([course(rates, start, t) for start in ([2, 0.1], [1, 2], [3, 1], [0.5, 0])])
    model = PolynomialDynamics(random_state=0).fit(np.tile(t, 4), X, np.arange(4).repeat(40))
    assert model.simulate([1.5, 1], t) == pytest.approx(course(rates, [1.5, 1], t), abs=0.02)


def test_units_change_only_the_constants():
    X = noisy(course(PREDATION, [100, 8], T))
    model = fitted(1.7e9 + T * 1e5, X * [1e-9, 1e7])
    assert_terms(model, ["8e-6*x0 - 4e-14*x0*x1", "100*x0*x1 - 5e-6*x1"], 0.05)


def test_the_order_of_rows_and_the_spelling_of_groups_do_not_matter():
    starts, t = ([100, 8], [30, 25]), np.tile(T[:25], 4)
    X = noisy(np.vstack([course(PREDATION, start, T[:25]) for start in starts * 2]))
    groups = np.tile([0, 1], 2).repeat(25)  # each time has two replicates
    order = np.random.default_rng(0).permutation(100)
    model, shuffled = (
        fitted(t, X, groups),
        fitted(t[order], X[order], np.array(["a", "b"])[groups[order]]),
    )
    assert_terms(model, PREDATION, 0.05)
    assert shuffled.expressions_ == model.expressions_
    assert model.starts_ == pytest.approx(np.array(starts), rel=0.05)


def test_a_reaction_shares_its_rate_and_conserves_a_sum():
    rates, t = ["-1.24*x0**2", "0.62*x0**2 - 0.3*x1", "0.3*x1"], np.linspace(0, 10, 50)
    X = pd.DataFrame(noisy(course(rates, [2, 0.1, 0.1], t), 0.02), columns=["A", "B", "C"])
    model = fitted(t, X)
    assert [str(total) for total in model.conserved_] == ["A + 2.0*B + 2.0*C"]
    path = model.simulate(pd.Series({"C": 0.0, "B": 1.0, "A": 3.0}), t)
    assert path[0].tolist() == [3, 1, 0]
    assert path @ [1, 2, 2] == pytest.approx(5)


def test_a_spent_budget_still_finds_the_conserved_sum():
    t = np.linspace(0, 40, 60)
    X = noisy(course(["-0.0006*x0*x1", "0.0006*x0*x1 - 0.2*x1", "0.2*x1"], [990, 9, 1], t))
    model = SymbolicDynamics(random_state=0, max_evaluations=100).fit(t, X)
    assert [str(total) for total in model.conserved_] == ["x0 + x1 + x2"]


def test_open_systems_conserve_nothing():
    assert fitted(T, noisy(course(PREDATION, [100, 8], T))).conserved_ == []


def test_constants_and_errors_are_those_of_least_squares_on_the_solution():
    t = np.linspace(0, 6, 40)
    x = 5 * np.exp(-0.43 * t) + 0.1 * np.random.default_rng(2).normal(size=40)
    (start, rate), covariance = curve_fit(lambda t, a, k: a * np.exp(k * t), t, x, (5, -0.4))
    model = fitted(t, x)
    (term,) = model.terms_
    assert (str(term.term), term.inner) == ("x0", ())
    assert (model.starts_[0, 0], term.coefficient) == pytest.approx((start, rate), rel=2e-3)
    assert term.standard_error == pytest.approx(covariance[1, 1] ** 0.5, rel=0.02)


def test_errors_allow_for_trajectories_that_differ():
    rng, t = np.random.default_rng(0), np.linspace(0, 3, 10)
    rates = rng.normal(0.6, 0.06, 12)
    x = noisy(np.concatenate([4 * np.exp(-rate * t) for rate in rates]), 0.005)
    (term,) = fitted(np.tile(t, 12), x, np.arange(12).repeat(10)).terms_
    assert 0.7 < term.standard_error / (rates.std(ddof=1) / 12**0.5) < 1.5


def test_noise_alone_has_no_rate():
    model = fitted(T, np.c_[np.random.default_rng(0).normal(size=60), np.full(60, 3.0)])
    assert [str(rate) for rate in model.expressions_] == ["0.0", "0.0"]


def test_a_short_stretch_leaves_rivals():
    t = np.linspace(0, 10, 60)
    model = fitted(t, noisy(2 * np.exp(0.04 * t)))
    assert 0 <= model.rivals_[0].nats < 4
    assert len({tuple(map(str, rival.expressions)) for rival in model.rivals_}) > 1


def test_an_input_in_steps_and_a_condition():
    t = np.arange(0, 16.1, 0.5)
    pump = 3.0 * (t % 8 < 2)

    def solution(flow, k):
        x = [1.0]
        for u in flow[:-1]:
            x.append(1.4 * u / k + (x[-1] - 1.4 * u / k) * np.exp(-k / 2))
        return np.array(x)

    enzyme = np.array([1.0, 2.0, 4.0])
    inputs = pd.DataFrame({"pump": np.tile(pump, 3), "enzyme": enzyme.repeat(len(t))})
    x = np.concatenate([solution(pump, 0.2 * amount) for amount in enzyme])
    model = fitted(np.tile(t, 3), x, inputs.enzyme, inputs=inputs)
    assert_terms(model, ["1.4*pump - 0.2*x0*enzyme"], 1e-5)
    pulse = pd.DataFrame({"enzyme": 3.0, "pump": 5.0 * (t == 12)})
    assert model.simulate([1], t, pulse)[:, 0] == pytest.approx(
        solution(pulse.pump.values, 0.6), rel=1e-4
    )
    with pytest.raises(InputError, match="2 inputs: pump, enzyme"):
        model.simulate([1], t)


def test_a_smooth_input_is_interpolated():
    t = np.linspace(0, 20, 81)
    x = course(["0.3*(20 + 5*sin(t/2) - x0)"], [5], t)
    assert_terms(
        fitted(t, noisy(x, 0.005), inputs=20 + 5 * np.sin(t / 2)), ["0.3*u0 - 0.3*x0"], 0.03
    )


@pytest.mark.slow
def test_a_long_chaotic_course():
    rates = ["10*x1 - 10*x0", "28*x0 - x1 - x0*x2", "x0*x1 - 2.667*x2"]
    t = np.linspace(0, 20, 2000)
    assert_terms(fitted(t, noisy(course(rates, [-8, 7, 27], t), 0.02)), rates, 0.03)


def test_a_simulation_that_explodes_ends_in_nan():
    t = np.linspace(0, 0.8, 40)
    model = fitted(t, 1 / (1 - t))
    path = model.simulate([2], t)[:, 0]
    assert path[t < 0.49] == pytest.approx(1 / (0.5 - t[t < 0.49]), rel=1e-4)
    assert np.isnan(path[t > 0.5]).all()


def test_a_stiff_simulation_is_right():
    t = np.linspace(0, 4, 40)
    model = fitted(t, np.exp(-1.7 * t) + 2)
    path = model.simulate([5], [0, 0, 1, 1e9])
    assert path[:, 0] == pytest.approx([5, 5, 2 + 3 * np.exp(-1.7), 2], rel=1e-5)


@pytest.mark.parametrize(
    "limit", [{"max_evaluations": 1}, {"max_generations": 1}, {"max_seconds": 1e-3}]
)
def test_the_smallest_budget_gives_a_model_that_can_be_copied(limit):
    model = clone(SymbolicDynamics(random_state=0, **limit)).fit(T, course(PREDATION, [100, 8], T))
    assert model.n_evaluations_ <= limit.get("max_evaluations", 2000)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.simulate([90, 9], T[:9]).tolist() == model.simulate([90, 9], T[:9]).tolist()


@pytest.mark.parametrize("seed", range(16))
def test_awkward_courses_give_finite_equations(seed):
    rng = np.random.default_rng(seed)
    n_times, n_states, n_courses = rng.choice([7, 9, 25]), rng.integers(1, 4), rng.integers(1, 4)
    t = rng.exponential(size=n_times * n_courses) ** rng.choice([1, 4])
    X = rng.choice([rng.normal, rng.poisson, rng.lognormal])(size=(len(t), n_states))
    X = X.cumsum(axis=0) * rng.choice([0, 1e-30, 1, 1, 1e30], n_states)
    groups = np.r_[
        np.arange(len(t) - 1) % n_courses, n_courses - (n_times == 7)
    ]  # one may have one row
    inputs = rng.integers(2, size=(len(t), rng.integers(3))) * 1.0
    model = SymbolicDynamics(random_state=seed, max_evaluations=600).fit(t, X, groups, inputs)
    for rate in model.expressions_:
        assert np.isfinite(
            [node for node in rate.to_json()["nodes"] if isinstance(node, float)]
        ).all()
    assert np.isfinite(model.starts_).all()
    assert all(term.standard_error is None or term.standard_error > 0 for term in model.terms_)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.arange(5).repeat(3), np.arange(15.0)), "5 distinct times, and needs at least 6"),
        ((np.arange(6), np.arange(6.0), [0, 0, 0, 1, 1, 1]), "needs at least 7"),
        ((T, np.c_[T, T * np.nan]), "'x1' is measured at 0"),
        ((T, np.ones((60, 9))), "the limit is 8"),
        ((T, T, ["a", None] * 30), "a label for each row"),
        ((T, T, [1, np.nan] * 30), "a label for each row"),
        ((T, T, None, T * np.nan), "no value in a trajectory"),
        ((np.arange(9).astype("M8[D]"), np.arange(9.0)), "dates"),
        ((np.arange(100_001), np.ones(100_001)), "the limit is 100,000"),
    ],
)
def test_what_cannot_be_fitted_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        SymbolicDynamics().fit(*data)


def test_what_cannot_be_simulated_is_refused():
    with pytest.raises(NotFittedError):
        SymbolicDynamics().simulate([1], T)
    model = fitted(T, np.exp(-T / 9))
    with pytest.raises(InputError, match="one for each state"):
        model.simulate([1, 2], T)
    with pytest.raises(InputError, match="none before the first"):
        model.simulate([1], T[::-1])
