"""CPU time of an ℓ1 logistic path, beside skglm's two solvers for it.

All solvers get the same standardised columns and values of τ, fit an intercept, start each solve
from the last, and are compiled before they are timed. skglm gets the loosest tolerance, in powers
of ten, at which every objective on the path is within 1e-8 of gpq's. gpq keeps its default
tolerance, and may not be more than 1e-8 above skglm anywhere. AndersonCD is stopped once it has
taken longer than ProxNewton.
"""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import harness
import numpy as np
from scipy.special import expit
from skglm import datafits, penalties, solvers
from skglm.utils.jit_compilation import compiled_clone

from gpq.engine.likelihoods._families import Logistic
from gpq.engine.sparse._penalties import L1
from gpq.engine.sparse._solver import DenseDesign, Solver

ACCURACY = 1e-8
N_TAUS = 50
DEPTH = 0.01
# Rows, columns, and the correlation of neighbouring columns.
SHAPES = [(500, 15, 0.5), (5000, 100, 0.9), (2000, 500, 0.5), (500, 5000, 0.5)]


def simulate(n: int, p: int, correlation: float) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = np.asfortranarray(rng.normal(size=(n, p)))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    X = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    log_odds = X[:, rng.choice(p, 10, replace=False)] @ rng.normal(size=10) - 1
    return X, (rng.random(n) < expit(log_odds)).astype(float)


def gpq_path(X: np.ndarray, y: np.ndarray, taus: np.ndarray) -> np.ndarray:
    """A row for each τ: the weights, then the intercept."""
    solver = Solver(DenseDesign(X.T), Logistic(y), L1(X.shape[1]))
    path = np.zeros((len(taus), X.shape[1] + 1))
    for row, tau in zip(path, taus, strict=True):
        solution = solver.solve(tau)
        row[solution.positions], row[-1] = solution.values, solution.intercept
    return path


def skglm_path(
    X: np.ndarray, y: np.ndarray, taus: np.ndarray, kind: Any, tol: float, limit: float = math.inf
) -> np.ndarray:
    deadline = time.process_time() + limit
    datafit, penalty = compiled_clone(datafits.Logistic()), compiled_clone(penalties.L1(1.0))
    solver, signs = kind(tol=tol, fit_intercept=True, max_iter=10_000), 2 * y - 1
    path, w = np.zeros((len(taus), X.shape[1] + 1)), np.zeros(X.shape[1] + 1)
    w[-1] = Logistic(y).best_constant()
    z = np.full(len(y), w[-1])
    for row, tau in zip(path, taus, strict=True):
        penalty.alpha = tau
        # Not `solve`, which checks and compiles its arguments each time. It updates z in place.
        row[:] = w = solver._solve(X, signs, datafit, penalty, w, z)[0]
        if time.process_time() > deadline:
            break
    return path


def objectives(X: np.ndarray, y: np.ndarray, taus: np.ndarray, path: np.ndarray) -> np.ndarray:
    z = path[:, :-1] @ X.T + path[:, -1:]
    return (np.logaddexp(0, z) - y * z).mean(axis=1) + taus * np.abs(path[:, :-1]).sum(axis=1)


def timed(run: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """The least time of up to five runs, or of as many as begin within half a second."""
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 0.5:
        started = time.process_time()
        path = run()
        seconds.append(time.process_time() - started)
    return min(seconds), path


def peer_seconds(
    X: np.ndarray, y: np.ndarray, taus: np.ndarray, reached: np.ndarray, kind: Any, limit: float
) -> float:
    """The time to match the objectives that gpq reached, or infinity if that is over `limit`."""
    for tol in 10.0 ** -np.arange(3, 11):
        seconds, path = timed(partial(skglm_path, X, y, taus, kind, tol, limit))
        gaps = objectives(X, y, taus, path) - reached
        if gaps.min() < -ACCURACY:
            raise SystemExit(f"gpq is {-gaps.min():.1e} above {kind.__name__}.")
        if seconds > limit:
            return math.inf
        if gaps.max() <= ACCURACY:
            return seconds
    raise SystemExit(f"{kind.__name__} stays {gaps.max():.1e} above gpq.")


def main() -> None:
    harness.parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    for kind in (solvers.ProxNewton, solvers.AndersonCD):
        skglm_path(*simulate(50, 15, 0.5), np.array([0.1, 0.01]), kind, 1e-6)
    print("| rows × columns | terms | gpq, s | ProxNewton, s | AndersonCD, s | faster peer / gpq |")
    for n, p, correlation in SHAPES:
        X, y = simulate(n, p, correlation)
        taus = np.abs(X.T @ (y - y.mean())).max() / n * np.geomspace(1, DEPTH, N_TAUS)
        ours, path = timed(partial(gpq_path, X, y, taus))
        reached = objectives(X, y, taus, path)
        newton = peer_seconds(X, y, taus, reached, solvers.ProxNewton, math.inf)
        anderson = peer_seconds(X, y, taus, reached, solvers.AndersonCD, newton)
        print(
            f"| {n:,} × {p:,} | {np.count_nonzero(path[-1, :-1])} | {ours:.3f} | {newton:.3f} "
            f"| {f'{anderson:.3f}' if anderson <= newton else 'slower'} "
            f"| {min(newton, anderson) / ours:.1f}× |",
            flush=True,
        )


if __name__ == "__main__":
    main()
