"""DICOM: a series of slices as a volume, and a structure of an RTSTRUCT as a mask.

Whether low values are drawn white (MONOCHROME1) is a matter of display, and changes none of them.
A mask gets a new grid, so that it needs no scan.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._anatomy import Volume, imaging_library, simple_itk
from gpq.service._text import listing, unknown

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


_PIXEL_TAGS = (
    *("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "HighBit"),
    *("PixelRepresentation", "PixelData"),
)


def read_pixels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which of them only pad the image to a rectangle."""
    pydicom = imaging_library("pydicom")
    dataset = pydicom.dcmread(path, force=True)
    dataset.SamplesPerPixel = dataset.get("SamplesPerPixel") or 1
    if dataset.SamplesPerPixel != 1 or dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        raise InputError("its slices are colour pictures. Export the scan itself")
    dataset.PhotometricInterpretation = "MONOCHROME2"
    if "TransferSyntaxUID" not in dataset.file_meta:  # there is no preamble
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    syntax = dataset.file_meta.TransferSyntaxUID
    needs_codec = syntax.is_compressed and syntax != pydicom.uid.RLELossless
    stored = _decompress(dataset) if needs_codec else dataset.pixel_array
    slope, intercept = dataset.get("RescaleSlope") or 1, dataset.get("RescaleIntercept") or 0
    return stored * float(slope) + float(intercept), _padding(dataset, stored)


def _decompress(dataset: Any) -> np.ndarray:
    """ITK has the codecs. It gets the pixels alone, as other tags make it invert or refuse them."""
    pydicom, sitk = imaging_library("pydicom"), simple_itk()
    bare = pydicom.Dataset({dataset[name].tag: dataset[name] for name in _PIXEL_TAGS})
    bare.PhotometricInterpretation = "MONOCHROME2"
    bare.SOPClassUID, bare.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2"
    bare.file_meta = pydicom.dataset.FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    try:
        with TemporaryDirectory() as folder:
            bare.save_as(path := Path(folder, "slice.dcm"), enforce_file_format=True)
            return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))[0]
    except OSError as error:
        raise InputError(f"a slice cannot be unpacked: {error.strerror}. Check TMPDIR") from None
    except RuntimeError:
        raise InputError("its pixels cannot be decoded. Export it without compression") from None


def _padding(dataset: Any, stored: np.ndarray) -> np.ndarray:
    ends = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if ends[0] is None:
        return np.zeros(stored.shape, dtype=bool)
    # Writers mix up the signed and the unsigned form of these tags.
    kind = np.int16 if dataset.PixelRepresentation else np.uint16
    limits = np.array([end for end in ends if end is not None]).astype(kind)
    return (limits.min() <= stored) & (stored <= limits.max())


_PIXEL = 1.0  # mm
_SAME_PLANE = 0.05  # mm
_XOR = "CLOSEDPLANAR_XOR"
_AS_IMAGE = "Export the structure as a mask image"


def read_structure(header: Any, name: str | None) -> Volume:
    """Without a name: the only structure, or the one that is marked as the body's outline."""
    with discreetly():
        number = _find_structure(header, name)
        closed = [
            contour
            for structure in header.ROIContourSequence
            if structure.ReferencedROINumber == number
            for contour in structure.get("ContourSequence") or ()
            if contour.ContourGeometricType in ("CLOSED_PLANAR", _XOR)
        ]
        contours = [_points(contour.ContourData) for contour in closed]
        exclusive = any(contour.ContourGeometricType == _XOR for contour in closed)
    if not (contours := [contour for contour in contours if len(contour) > 2]):
        raise InputError("the mask is empty: the structure has no closed contour. Name another")
    return _rasterise(contours, exclusive=exclusive)


def _points(data: Any) -> np.ndarray:
    if isinstance(data, bytes):  # over 64 KB, the numbers are stored as a value of unknown type
        data = data.rstrip(b"\0 ").split(b"\\")
    return np.array(data, dtype=np.float64).reshape(-1, 3)


def _find_structure(header: Any, name: str | None) -> int:
    names = {int(s.ROINumber): str(s.get("ROIName", "")) for s in header.StructureSetROISequence}
    if name is not None:
        found = [number for number, listed in names.items() if listed == name]
        if not found:
            raise InputError(unknown("structure", name, names.values()))
    elif len(found := list(names)) > 1:
        notes = header.get("RTROIObservationsSequence") or ()
        outlines = (n for n in notes if n.get("RTROIInterpretedType") == "EXTERNAL")
        found = list({int(note.ReferencedROINumber) for note in outlines})
    if len(found) != 1:
        raise InputError(
            f"it is not clear which structure is meant. After a #, name one of "
            f"{listing(names.values())}"
        )
    return found[0]


def _rasterise(contours: list[np.ndarray], *, exclusive: bool) -> Volume:
    """Each plane of contours is one slice. If `exclusive`, contours cancel where they overlap."""
    points = np.concatenate(contours)
    if not np.isfinite(points).all():
        raise InputError("a contour has points that are not finite. Export it again")
    if any(np.ptp(contour[:, 2]) > _SAME_PLANE for contour in contours):
        raise InputError(f"the contours are not axial. {_AS_IMAGE}")
    heights = np.sort([contour[0, 2] for contour in contours])
    planes = heights[np.diff(heights, prepend=-np.inf) > _SAME_PLANE]
    if len(planes) < 2:
        raise InputError(f"the contours lie in one plane, so they have no volume. {_AS_IMAGE}")
    # A wider gap may be a thicker slice, a slice left undrawn or empty space.
    if (step := even_step(planes)) is None:
        raise InputError(f"the contours' planes are unevenly spaced. {_AS_IMAGE}")

    first = (np.floor(points[:, :2].min(axis=0) / _PIXEL) + 0.5) * _PIXEL
    n_columns, n_rows = np.ceil((points[:, :2].max(axis=0) - first) / _PIXEL) + 1
    check_size([len(planes), n_rows, n_columns])
    inside = np.zeros((len(planes), int(n_rows), int(n_columns)), dtype=bool)
    polygons: list[list[np.ndarray]] = [[] for _ in planes]
    for contour in contours:
        polygons[round((contour[0, 2] - planes[0]) / step)].append(
            (contour[:, :2] - first) / _PIXEL
        )
    for plane, in_plane in zip(inside, polygons, strict=True):
        areas = [_enclosed(polygon, int(n_columns)) for polygon in in_plane]
        for area in areas if exclusive else _without_holes(areas):
            plane.flat[area] = ~plane.flat[area] if exclusive else True
    return Volume(inside, np.diag([_PIXEL, _PIXEL, step])[:, ::-1], np.array([*first, planes[0]]))


def _without_holes(areas: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The solid areas. One that lies wholly in a solid is a hole, and one in a hole is solid."""
    distinct = {area.tobytes(): area for area in areas if area.size}
    ordered = sorted(distinct.values(), key=len, reverse=True)
    holes: dict[int, list[np.ndarray]] = {}  # of each solid, by its place in that order
    for number, area in enumerate(ordered):
        around = [other for other in range(number) if _contains(ordered[other], area)]
        if around and around[-1] in holes:
            for solid in holes.keys() & around:
                holes[solid].append(area)
        else:
            holes[number] = []
    for solid, cut_out in holes.items():
        area = ordered[solid]
        yield area[~np.isin(area, np.concatenate(cut_out))] if cut_out else area


def _contains(outer: np.ndarray, inner: np.ndarray) -> bool:
    if inner[0] < outer[0] or inner[-1] > outer[-1]:
        return False
    return bool((outer[np.searchsorted(outer, inner)] == inner).all())


def _enclosed(polygon: np.ndarray, n_columns: int) -> np.ndarray:
    """The pixels whose centres are inside, as sorted indices into the flattened plane."""
    rows, columns = _crossings(polygon)
    starts, stops = np.sort(rows * n_columns + columns).reshape(-1, 2).T
    lengths = stops - starts
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def _crossings(polygon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wherever an edge crosses a row: that row, and the first column past the edge."""
    (x0, y0), (x1, y1) = polygon.T, np.roll(polygon, -1, axis=0).T
    lowest = np.ceil(np.minimum(y0, y1)).astype(int)
    counts = np.ceil(np.maximum(y0, y1)).astype(int) - lowest
    edge = np.repeat(np.arange(len(polygon)), counts)
    rows = lowest[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    x = x0[edge] + (rows - y0[edge]) * (x1 - x0)[edge] / (y1 - y0)[edge]
    return rows, np.ceil(x).astype(int)
