import numpy as np
import pytest
from kernels import compiled

from gpq.engine._scores import standardise
from gpq.engine.expression._program import run
from gpq.engine.gomea._linkage import LinkageLearner
from gpq.engine.gomea._mixing import (
    begin_drawing,
    begin_mixing,
    begin_parent,
    build_mixer,
    incumbent,
    is_parent,
    next_trial,
    settle,
)
from gpq.engine.gomea._templates import active_program
from gpq.engine.gomea._trials import build_tree_cache, n_instructions, trial_output
from gpq.engine.kernels._primitives import FUNCTIONS, PAPER_FUNCTIONS, primitives_for
from gpq.engine.kernels._scaled_error import build_target, scaled_error

pytestmark = pytest.mark.slow  # these compile kernels of their own


@compiled
def one_trial(mixer, target):
    """Returns whether there was a trial, its error with and without stopping, and the incumbent."""
    cache = mixer.cache
    while True:
        if not next_trial(mixer):
            return False, 0.0, 0.0, 0.0
        if not is_parent(mixer):
            break
        scaled_error(cache.machine, n_instructions(cache), trial_output(cache), target, np.inf)
        begin_parent(mixer, incumbent(mixer))
    limit = incumbent(mixer)
    errors = 0.0, 0.0
    for bound in (limit, np.inf):
        error = scaled_error(
            cache.machine, n_instructions(cache), trial_output(cache), target, bound
        )[0]
        errors = errors[1], error
    settle(mixer, errors[0])
    return True, errors[0], errors[1], limit


def trials(height, functions, n_rows, size):
    """Each trial of a draw and two generations, with the kernel's view of it."""
    rng = np.random.default_rng(height)
    X = rng.uniform([0.5, -1, 1], [2, 1, 9], (n_rows, 3))
    z = standardise(X[:, 0] * X[:, 2] + np.sin(3 * X[:, 1])).values
    cache = build_tree_cache(X, np.arange(n_rows), height, primitives_for(X, functions))
    state = np.array([height], np.uint64)
    mixer = build_mixer(cache, height, size, state)
    target = build_target(z)
    learner = LinkageLearner("mutual-information", height, rng)
    begin_drawing(mixer, size)
    for _ in range(3):
        before = mixer.fitness.copy()
        while (result := one_trial(mixer, target))[0]:
            yield X, z, cache, active_program(cache.trial, cache.primitives), result[1:]
        assert (mixer.fitness <= before).all(), "mixing worsened a solution"
        for tree, fitness in zip(mixer.population, mixer.fitness, strict=True):
            output = run(active_program(tree, cache.primitives), X)
            assert is_noise(output) or fitness == pytest.approx(line_error(output, z), abs=1e-6)
        begin_mixing(mixer, learner.learn(mixer.population, lambda: False))


def line_error(output, z):
    return 1 - np.corrcoef(output / np.abs(output).max(), z)[0, 1] ** 2


def is_noise(output):
    return np.ptp(output) <= 1e-7 * max(np.abs(output).max(), 1e-3)


@pytest.mark.parametrize(
    ("height", "functions", "n_rows", "size"),
    [
        (1, FUNCTIONS, 5, 30),
        (3, FUNCTIONS, 333, 40),
        (5, PAPER_FUNCTIONS, 1500, 10),
        (8, PAPER_FUNCTIONS, 64, 4),
    ],
)
def test_incremental_evaluation_equals_numpy(height, functions, n_rows, size):
    compared = stopped = 0
    for X, z, cache, program, (early, full, limit) in trials(height, functions, n_rows, size):
        value = cache.machine.values[cache.n_nodes]
        output = cache.machine.memory[value["address"] + (np.arange(n_rows) & value["rows"])]
        expected = run(program, X)
        assert value["size"] == len(program)
        assert value["low"] <= expected.min() <= expected.max() <= value["high"]
        assert early == full or (early == np.inf and full > limit)
        stopped += early == np.inf
        # A wave of a huge argument turns its last bit into any value.
        is_wild = {"sin", "cos"} & set(program) and {"exp", "pow"} & set(program)
        if not is_noise(expected) and not is_wild:
            np.testing.assert_allclose(output, expected, atol=1e-9 * np.abs(expected).max())
            if np.abs(expected).max() > 1e-100 * max(-value["low"], value["high"]):
                assert full == pytest.approx(line_error(expected, z), abs=1e-6)
                compared += 1
    assert compared > 100
    assert stopped > 0


def test_mixing_identical_trees_evaluates_nothing():
    X = np.random.default_rng(0).random((40, 2))
    cache = build_tree_cache(X, np.arange(40), 2, primitives_for(X, ["add"]))
    mixer = build_mixer(cache, 2, 10, np.array([1], np.uint64))
    # The root is a column, so the other positions are introns.
    mixer.population[:, 1:7] += np.random.default_rng(0).integers(2, size=(10, 6), dtype="u2")
    before = mixer.population.copy()
    learner = LinkageLearner("random", 2, np.random.default_rng(0))
    begin_mixing(mixer, learner.learn(mixer.population, lambda: False))
    assert not one_trial(mixer, build_target(standardise(X[:, 0]).values))[0]
    assert (mixer.population != before).any(), "introns are still mixed"
