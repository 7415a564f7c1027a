import numpy as np
import pytest
from estimators import OverlapDistance
from scipy.spatial.transform import Rotation

from gpq.engine import InputError
from gpq.engine.radiotherapy._anatomy import Volume

overlap = OverlapDistance().measure


def grid(spacing, degrees=(0, 0, 0)):
    return Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ np.diag(spacing)[:, ::-1]


def block(lengths, spacing, origin=(0, 0, 0)):
    voxels = np.ones(np.rint(np.divide(lengths, spacing)).astype(int)[::-1], dtype=bool)
    return Volume(np.pad(voxels, (1, 4)), grid(spacing), np.array(origin, dtype=float))


def ellipsoid(radii, axes):
    indices = np.moveaxis(np.indices((56, 56, 56)), 0, -1) - 27.3
    return Volume(((indices @ axes.T / radii) ** 2).sum(axis=-1) < 1, axes, np.array([9.0, -70, 3]))


def test_blocks_are_exact_whatever_the_spacing_and_origin():
    a, b = block((30, 20, 12), (3, 2.5, 4)), block((21, 35, 10), (0.7, 5, 2), (400, -13.3, 7))
    dice = 2 * (21 * 20 * 10) / (30 * 20 * 12 + 21 * 35 * 10)
    assert [overlap(a, b), overlap(b, a)] == pytest.approx([100 * (1 - dice)] * 2, abs=1e-9)
    assert overlap(a, block((30, 20, 12), (1.5, 4, 3), (5, 5, 5))) == pytest.approx(0, abs=1e-9)


def test_the_order_of_storage_plays_no_part_but_a_mirror_does():
    voxels = np.zeros((8, 8, 8), dtype=bool)
    voxels[:2] = voxels[:, :3, :2] = True
    a = Volume(voxels, grid((1, 2, 3)), np.zeros(3))
    stored = voxels.transpose(2, 0, 1)[:, ::-1]
    same = Volume(stored, a.axes[:, [2, 0, 1]] * [1, -1, 1], np.ones(3))
    assert overlap(a, same) == pytest.approx(0, abs=1e-9)
    assert overlap(a, Volume(voxels[::-1], a.axes, a.origin)) > 30


@pytest.mark.parametrize("degrees", [(0, 0, 0), (0, 0, 1), (20, -35, 50)])
def test_nested_ellipsoids_on_any_grid(degrees):
    outer = ellipsoid((30, 20, 14), grid((1.2, 1.3, 1.1)))
    inner = ellipsoid((24, 16, 11.2), grid((1.5, 1.0, 1.25), degrees))
    assert overlap(outer, inner) == pytest.approx(100 * (1 - 2 * 0.8**3 / (1 + 0.8**3)), abs=0.4)
    assert overlap(outer, inner) == pytest.approx(overlap(inner, outer))


def test_an_empty_mask_is_refused():
    with pytest.raises(InputError, match="empty"):
        overlap(block((2, 2, 2), (1, 1, 1)), Volume(np.zeros((3, 3, 3)), np.eye(3), np.zeros(3)))
