import math
import os
import signal
import time
from dataclasses import replace

import pytest
from plans import plan_of, result_of, statuses

from gpq.service.store._submissions import cancel, record_plan
from gpq.service.workers import _loop
from gpq.service.workers._pool import run_locally

pytestmark = pytest.mark.slow


def ignore(_state):
    pass


def test_bad_runs_record_their_cause_and_stop_no_others(store):
    def execute(spec, inputs):
        inputs.snapshot(spec.snapshot)
        if spec.seed == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        if spec.seed == 1:
            raise ZeroDivisionError("no rows")
        if spec.seed == 2:
            return replace(result_of(spec), model={"weight": math.nan})
        if spec.seed == 3:
            raise SystemExit(0)
        return result_of(spec)

    record_plan(store, plan_of("a", range(8)))
    state = run_locally(store, "a", execute, 2, ignore)
    assert state.counts == {"failed": 4, "done": 4}
    rows = store.runs("a")
    assert [row.attempts for row in rows] == [3, 1, 1, 3, 1, 1, 1, 1]
    assert "signal 9" in rows[0].error
    assert rows[1].error == "ZeroDivisionError: no rows"
    assert "cannot be stored" in rows[2].error
    assert "exited with status 0" in rows[3].error


def test_a_withdrawn_run_is_broken_off_and_its_worker_goes_on(store, monkeypatch):
    monkeypatch.setattr(_loop, "HEARTBEAT_SECONDS", 0.02)
    slept = []

    def execute(spec, _inputs):
        if spec.seed in (0, 2):
            record_plan(store, plan_of("a", range(spec.seed + 1, 4)))
            time.sleep(30)
            slept.append(spec.seed)
        return result_of(spec)

    record_plan(store, plan_of("a", range(4)))
    _loop.work(store, "a", execute)
    assert slept == []
    assert [store.run(id).status for id in range(1, 5)] == ["cancelled", "done"] * 2


def test_an_interrupt_hands_runs_back_at_no_cost(store):
    def interrupt(state):
        if state.counts["running"] == 2:
            raise KeyboardInterrupt

    record_plan(store, plan_of("a", range(3)))
    with pytest.raises(KeyboardInterrupt):
        run_locally(store, "a", lambda *_: time.sleep(60), 2, interrupt)
    assert [(row.status, row.attempts) for row in store.runs("a")] == [("queued", 0)] * 3


def test_a_cancelled_experiment_hands_back_a_run_that_another_wants(store):
    def cancel_once_running(state):
        if state.counts["running"]:
            cancel(store, "a")

    record_plan(store, plan_of("a", [1, 2]))
    record_plan(store, plan_of("b", [1]))
    run_locally(store, "a", lambda *_: time.sleep(60), 1, cancel_once_running)
    assert statuses(store, "a") == ["queued", "cancelled"]
    assert run_locally(store, "b", result_of, 1, ignore).complete


def test_a_lasting_database_error_fails_its_runs_and_starves_no_others(store):
    def execute(spec, inputs):
        if spec.seed == 0:
            inputs.snapshot(spec.snapshot)
        return result_of(spec)

    record_plan(store, plan_of("a", [0, 1]))
    record_plan(store, plan_of("b", [2]))
    with store.transaction("exclusive") as connection:
        connection.exec_driver_sql("ALTER TABLE snapshots RENAME COLUMN payload TO lost")
    _loop.work(store, None, execute)
    assert statuses(store, "a") + statuses(store, "b") == ["failed", "done", "done"]
    assert "payload" in store.run(1).error
