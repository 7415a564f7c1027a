"""One experiment on its way from one database to another."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import sqlalchemy as sa

from gpq.engine._errors import InputError
from gpq.service._records import Snapshot, Source, Status, batches, unflattened
from gpq.service.store._attempts import model_checksum
from gpq.service.store._database import NOW
from gpq.service.store._schema import (
    IS_VERSION,
    checkpoints,
    deleted_runs,
    experiments,
    final_fits,
    outputs,
    places,
    results,
    runs,
)
from gpq.service.store._sources import record_sources, sources_of
from gpq.service.store._statements import (
    among,
    as_stored,
    insert_large_rows,
    insert_rows,
    new_value,
)
from gpq.service.store._store import (
    Place,
    Store,
    experiment_id,
    in_experiment,
    places_of,
    read_snapshot,
    record_snapshot,
)
from gpq.service.store._submissions import PLACE_COLUMNS, known_runs, last_run_id, short_key

_LARGEST_KEPT_ID = 2**30  # which leaves a database as many for itself
_RUNS_AT_ONCE = 200  # about 2 MB of formulas' results; more are no faster


class ShippedRun(NamedTuple):
    """A run's rows, with JSON as text: decoding and encoding it would take most of the time."""

    id: int
    key: str
    kind: str
    algorithm: str
    revision: int
    params: str
    snapshot: str
    split: str | None
    seed: int
    after: str | None
    package: str | None
    status: Status
    attempts: int
    worker: str | None
    error: str | None
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    # The others count only if it is done.
    seconds: float | None = None
    size: int | None = None
    formula: str | None = None
    metrics: str | None = None
    model: str = ""
    front: str = ""
    trace: str = ""
    versions: str = ""
    checksum: str = ""
    payload: bytes | None = None  # its packed predictions


_IN_RUNS, _IN_RESULTS = (
    tuple(name for name in ShippedRun._fields if name in table.c) for table in (runs, results)
)
_N_WITHOUT_RESULT = len(ShippedRun._fields) - len(ShippedRun._field_defaults)
_STATE = _IN_RUNS[_IN_RUNS.index("status") :]
_COLUMNS = [*map(as_stored, (*runs.c[_IN_RUNS], *results.c[_IN_RESULTS], outputs.c.payload))]


@dataclass(frozen=True, kw_only=True)
class Shipment:
    """Runs and data are read a few at a time, since together they may not fit in memory."""

    name: str
    grid: str
    places: Sequence[Place]
    sources: Mapping[str, Source]
    ids: Mapping[str, int]  # of the runs, by key
    runs: Callable[[Sequence[int]], Iterator[list[ShippedRun]]]  # by ascending ids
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
        runs=partial(_read_runs, store),
        snapshot=partial(_snapshot, store),
    )


def data_of(store: Store, name: str) -> dict[str, str]:
    """The key of each snapshot that the experiment uses, with the kind of its runs."""
    query = sa.select(*runs.c["snapshot", "kind"]).join_from(places, runs).distinct()
    return dict(store.rows(query.where(in_experiment(name))))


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
    seconds = {key: stored for key, (_, _, stored) in known.items()}
    for batch in shipment.runs(sorted(shipment.ids.values())):
        for key in sorted({run.snapshot for run in batch} - copied):
            record_snapshot(connection, shipment.snapshot(key))
            copied.add(key)
        batch = [run._replace(id=ids[run.key], status=_settled(run.status)) for run in batch]
        new = [run for run in batch if run.key not in known]
        done_there = [run for run in batch if run.key in known and run.status == "done"]
        completed = [run for run in done_there if known[run.key][1] != "done"]
        _record(connection, new, completed)
        seconds |= {run.key: run.seconds for run in (*new, *completed)}
        added += len(new) + len(completed)
        differing += _count_differing(connection, done_there)
    if experiment is not None:
        rows = [
            (experiment, position, ids[key], *place, False, seconds[key])
            for position, (*place, key) in enumerate(shipment.places)
        ]
        insert_rows(connection, places, PLACE_COLUMNS, rows)
        record_sources(connection, experiment, shipment.sources, {})
    if shipment.final_of:
        link = {"experiment_id": experiment_id(shipment.name), "grid_name": shipment.final_of}
        connection.execute(final_fits.delete().filter_by(**link))
        connection.execute(final_fits.insert().values(link))
    return Merged(added=added, present=len(ids) - added, differing=differing, renumbered=renumbered)


def _settled(status: Status) -> Status:
    return status if status in ("done", "failed") else "cancelled"


def _read_runs(store: Store, ids: Sequence[int]) -> Iterator[list[ShippedRun]]:
    for batch in batches(ids, _RUNS_AT_ONCE):
        joined: sa.FromClause = runs
        for part in results, outputs:  # the range keeps a planner from reading all of the table
            is_near = part.c.run_id.between(batch[0], batch[-1])
            joined = joined.outerjoin(part, (part.c.run_id == runs.c.id) & is_near)
        rows = store.rows(sa.select(*_COLUMNS).select_from(joined).where(runs.c.id.in_(batch)))
        if len(rows) < len(batch):
            raise InputError(f"The experiment was deleted from {store.database.label} meanwhile.")
        found = [
            ShippedRun(*row) if row.status == "done" else ShippedRun(*row[:_N_WITHOUT_RESULT])
            for row in rows
        ]
        if damaged := [run.id for run in found if run.status == "done" and not _is_intact(run)]:
            raise InputError(
                f"The model of run {damaged[0]} in {store.database.label} is damaged: it is not "
                "the one that was stored. Use another copy of the database, or compute the grid "
                "in a new one."
            )
        yield found


def _is_intact(run: ShippedRun) -> bool:
    if run.checksum == model_checksum(run.formula, run.model, run.front):
        return True
    try:  # the same JSON may be spelt in another way
        model, front = (json.dumps(json.loads(text)) for text in (run.model, run.front))
    except (ValueError, TypeError):
        return False
    return run.checksum == model_checksum(run.formula, model, front)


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
    for restored in among(deleted_runs.c.id, list(wanted.values())):
        connection.execute(deleted_runs.delete().where(restored))
    return wanted


def _record(
    connection: sa.Connection, new: Sequence[ShippedRun], completed: Sequence[ShippedRun]
) -> None:
    """`completed` are here already, and are done only in the shipment."""
    rows = [(*run[: len(_IN_RUNS)], 0) for run in new]
    insert_rows(connection, runs, (*_IN_RUNS, "losses"), rows)
    if completed:  # a worker that is computing one loses its token
        values = [{f"new_{n}": getattr(run, n) for n in ("id", *_STATE)} for run in completed]
        state = {name: new_value(runs.c[name]) for name in _STATE}
        ended = runs.update().values(losses=0, token=None, lease_expires_at=None, **state)
        connection.execute(ended.where(runs.c.id == new_value(runs.c.id)), values)
        outdated = checkpoints.c.run_id.in_([run.id for run in completed])
        connection.execute(checkpoints.delete().where(outdated))
        settled = places.update().values(pending=False, seconds=state["seconds"])
        connection.execute(settled.where(places.c.run_id == new_value(runs.c.id)), values)
    done = [run for run in (*new, *completed) if run.status == "done"]
    details = list(map(attrgetter("id", *_IN_RESULTS), done))
    insert_large_rows(connection, results, ("run_id", *_IN_RESULTS), details)
    predictions = [(run.id, run.payload) for run in done if run.payload]
    insert_large_rows(connection, outputs, ("run_id", "payload"), predictions)


def _count_differing(connection: sa.Connection, done: Sequence[ShippedRun]) -> int:
    theirs = {run.id: json.loads(run.metrics or "{}") for run in done}
    query = sa.select(*runs.c["id", "metrics"]).where(runs.c.id.in_(theirs))
    ours = connection.execute(query).all() if done else []
    return sum(unflattened(metrics or {}) != unflattened(theirs[id]) for id, metrics in ours)
