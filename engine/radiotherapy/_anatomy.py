"""What is known of a patient: a 3D image, or a case with its structures, beams and doses.

The libraries of the `imaging` extra are imported when first used, as a worker may lack them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from itertools import permutations
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from gpq.engine._errors import GpqError

_INSTALL = "In gpq's source folder, run: pip install '.[imaging]'"


def imaging_library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise GpqError(
            f"Image distances need {name}, which is part of the extra `imaging`. {_INSTALL}"
        ) from error


@cache
def simple_itk() -> Any:
    """SimpleITK on one thread, as each core has a worker, and without its console warnings."""
    sitk = imaging_library("SimpleITK")
    if not hasattr(sitk, "ElastixImageFilter"):
        raise GpqError(f"SimpleITK {sitk.__version__} was built without elastix. {_INSTALL}")
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    return sitk


@dataclass(frozen=True, eq=False)
class Volume:
    """The voxel at `index` is a small block centred on `origin + axes @ index`: x, y, z in mm."""

    voxels: np.ndarray  # (slices, rows, columns)
    axes: np.ndarray  # (3, 3); column n is one step along axis n of `voxels`
    origin: np.ndarray  # (3,)

    @classmethod
    def from_itk(cls, image: Any) -> Self:
        steps = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        voxels = simple_itk().GetArrayFromImage(image)
        return cls(voxels, steps[:, ::-1], np.array(image.GetOrigin()))

    def to_itk(self) -> Any:
        image = simple_itk().GetImageFromArray(self.voxels)
        image.SetSpacing(self.spacing[::-1].tolist())
        image.SetDirection((self.axes / self.spacing)[:, ::-1].ravel().tolist())
        image.SetOrigin(self.origin.tolist())
        return image

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.axes, axis=0)

    @property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.axes)))

    def upright(self) -> Self:
        """The same anatomy, stored along +z, +y and +x as nearly as swaps and flips allow."""
        cosines = (self.axes / self.spacing)[::-1]
        order = max(permutations(range(3)), key=lambda p: np.abs(cosines[range(3), p]).sum())
        voxels, axes = self.voxels.transpose(order), self.axes[:, order]
        backwards = cosines[range(3), order] < 0
        return replace(
            self,
            voxels=np.flip(voxels, tuple(np.flatnonzero(backwards))),
            axes=np.where(backwards, -axes, axes),
            origin=self.origin + axes @ (backwards * (np.array(voxels.shape) - 1)),
        )

    def cropped(self, keep: np.ndarray) -> Self:
        """The smallest block that holds the true voxels of `keep`, of which there must be one."""
        used = [np.flatnonzero(counts) for counts in profiles(keep)]
        block = tuple(slice(indices[0], indices[-1] + 1) for indices in used)
        origin = self.origin + self.axes @ [indices[0] for indices in used]
        return replace(self, voxels=self.voxels[block].copy(), origin=origin)

    def within(self, box: np.ndarray) -> np.ndarray:
        """Which voxels have their centre in a box: (3, 2), the limits of x, y and z."""
        inside = np.ones(self.voxels.shape, dtype=bool)
        for coordinate, (low, high) in enumerate(box):
            if np.isfinite([low, high]).any():
                first, step = self._first_slice(coordinate), self.axes[coordinate, 0]
                for number, plane in enumerate(inside):
                    plane &= (low - number * step <= first) & (first <= high - number * step)
        return inside

    def bounding_box(self) -> np.ndarray:
        """The box, as `within` takes it, around the whole of every voxel that is true."""
        limits = []
        for coordinate, steps in enumerate(self.axes):
            first, margin = self._first_slice(coordinate), np.abs(steps).sum() / 2
            ends = [
                end + number * steps[0]
                for number, plane in enumerate(self.voxels)
                if (held := first[plane]).size
                for end in (held.min(), held.max())
            ]
            limits.append([min(ends) - margin, max(ends) + margin])
        return np.array(limits)

    def _first_slice(self, coordinate: int) -> np.ndarray:
        _, n_rows, n_columns = self.voxels.shape
        rows, columns = np.arange(n_rows)[:, None], np.arange(n_columns)
        _, down, across = self.axes[coordinate]
        return self.origin[coordinate] + rows * down + columns * across


def profiles(mask: np.ndarray) -> list[np.ndarray]:
    """For each axis, the number of true voxels at each index."""
    lines = mask.sum(axis=2, dtype=np.int32)
    return [lines.sum(axis=1), lines.sum(axis=0), mask.sum(axis=0, dtype=np.int32).sum(axis=0)]


class Goal(NamedTuple):
    """A soft bound on a structure's EUD. `n` is the steepness of its logistic penalty."""

    structure: str
    bound: Literal["min", "max"]
    a: float
    eud: float
    n: float

    @property
    def steepness(self) -> float:
        """`n`, negative where more dose is better."""
        return self.n if self.bound == "max" else -self.n


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    matrix: sparse.csc_array  # (voxels, beamlets) of doubles: dose for a unit weight
    structures: Mapping[str, np.ndarray]  # each one's rows, which others may share
    volumes: np.ndarray  # (voxels,)
    beams: np.ndarray  # (beamlets,) each one's beam, from 0
    gantry: np.ndarray  # (beams,) degrees
    couch: np.ndarray  # (beams,) degrees

    def beamlets_of(self, beams: np.ndarray) -> np.ndarray:
        """These beams' columns, beam by beam."""
        columns = np.flatnonzero(np.isin(self.beams, beams))
        return columns[np.argsort(self.beams[columns], kind="stable")]


def dose_at_volume(dose: np.ndarray, volumes: np.ndarray, percents: ArrayLike) -> np.ndarray:
    """Dx for each x: the highest dose that at least x% of the volume receives.

    It is always some voxel's dose. D0 is the maximum and D100 the minimum.
    """
    hottest_first = np.argsort(-dose, kind="stable")
    covered = volumes[hottest_first].cumsum()
    # Rounding in the sum must not pass over the voxel that completes exactly x%.
    wanted = np.asarray(percents) / 100 * covered[-1] * (1 - 1e-10)
    return dose[hottest_first[np.searchsorted(covered, wanted)]]


def equivalent_uniform_dose(dose: np.ndarray, volumes: np.ndarray, a: float) -> float:
    """(Σ vᵢ·dᵢᵃ)^(1/a), with volume fractions v. For a < 0, one voxel without dose makes it 0."""
    extreme = dose.max() if a > 0 else dose.min()
    if extreme == 0:
        return 0.0
    return float(extreme * np.average((dose / extreme) ** a, weights=volumes) ** (1 / a))
