import io
import json
from types import SimpleNamespace

import pandas as pd
import pytest
from grids import write_grid

from gpq.service import load_runs, submit


@pytest.fixture
def run(command):
    """The last run of one method on one split of a table, as `gpq show` gives it."""

    def run(table, method, keys=""):
        table.to_csv("t.csv", index=False)
        submit(write_grid(f'path = "t.csv"\ntarget = "y"\n{keys}', method), workers=1)
        id = int(load_runs().id.iloc[-1])
        shown = json.loads(command(f"show {id} --format json").stdout)
        predicted = pd.read_csv(io.StringIO(command(f"predictions {id}").stdout))
        rows = [predicted.row[predicted.part == part].to_numpy() - 1 for part in ("train", "test")]
        return SimpleNamespace(**shown, rows=rows)

    return run
