"""What the commands do on a fleet, and what its workers refuse."""

import time

from acceptance.fleets import ENDLESS, LR, pid_of
from commands import column
from servers import wait_until

SHORT = 'algorithm = "gp-gomea"\nmax_seconds = 0.1'
ENDLESS_IN_C = 'algorithm = "svm"\nC = 1e15\nepsilon = 0\ngamma = 0.001'


def test_fit_and_wait_use_the_fleet(fleet):
    fleet.need_workers(1, concurrency=2)
    table = fleet.folder / "line.csv"
    table.write_text("x,y\n" + "".join(f"{x},{3 * x + 2}\n" for x in range(20)))
    assert "lr, done" in fleet.gpq("fit", table, "--target", "y", "--algorithm", "lr").stdout
    assert (
        "3 runs, all done" in fleet.gpq("submit", fleet.grid("few", LR, repeats=3), "--wait").stdout
    )
    assert {name for (name,) in fleet.sql("SELECT worker FROM runs")} <= {*fleet.processes()}


def test_cancel_stops_a_search_and_a_long_call_into_c(fleet):
    fleet.need_workers(1, concurrency=2)
    fleet.gpq("submit", fleet.grid("long", ENDLESS, ENDLESS_IN_C))
    children = fleet.computing(2)
    time.sleep(0.5)  # to be well inside libsvm
    assert "cancelled 2 runs" in fleet.gpq("cancel", "long").stdout
    assert column(fleet.url, "long") == ["cancelled"] * 2
    wait_until(lambda: not all(child.is_running() for child in children), 30)

    fleet.gpq("retry", "long")
    assert len(set(fleet.computing(2)) & set(children)) == 1  # the search kept its process
    assert fleet.sql("SELECT sum(losses) FROM runs") == [(0,)]


def test_a_small_experiment_does_not_wait_for_a_large_one(fleet):
    fleet.need_workers(1, concurrency=2)
    fleet.gpq("submit", fleet.grid("large", SHORT, repeats=200))
    fleet.computing(2)
    fleet.gpq("submit", fleet.grid("small", LR, repeats=4), "--wait")
    assert column(fleet.url, "large").count("queued") > 100


def test_a_run_that_kills_its_workers_fails_with_that_cause(fleet):
    fleet.need_workers(1, concurrency=2)
    waiting = fleet.start("submit", fleet.grid("poison", ENDLESS), "--wait")
    for _ in range(3):
        [child] = fleet.computing()
        child.kill()
        wait_until(lambda c=child: not c.is_running())
        wait_until(
            lambda c=child: c.pid not in [pid_of(attempt[1]) for attempt in fleet.attempts()]
        )
    assert waiting.wait(120) == 1
    assert "lost its worker 3 times. The last one was ended by signal 9" in fleet.log(waiting)
    assert "signal 9" in fleet.gpq("status", "poison").stdout


def test_a_wrong_password_stops_a_worker_and_is_not_shown(fleet):
    wrong = fleet.redis.url.replace(fleet.redis.password, "hunter2")
    worker = fleet.start("worker", "--broker", wrong)
    assert worker.wait(120) == 1
    assert "Cannot use the broker" in fleet.log(worker)
    assert "hunter2" not in fleet.log(worker)


def test_a_worker_refuses_another_schema_whether_running_or_new(fleet):
    fleet.need_workers(1, concurrency=2)
    [(revision,)] = fleet.sql("SELECT * FROM gpq_version")
    try:
        fleet.sql("UPDATE gpq_version SET version_num = '9999'")
        for worker in fleet.workers:
            assert worker.wait(60) == 1
            assert "Install the newer gpq" in fleet.log(worker)
        fleet.sql("UPDATE gpq_version SET version_num = '0000'")
        new = fleet.start("worker")
        assert new.wait(120) == 1
        assert "gpq db upgrade" in fleet.log(new)
    finally:
        fleet.sql(f"UPDATE gpq_version SET version_num = '{revision}'")
