"""After each fault, every run is recorded once and equals the undisturbed local result.

The tests that end a worker come last, so that few have to be started.
"""

import base64
import json
import os
import signal
import time
from contextlib import contextmanager

import psutil
import psycopg
import pytest
from acceptance.fleets import ENDLESS, LEASE, pid_of, results_of
from commands import column, shown
from servers import wait_until, without_workers

from gpq.service import submit


@pytest.fixture(scope="module")
def undisturbed(shared_fleet):
    url = f"sqlite:///{shared_fleet.folder / 'local.db'}"
    submit(shared_fleet.study, db=url, broker="", workers=2)
    return results_of(url)


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@contextmanager
def locked(fleet, table):
    """Hold up whoever writes to the table. Yields a function that counts the waiting submits."""
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND mode LIKE '%ExclusiveLock'"
    with psycopg.connect(fleet.url) as connection:
        connection.execute(f"LOCK TABLE {table} IN SHARE MODE")
        yield lambda: fleet.sql(waiting)[0][0]


def test_runs_wait_for_the_first_worker(fleet, undisturbed):
    for worker in fleet.workers:
        worker.terminate()
        worker.wait()
    fleet.gpq("worker", "--check", code=1)
    assert "No worker" in fleet.gpq("submit", fleet.study).stderr
    assert "Start `gpq worker`" in fleet.gpq("status").stdout
    assert column(fleet.url, "study") == ["queued"] * 4

    fleet.need_workers(2)
    fleet.check_study(undisturbed)
    fleet.gpq("worker", "--check")
    assert "Workers: 2" in fleet.gpq("status").stdout  # though idle


def test_duplicate_and_foreign_messages(fleet, undisturbed):
    fleet.need_workers(2)
    with fleet.redis.client() as client:
        with client.monitor() as monitor:
            fleet.gpq("submit", fleet.study)
            pushes = (seen["command"] for seen in monitor.listen())
            message = next(c for c in pushes if c.startswith("LPUSH")).split(" ", 2)[2]
        content = json.loads(message)
        assert content["content-type"] == "application/json"
        assert json.loads(base64.b64decode(content["body"]))[:2] == [[], {}]
        pickled = json.dumps(content | {"content-type": "application/x-python-serialize"})
        client.lpush("gpq", message, pickled, message, message)
        fleet.check_study(undisturbed)
        wait_until(lambda: not client.llen("gpq"))
    fleet.check_study(undisturbed)


def test_a_killed_child(fleet, undisturbed):
    fleet.need_workers(2)
    run, child, worker = fleet.freeze_mid_run()
    child.kill()
    fleet.check_study(undisturbed, lost=run)
    assert f"during run {run}" in fleet.log(worker)


def test_a_worker_paused_past_its_lease(fleet, undisturbed):
    fleet.need_workers(2)
    run, child, worker = fleet.freeze_mid_run()
    os.killpg(worker.pid, signal.SIGSTOP)
    try:
        fleet.check_study(undisturbed, lost=run)
        recorded = shown(fleet.url, run)
    finally:
        os.killpg(worker.pid, signal.SIGCONT)
    fleet.gpq("submit", fleet.grid("later", ENDLESS, repeats=2))
    assert child in fleet.computing(2)  # so it is done with the stale run
    assert shown(fleet.url, run) == recorded


def test_redis_restarted_empty(fleet, undisturbed):
    fleet.need_workers(2)
    children = [psutil.Process(pid_of(name)) for name in fleet.processes()]
    with stopped(fleet.redis):
        pass
    for child in children:
        child.suspend()
    try:
        fleet.gpq("submit", fleet.study)
        with stopped(fleet.redis):  # which drops the wake-ups that nobody could take
            pass
    finally:
        for child in children:
            child.resume()
    fleet.check_study(undisturbed)


def test_busy_workers_take_work_again_after_redis_restarts(fleet):
    fleet.need_workers(2)
    fleet.gpq("submit", fleet.grid("long", ENDLESS, repeats=2))
    children = fleet.computing(2)
    with stopped(fleet.redis):
        fleet.gpq("cancel", "long")
        wait_until(lambda: all(child.cpu_percent(0.2) < 5 for child in children))
    fleet.gpq("retry", "long")
    assert set(fleet.computing(2)) == set(children)


def test_submit_while_redis_is_down(fleet, undisturbed):
    fleet.need_workers(2)
    with stopped(fleet.redis):
        assert "The runs are recorded" in fleet.gpq("submit", fleet.study).stderr
        assert len(column(fleet.url, "study")) == 4
        wait_until(lambda: any("Cannot use the broker" in fleet.log(w) for w in fleet.workers))
    fleet.check_study(undisturbed)


def test_a_result_outlasts_a_restart_of_postgresql(fleet, undisturbed):
    fleet.need_workers(2)
    _, child, worker = fleet.freeze_mid_run()
    with stopped(fleet.postgres):
        child.resume()
        time.sleep(LEASE)  # the search ends, and its lease lapses
        wait_until(lambda: child.cpu_percent(0.2) < 5)
    fleet.check_study(undisturbed)
    wait_until(lambda: "The database is back" in fleet.log(worker))


def test_a_submit_killed_halfway_then_two_at_once(fleet, undisturbed):
    fleet.need_workers(2)
    with locked(fleet, "places") as waiting:  # its runs are written by then
        killed = fleet.start("submit", fleet.study)
        wait_until(waiting)
        killed.kill()
        killed.wait()
    fleet.await_writers()
    assert fleet.sql("SELECT count(*) FROM runs") == [(0,)]

    with locked(fleet, "experiments") as waiting:
        both = [fleet.start("submit", fleet.study, "--wait") for _ in range(2)]
        wait_until(lambda: waiting() == 2)
    assert [process.wait(120) for process in both] == [0, 0]
    fleet.check_study(undisturbed)


def test_a_submit_that_ends_before_it_publishes(fleet, undisturbed):
    fleet.need_workers(2)
    fleet.gpq("submit", fleet.study, without_workers())
    fleet.check_study(undisturbed)


def test_a_killed_worker(fleet, undisturbed):
    fleet.need_workers(2)
    run, _, worker = fleet.freeze_mid_run()
    os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()
    fleet.start_workers(2)  # as a service manager would
    fleet.check_study(undisturbed, lost=run)


def test_sigterm_hands_runs_back_at_no_cost(fleet, undisturbed):
    fleet.need_workers(2)
    _, child, worker = fleet.freeze_mid_run()
    os.killpg(worker.pid, signal.SIGTERM)
    assert worker.wait(60) == 0
    assert not child.is_running()
    fleet.check_study(undisturbed)
    assert "Workers: 1" in fleet.gpq("status").stdout
