import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from gpq.engine import InputError, PatternSearchClassifier
from gpq.engine.sparse._pattern_model import PatternModel
from gpq.engine.sparse._pattern_search import CellLikelihood
from gpq.engine.sparse._patterns import PatternDesign, merge_rows

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

NAMES = ["male", "poor", "myopia", "cataract", "smoker", "aspirin", "vitamins"]
LABELS = [
    "cataract",
    "smoker and no vitamins",
    "male and poor and myopia and no aspirin",
    "male and poor and cataract and no aspirin",
]


def beaver_dam(seed, n=10_000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.integers(2, size=(n, 7)), columns=NAMES)
    base = X.male * X.poor * (1 - X.aspirin)
    B = np.column_stack(
        [X.cataract, X.smoker * (1 - X.vitamins), base * X.myopia, base * X.cataract]
    )
    return X, rng.random(n) < expit(B @ [2.42, 1.11, 1.98, 1.15] - 2.84), B


def patterns(X, y, **settings):
    return PatternSearchClassifier(**settings).fit(X, y).model_.patterns


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    smoker = rng.integers(2, size=3000)
    X = pd.DataFrame(
        {"age": rng.integers(20, 66, 3000), "never": 1 - smoker, "smoker": smoker, "site": 1}
    ).assign(**{"hdl (mmol)": rng.uniform(0, 2, 3000)})
    log_odds = 3 * (X.age > 50) * smoker + 1.5 * (X["hdl (mmol)"] <= 1) - 2
    return X, rng.random(3000) < expit(log_odds)


@pytest.mark.slow
def test_the_beaver_dam_patterns_are_found():
    found = [{p.label for p in patterns(*beaver_dam(seed)[:2])} for seed in range(10)]
    assert found.count(set(LABELS)) >= 9


@pytest.mark.slow
def test_the_charge_for_multiplicity_removes_chance_pairs():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(5, 1000, 90))
    y = rng.random((5, 1000)) < expit(1.5 * X[..., 0] + 1.5 * X[..., 1] * X[..., 2] - 2)
    exact = [
        sum(
            [p.label for p in patterns(*table, **settings)] == ["x0", "x1 and x2"]
            for table in zip(X, y, strict=True)
        )
        for settings in ({}, {"multiplicity": 0})
    ]
    assert exact[0] >= 4 and exact[0] > exact[1]


@pytest.mark.parametrize("draw", ["normal", "flags"])
def test_noise_usually_gives_no_pattern(draw):
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(10, 876, 7))
    tables = tables > 0 if draw == "flags" else tables
    assert sum(not patterns(X, rng.random(876) < 0.3) for X in tables) >= 7


def test_coefficients_and_counts_are_those_of_plain_logistic_regression():
    X, y, B = beaver_dam(0)
    model = PatternSearchClassifier().fit(X, y).model_
    by_label = {pattern.label: pattern for pattern in model.patterns}
    assert set(by_label) == set(LABELS) and not model.separated
    reference = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(B, y)
    np.testing.assert_allclose(model.evaluate(X), reference.decision_function(B), atol=1e-8)
    for label, column, weight in zip(LABELS, B.T, reference.coef_[0], strict=True):
        assert (by_label[label].n_rows, by_label[label].n_events) == (column.sum(), column @ y)
        assert by_label[label].odds_ratio == pytest.approx(np.exp(weight))
        assert f"{label}: {weight:+.2f} (odds ratio" in model.text()


def test_bgacv_on_cells_is_the_formula_on_rows():
    _, y, B = beaver_dam(0, 300)
    beta, rows = np.array([-2, 2, 1, 1, 0.5]), np.column_stack([np.ones(300), B])
    p = expit(rows @ beta)
    H = rows @ np.linalg.inv(rows.T * p * (1 - p) @ rows) @ rows.T
    gamma = H.trace() * (y @ (y - p)) / (300 - 5)
    expected = -np.log(np.where(y, p, 1 - p)).mean() + np.log(300) / 2 * gamma / 300
    cells = merge_rows(B > 0, 1.0 * y)
    basis = np.vstack([np.ones(len(cells.factors)), cells.factors.T])
    assert CellLikelihood(cells).bgacv(basis, beta @ basis) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("n_factors", "order"), [(1, 1), (6, 1), (40, 2), (7, 3), (6, 9)])
def test_the_design_is_the_distinct_products_of_factors(n_factors, order):
    rng = np.random.default_rng(0)
    factors, values = rng.integers(2, size=(20, n_factors), dtype=np.uint8), rng.normal(size=20)
    distinct = {}
    for size in range(1, order + 1):
        for chosen in itertools.combinations(range(n_factors), size):
            distinct.setdefault(tuple(factors[:, chosen].all(axis=1)), chosen)
    distinct.pop((False,) * 20, None)
    design, dense = PatternDesign(factors, order), np.array(list(distinct))
    assert [design.factors_of(j) for j in range(design.size)] == list(distinct.values())
    np.testing.assert_array_equal(design.columns(np.arange(design.size)), dense)
    np.testing.assert_allclose(design.correlate(values), dense @ values, atol=1e-12)


def test_cutpoints_and_directions_are_learned(cohort):
    single, pair = patterns(*cohort)
    assert (pair.label, pair.key) == ("age > 50 and smoker", "high age and smoker")
    assert single.key == "low hdl (mmol)"
    assert single.factors[0].cutpoint == pytest.approx(1, abs=0.05)


def test_given_cutpoints_stay_in_the_key(cohort):
    with pytest.warns(UserWarning, match="100 is ignored: 'age' runs from 20 to 65"):
        found = patterns(*cohort, cutpoints={"age": [30, 50, 100], "hdl (mmol)": 1})
    assert [pattern.key for pattern in found] == ["hdl (mmol) <= 1", "age > 50 and smoker"]


@pytest.mark.parametrize("others", [0, 0.3])
def test_a_perfect_pattern_is_kept_with_firths_estimate(others):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(400, 4))
    has = X[:, 0] * X[:, 1] == 1
    y = has | (rng.random(400) < others)
    model = PatternSearchClassifier().fit(np.column_stack([X, X]), y).model_
    assert [pattern.label for pattern in model.patterns] == ["x0 and x1"] and model.separated
    # For one 0/1 column, Firth's estimate adds a half to each count of the 2 × 2 table.
    without, within = (logit((y[rows].sum() + 0.5) / (rows.sum() + 1)) for rows in (~has, has))
    assert model.intercept == pytest.approx(without, abs=1e-5)
    assert model.patterns[0].coefficient == pytest.approx(within - without, abs=1e-5)


@pytest.mark.parametrize(("n_factors", "longest"), [(12, 3), (13, 2)])
def test_the_default_order_depends_on_the_number_of_factors(n_factors, longest):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(600, n_factors))
    y = rng.random(600) < expit(4 * X[:, :3].all(axis=1) - 2)
    assert max(len(pattern.factors) for pattern in patterns(X, y)) == longest


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_order": 300}, "Set max_order = 3"),
        ({"cutpoints": {"age": 1}}, "has no column 'age'"),
        ({"cutpoints": {"x0": "high"}}, "Give a finite number"),
        ({"cutpoints": {"x0": [np.nan]}}, "Give a finite number"),
    ],
)
def test_bad_input_is_named(settings, message):
    X = np.random.default_rng(0).integers(2, size=(50, 300))
    with pytest.raises(InputError, match=message):
        patterns(X, np.arange(50) % 2, **settings)


@pytest.mark.parametrize(("columns", "size"), [(slice(None), 15), (slice(3, 4), 1)])
def test_exports_are_exact(cohort, columns, size):
    X, y = cohort[0].iloc[:, columns], cohort[1]
    fitted = PatternSearchClassifier().fit(X, y)
    model = PatternModel.from_json(json.loads(json.dumps(fitted.model_.to_json())))
    assert model == fitted.model_ and fitted.size_ == size
    log_odds = fitted.decision_function(X)
    np.testing.assert_array_equal(eval(model.python(), {"X": X.to_numpy()}), log_odds, strict=True)
    np.testing.assert_array_equal(model.evaluate(X.iloc[:, ::-1]), log_odds)
    printed = [float(term.rpartition(": ")[2]) for term in fitted.formula_.split("; ")]
    assert printed == [*(pattern.coefficient for pattern in model.patterns), model.intercept]


def test_damaged_exports_are_refused(cohort):
    text = json.dumps(PatternSearchClassifier().fit(*cohort).model_.to_json())
    for old, new in [
        ('"format": 1', '"format": 2'),
        ('"column": 0', '"column": 5'),
        ('"cutpoint": 50.0', '"cutpoint": "print()"'),
        ('"cutpoint": 50.0', '"cutpoint": NaN'),
        ('"n_rows": ', '"n_rows": -'),
        ('"patterns"', '"nodes"'),
    ]:
        with pytest.raises(InputError, match="not a pattern model"):
            PatternModel.from_json(json.loads(text.replace(old, new)))


def test_the_model_loads_without_numba_or_scikit_learn():
    code = "import sys, gpq.engine.sparse._pattern_model; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded and not {"numba", "sklearn"} & set(loaded)
