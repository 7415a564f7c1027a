"""The way into a database, and the reading of what it holds."""

import difflib
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from gpq.engine._errors import GpqError, InputError
from gpq.service._process import seldom_collecting
from gpq.service._records import Json, Result, RunRow, RunSpec, Snapshot, StoredRun, unflattened
from gpq.service.store import _schema
from gpq.service.store._database import Access, Database, Location
from gpq.service.store._schema import (
    IS_VERSION,
    REVISION,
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

SPEC_FIELDS = tuple(field.name for field in fields(RunSpec))
_LARGEST_ID = 2**31 - 1
_RUN = sa.select(runs, results).outerjoin_from(runs, results).where(runs.c.id == sa.bindparam("id"))
_ID_OF = sa.select(runs.c.id).where(runs.c.key == sa.bindparam("key"))
_PLACES_OF_RUN = (
    sa.select(experiments.c.name, *places.c["dataset", "method", "repeat"])
    .join_from(places, experiments)
    .where(places.c.run_id == sa.bindparam("id"))
    .order_by(IS_VERSION, sa.func.abs(experiments.c.id), places.c.position)
)


class Store:
    """A gpq database. The first write creates it, or upgrades a file; reading changes nothing."""

    def __init__(self, url: Location, note: Callable[[str], None] = warnings.warn) -> None:
        self.database = Database(url)
        self._note = note
        self._revision: str | None = None
        self._copy: Database | None = None  # of an older file, upgraded for reading

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.database.disconnect()
        self._drop_copy()

    @contextmanager
    def transaction(self, access: Access = "read") -> Iterator[sa.Connection]:
        self._revision = self._revision or _schema.stored_revision(self.database)
        if access == "read":
            with self._readable().transaction(access) as connection:
                yield connection
            return
        # A server may have older workers on other hosts, so its owner chooses when to upgrade.
        if self._revision is None or (self._revision != REVISION and self.database.file):
            self._upgrade()
        with _schema.writing(self.database, access) as connection:  # workers may outlive an upgrade
            yield connection

    def rows(self, query: sa.Executable, values: Json | None = None) -> Sequence[Any]:
        with self.transaction() as connection:
            return connection.execute(query, values).all()

    def scalar(self, query: sa.Executable, values: Json | None = None) -> Any:
        with self.transaction() as connection:
            return connection.scalar(query, values)

    def experiments(self) -> dict[str, datetime]:
        """When each was last submitted, the latest first. Earlier versions come after all."""
        latest_first = IS_VERSION, experiments.c.submitted_at.desc(), experiments.c.id.desc()
        query = sa.select(*experiments.c["name", "submitted_at"]).order_by(*latest_first)
        if not (rows := self.rows(query)):
            raise self._nothing_stored()
        return {row.name: datetime.fromtimestamp(row.submitted_at, UTC) for row in rows}

    def experiment_name(self, name: str | None) -> str:
        """`name` if there is such an experiment; for None, the one submitted last."""
        names = list(self.experiments())
        if name is None:
            if self.is_version(names[0]):
                raise InputError(
                    f"{self.database.label} has only earlier versions. Name one, such as "
                    f"{names[0]!r}."
                )
            return names[0]
        if name not in names:
            [nearest] = difflib.get_close_matches(name, names, n=1, cutoff=0)
            raise InputError(
                f"There is no experiment {name!r} in {self.database.label}. "
                f"The nearest name is {nearest!r}."
            )
        return name

    def final_fits(self) -> list[tuple[str, str]]:
        """The name of each final fit, and that of the experiment whose grid it is of."""
        grids = sa.select(experiments.alias().c.name)
        query = sa.select(experiments.c.name, final_fits.c.grid_name).join_from(
            final_fits, experiments
        )
        return [*map(tuple, self.rows(query.where(final_fits.c.grid_name.in_(grids))))]

    def is_version(self, name: str) -> bool:
        """Whether it is an earlier version of an experiment."""
        return bool(self.scalar(sa.select(IS_VERSION).where(experiments.c.name == name)))

    @seldom_collecting()
    def runs(self, name: str) -> list[RunRow]:
        """An experiment's runs, in the order of its grid."""
        query = (
            sa.select(
                *places.c["run_id", "dataset", "method", "repeat"],
                *runs.c["algorithm", "status", "attempts", "seconds", "size", "formula", "error"],
                places.c.iteration,
                sa.cast(runs.c.metrics, sa.Text),
            )
            .join_from(places, runs)
            .where(in_experiment(name))
            .order_by(places.c.position)
        )
        rows = self.rows(query)
        # As one document, they are decoded several times faster and share their keys.
        metrics = json.loads(f"[{','.join(row[-1] or '{}' for row in rows)}]")
        return [
            RunRow(*row[:-1], scores=scores, facts=facts)
            for row, (scores, facts) in zip(rows, map(unflattened, metrics), strict=True)
        ]

    def run(self, id: int) -> StoredRun:
        """One run in full."""
        with self.transaction() as connection:
            row = connection.execute(_RUN, {"id": id}).first() if 0 < id <= _LARGEST_ID else None
            if row is None:
                raise InputError(
                    f"There is no run {id} in {self.database.label}. `gpq runs` lists the ids."
                )
            found = [tuple(place) for place in connection.execute(_PLACES_OF_RUN, {"id": id})]
            resumed = spec_of(row).resumes
            parent = connection.scalar(_ID_OF, {"key": resumed}) if resumed else None
        result = None
        if row.status == "done":
            scores, facts = unflattened(row.metrics)
            front = list(map(Result.from_front_entry, row.front))
            plain = "size", "formula", "model", "trace", "versions", "seconds"
            parts = {name: getattr(row, name) for name in plain}
            result = Result(scores=scores, facts=facts, front=front, **parts)
        return StoredRun(
            id=row.id,
            spec=spec_of(row),
            status=row.status,
            attempts=row.attempts,
            places=found,
            result=result,
            error=row.error,
            worker=row.worker,
            submitted_at=datetime.fromtimestamp(row.submitted_at, UTC),
            started_at=row.started_at and datetime.fromtimestamp(row.started_at, UTC),
            finished_at=row.finished_at and datetime.fromtimestamp(row.finished_at, UTC),
            parent=parent,
        )

    def id_of(self, key: str) -> int:
        """0 if there is no such run."""
        return self.scalar(_ID_OF, {"key": key}) or 0

    def parent(self, key: str) -> tuple[StoredRun | None, bytes | None]:
        """The run with this key, and its packed population."""
        id = self.id_of(key)
        population = self.scalar(sa.select(populations.c.payload).filter_by(run_id=id))
        return self.run(id) if id else None, population

    def snapshot(self, key: str) -> Snapshot:
        with self.transaction() as connection:
            snapshot = read_snapshot(connection, key)
        if snapshot is None:
            raise GpqError(f"The dataset {key} is missing from {self.database.label}.")
        if not snapshot.payload:
            raise InputError(
                "This needs the rows of the data, which `gpq export --no-data` left out. If you "
                "have the table, submit its grid to this database, and use the runs that "
                "`gpq runs` then lists. `gpq show NAME --format grid` prints the grid."
            )
        return snapshot

    def has_rows(self, snapshot: str) -> bool:
        return bool(self.scalar(_stored_length(snapshot)))

    def grid(self, name: str) -> str:
        return self.scalar(sa.select(experiments.c.grid).where(experiments.c.name == name)) or ""

    def model(self, key: str) -> Json | None:
        """The model of the run with this key, if it is done."""
        query = sa.select(results.c.model).join_from(runs, results).where(runs.c.key == key)
        return self.scalar(query)

    def outputs(self, run: int) -> bytes | None:
        """The packed predictions of a run, if it stored any."""
        return self.scalar(sa.select(outputs.c.payload).where(outputs.c.run_id == run))

    def _readable(self) -> Database:
        if self._revision is None:
            raise self._nothing_stored()
        if self._revision != REVISION and not self._copy:
            self._copy = _schema.upgraded_copy(self.database, self._revision)
            self._note(
                f"{self.database.label} is from an earlier gpq, so an upgraded copy is read each "
                "time. Run `gpq db upgrade` to upgrade the file itself."
            )
        return self._copy or self.database

    def _drop_copy(self) -> None:
        if self._copy:
            self._copy.disconnect()
        self._copy = None

    def _upgrade(self) -> None:
        self._drop_copy()
        before = _schema.upgrade(self.database)
        self._revision = REVISION
        if before not in (None, REVISION):
            self._note(
                f"{self.database.label} was upgraded from schema {before} to {REVISION}. "
                "It keeps all that it held, but an earlier gpq can no longer open it."
            )

    def _nothing_stored(self) -> InputError:
        return InputError(
            f"There are no experiments in {self.database.label}. "
            "Run `gpq submit GRID`, or name another database with --db."
        )


def in_experiment(name: str | sa.BindParameter[str]) -> sa.ColumnElement[bool]:
    """The condition that a place belongs to the named experiment."""
    return places.c.experiment_id == experiment_id(name)


def experiment_id(name: str | sa.BindParameter[str]) -> sa.ScalarSelect[int]:
    return sa.select(experiments.c.id).where(experiments.c.name == name).scalar_subquery()


def spec_of(row: sa.Row[*tuple[Any, ...]]) -> RunSpec:
    return RunSpec(**{name: getattr(row, name) for name in SPEC_FIELDS})


class Place(NamedTuple):
    dataset: str
    method: str
    repeat: int
    iteration: int | None
    key: str  # of its run


def places_of(connection: sa.Connection, name: str) -> list[tuple[Place, int]]:
    query = (
        sa.select(*places.c["dataset", "method", "repeat", "iteration"], *runs.c["key", "id"])
        .join_from(places, runs)
        .where(in_experiment(name))
        .order_by(places.c.position)
    )
    return [(Place(*row[:-1]), row.id) for row in connection.execute(query)]


# PostgreSQL accepts a value of up to 1 GB, but returns only half of that, so snapshots are stored
# in chunks. The first is in `snapshots` itself, and is empty if an export left the data out.
CHUNK_BYTES = 1 << 25  # few statements for a large table, and little memory for each


def record_snapshot(connection: sa.Connection, snapshot: Snapshot) -> None:
    key, payload = snapshot.key, snapshot.payload
    if length := connection.scalar(_stored_length(key)):
        return
    first = {"payload": payload[:CHUNK_BYTES]}
    if length is None:
        connection.execute(snapshots.insert().values(key=key), first)
    else:
        connection.execute(snapshots.update().where(snapshots.c.key == key), first)
    for start in range(CHUNK_BYTES, len(payload), CHUNK_BYTES):
        chunk = {"snapshot": key, "start": start, "payload": payload[start : start + CHUNK_BYTES]}
        connection.execute(snapshot_chunks.insert(), chunk)


def _stored_length(key: str) -> sa.Executable:
    """Of the first chunk."""
    return sa.select(sa.func.length(snapshots.c.payload)).where(snapshots.c.key == key)


def read_snapshot(connection: sa.Connection, key: str) -> Snapshot | None:
    first = connection.scalar(sa.select(snapshots.c.payload).where(snapshots.c.key == key))
    if first is None:
        return None
    chunks, length = [first], len(first)
    later = sa.select(snapshot_chunks.c.payload).where(snapshot_chunks.c.snapshot == key)
    while chunk := connection.scalar(later.where(snapshot_chunks.c.start == length)):
        chunks.append(chunk)
        length += len(chunk)
    return Snapshot(key=key, payload=b"".join(chunks))
