"""A structure of an RTSTRUCT → a mask, on a new grid, so that it needs no scan."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._volume import Volume
from gpq.service._text import listing, unknown
from gpq.service.radiotherapy._dicom import check_size, discreetly, even_step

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
