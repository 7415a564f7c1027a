"""Deleting, exporting and importing whole experiments."""

import io
import json
import shutil
import sqlite3
from contextlib import chdir, closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from commands import main
from servers import without_workers

from gpq.service import submit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_forks")]

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 9, (81, 3)).round(7), columns=["a", "b", "time"])
TABLE = TABLE.assign(y=(TABLE.a + RNG.normal(size=81)).round(7), event=RNG.integers(0, 2, 81))
GRID = """name = "study"  # µ
repeats = 2
[[datasets]]
path = "t.csv"
target = "y"
[[datasets]]
name = "cohort"
path = "t.csv"
test = "other.csv"
target = "y"
[[datasets]]
name = "survival"
path = "t.csv"
task = "survival"
target = "time"
event = "event"
horizon = 5
[[methods]]
algorithm = "lr"
[[methods]]
algorithm = "cox"
[[methods]]
algorithm = "sklearn:KNeighborsRegressor"
tune = { n_neighbors = [1, 5] }
"""
RELEASED = Path(__file__).parents[1] / "fixtures" / "release_1.sql"


@pytest.fixture(scope="module")
def computed(tmp_path_factory, few_resamples):
    folder = tmp_path_factory.mktemp("study")
    with chdir(folder), pytest.warns(UserWarning):
        TABLE.to_csv("t.csv", index=False)
        (TABLE[:30] * 1.01).to_csv("other.csv", index=False)
        Path("g.toml").write_text(GRID, "utf-8")
        submit("g.toml", db="sqlite:///gpq.db", broker="", workers=1)
    return folder


@pytest.fixture
def gpq(command, computed):
    shutil.copytree(computed, ".", dirs_exist_ok=True)
    return command


def sql(statement, file="gpq.db"):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement).fetchall()


def views(gpq, db=""):
    commands = ["report study", "report study --format json", "runs study --format csv"]
    commands += ["show study --format grid", "show 2 --format json", "predictions 2"]
    return [gpq(f"{line} {db}").stdout for line in commands]


def test_export_delete_and_import_give_the_same_report(gpq, postgres):
    before, server = views(gpq), f"--db {postgres.new_database()}"
    assert before[3] == GRID
    gpq("export study -o 'a?%41.db' --with-data")
    gpq("delete study --yes")
    gpq("report", code=2)
    assert "imported 8 runs" in gpq(f"import 'a?%41.db' {server}").stdout
    assert views(gpq, server) == before
    assert "0 to compute" in gpq(f"submit g.toml {server}").stderr
    gpq(f"fit t.csv --target a --algorithm lr {server}")  # new ids follow the imported ones

    gpq(f"export study -o b.db --with-data {server}")
    gpq(f"delete study --yes {server}")
    gpq("import b.db")
    assert views(gpq) == views(gpq, "--db sqlite:///b.db") == before
    assert not [*Path().glob(".gpq*"), *Path().glob("b.db-*")]
    assert "is a database" in gpq("export study -o b.db --with-data", code=2).stderr


@pytest.mark.parametrize(("answer", "code"), [("", 2), ("\n", 1), ("no\n", 1), ("y\n", 0)])
def test_delete_asks_first(gpq, answer, code):
    assert CliRunner().invoke(main, "delete study", input=answer).exit_code == code
    assert sql("SELECT count(*) FROM runs") == [(8 if code else 0,)]


def test_delete_takes_versions_and_final_fits_and_nothing_that_others_use(gpq):
    payloads = [payload[:64] for (payload,) in sql("SELECT payload FROM snapshots")]
    gpq("fit g.toml --dataset t --method lr")
    gpq("fit g.toml --dataset survival --method cox --name final")
    Path("g.toml").write_text(GRID.replace("horizon = 5", "horizon = 6"), "utf-8")
    gpq("submit g.toml --workers 1")
    gpq("fit g.toml --dataset survival --method cox --name final")
    Path("twin.toml").write_text(GRID.replace('"study"', '"twin"'), "utf-8")
    gpq("fit twin.toml --dataset t --method lr")
    done = gpq("delete study --yes").stdout
    assert (
        "final fits: final, final@1, study@1" in done and "stay in the database for: fit-t" in done
    )
    [(name,)] = sql("SELECT name FROM experiments")
    assert sql("SELECT count(*) FROM snapshots") == [(1,)]
    gpq(f"delete {name} --yes")
    for table in "runs", "results", "outputs", "snapshots", "places", "sources", "experiments":
        assert not sql(f"SELECT 1 FROM {table}")
    left = b"".join(file.read_bytes() for file in Path().glob("gpq.db*"))
    assert not any(payload in left for payload in payloads)


def test_an_id_goes_to_no_other_run(gpq, database_url):
    def ids(name):
        return [run["id"] for run in json.loads(gpq(f"runs {name} --format json {db}").stdout)]

    gpq("export study -o a.db --with-data")
    Path("gpq.db").unlink()
    db = f"--db {database_url}"
    for expected in 1, 2:
        gpq(f"fit t.csv --target a --task regression --algorithm lr --name one {db}")
        assert ids("one") == [expected]
        gpq(f"delete one --yes {db}")
    gpq(f"import a.db {db}")
    assert ids("study") == list(range(3, 11))


def test_an_export_must_say_whether_it_has_the_data(gpq):
    for flags in "", "--with-data --no-data":
        assert "--with-data" in gpq(f"export study -o a.db {flags}", code=2).stderr
    assert not Path("a.db").exists()


def test_an_export_without_data_has_no_cell_of_it(gpq):
    gpq("export study -o full.db --with-data")
    gpq("export study -o bare.db --no-data")
    cells = [repr(float(cell)).encode() for cell in TABLE.drop(columns="event").to_numpy().flat]
    for file, holds_some in ("full.db", True), ("bare.db", False):
        content = Path(file).read_bytes()
        assert any(cell in content for cell in cells) == holds_some
    assert sql("SELECT DISTINCT length(payload) FROM snapshots", "bare.db") == [(0,)]

    bare = "--db sqlite:///new.db"
    gpq(f"import bare.db {bare}")
    whole, found = (json.loads(gpq(f"report --format json {db}").stdout) for db in ("", bare))
    assert found["datasets"] == whole["datasets"]
    gpq(f"report --dataset survival --format html {bare}")
    for run in 1, 7:  # a line, and a risk
        gpq(f"show {run} {bare}")
        gpq(f"show {run} --format html {bare}")
        ours, theirs = (
            pd.read_csv(io.StringIO(gpq(f"predict {run} t.csv {db}").stdout)) for db in ("", bare)
        )
        assert theirs.equals(ours.drop(columns=["note", "low", "high"], errors="ignore"))
    for needy in "predictions 1", "predictions 2", "predict 2 t.csv", "evaluate 1 t.csv":
        assert "needs the rows" in gpq(f"{needy} {bare}", code=2).stderr

    assert "0 to compute" in gpq(f"submit g.toml {bare}").stderr
    assert gpq(f"predictions 2 {bare}").stdout == gpq("predictions 2").stdout


def test_import_merges_with_what_is_there(gpq, database_url, tmp_path):
    gpq("export study -o a.db --with-data")
    runs = pd.read_json(io.StringIO(gpq("runs --format json").stdout)).drop(columns="id")
    Path("gpq.db").unlink()
    db = f"--db {database_url}"
    Path("g.toml").write_text(GRID.replace("repeats = 2", "repeats = 1"), "utf-8")
    gpq(f"submit g.toml {db} {without_workers()}")
    assert "--name" in gpq(f"import a.db {db}", code=2).stderr
    assert "0 done" in gpq(f"status study {db}").stdout

    assert "new ones" in gpq(f"import a.db --name theirs {db}").stderr
    found = pd.read_json(io.StringIO(gpq(f"runs theirs --format json {db}").stdout))
    assert found.drop(columns="id").equals(runs)
    assert "5 runs: 5 done" in gpq(f"status study {db}").stdout
    sql("UPDATE runs SET metrics = json_set(metrics, '$.test_r2', 1) WHERE id = 1", "a.db")
    again = gpq(f"import a.db --name theirs {db}")
    assert "8 already here" in again.stdout and "1 of the runs" in again.stderr


def test_an_import_starts_no_run(gpq):
    gpq(f"submit g.toml --db queued.db {without_workers()}")
    gpq("import queued.db --db sqlite:///new.db")
    assert "8 cancelled" in gpq("status --db sqlite:///new.db").stdout
    gpq("retry --workers 1 --db sqlite:///new.db")


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE runs SET seed = 1 WHERE id = 8",
        "UPDATE runs SET metrics = '[1]' WHERE id = 8",
        "UPDATE runs SET status = 'odd' WHERE id = 8",
        "UPDATE runs SET size = 'large' WHERE id = 8",
        "UPDATE places SET repeat = 2000000000 WHERE run_id = 8",
        "UPDATE experiments SET name = char(27) || '[2J'",
        "UPDATE snapshots SET payload = (SELECT min(payload) FROM snapshots)",
        "UPDATE outputs SET payload = x'00'",
        "UPDATE results SET model = json_set(model, '$.encoding.features[0].span[0]', 'quit()')",
        "UPDATE results SET model = json_set(model, '$.horizon', 'quit()') WHERE run_id = 8",
        "UPDATE results SET model = json_set(model, '$.encoding.features[0].typical', 1.5)",
        "UPDATE runs SET formula = 'a' WHERE id = 1",
        "DELETE FROM results WHERE run_id = 8",
        "DROP TABLE places",
        "CREATE VIEW endless AS SELECT 1",
        "UPDATE gpq_version SET version_num = '9999'",
    ],
)
def test_a_damaged_file_changes_nothing(gpq, edit):
    sql(edit)
    assert "was not imported" in gpq("import gpq.db --db sqlite:///new.db", code=2).stderr
    assert not Path("new.db").exists()


@pytest.mark.parametrize(
    "change",
    [
        "json_remove(model, '$.encoding.features[0]')",
        "json_set(model, '$.encoding.features[0].name', 'other')",
        "json_set(model, '$.encoding.features[0].span', json('[1]'))",
        "json_set(model, '$.expression.columns', json('[]'))",
    ],
)
def test_a_damaged_model_is_refused_without_its_checksum_too(gpq, change):
    sql(f"UPDATE results SET checksum = NULL, model = {change} WHERE run_id = 1")
    assert "was not imported" in gpq("import gpq.db --db new.db", code=2).stderr


def test_other_files_are_refused(gpq):
    assert "no SQLite file" in gpq("import t.csv", code=2).stderr
    assert "database itself" in gpq("import gpq.db", code=2).stderr
    assert "--format grid" in gpq("show study", code=2).stderr


def test_experiments_of_schema_0001_move_whole(command):
    with closing(sqlite3.connect("old.db")) as connection:
        connection.executescript(RELEASED.read_text("utf-8"))
    assert "Take one out" in command("import old.db", code=2).stderr
    names = [name for (name,) in sql("SELECT name FROM experiments", "old.db")]
    for name in names:
        command(f"export {name} -o {name}.db --with-data --db sqlite:///old.db")
        command(f"import {name}.db")
        old = command(f"report {name} --db sqlite:///old.db").stdout
        assert command(f"report {name}").stdout == old
    sql(f"DELETE FROM experiments WHERE name != '{names[0]}'", "old.db")
    content = Path("old.db").read_bytes()
    command("import old.db --db sqlite:///new.db")
    assert Path("old.db").read_bytes() == content
