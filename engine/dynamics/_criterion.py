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
from gpq.engine.symbolic._law_prior import FEW_ROWS

EXACT = 1e-7  # as a share of a state's spread; smaller errors are those of a solver
_AT_FLOOR = (10 * EXACT) ** 2
_DETERMINED = 1e-4  # a relative error
# Noise is even, or relative down to one of these shares of the state's spread.
_FLOORS = np.array([1e6, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4])
_UNEVEN_NATS = 2.0  # to say which
# So many of a state's residuals count, however alike their neighbours are.
_FEWEST_RESIDUALS, _FEWEST_OF_A_COURSE = 15, 3
# Shares of the variance below which errors are systematic, and count as `FEW_ROWS`: if they are
# correlated, and in any case, as no measurement is so precise.
_CLOSE, _COMPUTED = 1e-5, 1e-8
_CORRELATED = 3.0  # standard errors
_NOISE_LIKE = 0.5  # the share of independent residuals above which no signal is seen in them
# A constant is expected to account for between these multiples of the rate that it is part of.
_LEAST_PART, _MOST_PART = 0.2, 3.0
_LEAST_SPEED = 0.1  # of a rate, in spreads of its state over a trajectory
# A slight term more often follows a systematic error, such as a solver's. It pays these nats for
# each e-fold below the first part, and is refused below the second.
_SLIGHT_NATS, _SLIGHT_PART, _NO_PART = 4.0, 0.02, 1e-6
_SPAN = 3.0  # a constant is expected within about so many times its own size


class Noise(NamedTuple):
    roots: np.ndarray  # (times, states): 1/sd of each mean, or 0 where there is none
    misfit: float  # the negative log-likelihood
    share: float  # of the residuals that count, as neighbours may miss alike
    fine_misfit: float  # the part of the misfit that comes of errors below `_CLOSE`
    fine_share: float  # that counts for that part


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
    is_correlated = correlation > _CORRELATED / math.sqrt(n.sum())
    if is_correlated:
        fewest = max(_FEWEST_RESIDUALS, _FEWEST_OF_A_COURSE * len(courses.slices))
        share = max((1 - correlation) / (1 + correlation), min(fewest / n.mean(), 1))
    unexplained = (errors**2).sum(axis=0) / n
    is_systematic = _AT_FLOOR < unexplained.mean() < (_CLOSE if is_correlated else _COMPUTED)
    return Noise(
        roots=roots / scales,
        misfit=float(misfits[best] / 2),
        share=float(share),
        fine_misfit=float(np.log((unexplained + EXACT**2) / _CLOSE).clip(max=0) @ n / 2),
        fine_share=float(min(FEW_ROWS / n.mean(), share) if is_systematic else share),
    )


class Curvature(NamedTuple):
    """Of the likelihood at a fit, for residuals of variance 1."""

    of_constants: np.ndarray  # with the starts free
    of_starts: np.ndarray  # (segments, states, states)
    pulls: np.ndarray  # (trajectories, constants): each one's part of the gradient
    effects: np.ndarray  # the mean size of a rate's derivative, for each use of a constant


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

    def nats(self, closest: Noise) -> float:
        """The residuals of the closest fit say how many count."""
        fine = self.noise.fine_misfit
        errors = closest.share * (self._misfit - fine) + closest.fine_share * fine
        return errors + self._precision_nats(closest.share) + self._prior_nats

    def nats_if_tied(self, closest: Noise) -> float:
        """About what they would be if each term had one weight in all equations."""
        repeated = (len(self.equations) - len(self.layout.terms)) / max(len(self._spans), 1)
        return self.nats(closest) - repeated * self._precision_nats(closest.share)

    def _precision_nats(self, share: float) -> float:
        return float(np.log1p(share * self._precisions).sum()) / 2

    @cached_property
    def noise(self) -> Noise:
        return noise_around(self.segments.courses, self.states, self._spent)

    @property
    def leaves_noise(self) -> bool:
        """Whether its residuals show no further signal."""
        return self.noise.fine_share >= _NOISE_LIKE or self.is_exact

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
        return bool(is_determined) and self.unexplained < _AT_FLOOR

    @cached_property
    def covariance(self) -> np.ndarray:
        scales = np.outer(self._spans, self._spans)
        unspent = 1 - self._spent.sum() / self.segments.courses.n_measured.sum()
        curvatures, axes = np.linalg.eigh(self.curvature.of_constants * scales)
        return (axes / (curvatures * unspent * self.noise.fine_share).clip(1e-6)) @ axes.T * scales

    @property
    def standard_errors(self) -> np.ndarray:
        """No smaller than the differences between trajectories show, by the sandwich formula."""
        pulls, variances = self.curvature.pulls, self.covariance.diagonal()
        if len(pulls) > 1:
            moves = pulls @ self.covariance * self.noise.fine_share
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
        """With those of terms that all but cancel, and of constants that hardly matter."""
        is_open = self._spent >= self.segments.courses.n_measured - 1
        parts, n_weights = self._parts.max(axis=0, initial=0), len(self.layout.weighted)
        if is_open[self.layout.n_constants > 0].any() or (parts[:n_weights] < _NO_PART).any():
            return math.inf
        least = self._parts.min(axis=0, initial=math.inf, where=self.layout.factors != 0)
        cancelling = np.log(least[:n_weights] / _MOST_PART).clip(0).sum()
        slight = np.log(_SLIGHT_PART / parts.clip(_NO_PART, _SLIGHT_PART)).sum()
        return structure_nats(self.equations) + float(cancelling + _SLIGHT_NATS * slight)

    @cached_property
    def _spans(self) -> np.ndarray:
        """Within which the prior expects each constant."""
        parts = self._parts.max(axis=0, initial=1e-300)
        spans = _SPAN * np.abs(self.layout.values) * np.maximum(_LEAST_PART / parts, 1)
        return spans.clip(1e-150, 1e150)

    @cached_property
    def _parts(self) -> np.ndarray:
        """(uses, constants): how much of its rate each accounts for, as derivative times value."""
        courses, layout = self.segments.courses, self.layout
        speeds = np.abs(self.rates).mean(axis=0)
        speeds += _LEAST_SPEED * courses.scales / courses.times.max()
        effects = self.curvature.effects / speeds.repeat(np.diff(layout.bounds))
        return effects[:, None] * np.abs(layout.factors * layout.values)
