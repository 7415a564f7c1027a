"""What fills a gap where the outcome is not known: a short regression on the other predictors."""

import math
import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from gpq.engine._scores import roundest, standardise
from gpq.service.study._dataset import Dataset
from gpq.service.study._encoding import Encoding, Fill

_MOST_PREDICTORS = 4  # so that a reader can work it out
_MOST_ROWS = 5000
_FEWEST_ROWS = 10  # with fewer off a column's median, its weights would describe single rows
_TAIL = 0.025  # no fill is more extreme
_SHARED = 3  # rows; a limit or a value that fewer reach would be a single patient's
_FEW_VALUES = 10
_LEAST_SKEW = 0.5
_DIGITS = 3


def with_fills(
    encoding: Encoding, training: Dataset, columns: Collection[int], linear: Collection[int] = ()
) -> Encoding:
    """With an equation for each of these encoded columns, on some of the others.

    It is fitted as it is used: with the typical value in any gaps among its predictors. A mean is
    right only if the model is `linear` in the column. Otherwise a column of few values gets one of
    them, and a skewed one is fitted as a logarithm.
    """
    plain, used = replace(encoding, fills=()), np.array(sorted(columns))
    if not (training.imputes_multiply and columns):
        return plain
    sample = training.take(np.arange(0, len(training), -(-len(training) // _MOST_ROWS)))
    X, inputs = (
        plain.apply(sample.features)[:, used],
        np.array([plain.origin(j).inputs[0] for j in used]),
    )
    fills = []
    for place, column in enumerate(used.tolist()):
        known = X[~np.isnan(sample.features[inputs[place]].values)]
        if len(known):
            y, is_other = known[:, place], inputs != inputs[place]
            values = [] if column in linear else _few_values(y)
            is_log = column not in linear and not values and _is_skewed(y)
            fill = _fill(column, y, known[:, is_other], used[is_other], is_log)
            fills.append(replace(fill, values=values))
    return replace(encoding, fills=tuple(fills))


def _fill(column: int, y: np.ndarray, X: np.ndarray, positions: np.ndarray, is_log: bool) -> Fill:
    tail = min(max(int(_TAIL * len(y)), _SHARED - 1), (len(y) - 1) // 2)
    low, *inner, high = np.sort(y)[[0, tail, -1 - tail, -1]].tolist()
    low = roundest(low, inner[0]) if low < inner[0] else low
    high = -roundest(-high, -inner[1]) + 0.0 if inner[1] < high else high
    weights, y = np.zeros(X.shape[1]), np.log(y) if is_log else y
    if _varies(y) and (usable := _varies(X)).any():
        weights[usable] = [float(f"{w:.{_DIGITS}g}") for w in _by_bic(X[:, usable], y)]
    digits = _DIGITS - math.floor(math.log10(y.std() or abs(y[0]) or 1))
    intercept, kept = round(float((y - X @ weights).mean()), digits), np.flatnonzero(weights)
    if not len(kept):
        middle = float(f"{math.exp(intercept):.{_DIGITS}g}") if is_log else intercept
        middle = middle if np.ptp(y) else low
        return Fill(column, middle, [], [], middle, middle)
    return Fill(
        column, intercept, positions[kept].tolist(), weights[kept].tolist(), low, high, is_log
    )


def _few_values(y: np.ndarray) -> list[float]:
    distinct, counts = np.unique(y, return_counts=True)
    return distinct[counts >= _SHARED].tolist() if len(distinct) <= _FEW_VALUES else []


def _is_skewed(y: np.ndarray) -> bool:
    """To the right, and less so as a logarithm."""
    if y.min() <= 0 or len(np.unique(y)) <= _FEW_VALUES:
        return False
    of_values, of_logs = (np.mean(standardise(v).values ** 3) for v in (y, np.log(y)))
    return bool(of_values > 2 * abs(of_logs) + _LEAST_SKEW)


def _varies(values: np.ndarray) -> np.ndarray:
    return (values != np.median(values, axis=0)).sum(axis=0) >= _FEWEST_ROWS


def _by_bic(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The weights of the best few columns, chosen one by one."""
    from sklearn.linear_model import orthogonal_mp

    X, y = X - X.mean(axis=0), y - y.mean()
    sizes, size, most = (
        np.linalg.norm(X, axis=0),
        np.linalg.norm(y),
        min(_MOST_PREDICTORS, X.shape[1]),
    )
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # it ran out of columns
        path = orthogonal_mp(X / sizes, y / size, n_nonzero_coefs=most, return_path=True)
    path = np.c_[np.zeros(X.shape[1]), path.reshape(X.shape[1], -1)] * size / sizes[:, None]
    errors = ((y[:, None] - X @ path) ** 2).sum(axis=0).clip(1e-20 * size**2)
    return path[:, np.argmin(len(y) * np.log(errors) + np.log(len(y)) * np.arange(len(errors)))]
