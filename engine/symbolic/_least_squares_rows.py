"""The weights of a sum of terms for a number: shrunk, and kept positive if the target is."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._resuming import Leader
from gpq.engine._scores import standardise
from gpq.engine._splits import count_groups
from gpq.engine.expression._program import Program, Variable, columns_of, run
from gpq.engine.likelihoods._families import Squared
from gpq.engine.likelihoods._newton import Quadratic
from gpq.engine.symbolic._criterion import negative_nats
from gpq.engine.symbolic._grammar import Grammar
from gpq.engine.symbolic._leaders import NumberLeaders
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._sum_rows import MOST_ROWS, SumRows
from gpq.engine.symbolic._terms import summed
from gpq.engine.symbolic._workspace import data_ranges, draw_sample, fixed_rng, most_search_rows

_BLOCK_ROWS = 4096  # a block of all terms then stays in the cache
_RANK_TOLERANCE = 1e-10  # directions this much smaller than the largest are rounding
# Finishing is timed on a typical model and a few blocks of rows, and scaled up from there.
_TIMED_TERMS = [("div", float(k), "add", 2.0 + k, "square", Variable(0)) for k in range(1, 7)]
_TIMED_NODES = 40  # about its size
_TIMED_ROWS = 4 * _BLOCK_ROWS
_TIMINGS = 3
_ROWS_PER_SECOND = 5000  # of `max_seconds`; with half as many, good free forms were turned down
_LEAST_SPARSITY = 0.25  # at 1, the pairs of 14 phantoms lost 0.1 of R²
_CURVE_POINTS, _LOWEST_ROWS, _LIFTS = 41, 256, 3


class _Moments(NamedTuple):
    mean: float
    spread: float


class LeastSquaresRows(SumRows[FrontPoint]):
    precision = 1e-9

    def __init__(self, data: TrainingSet, options: SearchOptions) -> None:
        self.data, self._options, self._settings = data, options, options.settings
        most_rows = int(min(MOST_ROWS, _ROWS_PER_SECOND * max(options.budget.max_seconds, 1)))
        self._sample = sample = draw_sample(data, options.settings, fixed_rng(), most_rows)
        self.X, self.domain = np.asfortranarray(sample.X), sample.safe_ranges
        self.effective_rows = sample.effective_rows
        target = standardise(sample.y, sample.weights).values
        self.loss = Squared(target, sample.weights * sample.effective_rows)
        self.grammar = Grammar(self.X, self.loss.counts, data_ranges(data.X), options)
        if data.groups is not None:
            # Groups have lowered the evidence by a cautious guess, which need not be paid twice.
            share = count_groups(data.groups, len(data.y)) / len(self.X)
            self.grammar.sparsity = min(max(share, _LEAST_SPARSITY), 1)
        self._scalings: dict[Program, _Moments] = {}
        unsampled = len(data.y) / min(most_search_rows(data.X.shape[1]), most_rows)
        self._all_rows = sample.effective_rows * max(unsampled, 1)

    def gain(self, mean_loss: np.ndarray) -> np.ndarray:
        return -self.effective_rows / 2 * np.log(np.maximum(2 * mean_loss, EXACT))

    def error(self, mean_loss: float) -> float:
        spread = self.data.z.spread
        return 0.0 if 2 * mean_loss <= EXACT else 2 * mean_loss * spread * spread

    def seconds_for(self, size: int) -> float:
        return size * self.seconds_per_node if self._options.budget.max_seconds < math.inf else 0.0

    def point(self, terms: Sequence[Program], description: float) -> FrontPoint:
        return self._honoured(terms, partial(self.program, description=description))

    def finalist(self, terms: Sequence[Program], description: float) -> tuple[FrontPoint, float]:
        """Held positive, if that costs less than the criterion charges for a negative value."""
        point = self.point(terms, description)
        if not len(self.negative_rows(point.expression._program)):
            return point, 0.0
        lifted = self._honoured(terms, partial(self._positive, description=description))
        errors = [max(1 - either.train_r2, EXACT) for either in (lifted, point)]
        nats = self.effective_rows / 2 * math.log(errors[0] / errors[1])
        is_cheap = nats < (most := negative_nats(self.effective_rows))
        if is_cheap and not len(self.negative_rows(lifted.expression._program)):
            return lifted, nats
        return point, most

    def negative_rows(self, program: Program) -> np.ndarray:
        """If the target is positive and the program is not, the rows where it is lowest.

        They are training rows, or lie on a column's effect curve, where the others are typical.
        """
        X = self.data.X
        if not self._options.knowledge.is_positive:
            return X[:0]
        columns = columns_of(program)
        curves = np.vstack([X[:0], *map(self._effect_curve, columns)])
        values = np.r_[run(program, X), run(program, curves)]
        if not (values <= 0).any():
            return X[:0]
        lowest = np.argsort(values, kind="stable")[:_LOWEST_ROWS]
        return np.vstack([X[lowest[lowest < len(X)]], curves[lowest[lowest >= len(X)] - len(X)]])

    def _effect_curve(self, column: int) -> np.ndarray:
        values, predictors = self.data.X[:, column], np.array(self.grammar.predictors)
        points = np.linspace(values.min(), values.max(), _CURVE_POINTS)
        if self.grammar.is_category(column):
            points = points[[0, -1]]
        rows = np.tile(self._typical_row, (len(points), 1))
        rows[-1, predictors == predictors[column]] = 0  # a row has one category
        rows[:, column] = points
        return rows

    @cached_property
    def _typical_row(self) -> np.ndarray:
        return np.quantile(self.X, 0.5, axis=0, method="nearest")

    def _honoured(
        self, terms: Sequence[Program], fit: Callable[[Sequence[Program]], Program]
    ) -> FrontPoint:
        options = self._options
        return self.data.scored(options.knowledge.honouring(terms, fit, options.max_size))

    def _positive(self, terms: Sequence[Program], description: float) -> Program:
        program, bound = self.program(terms, description), self.X[:0]
        for _ in range(_LIFTS):
            if len(rows := self.negative_rows(program)):
                bound = np.vstack([bound, rows])
                program = self._fitted(self._varying(terms), self.data, description, bound)
        return program

    @cached_property
    def seconds_per_node(self) -> float:
        """Of finishing a formula. One stalled timing would be multiplied, and end the search."""
        return min(self._time_a_node() for _ in range(_TIMINGS))

    def program(self, terms: Sequence[Program], description: float) -> Program:
        """Their weighted sum. `description` is that of the `SumModel` that they come from."""
        live = self._varying(terms)
        return self._fitted(live, self.data, description) if live else (self.data.z.mean,)

    def draft(self, terms: Sequence[Program], description: float) -> Program:
        """The same, with the weights from the sample if the table is larger."""
        sample, live = self._sample, self._varying(terms)
        if len(self.data.y) <= MOST_ROWS or not live:
            return self.program(terms, description)
        few = TrainingSet(self.X, sample.y, self.data.columns, sample.weights)
        return self._fitted(live, few, description)

    @cached_property
    def leaders(self) -> NumberLeaders:
        return NumberLeaders(self.data, self.effective_rows)

    def leader(self, terms: Sequence[Program]) -> Leader:
        return self.leaders.scored(self.draft(terms, 0.0))

    def _varying(self, terms: Sequence[Program]) -> list[tuple[Program, _Moments]]:
        return [(term, f) for term in terms if (f := self._scaling(term)).spread > 0]

    def _scaling(self, term: Program) -> _Moments:
        """The models of a front share most of their terms."""
        if term not in self._scalings:
            moments = standardise(run(term, self._sample.X), self._sample.weights)
            self._scalings[term] = _Moments(moments.mean, moments.spread)
        return self._scalings[term]

    def _fitted(
        self,
        live: Sequence[tuple[Program, _Moments]],
        data: TrainingSet,
        description: float,
        positive_on: np.ndarray | None = None,
    ) -> Program:
        """The least-squares sum, shrunk, by a QR factor that takes in a block of rows at a time."""
        factor: Any = np.zeros((0, len(live) + 2))
        for start in range(0, len(data.y), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            z = data.z.values[rows]
            columns = [(run(term, data.X[rows]) - f.mean) / f.spread for term, f in live]
            block = np.array([np.ones(len(z)), *columns, z])
            if data.weights is not None:
                block *= np.sqrt(data.weights[rows])
            factor = np.linalg.qr(np.hstack([factor.T, block]).T, mode="r")
        if not np.isfinite(factor).all():
            return (data.z.mean,)
        solution = self._shrunk(factor, description)
        if positive_on is not None:
            columns = [(run(term, positive_on) - f.mean) / f.spread for term, f in live]
            floor = (data.y.min() / 2 - data.z.mean) / data.z.spread
            solution = _at_least(
                floor, np.array([np.ones(len(positive_on)), *columns]).T, solution, factor
            )
        offset, *shares = solution.tolist()

        intercept, parts = data.z.mean + data.z.spread * offset, []
        for share, (term, f) in sorted(zip(shares, live, strict=True), key=lambda p: -abs(p[0])):
            if abs(share) > self._settings.dead_share:
                weight = share * (data.z.spread / f.spread)
                intercept -= weight * f.mean
                parts.append((weight, term))
        if not math.isfinite(intercept):
            return (data.z.mean,)
        return summed(intercept, parts)

    def _shrunk(self, factor: np.ndarray, description: float) -> np.ndarray:
        """The intercept and weights. They are those of least squares if they are well known."""
        settings, n_terms = self._settings, factor.shape[1] - 2
        exact = np.linalg.lstsq(factor[:, :-1], factor[:, -1], rcond=_RANK_TOLERANCE)[0]
        unspent = self._all_rows - 1 - n_terms
        if min(len(factor) - n_terms - 1, unspent, n_terms) < 1:
            return exact
        variance = factor[-1, -1] ** 2 / unspent
        terms, target = factor[1:-1, 1:-1], factor[1:-1, -1]
        if (n_terms + description) * variance <= settings.least_shrinkage * (target @ target):
            return exact
        quadratic = Quadratic(terms.T @ terms / variance, terms.T @ target / variance)
        precision = settings.ridge_share * quadratic.best_prior().precision
        scale = quadratic.calibration(precision, settings.search_freedom * description)
        weights = np.linalg.solve(quadratic.with_prior(precision).information, quadratic.pull)
        weights *= max(scale, settings.least_factor)
        return np.r_[(factor[0, -1] - factor[0, 1:-1] @ weights) / factor[0, 0], weights]

    def _time_a_node(self) -> float:
        data, rows = self.data, slice(_TIMED_ROWS)
        few = TrainingSet(data.X[rows], data.y[rows], data.columns)
        self._scalings.clear()
        began = self._options.budget.clock()
        with np.errstate(all="ignore"):
            live = self._varying(_TIMED_TERMS)
            on_sample = self._options.budget.clock() - began  # does not grow with the table
            program = self._fitted(live, few, 0.0)
        few.scored(program)
        on_few = self._options.budget.clock() - began - on_sample
        return (on_sample + on_few * len(data.y) / len(few.y)) / _TIMED_NODES


def _at_least(
    floor: float, design: np.ndarray, weights: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """The nearest weights, by the error that they add, with which no row is below the floor.

    This is a problem of least distance, whose dual is one of non-negative least squares.
    """
    from scipy.optimize import nnls

    root = factor[: len(weights), : len(weights)]
    if len(root) < len(weights) or not root.diagonal().all():
        return weights
    dual = np.vstack([solve_triangular(root, design.T, trans="T"), floor - design @ weights])
    last = np.eye(len(dual))[-1]
    residual = dual @ nnls(dual, last, maxiter=100 * len(design))[0] - last
    return (
        weights - solve_triangular(root, residual[:-1] / residual[-1]) if residual[-1] else weights
    )
