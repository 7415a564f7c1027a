"""Survival, counts and more than two classes, from `init` to predictions and exports."""

import io
import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from gpq.service import load_model

RNG = np.random.default_rng(0)
X, ARM = RNG.normal(size=120).round(2), RNG.choice(["a", "b", "c"], 120)
ETA = X + (ARM == "b")
YEARS = RNG.uniform(1, 5, 120).round(2)
COLUMNS = {
    "survival": {"time": RNG.exponential(np.exp(-ETA)), "status": 1 * (RNG.random(120) < 0.7)},
    "count": {"cases": RNG.poisson(YEARS * np.exp(ETA)), "person_years": YEARS},
    "classification": {
        "kind": np.array([*"uvw"])[np.digitize(ETA + RNG.logistic(size=120), [0, 1])]
    },
}
FLAGS = {
    "survival": "--task survival --target time --event status",
    "count": "--task count --target cases --exposure person_years",
    "classification": "--task classification --target kind",
}


def write(task, **changes):
    table = pd.DataFrame({"x": X, "arm": ARM} | COLUMNS[task] | changes)
    table.to_csv("t.csv", index=False)
    return table


def predicted(command, arguments="1 t.csv"):
    return pd.read_csv(io.StringIO(command(f"predict {arguments}").stdout))


@pytest.mark.parametrize("task", COLUMNS)
@pytest.mark.slow
def test_from_init_to_every_export(command, task, one_method_drawn):
    table = write(task)
    command(f"init t.csv --target {next(iter(COLUMNS[task]))}")
    grid = Path("grid.toml").read_text()
    assert f'task = "{task}"' in grid
    for old, new in [
        ("repeats = 2", "repeats = 1"),
        ("folds = 5", "folds = 2"),
        ("# max_evaluations = 20_000_000", "max_evaluations = 500"),
        ('algorithm = "boosting"', 'algorithm = "boosting"\nn_estimators = 5'),
        ("# horizon", "horizon"),
        ("relaxed =", "n_terms = 2\nrelaxed ="),
    ]:
        grid = grid.replace(old, new)
    Path("grid.toml").write_text(grid)
    assert "calibration slope" in command("submit grid.toml --workers 1").stdout
    assert "<img" in command("report --format html").stdout
    assert r"\log" in command("show 1 --format latex").stdout
    for run in json.loads(command("runs --format json").stdout)[:3]:
        assert len(predicted(command, f"{run['id']} t.csv")) == len(table)

    front = json.loads(command("show 1 --format json").stdout)["front"]
    for size in front[0]["size"], front[-1]["size"]:
        Path("model.py").write_text(command(f"show 1 --size {size} --format python").stdout)
        exported, found = runpy.run_path("model.py"), predicted(command, f"1 t.csv --size {size}")
        assert found.prediction.tolist() == pytest.approx(exported["predict"](table).tolist())
        if task != "count":
            chances = found.filter(like="probability").to_numpy().squeeze()
            assert chances == pytest.approx(exported["probability"](table))


def test_the_risk_by_the_horizon_has_the_baseline_of_each_size(command):
    table = write("survival")
    command(f"fit t.csv {FLAGS['survival']} --horizon 1 --set max_evaluations=500")
    for size in 1, 63:
        found = predicted(command, f"1 t.csv --size {size}")
        hazards = np.exp(found.prediction)
        times = table.time[(table.status == 1) & (table.time <= 1)]
        breslow = sum(1 / hazards[table.time >= time].sum() for time in times)
        assert found.probability.to_numpy() == pytest.approx(1 - np.exp(-breslow * hazards))


def test_counts_with_weights_a_reference_and_chosen_predictors(command):
    table = write("count", w=np.r_[0, YEARS[:0:-1]], note="none")
    command(
        f"fit t.csv {FLAGS['count']} --algorithm poisson --weights w --reference arm=b "
        "--predictors x --predictors arm"
    )
    shown, used = json.loads(command("show 1 --format json").stdout), table[1:]
    assert "arm_a" in shown["formula"] and "arm_b" not in shown["formula"]
    keys = {"family": sm.families.Poisson(), "exposure": used.person_years, "var_weights": used.w}
    expected = smf.glm("cases ~ x + arm", used, **keys).fit()
    assert load_model(1).predict(used) == pytest.approx(expected.mu, rel=1e-5)
    assert shown["metrics"]["train_deviance"] == pytest.approx(expected.deviance / used.w.sum())
    used[["x", "arm"]].to_csv("new.csv", index=False)
    assert "the rate for one unit" in command("predict 1 new.csv").stderr
    rates = predicted(command, "1 new.csv").prediction.to_numpy()
    assert rates == pytest.approx(expected.mu / used.person_years.to_numpy(), rel=1e-5)


def test_a_reference_class_and_separation_are_named(command):
    table = write(
        "classification", kind=np.where(ARM == "c", "u", COLUMNS["classification"]["kind"])
    )
    text = command(f"fit t.csv {FLAGS['classification']} --algorithm logistic --reference kind=v")
    assert "log-odds of 'u' against 'v'" in text.stdout and "Firth" in text.stdout
    assert list(load_model(1).probability(table)) == ["v", "u", "w"]


def test_a_parameter_of_one_task_keeps_a_method_to_it(command):
    write("classification")
    Path("g.toml").write_text(
        'datasets = [{ path = "t.csv", target = "x", name = "number" },'
        '{ path = "t.csv", target = "kind", task = "classification" }]\n'
        'methods = [{ algorithm = "symbolic", target_error = 0 }, { algorithm = "rf" }]'
    )
    preview = command("submit g.toml --dry-run").stdout
    assert "symbolic on number" in preview and "symbolic on t" not in preview


@pytest.mark.parametrize(
    ("task", "changes", "flags", "expected"),
    [
        ("survival", {"time": X}, "", "is negative in rows"),
        ("survival", {"status": np.arange(120) % 3}, "", "Set `positive`"),
        ("survival", {"status": 0}, "", "no row has an event"),
        ("survival", {}, "--horizon 1000", "follow-up ends at"),
        ("survival", {}, "--exposure x", '`exposure` needs task = "count"'),
        ("count", {"cases": YEARS}, "", "no whole number"),
        ("count", {"person_years": np.floor(YEARS - 1)}, "", "where events were counted"),
        ("count", {}, "--weights x", "which a weight cannot be"),
        ("count", {}, "--reference x=1", "List it under `one_hot`"),
        ("count", {}, "--reference arm=z", "unknown category 'z'"),
        ("count", {}, "--predictors cases", "under `target` and `predictors`"),
        ("classification", {}, "--algorithm svm", "Choose from symbolic, logistic"),
        ("classification", {}, "--positive u", "`positive` is for exactly two"),
        (
            "classification",
            {"kind": X > 0, "w": YEARS},
            "--weights w --algorithm svm",
            "cannot take",
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused(command, task, changes, flags, expected):
    write(task, **changes)
    assert expected in command(f"fit t.csv {FLAGS[task]} {flags}", code=2).stderr


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"os_months": YEARS, "status": 1 * (X > 0)}, 'positive = "1"'),
        ({"time": YEARS, "alive": 1 * (X > 0)}, 'positive = "0"'),
        ({"time": YEARS, "status": np.where(X > 0, "Dead", "Living")}, 'positive = "Dead"'),
        ({"visits": np.arange(120) % 7}, 'task = "count"'),
        ({"species": np.arange(120) % 3}, 'task = "classification"'),
        ({"platelet count": 150 + np.arange(120) % 50}, 'algorithm = "lr"'),
        ({"score": np.arange(120) % 7}, 'algorithm = "lr"'),
    ],
)
def test_init_reads_names_and_codes(command, columns, expected):
    pd.DataFrame({"x": X} | columns).to_csv("t.csv", index=False)
    command(f"init t.csv --target '{next(iter(columns))}'")
    assert expected in Path("grid.toml").read_text()
