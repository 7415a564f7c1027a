"""A case from a .npz file: SciPy's sparse matrix, with a few more arrays beside it."""

import zipfile
from pathlib import Path

import numpy as np
from scipy import sparse

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._case import Case
from gpq.service._wording import listing
from gpq.service.cases import _limits
from gpq.service.cases._checks import check_names, checked_matrix, numbers, positions, refuse

_REQUIRED = ("structure_names", "row_structure", "col_beam", "gantry_deg")
_OPTIONAL = ("row_volume_cc", "couch_deg")
_MATRIX = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets")


def read_npz(path: Path) -> tuple[Case, list[str]]:
    arrays = _read_arrays(path)
    matrix = checked_matrix(sparse.load_npz(path))
    n_voxels, n_beamlets = matrix.shape

    names = _names(arrays["structure_names"])
    labels = numbers(arrays["row_structure"], "row_structure", n_voxels, "row of the matrix")
    labels = positions(labels, "row_structure", -1, len(names) - 1)
    volumes = arrays.get("row_volume_cc", np.ones(n_voxels))
    volumes = numbers(volumes, "row_volume_cc", n_voxels, "row of the matrix")
    refuse(volumes <= 0, volumes, "row_volume_cc", "above 0")

    gantry = numbers(arrays["gantry_deg"], "gantry_deg")
    couch = arrays.get("couch_deg", np.zeros(len(gantry)))
    beams = numbers(arrays["col_beam"], "col_beam", n_beamlets, "column of the matrix")
    case = Case(
        matrix=matrix,
        structures={name: np.flatnonzero(labels == label) for label, name in enumerate(names)},
        volumes=volumes,
        beams=positions(beams, "col_beam", 0, len(gantry) - 1),
        gantry=gantry,
        couch=numbers(couch, "couch_deg", len(gantry), "entry of `gantry_deg`"),
    )
    return case, []


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        sizes = {item.filename.removesuffix(".npy"): item.file_size for item in archive.infolist()}
    if missing := [name for name in (*_MATRIX[:3], *_REQUIRED) if name not in sizes]:
        raise InputError(
            f"it lacks the arrays {listing(missing)}. A case has those that "
            f"scipy.sparse.save_npz writes, and {listing(_REQUIRED)}."
        )
    size = sum(sizes.get(name, 0) for name in (*_MATRIX, *_REQUIRED, *_OPTIONAL))
    _limits.check_count(size, _limits.MAX_BYTES, "bytes of arrays")
    arrays = {}
    with np.load(path, allow_pickle=False) as content:
        for name in sizes.keys() & {*_REQUIRED, *_OPTIONAL}:
            try:
                arrays[name] = content[name]
            except ValueError as error:
                raise InputError(
                    f"`{name}` is damaged or holds Python objects, which gpq never unpickles. "
                    "Save it as an array of numbers, or with dtype=str."
                ) from error
    return arrays


def _names(array: np.ndarray) -> list[str]:
    if array.dtype.kind not in "US" or array.ndim != 1:
        raise InputError("`structure_names` must be a list of text. Save it with dtype=str.")
    names = (np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array).tolist()
    check_names(names)
    return names
