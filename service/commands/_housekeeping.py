"""`delete`, `export`, `import` and `show --format grid`: whole experiments."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gpq.engine._errors import GpqError, InputError
from gpq.service._writing import drafted
from gpq.service.store._deletion import Holdings, delete_experiment, holdings
from gpq.service.store._progress import progress
from gpq.service.store._shipments import Shipment, merge, only_experiment, shipment_of
from gpq.service.store._store import Store

from ._watcher import Watcher

_SQLITE_HEADER = b"SQLite format 3\0"


@dataclass(frozen=True, kw_only=True)
class Deletion:
    database: str
    holdings: Holdings


@dataclass(frozen=True, kw_only=True)
class Imported:
    name: str
    added: int
    present: int


def delete(
    name: str, confirm: Callable[[Deletion], bool], watcher: Watcher, *, db: str | None
) -> Deletion | None:
    """None if the user declined. Nothing is locked while they are asked."""
    with Store(db, watcher.note) as store:
        planned = Deletion(
            database=store.database.label,
            holdings=holdings(store, store.experiment_name(name)),
        )
        if not confirm(planned):
            return None
        return replace(planned, holdings=delete_experiment(store, name))


def stored_grid(name: str, *, db: str | None) -> str:
    with Store(db) as store:
        return store.grid(store.experiment_name(name))


def export(name: str, file: Path, watcher: Watcher, *, with_rows: bool, db: str | None) -> int:
    """Returns the number of runs."""
    if os.path.lexists(file):  # it could be a database, even this one
        raise InputError(f"{file} exists already. Remove it, or give -o another name.")
    with Store(db) as store:
        shipment = shipment_of(store, store.experiment_name(name))
        counts = progress(store, name).counts
        if not with_rows:
            from gpq.service.sharing._withholding import without_rows

            shipment = without_rows(shipment)
        try:
            with drafted(file) as draft, Store(draft) as target:
                merge(target, shipment)
                target.database.make_single_file()
        except OSError as error:
            raise InputError(
                f"Cannot write {file}: {error.strerror}. Give -o another path."
            ) from error
    if unfinished := counts["queued"] + counts["running"]:
        watcher.note(
            f"{unfinished:,} of the runs are unfinished, and count as cancelled in {file}."
        )
    return len(shipment.ids)


def import_file(file: Path, watcher: Watcher, *, name: str | None, db: str | None) -> Imported:
    from gpq.service.grid._names import check_name

    with file.open("rb") as opened:
        if opened.read(len(_SQLITE_HEADER)) != _SQLITE_HEADER:
            raise InputError(f"{file} is no SQLite file. Import one that `gpq export` wrote.")
    try:
        name = name if name is None else check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}.") from error
    with Store(file) as source, Store(db, watcher.note) as store:
        target = store.database.file
        if target and target.exists() and target.samefile(file):
            raise InputError(f"{file} is the database itself. Name another with --db.")
        shipment = _inspected(source, file)
        name = name or shipment.name
        merged = merge(store, replace(shipment, name=name))
        state = progress(store, name)
    if merged.renumbered:
        watcher.note("some of the file's run ids have been used here, so its runs get new ones.")
    if merged.differing:
        watcher.note(
            f"{merged.differing:,} of the runs were here already with other scores, which are "
            f"kept. To see the file's own, pass --db {shlex.quote(str(file))}."
        )
    if not state.complete:
        watcher.note(f"not all runs are done. See `gpq status {shlex.quote(name)}`.")
    return Imported(name=name, added=merged.added, present=merged.present)


def _inspected(source: Store, file: Path) -> Shipment:
    from gpq.service.jobs._predictions import PredictionReader
    from gpq.service.reports.formats._formats import render
    from gpq.service.reports.statistics._report import build_report
    from gpq.service.sharing._inspection import inspect_shipment

    try:
        shipment = shipment_of(source, name := only_experiment(source))
        inspect_shipment(shipment)
        render(build_report(name, source.runs(name), source.run, PredictionReader(source)), "text")
    except Exception as error:  # a stranger's file can be wrong in any way
        cause = str(error) if isinstance(error, GpqError) else "It is damaged, or was edited."
        raise InputError(f"{file} was not imported. {cause}") from error
    return shipment
