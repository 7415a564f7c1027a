"""The front of a running search: drafts that are fitted and scored on a sample of the rows."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from gpq.engine._front import TrainingSet
from gpq.engine._resuming import Leader
from gpq.engine.expression._program import Program, simplified
from gpq.engine.symbolic._risks import EXACT

T = TypeVar("T")
_MOST_ROWS = 4096
_NATS_PER_NODE = 1.0  # about what the criterion charges for a plain term's four


def leading(drafts: Iterable[Leader], gain: Callable[[float], float]) -> list[Leader]:
    """Those that beat all smaller ones. `gain` gives the nats that a share of the loss is worth."""
    front: list[Leader] = []
    for draft in sorted(drafts, key=lambda draft: (draft.size, -draft.explained)):
        if draft.explained > (front[-1].explained + EXACT if front else -math.inf):
            front.append(draft)
    best = max(front, key=lambda d: gain(d.explained) - _NATS_PER_NODE * d.size, default=None)
    return [draft._replace(is_best=draft is best) for draft in front]


class Remembered(Generic[T]):
    """The drafts of the last call, as most sizes have not changed since."""

    def __init__(self) -> None:
        self._known: dict[Hashable, T] = {}

    def __call__(self, draft: Callable[..., T], keys: Iterable[Hashable]) -> list[T]:
        self._known = {key: self._known.get(key) or draft(key) for key in keys}
        return list(self._known.values())


class NumberLeaders:
    """For formulas of a number, by R² on the target itself."""

    def __init__(self, data: TrainingSet, effective_rows: float) -> None:
        rows = np.linspace(0, len(data.y) - 1, min(len(data.y), _MOST_ROWS), dtype=int)
        weights = None if data.weights is None else data.weights[rows]
        self._data = TrainingSet(data.X[rows], data.y[rows], data.columns, weights)
        self._n_rows, self._remembered = effective_rows, Remembered[Leader]()

    def of(self, programs: Iterable[Program]) -> list[Leader]:
        drafts = self._remembered(self._draft, programs)
        return leading(drafts, lambda r2: -self._n_rows / 2 * math.log(max(1 - r2, EXACT)))

    def _draft(self, program: Program) -> Leader:
        point = self._data.scored(simplified(program, may_square=False))
        return Leader(point.size, point.expression.text(), point.train_r2)
