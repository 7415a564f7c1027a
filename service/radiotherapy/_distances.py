"""A file of patients → one run for each pair, which measures the distance between their images."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path

import pandas as pd

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._anatomy import imaging_library, simple_itk
from gpq.service._records import Json, Plan, PlannedRun, Result, RunSpec
from gpq.service._text import listing
from gpq.service.radiotherapy._images import (
    Box,
    ImageKind,
    ImageSource,
    Reference,
    checksum,
    pair_snapshot,
    read_mask,
)
from gpq.service.radiotherapy._matching import read_ids, read_patients
from gpq.service.runs._table import ALGORITHMS, algorithm_of
from gpq.service.tables._cells import as_number
from gpq.service.tables._reader import Reading

MAX_PATIENTS = 1_000  # about half a million pairs
_FAULTS_SHOWN = 20
_RANGE = re.compile(r"([xyz])=([^:]*):([^:]*)")


def read_cohort(
    path: Path, column: ImageKind, reading: Reading | None = None
) -> dict[str, Reference]:
    """By id, in the file's order. Every image is read, and the faulty ones are named together."""
    table = read_patients(path, reading)
    ids = read_ids(table, str(path))
    if column not in table:
        raise InputError(f"{path} has no column {column!r}. Add it, with each patient's path.")
    if not 2 <= len(ids) <= MAX_PATIENTS:
        raise InputError(f"{path} must list from 2 to {MAX_PATIENTS:,} patients, not {len(ids):,}.")
    folder = path.absolute().parent
    regions = table["roi"] if "roi" in table else [None] * len(ids)

    references, faults = {}, []
    for row, id, image, region in zip(table.index, ids, table[column], regions, strict=True):
        name, cell = "roi", region
        try:
            box = None if pd.isna(region) else _read_box(region, folder)
            name, cell = column, image
            file, part = _locate(image, folder, has_parts=column == "mask")
            source = ImageSource(column=column, path=str(file), part=part, box=box)
            references[id] = Reference(source, checksum(source.read()))
        except InputError as error:
            shown = f" {cell!r}" if isinstance(cell, str) else ""
            stop = "" if str(error).endswith((".", "?")) else "."
            faults.append(f"{path}: row {row}, patient {id!r}, {name}{shown}: {error}{stop}")
            if len(faults) == _FAULTS_SHOWN:
                faults.append("Later rows were not checked.")
                break
    if faults:
        raise InputError("\n".join(faults))
    return references


def _locate(cell: object, folder: Path, *, has_parts: bool = True) -> tuple[Path, str | None]:
    """Splits `rtss.dcm#BODY` at the first # that follows the name of a file."""
    if pd.isna(cell) or not (text := str(cell).strip()):
        raise InputError("the cell is empty. Give a path, or remove the patient")
    if not isinstance(cell, str):  # 007 has lost its zeros by now
        raise InputError("the cell is a number. If that is a folder's name, put ./ before it")
    marks = [match.start() for match in re.finditer("#", text)] if has_parts else []
    try:
        for end in [len(text), *marks]:
            if end and (path := folder / text[:end]).exists():
                return path, text[end + 1 :] or None
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error
    raise InputError(f"there is no such file. A relative path starts from {folder}")


def _read_box(cell: object, folder: Path) -> Box:
    """From ranges such as `x=-90:90 z=:40`, or around a mask."""
    if isinstance(cell, str) and not re.match(r"\s*[xyz]\s*=|[-+.\d\s]*:", cell, re.IGNORECASE):
        return read_mask(*_locate(cell, folder)).bounding_box().tolist()
    limits = {}
    for word in str(cell).lower().split():
        match = _RANGE.fullmatch(word)
        if not match or match[1] in limits:
            raise InputError("write one range in mm for each axis to cut, as in x=-90:90 z=-20:140")
        low = as_number(match[2]) if match[2] else -math.inf
        high = as_number(match[3]) if match[3] else math.inf
        if low is None or high is None or low >= high:
            raise InputError("a range goes from a lower number to a higher one, as in z=-20:140")
        limits[match[1]] = [low, high]
    return [limits.get(axis, [-math.inf, math.inf]) for axis in "xyz"]


_KIND = "distance"
_COLUMNS: Mapping[str, ImageKind] = {"overlap": "mask", "deformation": "ct"}
# Pairs are queued block by block, so that a worker needs few images at a time.
_BLOCK = 8


def plan_pairs(
    patients: Path,
    kind: str,
    settings: Json,
    name: str | None = None,
    reading: Reading | None = None,
) -> tuple[Plan, dict[tuple[str, str], str]]:
    """Also the key of each pair's run, in the order of the patients file."""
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
    return plan, {pair: run.spec.key for pair, run in runs.items()}


def _note_copies(cohort: Mapping[str, Reference]) -> Iterator[str]:
    owners = defaultdict(list)
    for id, reference in cohort.items():
        owners[reference.checksum].append(id)
    for ids in owners.values():
        if len(ids) > 1:
            yield f"the patients {listing(ids)} have the same image."


def run_distance(spec: RunSpec, pair: tuple[Reference, Reference]) -> Result:
    estimator = algorithm_of(spec).build(spec.params, spec.seed)
    found = {"distance": estimator.measure(*(reference.load() for reference in pair))}
    return Result(scores=found, model=found)
