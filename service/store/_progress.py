"""How far an experiment has come, counted in SQL to be quick, and what its runs wait for."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from gpq.service._records import Leader
from gpq.service.store._attempts import Software, revision_text
from gpq.service.store._database import NOW
from gpq.service.store._schema import places, runs, workers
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


@dataclass(frozen=True)
class Failure:
    """The runs of one method on one dataset that failed with the same cause."""

    dataset: str
    method: str
    cause: str
    count: int
    first_run: int


@dataclass(frozen=True, kw_only=True)
class Running:
    id: int
    dataset: str
    method: str
    seconds: float  # with those before its checkpoint
    formula: str | None  # the best so far, if it is a search that has shown one
    score_name: str | None
    front: Sequence[Leader]


def running_runs(store: Store, name: str) -> list[Running]:
    query = (
        sa.select(
            runs.c.id, *places.c["dataset", "method"], runs.c.interim, NOW - runs.c.started_at
        )
        .join_from(runs, places)
        .where(runs.c.lease_expires_at > 0, places.c.experiment_id + 0 == experiment_id(name))
        .order_by(places.c.position)
    )
    found = {}
    for id, dataset, method, interim, seconds in store.rows(query):
        front = [Leader(*leader) for leader in interim["front"]] if interim else []
        found[id] = Running(
            id=id,
            dataset=dataset,
            method=method,
            seconds=interim["seconds"] if interim else seconds,
            formula=next((leader.formula for leader in front if leader.is_best), None),
            score_name=interim and interim["score_name"],
            front=front,
        )
    return list(found.values())


def progress(store: Store, name: str) -> Progress:
    counts: Counter[str] = Counter()
    for label, count in store.rows(_COUNTS, {"name": name}):
        counts[label] += count
    pending, running = counts.pop("pending", 0), counts.pop("under way", 0)
    counts += Counter(running=running, queued=pending - running)
    return Progress(counts=counts, pending=pending)


def pending_methods(store: Store, name: str) -> tuple[set[str], set[str]]:
    """The waiting runs' algorithms, as KIND/NAME, and the parameters that they set or tune."""
    first = (  # a cell's runs all have the same
        sa.select(sa.func.min(places.c.run_id))
        .where(in_experiment(name), places.c.pending)
        .group_by(*places.c["dataset", "method"])
    )
    rows = store.rows(sa.select(*runs.c["kind", "algorithm", "params"]).where(runs.c.id.in_(first)))
    settings = (params | params.get("tune", {}) for *_, params in rows)
    names = {f"{row.kind}/{row.algorithm}" for row in rows}
    return names, {key for s in settings for key in s if s[key]}


def failures(store: Store, name: str) -> list[Failure]:
    groups = places.c.dataset, places.c.method, runs.c.error
    query = (
        sa.select(*groups, sa.func.count(), sa.func.min(runs.c.id))
        .where(runs.c.status == "failed")
        .group_by(*groups)
        .order_by(sa.func.min(places.c.position))
    )
    return [Failure(*row) for row in _read(store, name, query)]


def seconds_of_work_left(store: Store, name: str) -> float | None:
    """From each method's finished runs, or else its `max_seconds`. None if one has neither."""
    left = sa.func.sum(sa.cast(places.c.pending, sa.Integer))
    groups, mean = (places.c.method, places.c.dataset), sa.func.avg(places.c.seconds)
    query = sa.select(*groups, left, mean, sa.func.min(places.c.run_id)).group_by(*groups)
    rows = store.rows(query.where(in_experiment(name)))
    of_method = {method: mean for method, _, _, mean, _ in rows if mean is not None}
    expected, total = {}, 0.0
    for method, dataset, count, mean, run in rows:
        if count:
            if method not in of_method:
                params = store.scalar(sa.select(runs.c.params).filter_by(id=run))
                if "tune" in params or not params.get("max_seconds"):
                    return None
                of_method[method] = params["max_seconds"]
            expected[method, dataset] = of_method[method] if mean is None else mean
            total += count * expected[method, dataset]
    running = running_runs(store, name)
    return total - sum(min(r.seconds, expected.get((r.method, r.dataset), 0)) for r in running)


def _read(store: Store, name: str, query: sa.Select[*tuple[Any, ...]]) -> Sequence[Any]:
    return store.rows(query.join_from(places, runs).where(in_experiment(name)))


@dataclass(frozen=True)
class Need:
    """What some of an experiment's queued runs need."""

    algorithm: str
    kind: str
    revision: int
    release: str
    package: str | None
    count: int  # of places

    def missing(self, software: Software) -> str | None:
        if self.release not in software:
            return self.release
        if self.package:
            return None if self.package in software else self.package
        has_revision = revision_text(self.kind, self.algorithm, self.revision) in software
        return None if has_revision else f"revision {self.revision} of that algorithm"


def needs_of(store: Store, name: str) -> list[Need]:
    groups = runs.c["algorithm", "kind", "revision", "release", "package"]
    query = sa.select(*groups, sa.func.count()).where(places.c.pending, runs.c.status == "queued")
    return [Need(*row) for row in _read(store, name, query.group_by(*groups).order_by(*groups))]


def software_of(store: Store, names: Collection[str]) -> list[Software]:
    """The distinct installations of these processes of the fleet."""
    is_listed = workers.c.name.in_(names) & (workers.c.expires_at >= NOW)
    found = store.rows(sa.select(workers.c.packages).where(is_listed))
    return list({frozenset(listed or ()) for (listed,) in found})


def unmet(needs: Iterable[Need], installations: Sequence[Software]) -> list[tuple[Need, str]]:
    """The needs that no installation meets, each with what is missing."""
    gaps = ((need, [need.missing(software) for software in installations]) for need in needs)
    return [
        # An installation of the right release comes nearest, so its gap is the one to name.
        (need, str(next((gap for gap in missing if gap != need.release), need.release)))
        for need, missing in gaps
        if missing and all(missing)
    ]


def describe_unmet(gaps: Iterable[tuple[Need, str]], who_lacks: str) -> list[str]:
    return [
        f"{need.count:,} {'run' if need.count == 1 else 'runs'} of {need.algorithm} cannot start "
        f"without {missing}, which {who_lacks}. Install exactly that, or submit the grid "
        "again with the version that the workers have."
        for need, missing in gaps
    ]
