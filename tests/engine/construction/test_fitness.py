"""The fast fitnesses against plain refits of the same learners."""

import math

import numpy as np
import pytest
from estimators import ForestRegressor, LinearRegressor, SVMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from gpq.engine import FeatureConstructor
from gpq.engine._splits import validation_split
from gpq.engine.construction._fitness import (
    Fitness,
    FitnessData,
    LinearFitness,
    OutOfTimeError,
    rounded,
)
from gpq.engine.construction._forest import ForestFitness
from gpq.engine.construction._svm import SVMFitness

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (90, 5))
Y = X[:, 0] * X[:, 1] / X[:, 2] + np.sin(3 * X[:, 3]) + RNG.normal(0, 0.1, 90)
# Full sets of indicators, one of them for a category so rare that some splits never train on it.
ONE_HOT = np.column_stack(
    [np.eye(3)[RNG.integers(3, size=90)], np.eye(4)[np.r_[3, RNG.integers(3, size=89)]]]
)
TABLES = {
    "plain": (X, Y),
    "one-hot": (ONE_HOT, Y + ONE_HOT[:, 0] * ONE_HOT[:, 3]),
    "wide": (X[:6], Y[:6]),
    "huge": (X * 1e150, Y * 1e200),
    "tiny": (X * 1e-150, Y * 1e-140),
    "offset": (X + 1e4, Y + 1e7),
    "one target differs": (X, np.eye(90)[0]),
}


class TightSVM(SVMRegressor):
    def _learner(self, n_columns):
        return super()._learner(n_columns).set_params(tol=1e-9)


def problem_of(X, y, n_splits=4, seed=0, out_of_time=lambda: False):
    rng = np.random.default_rng(seed)
    splits = [validation_split(len(y), rng) for _ in range(n_splits)]
    return FitnessData(X=X, y=y, splits=splits, seed=seed, out_of_time=out_of_time)


def candidates(table):
    a, b, n = table[:, 0], table[:, 3], len(table)
    return {
        "product": a * b,
        "copy": a.copy(),
        "collinear": a - 2 * b,
        "constant": np.full(n, 0.1),
        "copy but for one row": a + np.ptp(a) * np.eye(n)[0],
        "steep": np.exp(20 * X[:n, 1]),
        "far": X[:n, 1] ** 2 + 1e6,
    }


def refit_errors(learner, problem, column):
    table, y = np.column_stack([problem.X, column]), problem.y
    unit = np.ptp(y) * np.std(y / np.ptp(y))
    return [
        np.mean(((learner.fit(table[a], y[a]).predict(table[b]) - y[b]) / unit) ** 2)
        for a, b in problem.splits
    ]


def errors(fitness, column):
    return [fitness.error(k, fitness.view(column)) for k in range(len(fitness.problem.splits))]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    ("fast", "learner", "tolerance"),
    [
        (LinearFitness, LinearRegressor(), 1e-6),
        (SVMFitness, SVMRegressor(), 5e-3),
        (lambda problem: SVMFitness(problem, tolerance=1e-9), TightSVM(), 1e-5),
    ],
    ids=["lr", "svm", "converged svm"],
)
def test_errors_are_those_of_a_refit(table, fast, learner, tolerance):
    problem = problem_of(*TABLES[table])
    fitness = fast(problem)
    for name, column in candidates(problem.X).items():
        expected = pytest.approx(refit_errors(learner, problem, column), rel=tolerance)
        assert errors(fitness, column) == expected, name


def test_a_candidate_whose_weight_would_overflow_loses():
    assert LinearFitness(problem_of(X, Y * 1e20))(X[:, 0] * X[:, 1] * 1e-295) == math.inf


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("fast", [SVMFitness, ForestFitness])
def test_without_room_for_a_cache_the_errors_are_the_same(table, fast):
    problem = problem_of(*TABLES[table], n_splits=2)
    cached, uncached = fast(problem), fast(problem, cache_bytes=0)
    for name, column in candidates(problem.X).items():
        tolerance = 0 if fast is ForestFitness else 5e-3
        expected = pytest.approx(errors(cached, column), rel=tolerance, abs=0)
        assert errors(uncached, column) == expected, name


def test_a_tree_is_scikit_learns_where_chance_has_no_part():
    x = X[:, :1]
    fitness = ForestFitness(problem_of(x, Y, n_splits=1), n_trees=1)
    error = errors(fitness, np.zeros(len(Y)))[0]
    train, validation = fitness.problem.splits[0]
    weights = fitness._forests[0].trees.loads[0] % 2**fitness._table.shift
    assert weights[train].sum() == len(train)
    tree = DecisionTreeRegressor(min_samples_split=5).fit(x, Y, sample_weight=weights)
    assert error == pytest.approx(np.mean((tree.predict(x) - Y)[validation] ** 2) / Y.var())


@pytest.mark.parametrize("table", ["plain", "one-hot"])
@pytest.mark.slow
def test_the_forest_scores_like_scikit_learns(table):
    problem = problem_of(*TABLES[table], n_splits=4)
    column = candidates(problem.X)["product"]
    expected = refit_errors(ForestRegressor(n_estimators=250, random_state=0), problem, column)
    found = errors(ForestFitness(problem, n_trees=1500), column)
    assert found == pytest.approx(expected, rel=0.15)
    assert np.mean(found) == pytest.approx(np.mean(expected), rel=0.04)
    # The two margins together are narrow enough to tell a forest with other rules.
    other = refit_errors(
        RandomForestRegressor(30, min_samples_leaf=5, random_state=0), problem, column
    )
    means_differ = np.mean(found) != pytest.approx(np.mean(other), rel=0.04)
    assert means_differ or found != pytest.approx(other, rel=0.15)


def test_views_join_only_what_the_learner_cannot_tell_apart():
    svm, forest, x = SVMFitness(problem_of(X, Y)), ForestFitness(problem_of(X, Y)), X[:, 0]
    assert svm.view(x).tobytes() == svm.view(7 - 3 * x).tobytes() != svm.view(x**2).tobytes()
    assert forest.view(x).tobytes() == forest.view(1 / x).tobytes()
    # In single precision, most of these values are one.
    assert forest.view(np.exp(50 * x)).max() < 40 < forest.view(x).max()


@pytest.mark.parametrize("fast", [LinearFitness, SVMFitness, ForestFitness])
def test_a_score_cut_short_is_not_taken_for_a_whole_one(fast):
    column, fitness = X[:, 0] / X[:, 2], fast(problem_of(X, Y, n_splits=8))
    by_split = errors(fitness, column)
    whole = rounded(max(by_split))
    fitness._hardest_first[:] = np.argsort(by_split)
    assert fitness(column, 0.0) == rounded(min(by_split))
    assert fitness(column, whole) == fitness(column) == whole


@pytest.mark.parametrize("fast", [LinearFitness, SVMFitness, ForestFitness])
def test_no_fit_starts_when_the_time_is_over(fast):
    with pytest.raises(OutOfTimeError):
        fast(problem_of(X, Y, out_of_time=lambda: True))(X[:, 0].copy())


class PlainLoop(Fitness):
    """Algorithm 2 as printed: every split, for every candidate."""

    def __init__(self, problem, errors_of):
        super().__init__(problem)
        self.errors_of = errors_of

    def __call__(self, column, limit=math.inf):
        return rounded(max(self.errors_of(column)))

    def error(self, split, seen):
        return self.errors_of(seen)[split]


def refits(learner):
    return lambda problem: PlainLoop(problem, lambda column: refit_errors(learner, problem, column))


def whole_forests(problem):
    forests = ForestFitness(problem, cache_bytes=0)
    return PlainLoop(problem, lambda column: errors(forests, column))


@pytest.mark.parametrize("table", ["plain", "one-hot"])
@pytest.mark.parametrize(
    ("fast", "plain"),
    [
        (LinearFitness, refits(LinearRegressor())),
        (lambda problem: SVMFitness(problem, tolerance=1e-9), refits(TightSVM())),
        (ForestFitness, whole_forests),
    ],
    ids=["lr", "svm", "rf"],
)
@pytest.mark.slow
def test_the_search_takes_the_same_course_as_with_a_plain_loop(table, fast, plain):
    def search(fitness):
        class Constructor(FeatureConstructor):
            def _fitness(self, problem):
                return fitness(problem)

        model = Constructor(
            n_features=2, population_size=6, n_splits=2, max_generations=2, random_state=0
        ).fit(*TABLES[table])
        return model.formulas_, model.n_evaluations_

    assert search(fast) == search(plain)
