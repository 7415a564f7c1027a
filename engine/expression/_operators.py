"""The table of operators: all that formulas, printers, the parser and the searches know of each.

An operator is a row here, a vector kernel in `kernels/_machine.py` and an interval rule in
`kernels/_intervals.py`.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

import numpy as np


class Sign(Enum):
    """Printed as arithmetic, for which each notation has its own rules of precedence."""

    PLUS = "+"
    MINUS = "-"
    TIMES = "*"
    OVER = "/"
    SQUARED = "**2"
    POWER = "**"
    NEGATED = "-a"


@dataclass(frozen=True, kw_only=True)
class Call:
    """Printed and parsed as name(a) or name(a, b). A notation may give its own brackets."""

    latex: tuple[str, str] | None = None
    mathml: tuple[str, str] | None = None


@dataclass(frozen=True, kw_only=True)
class Expansion:
    """One node to a search, but written out in other operators before it enters a formula."""

    before_operands: tuple[tuple[str | float, ...], ...]  # in prefix order


@dataclass(frozen=True, kw_only=True)
class Operator:
    name: str  # stored in models and grids, so it never changes
    arity: Literal[1, 2]
    numpy: Callable[..., Any]  # for a `Call`, named as in NumPy or `math`: exported code imports it
    sympy: Callable[..., Any]  # takes the module first, which is slow to import
    printed: Sign | Call | Expansion
    # The domain: the operands for which some values make the result undefined or overflow.
    restricted: tuple[int, ...] = ()
    undoes: str | None = None  # this(undoes(a)) is a, wherever it is defined
    has_rate: bool = False  # its shape is set by a factor, as in exp(k*a), and not by a shift
    oscillates: bool = False
    # Bounds on the derivative of a function of one operand. With a sign, `monotone` can use it.
    derivative: tuple[float, float] = (-math.inf, math.inf)

    @property
    def before_operands(self) -> tuple[tuple[str | float, ...], ...]:
        """The nodes of a prefix program that come before each operand."""
        if isinstance(self.printed, Expansion):
            return self.printed.before_operands
        return ((self.name,), ())[: self.arity]

    @property
    def size(self) -> int:
        """The number of nodes that it adds to a formula."""
        return sum(map(len, self.before_operands))


def _sign(
    name: str, arity: Literal[1, 2], numpy: Any, python: Any, sign: Sign, **traits: Any
) -> Operator:
    """An operator of arithmetic, which SymPy takes from its `python` form."""
    return Operator(
        name=name,
        arity=arity,
        numpy=numpy,
        sympy=lambda _, *operands: python(*operands),
        printed=sign,
        **traits,
    )


def _function(
    name: str, numpy: np.ufunc, in_sympy: str, latex: str | Call, **traits: Any
) -> Operator:
    """A function that is called by its name. `latex` is its command, or else its brackets."""
    return Operator(
        name=name,
        arity=1 if numpy.nin == 1 else 2,
        numpy=numpy,
        sympy=lambda sympy, *operands: getattr(sympy, in_sympy)(*operands),
        printed=Call(latex=(rf"\{latex}\left(", r"\right)")) if isinstance(latex, str) else latex,
        **traits,
    )


def _rational_if_short(sympy: Any, exponent: Any) -> Any:
    """So that SymPy knows x**1.5 for the cube of a root."""
    is_short = exponent.is_Float and (4 * float(exponent)).is_integer()
    return sympy.Rational(float(exponent)) if is_short else exponent


def erf(a: Any) -> Any:
    """NumPy has none, and SciPy is slow to import."""
    from scipy import special

    return special.erf(a)


_ROOT = Call(latex=(r"\sqrt{", "}"), mathml=("<msqrt>", "</msqrt>"))
_BARS = Call(latex=(r"\left|", r"\right|"), mathml=("<mo>|</mo>", "<mo>|</mo>"))
# Seeded searches depend on this order, so a new row goes last.
_ROWS = (
    _sign("add", 2, np.add, operator.add, Sign.PLUS),
    _sign("sub", 2, np.subtract, operator.sub, Sign.MINUS),
    _sign("mul", 2, np.multiply, operator.mul, Sign.TIMES),
    _sign("div", 2, np.divide, operator.truediv, Sign.OVER, restricted=(1,)),
    Operator(
        name="aq",  # the analytic quotient
        arity=2,
        numpy=lambda a, b: a / np.sqrt(1 + b**2),
        sympy=lambda sympy, a, b: a / sympy.sqrt(1 + b**2),
        printed=Expansion(before_operands=(("div",), ("sqrt", "add", 1.0, "square"))),
    ),
    _function("min", np.minimum, "Min", "min"),
    _function("max", np.maximum, "Max", "max"),
    _sign("square", 1, np.square, lambda a: a**2, Sign.SQUARED, undoes="sqrt"),
    _function("exp", np.exp, "exp", "exp", restricted=(0,), undoes="log", has_rate=True),
    _function("log", np.log, "log", "log", restricted=(0,), undoes="exp"),
    _function("sqrt", np.sqrt, "sqrt", _ROOT, restricted=(0,)),
    _function("sin", np.sin, "sin", "sin", has_rate=True, oscillates=True),
    _function("cos", np.cos, "cos", "cos", has_rate=True, oscillates=True),
    Operator(
        name="pow",
        arity=2,
        numpy=np.power,
        sympy=lambda sympy, a, b: a ** _rational_if_short(sympy, b),
        printed=Sign.POWER,
        restricted=(0, 1),
    ),
    _sign("neg", 1, np.negative, operator.neg, Sign.NEGATED, undoes="neg", derivative=(-1, -1)),
    _function("abs", np.abs, "Abs", _BARS),
    _function("tanh", np.tanh, "tanh", "tanh", has_rate=True, derivative=(0, 1)),
    _function(
        "asin",
        np.arcsin,
        "asin",
        "arcsin",
        restricted=(0,),
        has_rate=True,
        derivative=(1, math.inf),
    ),
    _function("atan", np.arctan, "atan", "arctan", has_rate=True, derivative=(0, 1)),
    _function(
        "acos",
        np.arccos,
        "acos",
        "arccos",
        restricted=(0,),
        has_rate=True,
        derivative=(-math.inf, -1),
    ),
    _function(
        "tan", np.tan, "tan", "tan", restricted=(0,), has_rate=True, derivative=(1, math.inf)
    ),
    _function(
        "sinh", np.sinh, "sinh", "sinh", restricted=(0,), has_rate=True, derivative=(1, math.inf)
    ),
    _function("cosh", np.cosh, "cosh", "cosh", restricted=(0,), has_rate=True),
    Operator(
        name="log10",
        arity=1,
        numpy=np.log10,
        sympy=lambda sympy, a: sympy.log(a, 10),
        printed=Call(latex=(r"\log_{10}\left(", r"\right)")),
        restricted=(0,),
    ),
    Operator(
        name="erf",
        arity=1,
        numpy=erf,
        sympy=lambda sympy, a: sympy.erf(a),
        printed=Call(),
        has_rate=True,
        derivative=(0, 2 / math.sqrt(math.pi)),
    ),
)
OPERATORS = {row.name: row for row in _ROWS}


def in_formulas() -> list[Operator]:
    """The operators that a formula's nodes can be."""
    return [row for row in OPERATORS.values() if not isinstance(row.printed, Expansion)]


def called() -> dict[str, Operator]:
    """The operators that are written as calls, by name."""
    return {name: row for name, row in OPERATORS.items() if isinstance(row.printed, Call)}


def numpy_import() -> str:
    """The Python after which the text of any formula can be run. It needs no library but NumPy."""
    names = sorted((name, row.numpy.__name__) for name, row in called().items())
    imported = [
        name if name == own else f"{own} as {name}" for name, own in names if hasattr(np, own)
    ]
    lacking = [
        f"{name} = np.vectorize(math.{own}, otypes=[float])"
        for name, own in names
        if not hasattr(np, own)
    ]
    imports = (
        f"import math\n\nimport numpy as np\nfrom numpy import {', '.join(imported)}  # noqa: F401"
    )
    return "\n".join([imports, "", *lacking])
