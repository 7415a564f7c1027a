"""What a worker calls: a run's specification in, its result out.

An outside estimator runs in a separate process, so that a crash, a hang or a leak costs one run.
The worker only waits, so it renews its lease even if that code never lets another thread run.
"""

import ctypes
import faulthandler
import os
import pkgutil
import platform
import signal
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import metadata
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NoReturn

import psutil

from gpq.engine._errors import GpqError, InputError
from gpq.service._process import describe_error, describe_exit
from gpq.service._records import Inputs, Result, RunSpec, Snapshot
from gpq.service.runs._algorithm import Algorithm
from gpq.service.runs._checkpoints import RunMonitor, monitored
from gpq.service.runs._compiling import built_in_algorithms, load_kernels
from gpq.service.runs._outside import installed_packages
from gpq.service.runs._table import ALGORITHMS, algorithm_of
from gpq.service.store._attempts import revision_text, this_release

_PACKAGES = ("gpq", "numba", "numpy", "scikit-learn")
_KEPT = 4
_KEPT_BYTES = 20_000_000  # as stored, beside the one in use
_SECONDS, _MEGABYTES = "GPQ_RUN_SECONDS", "GPQ_RUN_MEGABYTES"
_CHECKPOINT, _CHECKPOINT_SECONDS = "GPQ_CHECKPOINT_SECONDS", 20.0
_USUAL_SECONDS = 3600.0
_USUAL_SHARE_OF_MEMORY = 0.5
_POLL_SECONDS = 0.1
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG

_recent: dict[str, tuple[object, int]] = {}  # data and its bytes; the last used comes last
_step = cache(pkgutil.resolve_name)


def prepare(
    names: Collection[str] | None = None,
    settings: Collection[str] | None = (),
    announce: Callable[[str], None] = lambda _message: None,
    processes: int | None = None,
) -> None:
    """Imports and compiles these algorithms, or all, so that no run pays for it.

    `settings` are the parameters that the runs set, or None for any.
    """
    _limits(), _checkpoint_interval()  # a wrong setting shows now
    algorithms = built_in_algorithms(names)

    def import_jobs() -> None:
        for algorithm in algorithms:
            _step(algorithm.job.run)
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
    run = _step(algorithm.job.run)

    def compute(*monitor: RunMonitor) -> Result:
        start = time.perf_counter()
        return replace(run(spec, *arguments, *monitor), seconds=time.perf_counter() - start)

    try:
        if algorithm.is_resumable:
            result = monitored(compute, spec, inputs, _checkpoint_interval())
        else:
            result = isolated(compute) if algorithm.package else compute()
    except GpqError:
        del _recent[spec.snapshot]  # it may hold the path of an image that has moved since
        raise
    outside = (part.split(" ", 1) for part in spec.package.split(", ")) if spec.package else ()
    return replace(result, versions={**_versions(), **dict(outside)})


def _data(algorithm: Algorithm, key: str, load_snapshot: Callable[[str], Snapshot]) -> object:
    if key in _recent:
        entry = _recent.pop(key)
    else:
        snapshot = load_snapshot(key)
        entry = _step(algorithm.job.read)(snapshot), len(snapshot.payload)
    while len(_recent) >= _KEPT or sum(size for _, size in _recent.values()) > _KEPT_BYTES:
        del _recent[next(iter(_recent))]
    _recent[key] = entry
    return entry[0]


@cache
def _versions() -> Mapping[str, str]:
    return {"python": platform.python_version()} | {p: metadata.version(p) for p in _PACKAGES}


def _limits() -> tuple[float, float]:
    """A run's seconds, and its megabytes beyond what the worker holds already."""
    memory = psutil.virtual_memory().total * _USUAL_SHARE_OF_MEMORY / 1e6
    return _setting(_SECONDS, _USUAL_SECONDS), _setting(_MEGABYTES, memory)


def _checkpoint_interval() -> float:
    return _setting(_CHECKPOINT, _CHECKPOINT_SECONDS)


def isolated(compute: Callable[[], Result]) -> Result:
    worker = psutil.Process()
    reader, writer = Pipe(duplex=False)
    # Not `multiprocessing`, which lets no worker have children.
    if (pid := os.fork()) == 0:
        _serve(compute, writer, worker.pid)
    try:
        writer.close()
        answer = _await(reader, psutil.Process(pid), worker.memory_info().rss)
    finally:
        reader.close()
        for kill in os.killpg, os.kill:  # also the processes that it started
            with suppress(ProcessLookupError, PermissionError):
                kill(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if isinstance(answer, Result):
        return answer
    raise GpqError(answer or f"The estimator crashed: its process {describe_exit(code)}.")


def _await(reader: Connection, child: psutil.Process, held: int) -> Result | str | None:
    """The result, the cause of a failure, or None if the process ended without a word."""
    seconds, megabytes = _limits()
    deadline = time.monotonic() + seconds
    while not reader.poll(_POLL_SECONDS):
        if child.status() == psutil.STATUS_ZOMBIE and not reader.poll():
            return None  # a process that it started holds the pipe open
        if time.monotonic() > deadline:
            return (
                f"The estimator was stopped at the limit of {seconds:g} s. "
                f"To allow more, set {_SECONDS} where the runs are computed."
            )
        if _bytes_taken(child, held) > megabytes * 1e6:
            return (
                f"The estimator was stopped at the limit of {megabytes:,.0f} MB of memory. "
                f"To allow more, set {_MEGABYTES} where the runs are computed."
            )
    with suppress(EOFError, OSError):
        return reader.recv()
    return None


def _bytes_taken(child: psutil.Process, held: int) -> int:
    """A forked process starts with its parent's pages, which cost nothing more."""
    with suppress(psutil.Error):
        family = [child, *child.children(recursive=True)]
        return sum(max(member.memory_info().rss - held, 0) for member in family)
    return 0


def _serve(compute: Callable[[], Result], writer: Connection, worker: int) -> NoReturn:
    try:
        os.setpgid(0, 0)
        faulthandler.disable()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
            with suppress(OSError):  # if the machine runs out of memory, this process goes first
                Path("/proc/self/oom_score_adj").write_text("1000")
        if os.getppid() == worker:
            writer.send(compute())
    except BaseException as error:
        writer.send(describe_error(error))
    finally:
        os._exit(0)


def _setting(name: str, usual: float) -> float:
    with suppress(ValueError):
        if (value := float(os.environ.get(name) or usual)) > 0:
            return value
    raise InputError(f"{name} must be a number above 0.")
