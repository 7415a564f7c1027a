"""Beamlet weights by two-metric gradient projection, and the choice of beams by a group penalty.

Weights that are probably zero at the solution follow the scaled gradient. The others take a damped
Newton step, found by conjugate gradients. The step is projected and shortened until f falls. Beams
are ranked by min f(w) + τ·Σ‖w_beam‖ over w ≥ 0, for one τ after another.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import sparse

from gpq.engine._errors import GpqError
from gpq.engine._estimators import (
    Estimator,
    Interval,
    StrOptions,
    check_parameters,
    with_parameters,
)
from gpq.engine.radiotherapy._anatomy import Case, Goal, equivalent_uniform_dose
from gpq.engine.radiotherapy._objective import EUDObjective, Hessian, Point
from gpq.engine.sparse._penalties import Penalty, SumOfL2, SumOfLinf

# Early models are soon out of date, so only later ones are worth solving well.
_FIRST_CG_STEPS, _MORE_CG_STEPS, _MOST_CG_STEPS = 20, 2, 200
_CG_REDUCTION = 0.1
_FACES = 3
_FIRST_DAMPING, _LEAST_DAMPING = 0.1, 1e-12
_LEAST_RELATIVE_SCALE = 1e-3
_FIRST_POWER, _POWER_GROWTH, _SOFTENED_TOL = 30.0, 2.0, 1e-2
_SUFFICIENT_DECREASE = 1e-4
_NEWTON_HALVINGS, _GRADIENT_HALVINGS = 10, 40


class Iterate(NamedTuple):
    point: Point
    residual: float  # the length of the projected gradient step, in the metric of the curvatures


class PlanSolution(NamedTuple):
    point: Point
    iterations: int
    converged: bool


class _NewtonSystem(NamedTuple):
    """H + damping·diag(scale), and how many steps of conjugate gradients it deserves."""

    hessian: Hessian
    damping: float
    n_steps: int

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.hessian.times(vector) + self.damping * self.hessian.scale * vector


def solve(objective: EUDObjective, tol: float, max_iter: int) -> PlanSolution:
    """From equal weights. A large |a| is reached in stages, each with `max_iter` of its own.

    Such an EUD has all its curvature in the few extreme voxels, so far from the solution Newton's
    model knows nothing of the others.
    """
    point, power, iterations = objective.uniform(), _FIRST_POWER, 0
    while power * _POWER_GROWTH <= max(abs(goal.a) for goal in objective.goals):
        start = objective.softened(power).at(point.weights, point.dose)
        point, count, _ = minimise(start, max(tol, _SOFTENED_TOL), max_iter)
        power, iterations = power * _POWER_GROWTH, iterations + count
    point, count, converged = minimise(objective.at(point.weights, point.dose), tol, max_iter)
    return PlanSolution(point, iterations + count, converged)


def minimise(start: Point, tol: float, max_iter: int) -> PlanSolution:
    for iteration, (point, residual) in enumerate(iterates(start)):
        solution = PlanSolution(point, iteration, residual <= tol)
        if solution.converged or iteration == max_iter:
            break
    return solution


def iterates(point: Point) -> Iterator[Iterate]:
    """The start and each better point, until rounding leaves no way down."""
    damping = _FIRST_DAMPING
    for iteration in itertools.count():
        movable = np.flatnonzero((point.weights > 0) | (point.gradient < 0))
        weights, gradient = point.weights[movable], point.gradient[movable]
        hessian = point.hessian(movable, exact=False)
        if not hessian.scale.any():
            yield Iterate(point, 0.0)
            return
        scale = hessian.scale + _LEAST_RELATIVE_SCALE * hessian.scale.mean()
        downhill = np.maximum(-gradient / scale, -weights)
        yield Iterate(point, float(np.sqrt(scale @ downhill**2)))

        n_steps = min(_FIRST_CG_STEPS + _MORE_CG_STEPS * iteration, _MOST_CG_STEPS)
        model = _NewtonSystem(hessian._replace(scale=scale), damping, n_steps)
        if found := _search(
            point, movable, _newton_step(model, weights, gradient), _NEWTON_HALVINGS
        ):
            point, length = found
            damping = max(damping / 3, _LEAST_DAMPING) if length == 1 else 2 * damping / length**0.5
        elif found := _search(point, movable, downhill, _GRADIENT_HALVINGS):
            point, damping = found[0], max(10 * damping, 1e-4)
        else:
            return


def _newton_step(model: _NewtonSystem, weights: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Weights that the step would take below zero stop there, and the rest are solved again.

    Projection alone would spoil the step, because neighbouring beamlets make up for each other.
    """
    held = (gradient > 0) & (weights * model.hessian.scale * (1 + model.damping) <= gradient)
    step = np.zeros(len(weights))
    for _ in range(_FACES):
        step[held] = -weights[held]
        free = np.flatnonzero(~held)
        residual = -(gradient + model.times(step))
        face = model._replace(hessian=model.hessian.take(free))
        step[free] += _conjugate_gradients(face, residual[free])
        crossing = weights + step < 0
        if not crossing.any():
            break
        held |= crossing
    return step


def _conjugate_gradients(model: _NewtonSystem, residual: np.ndarray) -> np.ndarray:
    """Roughly solve model·x = residual, preconditioned by the scale."""
    scale = model.hessian.scale
    solution = np.zeros(len(residual))
    direction = residual / scale
    size = first_size = residual @ direction
    for count in range(model.n_steps):
        if size <= _CG_REDUCTION**2 * first_size:
            break
        product = model.times(direction)
        curvature = direction @ product
        if curvature <= 0:
            # The model has no minimum this way. What was found so far still leads down.
            return solution if count else direction
        solution += size / curvature * direction
        residual = residual - size / curvature * product
        scaled = residual / scale
        size, previous = residual @ scaled, size
        direction = scaled + size / previous * direction
    return solution


def _search(
    point: Point, movable: np.ndarray, step: np.ndarray, most_halvings: int
) -> tuple[Point, float] | None:
    """Armijo's rule along the projected path: the new point, and the part of the step taken."""
    for halvings in range(most_halvings):
        length = 0.5**halvings
        weights = point.weights.copy()
        weights[movable] = np.maximum(weights[movable] + length * step, 0)
        promised = min(point.gradient @ (weights - point.weights), 0)
        trial = point.objective.at(weights)
        if trial.value < point.value + _SUFFICIENT_DECREASE * promised:
            return trial, length
    return None


_PENALTIES = {"l2": SumOfL2, "linf": SumOfLinf}

# In units of the τ at which the penalty pulls the dose down as hard as the "min" goals can hold it.
_PATH = 2.0 ** np.arange(1, -7, -1)


class _Effort(NamedTuple):
    tolerance: float  # on each beam's optimality condition, as a part of τ
    max_steps: int


# A ranking of the beams settles long before it is clear which of the weak ones are exactly zero.
_ROUGH, _FINE = _Effort(0.05, 150), _Effort(0.002, 10_000)


class Ranking(NamedTuple):
    tau: float
    beams: np.ndarray  # those in use, the strongest first
    converged: bool


class BeamPath:
    """Continuation: each τ is smaller than the last, and starts from its solution."""

    def __init__(self, case: Case, unpenalised: Point, penalty: str) -> None:
        self._beams, sizes = np.unique(case.beams, return_counts=True)
        order = case.beamlets_of(self._beams)
        self._objective: EUDObjective = unpenalised.objective.on(order)
        self._penalty: Penalty = _PENALTIES[penalty](np.r_[0, sizes.cumsum()])
        pull = sum(goal.n for goal in self._objective.goals if goal.bound == "min")
        self._taus = _PATH * pull / self._penalty.value(unpenalised.weights[order])
        self.point = self._objective.uniform()
        self._curvature = pull / (self.point.weights @ self.point.weights)

    def rankings(self) -> Iterator[Ranking]:
        """From few beams to nearly all."""
        for tau in self._taus:
            yield self._solve(float(tau), _ROUGH)

    def ranking_at(self, tau: float) -> Ranking:
        for larger in self._taus[self._taus > tau]:
            self._solve(larger, _ROUGH)
        return self._solve(tau, _FINE)

    def _solve(self, tau: float, effort: _Effort) -> Ranking:
        """Accelerated proximal gradient, which drops its momentum when the total rises."""
        tolerance = effort.tolerance * max(tau, self._taus[-1])
        ahead, momentum, total = self.point, 1.0, math.inf
        for _ in range(effort.max_steps):
            before, self.point = self.point, self._proximal_step(ahead, tau)
            weights = self.point.weights
            violations = self._penalty.dual_norms(self._curvature * (weights - ahead.weights))
            if converged := bool(violations.max() <= tolerance):
                break
            total, previous = self.point.value + tau * self._penalty.value(weights), total
            if total > previous:
                ahead, momentum = self.point, 1.0
                continue
            momentum, last = (1 + math.sqrt(1 + 4 * momentum**2)) / 2, momentum
            carried = (last - 1) / momentum * (weights - before.weights)
            ahead = self._objective.at(np.maximum(weights + carried, 0))
            if ahead.value > total:
                # Near zero dose f is so steep that a step from there would be lost.
                ahead, momentum = self.point, 1.0
        strengths = self._penalty.norms(self.point.weights)
        strongest = np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths)]
        return Ranking(tau, self._beams[strongest], converged)

    def _proximal_step(self, start: Point, tau: float) -> Point:
        """The curvature is raised until its parabola lies above f at the new point."""
        self._curvature *= 0.9
        while True:
            target = np.maximum(start.weights - start.gradient / self._curvature, 0)
            point = self._objective.at(self._penalty.prox(target, tau / self._curvature))
            move = point.weights - start.weights
            rise = start.gradient @ move + self._curvature / 2 * (move @ move)
            if not point.value > start.value * (1 + 1e-14) + rise:
                return point
            self._curvature *= 2


# Enough to tell sets of beams apart. Only the best is solved in full.
_COMPARING_TOL = 1e-3


class _Choice(NamedTuple):
    beams: np.ndarray
    tau: float
    converged: bool


@with_parameters
class EUDPlanner(Estimator):
    """Minimise the goals' logistic penalties on EUD, with all beams or with few.

    With `tau`, the beams are those left by the penalty at that strength. With `max_beams`, each τ
    of a falling sequence proposes its strongest beams, and the best proposal wins. With both, `tau`
    alone proposes. The weights are then solved on the chosen beams without the penalty.

    Fitted: `weights_` (beamlets,), `dose_` (voxels,), `objective_` (unpenalised), `euds_` and
    `costs_` (goals,), `beams_` (those with any weight), `tau_`, `n_iter_` and `converged_`.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "max_beams": [Interval(Integral, 1, None, closed="left"), None],
        "tau": [Interval(Real, 0, 1e30, closed="both")],
        "penalty": [StrOptions(set(_PENALTIES))],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
    }

    max_beams: int | None = None
    tau: float = 0.0
    penalty: str = "l2"
    tol: float = 1e-05
    max_iter: int = 500

    def fit(self, case: Case, goals: Sequence[Goal]) -> Self:
        """The case and goals are taken as checked: `service.cases` does that."""
        check_parameters(self)
        objective = EUDObjective(case, goals)
        choice = self._choose(case, objective)
        point, self.n_iter_, converged = self._solve(case, objective, choice.beams, self.tol)
        self.weights_ = np.zeros(len(case.beams))
        self.weights_[case.beamlets_of(choice.beams)] = point.weights
        self.dose_ = point.dose
        self.euds_, self.costs_ = np.transpose([_judge(case, goal, point.dose) for goal in goals])
        self.objective_ = float(self.costs_.sum())
        self.beams_ = np.unique(case.beams[self.weights_ > 0])
        self.tau_, self.converged_ = choice.tau, converged and choice.converged
        return self

    @classmethod
    def _compile(cls) -> None:
        one, first = np.ones(1), np.zeros(1, int)
        case = Case(
            matrix=sparse.csc_array([[1.0]]),
            structures={"": first},
            volumes=one,
            beams=first,
            gantry=one,
            couch=one,
        )
        cls(max_iter=1).fit(case, [Goal("", "min", 1, 1, 1), Goal("", "max", 1, 1, 1)])

    def _choose(self, case: Case, objective: EUDObjective) -> _Choice:
        beams = np.unique(case.beams)
        if not self.tau and (self.max_beams is None or self.max_beams >= len(beams)):
            return _Choice(beams, 0.0, True)
        unpenalised = solve(objective, _COMPARING_TOL, self.max_iter).point
        path = BeamPath(case, unpenalised, self.penalty)
        if self.tau:
            ranking = path.ranking_at(self.tau)
            return _Choice(self._strongest(ranking), ranking.tau, ranking.converged)
        proposals = {tuple(self._strongest(ranking)): ranking.tau for ranking in path.rankings()}
        return min(
            (_Choice(np.array(beams), tau, True) for beams, tau in proposals.items()),
            key=lambda c: self._solve(case, objective, c.beams, _COMPARING_TOL).point.value,
        )

    def _strongest(self, ranking: Ranking) -> np.ndarray:
        return np.sort(ranking.beams[: self.max_beams])

    def _solve(
        self, case: Case, objective: EUDObjective, beams: np.ndarray, tol: float
    ) -> PlanSolution:
        # Always from equal weights, so that a set of beams has one plan, however it was chosen.
        return solve(objective.on(case.beamlets_of(beams)), tol, self.max_iter)


def _judge(case: Case, goal: Goal, dose: np.ndarray) -> tuple[float, float]:
    """The goal's EUD and cost by their definitions, without the solver's floor on dose."""
    rows = case.structures[goal.structure]
    eud = equivalent_uniform_dose(dose[rows], case.volumes[rows], goal.a)
    if eud > 0:
        return eud, np.logaddexp(0, goal.steepness * np.log(eud / goal.eud))
    if goal.bound == "max":
        return 0.0, 0.0
    raise GpqError(
        f"The chosen beams leave voxels of {goal.structure!r} without dose, so its EUD is zero. "
        "Raise `max_beams` or lower `tau`."
    )
