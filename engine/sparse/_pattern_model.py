"""The model that pattern search returns: log-odds as a sum over patterns of risk factors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError
from gpq.engine.expression._formula import rows_of

_JSON_FORMAT = 1
# A 0/1 column; a cutpoint from the user; a cutpoint from the training rows.
_KINDS = ("flag", "given", "learned")


@dataclass(frozen=True, kw_only=True)
class Factor:
    """A yes/no risk factor: a column above its cutpoint, or else at or below it."""

    column: int
    name: str
    cutpoint: float
    above: bool
    kind: str

    @property
    def label(self) -> str:
        if self.kind == "flag":
            return self._name if self.above else f"no {self._name}"
        return f"{self._name} {self._sign} {repr(self.cutpoint).removesuffix('.0')}"

    @property
    def key(self) -> str:
        if self.kind == "learned":
            return f"{'high' if self.above else 'low'} {self._name}"
        return self.label

    @property
    def size(self) -> int:
        """The nodes of the label: `smoker` has one, `no vitamins` two and `age > 50` three."""
        return 3 if self.kind != "flag" else 1 if self.above else 2

    def holds(self, rows: np.ndarray) -> np.ndarray:
        values = rows[:, self.column]
        return values > self.cutpoint if self.above else values <= self.cutpoint

    def python(self) -> str:
        return f"(X[:, {self.column}] {self._sign} {self.cutpoint!r})"

    @property
    def _sign(self) -> str:
        return ">" if self.above else "<="

    @property
    def _name(self) -> str:
        return " ".join(self.name.splitlines())


@dataclass(frozen=True, kw_only=True)
class Pattern:
    """Factors that occur together. The counts are of the training rows that have them all."""

    factors: tuple[Factor, ...]
    coefficient: float
    n_rows: int
    n_events: int

    @property
    def label(self) -> str:
        return " and ".join(factor.label for factor in self.factors)

    @property
    def key(self) -> str:
        """The label without learned cutpoints, which differ from split to split."""
        return " and ".join(factor.key for factor in self.factors)

    @property
    def odds_ratio(self) -> float:
        """The factor by which the pattern multiplies the odds, given the model's other ones."""
        return math.exp(self.coefficient)


@dataclass(frozen=True, kw_only=True)
class PatternModel:
    """log-odds = intercept + the coefficients of the patterns that a row has.

    If `separated`, the likelihood had no maximum, and the coefficients are Firth's.
    """

    columns: tuple[str, ...]
    intercept: float
    patterns: tuple[Pattern, ...]
    separated: bool = False

    @property
    def size(self) -> int:
        """Nodes, counted as in a formula: a pattern of one 0/1 column has four, like a term."""
        return 1 + sum(2 + sum(1 + f.size for f in pattern.factors) for pattern in self.patterns)

    def evaluate(self, X: ArrayLike) -> np.ndarray:
        """The log-odds of each row of X (rows × columns); NaN where a value in use is missing."""
        used = sorted({factor.column for pattern in self.patterns for factor in pattern.factors})
        rows = rows_of(X, self.columns, used)
        log_odds = np.full(len(rows), self.intercept)
        for pattern in self.patterns:
            present = np.all([factor.holds(rows) for factor in pattern.factors], axis=0)
            log_odds += pattern.coefficient * present
        log_odds[np.isnan(rows[:, used]).any(axis=1)] = np.nan
        return log_odds

    def python(self) -> str:
        """An expression over a NumPy array `X` that repeats `evaluate` on complete rows."""
        terms = [
            f" {'-' if pattern.coefficient < 0 else '+'} {abs(pattern.coefficient)!r}*"
            + "*".join(factor.python() for factor in pattern.factors)
            for pattern in self.patterns
        ]
        # Even a constant gives a value for each row.
        return repr(self.intercept) + ("".join(terms) or " + 0.0*(X[:, 0] > 0)")

    def text(self) -> str:
        """For display: a line for each pattern, rounded, with its odds ratio and counts."""
        lines = [
            f"{pattern.label}: {pattern.coefficient:+.2f} (odds ratio {pattern.odds_ratio:.3g}; "
            f"{pattern.n_events:,} events in {pattern.n_rows:,} rows)"
            for pattern in self.patterns
        ]
        lines.append(f"intercept: {self.intercept:+.2f}")
        if self.separated:
            lines.append("The patterns separate the classes, so these are Firth's estimates.")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Plain data for `json.dumps`."""
        patterns = [
            {**vars(pattern), "factors": [_write_factor(factor) for factor in pattern.factors]}
            for pattern in self.patterns
        ]
        return {
            "format": _JSON_FORMAT,
            "columns": list(self.columns),
            "intercept": self.intercept,
            "patterns": patterns,
            "separated": self.separated,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        try:
            if data["format"] != _JSON_FORMAT:
                raise ValueError(f"format {data['format']!r} needs a newer gpq")
            columns = tuple(map(str, _field(data, "columns", list)))
            return cls(
                columns=columns,
                intercept=_number(data, "intercept"),
                patterns=tuple(_read_pattern(p, columns) for p in _field(data, "patterns", list)),
                separated=_field(data, "separated", bool),
            )
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"This is not a pattern model that gpq exported: {error}") from error

    def __str__(self) -> str:
        terms = [f"{pattern.label}: {pattern.coefficient:+}" for pattern in self.patterns]
        return "; ".join([*terms, f"intercept: {self.intercept:+}"])


def _write_factor(factor: Factor) -> dict[str, Any]:
    return {field: value for field, value in vars(factor).items() if field != "name"}


def _read_factor(data: Mapping[str, Any], columns: tuple[str, ...]) -> Factor:
    column = _field(data, "column", int)
    if not 0 <= column < len(columns) or data["kind"] not in _KINDS:
        raise ValueError(f"unknown factor {data!r}")
    return Factor(
        column=column,
        name=columns[column],
        cutpoint=_number(data, "cutpoint"),
        above=_field(data, "above", bool),
        kind=data["kind"],
    )


def _read_pattern(data: Mapping[str, Any], columns: tuple[str, ...]) -> Pattern:
    pattern = Pattern(
        factors=tuple(_read_factor(factor, columns) for factor in _field(data, "factors", list)),
        coefficient=_number(data, "coefficient"),
        n_rows=_field(data, "n_rows", int),
        n_events=_field(data, "n_events", int),
    )
    if not (pattern.factors and 0 <= pattern.n_events <= pattern.n_rows and pattern.odds_ratio):
        raise ValueError(f"impossible pattern {data!r}")
    return pattern


def _field(data: Mapping[str, Any], name: str, *kinds: type) -> Any:
    if type(data[name]) not in kinds:
        raise ValueError(f"{name!r} cannot be {data[name]!r}")
    return data[name]


def _number(data: Mapping[str, Any], name: str) -> float:
    if not math.isfinite(value := float(_field(data, name, int, float))):
        raise ValueError(f"{name!r} cannot be {value!r}")
    return value
