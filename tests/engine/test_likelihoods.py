"""Each likelihood's maximum and information, against statsmodels and lifelines."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter
from scipy.optimize import approx_fprime

from gpq.engine import InputError
from gpq.engine.likelihoods._cox import Cox, survival_target
from gpq.engine.likelihoods._families import Logistic, Multinomial, Poisson, residuals_of
from gpq.engine.likelihoods._newton import maximise_likelihood

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3))
DESIGN, Z = sm.add_constant(X), X @ [0.8, -0.5, 0]
WEIGHTS, EXPOSURE = RNG.integers(1, 4, 300) * 1.0, RNG.uniform(0.1, 9, 300)
TIMES, EVENTS = RNG.exponential(np.exp(-Z)), RNG.random(300) < 0.7


def assert_agrees(estimate, weights, errors):
    assert estimate.converged
    np.testing.assert_allclose(estimate.weights, weights, atol=1e-4)  # where the peers stop
    found = np.sqrt(np.linalg.inv(estimate.information).diagonal())
    np.testing.assert_allclose(found, np.ravel(errors), rtol=1e-4)


def test_logistic():
    y = (RNG.logistic(size=300) < Z) * 1.0
    peer = sm.GLM(y, DESIGN, sm.families.Binomial(), freq_weights=WEIGHTS).fit()
    assert_agrees(maximise_likelihood(Logistic(y, WEIGHTS), DESIGN), peer.params, peer.bse)


def test_poisson():
    y = RNG.poisson(EXPOSURE * np.exp(Z)) * 1.0
    peer = sm.GLM(y, DESIGN, sm.families.Poisson(), exposure=EXPOSURE).fit()
    estimate = maximise_likelihood(Poisson(y, exposure=EXPOSURE), DESIGN)
    assert_agrees(estimate, peer.params, peer.bse)
    assert 2 * estimate.nats == pytest.approx(peer.deviance)


def test_multinomial():
    labels = (X + RNG.gumbel(size=X.shape)).argmax(axis=1)
    peer = sm.MNLogit(labels, DESIGN).fit(disp=0)
    estimate = maximise_likelihood(Multinomial(np.eye(3)[labels]), DESIGN)
    assert_agrees(estimate, peer.params, peer.bse)
    assert estimate.nats == pytest.approx(-peer.llf)


@pytest.mark.parametrize(("decimals", "weights"), [(9, 1.0), (0, 1.0), (1, WEIGHTS)])
def test_cox_with_ties_and_weights(decimals, weights):
    table = pd.DataFrame(X).assign(time=TIMES.round(decimals), event=EVENTS, w=weights)
    peer = CoxPHFitter().fit(table, "time", "event", weights_col="w")
    y = survival_target(np.rec.fromarrays([EVENTS, table.time]))
    loss = Cox(y, table.w.to_numpy())
    estimate = maximise_likelihood(loss, X)
    assert_agrees(estimate, peer.params_, peer.standard_errors_)
    assert estimate.nats == pytest.approx(-peer.log_likelihood_)
    if decimals == 9:  # lifelines' baseline takes no heed of ties
        found = loss.baseline(estimate.z + 900).survival(
            estimate.z + 900, np.sort(table.time)[::50]
        )
        expected = peer.predict_survival_function(table, np.sort(table.time)[::50])
        np.testing.assert_allclose(found, expected.T, atol=0.01)


def test_the_baseline_gives_the_share_that_survives_a_heavy_tie():
    y = survival_target(np.rec.fromarrays([np.arange(1000) < 400, np.ones(1000)]))
    survival = Cox(y).baseline(np.zeros(1000)).survival(np.zeros(1), [0.5, 1, 2])
    assert survival[0] == pytest.approx([1, 0.6, 0.6], abs=1e-3)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (TIMES, "structured array"),
        (np.rec.fromarrays([TIMES, EVENTS]), "first field"),
        (np.rec.fromarrays([EVENTS, -TIMES]), "not negative"),
        (np.rec.fromarrays([EVENTS & False, TIMES]), "No row has an event"),
    ],
)
def test_a_bad_survival_target(y, message):
    with pytest.raises(InputError, match=message):
        survival_target(y)


@pytest.mark.parametrize("name", ["squared", "relative"])
def test_the_gradient_of_residuals_equals_finite_differences(name):
    loss, z = residuals_of(EXPOSURE, WEIGHTS, name), EXPOSURE * np.exp(Z / 5)
    expected = approx_fprime(z, loss.value, 1e-7)
    np.testing.assert_allclose(loss.gradient(z), expected, atol=1e-4 * np.abs(expected).max())
