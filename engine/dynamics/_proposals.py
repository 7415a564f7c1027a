"""Proposals by linear regression on the integral form.

Around a path, the states that a system would give are linear in the weights of its terms. Every
term's column is its integral, carried along by a Jacobian. So subsets of the terms are compared on
the measurements themselves, and no difference of noisy rows is taken.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._criterion import EXACT
from gpq.engine.dynamics._equations import Equations, Flux, Layout, flux_nats
from gpq.engine.dynamics._sensitivities import Segments, derivatives, steps_along
from gpq.engine.dynamics._smoothing import Path
from gpq.engine.dynamics._subsets import SubsetSearch
from gpq.engine.dynamics._terms import Term
from gpq.engine.expression._program import run

_MOST_TERMS = 7  # in one equation
_MOST_COLUMNS = 4000  # the likeliest under the prior are kept
# Wrong equations can follow some states exactly, and miss another. For a whole system to be
# proposed from there, no state's errors weigh more than so many times another's.
_UNEVEN = 10.0
_CONSTANT_NATS = 2.5  # about what a constant's precision costs
_FEW_ROWS = 10.0, 40.0  # subsets are also ranked as if from so few rows, where the prior decides
# Each of these takes about a millisecond, which the budget counts as one evaluation.
_PRODUCTS_OF_AN_EVALUATION, _CELLS_OF_AN_EVALUATION = 6_000_000, 30_000
_TERMS_OF_AN_EVALUATION, _SUBSETS_OF_AN_EVALUATION = 60, 10


class Proposal(NamedTuple):
    fluxes: Equations
    misfit: float  # of one row
    nats: float


def likeliest(proposals: Sequence[Proposal], n_rows: float, count: int) -> list[Equations]:
    """In turn the best for few rows and for all, as a wrong path makes rows say less."""
    misfits, nats = np.array([p.misfit for p in proposals]), np.array([p.nats for p in proposals])
    ranks = np.array([np.argsort(n * misfits + nats, kind="stable") for n in _sizes(n_rows)[::-1]])
    return [proposals[k].fluxes for k in list(dict.fromkeys(ranks.T.ravel().tolist()))[:count]]


def rough_nats(flux: Flux, is_known: bool = False) -> float:
    """With its constants, before they are fitted. A known term is in another equation already."""
    return flux_nats(flux, is_known) + _CONSTANT_NATS * (1 + len(flux.term.free) * (not is_known))


def _sizes(n_rows: float) -> list[float]:
    return [n_rows, *(few for few in _FEW_ROWS if few < 0.7 * n_rows)]


class TermValues(NamedTuple):
    """The terms that are defined on a path, without repeats. A family's stand together."""

    terms: Sequence[Term]
    families: np.ndarray
    values: np.ndarray  # (points, terms)

    @classmethod
    def of(cls, families: Sequence[Sequence[Term]], columns: np.ndarray, budget: Budget) -> Self:
        """The earlier of two terms with the same values stays."""
        kept, probe = dict[float, tuple[Term, int, np.ndarray]](), np.cos(np.arange(len(columns)))
        for number, family in enumerate(families):
            for term in family if len(kept) < _MOST_COLUMNS else ():
                values = run(term.program, columns)
                if 1e-100 < (size := math.sqrt(values @ values)) < 1e100:
                    kept.setdefault(round(abs(probe @ values) / size, 12), (term, number, values))
        budget.count(len(kept) // _TERMS_OF_AN_EVALUATION)
        terms, numbers, rows = zip(*kept.values(), strict=True)
        return cls(terms, np.unique(numbers, return_inverse=True)[1], np.column_stack(rows))


class Linearisation:
    def __init__(
        self,
        segments: Segments,
        path: Path,
        roots: np.ndarray,
        library: TermValues,
        budget: Budget,
        equations: Equations = (),
        forgetting: float = 0.0,
    ) -> None:
        """The Jacobian is that of the `equations`. Without any, errors fade at `forgetting`."""
        self._segments, self._path, self._roots, self._budget = segments, path, roots, budget
        self._courses = courses = segments.courses
        self._library, self._layout = library, Layout(equations, courses.n_states)
        self._rates, jacobian, effects = derivatives(
            self._layout.programs, path.states, courses.grid
        )
        self._effects = effects[self._layout.nodes].T
        self._steps = steps_along(jacobian - forgetting * np.eye(courses.n_states), courses.grid)

    def for_one(self, state: int, n_rows: float) -> list[Proposal]:
        """Of all terms, for one equation. `n_rows` is the number of independent residuals."""
        shares = np.eye(self._courses.n_states, dtype=int)[[state]]
        spare = (self._courses.n_measured[state] - len(self._segments.firsts) + 1) // 2
        largest = int(np.clip(spare, 1, _MOST_TERMS))
        return self._proposals(np.arange(len(self._library.terms)), shares, n_rows, largest)

    def for_all(self, n_rows: float) -> list[Proposal]:
        """Whole systems of plain and present terms, in which a term may pass between two states."""
        one, present = np.eye(self._courses.n_states, dtype=int), self._layout.terms.values()
        shares = np.array([*one, *(a - b for a, b in combinations(one, 2))])
        kin = {(term.kin, *term.values) for term in present}
        chosen = [
            k
            for k, term in enumerate(self._library.terms)
            if term.is_plain or term in present or (term.kin and (term.kin, *term.values) in kin)
        ]
        spare = (self._courses.n_measured.sum() - len(one) * len(self._segments.firsts)) // 2
        largest = int(np.clip(spare, 1, max(len(self._layout.equations) + 3, 7)))
        return self._proposals(
            np.array(chosen[: _MOST_COLUMNS // len(shares)]), shares, n_rows, largest
        )

    def _proposals(
        self, chosen: np.ndarray, shares: np.ndarray, n_rows: float, largest: int
    ) -> list[Proposal]:
        """Each of the `chosen` terms is tried with each row of `shares`."""
        is_open, equations = np.abs(shares).sum(axis=0) > 0, self._layout.equations
        roots = self._roots if equations else self._roots * is_open
        if len(shares) > 1:
            precisions = roots.max(axis=0) * self._courses.scales
            roots = roots * np.minimum(_UNEVEN * precisions.min() / precisions, 1)
        try:
            design, target = self._regression(chosen, shares, roots)
        except np.linalg.LinAlgError:
            return []
        if not np.isfinite(design.sum() + target.sum()):
            return []
        terms = [self._library.terms[k] for k in chosen]
        fluxes = [Flux(term, 1.0, tuple(row)) for row in shares.tolist() for term in terms]
        is_first = np.tile(np.diff(self._library.families[chosen], prepend=-1) != 0, len(shares))
        firsts = {k: fluxes[k] for k in np.flatnonzero(is_first).tolist()}
        known = {flux.term.shape for flux in equations if np.any(flux.shares * ~is_open)}
        nats = np.array([rough_nats(flux, flux.term.shape in known) for flux in firsts.values()])
        places = {(flux.term.shape, flux.shares): k for k, flux in firsts.items()}
        given = set[int | None]()
        for flux in equations:
            own = flux.shares * is_open
            parts = [own] if (flux.term.shape, tuple(own)) in places else np.diag(own != 0)
            given.update(places.get((flux.term.shape, tuple(part))) for part in parts)
        floor = ((EXACT * self._courses.scales * roots) ** 2).sum()
        search = SubsetSearch(design, target, is_first.cumsum() - 1, nats, _sizes(n_rows), floor)
        subsets = search.run(largest, tuple(k for k in given if k is not None))
        self._budget.count(
            search.work // _PRODUCTS_OF_AN_EVALUATION
            + design.size // _CELLS_OF_AN_EVALUATION
            + len(subsets) // _SUBSETS_OF_AN_EVALUATION
        )
        return [
            Proposal(
                tuple(fluxes[k]._replace(weight=w) for k, w in zip(columns, weights, strict=True)),
                math.log(squares) / 2,
                total,
            )
            for columns, weights, squares, total in subsets
        ]

    def _regression(
        self, chosen: np.ndarray, shares: np.ndarray, roots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The design and the target, less what the starts and other equations' constants can do."""
        segments, courses, layout, steps = self._segments, self._courses, self._layout, self._steps
        is_open, forcing = np.abs(shares).sum(axis=0) > 0, self._library.values[:, chosen]
        of_nodes, of_starts = segments.responses(steps, self._effects, layout.bounds)
        stays = np.repeat(~is_open, np.diff(layout.bounds))
        movable = of_nodes[..., stays] @ layout.factors[stays][:, layout.factors[stays].any(axis=0)]
        defects = self._path.rates - self._rates * ~is_open
        target = np.nan_to_num(courses.values) - self._path.states[courses.grid.points]
        target += segments.responses(steps, defects, np.arange(len(is_open) + 1))[0].sum(axis=2)
        bounds = len(chosen) * np.r_[0, is_open.cumsum()]
        of_terms, _ = segments.responses(steps, np.tile(forcing, is_open.sum()), bounds)
        if len(shares) > 1:
            of_terms = (shares @ of_terms.reshape(*target.shape, -1, len(chosen))).reshape(
                *target.shape, -1
            )
        columns, width = np.dstack([of_terms, target, movable]), of_terms.shape[2] + 1
        columns *= roots[..., None]
        rest = segments.apart_from_starts(columns, of_starts * roots[..., None])[0]
        rest = rest[roots.ravel() > 0]
        basis = np.linalg.qr(rest[:, width:])[0]
        rest = rest[:, :width] - basis @ (basis.T @ rest[:, :width])
        return rest[:, :-1], rest[:, -1]
