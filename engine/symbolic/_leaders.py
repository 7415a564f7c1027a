"""The front of a running search: drafts that are fitted and scored on a sample of the rows."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial

import numpy as np

from gpq.engine._front import TrainingSet
from gpq.engine._resuming import Leader
from gpq.engine.expression._program import Program, simplified
from gpq.engine.symbolic._risks import EXACT

_MOST_ROWS = 4096
_NATS_PER_NODE = 1.0  # about what the criterion charges for a plain term's four

# How to make each draft, the most wanted first. A key stands for the same draft in every call.
Drafts = Mapping[Hashable, Callable[[], Leader]]


class Leaders:
    """`gain` gives the nats that a share of the loss is worth."""

    def __init__(self, gain: Callable[[float], float]) -> None:
        self._gain, self._front, self._made = gain, list[Leader](), set[Hashable]()

    def among(self, drafts: Drafts, seconds: float) -> list[Leader]:
        """With one new draft, and as many more as there is time for."""
        deadline, found = time.perf_counter() + seconds, self._front
        self._made &= drafts.keys()
        for key, make in drafts.items():
            if key not in self._made:
                self._made.add(key)
                found.append(make())
                if time.perf_counter() > deadline:
                    break
        self._front = front = list[Leader]()
        for draft in sorted(found, key=lambda draft: (draft.size, -draft.explained)):
            if draft.explained > (front[-1].explained + EXACT if front else -math.inf):
                front.append(draft)
        best = max(front, key=self._worth, default=None)
        return [draft._replace(is_best=draft is best) for draft in front]

    def _worth(self, draft: Leader) -> float:
        return self._gain(draft.explained) - _NATS_PER_NODE * draft.size


class NumberLeaders(Leaders):
    """For formulas of a number, by R² on the target itself."""

    def __init__(self, data: TrainingSet, n_rows: float) -> None:
        super().__init__(lambda r2: -n_rows / 2 * math.log(max(1 - r2, EXACT)))
        rows = np.linspace(0, len(data.y) - 1, min(len(data.y), _MOST_ROWS), dtype=int)
        weights = None if data.weights is None else data.weights[rows]
        self._data = TrainingSet(data.X[rows], data.y[rows], data.columns, weights)

    def scored(self, program: Program) -> Leader:
        point = self._data.scored(simplified(program, may_square=False))
        return Leader(point.size, point.expression.text(), point.train_r2)

    def drafts(self, programs: Iterable[Program]) -> Drafts:
        return {program: partial(self.scored, program) for program in programs}

    def of(self, programs: Iterable[Program]) -> list[Leader]:
        """For a search that has only a few."""
        return self.among(self.drafts(programs), math.inf)
