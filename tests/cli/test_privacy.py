"""What leaves the database names nobody, and holds no single row."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

NAMES = ["Ada Quill", "Bo Zweig", "Cy Xavier", "Di Yorke"]
GRID = """name = "study"
{top}
[[datasets]]
path = "t.csv"
predictors = ["x"]
{dataset}
[[methods]]
algorithm = "{algorithm}"
"""


@pytest.fixture
def submit(command, few_resamples):
    rng, n = np.random.default_rng(0), 200
    x = rng.normal(size=n)
    columns = {"x": x, "y": x + rng.normal(size=n), "time": rng.exponential(np.exp(-x))}
    columns |= {"ill": 1 * (x + rng.normal(size=n) > 0), "who": np.resize(NAMES, n)}
    columns |= {"centre": np.repeat(["north", "south"], n // 2)}
    columns |= {"surgeon": np.repeat(["Dr Judd", "Dr Vance"], n // 2)}
    pd.DataFrame(columns).assign(remark=["ask Eve Judd"] + ["none"] * (n - 1)).to_csv("t.csv")

    def run(top, dataset, algorithm):
        Path("g.toml").write_text(GRID.format(top=top, dataset=dataset, algorithm=algorithm))
        return command("submit g.toml --workers 1 --full").stdout

    return run


def test_subjects_are_numbered_and_centres_named(command, submit):
    top, dataset = 'validation = "leave-group-out"', 'task = "regression"\ntarget = "y"\n'
    texts = [submit(top, dataset + 'group = "who"\nsubgroups = ["who", "remark", "surgeon"]', "lr")]
    assert "group 4" in texts[0] and "(rare)" in texts[0]
    for shown in "report --format json", "report --format html", "runs --format csv", "show 1":
        texts.append(command(shown).stdout)
    command("export study --no-data -o bare.db")
    texts.append(Path("bare.db").read_text("latin-1"))
    assert not [name for name in [*NAMES, "Judd"] for text in texts if name in text]

    submit(top, dataset + 'group = "centre"', "lr")
    estimate = json.loads(command("report --format json").stdout)["estimates"][0]
    assert list(estimate["groups"]) == ["north", "south"]


@pytest.mark.parametrize(
    ("dataset", "algorithm"),
    [
        ('task = "regression"\ntarget = "y"', "lr"),
        ('task = "classification"\ntarget = "ill"', "logistic"),
        ('task = "survival"\ntarget = "time"\nevent = "ill"\nhorizon = 1', "cox"),
    ],
)
def test_a_vector_figure_has_no_mark_of_a_row(command, submit, dataset, algorithm):
    submit("repeats = 2", dataset + '\ngroup = "who"', algorithm)
    page = command("report --format html").stdout
    figures = [base64.b64decode(code).decode() for code in re.findall(r'base64,([^"]+)', page)]
    assert sum("<image" in figure for figure in figures) >= 2
    for figure in figures:
        drawn = re.sub(r"<defs>.*?</defs>", "", figure, flags=re.DOTALL)  # the letters' shapes
        assert max(path.count("L") for path in re.findall(r' d="([^"]*)"', drawn)) < 10
        assert drawn.count('<use xlink:href="#m') < 40  # markers, which ticks are too
        assert "PathCollection" not in drawn
