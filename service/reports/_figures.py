"""The report's figures: checks of the predictions, and the scores and searches of the runs."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from gpq.engine._scores import decades_of
from gpq.service._records import Json, Result, StoredRun
from gpq.service.models._model import Recipe
from gpq.service.models._reading import model_of, patterns_of
from gpq.service.outcomes._classification import against_the_rest
from gpq.service.outcomes._outcome import Forecast, Metric
from gpq.service.reports._analysis import DatasetAnalysis, Part
from gpq.service.reports._curves import curve_figures, draw_on_log_axes, draw_risk_groups
from gpq.service.reports._document import Block, Figure, section
from gpq.service.reports._drawing import (
    GUIDE,
    LOWEST_SHOWN,
    RED,
    draw_boxes,
    keep_as_vectors,
    legend,
    log_axis,
    short,
    thinned,
)
from gpq.service.reports._effects import effect_figures
from gpq.service.reports._method import MethodReport, ranked
from gpq.service.study._dataset import Column, Dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_RATIOS_SHOWN = (1e-16, 1e30)  # a logarithm can show neither 0 nor infinity
_MOST_LINES = 8
_MOST_SCATTERS = 4
_MOST_VARIABLES = 20
_LONGEST_REFIT_SECONDS = 10
# A name that is neither a function nor the exponent of a number.
_VARIABLE = re.compile(r"(?<![\w.])[^\W\d]\w*+(?!\()")


def _blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    checks = [*curve_figures(analysis), *effect_figures(analysis)] if analysis.has_rows else []
    yield from section("Predictions and effects", checks)
    others = [*_of_runs(analysis), *_of_median_predictions(analysis)]
    yield from section("Further figures" if checks else "Figures", others, folded=bool(checks))


def _variable_use(method: MethodReport) -> dict[str, float]:
    """The share of splits whose formulas name each variable, the most used first."""
    if method.median_run and patterns_of(method.median_run.run) is not None:
        return {}
    used: dict[int, set[str]] = defaultdict(set)
    for row in method.iterations:
        if row.formula:
            used[row.repeat].update(_VARIABLE.findall(row.formula))
    counts = Counter(name for names in used.values() for name in sorted(names))
    return {name: count / len(used) for name, count in counts.most_common()}


def _of_runs(analysis: DatasetAnalysis) -> Iterator[Figure]:
    dataset, methods, score = analysis.dataset, analysis.leaders, analysis.dataset.score

    def figure(name: str, caption: str, draw: Callable[["Axes"], None]) -> Figure:
        return Figure(f"{dataset.name} {name}", caption, draw)

    scores = {m.name: [score.of(row, "test") for row in m.done] for m in methods if m.test}
    scores = {name: [s for s in found if not math.isnan(s)] for name, found in scores.items()}
    if scores and dataset.split.combining != "fixed":
        caption = f"Test {score.label} over the splits"
        yield figure("scores", caption, partial(_boxes, scores, score))
    results = {m.name: r for m in methods if m.median_run and (r := m.median_run.run.result)}
    if fronts := {name: r.front for name, r in results.items() if len(r.front) > 1}:
        caption = f"{score.label} against size in the median run; dashed on training rows"
        yield figure("size", caption, partial(_fronts, fronts, score))
    if traces := {name: r.trace for name, r in results.items() if len(r.trace) > 1}:
        label = "best training R²" if score.name == "r2" else "share of the training loss explained"
        caption = "Convergence of the median run"
        yield figure("convergence", caption, partial(_traces, traces, label))
    if use := {method.name: found for method in methods if (found := _variable_use(method))}:
        yield figure("variables", "Share of splits that use each variable", partial(_use, use))


def _boxes(scores: Mapping[str, Sequence[float]], score: Metric, axes: "Axes") -> None:
    keep_as_vectors(axes)
    if score.is_ratio:
        axes.boxplot(
            [np.clip(found, *_RATIOS_SHOWN) for found in scores.values()],
            tick_labels=list(map(short, scores)),
        )
        log_axis(axes, "y")
    else:
        draw_boxes(axes, {short(name): found for name, found in scores.items()})
    axes.set(ylabel=f"test {score.label}")
    if sum(len(short(name)) for name in scores) > 45:
        axes.tick_params("x", rotation=35, rotation_mode="xtick")


def _fronts(fronts: Mapping[str, Sequence[Result]], score: Metric, axes: "Axes") -> None:
    keep_as_vectors(axes)
    lines = {}
    for name, front in list(fronts.items())[:_MOST_LINES]:
        sizes = [entry.size or 0 for entry in front]
        train, test = (
            [_shown(score.of(entry, part)) for entry in front] for part in ("train", "test")
        )
        (lines[name],) = axes.plot(sizes, test, marker="o", markersize=3, drawstyle="steps-post")
        colour = lines[name].get_color()
        axes.plot(sizes, train, "--", color=colour, linewidth=1, drawstyle="steps-post")
    axes.set(xlabel="size", ylabel=score.label)
    axes.locator_params(axis="x", integer=True)
    if max(front[-1].size or 0 for front in fronts.values()) > 200:
        log_axis(axes, "x")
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


def _of_median_predictions(analysis: DatasetAnalysis) -> Iterator[Figure]:
    """For the leading methods whose pooled test predictions have no figures."""
    if (predictions := analysis.report.predictions) is None:
        return
    # More than two classes have only the ROC curves of the median run.
    drawn = analysis.tested if analysis.has_rows and len(analysis.table.target.levels) <= 2 else {}
    runs = {m.name: m.median_run.run for m in ranked(analysis.leaders) if m.median_run}
    caption, draw = _FIGURES.get(analysis.dataset.outcome.task, _FIGURES["regression"])

    def is_quick(run: StoredRun) -> bool:
        """A model without a formula is fitted again if it has stored no predictions."""
        is_short = run.result is not None and run.result.seconds < _LONGEST_REFIT_SECONDS
        return (
            is_short or not isinstance(model_of(run), Recipe) or bool(predictions.outputs(run.id))
        )

    def draw_run(run: StoredRun, axes: "Axes") -> None:
        (found,) = predictions.tested([run.id]) or predictions.on_panel([run.id])
        draw(found.data, found.forecast.output, "test" if run.spec.split else "training", axes)

    usable = (name for name, run in runs.items() if is_quick(run) and predictions.has_rows(run))
    for name in (name for name in islice(usable, _MOST_SCATTERS) if name not in drawn):
        file = f"{analysis.dataset.name} {name} predictions"
        yield Figure(file, f"{name}, median run: {caption}", partial(draw_run, runs[name]))


def _scatter(rows: Dataset, output: np.ndarray, part: str, axes: "Axes") -> None:
    y = rows.target.values
    if rows.task == "regression" and decades_of(y):
        draw_on_log_axes(y, output, f"{short(rows.target.name)}, {part} rows", axes)
        return
    shown = thinned(len(y))
    room = np.ptp(y) or 1.0
    beyond = ~((output >= y.min() - room) & (output <= y.max() + room))
    axes.scatter(y[shown], np.where(beyond, np.nan, output)[shown], s=12, alpha=0.6, linewidths=0)
    axes.axline((y[0], y[0]), slope=1, **GUIDE)
    axes.set(xlabel=f"actual {short(rows.target.name)}, {part} rows", ylabel="predicted")
    if beyond.any():
        note = f"{beyond.sum():,} undefined or far off the scale"
        axes.text(0.02, 0.95, note, transform=axes.transAxes, color=RED)


def _counts(rows: Dataset, output: np.ndarray, part: str, axes: "Axes") -> None:
    """As rates, since counts would follow their exposure under any model."""
    if exposure := rows.roles.get("exposure"):
        name = f"{rows.target.name}/{exposure.name}"
        rows = replace(rows, target=Column(name, "number", rows.target.values / exposure.values))
    with np.errstate(over="ignore"):
        _scatter(rows, np.exp(output), part, axes)


def _roc(rows: Dataset, output: np.ndarray, part: str, axes: "Axes") -> None:
    from sklearn.metrics import roc_curve

    seen, lines = rows.observed, {}
    for code, (truth, score) in against_the_rest(seen, Forecast(np.nan_to_num(output))).items():
        curve = roc_curve(truth, np.nan_to_num(score), sample_weight=seen.weights)
        (lines[rows.target.levels[code]],) = axes.plot(*curve[:2])
    axes.axline((0, 0), (1, 1), **GUIDE)
    axes.set(xlabel=f"false positive rate, {part} rows", ylabel="true positive rate")
    if len(lines) > 1:
        legend(axes, lines, beside=True)


def _risk_groups(rows: Dataset, output: np.ndarray, part: str, axes: "Axes") -> None:
    said, label = Forecast(np.nan_to_num(output)), f"{short(rows.target.name)}, {part} rows"
    draw_risk_groups(rows.observed, said, np.ones(len(rows)), label, axes)


_FIGURES = {
    "regression": ("predicted against actual", _scatter),
    "count": ("predicted against actual", _counts),
    "classification": ("ROC curve", _roc),
    "survival": ("Kaplan–Meier curves by thirds of the predicted hazard", _risk_groups),
}
FIGURES = Part(_blocks, method_records=lambda _, method: {"variables": _variable_use(method)})
