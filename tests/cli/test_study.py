"""The parts of a report that a reviewer asks for, and the tables across datasets."""

import io
import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from servers import find_binary
from sklearn.metrics import roc_auc_score

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_resamples")]

GRID = """name = "study"
seed = 7
validation = "k-fold"
folds = 3
repeats = 1
[[datasets]]
path = "t.csv"
target = "y"
task = "classification"
drop = ["site"]
missing = "impute"
{keys}
[[methods]]
algorithm = "logistic"
"""


@pytest.fixture
def table(command):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 151))
    made = pd.DataFrame({"x": x, "z": z, "site": rng.choice(["a", "b"], 151)})
    made["y"] = 1.0 * (x + rng.logistic(size=151) > 0)
    made.loc[0, "y"] = made.loc[1:4, "z"] = np.nan
    made.to_csv("t.csv", index=False)
    return made


def submit(command, keys="", code=0):
    Path("g.toml").write_text(GRID.format(keys=keys))
    return command("submit g.toml --workers 1 --full", code)


def words(outcome):
    return " ".join(outcome.stdout.split())


def predictions(command):
    ids = [run["id"] for run in json.loads(command("runs study --format json").stdout)]
    return [pd.read_csv(io.StringIO(command(f"predictions {id}").stdout)) for id in ids]


def test_the_report_says_what_was_analysed(command, table):
    text, kept = words(submit(command)), table[1:]
    quartiles = kept.x[kept.y == 1].quantile([0.5, 0.25, 0.75])
    for fact in (
        "150 from t.csv; 1 of its 151 were dropped",
        f"y = 1, in {kept.y.sum():.0f} rows",
        "columns left out site imputed cells z (4) validation 3-fold cross-validation",
        "seed 7",
        f"Riley's minimum of {np.ceil(39.2**2 * kept.y.var(ddof=0)):.0f}.",
        "{:.3g} [{:.3g}, {:.3g}]".format(*quartiles),
        "single imputation",
        "TRIPOD+AI",
    ):
        assert fact in text
    assert not re.search("were compared|bootstrap sample|external|subgroup", text)
    command("report --figures f --figure-format svg")
    names = " ".join(path.name for path in Path("f").iterdir())
    assert all(kind in names for kind in ("roc", "decisions", "calibration", "effects"))
    spreads = pd.concat(predictions(command)).groupby("row").probability.std()
    (found,) = json.loads(command("report --format json").stdout)["studies"]
    assert found["stability"]["logistic"]["typical_row"] == pytest.approx(spreads.median(), 0.02)
    assert "logistic 1 in 3 probability" in words(command("fit g.toml --full"))
    command("fit t.csv --target x --predictors z --missing drop --algorithm lr")
    text = words(command("report --full"))
    assert "did not validate the model." in text
    assert "(performance)" not in text


def test_subgroups_change_no_run(command, table):
    submit(command)
    before = command("runs --format json").stdout
    assert "site: b" in words(submit(command, 'subgroups = ["site", "z"]'))
    assert command("runs --format json").stdout == before
    tested = pd.concat(predictions(command)).query("part == 'test'")
    expected = tested[table.site[tested.row - 1].to_numpy() == "b"]
    scores = json.loads(command("report --format json").stdout)["studies"][0]["subgroups"]
    (found,) = (score for score in scores if score["label"] == "b")
    assert (found["rows"], found["events"]) == (len(expected), expected.observed.sum())
    assert found["score"]["value"] == pytest.approx(
        roc_auc_score(expected.observed, expected.probability)
    )
    assert found["predicted"] == pytest.approx(expected.probability.mean())
    assert [score["rows"] for score in scores if score["column"] == "z"] == [49, 48, 49, 4]
    for file, flag in ("full.db", "--with-data"), ("bare.db", "--no-data"):
        command(f"export study -o {file} {flag}")
        assert (b'"codes"' in Path(file).read_bytes()) == (flag == "--with-data")
    assert "Did you mean 'site'" in submit(command, 'subgroups = ["sit"]', 2).output
    assert "is the outcome" in submit(command, 'subgroups = ["y"]', 2).output


def test_subgroups_of_an_external_cohort(command, table):
    table[:90].drop(columns="site").to_csv("a.csv", index=False)
    table[90:].to_csv("b.csv", index=False)
    flags = "--target x --predictors z --missing drop --algorithm lr --subgroups site"
    command(f"fit a.csv {flags} --test b.csv")
    assert f"site: a {(table.site[90:] == 'a').sum()} " in words(command("report --full"))


def test_a_formula_that_follows_the_noise_is_seen_to(command):
    noise = np.random.default_rng(1).normal(size=(40, 9))
    pd.DataFrame(noise, columns=list("abcdefghy")).to_csv("t.csv", index=False)
    Path("g.toml").write_text(
        'validation = "bootstrap"\nrepeats = 6\n[[datasets]]\npath = "t.csv"\ntarget = "y"\n'
        '[[methods]]\nalgorithm = "gp-gomea"\nmax_generations = 2\npopulation_size = 50'
    )
    assert "changes with the sample" in words(command("submit g.toml --workers 1 --full"))
    assert re.search(
        "changes with the sample.*term of this model", words(command("fit g.toml --full"))
    )


def test_ten_tables_fit_two_screens(command):
    rng, grid = np.random.default_rng(0), "repeats = 8\n"
    for index in range(10):
        x, z, noise = rng.normal(size=(3, 60))
        pd.DataFrame({"x": x, "z": z, "y": 3 * x + noise}).to_csv(f"d_{index}.csv", index=False)
        grid += f'[[datasets]]\npath = "d_{index}.csv"\ntarget = "y"\n'
    for name, columns in ("Both", ["x", "z"]), ("X&", ["x"]), ("Z", ["z"]):
        grid += f'[[methods]]\nname = "{name}"\nalgorithm = "lr"\npredictors = {columns}\n'
    Path("g.toml").write_text(grid)
    text = command("submit g.toml --workers 1").stdout
    assert len(text.splitlines()) < 100
    assert "--dataset d_0" in " ".join(text.split())
    assert "What was analysed" in command("report --dataset d_0 --full").stdout

    runs = pd.DataFrame(json.loads(command("runs --format json").stdout))
    medians = runs.groupby(["dataset", "method"]).test_rmse.median().unstack()
    lines = [line.split() for line in command("report --metric rmse").stdout.splitlines()]
    methods = next(line[1:] for line in lines if line[:1] == ["dataset"])
    for name, *cells in (line for line in lines if line and line[0] in medians.index):
        expected = medians.loc[name, methods]
        assert [float(cell.lstrip("*=")) for cell in cells] == pytest.approx(
            expected.tolist(), 1e-3
        )
        assert cells[expected.argmin()][0] == "*"
        assert cells[methods.index("Z")][0] not in "*="
    ranks = next(line[2:] for line in lines if line[:1] == ["(mean"])
    assert list(map(float, ranks)) == pytest.approx(medians.rank(axis=1).mean()[methods].tolist())
    assert "Did you mean 'rmse'" in command("report --metric rms", 2).output

    command("report -o r.tex")
    assert r"\label{tab:regression-mae}" in Path("r.tex").read_text()
    latex = [find_binary("pdflatex"), "-fmt=pdflatex", "-halt-on-error", "-draftmode", "r.tex"]
    subprocess.run(latex, check=True, capture_output=True, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("horizon", ["", "horizon = 0.5"])
def test_hazards_of_different_runs_are_put_on_one_scale(command, horizon):
    """Far from 0, a predictor shifts each run's formula by far more than rows differ."""
    rng = np.random.default_rng(0)
    x, event = rng.normal(size=200), rng.random(200) < 0.8
    columns = {"x": x + 500, "time": rng.exponential(np.exp(-1.5 * x)), "event": 1 * event}
    pd.DataFrame(columns).assign(arm=rng.choice(["a", "b"], 200)).to_csv("t.csv", index=False)
    Path("g.toml").write_text(
        'validation = "k-fold"\nfolds = 4\nrepeats = 1\n[[methods]]\nalgorithm = "cox"\n'
        '[[datasets]]\npath = "t.csv"\ntarget = "time"\nevent = "event"\ntask = "survival"\n'
        f'drop = ["arm"]\nsubgroups = ["arm"]\n{horizon}'
    )
    command("submit g.toml --workers 1")
    report = json.loads(command("report --format json").stdout)
    pooled = report["studies"][0]["subgroups"][0]["score"]["value"]
    assert pooled == pytest.approx(report["estimates"][0]["value"], abs=0.015)
