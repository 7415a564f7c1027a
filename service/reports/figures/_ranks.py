"""Figures across datasets: the critical-difference diagram, and accuracy against its cost."""

from statistics import geometric_mean
from typing import TYPE_CHECKING

from gpq.service.reports.figures._drawing import keep_as_vectors, plain_log_ticks, short
from gpq.service.reports.statistics._across import Across, cliques
from gpq.service.reports.statistics._overview import Overview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_COST = 1e-4  # a logarithmic axis has no 0
_MOST_NAMED = 12


def draw_critical_difference(across: Across, axes: "Axes") -> None:
    keep_as_vectors(axes)
    ranks, bars = across.mean_ranks, list(cliques(across))
    count, top = len(ranks), 1 + 0.4 * len(bars)
    for place, (name, rank) in enumerate(ranks.items()):
        is_left = place < count / 2
        edge, depth = (0.8, top + place) if is_left else (count + 0.2, top + count - 1 - place)
        axes.plot([rank, rank, edge], [0, depth, depth], color="#1f4e79", linewidth=1)
        axes.text(edge, depth, f" {short(name)} ", ha="right" if is_left else "left", va="center")
    for level, (first, last) in enumerate(bars, 1):
        axes.plot([ranks[first], ranks[last]], [0.4 * level] * 2, color="black", linewidth=4)
    axes.set(xlim=(0.8, count + 0.2), ylim=(top + count / 2, 0), yticks=[])
    axes.set_xticks(range(1, count + 1, 1 + count // 12))
    axes.xaxis.tick_top()
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.spines["top"].set_visible(True)


def draw_trade_off(scores: Overview, costs: Overview, label: str, axes: "Axes") -> None:
    """A line joins the methods that no other beats on both counts."""
    keep_as_vectors(axes)
    points = {}
    for name in (name for name in scores.mean_ranks if name in costs.mean_ranks):
        own = [row.medians[name] for row in costs.rows.values() if name in row.medians]
        points[name] = geometric_mean(max(v, _LEAST_COST) for v in own), scores.mean_ranks[name]
    front: list[tuple[float, float]] = []
    for point in sorted(points.values()):
        if not front or point[1] < front[-1][1]:
            front.append(point)
    axes.plot(*zip(*front, strict=True), color="grey", linewidth=0.8, drawstyle="steps-post")
    axes.scatter(*zip(*points.values(), strict=True), color="#1f4e79", zorder=3)
    for name in sorted(points, key=lambda name: (points[name] not in front, points[name][1]))[
        :_MOST_NAMED
    ]:
        axes.annotate(short(name), points[name], (4, 4), textcoords="offset points", size="small")
    axes.set(xscale="log", xlabel=f"{label}, geometric mean over the datasets")
    axes.set(ylabel="mean rank (1 is the best)", ylim=(len(scores.mean_ranks) + 0.2, 0.7))
    axes.margins(x=0.2)
    plain_log_ticks(axes)
