import gc
import os
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from click.testing import CliRunner
from commands import main
from grids import write_grid
from hypothesis import settings
from sklearn.linear_model import LinearRegression

pytest_plugins = ["servers", "plugins"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A test process has at most one core, and the libraries' own threads would spin on the other's.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# The slowest files start first, so that all processes end together.
SLOWEST = ("acceptance/", "cli/test_formats", "service/exports/", "test_examples", "cli/")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        name = item.nodeid.removeprefix("tests/")
        return [*map(name.startswith, SLOWEST), True].index(True)

    items.sort(key=rank)
    for item in items:
        needs_server = {"postgres", "redis_server"} & {*item.fixturenames}
        if needs_server or "postgresql" in item.name or "acceptance/" in item.nodeid:
            item.add_marker(pytest.mark.slow)
    gc.freeze()  # or each full collection walks all the libraries that the tests have imported


@pytest.fixture(scope="session", autouse=True)
def _imported_before_forking():
    """scikit-learn imports its DataFrame support at the first fit, so in every new worker."""
    LinearRegression().fit(pd.DataFrame({"x": [0, 1]}), [0, 1])


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared/data is not part of a clone")
    return folder


@pytest.fixture(autouse=True)
def _test_database_only(monkeypatch):
    """No test may reach the database or broker that the developer's shell names."""
    for name in ("GPQ_DATABASE_URL", "GPQ_BROKER_URL", "GPQ_LEASE_SECONDS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def few_resamples():
    """For tests that need intervals, but not their precision."""
    with mock.patch("gpq.service.outcomes._resampling._MOST_SAMPLES", 100):
        yield


@pytest.fixture(scope="module")
def without_forks():
    """Runs are computed in the test's process. A new worker costs more than a few small runs."""
    from gpq.service.store._progress import progress
    from gpq.service.workers._loop import work

    def run_here(store, name, execute, _workers, _watch, software, _warn):
        work(store, name, execute, software=software)
        return progress(store, name)

    with mock.patch("gpq.service.workers._pool.run_locally", run_here):
        yield


@pytest.fixture(autouse=True)
def _rough_figures(request, monkeypatch):
    """Figures are drawn in full, but only one test pays for their layout and their pixels."""
    if "fine_figures" not in request.fixturenames:
        monkeypatch.setattr("gpq.service.reports._drawing._LAYOUT", None)
        monkeypatch.setattr("gpq.service.reports._drawing._DOTS_PER_INCH", 40)


@pytest.fixture
def one_method_drawn(monkeypatch):
    """A report draws the predictions of its best method and its best formula, and not of four."""
    monkeypatch.setattr("gpq.service.reports._analysis._MOST_EXAMINED", 1)
    monkeypatch.setattr("gpq.service.reports._figures._MOST_SCATTERS", 1)


@pytest.fixture
def fine_figures():
    """Asks for figures as users get them."""


@pytest.fixture
def command(tmp_path, monkeypatch):
    """`gpq ARGUMENTS` in this process and an empty folder, with its exit code checked."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, code=0):
        outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert outcome.exit_code == code, outcome.output
        return outcome

    return run


@pytest.fixture
def dry_run(command):
    """All that `gpq submit --dry-run` says of a grid. With `refused`, that is its error."""

    def run(*grid, refused=False, **parts):
        return command(f"submit {write_grid(*grid, **parts)} --dry-run", code=2 * refused).output

    return run
