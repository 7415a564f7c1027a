"""Storing a plan and getting its runs computed, on local processes or by a fleet."""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Protocol, TypeVar

from gpq.engine._errors import GpqError
from gpq.service._records import Plan
from gpq.service.store._attempts import count_claimable
from gpq.service.store._database import OutageError
from gpq.service.store._progress import Progress, pending_algorithms, pending_settings, progress
from gpq.service.store._software import describe_unmet, needs_of, software_of, unmet
from gpq.service.store._store import Store
from gpq.service.store._submissions import Submission, earlier_versions, record_plan
from gpq.service.workers._broker import Broker, BrokerError
from gpq.service.workers._loop import fleet_workers, live_workers, patiently

_POLL_SECONDS = 0.2
_NO_WORKER = "No worker is running, so the runs wait. Start `gpq worker` on this database."
_T = TypeVar("_T")
_Show = Callable[[Progress], None]


class Watcher(Protocol):
    """Is told what happens while runs are computed."""

    def note(self, message: str) -> None:
        """Something that the user should know, such as that kernels are being compiled."""

    def warn(self, message: str) -> None:
        """Something that holds the runs up."""

    def stored(self, name: str, state: Progress) -> None:
        """The experiment is in the database, and nothing has been computed yet."""

    def computing(self, start: Progress) -> AbstractContextManager[_Show]:
        """Encloses the wait for the runs, and gives the function that is told how far they are."""

    def interrupted(self, name: str, *, fleet_goes_on: bool) -> None:
        """Ctrl-C has ended the wait."""


def store_plan(store: Store, plan: Plan, note: Callable[[str], None]) -> Submission:
    """Record the plan, and pass to `note` what the user should know about it."""
    for message in plan.notes:
        note(message)
    submission = record_plan(store, plan)
    if version := submission.version:
        note(
            f"{plan.name} has changed. Its earlier version is kept as {version}: "
            f"see `gpq report {shlex.quote(version)}`."
        )
    return submission


def compute(
    store: Store,
    name: str,
    watcher: Watcher,
    *,
    fleet: Broker | None,
    workers: int | None = None,
    wait: bool = True,
    versions: Sequence[str] | None = None,
) -> Progress:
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
    return state


def _check_not_replaced(store: Store, name: str, known: Sequence[str]) -> None:
    """Keeps a command from reporting the results of another grid."""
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
    from gpq.service.runs._execution import execute, installed_software, prepare
    from gpq.service.workers._pool import run_locally

    algorithms, settings = patiently(
        lambda: (pending_algorithms(store, name), pending_settings(store, name)), watcher.warn
    )
    prepare(algorithms, settings, watcher.note, workers)
    with _watching(watcher, start, check) as show:
        return run_locally(store, name, execute, workers, show, installed_software(), watcher.warn)


def _wake(store: Store, name: str, fleet: Broker, watcher: Watcher) -> None:
    """Tell the workers of the new runs. If the broker is down, they find them later."""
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
    trouble: str | None = _NO_WORKER  # `_wake` has given this warning already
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


def fleet_lacks(store: Store, name: str) -> list[str]:
    """Messages about the runs that none of the fleet's workers can take."""
    installations = software_of(store, fleet_workers(store))
    return describe_unmet(unmet(needs_of(store, name), installations), "no worker has")
