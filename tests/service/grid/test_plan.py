import json

import pytest
from grids import write_grid
from sklearn import datasets

from gpq.engine import InputError
from gpq.service import load_runs, submit

DIABETES = 'source = "sklearn:diabetes"'


def test_methods_of_a_repeat_share_a_split(command):
    methods = 'algorithm = "lr"\n[[methods]]\nalgorithm = "svm"'
    runs = load_runs(submit(write_grid(DIABETES, methods, "repeats = 3"), workers=1))
    splits = [json.loads(command(f"show {id} --format json").stdout)["split"] for id in runs.id]
    assert runs.assign(split=list(map(str, splits))).groupby("repeat").split.nunique().eq(1).all()
    assert len(set(map(str, splits))) == 3


def test_identity_is_content(dry_run):
    svm = 'algorithm = "svm"\n'
    submit(write_grid(DIABETES, svm + "C = 10", "repeats = 2"), workers=1)
    respelt = f'algorithm = "lr"\n[[methods]]\n{svm}name = "S"\nC = 10.0\nepsilon = 0.1'
    assert "2 already done" in dry_run(
        DIABETES + '\nname = "d"', respelt, 'repeats = 3\nname = "b"'
    )
    for top, c in ("", 11), ("seed = 1", 10), ("test_fraction = 0.2", 10):
        assert "already done" not in dry_run(DIABETES, svm + f"C = {c}", top)


def test_a_sweep_gives_each_combination(command):
    method = 'algorithm = "svm"\nsweep = {C = [1, 2], gamma = [0.5, 3]}'
    runs = load_runs(submit(write_grid(DIABETES, method), workers=1))
    params = [json.loads(command(f"show {id} --format json").stdout)["params"] for id in runs.id]
    assert dict(zip(runs.method, ((p["C"], p["gamma"]) for p in params), strict=True)) == {
        f"svm (C={c}, gamma={gamma})": (c, gamma) for c in (1, 2) for gamma in (0.5, 3)
    }


def test_openml_goes_through_the_loader(dry_run, monkeypatch):
    loaded = {531: datasets.load_diabetes(as_frame=True, scaled=False)}
    monkeypatch.setattr(datasets, "fetch_openml", lambda data_id, **_: loaded[data_id])
    submit(write_grid(DIABETES), workers=1)
    assert "0 to compute" in dry_run('source = "openml:531"')


@pytest.mark.parametrize(
    ("part", "text", "message"),
    [
        ("top", "repeat = 3", "Did you mean 'repeats'"),
        ("top", "repeats = true", "`repeats`"),
        ("top", "repeats = 1_000_001", "1,000,000 runs"),
        ("top", "test_fraction = nan", "`test_fraction`"),
        ("top", "test_fraction = 0.001", "too small to split"),
        ("top", 'name = "a\\u001b"', "printable"),
        ("top", "name = ", "not valid TOML"),
        ("dataset", 'source = "sklearn:diabetis"', "Did you mean 'sklearn:diabetes'"),
        ("dataset", 'path = "absent.csv"', "absent.csv is not a file"),
        ("dataset", 'target = "y"', "either `path` or `source`"),
        ("dataset", DIABETES + "\nonehot = []", "Did you mean 'one_hot'"),
        ("dataset", DIABETES + '\ndrop = ["bmj"]', "Did you mean 'bmi'"),
        ("dataset", DIABETES + '\ndrop = ["target"]', "under `target` and `drop`"),
        ("dataset", f"{DIABETES}\n[[datasets]]\n{DIABETES}", "duplicate dataset"),
        ("method", 'algoritm = "lr"', "`algorithm` is required.*'algoritm'"),
        ("method", 'algorithm = "gomea"', "Did you mean 'gp-gomea'"),
        ("method", 'algorithm = "lr"\nrepeats = 3', "top of the file"),
        ("method", 'algorithm = "lr"\n[[methods]]\nalgorithm = "lr"', "duplicate method"),
        ("method", 'algorithm = "rf"\nsweep = {n_estimator = [1]}', "mean 'n_estimators'"),
        ("method", 'algorithm = "rf"\nsweep = {n_estimators = []}', "`sweep`"),
        ("method", 'algorithm = "rf"\nn_estimators = true', "true or false"),
        ("method", 'algorithm = "rf"\nrandom_state = 1', "set `seed`"),
        ("method", 'algorithm = "svm"\nC = inf', "finite"),
        ("method", 'algorithm = "gp-gomea"\nmax_height = 99', "max_height"),
        ("method", 'algorithm = "gp-gomea"\nfunctions = ["sine"]', "sine"),
    ],
)
def test_bad_grids_are_refused(command, part, text, message):
    with pytest.raises(InputError, match=f"g.toml.*{message}"):
        submit(write_grid(**{"top": "", "dataset": DIABETES, part: text}))
