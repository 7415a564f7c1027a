"""What must hold of a planning case, whatever its format, and how the store keeps it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._case import Case, Goal
from gpq.service._packing import pack, unpack
from gpq.service._records import Snapshot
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
