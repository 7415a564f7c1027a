"""A model as a journal asks for it: its terms, with their uncertainty on its training rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import chdtri

from gpq.engine._errors import GpqError
from gpq.engine._scores import as_counts, standardise
from gpq.engine.likelihoods._cox import Cox
from gpq.engine.likelihoods._families import Likelihood, Poisson
from gpq.engine.likelihoods._inference import Inference, infer, pooled, side_by_side
from gpq.service._records import Facts, StoredRun
from gpq.service.models._model import ReadableModel, StoredFormula, StoredPoints
from gpq.service.models._reading import model_of
from gpq.service.models._terms import SumOfTerms, split_terms
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._classification import LogOdds, Margin
from gpq.service.outcomes._hazards import CauseHazards, LogHazard
from gpq.service.outcomes._regression import loss_of_run
from gpq.service.outcomes._resampling import FEWEST_UNITS
from gpq.service.outcomes._survival_scores import times_and_events
from gpq.service.runs._algorithm import is_as_given
from gpq.service.runs._pooling import Copies, terms_on
from gpq.service.runs._problem import Problem, Rows, as_chosen
from gpq.service.store._store import Store
from gpq.service.study._dataset import Dataset, Observed

INTERCEPT = "(intercept)"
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
    obstacle: str | None = None  # why there are no standard errors, as a key of `OBSTACLES`
    is_refitted: bool = False  # whether the estimates give other predictions than the model
    errors: Literal["model", "weights", "dispersion", "groups", "sigma"] = "model"
    n_groups: int | None = None
    dispersion: float | None = None  # of counts, if it is clearly above 1
    baseline: Sequence[tuple[float, float]] = ()  # times, and the log cumulative hazard by each
    inference: Inference | None = None  # in the order of `rows`; None if there is an obstacle
    train: Rows | None = None
    # The places of the formulas that are one coefficient times a score, such as a published one.
    scores: Sequence[int] = ()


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
    problem = problem.encoded_by(model.frame.encoding)
    dataset, train = problem.dataset, problem.train
    output, outcome = model.output(train.X), outcome_of(dataset)
    loss = outcome.likelihood(train.data, None)
    if not loss.has_intercept:
        sums = [replace(parts, intercept=None) for parts in sums]
    rows = []
    for place, parts in enumerate(sums):
        named = [(INTERCEPT, parts.intercept), *((t.name, t.coefficient) for t in parts.terms)]
        rows += [Coefficient(place, name, value) for name, value in named if value is not None]
    if not np.isfinite(output).all():
        return None
    bare = Coefficients(rows=rows, train=train, baseline=_baseline(model, problem))
    if not run.spec.package and run.spec.algorithm == "formula":
        bare = replace(bare, scores=range(is_as_given(run.spec), len(sums)))
    if obstacle := _obstacle(run, problem, output, sums):
        return replace(bare, obstacle=obstacle)

    groups, causes, copies = train.data.groups, outcome.causes(train.data), problem.imputations
    clustering = clusters_of(train.data)
    bare = replace(bare, errors=clustering[0])
    if bare.errors == "groups" or not (groups is None or _is_one_event_each(train.data)):
        bare = replace(bare, n_groups=len(np.unique(np.asarray(groups))))
    found = []
    for place, cause in enumerate(causes):
        own = sums[place : place + 1] if causes[1:] else sums
        if causes[1:] and not own[0].terms:
            found.append(Inference(np.empty(0), np.empty((0, 0)), math.inf, 0 * output[:, :1]))
            continue
        # A rare competing cause must not take away the intervals of the event and its incidence.
        inference, dispersion = _refitted(cause, own, copies, clustering, place > 0)
        if inference is None:
            return replace(bare, obstacle="no maximum")
        found.append(inference)
        bare = replace(bare, errors="dispersion", dispersion=dispersion) if dispersion else bare
    inference = side_by_side(found)
    if "sigma" in dataset.roles and bare.errors == "model":
        bare = replace(bare, errors="sigma")
    refit = zip(np.c_[output].T, _outputs(sums, inference, train.X), strict=True)
    differs = any(standardise(a - b).spread > _SAME * standardise(b).spread for a, b in refit)
    rows = _with_estimates(rows, inference)
    return replace(bare, rows=rows, is_refitted=differs, inference=inference)


def _refitted(
    data: Dataset,
    sums: Sequence[SumOfTerms],
    copies: Copies,
    clustering: tuple[str, np.ndarray | None],
    or_firth: bool,
) -> tuple[Inference | None, float | None]:
    """Pooled over the copies of the encoded rows. Also any overdispersion."""
    seen, likelihood = data.observed, outcome_of(data).likelihood
    loss = likelihood(data, seen.counts if seen.sigma is None else seen.precisions)
    (errors, clusters), counts = clustering, np.asarray(as_counts(seen.counts))
    fits, dispersion = list[Inference](), None
    for X in copies():
        terms = [terms_on(parts, X) for parts in sums]
        found = infer(loss, terms, clusters, or_firth)
        if found and clusters is None and not fits and (dispersion := _dispersion(loss, found)):
            found = infer(loss, terms, clusters := np.arange(len(X)))
        # If a few heavy rows carry the fit, their residuals understate the errors.
        if found and errors == "weights" and counts.sum() < min(_FEW_ROWS, len(counts) / 2):
            by_model = infer(likelihood(data, counts), terms, None, or_firth)
            found = by_model and found._replace(
                covariance=_with_errors(found, np.maximum(found.errors, by_model.errors)),
                freedom=max(np.sum(counts) - np.isfinite(found.coefficients).sum(), 1),
            )
        if found is None:
            return None, None
        has_bars = seen.sigma is not None and clusters is None
        fits.append(within_error_bars(found, seen) if has_bars else found)
    return pooled(fits), dispersion


def _outputs(sums: Sequence[SumOfTerms], found: Inference, X: np.ndarray) -> Iterator[np.ndarray]:
    """Of each formula with the estimates, but for any intercept."""
    end = 0
    for parts in sums:
        end += len(parts.terms) + (parts.intercept is not None)
        yield terms_on(parts, X).values @ np.nan_to_num(
            found.coefficients[end - len(parts.terms) : end]
        )


def _is_one_event_each(data: Dataset) -> bool:
    """Whether the groups are subjects whose rows only divide their time up to one event.

    The partial likelihood then counts each subject once, however many rows it has.
    """
    seen = data.observed
    if seen.subjects is None or data.groups is None:
        return False
    subjects, numbers = np.unique(seen.subjects, return_inverse=True)
    return (
        len(subjects) == len(np.unique(data.groups))
        and np.bincount(numbers, seen.events).max() <= 1
    )


def clusters_of(data: Dataset) -> tuple[Literal["model", "weights", "groups"], np.ndarray | None]:
    """The kind of errors that the rows call for, and for robust ones each row's cluster."""
    is_weighted = (weights := data.observed.weights) is not None and np.ptp(weights)
    has_groups = data.groups is not None and len(np.unique(data.groups)) >= FEWEST_UNITS
    if has_groups and (is_weighted or not _is_one_event_each(data)):
        return "groups", np.unique(np.asarray(data.groups)[:, 0], return_inverse=True)[1]
    return ("weights", np.arange(len(data))) if is_weighted else ("model", None)


def within_error_bars(found: Inference, seen: Observed) -> Inference:
    """As for a law's constants, error bars set the least that a standard error can be."""
    reduced = np.sum(((seen.values - found.output[:, 0]) / seen.sigma) ** 2) / found.freedom
    return found._replace(covariance=found.covariance / min(reduced, 1))


def _with_errors(found: Inference, errors: np.ndarray) -> np.ndarray:
    """The covariance that has these errors, and the same correlations."""
    factors = np.divide(errors, found.errors, out=np.ones(len(errors)), where=found.errors > 0)
    return found.covariance * np.outer(factors, factors)


def _obstacle(
    run: StoredRun, problem: Problem, output: np.ndarray, sums: Sequence[SumOfTerms]
) -> str | None:
    facts = run.result.facts if run.result else Facts()
    dataset, train = problem.dataset, problem.train
    params = as_chosen(run.spec, facts.tuned).params
    terms = [term for parts in sums for term in parts.terms if not term.primes]
    has_inner = any(isinstance(node, float) for term in terms for node in term.body._program)
    # Such a coefficient reads as a measured constant, and the inner ones hold most of its error.
    is_measured = "sigma" in dataset.roles or (len(terms) == 1 and sums[0].intercept is None)
    obstacles = {
        "penalty": facts.tau is not None and not params.get("relaxed"),
        "points": isinstance(model_of(run), StoredPoints),
        "subdistribution": "competing" in dataset.roles and len(sums) == 1,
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


def _with_estimates(rows: Sequence[Coefficient], found: Inference) -> list[Coefficient]:
    margins = found.errors * [found.reach(contrast) for contrast in np.eye(len(rows))]
    numbers = np.c_[found.coefficients, found.errors, margins].tolist()
    return [
        replace(row, estimate=b, standard_error=se, low=b - margin, high=b + margin)
        for row, (b, se, margin) in zip(rows, numbers, strict=True)
    ]


def _dispersion(loss: Likelihood, found: Inference) -> float | None:
    freedom = loss.total - np.isfinite(found.coefficients).sum()
    return overdispersion(loss, found.output[:, 0], freedom)


def overdispersion(loss: Likelihood, output: np.ndarray, freedom: float) -> float | None:
    """Pearson's, if it is clearly above 1."""
    if not isinstance(loss, Poisson):
        return None
    means = loss.exposure * np.exp(output)
    statistic = float(loss.counts @ ((loss.y - means) ** 2 / means))
    is_clear = statistic > max(_OVERDISPERSED * freedom, chdtri(freedom, 0.05))
    return statistic / freedom if is_clear else None


def _baseline(model: ReadableModel, problem: Problem) -> list[tuple[float, float]]:
    """At a few round times, and at the horizon. None gives a risk under competing events."""
    link, training = model.frame.link, problem.train.data
    if not isinstance(link, LogHazard) or isinstance(link, CauseHazards) or link.is_given:
        return []
    loss = Cox(times_and_events(training.observed), training.observed.counts)
    (times, log_hazards), horizon = (
        loss.baseline(problem.training_output(model.output)),
        link.horizon,
    )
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
