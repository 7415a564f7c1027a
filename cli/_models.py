"""The commands that make and use one model: fit, resume, predict, evaluate and match."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpq.cli._live import watching
from gpq.cli._options import (
    broker_option,
    dataset_options,
    full_option,
    given_fleet,
    given_keys,
    name_option,
    output_option,
    parse_costs,
    parse_definitions,
    parse_directions,
    pass_store,
    reading_options,
    repeated_option,
    settings_option,
    size_option,
)
from gpq.cli._output import check_output, compute_runs, echo, note, shown_warnings, write_result
from gpq.cli._results import format_of, write_document
from gpq.engine._errors import InputError
from gpq.service._process import import_sklearn_without_statistics
from gpq.service._text import csv_table
from gpq.service.reports._document import REPORT_FORMATS

if TYPE_CHECKING:
    from gpq.service._records import Plan
    from gpq.service.grid._plan import FinalFit
    from gpq.service.store._store import Store
    from gpq.service.tables._reader import Reading

_TABLE = click.Path(path_type=Path)
_METHOD_KEYS = ("loss", "form", "guesses", "require", "monotone", "define", "costs")
_RUN = click.IntRange(1, 2**63 - 1)


@click.command()
@click.argument("file", type=click.Path())
@click.option("--method", metavar="NAME", help="With a grid as FILE: the method to fit.")
@click.option("--dataset", metavar="NAME", help="With a grid as FILE: which of its datasets.")
@dataset_options
@click.option("--test", metavar="FILE", help="An external cohort to score the model on.")
@repeated_option("--subgroups", "COLUMN", "With --test: score by it.")
@click.option("--distances", metavar="FILE", help="With FILE as the patients, fit their distance.")
@click.option("--symmetric", is_flag=True, help="Make that distance symmetric.")
@click.option("--algorithm", help="As in a grid.  [default: symbolic]")
@click.option("--max-seconds", type=float, help="The time that the search may take.")
@click.option("--loss", help="For a number: auto, the default, squared, relative or huber.")
@click.option("--form", metavar="FORMULA", help="Fit only the constants of this formula.")
@repeated_option("--guesses", "FORMULA", "Start the search from it.")
@repeated_option("--require", "COLUMN", "It must be in the formula.")
@repeated_option(
    "--monotone",
    "COLUMN=1|-1",
    "The formula only rises, or only falls, with it.",
    callback=parse_directions,
)
@repeated_option(
    "--define", "NAME=FORMULA", "An operator of u, or of u and v.", callback=parse_definitions
)
@repeated_option(
    "--costs", "OPERATOR=NUMBER", "Its cost, where an ordinary one costs 1.", callback=parse_costs
)
@settings_option("A parameter of the algorithm, as in a grid. Repeatable.")
@click.option("--seed", default=0, show_default=True, help="Seeds the algorithm.")
@name_option
@output_option
@full_option
@reading_options
@pass_store
@broker_option
def fit(
    store: "Store",
    file: str,
    method: str | None,
    dataset: str | None,
    algorithm: str | None,
    max_seconds: float | None,
    settings: dict[str, Any],
    seed: int,
    name: str | None,
    output: Path | None,
    full: bool,
    reading: "Reading",
    **column_options: Any,
) -> None:
    """Fit and store one model on all rows.

    If FILE is a grid, the method is fitted exactly as the grid validates it, and its validated
    scores are shown. If FILE is a table, the flags say how; no rows are held out, so its scores
    flatter. -o also writes a page with the data, the curve, the residuals and the rivals. A
    terminal shows the front as it improves, and Ctrl-C finishes with the best so far.

    \b
    Examples:
      gpq fit grid.toml --method Formula
      gpq fit patients.csv --target dose --max-seconds 30 --set max_size=25
      gpq fit enzyme.csv --target rate -o fit.html
      gpq fit rates.csv --target k --sigma dk --units T=K --units k=1/s --form "A*exp(-E/T)"
    """
    import_sklearn_without_statistics()
    from gpq.service.grid._plan import plan_final, plan_fit

    _check_document(store, output, [Path(file)])
    if final := plan_final(Path(file), method, dataset, name) if _is_grid(file) else None:
        plan = final.plan
    else:
        columns = given_keys(column_options)
        knowledge = {key: columns.pop(key) for key in _METHOD_KEYS if key in columns}
        budget = {} if max_seconds is None else {"max_seconds": max_seconds}
        chosen = {"algorithm": algorithm} if algorithm else {}
        table = {"patients" if "distances" in columns else "path": file, **columns}
        table |= reading.model_dump(exclude_none=True)
        plan = plan_fit(table, chosen | budget | knowledge | settings, seed=seed, name=name)
    _compute_one(store, plan, output, full, final, file)


@click.command()
@click.argument("run", type=_RUN)
@click.option("--max-seconds", type=float, help="The time that the further search may take.")
@click.option("--max-evaluations", type=int, help="Or its work, which repeats exactly.")
@name_option
@output_option
@full_option
@pass_store
@broker_option
def resume(
    store: "Store", run: int, name: str | None, output: Path | None, full: bool, **limits: Any
) -> None:
    """Search on from where RUN ended, and store the model as a new run.

    It starts from the population of a run that `gpq fit` made, and else from the run's front. It
    has the same rows and settings, and by default the same budget again. RUN stays as it is.

    \b
    Example:
      gpq resume 12 --max-seconds 60
    """
    import_sklearn_without_statistics()
    from gpq.service.grid._continuing import plan_resumption

    _check_document(store, output, [])
    given = {key: limit for key, limit in limits.items() if limit is not None}
    _compute_one(store, plan_resumption(store, run, given, name), output, full)


def _check_document(store: "Store", output: Path | None, inputs: list[Path]) -> None:
    if format_of(output, REPORT_FORMATS) in ("json", "csv"):
        raise InputError(
            "-o writes a document: .html, .tex, .md or .txt. For the numbers, use "
            "`gpq show RUN --format json`."
        )
    if output:
        check_output(store, output, inputs)


def _compute_one(
    store: "Store",
    plan: "Plan",
    output: Path | None,
    full: bool,
    final: "FinalFit | None" = None,
    grid: str = "",
) -> None:
    from gpq.service._experiments import store_plan
    from gpq.service.reports._paper import model_document
    from gpq.service.reports._run import validation_sections
    from gpq.service.reports.formats._rendering import render_fit
    from gpq.service.runs._table import algorithm_of

    fleet, spec = given_fleet(), plan.runs[-1].spec
    specs = {planned.dataset: planned.spec for planned in plan.runs}  # one for each target
    if output and len(specs) > 1:
        raise InputError(
            "-o writes the document of one model, and each target gets its own. Remove -o, and "
            "then use `gpq report --run RUN -o FILE` for each."
        )
    store_plan(store, plan, note)
    ids = {name: store.id_of(one.key) for name, one in specs.items()}  # a stop changes its key
    live = {"bar": partial(watching, store, plan.name, spec)}
    is_watched = algorithm_of(spec).is_resumable and len(specs) == 1
    state = compute_runs(store, plan.name, fleet, **live if is_watched else {})
    for dataset, id in ids.items():
        run = store.run(id)
        if len(ids) > 1:
            echo("", f"Dataset {dataset}", "")
        click.echo(render_fit(store, run, validation_sections(store, run, final, grid), full=full))
    if output and run.result:
        with shown_warnings():
            document = model_document(store, run.id, of_fit=True)
        write_document(store, document, format_of(output, REPORT_FORMATS), output)
    if not state.complete:
        sys.exit(1)


def _is_grid(file: str) -> bool:
    """Refuses the flags that belong to the other kind of file."""
    context = click.get_current_context()
    given = {
        option.opts[0]
        for option in context.command.params
        if isinstance(option, click.Option)
        and context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
    }
    if Path(file).suffix.lower() != ".toml":
        if given & {"--method", "--dataset"}:
            raise InputError(
                "--method and --dataset go with a grid, whose name ends in .toml. For a table, "
                "use --algorithm."
            )
        return False
    allowed = {"--method", "--dataset", "--name", "-o", "--full", "--db", "--broker"}
    if stray := sorted(given - allowed):
        raise InputError(
            f"The grid decides the settings, so that the model is the one that it validates. Edit "
            f"{file}, and remove {', '.join(stray)}."
        )
    return True


@click.command()
@click.argument("run", type=_RUN)
@click.argument("file", type=_TABLE)
@output_option
@size_option
@reading_options
@pass_store
def predict(
    store: "Store", run: int, file: Path, output: Path | None, size: int | None, reading: "Reading"
) -> None:
    """Apply the model of RUN to the rows of FILE.

    Columns are matched by name. The result is CSV with a `prediction` column, in FILE's order.
    An id column is kept in front. `probability` is that of the positive class, or of the event by
    the horizon. `low` and `high` are a 95% interval: for the probability, an expected count, or a
    new measurement of a number. With more than two classes, each has these three columns. A row
    with an unknown category, or far outside the training range, gets no number. A last column,
    `note`, gives the reason, and marks rows that are imputed or outside the range.
    Differential equations are simulated from the first row of each trajectory, and give a column
    for each state.

    \b
    Example:
      gpq predict 12 new_patients.csv -o predictions.csv
    """
    from gpq.service._applying import predict_file

    with shown_warnings():
        rows = predict_file(store, run, size, file, reading, note)
    write_result(csv_table(rows), output)


@click.command()
@click.argument("run", type=_RUN)
@click.argument("file", type=_TABLE)
@click.option("--format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@size_option
@reading_options
@pass_store
def evaluate(
    store: "Store", run: int, file: Path, format: str, size: int | None, reading: "Reading"
) -> None:
    """Score the model of RUN on the rows of FILE, with 95% intervals.

    FILE needs the model's columns and the outcome, named and labelled as in training. The model is
    not fitted again. The intervals come from resampling the rows, or their groups.

    \b
    Example:
      gpq evaluate 12 other_hospital.csv
    """
    from gpq.service._applying import evaluate_file
    from gpq.service.reports.formats._rendering import render_evaluation

    with shown_warnings():
        found = evaluate_file(store, run, size, file, reading, note)
    click.echo(render_evaluation(found, f"Run {run} on {file}", format))


@click.command()
@click.argument("run", type=_RUN)
@click.option("--query", required=True, type=_TABLE, help="The patients to find a match for.")
@click.option("--candidates", required=True, type=_TABLE, help="The patients to choose from.")
@click.option("--top", type=click.IntRange(min=1), help="Only so many candidates for each query.")
@size_option
@output_option
@reading_options
@pass_store
def match(
    store: "Store",
    run: int,
    query: Path,
    candidates: Path,
    top: int | None,
    size: int | None,
    output: Path | None,
    reading: "Reading",
) -> None:
    """Rank candidates for each query patient by the distance that RUN predicts.

    Both files have an `id` and the features of the patients file. The result is CSV, closest first.
    This is research software, and no medical device.

    \b
    Example:
      gpq match 12 --query historical.csv --candidates patients.csv --top 3
    """
    from gpq.service._applying import match_files

    with shown_warnings():
        rows = match_files(store, run, size, [query, candidates], reading, top)
    write_result(csv_table(rows), output)
