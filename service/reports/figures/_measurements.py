"""Predictions of a target that spans decades, or that has error bars."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from gpq.engine._scores import decades_of
from gpq.service.reports.figures._drawing import log_axis
from gpq.service.study._dataset import Observed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 1000
_GUIDE: Any = {"color": "grey", "linewidth": 0.8}
_DOTS: Any = {"s": 12, "alpha": 0.6, "linewidths": 0}
_FARTHEST = 1e6  # a ratio to the observed value; beyond it a point would flatten the others


def draw_on_log_axes(actual: np.ndarray, predicted: np.ndarray, name: str, axes: "Axes") -> None:
    sizes, ratios = _on_scale(actual, predicted, axes)
    axes.scatter(sizes, sizes * ratios, **_DOTS)
    axes.plot(*[[np.abs(actual).min(), np.abs(actual).max()]] * 2, **_GUIDE)
    sign = "−" * bool(actual[0] < 0)
    axes.set(xlabel=f"actual {sign}{name}", ylabel="predicted")
    log_axis(axes, "x")
    log_axis(axes, "y")


def draw_ratios(actual: np.ndarray, predicted: np.ndarray, name: str, axes: "Axes") -> None:
    sizes, ratios = _on_scale(actual, predicted, axes)
    axes.scatter(sizes * ratios, 1 / ratios, **_DOTS)
    axes.axhline(1, **_GUIDE)
    sign = "−" * bool(actual[0] < 0)
    axes.set(xlabel=f"predicted {sign}{name}", ylabel="observed/predicted")
    if len(ratios):
        log_axis(axes, "x")
    if len(ratios) and ratios.max() > 10 * ratios.min():
        log_axis(axes, "y")


def draw_pulls(seen: Observed, predicted: np.ndarray, name: str, axes: "Axes") -> None:
    """Residuals in units of their error bars, of which 95% should lie within ±2."""
    assert seen.sigma is not None
    shown = slice(None, None, math.ceil(len(predicted) / _MOST_POINTS))
    pulls = (seen.values - predicted) / seen.sigma
    axes.scatter(predicted[shown], pulls[shown], **_DOTS)
    axes.axhline(0, **_GUIDE)
    axes.axhspan(-2, 2, color="grey", alpha=0.12, linewidth=0)
    axes.set(xlabel=f"predicted {name}", ylabel="(observed − predicted)/error bar")
    if predicted.min() > 0 and decades_of(predicted):
        log_axis(axes, "x")


def _on_scale(
    actual: np.ndarray, predicted: np.ndarray, axes: "Axes"
) -> tuple[np.ndarray, np.ndarray]:
    """The sizes and the ratios predicted/actual of the rows that a logarithm can show."""
    with np.errstate(over="ignore"):
        ratios = predicted / actual
    fits = (ratios > 1 / _FARTHEST) & (ratios < _FARTHEST)
    if not fits.all():
        note = f"{(~fits).sum():,} of {len(fits):,} have the wrong sign, or are far off the scale"
        axes.text(0.98, 0.03, note, transform=axes.transAxes, ha="right", color="#a33")
    shown = np.flatnonzero(fits)[:: math.ceil(len(fits) / _MOST_POINTS)]
    return np.abs(actual[shown]), ratios[shown]
