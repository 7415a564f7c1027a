"""Integer scores against the scores that made the data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from estimators import PointsClassifier, PointsSurvival

from gpq.engine import InputError

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": RNG.uniform(20, 90, 4000).round(),
        "albumin": RNG.normal(3.5, 0.6, 4000).round(2),
        "smoker": RNG.integers(0, 2, 4000),
        "noise": RNG.normal(size=4000),
    }
)
TOTAL = 3 * (X.age >= 60) + 2 * (X.albumin < 3) + X.smoker
YES = RNG.logistic(size=4000) < 0.6 * TOTAL - 2
TIMES = np.rec.fromarrays([RNG.random(4000) < 0.7, RNG.exponential(np.exp(-0.6 * TOTAL))])
ITEMS = [(0, 60, False, 3, False), (1, 3, True, 2, False), (2, 1, False, 1, True)]


def test_a_true_score_is_found_with_its_risks():
    model = PointsClassifier().fit(X, YES)
    assert model.items_ == ITEMS
    expected = sm.Logit(YES, sm.add_constant(TOTAL)).fit(disp=0).predict()
    assert model.predict_proba(X)[:, 1] == pytest.approx(expected, abs=0.01)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(YES.mean())
    survival = PointsSurvival().fit(X, TIMES)
    assert survival.items_ == ITEMS
    assert survival.predict(X) == pytest.approx(0.6 * TOTAL.to_numpy(), rel=0.05)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_step_is_sharp_in_any_unit(unit):
    model = PointsClassifier(max_items=1).fit(X[["age"]].to_numpy() * unit, YES)
    step = model.items_[0].threshold
    output = model.decision_function(step * np.array([[0], [0.99999], [1], [9]]))
    assert step == pytest.approx(60 * unit) and output[0] == output[1] < output[2] == output[3]


def test_limits_and_weights():
    model = PointsClassifier(max_items=2, max_points=1).fit(X, YES)
    assert [item.points for item in model.items_] == [1, 1]
    is_first = np.arange(4000) < 2000
    mixed, weights = np.where(is_first, YES, X.noise > 0), np.where(is_first, 1, 1e-3)
    model = PointsClassifier().fit(X, mixed, weights)
    assert [item.column for item in model.items_] == [0, 1, 2]
    assert model.predict_proba(X)[:, 1] @ weights == pytest.approx(mixed @ weights)


def test_noise_seldom_earns_points_even_if_rows_are_copied():
    rng, rows = np.random.default_rng(1), np.arange(150).repeat(2)
    tables = [(rng.normal(size=(150, 8))[rows], (rng.random(150) < 0.4)[rows]) for _ in range(10)]
    assert sum(not PointsClassifier().fit(*table, groups=rows).items_ for table in tables) >= 7


def test_awkward_tables():
    assert PointsClassifier().fit(np.ones((40, 1)), YES[:40]).items_ == []
    separated = PointsClassifier().fit(X[:200], X.age[:200] >= 60)
    assert separated.score(X, X.age >= 60) == 1 and separated.predict_proba(X).min() > 1e-4
    uncensored = np.rec.fromarrays([np.ones(300, bool), TIMES.f1[:300]])
    assert PointsSurvival().fit(X[:300], uncensored).items_
    with pytest.raises(InputError, match="at least 5 training rows of each class"):
        PointsClassifier().fit(X[:30], np.arange(30) < 3)
