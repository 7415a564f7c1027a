from dataclasses import replace

import numpy as np
import pytest
from estimators import DeformationDistance
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gpq.engine.radiotherapy._anatomy import Volume
from gpq.engine.radiotherapy._distances import deformation_effort

QUICK = DeformationDistance(n_resolutions=2, n_iterations=100, n_samples=500, max_step=1)


def control_points(shape):
    return 28.0 * np.moveaxis(np.indices(shape), 0, -1)


@pytest.fixture
def scan():
    pytest.importorskip("SimpleITK")
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 24, 24)), 1.5)
    return Volume(200 * texture / texture.std(), 5 * np.eye(3)[::-1], np.zeros(3))


def test_a_translation_takes_no_effort():
    assert deformation_effort(np.broadcast_to([3.0, -8, 1], (4, 5, 6, 3))) == 0


def test_the_effort_of_a_scaling():
    # Inner points, and those of faces, edges and corners, have 6, 5, 4 and 3 neighbours.
    shares = 27 * 6 / 7 + 54 * 5 / 6 + 36 * 4 / 5 + 8 * 3 / 4
    assert deformation_effort(0.1 * control_points((5, 5, 5))) == pytest.approx(2.8 * shares)


def test_the_effort_is_the_papers_sum():
    offsets = np.random.default_rng(0).normal(size=(3, 4, 2, 3))
    points = list(np.ndindex(3, 4, 2))
    near = {p: [s for s in points if np.abs(np.subtract(p, s)).sum() <= 1] for p in points}
    means = [np.mean([np.linalg.norm(offsets[p] - offsets[s]) for s in near[p]]) for p in points]
    assert deformation_effort(offsets) == pytest.approx(sum(means))


@pytest.mark.slow
def test_registration_finds_a_scaling_and_discounts_a_rigid_motion(scan):
    turn = Rotation.from_euler("xz", [4, 6], degrees=True).as_matrix()
    moved = replace(scan, axes=turn @ scan.axes, origin=np.array([300.0, -40, 12]))
    rigid = QUICK.displacements(scan, moved)
    scaled = QUICK.displacements(scan, replace(moved, axes=1.1 * moved.axes))
    known = deformation_effort(0.1 * control_points(scaled.shape[:3]))
    assert deformation_effort(scaled) == pytest.approx(known, rel=0.3)
    assert deformation_effort(rigid) < 0.2 * known
    for component in range(3):
        stretch = np.diff(scaled[2:-2, 2:-2, 2:-2, component], axis=2 - component).mean()
        assert stretch == pytest.approx(2.8, rel=0.5)


@pytest.mark.slow
def test_the_distance_is_the_mean_of_both_directions_and_repeats(scan):
    distance = DeformationDistance(n_resolutions=1, n_iterations=10, n_samples=200, grid_spacing=60)
    sheared = replace(scan, axes=np.array([[1.1, 0, 0], [0, 1, 0.1], [0, 0, 1]]) @ scan.axes)
    both = [distance.displacements(scan, sheared), distance.displacements(sheared, scan)]
    assert distance.measure(sheared, scan) == sum(map(deformation_effort, both)) / 2
