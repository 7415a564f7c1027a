"""The child processes that compute, what becomes of their runs when they end, and local mode."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from joblib import cpu_count

from gpq.engine._errors import GpqError
from gpq.service._process import collect_as_usual, describe_exit, start_child, thread_pools
from gpq.service._text import printable_lines
from gpq.service.store import _attempts
from gpq.service.store._attempts import Attempt, count_claimable
from gpq.service.store._database import OutageError
from gpq.service.store._progress import Progress, progress
from gpq.service.store._software import Software, describe_unmet, needs_of, unmet
from gpq.service.store._store import Store
from gpq.service.workers._loop import (
    GRACE_SECONDS,
    Execute,
    patiently,
    recover_runs,
    work,
    worker_name,
)

_PARENT_POLL_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How a child ended, and the runs that it took along."""

    code: int
    runs: list[int]

    @property
    def cause(self) -> str:
        return describe_exit(self.code)


class Pool:
    """Forked processes that each call `serve`."""

    def __init__(self, store: Store, serve: Callable[[], None]) -> None:
        self.children: list[BaseProcess] = []
        self._store = store
        self._run_child = partial(_run_child, store, serve, os.getpid())

    def names(self) -> frozenset[str]:
        return frozenset(worker_name(child.pid) for child in self.children)

    def grow(self, count: int) -> None:
        for _ in range(count):
            self._store.database.disconnect()
            thread_pools()  # found once, for all the children
            start_child(self._run_child, self.children.append)

    def reap(self) -> list[Ending]:
        """Forget the children that have ended, and count a loss against each run they held."""
        endings = []
        for child in list(self.children):
            if (code := child.exitcode) is None:
                continue
            held = _held_by(self._store, child.pid)
            ending = Ending(code=code, runs=[attempt.run_id for attempt in held])
            for attempt in held:
                _attempts.record_loss(self._store, attempt, ending.cause)
            self.children.remove(child)
            endings.append(ending)
        return endings

    def stop(self) -> None:
        """End all children, and hand their runs back."""
        # Killing stops any kernel, and is safe as each write is one transaction.
        for child in self.children:
            child.kill()
        for child in self.children:
            child.join()
        with self._store.transaction("exclusive"):
            pass  # a claim that the server was still committing is visible after this
        for child in self.children:
            _hand_back_all(self._store, child.pid)


def _run_child(store: Store, serve: Callable[[], None], parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_as_usual()
    threading.Thread(target=_follow_parent, args=(store, parent), daemon=True).start()
    try:
        with store, thread_pools().limit(limits=1):
            serve()
    except GpqError as error:
        sys.exit(printable_lines(str(error)))


def _follow_parent(store: Store, parent: int) -> None:
    """A parent that is killed outright cannot stop its children, so they watch for it."""
    while os.getppid() == parent:
        time.sleep(_PARENT_POLL_SECONDS)
    try:
        _hand_back_all(store, os.getpid())
    finally:
        os._exit(1)


def _held_by(store: Store, pid: int | None) -> list[Attempt]:
    name = worker_name(pid)
    return [attempt for attempt in _attempts.current_attempts(store) if attempt.worker == name]


def _hand_back_all(store: Store, pid: int | None) -> None:
    for attempt in _held_by(store, pid):
        _attempts.hand_back(store, attempt)


_POLL_SECONDS = 0.2
_MAX_IDLE_DEATHS = 3


def run_locally(
    store: Store,
    experiment: str,
    execute: Execute,
    workers: int | None,
    watch: Callable[[Progress], None],
    software: Software | None = None,
    warn: Callable[[str], None] | None = None,
) -> Progress:
    """Return once the experiment waits for no run. An interrupt hands the current runs back."""
    size = workers or cpu_count()  # which heeds affinity and a container's quota
    pool = Pool(store, partial(work, store, experiment, execute, software=software))
    idle_deaths, recover_after = 0, 0.0

    def look_after_pool() -> tuple[Progress, float]:
        """How far the runs are, and how long it took to count them."""
        nonlocal idle_deaths, recover_after
        began = time.monotonic()
        try:
            for ending in pool.reap():
                idle_deaths = idle_deaths + 1 if ending.code and not ending.runs else 0
                if idle_deaths == _MAX_IDLE_DEATHS:
                    raise GpqError(
                        f"Workers keep dying between runs; the last one {ending.cause}. "
                        "Finished runs are kept: submit again to resume."
                    )
            if began > recover_after:
                recover_runs(store, except_of=pool.names())
            state = progress(store, experiment)
            watch(state)
            seconds = time.monotonic() - began
            if state.pending:
                room = size - len(pool.children)
                pool.grow(count_claimable(store, experiment, most=room, software=software))
                if software is not None and not pool.children:
                    _check_computable(store, experiment, software, state.pending)
        except OutageError:
            recover_after = time.monotonic() + GRACE_SECONDS
            raise
        return state, seconds

    try:
        while True:
            state, seconds = patiently(look_after_pool, warn)
            if not state.pending:
                return state
            # Counting a large experiment takes a while, and must not cost the runs a core.
            wait([child.sentinel for child in pool.children], max(_POLL_SECONDS, 20 * seconds))
    finally:
        with suppress(OutageError):  # the next command takes back the runs of dead processes
            pool.stop()


def _check_computable(store: Store, experiment: str, software: Software, pending: int) -> None:
    gaps = unmet(needs_of(store, experiment), [software])
    if sum(need.count for need, _ in gaps) >= pending:
        raise GpqError("\n".join(describe_unmet(gaps, "is not installed here")))
