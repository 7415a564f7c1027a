"""Checkpoints and warm starts of the symbolic estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from gpq.engine import SymbolicClassifier, SymbolicRegressor, SymbolicSurvival
from gpq.engine._errors import InputError
from gpq.engine._resuming import Monitor, StateError
from gpq.service.runs._checkpoints import packed, unpacked

RNG = np.random.default_rng(5)
X = RNG.uniform(0.5, 4, (300, 4))
NOISE = RNG.normal(size=300)
SIGNAL = X[:, 0] * np.log(X[:, 1]) + np.sqrt(X[:, 2] + X[:, 3] ** 2)
HARD = np.exp(-X[:, 0] / X[:, 1]) * X[:, 2] / (1 + X[:, 0] * X[:, 1] ** 2) + 0.02 * np.sin(X[:, 2])
DOSE, GROUPS = np.tile(np.geomspace(0.1, 9, 12), 6), np.repeat(np.arange(6), 12)
CURVES = (2 + GROUPS) * DOSE / (1.5 + DOSE) * (1 + 0.03 * NOISE[:72])
TALL = RNG.uniform(0.5, 4, (9000, 3))
TIMES = RNG.exponential(np.exp(-SIGNAL / 2))
EVENTS = np.rec.fromarrays([NOISE < 1, TIMES], names="event,time")
WILD = SIGNAL + 0.3 * NOISE + 30 * (np.arange(300) % 19 == 0)
WORK = {"max_evaluations": 300_000, "random_state": 1}

CASES = {
    "noisy": (SymbolicRegressor(**WORK), X, SIGNAL + NOISE),
    "law": (
        SymbolicRegressor(max_evaluations=900_000, random_state=1),
        X[:, :3],
        HARD * (1 + NOISE / 100),
    ),
    "curve": (
        SymbolicRegressor(max_evaluations=900_000, random_state=1),
        DOSE[:, None],
        5 * CURVES / (2 + GROUPS),
    ),
    "exact": (SymbolicRegressor(**WORK), X, SIGNAL),
    "relative": (SymbolicRegressor(loss="relative", **WORK), X, np.exp(SIGNAL + NOISE / 2)),
    "huber": (SymbolicRegressor(loss="huber", **WORK), X, WILD),
    "defined": (
        SymbolicRegressor(define={"soft": "u/(1 + u)"}, monotone={0: 1}, **WORK),
        X,
        SIGNAL + NOISE,
    ),
    "generations": (
        SymbolicRegressor(max_generations=20, population_size=6, random_state=1),
        X,
        SIGNAL + NOISE / 9,
    ),
    "target error": (SymbolicRegressor(target_error=0.8, **WORK), X, SIGNAL + NOISE),
    "many rows": (
        SymbolicRegressor(max_evaluations=500_000, random_state=1),
        TALL,
        np.sin(TALL.prod(axis=1)) + TALL[:, 0] + RNG.normal(size=9000),
    ),
    "counts": (
        SymbolicRegressor(loss="poisson", **WORK),
        X,
        RNG.poisson(np.exp(SIGNAL / 3 + NOISE / 3)),
    ),
    "classes": (SymbolicClassifier(**WORK), X, np.digitize(SIGNAL + NOISE, [4, 6])),
    "survival": (SymbolicSurvival(**WORK), X, EVENTS),
    "groups": (
        SymbolicRegressor(
            per_group=True, named_forms=False, max_evaluations=900_000, random_state=1
        ),
        DOSE[:, None],
        CURVES,
    ),
}


class Recorder(Monitor):
    """Takes all that it can, at every visit."""

    def __init__(self, checkpoint=None):
        self.checkpoint = checkpoint and unpacked(checkpoint, "checkpoint")
        self.states, self.fronts = [], []

    def visit(self, leaders, state):
        self.fronts.append(leaders(0.0))
        if own := state():
            self.states.append(packed(own))


def fitted(case, monitor=None):
    model, rows, target = CASES[case]
    model = clone(model)
    model._monitor = monitor or Monitor()
    return model.fit(rows, target, groups=GROUPS if case == "groups" else None)


def outcome(model):
    return (
        [point.expression for point in model.front_],
        model.expression_,
        [(rival.expression, rival.nats) for rival in model.rivals_],
        [(point.generation, point.evaluations, point.train_r2) for point in model.trace_],
    )


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_search_that_goes_on_from_a_checkpoint_ends_as_an_unbroken_one(case, monkeypatch):
    monkeypatch.setattr("gpq.engine.symbolic._edit_search._REMEMBERED", 5)  # as in a long search
    unbroken = outcome(fitted(case))
    assert outcome(fitted(case, first := Recorder())) == unbroken
    assert (
        outcome(fitted(case, second := Recorder(first.states[len(first.states) // 2]))) == unbroken
    )
    assert len(second.fronts) < len(first.fronts)
    assert outcome(fitted(case, Recorder((second.states or first.states)[-1]))) == unbroken


def test_the_front_so_far_gives_the_scores_of_its_formulas():
    fitted("noisy", recorder := Recorder())
    front, y = recorder.fronts[-1], SIGNAL + NOISE
    assert len(front) > 3 and sum(leader.is_best for leader in front) == 1
    assert (np.diff([(leader.size, leader.explained) for leader in front], axis=0) > 0).all()
    names = {**vars(np), "min": np.minimum, "max": np.maximum}
    for leader in front:
        values = eval(leader.formula, names | {f"x{j}": X[:, j] for j in range(4)})
        assert leader.explained == pytest.approx(1 - np.mean((y - values) ** 2) / y.var(), abs=2e-3)


def test_the_time_before_a_checkpoint_counts():
    fitted("noisy", recorder := Recorder())
    model = SymbolicRegressor(max_seconds=1000, random_state=1)
    model._monitor = Recorder(recorder.states[3])
    model._monitor.checkpoint["budget"] |= {"seconds": 1000, "max_evaluations": np.inf}
    assert model.fit(X, SIGNAL + NOISE).trace_[-1].generation == 4


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        ("nodes", "symbols", 60_000),
        ("nodes", "symbols", 0),
        ("terms", "length", 47),
        ("terms", "size", -5),
        ("models", "n_terms", 1000),
        ("models", "size", -1),
    ],
)
def test_a_checkpoint_that_would_take_a_kernel_out_of_bounds_is_refused(part, name, value):
    model = SymbolicRegressor(max_generations=1, random_state=0)
    model._monitor = Monitor()
    model._monitor.visit = lambda _, state: setattr(model._monitor, "saved", state())
    model.set_params(max_generations=2).fit(X, SIGNAL + NOISE)
    model._monitor.checkpoint = state = model._monitor.saved
    state["search"]["own"]["plain"]["evolution"]["models"][0][part][name][-1] = value
    with pytest.raises(StateError):
        model.fit(X, SIGNAL + NOISE)


@pytest.mark.parametrize("case", ["noisy", "exact", "relative", "classes", "survival", "law"])
def test_a_warm_start_keeps_what_was_found_however_small_its_budget(case):
    model, (_, rows, target) = pickle.loads(pickle.dumps(fitted(case))), CASES[case]
    before = model.score(rows, target)
    model.set_params(warm_start=True, max_evaluations=2000).fit(rows, target)
    assert model.n_evaluations_ <= 2000
    assert model.score(rows, target) >= before - 0.02 * (1 - before) - 1e-9


@pytest.mark.parametrize("case", ["curve", "named groups"])
def test_a_law_keeps_its_name_and_its_noise_model_after_a_warm_start(case):
    _, rows, target = CASES[case.removeprefix("named ")]
    groups = GROUPS if "groups" in case else None
    model = SymbolicRegressor(per_group="groups" in case, max_evaluations=700_000, random_state=0)
    before = model.fit(rows, target, groups=groups).constants_, model.noise_.kind
    model.set_params(warm_start=True, max_evaluations=20_000).fit(rows, target, groups=groups)
    assert model.noise_.kind == before[1] == "relative"
    assert [c.name for c in model.constants_] == [c.name for c in before[0]] == ["Vmax", "Km"]
    assert [c.value for c in model.constants_] == pytest.approx([c.value for c in before[0]], 1e-4)


def test_warm_starts_add_up_and_cold_ones_do_not():
    wide = np.random.default_rng(0).uniform(0.5, 4, (1000, 14))
    y = np.sin(wide[:, 0] * wide[:, 1]) + np.log(wide[:, 2:10]).prod(axis=1) / 2 + wide[:, 11]
    model = SymbolicRegressor(grammar="free", max_evaluations=30_000, random_state=0)
    first = model.fit(wide, y).score(wide, y)
    assert model.fit(wide, y).score(wide, y) == first
    model.set_params(warm_start=True)
    scores = [model.fit(wide, y).score(wide, y) for _ in range(6)]
    assert 1 - scores[-1] < 0.8 * (1 - first)


def test_a_warm_start_takes_other_rows_and_limits_but_no_other_columns():
    table = pd.DataFrame(X, columns=list("abcd"))
    model = SymbolicRegressor(warm_start=True, max_evaluations=50_000, random_state=0)
    model.fit(table[:200], (SIGNAL + NOISE / 9)[:200])
    model.set_params(max_size=9, functions=["add", "mul"]).fit(table - 2, SIGNAL + NOISE / 9)
    assert model.size_ <= 9 and np.isfinite(model.predict(table - 2)).all()
    assert not any(name in p.formula for p in model.front_ for name in ("log", "sqrt", "/"))
    with pytest.raises(InputError, match="columns of the last fit"):
        model.fit(table[list("abdc")], SIGNAL)
