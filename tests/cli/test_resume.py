"""`gpq resume`, and runs of several fits that go on from a checkpoint."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import shown, sql

from gpq.service._records import Inputs, Watch
from gpq.service.grid._plan import plan_fit
from gpq.service.runs import _checkpoints
from gpq.service.runs._execution import execute

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks", "few_resamples", "table")]

DB = "sqlite:///gpq.db"
FIT = "fit t.csv --target y --drop time --drop cause --set max_evaluations=30000"
GRID = """name = "study"
{}
[[datasets]]
path = "t.csv"
target = "y"
drop = ["time", "cause"]
[[methods]]
algorithm = "{}"
max_evaluations = 20000
"""


@pytest.fixture
def table(command):
    rng = np.random.default_rng(0)
    t = pd.DataFrame(rng.uniform(0.5, 3, (300, 5)), columns=list("abcde"))
    t["y"] = np.exp(t.a / t.b / 3) * t.c + t.d / (t.e + t.a) + rng.normal(0, 0.3, 300)
    times = np.c_[rng.exponential(1 / t.a / t.b), rng.exponential(1 / t.c), np.full(300, 1.0)]
    t["time"], t["cause"] = times.min(axis=1), (times.argmin(axis=1) + 1) % 3
    t.round(4).to_csv("t.csv", index=False)


def train_r2(run):
    return shown(DB, run)["metrics"]["train_r2"]


@pytest.mark.parametrize("algorithm", ["symbolic", "gp-gomea", "sgp"])
def test_a_resumed_fit_is_a_new_run_that_names_its_parent_and_loses_nothing(command, algorithm):
    command(f"{FIT} --algorithm {algorithm} --name first")
    before = shown(DB, 1), command("report first --format json").stdout
    assert "searched on from run 1" in command("resume 1 --max-evaluations 500").stdout
    assert train_r2(2) >= train_r2(1) - 1e-3
    command("resume 2 --max-evaluations 200000")
    assert train_r2(3) > train_r2(1) - 1e-3 * (algorithm == "symbolic")
    assert [shown(DB, run)["parent"] for run in (1, 2, 3)] == [None, 1, 2]
    assert (shown(DB, 1), command("report first --format json").stdout) == before
    assert "1 already done" in command("resume 1 --max-evaluations 500").stderr
    assert sql(DB, "SELECT run_id FROM populations") == [(1,), (2,), (3,)]
    assert len(command("predict 3 t.csv").stdout.splitlines()) == 301


@pytest.mark.parametrize(
    "validation", ['validation = "k-fold"\nfolds = 2', 'validation = "bootstrap"\nrepeats = 2']
)
def test_a_grids_run_goes_on_from_its_front_on_its_own_rows(command, validation):
    Path("g.toml").write_text(GRID.format(validation, "gp-gomea"))
    command("submit g.toml")
    assert sql(DB, "SELECT * FROM populations") == []
    report, last = (command(f"{c} study --format json").stdout for c in ("report", "runs"))
    last = json.loads(last)[-1]["id"]
    command(f"resume {last} --max-evaluations 500 --name more")
    parent, child = shown(DB, last), shown(DB, last + 1)
    rows = [pd.read_csv(io.StringIO(command(f"predictions {r}").stdout)) for r in (last, last + 1)]
    assert rows[0][["row", "part"]].equals(rows[1][["row", "part"]])
    assert child["parent"] == parent["id"] and train_r2(last + 1) >= train_r2(last) - 1e-12
    assert command("report study --format json").stdout == report
    for view in "more --full", f"--run {last + 1}":
        text = " ".join(command(f"report {view} --format markdown").stdout.split())
        assert "resumed another" in text and "one split" in text
        assert not re.search(r"\d-fold|\d bootstrap sample|random split|(The|We) validated", text)
    command("export more -o more.db --no-data")
    command("import more.db --db other.db")


def test_an_export_has_no_population_and_no_false_parent(command):
    command(f"{FIT} --name first")
    command("resume 1 --name second")
    assert shown(DB, 2)["params"]["max_evaluations"] == 30000
    for name in "first", "second":
        command(f"export {name} -o {name}.db --with-data")
        assert sql(f"sqlite:///{name}.db", "SELECT * FROM populations") == []
    command("import second.db --db other.db")
    assert "not in this database" in command("show 2 --db other.db").stdout
    command("resume 2 --max-evaluations 500 --db other.db")
    command("export first -o bare.db --no-data")
    assert "--no-data" in command("resume 1 --db bare.db", code=2).stderr


def test_what_cannot_be_resumed_is_refused_with_the_reason(command):
    command(f"{FIT} --name first")
    command("fit t.csv --target y --algorithm lr")
    command(f"{FIT} --form p*a+q")
    for arguments, reason in {
        "2": "Only a search",
        "3": "`form`",
        "9": "no run 9",
        "1 --max-seconds 0": "max_seconds",
        "1 --name first": "another name",
    }.items():
        assert reason in command(f"resume {arguments}", code=2).stderr
    sql(DB, "UPDATE populations SET payload = substr(payload, 1, 99)")
    assert "population is damaged" in command("resume 1", code=1).stderr


class Keeping(Watch):
    """Keeps every checkpoint."""

    def __setattr__(self, name, value):
        if name == "unsaved" and value:
            vars(self).setdefault("all", []).append(value)
        super().__setattr__(name, value)


@pytest.mark.parametrize(
    ("dataset", "method"),
    [
        ({"target": "y", "drop": ["time", "cause"]}, {"tune": {"max_size": [9, 21]}}),
        ({"target": "time", "event": "cause", "positive": 1, "censored": 0, "drop": ["y"]}, {}),
    ],
    ids=["tuning", "competing events"],
)
def test_a_run_of_several_fits_goes_on_from_any_of_them(monkeypatch, dataset, method):
    monkeypatch.setenv("GPQ_CHECKPOINT_SECONDS", "1e-9")
    monkeypatch.setattr(_checkpoints, "_CHECKPOINT_WAIT", 0)
    plan = plan_fit(
        {"path": "t.csv", **dataset}, {"max_generations": 3, **method}, seed=0, name="a"
    )

    def run(checkpoint=None):
        inputs = Inputs(snapshot=lambda _: plan.snapshots[0], watch=Keeping(checkpoint=checkpoint))
        result = execute(plan.runs[0].spec, inputs)
        return replace(result, seconds=0, trace=()), getattr(inputs.watch, "all", [])

    unbroken, checkpoints = run()
    assert len(checkpoints) >= 6
    for left in 1, len(checkpoints) // 2:
        result, later = run(checkpoints[-1 - left])
        assert result == unbroken and len(later) == left
    result, later = run(checkpoints[1][:-9])  # a damaged one is of no use, and does no harm
    assert result == unbroken and len(later) == len(checkpoints)
