import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

GRID = """repeats = 1
[[datasets]]
path = "t.csv"
target = "y"
group = "site"
weights = "w"
{}
[[methods]]
algorithm = "boosting"
learning_rate = 1
max_depth = 1
"""
RNG = np.random.default_rng(0)
X, YEARS = RNG.integers(0, 3, 300), RNG.uniform(5, 15, 300)
TASKS = {
    "numbers": ("", {"y": 10 * X + RNG.normal(size=300)}),
    "two classes": ('task = "classification"', {"y": np.where(X > 0, "b", "a")}),
    "three classes": ('task = "classification"', {"y": np.array([*"abc"])[X]}),
    "counts": ('task = "count"\nexposure = "t"', {"y": RNG.poisson(9 * YEARS * 3**X), "t": YEARS}),
    "survival": (
        'task = "survival"\nevent = "e"',
        {"y": RNG.exponential(np.exp(-1.0 * X)), "e": 1 * (RNG.random(300) < 0.9)},
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_boosting_from_grid_to_predictions(command, task):
    keys, outcome = TASKS[task]
    table = pd.DataFrame({"x": X, "site": np.arange(300) % 30, "w": 1 + np.arange(300) % 2})
    table.assign(**outcome).to_csv("t.csv", index=False)
    Path("g.toml").write_text(GRID.format(keys))
    command("submit g.toml --workers 1")
    (run,) = json.loads(command("runs --format json").stdout)
    predicted = pd.read_csv(io.StringIO(command(f"predict {run['id']} t.csv").stdout)).prediction
    if task == "survival":
        assert np.polyfit(X, predicted, 1)[0] == pytest.approx(1, abs=0.25)
    elif task == "counts":
        assert predicted.to_numpy() == pytest.approx(9 * YEARS * 3**X, rel=0.06)
    elif task == "numbers":
        assert predicted.to_numpy() == pytest.approx(10 * X, abs=0.5)
    else:
        assert (predicted == outcome["y"]).all()
