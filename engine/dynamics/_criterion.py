"""The criterion for a system: the length of a description of the courses, in nats.

As for any formula, it adds the errors under the noise model, the constants to their precision, and
the structure. The errors are those of the integrated system, and its starts count as constants.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpq.engine.dynamics._courses import Courses
from gpq.engine.dynamics._equations import Equations, Layout, structure_nats
from gpq.engine.dynamics._sensitivities import Segments
from gpq.engine.expression._program import run

EXACT = 1e-7  # as a share of a state's spread; smaller errors are those of a solver
_DETERMINED = 1e-4  # a relative error
# Noise is even, or relative down to one of these shares of the state's spread.
_FLOORS = np.array([1e6, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4])
_UNEVEN_NATS = 2.0  # to say which
_FEWEST_RESIDUALS = 15  # of a state, that count however alike their neighbours are
_CORRELATED = 3.0  # standard errors
_NOISE_LIKE = 0.5  # the share of independent residuals above which no signal is seen in them
# A weight is expected to make its term between these multiples of the rate that it is part of.
_LEAST_PART, _MOST_PART = 0.2, 3.0
_LEAST_SPEED = 0.1  # of a rate, in spreads of its state over a trajectory
# A slight term more often follows a systematic error, such as a solver's. It pays these nats for
# each e-fold below the first part, and is refused below the second.
_SLIGHT_NATS, _SLIGHT_PART, _NO_PART = 4.0, 0.02, 1e-6
_SPAN = 3.0  # a constant is expected within about so many times its own size
_PROBES = 60  # points of the path, at which terms are sized


class Noise(NamedTuple):
    roots: np.ndarray  # (times, states): 1/sd of each mean, or 0 where there is none
    misfit: float  # the negative log-likelihood
    share: float  # of the residuals that count, as neighbours may miss alike


def noise_around(courses: Courses, states: np.ndarray, spent: np.ndarray | float = 0) -> Noise:
    """The likeliest noise. `spent` is the number of constants that each state has fitted."""
    fitted = states[courses.grid.points]
    is_known, scales, n = courses.counts > 0, courses.scales, courses.n_measured
    errors = np.where(is_known, courses.values - fitted, 0) / scales
    precisions = courses.counts / ((fitted / scales) ** 2 + _FLOORS[:, None, None] ** 2)
    variances = (precisions * (errors**2 + EXACT**2)).sum(axis=1) / np.maximum(n - spent, 0.5)
    misfits = np.log(variances) @ n - np.log(np.where(is_known, precisions, 1)).sum(axis=(1, 2))
    misfits[1:] += 2 * _UNEVEN_NATS
    best = int(misfits.argmin())
    roots = np.sqrt(precisions[best] / variances[best])
    residuals, products = errors * roots, 0.0
    for own, known in zip(residuals.T, is_known.T, strict=True):
        products += (own[known][1:] * own[known][:-1])[
            np.diff(courses.trajectories[known]) == 0
        ].sum()
    correlation, share = min(products / max((residuals**2).sum(), 1e-300), 1), 1.0
    if correlation > _CORRELATED / math.sqrt(n.sum()):
        share = max((1 - correlation) / (1 + correlation), min(_FEWEST_RESIDUALS / n.mean(), 1))
    return Noise(roots / scales, float(misfits[best] / 2), float(share))


class Curvature(NamedTuple):
    """Of the likelihood at a fit, for residuals of variance 1."""

    of_constants: np.ndarray  # with the starts free
    of_starts: np.ndarray  # (segments, states, states)
    pulls: np.ndarray  # (trajectories, constants): each one's part of the gradient


@dataclass(frozen=True, eq=False)
class SystemFit:
    layout: Layout
    segments: Segments
    states: np.ndarray  # at each point of the grid
    rates: np.ndarray
    curvature: Curvature

    @property
    def equations(self) -> Equations:
        return self.layout.equations

    def nats(self, share: float) -> float:
        """If that share of the residuals counts."""
        precision = float(np.log1p(share * self._precisions).sum()) / 2
        return share * self._misfit + precision + self._prior_nats

    @cached_property
    def noise(self) -> Noise:
        return noise_around(self.segments.courses, self.states, self._spent)

    @property
    def leaves_noise(self) -> bool:
        """Whether its residuals show no further signal."""
        return self.noise.share >= _NOISE_LIKE or self.is_exact

    @cached_property
    def unexplained(self) -> float:
        """The share of the variance, as a mean over the states."""
        courses = self.segments.courses
        errors = (courses.values - self.states[courses.grid.points]) / courses.scales
        return float(np.nanmean(errors**2))

    @cached_property
    def is_exact(self) -> bool:
        """Many terms can follow any path as closely, but it then leaves their constants open."""
        is_determined = (self.standard_errors < _DETERMINED * abs(self.layout.values)).all()
        return bool(is_determined) and self.unexplained < (10 * EXACT) ** 2

    @cached_property
    def covariance(self) -> np.ndarray:
        scales = np.outer(self._spans, self._spans)
        unspent = 1 - self._spent.sum() / self.segments.courses.n_measured.sum()
        curvatures, axes = np.linalg.eigh(self.curvature.of_constants * scales)
        return (axes / (curvatures * unspent * self.noise.share).clip(1e-6)) @ axes.T * scales

    @property
    def standard_errors(self) -> np.ndarray:
        """No smaller than the differences between trajectories show, by the sandwich formula."""
        pulls, variances = self.curvature.pulls, self.covariance.diagonal()
        if len(pulls) > 1:
            moves = pulls @ self.covariance * self.noise.share
            variances = np.maximum(
                variances, (moves**2).sum(axis=0) * len(pulls) / (len(pulls) - 1)
            )
        return np.sqrt(variances)

    @cached_property
    def _spent(self) -> np.ndarray:
        return len(self.segments.firsts) + self.layout.n_constants

    @cached_property
    def _misfit(self) -> float:
        """Averaged over the starts."""
        scales = self.segments.courses.scales
        precisions = np.linalg.eigvalsh(self.curvature.of_starts * np.outer(scales, scales))
        return self.noise.misfit + float(np.log1p(precisions.clip(0)).sum()) / 2

    @cached_property
    def _precisions(self) -> np.ndarray:
        """Of the constants, along their axes, as multiples of the prior's."""
        scales = np.outer(self._spans, self._spans)
        return np.linalg.eigvalsh(self.curvature.of_constants * scales).clip(0)

    @cached_property
    def _prior_nats(self) -> float:
        """With those of terms that all but cancel, or hardly matter."""
        is_open = self._spent >= self.segments.courses.n_measured - 1
        if is_open[self.layout.n_constants > 0].any() or (self._parts < _NO_PART).any():
            return math.inf
        odd = np.log(self._parts / _MOST_PART).clip(0)
        odd += _SLIGHT_NATS * np.log(_SLIGHT_PART / self._parts).clip(0)
        return structure_nats(self.equations) + float(odd.sum())

    @cached_property
    def _spans(self) -> np.ndarray:
        """Within which the prior expects each constant."""
        spans, weighted = _SPAN * np.abs(self.layout.values), self.layout.weighted
        spans[: len(weighted)] *= np.maximum(_LEAST_PART / self._parts[weighted], 1)
        return spans.clip(1e-150, 1e150)

    @cached_property
    def _parts(self) -> np.ndarray:
        """The size of each flux, as a multiple of the rates that it enters."""
        courses, points = self.segments.courses, slice(0, None, max(len(self.states) // _PROBES, 1))
        columns = np.c_[self.states[points], courses.grid.inputs[points]]
        speeds = (
            np.abs(self.rates).mean(axis=0) + _LEAST_SPEED * courses.scales / courses.times.max()
        )
        parts = [
            np.abs(weight * run(term.program, columns)).mean()
            / speeds[np.flatnonzero(shares)].max()
            for term, weight, shares, _ in self.equations
        ]
        return np.nan_to_num(np.array(parts)) + 1e-300
