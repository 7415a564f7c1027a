"""From an untidy spreadsheet to predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Patient ID": range(100, 160),
            "name": [f"n{i}" for i in range(60)],
            "seen": pd.date_range("2020-01-01", periods=60),
            "weight (kg)": rng.uniform(40, 90, 60).round(1),
            'sex "m/f"': rng.choice(["m", "f"], 60),
        }
    )
    table["dose"] = 2 * table["weight (kg)"]
    table.loc[5, 'sex "m/f"'] = None
    return table


def test_the_starter_grid_is_ready_to_submit(command, table):
    table.to_excel("my study.xlsx", startrow=2, index=False)
    told = command("init 'my study.xlsx' --target dose").stderr
    assert all(f"left out {name!r}" in told for name in ("Patient ID", "name", "seen"))
    preview = command("submit grid.toml --dry-run").stdout
    for line in [
        "60 rows × 6 columns (sheet 'Sheet1', header in row 3)",
        "2 categories, one-hot: 'f', 'm'; 1 missing",
        "Formula on my study: 10 runs with a fixed amount of work",
    ]:
        assert line in preview
    assert "does not replace it" in command("init 'my study.xlsx' --target dose", code=2).stderr

    grid = Path("grid.toml")
    grid.write_text(
        grid.read_text()
        .replace("repeats = 2", "repeats = 1")
        .replace("folds = 5", "folds = 2")
        .replace('algorithm = "boosting"', 'algorithm = "boosting"\nn_estimators = 3')
        .replace("# max_evaluations = 20_000_000", "target_error = 0")
    )
    assert "2*weight_kg" in command("submit grid.toml --workers 1").stdout
    Path("new.csv").write_text('New patients\nweight (kg);sex "m/f"\n50,5;f\n')
    assert command("predict 1 new.csv").stdout.split()[1].startswith("101.0,")


def test_a_starter_grid_has_only_methods_that_take_its_weights(command, table):
    table.assign(dose=table.dose > 130, w=np.arange(60) % 7 + 1).to_csv("t.csv", index=False)
    command("init t.csv --target dose --weights w")
    assert "w: the weights" in command("submit grid.toml --dry-run").stdout


def test_two_labels_make_it_a_classification(command, table):
    table.assign(dose=np.where(table.dose > 130, "high", "low")).to_csv("t.csv", index=False)
    command("init t.csv --target dose")
    assert "negative and positive 'high', 'low'" in command("submit grid.toml --dry-run").stdout


def test_repeated_ids_ranges_and_gaps_in_labels(command, table):
    table = table.assign(
        SubjectID=np.arange(60) // 2,
        age=["18-39", "40-64", "65+"] * 20,
        kit=["Marker 1", "Marker 2"] * 30,
        dose=["."] + [0, 1, 1] * 19 + [0, 0],
    )
    table.to_csv("t.csv", index=False)
    command("init t.csv --target dose")
    preview = command("submit grid.toml --dry-run").stdout
    for line in (
        "SubjectID: 30 groups",
        "age: 3 categories",
        "kit: 2 categories",
        "positive '0', '1'",
    ):
        assert line in preview
    text = Path("grid.toml").read_text()
    Path("grid.toml").write_text(text.replace("# max_evaluations = 20_000_", "max_evaluations = 1"))
    final = text.partition("on all rows: gpq ")[2].splitlines()[0]
    assert "log-odds of '1'" in command(final).stdout
