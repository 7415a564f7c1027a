"""The child processes that compute, and their parents: a local command, or a fleet's worker.

In a fleet, each child runs the loop as a Celery worker. Every parent also does the housekeeping,
so there is no daemon to keep alive: it takes back the runs of dead workers, and publishes the
wake-ups that were lost or never sent.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from joblib import cpu_count

from gpq.engine._errors import GpqError
from gpq.service._process import (
    collect_as_usual,
    describe_exit,
    follow_parent,
    start_child,
    thread_pools,
)
from gpq.service._text import printable_lines
from gpq.service.store import _attempts
from gpq.service.store._attempts import Attempt, Software, count_claimable, register
from gpq.service.store._database import DatabaseError, OutageError, SchemaError
from gpq.service.store._progress import Progress, describe_unmet, needs_of, progress, unmet
from gpq.service.store._store import Store
from gpq.service.workers._broker import Broker, BrokerError, BrokerLoginError
from gpq.service.workers._loop import (
    GRACE_SECONDS,
    Execute,
    patiently,
    recover_runs,
    work,
    worker_name,
)

_POLL_SECONDS = 0.2
_MAX_IDLE_DEATHS = 3
_ROUND_SECONDS = 0.5
_BUSY_SECONDS = 3.0  # between visits to the database while no process waits for work
_VISITS_PER_LEASE = 5
_PROBE_SECONDS = 10
_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


class Pool:
    """Forked processes that each call `serve`."""

    def __init__(self, store: Store, serve: Callable[[], None]) -> None:
        self.children: list[BaseProcess] = []
        self._store = store
        self._run_child = partial(_run_child, store, serve)

    def names(self) -> frozenset[str]:
        return frozenset(worker_name(child.pid) for child in self.children)

    def grow(self, count: int) -> None:
        for _ in range(count):
            self._store.database.disconnect()
            thread_pools()  # found once, for all the children
            start_child(self._run_child, self.children.append)

    def reap(self) -> list[tuple[int, list[int]]]:
        """Count a loss against the runs of children that ended. Gives their exit codes and runs."""
        endings = []
        for child in list(self.children):
            if (code := child.exitcode) is None:
                continue
            held = _held_by(self._store, child.pid)
            for attempt in held:
                _attempts.record_loss(self._store, attempt, describe_exit(code))
            self.children.remove(child)
            endings.append((code, [attempt.run_id for attempt in held]))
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


def _run_child(store: Store, serve: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_as_usual()
    follow_parent(partial(_hand_back_all, store, os.getpid()))
    try:
        with store, thread_pools().limit(limits=1):
            serve()
    except GpqError as error:
        sys.exit(printable_lines(str(error)))


def _held_by(store: Store, pid: int | None) -> list[Attempt]:
    name = worker_name(pid)
    return [attempt for attempt in _attempts.current_attempts(store) if attempt.worker == name]


def _hand_back_all(store: Store, pid: int | None) -> None:
    for attempt in _held_by(store, pid):
        _attempts.hand_back(store, attempt)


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
            for code, runs in pool.reap():
                idle_deaths = idle_deaths + 1 if code and not runs else 0
                if idle_deaths == _MAX_IDLE_DEATHS:
                    raise GpqError(
                        f"Workers keep dying between runs; the last one {describe_exit(code)}. "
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


@dataclass
class Worker:
    """What `gpq worker` runs."""

    store: Store
    broker: Broker
    lease_seconds: float
    log: Callable[[str], None]
    software: Software | None = None

    def __post_init__(self) -> None:
        self._stopping = False
        self._listed: frozenset[str] = frozenset()
        self._down: set[str] = set()
        self._steady_since = time.monotonic()
        self._next_probe = self._next_visit = 0.0

    def run(self, prepare: Callable[[], Execute], concurrency: int | None) -> None:
        """Take runs until SIGTERM or Ctrl-C, then hand back those under way."""
        _on_stop(lambda: os._exit(0))  # nothing is held yet, and compiling may take a minute
        self._check_servers()
        serve = partial(self.broker.serve, partial(self._work, prepare()))
        pool = Pool(self.store, serve)
        size = concurrency or cpu_count()
        # Children inherit the handler, so a signal to the whole group leaves them to the parent.
        _on_stop(self._request_stop)
        self.log(f"Ready: concurrency {size}, {self.store.database.label}, {self.broker.label}")
        try:
            while not self._stopping:
                try:
                    self._round(pool, size)
                except OutageError as error:
                    self._steady_since = time.monotonic()
                    self._report("database", error)
                time.sleep(_ROUND_SECONDS)
        finally:
            self._stop(pool)

    def _check_servers(self) -> None:
        """A wrong address, password or schema should show at once, not after compiling."""
        register(self.store, (), self.lease_seconds)
        try:
            self.broker.wake(0)
        except BrokerLoginError:
            raise
        except BrokerError as error:
            self._report("broker", error)

    def _work(self, execute: Execute) -> None:
        """A child's answer to a wake-up. It ends on any error, which Celery would swallow."""
        try:
            work(self.store, None, execute, self.lease_seconds, self.software)
        except BaseException as error:
            if not isinstance(error, SchemaError):  # the parent finds that, and says so once
                self.log(f"{type(error).__name__}: {error}")
            os._exit(1)

    def _round(self, pool: Pool, size: int) -> None:
        began = time.monotonic()
        for code, runs in pool.reap():
            during = "".join(f" during run {run}" for run in runs)
            self.log(f"A process {describe_exit(code)}{during}. Starting another.")
        pool.grow(size - len(pool.children))
        names = pool.names()
        if names == self._listed and began < self._next_visit:
            return
        gone = self._listed - names
        register(self.store, names, self.lease_seconds, gone=gone, software=self.software or ())
        self._listed = names
        self._report("database", None)

        if time.monotonic() - began > GRACE_SECONDS:
            self._steady_since = time.monotonic()
        if time.monotonic() - self._steady_since > GRACE_SECONDS:
            recover_runs(self.store, except_of=names)

        idle = names - {attempt.worker for attempt in _attempts.current_attempts(self.store)}
        has_work = idle and _attempts.waiting_experiments(self.store, self.software)
        self._wake(len(idle) if has_work else 0)
        pause = min(_BUSY_SECONDS, self.lease_seconds / _VISITS_PER_LEASE)
        self._next_visit = 0.0 if idle else began + pause

    def _wake(self, count: int) -> None:
        if not count and time.monotonic() < self._next_probe:
            return
        try:
            self.broker.wake(count)
        except BrokerError as error:
            self._report("broker", error)
        else:
            self._report("broker", None)
        self._next_probe = time.monotonic() + _PROBE_SECONDS

    def _report(self, server: str, error: Exception | None) -> None:
        """Log when a server goes and when it returns, and nothing in between."""
        if error and server not in self._down:
            self._down.add(server)
            self.log(f"{str(error).rstrip('.')}. Trying until it is back.")
        elif not error and server in self._down:
            self._down.remove(server)
            self.log(f"The {server} is back.")

    def _request_stop(self) -> None:
        self._stopping = True

    def _stop(self, pool: Pool) -> None:
        try:
            pool.stop()
            register(self.store, (), self.lease_seconds, gone=self._listed)
        except DatabaseError:
            self.log("Stopped. Any runs under way return to the queue when their leases end.")
        else:
            self.log("Stopped. Any runs under way are back in the queue.")


def _on_stop(action: Callable[[], None]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_signal: action())
