"""The processor time of each search under its default budget, on tables of many shapes.

The budget is a number of evaluations, from the table in engine/_budget.py. Each time should be
about 4 s. Give the names of some searches to time only those.
"""

import sys
import time
import warnings
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gpq.engine import (
    GPGOMEARegressor,
    SGPRegressor,
    SymbolicClassifier,
    SymbolicRegressor,
    SymbolicSurvival,
)

SHAPES = [
    (20, 3),
    (300, 10),
    (5000, 10),
    (100_000, 10),
    (1_000_000, 10),
    (200, 2000),
    (20_000, 500),
]


def searches(X: np.ndarray, rng: np.random.Generator) -> dict[str, tuple[Any, np.ndarray]]:
    a, b, c, d, e = (X[:, j % X.shape[1]] for j in range(5))
    signal = 2 * np.sin(np.pi * a * b) + 4 * (c - 0.5) ** 2 + 2 * d + np.abs(e - a) - 2.7
    number = signal + 0.4 * rng.normal(size=len(X))
    law = (1 + a) * np.exp(8 * b) / (1 + c**2) * rng.lognormal(0, 0.02, len(X))
    odds, times = signal + rng.logistic(size=len(X)), rng.exponential(np.exp(-signal))
    return {
        "number": (SymbolicRegressor(), number),
        "law": (SymbolicRegressor(), law),
        "two-classes": (SymbolicClassifier(), odds > 0),
        "five-classes": (SymbolicClassifier(), np.digitize(odds, [-2, -0.7, 0.7, 2])),
        "survival": (SymbolicSurvival(), np.rec.fromarrays([times < 1, times.clip(max=1)])),
        "count": (SymbolicRegressor(loss="poisson"), rng.poisson(np.exp(signal / 2))),
        "gp-gomea": (GPGOMEARegressor(), number),
        "sgp": (SGPRegressor(), number),
        "sgp-bounded": (SGPRegressor(max_height=5), number),
        "sgp-mo": (SGPRegressor(multi_objective=True), number),
    }


def main() -> None:
    warnings.simplefilter("ignore")
    for shape in SHAPES:
        rng = np.random.default_rng(0)
        X = rng.random(shape)
        for name, (model, y) in searches(X, rng).items():
            if name in (sys.argv[1:] or [name]):
                model.set_params(random_state=0)._compile()
                began = time.process_time()
                with threadpool_limits(1):
                    model.fit(X, y)
                seconds = time.process_time() - began
                print(
                    f"{name:13}{shape[0]:10,} × {shape[1]:<6,}{seconds:5.1f} s"
                    f"{model.n_evaluations_:11,} evaluations",
                    flush=True,
                )


if __name__ == "__main__":
    main()
