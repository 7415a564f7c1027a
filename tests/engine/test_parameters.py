"""Random parameters on awkward tables: a fit keeps its promises, or is refused with a reason."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from gpq.engine import (
    FeatureConstructor,
    GPGOMEARegressor,
    InputError,
    PatternSearchClassifier,
    SGPRegressor,
    SymbolicClassifier,
    SymbolicRegressor,
    SymbolicSurvival,
)

SEEDS = range(12)
FUNCTIONS = SymbolicRegressor().functions


class Draw:
    def __init__(self, seed, purpose):
        self.rng = rng = np.random.default_rng([seed, *purpose.encode()])
        n_rows = self.pick(4, 9, 30, 30, 120)
        columns = {
            "a": rng.uniform(1, 5, n_rows),
            "signed": rng.normal(size=n_rows) * self.pick(1, 1, 1e-9, 1e9),
            "flag": rng.integers(2, size=n_rows) * 1.0,
            "constant": np.full(n_rows, self.pick(0.0, 3.0)),
        }
        columns["twin"] = columns["a"]
        self.X = pd.DataFrame(
            {name: columns[name] for name in {"a": 0} | dict.fromkeys(self.some(columns))}
        )
        self.signal = self.pick(0, 1, 1) * (columns["a"] - 3 + columns["flag"])
        self.signal += self.pick(0, 0.02, 1) * rng.normal(size=n_rows)

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def some(self, options):
        return self.rng.permutation(list(options))[: self.rng.integers(len(options)) + 1].tolist()

    def maybe(self, **options):
        return {name: value for name, value in options.items() if self.rng.random() < 0.4}

    def budget(self, most=12_000):
        counted = {"max_evaluations": self.pick(1, 900, most)}
        return {"random_state": 0, **counted, **self.maybe(max_generations=self.pick(1, 2))}

    def target(self, task):
        signal, rng = self.signal, self.rng
        if task == "survival":
            events = np.r_[True, rng.random(len(signal) - 1) < 0.7]
            return np.rec.fromarrays([events, rng.exponential(np.exp(-signal)).round(1)])
        if task == "classes":
            return np.digitize(signal + rng.logistic(size=len(signal)), self.pick([0], [-1, 1]))
        if task == "counts":
            return rng.poisson(np.exp(signal / 2))
        return self.pick(signal, np.exp(2 * signal), -np.exp(2 * signal))


def fitted(model, X, y, **extras):
    """None if it is refused."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            return clone(model).fit(X, y, **extras)
    except InputError:
        return None


def formulas(model):
    found = model.expression_
    return found if isinstance(found, tuple) else (found,)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("task", ["numbers", "laws", "counts", "classes", "survival"])
@pytest.mark.slow
def test_symbolic(task, seed):
    draw = Draw(seed, task)
    X, y, rng = draw.X, draw.target(task), draw.rng
    params = draw.budget() | draw.maybe(
        max_size=draw.pick(5, 9, 14, 200),
        population_size=draw.pick(2, 13, 50, 130),
        functions=draw.pick(FUNCTIONS, draw.some([*FUNCTIONS, "aq"])),
        require=draw.some(X.columns)[:2],
        monotone={name: draw.pick(-1, 1) for name in draw.some(X.columns)},
        guesses=[draw.pick("k*a", "exp(k/a)", "log(a - 3)")],
        n_jobs=2,
    )
    extras = draw.maybe(
        sample_weight=rng.integers(0, 200, len(X)), groups=rng.integers(5, size=len(X))
    )
    if task == "counts":
        params["loss"] = "poisson"
    if task == "laws":
        params |= {"loss": draw.pick("auto", "relative", "huber"), "max_evaluations": 30_000}
        params |= draw.maybe(units={"a": draw.pick("m", "degC")}, target_units="m**2")
        params |= draw.maybe(form="p*exp(q*a)") if "guesses" not in params else {}
    kind = {"classes": SymbolicClassifier, "survival": SymbolicSurvival}.get(
        task, SymbolicRegressor
    )
    if (model := fitted(kind(**params), X, y, **extras)) is None:
        return

    X_seen = X[extras.get("sample_weight", np.ones(len(X))) > 0]
    assert model.formula_ in [point.formula for point in model.front_]
    for formula in formulas(model):
        assert np.isfinite(formula.evaluate(X_seen)).all()
        assert formula.size <= model.max_size or "form" in params
        for name, direction in params.get("monotone", {}).items():
            low, high = (
                formula.evaluate(X_seen.assign(**{name: end}))
                for end in X_seen[name].agg(["min", "max"])
            )
            assert (direction * (high - low) >= -1e-9 * np.abs(high)).all()
    for point in model.front_:
        names = str(point.formula).replace("tanh", "").replace("atan", "").replace("max", "")
        assert all(name in names for name in params.get("require", ()))

    if seed % 2:  # none of these may change the result
        same = kind(**{**params, "n_jobs": 1, "functions": model.functions[::-1]})
        if "sample_weight" in extras:
            extras["sample_weight"] = extras["sample_weight"] / 7
        assert fitted(same, X, y, **extras).formula_ == model.formula_


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [GPGOMEARegressor, SGPRegressor, FeatureConstructor])
@pytest.mark.slow
def test_the_papers_searches(kind, seed):
    draw = Draw(seed, kind.__name__)
    params = draw.budget(most=1500) | {"population_size": draw.pick(2, 3, 50)}
    params |= draw.maybe(max_height=draw.pick(1, 2, 6), functions=draw.some(kind().functions))
    if kind is GPGOMEARegressor:
        params |= draw.maybe(linkage=draw.pick("normalised", "random", "tree-distance"))
    elif kind is SGPRegressor:
        params |= draw.maybe(multi_objective=True)
    else:
        params |= {"n_features": draw.pick(1, 2), "n_splits": draw.pick(1, 3), "max_generations": 1}
    X, y = draw.X, draw.target("numbers")
    if model := fitted(kind(**params), X, y):
        output = "transform" if kind is FeatureConstructor else "predict"
        assert np.isfinite(getattr(model, output)(X)).all()
        same = fitted(kind(**{**params, "functions": model.functions[::-1]}), X, y)
        np.testing.assert_array_equal(getattr(same, output)(X), getattr(model, output)(X))


@pytest.mark.parametrize("seed", SEEDS)
def test_pattern_search(seed):
    draw = Draw(seed, "patterns")
    params = draw.maybe(
        max_order=draw.pick(1, 2, 9),
        cutpoints={name: draw.pick(3, [0, 2], 1e12) for name in draw.some(draw.X.columns)},
        multiplicity=draw.pick(0, 0.5),
        n_cutpoints=draw.pick(2, 5),
        prune=False,
    )
    if model := fitted(PatternSearchClassifier(**params), draw.X, draw.target("classes") > 0):
        assert model.predict_proba(draw.X).sum(axis=1) == pytest.approx(1)


def test_what_cannot_be_honoured_is_refused():
    X, y = pd.DataFrame({"a": np.arange(30.0), "same": 1.0}), np.arange(30)
    with pytest.raises(InputError, match="'same', which has one value"):
        SymbolicRegressor(require=["same"]).fit(X, y)
    with pytest.raises(InputError, match="not that for counts"):
        SymbolicRegressor(loss="poisson", units={"a": "m"}).fit(X, y)


def test_more_models_than_a_view_holds_and_a_required_column_against_its_direction():
    X = np.random.default_rng(0).uniform(1, 5, (40, 2))
    y = X[:, 0] / (1 + X[:, 1]) * np.random.default_rng(1).lognormal(0, 0.01, 40)
    assert SymbolicRegressor(population_size=50, max_generations=3).fit(X, y).score(X, y) > 0.99
    model = SymbolicRegressor(require=[0], monotone={0: -1}, max_evaluations=5000).fit(X[:, :1], y)
    assert model.formula_.endswith("0.0*x0")


@pytest.mark.parametrize("kind", [SymbolicRegressor, GPGOMEARegressor, SGPRegressor])
def test_the_default_budget_does_not_depend_on_the_clock(kind, monkeypatch):
    from gpq.engine import _budget

    fewer = {name: [20_000] * len(counts) for name, counts in _budget._EVALUATIONS.items()}
    monkeypatch.setattr(_budget, "_EVALUATIONS", fewer)
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (50, 3))
    y = np.exp(2 * X[:, 0]) / X[:, 1] * rng.lognormal(0, 0.05, 50)
    usual, slow = kind(random_state=0), kind(random_state=0)
    slow._clock = itertools.count(0, 60.0).__next__
    assert slow.fit(X, y).formula_ == usual.fit(X, y).formula_
    assert len(slow.front_) == len(usual.front_)
