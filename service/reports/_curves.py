"""Calibration, ROC and decision curves and residuals, from all of a method's test predictions."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from gpq.engine._scores import decades_of
from gpq.service._text import number
from gpq.service.outcomes._outcome import Forecast
from gpq.service.outcomes._risk_sets import RiskSets, case_mix
from gpq.service.outcomes._survival_scores import has_risks
from gpq.service.reports._analysis import DatasetAnalysis, PooledPredictions
from gpq.service.reports._calibration import (
    Paired,
    calibration_curve,
    calibration_intercept,
    net_benefit,
    paired,
)
from gpq.service.reports._document import Figure
from gpq.service.reports._drawing import (
    BLUE,
    GUIDE,
    RED,
    Axes,
    legend,
    log_axis,
    probability_label,
    short,
    thinned,
)
from gpq.service.reports._estimates import ScoreEstimate
from gpq.service.reports._method import MethodReport
from gpq.service.study._dataset import Dataset, Observed

_FARTHEST = 1e6  # a ratio to the observed value; beyond it a point would flatten the others
_DOTS: Any = {"s": 12, "alpha": 0.6, "linewidths": 0}
_FAINT_DOTS: Any = {"s": 10, "alpha": 0.35, "linewidths": 0}


def mean_roc(tested: PooledPredictions) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean of the runs' curves: pooling different models' outputs would bias the area."""
    from sklearn.metrics import roc_curve

    grid, curves = np.linspace(0, 1, 501), []
    starts = np.flatnonzero(np.diff(tested.runs)) + 1
    for run in map(tested.take, np.split(np.arange(len(tested.runs)), starts)):
        truth = run.observed.values
        if np.ptp(truth):
            weights = run.observed.counts / run.shares
            false, true, _ = roc_curve(truth, run.forecast.output, sample_weight=weights)
            curves.append(np.interp(grid, false, true))
    return (np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)]) if curves else None


def curve_figures(analysis: DatasetAnalysis) -> Iterator[Figure]:
    dataset, task = analysis.dataset, analysis.table.task
    rows = {"optimism": "out-of-bag", "fixed": "external"}.get(dataset.split.combining, "test")
    methods = {m.name: m for m in analysis.examined if m.name in analysis.tested}
    pairs = {name: found for name in methods if (found := paired(task, analysis.tested[name]))}
    target = short(analysis.table.target.name)

    def figure(name: str, caption: str, draw: Callable[[Axes], None]) -> Figure:
        return Figure(f"{dataset.name} {name}", f"{caption}, {rows} rows", draw)

    if methods and len(analysis.table.target.levels) == 2:
        yield figure("roc", "ROC curves", partial(_roc, methods, analysis.tested))
    if risks := {name: found for name, found in pairs.items() if found.is_risk}:
        when = f" at time {analysis.table.horizon:g}" if analysis.table.horizon else ""
        yield figure("decisions", f"Decision curves{when}", partial(_decisions, risks))
    for name, method in methods.items():
        tested = analysis.tested[name]
        first = np.unique(tested.rows, return_index=True)[1]
        seen, said = tested.observed.take(first), tested.forecast.output[first]
        spans_decades = task == "regression" and bool(decades_of(analysis.table.target.values))
        if spans_decades:
            draw = partial(draw_on_log_axes, seen.values, said, target)
            yield figure(f"{name} calibration", f"{name}: predicted against actual", draw)
        elif name in pairs:
            draw = partial(_calibration, analysis, method, pairs[name])
            caption = f"{name}: calibration, actual against predicted"
            yield figure(f"{name} calibration", caption, draw)
        if task == "survival" and has_risks(seen):
            caption = f"{name}: {risk_curves_name(seen)} by thirds of the predicted risk"
            draw = partial(
                draw_risk_groups, tested.observed, tested.forecast, tested.shares, target
            )
            yield figure(f"{name} predictions", caption, draw)
        elif task in ("regression", "count"):
            if seen.sigma is not None:
                draw = partial(_pulls, seen, said, target)
            elif spans_decades:
                draw = partial(_ratios, seen.values, said, target)
            else:
                draw = partial(draw_residuals, tested, pairs[name], analysis.table)
            yield figure(f"{name} residuals", f"{name}: residuals", draw)


def _scale(table: Dataset) -> str:
    if table.horizon or table.target.levels:
        return probability_label(table)
    exposure = table.roles.get("exposure")
    return short(table.target.name + (f"/{exposure.name}" if exposure else ""))


def _of_these_rows(found: ScoreEstimate | None) -> str:
    """The bootstrap's curves are of the out-of-bag rows, so its corrected score is not theirs."""
    if found is None:
        return "-"
    score = found.out_of_bag or found
    ends = f" [{number(score.low, 2)}, {number(score.high, 2)}]" * math.isfinite(score.low)
    return number(score.value, 2) + ends


def _roc(
    methods: Mapping[str, MethodReport], tested: Mapping[str, PooledPredictions], axes: Axes
) -> None:
    lines: dict[str, Any] = {}
    for name, method in methods.items():
        if curve := mean_roc(tested[name]):
            label = f"{short(name, 24)}: AUC {_of_these_rows(method.estimate)}"
            (lines[label + " " * len(lines)],) = axes.plot(*curve)
    axes.axline((0, 0), (1, 1), **GUIDE)
    axes.set(xlabel="1 − specificity", ylabel="sensitivity")
    legend(axes, lines)


def _decisions(risks: Mapping[str, Paired], axes: Axes) -> None:
    first = next(iter(risks.values()))
    highest = max(np.quantile(found.predicted, 0.99) for found in risks.values())
    share = first.observed()
    thresholds = np.linspace(0, min(max(highest, 2 * share, 0.01), 0.9), 61)
    lines = {
        name: axes.plot(thresholds, net_benefit(found, thresholds))[0]
        for name, found in risks.items()
    }
    everyone = net_benefit(first, thresholds, treat_all=True)
    (lines["(treat all)"],) = axes.plot(thresholds, everyone, "--", **GUIDE)
    lines["(treat none)"] = axes.axhline(0, color="black", linewidth=0.8)
    top = share or 0.01
    axes.set(xlabel="threshold for treating", ylabel="net benefit", ylim=(-0.2 * top, 1.1 * top))
    legend(axes, lines)


def _calibration(
    analysis: DatasetAnalysis, method: MethodReport, pairs: Paired, axes: Axes
) -> None:
    tested, scale = analysis.tested[method.name], _scale(analysis.table)
    curve = calibration_curve(pairs, tested)
    if pairs.is_risk:
        top = min(1.0, 1.15 * np.nanmax([np.quantile(pairs.predicted, 0.99), *curve.high, 0.001]))
        counts, edges = np.histogram(pairs.predicted, 50, (0, top), weights=tested.shares)
        axes.stairs(0.1 * top * counts / counts.max(), edges, fill=True, color="#bbb")
        axes.set(xlim=(0, top), ylim=(0, top))
    else:
        _dots(tested, pairs, pairs.happened, axes)
    axes.fill_between(curve.predicted, curve.low, curve.high, color=BLUE, alpha=0.2, linewidth=0)
    is_constant = not np.ptp(pairs.predicted)
    axes.plot(curve.predicted, curve.observed, color=BLUE, marker="o" * is_constant)
    axes.axline((pairs.happened.min(),) * 2, slope=1, **GUIDE)
    shift = calibration_intercept(analysis.table.task, pairs)
    intercept = f"{shift:z.3g}" if analysis.table.task == "regression" else number(shift, 2)
    text = f"slope {_of_these_rows(method.estimates.get('slope'))}\nintercept {intercept}"
    axes.text(0.03, 0.97, f"{text}\n{tested.n_rows:,} rows", transform=axes.transAxes, va="top")
    axes.set(xlabel=f"predicted {scale}", ylabel="observed, smoothed, with 95% band")


def draw_residuals(tested: PooledPredictions, pairs: Paired, table: Dataset, axes: Axes) -> None:
    _dots(tested, pairs, pairs.happened - pairs.predicted, axes)
    curve = calibration_curve(pairs, tested)
    axes.plot(curve.predicted, curve.observed - curve.predicted, color=BLUE)
    axes.axhline(0, **GUIDE)
    axes.set(xlabel=f"predicted {_scale(table)}", ylabel="observed − predicted")


def _dots(tested: PooledPredictions, pairs: Paired, heights: np.ndarray, axes: Axes) -> None:
    """One for a row, from the first run that tested it."""
    first = np.unique(tested.rows, return_index=True)[1]
    shown = first[thinned(len(first))]
    low, high, room = pairs.happened.min(), pairs.happened.max(), np.ptp(pairs.happened) or 1.0
    beyond = (pairs.predicted < low - room) | (pairs.predicted > high + room)
    shown = shown[~beyond[shown]]
    axes.scatter(pairs.predicted[shown], heights[shown], **_FAINT_DOTS)
    if count := len(np.unique(tested.rows[beyond])):
        axes.set(xlim=(low - room, high + room), ylim=(min(low, 0) - room, max(high, 0) + room))
        note = f"{count:,} far off the scale in some run"
        axes.text(0.98, 0.03, note, transform=axes.transAxes, ha="right", color=RED)


def risk_curves_name(seen: Observed) -> str:
    if seen.competing is None:
        return "Kaplan–Meier curves"
    return "Aalen–Johansen curves of the cumulative incidence"


def draw_risk_groups(
    seen: Observed, said: Forecast, shares: np.ndarray, label: str, axes: Axes
) -> None:
    """Survival or incidence by thirds of the prediction. The `shares` of one row add up to 1."""
    lines, horizon, rises = {}, seen.horizon, seen.competing is not None
    thirds = np.searchsorted(np.quantile(said.output, [1 / 3, 2 / 3]), said.output)
    mix = case_mix(seen, said.output)
    for third in np.unique(thirds):
        group = seen.take(inside := thirds == third)
        sets, start = RiskSets(group), 0 if group.entries is None else group.entries.min()
        shown = (start < sets.times) & (sets.times <= group.values.max())
        times, risks = np.r_[start, sets.times[shown]], np.r_[0, sets.incidence[shown]]
        name = ("low", "middle", "high")[third] if np.ptp(thirds) else "all"
        name += f", n = {round(shares[inside].sum()):,}"
        (lines[name],) = axes.plot(times, risks if rises else 1 - risks, drawstyle="steps-post")
        if horizon and said.probability is not None and mix[inside].any():
            risk, colour = (
                np.average(said.probability, weights=mix * inside),
                lines[name].get_color(),
            )
            axes.plot(horizon, risk if rises else 1 - risk, "o", color=colour, fillstyle="none")
    if horizon:
        axes.axvline(horizon, **GUIDE)
    if horizon and said.probability is not None:
        (lines["predicted"],) = axes.plot([], "o", color="grey", fillstyle="none")
    meaning = "cumulative incidence" if rises else "share without the event"
    axes.set(xlabel=label, ylabel=meaning, ylim=(0, None if rises else 1.02))
    legend(axes, lines)


def draw_on_log_axes(actual: np.ndarray, predicted: np.ndarray, name: str, axes: Axes) -> None:
    sizes, ratios = _on_scale(actual, predicted, axes)
    axes.scatter(sizes, sizes * ratios, **_DOTS)
    axes.plot(*[[np.abs(actual).min(), np.abs(actual).max()]] * 2, **GUIDE)
    sign = "−" * bool(actual[0] < 0)
    axes.set(xlabel=f"actual {sign}{name}", ylabel="predicted")
    log_axis(axes, "x")
    log_axis(axes, "y")


def _ratios(actual: np.ndarray, predicted: np.ndarray, name: str, axes: Axes) -> None:
    sizes, ratios = _on_scale(actual, predicted, axes)
    axes.scatter(sizes * ratios, 1 / ratios, **_DOTS)
    axes.axhline(1, **GUIDE)
    sign = "−" * bool(actual[0] < 0)
    axes.set(xlabel=f"predicted {sign}{name}", ylabel="observed/predicted")
    if len(ratios):
        log_axis(axes, "x")
    if len(ratios) and ratios.max() > 10 * ratios.min():
        log_axis(axes, "y")


def _pulls(seen: Observed, predicted: np.ndarray, name: str, axes: Axes) -> None:
    """Residuals in units of their error bars, of which 95% should lie within ±2."""
    assert seen.sigma is not None
    shown = thinned(len(predicted))
    pulls = (seen.values - predicted) / seen.sigma
    axes.scatter(predicted[shown], pulls[shown], **_DOTS)
    axes.axhline(0, **GUIDE)
    axes.axhspan(-2, 2, color="grey", alpha=0.12, linewidth=0)
    axes.set(xlabel=f"predicted {name}", ylabel="(observed − predicted)/error bar")
    if predicted.min() > 0 and decades_of(predicted):
        log_axis(axes, "x")


def _on_scale(
    actual: np.ndarray, predicted: np.ndarray, axes: Axes
) -> tuple[np.ndarray, np.ndarray]:
    """The sizes and the ratios predicted/actual of the rows that a logarithm can show."""
    with np.errstate(over="ignore"):
        ratios = predicted / actual
    fits = (ratios > 1 / _FARTHEST) & (ratios < _FARTHEST)
    if not fits.all():
        note = f"{(~fits).sum():,} of {len(fits):,} have the wrong sign, or are far off the scale"
        axes.text(0.98, 0.03, note, transform=axes.transAxes, ha="right", color=RED)
    shown = np.flatnonzero(fits)[thinned(len(fits))]
    return np.abs(actual[shown]), ratios[shown]
