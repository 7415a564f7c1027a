"""Claim a run, compute it, record the outcome, and take back the runs of dead workers.

Every kind of worker runs this loop.
"""

import hashlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Self, TypeVar

import psutil
from sqlalchemy.exc import StatementError

from gpq.service._process import describe_error
from gpq.service._records import Inputs, Result, RunSpec, Watch
from gpq.service.store import _attempts
from gpq.service.store._attempts import LEASE_SECONDS, Attempt, Software, registered
from gpq.service.store._database import DatabaseError, OutageError, SchemaError
from gpq.service.store._store import Store
from gpq.service.store._submissions import finish_stopped

HEARTBEAT_SECONDS = 1.0
# Leases lapse while the database is away or locked. Their holders get this long to renew them.
GRACE_SECONDS = 5 * HEARTBEAT_SECONDS
_BREAK_OFF_SECONDS, _BREAK_OFF_SIGNALS = 2.0, 4
_RETRY_SECONDS = 0.5

Execute = Callable[[RunSpec, Inputs], Result]
_T = TypeVar("_T")


class _RunWithdrawn(BaseException):
    """Not an Exception, so that no estimator's error handling can swallow it."""


def work(
    store: Store,
    experiment: str | None,
    execute: Execute,
    lease_seconds: float = LEASE_SECONDS,
    software: Software | None = None,
) -> None:
    """Compute the queued runs of one experiment, or of all, until there are none.

    Runs that need anything beyond `software` are left to other workers.
    For the main thread of a process that can be replaced: a withdrawn run may end it.
    """
    turns = Turns()

    def advance(finished: tuple[Attempt, Result] | None = None) -> Attempt | None:
        source = experiment or turns.unfinished() or turns.order
        arguments = finished, source, worker_name(), lease_seconds, software
        if claimed := patiently(partial(_attempts.advance, store, *arguments)):
            turns.begin(claimed[0])
            return claimed[1]
        if isinstance(source, str) and not experiment:  # that one has run out, but others may wait
            turns.end()
            return advance()
        return None

    def record(attempt: Attempt, result: Result) -> Attempt | None:
        if result.facts.stopped_early:
            _record(store, attempt, result)
            return advance()
        try:
            return advance((attempt, result))
        except SchemaError:
            raise
        except (DatabaseError, StatementError, ValueError, TypeError):
            _record(store, attempt, result)  # alone, to tell whether the result is at fault
            return advance()

    inputs = Inputs(
        snapshot=lambda key: patiently(partial(store.snapshot, key)),
        model=lambda key: patiently(partial(store.model, key)),
        parent=lambda key: patiently(partial(store.parent, key)),
    )
    attempt = advance()
    with _Heartbeat(store, lease_seconds) as heartbeat:
        while attempt:
            try:
                watch = _watch_of(store, attempt)
                with heartbeat.during(attempt, watch):
                    result = execute(attempt.spec, replace(inputs, watch=watch))
            except _RunWithdrawn:
                attempt = advance()
            except SchemaError:  # not the run's fault
                raise
            except Exception as error:  # also the database's, which any worker would meet
                _fail(store, attempt, describe_error(error))
                attempt = advance()
            else:
                attempt = record(attempt, result)


def _watch_of(store: Store, attempt: Attempt) -> Watch:
    watch = Watch(is_fit=attempt.keeps_population)
    if attempt.has_checkpoint:
        watch.checkpoint = patiently(partial(_attempts.checkpoint_of, store, attempt))
    return watch


def patiently(action: Callable[[], _T], warn: Callable[[str], None] | None = None) -> _T:
    """Wait out an outage, with one warning. An attempt's token makes it safe to repeat a write."""
    while True:
        try:
            return action()
        except OutageError as error:
            if warn:
                warn(f"{str(error).rstrip('.')}. Waiting until it is back.")
            warn = None
        time.sleep(_RETRY_SECONDS)


def _record(store: Store, attempt: Attempt, result: Result) -> None:
    finish = finish_stopped if result.facts.stopped_early else _attempts.finish
    try:
        patiently(partial(finish, store, attempt, result))
    except SchemaError:
        raise
    except (DatabaseError, StatementError, ValueError, TypeError) as error:  # such as NaN in JSON
        _fail(store, attempt, f"The result cannot be stored: {error.__cause__ or error}")


def _fail(store: Store, attempt: Attempt, cause: str) -> None:
    patiently(partial(_attempts.fail, store, attempt, cause))


class _Heartbeat:
    """Renews the lease of the run under way, saves its progress, and ends it once it is not ours.

    One thread serves all runs, as starting one for each took 0.5 ms.
    """

    def __init__(self, store: Store, lease_seconds: float) -> None:
        self._renew = partial(_attempts.renew, store, lease_seconds=lease_seconds)
        self._attempt: Attempt | None = None
        self._withdrawn: Attempt | None = None
        self._due, self._watch = 0.0, Watch()
        self._renewing, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        self._previous = signal.signal(signal.SIGUSR1, self._break_off)
        self._thread = threading.Thread(
            target=self._beat, args=[threading.get_ident()], daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._closed.set()
        self._thread.join()
        signal.signal(signal.SIGUSR1, self._previous)

    @contextmanager
    def during(self, attempt: Attempt, watch: Watch) -> Iterator[None]:
        self._watch = watch
        self._due, self._attempt = time.monotonic() + HEARTBEAT_SECONDS, attempt
        try:
            yield
        finally:
            self._attempt = None
            with self._renewing:  # a process keeps to one connection
                pass

    def _beat(self, main_thread: int) -> None:
        pause = HEARTBEAT_SECONDS
        while not self._closed.wait(pause):
            if (pause := self._due - time.monotonic()) > 0:
                continue
            pause = HEARTBEAT_SECONDS
            with self._renewing, suppress(DatabaseError):  # the next beat tries again
                if (attempt := self._attempt) and not self._renew(attempt, watch=self._watch):
                    self._withdrawn = attempt
            if self._is_withdrawn():
                self._interrupt(main_thread)
                pause = 0.0

    def _interrupt(self, main_thread: int) -> None:
        # One signal may be lost in a finaliser, or come just before a blocking call.
        for _ in range(_BREAK_OFF_SIGNALS):
            signal.pthread_kill(main_thread, signal.SIGUSR1)
            self._closed.wait(_BREAK_OFF_SECONDS / _BREAK_OFF_SIGNALS)
            if not self._is_withdrawn():
                return
        os._exit(0)  # no signal interrupts a long call into C

    def _is_withdrawn(self) -> bool:
        return self._withdrawn is not None and self._withdrawn is self._attempt

    def _break_off(self, *_signal: object) -> None:
        if self._is_withdrawn():  # a late signal must not hit the next run
            raise _RunWithdrawn


_SHORTEST_TURN = 1.0  # seconds; ranking the experiments is the database's dearest step in a run


class Turns:
    """One process's choice of the experiment to serve next.

    The one with the fewest runs under way goes first, which splits a fleet evenly. Among equals
    it is the one that has had least of this process's time, so that even on a single worker short
    runs do not alternate with hour-long ones.
    """

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self._current: tuple[str, float] | None = None

    def unfinished(self) -> str | None:
        """The experiment whose turn has only just begun."""
        if self._current and time.monotonic() - self._current[1] < _SHORTEST_TURN:
            return self._current[0]
        return None

    def order(self, running: Mapping[str, int]) -> list[str]:
        """End the current turn, and rank the experiments, given their runs under way."""
        self.end()
        self._seconds = {name: self._seconds.get(name, 0.0) for name in running}
        return sorted(running, key=lambda name: (running[name], self._seconds[name]))

    def end(self) -> None:
        if self._current:
            name, began = self._current
            self._seconds[name] += time.monotonic() - began
            self._current = None

    def begin(self, name: str) -> None:
        if self._current and self._current[0] == name:
            return
        # Time counts from the chosen one's total, so a newcomer is owed one turn, not all the past.
        served = self._seconds.setdefault(name, 0.0)
        self._seconds = {other: max(0.0, total - served) for other, total in self._seconds.items()}
        self._current = name, time.monotonic()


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
    busy = (a.worker for a in _attempts.current_attempts(store, experiment) if not a.expired)
    return sorted(name for name in {*registered(store), *busy} if not _has_ended(name))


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
