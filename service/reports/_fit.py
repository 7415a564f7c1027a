"""A model of a number beside its training rows: the noise, the outliers, and their figures."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpq.engine._curve_fit import CurveFit, Noise
from gpq.service._records import Facts, Json, StoredRun, batches
from gpq.service._text import counted, some
from gpq.service.models._groups import own_values
from gpq.service.models._model import StoredFormula, curve_per_group
from gpq.service.models._reading import model_of
from gpq.service.models._uncertainty import Uncertainty
from gpq.service.reports._document import Block, Caution, Figure, Note
from gpq.service.reports._drawing import BLUE, GUIDE, RED, Axes, legend, log_axis, short, thinned
from gpq.service.reports._effects import Profile
from gpq.service.reports._figures import is_wide, label_panel, strongest_inputs
from gpq.service.runs._restoring import PredictionReader, row_numbers, sides_of
from gpq.service.store._sources import source_of_run
from gpq.service.study._dataset import Column, Dataset

_MOST_NAMED = 8  # outliers
_MOST_COLUMNS, _COLUMNS_A_FIGURE = 6, 2
_MOST_CURVES = 6  # in one panel; Matplotlib's seventh colour is like the outliers' red
_POINTS = 201
_FAR = 10  # standard deviations; beyond 3, the axis of such residuals is logarithmic
_DILUTION = 30  # the highest value over the lowest; below it, an even axis crowds few points


@dataclass(frozen=True)
class FittedRows:
    run: StoredRun
    profile: Profile
    data: Dataset
    numbers: list[int]  # of the rows in their file

    @property
    def noise(self) -> Noise | None:
        model = self.profile.model
        return model.noise if isinstance(model, StoredFormula) else None

    @property
    def curve(self) -> CurveFit | None:
        model = self.profile.model
        return model.curve if isinstance(model, StoredFormula) else None

    @cached_property
    def fitted(self) -> np.ndarray:
        """Under `per_group`, with each group's own constants."""
        if not (curve := curve_per_group(self.profile.model)):
            return self.profile.outputs
        X = self.profile.model.frame.encoding.apply(self.data.features)
        return own_values(curve, X, self.data)

    @cached_property
    def residuals(self) -> np.ndarray:
        """In standard deviations of any noise model, or else of error bars, or as they are."""
        seen, outputs = self.data.observed, self.fitted
        if self.noise and self.noise.scale:
            return self.noise.residuals(seen.values, outputs, seen.sigma)
        return (seen.values - outputs) / (1 if seen.sigma is None else seen.sigma)

    @cached_property
    def is_outlier(self) -> np.ndarray:
        """Those that the noise model counts. Under imputation it counted copies of rows."""
        is_known = self.noise and not self.profile.model.frame.encoding.fills
        count = self.noise.outliers if self.noise and is_known else 0
        if self.curve and self.curve.per_group:  # a group that has no fit has no residuals
            count -= sum(g.n_outliers for g in self.curve.per_group.groups if not g.is_determined)
        return np.argsort(np.argsort(-np.abs(self.residuals), kind="stable")) < count

    @property
    def has_log_axis(self) -> bool:
        """Of the target. Relative noise has one size on it."""
        values, is_relative = self.data.target.values, self.noise and self.noise.kind == "relative"
        is_spread = is_relative and 0 < _DILUTION * values.min() < values.max()
        return bool(is_spread or is_wide(self.data.target))

    def typical_bars(self, values: np.ndarray) -> np.ndarray:
        """The error bar of a new measurement, by the bars' trend with the value. NaN for none."""
        if (sigma := self.data.observed.sigma) is None:
            return np.full(len(values), np.nan)
        outputs = self.profile.outputs
        scale: Any = np.log if outputs.min() > 0 else np.asarray
        places = scale(outputs)
        line = np.linalg.lstsq(np.c_[places - places.mean()], np.log(sigma))[0]
        change = scale(values.clip(outputs.min(), outputs.max())) - places.mean()
        return np.exp(np.log(sigma).mean() + line[0] * change)

    def is_discrete(self, name: str) -> bool:
        """Whether there is nothing between the column's values."""
        return bool(self.profile.features[name].levels) or set(self.profile.known[name]) <= {0, 1}

    def is_logarithmic(self, name: str) -> bool:
        """Whether the column spans decades, or is spaced as a series of dilutions is."""
        low, middle, high = np.quantile(values := self.profile.known[name], [0, 0.5, 1])
        if self.is_discrete(name) or not 0 < _DILUTION * low < high:
            return False
        on_line, on_log = (middle - low) / (high - low), np.log(middle / low) / np.log(high / low)
        return is_wide(Column(name, "number", values)) or abs(on_log - 0.5) < abs(on_line - 0.5)

    def values(self, name: str) -> np.ndarray:
        """Of every row, with NaN for a gap."""
        (column,) = (column for column in self.data.features if column.name == name)
        values = column.values.copy()
        values[~np.isnan(values)] = self.profile.known[name]
        return values

    def label(self, name: str) -> str:
        """Of an axis, with any unit that the name lacks."""
        params = self.run.spec.params
        units = {**(params.get("units") or {}), self.data.target.name: params.get("target_units")}
        unit = units.get(name)
        is_new = unit not in (None, "", "1", "-") and not name.endswith((")", "]"))
        return short(name) + f" ({short(str(unit))})" * is_new


def fitted_rows(
    run: StoredRun, reader: PredictionReader, profile: Profile | None = None
) -> FittedRows | None:
    """None unless the run predicts a number and has its rows. A black box needs a `profile`."""
    model, store = model_of(run), reader.store
    if not model or run.spec.kind != "regression" or model.frame.encoding.pairing:
        return None
    if not store.has_rows(run.spec.snapshot):
        return None
    data = (whole := reader.dataset(run)).take(rows := sides_of(run, whole)[0])
    if isinstance(model, StoredFormula):
        encoding = model.frame.encoding
        used = encoding.inputs_of(at for r in model.rivals for at in r.expression._variables)
        if not model.variables:  # a constant is still drawn against some columns
            used |= set(range(len(encoding.inputs))[:_COLUMNS_A_FIGURE])
        profile = Profile(model, model.output, data, [encoding.inputs[at] for at in sorted(used)])
    if profile is None or not np.isfinite(profile.outputs).all():
        return None
    return FittedRows(run, profile, data, row_numbers(source_of_run(store, run.id), rows))


def _outliers(rows: FittedRows | None) -> list[int]:
    return sorted({rows.numbers[at] for at in np.flatnonzero(rows.is_outlier)}) if rows else []


def noise_record(model: StoredFormula, rows: FittedRows | None) -> Json | None:
    if not (noise := model.noise):
        return None
    return {**asdict(noise), "text": str(noise), "outlier_rows": _outliers(rows)}


def noise_notes(model: StoredFormula, facts: Facts, rows: FittedRows | None) -> Iterator[Note]:
    if not (noise := model.noise):
        return
    text = f"Noise: {noise}." if model.curve else f"The fit took the noise to be {noise}."
    if noise.outliers:
        rows_named = "such rows"
        if outliers := _outliers(rows):
            rows_named = f"data row{'s' * bool(outliers[1:])} {some(outliers, ' and', _MOST_NAMED)}"
            rows_named += ", not counting the header"
            if rows and (n_unnamed := noise.outliers - int(rows.is_outlier.sum())):
                rows_named += f", and {counted(n_unnamed, 'row')} of the undetermined groups"
        verb = "leaves out" if facts.loss_used else "gives less weight to"
        text += f" The fit {verb} {rows_named}."
    # For a law, even noise was chosen over relative noise.
    if facts.loss_used == "squared" and facts.decades and not (facts.sigma or model.curve):
        text += (
            " The target spans decades, so its largest values decide the fit. If errors are shares "
            'of the value, set loss = "relative".'
        )
    yield Caution(text)


def outlier_score_note(rows: FittedRows | None) -> Iterator[Caution]:
    """One outlier can decide R², and make a good fit look poor."""
    if not (rows and rows.is_outlier.any()):
        return
    seen, kept = rows.data.observed, ~rows.is_outlier & np.isfinite(rows.fitted)

    def mean(values: np.ndarray) -> float:
        return seen.mean(np.where(kept, values, 0)) / seen.mean(kept * 1.0)

    error = mean((seen.values - rows.fitted) ** 2)
    if variance := mean((seen.values - mean(seen.values)) ** 2):
        outliers = counted(int(rows.is_outlier.sum()), "outlier")
        yield Caution(
            f"The scores count every row. Without {outliers}, the "
            f"training R² is {1 - error / variance:.3f} and the RMSE {math.sqrt(error):.4g}"
            f"{', with own constants' * bool(curve_per_group(rows.profile.model))}."
        )


def fit_figures(rows: FittedRows, doubt: Uncertainty | str) -> Iterator[Block]:
    profile, bands = rows.profile, None if isinstance(doubt, str) else doubt
    used = [f.name for f in profile.model.used_features if f.name in profile.known]
    ranked = strongest_inputs(profile.model, rows.data, used, _MOST_COLUMNS)
    names, second = (ranked or [*profile.known])[:_MOST_COLUMNS], None
    if len(used) == 2:
        many, few = sorted(used, key=lambda name: -len(set(profile.known[name])))
        if len(set(profile.known[few])) <= _MOST_CURVES and not rows.is_discrete(many):
            names, second = [many], few
    for part in batches(names, _COLUMNS_A_FIGURE):
        caption = f"The measurements and the fit against {some(part, ' and')}, with the residuals"
        draw = partial(_draw, rows, bands, [*part], second)
        yield Figure("fit", caption, draw, inches=(7.0, 4.8))
    if len(names) != 1:
        caption = "The residuals against the fitted value"
        yield Figure("fit residuals", caption, partial(draw_against_fit, rows), inches=(7.0, 2.4))
    if used[1:] and not second:
        yield Note(
            "Each panel holds the other columns at typical values: "
            f"{profile.described({name: profile.typical[name] for name in used})}. Its points are "
            "moved to those values along the model, so they hug the curve whatever its shape. "
            "Judge the fit by the residuals."
            + f" Only {len(names)} of the {len(used)} columns are shown."
            * (len(used) > len(names))
        )
    if isinstance(doubt, str):
        yield Note(f"There are no bands, because {doubt}.")
    elif names:
        yield Note(
            "The dark band is the 95% confidence band of the curve. The light one is the 95% "
            "prediction band, for one new measurement"
            + " with an error bar that is typical of its value" * bool(doubt.sigma)
            + f". They come from {doubt.source}.{doubt.outlier_note}"
        )
    if len(rows.data) > len(shown := range(len(rows.data))[thinned(len(rows.data))]):
        yield Note(f"Only {len(shown):,} of the {len(rows.data):,} rows are drawn, and outliers.")


def grid_of(rows: FittedRows, name: str) -> np.ndarray:
    """Over a column's measured range."""
    values = rows.profile.known[name]
    if rows.is_discrete(name):
        return np.asarray(rows.profile.few_values(name))
    spaced = np.geomspace if rows.is_logarithmic(name) else np.linspace
    return spaced(values.min(), values.max(), _POINTS)


def _draw(
    rows: FittedRows, doubt: Uncertainty | None, names: list[str], second: str | None, axes: Axes
) -> None:
    canvas, profile, seen = axes.figure, rows.profile, rows.data.observed
    axes.remove()
    panels = canvas.subplots(
        2, len(names), sharex="col", sharey="row", squeeze=False, height_ratios=[3, 1]
    )
    is_log, artists = rows.has_log_axis, dict[str, Any]()
    settings = [{second: v} for v in np.unique(profile.known[second])] if second else [{}]
    for name, upper, lower in zip(names, *panels, strict=True):
        x, grid, is_discrete = rows.values(name), grid_of(rows, name), rows.is_discrete(name)
        places = np.arange(len(grid)) if is_discrete else grid
        for count, setting in enumerate(settings):
            own = np.isin(x, grid) if is_discrete else ~np.isnan(x)
            own &= rows.values(second) == setting[second] if second else True
            colour = f"C{count + (count > 2)}" if second else BLUE  # without the red
            drawn = _draw_curve(rows, doubt, {name: grid, **setting}, places, colour, upper)
            artists |= {profile.described(setting): drawn["fit"]} if second else drawn
            # A row keeps its residual on the noise's scale as it moves to the others' values.
            there = profile.predict(profile.matrix({name: x, **setting}))
            power, floor = (rows.noise.power, rows.noise.floor) if rows.noise else (0.0, 0.0)
            power = float(is_log) if seen.sigma is not None else power
            with np.errstate(all="ignore"):
                factor = (np.hypot(there, floor) / np.hypot(profile.outputs, floor)) ** power
            y = there + (seen.values - profile.outputs) * factor
            at = np.where(own, np.searchsorted(grid, x) if is_discrete else x, np.nan)
            bars = None if seen.sigma is None else seen.sigma * factor
            artists |= draw_points(rows, at, y, bars, colour, upper)
            draw_points(rows, at, rows.residuals, None, colour, lower)
        lower.axhline(0, **GUIDE)
        label_column(rows, name, grid, lower)
    is_adjusted = len(profile.model.used_inputs) > 1 and not second
    panels[0, 0].set_ylabel(rows.label(rows.data.target.name) + ", adjusted" * is_adjusted)
    _label_residuals(rows, panels[1, 0])
    if is_log:
        drawn_values = [np.ravel(line.get_ydata()) for panel in panels[0] for line in panel.lines]
        limit_values(panels[0, 0], np.concatenate(drawn_values), is_log)
    legend(panels[0, 0], artists)


def label_column(rows: FittedRows, name: str, grid: np.ndarray, axes: Axes) -> None:
    """The horizontal axis. A discrete column's `grid` stands at 0, 1, 2 and so on."""
    if rows.is_discrete(name):
        ticks = [rows.profile.spelt(name, value) for value in grid]
        label_panel(axes, Column(name, "number", grid), ticks)
    elif rows.is_logarithmic(name):
        log_axis(axes, "x")
    axes.set_xlabel(rows.label(name))


def limit_values(axes: Axes, values: np.ndarray, is_log: bool) -> None:
    """Fits the vertical axis to these values, since a band may reach 0 or infinity."""
    values = values[np.isfinite(values) & ((values > 0) | (not is_log))]
    if len(values) and is_log:
        axes.set_ylim(values.min() / 2, values.max() * 2)
        log_axis(axes, "y")
    elif len(values) and (room := np.ptp(values) / 6):
        axes.set_ylim(values.min() - room, values.max() + room)


def _draw_curve(
    rows: FittedRows,
    doubt: Uncertainty | None,
    changes: Mapping[str, Any],
    places: np.ndarray,
    colour: str,
    axes: Axes,
) -> dict[str, Any]:
    values = rows.profile.predict(X := rows.profile.matrix(changes))
    is_discrete = rows.is_discrete(next(iter(changes)))
    artists: dict[str, Any] = {
        "fit": axes.plot(places, values, "_" if is_discrete else "-", c=colour, ms=30)[0]
    }
    bands: dict[str, Any] = {
        "confidence band": (0.0, 0.3),
        "prediction band": (rows.typical_bars(values), 0.12),
    }
    for label, (bars, alpha) in bands.items() if doubt else ():
        assert doubt
        low, high = rows.profile.ends(X, doubt, bars)
        style: Any = {"color": colour, "alpha": alpha, "linewidth": 0}
        artists[label] = (
            axes.bar(places, high - low, 0.5, low, **style)
            if is_discrete
            else axes.fill_between(places, low, high, **style)
        )
    axes.use_sticky_edges = False
    return artists


def draw_points(
    rows: FittedRows, x: np.ndarray, y: np.ndarray, bars: np.ndarray | None, colour: str, axes: Axes
) -> dict[str, Any]:
    """Those with a finite `x`. Returns the outliers' mark by its label, if there are any."""
    shown, is_outlier = np.zeros(len(x), bool), rows.is_outlier & np.isfinite(x)
    shown[thinned(len(x))] = True
    marks = {}
    for own, marker, ink in (shown & ~is_outlier, "o", colour), (is_outlier, "x", RED):
        if (own := own & np.isfinite(x)).any():
            size = 6 if marker == "x" else min(40 / math.sqrt(shown.sum()) + 1, 4)
            lengths = None if bars is None else bars[own]
            style: Any = {"fmt": marker, "color": ink, "ms": size, "elinewidth": 0.8}
            marks[marker] = axes.errorbar(x[own], y[own], lengths, **style).lines[0]
    return {"outlier": marks["x"]} if "x" in marks else {}


def _label_residuals(rows: FittedRows, axes: Axes) -> None:
    label = "residual" if rows.data.observed.sigma is None else "residual /\nerror bar"
    if rows.noise and rows.noise.scale:
        label = "residual / SD\nof the noise"
        if (largest := np.nanmax(np.abs(rows.residuals))) > _FAR:  # it would flatten the others
            far = 10 ** math.floor(math.log10(largest))
            axes.set_yscale("symlog", linthresh=3, linscale=math.log10(largest))
            axes.set_yticks(ticks := [-far, -2, 0, 2, far], [f"{tick:g}" for tick in ticks])
            axes.set_ylim(-2 * largest, 2 * largest)
    axes.set_ylabel(label, fontsize="small")


def draw_against_fit(rows: FittedRows, axes: Axes) -> None:
    outputs, target = rows.fitted, rows.data.target
    draw_points(rows, outputs, rows.residuals, None, BLUE, axes)
    axes.axhline(0, **GUIDE)
    axes.set_xlabel(f"fitted {rows.label(target.name)}")
    _label_residuals(rows, axes)
    if is_wide(replace(target, values=outputs)):
        log_axis(axes, "x")
