"""Formulas from all views, judged on the target itself: the chosen one, and the front."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpq.engine._front import FrontPoint, front_through
from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Program, run, subtree
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic.laws._constants import ConstantFit
from gpq.engine.symbolic.laws._measurements import Measurements, Scored
from gpq.engine.symbolic.laws._refinement import description, refined, with_free_constants

_POLISHING_ROWS, _POLISHING_STEPS = 128, 10  # an exact formula fits every row, so a few settle it
_NEARLY_EXACT = 1e-4  # a mean squared relative error that polishing may bring to rounding
_EXACT, _EXACT_SHARE = 1e-9, 0.98  # the rest may be rows where the law itself loses digits
_SPARE_ROWS = 2  # beyond the constants, for an exact fit to mean anything
NEGLIGIBLE = 5e-4  # in R²: the shortest description wins among formulas this close to the best
_LUCK_NATS = 5.0  # or as close as the luckiest of many searched formulas may lead by
_UNPROVEN = math.log(4)  # an approximation that may have a pole in range has to quarter the error
_UNPROVEN_NATS = 8.0  # and a law has to be a few nodes shorter
_BREACH_NATS = 5.0  # for a constant that needs a unit: about the cost of two nodes
_FEWEST_ROWS = 30  # so many count, however uneven their errors
_REFITTING_STEPS = 4  # on all rows, from the fit on a sample
_LEAST_TURNS = 1.25  # a period has to be seen to repeat
_MOST_REFINED = 16  # constants; snapping them takes time with the cube of their number
_FEW_CONSTANTS = 2  # a law has no more that are not round
_ALWAYS_ALLOWED = {"add", "sub", "mul", "neg"}


@dataclass(frozen=True, kw_only=True)
class Candidate:
    fit: ConstantFit
    risk: float = 0.0  # as in merit: added to the log of the error
    is_refined: bool = False
    is_exact: bool = False
    is_proven: bool = True  # to be defined on the safe ranges
    has_idle_wave: bool = False

    @property
    def program(self) -> Program:
        return self.fit.program


class ModelSelection:
    def __init__(self, measurements: Measurements, options: SearchOptions) -> None:
        self._all, self._options = measurements, options
        self._X, self._misfit = measurements.sample.X, measurements.sample_misfit
        self._relative = self._misfit.as_relative()
        self._allowed = _ALWAYS_ALLOWED | {
            node for name in options.functions for nodes in OPERATORS[name].before_operands
            for node in nodes
        }  # fmt: skip
        self._refined: dict[Program, Candidate | None] = {}

    def allows(self, operators: Iterable[object]) -> bool:
        return all(node in self._allowed for node in operators if isinstance(node, str))

    def as_it_is(self, program: Program, risk: float = 0.0) -> Candidate:
        return Candidate(fit=with_free_constants(program, self._X, self._misfit), risk=risk)

    def vetted(self, program: Program, risk: float = 0.0) -> Candidate | None:
        """For a formula that the plain search has not already held to the user's wishes."""
        options, fit = self._options, with_free_constants(program, self._X, self._misfit)
        is_fit = len(program) <= options.max_size and self.allows(program) and fit.error < math.inf
        if not (is_fit and options.knowledge.is_honoured(program)):
            return None
        is_proven = is_defined_on(program, self._all.sample.safe_ranges)
        if not (is_proven or np.isfinite(run(program, self._all.data.X)).all()):
            return None
        return Candidate(
            fit=fit, risk=risk, is_proven=is_proven, has_idle_wave=self._has_idle_wave(fit)
        )

    def refined(self, program: Program, risk: float = 0.0) -> Candidate | None:
        if program not in self._refined:
            self._refined[program] = self._refine(program, risk)
        return self._refined[program]

    def polished(self, own: Candidate) -> Candidate | None:
        """Fitted by the loss itself, and not by the squared error that stood in for it."""
        return self.vetted(own.fit.polished().program, own.risk)

    def exact(self, program: Program) -> Candidate | None:
        """Refined, if a little polishing makes it fit every row."""
        few = np.arange(min(len(self._X), _POLISHING_ROWS))
        fit = with_free_constants(program, self._X[few], self._relative.take(few))
        if fit.error > _NEARLY_EXACT or not self._is_exact(fit := fit.polished(_POLISHING_STEPS)):
            return None
        fit = refined(fit.program, self._X, self._relative, len(self._X))
        own = self.vetted(fit.program) if self._is_exact(fit) else None
        return own and replace(own, is_refined=True, is_exact=True)

    def expected_error(self, own: Candidate, n_rows: float) -> float:
        """Akaike's final prediction error, where the search's choices count as constants."""
        spent = len(own.fit.free) + sum(isinstance(node, str) for node in own.program) / 2
        is_doubtful = not own.is_proven and len(own.fit.free) > _FEW_CONSTANTS
        risk = max(own.risk, self._wave_cost(own)) + _UNPROVEN * is_doubtful
        return own.fit.error * math.exp(risk) * (n_rows + spent) / max(n_rows - spent, 0.5)

    def choose(self, candidates: Sequence[Candidate], lawfulness: float) -> Candidate:
        """The more the data look like a law, from 0 to 1, the more a short description counts."""
        n_rows = self._telling_rows(min(candidates, key=lambda own: own.fit.error).fit)
        if exact := [own for own in candidates if own.is_exact]:
            return min(exact, key=lambda own: (len(own.program), len(own.fit.free)))
        expected = [self.expected_error(own, n_rows) for own in candidates]
        bound = min(expected) * (1 + 2 * lawfulness * _LUCK_NATS / n_rows) + NEGLIGIBLE
        close = (own for own, error in zip(candidates, expected, strict=True) if error <= bound)
        return min(close, key=lambda own: self._nats(own, n_rows))

    def front(
        self, candidates: Iterable[Candidate], chosen: Candidate
    ) -> tuple[list[FrontPoint], FrontPoint]:
        """Only those on the front of the sample are scored on all rows."""
        longest = len(chosen.program) if chosen.is_exact else math.inf
        rivals = (c for c in candidates if c.is_proven and len(c.program) <= longest)
        on_sample = front_through(rivals, chosen, lambda c: (len(c.program), c.fit.error))
        winner = self._scored(chosen, refits=not chosen.is_exact)
        scored = (self._scored(rival, refits=False) for rival in on_sample if rival is not chosen)
        front = front_through(scored, winner, lambda rival: (rival.point.size, rival.error))
        return [rival.point for rival in front], winner.point

    def _scored(self, own: Candidate, *, refits: bool) -> Scored:
        if not own.is_refined:
            return self._all.scored(own.program)
        fit = self._all.on_all_rows(own.fit) if refits or own.is_exact else own.fit
        if refits and len(fit.X) > len(self._X):
            polished = fit.polished(_REFITTING_STEPS)
            fit = polished if self.vetted(polished.program) else fit
        return self._all.scored(fit.program, self._all.constants(fit))

    def _refine(self, program: Program, risk: float) -> Candidate | None:
        first = with_free_constants(program, self._X, self._misfit)
        if first.error == math.inf or len(first.free) > _MOST_REFINED:
            return None
        if exact := self.exact(program):
            return exact
        fit = refined(program, self._X, self._misfit, self._telling_rows(first), self._all.units)
        own = self.vetted(fit.program, risk)
        return own and replace(own, is_refined=True, is_exact=self._is_exact(fit))

    def _is_exact(self, fit: ConstantFit) -> bool:
        misses = np.abs(fit.misfit.as_relative().residuals(fit.predictions))
        n_constants = sum(isinstance(node, float) for node in fit.program)
        has_rows = len(misses) >= n_constants + _SPARE_ROWS
        return bool(has_rows and (misses < _EXACT).mean() >= _EXACT_SHARE and misses.max() < 1e-3)

    def _has_idle_wave(self, fit: ConstantFit) -> bool:
        """Whether a sine is a mere curve: the data show no period, and its operand is no angle."""
        settings, program = self._options.settings, fit.program
        free = {places[0] for places in fit.free}
        for place, node in enumerate(program):
            if isinstance(node, str) and OPERATORS[node].oscillates:
                angle = subtree(program, place + 1)
                values = run(angle, self._X)
                turns = np.ptp(values) / math.tau
                most = len(np.unique(values)) / settings.levels_per_turn
                is_fitted = not free.isdisjoint(range(place, place + 1 + len(angle)))
                if not _LEAST_TURNS <= turns <= most and (is_fitted or len(free) > _FEW_CONSTANTS):
                    return True
        return False

    def _telling_rows(self, fit: ConstantFit) -> float:
        """How many rows a comparison of errors rests on: few, if a few make most of the error."""
        squares = (self._misfit.residuals(fit.predictions) * fit.trust) ** 2
        squares = squares / (squares.max() or 1.0)
        even = 3 * squares.sum() ** 2 / max(squares @ squares, 1.0)  # normal noise gives all
        return float(min(max(even, _FEWEST_ROWS), self._all.independent_rows))

    def _nats(self, own: Candidate, n_rows: float) -> float:
        """The length of a message that gives the formula, and then the target with its help."""
        nats = description(own.fit, n_rows) + _UNPROVEN_NATS * (not own.is_proven)
        if units := self._all.units:
            nats += _BREACH_NATS * units.by_dimension(own.program, own.fit.free).n_breaches
        unspent = max(1 - len(own.fit.free) / n_rows, 1 / n_rows)
        return nats + n_rows / 2 * (math.log(own.fit.error / unspent) + self._wave_cost(own))

    def _wave_cost(self, own: Candidate) -> float:
        return self._options.settings.unshown_wave_cost * own.has_idle_wave
