"""The names of a formula's columns, and its text in Python, LaTeX and MathML."""

import keyword
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

from gpq.engine.expression._operators import OPERATORS, Call, Sign
from gpq.engine.expression._program import STEEP, Node, Program, Variable, fold

# Adding a name here would change how stored formulas print.
_RESERVED = frozenset({"exp", "log", "sqrt", "sin", "cos", "__debug__", *keyword.kwlist})
# Signs that tell categories apart, as in size_<=20, ER_- and dose_0.5. A hyphen is no such sign.
_SIGNS = {
    "<=|≤": "_le_",
    ">=|≥": "_ge_",
    "!=|≠": "_ne_",
    "<": "_lt_",
    ">": "_gt_",
    r"\+": "_plus_",
    r"(?<![^\W_])[-−](?=[\w.])|[-−](?=$|[-−+/)])": "_minus_",
    r"(?<=\d)\.(?=\d)": "p",
}
_SIGN = re.compile("|".join(f"({pattern})" for pattern in _SIGNS))


def identifiers(columns: Sequence[str], functions: Collection[str] = ()) -> tuple[str, ...]:
    """A distinct Python name for each column: its name if that is one, or else an alias.

    A column gives up its name to one of `functions`, those that the formula calls. So a function
    that gpq gains later renames nothing in the formulas that were stored before it.
    """
    names = _usable_names(columns)
    taken = {*names, *functions}
    return tuple(_claim(f"{name}_", taken) if name in functions else name for name in names)


def _usable_names(columns: Sequence[str]) -> list[str]:
    taken = {column for column in columns if _is_usable(column)}
    unclaimed = set(taken)
    names = []
    for column in columns:
        if column in unclaimed:
            unclaimed.remove(column)
            names.append(column)
        else:
            names.append(_claim(_readable(column), taken))
    return names


def _claim(stem: str, taken: set[str]) -> str:
    """Take the stem, or if it is taken, the stem with the first free number."""
    name, copy = stem, 1
    while name in taken:
        copy += 1
        name = f"{stem}_{copy}"
    taken.add(name)
    return name


def _is_usable(name: str) -> bool:
    # Python normalises identifiers, so a name that is not normal would not find its column.
    return name.isidentifier() and name not in _RESERVED and unicodedata.is_normalized("NFKC", name)


def _readable(column: str) -> str:
    text = unicodedata.normalize("NFKC", column)
    words = list(_SIGNS.values())
    text = _SIGN.sub(lambda sign: words[(sign.lastindex or 0) - 1], text)
    text = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in text)
    name = unicodedata.normalize("NFKC", re.sub("_+", "_", text).strip("_")) or "x"
    if name in _RESERVED:
        return f"{name}_"
    return name if name.isidentifier() else f"x_{name}"


_LARGEST_BESIDE_PI = 32
_WIDEST_UNBROKEN = 50  # characters; a line of a page holds about 70


class _Binding(IntEnum):
    SUM = 1
    PRODUCT = 2
    POWER = 3
    ATOM = 4


class _Printed(NamedTuple):
    text: str
    binding: _Binding

    @property
    def negative(self) -> bool:
        return self.text.startswith("-")


class _PythonNotation:
    pi: str | None = None  # Python text needs no names but the columns' and the functions'
    signs: Sequence[str] = " <= ", " > ", " >= ", " < "

    def with_pi(self, value: float) -> _Printed | None:
        """For a constant that is exactly a simple multiple of π or of 1/π."""
        for power in (1, -1) if self.pi and value else ():
            ratio = Fraction(value / math.pi**power).limit_denominator(_LARGEST_BESIDE_PI)
            is_simple = 0 < abs(ratio.numerator) <= _LARGEST_BESIDE_PI
            if is_simple and math.isclose(ratio * math.pi**power, value, rel_tol=1e-14):
                top, bottom = abs(ratio.numerator), ratio.denominator
                piece = self._times_pi(top, power == 1)
                if bottom > 1 or power == -1:
                    piece = self.product(piece, self._times_pi(bottom, power == -1), divide=True)
                return self.negated(piece) if value < 0 else piece
        return None

    def _times_pi(self, whole: int, has_pi: bool) -> _Printed:
        number = self.number(str(whole)).text * (whole > 1 or not has_pi)
        is_product = has_pi and whole > 1
        return _Printed(
            number + str(self.pi) * has_pi, _Binding.PRODUCT if is_product else _Binding.ATOM
        )

    def number(self, text: str) -> _Printed:
        return _Printed(text, _Binding.ATOM)

    def name(self, name: str) -> str:
        return name

    def bracket(self, text: str) -> str:
        return f"({text})"

    def operand(self, piece: _Printed, binding: _Binding, *, leading: bool = False) -> str:
        needs_brackets = piece.binding < binding or (piece.negative and not leading)
        return self.bracket(piece.text) if needs_brackets else piece.text

    def sum(self, left: _Printed, right: _Printed, *, subtract: bool) -> _Printed:
        # a + (-c)*b and a - c*b are the same to the last bit.
        if right.negative and right.binding > _Binding.SUM:
            right, subtract = _Printed(right.text[1:], right.binding), not subtract
        sign = "-" if subtract else "+"
        return _Printed(f"{left.text} {sign} {self.operand(right, _Binding.PRODUCT)}", _Binding.SUM)

    def product(self, left: _Printed, right: _Printed, *, divide: bool) -> _Printed:
        first = self.operand(left, _Binding.PRODUCT, leading=True)
        second = self.operand(right, _Binding.POWER)
        return _Printed(f"{first}{'/' if divide else '*'}{second}", _Binding.PRODUCT)

    def square(self, base: _Printed) -> _Printed:
        return self.power(base, self.number("2"))

    def power(self, base: _Printed, exponent: _Printed) -> _Printed:
        parts = (self.operand(piece, _Binding.ATOM) for piece in (base, exponent))
        return _Printed("**".join(parts), _Binding.POWER)

    def comparison(self, a: _Printed, b: _Printed, *, is_above: bool) -> _Printed:
        """a > b or a ≤ b, but with a number on the right."""
        is_turned = bool(re.match(r"-?(<mn>)?[\d.]+(</mn>)?$", a.text))
        sign, (left, right) = self.signs[2 * is_turned + is_above], (b, a) if is_turned else (a, b)
        return _Printed(self.bracket(self.side(left) + sign + self.side(right)), _Binding.ATOM)

    def side(self, piece: _Printed) -> str:
        return piece.text

    def negated(self, piece: _Printed) -> _Printed:
        return _Printed(f"-{self.operand(piece, _Binding.PRODUCT)}", _Binding.PRODUCT)

    def call(self, name: str, form: Call, operands: Sequence[_Printed]) -> _Printed:
        return _Printed(f"{name}({_listed(operands)})", _Binding.ATOM)


def latex_width(text: str) -> int:
    """Roughly, in characters."""
    return len(re.sub(r"\\(left|right|big[lr]|mathrm|textrm|frac)|[{}\\ ^]|cdo|time", "", text))


class _LatexNotation(_PythonNotation):
    """TeX breaks no line inside a fraction, a root or fitted brackets, so wide parts avoid them."""

    pi = r"\pi"
    signs = r" \le ", " > ", r" \ge ", " < "

    def number(self, text: str) -> _Printed:
        mantissa, _, exponent = text.partition("e")
        if not exponent:
            return _Printed(text, _Binding.ATOM)
        return _Printed(rf"{mantissa} \times 10^{{{int(exponent)}}}", _Binding.PRODUCT)

    def name(self, name: str) -> str:
        # Names are identifiers, so the underscore is their only special character.
        escaped = name.replace("_", r"\_")
        return rf"\mathrm{{{escaped}}}" if name.isascii() else rf"\textrm{{{escaped}}}"

    def bracket(self, text: str) -> str:
        return rf"\bigl({text}\bigr)" if _is_wide(text) else rf"\left({text}\right)"

    def product(self, left: _Printed, right: _Printed, *, divide: bool) -> _Printed:
        if divide and (_is_wide(left.text) or _is_wide(right.text)):
            first = self.operand(left, _Binding.PRODUCT, leading=True)
            second = self.operand(right, _Binding.POWER)
            return _Printed(rf"{first} \mathbin{{/}} {second}", _Binding.PRODUCT)
        if divide:
            return _Printed(rf"\frac{{{left.text}}}{{{right.text}}}", _Binding.PRODUCT)
        first = self.operand(left, _Binding.PRODUCT, leading=True)
        return _Printed(rf"{first} \cdot {self.operand(right, _Binding.PRODUCT)}", _Binding.PRODUCT)

    def power(self, base: _Printed, exponent: _Printed) -> _Printed:
        return _Printed(f"{self.operand(base, _Binding.ATOM)}^{{{exponent.text}}}", _Binding.POWER)

    def call(self, name: str, form: Call, operands: Sequence[_Printed]) -> _Printed:
        if _is_wide(inside := _listed(operands)):
            return _Printed(self.name(name) + self.bracket(inside), _Binding.POWER)
        before, after = form.latex or (rf"{self.name(name)}\left(", r"\right)")
        return _Printed(f"{before}{inside}{after}", _Binding.POWER)


class _MathMLNotation(_PythonNotation):
    """Signs stay bare until something encloses them, so those of the outer sum can be found."""

    pi = "<mi>π</mi>"
    signs = tuple(f"<mo>{sign}</mo>" for sign in ("≤", "&gt;", "≥", "&lt;"))

    def number(self, text: str) -> _Printed:
        mantissa, _, exponent = text.partition("e")
        digits = re.sub(r"[\d.]+", r"<mn>\g<0></mn>", mantissa)
        if not exponent:
            return _Printed(digits, _Binding.ATOM)
        power = _row(self.number(str(int(exponent))).text)
        return _Printed(f"{digits}<mo>×</mo><msup><mn>10</mn>{power}</msup>", _Binding.PRODUCT)

    def name(self, name: str) -> str:
        return f"<mi>{name}</mi>"  # an identifier holds no markup

    def side(self, piece: _Printed) -> str:
        return _row(piece.text)

    def bracket(self, text: str) -> str:
        return f"<mrow><mo>(</mo>{_row(text)}<mo>)</mo></mrow>"

    def product(self, left: _Printed, right: _Printed, *, divide: bool) -> _Printed:
        if divide:
            sign = "-" * (left.negative and left.binding > _Binding.SUM)
            parts = _row(left.text.removeprefix(sign)) + _row(right.text)
            return _Printed(f"{sign}<mfrac>{parts}</mfrac>", _Binding.PRODUCT)
        first = self.operand(left, _Binding.PRODUCT, leading=True)
        return _Printed(
            f"{first}<mo>·</mo>{self.operand(right, _Binding.PRODUCT)}", _Binding.PRODUCT
        )

    def power(self, base: _Printed, exponent: _Printed) -> _Printed:
        raised = _row(self.operand(base, _Binding.ATOM))
        return _Printed(f"<msup>{raised}{_row(exponent.text)}</msup>", _Binding.POWER)

    def call(self, name: str, form: Call, operands: Sequence[_Printed]) -> _Printed:
        first, *others = operands
        inside = first.text + "".join(f"<mo>,</mo>{_row(other.text)}" for other in others)
        if form.mathml:
            return _Printed(_row(inside).join(form.mathml), _Binding.POWER)
        return _Printed(self.name(name) + self.bracket(inside), _Binding.POWER)


def _is_wide(latex: str) -> bool:
    return latex_width(latex) > _WIDEST_UNBROKEN


def _listed(operands: Sequence[_Printed]) -> str:
    return ", ".join(operand.text for operand in operands)


def _row(text: str) -> str:
    signed = re.sub(r" ([+-]) ", r'<mo form="infix">\1</mo>', text)
    signed = re.sub(r"^-", "<mo>-</mo>", signed)
    return f"<mrow>{signed.replace('-', '−')}</mrow>"


def mathml_terms(program: Program, names: Sequence[str], digits: int) -> list[str]:
    """The terms of the outer sum, each with its sign."""
    text = write(program, names, _MathMLNotation(), digits)
    return [_row(term) for term in re.split(r"(?= [+-] )", text)]


PYTHON = _PythonNotation()
LATEX = _LatexNotation()


def write(
    program: Program, names: Sequence[str], notation: _PythonNotation, digits: int | None
) -> str:
    """In the program's order of operations, with constants to `digits`, or exact for None."""

    def visit(node: Node, *children: _Printed) -> _Printed:
        if isinstance(node, Variable):
            return _Printed(notation.name(names[node.position]), _Binding.ATOM)
        if not isinstance(node, str):
            if digits is not None and (turns := notation.with_pi(node)):
                return turns
            return notation.number(repr(node) if digits is None else f"{node:.{digits}g}")
        match form := OPERATORS[node].printed:
            case Sign.PLUS | Sign.MINUS:
                return notation.sum(*children, subtract=form is Sign.MINUS)
            case Sign.TIMES | Sign.OVER:
                return notation.product(*children, divide=form is Sign.OVER)
            case Sign.SQUARED:
                return notation.square(*children)
            case Sign.POWER:
                return notation.power(*children)
            case Sign.NEGATED:
                return notation.negated(*children)
            case Call():
                return notation.call(node, form, children)
        raise ValueError(f"{node} has to be expanded before it is printed.")

    def readable(node: Node, *children: _Tree) -> _Tree:
        """Exact text repeats the arithmetic, so only rounded text shows a ramp as a comparison."""
        tree = _Tree(node, children, visit(node, *(child.printed for child in children)))
        match tree:
            case ("sub", [(1.0, *_), ramp], _) if sides := _compared(ramp):
                return tree._replace(printed=notation.comparison(*sides, is_above=False))
            case _ if sides := _compared(tree):
                return tree._replace(printed=notation.comparison(*sides, is_above=True))
        return tree

    return (fold(program, visit) if digits is None else fold(program, readable).printed).text


class _Tree(NamedTuple):
    node: Node
    children: Sequence["_Tree"]
    printed: _Printed


def _compared(tree: _Tree) -> tuple[_Printed, _Printed] | None:
    match tree:
        case (
            "min",
            [("max", [("mul", [slope, ("sub", [a, b], _)], _), (0.0, *_)], _), (1.0, *_)],
            _,
        ):
            if isinstance(slope.node, float) and slope.node >= STEEP:
                return a.printed, b.printed
    return None
