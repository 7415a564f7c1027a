"""Choosing among fits to groups of rows: the noise model, and which constants the groups share.

The criterion is that of `_criterion`: the length of a description. A constant that differs is
described by its mean and its spread, and then in each group to the precision of that group's rows.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpq.engine.expression._program import Program, Variable, simplified
from gpq.engine.likelihoods._families import HuberResiduals
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._group_errors import GroupErrors
from gpq.engine.symbolic._group_fit import GroupFit, GroupRows
from gpq.engine.symbolic._law_prior import FITTED_NATS
from gpq.engine.symbolic._named_search import LEAST_SHAPE_T, LEAST_T
from gpq.engine.symbolic._noise_models import SPARE_ROWS, NoiseChoice

_DIFFERS_NATS = 1.5  # to say that a constant differs, and roughly by how much
_TAIL_FREEDOM = 4  # of the t distribution of a constant over the groups, so that one may be odd
# Standard errors from 0. Below the first a term is not there, and below the second a positive
# constant leaves its form in a limit that has no name.
_EXACT = 1e-20  # a smaller error is rounding, which must not tell exact fits apart
# With fewer rows for each constant, a fit that ignores one row passes through the others.
_ROWS_TO_REJECT = 2.5
_MOST_REJECTED = 0.1  # of the rows beyond the constants; more are the form's fault, and no outliers
_SECONDS_TO_JUDGE = 1e-3


@dataclass(frozen=True, eq=False)
class GroupCandidate:
    fit: GroupFit
    structure_nats: float = 0.0
    name: str | None = None

    @cached_property
    def errors(self) -> GroupErrors:
        return GroupErrors(self.fit)

    @property
    def program(self) -> Program:
        """With the mean constants."""
        return simplified(self.fit.program(self.errors.mean), may_square=False)

    @cached_property
    def nats(self) -> float:
        fit, whole = self.fit, self.fit.rows.measurements
        fit.rows.work.seconds += _SECONDS_TO_JUDGE
        if fit.error == math.inf or not self.errors.is_in_mean.any():
            return math.inf
        misfit = len(fit.rows.X) * whole.data.evenness * whole.noise.misfit(max(fit.error, _EXACT))
        with np.errstate(all="ignore"):
            nats = misfit + whole.noise.nats + self.structure_nats + self._constant_nats()
        return nats if nats < math.inf else math.inf

    @property
    def is_proper(self) -> bool:
        """Whether the rows determine its shared constants, and need all of its form."""
        fit, errors, is_linear = self.fit, self.errors, self.fit.jacobian[1]
        with np.errstate(all="ignore"):
            ratios = np.median(np.abs(fit.values / errors.errors)[errors.is_in_mean], axis=0)
        least = np.where(fit.template.bounds[0] == 0, LEAST_SHAPE_T, -1.0)
        least[is_linear & ~fit.is_own & (is_linear.sum() > 1)] = LEAST_T
        is_needed = (least < 0) | (ratios > least)
        return bool(errors.is_known[0, ~fit.is_own].all() and is_needed.all())

    def on(self, rows: GroupRows) -> Self:
        return self if rows is self.fit.rows else replace(self, fit=self.fit.on(rows).polished())

    def owning(self, is_own: np.ndarray) -> Self:
        return replace(self, fit=self.fit.owning(is_own).polished())

    def _constant_nats(self) -> float:
        fit, errors, own = self.fit, self.errors, self.fit.is_own
        n_groups, blocks, noise = (
            len(fit.values),
            errors.blocks,
            max(errors.variance, _EXACT) ** 0.5,
        )
        sizes = np.abs(fit.values[errors.is_in_mean]).mean(axis=0)
        nats = FITTED_NATS * len(own) + _DIFFERS_NATS * own.sum()
        nats += _precision_nats(blocks.rest[:-1][~own].T * sizes[~own] / noise)
        deviations = (fit.values - errors.mean)[:, own]
        count = max(errors.is_in_mean.sum() - 1, 1)
        spreads = np.sqrt((deviations[errors.is_in_mean] ** 2).sum(axis=0) / count)
        spreads = np.maximum(spreads, _EXACT**0.5 * sizes[own] + 1e-300)
        nats += np.log1p(n_groups * (sizes[own] / spreads) ** 2).sum() / 2
        nats += _precision_nats(blocks.factors[:, :, own] * spreads / noise)
        tails = np.log1p((deviations / spreads) ** 2 / _TAIL_FREEDOM)
        return float(nats + (_TAIL_FREEDOM + 1) / 2 * tails.sum())


def _precision_nats(effects: np.ndarray) -> float:
    """To give constants whose expected changes have these effects, in units of the noise."""
    if not np.isfinite(effects).all():
        return math.inf
    return float(np.log1p(np.linalg.svd(effects, compute_uv=False) ** 2).sum()) / 2


def with_best_sharing(
    candidate: GroupCandidate, allows: Callable[[GroupCandidate], bool]
) -> Iterator[GroupCandidate]:
    """One constant at a time is shared or freed, while that pays. Gives the best after each fit."""
    tried, toggles = {candidate.fit.is_own.tobytes()}, np.eye(len(candidate.fit.is_own), dtype=bool)
    start = None
    while candidate is not start:
        start = candidate
        for is_own in start.fit.is_own ^ toggles:
            if is_own.tobytes() not in tried:
                tried.add(is_own.tobytes())
                if (other := start.owning(is_own)).nats < candidate.nats and allows(other):
                    candidate = other
                yield candidate


def under_each_noise(candidate: GroupCandidate, plain: GroupRows) -> list[GroupCandidate]:
    """Under each noise model that it suggests. `plain` are its rows under the squared loss.

    A noise model takes its weights from a pilot formula. Here each pilot is a further column of
    the rows, which holds the predictions of one fit.
    """
    even, data, loss = candidate.on(plain), plain.measurements.data, plain.loss
    if even.nats == math.inf or len(data.y) < even.errors.n_fitted + SPARE_ROWS:
        return [even]
    if even.fit.error < _EXACT:
        return [even]
    counts = np.ones(len(data.y)) if data.weights is None else data.weights
    may_reject = data.weights is None and len(data.y) >= _ROWS_TO_REJECT * even.errors.n_fitted

    def choice_on(X: np.ndarray) -> NoiseChoice:
        return NoiseChoice(X, data.y, counts, len(data.y) * data.evenness, may_reject)

    relative = choice_on(data.X).relative
    rows = GroupRows(plain.measurements.under(*relative), plain.sizes, plain.work)
    found = [even, candidate.on(rows)]
    fits = [each.fit for each in found]
    if may_reject:
        fits.append(
            even.fit.on(plain.under(HuberResiduals(loss.y, loss.roots, loss.floor))).polished()
        )
    columns = [fit.predictions for fit in fits if fit.error < math.inf]
    whole, X = copy.copy(plain.measurements), np.column_stack([data.X, *columns])
    whole.data = replace(data, X=X)
    pilots = [
        ConstantFit((Variable(j),), (), FitRows(X, loss))
        for j in range(data.X.shape[1], X.shape[1])
    ]
    most_rejected = max(_MOST_REJECTED * (len(data.y) - even.errors.n_fitted), 1)
    for _, noise, of_noise in choice_on(X).likeliest(pilots, whole.prior):
        if noise.pilot and len(data.y) - of_noise.n_rows <= most_rejected:
            rows = GroupRows(whole.under(noise, of_noise), plain.sizes, plain.work)
            found.append(found[noise.kind == "relative"].on(rows))
    return found
