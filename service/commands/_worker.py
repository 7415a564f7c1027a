"""`worker`: one host's share of a fleet."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from gpq.engine._errors import GpqError, InputError
from gpq.service.store._attempts import LEASE_SECONDS
from gpq.service.store._store import Store
from gpq.service.workers._broker import broker_of
from gpq.service.workers._liveness import fleet_workers, is_here

if TYPE_CHECKING:
    from gpq.service.workers._loop import Execute

_SHORTEST_LEASE, _LONGEST_LEASE = 3, 86_400


def serve(
    log: Callable[[str], None], *, concurrency: int | None, db: str | None, broker: str | None
) -> None:
    """Compute queued runs until SIGTERM or Ctrl-C."""
    with Store(db, log) as store:
        fleet = broker_of(broker)
        if fleet is None:
            raise InputError("A worker needs a broker. Set GPQ_BROKER_URL, or pass --broker.")

        from gpq.service.jobs._execution import installed_software
        from gpq.service.workers._fleet import Worker

        worker = Worker(store, fleet, _lease_seconds(), log, installed_software())
        worker.run(partial(_prepare, log, concurrency), concurrency)


def check_worker(*, db: str | None) -> None:
    """Raise unless a worker is alive on this host."""
    # An InputError means that no worker has created the database yet.
    with Store(db) as store, suppress(InputError):
        if any(map(is_here, fleet_workers(store))):
            return
    raise GpqError(f"No worker of this host is registered in {store.database.label}.")


def _lease_seconds() -> float:
    with suppress(ValueError):
        seconds = float(os.environ.get("GPQ_LEASE_SECONDS") or LEASE_SECONDS)
        if _SHORTEST_LEASE <= seconds <= _LONGEST_LEASE:
            return seconds
    raise InputError(
        f"GPQ_LEASE_SECONDS must be a number from {_SHORTEST_LEASE} to {_LONGEST_LEASE}."
    )


def _prepare(log: Callable[[str], None], processes: int | None) -> "Execute":
    from gpq.service.jobs._execution import execute, prepare

    prepare(None, None, log, processes)
    return execute
