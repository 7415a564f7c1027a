"""The kernels' trees and errors, against plain Python and NumPy."""

from collections import Counter

import numpy as np
import pytest
from kernels import compiled
from scipy.stats import chisquare

from gpq.engine._budget import Budget
from gpq.engine._scores import standardise
from gpq.engine.expression._program import run
from gpq.engine.kernels._primitives import PAPER_FUNCTIONS, arity_of, seeded_state
from gpq.engine.sgp import _search
from gpq.engine.sgp._trees import MAX_SIZE, living, program_at, tournament, uniform_depth_node

pytestmark = pytest.mark.slow  # these compile kernels of their own

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (1700, 3))
Z = standardise(np.sin(3 * X[:, 0]) * X[:, 1] + RNG.normal(0, 0.1, len(X))).values


def start(size=100, height=17, functions=PAPER_FUNCTIONS, rows=70):
    z = standardise(Z[:rows]).values
    return _search.build_search(X[:rows], z, functions, size, height, seeded_state(0))


def evolve(search, n_generations, multi_objective=False):
    budget = Budget(None, n_generations, None)
    for _ in _search.generations(search, budget, multi_objective=multi_objective):
        yield living(search.population)


def checked_height(forest, root, depth=0):
    """By recursion, which also checks each node's stored depth and length."""
    child, heights = root + 1, []
    for _ in range(arity_of(forest.nodes[root]["symbol"])):
        heights.append(1 + checked_height(forest, child, depth + 1))
        child += forest.nodes[child]["length"]
    assert (forest.depths[root], forest.nodes[root]["length"]) == (depth, child - root)
    return max(heights, default=0)


@pytest.mark.parametrize("multi_objective", [False, True])
@pytest.mark.parametrize(("height", "rows"), [(1, 70), (5, 1700), (17, 70)])
def test_members_are_sound_trees_with_true_errors(height, rows, multi_objective):
    search = start(60, height, ["add", "mul", "div", "aq", "log", "square"], rows)
    forest = search.population.forest
    *_, members = evolve(search, 40, multi_objective)
    for root, size, error in members.tolist():
        program = program_at(forest.nodes, root)
        assert checked_height(forest, root) <= height
        assert size == len(program)
        output = run(program, X[:rows])
        explained = np.corrcoef(output, Z[:rows])[0, 1] ** 2 if standardise(output).spread else 0
        assert error == pytest.approx(1 - explained, abs=1e-7)


def test_first_trees_have_heights_up_to_5_and_half_are_full():
    search = start(1000, functions=["add"])
    members = next(evolve(search, 1))
    heights = np.array([checked_height(search.population.forest, r) for r in members["root"]])
    assert set(heights) == {2, 3, 4, 5}
    assert 0.45 < np.mean(members["size"] == 2 ** (heights + 1) - 1) < 0.65


def test_the_cache_changes_no_result():
    searches = [start(), start(), start()]
    for index, n_slots in [(1, 1), (2, 16)]:
        evaluator = searches[index].evaluator
        evaluator = evaluator._replace(slots=evaluator.slots[:n_slots])
        searches[index] = searches[index]._replace(evaluator=evaluator)
    full, *smaller = (list(evolve(search, 60))[-1].tolist() for search in searches)
    assert smaller == [full, full]
    evaluated, computed = searches[0].node_counts[0]
    assert computed < evaluated / 2


def test_the_best_member_survives():
    search = start(size=5)
    for members in evolve(search, 200):
        assert members["error"].min() == search.archive.errors[-1]


def test_trees_stop_growing_at_the_limit():
    search = start(200, 50, ["aq", "add", "mul", "sin"], rows=40)
    largest = max(members["size"].max() for members in evolve(search, 400))
    assert 0.9 * MAX_SIZE < largest <= MAX_SIZE


def test_depths_are_equally_likely_and_then_their_nodes():
    search = start(functions=["add", "square"])
    members, forest = next(evolve(search, 1)), search.population.forest
    root, size, _ = members[members["size"].argmax()]
    pick = compiled(lambda forest, root, rng: uniform_depth_node(forest, root, rng))
    picks = Counter(pick(forest, root, search.rng) - root for _ in range(10_000))
    depths = forest.depths[root : root + size]
    expected = 10_000 / (depths.max() + 1.0) / np.bincount(depths)[depths]
    assert chisquare([picks[i] for i in range(size)], expected).pvalue > 0.001


def test_a_tournament_takes_the_best_of_seven():
    search = start(size=500)
    *_, members = evolve(search, 1)
    winner = compiled(lambda population, rng: tournament(population, rng)["error"])
    median = np.median(members["error"][:500])
    losses = sum(winner(search.population, search.rng) > median for _ in range(20_000))
    assert losses == pytest.approx(20_000 / 2**7, rel=0.25)
