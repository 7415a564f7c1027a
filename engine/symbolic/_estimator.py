"""What the symbolic estimators share: their parameters, their budget and their front."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from gpq.engine._budget import BUDGET_CONSTRAINTS, Budget, Clock, symbolic_work
from gpq.engine._cox import Cox
from gpq.engine._errors import InputError
from gpq.engine._formula_regressor import column_names
from gpq.engine._front import TrainingSet
from gpq.engine._losses import Loss
from gpq.engine._parameters import Estimator, Interval, check_parameters
from gpq.engine._trace import TracePoint, extend_trace
from gpq.engine.expression._domain import doubtful_rows
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Column
from gpq.engine.kernels._proofs import is_defined_on
from gpq.engine.kernels._random import seeded_state
from gpq.engine.kernels._symbols import PAPER_FUNCTIONS, function_symbols
from gpq.engine.symbolic._knowledge import Knowledge, check_knowledge
from gpq.engine.symbolic._likelihood import LikelihoodObjective
from gpq.engine.symbolic._objective import Brief, Objective
from gpq.engine.symbolic._settings import Settings
from gpq.engine.symbolic._squared_error import SquaredErrorObjective
from gpq.engine.symbolic._sums import SMALLEST_TERM
from gpq.engine.symbolic._workspace import sampled_cells

# Risks and rates seldom follow a wave, but often have a threshold.
RISK_FUNCTIONS = (*PAPER_FUNCTIONS, "sqrt", "min", "max")
_thread_pools = cache(ThreadpoolController)


class SymbolicEstimator(Estimator):
    _settings = Settings()
    _clock: Clock | None = None
    _constraints: ClassVar[dict[str, list[Any]]] = {
        "max_size": [Interval(Integral, 1 + SMALLEST_TERM, 1000, closed="both")],
        "functions": [list, tuple],
        "population_size": [Interval(Integral, 2, 10_000, closed="both"), None],
        "guesses": [list, tuple, None],
        "require": [list, tuple, None],
        "monotone": [dict, None],
        "callback": [callable, None],
        "n_jobs": [
            Interval(Integral, 1, 256, closed="both"),
            Interval(Integral, None, -1, closed="right"),
            None,
        ],
        **BUDGET_CONSTRAINTS,
    }

    def __init__(
        self,
        *,
        max_size: int = 63,
        functions: Sequence[str] = RISK_FUNCTIONS,
        guesses: Sequence[str] | None = None,
        require: Sequence[str | int] | None = None,
        monotone: dict[Any, int] | None = None,
        population_size: int | None = None,
        max_seconds: float | None = None,
        max_generations: int | None = None,
        max_evaluations: int | None = None,
        callback: Callable[[TracePoint], bool | None] | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.max_size = max_size
        self.functions = functions
        self.guesses = guesses
        self.require = require
        self.monotone = monotone
        self.population_size = population_size
        self.max_seconds = max_seconds
        self.max_generations = max_generations
        self.max_evaluations = max_evaluations
        self.callback = callback
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def expression_(self) -> Any:
        return self._point.expression

    @property
    def formula_(self) -> Any:
        return self._point.formula

    @property
    def size_(self) -> int:
        return int(self._point.size)

    def with_size(self, size: int) -> Self:
        """A fitted copy whose model is the largest formula of `front_` within `size` nodes."""
        check_is_fitted(self)
        if not size >= (least := self.front_[0].size):
            raise InputError(f"A formula has at least {least} node{'s' * (least > 1)}, not {size}.")
        other = copy.copy(self)
        other._choose([point for point in self.front_ if point.size <= size][-1])
        return other

    def _choose(self, point: Any) -> None:
        self._point = point

    def _start(self) -> Budget:
        """The clock starts after compilation, and before the data is looked at."""
        check_parameters(self)
        self._compile()
        if self.monotone:
            self._compile(has_directions=True)
        return Budget(self.max_seconds, self.max_generations, self.max_evaluations, self._clock)

    def _search(
        self, objective_for: Callable[[Brief], Objective[Any]], budget: Budget, knowledge: Knowledge
    ) -> Self:
        settings = self._settings
        if size := self.population_size:
            settings = settings._replace(first_population=size, largest_population=size)
        n_threads, reserve, explained = effective_n_jobs(self.n_jobs), 0.0, 0.0
        budget.reserve = lambda: reserve
        self.trace_: list[TracePoint] = []
        # The matrices are small, and BLAS's own threads would spin on the search's cores.
        with ThreadPoolExecutor(n_threads) as threads, _thread_pools().limit(limits=1):
            brief = Brief(
                max_size=int(self.max_size),
                functions=self._functions,
                settings=settings,
                budget=budget,
                rng=np.random.default_rng(seeded_state(self.random_state)),
                threads=threads,
                n_threads=n_threads,
                knowledge=knowledge,
            )
            objective = objective_for(brief)
            while not budget.is_spent():
                explained = max(explained, objective.advance())
                extend_trace(self.trace_, budget, explained)
                if self._is_told_to_stop(objective) or objective.is_settled:
                    break
                if budget.max_seconds < math.inf:
                    reserve = objective.seconds_to_finish()
            self.front_, chosen = objective.finish()
        self._choose(chosen)
        if objective.loss:
            self.loss_ = objective.loss
        self._domain: np.ndarray | None = objective.domain
        self.n_evaluations_ = budget.evaluations
        return self

    def _search_likelihood(
        self, rows: np.ndarray, loss: Loss, groups: ArrayLike | None, budget: Budget
    ) -> Self:
        names = column_names(self)
        knowledge = Knowledge.read(self, names, rows)
        if knowledge.directions and loss.shape:
            raise InputError("`monotone` needs a target of two classes. Remove it, or merge some.")
        fit = "cox" if isinstance(loss, Cox) else "likelihood"
        budget.default_to(symbolic_work(fit, len(rows), sampled_cells(rows), math.prod(loss.shape)))
        return self._search(
            lambda brief: LikelihoodObjective(rows, loss, names, groups, brief), budget, knowledge
        )

    @property
    def _functions(self) -> Sequence[str]:
        return self.functions

    def _is_told_to_stop(self, objective: Objective[Any]) -> bool:
        return bool(self.callback and self.callback(self.trace_[-1]))

    def _outputs(self, X: ArrayLike, formulas: Sequence[Formula]) -> np.ndarray:
        """(rows, formulas), with a warning for rows where one is not known to be defined."""
        rows = validate_data(self, X, dtype=np.float64, reset=False)
        values = np.column_stack([formula.evaluate(rows) for formula in formulas])
        doubtful = ~np.isfinite(values).all(axis=1)
        for formula in formulas:
            doubtful |= doubtful_rows(formula, self._domain, rows)
        if doubtful.any():
            warnings.warn(
                f"{doubtful.sum():,} of {len(rows):,} rows, first row {doubtful.argmax()}, lie so "
                "far outside the training ranges that the formula is not known to be defined.",
                stacklevel=3,
            )
        return values

    def _check_values(self) -> None:
        function_symbols(self._functions)
        check_knowledge(self)

    @staticmethod
    @cache
    def _compile(has_directions: bool = False) -> None:
        """Load or compile the kernels, by a search too small to take any time itself."""
        X = np.random.default_rng(0).random((16, 2))
        data = TrainingSet(X, X[:, 0] * X[:, 1], ["a", "b"])
        tiny = SymbolicEstimator(population_size=2, random_state=0)
        guesses = [[("mul", Column(0), Column(1))]]
        tiny._search(
            lambda brief: SquaredErrorObjective(data, brief, guesses),
            Budget(None, 1, None),
            Knowledge(directions=((0, 1),) * has_directions, box=np.ones((2, 2))),
        )
        is_defined_on(guesses[0][0], np.ones((2, 2)))
