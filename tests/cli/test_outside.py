"""Estimators from scikit-learn and from plug-ins."""

import io
import json
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plugins import forget_plugins, write_toys
from servers import without_workers
from sklearn import metrics
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingRegressor
from sklearn.svm import LinearSVC
from sklearn.utils import all_estimators
from threadpoolctl import threadpool_limits

from gpq.engine import InputError
from gpq.service.runs._table import algorithms_named

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(120, 3)).round(3), columns=["a", "b [mg]", "x0"])
TABLE["y"] = (3 * TABLE.a + TABLE.x0**2 + RNG.normal(size=120)).round(3)
X = TABLE.drop(columns="y").to_numpy()
CLASSES = 'task = "classification"'


def write_grid(*methods, y=TABLE.y, keys="", repeats=1):
    TABLE.assign(y=y).to_csv("t.csv", index=False)
    tables = "".join(f"[[methods]]\nname = 'm{i}'\n{method}\n" for i, method in enumerate(methods))
    head = f'repeats = {repeats}\n[[datasets]]\npath = "t.csv"\ntarget = "y"\n{keys}\n'
    Path("g.toml").write_text(head + tables)


def shown(command, run=1):
    return json.loads(command(f"show {run} --format json").stdout)


def rows_of(command, run=1):
    printed = pd.read_csv(io.StringIO(command(f"predictions {run}").stdout))
    return [printed.row[printed.part == part].to_numpy() - 1 for part in ("train", "test")]


@pytest.fixture
def toys(use_plugins, tmp_path):
    with threadpool_limits(2):  # the toys check that gpq brings this down to one
        yield use_plugins(write_toys(tmp_path / "site"))


def test_a_regressor_scores_as_in_scikit_learn(command):
    write_grid('algorithm = "sklearn:HistGradientBoostingRegressor"\nmax_features = 0.5')
    command("submit g.toml --workers 1")
    run, (train, test) = shown(command), rows_of(command)
    model = HistGradientBoostingRegressor(max_features=0.5, random_state=run["seed"])
    predicted = model.fit(X[train], TABLE.y[train]).predict(X[test])
    assert run["metrics"]["test_r2"] == pytest.approx(metrics.r2_score(TABLE.y[test], predicted))
    again = pd.read_csv(io.StringIO(command("predict 1 t.csv").stdout)).prediction
    assert again[test].to_numpy() == pytest.approx(predicted)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_scores_as_in_scikit_learn(command, n_classes):
    y = pd.qcut(TABLE.y, n_classes, labels=False)
    trees = 'algorithm = "sklearn:ExtraTreesClassifier"\nn_estimators = 9\nmin_samples_leaf = 9'
    write_grid(trees + "\nmax_features = 1.0", y=y, keys=CLASSES)
    command("submit g.toml --workers 1")
    run, (train, test) = shown(command), rows_of(command)
    model = ExtraTreesClassifier(9, min_samples_leaf=9, max_features=1.0, random_state=run["seed"])
    chances = model.fit(X[train], y[train]).predict_proba(X[test])
    chances = chances[:, 1] if n_classes == 2 else chances
    auc = metrics.roc_auc_score(y[test], chances, multi_class="ovr")
    assert run["metrics"]["test_auc"] == pytest.approx(auc)
    assert run["metrics"]["test_log_loss"] == pytest.approx(metrics.log_loss(y[test], chances))


def test_a_margin_ranks_two_classes_only(command):
    y = (TABLE.y > 1).astype(int)
    write_grid('algorithm = "sklearn:LinearSVC"', y=y, keys=CLASSES)
    command("submit g.toml --workers 1")
    scores, (train, test) = shown(command)["metrics"], rows_of(command)
    margin = LinearSVC().fit(X[train], y[train]).decision_function(X[test])
    assert scores["test_auc"] == pytest.approx(metrics.roc_auc_score(y[test], margin))
    assert "test_log_loss" not in scores
    write_grid('algorithm = "sklearn:LinearSVC"', y=np.arange(120) % 3, keys=CLASSES)
    assert "gives no probabilities" in command("submit g.toml", code=2).stderr


def test_each_of_scikit_learns_is_known_by_its_task_or_needs_nesting():
    for task, kind in ("regression", "regressor"), ("classification", "classifier"):
        for name, _ in all_estimators(kind):
            try:
                assert list(algorithms_named(f"sklearn:{name}")) == [task]
            except InputError as error:
                assert "cannot nest" in str(error) and "estimator" in str(error.__cause__)


@pytest.mark.parametrize(
    ("algorithm", "setting", "message"),
    [
        ("sklearn:Rigde", "", "Did you mean 'sklearn:Ridge'"),
        ("sklearn:Pipeline", "", "unknown algorithm"),
        ("sklearn:linear_model.Ridge", "", "unknown algorithm"),
        ("this:s", "", "unknown algorithm"),
        ("sklearn:this", "", "unknown algorithm"),
        ("toys:Line", "", "unknown algorithm"),
        ("function", "", "is no estimator"),
        ("absent", "", "cannot be loaded from toys 1.0"),
        ("sklearn:StackingRegressor", "", "cannot nest"),
        ("sklearn:SVC", "", "is for datasets with"),
        ("sklearn:Ridge", "alpha = -1", "'alpha' parameter"),
        ("sklearn:Ridge", "alpah = 1", "Did you mean 'alpha'"),
        ("sklearn:Ridge", "random_state = 1", "comes from the grid"),
        ("sklearn:BaggingRegressor", "n_jobs = 4", "always 1"),
        ("sklearn:BaggingRegressor", 'estimator = "Ridge"', "cannot be text"),
        ("sklearn:BaggingRegressor", 'estimator = { class = "this" }', "cannot be text"),
        ("sklearn:BaggingRegressor", "estimator__alpha = 1", "unknown parameter"),
        ("sklearn:TransformedTargetRegressor", 'func = "eval"', "must be a callable"),
        ("sklearn:KNeighborsRegressor", 'metric_params = { func = "this.s" }', "plain words"),
        ("line", 'memory = "here"', "cannot be text"),
        ("line", 'note = "../here"', "plain words"),
        ("line", 'note = ["print(1)"]', "plain words"),
        ("line", 'tune = { note = ["a", "this:s"] }', "plain words"),
        ("line", "note = 2020-01-01", "cannot be a date"),
        ("line", 'package = "toys 2"', "unknown parameter"),
    ],
)
def test_a_grid_names_nothing_else(command, toys, algorithm, setting, message):
    write_grid(f'algorithm = "{algorithm}"\n{setting}')
    assert message in command("submit g.toml", code=2).stderr
    assert "this" not in sys.modules and not Path("gpq.db").exists()


def test_the_database_names_nothing_else(command, toys):
    (toys / "bait.py").write_text("open('touched', 'w')")
    write_grid('algorithm = "line"', repeats=5)
    command(f"submit g.toml {without_workers()}")
    edits = [
        "algorithm = 'bait:Model'",
        "algorithm = 'sklearn:bait.Model'",
        """params = json_set(params, '$.memory', 'touched')""",
        """params = json_set(params, '$.tune', json('{"note": ["bait.Model"]}'))""",
        """params = json_set(params, '$.package', 'bait 1')""",
    ]
    with sqlite3.connect("gpq.db") as connection:
        for run, edit in enumerate(edits, 1):
            connection.execute(f"UPDATE runs SET {edit} WHERE id = {run}")
    assert "5 failed" in command("retry --workers 1", code=1).stderr
    assert not Path("touched").exists()


def test_a_formula_is_read_checked_and_never_run(command, toys):
    acts = (f'algorithm = "line"\nact = "{act}"' for act in ("fit", "lie", "code"))
    write_grid(*acts, 'algorithm = "lr"')
    report = " ".join(command("submit g.toml --workers 1").stdout.split())
    honest, lying, code, built_in = (shown(command, run) for run in range(1, 5))
    assert "package" not in built_in["params"] and honest["versions"]["toys"] == "1.0"
    assert honest["size"] == built_in["size"] == 13 and "b_mg" in honest["formula"]
    assert [entry["size"] for entry in honest["front"]] == [1, 13]
    assert "b [mg]" in command("show 1 --format python").stdout
    for run in honest, lying, code:
        assert run["metrics"]["test_r2"] == pytest.approx(built_in["metrics"]["test_r2"])
    assert lying["formula"] is code["formula"] is None and not Path("touched").exists()
    assert "does not give its predictions" in report and "not one that gpq can read" in report


def test_a_classifiers_formula_is_the_log_odds(command, toys):
    methods = 'algorithm = "odds"', 'algorithm = "sklearn:LogisticRegression"'
    write_grid(*methods, y=TABLE.y > 1, keys=CLASSES)
    command("submit g.toml --workers 1")
    formula, box = shown(command, 1), shown(command, 2)
    assert formula["size"] == 13
    assert formula["metrics"]["test_brier"] == pytest.approx(box["metrics"]["test_brier"])


def test_a_refit_is_seeded_and_prints_nothing(command, toys, capfd):
    write_grid('algorithm = "line"\nact = "box"')
    command("submit g.toml --workers 1")
    assert "differs" not in command("predict 1 t.csv").stderr
    assert "chatter" not in capfd.readouterr().out


def test_a_crash_a_hang_and_a_leak_cost_their_own_runs(command, toys, monkeypatch):
    def outcome(*acts):
        write_grid(*(f'algorithm = "line"\nact = "{act}"' for act in acts))
        command("submit g.toml --workers 1", code=1)
        return json.loads(command("runs --format json").stdout)

    monkeypatch.setenv("GPQ_RUN_MEGABYTES", "200")
    *failed, fine = outcome("crash", "exit", "leak", "fit")
    assert fine["status"] == "done"
    monkeypatch.setenv("GPQ_RUN_SECONDS", "0.3")
    failed += outcome("hang")
    for run, cause in zip(failed, ["signal 11", "SystemExit", "200 MB", "0.3 s"], strict=True):
        assert cause in run["error"] and run["attempts"] == 1


def test_another_version_is_another_run(command, toys, database_url, monkeypatch):
    monkeypatch.setenv("GPQ_DATABASE_URL", database_url)
    write_grid('algorithm = "line"\ntune = { note = ["a"] }')
    command("submit g.toml --workers 1")
    write_toys(toys, "2.0")
    again = command("submit g.toml --workers 1").stderr
    assert "0 already done, 1 to compute" in again and "kept as g@1" in again


def test_a_missing_package_leaves_its_runs_queued(command, toys, database_url, monkeypatch):
    monkeypatch.setenv("GPQ_DATABASE_URL", database_url)
    write_grid('algorithm = "line"', 'algorithm = "lr"')
    command(f"submit g.toml {without_workers()}")
    sys.path.remove(str(toys))
    forget_plugins()
    lack = "1 run of line cannot start without toys 1.0"
    assert lack in command("retry --workers 1", code=1).stderr
    status = command("status").stdout
    assert lack in status and "1 done, 0 running, 1 queued" in status


def test_the_example_plugin(command, example_plugin, use_plugins):
    from lightgbm import LGBMRegressor
    from pyoperon.sklearn import SymbolicRegressor

    use_plugins(example_plugin)
    search = {"generations": 5, "population_size": 100, "objectives": ["r2", "length"]}
    search["allowed_symbols"] = "add,mul,square,constant,variable"
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in search.items())
    write_grid(f'algorithm = "operon"\n{keys}', 'algorithm = "lightgbm"\nn_estimators = 20')
    command("submit g.toml --workers 1")
    operon, boosted, (train, test) = shown(command, 1), shown(command, 2), rows_of(command)
    for run, model in [
        (operon, SymbolicRegressor(**search)),
        (boosted, LGBMRegressor(n_estimators=20, n_jobs=1)),
    ]:
        model.set_params(random_state=run["seed"]).fit(X[train], np.array(TABLE.y[train]))
        expected = metrics.r2_score(TABLE.y[test], model.predict(X[test]))
        assert run["metrics"]["test_r2"] == pytest.approx(expected, abs=1e-5)
    assert operon["size"] and len(operon["front"]) > 1
    assert {"gpq-peers", "lightgbm", "pyoperon"} <= set(operon["versions"])
