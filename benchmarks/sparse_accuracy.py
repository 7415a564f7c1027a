"""What the relaxed refit does for calibration, and where pattern search loses AUC."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit

from gpq.engine import PatternSearchClassifier
from gpq.engine.sparse._linear import LogisticL1Classifier
from gpq.engine.sparse._patterns import risk_factors

DATA = Path(__file__).parents[2] / "shared" / "data"
TABLES = {
    "WESDR": ("binary/wesdr.csv", "ret"),
    "SAheart": ("binary/saheart.csv", "chd"),
    "Orinda": ("binary/myopia_orinda.csv", "myopic"),
    "Pima": ("cohorts/pima.csv", "outcome"),
}
METHODS = {
    "l1": LogisticL1Classifier(random_state=0),
    "l1, relaxed": LogisticL1Classifier(relaxed=True, random_state=0),
    "l1, 2 terms": LogisticL1Classifier(n_terms=2),
    "l1, 2 terms, relaxed": LogisticL1Classifier(n_terms=2, relaxed=True),
    "patterns": PatternSearchClassifier(),
    "patterns, 4 cuts": PatternSearchClassifier(n_cutpoints=4, max_order=1),
    "patterns, 4 cuts, unpruned": PatternSearchClassifier(n_cutpoints=4, max_order=1, prune=False),
}


def fits(train: np.ndarray, events: np.ndarray, test: np.ndarray) -> Iterator[tuple]:
    """Each method's name, size and log-odds for the test rows."""
    for name, model in METHODS.items():
        yield name, model.fit(train, events).size_, model.decision_function(test)
    factors = risk_factors(train, events, [f"x{j}" for j in range(train.shape[1])], {})
    cut_train, cut_test = (np.column_stack([f.holds(X) for f in factors]) for X in (train, test))
    model = METHODS["l1"].fit(cut_train, events)
    yield "l1 on the cut columns", model.size_, model.decision_function(cut_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--data", type=Path, default=DATA)
    options = parser.parse_args()
    splits = StratifiedShuffleSplit(options.splits, test_size=0.3, random_state=0)
    results = []
    for table, (path, target) in TABLES.items():
        columns = pd.get_dummies(pd.read_csv(options.data / path), drop_first=True).astype(float)
        y = columns.pop(target).to_numpy()
        for train, test in splits.split(columns, y):
            X = columns.fillna(columns.iloc[train].median()).to_numpy()
            for method, size, z in fits(X[train], y[train], X[test]):
                slope = LogisticRegression(C=1e9).fit(z[:, None], y[test]).coef_.item()
                results.append((table, method, roc_auc_score(y[test], z), slope, size))
    frame = pd.DataFrame(results, columns=["table", "method", "auc", "slope", "size"])
    for score in "auc", "slope", "size":
        means = frame.pivot_table(score, "method", "table", sort=False)
        print(score, means.round(3).to_string(), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
