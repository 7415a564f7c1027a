"""What each treatment of gaps does to the coefficients, their 95% intervals, and predictions.

Gaps are missing at random: their chance follows a known column and the outcome. They are in a
measurement, a skewed one and a category, which are related to each other and to two other columns.
A cell has the worst of the five true coefficients: its bias as a share of its value, and its
coverage. The last number is the error of the formula on new rows with gaps, beside its spread.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from gpq.service import load_model
from gpq.service.grid._plan import plan_final
from gpq.service.reports._coefficients import coefficients_of
from gpq.service.runs._execution import execute, installed_software
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan
from gpq.service.workers._loop import work

TRUTH = pd.Series({"age": 0.4, "marker": 0.6, "dose": 0.4, "stage_II": 0.5, "stage_III": 1.0})
TASKS = {
    "number": ("lr", 'task = "regression"'),
    "two classes": ("logistic", 'task = "classification"'),
    "survival": ("cox", 'task = "survival"\nevent = "event"'),
    "count": ("poisson", 'task = "count"'),
}
WAYS = ("impute", "drop", "multiple")


def draw(
    task: str, n: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """A table, its true formula's values, and a sign of each row's outcome."""
    age, marker, dose, stage, noise = rng.multivariate_normal(
        np.zeros(5), 0.6 * np.eye(5) + 0.4, n
    ).T
    stages = np.array(["I", "II", "III"])[np.digitize(stage, [-0.4, 0.5])]
    table = pd.DataFrame({"age": age, "marker": marker, "dose": np.exp(dose / 2), "noise": noise})
    z = (table.join(pd.get_dummies(stages, "stage"))[TRUTH.index] @ TRUTH).to_numpy(float) - 1
    table["stage"] = stages
    if task == "survival":
        time, leaving = rng.exponential(np.exp(-z)), rng.exponential(1.5, n)
        return (
            table.assign(y=np.minimum(time, leaving), event=1 * (time < leaving)),
            z,
            time < leaving,
        )
    y = {
        "number": lambda: z + 1.5 * rng.normal(size=n),
        "two classes": lambda: rng.binomial(1, expit(z)),
        "count": lambda: rng.poisson(np.exp(z - 1.5)),
    }[task]()
    return table.assign(y=y), z, y > 0


def with_gaps(
    table: pd.DataFrame, drift: np.ndarray, share: float, rng: np.random.Generator
) -> pd.DataFrame:
    chance = expit(logit(share) + 0.5 * table.age + drift)
    columns = "marker", "dose", "stage"
    return table.assign(**{c: table[c].mask(rng.random(len(table)) < chance) for c in columns})


def simulate(task: str, options: argparse.Namespace, seed: int, folder: Path) -> list[dict]:
    rng, (plain, keys) = np.random.default_rng([11, seed]), TASKS[task]
    table, _, sign = draw(task, options.rows, rng)
    with_gaps(table, 0.5 - sign, options.share, rng).to_csv(folder / "table.csv", index=False)
    new, truth, _ = draw(task, 1000, rng)
    new, found = with_gaps(new, 0 * truth, options.share, rng), []
    method = options.method or f'algorithm = "{plain}"'
    for way in options.ways:
        (grid := folder / "grid.toml").write_text(
            f'methods = [{{ {method} }}]\n[[datasets]]\npath = "table.csv"\ntarget = "y"\n'
            f'missing = "{way}"\nreference = {{ stage = "I" }}\n{keys}'
        )
        with Store(folder / "gpq.db") as store:
            record_plan(store, plan_final(grid, None, None, way).plan)
            work(store, way, execute, software=installed_software())
            run = store.run(store.runs(way)[0].id)
            terms = pd.DataFrame(coefficients_of(run, store).rows).set_index("term")
        model = load_model(run.id, db=folder / "gpq.db")
        error = np.std(model._supported_rows(new)[0] - truth) / truth.std()
        for term, row in terms.reindex(TRUTH.index).iterrows():
            covered = row.low <= TRUTH[term] <= row.high
            bias = row.estimate / TRUTH[term] - 1
            found.append(
                {"way": way, "term": term, "bias": bias, "covered": covered, "error": error}
            )
    return found


def cell(rows: pd.DataFrame) -> str:
    terms = rows.groupby("term")[["bias", "covered", "error"]].mean()
    bias, error = terms.bias[terms.bias.abs().idxmax()], terms.error.mean()
    return f"{bias:+.0%}, {terms.covered.min():.1%}" + f", {error:.3f}" * bool(np.isfinite(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--method", help="Keys of a method, with commas. Default: the plain model")
    parser.add_argument("--share", type=float, default=0.2, help="Of gaps in each of three columns")
    parser.add_argument("--tables", type=int, default=300)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--terms", action="store_true", help="Also show each coefficient")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # of new rows with gaps
    print("| outcome |", " | ".join(options.ways), "|")
    for task in options.tasks:
        found = []
        for seed in range(options.tables):
            with tempfile.TemporaryDirectory() as folder:
                found += simulate(task, options, seed, Path(folder))
        rows = pd.DataFrame(found)
        print(
            f"| {task} |",
            " | ".join(cell(rows[rows.way == way]) for way in options.ways),
            "|",
            flush=True,
        )
        if options.terms:
            print(rows.groupby(["way", "term"])[["bias", "covered"]].agg(["mean", "sem"]).round(3))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
