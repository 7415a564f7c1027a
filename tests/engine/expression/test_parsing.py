import numpy as np
import pytest
from estimators import GivenFormulaRegressor
from formulas import evaluate_text

from gpq.engine import InputError
from gpq.engine.expression._parsing import parse
from gpq.engine.expression._program import run

X = np.random.default_rng(0).uniform(1, 3, (20, 2))
COLUMNS = ["E", "dose (Gy)"]


@pytest.mark.parametrize(
    "text",
    [
        "E",
        "-E**2 + 3",
        "(-E)**3/dose_Gy**-2",
        "0.007184*E**0.425*dose_Gy**0.725",
        "2**E - sqrt(log(E))",
    ],
)
def test_a_formula_means_what_python_takes_it_to(text):
    expected = evaluate_text(text, {"E": X[:, 0], "dose_Gy": X[:, 1]})
    np.testing.assert_allclose(run(parse(text, COLUMNS), X), expected, rtol=1e-13)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "cannot hold"),
        ("E.real", "cannot hold"),
        ("E^2", "cannot hold 'E \\^ 2'"),
        ("1e999", "cannot hold"),
        ("dose", "no column 'dose'. The nearest are dose_Gy"),
        ("E +", "cannot be read"),
        ("+".join("E" * 4000), "too deeply"),
        ("E" * 10_001, "limit"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse(text, COLUMNS)


def test_the_formula_is_scored_as_given_unless_it_is_rescaled():
    y = 2 + 3 * X[:, 0] * X[:, 1]
    np.testing.assert_array_equal(
        GivenFormulaRegressor(formula="x0*x1").fit(X, y).predict(X), X.prod(axis=1)
    )
    np.testing.assert_allclose(
        GivenFormulaRegressor(formula="x0*x1", rescale=True).fit(X, y).predict(X), y
    )
