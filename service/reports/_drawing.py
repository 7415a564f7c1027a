"""Figures: what they share, and saving them. Matplotlib is imported only to draw."""

import io
import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpq.service._text import printable
from gpq.service.reports._document import Block, Figure, file_stem, walk
from gpq.service.study._dataset import Dataset

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any


BLUE, RED = "#1f4e79", "#a33"
GUIDE: Any = {"color": "grey", "linewidth": 0.8}
MOST_POINTS = 1000  # in a scatter plot
# One wild score would flatten all the others, so the axis ends here and counts those beyond.
LOWEST_SHOWN = -1.0
_FARTHEST = 1e12  # stands in for an infinite score
_LAYOUT: Any = "constrained"
_DOTS_PER_INCH = 200
_OF_RUNS = "runs"
_FEWEST_STEPS = 20  # along an axis, of the grid to which its ends are rounded
_STYLE: Any = {
    "text.parse_math": False,  # a name with $ stays text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "svg.hashsalt": "gpq",
}


def draw_boxes(axes: Axes, scores: Mapping[str, Sequence[float]]) -> None:
    """Tukey's boxplots. Scores below the axis, non-finite ones too, still count in the boxes."""
    keep_as_vectors(axes)
    samples = [np.clip(sample, -_FARTHEST, _FARTHEST) for sample in scores.values()]
    axes.boxplot(
        samples,
        tick_labels=[printable(label) for label in scores],
        patch_artist=True,
        boxprops={"facecolor": "#dbe7f3"},
        medianprops={"color": BLUE, "linewidth": 1.5},
        flierprops={"markersize": 3},
    )
    everything = np.concatenate(samples)
    shown = everything[(everything >= LOWEST_SHOWN) & (everything < _FARTHEST)]
    low, high = (shown.min(), shown.max()) if len(shown) else (LOWEST_SHOWN, 0)
    margin = 0.08 * (high - low) or 0.01
    axes.set_ylim(low - 1.5 * margin, high + margin)
    axes.grid(axis="y", alpha=0.3)
    for position, sample in enumerate(samples, 1):
        if hidden := np.count_nonzero(sample < LOWEST_SHOWN):
            where = axes.get_xaxis_transform()
            axes.text(position, 0.01, f"{hidden}↓", transform=where, ha="center", color=RED)


def short(name: str, longest: int = 30) -> str:
    text, half = printable(name), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def legend(
    axes: Axes, artists: Mapping[str, Any], *, beside: bool = False, boxed: bool = False
) -> None:
    place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if beside else {}
    axes.legend(
        list(artists.values()),
        [short(name, 48) for name in artists],
        fontsize="x-small" if boxed else "small",
        frameon=boxed,
        **place,
    )


def keep_as_vectors(axes: Axes) -> None:
    """For a figure of whole runs or methods, in which no mark stands for a row of the data."""
    axes.set_gid(_OF_RUNS)


def _hide_rows(axes: Axes) -> None:
    """A vector file holds each mark's exact place, so marks become pixels. Text stays text."""
    from matplotlib.lines import AxLine

    for mark in *axes.lines, *axes.collections, *axes.patches:
        if not isinstance(mark, AxLine):  # a guide, drawn from edge to edge
            mark.set_rasterized(True)
    # Matplotlib ends an axis a fixed margin beyond the extreme rows, which would give them away.
    for axis, limits, set_limits in (
        (axes.xaxis, axes.get_xlim(), axes.set_xlim),
        (axes.yaxis, axes.get_ylim(), axes.set_ylim),
    ):
        low, high = axis.get_transform().transform(np.array(limits))
        if 0 < high - low < math.inf:
            step = 10.0 ** math.floor(math.log10((high - low) / _FEWEST_STEPS))
            ends = step * np.array([math.floor(low / step), math.ceil(high / step)])
            set_limits(*axis.get_transform().inverted().transform(ends))


def to_image(figure: Figure, format: str) -> bytes:
    import matplotlib
    import matplotlib.figure

    image = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = matplotlib.figure.Figure(figsize=figure.inches or (6, 3.8), layout=_LAYOUT)
        title = "" if figure.inches else textwrap.fill(printable(figure.caption), 64)
        axes = canvas.add_subplot(title=title)
        figure.draw(axes)
        for panel in canvas.axes:
            if panel.get_gid() != _OF_RUNS:
                _hide_rows(panel)
        canvas.savefig(image, format=format, dpi=_DOTS_PER_INCH)
    return image.getvalue()


def named_figures(document: Block) -> dict[str, Figure]:
    """By the name of each one's file, without its suffix."""
    figures = [block for block in walk([document]) if isinstance(block, Figure)]
    return {f"{count:02}-{file_stem(figure)}": figure for count, figure in enumerate(figures, 1)}


def log_axis(axes: Axes, side: str) -> None:
    """With plain labels, since Matplotlib's are mathematics, which is switched off."""
    from matplotlib import ticker

    axes.set(**{f"{side}scale": "log"})
    axis = axes.xaxis if side == "x" else axes.yaxis
    low, high = axes.get_xlim() if side == "x" else axes.get_ylim()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else range(1, 10)
    axis.set_major_locator(ticker.LogLocator(subs=tuple(steps)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())


def probability_label(table: Dataset) -> str:
    if event := table.roles.get("event"):
        return f"risk of {short(event.name)} = {short(event.levels[-1])} by time {table.horizon:g}"
    return f"probability of {short(table.target.name)} = {short(table.target.levels[1])}"


def thinned(count: int) -> slice:
    """Evenly spaced rows, of which there are at most `MOST_POINTS`."""
    return slice(None, None, math.ceil(count / MOST_POINTS))
