"""The commands that start and stop runs: init, submit, cancel and retry."""

import math
import shlex
import sys
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpq.engine._errors import InputError
from gpq.service._text import printable

from ._dataset_options import dataset_options, given_keys
from ._options import broker_option, database_option, reading_options, wait_option, workers_option
from ._output import write_result
from ._progress import Terminal, count_runs, print_notes, print_shortfall

if TYPE_CHECKING:
    from gpq.service.commands._previewing import Preview
    from gpq.service.commands._submitting import Submitted
    from gpq.service.commands._tables import Reading


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@dataset_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="grid.toml",
    show_default=True,
    help="The grid to write.",
)
@reading_options
def init(file: Path, output: Path, reading: "Reading", **column_options: Any) -> None:
    """Write a commented starter grid for the table in FILE.

    The grid holds what gpq takes the table to mean. The flags overrule that, and settle what is
    ambiguous.

    \b
    Example:
      gpq init patients.xlsx --target dose
    """
    from gpq.service.commands import _tables

    if output.exists():
        raise InputError(f"{output} exists already. Remove it, or give -o another name.")
    keys = given_keys(column_options) | reading.model_dump(exclude_none=True)
    if "target" not in keys:
        raise click.UsageError("Missing option '--target'.")
    starter = _tables.init(file, keys, output=output)
    write_result(starter.grid, output)
    print_notes(starter.notes)
    click.echo(printable(f"Wrote {output}. Read it, then: gpq submit {shlex.quote(str(output))}"))


@click.command()
@click.argument("grid", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@workers_option
@wait_option
@click.option("--dry-run", is_flag=True, help="Show the columns, runs and time; store nothing.")
@database_option
@broker_option
def submit(
    grid: Path, workers: int | None, wait: bool, dry_run: bool, db: str | None, broker: str | None
) -> None:
    """Run a grid of datasets and methods, and print the report.

    The grid and all its data are checked first. Only runs that the database lacks are computed,
    so after Ctrl-C, or with a method added, submit the grid again. If its runs have changed, the
    earlier version is kept as NAME@1, NAME@2 and so on. With a broker, the runs are queued for the
    fleet and the command returns.

    \b
    Example:
      gpq submit grid.toml --workers 4
    """
    if dry_run:
        from gpq.service.commands._previewing import preview

        _describe(preview(grid, db=db))
        return

    from gpq.service.commands import _submitting

    _conclude(
        _submitting.submit(grid, Terminal(), db=db, broker=broker, workers=workers, wait=wait)
    )


@click.command()
@click.argument("name")
@database_option
@broker_option
def cancel(name: str, db: str | None, broker: str | None) -> None:
    """Stop an experiment's queued and running runs.

    Finished runs are kept, and runs that another experiment wants go on.

    \b
    Example:
      gpq cancel paper
    """
    from gpq.service.commands import _submitting

    cancelled = _submitting.cancel(name, Terminal(), db=db)
    click.echo(f"{printable(name)}: cancelled {count_runs(cancelled.runs)}")
    if cancelled.spared:
        click.echo(f"Spared {count_runs(cancelled.spared)} that another experiment wants.")


@click.command()
@click.argument("name", required=False)
@workers_option
@wait_option
@database_option
@broker_option
def retry(
    name: str | None, workers: int | None, wait: bool, db: str | None, broker: str | None
) -> None:
    """Redo failed and cancelled runs, and print the report.

    Runs left queued are computed too. NAME defaults to the latest experiment. With a broker, the
    runs are queued for the fleet and the command returns.

    \b
    Example:
      gpq retry paper
    """
    from gpq.service.commands import _submitting

    _conclude(_submitting.retry(name, Terminal(), db=db, broker=broker, workers=workers, wait=wait))


def _describe(preview: "Preview") -> None:
    print_notes(preview.notes)
    cells = preview.cells
    total, to_compute = sum(c.runs for c in cells), sum(c.to_compute for c in cells)
    lines = [f"{preview.name}: {count_runs(total)}; nothing was stored"]
    if to_compute < total:
        lines.append(f"{sum(c.done for c in cells)} already done, {to_compute} to compute")
    if preview.version:
        lines.append(f"It has changed. Its earlier version would be kept as {preview.version}.")
    for dataset, (shape, *columns) in preview.readings.items():
        lines += ["", f"{dataset}: {shape}", *(f"  {column}" for column in columns)]
    lines.append("")
    for cell in cells:
        limit = cell.most_seconds
        each = f"of at most {limit:g} s" if limit else "with no time limit"
        if limit and cell.has_default_budget:
            each = f"with a fixed amount of work, of about {limit:g} s"
        done = f", {cell.done} already done" if cell.done else ""
        lines.append(f"{cell.method} on {cell.dataset}: {count_runs(cell.runs)} {each}{done}")
    if seconds := sum(c.to_compute * c.most_seconds for c in cells if c.most_seconds):
        most = timedelta(seconds=math.ceil(min(seconds, 1e12)))
        bound = "about" if any(cell.has_default_budget for cell in cells) else "at most"
        lines.append(f"Runs with a limit take {bound} {most} on one core.")
    click.echo("\n".join(map(printable, lines)))


def _conclude(submitted: "Submitted") -> None:
    standing = submitted.standing
    if submitted.report is None:
        follow = f"`gpq status {shlex.quote(standing.name)}` shows how far it is."
        click.echo(printable(f"{standing.name}: queued. {follow}"))
        return
    print_shortfall(standing)
    click.echo(submitted.report)
    if not standing.progress.complete:
        sys.exit(1)
