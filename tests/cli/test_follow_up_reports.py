"""What reports and `gpq evaluate` say of competing events, delayed entry and start–stop rows."""

import json
from pathlib import Path

import pytest
from cohorts import MGUS, in_r

pytestmark = pytest.mark.usefixtures("few_resamples")
MGUS_KEYS = 'target = "time"\nevent = "status"\npositive = 1\ncensored = 0\nmissing = "multiple"'


def report(command, table, keys):
    table.to_csv("t.csv", index=False)
    Path("g.toml").write_text(
        'validation = "k-fold"\nfolds = 2\nmethods = [{ algorithm = "cox" }]\n'
        f'[[datasets]]\npath = "t.csv"\ntask = "survival"\n{keys}'
    )
    command("submit g.toml --workers 1")
    return " ".join(command("report g --full --figures figures").stdout.split())


def figures():
    return {path.stem.split("-")[-1] for path in Path("figures").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize("horizon", ["", "\nhorizon = 120"])
def test_competing_events_are_counted_and_observed_as_in_survfit(command, horizon):
    expected = in_r(
        f"""{MGUS}; data.frame(
        median = quantile(survfit(Surv(time, status == 0) ~ 1, d), 0.5)$quantile,
        risk = summary(survfit(Surv(time, factor(status)) ~ 1, d), times = 120)$pstate[, 2])"""
    ).iloc[0]
    text = report(command, in_r(f"{MGUS}; d"), MGUS_KEYS + horizon)
    assert "115 events (8.3%); the competing event was status = 2 in 860 (62.1%)" in text
    assert f"a median of {expected['median']:g}, by reverse Kaplan–Meier" in text
    assert all(words in text for words in ("cause-specific", "Wolbers", "Rubin's rules"))
    assert "predictions" in figures() and ("decisions" in figures()) == bool(horizon)
    found = json.loads(command("evaluate 1 t.csv --format json").stdout)
    assert found["mean_observed"] == (pytest.approx(expected.risk) if horizon else None)


@pytest.mark.slow
def test_start_stop_rows_are_described_by_subject_and_get_no_scores_of_risks(command):
    keys = 'target = "stop"\nentry = "start"\nevent = "event"\nhorizon = 365'
    text = report(command, in_r("heart"), keys)
    assert "172 rows of 103 subjects" in text and "103 subjects are fewer than Riley's" in text
    assert "last transplant = 1 69 (67.0%)" in text and text.count("are withheld") == 1
    assert not figures() & {"calibration", "decisions", "predictions"}

    command("fit g.toml --method cox")
    found = json.loads(command("evaluate 3 t.csv --format json").stdout)
    fit = "coxph(Surv(start, stop, event) ~ age + year + surgery + transplant, heart)"
    c = in_r(f"data.frame(c = concordance({fit})$concordance)").c[0]
    values = {name: score["value"] for name, score in found["metrics"].items()}
    assert values == pytest.approx({"c": c, "slope": 1}, abs=1e-4)
    assert found["mean_observed"] is None


@pytest.mark.slow
def test_risks_that_rest_on_a_few_early_entrants_get_a_warning(command):
    table = in_r(
        "with(lung, data.frame(start = age, stop = age + time/365, died = status - 1, sex))"
    )
    text = report(command, table, 'target = "stop"\nentry = "start"\nevent = "died"\nhorizon = 60')
    assert "Nobody entered before the time 39" in text and "an early event came with only" in text
