import numpy as np
import pytest
from kernels import compiled

from gpq.engine.expression._operators import OPERATORS
from gpq.engine.expression._program import Variable
from gpq.engine.kernels._intervals import is_monotone_on
from gpq.engine.kernels._machine import build_machine, emit, execute, execute_singles, set_column
from gpq.engine.kernels._primitives import FIRST_COLUMN, FUNCTIONS, N_OPERATORS

pytestmark = pytest.mark.slow  # these compile kernels of their own


@compiled
def apply(machine, symbol, to):
    set_column(machine, 0, FIRST_COLUMN)
    set_column(machine, 1, FIRST_COLUMN + 1)
    defined = emit(machine, 0, symbol, (0, 1, 2), to)
    execute(machine, 1, 0, machine.n_rows)
    return defined


def run(name, X):
    machine, (to,) = build_machine(X, np.arange(len(X)), n_values=3, n_outputs=1)
    defined = apply(machine, FUNCTIONS.index(name), to)
    return defined, machine.memory[to : to + len(X)], machine.values[2]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_outputs_equal_numpy_and_lie_in_their_interval(name):
    rng = np.random.default_rng(0)
    admitted = 0
    for _ in range(400):
        magnitude = 10.0 ** rng.choice([rng.uniform(-2, 3), rng.uniform(-300, 300)], size=2)
        ends = np.sort(rng.normal(size=(2, 2)), axis=0) * magnitude
        X = np.vstack([ends, rng.uniform(*ends, size=(200, 2))])
        defined, output, value = run(name, X)
        if defined:
            admitted += 1
            expected = OPERATORS[name].numpy(*X.T[: OPERATORS[name].arity])
            # A power is computed as exp(b·log a), which magnifies the logarithm's rounding.
            rtol = 3e-13 if name == "pow" else 1e-15
            np.testing.assert_allclose(output, expected, rtol=rtol, atol=1e-300)
            for outputs in (output, expected):
                assert value["low"] <= outputs.min() <= outputs.max() <= value["high"]
    assert admitted > 50


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("div", [1, 2], [-1, 1]),
        ("div", [1, 2], [0, 1]),
        ("log", [0, 1], [1, 1]),
        ("sqrt", [-1e-9, 1], [1, 1]),
        ("exp", [0, 710], [1, 1]),
        ("square", [0, 1e160], [1, 1]),
        ("mul", [-1e200, 1], [1, 1e200]),
        ("sin", [0, 1e15], [1, 1]),
        ("tan", [1.5, 1.6], [1, 1]),
        ("tan", [0.1, 6.4], [1, 1]),
        ("cosh", [-710, 0], [1, 1]),
        ("log10", [0, 1], [1, 1]),
        ("acos", [0, 1.1], [1, 1]),
    ],
)
def test_what_may_be_undefined_is_refused(name, a, b):
    assert not run(name, np.column_stack([a, b]).astype(float))[0]


@pytest.mark.parametrize("name", ["acos", "tan", "sinh", "cosh", "log10", "erf"])
@pytest.mark.parametrize("ends", [(0.1, 0.9), (-0.9, -0.1), (-0.5, 0.5), (1.0, 2.0), (2.0, 4.0)])
def test_a_direction_is_proved_where_it_holds(name, ends):
    with np.errstate(invalid="ignore", divide="ignore"):
        steps = np.diff(OPERATORS[name].numpy(np.linspace(*ends, 100)))
    for direction in 1, -1:
        is_proved = is_monotone_on((name, Variable(0)), np.array([ends]), 0, direction)
        assert is_proved == (direction * steps > 0).all()


def test_intervals_of_waves_are_tight():
    _, _, value = run("sin", np.array([[0.1, 0], [2.0, 0]]))
    assert (value["low"], value["high"]) == pytest.approx((np.sin(0.1), 1))


@compiled
def execute_only(machine):
    execute(machine, 1, 0, machine.n_rows)


def test_an_unknown_opcode_is_an_error():
    machine, (to,) = build_machine(np.ones((2, 2)), np.arange(2), n_values=3, n_outputs=1)
    with pytest.raises(NotImplementedError, match="no interval rule"):
        apply(machine, N_OPERATORS, to)
    machine.code[0]["symbol"] = N_OPERATORS
    with pytest.raises(NotImplementedError, match="no vector kernel"):
        execute_only(machine)


@compiled
def apply_in_singles(machine, symbol, to):
    set_column(machine, 0, FIRST_COLUMN)
    set_column(machine, 1, FIRST_COLUMN + 1)
    emit(machine, 0, symbol, (0, 1, 2), to)
    execute_singles(machine, machine.singles, 1, 0, machine.n_rows)


def run_in_singles(name, X):
    order = np.arange(len(X))
    machine, (to,) = build_machine(X, order, n_values=3, n_outputs=1, has_singles=True)
    apply_in_singles(machine, FUNCTIONS.index(name), to)
    return machine.singles[to : to + len(X)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_single_precision_is_near_numpy(name):
    decades = {"log": (-30, 30), "exp": (-3, 1.9)}.get(name, (-2, 0))
    X = 10 ** np.random.default_rng(0).uniform(*decades, (2000, 2))
    X = X.astype(np.float32).astype(float)
    expected = OPERATORS[name].numpy(*X.T[: OPERATORS[name].arity])
    np.testing.assert_allclose(run_in_singles(name, X), expected, rtol=1e-6, atol=1e-7)


def test_single_precision_owns_up_to_an_overflow():
    assert run_in_singles("exp", np.array([[100.0, 0], [-100.0, 0]])).tolist() == [np.inf, 0]
