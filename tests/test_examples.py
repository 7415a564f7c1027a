"""The example grids, with fewer repeats and trees.

Those of plans are run by cli/test_planning.py.
"""

import json
import re
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"


def scores_by_dataset(command, example):
    grid = re.sub(r"repeats = \d+", "repeats = 2", (EXAMPLES / example).read_text())
    grid = grid.replace("n_estimators = 100", "n_estimators = 20")
    forest = r'(algorithm = "rf".*\n)(?!n_estimators)'
    Path("grid.toml").write_text(re.sub(forest, r"\1n_estimators = 20\n", grid))
    command("submit grid.toml --workers 1")
    return [
        {method["name"]: method["test"]["mean"] for method in dataset["methods"]}
        for dataset in json.loads(command("report --format json").stdout)["datasets"]
    ]


def mean_scores(command, example):
    (scores,) = scores_by_dataset(command, example)
    return scores


def test_every_classifier_learns(command):
    assert min(mean_scores(command, "classification.toml").values()) > 0.93


def test_the_demos_tables_are_its_scripts_and_the_formula_wins(command):
    (folder := Path("simulated")).mkdir()
    runpy.run_path(EXAMPLES / folder / "make_tables.py")["make_tables"](folder)
    for name in (file.name for file in (EXAMPLES / folder).glob("*.csv")):
        assert (folder / name).read_text() == (EXAMPLES / folder / name).read_text()
    made, shipped = (
        pd.read_excel(place / "registry.xlsx", engine="calamine")
        for place in (folder, EXAMPLES / folder)
    )
    assert made.equals(shipped)
    for scores in scores_by_dataset(command, "quickstart.toml"):
        formula, plain, forest = scores.values()
        assert formula > max(plain + 0.05, forest)


def test_the_demos_law_is_found_without_further_terms(command):
    """Its noise is large, and an approximation would then gain from a threshold or two."""
    table = EXAMPLES / "simulated" / "clearance.csv"
    Path("g.toml").write_text(
        f'repeats = 6\n[[datasets]]\npath = "{table}"\ntarget = "clearance"\n'
        '[[methods]]\nalgorithm = "symbolic"\nmax_evaluations = 500_000\n'
    )
    command("submit g.toml --workers 1")
    sizes = [run["size"] for run in json.loads(command("runs --format json").stdout)]
    assert sizes.count(9) >= 5


def test_from_phantoms_to_a_match(command):
    pytest.importorskip("SimpleITK", reason="the `imaging` extra is not installed")
    runpy.run_path(EXAMPLES / "phantoms" / "make_phantoms.py")["make_cohort"](Path(), 14)
    command("distances patients.csv --kind overlap -o overlap.csv")
    assert "91 distances" in command("report").stdout
    assert mean_scores(command, "phantoms/matching.toml")["Symbolic"] > 0.7
    fitted = command("fit patients.csv --distances overlap.csv --symmetric --algorithm lr").stdout
    run = re.match(r"Run (\d+)", fitted)[1]
    ranking = command(f"match {run} --query patients.csv --candidates patients.csv --top 1").stdout
    assert sum(row.split(",")[0] == row.split(",")[2] for row in ranking.split()) >= 12


def test_the_papers_grid_fits_its_data(command, shared_data):
    shutil.copy(EXAMPLES / "paper.toml", ".")
    for name in "boston.csv", "servo.csv":
        shutil.copy(shared_data / "regression" / name, ".")
    # Seven direct methods and three chains of ten, on 30 splits of two tables.
    assert "2220 runs" in command("submit paper.toml --dry-run").stdout


def test_the_tutorials_commands_lead_to_a_calculator(command, few_resamples, one_method_drawn):
    """With less work for each method than the grid that `init` writes."""
    page = (EXAMPLES.parent / "docs" / "tutorial.md").read_text()
    Path("examples").symlink_to(EXAMPLES)
    printed, run = {}, ""
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        printed[line] = command(line.removeprefix("gpq ").replace("RUN", run)).stdout
        if line.startswith("gpq init"):
            grid = Path("grid.toml").read_text()
            grid = re.sub(r"# max_evaluations = \S+", "max_evaluations = 20_000", grid)
            grid = grid.replace('"boosting"', '"boosting"\nn_estimators = 3')
            grid = grid.replace("repeats = 2", "repeats = 1").replace("folds = 5", "folds = 2")
            Path("grid.toml").write_text(grid.replace("relaxed =", "n_terms = 2\nrelaxed ="))
        elif line.startswith("gpq fit"):
            assert line in grid and re.search(r"AUC +0\.[78]\d+ \[", printed[line])
            run = re.match(r"Run (\d+)", printed[line])[1]
    for line in "gpq submit grid.toml", "gpq fit grid.toml --method Formula":
        assert len(printed[line].splitlines()) <= 42
    assert "odds ratio" in printed["gpq show RUN --full"]
    assert Path("predictions.csv").read_text().startswith("patient_id,probability,low,high,")
    assert '"name": "age"' in Path("calculator.html").read_text()
    with pytest.warns(UserWarning, match="positive"):
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})


def test_the_tutorial_on_dynamics_finds_lotka_and_volterras_equations(command):
    page = (EXAMPLES.parent / "docs" / "dynamics.md").read_text()
    Path("examples").symlink_to(EXAMPLES)
    run = ""
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        printed = command(line.removeprefix("gpq ").replace("RUN", run)).stdout
        if line.startswith("gpq init"):
            grid = Path("grid.toml").read_text().replace("folds = 4", "folds = 2")
            Path("grid.toml").write_text(grid)
        elif line.startswith("gpq fit"):
            assert re.search(r"Formula +0\.99", printed)
            run = re.match(r"Run (\d+)", printed)[1]
    terms = json.loads(command(f"show {run} --format json").stdout)["terms"]
    found = {(term["state"], term["term"]): term["coefficient"] for term in terms}
    truth = {("prey", "prey"): 0.8, ("prey", "prey*predator"): -0.04}
    truth |= {("predator", "predator"): -0.5, ("predator", "prey*predator"): 0.01}
    assert found == pytest.approx(truth, rel=0.02)
    assert "phase portrait" in Path("model.html").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(code.replace("from model import rates", Path("model.py").read_text()), names := {})
    simulated = pd.read_csv("simulated.csv")[["prey", "predator"]]
    assert pytest.approx(simulated, rel=1e-4) == names["path"].y.T


def test_four_commands_lead_from_a_registry_to_its_document(command, few_resamples):
    """With fewer splits and trees than the grid that `init` writes."""
    page = (EXAMPLES.parent / "docs" / "survival.md").read_text()
    Path("examples").symlink_to(EXAMPLES)
    init, submit, fit, report = (
        re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].replace("gpq ", "").splitlines()
    )
    command(init)
    grid = Path("grid.toml").read_text().replace('"boosting"', '"boosting"\nn_estimators = 3')
    assert 'missing = "multiple"' in grid
    Path("grid.toml").write_text(
        grid.replace("repeats = 2", "repeats = 1").replace("folds = 5", "folds = 2")
    )
    command(submit)
    printed = command(fit).stdout
    relapse, death = re.findall(r"hazard of status = .*:\n(.*)", printed)
    assert "log(marker)" in relapse and "stage_III" in relapse and death.endswith("*age")
    command(report.replace("RUN", re.match(r"Run (\d+)", printed)[1]))
    document = " ".join(Path("model.html").read_text().split())
    for words in "cumulative incidence", "Aalen–Johansen", "Rubin", "Schoenfeld", "1826 days since":
        assert words in document
