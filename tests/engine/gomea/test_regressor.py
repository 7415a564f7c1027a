import numpy as np
import pytest

from gpq.engine import GPGOMEARegressor, InputError
from gpq.engine.gomea._linkage import LINKAGES
from gpq.engine.kernels._scaled_error import build_target

X = np.random.default_rng(0).uniform(1, 3, (100, 3))


@pytest.mark.parametrize("linkage", LINKAGES)
def test_recovers_a_small_formula(linkage):
    y = 2 + 3 * X[:, 0] * X[:, 1] / X[:, 2]
    model = GPGOMEARegressor(
        population_size=500, max_height=3, linkage=linkage, max_generations=8, random_state=0
    ).fit(X, y)
    assert model.predict(np.array([[4.0, 5.0, 10.0]])) == pytest.approx(8)
    assert model.size_ == 9


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1), (0, 1e-34), (0, 1e30)])
def test_columns_that_single_precision_cannot_hold(origin, unit):
    columns = origin + unit * X
    y = (columns[:, 0] - columns[:, 1]) / unit
    model = GPGOMEARegressor(population_size=200, max_height=2, max_generations=6, random_state=0)
    assert model.fit(columns, y).predict(columns) == pytest.approx(y, abs=1e-6)


@pytest.mark.parametrize("n_rows", [9000, 40_000])
def test_a_large_table_is_scored_in_double_precision(n_rows):
    rng = np.random.default_rng(0)
    columns = rng.uniform(1, 3, (n_rows, 3))
    y = columns[:, 0] * np.log(columns[:, 1]) + rng.normal(0, 0.1, len(columns))
    model = GPGOMEARegressor(population_size=100, max_generations=4, random_state=0).fit(columns, y)
    assert model.trace_[-1].train_r2 == pytest.approx(model.score(columns, y), abs=1e-10)
    assert model.score(columns, y) > 0.97


def fitted(X, y, **settings):
    model = GPGOMEARegressor(population_size=100, random_state=0, **settings).fit(X, y)
    return model, ([point.formula for point in model.front_], model.n_evaluations_)


@pytest.mark.parametrize("height", [2, 5, 7])
def test_remembering_trials_changes_no_result(height, monkeypatch):
    y = np.sin(X[:, 0]) + X[:, 1] ** 3 / (1 + X[:, 2])
    model, result = fitted(X, y, max_height=height, max_generations=4)
    monkeypatch.setattr("gpq.engine.gomea._mixing._MOST_SEEN", 1)
    forgetful, expected = fitted(X, y, max_height=height, max_generations=4)
    assert result == expected
    assert 2 * forgetful.n_repeats_ < model.n_repeats_ < model.n_evaluations_


def test_the_sequential_test_changes_no_result(monkeypatch):
    rng = np.random.default_rng(0)
    columns = rng.uniform(1, 3, (40_000, 3))
    # Sorted by a column, with heavy tails: the first rows as given are no fair sample.
    columns = columns[columns[:, 0].argsort()]
    y = columns[:, 0] ** 3 / columns[:, 1] + rng.standard_t(2.5, len(columns))
    result = fitted(columns, y, max_generations=2)[1]

    def untested(*arguments, **settings):
        target = build_target(*arguments, **settings)
        assert target.blocks["share"].any()
        target.blocks["share"] = 0
        return target

    monkeypatch.setattr("gpq.engine.gomea._search.build_target", untested)
    assert result == fitted(columns, y, max_generations=2)[1]


def test_repeats_count_towards_the_budget():
    model, _ = fitted(X, X[:, 0] ** 3, max_height=1, max_evaluations=5000)
    assert 0 < model.n_repeats_ < model.n_evaluations_ == 5000


def test_the_trace_ends_at_the_models_score():
    y = np.sin(X[:, 0]) + X[:, 1] ** 3
    model = GPGOMEARegressor(population_size=100, max_generations=3, random_state=0).fit(X, y)
    assert [point.generation for point in model.trace_] == [0, 1, 2, 3]
    assert model.trace_[-1].train_r2 == pytest.approx(model.score(X, y))


def test_the_trace_is_bounded():
    model = GPGOMEARegressor(
        population_size=2, max_height=1, max_generations=1500, linkage="random"
    )
    trace = model.fit(X, X[:, 0]).trace_
    assert len(trace) <= 512
    assert trace[-1].generation == 1500


def test_a_population_past_the_limit_is_refused():
    with pytest.raises(InputError, match="at most 524,288"):
        GPGOMEARegressor(population_size=10**9).fit(X, X[:, 0])


@pytest.mark.slow
def test_median_test_score_on_boston(shared_data):
    table = np.loadtxt(shared_data / "regression" / "boston.csv", delimiter=",", skiprows=1)
    scores = []
    for seed in range(3):
        train, test = np.split(np.random.default_rng(seed).permutation(table), [354])
        model = GPGOMEARegressor(population_size=800, max_generations=10, random_state=seed)
        scores.append(model.fit(train[:, :-1], train[:, -1]).score(test[:, :-1], test[:, -1]))
    assert np.median(scores) > 0.7
