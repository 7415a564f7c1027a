"""Reading a scan or a mask, and what the database knows of it: its place, part and checksum.

Messages leave it to the caller to say whose image it is.
"""

import gzip
import hashlib
import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gpq.engine._errors import GpqError, InputError
from gpq.engine.radiotherapy._anatomy import Volume, simple_itk
from gpq.engine.radiotherapy._distances import check_scan
from gpq.service._records import Snapshot
from gpq.service.radiotherapy._dicom import check_size, read_header, read_series, read_structure

_FORMATS = ("NiftiImageIO", "NrrdImageIO", "MetaImageIO")
_DAMAGED = "it is damaged or cut short. Copy or export it again"


def read_image(path: Path, *, is_mask: bool = False) -> Volume:
    try:
        volume = read_series(path, is_mask=is_mask) if path.is_dir() else _read_file(path)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error
    except RuntimeError:  # ITK's text may quote the file's header
        raise InputError(_DAMAGED) from None
    if not np.isfinite([*volume.axes.flat, *volume.origin]).all() or not volume.voxel_volume:
        raise InputError("its spacing, orientation or origin is invalid. Export it again")
    if volume.voxels.dtype.kind == "f" and not np.isfinite(volume.voxels).all():
        raise InputError("some voxels are not finite. Fill them in")
    return volume.upright()


def read_mask(path: Path, part: str | None) -> Volume:
    """`part` names a structure of an RTSTRUCT, or a label of an image. The voxels are boolean."""
    header = read_header(path)
    if header is not None and "ROIContourSequence" in header:
        mask = read_structure(header, part)
    else:
        image = read_image(path, is_mask=True)
        mask = replace(image, voxels=_select(image.voxels, part))
    if not mask.voxels.any():
        raise InputError("the mask is empty. Segment it again, or remove the patient")
    return mask


def _select(labels: np.ndarray, part: str | None) -> np.ndarray:
    if labels.min() < 0 or (labels.dtype.kind == "f" and (labels != np.rint(labels)).any()):
        raise InputError(
            "it has negative or fractional values, so it is no mask. Make it 0 outside, 1 inside"
        )
    if part is None:
        return labels != 0
    if not (part.isascii() and part.isdigit() and len(part) < 10):
        raise InputError("in an image, only a label's number may follow the #")
    return labels == int(part)


def _read_file(path: Path) -> Volume:
    path.open("rb").close()  # ITK reports a missing file as one of unknown format
    reader = simple_itk().ImageFileReader()
    format = reader.GetImageIOFromFileName(str(path))
    if format == "GDCMImageIO":
        raise InputError("it is a single DICOM file. Name the folder of the series")
    if format not in _FORMATS:
        raise InputError("it is no readable NIfTI, NRRD or MetaImage file, and no DICOM folder")
    reader.SetImageIO(format)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size = reader.GetSize()
    if len(size) < 3 or math.prod(size[3:]) > 1 or reader.GetNumberOfComponents() > 1:
        raise InputError("it is not a 3D image with one value in each voxel. Export one volume")
    check_size(size)
    if format == "NiftiImageIO":
        _check_complete(path, reader)
    image = reader.Execute()
    return Volume.from_itk(image[:, :, :, *[0] * (len(size) - 3)] if size[3:] else image)


def _check_complete(path: Path, reader: Any) -> None:
    """ITK fills in what a NIfTI file lacks, without an error."""
    name = path.name.lower()
    if not name.endswith((".nii", ".nii.gz")):
        raise InputError("a header with a separate .img file is not supported. Save it as .nii")
    n_bytes = math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    needed = int(float(reader.GetMetaData("vox_offset"))) + n_bytes
    try:
        with gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
            length = file.seek(0, 2)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(_DAMAGED) from error
    if length < needed:
        raise InputError(_DAMAGED)


ImageKind = Literal["ct", "mask"]
Box = Sequence[Sequence[float]]  # the limits of x, y and z in mm

_KEPT_BYTES = 1 << 29
_recent: dict[str, Volume] = {}  # by checksum; the last used comes last


@dataclass(frozen=True, kw_only=True)
class ImageSource:
    column: ImageKind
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
    source: ImageSource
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
    a, b = (
        Reference(ImageSource(**r["source"]), r["checksum"]) for r in json.loads(snapshot.payload)
    )
    return a, b
