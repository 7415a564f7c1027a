"""Proposals from the rates along a smooth path, for what is not linear in its constants."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._courses import Courses
from gpq.engine.dynamics._criterion import EXACT
from gpq.engine.dynamics._equations import Equations, Flux, Layout, merged
from gpq.engine.dynamics._proposals import Proposal, rough_nats
from gpq.engine.dynamics._smoothing import Path
from gpq.engine.dynamics._terms import Term, product_of, term_of
from gpq.engine.expression._algebra import Algebra
from gpq.engine.expression._program import Program, Variable, summands, weight_and_term
from gpq.engine.likelihoods._families import Residuals
from gpq.engine.symbolic._constant_fit import FitRows
from gpq.engine.symbolic._law_prior import Prior
from gpq.engine.symbolic._regressor import SymbolicRegressor

_MOST_ROWS, _SWEEPS = 128, 50
_LONG = 30  # times in a trajectory
_TOLERANCE = 1e-5  # a share of the error
_REACH = 30.0  # the factor by which a positive constant may move
_RANKS = 0, 2, 5, 10  # of the starts that are followed. The very best are often alike
_MOST_LAWS, _TUNED = 120, 4
_FITS_OF_AN_EVALUATION = 4
_SEARCH_EVALUATIONS, _SEARCH_WORK = 150_000, 500  # the latter is what they count as in the budget
_MOST_NODES = 25
_SEARCHED_NATS = 1.0  # so that a usual term is preferred to another spelling of it
_FUNCTIONS = "add", "sub", "mul", "div", "square", "exp", "log", "sqrt", "sin", "cos", "pow"


class RateRegression:
    """One state's rate, as a target."""

    def __init__(self, courses: Courses, path: Path, state: int, budget: Budget) -> None:
        is_used = courses.counts[:, state] > 0
        # A spline's rates are poor at its ends.
        if len(courses.times) > _LONG * len(courses.slices):
            is_used = is_used & ~courses.is_first & ~np.roll(courses.is_first, -1)
        points = courses.grid.points[is_used]
        points = points[np.unique(np.linspace(0, len(points) - 1, _MOST_ROWS).round().astype(int))]
        self._columns = np.c_[path.states[points], courses.grid.inputs[points]]
        self._rates, self._budget = path.rates[points, state], budget
        self._shares = tuple(int(other == state) for other in range(courses.n_states))
        # A smoother is least sure where the state changes fastest.
        roots = 1 / (np.abs(self._rates) + np.abs(self._rates).mean() + 1e-300)
        self._rows = FitRows(self._columns, Residuals(self._rates, roots, 0.0))

    def refitted(self, equations: Iterable[Equations]) -> list[Proposal]:
        """With the constants inside their terms at their best."""
        proposals = [self._fitted(fluxes) for fluxes in equations if fluxes]
        self._budget.count(len(proposals) // _FITS_OF_AN_EVALUATION)
        return [proposal for proposal in proposals if proposal.misfit < math.inf]

    def tuned(self, families: Sequence[Sequence[Term]], present: Sequence[Term]) -> list[Term]:
        """The rate laws that best complete a linear rate, or the `present` terms, once fitted."""
        linear = [family[0] for family in families if len(family[0].program) == 1]
        curved = [family for family in families if family[0].kin][:_MOST_LAWS]
        bases = [[*linear, *(term for term in present if term.is_plain)]]
        bases += [list(present)] * (0 < sum(not term.is_plain for term in present) <= 1)
        terms = []
        for base in ({term.shape: term for term in base} for base in bases):
            fluxes = [Flux(term, 1.0, self._shares) for term in base.values()]
            found = [
                self._fitted((*fluxes, Flux(family[0], 1.0, self._shares)), family)
                for family in curved
                if family[0].shape not in base
            ]
            self._budget.count(3 * len(found) // _FITS_OF_AN_EVALUATION)
            terms += [p.fluxes[-1].term for p in sorted(found, key=attrgetter("misfit"))[:_TUNED]]
        return terms

    def _fitted(self, fluxes: Equations, family: Sequence[Term] = ()) -> Proposal:
        """The last term starts from members of its `family`, if that is given."""
        layout = Layout(tuple(flux._replace(shares=(1,)) for flux in fluxes), 1)
        free = tuple(tuple(layout.nodes[uses != 0].tolist()) for uses in layout.factors.T)
        solve, start = partial(self._rows.solve, layout.programs[0], free), layout.values
        starts = np.tile(start, (max(len(family), 1), 1))
        if family:
            starts[:, -len(family[0].free) :] = [term.values for term in family]
            tried = solve(starts, 0)
            order = np.argsort(tried.errors, kind="stable")
            starts = tried.values[order[[rank for rank in _RANKS if rank < len(order)]]]
        reach = [starts.min(axis=0) / _REACH, starts.max(axis=0) * _REACH]
        bounds = np.where(layout.is_positive, reach, [[-math.inf], [math.inf]])
        found = solve(starts, _SWEEPS, bounds=bounds, tolerance=_TOLERANCE)
        errors = np.nan_to_num(found.errors, nan=math.inf, posinf=math.inf)
        fitted = layout.equations_at(found.values[errors.argmin()].tolist())
        fitted = tuple(flux._replace(shares=self._shares) for flux in fitted)
        misfit = math.log(errors.min() + EXACT**2) / 2
        return Proposal(fitted, misfit, sum(map(rough_nats, fitted)))

    def searched(self, prior: Prior, effort: int, seed: int) -> list[Proposal]:
        """The formulas that the search for laws, with its named forms, finds for the rates."""
        if not np.ptp(self._rates) or self._budget.is_spent():
            return []
        seconds = self._budget.seconds_left / (3 * len(self._shares))
        share = min(
            (self._budget.max_evaluations - self._budget.evaluations) / _SEARCH_WORK / 2, effort
        )
        regressor = SymbolicRegressor(
            grammar="free",
            loss="squared",
            functions=_FUNCTIONS,
            max_size=_MOST_NODES,
            max_evaluations=max(round(share * _SEARCH_EVALUATIONS), 1),
            max_seconds=max(seconds, 1e-3) if seconds < math.inf else None,
            random_state=seed,
        ).fit(self._columns, self._rates)
        self._budget.count(round(share * _SEARCH_WORK))
        formulas = (point.expression for point in (*regressor.front_, *regressor.rivals_))
        return self.refitted(self._fluxes(formula._program, prior) for formula in formulas)

    def _fluxes(self, program: Program, prior: Prior) -> Equations:
        """Polynomials are multiplied out, so that equations can share their terms."""
        fluxes = []
        for part in summands(program):
            products = Algebra(self._columns, True).of(part).terms
            powers = [
                [(b.position, int(n)) for b, n in p if isinstance(b, Variable) and n in range(1, 9)]
                for p, _ in products
            ]
            if all(
                len(own) == len(whole) for own, (whole, _) in zip(powers, products, strict=True)
            ):
                for own, (_, weight) in zip(powers, products, strict=True):
                    fluxes.append(Flux(term_of(product_of(own), prior), weight, self._shares))
            else:
                weight, body = weight_and_term(part)
                term = term_of(body, prior, is_fitted=True)
                fluxes.append(
                    Flux(replace(term, nats=term.nats + _SEARCHED_NATS), weight, self._shares)
                )
        return merged(tuple(fluxes))
