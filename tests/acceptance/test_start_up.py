"""What a command imports and compiles, in a separate process and with an empty cache."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gpq.engine import FeatureConstructor
from gpq.engine.symbolic._estimator import SymbolicEstimator

RELEASE = Path(__file__).parents[1] / "fixtures" / "release_2"
PRELUDE = """
import json, os, sys
from click.testing import CliRunner
from gpq.cli._main import main

def gpq(arguments):
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome.stderr
"""


def printed_by(script, folder):
    """Each line of the script's output, as JSON, and the packages whose kernels it cached."""
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script],
        cwd=folder,
        env=os.environ | {"GPQ_CACHE_DIR": str(folder / "cache")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    cached = {path.name.partition(".")[0] for path in folder.glob("cache/*/*.bin")}
    return [json.loads(line) for line in done.stdout.splitlines()], cached


def test_only_a_search_that_has_to_run_is_compiled(tmp_path, command):
    shutil.copytree(RELEASE, tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(tmp_path / "gpq.db")) as database:
        database.executescript(RELEASE.with_suffix(".sql").read_text("utf-8"))
        (grid,) = database.execute("SELECT grid FROM experiments WHERE name = 'law'").fetchone()
        searched = "SELECT min(id) FROM runs WHERE formula IS NOT NULL GROUP BY kind, algorithm"
        runs = [run for (run,) in database.execute(searched)]
    (tmp_path / "law.toml").write_text(grid)
    command("submit law.toml --workers 1")
    (tmp_path / "plain.toml").write_text(
        'repeats = 1\nmethods = [{ algorithm = "lr" }, { algorithm = "lasso" },'
        '{ algorithm = "logistic" }, { algorithm = "rf", n_estimators = 2 }]\n'
        'datasets = [{ name = "y", path = "t.csv", target = "y", predictors = ["age"] },'
        '{ path = "t.csv", target = "ill", task = "classification", predictors = ["age"] }]'
    )
    script = f"""
for arguments in "--help", "status", *(f"predict {{run}} t.csv" for run in {runs}):
    gpq(arguments)
    assert "numba" not in sys.modules, arguments
print(json.dumps(gpq("submit plain.toml")))
assert "numba" not in sys.modules
print(json.dumps(gpq("submit law.toml")))
"""
    (plain, finished), cached = printed_by(script, tmp_path)
    assert "4 to compute" in plain and "0 to compute" in finished
    assert "Compiling" not in plain + finished and not cached


def test_a_small_fit_does_without_the_slowest_imports(tmp_path):
    SymbolicEstimator._compile()
    script = f"""
gpq("fit {RELEASE}/t.csv --target y --predictors age --set max_evaluations=200")
slow = "alembic celery chardet matplotlib numba.np.linalg pint scipy.optimize scipy.stats sympy"
assert not (found := sys.modules.keys() & slow.split()), found

from sklearn.utils.fixes import _mode  # the one use that scikit-learn makes of its import
assert _mode([1, 2, 2])[0] == 2
"""
    subprocess.run([sys.executable, "-c", PRELUDE + script], cwd=tmp_path, check=True)


def test_searches_compile_side_by_side_and_say_so_once(tmp_path):
    """These two have the smallest kernels. Each fork starts with none in its memory."""
    script = """
from numba.core import event
from gpq.service.runs._execution import prepare
import gpq.engine.radiotherapy._planner, gpq.engine.sparse._pattern_search
import gpq.service.runs._fitting

for _ in range(2):
    if not os.fork():
        told = []
        with event.install_recorder("numba:run_pass") as passes:
            prepare(["lr", "pattern-search", "eud-plan"], announce=told.append, processes=2)
        print(json.dumps([told, len(passes.buffer)]), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""
    (((message,), passes_here), warm), cached = printed_by(script, tmp_path)
    assert message.startswith("Compiling pattern-search, eud-plan ")
    assert passes_here == 0 and cached == {"sparse", "radiotherapy"}
    assert warm == [[], 0]


@pytest.mark.parametrize("monotone", ["", ", monotone = { age = 1 }"])
def test_a_grid_has_its_kernels_before_its_first_run_and_no_others(command, monkeypatch, monotone):
    asked = []
    for estimator in SymbolicEstimator, FeatureConstructor:
        monkeypatch.setattr(estimator, "_compile", staticmethod(lambda **keys: asked.append(keys)))
    monkeypatch.setattr("gpq.service.workers._pool.run_locally", lambda *_: sys.exit(9))
    Path("g.toml").write_text(
        f'methods = [{{ algorithm = "symbolic"{monotone} }}, {{ algorithm = "elr" }}]\n'
        f"datasets = [{{ path = '{RELEASE}/t.csv', target = 'y', predictors = ['age'] }}]"
    )
    command("submit g.toml", code=9)
    assert {"learner": "lr"} in asked and {"learner": "rf"} not in asked
    assert ({"has_directions": True} in asked) == bool(monotone)
