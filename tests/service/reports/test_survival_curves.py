"""Calibration, net benefit and thresholds, when censoring follows the risk."""

import numpy as np
import pytest
from follow_up import as_table, cohort, from_r

from gpq.service.reports._analysis import PooledPredictions
from gpq.service.reports._calibration import (
    calibration_curve,
    calibration_intercept,
    net_benefit,
    paired,
)
from gpq.service.reports._thresholds import threshold_blocks
from gpq.service.study._dataset import Column, Dataset


def pooled(seen, said):
    rows = np.arange(len(seen.values))
    return PooledPredictions(
        rows=rows,
        runs=0 * rows,
        units=rows,
        shares=np.ones(len(rows)),
        observed=seen,
        forecast=said,
    )


@pytest.mark.parametrize("competing, entry", [(0, 0), (1, 0), (1, 1)])
def test_a_true_model_is_calibrated_and_has_its_true_benefit(competing, entry):
    tested = pooled(*cohort(60_000, 0, competing, entry, censoring=0.6))
    pairs, risk = paired("survival", tested), cohort(200_000, 1, competing)[1].probability
    curve = calibration_curve(pairs, tested)
    assert curve.observed == pytest.approx(curve.predicted, abs=0.025)
    assert calibration_intercept("survival", pairs) == pytest.approx(0, abs=0.03)
    benefits = [np.mean((risk - t).clip(0) / (1 - t)) for t in (0.2, 0.5)]
    assert net_benefit(pairs, np.array([0.2, 0.5])) == pytest.approx(benefits, abs=0.012)


def test_the_band_covers_the_diagonal():
    covered = []
    for seed in range(60):
        tested = pooled(*cohort(800, seed, competing=True, entry=True, censoring=0.3))
        curve = calibration_curve(paired("survival", tested), tested)
        covered.append((curve.low <= curve.predicted) & (curve.predicted <= curve.high))
    assert 0.92 < np.mean(covered) < 0.995


def test_benefit_and_predictive_values_come_from_survfit_on_each_side(tmp_path):
    """So few rows make one risk group on each side."""
    seen, said = cohort(40, competing=True, censoring=0.6, digits=2)
    script = "summary(survfit(Surv(stop, factor(status)) ~ high, d), times = 1)$pstate[, 2]"
    low, high = from_r(script, tmp_path, as_table(seen, high=1 * (said.probability >= 0.3)))
    tested, share = pooled(seen, said), np.mean(said.probability >= 0.3)
    found = net_benefit(paired("survival", tested), np.array([0.3]))
    assert found == pytest.approx([share * (high - (1 - high) * 3 / 7)])

    dataset = Dataset("survival", (), Column("stop", "number", seen.values), False)
    table = next(threshold_blocks(dataset, tested, "test"))
    cells = next(row[1:] for row in table.rows if row[0] == "30%")
    true, missed = share * high, (1 - share) * low
    expected = (
        share,
        true / (true + missed),
        (1 - share - missed) / (1 - true - missed),
        high,
        1 - low,
    )
    assert [cell.split()[0] for cell in cells] == [f"{100 * value:.1f}" for value in expected]


def test_a_group_that_nobody_follows_to_the_horizon_has_no_estimate():
    seen, said = cohort(2000)
    is_lost = (said.output > 0) & (seen.values > 0.5)
    seen = seen._replace(values=np.where(is_lost, 0.5, seen.values), events=seen.events * ~is_lost)
    pairs = paired("survival", tested := pooled(seen, said))
    assert np.isnan(calibration_curve(pairs, tested).observed[[0, -1]]).tolist() == [False, True]
    assert np.isnan(net_benefit(pairs, np.array([0.6])))
