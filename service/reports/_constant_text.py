"""A fitted constant and its standard error as text, each to the digits that mean something."""

import math

from gpq.engine._curve_fit import Constant
from gpq.service._text import significant

_EXACT = 1e-9  # a standard error this small beside its constant is rounding
_LONGEST_PLAIN = 1e6  # a larger number gets an exponent


def value_text(constant: Constant) -> str:
    """To the second digit of its standard error."""
    value, error, digits = constant.value, constant.standard_error, 4
    if math.isnan(value):
        return "-"
    if is_exact(constant) or constant.on_bound:
        return f"{value:.10g}"
    if value and error < math.inf:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return digits_text(value, max(digits, 3))


def is_exact(constant: Constant) -> bool:
    return constant.standard_error <= _EXACT * abs(constant.value)


def error_text(constant: Constant) -> str:
    error = constant.standard_error
    if math.isinf(error):
        return "on its bound" if constant.on_bound else "undetermined"
    if is_exact(constant):
        return "exact fit"
    return f"{error:.1e}" if "e" in value_text(constant) else digits_text(error, 2)


def digits_text(value: float, digits: int) -> str:
    text = significant(value, digits)
    return f"{float(text):.0f}" if "e+" in text and abs(value) < _LONGEST_PLAIN else text
