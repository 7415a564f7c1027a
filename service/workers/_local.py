"""Local mode: the loop on child processes, which are replaced when a run kills them."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait

from joblib import cpu_count

from gpq.engine._errors import GpqError
from gpq.service.store._attempts import count_claimable
from gpq.service.store._failures import OutageError
from gpq.service.store._progress import Progress, progress
from gpq.service.store._software import Software, describe_unmet, needs_of, unmet
from gpq.service.store._store import Store
from gpq.service.workers._liveness import recover_runs
from gpq.service.workers._loop import GRACE_SECONDS, Execute, patiently, work
from gpq.service.workers._pool import Pool

_POLL_SECONDS = 0.2
_MAX_IDLE_DEATHS = 3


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
            for ending in pool.reap():
                idle_deaths = idle_deaths + 1 if ending.code and not ending.runs else 0
                if idle_deaths == _MAX_IDLE_DEATHS:
                    raise GpqError(
                        f"Workers keep dying between runs; the last one {ending.cause}. "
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
