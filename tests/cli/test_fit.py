"""What `gpq fit` says of a law: its covariance, noise, bands and rivals, and its page."""

import functools
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import curve_fit

from gpq.engine import SymbolicRegressor
from gpq.engine._curve_fit import Rival
from gpq.service import load_model

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

FIT = "fit t.csv --target y --set max_evaluations=3000"
SATURATING = "--form V*x/(K+x)"


@pytest.fixture
def table(command):
    rng, x = np.random.default_rng(0), np.linspace(0.5, 6, 16)
    table = pd.DataFrame({"x": x, "y": 5 * x / (6 + x) + rng.normal(0, 0.05, 16)})
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def with_rivals(monkeypatch):
    """Gives a form these others as its rivals, so that no search decides what is tested."""
    fit = SymbolicRegressor.fit

    def rivalled(*forms, **settings):
        @functools.wraps(fit)
        def fit_all(self, *args, **kwargs):
            usual = self.get_params() | settings
            others = [SymbolicRegressor(**usual | {"form": form}) for form in forms]
            fit(self, *args, **kwargs).rivals_ = tuple(
                Rival(expression=o.expression_, name=o.form, nats=2.0 * k, curve=o._point.curve)
                for k, o in enumerate((fit(other, *args, **kwargs) for other in others), 1)
            )
            return self

        monkeypatch.setattr(SymbolicRegressor, "fit", fit_all)

    return rivalled


def shown(command, flags="", run=1):
    return json.loads(command(f"show {run} --format json {flags}").stdout)


def test_the_covariance_and_the_noise_are_those_of_curve_fit(command, table):
    text = command(f"{FIT} {SATURATING} --loss squared").stdout
    best, covariance = curve_fit(lambda x, V, K: V * x / (K + x), table.x, table.y)
    run, residuals = shown(command), table.y - best[0] * table.x / (best[1] + table.x)
    np.testing.assert_allclose(run["covariance"], covariance, rtol=1e-3)
    assert run["noise"]["kind"] == "even" and run["noise"]["text"] in text
    assert run["noise"]["scale"] == pytest.approx(np.sqrt((residuals**2).sum() / 14))
    deviance = -2 * stats.norm.logpdf(residuals, 0, np.sqrt((residuals**2).mean())).sum()
    assert [run["aic"], run["bic"]] == pytest.approx(deviance + 3 * np.array([2, np.log(16)]))
    assert f" {covariance[0, 1] / np.sqrt(covariance.diagonal().prod()):.3f}\n" in text
    assert (run["name"], run["rivals"]) == (None, [])


def test_a_rival_is_separated_where_the_predicted_measurements_differ(command, table, with_rivals):
    with_rivals("a+b*x+c*x**2", "a*x/(1+b*x)")
    text = " ".join(command(f"{FIT} --form a+b*sqrt(x) --loss squared").stdout.split())
    assert "cannot tell this formula from 1 other" in text
    found = shown(command)["rivals"][0]["separation"]
    x = np.linspace(0.05, 11.5, 1000)
    fits = [
        sm.OLS(table.y, terms(table.x)).fit().get_prediction(terms(x)).summary_frame()
        for terms in (lambda x: np.c_[x**0, np.sqrt(x)], lambda x: np.c_[x**0, x, x**2])
    ]
    margin = np.hypot(*(fit.obs_ci_upper - fit["mean"] for fit in fits))
    differs = x[(fits[0]["mean"] - fits[1]["mean"]).abs() > margin]
    differs = differs[(differs > 6) == (found["low"] > 6)]
    assert differs.min() - 0.02 < found["low"] < found["high"] < differs.max() + 0.02
    assert found["high"] - found["low"] > 0.7 * np.ptp(differs)
    assert found["text"] in text and not found["is_measured"]

    command(f"{FIT} {SATURATING} --loss squared")  # the second rival is this very curve
    assert shown(command, run=2)["rivals"][1]["separation"] is None


def test_a_rival_that_is_ruled_out_needs_no_measurement(command, table, with_rivals):
    with_rivals(*["a*x**b"] * 4, "a*x")  # the fifth is 10 nats behind
    assert "rule out rival 5," in command(f"{FIT} {SATURATING} --loss squared").stdout
    assert ["separation" in rival for rival in shown(command)["rivals"]] == [True] * 4 + [False]


def test_rivals_that_are_ruled_out_have_a_plural(command, table, with_rivals):
    with_rivals(*["a*x"] * 6)
    text = " ".join(command(f"{FIT} {SATURATING} --loss squared").stdout.split())
    assert "rule out rivals 5 and 6, which are listed" in text and "fitted under" not in text


def test_a_rival_under_another_noise_model_says_so(command, table, with_rivals):
    with_rivals("a*x/(1+b*x)", "a*x**b", loss="relative")
    text = " ".join(command(f"{FIT} {SATURATING} --loss squared").stdout.split())
    assert text.count("(fitted under relative noise)") == 2 and "weighs the rows" in text
    assert shown(command)["rivals"][0]["other_noise"] == "relative noise"


@pytest.mark.parametrize("factor", [1, 1.37])
def test_rounded_numbers_have_the_errors_of_a_free_fit(command, factor):
    x = np.linspace(0.2, 3, 30)
    y = 6 * factor * x**2 + np.random.default_rng(1).normal(0, 0.3, 30)
    pd.DataFrame({"x": x, "y": y}).to_csv("t.csv", index=False)
    text = command(f"{FIT} --loss squared --set named_forms=false --name law").stdout
    run, errors = shown(command), curve_fit(lambda x, a, b: a * x**b, x, y)[1].diagonal() ** 0.5
    assert len(run["constants"]) == (factor != 1) and run["rounded"][-1]["value"] == 2
    found = [number["standard_error"] for number in run["constants"] + run["rounded"]]
    assert found == pytest.approx(errors, rel=0.1)
    assert run["rounded_in"] == "c1*x**c2" and "y = c1*x**c2" in text and "rounded to" in text
    assert "as given" not in text and "No constant was fitted" not in text
    command("export law --no-data -o out.db")
    command("import out.db --db other.db")
    assert shown(command, "--db other.db")["rounded"][-1]["standard_error"] is None
    assert "rounded to" in command("report --run 1 --db other.db").stdout


def test_a_rival_may_differ_only_at_the_end_of_another_column(command, table, with_rivals):
    with_rivals("a*x*z")
    rng = np.random.default_rng(1)
    z = rng.uniform(0.9, 1.1, 16)
    table.assign(z=z, y=table.x + rng.normal(0, 0.01, 16)).to_csv("t.csv", index=False)
    command(f"{FIT} --form a*x --loss squared -o fit.html")
    found = shown(command)["rivals"][0]["separation"]
    assert {found["column"], *found["others"]} == {"x", "z"}
    assert Path("fit.html").read_text().count("<img") == 2


@pytest.mark.parametrize("output", ["fit.html", "fit.md", "fit.tex", "fit.txt"])
def test_the_page_has_the_rivals_and_keeps_names_as_text(command, table, with_rivals, output):
    with_rivals("a*x**b")
    table.rename(columns={"y": "<y>$"}).to_csv("t.csv", index=False)
    command(f"{FIT.replace(' y ', ' <y>$ ')} {SATURATING} -o {output}")
    text = Path(output).read_text()
    assert "Where to measure next" in text and "AIC" in text
    assert ("<y>$" in text) == output.endswith("txt")
    assert len([*Path().glob("fit-figures/*")]) == 2 * output.endswith(("md", "tex"))


@pytest.mark.parametrize(
    "flags", ["y --algorithm lr", "y --algorithm rf", "kind --algorithm logistic"]
)
def test_other_models_get_a_page_too(command, table, flags):
    table.assign(kind=[*"abba"] * 4).to_csv("t.csv", index=False)
    command(f"fit t.csv --target {flags} -o fit.html")
    assert "<img" in Path("fit.html").read_text()


@pytest.mark.parametrize("output", ["t.csv", "fit.json", "fit.png"])
def test_a_wrong_output_is_refused_before_the_fit(command, table, output):
    assert "to compute" not in command(f"{FIT} -o {output}", code=2).output


def test_outliers_are_named_by_their_rows_and_r2_is_also_given_without_them(command, table):
    table.loc[9, "y"] += 3
    table.loc[2, "y"] = np.nan
    table.to_csv("t.csv", index=False)
    text = " ".join(command(f"{FIT} {SATURATING} -o fit.html").stdout.split())
    assert "leaves out data row 10," in text and shown(command)["noise"]["outlier_rows"] == [10]
    kept = table.drop([2, 9])
    misses = load_model(1).predict(kept) - kept.y
    r2 = f"R² is {1 - (misses**2).mean() / kept.y.var(ddof=0):.3f}"
    assert r2 in text and r2 in Path("fit.html").read_text()
    assert "without the outliers" in " ".join(command("show 1 --full").stdout.split())
    assert "chance of an outlier widens" in command("predict 1 t.csv").stderr
    huber = " ".join(command(f"{FIT} {SATURATING} --loss huber").stdout.split())
    assert "gives less weight to data row 10," in huber


def test_a_named_form_is_printed_with_its_letters_and_is_stable_over_folds(command):
    x = np.geomspace(0.2, 80, 40)
    y = 95 / (1 + (4.3 / x) ** 1.73) + np.random.default_rng(0).normal(0, 0.3, 40)
    pd.DataFrame({"dose": x, "y": y}).to_csv("t.csv", index=False)
    Path("g.toml").write_text(
        'validation = "k-fold"\nfolds = 3\nrepeats = 1\n[[datasets]]\npath = "t.csv"\n'
        'target = "y"\n[[methods]]\nalgorithm = "symbolic"\nmax_evaluations = 200_000\n'
    )
    assert "changes with the sample" not in command("submit g.toml --workers 1").stdout
    text, run = command("fit g.toml").stdout, shown(command, run=4)
    assert "Named form: Hill\n    y = Emax*dose**n/(K**n + dose**n)" in text
    assert run["name"] == "Hill" and [c["name"] for c in run["constants"]] == ["Emax", "n", "K"]
    assert run["noise"]["kind"] == "even" and np.shape(run["covariance"]) == (3, 3)
    assert all(rival.keys() >= {"formula", "name", "nats"} for rival in run["rivals"])


def test_the_rivals_of_a_sum_are_listed_only_in_full(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": (a := rng.normal(size=200)), "b": a + rng.normal(0, 0.02, 200)})
    table.assign(y=np.where(a + rng.logistic(size=200) > 0, "yes", "no")).to_csv(
        "t.csv", index=False
    )
    text = command(f"{FIT} --algorithm symbolic --set grammar=additive").stdout
    assert "about as well" in text and "nats" not in text
    assert "nats behind" in command("show 1 --full").stdout


def test_imputation_widens_the_covariance_and_the_band_alike(command):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 5, 60)
    table = pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(0, 1, 60)})
    table.assign(x=np.where(np.arange(60) % 3, x, np.nan)).to_csv("t.csv", index=False)
    command(f"{FIT} --form a+b*x --loss squared --missing multiple")
    run = shown(command)
    covariance, errors = (
        np.array(run["covariance"]),
        [c["standard_error"] for c in run["constants"]],
    )
    assert np.sqrt(covariance.diagonal()) == pytest.approx(errors)
    assert (errors > sm.OLS(table.y, sm.add_constant(x)).fit().bse).all()
    assert run["aic"] is None
    ends, terms = load_model(1).predict_interval(table[:1]), np.array([1, x[0]])
    margin = stats.t.ppf(0.975, 58) * np.sqrt(
        terms @ covariance @ terms + run["noise"]["scale"] ** 2
    )
    assert (ends.high - ends.low)[0] == pytest.approx(2 * margin)


def test_an_export_without_data_lists_the_rivals_without_a_covariance(command, table, with_rivals):
    with_rivals("a*x**b")
    command(f"{FIT} {SATURATING} --name law")
    whole = shown(command)
    command("export law --no-data -o out.db")
    command("import out.db --db other.db")
    run = shown(command, "--db other.db")
    assert run["constants"] == whole["constants"] and run["covariance"][0][1] is None
    assert "separation" not in run["rivals"][0]
    assert "a*x**b" in command("report --run 1 --db other.db").stdout


def test_a_bootstrap_sample_has_no_covariance_and_its_runs_give_the_band(command, table):
    Path("g.toml").write_text(
        'validation = "bootstrap"\nrepeats = 6\n[[datasets]]\npath = "t.csv"\ntarget = "y"\n'
        '[[methods]]\nalgorithm = "symbolic"\nform = "V*x/(K+x)"\nmax_evaluations = 3000\n'
        'loss = "squared"\n'  # by chance, these rows' noise grows with the value
    )
    command("submit g.toml --workers 1")
    assert shown(command)["covariance"] and shown(command, run=2)["covariance"] is None
    outcome = command("predict 1 t.csv")
    ends = pd.read_csv(io.StringIO(outcome.stdout))
    assert "bootstrap runs" in outcome.stderr
    assert (ends.high - ends.low).between(2 * 0.05, 8 * 0.05).all()
