"""A formula from a paper, on one's own cohort: as it is, and recalibrated."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cohorts import fitted, predicted
from grids import write_grid
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from gpq.service import load_runs

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

SCORE = "'-3 + 0.04*age + (age >= 65) + 0.5*sex_male - 0.3*(50 < age < 55) + (grade == 2)'"
GIVEN = f"--algorithm formula --set formula={SCORE}"


@pytest.fixture
def table(command):
    rng, n = np.random.default_rng(0), 400
    table = pd.DataFrame({"age": rng.integers(40, 80, n), "sex": rng.choice(["female", "male"], n)})
    age, table["grade"] = table.age, rng.integers(1, 4, n)
    z = -3 + 0.04 * age + (age >= 65) + 0.5 * (table.sex == "male") - 0.3 * age.between(51, 54)
    z += table.grade == 2
    table = table.assign(
        sick=rng.binomial(1, expit(z / 2)),
        years=(years := rng.uniform(1, 2, n)),
        n=rng.poisson(years * np.exp(z / 2)),
        time=rng.exponential(np.exp(-z / 2)),
        dead=rng.binomial(1, 0.8, n),
    )
    table.to_csv("t.csv", index=False)
    return table.assign(z=z)


def fit(command, flags):
    return fitted(command, f"t.csv --predictors age --predictors sex --predictors grade {flags}")


def test_it_predicts_as_published_and_prints_its_comparisons(command, table):
    run, shown = fit(command, f"--target sick {GIVEN}")
    found = predicted(command, run, table)
    np.testing.assert_allclose(found.probability, expit(table.z))
    assert "low" not in found
    assert shown["metrics"]["train_auc"] == pytest.approx(
        roc_auc_score(table.sick, table.z), abs=1e-3
    )
    assert "(age >= 65)" in " ".join(command(f"report --run {run}").stdout.split())


@pytest.mark.parametrize(
    ("flags", "reference"),
    [
        ("--target sick", lambda t: sm.Logit(t.sick, sm.add_constant(t.z)).fit(disp=0)),
        (
            "--target n --exposure years",
            lambda t: sm.Poisson(t.n, sm.add_constant(t.z), exposure=t.years).fit(disp=0),
        ),
        ("--target time --event dead", lambda t: sm.PHReg(t.time, t[["z"]], t.dead).fit()),
    ],
)
def test_rescaling_fits_the_calibration_line(command, table, flags, reference):
    terms = pd.DataFrame(fit(command, f"{flags} {GIVEN} --set rescale=true")[1]["terms"])
    np.testing.assert_allclose(terms.coefficient, reference(table).params, 1e-5)
    np.testing.assert_allclose(terms.standard_error, reference(table).bse, 1e-4)


def test_a_published_baseline_gives_the_published_risks(command, table):
    flags = f"--target time --event dead {GIVEN} --set baseline_survival=0.9"
    run, _ = fit(command, f"{flags} --horizon 1")
    np.testing.assert_allclose(
        predicted(command, run, table).probability, 1 - 0.9 ** np.exp(table.z)
    )
    assert "Give that as the dataset's `horizon`" in command(f"fit t.csv {flags}", code=2).output


def test_it_is_validated_beside_a_new_model(command, table):
    methods = 'algorithm = "logistic"\n[[methods]]\nalgorithm = "formula"\n'
    methods += f"formula = {SCORE}\nsweep = {{ rescale = [false, true] }}"
    keys = 'path = "t.csv"\ntarget = "sick"\npredictors = ["age", "sex", "grade"]'
    command(f"submit {write_grid(keys, methods, 'validation = ' + repr('k-fold'))}")
    _, as_given, rescaled = load_runs("g").groupby("method", sort=False).test_brier.mean()
    assert rescaled < as_given


@pytest.mark.parametrize(
    ("flags", "formula", "fix"),
    [
        ("--target sick", "1/(1+exp(3-0.04*age))", "must give the log-odds"),
        (
            "--target time --event dead",
            "1-0.9**exp(0.04*age-3)",
            "must give the log relative hazard",
        ),
        ("--target n --task count", "exp(0.04*age)", "must give the logarithm of the rate"),
    ],
)
def test_a_risk_in_place_of_the_linear_predictor_is_refused(command, table, flags, formula, fix):
    said = command(f"fit t.csv {flags} --algorithm formula --set formula={formula}", code=1).output
    assert fix in " ".join(said.split())


def test_a_threshold_on_a_flag_with_gaps_sees_no_fraction(command, table):
    flag = 1.0 * (table.age + np.arange(400) % 20 > 85)
    table.assign(flag=flag.mask(table.index % 4 == 0)).to_csv("t.csv", index=False)
    flags = (
        "--predictors flag --target sick --algorithm formula --set formula='age/50+9*(flag>0)-6'"
    )
    run, _ = fit(command, flags)
    found = predicted(command, run, table.assign(flag=np.nan)).probability
    assert (found > 0.5).mean() < 2 * flag.mean()
    exec(command(f"show {run} --format python").stdout, module := {})
    np.testing.assert_allclose(module["probability"](table.assign(flag=np.nan)), found)


@pytest.mark.parametrize("given", ["baseline_survival=0.9", "rescale=true"])
def test_under_competing_events_no_column_gets_an_interval_that_is_not_its_own(
    command, table, given
):
    table.assign(dead=table.dead * (1 + table.index % 2)).to_csv("t.csv", index=False)
    flags = f"--target time --event dead --positive 1 --horizon 1 {GIVEN} --set {given}"
    run, shown = fit(command, flags)
    assert {r["column"] for r in shown["ratios"] if r["low"]} <= {"the given formula"}
    assert ("Fine and Gray" in " ".join(command(f"report --run {run}").stdout.split())) == (
        "base" in given
    )
