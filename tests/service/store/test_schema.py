import multiprocessing

import pytest
import sqlalchemy as sa
from plans import plan_of

from gpq.engine import GpqError, InputError
from gpq.service.store._store import Store
from gpq.service.store._submissions import record_plan


def test_processes_that_create_one_database_at_once_all_succeed(database_url):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(6)

    def submit():
        barrier.wait()
        with Store(database_url) as store:
            record_plan(store, plan_of("a", range(20)))

    children = [context.Process(target=submit) for _ in range(6)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 6
    with Store(database_url) as store:
        assert [row.id for row in store.runs("a")] == list(range(1, 21))


def test_a_newer_schema_is_refused_with_the_fix(store, database_url):
    with store.transaction("exclusive") as connection:
        connection.execute(sa.text("UPDATE gpq_version SET version_num = '9999'"))
    with Store(database_url) as other, pytest.raises(GpqError, match="newer gpq"):
        record_plan(other, plan_of("a", [1]))


def test_a_strangers_tables_are_left_alone(store):
    with store.database.transaction("write") as connection:
        connection.execute(sa.text("CREATE TABLE runs (metres INTEGER)"))
    with pytest.raises(InputError, match="did not make: runs"):
        record_plan(store, plan_of("a", [1]))


def test_reading_creates_nothing(store, tmp_path):
    with pytest.raises(InputError, match="no experiments"):
        store.experiment_name(None)
    assert list(tmp_path.iterdir()) == []
