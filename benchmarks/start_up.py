"""The first `gpq fit` on an empty cache of kernels, and the next, beside the baseline's."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import baseline
import harness
import numpy as np

COMMAND = sys.executable, "-P", "-c", "from gpq.cli._main import main; main()"
SEARCH = "--target", "y", "--set", "max_evaluations=1000"


def seconds(sources: Path, folder: str, seed: int) -> float:
    table = np.random.default_rng(seed).uniform(1, 2, (200, 4))
    np.savetxt(Path(folder, f"{seed}.csv"), table, delimiter=",", header="a,b,c,y", comments="")
    variables = {"PYTHONPATH": baseline.import_path(sources), "GPQ_CACHE_DIR": folder}
    began = time.perf_counter()
    arguments = [*COMMAND, "fit", f"{seed}.csv", *SEARCH]
    subprocess.run(
        arguments, cwd=folder, env=os.environ | variables, check=True, capture_output=True
    )
    return time.perf_counter() - began


def cold_and_warm(sources: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        return seconds(sources, folder, 0), seconds(sources, folder, 1)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    count = parser.parse_args().rounds
    with baseline.unpacked() as first:
        rounds = [
            [cold_and_warm(side) for side in (first, baseline.CHECKOUT)] for _ in range(count)
        ]
    print("| cache | baseline, s | now, s | ratio |")
    for name, (before, now) in zip(("empty", "warm"), np.median(rounds, axis=0).T, strict=True):
        print(f"| {name} | {before:.1f} | {now:.1f} | {now / before:.2f} |")


if __name__ == "__main__":
    main()
