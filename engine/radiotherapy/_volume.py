"""A 3D image and its place in the patient.

The libraries of the `imaging` extra are imported when first used, as a worker may lack them.
"""

from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from itertools import permutations
from typing import Any, Self

import numpy as np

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
