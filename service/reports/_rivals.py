"""Other formulas that fit about as well, and where a new measurement would rule them out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from gpq.engine._curve_fit import CurveFit, Noise, Rival
from gpq.engine._scores import roundest
from gpq.service._records import Json
from gpq.service._text import counted, some
from gpq.service.models._law import formulas_in
from gpq.service.models._model import StoredFormula
from gpq.service.reports._constants import has_errors
from gpq.service.reports._document import Block, Caution, Equation, Figure, Note, Table
from gpq.service.reports._drawing import BLUE, Axes, short
from gpq.service.reports._fit import FittedRows, draw_points, grid_of, label_column, limit_values
from gpq.service.reports._method import aliases_of

_CLOSE_NATS = 3.0  # odds of 20 to 1
_RULED_OUT_NATS = 10.0  # the best named form is listed however far behind it is
_FURTHEST_FACTOR = 10  # beyond the range of a column that spans decades, or towards 0
_POINTS_BEYOND = 100
_FEWEST_POINTS = 5  # of the grid; nobody could aim at a narrower range
_MOST_COLUMNS = 6  # each is moved at both ends of each other one
_ORANGE, _GREEN = "#c55a11", "#2e8b57"


@dataclass(frozen=True, kw_only=True)
class Separation:
    """A range of one column in which two curves differ clearly."""

    column: str
    low: float  # a category's position, if the column has categories
    high: float
    is_measured: bool  # whether it lies within the column's measured range
    others: Mapping[str, float]  # the values of the other columns of the two formulas
    text: str


@dataclass(frozen=True)
class Contest:
    rival: Rival = field(repr=False)
    is_examined: bool = False  # that takes two laws, their covariances and the rows
    separation: Separation | None = None


def _contests(model: StoredFormula, rows: FittedRows | None) -> list[Contest]:
    def contest(rival: Rival) -> Contest:
        is_open = rival.nats < _RULED_OUT_NATS
        if not (is_open and rows and model.curve and rival.curve and has_errors(rows.run)):
            return Contest(rival)
        if not all(np.isfinite(curve.loadings).all() for curve in (model.curve, rival.curve)):
            return Contest(rival)
        found = _separations(rows, model.curve, rival.curve, _columns(rows, rival))
        return Contest(rival, True, min(found, key=lambda pair: pair[0], default=(0, None))[1])

    return list(map(contest, model.rivals))


def _columns(rows: FittedRows, rival: Rival) -> list[str]:
    profile = rows.profile
    names = [*(f.name for f in profile.model.used_features), *profile.inputs_of(rival.expression)]
    return [name for name in dict.fromkeys(names) if name in profile.known]


def _wider_grid(rows: FittedRows, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Values within and beyond the measured range, and how many steps each lies beyond it."""
    inside = grid_of(rows, name)
    low, high, spaced = inside[0], inside[-1], np.linspace
    if rows.is_discrete(name) or low == high:
        return inside, np.zeros(len(inside))
    least, most = 2 * low - high, 2 * high - low
    if rows.is_logarithmic(name):
        least, most, spaced = -math.inf, high * _FURTHEST_FACTOR, np.geomspace  # type: ignore[assignment]
    least = max(least, low / _FURTHEST_FACTOR) if low >= 0 else least
    most = min(most, high / _FURTHEST_FACTOR) if high <= 0 else most
    below, above = (
        spaced(end, far, 1 + _POINTS_BEYOND * (end != far))[1:]
        for end, far in ((low, least), (high, most))
    )
    steps = np.r_[len(below) : 0 : -1, 0 * inside, 1 : len(above) + 1]
    return np.r_[below[::-1], inside, above], steps


def _band(rows: FittedRows, curve: CurveFit, X: np.ndarray) -> np.ndarray:
    """(3, rows): the curve, and the ends of its band for a measurement that is no outlier."""
    values, curve = curve.values(X), replace(curve, noise=replace(curve.noise, outliers=0))
    return np.vstack([values, curve.band(X, sigma=rows.typical_bars(values)).T])


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether two predicted measurements differ at the 95% level, by Newcombe's method.

    The curves are then at least 2.8 standard deviations of the noise apart, so that one
    measurement is expected to add over 3 nats.
    """
    lower, upper = np.where(first[0] < second[0], [first, second], [second, first])
    with np.errstate(all="ignore"):
        margin = np.hypot(lower[2] - lower[0], upper[0] - upper[1])
        return np.isfinite(upper[0] - lower[0]) & (upper[0] - lower[0] > margin)


def _separations(
    rows: FittedRows, chosen: CurveFit, rival: CurveFit, names: Sequence[str]
) -> Iterator[tuple[tuple[float, ...], Separation]]:
    """Each after its rank: the nearest to the measured range, at typical values, and the widest."""
    profile, moved = rows.profile, names[:_MOST_COLUMNS]
    ends = [{name: end} for name in moved for end in grid_of(rows, name)[[0, -1]].tolist()]
    for name in moved:
        grid, beyond = _wider_grid(rows, name)
        for setting in [{}, *(end for end in ends if name not in end)]:
            X = profile.matrix({**setting, name: grid})
            differs = _differ(_band(rows, chosen, X), _band(rows, rival, X))
            others = {n: setting.get(n, profile.typical[n]) for n in names if n != name}
            for stretch in _stretches(differs, beyond > 0, rows.is_discrete(name)):
                rank = beyond[stretch].min(), len(setting), -len(stretch)
                yield rank, _separation(rows, name, grid[stretch], not rank[0], others)


def _stretches(differs: np.ndarray, is_beyond: np.ndarray, is_discrete: bool) -> list[list[int]]:
    """Neighbouring places that differ, split where the measured range ends."""
    if is_discrete:
        return [[place] for place in np.flatnonzero(differs).tolist()]
    runs = groupby(range(len(differs)), lambda place: (differs[place], is_beyond[place]))
    return [found for (holds, _), run in runs if holds and len(found := [*run]) >= _FEWEST_POINTS]


def _separation(
    rows: FittedRows, name: str, values: np.ndarray, is_measured: bool, others: Mapping[str, float]
) -> Separation:
    low = high = float(values[0])
    text = rows.profile.described({name: low})
    if len(values) > 1:  # rounded inwards, by up to a tenth of the range
        inner = max(len(values) // 10, 1)
        low = 0.0 - roundest(-values[inner], -values[0])
        high = roundest(values[-1 - inner], values[-1]) + 0.0
        text = f"{name} from {low:.10g} to {high:.10g}"
    text += " (outside the measured range)" * (not is_measured)
    text += f", with {rows.profile.described(others)}" if others else ""
    return Separation(
        column=name, low=low, high=high, is_measured=is_measured, others=others, text=text
    )


def _weighting(noise: Noise) -> str:
    """All of a noise model that bears on the constants, which its size does not."""
    text = f"{noise.kind} noise"
    if noise.kind == "power":
        text = f"noise that grows as |value|**{noise.power:.2g}"
    return text + f" with {counted(noise.outliers, 'outlier')}" * bool(noise.outliers)


def _other_noise(model: StoredFormula, rival: Rival) -> str | None:
    """The rival's noise model, if the chosen formula has another."""
    if not (model.curve and rival.curve):
        return None
    own = _weighting(rival.curve.noise)
    return None if own == _weighting(model.curve.noise) else own


def rival_records(model: StoredFormula, rows: FittedRows | None) -> list[Json]:
    def record(contest: Contest) -> Json:
        rival = contest.rival
        formulas = formulas_in(rival.expression)
        return {
            "formula": f"[{', '.join(map(str, formulas))}]" if formulas[1:] else str(formulas[0]),
            "name": rival.name,
            "nats": rival.nats,
            "other_noise": _other_noise(model, rival),
            "aliases": aliases_of(formulas),
            **({"separation": contest.separation} if contest.is_examined else {}),
        }

    return list(map(record, _contests(model, rows)))


def close_rivals_note(model: StoredFormula, place: str = "below") -> Iterator[Caution]:
    close = [rival for rival in model.rivals if rival.nats < _CLOSE_NATS]
    if close and not model.curve:
        verb = "formulas fit" if close[1:] else "formula fits"
        yield Caution(f"{len(close)} other {verb} about as well. See the rivals {place}.")
    elif close:
        named = some([rival.name for rival in close if rival.name], " and")
        among = f" ({'among them ' * any(not rival.name for rival in close)}{named})" * bool(named)
        yield Caution(
            f"These data cannot tell this formula from {counted(len(close), 'other')}{among}, "
            f"which {'fit' if close[1:] else 'fits'} about as well. Do not take its form as "
            "established. See the rivals below."
        )


def rival_blocks(model: StoredFormula, rows: FittedRows | None) -> Iterator[Block]:
    """Only a law's are on the screen, since its form is the finding. The figure needs `rows`."""
    if not (contests := _contests(model, rows)):
        return
    cells, is_law = [], bool(model.curve)
    for count, contest in enumerate(contests, 1):
        rival = contest.rival
        formula = "; ".join(part.text() for part in formulas_in(rival.expression))
        if noise := _other_noise(model, rival):
            formula += f" (fitted under {noise})"
        cells.append(
            [str(count), f"{rival.nats:z.1f}", f"{rival.name}: " * bool(rival.name) + formula]
        )
    yield Table(["rival", "nats behind", "formula, rounded"], cells, ">><", on_screen=is_law)
    formulas = [part for contest in contests for part in formulas_in(contest.rival.expression)]
    for entry in Equation("", "", aliases_of(formulas)).glossary:
        yield Note(f"{entry}.", on_screen=is_law)
    yield Note(
        "Nats weigh how well a formula fits against how complex it is. A rival that is "
        f"{_CLOSE_NATS:g} behind is {math.exp(_CLOSE_NATS):.0f} times less probable than the "
        "chosen formula, and a closer one cannot be ruled out.",
        on_screen=is_law,
    )
    if any(_other_noise(model, rival) for rival in model.rivals):
        yield Note(
            "A rival that was fitted under another noise model weighs the rows differently, so its "
            "constants are not those that it would have under the chosen formula's.",
            on_screen=is_law,
        )
    if far := [n for n, c in enumerate(contests, 1) if c.rival.nats >= _RULED_OUT_NATS]:
        noun, verb = ("rivals", "are") if far[1:] else ("rival", "is")
        named = some(far, " and", len(far))
        text = f"These data rule out {noun} {named}, which {verb} listed for comparison."
        yield Note(text, on_screen=is_law)
    advice = [
        [str(count), c.separation.text if c.separation else "no single measurement would"]
        for count, c in enumerate(contests, 1)
        if c.is_examined
    ]
    if not (advice and rows):
        return
    header = ["rival", "to tell it from the chosen formula, measure at"]
    reach = (
        "Each column was moved alone, up to one width of its range beyond it, or a decade if it "
        "spans decades. A column of one sign keeps it."
    )
    if any(contest.separation for contest in contests):
        yield Table(header, advice, "><", "Where to measure next", on_screen=True)
        yield Note(
            "There the two curves differ by more than the noise and their own standard errors "
            f"allow, at the 95% level. {reach} Where no single measurement would do, repeated or "
            "more precise ones may."
        )
    else:
        yield Caution(
            f"No single measurement in or near the measured range would tell rival "
            f"{some([count for count, _ in advice], ' or', len(advice))} from the chosen formula. "
            "Repeated or more precise ones may."
        )
        yield Note(reach)
    drawn = {n: c for n, c in enumerate(contests, 1) if c.is_examined and _columns(rows, c.rival)}
    if drawn:
        caption = "Each rival beside the chosen formula, with their 95% prediction bands"
        caption += " for rows that are no outliers" * bool(rows.is_outlier.any())
        inches = 7.0, 0.3 + 2.6 * math.ceil(len(drawn) / 2)
        yield Figure("rivals", caption, partial(_draw, rows, drawn), inches=inches)


def _draw(rows: FittedRows, contests: Mapping[int, Contest], axes: Axes) -> None:
    canvas, artists = axes.figure, dict[str, Any]()
    axes.remove()
    n_wide = min(len(contests), 2)
    for place, (count, contest) in enumerate(contests.items(), 1):
        panel = canvas.add_subplot(math.ceil(len(contests) / n_wide), n_wide, place)
        artists |= _draw_contest(rows, contest, panel)
        title = f"{count}. {contest.rival.name or contest.rival.expression.text()}"
        panel.set_title(short(title, 44), fontsize="small")
        panel.tick_params(labelsize="small")
    place_of_legend: Any = "outside lower center"
    canvas.legend(artists.values(), artists, loc=place_of_legend, ncols=5, frameon=False)


def _values_shown(rows: FittedRows) -> tuple[float, float]:
    """Beyond the rows a curve may have a pole, which would flatten the rest of its panel."""
    low, high = rows.data.target.values.min(), rows.data.target.values.max()
    if rows.has_log_axis:
        return low * low / high, high * high / low
    return 3 * low - 2 * high, 3 * high - 2 * low


def _draw_contest(rows: FittedRows, contest: Contest, axes: Axes) -> dict[str, Any]:
    found, names, profile = contest.separation, _columns(rows, contest.rival), rows.profile
    name = found.column if found else names[0]
    others = found.others if found else {other: profile.typical[other] for other in names[1:]}
    grid, inside = _wider_grid(rows, name)[0], grid_of(rows, name)
    if found:  # the rest would only shrink what matters
        grid = grid[(grid >= min(found.low, inside[0])) & (grid <= max(found.high, inside[-1]))]
    X, is_discrete, artists = (
        profile.matrix({**others, name: grid}),
        rows.is_discrete(name),
        dict[str, Any](),
    )
    shown, places = list[np.ndarray](), np.arange(len(grid)) if is_discrete else grid
    for label, curve, colour in (
        ("chosen", rows.curve, BLUE),
        ("rival", contest.rival.curve, _ORANGE),
    ):
        assert curve
        values, low, high = _band(rows, curve, X)
        style = "o" if is_discrete else "-" if label == "chosen" else "--"
        artists[label] = axes.plot(places, values, style, color=colour, linewidth=1.2)[0]
        if is_discrete:
            axes.vlines(places, low, high, color=colour, alpha=0.3, linewidth=6)
        else:
            axes.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
        shown.append(values.clip(*_values_shown(rows)))
    if not (others or is_discrete):
        seen = rows.data.observed
        artists |= draw_points(rows, rows.values(name), seen.values, seen.sigma, "#333", axes)
        shown.append(seen.values)
    if not is_discrete:
        along: Any = {"transform": axes.get_xaxis_transform(), "color": "grey", "linewidth": 4}
        (artists["measured range"],) = axes.plot(inside[[0, -1]], [0, 0], **along)
    if found:
        ends = np.array([found.low, found.high])
        ends = grid.searchsorted(ends) + np.array([-0.3, 0.3]) if is_discrete else ends
        artists["measure here"] = axes.axvspan(ends[0], ends[1], color=_GREEN, alpha=0.13, zorder=0)
    label_column(rows, name, grid, axes)
    limit_values(axes, np.concatenate(shown), rows.has_log_axis)
    setting = f", with {profile.described(others)}" if others else ""
    axes.set_xlabel(short(rows.label(name) + setting, 50), fontsize="small")
    axes.set_ylabel(rows.label(rows.data.target.name), fontsize="small")
    return artists
