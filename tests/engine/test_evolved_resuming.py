"""Checkpoints, leaders, stops and warm starts of GP-GOMEA and standard GP."""

import copy
import io
import itertools
import json
import pickle
from functools import partial

import numpy as np
import pytest
from formulas import default_variables, evaluate_text, printed_nodes
from sklearn.metrics import r2_score

from gpq.engine import GPGOMEARegressor, InputError, SGPRegressor
from gpq.engine._resuming import Monitor, StateError
from gpq.engine.expression._program import Variable
from gpq.engine.kernels._primitives import OP

GOMEA = partial(GPGOMEARegressor, population_size=30, max_evaluations=6000)
SGP = partial(SGPRegressor, population_size=60, max_evaluations=2500)
REGRESSORS = {
    "gp-gomea": GOMEA,
    "sgp": SGP,
    "sgp-bounded": partial(SGP, max_height=5),
    "sgp-mo": partial(SGP, multi_objective=True),
}


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(1, 3, (n_rows, 4))
    return X, X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + rng.normal(0, 0.05, n_rows)


X, Y = table(150)


@pytest.fixture(params=REGRESSORS)
def make(request):
    return partial(REGRESSORS[request.param], random_state=0)


def stored(state):
    """After a trip through JSON and NumPy's files."""

    def dump(array):
        assert isinstance(array, np.ndarray)
        assert array.dtype.kind in "biuf"
        files.append(io.BytesIO())
        np.save(files[-1], array, allow_pickle=False)
        files[-1].seek(0)
        return {"file": len(files) - 1}

    files = []
    text = json.dumps(state, default=dump)
    return json.loads(text, object_hook=lambda d: np.load(files[d["file"]]) if "file" in d else d)


class Watcher(Monitor):
    """It takes the state, and the leaders, at the visits of these numbers."""

    def __init__(self, checkpoint=None, stop_at=None, states_at=(), leaders_at=()):
        self.checkpoint, self.stop_at = checkpoint, stop_at
        self.states_at, self.leaders_at = states_at, leaders_at
        self.n_visits, self.states, self.fronts = 0, [], []

    def visit(self, leaders, state):
        self.n_visits, self.leaders = self.n_visits + 1, leaders
        if self.n_visits in self.states_at:
            self.states.append(state())
        if self.n_visits in self.leaders_at:
            self.fronts.append(leaders(1.0))
        self.is_stop_requested = self.n_visits == self.stop_at


def watched(model, X=X, y=Y, n_quick=2, **watching):
    """Fit it on a clock by which the quota is quadrupled so many times, and then stays."""
    steps = itertools.chain([0.001] * (2 * n_quick + 1), itertools.repeat(0.0199))
    readings = itertools.accumulate(steps)
    model._clock, model._monitor = lambda: next(readings), Watcher(**watching)
    return model.fit(X, y)


def result(model):
    trace = [point._replace(seconds=0) for point in model.trace_]
    counts = model.n_evaluations_, getattr(model, "n_repeats_", None)
    return model.front_, model.formula_, counts, trace


def check_resuming(make, X=X, y=Y, count=10, prepare=lambda model: model):
    expected = result(prepare(make()).fit(X, y))
    n_visits = watched(prepare(make()), X, y)._monitor.n_visits
    visits = {*np.geomspace(1, n_visits, count).round(), *np.linspace(1, n_visits, count).round()}
    first = watched(prepare(make()), X, y, states_at=visits)
    assert result(first) == expected
    for state in map(stored, first._monitor.states):
        # The checkpoint has the seed, which `random_state=None` would not give again.
        second = prepare(make(random_state=None))
        assert result(watched(second, X, y, 3, checkpoint=state, states_at=[4])) == expected
        for again in map(stored, second._monitor.states):
            assert result(watched(prepare(make()), X, y, 4, checkpoint=again)) == expected


def test_a_resumed_run_equals_an_unbroken_one(make):
    check_resuming(make)


def test_a_run_resumes_from_every_visit_under_a_budget_of_generations(make):
    make = partial(make, population_size=5, max_height=2, max_evaluations=None, max_generations=3)
    first = watched(make(), n_quick=0, states_at=range(10**6))
    assert {state["budget"]["generations"] for state in first._monitor.states} == {0, 1, 2}
    for state in first._monitor.states:
        assert result(watched(make(), checkpoint=stored(state))) == result(first)


@pytest.mark.parametrize(
    ("settings", "rows", "offset"),
    [
        ({"max_evaluations": 40_000, "linkage": "normalised"}, 600, 0),  # it sorts its rows again
        ({"max_height": 7, "linkage": "random", "population_size": 8}, 150, 0),
        ({}, 150, 1e6),  # no screening in float32
        ({"max_evaluations": 1500, "population_size": 12}, 33_000, 0),  # shuffled rows
    ],
)
def test_each_path_of_gomea_resumes(settings, rows, offset):
    X, y = table(rows)
    check_resuming(partial(GOMEA, random_state=0, **settings), X + offset, y, count=4)


def test_a_warm_start_resumes(make):
    ended = make().fit(X, Y)._ended

    def prepare(model):
        model._ended = ended
        return model

    make = partial(make, warm_start=True, max_evaluations=150)
    check_resuming(make, *table(100, seed=1), prepare=prepare)


def test_short_generations_are_visited(make):
    model = make(population_size=4, max_evaluations=None, max_generations=40)
    model._clock, model._monitor = lambda: 0.0, Watcher()
    assert model.fit(X, Y)._monitor.n_visits >= 40


def test_the_checkpoint_of_another_search_is_refused(make):
    (state,) = watched(make(), states_at=[9])._monitor.states
    with pytest.raises(StateError):
        watched(make(functions=[*make().functions, "sin"]), checkpoint=state)
    with pytest.raises(StateError):
        watched(make(), X[:100], Y[:100], checkpoint=state)


def leaves(state):
    for key, value in state.items():
        yield from leaves(value) if isinstance(value, dict) else [(state, key)]


def damaged(state, rng):
    state = copy.deepcopy(state)
    holder, key = rng.choice(list(leaves(state)))
    value = holder[key]
    if not isinstance(value, np.ndarray) or not value.size or rng.random() < 0.1:
        others = [None, -1, 2**70, np.nan, "a", [], np.zeros(3), np.zeros((0, 2), np.int32)]
        holder[key] = others[rng.integers(len(others))]
    elif rng.random() < 0.2:
        holder[key] = [value[1:], np.r_[value, value], value.astype(np.float32)][rng.integers(3)]
    else:
        noise = np.frombuffer(rng.bytes(8 * value.itemsize), value.dtype)
        values = [noise, rng.integers(-2, 60, 8).astype(value.dtype), value.ravel()]
        places = rng.integers(value.size, size=rng.choice([1, 30]))
        value.put(places, rng.choice(values[rng.integers(3)], len(places)))
    return state


def survives(fit):
    """Damage that only changes the search's course may pass, but no score may then be wrong."""
    try:
        model = fit()
    except StateError:
        return False
    (point,) = (point for point in model.front_ if point.expression == model.expression_)
    assert point.train_r2 == pytest.approx(model.score(X, Y), abs=1e-9)
    return True


N_DAMAGED = 150


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_checkpoint_is_refused_or_harmless(make):
    make, rng = partial(make, population_size=12, max_evaluations=900), np.random.default_rng(0)
    states = [*map(stored, watched(make(), states_at=range(2, 60, 5))._monitor.states)]

    def fit():
        model = make()
        model._monitor = Watcher(damaged(rng.choice(states), rng))
        return model.fit(X, Y)

    assert 0 < sum(survives(fit) for _ in range(N_DAMAGED)) < 0.6 * N_DAMAGED


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_population_is_refused_or_harmless(make):
    model, rng = make(population_size=12, max_evaluations=300), np.random.default_rng(0)
    ended = model.fit(X, Y).set_params(warm_start=True)._ended

    def fit():
        model._ended = ended._replace(population=damaged(stored(ended.population), rng))
        return model.fit(X, Y)

    assert 0 < sum(survives(fit) for _ in range(N_DAMAGED)) < 0.6 * N_DAMAGED


def test_undefined_individuals_in_a_checkpoint_do_not_hang_gomea():
    (state,) = watched(GOMEA(random_state=0), states_at=[40])._monitor.states
    # log(log(log(log(log(x))))) is undefined for x up to 3.
    state["search"]["mixer"]["population"][:, :31] = OP.log
    assert watched(GOMEA(), checkpoint=state).n_evaluations_ == 6000


def test_leaders_are_the_front_so_far(make):
    model = watched(make(), leaders_at=range(1, 500, 9))
    assert result(model) == result(make().fit(X, Y))
    for leaders in model._monitor.fronts:
        assert sum(leader.is_best for leader in leaders) == 1
        assert (np.diff([leader[::2] for leader in leaders], axis=0) > 0).all()
    leaders = model._monitor.leaders(1.0)
    assert [leader.formula for leader in leaders if leader.is_best] == [model.expression_.text()]
    assert leaders[-1].explained == pytest.approx(model.trace_[-1].train_r2)
    if not getattr(model, "multi_objective", False):
        front = {point.expression.text(): (point.size, point.train_r2) for point in model.front_}
        for size, formula, explained, _ in leaders:
            assert (size, explained) == pytest.approx(front[formula])


def test_leaders_of_a_large_table_and_a_long_front_are_few_and_true():
    X, y = table(9000)
    model = watched(SGP(random_state=0, max_evaluations=8000), X, y)
    leaders = model._monitor.leaders(1.0)
    assert len(leaders) <= 30 < len(model.front_)
    assert leaders[-1].is_best
    assert leaders[-1].size == model.size_
    for size, formula, explained, _ in leaders[1:]:
        assert size == printed_nodes(formula)
        output = evaluate_text(formula, default_variables(X))
        assert explained == pytest.approx(r2_score(y, output), abs=1e-3)


def test_a_stop_keeps_the_best_so_far(make):
    model = watched(make(max_evaluations=10**9), stop_at=30, states_at=[30], leaders_at=[30])
    assert model._is_stopped_early
    assert model._monitor.n_visits == 30
    assert model.n_evaluations_ == model._monitor.states[-1]["budget"]["evaluations"]
    assert model.trace_[-1].train_r2 == pytest.approx(model._monitor.fronts[-1][-1].explained)


def test_gomea_stops_in_the_draw_that_ends_its_last_generation():
    make = partial(GOMEA, random_state=0, max_evaluations=None, max_generations=1)
    whole = watched(make(), n_quick=0)
    model = watched(make(), n_quick=0, stop_at=whole._monitor.n_visits - 3)
    assert model.n_evaluations_ == whole.n_evaluations_ - 3


def is_no_worse(front, earlier):
    return all(
        any(new.size <= old.size and new.train_r2 >= old.train_r2 - 1e-12 for new in front)
        for old in earlier
    )


@pytest.mark.parametrize("has_population", [True, False])
@pytest.mark.parametrize(
    "settings",
    [
        {"max_evaluations": 1},
        {"population_size": 2},
        {"population_size": 200, "max_height": 7},
        {"max_height": 1},
        {"functions": ["sin", "add"], "random_state": 1},
    ],
)
def test_a_warm_start_never_worsens_the_front(make, settings, has_population):
    model = pickle.loads(pickle.dumps(make().fit(X, Y)))
    earlier, population = model.front_, stored(model._ended.population)
    model._ended = model._ended._replace(population=population if has_population else None)
    model.set_params(**{"warm_start": True, "max_evaluations": 500, **settings}).fit(X, Y)
    assert is_no_worse(model.front_, earlier)
    assert model.n_evaluations_ == model.max_evaluations


def programs_of(population):
    def program(row):
        kind, value = population["kinds"][row], population["values"][row]
        if kind < 0:
            return (Variable(int(value)) if kind == -1 else value,)
        operands = (program(operand) for operand in population["operands"][row] if operand >= 0)
        return sum(operands, (population["operators"][kind],))

    return [program(root) for root in population["roots"]]


@pytest.mark.parametrize("evaluations", [1, 25])
def test_a_warm_start_takes_the_population_whatever_the_order_of_operators(make, evaluations):
    model = make().fit(X, Y)
    population = stored(model._ended.population)
    earlier, kinds = programs_of(population), population["kinds"]
    population["operators"].reverse()
    kinds[kinds >= 0] = len(population["operators"]) - 1 - kinds[kinds >= 0]
    model._ended = model._ended._replace(programs=[], population=population)
    model.set_params(warm_start=True, max_evaluations=evaluations).fit(X, Y)
    assert len(earlier) >= 20
    assert set(programs_of(model._ended.population)) >= set(earlier)


def test_the_search_starts_from_the_models_formula(make):
    model = make(functions=["aq", "square"]).fit(X, Y)
    assert "sqrt" in model.formula_
    (explained,) = (p.train_r2 for p in model.front_ if p.formula == model.formula_)
    model._ended = model._ended._replace(population=None)
    model.set_params(warm_start=True, max_evaluations=1)
    if isinstance(model, SGPRegressor):
        model.set_params(multi_objective=False)
    assert model.fit(X, Y).trace_[-1].train_r2 >= explained - 1e-9


def test_a_warm_start_searches_on_and_a_cold_one_does_not(make):
    model = make(max_evaluations=300).fit(X, Y)
    first = result(model)
    assert result(model.fit(X, Y)) == first
    earlier = model.front_
    model.set_params(warm_start=True).fit(X, Y)
    assert model.trace_[0].train_r2 >= first[3][-1].train_r2 - 1e-9
    assert not is_no_worse(earlier, model.front_)


def test_a_warm_start_on_rows_where_its_trees_are_undefined(make):
    model = make(functions=["add", "mul", "div", "log"], warm_start=True).fit(X, Y)
    assert "log" in "".join(point.formula for point in model.front_)
    assert model.fit(X - 2, Y).score(X - 2, Y) > 0.5
    with pytest.raises(InputError, match="columns of the last fit"):
        model.fit(X[:, :3], Y)
