"""A model as a web page in one file, which needs no network."""

import html
import json
from importlib.resources import files
from string import Template

from gpq.service.exports._calculation import Calculation, Input
from gpq.service.exports._writer import Writer
from gpq.service.models._terms import valid_values


def to_calculator(calculation: Calculation) -> str:
    writer = Writer(calculation, "javascript")
    terms = [
        ", ".join(writer.write(term).text for _, term in own.terms) for own in calculation.sums
    ]
    lines = [f"const {own.name} = cells[{at}];" for at, own in enumerate(calculation.inputs)]
    lines += [f"const {name} = {piece.text};" for name, piece in writer.steps.items()]
    lines += [
        "return {",
        f"  outputs: [{', '.join(own.step for own in calculation.outputs)}],",
        f"  sums: [{', '.join(own.step for own in calculation.sums)}],",
        f"  terms: [{', '.join(f'[{own}]' for own in terms)}],",
        "};",
    ]
    model = {
        "inputs": list(map(_field, calculation.inputs)),
        "outputs": [own._asdict() for own in calculation.outputs],
        "sums": [
            {"meaning": own.meaning, "intercept": own.intercept, "terms": [t for t, _ in own.terms]}
            for own in calculation.sums
        ],
    }
    page, script = (
        (files(__package__) / name).read_text("utf-8") for name in ("_page.html", "_page.js")
    )
    return Template(page.rstrip()).substitute(
        title=html.escape(calculation.title),
        model=json.dumps(model, allow_nan=False).replace(
            "<", r"\u003c"
        ),  # or it could end a script
        steps="\n  ".join(lines),
        script=script,
    )


def _field(own: Input) -> dict[str, object]:
    feature = own.feature
    return {
        "name": feature.name,
        "levels": None if feature.kind == "number" else feature.levels,
        "typical": feature.typical,
        "span": feature.span,
        "limits": own.limits,
        "hint": valid_values(feature) if feature.span else "the exposure" * own.is_exposure,
        "fill": own.fill,
        "missing": own.missing_numbers(below=1e308),
    }
