"""The way from an evolved sum to printed formulas: under any likelihood, and by least squares."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._front import FrontPoint, TrainingSet, front_through
from gpq.engine._scores import standardise
from gpq.engine.expression._program import Program, Variable, run
from gpq.engine.likelihoods._families import Likelihood, Squared
from gpq.engine.likelihoods._newton import (
    Quadratic,
    WeightEstimate,
    design_of,
    fitted,
    shrunk,
    solve_semidefinite,
)
from gpq.engine.symbolic._evolution import Evolution
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._search import Point, Search, SearchOptions, Settings
from gpq.engine.symbolic._terms import (
    MAX_TERMS,
    SMALLEST_TERM,
    TermSimplifier,
    plain_sum,
    printable_terms,
    summed,
)
from gpq.engine.symbolic._workspace import Sample, draw_sample, most_search_rows

_SHORTLIST = 64  # columns beyond those that there is room for; more would only cost time
_MOST_TESTED = 200  # among more columns, only a strong one is a sign of any signal
_COLLINEAR = 1e-4  # the share of a column that the others have to leave unexplained


class PlainTerms:
    """The columns as they stand: the linear model, which a formula has to beat.

    Weak columns that prove nothing alone often predict well together, once they are shrunk. A
    formula therefore gets all that it has room for, and loses only those that hardly change it.
    """

    def __init__(
        self, X: np.ndarray, settings: Settings, weights: np.ndarray | None = None
    ) -> None:
        self._columns = np.column_stack([standardise(column, weights).values for column in X.T])
        self._X, self._settings, self._weights = X, settings, weights

    def columns(self, positions: list[int]) -> np.ndarray:
        return self._columns[:, positions]

    def additions(
        self,
        loss: Likelihood,
        terms: np.ndarray,
        estimate: WeightEstimate,
        precision: float | None,
        room: int,
    ) -> list[int]:
        """Up to `room` columns that add to the fitted `terms`, the most useful first."""
        if room < 1:
            return []
        pulls = (self._columns.T @ loss.gradient(estimate.z)).reshape(self._columns.shape[1], -1)
        shortlist = np.argsort(-(pulls**2).sum(axis=1), kind="stable")[: room + _SHORTLIST]
        design = design_of(loss, np.column_stack([terms, self._columns[:, shortlist]]))
        bare = Quadratic.around(loss, design, estimate.z, estimate.weights)
        left = bare.with_prior(precision or bare.best_prior().precision)
        least = _COLLINEAR * bare.blocks().trace(axis1=1, axis2=2)
        n_terms, added = terms.shape[1], list[int]()
        for term in range(n_terms):
            bare, left = bare.given(term), left.given(term)
        while len(added) < room:
            is_new = bare.blocks().trace(axis1=1, axis2=2) > least
            if not is_new.any():
                break
            best = int(np.where(is_new, left.gains(), -1).argmax())
            bare, left = bare.given(best), left.given(best)
            added.append(int(shortlist[best - n_terms]))
        return added

    def completed(
        self, terms: list[Program], loss: Likelihood, room: int, least_precision: float
    ) -> list[Program]:
        """The terms and up to `room` more columns, less those that are doubtful and negligible."""
        outputs = [standardise(run(term, self._X), self._weights).values for term in terms]
        columns = np.array(outputs).reshape(len(terms), len(self._X)).T
        estimate, precision = shrunk(loss, columns, 1.0, None, least_precision)
        added = self.additions(loss, columns, estimate, precision if terms else None, room)
        columns = np.column_stack([columns, self.columns(added)])
        refit = shrunk(loss, columns, precision, None, least_precision, self._settings.ridge_share)
        terms = [*terms, *((Variable(position),) for position in added)]
        return [terms[place] for place in self._worth_keeping(loss, *refit)]

    def best_columns(self, loss: Likelihood, room: int) -> list[int]:
        """Up to `room` columns for a linear model, the most useful first."""
        nothing = self.columns([])
        return self.additions(loss, nothing, fitted(loss, nothing, 1.0, None), None, room)

    def _worth_keeping(
        self, loss: Likelihood, estimate: WeightEstimate, precision: float
    ) -> list[int]:
        """The places of the estimate's terms, less those that are both doubtful and negligible."""
        whole = Quadratic.of(loss, estimate).with_prior(precision)
        kept = list(range(whole.n_columns))
        explained = whole.pull @ solve_semidefinite(whole.information, whole.pull) / 2
        sureness = explained / (explained + self._settings.ample_evidence)
        allowance = self._settings.negligible * explained * sureness
        doubtful = whole.width * self.nats_to_name(len(estimate.z))
        while len(kept) > 1:
            losses = whole.over(kept).losses()
            if losses.min() > min(allowance, doubtful):
                break
            allowance -= losses.min()
            del kept[losses.argmin()]
        return kept

    def show_signal(self, loss: Likelihood) -> bool:
        """Whether the columns predict better than chance would: all together, or one alone."""
        constant = fitted(loss, self.columns([]), 1.0, None)
        n_columns = self._columns.shape[1]
        tested = self._columns
        if n_columns > _MOST_TESTED:
            tested = self.columns(self.best_columns(loss, 1))
        around = Quadratic.around(loss, design_of(loss, tested), constant.z, constant.weights)
        if n_columns <= _MOST_TESTED and around.best_prior().evidence > self._settings.joint_proof:
            return True
        alone = self._settings.lone_proof + math.log(n_columns) + around.width - 1
        return bool(around.gains().max(initial=0) > alone)

    def nats_to_name(self, n_rows: int) -> float:
        """The description length of one plain term: which column, and its weight."""
        return math.log(self._columns.shape[1]) + math.log(n_rows) / 2


class SumSearch(Search[Point]):
    """Evolves an intercept plus weighted terms. A subclass fits the weights by its likelihood."""

    evolution: Evolution
    _least_precision: float  # of the prior on the weights

    def __init__(
        self, X: np.ndarray, weights: np.ndarray | None, domain: np.ndarray, options: SearchOptions
    ) -> None:
        """`X` and `weights` are those of the rows that the search sees."""
        self._options, self._settings, self.domain = options, options.settings, domain
        self._n_columns = X.shape[1]
        self._plain = PlainTerms(X, options.settings, weights)
        self._simplifier = TermSimplifier(X, domain, options.functions)
        self._most_terms = min((options.max_size - 1) // SMALLEST_TERM, MAX_TERMS)
        self._finishing_seconds = options.settings.finishing_share * options.budget.max_seconds

    def finish(self) -> tuple[list[Point], Point]:
        """Short of time on a large table, the front is thinned."""
        deadline = self._options.budget.clock() + self._finishing_seconds
        best = self._best_model()
        terms = self._with_weak_columns(best) if self._shows_signal(best) else []
        chosen = self._point(self._simplifier(terms, is_chosen=True), float(best["description"]))
        rivals = [self._point([], 0.0)]
        for size in self._front_sizes(chosen.size, deadline):
            model = self.evolution.archive[size]
            terms = self._simplifier(self._terms(model), is_chosen=False)
            rivals.append(self._point(terms, float(model["description"])))
        return front_through(rivals, chosen, attrgetter("size_and_loss")), chosen

    @abstractmethod
    def _best_model(self) -> np.ndarray:
        """The `SumModel` of least description length."""

    @abstractmethod
    def _likelihood(self, model: np.ndarray | None) -> Likelihood:
        """Of the search's rows, with the noise that this model leaves; or that a constant does."""

    @abstractmethod
    def _gain(self, model: np.ndarray) -> float:
        """The nats by which the model's likelihood beats a constant's."""

    @abstractmethod
    def _point(self, terms: Sequence[Program], description: float) -> Point:
        """The terms with their weights from all rows, within what the user requires."""

    @abstractmethod
    def _seconds_for(self, size: int) -> float:
        """Roughly how long `_point` takes for a model of this size."""

    def _is_precise(self, model: np.ndarray) -> bool:
        return False

    def _terms(self, model: np.ndarray) -> list[Program]:
        return printable_terms(model, self._options.functions)

    def _shows_signal(self, model: np.ndarray) -> bool:
        """Whether the model gains more than a search of noise would, or else the columns do."""
        loss = self._likelihood(None)
        n_plain = (model["terms"]["length"][: model["n_terms"]] == 1).sum()
        n_weights = model["freedom"] + model["n_terms"] * (math.prod(loss.shape) - 1)
        needed = model["description"] + n_plain * math.log(self._n_columns) + n_weights
        return self._gain(model) > self._settings.lone_proof + needed or self._plain.show_signal(
            loss
        )

    def _with_weak_columns(self, model: np.ndarray) -> list[Program]:
        terms = self._terms(model)
        if self._is_precise(model):
            return terms
        room = (self._options.max_size - int(model["size"])) // SMALLEST_TERM
        return self._plain.completed(terms, self._likelihood(model), room, self._least_precision)

    def _front_sizes(self, first: int, deadline: float) -> Iterator[int]:
        """Sizes to finish after `first`, in an order that leaves an even front if time runs out."""
        budget, finished = self._options.budget, [1, first]
        pending = set(self.evolution.improving_sizes().tolist()) - set(finished)
        while pending and len(finished) - 2 < budget.max_front_points:
            size = max(sorted(pending), key=lambda size: min(abs(size - done) for done in finished))
            if budget.clock() + self._seconds_for(size) > deadline:
                return
            pending.remove(size)
            finished.append(size)
            yield size


_BLOCK_ROWS = 4096  # a block of all terms then stays in the cache
_RANK_TOLERANCE = 1e-10  # directions this much smaller than the largest are rounding
# Finishing is timed on a typical model and a few blocks of rows, and scaled up from there.
_TIMED_TERMS = [("div", float(k), "add", 2.0 + k, "square", Variable(0)) for k in range(1, 7)]
_TIMED_NODES = 40  # about its size
_TIMED_ROWS = 4 * _BLOCK_ROWS
_TIMINGS = 3


class _Moments(NamedTuple):
    mean: float
    spread: float


class LeastSquaresWeights:
    """Fits the weights of terms on all rows."""

    def __init__(
        self, data: TrainingSet, sample: Sample, settings: Settings, budget: Budget
    ) -> None:
        self._data, self._sample = data, sample
        self._settings, self._clock = settings, budget.clock
        self._scalings: dict[Program, _Moments] = {}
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

    def _varying(self, terms: Sequence[Program]) -> list[tuple[Program, _Moments]]:
        return [(term, f) for term in terms if (f := self._scaling(term)).spread > 0]

    def _scaling(self, term: Program) -> _Moments:
        """The models of a front share most of their terms."""
        if term not in self._scalings:
            moments = standardise(run(term, self._sample.X), self._sample.weights)
            self._scalings[term] = _Moments(moments.mean, moments.spread)
        return self._scalings[term]

    def _fitted(
        self, live: Sequence[tuple[Program, _Moments]], data: TrainingSet, description: float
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
