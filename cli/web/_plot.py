"""Where a front's points and ticks stand in its plot."""

import math
from collections.abc import Sequence

from matplotlib.ticker import LogLocator, MaxNLocator

from gpq.service.reports._drawing import LOWEST_SHOWN

_SMALLEST_RATIO = 1e-16  # stands in for 0 on a logarithmic axis
_WIDE = 200  # nodes, beyond which sizes are on a logarithmic axis
_MARGIN = 0.04


class Axis:
    """It is logarithmic only if that is allowed and the values span more than a decade."""

    def __init__(self, values: Sequence[float], may_be_log: bool, *, whole: bool = False) -> None:
        low, high = min(values, default=0), max(values, default=1)
        self._is_log = may_be_log and high > 10 * max(low, _SMALLEST_RATIO)
        low, high = self._scaled(low), self._scaled(high)
        room = max(_MARGIN * (high - low), 1e-4 * abs(high)) or _MARGIN
        self._low, self._high = low - room, high + room
        if self._is_log:
            locator = LogLocator(subs=(1,) if high - low > 2.5 else (1, 3), numticks=8)
            ticks = locator.tick_values(10**self._low, 10**self._high)
        else:
            ticks = MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole).tick_values(
                self._low, self._high
            )
        shown = (t for t in ticks if not self._is_log or t >= _SMALLEST_RATIO)
        self.ticks = [float(tick) for tick in shown if self.share(tick) is not None]

    def _scaled(self, value: float) -> float:
        return math.log10(max(value, _SMALLEST_RATIO)) if self._is_log else value

    def share(self, value: float) -> float | None:
        """In percent of the axis. None for a value beyond its ends."""
        share = 100 * (self._scaled(value) - self._low) / (self._high - self._low)
        return round(share, 2) if 0 <= share <= 100 else None


def axes_of(sizes: Sequence[int], scores: Sequence[float], is_ratio: bool) -> tuple[Axis, Axis]:
    shown = [score for score in scores if LOWEST_SHOWN <= score < math.inf]
    return Axis(sizes, max(sizes) > _WIDE, whole=True), Axis(shown, is_ratio)
