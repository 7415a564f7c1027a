"""Mean test R² on PMLB's small tables: `symbolic`, the baseline's, ridge, a forest and boosting.

Each has its defaults, so the figures do not depend on the machine's load.
"""

import baseline
import harness
import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

PEERS = ["ridge", "forest", "boosting"]


def symbolic(rows: harness.Split, seed: int) -> tuple[float, int]:
    from gpq.engine import SymbolicRegressor

    model = SymbolicRegressor(random_state=seed).fit(rows.X, rows.y)
    return harness.r2(rows.y_test, model.predict(rows.X_test)), model.size_


def peers(rows: harness.Split, seed: int) -> list[float]:
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 3, 13)))
    trees = RandomForestRegressor(random_state=seed), GradientBoostingRegressor(random_state=seed)
    return [model.fit(rows.X, rows.y).score(rows.X_test, rows.y_test) for model in (ridge, *trees)]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--splits", type=int, default=5)
    arguments, means = parser.parse_args(), {}
    with baseline.both_sides() as (before, now):
        for path in sorted((arguments.data / "pmlb").glob("*.tsv.gz")):
            table, scores = pd.read_csv(path, sep="\t"), []
            y = table.pop("target").to_numpy(float)
            for seed in range(arguments.splits):
                job = harness.split(table.to_numpy(float), y, seed), seed
                scores.append([*now(symbolic, *job), *before(symbolic, *job), *peers(*job)])
            means[path.name.removesuffix(".tsv.gz")] = np.mean(scores, axis=0)
    found = pd.DataFrame(means, ["symbolic", "size", "baseline", "its size", *PEERS]).T
    found["best of three"] = found[PEERS].max(axis=1)
    is_real = ~found.index.str.contains("_fri_")
    summary = {"the real tables": found[is_real].mean(), "Friedman's": found[~is_real].mean()}
    print(pd.concat([found, pd.DataFrame(summary).T]).to_markdown(floatfmt=".3f"))
    behind = (found.ridge - found.symbolic)[is_real]
    print(f"Furthest below ridge: {behind.idxmax()}, by {behind.max():.3f}")


if __name__ == "__main__":
    main()
