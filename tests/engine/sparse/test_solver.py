import numpy as np
import pytest
from scipy.special import expit

from gpq.engine.likelihoods._families import Logistic, Squared
from gpq.engine.sparse._penalties import L1, SumOfL2, SumOfLinf
from gpq.engine.sparse._solver import DenseDesign, Solver

STARTS = [0, 1, 4, 6, 12, 13, 20, 24]
WEIGHTS = [1.0, 2.0, 0.5, 3.0, 1.0, 2.5, 1.5]
PENALTIES = {
    "l1": (L1(24, np.linspace(0.5, 2, 24)), 1),
    "l2": (SumOfL2(STARTS, WEIGHTS), 2),
    "sum-linf": (SumOfLinf(STARTS, WEIGHTS), np.inf),
    "linf": (SumOfLinf([0, 24], [2.0]), np.inf),
}
each_penalty = pytest.mark.parametrize(("penalty", "norm"), PENALTIES.values(), ids=PENALTIES)


def blocks(penalty, w):
    return [w[a:b] for a, b in zip(penalty.starts[:-1], penalty.starts[1:], strict=True)]


def problem(n, kind):
    """Correlated columns, two of them repeated."""
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 24)) + rng.normal(size=(n, 1))
    X[:, 5], X[:, 14] = X[:, 4], -X[:, 2]
    z = X[:, [0, 2, 4, 21]] @ [1, -1, 0.5, 0.7] + 0.5
    return X, z + rng.normal(size=n) if kind is Squared else 1.0 * (rng.random(n) < expit(z))


@each_penalty
@pytest.mark.parametrize("threshold", [0, 0.3, 1, 100])
def test_prox_meets_its_optimality_conditions(penalty, norm, threshold):
    v = np.random.default_rng(0).normal(size=24).round(1)
    v[4:6] = 0
    w, dual = penalty.prox(v, threshold), {1: np.inf, 2: 2, np.inf: 1}[norm]
    pulls = np.array([np.linalg.norm(b, dual) for b in blocks(penalty, v - w)]) / penalty.weights
    value = penalty.weights @ [np.linalg.norm(b, norm) for b in blocks(penalty, w)]
    np.testing.assert_allclose(penalty.dual_norms(v - w), pulls)
    assert penalty.value(w) == pytest.approx(value)
    # Together these say that v − w is a subgradient at w.
    assert pulls.max() <= threshold + 1e-12
    assert (v - w) @ w == pytest.approx(threshold * value, abs=1e-12)


@each_penalty
@pytest.mark.parametrize("kind", [Squared, Logistic])
@pytest.mark.parametrize("n", [15, 80])
def test_objectives_agree_with_cvxpy(penalty, norm, kind, n):
    cp = pytest.importorskip("cvxpy")
    X, y = problem(n, kind)
    w, b, tau = cp.Variable(24), cp.Variable(), cp.Parameter(nonneg=True)
    z = X @ w + b
    loss = cp.sum_squares(z - y) / 2 if kind is Squared else cp.sum(cp.logistic(z)) - y @ z
    norms = cp.hstack([cp.norm(block, norm) for block in blocks(penalty, w)])
    reference = cp.Problem(cp.Minimize(loss / n + tau * (penalty.weights @ norms)))
    solver = Solver(DenseDesign(X.T), kind(y), penalty)
    for share in (0.5, 0.05, 0.001, 0.2):
        tau.value = share * solver.largest_tau
        least = reference.solve(solver="CLARABEL")
        solution = solver.solve(tau.value)
        w.value, b.value = np.bincount(solution.positions, solution.values, 24), solution.intercept
        assert solution.converged
        assert reference.objective.value == pytest.approx(least, abs=1e-7)


@each_penalty
def test_terms_enter_just_below_the_largest_tau(penalty, norm):
    X, y = problem(80, Logistic)
    solver = Solver(DenseDesign(X.T), Logistic(y), penalty)
    sizes = [len(solver.solve(s * solver.largest_tau).positions) for s in (1, 0.999, 1.001)]
    assert sizes[0] == sizes[2] == 0 < sizes[1]


def test_counts_are_repeated_rows():
    X, y = problem(80, Logistic)
    counts = np.arange(80) % 3
    weighted = Solver(DenseDesign(X.T), Logistic(y, counts), L1(24))
    repeated = Solver(DenseDesign(X.repeat(counts, axis=0).T), Logistic(y.repeat(counts)), L1(24))
    weighted.solve(0.02), repeated.solve(0.02)
    np.testing.assert_allclose(weighted.z.repeat(counts), repeated.z, atol=1e-5)


@pytest.mark.parametrize(("starts", "weights"), [([1, 2], [1]), ([0, 2, 2], [1, 1]), ([0, 2], [0])])
def test_malformed_blocks_are_refused(starts, weights):
    with pytest.raises(ValueError, match=r"[Bb]lock"):
        SumOfL2(starts, weights)
