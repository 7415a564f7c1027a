"""Cox's partial likelihood, with Efron's treatment of tied times, and its baseline hazard."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError
from gpq.engine.likelihoods._families import Likelihood

SURVIVAL = np.dtype([("event", bool), ("time", np.float64)])
# A row is at risk after its entry, up to and at its time.
WITH_ENTRY = np.dtype([*SURVIVAL.descr, ("entry", np.float64)])
# Relative to the highest. It keeps a risk set's sum and its square from underflowing.
_LOWEST_LOG_RISK = -300.0
_ROUNDING = 1e-13  # a bound on the relative error of a running sum


def survival_target(y: ArrayLike) -> np.ndarray:
    """A structured array of an event flag, a time and any time of entry, whatever their names."""
    given = np.asarray(y)
    if given.ndim != 1 or len(given.dtype.names or ()) not in (2, 3):
        raise InputError(
            "y must be a structured array of two fields, the event (True or False) and then the "
            "time, as from np.rec.fromarrays([event, time]). A third is the time of entry."
        )
    events, times, *entries = (given[name] for name in given.dtype.names or ())
    if not np.isin(events, (0, 1)).all():
        raise InputError("The first field of y must be True for an event, and False if censored.")
    if times.dtype.kind not in "iuf" or not (np.isfinite(times) & (times >= 0)).all():
        raise InputError("The second field of y must be a time, finite and not negative.")
    if not events.any():
        raise InputError("No row has an event, so there is no hazard to model.")
    if entries and (entries[0].dtype.kind not in "iuf" or not (entries[0] < times).all()):
        raise InputError("The third field of y must be a time of entry, before the row's time.")
    return survival_array(events, times, *entries)


def survival_array(
    events: ArrayLike, times: np.ndarray, entries: np.ndarray | None = None
) -> np.ndarray:
    y = np.empty(len(times), SURVIVAL if entries is None else WITH_ENTRY)
    y["event"], y["time"] = events, times
    if entries is not None:
        y["entry"] = entries
    return y


def entries_of(y: np.ndarray) -> np.ndarray | None:
    return y["entry"] if y.dtype == WITH_ENTRY else None


class Baseline(NamedTuple):
    """The cumulative hazard of a row whose output is 0, as a step function."""

    times: np.ndarray  # of the events
    log_hazards: np.ndarray  # as logarithms, since outputs may all lie far from 0

    def at(self, times: ArrayLike) -> np.ndarray:
        """The logarithm, which is −∞ before the first event."""
        steps = np.searchsorted(self.times, np.atleast_1d(times), side="right")
        return np.r_[-np.inf, self.log_hazards][steps]

    def survival(self, z: np.ndarray, times: ArrayLike) -> np.ndarray:
        """(rows, times): the chance of no event up to and at each time."""
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(z[:, None] + self.at(times)))


class _Order:
    """How the rows' times of exit, or of entry, lie among the times of the events."""

    def __init__(self, times: np.ndarray, steps: np.ndarray) -> None:
        self._latest_first = np.argsort(-times, kind="stable")
        self._n_later = np.searchsorted(-times[self._latest_first], -steps, "right")
        n_ending = np.bincount(self._n_later, minlength=len(times) + 1)
        self._n_passed = np.empty(len(times), np.intp)
        self._n_passed[self._latest_first] = len(steps) - n_ending[:-1].cumsum()

    def from_each_step(self, of_rows: np.ndarray) -> np.ndarray:
        """For each step, the sum over the rows whose time is that or later."""
        sums = of_rows[..., self._latest_first].cumsum(axis=-1)
        return sums[..., self._n_later - 1] * (self._n_later > 0)

    def up_to_each_row(self, of_steps: np.ndarray) -> np.ndarray:
        """For each row, the sum over the steps up to and at its time."""
        return of_steps.cumsum(axis=-1)[..., self._n_passed - 1] * (self._n_passed > 0)


class Cox(Likelihood):
    """y is a `survival_array`, and z the log relative hazard.

    Of d events at one time, the l-th faces the risk set less l/d of all d. Each has their mean
    weight, as in R's coxph.
    """

    has_intercept = False

    def __init__(self, y: np.ndarray, counts: np.ndarray | None = None) -> None:
        super().__init__(y, counts)
        events = np.flatnonzero(y["event"] & (self.shares > 0))
        self._events = events[np.argsort(y["time"][events], kind="stable")]
        self._times, self._firsts, self._step, ties = np.unique(
            y["time"][self._events], return_index=True, return_inverse=True, return_counts=True
        )
        self._has_ties = len(self._times) < len(events)
        self._fractions = (np.arange(len(events)) - self._firsts[self._step]) / ties[self._step]
        self._weights = (self._by_step(self.shares[self._events]) / ties)[self._step]
        self._exits = _Order(y["time"], self._times)
        self._entries = None if (entries := entries_of(y)) is None else _Order(entries, self._times)

    def value(self, z: np.ndarray) -> float:
        faced = np.log(self._at_risk(self._risks(z)) * self.counts.sum()) + z.max()
        return float(self._weights @ faced - self.shares[self._events] @ z[self._events])

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.curvature(z) - self.shares * self.y["event"]

    def curvature(self, z: np.ndarray) -> np.ndarray:
        """Each row's expected events, times its share."""
        risks = self._risks(z)
        return risks * self._passed(self._weights / self._at_risk(risks)).clip(0)

    def best_constant(self) -> float:
        return 0.0

    def information(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        risks = self._risks(z)
        means = self._faced(design.T * risks) / self._at_risk(risks)
        return super().information(z, design) - (means * self._weights) @ means.T

    def row_gradients(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Lin and Wei's score residuals: a row also moves the mean of each risk set it is in."""
        risks = self._risks(z)
        faced = self._at_risk(risks)
        means = self._faced(design.T * risks) / faced
        gradients = design.T * self.gradient(z) - risks * self._passed(
            means * self._weights / faced
        )
        at_event_time = (self._by_step(means) / np.bincount(self._step))[:, self._step]
        gradients[:, self._events] += self.shares[self._events] * at_event_time
        return gradients.T

    def baseline(self, z: np.ndarray) -> Baseline:
        jumps = self._by_step(self._weights / self._at_risk(self._risks(z)))
        return Baseline(self._times, np.log(jumps.cumsum()) - z.max())

    def baseline_shares(
        self, z: np.ndarray, times: np.ndarray, worth: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's share in the baseline: through its event, and through its risk sets.

        A step of the baseline counts by the `worth` of its time, and not at all after the last of
        the `times`. The second share is also minus the derivative of the baseline's logarithm in
        the row's z.
        """
        risks = self._risks(z)
        faced = self._at_risk(risks)
        jumps = self._weights / faced * np.interp(self._times, times, worth, right=0)[self._step]
        added, jumps = np.zeros(len(z)), jumps / (jumps.sum() or 1)
        added[self._events] = jumps
        return added, risks * self._passed(jumps / faced)

    def _risks(self, z: np.ndarray) -> np.ndarray:
        return self.shares * np.exp(np.maximum(z - z.max(), _LOWEST_LOG_RISK))

    def _faced(self, values: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """For each event, the sum of `values` (…, rows) over the risk set that it faces."""
        at_risk = self._exits.from_each_step(values)
        if self._entries:
            at_risk -= (1 - margin) * self._entries.from_each_step(values)
        if self._has_ties:
            tied = self._by_step(values[..., self._events])
            return at_risk[..., self._step] - self._fractions * tied[..., self._step]
        return at_risk

    def _at_risk(self, risks: np.ndarray) -> np.ndarray:
        """`_faced`, but never too low: a huge risk that enters later rounds the others away."""
        return self._faced(risks, _ROUNDING)

    def _passed(self, of_events: np.ndarray) -> np.ndarray:
        """For each row, the sum of `of_events` (…, events) over those whose risk set it is in."""
        of_steps = self._by_step(of_events)
        passed = self._exits.up_to_each_row(of_steps)
        if self._entries:
            passed -= self._entries.up_to_each_row(of_steps)
        if self._has_ties:
            passed[..., self._events] -= self._by_step(of_events * self._fractions)[..., self._step]
        return passed

    def _by_step(self, of_events: np.ndarray) -> np.ndarray:
        return np.add.reduceat(of_events, self._firsts, axis=-1) if self._has_ties else of_events


class StratifiedCox(Likelihood):
    """Each stratum has its own baseline hazard, so rows are compared only within one."""

    has_intercept = False

    def __init__(self, y: np.ndarray, counts: np.ndarray, strata: np.ndarray) -> None:
        super().__init__(y, counts)
        members = (np.flatnonzero(strata == label) for label in np.unique(strata[y["event"]]))
        self._parts = [
            (rows, self.shares[rows].sum(), Cox(y[rows], counts[rows])) for rows in members
        ]

    def value(self, z: np.ndarray) -> float:
        return float(sum(share * cox.value(z[rows]) for rows, share, cox in self._parts))

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.curvature(z) - self.shares * self.y["event"]

    def curvature(self, z: np.ndarray) -> np.ndarray:
        expected = np.zeros(len(z))
        for rows, share, cox in self._parts:
            expected[rows] = share * cox.curvature(z[rows])
        return expected

    def best_constant(self) -> float:
        return 0.0

    def information(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        parts = [share * cox.information(z[rows], design[rows]) for rows, share, cox in self._parts]
        return np.sum(parts, axis=0)
