from dataclasses import replace

import pytest

from gpq.engine import Formula
from gpq.service._records import Facts, Plan, PlannedRun, Result, RunSpec, Snapshot
from gpq.service.store._attempts import advance, fail, hand_back
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan

DOSE = {"name": "dose (Gy)", "kind": "number", "levels": [], "typical": 1.0}
FRAME = {
    "format": 1,
    "target": "y",
    "encoding": {"features": [DOSE], "impute": False, "pairing": None},
}


def result_of(score, id, repeat, n_test):
    """Its formula is dose/3 - id."""
    nodes = ["add", -float(id), "mul", 1 / 3, {"column": 0}]
    expression = {"format": 1, "columns": [DOSE["name"]], "nodes": nodes}
    scores = {"train_r2": score, "test_r2": score if n_test else None}
    smallest = Result(
        scores={"train_r2": 0.9, "test_r2": None}, size=5, model={"expression": expression}
    )
    return Result(
        scores=scores,
        facts=Facts(n_train=70, n_test=n_test),
        size=5 + repeat,
        formula=str(Formula.from_json(expression)),
        model=FRAME | smallest.model,
        front=[smallest],
    )


@pytest.fixture
def plant(command):
    """Stores an experiment with given scores, which no real table would give on demand.

    It takes {dataset: {method: test scores}}. A status in place of a score is a run without one.
    """

    def plant(datasets, name="trial", n_test=30, **changes):
        runs, scores = [], []
        for dataset, methods in datasets.items():
            for method, values in methods.items():
                for repeat, value in enumerate(values):
                    spec = RunSpec(
                        kind="regression",
                        algorithm="lr",
                        revision=1,
                        params={"max_height": 4},
                        snapshot="none",
                        split={"scheme": "holdout", "n_test": [30], "seed": repeat},
                        seed=len(runs),
                    )
                    runs.append(
                        PlannedRun(dataset=dataset, method=method, repeat=repeat, spec=spec)
                    )
                    scores.append(value)
        snapshots, finished, queued = [Snapshot(key="none", payload=b"")], None, []
        with Store(None) as store:
            record_plan(store, Plan(name=name, grid="", snapshots=snapshots, runs=runs))
            while claimed := advance(store, finished, name, "worker", 600):
                attempt, finished = claimed[1], None
                value = scores[at := attempt.spec.seed]
                if not isinstance(value, str):
                    result = result_of(value, at + 1, runs[at].repeat, n_test)
                    finished = attempt, replace(result, **changes)
                elif value == "failed":
                    fail(store, attempt, "MemoryError:\ntoo large")
                elif value == "queued":
                    queued.append(attempt)
            for attempt in queued:
                hand_back(store, attempt)

    return plant
