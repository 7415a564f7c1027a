"""Penalties P(w) = Σ weight_q·‖w_q‖ over contiguous blocks w_q, and Newton steps on their faces.

A face is the cone around a point in which the penalty is smooth: the same entries are non-zero,
with the same signs or ties. The step minimises the quadratic model over that cone, so a term
that would change sign stops at exactly 0 and the others allow for it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack
from scipy.optimize import nnls


class Penalty(ABC):
    """Block q is `w[starts[q]:starts[q + 1]]`, so `starts` runs from 0 to `len(w)`.

    Blocks are not empty. Weights are positive, and 1 by default. To add the constraint w ≥ 0,
    give `prox` and `dual_norms` the positive part of their argument.
    """

    def __init__(self, starts: ArrayLike, weights: ArrayLike | None = None) -> None:
        self._set_blocks(starts, weights)
        if self.starts[0] != 0 or (self.sizes <= 0).any():
            raise ValueError("Block starts must rise from 0 to the length of the vector.")
        if self.weights.shape != self.sizes.shape or not (self.weights > 0).all():
            raise ValueError("Each block needs one positive weight.")

    def value(self, w: np.ndarray) -> float:
        return float(self.weights @ self.norms(w))

    @abstractmethod
    def norms(self, w: np.ndarray) -> np.ndarray:
        """‖w_q‖ for each block, without its weight."""

    @abstractmethod
    def dual_norms(self, gradient: np.ndarray) -> np.ndarray:
        """Each block's dual norm over its weight. A block stays at 0 while this is at most τ."""

    @abstractmethod
    def prox(self, v: np.ndarray, threshold: float) -> np.ndarray:
        """argmin ½‖w − v‖² + threshold·P(w), as a new vector with exact zeros."""

    def subset(self, blocks: np.ndarray) -> Self:
        """The same penalty on these blocks alone, laid end to end as by `positions`."""
        part = object.__new__(type(self))
        part._set_blocks(np.concatenate([[0], self.sizes[blocks].cumsum()]), self.weights[blocks])
        return part

    def positions(self, blocks: np.ndarray) -> np.ndarray:
        """Where in the vector the entries of these blocks are."""
        sizes = self.sizes[blocks]
        return (self.starts[blocks + 1] - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())

    def sums(self, values: np.ndarray) -> np.ndarray:
        """The sum of each block's entries."""
        return np.add.reduceat(values, self.starts[:-1])

    def _set_blocks(self, starts: ArrayLike, weights: ArrayLike | None) -> None:
        self.starts = np.asarray(starts, dtype=np.intp)
        self.sizes = self.starts[1:] - self.starts[:-1]
        self.weights = np.ones(len(self.sizes)) if weights is None else np.asarray(weights, float)


class L1(Penalty):
    """Σ weight_j·|w_j|: each entry is a block."""

    def __init__(self, size: int, weights: ArrayLike | None = None) -> None:
        super().__init__(np.arange(size + 1), weights)

    def norms(self, w: np.ndarray) -> np.ndarray:
        return np.abs(w)

    def dual_norms(self, gradient: np.ndarray) -> np.ndarray:
        return np.abs(gradient) / self.weights

    def prox(self, v: np.ndarray, threshold: float) -> np.ndarray:
        limits = threshold * self.weights
        return v - np.minimum(np.maximum(v, -limits), limits)

    def positions(self, blocks: np.ndarray) -> np.ndarray:
        return blocks


class SumOfL2(Penalty):
    """Σ weight_q·‖w_q‖₂: blocks are switched on and off whole."""

    def norms(self, w: np.ndarray) -> np.ndarray:
        return np.sqrt(self.sums(w * w))

    def dual_norms(self, gradient: np.ndarray) -> np.ndarray:
        return self.norms(gradient) / self.weights

    def prox(self, v: np.ndarray, threshold: float) -> np.ndarray:
        norms = self.norms(v)
        kept = np.maximum(norms - threshold * self.weights, 0)
        return v * (kept / np.where(norms > 0, norms, 1)).repeat(self.sizes)


class SumOfLinf(Penalty):
    """Σ weight_q·‖w_q‖∞: as `SumOfL2`, and a block's entries tend to share one magnitude."""

    def norms(self, w: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(np.abs(w), self.starts[:-1])

    def dual_norms(self, gradient: np.ndarray) -> np.ndarray:
        return self.sums(np.abs(gradient)) / self.weights

    def prox(self, v: np.ndarray, threshold: float) -> np.ndarray:
        # Each block is clipped at the level that cuts off threshold·weight in all. The level is
        # found as in Michelot's projection: it only rises, as entries drop below it.
        magnitudes, largest = np.abs(v), self.norms(v)
        clipped = np.ones(len(v), dtype=np.intp)
        while True:
            levels = (self.sums(magnitudes * clipped) - threshold * self.weights) / self.sums(
                clipped
            )
            limits = np.minimum(np.maximum(levels, 0), largest).repeat(self.sizes)
            below = clipped * (magnitudes < limits)
            if not below.any():
                return np.minimum(np.maximum(v, -limits), limits)
            clipped -= below


_HALVINGS = 12


class Face(ABC):
    """Vectors here have the intercept first. `positions` are the entries that may move."""

    positions: np.ndarray
    # The point in the face's own coordinates, and the penalty's gradient in them.
    origin: np.ndarray
    slope: np.ndarray

    def reduce(
        self, gradient: np.ndarray, hessian: np.ndarray, tau: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The objective's derivatives, from the loss's at `positions`. Overwrites `hessian`."""
        return gradient + tau * self.slope, hessian

    @abstractmethod
    def clearances(self, x: np.ndarray) -> np.ndarray:
        """A linear function for each wall of the cone, which is negative beyond that wall."""

    @abstractmethod
    def normals(self, walls: np.ndarray) -> np.ndarray:
        """The gradients of these clearances, as columns."""

    @abstractmethod
    def settle(self, x: np.ndarray, touched: np.ndarray) -> np.ndarray:
        """The values at `positions`, with x put exactly on the touched walls."""


class _Orthant(Face):
    """ℓ1: each non-zero entry keeps its sign."""

    def __init__(self, penalty: Penalty, point: np.ndarray) -> None:
        entries = point[1:].nonzero()[0]
        self.positions = _after(0, entries + 1)
        self.origin = point[self.positions]
        self._signs = np.sign(self.origin[1:])
        self.slope = _after(0.0, self._signs * penalty.weights[entries])

    def clearances(self, x: np.ndarray) -> np.ndarray:
        return self._signs * x[1:]

    def normals(self, walls: np.ndarray) -> np.ndarray:
        normals = np.zeros((len(self.origin), len(walls)))
        normals[walls + 1, np.arange(len(walls))] = self._signs[walls]
        return normals

    def settle(self, x: np.ndarray, touched: np.ndarray) -> np.ndarray:
        x[touched + 1] = 0
        return x


class _BlockFace(Face):
    def __init__(self, penalty: Penalty, point: np.ndarray) -> None:
        norms = penalty.norms(point[1:])
        blocks = norms.nonzero()[0]
        self.positions = _after(0, penalty.positions(blocks) + 1)
        self._values = point[self.positions]
        self._norms, self._weights = norms[blocks], penalty.weights[blocks]
        self._block_of = np.arange(len(blocks)).repeat(penalty.sizes[blocks])


class _HalfSpaces(_BlockFace):
    """Sum of ℓ2: each non-zero block keeps within a right angle of its direction."""

    def __init__(self, penalty: Penalty, point: np.ndarray) -> None:
        super().__init__(penalty, point)
        self.origin = self._values
        self._units = self.origin[1:] / self._norms[self._block_of]
        self.slope = _after(0.0, self._units * self._weights[self._block_of])

    def reduce(
        self, gradient: np.ndarray, hessian: np.ndarray, tau: float
    ) -> tuple[np.ndarray, np.ndarray]:
        # The Hessian of ‖w‖ is (I − uuᵀ)/‖w‖, where u = w/‖w‖.
        i, j = (self._block_of[:, None] == self._block_of).nonzero()
        bends = tau * self._weights / self._norms
        across = (i == j) - self._units[i] * self._units[j]
        hessian[i + 1, j + 1] += bends[self._block_of[i]] * across
        return gradient + tau * self.slope, hessian

    def clearances(self, x: np.ndarray) -> np.ndarray:
        return np.bincount(self._block_of, self._units * x[1:])

    def normals(self, walls: np.ndarray) -> np.ndarray:
        normals = np.zeros((len(self.origin), len(walls)))
        normals[1:] = self._units[:, None] * (self._block_of[:, None] == walls)
        return normals

    def settle(self, x: np.ndarray, touched: np.ndarray) -> np.ndarray:
        if len(touched):
            x[1:][np.isin(self._block_of, touched)] = 0
        return x


class _Boxes(_BlockFace):
    """Sum of ℓ∞: a block's largest entries move as one level, and the others stay within ± it.

    The coordinates are the intercept, the levels and the free entries. The walls are the levels'
    floors, then the free entries' upper bounds, then their lower ones.
    """

    def __init__(self, penalty: Penalty, point: np.ndarray) -> None:
        super().__init__(penalty, point)
        values, n_levels = self._values[1:], len(self._norms)
        free = np.abs(values) < self._norms[self._block_of]
        self.origin = np.concatenate([self._values[:1], self._norms, values[free]])
        self.slope = np.concatenate([[0.0], self._weights, np.zeros(free.sum())])
        self._levels = np.arange(1, n_levels + 1)
        self._free = np.arange(n_levels + 1, len(self.origin))
        self._caps = self._block_of[free] + 1
        # Each entry is ± one coordinate.
        self._source = _after(0, np.where(free, n_levels + free.cumsum(), self._block_of + 1))
        self._signs = _after(1.0, np.where(free, 1.0, np.sign(values)))
        # Each clearance is a level plus or minus a free entry, or the level alone.
        self._wall_level = np.concatenate([self._levels, self._caps, self._caps])
        self._wall_entry = np.concatenate([self._levels, self._free, self._free])
        self._wall_side = np.repeat([0.0, -1.0, 1.0], [n_levels, free.sum(), free.sum()])

    def reduce(
        self, gradient: np.ndarray, hessian: np.ndarray, tau: float
    ) -> tuple[np.ndarray, np.ndarray]:
        basis = np.zeros((len(gradient), len(self.origin)))
        basis[np.arange(len(gradient)), self._source] = self._signs
        return gradient @ basis + tau * self.slope, basis.T @ hessian @ basis

    def clearances(self, x: np.ndarray) -> np.ndarray:
        return x[self._wall_level] + self._wall_side * x[self._wall_entry]

    def normals(self, walls: np.ndarray) -> np.ndarray:
        normals, each = np.zeros((len(self.origin), len(walls))), np.arange(len(walls))
        normals[self._wall_entry[walls], each] = self._wall_side[walls]
        normals[self._wall_level[walls], each] = 1
        return normals

    def settle(self, x: np.ndarray, touched: np.ndarray) -> np.ndarray:
        x[self._levels[touched[touched < len(self._levels)]]] = 0
        x[self._wall_entry[touched]] = -self._wall_side[touched] * x[self._wall_level[touched]]
        x[self._free] = np.minimum(np.maximum(x[self._free], -x[self._caps]), x[self._caps])
        return self._signs * x[self._source]


def face_at(penalty: Penalty, point: np.ndarray) -> Face:
    if isinstance(penalty, L1):
        return _Orthant(penalty, point)
    return (_HalfSpaces if isinstance(penalty, SumOfL2) else _Boxes)(penalty, point)


def newton_trials(
    face: Face, gradient: np.ndarray, hessian: np.ndarray, tau: float, damping: float
) -> Iterator[np.ndarray]:
    """Values at `face.positions`: the model's minimum, then ever shorter steps towards it.

    There are none if rounding defeats the linear algebra.
    """
    gradient, hessian = face.reduce(gradient, hessian, tau)
    hessian.flat[:: len(hessian) + 1] += damping
    lower, failed = lapack.dpotrf(hessian.T, lower=True, overwrite_a=True)
    if failed:
        return
    x = unbounded = face.origin - lapack.dpotrs(lower, gradient, lower=True)[0]
    crossed = face.clearances(x) < 0
    touched = walls = crossed.nonzero()[0]
    # Projecting on a cone in the Hessian's metric is dual to non-negative least squares. Only
    # the walls that a trial point has crossed take part.
    while len(walls):
        normals = lapack.dtrtrs(lower, face.normals(walls), lower=True)[0]
        try:
            forces = nnls(normals, -(unbounded @ lower))[0]
        except RuntimeError:
            return
        x = unbounded + lapack.dtrtrs(lower, normals @ forces, lower=True, trans=1)[0]
        touched = walls[forces > 0]
        crossed |= face.clearances(x) < 0
        if crossed.sum() == len(walls):
            break
        walls = crossed.nonzero()[0]
    yield face.settle(x.copy(), touched)
    # Settling an ℓ2 block drops its sideways part, and may turn the direction uphill.
    for _ in range(_HALVINGS):
        x = (x + face.origin) / 2
        yield face.settle(x.copy(), touched[:0])


def _after(first: float, rest: np.ndarray) -> np.ndarray:
    joined = np.empty(len(rest) + 1, rest.dtype)
    joined[0], joined[1:] = first, rest
    return joined
