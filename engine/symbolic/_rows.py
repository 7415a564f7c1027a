"""The rows that a user gives, with their weights and groups, as the searches take them."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_consistent_length

from gpq.engine._errors import InputError
from gpq.engine._splits import label_numbers
from gpq.engine._weights import relative_weights
from gpq.engine.symbolic._workspace import MAX_SEARCH_ROWS


def weighted_rows(
    rows: np.ndarray, sample_weight: ArrayLike | None, groups: ArrayLike | None
) -> tuple[np.ndarray | slice, np.ndarray | None, np.ndarray | None]:
    """The rows that have any weight, their weights and their groups."""
    check_consistent_length(rows, groups)
    kept, weights = relative_weights(rows, sample_weight)
    return kept, weights, None if groups is None else np.asarray(groups)[kept]


def checked_sigma(sigma: ArrayLike, rows: np.ndarray) -> np.ndarray:
    bars = np.asarray(sigma, np.float64)
    if bars.shape not in ((), (len(rows),)):
        raise InputError(f"`sigma` has shape {bars.shape}, but there are {len(rows):,} rows.")
    bars = np.broadcast_to(bars, len(rows))
    if (is_bad := ~((bars > 0) & np.isfinite(bars))).any():
        raise InputError(
            f"`sigma` is {bars[is_bad][0]} in row {is_bad.argmax()}. An error bar must be positive."
        )
    return bars


def merged_copies(
    columns: list[np.ndarray], groups: np.ndarray | None, counts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The first row of each set that agrees in all `columns`, its group, and the set's count."""
    n_rows = len(columns[0])
    if n_rows > MAX_SEARCH_ROWS:  # the search takes a sample, so merging would save nothing
        return np.arange(n_rows), groups, counts
    labels = [] if groups is None else [label_numbers(groups, n_rows)]
    table = np.ascontiguousarray(np.column_stack([*columns, *labels]), dtype=np.float64)
    as_bytes = table.view(np.dtype((np.void, table.strides[0]))).ravel()
    _, firsts, copies = np.unique(as_bytes, return_index=True, return_inverse=True)
    return firsts, None if groups is None else groups[firsts], np.bincount(copies, counts) * 1.0
