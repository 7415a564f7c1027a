"""Error bars, units, losses and what the user knows, from the grid to the report."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit

from gpq.service.grid._plan import plan_grid

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

FUNCTIONS = {**vars(np), "min": np.minimum, "max": np.maximum}
QUICK = "--set max_evaluations=3000"
LINEAR = '[[methods]]\nname = "Linear"\nalgorithm = "lr"\n'
FORM = '[[methods]]\nname = "Form"\nalgorithm = "symbolic"\nmax_evaluations = 3000\n'


@pytest.fixture
def rates(command):
    rng = np.random.default_rng(0)
    T = rng.uniform(300, 600, 40)
    true = 1e6 * np.exp(-6000 / T)
    table = pd.DataFrame({"T": T, "k": true * rng.normal(1, 0.05, 40), "dk": 0.05 * true})
    table.assign(kind=["a", "b"] * 19 + ["a", "rare"]).to_csv("t.csv", index=False)
    return table


def grid(dataset, *methods, top='validation = "k-fold"\nfolds = 3\n'):
    text = f'{top}[[datasets]]\npath = "t.csv"\ntarget = "k"\n{dataset}\n{"".join(methods)}'
    Path("g.toml").write_text(text)


def with_units(table, units):
    rows = table.to_csv(index=False).splitlines()
    Path("t.csv").write_text("\n".join([rows[0], units, *rows[1:]]))


def shown(command, run=1, flags=""):
    return json.loads(command(f"show {run} --format json {flags}").stdout)


@pytest.mark.parametrize("scale", [2, 0.5])
@pytest.mark.slow
def test_a_form_has_the_errors_and_the_chi2_of_curve_fit(command, rates, scale):
    rates.assign(dk=rates.dk * scale).to_csv("t.csv", index=False)
    flags = "--sigma dk --units T=K --units k=1/s --form A*exp(-E/T)"
    text = command(f"fit t.csv --target k {flags} {QUICK} --full").stdout

    def law(T, A, E):
        return A * np.exp(-E / T)

    bars = rates.dk * scale
    best, cov = curve_fit(law, rates["T"], rates.k, (1e6, 6000), bars, absolute_sigma=scale > 1)
    run = shown(command)
    constants = pd.DataFrame(run["constants"])
    assert constants[["name", "unit"]].to_numpy().tolist() == [["A", "1/s"], ["E", "K"]]
    assert constants.value.to_numpy() == pytest.approx(best, rel=1e-5)
    assert constants.standard_error.to_numpy() == pytest.approx(np.sqrt(cov.diagonal()), rel=1e-3)
    chi2 = (((rates.k - law(rates["T"], *best)) / bars) ** 2).sum()
    assert run["metrics"]["train_reduced_chi2"] == pytest.approx(chi2 / 38)
    assert "\n    k = " in text
    assert ("too low" if scale > 1 else "too high") in " ".join(text.split())
    assert run["terms"] == []
    new = json.loads(command("evaluate 1 t.csv --format json").stdout)["metrics"]
    assert new["chi2"]["value"] == pytest.approx(chi2 / 40)


def test_a_line_is_weighted_by_the_error_bars(command, rates):
    command("fit t.csv --target k --sigma dk --predictors T --algorithm lr")
    wls = sm.WLS(rates.k, sm.add_constant(rates["T"]), rates.dk**-2).fit()
    terms = pd.DataFrame((run := shown(command))["terms"])
    assert terms.coefficient.to_numpy() == pytest.approx(wls.params.to_numpy())
    assert terms.standard_error.to_numpy() == pytest.approx(wls.bse.to_numpy())
    assert run["metrics"]["train_reduced_chi2"] == pytest.approx(wls.scale)


def test_the_automatic_loss_is_shown_and_does_not_change_the_comparison(command):
    rng = np.random.default_rng(0)
    x = np.geomspace(1, 100, 40)
    pd.DataFrame({"x": x, "y": 2.37 * x**3 * rng.lognormal(0, 0.05, 40)}).to_csv(
        "t.csv", index=False
    )
    Path("g.toml").write_text(
        'repeats = 2\nmethods = [{ algorithm = "symbolic", max_evaluations = 20_000 }]\n'
        '[[datasets]]\npath = "t.csv"\ntarget = "y"\ntask = "regression"'
    )
    text = " ".join(command("submit g.toml --workers 1 --full").output.split())
    assert "The mean test R² of symbolic" in text and "with relative noise in 2 of 2" in text
    assert "Noise: relative" in command("show 1").stdout


@pytest.mark.slow
def test_each_size_keeps_its_own_constants_and_loss(command, rates):
    text = command(f"fit t.csv --target k --predictors T --loss relative {QUICK} --full").stdout
    assert "train loss" in text
    for entry in shown(command)["front"]:
        run = shown(command, flags=f"--size {entry['size']}")
        assert all(c["value"] in entry["expression"]["nodes"] for c in run["constants"])
        values = eval(entry["formula"], {**FUNCTIONS, "T": rates["T"]})
        if np.all(values > 0):
            assert entry["train_loss"] == pytest.approx(np.mean(np.log(values / rates.k) ** 2))


@pytest.mark.slow
def test_a_category_that_a_fold_lacks_is_no_constant(command, rates):
    form = 'loss = "relative"\nform = "A*exp(-E/T)*(1 + c*kind_rare)"\n'
    grid('drop = ["dk"]', FORM + form)
    command("submit g.toml --workers 1")
    for run in 1, 2, 3:
        assert [c["name"] for c in shown(command, run)["constants"]] == ["A", "E", "c"]


@pytest.mark.parametrize(
    "task", ["", "--task classification", "--task count", "--task survival --event dead"]
)
@pytest.mark.slow
def test_directions_and_required_columns_reach_every_task(command, task):
    rng = np.random.default_rng(1)
    dose, y = rng.uniform(0, 1, 80), rng.integers(0, 2, 80)
    columns = {"dose (mg)": dose, "site": rng.choice(["a b", "c"], 80), "dead": 1}
    # Against the direction that is asked for. A long time is a low hazard.
    y = 1 + dose + y / 9 if "survival" in task else 1 * (dose + y / 9 < 0.5)
    pd.DataFrame({**columns, "y": y}).to_csv("t.csv", index=False)
    flags = '--predictors site --predictors "dose (mg)" --require site --monotone "dose (mg)=1"'
    command(f"fit t.csv --target y {task} {flags} --guesses a*dose_mg {QUICK}")
    run = shown(command)
    assert "site_c" in run["formula"]
    names = {**FUNCTIONS, "site_c": 1, "site_a_b": 0}
    values = eval(run["formula"], {**names, "dose_mg": np.sort(dose)}) + 0 * dose
    assert (np.diff(values) >= 0).all()
    assert all(term["standard_error"] is None for term in run["terms"])


@pytest.mark.parametrize(
    ("dataset", "method", "expected"),
    [
        ('sigma = "dk"', 'loss = "relative"', "Remove one of them"),
        ('sigma = "dk"', 'form = "dk*T"', "'dk', which is a column, but no predictor"),
        ("", 'guesses = ["kind*T"]', "Use 'kind_a', 'kind_b'"),
        ('reference = { kind = "a" }', 'form = "kind_a*T"', "the reference category"),
        ("", 'form = "A*T + Kind_b"', "spelt nearly as 'kind_b'"),
        ("", 'form = "A*exp(-E/t)"', "uses no column"),
        ("", 'form = "A*T"\nrequire = ["dk"]', "`form` lacks 'dk'"),
        ("", 'require = ["T"]\npredictors = ["dk"]', "`require`: unknown predictor 'T'"),
        ("", 'require = ["kind"]\nmax_size = 5', "set `max_size` to 9"),
        ("", "monotone = { kind = 1 }", "`ordinal`"),
        ("", 'units = { T = "K" }', "under [[datasets]]"),
        ('units = { T = "Kelvinn" }', "", "The unit of 'T', 'Kelvinn', is not known"),
        ('units = { U = "K" }', "", "`units`: unknown column 'U'"),
        ('units = { kind = "K" }', "", "holds categories"),
        ('units = { T = "K", dk = "m" }', 'form = "a*(T + dk)"', "different units in 'T + dk'"),
        ('sigma = "dk"\nunits = { k = "1/s", dk = "%" }', "", "Convert them"),
        ('sigma = "dk"\ntask = "count"', "", '`sigma` needs task = "regression"'),
        ("positive = false", "", '`positive` needs task = "classification" or "survival"'),
        ('task = ""', "", "classification"),
    ],
)
def test_mistakes_are_refused_at_submit(command, rates, dataset, method, expected):
    grid(dataset, f"{FORM}{method}\n")
    message = command("submit g.toml --dry-run", code=2).stderr
    assert expected in message
    assert "g.toml: [[" in message


def test_a_row_of_units_reaches_only_the_search(command, rates):
    def planned(dataset=""):
        grid(f'sigma = "dk"\n{dataset}', FORM, LINEAR)
        plan = plan_grid(Path("g.toml"))
        return plan.runs[0].spec, plan.runs[1].spec, " ".join(plan.notes)

    rates.to_csv("t.csv", index=False)
    bare, line, _ = planned()
    with_units(rates, "K,m3/s,m3/s")
    search, same_line, _ = planned('units = { T = "kelvin" }')
    assert (search.params["units"], search.params["target_units"]) == ({"T": "kelvin"}, "m**3/s")
    assert (same_line, planned("units = {}")[0]) == (line, bare)
    with pytest.raises(ValueError, match="column 'T' in 'K', but `units` has it in 'degC'"):
        planned('units = { T = "degC" }')

    command("fit t.csv --target k --sigma dk --algorithm lr")
    with_units(rates, "°C,m3/s,m3/s")
    assert "No values are converted" in command("predict 1 t.csv", code=2).stderr

    with_units(rates, "K,[widgets],[widgets]")
    search, _, notes = planned()
    assert search == bare
    assert "no units are used" in notes


@pytest.mark.slow
def test_from_init_to_a_law_in_textbook_form(command):
    rng = np.random.default_rng(2)
    length, g = 10 ** rng.uniform(-5, 4, 60), rng.uniform(1, 25, 60)
    period = 2 * np.pi * np.sqrt(length / g) * rng.normal(1, 0.01, 60)
    with_units(pd.DataFrame({"L": length, "g": g, "period": period}), "m,m/s2,s")
    command("init t.csv --target period")
    text = (
        Path("grid.toml")
        .read_text()
        .replace("# max_evaluations = 20_000_", "max_evaluations = 20_")
    )
    Path("grid.toml").write_text(text)
    shown = command("fit grid.toml --method Formula").stdout
    factor = re.search(r"\n    period = ([\d.]+)\*sqrt\(L/g\)\n", shown)[1]
    assert float(factor) == pytest.approx(2 * np.pi, rel=0.005)


def test_init_writes_the_error_bars_and_the_units(command, rates):
    with_units(rates, "K,1/s,1/s")
    command("init t.csv --target k -o bars.toml")
    written = tomllib.loads(Path("bars.toml").read_text())
    dataset = written["datasets"][0]
    assert (dataset["sigma"], dataset["units"]) == ("dk", {"T": "K", "k": "1/s"})
    assert "loss" not in written["methods"][0]
    assert "Note" not in command("submit bars.toml --dry-run").output

    rates[["T", "k"]].set_axis(["T (K)", "k [1/s]"], axis=1).to_csv("t.csv", index=False)
    command('init t.csv --target "k [1/s]" -o plain.toml')
    written = tomllib.loads(Path("plain.toml").read_text())
    assert written["datasets"][0]["units"] == {"T (K)": "K", "k [1/s]": "1/s"}
    assert "loss" not in written["methods"][0]
    assert "Note" not in command("submit plain.toml --dry-run").output


def test_definitions_and_costs_are_checked_at_once_and_the_model_needs_none(command, rates):
    fit = f"fit t.csv --target k --predictors T {QUICK} --costs sin=2.5 --define"
    command(f"{fit} boltzmann=exp(-v/u) --form A*boltzmann(T,E)")
    assert re.fullmatch(r"[\d.]+\*exp\(-[\d.]+/T\)", shown(command)["formula"])
    assert "'T', which is a column" in command(f"{fit} T=-u", code=2).stderr
    assert "`define.f` has 'T'" in command(f"{fit} f=u/T", code=2).stderr
    assert "`costs` has 'g'" in command(f"{fit} f=-u --costs g=1", code=2).stderr
