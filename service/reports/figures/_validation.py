"""Figures from the test predictions of all of a method's runs."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gpq.engine._scores import decades_of
from gpq.service.outcomes._survival import kaplan_meier
from gpq.service.reports._document import Figure, number
from gpq.service.reports.figures._drawing import legend, probability_label, short
from gpq.service.reports.figures._measurements import draw_on_log_axes, draw_pulls, draw_ratios
from gpq.service.reports.statistics._curves import (
    Paired,
    calibration_curve,
    calibration_intercept,
    mean_roc,
    net_benefit,
    paired,
)
from gpq.service.reports.statistics._estimates import Estimate
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._study import Analysis
from gpq.service.reports.statistics._tested import Tested

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 1000
_BLUE = "#1f4e79"
_GUIDE: Any = {"color": "grey", "linewidth": 0.8}
_DOTS: Any = {"s": 10, "alpha": 0.35, "linewidths": 0}


def validation_figures(study: Analysis) -> Iterator[Figure]:
    dataset, task = study.dataset, study.table.task
    rows = {"optimism": "out-of-bag", "fixed": "external"}.get(dataset.split.combining, "test")
    methods = {method.name: method for method in study.examined if method.name in study.tested}
    pairs = {name: own for name in methods if (own := paired(task, study.tested[name]))}
    target = short(study.table.target.name)

    def figure(name: str, caption: str, draw: Callable[["Axes"], None]) -> Figure:
        return Figure(f"{dataset.name} {name}", f"{caption}, {rows} rows", draw)

    if methods and len(study.table.target.levels) == 2:
        yield figure("roc", "ROC curves", partial(_roc, methods, study.tested))
    if risks := {name: own for name, own in pairs.items() if own.is_risk}:
        caption = "Decision curves" + f" at time {study.table.horizon or 0:g}" * (
            task == "survival"
        )
        yield figure("decisions", caption, partial(_decisions, risks))
    for name, method in methods.items():
        tested = study.tested[name]
        first = np.unique(tested.rows, return_index=True)[1]
        seen, said = tested.observed.take(first), tested.forecast.output[first]
        spans_decades = task == "regression" and bool(decades_of(study.table.target.values))
        if spans_decades:
            draw = partial(draw_on_log_axes, seen.values, said, target)
            yield figure(f"{name} calibration", f"{name}: predicted against actual", draw)
        elif name in pairs:
            draw = partial(_calibration, study, method, pairs[name])
            caption = f"{name}: calibration, actual against predicted"
            yield figure(f"{name} calibration", caption, draw)
        if task == "survival":
            caption = f"{name}: Kaplan–Meier curves by thirds of the predicted risk"
            yield figure(f"{name} predictions", caption, partial(_risk_groups, tested, target))
        elif task in ("regression", "count"):
            if seen.sigma is not None:
                draw = partial(draw_pulls, seen, said, target)
            elif spans_decades:
                draw = partial(draw_ratios, seen.values, said, target)
            else:
                draw = partial(_residuals, tested, pairs[name], _scale(study))
            yield figure(f"{name} residuals", f"{name}: residuals", draw)


def _scale(study: Analysis) -> str:
    table = study.table
    if table.horizon or table.target.levels:
        return probability_label(table)
    exposure = table.roles.get("exposure")
    return short(table.target.name + (f"/{exposure.name}" if exposure else ""))


def _of_these_rows(found: Estimate | None) -> str:
    """The bootstrap's curves are of the out-of-bag rows, so its corrected score is not theirs."""
    if found is None:
        return "-"
    own = found.out_of_bag or found
    ends = f" [{number(own.low, 2)}, {number(own.high, 2)}]" * math.isfinite(own.low)
    return number(own.value, 2) + ends


def _roc(methods: Mapping[str, MethodReport], tested: Mapping[str, Tested], axes: "Axes") -> None:
    lines: dict[str, Any] = {}
    for name, method in methods.items():
        if curve := mean_roc(tested[name]):
            label = f"{short(name, 24)}: AUC {_of_these_rows(method.estimate)}"
            (lines[label + " " * len(lines)],) = axes.plot(*curve)
    axes.axline((0, 0), (1, 1), **_GUIDE)
    axes.set(xlabel="1 − specificity", ylabel="sensitivity")
    legend(axes, lines)


def _decisions(risks: Mapping[str, Paired], axes: "Axes") -> None:
    first = next(iter(risks.values()))
    highest = max(np.quantile(own.predicted, 0.99) for own in risks.values())
    share = first.mean(first.happened)
    thresholds = np.linspace(0, min(max(highest, 2 * share, 0.01), 0.9), 61)
    lines = {
        name: axes.plot(thresholds, net_benefit(own, thresholds))[0] for name, own in risks.items()
    }
    everyone = net_benefit(first, thresholds, treat_all=True)
    (lines["(treat all)"],) = axes.plot(thresholds, everyone, "--", **_GUIDE)
    lines["(treat none)"] = axes.axhline(0, color="black", linewidth=0.8)
    top = share or 0.01
    axes.set(xlabel="threshold for treating", ylabel="net benefit", ylim=(-0.2 * top, 1.1 * top))
    legend(axes, lines)


def _calibration(study: Analysis, method: MethodReport, pairs: Paired, axes: "Axes") -> None:
    tested, scale = study.tested[method.name], _scale(study)
    curve = calibration_curve(pairs, tested)
    low, high = curve.low, curve.high
    if pairs.is_risk:
        top = min(1.0, 1.15 * max(np.quantile(pairs.predicted, 0.99), high.max(), 0.001))
        counts, edges = np.histogram(pairs.predicted, 50, (0, top), weights=tested.shares)
        axes.stairs(0.1 * top * counts / counts.max(), edges, fill=True, color="#bbb")
        axes.set(xlim=(0, top), ylim=(0, top))
    else:
        _dots(tested, pairs, pairs.happened, axes)
    axes.fill_between(curve.predicted, low, high, color=_BLUE, alpha=0.2, linewidth=0)
    is_constant = not np.ptp(pairs.predicted)
    axes.plot(curve.predicted, curve.observed, color=_BLUE, marker="o" * is_constant)
    axes.axline((pairs.happened.min(),) * 2, slope=1, **_GUIDE)
    shift = calibration_intercept(study.table.task, pairs)
    intercept = f"{shift:z.3g}" if study.table.task == "regression" else number(shift, 2)
    text = f"slope {_of_these_rows(method.estimates.get('slope'))}\nintercept {intercept}"
    axes.text(0.03, 0.97, f"{text}\n{tested.n_rows:,} rows", transform=axes.transAxes, va="top")
    axes.set(xlabel=f"predicted {scale}", ylabel="observed, smoothed, with 95% band")


def _residuals(tested: Tested, pairs: Paired, scale: str, axes: "Axes") -> None:
    _dots(tested, pairs, pairs.happened - pairs.predicted, axes)
    curve = calibration_curve(pairs, tested)
    axes.plot(curve.predicted, curve.observed - curve.predicted, color=_BLUE)
    axes.axhline(0, **_GUIDE)
    axes.set(xlabel=f"predicted {scale}", ylabel="observed − predicted")


def _dots(tested: Tested, pairs: Paired, heights: np.ndarray, axes: "Axes") -> None:
    """One for a row, from the first run that tested it."""
    first = np.unique(tested.rows, return_index=True)[1]
    shown = first[:: math.ceil(len(first) / _MOST_POINTS)]
    low, high, room = pairs.happened.min(), pairs.happened.max(), np.ptp(pairs.happened) or 1.0
    beyond = (pairs.predicted < low - room) | (pairs.predicted > high + room)
    shown = shown[~beyond[shown]]
    axes.scatter(pairs.predicted[shown], heights[shown], **_DOTS)
    if count := len(np.unique(tested.rows[beyond])):
        axes.set(xlim=(low - room, high + room), ylim=(min(low, 0) - room, max(high, 0) + room))
        note = f"{count:,} far off the scale in some run"
        axes.text(0.98, 0.03, note, transform=axes.transAxes, ha="right", color="#a33")


def _risk_groups(tested: Tested, target: str, axes: "Axes") -> None:
    hazards, lines, horizon = tested.forecast.output, {}, tested.observed.horizon
    thirds = np.searchsorted(np.quantile(hazards, [1 / 3, 2 / 3]), hazards)
    for third in np.unique(thirds):
        own = tested.take(thirds == third)
        times, chances = kaplan_meier(own.observed)
        name = (
            f"{('low', 'middle', 'high')[third] if np.ptp(thirds) else 'all'}, n = {own.n_rows:,}"
        )
        (lines[name],) = axes.plot(np.r_[0, times], np.r_[1, chances], drawstyle="steps-post")
        if horizon and own.forecast.probability is not None:
            free = 1 - own.observed.mean(own.forecast.probability)
            axes.plot(horizon, free, "o", color=lines[name].get_color(), fillstyle="none")
    if horizon:
        axes.axvline(horizon, **_GUIDE)
        (lines["predicted"],) = axes.plot([], "o", color="grey", fillstyle="none")
    axes.set(xlabel=target, ylabel="share without the event", ylim=(0, 1.02))
    legend(axes, lines)
