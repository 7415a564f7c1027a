"""The commands that look after the database."""

import click

from gpq.service._text import printable

from ._options import database_option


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
    from gpq.service.commands import _database

    done = _database.upgrade(db=db)
    outcomes = {None: "created with", done.after: "already has"}
    outcome = outcomes.get(done.before, f"upgraded from schema {done.before} to")
    click.echo(printable(f"{done.database}: {outcome} schema {done.after}"))
