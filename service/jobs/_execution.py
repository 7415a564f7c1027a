"""What a worker calls: a run's specification in, its result out."""

import pkgutil
import platform
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib import metadata
from typing import Any, NamedTuple

from gpq.engine._errors import GpqError
from gpq.service._records import Inputs, Result, RunSpec, Snapshot
from gpq.service.algorithms._algorithm import Algorithm, Job
from gpq.service.algorithms._installed import installed_packages
from gpq.service.algorithms._table import ALGORITHMS, algorithm_of
from gpq.service.jobs._compiling import load_kernels, own_algorithms
from gpq.service.jobs._isolation import isolated, run_limits
from gpq.service.store._software import revision_text, this_release

_PACKAGES = ("gpq", "numba", "numpy", "scikit-learn")
_KEPT = 4
_KEPT_BYTES = 20_000_000  # as stored, beside the one in use


class _Steps(NamedTuple):
    """By name, so that a worker imports only the jobs that it is given."""

    read: str  # snapshot → data
    run: str  # (spec, data[, the model before]) → result


_TABLE = "datasets._dataset:Dataset.from_snapshot"
_JOBS: Mapping[Job, _Steps] = {
    "fit": _Steps(_TABLE, "jobs._fitting:run_fit"),
    "construct": _Steps(_TABLE, "jobs._construction:run_iteration"),
    "distance": _Steps("imaging._references:pair_of", "jobs._distances:run_distance"),
    "plan": _Steps("cases._snapshot:from_snapshot", "jobs._treatment:run_plan"),
}
_recent: dict[str, tuple[object, int]] = {}  # data and its bytes; the last used comes last


def prepare(
    names: Collection[str] | None = None,
    settings: Collection[str] | None = (),
    announce: Callable[[str], None] = lambda _message: None,
    processes: int | None = None,
) -> None:
    """Imports and compiles these algorithms, or all, so that no run pays for it.

    `settings` are the parameters that the runs set, or None for any.
    """
    run_limits()  # a wrong setting shows now
    algorithms = own_algorithms(names)

    def import_jobs() -> None:
        for algorithm in algorithms:
            _step(_JOBS[algorithm.job].run)
        _versions()

    load_kernels(algorithms, settings, announce, processes, meanwhile=import_jobs)


def installed_software() -> list[str]:
    """All by which a worker chooses the runs that it can compute."""
    revisions = (
        revision_text(kind, name, algorithm.revision)
        for kind, table in ALGORITHMS.items()
        for name, algorithm in table.items()
    )
    return [this_release(), *revisions, *installed_packages()]


def execute(spec: RunSpec, inputs: Inputs) -> Result:
    algorithm = algorithm_of(spec)
    if algorithm.revision != spec.revision:
        raise GpqError(
            f"The run asks for revision {spec.revision} of {spec.algorithm}, and this gpq has "
            f"revision {algorithm.revision}. Submit the grid again with the workers' gpq."
        )
    if algorithm.package != spec.package:
        raise GpqError(
            f"The run asks for {spec.algorithm} of {spec.package or 'gpq'}, and this worker has it "
            f"from {algorithm.package or 'gpq'}. Submit the grid again."
        )
    arguments: list[object] = [_data(algorithm, spec.snapshot, inputs.snapshot)]
    if spec.after:
        arguments.append(inputs.model(spec.after))
        if arguments[-1] is None:
            raise GpqError("An earlier iteration did not finish, and this one builds on it.")
    compute = partial(_timed, _step(_JOBS[algorithm.job].run), spec, *arguments)
    try:
        result = isolated(compute) if algorithm.package else compute()
    except GpqError:
        del _recent[spec.snapshot]  # it may hold the path of an image that has moved since
        raise
    outside = (part.split(" ", 1) for part in spec.package.split(", ")) if spec.package else ()
    return replace(result, versions={**_versions(), **dict(outside)})


def _timed(run: Callable[..., Result], *arguments: object) -> Result:
    start = time.perf_counter()
    result = run(*arguments)
    return replace(result, seconds=time.perf_counter() - start)


def _data(algorithm: Algorithm, key: str, load_snapshot: Callable[[str], Snapshot]) -> object:
    if key in _recent:
        entry = _recent.pop(key)
    else:
        snapshot = load_snapshot(key)
        entry = _step(_JOBS[algorithm.job].read)(snapshot), len(snapshot.payload)
    while len(_recent) >= _KEPT or sum(size for _, size in _recent.values()) > _KEPT_BYTES:
        del _recent[next(iter(_recent))]
    _recent[key] = entry
    return entry[0]


@cache
def _step(name: str) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"gpq.service.{name}")


@cache
def _versions() -> Mapping[str, str]:
    return {"python": platform.python_version()} | {p: metadata.version(p) for p in _PACKAGES}
