"""The changes of state that users ask for: submit, cancel, retry and delete.

Before a changed grid is stored, the experiment is kept as `NAME@1`, `NAME@2`, and so on. Such a
version is a row of `experiments` with a negative id, which tells it from an experiment that has an
`@` in its name. It never changes, and it waits for no run.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import sqlalchemy as sa

from gpq.engine._errors import InputError
from gpq.service._process import seldom_collecting
from gpq.service._records import Json, Plan, Result, RunSpec
from gpq.service.store import _schema
from gpq.service.store._attempts import Attempt, current_attempts, record_result, this_release
from gpq.service.store._database import NOW, DatabaseError
from gpq.service.store._schema import (
    EXPERIMENT_PARTS,
    IS_VERSION,
    checkpoints,
    deleted_runs,
    experiments,
    final_fits,
    outputs,
    places,
    populations,
    results,
    runs,
    snapshot_chunks,
    snapshots,
)
from gpq.service.store._sources import checksums_of, record_sources
from gpq.service.store._statements import among, insert_rows
from gpq.service.store._store import Store, in_experiment, places_of, record_snapshot

_WORTH_ANALYSING = 500  # places
_UNFINISHED = runs.c.status.in_(["queued", "running"])
PLACE_COLUMNS = (
    *("experiment_id", "position", "run_id", "dataset", "method", "repeat", "iteration"),
    *("pending", "seconds"),
)
_RUN_COLUMNS = (
    *("id", "status", "attempts", "losses", "submitted_at", "key", "kind", "algorithm"),
    *("revision", "params", "snapshot", "split", "seed", "after", "package", "release"),
)

_Known = dict[str, tuple[int, str, float | None]]  # runs' id, status and seconds, by key


class Submission(NamedTuple):
    """What a plan comes to, given what is stored under its name."""

    version: str | None = None  # the name that keeps the experiment as it was, if it changes
    versions: Sequence[str] = ()  # all that the experiment has once the plan is stored


@seldom_collecting()
def preview_plan(store: Store, plan: Plan) -> tuple[Submission, dict[str, str]]:
    """What `record_plan` would do, and the status of each run that is stored already, by key."""
    if _schema.stored_revision(store.database) is None:
        return Submission(), {}
    with store.transaction() as connection:
        submission = _settle(connection, plan)
        known = known_runs(connection, [run.spec.key for run in plan.runs])
    return submission, {key: status for key, (_, status, _) in known.items()}


@seldom_collecting()
def record_plan(store: Store, plan: Plan) -> Submission:
    """Make the experiment follow the plan, all or nothing. Known runs keep their results."""
    specs = {run.spec.key: run.spec for run in plan.runs}  # hashed before the lock is taken
    checksums = checksums_of(plan.files)
    with store.transaction("exclusive") as connection:
        submission = _settle(connection, plan)
        if submission.version:
            _keep_version(connection, plan.name, submission.version)
        now = connection.execute(sa.select(NOW)).scalar_one()
        experiment_id = _record_experiment(connection, plan, now)
        record_sources(connection, experiment_id, plan.sources, checksums)
        _record_final_fit(connection, experiment_id, plan, has_changed=bool(submission.version))
        for snapshot in plan.snapshots:
            record_snapshot(connection, snapshot)
        known = known_runs(connection, list(specs))
        if new := {key: spec for key, spec in specs.items() if key not in known}:
            known |= _record_runs(connection, new.values(), now)
        rows = []
        for position, run in enumerate(plan.runs):
            id, status, seconds = known[run.spec.key]
            place = experiment_id, position, id, run.dataset, run.method, run.repeat, run.iteration
            rows.append((*place, status not in ("done", "failed"), seconds))
        added, removed = _record_places(connection, experiment_id, rows)
        if connection.dialect.name == "postgresql" and added > _WORTH_ANALYSING:
            # Until autovacuum notices the new rows, queries are planned for the old tables.
            connection.exec_driver_sql("ANALYZE runs, places")
        if any(status == "cancelled" for _, status, _ in known.values()):
            _requeue(connection, plan.name, ["cancelled"])
        if any(known[key][1] in ("queued", "cancelled") for key in specs.keys() - new.keys()):
            _adopt(connection, plan.name)
        if plan.is_fit:
            connection.execute(
                runs.update().where(_run_of(plan.name)).values(keeps_population=True)
            )
        if removed:
            _cancel_unwanted(connection)
    return submission


def cancel(store: Store, name: str) -> tuple[int, int]:
    """Withdraw an experiment. Returns how many runs ended, and how many others still want."""
    with store.transaction("exclusive") as connection:
        connection.execute(
            places.update().where(in_experiment(name), places.c.pending).values(pending=False)
        )
        cancelled = _cancel_unwanted(connection)
        spared = sa.select(sa.func.count()).where(_run_of(name), _UNFINISHED)
        return cancelled, connection.execute(spared).scalar_one()


def stop_early(store: Store, name: str, id: int) -> None:
    """Ask the attempt under way to finish with its best so far."""
    with store.transaction("write") as connection:
        asking = sa.select(experiments.c.id).filter_by(name=name).scalar_subquery()
        running = runs.update().filter_by(id=id, status="running")
        connection.execute(running.values(stopped_by=asking))


def finish_stopped(store: Store, attempt: Attempt, result: Result) -> None:
    """Under another identity, so that it never stands in for the full run.

    Other experiments that have the run get a new one.
    """
    with store.transaction("exclusive") as connection:
        held = runs.update().filter_by(id=attempt.run_id, token=attempt.token)
        now, full = connection.execute(sa.select(NOW)).scalar_one(), attempt.spec
        stopped = replace(full, params={**full.params, "stopped_early": now})
        renamed = held.values(key=stopped.key, params=stopped.params).returning(runs.c.stopped_by)
        if (row := connection.execute(renamed).first()) is None:
            return
        of_others = (places.c.run_id == attempt.run_id) & (places.c.experiment_id != row.stopped_by)
        if connection.scalar(sa.select(sa.exists().where(of_others))):
            new_id = _record_runs(connection, [full], now)[full.key][0]
            connection.execute(places.update().where(of_others).values(run_id=new_id))
        record_result(connection, attempt, result)
        _cancel_unwanted(connection)


def retry(store: Store, name: str) -> int:
    """Queue an experiment's failed and cancelled runs again. Returns how many."""
    with store.transaction("exclusive") as connection:
        _refuse_version(connection, name, "To compute its runs, submit its grid again.")
        requeued = _requeue(connection, name, ["failed", "cancelled"])
        _adopt(connection, name)
        unfinished = sa.exists().where(runs.c.id == places.c.run_id, _UNFINISHED)
        connection.execute(
            places.update().where(in_experiment(name), unfinished).values(pending=True)
        )
    return requeued


def _settle(connection: sa.Connection, plan: Plan) -> Submission:
    _refuse_version(connection, plan.name, "Give this experiment another name.")
    stored = [place for place, _ in places_of(connection, plan.name)]
    wanted = [(r.dataset, r.method, r.repeat, r.iteration, r.spec.key) for r in plan.runs]
    version = _next_version(connection, plan.name) if stored and stored != wanted else None
    versions = [*_versions_of(connection, plan.name), *filter(None, [version])]
    return Submission(version=version, versions=versions)


def _record_experiment(connection: sa.Connection, plan: Plan, now: float) -> int:
    values = {"name": plan.name, "grid": plan.grid, "submitted_at": now}
    update = experiments.update().where(experiments.c.name == plan.name).values(values)
    known = connection.scalar(update.returning(experiments.c.id))
    insert = experiments.insert().values(values).returning(experiments.c.id)
    return int(known or connection.execute(insert).scalar_one())


def _record_final_fit(
    connection: sa.Connection, experiment_id: int, plan: Plan, *, has_changed: bool
) -> None:
    outdated = sa.true() if has_changed else final_fits.c.grid_name == plan.final_of
    connection.execute(
        final_fits.delete().where(final_fits.c.experiment_id == experiment_id, outdated)
    )
    if plan.final_of:
        link = {"experiment_id": experiment_id, "grid_name": plan.final_of}
        connection.execute(final_fits.insert(), link)


def last_run_id(connection: sa.Connection) -> int:
    """The highest that was ever in use. It holds for as long as the exclusive lock."""
    highest = (sa.select(sa.func.max(table.c.id)) for table in (runs, deleted_runs))
    return max(connection.scalar(query) or 0 for query in highest)


def short_key(key: str) -> str:
    """Enough to know a deleted run again."""
    return key[:16]


def known_runs(connection: sa.Connection, keys: Sequence[str]) -> _Known:
    query = sa.select(*runs.c["key", "id", "status", "seconds"])
    found = (connection.execute(query.where(w)).all() for w in among(runs.c.key, keys))
    return {key: (id, status, seconds) for rows in found for key, id, status, seconds in rows}


def _record_runs(connection: sa.Connection, specs: Collection[RunSpec], now: float) -> _Known:
    # A method's runs share one mapping of parameters, and a repeat's runs one split.
    texts: dict[int, str | None] = {id(None): None}

    def text_of(value: Json | None) -> str | None:
        if id(value) not in texts:
            texts[id(value)] = json.dumps(value, allow_nan=False)
        return texts[id(value)]

    last_id = last_run_id(connection)
    rows = [
        (
            *(number, "queued", 0, 0, now, spec.key, spec.kind, spec.algorithm, spec.revision),
            *(text_of(spec.params), spec.snapshot, text_of(spec.split), spec.seed, spec.after),
            *(spec.package, this_release()),
        )
        for number, spec in enumerate(specs, last_id + 1)
    ]
    insert_rows(connection, runs, _RUN_COLUMNS, rows)
    return {spec.key: (id, "queued", None) for id, spec in enumerate(specs, last_id + 1)}


def _record_places(
    connection: sa.Connection, experiment_id: int, rows: Sequence[tuple[Any, ...]]
) -> tuple[int, int]:
    """Write only the places that differ. Returns how many were added, and how many removed."""
    is_here = places.c.experiment_id == experiment_id
    query = sa.select(*places.c[PLACE_COLUMNS]).where(is_here)
    stored = set(map(tuple, connection.execute(query).all()))
    added = [row for row in rows if row not in stored]
    removed = sorted(position for _, position, *_ in stored.difference(rows))
    for outdated in among(places.c.position, removed):
        connection.execute(places.delete().where(is_here, outdated))
    insert_rows(connection, places, PLACE_COLUMNS, added)
    return len(added), len(removed)


def _run_of(name: str) -> sa.ColumnElement[bool]:
    return runs.c.id.in_(sa.select(places.c.run_id).where(in_experiment(name)))


def _requeue(connection: sa.Connection, name: str, statuses: Sequence[str]) -> int:
    return connection.execute(
        runs.update()
        .where(_run_of(name), runs.c.status.in_(statuses))
        .values(
            status="queued", losses=0, error=None, worker=None, started_at=None, finished_at=None
        )
    ).rowcount


def _adopt(connection: sa.Connection, name: str) -> None:
    """Have workers of this release take the runs that another release queued."""
    is_foreign = runs.c.release.is_distinct_from(this_release())
    waiting = runs.update().where(_run_of(name), runs.c.status == "queued", is_foreign)
    connection.execute(waiting.values(release=this_release()))


def _cancel_unwanted(connection: sa.Connection) -> int:
    """A worker learns that its run was cancelled when its token no longer renews the lease."""
    wanted = sa.exists().where(places.c.run_id == runs.c.id, places.c.pending)
    return connection.execute(
        runs.update()
        .where(_UNFINISHED, ~wanted)
        .values(status="cancelled", token=None, lease_expires_at=None, finished_at=NOW)
    ).rowcount


def earlier_versions(store: Store, name: str) -> list[str]:
    """The names of an experiment's earlier versions, the oldest first."""
    with store.transaction() as connection:
        return _versions_of(connection, name)


def _refuse_version(connection: sa.Connection, name: str, remedy: str) -> None:
    if connection.scalar(sa.select(IS_VERSION).where(experiments.c.name == name)):
        raise InputError(
            f"{name!r} is an earlier version of {_split(name)[0]!r}, and stays as it is. {remedy}"
        )


def _next_version(connection: sa.Connection, name: str) -> str:
    """Numbers only rise, and pass over names that users have taken."""
    last = max((int(_split(version)[1]) for version in _versions_of(connection, name)), default=0)
    taken = set(connection.scalars(sa.select(experiments.c.name)))
    return next(free for number in count(last + 1) if (free := f"{name}@{number}") not in taken)


def _keep_version(connection: sa.Connection, name: str, version: str) -> None:
    """Copy the experiment as it stands. The copy shares its runs."""
    current = connection.execute(sa.select(experiments).where(experiments.c.name == name)).one()
    id = min(connection.execute(sa.select(sa.func.min(experiments.c.id))).scalar_one(), 0) - 1
    connection.execute(experiments.insert(), {**current._mapping, "id": id, "name": version})
    changed = {"experiment_id": sa.literal(id), "pending": sa.false()}
    for table in EXPERIMENT_PARTS:
        copies = sa.select(*(changed.get(column.name, column) for column in table.c))
        rows = copies.where(table.c.experiment_id == current.id)
        connection.execute(table.insert().from_select(table.c.keys(), rows))


def _versions_of(connection: sa.Connection, name: str) -> list[str]:
    query = sa.select(experiments.c.name).where(IS_VERSION).order_by(experiments.c.id.desc())
    return [version for version in connection.scalars(query) if _split(version)[0] == name]


def _split(version: str) -> tuple[str, str]:
    name, _, number = version.rpartition("@")
    return name, number


class Holdings(NamedTuple):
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
        _delete(connection, ids, *(t.c.experiment_id for t in EXPERIMENT_PARTS), experiments.c.id)
        parts = results, outputs, checkpoints, populations
        _delete(connection, list(keys), *(table.c.run_id for table in parts), runs.c.id)
        gone = [(id, short_key(key)) for id, key in keys.items()]
        insert_rows(connection, deleted_runs, ("id", "key"), gone)
        used = set(connection.scalars(sa.select(runs.c.snapshot).distinct()))
        unused = [key for key in connection.scalars(sa.select(snapshots.c.key)) if key not in used]
        _delete(connection, unused, snapshot_chunks.c.snapshot, snapshots.c.key)
        _cancel_unwanted(connection)
    # Shrinking locks the file for longer than a lease may last. Later runs reuse the space anyway.
    with suppress(DatabaseError):
        if not current_attempts(store):
            store.database.shrink()
    return found


def _delete(connection: sa.Connection, values: Sequence[int | str], *columns: Any) -> None:
    for column in columns:
        for listed in among(column, values):
            connection.execute(column.table.delete().where(listed))


def _family(connection: sa.Connection, name: str) -> dict[str, int]:
    """The ids of all that goes, by name. A fit stays if another grid has asked for it too."""
    fits = (
        sa.select(final_fits.c.experiment_id)
        .group_by(final_fits.c.experiment_id)
        .having(sa.func.count() == 1, sa.func.min(final_fits.c.grid_name) == name)
    )
    named = experiments.c.name.in_([name, *_versions_of(connection, name)])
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
