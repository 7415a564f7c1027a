"""Each predictor's effect, as partial dependence: one panel for each, one line for each run."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpq.engine._scores import decades_of
from gpq.service.models._model import ReadableModel
from gpq.service.models._reading import model_of
from gpq.service.reports._analysis import DatasetAnalysis
from gpq.service.reports._document import Figure
from gpq.service.reports._drawing import BLUE, log_axis, probability_label, short
from gpq.service.reports._method import MethodReport
from gpq.service.reports._stability import predictors_of
from gpq.service.study._dataset import Column, Dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_PANELS, _PANELS_A_ROW = 12, 4
_MOST_RUNS, _MOST_ROWS, _POINTS = 20, 200, 30
_MOST_LEVELS = 8
_SHOWN_RANGE = (0.025, 0.975)  # of a predictor's values; few rows support a curve beyond


def effect_figures(analysis: DatasetAnalysis) -> Iterator[Figure]:
    """For models that can be read: a black box would have to be fitted again."""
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
    analysis: DatasetAnalysis, method: MethodReport, model: ReadableModel, axes: "Axes"
) -> None:
    ids = [row.id for row in method.done]
    others = [
        m for m in analysis.predictions.models(ids[:_MOST_RUNS]) if isinstance(m, ReadableModel)
    ]
    table = analysis.training
    rows = table.take(np.arange(0, len(table), math.ceil(len(table) / _MOST_ROWS)))
    used = Counter(name for m in (model, *others) for name in predictors_of(m))
    grids = {column.name: _grid(column) for column in table.features if column.name in used}
    curves = {name: _dependence(model, rows, name, grid) for name, grid in grids.items()}
    names = sorted(grids, key=lambda name: (-np.ptp(np.nan_to_num(curves[name])), -used[name]))
    names, levels = names[:_MOST_PANELS], {c.name: c.levels for c in table.features}

    spread = {column.name: _is_wide(column) for column in table.features}
    is_positive = all(np.all(curves[name] > 0) for name in names)
    canvas, title = axes.figure, axes.get_title()
    axes.remove()
    cut = f"The {len(names)} strongest of {len(grids)}" * (len(names) < len(grids))
    canvas.suptitle(f"{title}\n{cut}".strip(), fontsize="medium")
    canvas.supylabel(textwrap.fill(_label(model, table), 44), fontsize="small")
    n_rows = math.ceil(len(names) / _PANELS_A_ROW)
    panels = canvas.subplots(n_rows, math.ceil(len(names) / n_rows), sharey=True, squeeze=False)
    for panel in panels.flat[len(names) :]:
        panel.set_axis_off()
    for panel, name in zip(panels.flat, names, strict=False):
        grid, labels = grids[name], levels[name]
        places = np.arange(len(grid)) if labels else grid
        # No line joins categories, between which there is nothing.
        style = "o" if labels else "o-" if len(grid) <= _MOST_LEVELS else "-"
        for other in others if others[1:] else ():
            curve = _dependence(other, rows, name, grid)
            panel.plot(places, curve, "_" if labels else "-", color="#bbb", linewidth=0.5)
        panel.plot(places, curves[name], style, color=BLUE, markersize=3)
        if labels:
            panel.set_xlim(-0.5, len(grid) - 0.5)
            ticks = [short(labels[int(code)], 10) for code in grid]
            panel.set_xticks(places, ticks, rotation=35, rotation_mode="xtick")
        elif spread[name]:
            log_axis(panel, "x")
        panel.set_xlabel(short(name, 20), fontsize="small", labelpad=1)
        panel.tick_params(labelsize="x-small")
    if table.task == "regression" and _is_wide(table.target) and is_positive:
        log_axis(panels.flat[0], "y")


def _is_wide(column: Column) -> bool:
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
        said = link.prediction(output) if rows.task == "count" else output
    with np.errstate(invalid="ignore", over="ignore"):
        means = said.reshape(-1, len(rows)) @ rows.observed.counts / len(rows)
        # A hazard is relative, and each run has a baseline of its own.
        is_relative = rows.task == "survival" and not link.gives_probability
        curve = means[:-1] - (means[-1] if is_relative else 0)
    return np.where(np.isfinite(curve), curve, np.nan)


def _grid(column: Column) -> np.ndarray:
    present = column.values[~np.isnan(column.values)]
    distinct, counts = np.unique(present, return_counts=True)
    if column.levels or len(distinct) <= _MOST_LEVELS:
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
    low, high = np.quantile(present, _SHOWN_RANGE)
    return (np.geomspace if _is_wide(column) else np.linspace)(low, high, _POINTS)


def _label(model: ReadableModel, table: Dataset) -> str:
    if model.frame.link.gives_probability:
        return f"mean {probability_label(table)}"
    if table.task == "survival":
        return "log hazard, against the mean row"
    if model.frame.link.exposure:
        return "mean predicted rate"
    return "mean score" if table.target.levels else f"mean predicted {short(table.target.name)}"
