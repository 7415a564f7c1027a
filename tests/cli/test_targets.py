"""A list under `target`: one dataset for each, and one report."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from grids import write_grid

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

BOTH = 'path = "t.csv"\ntarget = ["a", "b"]'


@pytest.fixture(autouse=True)
def table(command):
    """Each target would predict the other better than the columns do."""
    rng = np.random.default_rng(0)
    x, z, shared = rng.normal(size=(3, 80))
    found = pd.DataFrame({"x": x, "z": z, "a": 2 * x + shared, "b": 3 * z - shared})
    found.to_csv("t.csv", index=False)
    return found


def runs(command, name=""):
    return json.loads(command(f"runs {name} --format json").stdout)


def shown(command, run):
    return json.loads(command(f"show {run['id']} --format json").stdout)


def test_each_target_is_the_dataset_that_drops_the_others(command):
    command(f"submit {write_grid(BOTH)}")
    together = runs(command)
    assert [run["dataset"] for run in together] == ["t (a)", "t (b)"]
    report = command("report --full").stdout
    assert "b (another target)" in report and "a (another target)" in report
    for run, (target, other) in zip(together, ["ab", "ba"], strict=True):
        alone = f'path = "t.csv"\ntarget = "{target}"\ndrop = ["{other}"]'
        command(f"submit {write_grid(alone)}")
        assert runs(command)[0]["id"] == run["id"]


def test_a_list_of_one_is_that_target(command):
    for target in '["a"]', '"a"':
        command("submit " + str(write_grid(f'path = "t.csv"\ntarget = {target}')))
        assert [(run["id"], run["dataset"]) for run in runs(command)] == [(1, "t")]


def test_fit_gives_a_model_for_each_target(command, table):
    printed = command("fit t.csv --target a --target b --algorithm lr").stdout
    assert "Dataset t (a)" in printed and "Dataset t (b)" in printed
    design = np.c_[table.x, table.z, np.ones(len(table))]
    for run, target in zip(runs(command), "ab", strict=True):
        fitted = {t["term"]: t["coefficient"] for t in shown(command, run)["terms"]}
        assert [fitted["x"], fitted["z"]] == pytest.approx(
            np.linalg.lstsq(design, table[target])[0][:2]
        )
    refused = command("fit t.csv --target a --target b -o fit.html", code=2)
    assert "each target gets its own" in refused.stderr


def test_a_note_on_one_target_names_it(command, table):
    table.assign(a=table.a.where(table.index > 2), same=1).to_csv("t.csv", index=False)
    for arguments in "init t.csv", "fit t.csv --algorithm lr":
        said = command(f"{arguments} --target a --target b").stderr
        assert "rows 2, 3, 4. This is for 't (a)'." in said and said.count("This is for") == 1
    assert "fit-t-" in said


def test_a_target_picks_its_dataset(command):
    command(f"submit {write_grid(BOTH)}")
    for name, datasets in ("b", ["t (b)"]), ("t", ["t (a)", "t (b)"]):
        report = json.loads(command(f"report g --dataset {name} --format json").stdout)
        assert [dataset["name"] for dataset in report["datasets"]] == datasets
    assert "'t (a)', 't (b)'" in command("fit g.toml", code=2).stderr
    printed = command("fit g.toml --dataset b").stdout
    assert "b = " in printed and "Quote them" in printed


def test_patterns_and_test_files_serve_each_target(command, table):
    table[:40].to_csv("u1.csv", index=False)
    table[40:].to_csv("u2.csv", index=False)
    table[:30].to_csv("new.csv", index=False)
    grid = write_grid('path = "u*.csv"\ntarget = ["a", "b"]\ntest = "new.csv"')
    command(f"submit {grid}")
    found = {run["dataset"]: run["n_test"] for run in runs(command)}
    assert found == {"u1 (a)": 30, "u1 (b)": 30, "u2 (a)": 30, "u2 (b)": 30}


def test_each_target_has_its_own_error_bars_and_unit(dry_run, table):
    table.assign(a_sd=1 + table.x**2, b_sd=1 + table.z**2).to_csv("t.csv", index=False)
    first, second = dry_run(f'{BOTH}\nunits = {{ a = "m", b = "s" }}').split("\nt (b):")
    assert "a_sd: the error bars" in first and "b_sd: dropped" in first and "a [m]" in first
    assert "b_sd: the error bars" in second and "a_sd: dropped" in second and "b [s]" in second


def test_init_writes_what_it_settles_for_each_target(command, table):
    table.assign(b=np.where(table.b > 0, "yes", "no")).to_csv("t.csv", index=False)
    command("init t.csv --target a --target b")
    grid = tomllib.loads(Path("grid.toml").read_text())
    settled = [(d["target"], d["task"], d["drop"]) for d in grid["datasets"]]
    assert settled == [("a", "regression", ["b"]), ("b", "classification", ["a"])]
    planned = command("submit grid.toml --dry-run").stdout
    assert "Linear on t (a)" in planned and "Logistic on t (b)" in planned


def test_targets_of_two_kinds_each_get_the_methods_that_suit_them(dry_run, table):
    table.assign(b=np.where(table.b > 0, "yes", "no")).to_csv("t.csv", index=False)
    planned = dry_run(BOTH, 'algorithm = "lr"\n[[methods]]\nalgorithm = "logistic"')
    assert "lr on t (a)" in planned and "logistic on t (b)" in planned
    assert "calls for classification" in dry_run(BOTH, 'algorithm = "lr"', refused=True)


def test_a_test_across_targets_is_said_to_flatter(command):
    methods = 'algorithm = "lr"\n[[methods]]\nalgorithm = "lasso"'
    printed = command(f"submit {write_grid(BOTH, methods, 'repeats = 2')} --full").stdout
    assert "no independent evidence" in " ".join(printed.split())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("target = []", "or a list of them"),
        ('target = ["a", -1]', "or a list of them"),
        ('target = ["a", "a"]', "lists a column twice"),
        ('target = ["a", "A"]', "lists a column twice"),
        ('target = ["a", "c"]', "unknown column 'c'"),
        ('targets = ["a", "b"]', "Did you mean 'target'?"),
        ('target = ["a", "b"]\nsigma = "z"', "`sigma` belongs to one target"),
        ('target = ["a", "b"]\npredictors = ["x", "b"]', "under `target` and `predictors`"),
        ('target = ["a", "b"]\n[[datasets]]\n' + BOTH, "duplicate dataset name 't (a)'"),
    ],
)
def test_what_is_refused(dry_run, keys, words):
    assert words in dry_run(f'path = "t.csv"\n{keys}', refused=True)
