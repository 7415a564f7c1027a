"""Fitting the constants of a formula that the user gives, from many starts.

Constants that enter linearly are solved for, so that only the others have to be guessed.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine._front import FrontPoint
from gpq.engine._units import TableUnits
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._parsing import Form
from gpq.engine.expression._program import Node, Program, Variable, fold, simplified
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.symbolic._measurements import ConstantFit, Measurements
from gpq.engine.symbolic._search import Search, SearchOptions
from gpq.engine.symbolic._workspace import data_ranges

_SCREENING_ROWS = 128
_CELLS_PER_ROUND = 2**21  # starts × linear constants × nodes × rows, so that memory is bounded
_MOST_STARTS, _POLISHED = 1024, 4  # in a round
_STEPS = 120  # a start may lie far along a curved valley
_SAME_OPTIMUM = 1e-6  # a relative difference of errors
_QUIET_ROUNDS = 12  # without a better optimum; the fit is then taken to be the best
_GUESS_ROUNDS = 4  # the search goes on from a guess, so it need not be the best
_POSITIVE = 0.75  # the chance; people write the sign into the formula
_DECADES = 0.7  # the spread of a start about its scale
_WILD_DECADES = 35  # the constants of physics lie within this of 1
# Of one node in a step of polishing: NumPy's overhead, and each row for each constant.
_SECONDS_PER_NODE, _SECONDS_PER_VALUE = 5e-6, 4.5e-10


class Starts:
    """Rounds of random starts, the best of which are polished."""

    def __init__(self, form: Form, measurements: Measurements, options: SearchOptions) -> None:
        X, loss = measurements.sample.X, measurements.sample_loss
        unknowns = [Variable(X.shape[1] + k) for k in range(len(form.unknowns))]
        program, free = _with_ones(form, X.shape[1])
        self._whole, self._options = ConstantFit(program, free, X, loss), options
        few = np.arange(min(len(X), _SCREENING_ROWS))
        self._few = ConstantFit(program, free, X[few], loss.on_rows(few))
        self._is_linear = _linear(form.program, unknowns)
        used = {n.position for n in program if isinstance(n, Variable)}
        self._magnitudes = np.column_stack([X[:, sorted(used)], loss.y])
        self.best: ConstantFit | None = None
        self.quiet_rounds = 0

    def advance(self) -> None:
        self.quiet_rounds += 1 if (~self._is_linear).any() else _QUIET_ROUNDS
        for values in self._screened():
            rough = self._few.at(values).polished(_STEPS)
            fit = self._whole.at(rough.values).polished(_STEPS)
            self._options.budget.charge(_seconds_to_polish(rough) + _seconds_to_polish(fit))
            to_beat = self.best.error * (1 - _SAME_OPTIMUM) if self.best else math.inf
            if fit.error < to_beat and self._options.knowledge.keeps_directions(fit.program):
                self.quiet_rounds *= not (~self._is_linear).any()
                self.best = fit
        self._options.budget.generations += 1

    def _screened(self) -> Iterator[np.ndarray]:
        few, budget, n_linear = self._few, self._options.budget, int(self._is_linear.sum())
        count = _CELLS_PER_ROUND // ((n_linear + 1) * len(few.X)) // max(len(few.program) // 16, 1)
        count = min(count, _MOST_STARTS if n_linear < len(few.free) else 1)
        count = int(max(min(count, budget.max_evaluations - budget.evaluations), 1))
        budget.evaluations += count
        budget.charge(count * (n_linear + 2) * len(few.X) * len(few.program) * _SECONDS_PER_VALUE)
        starts = self._drawn(count)
        starts[:, self._is_linear] = 0
        roots = few.loss.linear_roots
        with np.errstate(all="ignore"):
            rest = few.outputs(starts)
            axes = np.eye(len(few.free))[self._is_linear]
            design = np.array([(few.outputs(starts + axis) - rest) * roots for axis in axes])
            design = design.reshape(n_linear, count, len(roots)).transpose(1, 2, 0)
            norms = np.abs(design).max(axis=1, initial=1e-300)
            design = np.nan_to_num(design / norms[:, None], posinf=0, neginf=0)
            target = np.nan_to_num((few.loss.y - rest) * roots, posinf=0, neginf=0)[:, :, None]
            inverse = np.linalg.pinv(design.mT @ design, rtol=1e-13, hermitian=True)
            starts[:, self._is_linear] = (inverse @ (design.mT @ target))[:, :, 0] / norms
            errors = (few.loss.residuals(few.outputs(starts)) ** 2).sum(axis=1)
        # The very best tend to share one optimum, so the others come from further down.
        ranks = np.unique((_POLISHED ** np.arange(_POLISHED) - 1).clip(max=count - 1))
        return (row for row in starts[np.argsort(errors)[ranks]] if np.isfinite(row).all())

    def _drawn(self, count: int) -> np.ndarray:
        """Near 1, or near a value in the data or its inverse, or a product of two such."""
        rng, table = self._options.rng, self._magnitudes
        shape = count, len(self._few.free)

        def factor(chance: float) -> np.ndarray:
            columns = rng.integers(table.shape[1], size=shape)
            values = table[rng.integers(len(table), size=shape), columns]
            values = np.where(rng.random(shape) < 0.5, values, table.std(axis=0)[columns])
            values = np.where(values == 0, 1.0, np.abs(values))
            return np.where(rng.random(shape) < chance, values ** rng.choice([1.0, -1.0], shape), 1)

        spreads = rng.choice(
            [0, _DECADES, 2 * _DECADES, _WILD_DECADES / 2], shape, p=[0.25, 0.5, 0.2, 0.05]
        )
        with np.errstate(over="ignore"):
            starts = factor(0.65) * factor(0.1) * 10 ** (spreads * rng.normal(size=shape))
        starts *= np.where(rng.random(shape) < _POSITIVE, 1, -1)
        if self.best and self.quiet_rounds % 2:
            starts = np.where(rng.random(shape) < 0.5, self.best.values, starts)
        return starts


def _seconds_to_polish(fit: ConstantFit) -> float:
    values = (len(fit.free) + 2) * len(fit.X)
    return fit.n_steps * len(fit.program) * (_SECONDS_PER_NODE + _SECONDS_PER_VALUE * values)


def _with_ones(form: Form, n_columns: int) -> tuple[Program, tuple[tuple[int, ...], ...]]:
    """Its program with 1 for each unknown, and each unknown's places."""
    unknowns = [Variable(n_columns + k) for k in range(len(form.unknowns))]
    free = tuple(tuple(i for i, n in enumerate(form.program) if n == u) for u in unknowns)
    return tuple(1.0 if node in unknowns else node for node in form.program), free


def _linear(program: Program, unknowns: list[Variable]) -> np.ndarray:
    """As many unknowns as the program is jointly linear in."""
    chosen: set[Node] = set()

    def degree(node: Node, *operands: float) -> float:
        if node in ("add", "sub", "neg"):
            return max(operands)
        if node == "mul" or (node == "div" and not operands[1]):
            return sum(operands)
        return math.inf if any(operands) else float(isinstance(node, Variable) and node in chosen)

    for unknown in unknowns:
        chosen.add(unknown)
        if fold(program, degree) > 1:
            chosen.remove(unknown)
    return np.array([unknown in chosen for unknown in unknowns], bool)


def fitted_guess(form: Form, measurements: Measurements, options: SearchOptions) -> Program:
    """A constant if it is undefined from every start. Its rounds count as no generations."""
    starts, budget = Starts(form, measurements, options), options.budget
    generations = budget.generations
    for _ in range(_GUESS_ROUNDS):
        may_go_on = starts.best is None or budget.evaluations < budget.max_evaluations
        if starts.quiet_rounds < _QUIET_ROUNDS and may_go_on and not budget.out_of_time():
            starts.advance()
    budget.generations = generations
    return simplified(starts.best.program, may_square=False) if starts.best else (0.0,)


class FormSearch(Search[FrontPoint]):
    def __init__(self, form: Form, measurements: Measurements, options: SearchOptions) -> None:
        self._form, self._all, self._knowledge = form, measurements, options.knowledge
        self._starts = Starts(form, measurements, options)
        self.domain = measurements.sample.safe_ranges
        self._check(self._starts._whole)

    @property
    def is_settled(self) -> bool:
        return self._starts.quiet_rounds >= _QUIET_ROUNDS * (1 if self._starts.best else 4)

    def advance(self) -> float:
        self._starts.advance()
        return max(1 - self._starts.best.error, 0.0) if self._starts.best else 0.0

    def error(self) -> float:
        return self._all.loss_of(self._starts.best.error) if self._starts.best else math.inf

    def seconds_to_finish(self) -> float:
        return 0.0

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        if not self._starts.best:
            self._starts.advance()
        fit = self._starts.best and self._all.on_all_rows(self._starts.best).polished(_STEPS)
        if not (fit and fit.error < math.inf and self._knowledge.keeps_directions(fit.program)):
            wanted = " and is proved to follow `monotone`" * bool(self._knowledge.directions)
            raise InputError(
                f"No constants were found for which `form` is defined on every row{wanted}. "
                "Look for a logarithm or root of a negative number, or a division by zero."
            )
        program = simplified(fit.program, may_square=False)
        if not is_defined_on(program, self.domain):
            self.domain = data_ranges(self._all.data.X)
        point = self._all.scored(program, self._all.curve(fit, self._form.unknowns)).point
        return [point], point

    def _check(self, fit: ConstantFit) -> None:
        check_form(self._form, self._all.data.columns, self._knowledge.required, self._all.units)
        if len(fit.free) > len(fit.X):
            raise InputError(
                f"`form` has {len(fit.free)} constants to fit, but there are only {len(fit.X)} "
                "distinct rows. Give some of them values."
            )


def check_form(
    form: Form, columns: Sequence[str], required: Sequence[int], units: TableUnits | None
) -> None:
    """What can be checked before there are rows."""
    program, free = _with_ones(form, len(columns))
    if missing := [j for j in required if Variable(j) not in program]:
        raise InputError(f"`form` lacks {columns[missing[0]]!r}, which is in `require`.")
    if units and (clash := units.by_dimension(program, free).clash) is not None:
        fault = "does not have the target's units"
        if clash:
            start = next(i for i in range(len(program)) if program[i:][: len(clash)] == clash)
            part = Formula(form.program[start:][: len(clash)], (*columns, *form.unknowns)).text()
            fault = f"joins quantities of different units in {part[:60]!r}"
        raise InputError(f"`form` {fault}. Add a constant factor, or correct `units`.")
