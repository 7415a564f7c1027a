"""A model as one row of a spreadsheet: the inputs, then the results, then the working."""

import io
import re
from collections.abc import Iterator

from openpyxl import Workbook
from openpyxl.styles import Font, PatternFill
from openpyxl.utils import get_column_letter

from gpq.engine._errors import InputError
from gpq.service._text import printable
from gpq.service.exports._calculation import SPACES, Calculation, Input
from gpq.service.exports._expressions import Writer
from gpq.service.outcomes._outcome import ExportedColumn
from gpq.service.tables._cells import as_number

# Excel's limits.
_LONGEST_FORMULA, _LONGEST_TEXT, _MOST_COLUMNS = 8192, 255, 16_384
_RANGES_IN_A_STEP = 40
_TESTS_IN_A_STEP = 25  # IF can be nested only 64 deep
_USAGE = [
    "Type or paste your rows into the yellow columns, and fill the other columns down.",
    "A row that the model cannot predict gives an error, such as #N/A.",
]
_INPUT_COLOUR = "FFF8D6"


def to_cells(calculation: Calculation) -> str:
    """Two lines with tabs between the cells, to paste into A1."""
    columns = [(c.feature.name, _as_text(c.feature.typical_cell)) for c in calculation.inputs]
    columns = [(_as_text(heading), cell) for heading, cell in columns + _formulas(calculation)]
    return "\n".join("\t".join(row) for row in zip(*columns, strict=True))


def to_workbook(calculation: Calculation) -> bytes:
    inputs = [(column.feature.name, column.feature.typical_cell) for column in calculation.inputs]
    book = Workbook()
    book.properties.creator = "gpq"  # by which `-o` knows that it may replace the file
    model, about = book.active, book.create_sheet("About")
    model.title, model.freeze_panes = "Model", "A2"
    n_shown = len(inputs) + len(calculation.outputs) + 1
    for number, (heading, value) in enumerate([*inputs, *_formulas(calculation)], 1):
        top, cell = model.cell(1, number, printable(heading)), model.cell(2, number)
        top.data_type, top.font = "s", Font(bold=number <= n_shown)
        model.column_dimensions[get_column_letter(number)].width = min(len(heading), 30) + 6
        if number > len(inputs):
            cell.value = value
        else:
            cell.value = _as_text(value) if isinstance(value, str) else value
            top.fill = cell.fill = PatternFill("solid", fgColor=_INPUT_COLOUR)
    for number, line in enumerate([*calculation.comments, *_USAGE], 1):
        about.cell(number, 1, printable(line)).data_type = "s"
    book.save(content := io.BytesIO())
    return content.getvalue()


def _formulas(calculation: Calculation) -> list[tuple[str, str]]:
    """The heading and the formula of each column after the inputs."""
    inputs = calculation.inputs
    # Cells are named until every step is known. No text of the user's has a raw control character.
    formulas: dict[str, str] = {}
    for number, column in enumerate(inputs, 1):
        cell, text = f"{get_column_letter(number)}2", f"text_{column.name}"
        formulas[text] = f'IFERROR({_spaced(cell)},"")'
        formulas.update(_input(column, cell, _refer(text)))
    steps = Writer(calculation.steps, "excel", _refer).steps
    formulas |= {name: piece.text for name, piece in steps.items()}
    ranged = [(column.name, column.feature.span) for column in inputs if column.feature.span]
    counts = ["0"]
    for start in range(0, len(ranged), _RANGES_IN_A_STEP):
        counts.append(_refer(name := f"outside_{len(counts)}"))
        formulas[name] = "+".join(
            f"IFERROR(IF(OR({_refer(column)}<{low!r},{_refer(column)}>{high!r}),1,0),0)"
            for column, (low, high) in ranged[start : start + _RANGES_IN_A_STEP]
        )
    shown = [(output.heading, _output(output)) for output in calculation.outputs]
    outside = f'IF({"+".join(counts)}>0,"outside the training range","")'
    refusal = '"no prediction: a cell is missing, unknown or far outside the training range"'
    shown.append(("note", f"IF(ISERROR({_refer(calculation.sums[0].step)}),{refusal},{outside})"))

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
    return placed


def _too_large() -> InputError:
    return InputError(
        "This model has too many columns or categories for a spreadsheet. Use --format r or sql."
    )


def _refer(name: str) -> str:
    return f"\0{name}\0"


def _spaced(cell: str) -> str:
    text = f'{cell}&""'
    for space in SPACES:
        text = f'SUBSTITUTE({text},{_quoted(space)}," ")'
    return f"TRIM({text})"


def _input(column: Input, cell: str, text: str) -> Iterator[tuple[str, str]]:
    """The steps from a cell to its number or its category's code, by name."""
    fill = "NA()" if column.fill is None else repr(column.fill)
    number = _refer(name := f"value_{column.name}")
    yield name, f'IF(ISNUMBER({cell}),{cell},VALUE(SUBSTITUTE({text},"\u2212","-")))'
    words = [label for label in column.missing if as_number(label) is None]
    gaps = [f'ISNUMBER(FIND("|"&{text}&"|",{_quoted("|".join(["", *words, ""]))}))']
    codes = column.missing_numbers(below=1e15)
    gaps += [f"IFERROR({number}={code!r},FALSE)" for code in codes]
    value = number
    if limits := column.limits:
        value = f"IF(OR({number}<{limits[0]!r},{number}>{limits[1]!r}),NA(),{number})"
    elif column.feature.kind != "number":
        # A number has lost its spelling, so it cannot choose between 038 and 38.
        yield (name := f"spelling_{column.name}"), f'IF(ISNUMBER({cell}),"",{text})'
        # An exact match comes first. Each step keeps the match of the one before, if it has one.
        tests, found = _tests(column, _refer(name), text, number), "0"
        for start in range(0, len(tests), _TESTS_IN_A_STEP):
            further = "0"
            for test, code in reversed(tests[start : start + _TESTS_IN_A_STEP]):
                further = f"IF({test},{code + 1},{further})"
            yield (name := f"match{start}_{column.name}"), f"IF({found}>0,{found},{further})"
            found = _refer(name)
        value = f"IF({found}>0,{found}-1,NA())"
    yield column.name, f"IF(OR({','.join(gaps)}),{fill},{value})"
    if column.gap:
        yield column.gap, f"IF(OR({','.join(gaps)}),1,0)"


def _tests(column: Input, spelling: str, text: str, number: str) -> list[tuple[str, int]]:
    tests = [(f"EXACT({spelling},{_quoted(label)})", code) for label, code in column.exact.items()]
    for word, code in column.by_lower_case.items():
        tests.append((f"EXACT(LOWER({text}),{_quoted(word)})", code))
        if word in ("true", "false"):  # a spreadsheet spells truth in its user's language
            tests.append((f'EXACT({text},{word.upper()}&"")', code))
    return tests + [(f"IFERROR({number}={x!r},FALSE)", code) for x, code in column.by_value.items()]


def _output(output: ExportedColumn) -> str:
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
