"""Keys and splits as they were first released. If one moves, finished runs are computed again."""

import json
from pathlib import Path

import pandas as pd
import pytest

from gpq.service.datasets._dataset import Dataset
from gpq.service.grid._plan import plan_grid
from gpq.service.splits._table import read_split

PINS = Path(__file__).parents[1] / "fixtures" / "pins.json"
REGRESSORS = ["lr", "svm", "rf", "lasso", "group-lasso", "gp-gomea", "sgp", "sgp-bounded", "sgp-mo"]
CLASSIFIERS = ["pattern-search", "logistic-l1", "logistic-group", "svm-linear", "svm", "rf"]
TABLE = 'path = "t.csv"\nmissing = "impute"\n'
CLASSES = f'{TABLE}task = "classification"\ntarget = "ill"\n'
PAIRS = 'patients = "patients.csv"\ndistances = "distances.csv"\n'
GRIDS = {
    "rows": (f'{TABLE}target = "y"', [*REGRESSORS, "symbolic", "elr", "esvm", "erf"]),
    "groups": (f'{TABLE}target = "y"\ngroup = "family"\nordinal = ["site"]', ["lr"]),
    "dropped": (
        'path = "t.csv"\ntarget = "y"\nmissing = "drop"\none_hot = ["family"]\n'
        'ordinal = { site = ["c", "a", "b"] }',
        ["lr"],
    ),
    "classes": (CLASSES, CLASSIFIERS),
    "grouped classes": (f'{CLASSES}group = "family"\npositive = "no"', ["rf"]),
    "patients": (f"{PAIRS}symmetric = true", ["lr"]),
    "pairs": (f'{PAIRS}split = "pairs"', ["lr"]),
}


def observe(name, folder):
    rows = range(48)
    columns = {
        "dose": [None if i % 17 == 3 else (i * 37 % 23) / 4 for i in rows],
        "site": ["abc"[i * i % 7 % 3] for i in rows],
        "family": [i // 3 for i in rows],
        "ill": ["yes" if i // 3 % 3 == 0 and i % 3 else "no" for i in rows],
        "y": [(i * 29 % 31) / 8 for i in rows],
    }
    pd.DataFrame(columns).to_csv(folder / "t.csv", index=False)
    patients = {"id": [f"p{i}" for i in range(9)], "weight": [20 + i * 5 % 9 for i in range(9)]}
    pd.DataFrame(patients).to_csv(folder / "patients.csv", index=False)
    pairs = [(f"p{a}", f"p{b}", 1 + a * b % 7) for a in range(9) for b in range(a)]
    pd.DataFrame(pairs, columns=["a", "b", "distance"]).to_csv(
        folder / "distances.csv", index=False
    )

    keys, algorithms = GRIDS[name]
    methods = "".join(f'[[methods]]\nalgorithm = "{algorithm}"\n' for algorithm in algorithms)
    (folder / "g.toml").write_text(f"repeats = 2\nseed = 5\n[[datasets]]\n{keys}\n{methods}")
    plan = plan_grid(folder / "g.toml")
    dataset = Dataset.from_snapshot(plan.snapshots[0])
    last = {(run.method, run.repeat): run.spec for run in plan.runs}
    splits = [last[algorithms[0], repeat].split for repeat in range(2)]
    return {
        "snapshot": plan.snapshots[0].key,
        "runs": {method: last[method, 1].key for method in algorithms},
        "rows": [
            " | ".join(" ".join(map(str, side)) for side in read_split(s).rows(dataset))
            for s in splits
        ],
    }


@pytest.mark.parametrize("name", GRIDS)
def test_keys_and_splits_are_those_of_the_first_release(name, tmp_path):
    found, pinned = observe(name, tmp_path), json.loads(PINS.read_text())[name]
    # Their revisions have been raised since. test_released.py shows that finished runs are kept.
    for revised in pinned["runs"].keys() & {"symbolic", "gp-gomea", "sgp", "sgp-bounded", "sgp-mo"}:
        assert found["runs"].pop(revised) != pinned["runs"].pop(revised)
    assert found == pinned
