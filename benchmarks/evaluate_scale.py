"""The CPU time and the memory of `gpq evaluate` on 10,000 and 100,000 rows of survival."""

import os
import subprocess
import tempfile
from pathlib import Path

import harness
import numpy as np
import pandas as pd

FIT = "--task survival --target time --event status --positive 1 --censored 0 --horizon 1"
KINDS = {
    "plain": {},
    "competing events": {"competing": True},
    "delayed entry": {"entry": True},
    "both": {"competing": True, "entry": True},
    # A few wild predictions have the calibration slope fitted again on every resample.
    "outliers": {"outliers": 5},
    "entry and outliers": {"entry": True, "outliers": 5},
    "all three": {"competing": True, "entry": True, "outliers": 5},
}


def cohort(
    n_rows: int, competing: bool = False, entry: bool = False, outliers: int = 0
) -> pd.DataFrame:
    rng = np.random.default_rng(n_rows)
    X = rng.normal(size=(2 * n_rows, 10))
    own, other = (rng.exponential(2 * np.exp(-x)) for x in (X[:, 0] + X[:, 1] / 2, X[:, 2] / 2))
    entries = entry * rng.uniform(-0.3, 1, len(X)).clip(0)
    ends = np.c_[entries + rng.exponential(2, len(X)), own, other][:, : 2 + competing]
    table = pd.DataFrame(X.round(3)).add_prefix("x")
    table = table.assign(start=entries, time=ends.min(axis=1), status=ends.argmin(axis=1))
    table = table[table.time > entries][:n_rows].drop(columns=[] if entry else "start")
    table.loc[table.index[:outliers], "x0"] = 12
    return table


def gpq(arguments: str, folder: Path) -> tuple[float, float]:
    """The whole command's CPU seconds and peak megabytes."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    _, status, usage = os.wait4(
        subprocess.Popen(["gpq", *arguments.split()], cwd=folder, **quiet).pid, 0
    )
    assert status == 0, arguments
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    harness.parser(__doc__).parse_args()
    print("| follow-up | rows | CPU seconds | MB |")
    for name, kind in KINDS.items():
        with tempfile.TemporaryDirectory() as made:
            folder = Path(made)
            cohort(2000, **kind | {"outliers": 0}).to_csv(folder / "train.csv", index=False)
            gpq(
                f"fit train.csv {FIT} --algorithm cox" + " --entry start" * ("entry" in kind),
                folder,
            )
            for n_rows in 10_000, 100_000:
                cohort(n_rows, **kind).to_csv(folder / "new.csv", index=False)
                seconds, megabytes = gpq("evaluate 1 new.csv", folder)
                print(f"| {name} | {n_rows:,} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
