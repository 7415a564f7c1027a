"""Which views are worth a search, and which rows of the target can be believed how far."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gpq.engine.expression._program import Column, Program, run
from gpq.engine.symbolic.laws._frames import LogPlane, PowerBasis, exponents_of, plain_frame
from gpq.engine.symbolic.laws._groups import unit_frames
from gpq.engine.symbolic.laws._measurements import Measurements
from gpq.engine.symbolic.laws._views import LOG, Transform, product_of, views_of

_MOST_COLUMNS = 30  # no law has more, and the plane's cost grows with their cube
_FEWEST_ROWS = 4
_FLOOR_QUANTILES = (0.1, 0.5)


class TransformRanking:
    """Noise is taken to be proportional to the target above some floor, and even below it."""

    def __init__(self, measurements: Measurements) -> None:
        self._units, self._misfit = measurements.units, measurements.sample_misfit
        self._X, y = measurements.sample.X, measurements.sample.y
        self._bases = [self._base(j) for j in range(self._X.shape[1])]
        self._inputs = np.column_stack([run(base, self._X) for base in self._bases])
        sizes = np.abs(y[y != 0])
        self.can_look = len(sizes) >= _FEWEST_ROWS and self._X.shape[1] <= _MOST_COLUMNS
        self._typical = float(np.median(sizes)) if len(sizes) else 1.0
        quantiles = np.quantile(sizes, _FLOOR_QUANTILES).tolist() if len(sizes) else []
        self.floors = [min(self._misfit.floor, sizes.min(initial=1e300)), *quantiles, math.inf]
        self._roots = np.array([self.roots(floor) for floor in self.floors])

    def roots(self, floor: float) -> np.ndarray:
        """Of the rows' weights, with a geometric mean of 1, so that errors can be compared."""
        y, given = self._misfit.y, self._misfit.roots.clip(1e-300)
        roots = np.log(given) - (np.log(np.hypot(y, floor)) if floor < math.inf else 0.0)
        return np.exp(roots - roots.mean())

    def likeliest_floor(self, predictions: np.ndarray) -> tuple[float, float]:
        """The floor under which these misses are likeliest, and their size under it."""
        with np.errstate(all="ignore"):
            misses = (self._misfit.tamed(predictions) - predictions) / self._typical
            errors = np.nan_to_num(((self._roots * misses) ** 2).mean(axis=1), nan=math.inf)
        return self.floors[errors.argmin()], float(errors.min())

    @cached_property
    def plane(self) -> LogPlane:
        return LogPlane(self._inputs, self._misfit.y, self.floors[0])

    @cached_property
    def unexplained(self) -> float:
        return self.plane.unexplained()

    def power_product(self) -> Program:
        return self.scaled(product_of(exponents_of(self.plane.exponents()), self._bases))

    def scaled(self, product: Program) -> Program:
        with np.errstate(all="ignore"):
            ratios = self._misfit.y / run(product, self._X)
        finite = ratios[np.isfinite(ratios)]
        return ("mul", float(np.median(finite)) * (1 + 1e-9) if len(finite) else 1.0, *product)

    def logarithm(self) -> Transform:
        return Transform((1.0,), tuple((Column(j),) for j in range(len(self._bases))), LOG)

    def survey(self, y: np.ndarray, floor: float) -> tuple[list[Transform], list[Program]]:
        """The views, the likeliest first; and formulas that need no search."""
        frames = list(dict.fromkeys(self._frames(y, min(floor, self._typical))))
        products = [self.scaled(product_of(frame.prefactor, self._bases)) for frame in frames]
        views: dict[object, Transform] = {}
        for view in views_of(frames, self._bases):
            # In logarithms a prefactor is a sum of terms, which the search starts from.
            views.setdefault(view.inputs if view.power == LOG else view, view)
        return list(views.values()), products

    def _frames(self, y: np.ndarray, floor: float) -> Iterator[PowerBasis]:
        if self._units and not self._units.target.offset:
            frames = unit_frames(self._units.columns, self._units.target, self._inputs, y)
            if frames and frames[0].inputs:
                yield from self._within(frames[0], y)
            yield from frames
        yield from LogPlane(self._inputs, y, floor).frames()
        yield plain_frame(len(self._bases))

    def _within(self, frame: PowerBasis, y: np.ndarray) -> Iterator[PowerBasis]:
        """A group may be a mere factor too."""
        basis: list[tuple[float, ...]] = []
        for group in frame.inputs:
            if np.linalg.matrix_rank(np.array([*basis, group])) > len(basis):
                basis.append(group)
        with np.errstate(all="ignore"):
            groups = np.column_stack([run(product_of(g, self._bases), self._X) for g in basis])
            ratios = y / run(product_of(frame.prefactor, self._bases), self._X)
        if np.isfinite(groups).all() and np.isfinite(ratios).all():
            floor = float(np.quantile(np.abs(ratios[ratios != 0]), _FLOOR_QUANTILES[0]))
            yield next(LogPlane(groups, ratios, floor).frames()).within(
                PowerBasis(frame.prefactor, tuple(basis))
            )

    def _base(self, j: int) -> Program:
        """The column as laws take it: positive, from absolute zero, and in radians."""
        unit = self._units.columns[j] if self._units else None
        if unit and unit.offset:
            return ("add", Column(j), unit.offset)
        if unit and unit.factor != 1:
            return ("mul", unit.factor, Column(j))
        return ("neg", Column(j)) if self._X[:, j].max() < 0 else (Column(j),)
