"""An algorithm, a metric and a split that are added from outside reach the report."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from gpq.engine import Formula
from gpq.engine._estimators import FormulaRegressor, column_names
from gpq.service._splits import SPLITS, Split, read_split
from gpq.service.grid._plan import plan_grid
from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._outcome import Metric
from gpq.service.outcomes._regression import REGRESSION
from gpq.service.runs._algorithm import Algorithm
from gpq.service.runs._table import ALGORITHMS

pytestmark = pytest.mark.usefixtures("without_forks")

X = np.arange(60.0) % 17
Y = 3 * X + np.arange(60) % 5
WORST_MISS = Metric(
    name="worst_miss",
    label="worst miss",
    higher_is_better=False,
    function=lambda seen, said: np.abs(seen.values - said.output).max(),
)


class Middle(FormulaRegressor):
    def __init__(self, *, quantile=0.5):
        self.quantile = quantile

    def fit(self, X, y):
        target = self._training_data(X, y)[1]
        self.expression_ = Formula((float(np.quantile(target, self.quantile)),), column_names(self))
        return self


@dataclass(frozen=True, kw_only=True)
class EveryNth(Split):
    validation = "every-nth"
    schemes = ("every-nth",)

    first: int
    step: int = 6

    @classmethod
    def plan(cls, dataset, design):
        return [cls(scheme="every-nth", first=first) for first in range(design.repeats)]

    def rows(self, dataset):
        is_test = np.arange(len(dataset)) % self.step == self.first
        return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def middle():
    algorithm = Algorithm(
        "middle", ["regression"], "Middle", ALGORITHMS["regression"]["formula"].export
    )
    vars(algorithm)["estimator_class"] = Middle  # a test module has no name to be imported by
    return algorithm


@pytest.fixture
def grid(tmp_path, monkeypatch):
    monkeypatch.setitem(ALGORITHMS["regression"], "middle", middle())
    monkeypatch.setitem(SPLITS, "every-nth", EveryNth)
    pd.DataFrame({"x": X, "y": Y}).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "g.toml").write_text(
        'validation = "every-nth"\nrepeats = 6\n[[datasets]]\npath = "t.csv"\ntarget = "y"\n'
        '[[methods]]\nalgorithm = "lr"\n[[methods]]\nalgorithm = "middle"\n'
    )
    return tmp_path / "g.toml"


def expected_misses():
    tested = [np.arange(60) % 6 == first for first in range(6)]
    return [np.abs(Y[rows] - np.median(Y[~rows])).max() for rows in tested]


def test_toys_reach_the_report(grid, command, monkeypatch):
    metrics = (*REGRESSION.metrics, WORST_MISS)
    monkeypatch.setitem(OUTCOMES, "regression", replace(REGRESSION, metrics=metrics))
    assert "worst miss" in command("submit g.toml --workers 1 --full").stdout
    _, toy = json.loads(command("report --format json").stdout)["datasets"][0]["methods"]
    assert toy["test_worst_miss"]["mean"] == pytest.approx(np.mean(expected_misses()))


def test_lower_can_be_better(grid, command, monkeypatch):
    monkeypatch.setitem(OUTCOMES, "regression", replace(REGRESSION, metrics=(WORST_MISS,)))
    command("submit g.toml --workers 1")
    (dataset,) = json.loads(command("report --format json").stdout)["datasets"]
    assert dataset["best"] == "lr"
    assert dataset["methods"][1]["median_run"]["score"] == sorted(expected_misses())[3]


def test_an_added_split_field_changes_no_key_until_it_is_used(grid):
    assert plan_grid(grid).runs[0].spec.split == {"scheme": "every-nth", "first": 0}
    other = EveryNth(scheme="every-nth", first=0, step=3)
    assert read_split(other.to_json()) == other
