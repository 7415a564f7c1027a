"""A model as one row of a spreadsheet: the inputs, then the results, then the working."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

from openpyxl import Workbook
from openpyxl.styles import Font, PatternFill
from openpyxl.utils import get_column_letter

from gpq.engine._errors import InputError
from gpq.service._text import printable
from gpq.service.datasets._cells import as_number
from gpq.service.exports._calculation import Calculation, Input, Output
from gpq.service.exports._writer import Writer

# Excel's limits.
_LONGEST_FORMULA, _LONGEST_TEXT, _MOST_COLUMNS = 8192, 255, 16_384
_RANGES_IN_A_STEP = 40
_USAGE = [
    "Type or paste your rows into the yellow columns, and fill the other columns down.",
    "A row that the model cannot predict gives an error, such as #N/A.",
]
_INPUT_COLOUR = "FFF8D6"


@dataclass(frozen=True)
class _Sheet:
    inputs: Sequence[tuple[str, str | float]]  # each column's heading, and a typical value
    formulas: Sequence[tuple[str, str]]


def to_cells(calculation: Calculation) -> str:
    """Two lines with tabs between the cells, to paste into A1."""
    sheet = _lay_out(calculation)
    columns = [(_as_text(heading), _as_text(value)) for heading, value in sheet.inputs]
    columns += [(_as_text(heading), formula) for heading, formula in sheet.formulas]
    return "\n".join("\t".join(row) for row in zip(*columns, strict=True))


def to_workbook(calculation: Calculation) -> bytes:
    sheet, book = _lay_out(calculation), Workbook()
    book.properties.creator = "gpq"  # by which `-o` knows that it may replace the file
    model, about = book.active, book.create_sheet("About")
    model.title, model.freeze_panes = "Model", "A2"
    n_shown = len(sheet.inputs) + len(calculation.outputs) + 1
    for number, (heading, value) in enumerate([*sheet.inputs, *sheet.formulas], 1):
        top, cell = model.cell(1, number, printable(heading)), model.cell(2, number)
        top.data_type, top.font = "s", Font(bold=number <= n_shown)
        model.column_dimensions[get_column_letter(number)].width = min(len(heading), 30) + 6
        if number > len(sheet.inputs):
            cell.value = value
        else:
            cell.value = _as_text(value) if isinstance(value, str) else value
            top.fill = cell.fill = PatternFill("solid", fgColor=_INPUT_COLOUR)
    for number, line in enumerate([*calculation.comments, *_USAGE], 1):
        about.cell(number, 1, printable(line)).data_type = "s"
    book.save(content := io.BytesIO())
    return content.getvalue()


def _lay_out(calculation: Calculation) -> _Sheet:
    inputs = calculation.inputs
    # Cells are named until every step is known. No text of the user's has a raw control character.
    formulas: dict[str, str] = {}
    for number, own in enumerate(inputs, 1):
        cell, text = f"{get_column_letter(number)}2", f"text_{own.name}"
        formulas[text] = f'IFERROR(TRIM({cell}&""),"")'
        formulas[own.name] = _input(own, cell, _refer(text))
    formulas |= {name: own.text for name, own in Writer(calculation, "excel", _refer).steps.items()}
    ranged = [(own.name, own.feature.span) for own in inputs if own.feature.span]
    counts = ["0"]
    for start in range(0, len(ranged), _RANGES_IN_A_STEP):
        counts.append(_refer(name := f"outside_{len(counts)}"))
        formulas[name] = "+".join(
            f"IF(OR({_refer(own)}<{low!r},{_refer(own)}>{high!r}),1,0)"
            for own, (low, high) in ranged[start : start + _RANGES_IN_A_STEP]
        )
    shown = [(own.heading, _output(own)) for own in calculation.outputs]
    shown.append(("note", f'IF({"+".join(counts)}>0,"outside the training range","")'))

    first = len(inputs) + len(shown) + 1
    if first + len(formulas) > _MOST_COLUMNS:
        raise _too_large()
    places = {name: f"{get_column_letter(first + at)}2" for at, name in enumerate(formulas)}
    placed = [
        (heading, "=" + re.sub("\0(\\w+)\0", lambda found: places[found[1]], formula))
        for heading, formula in [*shown, *formulas.items()]
    ]
    if max(len(formula) for _, formula in placed) > _LONGEST_FORMULA:
        raise _too_large()
    return _Sheet([(own.feature.name, _typical(own)) for own in inputs], placed)


def _too_large() -> InputError:
    return InputError(
        "This model has too many columns or categories for a spreadsheet. Use --format r or sql."
    )


def _refer(name: str) -> str:
    return f"\0{name}\0"


def _typical(own: Input) -> str | float:
    feature = own.feature
    return feature.levels[int(feature.typical)] if feature.levels else feature.typical


def _input(own: Input, cell: str, text: str) -> str:
    fill = "NA()" if own.fill is None else repr(own.fill)
    words = [label for label in own.missing if as_number(label) is None]
    gaps = [f'ISNUMBER(FIND("|"&{text}&"|",{_quoted("|".join(["", *words, ""]))}))']
    gaps += [_matches(text, label) for label in own.missing if label not in words]
    if own.feature.kind == "number":
        value = f"IF(ISNUMBER({cell}),{cell},VALUE({text}))"
    else:
        # A sum, since IF can be nested only 64 deep.
        value = f"{own.unseen:g}" + "".join(
            f"+IF({_matches(text, level)},{code - own.unseen:g},0)"
            for level, code in own.codes.items()
        )
    return f"IF(OR({','.join(gaps)}),{fill},{value})"


def _matches(text: str, label: str) -> str:
    if (number := as_number(label)) is not None and abs(number) < 1e15:
        return f"IFERROR(VALUE({text})={number!r},FALSE)"
    if label in ("true", "false"):  # a spreadsheet spells truth in its user's language
        return f'OR(LOWER({text})="{label}",{text}={label.upper()}&"")'
    return f"EXACT({text},{_quoted(re.sub(' +', ' ', label))})"  # as TRIM leaves it


def _output(output: Output) -> str:
    if not output.labels:
        return _refer(output.step)
    return f"CHOOSE({_refer(output.step)}+1,{','.join(map(_quoted, output.labels))})"


def _as_text(value: str | float) -> str:
    """Only plain words stand bare. Anything else could be taken for a formula or a date."""
    if not isinstance(value, str):
        return repr(value)
    return value if re.fullmatch(r"[^\W\d][\w ()]*", value) else f"={_quoted(value)}"


def _quoted(text: str) -> str:
    parts = re.findall(rf"[\0-\x1f\x7f]|[^\0-\x1f\x7f]{{1,{_LONGEST_TEXT // 2}}}", text) or [""]
    return "&".join(
        f"CHAR({ord(part)})" if "" < part < " " or part == "\x7f" else _literal(part)
        for part in parts
    )


def _literal(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
