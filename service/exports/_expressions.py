"""The arithmetic of an exported model, and how each language writes it."""

import math
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from gpq.engine._errors import InputError
from gpq.engine.expression._operators import OPERATORS
from gpq.service.outcomes._outcome import Expression


def call(operator: str, *operands: Expression) -> Expression:
    """Constants are folded here, since PostgreSQL would do it in decimal arithmetic."""
    if operator in OPERATORS and all(isinstance(operand, float) for operand in operands):
        with np.errstate(all="ignore"):
            if math.isfinite(value := float(OPERATORS[operator].numpy(*operands))):
                return value
    return operator, *operands


class Syntax(NamedTuple):
    """How each language writes an operator other than + − × ÷.

    `{0}` and `{1}` are the operands, and `{a}` and `{b}` the same in brackets where they need them.
    Whatever is undefined must come out as missing, and never as an error that ends a whole query.
    An operator without a row in `_SYNTAX` is written from its SymPy form.
    """

    r: str
    javascript: str
    excel: str
    sql: str
    numpy: str = ""  # not needed if the table of operators names a function of NumPy's


def _function(name: str, sql: str = "") -> Syntax:
    upper = f"{name.upper()}({{0}})"
    return Syntax(f"{name}({{0}})", f"Math.{name}({{0}})", upper, sql or upper)


def _everywhere(text: str) -> Syntax:
    return Syntax(text, text, text, text)


def _flag(sign: str, opposite: str) -> Syntax:
    """1 or 0, and missing if an operand is."""
    code = "==" if sign == "=" else sign
    return Syntax(
        f"as.numeric({{0}} {code} {{1}})",
        f"(isNaN({{0}}) || isNaN({{1}}) ? NaN : Number({{0}} {code} {{1}}))",
        f"IF({{0}}{sign}{{1}},1,0)",
        f"CAST(CASE WHEN {{0}} {sign} {{1}} THEN 1 WHEN {{0}} {opposite} {{1}} THEN 0 END"
        " AS DOUBLE PRECISION)",
    )


def _extreme(name: str, sign: str, opposite: str) -> Syntax:
    """SQLite has no LEAST, and PostgreSQL's passes over a NULL."""
    return Syntax(
        f"p{name}({{0}}, {{1}})",
        f"Math.{name}({{0}}, {{1}})",
        f"{name.upper()}({{0}},{{1}})",
        f"CASE WHEN {{0}} {sign} {{1}} THEN {{0}} WHEN {{0}} {opposite} {{1}} THEN {{1}} END",
    )


def _in_range(logarithm: str, value: str) -> str:
    """PostgreSQL raises an error on overflow and on underflow, which begin near exp(±708)."""
    return f"WHEN {logarithm} < -700 THEN 0.0 WHEN {logarithm} <= 700 THEN {value} END"


_EXP = _function("exp", f"CASE {_in_range('{0}', 'EXP({0})')}")._replace(
    excel="IF({0}<-700,0,EXP({0}))"
)
_SYNTAX = {
    "neg": _everywhere("(-{a})"),
    "square": Syntax("({a}^2)", "({a}**2)", "({a}^2)", "POWER({0}, 2)"),
    "pow": Syntax(
        "({a}^{b})",
        "({a}**{b})",
        "IF(AND({0}<0,{1}<>INT({1})),NA(),IF({1}=0,1,POWER({0},{1})))",
        "CASE WHEN {0} = 0 AND {1} > 0 THEN 0.0 WHEN {0} = 0 AND {1} = 0 THEN 1.0"
        " WHEN {0} < 0 AND {1} <> FLOOR({1}) THEN NULL "
        + _in_range("{b}*LN(NULLIF(ABS({0}), 0))", "POWER({0}, {1})"),
    ),
    "min": _extreme("min", "<", ">="),
    "max": _extreme("max", ">", "<="),
    "exp": _EXP,
    "log": _function("log", "CASE WHEN {0} > 0 THEN LN({0}) END")._replace(excel="LN({0})"),
    "sqrt": _function("sqrt", "CASE WHEN {0} >= 0 THEN SQRT({0}) END"),
    "asin": _function("asin", "CASE WHEN ABS({0}) <= 1 THEN ASIN({0}) END"),
    "acos": _function("acos", "CASE WHEN ABS({0}) <= 1 THEN ACOS({0}) END"),
    "log10": _function("log10", "CASE WHEN {0} > 0 THEN LOG10({0}) END"),
    "sinh": _function("sinh", "CASE WHEN ABS({0}) <= 700 THEN SINH({0}) END"),
    "cosh": _function("cosh", "CASE WHEN ABS({0}) <= 700 THEN COSH({0}) END"),
    "erf": Syntax("(sign({0})*pchisq(2*{a}^2, 1))", "", "ERF({0})", "", "erf({0})"),
    **{name: _function(name) for name in ("abs", "sin", "cos", "tan", "tanh", "atan")},
    # The rest are no operators of a formula. They code categories, and make up the links.
    "above": _flag(">", "<=")._replace(numpy="np.heaviside({0} - {b}, 0)"),
    "equals": _flag("=", "<>")._replace(numpy="(1.0*({0} == {1}))"),
    "decay": _EXP._replace(numpy="np.exp({0})"),  # of an operand that is never positive
    "amount": Syntax(
        "ifelse({0} < 0, NA, {0})",
        "({0} < 0 ? NaN : {0})",
        "IF({0}<0,NA(),{0})",
        "CASE WHEN {0} >= 0 THEN {0} END",
        "{a}",
    ),
    "logistic": Syntax(
        "plogis({0})",
        "(1/(1 + Math.exp(-{a})))",
        "IF({0}<-700,0,IF({0}>700,1,1/(1+EXP(-{a}))))",
        "CASE WHEN {0} < -700 THEN 0.0 WHEN {0} > 700 THEN 1.0 ELSE 1/(1 + EXP(-{a})) END",
        "np.exp(-np.logaddexp(0, -{a}))",
    ),
    # From a log cumulative hazard. Without expm1, a small risk keeps its digits by a series.
    "risk": Syntax(
        "(-expm1(-exp({0})))",
        "(-Math.expm1(-Math.exp({0})))",
        "IF({0}<-700,0,IF({0}<-12,EXP({0})*(1-EXP({0})/2),IF({0}>5,1,1-EXP(-EXP({0})))))",
        "CASE WHEN {0} < -700 THEN 0.0 WHEN {0} < -12 THEN EXP({0})*(1 - EXP({0})/2)"
        " WHEN {0} > 5 THEN 1.0 ELSE 1 - EXP(-EXP({0})) END",
        "(-np.expm1(-np.exp({0})))",
    ),
}
# These can give numbers near the ends of the range of doubles, and SQL then needs guards.
_EXTREME = {"exp", "pow", "sinh", "cosh"}
_LOGS = "LN(NULLIF(ABS({{0}}), 0)) {} LN(NULLIF(ABS({{1}}), 0))"
_SQL_AFTER_EXTREME = {
    "mul": "CASE WHEN {0} = 0 OR {1} = 0 THEN {a}*{b} " + _in_range(_LOGS.format("+"), "{a}*{b}"),
    "div": "CASE WHEN {0} = 0 AND {1} <> 0 THEN 0.0 "
    + _in_range(_LOGS.format("-"), "{a}/NULLIF({1}, 0)"),
    "square": "CASE WHEN ABS({0}) < 1e-152 THEN 0.0 WHEN ABS({0}) < 1e152 THEN POWER({0}, 2) END",
}


def _from_sympy(operator: str, operands: tuple[Expression, ...]) -> Expression:
    """An operator that has no row in `_SYNTAX`, in those that have one."""
    import sympy

    symbols = sympy.symbols("a b", real=True)[: len(operands)]

    def translate(form: Any) -> Expression:
        name = type(form).__name__.lower()
        if form in symbols:
            return operands[symbols.index(form)]
        if form.is_number and form.is_real:
            return float(form)
        if name in ("add", "mul", "min", "max"):
            return reduce(lambda a, b: call(name, a, b), map(translate, form.args))
        if name in _SYNTAX and name in OPERATORS:
            return call(name, *map(translate, form.args))
        for basis in sympy.exp, sympy.log, sympy.sin, sympy.asin:
            if (other := form.rewrite(basis)) != form and not other.has(sympy.I):
                return translate(other)
        raise InputError(f"The function {operator!r} can be exported only with --format python.")

    return translate(OPERATORS[operator].sympy(sympy, *symbols))


_ERF_IS_ONE, _ERF_SHIFT, _ERF_DEGREE = 6.0, 16.0, 24  # the last two give 14 digits


def _erf(operand: Expression, named: Callable[[Expression], str]) -> Expression:
    """For a language that has none: x times a polynomial in 1/(shift + x²)."""

    def ratio(t: float) -> float:
        x = math.sqrt(1 / t - _ERF_SHIFT)
        return math.erf(x) / x

    ends = [1 / (_ERF_SHIFT + _ERF_IS_ONE**2), 1 / _ERF_SHIFT]
    series = Chebyshev.interpolate(np.vectorize(ratio), _ERF_DEGREE, ends)
    offset, scale = map(float, series.mapparms())
    x = named(("max", ("min", operand, _ERF_IS_ONE), -_ERF_IS_ONE))
    # PostgreSQL raises an error if a square underflows.
    square = "square", ("max", ("abs", x), 1e-100)
    t = named(("add", offset, ("div", scale, ("add", _ERF_SHIFT, square))))
    coefficients = series.convert(kind=Polynomial, domain=ends).coef[::-1].tolist()
    return "mul", x, reduce(lambda value, c: ("add", ("mul", value, t), c), coefficients)


_SUM, _PRODUCT, _ATOM, _LEAF = range(4)
_SIGNS = {
    "add": (" + ", _SUM),
    "sub": (" - ", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
}
_DEEPEST = 8  # SQLite's parser and spreadsheets take only so many nested brackets


class Piece(NamedTuple):
    text: str
    binding: int = _LEAF
    level: int = 0  # the length of the longest chain of steps that it needs
    is_extreme: bool = False
    depth: int = 0

    def within(self, binding: int, leading: bool = False) -> str:
        needs_brackets = self.binding < binding or (self.text.startswith("-") and not leading)
        return f"({self.text})" if needs_brackets else self.text


class Writer:
    """Steps as text in one language, with a further step for each operand that would repeat."""

    def __init__(
        self,
        steps: Mapping[str, Expression],
        language: Literal["r", "javascript", "excel", "sql", "numpy"],
        refer: Callable[[str], str] = str,
    ) -> None:
        self._language, self._refer = language, refer
        self.steps: dict[str, Piece] = {}
        for name, value in steps.items():
            self.steps[name] = self.write(value)

    def write(self, value: Expression) -> Piece:
        if isinstance(value, str):
            if (step := self.steps.get(value)) is None:
                return Piece(self._refer(value))
            return Piece(self._refer(value), _LEAF, step.level + 1, step.is_extreme)
        if not isinstance(value, tuple):
            return Piece(repr(float(value)))
        operator, operands = value[0], value[1:]
        if operator not in _SYNTAX and operator not in _SIGNS:
            return self.write(_from_sympy(operator, operands))
        if operator == "erf" and not getattr(_SYNTAX[operator], self._language):
            return self.write(_erf(operands[0], lambda part: self._step(self.write(part))))
        pieces = [self.write(operand) for operand in operands]
        pieces = [self._named(piece) if piece.depth >= _DEEPEST else piece for piece in pieces]
        is_extreme = any(piece.is_extreme for piece in pieces)
        if template := self._template(operator, operands, is_extreme):
            pieces = [
                self._named(piece) if len(re.findall(rf"{{[{keys}]}}", template)) > 1 else piece
                for keys, piece in zip(("0a", "1b"), pieces, strict=False)
            ]
            bracketed = dict(zip("ab", (piece.within(_ATOM) for piece in pieces), strict=False))
            text, binding = template.format(*(piece.text for piece in pieces), **bracketed), _ATOM
        else:
            text, binding = _arithmetic(operator, *pieces)
        depth = max(piece.depth + (bool(template) or piece.binding < binding) for piece in pieces)
        level = max(piece.level for piece in pieces)
        return Piece(text, binding, level, is_extreme or operator in _EXTREME, depth)

    def _template(self, operator: str, operands: tuple[Expression, ...], is_extreme: bool) -> str:
        if self._language == "sql":
            if is_extreme and operator in _SQL_AFTER_EXTREME:
                return _SQL_AFTER_EXTREME[operator]
            if operator == "div" and not (isinstance(operands[1], float) and operands[1]):
                return "({a}/NULLIF({1}, 0))"
        template = getattr(_SYNTAX[operator], self._language) if operator in _SYNTAX else ""
        if self._language == "numpy" and operator in _SYNTAX and not template:
            row = OPERATORS[operator]
            return f"np.{row.numpy.__name__}({', '.join(['{0}', '{1}'][: row.arity])})"
        return template

    def _named(self, piece: Piece) -> Piece:
        return piece if piece.binding == _LEAF else self.write(self._step(piece))

    def _step(self, piece: Piece) -> str:
        self.steps[name := f"step_{len(self.steps) + 1}"] = piece
        return name


def _arithmetic(operator: str, left: Piece, right: Piece) -> tuple[str, int]:
    # a + (-c)*b and a - c*b are the same to the last bit.
    if operator == "add" and right.text.startswith("-") and right.binding > _SUM:
        operator, right = "sub", right._replace(text=right.text[1:])
    sign, binding = _SIGNS[operator]
    return left.within(binding, leading=True) + sign + right.within(binding + 1), binding
