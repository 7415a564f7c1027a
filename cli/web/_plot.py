"""Where a front's points and ticks stand in its plot, in percent from the left and the top."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.ticker import MaxNLocator

_LOWEST = -1.0  # one wild score would flatten the others
_SMALLEST_RATIO = 1e-16
_WIDE = 200  # nodes, beyond which sizes are on a logarithmic axis


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]  # the first and the last are its ends
    is_log: bool

    def share(self, value: float) -> float | None:
        """None for a value beyond the ends."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.is_log and value >= 0:
            low, high, value = (math.log(max(v, _SMALLEST_RATIO)) for v in (low, high, value))
        share = round(100 * (value - low) / (high - low), 2)
        return share if 0 <= share <= 100 else None


def _axis(values: Sequence[float], is_log: bool, *, whole: bool = False) -> Axis:
    low, high = min(values, default=0), max(values, default=1)
    if not is_log:
        room = 1 if whole else 0.01 * (high - low < 1e-6)
        locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole)
        return Axis([float(t) for t in locator.tick_values(low - room, high + room)], False)
    first, last = (math.floor(math.log10(max(v, _SMALLEST_RATIO))) for v in (low, high))
    step = (last - first) // 5 + 1
    return Axis([10.0**power for power in range(first, last + 1 + step, step)], True)


def axes_of(sizes: Sequence[int], scores: Sequence[float], is_ratio: bool) -> tuple[Axis, Axis]:
    shown = [score for score in scores if _LOWEST <= score < math.inf]
    return _axis(sizes, max(sizes) > _WIDE, whole=True), _axis(shown, is_ratio)
