"""Scores within parts of the rows: each group that was left out, and the subgroups of a column."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np

from gpq.service._records import Json, batches
from gpq.service._text import significant, some
from gpq.service.outcomes._outcome import Metric, Outcome
from gpq.service.outcomes._resampling import (
    Interval,
    count_units,
    percentile_interval,
    resampled_scores,
)
from gpq.service.reports._analysis import DatasetAnalysis, Part, PooledPredictions
from gpq.service.reports._calibration import paired
from gpq.service.reports._document import Block, Figure, Note, Section, Table, section
from gpq.service.reports._drawing import BLUE, GUIDE, LOWEST_SHOWN, RED, Axes, short
from gpq.service.reports._estimates import NO_INTERVAL, ScoreEstimate, interval_text, range_text
from gpq.service.reports._experiment import DatasetReport
from gpq.service.reports._method import MethodReport
from gpq.service.study._groups import Subgroups

_METHODS_A_TABLE = 3
_MOST_GROUPS = 40
_MOST_PLOTS = 4
_LARGEST_MARKER = 60  # in square points, for the group with the most rows
_SAMPLES = 200
_ENOUGH_UNITS = 1000  # rows, groups or events, from which the spread of a score is well known


def _left_out_groups(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[Block]:
    metric = dataset.score
    pooled = {
        method.name: replace(found, **vars(found.over_groups))
        for method in methods
        if (found := method.estimate) and found.over_groups
    }
    if not pooled:
        return
    done = (row.facts for method in methods for row in method.iterations)
    sizes = {
        facts.group: facts.n_test for facts in done if facts.group is not None and facts.n_test
    }
    largest = set(sorted(sizes, key=lambda label: -sizes[label])[:_MOST_GROUPS])
    shown = {label: size for label, size in sizes.items() if label in largest}
    for batch in batches(list(pooled.items()), _METHODS_A_TABLE):
        yield _table(metric, shown, dict(batch))
    yield Note(
        "A group's 95% interval comes from resampling its rows. The interval of their mean is for "
        "groups such as these. The last row is where the true score of a further group "
        "is expected to lie, which takes three groups to say."
        + f" Only the {_MOST_GROUPS} largest are shown; --format json has all."
        * (len(shown) < len(sizes))
    )
    for name, found in islice(pooled.items(), _MOST_PLOTS):
        caption = f"{name}: test {metric.label} of each group, with 95% intervals"
        yield Figure(f"{dataset.name} {name} groups", caption, partial(_draw_forest, found, shown))


def _table(metric: Metric, sizes: Mapping[str, int], pooled: Mapping[str, ScoreEstimate]) -> Table:
    columns = [e.groups or {} for e in pooled.values()]
    rows = [
        [label, f"{size:,}", *(interval_text(metric, e.get(label, NO_INTERVAL)) for e in columns)]
        for label, size in sizes.items()
    ]
    rows.append(["(mean of groups)", "", *(interval_text(metric, e) for e in pooled.values())])
    rows.append(
        ["(a further group)", "", *(range_text(metric, e.new_group) for e in pooled.values())]
    )
    return Table(["group", "rows", *pooled], rows, "<><")


def _draw_forest(pooled: ScoreEstimate, sizes: Mapping[str, int], axes: Axes) -> None:
    """Each group's score with its interval, above the pooled score."""
    groups = {label: score for label, score in (pooled.groups or {}).items() if label in sizes}
    values, lows, highs = np.array([[g.value, g.low, g.high] for g in groups.values()]).T
    places, foot = np.arange(len(groups)), len(groups) + 0.5
    areas = np.array([sizes[label] for label in groups]) / max(sizes.values()) * _LARGEST_MARKER
    axes.hlines(places, lows, highs, color=BLUE, linewidth=1)
    axes.scatter(values, places, areas.clip(6), marker="s", color=BLUE)
    if math.isfinite(pooled.low):
        corners = [pooled.low, pooled.value, pooled.high, pooled.value]
        axes.fill(corners, foot + np.array([0, 0.3, 0, -0.3]), color=RED)
        axes.axvline(pooled.value, zorder=0, **GUIDE)
    if pooled.new_group:
        axes.hlines(foot + 1, pooled.new_group.low, pooled.new_group.high, color=RED)
    left, right = axes.get_xlim()
    if left < LOWEST_SHOWN < right:
        axes.set_xlim(left := LOWEST_SHOWN, min(right, pooled.metric.bounds[1] + 0.05))
    for place in places[~((values >= left) & np.isfinite(values))]:
        note = "no score" if math.isnan(values[place]) else "off the scale"
        where = axes.get_yaxis_transform()
        axes.text(0.01, place, note, transform=where, va="center", fontsize="x-small", color=RED)
    labels = [f"{short(label, 20)} (n = {sizes[label]:,})" for label in groups]
    axes.set_yticks([*places, foot, foot + 1], [*labels, "pooled", "a further group"])
    axes.tick_params("y", length=0, labelsize=min(9, 180 / (len(groups) + 3)))
    axes.set(xlabel=f"test {pooled.metric.label}", ylim=(foot + 1.7, -0.7))


def _groups(analysis: DatasetAnalysis) -> list[Section]:
    title = f"Test {analysis.dataset.score.label} of each group"
    return section(title, _left_out_groups(analysis.dataset, analysis.leaders))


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
    outcome: Outcome, tested: PooledPredictions, columns: Mapping[str, Json]
) -> Iterator[SubgroupScore]:
    yield _scored(outcome, tested, None, None)
    for column, stored in columns.items():
        subgroups = Subgroups.from_json(stored)
        for code, label in enumerate(subgroups.labels):
            if (inside := subgroups.codes[tested.rows] == code).any():
                yield _scored(outcome, tested.take(inside), column, label)


def _scored(
    outcome: Outcome, tested: PooledPredictions, column: str | None, label: str | None
) -> SubgroupScore:
    seen, said = tested.observed, tested.forecast
    n_units, pairs = count_units(len(tested.rows), tested.units), paired(outcome.task, tested)
    has_two_classes = outcome.task == "classification" and said.output.ndim == 1
    events = seen.values if has_two_classes else seen.events
    n_events = None if events is None else round(tested.shares @ events)
    if n_events is not None:  # the evidence is in the rarer outcome
        n_units = min(n_units, n_events, tested.n_rows - n_events * has_two_classes)
    return SubgroupScore(
        column=column,
        label=label,
        rows=tested.n_rows,
        events=n_events,
        score=_interval(outcome, tested, n_units),
        observed=float(pairs.known(np.ones(len(tested.rows)))[0] @ pairs.happened)
        if pairs
        else math.nan,
        predicted=pairs.mean(pairs.predicted) if pairs else math.nan,
    )


def _interval(outcome: Outcome, tested: PooledPredictions, n_units: int) -> Interval:
    """All predictions for a row are drawn together, so that repeats narrow no interval.

    Of a large subgroup only a random share is resampled, and its spread is scaled to the whole.
    """
    metric = outcome.headline
    value = centre = metric.score(tested.observed, tested.forecast)
    share = 1.0
    # A few wild errors can set the spread of an unbounded score, and a share could miss them.
    if n_units > _ENOUGH_UNITS and metric.bounds == (0, 1) and not metric.shortcut:
        share = _ENOUGH_UNITS / n_units
        is_kept = np.random.RandomState(0).rand(tested.units.max() + 1) < share
        tested = tested.take(is_kept[tested.units])
        centre = metric.score(tested.observed, tested.forecast)
    alone = replace(outcome, metrics=[metric])
    scores = resampled_scores(alone, tested.observed, tested.forecast, tested.units, _SAMPLES)
    with np.errstate(invalid="ignore"):
        samples = value + (scores[metric.name] - centre) * math.sqrt(share)
    return percentile_interval(value, samples, n_units)


def _by_method(analysis: DatasetAnalysis) -> dict[str, list[SubgroupScore]]:
    if not (columns := analysis.source and analysis.source.subgroups):
        return {}
    outcome = analysis.dataset.outcome
    return {name: [*subgroup_scores(outcome, t, columns)] for name, t in analysis.tested.items()}


def _records(analysis: DatasetAnalysis) -> Json:
    found = _by_method(analysis).items()
    return {"subgroups": [{"method": name, **vars(s)} for name, scores in found for s in scores]}


def _subgroups(analysis: DatasetAnalysis) -> Iterator[Block]:
    if not (analysis.source and analysis.source.subgroups):
        return
    metric, by_method = analysis.dataset.score, _by_method(analysis)
    for name, scores in by_method.items():
        columns = {"test rows": [f"{found.rows:,}" for found in scores]}
        if scores[0].events is not None:
            columns["events"] = [f"{found.events:,}" for found in scores]
        columns[f"test {metric.label} [95%]"] = [interval_text(metric, s.score) for s in scores]
        if math.isfinite(scores[0].predicted):
            columns["observed"] = [_mean(found.observed) for found in scores]
            columns["predicted"] = [_mean(found.predicted) for found in scores]
        rows = list(zip(map(_name, scores), *columns.values(), strict=True))
        yield Table([name, *columns], rows, "<>")
    if lacking := [method.name for method in analysis.examined if method.name not in by_method]:
        yield Note(f"{some(lacking, ' and')}: no test predictions, or some that are undefined.")
    if by_method:
        horizon = analysis.table.horizon
        means = f"risks by time {horizon:g}" if horizon else "means"
        pooled = (
            "The test predictions of the splits are taken together, and each row counts once, so "
            "the first line differs a little from the mean over splits. "
        ) * (analysis.cohort is None)
        means = f"Observed and predicted are {means}. " * any(
            math.isfinite(scores[0].predicted) for scores in by_method.values()
        )
        yield Note(
            f"{pooled}{means}The intervals come from resampling rows "
            "or groups, and take the fitted models as given. Rows that are alike are harder to "
            "tell apart, so a subgroup may score lower although its predictions are as good."
        )


def _name(found: SubgroupScore) -> str:
    return "(all rows)" if found.column is None else f"{found.column}: {found.label}"


def _mean(value: float) -> str:
    return significant(value, 4) if math.isfinite(value) else "-"


GROUPS = Part(_groups)
SUBGROUPS = Part(
    lambda analysis: section("Subgroups", _subgroups(analysis)), needs_rows=True, records=_records
)
