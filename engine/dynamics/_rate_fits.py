"""Proposals from the rates along a smooth path, for what is not linear in its constants."""

import math
from collections.abc import Iterable

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.dynamics._equations import Equations, Flux, Layout
from gpq.engine.dynamics._proposals import Proposal, rough_nats
from gpq.engine.dynamics._terms import term_of
from gpq.engine.expression._program import summands, unweighted
from gpq.engine.likelihoods._families import Residuals
from gpq.engine.symbolic._constant_fit import FitRows
from gpq.engine.symbolic._law_prior import Prior
from gpq.engine.symbolic._regressor import SymbolicRegressor

_MOST_ROWS, _SWEEPS = 128, 30
_SECONDS_OF_AN_EVALUATION = 1e-3
_SEARCH_EVALUATIONS, _SEARCH_WORK = 150_000, 500  # the latter is what they count as in the budget
_MOST_NODES = 25
_FUNCTIONS = "add", "sub", "mul", "div", "square", "exp", "log", "sqrt", "sin", "cos", "pow"


class RateRegression:
    """One state's rate, as a target."""

    def __init__(
        self, columns: np.ndarray, rates: np.ndarray, shares: tuple[int, ...], budget: Budget
    ) -> None:
        rows = np.unique(np.linspace(0, len(rates) - 1, _MOST_ROWS).round().astype(np.intp))
        self._columns, self._rates = columns[rows], rates[rows]
        self._shares, self._budget = shares, budget
        # A smoother is least sure where the state changes fastest.
        roots = 1 / (np.abs(self._rates) + np.abs(self._rates).mean() + 1e-300)
        self._rows = FitRows(self._columns, Residuals(self._rates, roots, 0.0))

    def refitted(self, equations: Iterable[Equations]) -> list[Proposal]:
        """With the constants inside their terms at their best."""
        proposals, before = [], self._rows.seconds
        for fluxes in filter(None, equations):
            layout = Layout(tuple(flux._replace(shares=(1,)) for flux in fluxes), 1)
            free = tuple(tuple(layout.nodes[uses != 0].tolist()) for uses in layout.factors.T)
            lows = np.where(layout.is_positive, layout.values / 30, -np.inf)
            bounds = np.array([lows, np.where(layout.is_positive, layout.values * 30, np.inf)])
            found = self._rows.solve(layout.programs[0], free, [layout.values], _SWEEPS, bounds=bounds)
            if 0 <= found.errors[0] < math.inf:
                fitted = layout.equations_at(found.values[0].tolist())
                fitted = tuple(flux._replace(shares=self._shares) for flux in fitted)
                misfit = math.log(found.errors[0] + 1e-14) / 2
                proposals.append(Proposal(fitted, misfit, sum(map(rough_nats, fitted))))
        seconds = self._rows.seconds - before
        self._budget.count(round(seconds / _SECONDS_OF_AN_EVALUATION) + len(proposals) // 8)
        return proposals

    def searched(self, prior: Prior, effort: int, seed: int) -> list[Proposal]:
        """The formulas that the search for laws, with its named forms, finds for the rates."""
        if not np.ptp(self._rates) or self._budget.is_spent():
            return []
        seconds = self._budget.seconds_left / (3 * len(self._shares))
        share = min((self._budget.max_evaluations - self._budget.evaluations) / _SEARCH_WORK / 2, effort)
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
        equations = []
        for point in (*regressor.front_, *regressor.rivals_):
            fluxes = {}
            for part in summands(point.expression._program):
                first = next(node for node in part if node not in ("mul", "div"))
                term = term_of(unweighted(part), prior, is_fitted=True)
                fluxes[term.shape] = Flux(term, first if isinstance(first, float) else 1.0, self._shares)
            equations.append(tuple(fluxes.values()))
        return self.refitted(equations)
