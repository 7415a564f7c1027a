"""A numeric target with its loss, its noise model and its units."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gpq.engine._curve_fit import CurveFit
from gpq.engine._errors import InputError
from gpq.engine._estimators import column_position
from gpq.engine._front import FrontPoint, TrainingSet
from gpq.engine._splits import count_groups
from gpq.engine._units import TableUnits, read_unit
from gpq.engine.expression._program import Program, Variable, run
from gpq.engine.likelihoods._families import LossName, residuals_of
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._law_prior import Prior
from gpq.engine.symbolic._noise_models import NoiseChoice, NoiseModel
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._workspace import MAX_SEARCH_ROWS, draw_sample

_LAW_ROWS = 2048  # a precise law shows on few rows, and few make the transforms' searches fast
_MOST_FITTED = 4 * MAX_SEARCH_ROWS  # a law's few constants gain nothing from more

Units = Sequence[str] | dict[str, str] | None


class Scored(NamedTuple):
    point: FrontPoint
    error: float


class Measurements:
    """`loss` is that of all rows, and `rows` are those of the sample."""

    def __init__(
        self,
        data: TrainingSet,
        kind: LossName,
        sigma: np.ndarray | None,
        units: TableUnits | None,
        options: SearchOptions,
    ) -> None:
        self.data, self.kind, self.units, self.sigma = data, kind, units, sigma
        self.prior, weights = Prior(options.vocabulary, data.X.shape[1]), data.weights
        if sigma is not None:
            weights = ((sigma.min() / sigma) ** 2).clip(1e-200) * (
                1 if weights is None else weights
            )
        self.loss, self.noise = residuals_of(data.y, weights, kind), NoiseModel()
        self.has_plain_loss = kind == "squared" and sigma is None
        self._weighted = (
            data if sigma is None else replace(data, weights=weights, are_precisions=True)
        )
        self.sample = sample = draw_sample(self._weighted, options.settings, options.rng, _LAW_ROWS)
        self.rows = FitRows(sample.X, residuals_of(sample.y, sample.weights, kind))
        n_rows, self.design_effect = sample.n_observations, 1.0
        if data.groups is not None:
            self.design_effect = math.sqrt(max(n_rows / count_groups(data.groups, len(data.y)), 1))
        trusted = min(n_rows, options.settings.trusted_weighted_rows)
        self.independent_rows = max(n_rows * data.evenness, trusted) / self.design_effect
        self.fitting_rows = np.arange(len(data.y))
        if len(data.y) > _MOST_FITTED:
            self.fitting_rows = np.sort(options.rng.choice(len(data.y), _MOST_FITTED, False))

    @cached_property
    def noise_choice(self) -> NoiseChoice:
        sample, is_unweighted = self.sample, self._weighted.weights is None
        return NoiseChoice(sample.X, sample.y, sample.weights, self.independent_rows, is_unweighted)

    def under(self, noise: NoiseModel, rows: FitRows) -> Self:
        """With a noise model in place of the squared loss. `rows` are the sample's under it."""
        if noise.is_plain:
            return self
        other = copy.copy(self)
        other.noise, other.rows, other.has_plain_loss = noise, rows, False
        other.kind = "relative" if noise.kind == "relative" else "squared"
        other.loss = noise.loss(self.data.X, self.data.y, self.data.weights)
        return other

    def for_least_squares(self, best: Program) -> TrainingSet:
        """A target and weights whose squared error is most like the loss, near this formula."""
        if self.kind == "relative":
            roots = self.loss.linear_roots
            weights = ((roots / roots.max()) ** 2).clip(1e-200)
            return replace(self.data, weights=weights, are_precisions=True)
        if self.kind == "huber":
            return replace(self._weighted, y=self.loss.winsorised(run(best, self.data.X)))
        return self._weighted

    def on_all_rows(self, fit: ConstantFit) -> ConstantFit:
        rows = self.fitting_rows
        return fit.on(FitRows(self.data.X[rows], self.loss.on_rows(rows)))

    def base(self, column: int) -> Program:
        """The column as laws take it: positive, from absolute zero, and in radians."""
        unit = self.units.columns[column] if self.units else None
        if unit and unit.offset:
            return "add", Variable(column), unit.offset
        if unit and unit.factor != 1:
            return "mul", unit.factor, Variable(column)
        is_negative = self.sample.X[:, column].max() < 0
        return ("neg", Variable(column)) if is_negative else (Variable(column),)

    def scored(self, program: Program, curve: CurveFit | None = None) -> Scored:
        predictions = run(program, self.data.X)
        point, error = self.data.point(program, predictions), self.loss.error(predictions)
        loss = None if self.has_plain_loss else self.loss_of(error)
        return Scored(replace(point, train_loss=loss, curve=curve), error)

    def loss_of(self, error: float) -> float:
        """In its natural units. With error bars it is χ²/n."""
        weights, roots = self.data.weights, self.loss.roots
        shares = (roots > 0) * (1.0 if weights is None else weights)
        row = slice(heaviest := int(roots.argmax()), heaviest + 1)
        bar = (self.noise.sizes(self.data.X[row]) if self.sigma is None else self.sigma[row])[0]
        ratio = float(math.sqrt(shares[heaviest] / shares.mean()) / bar / roots[heaviest])
        return error * ratio * ratio


def table_units(units: Units, of_target: str | None, columns: Sequence[str]) -> TableUnits | None:
    """A column that a dict leaves out is a pure number, and so is a target without units."""
    if not (units or of_target):
        return None
    if isinstance(units, dict | None):
        given = {column_position(c, columns, "units"): u for c, u in (units or {}).items()}
        texts = [given.get(j, "") for j in range(len(columns))]
    elif len(texts := list(units)) != len(columns):
        raise InputError(f"`units` has {len(texts)} units for {len(columns)} columns.")
    read = [read_unit(text, repr(name)) for text, name in zip(texts, columns, strict=True)]
    return TableUnits(read, read_unit(of_target or "", "the target"))


def check_units(units: Units, of_target: str | None) -> None:
    for column, text in units.items() if isinstance(units, dict) else enumerate(units or ()):
        if not isinstance(text, str):
            raise InputError(f'`units` has {text!r} for {column!r}. Give text, such as "m/s".')
        read_unit(text, repr(column) if isinstance(column, str) else f"column {column}")
    read_unit(of_target or "", "the target")
