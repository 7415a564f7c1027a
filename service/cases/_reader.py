"""A user's file → a checked case."""

from pathlib import Path

from gpq.engine._errors import InputError
from gpq.engine.radiotherapy._case import Case
from gpq.service._wording import listing
from gpq.service.cases import _limits
from gpq.service.cases._matrad import read_matrad
from gpq.service.cases._npz import read_npz

_READERS = {".npz": read_npz, ".mat": read_matrad}


def read_case(path: Path) -> tuple[Case, list[str]]:
    """The case, with the file's own rows and columns, and what the user should know of it."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise InputError(f"{path}: a case is a .npz file or matRad's .mat file.")
    try:
        case, notes = _READERS[suffix](path)
        _limits.check_count(len(case.gantry), _limits.MAX_BEAMS, "beams")
        n_voxels = sum(map(len, case.structures.values()))
        _limits.check_count(n_voxels, _limits.MAX_STRUCTURE_VOXELS, "voxels in its structures")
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
