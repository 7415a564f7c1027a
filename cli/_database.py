"""The commands that look after the database: export, import, delete and db upgrade."""

import sys
from pathlib import Path

import click

from gpq.cli._options import EXISTING_FILE, FILE, database_option
from gpq.cli._terminal import count_runs, echo, note, open_store
from gpq.engine._errors import InputError
from gpq.service._text import printable


@click.command()
@click.argument("name")
@click.option(
    "-o", "--output", required=True, type=FILE, help="The file to write. It must not exist."
)
@click.option("--with-data", is_flag=True, help="Include a copy of the data.")
@click.option("--no-data", is_flag=True, help="Leave out the data's rows and their predictions.")
@database_option
def export(name: str, output: Path, with_data: bool, no_data: bool, db: str | None) -> None:
    """Write one experiment as a SQLite file, to keep or to share.

    Any gpq reads it with --db FILE, or merges it in with `gpq import`. Give either --with-data
    or --no-data.

    \b
    Example:
      gpq export study -o supplement.db --no-data
    """
    from gpq.service._transfer import export_experiment

    if with_data == no_data:
        raise InputError(
            "Give either --with-data, for a file that holds every row of the data, or --no-data, "
            "for one that holds only the models and their scores."
        )
    with open_store(db) as store:
        n_runs = export_experiment(store, name, output, note, with_rows=with_data)
    rows = "without the data's rows" if no_data else "with a copy of the data"
    echo(f"Wrote {output}: {name}, {count_runs(n_runs)}, {rows}.")


@click.command("import")
@click.argument("file", type=EXISTING_FILE)
@click.option("--name", help="Another name for the experiment.")
@database_option
def import_file(file: Path, name: str | None, db: str | None) -> None:
    """Merge an exported experiment into the database.

    The file is checked first, and nothing is computed. Finished runs that the database has
    already stay as they are.

    \b
    Example:
      gpq import supplement.db --name theirs
    """
    from gpq.service._transfer import import_experiment

    with open_store(db) as store:
        name, added, present = import_experiment(store, file, name, note)
    echo(f"{name}: imported {count_runs(added)}; {present} already here")


@click.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@database_option
def delete(name: str, yes: bool, db: str | None) -> None:
    """Delete an experiment for good, after asking.

    Its earlier versions, its final fits, and their runs and data go with it, except for what
    another experiment uses. To delete only an earlier version, name it, as in study@1.

    \b
    Example:
      gpq delete study
    """
    from gpq.service.store._deletion import delete_experiment, holdings

    with open_store(db) as store:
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


@db.command()
@database_option
def upgrade(db: str | None) -> None:
    """Bring the database to this version's schema.

    Stop all workers and make a backup first. A new database needs no such step.

    \b
    Example:
      gpq db upgrade --db study.db
    """
    from gpq.service.store import _schema
    from gpq.service.store._schema import REVISION

    with open_store(db) as store:
        before = _schema.upgrade(store.database)
    outcomes = {None: "created with", REVISION: "already has"}
    outcome = outcomes.get(before, f"upgraded from schema {before} to")
    echo(f"{store.database.label}: {outcome} schema {REVISION}")
