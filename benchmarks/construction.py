"""CPU time to construct one feature at the paper's settings, beside refitting scikit-learn.

The plain loop fits every split for each candidate whose output differs from its parent's. Its
time is projected from real fits on a random sample of the candidates that the search met. It is
given standardised columns for free, and none of the search's own time.
"""

import math
import time
from typing import Any

import harness
import numpy as np
from sklearn.linear_model import LinearRegression

from gpq.engine import FeatureConstructor
from gpq.engine._scores import standardise
from gpq.engine.construction._fitness import FitnessData
from gpq.engine.construction._forest import N_TREES

SAMPLES = {"lr": 200, "svm": 60, "rf": 6}
TARGETS = {"lr": 200, "svm": 15, "rf": 50}


class Recording(FeatureConstructor):
    """Repeats a search, and keeps its candidates."""

    def _fitness(self, problem: FitnessData) -> Any:
        fitness = super()._fitness(problem)
        self.problem, self.candidates = problem, []

        def record(column: np.ndarray, limit: float = math.inf) -> float:
            self.candidates.append(column.copy())
            return fitness(column, limit)

        return record


def peer(model: FeatureConstructor, n_columns: int) -> Any:
    if model.estimator == "lr":
        return LinearRegression()
    learner = model._learner(0)._learner(n_columns)
    return learner.set_params(n_estimators=N_TREES) if model.estimator == "rf" else learner


def plain_seconds(recording: Recording) -> float:
    problem, candidates = recording.problem, recording.candidates
    learner, z = peer(recording, problem.X.shape[1] + 1), standardise(problem.y).values
    sample = np.random.default_rng(0).choice(len(candidates), SAMPLES[recording.estimator])
    seconds = 0.0
    for k in sample:
        X = np.column_stack([standardise(c).values for c in (*problem.X.T, candidates[k])])
        started = time.process_time()
        for train, validation in problem.splits:
            learner.fit(X[train], z[train]).predict(X[validation])
        seconds += time.process_time() - started
    return seconds / len(sample) * len(candidates)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--tables", nargs="+", default=["boston", "servo"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    FeatureConstructor._compile()
    settings = {"n_features": 1, "random_state": arguments.seed}
    print("| table | learner | candidates | gpq, s | plain loop, s | ratio | target |")
    for table in arguments.tables:
        data = harness.split(*harness.load_table(arguments.data, table), arguments.seed)
        for name in SAMPLES:
            started = time.process_time()
            model = FeatureConstructor(name, **settings).fit(data.X, data.y)
            fast = time.process_time() - started
            plain = plain_seconds(Recording(name, **settings).fit(data.X, data.y))
            target = f"{TARGETS[name]}×" if table == "boston" else ""
            print(
                f"| {table} | e{name.upper()} | {model.n_evaluations_:,} | {fast:.3f} "
                f"| {plain:,.0f} | {plain / fast:,.0f}× | {target} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
