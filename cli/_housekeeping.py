"""The commands that remove and move whole experiments: delete, export and import."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gpq.engine._errors import InputError
from gpq.service._text import printable

from ._options import database_option
from ._progress import Terminal, count_runs

if TYPE_CHECKING:
    from gpq.service.commands._housekeeping import Deletion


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
    from gpq.service.commands import _housekeeping

    done = _housekeeping.delete(name, lambda plan: yes or _ask(name, plan), Terminal(), db=db)
    if done is None:
        click.echo("Nothing was deleted.", err=True)
        sys.exit(1)
    held = done.holdings
    lines = [f"{name}: deleted, with {count_runs(held.deleted_runs)}"]
    if held.companions:
        lines.append(f"Also deleted its versions and final fits: {', '.join(held.companions)}")
    if held.shared_runs:
        lines.append(f"Kept {count_runs(held.shared_runs)} that another experiment uses.")
    if held.data_users:
        lines.append(f"Its data stay in the database for: {', '.join(held.data_users)}")
    click.echo("\n".join(map(printable, lines)))


def _ask(name: str, plan: "Deletion") -> bool:
    held = plan.holdings
    what = f"{', '.join([name, *held.companions])} and {count_runs(held.deleted_runs)}"
    busy = f" It still waits for {count_runs(held.unfinished)}." * bool(held.unfinished)
    question = f"Delete {what} from {plan.database}?{busy} This cannot be undone. [y/N] "
    click.echo(printable(question), nl=False, err=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        click.echo(err=True)
        raise InputError("There was no answer, so nothing was deleted. In a script, pass --yes.")
    return answer.strip().lower() in ("y", "yes")


@click.command()
@click.argument("name")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write. It must not exist.",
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
    from gpq.service.commands import _housekeeping

    if with_data == no_data:
        raise InputError(
            "Give either --with-data, for a file that holds every row of the data, or --no-data, "
            "for one that holds only the models and their scores."
        )
    n_runs = _housekeeping.export(name, output, Terminal(), with_rows=with_data, db=db)
    rows = "without the data's rows" if no_data else "with a copy of the data"
    click.echo(printable(f"Wrote {output}: {name}, {count_runs(n_runs)}, {rows}."))


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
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
    from gpq.service.commands import _housekeeping

    done = _housekeeping.import_file(file, Terminal(), name=name, db=db)
    counts = f"imported {count_runs(done.added)}; {done.present} already here"
    click.echo(printable(f"{done.name}: {counts}"))
