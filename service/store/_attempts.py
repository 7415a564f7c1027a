"""What workers change: register, claim a run, keep its lease, and end it.

Each is conditional on the attempt's token, so a worker presumed dead cannot write later.
The statements of every run are built once, as building one takes longer than executing it.

A worker lists its software, as texts: its release, the revision of each of gpq's algorithms, and
each outside package. It takes a run only if it has the run's release, and its revision or package.
"""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Collection
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

import sqlalchemy as sa

from gpq.service._records import Result, RunSpec, Watch, flattened
from gpq.service._text import printable_lines
from gpq.service.store._database import NOW, json_text
from gpq.service.store._schema import (
    checkpoints,
    experiments,
    outputs,
    places,
    populations,
    results,
    runs,
    workers,
)
from gpq.service.store._statements import as_stored, items_of, new_value, rows_of
from gpq.service.store._store import SPEC_FIELDS, Store, in_experiment, spec_of

LEASE_SECONDS = 30.0
MAX_LOSSES = 3
_LONGEST_ERROR = 4000
_NO_LEASE = {"token": None, "lease_expires_at": None}
_SOFTWARE = items_of(sa.bindparam("software", "[]", type_=sa.Text), sa.Text())
_TAKES_ANY = sa.bindparam("takes_any", True, type_=sa.Boolean)

# As values, they would have SQLAlchemy write out the statement again at each use.
_UNFINISHED = [sa.literal_column(f"'{status}'", sa.Text) for status in ("queued", "running")]

Software = Collection[str]


def _first_claimable(run: sa.FromClause, experiment: sa.ColumnElement[bool]) -> sa.Select[Any]:
    """Follows the queue's index past the runs under way, however many are stored."""
    before = runs.alias("before")
    status = sa.select(before.c.status).where(before.c.key == run.c.after).scalar_subquery()
    has_turn = run.c.after.is_(None) | status.not_in(_UNFINISHED)
    # This is `Need.missing` in SQL, with the values of `_worker_values`.
    revision = run.c.kind + " " + run.c.algorithm + " " + sa.cast(run.c.revision, sa.Text)
    fits = run.c.release.in_(_SOFTWARE) & sa.func.coalesce(run.c.package, revision).in_(_SOFTWARE)
    # As a range and a sort key, `pending` leaves a planner no index that holds finished places.
    return (
        sa.select(run.c.id)
        .join_from(places, run, places.c.run_id == run.c.id)
        .where(experiment, places.c.pending > sa.literal_column("false"))
        .where(run.c.status == "queued", has_turn, _TAKES_ANY | fits)
        .order_by(places.c.pending, places.c.position)
        .limit(1)
    )


_FIRST_QUEUED = _first_claimable(runs, places.c.experiment_id == experiments.c.id)
_WANTED = sa.select(places.c.position).where(
    places.c.run_id == runs.c.id, places.c.experiment_id + 0 == experiments.c.id
)  # the sum keeps a planner from reading all of the experiment's places
_RUNNING = sa.select(sa.func.count()).where(
    runs.c.lease_expires_at > 0,
    _WANTED.correlate(runs, experiments).limit(1).scalar_subquery().is_not(None),
)
_WAITING = (
    sa.select(experiments.c.name, _RUNNING.label("running"))
    .where(_FIRST_QUEUED.scalar_subquery().is_not(None))
    .order_by(experiments.c.id)
)

_NAMED = in_experiment(sa.bindparam("experiment"))
_LEASE_END = NOW + sa.bindparam("lease")
_CANDIDATE = runs.alias("candidate")
_NEXT = _first_claimable(_CANDIDATE, _NAMED).with_for_update(skip_locked=True, of=_CANDIDATE)
# As text, since SQLAlchemy leaves the table's name out of a subquery under RETURNING.
_HAS_CHECKPOINT = sa.literal_column(
    "EXISTS (SELECT 1 FROM checkpoints WHERE run_id = runs.id)", sa.Boolean
)
_CLAIM = (
    runs.update()
    .where(runs.c.id == _NEXT.scalar_subquery())
    .values(status="running", attempts=runs.c.attempts + 1)
    .values(started_at=NOW, lease_expires_at=_LEASE_END, interim=sa.null(), stopped_by=sa.null())
    .values(token=sa.bindparam("new_token"), worker=sa.bindparam("new_worker"))
    .returning(
        runs.c.id, runs.c.keeps_population, _HAS_CHECKPOINT, *map(as_stored, runs.c[SPEC_FIELDS])
    )
)
_CLAIMABLE = sa.select(sa.func.count()).select_from(
    _first_claimable(runs, _NAMED).limit(sa.bindparam("most", type_=sa.Integer)).subquery()
)
_CHANGE = runs.update().where(
    runs.c.id == sa.bindparam("held_run"), runs.c.token == sa.bindparam("held_token")
)
_RENEW = _CHANGE.values(lease_expires_at=_LEASE_END).returning(runs.c.stopped_by)
_REQUEUE = _CHANGE.values(status="queued", worker=None, started_at=None, **_NO_LEASE)
_END = _CHANGE.values(finished_at=NOW, interim=sa.null(), **_NO_LEASE)
_SETTLE = places.update().where(places.c.run_id == sa.bindparam("run")).values(pending=False)
_SUMMARY = "seconds", "size", "formula", "metrics"
_DETAILS = "model", "front", "trace", "versions", "checksum"
_SUMMARISED = {name: new_value(runs.c[name]) for name in _SUMMARY}
_DONE = _END.values(status="done", **_SUMMARISED).returning(runs.c.id)


def _after_done(run: sa.ColumnElement[int]) -> tuple[sa.Update, sa.Insert, sa.Delete]:
    settled = {"pending": False, "seconds": new_value(places.c.seconds)}
    details = sa.select(run, *map(new_value, results.c[_DETAILS]))
    return (
        places.update().where(places.c.run_id == run).values(settled),
        results.insert().from_select(["run_id", *_DETAILS], details),
        checkpoints.delete().where(checkpoints.c.run_id == run),
    )


_AFTER_DONE = _after_done(sa.bindparam("held_run"))
# PostgreSQL can do all four in one statement, which saves three exchanges for each run.
_ENDED = _DONE.cte("ended")
_DONE_AT_ONCE = sa.select(_ENDED.c.id).add_cte(*(part.cte() for part in _after_done(_ENDED.c.id)))
_EXPIRED = runs.c.lease_expires_at < NOW
_CURRENT = sa.select(
    *runs.c["id", "token", "worker"], *runs.c[SPEC_FIELDS], _EXPIRED.label("expired")
).where(runs.c.lease_expires_at > 0)
_CURRENT_IN_NAMED = _CURRENT.where(sa.exists().where(places.c.run_id == runs.c.id, _NAMED))


class Attempt(NamedTuple):
    """One worker's hold on one run."""

    run_id: int
    token: str
    worker: str
    spec: RunSpec
    expired: bool = False
    keeps_population: bool = False
    has_checkpoint: bool = False


def waiting_experiments(store: Store, software: Software | None = None) -> dict[str, int]:
    """The experiments with a run to claim, and how many runs each has under way."""
    with store.transaction() as connection:
        return _waiting(connection, software)


def count_claimable(
    store: Store, experiment: str, *, most: int, software: Software | None = None
) -> int:
    """How many of the experiment's runs could start now, counting no further than `most`."""
    values = {"experiment": experiment, "most": most, **_worker_values(software)}
    return store.scalar(_CLAIMABLE, values)


def advance(
    store: Store,
    finished: tuple[Attempt, Result] | None,
    source: str | Callable[[dict[str, int]], list[str]],
    worker: str,
    lease_seconds: float,
    software: Software | None = None,
) -> tuple[str, Attempt] | None:
    """Record a result and claim the next run in one transaction, to wait for the disk once.

    `source` names an experiment, or ranks the waiting ones. Returns the one served, and its run.
    """
    token = secrets.token_hex(16)
    values = {"new_token": token, "new_worker": worker, "lease": lease_seconds}
    values |= _worker_values(software)
    with store.transaction("write") as connection:
        if finished:
            record_result(connection, *finished)
        for name in [source] if isinstance(source, str) else source(_waiting(connection, software)):
            claimed = rows_of(connection, _CLAIM, {"experiment": name, **values})
            for id, keeps, has_checkpoint, *fields in claimed:
                spec = dict(zip(SPEC_FIELDS, fields, strict=True))
                spec |= {key: json.loads(spec[key] or "null") for key in ("params", "split")}
                flags = {"keeps_population": bool(keeps), "has_checkpoint": bool(has_checkpoint)}
                return name, Attempt(id, token, worker, RunSpec(**spec), **flags)
    return None


def renew(
    store: Store, attempt: Attempt, lease_seconds: float = LEASE_SECONDS, watch: Watch | None = None
) -> bool:
    """Extend the lease, and store what is new. False if the run is no longer the attempt's."""
    watch = watch or Watch()
    values, checkpoint = _held(attempt) | {"lease": lease_seconds}, watch.unsaved
    if checkpoint:  # a run that gets on between losses does not cause them
        values["losses"] = 0
    if interim := watch.interim:
        values["interim"] = {"seconds": time.monotonic() - watch.began, **interim._asdict()}
    with store.transaction("write") as connection:
        # The row stays locked, so no other attempt can begin before the checkpoint is in.
        if (row := connection.execute(_RENEW, values).first()) and checkpoint:
            connection.execute(checkpoints.delete().filter_by(run_id=attempt.run_id))
            _add(connection, checkpoints, attempt, checkpoint)
    if watch.unsaved is checkpoint:
        watch.unsaved = None
    watch.is_stop_requested = bool(row and row.stopped_by)
    return row is not None


def checkpoint_of(store: Store, attempt: Attempt) -> bytes | None:
    return store.scalar(sa.select(checkpoints.c.payload).filter_by(run_id=attempt.run_id))


def finish(store: Store, attempt: Attempt, result: Result) -> bool:
    """Record the result. False if the attempt no longer holds the run."""
    with store.transaction("write") as connection:
        return record_result(connection, attempt, result)


def fail(store: Store, attempt: Attempt, cause: str) -> None:
    error = printable_lines(cause)[:_LONGEST_ERROR]  # PostgreSQL refuses NUL in text
    with store.transaction("write") as connection:
        _end(connection, attempt, status="failed", error=error)


def hand_back(store: Store, attempt: Attempt) -> None:
    """Return the run to the queue in good order, which costs it no attempt."""
    with store.transaction("write") as connection:
        _change(connection, _REQUEUE.values(attempts=runs.c.attempts - 1), attempt)


def record_loss(store: Store, attempt: Attempt, cause: str) -> None:
    """The attempt's worker is gone: queue the run again, unless this keeps happening to it."""
    with store.transaction("write") as connection:
        # An expired lease may have been renewed since it was read.
        still_lost = _EXPIRED if attempt.expired else sa.true()
        count = _CHANGE.where(still_lost).values(losses=runs.c.losses + 1)
        losses = connection.scalar(count.returning(runs.c.losses), _held(attempt))
        if losses is None:
            return
        if losses < MAX_LOSSES:
            _change(connection, _REQUEUE, attempt)
        else:
            error = f"The run lost its worker {losses} times. The last one {cause}."
            _end(connection, attempt, status="failed", error=error)


def current_attempts(store: Store, experiment: str | None = None) -> list[Attempt]:
    """The attempts under way, in one experiment or in all."""
    query = _CURRENT if experiment is None else _CURRENT_IN_NAMED
    rows = store.rows(query, {"experiment": experiment})
    return [Attempt(row.id, row.token, row.worker, spec_of(row), row.expired) for row in rows]


def _waiting(connection: sa.Connection, software: Software | None) -> dict[str, int]:
    rows = connection.execute(_WAITING, _worker_values(software))
    return {row.name: row.running for row in rows}


def record_result(connection: sa.Connection, attempt: Attempt, result: Result) -> bool:
    values = _held(attempt) | {f"new_{k}": v for k, v in result_columns(result).items()}
    if connection.dialect.name == "postgresql":
        held = bool(rows_of(connection, _DONE_AT_ONCE, values))
    elif held := bool(rows_of(connection, _DONE, values)):
        for statement in _AFTER_DONE:
            rows_of(connection, statement, values)
    for table, payload in (outputs, result.outputs), (populations, result.population):
        if held and payload:
            _add(connection, table, attempt, payload)
    return held


def _add(connection: sa.Connection, table: sa.Table, attempt: Attempt, payload: bytes) -> None:
    connection.execute(table.insert(), {"run_id": attempt.run_id, "payload": payload})


def result_columns(result: Result) -> dict[str, Any]:
    """As the run's row and the result's row hold it, with JSON as text."""
    model = json_text(result.model)
    front = json_text([entry.to_front_entry() for entry in result.front])
    return {
        **{name: getattr(result, name) for name in ("seconds", "size", "formula")},
        "metrics": json_text(flattened(result.scores, result.facts)),
        "model": model,
        "front": front,
        "trace": json_text(result.trace),
        "versions": json_text(result.versions),
        "checksum": model_checksum(result.formula, model, front),
    }


def model_checksum(formula: str | None, model: str, front: str) -> str:
    """Of the three as one JSON list."""
    return hashlib.sha256(f"[{json_text(formula)}, {model}, {front}]".encode()).hexdigest()


def _held(attempt: Attempt) -> dict[str, Any]:
    return {"held_run": attempt.run_id, "held_token": attempt.token}


def _change(connection: sa.Connection, change: sa.Update, attempt: Attempt, **values: Any) -> bool:
    return connection.execute(change, _held(attempt) | values).rowcount == 1


def _end(connection: sa.Connection, attempt: Attempt, **values: Any) -> bool:
    held = _change(connection, _END, attempt, **values)
    if held:
        connection.execute(_SETTLE, {"run": attempt.run_id})
    return held


@cache
def this_release() -> str:
    return f"gpq {metadata.version('gpq')}"


def revision_text(kind: str, algorithm: str, revision: int) -> str:
    return f"{kind} {algorithm} {revision}"


def _worker_values(software: Software | None) -> dict[str, Any]:
    """None stands for a worker that can compute every run."""
    return {"software": json.dumps(list(software or ())), "takes_any": software is None}


_NAMED_WORKER = workers.c.name.in_(sa.bindparam("names"))
_OUTDATED = (
    sa.select(workers.c.name)
    .where(_NAMED_WORKER | (workers.c.expires_at < NOW))
    .with_for_update(skip_locked=True)  # two workers that tidy up at once must not deadlock
)
_TIDY = workers.delete().where(workers.c.name.in_(_OUTDATED))
_STRIKE_OFF = workers.delete().where(_NAMED_WORKER)
_LIST = workers.insert().values(expires_at=NOW + sa.bindparam("lease"))
_LISTED = sa.select(workers.c.name).where(workers.c.expires_at >= NOW)


def register(
    store: Store,
    names: Collection[str],
    lease_seconds: float,
    *,
    gone: Collection[str] = (),
    software: Collection[str] = (),
) -> None:
    """List `names` for the length of a lease, and strike off `gone` and all that have lapsed."""
    with store.transaction("write") as connection:
        connection.execute(_TIDY, {"names": [*names, *gone]})
        if names:
            # This waits for a row that was skipped above, because another was striking it off.
            connection.execute(_STRIKE_OFF, {"names": list(names)})
            shared = {"lease": lease_seconds, "packages": list(software)}
            connection.execute(_LIST, [{"name": name, **shared} for name in names])


def registered(store: Store) -> list[str]:
    return [name for (name,) in store.rows(_LISTED)]
