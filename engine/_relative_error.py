"""The relative error: the logarithm of prediction over target, extended through zero."""

import numpy as np
from numpy.typing import ArrayLike

_NEAR_ZERO = 0.1  # the share of rows that count as near zero, where the target reaches it
_FAR_BELOW = 1e-8  # of the smallest target: the error is then a logarithm to the last digit
_FEWEST_DECADES, _FEWEST_WITHOUT_TAILS = 2, 1


def decades_of(values: np.ndarray) -> float:
    """0 unless they have one sign and span two decades, and one without their outer tenths."""
    values = values[~np.isnan(values)]
    if not (len(values) and (values.min() > 0 or values.max() < 0)):
        return 0.0
    least, low, high, most = np.log10(np.quantile(np.abs(values), [0, 0.1, 0.9, 1]))
    is_wide = most - least >= _FEWEST_DECADES and high - low >= _FEWEST_WITHOUT_TAILS
    return float(most - least) * bool(is_wide)


def relative_floor(y: np.ndarray) -> float:
    """The size below which errors stop being relative. A target of one sign has no such size."""
    sizes = np.abs(y[y != 0])
    if not len(sizes):
        return 1.0
    if (y > 0).all() or (y < 0).all():
        return float(max(_FAR_BELOW * sizes.min(), 1e-290 * sizes.max(), 1e-307))
    return float(np.quantile(sizes, _NEAR_ZERO))


def log_ratios(predictions: np.ndarray, y: ArrayLike, floor: float) -> np.ndarray:
    """log(prediction/y) well above the floor, and (prediction − y)/floor well below it."""
    return np.arcsinh(predictions / floor) - np.arcsinh(np.divide(y, floor))
