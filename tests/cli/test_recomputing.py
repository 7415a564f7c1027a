"""Changes outside a method's settings that make new runs, and workers of another version."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from plans import plan_of, result_of, statuses
from plugins import forget_plugins, write_toys

from gpq.service.runs._execution import installed_software
from gpq.service.store import _attempts
from gpq.service.store._submissions import record_plan, retry
from gpq.service.workers._loop import work

pytestmark = pytest.mark.slow

GRID = """repeats = 1
[[datasets]]
path = "t.csv"
task = "regression"
target = "y"
{dataset}
[[methods]]
{method}
"""


@pytest.fixture
def submit(command):
    x = np.random.default_rng(0).uniform(1, 2, 30)
    pd.DataFrame({"x": x, "y": x**2}).to_csv("t.csv", index=False)

    def run(method, dataset="", flags="--workers 1"):
        Path("g.toml").write_text(GRID.format(dataset=dataset, method=method))
        return command(f"submit g.toml {flags}").output

    return run


def test_other_units_make_new_runs(submit):
    method = 'algorithm = "symbolic"\nmax_evaluations = 200'
    submit(method, 'units = { x = "m", y = "m^2" }')
    assert "0 to compute" in submit(method, 'units = { x = "m", y = "m^2" }', "--dry-run")
    for units in 'units = { x = "s", y = "m^2" }', 'units = { x = "m", y = "m" }', "":
        assert "It has changed" in submit(method, units, "--dry-run")


def test_an_edited_plugin_makes_new_runs(submit, use_plugins, monkeypatch):
    monkeypatch.delitem(sys.modules, "toys", raising=False)
    folder = use_plugins(write_toys(Path("site").absolute()))
    (folder / "toy_helper.py").write_text("")
    with (folder / "toys.py").open("a") as source:
        source.write("import toy_helper\n")
    submit('algorithm = "line"')
    assert "0 to compute" in submit('algorithm = "line"')
    for name in "toys.py", "toy_helper.py":
        with (folder / name).open("a") as source:
            source.write("SHIFT = 1\n")
        forget_plugins()
        assert "1 to compute" in submit('algorithm = "line"')
    del sys.modules["toys"]


@pytest.mark.parametrize("awaited", ["gpq 99", "revision 99"])
def test_a_worker_leaves_the_runs_of_another_version(command, store, database_url, awaited):
    plan, software = plan_of("a", [1, 2]), installed_software()
    other = replace(plan.runs[0], spec=replace(plan.runs[0].spec, revision=99))
    record_plan(store, replace(plan, runs=[other, plan.runs[1]]) if "rev" in awaited else plan)
    if awaited == "gpq 99":
        with store.transaction("write") as connection:
            connection.exec_driver_sql("UPDATE runs SET release = 'gpq 99' WHERE id = 1")
    _attempts.register(store, ["elsewhere:1"], 600, software=software)
    work(store, None, result_of, software=software)
    assert statuses(store, "a") == ["queued", "done"]
    assert f"without {awaited}" in command(f"status --db {database_url}").stdout

    retry(store, "a")  # which asks for this release
    work(store, None, result_of, software=[*software, "regression lr 99"])
    assert statuses(store, "a") == ["done", "done"]
