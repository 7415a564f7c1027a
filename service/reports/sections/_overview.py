"""The tables of a paper: datasets against methods, for each score, the size and the time."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial

from gpq.service.reports._document import (
    Answer,
    Block,
    Figure,
    Note,
    Section,
    Strong,
    Table,
    number,
)
from gpq.service.reports.figures._ranks import draw_trade_off
from gpq.service.reports.sections._across import across_blocks
from gpq.service.reports.sections._estimates import score_text
from gpq.service.reports.statistics._overview import COSTS, Overview, measures_of, overview
from gpq.service.reports.statistics._report import DatasetReport, Report

_MOST_METHODS = 30
_METHODS_A_TABLE = 10
_WIDEST_HEADER = 80  # characters; beyond it the methods are numbered
_NARROWEST_CELL = 8
_COSTS = {"size": "size in nodes", "seconds": "seconds per run"}


def overview_sections(report: Report, brief: bool) -> Iterator[Section]:
    """One for each task and leading score. If `brief`, no other score is shown."""
    for task, score in dict.fromkeys((own.outcome.task, own.score) for own in report.datasets):
        datasets = [d for d in report.datasets if (d.outcome.task, d.score) == (task, score)]
        is_pooled = any(dataset.pools_score for dataset in datasets)
        ranked = (across for across in report.across if across.score == score.label)
        blocks = [block for across in ranked for block in across_blocks(across, is_pooled)]
        if datasets[1:] or report.metrics or report.has_many_datasets:
            usual = [score.name, *COSTS] if brief else measures_of(datasets)
            tables = list(_tables(datasets, report.metrics or usual, report))
            blocks = sorted([*tables, *blocks], key=_place)
        if blocks:
            title = (
                f"Test {score.label} across datasets"
                if datasets[1:]
                else f"Summary of {datasets[0].name}"
            )
            yield Section(title, blocks)


def _place(block: Block) -> int:
    """The answer, the tables, the figures side by side, and then what is folded away."""
    return {Answer: 0, Figure: 2, Section: 3}.get(type(block), 1)


def _tables(
    datasets: Sequence[DatasetReport], measures: Sequence[str], report: Report
) -> Iterator[Block]:
    score, task, correction = datasets[0].score, datasets[0].outcome.task, report.correction
    found = {name: overview(datasets, name, correction) for name in {score.name, *measures}}
    shown = [own for name in dict.fromkeys(measures) if (own := found[name])]
    if not shown or (leading := found[score.name]) is None:
        return
    every = dict.fromkeys(method.name for own in datasets for method in own.methods)
    names = sorted(every, key=lambda name: leading.mean_ranks.get(name, math.inf))[:_MOST_METHODS]
    if len(every) > len(names):
        yield Note(f"These are the best {len(names)} of {len(every):,}; --format csv has all.")
    headers, widths = names, [max(len(name) + 2, _NARROWEST_CELL) for name in names]
    if sum(widths[:_METHODS_A_TABLE]) > _WIDEST_HEADER:
        headers = [f"({place})" for place in range(1, len(names) + 1)]
        yield Note(f"The methods are {', '.join(map('{} {}'.format, headers, names))}.")
    further: list[Block] = []
    for own in shown:
        present = {name for row in own.rows.values() for name in row.medians}
        columns = [pair for pair in zip(names, headers, strict=True) if pair[0] in present]
        for start in range(0, len(columns), _METHODS_A_TABLE):
            label = re.sub(r"\W", "-", f"{task}-{own.measure}") + f"-{start}" * bool(start)
            label += f"-by-{score.name.replace('_', '-')}" * score.is_ratio
            table = _table(own, dict(columns[start : start + _METHODS_A_TABLE]), f"tab:{label}")
            if own.metric in (None, score) or report.metrics:
                yield table
            else:
                further.append(table)
    if any(own.split.combining == "optimism" for own in datasets):
        yield Note("The bootstrap's test scores are those of the out-of-bag rows.")
    for own in shown:
        if own.measure in COSTS and len(own.mean_ranks.keys() & leading.mean_ranks) > 1:
            caption = f"Mean rank by test {score.label} against {_COSTS[own.measure]}"
            draw = partial(draw_trade_off, leading, own, _COSTS[own.measure])
            yield Figure(f"{score.name} against {own.measure}", caption, draw)
    if further:
        yield Section("Further scores", further, folded=True)


def _table(found: Overview, headers: dict[str, str], label: str) -> Table:
    rows = [[name, *(_cell(found, name, method) for method in headers)] for name in found.rows]
    if found.mean_ranks:
        ranks = (found.mean_ranks.get(name, math.nan) for name in headers)
        rows.append(["(mean rank)", *(number(rank, 2) for rank in ranks)])
    header = ["dataset", *headers.values()]
    return Table(header, rows, "<" + ">" * len(headers), caption=_caption(found), label=label)


def _cell(found: Overview, dataset: str, method: str) -> str:
    row = found.rows[dataset]
    if (value := row.medians.get(method)) is None:
        return "-"
    if found.metric:
        text = score_text(found.metric, value)
    elif found.measure == "size":
        text = f"{value:.10g}"
    else:
        text = f"{value:.3g}" if 1 <= value < 100 else number(value, 3 * (value < 1))
    return Strong(f"*{text}") if method in row.best else "=" * (method in row.level) + text


def _caption(found: Overview) -> str:
    if (metric := found.metric) is None:
        return f"Median {_COSTS[found.measure]}. * marks the least."
    best = "the best" if metric.ideal is None else f"the nearest to {metric.ideal:g}"
    ties = ", and = those not shown to be worse" * any(own.level for own in found.rows.values())
    what = f"Median test {metric.label} over the splits"
    if found.is_pooled:
        what = f"Test {metric.label} of the folds' pooled predictions, or else its median"
    return f"{what}. * marks {best}{ties}."
