"""Full and read-only disks."""

import multiprocessing
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from plans import plan_of, result_of, statuses

from gpq.cli._output import write_result
from gpq.engine import InputError
from gpq.service.store._database import DatabaseError
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan, retry
from gpq.service.workers._pool import run_locally

NOBODY = 65534


@pytest.fixture
def disk(tmp_path):
    """A file system of 2 MB."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting is not allowed")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(3_000_000))


def test_a_full_disk_ends_the_work_which_resumes_once_there_is_room(disk):
    def execute(spec, _inputs):
        if spec.seed == 2:
            fill(disk)
        return result_of(spec)

    with Store(f"sqlite:///{disk}/gpq.db") as store:
        record_plan(store, plan_of("a", range(40)))
        with pytest.raises(DatabaseError, match="Free some disk space"):
            run_locally(store, "a", execute, 1, lambda _: None)
        (disk / "filler").unlink()
        assert statuses(store, "a")[:2] == ["done", "done"]
        retry(store, "a")
        assert run_locally(store, "a", result_of, 1, lambda _: None).complete


def test_a_result_that_does_not_fit_fails_alone(disk):
    def execute(spec, _inputs):
        return replace(result_of(spec), model={"text": "x" * (3_000_000 * (spec.seed == 0))})

    with Store(f"sqlite:///{disk}/gpq.db") as store:
        record_plan(store, plan_of("a", range(3)))
        run_locally(store, "a", execute, 1, lambda _: None)
        assert statuses(store, "a") == ["failed", "done", "done"]
        assert "disk is full" in store.run(1).error


def test_an_output_replaces_a_file_only_when_whole(disk):
    report, link = disk / "report.md", disk / "link.md"
    report.write_text("earlier")
    report.chmod(0o600)
    link.symlink_to(report)
    with pytest.raises(InputError, match="No space"):
        write_result("x" * 3_000_000, link)
    assert report.read_text() == "earlier"
    write_result("later", link)
    assert (report.read_text(), report.stat().st_mode & 0o777) == ("later", 0o600)
    assert sorted(disk.iterdir()) == [link, report]


@pytest.mark.parametrize(
    ("folder_mode", "suffixes"),
    [(0o555, [""]), (0o777, [""]), (0o555, ["", "-wal"]), (0o555, ["", "-wal", "-shm"])],
)
def test_a_read_only_database_is_read_and_left_as_it_is(tmp_path, folder_mode, suffixes):
    def read():
        if os.geteuid() == 0:
            os.setuid(NOBODY)
        with Store(f"sqlite:///{folder}/gpq.db") as copy:
            assert statuses(copy, "a") == ["queued"] * 3
            with pytest.raises(DatabaseError, match="where you may write"):
                retry(copy, "a")

    # Not under pytest's own temporary folder, which other users cannot enter.
    with tempfile.TemporaryDirectory(" #é") as name, Store(f"sqlite:///{tmp_path}/gpq.db") as store:
        folder = Path(name)
        record_plan(store, plan_of("a", range(3)))
        if "-wal" not in suffixes:
            store.database.disconnect()
        for suffix in suffixes:
            Path(shutil.copy(tmp_path / f"gpq.db{suffix}", folder)).chmod(0o444)
        store.database.disconnect()
        folder.chmod(folder_mode)
        child = multiprocessing.get_context("fork").Process(target=read)
        child.start()
        child.join()
        assert child.exitcode == 0
        assert len(list(folder.iterdir())) == len(suffixes)
