"""The scores along a chain of runs, each of which constructs one more feature."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpq.service._records import RunRow
from gpq.service.outcomes._outcome import Metric


@dataclass(frozen=True, kw_only=True)
class Step:
    """The test scores with so many constructed features. A non-finite one is −inf."""

    n_features: int
    scores: Sequence[float]

    @property
    def quartiles(self) -> list[float]:
        with np.errstate(invalid="ignore"):
            quartiles = np.quantile(self.scores, [0.25, 0.5, 0.75])
        return np.where(np.isnan(quartiles), -math.inf, quartiles).tolist()


def last_iterations(rows: Sequence[RunRow]) -> Sequence[RunRow]:
    """The runs that stand for a method in tables, each with the size of all its features."""
    if rows[0].iteration is None:
        return rows
    sizes: dict[int, int] = defaultdict(int)
    for row in rows:
        sizes[row.repeat] += row.size or 0
    last = rows[-1].iteration
    return [replace(row, size=sizes[row.repeat]) for row in rows if row.iteration == last]


def steps_of(rows: Sequence[RunRow], score: Metric) -> list[Step]:
    scores = defaultdict(list)
    for row in rows:
        if row.iteration and row.status == "done" and row.metrics["n_test"]:
            scores[row.iteration].append(score.of(row.metrics, "test"))
            if row.iteration == 1:
                scores[0].append(score.of(row.metrics, "plain_test"))
    return [Step(n_features=count, scores=scores[count]) for count in sorted(scores)]
