"""How far an experiment has come, counted in SQL so that large ones answer quickly."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from gpq.service.store._database import among
from gpq.service.store._schema import places, runs
from gpq.service.store._store import Store, experiment_id, in_experiment


def _counts() -> sa.CompoundSelect[*tuple[Any, ...]]:
    """Labelled counts, in one statement so that they are of one moment.

    Only places that are exceptions are joined to their runs, which are wide and slow to read.
    """
    name: sa.BindParameter[str] = sa.bindparam("name")
    count, done = sa.func.count(), places.c.seconds.is_not(None)
    kind = sa.case((places.c.pending, _label("pending")), else_=_label("done"))
    joined = sa.select().join_from(places, runs)
    # The sum makes a planner start from the few runs, and not from all of the experiment's places.
    is_named = places.c.experiment_id + 0 == experiment_id(name)
    return sa.union_all(
        sa.select(kind, count)
        .where(in_experiment(name), places.c.pending | done)
        .group_by(places.c.pending),
        joined.add_columns(runs.c.status, count)
        .where(in_experiment(name), ~places.c.pending, ~done)
        .group_by(runs.c.status),
        joined.add_columns(_label("under way"), count).where(
            is_named, places.c.pending, runs.c.lease_expires_at > 0
        ),
    )


def _label(text: str) -> sa.ColumnElement[str]:
    return sa.literal_column(f"'{text}'")


_COUNTS = _counts()


@dataclass(frozen=True, kw_only=True)
class Progress:
    """Counts are of places in the grid, as the rows of `gpq runs` are."""

    counts: Counter[str]  # by status
    pending: int  # unfinished, and not withdrawn by a cancel

    @property
    def total(self) -> int:
        return self.counts.total()

    @property
    def complete(self) -> bool:
        return self.counts["done"] == self.total


@dataclass(frozen=True, kw_only=True)
class Failure:
    """The runs of one method on one dataset that failed with the same cause."""

    dataset: str
    method: str
    cause: str
    count: int
    first_run: int


def progress(store: Store, name: str) -> Progress:
    counts: Counter[str] = Counter()
    with store.transaction() as connection:
        for label, count in connection.execute(_COUNTS, {"name": name}):
            counts[label] += count
    pending, running = counts.pop("pending", 0), counts.pop("under way", 0)
    counts += Counter(running=running, queued=pending - running)
    return Progress(counts=counts, pending=pending)


def pending_algorithms(store: Store, name: str) -> list[str]:
    query = sa.select(runs.c.algorithm).where(places.c.pending).distinct()
    return sorted(algorithm for (algorithm,) in _read(store, name, query))


def pending_settings(store: Store, name: str) -> set[str]:
    """The parameters that some waiting run sets or tunes. A cell's runs all have the same."""
    query = sa.select(sa.func.min(runs.c.id)).where(places.c.pending)
    first = [run for (run,) in _read(store, name, query.group_by(*places.c["dataset", "method"]))]
    with store.transaction() as connection:
        found = [
            params
            for wanted in among(connection, runs.c.id, first)
            for params in connection.scalars(sa.select(runs.c.params).where(wanted))
        ]
    return {
        key for params in found for key, value in (params | params.get("tune", {})).items() if value
    }


def failures(store: Store, name: str) -> list[Failure]:
    groups = places.c.dataset, places.c.method, runs.c.error
    query = (
        sa.select(*groups, sa.func.count(), sa.func.min(runs.c.id))
        .where(runs.c.status == "failed")
        .group_by(*groups)
        .order_by(sa.func.min(places.c.position))
    )
    return [
        Failure(dataset=dataset, method=method, cause=cause, count=count, first_run=first_run)
        for dataset, method, cause, count, first_run in _read(store, name, query)
    ]


def seconds_of_work_left(store: Store, name: str) -> float | None:
    """Projected from the finished runs of each method; None while some method has none."""
    left = sa.func.sum(sa.cast(places.c.pending, sa.Integer))
    groups = places.c.method, places.c.dataset
    query = sa.select(places.c.method, left, sa.func.avg(places.c.seconds)).group_by(*groups)
    with store.transaction() as connection:
        rows = connection.execute(query.where(in_experiment(name))).all()
    on_any_dataset = {method: mean for method, _, mean in rows if mean is not None}
    total = 0.0
    for method, count, mean in rows:
        if count:
            if method not in on_any_dataset:
                return None
            total += count * (on_any_dataset[method] if mean is None else mean)
    return total


def _read(store: Store, name: str, query: sa.Select[*tuple[Any, ...]]) -> Sequence[Any]:
    with store.transaction() as connection:
        return connection.execute(query.join_from(places, runs).where(in_experiment(name))).all()
