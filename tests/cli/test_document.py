"""The document of one final model: its numbers against independent ones, and its formats."""

import io
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from grids import write_grid
from scipy.special import expit
from scipy.stats import binomtest
from servers import find_binary

from gpq.service import load_model, load_runs

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

ODD = r"<b>50%_of $x^{2}$ \input"
FOLDS = 'validation = "k-fold"\nfolds = 5'
TWO, NUMBER = 'target = "two"', 'target = "y"'
SURVIVAL = 'target = "time"\nevent = "dead"'


@pytest.fixture
def table(command):
    rng, n = np.random.default_rng(0), 240
    table = pd.DataFrame({"age": rng.uniform(30, 80, n), "kind": rng.choice([*"abc"], n)})
    table["smokes"], table["centre"] = rng.integers(2, size=n), rng.integers(6, size=n)
    z = (table.age.clip(50) - 60) / 8 + (table.kind == "b") + table.smokes * table.age / 50 - 1
    table = table.assign(
        y=z + rng.normal(size=n),
        two=rng.binomial(1, expit(z)),
        three=np.array([*"PQR"])[np.digitize(z + rng.logistic(size=n), [-1, 1])],
        time=rng.exponential(np.exp(-z)),
        dead=rng.binomial(1, 0.8, n),
        n=rng.poisson(np.exp(z / 2)),
    )
    table.to_csv("t.csv", index=False)
    table[::3].assign(age=table.age + 0.01).to_csv("other.csv", index=False)
    return table


def final(command, dataset, method, top=FOLDS, columns='["age", "kind", "smokes"]'):
    dataset += "\ngroup = false" * ("group" not in dataset)
    write_grid(f'path = "t.csv"\npredictors = {columns}\n{dataset}', method, f'name = "s"\n{top}')
    command("submit g.toml")
    command("fit g.toml --name final")
    return load_runs("final").id.iloc[-1]


def document(command, run, flags=""):
    return command(f"report --run {run} --format markdown {flags}").stdout.replace("\\", "")


def rows_under(text, caption):
    lines = text.split(caption)[1].split("\n\n")[1].splitlines()
    return [line[2:-2].split(" | ") for line in lines[2:]]


def test_its_numbers_are_those_of_the_model_and_of_the_held_out_rows(command, table):
    run = final(command, TWO, 'algorithm = "logistic"\nsplines = 4')
    text, model = document(command, run), load_model(run)
    age, kind, smokes = re.search(
        r"row with age = (\d+), kind = (.) and smokes = (.)", text
    ).groups()
    row = pd.DataFrame({"age": [float(age)], "kind": kind, "smokes": int(smokes)})
    risk, (low, high) = model.probability(row)[0], model.predict_interval(row).iloc[0]
    assert f"= {risk:.1%} (95% interval, {low:.1%} to {high:.1%})" in text
    *products, total = (float(row[-1]) for row in rows_under(text, "The formula for this row"))
    assert sum(products) == pytest.approx(total, abs=1e-3)
    assert "6 candidate parameters" in text and "splines modelled age." in text

    folds = (command(f"predictions {id}").stdout for id in load_runs("s").id)
    tested = pd.concat(pd.read_csv(io.StringIO(fold)).query("part == 'test'") for fold in folds)
    for threshold, _, *cells in rows_under(text, "by their predicted risk"):
        flagged, ill = tested.probability >= float(threshold[:-1]) / 100, tested.observed == 1
        for cell, among in zip(cells, (ill, ~ill, flagged, ~flagged), strict=True):
            found = binomtest((flagged == ill)[among].sum(), among.sum())
            expected = 100 * np.r_[found.statistic, found.proportion_ci(method="wilson")]
            assert [*map(float, re.findall(r"[\d.]+", cell))] == pytest.approx(expected, abs=0.06)
    assert not any(f"{age:.6f}"[:-1] in text for age in table.age)


def test_the_points_of_a_nomogram_add_up_to_the_prediction(command, table):
    formula = "0.1*max(age, 50) + kind_b + 0.02*smokes*age"
    run = final(command, NUMBER, f'algorithm = "formula"\nformula = "{formula}"')
    text = document(command, run)
    lines = dict(rows_under(text, "The points of the nomogram"))
    totals, results = np.array(rows_under(text, "total points to the prediction"), float).T

    def points(line):
        pairs = (entry.split("→") for entry in lines[line].split("; "))
        return {value: float(p) for label, p in pairs for value in re.split(", | to ", label)}

    rows = table[table.age.between(35, 75)]
    for row, expected in zip(rows.itertuples(), load_model(run).predict(rows), strict=True):
        ages = points(f"age, if smokes = {row.smokes}")
        total = np.interp(row.age, [*map(float, ages)], [*ages.values()]) + points("kind")[row.kind]
        assert np.interp(total, totals, results) == pytest.approx(expected, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dataset", "algorithm", "top", "has", "lacks"),
    [
        (NUMBER, "lr", "repeats = 5", "for a new measurement", "sensitivity"),
        (
            NUMBER + '\ngroup = "centre"',
            "lr",
            'validation = "leave-group-out"',
            "6 left-out",
            "PPV",
        ),
        (NUMBER, 'elr"\nn_features = 2\n#', "repeats = 2", "covariance", "jackknife"),
        ('target = "n"\ntask = "count"', "poisson", FOLDS, "rate ratio", "Decision"),
        ('target = "three"', "logistic", FOLDS, "Calibration of each class", "Decision"),
        (SURVIVAL + "\nhorizon = 1", "cox", 'validation = "bootstrap"\nrepeats = 5', "PPV", "ROC"),
        (SURVIVAL, "cox", FOLDS, "hazard ratio against the typical row", "PPV"),
        (TWO + '\ntest = "other.csv"', "logistic", "", "Flagging the external", "validated the"),
        (TWO, "points", FOLDS, "Add up one line of points", "Nomogram"),
        (TWO, "pattern-search", FOLDS, "jackknife", "black box"),
        (TWO, "svm-linear", FOLDS, "There are no bands", "PPV"),
        (TWO, 'rf"\nn_estimators = 5\n#', FOLDS, "black box", "worked example<"),
    ],
)
def test_every_kind_of_model(command, table, dataset, algorithm, top, has, lacks):
    run = final(command, dataset, f'algorithm = "{algorithm}"', top)
    page = command(f"report --run {run} --format html").stdout
    text = re.sub(r'src="[^"]*"', "", page)
    assert has in text and lacks not in text and "by each predictor" in text
    assert not re.search(r"\b(nan|None|inf)\b", text)


def test_it_says_what_it_lacks(command, table):
    command("fit t.csv --target two --predictors age --algorithm logistic")
    text = document(command, 1)
    assert "has not been validated" in text and "We did not validate" in text and "PPV" not in text

    run = final(command, TWO, 'algorithm = "logistic"')
    assert "is not the model to publish" in document(command, load_runs("s").id[0])
    command("export s --no-data -o bare.db")
    text = document(command, run, "--db bare.db")
    assert "lacks the rows" in text and "The validated AUC" in text and "invented row" in text

    assert "Give one" in command(f"report s --run {run}", code=2).stderr
    assert "--format json" in command(f"report --run {run} -o m.json", code=2).stderr
    assert "There is no run 99" in command("report --run 99", code=2).stderr


@pytest.mark.slow
def test_latex_and_markdown_have_their_figures_and_names_stay_text(command, table):
    table.rename(columns={"age": ODD}).replace({"b": ODD}).to_csv("t.csv", index=False)
    run = final(command, TWO, 'algorithm = "logistic"', columns=f"['{ODD}', 'kind']")
    Path("out").mkdir()
    for name in "my_model.tex", "my_model.md", "my_model.html":
        command(f"report --run {run} -o out/{name}")
    assert "<b>" not in Path("out/my_model.html").read_text()
    links = re.findall(r"!\[\w+\]\((.+)\)", Path("out/my_model.md").read_text())
    assert len(links) == 5 and all(Path("out", link).is_file() for link in links)
    latex = [find_binary("pdflatex"), "-fmt=pdflatex", "-halt-on-error", "my_model.tex"]
    subprocess.run(latex, cwd="out", check=True, capture_output=True)
    assert Path("out/my_model.log").read_text("latin-1").count("Graphic file (type pdf)") == 5


def test_either_of_two_categories_is_one_term_in_the_stability(command, table):
    sex = np.array(["f", "m"])[np.arange(len(table)) % 2]  # the commoner differs between folds
    table.assign(sex=sex, y=table.y + 2 * (sex == "m")).to_csv("t.csv", index=False)
    method = 'algorithm = "symbolic"\ngrammar = "additive"'
    run = final(command, NUMBER, method, columns='["sex"]')
    assert {"sex_f", "sex_m"} == {*load_runs("s").formula.str.extract("(sex_.)")[0]}
    text = document(command, run)
    assert "| 1 in 5 |" in text
    assert "changes with the sample" not in text


@pytest.mark.parametrize("growth", [0, 1])
def test_intervals_say_if_their_noise_follows_the_prediction(command, table, growth):
    noise = np.random.default_rng(1).normal(size=len(table)) * (table.age - 25) ** growth / 9
    table.assign(y=table.age + noise).to_csv("t.csv", index=False)
    run = final(command, NUMBER, 'algorithm = "lr"')
    for text in document(command, run), command(f"predict {run} t.csv").stderr:
        assert ("change with the prediction" in text) == growth
