"""A run's model as a Python module that needs only NumPy.

Users' text enters it through `repr`, or as a formula's checked identifiers.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import numpy_import
from gpq.service._records import StoredRun
from gpq.service.exports._calculation import Calculation, Input
from gpq.service.exports._expressions import Writer
from gpq.service.models._model import ReadableModel, curve_per_group
from gpq.service.models._reading import model_of
from gpq.service.outcomes._counts import without_exposure
from gpq.service.study._encoding import Encoding
from gpq.service.tables._cells import NO_NUMBER, missing_labels

# Python's compiler recurses once for each term of a sum, and gives up at a few thousand.
_TERMS_IN_A_STATEMENT = 100

_MEAN_CONSTANTS = "\nEvery row gets the mean constants of the groups, as a new group does."
_HEAD = '''"""The model of gpq run {id}. `table` is a DataFrame, or a dict of columns.

A row gets NaN, or None for a class, if it has an unknown category, a value far outside the training
range, or a gap that the model does not impute.{gaps}{groups}
"""

import re
import unicodedata
import warnings
{functions}

_MISSING = {missing!r}
_NO_NUMBER = {no_number!r}
_DECIMAL = {decimal!r}
'''
_FILLED = "\n\nA gap is filled once, by the regression on other columns in its line `filled_...`."
_FUNCTIONS = """{classes}

def predict(table):
    return _outputs(table)[0]
{probability}

def _outputs(table):
    column = _finder(table)
    {inputs}
    # 0 for each row, or NaN if one of its cells allows no prediction.
    gaps = np.where(np.isnan([{cells}]).any(axis=0), np.nan, 0.0)
    with np.errstate(all="ignore"):
        {steps}
    return [{outputs}]
"""
_PROBABILITY = """

def probability(table):
    {!r}
    return {}
"""
_CLASSES = """
def _classes(positions):
    labels = np.array(CLASSES, dtype=object)[np.nan_to_num(positions).astype(int)]
    return np.where(np.isnan(positions), None, labels)
"""
_EXPOSURE = """
def _exposure(column, name, warning):
    try:
        exposure = _numbers(column(name), np.nan)
    except KeyError:
        warnings.warn(warning, stacklevel=4)
        return 1.0
    if (exposure < 0).any():
        raise ValueError("An exposure cannot be negative.")
    return exposure
"""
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

    def column(name, cased=""):
        """`cased` is the end of the name whose case counts, such as a unit."""
        others = alike.get(name.casefold().lstrip("# "), [])
        keys = exact.get(name) or [key for key in others if str(key).strip().endswith(cased)]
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
            f"Run {run.id} has no formula to write as Python. For a black box, use "
            f"`gpq predict {run.id} FILE` or gpq.service.load_model({run.id})."
        )
    calculation, encoding = Calculation(run, model), model.frame.encoding
    # Each formula stays as it is printed, in a function of its columns.
    functions, formulas = [], []
    for number, text in enumerate(model.python(), 1):
        name = f"_formula_{number}" if model.formulas[1:] else "_formula"
        body = "".join(f"    {line}\n" for line in _statements(model, text))
        functions.append(f"\ndef {name}({', '.join(model.variables.values())}):\n{body}")
        call = f"gaps + {name}({', '.join(calculation.columns.values())})"
        formulas.append(calculation.step("formula", call))
    cells = ", ".join(cell.name for cell in calculation.inputs)
    calculation.add_outputs(formulas)
    prediction, *chances = calculation.outputs
    probability = ""
    if chances[1:]:
        meaning = "Gives a column for each class, in the order of CLASSES."
        probability = _PROBABILITY.format(meaning, "np.column_stack(_outputs(table)[1:])")
    elif chances:
        probability = _PROBABILITY.format(f"Gives {chances[0].meaning}.", "_outputs(table)[1]")
    inputs = [f"{cell.name} = {_input(cell, encoding)}" for cell in calculation.inputs]
    inputs += [f"{cell.gap} = {_gap(cell, encoding)}" for cell in calculation.inputs if cell.gap]
    steps = Writer(calculation.steps, "numpy").steps
    outputs = [f"_classes({out.step})" if out.labels else out.step for out in calculation.outputs]
    parts = [
        _HEAD.format(
            id=run.id,
            gaps=_FILLED * bool(encoding.fills),
            groups=_MEAN_CONSTANTS * bool(curve_per_group(model_of(run))),
            functions=numpy_import(),
            missing=missing_labels(encoding.na_values),
            no_number=sorted(NO_NUMBER.difference(missing_labels(encoding.na_values))),
            decimal=encoding.decimal,
        )
        + _FUNCTIONS.format(
            classes=f"CLASSES = {list(prediction.labels)!r}\n" * bool(prediction.labels),
            probability=probability,
            inputs="\n    ".join(inputs),
            cells=cells or "np.zeros(len(table[next(iter(table))]))",
            steps="\n        ".join(f"{name} = {piece.text}" for name, piece in steps.items()),
            outputs=", ".join(outputs),
        ),
        *functions,
        _CLASSES * bool(prediction.labels),
        _EXPOSURE * bool(model.frame.link.exposure),
        _READING,
        _CATEGORIES * any(cell.feature.kind != "number" for cell in calculation.inputs),
    ]
    return "\n".join(filter(None, parts)).rstrip("\n")


def _input(cell: Input, encoding: Encoding) -> str:
    feature, name = cell.feature, str(cell.feature.name)
    if cell.is_exposure:
        return f"_exposure(column, {name!r}, {f'The table {without_exposure(name)}'!r})"
    cells = f"column({name!r}{f', cased={cell.cased!r}' * bool(cell.cased)})"
    fill = "np.nan" if cell.fill is None else cell.fill
    if feature.kind == "number":
        codes = list(map(str, encoding.missing_codes.get(name, ())))
        return f"_numbers({cells}, {fill}, {cell.limits!r}{f', {codes!r}' * bool(codes)})"
    blanked = ""
    if level := feature.blanked_level:
        note = f"Column {name!r}: {feature.blanking_note}"
        blanked = f", ({str(level)!r}, {not feature.has_gaps}, {note!r})"
    return f"_codes({cells}, {list(map(str, feature.levels))!r}, {fill}{blanked})"


def _gap(cell: Input, encoding: Encoding) -> str:
    if cell.feature.kind == "number":
        return f"1.0*np.isnan({_input(replace(cell, fill=None, limits=None), encoding)})"
    return f"1.0*({_input(replace(cell, fill=-1), encoding)} < 0)"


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
    yield f"return {so_far}{text[start:]}"
