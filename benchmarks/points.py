"""Integer scores of at most 8 items and 5 points each, beside FasterRisk and the plain model.

FasterRisk needs older libraries than gpq, so `--peer` names the Python of an environment that has
it. It gets the same yes/no items to choose from. Gaps get the training rows' median.
"""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from gpq.engine._concordance import harrell_c
from gpq.engine.baselines._plain_models import CoxModel, LogisticModel
from gpq.engine.baselines._points import PointsClassifier, PointsSurvival, _thresholds
from gpq.engine.likelihoods._cox import Cox, survival_target
from gpq.engine.likelihoods._families import Logistic
from gpq.service.outcomes._outcome import likelihood_slope

PEER = """
import sys, time
import numpy as np
from fasterrisk.fasterrisk import RiskScoreOptimizer
given = np.load(sys.argv[1])
started = time.process_time()
search = RiskScoreOptimizer(given["X"], 2 * given["y"] - 1, k=8, lb=-5, ub=5)
search.optimize()
divisor, intercept, points = (found[0] for found in search.get_models())
output = (intercept + given["X_test"] @ points) / divisor
np.savez(sys.argv[1], z=output, items=(points != 0).sum(), seconds=time.process_time() - started)
"""


def tables(data: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    cohorts = "pima", "wells", "titanic", "mortgage", "churn", "pbc", "gbsg", "rotterdam"
    for path in [*sorted(data.glob("binary/*.csv")), *(data / f"cohorts/{n}.csv" for n in cohorts)]:
        X = pd.read_csv(path)
        y = X.pop(X.columns[-1]).to_numpy()
        if "time" in X:
            y = survival_target(np.rec.fromarrays([y, X.pop("time")]))
        yield path.stem, pd.get_dummies(X).astype(float), y


def faster_risk(python: Path, X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> list[np.ndarray]:
    items = [(j, k) for j, column in enumerate(X.T) for k in _thresholds(column)]
    X, X_test = (1.0 * np.column_stack([rows[:, j] >= k for j, k in items]) for rows in (X, X_test))
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := f"{folder}/rows.npz", X=X, y=y, X_test=X_test)
        environment = {"OPENBLAS_NUM_THREADS": "1", "MPLCONFIGDIR": folder}
        subprocess.run([python, "-c", PEER, file], check=True, env=environment)
        return list(np.load(file).values())


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--peer", type=Path, help="a Python that has fasterrisk")
    parser.add_argument("--splits", type=int, default=5)
    options, records = parser.parse_args(), []
    for (name, table, y), seed in (
        (t, s) for t in tables(options.data) for s in range(options.splits)
    ):
        is_survival = bool(y.dtype.names)
        strata = y["event"] if is_survival else y
        X, X_test, y, y_test = train_test_split(
            table, y, test_size=0.3, random_state=seed, stratify=strata
        )
        X, X_test = (rows.fillna(X.median()).to_numpy() for rows in (X, X_test))
        found = {}
        kinds = (PointsSurvival, CoxModel) if is_survival else (PointsClassifier, LogisticModel)
        for method, kind in zip(("points", "plain"), kinds, strict=True):
            started, model = time.process_time(), kind().fit(X, y)
            seconds, items = time.process_time() - started, len(getattr(model, "items_", X.T))
            found[method] = model.expression_.evaluate(X_test), items, seconds
        if options.peer and not is_survival:
            found["FasterRisk"] = faster_risk(options.peer, X, y, X_test)
        for method, (z, items, seconds) in found.items():
            score = harrell_c(y_test, z) if is_survival else roc_auc_score(y_test, z)
            slope = likelihood_slope(Cox(y_test) if is_survival else Logistic(1.0 * y_test), z)
            task = "C" if is_survival else "AUC"
            records.append((task, name, method, score, slope, int(items), float(seconds)))
    columns = ["task", "table", "method", "score", "slope", "items", "seconds"]
    results = pd.DataFrame(records, columns=columns)
    for index in ["task", "table"], ["task"]:
        print(results.pivot_table(columns[3:], index, "method", sort=False).round(3).to_string())


if __name__ == "__main__":
    main()
