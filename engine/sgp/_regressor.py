"""The estimator for the paper's three standard GPs."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._budget import Budget, Work, evolution_work
from gpq.engine._estimators import (
    RESUMING_CONSTRAINTS,
    Interval,
    column_names,
    with_parameters,
)
from gpq.engine._evolved import EvolvedRegressor
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._resuming import State
from gpq.engine._scores import r2_given_spread
from gpq.engine._splits import validation_split
from gpq.engine.kernels._primitives import PAPER_FUNCTIONS, function_symbols
from gpq.engine.sgp._search import build_search
from gpq.engine.sgp._states import SGPSearch
from gpq.engine.sgp._trees import MAX_HEIGHT, check_population

_BOUNDED_HEIGHT = 5


@with_parameters
class SGPRegressor(EvolvedRegressor):
    """Symbolic regression by standard GP, with the defaults of Virgolin et al. (GECCO 2018).

    The model is intercept + slope·tree. A tree has at most 4,000 nodes.

    Parameters
    ----------
    population_size : int
    max_height : int
        From 1 to 50. The paper's bounded GP has 5.
    functions : sequence of str
        From add, sub, mul, div, square, exp, log, sqrt, sin, cos and aq, a/sqrt(1 + b**2).
    multi_objective : bool
        Search by NSGA-II on error and size, on 70% of the rows. The model is then the formula of
        the front with the least error on the other 30%.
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
        The best formula of each size that beats all smaller ones on all the rows, each with
        `size`, `train_r2`, `formula` and `expression`. With one objective, the last is the model.
    trace_ : list of (generation, evaluations, seconds, train_r2)
        On the rows that the search fits.
    n_evaluations_ : int
        Candidates whose error was computed. Copies of a parent are not evaluated again.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "population_size": [Interval(Integral, 2, None, closed="left")],
        "max_height": [Interval(Integral, 1, MAX_HEIGHT, closed="both")],
        "functions": [list, tuple],
        "multi_objective": ["boolean"],
        **RESUMING_CONSTRAINTS,
    }

    population_size: int = 2000
    max_height: int = 17
    functions: Sequence[str] = PAPER_FUNCTIONS
    multi_objective: bool = False

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """With `groups`, a label for each row or two for pairs, validation holds out labels."""
        budget = self._start()
        data = TrainingSet(*self._training_data(X, y), column_names(self), groups=groups)
        return self._fit(data, budget)

    def _search(self, data: TrainingSet, budget: Budget, seed: np.ndarray) -> State | None:
        population: State | None
        if not self.multi_objective:
            found, population = self._evolve(self._built(data, seed), data, budget, seed)
            self.front_ = data.front(found)
            self.expression_ = self.front_[-1].expression
            return population
        train, validation = validation_split(len(data.y), np.random.default_rng(seed), data.groups)
        searched = TrainingSet(data.X.T.take(train, axis=1).T, data.y[train], data.columns)
        X, y = data.X.T.take(validation, axis=1).T, data.y[validation]

        def validated(point: FrontPoint) -> float:
            return r2_given_spread(y, point.expression.evaluate(X), data.z.spread)

        if searched.z.spread > 0:
            search = self._built(searched, seed)
            found, population = self._evolve(
                search, searched, budget, seed, validated, n_scorings=3
            )
        else:
            found, population = self._earlier_points(data), None
        # A formula that wins on both parts of the rows wins on all, so the best one stays.
        self.front_ = data.front(data.scored(point.expression._program) for point in found)
        self.expression_ = self.front_[np.nanargmax([*map(validated, self.front_)])].expression
        return population

    def _built(self, data: TrainingSet, seed: np.ndarray) -> SGPSearch:
        size, height = int(self.population_size), int(self.max_height)
        arrays = build_search(data.X, data.z.values, self.functions, size, height, seed.copy())
        self._node_counts = arrays.node_counts[0]
        return SGPSearch(arrays, multi_objective=self.multi_objective)

    def _default_work(self, n_rows: int, n_columns: int) -> Work:
        search = "sgp-bounded" if self.max_height <= _BOUNDED_HEIGHT else "sgp"
        return evolution_work("sgp-mo" if self.multi_objective else search, n_rows, n_columns)

    def _check_values(self) -> None:
        function_symbols(self.functions)
        check_population(self.population_size, int(self.max_height))

    @staticmethod
    def _compiling_settings() -> list[dict[str, Any]]:
        return [{"multi_objective": True}]
