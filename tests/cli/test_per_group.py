"""Constants for each group, and bounds, from the grid to the predictions and the exports."""

import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

from gpq.service import load_model

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

FIT = "fit t.csv --target rate --form V*conc/(K+conc) --loss squared --set max_evaluations=3000"
ONLY_V = """--set 'per_group=["V"]'"""
METHOD = '[[methods]]\nalgorithm = "symbolic"\nloss = "squared"\nmax_evaluations = 3000\n'
FORM = 'form = "V*conc/(K + conc)"\n'
IDS = ["ZQX-9", "ZQX-3", "ZQX-7", "ZQX-1", "ZQX-5", "ZQX-4"]


@pytest.fixture
def rates(command):
    rng, conc = np.random.default_rng(0), np.tile(np.geomspace(0.1, 10, 8), 6)
    rate = rng.normal(100, 25, 6).repeat(8) * conc / (1 + conc) + rng.normal(0, 1.5, 48)
    table = pd.DataFrame({"patient": np.repeat(IDS, 8), "conc": conc, "rate": rate})
    table.to_csv("t.csv", index=False)
    return table


def by_scipy(table):
    """Each V in the order of the sorted labels, and then K; and their standard errors."""
    labels, groups = np.unique(table.patient, return_inverse=True)

    def law(conc, *p):
        return np.take(p, groups) * conc / (p[-1] + conc)

    best, covariance = curve_fit(law, table.conc, table.rate, [100] * len(labels) + [1])
    return best, np.sqrt(covariance.diagonal())


def grid(method, dataset='group = "patient"', top='validation = "leave-group-out"\n'):
    text = f'{top}[[datasets]]\npath = "t.csv"\ntarget = "rate"\n{dataset}\n{METHOD}{method}'
    Path("g.toml").write_text(text)


def shown(command, run=1, flags=""):
    return json.loads(command(f"show {run} --format json {flags}").stdout)


def predicted(command, flags=""):
    return pd.read_csv(io.StringIO(command(f"predict 1 new.csv {flags}").stdout))


def test_a_fit_has_one_table_of_constants_and_no_label(command, rates):
    text = command(f"{FIT} --group patient {ONLY_V} -o fit.html")
    (values, errors), run = by_scipy(rates), shown(command)
    groups = run["per_group"]["groups"]
    assert [group["group"] for group in groups] == [f"group {n}" for n in range(1, 7)]
    found = [*(group["constants"][0] for group in groups), run["constants"][1]]
    assert [c["value"] for c in found] == pytest.approx(values, rel=1e-5)
    assert [c["standard_error"] for c in found] == pytest.approx(errors, rel=1e-4)
    assert run["constants"][0]["value"] == pytest.approx(values[:-1].mean())
    assert run["metrics"]["own_r2"] > 0.99 > run["metrics"]["train_r2"]
    for words in f"{values[0]:.1f}", "mean V", "train, own constants", "what a new group gets":
        assert words in " ".join(text.stdout.split())
    page = Path("fit.html").read_text()
    assert page.count("<svg") + page.count("<img") == 3
    assert "mean constants" in (code := command("show 1 --format python").stdout)
    assert "ZQX" not in text.output + page + code + json.dumps(run)


def test_predictions_use_a_known_groups_own_constants(command, rates):
    command(f"{FIT} --group patient {ONLY_V}")
    new = pd.DataFrame({"patient": ["ZQX-3", "other", None], "conc": 2.0})
    new.to_csv("new.csv", index=False)
    (*V, K), found = by_scipy(rates)[0], predicted(command)
    expected = np.array([V[1], np.mean(V), np.mean(V)]) * 2 / (K + 2)
    assert found.prediction.tolist() == pytest.approx(expected)
    assert found.constants.tolist() == ["own", "mean", "mean"]
    widths = found.high - found.low
    assert widths[0] < 8 and widths[1] == pytest.approx(5.6 * np.std(V, ddof=1) * 2 / (K + 2), 0.05)
    assert load_model(1).predict(new) == pytest.approx(expected)
    assert load_model(1).predict(new[["conc"]]) == pytest.approx([expected[1]] * 3)


def test_a_place_keeps_its_label_and_a_short_group_is_undetermined(command, rates):
    rates[:41].rename(columns={"patient": "batch"}).to_csv("t.csv", index=False)
    text = " ".join(command(f"{FIT} --group batch --set per_group=true").stdout.split())
    assert "ZQX-4 1 - undetermined - undetermined no" in text
    assert "The means are over 5 groups of 'batch'" in text


@pytest.mark.slow
def test_validation_scores_new_groups_and_an_export_without_data_has_no_subject(command, rates):
    grid(FORM + 'per_group = ["V"]\nbounds = { K = [0, inf] }\nnamed_forms = false')
    command("submit g.toml")
    *V, K = by_scipy(rates[rates.patient != "ZQX-1"])[0]
    left_out = rates[rates.patient == "ZQX-1"]
    misses = left_out.rate - np.mean(V) * left_out.conc / (K + left_out.conc)
    assert shown(command)["metrics"]["test_rmse"] == pytest.approx(np.mean(misses**2) ** 0.5)
    assert "test, new groups" in command("show 1").stdout
    assert "Test rows are of new groups" in " ".join(command("report g").stdout.split())
    command("fit g.toml")
    command("report --run 7 -o model.html")
    assert "ZQX" not in Path("model.html").read_text() + command("report g --format json").stdout
    rates[:9].to_csv("new.csv", index=False)
    for flag, kind, n_groups in ("with-data", "own", 5), ("no-data", "mean", 0):
        command(f"export g --{flag} -o {flag}.db")
        with closing(sqlite3.connect(f"{flag}.db")) as file:
            assert "ZQX" not in "".join(file.iterdump())
        command(f"import {flag}.db {(other := f'--db {flag}-copy.db')}")
        run = shown(command, 1, other)
        assert (run["params"]["bounds"], run["params"]["named_forms"]) == ({"K": [0, "inf"]}, False)
        assert len(run["per_group"]["groups"]) == n_groups
        assert set(predicted(command, other).constants) == {kind}
        command(f"show 7 --full {other}")
        command(f"report --run 7 -o model.md {other}")


def test_error_bars_give_the_chi2_of_the_own_constants(command, rates):
    rates.assign(bar=1.5).to_csv("t.csv", index=False)
    command(f"{FIT} --group patient --sigma bar {ONLY_V}")
    (*V, K), metrics = by_scipy(rates)[0], shown(command)["metrics"]
    fitted = (
        np.take(V, np.unique(rates.patient, return_inverse=True)[1]) * rates.conc / (K + rates.conc)
    )
    assert metrics["train_freedom"] == 48 - 7
    assert metrics["train_reduced_chi2"] == pytest.approx(
        sum((rates.rate - fitted) ** 2) / 1.5**2 / 41
    )


def test_a_constant_on_its_bound_is_reported_as_such(command, rates):
    text = command(f"{FIT} --set bounds={{K=[2,inf]}}").stdout
    assert "on its bound" in text and "do not determine" not in text
    K = {"name": "K", "value": 2, "standard_error": None, "unit": "", "on_bound": True}
    assert shown(command)["constants"][1] == K


def test_an_infinite_bound_is_stored(command, rates, database_url):
    command(f"{FIT} --set bounds={{K=[-inf,inf]}} --set per_group=true --db {database_url}")
    assert shown(command, 1, f"--db {database_url}")["params"]["bounds"] == {"K": ["-inf", "inf"]}


@pytest.mark.parametrize(
    ("method", "dataset", "message"),
    [
        ('per_group = ["V"]', "", "Give the form"),
        (FORM + 'per_group = ["conc"]', "", "Its constants are V, K"),
        (FORM + "per_group = true", "group = false", "the dataset's `group`"),
        ("bounds = { K = [0, inf] }", "", "constants of a `form`"),
        (FORM + "bounds = { Km = [0, inf] }", "", "Its constants are V, K"),
        (FORM + "bounds = { K = [inf, 0] }", "", "a higher one"),
    ],
)
def test_a_grid_is_refused_before_any_run(command, rates, method, dataset, message):
    grid(method, dataset, top="")
    assert message in " ".join(command("submit g.toml --dry-run", code=2).output.split())


def test_outliers_are_named_beside_a_group_that_has_no_fit(command, rates):
    rates.loc[12, "rate"] += 40
    rates.loc[48] = "ZQX-0", 1.0, 50.0
    rates.to_csv("t.csv", index=False)
    fit = f"{FIT.replace('squared', 'auto')} --group patient --set per_group=true"
    text = " ".join(command(fit).stdout.split())
    assert "do not determine" in text and "leaves out data row 13, not counting the header." in text
    assert shown(command)["noise"]["outlier_rows"] == [13] and "R² is 0.99" in text
