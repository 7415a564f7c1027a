"""Exports and imports that are large enough to be checked by several processes, or interrupted."""

import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest
from acceptance.processes import Gpq
from commands import invoke, sql
from servers import without_workers

from gpq.service import submit

RUNS = 1000
GRID = """name = "large"
repeats = {}
[[datasets]]
source = "sklearn:diabetes"
[[methods]]
algorithm = "gp-gomea"
max_generations = 2
"""
COPIES = """
UPDATE runs SET (status, attempts, seconds, size, formula, metrics) =
    (SELECT status, attempts, seconds, size, formula, metrics FROM runs WHERE id = 1);
INSERT INTO results SELECT id, model, front, trace, versions, checksum FROM runs, results
    WHERE id > 1;
UPDATE places SET pending = false, seconds = 1;
DELETE FROM places WHERE experiment_id < 0;
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Copies of one real result."""
    folder = tmp_path_factory.mktemp("large")
    grid, db = folder / "grid.toml", str(folder / "gpq.db")
    grid.write_text(GRID.format(1))
    submit(grid, db=db, broker="", workers=1)
    grid.write_text(GRID.format(RUNS))
    invoke(["submit", str(grid), "--db", db, without_workers()])
    with closing(sqlite3.connect(db)) as connection:
        connection.executescript(COPIES)
    invoke(["export", "large", "-o", str(folder / "large.db"), "--with-data", "--db", db])
    return folder / "large.db"


@pytest.fixture
def folder(tmp_path, exported):
    (folder := tmp_path / "files").mkdir()
    shutil.copy(exported, folder)
    return folder


@pytest.fixture
def start(folder):
    def started(line):
        log = folder.parent / "log"
        processes.append(Gpq(line.split(), folder, {}, log, log))
        return processes[-1]

    processes = []
    yield started
    for process in processes:
        process.end()
    assert "Traceback" not in (folder.parent / "log").read_text()


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_every_row_returns_as_it_was(start, folder, database_url):
    assert start(f"import large.db --db {database_url}").wait_for_all() == 0
    assert start(f"export large -o again.db --with-data --db {database_url}").wait() == 0
    assert names(folder) == ["again.db", "large.db"]
    for table in "runs", "results", "places":
        first, again = (
            sql(f"sqlite:///{folder / file}", f"SELECT * FROM {table}") for file in names(folder)
        )
        assert first == again and len(first) == RUNS


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE runs SET seed = 1 WHERE id = 999",
        "UPDATE runs SET worker = x'41' WHERE id = 999",
        "UPDATE runs SET seconds = NULL WHERE id = 999",
        """UPDATE results SET trace = '[{"seconds": 1e999}]' WHERE run_id = 999""",
        "UPDATE results SET model = json_set(model, '$.target', 'other') WHERE run_id = 999",
    ],
)
def test_damage_to_any_run_is_found(start, folder, edit):
    sql(f"sqlite:///{folder / 'large.db'}", edit)
    process = start("import large.db --db new.db")
    assert process.wait_for_all() == 2
    assert "was not imported" in process.messages.read_text()
    assert names(folder) == ["large.db"]


def freeze_when(process, condition):
    """Look only while it is stopped, so that the state holds when the next signal arrives."""

    def holds():
        assert process.poll() is None
        os.killpg(process.pid, signal.SIGSTOP)
        while psutil.Process(process.pid).status() != psutil.STATUS_STOPPED:
            time.sleep(0.001)
        if condition():
            return True
        os.killpg(process.pid, signal.SIGCONT)
        return False

    while not holds():
        time.sleep(0.003)


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("export large -o new.db --no-data --db large.db", "writing"),
        ("import large.db --db new.db", "checking"),
        ("import large.db --db new.db", "writing"),
    ],
)
def test_ctrl_c_leaves_nothing(start, folder, line, step):
    def is_writing():
        return any(file.stat().st_size > 1e6 for file in folder.glob(".gpq-*"))

    process = start(line)
    freeze_when(process, is_writing if step == "writing" else psutil.Process(process.pid).children)
    os.killpg(process.pid, signal.SIGINT)
    os.killpg(process.pid, signal.SIGCONT)
    assert process.wait_for_all() != 0
    assert names(folder) == ["large.db"]


def test_ctrl_c_leaves_a_database_as_it_was(start, folder):
    assert start("db upgrade --db old.db").wait() == 0
    process, log = start("import large.db --db old.db"), folder / "old.db-wal"
    freeze_when(process, lambda: log.exists() and log.stat().st_size > 1e5)
    os.killpg(process.pid, signal.SIGINT)
    os.killpg(process.pid, signal.SIGCONT)
    assert process.wait_for_all() != 0
    assert names(folder) == ["large.db", "old.db"]
    assert sql(f"sqlite:///{folder / 'old.db'}", "SELECT count(*) FROM runs") == [(0,)]


def test_an_import_fails_if_a_checking_process_dies(start, folder):
    process = start("import large.db --db new.db")
    freeze_when(process, children := psutil.Process(process.pid).children)
    children()[0].kill()
    os.killpg(process.pid, signal.SIGCONT)
    assert process.wait_for_all() == 2
    assert "signal 9" in process.messages.read_text()
    assert names(folder) == ["large.db"]
