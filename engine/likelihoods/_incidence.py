"""The cumulative incidence of an event, from its hazard and those of the events that compete.

Causes are columns, and the event's comes first. Between two points of a path of cumulative hazards,
those who are left are shared among the causes in proportion to their hazards, as in R's survfit.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpq.engine.likelihoods._cox import Baseline

# A path has at most twice as many points, so that any language can sum over it. The incidence then
# stayed within 3e-4 of the sum over every event in simulations; with 16 stretches, within 1e-3.
_STRETCHES = 32
_DECIMALS = 7
# Of a log cumulative hazard. A risk is then 0 or 1 to 13 digits, and no product underflows.
LOG_HAZARD_LIMIT = 30.0
_STEP = 1e-5  # of a central difference
_TYPICAL_ROWS, _ROWS_IN_CACHE = 33, 1024


class HazardPath(NamedTuple):
    """How the baselines' cumulative hazards rise together. The times do not enter the incidence."""

    levels: np.ndarray  # the logarithm of each cause's at the end, or 0 if it has no event
    shares: np.ndarray  # (points, causes): how much of it is reached at each point

    def incidence(self, z: np.ndarray) -> np.ndarray:
        """`z` has each row's log relative hazard of each cause."""
        blocks = np.array_split(z, 1 + len(z) // _ROWS_IN_CACHE)
        return np.concatenate([self._steps(block)[0].sum(axis=1) for block in blocks])

    def log_log(self, z: np.ndarray) -> np.ndarray:
        """log(−log(1 − incidence)), which is the log cumulative hazard if nothing competes."""
        return np.log(-np.log1p(-self.incidence(z).clip(1e-300, 1 - 1e-15)))

    def gradient(self, z: np.ndarray) -> np.ndarray:
        """Of `log_log`, in the shape of z."""
        steps = _STEP * np.eye(z.shape[1])
        return np.array([self.log_log(z + h) - self.log_log(z - h) for h in steps]).T / (2 * _STEP)

    def worth(self, z: np.ndarray) -> np.ndarray:
        """(points, causes): how much the incidence of such rows turns on the hazard there."""
        rows = np.argsort(z[:, 0])[np.linspace(0, len(z) - 1, _TYPICAL_ROWS).astype(int)]
        gained, left, hazards = self._steps(z[rows])
        still_to_gain = gained[:, ::-1].cumsum(axis=1)[:, ::-1] - gained / 2
        worth = still_to_gain.T @ hazards
        worth[:, 0] = ((left[:, 1:] + left[:, :-1]) / 2 - still_to_gain).T @ hazards[:, 0]
        return worth.clip(0)

    def _steps(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The incidence gained on the way to each point, the chance of no event, the hazards."""
        hazards = np.exp((z + self.levels).clip(-LOG_HAZARD_LIMIT, LOG_HAZARD_LIMIT))
        reached = np.vstack([np.zeros(z.shape[1]), self.shares])
        rises = np.diff(reached, axis=0)
        left, of_any = np.exp(-hazards @ reached.T), hazards @ rises.T
        own = np.outer(hazards[:, 0], rises[:, 0])
        return -left[:, :-1] * np.expm1(-of_any) * own / of_any, left, hazards


def exact_path(baselines: Sequence[Baseline], until: float) -> tuple[np.ndarray, HazardPath]:
    """The times of the events of any cause, and the path with a point at each."""
    times = np.unique(np.concatenate([baseline.times for baseline in baselines]))
    times = times[times <= until]
    logs = np.column_stack([baseline.at(times) for baseline in baselines])
    levels = np.nan_to_num(logs[-1], neginf=0.0)
    shares = np.exp(logs - levels)
    rises = np.diff(shares, axis=0, prepend=0).any(axis=1)  # a step can be lost to rounding
    return times[rises], HazardPath(levels, shares[rises])


def shortened(path: HazardPath, z: np.ndarray) -> HazardPath:
    """With few points. `z` is of the training rows.

    The event's hazard in a stretch becomes one straight line, along which every other cause keeps
    its mean. The incidence is then right to the second order.
    """
    shares = np.vstack([np.zeros(z.shape[1]), path.shares])
    if len(path.shares) > 2 * _STRETCHES:
        typical = np.exp(np.median(z, axis=0) + path.levels).clip(1e-300)
        # Short stretches come first, since rows of high risk have their events early.
        progress = np.sqrt(shares @ typical / (shares[-1] @ typical))
        cuts = np.searchsorted(progress, np.linspace(0, 1, _STRETCHES + 1)[:-1])
        cuts = np.unique([*cuts, len(shares) - 1])
        stretches = (shares[start : end + 1] for start, end in pairwise(cuts))
        shares = np.vstack([shares[0], *(_two_points(stretch) for stretch in stretches)])
    shares = shares.round(_DECIMALS)
    return HazardPath(path.levels, shares[1:][np.diff(shares, axis=0).any(axis=1)])


def _two_points(stretch: np.ndarray) -> np.ndarray:
    rise = stretch[-1] - stretch[0]
    parts = (stretch - stretch[0]) / np.where(rise > 0, rise, math.inf)
    means = np.diff(parts[:, 0]) @ (parts[1:] + parts[:-1]) / 2
    means[0] = 0.5  # without rounding
    return stretch[0] + rise * np.array([2 * means - 1, 2 * means]).clip(0, 1)
