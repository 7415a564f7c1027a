"""Time, memory and punctuality from 20,000 to 2,000,000 rows, and two threads beside one."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from typing import Any

import harness
import numpy as np

from gpq.engine import GPGOMEARegressor, SymbolicRegressor

SECONDS = 4
ROWS = 20_000, 200_000, 2_000_000
# Each size does the same work, since a search's first evaluations cost more than its later ones.
COUNTED = {
    SymbolicRegressor: {"max_evaluations": 200_000},
    GPGOMEARegressor: {"max_evaluations": 5000, "population_size": 100},
}
THREADED = (500, 600_000), (200_000, 600_000), (200_000, 6_000_000)  # rows, evaluations
ROUNDS = 3


def table(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Friedman's first problem: ten columns, of which five matter."""
    rng = np.random.default_rng(0)
    X = rng.random((10, n_rows)).T
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return X, y + 10 * X[:, 3] + 5 * X[:, 4] + rng.normal(size=n_rows)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def fit(regressor: Any, n_rows: int, **settings: Any) -> tuple[float, int, float, float]:
    """Wall seconds, evaluations, megabytes added to the peak, and R²."""
    regressor._compile()
    X, y = table(n_rows)
    before, started = peak_megabytes(), time.perf_counter()
    model = regressor(random_state=0, **settings).fit(X, y)
    seconds = time.perf_counter() - started
    return seconds, model.n_evaluations_, peak_megabytes() - before, model.score(X, y)


def print_growth() -> None:
    print(f"| estimator | rows | µs an evaluation | MB | R² | seconds, given {SECONDS} |")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for regressor, counted in COUNTED.items():
            for n_rows in ROWS:
                job = fresh.submit(fit, regressor, n_rows, **counted)
                seconds, evaluations, megabytes, score = job.result()
                timed = fresh.submit(fit, regressor, n_rows, max_seconds=SECONDS).result()[0]
                cells = f"{1e6 * seconds / evaluations:,.1f} | {megabytes:,.0f} | {score:.3f}"
                print(f"| {regressor.__name__} | {n_rows:,} | {cells} | {timed:.2f} |", flush=True)


def print_tenfold() -> None:
    def seconds(n_rows: int) -> float:
        return fit(GPGOMEARegressor, n_rows, population_size=200, max_generations=5)[0]

    times = np.array([[seconds(n_rows) for n_rows in ROWS] for _ in range(ROUNDS)])
    for (few, many), ratios in zip(pairwise(ROWS), (times[:, 1:] / times[:, :-1]).T, strict=True):
        print(
            f"gp-gomea, 5 generations on {many:,} rows over {few:,}: {spread(ratios)}", flush=True
        )


def print_threads() -> None:
    def seconds(n_rows: int, evaluations: int, threads: int) -> float:
        return fit(SymbolicRegressor, n_rows, max_evaluations=evaluations, n_jobs=threads)[0]

    for case in THREADED:
        ratios = [seconds(*case, 1) / seconds(*case, 2) for _ in range(ROUNDS)]
        label = "{:,} rows, {:,} evaluations".format(*case)
        print(f"symbolic, two threads over one on {label}: {spread(ratios)}", flush=True)


def spread(ratios: list[float]) -> str:
    return f"{np.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    harness.parser(__doc__).parse_args()
    print_growth()
    print_tenfold()
    print_threads()


if __name__ == "__main__":
    main()
