"""Earlier releases' schemas, upgraded with all their data."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command as alembic
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from plans import SNAPSHOT, plan_of

from gpq.engine import Formula
from gpq.service import load_model, load_runs
from gpq.service._records import Snapshot
from gpq.service.store import _schema, _store
from gpq.service.store._schema import metadata, snapshot_chunks, snapshots
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).parents[2] / "fixtures" / "release_1.sql"


def migrate(connection, revision):
    config = Config(attributes={"connection": connection, "version_table": "gpq_version"})
    config.set_main_option("script_location", "gpq.migrations:.")
    alembic.upgrade(config, revision)


def create_first_schema(store, snapshot):
    with store.database.transaction("exclusive") as connection:
        migrate(connection, "0001")
        connection.execute(snapshots.insert(), {"key": snapshot.key, "payload": snapshot.payload})


def lengths(store):
    with store.transaction() as connection:
        queries = (sa.select(sa.func.length(t.c.payload)) for t in (snapshots, snapshot_chunks))
        return sorted(length for query in queries for length in connection.scalars(query))


@pytest.mark.parametrize(("size", "expected"), [(100, [56, 100, 100]), (128, [128, 128])])
def test_a_snapshot_is_stored_in_chunks_once(store, monkeypatch, size, expected):
    monkeypatch.setattr(_store, "CHUNK_BYTES", size)
    record_plan(store, plan_of("a", [1]))
    record_plan(store, replace(plan_of("a", [1]), name="b"))
    assert lengths(store) == expected
    assert store.snapshot(SNAPSHOT.key) == SNAPSHOT


def test_the_upgrade_splits_a_large_snapshot(store):
    size = _store.CHUNK_BYTES
    large = Snapshot(key="large", payload=np.random.default_rng(0).bytes(size + 1000))
    create_first_schema(store, large)
    assert _schema.upgrade(store.database) == "0001"
    assert lengths(store) == [1000, size]
    assert store.snapshot("large") == large


def edited_release(edit, release="release_1"):
    with closing(sqlite3.connect("gpq.db")) as database:
        database.executescript(RELEASE.with_stem(release).read_text("utf-8") + edit)


def test_an_alias_without_its_signs_is_respelt_wherever_it_is_shown(command):
    columns = ["size_<=20", "size_>20", "size_20_2", "e-5"]
    nodes = ["add", "mul", 1e-05, {"column": 0}, "add", {"column": 1}, "exp", {"column": 3}]
    number = {"kind": "number", "levels": [], "typical": 1, "span": [0, 9], "has_gaps": False}
    model = {
        "format": 1,
        "target": "y",
        "encoding": {
            "features": [{"name": name, **number} for name in columns],
            "impute": False,
            "pairing": None,
        },
        "expression": {"format": 1, "columns": columns, "nodes": nodes},
    }
    run = "(SELECT min(id) FROM runs WHERE algorithm = 'lr' AND status = 'done')"
    edited_release(
        f"UPDATE results SET model = '{json.dumps(model)}' WHERE run_id = {run};"
        f"UPDATE runs SET formula = '1e-05*size_20 + (size_20_3 + exp(e_5))' WHERE id = {run};"
    )
    command("db upgrade")
    with closing(sqlite3.connect("gpq.db")) as database:
        [(stored,)] = database.execute(f"SELECT formula FROM runs WHERE id = {run}")
    assert stored == str(Formula.from_json(model["expression"]))
    assert stored == "1e-05*size_le_20 + (size_gt_20 + exp(e_5))"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("UPDATE runs SET seed = seed + 1;", "does not match its key"),
        ("UPDATE results SET front = '[{}]';", "damaged"),
        ("UPDATE snapshots SET payload = substr(payload, 1, 99);", "damaged"),
        ("UPDATE runs SET params = '3';", "damaged"),
    ],
)
def test_the_upgrade_does_not_make_damage_look_whole(command, edit, message):
    others = "(SELECT id FROM experiments WHERE name != 'law')"
    parts = "".join(
        f"DELETE FROM {table} WHERE experiment_id IN {others};"
        for table in ("places", "sources", "files", "final_fits")
    )
    edited_release(f"{parts} DELETE FROM experiments WHERE id IN {others}; {edit}", "release_3")
    assert message in command("import gpq.db --db new.db", code=2).stderr


def test_the_upgrade_finds_the_grid_of_a_final_fit(command):
    with closing(sqlite3.connect("gpq.db")) as database:
        database.executescript(RELEASE.with_stem("release_2").read_text("utf-8"))
    assert "final fits: numbers@1" in command("delete numbers --yes").stdout
    assert "final fits: final" in command("delete survival --yes").stdout


@pytest.mark.parametrize("release", ["release_1", "release_2", "release_3"])
def test_a_released_database_upgrades_whole_on_postgresql(command, postgres, release):
    url = postgres.new_database()
    with closing(sqlite3.connect("gpq.db")) as database, Store(url) as store:
        database.executescript(RELEASE.with_stem(release).read_text("utf-8"))
        with store.database.transaction("exclusive") as connection:
            migrate(connection, database.execute("SELECT * FROM gpq_version").fetchone()[0])
            present = set(sa.inspect(connection).get_table_names()) - {"gpq_version"}
            for table in (table for table in metadata.sorted_tables if table.name in present):
                cursor = database.execute(f"SELECT * FROM {table.name}")
                names = [column[0] for column in cursor.description]
                insert = f"INSERT INTO {table.name} VALUES ({', '.join(['%s'] * len(names))})"
                for row in cursor:
                    cells = zip(names, row, strict=True)
                    values = tuple(bool(v) if name == "pending" else v for name, v in cells)
                    connection.exec_driver_sql(insert, values)
            connection.exec_driver_sql("SELECT setval('runs_id_seq', 500)")
            connection.exec_driver_sql("SELECT setval('experiments_id_seq', 500)")
        assert "gpq db upgrade" in command(f"list --db {url}", code=1).stderr
        command(f"db upgrade --db {url}")
        command("db upgrade")
        keys = "SELECT id, key, snapshot FROM runs ORDER BY id"
        with store.transaction() as connection:
            assert connection.exec_driver_sql(keys).all() == database.execute(keys).fetchall()
        for name in store.experiments():
            listing = f"runs {name} --format json"
            assert command(f"{listing} --db {url}").stdout == command(listing).stdout
        if release == "release_2":
            assert "final fits: final" in command(f"delete survival --yes --db {url}").stdout
        record_plan(store, plan_of("new", [1]))
        # Schema 0003 lists the ids of deleted runs. Before it, only the sequence knew of them.
        assert store.runs("new")[0].id == (12 if release == "release_3" else 501)


def test_commands_read_a_released_file_unchanged_until_one_writes(command):
    with closing(sqlite3.connect("gpq.db")) as database:
        database.executescript(RELEASE.read_text("utf-8"))
        name, run = database.execute(
            "SELECT name, run_id FROM experiments JOIN places ON id = experiment_id "
            "WHERE method = 'lr' AND seconds IS NOT NULL"
        ).fetchone()
    Path("new.toml").write_text(
        '[[datasets]]\nsource = "sklearn:diabetes"\n[[methods]]\nalgorithm = "lr"\n'
    )
    released = Path("gpq.db").read_bytes()
    reads = "list", f"status {name}", f"runs {name}", f"report {name}", f"show {run}"
    before = [command(read).stdout for read in reads]
    assert all("gpq db upgrade" in command(read).stderr for read in reads)
    assert "not read" not in command("submit new.toml --dry-run").output
    with pytest.warns(UserWarning, match="gpq db upgrade"):
        assert run in load_runs(name).id.tolist()
        assert load_model(run) is not None
    assert Path("gpq.db").read_bytes() == released

    assert "was upgraded from schema 0001" in command(f"cancel {name}").stderr
    assert not any("upgrade" in command(line).stderr for line in (f"cancel {name}", *reads))
    assert [command(read).stdout for read in reads] == before


def test_migrations_give_the_schema_of_a_new_database(store):
    create_first_schema(store, SNAPSHOT)
    assert _schema.upgrade(store.database) == "0001"
    with store.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "none"})
        assert compare_metadata(context, metadata) == []
