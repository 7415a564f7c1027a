import json
import keyword

import numpy as np
import pandas as pd
import pytest
import sympy
from estimators import LinearRegressor
from formulas import evaluate_text, printed_nodes, programs
from hypothesis import assume, given
from hypothesis import strategies as st

from gpq.engine import Formula, InputError
from gpq.engine.expression._printing import identifiers
from gpq.engine.expression._program import Variable

COLUMNS = ("N", "E", "lambda", "dose (Gy)")
NAMES = ("N", "E", "lambda_", "dose_Gy")
X = np.random.default_rng(0).uniform(-2, 3, (20, 4))


@given(programs)
def test_the_printed_formula_is_the_model(program):
    formula = Formula(program, COLUMNS)
    try:
        printed = evaluate_text(str(formula), zip(NAMES, X.T, strict=True))
    except (ZeroDivisionError, OverflowError):  # Python's own floats raise where NumPy's do not
        assume(False)
    np.testing.assert_array_equal(np.broadcast_to(printed, 20), formula.evaluate(X))
    assert printed_nodes(str(formula)) == formula.size


@given(programs)
def test_json_round_trip(program):
    formula = Formula(program, COLUMNS)
    assert Formula.from_json(json.loads(json.dumps(formula.to_json()))) == formula


@pytest.mark.parametrize(
    "nodes", [["add", 1.0], [1.0, 2.0], [], ["__import__"], [{"column": 9}], [float("nan")]]
)
def test_malformed_json_is_refused(nodes):
    with pytest.raises(InputError):
        Formula.from_json({"format": 1, "columns": ["a"], "nodes": nodes})


def test_sympy_keeps_awkward_names_as_symbols():
    program = (
        "sub",
        "mul",
        Variable(0),
        "exp",
        Variable(1),
        "div",
        "square",
        Variable(2),
        Variable(3),
    )
    formula = Formula(program, COLUMNS)
    function = sympy.lambdify([sympy.Symbol(name) for name in NAMES], formula.sympy(), dummify=True)
    np.testing.assert_allclose(function(*X.T), formula.evaluate(X))
    assert formula.aliases == {"lambda_": "lambda", "dose_Gy": "dose (Gy)"}


def test_display_forms():
    program = ("add", 1.23456e-7, "mul", -2.0, "div", "square", -3.0, "sqrt", Variable(3))
    formula = Formula(program, COLUMNS)
    assert formula.text(3) == "1.23e-07 - 2*((-3)**2/sqrt(dose_Gy))"
    assert formula.latex(3) == (
        r"1.23 \times 10^{-7} - 2 \cdot \frac{\left(-3\right)^{2}}{\sqrt{\mathrm{dose\_Gy}}}"
    )


@given(st.lists(st.one_of(st.text(max_size=6), st.sampled_from(["log", "a b", "a_b", "µ", "μ"]))))
def test_any_columns_get_distinct_usable_names(columns):
    names = identifiers(columns)
    assert len(set(names)) == len(columns)
    for name in names:
        assert not keyword.iskeyword(name)
        assert evaluate_text(f"log({name})", {name: 1.0}) == 0


def test_a_table_is_matched_by_name():
    formula = Formula._linear(1, [2, 3], ["a", "b"])
    assert formula.evaluate(pd.DataFrame({"b": [1], "other": [5], "a": [10]})) == [24]


def test_a_wide_linear_model_needs_no_recursion():
    formula = Formula._linear(0, np.ones(3000), [f"c{j}" for j in range(3000)])
    assert formula.size == 4 * 3000 + 1
    assert formula.evaluate(np.ones((1, 3000))) == [3000]
    assert str(formula).endswith("1.0*c2999")


def printed_values(text, **columns):
    return eval(text, {**vars(np), **columns})


def test_a_printed_formula_gives_the_models_numbers():
    t = 1.7e9 + 60 * np.arange(300.0)
    fitted = LinearRegressor().fit(t[:, None], 20 + (t - t[0]) / 1234.5678)
    for formula in fitted.expression_, Formula.from_json(fitted.expression_.to_json()):
        exact = formula.evaluate(t[:, None])
        assert printed_values(formula.text(), x0=t) == pytest.approx(exact, abs=exact.std() / 1000)
        assert printed_values(formula.text(4), x0=t) != pytest.approx(exact, abs=1)


def test_few_digits_are_printed_where_they_do():
    x = np.linspace(-1, 1, 50)[:, None]
    assert LinearRegressor().fit(x, 1 / 3 + x[:, 0] / 7).expression_.text() == "0.3333 + 0.1429*x0"


def test_aliases_keep_the_signs_of_categories():
    columns = ["size_<=20", "size_>50", "size_20-50", "ER_+", "ER_-", "t_-1.5", "x-ray"]
    formula = Formula._linear(0, [1] * 7, columns)
    aliases = ["size_le_20", "size_gt_50", "size_20_50", "ER_plus", "ER_minus", "t_minus_1p5"]
    assert list(Formula.from_json(formula.to_json()).aliases) == [*aliases, "x_ray"]


def test_a_data_frame_is_never_read_by_position():
    import pandas as pd

    nodes = ["sub", {"column": 0}, {"column": 2}]
    formula = Formula.from_json({"format": 1, "columns": ["a", "unused", "b"], "nodes": nodes})
    assert formula.evaluate(pd.DataFrame({"b": [1], "id": ["p1"], "a": [5]})) == [4]
    with pytest.raises(InputError, match="one column named 'a'"):
        formula.evaluate(pd.DataFrame({"A": [5], "unused": [0], "b": [1]}))
