"""The commands that start and stop runs: init, submit, cancel, retry and distances."""

import math
import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpq.cli._options import (
    EXISTING_FILE,
    FILE,
    broker_option,
    dataset_options,
    full_option,
    given_fleet,
    given_keys,
    name_option,
    open_store,
    pass_store,
    reading_options,
    settings_option,
    wait_option,
    workers_option,
)
from gpq.cli._output import (
    check_output,
    compute_runs,
    count_runs,
    echo,
    note,
    patiently,
    write_result,
)
from gpq.engine._errors import InputError
from gpq.service._text import csv_table

if TYPE_CHECKING:
    from gpq.service._records import Plan
    from gpq.service.store._progress import Progress
    from gpq.service.store._store import Store
    from gpq.service.tables._reader import Reading


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@dataset_options
@click.option(
    "-o", "--output", type=FILE, default="grid.toml", show_default=True, help="The grid to write."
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
    from gpq.service.grid._starter import starter_grid

    with open_store() as store:
        check_output(store, output, [file])
    if output.exists():
        raise InputError(f"{output} exists already. Remove it, or give -o another name.")
    keys = given_keys(column_options) | reading.model_dump(exclude_none=True)
    if "target" not in keys:
        raise click.UsageError("Missing option '--target'.")
    grid, notes = starter_grid({"path": str(file), **keys}, output)
    write_result(grid, output)
    for message in notes:
        note(message)
    echo(f"Wrote {output}. Read it, then: gpq submit {shlex.quote(str(output))}")


@click.command()
@click.argument("grid", type=EXISTING_FILE)
@workers_option
@wait_option
@click.option("--dry-run", is_flag=True, help="Show the columns, runs and time; store nothing.")
@full_option
@pass_store
@broker_option
def submit(
    store: "Store", grid: Path, workers: int | None, wait: bool, dry_run: bool, full: bool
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
    from gpq.service._experiments import store_plan
    from gpq.service.grid._plan import plan_grid

    if dry_run:
        echo(*_preview(store, plan_grid(grid)))
        return
    fleet, plan = given_fleet(), plan_grid(grid)
    versions = store_plan(store, plan, note).versions
    state = compute_runs(store, plan.name, fleet, workers=workers, wait=wait, versions=versions)
    _conclude(store, plan.name, state, full)


def _preview(store: "Store", plan: "Plan") -> Iterator[str]:
    """What submitting the plan would do."""
    from gpq.service.grid._methods import has_default_budget, most_seconds
    from gpq.service.store._database import DatabaseError
    from gpq.service.store._submissions import Submission, preview_plan

    try:
        submission, statuses = preview_plan(store, plan)
    except DatabaseError as error:  # a grid can be checked away from its database
        note(f"the database was not read, so every run counts as new. {error}")
        submission, statuses = Submission(), {}
    for message in plan.notes:
        note(message)
    cells: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for run in plan.runs:
        status = statuses.get(run.spec.key, "new")
        # A failed run is neither done nor computed again: it waits for `retry`.
        cells[run.dataset, run.method][status if status in ("done", "failed") else "new"] += 1

    counts = sum(cells.values(), Counter[str]())
    yield f"{plan.name}: {count_runs(counts.total())}; nothing was stored"
    if counts["new"] < counts.total():
        yield f"{counts['done']} already done, {counts['new']} to compute"
    if submission.version:
        yield f"It has changed. Its earlier version would be kept as {submission.version}."
    for dataset, (shape, *columns) in plan.readings.items():
        yield from ["", f"{dataset}: {shape}", *(f"  {column}" for column in columns)]
    yield ""
    specs = {(run.dataset, run.method): run.spec for run in plan.runs}
    seconds = 0.0
    for (dataset, method), counts in cells.items():
        limit = most_seconds(specs[dataset, method])
        each = f"of at most {limit:g} s" if limit else "with no time limit"
        if limit and has_default_budget(specs[dataset, method]):
            each = f"with a fixed amount of work, of about {limit:g} s"
        done = f", {counts['done']} already done" if counts["done"] else ""
        yield f"{method} on {dataset}: {count_runs(counts.total())} {each}{done}"
        seconds += counts["new"] * (limit or 0)
    if seconds:
        most = timedelta(seconds=math.ceil(min(seconds, 1e12)))
        bound = "about" if any(map(has_default_budget, specs.values())) else "at most"
        yield f"Runs with a limit take {bound} {most} on one core."


def _conclude(store: "Store", name: str, state: "Progress", full: bool) -> None:
    if state.pending:
        echo(f"{name}: queued. `gpq status {shlex.quote(name)}` shows how far it is.")
        return

    from gpq.service.reports._experiment import load_report
    from gpq.service.reports.formats._rendering import render

    click.echo(patiently(lambda: render(load_report(store, name), "text", full=full)))
    if not state.complete:
        sys.exit(1)


@click.command()
@click.argument("name")
@pass_store
@broker_option
def cancel(store: "Store", name: str) -> None:
    """Stop an experiment's queued and running runs.

    Finished runs are kept, and runs that another experiment wants go on.

    \b
    Example:
      gpq cancel paper
    """
    from gpq.service.store import _submissions

    cancelled, spared = _submissions.cancel(store, store.experiment_name(name))
    echo(f"{name}: cancelled {count_runs(cancelled)}")
    if spared:
        echo(f"Spared {count_runs(spared)} that another experiment wants.")


@click.command()
@click.argument("name", required=False)
@workers_option
@wait_option
@pass_store
@broker_option
def retry(store: "Store", name: str | None, workers: int | None, wait: bool) -> None:
    """Redo failed and cancelled runs, and print the report.

    Runs left queued are computed too. NAME defaults to the latest experiment. With a broker, the
    runs are queued for the fleet and the command returns.

    \b
    Example:
      gpq retry paper
    """
    from gpq.service.store import _submissions

    fleet = given_fleet()
    name = store.experiment_name(name)
    _submissions.retry(store, name)
    state = compute_runs(store, name, fleet, workers=workers, wait=wait)
    _conclude(store, name, state, full=False)


@click.command()
@click.argument("patients", type=EXISTING_FILE)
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
@settings_option("A parameter of the distance, such as grid_spacing=20. Repeatable.")
@name_option
@reading_options
@workers_option
@pass_store
@broker_option
def distances(
    store: "Store",
    patients: Path,
    kind: str,
    output: Path,
    settings: dict[str, Any],
    name: str | None,
    reading: "Reading",
    workers: int | None,
) -> None:
    """Measure the image distance of every pair of PATIENTS.

    PATIENTS is a table with the columns `id`, `mask` or `ct`, and optionally `roi`. Only pairs that
    the database lacks are computed, so after Ctrl-C, a failure or a new patient, run it again. With
    a broker, it waits for the fleet. This is research software, and no medical device.

    \b
    Example:
      gpq distances patients.csv --kind overlap -o overlap.csv
    """
    from gpq.service._experiments import store_plan
    from gpq.service.radiotherapy._distances import plan_pairs
    from gpq.service.store import _submissions
    from gpq.service.store._sources import record_locations

    fleet, (plan, keys) = given_fleet(), plan_pairs(patients, kind, settings, name, reading)
    name = plan.name
    record_locations(store, plan.snapshots)
    store_plan(store, plan, note)
    _submissions.retry(store, name)  # a pair may have failed for an image that is back now
    compute_runs(store, name, fleet, workers=workers)
    # By the runs' keys, since the experiment may have been submitted anew meanwhile.
    models = {pair: store.model(key) for pair, key in keys.items()}
    found = [[*pair, f"{model['distance']:.6f}"] for pair, model in models.items() if model]
    write_result(csv_table([["a", "b", "distance"], *found]), output)
    echo(f"{output}: {len(found):,} of {len(models):,} pairs", err=True)
    if len(found) < len(models):
        sys.exit(1)
