"""The search's Cholesky updates, races and tuning of constants, against NumPy and SciPy."""

import math
from functools import partial

import numpy as np
import pytest
from kernels import compiled
from scipy.optimize import least_squares

from gpq.engine._front import TrainingSet
from gpq.engine.expression._parsing import parse
from gpq.engine.expression._program import Variable, run
from gpq.engine.kernels._primitives import CONSTANT, FIRST_COLUMN, FUNCTIONS
from gpq.engine.symbolic._improvement import _focus, _race, start_task, was_tried
from gpq.engine.symbolic._least_squares import correlation_with_incumbent
from gpq.engine.symbolic._search import Settings
from gpq.engine.symbolic._terms import constant_sums
from gpq.engine.symbolic._variation import plan, tune
from gpq.engine.symbolic._vocabulary import Vocabulary
from gpq.engine.symbolic._workspace import TASK, build_workspaces, draw_sample

pytestmark = pytest.mark.slow  # these compile kernels of their own

COLUMNS = ("a", "b", "c")
RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (1001, 3))  # several levels, and a last vector that is not full
A, B, C = X.T
NOISE = RNG.normal(0, 0.1, len(X))
Y = A * B + 2 * np.log(C) + np.sin(2 * A) + NOISE


@compiled
def run_trial(space, tasks, parents, tunes, limit):
    machine, state = space.machine, space.state[0]
    start_task(space, state, tasks[0], parents)
    if tunes:
        tune(machine, state)
    return _race(machine, state, plan(machine, state, state["trial"]), limit)


def write_term(term, text):
    program = parse(text, COLUMNS)
    term["length"] = len(program)
    for place, node in enumerate(program):
        if isinstance(node, Variable):
            term["symbols"][place] = FIRST_COLUMN + node.position
        elif isinstance(node, str):
            term["symbols"][place] = FUNCTIONS.index(node)
        else:
            term["symbols"][place], term["constants"][place] = CONSTANT, node


class Trial:
    """A new term's attempt to join a model."""

    def __init__(self, terms, trial, y=Y, weights=None, limit=1.0, seed=0, **settings):
        tunes, settings = "tuning_steps" in settings, Settings(shake=0.0, **settings)
        data = TrainingSet(X, y, COLUMNS, weights)
        self.sample = draw_sample(data, settings, np.random.default_rng(seed))
        (space,) = build_workspaces(self.sample, Vocabulary(functions=FUNCTIONS), settings)
        self.space, self.state, self.n_rows = space, space.state[0], space.machine.n_rows
        parents, tasks = constant_sums(1), np.zeros(1, TASK)
        parents["n_terms"] = len(terms)
        for term, text in zip(parents[0]["terms"], terms, strict=False):
            write_term(term, text)
        write_term(self.state["trial"], trial)
        tasks["seed"], tasks["evaluations"] = seed, 1000
        tasks["max_size"] = 1000
        self.error = run_trial(space, tasks, parents, tunes, limit)

    @property
    def constants(self):
        trial = self.state["trial"]
        return trial["constants"][trial["symbols"] == CONSTANT]

    def rows_of(self, level):
        fit = self.state["fit"]
        rows = (fit["rotation"] + np.arange(fit["stops"][level + 1])) % self.n_rows
        return rows[rows < len(X)]


def residuals(columns, y, weights):
    """Of weighted least squares with an intercept, each times the root of its weight."""
    roots = np.sqrt(weights)
    design = np.column_stack([np.ones(len(y)), *columns]) * roots[:, None]
    return roots * y - design @ np.linalg.lstsq(design, roots * y)[0]


def unexplained(terms, sample, rows=slice(None)):
    columns = [run(parse(text, COLUMNS), sample.X[rows]) for text in terms]
    left = residuals(columns, sample.y[rows], sample.weights[rows])
    spread = residuals([], sample.y, sample.weights)
    return (left @ left) / (spread @ spread)


@pytest.mark.parametrize("weights", [None, RNG.uniform(0.1, 5, len(X))])
@pytest.mark.parametrize("seed", range(3))
def test_each_cholesky_update_gives_the_least_squares_error_on_each_level(weights, seed):
    terms = ["a*b", "log(c)", "exp(b)/a", "sin(2*a)"]
    trial = Trial(terms[:-1], terms[-1], weights=weights, seed=seed)
    fit = trial.state["fit"]
    assert fit["n_levels"] >= 3
    for level in range(fit["n_levels"]):
        expected = [unexplained(terms[:k], trial.sample, trial.rows_of(level)) for k in range(5)]
        np.testing.assert_allclose(fit["errors"][level, 1:6], expected, rtol=1e-9)
    assert trial.error == pytest.approx(unexplained(terms, trial.sample), rel=1e-9)


def test_the_factor_is_the_cholesky_factor_of_the_columns():
    terms = ["a*b", "log(c)", "sin(2*a)"]
    trial = Trial(terms[:-1], terms[-1])
    fit, sample = trial.state["fit"], trial.sample
    columns = [
        (run(parse(text, COLUMNS), sample.X) - fit["origins"][slot]) * fit["scales"][slot]
        for text, slot in zip(terms, fit["basis"][1:], strict=False)
    ]
    design = np.column_stack([np.ones(len(X)), *columns]) * np.sqrt(sample.weights)[:, None]
    factor = np.tril(fit["factor"][fit["n_levels"] - 1, :4, :4])
    np.fill_diagonal(factor, 1 / factor.diagonal())
    np.testing.assert_allclose(factor, np.linalg.cholesky(design.T @ design), atol=1e-12)


def test_a_far_offset_costs_no_precision():
    trial = Trial(["log(c)"], "a*b + 1e7")
    assert trial.error == pytest.approx(unexplained(["log(c)", "a*b"], trial.sample), rel=1e-6)


def test_a_term_that_the_others_explain_loses():
    assert Trial(["a", "b"], "a - 3*b").error == math.inf


@pytest.mark.parametrize("term", ["sin(2*a)", "a**2", "a**3"])
def test_a_race_keeps_a_narrow_winner_as_often_as_its_patience_implies(term):
    others = ["a*b", "log(c)"]
    error = unexplained([*others, term], Trial(others, term).sample)
    race = partial(Trial, others, term, limit=1.001 * error, patience=2.0)
    results = [race(seed=seed).error for seed in range(40)]
    finished = [result for result in results if result < math.inf]
    assert len(finished) >= 36
    np.testing.assert_allclose(finished, error, rtol=1e-9)


def test_a_race_keeps_a_clear_winner():
    others, term = ["a*b", "log(c)"], "sin(2*a)"
    limit = 0.9 * unexplained(others, Trial(others, term).sample)
    assert all(Trial(others, term, limit=limit, seed=seed).error < limit for seed in range(20))


@compiled
def challenge_last_term(space):
    """The trial's likeness to it, and whether the trial was known before and after."""
    machine, state = space.machine, space.state[0]
    _focus(state, state["model"]["n_terms"] - 1)
    known = was_tried(state), was_tried(state)
    _race(machine, state, plan(machine, state, state["trial"]), math.inf)
    return correlation_with_incumbent(
        state["fit"], state["n_basis"], state["fit"]["n_levels"] - 1
    ), known


@pytest.mark.parametrize("term", ["sin(2*a)", "sin(2.2*a)", "a/c"])
def test_a_trial_is_compared_with_the_term_that_it_would_replace(term):
    trial = Trial(["a*b", "log(c)", "sin(2*a)"], term)
    likeness, known = challenge_last_term(trial.space)
    *others, old, new = (
        run(parse(text, COLUMNS), trial.sample.X) for text in ("a*b", "log(c)", "sin(2*a)", term)
    )
    left = [residuals(others, column, trial.sample.weights) for column in (old, new)]
    assert likeness == pytest.approx(abs(np.corrcoef(left)[0, 1]), rel=1e-9)
    assert known == (term == "sin(2*a)", True)


def test_a_race_drops_a_useless_term_before_it_has_seen_all_rows():
    others, term = ["a*b", "log(c)"], "cos(40*c)"
    sample = Trial(others, term).sample
    limit = unexplained(others, sample) / 2
    assert unexplained([*others, term], sample) > limit
    for seed in range(10):
        assert Trial(others, term, limit=limit, seed=seed).error == math.inf
    patient = Trial(others, term, limit=limit, patience=1e9)
    assert patient.error == pytest.approx(unexplained([*others, term], sample), rel=1e-9)


@pytest.mark.parametrize(
    ("form", "truth", "start"),
    [
        ("sin({}*a)", [2.0], [2.4]),
        ("exp({}*a)", [0.9], [0.75]),
        ("sin({}*a + {})", [3.0, 0.7], [2.8, 1.0]),
        ("exp({}*a)/(c + {})", [0.8, 0.5], [0.6, 1.0]),
    ],
)
def test_tuning_reaches_the_constants_that_scipy_finds(form, truth, start):
    def output(constants, rows):
        return run(parse(form.format(*map(float, constants)), COLUMNS), rows)

    y = B + 3 * output(truth, X) + NOISE
    trial = Trial(["b"], form.format(*start), y, tuning_steps=20, worth_another_step=1.0)
    rows, y, weights = trial.sample[:3]
    best = least_squares(lambda k: residuals([rows[:, 1], output(k, rows)], y, weights), start).x
    np.testing.assert_allclose(trial.constants, best, rtol=1e-3)
    assert trial.error == pytest.approx(unexplained(["b", form.format(*best)], trial.sample), 1e-5)


@pytest.mark.parametrize("term", ["sin(9*a)", "exp(6*a)", "log(c - 0.79)", "1/(a + 50)"])
def test_tuning_from_a_poor_start_never_makes_a_term_worse(term):
    trial = Trial(["a*b"], term, tuning_steps=4)
    assert trial.error <= unexplained(["a*b", term], trial.sample) * (1 + 1e-9)
