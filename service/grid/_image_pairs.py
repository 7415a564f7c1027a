"""One run for each pair of patients, and the table of their results."""

import csv
import hashlib
import io
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from gpq.engine.radiotherapy._volume import imaging_library, simple_itk
from gpq.service._records import Json, Plan, PlannedRun, RunSpec
from gpq.service._text import csv_text
from gpq.service._wording import listing
from gpq.service.algorithms._table import ALGORITHMS
from gpq.service.datasets._reader import Reading
from gpq.service.imaging._cohort import read_cohort
from gpq.service.imaging._references import Column, Reference, pair_snapshot

_KIND = "distance"
_COLUMNS: Mapping[str, Column] = {"overlap": "mask", "deformation": "ct"}
# Pairs are queued block by block, so that a worker needs few images at a time.
_BLOCK = 8


@dataclass(frozen=True)
class PairPlan:
    plan: Plan
    keys: Mapping[tuple[str, str], str]  # of each pair's run, in the order of the patients file


def plan_pairs(
    patients: Path,
    kind: str,
    settings: Json,
    name: str | None = None,
    reading: Reading | None = None,
) -> PairPlan:
    simple_itk()  # before the workers are forked, so that they share it
    imaging_library("pydicom")
    algorithm = ALGORITHMS[_KIND][kind]
    params = algorithm.validate(settings)
    cohort = read_cohort(patients, _COLUMNS[kind], reading)

    snapshots, runs = {}, {}
    for a, b in combinations(cohort, 2):
        snapshot = pair_snapshot(cohort[a], cohort[b])
        snapshots[snapshot.key] = snapshot
        spec = RunSpec(
            kind=_KIND,
            algorithm=kind,
            revision=algorithm.revision,
            params=params,
            snapshot=snapshot.key,
            split=None,
            seed=0,
        )
        runs[a, b] = PlannedRun(dataset=f"{a} and {b}", method=kind, repeat=0, spec=spec)

    block = {id: number // _BLOCK for number, id in enumerate(cohort)}
    queued = sorted(runs, key=lambda pair: (block[pair[0]], block[pair[1]]))
    given = {"patients": str(patients.absolute()), "kind": kind, **params}
    lines = ["# One run for each pair, by `gpq distances`."]
    text = "\n".join([*lines, *(f"{key} = {json.dumps(v)}" for key, v in given.items())]) + "\n"
    plan = Plan(
        # Two cohorts' files often have one name, and must not displace each other's runs.
        name=name or f"{kind}-{patients.stem}-{hashlib.sha256(text.encode()).hexdigest()[:6]}",
        grid=text,
        snapshots=list(snapshots.values()),
        runs=[runs[pair] for pair in queued],
        notes=list(_note_copies(cohort)),
        files=[patients],
    )
    return PairPlan(plan, {pair: run.spec.key for pair, run in runs.items()})


def distances_csv(distances: Mapping[tuple[str, str], float]) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(["a", "b", "distance"])
    writer.writerows(
        [csv_text(a), csv_text(b), f"{distance:.6f}"] for (a, b), distance in distances.items()
    )
    return output.getvalue()


def _note_copies(cohort: Mapping[str, Reference]) -> Iterator[str]:
    owners = defaultdict(list)
    for id, reference in cohort.items():
        owners[reference.checksum].append(id)
    for ids in owners.values():
        if len(ids) > 1:
            yield f"the patients {listing(ids)} have the same image."
