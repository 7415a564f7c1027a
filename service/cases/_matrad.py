"""A case from matRad's workspace: `dij`, `cst`, and the angles in `stf` or `pln`."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import io, sparse

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._case import Case
from gpq.service.cases import _limits
from gpq.service.cases._checks import check_names, checked_matrix, numbers, positions, refuse

_SAVE = "In MATLAB: save('case.mat', 'dij', 'cst', 'stf', '-v7')"
_NAME, _VOXELS = 1, 3  # columns of cst
_HDF5_VERSION = 2


class _Grid(NamedTuple):
    """Voxel centres in mm, in the order of MATLAB's dimensions. y runs fastest."""

    y: np.ndarray
    x: np.ndarray
    z: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self))


def read_matrad(path: Path) -> tuple[Case, list[str]]:
    _limits.check_count(path.stat().st_size, _limits.MAX_BYTES, "bytes")
    with path.open("rb") as file:
        if io.matlab.matfile_version(file)[0] == _HDF5_VERSION:
            raise InputError(f"it is in MATLAB's format 7.3, which gpq does not read. {_SAVE}")
        content = io.loadmat(file, variable_names=["dij", "cst", "stf", "pln"])

    notes = []
    scenarios = _find(content, "dij.physicalDose")
    if not sparse.issparse(matrix := _first(scenarios)):
        raise InputError("`dij.physicalDose` must hold a sparse matrix. Calculate the dose first.")
    if scenarios is not matrix and scenarios.size > 1:
        notes.append("only the first scenario of `dij.physicalDose`, the nominal one, is used.")
    matrix = checked_matrix(matrix)
    n_voxels, n_beamlets = matrix.shape

    gantry, couch = _angles(content)
    beams = numbers(_find(content, "dij.beamNum"), "dij.beamNum", n_beamlets, "beamlet")
    structures = _structures(content, n_voxels, notes)
    case = Case(
        matrix=matrix,
        structures=structures,
        # A dose grid is regular, and only fractions of a structure's volume matter.
        volumes=np.broadcast_to(1.0, n_voxels),
        beams=positions(beams, "dij.beamNum", 1, len(gantry)) - 1,
        gantry=gantry,
        couch=couch,
    )
    return case, notes


def _structures(content: Any, n_voxels: int, notes: list[str]) -> dict[str, np.ndarray]:
    cst = _find(content, "cst")
    if cst.dtype != object or cst.ndim != 2 or cst.shape[1] <= _VOXELS:
        raise InputError("`cst` must be a cell array with names in column 2 and voxels in 4.")
    names = ["".join(map(str, np.ravel(name))) for name in cst[:, _NAME]]
    check_names(names)
    grids = _grids(content, n_voxels)
    if grids:
        notes.append("its structures are moved from the CT grid to the dose grid.")
    structures = {}
    for name, cell in zip(names, cst[:, _VOXELS], strict=True):
        place = f"cst, voxels of {name!r}"
        last = math.prod(grids[0].shape) if grids else n_voxels
        voxels = np.unique(positions(numbers(_first(cell), place), place, 1, last) - 1)
        structures[name] = _resample(voxels, *grids) if grids else voxels
    if names and np.bincount(np.concatenate(list(structures.values())), minlength=1).max() > 1:
        notes.append("its structures overlap. Each is used whole, without matRad's priorities.")
    return structures


def _grids(content: Any, n_voxels: int) -> tuple[_Grid, _Grid] | None:
    """The CT's grid, on which `cst` counts, and the matrix's, if they differ."""
    if not (_has(content, "dij.ctGrid") or _has(content, "dij.doseGrid")):
        return None
    ct, dose = _grid(content, "dij.ctGrid"), _grid(content, "dij.doseGrid")
    if math.prod(dose.shape) != n_voxels:
        raise InputError(
            f"`dij.doseGrid` has {math.prod(dose.shape):,} voxels, but the matrix has "
            f"{n_voxels:,} rows. Calculate the dose again."
        )
    return None if all(map(np.array_equal, ct, dose)) else (ct, dose)


def _grid(content: Any, name: str) -> _Grid:
    axes = []
    for place in (f"{name}.{axis}" for axis in _Grid._fields):
        centres = numbers(_find(content, place), place)
        refuse(np.diff(centres, prepend=-np.inf) <= 0, centres, place, "above the one before")
        axes.append(centres)
    _limits.check_count(math.prod(map(len, axes)), _limits.MAX_VOXELS, f"voxels in `{name}`")
    return _Grid(*axes)


def _resample(voxels: np.ndarray, ct: _Grid, dose: _Grid) -> np.ndarray:
    """The dose voxels whose centres lie in these CT voxels."""
    mask = np.zeros(math.prod(ct.shape), bool)
    mask[voxels] = True
    # The margin stands for all that lies outside the CT.
    cube = np.pad(mask.reshape(ct.shape, order="F"), 1)
    nearest = [
        np.searchsorted(_edges(own), other, "right") for own, other in zip(ct, dose, strict=True)
    ]
    return np.flatnonzero(cube[np.ix_(*nearest)].ravel(order="F"))


def _edges(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return np.array([-np.inf, np.inf])
    middles = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - middles[0], middles, 2 * centres[-1] - middles[-1]]


def _angles(content: Any) -> tuple[np.ndarray, np.ndarray]:
    if "stf" in content:
        names = ["stf.gantryAngle", "stf.couchAngle"]
        values = [
            [_find(beam, name[4:], name).item() for beam in _beams(content)] for name in names
        ]
    elif "pln" in content:
        names = ["pln.propStf.gantryAngles", "pln.propStf.couchAngles"]
        values = [_find(content, name) for name in names]
    else:
        raise InputError(f"it has neither `stf` nor `pln`, so no beam angles. {_SAVE}")
    gantry = numbers(values[0], names[0])
    return gantry, numbers(values[1], names[1], len(gantry), "beam")


def _beams(content: Any) -> np.ndarray:
    """`stf` as one struct for each beam."""
    return content["stf"].reshape(-1, 1)


def _find(content: Any, path: str, label: str | None = None) -> Any:
    """A variable, or a field of nested structs."""
    for name in path.split("."):
        if isinstance(content, dict) and name in content:
            content = content[name]
        elif (
            isinstance(content, np.ndarray) and content.size and name in (content.dtype.names or ())
        ):
            content = content[name].flat[0]
        else:
            raise InputError(f"it has no `{label or path}`. {_SAVE}")
    return content


def _has(content: Any, path: str) -> bool:
    try:
        _find(content, path)
    except InputError:
        return False
    return True


def _first(cell: Any) -> Any:
    """matRad keeps one value for each scenario in a cell array."""
    if isinstance(cell, np.ndarray) and cell.dtype == object:
        return cell.flat[0] if cell.size else np.empty(0)
    return cell
