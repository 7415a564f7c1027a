"""Splines, ratios and tests of nested models, against R.

rms takes minutes to install, so its figures are recorded: `in_r(RMS)` gave them with version 6.5.
"""

import json
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from grids import write_grid
from servers import find_binary

from gpq.service import load_model

pytestmark = pytest.mark.usefixtures("without_forks")

TASKS = {
    "lr": 'target = "y"',
    "logistic": 'target = "yes"\ntask = "classification"',
    "cox": 'target = "time"\ntask = "survival"\nevent = "dead"',
    "poisson": 'target = "n"\ntask = "count"\nexposure = "years"',
}
COLUMNS = 'path = "t.csv"\npredictors = ["age", "dose", "grade", "kind"]\n'


@pytest.fixture
def table(command):
    rng, n = np.random.RandomState(0), 400
    table = pd.DataFrame(
        {
            "age": rng.normal(55, 12, n).round(),
            "dose": rng.lognormal(1, 1, n).round(2) * (rng.rand(n) < 0.7),
            "grade": rng.randint(1, 5, n),
            "kind": rng.choice([*"pqr"], n),
            "years": rng.uniform(1, 3, n),
        }
    )
    z = (table.age - 55).clip(0) / 15 + np.log1p(table.dose) / 2 + (table.kind == "q") - 1
    table = table.assign(
        y=z + rng.normal(size=n),
        yes=1 * (z + rng.logistic(size=n) > 0),
        time=np.ceil(10 * rng.exponential(np.exp(-z))),
        dead=1 * (rng.rand(n) < 0.7),
        n=rng.poisson(table.years * np.exp(z / 2)),
        site=rng.randint(0, 40, n),
    )
    table.to_csv("t.csv", index=False)
    return table


def final(command, dataset, method):
    text = command(f"fit {write_grid(dataset, method)} --full").stdout
    run = text.split()[1][:-1]
    return json.loads(command(f"show {run} --format json").stdout), " ".join(text.split())


def in_r(script):
    script = 'library(survival); options(digits = 12); t <- read.csv("t.csv")\n' + script
    printed = subprocess.check_output([find_binary("Rscript"), "-"], input=script, text=True)
    return [list(map(float, line.split())) for line in printed.splitlines()]


RMS = """suppressMessages(library(rms)); d <- datadist(t); options(datadist = "d")
f <- ~ rcs(age, 4) + rcs(dose, 4) + grade + kind
fits <- list(ols(update(f, y ~ .), t), lrm(update(f, yes ~ .), t, eps = 1e-9),
  cph(update(f, Surv(time, dead) ~ .), t, eps = 1e-9),
  Glm(update(f, n ~ . + offset(log(years))), poisson, t, control = list(epsilon = 1e-12)))
for (fit in fits) {
  change <- contrast(fit, list(age = 62), list(age = 45))
  k <- c("age", "age'", "dose''", "kind=q")
  cat(coef(fit)[k], sqrt(diag(vcov(fit)))[k], change$Contrast, change$SE, "\n")
}"""
# Four coefficients, their errors, and a contrast of two ages with its error.
RECORDED = {
    "lr": "-0.011148751 0.070058686 6.7655254 0.98732448 "
    "0.015468903 0.049448753 16.405501 0.12866546 0.42819264 0.13364553",
    "logistic": "0.017467542 -0.013468476 8.8982601 1.0109825 "
    "0.033171844 0.10619342 34.839967 0.27830285 0.33255104 0.2839001",
    "cox": "-0.015806857 0.028022502 23.648059 1.0339592 "
    "0.018544377 0.059443939 20.057027 0.16359225 0.15241532 0.16332469",
    "poisson": "0.012329992 0.010058713 18.16064 0.56369033 "
    "0.011086812 0.033777262 10.919376 0.083807305 0.3345479 0.089579984",
}


@pytest.mark.parametrize("algorithm", TASKS)
def test_splines_are_those_of_rms(command, table, algorithm):
    shown, text = final(
        command, COLUMNS + TASKS[algorithm], f'algorithm = "{algorithm}"\nsplines = 4'
    )
    terms = pd.DataFrame(shown["terms"]).set_index("term").loc[["age", "age'", "dose''", "kind_q"]]
    *expected, change, error = map(float, RECORDED[algorithm].split())
    assert [*terms.estimate, *terms.standard_error] == pytest.approx(expected, rel=1e-5)
    assert terms.coefficient.tolist()[:3] == pytest.approx(expected[:3], rel=1e-5)
    assert list(shown["knots"]) == ["age", "dose"] and "spline knots" in text
    rows = table.iloc[[0, 0]].assign(age=[45, 62])
    assert np.diff(eval_link(algorithm, shown["id"], rows))[0] == pytest.approx(change, rel=1e-5)
    if algorithm != "lr":
        age = shown["ratios"][0]
        assert age["change"] == "62 against 45"
        ends = np.exp(change + error * np.array([0, -1.959964, 1.959964]))
        assert [age["ratio"], age["low"], age["high"]] == pytest.approx(ends, rel=1e-5)


def eval_link(algorithm, run, rows):
    model = load_model(run)
    if algorithm == "logistic":
        return -np.log(1 / model.probability(rows) - 1)
    return np.log(model.predict(rows)) if algorithm == "poisson" else model.predict(rows)


def test_a_bad_number_of_knots_is_refused(table, dry_run):
    told = dry_run(COLUMNS + TASKS["lr"], 'algorithm = "lr"\nsplines = 2', refused=True)
    assert "`splines` is the number of knots, from 3 to 7" in told


def nested(command, dataset, algorithm, sweep):
    grid = write_grid(COLUMNS + dataset, f'algorithm = "{algorithm}"\nsweep = {{ {sweep} }}')
    command(f"submit {grid} --workers 1")
    return json.loads(command("report --format json").stdout)["studies"][0]["nested_tests"]


SUBSETS = 'predictors = [["age", "dose"], ["age", "dose", "kind"], ["kind", "grade"]]'


@pytest.mark.slow
def test_nested_models_are_tested_as_by_anova(command, table):
    expected = in_r("""
    both <- function(fit, test) anova(fit, update(fit, . ~ . + kind), test = test)[2, ]
    cat(unlist(both(lm(y ~ age + dose, t), "F")[c(3, 5, 6)]), "\n")
    cat(unlist(both(glm(yes ~ age + dose, binomial, t), "LRT")[3:5]), "\n")
    cat(unlist(both(coxph(Surv(time, dead) ~ age + dose, t), "Chisq")[c(3, 2, 4)]), "\n")
    cat(unlist(both(glm(n ~ age + dose + offset(log(years)), poisson, t), "LRT")[3:5]), "\n")""")
    for (algorithm, dataset), numbers in zip(TASKS.items(), expected, strict=True):
        (test,) = nested(command, dataset, algorithm, SUBSETS)
        assert [test["freedom"], test["statistic"], test["p"]] == pytest.approx(numbers, 1e-5, 0)
        assert test["rows"] == 400
    assert f"{numbers[1]:.2f}" in command("report").stdout


def test_a_line_is_nested_in_a_spline_but_other_knots_are_not(command, table):
    tests = nested(command, TASKS["logistic"], "logistic", "splines = [0, 3, 4]")
    assert [(test["smaller"][-2], test["freedom"]) for test in tests] == [("0", 2), ("0", 4)]


@pytest.mark.slow
@pytest.mark.parametrize("reason", ["weights", "groups", "separation", "dispersion"])
def test_an_invalid_test_is_withheld(command, table, reason):
    changed = {"separation": {"yes": table.yes * (table.kind != "r")}}.get(reason, {})
    table.assign(n=table.n**2, **changed).to_csv("t.csv", index=False)
    keys = {"weights": '\nweights = "years"', "groups": '\ngroup = "site"'}.get(reason, "")
    algorithm = "poisson" if reason == "dispersion" else "logistic"
    (test,) = nested(command, TASKS[algorithm] + keys, algorithm, SUBSETS)
    assert test["withheld"] == reason and test["p"] is None
    assert "There is no test of" in command("report").stdout


def test_a_plain_models_ratios_are_for_round_steps(command, table):
    shown, text = final(command, COLUMNS + TASKS["cox"], 'algorithm = "cox"')
    expected = in_r("""fit <- coxph(Surv(time, dead) ~ age + dose + grade + kind, t)
    write(t(exp(c(10, 1, 1, 1, 1) * cbind(coef(fit), confint(fit)))), "", 3)""")
    ratios = pd.DataFrame(shown["ratios"])
    assert ratios.change.tolist() == ["per 10", "per 1", "per 1", "q against p", "r against p"]
    assert ratios[["ratio", "low", "high"]].to_numpy() == pytest.approx(np.array(expected), 1e-5)
    assert "age per 10 {:.2f} ({:.2f} to {:.2f})".format(*expected[0]) in text


@pytest.mark.parametrize(
    ("terms", "changes"),
    [
        (
            ["log(age)", "log(dose + 1)", "kind_q"],
            ["per doubling", "per doubling of (the value + 1)", "q against p or r"],
        ),
        (["max(age, 60)", "sqrt(dose)"], ["per 10, below 60", "per 5, above 60", "3 against 0"]),
        (
            ["age", "min(age, 50)", "grade**2"],
            ["per 5, below 50", "per 10, above 50", *(f"{k} against 1" for k in (2, 3, 4))],
        ),
        (
            ["kind_q", "kind_r", "kind_q*max(age - 60, 0)"],
            ["per 10", "per 10, below 60", "per 5, above 60", *["q against p"] * 2, "r against p"],
        ),
        (["(age - 55)**2"], ["62 against 45", "35 against 55", "75 against 55"]),
        (["kind_p", "kind_q", "kind_r"], ["q against p", "r against p"]),
    ],
)
def test_any_terms_have_the_ratios_of_a_refit(command, table, monkeypatch, terms, changes):
    """The formula stands for one that a search has found."""
    from estimators import LogisticModel

    from gpq.engine import Formula
    from gpq.engine.expression._parsing import parse
    from gpq.service.runs._table import ALGORITHMS

    def fit(self, X, y):
        text, names = " + ".join(["-1", *(f"0.001*{term}" for term in terms)]), tuple(X.columns)
        self.expression_ = Formula(parse(text, names), names)
        self.separated_, self.converged_, self.collinear_ = False, True, []

    monkeypatch.setattr(LogisticModel, "fit", fit)
    monkeypatch.setitem(vars(ALGORITHMS["classification"]["logistic"]), "contrasts", False)
    shown, _ = final(command, COLUMNS + TASKS["logistic"], 'algorithm = "logistic"')
    assert [ratio["change"] for ratio in shown["ratios"]] == changes

    def design(rows):
        names = {**rows, **{f"kind_{k}": 1 * (rows.kind == k) for k in "pqr"}}
        names |= {"log": np.log, "sqrt": np.sqrt, "max": np.maximum, "min": np.minimum}
        return np.column_stack([np.ones(len(rows)), *(eval(term, names) for term in terms)])

    kept = [term != "kind_p" for term in ("1", *terms)]
    reference = sm.GLM(table.yes, design(table)[:, kept], sm.families.Binomial()).fit(tol=1e-12)
    for ratio in shown["ratios"]:
        cells = {name: [v, v] for name, v in ratio["where"].items()}
        cells[ratio["column"]] = [ratio["start"], ratio["end"]]
        cells = {k: [x[0] if isinstance(x, str) else x for x in v] for k, v in cells.items()}
        change = np.diff(design(table.iloc[[0, 0]].assign(**cells)), axis=0)
        assert np.log(ratio["in_model"]) == pytest.approx(0.001 * change.sum())
        if not change.any():
            assert ratio["ratio"] is None
            continue
        test = reference.t_test(change[:, kept])
        expected = np.exp([test.effect[0], *test.conf_int()[0]])
        assert [ratio["ratio"], ratio["low"], ratio["high"]] == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("task", ["logistic", "cox"])
def test_adding_up_the_card_by_hand_gives_the_predicted_risk(command, table, task):
    dataset = COLUMNS + TASKS[task] + "\nhorizon = 8" * (task == "cox")
    shown, text = final(command, dataset, 'algorithm = "points"')
    totals = np.zeros(len(table), int)
    for band in shown["points"]["bands"]:
        cells = table[band["column"]]
        match band["values"].split():
            case ["under", high]:
                holds = cells < float(high)
            case [low, "to", "under", high]:
                holds = cells.between(float(low), float(high), "left")
            case [low, "or", "more"]:
                holds = cells >= float(low)
            case _:
                holds = cells.isin(band["values"].split(", "))
        totals += band["points"] * holds.to_numpy()
    risks = pd.DataFrame(shown["points"]["totals"]).set_index("points")
    predicted = load_model(shown["id"]).probability(table)
    assert predicted == pytest.approx(risks.risk[totals].to_numpy()) and len({*totals}) > 2
    assert risks.rows[totals[0]] == (totals == totals[0]).sum()
    assert (
        f"{predicted[0]:.1%}" in text and "per point" in text and shown["ratios"][0]["low"] is None
    )

    exported = {}
    for format in "text", "latex":
        assert "min(" not in command(f"show {shown['id']} --full --format {format}").stdout
    exec(command(f"show {shown['id']} --format python").stdout, exported)
    assert exported["probability"](table) == pytest.approx(predicted)


@pytest.mark.slow
def test_init_offers_splines_and_points(command, table):
    command("init t.csv --target yes --predictors age --predictors kind")
    grid = Path("grid.toml").read_text()
    for line in "splines", "[[methods]]", 'name = "Points"', 'algorithm = "points"':
        grid = grid.replace(f"# {line}", line)
    Path("grid.toml").write_text(grid)
    assert "splines = 4" in grid and '"rf"' not in grid
    assert "Points on t" in command("submit grid.toml --dry-run").stdout
