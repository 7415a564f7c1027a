"""Fitting the named forms: alone, with an offset or a drift, as sums, and over two columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gpq.engine._resuming import State
from gpq.engine.expression._parsing import parse_form
from gpq.engine.expression._program import Program, is_column, summands
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows
from gpq.engine.symbolic._law_prior import FITTED_NATS
from gpq.engine.symbolic._named_forms import COMMON_NATS, LOCATIONS, NAMED_FORMS, RISING, SIGNED
from gpq.engine.symbolic._refining import has_term_for_two_rows
from gpq.engine.symbolic._saving import restored_fits, saved_fits
from gpq.engine.symbolic._starts import Template, best_from, drawn

# The prior on what is added to a form.
_OFFSET_NATS, _DRIFT_NATS, _JOINING_NATS, _REPEAT_NATS = 1.5, 3.5, 4.0, 3.0
_PRODUCT_NATS, _SIGN_NATS = 1.0, 1.5
_LOW_LEVEL = 0.05  # of the target's range
_STARTS, _MOST_STARTS, _WAVE_STARTS = 12, 160, 640  # the first is tripled for each further constant
_POLISHED = 4
_SWEEPS, _TOLERANCE = 100, 1e-6
_EXTENDED, _MOST_SUMMED, _MOST_WITH_OFFSET = 4, 3, 3  # fits, parts, and a product's constants
_SECONDS_PER_FORM = 2.5e-4  # to draw starts, beside the kernel's time
LEAST_T = 1.5  # an offset or a further term that is fewer standard errors from 0 is not there
LEAST_SHAPE_T = 0.7  # for any other constant: below this, the form is in a limit that has no name


class Naming(NamedTuple):
    name: str
    letters: tuple[str, ...]
    nats: float


class Shape(NamedTuple):
    name: str
    nats: float
    template: Template
    is_linear: tuple[bool, ...]

    @property
    def has_amplitude(self) -> bool:
        """Whether its first constant multiplies it all, and no other is linear."""
        return sum(self.is_linear) == self.is_linear[0] == len(summands(self.template.program))

    @property
    def is_common(self) -> bool:
        return self.nats <= COMMON_NATS

    @property
    def is_factor(self) -> bool:
        return self.is_common and "y0" not in self.template.letters

    def joined(self, operator: str, other: "Shape", name: str, nats: float) -> "Shape":
        template = self.template.joined(operator, other.template)
        return Shape(name, self.nats + nats, template, self.is_linear + other.is_linear)


class NamedFit(NamedTuple):
    shape: Shape
    fit: ConstantFit
    nats: float  # roughly, as the criterion would count

    @property
    def naming(self) -> Naming:
        """Its first constant is a size, which is seldom negative, or a level, seldom nearly 0."""
        shape, first = self.shape, float(self.fit.values[0])
        letters, nats = shape.template.letters, shape.nats
        if letters[0] == "y0":
            nats += _OFFSET_NATS * (abs(first) < _LOW_LEVEL * np.ptp(self.fit.loss.y))
        elif letters[0] not in SIGNED | {"Einf", "E0"}:
            nats += _SIGN_NATS * (first < 0)
        return Naming(shape.name, letters, float(nats))


def _shape(name: str, text: str, nats: float) -> Shape:
    template = Template.of(parse_form(text, ("x", "z"), name), 2)
    rows = FitRows.of_ones(2)
    starts = np.ones((1, len(template.free)))
    is_linear = rows.solve(template.program, template.free, starts, 1).is_linear > 0
    template.bounds[0, ~(is_linear | np.isin(template.letters, list(SIGNED)))] = 0
    template.is_location[:] = np.isin(template.letters, list(LOCATIONS))
    return Shape(name, nats, template, tuple(is_linear.tolist()))


@cache
def _shapes() -> list[Shape]:
    return [_shape(form.name, form.text, form.nats) for form in NAMED_FORMS]


@cache
def _additions() -> tuple[Shape, Shape]:
    return _shape("an offset", "y0", _OFFSET_NATS), _shape("a drift", "y0 + s*x", _DRIFT_NATS)


def _unscaled(shape: Shape) -> Shape:
    """With 1 for its amplitude, for a second factor."""
    whole = shape.template
    template = replace(
        whole,
        free=whole.free[1:],
        letters=whole.letters[1:],
        powers=whole.powers[1:],
        is_location=whole.is_location[1:],
        bounds=whole.bounds[:, 1:],
    )
    return shape._replace(template=template, is_linear=shape.is_linear[1:])


class NamedSearch:
    """Each step of its generators fits one form, and gives the seconds that this counts as."""

    def __init__(
        self,
        rows: FitRows,
        n_rows: float,
        allows: Callable[[Program], bool],
        rng: np.random.Generator,
    ) -> None:
        self._rows, self._n_rows, self._allows, self._rng = rows, n_rows, allows, rng
        self.found: list[NamedFit] = []
        self.only: str | None = None  # while it is set, forms have to be a part of this name
        self._common: list[NamedFit] = []

    def best(self, count: int, among: Callable[[Shape], bool] = bool) -> list[NamedFit]:
        return _distinct([entry for entry in self.found if among(entry.shape)], count)

    def common(self, rows: FitRows, count: int, most_rows: float) -> list[NamedFit]:
        """Under these rows' loss, the best common forms if at most so many rows count."""
        fits = (self._scored(e.shape, e.fit.on(rows), most_rows) for e in self._common)
        return _distinct(list(filter(None, fits)), count)

    def state(self) -> State:
        entries = [*self.found, *self._common]
        shapes = {id(entry.shape): entry.shape for entry in entries}
        places = {key: place for place, key in enumerate(shapes)}
        return {
            "shapes": [{**s._asdict(), "template": s.template.state()} for s in shapes.values()],
            "fits": saved_fits([entry.fit for entry in entries]),
            "entries": [(places[id(entry.shape)], entry.nats) for entry in entries],
            "n_found": len(self.found),
        }

    def restore(self, state: State, rows: FitRows) -> None:
        shapes = [
            Shape(
                str(s["name"]),
                float(s["nats"]),
                Template.restored(s["template"]),
                tuple(s["is_linear"]),
            )
            for s in state["shapes"]
        ]
        scored = [(shapes[place], nats) for place, nats in state["entries"]]
        fits = restored_fits(state["fits"], rows, [shape.template.bounds for shape, _ in scored])
        entries = [NamedFit(s, fit, nats) for (s, nats), fit in zip(scored, fits, strict=True)]
        self._rows = rows
        self.found, self._common = entries[: state["n_found"]], entries[state["n_found"] :]

    def refit(self, rows: FitRows) -> Iterator[float]:
        """Under another noise model."""
        self._rows, found, self.found = rows, self.best(len(self.found) // 3 + 10), []
        for entry in found:
            before = rows.seconds
            self._keep(entry.shape, entry.fit.on(rows))
            yield rows.seconds - before + _SECONDS_PER_FORM / 2

    def alone(
        self, inputs: Sequence[Program], among: Callable[[Shape], bool] = bool
    ) -> Iterator[float]:
        """`inputs` are one column, or two, as the forms are to take them."""
        offset = _additions()[0]
        for shape in filter(among, self._over(inputs)):
            yield self._fit(shape)
            if not _has_offset(shape):
                yield self._fit(self._plus(shape, offset, f"{shape.name} with an offset"))

    def summed(self, column: Program) -> Iterator[float]:
        """Common forms with a drift, and sums of them. The best sums get a further part."""
        drift = _additions()[1]
        drift = drift._replace(template=drift.template.over({0: column}))
        parts = [s for s in self._over([column]) if s.is_common and s.has_amplitude]
        parts = [part for part in parts if len(part.is_linear) > 1]
        names = {part.name for part in parts}
        for part in parts:
            yield self._fit(self._plus(part, drift, f"{part.name} with a drift"))
        firsts = self.best(_EXTENDED, lambda s: s.name.split(" with ")[0] in names)
        firsts += [e for e in self.best(_EXTENDED, lambda s: s.name in names) if e not in firsts]
        for _ in range(1, _MOST_SUMMED):
            before = len(self.found)
            for first, part in product(firsts, parts):
                is_repeat = part.name in first.shape.name
                nats = _REPEAT_NATS if is_repeat else part.nats + _JOINING_NATS
                name = f"{first.shape.name} + {part.name}"
                yield self._fit(first.shape.joined("add", part, name, nats), first.fit)
            sums = self.found[before:]
            firsts = _distinct(sums, _EXTENDED // 2)
            firsts += _distinct([e for e in sums if " with " not in e.shape.name], _EXTENDED - 1)

    def multiplied(self, first: Program, second: Program) -> Iterator[float]:
        """Products of a common form of each column: the best for one, beside all for the other."""
        sides = [[s for s in self._over([column]) if s.is_factor] for column in (first, second)]
        tried, offset = dict[tuple[int, int], float](), _additions()[0]
        pending = [(i, j) for i in range(len(sides[0])) for j in _starters(sides[1])]
        pending += [(i, j) for j in range(len(sides[1])) for i in _starters(sides[0])]
        for _ in range(2):
            for i, j in pending:
                a, b = sides[0][i], sides[1][j]
                a, b = (a, b) if b.has_amplitude else (b, a)
                if (i, j) not in tried and b.has_amplitude:
                    name, count = f"{a.name} × {b.name}", len(self.found)
                    yield self._fit(
                        shape := a.joined("mul", _unscaled(b), name, b.nats + _PRODUCT_NATS)
                    )
                    tried[i, j] = self.found[-1].nats if len(self.found) > count else math.inf
                    if a.has_amplitude and len(shape.is_linear) <= _MOST_WITH_OFFSET:
                        yield self._fit(self._plus(shape, offset, f"{name} with an offset"))
            best = sorted(tried, key=tried.__getitem__)[:_EXTENDED]
            pending = [(i, j) for i, _ in best[:2] for j in range(len(sides[1]))]
            pending += [(i, j) for _, j in best[:2] for i in range(len(sides[0]))]

    def _over(self, inputs: Sequence[Program]) -> Iterator[Shape]:
        for shape in _shapes():
            is_wanted = len(shape.template.columns) == len(inputs)
            is_wanted &= self.only is None or shape.name in self.only
            if is_wanted and self._allows(shape.template.program):
                for order in permutations(inputs):
                    yield shape._replace(template=shape.template.over(dict(enumerate(order))))

    @staticmethod
    def _plus(shape: Shape, addition: Shape, name: str) -> Shape:
        return shape.joined("add", addition, name, addition.nats)

    def _fit(self, shape: Shape, first: ConstantFit | None = None) -> float:
        """`first` is the fit of its first part, from which most starts set out."""
        rows, template = self._rows, shape.template
        before, held = rows.seconds + rows.linearised.seconds, len(first.free) if first else 0
        if len(template.free) >= rows.n_rows - 1:
            return 0.0
        n_open = shape.is_linear[held:].count(False)
        count = min(_STARTS * 3 ** (n_open - 1), _MOST_STARTS) if n_open else 1
        count = _WAVE_STARTS if template.oscillates else count
        y = rows.loss.y
        table = np.column_stack([rows.X[:, template.columns], y])
        misses = ((first.predictions if first else np.median(y)) - y) / (np.abs(y).max() or 1)
        starts = drawn(template, table, count, self._rng, misses)
        if first:
            starts[: 1 + 2 * count // 3, :held] = first.values
        for fit in best_from(template, starts, rows, _POLISHED)[:1]:
            self._keep(shape, fit)
        seconds = rows.seconds + rows.linearised.seconds - before
        return seconds / (1 + (rows is rows.linearised)) + _SECONDS_PER_FORM

    def _keep(self, shape: Shape, start: ConstantFit) -> None:
        if entry := self._scored(shape, start, self._n_rows):
            self.found.append(entry)
            if shape.is_common and all(shape is not other.shape for other in self._common):
                self._common.append(entry)

    def _scored(self, shape: Shape, start: ConstantFit, most_rows: float) -> NamedFit | None:
        fit = _in_order(start.polished(_SWEEPS, _TOLERANCE), shape.template.letters)
        if not fit.is_sound or (not shape.is_common and has_term_for_two_rows(fit)):
            return None
        n_rows = min(self._n_rows, most_rows)
        nats = shape.nats + len(fit.free) * (FITTED_NATS + 0.5) + fit.precision_nats(n_rows)
        return NamedFit(shape, fit, nats + n_rows / 2 * math.log(fit.error))


def _in_order(fit: ConstantFit, letters: Sequence[str]) -> ConstantFit:
    """The same curve, with its constants under their usual letters."""
    for pair in (list(map(letters.index, pair)) for pair in RISING if set(pair) <= set(letters)):
        if fit.values[pair[0]] > fit.values[pair[1]]:
            values = fit.values.copy()
            values[pair] = values[pair[::-1]]
            solved = fit.rows.linearised.solve(
                fit.program, fit.free, values[None], 0, bounds=fit.bounds
            )
            swapped = fit.at(solved.values[0]).polished(_SWEEPS, _TOLERANCE)
            fit = swapped if swapped.error < 1.001 * fit.error else fit
    return fit


def _distinct(entries: Sequence[NamedFit], count: int) -> list[NamedFit]:
    """The best. Of forms that are one curve in other letters, only the likeliest."""
    best: list[NamedFit] = []
    for entry in sorted(entries, key=attrgetter("nats")):
        twins = (e for e in best if math.isclose(e.fit.error, entry.fit.error, rel_tol=1e-5))
        if len(best) < count and not any(twins):
            best.append(entry)
    return best


def is_proper(entry: NamedFit, fit: ConstantFit) -> bool:
    """Whether the rows need all of the form, so that its name says something of them."""
    template, is_linear = entry.shape.template, np.array(entry.shape.is_linear)
    ratios = np.abs(fit.values) / fit.standard_errors
    is_added = np.array([letter in ("y0", "s") for letter in template.letters])
    if "s" in template.letters:  # a drift's own offset may be anything
        is_added[template.letters.index("y0")] = False
    least = np.where(is_added, LEAST_T, LEAST_SHAPE_T)
    is_exempt = template.is_location | np.isin(template.letters, ("phi", "a", "y0")) & ~is_added
    is_exempt |= is_linear & (is_linear.sum() == 1)
    return bool(((ratios >= least) | is_exempt).all() and (fit.values > template.bounds[0]).all())


def _has_offset(shape: Shape) -> bool:
    return not all(any(map(is_column, part)) for part in summands(shape.template.program))


def _starters(shapes: Sequence[Shape]) -> list[int]:
    """Those that can stand in for any smooth factor."""
    names = ("power law", "exponential decay", "exponential growth")
    return [k for k, shape in enumerate(shapes) if shape.name in names]
