"""What became of rows under censoring, delayed entry and competing events, without any model."""

import math
from collections.abc import Iterator

import numpy as np

from gpq.service.study._dataset import Observed


def has_ended(seen: Observed) -> np.ndarray:
    """Whether each row's time is that of an event of any kind."""
    is_event = np.asarray(seen.events) == 1
    return is_event if seen.competing is None else is_event | (seen.competing > 0)


def _from_each(of_steps: np.ndarray) -> np.ndarray:
    return of_steps[::-1].cumsum()[::-1]


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(len(below)), where=below > 0)


class RiskSets:
    """Aalen and Johansen's estimate. Without competing events it is Kaplan and Meier's.

    At one time, events come before censoring, and censoring before entry.
    """

    def __init__(self, seen: Observed) -> None:
        self._seen, self._counts, self._has_ended = seen, seen.counts, has_ended(seen)
        # The horizon is a step too, at which nothing need happen.
        times = np.append(seen.values, seen.horizon or math.inf)
        self.times, steps = np.unique(times, return_inverse=True)
        self._last, self._horizon = steps[:-1], steps[-1]
        self._first = np.zeros_like(self._last)
        if seen.entries is not None:
            self._first = np.searchsorted(self.times, seen.entries, "right")
        # Rows are counted apart from their weights, whose differences are never exactly 0.
        self.n_at_risk = self._at_risk(np.ones(len(self._last)))
        self._weight = self._at_risk(self._counts) * (self.n_at_risk > 0)
        ending = self._by_step(self._counts * self._has_ended)
        self._staying = (self._weight - ending) * (self.n_at_risk > self._by_step(self._has_ended))
        self.hazards = _ratio(ending, self._weight)  # of any event, at each of the times
        # The chance of no event of any kind, up to and at each time.
        self.free = np.where(ending > 0, _ratio(self._staying, self._weight), 1).cumprod()
        self._masses = _ratio(np.append(1, self.free[:-1]), self._weight)

    @property
    def incidence(self) -> np.ndarray:
        """The risk of the event, up to and at each time."""
        return (self._masses * self._by_step(self._counts * self._seen.events)).cumsum()

    @property
    def is_cut_short(self) -> bool:
        """Whether all who were at risk had had an event before others entered."""
        steps = slice(self._horizon + 1)
        return bool(self.n_at_risk[steps] @ (self._masses[steps] == 0))

    def inverse_chances(self) -> np.ndarray:
        """For each row, 1 over the chance of being observed at its time or an earlier horizon.

        Under delayed entry that is the chance of having entered too, up to a common factor.
        """
        return len(self._last) * self._masses[np.minimum(self._last, self._horizon)]

    def shares_at_horizon(self) -> np.ndarray | None:
        """The share of the population that each row stands for. None if there is no estimate.

        Rows whose state at the horizon is known stand in for the others, which get 0. So the
        shares of those that `has_happened` add up to the incidence.
        """
        end = self._horizon
        if self.is_cut_short or (self.free[end] and not self.n_at_risk[end]):
            return None
        is_known = (self._has_ended | (self._last >= end)) & (self._first <= end)
        return is_known * self._counts * self.inverse_chances() / len(is_known)

    def influence(self, parts: np.ndarray) -> np.ndarray:
        """The derivative of Σ parts·log(inverse_chances) in the logarithm of each row's weight."""
        here = np.bincount(np.minimum(self._last, self._horizon), parts, len(self.times))
        later = _from_each(here) - here
        by_staying = _ratio(later, self._staying)
        passed = np.append(0, (by_staying - _ratio(here + later, self._weight)).cumsum())
        at_risk = passed[self._last + 1] - passed[self._first]
        return self._counts * (at_risk - self._has_ended * by_staying[self._last])

    def _by_step(self, of_rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._last, of_rows, len(self.times))

    def _at_risk(self, of_rows: np.ndarray) -> np.ndarray:
        entering = np.bincount(self._first, of_rows, len(self.times) + 1)
        return _from_each(self._by_step(of_rows) - entering[1:])


def has_happened(seen: Observed) -> np.ndarray:
    """1 for each row that has had the event by the horizon, and otherwise 0."""
    return 1.0 * ((seen.values <= (seen.horizon or math.inf)) & (seen.events == 1))


def risk_groups(predicted: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of groups of like predictions: 3 of 200 rows, 5 of 1,000 and 23 of 100,000."""
    n_groups = max(round(len(predicted) ** (1 / 3) / 2), 1)
    cuts = np.quantile(predicted, np.arange(1, n_groups) / n_groups, method="lower")
    labels = np.searchsorted(cuts, predicted)
    return (np.flatnonzero(labels == label) for label in np.unique(labels))


def case_mix(seen: Observed, predicted: np.ndarray) -> np.ndarray:
    """Weights under which the rows are the population at time 0, whose risk is predicted.

    Those who enter late have lived that long, and so have lower risks. Each stands for 1 over that
    chance in its risk group, by Nelson and Aalen's estimate, which is never 0. That gives the size
    of the group, which is divided among its rows by their shares at the horizon.
    """
    weights = seen.counts
    if seen.entries is None:
        return weights
    for rows in risk_groups(predicted):
        sets, entries = RiskSets(seen.take(rows)), seen.entries[rows]
        passed = np.append(0, sets.hazards.cumsum())[np.searchsorted(sets.times, entries, "right")]
        weights[rows] *= np.exp(passed) * (entries < (seen.horizon or math.inf))
        if (shares := sets.shares_at_horizon()) is not None:
            weights[rows] = weights[rows].sum() * shares
    return weights


def observed_risk(seen: Observed) -> float:
    """By the horizon. NaN if there is no estimate."""
    shares = RiskSets(seen).shares_at_horizon()
    return math.nan if shares is None else float(shares @ has_happened(seen))


def shares_by_risk_group(
    seen: Observed, predicted: np.ndarray
) -> tuple[np.ndarray, list[tuple[np.ndarray, RiskSets]]] | None:
    """`shares_at_horizon` from each risk group's own censoring, and the groups that have their own.

    A group in which nobody is followed to the horizon keeps the shares that all rows give.
    """
    if (shares := RiskSets(seen).shares_at_horizon()) is None:
        return None
    mix, groups = case_mix(seen, predicted), []
    for rows in risk_groups(predicted):
        sets = RiskSets(seen.take(rows))
        if (within := sets.shares_at_horizon()) is not None:
            shares[rows] = within * mix[rows].sum() / mix.sum()
            groups.append((rows, sets))
    return shares, groups
