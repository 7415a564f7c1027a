"""A law's constants: its form in letters, their errors and correlations, and AIC and BIC."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._curve_fit import Constant, CurveFit
from gpq.service._records import Facts, Json, StoredRun
from gpq.service._splits import read_split
from gpq.service._text import counted, significant
from gpq.service.models._model import StoredFormula
from gpq.service.models._reading import model_of
from gpq.service.outcomes._regression import loss_of_run
from gpq.service.reports._document import Block, Caution, Equation, Note, Table

_EXACT = 1e-9  # a standard error this small beside its constant is rounding
_LONGEST_PLAIN = 1e6  # a larger number gets an exponent
_ROBUST_SINCE = 3  # the revision of `symbolic`; its earlier runs took weights for precisions
_MOST_CORRELATED = 8  # constants; the correlations of more do not fit on a line
_LETTERED_DIGITS = 7  # of the numbers beside the letters, such as 273.15


def law_record(run: StoredRun) -> Json:
    """By key, for a run's JSON."""
    model, is_given = model_of(run), bool(constants_of(run) is not None and has_errors(run))
    curve = model.curve if isinstance(model, StoredFormula) else None
    hidden = {} if is_given else {"standard_error": None}
    return {
        "name": curve and curve.name,
        "constants": [constant.to_json() | hidden for constant in constants_of(run) or ()],
        "covariance": curve.covariance if curve and is_given else None,
        "aic": curve.aic if curve and is_given else None,
        "bic": curve.bic if curve and is_given else None,
    }


def lettered_form(model: StoredFormula) -> Iterator[Equation]:
    """If it has a name, or the table of its constants needs letters for their correlations."""
    if (curve := model.curve) and (curve.name or curve.constants[1:]):
        form = replace(curve.lettered, _precision=_LETTERED_DIGITS)
        caption = f"Named form: {curve.name}" if curve.name else "With letters for the constants:"
        yield Equation(caption, form.text(), {}, formula=form, left=model.frame.left)


def constants_of(run: StoredRun) -> Sequence[Constant] | None:
    """None unless the run's model is a law, or the user's `form`."""
    model = model_of(run)
    return model.constants if isinstance(model, StoredFormula) else None


def constants_table(run: StoredRun, constants: Sequence[Constant]) -> Table:
    columns = {
        "constant": [constant.name for constant in constants],
        "value": [_value(constant) for constant in constants],
        "standard error": [_error(constant) for constant in constants] if has_errors(run) else [],
        "unit": [constant.unit for constant in constants],
    }
    return _table_of(columns)


def _table_of(columns: dict[str, list[str]]) -> Table:
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    align = "".join("<" if name in ("constant", "unit") else ">" for name in shown)
    return Table.of_columns(shown, align)


def has_errors(run: StoredRun) -> bool:
    """Neither the copies in a bootstrap sample nor pairs of patients are independent rows."""
    model = model_of(run)
    is_sample = read_split(run.spec.split).combining == "optimism"
    return not (is_sample or (model and model.frame.encoding.pairing))


def constant_blocks(run: StoredRun, constants: Sequence[Constant], facts: Facts) -> Iterator[Block]:
    """Also the criteria by which the fit can be compared with others."""
    model = model_of(run)
    curve = model.curve if isinstance(model, StoredFormula) else None
    yield from _constant_blocks(run, constants, curve, facts)
    if curve and has_errors(run) and math.isfinite(curve.aic):
        yield Caution(
            f"AIC is {curve.aic:.1f} and BIC is {curve.bic:.1f}, with "
            f"{counted(len(constants), 'constant')} and "
            f"{counted(curve.n_noise_parameters, 'parameter')} of the noise. Among fits to the "
            "same rows, lower is better."
        )


def _with_correlations(table: Table, curve: CurveFit, are_given: bool) -> Table:
    """Each constant gets its letter, and its correlation with each earlier one."""
    letters = curve.lettered._names[-len(curve.constants) :]
    columns = dict(zip(table.header, map(list, zip(*table.rows, strict=True)), strict=True))
    columns = {"constant": [], **columns} | {"constant": list(letters)}
    errors = np.array([constant.standard_error for constant in curve.constants])
    with np.errstate(all="ignore"):
        correlations = curve.covariance / errors / errors[:, None]
    if are_given and len(letters) <= _MOST_CORRELATED and not all(map(_is_exact, curve.constants)):
        for k, letter in enumerate(letters[:-1]):
            cells = [""] * (k + 1) + list(map(_correlation, correlations[k, k + 1 :]))
            columns |= {f"r with {letter}": cells} if any(cells) else {}
    return _table_of(columns)


def _correlation(r: float) -> str:
    """With enough decimals to tell it from 1."""
    if not math.isfinite(r):
        return ""
    return f"{r:z.{max(1 + math.ceil(-math.log10(max(1 - abs(r), 1e-6))), 2)}f}"


def _constant_blocks(
    run: StoredRun, constants: Sequence[Constant], curve: CurveFit | None, facts: Facts
) -> Iterator[Block]:
    form = run.spec.params.get("form")
    if form and "form" not in run.spec.tune:
        yield Note(f"The form is {form}.")
    if not constants:
        yield Note("No constant was fitted: each number in the formula is round, or was given.")
        return
    table = constants_table(run, constants)
    if curve and constants[1:]:
        table = _with_correlations(table, curve, has_errors(run))
    yield replace(table, on_screen=True)
    if not has_errors(run):
        yield Caution("No standard error is given, because the training rows are not independent.")
        return
    if all(map(_is_exact, constants)):
        return
    if facts.weights and run.spec.revision >= _ROBUST_SINCE:
        source = "are robust (sandwich) estimates, which allow for the weights"
    elif facts.weights and not facts.sigma:
        source = "take the weights to be proportional to 1/σ², and do not suit sampling weights"
    elif facts.sigma:
        source = "come from the error bars, widened if the rows scatter more than those allow"
    elif curve:
        source = "take the noise to be as stated"
    elif loss_of_run(run.spec.params, facts) == "relative":
        source = "take every row to have the same relative noise"
    else:
        source = "take every row to have the same noise"
    chosen = ", though these rows also chose it and rounded any other numbers in it" * (not form)
    correlated = " Those of two constants can be strongly correlated."
    if table.header[-1].startswith("r with "):
        correlated = " r is the correlation of two constants' errors."
    yield Caution(
        f"The standard errors {source}. They take the formula as given{chosen}."
        + correlated * (len(constants) > 1)
        + " They allow only roughly for the groups of rows." * bool(facts.grouped)
    )
    if any(math.isinf(constant.standard_error) for constant in constants):
        yield Caution(
            "Warning: these rows do not determine every constant. Other values would fit as well, "
            "as when two constants appear only as a product."
        )


def _value(constant: Constant) -> str:
    """To the second digit of its standard error."""
    value, error, digits = constant.value, constant.standard_error, 4
    if _is_exact(constant):
        return f"{value:.10g}"
    if value and error < math.inf:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return _digits(value, max(digits, 3))


def _is_exact(constant: Constant) -> bool:
    return constant.standard_error <= _EXACT * abs(constant.value)


def _error(constant: Constant) -> str:
    error = constant.standard_error
    if math.isinf(error):
        return "undetermined"
    if _is_exact(constant):
        return "exact fit"
    return f"{error:.1e}" if "e" in _value(constant) else _digits(error, 2)


def _digits(value: float, digits: int) -> str:
    text = significant(value, digits)
    return f"{float(text):.0f}" if "e+" in text and abs(value) < _LONGEST_PLAIN else text
