"""The median test R² of `symbolic` after 1 s and 3 s, beside the baseline's after 3 s."""

import time

import baseline
import harness
import numpy as np

BASELINE_SECONDS = 3
BUDGETS = 1, 3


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
    parser.add_argument("--table", choices=harness.TABLES, action="append", help="all by default")
    arguments, scores = parser.parse_args(), []
    print(f"| table | baseline | {' | '.join(f'{seconds} s' for seconds in BUDGETS)} |")
    with baseline.both_sides() as (before, now):
        for name in arguments.table or harness.TABLES:
            table = harness.load_table(arguments.data, name)
            splits = [harness.split(*table, seed) for seed in range(arguments.splits)]
            goal = medians(before, splits, BASELINE_SECONDS)[0]
            found = [medians(now, splits, seconds) for seconds in BUDGETS]
            scores.append([goal, *(score for score, _ in found)])
            cells = (f"{score:.4f} in {took:.2f}" for score, took in found)
            print(f"| {name} | {goal:.4f} | {' | '.join(cells)} |", flush=True)
    print(f"| mean | {' | '.join(f'{mean:.4f}' for mean in np.mean(scores, axis=0))} |")


if __name__ == "__main__":
    main()
