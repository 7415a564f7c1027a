"""Starting values for a form's constants, from the scales of the data, and the best fit from them.

Constants that enter linearly are solved for, so that only the others have to be guessed.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpq.engine._resuming import State
from gpq.engine._units import constant_powers
from gpq.engine.expression._parsing import Form
from gpq.engine.expression._program import Program, Variable, columns_of
from gpq.engine.symbolic._constant_fit import ConstantFit, FitRows, Places
from gpq.engine.symbolic._law_prior import exponent_bases

POSITIVE_CHANCE = 0.75  # people write the sign into the formula
_DECADES = 0.45  # the spread of a pure number about 1
_WIDEST = 3.0  # ranges of its column, for a width or a time constant
_ANY_EXPONENT = 1.37  # stands for an unknown one, so that its base may have a dimension
_FIRST_SWEEPS, _FIRST_TOLERANCE = 12, 1e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class Template:
    """A form whose constants have no values yet. Arrays have an entry for each constant."""

    program: Program
    free: Places
    letters: tuple[str, ...]
    columns: tuple[int, ...]
    powers: np.ndarray  # (constants, columns + 1): its dimension, in those and the target
    is_location: np.ndarray
    bounds: np.ndarray  # (2, constants)

    @classmethod
    def of(cls, form: Form, n_columns: int) -> Self:
        program, free = with_ones(form, n_columns)
        columns = columns_of(program)
        unknown = exponent_bases(program).keys() & {place for places in free for place in places}
        typical = tuple(_ANY_EXPONENT if p in unknown else node for p, node in enumerate(program))
        return cls(
            program=program,
            free=free,
            letters=form.unknowns,
            columns=columns,
            powers=constant_powers(typical, free, columns),
            is_location=np.zeros(len(free), bool),
            bounds=np.tile([[-math.inf], [math.inf]], len(free)),
        )

    def state(self) -> State:
        """The arrays are small and many, so they go as lists."""
        arrays = {
            name: getattr(self, name).tolist() for name in ("powers", "is_location", "bounds")
        }
        nodes = [[n.position] if isinstance(n, Variable) else n for n in self.program]
        return {**vars(self), **arrays, "program": nodes}

    @classmethod
    def restored(cls, state: State) -> Self:
        return cls(
            program=tuple(Variable(*n) if isinstance(n, list) else n for n in state["program"]),
            free=tuple(map(tuple, state["free"])),
            letters=tuple(state["letters"]),
            columns=tuple(state["columns"]),
            **{name: np.array(state[name]) for name in ("powers", "is_location", "bounds")},
        )

    def over(self, columns: dict[int, Program]) -> Self:
        """With a program of one column in place of each of its own columns."""
        nodes: list[object] = []
        moved = []
        for node in self.program:
            moved.append(len(nodes))
            nodes += columns[node.position] if isinstance(node, Variable) else (node,)
        used = (next(n for n in columns[j] if isinstance(n, Variable)) for j in self.columns)
        return replace(
            self,
            program=tuple(nodes),  # type: ignore[arg-type]
            free=tuple(tuple(moved[place] for place in places) for places in self.free),
            columns=tuple(column.position for column in used),
        )

    def joined(self, operator: str, other: Self) -> Self:
        """The two as the operands of a sum or a product. Letters that both have are numbered."""
        columns = tuple(dict.fromkeys(self.columns + other.columns))
        powers = np.zeros((len(self.free) + len(other.free), len(columns) + 1))
        for part, rows in (self, slice(len(self.free))), (other, slice(len(self.free), None)):
            powers[rows, [*map(columns.index, part.columns), -1]] = part.powers
        free = [(1, self), (1 + len(self.program), other)]
        letters = list(self.letters)
        for letter in other.letters:
            numbered = (f"{letter}_{k}" for k in range(2, len(letters) + 3))
            letters.append(next(name for name in (letter, *numbered) if name not in letters))
        return type(self)(
            program=(operator, *self.program, *other.program),
            free=tuple(
                tuple(p + shift for p in each) for shift, part in free for each in part.free
            ),
            letters=tuple(letters),
            columns=columns,
            powers=powers,
            is_location=np.r_[self.is_location, other.is_location],
            bounds=np.hstack([self.bounds, other.bounds]),
        )

    @cached_property
    def oscillates(self) -> bool:
        return "sin" in self.program or "cos" in self.program


def with_ones(form: Form, n_columns: int) -> tuple[Program, Places]:
    """Its program with 1 for each unknown, and each unknown's places."""
    unknowns = [Variable(n_columns + k) for k in range(len(form.unknowns))]
    free = tuple(tuple(i for i, n in enumerate(form.program) if n == u) for u in unknowns)
    return tuple(1.0 if node in unknowns else node for node in form.program), free


def drawn(
    template: Template,
    table: np.ndarray,
    count: int,
    rng: np.random.Generator,
    misses: np.ndarray | None = None,
) -> np.ndarray:
    """(count, constants), for a `table` of its columns and the target.

    A column's scale is one of its values or a share of its range. Half of the locations are drawn
    from where the `misses` are large.
    """
    shape, n_rows = (count, len(template.free)), len(table)
    rows = rng.integers(n_rows, size=shape)
    if misses is not None and template.is_location.any():
        ends = np.cumsum(misses**2)
        rows[::2] = np.searchsorted(ends, ends[-1] * rng.random(rows[::2].shape)).clip(
            max=n_rows - 1
        )
    values = table[rows]
    shares = np.exp(rng.uniform(-math.log(3 * n_rows), math.log(_WIDEST), (*shape, 1)))
    is_value = (values != 0) & (rng.random((*shape, 1)) < 0.4)
    scales = np.where(is_value, np.abs(values), shares * np.ptp(table, axis=0))
    scales[..., -1] = np.abs(table[:, -1]).max()
    with np.errstate(all="ignore"):
        starts = np.prod(scales**template.powers, axis=2)
        starts *= 10 ** (_DECADES * rng.normal(size=shape) * (rng.random(shape) < 0.7))
    lows, highs = template.bounds
    starts *= np.where((highs <= 0) | ((lows < 0) & (rng.random(shape) > POSITIVE_CHANCE)), -1, 1)
    for k in np.flatnonzero(template.is_location):
        starts[:, k] = values[:, k, np.abs(template.powers[k, :-1]).argmax()]
    return within(starts, template.bounds, rng)


def within(starts: np.ndarray, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A start outside its bounds is drawn between them, or else reflected in the one it has."""
    lows, highs = bounds
    is_outside = (starts < lows) | (starts > highs)
    if not is_outside.any():
        return starts
    with np.errstate(invalid="ignore"):
        between = lows + (highs - lows) * rng.random(starts.shape)
        reflected = np.where(starts < lows, lows + np.abs(starts), highs - np.abs(starts))
    return np.where(is_outside, np.where(np.isfinite(between), between, reflected), starts)


def best_from(
    template: Template, starts: np.ndarray, rows: FitRows, n_polished: int
) -> list[ConstantFit]:
    """Rough fits from some of the best starts, the best first."""
    program, free, bounds = template.program, template.free, template.bounds
    screened = rows.linearised.solve(program, free, starts, 0, bounds=bounds)
    # The very best tend to share one optimum, so the others come from further down.
    ranks = np.arange(1 if screened.is_linear.all() else n_polished) ** 2
    best = screened.values[np.argsort(screened.errors)[ranks[ranks < len(starts)]]]
    rough = rows.solve(
        program, free, best, _FIRST_SWEEPS, tolerance=_FIRST_TOLERANCE, bounds=bounds
    )
    blank = ConstantFit(program, free, rows, bounds)
    return [
        blank.at(rough.values[k]) for k in np.argsort(rough.errors) if rough.errors[k] < math.inf
    ]
