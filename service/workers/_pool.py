"""The child processes that compute, and what becomes of their runs when they end."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess

from gpq.engine._errors import GpqError
from gpq.service._collector import collect_as_usual
from gpq.service._text import printable_lines
from gpq.service._threads import thread_pools
from gpq.service.store import _attempts
from gpq.service.store._attempts import Attempt
from gpq.service.store._store import Store
from gpq.service.workers._liveness import worker_name

_PARENT_POLL_SECONDS = 0.2


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How a child ended, and the runs that it took along."""

    code: int
    runs: list[int]

    @property
    def cause(self) -> str:
        if self.code >= 0:
            return f"exited with status {self.code}"
        hint = ", as happens when memory runs out" if -self.code == signal.SIGKILL else ""
        return f"was ended by signal {-self.code} ({signal.strsignal(-self.code)}){hint}"


class Pool:
    """Forked processes that each call `serve`."""

    def __init__(self, store: Store, serve: Callable[[], None]) -> None:
        self.children: list[BaseProcess] = []
        self._store = store
        self._arguments = store, serve, os.getpid()

    def names(self) -> frozenset[str]:
        return frozenset(worker_name(child.pid) for child in self.children)

    def grow(self, count: int) -> None:
        # Forked children share the compiled kernels, and do not run the user's script again.
        context = multiprocessing.get_context("fork")
        for _ in range(count):
            self._store.database.disconnect()
            thread_pools()  # found once, for all the children
            child = context.Process(target=_run_child, args=self._arguments, daemon=True)
            # Ctrl-C waits until the child ignores it and is on our list.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                child.start()
                self.children.append(child)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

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
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to all; the parent acts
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
