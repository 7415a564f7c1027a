"""The formula type that every method returns, the digits that it needs, and its domain."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import OPERATORS, called, in_formulas
from gpq.engine.expression._printing import LATEX, PYTHON, identifiers, mathml_terms, write
from gpq.engine.expression._program import Node, Program, Variable, fold, run, weighted_sum

_FEWEST_DIGITS, _MOST_DIGITS = 4, 17  # the most give any double exactly
# A rounded formula may miss by this share of the spread of its values. Values of one sign may span
# decades, so it then has to be within this share of each value too.
_TOLERANCE = 1e-3
_SPREAD_ROWS = 200


def telling_rows(X: np.ndarray) -> np.ndarray:
    """A few rows from all over the table, and those at the ends of each column's range."""
    if len(X) <= _SPREAD_ROWS:
        return np.array(X)
    spread = np.linspace(0, len(X) - 1, _SPREAD_ROWS, dtype=np.intp)
    ends = np.r_[X.argmin(axis=0), X.argmax(axis=0)][:_SPREAD_ROWS]
    return X[np.union1d(spread, ends)]


def _digits_needed(program: Program, rows: np.ndarray) -> int:
    exact = run(program, rows)
    rows, exact = rows[np.isfinite(exact)], exact[np.isfinite(exact)]
    if not len(rows):
        return _FEWEST_DIGITS
    with np.errstate(all="ignore"):
        scale = np.full(len(exact), exact.std() if np.ptp(exact) else np.inf)
        if (exact > 0).all() or (exact < 0).all():
            scale = np.fmin(scale, np.abs(exact))
        for digits in range(_FEWEST_DIGITS, _MOST_DIGITS):
            rounded = [float(f"{n:.{digits}g}") if isinstance(n, float) else n for n in program]
            if (np.abs(run(rounded, rows) - exact) <= _TOLERANCE * scale).all():
                return digits
    return _MOST_DIGITS


if TYPE_CHECKING:
    import sympy

_JSON_FORMAT = 1
_POWERS = "square", "sqrt", "pow"
Digits = int | Literal["enough"] | None


@dataclass(frozen=True, repr=False)
class Formula:
    """An immutable formula over named columns.

    `str(formula)` is the model itself: a Python expression that repeats `evaluate`'s
    arithmetic, step for step. Formulas come from estimators or from `from_json`.
    """

    _program: Program
    columns: tuple[str, ...]
    # The digits that its printed constants need, or training rows from which to find that out.
    _precision: int | np.ndarray | None = field(default=None, compare=False)
    # The places of the powers whose exponent was estimated from noisy rows, and then rounded.
    _estimated: tuple[int, ...] = field(default=(), compare=False)

    @classmethod
    def _linear(cls, intercept: float, weights: Sequence[float], columns: Sequence[str]) -> Self:
        """intercept + Σ weight·column"""
        terms = [(Variable(position),) for position in range(len(columns))]
        return cls(weighted_sum(intercept, weights, terms), tuple(columns))

    @property
    def size(self) -> int:
        """The number of nodes printed. `**2` is one node, and so is a negative constant."""
        return len(self._program)

    @property
    def aliases(self) -> dict[str, str]:
        """Printed name → column, for each column in use that prints under another name."""
        pairs = ((name, self.columns[position]) for position, name in self._variables.items())
        return {name: column for name, column in pairs if name != column}

    def evaluate(self, X: ArrayLike) -> np.ndarray:
        """One value for each row of X (rows × columns); NaN or ±inf where it is undefined.

        A DataFrame's columns are found by name, and an array's by position.
        """
        used = {node.position for node in self._program if isinstance(node, Variable)}
        return run(self._program, rows_of(X, self.columns, used))

    def text(self, digits: Digits = "enough") -> str:
        """Python text, with constants rounded to `digits`, or exact for None.

        By default they have enough digits to give the training rows' values to about 0.1%.
        """
        return write(self._program, self._names, PYTHON, self._rounding(digits))

    def latex(self, digits: Digits = "enough") -> str:
        """LaTeX for math mode."""
        return write(self._program, self._names, LATEX, self._rounding(digits))

    def sympy(self) -> "sympy.Expr":
        """A SymPy expression, built without parsing, so that `N` or `E` stays a symbol.

        A fitted number is a float, even if it was rounded: a root that was estimated is x**0.5.
        """
        import sympy

        places = iter(range(len(self._program))[::-1])

        def visit(node: Node, *children: sympy.Expr) -> sympy.Expr:
            if next(places) in self._estimated:
                exponent = {"square": 2.0, "sqrt": 0.5}.get(str(node), children[-1])
                return children[0] ** sympy.Float(exponent, 17)
            if isinstance(node, str):
                return OPERATORS[node].sympy(sympy, *children)
            if isinstance(node, Variable):
                return sympy.Symbol(self._names[node.position])
            return sympy.Float(node, 17)

        return fold(self._program, visit)

    def to_json(self) -> dict[str, Any]:
        """Plain data for `json.dumps`: the columns, and the nodes in prefix order."""
        nodes = [
            {"column": node.position} if isinstance(node, Variable) else node
            for node in self._program
        ]
        data = {"format": _JSON_FORMAT, "columns": list(self.columns), "nodes": nodes}
        if self._precision is not None:
            data["digits"] = self._digits
        if self._estimated:
            data["estimated"] = list(self._estimated)
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        try:
            if data["format"] != _JSON_FORMAT:
                raise ValueError(f"format {data['format']!r} needs a newer gpq")
            columns = tuple(map(str, data["columns"]))
            known = {operator.name for operator in in_formulas()}
            program = tuple(_read_node(node, known, len(columns)) for node in data["nodes"])
            fold(program, lambda *_: None)
            digits = min(max(int(data["digits"]), 1), _MOST_DIGITS) if "digits" in data else None
            estimated = tuple(
                p for p in map(int, data.get("estimated", ())) if program[p] in _POWERS
            )
        except (KeyError, IndexError, TypeError, ValueError, OverflowError) as error:
            raise InputError(f"This is not a formula that gpq exported: {error}") from error
        return cls(program, columns, digits, estimated)

    def _rounded_for(self, rows: np.ndarray) -> Self:
        """Printed with the digits that these few rows need, unless that is settled."""
        return replace(self, _precision=rows) if self._precision is None else self

    def _rounding(self, digits: Digits) -> int | None:
        return self._digits if digits == "enough" else digits

    @cached_property
    def _digits(self) -> int:
        if isinstance(self._precision, np.ndarray):
            return _digits_needed(self._program, self._precision)
        return self._precision or _FEWEST_DIGITS

    def _over(self, parts: Sequence["Formula"]) -> "Formula":
        """This formula with its last columns replaced by `parts`, formulas of the other ones."""
        first = len(self.columns) - len(parts)
        bodies = {Variable(first + i): part._program for i, part in enumerate(parts)}
        program = [new for old in self._program for new in bodies.get(old, (old,))]  # type: ignore[arg-type]
        return Formula(tuple(program), parts[0].columns)

    def _mathml(self) -> list[str]:
        return mathml_terms(self._program, self._names, self._digits)

    @property
    def _variables(self) -> dict[int, str]:
        """Position → printed name, for the columns in use."""
        used = {node.position for node in self._program if isinstance(node, Variable)}
        return {position: self._names[position] for position in sorted(used)}

    def __str__(self) -> str:
        return self.text(digits=None)

    def __repr__(self) -> str:
        return f"<Formula {self.text()}>"

    def _repr_latex_(self) -> str:
        """For a notebook."""
        return f"$\\displaystyle {self.latex()}$"

    @cached_property
    def _names(self) -> tuple[str, ...]:
        return identifiers(self.columns, called().keys() & self._program)


def rows_of(X: Any, columns: Sequence[str], used: Collection[int]) -> np.ndarray:
    """(rows, columns) for a model. A DataFrame needs only the columns at the `used` positions."""
    if not hasattr(X, "columns"):
        rows = np.asarray(X, dtype=np.float64)
        if rows.ndim != 2 or rows.shape[1] != len(columns):
            raise InputError(
                f"The model needs rows of {len(columns)} columns, not shape {rows.shape}."
            )
        return rows
    present, rows = list(X.columns), np.zeros((len(X), len(columns)), order="F")
    for position in sorted(used):
        name = columns[position]
        if (count := present.count(name)) != 1:
            raise InputError(
                f"The model needs one column named {name!r}, and the table has {count or 'none'}. "
                "Rename its columns, or pass `table.to_numpy()` to take them by position."
            )
        rows[:, position] = np.asarray(X[name], dtype=np.float64)
    return rows


def _read_node(node: Any, operators: set[str], n_columns: int) -> Node:
    match node:
        case str() if node in operators:
            return node
        case {"column": int(position)} if 0 <= position < n_columns:
            return Variable(position)
        case int() | float() if math.isfinite(node):
            return float(node)
    raise ValueError(f"unknown node {node!r}")


_LARGEST = np.finfo(np.float64).max


def widened_ranges(ranges: np.ndarray, margin: float) -> np.ndarray:
    """(columns, 2) ranges, each wider by a share of its width. A column of one sign keeps it."""
    low, high = ranges.T
    with np.errstate(over="ignore"):
        room = margin * high - margin * low
        nearer = 1 / (1 + 10 * margin)
        wider_low = np.where(low >= 0, np.maximum(low - room, low * nearer), low - room)
        wider_high = np.where(high <= 0, np.minimum(high + room, high * nearer), high + room)
    return np.column_stack([wider_low, wider_high]).clip(-_LARGEST, _LARGEST)


def doubtful_rows(formula: Formula, domain: np.ndarray | None, X: np.ndarray) -> np.ndarray:
    """The rows outside the domain in a column that reaches a restricted operand, as a divisor."""
    delicate: set[int] = set()

    def columns_below(node: Node, *children: set[int]) -> set[int]:
        if isinstance(node, str):
            delicate.update(*(children[operand] for operand in OPERATORS[node].restricted))
        return {node.position} if isinstance(node, Variable) else set().union(*children)

    fold(formula._program, columns_below)
    doubtful = np.zeros(len(X), dtype=bool)
    if domain is not None:
        for j in delicate:
            doubtful |= (X[:, j] < domain[j, 0]) | (X[:, j] > domain[j, 1])
    return doubtful
