"""The estimator for GP-GOMEA."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from gpq.engine._budget import Budget, Work, evolution_work
from gpq.engine._estimators import (
    RESUMING_CONSTRAINTS,
    Interval,
    StrOptions,
    with_parameters,
)
from gpq.engine._evolved import EvolvedRegressor
from gpq.engine._front import TrainingSet
from gpq.engine._resuming import State
from gpq.engine.gomea._linkage import LINKAGES
from gpq.engine.gomea._search import GOMEASearch
from gpq.engine.gomea._templates import (
    MAX_HEIGHT,
    check_population,
)
from gpq.engine.kernels._primitives import (
    PAPER_FUNCTIONS,
    function_symbols,
)

_PAPER_HEIGHT = 5
_SLOWDOWN_PER_LEVEL = 1.41  # evaluations took 2.8 times as long at height 8 as at 5
_UNCACHED_ROWS, _UNCACHED_COLUMNS = 20_000, 100  # on such a table they took 2.2 times as long


@with_parameters
class GPGOMEARegressor(EvolvedRegressor):
    """Symbolic regression by GP-GOMEA, with the defaults of Virgolin et al. (GECCO 2018).

    The model is intercept + slope·tree, for the tree with the least squared training error.

    Parameters
    ----------
    population_size : int
    max_height : int
        Height of the template, from 1 to 10. A tree has at most 2^(height + 1) − 1 nodes.
    functions : sequence of str
        From add, sub, mul, div, square, exp, log, sqrt, sin, cos and aq, a/sqrt(1 + b**2).
    linkage : {"mutual-information", "normalised", "random", "tree-distance"}
        What the linkage tree clusters positions by. "normalised" is mutual information with
        each entropy divided by its value in the first generation.
    max_seconds, max_generations, max_evaluations : number or None
        The first that is reached ends the search; with none, a number of evaluations that takes
        a few seconds on a table of this shape. Seconds are wall time, without compilation.
    random_state : int, RandomState or None
        Unless `max_seconds` ends the search, one seed gives one result.
    warm_start : bool
        Search on from the last fit's population, with a new budget. The columns must be the
        same; the rows and settings may differ. Random trees replace those that no longer fit.
        The last front's formulas stay candidates, whatever their height and functions, so on the
        same rows the front gets no worse.

    Attributes
    ----------
    formula_ : str
        A Python expression that gives `predict`.
    expression_ : Formula
    size_ : int
        The nodes of `formula_`, including the four of linear scaling.
    front_ : list
        The best formula of each size that beats all smaller ones, each with `size`, `train_r2`,
        `formula` and `expression`. The last is the model.
    trace_ : list of (generation, evaluations, seconds, train_r2)
    n_evaluations_ : int
        Candidates that were scored, which is what `max_evaluations` limits.
    n_repeats_ : int
        Those of them that lost by a remembered score. The others were computed on data, to the
        end or until they had lost.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "population_size": [Interval(Integral, 2, None, closed="left")],
        "max_height": [Interval(Integral, 1, MAX_HEIGHT, closed="both")],
        "functions": [list, tuple],
        "linkage": [StrOptions(set(LINKAGES))],
        **RESUMING_CONSTRAINTS,
    }

    population_size: int = 2000
    max_height: int = 5
    functions: Sequence[str] = PAPER_FUNCTIONS
    linkage: str = "mutual-information"

    def _fit(self, data: TrainingSet, budget: Budget) -> Self:
        self.n_repeats_ = 0  # a constant target needs no search
        return super()._fit(data, budget)

    def _search(self, data: TrainingSet, budget: Budget, seed: np.ndarray) -> State:
        size, height = int(self.population_size), int(self.max_height)
        search = GOMEASearch(data, self.functions, size, height, self.linkage, seed.copy())
        found, population = self._evolve(search, data, budget, seed)
        self.n_repeats_ = int(search.n_repeats[0])
        self.front_ = data.front(found)
        self.expression_ = self.front_[-1].expression
        return population

    def _default_work(self, n_rows: int, n_columns: int) -> Work:
        slowdown = _SLOWDOWN_PER_LEVEL ** max(self.max_height - _PAPER_HEIGHT, 0)
        slowdown *= 1 + 1.2 * min(n_rows / _UNCACHED_ROWS, 1) * min(
            n_columns / _UNCACHED_COLUMNS, 1
        )
        return evolution_work("gp-gomea", n_rows, n_columns, slowdown)

    def _check_values(self) -> None:
        function_symbols(self.functions)
        check_population(self.population_size, self.max_height)
