"""What `SymbolicRegressor` promises beyond the other evolutionary regressors."""

import warnings
from functools import partial

import numpy as np
import pytest
import sympy
from formulas import default_variables, evaluate_text
from sklearn.metrics import r2_score

from gpq.engine import InputError, SymbolicRegressor

RNG = np.random.default_rng(0)
X, X_NEW = RNG.uniform(1, 3, (2, 300, 4))
Y = 2 * X[:, 0] * X[:, 1] + np.exp(-X[:, 2]) + RNG.normal(0, 0.1, 300)

make = partial(SymbolicRegressor, max_evaluations=60_000, random_state=0)


@pytest.fixture(scope="module")
def fitted():
    return make().fit(X, Y)


@pytest.mark.parametrize(
    "law", ["x0*x1/x2**2", "0.5*x0*x1**2 + 9.81*x2*x3", "3*x0*exp(-1.7*x1)", "x0/(x1 + 2.5)"]
)
def test_a_law_without_noise_is_recovered(law):
    y = evaluate_text(law, default_variables(X))
    model = make(max_evaluations=2_000_000, target_error=0).fit(X, y)
    far = {f"x{j}": value for j, value in enumerate([7.0, 0.2, 11.0, 5.0])}
    found = model.expression_.sympy().subs({sympy.Symbol(k): v for k, v in far.items()})
    assert float(found) == pytest.approx(evaluate_text(law, far), rel=1e-6)
    assert model.size_ <= 20


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("law", ["x0*x1*x2/x3**2", "x0*x1*x2**4"])
@pytest.mark.slow
def test_a_steep_law_is_not_disguised_when_the_search_goes_on(law, noise):
    rng = np.random.default_rng(0)
    rows = rng.uniform(1, 5, (1000, 4))
    y = evaluate_text(law, default_variables(rows))
    model = make(max_evaluations=400_000).fit(rows, y + rng.normal(0, noise * y.std(), 1000))
    assert model.score(rows, y) > 0.9999
    assert model.size_ <= 14


def test_noise_is_not_fitted():
    scores = []
    for seed in range(5):
        noise, new_noise = np.random.default_rng(seed).normal(size=(2, 300))
        scores.append(make(random_state=seed).fit(X, noise).score(X_NEW, new_noise))
    assert min(scores) > -0.15
    assert np.median(scores) > -0.05


@pytest.mark.parametrize("max_size", [5, 12, 30])
def test_the_size_limit_holds_for_the_whole_front(max_size):
    model = make(max_size=max_size).fit(X, Y)
    assert 1 < model.size_ <= model.front_[-1].size <= max_size


def test_another_size_comes_from_the_front(fitted):
    point = fitted.front_[2]
    smaller = fitted.with_size(fitted.front_[3].size - 1)
    assert smaller.formula_ == point.formula != fitted.formula_
    assert smaller.score(X, Y) == pytest.approx(point.train_r2)
    with pytest.raises(InputError, match="at least 1 node"):
        fitted.with_size(0)


def test_threads_change_nothing(fitted):
    assert make(n_jobs=3).fit(X, Y).front_ == fitted.front_


def test_weights_decide_which_rows_count():
    second = np.arange(300) >= 150
    y = np.where(second, X[:, 1], 5 * X[:, 0])
    model = make().fit(X, y, sample_weight=second * 1.0)
    np.testing.assert_allclose(model.predict(X_NEW), X_NEW[:, 1], rtol=1e-9)

    weights = np.where(second, 1.0, 1e-3)
    model = make().fit(X, y, sample_weight=weights)
    (point,) = (point for point in model.front_ if point.formula == model.formula_)
    assert point.train_r2 == pytest.approx(r2_score(y, model.predict(X), sample_weight=weights))
    assert model.score(X[second], y[second]) > 0.99


def test_a_callback_sees_each_generation_and_can_stop():
    seen = []
    model = make(max_evaluations=10**6, callback=lambda point: seen.append(point) or len(seen) == 2)
    model.fit(X, Y)
    assert [point.generation for point in seen] == [1, 2]
    assert model.n_evaluations_ == seen[-1].evaluations < 10**5


def test_a_target_error_ends_the_search():
    model = make(max_evaluations=10**7, target_error=0.05).fit(X, Y)
    assert model.n_evaluations_ < 10**5
    assert np.mean((model.predict(X) - Y) ** 2) <= 0.05


@pytest.mark.slow
def test_nothing_blows_up_just_outside_the_training_ranges():
    rough = np.abs(X[:, 0] - 2) / X[:, 1] + np.random.default_rng(1).standard_t(2, 300) * 0.1
    outside = np.random.default_rng(2).uniform(0.8, 3.2, (20_000, 4))
    for seed in range(5):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            values = make(random_state=seed).fit(X, rough).predict(outside)
        assert np.abs(values).max() < 10 * np.ptp(rough)


def test_rows_where_the_formula_may_be_undefined_give_a_warning():
    model = make(target_error=0).fit(X, np.log(X[:, 0]))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.predict(X_NEW)
    with pytest.warns(UserWarning, match="1 of 2 rows, first row 1"):
        values = model.predict([[2, 2, 2, 2], [-1, 2, 2, 2]])
    np.testing.assert_allclose(values, [np.log(2), np.nan])


def test_repeated_rows_and_uneven_weights_leave_room_for_a_model():
    levels = np.eye(5)[np.arange(500) % 5]
    assert (
        make().fit(levels, levels @ [1, 4, 2, 9, 5]).score(levels, levels @ [1, 4, 2, 9, 5]) > 0.999
    )
    weights = np.r_[1000, np.ones(299)]
    assert make().fit(X, Y, sample_weight=weights).score(X, Y) > 0.99


def test_groups_keep_the_quirks_of_subjects_from_being_fitted():
    rng = np.random.default_rng(0)
    subjects = np.arange(300) // 25
    features = rng.uniform(1, 3, (12, 4))[subjects] + rng.normal(0, 0.01, (300, 4))
    y = rng.normal(size=12)[subjects] + rng.normal(size=300)
    assert make().fit(features, y, groups=subjects).size_ < make().fit(features, y).size_


def test_a_bare_column_is_the_smallest_model():
    model = make().fit(X, X[:, 1])
    assert [point.formula for point in model.front_] == [model.with_size(4).formula_] == ["x1"]


@pytest.mark.slow
def test_a_signal_too_weak_for_the_first_rows_is_found_on_more():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(16_000, 3))
    signal = 0.06 * columns[:, 0] * columns[:, 1]
    y = signal + rng.normal(size=len(signal))
    models = [make(max_evaluations=350_000, n_jobs=n).fit(columns, y) for n in (1, 2)]
    assert r2_score(signal, models[0].predict(columns)) > 0.7
    assert models[0].formula_ == models[1].formula_
