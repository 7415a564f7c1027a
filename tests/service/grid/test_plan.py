from pathlib import Path

import pytest
from sklearn import datasets

from gpq.engine import InputError
from gpq.service.grid._plan import plan_grid

DIABETES = 'source = "sklearn:diabetes"'


@pytest.fixture
def plan(tmp_path):
    def plan(top="", dataset=DIABETES, method='algorithm = "lr"'):
        path = tmp_path / "grid.toml"
        path.write_text(f"{top}\n[[datasets]]\n{dataset}\n[[methods]]\n{method}\n")
        return plan_grid(path)

    return plan


def keys(plan):
    return {run.spec.key for run in plan.runs}


def test_methods_of_a_repeat_share_a_split():
    quickstart = plan_grid(Path(__file__).parents[3] / "examples" / "quickstart.toml")
    assert len(keys(quickstart)) == 60
    splits = {(run.repeat, run.spec.split["seed"]) for run in quickstart.runs}
    assert len(splits) == len({seed for _, seed in splits}) == 10


def test_identity_is_content(plan):
    svm = 'algorithm = "svm"\n'
    first = keys(plan("repeats = 2", method=svm + "C = 10"))
    respelt = f'algorithm = "lr"\n[[methods]]\n{svm}name = "S"\nC = 10.0\nepsilon = 0.1'
    assert first < keys(plan('repeats = 3\nname = "b"', DIABETES + '\nname = "d"', respelt))
    assert not first & keys(plan(method=svm + "C = 11"))
    assert not first & keys(plan("seed = 1", method=svm + "C = 10"))
    assert not first & keys(plan("test_fraction = 0.2", method=svm + "C = 10"))


def test_a_sweep_gives_each_combination(plan):
    swept = plan("repeats = 1", method='algorithm = "svm"\nsweep = {C = [1, 2], gamma = [0.5, 3]}')
    assert {run.method: (run.spec.params["C"], run.spec.params["gamma"]) for run in swept.runs} == {
        f"svm (C={c}, gamma={gamma})": (c, gamma) for c in (1, 2) for gamma in (0.5, 3)
    }


def test_openml_goes_through_the_loader(plan, monkeypatch):
    loaded = {531: datasets.load_diabetes(as_frame=True, scaled=False)}
    monkeypatch.setattr(datasets, "fetch_openml", lambda data_id, **_: loaded[data_id])
    assert keys(plan(dataset='source = "openml:531"')) == keys(plan())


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
def test_bad_grids_are_refused(plan, part, text, message):
    with pytest.raises(InputError, match=f"grid.toml.*{message}"):
        plan(**{part: text})
