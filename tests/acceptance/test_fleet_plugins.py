"""Outside estimators on a fleet whose workers differ in what they have installed."""

import os
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from acceptance.fleets import ENDLESS, results_of
from servers import wait_until

ACCURACY = Path(__file__).parents[2] / "benchmarks" / "accuracy.toml"
COUNTED = {
    "symbolic": {"max_evaluations": 2000},
    "operon": {"generations": 3, "population_size": 50},
    "lightgbm": {"n_estimators": 10},
    "rf": {"n_estimators": 10},
}


def small_accuracy_grid(folder):
    """The benchmark's grid with counted budgets, on two tables that its patterns match."""
    table = pd.DataFrame(np.random.default_rng(0).integers(1, 5, (60, 3)), columns=[*"abc"])
    table.assign(y=table.a * table.b + table.c).to_csv(folder / "plain.csv", index=False)
    gains = table.rename(columns={"a": "pgain", "b": "vgain"}).assign(rise=table.c / table.a)
    gains.to_csv(folder / "servo.csv", index=False)
    grid = tomllib.loads(ACCURACY.read_text()) | {"name": "study", "repeats": 1}
    for dataset in grid["datasets"]:
        dataset["path"] = Path(dataset["path"]).name
    grid["methods"] = [
        {key: value for key, value in method.items() if key not in ("max_seconds", "max_time")}
        | COUNTED[method["algorithm"]]
        for method in grid["methods"]
    ]
    (folder / "small.toml").write_text(tomli_w.dumps(grid))
    return folder / "small.toml"


def test_the_accuracy_grid_gives_the_local_results(fleet, example_plugin, use_plugins, command):
    fleet.need_workers(1)  # without the plug-in
    use_plugins(example_plugin)
    grid = small_accuracy_grid(fleet.folder)
    command(f"submit {grid} --workers 1")

    assert "which no worker has" in fleet.gpq("submit", grid).stderr
    wait_until(lambda: fleet.pending() == 4)
    status = fleet.gpq("status").stdout
    assert "4 done, 0 running, 4 queued, 0 failed" in status
    assert "2 runs of operon cannot start without gpq-peers 0.1.0, lightgbm" in status

    paths = [str(example_plugin), *filter(None, [os.environ.get("PYTHONPATH")])]
    fleet.env["PYTHONPATH"] = os.pathsep.join(paths)
    fleet.need_workers(2)
    wait_until(lambda: not fleet.pending())
    assert set(fleet.sql("SELECT status, attempts FROM runs")) == {("done", 1)}
    assert results_of(fleet.url) == results_of("gpq.db")


def test_deleting_frees_a_worker_for_the_next_experiment(fleet):
    fleet.need_workers(1)
    fleet.gpq("submit", fleet.grid("endless", ENDLESS, repeats=4))
    fleet.computing(len(fleet.workers))
    fleet.gpq("delete", "endless", "--yes")
    counts = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM snapshots)"
    assert fleet.sql(counts) == [(0, 0)]
    fleet.gpq("submit", fleet.grid("next", 'algorithm = "lr"'), "--wait")
