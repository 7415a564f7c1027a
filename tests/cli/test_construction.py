import json
import statistics

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from commands import main

from gpq.service import load_model, load_runs, submit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

GRID = """repeats = 3
[[datasets]]
name = "a $b$ <c>"
path = "t.csv"
target = "y"
[[methods]]
algorithm = "lr"
[[methods]]
algorithm = "elr"
population_size = 30
n_features = {}
"""


@pytest.fixture
def chain(tmp_path):
    X = np.random.default_rng(0).uniform(1, 2, (80, 3))
    table = pd.DataFrame(X, columns=["a", "b", "c"]).eval("y = (a - b)**2 + c / a")
    table.to_csv(tmp_path / "t.csv", index=False)

    def submitted(n_features, db="chain"):
        url = f"sqlite:///{tmp_path / db}.db"
        (tmp_path / "g.toml").write_text(GRID.format(n_features))
        submit(tmp_path / "g.toml", db=url, workers=1)
        return url, load_runs(db=url).query("method == 'elr'"), table

    return submitted


def test_a_longer_chain_continues_the_shorter(chain):
    _, short, _ = chain(1)
    url, longer, table = chain(3)
    _, at_once, _ = chain(3, db="other")
    assert longer.iteration.tolist() == [1, 2, 3] * 3
    assert longer.query("iteration == 1").id.tolist() == short.id.tolist()
    assert (longer.attempts == 1).all()
    assert longer.formula.tolist() == at_once.formula.tolist()
    assert load_model(longer.id.iloc[-1], db=url).predict(table) == pytest.approx(table.y, abs=0.05)


def test_the_report_tables_the_last_iteration_and_draws_all(chain, tmp_path, one_method_drawn):
    url, runs, _ = chain(2)
    arguments = ["report", "--db", url, "--figures", str(tmp_path / "out"), "--figure-format=svg"]
    report = json.loads(CliRunner().invoke(main, [*arguments, "--format=json"]).stdout)
    _, elr = report["datasets"][0]["methods"]
    last = runs.query("iteration == 2")
    assert elr["test"]["mean"] == pytest.approx(last.test_r2.mean())
    assert elr["size"]["mean"] == pytest.approx(runs["size"].sum() / 3)
    repeat = last.repeat[last.test_r2 == statistics.median(last.test_r2)].iloc[0]
    assert elr["median_run"]["formula"] == runs[runs.repeat == repeat].formula.iloc[0]
    plain = load_runs(db=url).query("method == 'lr'").test_r2
    assert elr["by_features"][0]["test"] == pytest.approx(plain.tolist())
    assert (
        "First feature of the median run"
        in CliRunner().invoke(main, [*arguments[:3], "--full"]).stdout
    )
    [figure] = (tmp_path / "out").glob("*features.svg")
    assert "constructed features" in figure.read_text()
