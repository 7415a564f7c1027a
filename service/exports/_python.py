"""A run's model as a Python module that needs only NumPy.

Users' text enters it through `repr`, or as a formula's checked identifiers.
"""

import re
from collections import Counter
from collections.abc import Iterator

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import numpy_import
from gpq.service._records import StoredRun
from gpq.service.models._model import ReadableModel
from gpq.service.models._reading import model_of
from gpq.service.study._dataset import Encoding, Feature
from gpq.service.tables._cells import NO_NUMBER, missing_labels
from gpq.service.tables._names import loose

# Python's compiler recurses once for each term of a sum, and gives up at a few thousand.
_TERMS_IN_A_STATEMENT = 100

_HEAD = '''"""The model of gpq run {id}. `table` is a DataFrame, or a dict of columns.

A row gets NaN, or None for a class, if it has an unknown category, a value far outside the training
range, or a gap that the model does not impute.
"""

import re
import unicodedata
import warnings

import numpy as np
{functions}  # noqa: F401

_MISSING = {missing!r}
_NO_NUMBER = {no_number!r}
_DECIMAL = {decimal!r}
'''
_OUTPUT = """
def _output(table):
    column = _finder(table)
    x = [{columns}
    ]
    n_rows = len(x[0] if x else table[next(iter(table))])
    with np.errstate(all="ignore"):
        output = {result}
    output[np.isnan([np.zeros(n_rows), *x]).any(axis=0)] = np.nan
    return output


def _formula({parameters}):
{body}
"""
_ONE = "np.zeros(n_rows) + _formula({})"
_SEVERAL = "np.column_stack([np.zeros(n_rows) + part for part in _formula({})])"
_READING = r'''
def _finder(table):
    """Finds a column whatever its spaces, the form of its accents and, if need be, its case."""
    exact, alike = {}, {}
    for key in table:
        name = unicodedata.normalize("NFC", " ".join(str(key).split()))
        exact.setdefault(name, []).append(key)
        alike.setdefault(name.casefold().lstrip("# "), []).append(key)
    for name in list(exact):  # pandas' `a` and `a.1` are gpq's `a_1` and `a_2`
        copy = re.fullmatch(r"(.+)\.(\d{1,4})", name)
        if copy and copy[1] in exact:
            exact.setdefault(f"{copy[1]}_1", exact[copy[1]])
            exact.setdefault(f"{copy[1]}_{int(copy[2]) + 1}", exact[name])

    def column(name, any_case=True):
        keys = exact.get(name) or alike.get(name.casefold().lstrip("# "), []) * any_case
        if len(keys) != 1:
            raise KeyError(f"The table needs one column named {name!r}.")
        return table[keys[0]]

    return column


def _numbers(cells, fill, limits=None, codes=()):
    """NaN, and so no prediction, for a gap without a `fill` and for a value beyond the `limits`."""
    if np.asarray(cells).dtype.kind not in "iufb":
        labels = map(_label, cells)
        cells = [np.nan if x in _MISSING or x in _NO_NUMBER else float(x) for x in labels]
    values = np.asarray(cells, dtype=float)
    codes = [float(x) for x in (*_MISSING, *codes) if re.fullmatch(r"-?[\d.]*\d(e[+-]\d+)?", x)]
    values = np.where(np.isin(values, codes) | np.isnan(values), fill, values)
    low, high = limits or (-np.inf, np.inf)
    return np.where((values < low) | (values > high), np.nan, values)


def _label(cell):
    if not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>", "NaT"):
        return ""
    text = unicodedata.normalize("NFC", str(cell).strip())
    number = text.replace("\u2212", "-")
    if isinstance(cell, str) and _DECIMAL:
        group = "." if _DECIMAL == "," else ","
        if re.fullmatch(rf"[+-]?[1-9]\d?\d?([{group}]\d\d\d)+([{_DECIMAL}]\d+)?", number):
            number = number.replace(group, "")
        number = number.replace(_DECIMAL, ".")
    if number.isascii() and number.isdigit():
        return number.lstrip("0") or "0"
    if re.fullmatch(r"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", number):
        return repr(float(number) + 0.0).removesuffix(".0")
    return text.lower() if text.lower() in ("true", "false") else text
'''
_CATEGORIES = r'''
def _spaced(cell):
    text = cell if isinstance(cell, str) else _label(cell)
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _key(cell):
    label = _label(unicodedata.normalize("NFKC", _spaced(cell)))
    return {"true": "1", "false": "0"}.get(label, label.lower().removesuffix(".") or label)


def _codes(cells, levels, fill, blanked=None):
    """NaN for an unknown category. An exact match comes first, then one by case or by value.

    `blanked`: a category that pandas reads as NaN, whether NaN stands for it, and a warning.
    """
    exact = {_spaced(level): code for code, level in enumerate(levels)}
    keys = [_key(level) for level in levels]
    by_key = {key: code for code, key in enumerate(keys) if keys.count(key) == 1}
    # Numbers have lost their spelling, so they cannot choose between 038 and 38.
    spelt = exact if any(isinstance(cell, str) for cell in cells) else {}
    codes = [
        fill if _label(x) in _MISSING else spelt.get(_spaced(x), by_key.get(_key(x), np.nan))
        for x in cells
    ]
    is_nan = [not isinstance(cell, str) and not _label(cell) for cell in cells]
    if blanked and any(is_nan) and blanked[0] not in map(_label, cells):
        level, is_meant, warning = blanked
        warnings.warn(warning, stacklevel=2)
        codes = [exact[level] if nan and is_meant else code for code, nan in zip(codes, is_nan)]
    return np.array(codes, dtype=float)
'''


def to_python(run: StoredRun) -> str:
    model = model_of(run)
    if not isinstance(model, ReadableModel):
        raise InputError(
            f"Run {run.id} has no formula to write as Python. For a fitted SVM or forest, use "
            f"`gpq predict {run.id} FILE` or gpq.service.load_model({run.id})."
        )
    encoding = model.frame.encoding
    used = sorted(encoding.inputs_of(model.variables))
    cells = {position: f"x[{index}]" for index, position in enumerate(used)}
    spellings = Counter(loose(feature.name) for feature in encoding.inputs)
    features = [encoding.inputs[position] for position in used]
    columns = (_column(feature, model, spellings[loose(feature.name)] == 1) for feature in features)
    arguments = (_argument(encoding, column, cells) for column in model.variables)
    parts = [
        _HEAD.format(
            id=run.id,
            functions=numpy_import(),
            missing=missing_labels(encoding.na_values),
            no_number=sorted(NO_NUMBER.difference(missing_labels(encoding.na_values))),
            decimal=encoding.decimal,
        ),
        model.frame.link.python(),
        _OUTPUT.format(
            columns="".join(f"\n        {column}," for column in columns),
            result=(_SEVERAL if model.formulas[1:] else _ONE).format(", ".join(arguments)),
            parameters=", ".join(model.variables.values()),
            body="\n".join(
                f"    {line}" for text in model.python() for line in _statements(model, text)
            ),
        ),
        _READING,
    ]
    if any(feature.kind != "number" for feature in features):
        parts.append(_CATEGORIES)
    return "\n".join(parts).rstrip("\n")


def _column(feature: Feature, model: ReadableModel, any_case: bool) -> str:
    encoding = model.frame.encoding
    cells = f"column({str(feature.name)!r}{'' if any_case else ', any_case=False'})"
    levels = list(map(str, feature.levels))
    fill = float(feature.typical) if encoding.impute else "np.nan"
    if feature.kind == "number":
        limits = None if model.extrapolates else feature.limits
        codes = list(map(str, encoding.missing_codes.get(feature.name, ())))
        return f"_numbers({cells}, {fill}, {limits!r}{f', {codes!r}' * bool(codes)})"
    blanked = ""
    if level := feature.blanked_level:
        note = f"Column {feature.name!r}: {feature.blanking_note}"
        blanked = f", ({str(level)!r}, {not feature.has_gaps}, {note!r})"
    return f"_codes({cells}, {levels!r}, {fill}{blanked})"


def _argument(encoding: Encoding, position: int, cells: dict[int, str]) -> str:
    """A column of the encoded matrix, in terms of the table's columns."""
    inputs, level, is_gap = encoding.origin(position)
    sides = [cells[side] if level is None else f"1.0*({cells[side]} == {level})" for side in inputs]
    if len(sides) == 1:
        return sides[0]
    return f"np.abs({' - '.join(sides)})" if is_gap else f"({' + '.join(sides)})/2"


def _statements(model: ReadableModel, text: str) -> Iterator[str]:
    """The formula, with a long sum added up in steps and in the same order."""
    depth, starts = 0, []
    for token in re.finditer(r"[()]| [+-] ", text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if not depth and token[0] != ")":
            starts.append(token.start())
    total = "total"
    while total in model.variables.values():
        total += "_"
    start, so_far = 0, ""
    for stop in starts[_TERMS_IN_A_STATEMENT::_TERMS_IN_A_STATEMENT]:
        yield f"{total} = {so_far}{text[start:stop]}"
        start, so_far = stop, total
    yield f"{'yield' if model.formulas[1:] else 'return'} {so_far}{text[start:]}"
