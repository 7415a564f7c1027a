"""The table of a model's terms, as a journal prints it."""

import math
from collections.abc import Iterator, Sequence

from gpq.service._text import significant, some
from gpq.service.models._model import (
    INPUT_HEADER,
    ReadableModel,
    describe_inputs,
)
from gpq.service.outcomes._outcome import FEWEST_UNITS
from gpq.service.reports._coefficients import INTERCEPT, Coefficient, Coefficients
from gpq.service.reports._document import Block, Note, Section, Table

_RATIOS = {"classification": "odds ratio", "survival": "hazard ratio", "count": "rate ratio"}
OBSTACLES = {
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


def full_model(model: ReadableModel, task: str, found: Coefficients | None) -> Iterator[Block]:
    if found and found.rows:
        yield Section("Terms", list(_term_blocks(model, _RATIOS.get(task), found)))
    if found and found.baseline:
        yield Section("Baseline", list(_baseline_blocks(found)))
    if inputs := describe_inputs(model):
        note = Note(
            "Valid values are those of the training rows. The model is untested beyond them."
        )
        yield Section("Inputs", [Table(INPUT_HEADER, inputs), note])


def _term_blocks(model: ReadableModel, ratio: str | None, found: Coefficients) -> Iterator[Block]:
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
        yield Table(header, cells, "<>")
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
        yield f"No standard error is given, because {OBSTACLES[found.obstacle]}."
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


def _baseline_blocks(found: Coefficients) -> Iterator[Block]:
    rows = [[f"{time:.10g}", f"{log_hazard:.6f}"] for time, log_hazard in found.baseline]
    yield Table(["time", "log cumulative hazard"], rows, ">")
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
