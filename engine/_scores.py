"""Scores, moments and weights that stay right for huge, tiny and far-offset values."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# A spread this small beside the values themselves is rounding, and carries no signal.
ROUNDING_NOISE = 1e-14


class Standardised(NamedTuple):
    """original = mean + spread·values. A constant has spread 0 and values 0."""

    values: np.ndarray
    mean: float
    spread: float


def standardise(values: np.ndarray, weights: np.ndarray | None = None) -> Standardised:
    unit = _power_of_two_below(np.abs(values).max())
    scaled = values / unit
    origin = scaled[0 if weights is None else weights.argmax()]
    shifted = scaled - origin
    offset = np.average(shifted, weights=weights)
    centred = shifted - offset
    mean = origin + offset
    spread = math.sqrt(np.average(centred**2, weights=weights))
    if spread <= ROUNDING_NOISE * abs(mean):
        return Standardised(np.zeros(len(values)), float(mean * unit), 0.0)
    return Standardised(centred / spread, float(mean * unit), spread * unit)


def r2(y: ArrayLike, prediction: ArrayLike, weights: np.ndarray | None = None) -> float:
    """1 − MSE/var(y). NaN if a prediction is not finite, or y is a constant that was missed."""
    y, prediction = np.asarray(y, dtype=np.float64), np.asarray(prediction, dtype=np.float64)
    return r2_given_spread(y, prediction, standardise(y, weights).spread, weights)


def r2_given_spread(
    y: np.ndarray, prediction: np.ndarray, spread: float, weights: np.ndarray | None = None
) -> float:
    """`r2`, for scoring many predictions of one target."""
    if not np.isfinite(prediction).all():
        return math.nan
    if spread == 0:
        return 1.0 if np.allclose(prediction, y, rtol=1e-12, atol=0) else math.nan
    with np.errstate(over="ignore"):
        return float(1 - np.average(((y - prediction) / spread) ** 2, weights=weights))


def _power_of_two_below(magnitude: float) -> float:
    # Dividing by a power of two is exact.
    return math.ldexp(1.0, math.frexp(magnitude)[1] - 1)


def roundest(low: float, high: float) -> float:
    """The number above `low` and up to `high` that people would choose, such as 60 or 2.5."""
    top = math.ceil(math.log10(max(abs(low), abs(high))))
    for exponent, digit in itertools.product(range(top, max(top - 15, -300), -1), (10, 5, 2)):
        multiple = round((low / 2 + high / 2) / (digit * 10.0**exponent))
        for near in multiple, multiple + 1:
            if low < (value := float(f"{near * digit}e{exponent}")) <= high:
                return value
    return high


def effective_rows(weights: np.ndarray) -> float:
    """Kish's number of rows of equal weight that are as much evidence."""
    shares = weights / weights.max()
    return float(shares.sum() ** 2 / (shares @ shares))


def as_counts(weights: np.ndarray | None, total: float | None = None) -> np.ndarray | None:
    """Scaled to add up to the effective number of rows, as a likelihood takes them."""
    if weights is None:
        return None
    return weights * ((total or effective_rows(weights)) / weights.sum())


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
