"""Multiple imputation: what it removes, what it must not leak, and what fills a new row's gap."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from cohorts import fitted, predicted
from grids import write_grid
from scipy import stats

from gpq.service import load_runs
from gpq.service.runs._problem import Problem
from gpq.service.store._store import Store
from gpq.service.study._dataset import Dataset

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

OUTCOMES = {
    "y": "--target y --algorithm lr",
    "yes": "--target yes --algorithm logistic",
    "n": "--target n --task count --algorithm poisson",
    "time": "--target time --event dead --algorithm cox",
}
KEYS = "--predictors a --predictors b --predictors noise"


def cohort(n, seed=0, share=0.4):
    """Each of a and b has the coefficient 0.7, and b has gaps."""
    rng = np.random.default_rng(seed)
    a, rest, noise = rng.normal(size=(3, n))
    b = 0.7 * a + 0.7 * rest
    z = 0.7 * (a + b)
    time, leaving = rng.exponential(np.exp(-z)), rng.exponential(2, n)
    return pd.DataFrame(
        {
            "a": a,
            "b": np.where(rng.random(n) < 2 * share * stats.norm.cdf(a), np.nan, b),
            "noise": noise,
            "y": z + rng.normal(size=n),
            "yes": 1 * (z + rng.logistic(size=n) > 0),
            "n": rng.poisson(np.exp(z - 1.5)),
            "time": np.minimum(time, leaving),
            "dead": 1 * (time < leaving),
        }
    )


def estimates(shown):
    return pd.DataFrame(shown["terms"]).set_index("term")


@pytest.mark.parametrize("flags", OUTCOMES.values(), ids=OUTCOMES)
def test_it_removes_the_bias_of_the_median(command, flags):
    cohort(4000).to_csv("t.csv", index=False)
    median, multiple = (
        estimates(fitted(command, f"t.csv {flags} {KEYS} --missing {way}")[1])
        for way in ("impute", "multiple")
    )
    assert median.estimate["a"] > 0.9
    np.testing.assert_allclose(multiple.estimate[["a", "b"]], 0.7, atol=0.12)
    np.testing.assert_allclose(multiple.coefficient, multiple.estimate, 1e-6)


def test_the_terms_are_pooled_by_rubins_rules(command):
    (table := cohort(120)).to_csv("t.csv", index=False)
    terms = estimates(fitted(command, f"t.csv {OUTCOMES['y']} {KEYS} --missing multiple")[1])
    with Store(None) as store:
        spec = store.run(1).spec
        copies = [
            *Problem.of(spec, Dataset.from_snapshot(store.snapshot(spec.snapshot))).imputations()
        ]
    assert all(np.isin(X[:, 1], table.b).all() for X in copies)
    fits, m = [sm.OLS(table.y.to_numpy(), sm.add_constant(X)).fit() for X in copies], len(copies)
    between = (1 + 1 / m) * np.var([fit.params for fit in fits], axis=0, ddof=1)
    total = np.mean([fit.bse**2 for fit in fits], axis=0) + between
    lost, complete = between / total, fits[0].df_resid
    freedom = 1 / (lost**2 / (m - 1) + (complete + 3) / (complete + 1) / complete / (1 - lost))
    np.testing.assert_allclose(terms.estimate, np.mean([fit.params for fit in fits], axis=0))
    np.testing.assert_allclose(terms.standard_error, np.sqrt(total))
    np.testing.assert_allclose(
        terms.high - terms.estimate, stats.t.ppf(0.975, freedom) * total**0.5
    )


@pytest.mark.parametrize("target", ["y", "yes", "time"])
def test_copies_of_the_rows_are_no_evidence_for_noise(command, target):
    rng, table = np.random.default_rng(1), cohort(400)
    noise = pd.DataFrame(rng.normal(size=(400, 8))).add_prefix("u").mask(rng.random((400, 8)) < 0.1)
    table[["a", "b", target, *["dead"] * (target == "time")]].join(noise).to_csv(
        "t.csv", index=False
    )
    flags = OUTCOMES[target].partition(" --algorithm")[0]
    _, shown = fitted(command, f"t.csv {flags} --missing multiple --set max_evaluations=30000")
    assert sum(f"u{k}" in shown["formula"] for k in range(8)) <= 2  # one has z = 2.6
    assert {"a", "b"} <= {
        word for term in estimates(shown).index for word in re.findall(r"\w+", term)
    }


def test_the_errors_of_a_laws_constants_allow_for_the_gaps(command):
    cohort(300).to_csv("t.csv", index=False)
    keys = "t.csv --target y --predictors a --predictors b --missing multiple"
    line = estimates(fitted(command, f"{keys} --algorithm lr")[1]).standard_error
    constants = fitted(command, f"{keys} --form c+p*a+q*b")[1]["constants"]
    errors = {constant["name"]: constant["standard_error"] for constant in constants}
    np.testing.assert_allclose([errors["p"], errors["q"]], line[["a", "b"]], 0.05)


@pytest.mark.parametrize("algorithm", ["lr", "symbolic", "rf"])
def test_a_test_row_is_filled_as_a_new_row_is_without_its_outcome(command, algorithm):
    table = cohort(200)[["a", "b", "noise", "y"]]
    method = f'algorithm = "{algorithm}"\n' + "max_evaluations = 2000" * (algorithm == "symbolic")
    grid = write_grid('path = "t.csv"\ntarget = "y"\nmissing = "multiple"', method)
    table.to_csv("t.csv", index=False)
    command(f"submit {grid}")
    tested = pd.read_csv(io.StringIO(command("predictions 1").stdout)).query("part == 'test'")
    new = table.drop(columns="y").iloc[tested.row - 1]
    np.testing.assert_allclose(predicted(command, 1, new).prediction, tested.prediction)
    errors = tested.observed - tested.prediction
    assert load_runs("g").test_rmse[0] == pytest.approx(np.sqrt(np.mean(errors**2)))
    table.loc[tested.row - 1, "y"] *= -1
    table.to_csv("t.csv", index=False)
    command(f"submit {grid.rename('again.toml')}")
    np.testing.assert_allclose(predicted(command, 2, new).prediction, tested.prediction)


def test_each_size_fills_gaps_from_its_own_columns_and_says_how(command):
    cohort(400).to_csv("t.csv", index=False)
    run, shown = fitted(
        command, f"t.csv --target y {KEYS} --missing multiple --set max_evaluations=2000"
    )
    (fill,) = (fill for fill in shown["model"]["fills"] if fill["column"] == 1)
    assert fill["predictors"] == [0] and fill["weights"][0] == pytest.approx(0.7, abs=0.1)
    assert (
        f"b = {fill['intercept']:g} + {fill['weights'][0]:g}*a"
        in command(f"show {run} --format r").stdout
    )
    smallest = json.loads(command(f"show {run} --size 5 --format json").stdout)["model"]
    assert [fill["predictors"] for fill in smallest["fills"]] == [[]]
    command(f"export {shown['places'][0]['experiment']} --no-data -o out.db")
    command("import out.db --db other.db")
    pd.DataFrame({"a": [1.0], "b": [None], "noise": 0}).to_csv("new.csv", index=False)
    here, there = (command(f"predict 1 new.csv {db}").stdout for db in ("", "--db other.db"))
    assert here.splitlines()[1].split(",")[0] == there.splitlines()[1].split(",")[0]


def test_nested_models_are_tested_over_the_imputations(command):
    """With one further term, the test is close to that of its pooled interval."""
    cohort(500, share=0.45).to_csv("t.csv", index=False)
    methods = 'algorithm = "logistic"\n[[methods]]\nname = "small"\nalgorithm = "logistic"\n'
    keys = 'path = "t.csv"\ntarget = "yes"\npredictors = ["a", "b"]\nmissing = "multiple"'
    command(f"submit {write_grid(keys, methods + 'predictors = [' + repr('a') + ']')}")
    (test,) = json.loads(command("report g --format json").stdout)["studies"][0]["nested_tests"]
    b = estimates(fitted(command, "g.toml --method logistic")[1]).loc["b"]
    assert test["statistic"] == pytest.approx((b.estimate / b.standard_error) ** 2, rel=0.2)


def test_a_gap_under_a_logarithm_gets_no_mean_of_a_skewed_column(command):
    table = cohort(1500).assign(b=lambda t: np.exp(t.b))
    table.to_csv("t.csv", index=False)
    run, _ = fitted(command, f"t.csv --target y {KEYS} --missing multiple --set grammar=additive")
    errors = (table.y - predicted(command, run, table).prediction)[table.b.isna()]
    assert abs(errors.mean()) < 0.1
    exec(command(f"show {run} --format python").stdout, module := {})
    np.testing.assert_allclose((table.y - module["predict"](table))[errors.index], errors)
