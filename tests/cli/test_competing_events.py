"""Competing events and times of entry, against R's survival."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from cohorts import MGUS, fitted, in_r, predicted
from grids import write_grid

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

CAUSES = "t.csv --target time --event status --positive 1 --censored 0"


def simulated(n, seed=0, causes=2):
    """Constant hazards, so that the incidence has a closed form."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)).round(3), columns=["a", "b", "noise"])
    times = rng.exponential(1 / np.c_[np.full(n, 0.3), hazards(table)][:, : 1 + causes])
    return table.assign(time=times.min(axis=1), status=times.argmin(axis=1))


def hazards(table):
    return 0.4 * np.exp(np.c_[0.8 * table.a, table.b - 0.5 * table.a, -table.b - 1])


def same_terms(shown, reference, tolerance=1e-6):
    terms = pd.DataFrame(shown["terms"])
    np.testing.assert_allclose(terms.coefficient, reference.b, tolerance)
    np.testing.assert_allclose(terms.estimate, reference.b, tolerance)
    np.testing.assert_allclose(terms.standard_error, reference.se, tolerance)


ESTIMATES = "data.frame(b = coef(fit), se = sqrt(diag(vcov(fit))))"


@pytest.mark.slow
def test_each_cause_has_the_coefficients_of_coxph(command):
    in_r(f"{MGUS}; na.omit(d)").to_csv("t.csv", index=False)
    _, shown = fitted(command, f"{CAUSES} --algorithm cox")
    reference = in_r(
        "d <- read.csv('t.csv'); do.call(rbind, lapply(1:2, function(k) {"
        f"fit <- coxph(Surv(time, status == k) ~ age + sex + mspike + hgb, d); {ESTIMATES}}}))"
    )
    same_terms(shown, reference)
    assert [term["formula"] for term in shown["terms"]] == [0] * 4 + [1] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "causes", "tolerance"), [(35, 2, 1e-6), (400, 2, 1e-4), (400, 3, 1e-4)]
)
def test_the_incidence_is_that_of_survfit(command, n, causes, tolerance):
    (table := simulated(n, causes=causes)).to_csv("t.csv", index=False)
    run, _ = fitted(command, f"{CAUSES} --algorithm cox --horizon 1.5 --drop noise")
    found = predicted(command, run, table[:30])
    reference = in_r(
        "d <- read.csv('t.csv'); d$id <- seq_len(nrow(d));"
        "fit <- coxph(Surv(time, factor(status)) ~ a + b, d, id = id);"
        "data.frame(p = summary(survfit(fit, d[1:30, ]), times = 1.5)$pstate[1, , 2])"
    )
    np.testing.assert_allclose(found.probability, reference.p, atol=tolerance)
    assert (found.low < found.probability).all() and (found.probability < found.high).all()


@pytest.mark.slow
def test_deaths_lower_the_risk_of_progression_to_that_of_aalen_and_johansen(command):
    (table := in_r(f"{MGUS}; d")).to_csv("t.csv", index=False)
    run, _ = fitted(command, f"{CAUSES} --horizon 300 --set max_evaluations=2000")
    (truth,) = in_r(
        f"{MGUS}; curve <- survfit(Surv(time, factor(status)) ~ 1, d);"
        "data.frame(p = summary(curve, 300)$pstate[, 2])"
    ).p
    assert predicted(command, run, table).probability.mean() == pytest.approx(truth, abs=0.01)


@pytest.mark.parametrize(
    "method",
    [
        "cox",
        "points",
        "boosting",
        "symbolic --set max_evaluations=2000",
        "formula --set formula=a-b/2 --set rescale=true",
    ],
)
def test_every_method_gives_the_incidence_and_not_one_minus_survival(command, method):
    (table := simulated(1500)).to_csv("t.csv", index=False)
    run, _ = fitted(command, f"{CAUSES} --horizon 2 --algorithm {method}")
    own, other, _ = hazards(table).T
    truth = own / (own + other) * -np.expm1(-2 * (own + other))
    found = predicted(command, run, table).probability
    assert found.mean() == pytest.approx(truth.mean(), abs=0.03)
    assert np.abs(found - truth).mean() < (0.03 if method.startswith(("cox", "sym")) else 0.08)


def test_a_cause_with_few_events_or_a_separated_one_leaves_the_intervals(command):
    table = simulated(300).assign(flag=lambda t: 1 * ((t.noise > 1) & (t.status != 2)))
    table.loc[:1, "status"] = 3
    table.to_csv("t.csv", index=False)
    run, shown = fitted(command, f"{CAUSES} --algorithm cox --horizon 1 --keep flag --drop noise")
    assert shown["formula"].endswith(", 0.0]")
    assert "Firth" in command(f"show {run} --full").stdout
    found = predicted(command, run, table)
    assert (found.high - found.low).between(0.001, 0.6).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "split", ['validation = "k-fold"', "repeats = 6", 'validation = "bootstrap"\nrepeats = 8']
)
def test_a_validated_model_reaches_the_report_and_the_document(command, split):
    (table := simulated(300)).to_csv("t.csv", index=False)
    keys = 'path = "t.csv"\ntarget = "time"\nevent = "status"\n'
    keys += "positive = 1\ncensored = 0\nhorizon = 1"
    grid = write_grid(keys, 'algorithm = "cox"', split)
    command(f"submit {grid}")
    run = command(f"fit {grid} --method cox").stdout.split()[1][:-1]
    found, text = predicted(command, run, table), command(f"report --run {run}").stdout
    assert 0.05 < (found.high - found.low).median() < 0.25
    assert "cumulative incidence of status = 1 by time 1" in " ".join(text.split())
    rows = pd.read_csv(io.StringIO(command("predictions 1").stdout))
    assert (rows.competing.notna() == (table.status[rows.row - 1] == 2).to_numpy()).all()


def test_the_printed_table_of_baselines_gives_the_incidence(command):
    (table := simulated(200)).to_csv("t.csv", index=False)
    run, shown = fitted(command, f"{CAUSES} --algorithm cox --horizon 1 --drop noise")
    text = command(f"show {run} --full").stdout.partition("by the horizon")[2]
    lines = re.findall(r"(\d+) +([01]\.\d{7}) +([01]\.\d{7})", text)
    H = np.array(sorted([(0, 0, 0), *(tuple(map(float, line)) for line in lines)]))[:, 1:]
    levels = shown["model"]["path"]["levels"]
    assert all(f"{abs(level):.6f}" in text for level in levels)
    slopes = np.reshape([term["coefficient"] for term in shown["terms"]], (2, 2))
    T = H @ (r := np.exp(slopes @ table.loc[0, ["a", "b"]] + levels))
    by_hand = np.sum(-np.diff(np.exp(-T)) * r[0] * np.diff(H[:, 0]) / np.diff(T))
    assert predicted(command, run, table[:1]).probability[0] == pytest.approx(by_hand)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "flags", "model"),
    [
        (
            "heart[c('id', 'start', 'stop', 'event', 'age', 'surgery', 'transplant')]",
            "--target stop --entry start --event event --group id",
            "Surv(start, stop, event) ~ age + surgery + transplant, d",
        ),
        (
            "cgd[c('id', 'tstart', 'tstop', 'status', 'treat', 'age')]",
            "--target tstop --entry tstart --event status --group id",
            "Surv(tstart, tstop, status) ~ treat + age, d, cluster = id",
        ),
    ],
)
def test_start_stop_rows_have_the_coefficients_of_coxph(command, data, flags, model):
    (table := in_r(data)).to_csv("t.csv", index=False)
    _, shown = fitted(command, f"t.csv {flags} --algorithm cox")
    reference = in_r(f"d <- read.csv('t.csv'); fit <- coxph({model}); {ESTIMATES}")
    if "cluster" in model:  # R does not correct for the number of clusters
        reference.se *= np.sqrt(table.id.nunique() / (table.id.nunique() - 1))
    same_terms(shown, reference, 1e-5)


@pytest.mark.slow
def test_delayed_entry_gives_the_risk_of_survfit(command):
    table = simulated(600, causes=1).assign(
        start=np.random.default_rng(1).uniform(-0.5, 1, 600).clip(0)
    )
    (table := table[table.start < table.time].round(2).query("start < time")).to_csv(
        "t.csv", index=False
    )
    run, _ = fitted(command, f"{CAUSES} --entry start --algorithm cox --horizon 1")
    reference = in_r(
        "d <- read.csv('t.csv'); fit <- coxph(Surv(start, time, status) ~ a + b + noise, d);"
        "s <- summary(survfit(fit, d[1:9, ], conf.type = 'log-log'), 1);"
        "data.frame(probability = 1 - c(s$surv), low = 1 - c(s$upper), high = 1 - c(s$lower))"
    )
    np.testing.assert_allclose(predicted(command, run, table[:9])[[*reference]], reference, 1e-5)


@pytest.mark.parametrize("method", ["symbolic --set max_evaluations=20000", "points", "boosting"])
def test_time_before_entry_is_no_evidence_of_survival(command, method):
    """Those with a high `noise` enter late, and so seem to live long."""
    table = simulated(3000, causes=1).assign(start=lambda t: 1.0 * (t.noise > 0))
    table[table.start < table.time].to_csv("t.csv", index=False)
    run, _ = fitted(command, f"{CAUSES} --entry start --algorithm {method}")
    low, high = (predicted(command, run, table[:300].assign(noise=x)).prediction for x in (-1, 1))
    assert abs((high - low).mean()) < 0.15


@pytest.mark.slow
def test_repeated_events_give_no_risk(command):
    in_r("cgd[c('id', 'tstart', 'tstop', 'status', 'treat', 'age')]").to_csv("t.csv", index=False)
    said = command("fit t.csv --target tstop --algorithm cox --horizon 200", code=2).output
    assert "gives no risk by a `horizon`" in " ".join(said.split())
