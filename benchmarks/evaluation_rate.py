"""Evaluations per CPU-second of GP-GOMEA, beside the baseline, pyoperon and gplearn.

An evaluation is a candidate whose output is computed on data, to the end or until it has
provably lost. Steps that change nothing active, and candidates that intervals reject, are not
counted. The time is that of the whole `fit`.
"""

import time
from collections.abc import Callable

import baseline
import harness
import numpy as np
from gplearn.functions import make_function
from gplearn.genetic import SymbolicRegressor

POPULATION = 2000
GENERATIONS = 30


def gpq_evaluations(data: harness.Split, seed: int, generations: int = GENERATIONS) -> int:
    from gpq.engine import GPGOMEARegressor

    model = GPGOMEARegressor(max_generations=generations, random_state=seed)
    return model.fit(data.X, data.y).n_evaluations_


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


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    print(
        "| table | rows | gpq | baseline | pyoperon | gplearn | gpq / baseline | gpq / pyoperon |"
    )
    with baseline.both_sides() as (before, now):
        engines = [(now, gpq_evaluations), (before, gpq_evaluations)]
        engines += [(now, operon_evaluations), (now, gplearn_evaluations)]
        for name in ("boston", "tower"):
            table = harness.load_table(arguments.data, name)
            splits = [harness.split(*table, seed) for seed in range(arguments.splits)]
            for side in before, now:
                side(gpq_evaluations, splits[0], 0, 1)  # compiles
            # Split by split, so that a drift in the machine's speed meets all engines alike.
            measured = [
                [side(rate, count, data, seed) for side, count in engines]
                for seed, data in enumerate(splits)
            ]
            rates = np.median(measured, axis=0)
            cells = " | ".join(f"{value:,.0f}" for value in rates)
            ratios = f"{rates[0] / rates[1]:.2f}× | {rates[0] / rates[2]:.1f}×"
            print(f"| {name} | {len(splits[0].y)} | {cells} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
