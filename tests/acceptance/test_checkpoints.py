"""Real searches that are killed, frozen or stopped part of the way."""

import json
import os
import re
import select
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from acceptance.fleets import results_of
from acceptance.studies import ended
from commands import column, invoke, shown, sql
from servers import wait_until

from gpq.service import submit

SEARCHES = {
    "symbolic": 'algorithm = "symbolic"\nmax_evaluations = 2_500_000',
    "gp-gomea": 'algorithm = "gp-gomea"\nmax_evaluations = 4_000_000',
    "sgp": 'algorithm = "sgp"\nmax_evaluations = 500_000',
}


def checkpoint(url):
    with suppress(sa.exc.DBAPIError):  # nothing is stored yet
        return next((bytes(row[0]) for row in sql(url, "SELECT payload FROM checkpoints")), None)


def status(url):
    outcome = invoke(["status", "--format=json", f"--db={url}"])
    return {"running": []} if outcome.exit_code else json.loads(outcome.stdout)


def best_so_far(url):
    return wait_until(lambda: next((run for run in status(url)["running"] if run["formula"]), None))


def unbroken(grid):
    submit(grid, db=(url := f"sqlite:///{grid.parent / 'unbroken.db'}"), broker="", workers=1)
    return url


@pytest.mark.parametrize("algorithm", SEARCHES)
def test_a_search_that_is_killed_twice_ends_as_an_unbroken_one(study, algorithm):
    study.env["GPQ_CHECKPOINT_SECONDS"] = "0.3"
    command = "submit", (grid := study.grid(SEARCHES[algorithm])), "--workers", "1"
    process = study.start(*command)
    wait_until(lambda: checkpoint(study.url))
    os.killpg(process.pid, signal.SIGKILL)  # as a reboot would
    ended(process)

    first, process = checkpoint(study.url), study.start(*command)
    wait_until(lambda: checkpoint(study.url) != first)
    os.kill(study.worker_on(1), signal.SIGKILL)
    assert ended(process)[0] == 0

    assert results_of(study.url) == results_of(unbroken(grid))
    run = shown(study.url, 1)
    assert run["attempts"] == 3
    last_attempt = np.ptp(sql(study.url, "SELECT started_at, finished_at FROM runs"))
    assert run["seconds"] > last_attempt + 0.3 and run["trace"][-1]["seconds"] < run["seconds"]
    kept = "SELECT run_id FROM checkpoints UNION ALL SELECT run_id FROM populations"
    assert sql(study.url, kept) == []


def test_a_frozen_worker_of_a_fleet_is_replaced_and_changes_nothing_when_it_wakes(fleet):
    fleet.need_workers(2)
    fleet.gpq("submit", grid := fleet.grid("study", SEARCHES["symbolic"]))
    [frozen] = fleet.computing()
    first = wait_until(lambda: checkpoint(fleet.url))
    frozen.suspend()
    try:
        [(run, *_, token)] = fleet.attempts()
        wait_until(lambda: [a for a in fleet.attempts() if a[-1] != token], 60)
        wait_until(lambda: checkpoint(fleet.url) != first)
    finally:
        frozen.resume()
    wait_until(lambda: not fleet.pending())
    assert results_of(fleet.url) == results_of(unbroken(grid))
    assert shown(fleet.url, run)["attempts"] == 2 and not checkpoint(fleet.url)


@pytest.fixture
def table(study):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 3, (300, 3)), columns=["a", "b", "\x1b[31mc"])
    table["y"] = table.a * np.log(table.b) + table.iloc[:, 2] + rng.normal(0, 0.2, 300)
    table.to_csv(study.folder / "t.csv", index=False)
    return table


def test_ctrl_c_stores_the_best_so_far_which_never_passes_for_the_full_run(study, table):
    command = "fit", "t.csv", "--target", "y", "--max-seconds", "600"
    process = study.start(*command)
    running = best_so_far(study.url)
    assert running["id"] == 1 and 0 < running["seconds"] < 100 and "a" in running["formula"]
    assert "Run 1, symbolic on t, after" in study.run("status")[1]
    os.killpg(process.pid, signal.SIGINT)
    code, output, _ = ended(process)
    assert code == 0 and "stopped early" in output
    stopped = shown(study.url, 1)
    assert stopped["metrics"]["stopped_early"] and stopped["metrics"]["train_r2"] > 0.9
    for view in ["runs"], ["status"], ["report"], ["report", "--run=1"], ["show", "1"]:
        text = " ".join(invoke([*view, f"--db={study.url}"]).stdout.split())
        assert "stopped early" in text, view
    assert sql(study.url, "SELECT run_id FROM populations") == [(1,)]

    process = study.start(*command)
    assert best_so_far(study.url)["id"] == 2
    os.killpg(process.pid, signal.SIGINT)
    assert ended(process)[0] == 0
    assert shown(study.url, 1) | {"places": None} == stopped | {"places": None}


def test_a_terminal_shows_the_front_in_place(study, table):
    screen, terminal = os.openpty()
    study.env["TERM"] = "xterm"
    command = "fit", "t.csv", "--target", "y", "--algorithm", "gp-gomea", "--max-seconds", "600"
    process, seen = study.start(*command, terminal=Path(os.ttyname(terminal))), b""
    deadline = time.monotonic() + 60
    while seen.count(b"Ctrl-C") < 2 and time.monotonic() < deadline:
        seen += os.read(screen, 2**16) if select.select([screen], [], [], 0.2)[0] else b""
    os.killpg(process.pid, signal.SIGINT)
    while process.poll() is None:
        os.read(screen, 2**16) if select.select([screen], [], [], 0.2)[0] else None
    os.close(screen), os.close(terminal)
    assert process.poll() == 0 and column(study.url, None, "stopped_early") == [True]
    _, *parts = re.split(r"\r\x1b\[(\d+)A\x1b\[J", seen.decode(errors="replace"))
    frames, moves = parts[1::2], parts[::2]
    assert [frame.count("\n") for frame in frames[:-1]] == list(map(int, moves[1:]))
    front = next(frame for frame in frames if "Ctrl-C" in frame)
    assert "train R²" in front and "\x1b" not in front and front.count("\n* ") == 1
    assert max(map(len, front.splitlines())) < 80
