"""The table of terms, against statsmodels, lifelines and R."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from grids import write_grid
from servers import find_binary

pytestmark = pytest.mark.usefixtures("without_forks")

LOGISTIC = "--target yes --task classification --algorithm logistic"
COX = "--target time --task survival --event dead --algorithm cox"
POISSON = "--target n --task count --exposure years --algorithm poisson"


@pytest.fixture
def table(command):
    rng, n = np.random.default_rng(0), 300
    table = pd.DataFrame({"a": rng.normal(50, 10, n), "kind": rng.choice([*"pqr"], n)})
    z = (table.a - 50) / 10 + (table.kind == "q")
    table = table.assign(
        y=z + rng.normal(size=n),
        yes=1 * (z + rng.logistic(size=n) > 0),
        three=np.digitize(z + rng.logistic(size=n), [-1, 1]),
        time=np.ceil(10 * rng.exponential(np.exp(-z))),
        dead=1 * (rng.random(n) < 0.7),
        years=rng.uniform(1, 3, n),
        n=rng.negative_binomial(1, 1 / (1 + 3 * np.exp(z / 2))),
        copies=rng.integers(1, 4, n),
        w=rng.uniform(0.5, 30, n),
        site=rng.integers(0, 40, n),
    )
    table.to_csv("t.csv", index=False)
    return table


def fit(command, flags):
    text = command(f"fit t.csv --predictors a --predictors kind --full {flags}").stdout
    shown = json.loads(command(f"show {text.split()[1][:-1]} --format json").stdout)
    return pd.DataFrame(shown["terms"]), " ".join(text.split())


def agree(terms, reference, scale=1.0):
    """statsmodels puts the categories before the numbers."""
    terms = terms.dropna().set_index("term").loc[["(intercept)", "kind_q", "kind_r", "a"]]
    assert terms.estimate.to_numpy() == pytest.approx(reference.params.to_numpy(), rel=1e-5)
    assert terms.standard_error.to_numpy() == pytest.approx(scale * reference.bse.to_numpy(), 1e-5)
    return terms[["low", "high"]].to_numpy()


@pytest.mark.slow
def test_least_squares_makes_the_first_category_the_reference(command, table):
    terms, text = fit(command, "--target y --algorithm lr")
    reference = smf.ols("y ~ kind + a", table).fit()
    assert agree(terms, reference) == pytest.approx(reference.conf_int().to_numpy())
    assert "The refit leaves out kind_p" in text and "shrunk" not in text

    terms, _ = fit(command, "--target y --algorithm lr --weights copies")
    robust = smf.wls("y ~ kind + a", table, weights=table.copies).fit(cov_type="HC0")
    agree(terms, robust, np.sqrt(300 / 299))


@pytest.mark.slow
def test_logistic_with_weights_and_groups(command, table):
    def glm(**keys):
        return smf.glm("yes ~ kind + a", table, family=sm.families.Binomial(), **keys)

    terms, text = fit(command, LOGISTIC)
    plain = glm().fit()
    assert agree(terms, plain) == pytest.approx(plain.conf_int().to_numpy(), 1e-4)
    ratio, low, high = np.exp([plain.params["kind[T.q]"], *plain.conf_int().loc["kind[T.q]"]])
    assert f"{ratio:#.3g} ({low:#.3g} to {high:#.3g})" in text and "'p' (reference)" in text
    robust = glm(var_weights=table.w).fit(cov_type="HC0")
    agree(fit(command, f"{LOGISTIC} --weights w")[0], robust, np.sqrt(300 / 299))
    clustered = glm().fit(
        cov_type="cluster", cov_kwds={"groups": table.site, "use_correction": False}
    )
    agree(fit(command, f"{LOGISTIC} --group site")[0], clustered, np.sqrt(40 / 39))


def test_overdispersed_counts_get_robust_errors(command, table):
    terms, text = fit(command, POISSON)
    family = sm.families.Poisson()
    model = smf.glm("n ~ kind + a", table, family=family, exposure=table.years)
    agree(terms, reference := model.fit(cov_type="HC0"), np.sqrt(300 / 299))
    assert "They are robust" in text
    assert f"vary {reference.pearson_chi2 / reference.df_resid:.3g} times as much" in text


@pytest.mark.slow
def test_many_classes(command, table):
    flags = "--target three --task classification --algorithm logistic"
    model = smf.mnlogit("three ~ a + kind", table)
    clusters = {"groups": table.site.to_numpy(), "use_correction": False}
    for more, reference, scale in [
        ("", model.fit(), 1),
        ("--group site", model.fit(cov_type="cluster", cov_kwds=clusters), np.sqrt(40 / 39)),
    ]:
        errors = scale * reference.bse.to_numpy()[[0, 3, 1, 2]].T.ravel()
        assert fit(command, f"{flags} {more}")[0].standard_error.tolist() == pytest.approx(
            errors, 1e-5
        )


@pytest.mark.slow
def test_cox_is_rs_with_ties_weights_and_groups(command, table):
    script = """library(survival); t <- read.csv("t.csv"); f <- Surv(time, dead) ~ a + kind
    fits <- list(coxph(f, t), coxph(f, t, weights = copies, robust = TRUE),
      coxph(f, t, weights = w, robust = TRUE), coxph(f, t, cluster = site))
    for (fit in fits) cat(coef(fit), sqrt(diag(vcov(fit))), "\n")
    base <- basehaz(fits[[1]], centered = FALSE); cat(log(base$hazard[base$time == 7]))"""
    printed = subprocess.check_output([find_binary("Rscript"), "-"], input=script, text=True)
    *lines, log_hazard = printed.splitlines()
    flags = {
        "--horizon 7": 1,
        "--weights copies": 300 / 299,
        "--weights w": 300 / 299,
        "--group site": 40 / 39,
    }
    for (more, correction), line in zip(flags.items(), lines, strict=True):
        terms, text = fit(command, f"{COX} {more}")
        found = [*terms.estimate, *terms.standard_error / np.sqrt(correction)]
        assert found == pytest.approx(list(map(float, line.split())), rel=1e-5)
        if "horizon" in more:
            shown = text.partition("Baseline")[2].partition(" 7 ")[2].split()[0]
            assert float(shown) == pytest.approx(float(log_hazard), abs=1e-4)


@pytest.mark.slow
def test_a_few_heavy_rows_are_little_evidence(command):
    rng, misses = np.random.default_rng(1), []
    weights = np.where(np.arange(300) < 15, 100, 1)
    for run in range(10):
        noise = pd.DataFrame(rng.normal(size=(300, 4))).add_prefix("x")
        noise.assign(y=rng.integers(0, 2, 300), w=weights).to_csv(f"t{run}.csv", index=False)
    dataset = 'path = "t?.csv"\ntarget = "y"\nweights = "w"'
    grid = write_grid(dataset, 'algorithm = "logistic"', "repeats = 1\ntest_fraction = 0.02")
    command(f"submit {grid} --workers 1")
    for run in range(1, 11):
        terms = json.loads(command(f"show {run} --format json").stdout)["terms"]
        misses += [term["low"] * term["high"] > 0 for term in terms]
    assert np.mean(misses) <= 0.1


@pytest.mark.slow
def test_shrunk_coefficients_are_not_passed_off_as_estimates(command, table):
    flags = "--target yes --algorithm logistic-l1 --set n_terms=2"
    terms, text = fit(command, flags)
    assert terms.standard_error.isna().all() and "No standard error is given" in text
    terms, text = fit(command, f"{flags} --set relaxed=true")
    reference = smf.logit("yes ~ a + I(1*(kind == 'q'))", table).fit()
    assert terms.standard_error.tolist() == pytest.approx(reference.bse.tolist(), rel=1e-5)

    terms, text = fit(
        command,
        "--target yes --task classification --algorithm symbolic --set max_evaluations=3000",
    )
    columns = {**vars(np), "a": table.a} | {
        f"kind_{level}": 1.0 * (table.kind == level) for level in "pqr"
    }
    columns |= {"max": np.maximum, "min": np.minimum}
    design = np.column_stack([eval(term, columns) for term in terms.term[1:]])
    reference = sm.Logit(table.yes, sm.add_constant(design)).fit()
    assert terms.standard_error.tolist() == pytest.approx(reference.bse.tolist(), rel=0.01)
    assert "refitted by maximum likelihood" in text
    assert (terms.coefficient - terms.estimate).abs().max() > 1e-3


def test_separation_gives_no_errors(command, table):
    table.assign(yes=1 * (table.a > 50)).to_csv("t.csv", index=False)
    assert "No standard error is given, because the columns separate" in fit(command, LOGISTIC)[1]
