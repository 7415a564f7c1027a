import numpy as np
import pytest
from formulas import default_variables, evaluate_text, printed_nodes

from gpq.engine import Formula, InputError, SGPRegressor
from gpq.engine._splits import validation_split
from gpq.engine.expression._program import Variable, weighted_sum
from gpq.engine.kernels._primitives import OP, seeded_state, subprogram
from gpq.engine.sgp._trees import MAX_HEIGHT

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (100, 3))
NOISY = X[:, 0] * X[:, 1] + RNG.normal(0, 0.7, 100)


@pytest.mark.parametrize("settings", [{}, {"max_height": 5}, {"multi_objective": True}])
def test_recovers_a_small_formula(settings):
    y = 2 + 3 * X[:, 0] * X[:, 1] / X[:, 2]
    model = SGPRegressor(max_generations=15, random_state=0, **settings).fit(X, y)
    assert model.predict(np.array([[4.0, 5.0, 10.0]])) == pytest.approx(8)
    assert model.size_ == 9


def test_a_bloated_formula_is_still_its_text():
    model = SGPRegressor(population_size=200, max_generations=150, random_state=0).fit(X, NOISY)
    assert model.size_ == printed_nodes(model.formula_) > 100
    output = evaluate_text(model.formula_, default_variables(X))
    np.testing.assert_array_equal(output, model.predict(X))
    assert model.trace_[-1].train_r2 == pytest.approx(model.score(X, NOISY))


def test_python_reads_the_deepest_nesting():
    program = (Variable(0),)
    for _ in range(MAX_HEIGHT):
        program = subprogram(OP.aq, 0, (-2.0,), program)
    formula = Formula(weighted_sum(1, [2], [program]), ("x0", "x1", "x2"))
    output = evaluate_text(str(formula), default_variables(X))
    np.testing.assert_array_equal(output, formula.evaluate(X))


@pytest.mark.parametrize("groups", [None, np.arange(100) // 10, RNG.integers(0, 30, (100, 2))])
def test_validation_rows_choose_the_model_and_never_reach_the_search(groups):
    def fit(y):
        settings = {"population_size": 200, "max_generations": 60, "random_state": 0}
        return SGPRegressor(multi_objective=True, **settings).fit(X, y, groups)

    _, held_out = validation_split(100, np.random.default_rng(seeded_state(0)), groups)
    model = fit(NOISY)
    errors = [np.mean((p.expression.evaluate(X) - NOISY)[held_out] ** 2) for p in model.front_]
    assert model.formula_ == model.front_[np.argmin(errors)].formula
    changed = NOISY.copy()
    changed[held_out] = RNG.normal(size=len(held_out))
    assert [p.train_r2 for p in fit(changed).trace_] == [p.train_r2 for p in model.trace_]


def test_two_rows_leave_nothing_to_search():
    model = SGPRegressor(multi_objective=True, max_generations=1).fit(X[:2], [1, 3])
    assert model.formula_ == "2.0"


def test_a_population_past_the_limit_is_refused():
    with pytest.raises(InputError, match="at most 10,000"):
        SGPRegressor(population_size=10**9).fit(X, NOISY)


def test_median_test_score_on_boston(shared_data):
    table = np.loadtxt(shared_data / "regression" / "boston.csv", delimiter=",", skiprows=1)
    scores = []
    for seed in range(3):
        train, test = np.split(np.random.default_rng(seed).permutation(table), [354])
        model = SGPRegressor(max_height=5, max_generations=50, random_state=seed)
        scores.append(model.fit(train[:, :-1], train[:, -1]).score(test[:, :-1], test[:, -1]))
    assert np.median(scores) > 0.65
