"""A model as one query that SQLite 3.35 and PostgreSQL 12 both run."""

from collections import defaultdict

from gpq.service._text import printable
from gpq.service.exports._calculation import SPACES, Calculation, Input
from gpq.service.exports._expressions import Writer
from gpq.service.outcomes._outcome import ExportedColumn

_USAGE = [
    "A row that the model cannot predict gives NULL.",
    "To keep a column of `data`, such as an id, add it to this list.",
]
_DIGITS = "0123456789"


def to_sql(calculation: Calculation) -> str:
    layers = defaultdict(list)
    for cell in calculation.inputs:
        layers[-3].append(f"{_spaced(f'CAST({_cell(cell)} AS TEXT)')} AS {_text(cell)}")
        layers[-2].append(f"{_as_number(cell)} AS {_value(cell)}")
        layers[-1].append(f"CAST({_input(cell)} AS DOUBLE PRECISION) AS {_step(cell.name)}")
        if cell.gap:
            flag = f"CASE WHEN {_is_gap(cell)} THEN 1 ELSE 0 END"
            layers[-1].append(f"CAST({flag} AS DOUBLE PRECISION) AS {_step(cell.gap)}")
    for name, piece in Writer(calculation.steps, "sql", _step).steps.items():
        layers[piece.level].append(f"CAST({piece.text} AS DOUBLE PRECISION) AS {_step(name)}")

    # Materialised, or the database would write out each step wherever it is used.
    tables, source = [], "data"
    for number, level in enumerate(sorted(layers), 1):
        columns = ",\n      ".join(["data.*", *layers[level]])
        origin = source if number == 1 else f"{source} AS data"
        source = f"gpq_{number}"
        tables.append(f"{source} AS MATERIALIZED (\n    SELECT {columns}\n    FROM {origin}\n  )")
    outputs = (f"  {_output(out)} AS {_heading(out.heading)}" for out in calculation.outputs)
    return "\n".join(
        [
            "SELECT",
            *(f"  -- {printable(line)}" for line in [*calculation.comments, *_USAGE]),
            ",\n".join(outputs),
            f"FROM (\n  WITH {', '.join(tables)}\n  SELECT * FROM {source}\n) AS model",
        ]
    )


def _spaced(text: str) -> str:
    for space in SPACES:
        text = f"REPLACE({text}, '{space}', ' ')"
    for run in 4, 3, 2:  # together they shorten any run of up to 10 spaces to one
        text = f"REPLACE({text}, '{' ' * run}', ' ')"
    return f"TRIM({text})"


def _as_number(cell: Input) -> str:
    """NULL for any other text, which SQLite would read as 0 and PostgreSQL would stop at."""
    text = f"REPLACE({_text(cell)}, '\u2212', '-')"
    unsigned = f"LTRIM({text}, '+-')"
    exponent = f"LOWER(LTRIM({unsigned}, '.{_DIGITS}'))"
    tests = [
        f"LENGTH({text}) - LENGTH({unsigned}) < 2",
        f"LENGTH({text}) - LENGTH(REPLACE({text}, '.', '')) < 2",
        f"LTRIM({unsigned}, '.{_DIGITS}') <> LTRIM({unsigned}, '.')",
        f"({exponent} = '' OR RTRIM({exponent}, '{_DIGITS}') IN ('e', 'e+', 'e-')"
        f" AND RTRIM({text}, '{_DIGITS}') <> {text})",
    ]
    # SQLite writes a number as text with only 15 digits.
    value, exact = (f"CAST({source} AS DOUBLE PRECISION)" for source in (text, _cell(cell)))
    if cell.feature.kind == "number":
        value = f"CASE WHEN {text} = CAST({_cell(cell)} AS TEXT) THEN {exact} ELSE {value} END"
    return f"CASE WHEN {' AND '.join(tests)}\n        THEN {value} END"


def _is_gap(cell: Input) -> str:
    is_gap = f"{_text(cell)} IS NULL OR {_text(cell)} IN ({', '.join(map(_quoted, cell.missing))})"
    if codes := cell.missing_numbers(below=1e300):
        is_gap += f" OR {_value(cell)} IN ({', '.join(map(repr, codes))})"
    return is_gap


def _input(cell: Input) -> str:
    text, value, fill = _text(cell), _value(cell), "NULL" if cell.fill is None else repr(cell.fill)
    cases = [f"WHEN {_is_gap(cell)} THEN {fill}"]
    if cell.feature.kind == "number" and cell.limits:
        cases.append(f"WHEN {value} BETWEEN {cell.limits[0]!r} AND {cell.limits[1]!r} THEN {value}")
    elif cell.feature.kind == "number":
        cases.append(f"ELSE {value}")
    cases += [f"WHEN {text} = {_quoted(label)} THEN {code}" for label, code in cell.exact.items()]
    for word, code in cell.by_lower_case.items():
        # LOWER may leave letters outside ASCII as they are, so their usual cases are spelt out.
        forms = [word] if word.isascii() else [word, word.upper(), word.title(), word.capitalize()]
        lowered = ", ".join(f"LOWER({_quoted(form)})" for form in dict.fromkeys(forms))
        cases.append(f"WHEN LOWER({text}) IN ({lowered}) THEN {code}")
    cases += [f"WHEN {value} = {number!r} THEN {code}" for number, code in cell.by_value.items()]
    return "\n        ".join(["CASE", *cases]) + " END"


def _output(output: ExportedColumn) -> str:
    if not output.labels:
        return _step(output.step)
    cases = (f"WHEN {code} THEN {_quoted(label)}" for code, label in enumerate(output.labels))
    return f"CASE {_step(output.step)} {' '.join(cases)} END"


def _cell(cell: Input) -> str:
    """With its table, since SQLite takes a bare name that it does not know for a text."""
    return f"data.{_quoted(cell.header, chr(34))}"


def _text(cell: Input) -> str:
    return _step(f"text_{cell.name}")


def _value(cell: Input) -> str:
    return _step(f"value_{cell.name}")


def _step(name: str) -> str:
    return f"gpq_{name}"


def _heading(name: str) -> str:
    return name if name in ("prediction", "probability") else _quoted(name, '"')


def _quoted(text: str, mark: str = "'") -> str:
    return mark + text.replace(mark, 2 * mark) + mark
