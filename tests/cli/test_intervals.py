"""Each row's 95% interval, against R, closed forms and a known truth."""

import io
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from grids import write_grid
from scipy import optimize, stats
from scipy.special import expit, logit
from servers import find_binary

from gpq.engine import InputError
from gpq.service import load_model, load_runs

pytestmark = pytest.mark.usefixtures("without_forks")

COLUMNS = "--predictors x --predictors kind"
DATASET = 'path = "t.csv"\npredictors = ["x", "kind"]\ngroup = false\n'
IN_R = """
library(survival)
d <- read.csv("t.csv"); new <- read.csv("new.csv")
wald <- function(model) with(predict(model, new, se.fit = TRUE),
  family(model)$linkinv(fit + outer(se.fit, qnorm(c(0.025, 0.975)))))
exact <- glm.control(1e-12)
cox <- coxph(Surv(time, dead) ~ x + kind, d)
free <- summary(survfit(cox, new, conf.type = "log-log"), times = 0.8)
write.csv(rbind(
  predict(lm(y ~ x + kind, d), new, interval = "prediction")[, 2:3],
  wald(glm(two ~ x + kind, binomial, d, control = exact)),
  wald(glm(n ~ x + kind + offset(log(years)), poisson, d, control = exact)),
  1 - cbind(c(free$upper), c(free$lower))
), row.names = FALSE)
"""


@pytest.fixture
def table(command):
    rng, n = np.random.default_rng(0), 200
    table = pd.DataFrame({"x": rng.normal(size=n), "kind": rng.choice([*"abc"], n)})
    z, years = table.x + (table.kind == "b") - 1, rng.uniform(1, 3, n)
    table = table.assign(
        y=z + rng.normal(size=n),
        two=rng.binomial(1, expit(z)),
        three=np.array([*"PQR"])[np.digitize(z + rng.logistic(size=n), [-1, 1])],
        time=rng.exponential(np.exp(-z)).round(1) + 0.1,  # with ties
        dead=rng.binomial(1, 0.8, n),
        years=years,
        n=rng.poisson(years * np.exp(z / 2)),
    )
    table.to_csv("t.csv", index=False)
    table[:6].to_csv("new.csv", index=False)
    return table


def predicted(command, run):
    outcome = command(f"predict {run} new.csv")
    return pd.read_csv(io.StringIO(outcome.stdout)), outcome.stderr


def validated(command, dataset, algorithm, top):
    """The id of the final model, and those of the runs that validate it."""
    write_grid(DATASET + dataset, f'algorithm = "{algorithm}"', f'name = "study"\n{top}')
    command("submit g.toml")
    command("fit g.toml --name final")
    return load_runs("final").id[0], load_runs("study").query("n_test > 0").id


def test_without_runs_they_are_those_of_r(command, table):
    for fit in (
        "--target y --algorithm lr",
        "--target two --algorithm logistic",
        "--target n --task count --exposure years --algorithm poisson",
        "--target time --event dead --horizon 0.8 --algorithm cox",
    ):
        command(f"fit t.csv {COLUMNS} {fit}")
    found, notes = zip(*(predicted(command, run) for run in (1, 2, 3, 4)), strict=True)
    assert list(found[0]) == ["prediction", "low", "high"]
    assert list(found[1]) == list(found[3]) == ["probability", "low", "high", "prediction"]
    assert all("covariance of the coefficients" in note for note in notes)
    for _ in range(2):  # the file is known as gpq's, and so is replaced
        command("predict 1 new.csv -o 1.csv"), command("predict 2 new.csv -o 2.csv")
    text = subprocess.check_output([find_binary("Rscript"), "-e", IN_R], text=True)
    ends = pd.concat(found)[["low", "high"]]
    np.testing.assert_allclose(ends, pd.read_csv(io.StringIO(text)), rtol=1e-5)
    np.testing.assert_allclose(load_model(4).predict_interval(table[:6]), ends[-6:])


@pytest.mark.parametrize(
    ("top", "factor", "freedom"),
    [
        ('validation = "bootstrap"\nrepeats = 8', 1 / 7, 7),
        ('validation = "k-fold"\nfolds = 5\nrepeats = 2', 4 / 5 / 2, 8),
        ("repeats = 6\ntest_fraction = 0.25", 3 / 5, 5),
    ],
)
def test_runs_give_their_spread(command, table, top, factor, freedom):
    final, runs = validated(command, 'target = "n"\ntask = "count"', "poisson", top)
    logs = np.log([load_model(run).predict(table[:6]) for run in runs])
    margins = stats.t.ppf(0.975, freedom) * np.sqrt(factor * len(runs) * logs.var(axis=0))
    found, note = predicted(command, final)
    np.testing.assert_allclose(np.log(found.high / found.prediction), margins)
    assert "doubt about any terms" in note


def test_stratified_folds_do_not_hide_the_doubt_about_the_overall_risk(command, table):
    final, _ = validated(command, 'target = "two"', "logistic", 'validation = "k-fold"')
    ends = logit(load_model(final).predict_interval(table))
    n_events = table.two.sum()
    least = 1.96 * np.sqrt(1 / n_events + 1 / (len(table) - n_events))
    assert least < (ends.high - ends.low).min() / 2 < 2 * least


@pytest.mark.slow
def test_they_cover_the_true_risk(command):
    rng, covered = np.random.default_rng(2), []
    for _ in range(20):
        table = pd.DataFrame({"x": rng.normal(size=200), "kind": rng.choice([*"abcdef"], 200)})
        risks = expit(table.x + (table.kind == "b") - 0.5)
        table.assign(two=rng.binomial(1, risks)).to_csv("t.csv", index=False)
        final, _ = validated(command, 'target = "two"', "logistic", 'validation = "k-fold"')
        ends = load_model(final).predict_interval(table)
        covered.append(risks.between(ends.low, ends.high).mean())
    assert 0.92 < np.mean(covered) < 0.98


def test_those_of_a_cost_are_positive_and_cover_the_cheap_and_the_dear(command):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(-1, 1, (5400, 2)), columns=[*"ab"])
    table["cost"] = rng.lognormal(7 + 1.5 * table.a + table.b, 0.6)
    table[:400].to_csv("t.csv", index=False)
    table[400:].to_csv("new.csv", index=False)
    command("fit t.csv --target cost --algorithm lr")
    found, note = predicted(command, 1)
    assert found.prediction.min() < 0 < found.low.min() and "logarithms" in note
    is_inside = table.cost[400:].reset_index(drop=True).between(found.low, found.high)
    assert is_inside.groupby(pd.qcut(found.prediction, 5, False)).mean().between(0.92, 0.98).all()


def test_too_few_runs_leave_it_to_the_covariance(command, table):
    final, _ = validated(command, 'target = "y"', "lr", 'validation = "k-fold"\nfolds = 3')
    assert "covariance" in predicted(command, final)[1]


def test_saturated_classes_have_the_intervals_of_their_shares(command, table):
    command("fit t.csv --predictors kind --target three --algorithm logistic")
    found, rows = predicted(command, 1)[0], table[table.kind == table.kind[0]]
    for label, count in rows.three.value_counts().items():
        margin = stats.norm.ppf(0.975) * np.sqrt(1 / count + 1 / (len(rows) - count))
        ends = expit(logit(count / len(rows)) + np.array([-margin, margin]))
        assert found.loc[0, [f"low_{label}", f"high_{label}"]].tolist() == pytest.approx(ends)


@pytest.mark.slow
@pytest.mark.parametrize("noise", ["--loss squared", "--loss relative", "--sigma bar"])
def test_a_law_has_the_doubt_of_all_its_constants(command, noise):
    rng, x = np.random.default_rng(0), np.linspace(1, 9, 12)
    bars = 0.03 * x if "sigma" in noise else np.ones(len(x))
    y = 5 * x / (2 + x) + 0.05 * x * rng.normal(size=len(x))
    pd.DataFrame({"x": x, "y": y, "bar": bars}).to_csv("new.csv", index=False)
    command(f"fit new.csv --target y --predictors x --form V*x/(K+x) {noise}")
    scale, back = (np.log, np.exp) if "relative" in noise else (np.array, np.array)
    (v, k), covariance = optimize.curve_fit(
        lambda x, v, k: scale(v * x / (k + x)), x, scale(y), [5, 2], bars
    )
    fitted = v * x / (k + x)
    slopes = np.c_[fitted / v, -fitted / (k + x)] / (fitted[:, None] if scale is np.log else 1)
    variance = np.sum(((scale(y) - scale(fitted)) / bars) ** 2) / 10 * bars**2
    margins = stats.t.ppf(0.975, 10) * np.sqrt(((slopes @ covariance) * slopes).sum(1) + variance)
    np.testing.assert_allclose(predicted(command, 1)[0].high, back(scale(fitted) + margins), 1e-3)


def test_runs_that_use_other_columns_need_none_of_them(command):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(2150, 8)), columns=[*"abcdefgh"])
    table["y"] = 2 * table.a + table.b + rng.normal(size=len(table))
    table[:150].to_csv("t.csv", index=False)
    top = 'name = "study"\nvalidation = "bootstrap"\nrepeats = 10'
    write_grid('path = "t.csv"\ntarget = "y"', 'algorithm = "lasso"\nrelaxed = true', top)
    command("submit g.toml")
    final, *others = (set(formula) & set("abcdfgh") for formula in load_runs().formula)
    assert set().union(*others) > final
    with pytest.warns(UserWarning, match="outside the training range"):
        ends = load_model(1).predict_interval(table[150:][[*final, "e"]])
    assert 0.92 < table.y[150:].between(ends.low, ends.high).mean() < 0.98


@pytest.mark.parametrize(
    ("fit", "reason"),
    [
        ("--target y --algorithm svm", "has no formula"),
        ("--target two --algorithm svm-linear", "no probability"),
        ("--target two --algorithm logistic-l1", "relaxed = true"),
        ("--target time --event dead --algorithm cox", "`horizon`"),
    ],
)
def test_where_there_is_none_it_says_why(command, table, fit, reason):
    command(f"fit t.csv {COLUMNS} {fit}")
    found, note = predicted(command, 1)
    assert "low" not in found and reason in note
    with pytest.raises(InputError, match=reason):
        load_model(1).predict_interval(table)


def test_a_calculator_does_not_give_away_a_row_that_is_alone_in_its_category(command, table):
    for run, kind in enumerate("az", 1):
        table.assign(kind=[kind, *table.kind[1:]]).to_csv("t.csv", index=False)
        command(f"fit t.csv {COLUMNS} --target y --algorithm lr")
        command(f"show {run} -o page.html")
        assert ('"loadings"' in Path("page.html").read_text()) == (kind == "a")
