"""Under competing events and delayed entry: against R, the definitions, and a known truth."""

import numpy as np
import pytest
from follow_up import HORIZON, as_table, cohort, from_r

from gpq.service.outcomes import OUTCOMES, _resampling
from gpq.service.outcomes._outcome import Forecast
from gpq.service.outcomes._resampling import resampled_scores
from gpq.service.outcomes._risk_sets import RiskSets, case_mix, observed_risk
from gpq.service.study._dataset import Observed

SURVIVAL = OUTCOMES["survival"]
every_kind = pytest.mark.parametrize("competing, entry", [(0, 0), (1, 0), (0, 1), (1, 1)])


def test_incidence_concordance_and_slope_are_those_of_r(tmp_path):
    seen, said = cohort(400, competing=True, entry=True, digits=1, weighted=True)
    said = said._replace(output=said.output.round(1))
    script = """
    fit <- survfit(Surv(start, stop, factor(status)) ~ 1, d, id = seq_len(nrow(d)), weights = w)
    y <- with(d, Surv(start, stop, status == 1))
    never <- with(d, Surv(start, ifelse(status == 2, 1e3, stop), status == 1))
    c(summary(fit, times = c(0.3, 1, 2))$pstate[, 2],
      concordance(y ~ z, d, weights = w, reverse = TRUE)$concordance,
      concordance(never ~ z, d, weights = w, reverse = TRUE)$concordance,
      coef(coxph(y ~ x, d, weights = w)))"""
    expected = from_r(script, tmp_path, as_table(seen, z=said.output, x=said.log_hazard))
    found = [
        *(observed_risk(seen._replace(horizon=time)) for time in (0.3, 1, 2)),
        SURVIVAL.scores(seen._replace(competing=None), said)["c"],
        SURVIVAL.scores(seen, said)["c"],
        SURVIVAL.scores(seen._replace(horizon=None), said._replace(probability=None))["slope"],
    ]
    assert found == pytest.approx(expected, rel=1e-6)
    sets = RiskSets(seen)
    assert sets.incidence[sets.times == 1] == pytest.approx(expected[1])


@every_kind
def test_a_true_model_scores_as_it_would_without_censoring_or_truncation(competing, entry):
    seen, said = cohort(60_000, competing=competing, entry=entry)
    found, risk = SURVIVAL.scores(seen, said), cohort(200_000, 1, competing)[1].probability
    assert found["brier"] == pytest.approx(np.mean(risk * (1 - risk)), abs=0.003)
    assert found["slope"] == pytest.approx(1, abs=0.03)
    mean = np.average(said.probability, weights=case_mix(seen, said.probability))
    assert [mean, observed_risk(seen)] == pytest.approx([risk.mean()] * 2, abs=0.01)

    # Two people followed for ever: how often the one with the first event has the higher risk.
    rng = np.random.default_rng(2)
    x = rng.normal(size=(2, 500_000))
    times = rng.exponential(2 * np.exp(-x))
    if competing:
        times[rng.exponential(2 * np.exp(-0.7 * x)) < times] = np.inf
    is_pair = (times[0] < times[1]) & (times[0] <= HORIZON)
    assert found["uno_c"] == pytest.approx(np.mean((x[0] > x[1])[is_pair]), abs=0.006)


def test_the_slope_of_an_incidence_allows_for_censoring_that_follows_the_risk():
    seen, said = cohort(40_000, competing=True, censoring=0.6)
    too_extreme = said._replace(output=2 * said.output)
    assert SURVIVAL.scores(seen, too_extreme)["slope"] == pytest.approx(0.5, abs=0.02)


@every_kind
def test_an_influence_is_the_derivative_in_a_rows_weight(competing, entry):
    seen, said = cohort(300, 3, competing, entry, digits=2, weighted=True)
    for metric in SURVIVAL.metrics[:3]:
        score, rows = metric.score(seen, said), np.arange(len(seen.values))
        nudged = (
            seen._replace(weights=seen.weights * (1 + 1e-6 * (rows == at))) for at in range(20)
        )
        expected = [(metric.score(other, said) - score) / 1e-6 for other in nudged]
        quick = metric.shortcut(seen, said, score)
        found = [quick(1 + (rows == at)) - score for at in range(20)]
        assert found == pytest.approx(expected, abs=1e-7)


@every_kind
@pytest.mark.parametrize("has_outliers", [False, True])
def test_a_large_table_gets_the_resamples_that_the_full_bootstrap_gives(
    competing, entry, has_outliers, monkeypatch
):
    seen, said = cohort(3000, 4, competing, entry)
    groups = np.arange(len(seen.values)) // 3
    if has_outliers:
        said.output[np.argsort(-seen.values)[[300, 600, 900]]] = 3 if competing else 7
    linear = resampled_scores(SURVIVAL, seen, said, groups, most=30)
    monkeypatch.setattr(_resampling, "SHORTCUT_ROWS", 10**9)
    for name, full in resampled_scores(SURVIVAL, seen, said, groups, most=30).items():
        assert 0 < np.std(linear[name] - full) < 0.25 * np.std(full), name


def test_there_is_no_risk_if_the_first_to_enter_all_had_events_before_the_others_came():
    entries, times = np.array([0, 2, 2, 2.0]), np.array([1, 3, 4, 9.0])
    seen = Observed(times, events=np.array([1, 1, 0, 0.0]), horizon=5, entries=entries)
    found = SURVIVAL.scores(seen, Forecast(-times, 1 / times))
    assert found["c"] == 1 and np.isnan([found["brier"], found["uno_c"], observed_risk(seen)]).all()
