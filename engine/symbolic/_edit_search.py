"""A best-first search among whole formulas, each with all of its constants fitted.

It also proposes formulas that no small step leads to: sums of two or three atoms, and a wave.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from operator import attrgetter, methodcaller

import numpy as np

from gpq.engine._resuming import State
from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Program, V, run, weighted_sum
from gpq.engine.symbolic._atoms import Atoms, atom_programs, atoms_of
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._edits import Edits
from gpq.engine.symbolic._law_prior import (
    Prior,
    number_nats,
)
from gpq.engine.symbolic._refining import OFF_ROUND, loose_fit, loosened, refined
from gpq.engine.symbolic._saving import attributes, restored_fits, saved_fits, set_attributes

LONGEST = 48  # nodes
_MOST_CONSTANTS = 9
_MOST_WAVING, _MOST_FOR_TRIPLES = 5, 2  # columns
# On precise rows any further term pays, and the search would only lengthen its best formula. The
# time is therefore shared between levels of length, each this many times longer than the last.
_LEVEL_GROWTH, _SHORTEST_NATS = 1.22, 14.0
_LEVEL_ROWS = 20.0  # within a level, the errors count as those of so many rows
_BEST, _BEST_SHARE = -1, 2.0  # one more queue has every formula, and counts all rows
_REACH, _REACH_NATS = 1.4, 6.0  # of the levels, beyond the length of the best formula
_LONGEST_NATS = 85.0
_MOST_ROWS, _SCREENING_ROWS = 150.0, 40.0
_PRECISION_NATS = 3.0  # of a fitted constant, as a rule
_NUMBER_NATS = 2.5  # of a number in an edit, which may yet be rounded
_POLE_NATS, _HOPELESS_NATS = 8.0, 20.0
# Added for each better edit of the same formula, and for each step that gained nothing. Without
# them the search stays among the trivial variants of its best formula.
_SIBLING_NATS, _STALE_NATS = 1.0, 4.0
_KEPT_EDITS, _LEAST_GAIN = 6, 0.97
_SWEEPS, _TOLERANCE = 12, 3e-3
_EXACT = 1e-18
_REMEMBERED = 400  # of each queue; a default budget takes fewer from any
_COUNTERS = "_n_pushed", "_seconds"
# Of one AMD EPYC core, beside the kernel's: to simplify a node, to test an atom on a row, an edit.
_SECONDS_PER_NODE, _SECONDS_PER_TEST, _SECONDS_PER_EDIT = 1.5e-4, 1.5e-9, 3e-5
_SECONDS_PER_ATOM, _SECONDS_PER_WAVE = 4e-5, 1.5e-3


@dataclass(eq=False)
class _Entry:
    fit: ConstantFit
    nats: float  # of its description, without the errors
    staleness: float = 0.0
    parent_nats: float = math.inf  # of the formula that it is an edit of
    parent_error: float = 1.0
    is_open: bool = True

    def total(self, n_rows: float) -> float:
        return _total(self.nats, self.fit.error, n_rows)


_NUMBERS = attrgetter("nats", "staleness", "parent_nats", "parent_error")


def _total(nats: float, error: float, n_rows: float) -> float:
    return nats + n_rows / 2 * math.log(max(error, _EXACT))


class EditSearch:
    def __init__(
        self,
        rows: FitRows,
        n_rows: float,
        bases: Sequence[Program],
        prior: Prior,
    ) -> None:
        self.rows, self._n_rows, self._prior, vocabulary = rows, n_rows, prior, prior.vocabulary
        barred = OPERATORS.keys() - vocabulary.allowed
        self._allows = allows = vocabulary.allows if vocabulary.defined else barred.isdisjoint
        self._defined = [body for body in vocabulary.defined.values() if V not in body]
        self._bases = bases
        self._positive = [base for base in bases if run(base, rows.X).min() > 0]
        programs = [program for program in atom_programs(bases, rows.X) if allows(program)]
        values = np.array([run(program, rows.X) for program in programs])
        self._atoms = atoms_of(programs, values, self._rough_nats)
        self._queues: dict[int, list[tuple[float, int, _Entry]]] = defaultdict(list)
        self._spent: dict[int, float] = defaultdict(float)  # seconds, for each queue
        self._n_pushed, self._leader = 0, (math.inf, math.inf)  # its total, and its nats
        self._optima: dict[float, float] = {}
        self._expanded: set[float] = set()
        self._settled: dict[Program, _Entry] = {}
        # Formulas that may be exact, found since the list was last emptied.
        self.exact = (
            list(_exact_triples(self._atoms, rows)) if len(bases) <= _MOST_FOR_TRIPLES else []
        )
        self._seconds = _SECONDS_PER_ATOM * len(programs) - rows.seconds
        for pair in _best_pairs(self._atoms, rows, min(n_rows, _SCREENING_ROWS)):
            self.offer(pair)

    @property
    def seconds(self) -> float:
        """An estimate of its work so far."""
        return self._seconds + self.rows.seconds

    @property
    def is_exhausted(self) -> bool:
        return not any(self._queues.values())

    def offer(self, program: Program) -> None:
        if len(program) <= LONGEST and (fit := self._fitted(program)):
            entry = _Entry(fit, self._rough_nats(program))
            self._push(entry)

    def best(self, number: int, n_rows: float | None = None) -> list[ConstantFit]:
        n_rows = n_rows or self._n_rows
        best = heapq.nsmallest(number, self._settled.values(), key=lambda e: e.total(n_rows))
        return [e.fit for e in best if e.total(n_rows) < best[0].total(n_rows) + _HOPELESS_NATS]

    def advance(self) -> None:
        """Simplify the most promising formula, and fit those that lie one edit from it."""
        longest = _level(min(_REACH * self._leader[1] + _REACH_NATS, _LONGEST_NATS))
        levels = [level for level, queue in self._queues.items() if queue]
        if not (levels := [level for level in levels if level <= longest] or levels):
            return
        level = min(levels, key=self._spent.__getitem__)
        queue, weight, before = self._queues[level], self._weight(level), self.seconds
        while queue:
            if (draft := heapq.heappop(queue)[-1]).is_open:
                draft.is_open = False
                if entry := self._settle(draft, weight):
                    self._expand(entry)
                break
        self._spent[level] += (self.seconds - before) / (_BEST_SHARE if level == _BEST else 1)
        self._forget()

    def state(self) -> State:
        """Its rows' `seconds` are the caller's to keep."""
        queued = [item for queue in self._queues.values() for item in queue]
        entries = list(dict.fromkeys([*self._settled.values(), *(item[-1] for item in queued)]))
        places = {entry: place for place, entry in enumerate(entries)}
        return {
            "fits": saved_fits([entry.fit for entry in entries]),
            "numbers": np.array([(*_NUMBERS(entry), entry.is_open) for entry in entries]),
            "n_settled": len(self._settled),
            "queues": [(level, len(queue)) for level, queue in self._queues.items()],
            "queued": np.array([(*item[:-1], places[item[-1]]) for item in queued]),
            "spent": list(self._spent.items()),
            "leader": self._leader,
            "optima": np.array([*self._optima.items()]),
            "expanded": np.array([*self._expanded]),
            **attributes(self, _COUNTERS),
        }

    def restore(self, state: State) -> None:
        fits = zip(restored_fits(state["fits"], self.rows), state["numbers"].tolist(), strict=True)
        entries = [_Entry(fit, *numbers) for fit, numbers in fits]
        self._settled = {self._shape(entry.fit): entry for entry in entries[: state["n_settled"]]}
        queued = ((p, int(n), entries[int(place)]) for p, n, place in state["queued"].tolist())
        self._queues = defaultdict(list, {k: list(islice(queued, n)) for k, n in state["queues"]})
        self._spent, self._leader = defaultdict(float, state["spent"]), tuple(state["leader"])
        self._optima = dict(state["optima"].tolist())
        self._expanded = set(state["expanded"].tolist())
        set_attributes(self, _COUNTERS, state)
        self.exact.clear()

    def _forget(self) -> None:
        """The least promising formulas, so that a long search keeps its pace and its size."""
        for queue in self._queues.values():
            if len(queue) > 2 * _REMEMBERED:
                queue[:] = sorted(item for item in queue if item[-1].is_open)[:_REMEMBERED]
        if len(self._settled) > 4 * _REMEMBERED:
            kept = {
                entry
                for n_rows in (self._n_rows, _LEVEL_ROWS)
                for entry in sorted(self._settled.values(), key=methodcaller("total", n_rows))[
                    :_REMEMBERED
                ]
            }
            self._settled = {shape: e for shape, e in self._settled.items() if e in kept}

    def _weight(self, level: int) -> float:
        return min(self._n_rows, _MOST_ROWS if level == _BEST else _LEVEL_ROWS)

    def _settle(self, draft: _Entry, weight: float) -> _Entry | None:
        """In its shortest form, unless that is known."""
        fit = draft.fit.polished(tolerance=1e-7)
        if not (fit.is_sound and self._is_new(fit, draft.nats)):
            return None
        self._seconds += _SECONDS_PER_NODE * len(fit.program)
        fit = refined(fit.program, self.rows, self._n_rows, is_hasty=True)
        shape = self._shape(fit)
        is_known = shape in self._settled and self._settled[shape].fit.error < 1.01 * fit.error
        if is_known or not (fit.is_sound and self._allows(fit.program)):
            return None
        free = {places[0] for places in fit.free}
        nats = self._prior.structure_nats(fit.program) + number_nats(fit.program, free)
        entry = self._settled[shape] = _Entry(fit, nats + _PRECISION_NATS * len(free))
        self._leader = min(self._leader, (entry.total(self._n_rows), entry.nats))
        if entry.total(weight) > _total(draft.parent_nats, draft.parent_error, weight):
            entry.staleness = draft.staleness + _STALE_NATS
        if fit.error < _EXACT:
            self.exact.append(fit.program)
        return entry

    def _expand(self, entry: _Entry) -> None:
        loose = self._fitted(loosened(entry.fit.program))
        if loose is None or (key := round(math.log(loose.error), 3)) in self._expanded:
            return
        self._expanded.add(key)
        edits, atoms = Edits(loose), self._atoms
        entry.nats += _POLE_NATS * edits.has_pole
        own = atoms_of(*edits.parts, self._rough_nats)
        atoms = Atoms(
            atoms.programs + own.programs,
            *(np.concatenate(pair) for pair in zip(atoms[1:], own[1:], strict=True)),
        )
        may_grow = len(entry.fit.free) < _MOST_CONSTANTS and entry.fit.error > _EXACT
        programs = [
            *(edits.screened(atoms, min(self._n_rows, _SCREENING_ROWS)) if may_grow else ()),
            *edits.others(self._defined),
            *(edits.with_powers(self._positive) if may_grow else ()),
        ]
        if may_grow and len(self._bases) <= _MOST_WAVING and self._leader[1] == entry.nats:
            programs += _with_waves(loose, self._bases)
            self._seconds += _SECONDS_PER_WAVE * math.comb(len(self._bases), 2)
        self._seconds += _SECONDS_PER_TEST * atoms.values.size * len(loose.program) * 4 * may_grow
        self._seconds += _SECONDS_PER_EDIT * (len(programs) + 40)
        base = entry.nats - self._rough_nats(loose.program)
        parent = entry.nats, entry.fit.error
        children = [
            _Entry(fit, base + self._rough_nats(program), entry.staleness, *parent)
            for program in dict.fromkeys(programs)
            if len(program) <= LONGEST + 12 and (fit := self._fitted(program))
        ]
        to_beat = _LEAST_GAIN * loose.error
        self._push(*(c for c in children if c.fit.error < to_beat or c.nats < entry.nats + 1))

    def _push(self, *entries: _Entry) -> None:
        levels: dict[int, list[_Entry]] = defaultdict(list, {_BEST: list(entries)})
        for entry in entries:
            levels[_level(entry.nats)].append(entry)
        for level, members in levels.items():
            weight, errors = self._weight(level), list[float]()
            for entry in sorted(members, key=lambda entry: entry.total(weight)):
                error = entry.fit.error
                if len(errors) < _KEPT_EDITS and not any(_are_alike(error, e) for e in errors):
                    priority = entry.total(weight) + entry.staleness + _SIBLING_NATS * len(errors)
                    heapq.heappush(self._queues[level], (priority, self._n_pushed, entry))
                    self._n_pushed += 1
                    errors.append(error)

    def _fitted(self, program: Program) -> ConstantFit | None:
        if not self._allows(program):
            return None
        fit = loose_fit(program, self.rows).polished(_SWEEPS, _TOLERANCE)
        return fit if fit.error < math.inf and len(fit.free) <= len(fit.X) else None

    def _is_new(self, fit: ConstantFit, nats: float) -> bool:
        """Whether no formula that is about as short had this optimum."""
        key = round(math.log(max(fit.error, _EXACT)), 5)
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


def _level(nats: float) -> int:
    return math.ceil(math.log(max(nats / _SHORTEST_NATS, 1), _LEVEL_GROWTH))


def _are_alike(error: float, other: float) -> bool:
    return abs(error - other) < 1e-5 * other and other > _EXACT


_MOST_PAIRED, _PAIRS = 700, 8  # atoms, the shortest; and the pairs that are offered
_MOST_TRIPLED, _MOST_THIRDS = 160, 50
_COLLINEAR, _NEARLY_EXACT = 1e-9, 1e-10
_RADIANS = np.arange(-16.0, 17.0)  # by which a phase changes from the middle of a range to its end
_LEAST_POWER = 0.35  # a share of the residuals' squares, which a wave has to explain


def _best_pairs(atoms: Atoms, rows: FitRows, n_rows: float) -> Iterator[Program]:
    """The sums of a constant and two atoms that should pay best, of all that there are."""
    chosen = np.argsort(atoms.nats, kind="stable")[:_MOST_PAIRED]
    left = _left_by_pairs(_without(_centred(atoms, chosen, rows)))
    nats = n_rows / 2 * np.log(left) + atoms.nats[chosen] + atoms.nats[chosen, None]
    partners = nats.argmin(axis=1)
    for first in np.argsort(nats[np.arange(len(nats)), partners])[:_PAIRS]:
        yield _fitted_sum(atoms, chosen[[first, partners[first]]], rows)


def _exact_triples(atoms: Atoms, rows: FitRows) -> Iterator[Program]:
    """Sums of a constant and three short atoms that may fit every row."""
    chosen = np.argsort(atoms.nats, kind="stable")[:_MOST_TRIPLED]
    z = _centred(atoms, chosen, rows)
    for third in range(1, min(len(chosen), _MOST_THIRDS)):
        left = _left_by_pairs(_without(z[third + 1 :], z[third]))
        if left.min(initial=1) < _NEARLY_EXACT:
            pair = np.array(np.unravel_index(left.argmin(), left.shape)) + third + 1
            yield _fitted_sum(atoms, chosen[[third, *pair]], rows)


def _centred(atoms: Atoms, chosen: np.ndarray, rows: FitRows) -> np.ndarray:
    """The weighted atoms, and after them the target."""
    loss = rows.linearised.loss
    z = np.vstack([atoms.values[chosen], loss.y]) * loss.roots
    ones = loss.roots / np.linalg.norm(loss.roots)
    return z - np.outer(z @ ones, ones)


def _without(z: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
    """Orthogonal to a known vector, and of length 1."""
    z = z if known is None else z - np.outer(z @ known / (known @ known), known)
    return z / np.linalg.norm(z, axis=1)[:, None]


def _left_by_pairs(z: np.ndarray) -> np.ndarray:
    """The share of the last vector's squares that each pair of the others leaves, at least."""
    shared, pulls = z[:-1] @ z[:-1].T, z[:-1] @ z[-1]
    own = 1 - shared**2
    left = np.abs(1 - pulls[:, None] ** 2 - (pulls - shared * pulls[:, None]) ** 2 / own)
    left += 1e-14 / own  # rounding
    return np.where(np.triu(own > _COLLINEAR) & (left < math.inf), left, math.inf)


def _fitted_sum(atoms: Atoms, chosen: np.ndarray, rows: FitRows) -> Program:
    loss = rows.linearised.loss
    design = np.vstack([np.ones(len(loss.y)), atoms.values[chosen]]) * loss.roots
    intercept, *weights = np.linalg.lstsq(design.T, loss.y * loss.roots)[0]
    return weighted_sum(
        intercept, weights / atoms.sizes[chosen], [atoms.programs[k] for k in chosen]
    )


def _with_waves(fit: ConstantFit, bases: Sequence[Program]) -> Iterator[Program]:
    """Plus the peak of the residuals' periodogram, for a phase that is linear in each of a pair."""
    roots = fit.loss.linear_roots
    misses = (fit.loss.y - fit.predictions) * (roots / roots.max()) ** 2
    for x, z in combinations(bases, 2):
        values = np.array([run(x, fit.X), run(z, fit.X)])
        halves = np.ptp(values, axis=1) / 2
        if not halves.all():
            continue
        (m, n), (s, t) = (values.min(axis=1) + halves).tolist(), halves.tolist()
        u, v = (values[0] - m) / s, (values[1] - n) / t
        of_u, of_v, of_both = (np.exp(-1j * np.outer(_RADIANS, w)) for w in (u, v, u * v))
        rising = _RADIANS >= 0
        sums = (of_u[rising, None] * of_v * misses) @ of_both.T
        peak = np.unravel_index(np.abs(sums).argmax(), sums.shape)
        amplitude = 2 * abs(sums[peak]) / len(u)
        if amplitude**2 / 2 > _LEAST_POWER * np.mean(misses**2):
            a, b, c = (
                _RADIANS[rising][peak[0]] / s,
                _RADIANS[peak[1]] / t,
                _RADIANS[peak[2]] / s / t,
            )
            shift = math.remainder(np.angle(sums[peak]) - a * m - b * n + c * m * n, math.tau)
            weights = np.array([a - c * n, b - c * m, c]) * OFF_ROUND + 1e-9 / halves.max()
            for name, turn in ("cos", 0.0), ("sin", math.pi / 2):
                phase = weighted_sum(shift + turn, weights.tolist(), [x, z, ("mul", *x, *z)])
                yield "add", *fit.program, "mul", float(amplitude), name, *phase
