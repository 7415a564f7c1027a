"""Whether each way to validate tells the truth, in simulations where the truth is known.

Tables go through gpq's own planning, fitting and reporting, with a dictionary for the database.

- Coverage: how often the 95% interval holds the score that the model of all rows has on new rows.
- False differences: how often two equally good sets of predictors are called different.
- Noise: the bootstrap's AUC for a model that overfits an outcome which nothing predicts.

There are 10 resplits, 5 folds repeated twice, 30 bootstrap samples, and 6 centres whose effects
differ by 30%. The external cohort has the 240 rows, and its models are fitted on 2,000 others.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from gpq.service._records import Inputs, RunRow
from gpq.service.grid._plan import plan_grid
from gpq.service.models._reading import read_model
from gpq.service.outcomes import OUTCOMES, _resampling
from gpq.service.reports._experiment import DatasetReport, build_report
from gpq.service.runs import _fitting
from gpq.service.runs._execution import execute
from gpq.service.runs._restoring import PredictionReader
from gpq.service.study._dataset import Observed

ROWS, CENTRES, EXTERNAL_TRAINING_ROWS = 240, 6, 2000
COLUMNS = [*"abcdef"]  # all act alike, so either half is as good as the other
CENTRE_SPREAD = 0.3  # of the factor on a centre's effects
TASKS = {
    "regression": ("lr", ""),
    "classification": ("logistic", ""),
    "survival": ("cox", 'event = "event"\nhorizon = 0.5'),
}
SCHEMES = {
    "resplit": ("repeats = 10", ""),
    "k-fold": ('validation = "k-fold"\nfolds = 5\nrepeats = 2', ""),
    "bootstrap": ('validation = "bootstrap"\nrepeats = 30', ""),
    "leave-group-out": ('validation = "leave-group-out"', 'group = "centre"'),
    "external": ("", 'test = "cohort.csv"'),
}
OVERFITTERS = {
    "logistic, 5 columns": ('algorithm = "logistic"', 5),
    "logistic, 20 columns": ('algorithm = "logistic"', 20),
    "forest, 5 columns": ('algorithm = "rf", n_estimators = 10', 5),
}


def draw(task: str, rng: np.random.Generator, factors: np.ndarray) -> pd.DataFrame:
    """A row for each factor, by which its effects are multiplied."""
    table = pd.DataFrame(rng.normal(size=(len(factors), len(COLUMNS))), columns=COLUMNS)
    signal = 0.5 * factors * table.sum(axis=1).to_numpy()
    if task == "regression":
        return table.assign(y=signal + rng.normal(size=len(signal)))
    if task == "classification":
        return table.assign(y=1.0 * (signal + rng.logistic(size=len(signal)) > 1.5))
    time, leaving = rng.exponential(np.exp(-signal)), rng.exponential(2, len(signal))
    return table.assign(y=np.minimum(time, leaving), event=1 * (time < leaving))


@cache
def populations(task: str, has_centres: bool) -> list[pd.DataFrame]:
    """Centres at evenly spaced quantiles of their distribution, or one population."""
    quantiles = (np.arange(10) + 0.5) / 10 if has_centres else np.array([0.5])
    rng, size = np.random.default_rng(1), 30_000 // len(quantiles)
    return [draw(task, rng, np.full(size, 1 + CENTRE_SPREAD * z)) for z in ndtri(quantiles)]


def true_scores(task: str, model: dict, has_centres: bool) -> pd.Series:
    stored, scores = read_model(task, model), []
    for table in populations(task, has_centres):
        events = 1.0 * table["event"].to_numpy() if task == "survival" else None
        seen = Observed(table["y"].to_numpy(), events=events, horizon=0.5)
        forecast = stored.frame.link.forecast(stored.output(table[COLUMNS[:3]].to_numpy()))
        scores.append(OUTCOMES[task].scores(seen, forecast))
    return pd.DataFrame(scores).mean()


def validate(grid: str, folder: Path) -> tuple[DatasetReport, dict]:
    """The report, and the first method's model of all training rows."""
    (folder / "grid.toml").write_text(grid)
    plan = plan_grid(folder / "grid.toml")
    inputs = Inputs(snapshot={stored.key: stored for stored in plan.snapshots}.__getitem__)
    runs, rows = [], []
    for id, planned in enumerate(plan.runs):
        result = execute(planned.spec, inputs)
        runs.append(SimpleNamespace(id=id, spec=planned.spec, result=result))
        place = id, planned.dataset, planned.method, planned.repeat, planned.spec.algorithm
        found = {"scores": result.scores, "facts": result.facts}
        rows.append(RunRow(*place, "done", 1, 0, None, None, None, **found))
    store = SimpleNamespace(
        run=runs.__getitem__,
        snapshot=inputs.snapshot,
        grid=lambda name: grid,
        outputs=lambda id: runs[id].result.outputs,
    )
    (report,) = build_report("", rows, PredictionReader(store)).datasets
    if report.split.combining in ("fixed", "optimism"):
        return report, runs[0].result.model
    return report, execute(replace(runs[0].spec, split=None), inputs).model


def simulate(task: str, scheme: str, n_tables: int, folder: Path) -> None:
    (algorithm, task_keys), (top, scheme_keys) = TASKS[task], SCHEMES[scheme]
    methods = ", ".join(
        f'{{ name = "{half[0]}", algorithm = "{algorithm}", predictors = {half} }}'
        for half in (COLUMNS[:3], COLUMNS[3:])
    )
    keys = f'path = "table.csv"\ntarget = "y"\ntask = "{task}"\n{task_keys}\n{scheme_keys}'
    keys += f"\npredictors = {COLUMNS}" + "\ngroup = false" * ("group" not in scheme_keys)
    has_centres, covered, different = scheme == "leave-group-out", defaultdict(list), []
    for seed in range(n_tables):
        rng, factors = np.random.default_rng([2, seed]), np.ones(ROWS)
        if scheme == "external":  # on so many rows, the two fitted models are equally good
            draw(task, rng, factors).to_csv(folder / "cohort.csv", index=False)
            factors = np.ones(EXTERNAL_TRAINING_ROWS)
        centres = np.arange(len(factors)) % CENTRES
        if has_centres:
            factors = rng.normal(1, CENTRE_SPREAD, CENTRES)[centres]
        draw(task, rng, factors).assign(centre=centres).to_csv(folder / "table.csv", index=False)
        grid = f"{top}\nseed = {seed}\nmethods = [{methods}]\n[[datasets]]\n{keys}"
        report, model = validate(grid, folder)
        truth = true_scores(task, model, has_centres)
        for name, found in report.methods[0].estimates.items():
            covered[name].append(found.low <= truth[name] <= found.high)
        different.append(report.comparison.best is not None)
    coverage = ", ".join(f"{name} {np.mean(hits):.1%}" for name, hits in covered.items())
    print(f"{task}, {scheme}: false differences {np.mean(different):.1%}; {coverage}", flush=True)


def noise(name: str, n_tables: int, folder: Path) -> None:
    (method, width), found = OVERFITTERS[name], []
    for seed in range(n_tables):
        rng = np.random.default_rng([3, seed])
        table = pd.DataFrame(rng.normal(size=(100, width))).add_prefix("x")
        table.assign(y=rng.integers(2, size=100)).to_csv(folder / "table.csv", index=False)
        keys = 'path = "table.csv"\ntarget = "y"\ntask = "classification"'
        grid = f"{SCHEMES['bootstrap'][0]}\nmethods = [{{ {method} }}]\n[[datasets]]\n{keys}"
        estimate = validate(grid, folder)[0].methods[0].estimate
        is_covered = estimate.low <= 0.5 <= estimate.high
        found.append(
            [
                estimate.apparent,
                estimate.corrected,
                estimate.value,
                estimate.basis != "corrected",
                is_covered,
            ]
        )
    apparent, corrected, given, distrusted, coverage = np.mean(found, axis=0)
    print(
        f"noise, {name}: apparent {apparent:.3f}, corrected {corrected:.3f}, estimate {given:.3f}; "
        f"out-of-bag in {distrusted:.0%}, covered in {coverage:.0%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=200)
    parser.add_argument("--noise-tables", type=int, default=50)
    parser.add_argument("--resamples", type=int, default=200, help="of an external cohort")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--schemes", nargs="*", choices=SCHEMES, default=list(SCHEMES))
    arguments = parser.parse_args()
    threadpool_limits(1)
    # Fewer resamples than gpq takes make the intervals a little noisier, and this much quicker.
    _resampling._MOST_SAMPLES = arguments.resamples
    _fitting._SAMPLES_OF_A_GROUP = arguments.resamples // 5
    with tempfile.TemporaryDirectory() as folder:
        for name in OVERFITTERS if arguments.noise_tables else ():
            noise(name, arguments.noise_tables, Path(folder))
        for task in arguments.tasks:
            for scheme in arguments.schemes:
                simulate(task, scheme, arguments.tables, Path(folder))


if __name__ == "__main__":
    main()
