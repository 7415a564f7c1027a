"""The commands that read results: report, runs, show and predictions."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from gpq.cli._options import database_option, output_option, size_option
from gpq.cli._output import csv_lines, shown_warnings, write_result
from gpq.engine._errors import InputError
from gpq.service._text import printable
from gpq.service.commands._choices import (
    CORRECTIONS,
    FIGURE_FORMATS,
    LISTING_FORMATS,
    REPORT_FORMATS,
    RUN_FORMATS,
    TESTS,
)

_FORMATS_BY_SUFFIX = {
    ".md": "markdown",
    ".tex": "latex",
    ".html": "html",
    ".csv": "csv",
    ".json": "json",
}
_RUN_FORMATS_BY_SUFFIX = {
    **{f".{format}": format for format in ("json", "csv", "r", "sql", "html")},
    ".tex": "latex",
    ".py": "python",
    ".toml": "grid",
    ".xlsx": "excel",
}


def _choice(flag: str, values: Sequence[str], help: str) -> Callable[..., Any]:
    return click.option(
        flag, type=click.Choice(values), default=values[0], show_default=True, help=help
    )


@click.command()
@click.argument("name", required=False)
@click.option(
    "--format",
    type=click.Choice(REPORT_FORMATS),
    help="JSON has every method, pair and p-value.  [default: by the suffix of -o, else text]",
)
@_choice(
    "--test", TESTS, "The corrected t-test, or the paper's rank-sum test, which finds too much."
)
@_choice("--correction", CORRECTIONS, "For comparing many pairs of methods.")
@click.option("--dataset", "datasets", multiple=True, help="Only this dataset. Repeatable.")
@click.option("--method", "methods", multiple=True, help="Only this method or sweep. Repeatable.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    help="Tabulate this by dataset and method: a score such as rmse, size or seconds. Repeatable.",
)
@output_option
@click.option(
    "--figures",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also save the figures in this folder.",
)
@_choice("--figure-format", FIGURE_FORMATS, "The type of the saved figures.")
@database_option
def report(
    name: str | None,
    format: str | None,
    test: str,
    correction: str,
    datasets: tuple[str, ...],
    methods: tuple[str, ...],
    metrics: tuple[str, ...],
    output: Path | None,
    figures: Path | None,
    figure_format: str,
    db: str | None,
) -> None:
    """Print an experiment's scores, significance tables and formulas.

    NAME defaults to the latest experiment.

    \b
    Examples:
      gpq report
      gpq report quickstart --format html -o report.html
      gpq report --test rank-sum --correction none
    """
    from gpq.service.commands import _results

    format = format or _FORMATS_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    reported = _results.report(
        name,
        partial(write_result, output=output),
        format=format,
        test=test,
        correction=correction,
        datasets=datasets,
        methods=methods,
        metrics=metrics,
        figures=figures,
        figure_format=figure_format,
        db=db,
    )
    if figures:
        saved = "1 figure" if reported.figures == 1 else f"{reported.figures:,} figures"
        click.echo(f"Saved {saved} in {figures}.", err=True)
    total, done = reported.runs, reported.done
    if done < total:
        click.echo(f"Warning: only {done:,} of {total:,} runs are done; see gpq status.", err=True)


@click.command()
@click.argument("name", required=False)
@_choice("--format", LISTING_FORMATS, "CSV and JSON add formulas, errors and all metrics.")
@database_option
def runs(name: str | None, format: str, db: str | None) -> None:
    """List an experiment's runs, one row each.

    NAME defaults to the latest experiment.

    \b
    Examples:
      gpq runs
      gpq runs quickstart --format csv > runs.csv
    """
    from gpq.service.commands import _results

    click.echo(_results.runs(name, format=format, db=db))


@click.command()
@click.argument("run")
@click.option(
    "--format",
    type=click.Choice([*RUN_FORMATS, "grid"]),
    help="JSON adds the trace and the stored model; CSV is a plan's weights.  "
    "[default: by the suffix of -o, else text]",
)
@output_option
@size_option
@database_option
def show(
    run: str, format: str | None, output: Path | None, size: int | None, db: str | None
) -> None:
    """Print a run's exact model, its terms, size-accuracy front and provenance.

    RUN is an id from `gpq runs` or `gpq report`. The formats python, r, sql, excel and html
    compute what `gpq predict` does, without gpq. html is a calculator that works offline. excel is
    a workbook with -o FILE.xlsx, and otherwise two rows of cells to paste. With --format grid,
    give an experiment's name in place of RUN, and get the grid that was submitted.

    \b
    Examples:
      gpq show 12
      gpq show 12 --size 15 --format latex
      gpq show 12 --format python > model.py
      gpq show 12 -o calculator.html
      gpq show study --format grid
    """
    from gpq.service.commands import _results

    suffix = output.suffix.lower() if output else ""
    format = format or _RUN_FORMATS_BY_SUFFIX.get(suffix, "text")
    if format == "grid":
        from gpq.service.commands._housekeeping import stored_grid

        grid = stored_grid(run, db=db)
        write_result(grid if output else _without_controls(grid), output)
    elif (format, suffix) == ("excel", ".xlsx"):
        write_result(_results.workbook(_as_id(run), size=size, db=db), output)
    else:
        write_result(_results.show(_as_id(run), format=format, size=size, db=db) + "\n", output)


def _as_id(run: str) -> int:
    try:
        return int(run)
    except ValueError:
        raise InputError(
            f"RUN must be an id from `gpq runs`, not {run!r}. For an experiment's grid, add "
            "--format grid."
        ) from None


def _without_controls(text: str) -> str:
    """TOML allows almost none, but an imported grid can be any text."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: printable(found[0]), text)


@click.command()
@click.argument("run", type=int)
@output_option
@database_option
def predictions(run: int, output: Path | None, db: str | None) -> None:
    """Print what RUN predicted for the rows that trained and tested it.

    The result is CSV: `row` counts the file's data rows from 1, `part` is train or test, and then
    come `observed`, `prediction` and any `probability`. A bootstrap sample lists a row as often as
    it drew it.

    \b
    Example:
      gpq predictions 12 -o fold.csv
    """
    from gpq.cli._progress import Terminal
    from gpq.service.commands import _predictions

    with shown_warnings():
        rows = _predictions.predictions(run, Terminal(), db=db)
    write_result(csv_lines([rows.columns, *rows.values]), output)
