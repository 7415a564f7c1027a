"""Telling the database where images are now."""

from collections.abc import Sequence

import sqlalchemy as sa

from gpq.service._records import Snapshot
from gpq.service.store._bulk import among
from gpq.service.store._store import Store
from gpq.service.store._tables import snapshots


def record_locations(store: Store, pairs: Sequence[Snapshot]) -> None:
    """A pair keeps its key when its files move, so storing a plan leaves the old paths in place."""
    payloads = {pair.key: pair.payload for pair in pairs}
    with store.transaction("exclusive") as connection:
        moved = [
            {"pair": key, "payload": payloads[key]}
            for wanted in among(connection, snapshots.c.key, list(payloads))
            for key, stored in connection.execute(sa.select(snapshots).where(wanted))
            if stored != payloads[key]
        ]
        if moved:
            update = snapshots.update().where(snapshots.c.key == sa.bindparam("pair"))
            connection.execute(update, moved)
