"""The automatic loss for a target that spans decades: relative for a law, and otherwise squared.

The relative loss predicts the median. Under the wide noise of costs or incomes that lies well
below the mean, so an approximation would lose R² by it.
"""

import math
from collections.abc import Callable

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._scores import log_ratios, relative_floor
from gpq.engine.expression._program import run
from gpq.engine.symbolic._search import Search
from gpq.engine.symbolic._workspace import MAX_SEARCH_ROWS
from gpq.engine.symbolic.laws._constants import ROUNDING, ConstantFit
from gpq.engine.symbolic.laws._finalists import LAW_LIKE
from gpq.engine.symbolic.laws._forms import FormSearch
from gpq.engine.symbolic.laws._misfit import Kind, Residuals
from gpq.engine.symbolic.laws._portfolio import SearchScheduler

# A mean squared log ratio. At this much noise the median is 6% below the mean.
_MOST_ERROR = 0.35**2
# Shares of the budget. By the first the relative search has to be precise, by the second a law.
_PRECISE_BY, _LAW_BY = 0.15, 0.4
_PRECISE = 0.06**2  # with so little error, the choice of the loss hardly changes R²
_MOST_CONSTANTS = 4  # a rougher formula with more is an approximation, however it was found
_COMPARED_ROWS = 2048
# Where the larger half of the rows has less than this share of the error, the relative loss heeds
# them too little. That cost the yacht table 0.006 in R².
_LEAST_SHARE_OF_LARGE = 0.3
# To start a second search, or to finish one twice. A large table has no search time to spare.
_SECONDS_TO_CHOOSE = 0.8

Result = tuple[list[FrontPoint], FrontPoint]


class LossChoice(Search[FrontPoint]):
    def __init__(
        self,
        objective_under: Callable[[Kind], Search[FrontPoint]],
        data: TrainingSet,
        budget: Budget,
    ) -> None:
        self._objective_under, self._data, self._budget = objective_under, data, budget
        self.loss: Kind = "relative"
        self._objective = self._relative = objective_under(self.loss)
        self._law: Result | None = None
        self._has_searched = False  # since the law was found
        budget.charge(_SECONDS_TO_CHOOSE * (len(data.y) <= MAX_SEARCH_ROWS))

    @property
    def is_settled(self) -> bool:
        return not self._is_on_trial and self._objective.is_settled

    def advance(self) -> float:
        self._has_searched = True
        explained = self._objective.advance()
        if self._is_on_trial:
            spent = self._budget.share_spent
            if self._objective.is_settled or spent >= _LAW_BY:
                self._decide()
            elif spent >= _PRECISE_BY and self._objective.error() > _MOST_ERROR:
                self._use_squared_loss()
        return explained

    def error(self) -> float:
        return self._objective.error()

    def seconds_to_finish(self) -> float:
        return self._objective.seconds_to_finish()

    def finish(self) -> Result:
        if self._is_on_trial:
            self._decide()
        if self._law and not self._has_searched:
            return self._law
        result = self._objective.finish()
        if self._law and not self._is_law(result[1]):
            return self._law
        self.domain = self._objective.domain
        is_missed_law = self.loss == "squared" and result[1].constants is not None
        if is_missed_law and isinstance(self._relative, SearchScheduler):
            self._relative.offer(result[1].expression._program)
            if self._is_law((refitted := self._relative.finish())[1]):
                self.loss, self.domain, result = "relative", self._relative.domain, refitted
        return result

    @property
    def _is_on_trial(self) -> bool:
        return self.loss == "relative" and self._law is None

    def _decide(self) -> None:
        result = self._objective.finish()
        if self._is_law(result[1]):
            self._law, self.domain, self._has_searched = result, self._objective.domain, False
        else:
            self._use_squared_loss()

    def _use_squared_loss(self) -> None:
        self.loss = "squared"
        self._objective = self._objective_under(self.loss)

    def _is_law(self, point: FrontPoint) -> bool:
        if point.constants is None or point.train_loss is None or point.train_loss > _MOST_ERROR:
            return False
        is_short = point.size <= LAW_LIKE and len(point.constants) <= _MOST_CONSTANTS
        is_given = isinstance(self._relative, FormSearch)
        is_close = point.train_loss <= _PRECISE
        return (is_short or is_given or is_close) and self._has_relative_noise(point)

    def _has_relative_noise(self, point: FrontPoint) -> bool:
        """Whether its misses are likelier as shares of the target than as of one size."""
        data, program = self._data, point.expression._program
        rows = slice(None, None, math.ceil(len(data.y) / _COMPARED_ROWS))
        X, y = data.X[rows], data.y[rows]
        weights = None if data.weights is None else data.weights[rows]
        predictions, unit = run(program, X), np.abs(y).max()
        squares = log_ratios(predictions, y, relative_floor(y)) ** 2
        if (relative := np.average(squares, weights=weights)) < math.sqrt(ROUNDING):
            return True
        of_large = squares[np.abs(predictions) >= np.median(np.abs(predictions))].mean()
        if relative > _PRECISE and of_large < _LEAST_SHARE_OF_LARGE * squares.mean():
            return False
        numbers = tuple((place,) for place, node in enumerate(program) if isinstance(node, float))
        even = ConstantFit(program, numbers, X, Residuals.of(y, weights, "squared")).polished()
        squared = np.average(((even.predictions - y) / unit) ** 2, weights=weights)
        return bool(relative * np.exp(2 * np.log(np.abs(y) / unit).mean()) < squared)
