"""A model as a journal asks for it: its terms, with their uncertainty on its training rows."""

import math
from collections.abc import Sequence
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
from gpq.service.models._model import (
    ReadableModel,
    StoredFormula,
    StoredPoints,
    SumOfTerms,
    split_terms,
)
from gpq.service.models._reading import model_of
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._classification import LogOdds, Margin
from gpq.service.outcomes._outcome import FEWEST_UNITS
from gpq.service.outcomes._regression import loss_of_run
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
        named = [(INTERCEPT, parts.intercept), *((t.name, t.coefficient) for t in parts.terms)]
        rows += [Coefficient(place, name, value) for name, value in named if value is not None]
    if not np.isfinite(output).all():
        return None
    bare = Coefficients(rows=rows, train=train, baseline=_baseline(loss, output, dataset.horizon))
    if obstacle := _obstacle(run, problem, output, sums):
        return replace(bare, obstacle=obstacle)

    (errors, clusters), groups = clusters_of(train.data), train.data.groups
    bare = replace(bare, errors=errors, n_groups=None if groups is None else len(np.unique(groups)))
    terms = [_terms(parts, train.X) for parts in sums]
    found = infer(loss, terms, clusters)
    if found and clusters is None and (dispersion := _dispersion(loss, found)):
        bare = replace(bare, errors="dispersion", dispersion=dispersion)
        found = infer(loss, terms, np.arange(len(train.y)))
    counts = np.asarray(as_counts(seen.counts))
    # If a few heavy rows carry the fit, their residuals understate the errors.
    if found and bare.errors == "weights" and counts.sum() < min(_FEW_ROWS, len(counts) / 2):
        by_model = infer(likelihood(train.data, counts), terms, None)
        found = by_model and found._replace(
            covariance=_with_errors(found, np.maximum(found.errors, by_model.errors)),
            freedom=max(np.sum(counts) - np.isfinite(found.coefficients).sum(), 1),
        )
    if found is None:
        return replace(bare, obstacle="no maximum")
    if seen.sigma is not None and clusters is None:
        bare, found = replace(bare, errors="sigma"), within_error_bars(found, seen)
    refit = zip(np.c_[output].T, found.output.T, strict=True)
    differs = any(standardise(a - b).spread > _SAME * standardise(b).spread for a, b in refit)
    return replace(bare, rows=_with_estimates(rows, found), is_refitted=differs, inference=found)


def clusters_of(data: Dataset) -> tuple[Literal["model", "weights", "groups"], np.ndarray | None]:
    """The kind of errors that the rows call for, and for robust ones each row's cluster."""
    if data.groups is not None and len(np.unique(data.groups)) >= FEWEST_UNITS:
        return "groups", np.unique(data.groups[:, 0], return_inverse=True)[1]
    if (weights := data.observed.weights) is not None and np.ptp(weights):
        return "weights", np.arange(len(data))
    return "model", None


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
    freedom = loss.total - np.isfinite(found.coefficients).sum()
    return overdispersion(loss, found.output[:, 0], freedom)


def overdispersion(loss: Likelihood, output: np.ndarray, freedom: float) -> float | None:
    """Pearson's, if it is clearly above 1."""
    if not isinstance(loss, Poisson):
        return None
    means = loss.exposure * np.exp(output)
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
