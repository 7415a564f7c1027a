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

from gpq.engine.likelihoods._families import Poisson
from gpq.engine.likelihoods._newton import maximise_likelihood
from gpq.service.study._dataset import Column

# One for each percent of the rows that have a gap, as White, Royston and Wood advise.
_FEWEST_IMPUTATIONS, _MOST_IMPUTATIONS = 5, 20
_MOST_CELLS = 400_000  # of the columns with gaps, in all imputations: two or three seconds
_SWEEPS, _DONORS = 5, 5  # those of R's mice
_MOST_PREDICTORS, _ROWS_FOR_EACH = 40, 5  # of one equation, beside the outcome
_MOST_DONORS = 5000  # rows; with more, a large table would take minutes
_AXES = 3  # along which a category's donors are matched
_RIDGE = 1e-5
_RATE_RIDGE = 0.1  # on the weight of a column's whole range
_LARGEST_LOG = 50.0
_SHRINKAGES = 0.5, 4.0  # for a column that explains much of the rate, and little
_JITTER = 0.05  # of the predictions' spread, or all rows that are alike would share five donors
_KEPT = 64  # the methods of a grid share their splits

_recent: dict[bytes, np.ndarray] = {}


def imputed_copies(
    columns: Sequence[Column], outcome: Sequence[Column], rates: Sequence[np.ndarray]
) -> Iterator[list[Column]]:
    """The columns, with a value of another row in each gap. The same rows give the same copies.

    Each of the `rates` has two columns: a row's events, and its exposure or cumulative hazard.
    """
    usable = [at for at, column in enumerate(columns) if not np.isnan(column.values).all()]
    table = np.column_stack([*map(_coded, [*(columns[at] for at in usable), *outcome]), *rates])
    if not (gaps := np.isnan(table)).any():
        yield list(columns)
        return
    key = hashlib.sha256(repr(table.shape).encode() + table.tobytes()).digest()
    if key not in _recent:
        if len(_recent) >= _KEPT:
            del _recent[next(iter(_recent))]
        _recent[key] = _donors(table, len(outcome), len(rates))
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


def _donors(table: np.ndarray, n_outcomes: int, n_rates: int) -> np.ndarray:
    """(imputations, gaps): a row that has the value for each gap."""
    gaps, rng = np.isnan(table), np.random.default_rng(0)
    percent = math.ceil(100 * gaps.any(axis=1).mean())
    affordable = _MOST_CELLS // gaps[:, gaps.any(axis=0)].size
    count = max(min(percent, affordable, _MOST_IMPUTATIONS), _FEWEST_IMPUTATIONS)
    imputer = IterativeImputer(
        _MeanMatching(n_outcomes, n_rates, rng),
        max_iter=_SWEEPS if gaps.any(axis=0).sum() > 1 else 1,
        tol=0,
        initial_strategy="median",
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
    the doubt about both. The last columns are the outcome's and the rates', which it always has.
    """

    def __init__(self, n_outcomes: int, n_rates: int, rng: np.random.Generator) -> None:
        self.n_outcomes, self.n_rates, self.rng = n_outcomes, n_rates, rng

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.n_outcomes, self.n_rates, self.rng)  # a copy would repeat its draws

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        drawn = self.rng.integers(len(y), size=min(len(y), _MOST_DONORS))
        X, self._values = X[drawn], y[drawn]
        target = _expanded(np.c_[self._values], *_indicators(np.c_[self._values]))
        target = target - target.mean(axis=0)
        width = X.shape[1] - 2 * self.n_rates
        source, level = _indicators(X[:, :width])
        scaled = _standardised(design := _expanded(X, source, level))[0]
        is_outcome = source >= width - self.n_outcomes
        ranks = np.argsort(np.where(is_outcome, -np.inf, -((scaled.T @ target) ** 2).sum(axis=1)))
        kept = ranks[: is_outcome.sum() + min(_MOST_PREDICTORS, len(y) // _ROWS_FOR_EACH)]
        self._columns = source[kept], level[kept]
        self._log_rates = [_log_rate(design[:, kept], *rate) for rate in self._rates(X)]
        scaled, sizes = _standardised(design := self._design(X))
        products = scaled.T @ target
        weights = np.linalg.solve(scaled.T @ scaled + _RIDGE * np.eye(len(sizes)), products)
        if weights.shape[1] > _AXES:
            weights = weights @ np.linalg.eigh(weights.T @ products)[1][:, -_AXES:]
        self._weights = weights / sizes[:, None]
        self._jitter = _JITTER * (scaled @ weights).std(axis=0).max() + 1e-9
        self._donors = cKDTree(self._predicted(design), balanced_tree=False)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        ranks = np.arange(1, 1 + min(_DONORS, len(self._values)))
        nearest = self._donors.query(self._predicted(self._design(X)), ranks)[1]
        return self._values[nearest[np.arange(len(X)), self.rng.integers(len(ranks), size=len(X))]]

    def _rates(self, X: np.ndarray) -> np.ndarray:
        return X.T[X.shape[1] - 2 * self.n_rates :].reshape(self.n_rates, 2, len(X))

    def _design(self, X: np.ndarray) -> np.ndarray:
        """With each row's events, beside those that its other predictors lead one to expect.

        What they say of a value is the ratio of the two, shrunk. The events and the exposure
        alone left strong effects 30% too small (benchmarks/imputation.py).
        """
        design, further = _expanded(X, *self._columns), []
        for (events, exposure), weights in zip(self._rates(X), self._log_rates, strict=True):
            expected = exposure * np.exp((weights[0] + design @ weights[1:]).clip(max=_LARGEST_LOG))
            further += [np.log(part + k) for part in (events, expected) for k in _SHRINKAGES]
        return np.column_stack([design, *further])

    def _predicted(self, design: np.ndarray) -> np.ndarray:
        return self.rng.normal(design @ self._weights, self._jitter)


def _standardised(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centred columns of length 1, and the lengths that they had."""
    centred = design - design.mean(axis=0)
    sizes = np.linalg.norm(centred, axis=0).clip(1e-9)
    return centred / sizes, sizes


def _log_rate(design: np.ndarray, events: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """The intercept and the weights of a Poisson regression with a weak ridge."""
    if not events.any():
        return np.r_[-_LARGEST_LOG, np.zeros(design.shape[1])]
    loss = Poisson(events, None, exposure.clip(1e-300))
    penalty = np.diag([0.0] + [_RATE_RIDGE] * design.shape[1])
    start = np.r_[loss.best_constant(), np.zeros(design.shape[1])]
    with_ones = np.c_[np.ones(len(design)), design]
    return maximise_likelihood(loss, with_ones, penalty, start, tolerance=1e-2).weights


def _indicators(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of a design, that of X, and the category that it marks or else 0."""
    levels = [np.unique(column) if column[0] < 0 else np.zeros(1) for column in X.T]
    return np.repeat(np.arange(len(levels)), [*map(len, levels)]), np.concatenate(levels)


def _expanded(X: np.ndarray, source: np.ndarray, level: np.ndarray) -> np.ndarray:
    return np.where(level < 0, X[:, source] == level, X[:, source])
