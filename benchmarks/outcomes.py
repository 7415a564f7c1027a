"""Default formulas for classes, survival and counts, beside plain models and black boxes.

The parts are `cohorts`, `ebm`, `simulated`, `noise` and `noise_columns`. Gaps get the training
rows' median.
"""

import re
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import harness
import numpy as np
import pandas as pd
import statsmodels.api as sm
from interpret.glassbox import ExplainableBoostingClassifier
from scipy.special import expit
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.metrics import mean_poisson_deviance, r2_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis

from gpq.engine import SymbolicClassifier, SymbolicRegressor, SymbolicSurvival
from gpq.engine.baselines._learners import ForestClassifier

SPLITS = 10
SIMULATED_ROWS, NOISE_ROWS, NOISE_TABLES = 2000, 300, 30
_NUMBER = r"\d[\d.]*(?:e[-+]\d+)?"
_SHAPE = (
    r"(?:x|log\(x(?: \+ 1\.0)?\)|sqrt\(x\)|x\*\*2|m..\(x, -?#\)|max\((?:x [-+] #|-?# - x), 0\.0\))"
)
_PLAIN_TERM = re.compile(rf"#(?:[*/]{_SHAPE}){{1,2}}".replace("#", _NUMBER))


class Table(NamedTuple):
    name: str
    task: str
    X: pd.DataFrame
    y: np.ndarray
    exposure: np.ndarray | None = None


def tables(data: Path) -> Iterator[Table]:
    def read(name: str) -> pd.DataFrame:
        return pd.read_csv(data / "cohorts" / f"{name}.csv")

    for name in "pima", "churn", "wells", "titanic", "mortgage":
        yield Table(name, "classes", X := read(name), X.pop("outcome").to_numpy())
    for path in sorted((data / "binary").glob("*.csv")):
        yield Table(path.stem, "classes", X := pd.read_csv(path), X.pop(X.columns[-1]).to_numpy())
    for name in "pbc", "rotterdam", "gbsg":
        X = read(name)
        y = np.array(np.rec.fromarrays([X.pop("event") == 1, X.pop("time") * 1.0]))
        yield Table(name, "survival", X, y)
    yield Table("glass", "classes", X := read("glass"), X.pop("type").to_numpy())
    yield Table("doctor_visits", "counts", X := read("doctor_visits"), X.pop("visits").to_numpy())
    X = read("insurance").astype({"District": str})
    yield Table("insurance", "counts", X, X.pop("Claims").to_numpy(), X.pop("Holders").to_numpy())
    X = pd.read_csv(data / "faults" / "swiss.csv").select_dtypes("number")
    yield Table("swiss", "numbers", X, X.pop("Fertility").to_numpy())
    X, y = datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    yield Table("diabetes", "numbers", X, y.to_numpy())
    yield Table("diabetes, 100 rows", "numbers", X[:100], y[:100].to_numpy())


def symbolic(task: str, seed: int, **budget: Any) -> Any:
    kind = {"classes": SymbolicClassifier, "survival": SymbolicSurvival}.get(
        task, SymbolicRegressor
    )
    loss = {"loss": "poisson"} if task == "counts" else {}
    return kind(random_state=seed, **loss, **budget)


def peers(task: str, seed: int) -> dict[str, Any]:
    """The plain models' penalties are only large enough to settle one-hot columns."""
    if task == "classes":
        return {
            "plain": make_pipeline(StandardScaler(), LogisticRegression(C=1e4, max_iter=5000)),
            "forest": ForestClassifier(random_state=seed),
            "EBM": ExplainableBoostingClassifier(random_state=seed, n_jobs=1),
        }
    if task == "survival":
        return {
            "plain": make_pipeline(StandardScaler(), CoxPHSurvivalAnalysis(1e-4, ties="efron")),
            "forest": RandomSurvivalForest(min_samples_leaf=15, low_memory=True, random_state=seed),
        }
    poisson = PoissonRegressor(alpha=1e-8, solver="newton-cholesky")
    return {"plain": poisson if task == "counts" else LinearRegression()}


def score(model: Any, table: Table, X: pd.DataFrame, rows: np.ndarray) -> float:
    y = table.y[rows]
    if table.task == "classes":
        chances = model.predict_proba(X)
        return roc_auc_score(
            y, chances[:, 1] if len(chances.T) == 2 else chances, multi_class="ovr"
        )
    if table.task == "counts":
        exposure = 1 if table.exposure is None else table.exposure[rows]
        return mean_poisson_deviance(y, exposure * model.predict(X))
    return model.score(X, y) if table.task == "survival" else r2_score(y, model.predict(X))


def calibration_slope(model: Any, table: Table, X: pd.DataFrame, rows: np.ndarray) -> float:
    if isinstance(model.expression_, tuple) or model.size_ == 1:
        return np.nan
    y, z = table.y[rows], model.expression_.evaluate(X)
    if table.task == "survival":
        return sm.PHReg(y["f1"], z[:, None], y["f0"], ties="efron").fit().params[0]
    families = {"classes": sm.families.Binomial(), "counts": sm.families.Poisson()}
    exposure = None if table.exposure is None else table.exposure[rows]
    return (
        sm.GLM(y, sm.add_constant(z), families.get(table.task), exposure=exposure).fit().params[1]
    )


def one_split(table: Table, seed: int, wanted: Collection[str]) -> dict[str, float]:
    strata = {"classes": table.y}.get(table.task, table.y["f0"] if table.y.dtype.names else None)
    train, test = train_test_split(
        np.arange(len(table.y)), test_size=0.3, random_state=seed, stratify=strata
    )
    pairs = [name for name, values in table.X.items() if values.nunique() == 2]
    X = pd.concat(
        [pd.get_dummies(table.X[[name]], drop_first=name in pairs) for name in table.X], axis=1
    ).astype(float)
    X = X.fillna(X.iloc[train].median())
    X, new, y = X.iloc[train], X.iloc[test], table.y[train]
    extras = {} if table.exposure is None else {"exposure": table.exposure[train]}
    model, additive = symbolic(table.task, seed), symbolic(table.task, seed, grammar="additive")
    model.fit(X, y, **extras)
    began = time.process_time()
    additive.fit(X, y, **extras)
    seconds = time.process_time() - began
    others = {name: peer for name, peer in peers(table.task, seed).items() if name in wanted}
    for peer in others.values():
        peer.fit(X, y / extras["exposure"], extras["exposure"]) if extras else peer.fit(X, y)
    models = {"formula": model, "additive": additive} | others
    terms = terms_of(model)
    return {name: score(fitted, table, new, test) for name, fitted in models.items()} | {
        "terms": len(terms),
        "plain terms only": all(map(_PLAIN_TERM.fullmatch, terms)),
        "slope": calibration_slope(model, table, new, test),
        "additive seconds": seconds,
    }


def terms_of(model: Any) -> list[str]:
    """As they are printed, with every column named x. Several classes share theirs."""
    formula = model.expression_[0] if isinstance(model.expression_, tuple) else model.expression_
    text = re.sub(r"\b[^\W\d]\w*\b(?!\()", "x", str(formula).removeprefix("-"))
    parts, depth, start = [], 0, 0
    for match in re.finditer(r"[()]| [-+] |$", text):
        depth += (match[0] == "(") - (match[0] == ")")
        if not depth and match[0] != ")":
            parts.append(text[start : match.start()])
            start = match.end()
    return [part for part in parts if "x" in part]


def print_means(table: Table, n_splits: int, wanted: Collection[str]) -> None:
    means = pd.DataFrame([one_split(table, seed, wanted) for seed in range(n_splits)]).mean()
    print(table.name, *(f"{name} {value:.3f}" for name, value in means.items()), flush=True)


def cohorts(arguments: Any) -> None:
    for table in tables(arguments.data):
        print_means(table, arguments.splits, ["plain", "forest"])


def ebm(arguments: Any) -> None:
    """Apart, as the Explainable Boosting Machine takes over a minute for each fit."""
    for table in tables(arguments.data):
        if table.task == "classes" and len(set(table.y)) == 2:
            print_means(table, arguments.splits, ["EBM"])


def draw(task: str, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if task == "survival":
        times, ends = rng.exponential(np.exp(-z)), rng.exponential(3, len(z))
        return np.rec.fromarrays([times <= ends, np.minimum(times, ends)])
    if task == "counts":
        return rng.poisson(np.exp(z))
    return rng.random(len(z)) < expit(z) if task == "classes" else rng.normal(z)


def patients(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    columns = {"age": rng.uniform(40, 85, n_rows), "marker": rng.lognormal(0, 0.8, n_rows)}
    columns |= {"smoker": rng.random(n_rows) < 0.3, "dose": rng.uniform(0, 2, n_rows)}
    return pd.DataFrame(columns | {name: rng.normal(size=n_rows) for name in "abcd"}).astype(float)


def truth(X: pd.DataFrame) -> np.ndarray:
    z = 0.1 * np.maximum(X.age, 62) + 0.7 * np.log(X.marker) + X.smoker * X.dose - 7.5
    return z.to_numpy()


def simulated(_arguments: Any) -> None:
    print("truth: 0.1*max(age, 62) + 0.7*log(marker) + smoker*dose, among 8 columns")
    for task in "classes", "survival", "counts":
        for seed in range(5):
            rng = np.random.default_rng(seed)
            X, new = patients(rng, SIMULATED_ROWS), patients(rng, SIMULATED_ROWS)
            model = symbolic(task, seed).fit(X, draw(task, truth(X), rng))
            miss = np.var(model.expression_.evaluate(new) - truth(new)) / truth(new).var()
            print(task, f"misses {miss:.1%} of the truth:", model.expression_.text(3), flush=True)


def noise(arguments: Any) -> None:
    for number, task in enumerate(["classes", "survival", "counts", "numbers"]):
        constants = 0
        for seed in range(NOISE_TABLES):
            rng = np.random.default_rng([number, seed])
            X, y = patients(rng, NOISE_ROWS), draw(task, np.zeros(NOISE_ROWS), rng)
            constants += (
                symbolic(task, seed, max_evaluations=arguments.evaluations).fit(X, y).size_ == 1
            )
        print(f"{task}: a constant on {constants} of {NOISE_TABLES} tables of noise", flush=True)


def noise_columns(arguments: Any) -> None:
    for task in "classes", "survival", "counts", "numbers":
        for weights in [1, -0.8, 0.6], [0.5, 0.5, 0.5]:
            counts = []
            for seed in range(NOISE_TABLES):
                rng = np.random.default_rng(seed)
                X = rng.normal(size=(NOISE_ROWS, 20))
                model = symbolic(task, seed, max_evaluations=arguments.evaluations)
                used = set(
                    re.findall(
                        r"x(\d+)", model.fit(X, draw(task, X[:, :3] @ weights, rng)).formula_
                    )
                )
                counts.append([len(used & {*"012"}), len(used - {*"012"})])
            real, spurious = np.mean(counts, axis=0)
            print(f"{task} {weights}: {real:.2f} of 3 real, {spurious:.2f} of 17 noise", flush=True)


def main() -> None:
    parts: dict[str, Callable[[Any], None]] = {
        f.__name__: f for f in (cohorts, ebm, simulated, noise, noise_columns)
    }
    parser = harness.parser(__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--splits", type=int, default=SPLITS)
    parser.add_argument("--evaluations", type=int, help="for each table with noise")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in arguments.part or parts:
        parts[part](arguments)


if __name__ == "__main__":
    main()
