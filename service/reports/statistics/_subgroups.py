"""Test scores within the subgroups of a column."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from gpq.service._records import Json
from gpq.service.outcomes._intervals import (
    Interval,
    count_units,
    percentile_interval,
    resampled_rows,
)
from gpq.service.outcomes._outcome import Metric, Outcome
from gpq.service.reports.statistics._curves import paired
from gpq.service.reports.statistics._tested import Tested
from gpq.service.study._groups import Subgroups

_SAMPLES = 200
_ENOUGH_UNITS = 1000  # rows, groups or events, from which the spread of a score is well known


@dataclass(frozen=True, kw_only=True)
class SubgroupScore:
    column: str | None  # None for all rows
    label: str | None
    rows: int
    events: int | None
    score: Interval
    observed: float  # the mean outcome, rate or risk
    predicted: float


def subgroup_scores(
    outcome: Outcome, tested: Tested, columns: Mapping[str, Json]
) -> Iterator[SubgroupScore]:
    yield _scored(outcome, tested, None, None)
    for column, stored in columns.items():
        subgroups = Subgroups.from_json(stored)
        for code, label in enumerate(subgroups.labels):
            if (inside := subgroups.codes[tested.rows] == code).any():
                yield _scored(outcome, tested.take(inside), column, label)


def _scored(outcome: Outcome, own: Tested, column: str | None, label: str | None) -> SubgroupScore:
    seen, said, value = (
        own.observed,
        own.forecast,
        outcome.headline.score(own.observed, own.forecast),
    )
    n_units, pairs = count_units(len(own.rows), own.units), paired(outcome.task, own)
    has_two_classes = outcome.task == "classification" and said.output.ndim == 1
    events = seen.values if has_two_classes else seen.events
    n_events = None if events is None else round(own.shares @ events)
    if n_events is not None:  # the evidence is in the rarer outcome
        n_units = min(n_units, n_events, own.n_rows - n_events * has_two_classes)
    predicted = pairs.mean(pairs.predicted) if pairs else math.nan
    if pairs and pairs.is_risk:  # censored rows have a prediction too
        predicted = seen.mean(pairs.predicted)
    return SubgroupScore(
        column=column,
        label=label,
        rows=own.n_rows,
        events=n_events,
        score=percentile_interval(value, _samples(outcome.headline, own, value, n_units), n_units),
        observed=pairs.mean(pairs.happened) if pairs else math.nan,
        predicted=predicted,
    )


def _samples(metric: Metric, own: Tested, value: float, n_units: int) -> np.ndarray:
    """All predictions for a row are drawn together, so that repeats narrow no interval.

    Of a large subgroup only a random share is resampled, and its spread is scaled to the whole.
    """
    share, centre = 1.0, value
    # A few wild errors can set the spread of an unbounded score, and a share could miss them.
    if n_units > _ENOUGH_UNITS and metric.bounds == (0, 1):
        share = _ENOUGH_UNITS / n_units
        own = own.take((np.random.RandomState(0).rand(own.units.max() + 1) < share)[own.units])
        centre = metric.score(own.observed, own.forecast)
    drawn = islice(resampled_rows(len(own.rows), own.units), _SAMPLES)
    scores = [metric.score(own.observed.take(rows), own.forecast.take(rows)) for rows in drawn]
    with np.errstate(invalid="ignore"):
        return value + (np.array(scores) - centre) * math.sqrt(share)
