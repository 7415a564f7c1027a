"""A report or a run in the format that was asked for, with no final newline."""

from collections.abc import Sequence

from gpq.engine._errors import InputError
from gpq.service._records import StoredRun
from gpq.service.radiotherapy._report import weights_csv
from gpq.service.reports._document import Section, one_screen
from gpq.service.reports._experiment import Report
from gpq.service.reports._parts import lay_out, lay_out_screen
from gpq.service.reports._run import run_record, run_section
from gpq.service.reports._validated import evaluation_record, evaluation_section
from gpq.service.reports.formats._data import report_csv, report_json, to_json
from gpq.service.reports.formats._html import to_html
from gpq.service.reports.formats._text import to_markdown, to_text
from gpq.service.runs._coefficients import Coefficients
from gpq.service.runs._evaluation import Evaluation


def render(report: Report, format: str, *, full: bool = True) -> str:
    """In one of `REPORT_FORMATS`. Unless `full`, text is only the one screen."""
    match format:
        case "json":
            return report_json(report)
        case "csv":
            return report_csv(report)
        case "markdown":
            return to_markdown(lay_out(report))
        case "html":
            return to_html(lay_out(report))
        case "latex":
            from gpq.service.reports.formats._latex import to_latex

            return to_latex(lay_out(report))
    return to_text(lay_out(report) if full else lay_out_screen(report))


def render_run(
    run: StoredRun, terms: Coefficients | None, format: str, *, full: bool = True
) -> str:
    """In one of the `RUN_FORMATS` that are no exports."""
    if format == "json":
        return to_json(run_record(run, terms))
    if format == "csv":
        if run.spec.kind != "plan" or run.result is None:
            raise InputError(
                f"--format csv gives the weights of a finished plan, and run {run.id} is none. "
                "Use --format json."
            )
        return weights_csv(run.result)
    document = run_section(run, terms)
    if format == "latex":
        from gpq.service.reports.formats._latex import run_latex

        return run_latex(run, to_text(document))
    more = f"More on this run, such as terms and smaller formulas: `gpq show {run.id} --full`."
    return to_text(document if full else one_screen(document, more))


def render_fit(
    run: StoredRun, terms: Coefficients | None, validation: Sequence[Section], *, full: bool
) -> str:
    document = run_section(run, terms, exact=full)
    document = Section(document.title, [*document.blocks, *validation])
    more = f"The exact model, its terms and smaller formulas: `gpq show {run.id} --full`."
    return to_text(document if full else one_screen(document, more))


def render_evaluation(found: Evaluation, title: str, format: str) -> str:
    if format == "json":
        return to_json(evaluation_record(found))
    return to_text(evaluation_section(found, title))
