"""Fits under multiple imputation: the copies of the training rows, their stack, Rubin's rules."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpq.engine._curve_fit import CurveFit
from gpq.engine._scores import decades_of
from gpq.engine.expression._program import weighted_sum
from gpq.engine.likelihoods._families import Squared
from gpq.engine.likelihoods._inference import Inference, Terms, infer, pooled
from gpq.service.models._model import StoredFormula, evaluate_all
from gpq.service.models._terms import SumOfTerms, split_terms
from gpq.service.models._uncertainty import root_of
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._survival import cause_likelihoods
from gpq.service.runs._algorithm import Fitted
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Encoding

_MOST_STACKED = 100_000  # rows; a search samples fewer than that anyway

# Encoded, and one at a time, as those of a large table would fill the memory.
Copies = Callable[[], Iterator[np.ndarray]]


def incomplete_rows(training: Dataset) -> np.ndarray:
    return np.any([np.isnan(column.values) for column in training.features], axis=0)


def gap_shares(training: Dataset, encoding: Encoding) -> dict[int, float]:
    """By encoded column. One that is all gaps is a constant, and in no formula."""
    shares = [float(np.isnan(column.values).mean()) for column in training.features]
    by_column = (shares[encoding.origin(j).inputs[0]] for j in range(len(encoding.names)))
    return {column: share for column, share in enumerate(by_column) if 0 < share < 1}


def encoded_copies(training: Dataset, encoding: Encoding) -> Iterator[np.ndarray]:
    from gpq.service.study._imputation import imputed_copies

    outcome, rates = list(_outcome_columns(training)), list(_rates(training))
    return map(encoding.apply, imputed_copies(training.features, outcome, rates))


def _outcome_columns(training: Dataset) -> Iterator[Column]:
    """Without the outcome, imputed values would be unrelated to it, and weaken every effect."""
    seen, amount = training.observed, partial(Column, "", "number")
    if training.target.levels:
        yield replace(training.target, kind="one_hot")
    elif training.task == "regression":
        yield amount(seen.values)
        yield from [amount(np.log(np.abs(seen.values)))] if decades_of(seen.values) else []
    if seen.weights is not None:
        yield amount(seen.weights)


def _rates(training: Dataset) -> Iterator[np.ndarray]:
    """For each cause its event and the Nelson–Aalen hazard, as White and Royston advise."""
    seen, none = training.observed, np.zeros(len(training))
    if training.task == "count":
        yield np.c_[seen.values, none + (1 if seen.exposure is None else seen.exposure)]
    for loss in filter(None, cause_likelihoods(training) if training.task == "survival" else ()):
        yield np.c_[loss.y["event"], loss.curvature(none) / loss.shares]


class Stack(NamedTuple):
    """A complete row comes once, and any other once for each copy."""

    X: np.ndarray
    rows: np.ndarray  # among the training rows
    shares: np.ndarray  # those of a row add up to 1


def stacked(training: Dataset, copies: Copies) -> Stack:
    has_gap, matrices = incomplete_rows(training), copies()
    gappy = np.flatnonzero(has_gap)
    further = islice(matrices, max(_MOST_STACKED - len(training), 0) // len(gappy))
    blocks = [next(matrices), *(X[gappy] for X in further)]
    rows = np.r_[np.arange(len(training)), np.tile(gappy, len(blocks) - 1)]
    return Stack(np.vstack(blocks), rows, np.where(has_gap[rows], 1 / len(blocks), 1.0))


def terms_on(parts: SumOfTerms, X: np.ndarray) -> Terms:
    values = np.array([term.body.evaluate(X) for term in parts.terms]).reshape(-1, len(X))
    return Terms(values.T, parts.intercept is not None)


def with_pooled_coefficients(fitted: Fitted, training: Dataset, copies: Copies) -> Fitted:
    """The same terms, with the mean of their estimates on the copies, if every copy has some."""
    assert fitted.readable
    formulas = fitted.readable(frame=None).formulas
    loss = outcome_of(training).likelihood(training, training.observed.precisions)
    sums = [split_terms(formula) for formula in formulas]
    sums = sums if loss.has_intercept else [replace(parts, intercept=None) for parts in sums]
    is_firth = bool(fitted.facts.separated)
    fits = [infer(loss, [terms_on(parts, X) for parts in sums], None, True) for X in copies()]
    if not (found := _pooled(fits)):
        return fitted
    estimates, refitted = iter(found.coefficients.tolist()), []
    for formula, parts in zip(formulas, sums, strict=True):
        intercept = None if parts.intercept is None else next(estimates)
        known = [(b, t.body._program) for t in parts.terms if math.isfinite(b := next(estimates))]
        program = weighted_sum(intercept, [b for b, _ in known], [body for _, body in known])
        refitted.append(replace(formula, _program=program))
    return replace(
        fitted,
        output=partial(evaluate_all, refitted),
        readable=partial(StoredFormula, formulas=tuple(refitted)),
        facts=fitted.facts._replace(separated=is_firth or found.is_firth or None),
    )


def _pooled(fits: Sequence[Inference | None]) -> Inference | None:
    found = [fit for fit in fits if fit]
    return pooled(found) if len(found) == len(fits) else None


def with_pooled_errors(fitted: Fitted, training: Dataset, copies: Copies) -> Fitted:
    """The stack understates the errors of a law's constants. One Gauss–Newton step refits them."""
    assert fitted.readable
    model = fitted.readable(frame=None)
    assert isinstance(model, StoredFormula)

    def widened(curve: CurveFit | None) -> CurveFit | None:
        return curve and _pooled_curve(curve, training, copies)

    rivals = [replace(rival, curve=widened(rival.curve)) for rival in model.rivals]
    return replace(
        fitted,
        readable=partial(fitted.readable, curve=widened(model.curve), rivals=rivals),
        front=[replace(member, curve=widened(member.curve)) for member in fitted.front],
    )


def _pooled_curve(curve: CurveFit, training: Dataset, copies: Copies) -> CurveFit:
    """It has no AIC or BIC, since the stack's likelihood is not that of the table."""
    seen, noise, slopes, groups = training.observed, curve.noise, curve.slopes, training.groups
    freedom = min(curve.freedom, max(len(training) - len(curve.constants), 1))
    curve = replace(curve, n_rows=len(training), freedom=freedom, log_likelihood=math.nan)
    if not slopes:
        return curve
    clusters = None if groups is None else np.unique(groups[:, 0], return_inverse=True)[1]
    fits = []
    for X in copies():
        output = curve.values(X)
        scale = np.hypot(output, noise.floor) ** (noise.power if seen.sigma is None else 0)
        values = np.c_[evaluate_all(slopes, X), seen.values - output] / scale[:, None]
        loss, terms = Squared(values[:, -1], seen.precisions), Terms(values[:, :-1], False)
        fits.append(infer(loss, [terms], clusters) if np.isfinite(values).all() else None)
    if not (found := _pooled(fits)):
        unknown = tuple(replace(c, standard_error=math.inf) for c in curve.constants)
        return replace(curve, constants=unknown, loadings=curve.loadings * math.nan)
    is_known = np.isfinite(found.coefficients) & (found.errors > 0)
    stated = np.zeros(len(slopes))
    stated[: len(curve.constants)] = [constant.standard_error for constant in curve.constants]
    errors = np.where(is_known, np.maximum(stated, found.errors), math.inf)
    # One factor for all keeps the correlations, on which the bands rest.
    factor = (errors / found.errors)[np.isfinite(errors)].max(initial=1)
    errors = np.where(np.isfinite(errors), factor * found.errors, math.inf)
    errors[np.flatnonzero([constant.on_bound for constant in curve.constants])] = math.inf
    constants = zip(curve.constants, errors.tolist(), strict=False)
    return replace(
        curve,
        constants=tuple(replace(c, standard_error=error) for c, error in constants),
        loadings=factor * root_of(np.nan_to_num(found.covariance)),
    )
