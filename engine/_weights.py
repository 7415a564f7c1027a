"""Weights say how much each row counts beside the others. They never add evidence."""

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError
from gpq.engine._parameters import check_sample_weight

# A search magnifies the last bit, in which w/max(w) differs from 1000w/max(1000w).
_BITS = 32


def relative_weights(
    rows: np.ndarray, sample_weight: ArrayLike | None
) -> tuple[np.ndarray | slice, np.ndarray | None]:
    """The rows that have any weight, and their weights as shares of the largest. None if equal."""
    if sample_weight is None:
        return slice(None), None
    weights = check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise InputError("Every sample weight is zero. Give some row a positive weight.")
    fractions, exponents = np.frexp(weights / weights.max())
    shares = np.ldexp(np.ldexp(fractions, _BITS).round(), exponents - _BITS)
    kept = shares > 0
    return kept, None if (shares[kept] == 1).all() else shares[kept]


def effective_rows(weights: np.ndarray) -> float:
    """Kish's number of rows of equal weight that are as much evidence."""
    shares = weights / weights.max()
    return float(shares.sum() ** 2 / (shares @ shares))


def as_counts(weights: np.ndarray | None) -> np.ndarray | None:
    """Scaled to add up to the effective number of rows, as a likelihood takes them."""
    return None if weights is None else weights * (effective_rows(weights) / weights.sum())
