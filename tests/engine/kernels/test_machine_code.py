"""Which stored code a process takes. Each test has a copy of the engine, with one small kernel."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from numba.core.errors import TypingError

import gpq.engine
from gpq.engine.construction._fitness import standardise_split

ROOT = Path(__file__).parents[3]
CAN_SHIP = platform.machine() == "x86_64" and binding.get_host_cpu_features().get("avx2")
needs_shipping = pytest.mark.skipif(not CAN_SHIP, reason="code is shipped only for x86-64-v3")

TWICE = """
from gpq.engine.kernels._compilation import kernel

@kernel
def twice(x):
    return 2 * x
"""
CALL = """
from numba.core import event
from gpq.engine._twice import twice

with event.install_recorder("numba:compile") as compilations:
    assert twice(21) == 42
print(int(bool(compilations.buffer)))
"""


def python(script, folder, **variables):
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def compiles(site, before="", **variables):
    usual = {"PYTHONPATH": str(site), "GPQ_CACHE_DIR": str(site / "cache")}
    return python(before + CALL, site, **usual | variables)


@pytest.fixture
def site(tmp_path):
    shutil.copytree(Path(gpq.engine.__file__).parent, tmp_path / "built/gpq/engine")
    (tmp_path / "built/gpq/__init__.py").touch()  # hides an editable install
    (tmp_path / "built/gpq/engine/_twice.py").write_text(TWICE)
    return tmp_path / "built"


@pytest.fixture
def installed(site):
    """With shipped code. Like pip, this changes the files' paths and times."""
    compiles(site, "from gpq.engine.kernels import _machine_code as m; m.is_shipping = True")
    return shutil.copytree(site, site.with_name("installed"), copy_function=shutil.copyfile)


def test_the_cache_serves_only_the_same_processor_and_sources(site):
    assert compiles(site) and not compiles(site)
    assert compiles(site, NUMBA_CPU_NAME="generic") and not compiles(site)
    with (site / "gpq/engine/expression/_formula.py").open("a") as source:
        source.write("# edited")
    assert compiles(site)


def test_a_damaged_file_is_replaced(site):
    compiles(site)
    (file,) = site.glob("cache/*/*")
    file.write_bytes(file.read_bytes()[:-100])
    assert compiles(site) and not compiles(site)


def test_an_unwritable_cache_costs_a_compilation(site):
    (site / "cache").touch()
    assert compiles(site)


@needs_shipping
def test_shipped_code_needs_no_cache(installed):
    assert not compiles(installed) and not (installed / "cache").exists()
    (installed / "cache").touch()
    assert not compiles(installed)
    assert not compiles(installed, NUMBA_CPU_NAME="x86-64-v3", NUMBA_CPU_FEATURES="")


@needs_shipping
def test_shipped_code_is_left_alone_where_it_may_not_fit(installed):
    assert compiles(installed, NUMBA_ENABLE_AVX="0")
    assert compiles(installed, NUMBA_CPU_NAME="generic")
    assert compiles(installed, NUMBA_BOUNDSCHECK="1")
    assert compiles(installed, "import numba; numba.__version__ += '.post1'")


def test_other_types_get_other_code_or_an_error():
    order, into = np.arange(2, dtype=np.uint32), np.zeros(2)
    for column in np.array([1.0, 3.0]), np.array([1, 3], np.int8), np.array([1.0, 9.0, 3.0])[::2]:
        assert standardise_split(column, order, 2, into=into) == (2, 1)
    for column in "13", None, object():
        with pytest.raises(TypingError):
            standardise_split(column, order, 2, into)


@pytest.mark.slow
def test_the_build_reaches_every_kernel_with_its_own_libraries():
    script = """
import gc, json, pkgutil, re, sys, tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
from build_backend import LIBRARIES

needed = tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]
others = {re.split(r"[^\\w-]", line)[0] for line in needed} - LIBRARIES
absent = [name for name, (of, *_) in packages_distributions().items() if of.lower() in others]

class Absence:
    def find_spec(name, *_):
        if name in absent:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absence)
from gpq.engine._shipping import ESTIMATORS
from gpq.engine.kernels._compilation import _Kernel

def loaded():
    return {k.__name__: len(k._loaded) for k in gc.get_objects() if type(k) is _Kernel}

for name, calls in ESTIMATORS.items():
    for arguments in calls:
        pkgutil.resolve_name(name)._compile(**arguments)
shipped = loaded()
sys.meta_path.remove(Absence)

from gpq.engine import SymbolicClassifier, SymbolicRegressor, SymbolicSurvival
from gpq.service.runs._execution import prepare

prepare(None, None, processes=1)
for n_rows in 40, 3000:
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (n_rows, 3))
    y = X[:, 0] * X[:, 1] + rng.normal(0, 0.1, n_rows)
    budget = {"max_evaluations": 3000, "random_state": 0}
    SymbolicRegressor(**budget).fit(X, y)
    SymbolicRegressor(**budget, loss="poisson").fit(X, rng.poisson(y))
    SymbolicClassifier(**budget).fit(X, y > 2.2)
    SymbolicSurvival(**budget).fit(X, np.rec.fromarrays([X[:, 2] > 1.2, rng.exponential(y)]))
print(json.dumps([shipped, loaded()]))
"""
    shipped, used = python(script, ROOT)
    assert shipped == used and all(shipped.values())
