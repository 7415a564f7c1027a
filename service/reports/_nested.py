"""Likelihood-ratio tests between plain models of which one contains the other, on all rows."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth
from scipy.special import chdtrc, fdtrc

from gpq.engine._errors import GpqError
from gpq.engine._front import Scaling
from gpq.engine._scores import standardise
from gpq.engine.likelihoods._families import Likelihood, Squared
from gpq.engine.likelihoods._inference import infer
from gpq.service._records import Facts, StoredRun
from gpq.service._text import number, p_value
from gpq.service.models._terms import split_terms
from gpq.service.outcomes import outcome_of
from gpq.service.reports._analysis import DatasetAnalysis, Part
from gpq.service.reports._coefficients import overdispersion
from gpq.service.reports._document import Block, Note, Table, section
from gpq.service.runs._pooling import terms_on
from gpq.service.runs._problem import Problem

_ROUNDING = 1e-7  # beside a term's or the target's spread
_ON_SCREEN = 4
_WITHHELD = {
    "weights": "under unequal `weights` the likelihood is not that of the sample",
    "groups": "the rows of a group, or pairs that share a patient, are not independent",
    "separation": "the columns separate the outcomes, so the likelihood has no maximum",
    "no maximum": "a fit did not converge, or fits the rows exactly",
    "dispersion": "the counts vary more than Poisson's law allows, so p would be too small",
}


@dataclass(frozen=True, kw_only=True)
class NestedTest:
    smaller: str
    larger: str
    rows: int
    freedom: int  # the coefficients that the larger model adds
    residual_freedom: int | None = None  # if the statistic is F: for numbers, and over imputations
    statistic: float = math.nan
    p: float = math.nan
    withheld: str | None = None  # why there is no test, as a key of `_WITHHELD`


class _Fit(NamedTuple):
    span: np.ndarray  # (rows, rank): an orthonormal basis of its centred terms
    output: np.ndarray
    loss: Likelihood
    facts: Facts
    # (imputations, 2): twice the negative log-likelihood, of the pooled fit and of the copy's own.
    deviances: np.ndarray


def nested_tests(analysis: DatasetAnalysis) -> list[NestedTest]:
    """A model is nested if the other's terms can give all of its own, whatever their names."""
    plain = outcome_of(analysis.table).plain_model[1]
    runs = {m.name: analysis.runs[m.name] for m in analysis.leaders if m.name in analysis.runs}
    runs = {name: r for name, r in runs.items() if r.spec.algorithm == plain and not r.spec.tune}
    fits = {}
    for name, run in runs.items() if len(runs) > 1 else ():
        with suppress(GpqError):
            fits[name] = _fitted(analysis, run)
    tests = []
    for (name, small), (other, large) in itertools.permutations(fits.items(), 2):
        added = large.span.shape[1] - small.span.shape[1]
        outside = small.span - large.span @ (large.span.T @ small.span)
        if added > 0 and np.linalg.norm(outside) < 100 * _ROUNDING:
            freedom = added * math.prod(large.loss.shape)
            test = NestedTest(smaller=name, larger=other, rows=len(outside), freedom=freedom)
            tests.append(_tested(test, small, large, analysis))
    return tests


def _fitted(analysis: DatasetAnalysis, run: StoredRun) -> _Fit:
    """On all rows but those of an external cohort."""
    sides = np.arange(len(analysis.training)), np.arange(0)
    problem = Problem.of(run.spec, analysis.predictions.dataset(run), sides)
    data = outcome_of(problem.dataset).causes(problem.train.data)[0]
    fitted = problem._replace(train=problem.train._replace(data=data)).fit()
    assert fitted.readable
    model, X = fitted.readable(frame=None), next(problem.imputations())  # only formulas are needed
    sums = [split_terms(formula) for formula in model.formulas]
    values = np.column_stack([np.zeros(len(X)), terms_on(sums[0], X).values])
    span = orth(Scaling(values).apply(values), _ROUNDING)
    loss = outcome_of(data).likelihood(data, data.observed.precisions)

    def deviance(output: np.ndarray) -> float:
        value = loss.value(output.reshape(len(output), *loss.shape))
        return loss.total * (
            math.log(max(value, 1e-300)) if isinstance(loss, Squared) else 2 * value
        )

    def both(rows: np.ndarray) -> list[float]:
        terms = [terms_on(parts, rows)._replace(has_intercept=loss.has_intercept) for parts in sums]
        own = infer(loss, terms, None) if problem.has_imputations else None
        return [deviance(output := model.output(rows)), deviance(own.output if own else output)]

    deviances = np.array([both(rows) for rows in problem.imputations()])
    return _Fit(span, model.output(X), loss, fitted.facts, deviances)


def _tested(test: NestedTest, small: _Fit, large: _Fit, analysis: DatasetAnalysis) -> NestedTest:
    table, left = analysis.training, test.rows - large.span.shape[1] - 1
    weights, is_number = table.observed.weights, table.task == "regression"
    is_exact = is_number and (
        np.abs(large.loss.y - large.output).max() <= _ROUNDING * standardise(large.loss.y).spread
    )
    obstacles = {
        "weights": weights is not None and np.ptp(weights) > 0,
        "groups": table.groups is not None or table.pairing,
        "separation": small.facts.separated or large.facts.separated,
        "no maximum": left < 1
        or is_exact
        or False in (small.facts.converged, large.facts.converged),
        "dispersion": left > 0 and overdispersion(large.loss, large.output, left),
    }
    if obstacle := next((key for key, holds in obstacles.items() if holds), None):
        return replace(test, withheld=obstacle)
    gain, of_own_fits = (small.deviances - large.deviances).mean(axis=0).clip(0).tolist()
    if (m := len(large.deviances)) > 1:
        return _pooled_test(test, gain, of_own_fits, m, left)
    if not is_number:
        return replace(test, statistic=gain, p=float(chdtrc(test.freedom, gain)))
    ratio = math.expm1(gain / large.loss.total) * left / test.freedom
    p = float(fdtrc(test.freedom, left, ratio))
    return replace(test, residual_freedom=left, statistic=ratio, p=p)


def _pooled_test(
    test: NestedTest, gain: float, of_own_fits: float, m: int, left: int
) -> NestedTest:
    """Meng and Rubin's D3, from the mean likelihood ratios at the pooled and at each copy's fit."""
    k, t = test.freedom, test.freedom * (m - 1)
    extra = max((m + 1) / t * (of_own_fits - gain), 1e-9)
    freedom = (
        4 + (t - 4) * (1 + (1 - 2 / t) / extra) ** 2
        if t > 4
        else t * (1 + 1 / k) * (1 + 1 / extra) ** 2 / 2
    )
    freedom, ratio = round(min(freedom, left)), gain / k / (1 + extra)
    return replace(
        test, residual_freedom=freedom, statistic=ratio, p=float(fdtrc(k, freedom, ratio))
    )


def _blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    tests = nested_tests(analysis)
    if valid := [test for test in tests if not test.withheld]:
        is_f = valid[0].residual_freedom is not None
        rows = [
            [
                test.smaller,
                test.larger,
                number(test.statistic, 2),
                str(test.freedom) + f", {test.residual_freedom}" * is_f,
                p_value(test.p),
            ]
            for test in valid
        ]
        table = Table(["smaller", "larger", "F" if is_f else "χ²", "df", "p"], rows, "<<>")
        has_gaps = any(np.isnan(column.values).any() for column in analysis.training.features)
        is_pooled = has_gaps and analysis.training.imputes_multiply
        name = "pooled likelihood-ratio" if is_pooled else "F" if is_f else "likelihood-ratio"
        caption = f"Nested models, by the {name} test:"
        yield replace(table, abridged=replace(table.head(_ON_SCREEN), caption=caption))
        yield Note(
            f"Each {name} test fits both models on all "
            f"{valid[0].rows:,} {'development ' * bool(analysis.cohort)}rows. A small p shows "
            "that the further terms are related to the outcome, and the test scores show how much "
            "they help. It holds for models that were chosen beforehand"
            + ", is not corrected for the other tests" * (len(valid) > 1)
            + ", and takes imputed cells as measured" * (has_gaps and not is_pooled)
            + ", and is of the event's own hazard" * ("competing" in analysis.training.roles)
            + "."
        )
    for key, reason in _WITHHELD.items():
        if pairs := [f"{t.smaller} against {t.larger}" for t in tests if t.withheld == key]:
            named = "; ".join(pairs[:_ON_SCREEN]) + " and others" * bool(pairs[_ON_SCREEN:])
            yield Note(f"There is no test of {named}, because {reason}.", on_screen=True)


NESTED = Part(
    lambda analysis: section("Tests of nested models", _blocks(analysis)),
    needs_rows=True,
    records=lambda analysis: {"nested_tests": nested_tests(analysis)},
)
