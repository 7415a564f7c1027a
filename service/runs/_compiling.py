"""Having the kernels ready before the first run: loaded, or compiled side by side.

`python -m gpq.service.runs._compiling [ALGORITHM ...]` caches what the package does not ship.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from joblib import cpu_count

from gpq.service._process import follow_parent, seldom_collecting, start_child
from gpq.service.runs._algorithm import Algorithm
from gpq.service.runs._table import ALGORITHMS


class _NotCached(BaseException):
    """Not an Exception, so that no estimator's error handling can swallow it."""


def built_in_algorithms(names: Iterable[str] | None) -> list[Algorithm]:
    """Those of gpq's table with these names, or all. KIND/NAME is that of one kind of run."""
    rows = {id(row): row for table in ALGORITHMS.values() for row in table.values()}
    wanted = None if names is None else set(names)
    return [
        row
        for row in rows.values()
        if wanted is None or wanted & {row.name, *(f"{kind}/{row.name}" for kind in row.kinds)}
    ]


def load_kernels(
    algorithms: Sequence[Algorithm],
    settings: Collection[str] | None,
    announce: Callable[[str], None],
    processes: int | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """`announce` hears only of real compilation. `meanwhile` is other work that need not wait."""
    missing = [algorithm for algorithm in algorithms if not _loads(algorithm, settings)]
    room = processes or cpu_count()
    if missing:
        from gpq.engine.kernels._machine_code import can_cache

        names = ", ".join(dict.fromkeys(algorithm.name for algorithm in missing))
        later = "Later runs start without this wait."
        if not can_cache():  # which is how another process would hand its code over
            room, later = 1, "To keep the code, set GPQ_CACHE_DIR to a folder where you may write."
        announce(f"Compiling {names} for this machine. {later}")
    # The algorithms of one package share their kernels, which one process then compiles.
    by_package: dict[str, list[Algorithm]] = {}
    for algorithm in missing:
        by_package.setdefault(algorithm.estimator.rpartition(".")[0], []).append(algorithm)
    waiting = list(by_package.values()) if room > 1 else []
    running: list[BaseProcess] = []

    def fill_room() -> None:
        running[:] = [child for child in running if child.is_alive()]
        while waiting and len(running) < room:
            start_child(partial(_fill_cache, waiting.pop(0), settings), running.append)

    try:
        fill_room()
        meanwhile()
        while running:
            wait([child.sentinel for child in running])
            fill_room()
    finally:
        for child in running:
            child.kill()  # safe, as each file is renamed into place
            child.join()
    for algorithm in missing:  # this also compiles what a process has failed to, or shows why
        algorithm.prepare(settings)


def _loads(algorithm: Algorithm, settings: Collection[str] | None) -> bool:
    """Prepare the algorithm, unless that takes compilation."""
    algorithm.estimator_class  # noqa: B018, it imports numba if it has kernels
    if "numba" not in sys.modules:
        algorithm.prepare(settings)
        return True

    from numba.core import event

    class Refusal(event.Listener):
        def on_start(self, _event: Any) -> None:  # no stored code was found
            raise _NotCached

        def on_end(self, _event: Any) -> None:
            pass

    try:
        with event.install_listener("numba:compile", Refusal()):
            algorithm.prepare(settings)
    except _NotCached:
        return False
    return True


def _fill_cache(algorithms: Sequence[Algorithm], settings: Collection[str] | None) -> None:
    follow_parent()
    try:
        for algorithm in algorithms:
            algorithm.prepare(settings)
    finally:
        os._exit(0)


if __name__ == "__main__":
    with seldom_collecting():
        chosen = sys.argv[1:] or None
        load_kernels(built_in_algorithms(chosen), () if chosen else None, print)
