"""What the web page reads: stores that cannot write, and one page of an experiment's runs."""

import re
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from gpq.service._records import RunRow, unflattened
from gpq.service.store._database import Location
from gpq.service.store._schema import experiments, places, runs, snapshots
from gpq.service.store._store import Store, in_experiment

PAGE_ROWS = 50
_MOST_CHOICES = 300  # image distances have a dataset for each pair of patients
_OF_PLACES = {"id": places.c.run_id} | {k: places.c[k] for k in ("dataset", "method", "repeat")}
_OF_RUNS = {key: runs.c[key] for key in ("status", "seconds", "size")}
_OF_METRICS = "(train|test)_[a-z0-9_]+", "objective", "n_beams", "distance"
SORTABLE = re.compile("|".join([*_OF_PLACES, *_OF_RUNS, *_OF_METRICS]))
_ROW = sa.select(
    *places.c["run_id", "dataset", "method", "repeat"],
    *runs.c["algorithm", "status", "attempts", "seconds", "size", "formula", "error"],
    *(places.c.iteration, runs.c.metrics, places.c.position),
).join_from(places, runs)


class ReadOnlyStores:
    """A new store for each request, since the database may be made, replaced or upgraded."""

    def __init__(self, location: Location, note: Callable[[str], None], began: float) -> None:
        """`began` is the time at which the server started."""
        self._location, self._note, self._began = location, note, began
        self._lock = threading.Lock()  # Alembic and the one connection to a copy need it
        self._older: tuple[object, Store] | None = None

    @contextmanager
    def opened(self) -> Iterator[Store]:
        """An older file's upgraded copy is slow to make, so it is kept until the file changes."""
        with ExitStack() as held:
            store = held.enter_context(self._unwritable())
            version = store.database.file and _version_of(store.database.file)
            with self._lock:
                if self._older and self._older[0] != version:
                    self._older[1].__exit__()
                    self._older = None
                if not self._older:
                    store.experiments()
                    if store._copy:
                        self._older = version, store
                        held.pop_all()
                if self._older:
                    yield self._older[1]
                    return
            yield store

    def _unwritable(self) -> Store:
        store = Store(self._location, self._note)
        file, engine = store.database.file, store.database._engine
        forbid = "PRAGMA query_only = ON" if file else "SET default_transaction_read_only = on"
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute(forbid))
        # The last connection to close would move the log of a killed process into the file.
        if file and (log := _state(_log_of(file))) and log[0] < self._began:
            uri = f"{file.as_uri()}?mode=ro"
            sa.event.listen(engine, "do_connect", lambda *a: sqlite3.connect(uri, uri=True, **a[3]))
        return store


def _log_of(file: Path) -> Path:
    return Path(f"{file.resolve()}-wal")


def _state(file: Path) -> tuple[float, int, int] | None:
    """The time of its last change, its size and its inode. None if it is missing or empty."""
    with suppress(OSError):
        if (found := file.stat()).st_size:
            return found.st_mtime, found.st_size, found.st_ino
    return None


def _version_of(file: Path) -> object:
    return _state(file), _state(_log_of(file))


@dataclass(frozen=True, kw_only=True)
class RunQuery:
    """An empty text sets no condition."""

    dataset: str = ""
    method: str = ""
    status: str = ""
    text: str = ""  # to be found in the names, the formula or the cause of failure
    sort: str = ""  # one that `SORTABLE` matches; by default, the grid's order
    descending: bool = False
    page: int = 1


@dataclass(frozen=True, kw_only=True)
class RunPage:
    rows: Sequence[RunRow]
    total: int  # of the runs that meet the conditions
    page: int  # the last one, if the query asked for one beyond it


@dataclass(frozen=True, kw_only=True)
class Choices:
    """A list of names is empty if there are too many to choose from."""

    datasets: Sequence[str]
    methods: Sequence[str]
    examples: Sequence[RunRow]  # of each method on each dataset, a finished run if there is one


def page_of_runs(store: Store, name: str, query: RunQuery) -> RunPage:
    """Runs that lack the sorted value come last in both directions. Ties keep the grid's order."""
    chosen = sa.select(places.c.position).where(in_experiment(name))
    for key in "dataset", "method":
        if wanted := getattr(query, key):
            chosen = chosen.where(places.c[key] == wanted)
    if query.status:
        chosen = chosen.where(runs.c.status == query.status)
    if query.text:
        texts = places.c.dataset, places.c.method, runs.c.formula, runs.c.error
        chosen = chosen.where(sa.or_(*(t.icontains(query.text, autoescape=True) for t in texts)))
    joined = chosen.join_from(places, runs)  # runs are wide, and slow to read
    chosen = joined if query.status or query.text else chosen
    ordered = chosen
    if query.sort:
        by = (_OF_PLACES | _OF_RUNS).get(query.sort, runs.c.metrics[query.sort].as_float())
        if isinstance(by.type, sa.Text) and not store.database.file:
            by = by.collate("C")  # as SQLite sorts
        ordered = chosen if query.sort in _OF_PLACES else joined
        ordered = ordered.order_by((by.desc() if query.descending else by.asc()).nulls_last())
    total = store.scalar(sa.select(sa.func.count()).select_from(chosen.subquery()))
    page = max(1, min(query.page, -(-total // PAGE_ROWS)))
    ordered = ordered.order_by(places.c.position).limit(PAGE_ROWS).offset((page - 1) * PAGE_ROWS)
    positions = [position for (position,) in store.rows(ordered)]
    return RunPage(rows=_rows_at(store, name, positions), total=total, page=page)


def choices_of(store: Store, name: str) -> Choices:
    first, cell = sa.func.min(places.c.position), places.c["dataset", "method"]
    done = sa.func.min(sa.case((places.c.seconds.is_not(None), places.c.position)))
    query = sa.select(*cell, sa.func.coalesce(done, first)).where(in_experiment(name))
    cells = store.rows(query.group_by(*cell).order_by(first))
    datasets, methods = ([*dict.fromkeys(cell[at] for cell in cells)] for at in (0, 1))
    return Choices(
        datasets=datasets if len(datasets) <= _MOST_CHOICES else [],
        methods=methods if len(methods) <= _MOST_CHOICES else [],
        examples=_rows_at(store, name, [c[2] for c in cells[:: len(cells) // _MOST_CHOICES + 1]]),
    )


def _rows_at(store: Store, name: str, positions: Sequence[int]) -> list[RunRow]:
    found = {}
    query = _ROW.where(in_experiment(name), places.c.position.in_(positions))
    for *plain, metrics, position in store.rows(query):
        scores, facts = unflattened(metrics or {})
        found[position] = RunRow(*plain, scores=scores, facts=facts)
    return [found[position] for position in positions if position in found]


def report_stamp(store: Store, name: str) -> tuple[Any, ...]:
    """It changes whenever the experiment's report would."""
    parts = sa.func.count(), sa.func.sum(runs.c.id), sa.func.max(runs.c.finished_at)
    of_runs = sa.select(runs.c.status, *parts).join_from(places, runs).where(in_experiment(name))
    with_rows = sa.select(sa.func.count()).where(sa.func.length(snapshots.c.payload) > 0)
    submitted = sa.select(experiments.c.submitted_at).where(experiments.c.name == name)
    return (
        *map(tuple, store.rows(of_runs.group_by(runs.c.status).order_by(runs.c.status))),
        store.scalar(with_rows),
        store.scalar(submitted),
    )
