"""Getting a stored experiment's runs computed, on local processes or by a fleet."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from gpq.engine._errors import GpqError
from gpq.service.store._attempts import count_claimable
from gpq.service.store._failures import OutageError
from gpq.service.store._progress import Progress, pending_algorithms, pending_settings, progress
from gpq.service.store._software import software_of
from gpq.service.store._store import Store
from gpq.service.store._versions import earlier_versions
from gpq.service.workers._broker import Broker, BrokerError
from gpq.service.workers._liveness import fleet_workers, live_workers
from gpq.service.workers._loop import patiently

from ._status import Standing, fleet_lacks, standing_of
from ._watcher import Watcher

_POLL_SECONDS = 0.2
_NO_WORKER = "No worker is running, so the runs wait. Start `gpq worker` on this database."
_T = TypeVar("_T")
_Show = Callable[[Progress], None]


def compute(
    store: Store,
    name: str,
    watcher: Watcher,
    *,
    fleet: Broker | None,
    workers: int | None = None,
    wait: bool = True,
    versions: Sequence[str] | None = None,
) -> Standing:
    """Compute what an experiment waits for. Without `wait`, a fleet is only woken.

    `versions` are the earlier ones that it had when it was stored, by default those that it has.
    """

    def ask(query: Callable[[], _T]) -> _T:
        return patiently(query, watcher.warn)

    known = ask(partial(earlier_versions, store, name)) if versions is None else versions
    check_current = partial(_check_not_replaced, store, name, known)
    state = ask(partial(progress, store, name))
    watcher.stored(name, state)
    try:
        if state.pending and fleet:
            if workers:
                watcher.warn(
                    "--workers has no effect with a broker: see `gpq worker --concurrency`."
                )
            ask(partial(_wake, store, name, fleet, watcher))
            if wait:
                with _watching(watcher, state, check_current) as show:
                    state = _await_fleet(store, name, watcher, show)
        elif state.pending:
            state = _compute_locally(store, name, workers, watcher, state, check_current)
    except KeyboardInterrupt:
        watcher.interrupted(name, fleet_goes_on=fleet is not None)
        raise
    ask(check_current)
    if not state.total:
        raise GpqError(f"{name!r} was deleted while its runs were computed.")
    return ask(partial(standing_of, store, name, state))


def _check_not_replaced(store: Store, name: str, known: Sequence[str]) -> None:
    """Or the command would report another grid's results as those of the one that it was given."""
    if kept := [version for version in earlier_versions(store, name) if version not in known]:
        raise GpqError(
            f"{name!r} was replaced: a changed grid of that name was submitted meanwhile. This "
            f"one is kept as {kept[0]}, with the runs that it had finished: see `gpq report "
            f"{shlex.quote(kept[0])}`. To compute both grids, give them different names."
        )


@contextmanager
def _watching(watcher: Watcher, start: Progress, check: Callable[[], None]) -> Iterator[_Show]:
    with watcher.computing(start) as show:

        def checked(state: Progress) -> None:
            check()
            show(state)

        yield checked


def _compute_locally(
    store: Store,
    name: str,
    workers: int | None,
    watcher: Watcher,
    start: Progress,
    check: Callable[[], None],
) -> Progress:
    from gpq.service.jobs._execution import execute, installed_software, prepare
    from gpq.service.workers._local import run_locally

    algorithms, settings = patiently(
        lambda: (pending_algorithms(store, name), pending_settings(store, name)), watcher.warn
    )
    prepare(algorithms, settings, watcher.note, workers)
    with _watching(watcher, start, check) as show:
        return run_locally(store, name, execute, workers, show, installed_software(), watcher.warn)


def _wake(store: Store, name: str, fleet: Broker, watcher: Watcher) -> None:
    """If that fails, the workers wake each other later."""
    workers = fleet_workers(store)
    software = {part for installed in software_of(store, workers) for part in installed}
    try:
        fleet.wake(count_claimable(store, name, most=len(workers), software=software))
    except BrokerError as error:
        watcher.warn(f"{error} The runs are recorded, and workers take them once it is back.")
    if not live_workers(store, name):
        watcher.warn(_NO_WORKER)
    for lack in fleet_lacks(store, name) if workers else ():
        watcher.warn(lack)


def _await_fleet(store: Store, name: str, watcher: Watcher, show: _Show) -> Progress:
    """Return once the experiment waits for no run. Warns when the workers or the database go."""
    trouble: str | None = _NO_WORKER  # of which `_wake` has warned
    while True:
        began, before = time.monotonic(), trouble
        try:
            state = progress(store, name)
            show(state)
            if not state.pending:
                return state
            trouble = None if live_workers(store, name) else _NO_WORKER
            if not (trouble or state.counts["running"]):
                trouble = " ".join(fleet_lacks(store, name))
            # Counting a large experiment takes a while, and must not slow the database.
            pause = max(_POLL_SECONDS, 10 * (time.monotonic() - began))
        except OutageError:
            trouble, pause = f"The database {store.database.label} does not answer. Waiting.", 1
        if trouble and trouble != before:
            watcher.warn(trouble)
        time.sleep(min(pause, 5))
