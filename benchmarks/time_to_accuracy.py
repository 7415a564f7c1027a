"""How long `symbolic` takes to reach the median test R² that the baseline has after 3 s."""

import math
import time

import baseline
import harness
import numpy as np

BASELINE_SECONDS = 3
BUDGETS = 0.25, 0.5, 1, 2, 3


def scored(data: harness.Split, seed: int, seconds: float) -> tuple[float, float]:
    """Test R², and the wall seconds of the whole fit."""
    from gpq.engine import SymbolicRegressor

    SymbolicRegressor._compile()
    began = time.perf_counter()
    model = SymbolicRegressor(max_seconds=seconds, random_state=seed).fit(data.X, data.y)
    took = time.perf_counter() - began
    return harness.r2(data.y_test, model.predict(data.X_test)), took


def medians(side: baseline.Side, splits: list[harness.Split], seconds: float) -> np.ndarray:
    return np.median([side(scored, data, seed, seconds) for seed, data in enumerate(splits)], 0)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--splits", type=int, default=5)
    arguments, needed = parser.parse_args(), []
    print("| table | the baseline's test R² | test R² now | after, s |")
    with baseline.both_sides() as (before, now):
        for name in harness.TABLES:
            table = harness.load_table(arguments.data, name)
            splits = [harness.split(*table, seed) for seed in range(arguments.splits)]
            goal = medians(before, splits, BASELINE_SECONDS)[0]
            for seconds in BUDGETS:
                score, took = medians(now, splits, seconds)
                if score >= goal:
                    break
            needed.append(took if score >= goal else math.inf)
            after = f"{took:.2f}" + ("" if score >= goal else ", not reached")
            print(f"| {name} | {goal:.4f} | {score:.4f} | {after} |", flush=True)
    print(f"Median over the tables: {np.median(needed):.2f} s")


if __name__ == "__main__":
    main()
