"""How often the 95% intervals of `gpq predict` hold the truth, in simulated cohorts.

The truth is a new measurement of a number, and otherwise a new row's true probability or rate.
For a number, the coverage in each fifth of the predictions follows in brackets, lowest first.
Each table is fitted once, and then validated in ever more runs, since gpq uses the largest set.
"""

import argparse
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax
from scipy.stats import gamma
from threadpoolctl import threadpool_limits

from gpq.service import load_model
from gpq.service.grid._plan import plan_final, plan_grid
from gpq.service.runs._execution import execute, installed_software
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan
from gpq.service.workers._loop import work

NEW_ROWS = 400
# A number, from the truth z and a standard normal error.
NUMBERS = {
    "number": lambda z, error: z + error,
    "log-normal cost": lambda z, error: 1000 * np.exp(0.6 * (z + error)),
    "gamma cost": lambda z, error: 500 * np.exp(0.6 * z) * gamma.ppf(ndtr(error), 2),
    "root noise": lambda z, error: (mean := 10 * (z + 3).clip(0.1)) + np.sqrt(mean) * error,
}
TASKS = {
    **dict.fromkeys(NUMBERS, ("lr", 'task = "regression"')),
    "two classes": ("logistic", 'task = "classification"'),
    "three classes": ("logistic", 'task = "classification"'),
    "survival": ("cox", 'task = "survival"\nevent = "event"\nhorizon = 0.5'),
    "incidence": ("cox", 'event = "event"\npositive = 1\ncensored = 0\nhorizon = 2'),
    "count": ("poisson", 'task = "count"'),
}
SOURCES = {
    "covariance": None,
    "k-fold": 'validation = "k-fold"',
    "resplit": "repeats = 12",
    "bootstrap": 'validation = "bootstrap"\nrepeats = 25',
}
TRUTHS = {
    "linear": lambda t: (t.age - 60) / 15 + 0.4 * (t.marker - 1.3) + 0.8 * t.smokes,
    "plain terms": lambda t: (t.age.clip(60) - 65) / 6 + np.log(t.marker) + 1.2 * t.smokes,
    # No sum of plain terms has this bend, and the last two effects are too weak to be found.
    "smooth and weak": lambda t: np.tanh((t.age - 60) / 12) + 0.3 * t.smokes + 0.15 * t.a,
}


def draw(
    task: str, truth: str, n: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray]:
    """A table, and what each row's interval should hold."""
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=[*"abc"]).assign(
        age=rng.uniform(35, 85, n), marker=rng.lognormal(0, 0.7, n), smokes=rng.integers(2, size=n)
    )
    z = TRUTHS[truth](table).to_numpy() - 0.5
    if task in NUMBERS:
        return table.assign(y=(y := NUMBERS[task](z, rng.normal(size=n)))), y
    if task == "two classes":
        return table.assign(y=rng.binomial(1, chance := expit(z - 0.5))), chance
    if task == "three classes":
        chances = softmax(np.c_[0 * z, z, -z], axis=1)
        return table.assign(y=np.array([*"ABC"])[rng.multinomial(1, chances).argmax(1)]), chances
    if task == "count":
        return table.assign(y=rng.poisson(rate := np.exp(z / 2))), rate
    time, leaving = rng.exponential(np.exp(-z)), rng.exponential(2, n)
    if task == "incidence":  # by a time when few are left, and the baselines are least certain
        own, other = 0.3 * np.exp(z), 0.6 * np.exp((table.age - 60) / 25 - 0.5 * table.b).to_numpy()
        times = np.c_[2 * leaving, time / 0.3, rng.exponential(1 / other)]
        incidence = own / (own + other) * -np.expm1(-2 * (own + other))
        return table.assign(y=times.min(axis=1), event=times.argmin(axis=1)), incidence
    table = table.assign(y=np.minimum(time, leaving), event=1 * (time < leaving))
    return table, -np.expm1(-0.5 * np.exp(z))


def simulate(task: str, options: argparse.Namespace, seed: int, folder: Path) -> dict[str, list]:
    """By source, the share of new rows that are covered, and for a number that of each fifth."""
    rng, (plain, keys) = np.random.default_rng([7, seed]), TASKS[task]
    draw(task, options.truth, options.rows, rng)[0].to_csv(folder / "table.csv", index=False)
    new, truth = draw(task, options.truth, NEW_ROWS, rng)
    method = options.method or f'algorithm = "{plain}"'
    grid, database, covered = folder / "grid.toml", folder / "gpq.db", {}
    for source in options.sources:
        grid.write_text(
            f'name = "{source}"\n{SOURCES[source] or ""}\nmethods = [{{ {method} }}]\n'
            f'[[datasets]]\npath = "table.csv"\ntarget = "y"\ngroup = false\n{keys}'
        )
        plans = [plan_grid(grid)] if SOURCES[source] else []
        plans += [] if covered else [plan_final(grid, None, None, "final").plan]
        with Store(database) as store:
            for plan in plans:
                record_plan(store, plan)
                work(store, plan.name, execute, software=installed_software())
            final = store.runs("final")[0].id
        model = load_model(final, db=database)
        if model.interval_note.startswith("There are no"):
            covered[source] = [np.nan]
            continue
        ends = model.predict_interval(new).to_numpy()
        is_inside = (ends[:, ::2] <= np.c_[truth]) & (np.c_[truth] <= ends[:, 1::2])
        covered[source] = [is_inside.mean()]  # a row without an interval counts as a miss
        if task in NUMBERS:
            order = np.argsort(model.predict(new))
            covered[source] += [fifth.mean() for fifth in np.array_split(is_inside[order], 5)]
    return covered


def cell(shares: pd.DataFrame) -> str:
    fifths = ", ".join(f"{share:.0f}" for share in shares.mean()[1:])
    return f"{shares[0].mean():.1f}% ± {shares[0].sem():.1f}" + f" ({fifths})" * bool(fifths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--truth", choices=TRUTHS, default="linear")
    parser.add_argument("--method", help="Keys of a method, with commas. Default: the plain model")
    parser.add_argument("--tables", type=int, default=50)
    parser.add_argument("--rows", type=int, default=400)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of new rows just outside the training range
    print("| outcome |", " | ".join(options.sources), "|")
    for task in options.tasks:
        shares = defaultdict(list)
        for seed in range(options.tables):
            with tempfile.TemporaryDirectory() as folder:
                for source, share in simulate(task, options, seed, Path(folder)).items():
                    shares[source].append(share)
        cells = (cell(100 * pd.DataFrame(rows)) for rows in shares.values())
        print(f"| {task} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
