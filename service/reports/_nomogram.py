"""A sum of terms as points for each predictor's value: a nomogram, and the same as a table."""

import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpq.engine._scores import roundest
from gpq.engine.expression._formula import Formula
from gpq.service.models._model import ReadableModel, StoredPoints, TermBody, term_values
from gpq.service.outcomes._hazards import CauseHazards
from gpq.service.reports._document import Block, Figure, Note, Table
from gpq.service.reports._drawing import BLUE, Axes, keep_as_vectors, short
from gpq.service.reports._effects import Profile

_MOST_LINES = 36  # that fit a page
_MOST_TICKS, _MOST_SETTINGS = 12, 5
_TOLERANCE = 0.02  # of interpolating between two ticks, as a share of the outputs' spread
_LETTER = 1.25  # its width in the figure, in points of the nomogram
_LABEL: Any = {"ha": "center", "fontsize": 6.5}


class Line(NamedTuple):
    name: str
    labels: Sequence[str]
    points: np.ndarray


def nomogram_blocks(profile: Profile) -> Iterator[Block]:
    model = profile.model
    # A card of points is its own nomogram, and so is the curve of a single predictor.
    if not isinstance(model, ReadableModel) or isinstance(model, StoredPoints):
        return
    if len(profile.known) < max(len(profile.features), 2) or model.extrapolates:
        return
    (intercept, terms), *others = model.sums
    items = _items(profile, terms)
    if others or any(len(inputs) > 2 for inputs in items):
        each = "cause" if isinstance(model.frame.link, CauseHazards) else "class"
        why = f"has a formula for each {each}" if others else "joins three predictors in one term"
        yield Note(f"No nomogram can show this model, because it {why}.")
        return
    drawn = itertools.islice(
        items.items(), _MOST_LINES + 1
    )  # enough to know that they are too many
    found = [list(_lines(profile, inputs, own)) for inputs, own in drawn]
    ends = np.array(
        [np.percentile([*itertools.chain(*(x.points for x in f))], [0, 100]) for f in found]
    )
    if (
        sum(map(len, found)) > _MOST_LINES
        or not 0 < (longest := np.ptp(ends, axis=1).max()) < np.inf
    ):
        yield Note("No nomogram is drawn, because its lines would be too many or undefined.")
        return
    lines = [
        line._replace(points=100 * (line.points - low) / longest)
        for of_item, low in zip(found, ends[:, 0], strict=True)
        for line in of_item
    ]
    # Few rows are extreme in every predictor, so the totals are those that the rows have.
    base, outputs = intercept + ends[:, 0].sum(), profile.outputs
    if model.frame.link.gives_probability and (is_open := profile.on_scale(outputs) < 0.99).any():
        outputs = outputs[is_open]
    reached = (np.quantile(outputs, [0.005, 0.995]) - base) * 100 / longest
    fewest, most = reached.clip(0, 100 * np.ptp(ends, axis=1).sum() / longest)
    totals = _round_ticks(fewest, most, 18, encloses=True)
    totals = totals[totals >= 0]
    results = list(map(profile.written, profile.on_scale(base + totals * longest / 100)))
    yield Note(
        f"Read the points of each predictor's value, add them up, and read the {profile.label} "
        "beside the total. Interpolate between the values that are listed. "
        + "Of lines that differ only in their condition, use the one that holds, or interpolate "
        "between the nearest two. "
        * any(len(inputs) > 1 for inputs in items)
        + "The result is approximate. For a value beyond a line, use the equation."
    )
    draw = partial(_draw, lines, Line(profile.label, results, totals))
    yield Figure("nomogram", "Nomogram", draw, inches=(7.0, 1.9 + 0.36 * len(lines) ** 0.92))
    rows = [
        [name, "; ".join(f"{label}→{p:.0f}" for label, p in zip(labels, points, strict=True))]
        for name, labels, points in lines
    ]
    yield Table(["predictor", "value→points"], rows, caption="The points of the nomogram")
    rows = [[f"{total:g}", result] for total, result in zip(totals, results, strict=True)]
    yield Table(["total", profile.label], rows, ">", "From the total points to the prediction")


def _items(
    profile: Profile, terms: Mapping[TermBody, float]
) -> dict[tuple[str, ...], dict[TermBody, float]]:
    """The terms by their inputs. An input's own terms go with the first product that it is in."""
    sets = {term: profile.inputs_of(term) for term in terms}
    items: dict[tuple[str, ...], dict[TermBody, float]] = {}
    for term, inputs in sets.items():
        wider = (other for other in sets.values() if {*inputs} < {*other})
        items.setdefault(next(wider, inputs), {})[term] = terms[term]
    return {inputs: own for inputs, own in items.items() if inputs}


def _lines(
    profile: Profile, inputs: Sequence[str], terms: Mapping[TermBody, float]
) -> Iterator[Line]:
    """On the scale of the formula. Of two inputs, that with fewer values is the condition."""
    name, *others = sorted(inputs, key=lambda name: -len(np.unique(profile.known[name])))
    settings = [{o: v} for o in others for v in _ticks(profile, terms, o, {}, _MOST_SETTINGS)]
    for setting in settings or [{}]:
        ticks = _ticks(profile, terms, name, setting, _MOST_TICKS)
        values = _sum(profile, terms, {name: ticks, **setting})
        spelt = zip(values.round(12), (profile.spelt(name, tick) for tick in ticks), strict=True)
        is_category = bool(profile.features[name].levels)
        runs = itertools.groupby(sorted(spelt) if is_category else spelt, lambda pair: pair[0])
        level = [(value, [label for _, label in run]) for value, run in runs]
        labels = [
            ", ".join(same) if is_category or not same[1:] else f"{same[0]} to {same[-1]}"
            for _, same in level
        ]
        condition = f", if {profile.described(setting)}" if setting else ""
        yield Line(name + condition, labels, np.array([value for value, _ in level]))


def _sum(
    profile: Profile, terms: Mapping[TermBody, float], changes: Mapping[str, float | np.ndarray]
) -> np.ndarray:
    return term_values([*terms], profile.matrix(changes))[:, 1:] @ [*terms.values()]


def _ticks(
    profile: Profile,
    terms: Mapping[TermBody, float],
    name: str,
    setting: Mapping[str, float],
    most: int,
) -> np.ndarray:
    """Round values, and more of them where the line bends."""
    if (few := profile.few_values(name)) is not None:
        return few
    known = profile.known[name]
    low, high = profile.near(name, 0.01, 0.01), profile.near(name, 0.985, 0.01)
    edges = np.quantile(known, np.linspace(0, 1, 26))
    offered = {roundest(a, b) for a, b in itertools.pairwise(edges.tolist()) if a < b}
    for term in terms:  # a hinge or a step lies at one of these
        if isinstance(term, Formula):
            offered |= {float(f"{n:.3g}") for n in term._program if isinstance(n, float)}
        else:
            offered |= {factor.cutpoint for factor in term.factors}
    room = (high - low) / 15  # nearer to an end, a label would crowd the end's
    inner = _round_ticks(low, high, most * 2 // 3)
    first = {low, high, *inner[(inner > low + room) & (inner < high - room)]}
    grid = np.array(sorted(v for v in {*first, *offered, *_round_ticks(low, high, 30)}))
    grid = grid[(grid >= low) & (grid <= high) & ((grid % 1 == 0) | (known % 1).any())]
    values, is_tick = _sum(profile, terms, {name: grid, **setting}), np.isin(grid, [*first])
    while is_tick.sum() < most:
        errors = np.abs(values - np.interp(grid, grid[is_tick], values[is_tick]))
        if not errors.max() > _TOLERANCE * profile.outputs.std():
            break
        is_tick[errors.argmax()] = True
    return grid[is_tick]


def _round_ticks(low: float, high: float, most: int, encloses: bool = False) -> np.ndarray:
    from matplotlib.ticker import MaxNLocator

    ticks = np.array(
        [float(f"{t:.10g}") for t in MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)]
    )
    return ticks if encloses else ticks[(ticks >= low) & (ticks <= high)]


def _draw(lines: Sequence[Line], result: Line, axes: Axes) -> None:
    keep_as_vectors(axes)
    scale, places = np.arange(0, 101, 10), np.linspace(0, 100, len(result.points))
    ruler = Line("points", list(map(str, scale)), scale)
    total = Line("total points", [f"{total:g}" for total in result.points], places)
    rows = [ruler, *lines, Line("", [], scale[:0]), total, result._replace(points=places)]
    for height, line in enumerate(rows):
        colour = BLUE if 0 < height <= len(lines) else "black"
        axes.plot(line.points, [height] * len(line.points), "|-", c=colour, lw=0.8, ms=4)
        # Where a line turns back, its labels go underneath. One that has no room is left out.
        steps, taken = np.sign(np.diff(line.points)), list[tuple[bool, float, float]]()
        turned = np.r_[False, steps != steps[:1]][: len(line.points)]
        for at in sorted(range(len(turned)), key=lambda at: 0 < at < len(turned) - 1):
            text, x = short(line.labels[at], 24), line.points[at]
            reach = _LETTER * (len(text) + 1) / 2
            for is_under in [turned[at]] if turned.any() else [False, True]:
                if all(s != is_under or abs(x - o) > reach + r for s, o, r in taken):
                    taken.append((is_under, x, reach))
                    offset = 0, -8.5 if is_under else 3.5
                    axes.annotate(text, (x, height), offset, textcoords="offset points", **_LABEL)
                    break
    axes.vlines(scale, 0, len(lines) + 0.3, color="#e3e3e3", linewidth=0.5, zorder=0)
    names = [textwrap.fill(short(line.name, 60), 32) for line in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=7.5)
    axes.set(xlim=(-7, 105), ylim=(len(rows) - 0.5, -0.7), xticks=[], frame_on=False)
    axes.tick_params(length=0)
