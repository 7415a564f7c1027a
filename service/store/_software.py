"""The software that a run needs of its worker, and the runs that wait for it.

A worker lists what it has, as texts: its release, the revision of each of gpq's algorithms, and
each outside package. It takes a run only if it has the run's release, and its revision or package.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

import sqlalchemy as sa

from gpq.service.store._database import NOW
from gpq.service.store._schema import places, runs, workers
from gpq.service.store._store import Store, in_experiment

Software = Collection[str]

_SOFTWARE: sa.BindParameter[Any] = sa.bindparam("software", [], expanding=True, type_=sa.Text)
_TAKES_ANY = sa.bindparam("takes_any", True, type_=sa.Boolean)


@dataclass(frozen=True, kw_only=True)
class Need:
    """What some of an experiment's queued runs need."""

    release: str
    kind: str
    algorithm: str
    revision: int
    package: str | None
    count: int  # of places

    def missing(self, software: Software) -> str | None:
        if self.release not in software:
            return self.release
        if self.package:
            return None if self.package in software else self.package
        has_revision = revision_text(self.kind, self.algorithm, self.revision) in software
        return None if has_revision else f"revision {self.revision} of that algorithm"


@cache
def this_release() -> str:
    return f"gpq {metadata.version('gpq')}"


def revision_text(kind: str, algorithm: str, revision: int) -> str:
    return f"{kind} {algorithm} {revision}"


def fits_worker(run: sa.FromClause) -> sa.ColumnElement[bool]:
    """`Need.missing` in SQL, for a statement that is executed with `worker_values`."""
    revision = run.c.kind + " " + run.c.algorithm + " " + sa.cast(run.c.revision, sa.Text)
    has_release = run.c.release.in_(_SOFTWARE)
    return _TAKES_ANY | (has_release & sa.func.coalesce(run.c.package, revision).in_(_SOFTWARE))


def worker_values(software: Software | None) -> dict[str, Any]:
    """None stands for a worker that can compute every run."""
    return {"software": list(software or ()), "takes_any": software is None}


def needs_of(store: Store, name: str) -> list[Need]:
    groups = runs.c["algorithm", "kind", "revision", "release", "package"]
    query = (
        sa.select(*groups, sa.func.count().label("count"))
        .join_from(places, runs)
        .where(in_experiment(name), places.c.pending, runs.c.status == "queued")
        .group_by(*groups)
        .order_by(*groups)
    )
    with store.transaction() as connection:
        rows = connection.execute(query).mappings().all()
    return [Need(**row) for row in rows]


def software_of(store: Store, names: Collection[str]) -> list[Software]:
    """The distinct installations of these processes of the fleet."""
    query = sa.select(workers.c.packages).where(
        workers.c.name.in_(names), workers.c.expires_at >= NOW
    )
    with store.transaction() as connection:
        found = connection.scalars(query)
        return list({frozenset(listed or ()) for listed in found})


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


_NAMED = workers.c.name.in_(sa.bindparam("names"))
_OUTDATED = (
    sa.select(workers.c.name)
    .where(_NAMED | (workers.c.expires_at < NOW))
    .with_for_update(skip_locked=True)  # two workers that tidy up at once must not deadlock
)
_TIDY = workers.delete().where(workers.c.name.in_(_OUTDATED))
_STRIKE_OFF = workers.delete().where(_NAMED)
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
    with store.transaction() as connection:
        return list(connection.scalars(_LISTED))
