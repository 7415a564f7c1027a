"""Plug-in packages that the tests write."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "plugin"
TOYS = """
import ctypes, os, time
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression

class Line(BaseEstimator):
    def __init__(self, act="fit", note="", memory=None, n_jobs=None, random_state=None):
        self.act, self.note, self.memory = act, note, memory
        self.n_jobs, self.random_state = n_jobs, random_state

    def fit(self, X, y):
        from threadpoolctl import threadpool_info
        assert self.n_jobs == 1 and {pool["num_threads"] for pool in threadpool_info()} == {1}
        os.write(1, b"chatter\\n")
        if self.act == "crash":
            ctypes.string_at(0)
        if self.act == "exit":
            raise SystemExit(3)
        if self.act == "hang":
            ctypes.PyDLL(None).sleep(600)  # without letting go of Python's lock
        if self.act == "leak":
            self.ballast = np.ones(50_000_000)
            time.sleep(600)
        self.line_ = LinearRegression().fit(X, y)
        terms = [f"{w}*x{j}" for j, w in enumerate(self.line_.coef_)]
        formula = " + ".join([str(self.line_.intercept_), *terms])
        self.formula_ = {
            "lie": formula + " + 1",
            "code": "__import__('pathlib').Path('touched').touch()",
            "box": None,
        }.get(self.act, formula)
        self.front_ = [str(y.mean()), "1000*x0", "no formula"]
        return self

    def predict(self, X):
        shift = np.random.rand() + self.random_state % 7 if self.act == "box" else 0
        return self.line_.predict(X) + shift

class Odds(LogisticRegression):
    def fit(self, X, y):
        super().fit(X, y)
        terms = [f"{w}*x{j}" for j, w in enumerate(self.coef_[0])]
        self.formula_ = " + ".join([str(self.intercept_[0]), *terms])
        return self
"""
ENTRIES = {
    "line": "toys:Line",
    "odds": "toys:Odds",
    "lr": "toys:Line",
    "function": "os:getcwd",
    "absent": "no_such_module:Model",
}


def write_toys(folder, version="1.0"):
    record = folder / "toys-1.dist-info"
    record.mkdir(parents=True, exist_ok=True)
    (folder / "toys.py").write_text(TOYS)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: toys\nVersion: {version}\n")
    lines = "".join(f"{name} = {target}\n" for name, target in ENTRIES.items())
    (record / "entry_points.txt").write_text(f"[gpq.algorithms]\n{lines}")
    forget_plugins()
    return folder


def forget_plugins():
    """As if this process had just started."""
    from gpq.service.runs import _outside

    importlib.invalidate_caches()
    _outside._entry_points.cache_clear()
    _outside.outside_algorithm.cache_clear()


@pytest.fixture
def use_plugins(monkeypatch):
    def use(folder):
        monkeypatch.syspath_prepend(folder)
        forget_plugins()
        return folder

    yield use
    forget_plugins()


@pytest.fixture(scope="session")
def example_plugin(tmp_path_factory):
    """The folder into which pip has installed examples/plugin."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, folder / "source")  # a build leaves files behind
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    install = [sys.executable, "-m", "pip", "install", *options, "--target", folder / "site"]
    subprocess.run([*install, source], check=True)
    return folder / "site"
