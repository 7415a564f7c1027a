"""From a formula that a search found to the one that a scientist would write, and the front."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gpq.engine._front import FrontPoint, front_through
from gpq.engine._units import TableUnits
from gpq.engine.expression._arranging import arranged
from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Program, is_column, run, subtree, summands
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.likelihoods._families import Residuals
from gpq.engine.symbolic._criterion import (
    FEW_CONSTANTS,
    Candidate,
    effective_residuals,
    exponent_places,
    ranked,
    round_nats,
    roundings,
)
from gpq.engine.symbolic._least_squares_rows import LeastSquaresRows
from gpq.engine.symbolic._measurements import ConstantFit, Measurements, Scored
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._terms import uncapped

_SIGN_ROWS = 256  # on which rewriting reads signs and is checked
_SPARE_NODES = 3  # that the usual way to write a formula may take
_PASSES = 3  # a constant that is rounded may let terms merge, which brings new constants
_REFITTING_STEPS = 8  # from close by
_HARDLY, _FEWEST_TO_TELL = 0.05, 12  # a share of a term's largest value; rows


def _with_free_constants(program: Program, X: np.ndarray, loss: Residuals) -> ConstantFit:
    """All are free but the round ones."""
    exponents = exponent_places(program)
    free = tuple(
        (place,)
        for place, node in enumerate(program)
        if isinstance(node, float) and round_nats(node, place in exponents) is None
    )
    return ConstantFit(program, free, X, loss)


def refined(
    program: Program,
    X: np.ndarray,
    loss: Residuals,
    n_rows: float,
    units: TableUnits | None = None,
) -> ConstantFit:
    """Rearranged, fitted, and with constants rounded wherever that shortens its description."""
    fit = _with_free_constants(tidied(uncapped(program, X, range(1)), X), X, loss).polished()
    for _ in range(_PASSES if fit.error < math.inf else 0):
        unrounded = fit
        while rounder := _with_one_rounded(fit, n_rows, units):
            fit = rounder
        if fit is unrounded or (tidy := tidied(fit.program, X)) == fit.program:
            break
        fit = _with_free_constants(tidy, X, loss)
    return fit


def tidied(program: Program, X: np.ndarray, *, is_hasty: bool = False) -> Program:
    return arranged(program, X[:_SIGN_ROWS], spare_nodes=_SPARE_NODES, is_hasty=is_hasty)


def _with_one_rounded(
    fit: ConstantFit, n_rows: float, units: TableUnits | None
) -> ConstantFit | None:
    """The surest rounding comes first. Each is confirmed by fitting the other constants again."""
    if not fit.free:
        return None
    for k, output in enumerate(fit.outputs(fit.values * (1 - np.eye(len(fit.free))))):
        if fit.loss.error(output) <= fit.error:  # too small to have a standard error
            return fit.at(np.where(np.arange(len(fit.free)) == k, 0.0, fit.values), fixing=k)
    for saving, k, rounded in roundings(fit, n_rows, units):
        only_it = np.where(np.arange(len(fit.free)) == k, rounded, fit.values)
        starts = (fit.at(values, fixing=k) for values in (fit.expected_given(k, rounded), only_it))
        rounder = min(starts, key=lambda start: start.error).polished(_REFITTING_STEPS)
        if (n_rows - len(fit.free)) / 2 * math.log(rounder.error / fit.error) < saving:
            return rounder
    return None


def _has_term_for_two_rows(fit: ConstantFit) -> bool:
    """Whether a min or a max, or one of several terms, acts on hardly any further rows."""
    if len(fit.X) < _FEWEST_TO_TELL:
        return False
    terms = [run(part, fit.X) for part in summands(fit.program) if any(map(is_column, part))]
    for values in terms if terms[1:] else ():
        sizes = np.sort(np.abs(values - np.median(values)) * fit.loss.linear_roots)
        if math.hypot(*sizes[:-2]) < _HARDLY * sizes[-1]:
            return True
    return uncapped(fit.program, fit.X, range(1, 3)) != fit.program


_POLISHING_ROWS, _POLISHING_STEPS = 128, 10  # an exact formula fits every row, so a few settle it
_NEARLY_EXACT = 1e-4  # a mean squared relative error that polishing may bring to rounding
_EXACT_RESIDUAL, _EXACT_SHARE = 1e-9, 0.98  # the rest may be rows where the law itself loses digits
_SPARE_ROWS = 2  # beyond the constants, for an exact fit to mean anything
_ALL_ROWS_STEPS = 4  # on all rows, from the fit on a sample
_LEAST_TURNS = 1.25  # a period has to be seen to repeat
_MOST_REFINED = 16  # constants; rounding them takes time with the cube of their number


class ModelSelection:
    """Turns programs from any search into candidates, on the sample of the target itself."""

    def __init__(self, measurements: Measurements, options: SearchOptions) -> None:
        self._all, self._options = measurements, options
        self._X, self._loss = measurements.sample.X, measurements.sample_loss
        self._relative = self._loss.as_relative()
        self._allowed = options.vocabulary.allowed
        self._refined: dict[Program, Candidate | None] = {}

    def allows(self, operators: Iterable[object]) -> bool:
        return all(node in self._allowed for node in operators if isinstance(node, str))

    def as_it_is(self, program: Program, risk: float = 0.0) -> Candidate:
        return Candidate(fit=_with_free_constants(program, self._X, self._loss), risk=risk)

    def vetted(self, program: Program, risk: float = 0.0) -> Candidate | None:
        """The candidate if it meets the size, operator and monotonicity limits, or else None."""
        options, fit = self._options, _with_free_constants(program, self._X, self._loss)
        is_fit = (
            len(program) <= options.max_size
            and options.vocabulary.allows(program)
            and fit.error < math.inf
        )
        if not (is_fit and options.knowledge.is_honoured(program)):
            return None
        is_proven = is_defined_on(program, self._all.sample.safe_ranges)
        if not (is_proven or np.isfinite(run(program, self._all.data.X)).all()):
            return None
        of_waves = options.settings.unshown_wave_cost * self._has_idle_wave(fit)
        return Candidate(fit=fit, risk=max(risk, of_waves), is_proven=is_proven)

    def refined(self, program: Program, risk: float = 0.0) -> Candidate | None:
        if program not in self._refined:
            self._refined[program] = self._refine(program, risk)
        return self._refined[program]

    def polished(self, candidate: Candidate) -> Candidate | None:
        """Fitted by the loss itself, and not by the squared error that stood in for it."""
        return self.vetted(candidate.fit.polished().program, candidate.risk)

    def exact(self, program: Program) -> Candidate | None:
        """Refined, if a little polishing makes it fit every row."""
        few = np.arange(min(len(self._X), _POLISHING_ROWS))
        fit = _with_free_constants(program, self._X[few], self._relative.on_rows(few))
        if fit.error > _NEARLY_EXACT or not self._is_exact(fit := fit.polished(_POLISHING_STEPS)):
            return None
        fit = refined(fit.program, self._X, self._relative, len(self._X))
        candidate = self.vetted(fit.program) if self._is_exact(fit) else None
        return candidate and replace(candidate, is_refined=True, is_exact=True)

    def finish(
        self,
        contenders: Sequence[Candidate],
        others: Sequence[Candidate],
        law_likeness: float,
        rows: LeastSquaresRows,
    ) -> tuple[list[FrontPoint], FrontPoint, Candidate]:
        """The front, and the contender that the criterion chooses. `others` only fill the front.

        Only those on the front of the sample are scored on all rows.
        """
        contenders = [
            c if c.is_law else replace(c, is_negative=len(rows.negative_rows(c.program)) > 0)
            for c in contenders
        ]
        n_rows, units = self._all.independent_rows, self._all.units
        chosen = ranked(contenders, n_rows, units, law_likeness, rows.grammar)[0]
        candidates = [*others, *contenders]
        longest = len(chosen.program) if chosen.is_exact else math.inf
        rivals = (c for c in candidates if c.is_proven and len(c.program) <= longest)
        on_sample = front_through(rivals, chosen, lambda c: (len(c.program), c.fit.error))
        winner = self._scored(chosen, refits=not chosen.is_exact)
        scored = (self._scored(rival, refits=False) for rival in on_sample if rival is not chosen)
        front = front_through(scored, winner, lambda rival: (rival.point.size, rival.error))
        return [rival.point for rival in front], winner.point, chosen

    def _scored(self, candidate: Candidate, *, refits: bool) -> Scored:
        if not candidate.is_refined:
            return self._all.scored(candidate.program)
        fit = (
            self._all.on_all_rows(candidate.fit) if refits or candidate.is_exact else candidate.fit
        )
        if refits and len(fit.X) > len(self._X):
            polished = fit.polished(_ALL_ROWS_STEPS)
            fit = polished if self.vetted(polished.program) else fit
        return self._all.scored(fit.program, self._all.curve(fit))

    def _refine(self, program: Program, risk: float) -> Candidate | None:
        first = _with_free_constants(program, self._X, self._loss)
        if first.error == math.inf or len(first.free) > _MOST_REFINED:
            return None
        if exact := self.exact(program):
            return exact
        fit = refined(
            program,
            self._X,
            self._loss,
            effective_residuals(first, self._all.independent_rows),
            self._all.units,
        )
        is_exact = self._is_exact(fit)
        if not is_exact and _has_term_for_two_rows(fit):
            return None
        candidate = self.vetted(fit.program, risk)
        return candidate and replace(candidate, is_refined=True, is_exact=is_exact)

    def _is_exact(self, fit: ConstantFit) -> bool:
        residuals = np.abs(fit.loss.as_relative().residuals(fit.predictions))
        n_constants = sum(isinstance(node, float) for node in fit.program)
        has_rows = len(residuals) >= n_constants + _SPARE_ROWS
        return bool(
            has_rows
            and (residuals < _EXACT_RESIDUAL).mean() >= _EXACT_SHARE
            and residuals.max() < 1e-3
        )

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
                if not _LEAST_TURNS <= turns <= most and (is_fitted or len(free) > FEW_CONSTANTS):
                    return True
        return False
