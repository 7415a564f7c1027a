"""A run's predictions against what happened, drawn as its task calls for."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpq.engine._scores import decades_of
from gpq.service._records import StoredRun
from gpq.service.outcomes._classification import against_the_rest
from gpq.service.outcomes._outcome import Forecast
from gpq.service.outcomes._survival import kaplan_meier
from gpq.service.reports.figures._drawing import legend, short
from gpq.service.reports.figures._measurements import draw_on_log_axes
from gpq.service.runs._restoring import PredictionReader
from gpq.service.study._dataset import Column, Dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 1000
_DIAGONAL: Any = {"color": "grey", "linewidth": 0.8}


def caption_of(task: str) -> str:
    return _FIGURES.get(task, _FIGURES["regression"])[0]


def draw_predictions(run: StoredRun, predictions: PredictionReader, axes: "Axes") -> None:
    (found,) = predictions.tested([run.id]) or predictions.on_panel([run.id])
    draw = _FIGURES.get(run.spec.kind, _FIGURES["regression"])[1]
    draw(found.data, found.forecast.output, "test" if run.spec.split else "training", axes)


def _scatter(rows: Dataset, output: np.ndarray, part: str, axes: "Axes") -> None:
    y = rows.target.values
    if rows.task == "regression" and decades_of(y):
        draw_on_log_axes(y, output, f"{short(rows.target.name)}, {part} rows", axes)
        return
    shown = slice(None, None, math.ceil(len(y) / _MOST_POINTS))
    room = np.ptp(y) or 1.0
    beyond = ~((output >= y.min() - room) & (output <= y.max() + room))
    axes.scatter(y[shown], np.where(beyond, np.nan, output)[shown], s=12, alpha=0.6, linewidths=0)
    axes.axline((y[0], y[0]), slope=1, **_DIAGONAL)
    axes.set(xlabel=f"actual {short(rows.target.name)}, {part} rows", ylabel="predicted")
    if beyond.any():
        note = f"{beyond.sum():,} undefined or far off the scale"
        axes.text(0.02, 0.95, note, transform=axes.transAxes, color="#a33")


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
    axes.axline((0, 0), (1, 1), **_DIAGONAL)
    axes.set(xlabel=f"false positive rate, {part} rows", ylabel="true positive rate")
    if len(lines) > 1:
        legend(axes, lines, beside=True)


def _risk_groups(rows: Dataset, output: np.ndarray, part: str, axes: "Axes") -> None:
    hazards, lines = np.nan_to_num(output), {}
    thirds = np.searchsorted(np.quantile(hazards, [1 / 3, 2 / 3]), hazards)
    for third in np.unique(thirds):
        times, chances = kaplan_meier(rows.observed.take(own := thirds == third))
        name = f"{('low', 'middle', 'high')[third] if np.ptp(thirds) else 'all'}, n = {own.sum():,}"
        (lines[name],) = axes.plot(np.r_[0, times], np.r_[1, chances], drawstyle="steps-post")
    if rows.horizon is not None:
        axes.axvline(rows.horizon, **_DIAGONAL)
    label = f"{short(rows.target.name)}, {part} rows"
    axes.set(xlabel=label, ylabel="share without the event", ylim=(0, 1.02))
    legend(axes, lines)


_FIGURES = {
    "regression": ("predicted against actual", _scatter),
    "count": ("predicted against actual", _counts),
    "classification": ("ROC curve", _roc),
    "survival": ("Kaplan–Meier curves by thirds of the predicted hazard", _risk_groups),
}
