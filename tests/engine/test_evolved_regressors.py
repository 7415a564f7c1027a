"""What every evolutionary regressor promises."""

import itertools
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from formulas import default_variables, evaluate_text, printed_nodes
from sklearn.metrics import r2_score
from sklearn.utils.estimator_checks import check_estimator

from gpq.engine import GPGOMEARegressor, InputError, SGPRegressor, SymbolicRegressor

REGRESSORS = {
    "gp-gomea": partial(GPGOMEARegressor, population_size=200),
    "symbolic": SymbolicRegressor,
    "sgp": partial(SGPRegressor, population_size=200),
    "sgp-bounded": partial(SGPRegressor, population_size=200, max_height=5),
    "sgp-mo": partial(SGPRegressor, population_size=200, multi_objective=True),
}
RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (150, 4))
Y = X[:, 0] * X[:, 1] + np.log(X[:, 2]) + RNG.normal(0, 0.05, 150)


@pytest.fixture(params=REGRESSORS)
def make(request):
    return partial(REGRESSORS[request.param], max_evaluations=20_000, random_state=0)


@pytest.mark.slow
def test_scikit_learn_checks(make):
    relative = {"check_sample_weight_equivalence_on_dense_data": "weights are relative"}
    check_estimator(make(max_evaluations=1000), on_skip=None, expected_failed_checks=relative)


def test_formula_predictions_size_and_score_agree(make):
    model = make().fit(X, Y)
    np.testing.assert_array_equal(
        evaluate_text(model.formula_, default_variables(X)), model.predict(X)
    )
    assert model.size_ == printed_nodes(model.formula_)
    assert model.score(X, Y) > 0.9
    assert model.formula_ in [point.formula for point in model.front_]
    for point in model.front_:
        output = np.broadcast_to(evaluate_text(point.formula, default_variables(X)), len(Y))
        assert point.train_r2 == pytest.approx(r2_score(Y, output), abs=1e-12)
        assert point.size == printed_nodes(point.formula)
    assert (np.diff([point.size for point in model.front_]) > 0).all()
    assert (np.diff([point.train_r2 for point in model.front_]) > 0).all()
    assert (np.diff([point.train_r2 for point in model.trace_]) >= 0).all()


def test_one_seed_gives_one_result(make):
    first, again, other = (make(random_state=seed).fit(X, Y) for seed in (1, 1, 2))
    assert first.front_ == again.front_ != other.front_
    assert first.n_evaluations_ == 20_000


def test_the_first_budget_reached_ends_the_search(make):
    model = make(max_generations=2, max_evaluations=10**9, max_seconds=1e6).fit(X, Y)
    assert [point.generation for point in model.trace_][-1] == 2
    # Only the real clock ends this one. On a busy machine it may do so before any evaluation.
    assert np.isfinite(make(max_evaluations=None, max_seconds=0.05).fit(X, Y).predict(X)).all()


@pytest.mark.parametrize("seconds", [5, 10])
def test_max_seconds_ends_a_run_by_the_clock(make, seconds):
    readings = itertools.count(0, 0.1)
    model = make(max_evaluations=10**8, max_seconds=seconds)
    model._clock = lambda: next(readings)
    model.fit(X, Y)
    assert 0.6 * seconds < next(readings) < 1.25 * seconds
    assert 0 < model.n_evaluations_ < 10**8
    assert model.score(X, Y) > 0.5


def test_a_fitted_model_pickles(make):
    model = make().fit(X, Y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_awkward_column_names(make):
    table = pd.DataFrame(X, columns=["lambda", "dose (Gy)", "E", "log"])
    model = make().fit(table, Y)
    variables = dict(zip(["lambda_", "dose_Gy", "E", "log_"], X.T, strict=True))
    np.testing.assert_array_equal(evaluate_text(model.formula_, variables), model.predict(table))


@pytest.mark.parametrize("value", [0.0, 0.1, -1e300])
def test_a_constant_target(make, value):
    model = make().fit(X, np.full(len(X), value))
    assert (model.size_, model.predict(X[:1])[0]) == (1, value)


def test_constant_columns_explain_nothing(make):
    model = make(max_evaluations=2000).fit(np.full((150, 2), 0.1), Y)
    assert model.size_ == 1
    assert model.predict(X[:1, :2]) == pytest.approx(Y.mean())


@pytest.mark.parametrize(
    ("scale", "offset"), [(1e200, 0), (1e-200, 0), (1, 1e10), (1e-6, 1e3), (1e290, 1e295)]
)
@pytest.mark.slow
def test_extreme_values_give_a_true_fit_and_no_false_one(make, scale, offset):
    far, make = X * scale + offset, partial(make, max_evaluations=3000)
    model = make().fit(far, (X[:, 0] - X[:, 1]) * scale + offset)
    assert r2_score(X[:, 0] - X[:, 1], (model.predict(far) - offset) / scale) > 0.99
    noise = np.random.default_rng(1).normal(size=150)
    model = make().fit(far, noise * scale + offset)
    honest = r2_score(noise, (model.predict(far) - offset) / scale)
    (point,) = (point for point in model.front_ if point.formula == model.formula_)
    assert point.train_r2 == pytest.approx(honest, abs=1e-3)
    assert -0.1 < honest < 0.6


def test_functions_that_are_nowhere_defined_leave_a_column(make):
    assert make(functions=["log"], max_evaluations=2000).fit(-X, X[:, 0]).score(
        -X, X[:, 0]
    ) == pytest.approx(1)


def test_an_unknown_function_is_named(make):
    with pytest.raises(InputError, match=r"'cot'.*Choose from"):
        make(functions=["add", "cot"]).fit(X, Y)
