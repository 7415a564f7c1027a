"""A smooth path through the measurements, from which the first equations are proposed."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, PchipInterpolator, make_interp_spline, splrep

from gpq.engine.dynamics._courses import Courses

_FEW_TIMES = 20  # fewer cannot tell noise from signal, so they are joined without overshoot
_DEGREE, _EXACT_DEGREE = 5, 7
_ORDER = 6  # of the differences whose median estimates the noise
_EXACT = 2e-3  # so little noise, as a share of the spread, is interpolated
_VARIANCES = np.geomspace(0.4, 4, 14)  # as multiples of that estimate
_KNOT_NATS = 1.5  # FITPACK places its knots where they gain most, so they cost more than Akaike's 1
_DOUBTFUL = 0.2  # of the spread
_OVERSHOOT = 0.3  # of the range, beyond which a spline is not trusted between the measurements

Curve = Callable[..., np.ndarray]  # of the times, and the order of the derivative
# From measured times and values, and other times, to the states and rates at those.
CurveOf = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Path(NamedTuple):
    """(points of the grid, states)"""

    states: np.ndarray
    rates: np.ndarray
    is_doubtful: bool = False  # whether it may cut the peaks of a signal with few times in a cycle


def smoothed(courses: Courses, curve_of: CurveOf | None = None) -> Path:
    grid = courses.grid
    shape = len(grid.times), courses.n_states
    path = Path(np.zeros(shape), np.zeros(shape))
    for rows in courses.slices:
        span = slice(grid.points[rows.start], grid.points[rows.stop - 1] + 2)
        for state, column in enumerate(courses.values[rows].T):
            times, values = courses.times[rows][~np.isnan(column)], column[~np.isnan(column)]
            if len(values) < 2 or not np.ptp(values):
                level = values[0] if len(values) else np.nanmean(courses.values[:, state])
                path.states[span, state] = level
                continue
            inside = grid.times[span].clip(times[0], times[-1])
            path.states[span, state], rates = (curve_of or _course)(times, values, inside)
            path.rates[span, state] = rates * (inside == grid.times[span])
    errors = np.nanstd(courses.values - path.states[grid.points], axis=0) / courses.scales
    is_doubtful = errors.max() > _DOUBTFUL or len(courses.times) < _FEW_TIMES * len(courses.slices)
    return Path(np.maximum(path.states, courses.lowest), path.rates, is_doubtful)


def interpolated(
    times: np.ndarray, values: np.ndarray, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    curve = make_interp_spline(times, values, min(_DEGREE, len(times) - 1))
    return curve(at), curve(at, 1)


def joined(times: np.ndarray, values: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Through the values, without overshoot."""
    curve = PchipInterpolator(times, values)
    return curve(at), curve(at, 1)


def _course(times: np.ndarray, values: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On the scale that describes the values best: their own, or that of their logarithms."""
    if len(times) >= _FEW_TIMES:
        nats, curve = min(_splines(times, values), key=lambda entry: entry[0])
        states, rates, fitted = curve(at), curve(at, 1), curve(times)
        if (sign := np.sign(values[0])) and (values * sign > 0).all():
            logs = np.log(values * sign)
            of_logs, curve = min(_splines(times, logs), key=lambda entry: entry[0])
            if of_logs + logs.sum() < nats:
                states, fitted = sign * np.exp(curve(at)), sign * np.exp(curve(times))
                rates = states * curve(at, 1)
        room = _OVERSHOOT * np.ptp(values)
        if values.min() - room <= states.min() and states.max() <= values.max() + room:
            return states, rates
        values = fitted
    return joined(times, values, at)


def _splines(times: np.ndarray, values: np.ndarray) -> Iterator[tuple[float, Curve]]:
    """Each with the nats of the values, given it."""
    n, spread = len(times), values.std()
    noise = max(_noise(times, values / spread), 1e-14)
    if noise < _EXACT:
        yield (
            n * (math.log(noise * spread) + _KNOT_NATS),
            make_interp_spline(times, values, _EXACT_DEGREE),
        )
        return
    for variance in _VARIANCES * noise**2:
        (knots, weights, degree), squares, *_ = splrep(
            times, values / spread, k=_DEGREE, s=n * variance, full_output=True
        )
        n_free = len(knots) - degree - 1
        nats = n / 2 * math.log(max(squares / n, 1e-30) * spread**2)
        nats += _KNOT_NATS * n_free * n / max(n - n_free - 1, 1)
        yield nats, BSpline(knots, weights * spread, degree)


def _noise(times: np.ndarray, values: np.ndarray) -> float:
    """The standard deviation, from divided differences. A few fast changes do not move it."""
    windows = np.lib.stride_tricks.sliding_window_view(times, _ORDER + 1)
    windows = (windows - windows[:, :1]) / np.ptp(windows, axis=1, keepdims=True)
    weights = 1 / (windows[:, :, None] - windows[:, None, :] + np.eye(_ORDER + 1)).prod(axis=2)
    near = np.lib.stride_tricks.sliding_window_view(values, _ORDER + 1)
    sizes = np.abs((weights * near).sum(axis=1)) / np.linalg.norm(weights, axis=1)
    return float(np.quantile(sizes, 0.75) / 1.15)  # that quantile of a normal's size
