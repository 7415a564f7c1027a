"""What the evolutionary regressors have in common."""

from abc import abstractmethod
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._budget import Budget, Clock, Work
from gpq.engine._formula_regressor import FormulaRegressor, column_names
from gpq.engine._front import TrainingSet
from gpq.engine._parameters import check_parameters
from gpq.engine._trace import TracePoint


class EvolvedRegressor(FormulaRegressor):
    max_seconds: float | None
    max_generations: int | None
    max_evaluations: int | None
    _clock: Clock | None = None

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        budget = self._start()
        return self._fit(TrainingSet(*self._training_data(X, y), column_names(self)), budget)

    @abstractmethod
    def _search(self, data: TrainingSet, budget: Budget) -> None:
        """Set `front_` and `expression_`, and extend `trace_`. The target is not constant."""

    @abstractmethod
    def _default_work(self, n_rows: int, n_columns: int) -> Work: ...

    def _start(self) -> Budget:
        """The clock starts after compilation, and before the data is looked at."""
        check_parameters(self)
        self._compile()
        return Budget(self.max_seconds, self.max_generations, self.max_evaluations, self._clock)

    def _fit(self, data: TrainingSet, budget: Budget) -> Self:
        self.trace_: list[TracePoint] = []
        if data.z.spread > 0:
            budget.default_to(self._default_work(*data.X.shape))
            self._search(data, budget)
        else:
            self.front_ = data.front([])
            self.expression_ = self.front_[0].expression
        self.n_evaluations_ = budget.evaluations
        return self

    @classmethod
    @cache
    def _compile(cls) -> None:
        """Load or compile the kernels, by a search too small to take any time itself."""
        X = np.random.default_rng(0).random((16, 2))
        for settings in cls._compiling_settings():
            tiny = cls(population_size=8, random_state=0, **settings)
            tiny._fit(TrainingSet(X, X[:, 0] * X[:, 1], ["a", "b"]), Budget(None, 2, None))

    @staticmethod
    def _compiling_settings() -> list[dict[str, Any]]:
        """Settings that between them reach every kernel."""
        return [{}]
