"""The report's figures: predictions, predictors' effects, and the runs' scores and searches."""

import math
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from gpq.engine._scores import decades_of
from gpq.engine.expression._formula import Formula
from gpq.service._records import Json, Result, StoredRun
from gpq.service._text import printable
from gpq.service.models._model import ReadableModel, StoredModel, term_values
from gpq.service.models._reading import model_of, patterns_of
from gpq.service.outcomes._classification import against_the_rest
from gpq.service.outcomes._outcome import Forecast, Metric
from gpq.service.reports._analysis import DatasetAnalysis, Part, commonest_values
from gpq.service.reports._curves import curve_figures, draw_on_log_axes, draw_risk_groups
from gpq.service.reports._document import Block, Figure, section
from gpq.service.reports._drawing import (
    BLUE,
    GUIDE,
    LOWEST_SHOWN,
    RED,
    Axes,
    draw_boxes,
    keep_as_vectors,
    legend,
    log_axis,
    probability_label,
    short,
    thinned,
)
from gpq.service.reports._method import MethodReport, ranked
from gpq.service.reports._stability import predictors_of
from gpq.service.study._dataset import Column, Dataset

_RATIOS_SHOWN = (1e-16, 1e30)  # a logarithm can show neither 0 nor infinity
_MOST_LINES = 8
_MOST_SCATTERS = 4
_MOST_VARIABLES = 20
_LONGEST_REFIT_SECONDS = 10
# A name that is neither a function nor the exponent of a number.
_VARIABLE = re.compile(r"(?<![\w.])[^\W\d]\w*+(?!\()")
_MOST_PANELS, _PANELS_A_ROW = 12, 4
_MOST_RUNS, _MOST_ROWS, _POINTS = 20, 200, 30
_MOST_LEVELS = 8
_SHOWN_RANGE = (0.025, 0.975)  # of a predictor's values; few rows support a curve beyond


def _blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    checks = [*curve_figures(analysis), *_effect_figures(analysis)] if analysis.has_rows else []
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

    def figure(name: str, caption: str, draw: Callable[[Axes], None]) -> Figure:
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


def _boxes(scores: Mapping[str, Sequence[float]], score: Metric, axes: Axes) -> None:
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


def _fronts(fronts: Mapping[str, Sequence[Result]], score: Metric, axes: Axes) -> None:
    keep_as_vectors(axes)
    lines = {}
    for name, front in list(fronts.items())[:_MOST_LINES]:
        sizes = [entry.size or 0 for entry in front]
        scores = np.array([[score.of(e, part) for e in front] for part in ("train", "test")])
        train, test = np.where(scores >= LOWEST_SHOWN, scores, np.nan)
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


def _traces(traces: Mapping[str, Sequence[Json]], label: str, axes: Axes) -> None:
    keep_as_vectors(axes)
    lines = {}
    for name, trace in list(traces.items())[:_MOST_LINES]:
        seconds, best = ([point[key] for point in trace] for key in ("seconds", "train_r2"))
        (lines[name],) = axes.plot(seconds, best, drawstyle="steps-post")
    axes.set(xlabel="seconds", ylabel=label)
    legend(axes, lines)


def _use(use: Mapping[str, Mapping[str, float]], axes: Axes) -> None:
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
    predictions = analysis.predictions
    # More than two classes have only the ROC curves of the median run.
    drawn = analysis.tested if analysis.has_rows and len(analysis.table.target.levels) <= 2 else {}
    runs = {m.name: m.median_run.run for m in ranked(analysis.leaders) if m.median_run}
    caption, draw = prediction_figure(analysis.dataset.outcome.task)

    def is_usable(run: StoredRun) -> bool:
        """A model without a formula is fitted again if it has stored no predictions."""
        is_short = run.result is not None and run.result.seconds < _LONGEST_REFIT_SECONDS
        is_quick = is_short or predictions.has_predictions(run.id)
        if run.result and run.result.facts.start_stop:  # no third of the rows is one of subjects
            return False
        return is_quick and predictions.store.has_rows(run.spec.snapshot)

    def draw_run(run: StoredRun, axes: Axes) -> None:
        (found,) = predictions.tested([run.id]) or predictions.on_panel([run.id])
        draw(found.data, found.forecast.output, "test" if run.spec.split else "training", axes)

    usable = (name for name, run in runs.items() if is_usable(run))
    for name in (name for name in islice(usable, _MOST_SCATTERS) if name not in drawn):
        file = f"{analysis.dataset.name} {name} predictions"
        yield Figure(file, f"{name}, median run: {caption}", partial(draw_run, runs[name]))


def _scatter(rows: Dataset, output: np.ndarray, part: str, axes: Axes) -> None:
    """Counts are drawn as rates, since they would follow their exposure under any model."""
    y, name = rows.target.values, rows.target.name
    if exposure := rows.roles.get("exposure"):
        y, name = y / exposure.values, f"{name}/{exposure.name}"
    if rows.task == "count":
        with np.errstate(over="ignore"):
            output = np.exp(output)
    elif decades_of(y):
        draw_on_log_axes(y, output, f"{short(name)}, {part} rows", axes)
        return
    shown = thinned(len(y))
    room = np.ptp(y) or 1.0
    beyond = ~((output >= y.min() - room) & (output <= y.max() + room))
    axes.scatter(y[shown], np.where(beyond, np.nan, output)[shown], s=12, alpha=0.6, linewidths=0)
    axes.axline((y[0], y[0]), slope=1, **GUIDE)
    axes.set(xlabel=f"actual {short(name)}, {part} rows", ylabel="predicted")
    if beyond.any():
        note = f"{beyond.sum():,} undefined or far off the scale"
        axes.text(0.02, 0.95, note, transform=axes.transAxes, color=RED)


def _roc(rows: Dataset, output: np.ndarray, part: str, axes: Axes) -> None:
    from sklearn.metrics import roc_curve

    seen, lines = rows.observed, {}
    for code, (truth, score) in against_the_rest(seen, Forecast(np.nan_to_num(output))).items():
        curve = roc_curve(truth, np.nan_to_num(score), sample_weight=seen.weights)
        (lines[rows.target.levels[code]],) = axes.plot(*curve[:2])
    axes.axline((0, 0), (1, 1), **GUIDE)
    axes.set(xlabel=f"false positive rate, {part} rows", ylabel="true positive rate")
    if len(lines) > 1:
        legend(axes, lines, beside=True)


def _risk_groups(rows: Dataset, output: np.ndarray, part: str, axes: Axes) -> None:
    said, label = Forecast(np.nan_to_num(output)), f"{short(rows.target.name)}, {part} rows"
    draw_risk_groups(rows.observed, said, np.ones(len(rows)), label, axes)


def _effect_figures(analysis: DatasetAnalysis) -> Iterator[Figure]:
    """Partial dependence, for readable models: a black box would have to be fitted again."""
    if analysis.table.pairing or len(analysis.table.target.levels) > 2:
        return
    for method in analysis.examined:
        shown = method.final_run or method.median_run
        model = model_of(shown.run) if shown else None
        if shown and isinstance(model, ReadableModel) and model.variables:
            caption = f"{method.name}: each predictor's effect in run {shown.id}"
            caption += "; others in grey" * (method.runs["done"] > 1)
            draw = partial(_effects, analysis, method, model)
            yield Figure(f"{analysis.dataset.name} {method.name} effects", caption, draw)


def _effects(
    analysis: DatasetAnalysis, method: MethodReport, model: ReadableModel, axes: Axes
) -> None:
    models = (model_of(analysis.predictions.run(row.id)) for row in method.done[:_MOST_RUNS])
    others = [other for other in models if isinstance(other, ReadableModel)]
    table = analysis.training
    rows = table.take(np.arange(0, len(table), math.ceil(len(table) / _MOST_ROWS)))
    used = Counter(name for m in (model, *others) for name in predictors_of(m))
    columns = {column.name: column for column in table.features if column.name in used}
    likeliest = strongest_inputs(model, rows, list(columns), 2 * _MOST_PANELS)
    grids = {name: _grid(columns[name]) for name in likeliest}
    curves = {name: _dependence(model, rows, name, grid) for name, grid in grids.items()}
    names = sorted(grids, key=lambda name: (-np.ptp(np.nan_to_num(curves[name])), -used[name]))
    names = names[:_MOST_PANELS]

    is_positive = all(np.all(curves[name] > 0) for name in names)
    cut = f"The {len(names)} strongest of {len(columns)}" * (len(names) < len(columns))
    axes.figure.suptitle(f"{axes.get_title()}\n{cut}".strip(), fontsize="medium")
    panels = panels_of(axes, len(names), _effect_label(model, table))
    for panel, name in zip(panels, names, strict=True):
        grid, labels = grids[name], columns[name].levels
        places = np.arange(len(grid)) if labels else grid
        # No line joins categories, between which there is nothing.
        style = "o" if labels else "o-" if len(grid) <= _MOST_LEVELS else "-"
        for other in others if others[1:] else ():
            curve = _dependence(other, rows, name, grid)
            panel.plot(places, curve, "_" if labels else "-", color="#bbb", linewidth=0.5)
        panel.plot(places, curves[name], style, color=BLUE, markersize=3)
        label_panel(panel, columns[name], [labels[int(code)] for code in grid if labels])
    if table.task == "regression" and is_wide(table.target) and is_positive:
        log_axis(panels[0], "y")


def strongest_inputs(
    model: StoredModel, rows: Dataset | None, names: list[str], most: int
) -> list[str]:
    """At most so many, by the spread of their terms. A curve for each would take too long."""
    if len(names) <= most or rows is None or not isinstance(model, ReadableModel):
        return names
    encoding, spreads = model.frame.encoding, defaultdict[str, float](float)
    X = encoding.apply(
        rows.take(np.arange(0, len(rows), math.ceil(len(rows) / _MOST_ROWS))).features
    )
    for _, terms in model.sums:
        parts: dict[int, np.ndarray] = {}
        for term, values in zip(terms, term_values([*terms], X).T[1:], strict=True):
            used = (
                term._variables if isinstance(term, Formula) else [f.column for f in term.factors]
            )
            for at in encoding.inputs_of(used):
                parts[at] = parts.get(at, 0) + terms[term] * np.nan_to_num(values)
        for at, part in parts.items():
            spreads[encoding.inputs[at].name] += float(np.ptp(part))
    return sorted(names, key=lambda name: -spreads[name])[:most]


def panels_of(axes: Axes, count: int, label: str) -> list[Axes]:
    """In place of these axes. They share the vertical axis, which has this label."""
    canvas, n_rows = axes.figure, math.ceil(count / _PANELS_A_ROW)
    width = round(12 * canvas.bbox.height / canvas.dpi)  # in letters
    axes.remove()
    canvas.supylabel(textwrap.fill(printable(label), width), fontsize="small")
    panels = canvas.subplots(n_rows, math.ceil(count / n_rows), sharey=True, squeeze=False)
    for panel in panels.flat[count:]:
        panel.set_axis_off()
    return list(panels.flat[:count])


def label_panel(panel: Axes, column: Column, ticks: Sequence[str]) -> None:
    """Any `ticks` stand at 0, 1, 2 and so on."""
    if ticks:
        panel.set_xlim(-0.5, len(ticks) - 0.5)
        slant: Any = (
            {"rotation": 35, "rotation_mode": "xtick"} if len("  ".join(ticks)) > 20 else {}
        )
        panel.set_xticks(range(len(ticks)), [short(tick, 12) for tick in ticks], **slant)
    elif is_wide(column):
        log_axis(panel, "x")
    panel.set_xlabel(short(column.name, 20), fontsize="small", labelpad=1)
    panel.tick_params(labelsize="x-small")


def is_wide(column: Column) -> bool:
    return not column.levels and bool(decades_of(column.values)) and np.nanmin(column.values) > 0


def _dependence(model: ReadableModel, rows: Dataset, name: str, grid: np.ndarray) -> np.ndarray:
    """The mean prediction when every row is given each value of one predictor in turn."""
    encoding, link = model.frame.encoding, model.frame.link
    copies = rows.take(np.tile(np.arange(len(rows)), len(grid) + 1))
    columns = {column.name: column for column in copies.features}
    # The last copy stays as it is.
    values = np.r_[grid.repeat(len(rows)), columns[name].values[: len(rows)]]
    columns[name] = replace(columns[name], values=values)
    output = model.output(encoding.apply([columns[feature.name] for feature in encoding.inputs]))
    said = link.forecast(output).probability
    if said is None:
        said = link.prediction(output) if rows.task in ("count", "survival") else output
    with np.errstate(invalid="ignore", over="ignore"):
        means = said.reshape(-1, len(rows)) @ rows.observed.counts / len(rows)
        # A hazard is relative, and each run has a baseline of its own.
        is_relative = rows.task == "survival" and not link.gives_probability
        curve = means[:-1] - (means[-1] if is_relative else 0)
    return np.where(np.isfinite(curve), curve, np.nan)


def _grid(column: Column) -> np.ndarray:
    commonest, n_distinct = commonest_values(column, _MOST_LEVELS)
    if column.levels or n_distinct <= _MOST_LEVELS:
        return commonest
    low, high = np.nanquantile(column.values, _SHOWN_RANGE)
    return (np.geomspace if is_wide(column) else np.linspace)(low, high, _POINTS)


def _effect_label(model: ReadableModel, table: Dataset) -> str:
    if model.frame.link.gives_probability:
        return f"mean {probability_label(table)}"
    if table.task == "survival":
        return "log hazard, against the mean row"
    if model.frame.link.exposure:
        return "mean predicted rate"
    return "mean score" if table.target.levels else f"mean predicted {short(table.target.name)}"


def prediction_figure(task: str) -> tuple[str, Callable[[Dataset, np.ndarray, str, Axes], None]]:
    """Its caption, and a function that draws it from rows, their outputs and the rows' name."""
    if task == "survival":
        return "observed curves by thirds of the predicted risk", _risk_groups
    return (
        ("ROC curve", _roc) if task == "classification" else ("predicted against actual", _scatter)
    )


FIGURES = Part(_blocks, method_records=lambda _, method: {"variables": _variable_use(method)})
