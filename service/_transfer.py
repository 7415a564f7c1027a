"""One experiment as a SQLite file: exporting it, and checking and importing such a file."""

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gpq.engine._errors import GpqError, InputError
from gpq.service._writing import drafted
from gpq.service.store._progress import progress
from gpq.service.store._shipments import Shipment, merge, only_experiment, shipment_of
from gpq.service.store._store import Store

SQLITE_HEADER = b"SQLite format 3\0"


def export_experiment(
    store: Store, name: str, file: Path, note: Callable[[str], None], *, with_rows: bool
) -> int:
    """Returns the number of runs."""
    if os.path.lexists(file):  # it could be a database, even this one
        raise InputError(f"{file} exists already. Remove it, or give -o another name.")
    shipment = shipment_of(store, store.experiment_name(name))
    counts = progress(store, name).counts
    if not with_rows:
        from gpq.service._sharing import without_rows

        shipment = without_rows(shipment)
    try:
        with drafted(file) as draft, Store(draft) as target:
            merge(target, shipment)
            target.database.make_single_file()
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Give -o another path.") from error
    if unfinished := counts["queued"] + counts["running"]:
        note(f"{unfinished:,} of the runs are unfinished, and count as cancelled in {file}.")
    return len(shipment.ids)


def import_experiment(
    store: Store, file: Path, name: str | None, note: Callable[[str], None]
) -> tuple[str, int, int]:
    """Returns the experiment's name, and how many runs were added and were present already."""
    from gpq.service._keys import check_name

    with file.open("rb") as opened:
        if opened.read(len(SQLITE_HEADER)) != SQLITE_HEADER:
            raise InputError(f"{file} is no SQLite file. Import one that `gpq export` wrote.")
    try:
        name = name if name is None else check_name(name)
    except ValueError as error:
        raise InputError(f"--name: {error}.") from error
    target = store.database.file
    if target and target.exists() and target.samefile(file):
        raise InputError(f"{file} is the database itself. Name another with --db.")
    with Store(file, lambda _note: None) as source:  # an older file is upgraded in a copy
        shipment = _inspected(source, file)
        name = name or shipment.name
        merged = merge(store, replace(shipment, name=name))
    if merged.renumbered:
        note("some of the file's run ids have been used here, so its runs get new ones.")
    if merged.differing:
        note(
            f"{merged.differing:,} of the runs were here already with other scores, which are "
            f"kept. To see the file's own, pass --db {shlex.quote(str(file))}."
        )
    if not progress(store, name).complete:
        note(f"not all runs are done. See `gpq status {shlex.quote(name)}`.")
    return name, merged.added, merged.present


def _inspected(source: Store, file: Path) -> Shipment:
    from gpq.service._sharing import inspect_shipment
    from gpq.service.reports._experiment import load_report
    from gpq.service.reports.formats._rendering import render

    try:
        shipment = shipment_of(source, name := only_experiment(source))
        inspect_shipment(shipment)
        report = load_report(source, name)
        render(report, "text", full=not report.has_many_datasets)
    except Exception as error:  # a stranger's file can be wrong in any way
        cause = str(error) if isinstance(error, GpqError) else "It is damaged, or was edited."
        raise InputError(f"{file} was not imported. {cause}") from error
    return shipment
