"""Small plans and results, for tests of the queue that need no science."""

from gpq.service._records import Plan, PlannedRun, Result, RunSpec, Snapshot
from gpq.service.store._attempts import advance

SNAPSHOT = Snapshot(key="ab" * 32, payload=bytes(range(256)))


def plan_of(name, seeds, params=None):
    """An experiment with one run for each seed."""
    shared = {"kind": "regression", "algorithm": "lr", "revision": 1, "snapshot": SNAPSHOT.key}
    specs = [RunSpec(**shared, params=params or {}, split=None, seed=seed) for seed in seeds]
    runs = [PlannedRun(dataset="d", method="m", repeat=i, spec=s) for i, s in enumerate(specs)]
    return Plan(name=name, grid=f"name = {name!r}", snapshots=[SNAPSHOT], runs=runs)


def result_of(spec, _inputs=None):
    return Result(
        scores={"test_r2": spec.seed / 7, "train_r2": None},
        size=1,
        formula="x",
        model={"seed": spec.seed},
        front=[Result(scores={}, size=1, model={})],
        trace=[{"generation": 0}],
        versions={"gpq": "0"},
        seconds=2.0,
    )


def statuses(store, name):
    return [row.status for row in store.runs(name)]


def claim(store, experiment, worker, lease_seconds=30.0):
    """The experiment's next queued run, if there is one."""
    claimed = advance(store, None, experiment, worker, lease_seconds)
    return claimed and claimed[1]
