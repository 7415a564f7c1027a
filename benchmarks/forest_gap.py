"""How much of the forest's lead over `symbolic` is due to size, and how much to search.

The last variant tries shared sub-formulas. A first search gets half of the nodes and of the time.
Its whole formula then has a name, which a second search can use as a column at one node a time.
It lost on three of five tables, which is why gpq has no such names.
"""

import warnings
from functools import partial

import harness
import numpy as np

from gpq.engine import SymbolicRegressor
from gpq.engine.baselines._learners import ForestRegressor

TABLES = "boston", "concrete", "houses", "tower", "wine_red"


def forest(data: harness.Split, seed: int) -> np.ndarray:
    model = ForestRegressor(n_estimators=100, random_state=seed)
    return model.fit(data.X, data.y).predict(data.X_test)


def symbolic(size: int, seconds: float, data: harness.Split, seed: int) -> np.ndarray:
    model = SymbolicRegressor(max_size=size, max_seconds=seconds, random_state=seed)
    return model.fit(data.X, data.y).predict(data.X_test)


def shared(size: int, seconds: float, data: harness.Split, seed: int) -> np.ndarray:
    make = partial(SymbolicRegressor, max_seconds=seconds / 2, random_state=seed)
    first = make(max_size=size // 2).fit(data.X, data.y)
    X, X_test = (np.column_stack([rows, first.predict(rows)]) for rows in (data.X, data.X_test))
    return make(max_size=size - first.size_).fit(X, data.y).predict(X_test)


VARIANTS = {
    "forest": forest,
    "100 nodes, 10 s": partial(symbolic, 100, 10),
    "100 nodes, 3 s": partial(symbolic, 100, 3),
    "63 nodes, 3 s": partial(symbolic, 63, 3),
    "200 nodes, 10 s": partial(symbolic, 200, 10),
    "100 nodes with a shared part, 10 s": partial(shared, 100, 10),
}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--splits", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tables = [harness.load_table(arguments.data, name) for name in TABLES]
    splits = [[harness.split(*table, seed) for seed in range(arguments.splits)] for table in tables]
    print(f"| model | {' | '.join(TABLES)} | mean gap |")
    medians = {}
    for name, predict in VARIANTS.items():
        scores = [
            [harness.r2(data.y_test, predict(data, seed)) for seed, data in enumerate(of_table)]
            for of_table in splits
        ]
        medians[name] = np.median(scores, axis=1)
        cells = *medians[name], np.mean(medians["forest"] - medians[name])
        print(f"| {name} | {' | '.join(f'{cell:.3f}' for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
