"""A measured law: its constants with their errors and units, and how well it meets error bars."""

import math
from collections.abc import Iterator, Sequence

from gpq.engine._front import Constant
from gpq.service._records import LOSS_USED, Json, StoredRun
from gpq.service.models._model import StoredFormula
from gpq.service.models._reading import model_of
from gpq.service.outcomes._outcome import Metric
from gpq.service.outcomes._regression import RELATIVE_ERROR, loss_of_run
from gpq.service.reports._document import Block, Note, Table, counted, some
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.splits._table import read_split

_EXACT = 1e-9  # a standard error this small beside its constant is rounding
_LONGEST_PLAIN = 1e6  # a larger number gets an exponent
_UNLIKELY = 0.005  # in each tail of χ²
_PURE = (None, "", "1", "-")
_ROBUST_SINCE = 3  # the revision of `symbolic`; earlier runs have stored other errors
_LOSSES = {
    "relative": "the mean of log(predicted/observed)²",
    "huber": "the mean squared error, with the misses of outliers capped",
}


def constants_of(run: StoredRun) -> Sequence[Constant] | None:
    """None unless the run's model is a law, or the user's `form`."""
    model = model_of(run)
    return model.constants if isinstance(model, StoredFormula) else None


def unit_note(run: StoredRun) -> Iterator[Note]:
    model, params = model_of(run), run.spec.params
    if isinstance(model, StoredFormula) and not run.spec.package:
        used = {model.formula.columns[position] for position in model.variables}
        units = {name: unit for name, unit in (params.get("units") or {}).items() if name in used}
        units = {model.frame.target: params.get("target_units"), **units}
        if named := [f"{name} is in {unit}" for name, unit in units.items() if unit not in _PURE]:
            yield Note(f"Units: {some(named, ' and', 20)}.")


def constants_table(run: StoredRun, constants: Sequence[Constant]) -> Table:
    columns = {
        "constant": [own.name for own in constants],
        "value": [_value(own) for own in constants],
        "standard error": [_error(own) for own in constants] if has_errors(run) else [],
        "unit": [own.unit for own in constants],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    align = "".join("<" if name in ("constant", "unit") else ">" for name in shown)
    return Table(list(shown), list(zip(*shown.values(), strict=True)), align)


def has_errors(run: StoredRun) -> bool:
    """Neither the copies in a bootstrap sample nor pairs of patients are independent rows."""
    model = model_of(run)
    is_sample = read_split(run.spec.split).combining == "optimism"
    return not (is_sample or (model and model.frame.encoding.pairing))


def constant_blocks(run: StoredRun, constants: Sequence[Constant], facts: Json) -> Iterator[Block]:
    form = run.spec.params.get("form")
    if form and "form" not in run.spec.tune:
        yield Note(f"The form is {form}.")
    if not constants:
        yield Note("No constant was fitted: each number in the formula is round, or was given.")
        return
    yield constants_table(run, constants)
    if not has_errors(run):
        yield Note("No standard error is given, because the training rows are not independent.")
        return
    if all(map(_is_exact, constants)):
        return
    if "weights" in facts and run.spec.revision >= _ROBUST_SINCE:
        source = "are robust (sandwich) estimates, which allow for the weights"
    elif "weights" in facts and "sigma" not in facts:
        source = "take the weights to be proportional to 1/σ², and do not suit sampling weights"
    elif "sigma" in facts:
        source = "come from the error bars, widened if the rows scatter more than those allow"
    elif _loss(run, facts) == "relative":
        source = "take every row to have the same relative noise"
    else:
        source = "take every row to have the same noise"
    chosen = ", though these rows also chose it and rounded any other numbers in it" * (not form)
    yield Note(
        f"The standard errors {source}. They take the formula as given{chosen}."
        + " Those of two constants can be strongly correlated." * (len(constants) > 1)
        + " They allow only roughly for the groups of rows." * ("grouped" in facts)
    )
    if any(math.isinf(own.standard_error) for own in constants):
        yield Note(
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
    text = f"{value:z#.{digits}g}".replace(".e", "e").removesuffix(".")
    return f"{float(text):.0f}" if "e+" in text and abs(value) < _LONGEST_PLAIN else text


def chi2_notes(facts: Json) -> Iterator[Note]:
    from scipy.special import chdtrc

    if "sigma" not in facts or (reduced := facts.get("train_reduced_chi2")) is None:
        return
    freedom = facts["train_freedom"]
    text = (
        f"χ² per degree of freedom is {reduced:.3g} on the training rows, with {freedom:,} degrees "
        f"of freedom: {counted(facts['n_train'], 'row')} less "
        f"{counted(facts['n_train'] - freedom, 'fitted constant')}."
    )
    chance = chdtrc(freedom, reduced * freedom)
    if chance < _UNLIKELY:
        text += " That is too high for chance: the formula is wrong, or the error bars too small."
    elif chance > 1 - _UNLIKELY:
        text += (
            " That is too low for chance: the error bars are too large, or the formula overfits."
        )
    yield Note(text)


def _loss(run: StoredRun, facts: Json) -> str:
    return str(loss_of_run(run.spec.params, facts))


def loss_note(facts: Json) -> Iterator[Note]:
    """Where the automatic loss had a choice to make."""
    if facts.get(LOSS_USED) == "relative":
        yield Note(
            "Loss: relative. The target spans decades and follows a law, so errors count as shares "
            'of it. loss = "squared" overrules that.'
        )
    elif LOSS_USED in facts and "decades" in facts and "sigma" not in facts:
        yield Note(
            "Loss: squared. The target spans decades, but no law with relative noise was found. "
            'loss = "relative" overrules that.'
        )


def loss_meaning(run: StoredRun, facts: Json) -> str:
    if run.spec.kind != "regression":
        return "the negative log-likelihood of a row, on average"
    in_bars = ", in units of the error bars" * ("sigma" in facts)
    return _LOSSES.get(_loss(run, facts), "the mean squared error") + in_bars


def judging_notes(score: Metric, methods: Sequence[MethodReport]) -> Iterator[Note]:
    """How error bars and relative errors bear on a dataset's scores."""
    own = {m.name: next((row.metrics for row in m.iterations if row.metrics), {}) for m in methods}
    facts = {name: value for metrics in own.values() for name, value in metrics.items()}
    largest = "R², RMSE, MAE and the slope are decided by the largest values"
    if "sigma" in facts:
        yield Note(
            f"Fits and χ² use the error bars in {facts['sigma']!r}. The other scores do not, so a "
            "model that follows the imprecise rows can do better on them."
        )
        if names := [name for name, metrics in own.items() if metrics.get("ignores_sigma")]:
            yield Note(f"{some(names, ' and')} cannot use error bars, and ignored them in the fit.")
    elif score is RELATIVE_ERROR:
        others = [name for name, metrics in own.items() if metrics and "judged_by" not in metrics]
        yield Note(
            f"Methods are compared by the relative error. {largest}, and say little of the others."
            + (f" {some(others, ' and')} did not fit relative errors." if others else "")
        )
    elif "judged_by" in facts:
        why = "some runs are older than that score"
        why = why if "train_relative_error" in facts else "the target reaches 0 or changes sign"
        yield Note(
            f"Warning: methods are compared by R², and not by the relative error, since {why}. "
            f'{largest}, so they understate a fit with loss = "relative".'
        )
    elif "decades" in facts:
        yield Note(
            f"The target spans {facts['decades']:.0f} decades, so {largest}. The relative error "
            'counts all rows alike, and a method with loss = "relative" has all compared by it.'
        )
    for method in methods:
        used = [row.metrics[LOSS_USED] for row in method.iterations if LOSS_USED in row.metrics]
        if count := used.count("relative"):
            yield Note(
                f"{method.name} found a law, and so kept the relative loss, in {count:,} of "
                f"{counted(len(used), 'run')}."
            )
