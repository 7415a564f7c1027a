"""The figures of one dataset's report."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from gpq.service._records import Json
from gpq.service.models._model import Recipe
from gpq.service.models._reading import model_of
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports._document import Figure
from gpq.service.reports.figures._drawing import (
    LOWEST_SHOWN,
    draw_boxes,
    keep_as_vectors,
    legend,
    log_axis,
    plain_log_ticks,
    short,
)
from gpq.service.reports.figures._predictions import caption_of, draw_predictions
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import DatasetReport
from gpq.service.runs._restoring import PredictionReader

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RATIOS_SHOWN = (1e-16, 1e30)  # a logarithm can show neither 0 nor infinity
_MOST_LINES = 8
_MOST_SCATTERS = 4
_MOST_VARIABLES = 20
_LONGEST_REFIT_SECONDS = 10


def dataset_figures(
    dataset: DatasetReport,
    methods: Sequence[MethodReport],
    predictions: PredictionReader | None,
    drawn: Collection[str],
) -> Iterator[Figure]:
    """`drawn` names the methods whose test predictions have figures already."""
    score = dataset.score

    def figure(name: str, caption: str, draw: Callable[["Axes"], None]) -> Figure:
        return Figure(f"{dataset.name} {name}", caption, draw)

    scores = {method.name: method.test_scores for method in methods if method.test_scores}
    if scores and dataset.split.combining != "fixed":
        yield figure(
            "scores", f"Test {score.label} over the splits", partial(_boxes, scores, score)
        )
    runs = {method.name: method.median_run.run for method in methods if method.median_run}
    results = {name: run.result for name, run in runs.items() if run.result}
    if fronts := {name: r.front for name, r in results.items() if len(r.front) > 1}:
        caption = f"{score.label} against size in the median run; dashed on training rows"
        yield figure("size", caption, partial(_fronts, fronts, score))
    if traces := {name: r.trace for name, r in results.items() if len(r.trace) > 1}:
        label = "best training R²" if score.name == "r2" else "share of the training loss explained"
        yield figure(
            "convergence", "Convergence of the median run", partial(_traces, traces, label)
        )
    if use := {method.name: method.variables for method in methods if method.variables}:
        yield figure("variables", "Share of splits that use each variable", partial(_use, use))
    ranked = sorted(methods, key=lambda method: method.standing, reverse=True)
    if predictions is None:
        return
    # The first release stored no predictions, so its models without a formula are fitted again.
    quick = (
        name
        for name in (method.name for method in ranked if method.name in results)
        if not isinstance(model_of(runs[name]), Recipe)
        or results[name].seconds < _LONGEST_REFIT_SECONDS
        or predictions.outputs(runs[name].id)
    )
    leading = islice((own for own in quick if predictions.has_rows(runs[own])), _MOST_SCATTERS)
    for name in (name for name in leading if name not in drawn):
        draw = partial(draw_predictions, runs[name], predictions)
        caption = f"{name}, median run: {caption_of(dataset.outcome.task)}"
        yield figure(f"{name} predictions", caption, draw)


def _boxes(scores: Mapping[str, Sequence[float]], score: Metric, axes: "Axes") -> None:
    keep_as_vectors(axes)
    if score.is_ratio:
        axes.boxplot(
            [np.clip(own, *_RATIOS_SHOWN) for own in scores.values()],
            tick_labels=list(map(short, scores)),
        )
        log_axis(axes, "y")
    else:
        draw_boxes(axes, {short(name): own for name, own in scores.items()})
    axes.set(ylabel=f"test {score.label}")
    if sum(len(short(name)) for name in scores) > 45:
        axes.tick_params("x", rotation=35, rotation_mode="xtick")


def _fronts(fronts: Mapping[str, Sequence[Json]], score: Metric, axes: "Axes") -> None:
    keep_as_vectors(axes)
    lines = {}
    for name, front in list(fronts.items())[:_MOST_LINES]:
        sizes = [entry["size"] for entry in front]
        train, test = (
            [_shown(score.of(entry, part)) for entry in front] for part in ("train", "test")
        )
        (lines[name],) = axes.plot(sizes, test, marker="o", markersize=3, drawstyle="steps-post")
        colour = lines[name].get_color()
        axes.plot(sizes, train, "--", color=colour, linewidth=1, drawstyle="steps-post")
    axes.set(xlabel="size", ylabel=score.label)
    axes.locator_params(axis="x", integer=True)
    if max(front[-1]["size"] for front in fronts.values()) > 200:
        axes.set_xscale("log")
        plain_log_ticks(axes)
    if score.is_ratio:
        log_axis(axes, "y")
    legend(axes, lines)


def _shown(value: float) -> float:
    return value if value >= LOWEST_SHOWN else math.nan


def _traces(traces: Mapping[str, Sequence[Json]], label: str, axes: "Axes") -> None:
    keep_as_vectors(axes)
    lines = {}
    for name, trace in list(traces.items())[:_MOST_LINES]:
        seconds, best = ([point[key] for point in trace] for key in ("seconds", "train_r2"))
        (lines[name],) = axes.plot(seconds, best, drawstyle="steps-post")
    axes.set(xlabel="seconds", ylabel=label)
    legend(axes, lines)


def _use(use: Mapping[str, Mapping[str, float]], axes: "Axes") -> None:
    keep_as_vectors(axes)
    methods = list(use)[:_MOST_LINES]
    every = dict.fromkeys(name for method in methods for name in use[method])
    names = sorted(every, key=lambda name: -sum(use[m].get(name, 0) for m in methods))
    names, height, bars = names[:_MOST_VARIABLES], 0.8 / len(methods), {}
    for count, method in enumerate(methods):
        places = np.arange(len(names)) - 0.4 + (count + 0.5) * height
        bars[method] = axes.barh(places, [use[method].get(name, 0) for name in names], height)
    axes.set_yticks(range(len(names)), map(short, names), fontsize="small")
    axes.set(xlim=(0, 1), ylim=(len(names) - 0.5, -0.5), xlabel="share of splits")
    legend(axes, bars, beside=True)
