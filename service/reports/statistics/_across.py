"""Methods compared across datasets, with one score each: mean ranks, Friedman, signed ranks."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpq.service.outcomes._outcome import Metric
from gpq.service.reports.statistics._signed_rank import signed_rank_p
from gpq.service.reports.statistics._significance import ALPHA, holm

MOST_METHODS = 30
_DECIMALS = 12  # scores that differ by rounding alone tie
_FEWEST_FOR_FRIEDMAN = 11  # datasets; with fewer, its chi-squared approximation is poor


@dataclass(frozen=True, kw_only=True)
class Across:
    score: str
    datasets: Sequence[str]
    mean_ranks: Mapping[str, float]  # 1 is the best, and comes first
    friedman_p: float | None  # None for two methods, or too few datasets
    pairs: Mapping[tuple[str, str], float]  # signed-rank p, corrected as the report is
    datasets_needed: int  # for any pair to be able to differ

    def differ(self, a: str, b: str) -> bool:
        overall = self.friedman_p is None or self.friedman_p < ALPHA
        return overall and self.pairs[a, b] < ALPHA


def compare_across(
    metric: Metric, medians: Mapping[str, Mapping[str, float]], correction: str
) -> Across | None:
    """From each dataset's median test score by method. Methods that lack one are left out."""
    first = next(iter(medians.values()), {})
    methods = [name for name in first if all(name in own for own in medians.values())]
    if len(medians) < 2 or not 2 <= len(methods) <= MOST_METHODS:
        return None
    from scipy import stats

    scores = np.array([[own[name] for own in medians.values()] for name in methods])
    exact = (metric.sign * scores).clip(-1e100, None)
    scores = exact.round(_DECIMALS)
    ranks = stats.rankdata(-scores, axis=0).mean(axis=1)
    order = np.argsort(ranks, kind="stable").tolist()
    pairs = list(itertools.combinations(order, 2))
    # It is the differences that are ranked, so it is they that have to tie.
    p = np.array([signed_rank_p((exact[a] - exact[b]).round(_DECIMALS)) for a, b in pairs])
    friedman_p = None
    if len(methods) > 2 and len(medians) >= _FEWEST_FOR_FRIEDMAN:
        all_tied = not np.ptp(scores, axis=0).any()
        friedman_p = 1.0 if all_tied else float(stats.friedmanchisquare(*scores).pvalue)
    family = len(pairs) if correction == "holm" else 1
    adjusted = holm(p) if correction == "holm" else p
    return Across(
        score=metric.label,
        datasets=list(medians),
        mean_ranks={methods[i]: float(ranks[i]) for i in order},
        friedman_p=friedman_p,
        pairs={
            (methods[a], methods[b]): float(x) for (a, b), x in zip(pairs, adjusted, strict=True)
        },
        # The least two-sided p of n signed ranks is 2/2ⁿ.
        datasets_needed=math.floor(math.log2(2 * family / ALPHA)) + 1,
    )


def cliques(across: Across) -> Iterator[tuple[str, str]]:
    """The ends of each longest stretch of methods, by rank, of which no two differ."""
    names, reached = list(across.mean_ranks), 0
    for start in range(len(names)):
        stop = start + 1
        while stop < len(names) and not any(
            across.differ(a, names[stop]) for a in names[start:stop]
        ):
            stop += 1
        if stop > max(reached, start + 1):
            yield names[start], names[stop - 1]
        reached = max(reached, stop)
