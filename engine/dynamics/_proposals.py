"""Proposals for one equation, by linear regression on the integral form.

Around a path, the states that a system would give are linear in the weights of its terms. Every
term's column is its integral, carried along by a Jacobian. So all subsets of the terms are compared
on the measurements themselves, and no difference of noisy rows is taken.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._equations import SHARED_NATS, Equations, Flux, Layout
from gpq.engine.dynamics._sensitivities import Segments, derivatives, steps_along
from gpq.engine.dynamics._shooting import EXACT
from gpq.engine.dynamics._smoothing import Path
from gpq.engine.dynamics._subsets import SubsetSearch
from gpq.engine.dynamics._terms import Term
from gpq.engine.expression._program import run
from gpq.engine.symbolic._law_prior import ARITHMETIC_NATS

MOST_TERMS = 7  # in one equation
_CONSTANT_NATS = 2.0  # about what a constant's precision costs
_FEW_ROWS = 10.0, 40.0  # subsets are also ranked as if from so few rows, where the prior decides
_WORK_OF_AN_EVALUATION = 10_000_000


class Proposal(NamedTuple):
    nats: float
    fluxes: Equations  # of one equation


class Linearisation:
    def __init__(
        self,
        segments: Segments,
        path: Path,
        roots: np.ndarray,
        families: Sequence[Sequence[Term]],
        system: Equations | float,
        budget: Budget,
    ) -> None:
        """The Jacobian is that of a `system`, or else a rate at which each state forgets."""
        self._segments, self._path, self._roots, self._budget = segments, path, roots, budget
        courses, grid = segments.courses, segments.courses.grid
        self._equations = system if isinstance(system, tuple) else ()
        self._layout = Layout(self._equations, courses.n_states)
        self._rates, jacobian, effects = derivatives(self._layout.programs, path.states, grid)
        self._effects = effects[self._layout.nodes].T
        if not isinstance(system, tuple):
            jacobian = jacobian - system * np.eye(courses.n_states)
        self._steps = steps_along(jacobian, grid)
        # A term of the system stands for its family, with the constants that were fitted.
        shapes = {family[0].shape: list(family) for family in families}
        for shape, term in self._layout.terms.items():
            shapes[shape] = [term, *shapes.get(shape, [])] if term.free else [term]
        columns, self._terms, values, numbers = (
            np.c_[path.states, grid.inputs],
            list[Term](),
            [],
            list[int](),
        )
        seen = set()
        probe = np.cos(np.arange(len(columns)))
        for family in sorted(
            shapes.values(), key=lambda f: (f[0].shape not in self._layout.terms, f[0].nats)
        ):
            number = numbers[-1] + 1 if numbers else 0
            for term in family:
                value = run(term.program, columns)
                size = math.sqrt(value @ value)
                if (
                    1e-100 < size < 1e100
                    and (mark := round(abs(probe @ value) / size, 11)) not in seen
                ) or (term.shape in self._layout.terms and term is family[0] and size < 1e100):
                    seen.add(round(abs(probe @ value) / (size or 1), 11))
                    self._terms.append(term)
                    values.append(value)
                    numbers.append(number)
        self._forcing, self._families = np.column_stack(values), np.array(numbers)
        budget.count(len(values) * len(columns) // 50_000)

    def proposals(self, state: int, n_rows: float, count: int) -> list[Proposal]:
        """The best first. `n_rows` is the number of independent residuals."""
        segments, courses, layout = self._segments, self._segments.courses, self._layout
        n_states, grid = courses.n_states, courses.grid
        alone = np.arange(n_states) == state
        roots = self._roots if self._equations else self._roots * alone
        # The other equations keep their terms, but their constants may move.
        others = np.repeat(~alone, np.diff(layout.bounds))
        of_nodes, of_starts = segments.responses(self._steps, self._effects, layout.bounds)
        movable = of_nodes[..., others] @ layout.factors[others]
        defects = self._path.rates - self._rates * ~alone
        of_defects, _ = segments.responses(self._steps, defects, np.arange(n_states + 1))
        target = (
            np.nan_to_num(courses.values) - self._path.states[grid.points] + of_defects.sum(axis=2)
        )
        bounds = np.where(np.arange(n_states + 1) > state, len(self._terms), 0)
        of_terms, _ = segments.responses(self._steps, self._forcing, bounds)
        columns = np.dstack([of_terms, target[..., None], movable[..., movable.any(axis=(0, 1))]])
        columns *= roots[..., None]
        rest, _, _ = segments.apart_from_starts(columns, of_starts * roots[..., None])
        rest = rest[roots.ravel() > 0]
        if not np.isfinite(rest).all():
            return []
        rest, movable = rest[:, : len(self._terms) + 1], rest[:, len(self._terms) + 1 :]
        basis = np.linalg.qr(movable)[0]
        rest = rest - basis @ (basis.T @ rest)

        elsewhere = {f.term.shape for f in self._equations if np.any(f.shares * ~alone)}
        firsts = np.flatnonzero(np.r_[True, np.diff(self._families) != 0])
        nats = np.array(
            [
                SHARED_NATS + _CONSTANT_NATS / 2
                if term.shape in elsewhere
                else term.nats + ARITHMETIC_NATS + _CONSTANT_NATS * (1 + len(term.free))
                for term in (self._terms[first] for first in firsts)
            ]
        )
        own = {flux.term.shape for flux in self._equations if flux.shares[state]}
        given = tuple(int(first) for first in firsts if self._terms[first].shape in own)
        sizes = [n_rows, *(few for few in _FEW_ROWS if few < 0.7 * n_rows)]
        floor = ((EXACT * courses.scales * roots) ** 2).sum()
        search = SubsetSearch(rest[:, :-1], rest[:, -1], self._families, nats, sizes, floor)
        spare = courses.n_measured[state] - len(segments.firsts) - 2
        subsets = search.run(int(np.clip(spare, 1, MOST_TERMS)), [given])
        self._budget.count(10 + search.work // _WORK_OF_AN_EVALUATION)

        logs, priors = np.log([s.squares for s in subsets]) / 2, np.array([s.nats for s in subsets])
        ranks = np.array([np.argsort(n * logs + priors, kind="stable") for n in sizes[::-1]])
        shares = tuple(alone.astype(int).tolist())
        return [
            Proposal(
                sizes[-1] * logs[k] + priors[k],
                tuple(Flux(self._terms[j], float(w), shares) for j, w in zip(*subsets[k][:2])),
            )
            for k in list(dict.fromkeys(ranks.T.ravel().tolist()))[:count]
        ]
