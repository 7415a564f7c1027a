"""Reading a scan or a mask in any of the formats. Messages leave it to the caller to say whose."""

import gzip
import math
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._volume import Volume, simple_itk
from gpq.service.imaging._contours import read_structure
from gpq.service.imaging._dicom import check_size, read_header, read_series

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
