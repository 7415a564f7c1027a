"""The commands about work that is under way: list, status and worker."""

import math
import os
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from gpq.cli._options import broker_option, database_option
from gpq.cli._terminal import STATUSES, describe_counts, describe_failures, echo, open_store
from gpq.engine._errors import GpqError, InputError
from gpq.service.reports._document import Table

if TYPE_CHECKING:
    from gpq.service.store._store import Store
    from gpq.service.workers._loop import Execute

_WORKERS_SHOWN = 8
_SHORTEST_LEASE, _LONGEST_LEASE = 3, 86_400


@click.command("list")
@database_option
def list_experiments(db: str | None) -> None:
    """List the experiments, the latest first, and then their earlier versions.

    \b
    Example:
      gpq list
    """
    from gpq.service.reports.formats._text import table_text
    from gpq.service.store._progress import progress

    rows = []
    with open_store(db) as store:
        for name, submitted in store.experiments().items():
            state = progress(store, name)
            counts = state.total, *(state.counts[status] for status in STATUSES)
            rows.append([name, f"{submitted.astimezone():%Y-%m-%d %H:%M}", *map(str, counts)])
    click.echo(table_text(Table(["experiment", "submitted", "runs", *STATUSES], rows, "<<>>>>>>")))


@click.command()
@click.argument("name", required=False)
@database_option
@broker_option
def status(name: str | None, db: str | None, broker: str | None) -> None:
    """Show counts, live workers, time left and failures.

    NAME defaults to the latest experiment.

    \b
    Example:
      gpq status paper
    """
    from gpq.service.store._progress import progress
    from gpq.service.store._submissions import earlier_versions, is_version
    from gpq.service.workers._broker import broker_url
    from gpq.service.workers._loop import live_workers

    with open_store(db) as store:
        name = store.experiment_name(name)
        state, workers = progress(store, name), live_workers(store, name)
        has_broker = bool(broker_url(broker))
        lines = [describe_counts(name, state)]
        if workers:
            more = ", …" if len(workers) > _WORKERS_SHOWN else ""
            lines.append(f"Workers: {len(workers)} ({', '.join(workers[:_WORKERS_SHOWN])}{more})")
        if state.pending:
            busy = min(len(workers), state.pending)
            lines += _lacks(store, name, has_broker) or [_outlook(store, name, busy, has_broker)]
        is_earlier = is_version(store, name)
        lines += describe_failures(store, name, state, can_retry=not is_earlier)
        if is_earlier:
            lines.append("This is an earlier version of an experiment, and waits for no run.")
        if versions := earlier_versions(store, name):
            lines.append(f"Earlier versions: {', '.join(versions)}")
    echo(*lines)


def _outlook(store: "Store", name: str, busy_workers: int, has_broker: bool) -> str:
    from gpq.service.store._progress import seconds_of_work_left

    if not busy_workers:
        remedy = f"`gpq retry {shlex.quote(name)}` or `gpq submit` resumes it."
        remedy = "Start `gpq worker` on this database." if has_broker else remedy
        return f"No worker is there to take its runs. {remedy}"
    if (work := seconds_of_work_left(store, name)) is None:
        return "Time left: unknown until each method has finished a run"
    return f"Time left: about {timedelta(seconds=math.ceil(work / busy_workers))}"


def _lacks(store: "Store", name: str, has_broker: bool) -> list[str]:
    """Messages about the runs that wait for a release, a revision or a package."""
    from gpq.service._computing import fleet_lacks
    from gpq.service.store._software import describe_unmet, needs_of, this_release, unmet
    from gpq.service.workers._loop import fleet_workers

    if fleet_workers(store):
        return fleet_lacks(store, name)
    needs = [] if has_broker else needs_of(store, name)
    if all(need.release == this_release() and not need.package for need in needs):
        return []

    from gpq.service.runs._execution import installed_software

    resumed = [replace(need, release=this_release()) for need in needs]  # as `retry` would
    return describe_unmet(unmet(resumed, [installed_software()]), "is not installed here")


@click.command()
@click.option(
    "--concurrency",
    type=click.IntRange(min=1),
    metavar="N",
    help="Runs at a time.  [default: one for each core]",
)
@click.option("--check", is_flag=True, help="Only test that a worker is alive on this host.")
@database_option
@broker_option
def worker(concurrency: int | None, check: bool, db: str | None, broker: str | None) -> None:
    """Compute the queued runs of all experiments, as one of a fleet.

    SIGTERM or Ctrl-C stops it, and hands its runs back to the queue.

    \b
    Example:
      gpq worker --db postgresql://gpq@server/gpq --broker redis://server --concurrency 8
    """
    from gpq.service.store._store import Store
    from gpq.service.workers._broker import broker_of

    with Store(db, _log) as store:
        if check:
            _check_worker(store)
            return
        if (fleet := broker_of(broker)) is None:
            raise InputError("A worker needs a broker. Set GPQ_BROKER_URL, or pass --broker.")

        from gpq.service.runs._execution import execute, installed_software, prepare
        from gpq.service.workers._fleet import Worker

        def prepared() -> "Execute":
            prepare(None, None, _log, concurrency)
            return execute

        Worker(store, fleet, _lease_seconds(), _log, installed_software()).run(
            prepared, concurrency
        )


def _check_worker(store: "Store") -> None:
    from gpq.service.workers._loop import fleet_workers, is_here

    with suppress(InputError):  # no worker has created the database yet
        if any(map(is_here, fleet_workers(store))):
            echo("A worker is alive on this host.")
            return
    raise GpqError(f"No worker of this host is registered in {store.database.label}.")


def _lease_seconds() -> float:
    from gpq.service.store._attempts import LEASE_SECONDS

    with suppress(ValueError):
        seconds = float(os.environ.get("GPQ_LEASE_SECONDS") or LEASE_SECONDS)
        if _SHORTEST_LEASE <= seconds <= _LONGEST_LEASE:
            return seconds
    raise InputError(
        f"GPQ_LEASE_SECONDS must be a number from {_SHORTEST_LEASE} to {_LONGEST_LEASE}."
    )


def _log(message: str) -> None:
    echo(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}", err=True)
