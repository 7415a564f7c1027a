"""One method's scores or sizes in a few numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A mean this close to the median tells the same story, however tight the other scores are.
NEGLIGIBLE_SHIFT = 0.05


@dataclass(frozen=True, kw_only=True)
class Summary:
    n: int
    non_finite: int
    mean: float
    sd: float  # NaN for a single value
    median: float
    outliers_rule: bool  # a few extreme values set the mean far from the median


NO_SUMMARY = Summary(
    n=0, non_finite=0, mean=math.nan, sd=math.nan, median=math.nan, outliers_rule=False
)


def summarise(values: Sequence[float], *, watch_outliers: bool = True) -> Summary | None:
    """Summarise the values that are not NaN, if there are any. ±inf counts, as the worst."""
    ordered = np.sort(np.array(values, dtype=float))
    ordered = ordered[~np.isnan(ordered)]
    if not len(ordered):
        return None
    n, median, infinite = len(ordered), _middle(ordered), ordered[np.isinf(ordered)].tolist()
    if infinite:
        mean, sd, outliers_rule = infinite[0], math.inf, True
    else:
        # Neither step squares or sums the raw values, which may be near the largest float.
        with np.errstate(over="ignore"):
            offsets = ordered - median
            mean = median + math.fsum((offsets / n).tolist())
            scale = math.sqrt(n - 1) if n > 1 else math.nan
            sd = math.hypot(*((ordered - mean) / scale).tolist())
        typical_distance = _middle(np.sort(np.abs(offsets)))
        outliers_rule = abs(mean - median) > max(NEGLIGIBLE_SHIFT, typical_distance)
    return Summary(
        n=n,
        non_finite=len(infinite),
        mean=mean,
        sd=sd,
        median=median,
        outliers_rule=watch_outliers and outliers_rule,
    )


def _middle(ordered: np.ndarray) -> float:
    return ordered.item((len(ordered) - 1) // 2) / 2 + ordered.item(len(ordered) // 2) / 2
