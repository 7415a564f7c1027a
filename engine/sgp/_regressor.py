"""The estimator for the paper's three standard GPs."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._budget import Budget, Work, evolution_work
from gpq.engine._estimators import (
    RESUMING_CONSTRAINTS,
    EvolvedRegressor,
    Interval,
    column_names,
    with_parameters,
)
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._resuming import State
from gpq.engine._scores import r2_given_spread
from gpq.engine._splits import validation_split
from gpq.engine.kernels._primitives import PAPER_FUNCTIONS, function_symbols, seeded_state
from gpq.engine.kernels._scaled_error import archived_sizes
from gpq.engine.sgp._search import archived_programs, build_search, generations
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

    def _search(self, data: TrainingSet, budget: Budget) -> State | None:
        rng = seeded_state(self.random_state)
        if not self.multi_objective:
            self.front_ = data.front(self._evolve(data, budget, rng, n_scorings=1))
            self.expression_ = self.front_[-1].expression
            return None
        train, validation = validation_split(len(data.y), np.random.default_rng(rng), data.groups)
        searched = TrainingSet(data.X.T.take(train, axis=1).T, data.y[train], data.columns)
        X, y = data.X.T.take(validation, axis=1).T, data.y[validation]
        found = self._evolve(searched, budget, rng, n_scorings=3) if searched.z.spread > 0 else []
        # A formula that wins on both parts of the rows wins on all, so the best one stays.
        self.front_ = data.front(data.scored(point.expression._program) for point in found)
        scores = [r2_given_spread(y, p.expression.evaluate(X), data.z.spread) for p in self.front_]
        self.expression_ = self.front_[np.nanargmax(scores)].expression
        return None

    def _evolve(
        self, data: TrainingSet, budget: Budget, rng: np.ndarray, *, n_scorings: int
    ) -> list[FrontPoint]:
        """The best formula of each size, with time left to score them all `n_scorings` times."""
        size, height = int(self.population_size), int(self.max_height)
        search = build_search(data.X, data.z.values, self.functions, size, height, rng)
        errors = search.archive.errors
        budget.reserve = lambda: n_scorings * data.seconds_to_score(archived_sizes(errors))
        for _ in generations(search, budget, multi_objective=self.multi_objective):
            budget.extend_trace(float(1 - errors[-1]))
        self._node_counts = search.node_counts[0]
        return [data.scaled(program) for program in archived_programs(search.archive)]

    def _default_work(self, n_rows: int, n_columns: int) -> Work:
        search = "sgp-bounded" if self.max_height <= _BOUNDED_HEIGHT else "sgp"
        return evolution_work("sgp-mo" if self.multi_objective else search, n_rows, n_columns)

    def _check_values(self) -> None:
        function_symbols(self.functions)
        check_population(self.population_size, int(self.max_height))

    @staticmethod
    def _compiling_settings() -> list[dict[str, Any]]:
        return [{"multi_objective": True}]
