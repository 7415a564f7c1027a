"""The commands that read results: report, runs, show and predictions."""

import re
from functools import partial
from pathlib import Path

import click

from gpq.cli._options import choice_option, database_option, full_option, output_option, size_option
from gpq.cli._output import check_replaceable, write_result, write_rows
from gpq.cli._terminal import echo, note, open_store, shown_warnings
from gpq.engine._errors import InputError
from gpq.service._text import printable
from gpq.service.reports._document import (
    CORRECTIONS,
    EXPORT_FORMATS,
    FIGURE_FORMATS,
    LISTING_FORMATS,
    REPORT_FORMATS,
    RUN_FORMATS,
    TESTS,
    counted,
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


@click.command()
@click.argument("name", required=False)
@click.option(
    "--format",
    type=click.Choice(REPORT_FORMATS),
    help="JSON has every method, pair and p-value.  [default: by the suffix of -o, else text]",
)
@choice_option(
    "--test", TESTS, "The corrected t-test, or the paper's rank-sum test, which finds too much."
)
@choice_option("--correction", CORRECTIONS, "For comparing many pairs of methods.")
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
@choice_option("--figure-format", FIGURE_FORMATS, "The type of the saved figures.")
@full_option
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
    full: bool,
    db: str | None,
) -> None:
    """Print what an experiment found, with its scores and formulas.

    NAME defaults to the latest experiment. The terminal gets one screen; --full, a file and the
    other formats have the whole report.

    \b
    Examples:
      gpq report
      gpq report quickstart --format html -o report.html
      gpq report --test rank-sum --correction none
    """
    from gpq.service.reports._drawing import save_figures
    from gpq.service.reports._experiment import load_report
    from gpq.service.reports._parts import lay_out
    from gpq.service.reports.formats._rendering import render

    format = format or _FORMATS_BY_SUFFIX.get(output.suffix.lower() if output else "", "text")
    with open_store(db) as store:
        built = load_report(
            store, name, datasets, methods, test=test, correction=correction, measures=metrics
        )
        # The text comes first, as figures are slow and may fail.
        write_result(render(built, format, full=full or bool(output)) + "\n", output)
        if figures:
            check = partial(check_replaceable, store=store, option="--figures")
            try:
                saved = save_figures(lay_out(built), figures, figure_format, check)
            except OSError as error:
                raise InputError(
                    f"Cannot write in {figures}: {error.strerror}. Give --figures another folder."
                ) from error
            echo(f"Saved {counted(len(saved), 'figure')} in {figures}.", err=True)
    total, done = built.runs.total(), built.runs["done"]
    if done < total:
        click.echo(f"Warning: only {done:,} of {total:,} runs are done; see gpq status.", err=True)


@click.command()
@click.argument("name", required=False)
@choice_option("--format", LISTING_FORMATS, "CSV and JSON add formulas, errors and all metrics.")
@database_option
def runs(name: str | None, format: str, db: str | None) -> None:
    """List an experiment's runs, one row each.

    NAME defaults to the latest experiment.

    \b
    Examples:
      gpq runs
      gpq runs quickstart --format csv > runs.csv
    """
    from gpq.service.reports.formats._listing import listed_runs, render_runs

    with open_store(db) as store:
        click.echo(render_runs(listed_runs(store, name), format))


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
@click.argument("run")
@click.option(
    "--format",
    type=click.Choice([*RUN_FORMATS, "grid"]),
    help="JSON adds the trace and the stored model; CSV is a plan's weights.  "
    "[default: by the suffix of -o, else text]",
)
@output_option
@size_option
@full_option
@database_option
def show(
    run: str, format: str | None, output: Path | None, size: int | None, full: bool, db: str | None
) -> None:
    """Print a run's exact model and its scores.

    RUN is an id from `gpq runs` or `gpq report`. --full adds its terms, the best formula of each
    size and its provenance.

    The formats python, r, sql, excel and html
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
    suffix = output.suffix.lower() if output else ""
    format = format or _RUN_FORMATS_BY_SUFFIX.get(suffix, "text")
    with open_store(db) as store:
        if format == "grid":
            grid = store.grid(store.experiment_name(run))
            write_result(grid if output else _without_controls(grid), output)
        elif format in EXPORT_FORMATS:
            from gpq.service._applying import run_as_used
            from gpq.service.exports._formats import export_text, export_workbook

            used = run_as_used(store, _as_id(run), size)
            if (format, suffix) == ("excel", ".xlsx"):
                write_result(export_workbook(used), output)
            else:
                write_result(export_text(used, format) + "\n", output)
        else:
            from gpq.service.reports._run import run_with_terms
            from gpq.service.reports.formats._rendering import render_run

            stored, terms = run_with_terms(store, _as_id(run), size)
            text = render_run(stored, terms, format, full=full or bool(output))
            write_result(text + "\n", output)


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
    from gpq.service._applying import stored_predictions

    with open_store(db) as store, shown_warnings():
        rows = stored_predictions(store, run, note)
    write_rows(rows, output)
