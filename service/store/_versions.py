"""Earlier versions of an experiment: `NAME@1`, `NAME@2`, … are what it was before each change.

A version is a row of `experiments` with a negative id. That tells it from an experiment whose own
name holds an `@`. It never changes, and it waits for no run.
"""

from itertools import count

import sqlalchemy as sa

from gpq.engine._errors import InputError
from gpq.service.store._store import Store
from gpq.service.store._tables import EXPERIMENT_PARTS, IS_VERSION, experiments


def earlier_versions(store: Store, name: str) -> list[str]:
    """The names of an experiment's earlier versions, the oldest first."""
    with store.transaction() as connection:
        return versions_of(connection, name)


def is_version(store: Store, name: str) -> bool:
    with store.transaction() as connection:
        return _is_version(connection, name)


def refuse_version(connection: sa.Connection, name: str, remedy: str) -> None:
    if _is_version(connection, name):
        raise InputError(
            f"{name!r} is an earlier version of {_split(name)[0]!r}, and stays as it is. {remedy}"
        )


def next_version(connection: sa.Connection, name: str) -> str:
    """Numbers only rise, and pass over names that users have taken."""
    last = max((int(_split(version)[1]) for version in versions_of(connection, name)), default=0)
    taken = set(connection.scalars(sa.select(experiments.c.name)))
    return next(free for number in count(last + 1) if (free := f"{name}@{number}") not in taken)


def keep_version(connection: sa.Connection, name: str, version: str) -> None:
    """Copy the experiment as it stands. The copy shares its runs."""
    current = connection.execute(sa.select(experiments).where(experiments.c.name == name)).one()
    id = min(connection.execute(sa.select(sa.func.min(experiments.c.id))).scalar_one(), 0) - 1
    connection.execute(experiments.insert(), {**current._mapping, "id": id, "name": version})
    changed = {"experiment_id": sa.literal(id), "pending": sa.false()}
    for table in EXPERIMENT_PARTS:
        copies = sa.select(*(changed.get(column.name, column) for column in table.c))
        rows = copies.where(table.c.experiment_id == current.id)
        connection.execute(table.insert().from_select(table.c.keys(), rows))


def versions_of(connection: sa.Connection, name: str) -> list[str]:
    query = sa.select(experiments.c.name).where(IS_VERSION).order_by(experiments.c.id.desc())
    return [version for version in connection.scalars(query) if _split(version)[0] == name]


def _is_version(connection: sa.Connection, name: str) -> bool:
    return bool(connection.scalar(sa.select(IS_VERSION).where(experiments.c.name == name)))


def _split(version: str) -> tuple[str, str]:
    name, _, number = version.rpartition("@")
    return name, number
