import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from gpq.service import load_runs, submit
from gpq.service.runs._table import ALGORITHMS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

GRID = """
name = "study"
repeats = 2
[[datasets]]
path = "t.csv"
target = "y"
[[methods]]
algorithm = "lr"
"""


@pytest.fixture
def gpq(command, database_url, monkeypatch):
    """The command, once the grid has been computed."""
    monkeypatch.setenv("GPQ_DATABASE_URL", database_url)
    Path("t.csv").write_text("x,y\n" + "".join(f"{x / 7},{2 * x + x % 3}\n" for x in range(30)))
    Path("grid.toml").write_text(GRID)
    assert "earlier version" not in command("submit grid.toml --workers 1").stderr
    return command


def test_a_changed_grid_keeps_its_earlier_version(gpq):
    runs, report = (gpq(f"{what} --format json").stdout for what in ("runs", "report"))
    Path("grid.toml").write_text("seed = 7\n" + GRID)
    assert "would be kept as study@1" in gpq("submit grid.toml --dry-run").stdout
    assert "study@1" not in gpq("list").stdout
    assert "kept as study@1" in gpq("submit grid.toml --workers 1").stderr

    listed = [line.split()[0] for line in gpq("list").stdout.splitlines() if "study" in line]
    assert listed == ["study", "study@1"]
    assert gpq("runs study@1 --format json").stdout == runs != gpq("runs --format json").stdout
    kept = json.loads(gpq("report study@1 --format json").stdout)
    assert kept["datasets"] == json.loads(report)["datasets"]
    assert "study@1" in gpq(f"show {json.loads(runs)[0]['id']} --full").stdout
    assert "Earlier versions: study@1" in gpq("status").stdout
    assert gpq("status study@1").stdout.startswith("study@1: 2 runs: 2 done")
    assert "earlier version" in gpq("retry study@1", code=2).stderr

    Path("grid.toml").write_text(GRID)
    with pytest.warns(UserWarning, match="kept as study@2"):
        submit("grid.toml")
    assert list(load_runs()["id"]) == list(load_runs("study@1")["id"])


def test_a_new_revision_is_computed_once_and_the_old_runs_are_kept(gpq):
    runs = gpq("runs --format json").stdout
    table = ALGORITHMS["regression"]
    with mock.patch.dict(table, lr=replace(table["lr"], revision=table["lr"].revision + 1)):
        assert "0 already done, 2 to compute" in gpq("submit grid.toml --workers 1").stderr
        assert "2 already done, 0 to compute" in gpq("submit grid.toml --workers 1").stderr
    assert gpq("runs study@1 --format json").stdout == runs != gpq("runs --format json").stdout


def test_a_dry_run_needs_no_database(command):
    Path("t.csv").write_text("x,y\n" + "".join(f"{x},{x * x}\n" for x in range(30)))
    Path("grid.toml").write_text(GRID)
    assert "2 runs" in command("submit grid.toml --dry-run").stdout
    assert not Path("gpq.db").exists()
    assert "was not read" in command("submit grid.toml --dry-run --db sqlite:///t.csv").stderr
