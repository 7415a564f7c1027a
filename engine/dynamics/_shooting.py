"""The fit of a system's constants and starts, by integrating it against the measurements."""

import math

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._criterion import EXACT, Curvature, SystemFit
from gpq.engine.dynamics._equations import Equations, Layout
from gpq.engine.dynamics._integration import Integrator
from gpq.engine.dynamics._sensitivities import Segments, derivatives, steps_along

# The calls of the rates that an integration may take, for each segment and each measured time.
_CALLS_OF_A_SEGMENT, _CALLS, _CALLS_OF_A_TIME = 300, 3000, 60
# Each of these takes about a millisecond, which the budget counts as one evaluation.
_CALLS_OF_AN_EVALUATION, _VALUES_OF_AN_EVALUATION, _SEGMENTS_OF_AN_EVALUATION = 1500, 800, 12
_ITERATIONS, _TRIALS, _SETTLED_NATS = 25, 4, 0.02
_REDUNDANT = 1e-9  # of a singular value, along whose axis the constants stay
_LONGEST_LOG_STEP = 1.5  # of a constant that has to stay positive


class Shooting:
    """Levenberg and Marquardt's method, with each state's noise estimated along the way."""

    def __init__(self, segments: Segments, roots: np.ndarray, budget: Budget) -> None:
        """`roots` are those of the measurements' weights."""
        self._segments, self._courses = segments, (courses := segments.courses)
        self._roots, self._budget = roots, budget
        self._measured = np.nan_to_num(courses.values)
        self._floors = ((EXACT * courses.scales * roots) ** 2).sum(axis=0)
        # Far below the smallest noise, so that the solver's errors do not pass for a signal.
        tolerance = float(np.clip(1e-4 / (roots * courses.scales).max(), 1e-11, 1e-6))
        self._tolerances = tolerance, 0.1 * tolerance * courses.scales
        calls = _CALLS + _CALLS_OF_A_TIME * (
            len(courses.times) + sum(len(s.pieces) for s in segments.schedules)
        )
        self._calls_of_a_point = calls / len(courses.grid.times)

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
            fit = self._fit(Layout(equations, self._courses.n_states), states, iterations, hopeless)
            return fit if fit and math.isfinite(fit.nats(fit.noise)) else None
        except np.linalg.LinAlgError:
            return None

    def loss(self, states: np.ndarray) -> float:
        """The negative log-likelihood under these weights, up to a constant."""
        loss = float(np.log(self._errors(states)[1]) @ self._courses.n_measured / 2)
        return loss if loss < math.inf else math.inf

    def _errors(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted, with each state's sum of squares."""
        errors = (self._measured - states[self._courses.grid.points]) * self._roots
        return errors, np.einsum("ij,ij->j", errors, errors) + self._floors

    def _fit(
        self, layout: Layout, states: np.ndarray, iterations: int, hopeless: float
    ) -> SystemFit | None:
        integrate, n = Integrator(layout.programs), self._courses.n_measured
        states = self._simulated(integrate, layout, layout.values, states[self._segments.points])
        if (loss := self.loss(states)) == math.inf:
            return None
        damping = 0.0
        while True:
            fit, design, residuals, moves = self.linearised(layout, states)
            norms = np.linalg.norm(design, axis=0).clip(1e-150)
            basis, singular, axes = np.linalg.svd(design / norms, full_matrices=False)
            pulls = basis.T @ residuals * (singular > _REDUNDANT)
            left = ((residuals - basis @ pulls).reshape(-1, len(n)) ** 2).sum(axis=0) / n
            hoped = -np.log(left + self._floors / self._errors(states)[1]) @ n / 2
            # So large a gain shows that the fit is still far from where the forecast holds.
            is_hopeless = loss - hoped > hopeless and hoped < n.sum() / 2
            if hoped < _SETTLED_NATS or not iterations or is_hopeless:
                return fit
            for length in 0.5 ** np.arange(_TRIALS):
                change = axes.T @ (pulls * singular / (singular**2 + damping + 1e-20))
                change *= length / norms
                starts = states[self._segments.points] + moves @ np.r_[-change, length]
                logs = (change / layout.values).clip(-_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)
                values = np.where(
                    layout.is_positive, layout.values * np.exp(logs), layout.values + change
                )
                trial = self._simulated(integrate, layout, values, starts)
                if self.loss(trial) < loss:
                    break
                damping = max(10 * damping, singular.min(initial=1) ** 2)
            else:
                return fit
            layout = Layout(layout.equations_at(values.tolist()), len(n))
            states, loss, damping, iterations = (
                trial,
                self.loss(trial),
                damping / 10,
                iterations - 1,
            )

    def linearised(
        self, layout: Layout, states: np.ndarray
    ) -> tuple[SystemFit, np.ndarray, np.ndarray, np.ndarray]:
        """Also the design and residuals less what the starts can do, and the starts that do it."""
        courses, segments = self._courses, self._segments
        rates, jacobian, effects = derivatives(layout.programs, states, courses.grid)
        steps = steps_along(jacobian, courses.grid)
        of_nodes, of_starts = segments.responses(steps, effects[layout.nodes].T, layout.bounds)
        errors, squares = self._errors(states)
        scaling = np.sqrt(courses.n_measured / squares)
        roots = (self._roots * scaling)[..., None]
        columns = np.dstack([of_nodes @ layout.factors * roots, errors * scaling])
        rest, moves, information = segments.apart_from_starts(columns, of_starts * roots)
        design, residuals = rest[:, :-1], rest[:, -1]
        firsts = np.flatnonzero(courses.is_first) * courses.n_states
        pulls = np.add.reduceat(design * residuals[:, None], firsts)
        sizes = np.abs(effects[layout.nodes]).mean(axis=1)
        curvature = Curvature(design.T @ design, information, pulls, sizes)
        return SystemFit(layout, segments, states, rates, curvature), design, residuals, moves

    def _simulated(
        self, integrate: Integrator, layout: Layout, values: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        segments, calls = self._segments, integrate.calls
        integrate.numbers[layout.nodes] = layout.factors @ values
        states = np.full((len(self._courses.grid.times), self._courses.n_states), math.nan)
        starts = np.maximum(starts, self._courses.lowest)
        for start, span, schedule in zip(starts, segments.spans, segments.schedules, strict=True):
            most_calls = _CALLS_OF_A_SEGMENT + int(self._calls_of_a_point * schedule.size)
            states[span] = integrate(start, schedule, self._tolerances, most_calls)
            if math.isnan(states[span][-1, 0]):
                break
        work = (integrate.calls - calls) / _CALLS_OF_AN_EVALUATION
        work += states.size / _VALUES_OF_AN_EVALUATION + len(starts) / _SEGMENTS_OF_AN_EVALUATION
        self._budget.count(max(round(work), 1))
        return states
