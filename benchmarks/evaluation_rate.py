"""The speed of GP-GOMEA: ten generations beside the baseline, and its rate beside other programs.

The rate counts candidates whose output is computed on data, to the end or until they have lost.
It leaves out steps that change nothing active, candidates that intervals reject, and repeats that
lose by a remembered score. Times are CPU seconds of the whole `fit`.

Rates are over 30 generations, or 3 for gplearn. pyoperon has the paper's functions, `max_length=30`
and no tuning of constants, and reports its own count. The baseline computes its repeats, so its
rate is higher although its generations are slower.
"""

import time
from collections.abc import Callable
from typing import Any

import baseline
import harness
import numpy as np
from gplearn.functions import make_function
from gplearn.genetic import SymbolicRegressor
from scipy.stats import sem

POPULATION = 2000
GENERATIONS = 30
TABLES = "boston", "tower"
SETTINGS = [{}, {"population_size": 100}, {"population_size": 500, "max_height": 3}]
SETTINGS += [{"max_height": 2}]


def gpq_fit(data: harness.Split, seed: int, **settings: Any) -> Any:
    from gpq.engine import GPGOMEARegressor

    return GPGOMEARegressor(random_state=seed, **settings).fit(data.X, data.y)


def ten_generations(data: harness.Split, seed: int, settings: dict) -> tuple[float, float]:
    """Seconds, and the training error as 1 − R²."""
    started = time.process_time()
    model = gpq_fit(data, seed, max_generations=10, **settings)
    return time.process_time() - started, 1 - model.score(data.X, data.y)


def gpq_evaluations(data: harness.Split, seed: int) -> int:
    model = gpq_fit(data, seed, max_generations=GENERATIONS)
    return model.n_evaluations_ - getattr(model, "n_repeats_", 0)


def operon_evaluations(data: harness.Split, seed: int) -> int:
    model = harness.operon(
        seed, population_size=POPULATION, generations=GENERATIONS, optimizer_iterations=0
    )
    return model.fit(data.X, data.y).stats_["evaluation_count"]


def gplearn_evaluations(data: harness.Split, seed: int) -> int:
    # gplearn insists on protected operators.
    square = make_function(function=lambda x: np.clip(x, -1e9, 1e9) ** 2, name="square", arity=1)
    exp = make_function(function=lambda x: np.exp(np.minimum(x, 50)), name="exp", arity=1)
    functions = ["add", "sub", "mul", "div", "log", square, exp]
    model = SymbolicRegressor(
        population_size=POPULATION, generations=3, function_set=functions, random_state=seed
    )
    with np.errstate(all="ignore"):
        return POPULATION * len(model.fit(data.X, data.y).run_details_["generation"])


def rate(count: Callable[[harness.Split, int], int], data: harness.Split, seed: int) -> float:
    started = time.process_time()
    return count(data, seed) / (time.process_time() - started)


def print_generations(sides: tuple[baseline.Side, baseline.Side], splits: dict) -> None:
    print("| table | settings | seconds | baseline | ratio | 1 − R² | baseline | difference |")
    for settings in SETTINGS:
        for name in TABLES:
            # Split by split, so that a drift in the machine's speed meets both sides alike.
            measured = np.array(
                [
                    [side(ten_generations, data, seed, settings) for side in sides]
                    for seed, data in enumerate(splits[name])
                ]
            )
            (before, old_error), (now, error) = measured.mean(axis=0)
            spread = sem(measured[:, 1, 1] - measured[:, 0, 1])
            times = f"{now:.3f} | {before:.3f} | {now / before:.2f}×"
            errors = f"{error:.4f} | {old_error:.4f} | {error - old_error:+.4f} ± {spread:.4f}"
            print(f"| {name} | {settings or 'default'} | {times} | {errors} |", flush=True)


def print_rates(before: baseline.Side, now: baseline.Side, splits: dict, count: int) -> None:
    print("| table | rows | gpq | baseline | pyoperon | gplearn | gpq / pyoperon |")
    engines = [(now, gpq_evaluations), (before, gpq_evaluations)]
    engines += [(now, operon_evaluations), (now, gplearn_evaluations)]
    for name in TABLES:
        measured = [
            [side(rate, engine, data, seed) for side, engine in engines]
            for seed, data in enumerate(splits[name][:count])
        ]
        rates = np.median(measured, axis=0)
        cells = " | ".join(f"{value:,.0f}" for value in (len(splits[name][0].y), *rates))
        print(f"| {name} | {cells} | {rates[0] / rates[2]:.1f}× |", flush=True)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--splits", type=int, default=20, help="for ten generations")
    parser.add_argument("--rate-splits", type=int, default=3, help="0 leaves the rates out")
    arguments = parser.parse_args()
    splits = {}
    for name in TABLES:
        table = harness.load_table(arguments.data, name)
        splits[name] = [harness.split(*table, seed) for seed in range(arguments.splits)]
    with baseline.both_sides() as sides:
        for side in sides:
            side(ten_generations, splits["boston"][0], 0, {"population_size": 10})  # compiles
        print_generations(sides, splits)
        if arguments.rate_splits:
            print_rates(*sides, splits, arguments.rate_splits)


if __name__ == "__main__":
    main()
