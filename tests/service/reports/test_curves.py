from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from lifelines import KaplanMeierFitter
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from gpq.service.outcomes._classification import CLASSIFICATION
from gpq.service.outcomes._outcome import Forecast
from gpq.service.reports import _calibration as curves
from gpq.service.reports import _sample_size as riley
from gpq.service.reports._analysis import PooledPredictions
from gpq.service.reports._curves import mean_roc
from gpq.service.reports._groups import subgroup_scores
from gpq.service.study._dataset import Observed


def together(seen, said, repeats=1):
    n = len(seen.values)
    rows, shares = np.tile(np.arange(n), repeats), np.full(n * repeats, 1 / repeats)
    return PooledPredictions(
        rows=rows,
        runs=np.arange(repeats).repeat(n),
        units=rows,
        shares=shares,
        observed=seen.take(rows)._replace(weights=shares),
        forecast=said.take(rows),
    )


def classes(n, repeats=1, slope=1.0, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    output = rng.normal(size=n)
    y = 1.0 * (rng.random(n) < expit(slope * output + shift))
    return together(Observed(y), Forecast(output, expit(output)), repeats)


def test_rileys_worked_examples():
    assert riley.for_numbers(25, 0.2) == 918
    assert riley.for_classes(24, 0.174, 0.288) == 662
    assert riley.for_survival(30, 0.065 * 2.07, 0.051) == 5143
    assert riley.for_survival(25, 0.065 * 2.07, 0.051) == 4286


def test_one_predictor_still_needs_the_overall_risk_or_spread():
    assert riley.for_classes(1, 0.5, 0.5) == 385
    assert riley.for_numbers(1, 0.9) == 235


def test_calibration_finds_the_true_curve_and_intercept():
    found = classes(20_000, slope=0.5, shift=-0.4)
    pairs = curves.paired("classification", found)
    curve = curves.calibration_curve(pairs, found)
    truth = expit(0.5 * np.log(curve.predicted / (1 - curve.predicted)) - 0.4)
    assert (abs(curve.observed - truth) < curve.high - curve.low).all()
    assert (curve.high - curve.low).max() < 0.06
    family, offset = sm.families.Binomial(), found.forecast.output
    fit = sm.GLM(found.observed.values, np.ones(20_000), family, offset=offset).fit()
    assert curves.calibration_intercept("classification", pairs) == pytest.approx(fit.params[0])


def test_the_band_covers_the_diagonal_of_a_calibrated_model():
    covered = []
    for seed in range(60):
        found = classes(500, seed=seed)
        curve = curves.calibration_curve(curves.paired("classification", found), found)
        covered.append((curve.low <= curve.predicted) & (curve.predicted <= curve.high))
    assert 0.91 < np.mean(covered) < 0.98


def test_repeats_of_a_row_are_no_more_evidence():
    once, often = classes(200), classes(200, repeats=5)
    bands = [curves.calibration_curve(curves.paired("classification", t), t) for t in (once, often)]
    assert bands[1].high == pytest.approx(bands[0].high)
    (a,), (b,) = (subgroup_scores(CLASSIFICATION, t, {}) for t in (once, often))
    assert (b.rows, b.events) == (200, once.observed.values.sum())
    assert vars(b.score) == pytest.approx(vars(a.score))


def test_net_benefit_and_roc():
    found = classes(400, repeats=2)
    y, p = found.observed.values[:400], found.forecast.probability[:400]
    expected = (y[p >= 0.3].sum() - (1 - y)[p >= 0.3].sum() * 3 / 7) / 400
    pairs = curves.paired("classification", found)
    assert curves.net_benefit(pairs, np.array([0.3])) == pytest.approx([expected])
    # A run's level must not matter, as it would if the runs were pooled.
    shifted = replace(found, forecast=Forecast(found.forecast.output + 5 * found.runs))
    false, true = mean_roc(shifted)
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(y, p), abs=0.002)


def test_the_risk_at_the_horizon_allows_for_censoring():
    rng = np.random.default_rng(0)
    output = rng.normal(size=20_000)
    times, ends = rng.exponential(np.exp(-output - 0.5)), rng.exponential(1.5, 20_000)
    seen = Observed(np.minimum(times, ends), events=1.0 * (times <= ends), horizon=0.6)
    said = Forecast(output, 1 - np.exp(-0.6 * np.exp(output)))
    pairs = curves.paired("survival", together(seen, said))
    free = KaplanMeierFitter().fit(seen.values, seen.events).predict(0.6)
    assert pairs.observed() == pytest.approx(1 - free, abs=0.005)
    assert curves.calibration_intercept("survival", pairs) == pytest.approx(0.5, abs=0.05)


def test_the_band_stays_open_where_there_is_no_event():
    found = classes(200, slope=4, shift=-7)
    curve = curves.calibration_curve(curves.paired("classification", found), found)
    assert curve.observed[0] < 1e-6
    assert curve.high[0] > 0.05


def test_a_large_subgroup_has_the_interval_of_its_size():
    (found,) = subgroup_scores(CLASSIFICATION, classes(40_000), {})
    auc, n = found.score.value, 20_000
    hanley = np.sqrt((auc / (2 - auc) + 2 * auc**2 / (1 + auc) - 2 * auc**2) / n)
    assert found.score.high - found.score.low == pytest.approx(2 * 1.96 * hanley, rel=0.2)
