"""Snapshots, in chunks: PostgreSQL accepts a value of up to 1 GB, but returns only half of that.

The first chunk is in `snapshots` itself, so most snapshots are a single row. It is empty for data
that an export left out, until they are submitted or imported.
"""

import sqlalchemy as sa

from gpq.service._records import Snapshot
from gpq.service.store._tables import snapshot_chunks, snapshots

CHUNK_BYTES = 1 << 25  # few statements for a large table, and little memory for each


def record_snapshot(connection: sa.Connection, snapshot: Snapshot) -> None:
    key, payload = snapshot.key, snapshot.payload
    if (length := stored_length(connection, key)) is None:
        connection.execute(snapshots.insert(), {"key": key, "payload": payload[:CHUNK_BYTES]})
    elif length:
        return
    else:
        fill = snapshots.update().where(snapshots.c.key == key)
        connection.execute(fill, {"payload": payload[:CHUNK_BYTES]})
    for start in range(CHUNK_BYTES, len(payload), CHUNK_BYTES):
        chunk = {"snapshot": key, "start": start, "payload": payload[start : start + CHUNK_BYTES]}
        connection.execute(snapshot_chunks.insert(), chunk)


def stored_length(connection: sa.Connection, key: str) -> int | None:
    """Of the first chunk."""
    query = sa.select(sa.func.length(snapshots.c.payload)).where(snapshots.c.key == key)
    return connection.scalar(query)


def read_snapshot(connection: sa.Connection, key: str) -> Snapshot | None:
    first = connection.scalar(sa.select(snapshots.c.payload).where(snapshots.c.key == key))
    if first is None:
        return None
    chunks, length = [first], len(first)
    later = sa.select(snapshot_chunks.c.payload).where(snapshot_chunks.c.snapshot == key)
    while chunk := connection.scalar(later.where(snapshot_chunks.c.start == length)):
        chunks.append(chunk)
        length += len(chunk)
    return Snapshot(key=key, payload=b"".join(chunks))
