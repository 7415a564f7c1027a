"""A planning case: reading and checking its file, and its snapshot.

The file is a .npz with SciPy's sparse matrix and a few more arrays, or matRad's workspace with
`dij`, `cst`, and the angles in `stf` or `pln`.
"""

import math
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._anatomy import Case, Goal
from gpq.service._records import Snapshot, pack, unpack
from gpq.service._text import listing, unknown

MAX_BYTES = 2_000_000_000  # of a .mat file, or of the arrays that are read from a .npz
MAX_VOXELS = 100_000_000  # of a grid
MAX_STRUCTURE_VOXELS = 5_000_000  # summed over the structures
MAX_BEAMLETS = 1_000_000
MAX_BEAMS = 10_000
MAX_STRUCTURES = 1_000
# At 12 bytes each, a snapshot stays below the 1 GB that both databases allow for one value.
MAX_NON_ZEROS = 70_000_000


def check_count(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(
            f"it has {count:,} {unit}, more than the limit of {limit:,}. "
            "Export a smaller case, such as one on a coarser dose grid."
        )


# The solver squares entries and weights, which must stay well within the range of doubles.
_LEAST_PEAK, _GREATEST_PEAK = 1e-30, 1e30


def checked_matrix(matrix: Any) -> sparse.csc_array:
    """Doubles in one spelling: sorted, with no zeros and no entry given twice."""
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "fiu":
        raise InputError(
            "the matrix must hold real numbers, with a row for each voxel and a column for each "
            f"beamlet. It has shape {matrix.shape} and type {matrix.dtype}."
        )
    check_count(matrix.shape[0], MAX_VOXELS, "voxels")
    check_count(matrix.shape[1], MAX_BEAMLETS, "beamlets")
    check_count(matrix.nnz, MAX_NON_ZEROS, "non-zeros")
    if hasattr(matrix, "check_format"):
        # Neither SciPy's conversions nor the solver's kernels check an index.
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"the matrix is damaged: {error}. Export it again.") from error
    matrix = sparse.csc_array(matrix.astype(float, copy=False))
    matrix.sum_duplicates()
    for wrong, what in [(~np.isfinite(matrix.data), "non-finite"), (matrix.data < 0, "negative")]:
        if wrong.any():
            first = wrong.argmax()
            column = np.searchsorted(matrix.indptr, first, side="right") - 1
            raise InputError(
                f"the matrix has {what} entries ({wrong.sum():,}), first {matrix.data[first]:g} "
                f"in row {matrix.indices[first]}, column {column}, counted from 0. "
                "A dose must be finite and at least 0."
            )
    matrix.eliminate_zeros()
    if matrix.nnz and not _LEAST_PEAK <= matrix.data.max() <= _GREATEST_PEAK:
        raise InputError(
            f"the matrix's largest entry is {matrix.data.max():g}. "
            f"Rescale it to between {_LEAST_PEAK:g} and {_GREATEST_PEAK:g}."
        )
    return matrix


def numbers(values: Any, name: str, length: int | None = None, each: str = "") -> np.ndarray:
    """A vector of finite numbers. If there is a `length`, it has one for `each` of something."""
    array = np.asarray(values)
    if array.dtype.kind not in "fiu" or np.squeeze(array).ndim > 1:
        raise InputError(
            f"`{name}` must be a list of numbers. It has shape {array.shape} and type "
            f"{array.dtype}."
        )
    if length is not None and array.size != length:
        raise InputError(
            f"`{name}` has {array.size:,} entries, but needs one for each {each}: {length:,}."
        )
    array = array.astype(float).ravel()
    refuse(~np.isfinite(array), array, name, "finite")
    return array


def positions(values: np.ndarray, name: str, first: int, last: int) -> np.ndarray:
    wrong = (values < first) | (values > last) | (values % 1 != 0)
    refuse(wrong, values, name, f"a whole number from {first} to {last}")
    return values.astype(np.int64)


def refuse(wrong: np.ndarray, values: np.ndarray, name: str, rule: str) -> None:
    if wrong.any():
        first = wrong.argmax()
        raise InputError(
            f"`{name}` has {values[first]:.10g} at position {first}, counted from 0. "
            f"Each entry must be {rule}."
        )


def check_names(names: Sequence[str]) -> None:
    check_count(len(names), MAX_STRUCTURES, "structures")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"several structures are named {listing(repeated)}. Rename them.")


def check_goals(case: Case, goals: Iterable[tuple[int, Goal]]) -> None:
    """Goals come with their numbers in the grid."""
    reached = np.zeros(case.matrix.shape[0], bool)
    reached[case.matrix.indices] = True
    for number, goal in goals:
        rows = case.structures.get(goal.structure)
        if rows is None:
            problem = unknown("structure", goal.structure, case.structures)
        elif not len(rows):
            problem = f"the structure {goal.structure!r} is empty. Remove the goal, or add voxels."
        elif goal.bound == "min" and len(missed := rows[~reached[rows]]):
            problem = (
                f"no beam reaches {len(missed):,} of the {len(rows):,} voxels of the target "
                f"{goal.structure!r}: rows {listing(missed.tolist())} of the matrix, counted "
                "from 0. Add beamlets that reach them, or take them out of the structure."
            )
        else:
            continue
        raise InputError(f"goal {number}: {problem}")


_FORMAT = 1


def to_snapshot(case: Case) -> Snapshot:
    """Voxels outside every structure are left out, and so are empty structures."""
    structures = {name: rows for name, rows in case.structures.items() if len(rows)}
    kept = np.unique(np.concatenate(list(structures.values())))
    matrix = case.matrix[kept] if len(kept) < case.matrix.shape[0] else case.matrix
    matrix.sort_indices()
    # Most dose engines give singles, which then take half the room at no loss.
    singles = matrix.data.astype("<f4")
    arrays = [
        singles if np.array_equal(singles, matrix.data) else matrix.data.astype("<f8"),
        *((part + 0.0).astype("<f8") for part in (case.volumes[kept], case.gantry, case.couch)),
        *(part.astype("<i4") for part in (matrix.indices, matrix.indptr, case.beams)),
        *(np.searchsorted(kept, rows).astype("<i4") for rows in structures.values()),
    ]
    header = {
        "case_format": _FORMAT,
        "structures": list(structures),
        "arrays": [[array.dtype.str, len(array)] for array in arrays],
    }
    return pack(header, (array.data for array in arrays))


def from_snapshot(snapshot: Snapshot) -> Case:
    header, content = unpack(snapshot, "case_format", _FORMAT)
    arrays, offset = [], 0
    for dtype, length in header["arrays"]:
        stored = np.frombuffer(content, dtype, length, offset)
        arrays.append(stored.astype(float if stored.dtype.kind == "f" else np.int32))
        offset += stored.nbytes
    values, volumes, gantry, couch, rows, starts, beams, *structures = arrays
    return Case(
        matrix=sparse.csc_array((values, rows, starts), shape=(len(volumes), len(beams))),
        structures=dict(zip(header["structures"], structures, strict=True)),
        volumes=volumes,
        beams=beams,
        gantry=gantry,
        couch=couch,
    )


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
    check_count(size, MAX_BYTES, "bytes of arrays")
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


_SAVE = "In MATLAB: save('case.mat', 'dij', 'cst', 'stf', '-v7')"
_NAME, _VOXELS = 1, 3  # columns of cst
_HDF5_VERSION = 2


class _VoxelGrid(NamedTuple):
    """Voxel centres in mm, in the order of MATLAB's dimensions. y runs fastest."""

    y: np.ndarray
    x: np.ndarray
    z: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self))


def read_matrad(path: Path) -> tuple[Case, list[str]]:
    from scipy import io

    check_count(path.stat().st_size, MAX_BYTES, "bytes")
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


def _grids(content: Any, n_voxels: int) -> tuple[_VoxelGrid, _VoxelGrid] | None:
    """The CT's grid, on which `cst` counts, and the matrix's, if they differ."""
    if not {"ctGrid", "doseGrid"} & {*content["dij"].dtype.names}:
        return None
    ct, dose = _grid(content, "dij.ctGrid"), _grid(content, "dij.doseGrid")
    if math.prod(dose.shape) != n_voxels:
        raise InputError(
            f"`dij.doseGrid` has {math.prod(dose.shape):,} voxels, but the matrix has "
            f"{n_voxels:,} rows. Calculate the dose again."
        )
    return None if all(map(np.array_equal, ct, dose)) else (ct, dose)


def _grid(content: Any, name: str) -> _VoxelGrid:
    axes = []
    for place in (f"{name}.{axis}" for axis in _VoxelGrid._fields):
        centres = numbers(_find(content, place), place)
        refuse(np.diff(centres, prepend=-np.inf) <= 0, centres, place, "above the one before")
        axes.append(centres)
    check_count(math.prod(map(len, axes)), MAX_VOXELS, f"voxels in `{name}`")
    return _VoxelGrid(*axes)


def _resample(voxels: np.ndarray, ct: _VoxelGrid, dose: _VoxelGrid) -> np.ndarray:
    """The dose voxels whose centres lie in these CT voxels."""
    mask = np.zeros(math.prod(ct.shape), bool)
    mask[voxels] = True
    # The margin stands for all that lies outside the CT.
    cube = np.pad(mask.reshape(ct.shape, order="F"), 1)
    nearest = [
        np.searchsorted(_edges(centres), other, "right")
        for centres, other in zip(ct, dose, strict=True)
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
        beams = content["stf"].reshape(-1, 1)  # one struct for each
        values = [[_find(beam, name[4:], name).item() for beam in beams] for name in names]
    elif "pln" in content:
        names = ["pln.propStf.gantryAngles", "pln.propStf.couchAngles"]
        values = [_find(content, name) for name in names]
    else:
        raise InputError(f"it has neither `stf` nor `pln`, so no beam angles. {_SAVE}")
    gantry = numbers(values[0], names[0])
    return gantry, numbers(values[1], names[1], len(gantry), "beam")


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


def _first(cell: Any) -> Any:
    """matRad keeps one value for each scenario in a cell array."""
    if isinstance(cell, np.ndarray) and cell.dtype == object:
        return cell.flat[0] if cell.size else np.empty(0)
    return cell


_READERS = {".npz": read_npz, ".mat": read_matrad}


def read_case(path: Path) -> tuple[Case, list[str]]:
    """The case, with the file's rows and columns, and what the user should know of it."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path}: a case is a .npz file or matRad's .mat file.")
    try:
        case, notes = _READERS[suffix](path)
        check_count(len(case.gantry), MAX_BEAMS, "beams")
        n_voxels = sum(map(len, case.structures.values()))
        check_count(n_voxels, MAX_STRUCTURE_VOXELS, "voxels in its structures")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    # On a damaged file, NumPy's and SciPy's readers raise errors of almost any type.
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error
        raise InputError(
            f"{path} is not a readable {suffix} case: {error!s:.200}. Export it again."
        ) from error
    if empty := [name for name, rows in case.structures.items() if not len(rows)]:
        notes.append(f"empty structures are left out: {listing(empty)}.")
    return case, [f"{path}: {note}" for note in notes]
