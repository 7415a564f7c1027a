"""The commands that make and use one model: `fit`, `predict`, `evaluate` and `match`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpq.cli._dataset_options import dataset_options, given_keys
from gpq.cli._options import (
    broker_option,
    database_option,
    output_option,
    parse_directions,
    parse_settings,
    reading_options,
    size_option,
)
from gpq.cli._output import csv_lines, shown_warnings, write_result
from gpq.cli._progress import Terminal, print_shortfall
from gpq.engine._errors import InputError

if TYPE_CHECKING:
    from gpq.service.commands._tables import Reading

_FILE = click.Path(path_type=Path)
_METHOD_KEYS = ("loss", "form", "guesses", "require", "monotone")


@click.command()
@click.argument("file", type=click.Path())
@click.option("--method", metavar="NAME", help="With a grid as FILE: the method to fit.")
@click.option("--dataset", metavar="NAME", help="With a grid as FILE: which of its datasets.")
@dataset_options
@click.option("--test", metavar="FILE", help="An external cohort to score the model on.")
@click.option(
    "--subgroups", multiple=True, metavar="COLUMN", help="With --test: score by it. Repeatable."
)
@click.option("--distances", metavar="FILE", help="With FILE as the patients, fit their distance.")
@click.option("--symmetric", is_flag=True, help="Make that distance symmetric.")
@click.option("--algorithm", help="As in a grid.  [default: symbolic]")
@click.option("--max-seconds", type=float, help="The time that the search may take.")
@click.option("--loss", help="For a number: auto, the default, squared, relative or huber.")
@click.option("--form", metavar="FORMULA", help="Fit only the constants of this formula.")
@click.option(
    "--guesses", multiple=True, metavar="FORMULA", help="Start the search from it. Repeatable."
)
@click.option(
    "--require", multiple=True, metavar="COLUMN", help="It must be in the formula. Repeatable."
)
@click.option(
    "--monotone",
    multiple=True,
    metavar="COLUMN=1|-1",
    callback=parse_directions,
    help="The formula only rises, or only falls, with it. Repeatable.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=parse_settings,
    help="A parameter of the algorithm, as in a grid. Repeatable.",
)
@click.option("--seed", default=0, show_default=True, help="Seeds the algorithm.")
@click.option("--name", help="The experiment's name. By default, one made from the file's.")
@reading_options
@database_option
@broker_option
def fit(
    file: str,
    method: str | None,
    dataset: str | None,
    algorithm: str | None,
    max_seconds: float | None,
    settings: dict[str, Any],
    seed: int,
    name: str | None,
    db: str | None,
    broker: str | None,
    reading: "Reading",
    **column_options: Any,
) -> None:
    """Fit and store one model on all rows.

    If FILE is a grid, the method is fitted exactly as the grid validates it, and its validated
    scores are shown. If FILE is a table, the flags say how; no rows are held out, so its scores
    flatter.

    \b
    Examples:
      gpq fit grid.toml --method Formula
      gpq fit patients.csv --target dose --max-seconds 30 --set max_size=25
      gpq fit rates.csv --target k --sigma dk --units T=K --units k=1/s --form "A*exp(-E/T)"
    """
    from gpq.service.commands import _fitting

    if _is_grid(file):
        fitted = _fitting.fit_grid(
            Path(file), Terminal(), method=method, dataset=dataset, name=name, db=db, broker=broker
        )
    else:
        columns = given_keys(column_options)
        knowledge = {key: columns.pop(key) for key in _METHOD_KEYS if key in columns}
        budget = {} if max_seconds is None else {"max_seconds": max_seconds}
        fitted = _fitting.fit(
            file,
            Terminal(),
            dataset_keys=columns | reading.model_dump(exclude_none=True),
            algorithm=algorithm,
            settings=budget | knowledge | settings,
            seed=seed,
            name=name,
            db=db,
            broker=broker,
        )
    print_shortfall(fitted.standing)
    click.echo(fitted.model)
    if not fitted.standing.progress.complete:
        raise SystemExit(1)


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
    if stray := sorted(given - {"--method", "--dataset", "--name", "--db", "--broker"}):
        raise InputError(
            f"The grid decides the settings, so that the model is the one that it validates. Edit "
            f"{file}, and remove {', '.join(stray)}."
        )
    return True


@click.command()
@click.argument("run", type=click.IntRange(1, 2**63 - 1))
@click.argument("file", type=_FILE)
@output_option
@size_option
@reading_options
@database_option
def predict(
    run: int, file: Path, output: Path | None, size: int | None, reading: "Reading", db: str | None
) -> None:
    """Apply the model of RUN to the rows of FILE.

    Columns are matched by name. The result is CSV with a `prediction` column, in FILE's order.
    An id column is kept in front. `probability` is that of the positive class, or of the event by
    the horizon; with more than two classes there is one such column for each. A row with an unknown
    category, or far outside the training range, gets no number. A last column, `note`, gives the
    reason, and marks rows that are imputed or outside the range.

    \b
    Example:
      gpq predict 12 new_patients.csv -o predictions.csv
    """
    from gpq.service.commands import _applying

    with shown_warnings():
        rows = _applying.predict(run, file, Terminal(), reading=reading, size=size, db=db)
    write_result(csv_lines([rows.columns, *rows.values]), output)


@click.command()
@click.argument("run", type=click.IntRange(1, 2**63 - 1))
@click.argument("file", type=_FILE)
@click.option("--format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@size_option
@reading_options
@database_option
def evaluate(
    run: int, file: Path, format: str, size: int | None, reading: "Reading", db: str | None
) -> None:
    """Score the model of RUN on the rows of FILE, with 95% intervals.

    FILE needs the model's columns and the outcome, named and labelled as in training. The model is
    not fitted again. The intervals come from resampling the rows, or their groups.

    \b
    Example:
      gpq evaluate 12 other_hospital.csv
    """
    from gpq.service.commands import _evaluating

    with shown_warnings():
        text = _evaluating.evaluate(
            run, file, Terminal(), format=format, reading=reading, size=size, db=db
        )
    click.echo(text)


@click.command()
@click.argument("run", type=click.IntRange(1, 2**63 - 1))
@click.option("--query", required=True, type=_FILE, help="The patients to find a match for.")
@click.option("--candidates", required=True, type=_FILE, help="The patients to choose from.")
@click.option("--top", type=click.IntRange(min=1), help="Only so many candidates for each query.")
@size_option
@output_option
@reading_options
@database_option
def match(
    run: int,
    query: Path,
    candidates: Path,
    top: int | None,
    size: int | None,
    output: Path | None,
    reading: "Reading",
    db: str | None,
) -> None:
    """Rank candidates for each query patient by the distance that RUN predicts.

    Both files have an `id` and the features of the patients file. The result is CSV, closest first.
    This is research software, and no medical device.

    \b
    Example:
      gpq match 12 --query historical.csv --candidates patients.csv --top 3
    """
    from gpq.service.commands import _applying

    with shown_warnings():
        rows = _applying.match(run, query, candidates, top=top, reading=reading, size=size, db=db)
    write_result(csv_lines([rows.columns, *rows.values]), output)
