"""Methods across datasets: their mean ranks and tests, and a paper's table for each measure."""

import itertools
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from gpq.service._text import counted, number, p_value
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports._document import (
    Answer,
    Block,
    Figure,
    Note,
    Section,
    Strong,
    Table,
    section,
)
from gpq.service.reports._drawing import BLUE, GUIDE, Axes, keep_as_vectors, log_axis, short
from gpq.service.reports._estimates import score_text
from gpq.service.reports._experiment import COSTS, DatasetReport, Report, compare_methods
from gpq.service.reports._method import MethodReport
from gpq.service.reports._significance import ALPHA, TIE_DECIMALS, Comparison, corrected

_MOST_METHODS = 30
_FEWEST_FOR_FRIEDMAN = 11  # datasets; with fewer, its chi-squared approximation is poor
_LARGEST_EXACT_SAMPLE = 50  # as in scipy.stats.wilcoxon
_METHODS_A_TABLE = 10
_WIDEST_HEADER = 80  # characters; beyond it the methods are numbered
_NARROWEST_CELL = 8
_COSTS = {"size": "size in nodes", "seconds": "seconds per run"}
_LEAST_COST = 1e-4  # a logarithmic axis has no 0
_MOST_NAMED = 12


@dataclass(frozen=True)
class RankedPair:
    a: str  # the one with the better mean rank
    b: str
    signed_rank_p_adjusted: float
    differ: bool


@dataclass(frozen=True, kw_only=True)
class MethodRanking:
    score: str
    datasets: Sequence[str]
    mean_ranks: Mapping[str, float]  # 1 is the best, and comes first
    friedman_p: float | None  # None for two methods, or too few datasets
    pairs: Sequence[RankedPair]
    datasets_needed: int  # for any pair to be able to differ

    def beaten_by(self, name: str) -> list[str]:
        return [pair.b for pair in self.pairs if pair.a == name and pair.differ]


def rankings(report: Report) -> list[MethodRanking]:
    """One for each score by which several datasets compare their methods."""
    typical: dict[Metric, dict[str, dict[str, float]]] = defaultdict(dict)
    for dataset in (dataset for dataset in report.datasets if dataset.comparison):
        typical[dataset.score][dataset.name] = _medians(dataset, dataset.score.name)
    found = (rank_methods(score, medians, report.correction) for score, medians in typical.items())
    return list(filter(None, found))


def rank_methods(
    metric: Metric, medians: Mapping[str, Mapping[str, float]], correction: str
) -> MethodRanking | None:
    """From each dataset's median test score by method. Methods that lack one are left out."""
    first = next(iter(medians.values()), {})
    methods = [name for name in first if all(name in row for row in medians.values())]
    if len(medians) < 2 or not 2 <= len(methods) <= _MOST_METHODS:
        return None
    from scipy import stats

    scores = np.array([[row[name] for row in medians.values()] for name in methods])
    exact = (metric.sign * scores).clip(-1e100, None)
    scores = exact.round(TIE_DECIMALS)
    ranks = stats.rankdata(-scores, axis=0).mean(axis=1)
    order = np.argsort(ranks, kind="stable").tolist()
    pairs = list(itertools.combinations(order, 2))
    # The test ranks the differences, so those are rounded, and not the scores.
    p = np.array([_signed_rank_p((exact[a] - exact[b]).round(TIE_DECIMALS)) for a, b in pairs])
    friedman_p = None
    if len(methods) > 2 and len(medians) >= _FEWEST_FOR_FRIEDMAN:
        all_tied = not np.ptp(scores, axis=0).any()
        friedman_p = 1.0 if all_tied else float(stats.friedmanchisquare(*scores).pvalue)
    family = len(pairs) if correction == "holm" else 1
    is_overall = friedman_p is None or friedman_p < ALPHA
    return MethodRanking(
        score=metric.label,
        datasets=list(medians),
        mean_ranks={methods[i]: float(ranks[i]) for i in order},
        friedman_p=friedman_p,
        pairs=[
            RankedPair(methods[a], methods[b], adjusted, is_overall and adjusted < ALPHA)
            for (a, b), adjusted in zip(pairs, corrected(p, correction).tolist(), strict=True)
        ],
        # The least two-sided p of n signed ranks is 2/2ⁿ.
        datasets_needed=math.floor(math.log2(2 * family / ALPHA)) + 1,
    )


def cliques(ranking: MethodRanking) -> Iterator[tuple[str, str]]:
    """The ends of each longest stretch of methods, by rank, of which no two differ."""
    names, reached = list(ranking.mean_ranks), 0
    for start in range(len(names)):
        stop = start + 1
        while stop < len(names) and not any(
            names[stop] in ranking.beaten_by(a) for a in names[start:stop]
        ):
            stop += 1
        if stop > max(reached, start + 1):
            yield names[start], names[stop - 1]
        reached = max(reached, stop)


def _signed_rank_p(differences: np.ndarray) -> float:
    """Wilcoxon's test, two-sided and exact given the ties. Differences of zero are left out.

    With ties, SciPy's is exact only up to 13 differences, and then tries every assignment of signs.
    """
    differences = differences[differences != 0]
    _, level, counts = np.unique(np.abs(differences), return_inverse=True, return_counts=True)
    doubled_ranks = (2 * counts.cumsum() - counts + 1)[level]  # whole numbers, even with ties
    lesser = min(doubled_ranks[differences > 0].sum(), doubled_ranks[differences < 0].sum())
    if len(differences) > _LARGEST_EXACT_SAMPLE:
        spread = np.linalg.norm(doubled_ranks) / 2
        return float(2 * ndtr((lesser - doubled_ranks.sum() / 2) / spread))
    chances = np.zeros(lesser + 1)  # of each sum of the ranks that have one sign
    chances[0] = 1
    for rank in doubled_ranks:
        chances[rank:] += chances[:-rank].copy()
        chances /= 2
    return float(min(2 * chances.sum(), 1))


class MeasureRow(NamedTuple):
    """Of one dataset."""

    medians: Mapping[str, float]  # by method
    best: Sequence[str]
    level: Sequence[str]  # not shown by the paired test to be worse than the best


class MeasureTable(NamedTuple):
    measure: str  # the name of a metric, or one of `COSTS`
    metric: Metric | None
    rows: Mapping[str, MeasureRow]  # by dataset
    mean_ranks: Mapping[str, float]  # of the methods that have a value in every row
    is_pooled: bool  # whether some scores are of pooled predictions, and no medians


def _measure_table(
    datasets: Sequence[DatasetReport], measure: str, correction: str
) -> MeasureTable | None:
    """The datasets have one task. None if no method has the measure."""
    from scipy.stats import rankdata

    metric = next((m for d in datasets for m in d.outcome.metrics if m.name == measure), None)
    rows = {d.name: _measure_row(d, measure, metric, correction) for d in datasets}
    if not (rows := {name: row for name, row in rows.items() if row.medians}):
        return None
    contested = [row.medians for row in rows.values() if len(row.medians) > 1]
    counts = Counter(name for medians in contested for name in medians)
    names, ranks = [name for name, count in counts.items() if count == len(contested)], {}
    if names[1:]:
        values = [[_oriented(medians[name], metric) for name in names] for medians in contested]
        means = rankdata(-np.array(values), axis=1).mean(axis=0)
        ranks = dict(zip(names, means.tolist(), strict=True))
    estimates = (method.estimates.get(measure) for d in datasets for method in d.methods)
    is_pooled = any(found and found.basis == "out-of-fold" for found in estimates)
    return MeasureTable(measure, metric, rows, ranks, is_pooled)


def _measure_row(
    dataset: DatasetReport, measure: str, metric: Metric | None, correction: str
) -> MeasureRow:
    medians = _medians(dataset, measure)
    values = {name: _oriented(value, metric) for name, value in medians.items()}
    most = max(values.values()) if len(values) > 1 else None
    best, level = [name for name, value in values.items() if value == most], []
    tests = _comparison(dataset, metric, correction) if best and metric else None
    if tests and best[0] in tests.methods:
        pairs = zip(tests.methods, tests.verdicts[tests.methods.index(best[0])], strict=True)
        level = [name for name, verdict in pairs if verdict < tests.decisive and name not in best]
    return MeasureRow(medians, best, level)


def _oriented(value: float, metric: Metric | None) -> float:
    """The value on a scale on which more is better."""
    if metric and metric.ideal is not None:
        value = -abs(value - metric.ideal)
    else:
        value *= metric.sign if metric else -1
    return value if metric and metric.has_unit else round(value, TIE_DECIMALS)


def _medians(dataset: DatasetReport, measure: str) -> dict[str, float]:
    found = {method.name: _median(method, measure) for method in dataset.methods}
    return {name: value for name, value in found.items() if value is not None}


def _median(method: MethodReport, measure: str) -> float | None:
    """A score of pooled predictions stands in for the median."""
    if measure == "seconds":
        return statistics.median(row.seconds or 0.0 for row in method.done) if method.done else None
    if (found := method.estimates.get(measure)) and found.basis == "out-of-fold":
        return None if math.isnan(found.value) else found.value
    summaries = {"size": method.size, method.score.name: method.test, **method.companions}
    return summary.median if (summary := summaries.get(measure)) else None


def _comparison(dataset: DatasetReport, metric: Metric, correction: str) -> Comparison | None:
    if metric == dataset.score or dataset.comparison is None:
        return dataset.comparison
    if metric.ideal is not None or dataset.split.combining == "fixed":
        return None
    return compare_methods(dataset.methods, metric, dataset.comparison.test_to_train, correction)


_ONE_FILE = (
    "Some of these datasets are of one file. Those that share rows are no independent evidence, so "
    "a test across them finds too much."
)


def across_sections(report: Report) -> Iterator[Section]:
    """One for each task and leading score."""
    found = rankings(report)
    for task, score in dict.fromkeys((d.outcome.task, d.score) for d in report.datasets):
        datasets = [d for d in report.datasets if (d.outcome.task, d.score) == (task, score)]
        is_pooled = any(dataset.pools_score for dataset in datasets)
        ranked = (ranking for ranking in found if ranking.score == score.label)
        blocks = [block for ranking in ranked for block in _ranking_blocks(ranking, is_pooled)]
        sources = report.predictions.sources(report.name)
        files = [sources[d.name].file for d in datasets if d.name in sources]
        if blocks and len(set(files)) < len(files):
            blocks.append(Note(_ONE_FILE, on_screen=True))
        if datasets[1:] or report.measures or report.has_many_datasets:
            blocks = sorted([*_tables(datasets, report), *blocks], key=_place)
        several, one = f"Test {score.label} across datasets", f"Summary of {datasets[0].name}"
        yield from section(several if datasets[1:] else one, blocks)


def _place(block: Block) -> int:
    """The answer, the tables, the figures side by side, and then what is folded away."""
    return {Answer: 0, Figure: 2, Section: 3}.get(type(block), 1)


def _ranking_blocks(ranking: MethodRanking, is_pooled: bool) -> Iterator[Block]:
    names, n_datasets = list(ranking.mean_ranks), len(ranking.datasets)
    text = f"{names[0]} has the best mean rank over {counted(n_datasets, 'dataset')}."
    if ranking.mean_ranks[names[0]] == ranking.mean_ranks[names[1]]:
        text = f"No method has the best mean rank alone, over {counted(n_datasets, 'dataset')}."
    if ranking.friedman_p is not None:
        text += (
            f" Friedman's test that all rank alike: p {p_value(ranking.friedman_p, relation=True)}."
        )
    if n_datasets < ranking.datasets_needed:
        text += (
            " Too few datasets for any pair to differ significantly: that takes at least "
            f"{ranking.datasets_needed}."
        )
    elif not any(pair.differ for pair in ranking.pairs):
        text += " No two methods are shown to differ across them."
    yield Answer(text)
    score = f"{'pooled or median' if is_pooled else 'median'} test {ranking.score}"
    yield Note(f"On each dataset, all methods are ranked by their {score}.")
    rows = [
        [name, number(rank, 2), ", ".join(ranking.beaten_by(name)) or "-"]
        for name, rank in ranking.mean_ranks.items()
    ]
    yield Table(
        ["method", "mean rank", "differs from (signed-rank test)"], rows, "<><", on_screen=True
    )
    caption = f"Mean rank by {score}; a bar joins methods not shown to differ"
    yield Figure(f"ranks {ranking.score}", caption, partial(_draw_critical_difference, ranking))


def _tables(datasets: Sequence[DatasetReport], report: Report) -> Iterator[Block]:
    measures = report.measures or [*(metric.name for d in datasets for metric in d.metrics), *COSTS]
    score, task, correction = datasets[0].score, datasets[0].outcome.task, report.correction
    found = {name: _measure_table(datasets, name, correction) for name in {score.name, *measures}}
    shown = [summary for name in dict.fromkeys(measures) if (summary := found[name])]
    if not shown or (leading := found[score.name]) is None:
        return
    every = dict.fromkeys(method.name for dataset in datasets for method in dataset.methods)
    names = sorted(every, key=lambda name: leading.mean_ranks.get(name, math.inf))[:_MOST_METHODS]
    if len(every) > len(names):
        yield Note(
            f"These are the best {len(names)} of {len(every):,}; --format csv has all.",
            on_screen=True,
        )
    headers, widths = names, [max(len(name) + 2, _NARROWEST_CELL) for name in names]
    if sum(widths[:_METHODS_A_TABLE]) > _WIDEST_HEADER:
        headers = [f"({place})" for place in range(1, len(names) + 1)]
        key = ", ".join(map("{} {}".format, headers, names))
        yield Note(f"The methods are {key}.", on_screen=True)
    further: list[Block] = []
    for summary in shown:
        present = {name for row in summary.rows.values() for name in row.medians}
        columns = [pair for pair in zip(names, headers, strict=True) if pair[0] in present]
        for start in range(0, len(columns), _METHODS_A_TABLE):
            label = re.sub(r"\W", "-", f"{task}-{summary.measure}") + f"-{start}" * bool(start)
            label += f"-by-{score.name.replace('_', '-')}" * score.is_ratio
            table = _table(summary, dict(columns[start : start + _METHODS_A_TABLE]), f"tab:{label}")
            if summary.metric in (None, score) or report.measures:
                yield replace(table, on_screen=bool(report.measures) or summary.metric == score)
            else:
                further.append(table)
    if any(dataset.split.combining == "optimism" for dataset in datasets):
        yield Note("The bootstrap's test scores are those of the out-of-bag rows.", on_screen=True)
    for summary in shown:
        if summary.measure in COSTS and len(summary.mean_ranks.keys() & leading.mean_ranks) > 1:
            caption = f"Mean rank by test {score.label} against {_COSTS[summary.measure]}"
            draw = partial(_draw_trade_off, leading, summary, _COSTS[summary.measure])
            yield Figure(f"{score.name} against {summary.measure}", caption, draw)
    if further:
        yield Section("Further scores", further, folded=True)


def _table(found: MeasureTable, headers: dict[str, str], label: str) -> Table:
    rows = [[name, *(_cell(found, name, method) for method in headers)] for name in found.rows]
    if found.mean_ranks:
        ranks = (found.mean_ranks.get(name, math.nan) for name in headers)
        rows.append(["(mean rank)", *(number(rank, 2) for rank in ranks)])
    header = ["dataset", *headers.values()]
    return Table(header, rows, "<>", caption=_caption(found), label=label)


def _cell(found: MeasureTable, dataset: str, method: str) -> str:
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


def _caption(found: MeasureTable) -> str:
    if (metric := found.metric) is None:
        return f"Median {_COSTS[found.measure]}. * marks the least."
    best = "the best" if metric.ideal is None else f"the nearest to {metric.ideal:g}"
    ties = ", and = those not shown to be worse" * any(row.level for row in found.rows.values())
    what = f"Median test {metric.label} over the splits"
    if found.is_pooled:
        what = f"Test {metric.label} of the folds' pooled predictions, or else its median"
    return f"{what}. * marks {best}{ties}."


def _draw_critical_difference(ranking: MethodRanking, axes: Axes) -> None:
    keep_as_vectors(axes)
    ranks, bars = ranking.mean_ranks, list(cliques(ranking))
    count, top = len(ranks), 1 + 0.4 * len(bars)
    for place, (name, rank) in enumerate(ranks.items()):
        is_left = place < count / 2
        edge, depth = (0.8, top + place) if is_left else (count + 0.2, top + count - 1 - place)
        axes.plot([rank, rank, edge], [0, depth, depth], color=BLUE, linewidth=1)
        axes.text(edge, depth, f" {short(name)} ", ha="right" if is_left else "left", va="center")
    for level, (first, last) in enumerate(bars, 1):
        axes.plot([ranks[first], ranks[last]], [0.4 * level] * 2, color="black", linewidth=4)
    axes.set(xlim=(0.8, count + 0.2), ylim=(top + count / 2, 0), yticks=[])
    axes.set_xticks(range(1, count + 1, 1 + count // 12))
    axes.xaxis.tick_top()
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)


def _draw_trade_off(scores: MeasureTable, costs: MeasureTable, label: str, axes: Axes) -> None:
    """A line joins the methods that no other beats on both counts."""
    keep_as_vectors(axes)
    points = {}
    for name in (name for name in scores.mean_ranks if name in costs.mean_ranks):
        cost = [row.medians[name] for row in costs.rows.values() if name in row.medians]
        points[name] = geometric_mean(max(v, _LEAST_COST) for v in cost), scores.mean_ranks[name]
    front: list[tuple[float, float]] = []
    for point in sorted(points.values()):
        if not front or point[1] < front[-1][1]:
            front.append(point)
    axes.plot(*zip(*front, strict=True), drawstyle="steps-post", **GUIDE)
    axes.scatter(*zip(*points.values(), strict=True), color=BLUE, zorder=3)
    named = sorted(points, key=lambda name: (points[name] not in front, points[name][1]))
    for name in named[:_MOST_NAMED]:
        axes.annotate(short(name), points[name], (4, 4), textcoords="offset points", size="small")
    axes.set(xscale="log", xlabel=f"{label}, geometric mean over the datasets")
    axes.set(ylabel="mean rank (1 is the best)", ylim=(len(scores.mean_ranks) + 0.2, 0.7))
    axes.margins(x=0.2)
    log_axis(axes, "x")
