"""The list of the fleet's processes, by which idle ones are known too."""

from collections.abc import Collection

import sqlalchemy as sa

from gpq.service.store._database import NOW
from gpq.service.store._store import Store
from gpq.service.store._tables import workers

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
