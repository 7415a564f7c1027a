"""From a grid to the model that is published."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("without_forks", "few_resamples")

GRID = """name = "study"
seed = 3
{top}
[[datasets]]
path = "t.csv"
target = "y"
ordinal = {{ stage = ["low", "mid", "high"] }}
{dataset}
[[methods]]
name = "Few"
algorithm = "lr"
predictors = ["stage"]
[[methods]]
algorithm = "lasso"
"""
FLAGS = "--target y --predictors stage --ordinal stage=low,mid,high --algorithm lr --seed 3"


@pytest.fixture
def table(command):
    rng = np.random.default_rng(0)
    codes, x = rng.integers(0, 3, 60), rng.normal(size=60)
    table = pd.DataFrame({"stage": np.array(["low", "mid", "high"])[codes], "x": x})
    table.assign(y=2 * codes + x + rng.normal(size=60)).to_csv("t.csv", index=False)
    return pd.read_csv("t.csv").assign(code=codes)


def write_grid(top="repeats = 3", dataset=""):
    Path("g.toml").write_text(GRID.format(top=top, dataset=dataset))


def final(command, arguments="g.toml --method Few"):
    text = " ".join(command(f"fit {arguments}").stdout.split())
    return json.loads(command(f"show {text.split()[1][:-1]} --format json").stdout), text


@pytest.mark.slow
def test_the_validated_method_is_fitted_on_all_rows(command, table):
    write_grid()
    run, text = final(command)
    slope, intercept = np.polyfit(table.code, table.y, 1)
    assert [term["coefficient"] for term in run["terms"]] == pytest.approx([intercept, slope])
    assert "the grid has not been run" in text

    command("submit g.toml --workers 1")
    estimates = json.loads(command("report study --format json").stdout)["estimates"]
    (r2,) = (e for e in estimates if (e["method"], e["metric"]) == ("Few", "r2"))
    assert "R² {value:.3f} [{low:.3f}, {high:.3f}]".format(**r2) in final(command)[1]
    assert "Terms" in final(command, "g.toml --method Few --full")[1] and "Terms" not in text

    again, text = final(command, f"t.csv {FLAGS}")
    assert again["id"] == run["id"] and "The training scores flatter" in text

    table.drop(columns="code")[1:].to_csv("t.csv", index=False)
    assert "has changed since the grid was run" in final(command)[1]


def test_a_final_fit_is_not_taken_for_its_experiment(command, table):
    write_grid('validation = "k-fold"\nrepeats = 1')
    command("submit g.toml")
    assert "final fit" not in command("report").stderr
    command("fit g.toml --method Few --name few")
    assert "`gpq report study`" in command("report").stderr
    command("export study --with-data -o out.db")
    for flags in "", "", "--name copy":
        command(f"import out.db --db other.db {flags}")
    assert "Experiment copy\n" in command("report --db other.db").stdout
    assert command("predict 21 t.csv --db other.db").output == command("predict 21 t.csv").output
    assert "final fits: copy-few" in command("delete copy --yes --db other.db").stdout
    assert "resplits only" in command("report study --test rank-sum").stderr
    assert "cannot write a .pdf" in command("report study -o out.pdf", code=2).stderr
    assert not Path("out.pdf").exists()

    table.drop(columns="code")[1:].to_csv("t.csv", index=False)
    command("submit g.toml")
    assert "name: few" in command("export study --with-data -o later.db").stderr


def test_survival_predictions_say_which_times_ended_in_the_event(command, table):
    table = table.assign(time=np.exp(-table.y / 3), died=1 * (table.index % 3 > 0))
    table[["x", "time", "died"]].to_csv("s.csv", index=False)
    command("fit s.csv --target time --event died --algorithm cox")
    for _ in range(2):  # the file is known as gpq's, and so is replaced
        command("predictions 1 -o p.csv")
    assert pd.read_csv("p.csv").event.tolist() == table.died.tolist()


@pytest.mark.parametrize(
    ("top", "dataset"), [('validation = "bootstrap"\nrepeats = 3', ""), ("", 'test = "new.csv"')]
)
@pytest.mark.slow
def test_a_validation_that_fitted_all_rows_gives_the_final_model(command, table, top, dataset):
    table.assign(y=-table.y)[:20].to_csv("new.csv", index=False)
    write_grid(top, dataset)
    command("submit g.toml --workers 1")
    run, text = final(command)
    assert "study" in {place["experiment"] for place in run["places"]}
    assert run["terms"][1]["coefficient"] == pytest.approx(np.polyfit(table.code, table.y, 1)[0])
    assert "estimate [95% interval]" in text
    if dataset:
        assert final(command, f"t.csv {FLAGS} --test new.csv")[0]["id"] == run["id"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("g.toml", "has the methods 'Few', 'lasso'. Name one with --method"),
        ("g.toml --method few", "Did you mean 'Few'?"),
        ("g.toml --method Few --dataset other", "unknown dataset"),
        ("g.toml --method Few --name study", "the grid's own experiment"),
        ("g.toml --method Few --seed 0 --drop x", "remove --drop, --seed"),
        ("t.csv --target y --method Few", "--method and --dataset go with a grid"),
        ("t.csv --target y --ordinal stage=low,high", "unknown category 'mid'"),
    ],
)
def test_mistakes(command, table, arguments, message):
    write_grid()
    assert message in command(f"fit {arguments}", code=2).stderr
