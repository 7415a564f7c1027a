import numpy as np
from formulas import programs
from hypothesis import given

from gpq.engine.expression._program import Variable, run, simplified, weighted

X = np.random.default_rng(0).uniform(0.5, 3, (20, 4))
A, B = Variable(0), Variable(1)


def well_conditioned(program):
    """The rows where rounding does not decide the value."""
    values, nudged = run(program, X), run(program, X * (1 + 1e-9))
    return np.isfinite(values) & np.isclose(values, nudged, rtol=1e-5) & (np.abs(values) < 1e9)


@given(programs)
def test_rewriting_keeps_the_values_and_adds_no_node(program):
    shorter, rows = simplified(program, may_square=True), well_conditioned(program)
    assert len(shorter) <= len(program)
    np.testing.assert_allclose(run(shorter, X)[rows], run(program, X)[rows], rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(
        run(weighted(2.0, program), X)[rows], 2 * run(program, X)[rows], atol=1e-9
    )


def test_constants_fold_and_idle_operations_go():
    assert simplified(("add", A, "mul", 2.0, 3.0), True) == ("add", A, 6.0)
    assert simplified(("mul", "div", B, B, "log", "exp", A), True) == (A,)
    assert simplified(("mul", A, A), True) == ("square", A)
    assert simplified(("sub", "add", A, 5.0, 2.0), True) == ("add", A, 3.0)
