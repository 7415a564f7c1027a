"""Median test R² from 100 noisy rows: `SymbolicRegressor` in 1 s, beside pyoperon in 10 s.

A plane and a random forest are given too. All other rows of a table are the test set.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
import numpy as np
from sklearn import datasets
from sklearn.linear_model import LinearRegression

from gpq.engine import SymbolicRegressor
from gpq.engine.baselines._learners import ForestRegressor

TRAINING_ROWS = 100
SPLITS = 10
NOISE = 0.5  # as a share of the signal's spread, so that the best R² is 0.8


def tables(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "diabetes", *datasets.load_diabetes(return_X_y=True, scaled=False)
    for number in 1, 2, 3:
        X, y = getattr(datasets, f"make_friedman{number}")(1100, random_state=0)
        yield f"Friedman {number}", X, np.random.default_rng(0).normal(y, NOISE * y.std())
    for name in "concrete", "wine_red":
        yield name, *harness.load_table(data, name)


def models(seed: int) -> list[Any]:
    return [
        SymbolicRegressor(max_seconds=1, random_state=seed),
        harness.tuned_operon(seed, seconds=10),
        LinearRegression(),
        ForestRegressor(n_estimators=100, random_state=seed),
    ]


def scores(X: np.ndarray, y: np.ndarray, seed: int) -> list[float]:
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [TRAINING_ROWS])
    predictions = (model.fit(X[train], y[train]).predict(X[test]) for model in models(seed))
    return [harness.r2(y[test], prediction) for prediction in predictions]


def main() -> None:
    data = harness.parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    print("| table | gpq, 1 s | its worst | pyoperon, 10 s | its worst | plane | forest |")
    for name, X, y in tables(data):
        ours, peer, plane, forest = np.transpose([scores(X, y, seed) for seed in range(SPLITS)])
        cells = np.median(ours), ours.min(), np.median(peer), peer.min()
        cells += np.median(plane), np.median(forest)
        print(f"| {name} | {' | '.join(f'{cell:.3g}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
