"""A best-first search among whole formulas, each with all of its constants fitted."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Program, V, run
from gpq.engine.symbolic._atoms import Atoms, atom_programs, atoms_of
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._edits import Edits
from gpq.engine.symbolic._law_prior import (
    Prior,
    number_nats,
)
from gpq.engine.symbolic._refining import loose_fit, loosened, refined

LONGEST = 48  # nodes
_MOST_CONSTANTS = 9
# The search takes turns to count the errors as those of all rows and of fewer. Short formulas thus
# get their turn, although on precise rows any further term pays.
_FEWER_ROWS = (30.0, 10.0)
_MOST_ROWS = 150.0
_PRECISION_NATS = 3.0  # of a fitted constant, as a rule
_NUMBER_NATS = 2.5  # of a number in an edit, which may yet be rounded
_POLE_NATS = 8.0
# Added for each better edit of the same formula, and for each step that gained nothing. Without
# them the search stays among the trivial variants of its best formula.
_SIBLING_NATS, _STALE_NATS = 1.0, 4.0
_KEPT_EDITS = 10
_SWEEPS, _TOLERANCE = 12, 3e-3
_EXACT = 1e-18
# Of one AMD EPYC core, beside the kernel's: to simplify a node, to test an atom on a row, an edit.
_SECONDS_PER_NODE, _SECONDS_PER_TEST, _SECONDS_PER_EDIT = 1.5e-4, 1.5e-9, 3e-5


@dataclass(eq=False)
class _Entry:
    fit: ConstantFit
    nats: float  # of its description, without the errors
    staleness: float = 0.0
    parent: "_Entry | None" = None
    is_open: bool = True

    def total(self, n_rows: float) -> float:
        return self.nats + n_rows / 2 * math.log(max(self.fit.error, _EXACT))


class EditSearch:
    def __init__(
        self,
        rows: FitRows,
        n_rows: float,
        bases: Sequence[Program],
        prior: Prior,
    ) -> None:
        self._rows, self._n_rows, self._prior, vocabulary = rows, n_rows, prior, prior.vocabulary
        barred = OPERATORS.keys() - vocabulary.allowed
        self._allows = allows = vocabulary.allows if vocabulary.defined else barred.isdisjoint
        self._defined = [body for body in vocabulary.defined.values() if V not in body]
        programs = [program for program in atom_programs(bases, rows.X) if allows(program)]
        values = np.array([run(program, rows.X) for program in programs])
        self._atoms = atoms_of(programs, values, self._rough_nats)
        self._weights = [min(n_rows, most) for most in (_MOST_ROWS, *_FEWER_ROWS)]
        self._queues: list[list[tuple[float, int, _Entry]]] = [[] for _ in self._weights]
        self._order, self._turn = count(), 0
        self._optima: dict[tuple[float, ...], float] = {}
        self._settled: dict[Program, _Entry] = {}
        self.exact: list[Program] = []  # found since the list was last emptied
        self._seconds = _SECONDS_PER_EDIT * len(programs) - rows.seconds

    @property
    def seconds(self) -> float:
        """An estimate of its work so far."""
        return self._seconds + self._rows.seconds

    @property
    def is_exhausted(self) -> bool:
        return not any(self._queues)

    def offer(self, program: Program) -> None:
        if len(program) <= LONGEST and (fit := self._fitted(program)):
            entry = _Entry(fit, self._rough_nats(program))
            self._push(entry)

    def best(self, number: int, n_rows: float | None = None) -> list[ConstantFit]:
        n_rows = n_rows or self._n_rows
        best = heapq.nsmallest(number, self._settled.values(), key=lambda e: e.total(n_rows))
        return [entry.fit for entry in best]

    def advance(self) -> None:
        """Simplify the most promising formula, and fit those that lie one edit from it."""
        self._turn = (self._turn + 1) % len(self._queues)
        queue, weight = self._queues[self._turn], self._weights[self._turn]
        while queue:
            if (draft := heapq.heappop(queue)[-1]).is_open:
                draft.is_open = False
                if entry := self._settle(draft, weight):
                    self._expand(entry, weight)
                return

    def _settle(self, draft: _Entry, weight: float) -> _Entry | None:
        """In its shortest form, unless that is known."""
        fit = draft.fit.polished(tolerance=1e-7)
        if not (fit.is_sound and self._is_new(fit, draft.nats)):
            return None
        self._seconds += _SECONDS_PER_NODE * len(fit.program)
        fit = refined(fit.program, self._rows, self._n_rows, is_hasty=True)
        shape = self._shape(fit)
        is_known = shape in self._settled and self._settled[shape].fit.error < 1.01 * fit.error
        if is_known or not (fit.is_sound and self._allows(fit.program)):
            return None
        free = {places[0] for places in fit.free}
        nats = self._prior.structure_nats(fit.program) + number_nats(fit.program, free)
        entry = self._settled[shape] = _Entry(fit, nats + _PRECISION_NATS * len(free))
        if draft.parent and entry.total(weight) > draft.parent.total(weight):
            entry.staleness = draft.parent.staleness + _STALE_NATS
        if fit.error < _EXACT:
            self.exact.append(fit.program)
        return entry

    def _expand(self, entry: _Entry, weight: float) -> None:
        loose = self._fitted(loosened(entry.fit.program))
        if loose is None:
            return
        edits, atoms = Edits(loose), self._atoms
        entry.nats += _POLE_NATS * edits.has_pole
        own = atoms_of(*edits.parts, self._rough_nats)
        atoms = Atoms(
            atoms.programs + own.programs,
            *(np.concatenate(pair) for pair in zip(atoms[1:], own[1:], strict=True)),
        )
        may_grow = len(entry.fit.free) < _MOST_CONSTANTS and entry.fit.error > _EXACT
        programs = [
            *(edits.screened(atoms, weight) if may_grow else ()),
            *edits.others(self._defined),
        ]
        self._seconds += _SECONDS_PER_TEST * atoms.values.size * len(loose.program) * 4 * may_grow
        self._seconds += _SECONDS_PER_EDIT * (len(programs) + 40)
        base = entry.nats - self._rough_nats(loose.program)
        children = [
            _Entry(fit, base + self._rough_nats(program), entry.staleness, entry)
            for program in dict.fromkeys(programs)
            if len(program) <= LONGEST + 12 and (fit := self._fitted(program))
        ]
        self._push(*children)

    def _push(self, *entries: _Entry) -> None:
        for queue, weight in zip(self._queues, self._weights, strict=True):
            rank, errors = 0, [entries[0].parent.fit.error] if entries and entries[0].parent else []
            for total, entry in sorted(((e.total(weight), e) for e in entries), key=lambda o: o[0]):
                if rank < _KEPT_EDITS and not any(
                    _are_alike(entry.fit.error, e) for e in errors[1:]
                ):
                    priority = total + entry.staleness + _SIBLING_NATS * rank
                    heapq.heappush(queue, (priority, next(self._order), entry))
                    errors.append(entry.fit.error)
                    rank += 1

    def _fitted(self, program: Program) -> ConstantFit | None:
        if not self._allows(program):
            return None
        fit = loose_fit(program, self._rows).polished(_SWEEPS, _TOLERANCE)
        return fit if fit.error < math.inf and len(fit.free) <= len(fit.X) else None

    def _is_new(self, fit: ConstantFit, nats: float) -> bool:
        """Whether no formula that is about as short had this optimum."""
        key = (round(math.log(max(fit.error, _EXACT)), 5),)
        if self._optima.get(key, math.inf) < nats + 1:
            return False
        self._optima[key] = nats
        return True

    def _rough_nats(self, program: Program) -> float:
        numbers = sum(isinstance(node, float) and abs(node) != 1 for node in program)
        return self._prior.structure_nats(program) + _NUMBER_NATS * numbers

    @staticmethod
    def _shape(fit: ConstantFit) -> Program:
        free = {places[0] for places in fit.free}
        return tuple(math.inf if p in free else node for p, node in enumerate(fit.program))


def _are_alike(error: float, other: float) -> bool:
    return abs(error - other) < 1e-5 * other and other > _EXACT
