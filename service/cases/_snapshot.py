"""A case's content as the store keeps it."""

import numpy as np
from scipy import sparse

from gpq.engine.radiotherapy._case import Case
from gpq.service._packing import pack, unpack
from gpq.service._records import Snapshot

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
