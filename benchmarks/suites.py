"""The problems on which the symbolic search is ablated. Each gives one score; higher is better."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import harness
import laws
import numpy as np
import pandas as pd
import sympy
from sklearn.metrics import roc_auc_score

from gpq.engine import SymbolicClassifier, SymbolicRegressor, SymbolicSurvival

REAL_TABLES = ["airfoil", "boston", "concrete", "dow_chemical", "servo", "wine_red", "yacht"]
_SPACINGS = {"even": np.linspace, "geometric": np.geomspace}


class Problem(NamedTuple):
    name: str
    solve: Callable[..., tuple[float, Any]]  # from the estimator's parameters to a score and a fit


def _recovery(law: laws.Law, y: np.ndarray, **parameters: Any) -> tuple[float, Any]:
    X, clean, X_test, y_test = law.rows
    model = SymbolicRegressor(**law.units, **parameters).fit(X, y)
    if y is clean:
        return laws.is_exact(model.expression_.evaluate(X_test), y_test), model
    return laws.has_right_form(model.expression_, law), model


def _drawn_law(name: str, truth: sympy.Expr, X: np.ndarray, n_training: int) -> laws.Law:
    y = sympy.lambdify(sympy.symbols(f"x:{X.shape[1]}"), truth)(*X.T)
    X, y = X[np.isfinite(y)], y[np.isfinite(y)]
    rows = harness.Split(X[:n_training], y[:n_training], X[n_training:], y[n_training:])
    return laws.Law(name, truth, rows, {})


def _wider(data: Path, rng: np.random.Generator, n_rows: int) -> Iterator[laws.Law]:
    for law in json.loads((data / "laws" / "wider.json").read_text()):
        variables = law["variables"]
        truth = laws.expression(law["formula"], [variable["name"] for variable in variables])
        X = np.column_stack([rng.uniform(v["low"], v["high"], n_rows + 200) for v in variables])
        yield _drawn_law(law["name"], truth, X, n_rows)


def exact_physics(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    for source in laws.feynman, laws.srsd:
        for law in source(data / "laws", rng):
            yield Problem(law.name, partial(_recovery, law._replace(units={}), law.rows.y))


def noisy_physics(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    for law in laws.feynman(data / "laws", rng):
        y = rng.normal(law.rows.y, 0.01 * np.sqrt(np.mean(law.rows.y**2)))
        yield Problem(law.name, partial(_recovery, law, y))


def exact_wider(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    for law in _wider(data, rng, 200):
        yield Problem(law.name, partial(_recovery, law, law.rows.y))


def noisy_wider(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    for law in _wider(data, rng, 60):
        y = rng.normal(law.rows.y, 0.02 * law.rows.y.std())
        yield Problem(law.name, partial(_recovery, law, y))


def laboratory(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    def column(spacing: str, low: float, high: float, count: int) -> np.ndarray:
        if spacing == "log-random":
            return np.exp(rng.uniform(np.log(low), np.log(high), count))
        return _SPACINGS.get(spacing, rng.uniform)(low, high, count)

    for entry in json.loads((data / "laws" / "laboratory.json").read_text()):
        design, constants = entry["design"], entry["constants"]
        truth = laws.expression(entry["formula"], [*design, *constants])
        truth = truth.subs({f"x{len(design) + k}": c for k, c in enumerate(constants.values())})
        X = np.column_stack([column(*spacing) for spacing in design.values()])
        law = _drawn_law(entry["name"], truth, np.vstack([X, X]), len(X))
        scale = np.abs(law.rows.y) if entry["noise"] == "relative" else 1.0
        y = rng.normal(law.rows.y, entry["level"] * scale)
        yield Problem(law.name, partial(_recovery, law, y))


def _accuracy(rows: harness.Split, **parameters: Any) -> tuple[float, Any]:
    model = SymbolicRegressor(**parameters).fit(rows.X, rows.y)
    return max(harness.r2(rows.y_test, model.predict(rows.X_test)), -1e9), model


def _tables(data: Path) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in REAL_TABLES:
        yield name, *harness.load_table(data, name)
    for path in sorted((data / "pmlb").glob("*.tsv.gz")):
        table = pd.read_csv(path, sep="\t")
        y = table.pop("target").to_numpy(float)
        yield path.name.removesuffix(".tsv.gz"), table.to_numpy(float), y


def tables(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    for name, X, y in _tables(data):
        yield Problem(name, partial(_accuracy, harness.split(X, y, int(rng.integers(2**31)))))


def few_rows(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    """The same tables, with 25 rows to train on. A short formula then fits by chance."""
    for name, X, y in _tables(data):
        train, test = np.split(rng.permutation(len(y)), [25])
        yield Problem(name, partial(_accuracy, harness.Split(X[train], y[train], X[test], y[test])))


def extrapolation(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    """The test rows are the 30% that lie farthest out along a random direction."""
    for name, X, y in _tables(data):
        along = (X - X.mean(axis=0)) / X.std(axis=0).clip(1e-300) @ rng.normal(size=X.shape[1])
        near, far = np.split(np.argsort(np.abs(along)), [int(0.7 * len(y))])
        yield Problem(name, partial(_accuracy, harness.Split(X[near], y[near], X[far], y[far])))


def _discrimination(
    X: np.ndarray, y: np.ndarray, seed: int, **parameters: Any
) -> tuple[float, Any]:
    rows = harness.split(X, y, seed)
    if y.dtype.names:
        model = SymbolicSurvival(**parameters).fit(rows.X, rows.y)
        return model.score(rows.X_test, rows.y_test), model
    model = SymbolicClassifier(**parameters).fit(rows.X, rows.y)
    return roc_auc_score(
        rows.y_test, np.nan_to_num(model.decision_function(rows.X_test)).clip(-1e9, 1e9)
    ), model


def cohorts(data: Path, rng: np.random.Generator) -> Iterator[Problem]:
    """AUC, or Harrell's C. Gaps get the column's median."""
    names = "pima", "churn", "wells", "titanic", "mortgage", "pbc", "rotterdam", "gbsg"
    paths = [data / "cohorts" / f"{name}.csv" for name in names]
    for path in *paths, *sorted((data / "binary").glob("*.csv")):
        table = pd.read_csv(path)
        if "event" in table:
            y = np.array(np.rec.fromarrays([table.pop("event") == 1, table.pop("time") * 1.0]))
        else:
            y = table.pop("outcome" if "outcome" in table else table.columns[-1]).to_numpy()
        X = pd.get_dummies(table, drop_first=True).astype(float)
        X = X.fillna(X.median()).to_numpy()
        yield Problem(path.stem, partial(_discrimination, X, y, int(rng.integers(2**31))))


SUITES = {
    suite.__name__: suite
    for suite in (
        *(exact_physics, exact_wider, noisy_physics, noisy_wider, laboratory),
        *(tables, few_rows, extrapolation, cohorts),
    )
}
