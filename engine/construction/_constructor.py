"""The estimator for the paper's evolutionary meta learning."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import field
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data

from gpq.engine._budget import Budget
from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    BUDGET_CONSTRAINTS,
    BudgetedEstimator,
    HasMethods,
    Interval,
    StrOptions,
    check_feature_names_in,
    check_parameters,
    column_names,
    with_parameters,
)
from gpq.engine._scores import standardise
from gpq.engine._splits import validation_split
from gpq.engine.baselines._learners import ForestRegressor, LinearRegressor, SVMRegressor
from gpq.engine.construction._fitness import (
    Fitness,
    FitnessData,
    OutOfTimeError,
    RefitFitness,
    linear_fitness,
)
from gpq.engine.construction._forest import ForestFitness
from gpq.engine.construction._svm import SVMFitness
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import Program
from gpq.engine.gomea._linkage import LinkageLearner, generations
from gpq.engine.gomea._mixing import (
    Mixer,
    begin_parent,
    build_mixer,
    incumbent,
    is_drawn,
    is_parent,
    next_trial,
    settle,
)
from gpq.engine.gomea._templates import (
    MAX_HEIGHT,
    active_program,
    check_population,
)
from gpq.engine.gomea._trials import TreeCache, build_tree_cache, n_instructions, trial_output
from gpq.engine.kernels._compilation import kernel, specialised, step
from gpq.engine.kernels._machine import execute
from gpq.engine.kernels._primitives import (
    PAPER_FUNCTIONS,
    function_symbols,
    primitives_for,
    seeded_state,
)


class FeatureSearch:
    """Evolves a program over the columns of X. Of equally fit ones it keeps the smallest."""

    def __init__(
        self,
        X: np.ndarray,
        *,
        height: int,
        functions: Sequence[str],
        population_size: int,
        rng: np.ndarray,
    ) -> None:
        cache = build_tree_cache(X, np.arange(len(X)), height, primitives_for(X, functions))
        self._mixer = build_mixer(cache, height, population_size, rng)
        self._column = np.zeros(len(X))
        self._unsettled = math.nan
        self._next = specialised(_next_candidate, self._mixer, math.nan, self._column)
        self._record = math.inf, 0
        self._best: Program | None = None

    def run(self, fitness: Fitness, budget: Budget) -> Program | None:
        """The best program, or None if the budget ended before any had a finite fitness."""
        mixer = self._mixer
        learner = LinkageLearner("mutual-information", mixer.height, mixer.rng)
        for _ in generations(mixer, learner, budget, lambda quota: self._advance(fitness, quota)):
            pass
        return self._best

    def _advance(self, fitness: Fitness, quota: int) -> int:
        for evaluations in range(quota):
            size, limit = self._next(self._mixer, self._unsettled, self._column)
            self._unsettled = math.nan
            if size == 0:
                return evaluations
            try:
                self._unsettled = fitness(self._column, limit)
            except OutOfTimeError:
                return evaluations
            if (self._unsettled, size) < self._record:
                self._record = self._unsettled, size
                self._best = active_program(self._mixer.cache.trial, self._mixer.cache.primitives)
        return quota


@kernel
def _next_candidate(mixer: Mixer, last_fitness: float, column: np.ndarray) -> tuple[int, float]:
    """Settle the last trial, unless its fitness is NaN, and write the next that needs a score.

    Returns its size, 0 when the population is through, and the fitness that it has to match.
    """
    cache, fitness = mixer.cache, last_fitness
    while True:
        if not math.isnan(fitness):
            settle(mixer, fitness)
        if not next_trial(mixer):
            return 0, math.inf
        execute(cache.machine, n_instructions(cache), 0, cache.machine.n_rows)
        fitness = incumbent(mixer)
        if is_parent(mixer):
            begin_parent(mixer, fitness)
            fitness = math.nan
            continue
        _copy_output(cache, column)
        if is_drawn(mixer) or _differs_from_parent(cache, column):
            return trial_output(cache)["size"], fitness


@step
def _copy_output(cache: TreeCache, column: np.ndarray) -> None:
    address, rows = trial_output(cache)["address"], trial_output(cache)["rows"]
    for row in range(len(column)):
        column[row] = cache.machine.memory[np.uint64(address + (row & rows))]


@step
def _differs_from_parent(cache: TreeCache, column: np.ndarray) -> bool:
    address, rows = cache.machine.values[0]["address"], cache.machine.values[0]["rows"]
    row = 0
    while row < len(column) and column[row] == cache.machine.memory[address + (row & rows)]:
        row += 1
    return row < len(column)


_LEARNERS: dict[str, tuple[type, Callable[[FitnessData], Fitness]]] = {
    "lr": (LinearRegressor, linear_fitness),
    "svm": (SVMRegressor, SVMFitness),
    "rf": (ForestRegressor, ForestFitness),
}
_DEFAULT_GENERATIONS = 10
_NO_FEATURE: Program = (0.0,)


@with_parameters
class FeatureConstructor(TransformerMixin, BudgetedEstimator):
    """Adds small formulas as columns, each evolved to help a regressor (Virgolin et al., 2018).

    A candidate's fitness is the regressor's worst validation error over random 70/30 splits, with
    the original columns, the features so far and the candidate.

    Parameters
    ----------
    estimator : {"lr", "svm", "rf"} or a scikit-learn regressor
        The names are the paper's learners, and far faster than a regressor, which is refitted.
    n_features : int
        How many to construct, one after the other.
    population_size, max_height, functions
        As for `GPGOMEARegressor`.
    n_splits : int
    max_seconds, max_generations, max_evaluations : number or None
        Budgets for each feature. The first that is reached ends its search; with none, 10
        generations do. Seconds are wall time, without compilation.
    random_state : int, RandomState or None
        With a budget of generations or evaluations, one seed gives one result, and a larger
        `n_features` only adds to it.

    Attributes
    ----------
    formulas_ : list of str
        Python expressions over the original columns.
    expressions_ : list of Formula
    n_evaluations_ : int
        Candidates whose output differed from their parent's, over all features.
    """

    _constraints: ClassVar[dict[str, list[Any]]] = {
        "estimator": [StrOptions(set(_LEARNERS)), HasMethods(["fit", "predict", "get_params"])],
        "n_features": [Interval(Integral, 1, 1000, closed="both")],
        "population_size": [Interval(Integral, 2, None, closed="left")],
        "max_height": [Interval(Integral, 1, MAX_HEIGHT, closed="both")],
        "functions": [list, tuple],
        "n_splits": [Interval(Integral, 1, 100, closed="both")],
        **BUDGET_CONSTRAINTS,
    }

    estimator: Any = field(default="lr", kw_only=False)
    n_features: int = 10
    population_size: int = 120
    max_height: int = 2
    functions: Sequence[str] = PAPER_FUNCTIONS
    n_splits: int = 10

    @property
    def formulas_(self) -> list[str]:
        return [str(expression) for expression in self.expressions_]

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Rows of one group stay on one side of each split."""
        return self._resume(X, y, [], groups)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """The columns of X, then the features. Outside the training ranges those may be NaN."""
        return _enriched(self._new_rows(X), self.expressions_)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The original names, then feature_1, feature_2, …, without any that is taken."""
        check_is_fitted(self)
        names = list(check_feature_names_in(self, input_features))
        count, taken = len(names) + len(self.expressions_), set(names)
        names += [name for k in range(count) if (name := f"feature_{k + 1}") not in taken]
        return np.array(names[:count], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _resume(
        self,
        X: ArrayLike,
        y: ArrayLike,
        earlier: Sequence[Formula],
        groups: ArrayLike | None = None,
    ) -> Self:
        """`fit`, with `earlier` as the first features. Only new work is counted."""
        check_parameters(self)
        self._compile(learner=self.estimator if isinstance(self.estimator, str) else "lr")
        return self._construct(X, y, earlier, groups)

    def _learner(self, seed: int) -> Any:
        """An unfitted regressor. The seed goes wherever it has none of its own."""
        is_named = isinstance(self.estimator, str)
        learner = _LEARNERS[self.estimator][0]() if is_named else clone(self.estimator)
        unseeded = [
            name
            for name, value in learner.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return learner.set_params(**dict.fromkeys(unseeded, seed))

    def _construct(
        self, X: ArrayLike, y: ArrayLike, earlier: Sequence[Formula], groups: Any
    ) -> Self:
        rows, target = validate_data(
            self, X, y, dtype=np.float64, order="F", y_numeric=True, ensure_min_samples=2
        )
        check_consistent_length(rows, groups)
        groups = None if groups is None else np.asarray(groups)
        target, names = target.astype(np.float64), column_names(self)
        features = list(earlier[: self.n_features])
        for feature in features:
            if feature.columns != names or not np.isfinite(feature.evaluate(rows)).all():
                raise InputError(f"The feature {feature.text()} was constructed for other data.")
        seed = int(seeded_state(self.random_state)[0])
        self.n_evaluations_ = 0
        for iteration in range(len(features), self.n_features):
            rng = np.random.default_rng([seed, iteration])
            program = self._evolve(rows, target, features, groups, rng)
            features.append(Formula(program, names, telling_rows(rows)))
        self.expressions_: list[Formula] = features
        return self

    def _evolve(
        self,
        X: np.ndarray,
        y: np.ndarray,
        features: Sequence[Formula],
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> Program:
        if standardise(y).spread == 0:
            return _NO_FEATURE
        limits = self.max_seconds, self.max_generations, self.max_evaluations
        budget = Budget(*limits) if any(limits) else Budget(None, _DEFAULT_GENERATIONS, None)
        problem = FitnessData(
            X=_enriched(X, features),
            y=y,
            splits=[validation_split(len(y), rng, groups) for _ in range(self.n_splits)],
            seed=int(rng.integers(2**31)),
            out_of_time=budget.out_of_time,
        )
        search = FeatureSearch(
            X,
            height=int(self.max_height),
            functions=self.functions,
            population_size=self.population_size,
            rng=rng.integers(2**64, size=1, dtype=np.uint64),
        )
        try:
            program = search.run(self._fitness(problem), budget)
        except OutOfTimeError:
            program = None
        self.n_evaluations_ += budget.evaluations
        if program is None:
            warnings.warn(
                f"Feature {len(features) + 1} is the constant 0, since its budget ended before "
                "any candidate had a score. Raise the budget, or lower 'n_splits'.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return program or _NO_FEATURE

    def _fitness(self, problem: FitnessData) -> Fitness:
        if isinstance(self.estimator, str):
            return _LEARNERS[self.estimator][1](problem)
        return RefitFitness(problem, self._learner(problem.seed))

    def _check_values(self) -> None:
        function_symbols(self.functions)
        check_population(self.population_size, self.max_height)

    @classmethod
    @cache
    def _compile(cls, learner: str | None = None) -> None:
        """Load or compile the kernels, by searches too small to take any time themselves."""
        X = np.random.default_rng(0).random((16, 2))
        y = X[:, 0] * X[:, 1]
        tiny = {"n_features": 1, "population_size": 4, "n_splits": 1, "max_generations": 1}
        for name in [learner] if learner else _LEARNERS:
            FeatureConstructor(name, random_state=0).set_params(**tiny)._construct(X, y, [], None)
        if learner in ("rf", None):
            splits = [(np.arange(8), np.arange(8, 16))]
            problem = FitnessData(X=X, y=y, splits=splits, seed=0, out_of_time=lambda: False)
            ForestFitness(problem, cache_bytes=0)(y)


def _enriched(X: np.ndarray, features: Sequence[Formula]) -> np.ndarray:
    return np.column_stack([X, *(feature.evaluate(X) for feature in features)])
