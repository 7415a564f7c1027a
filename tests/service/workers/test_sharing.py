import socket
import subprocess

import pytest
from plans import claim, plan_of, result_of, statuses

from gpq.service.store import _attempts
from gpq.service.store._database import SchemaError
from gpq.service.store._submissions import record_plan
from gpq.service.workers import _loop
from gpq.service.workers._loop import fleet_workers, recover_runs, work, worker_name


def test_waiting_experiments_count_their_runs_under_way(store):
    for name, seeds in {"a": [1, 2, 3], "b": [4], "c": [2, 5], "d": [6]}.items():
        record_plan(store, plan_of(name, seeds))
    for name in "aab":
        claim(store, name, "elsewhere:1")
    assert _attempts.waiting_experiments(store) == {"a": 2, "c": 1, "d": 0}


def test_the_experiment_with_fewest_runs_under_way_goes_first():
    assert _loop.Turns().order({"a": 3, "b": 0, "c": 1}) == ["b", "c", "a"]


def test_one_worker_shares_its_time_and_not_its_count_of_runs(store, monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    def execute(spec, _inputs):
        seeds.append(spec.seed)
        clock.now += 3600 if spec.seed < 100 else 1000
        if spec.seed == 2:
            record_plan(store, plan_of("small", range(100, 106)))
        return result_of(spec)

    clock, seeds = Clock(), []
    monkeypatch.setattr(_loop, "time", clock)
    record_plan(store, plan_of("large", range(5)))
    work(store, None, execute)
    assert seeds == [0, 1, 2, 100, 101, 102, 103, 3, 104, 105, 4]


def test_only_a_process_known_to_be_dead_loses_its_run_before_its_lease_ends(store):
    ended = subprocess.Popen(["true"])
    ended.wait()
    namesake = f"{socket.gethostname()}/00000000:{ended.pid}"  # in another container
    record_plan(store, plan_of("a", [1, 2, 3]))
    for worker in (namesake, worker_name(), worker_name(ended.pid)):
        claim(store, "a", worker)
    recover_runs(store)
    assert statuses(store, "a") == ["running", "running", "queued"]


def test_registrations_lapse_or_are_withdrawn(store):
    _attempts.register(store, ["a:1", "a:2"], 600)
    _attempts.register(store, ["b:1"], -1)
    assert sorted(fleet_workers(store)) == ["a:1", "a:2"]
    _attempts.register(store, ["a:2", "a:3"], 600, gone=["a:1"])
    assert sorted(fleet_workers(store)) == ["a:2", "a:3"]


def test_nothing_is_written_once_the_schema_has_changed(store):
    def execute(spec, _inputs):
        with store.transaction("exclusive") as connection:
            connection.exec_driver_sql("UPDATE gpq_version SET version_num = '9999'")
        return result_of(spec)

    record_plan(store, plan_of("a", [1, 2]))
    with pytest.raises(SchemaError, match="newer gpq"):
        work(store, None, execute)
    assert statuses(store, "a") == ["running", "queued"]
