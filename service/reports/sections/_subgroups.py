"""Test scores by subgroup."""

import math
from collections.abc import Iterator

from gpq.service.reports._document import Block, Note, Table, some
from gpq.service.reports.sections._estimates import interval_text
from gpq.service.reports.statistics._study import Analysis
from gpq.service.reports.statistics._subgroups import SubgroupScore


def subgroup_blocks(study: Analysis) -> Iterator[Block]:
    if not (study.source and study.source.subgroups):
        return
    metric = study.dataset.score
    for name, scores in study.subgroups.items():
        columns = {"test rows": [f"{own.rows:,}" for own in scores]}
        if scores[0].events is not None:
            columns["events"] = [f"{own.events:,}" for own in scores]
        columns[f"test {metric.label} [95%]"] = [interval_text(metric, own.score) for own in scores]
        if math.isfinite(scores[0].predicted):
            columns["observed"] = [_mean(own.observed) for own in scores]
            columns["predicted"] = [_mean(own.predicted) for own in scores]
        rows = list(zip(map(_name, scores), *columns.values(), strict=True))
        yield Table([name, *columns], rows, "<" + ">" * len(columns))
    if lacking := [method.name for method in study.examined if method.name not in study.subgroups]:
        yield Note(f"{some(lacking, ' and')}: no test predictions, or some that are undefined.")
    if study.subgroups:
        horizon = study.table.horizon
        means = f"risks by time {horizon:g}" if horizon else "means"
        pooled = (
            "The test predictions of the splits are taken together, and each row counts once, so "
            "the first line differs a little from the mean over splits. "
        ) * (study.cohort is None)
        yield Note(
            f"{pooled}Observed and predicted are {means}. The intervals come from resampling rows "
            "or groups, and take the fitted models as given. Rows that are alike are harder to "
            "tell apart, so a subgroup may score lower although its predictions are as good."
        )


def _name(own: SubgroupScore) -> str:
    return "(all rows)" if own.column is None else f"{own.column}: {own.label}"


def _mean(value: float) -> str:
    return f"{value:z#.4g}".rstrip(".") if math.isfinite(value) else "-"
