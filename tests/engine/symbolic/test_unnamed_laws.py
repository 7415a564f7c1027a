"""Laws that have no name, which evolution alone does not find."""

import numpy as np
import pytest
import sympy

from gpq.engine import SymbolicRegressor

LAWS = {
    "a ratio of polynomials": ("(x0**5 - 3*x0**3 + 1)/(x0**2 + 1)", 1, -1, 1),
    "a polynomial and a ratio": ("x0*x1 + 2.3*x0/(1.7*x0**2*x1 + x1**2 + 4.1)", 2, 0.5, 3),
    "powers of shifted columns": ("((x0 - 3)**4 + x1)/((x1 - 2)**4 + 10)", 2, 0, 6),
    "three smooth terms": ("1.7*log(x0) - 0.6*sqrt(1 + x0) + 2.2/(1 + x0**2)", 1, 0.1, 2),
    "a column in an exponent": ("x0*(1 - x1)**(x2 - 1)", 3, 0.01, 0.99),
    "columns in two exponents": ("x0*x1**(x2 - 1)*(1 - x1)**(x3 - 1)", 4, 0.05, 0.95),
    "factors that change sign": ("x0*x1*(x2 + x3 - x4)/(x5*(x2 + x3)*abs(x6))", 7, -4, 4),
    "a column and a product": ("x0 + x1*x2*(x3 - x4)/(x5*(x3 + x4))", 6, 1, 5),
    "a travelling wave": ("x0*x1 + 1.3*sin(2.9*x0 - 1.7*x1 + 0.4)", 2, -3, 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAWS)
def test_it_is_found_exactly_and_about_as_short(name):
    text, width, low, high = LAWS[name]
    truth = sympy.sympify(text)
    X = np.random.default_rng(0).uniform(low, high, (400, width))
    y = sympy.lambdify(sympy.symbols(f"x:{width}"), truth)(*X.T)
    model = SymbolicRegressor(random_state=0).fit(X[:200], y[:200])
    assert model.expression_.evaluate(X[200:]) == pytest.approx(y[200:], rel=1e-7)
    assert sympy.count_ops(model.expression_.sympy()) <= 1.25 * sympy.count_ops(truth) + 4
