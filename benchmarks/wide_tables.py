"""Time and memory for a column of many categories, and for the report on many columns.

Each is measured at two sizes, so that growth with the square would show.

    python benchmarks/wide_tables.py
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

PLAIN = {"y": "lr", "ill": "logistic", "time": "cox"}  # by target


def table(n_rows: int, n_columns: int, target: str, n_categories: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(rng.normal(size=(n_rows, n_columns)).round(3)).add_prefix("x")
    signal = cells.x0 - cells.x1 / 2
    if n_categories:
        cells["diagnosis"] = np.char.add("D", rng.integers(0, n_categories, n_rows).astype(str))
    outcomes = {
        "y": {"y": signal + rng.normal(size=n_rows)},
        "ill": {"ill": 1 * (signal + rng.logistic(size=n_rows) > 0)},
        "time": {"time": rng.exponential(np.exp(-signal)), "event": rng.integers(0, 2, n_rows)},
    }
    return cells.assign(**outcomes[target])


def measured(folder: str, command: str) -> str:
    """The seconds, and the memory of the largest process."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(["gpq", *command.split()], cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return f"{command.split()[0]} failed"
    return f"{command.split()[0]} {time.perf_counter() - start:.1f} s {usage.ru_maxrss >> 10} MB"


def steps(cells: pd.DataFrame, target: str, algorithm: str) -> Iterator[str]:
    flags = "--one-hot diagnosis" * ("diagnosis" in cells)
    keys = 'one_hot = ["diagnosis"]' * ("diagnosis" in cells)
    with tempfile.TemporaryDirectory() as folder:
        cells.to_csv(Path(folder, "t.csv"), index=False)
        Path(folder, "g.toml").write_text(
            f'repeats = 2\n[[datasets]]\npath = "t.csv"\ntarget = "{target}"\n{keys}\n'
            f'[[methods]]\nalgorithm = "{algorithm}"\n'
        )
        yield measured(folder, f"fit t.csv --target {target} --algorithm {algorithm} {flags}")
        yield measured(folder, "predict 1 t.csv -o p.csv")
        yield measured(folder, "report --run 1 -o model.html").replace("report", "document")
        yield measured(folder, "submit g.toml --workers 1")
        yield measured(folder, "report -o report.html")


if __name__ == "__main__":
    for n_rows, n_columns, n_categories in [
        (2000, 250, 0),
        (2000, 500, 0),
        (10_000, 5, 5000),
        (100_000, 5, 5000),
    ]:
        for target, algorithm in [*PLAIN.items(), ("y", "symbolic")]:
            found = steps(table(n_rows, n_columns, target, n_categories), target, algorithm)
            shape = f"{n_rows:,} rows, {n_columns} numbers, {n_categories:,} categories"
            print(f"{shape}, {algorithm}: {', '.join(found)}", flush=True)
