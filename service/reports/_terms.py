"""The tables of a model's terms and ratios, as a journal prints them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

from gpq.engine.expression._program import knots_of
from gpq.service._records import Json, batches
from gpq.service._text import significant, some
from gpq.service.models._inputs import INPUT_HEADER, describe_inputs
from gpq.service.models._model import ReadableModel, StoredModel, StoredPoints
from gpq.service.models._terms import split_terms
from gpq.service.outcomes._hazards import CauseHazards
from gpq.service.outcomes._resampling import FEWEST_UNITS
from gpq.service.reports._coefficients import INTERCEPT, Coefficient, Coefficients
from gpq.service.reports._document import Block, Note, Section, Table
from gpq.service.reports._points import PointsTable, points_blocks, points_table
from gpq.service.reports._ratios import RATIO_NAMES, Ratio, ratios_of

OBSTACLES = {
    "penalty": "the penalty has shrunk the coefficients. Fit with `relaxed = true` to get them",
    "points": "these rows also chose the items and their points, so it would be far too small",
    "subdistribution": "gpq cannot refit a model of Fine and Gray's",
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
_MOST_COLUMNS = 9  # of numbers, across a page


def full_model(model: ReadableModel, task: str, found: Coefficients | None) -> Iterator[Block]:
    if isinstance(model, StoredPoints):
        blocks = points_blocks(_points(model, found))
        yield Section("Points", [replace(block, on_screen=True) for block in blocks])
    if found and (ratios := ratios_of(model, found)):
        name = RATIO_NAMES[task]
        yield Section(f"{name.capitalize()}s", list(ratio_blocks(model, name, ratios, found)))
    if found and found.rows:
        yield Section("Terms", list(_term_blocks(model, found)))
    if found and found.baseline:
        yield Section("Baseline", list(_baseline_blocks(found)))
    if isinstance(link := model.frame.link, CauseHazards) and link.horizon:
        yield Section("Baseline", list(_path_blocks(link)))
    if inputs := describe_inputs(model):
        note = Note(
            "Valid values are those of the training rows. The model is untested beyond them."
            + " A gap in a new row is filled once, by its equation, in `gpq predict` and in "
            "every export. Test rows were filled in the same way. An interval takes such a value "
            "as measured." * bool(model.frame.encoding.fills)
        )
        yield Section("Inputs", [Table(INPUT_HEADER, inputs), note])


def term_records(model: StoredModel | None, found: Coefficients | None) -> Json:
    """By key, for a run's JSON."""
    return {
        "ratios": ratios_of(model, found) if isinstance(model, ReadableModel) else [],
        "knots": _knots(model) if isinstance(model, ReadableModel) else {},
        "points": _points(model, found) if isinstance(model, StoredPoints) else None,
    }


def _points(model: StoredPoints, found: Coefficients | None) -> PointsTable:
    return points_table(model, found.train.X if found and found.train else None)


def _tables(
    model: ReadableModel, header: Sequence[str], rows: Sequence[tuple[int, list[str]]], align: str
) -> Iterator[Block]:
    """One for each formula. A row comes with its formula's place."""
    outputs = model.frame.link.outputs
    for place, (meaning, _) in enumerate(outputs):
        if cells := [row for formula, row in rows if formula == place]:
            yield from [Note(f"The {meaning.removeprefix(', ')}:")] * bool(outputs[1:])
            yield Table(header, cells, align)


def ratio_blocks(
    model: ReadableModel, name: str, ratios: Sequence[Ratio], found: Coefficients
) -> Iterator[Block]:
    """`name` is that of the task's ratio."""
    header = ["column", "change", *["in the model"] * found.is_refitted]
    header.append(name if found.obstacle else f"{'refitted ' * found.is_refitted}{name} (95%)")
    rows = [(ratio.formula, _ratio_cells(ratio, found.is_refitted)) for ratio in ratios]
    yield from _tables(model, header, rows, "<<>")
    yield Note(
        f"Each {name} compares two rows that differ only in that column. It describes the model, "
        "and is no causal effect."
        + " It is for one cause among those still at risk, and need not go the same "
        "way as the cumulative incidence."
        * isinstance(model.frame.link, CauseHazards)
        + " Where two numbers are compared, the ratio holds for that pair alone."
        * any(isinstance(r.end, float) and r.end != 1 and "against" in r.change for r in ratios)
        + " The intervals take the terms and the constants inside them as given, and are too "
        "narrow if these rows chose them." * (not found.obstacle)
    )


def _ratio_cells(ratio: Ratio, shows_both: bool) -> list[str]:
    where = [
        f"{name} is {v if isinstance(v, str) else f'{v:g}'}" for name, v in ratio.where.items()
    ]
    cells = [ratio.column, ratio.change + f", if {' and '.join(where)}" * bool(where)]
    if ratio.in_model == 1 and math.isnan(ratio.ratio):
        return [*cells, *["1"] * shows_both, "1 (the model is flat)"]
    # With enough digits to show the standard error, or else the distance from 1.
    precision = ratio.log_error if ratio.log_error > 0 else abs(ratio.in_model - 1)
    digits = min(max(1 - math.floor(math.log10(min(precision, 1) or 1)), 3), 10)
    own, estimate, low, high = (
        significant(value, digits) for value in (ratio.in_model, ratio.ratio, ratio.low, ratio.high)
    )
    if math.isnan(ratio.ratio):
        return [*cells, own, *[""] * shows_both]
    return [*cells, *[own] * shows_both, f"{estimate} ({low} to {high})"]


def _term_blocks(model: ReadableModel, found: Coefficients) -> Iterator[Block]:
    left_out = [row.term for row in found.rows if math.isnan(row.estimate) and not found.obstacle]
    shows_both = found.is_refitted or bool(left_out)
    header = ["term", "in the model", "refitted"] if shows_both else ["term", "coefficient"]
    header += [] if found.obstacle else ["SE", "95% interval"]
    rows = found.rows
    if isinstance(model, StoredPoints):
        rows = [row if row.term == INTERCEPT else replace(row, term="points") for row in rows]
    cells = [(row.formula, _cells(row, shows_both)[: len(header)]) for row in rows]
    yield from _tables(model, header, cells, "<>")
    if isinstance(model, StoredPoints) and model.items:
        yield Note("The formula is the coefficient times the total points, plus any intercept.")
    if knots := _knots(model):
        rows_of_knots = [[name, ", ".join(f"{k:.6g}" for k in at)] for name, at in knots.items()]
        yield Table(["spline", "knots"], rows_of_knots, caption="The knots of the splines")
        yield Note(
            "A term with primes is a nonlinear part of a restricted cubic spline, scaled as in R's "
            "rms. A spline's coefficients have a meaning only together."
        )
    yield from map(Note, _notes(found, left_out))


def _knots(model: ReadableModel) -> dict[str, list[float]]:
    """By column."""
    knots = defaultdict[str, set[float]](set)
    for term in (t for formula in model.formulas for t in split_terms(formula).terms if t.primes):
        (position,) = term.body._variables
        knots[term.body.columns[position]].update(knots_of(term.body._program))
    return {column: sorted(found) for column, found in knots.items()}


def _cells(row: Coefficient, shows_both: bool) -> list[str]:
    cells = [row.term, significant(row.coefficient, 4)]
    if math.isnan(row.estimate):
        return [*cells, "left out", "", ""]
    return [
        *cells,
        *[significant(row.estimate, 4)] * shows_both,
        significant(row.standard_error, 3),
        f"{significant(row.low, 3)} to {significant(row.high, 3)}",
    ]


def _notes(found: Coefficients, left_out: Sequence[str]) -> Iterator[str]:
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
    if (m := found.inference.n_imputations if found.inference else 1) > 1:
        yield f"The estimates and their errors are pooled over {m} imputations by Rubin's rules."
    if found.inference and found.inference.is_firth:
        yield (
            "A coefficient of a competing event would be infinite, so the estimates for that event "
            "are Firth's, and their intervals are rough."
        )
    given = (
        " and the constants inside them"
        if m > 1
        else ", the constants inside them and any imputed cells"
    )
    yield (
        f"Standard errors and intervals take the form as given: the terms{given}. Where these "
        "rows also chose the terms, the intervals are too narrow, and are no test of a term. "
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


def _path_blocks(link: CauseHazards) -> Iterator[Block]:
    header = ["line", *(f"H{k}" for k in range(1, 1 + len(link.levels)))]
    lines = [[str(n), *(f"{x:.7f}" for x in point)] for n, point in enumerate(link.shares, 1)]
    blocks = batches(lines, math.ceil(len(lines) / max(_MOST_COLUMNS // len(header), 1)))
    rows = [[*chain(*cells)] for cells in zip_longest(*blocks, fillvalue=[""] * len(header))]
    caption = "The baseline hazards, as shares of those by the horizon"
    yield Table(header * len(blocks), rows, ">", caption)
    rates = some(
        [
            f"r{k} = exp(formula {k} {'+-'[v < 0]} {abs(v):.6f})"
            for k, v in enumerate(link.levels, 1)
        ],
        " and",
        12,
    )
    total = " + ".join(f"r{k}*H{k}" for k in range(1, 1 + len(link.levels)))
    yield Note(
        f"Let {rates}, and for each line T = {total}. Before the first line, every H is 0. From "
        "one line to the next, the cumulative incidence gains the fall in exp(-T), times r1 times "
        "the rise in H1, divided by the rise in T."
    )
