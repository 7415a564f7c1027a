"""Fitting the constants of a formula that the user gives, from many starts."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from operator import attrgetter

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine._front import FrontPoint
from gpq.engine._resuming import Leader
from gpq.engine._scores import decades_of
from gpq.engine._units import TableUnits
from gpq.engine.expression._formula import Formula
from gpq.engine.expression._parsing import Form
from gpq.engine.expression._program import Program, Variable, simplified
from gpq.engine.kernels._intervals import is_defined_on
from gpq.engine.symbolic._constant_errors import curve_of
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._leaders import NumberLeaders
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._noise_models import NoiseModel
from gpq.engine.symbolic._search import Search, SearchOptions
from gpq.engine.symbolic._starts import (
    POSITIVE_CHANCE,
    Template,
    best_from,
    drawn,
    with_ones,
    within,
)
from gpq.engine.symbolic._workspace import data_ranges

_SCREENING_ROWS = 128
_NODES_PER_ROUND = 2**15  # starts × nodes
_MOST_STARTS, _POLISHED, _FINISHED = 1024, 16, 3  # in a round
_SWEEPS, _TOLERANCE = 1000, 1e-14  # a start may lie far along a curved valley
_SAME_OPTIMUM = 1e-6  # a relative difference of errors
_QUIET_ROUNDS = 12  # without a better optimum; the fit is then taken to be the best
# More for even noise, so that a fit equals that of other programs unless the rows clearly object.
_EVEN_NATS = 2.5
_GUESS_ROUNDS = 4  # the search goes on from a guess, so it need not be the best
_DECADES = 0.7  # the spread of a start about its scale
_WILD_DECADES = 35  # the constants of physics lie within this of 1


class Starts:
    """Rounds of random starts, the best of which are polished."""

    def __init__(self, template: Template, rows: FitRows, options: SearchOptions) -> None:
        self._template, self._options, self._rows = template, options, rows
        self._few = rows.part(np.arange(min(len(rows.X), _SCREENING_ROWS)))
        self._table = np.column_stack([rows.X[:, template.columns], rows.loss.y])
        ones = np.ones((1, len(template.free)))
        self._is_linear = self._few.solve(template.program, template.free, ones, 1).is_linear.all()
        self.best: ConstantFit | None = None
        self.quiet_rounds = 0

    def advance(self) -> None:
        budget, before = self._options.budget, self._seconds
        self.quiet_rounds += _QUIET_ROUNDS if self._is_linear else 1
        count = min(_NODES_PER_ROUND // len(self._template.program), _MOST_STARTS)
        count = (
            1
            if self._is_linear
            else int(max(min(count, budget.max_evaluations - budget.evaluations), 1))
        )
        budget.evaluations += count
        for rough in best_from(self._template, self._drawn(count), self._few, _POLISHED)[
            :_FINISHED
        ]:
            fit = rough.polished(_SWEEPS).on(self._rows).polished(_SWEEPS)
            to_beat = self.best.error * (1 - _SAME_OPTIMUM) if self.best else math.inf
            if fit.error < to_beat and self._options.knowledge.keeps_directions(fit.program):
                self.quiet_rounds *= bool(self._is_linear)
                self.best = fit
        budget.charge(self._seconds - before)
        budget.generations += 1

    @property
    def _seconds(self) -> float:
        return sum(rows.seconds for rows in {self._rows, self._few, self._few.linearised})

    def _drawn(self, count: int) -> np.ndarray:
        """Half by the constants' dimensions. The others lie near 1 or a product of data values."""
        rng, table = self._options.rng, self._table
        shape = count, len(self._template.free)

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
        starts *= np.where(rng.random(shape) < POSITIVE_CHANCE, 1, -1)
        starts[::2] = drawn(self._template, table, len(starts[::2]), rng)
        if self.best and self.quiet_rounds % 2:
            starts = np.where(rng.random(shape) < 0.5, self.best.values, starts)
        return within(starts, self._template.bounds, rng)


def fitted_guess(form: Form, measurements: Measurements, options: SearchOptions) -> Program:
    """A constant if it is undefined from every start. Its rounds count as no generations."""
    template = Template.of(form, len(measurements.data.columns))
    starts, budget = Starts(template, measurements.rows, options), options.budget
    generations = budget.generations
    for _ in range(_GUESS_ROUNDS):
        may_go_on = starts.best is None or budget.evaluations < budget.max_evaluations
        if starts.quiet_rounds < _QUIET_ROUNDS and may_go_on and not budget.out_of_time():
            starts.advance()
    budget.generations = generations
    return simplified(starts.best.program, may_square=False) if starts.best else (0.0,)


class FormSearch(Search[FrontPoint]):
    def __init__(
        self,
        form: Form,
        measurements: Measurements,
        options: SearchOptions,
        bounds: Mapping[str, Sequence[float]],
        chooses_noise: bool,
    ) -> None:
        data, self._knowledge, self._chooses_noise = (
            measurements.data,
            options.knowledge,
            chooses_noise,
        )
        check_form(form, data.columns, self._knowledge.required, measurements.units)
        if len(form.unknowns) > len(measurements.sample.y):
            raise InputError(
                f"`form` has {len(form.unknowns)} constants to fit, but there are only "
                f"{len(measurements.sample.y)} distinct rows. Give some of them values."
            )
        self._template = template = Template.of(form, len(data.columns))
        template.bounds[:] = read_bounds(bounds, form.unknowns)
        self._all = self.measurements = measurements
        self._starts = [Starts(template, measurements.rows, options)]
        if chooses_noise and decades_of(data.y):  # the largest rows alone may point elsewhere
            self._starts.append(Starts(template, measurements.noise_choice.relative[1], options))
        self.domain = measurements.sample.safe_ranges

    @property
    def is_settled(self) -> bool:
        return all(s.quiet_rounds >= _QUIET_ROUNDS * (1 if s.best else 4) for s in self._starts)

    def advance(self) -> float:
        min(self._starts, key=attrgetter("quiet_rounds")).advance()
        return max([0.0, *(1 - starts.best.error for starts in self._starts if starts.best)])

    def leaders(self, seconds: float) -> list[Leader]:
        programs = (starts.best.program for starts in self._starts if starts.best)
        return NumberLeaders(self._all.data, self._all.independent_rows).of(programs)

    def error(self) -> float:
        return self._all.loss_of(best.error) if (best := self._starts[0].best) else math.inf

    def seconds_to_finish(self) -> float:
        return 0.0

    def finish(self) -> tuple[list[FrontPoint], FrontPoint]:
        if not self._starts[0].best:
            self._starts[0].advance()
        fits, whole = [starts.best for starts in self._starts if starts.best], self._all
        if fits and self._chooses_noise:
            whole = self._all.under(*self._likeliest_noise(fits))
        refits = (fit.on(whole.rows).polished(_SWEEPS) for fit in fits)
        fit = min(refits, key=attrgetter("error"), default=None)
        fit = fit and whole.on_all_rows(fit).polished(_SWEEPS, _TOLERANCE)
        if not (fit and fit.error < math.inf and self._knowledge.keeps_directions(fit.program)):
            wanted = " and is proved to follow `monotone`" * bool(self._knowledge.directions)
            raise InputError(
                f"No constants were found for which `form` is defined on every row{wanted}. "
                "Look for a logarithm or root of a negative number, or a division by zero."
            )
        program = simplified(fit.program, may_square=False)
        if not is_defined_on(program, self.domain):
            self.domain = data_ranges(whole.data.X)
        point = whole.scored(program, curve_of(fit, whole, letters=self._template.letters)).point
        self.measurements = whole
        return [point], point

    def _likeliest_noise(self, fits: list[ConstantFit]) -> tuple[NoiseModel, FitRows]:
        offers = self._all.noise_choice.likeliest(fits, self._all.prior)
        return min(offers, key=lambda offer: offer[0] - _EVEN_NATS * offer[1].is_plain)[1:]


def read_per_group(per_group: bool | Sequence[str], unknowns: Sequence[str]) -> np.ndarray:
    """Whether each constant differs between the groups."""
    if not unknowns:
        raise InputError("`per_group` needs a `form` with a constant to fit, such as V in V*x.")
    if not isinstance(per_group, list | tuple):
        return np.ones(len(unknowns), bool)
    for name in per_group:
        if name not in unknowns:
            raise InputError(
                f"`per_group` has {str(name)[:60]!r}, which is no constant of `form`. Its "
                f"constants are {', '.join(unknowns)}. The column of groups is named by `group`."
            )
    return np.isin(unknowns, per_group)


def read_bounds(bounds: Mapping[str, Sequence[float]], unknowns: Sequence[str]) -> np.ndarray:
    """(2, constants): the lows and the highs."""
    ends = np.tile([[-math.inf], [math.inf]], len(unknowns))
    for name, pair in bounds.items():
        if name not in unknowns:
            raise InputError(
                f"`bounds` has {str(name)[:60]!r}, which is no constant of `form`. Its constants "
                f"are {', '.join(unknowns) or 'none'}."
            )
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        if not (is_pair and all(map(_is_number, pair)) and float(pair[0]) < float(pair[1])):
            raise InputError(
                f"`bounds` has {str(pair)[:60]} for {name!r}. Give the lowest value and a higher "
                "one, such as [0, inf]. To fix a constant, write its value in `form`."
            )
        ends[:, unknowns.index(name)] = [float(end) for end in pair]
    return ends


def _is_number(value: object) -> bool:
    """JSON has no infinity, so a stored run spells it as text."""
    return value in ("inf", "-inf") or (isinstance(value, Real) and not isinstance(value, bool))


def check_form(
    form: Form, columns: Sequence[str], required: Sequence[int], units: TableUnits | None
) -> None:
    """What can be checked before there are rows."""
    program, free = with_ones(form, len(columns))
    if missing := [j for j in required if Variable(j) not in program]:
        raise InputError(f"`form` lacks {columns[missing[0]]!r}, which is in `require`.")
    if units and (clash := units.by_dimension(program, free).clash) is not None:
        fault = "does not have the target's units"
        if clash:
            start = next(i for i in range(len(program)) if program[i:][: len(clash)] == clash)
            part = Formula(form.program[start:][: len(clash)], (*columns, *form.unknowns)).text()
            fault = f"joins quantities of different units in {part[:60]!r}"
        raise InputError(f"`form` {fault}. Add a constant factor, or correct `units`.")
