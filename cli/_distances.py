"""The command that measures the image distance of every pair of patients."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpq.cli._options import (
    broker_option,
    database_option,
    parse_settings,
    reading_options,
    workers_option,
)
from gpq.cli._output import write_result
from gpq.cli._progress import Terminal, print_shortfall
from gpq.service._text import printable

if TYPE_CHECKING:
    from gpq.service.commands._tables import Reading


@click.command()
@click.argument("patients", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--kind",
    required=True,
    type=click.Choice(["overlap", "deformation"]),
    help="Compare the `mask` of each patient, or register the `ct`.",
)
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="The CSV file to write, with the columns a, b and distance.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="A parameter of the distance, such as grid_spacing=20. Repeatable.",
)
@click.option("--name", help="The experiment's name. By default, one made from the file's.")
@reading_options
@workers_option
@database_option
@broker_option
def distances(
    patients: Path,
    kind: str,
    output: Path,
    settings: dict[str, Any],
    name: str | None,
    reading: "Reading",
    workers: int | None,
    db: str | None,
    broker: str | None,
) -> None:
    """Measure the image distance of every pair of PATIENTS.

    PATIENTS is a table with the columns `id`, `mask` or `ct`, and optionally `roi`. Only pairs that
    the database lacks are computed, so after Ctrl-C, a failure or a new patient, run it again. With
    a broker, it waits for the fleet. This is research software, and no medical device.

    \b
    Example:
      gpq distances patients.csv --kind overlap -o overlap.csv
    """
    from gpq.service.commands import _distances

    measured = _distances.distances(
        patients,
        Terminal(),
        kind=kind,
        settings=settings,
        name=name,
        reading=reading,
        db=db,
        broker=broker,
        workers=workers,
    )
    print_shortfall(measured.standing)
    write_result(measured.csv, output)
    click.echo(printable(f"{output}: {measured.found:,} of {measured.pairs:,} pairs"), err=True)
    if measured.found < measured.pairs:
        raise SystemExit(1)
