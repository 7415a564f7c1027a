"""What GP-GOMEA and standard GP have in common: the fit, its checkpoints and its leaders."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._budget import Budget, Work
from gpq.engine._estimators import (
    RESUMING_CONSTRAINTS,
    FormulaRegressor,
    ResumableEstimator,
    column_names,
)
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._populations import (
    NO_TREES,
    Trees,
    restored_trees,
    saved_trees,
    with_programs,
)
from gpq.engine._resuming import Leader, State, checked, require, restoring
from gpq.engine.expression._program import Program
from gpq.engine.kernels._primitives import seeded_state
from gpq.engine.kernels._scaled_error import archived_sizes

_MOST_LEADERS = 30  # about a screenful
_LEADER_ROWS = 4096  # a line fitted to so many loses about 0.05% of its squared error
Preference = Callable[[FrontPoint], float]  # the highest is the model


class Evolution(ABC):
    """A search whose state is whole between any two calls of its kernel."""

    errors: np.ndarray  # for each size, the least 1 − R² at that size or below

    @abstractmethod
    def generations(self, budget: Budget) -> Iterator[None]:
        """Evolve until the budget is spent, pausing after the first draw and each generation."""

    @abstractmethod
    def archived(self, size: int) -> Program:
        """The best tree of one of the `archived_sizes`."""

    @abstractmethod
    def start_from(self, trees: Trees) -> None:
        """Have the first draw take the first of these that fit the settings."""

    @abstractmethod
    def population(self) -> Trees:
        """Best first."""

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None:
        """Within `restoring`, on a search that was built as the one that gave the state."""


class EvolvedRegressor(FormulaRegressor, ResumableEstimator):
    """The model is intercept + slope·tree, for a tree of the search's archive."""

    population_size: int
    functions: Sequence[str]

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        budget = self._start()
        return self._fit(TrainingSet(*self._training_data(X, y), column_names(self)), budget)

    @abstractmethod
    def _search(self, data: TrainingSet, budget: Budget, seed: np.ndarray) -> State | None:
        """Set `front_` and `expression_`, and return the population. The target is not constant."""

    @abstractmethod
    def _default_work(self, n_rows: int, n_columns: int) -> Work: ...

    def _fit(self, data: TrainingSet, budget: Budget) -> Self:
        population = None
        if data.z.spread > 0:
            budget.default_to(self._default_work(*data.X.shape))
            seed = seeded_state(self.random_state)
            if (checkpoint := budget.monitor.checkpoint) is not None:
                with restoring("checkpoint"):
                    seed = checked(checkpoint["search"]["seed"], np.uint64, 1)
            population = self._search(data, budget, seed)
        else:
            self.front_ = data.front([])
            self.expression_ = self.front_[0].expression
        self._end(budget, [self.expression_, *(p.expression for p in self.front_)], population)
        return self

    def _evolve(
        self,
        search: Evolution,
        data: TrainingSet,
        budget: Budget,
        seed: np.ndarray,
        preference: Preference = lambda point: point.train_r2,
        n_scorings: int = 1,
    ) -> tuple[list[FrontPoint], State]:
        """The last fit's formulas with the best of each size, and the population.

        Time is left to score them `n_scorings` times.
        """
        earlier = self._earlier_points(data)
        settings = {k: v for k, v in self.get_params().items() if k not in RESUMING_CONSTRAINTS}
        identity = str((settings | {"functions": sorted(self.functions)}, data.X.shape))
        if (checkpoint := budget.monitor.checkpoint) is not None:
            with restoring("checkpoint"):
                require(checkpoint["search"]["identity"] == identity)
                search.restore(checkpoint["search"])
                limit = budget.max_evaluations
                budget.restore(checkpoint)
                require(0 <= budget.evaluations <= budget.max_evaluations <= limit)
                require(budget.generations >= 0 and 0 <= budget.seconds < math.inf)
        elif ended := self._warm_start():
            trees = NO_TREES
            if ended.population is not None:
                with restoring("population"):
                    trees = restored_trees(ended.population, data.X.shape[1])
            # The model, and then the front from its best down, displace at most half the trees.
            programs = [*ended.programs[:1], *ended.programs[:0:-1]]
            n_ahead = self.population_size // 2
            search.start_from(with_programs(trees, programs, self.functions, n_ahead))
        budget.reserve = lambda: n_scorings * data.seconds_to_score(archived_sizes(search.errors))
        budget.show(
            _leaders(search, data, earlier, preference),
            lambda: {"identity": identity, "seed": seed.copy(), **search.state()},
        )
        for _ in search.generations(budget):
            budget.extend_trace(float(1 - search.errors[-1]))
        found = [data.scaled(search.archived(size)) for size in archived_sizes(search.errors)]
        return earlier + found, saved_trees(search.population())

    def _earlier_points(self, data: TrainingSet) -> list[FrontPoint]:
        """Under a warm start they stay candidates, even where the search cannot express them."""
        ended = self._warm_start()
        return [data.scored(program) for program in ended.programs] if ended else []

    @classmethod
    @cache
    def _compile(cls) -> None:
        """Load or compile the kernels, by a search too small to take any time itself."""
        X = np.random.default_rng(0).random((16, 2))
        for settings in cls._compiling_settings():
            tiny = cls(random_state=0).set_params(population_size=8, **settings)
            tiny.n_features_in_ = 2
            tiny._fit(TrainingSet(X, X[:, 0] * X[:, 1], ["a", "b"]), Budget(None, 2, None))

    @staticmethod
    def _compiling_settings() -> list[dict[str, Any]]:
        """Settings that between them reach every kernel."""
        return [{}]


def _leaders(
    search: Evolution, data: TrainingSet, earlier: list[FrontPoint], preference: Preference
) -> Callable[[float], list[Leader]]:
    """Scores are those of the search, on all its rows. Only the scaling comes from a sample."""

    @cache
    def sample() -> TrainingSet:
        if len(data.y) <= _LEADER_ROWS:
            return data
        rows = np.random.default_rng(0).choice(len(data.y), _LEADER_ROWS, replace=False)
        drawn = TrainingSet(np.asfortranarray(data.X[rows]), data.y[rows], data.columns)
        return drawn if drawn.z.spread > 0 else data

    @lru_cache(2 * _MOST_LEADERS)
    def scaled(size: int, error: float) -> FrontPoint:
        program = search.archived(size)
        if (point := sample().scaled(program)).size == 1:  # the tree varies only on other rows
            return data.scaled(program)
        return replace(point, train_r2=float(1 - error))

    @lru_cache(2 * _MOST_LEADERS)
    def described(point: FrontPoint) -> tuple[float, Leader]:
        return preference(point), Leader(point.size, point.expression.text(), point.train_r2)

    def leaders(_seconds: float) -> list[Leader]:
        sizes = archived_sizes(search.errors)
        points = [scaled(size, search.errors[size]) for size in sizes[_spaced(sizes)]]
        front = sample().front(earlier + points)
        shown = _spaced(np.array([point.size for point in front]))
        scores, rows = zip(*(described(front[k]) for k in shown), strict=True)
        best = np.nanargmax(scores)
        return [row._replace(is_best=bool(k == best)) for k, row in enumerate(rows)]

    return leaders


def _spaced(sizes: np.ndarray) -> np.ndarray:
    """The places of all these rising sizes, or if they are many, of the last in each band.

    The bands grow by a third, so that 30 reach 4,000 nodes. They are fixed, so choices last.
    """
    if len(sizes) <= _MOST_LEADERS:
        return np.arange(len(sizes))
    return np.flatnonzero(np.diff(np.log(sizes) // math.log(4 / 3), append=math.inf))
