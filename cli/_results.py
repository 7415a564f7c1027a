"""The commands that read results: report, runs, show and predictions."""

import re
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from gpq.cli._options import (
    choice_option,
    full_option,
    output_option,
    pass_store,
    repeated_option,
    size_option,
)
from gpq.cli._output import note, save_figures, shown_warnings, write_result
from gpq.engine._errors import InputError
from gpq.service._text import csv_table, printable
from gpq.service.reports._document import (
    CORRECTIONS,
    EXPORT_FORMATS,
    FIGURE_FORMATS,
    LISTING_FORMATS,
    REPORT_FORMATS,
    RUN_FORMATS,
    TESTS,
    Figure,
    Section,
    numbered,
    walk,
)

if TYPE_CHECKING:
    from gpq.service.store._store import Store

_SUFFIXES = {"md": "markdown", "tex": "latex", "py": "python", "toml": "grid", "xlsx": "excel"}
_SUFFIXES |= {format: format for format in ("json", "csv", "r", "sql", "html")}
_NOT_TEXT = "pdf", "doc", "docx", "odt", "ppt", "pptx", "xls", "xlsx", "png", "jpg", "svg"
_SHOW_FORMATS = (*RUN_FORMATS, "grid")


def format_of(output: Path | None, formats: Sequence[str]) -> str:
    suffix = output.suffix[1:].lower() if output else ""
    if (format := _SUFFIXES.get(suffix)) and format in formats:
        return format
    if suffix in _NOT_TEXT:
        raise InputError(
            f"This command cannot write a .{suffix} file. Give -o a name that ends in .html, and "
            "print or convert that."
        )
    return "text"


@click.command()
@click.argument("name", required=False)
@click.option("--run", type=int, metavar="RUN", help="Write the document of this final model.")
@click.option(
    "--format",
    type=click.Choice(REPORT_FORMATS),
    help="JSON has every method, pair and p-value.  [default: by the suffix of -o, else text]",
)
@choice_option(
    "--test", TESTS, "The corrected t-test, or the paper's rank-sum test, which finds too much."
)
@choice_option("--correction", CORRECTIONS, "For comparing many pairs of methods.")
@repeated_option("--dataset", "TEXT", "Only this dataset.")
@repeated_option("--method", "TEXT", "Only this method or sweep.")
@repeated_option(
    "--metric",
    "TEXT",
    "Tabulate this by dataset and method: a score such as rmse, size or seconds.",
)
@output_option
@click.option(
    "--figures",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also save the figures in this folder.",
)
@choice_option("--figure-format", FIGURE_FORMATS, "The type of the saved figures.")
@full_option
@pass_store
def report(
    store: "Store",
    run: int | None,
    format: str | None,
    output: Path | None,
    figures: Path | None,
    figure_format: str,
    full: bool,
    **choices: Any,
) -> None:
    """Print what an experiment found, with its scores and formulas.

    NAME defaults to the latest experiment. The terminal gets one screen; --full, a file and the
    other formats have the whole report. With --run, it is all that a paper needs of one model from
    `gpq fit`. As LaTeX or Markdown, its figures are saved in a folder beside the file.

    \b
    Examples:
      gpq report
      gpq report quickstart --format html -o report.html
      gpq report --run 12 -o model.html
      gpq report --test rank-sum --correction none
    """
    from gpq.service.reports._experiment import allows_rank_sum, load_report
    from gpq.service.reports._parts import lay_out
    from gpq.service.reports.formats._rendering import render

    format = format or format_of(output, REPORT_FORMATS)
    if run is not None:
        _write_model(store, run, format, output, figures, figure_format)
        return
    built = load_report(store, **choices)
    if not choices["name"] and (grid := dict(store.final_fits()).get(built.name)):
        note(
            f"this is a final fit. For its validation, run `gpq report {shlex.quote(grid)}`, and "
            "for its document, `gpq report --run RUN -o model.html`."
        )
    if built.test != TESTS[0] and not all(allows_rank_sum(d.split) for d in built.datasets):
        note("the rank-sum test is for resplits only, so other schemes keep the paired test.")
    # The text comes first, as figures are slow and may fail.
    write_result(render(built, format, full=full or bool(output)) + "\n", output)
    if figures:
        save_figures(store, lay_out(built), figures, figure_format)
    total, done = built.runs.total(), built.runs["done"]
    if done < total:
        click.echo(f"Warning: only {done:,} of {total:,} runs are done; see gpq status.", err=True)


def _write_model(
    store: "Store", run: int, format: str, output: Path | None, figures: Path | None, suffix: str
) -> None:
    from gpq.service.reports._paper import model_document

    source = click.get_current_context().get_parameter_source
    for key in "name", "dataset", "method", "metric", "test", "correction":
        if source(key) is ParameterSource.COMMANDLINE:
            given = "NAME" if key == "name" else f"--{key}"
            raise InputError(f"--run names one model, and {given} is for an experiment. Give one.")
    if format in ("json", "csv"):
        raise InputError(
            "The document of a model is HTML, LaTeX, Markdown or text. For its numbers, use "
            f"`gpq show {run} --format json`."
        )
    with shown_warnings():
        document = model_document(store, run)
    document = write_document(store, document, format, output)
    if figures:
        save_figures(store, document, figures, suffix)


def write_document(store: "Store", document: Section, format: str, output: Path | None) -> Section:
    """Returns it with its numbers. LaTeX and Markdown get their figures in a folder beside them."""
    from gpq.service.reports.formats._rendering import render_document

    folder, linked = "", {"latex": "pdf", "markdown": "png"}.get(format, "")
    if output and linked:  # under a name that both formats take as it is
        folder = re.sub(r"[^A-Za-z0-9]+", "-", f"{output.stem}-figures").strip("-")
    document = numbered(document, folder, linked)
    write_result(render_document(document, format) + "\n", output)
    if output and folder and any(isinstance(block, Figure) for block in walk([document])):
        save_figures(store, document, output.with_name(folder), linked)
    return document


@click.command()
@click.argument("name", required=False)
@choice_option("--format", LISTING_FORMATS, "CSV and JSON add formulas, errors and all metrics.")
@pass_store
def runs(store: "Store", name: str | None, format: str) -> None:
    """List an experiment's runs, one row each.

    NAME defaults to the latest experiment.

    \b
    Examples:
      gpq runs
      gpq runs quickstart --format csv > runs.csv
    """
    from gpq.service.reports.formats._rendering import listed_runs, render_runs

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
    type=click.Choice(_SHOW_FORMATS),
    help="JSON adds the trace and the stored model; CSV is a plan's weights.  "
    "[default: by the suffix of -o, else text]",
)
@output_option
@size_option
@full_option
@pass_store
def show(
    store: "Store", run: str, format: str | None, output: Path | None, size: int | None, full: bool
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
    format = format or format_of(output, _SHOW_FORMATS)
    if format == "grid":
        grid = store.grid(store.experiment_name(run))
        write_result(grid if output else _without_controls(grid), output)
        return
    if format == "excel" and output and output.suffix.lower() == ".xlsx":
        format = "xlsx"
    write_result(written_run(store, _as_id(run), format, size, full=full or bool(output)), output)


def written_run(
    store: "Store", id: int, format: str, size: int | None, *, full: bool = True
) -> str | bytes:
    """In one of `RUN_FORMATS`, or as a workbook for "xlsx"."""
    if format not in (*EXPORT_FORMATS, "xlsx"):
        from gpq.service.models._reading import with_size
        from gpq.service.reports.formats._rendering import render_run

        return render_run(store, with_size(store.run(id), size), format, full=full) + "\n"

    from gpq.service.exports import export_calculator, export_text, export_workbook
    from gpq.service.runs._restoring import run_as_used

    used = run_as_used(store, id, size)
    if format == "html":
        from gpq.service._applying import row_uncertainty

        return export_calculator(used, partial(row_uncertainty, store)) + "\n"
    return export_workbook(used) if format == "xlsx" else export_text(used, format) + "\n"


@click.command()
@click.argument("run", type=int)
@output_option
@pass_store
def predictions(store: "Store", run: int, output: Path | None) -> None:
    """Print what RUN predicted for the rows that trained and tested it.

    The result is CSV: `row` counts the file's data rows from 1, `part` is train or test, and then
    come `observed`, `prediction`, and any `probability` and `event`. A bootstrap sample lists a row
    as often as it drew it.

    \b
    Example:
      gpq predictions 12 -o fold.csv
    """
    from gpq.service._applying import stored_predictions

    with shown_warnings():
        rows = stored_predictions(store, run, note)
    write_result(csv_table(rows), output)
