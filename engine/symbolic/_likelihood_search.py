"""The search for classes, counts and survival."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._front import LikelihoodPoint
from gpq.engine._resuming import Leader, State, require, saved_programs
from gpq.engine._scores import standardise
from gpq.engine._splits import label_numbers
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import Program, Variable, run
from gpq.engine.likelihoods._families import Likelihood, Multinomial, Poisson
from gpq.engine.likelihoods._newton import (
    Quadratic,
    WeightEstimate,
    design_of,
    fitted,
    shrunk,
    solve_semidefinite,
    weights_near,
)
from gpq.engine.symbolic._evolution import Evolution
from gpq.engine.symbolic._grammar import Grammar
from gpq.engine.symbolic._leaders import Leaders
from gpq.engine.symbolic._risks import complexity_cost
from gpq.engine.symbolic._saving import (
    attributes,
    restored_members,
    restored_sums,
    saved_sums,
    set_attributes,
)
from gpq.engine.symbolic._search import SearchOptions, Settings
from gpq.engine.symbolic._sum_rows import MOST_ROWS, SumRows
from gpq.engine.symbolic._sum_search import SumSearch
from gpq.engine.symbolic._terms import (
    MAX_TERMS,
    guessed_terms,
    plain_sum,
    sum_of,
    summed,
    term_programs,
    terms_of,
)
from gpq.engine.symbolic._workspace import (
    Sample,
    WorkingTarget,
    data_ranges,
    fixed_rng,
    guarded_ranges,
    most_search_rows,
)

_FIRST_PRECISION = 1.0  # a weight of 1 for each standard deviation is large, on any link's scale
_SELECTING_PRECISION = 0.1
_FEWEST_SAMPLED, _TIMED_COLUMNS = 2000, 8
_INTERCEPT_STEPS = 3  # of Newton's, from close by


class Observations:
    """Rows with their likelihood, which is discounted if they are not independent."""

    def __init__(
        self,
        X: np.ndarray,
        loss: Likelihood,
        columns: Sequence[str],
        groups: ArrayLike | None,
        settings: Settings,
    ) -> None:
        self.X, self.settings, self._names = X, settings, tuple(columns)
        self._groups = None if groups is None else label_numbers(groups, len(X))[:, 0]
        self._undiscounted = self.loss = loss
        self._telling_rows = telling_rows(X)
        self.precision, self.dispersion = _FIRST_PRECISION, 1.0

    def sample(self, size: int, rng: np.random.Generator) -> Self:
        """About so many rows, shuffled. Those that tell most, as rare events do, are likelier."""
        loss, n_rows = self.loss, len(self.X)
        chances, surprises = np.ones(n_rows), np.ones(n_rows)
        if n_rows > size:
            constant = np.broadcast_to(loss.best_constant(), (n_rows, *loss.shape))
            gradient = np.abs(loss.gradient(constant)).reshape(n_rows, -1)
            surprises = (gradient / gradient.sum(axis=0).clip(np.finfo(float).tiny)).mean(axis=1)
            chances = np.minimum(size * (1 / n_rows + surprises) / 2, 1)
        rows = rng.permutation(np.flatnonzero(rng.random(n_rows) < chances))
        # A drawn row stands for 1/chance rows, but the sample is less evidence than all of them.
        worth = (
            (surprises @ surprises) / (surprises @ (surprises / chances)) if surprises.any() else 1
        )
        drawn = loss.take(rows, loss.counts[rows] * worth / chances[rows])
        groups = None if self._groups is None else self._groups[rows]
        return type(self)(
            np.asfortranarray(self.X[rows]), drawn, self._names, groups, self.settings
        )

    @property
    def effective_rows(self) -> float:
        """Bounded, since a row's information does not depend on its dispersion alone."""
        return max(self.loss.total, min(len(self.X), self.settings.trusted_rows))

    def trust_like(self, other: Self) -> None:
        self.loss = self._undiscounted.discounted(other._undiscounted.total / other.loss.total)

    def standardised(self, terms: Sequence[Program]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The terms' values, their means and their spreads. One that is constant becomes 0."""
        scalings = [standardise(run(term, self.X)) for term in terms]
        values = np.array([f.values for f in scalings]).reshape(len(terms), len(self.X)).T
        means, spreads = np.array([f[1:] for f in scalings]).reshape(-1, 2).T
        return values, means, np.where(spreads > 0, spreads, np.inf)

    def fit(self, terms: Sequence[Program], near: np.ndarray | None = None) -> WeightEstimate:
        """Under the present prior. `near` is the output of a like model, to start from."""
        columns = self.standardised(terms)[0]
        start = None if near is None else weights_near(self.loss, columns, near)
        return fitted(self.loss, columns, self.precision, start)

    def learn_dispersion(self, estimate: WeightEstimate) -> None:
        self.set_dispersion(self._dispersion(estimate))

    def set_dispersion(self, dispersion: float) -> None:
        self.dispersion, self.loss = dispersion, self._undiscounted.discounted(dispersion)

    def learn_from(self, terms: Sequence[Program], estimate: WeightEstimate) -> WeightEstimate:
        """Set the dispersion and the prior by this model, and fit it under them."""
        self.learn_dispersion(estimate)
        columns, least = self.standardised(terms)[0], self.settings.least_precision
        estimate, self.precision = shrunk(
            self.loss, columns, self.precision, estimate.weights, least, self.settings.ridge_share
        )
        return estimate

    def losses_without(self, terms: Sequence[Program]) -> np.ndarray:
        """In nats, for each term."""
        return Quadratic.of(self.loss, self.fit(terms)).with_prior(self.precision).losses()

    def point(self, terms: Sequence[Program], description: float | None) -> LikelihoodPoint:
        """The terms with their shrunk weights, scored as printed. With None it is a quick draft."""
        columns, means, spreads = self.standardised(terms)
        if description is None:
            weights = fitted(self.loss, columns, self.precision, None).weights
        else:
            weights = self._final_weights(columns, description)
        weights = weights.reshape(len(weights), *(self.loss.shape or (1,)))
        has_intercept, formulas = self.loss.has_intercept, []
        order = np.argsort(-np.abs(weights[has_intercept:]).sum(axis=1), kind="stable")
        for of_class in weights.T:
            slopes = of_class[has_intercept:] / spreads
            intercept = float(of_class[0] - slopes @ means) if has_intercept else None
            program = summed(intercept, [(slopes[j], terms[j]) for j in order if slopes[j]])
            formulas.append(Formula(program, self._names, self._telling_rows))
        z = np.column_stack([formula.evaluate(self.X) for formula in formulas])
        loss = self.loss.value(z.reshape(len(z), *self.loss.shape))
        return LikelihoodPoint(expressions=tuple(formulas), train_loss=loss)

    def _final_weights(self, columns: np.ndarray, description: float) -> np.ndarray:
        settings, loss = self.settings, self.loss
        least, share = settings.least_precision, settings.ridge_share
        estimate, precision = shrunk(loss, columns, self.precision, None, least, share)
        searched = settings.search_freedom * description
        factor = Quadratic.of(loss, estimate).calibration(precision, searched)
        weights = estimate.weights.copy()
        weights[loss.has_intercept :] *= max(factor, settings.least_factor)
        design = design_of(loss, columns)
        for _ in range(_INTERCEPT_STEPS * loss.has_intercept):  # keeps the mean risk right
            z = design @ weights
            slope = np.atleast_1d(loss.gradient(z).sum(axis=0))
            weights[:1] -= solve_semidefinite(loss.information(z, design[:, :1]), slope)
        return weights

    def _dispersion(self, estimate: WeightEstimate) -> float:
        """How many times more the residuals vary than the likelihood expects, and at least 1.

        Counts often do. So do the sums over groups, if a group's rows are alike or are copies.
        """
        loss = self._undiscounted
        residuals = loss.gradient(estimate.z).reshape(len(self.X), -1) * loss.total
        if self._groups is not None:
            sums = np.array([np.bincount(self._groups, column) for column in residuals.T])
            seen, n_units = (sums**2).sum(), float(len(np.unique(self._groups)))
        elif isinstance(loss, Poisson):
            seen, n_units = (residuals[:, 0] ** 2 / loss.counts).sum(), loss.total
        else:
            return 1.0
        # Each weight takes up one unit's residual.
        unspent = max(1 - len(estimate.weights) / n_units, self.settings.least_unspent)
        return max(float(seen / (loss.total * loss.curvature(estimate.z).sum() * unspent)), 1.0)


class LikelihoodRows(SumRows[LikelihoodPoint]):
    precision = _SELECTING_PRECISION

    def __init__(self, whole: Observations, options: SearchOptions) -> None:
        self.whole, self._options = whole, options
        width = math.prod(whole.loss.shape)  # the work of a fit grows with its square
        n_rows = min(max(MOST_ROWS // width, _FEWEST_SAMPLED), most_search_rows(whole.X.shape[1]))
        self._sample = whole.sample(n_rows, fixed_rng())
        self.X, self.loss = self._sample.X, self._sample.loss
        self.domain = guarded_ranges(whole.X, options.settings)[0]
        self.grammar = Grammar(self.X, self.loss.counts, data_ranges(whole.X), options)
        constant = self._sample.fit([])
        self._constant = self.loss.value(constant.z)
        self.effective_rows = self._sample.effective_rows

    def gain(self, mean_loss: np.ndarray) -> np.ndarray:
        return self.loss.total * (self._constant - mean_loss)

    def error(self, mean_loss: float) -> float:
        return 2 * mean_loss

    def seconds_for(self, size: int) -> float:
        return self._seconds_per_fit if self._options.budget.max_seconds < math.inf else 0.0

    @cached_property
    def leaders(self) -> Leaders:
        return Leaders(lambda share: self.loss.total * self._constant * share)

    def leader(self, terms: Sequence[Program]) -> Leader:
        point = self._sample.point(terms, None)
        explained = 1 - point.train_loss / self._constant if self._constant > 0 else 0.0
        return Leader(point.size, "; ".join(map(Formula.text, point.expressions)), explained)

    def learn_dispersion(self, estimate: WeightEstimate) -> None:
        self._sample.learn_dispersion(estimate)
        self._follow_sample()

    def state(self) -> State:
        return {**super().state(), "dispersion": self._sample.dispersion}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._sample.set_dispersion(float(state["dispersion"]))
        self._follow_sample()

    def _follow_sample(self) -> None:
        self.whole.trust_like(self._sample)
        self.loss, self.effective_rows = self._sample.loss, self._sample.effective_rows

    def point(self, terms: Sequence[Program], description: float) -> LikelihoodPoint:
        points = []

        def fit(kept: Sequence[Program]) -> Program:
            points.append(self.whole.point(kept, description))
            return points[-1].expressions[0]._program

        program = self._options.knowledge.honouring(terms, fit, self._options.max_size)
        first, *others = points[-1].expressions
        return replace(points[-1], expressions=(replace(first, _program=program), *others))

    @cached_property
    def _seconds_per_fit(self) -> float:
        clock, columns = self._options.budget.clock, range(min(self.X.shape[1], _TIMED_COLUMNS))
        began = clock()
        self._sample.point([(Variable(j),) for j in columns], 0.0)
        return (clock() - began) * len(self.whole.X) / len(self.X)


def _working_response(
    rows: Observations, z: np.ndarray, turn: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The target and weights whose squared error is the likelihood near z, and its steepness.

    Of several classes, it is for the one whose turn it is, with the others held as they are.
    """
    loss = rows.loss
    if isinstance(loss, Multinomial):
        scores, k = loss.with_reference(z), turn % loss.y.shape[1]
        chances = loss.probabilities(z)[:, k]
        z = scores[:, k] - scores.mean(axis=1)
        gradient, curvatures = chances - loss.y[:, k], chances * (1 - chances)
    else:
        gradient, curvatures = loss.gradient(z) / loss.shares, loss.curvature(z) / loss.shares
    # A row that the model is sure of would weigh nothing, and so could be changed at will.
    least = rows.settings.least_curvature * max(loss.shares @ curvatures, np.finfo(float).eps)
    curvatures = np.maximum(curvatures, least)
    weights = loss.shares * curvatures
    pearson = loss.total * (loss.shares @ (gradient**2 / curvatures))
    steepness = max(pearson / rows.effective_rows, rows.settings.least_steepness)
    return z - gradient / curvatures, weights / weights.sum(), float(steepness)


class _Judged(NamedTuple):
    model: np.ndarray  # a `SumModel`
    estimate: WeightEstimate
    loss: float  # the mean, which does not depend on the dispersion


class LikelihoodSearch(SumSearch[LikelihoodPoint]):
    """Least squares on a working response, which is renewed as the model improves.

    The generations only propose. Every decision that lasts is made by the true likelihood.
    """

    def __init__(self, rows: LikelihoodRows, options: SearchOptions) -> None:
        super().__init__(rows, options)
        X = rows.whole.X
        self._seen = rows.whole.sample(most_search_rows(X.shape[1]), options.rng)
        far = guarded_ranges(X, options.settings)[1]
        self._constant = self._seen.fit([])
        directed = dict(options.knowledge.directions)
        columns = (term.columns[0] for term in self.additive.linear)
        linear = plain_sum([column for column in columns if column not in directed])
        self._best = self._judge(linear, None)
        self._adopt(self._best)
        self._turn, self._next_review, self._tried = 0, 0.0, set[tuple[Program, ...]]()
        target, weights, steepness = _working_response(self._seen, self._best.estimate.z, 0)
        sample = Sample(self._seen.X, target, weights, self.domain, far, self._seen.effective_rows)
        guesses = [guessed_terms(form, X.shape[1]) for form in options.knowledge.guesses]
        warm_start = options.knowledge.warm_start
        guesses += [*self._warm_guesses(warm_start), *self._plain_guesses]
        population = warm_start.population if warm_start else None
        self.evolution = Evolution(
            sample, options, self._best.model, steepness, guesses, population
        )

    def state(self) -> State:
        best, tried = self._best, list(self._tried)
        return {
            **super().state(),
            **attributes(self, ("_turn", "_next_review")),
            **attributes(self._seen, ("precision", "dispersion")),
            "best": [saved_sums(np.array([best.model])), list(best.estimate), best.loss],
            "working": list(self.evolution.working),
            "tried": {"n_terms": list(map(len, tried)), "terms": saved_programs(chain(*tried))},
        }

    def restore(self, state: State) -> None:
        n_columns, (model, estimate, loss) = self._seen.X.shape[1], state["best"]
        set_attributes(self, ("_turn", "_next_review"), state)
        self._rows.restore(state["rows"])
        self._seen.precision = float(state["precision"])
        self._seen.set_dispersion(float(state["dispersion"]))
        (model,) = restored_sums(model, n_columns, self._options.vocabulary)
        self._best = _Judged(model, WeightEstimate(*estimate), float(loss))
        self._tried = set(map(tuple, restored_members(state["tried"], n_columns)))
        working = WorkingTarget(*state["working"])
        require(working.y.shape == working.weights.shape == (len(self._seen.X),))
        self.evolution.restore(state["evolution"], working)

    def advance(self) -> float:
        self.evolution.advance()
        if (evaluations := self._options.budget.evaluations) >= self._next_review:
            self._next_review = evaluations * self._settings.review_growth
            has_improved = self._review()
            if has_improved or self._seen.loss.shape:  # classes take turns
                self._turn += 1
                working = _working_response(self._seen, self._best.estimate.z, self._turn)
                self.evolution.retarget(
                    WorkingTarget(*working, self._seen.effective_rows), self._best.model
                )
        constant = self._seen.loss.value(self._constant.z)
        return max(1 - self._best.loss / constant, self._plain_explained) if constant > 0 else 0.0

    def error(self) -> float:
        return 2 * self._best.loss

    def seconds_to_finish(self) -> float:
        each = self._rows.seconds_for(self._options.max_size)
        least = self._settings.fits_to_finish * each
        whole_front = least + len(self.evolution.improving_sizes()) * each
        return max(least, min(whole_front + self._seconds_to_choose, self._finishing_seconds))

    def _best_model(self) -> np.ndarray:
        self._review()
        return self._best.model

    def _review(self) -> bool:
        """Fit the search's proposals by the likelihood. True if one is the new best."""
        before = self._best
        for model in self._proposals():
            if (key := tuple(term_programs(model, self._options.vocabulary))) not in self._tried:
                self._tried.add(key)
                self._best = min(self._best, self._judge(model, self._best), key=self._cost)
        if self._best is not before:
            self._adopt(self._best)
        return self._best is not before

    def _proposals(self) -> Iterator[np.ndarray]:
        leaders = self.evolution.leaders(self._settings.proposals)
        yield from leaders
        if self._seen.loss.shape and len(leaders):
            # The search saw one class, and has dropped the terms that only the others need.
            for term in terms_of(leaders[0]):
                held = terms_of(self._best.model)
                if term["description"] and len(held) < MAX_TERMS:
                    yield self._within_size(np.append(held, term))

    def _within_size(self, terms: np.ndarray) -> np.ndarray:
        while 1 + terms["size"].sum() > self._options.max_size:
            losses = self._seen.losses_without(
                term_programs(sum_of(terms), self._options.vocabulary)
            )
            terms = np.delete(terms, (losses / terms["size"]).argmin())
        return sum_of(terms)

    def _judge(self, model: np.ndarray, near: _Judged | None) -> _Judged:
        estimate = self._seen.fit(self._terms(model), near and near.estimate.z)
        return _Judged(model.copy(), estimate, estimate.nats / self._seen.loss.total)

    def _adopt(self, judged: _Judged) -> None:
        estimate = self._seen.learn_from(self._terms(judged.model), judged.estimate)
        self._best = judged._replace(estimate=estimate, loss=self._seen.loss.value(estimate.z))

    def _cost(self, judged: _Judged) -> float:
        """In nats."""
        model, n_rows = judged.model, self._seen.effective_rows
        freedom = model["freedom"] + model["n_terms"] * (math.prod(self._seen.loss.shape) - 1)
        extra = complexity_cost.py_func(self._settings, n_rows, model["description"], freedom)  # type: ignore[attr-defined]
        return float(judged.loss * self._seen.loss.total + (extra + model["risk"]) * n_rows / 2)
