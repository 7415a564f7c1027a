"""One experiment on its way from one database to another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from gpq.engine._errors import InputError
from gpq.service._records import Snapshot, Source, StoredRun, unflattened
from gpq.service.store._attempts import model_checksum, record_result, result_summary
from gpq.service.store._database import NOW, among, insert_rows
from gpq.service.store._schema import (
    IS_VERSION,
    deleted_runs,
    experiments,
    final_fits,
    places,
    results,
    runs,
)
from gpq.service.store._sources import record_sources, sources_of
from gpq.service.store._store import (
    SPEC_FIELDS,
    Place,
    Store,
    experiment_id,
    places_of,
    read_snapshot,
    record_snapshot,
)
from gpq.service.store._submissions import PLACE_COLUMNS, known_runs, last_run_id, short_key

_LARGEST_KEPT_ID = 2**30  # which leaves a database as many for itself


@dataclass(frozen=True, kw_only=True)
class Shipment:
    """Runs and data are read one at a time, since together they may not fit in memory."""

    name: str
    grid: str
    places: Sequence[Place]
    sources: Mapping[str, Source]
    ids: Mapping[str, int]  # of the runs, by key
    run: Callable[[int], StoredRun]  # with its result's `outputs`
    snapshot: Callable[[str], Snapshot]  # with an empty payload if its rows are left out
    final_of: str | None = None  # the experiment whose method it fits on all rows


class Merged(NamedTuple):
    added: int  # runs
    present: int  # runs that were here already, and stay as they were
    differing: int  # of those, the ones that are done on both sides, with other scores
    renumbered: bool


def shipment_of(store: Store, name: str) -> Shipment:
    with store.transaction() as connection:
        rows = places_of(connection, name)
    return Shipment(
        name=name,
        grid=store.grid(name),
        places=[place for place, _ in rows],
        sources=sources_of(store, name),
        ids={place.key: id for place, id in rows},
        run=partial(_whole_run, store),
        snapshot=partial(_snapshot, store),
    )


def only_experiment(store: Store) -> str:
    """Of a SQLite file from elsewhere, which must hold nothing that acts when it is read."""
    label = store.database.label
    with store.database.transaction("read") as connection:
        entries = connection.exec_driver_sql("SELECT type, rootpage FROM sqlite_master").all()
        if any(kind not in ("table", "index") or not page for kind, page in entries):
            raise InputError(f"{label} has views, triggers or virtual tables, unlike gpq's files.")
    fits = [fit for fit, _ in store.final_fits()]
    names = store.rows(
        sa.select(experiments.c.name).where(~IS_VERSION, experiments.c.name.not_in(fits))
    )
    if len(names) != 1:
        raise InputError(
            f"{label} holds {len(names):,} experiments. Take one out with "
            f"`gpq export NAME -o FILE --db {label}`, and import that file."
        )
    return names[0].name


def merge(store: Store, shipments: Sequence[Shipment]) -> list[Merged]:
    """All or nothing. No experiment waits for a run, so no worker starts on what they bring."""
    with store.transaction("exclusive") as connection:
        return [_merge(connection, shipment) for shipment in shipments]


def _merge(connection: sa.Connection, shipment: Shipment) -> Merged:
    experiment = _new_experiment(connection, shipment)
    known = known_runs(connection, list(shipment.ids))
    ids = _new_ids(connection, {k: id for k, id in shipment.ids.items() if k not in known})
    renumbered = any(shipment.ids[key] != id for key, id in ids.items())
    ids |= {key: id for key, (id, _, _) in known.items()}
    added = differing = 0
    copied: set[str] = set()
    for key, id in shipment.ids.items():
        run = shipment.run(id)
        if run.spec.snapshot not in copied:
            record_snapshot(connection, shipment.snapshot(run.spec.snapshot))
            copied.add(run.spec.snapshot)
        if key not in known or (run.result and known[key][1] != "done"):
            _record(connection, ids[key], run, is_new=key not in known)
            added += 1
        elif run.result:
            stored = connection.scalar(sa.select(runs.c.metrics).where(runs.c.id == ids[key]))
            differing += unflattened(stored or {}) != (run.result.scores, run.result.facts)
    if experiment is not None:
        known = known_runs(connection, list(ids))
        rows = [
            (experiment, position, ids[key], *place, False, known[key][2])
            for position, (*place, key) in enumerate(shipment.places)
        ]
        insert_rows(connection, places, PLACE_COLUMNS, rows)
        record_sources(connection, experiment, shipment.sources, {})
    if shipment.final_of:
        link = {"experiment_id": experiment_id(shipment.name), "grid_name": shipment.final_of}
        connection.execute(final_fits.delete().filter_by(**link))
        connection.execute(final_fits.insert().values(link))
    return Merged(added=added, present=len(ids) - added, differing=differing, renumbered=renumbered)


def _whole_run(store: Store, id: int) -> StoredRun:
    run = store.run(id)
    query = sa.select(results.c.checksum, runs.c.formula, results.c.model, results.c.front)
    rows = store.rows(query.join_from(results, runs).where(runs.c.id == id))
    if any(checksum != model_checksum(*parts) for checksum, *parts in rows):
        raise InputError(
            f"The model of run {id} in {store.database.label} is damaged: it is not the one that "
            "was stored. Use another copy of the database, or compute the grid in a new one."
        )
    return replace(run, result=run.result and replace(run.result, outputs=store.outputs(id)))


def _snapshot(store: Store, key: str) -> Snapshot:
    with store.transaction() as connection:
        return read_snapshot(connection, key) or Snapshot(key=key, payload=b"")


def _new_experiment(connection: sa.Connection, shipment: Shipment) -> int | None:
    """None if the very same experiment is here already."""
    name = shipment.name
    if connection.scalar(sa.select(experiments.c.id).where(experiments.c.name == name)) is None:
        now = NOW - 1 if shipment.final_of else NOW  # so that the latest one is not its final fit
        insert = experiments.insert().values(name=name, grid=shipment.grid, submitted_at=now)
        return connection.execute(insert.returning(experiments.c.id)).scalar_one()
    if [place for place, _ in places_of(connection, name)] != list(shipment.places):
        raise InputError(
            f"The database has another experiment named {name!r}. Nothing was imported. "
            "Give this one a new name with --name."
        )
    return None


def _new_ids(connection: sa.Connection, wanted: dict[str, int]) -> dict[str, int]:
    """A paper may cite its runs' ids, so they are kept unless another run ever had one."""
    taken = set(connection.scalars(sa.select(runs.c.id)))
    deleted = {row.id: row.key for row in connection.execute(sa.select(deleted_runs))}
    if any(
        id > _LARGEST_KEPT_ID or id in taken or deleted.get(id, short_key(key)) != short_key(key)
        for key, id in wanted.items()
    ):
        in_order = sorted(wanted, key=wanted.__getitem__)
        return {key: id for id, key in enumerate(in_order, last_run_id(connection) + 1)}
    for restored in among(connection, deleted_runs.c.id, list(wanted.values())):
        connection.execute(deleted_runs.delete().where(restored))
    return wanted


def _record(connection: sa.Connection, id: int, run: StoredRun, *, is_new: bool) -> None:
    times = {name: getattr(run, name) for name in ("submitted_at", "started_at", "finished_at")}
    values: dict[str, Any] = {
        "status": run.status if run.status in ("done", "failed") else "cancelled",
        **{name: getattr(run, name) for name in ("attempts", "worker", "error")},
        **{name: time and time.timestamp() for name, time in times.items()},
        "losses": 0,
        "token": None,
        "lease_expires_at": None,
    }
    if run.result:
        values |= result_summary(run.result)
    if is_new:
        spec = {name: getattr(run.spec, name) for name in (*SPEC_FIELDS, "key", "package")}
        connection.execute(runs.insert(), {"id": id, **spec, **values})
    else:  # a worker that is computing it loses its token
        connection.execute(runs.update().where(runs.c.id == id), values)
        settled = {"pending": False, "seconds": values["seconds"]}
        connection.execute(places.update().where(places.c.run_id == id), settled)
    if run.result:
        record_result(connection, id, run.result)
