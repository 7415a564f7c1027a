"""DICOM series: which files are slices, and where they lie."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._volume import Volume, imaging_library
from gpq.service.imaging._pixels import read_pixels

MAX_VOXELS = 512 * 512 * 4096
_SLACK = 0.05  # of a step between slices
_ROUNDING = 0.1001  # mm: how far two positions that are rounded to 0.1 mm can disagree
_MOST_SLACK = 0.3  # of a step; a missing or repeated slice puts one off by a third or more
_AIR = -1024  # Hounsfield units


def check_size(shape: Sequence[float]) -> None:
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"it has more than the limit of {MAX_VOXELS:,} voxels. Crop it")


def even_step(heights: np.ndarray, rounding: float = _ROUNDING) -> float | None:
    """The step between sorted heights, if they have a single one."""
    step = float(heights[-1] - heights[0]) / (len(heights) - 1)
    errors = heights - np.linspace(heights[0], heights[-1], len(heights))
    allowed = np.clip(rounding, _SLACK * step, _MOST_SLACK * step)
    return step if np.abs(errors).max() < allowed else None


@contextmanager
def discreetly() -> Iterator[None]:
    """pydicom's warnings, log and errors quote the tags, which may identify a patient."""
    pydicom = imaging_library("pydicom")
    was_disabled, pydicom.config.logger.disabled = pydicom.config.logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception:  # it parses on access, and a damaged file can raise anything
        raise InputError("its DICOM tags are damaged or incomplete. Export it again") from None
    finally:
        pydicom.config.logger.disabled = was_disabled


def read_header(path: Path) -> Any | None:
    """The tags of a DICOM file, and None for anything else."""
    pydicom = imaging_library("pydicom")
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(132)
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}") from error
    # Older planning systems write no preamble, and begin with a tag of group 2 or 8.
    if start[128:] != b"DICM" and start[:2] not in (b"\2\0", b"\x08\0"):
        return None
    with discreetly():
        return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def read_series(folder: Path, *, is_mask: bool = False) -> Volume:
    """The one series of slices in a folder. Plans, doses, contours and scouts are passed over."""
    headers: dict[Path, Any] = {path: read_header(path) for path in sorted(folder.iterdir())}
    with discreetly():
        slices = {path: header for path, header in headers.items() if _is_slice(header)}
        if len({header.get("SeriesInstanceUID") for header in slices.values()}) > 1:
            raise InputError("it holds several DICOM series. Give each its own folder")
        if len(slices) < 2:
            raise InputError("it holds fewer than two DICOM slices. Name the folder of the series")
        positions = np.array([h.ImagePositionPatient for h in slices.values()], dtype=np.float64)
        layouts = np.array(
            [
                [*h.ImageOrientationPatient, *h.PixelSpacing, h.Rows, h.Columns]
                for h in slices.values()
            ],
            dtype=np.float64,
        )
    if np.ptp(layouts, axis=0).max() > 1e-3:
        raise InputError("its slices differ in size or orientation. Keep only the scan's own")
    across, down, spacing, shape = np.split(layouts[0], [3, 6, 8])
    check_size([len(slices), *shape])

    normal = np.cross(across, down)
    heights = positions @ normal
    order = np.argsort(heights)
    if (thickness := even_step(heights[order], _ROUNDING * np.abs(normal).sum())) is None:
        raise InputError(
            "its slices are unevenly spaced. Add the missing ones, remove copies, or resample it"
        )
    # From first slice to last, which is not their normal if the gantry was tilted.
    step = (positions[order[-1]] - positions[order[0]]) / (len(order) - 1)
    expected = positions[order[0]] + np.outer(np.arange(len(order)), step)
    if np.abs(positions[order] - expected).max() > max(_SLACK * thickness, _ROUNDING):
        raise InputError("its slices do not lie along one line. Resample it")

    paths = list(slices)
    background = 0 if is_mask else _AIR if slices[paths[0]].get("Modality") == "CT" else None
    voxels = _read_voxels([paths[number] for number in order], shape, background)
    axes = np.column_stack([step, spacing[0] * down, spacing[1] * across])
    return Volume(voxels, axes, positions[order[0]])


def _read_voxels(paths: Sequence[Path], shape: np.ndarray, background: float | None) -> np.ndarray:
    """Padding becomes `background`, by default the lowest value that was measured."""
    voxels = np.empty((len(paths), *shape.astype(int)), dtype=np.float32)
    padding = np.empty(voxels.shape, dtype=bool)
    with discreetly():
        for number, path in enumerate(paths):
            voxels[number], padding[number] = read_pixels(path)
    if background is None:
        background = voxels.min(where=~padding, initial=voxels.max())
    if background == _AIR:  # what is lower counts as air already, and the scan keeps its checksum
        padding &= voxels > _AIR
    voxels[padding] = background
    return voxels


def _is_slice(header: Any | None) -> bool:
    return (
        header is not None
        and "ImagePositionPatient" in header
        and header.get("Modality") != "RTDOSE"
        and "LOCALIZER" not in (header.get("ImageType") or ())
        and int(header.get("NumberOfFrames") or 1) == 1
    )
