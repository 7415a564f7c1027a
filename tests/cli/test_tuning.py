"""`tune` chooses on the training rows alone."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from gpq.service.grid._plan import plan_grid
from gpq.service.runs._problem import Problem, _inner_problems
from gpq.service.study._dataset import Dataset

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(1)
TABLE = pd.DataFrame(RNG.normal(size=(80, 12)).round(3)).add_prefix("c")
TABLE["y"] = (TABLE.c0 + TABLE.c1 + 1.5 * RNG.normal(size=80)).round(3)
ALPHAS = [0.01, 15.0, 25.0, 40.0, 60.0]
RIDGE = f'algorithm = "sklearn:Ridge"\ntune = {{ alpha = {ALPHAS} }}'
SVM = 'algorithm = "svm"\ntune = { C = [0.1, 1, 10] }'


def write_grid(method, table=TABLE, top="repeats = 2", keys=""):
    table.to_csv("t.csv", index=False)
    Path("g.toml").write_text(
        f'{top}\n[[datasets]]\npath = "t.csv"\ntarget = "y"\n{keys}\n[[methods]]\n{method}\n'
    )


def problems():
    plan = plan_grid(Path("g.toml"))
    return [Problem.of(run.spec, Dataset.from_snapshot(plan.snapshots[0])) for run in plan.runs]


def test_the_choice_and_score_are_those_of_a_grid_search(command):
    write_grid(RIDGE)
    assert "It chose alpha=" in " ".join(command("submit g.toml --workers 1").stdout.split())
    X, y = TABLE.drop(columns="y").to_numpy(), TABLE.y.to_numpy()
    runs = json.loads(command("runs --format json").stdout)
    for run, problem in zip(runs, problems(), strict=True):
        train, test = problem.train.rows, problem.test.rows
        folds = [
            (np.searchsorted(train, fold.train.rows), np.searchsorted(train, fold.test.rows))
            for fold in _inner_problems(problem)
        ]
        assert sorted(np.concatenate([tested for _, tested in folds])) == list(range(len(train)))
        search = GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=folds).fit(X[train], y[train])
        assert run["tuned_alpha"] == search.best_params_["alpha"]
        assert run["test_r2"] == pytest.approx(search.score(X[test], y[test]))
    assert len({run["tuned_alpha"] for run in runs}) > 1
    refit = pd.read_csv(io.StringIO(command("predict 2 t.csv").stdout)).prediction
    assert refit.to_numpy() == pytest.approx(search.predict(X))
    assert "alpha=" in command("runs").stdout and "tuned_alpha" in command("show 1 --full").stdout
    assert "tuned_alpha" in command("fit g.toml --full").stdout


def test_the_test_rows_play_no_part(command):
    write_grid(SVM, top="repeats = 1")
    command("submit g.toml --workers 1")
    spoilt = TABLE.copy()
    spoilt.loc[problems()[0].test.rows, "y"] *= -5
    write_grid(SVM, spoilt, top="repeats = 1")
    command("submit g.toml --workers 1")
    first, second = (json.loads(command(f"show {run} --format json").stdout) for run in (1, 2))
    for name in "tuned_C", "train_r2":
        assert first["metrics"][name] == second["metrics"][name]


def test_gaps_are_filled_from_an_inner_folds_own_training_rows(command):
    table = TABLE.assign(c0=TABLE.c0.mask(TABLE.index % 4 == 0))
    write_grid(RIDGE, table, top="repeats = 1", keys='missing = "impute"')
    for inner in _inner_problems(problems()[0]):
        is_gap = table.c0.isna().to_numpy()[inner.test.rows]
        median = table.c0.iloc[inner.train.rows].median()
        assert inner.test.X[is_gap, 0] == pytest.approx(median)


@pytest.mark.parametrize(
    ("top", "keys"),
    [
        ('validation = "bootstrap"\nrepeats = 3', 'drop = ["id"]'),
        ('validation = "bootstrap"\nrepeats = 3', 'group = "id"'),
        ("repeats = 3", 'group = "id"'),
    ],
)
def test_groups_and_copies_stay_together(command, top, keys):
    write_grid(RIDGE, TABLE.assign(id=np.arange(80) // 4), top, keys)
    unit = 4 if "group" in keys else 1
    for problem in problems():
        inner = list(_inner_problems(problem))
        assert len(inner) == 5
        for fold in inner:
            assert not {*fold.train.rows // unit} & {*fold.test.rows // unit}
            assert sorted([*fold.train.rows, *fold.test.rows]) == list(problem.train.rows)


def test_folds_are_stratified(command):
    method = 'algorithm = "rf"\ntune = { max_depth = [1, 2] }'
    write_grid(method, TABLE.assign(y=np.arange(80) % 5 == 0), keys='task = "classification"')
    for problem in problems():
        assert np.ptp([fold.test.y.sum() for fold in _inner_problems(problem)]) <= 1


def test_one_of_gpqs_own_and_a_failing_candidate(command):
    method = (
        'algorithm = "formula"\nrescale = true\ntune = { formula = ["c5", "c0+c1", "log(c0)"] }'
    )
    write_grid(method, top="repeats = 1")
    assert "5 fits failed" in command("submit g.toml --workers 1").stdout
    assert json.loads(command("runs --format json").stdout)[0]["tuned_formula"] == "c0+c1"


def test_each_link_of_a_chain_is_tuned(command):
    chain = 'algorithm = "elr"\nn_features = 2\npopulation_size = 10\n'
    write_grid(chain + "tune = { max_generations = [1, 2] }", top="repeats = 1")
    command("submit g.toml --workers 1")
    runs = json.loads(command("runs --format json").stdout)
    assert [run["tuned_max_generations"] in (1, 2) for run in runs] == [True, True]


def test_a_sweep_is_said_to_flatter(command):
    write_grid(SVM.replace("tune", "sweep"))
    assert "test score flatters" in " ".join(command("submit g.toml --workers 1").stdout.split())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("tune = { max_depth = [2, -1] }", "max_depth"),
        ("tune = { depth = [2] }", "Did you mean 'max_depth'"),
        ("tune = { max_depth = [] }", "at least 1"),
        ("max_depth = 2\ntune = { max_depth = [2] }", "Keep one"),
        ('tune = { predictors = [["c0"]] }', "cannot be tuned"),
        (f"tune = {{ max_depth = {list(range(1, 1002))} }}", "limit of 1,000"),
    ],
)
def test_candidates_are_checked_at_submit(command, keys, message):
    write_grid(f'algorithm = "rf"\n{keys}')
    assert message in command("submit g.toml", code=2).stderr
