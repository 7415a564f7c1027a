"""Distances between anatomies: the overlap of two masks, and the effort to deform a CT scan."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage, sparse

from gpq.engine._errors import GpqError, InputError
from gpq.engine._estimators import Estimator, Interval, check_parameters, with_parameters
from gpq.engine.radiotherapy._anatomy import Volume, profiles, simple_itk

# Grids that drift apart by less than this many voxels for each voxel are parallel.
_PARALLEL = 1e-5


@with_parameters
class OverlapDistance(Estimator):
    """100·(1 − Dice) once the centres of mass coincide, with Dice = 2·|A ∩ B| / (|A| + |B|).

    A mask is the union of its voxels, so on parallel grids the intersection is exact. Grids at an
    angle are sampled at most `oblique_step` millimetres apart.
    """

    _constraints: ClassVar[dict[str, Any]] = {
        "oblique_step": [Interval(Real, 0.1, None, closed="left")],
    }

    oblique_step: float = field(default=1.0, kw_only=False)

    def measure(self, a: Volume, b: Volume) -> float:
        """Voxels that are not zero are inside."""
        check_parameters(self)
        (a, volume_a), (b, volume_b) = _centred(a), _centred(b)
        scale, shift = _index_map(a, b)
        if np.abs(scale - np.diag(scale.diagonal())).max() < _PARALLEL:
            shared = _exact_intersection(a, b, scale.diagonal(), shift)
        else:
            step = self.oblique_step
            shared = (_sampled_intersection(a, b, step) + _sampled_intersection(b, a, step)) / 2
        return max(0.0, 100 * (1 - 2 * shared / (volume_a + volume_b)))


def _centred(mask: Volume) -> tuple[Volume, float]:
    """The mask with its centre of mass at zero, and its volume."""
    mask = replace(mask, voxels=mask.voxels.astype(bool, copy=False)).upright()
    counts = profiles(mask.voxels)
    if not (total := int(counts[0].sum())):
        raise InputError("A mask is empty, so it has no centre of mass.")
    centre = [along @ np.arange(len(along)) / total for along in counts]
    return replace(mask, origin=-mask.axes @ centre), total * mask.voxel_volume


def _index_map(a: Volume, b: Volume) -> tuple[np.ndarray, np.ndarray]:
    """The index i of `a` is the index `scale @ i + shift` of `b`."""
    return np.linalg.solve(b.axes, a.axes), np.linalg.solve(b.axes, a.origin - b.origin)


def _exact_intersection(a: Volume, b: Volume, scale: np.ndarray, shift: np.ndarray) -> float:
    """Two parallel blocks share the product of the lengths that they share along each axis."""
    slices, rows, columns = map(_shared_lengths, a.voxels.shape, b.voxels.shape, scale, shift)
    by_row, by_column = sparse.csr_array(rows), sparse.csr_array(columns)
    total = 0.0
    for plane, lengths in zip(a.voxels, slices, strict=True):
        if (met := np.flatnonzero(lengths)).size:
            slab = sum(lengths[number] * b.voxels[number] for number in met)
            total += np.vdot(by_column @ (by_row @ slab).T, plane.T)
    return float(total) * b.voxel_volume


def _shared_lengths(n_a: int, n_b: int, scale: float, shift: float) -> np.ndarray:
    """(n_a, n_b): how much of each cell of b lies in each cell of a."""
    edges_a = (scale * (np.arange(n_a + 1) - 0.5) + shift)[:, None]
    edges_b = np.arange(n_b + 1) - 0.5
    ends, starts = np.minimum(edges_a[1:], edges_b[1:]), np.maximum(edges_a[:-1], edges_b[:-1])
    return np.maximum(ends - starts, 0)


def _sampled_intersection(a: Volume, b: Volume, step: float) -> float:
    """Cuts the voxels of `a` into parts, and counts those whose centre is in `b`."""
    parts = np.ceil(a.spacing / step - 1e-6).astype(int)
    fine = replace(a, axes=a.axes / parts, origin=a.origin + a.axes @ (0.5 / parts - 0.5))
    scale, shift = _index_map(fine, b)
    count = 0
    for number, plane in enumerate(a.voxels):
        if plane.any():
            cut = plane.repeat(parts[1], axis=0).repeat(parts[2], axis=1)
            other = ndimage.affine_transform(
                b.voxels.view(np.uint8),
                scale,
                offset=shift + scale[:, 0] * number * parts[0],
                output_shape=(parts[0], *cut.shape),
                order=0,
                mode="grid-constant",
            )
            count += int(np.count_nonzero(other & cut))
    return count * fine.voxel_volume


_AIR = -1024  # Hounsfield units; scanners pad the corners with lower values
_FEWEST_VOXELS = 4  # along an axis, for ITK's smoothing filter

# Spelled out, so that a new release's default maps cannot change a distance.
_BOTH_STAGES = {
    "Registration": "MultiResolutionRegistration",
    "Metric": "AdvancedMattesMutualInformation",
    "Optimizer": "AdaptiveStochasticGradientDescent",
    "AutomaticParameterEstimation": "true",
    "FixedImagePyramid": "FixedSmoothingImagePyramid",
    "MovingImagePyramid": "MovingSmoothingImagePyramid",
    "ImageSampler": "RandomCoordinate",
    "NewSamplesEveryIteration": "true",
    "MaximumNumberOfSamplingAttempts": 8,
    "NumberOfSamplesForExactGradient": 4096,
    "Interpolator": "LinearInterpolator",
    "Resampler": "DefaultResampler",
    "ResampleInterpolator": "FinalLinearInterpolator",
    "WriteIterationInfo": "false",
    "WriteFinalTransformParameters": "false",
    "WriteResultImage": "false",
}
_RIGID = {
    "Transform": "EulerTransform",
    "AutomaticScalesEstimation": "true",
    "AutomaticTransformInitialization": "true",
    "AutomaticTransformInitializationMethod": "CenterOfGravity",
}


@with_parameters
class DeformationDistance(Estimator):
    """The `deformation_effort` of a B-spline registration, as the mean of both directions.

    Each direction is aligned rigidly first. Both stages are elastix's, with Mattes' mutual
    information and adaptive stochastic gradient descent. `grid_spacing` is the distance between
    control points in millimetres, and `n_iterations` counts for each resolution. `max_step` is
    the furthest that one B-spline iteration moves a point, in millimetres; None leaves it to
    elastix, which takes the size of a voxel.
    """

    _constraints: ClassVar[dict[str, Any]] = {
        "grid_spacing": [Interval(Real, 2, None, closed="left")],
        "n_resolutions": [Interval(Integral, 1, 8, closed="both")],
        "n_iterations": [Interval(Integral, 1, 100_000, closed="both")],
        "n_samples": [Interval(Integral, 100, 10_000_000, closed="both")],
        "max_step": [Interval(Real, 0, None, closed="neither"), None],
        "random_state": [Interval(Integral, 0, 2**32, closed="left")],
    }

    grid_spacing: float = field(default=28.0, kw_only=False)
    n_resolutions: int = field(default=4, kw_only=False)
    n_iterations: int = field(default=256, kw_only=False)
    n_samples: int = field(default=2048, kw_only=False)
    max_step: float | None = field(default=None, kw_only=False)
    random_state: int = field(default=0, kw_only=False)

    def measure(self, a: Volume, b: Volume) -> float:
        there, back = self.displacements(a, b), self.displacements(b, a)
        return (deformation_effort(there) + deformation_effort(back)) / 2

    def displacements(self, fixed: Volume, moving: Volume) -> np.ndarray:
        """(slices, rows, columns, 3): the offsets of the control points over `fixed`, in mm."""
        check_parameters(self)
        fixed, moving = _as_density(fixed), _as_density(moving)
        moving = _moved_back(moving, self._register("rigid", fixed, moving, _RIGID))
        levels = reversed(range(self.n_resolutions))
        settings = {
            "Transform": "BSplineTransform",
            "FinalGridSpacingInPhysicalUnits": self.grid_spacing,
            "GridSpacingSchedule": [2 ** (level / 2) for level in levels],
        }
        if self.max_step is not None:
            settings["MaximumStepLength"] = self.max_step
        spline = self._register("B-spline", fixed, moving, settings)
        shape = [int(count) for count in reversed(spline["GridSize"])]
        offsets = np.array(spline["TransformParameters"], dtype=np.float64)
        return np.moveaxis(offsets.reshape(3, *shape), 0, -1)

    def _register(
        self, stage: str, fixed: Volume, moving: Volume, of_stage: Mapping[str, Any]
    ) -> Mapping[str, Sequence[str]]:
        settings = {
            **_BOTH_STAGES,
            **of_stage,
            "NumberOfResolutions": self.n_resolutions,
            "MaximumNumberOfIterations": self.n_iterations,
            "NumberOfSpatialSamples": self.n_samples,
            "RandomSeed": self.random_state,
        }
        elastix = simple_itk().ElastixImageFilter()
        elastix.LogToConsoleOff()
        elastix.LogToFileOff()
        elastix.RemoveOutputDirectory()
        elastix.SetNumberOfThreads(1)
        elastix.SetFixedImage(fixed.to_itk())
        elastix.SetMovingImage(moving.to_itk())
        elastix.SetParameterMap({k: list(map(str, np.atleast_1d(v))) for k, v in settings.items()})
        failure = GpqError(
            f"The {stage} registration failed. Check that both scans show the same part of the "
            "body, and give a `roi` to one that shows much more."
        )
        try:
            elastix.Execute()
        except RuntimeError as error:
            raise failure from error
        transform = dict(elastix.GetTransformParameterMaps()[-1])
        if not np.isfinite(np.array(transform["TransformParameters"], dtype=np.float64)).all():
            raise failure
        return transform


def deformation_effort(displacements: np.ndarray) -> float:
    """Σ_p Σ_{s ∈ S_p} ‖v_p − v_s‖ / |S_p|, for offsets v of shape (slices, rows, columns, 3).

    S_p holds the control point p and its neighbours along the grid's axes: up to seven points.
    """
    sums, sizes = np.zeros(displacements.shape[:3]), np.ones(displacements.shape[:3])
    for axis in range(3):
        lengths = np.linalg.norm(np.diff(displacements, axis=axis), axis=-1)
        for end in slice(None, -1), slice(1, None):
            points = (*[slice(None)] * axis, end)
            sums[points] += lengths
            sizes[points] += 1
    return float((sums / sizes).sum())


def check_scan(scan: Volume) -> None:
    """Refuses what no registration can work on."""
    if min(scan.voxels.shape) < _FEWEST_VOXELS:
        raise InputError(f"the scan is less than {_FEWEST_VOXELS} voxels thick")
    if scan.voxels.max() <= max(scan.voxels.min(), _AIR):
        raise InputError("the scan is blank")


def _as_density(scan: Volume) -> Volume:
    """With air at zero, so that the centre of gravity is the patient's."""
    check_scan(scan)
    scan = scan.upright()
    density = np.maximum(scan.voxels.astype(np.float32), _AIR)
    density -= density.min()
    return replace(scan, voxels=density)


def _moved_back(moving: Volume, rigid: Mapping[str, Sequence[str]]) -> Volume:
    """Aligns by changing the geometry alone, which blurs no voxel and cuts none off."""
    transform = simple_itk().Euler3DTransform()
    transform.SetCenter(list(map(float, rigid["CenterOfRotationPoint"])))
    transform.SetParameters(list(map(float, rigid["TransformParameters"])))
    back = transform.GetInverse()
    origin = np.array(back.TransformPoint(moving.origin.tolist()))
    rotation = np.reshape(transform.GetMatrix(), (3, 3))
    return replace(moving, axes=rotation.T @ moving.axes, origin=origin)
