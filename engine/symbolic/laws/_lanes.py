"""A lane is one view's search. Time goes to the lanes by how well they are doing."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpq.engine.expression._program import Column, Program
from gpq.engine.symbolic._least_squares_search import LeastSquaresSearch
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic._search import Knowledge, SearchOptions
from gpq.engine.symbolic._terms import MAX_TERMS, SMALLEST_TERM
from gpq.engine.symbolic.laws._views import LOG, TransformedRows

_LAW_SIZE = 45  # nodes; a view that needs more does not suit the law
_STANDING_PER_NODE = 0.15  # in log error: a short fit is a better sign than a close one
_RANK_OFFSET = 3.0  # shares fall slowly with rank, as a good standing may be a mere approximation
_FOLDED_NODES = 2  # the view's own constants merge with the formula's
# Laws are short and precise, so nodes are dear, and the guards against noisy tables are off.
_FOR_LAWS: dict[str, Any] = {
    "largest_population": 48,
    "few_terms": 0.5,
    "first_price": 0.02,
    "lowest_price": 0.02,
    "safe_margin": 0.0,
    "reach_cost": 0.0,
    "concentration_cost": 0.0,
    "wave_cost": 0.0,
    "wave_freedom": 4.0,
    "unshown_wave_cost": 0.0,
}


class TransformedSearch:
    def __init__(
        self, projection: TransformedRows, options: SearchOptions, *, seeks_law: bool
    ) -> None:
        self.projection, self.seeks_law = projection, seeks_law
        self.spent = 0
        self.is_stuck = False  # it fits exactly by its own measure, but not by the referee's
        self.standing = math.inf  # the lower, the better
        # A view of the plain columns keeps their directions, or turns all of them round.
        directions = [
            (j, d if projection.unit > 0 else -d) for j, d in options.knowledge.directions
        ]
        known = replace(options.knowledge, directions=tuple(directions))
        self._options = replace(options, knowledge=Knowledge() if seeks_law else known)
        self._room = options.max_size - len(projection.formula((0.0,))) + _FOLDED_NODES

    @cached_property
    def objective(self) -> LeastSquaresSearch:
        """Made at the lane's first turn, which many never get."""
        options, data = self._options, self.projection.data
        size = (
            min(options.max_size, _LAW_SIZE)
            if self.seeks_law
            else max(self._room, 1 + SMALLEST_TERM)
        )
        settings = options.settings._replace(**_FOR_LAWS) if self.seeks_law else options.settings
        options, guesses = replace(options, max_size=size, settings=settings), []
        if self.projection.view.power == LOG and self.seeks_law:
            positive = np.flatnonzero(data.X.min(axis=0) > 0)[:MAX_TERMS].tolist()
            guesses = [[("log", Column(j)) for j in positive]]
        return LeastSquaresSearch(data, options, guesses, starts_plain=not self.seeks_law)

    @property
    def has_started(self) -> bool:
        return self.standing < math.inf

    def advance(self) -> None:
        budget = self._options.budget
        before = budget.evaluations
        self.objective.advance()
        self.spent += max(budget.evaluations - before, 1)
        errors = self.log_errors()
        self.standing = float((errors + _STANDING_PER_NODE * np.arange(len(errors))).min())
        self.standing += _STANDING_PER_NODE * len(self.projection.view.prefactor)

    def log_errors(self) -> np.ndarray:
        """On the target, for each size."""
        errors = np.maximum(self.objective.evolution.archive["error"], EXACT)
        return np.log(errors) + self.projection.log_scale

    def formula(self, size: int) -> Program:
        return self.projection.formula(self.objective.draft(size))


def next_lane(lanes: Sequence[TransformedSearch]) -> TransformedSearch:
    """Each has one turn, in order. After that their shares fall with their rank, as ⅓, ¼, ⅕…"""
    for lane in lanes:
        if not lane.has_started:
            return lane
    ranked = sorted(lanes, key=lambda lane: (lane.is_stuck, lane.standing))
    return min(enumerate(ranked), key=lambda pair: pair[1].spent * (pair[0] + _RANK_OFFSET))[1]
