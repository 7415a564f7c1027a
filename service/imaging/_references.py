"""What the database knows of an image: where it is, which part counts, and a checksum."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from gpq.engine._errors import GpqError, InputError
from gpq.engine.radiotherapy._distances import check_scan
from gpq.engine.radiotherapy._volume import Volume
from gpq.service._records import Snapshot
from gpq.service.imaging._files import read_image, read_mask

Column = Literal["ct", "mask"]
Box = Sequence[Sequence[float]]  # the limits of x, y and z in mm

_KEPT_BYTES = 1 << 29
_recent: dict[str, Volume] = {}  # by checksum; the last used comes last


@dataclass(frozen=True, kw_only=True)
class Source:
    column: Column
    path: str
    part: str | None = None  # a structure or a label
    box: Box | None = None

    def read(self) -> Volume:
        """All that a distance depends on, and no more."""
        is_mask = self.column == "mask"
        volume = read_mask(Path(self.path), self.part) if is_mask else read_image(Path(self.path))
        keep = volume.voxels if is_mask else None
        if self.box is not None:
            inside = volume.within(np.array(self.box))
            keep = inside if keep is None else inside & keep
            if not keep.any():
                whole = replace(volume, voxels=volume.voxels if is_mask else ~inside)
                x, y, z = (f"{low:.0f}:{high:.0f}" for low, high in whole.bounding_box())
                raise InputError(f"it is empty within its `roi`. It spans x={x} y={y} z={z}")
        if keep is not None:
            volume = replace(volume, voxels=keep if is_mask else volume.voxels).cropped(keep)
        if not is_mask:
            try:
                check_scan(volume)
            except InputError as error:
                raise InputError(f"{error}. Check the image and its `roi`") from error
        return volume


@dataclass(frozen=True)
class Reference:
    source: Source
    checksum: str

    def load(self) -> Volume:
        """The image as it was submitted. A process reads it once, as far as memory allows."""
        volume = _recent.pop(self.checksum, None) or self._read_checked()
        _recent[self.checksum] = volume
        while len(_recent) > 2 and sum(v.voxels.nbytes for v in _recent.values()) > _KEPT_BYTES:
            del _recent[next(iter(_recent))]
        return volume

    def _read_checked(self) -> Volume:
        path = self.source.path
        if not Path(path).exists():
            raise GpqError(
                f"{path} is not there. A worker needs the images at the paths that were submitted. "
                "If they have moved, run `gpq distances` again."
            )
        try:
            volume = self.source.read()
        except InputError:  # whose text may name structures, and this one is stored
            raise GpqError(
                f"{path} has changed since it was submitted, or the worker may not read it. "
                "Run `gpq distances` again."
            ) from None
        if checksum(volume) != self.checksum:
            raise GpqError(f"{path} has changed since it was submitted. Run `gpq distances` again.")
        return volume


def checksum(volume: Volume) -> str:
    """Of the voxels and their geometry, so that names, compression and tags play no part."""
    is_mask = volume.voxels.dtype == bool
    microns = np.rint(1000 * volume.origin), np.rint(1000 * volume.axes * volume.voxels.shape)
    geometry = [is_mask, volume.voxels.shape, *(part.astype(int).tolist() for part in microns)]
    digest = hashlib.sha256(json.dumps(geometry).encode())
    for plane in volume.voxels:
        digest.update((np.packbits(plane) if is_mask else plane.astype("<f4")).tobytes())
    return digest.hexdigest()


def pair_snapshot(a: Reference, b: Reference) -> Snapshot:
    """Its key follows the content alone, in either order. Its payload says where that is now."""
    pair = sorted([a, b], key=lambda reference: reference.checksum)
    key = hashlib.sha256(f"images {pair[0].checksum} {pair[1].checksum}".encode()).hexdigest()
    return Snapshot(key=key, payload=json.dumps(list(map(asdict, pair))).encode())


def pair_of(snapshot: Snapshot) -> tuple[Reference, Reference]:
    a, b = (Reference(Source(**r["source"]), r["checksum"]) for r in json.loads(snapshot.payload))
    return a, b
