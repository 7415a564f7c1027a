import os
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner
from commands import main
from plans import claim, plan_of

from gpq.service import load_runs
from gpq.service.store import _attempts
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan


def gpq(*arguments, **options):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


def database_with(folder, name):
    url = f"sqlite:///{folder / name}.db"
    with Store(url) as store:
        record_plan(store, plan_of(name, [1, 2]))
    return url


def test_every_help_has_an_example():
    commands = [[name] for name in main.list_commands(click.Context(main))]
    for command in [[], *commands, ["db", "upgrade"]]:
        assert "Example" in gpq(*command, "--help").stdout, command


def test_the_nearest_database_setting_wins(tmp_path):
    a, b, c = (database_with(tmp_path, name) for name in "abc")
    env = {"GPQ_DATABASE_URL": a}
    assert gpq("status", env=env).stdout.startswith("a:")
    assert gpq("--db", b, "status", env=env).stdout.startswith("b:")
    assert gpq("--db", b, "status", "--db", c, env=env).stdout.startswith("c:")


def test_a_database_is_a_plain_path_and_private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "50% of a?b#c.db"
    with Store(tmp_path / name) as store:
        record_plan(store, plan_of("a", [1]))
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.iterdir()}
    assert modes == dict.fromkeys([name, f"{name}-wal", f"{name}-shm"], 0o600)
    assert gpq("status", "--db", name).stdout.startswith("a:")
    assert gpq("status", env={"GPQ_DATABASE_URL": name}).stdout.startswith("a:")
    assert len(load_runs(db=tmp_path / name)) == 1
    gpq("export", "a", "--with-data", "-o", "copy.db", "--db", name)
    assert (tmp_path / "copy.db").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "arguments",
    [
        "init t.csv --task count --task survival",
        "fit t.csv --event=a --drop c --event b",
        "report -oa.md --output b.md",
        "--db a.db --db b.db list",
        "db upgrade --db a.db --db b.db",
        "fit t.csv --target a --set max_size=5 --set max_size=6",
        "fit t.csv --target a --units T=K --units T=degC",
    ],
)
def test_no_repeated_option_is_dropped(command, arguments):
    assert "different values" in command(arguments, code=2).stderr
    command("db upgrade --db a.db --db a.db")


def test_status_shows_causes_and_no_control_characters(store, database_url):
    record_plan(store, plan_of("a\x1b[2J", [1, 2]))
    _attempts.fail(store, claim(store, "a\x1b[2J", "elsewhere:1"), "too few rows")
    shown = gpq("status", "--db", database_url, color=True).stdout
    assert r"a\x1b[2J: 2 runs: 0 done, 0 running, 1 queued, 1 failed, 0 cancelled" in shown
    assert "too few rows" in shown
    assert "No worker" in shown
    assert "\x1b" not in shown


def test_errors_never_show_the_password(postgres):
    right = postgres.url("missing")
    wrong = right.replace(postgres.password, "hunter2")
    in_query = right.replace(f":{postgres.password}", "") + "?password=hunter2"
    unescaped = right.replace(postgres.password, "x@hunter2")
    malformed = right.replace(f"{postgres.password}@", "hunter2/")
    for url, code in [(right, 1), (wrong, 1), (in_query, 1), (unescaped, 2), (malformed, 2)]:
        result = gpq("status", "--db", url)
        assert result.exit_code == code
        assert "hunter2" not in result.output
        assert postgres.password not in result.output


@pytest.mark.parametrize(
    "url",
    [
        "study.db",
        ".",
        ":memory:",
        "gpq:secret@host/gpq",
        "sqlite://",
        "sqlite://study.db",
        "sqlite:///gpq.db",
    ],
)
def test_a_mistaken_database_is_bad_input_and_leaves_no_file(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert gpq("status", "--db", url).exit_code == 2
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_is_no_database_is_unharmed(tmp_path):
    file = tmp_path / "data.csv"
    file.write_text("a,b\n" * 100)
    result = gpq("db", "upgrade", "--db", f"sqlite:///{file}")
    assert (result.exit_code, file.read_text()) == (1, "a,b\n" * 100)
    assert "not a database" in result.stderr


@pytest.mark.parametrize("argument", ["status", "list", "--help"])
def test_light_commands_import_no_science_and_survive_a_closed_pipe(tmp_path, argument):
    script = """
import atexit, sys
from gpq.cli._main import main
heavy = {"alembic", "celery", "numba", "numpy", "pandas", "scipy", "sklearn"}
atexit.register(lambda: print(heavy & set(sys.modules), file=sys.stderr))
main()
"""
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", script, "--db", database_with(tmp_path, "a"), argument]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.stderr == "set()\n"
