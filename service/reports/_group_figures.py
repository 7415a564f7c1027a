"""The figures of a fit with constants for each group: a panel for each, and the constants."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpq.engine._curve_fit import CurveFit, Group
from gpq.service._records import Source
from gpq.service.reports._document import Block, Figure, Note
from gpq.service.reports._drawing import BLUE, GUIDE, Axes, short
from gpq.service.reports._fit import (
    FittedRows,
    draw_against_fit,
    draw_points,
    grid_of,
    label_column,
    limit_values,
)
from gpq.service.reports._per_group import group_name

_MOST_PANELS, _PANELS_A_ROW = 16, 4
_MOST_CONSTANTS, _MOST_NAMED = 6, 30  # panels, and groups on their axis
_MEAN: Any = {**GUIDE, "linestyle": "--", "linewidth": 1.2}


def group_figures(rows: FittedRows, curve: CurveFit, source: Source | None) -> Iterator[Block]:
    found, numbers = curve.per_group, np.asarray(rows.data.groups)[:, 0]
    assert found
    if not found.groups:  # an export left them out, and the rows have come back since
        return
    places = np.linspace(0, len(found.groups) - 1, min(len(found.groups), _MOST_PANELS))
    shown = [found.groups[place] for place in places.round().astype(int)]
    used = [f.name for f in rows.profile.model.used_features if f.name in rows.profile.known]
    used = used or [*rows.profile.known][:1]  # a constant is still drawn against a column
    counts = {
        name: max(len(set(rows.values(name)[numbers == group.label])) for group in shown)
        for name in used
    }
    name, n_lines = max(used, key=counts.__getitem__), math.ceil(len(shown) / _PANELS_A_ROW)
    has_curves = sum(count > 1 for count in counts.values()) < 2 and not rows.is_discrete(name)
    draw = partial(_draw_groups, rows, curve, shown, source, name, has_curves)
    caption = f"Each group's measurements and fit against {name}"
    yield Figure("fit", caption, draw, inches=(7.0, 1.4 + 1.5 * n_lines))
    how = (
        "A solid curve has the group's own constants, with its 95% confidence band (dark) and "
        "prediction band (light). The dashed curve has the mean constants."
        if has_curves
        else "A dash is the fit of one row, with the group's own constants."
    )
    count = f" Only {len(shown)} of the {len(found.groups):,} groups are drawn, evenly spaced."
    yield Note(how + count * (len(shown) < len(found.groups)))
    caption = "The residuals against the fitted value, with each group's own constants"
    yield Figure("fit residuals", caption, partial(draw_against_fit, rows), inches=(7.0, 2.4))
    if found.positions:
        caption = "The constants of the groups in the mean, each with one standard error either way"
        height = 1.2 + 0.16 * min(found.n_in_mean, _MOST_NAMED)
        yield Figure("groups", caption, partial(_draw_constants, curve, source), inches=(7, height))


def _draw_groups(
    rows: FittedRows,
    curve: CurveFit,
    groups: Sequence[Group],
    source: Source | None,
    name: str,
    has_curves: bool,
    axes: Axes,
) -> None:
    canvas, seen, width = axes.figure, rows.data.observed, min(len(groups), _PANELS_A_ROW)
    axes.remove()
    panels = canvas.subplots(
        math.ceil(len(groups) / width), width, sharex=True, sharey=True, squeeze=False
    ).ravel()
    x, grid, numbers = rows.values(name), grid_of(rows, name), np.asarray(rows.data.groups)[:, 0]
    x = (
        np.where(np.isin(x, grid), np.searchsorted(grid, x), np.nan)
        if rows.is_discrete(name)
        else x
    )
    for group, panel in zip(groups, panels, strict=False):
        is_own = numbers == group.label
        draw_points(rows, np.where(is_own, x, np.nan), seen.values, seen.sigma, BLUE, panel)
        if has_curves:
            others = {n: rows.values(n)[is_own][0] for n in rows.profile.known}
            X = rows.profile.matrix({**others, name: grid})
            panel.plot(grid, curve.values(X), **_MEAN)
            if group.is_determined:
                _draw_curve(rows, curve.of_group(group), X, grid, panel)
        else:
            panel.plot(x[is_own], rows.fitted[is_own], "_", color="black")
        title = short(group_name(group, source), 20) + " (undetermined)" * (not group.is_determined)
        panel.set_title(title, fontsize="small")
    for panel in panels[len(groups) - width : len(groups)]:
        label_column(rows, name, grid, panel)
        panel.tick_params(labelbottom=True)
    for panel in panels[len(groups) :]:
        panel.remove()
    is_drawn = np.isin(numbers, np.array([group.label for group in groups]))
    limit_values(panels[0], seen.values[is_drawn], rows.has_log_axis)
    canvas.supylabel(rows.label(rows.data.target.name), fontsize="medium")


def _draw_curve(
    rows: FittedRows, curve: CurveFit, X: np.ndarray, grid: np.ndarray, axes: Axes
) -> None:
    axes.plot(grid, values := curve.values(X), color=BLUE, linewidth=1)
    bands = curve.band(X, of_curve=True), curve.band(X, sigma=rows.typical_bars(values))
    for band, alpha in zip(bands, (0.3, 0.12), strict=True):
        axes.fill_between(grid, *band.T, color=BLUE, alpha=alpha, linewidth=0)


def _draw_constants(curve: CurveFit, source: Source | None, axes: Axes) -> None:
    found, canvas = curve.per_group, axes.figure
    assert found
    axes.remove()
    groups = [group for group in found.groups if group.is_in_mean]
    means = [curve.constants[k] for k in found.positions[:_MOST_CONSTANTS]]
    panels = canvas.subplots(1, len(means), sharey=True, squeeze=False)[0]
    for place, (mean, panel) in enumerate(zip(means, panels, strict=True)):
        own = [group.constants[place] for group in groups]
        errors = [0.0 if constant.on_bound else constant.standard_error for constant in own]
        values, style = [constant.value for constant in own], {"ms": 3, "elinewidth": 0.8}
        panel.errorbar(values, range(len(own)), xerr=errors, fmt="o", color=BLUE, **style)
        panel.axvline(mean.value, **_MEAN)
        panel.set_xlabel(mean.name + f" ({short(mean.unit)})" * bool(mean.unit))
    named = list(enumerate(groups))[:: math.ceil(len(groups) / _MOST_NAMED)]
    labels = [short(group_name(group, source), 20) for _, group in named]
    panels[0].set_yticks([place for place, _ in named], labels, fontsize="small")
    panels[0].set_ylim(len(groups) - 0.5, -0.5)
