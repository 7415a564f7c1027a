"""What an experiment knows of its datasets' files. It is no part of any run's identity."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import sqlalchemy as sa

from gpq.service._records import Json, RunSpec, Snapshot, Source
from gpq.service.store._schema import (
    IS_VERSION,
    experiments,
    files,
    places,
    runs,
    snapshots,
    sources,
    stored_revision,
)
from gpq.service.store._statements import among
from gpq.service.store._store import Store, experiment_id


def record_sources(
    connection: sa.Connection, id: int, by_dataset: Mapping[str, Source], checksums: Json
) -> None:
    """In place of those that the experiment had. `checksums` are from `checksums_of`."""
    for table, rows in (
        (sources, [{"dataset": name, "source": asdict(s)} for name, s in by_dataset.items()]),
        (files, [{"path": path, "checksum": checksum} for path, checksum in checksums.items()]),
    ):
        connection.execute(table.delete().where(table.c.experiment_id == id))
        if rows:
            connection.execute(table.insert().values(experiment_id=id), rows)


def sources_of(store: Store, name: str) -> dict[str, Source]:
    """By dataset. An experiment that was stored with schema 0001 has none."""
    query = sa.select(*sources.c["dataset", "source"])
    rows = store.rows(query.where(sources.c.experiment_id == experiment_id(name)))
    return {dataset: Source(**source) for dataset, source in rows}


def source_of_run(store: Store, run: int) -> Source | None:
    """That of the first experiment that has the run."""
    query = (
        sa.select(sources.c.source)
        .join_from(sources, experiments)
        .join(places)
        .where(places.c.run_id == run, places.c.dataset == sources.c.dataset)
        .order_by(IS_VERSION, sa.func.abs(experiments.c.id))
        .limit(1)
    )
    return None if (source := store.scalar(query)) is None else Source(**source)


def methods_like(store: Store, spec: RunSpec) -> list[tuple[str, str, str]]:
    """Each experiment, dataset and method with finished splits of this run's method and data.

    Current experiments come first, and among them those with the most such runs.
    """
    same = (runs.c[key] == getattr(spec, key) for key in ("snapshot", "algorithm", "revision"))
    place = experiments.c.name, *places.c["dataset", "method"], sa.cast(runs.c.params, sa.Text)
    query = (
        sa.select(*place)
        .select_from(experiments.join(places).join(runs))
        .where(*same, runs.c.status == "done", runs.c.split.is_not(None))
        .group_by(experiments.c.id, *place)
        .order_by(IS_VERSION, sa.func.count().desc(), sa.func.abs(experiments.c.id), *place[1:3])
    )
    return [tuple(row[:3]) for row in store.rows(query) if json.loads(row[3]) == spec.params]


def checksums_of(paths: Iterable[Path]) -> dict[str, str]:
    """By the URI of the file itself, whatever links led to it."""
    checksums = {}
    for path in {path.resolve() for path in paths}:
        with suppress(OSError), path.open("rb") as file:  # such as a folder
            checksums[path.as_uri()] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def experiment_read_from(store: Store, file: Path) -> str | None:
    """One that was read from this file or from a copy of it.

    A file that is no longer where it was, or whose place is unknown, is known by its name.
    """
    if stored_revision(store.database) is None:
        return None
    recorded = sa.select(experiments.c.name, *files.c["path", "checksum"])
    named = sa.select(experiments.c.name, sources.c.source).join_from(sources, experiments)
    unplaced = named.where(experiments.c.id.not_in(sa.select(files.c.experiment_id)))
    names, checksums = {file.name, file.resolve().name}, checksums_of([file]).values()
    for name, uri, checksum in store.rows(recorded.join_from(files, experiments)):
        path = Path(os.fsdecode(unquote_to_bytes(urlsplit(uri).path)))
        try:
            is_same = path.samefile(file)
        except OSError:
            is_same = path.name in names
        if is_same or checksum in checksums:
            return str(name)
    for name, source in store.rows(unplaced):
        if names & {Path(source.get(key) or "").name for key in ("file", "test_file")}:
            return str(name)
    return None


def record_locations(store: Store, pairs: Sequence[Snapshot]) -> None:
    """A pair keeps its key when its files move, so storing a plan leaves the old paths in place."""
    payloads = {pair.key: pair.payload for pair in pairs}
    with store.transaction("exclusive") as connection:
        moved = [
            {"pair": key, "payload": payloads[key]}
            for wanted in among(snapshots.c.key, list(payloads))
            for key, stored in connection.execute(sa.select(snapshots).where(wanted))
            if stored != payloads[key]
        ]
        if moved:
            update = snapshots.update().where(snapshots.c.key == sa.bindparam("pair"))
            connection.execute(update, moved)
