"""A model as a journal asks for it: its terms or its law's constants, with their errors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpq.engine._front import Constant
from gpq.service._records import Facts, StoredRun
from gpq.service._splits import read_split
from gpq.service.models._model import INPUT_HEADER, ReadableModel, StoredFormula, describe_inputs
from gpq.service.models._reading import model_of
from gpq.service.outcomes._outcome import FEWEST_UNITS
from gpq.service.outcomes._regression import loss_of_run
from gpq.service.reports._document import Block, Caution, Note, Section, Table, significant, some
from gpq.service.runs._coefficients import INTERCEPT, Coefficient, Coefficients

_RATIOS = {"classification": "odds ratio", "survival": "hazard ratio", "count": "rate ratio"}
_OBSTACLES = {
    "penalty": "the penalty has shrunk the coefficients. Fit with `relaxed = true` to get them",
    "separation": "the columns separate the outcomes",
    "pairs": "pairs that share a patient are not independent",
    "copies": "this run was fitted on a bootstrap sample. See `gpq fit GRID --method NAME`",
    "loss": "they are derived only for the squared error and the likelihoods",
    "monotone": "a refit of the terms need not keep the directions that `monotone` holds",
    "nested": (
        "it would hold the constants inside the terms fixed, and so be far too small. To get the "
        "errors of all constants, give the formula as a `form`"
    ),
    "exact": "the formula fits the rows exactly",
    "no maximum": "there are too few rows, or without shrinkage a coefficient would be infinite",
}
_ERRORS = {
    "model": "They are the model's own, and assume independent rows.",
    "dispersion": (
        "They are robust (sandwich) estimates, because the counts vary {dispersion:.3g} times as "
        "much as Poisson's law allows."
    ),
    "weights": "They are robust (sandwich) estimates, which allow for the weights.",
    "sigma": "They come from the error bars, widened if the rows scatter more than those allow.",
    "groups": "They are robust (sandwich) estimates, which allow for {n_groups:,} groups of rows.",
}
_FEW_GROUPS = 30
_LARGEST_LOG = 700
_EXACT = 1e-9  # a standard error this small beside its constant is rounding
_LONGEST_PLAIN = 1e6  # a larger number gets an exponent
_PURE = (None, "", "1", "-")
_ROBUST_SINCE = 3  # the revision of `symbolic`; its earlier runs took weights for precisions


def full_model(model: ReadableModel, task: str, found: Coefficients | None) -> Iterator[Block]:
    if found and found.rows:
        yield Section("Terms", list(_terms(model, _RATIOS.get(task), found)))
    if found and found.baseline:
        yield Section("Baseline", list(_baseline(found)))
    if inputs := describe_inputs(model):
        note = Note(
            "Valid values are those of the training rows. The model is untested beyond them."
        )
        yield Section("Inputs", [Table(INPUT_HEADER, inputs, "<<<"), note])


def _terms(model: ReadableModel, ratio: str | None, found: Coefficients) -> Iterator[Block]:
    left_out = [row.term for row in found.rows if math.isnan(row.estimate) and not found.obstacle]
    shows_both = found.is_refitted or bool(left_out)
    header = ["term", "in the model", "refitted"] if shows_both else ["term", "coefficient"]
    header += [] if found.obstacle else ["SE", "95% interval"]
    header += [ratio if found.obstacle else f"{ratio} (95%)"] if ratio else []
    outputs = model.frame.link.outputs
    for place, (meaning, _) in enumerate(outputs):
        if outputs[1:]:
            yield Note(f"The {meaning.removeprefix(', ')}:")
        rows = [row for row in found.rows if row.formula == place]
        cells = [_cells(row, found, shows_both)[: len(header)] for row in rows]
        yield Table(header, cells, "<" + ">" * (len(header) - 1))
    yield from map(Note, _notes(found, ratio, left_out))


def _cells(row: Coefficient, found: Coefficients, shows_both: bool) -> list[str]:
    cells, has_ratio = [row.term, significant(row.coefficient, 4)], row.term != INTERCEPT
    if found.obstacle:
        return [*cells, _ratio(row.coefficient, abs(row.coefficient)) * has_ratio]
    if math.isnan(row.estimate):
        return [*cells, "left out", "", "", ""]
    estimate, low, high = (
        _ratio(end, row.standard_error) for end in (row.estimate, row.low, row.high)
    )
    return [
        *cells,
        *[significant(row.estimate, 4)] * shows_both,
        significant(row.standard_error, 3),
        f"{significant(row.low, 3)} to {significant(row.high, 3)}",
        f"{estimate} ({low} to {high})" * has_ratio,
    ]


def _notes(found: Coefficients, ratio: str | None, left_out: Sequence[str]) -> Iterator[str]:
    if ratio:
        yield (
            f"Each {ratio} is for a rise of 1 in its term, with the other terms held fixed. Terms "
            "that share a column change together, and have to be read together."
        )
    if found.obstacle:
        yield f"No standard error is given, because {_OBSTACLES[found.obstacle]}."
        return
    if found.is_refitted:
        yield (
            "The model predicts with the coefficients under 'in the model', which are shrunk or "
            "were fitted in another way. The other columns are of the same terms, refitted by "
            "maximum likelihood."
        )
    if left_out:
        yield (
            f"The refit leaves out {some(left_out, ' and')}, which the other terms determine. "
            "A category that is left out is the reference for the others of its column."
        )
    yield (
        "Standard errors and intervals take the form as given: the terms, the constants inside "
        "them and any imputed cells. Where these rows also chose the terms, the intervals are too "
        "narrow, and are no test of a term. "
        + _ERRORS[found.errors].format(n_groups=found.n_groups, dispersion=found.dispersion)
    )
    if found.n_groups and found.n_groups < FEWEST_UNITS:
        yield f"Warning: they ignore the groups, because {found.n_groups} are too few to allow for."
    elif found.n_groups and found.n_groups < _FEW_GROUPS:
        yield "Warning: with so few groups, the standard errors are rough, and often too small."


def _baseline(found: Coefficients) -> Iterator[Block]:
    rows = [[f"{time:.10g}", f"{log_hazard:.6f}"] for time, log_hazard in found.baseline]
    yield Table(["time", "log cumulative hazard"], rows, ">>")
    yield Note(
        "The risk of the event by a time is 1 - exp(-exp(formula + log cumulative hazard)), with "
        "the coefficients of the model."
    )


def _ratio(logarithm: float, precision: float) -> str:
    """With enough digits to show a change of the logarithm by `precision`."""
    if abs(logarithm) > _LARGEST_LOG:
        return f"exp({logarithm:.4g})"
    digits = 1 - math.floor(math.log10(precision)) if precision > 0 else 0
    return significant(math.exp(logarithm), min(max(digits, 3), 10))


def constants_of(run: StoredRun) -> Sequence[Constant] | None:
    """None unless the run's model is a law, or the user's `form`."""
    model = model_of(run)
    return model.constants if isinstance(model, StoredFormula) else None


def unit_note(run: StoredRun) -> Iterator[Note]:
    model, params = model_of(run), run.spec.params
    if isinstance(model, StoredFormula) and not run.spec.package:
        used = {model.formulas[0].columns[position] for position in model.variables}
        units = {name: unit for name, unit in (params.get("units") or {}).items() if name in used}
        units = {model.frame.target: params.get("target_units"), **units}
        if named := [f"{name} is in {unit}" for name, unit in units.items() if unit not in _PURE]:
            yield Note(f"Units: {some(named, ' and', 20)}.")


def constants_table(run: StoredRun, constants: Sequence[Constant]) -> Table:
    columns = {
        "constant": [constant.name for constant in constants],
        "value": [_value(constant) for constant in constants],
        "standard error": [_error(constant) for constant in constants] if has_errors(run) else [],
        "unit": [constant.unit for constant in constants],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    align = "".join("<" if name in ("constant", "unit") else ">" for name in shown)
    return Table.of_columns(shown, align)


def has_errors(run: StoredRun) -> bool:
    """Neither the copies in a bootstrap sample nor pairs of patients are independent rows."""
    model = model_of(run)
    is_sample = read_split(run.spec.split).combining == "optimism"
    return not (is_sample or (model and model.frame.encoding.pairing))


def constant_blocks(run: StoredRun, constants: Sequence[Constant], facts: Facts) -> Iterator[Block]:
    form = run.spec.params.get("form")
    if form and "form" not in run.spec.tune:
        yield Note(f"The form is {form}.")
    if not constants:
        yield Note("No constant was fitted: each number in the formula is round, or was given.")
        return
    yield replace(constants_table(run, constants), on_screen=True)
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
    elif loss_of_run(run.spec.params, facts) == "relative":
        source = "take every row to have the same relative noise"
    else:
        source = "take every row to have the same noise"
    chosen = ", though these rows also chose it and rounded any other numbers in it" * (not form)
    yield Caution(
        f"The standard errors {source}. They take the formula as given{chosen}."
        + " Those of two constants can be strongly correlated." * (len(constants) > 1)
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
