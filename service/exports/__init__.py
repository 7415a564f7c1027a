"""A stored model as code for other programs: Python, R, SQL, a spreadsheet and a web page."""

import html
import json
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from string import Template

from gpq.engine._errors import InputError
from gpq.service._own_tasks import task_of_run
from gpq.service._records import StoredRun
from gpq.service.exports._calculation import Calculation, Input
from gpq.service.exports._expressions import Writer
from gpq.service.exports._python import to_python
from gpq.service.exports._r import to_r
from gpq.service.exports._spreadsheet import to_cells, to_workbook
from gpq.service.exports._sql import to_sql
from gpq.service.models._inputs import valid_values
from gpq.service.models._model import ReadableModel
from gpq.service.models._noise import REACH
from gpq.service.models._reading import model_of, required_model
from gpq.service.models._uncertainty import Uncertainty
from gpq.service.outcomes._counts import LogRate
from gpq.service.outcomes._hazards import LogHazard
from gpq.service.outcomes._outcome import Link


def export_calculator(run: StoredRun, uncertainty: Callable[[StoredRun], Uncertainty | str]) -> str:
    """A web page in one file, which needs no network. A text says why it has no intervals."""
    calculation, found = _calculation_of(run, "a calculator"), uncertainty(run)
    if isinstance(found, Uncertainty) and found.isolates_a_row:
        found = (
            "their numbers would give away a training row that is alone in its category. Merge "
            "rare categories, or use `gpq predict`"
        )
    doubtful = [] if isinstance(found, str) else list(map(calculation.product, found.terms))
    writer = Writer(calculation.steps, "javascript")
    basis = ", ".join(writer.write(term).text for term in [1.0, *doubtful])
    inputs, outputs, sums = calculation.inputs, calculation.outputs, calculation.sums
    terms = [", ".join(writer.write(term).text for _, term in total.terms) for total in sums]
    lines = [f"const {cell.name} = cells[{at}];" for at, cell in enumerate(inputs)]
    lines += [f"const {cell.gap} = gaps[{at}];" for at, cell in enumerate(inputs) if cell.gap]
    lines += [f"const {name} = {piece.text};" for name, piece in writer.steps.items()]
    lines += [
        "return {",
        f"  outputs: [{', '.join(output.step for output in outputs)}],",
        f"  sums: [{', '.join(total.step for total in sums)}],",
        f"  terms: [{', '.join(f'[{listed}]' for listed in terms)}],",
        f"  basis: [{basis}],",
        "};",
    ]
    model = {
        "inputs": list(map(_field, inputs)),
        "outputs": [output._asdict() for output in outputs],
        "sums": [
            {"meaning": s.meaning, "intercept": s.intercept, "terms": [text for text, _ in s.terms]}
            for s in sums
        ],
        "interval": _interval(found, required_model(run).frame.link),
    }
    page, script = (
        (files(__package__) / name).read_text("utf-8") for name in ("_page.html", "_page.js")
    )
    return Template(page.rstrip()).substitute(
        title=html.escape(calculation.title),
        # A < in a user's text could end the script.
        model=json.dumps(model, allow_nan=False).replace("<", r"\u003c"),
        steps="\n  ".join(lines),
        script=script,
    )


def _interval(found: Uncertainty | str, link: Link) -> dict[str, object]:
    if isinstance(found, str):
        return {"note": f"There are no 95% intervals, because {found}."}
    at_horizon = link.baseline_at(link.horizon or 0) if isinstance(link, LogHazard) else None
    noise = found.curve and found.curve.noise
    return {
        "note": replace(found, sigma=None).describe(link),  # it has no field for an error bar
        "loadings": found.loadings.transpose(1, 2, 0).tolist(),
        "noise": found.noise,
        "uneven": found.uneven and {**found.uneven._asdict(), "reach": REACH},
        "law": noise and {"power": float(noise.power), "floor": float(noise.floor)},
        "isRelative": noise.kind == "relative" if noise else found.is_relative,
        "isRate": isinstance(link, LogRate),
        "baseline": at_horizon,
        "path": link.for_front().get("path"),
    }


def _field(cell: Input) -> dict[str, object]:
    feature = cell.feature
    return {
        "name": feature.name,
        "levels": None if feature.kind == "number" else feature.levels,
        "typical": feature.typical,
        "span": feature.span,
        "limits": cell.limits,
        "hint": valid_values(feature) if feature.span else "the exposure" * cell.is_exposure,
        "fill": cell.fill,
        "isRegressed": bool(cell.gap),
        "missing": cell.missing_numbers(below=1e308),
    }


_FORMATS = {
    "r": ("R", to_r),
    "excel": ("a spreadsheet", to_cells),
    "sql": ("SQL", to_sql),
}


def export_text(run: StoredRun, format: str) -> str:
    if (task := task_of_run(run)) and format in task.exports:
        return task.exports[format](run)
    if format == "python":
        return to_python(run)
    language, write = _FORMATS[format]
    return write(_calculation_of(run, language))


def export_workbook(run: StoredRun) -> bytes:
    return to_workbook(_calculation_of(run, _FORMATS["excel"][0]))


def _calculation_of(run: StoredRun, language: str) -> Calculation:
    if run.result is None:
        raise InputError(f"Run {run.id} is {run.status}, so it has no model. See `gpq status`.")
    if task := task_of_run(run):
        raise InputError(
            f'Run {run.id} is of task = "{run.spec.kind}", which cannot be written as {language}. '
            f"Use --format {' or '.join(task.exports)}."
        )
    if not isinstance(model := model_of(run), ReadableModel):
        use = f"To use it: gpq predict {run.id} FILE" if model else f"See `gpq show {run.id}`."
        raise InputError(
            f"Run {run.id} ({run.spec.algorithm}) has no formula to write as {language}. {use}"
        )
    calculation = Calculation(run, model)
    calculation.add_outputs(calculation.add_sums())
    return calculation
