"""Odds, hazard and rate ratios: what a model says of a sensible change in one column.

Each is a contrast of two rows. The terms are only evaluated, so any form of formula has them.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from gpq.engine._front import Scaling
from gpq.engine._scores import roundest
from gpq.engine.expression._formula import telling_rows
from gpq.service._text import some
from gpq.service.models._model import ReadableModel, StoredPoints
from gpq.service.models._terms import Term, split_terms
from gpq.service.reports._coefficients import Coefficients
from gpq.service.runs._problem import Rows

RATIO_NAMES = {"classification": "odds ratio", "survival": "hazard ratio", "count": "rate ratio"}
_TAILS = (0.25, 0.1, 0.025, 0.0)  # the quartiles, and further out if those make no difference
_ROUNDING = 0.04  # the share of the rows by which a quantile may move to be round
_FEW_VALUES = 5  # so many are compared one by one, unless their effect is a line
_MOST_SETTINGS = 6  # of the other columns in a column's terms; with more, they are typical
_EQUAL = 1e-9


@dataclass(frozen=True, kw_only=True)
class Ratio:
    formula: int  # its place among the model's formulas
    column: str
    change: str  # in words, such as "per 10 above 60"
    # Two values of the column between which the ratio holds.
    start: float | str
    end: float | str
    where: Mapping[str, float | str]  # the other columns on which it depends
    in_model: float
    # By maximum likelihood, with its 95% interval and the error of its logarithm. NaN where none
    # is valid, and where the form of the terms holds the ratio at 1.
    ratio: float = math.nan
    low: float = math.nan
    high: float = math.nan
    log_error: float = math.nan


def ratios_of(model: ReadableModel, found: Coefficients | None) -> list[Ratio]:
    """In the order of the formulas, and then of the columns. A numeric target has none."""
    if not (found and found.train and found.train.data.task in RATIO_NAMES):
        return []
    ratios = []
    for place, formula in enumerate(model.formulas):
        terms = split_terms(formula).terms
        rows = [at for at, row in enumerate(found.rows) if row.formula == place]
        rows = rows[len(rows) - len(terms) :]  # without the intercept
        if isinstance(model, StoredPoints):
            contrasts = [_Contrast("points", "per point", 0.0, 1.0, {}, np.ones(1))] * len(terms)
        elif place in found.scores:  # each column's interval would be that of the one slope
            score = _Contrast("the given formula", "per 1", 0.0, 1.0, {}, np.ones(1))
            contrasts = [score] * (len(terms) == 1)
        else:
            contrasts = list(_Effects(model, terms, found.train).contrasts())
        # The refit leaves out a term that the others determine, and so cannot tell them apart.
        if found.inference and np.isnan(found.inference.coefficients[rows]).any():
            values = _values(terms, found.train.X)
            scaling = Scaling(values)
            flat = null_space(np.linalg.qr(scaling.apply(values), "r"), rcond=1e-6)
            moved = (scaling.apply(np.array([c.terms, 0 * c.terms])) for c in contrasts)
            known = [np.abs((ends[0] - ends[1]) @ flat).max(initial=0) < 1e-4 for ends in moved]
        else:
            known = [True] * len(contrasts)
        for contrast, is_known in zip(contrasts, known, strict=True):
            ratios.append(_ratio(place, contrast, found, rows, is_known))
    return ratios


class _Contrast(NamedTuple):
    column: str
    change: str
    start: float | str
    end: float | str
    where: Mapping[str, float | str]
    terms: np.ndarray  # how much each changes


def _ratio(
    place: int, contrast: _Contrast, found: Coefficients, rows: list[int], is_known: bool
) -> Ratio:
    fields = contrast._asdict()
    change = fields.pop("terms")
    logs = {"in_model": change @ [found.rows[at].coefficient for at in rows]}
    if (inference := found.inference) and is_known and change.any():
        estimate = change @ np.nan_to_num(inference.coefficients[rows])
        error = math.sqrt(max(change @ inference.covariance[np.ix_(rows, rows)] @ change, 0))
        reach = error * inference.reach(change @ np.eye(len(found.rows))[rows])
        logs |= {"ratio": estimate, "low": estimate - reach, "high": estimate + reach}
        fields["log_error"] = error
    with np.errstate(over="ignore"):
        fields |= {name: float(np.exp(value)) for name, value in logs.items()}
    return Ratio(formula=place, **fields)


def _values(terms: Sequence[Term], X: np.ndarray) -> np.ndarray:
    return np.column_stack([term.body.evaluate(X) for term in terms])


# The change in words, and the column's values before and after it.
_Change = tuple[str, float, float]
# For values of one column, those of the terms: (values, terms).
_Curve = Callable[[Sequence[float] | np.ndarray], np.ndarray]


class _Effects:
    """Columns are known by their positions among the model's inputs, and categories by codes."""

    def __init__(self, model: ReadableModel, terms: Sequence[Term], train: Rows) -> None:
        self._encoding, self._terms = model.frame.encoding, terms
        self._inputs, self._rows = self._encoding.inputs, telling_rows(train.X)
        self._origins = {at: self._encoding.origin(at) for at in model.variables}
        self._seen = [column.values[~np.isnan(column.values)] for column in train.data.features]
        self._columns = [self._encoding.inputs_of(term.body._variables) for term in terms]

    def contrasts(self) -> Iterator[_Contrast]:
        for column in sorted(set().union(*self._columns)):
            yield from self._of_column(column)

    def _of_column(self, column: int) -> Iterator[_Contrast]:
        own = [at for at, columns in enumerate(self._columns) if column in columns]
        terms = [self._terms[at] for at in own]
        others = sorted(set().union(*(self._columns[at] for at in own)) - {column})
        names = {at: self._names(at, terms) for at in (column, *others)}
        choices = [list(names[at]) or self._apart(at, terms) for at in others]
        if math.prod(map(len, choices)) > _MOST_SETTINGS:
            choices = [[self._typical(at)] for at in others]
        found = []
        for values in itertools.product(*choices):
            setting = dict(zip(others, values, strict=True))

            def curve(grid: Sequence[float] | np.ndarray) -> np.ndarray:
                rows = self._rows[:1].repeat(len(grid), axis=0)
                return self._at(terms, rows, {**setting, column: np.array(grid)})  # noqa: B023

            where = {self._inputs[at].name: self._label(at, v, names) for at, v in setting.items()}
            for words, *ends in self._changes(column, terms, names[column], curve):
                change = np.zeros(len(self._terms))
                change[own] = np.diff(curve(ends), axis=0)[0]
                start, end = (self._label(column, value, names) for value in ends)
                found.append(_Contrast(self._inputs[column].name, words, start, end, where, change))
        for words in dict.fromkeys(contrast.change for contrast in found):
            alike = [c for c in found if c.change == words and np.isfinite(c.terms).all()]
            is_everywhere = 1 < len(alike) == math.prod(map(len, choices))
            if is_everywhere and all(_equal(c.terms, alike[0].terms) for c in alike):
                alike = [alike[0]._replace(where={})]
            yield from alike

    def _changes(
        self, column: int, terms: Sequence[Term], names: Mapping[float, str], curve: _Curve
    ) -> list[_Change]:
        feature, seen = self._inputs[column], self._seen[column]
        codes = list(names) or np.unique(seen).tolist()
        if feature.kind != "one_hot" and codes[2:] and _is_line(curve, np.array(codes)):
            return [("per level", 0, 1)] if feature.levels else _steps(seen, curve, [])
        if names or len(codes) <= _FEW_VALUES:
            first, *others = (names.get(code) or f"{code:g}" for code in codes)
            pairs = zip(others, codes[1:], strict=True)
            return [(f"{name} against {first}", codes[0], code) for name, code in pairs]
        constants = [n for term in terms for n in term.body._program if isinstance(n, float)]
        bends = sorted({k for c in constants for k in (c, -c) if codes[0] < k < codes[-1]})
        if steps := _steps(seen, curve, []) or _steps(seen, curve, bends):
            return steps
        pairs_of_values = [self._apart(column, terms)]
        # The quartiles of a curve that turns can be level, and so hide a strong effect.
        low, middle, high = (_round_quantile(seen, share) for share in (0.05, 0.5, 0.95))
        slopes = np.diff(curve(np.linspace(low, high, 50)) @ [term.coefficient for term in terms])
        if slopes.min() < 0 < slopes.max():
            pairs_of_values += [[middle, end] for end in (low, high) if end != middle]
        return [(f"{end:g} against {start:g}", start, end) for start, end in pairs_of_values]

    def _at(
        self, terms: Sequence[Term], rows: np.ndarray, setting: Mapping[int, float | np.ndarray]
    ) -> np.ndarray:
        rows = rows.copy()
        for at, ((column, *_), level, _) in self._origins.items():
            if column in setting:
                rows[:, at] = setting[column] if level is None else setting[column] == level
        return _values(terms, rows)

    def _names(self, column: int, terms: Sequence[Term]) -> dict[float, str]:
        """Of its categories, by code. Those that these terms lack are one, and come first."""
        feature = self._inputs[column]
        names: dict[float, str] = dict(enumerate(feature.levels))
        if feature.kind != "one_hot":
            return names
        origins = (self._origins[at] for term in terms for at in term.body._variables)
        used = {origin.level for origin in origins if column in origin.inputs}
        if rest := {code: names.pop(code) for code in list(names) if code not in used}:
            together = "the others" if len(rest) > _FEW_VALUES else some([*rest.values()], " or")
            return {min(rest): together, **names}
        return names

    def _label(
        self, column: int, value: float, names: Mapping[int, Mapping[float, str]]
    ) -> float | str:
        levels = self._inputs[column].levels
        return names[column].get(value, levels[int(value)]) if levels else float(value)

    def _typical(self, column: int) -> float:
        feature = self._inputs[column]
        return feature.typical if feature.levels else _round_quantile(self._seen[column], 0.5)

    def _apart(self, column: int, terms: Sequence[Term]) -> list[float]:
        """A low and a high round value, between which the terms change."""
        for tail in _TAILS:
            ends = [_round_quantile(self._seen[column], share) for share in (tail, 1 - tail)]
            if not _equal(*(self._at(terms, self._rows, {column: end}) for end in ends)):
                return ends
        return [self._seen[column].min(), self._seen[column].max()]


def _round_quantile(values: np.ndarray, share: float) -> float:
    room = min(_ROUNDING, share / 2, (1 - share) / 2)
    low, high = np.quantile(values, [share - room, share + room], method="nearest").tolist()
    return roundest(math.nextafter(low, -math.inf), high) if low < high else low


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(a, b, rtol=_EQUAL, atol=0, equal_nan=True)


def _is_line(curve: _Curve, grid: np.ndarray, shift: float | None = None) -> bool:
    """Whether every term is linear in the column, or with a `shift` in log(column + shift)."""
    axis = grid if shift is None else np.log(grid + shift)
    values, shares = curve(grid), (axis - axis[0]) / (axis[-1] - axis[0])
    with np.errstate(invalid="ignore"):
        misses = values - values[0] - np.outer(shares, values[-1] - values[0])
        tolerance = _EQUAL * np.ptp(values, axis=0) + 1e-14 * np.abs(values).max(axis=0)
        return bool((np.abs(misses) <= tolerance).all())


def _steps(seen: np.ndarray, curve: _Curve, bends: Sequence[float]) -> list[_Change]:
    """One for each stretch between bends, if the effect of a step is the same all along each."""
    lowest, highest = float(seen.min()), float(seen.max())
    for shift in None, 0.0, 1.0:
        if shift is not None and lowest + shift <= 0:
            continue

        def is_line(low: float, high: float) -> bool:
            return _is_line(curve, np.linspace(low, high, 21), shift)  # noqa: B023

        edges = [lowest]
        for bend, following in itertools.pairwise([*bends, highest]):
            edges += [bend] * (not is_line(edges[-1], following))
        stretches = list(itertools.pairwise([*edges, highest]))
        if all(itertools.starmap(is_line, stretches)):
            return [_step(seen, low, high, shift) for low, high in stretches]
    return []


def _step(seen: np.ndarray, low: float, high: float, shift: float | None) -> _Change:
    stretch = {
        (True, True): f", from {low:g} to {high:g}",
        (True, False): f", above {low:g}",
        (False, True): f", below {high:g}",
    }.get((low > seen.min(), high < seen.max()), "")
    if shift is None:
        inside = np.r_[low, seen[(low <= seen) & (seen <= high)], high]
        spans = (np.ptp(np.quantile(inside, [t, 1 - t], method="nearest")) for t in _TAILS)
        step = _round_below(next(span for span in spans if span > 0))
        return f"per {step:g}{stretch}", low, low + step
    room = (high + shift) / (low + shift) - 1
    rise = 1.0 if room >= 1 else min(_round_below(room), 0.1)
    words = "per doubling" if rise == 1 else f"per rise of {100 * rise:g}%"
    end = (low + shift) * (1 + rise) - shift
    return words + " of (the value + 1)" * bool(shift) + stretch, low, end


def _round_below(span: float) -> float:
    """The largest of …, 0.5, 1, 5, 10, … within it."""
    digits, _, exponent = f"{span:.9e}".partition("e")
    return float(f"{5 if float(digits) >= 5 else 1}e{exponent}")
