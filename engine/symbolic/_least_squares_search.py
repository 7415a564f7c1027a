"""The search for a number: weights by least squares on all rows, shrunk where uncertain."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._scores import standardise
from gpq.engine.expression._program import Column, Program, run
from gpq.engine.likelihoods._families import Likelihood, Squared
from gpq.engine.likelihoods._newton import Quadratic
from gpq.engine.symbolic._evolution import Evolution
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._settings import Settings
from gpq.engine.symbolic._sum_search import SumSearch
from gpq.engine.symbolic._terms import plain_sum, summed
from gpq.engine.symbolic._workspace import Sample, draw_sample, most_search_rows

_BLOCK_ROWS = 4096  # a block of all terms then stays in the cache
_RANK_TOLERANCE = 1e-10  # directions this much smaller than the largest are rounding
# Finishing is timed on a typical model and a few blocks of rows, and scaled up from there.
_TIMED_TERMS = [("div", float(k), "add", 2.0 + k, "square", Column(0)) for k in range(1, 7)]
_TIMED_NODES = 40  # about its size
_TIMED_ROWS = 4 * _BLOCK_ROWS
_TIMINGS = 3


class _Scaling(NamedTuple):
    mean: float
    spread: float


class LeastSquaresWeights:
    """Fits the weights of terms on all rows."""

    def __init__(
        self, data: TrainingSet, sample: Sample, settings: Settings, budget: Budget
    ) -> None:
        self._data, self._sample = data, sample
        self._settings, self._clock = settings, budget.clock
        self._scalings: dict[Program, _Scaling] = {}
        unsampled = len(data.y) / most_search_rows(data.X.shape[1])
        self._effective_rows = sample.effective_rows * max(unsampled, 1)

    @cached_property
    def seconds_per_node(self) -> float:
        """Of finishing a formula. One stalled timing would be multiplied, and end the search."""
        return min(self._time_a_node() for _ in range(_TIMINGS))

    def program(self, terms: Sequence[Program], description: float) -> Program:
        """Their weighted sum. `description` is that of the `SumModel` that they come from."""
        live = self._varying(terms)
        return self._fitted(live, self._data, description) if live else (self._data.z.mean,)

    def _varying(self, terms: Sequence[Program]) -> list[tuple[Program, _Scaling]]:
        return [(term, f) for term in terms if (f := self._scaling(term)).spread > 0]

    def _scaling(self, term: Program) -> _Scaling:
        """The models of a front share most of their terms."""
        if term not in self._scalings:
            moments = standardise(run(term, self._sample.X), self._sample.weights)
            self._scalings[term] = _Scaling(moments.mean, moments.spread)
        return self._scalings[term]

    def _fitted(
        self, live: Sequence[tuple[Program, _Scaling]], data: TrainingSet, description: float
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
        unspent = self._effective_rows - 1 - n_terms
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
        data, rows = self._data, slice(_TIMED_ROWS)
        few = TrainingSet(data.X[rows], data.y[rows], data.columns)
        self._scalings.clear()
        began = self._clock()
        with np.errstate(all="ignore"):
            live = self._varying(_TIMED_TERMS)
            on_sample = self._clock() - began  # does not grow with the table
            program = self._fitted(live, few, 0.0)
        few.scored(program)
        on_few = self._clock() - began - on_sample
        return (on_sample + on_few * len(data.y) / len(few.y)) / _TIMED_NODES


_PRECISE = 1e-6  # an error so small that no weak column can matter


class LeastSquaresSearch(SumSearch[FrontPoint]):
    """A search for the sum of least squared error."""

    _least_precision = EXACT

    def __init__(
        self,
        data: TrainingSet,
        options: SearchOptions,
        guesses: Sequence[Sequence[Program]] = (),
        *,
        starts_plain: bool = True,
    ) -> None:
        sample = draw_sample(data, options.settings, options.rng)
        super().__init__(sample.X, sample.weights, sample.safe_ranges, options)
        self._data, self._n_rows = data, sample.effective_rows
        self._weights = LeastSquaresWeights(data, sample, options.settings, options.budget)
        target = standardise(sample.y, sample.weights).values
        self._loss = Squared(target, sample.weights * sample.effective_rows)
        room = min(self._most_terms, int(self._n_rows / 2))
        start = plain_sum(self._plain.best_columns(self._loss, room)) if starts_plain else None
        self.evolution = Evolution(sample, options, start, guesses=guesses)

    def advance(self) -> float:
        self.evolution.advance()
        return float(1 - self.evolution.archive["error"].min())

    def error(self) -> float:
        error = float(self.evolution.archive["error"][self.evolution.chosen_size()])
        return 0.0 if error <= EXACT else error * self._data.z.spread * self._data.z.spread

    def seconds_to_finish(self) -> float:
        nodes = self._weights.seconds_per_node * self.evolution.improving_sizes()
        return float(max(nodes.max(), min(nodes.sum(), self._finishing_seconds)))

    def draft(self, size: int) -> Program:
        """The archive's model of this size, with its weights but not yet tidied."""
        model = self.evolution.archive[size]
        return self._weights.program(self._terms(model), float(model["description"]))

    def _best_model(self) -> np.ndarray:
        return self.evolution.archive[self.evolution.chosen_size()]

    def _likelihood(self, model: np.ndarray | None) -> Likelihood:
        if model is None:
            return self._loss
        unspent = max(self._n_rows - 1 - model["freedom"], 1)
        return self._loss.discounted(model["error"] * self._n_rows / unspent)

    def _gain(self, model: np.ndarray) -> float:
        unspent = self.evolution.effective_rows - 1 - model["freedom"]
        return -unspent / 2 * math.log(max(float(model["error"]), EXACT))

    def _point(self, terms: Sequence[Program], description: float) -> FrontPoint:
        fit, options = partial(self._weights.program, description=description), self._options
        return self._data.scored(options.knowledge.honouring(terms, fit, options.max_size))

    def _seconds_for(self, size: int) -> float:
        return size * self._weights.seconds_per_node if self._finishing_seconds < math.inf else 0.0

    def _is_precise(self, model: np.ndarray) -> bool:
        return bool(model["error"] < _PRECISE)
