"""Training rows, their scaling, and the size-accuracy front of formulas scored as printed."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._curve_fit import Constant, CurveFit
from gpq.engine._errors import InputError
from gpq.engine._scores import r2_given_spread, standardise
from gpq.engine.expression._formula import Formula, telling_rows
from gpq.engine.expression._program import Program, Variable, run, weighted_sum

# A larger formula has to gain more R² than rounding could give it.
_LEAST_GAIN = 1e-13
T = TypeVar("T")


class Item(NamedTuple):
    """A score's points for a column that is at least the threshold, or else below it."""

    column: int
    threshold: float
    is_below: bool = False
    points: int = 0
    is_flag: bool = False  # whether the column holds only 0 and 1

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.threshold) != self.is_below


@dataclass(frozen=True, kw_only=True)
class FrontPoint:
    """A formula that fits the training rows better than any smaller one that was found."""

    expression: Formula
    train_r2: float
    train_loss: float | None = None  # the mean, where the search's loss is not that of R²
    curve: CurveFit | None = None  # for a law

    @property
    def constants(self) -> tuple[Constant, ...] | None:
        return self.curve.constants if self.curve else None

    @property
    def size(self) -> int:
        return self.expression.size

    @property
    def formula(self) -> str:
        return str(self.expression)

    @property
    def size_and_loss(self) -> tuple[int, float]:
        return self.size, float(np.ceil((1 - self.train_r2) / _LEAST_GAIN))


@dataclass(frozen=True, kw_only=True)
class LikelihoodPoint:
    """The same, under a likelihood. With more than two classes, a model is several formulas."""

    expressions: tuple[Formula, ...]
    train_loss: float  # the negative log-likelihood of a row, on average

    @property
    def size(self) -> int:
        return sum(expression.size for expression in self.expressions)

    @property
    def expression(self) -> Any:
        return self.expressions if self.expressions[1:] else self.expressions[0]

    @property
    def formula(self) -> Any:
        return tuple(map(str, self.expressions)) if self.expressions[1:] else str(self.expression)

    @property
    def size_and_loss(self) -> tuple[int, float]:
        return self.size, self.train_loss


@dataclass(eq=False)
class TrainingSet:
    """The rows that a search's programs are scaled to and scored on, in NumPy."""

    X: np.ndarray
    y: np.ndarray
    columns: Sequence[str]
    weights: np.ndarray | None = None
    groups: ArrayLike | None = None  # a label for each row, or two for pairs
    are_precisions: bool = False  # the weights undo uneven noise, and count no rows
    evenness: float = 1.0  # the share of the evidence that sampling weights leave

    def __post_init__(self) -> None:
        self.telling_rows = telling_rows(self.X)
        started = time.perf_counter()
        self.z = standardise(self.y, self.weights)
        self._seconds_per_pass = (time.perf_counter() - started) / 8

    def seconds_to_score(self, sizes: np.ndarray) -> float:
        """Roughly how long scaling and scoring programs of these sizes will take."""
        return self._seconds_per_pass * (16 * len(sizes) + 0.5 * float(sizes.sum()))

    def scaled(self, program: Program) -> FrontPoint:
        """intercept + slope·program by least squares, or the mean where the program is no use."""
        output = run(program, self.X)
        if np.isfinite(output).all() and (f := standardise(output, self.weights)).spread > 0:
            correlation = float(np.average(f.values * self.z.values, weights=self.weights))
            slope = correlation * self.z.spread / f.spread
            intercept = self.z.mean - slope * f.mean
            if math.isfinite(intercept):
                scaled = weighted_sum(intercept, [slope], [program])
                return self.point(scaled, intercept + slope * output)
        return self.scored((self.z.mean,))

    def scored(self, program: Program) -> FrontPoint:
        return self.point(program, run(program, self.X))

    def front(self, points: Iterable[FrontPoint]) -> list[FrontPoint]:
        """From the constant up, the points that beat all smaller ones."""
        front = [self.scored((self.z.mean,))]
        finite = (point for point in points if math.isfinite(point.train_r2))
        for point in sorted(finite, key=lambda point: (point.size, -point.train_r2)):
            if point.train_r2 > front[-1].train_r2 + _LEAST_GAIN:
                front = [smaller for smaller in front if smaller.size < point.size] + [point]
        return front

    def point(self, program: Program, prediction: np.ndarray) -> FrontPoint:
        score = r2_given_spread(self.y, prediction, self.z.spread, self.weights)
        return FrontPoint(expression=self.formula(program), train_r2=score)

    def formula(self, program: Program) -> Formula:
        return Formula(program, tuple(self.columns), self.telling_rows)


# Far beyond any training row, yet a sum of such values fits the float32 that trees use.
FARTHEST = 1e20


class Scaling:
    """The mean and spread of each training column. A constant column becomes 0."""

    def __init__(self, rows: np.ndarray) -> None:
        moments = np.array([standardise(column)[1:] for column in rows.T])
        self._telling_rows = telling_rows(rows)
        self._means = moments[:, 0]
        self._spreads = np.where(moments[:, 1] > 0, moments[:, 1], np.inf)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        # Halves, because the difference of two finite values can overflow.
        with np.errstate(over="ignore"):
            scaled = (rows / 2 - self._means / 2) / self._spreads * 2
        return np.clip(scaled, -FARTHEST, FARTHEST, out=scaled)

    def formula(
        self, intercept: float | None, weights: np.ndarray, names: Sequence[str]
    ) -> Formula:
        """intercept + weights·standardised columns, in the original ones, without zero terms.

        With None the formula has no constant, which suits a model that a shift does not change.
        """
        used = np.flatnonzero((weights != 0) & np.isfinite(self._spreads))
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = weights[used] / self._spreads[used]
            shifted = (intercept or 0.0) - slopes @ self._means[used]
        if not np.isfinite(shifted) or not slopes.all():
            raise InputError("The weights are out of range: rescale the target or the columns.")
        terms = [(Variable(position),) for position in used.tolist()]
        program = weighted_sum(None if intercept is None else shifted, slopes.tolist(), terms)
        return Formula(program, tuple(names), self._telling_rows)


def front_through(
    rivals: Iterable[T], chosen: T, size_and_loss: Callable[[T], tuple[int, float]]
) -> list[T]:
    """`chosen`, and the rivals that beat all smaller ones, in order of size.

    A rival that fits better than `chosen` in no more nodes lost by the criterion, and stays out.
    """
    chosen_size, chosen_loss = size_and_loss(chosen)
    front, lowest = list[T](), math.inf
    for point in sorted([chosen, *rivals], key=size_and_loss):
        size, loss = size_and_loss(point)
        is_worse_and_smaller = size < chosen_size and loss > chosen_loss
        if point is chosen or (loss < lowest and (is_worse_and_smaller or size > chosen_size)):
            front += [] if front and front[-1] is point else [point]
            lowest = loss
    return front
