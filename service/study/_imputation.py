"""Multiple imputation by scikit-learn's chained equations, with predictive mean matching."""

import hashlib
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.spatial import cKDTree
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

from gpq.service.study._dataset import Column

# One for each percent of the rows that have a gap, as White, Royston and Wood advise.
_FEWEST_IMPUTATIONS, _MOST_IMPUTATIONS = 5, 20
_SWEEPS, _DONORS = 5, 5  # those of R's mice
_MOST_PREDICTORS, _ROWS_FOR_EACH = 40, 5  # of one equation, beside the outcome
_MOST_DONORS = 5000  # rows; with more, a large table would take minutes
_AXES = 3  # along which a category's donors are matched
_RIDGE = 1e-5
_JITTER = 0.05  # of the predictions' spread, or all rows that are alike would share five donors
_KEPT = 64  # the methods of a grid share their splits

_recent: dict[bytes, np.ndarray] = {}


def imputed_copies(columns: Sequence[Column], outcome: Sequence[Column]) -> Iterator[list[Column]]:
    """The columns, with a value of another row in each gap. The same rows give the same copies."""
    usable = [at for at, column in enumerate(columns) if not np.isnan(column.values).all()]
    table = np.column_stack(
        [_coded(column) for column in (*(columns[at] for at in usable), *outcome)]
    )
    if not (gaps := np.isnan(table)).any():
        yield list(columns)
        return
    key = hashlib.sha256(repr(table.shape).encode() + table.tobytes()).digest()
    if key not in _recent:
        if len(_recent) >= _KEPT:
            del _recent[next(iter(_recent))]
        _recent[key] = _donors(table, len(outcome))
    for donors in _recent[key]:
        rows = np.repeat(np.arange(len(table))[:, None], table.shape[1], axis=1)
        rows[gaps] = donors
        taken = {
            at: replace(columns[at], values=columns[at].values[rows[:, j]])
            for j, at in enumerate(usable)
        }
        yield [taken.get(at, column) for at, column in enumerate(columns)]


def _coded(column: Column) -> np.ndarray:
    """Amounts lie from 0 to 1, and categories below 0: the imputer passes on nothing but values."""
    values = column.values
    if column.kind == "one_hot" and len(column.levels) > 2:
        return -1 - values
    low, high = np.nanmin(values) / 2, np.nanmax(values) / 2
    return (values / 2 - low) / (high - low or 1)


def _donors(table: np.ndarray, n_outcomes: int) -> np.ndarray:
    """(imputations, gaps): a row that has the value for each gap."""
    gaps, rng = np.isnan(table), np.random.default_rng(0)
    percent = math.ceil(100 * gaps.any(axis=1).mean())
    count = min(max(percent, _FEWEST_IMPUTATIONS), _MOST_IMPUTATIONS)
    imputer = IterativeImputer(
        _MeanMatching(n_outcomes, rng),
        max_iter=_SWEEPS if gaps.any(axis=0).sum() > 1 else 1,
        tol=0,
        initial_strategy="most_frequent",
        skip_complete=True,
    )
    order, found = np.argsort(table, axis=0), []
    for _ in range(count):
        with warnings.catch_warnings(
            action="ignore", category=ConvergenceWarning
        ):  # draws never do
            filled = imputer.fit_transform(table)
        donors = np.zeros(table.shape, np.int32)
        for j in np.flatnonzero(gaps.any(axis=0)):
            donors[:, j] = order[np.searchsorted(table[order[:, j], j], filled[:, j]), j]
        found.append(donors[gaps])
    return np.array(found)


class _MeanMatching(BaseEstimator):
    """Gives a row the value of a donor whose linear prediction is near its own.

    The equation and the donors are those of a bootstrap sample, so that the imputations differ by
    the doubt about both. The last `n_outcomes` columns are in every equation.
    """

    def __init__(self, n_outcomes: int, rng: np.random.Generator) -> None:
        self.n_outcomes, self.rng = n_outcomes, rng

    def __sklearn_clone__(self) -> Self:
        return type(self)(
            self.n_outcomes, self.rng
        )  # a copy of the generator would repeat its draws

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        drawn = self.rng.integers(len(y), size=min(len(y), _MOST_DONORS))
        X, self._values = X[drawn], y[drawn]
        source, level = _indicators(X)
        design, target = _expanded(X, source, level), np.c_[self._values]
        target = _expanded(target, *_indicators(target))
        design, target = design - design.mean(axis=0), target - target.mean(axis=0)
        sizes = np.linalg.norm(design, axis=0).clip(1e-9)
        products = design.T @ target / sizes[:, None]
        is_outcome = source >= X.shape[1] - self.n_outcomes
        strongest = np.argsort(np.where(is_outcome, -np.inf, -(products**2).sum(axis=1)))
        kept = strongest[: is_outcome.sum() + min(_MOST_PREDICTORS, len(y) // _ROWS_FOR_EACH)]
        design = design[:, kept] / sizes[kept]
        weights = np.linalg.solve(design.T @ design + _RIDGE * np.eye(len(kept)), products[kept])
        if weights.shape[1] > _AXES:
            weights = weights @ np.linalg.eigh(weights.T @ products[kept])[1][:, -_AXES:]
        self._columns, self._weights = (source[kept], level[kept]), weights / sizes[kept, None]
        self._jitter = _JITTER * (design @ weights).std(axis=0).max() + 1e-9
        self._donors = cKDTree(self._predicted(X), balanced_tree=False)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        ranks = np.arange(1, 1 + min(_DONORS, len(self._values)))
        nearest = self._donors.query(self._predicted(X), ranks)[1]
        return self._values[nearest[np.arange(len(X)), self.rng.integers(len(ranks), size=len(X))]]

    def _predicted(self, X: np.ndarray) -> np.ndarray:
        return self.rng.normal(_expanded(X, *self._columns) @ self._weights, self._jitter)


def _indicators(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of a design, that of X, and the category that it marks or else 0."""
    levels = [np.unique(column) if column[0] < 0 else np.zeros(1) for column in X.T]
    return np.repeat(np.arange(len(levels)), [*map(len, levels)]), np.concatenate(levels)


def _expanded(X: np.ndarray, source: np.ndarray, level: np.ndarray) -> np.ndarray:
    return np.where(level < 0, X[:, source] == level, X[:, source])
