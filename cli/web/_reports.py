"""Reports, kept until their runs change. Another process makes them, so that no page waits."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass

from gpq.engine._errors import GpqError
from gpq.service._process import follow_parent
from gpq.service.store._browsing import ReadOnlyStores
from gpq.service.store._database import Location

_KEPT = 8
_PATIENCE_SECONDS = 20


@dataclass
class Job:
    stamp: object  # of the runs, when it was asked for
    body: Future[str]
    time: str
    was_shown: bool = False


class Reports:
    def __init__(self, location: Location) -> None:
        self._location, self._began, self._lock = location, time.time(), threading.Lock()
        self._jobs: dict[str, Job] = {}
        self._pool: ProcessPoolExecutor | None = None

    def get(self, name: str, stamp: object) -> Job | None:
        """None if it takes longer. One that is under way is awaited, even if runs end meanwhile."""
        with self._lock:
            job = self._jobs.pop(name, None)
            if not job or (job.was_shown and (job.stamp != stamp or job.body.exception())):
                job = Job(stamp, self._submit(name), time.strftime("%Y-%m-%d %H:%M:%S"))
            self._jobs = dict([*self._jobs.items(), (name, job)][-_KEPT:])
        if not wait([job.body], _PATIENCE_SECONDS).done:
            return None
        job.was_shown = True
        if isinstance(job.body.exception(), BrokenExecutor):
            self._pool = None
            raise GpqError("The report's process ended, perhaps for lack of memory. Try again.")
        return job

    def _submit(self, name: str) -> Future[str]:
        context = multiprocessing.get_context("spawn")  # a fork would copy the threads' locks
        self._pool = self._pool or ProcessPoolExecutor(1, context, _prepare)
        # The child inherits this thread's mask, so Ctrl-C reaches only the server.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            return self._pool.submit(_report, self._location, self._began, name)
        except BrokenExecutor:  # it was killed while idle
            self._pool = None
            return self._submit(name)

    def close(self) -> None:
        for child in multiprocessing.active_children():
            child.kill()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _prepare() -> None:
    warnings.simplefilter("ignore")
    os.nice(5)  # a running grid goes first
    follow_parent()


def _report(location: Location, began: float, name: str) -> str:
    from gpq.service.reports._experiment import load_report
    from gpq.service.reports._parts import lay_out
    from gpq.service.reports.formats._html import html_body

    with ReadOnlyStores(location, lambda _note: None, began).opened() as store:
        return html_body(lay_out(load_report(store, name)).blocks)
