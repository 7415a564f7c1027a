"""Processes: the garbage collector's pace, the libraries' threads, and children."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from multiprocessing.process import BaseProcess
from types import ModuleType

from threadpoolctl import ThreadpoolController

from gpq.engine._errors import GpqError

_USUAL = gc.get_threshold()
_SELDOM = 600_000  # new objects between two collections: more than the imports of a fit make
_PARENT_POLL_SECONDS = 0.2


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """At its usual pace it walks all the modules and records made so far again and again."""
    before = gc.get_threshold()
    gc.set_threshold(_SELDOM, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)


def collect_as_usual() -> None:
    """For a forked process, whose garbage may hold large arrays. What it inherited is spared."""
    gc.freeze()
    gc.set_threshold(*_USUAL)


def import_sklearn_without_statistics() -> None:
    """scikit-learn imports `scipy.stats`, which takes half of its time and which few fits use.

    It calls only `scipy.stats.mode`, and SciPy imports a package on such a use by itself.
    """
    name = "scipy.stats"
    if name in sys.modules:
        return

    def withdraw() -> None:
        if sys.modules.get(name) is placeholder:
            del sys.modules[name]

    def real(attribute: str) -> object:  # for a release that uses more
        withdraw()
        return getattr(import_module(name), attribute)

    sys.modules[name] = placeholder = ModuleType(name)
    vars(placeholder)["__getattr__"] = real
    try:
        import_module("sklearn")
    finally:
        withdraw()


def thread_pools() -> ThreadpoolController:
    """Finding them takes longer than a small fit, so that is repeated only after an import."""
    return _found(len(sys.modules))


@lru_cache(maxsize=1)
def _found(_n_modules: int) -> ThreadpoolController:
    return ThreadpoolController()


def start_child(target: Callable[[], None], started: Callable[[BaseProcess], object]) -> None:
    """Fork, so that the child shares the compiled kernels and does not run the user's script again.

    Ctrl-C waits until `started` has the child, and stays blocked in the child: the terminal sends
    it to all, and the parent acts on it.
    """
    child = multiprocessing.get_context("fork").Process(target=target, daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        child.start()
        started(child)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def follow_parent(before_exit: Callable[[], None] = lambda: None) -> None:
    """A parent that is killed outright cannot stop its children, so each watches for it."""
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        while os.getppid() == parent.pid:
            time.sleep(_PARENT_POLL_SECONDS)
        try:
            before_exit()
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    """How a process ended, to follow its name."""
    if code >= 0:
        return f"exited with status {code}"
    hint = ", as happens when memory runs out" * (-code == signal.SIGKILL)
    return f"was ended by signal {-code} ({signal.strsignal(-code)}){hint}"


def describe_error(error: BaseException) -> str:
    """As the cause of a failed run."""
    return str(error) if isinstance(error, GpqError) else f"{type(error).__name__}: {error}"
