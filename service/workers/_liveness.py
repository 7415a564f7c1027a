"""Telling live workers from dead ones, and taking back the runs of the dead."""

import hashlib
import os
import socket
from functools import cache
from pathlib import Path

import psutil

from gpq.service.store import _attempts
from gpq.service.store._attempts import Attempt
from gpq.service.store._software import registered
from gpq.service.store._store import Store


def worker_name(pid: int | None = None) -> str:
    return f"{_host()}:{pid or os.getpid()}"


def is_here(worker: str) -> bool:
    """Whether the worker's process id means the same to this process."""
    return worker.rpartition(":")[0] == _host()


def recover_runs(store: Store, *, except_of: frozenset[str] = frozenset()) -> None:
    """Take back the runs of dead workers, except those whose end the caller will see itself."""
    # So will a `gpq worker`, which alone knows whether its process died or was stopped in order.
    watched = except_of.union(registered(store))
    for attempt in _attempts.current_attempts(store):
        if attempt.expired or (attempt.worker not in watched and _has_ended(attempt.worker)):
            _attempts.record_loss(store, attempt, f"({attempt.worker}) stopped answering")


def fleet_workers(store: Store) -> list[str]:
    """The processes of every `gpq worker`, busy or idle."""
    return [name for name in registered(store) if not _has_ended(name)]


def live_workers(store: Store, experiment: str) -> list[str]:
    """The fleet's processes, and the local ones that are computing a run of the experiment."""
    attempts = _attempts.current_attempts(store, experiment)
    return sorted({*fleet_workers(store), *(a.worker for a in attempts if _is_live(a))})


def _is_live(attempt: Attempt) -> bool:
    return not attempt.expired and not _has_ended(attempt.worker)


def _has_ended(worker: str) -> bool:
    """True only if it is certain, so that resuming on the same host need not wait for a lease."""
    if not is_here(worker):
        return False
    pid = int(worker.rpartition(":")[2])
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:  # another user's process may be hidden
        return not psutil.pid_exists(pid)


@cache
def _host() -> str:
    """Machines and containers may share a name, so add which boot and which table of processes."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        table = f"{boot}{Path('/proc/self/ns/pid').readlink()}"
    except OSError:  # not Linux
        table = str(psutil.boot_time())
    return f"{socket.gethostname()}/{hashlib.sha256(table.encode()).hexdigest()[:8]}"
