"""A snapshot's payload: a line of JSON and then arrays, compressed with zlib."""

import hashlib
import json
import zlib
from collections.abc import Iterable

from gpq.engine._errors import GpqError
from gpq.service._records import Json, Snapshot

_BLOCK_BYTES = 1 << 24


def pack(header: Json, arrays: Iterable[bytes | memoryview]) -> Snapshot:
    content = b"".join([json.dumps(header).encode(), b"\n", *arrays])
    return Snapshot(key=hashlib.sha256(content).hexdigest(), payload=zlib.compress(content, 1))


def unpack(snapshot: Snapshot, format_key: str, newest: int) -> tuple[Json, memoryview]:
    """The header, which has its format's number under `format_key`, and the arrays' bytes."""
    try:
        content = zlib.decompress(snapshot.payload)
    except zlib.error:
        content = b""
    if hashlib.sha256(content).hexdigest() != snapshot.key:
        raise GpqError(f"The stored data {snapshot.key[:12]} is damaged.")
    start = content.index(b"\n") + 1
    header = json.loads(content[:start])
    if header[format_key] > newest:
        raise GpqError(f"The stored data {snapshot.key[:12]} needs a newer gpq.")
    return header, memoryview(content)[start:]


def check_packed(snapshot: Snapshot, limit: int) -> None:
    """For one from elsewhere: it unpacks in little memory, and stops past `limit` bytes."""
    stream, digest, rest, size = zlib.decompressobj(), hashlib.sha256(), snapshot.payload, 0
    while block := stream.decompress(rest, _BLOCK_BYTES):
        digest.update(block)
        rest, size = stream.unconsumed_tail, size + len(block)
        if size > limit:
            raise GpqError(f"The stored data unpack to more than the limit of {limit:,} bytes.")
    if not stream.eof or digest.hexdigest() != snapshot.key:
        raise GpqError(f"The stored data {snapshot.key[:12]} is damaged.")
