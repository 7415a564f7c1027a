"""A view: another target and other inputs for the search, whose formulas convert back."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._front import TrainingSet
from gpq.engine.expression._program import Column, Program, run
from gpq.engine.symbolic.laws._frames import Exponents, PowerBasis

LOG = 0  # as the power of a view
POWERS = (1, LOG, -1, 2, -2)
_UNDOING: dict[int, Program] = {
    1: (),
    LOG: ("exp",),
    -1: ("div", 1.0),
    2: ("sqrt",),
    -2: ("div", 1.0, "sqrt"),
}
_MOST_LEFT_OUT = 0.25  # of the rows
_FEWEST_ROWS = 8


@dataclass(frozen=True)
class Transform:
    """(target/prefactor)**power, or its logarithm, as a function of the inputs."""

    prefactor: Program
    inputs: tuple[Program, ...]
    power: int

    @classmethod
    def of(cls, frame: PowerBasis, bases: Sequence[Program], power: int) -> Self:
        inputs = tuple(product_of(own, bases) for own in frame.inputs)
        return cls(product_of(frame.prefactor, bases), inputs, power)

    @property
    def operators(self) -> set[str]:
        """Those that it adds to a formula."""
        parts = self.prefactor, _UNDOING[self.power], *self.inputs
        return {node for part in parts for node in part if isinstance(node, str)}


@dataclass(frozen=True)
class TransformedRows:
    """A view of some rows. A row's weight makes its small errors those of the target itself."""

    view: Transform
    data: TrainingSet
    unit: float  # the target over the prefactor was divided by this, which has its sign
    log_scale: float  # the log of the error on the target, where the view's is 1

    def formula(self, program: Program) -> Program:
        """The formula for the target, from one for the view."""
        inputs = self.view.inputs
        inner = (
            n for o in program for n in (inputs[o.position] if isinstance(o, Column) else (o,))
        )
        return ("mul", "mul", self.unit, *self.view.prefactor, *_UNDOING[self.view.power], *inner)


def projected(
    view: Transform,
    X: np.ndarray,
    y: np.ndarray,
    roots: np.ndarray,
    noise: float,
    groups: ArrayLike | None = None,
) -> TransformedRows | None:
    """None if the view is undefined. Rows within `noise` of zero say little about a power."""
    with np.errstate(all="ignore"):
        inputs = np.column_stack([run(own, X) for own in view.inputs])
        prefactor = run(view.prefactor, X)
        ratios, sizes = y / prefactor, np.abs(y)
        kept = np.isfinite(ratios)
        if view.power != 1:
            kept &= sizes > min(noise, np.quantile(sizes, _MOST_LEFT_OUT / 2))
        if not (ratios[kept].any() and np.isfinite(inputs).all()):
            return None
        unit = float(np.median(np.abs(ratios[kept & (ratios != 0)])))
        unit = math.copysign(unit, np.median(ratios[kept]))
        ratios = ratios / unit
        if view.power not in (1, -1):
            if (kept & (ratios < 0) & (sizes > noise)).any():
                return None
            kept &= ratios > 0
        target = ratios**view.power if view.power else np.log(ratios)
        slopes = np.abs(prefactor * unit * ratios ** (1 - view.power) / (view.power or 1)) * roots
        slopes, target = slopes[kept], target[kept]
        is_enough = kept.sum() >= max((1 - _MOST_LEFT_OUT) * len(kept), _FEWEST_ROWS)
        if not (is_enough and np.isfinite(target).all() and 0 < slopes.max() < math.inf):
            return None
    weights = ((slopes / slopes.max()) ** 2).clip(1e-200)
    names = [f"x{j}" for j in range(len(view.inputs))]
    groups = None if groups is None else np.asarray(groups)[kept]
    data = TrainingSet(inputs[kept], target, names, weights, groups, are_precisions=True)
    if not data.z.spread > 0:
        return None
    scale = 2 * (math.log(data.z.spread) + math.log(slopes.max())) + math.log(weights.mean())
    return TransformedRows(view, data, unit, scale)


def views_of(frames: Iterable[PowerBasis], bases: Sequence[Program]) -> Iterator[Transform]:
    for frame in frames:
        yield from (Transform.of(frame, bases, power) for power in POWERS if frame.inputs)


def product_of(exponents: Exponents, bases: Sequence[Program]) -> Program:
    program: Program = ()
    for base, exponent in sorted(zip(bases, exponents, strict=True), key=lambda pair: pair[1] < 0):
        if size := abs(exponent):
            named = {0.5: ("sqrt", *base), 1: base, 2: ("square", *base)}
            factor = named.get(size, ("pow", *base, float(size)))
            if exponent < 0:
                program = ("div", *(program or (1.0,)), *factor)
            else:
                program = ("mul", *program, *factor) if program else factor
    return program or (1.0,)
