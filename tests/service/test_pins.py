"""Datasets' keys and splits. If a key moves, finished runs are computed again, and if a split
moves, stored runs are read with the wrong test rows.
"""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from grids import write_grid

pytestmark = pytest.mark.slow

PINS = Path(__file__).parents[1] / "fixtures" / "pins.json"
TABLE = 'path = "t.csv"\nmissing = "impute"\n'
CLASSES = f'{TABLE}task = "classification"\ntarget = "ill"\n'
PAIRS = 'patients = "patients.csv"\ndistances = "distances.csv"\n'
GRIDS = {
    "rows": f'{TABLE}target = "y"',
    "groups": f'{TABLE}target = "y"\ngroup = "family"\nordinal = ["site"]',
    "dropped": 'path = "t.csv"\ntarget = "y"\nmissing = "drop"\none_hot = ["family"]\n'
    'ordinal = { site = ["c", "a", "b"] }',
    "classes": CLASSES,
    "grouped classes": f'{CLASSES}group = "family"\npositive = "no"',
    "patients": f"{PAIRS}symmetric = true",
    "pairs": f'{PAIRS}split = "pairs"',
}


def write_tables(folder):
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


@pytest.mark.parametrize("name", GRIDS)
def test_keys_and_splits_stay_as_they_are(command, name):
    write_tables(Path())
    algorithm = "logistic" if "classes" in name else "lr"
    grid = write_grid(GRIDS[name], f'algorithm = "{algorithm}"', "repeats = 2\nseed = 5")
    command(f"submit {grid} --workers 1")
    pinned = json.loads(PINS.read_text())[name]
    for run, rows in enumerate(pinned["rows"], 1):
        shown = json.loads(command(f"show {run} --format json").stdout)
        predicted = pd.read_csv(io.StringIO(command(f"predictions {run}").stdout))
        parts = predicted.part.to_numpy()
        sides = (np.flatnonzero(parts == part) for part in ("train", "test"))
        assert " | ".join(" ".join(map(str, side)) for side in sides) == rows
        assert shown["snapshot"] == pinned["snapshot"]
