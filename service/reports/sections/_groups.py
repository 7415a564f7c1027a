"""Leave-group-out: each group's score, as a table and as a forest plot."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gpq.service.outcomes._intervals import Interval
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports._document import Block, Figure, Note, Table
from gpq.service.reports.figures._forest import draw_forest
from gpq.service.reports.sections._estimates import interval_text, score_text
from gpq.service.reports.statistics._estimates import Estimate
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import DatasetReport

_METHODS_A_TABLE = 3
_MOST_GROUPS = 40
_MOST_PLOTS = 4
_NO_SCORE = Interval(math.nan, math.nan, math.nan)


def group_blocks(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[Block]:
    metric = dataset.score
    pooled = {
        method.name: replace(found, **vars(found.over_groups))
        for method in methods
        if (found := method.estimate) and found.over_groups
    }
    if not pooled:
        return
    done = (row.metrics for method in methods for row in method.iterations if row.metrics)
    sizes = {own["group"]: own["n_test"] for own in done}
    largest = set(sorted(sizes, key=lambda label: -sizes[label])[:_MOST_GROUPS])
    shown = {label: size for label, size in sizes.items() if label in largest}
    names = list(pooled)
    for start in range(0, len(names), _METHODS_A_TABLE):
        own = {name: pooled[name] for name in names[start : start + _METHODS_A_TABLE]}
        yield _table(metric, shown, own)
    yield Note(
        "A group's 95% interval comes from resampling its rows. The interval of their mean is for "
        "groups such as these. The last row is where the true score of a further group "
        "is expected to lie, which takes three groups to say."
        + f" Only the {_MOST_GROUPS} largest are shown; --format json has all."
        * (len(shown) < len(sizes))
    )
    for name in names[:_MOST_PLOTS]:
        caption = f"{name}: test {metric.label} of each group, with 95% intervals"
        yield Figure(
            f"{dataset.name} {name} groups", caption, partial(draw_forest, pooled[name], shown)
        )


def _table(metric: Metric, sizes: Mapping[str, int], pooled: Mapping[str, Estimate]) -> Table:
    columns = [own.groups or {} for own in pooled.values()]
    rows = [
        [label, f"{size:,}", *(interval_text(metric, own.get(label, _NO_SCORE)) for own in columns)]
        for label, size in sizes.items()
    ]
    rows.append(["(mean of groups)", "", *(interval_text(metric, own) for own in pooled.values())])
    rows.append(
        ["(a further group)", "", *(_range(metric, own.new_group) for own in pooled.values())]
    )
    return Table(["group", "rows", *pooled], rows, "<>" + "<" * len(pooled))


def _range(metric: Metric, found: Interval | None) -> str:
    if found is None or math.isnan(found.low):
        return "-"
    return f"{score_text(metric, found.low)} to {score_text(metric, found.high)}"
