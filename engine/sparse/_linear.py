"""The lasso and the group lasso, for numbers and for two classes."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    Estimator,
    FormulaMixin,
    FormulaRegressor,
    Interval,
    LogOddsClassifier,
    StrOptions,
    check_parameters,
    column_names,
    column_position,
    with_parameters,
)
from gpq.engine._front import Scaling
from gpq.engine._scores import standardise
from gpq.engine._splits import cross_validation_folds
from gpq.engine.expression._formula import Formula
from gpq.engine.likelihoods._families import Logistic, RowLikelihood, Squared
from gpq.engine.likelihoods._newton import maximise_likelihood
from gpq.engine.sparse._penalties import L1, Penalty, SumOfL2, SumOfLinf
from gpq.engine.sparse._solver import (
    MAX_STEPS,
    TOLERANCE,
    DenseDesign,
    Solution,
    Solver,
    falling_taus,
)

# Standardised columns that differ by less than this are copies.
_SAME = 1e-10


def _column_blocks(
    groups: Sequence[Any] | None, names: Sequence[str], columns: np.ndarray
) -> list[tuple[int, ...]]:
    """The distinct groups, then each other column alone. `columns` has one in each row.

    Constant columns are left out. So is a lone column that repeats an earlier lone one up to its
    sign: the minimum is the same without it, and the two would share one term's weight.
    """
    varies = np.count_nonzero(columns, axis=1) > 0
    blocks = []
    for group in groups or []:
        if not isinstance(group, list | tuple | np.ndarray) or not len(group):
            raise InputError(
                f"'groups' has {group!r}. Give a list of columns for each group, "
                "such as [['age', 'bmi'], ['dose']]."
            )
        members = {column_position(column, names, "groups") for column in group}
        blocks.append(tuple(sorted(member for member in members if varies[member])))
    grouped = {member for block in blocks for member in block}
    lone = {block[0] for block in blocks if len(block) == 1}
    lone |= set(np.flatnonzero(varies).tolist()) - grouped
    larger = dict.fromkeys(block for block in blocks if len(block) > 1)
    return [*larger, *((j,) for j in _without_copies(sorted(lone), columns))]


def _without_copies(positions: list[int], columns: np.ndarray) -> list[int]:
    # Copies have the same projection on any vector, so few pairs need comparing.
    probe = np.random.default_rng(0).uniform(-1, 1, columns.shape[1]) / columns.shape[1]
    marks = np.abs(columns @ probe)[positions]
    order = marks.argsort()
    run_of = np.empty(len(positions), dtype=np.intp)
    run_of[order] = (np.diff(marks[order], prepend=0) > _SAME).cumsum()
    runs: dict[int, list[int]] = {}
    for j, run in zip(positions, run_of.tolist(), strict=True):
        kept = runs.setdefault(run, [])
        gaps = (np.abs(columns[j] - sign * columns[i]).max() for i in kept for sign in (1, -1))
        if all(gap > _SAME for gap in gaps):
            kept.append(j)
    return sorted(j for kept in runs.values() for j in kept)


# The path's last τ over its first. With more columns than rows, the far end only interpolates.
_DEPTH, _WIDE_DEPTH = 1e-4, 1e-2
# A standard normal prior on the log-odds for each standard deviation of a column. It weighs about
# as much as five rows, and keeps the weights finite where the classes are separated.
_PRIOR_PRECISION = 1.0


class BlockDesign:
    """Standardised columns in blocks. A column has a copy for each group that it is in."""

    def __init__(
        self, rows: np.ndarray, names: Sequence[str], groups: Sequence[Any] | None, norm: str
    ) -> None:
        self.scaling = Scaling(rows)
        columns = self.scaling.apply(rows).T
        blocks = _column_blocks(groups, names, columns)
        self.columns = columns
        self._sources = np.array([j for block in blocks for j in block], dtype=np.intp)
        self.design = DenseDesign(columns[self._sources])
        self.penalty = _penalty(np.array([len(block) for block in blocks]), norm)
        self.depth = _DEPTH if len(rows) > len(set(self._sources)) else _WIDE_DEPTH

    def weights(self, solution: Solution) -> np.ndarray:
        """The weight of each standardised column: the sum over its copies."""
        return np.bincount(self._sources[solution.positions], solution.values, len(self.columns))

    def n_terms(self, solution: Solution) -> int:
        return int(np.count_nonzero(self.weights(solution)))


def _penalty(sizes: np.ndarray, norm: str) -> Penalty:
    if (sizes == 1).all():
        return L1(len(sizes))
    # With these weights, a group of noise is no likelier to enter for being large.
    starts = np.r_[0, sizes.cumsum()]
    return SumOfL2(starts, np.sqrt(sizes)) if norm == "l2" else SumOfLinf(starts, sizes)


class Refit(NamedTuple):
    intercept: float
    weights: np.ndarray  # of every standardised column
    z: np.ndarray
    converged: bool


class Relaxation:
    """Fits the columns of each solution along a path again, without the penalty that chose them."""

    def __init__(self, problem: BlockDesign, loss: RowLikelihood) -> None:
        self._problem, self._loss = problem, loss
        self._last: tuple[np.ndarray, Refit] | None = None

    def refit(self, solution: Solution) -> Refit:
        weights = self._problem.weights(solution)
        used = np.flatnonzero(weights)
        if self._last and np.array_equal(used, self._last[0]):
            return self._last[1]
        design = np.column_stack([np.ones(len(self._loss.y)), self._problem.columns[used].T])
        precision = _PRIOR_PRECISION if isinstance(self._loss, Logistic) else 0.0
        prior = np.diag(np.r_[0.0, np.full(len(used), precision)])
        start = np.r_[solution.intercept, weights[used]]
        estimate = maximise_likelihood(self._loss, design, prior, start)
        weights[used] = estimate.weights[1:]
        refit = Refit(float(estimate.weights[0]), weights, estimate.z, estimate.converged)
        self._last = used, refit
        return refit


_TAUS_PER_DECADE = 15
_BISECTIONS = 12


@dataclass(frozen=True, kw_only=True)
class PathPoint:
    """The solution at one τ. `n_terms` counts its columns."""

    tau: float
    n_terms: int
    expression: Formula


@with_parameters
class _SparseLinear(Estimator):
    """Minimises mean loss + τ·P(w), where w weighs the standardised columns.

    If `relaxed`, the penalty only chooses the columns, whose weights are then fitted without it.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "tau": [Interval(Real, 0, None, closed="neither"), None],
        "n_terms": [Interval(Integral, 0, None, closed="left"), None],
        "relaxed": ["boolean"],
        "n_folds": [Interval(Integral, 2, 100, closed="both")],
        "tol": [Interval(Real, 0, 1, closed="neither")],
        "max_steps": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }

    tau: float | None = None
    n_terms: int | None = None
    relaxed: bool = False
    n_folds: int = 5
    tol: float = TOLERANCE
    max_steps: int = MAX_STEPS
    random_state: int | np.random.RandomState | None = None

    def _grouping(self) -> tuple[Sequence[Any] | None, str]:
        return None, "l2"

    def _fit(
        self,
        rows: np.ndarray,
        loss: RowLikelihood,
        labels: ArrayLike | None,
        offset: float = 0.0,
        unit: float = 1.0,
    ) -> Self:
        """The user's target is offset + unit·loss.y, and their τ is unit times the solver's."""
        if self.tau is not None and self.n_terms is not None:
            raise InputError("'tau' and 'n_terms' each decide the penalty. Set only one of them.")
        names = column_names(self)
        problem = BlockDesign(rows, names, *self._grouping())
        self.converged_ = True
        solutions, chosen = self._follow_path(problem, loss, labels, unit)
        # Of each size the least shrunk solution stays, or else the chosen one.
        by_size = {problem.n_terms(solution): solution for solution in [*solutions, chosen]}
        self.path_ = []
        relaxation = Relaxation(problem, loss)
        for n_terms, solution in sorted(by_size.items()):
            intercept, weights = solution.intercept, problem.weights(solution)
            if self.relaxed:
                intercept, weights, _, converged = relaxation.refit(solution)
                self.converged_ &= converged
            expression = problem.scaling.formula(offset + unit * intercept, unit * weights, names)
            tau = float(self.tau if solution is chosen and self.tau else unit * solution.tau)
            self.path_.append(PathPoint(tau=tau, n_terms=n_terms, expression=expression))
            if solution is chosen:
                self.expression_, self.tau_ = expression, tau
        if not self.converged_:
            warnings.warn(
                f"The solver did not reach tol={self.tol:g} in {self.max_steps:,} steps at some τ. "
                "Raise 'max_steps', 'tol' or 'tau'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _follow_path(
        self, problem: BlockDesign, loss: RowLikelihood, labels: ArrayLike | None, unit: float
    ) -> tuple[list[Solution], Solution]:
        """The solutions at falling τ, and the one that is the model."""
        solver = self._solver(problem, loss)
        largest = solver.largest_tau
        if self.tau is not None:
            # Below 1e-12 the solver cannot tell one τ from another.
            tau = min(self.tau / unit, 2 * largest)
            taus = [*falling_taus(largest, max(tau, 1e-12), _TAUS_PER_DECADE)[:-1], tau]
            solutions = [self._solve(solver, tau) for tau in taus]
            return solutions, solutions[-1]
        grid = falling_taus(largest, problem.depth * largest, _TAUS_PER_DECADE)
        if self.n_terms is not None:
            solutions = self._up_to_size(problem, solver, grid, self.n_terms)
            return solutions, max(reversed(solutions), key=problem.n_terms)
        best = self._validation_losses(problem, loss, grid, labels).argmin() if largest else 0
        solutions = [self._solve(solver, tau) for tau in grid]
        return solutions, solutions[best]

    def _up_to_size(
        self, problem: BlockDesign, solver: Solver, taus: np.ndarray, n_terms: int
    ) -> list[Solution]:
        """The path, down to the τ just before it first has more than `n_terms` terms."""
        solutions: list[Solution] = []
        for too_low in taus:
            if problem.n_terms(solution := self._solve(solver, too_low)) > n_terms:
                break
            solutions.append(solution)
        else:
            return solutions
        for _ in range(_BISECTIONS):
            solution = self._solve(solver, math.sqrt(too_low * solutions[-1].tau))
            if problem.n_terms(solution) > n_terms:
                too_low = solution.tau
            else:
                solutions.append(solution)
        return solutions

    def _validation_losses(
        self, problem: BlockDesign, loss: RowLikelihood, taus: np.ndarray, labels: ArrayLike | None
    ) -> np.ndarray:
        events = loss.y if isinstance(loss, Logistic) else None
        rng = check_random_state(self.random_state)
        folds = cross_validation_folds(len(loss.y), self.n_folds, rng, labels, events)
        totals = np.zeros(len(taus))
        for training, validation in folds:
            of_fold = type(loss)(loss.y, training)
            solver, relaxation = self._solver(problem, of_fold), Relaxation(problem, of_fold)
            for i, tau in enumerate(taus):
                solution = self._solve(solver, tau)
                z = relaxation.refit(solution).z if self.relaxed else solver.z
                totals[i] += loss.of_rows(z)[validation].sum()
        return totals

    def _solver(self, problem: BlockDesign, loss: RowLikelihood) -> Solver:
        return Solver(problem.design, loss, problem.penalty, tol=self.tol, max_steps=self.max_steps)

    def _solve(self, solver: Solver, tau: float) -> Solution:
        solution = solver.solve(tau)
        self.converged_ &= solution.converged
        return solution


@with_parameters
class _Grouped(_SparseLinear):
    _constraints: ClassVar[dict[str, list[Any]]] = {
        **_SparseLinear._constraints,
        "groups": [list, tuple, None],
        "penalty": [StrOptions({"l2", "linf"})],
    }

    groups: Sequence[Sequence[str | int]] | None = None
    penalty: str = "l2"

    def _grouping(self) -> tuple[Sequence[Any] | None, str]:
        return self.groups, self.penalty


class LassoRegressor(FormulaRegressor, _SparseLinear):
    """Minimises ½·mean (y − b − Xw)² + τ‖w‖₁, for standardised X."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` labels the rows, or the two halves of pairs, for cross-validation."""
        check_parameters(self)
        rows, target = self._training_data(X, y)
        values, mean, spread = standardise(target)
        return self._fit(rows, Squared(values), groups, mean, spread or 1.0)


class GroupLassoRegressor(_Grouped, LassoRegressor):
    """The lasso with the penalty Σ √size·‖w_q‖₂ or Σ size·‖w_q‖∞ over groups of columns."""


class LogisticL1Classifier(FormulaMixin, LogOddsClassifier, _SparseLinear):
    """Minimises the mean logistic loss of b + Xw, plus τ‖w‖₁, for standardised X."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` labels the rows, or the two halves of pairs, for cross-validation."""
        check_parameters(self)
        rows, events = self._training_data(X, y)
        counts = np.bincount(events.astype(np.intp))
        if self.tau is None and self.n_terms is None and counts.min() < 2:
            raise InputError(
                f"Class {self.classes_.tolist()[counts.argmin()]!r} has one row, too few to split "
                "for cross-validation. Add rows, or set 'tau' or 'n_terms'."
            )
        return self._fit(rows, Logistic(events), groups)

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.expression_.evaluate(rows)


class LogisticGroupClassifier(_Grouped, LogisticL1Classifier):
    """Logistic regression with the penalty Σ √size·‖w_q‖₂ or Σ size·‖w_q‖∞ over groups."""
