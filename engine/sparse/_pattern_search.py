"""LASSO-Patternsearch (Shi, Wahba, Wright, Lee, Klein and Klein, 2008).

An ℓ1 path selects patterns, and backward elimination by BGACV prunes them. A `basis` has the
intercept and the patterns as its rows, and a column for each cell.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from gpq.engine._estimators import (
    Interval,
    LogOddsClassifier,
    check_parameters,
    column_names,
    with_parameters,
)
from gpq.engine._splits import cross_validation_folds, label_numbers
from gpq.engine.likelihoods._families import Logistic
from gpq.engine.sparse._pattern_model import Factor, Pattern, PatternModel
from gpq.engine.sparse._patterns import Cells, PatternDesign, merge_rows, risk_factors
from gpq.engine.sparse._penalties import L1
from gpq.engine.sparse._solver import Solution, Solver, falling_taus

# While pruning, this ridge stands in for the limit where a likelihood has no maximum. It leaves
# such a coefficient with a variance in the hundreds, which no count of whole rows gives.
_RIDGE = 1e-4
_UNBOUNDED_VARIANCE = 100.0
# In each round, the patterns that are refitted without: the weakest by Wald's statistic.
_SHORTLIST = 20
_MAX_NEWTON_STEPS = 200
_LONGEST_STEP = 5.0


class CellFit(NamedTuple):
    coefficients: np.ndarray
    covariance: np.ndarray
    converged: bool

    @property
    def unbounded(self) -> np.ndarray:
        return self.covariance.diagonal() > _UNBOUNDED_VARIANCE


class CellLikelihood:
    """Logistic regression on cells, without the ℓ1 penalty."""

    def __init__(self, cells: Cells) -> None:
        self._cells, self._n = cells, float(cells.n_rows.sum())
        self.loss = Logistic(cells.n_events / cells.n_rows, cells.n_rows)

    def bgacv(self, basis: np.ndarray, z: np.ndarray) -> float:
        """mean loss + (log n / 2n)·γ, where γ = tr H·Σ y(y − p)/(n − N) for N coefficients.

        H = B(BᵀWB)⁻¹Bᵀ over rows. γ is near N, but grows without bound as a pattern comes to
        predict perfectly, which would remove the strongest ones. So it is held to 2N.
        """
        n, size = self._n, len(basis)
        if size >= n:
            return math.inf
        gram = (basis * self._cells.n_rows) @ basis.T
        trace = np.linalg.solve(self._information(basis, z, _RIDGE), gram).trace()
        gamma = trace * (self._cells.n_events @ expit(-z)) / (n - size)
        return self.loss.value(z) + math.log(n) / (2 * n) * min(gamma, 2 * size)

    def fit(
        self, basis: np.ndarray, start: np.ndarray, ridge: float = 0.0, *, firth: bool = False
    ) -> CellFit:
        """Newton's method. `firth` adds ½·log det(information) to the log-likelihood."""

        def objective(coefficients: np.ndarray) -> float:
            z = coefficients @ basis
            value = self._n * self.loss.value(z) + ridge / 2 * (coefficients @ coefficients)
            if firth:
                value -= np.linalg.slogdet(self._information(basis, z, ridge))[1] / 2
            return value

        point, value = start, objective(start)
        for _ in range(_MAX_NEWTON_STEPS):
            z = point @ basis
            covariance = np.linalg.inv(self._information(basis, z, ridge))
            by_row = self._n * self.loss.gradient(z)
            metric = covariance
            if firth:
                # Each cell gains half an event and half a non-event for each unit of leverage.
                weights = self._n * self.loss.curvature(z)
                leverages = weights * ((covariance @ basis) * basis).sum(axis=0)
                by_row += leverages * (expit(z) - 0.5)
                weights += leverages * expit(z) * expit(-z)
                metric = np.linalg.inv((basis * weights) @ basis.T)
            gradient = basis @ by_row + ridge * point
            step = metric @ gradient
            if gradient @ step < 1e-12:
                return CellFit(point - step, covariance, True)
            step *= min(1.0, _LONGEST_STEP / np.abs(step).max())
            while (lower := objective(point - step)) > value + 1e-13 * (1 + abs(value)):
                step /= 2
            point, value = point - step, lower
        return CellFit(point, covariance, False)

    def _information(self, basis: np.ndarray, z: np.ndarray, ridge: float) -> np.ndarray:
        scaled = basis * np.sqrt(self._n * self.loss.curvature(z))
        return scaled @ scaled.T + ridge * np.eye(len(basis))


class Pruned(NamedTuple):
    kept: np.ndarray  # rows of the basis, from the intercept's
    coefficients: np.ndarray
    separated: bool
    converged: bool


def prune(likelihood: CellLikelihood, basis: np.ndarray, charges: np.ndarray) -> Pruned:
    """Remove the pattern whose loss leaves the best score, down to none; refit the best model.

    The score is BGACV plus the `charges` of the rows of the basis that remain.
    """

    def scored(rows: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray, CellFit]:
        part = basis[rows]
        fit = likelihood.fit(part, start, _RIDGE)
        return likelihood.bgacv(part, fit.coefficients @ part) + charges[rows].sum(), rows, fit

    best = current = scored(np.arange(len(basis)), np.zeros(len(basis)))
    while len(current[1]) > 1:
        _, kept, fit = current
        trials = [scored(np.delete(kept, j), _start_without(fit, j)) for j in _weakest(fit)]
        current = min(trials, key=lambda trial: trial[0])
        if current[0] <= best[0]:
            best = current
    _, kept, fit = best
    separated = bool(fit.unbounded.any())
    start = np.zeros(len(kept)) if separated else fit.coefficients
    final = likelihood.fit(basis[kept], start, firth=separated)
    return Pruned(kept, final.coefficients, separated, final.converged)


def _independent_rows(basis: np.ndarray) -> np.ndarray:
    """The rows that are no linear combination of earlier ones."""
    rest, kept = basis @ basis.T, []
    floors = 1e-9 * rest.diagonal()
    for j in range(len(basis)):
        if rest[j, j] > floors[j]:
            kept.append(j)
            rest[j:, j:] -= np.outer(rest[j:, j], rest[j, j:] / rest[j, j])
    return np.array(kept)


def _weakest(fit: CellFit) -> np.ndarray:
    wald = (fit.coefficients**2 / fit.covariance.diagonal())[1:]
    # Wald's statistic says nothing of an unbounded coefficient, so those take no one's place.
    return 1 + wald.argsort()[: _SHORTLIST + fit.unbounded.sum()]


def _start_without(fit: CellFit, j: int) -> np.ndarray:
    """The other coefficients once the jth is 0, by the quadratic model."""
    shift = fit.covariance[j] * (fit.coefficients[j] / fit.covariance[j, j])
    return np.delete(fit.coefficients - shift, j)


_FOLDS = 5
_VALIDATED_TAUS_PER_DECADE = 15
_VALIDATION_PATIENCE = 5  # values of τ past the best so far


def _validated_solution(
    design: PatternDesign, cells: Cells, events: np.ndarray, groups: ArrayLike | None, most: int
) -> Solution:
    """It has no more than `most` patterns."""

    def solver_for(rows: np.ndarray) -> Solver:
        n_rows, n_events = np.bincount(cells.of_row, rows), np.bincount(cells.of_row, rows * events)
        return Solver(design, Logistic(n_events / np.maximum(n_rows, 1), n_rows), L1(design.size))

    # Pattern search takes no seed: the same rows give the same model.
    rng, loss = np.random.RandomState(0), Logistic(events)
    folds = cross_validation_folds(len(events), _FOLDS, rng, groups, events, "Set 'prune' to true.")
    whole = solver_for(np.ones(len(events)))
    solvers = [solver_for(training) for training, _ in folds]
    solutions: list[Solution] = []
    totals: list[float] = []
    for tau in falling_taus(
        whole.largest_tau, _DEPTH * whole.largest_tau, _VALIDATED_TAUS_PER_DECADE
    ):
        if len((solution := whole.solve(tau)).positions) > most:
            break
        solutions.append(solution)
        totals.append(0.0)
        for solver, (_, validation) in zip(solvers, folds, strict=True):
            solver.solve(tau)
            totals[-1] += loss.of_rows(solver.z[cells.of_row])[validation].sum()
        if len(totals) - 1 - np.argmin(totals) >= _VALIDATION_PATIENCE:
            break
    return solutions[np.argmin(totals)]


_MOST_FACTORS_FOR_ALL_ORDERS = 12
_TAUS_PER_DECADE = 30
_DEPTH = 1e-4
# The path ends this many patterns past twice the best model so far, or at the most.
_PATIENCE = 30
_MOST_SELECTED = 200


@with_parameters
class PatternSearchClassifier(LogOddsClassifier):
    """Finds the few risk factors that, alone or together, predict a yes/no outcome.

    Columns are cut into yes/no factors. An ℓ1 logistic regression selects among all their
    products, backward elimination prunes those, and the rest are refitted without a penalty.

    Parameters
    ----------
    max_order : The most factors in a pattern. None is all for up to 12 factors, and else 2.
    cutpoints : A number or a list of numbers for each named column. Other columns are cut where
        the training rows suggest, unless they hold only 0 and 1.
    multiplicity : From 0 to 1, how much the pruning charges a pattern for the number of others of
        its order that were tried: the γ of the extended BIC. The paper has no such charge.
    n_cutpoints : How many cutpoints a column gets if none are given. Several cut it evenly.
    prune : If false, the model is the ℓ1 solution that cross-validation prefers. It has many more
        patterns, with shrunk coefficients, and predicts better.

    Attributes
    ----------
    model_ : The intercept and the patterns, with odds ratios and counts; see `model_.text()`.
    formula_, size_ : The model on one line, and its number of nodes.
    converged_ : Whether the selection and the refit reached their tolerances.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "max_order": [Interval(Integral, 1, None, closed="left"), None],
        "cutpoints": [dict, None],
        "multiplicity": [Interval(Real, 0, 1, closed="both")],
        "n_cutpoints": [Interval(Integral, 1, 100, closed="both")],
        "prune": ["boolean"],
    }

    max_order: int | None = None
    cutpoints: Mapping[str, float | Sequence[float]] | None = None
    multiplicity: float = 1.0
    n_cutpoints: int = 1
    prune: bool = True

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        copies: ArrayLike | None = None,
    ) -> Self:
        """`groups` labels the rows for cross-validation, which only `prune=False` needs.

        Rows with one label in `copies` are one subject, drawn several times into a bootstrap
        sample. They weigh more, but are no more evidence for a pattern.
        """
        check_parameters(self)
        rows, events = self._training_data(X, y)
        names = column_names(self)
        self.converged_ = True
        if factors := risk_factors(rows, events, names, self.cutpoints or {}, self.n_cutpoints):
            self.model_ = self._search(rows, events, factors, groups, _worth(copies, len(rows)))
        else:
            intercept = Logistic(events).best_constant()
            self.model_ = PatternModel(columns=names, intercept=intercept, patterns=())
        if not self.converged_:
            warnings.warn(
                "Pattern search did not converge, so its patterns and coefficients are "
                "approximate. Lower 'max_order', or use fewer columns.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    @property
    def formula_(self) -> str:
        return str(self.model_)

    @property
    def size_(self) -> int:
        return self.model_.size

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        rows = self._new_rows(X)
        return self.model_.evaluate(rows)

    def _search(
        self,
        rows: np.ndarray,
        events: np.ndarray,
        factors: list[Factor],
        groups: ArrayLike | None,
        worth: float,
    ) -> PatternModel:
        cells = merge_rows(np.column_stack([factor.holds(rows) for factor in factors]), events)
        usual_order = len(factors) if len(factors) <= _MOST_FACTORS_FOR_ALL_ORDERS else 2
        design = PatternDesign(cells.factors, self.max_order or usual_order)
        if self.prune:
            evidence = cells._replace(n_rows=worth * cells.n_rows, n_events=worth * cells.n_events)
            positions, coefficients, separated = self._pruned(design, evidence)
        else:
            solution = _validated_solution(design, cells, events, groups, _MOST_SELECTED)
            self.converged_ &= solution.converged
            positions, separated = solution.positions, False
            coefficients = np.r_[solution.intercept, solution.values]
        patterns = [
            Pattern(
                factors=tuple(factors[j] for j in design.factors_of(position)),
                coefficient=float(coefficient),
                n_rows=int(column @ cells.n_rows),
                n_events=int(column @ cells.n_events),
            )
            for position, column, coefficient in zip(
                positions, design.columns(positions), coefficients[1:], strict=True
            )
        ]
        return PatternModel(
            columns=column_names(self),
            intercept=float(coefficients[0]),
            patterns=tuple(patterns),
            separated=separated,
        )

    def _pruned(self, design: PatternDesign, cells: Cells) -> tuple[np.ndarray, np.ndarray, bool]:
        """The patterns that stay, the intercept with their coefficients, and if they separate."""
        likelihood = CellLikelihood(cells)
        selected = self._select(design, likelihood)
        orders = [0, *(len(design.factors_of(position)) for position in selected)]
        rivals = np.array([math.comb(cells.factors.shape[1], order) for order in orders])
        charges = self.multiplicity * np.log(rivals) / cells.n_rows.sum()
        pruned = prune(likelihood, _basis(design, selected), charges)
        self.converged_ &= pruned.converged
        return selected[pruned.kept[1:] - 1], pruned.coefficients, pruned.separated

    def _select(self, design: PatternDesign, likelihood: CellLikelihood) -> np.ndarray:
        """The patterns of the ℓ1 solution with the least BGACV, lowest order first."""
        solver = Solver(design, likelihood.loss, L1(design.size))
        best, least = np.empty(0, dtype=np.intp), math.inf
        for tau in falling_taus(solver.largest_tau, _DEPTH * solver.largest_tau, _TAUS_PER_DECADE):
            solution = solver.solve(tau)
            self.converged_ &= solution.converged
            basis = _basis(design, solution.positions)
            independent = _independent_rows(basis)
            selected = solution.positions[independent[1:] - 1]
            if len(selected) > _MOST_SELECTED:
                break
            if (score := likelihood.bgacv(basis[independent], solver.z)) < least:
                best, least = selected, score
            if len(selected) > 2 * len(best) + _PATIENCE:
                break
        return best

    @classmethod
    @cache
    def _compile(cls) -> None:
        PatternDesign(np.eye(2, dtype=np.uint8), 2)


def _worth(copies: ArrayLike | None, n_rows: int) -> float:
    """Of a row, in independent rows: Kish's effective size of the sample, over its size."""
    if copies is None:
        return 1.0
    return n_rows / float((np.bincount(label_numbers(copies, n_rows).ravel()) ** 2).sum())


def _basis(design: PatternDesign, positions: np.ndarray) -> np.ndarray:
    columns = design.columns(positions)
    return np.vstack([np.ones(columns.shape[1]), columns])
