import numpy as np
import pytest

from gpq.engine.sgp._search import crowding_distances, front_numbers, least_dominated


@pytest.mark.parametrize("seed", range(5))
def test_fronts_and_crowding_follow_their_definitions(seed):
    rng = np.random.default_rng(seed)
    errors, sizes = rng.integers(0, 20, 120) / 20, rng.integers(1, 16, 120) * 30
    fronts = front_numbers(errors, sizes)
    distances = crowding_distances(errors, sizes, fronts)

    def dominates(i, j):
        tied = errors[i] == errors[j] and sizes[i] == sizes[j]
        return i > j if tied else errors[i] <= errors[j] and sizes[i] <= sizes[j]

    left, number = set(range(120)), 0
    while left:
        front = [j for j in left if not any(dominates(i, j) for i in left)]
        front.sort(key=sizes.__getitem__)
        assert (fronts[front] == number).all()
        assert np.isinf(distances[[front[0], front[-1]]]).all()
        for before, member, after in zip(front, front[1:], front[2:], strict=False):
            gaps = [abs(v[after] - v[before]) / np.ptp(v[front]) for v in (errors, sizes)]
            assert distances[member] == pytest.approx(sum(gaps))
        left, number = left - set(front), number + 1


def test_survivors_come_by_front_and_then_by_room():
    errors, sizes = np.array([0.9, 0.9, 0.8, 0.7, 0.1]), np.array([5, 1, 2, 3, 20])
    assert least_dominated(errors, sizes, 4).tolist() == [1, 4, 3, 2]
