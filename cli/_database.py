"""The commands about the database and its queue, from list, status and worker to db upgrade."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpq.cli._options import (
    EXISTING_FILE,
    FILE,
    broker_option,
    database_option,
    given_broker,
    given_fleet,
    open_store,
    pass_store,
)
from gpq.cli._output import (
    STATUSES,
    count_runs,
    describe_counts,
    describe_failures,
    drafted,
    echo,
    note,
    writing,
)
from gpq.cli._status import describe_running, describe_stop, describe_work, status_record
from gpq.engine._errors import GpqError, InputError
from gpq.service._text import printable
from gpq.service.reports._document import Table

if TYPE_CHECKING:
    from gpq.service.store._store import Store
    from gpq.service.workers._loop import Execute

_SHORTEST_LEASE, _LONGEST_LEASE = 3, 86_400


@click.command("list")
@pass_store
def list_experiments(store: "Store") -> None:
    """List the experiments, the latest first, and then their earlier versions.

    \b
    Example:
      gpq list
    """
    from gpq.service.reports.formats._text import listing_text
    from gpq.service.store._progress import progress

    rows = []
    for name, submitted in store.experiments().items():
        state = progress(store, name)
        counts = state.total, *(state.counts[status] for status in STATUSES)
        rows.append([name, f"{submitted.astimezone():%Y-%m-%d %H:%M}", *map(str, counts)])
    click.echo(listing_text(Table(["experiment", "submitted", "runs", *STATUSES], rows, "<<>")))


@click.command()
@click.argument("name", required=False)
@click.option("--format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@pass_store
@broker_option
def status(store: "Store", name: str | None, format: str) -> None:
    """Show counts, live workers, time left, each search's best formula so far, and failures.

    NAME defaults to the latest experiment.

    \b
    Example:
      gpq status paper
    """
    from gpq.service.store._progress import progress
    from gpq.service.store._submissions import earlier_versions
    from gpq.service.workers._broker import broker_url

    name = store.experiment_name(name)
    state, has_broker = progress(store, name), bool(broker_url(given_broker()))
    if format == "json":
        click.echo(json.dumps(status_record(store, name, state), indent=2))
        return
    lines = [describe_counts(name, state), *describe_work(store, name, state, has_broker)]
    lines += describe_running(store, name) if state.counts["running"] else []
    lines += describe_stop(store, name, state)
    is_earlier = store.is_version(name)
    lines += describe_failures(store, name, state, can_retry=not is_earlier)
    if is_earlier:
        lines.append("This is an earlier version of an experiment, and waits for no run.")
    if versions := earlier_versions(store, name):
        lines.append(f"Earlier versions: {', '.join(versions)}")
    echo(*lines)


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
def worker(concurrency: int | None, check: bool) -> None:
    """Compute the queued runs of all experiments, as one of a fleet.

    SIGTERM or Ctrl-C stops it, and hands its runs back to the queue.

    \b
    Example:
      gpq worker --db postgresql://gpq@server/gpq --broker redis://server --concurrency 8
    """
    with open_store(_log) as store:
        if check:
            _check_worker(store)
            return
        if (fleet := given_fleet()) is None:
            raise InputError("A worker needs a broker. Set GPQ_BROKER_URL, or pass --broker.")

        from gpq.service.runs._execution import execute, installed_software, prepare
        from gpq.service.workers._pool import Worker

        def prepared() -> "Execute":
            prepare(None, None, _log, concurrency)
            return execute

        parent = Worker(store, fleet, _lease_seconds(), _log, installed_software())
        parent.run(prepared, concurrency)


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


@click.command()
@click.argument("name")
@click.option(
    "-o", "--output", required=True, type=FILE, help="The file to write. It must not exist."
)
@click.option("--with-data", is_flag=True, help="Include a copy of the data.")
@click.option("--no-data", is_flag=True, help="Leave out the data's rows and their predictions.")
@pass_store
def export(store: "Store", name: str, output: Path, with_data: bool, no_data: bool) -> None:
    """Write one experiment and its final fits as a SQLite file, to keep or to share.

    Any gpq reads it with --db FILE, or merges it in with `gpq import`. Give either --with-data
    or --no-data.

    \b
    Example:
      gpq export study -o supplement.db --no-data
    """
    from gpq.service._transfer import current_fits, export_experiment

    if with_data == no_data:
        raise InputError(
            "Give either --with-data, for a file that holds every row of the data, or --no-data, "
            "for one that holds only the models and their scores."
        )
    if os.path.lexists(output):  # it could be a database, even this one
        raise InputError(f"{output} exists already. Remove it, or give -o another name.")
    with writing(output), drafted(output) as draft:
        n_runs, unfinished = export_experiment(store, name, draft, with_rows=with_data)
    if unfinished:
        note(f"{unfinished:,} of the runs are unfinished, and count as cancelled in {output}.")
    if fits := [fit for fit, is_current in current_fits(store, name).items() if not is_current]:
        note(
            f"final fits that {name} does not validate are not in {output}. Export each by its "
            f"name: {', '.join(fits)}."
        )
    rows = "without the data's rows" if no_data else "with a copy of the data"
    echo(f"Wrote {output}: {name}, {count_runs(n_runs)}, {rows}.")


@click.command("import")
@click.argument("file", type=EXISTING_FILE)
@click.option("--name", help="Another name for the experiment.")
@pass_store
def import_file(store: "Store", file: Path, name: str | None) -> None:
    """Merge an exported experiment into the database.

    The file is checked first, and nothing is computed. Finished runs that the database has
    already stay as they are.

    \b
    Example:
      gpq import supplement.db --name theirs
    """
    from gpq.service._transfer import import_experiment

    name, added, present = import_experiment(store, file, name, note)
    echo(f"{name}: imported {count_runs(added)}; {present} already here")


@click.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@pass_store
def delete(store: "Store", name: str, yes: bool) -> None:
    """Delete an experiment for good, after asking.

    Its earlier versions, its final fits, and their runs and data go with it, except for what
    another experiment uses. To delete only an earlier version, name it, as in study@1.

    \b
    Example:
      gpq delete study
    """
    from gpq.service.store._submissions import delete_experiment, holdings

    held = holdings(store, store.experiment_name(name))
    what = f"{', '.join([name, *held.companions])} and {count_runs(held.deleted_runs)}"
    busy = f" It still waits for {count_runs(held.unfinished)}." * bool(held.unfinished)
    # Nothing is locked while the user is asked.
    if not (yes or _confirms(f"Delete {what} from {store.database.label}?{busy}")):
        echo("Nothing was deleted.", err=True)
        sys.exit(1)
    held = delete_experiment(store, name)
    lines = [f"{name}: deleted, with {count_runs(held.deleted_runs)}"]
    if held.companions:
        lines.append(f"Also deleted its versions and final fits: {', '.join(held.companions)}")
    if held.shared_runs:
        lines.append(f"Kept {count_runs(held.shared_runs)} that another experiment uses.")
    if held.data_users:
        lines.append(f"Its data stay in the database for: {', '.join(held.data_users)}")
    echo(*lines)


def _confirms(question: str) -> bool:
    click.echo(printable(f"{question} This cannot be undone. [y/N] "), nl=False, err=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        click.echo(err=True)
        raise InputError("There was no answer, so nothing was deleted. In a script, pass --yes.")
    return answer.strip().lower() in ("y", "yes")


@click.group()
def db() -> None:
    """Look after the database.

    \b
    Example:
      gpq db upgrade
    """


@db.command("upgrade")
@pass_store
def upgrade_database(store: "Store") -> None:
    """Bring the database to this version's schema.

    Stop all workers and make a backup first. A new database needs no such step.

    \b
    Example:
      gpq db upgrade --db study.db
    """
    from gpq.service.store._schema import REVISION, upgrade

    before = upgrade(store.database)
    outcomes = {None: "created with", REVISION: "already has"}
    outcome = outcomes.get(before, f"upgraded from schema {before} to")
    echo(f"{store.database.label}: {outcome} schema {REVISION}")
