"""What a search is for: the seam between the generations and each kind of outcome."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.symbolic._knowledge import Knowledge
from gpq.engine.symbolic._settings import Settings

Point = TypeVar("Point")


@dataclass(frozen=True, kw_only=True)
class Brief:
    """What the user asked for, and the means to do it."""

    max_size: int
    functions: Sequence[str]
    settings: Settings
    budget: Budget
    rng: np.random.Generator
    threads: Executor
    n_threads: int
    knowledge: Knowledge


class Objective(ABC, Generic[Point]):
    domain: np.ndarray  # (columns, 2): the box on which its formulas are defined
    loss: str | None = None  # if it has chosen one

    @property
    def is_settled(self) -> bool:
        """Whether more time would be of no use."""
        return False

    @abstractmethod
    def advance(self) -> float:
        """Run one generation. Returns the largest share of the loss explained so far."""

    @abstractmethod
    def error(self) -> float:
        """The mean error of the model that would be chosen now; 0 if it fits exactly."""

    @abstractmethod
    def seconds_to_finish(self) -> float:
        """Roughly."""

    @abstractmethod
    def finish(self) -> tuple[list[Point], Point]:
        """The front, and the point of it that is expected to do best on new rows."""


def spread_out(
    sizes: Iterable[int], first: int, budget: Budget, has_time: Callable[[int], bool]
) -> Iterator[int]:
    """Sizes to finish after `first`, in an order that leaves an even front if time runs out."""
    pending, finished = set(sizes) - {first}, [0, first]
    while pending and len(finished) - 2 < budget.max_front_points:
        size = max(sorted(pending), key=lambda size: min(abs(size - other) for other in finished))
        if not has_time(size):
            return
        pending.remove(size)
        finished.append(size)
        yield size
