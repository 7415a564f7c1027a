"""The user's own formula, such as a published score: as it is, or recalibrated by a line."""

import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from gpq.engine._errors import InputError
from gpq.engine._estimators import (
    Estimator,
    FormulaRegressor,
    Interval,
    check_parameters,
    column_names,
    with_parameters,
)
from gpq.engine._front import TrainingSet
from gpq.engine.baselines._plain_models import CoxModel, LogisticModel, PoissonModel
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._parsing import parse
from gpq.engine.expression._program import Program, Variable

_EXACT_DIGITS = 15  # a given constant is printed as it was typed


@with_parameters
class _Given(Estimator):
    _constraints: ClassVar[dict[str, list[Any]]] = {"formula": [str], "rescale": ["boolean"]}

    formula: str = ""
    rescale: bool = False

    def _check_values(self) -> None:
        if not self.formula.strip():
            raise InputError('Give the `formula`, as in formula = "2.5*weight/height**2".')
        parse(self.formula, None)


class GivenFormulaRegressor(FormulaRegressor, _Given):
    """Predicts by `formula` as it is, or with `rescale` by the least-squares line through it."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        check_parameters(self)
        data = TrainingSet(*self._training_data(X, y), column_names(self))
        program = parse(self.formula, data.columns)
        self.expression_ = data.formula(program)
        if self.rescale:
            if not math.isfinite(data.scored(program).train_r2):
                raise InputError(
                    "`formula` is undefined on some training rows, so it has no scale."
                )
            self.expression_ = data.scaled(program).expression
        return self


class _GivenPredictor(_Given):
    """`formula` is a linear predictor. With `rescale`, the plain model is fitted to it alone."""

    _plain: ClassVar[type[LogisticModel | CoxModel | PoissonModel]]
    _meaning: ClassVar[str]

    def _fit(self, X: ArrayLike, y: ArrayLike, **rest: ArrayLike | None) -> Self:
        check_parameters(self)
        rows = validate_data(self, X, dtype=np.float64)
        program = parse(self.formula, names := column_names(self))
        self.expression_ = given = Formula(program, names, _EXACT_DIGITS)
        if not np.isfinite(values := given.evaluate(rows)).all():
            count = np.count_nonzero(~np.isfinite(values))
            raise InputError(f"`formula` is undefined on {count:,} of the training rows.")
        if _is_a_prediction(program, values):
            raise InputError(f"`formula` must give {self._meaning}. Leave out the rest.")
        if self.rescale:
            line = self._plain().fit(values[:, None], y, **rest).expression_._program
            parts = (program if isinstance(node, Variable) else (node,) for node in line)
            self.expression_ = Formula(sum(parts, ()), names, rows)
        return self


def _is_a_prediction(program: Program, values: np.ndarray) -> bool:
    """Whether it is a risk or a rate, which a paper prints with the link's exp in it."""
    is_risk = "exp" in program and ((values >= 0) & (values <= 1)).all()
    return bool(is_risk or program[0] == "exp")


class GivenLogOdds(_GivenPredictor):
    _plain, _meaning = LogisticModel, "the log-odds, which are the z of 1/(1 + exp(-z))"

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        return self._fit(X, y, sample_weight=sample_weight)


class GivenLogRate(_GivenPredictor):
    _plain, _meaning = PoissonModel, "the logarithm of the rate, which is the z of exp(z)"

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        return self._fit(X, y, sample_weight=sample_weight, exposure=exposure)


@with_parameters
class GivenLogHazard(_GivenPredictor):
    """`baseline_survival` is the paper's chance of no event by the horizon, where it is 0."""

    _plain, _meaning = CoxModel, "the log relative hazard, which is the z of 1 - S0**exp(z)"
    _constraints: ClassVar[dict[str, list[Any]]] = {
        **_Given._constraints,
        "baseline_survival": [Interval(Real, 0, 1, closed="neither"), None],
    }

    baseline_survival: float | None = None

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        return self._fit(X, y, sample_weight=sample_weight)
