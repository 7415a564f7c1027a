import numpy as np
import pytest
from formulas import programs
from hypothesis import given, settings

from gpq.engine import Formula
from gpq.engine.expression._parsing import parse
from gpq.service.models._terms import split_terms

X = np.random.default_rng(0).uniform(0.5, 2, (8, 4))


def test_terms_are_named_without_their_coefficients():
    text, names = "1 - 2*a*b2 + 3/a - (4*max(a, 62.5) - b2**2) + 0.5", ("a", "b2")
    parts = split_terms(Formula(parse(text, names), names))
    assert parts.intercept == 1.5
    assert [(term.coefficient, term.name, term.shape) for term in parts.terms] == [
        (-2, "a*b2", "a*b2"),
        (3, "1/a", "#/a"),
        (-4, "max(a, 62.5)", "max(a, #)"),
        (1, "b2**2", "b2**2"),
    ]


@pytest.mark.slow
@settings(max_examples=40)
@given(programs)
def test_the_terms_add_up_to_the_formula(program):
    formula = Formula(program, tuple("abcd"))
    parts, expected = split_terms(formula), formula.evaluate(X)
    values = [term.coefficient * term.body.evaluate(X) for term in parts.terms]
    if np.isfinite(values).all() and np.isfinite(expected).all():
        total = sum(values, np.full(len(X), parts.intercept or 0))
        assert total == pytest.approx(expected, abs=1e-9 * np.abs(values).max(initial=1))
