"""What gpq has to know about a kind of outcome."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

import numpy as np

from gpq.service._records import Json
from gpq.service.datasets._dataset import Dataset, Observed
from gpq.service.datasets._schema import TargetRules
from gpq.service.outcomes._link import Link
from gpq.service.outcomes._metric import Forecast, Metric


@dataclass(frozen=True)
class Strata:
    """Kinds of row, such as the classes, that a split keeps in proportion."""

    codes: np.ndarray  # for each row, a position in `names`
    names: Sequence[str]  # as they read in a sentence


def unstratified(dataset: Dataset) -> Strata:
    return Strata(np.zeros(len(dataset), np.intp), ["the dataset"])


@dataclass(frozen=True, kw_only=True)
class Outcome:
    task: str  # its name in a grid, and the kind of its runs
    columns: TargetRules
    metrics: Sequence[Metric]  # methods are compared by the first
    occasional: Sequence[Metric] = ()  # those that apply to some datasets only
    constant: Callable[[Dataset], float | np.ndarray]  # the best output that uses no predictor
    # From the training rows, the model's output on them, and whether that is on the scale of
    # the outcome's likelihood. The margin of an SVM is not.
    link: Callable[[Dataset, np.ndarray, bool], Link]
    read_link: Callable[[Json], Link]  # from a stored model
    strata: Callable[[Dataset], Strata] = unstratified
    y: Callable[[Dataset], np.ndarray] = attrgetter("target.values")  # as estimators take it

    @property
    def headline(self) -> Metric:
        return self.metrics[0]

    def on(self, whole: Observed) -> Self:
        """With every metric that a run on this dataset stores."""
        further = (own for own in self.occasional if own.applies(whole))
        return replace(self, metrics=(*self.metrics, *further))

    def scores(
        self, observed: Observed, forecast: Forecast, on_front: bool = False
    ) -> dict[str, float]:
        """By name, each metric that this forecast allows."""
        return {
            metric.name: metric.score(observed, forecast)
            for metric in self.metrics
            if forecast.probability is not None or not metric.needs_probability
            if metric.on_front or not on_front
        }
