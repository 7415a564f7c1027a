from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("without_forks")

GRID = """repeats = 2
[[datasets]]
path = "t.csv"
target = "y"
[[methods]]
algorithm = "symbolic"
max_generations = 3
max_size = 5
functions = ["sin"]
"""


def test_a_search_without_evaluations_says_so(command):
    x = np.arange(30.0)
    pd.DataFrame({"x": x, "y": x**2}).to_csv("t.csv", index=False)
    said = " ".join(command("fit t.csv --target y --max-seconds 1e-9").stdout.split())
    assert "Warning: the search ended before it evaluated any formula" in said


@pytest.mark.slow
def test_a_constant_is_flagged_only_where_a_line_does_better(command, monkeypatch):
    from gpq.engine.symbolic._regressor import SymbolicRegressor

    search = SymbolicRegressor.fit

    def giving_up(self, X, y):
        self._choose(search(self, X, y).front_[0])
        return self

    monkeypatch.setattr(SymbolicRegressor, "fit", giving_up)
    Path("g.toml").write_text(GRID)
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    for y, is_flagged in (x + noise, True), (noise, False):
        pd.DataFrame({"x": x, "y": y}).to_csv("t.csv", index=False)
        said = " ".join(command("submit g.toml --workers 1").stdout.split())
        assert ("symbolic (2), the search returned a constant" in said) == is_flagged


@pytest.mark.slow
def test_a_shrunk_model_says_so_until_it_is_relaxed(command):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    pd.DataFrame({"x": x, "y": x + noise}).to_csv("t.csv", index=False)
    for run, relaxed in (1, "false"), (3, "true"):
        method = f'algorithm = "lasso"\nn_terms = 1\nrelaxed = {relaxed}'
        Path("g.toml").write_text(f'name = "{relaxed}"\n' + GRID.split("algorithm")[0] + method)
        for line in "submit g.toml --workers 1", f"show {run}":
            said = " ".join(command(line).stdout.split())
            assert ("the penalty has shrunk the weights" in said) == (relaxed == "false")
