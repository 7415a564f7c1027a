"""Rewriting keeps a formula's values, and proofs on intervals agree with dense samples."""

import numpy as np
import pytest

from gpq.engine import Formula
from gpq.engine.expression._arranging import arranged
from gpq.engine.expression._operators import in_formulas
from gpq.engine.expression._parsing import parse_form
from gpq.engine.expression._program import Variable, run
from gpq.engine.kernels._intervals import is_defined_on, is_monotone_on

COLUMNS = ("x", "c", "t")
BOX = np.array([[1.0, 2.0], [4.0, 5.0], [-1.0, 1.0]])
ROWS = np.random.default_rng(0).uniform(*BOX.T, (400, 3))


def random_program(rng, depth=4):
    if not depth or rng.random() < 0.15:
        constant = float(rng.choice([-2, -1, 0.5, 1, 3, 1.7]))
        return (Variable(int(rng.integers(3))) if rng.random() < 0.7 else constant,)
    operator = rng.choice(in_formulas()[:4] if rng.random() < 0.5 else in_formulas())
    operands = [random_program(rng, depth - 1) for _ in range(operator.arity)]
    return (operator.name, *(node for operand in operands for node in operand))


@pytest.mark.parametrize(
    ("found", "written"),
    [
        ("3*exp(-0.25*log(x))", "3/x**0.25"),
        ("sin(t + (t - 1.32))**2", "sin(2*t - 1.32)**2"),
        ("1/(0.5 + 0.2/x)", "2*x/(0.4 + x)"),
        ("3 - 1.2/(0.4 + x)", "3*x/(0.4 + x)"),
        ("x - (-2*c) + 3*x", "4*x + 2*c"),
        ("t*exp(-0.5*log(1 - x*x/c/c))", "t/sqrt(1 - (x/c)**2)"),
        ("sqrt(x*x*x/c)", "sqrt(x**3/c)"),
        ("sqrt(t*t)", "abs(t)"),
        ("x*x - 2*x*c + c*c", "(c - x)**2"),
        ("sin(pi/2 - t)", "cos(t)"),
        ("1 - sin(2*t + 0.25)**2", "sin(2*t - 1.321)**2"),
        ("3 - 3*cos(t)**2", "3*sin(t)**2"),
    ],
)
def test_a_formula_is_written_as_a_textbook_would(found, written):
    program = parse_form(found, COLUMNS, "form").program
    assert Formula(arranged(program, ROWS), COLUMNS).text() == written


@pytest.mark.slow
def test_random_formulas_keep_their_values_and_do_not_grow():
    rng, n_shortened = np.random.default_rng(1), 0
    for _ in range(400):
        program = random_program(rng)
        tidy = arranged(program, ROWS)
        if np.isfinite(values := run(program, ROWS)).all():
            assert len(tidy) <= len(program)
            np.testing.assert_allclose(
                run(tidy, ROWS), values, rtol=1e-6, atol=1e-6 * values.std() + 1e-12
            )
            n_shortened += len(tidy) < len(program)
    assert n_shortened > 80


@pytest.mark.slow
def test_what_is_proved_holds_on_rows():
    rng, n_proved = np.random.default_rng(2), 0
    for _ in range(600):
        program, column = random_program(rng, 3), int(rng.integers(3))
        if not is_defined_on(program, BOX):
            continue
        higher = ROWS.copy()
        higher[:, column] += (BOX[column, 1] - ROWS[:, column]) * rng.random(len(ROWS))
        before, after = run(program, ROWS), run(program, higher)
        assert np.isfinite(before).all()
        for direction in 1, -1:
            if Variable(column) in program and is_monotone_on(program, BOX, column, direction):
                assert (direction * (after - before) >= -1e-12 * (1 + np.abs(before))).all()
                n_proved += 1
    assert n_proved > 100


def test_a_saturating_curve_is_proved_to_rise():
    program = parse_form("2*x/(0.4 + x)", COLUMNS, "form").program
    assert is_monotone_on(program, BOX, 0, 1)
    assert not is_monotone_on(program, BOX, 0, -1)
