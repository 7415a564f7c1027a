"""Fleet mode: the loop in Celery workers, one to a core, and the parent that looks after them.

Every parent also does the fleet's housekeeping, so there is no daemon to keep alive: it takes back
the runs of dead workers, and publishes the wake-ups that were lost or never sent.
"""

import os
import signal
import time
from collections.abc import Callable
from functools import partial

from joblib import cpu_count

from gpq.service.store import _attempts
from gpq.service.store._database import DatabaseError, OutageError, SchemaError
from gpq.service.store._software import Software, register
from gpq.service.store._store import Store
from gpq.service.workers._broker import Broker, BrokerError, BrokerLoginError
from gpq.service.workers._loop import GRACE_SECONDS, Execute, recover_runs, work
from gpq.service.workers._pool import Pool

_ROUND_SECONDS = 0.5
_BUSY_SECONDS = 3.0  # between visits to the database while no process waits for work
_VISITS_PER_LEASE = 5
_PROBE_SECONDS = 10
_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT


class Worker:
    """What `gpq worker` runs."""

    def __init__(
        self,
        store: Store,
        broker: Broker,
        lease_seconds: float,
        log: Callable[[str], None],
        software: Software | None = None,
    ) -> None:
        self._store = store
        self._broker = broker
        self._lease_seconds = lease_seconds
        self._log = log
        self._software = software
        self._stopping = False
        self._listed: frozenset[str] = frozenset()
        self._down: set[str] = set()
        self._steady_since = time.monotonic()
        self._next_probe = self._next_visit = 0.0

    def run(self, prepare: Callable[[], Execute], concurrency: int | None) -> None:
        """Take runs until SIGTERM or Ctrl-C, then hand back those under way."""
        _on_stop(lambda: os._exit(0))  # nothing is held yet, and compiling may take a minute
        self._check_servers()
        serve = partial(self._broker.serve, partial(self._work, prepare()))
        pool = Pool(self._store, serve)
        size = concurrency or cpu_count()
        # Children inherit the handler, so a signal to the whole group leaves them to the parent.
        _on_stop(self._request_stop)
        self._log(f"Ready: concurrency {size}, {self._store.database.label}, {self._broker.label}")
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
        register(self._store, (), self._lease_seconds)
        try:
            self._broker.wake(0)
        except BrokerLoginError:
            raise
        except BrokerError as error:
            self._report("broker", error)

    def _work(self, execute: Execute) -> None:
        """A child's answer to a wake-up. It ends on any error, which Celery would swallow."""
        try:
            work(self._store, None, execute, self._lease_seconds, self._software)
        except BaseException as error:
            if not isinstance(error, SchemaError):  # the parent finds that, and says so once
                self._log(f"{type(error).__name__}: {error}")
            os._exit(1)

    def _round(self, pool: Pool, size: int) -> None:
        began = time.monotonic()
        for ending in pool.reap():
            during = "".join(f" during run {run}" for run in ending.runs)
            self._log(f"A process {ending.cause}{during}. Starting another.")
        pool.grow(size - len(pool.children))
        names = pool.names()
        if names == self._listed and began < self._next_visit:
            return
        register(
            self._store,
            names,
            self._lease_seconds,
            gone=self._listed - names,
            software=self._software or (),
        )
        self._listed = names
        self._report("database", None)

        if time.monotonic() - began > GRACE_SECONDS:
            self._steady_since = time.monotonic()
        if time.monotonic() - self._steady_since > GRACE_SECONDS:
            recover_runs(self._store, except_of=names)

        idle = names - {attempt.worker for attempt in _attempts.current_attempts(self._store)}
        has_work = idle and _attempts.waiting_experiments(self._store, self._software)
        self._wake(len(idle) if has_work else 0)
        pause = min(_BUSY_SECONDS, self._lease_seconds / _VISITS_PER_LEASE)
        self._next_visit = 0.0 if idle else began + pause

    def _wake(self, count: int) -> None:
        if not count and time.monotonic() < self._next_probe:
            return
        try:
            self._broker.wake(count)
        except BrokerError as error:
            self._report("broker", error)
        else:
            self._report("broker", None)
        self._next_probe = time.monotonic() + _PROBE_SECONDS

    def _report(self, server: str, error: Exception | None) -> None:
        """Log when a server goes and when it returns, and nothing in between."""
        if error and server not in self._down:
            self._down.add(server)
            self._log(f"{str(error).rstrip('.')}. Trying until it is back.")
        elif not error and server in self._down:
            self._down.remove(server)
            self._log(f"The {server} is back.")

    def _request_stop(self) -> None:
        self._stopping = True

    def _stop(self, pool: Pool) -> None:
        try:
            pool.stop()
            register(self._store, (), self._lease_seconds, gone=self._listed)
        except DatabaseError:
            self._log("Stopped. Any runs under way return to the queue when their leases end.")
        else:
            self._log("Stopped. Any runs under way are back in the queue.")


def _on_stop(action: Callable[[], None]) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_signal: action())
