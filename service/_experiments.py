"""The public functions, and getting a plan's runs computed, locally or by a fleet.

Heavy imports wait until a function needs them.
"""

import os
import shlex
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpq.engine._errors import GpqError, InputError
from gpq.service._records import Plan
from gpq.service.store._attempts import count_claimable
from gpq.service.store._database import Location, OutageError
from gpq.service.store._progress import (
    Progress,
    describe_unmet,
    needs_of,
    pending_methods,
    progress,
    software_of,
    unmet,
)
from gpq.service.store._store import Store
from gpq.service.store._submissions import Submission, earlier_versions, record_plan
from gpq.service.workers._broker import Broker, BrokerError, broker_of
from gpq.service.workers._loop import fleet_workers, live_workers, patiently

if TYPE_CHECKING:
    import pandas as pd

    from gpq.service._applying import ModelWithIntervals
_POLL_SECONDS = 0.2
_NO_WORKER = "No worker is running, so the runs wait. Start `gpq worker` on this database."
_Say = Callable[[str], None]
_Show = Callable[[Progress], None]
_Bar = Callable[[Progress], AbstractContextManager[_Show]]


def submit(
    grid: str | os.PathLike[str],
    *,
    db: Location = None,
    broker: str | None = None,
    workers: int | None = None,
) -> str:
    """Check a grid file, store it, and compute its missing runs. Returns the experiment's name.

    `db` is a file's path or a URL, by default `GPQ_DATABASE_URL` or `gpq.db`. `workers` is the
    number of processes, by default one for each core. With a `broker`, by default
    `GPQ_BROKER_URL`, the fleet computes the runs and this call waits for it. Runs that fail give a
    warning, and `load_runs` has their causes. After an interrupt, calling again resumes. If the
    grid's runs have changed, a warning gives the name that keeps the earlier version.
    """
    from gpq.service.grid._plan import plan_grid

    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    fleet = broker_of(broker)
    with Store(db) as store:
        plan = plan_grid(Path(grid))
        versions = store_plan(store, plan, partial(warnings.warn, stacklevel=3)).versions
        processes = None if fleet else workers
        state = compute(store, plan.name, fleet=fleet, workers=processes, versions=versions)
    if not state.complete:
        missing = state.total - state.counts["done"]
        warnings.warn(
            f"{missing} of {state.total} runs failed or were cancelled: "
            f"see load_runs({plan.name!r}).",
            stacklevel=2,
        )
    return plan.name


def load_runs(name: str | None = None, *, db: Location = None) -> "pd.DataFrame":
    """One row for each run of an experiment, by default the latest, as `gpq runs` lists them."""
    import pandas as pd

    from gpq.service.reports.formats._rendering import listed_runs, run_records

    with Store(db) as store:
        return pd.DataFrame(run_records(listed_runs(store, name)))


def load_model(run: int, *, size: int | None = None, db: Location = None) -> "ModelWithIntervals":
    """A finished run's model. Its `predict` takes a DataFrame and matches columns by name.

    With `size`, it is the largest model of the run's size-accuracy front within that size. For
    dynamics, `predict` gives a DataFrame of the simulated states.
    """
    from gpq.service._applying import model_of_any_task

    with Store(db or None) as store:
        return model_of_any_task(store, int(run), size)


def store_plan(store: Store, plan: Plan, note: _Say) -> Submission:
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
    *,
    fleet: Broker | None,
    workers: int | None = None,
    wait: bool = True,
    versions: Sequence[str] | None = None,
    note: _Say = lambda _message: None,
    warn: _Say = warnings.warn,
    bar: _Bar = lambda _start: nullcontext(lambda _state: None),
) -> Progress:
    """Compute what an experiment waits for. Without `wait`, a fleet is only woken.

    `versions` are the earlier ones that it had when it was stored, by default those that it has.
    `warn` hears what holds the runs up. `bar` encloses the wait, and is shown how far it is.
    """
    ask = partial(patiently, warn=warn)
    known = ask(partial(earlier_versions, store, name)) if versions is None else versions
    check_current = partial(_check_not_replaced, store, name, known)
    state = ask(partial(progress, store, name))

    def watch(now: Progress) -> None:
        check_current()
        show(now)

    if state.pending and fleet:
        if workers:
            warn("--workers has no effect with a broker: see `gpq worker --concurrency`.")
        ask(partial(_wake, store, name, fleet, warn))
        if wait:
            with bar(state) as show:
                state = _await_fleet(store, name, warn, watch)
    elif state.pending:
        from gpq.service.runs._execution import execute, installed_software, prepare
        from gpq.service.workers._pool import run_locally

        prepare(*ask(partial(pending_methods, store, name)), note, workers)
        software = installed_software()
        with bar(state) as show:
            state = run_locally(store, name, execute, workers, watch, software, warn)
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


def _wake(store: Store, name: str, fleet: Broker, warn: _Say) -> None:
    """Tell the workers of the new runs. If the broker is down, they find them later."""
    workers = fleet_workers(store)
    software = {part for installed in software_of(store, workers) for part in installed}
    try:
        fleet.wake(count_claimable(store, name, most=len(workers), software=software))
    except BrokerError as error:
        warn(f"{error} The runs are recorded, and workers take them once it is back.")
    if not live_workers(store, name):
        warn(_NO_WORKER)
    for lack in fleet_lacks(store, name) if workers else ():
        warn(lack)


def _await_fleet(store: Store, name: str, warn: _Say, show: _Show) -> Progress:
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
            warn(trouble)
        time.sleep(min(pause, 5))


def fleet_lacks(store: Store, name: str) -> list[str]:
    """Messages about the runs that none of the fleet's workers can take."""
    installations = software_of(store, fleet_workers(store))
    return describe_unmet(unmet(needs_of(store, name), installations), "no worker has")
