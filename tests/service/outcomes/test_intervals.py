import math

import numpy as np
import pytest
from scipy import stats

from gpq.service.outcomes._outcome import Forecast
from gpq.service.outcomes._regression import REGRESSION
from gpq.service.outcomes._resampling import percentile_interval, score_intervals
from gpq.service.study._dataset import Observed


@pytest.mark.parametrize("copies", [1, 4])
def test_a_mean_gets_students_interval_and_copies_within_a_group_add_nothing(copies):
    errors = np.random.default_rng(0).normal(10, 1, 60)
    groups = np.repeat(np.arange(60), copies) if copies > 1 else None
    seen, said = Observed(np.repeat(errors, copies)), Forecast(np.zeros(60 * copies))
    mae = score_intervals(REGRESSION, seen, said, groups)["mae"]
    assert (mae.low, mae.high) == pytest.approx(
        stats.ttest_1samp(errors, 0).confidence_interval(), abs=0.025
    )


def test_too_few_units_or_too_many_undefined_samples_give_no_interval():
    samples = np.arange(100.0)
    assert math.isnan(percentile_interval(50, samples, 4).low)
    assert math.isnan(percentile_interval(50, np.where(samples < 20, np.nan, samples), 99).low)
