"""`gpq distances` on the real cohort, from an empty database, timed from start to exit.

The overlaps are compared with overlap.csv, and their speed with that of resampling by SimpleITK.
"""

import subprocess
import sys
import tempfile
import time
from itertools import combinations, islice
from pathlib import Path

import numpy as np
import pandas as pd
from harness import parser

from gpq.engine.radiotherapy._anatomy import simple_itk
from gpq.service import load_runs

PEER_PAIRS = 20
PEER_STEP = 3.0  # mm


def run_command(patients: pd.DataFrame, kind: str, workers: int) -> tuple[pd.DataFrame, float]:
    """The distances, and the mean seconds of a run."""
    with tempfile.TemporaryDirectory() as folder:
        table, output = Path(folder, "patients.csv"), Path(folder, "distances.csv")
        db = f"sqlite:///{folder}/gpq.db"
        patients.to_csv(table, index=False)
        command = [Path(sys.executable).with_name("gpq"), "distances", table, "--kind", kind]
        start = time.perf_counter()
        options = ["-o", output, "--workers", str(workers), "--db", db, "--broker", ""]
        subprocess.run([*command, *options], check=True)
        wall = time.perf_counter() - start
        found, each = pd.read_csv(output), load_runs(db=db)["seconds"].mean()
    print(f"{kind}: {len(found)} pairs in {wall:.1f} s on {workers} workers, {each:.3f} s a run")
    return found, each


def resampling_seconds(masks: list[str]) -> float:
    """For a pair of masks that are already read, cropped and centred."""
    sitk, centred = simple_itk(), []
    for path in masks[: PEER_PAIRS + 1]:
        mask, shape = sitk.ReadImage(path) > 0, sitk.LabelShapeStatisticsImageFilter()
        shape.Execute(mask)
        mask = sitk.RegionOfInterest(mask, shape.GetBoundingBox(1)[3:], shape.GetBoundingBox(1)[:3])
        mask.SetOrigin(np.subtract(mask.GetOrigin(), shape.GetCentroid(1)).tolist())
        centred.append(mask)
    pairs = list(islice(combinations(centred, 2), PEER_PAIRS))
    start = time.perf_counter()
    for pair in pairs:
        low = np.min([mask.GetOrigin() for mask in pair], axis=0)
        high = np.max([mask.TransformIndexToPhysicalPoint(mask.GetSize()) for mask in pair], axis=0)
        grid = sitk.Image(np.ceil((high - low) / PEER_STEP).astype(int).tolist(), sitk.sitkUInt8)
        grid.SetOrigin(low.tolist())
        grid.SetSpacing([PEER_STEP] * 3)
        a, b = (
            sitk.Resample(mask, grid, sitk.Transform(), sitk.sitkNearestNeighbor) for mask in pair
        )
        np.count_nonzero(sitk.GetArrayViewFromImage(a) & sitk.GetArrayViewFromImage(b))
    return (time.perf_counter() - start) / len(pairs)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--kind", choices=["overlap", "deformation"], default="overlap")
    arguments.add_argument("--patients", type=int, help="only the first so many")
    arguments.add_argument("--workers", type=int, default=2)
    options = arguments.parse_args()
    folder = options.data.absolute() / "patients"
    patients = pd.read_csv(folder / "patients.csv", nrows=options.patients)
    for column in "ct", "mask":
        patients[column] = [str(folder / path) for path in patients[column]]

    found, each = run_command(patients, options.kind, options.workers)
    both = found.merge(pd.read_csv(folder / "overlap.csv"), on=["a", "b"], suffixes=("", "_csv"))
    if options.kind == "overlap":
        errors = (both["distance"] - both["distance_csv"]).abs()
        print(f"{len(both)} pairs differ from overlap.csv by {errors.mean():.2f} on average")
        print(f"The largest difference: {errors.max():.2f}")
        peer = resampling_seconds(list(patients["mask"]))
        print(f"Resampling to {PEER_STEP:g} mm: {peer:.3f} s a pair, {peer / each:.1f} times a run")
    else:
        print(both.rename(columns={"distance_csv": "overlap"}).to_string(index=False))


if __name__ == "__main__":
    main()
