"""Reports and exports of one experiment whose names are all markup somewhere."""

import csv
import io
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from commands import main
from servers import find_binary

from gpq.service import load_model, load_runs, submit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

NAMES = ["=1+1", "[a]_b & <i>c</i> 5% $x$ \\input", "µ-Дом"]
COLUMN = "<script>alert(1)</script> é"
AMOUNT = 'path = "t.csv"\ntarget = "y"\ndrop = ["ill"]\nmissing = "impute"'
GRID = f"""
name = "(trial) #1"
repeats = 3
methods = [
  {{ name = "{NAMES[0]}", algorithm = "symbolic", max_evaluations = 20_000 }},
  {{ name = '{NAMES[1]}', algorithm = "lr" }},
  {{ name = "{NAMES[2]}", algorithm = "formula", formula = "np/2e-7", rescale = true }},
  {{ algorithm = "pattern-search" }},
  {{ algorithm = "logistic-l1", n_terms = 3 }},
  {{ algorithm = "svm" }},
]
[[datasets]]
name = '{NAMES[1]}'
{AMOUNT}
one_hot = ["site"]
[[datasets]]
name = "again"
{AMOUNT}
ordinal = ["site"]
[[datasets]]
name = "ill"
path = "t.csv"
target = "ill"
task = "classification"
drop = ["y"]
one_hot = ["site"]
missing = "drop"
"""


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(1, 4, (2, 150))
    site = rng.choice(["x'\"", "5", "TRUE"], 150)
    y = a / b + (site == "5") + rng.normal(0, 0.05, 150)
    table = pd.DataFrame({COLUMN: a, "np": b, "site": site, "y": y})
    table.loc[3, "np"] = np.nan
    return table.assign(ill=np.where(y + rng.normal(0, 0.3, 150) > 1.5, "=yes", "=no"))


@pytest.fixture(scope="module")
def db(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    table.to_csv(folder / "t.csv", index=False)
    (folder / "g.toml").write_text(GRID, "utf-8")
    with pytest.warns(UserWarning):
        submit(folder / "g.toml", db=f"sqlite:///{folder}/gpq.db", workers=1)
    return f"sqlite:///{folder}/gpq.db"


@pytest.fixture(scope="module")
def gpq(db):
    def run(*arguments, code=0):
        outcome = CliRunner().invoke(
            main, [*map(str, arguments), "--db", db], catch_exceptions=False
        )
        assert outcome.exit_code == code, outcome.output
        return outcome.stdout if code == 0 else outcome.stderr

    return run


def test_the_page_works_offline_wide_and_narrow(gpq, tmp_path, one_method_drawn):
    chromium = find_binary("chromium")
    from playwright.sync_api import sync_playwright

    gpq("report", "--format", "html", "-o", tmp_path / "r.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "r.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert page.locator("script, i").count() == 0
        assert page.locator("h1 + p").inner_text().startswith(f"{NAMES[1]}: =1+1 has the best")
        assert all(name in page.inner_text("main") for name in [*NAMES, COLUMN])
        assert page.locator("mfrac").first.bounding_box()["height"] > 25
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        captions = " ".join(page.evaluate("[...document.images].map(image => image.alt)"))
        for figure in "splits", "size", "Convergence", "actual", "ROC", "variable", "Mean rank":
            assert figure in captions
        for width in 1400, 360:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_latex_compiles(gpq, tmp_path):
    command = [
        find_binary("pdflatex"),
        "-fmt=pdflatex",
        "-halt-on-error",
        "-no-shell-escape",
        "r.tex",
    ]
    text = gpq("report", "--format", "latex")
    assert r"{[}a{]}\_b \& {<}i{>}c{<}/i{>} 5\% \$x\$ \textbackslash{}input" in text
    equation = gpq("show", 1, "--format", "latex")
    (tmp_path / "r.tex").write_text(
        text.replace(r"\end{document}", equation + r"\end{document}"), "utf-8"
    )
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert compiled.returncode == 0, compiled.stdout[-1500:]


def test_csv_has_the_means_and_nothing_to_compute(gpq, db):
    rows = list(csv.DictReader(io.StringIO(gpq("report", "--format", "csv"))))
    assert rows[0]["method"] == "'=1+1"
    assert not any(re.match(r"[=+@]|-.*[a-df-z]", cell) for row in rows for cell in row.values())
    runs = load_runs(db=db).query("dataset == 'again' and method == 'svm'")
    (row,) = (row for row in rows if (row["dataset"], row["method"]) == ("again", "svm"))
    assert float(row["test_r2_mean"]) == pytest.approx(runs.test_r2.mean(), rel=1e-12)


def test_exported_python_reproduces_predict(gpq, db, table):
    runs = load_runs(db=db).query("repeat == 0")
    for run in runs.itertuples():
        if run.algorithm == "svm":
            assert "no formula" in gpq("show", run.id, "--format", "python", code=2)
            continue
        code, exported = gpq("show", run.id, "--format", "python"), {}
        imported = set(re.findall(r"^(?:from|import) (\w+)", code, re.MULTILINE))
        assert imported - sys.stdlib_module_names == {"numpy"}
        exec(code, exported)
        rows = table.dropna() if run.dataset == "ill" else table
        model = load_model(run.id, db=db)
        np.testing.assert_array_equal(exported["predict"](rows), model.predict(rows))
        if run.dataset == "ill":
            np.testing.assert_allclose(exported["probability"](rows), model.probability(rows))


def test_predict_gives_labels_and_probabilities(gpq, db, table, tmp_path):
    table.dropna().to_csv(tmp_path / "new.csv", index=False)
    run = load_runs(db=db).query("algorithm == 'logistic-l1'").id.iloc[0]
    found = pd.read_csv(io.StringIO(gpq("predict", run, tmp_path / "new.csv")))
    assert ((found.probability > 0.5) == (found.prediction == "'=yes")).all()
    assert (found.prediction.str[1:] == table.dropna().ill.values).mean() > 0.8


def test_patterns_are_counted_over_splits(gpq):
    report = json.loads(
        gpq("report", "--format", "json", "--dataset", "ill", "--method", "pattern-search")
    )
    ((method,),) = (dataset["methods"] for dataset in report["datasets"])
    assert 0 < method["patterns"][0]["runs"] <= 3
    assert f"{method['patterns'][0]['runs']}/3" in gpq("report", "--dataset", "ill", "--full")
    assert "Did you mean 'again'" in gpq("report", "--dataset", "agian", code=2)


def test_list_shows_the_experiment(gpq):
    assert re.search(r"\(trial\) #1 +[\d: -]+ 39 +39 +0", gpq("list"))
