"""The few columns that best make up a target: a beam search that both adds and drops them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_WIDTH = 12  # subsets of each size, for each number of rows at which they are ranked
_PASSES = 3
_COLLINEAR = 1e-11  # of a column's squared length
_LEAST_SQUARES = 1e-18

Columns = tuple[int, ...]


class Subset(NamedTuple):
    columns: Columns
    weights: list[float]
    squares: float  # as a share of the target's
    nats: float


class SubsetSearch:
    """A subset has at most one column of a family. A family's columns stand together."""

    def __init__(
        self,
        design: np.ndarray,
        target: np.ndarray,
        families: np.ndarray,
        nats: np.ndarray,
        n_rows: Sequence[float],
        floor: float,
    ) -> None:
        """`nats` are those of each family. `floor` is added to every sum of squares."""
        norms, size = np.linalg.norm(design, axis=0).clip(1e-150), np.linalg.norm(target) or 1.0
        self._columns, self._target = np.ascontiguousarray((design / norms).T), target / size
        self._units, self._floor = size / norms, floor / size**2 + _LEAST_SQUARES
        self._families, self._nats, self._n_rows = families, nats, n_rows
        self._firsts = np.flatnonzero(np.r_[True, np.diff(families) != 0])
        self._family_list = families.tolist()
        self._products: dict[int, np.ndarray] = {}
        # By size, and then by the families: the least squares known, their columns, and the nats.
        self._known: list[dict[frozenset[int], tuple[float, Columns, float]]] = []
        self._expanded: set[Columns] = set()
        self.found: dict[frozenset[int], Subset] = {}
        self.work = 0

    def run(self, largest: int, given: Columns = ()) -> list[Subset]:
        largest = min(largest, len(self._firsts), len(self._target))
        self._known = [{} for _ in range(largest + 1)]
        self._offer((), 1.0)
        if 0 < len(given) <= largest:
            self._expand([tuple(sorted(given))])
        for size in [*range(largest + 1)] + [*range(largest - 1, 0, -1), *range(2, largest + 1)] * (
            _PASSES - 1
        ):
            if fresh := [columns for columns in self._best(size) if columns not in self._expanded]:
                self._expand(fresh)
        return list(self.found.values())

    def _best(self, size: int) -> list[Columns]:
        if not (known := list(self._known[size].values())):
            return []
        logs, nats = np.log([e[0] for e in known]) / 2, np.array([e[2] for e in known])
        ranks = (np.argsort(n * logs + nats, kind="stable")[:_WIDTH].tolist() for n in self._n_rows)
        return [known[k][1] for k in dict.fromkeys(k for rank in ranks for k in rank)]

    def _offer(
        self, columns: Columns, squares: float, nats: float = 0.0, is_exact: bool = False
    ) -> None:
        key, known = (
            frozenset(map(self._family_list.__getitem__, columns)),
            self._known[len(columns)],
        )
        old = known.get(key)
        if (
            old is None
            or (old[1] == columns and is_exact)
            or (old[1] != columns and squares < old[0])
        ):
            known[key] = squares, columns, nats

    def _expand(self, batch: list[Columns]) -> None:
        self._expanded.update(batch)
        chosen, size = np.array(batch, np.intp), len(batch[0])
        basis, triangle = np.linalg.qr(self._columns[chosen].transpose(0, 2, 1))
        inverse = np.linalg.inv(triangle + 1e-14 * np.eye(size))
        parts = self._target @ basis
        residuals = self._target - (basis @ parts[..., None])[..., 0]
        squares, weights = (residuals**2).sum(axis=1), (inverse @ parts[..., None])[..., 0]
        of_members = self._nats[self._families[chosen]]
        nats = of_members.sum(axis=1)
        without = squares[:, None] + weights**2 / (inverse**2).sum(axis=2) + self._floor
        for k, columns in enumerate(batch):
            subset = Subset(
                columns,
                (weights[k] * self._units[chosen[k]]).tolist(),
                squares[k] + self._floor,
                nats[k],
            )
            key = frozenset(self._families[chosen[k]].tolist())
            if key not in self.found or subset.squares < self.found[key].squares:
                self.found[key] = subset
            self._offer(columns, subset.squares, subset.nats, is_exact=True)
            for j, (left, less) in enumerate(
                zip(without[k].tolist(), of_members[k].tolist(), strict=True)
            ):
                self._offer(columns[:j] + columns[j + 1 :], left, subset.nats - less)
        self.work += len(batch) * self._columns.size
        if size + 1 == len(self._known):
            return
        if new := sorted(set(chosen.ravel().tolist()) - self._products.keys()):
            self._products.update(zip(new, self._columns[new] @ self._columns.T, strict=True))
        own = np.ones((len(batch), len(self._columns)))
        if size:
            products = np.array([[self._products[j] for j in columns] for columns in batch])
            shared = inverse.transpose(0, 2, 1) @ products
            own -= np.einsum("bkj,bkj->bj", shared, shared)
        gains = (residuals @ self._columns.T) ** 2 / own.clip(_COLLINEAR) * (own > _COLLINEAR)
        left = squares[:, None] - np.maximum.reduceat(gains, self._firsts, axis=1)
        left = np.maximum(left, 1e-8 * squares[:, None]) + self._floor
        np.put_along_axis(left, self._families[chosen], np.inf, axis=1)
        logs, longer, picks = np.log(left) / 2, nats[:, None] + self._nats, set[int]()
        for n in self._n_rows:
            scores = (n * logs + longer).ravel()
            picks.update(
                np.argpartition(scores, min(3 * _WIDTH, len(scores) - 1))[: 3 * _WIDTH].tolist()
            )
        ends = [*self._firsts.tolist(), len(self._columns)]
        for k, family in (divmod(pick, len(self._firsts)) for pick in sorted(picks)):
            if left[k, family] < np.inf:
                best = ends[family] + int(gains[k, ends[family] : ends[family + 1]].argmax())
                self._offer(tuple(sorted((*batch[k], best))), left[k, family], longer[k, family])
