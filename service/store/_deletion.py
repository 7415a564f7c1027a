"""Deleting an experiment with its versions and final fits, and all that only they used."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from gpq.service.store._attempts import current_attempts
from gpq.service.store._database import DatabaseError, among, insert_rows
from gpq.service.store._schema import (
    EXPERIMENT_PARTS,
    deleted_runs,
    experiments,
    final_fits,
    outputs,
    places,
    results,
    runs,
    snapshot_chunks,
    snapshots,
)
from gpq.service.store._store import Store
from gpq.service.store._submissions import cancel_unwanted, short_key, versions_of


@dataclass(frozen=True, kw_only=True)
class Holdings:
    companions: Sequence[str]  # the earlier versions and final fits that go with the experiment
    deleted_runs: int
    shared_runs: int  # that another experiment keeps
    unfinished: int  # places
    data_users: Sequence[str]  # the other experiments that keep some of its data


def holdings(store: Store, name: str) -> Holdings:
    with store.transaction("write") as connection:
        return _holdings(connection, name)[0]


def delete_experiment(store: Store, name: str) -> Holdings:
    """A worker on one of its runs stops when its token no longer renews the lease."""
    with store.transaction("exclusive") as connection:
        if store.database.file:  # deleted rows would otherwise linger in the file's free pages
            connection.exec_driver_sql("PRAGMA secure_delete = ON").close()
        found, ids, keys = _holdings(connection, name)
        connection.execute(final_fits.delete().where(final_fits.c.grid_name == name))
        _delete(connection, [*(t.c.experiment_id for t in EXPERIMENT_PARTS), experiments.c.id], ids)
        _delete(connection, [results.c.run_id, outputs.c.run_id, runs.c.id], list(keys))
        gone = [(id, short_key(key)) for id, key in keys.items()]
        insert_rows(connection, deleted_runs, ("id", "key"), gone)
        used = set(connection.scalars(sa.select(runs.c.snapshot).distinct()))
        unused = [key for key in connection.scalars(sa.select(snapshots.c.key)) if key not in used]
        _delete(connection, [snapshot_chunks.c.snapshot, snapshots.c.key], unused)
        cancel_unwanted(connection)
    # Shrinking locks the file for longer than a lease may last. Later runs reuse the space anyway.
    with suppress(DatabaseError):
        if not current_attempts(store):
            store.database.shrink()
    return found


def _delete(
    connection: sa.Connection, columns: Sequence[sa.ColumnClause], values: Sequence[int | str]
) -> None:
    for column in columns:
        assert isinstance(column.table, sa.Table)
        for listed in among(connection, column, values):
            connection.execute(column.table.delete().where(listed))


def _family(connection: sa.Connection, name: str) -> dict[str, int]:
    """The ids of all that goes, by name. A fit stays if another grid has asked for it too."""
    fits = (
        sa.select(final_fits.c.experiment_id)
        .group_by(final_fits.c.experiment_id)
        .having(sa.func.count() == 1, sa.func.min(final_fits.c.grid_name) == name)
    )
    named = experiments.c.name.in_([name, *versions_of(connection, name)])
    query = sa.select(*experiments.c["name", "id"]).where(named | experiments.c.id.in_(fits))
    return {row.name: row.id for row in connection.execute(query.order_by(experiments.c.name))}


def _holdings(connection: sa.Connection, name: str) -> tuple[Holdings, list[int], dict[int, str]]:
    """Also the ids of the experiments that go, and the keys of the runs that go, by id."""
    family = _family(connection, name)
    ids, other = list(family.values()), places.alias("other")
    in_family = places.c.experiment_id.in_(ids)
    is_shared = sa.exists().where(other.c.run_id == runs.c.id, other.c.experiment_id.not_in(ids))
    of_family = runs.c.id.in_(sa.select(places.c.run_id).where(in_family))
    rows = connection.execute(sa.select(runs.c.id, runs.c.key, is_shared).where(of_family)).all()
    keys = {id: key for id, key, shared in rows if not shared}
    data = sa.select(runs.c.snapshot).where(of_family).correlate(None)
    users = (
        sa.select(experiments.c.name)
        .select_from(experiments.join(places).join(runs))
        .where(~in_family, runs.c.snapshot.in_(data))
        .distinct()
    )
    pending = sa.select(sa.func.count()).where(in_family, places.c.pending)
    found = Holdings(
        companions=[member for member in family if member != name],
        deleted_runs=len(keys),
        shared_runs=len(rows) - len(keys),
        unfinished=connection.execute(pending).scalar_one(),
        data_users=sorted(connection.scalars(users)),
    )
    return found, ids, keys
