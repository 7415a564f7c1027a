"""The fit of a system's constants and starts, by integrating it against the measurements."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._courses import Courses
from gpq.engine.dynamics._equations import NEGATIVE_NATS, Equations, Layout, structure_nats
from gpq.engine.dynamics._sensitivities import Segments, derivatives, steps_along
from gpq.engine.dynamics._system import Integrator
from gpq.engine.expression._program import run

EXACT = 1e-7  # as a share of a state's spread; smaller errors do not tell systems apart
# Noise is even, or relative down to one of these shares of the state's spread.
_FLOORS = np.array([1e6, 1.0, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4])
_UNEVEN_NATS = 2.0
_CALLS, _CALLS_OF_A_TIME = 3000, 60  # that an integration may take; a stiff one needs far fewer
_CALLS_OF_AN_EVALUATION, _POINTS_OF_AN_EVALUATION = (
    1500,
    400,
)  # the work that the budget counts as 1
_ITERATIONS, _SETTLED_NATS = 25, 0.02
_FEWEST_RESIDUALS = 15  # of a state, that count however alike their neighbours are
_CORRELATED = 3.0  # standard errors
# A weight is expected to make its term between these multiples of the rate that it is part of.
_LEAST_PART, _MOST_PART = 0.2, 3.0
_SPAN = 3.0  # and a constant to be within about so many times its own size


class Noise(NamedTuple):
    roots: np.ndarray  # (times, states): 1/sd of each mean, or 0 where there is none
    misfit: float  # the negative log-likelihood
    share: float  # of the residuals that count, as neighbours may miss alike


def noise_around(courses: Courses, fitted: np.ndarray, spent: np.ndarray | float) -> Noise:
    """The likeliest noise. `spent` is the number of constants that each state has fitted."""
    is_known, scales, n = courses.counts > 0, courses.scales, courses.n_measured
    errors = np.where(is_known, courses.values - fitted, 0) / scales
    precisions = courses.counts / ((fitted / scales) ** 2 + _FLOORS[:, None, None] ** 2)
    variances = (precisions * (errors**2 + EXACT**2)).sum(axis=1) / np.maximum(n - spent, 0.5)
    misfits = np.log(variances) @ n - np.log(np.where(is_known, precisions, 1)).sum(axis=(1, 2))
    misfits[1:] += 2 * _UNEVEN_NATS
    best = int(misfits.argmin())
    roots = np.sqrt(precisions[best] / variances[best])
    residuals = errors * roots
    neighbours = (residuals[1:] * residuals[:-1])[~courses.is_first[1:]]
    correlation = min(neighbours.sum() / max((residuals**2).sum(), 1e-300), 1)
    share = (
        (1 - correlation) / (1 + correlation) if correlation > _CORRELATED / n.sum() ** 0.5 else 1
    )
    least = min(_FEWEST_RESIDUALS / n.mean(), 1)
    return Noise(roots / scales, float(misfits[best] / 2), float(max(share, least)))


@dataclass(frozen=True, kw_only=True, eq=False)
class SystemFit:
    equations: Equations
    segments: Segments
    states: np.ndarray  # at each point of the grid
    noise: Noise
    information: np.ndarray  # on the constants, with the starts free
    spans: np.ndarray  # within which the prior expects each constant
    precisions: (
        np.ndarray
    )  # of the constants and starts, along their axes, as multiples of the prior's
    prior_nats: float

    def nats(self, share: float) -> float:
        """The length of a description of the courses, if that share of their residuals counts."""
        return (
            share * self.noise.misfit
            + np.log1p(share * self.precisions).sum() / 2
            + self.prior_nats
        )

    @cached_property
    def is_exact(self) -> bool:
        courses = self.segments.courses
        errors = (courses.values - self.states[courses.grid.points]) / courses.scales
        return bool(np.nanmean(errors**2) < (10 * EXACT) ** 2)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.equations, self.states.shape[1])

    @cached_property
    def covariance(self) -> np.ndarray:
        scales = np.outer(self.spans, self.spans)
        curvatures, axes = np.linalg.eigh(self.information * self.noise.share * scales)
        return (axes / curvatures.clip(1e-6)) @ axes.T * scales


class Shooting:
    """Levenberg and Marquardt's method, with each state's noise estimated along the way."""

    def __init__(self, segments: Segments, roots: np.ndarray, budget: Budget) -> None:
        self.segments, self.courses, self.roots, self.budget = (
            segments,
            segments.courses,
            roots,
            budget,
        )
        grid, courses = self.courses.grid, self.courses
        self._spans = [*map(slice, segments.points, [*segments.points[1:], None])]
        self._knots = [courses.knots[k] for k in courses.trajectories[segments.firsts]]
        self._measured = np.nan_to_num(courses.values)
        self._floors = ((EXACT * courses.scales * roots) ** 2).sum(axis=0)
        self._least_error = 1 / (roots * courses.scales).max()
        self._tolerance = float(np.clip(1e-4 * self._least_error, 1e-11, 1e-6))
        self._calls_of_a_point = (_CALLS + _CALLS_OF_A_TIME * len(courses.times)) / len(grid.times)

    def fit(
        self,
        equations: Equations,
        states: np.ndarray,
        iterations: int = _ITERATIONS,
        hopeless: float = math.inf,
    ) -> SystemFit | None:
        """From starts on the path `states`. None if it cannot be integrated.

        It gives up once even a full step would leave `loss` above `hopeless`.
        """
        try:
            return self._fit(Layout(equations, self.courses.n_states), states, iterations, hopeless)
        except np.linalg.LinAlgError:
            return None

    def loss(self, states: np.ndarray) -> float:
        """The negative log-likelihood under these weights, up to a constant."""
        loss = float(np.log(self._squares(states)[1]) @ self.courses.n_measured / 2)
        return loss if loss < math.inf else math.inf

    def _squares(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = (self._measured - states[self.courses.grid.points]) * self.roots
        return errors, np.einsum("ij,ij->j", errors, errors) + self._floors

    def _fit(
        self, layout: Layout, states: np.ndarray, iterations: int, hopeless: float
    ) -> SystemFit | None:
        courses, segments, integrate = self.courses, self.segments, Integrator(layout.programs)
        values, starts = layout.values, states[segments.points]
        states = self._simulated(integrate, layout, values, starts)
        if (loss := self.loss(states)) == math.inf:
            return None
        damping, n_values, n_all = 0.0, len(values), courses.n_measured.sum()
        for left in range(iterations, -1, -1):
            fitted = Layout(layout.equations_at(values.tolist()), courses.n_states)
            rates, jacobian, effects = derivatives(fitted.programs, states, courses.grid)
            steps = steps_along(jacobian, courses.grid)
            of_nodes, of_starts = segments.responses(steps, effects[layout.nodes].T, layout.bounds)
            errors, squares = self._squares(states)
            scaling = np.sqrt(courses.n_measured / squares)
            roots = (self.roots * scaling)[..., None]
            columns = np.dstack([of_nodes @ layout.factors * roots, errors * scaling])
            rest, moves, of_segments = segments.apart_from_starts(columns, of_starts * roots)
            if not np.isfinite(rest).all():
                return None
            norms = np.linalg.norm(rest[:, :-1], axis=0).clip(1e-150)
            basis, singular, axes = np.linalg.svd(rest[:, :-1] / norms, full_matrices=False)
            pulls = basis.T @ rest[:, -1] * (singular > 1e-9)
            unexplained = rest[:, -1] - basis @ pulls
            ratios = (unexplained.reshape(errors.shape) ** 2).sum(axis=0) / courses.n_measured
            hoped = -np.log(ratios + self._floors / squares + 1e-300) @ courses.n_measured / 2
            if hoped < _SETTLED_NATS or not left or (loss - hoped > hopeless and hoped < n_all / 2):
                break
            before, length = loss, 1.0
            for _ in range(4):
                change = axes.T @ (pulls * singular / (singular**2 + damping + 1e-20)) / norms
                new_starts = starts + length * moves[..., -1] - moves[..., :-1] @ (length * change)
                new_starts = np.maximum(new_starts, courses.lowest)
                factors = np.exp((length * change / values).clip(-1.5, 1.5))
                new_values = np.where(
                    layout.is_positive, values * factors, values + length * change
                )
                new_states = self._simulated(integrate, layout, new_values, new_starts)
                if (new_loss := self.loss(new_states)) < loss:
                    values, starts, states, loss = new_values, new_starts, new_states, new_loss
                    damping /= 10
                    break
                length /= 2
                damping = max(10 * damping, singular.min(initial=1) ** 2)
            if loss == before:
                break
        spent = len(starts) + np.array(
            [
                fitted.factors[a:b].any(axis=0).sum()
                for a, b in zip(fitted.bounds, fitted.bounds[1:])
            ]
        )
        if (spent >= courses.n_measured - 1).any() and n_values:
            return None
        noise = noise_around(courses, states[courses.grid.points], spent)
        spans, oddity = self._spans_of(fitted, states, rates)
        information = rest[:, :-1].T @ rest[:, :-1]
        of_constants = np.linalg.eigvalsh(information * np.outer(spans, spans))
        of_firsts = np.linalg.eigvalsh(of_segments * np.outer(courses.scales, courses.scales))
        return SystemFit(
            equations=fitted.equations,
            segments=segments,
            states=states,
            noise=noise,
            information=information * (1 - spent.sum() / n_all),
            spans=spans,
            precisions=np.r_[of_constants, of_firsts.ravel()].clip(0),
            prior_nats=structure_nats(fitted.equations) + oddity,
        )

    def _simulated(
        self, integrate: Integrator, layout: Layout, values: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        times, calls = self.courses.grid.times, integrate.calls
        integrate.numbers[layout.nodes] = layout.factors @ values
        states = np.full((len(times), self.courses.n_states), math.nan)
        tolerances = self._tolerance, self._tolerance * 0.1 * self.courses.scales
        for start, span, knots in zip(starts, self._spans, self._knots, strict=True):
            most_calls = 300 + int(self._calls_of_a_point * len(times[span]))
            states[span] = integrate(start, times[span], knots, tolerances, most_calls)
            if math.isnan(states[span][-1, 0]):
                break
        self.budget.count(
            1
            + (integrate.calls - calls) // _CALLS_OF_AN_EVALUATION
            + len(times) // _POINTS_OF_AN_EVALUATION
        )
        return states

    def _spans_of(
        self, layout: Layout, states: np.ndarray, rates: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Also the nats of what is odd: terms that all but cancel, or vanish."""
        spans, oddity = _SPAN * np.abs(layout.values), 0.0
        columns = np.c_[states, self.courses.grid.inputs][:: max(len(states) // 60, 1)]
        sizes = np.abs(rates).mean(axis=0) + self.courses.scales / self.courses.times.max() * 0.1
        for k, flux in enumerate(layout.equations):
            part = np.abs(run(flux.term.program, columns)).mean() * abs(flux.weight)
            part = np.nan_to_num(part / sizes[np.flatnonzero(flux.shares)].max()) + 1e-300
            oddity += max(math.log(part / _MOST_PART), 0)
            if not flux.is_round:
                spans[layout.weighted.index(k)] *= max(_LEAST_PART / part, 1)
        for state in np.flatnonzero(self.courses.lowest == 0):
            emptied = columns * (np.arange(columns.shape[1]) != state)
            oddity += NEGATIVE_NATS * bool((run(layout.programs[state], emptied) < -1e-3 * sizes[state]).any())
        return spans.clip(1e-150, 1e150), oddity
