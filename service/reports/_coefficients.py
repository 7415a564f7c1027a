"""A model as a journal asks for it: its terms, with their uncertainty on its training rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import stdtrit
from scipy.stats import chi2

from gpq.engine._errors import GpqError
from gpq.engine._scores import as_counts, standardise
from gpq.engine.likelihoods._cox import Cox
from gpq.engine.likelihoods._families import Likelihood, Poisson
from gpq.engine.likelihoods._inference import Inference, Terms, infer
from gpq.service._records import Facts, StoredRun
from gpq.service._text import significant, some
from gpq.service.models._model import (
    INPUT_HEADER,
    ReadableModel,
    StoredFormula,
    SumOfTerms,
    describe_inputs,
    split_terms,
)
from gpq.service.models._reading import model_of
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._classification import LogOdds, Margin
from gpq.service.outcomes._outcome import FEWEST_UNITS
from gpq.service.outcomes._regression import loss_of_run
from gpq.service.reports._document import Block, Note, Section, Table
from gpq.service.runs._problem import Problem, as_chosen
from gpq.service.store._store import Store
from gpq.service.study._dataset import Dataset, Observed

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
_INTERCEPT = "(intercept)"
_MOST_TERMS = 300  # nobody reads a longer table
_SAME = 1e-4  # the spread of the difference between two outputs, beside that of one
_EXACT = 1e-7  # residuals this small beside the target's spread are rounding
_OVERDISPERSED = 1.2  # Poisson's standard errors would then be 10% too small
_MOST_TIMES = 6
# With 21 effective rows of 300, sandwich intervals missed a true 0 in 12% to 30% of fits.
_FEW_ROWS = 100


@dataclass(frozen=True)
class Coefficient:
    formula: int  # its place among the model's formulas
    term: str
    coefficient: float  # in the model
    # By maximum likelihood, with its 95% interval. NaN where none is valid.
    estimate: float = math.nan
    standard_error: float = math.nan
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True, kw_only=True)
class Coefficients:
    rows: Sequence[Coefficient]
    obstacle: str | None = None  # why there are no standard errors, as a key of `_OBSTACLES`
    is_refitted: bool = False  # whether the estimates give other predictions than the model
    errors: Literal["model", "weights", "dispersion", "groups", "sigma"] = "model"
    n_groups: int | None = None
    dispersion: float | None = None  # of counts, if it is clearly above 1
    baseline: Sequence[tuple[float, float]] = ()  # times, and the log cumulative hazard by each


def coefficients_of(run: StoredRun, store: Store) -> Coefficients | None:
    """None unless the model is a formula on the scale of a likelihood, and of readable length.

    A law has `constants` in their place: refitting its terms alone would hold the constants inside
    them fixed, and so understate every error.
    """
    model = model_of(run)
    if not (run.result and isinstance(model, ReadableModel) and model.formulas):
        return None
    if isinstance(model.frame.link, Margin) and not isinstance(model.frame.link, LogOdds):
        return None
    if isinstance(model, StoredFormula) and model.constants is not None:
        return None
    sums = [split_terms(formula) for formula in model.formulas]
    if sum(len(parts.terms) for parts in sums) > _MOST_TERMS:
        return None
    try:
        problem = Problem.of(run.spec, Dataset.from_snapshot(store.snapshot(run.spec.snapshot)))
    except GpqError:  # the model can be shown even if its data or its split cannot be read
        return None
    dataset, train = problem.dataset, problem.train
    output, seen = model.output(train.X), train.data.observed
    likelihood = outcome_of(dataset).likelihood
    loss = likelihood(train.data, seen.counts if seen.sigma is None else seen.precisions)
    if not loss.has_intercept:
        sums = [replace(parts, intercept=None) for parts in sums]
    rows = []
    for place, parts in enumerate(sums):
        named = [(_INTERCEPT, parts.intercept), *((t.name, t.coefficient) for t in parts.terms)]
        rows += [Coefficient(place, name, value) for name, value in named if value is not None]
    if not np.isfinite(output).all():
        return None
    bare = Coefficients(rows=rows, baseline=_baseline(loss, output, dataset.horizon))
    if obstacle := _obstacle(run, problem, output, sums):
        return replace(bare, obstacle=obstacle)

    clusters, each_row = None, np.arange(len(train.y))
    if seen.weights is not None and np.ptp(seen.weights):
        bare, clusters = replace(bare, errors="weights"), each_row
    if train.data.groups is not None:
        groups = np.unique(train.data.groups[:, 0], return_inverse=True)[1]
        bare = replace(bare, n_groups=int(groups.max()) + 1)
        if groups.max() + 1 >= FEWEST_UNITS:
            bare, clusters = replace(bare, errors="groups"), groups
    terms = [_terms(parts, train.X) for parts in sums]
    found = infer(loss, terms, clusters)
    if found and clusters is None and (dispersion := _dispersion(loss, found)):
        bare = replace(bare, errors="dispersion", dispersion=dispersion)
        found = infer(loss, terms, each_row)
    counts = np.asarray(as_counts(seen.counts))
    # If a few heavy rows carry the fit, their residuals understate the errors.
    if found and bare.errors == "weights" and counts.sum() < min(_FEW_ROWS, len(counts) / 2):
        by_model = infer(likelihood(train.data, counts), terms, None)
        found = by_model and found._replace(
            errors=np.maximum(found.errors, by_model.errors),
            freedom=max(np.sum(counts) - np.isfinite(found.coefficients).sum(), 1),
        )
    if found is None:
        return replace(bare, obstacle="no maximum")
    if seen.sigma is not None and clusters is None:
        bare, found = replace(bare, errors="sigma"), _within_error_bars(found, seen)
    refit = zip(np.c_[output].T, found.output.T, strict=True)
    differs = any(standardise(a - b).spread > _SAME * standardise(b).spread for a, b in refit)
    return replace(bare, rows=_with_estimates(rows, found), is_refitted=differs)


def _within_error_bars(found: Inference, seen: Observed) -> Inference:
    """As for a law's constants, error bars set the least that a standard error can be."""
    reduced = np.sum(((seen.values - found.output[:, 0]) / seen.sigma) ** 2) / found.freedom
    return found._replace(errors=found.errors / math.sqrt(min(reduced, 1)))


def _obstacle(
    run: StoredRun, problem: Problem, output: np.ndarray, sums: Sequence[SumOfTerms]
) -> str | None:
    facts = run.result.facts if run.result else Facts()
    dataset, train = problem.dataset, problem.train
    params = as_chosen(run.spec, facts.tuned).params
    terms = [term for parts in sums for term in parts.terms]
    has_inner = any(isinstance(node, float) for term in terms for node in term.body._program)
    # Such a coefficient reads as a measured constant, and the inner ones hold most of its error.
    is_measured = "sigma" in dataset.roles or (len(terms) == 1 and sums[0].intercept is None)
    obstacles = {
        "penalty": facts.tau is not None and not params.get("relaxed"),
        "separation": facts.separated,
        "pairs": dataset.pairing,
        "copies": problem.copies is not None,
        "loss": loss_of_run(params, facts) not in (None, "squared", "poisson"),
        "monotone": any((params.get("monotone") or {}).values()),
        "nested": dataset.task == "regression" and is_measured and has_inner,
        "exact": dataset.task == "regression"
        and np.abs(train.y - output).max() <= _EXACT * standardise(train.y).spread,
    }
    return next((obstacle for obstacle, holds in obstacles.items() if holds), None)


def _terms(parts: SumOfTerms, X: np.ndarray) -> Terms:
    values = np.array([term.body.evaluate(X) for term in parts.terms]).reshape(-1, len(X))
    return Terms(values.T, parts.intercept is not None)


def _with_estimates(rows: Sequence[Coefficient], found: Inference) -> list[Coefficient]:
    reach = float(stdtrit(min(found.freedom, 1e12), 0.975))
    estimates = zip(rows, found.coefficients.tolist(), found.errors.tolist(), strict=True)
    return [
        replace(row, estimate=b, standard_error=se, low=b - reach * se, high=b + reach * se)
        for row, b, se in estimates
    ]


def _dispersion(loss: Likelihood, found: Inference) -> float | None:
    """Pearson's."""
    freedom = loss.total - np.isfinite(found.coefficients).sum()
    if not isinstance(loss, Poisson):
        return None
    means = loss.exposure * np.exp(found.output[:, 0])
    statistic = float(loss.counts @ ((loss.y - means) ** 2 / means))
    is_clear = statistic > max(_OVERDISPERSED * freedom, chi2.isf(0.05, freedom))
    return statistic / freedom if is_clear else None


def _baseline(
    loss: Likelihood, output: np.ndarray, horizon: float | None
) -> list[tuple[float, float]]:
    """At a few round times, and at the horizon."""
    if not isinstance(loss, Cox):
        return []
    times, log_hazards = loss.baseline(output)
    wanted = {horizon} if horizon else set()
    if last := float(times[-1]):
        unit = 10 ** math.floor(math.log10(last / _MOST_TIMES))
        step = next(k * unit for k in (1, 2, 5, 10) if last // (k * unit) <= _MOST_TIMES)
        wanted |= {float(f"{k * step:.3g}") for k in range(1, int(last // step) + 1)}
    return [
        (time, float(log_hazards[np.searchsorted(times, time, "right") - 1]))
        for time in sorted(wanted or {last})
        if time >= times[0]
    ]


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
    cells, has_ratio = [row.term, significant(row.coefficient, 4)], row.term != _INTERCEPT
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
