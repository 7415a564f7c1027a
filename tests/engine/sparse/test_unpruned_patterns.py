import numpy as np
import pytest
from scipy.special import expit

from gpq.engine import PatternSearchClassifier
from gpq.engine.sparse._patterns import risk_factors

RNG = np.random.default_rng(0)
X = RNG.normal(size=(500, 4))
LOG_ODDS = X @ [1.2, -0.8, 0.5, 0.4]
EVENTS = RNG.random(500) < expit(LOG_ODDS)


def test_several_cutpoints_make_equal_parts_as_far_as_ties_allow():
    rows = np.column_stack([X[:, 0], 5.0 * (X[:, 1] > 1.5)])
    factors = risk_factors(rows, 1.0 * EVENTS, ["a", "b"], {}, 4)
    assert [factor.holds(rows).sum() for factor in factors[:4]] == [400, 300, 200, 100]
    assert [factor.name for factor in factors] == [*"aaaab"]


def test_unpruned_steps_follow_smooth_effects_and_solve_the_lasso():
    rule = PatternSearchClassifier().fit(X, EVENTS)
    steps = PatternSearchClassifier(n_cutpoints=4, prune=False).fit(X, EVENTS)
    errors = [((m.predict_proba(X)[:, 1] - expit(LOG_ODDS)) ** 2).mean() for m in (rule, steps)]
    assert errors[1] < errors[0] / 2
    # At the minimum, every pattern in use has the same gradient, against its sign.
    residuals = EVENTS - steps.predict_proba(X)[:, 1]
    pulls = [
        np.sign(p.coefficient) * residuals[np.all([f.holds(X) for f in p.factors], axis=0)].sum()
        for p in steps.model_.patterns
    ]
    assert pulls == pytest.approx([abs(pulls[0])] * len(pulls), rel=1e-3)
