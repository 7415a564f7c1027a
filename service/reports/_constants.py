"""A law's constants: its form in letters, their errors and correlations, and AIC and BIC."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._curve_fit import Constant, CurveFit
from gpq.engine.expression._formula import Formula
from gpq.service._records import Facts, Json, Source, StoredRun
from gpq.service._splits import read_split
from gpq.service._text import counted, some
from gpq.service.models._model import StoredFormula, curve_per_group
from gpq.service.models._reading import model_of
from gpq.service.outcomes._regression import loss_of_run
from gpq.service.reports._constant_text import digits_text, error_text, is_exact, value_text
from gpq.service.reports._document import Block, Caution, Equation, Note, Table
from gpq.service.reports._per_group import group_blocks, group_record

_ROBUST_SINCE = 3  # the revision of `symbolic`; its earlier runs took weights for precisions
_MOST_CORRELATED = 8  # constants; the correlations of more do not fit on a line
_LETTERED_DIGITS = 7  # of the numbers beside the letters, such as 273.15


def law_record(run: StoredRun, source: Source | None) -> Json:
    """By key, for a run's JSON."""
    model, is_given = model_of(run), bool(constants_of(run) is not None and has_errors(run))
    curve = model.curve if isinstance(model, StoredFormula) else None
    hidden = {} if is_given else {"standard_error": None}
    rounded = curve.rounded_constants if curve else []
    return {
        "name": curve and curve.name,
        "constants": [constant.to_json() | hidden for constant in constants_of(run) or ()],
        "rounded": [constant.to_json() | hidden for constant in rounded],
        "rounded_in": _in_letters(curve.form).text() if curve and rounded else None,
        "covariance": curve.covariance if curve and is_given else None,
        "per_group": group_record(curve, source, is_given) if curve and curve.per_group else None,
        "aic": curve.aic if curve and is_given else None,
        "bic": curve.bic if curve and is_given else None,
    }


def lettered_form(model: StoredFormula) -> Iterator[Equation]:
    """If it has a name, or the table of its constants needs letters for their correlations."""
    if (curve := model.curve) and (curve.name or curve.constants[1:] or curve.per_group):
        form = _in_letters(curve.lettered)
        caption = f"Named form: {curve.name}" if curve.name else "With letters for the constants:"
        yield Equation(caption, form.text(), {}, formula=form, left=model.frame.left)


def _in_letters(form: Formula) -> Formula:
    return replace(form, _precision=_LETTERED_DIGITS)


def constants_of(run: StoredRun) -> Sequence[Constant] | None:
    """None unless the run's model is a law, or the user's `form`."""
    model = model_of(run)
    return model.constants if isinstance(model, StoredFormula) else None


def constants_table(run: StoredRun, constants: Sequence[Constant]) -> Table:
    curve = curve_per_group(model_of(run))
    own = curve.per_group.positions if curve and curve.per_group else ()
    columns = {
        "constant": ["mean " * (k in own) + constant.name for k, constant in enumerate(constants)],
        "value": [value_text(constant) for constant in constants],
        "standard error": [error_text(constant) for constant in constants]
        if has_errors(run)
        else [],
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
    is_sample = read_split(run.spec.split).has_copies
    return not (is_sample or (model and model.frame.encoding.pairing))


def constant_blocks(
    run: StoredRun, constants: Sequence[Constant], facts: Facts, source: Source | None
) -> Iterator[Block]:
    """Also the criteria by which the fit can be compared with others."""
    model = model_of(run)
    curve = model.curve if isinstance(model, StoredFormula) else None
    yield from _constant_blocks(run, constants, curve, facts)
    if model and curve and curve.rounded and has_errors(run):
        yield from _rounded_blocks(curve, model.frame.left)
    if curve and curve.per_group:
        yield from group_blocks(run, curve, source, has_errors(run))
    if curve and has_errors(run) and math.isfinite(curve.aic):
        yield Caution(
            f"AIC is {curve.aic:.1f} and BIC is {curve.bic:.1f}, with "
            f"{counted(curve.n_fitted, 'constant')} and "
            f"{counted(curve.n_noise_parameters, 'parameter')} of the noise. Among fits to the "
            "same rows, lower is better."
        )


def _rounded_blocks(curve: CurveFit, left: Formula | None) -> Iterator[Block]:
    """The letters show where each number stands, since an exponent of 1 is not printed."""
    form, rounded = _in_letters(curve.form), curve.rounded_constants
    caption = "With letters also for the numbers that were fitted and then rounded:"
    yield Equation(caption, form.text(), {}, formula=form, left=left, on_screen=True)
    errors = [number.standard_error for number in rounded]
    columns = {
        "constant": [number.name for number in rounded],
        "rounded to": [f"{number.value:.{_LETTERED_DIGITS}g}" for number in rounded],
        "standard error": [digits_text(e, 2) if math.isfinite(e) else "" for e in errors],
    }
    yield replace(_table_of(columns), on_screen=True)
    text = "These rows do not prove a rounded number exact: it is known only to its standard error."
    if curve.constants:
        text += " If theory fixes it, give the formula as `form`, and the other errors may shrink."
    yield Caution(text)


def _with_correlations(table: Table, curve: CurveFit, are_given: bool) -> Table:
    """Each constant gets its letter, and its correlation with each earlier one."""
    letters = curve.lettered._names[-len(curve.constants) :]
    columns = dict(zip(table.header, map(list, zip(*table.rows, strict=True)), strict=True))
    if not curve.per_group:  # whose constants have their names already
        columns = {"constant": [], **columns} | {"constant": list(letters)}
    errors = np.array([constant.standard_error for constant in curve.constants])
    with np.errstate(all="ignore"):
        correlations = curve.covariance / errors / errors[:, None]
    if are_given and len(letters) <= _MOST_CORRELATED and not all(map(is_exact, curve.constants)):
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
        if not (curve and curve.rounded):
            yield Note("No constant was fitted: each number in the formula is round, or was given.")
        return
    table = constants_table(run, constants)
    per_group = curve and curve.per_group
    if curve and constants[1:]:
        table = _with_correlations(table, curve, has_errors(run))
    yield replace(table, on_screen=True)
    if not has_errors(run):
        yield Caution("No standard error is given, because the training rows are not independent.")
        return
    if all(map(is_exact, constants)):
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
    given = "take the formula as given" + ", though these rows also chose it" * (not form)
    if curve and curve.rounded:
        given = (
            "allow for the doubt in the rounded numbers below, but not for the choice of the form"
        )
    correlated = " Those of two constants can be strongly correlated."
    if table.header[-1].startswith("r with "):
        correlated = " r is the correlation of two constants' errors."
    yield Caution(
        f"The standard errors {source}. They {given}."
        + correlated * (len(constants) > 1)
        + " They allow only roughly for the groups of rows." * bool(facts.grouped and not per_group)
    )
    if bounded := [constant.name for constant in constants if constant.on_bound]:
        yield Caution(
            f"Warning: the fit ends on a bound of {some(bounded, ' and')}, where a standard error "
            "has no meaning. The rows ask for a value beyond it, so check the form and `bounds`."
        )
    if any(c.is_undetermined for c in constants) and not (per_group and per_group.n_in_mean < 2):
        yield Caution(
            "Warning: these rows do not determine every constant. Other values would fit as well, "
            "as when two constants appear only as a product."
        )
