"""Every row of the table of operators, and rows that it may gain."""

from xml.etree import ElementTree

import numpy as np
import pytest
import sympy

from gpq.engine import Formula, InputError
from gpq.engine.expression._operators import OPERATORS, Call, Operator, in_formulas, numpy_import
from gpq.engine.expression._parsing import parse, parse_form
from gpq.engine.expression._program import Variable, run

X = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2))
A, B = Variable(0), Variable(1)
HYPOT = Operator(
    name="norm",
    arity=2,
    numpy=np.hypot,
    sympy=lambda sympy, a, b: sympy.sqrt(a**2 + b**2),
    printed=Call(),
)


@pytest.fixture
def with_norm(monkeypatch):
    monkeypatch.setitem(OPERATORS, HYPOT.name, HYPOT)


def run_text(formula):
    names = {name: X[:, position] for position, name in formula._variables.items()}
    exec(f"{numpy_import()}\noutput = {formula}", names)
    return names["output"]


@pytest.mark.parametrize("row", [*in_formulas(), HYPOT], ids=lambda row: row.name)
def test_all_forms_of_an_operator_agree(row, with_norm):
    formula = Formula((row.name, *(A, B)[: row.arity]), ("a", "b"))
    expected = row.numpy(*X.T[: row.arity])
    by_sympy = sympy.lambdify(sympy.symbols("a b"), formula.sympy(), "math")
    np.testing.assert_array_equal(formula.evaluate(X), expected)
    np.testing.assert_allclose(run_text(formula), expected, rtol=1e-15 * (row.name == "erf"))
    parsed = parse_form(str(formula), formula.columns, "form").program
    np.testing.assert_array_equal(run(parsed, X), expected)
    np.testing.assert_allclose([by_sympy(*values) for values in X], expected, rtol=1e-14)
    assert Formula.from_json(formula.to_json()) == formula


@pytest.mark.parametrize("row", OPERATORS.values(), ids=lambda row: row.name)
def test_an_operator_is_written_out_as_what_it_computes(row):
    parts = zip(row.before_operands, (A, B), strict=False)
    program = [node for before, operand in parts for node in (*before, operand)]
    np.testing.assert_array_equal(run(program, X), row.numpy(*X.T[: row.arity]))
    assert len(program) == row.size + row.arity


def test_a_call_lists_both_operands(with_norm):
    formula = Formula(("norm", "sub", A, 1.0, B), ("a", "b"))
    assert str(formula) == "norm(a - 1.0, b)"
    assert formula.latex() == r"\mathrm{norm}\left(\mathrm{a} - 1, \mathrm{b}\right)"
    shown = ElementTree.fromstring(f"<math>{''.join(formula._mathml())}</math>")
    assert "".join(shown.itertext()) == "norm(a−1,b)"
    with pytest.raises(InputError, match="norm takes 2 arguments"):
        parse("norm(a)", formula.columns)


def test_a_new_function_renames_no_column_of_an_older_formula(with_norm):
    assert str(Formula(("add", A, "exp", B), ("norm", "exp"))) == "norm + exp(exp_)"
    assert str(Formula(("add", A, "exp", B), ("tan", "erf"))) == "tan + exp(erf)"


def test_a_column_gives_way_to_a_function_that_its_formula_calls(with_norm):
    formula = Formula(("norm", A, B), ("norm", "norm_"))
    np.testing.assert_array_equal(run_text(formula), np.hypot(*X.T))
    assert parse(str(formula), formula.columns) == ("norm", A, B)
