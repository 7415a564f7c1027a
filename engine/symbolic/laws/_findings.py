"""What the searches have found so far, on the target itself."""

import math

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.expression._program import Program
from gpq.engine.symbolic._least_squares_search import LeastSquaresSearch
from gpq.engine.symbolic._risks import EXACT
from gpq.engine.symbolic.laws._lanes import TransformedSearch
from gpq.engine.symbolic.laws._measurements import Measurements
from gpq.engine.symbolic.laws._referee import Candidate, ModelSelection
from gpq.engine.symbolic.laws._scouting import TransformRanking

_NEARLY_EXACT = 1e-6  # a search's own error, from which polishing may reach rounding
_RETRY_GAIN = 0.1  # its formula is polished again when the error has fallen to this share
_AFTER_EXACT = 60_000  # evaluations, and half as many again as it took, to find a shorter form


class Findings:
    """The leader is the formula whose misses are likeliest. It tells how the noise grows."""

    def __init__(
        self,
        measurements: Measurements,
        referee: ModelSelection,
        scout: TransformRanking,
        budget: Budget,
    ) -> None:
        self._n_rows, self._budget = measurements.independent_rows, budget
        self._referee, self._scout = referee, scout
        self._tried: dict[LeastSquaresSearch, tuple[float, int]] = {}
        self.candidates: list[Candidate] = []
        self.settled_at = math.inf  # in evaluations
        self.explained = 0.0
        self.least_expected = self._leader_misses = math.inf
        self.leader: Program = (float(np.median(measurements.sample.y)),)
        self.floor = math.inf
        self.note(self.leader)

    @property
    def has_exact(self) -> bool:
        return self.settled_at < math.inf

    def note(self, program: Program) -> float:
        """Returns its error."""
        own = self._referee.as_it_is(program)
        expected = self._referee.expected_error(own, self._n_rows)
        self.least_expected = min(self.least_expected, expected)
        self.explained = max(self.explained, 1 - own.fit.error)
        floor, misses = self._scout.likeliest_floor(own.fit.predictions)
        if misses < self._leader_misses:
            self.leader, self.floor, self._leader_misses = program, floor, misses
        return own.fit.error

    def offer(self, program: Program) -> None:
        self._keep(self._referee.refined(program))

    def try_for_exactness(
        self, objective: LeastSquaresSearch, lane: TransformedSearch | None
    ) -> None:
        errors = objective.evolution.archive["error"]
        if errors.min() > _NEARLY_EXACT:
            return
        size = int(np.maximum(errors, max(errors.min(), EXACT) / _RETRY_GAIN).argmin())
        error = max(errors[size], EXACT)
        tried_error, tried_size = self._tried.get(objective, (math.inf, 0))
        if error < _RETRY_GAIN * tried_error or (error <= tried_error and size < tried_size):
            self._tried[objective] = error, size
            found = self._referee.exact(lane.formula(size) if lane else objective.draft(size))
            self._keep(found)
            if lane:
                lane.is_stuck = error <= EXACT and not found

    def _keep(self, found: Candidate | None) -> None:
        if found:
            self.candidates.append(found)
            self.note(found.program)
            if found.is_exact:
                spent = self._budget.evaluations
                self.settled_at = min(self.settled_at, spent and 1.5 * spent + _AFTER_EXACT)
