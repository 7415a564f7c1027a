"""What `-o` and `--figures` may replace."""

import shutil
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.usefixtures("without_forks")

GRID = """name = "study"
[[datasets]]
path = "dose.txt"
test = "cohort.txt"
task = "regression"
target = "y"
[[methods]]
algorithm = "lr"
"""


@pytest.fixture
def gpq(command, few_resamples):
    """The tables' suffix does not show what they are, so only the database can."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
    Path("work").mkdir()
    for name, rows in {"dose.txt": table[:30], "cohort.txt": table[30:]}.items():
        rows.to_csv(f"work/{name}", index=False)
    for name in "new.txt", "unused.csv":
        table[:5].to_csv(name, index=False)
    table.to_csv("unused.txt", sep="\t")
    table.assign(prediction=1).to_csv("mine.csv", index=False)
    table.to_excel("unused.xlsx")
    Path("work/grid").write_text(GRID)
    command("submit work/grid --workers 1")
    return command


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.slow
def test_no_output_replaces_what_gpq_reads(gpq, monkeypatch):
    Path("soft").symlink_to("work/dose.txt")
    Path("hard").hardlink_to("work/cohort.txt")
    Path("log").symlink_to("gpq.db-wal")
    shutil.copy("work/dose.txt", "copy")
    shutil.copy("gpq.db", "other.db")
    Path("draft").write_text(GRID.replace("study", "draft"))
    with Path("work/cohort.txt").open("a") as edited:
        edited.write("1,2\n")
    before = contents()
    names = ["gpq.db", "gpq.db-wal", "gpq.db-shm", "log", "other.db", "other.db-wal", "draft"]
    names += ["work/grid", "work/../work/dose.txt", "soft", "hard", "copy"]
    names += ["unused.csv", "unused.xlsx", "unused.txt", "mine.csv"]
    commands = cycle(["report", "show 1", "predictions 1", "predict 1 new.txt"])
    for name, command in zip(names, commands, strict=False):
        assert "does not replace" in gpq(f"{command} -o {name}", code=2).stderr
    gpq("export study --no-data -o gpq.db-wal", code=2)
    gpq("init unused.csv --target y -o gpq.db-shm", code=2)
    assert "is an input" in gpq("predict 1 new.txt -o ./new.txt", code=2).stderr
    assert contents() == before

    Path("work").rename("moved")
    monkeypatch.chdir("moved")
    assert "'study' was read from" in gpq("report -o cohort.txt --db ../gpq.db", code=2).stderr


@pytest.mark.slow
def test_earlier_outputs_are_replaced(gpq):
    commands = ["report -o r.csv", "report -o r.md", "report --format text -o text.csv"]
    commands += ["predict 1 new.txt -o p.csv", "predictions 1 -o p.csv", "show 1 -o m.xlsx"]
    commands += ["show 1 --format excel -o m.tsv", "report -o r.json", "report -o r.tex"]
    commands += [f"show 1 -o m.{suffix}" for suffix in ("R", "py", "sql", "html")]
    for command in 2 * [*commands, "report -o dose.txt", "report -o /dev/null"]:
        gpq(command)


@pytest.mark.slow
def test_figures_replace_only_figures(gpq):
    gpq("report --figures out")
    gpq("report --figures out")
    first = min(Path("out").iterdir())
    first.unlink()
    first.symlink_to("../work/dose.txt")
    assert "--figures" in gpq("report --figures out", code=2).stderr
    assert first.read_text().startswith("x,y")
