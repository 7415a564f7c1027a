import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from gpq.engine.gomea._linkage import (
    LINKAGES,
    LinkageLearner,
    joint_entropies,
    letters,
    tree_distances,
)
from gpq.engine.gomea._templates import FIRST_CONSTANT, blank_trees
from gpq.engine.kernels._primitives import FIRST_COLUMN


def random_population(rng):
    population = blank_trees(600, 2)
    population[:] = rng.integers(FIRST_COLUMN, FIRST_COLUMN + 5, population.shape)
    return population


@pytest.mark.parametrize("alphabet", [4, 90])
def test_mutual_information_equals_scikit_learn(alphabet):
    genes = np.random.default_rng(0).integers(alphabet, size=(4, 300), dtype=np.uint16)
    H = joint_entropies(genes.T.copy(), lambda: False)
    for i, j in np.ndindex(4, 4):
        assert H[i, i] + H[j, j] - H[i, j] == pytest.approx(
            mutual_info_score(genes[i], genes[j]), abs=1e-8
        )


@pytest.mark.parametrize("kind", ["mutual-information", "normalised"])
def test_dependent_positions_are_linked(kind):
    rng = np.random.default_rng(0)
    learner = LinkageLearner(kind, 2, rng)
    population = random_population(rng)
    learner.learn(population, lambda: False)
    population[:, 6] = population[:, 1]
    assert learner.learn(population, lambda: False)[7, 0] == 2**1 + 2**6


@pytest.mark.parametrize("kind", LINKAGES)
def test_the_family_is_a_tree_without_its_root(kind):
    rng = np.random.default_rng(1)
    family = LinkageLearner(kind, 2, rng).learn(random_population(rng), lambda: False)[:, 0]
    assert len(set(family)) == 12
    assert {2**i for i in range(7)} <= set(family)
    assert 127 not in family
    assert all(a & b in (0, a, b) for a in family for b in family)


def test_constants_are_binned():
    population = blank_trees(500, 1)
    population[:] = np.random.default_rng(0).integers(FIRST_CONSTANT, 2**32, population.shape)
    assert len(np.unique(letters(population, 3))) == 3


def test_tree_distances():
    assert tree_distances(2)[3].tolist() == [2, 1, 3, 0, 2, 4, 4]
