"""Whether a number's noise follows its prediction, and if so how."""

import math

import numpy as np
from scipy.special import stdtrit

from gpq.service.models._noise import REACH, UnevenNoise
from gpq.service.outcomes._outcome import Observed

_FALSE_ALARMS = 0.005  # of tables with even noise, normal or not, 0.1% to 1% then switched
# Of the errors' size, for each standard deviation of the predictions. Below it, normal noise of one
# size still gives the outer fifths a coverage of 93% to 97%.
_LEAST_TREND = 0.05
_FEWEST_ROWS = 20  # beyond the model's constants, since the noise has up to six of its own
_MOST_ROWS = 20_000  # the fit makes some hundred passes over them
_KNEES = (1e-6, 0.01, 0.03, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # of the predictions' mean size
_SHIFT = 0.1  # of the mean, so that a cost of 0 has a logarithm
_STEEPEST = 2  # a bound, as a category whose values are all equal would draw the scale to 0
_MOST_SKEW = 2  # an exponential's; beyond it, Pearson's type III has a pole at its short end


def is_uneven(
    output: np.ndarray, residuals: np.ndarray, freedom: int, clusters: np.ndarray | None
) -> bool:
    """Glejser's test, with a design effect for groups.

    An error's size is its Cauchy loss, or one huge cost would hide the trend. It is taken from the
    line that minimises that loss, or skew would raise false alarms.
    """
    from scipy import optimize

    if freedom < _FEWEST_ROWS or output.std() <= 1e-9 * np.abs(output).max():  # a constant
        return False
    places, errors = (output - output.mean()) / output.std(), residuals / np.abs(residuals).mean()
    line = optimize.least_squares(lambda b: errors - np.polyval(b, places), [0, 0], loss="cauchy")
    sizes = np.log1p(line.fun**2)
    scores = places * (sizes - sizes.mean())
    if (trend := abs(scores.mean())) <= _LEAST_TREND * sizes.mean():
        return False
    design = (
        1 if clusters is None else np.sum(np.bincount(clusters, scores) ** 2) / (scores @ scores)
    )
    error = sizes.std() * math.sqrt(max(design, 1) / freedom)
    return bool(trend > -stdtrit(freedom, _FALSE_ALARMS / 2) * error)


def uneven_noise(output: np.ndarray, seen: Observed, widening: float) -> UnevenNoise:
    """The likeliest over the knees, for the values or their logarithms."""
    lowest, size, n = float(seen.values.min()), float(np.abs(output).mean()), len(output)
    shift = 0.0 if lowest > 0 else _SHIFT * seen.mean(seen.values)
    rows = np.argsort(output, kind="stable")[np.linspace(0, n - 1, min(n, _MOST_ROWS), dtype=int)]
    fits = (
        _fitted(output[rows], seen.take(rows), knee * size, added, widening)
        for added in ([None] if lowest < 0 else [None, shift])
        for knee in _KNEES
    )
    return min(fits, key=lambda fit: fit[0])[1]._replace(floor=None if lowest < 0 else 0.0)


def _fitted(
    output: np.ndarray, seen: Observed, knee: float, shift: float | None, widening: float
) -> tuple[float, UnevenNoise]:
    """With its normal loss. Without a `shift` it is the noise of the values, not of their logs."""
    from scipy import optimize, stats

    places = np.arcsinh(output / knee)
    standard, places = (places.mean(), places.std()), stats.zscore(places)
    held = places.clip(-REACH, REACH)
    values = seen.values - output if shift is None else np.log(seen.values + shift)

    def profile(slope: float) -> tuple[float, np.ndarray, np.ndarray]:
        scales, line = np.exp(slope * held), np.zeros(2)
        if shift is not None:
            line = np.polyfit(places, values, 1, w=np.sqrt(seen.counts) / scales)
        errors = (values - np.polyval(line, places)) / scales
        return np.log(seen.mean(errors**2)) / 2 + slope * seen.mean(held), line, errors

    slope = optimize.minimize_scalar(lambda s: profile(s)[0], bounds=(-_STEEPEST, _STEEPEST)).x
    loss, line, errors = profile(slope)
    size = math.sqrt(seen.mean(errors**2))
    skew = np.clip(seen.mean((errors / size) ** 3), -_MOST_SKEW, _MOST_SKEW)
    low, high = widening * size * stats.pearson3.ppf([0.025, 0.975], skew)
    if shift is None:
        return loss, UnevenNoise(knee, standard, slope, (-low, high))
    found = UnevenNoise(knee, standard, slope, (-low, high), (line[1], line[0]), shift)
    return loss + seen.mean(values), found  # with the Jacobian of the logarithm
