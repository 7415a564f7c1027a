"""Turning what the searches find into candidates: refined, and held to the user's limits."""

import copy
import math
from dataclasses import replace
from typing import Self

import numpy as np

from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Program, columns_of, run, subtree
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._criterion import FEW_CONSTANTS, LAW_LIKE, Candidate, effective_residuals
from gpq.engine.symbolic._law_prior import likeliest_round
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._named_search import NamedFit, is_proper
from gpq.engine.symbolic._refining import (
    bends_for_an_end_row,
    has_term_for_two_rows,
    refined,
    with_free_constants,
)
from gpq.engine.symbolic._search import SearchOptions, Settings

_POLISHING_ROWS = 128  # an exact formula fits every row, so a few settle it
_NEARLY_EXACT = 1e-4  # a mean squared relative error that polishing may bring to rounding
_EXACT_RESIDUAL, _EXACT_SHARE = 1e-9, 0.98  # the rest may be rows where the law itself loses digits
_LONG_RESIDUAL = 1e-11  # with more nodes than a law, a formula can come near any smooth curve
_SPARE_ROWS = 2  # beyond the constants, for an exact fit to mean anything
_SNAP = 1e-11  # an exact constant this near to a round number is that number
_NAMED_SWEEPS = 400  # a sum of exponentials has a long valley
_LEAST_TURNS = 1.25  # a period has to be seen to repeat
_MOST_REFINED = 16  # constants; rounding them takes time with the cube of their number


class CandidateMaker:
    """Turns programs from any search into candidates, on the sample of the target itself."""

    def __init__(self, measurements: Measurements, options: SearchOptions) -> None:
        self.measurements, self._options, self._rows = measurements, options, measurements.rows
        self._relative = FitRows(self._rows.X, self._rows.loss.as_relative())
        self._few = self._relative.part(np.arange(min(len(self._rows.X), _POLISHING_ROWS)))
        self._refined: dict[Program, Candidate | None] = {}

    def under(self, measurements: Measurements) -> Self:
        """For the same rows under another noise model."""
        other = copy.copy(self)
        other.measurements, other._rows, other._refined = measurements, measurements.rows, {}
        return self if measurements is self.measurements else other

    def as_it_is(self, program: Program, risk: float = 0.0) -> Candidate:
        fit = with_free_constants(program, self._rows)
        return Candidate(fit=fit, measurements=self.measurements, risk=risk)

    def vetted(self, program: Program, risk: float = 0.0) -> Candidate | None:
        """The candidate if it meets the size, operator and monotonicity limits, or else None."""
        return self._checked(self.as_it_is(program, risk))

    def refined(self, program: Program, risk: float = 0.0) -> Candidate | None:
        if program not in self._refined:
            self._refined[program] = self._refine(program, risk)
        return self._refined[program]

    def polished(self, candidate: Candidate) -> Candidate | None:
        """Fitted by this loss, and not by the one under which it was found."""
        fit = candidate.fit.on(self._rows).polished().on(self._rows)
        return self._checked(replace(candidate, fit=fit, measurements=self.measurements))

    def named(self, entry: NamedFit) -> Candidate | None:
        """Its constants stay as they are fitted, as each has a meaning."""
        fit = entry.fit.on(self._rows).polished(_NAMED_SWEEPS)
        is_exact = self._is_exact(exact := fit.on(self._relative).polished())
        if is_exact:
            fit = exact.at(np.array([_snapped(value) for value in exact.values.tolist()]))
        if not (fit.is_sound and is_proper(entry, fit)):
            return None
        candidate = Candidate(
            fit=fit.on(self._rows),
            measurements=self.measurements,
            naming=entry.naming,
            is_refined=True,
            is_exact=is_exact,
        )
        return None if not is_exact and has_term_for_two_rows(fit) else self._checked(candidate)

    def exact(self, program: Program) -> Candidate | None:
        """Refined, if a little polishing makes it fit every row."""
        fit = with_free_constants(program, self._few)
        if fit.error > _NEARLY_EXACT or not self._is_exact(fit := fit.polished()):
            return None
        fit = refined(fit.program, self._relative, len(self._rows.X))
        candidate = self.vetted(fit.program) if self._is_exact(fit) else None
        return candidate and replace(candidate, is_refined=True, is_exact=True)

    def _checked(self, candidate: Candidate) -> Candidate | None:
        options, program, whole = self._options, candidate.program, self.measurements
        is_fit = len(program) <= options.max_size and options.vocabulary.allows(program)
        if not (
            is_fit and candidate.fit.error < math.inf and options.knowledge.is_honoured(program)
        ):
            return None
        is_proven = is_defined_on(program, whole.sample.safe_ranges)
        if not (is_proven or np.isfinite(run(program, whole.data.X)).all()):
            return None
        is_idle = self._has_idle_wave(candidate.fit)
        risk = max(candidate.risk, options.settings.unshown_wave_cost * is_idle)
        return replace(candidate, risk=risk, is_proven=is_proven, has_idle_wave=is_idle)

    def _refine(self, program: Program, risk: float) -> Candidate | None:
        first, whole = with_free_constants(program, self._rows), self.measurements
        if first.error == math.inf or len(first.free) > _MOST_REFINED:
            return None
        if exact := self.exact(program):
            return exact
        n_rows = effective_residuals(first.polished(), whole.independent_rows)
        fit = refined(program, self._rows, n_rows, whole.units)
        is_exact = self._is_exact(fit)
        if not is_exact and (has_term_for_two_rows(fit) or bends_for_an_end_row(fit)):
            return None
        if not is_exact and len(fit.program) > LAW_LIKE:  # an approximation, found without guards
            risk += straying(fit.program, whole, self._options.settings)
        candidate = self.vetted(fit.program, risk)
        return candidate and replace(candidate, is_refined=True, is_exact=is_exact)

    def _is_exact(self, fit: ConstantFit) -> bool:
        residuals = np.abs(fit.loss.as_relative().residuals(fit.predictions))
        n_constants = sum(isinstance(node, float) for node in fit.program)
        has_rows = len(residuals) >= n_constants + _SPARE_ROWS
        most = _EXACT_RESIDUAL if len(fit.program) <= LAW_LIKE else _LONG_RESIDUAL
        return bool(
            has_rows and (residuals < most).mean() >= _EXACT_SHARE and residuals.max() < 1e-3
        )

    def _has_idle_wave(self, fit: ConstantFit) -> bool:
        """Whether a sine is a mere curve: the data show no period, and its operand is no angle."""
        settings, program = self._options.settings, fit.program
        free = {place for places in fit.free for place in places}
        for place, node in enumerate(program):
            if isinstance(node, str) and OPERATORS[node].oscillates:
                angle = subtree(program, place + 1)
                values = run(angle, fit.X)
                turns = np.ptp(values) / math.tau
                most = len(np.unique(values)) / settings.levels_per_turn
                is_fitted = not free.isdisjoint(range(place, place + 1 + len(angle)))
                if not _LEAST_TURNS <= turns <= most and (is_fitted or len(free) > FEW_CONSTANTS):
                    return True
        return False


def straying(program: Program, measurements: Measurements, settings: Settings) -> float:
    """In log error: for how far its highest row goes if one column moves to its far range."""
    sample, z = measurements.sample, measurements.data.z
    columns = list(columns_of(program))
    rows = np.tile(sample.X[run(program, sample.X).argmax()], (len(columns), 2, 1))
    rows[np.arange(len(columns)), :, columns] = sample.far_ranges[columns]
    farthest = np.abs(run(program, rows.reshape(-1, sample.X.shape[1])) - z.mean).max(initial=0)
    reach = np.fmin(farthest / z.spread, settings.farthest_reach)
    return math.log1p(settings.far_rows * reach * reach / sample.effective_rows)


def _snapped(value: float) -> float:
    nearest = likeliest_round(value, _SNAP * abs(value) / 3, is_exponent=False)[0]
    return nearest if math.isclose(nearest, value, rel_tol=_SNAP) else value
