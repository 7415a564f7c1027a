import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from estimators import LinearRegressor
from formulas import default_variables, evaluate_text
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.estimator_checks import (
    check_estimator,
    check_transformer_get_feature_names_out_pandas,
)

from gpq.engine import FeatureConstructor, InputError

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (80, 4))
Y = (X[:, 0] - X[:, 1]) ** 2 + X[:, 2] + RNG.normal(0, 0.02, 80)
small = partial(
    FeatureConstructor,
    n_features=2,
    population_size=12,
    n_splits=2,
    max_generations=2,
    random_state=0,
)


@pytest.fixture(params=["lr", "svm", "rf", ExtraTreeRegressor()], ids=str)
def make(request):
    return partial(small, request.param)


@pytest.mark.parametrize("estimator", ["lr", "svm", "rf", LinearRegression()], ids=str)
@pytest.mark.slow
def test_scikit_learn_checks(estimator):
    model = small(estimator, n_features=1, max_evaluations=5)
    check_estimator(model, on_skip=None)
    check_transformer_get_feature_names_out_pandas("FeatureConstructor", model)


def test_the_missing_term_is_found_and_lifts_the_learner():
    model = make_pipeline(FeatureConstructor(n_features=1, random_state=0), LinearRegression())
    assert model.fit(X[:60], Y[:60]).score(X[60:], Y[60:]) > 0.99
    assert LinearRegression().fit(X[:60], Y[:60]).score(X[60:], Y[60:]) < 0.6


@pytest.mark.slow
def test_formulas_give_the_new_columns_also_after_pickling(make):
    model = pickle.loads(pickle.dumps(make().fit(X, Y)))
    new = [np.broadcast_to(evaluate_text(f, default_variables(X)), 80) for f in model.formulas_]
    np.testing.assert_array_equal(model.transform(X), np.column_stack([X, *new]))
    assert all(feature.size <= 7 for feature in model.expressions_)


@pytest.mark.slow
def test_resuming_gives_what_one_fit_gives(make):
    table = pd.DataFrame(X, columns=["a", "dose (Gy)", "feature_1", "d"])
    whole, first = make().fit(table, Y), make(n_features=1).fit(table, Y)
    resumed = make()._resume(table, Y, first.expressions_)
    assert resumed.expressions_ == whole.expressions_
    assert first.n_evaluations_ + resumed.n_evaluations_ == whole.n_evaluations_
    assert list(whole.get_feature_names_out()) == [*table.columns, "feature_2", "feature_3"]
    with pytest.raises(InputError, match="other data"):
        make()._resume(X, Y, first.expressions_)


def test_budgets_are_for_each_feature():
    assert small(n_features=3, max_evaluations=20).fit(X, Y).n_evaluations_ == 60
    default, ten = (small(max_generations=limit).fit(X, Y) for limit in (None, 10))
    assert default.n_evaluations_ == ten.n_evaluations_
    assert small(max_generations=None, max_seconds=0.2).fit(X, Y).n_evaluations_ > 0


def test_a_budget_too_short_for_one_score_is_reported(make):
    with pytest.warns(ConvergenceWarning, match="Raise the budget"):
        assert make(n_features=1, max_seconds=1e-9).fit(X, Y).formulas_ == ["0.0"]


def test_a_change_that_keeps_the_output_is_not_evaluated():
    model = small(n_features=1, functions=["add", "mul"], max_generations=3)
    # Only the trees drawn at the start, and a third of them anew in each generation.
    assert model.fit(np.zeros_like(X), Y).n_evaluations_ == 12 + 3 * 4


def test_groups_stay_on_one_side():
    groups = np.arange(80) // 4

    class Watchful(LinearRegression):
        def fit(self, X, y):
            self.seen_ = set(X[:, 0])
            return super().fit(X, y)

        def predict(self, X):
            assert self.seen_.isdisjoint(X[:, 0])
            return super().predict(X)

    model, table = small(Watchful(), max_evaluations=5), np.column_stack([groups, X])
    model.fit(table, Y, groups)
    with pytest.raises(AssertionError):
        model.fit(table, Y)


def test_a_regressor_that_refuses_the_data_says_why():
    with pytest.raises(ValueError, match="valid range"):
        small(PoissonRegressor()).fit(X, -Y)


def test_a_regressor_may_refuse_single_candidates():
    model = small(ExtraTreeRegressor(), functions=["exp"]).fit(X * 2, Y)
    assert np.abs(model.transform(X * 2)).max() < np.finfo(np.float32).max


@pytest.mark.parametrize("estimator", ["lr", "svm", "rf"])
@pytest.mark.parametrize(
    ("table", "target"),
    [
        (X, np.full(80, 0.1)),
        (np.full((80, 2), 0.1), Y),
        (X[:, [0, 0, 1]], Y),
        (X[:2], Y[:2]),
        (X[:3, :1], Y[:3]),
        (X * 1e200, Y * 1e200),
        (X * 1e-200, Y * 1e-200),
        (X * 1e290 + 1e295, Y * 1e290 + 1e295),
        (X + 1e10, Y + 1e10),
    ],
)
def test_the_learner_can_use_the_features_of_awkward_tables(estimator, table, target):
    model = small(estimator)
    enriched = model.fit_transform(table, target)
    learner = LinearRegressor() if estimator == "rf" else model._learner(0)
    assert enriched.shape == (len(table), table.shape[1] + 2)
    assert np.isfinite(learner.fit(enriched, target).predict(enriched)).all()
