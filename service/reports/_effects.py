"""What a model says of invented rows: a worked example, and each predictor's effect."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from gpq.engine._scores import roundest
from gpq.engine.expression._formula import Formula
from gpq.service._records import batches
from gpq.service._text import percent, significant, some
from gpq.service.models._model import (
    ModelFrame,
    ReadableModel,
    StoredModel,
    StoredPoints,
    TermBody,
    term_values,
)
from gpq.service.models._terms import split_terms
from gpq.service.models._uncertainty import Uncertainty
from gpq.service.outcomes._classification import LogOdds, Softmax
from gpq.service.outcomes._counts import LogRate
from gpq.service.outcomes._hazards import CauseHazards, LogHazard, time_text
from gpq.service.reports._document import Block, Figure, Note, Table
from gpq.service.reports._drawing import BLUE, Axes, legend, log_axis, short
from gpq.service.reports._figures import is_wide, label_panel, panels_of, strongest_inputs
from gpq.service.runs._problem import Predictor
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._encoding import Feature

_MOST_PANELS, _MOST_FIGURES, _MOST_LEVELS, _MOST_LINES = 12, 3, 12, 4
_MOST_RANKED = 2 * _MOST_PANELS * _MOST_FIGURES
_CHANGED_CATEGORIES = 2
_MOST_TERMS = 60  # of a worked example
_SHOWN = (0.01, 0.99)  # of a predictor's values; few rows support a curve beyond


@dataclass(frozen=True)
class Profile:
    """Rows that differ from a typical one in a few inputs. A category is given by its code."""

    model: StoredModel
    predict: Predictor
    training: Dataset | None
    further: Sequence[Feature] = ()  # inputs that can be changed, though the model ignores them

    @cached_property
    def features(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in (*self.model.used_features, *self.further)}

    @cached_property
    def known(self) -> dict[str, np.ndarray]:
        """Each input's values in the training rows, without the gaps."""
        columns = self.training.features if self.training else ()
        as_codes = {
            n: replace(f, kind="scale") if f.levels else f for n, f in self.features.items()
        }
        used = (column for column in columns if column.name in as_codes)
        found = {c.name: as_codes[c.name].encode(c)[~np.isnan(c.values)] for c in used}
        return {name: values for name, values in found.items() if len(values)}

    @cached_property
    def outputs(self) -> np.ndarray:
        """Of the training rows."""
        assert self.training
        return self.predict(self.model.frame.encoding.apply(self.training.features))

    @cached_property
    def typical(self) -> dict[str, float]:
        """The commonest category, or a round number near the median."""
        numbers = (name for name in self.known if not self.features[name].levels)
        typical = {name: feature.typical for name, feature in self.features.items()}
        return typical | {name: self.near(name, 0.5) for name in numbers}

    def near(self, name: str, share: float, within: float = 0.04) -> float:
        """A round number near this quantile. It is whole if the column's values are."""
        values = self.known[name]
        low, high = np.quantile(values, [share - within, share + within], method="nearest").tolist()
        value = roundest(low, high) if low < high else low
        if len(np.unique(values)) <= _MOST_LEVELS:
            return float(values[np.abs(values - value).argmin()])
        return value if (values % 1).any() else math.ceil(value)

    def few_values(self, name: str) -> np.ndarray | None:
        """All of a column that has few, or the commonest categories. None for a measurement."""
        distinct, counts = np.unique(self.known[name], return_counts=True)
        if len(distinct) > _MOST_LEVELS // 2 and not self.features[name].levels:
            return None
        return np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])

    def spelt(self, name: str, value: float) -> str:
        return levels[int(value)] if (levels := self.features[name].levels) else f"{value:.10g}"

    def matrix(self, changes: Mapping[str, float | np.ndarray]) -> np.ndarray:
        encoding, values = self.model.frame.encoding, self.typical | dict(changes)
        cells = np.broadcast_arrays(*(np.r_[values.get(f.name, np.nan)] for f in encoding.inputs))
        pairs = zip(encoding.inputs, cells, strict=True)
        return encoding.apply([Column(f.name, f.kind, v, tuple(f.levels)) for f, v in pairs])

    def inputs_of(self, term: TermBody) -> tuple[str, ...]:
        encoding = self.model.frame.encoding
        columns = term._variables if isinstance(term, Formula) else [f.column for f in term.factors]
        return tuple(encoding.inputs[at].name for at in sorted(encoding.inputs_of(columns)))

    def described(self, row: Mapping[str, float]) -> str:
        return some([f"{name} = {self.spelt(name, v)}" for name, v in row.items()], " and", 60)

    @property
    def label(self) -> str:
        """Of `on_scale`."""
        return prediction_label(self.model.frame)

    def on_scale(self, output: np.ndarray) -> np.ndarray:
        """A probability, a count, a hazard ratio or a number."""
        link = self.model.frame.link
        if (chances := link.forecast(output).probability) is not None:
            return chances
        if isinstance(link, LogHazard):
            return np.exp(link.prediction(output - self.predict(self.matrix({}))))
        return link.prediction(output) if isinstance(link, LogRate) else output

    def ends(self, X: np.ndarray, doubt: Uncertainty, bars: float | np.ndarray = 0.0) -> np.ndarray:
        link, output = self.model.frame.link, self.predict(X)
        if isinstance(link, LogHazard) and not link.gives_probability:
            margins = np.outer([-1, 1], doubt.margins(X, self.matrix({})))
            return self.on_scale(output) * np.exp(margins)
        return doubt.ends(link, X, output, bars)

    def written(self, value: float) -> str:
        """A value of `on_scale`."""
        return percent(value) if self.model.frame.link.gives_probability else significant(value, 4)


def outcome_name(frame: ModelFrame) -> str:
    if isinstance(link := frame.link, LogHazard):
        return re.sub(r" = '(.*)'$", r" = \1", link.event)
    return f"{frame.target} = {link.classes[1]}" if isinstance(link, LogOdds) else frame.target


def prediction_label(frame: ModelFrame) -> str:
    link, target = frame.link, frame.target
    if isinstance(link, LogOdds):
        return f"probability of {outcome_name(frame)}"
    if isinstance(link, LogHazard) and link.horizon:
        risk = "cumulative incidence" if isinstance(link, CauseHazards) else "risk"
        return f"{risk} of {outcome_name(frame)} by {time_text(target, link.horizon)}"
    if isinstance(link, Softmax):
        return f"probability of each class of {target}"
    if isinstance(link, LogRate):
        return f"expected count of {target}" + f" for each unit of {link.exposure}" * bool(
            link.exposure
        )
    if isinstance(link, LogHazard):
        return (
            "cause-specific " * isinstance(link, CauseHazards)
            + "hazard ratio against the typical row"
        )
    return "score" if link.meaning else f"predicted {target}"


def worked_example(profile: Profile, doubt: Uncertainty | None) -> Iterator[Block]:
    model, link = profile.model, profile.model.frame.link
    if not isinstance(model, ReadableModel) or not profile.features:
        return
    # Above the medians and off a few reference categories, fewer terms are 0.
    row, encoding = dict(profile.typical), model.frame.encoding
    row |= {n: profile.near(n, 0.7) for n in profile.known if not profile.features[n].levels}
    marked = [
        (encoding.inputs[o.inputs[0]], o.level) for o in map(encoding.origin, model.variables)
    ]
    shares = {
        (feature.name, level): np.mean(profile.known.get(feature.name, np.nan) == level)
        for feature, level in marked
        if level is not None and (feature, row[feature.name]) not in marked
    }
    # All of them at once would make a row that hardly occurs.
    row |= sorted(shares, key=shares.__getitem__)[-_CHANGED_CATEGORIES:]
    output = model.output(X := profile.matrix(row))
    if not np.isfinite(output).all():
        return
    yield Note(f"Take an invented row with {profile.described(row)}.")
    for place, (meaning, _) in enumerate(link.outputs):
        intercept, terms = model.sums[place]
        if len(terms) * len(link.outputs) > _MOST_TERMS:
            break
        if not (terms or intercept):
            continue
        named = {t.body: t.name for f in model.formulas for t in split_terms(f).terms}
        rows = [["(intercept)", "", "", f"{intercept:z.5g}"]] * bool(intercept)
        for (term, weight), x in zip(terms.items(), term_values([*terms], X)[0, 1:], strict=True):
            name = named[term] if isinstance(term, Formula) else term.label
            name = "points" if isinstance(model, StoredPoints) else name
            rows.append([name, *(f"{number:z.5g}" for number in (x, weight, x * weight))])
        rows.append(["sum", "", "", f"{np.c_[output][0, place]:z.5g}"])
        caption = "The formula for this row" + meaning * bool(link.outputs[1:])
        yield Table(["term", "value", "coefficient", "product"], rows, "<>", caption)
    values = [profile.written(value) for value in np.ravel(profile.on_scale(output))]
    if doubt:
        ends = profile.ends(X, doubt, math.nan).reshape(2, -1).T
        span = "95% interval" + " for a new measurement" * bool(doubt.noise)
        values = [
            f"{value} ({span}, {profile.written(low)} to {profile.written(high)})"
            for value, (low, high) in zip(values, ends, strict=True)
        ]
    if isinstance(link, Softmax):
        values = [f"{value} for {name!r}" for name, value in zip(link.classes, values, strict=True)]
    steps = re.sub(r" ([+-])(?=\d)", r" \1 ", _last_step(profile, float(output.flat[0])))
    yield Note(f"The {profile.label} is {steps}{some(values, ' and', 30)}.")
    if doubt and doubt.uneven:
        yield Note(f"The noise of a new measurement is taken to {doubt.uneven.describe()}.")


def _last_step(profile: Profile, total: float) -> str:
    link = profile.model.frame.link
    if isinstance(link, LogOdds):
        return f"1/(1 + exp({-total:z.5g})) = "
    if isinstance(link, LogHazard):
        if isinstance(link, CauseHazards) and link.horizon:
            return "the sum over the table of baseline hazards, "
        if link.horizon:
            return f"1 - exp(-exp({total:z.5g} {link.baseline_at(link.horizon):+z.5g})) = "
        return f"exp({total:z.5g} {-profile.predict(profile.matrix({})).flat[0]:+z.5g}) = "
    return f"exp({total:z.5g}) = " * isinstance(link, LogRate)


def effect_blocks(profile: Profile, doubt: Uncertainty | None) -> Iterator[Block]:
    likeliest = strongest_inputs(profile.model, profile.training, [*profile.known], _MOST_RANKED)
    grids = {name: _grid(profile, name) for name in likeliest}
    outputs = {name: profile.predict(profile.matrix({name: grid})) for name, grid in grids.items()}
    spans = {name: pd.DataFrame(output).std().max() for name, output in outputs.items()}
    names = sorted(grids, key=lambda name: -np.nan_to_num(spans[name]))
    shown = names[: _MOST_PANELS * _MOST_FIGURES]
    if not shown:
        return
    yield Note(
        "Each panel moves one predictor, from its 1st to its 99th percentile or through its "
        "categories. It describes the model, and is no causal effect. The other predictors stay "
        f"at those of the typical row: {profile.described(profile.typical)}."
        + f" The {len(shown)} strongest of {len(profile.known)} are shown."
        * (len(names) > len(shown))
    )
    band = ", with pointwise 95% confidence bands" * bool(doubt)
    for part in batches(shown, math.ceil(len(shown) / math.ceil(len(shown) / _MOST_PANELS))):
        draw = partial(_draw, profile, doubt, {name: grids[name] for name in part})
        inches = 7.0, 0.5 + 1.9 * math.ceil(len(part) / 4)
        yield Figure("effects", f"The {profile.label} by each predictor{band}", draw, inches=inches)


def _grid(profile: Profile, name: str) -> np.ndarray:
    if (few := profile.few_values(name)) is not None:
        return few
    low, high = np.quantile(profile.known[name], _SHOWN)
    is_log = is_wide(Column(name, "number", profile.known[name]))
    return (np.geomspace if is_log else np.linspace)(low, high, 101)


def _settings(profile: Profile, name: str) -> dict[str, dict[str, float]]:
    """By label, a few values of the one other input that shares terms with this one."""
    sums = profile.model.sums if isinstance(profile.model, ReadableModel) else []
    sets = (profile.inputs_of(term) for _, terms in sums for term in terms)
    partners = {other for inputs in sets if name in inputs for other in inputs} - {name}
    if len(sums) != 1 or len(partners) != 1 or isinstance(profile.model, StoredPoints):
        return {"": {}}
    (other,) = partners
    few = profile.few_values(other)
    values = [profile.near(other, share) for share in (0.15, 0.85)] if few is None else few
    rows: Sequence[dict[str, float]] = [{other: value} for value in values]
    return {profile.described(row): row for row in rows} if len(rows) <= _MOST_LINES else {"": {}}


def _draw(
    profile: Profile, doubt: Uncertainty | None, grids: Mapping[str, np.ndarray], axes: Axes
) -> None:
    link, panels = profile.model.frame.link, panels_of(axes, len(grids), profile.label)
    for panel, (name, grid) in zip(panels, grids.items(), strict=True):
        feature, curves, lines = profile.features[name], dict[str, np.ndarray](), {}
        for label, setting in _settings(profile, name).items():
            X = profile.matrix({name: grid, **setting})
            middle = profile.on_scale(profile.predict(X))
            both = np.array([middle, *(profile.ends(X, doubt) if doubt else [middle] * 2)])
            labels = link.classes if isinstance(link, Softmax) else [label]
            curves |= dict(zip(labels, np.atleast_3d(both).transpose(2, 0, 1), strict=True))
        is_discrete = profile.few_values(name) is not None
        places = np.arange(len(grid)) if is_discrete else grid
        for count, (label, (middle, low, high)) in enumerate(curves.items()):
            colour = f"C{count}" if len(curves) > 1 else BLUE
            at = places + is_discrete * 0.5 * ((count + 0.5) / len(curves) - 0.5)
            (lines[label],) = panel.plot(at, middle, "o" if is_discrete else "-", c=colour, ms=3)
            if is_discrete:
                panel.vlines(at, low, high, color=colour)
            else:
                panel.fill_between(at, low, high, color=colour, alpha=0.18, linewidth=0)
        ticks = [profile.spelt(name, value) for value in grid] * is_discrete
        label_panel(panel, Column(name, feature.kind, profile.known[name]), ticks)
        if isinstance(link, Softmax) and panel is panels[0]:
            texts = list(map(short, lines))
            panel.figure.legend(lines.values(), texts, loc="outside upper center", ncols=6)
        elif len(lines) > 1 and not isinstance(link, Softmax):
            legend(panel, {short(label, 22): line for label, line in lines.items()}, boxed=True)
    is_ratio = isinstance(link, LogHazard) and not link.gives_probability
    if is_ratio or (doubt and doubt.is_relative and panels[0].dataLim.ymin > 0):
        log_axis(panels[0], "y")
    elif link.gives_probability or isinstance(link, LogRate):
        panels[0].set_ylim(bottom=0)
