"""Cox's partial likelihood, with Efron's treatment of tied times, and its baseline hazard."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError
from gpq.engine.likelihoods._families import Likelihood

SURVIVAL = np.dtype([("event", bool), ("time", np.float64)])
# Relative to the highest. It keeps a risk set's sum and its square from underflowing.
_LOWEST_LOG_RISK = -300.0


def survival_target(y: ArrayLike) -> np.ndarray:
    """A structured array of an event flag and a time, whatever their names, checked."""
    given = np.asarray(y)
    if given.ndim != 1 or len(given.dtype.names or ()) != 2:
        raise InputError(
            "y must be a structured array of two fields, the event (True or False) and then the "
            "time, as from np.rec.fromarrays([event, time])."
        )
    events, times = (given[name] for name in given.dtype.names or ())
    if not np.isin(events, (0, 1)).all():
        raise InputError("The first field of y must be True for an event, and False if censored.")
    if times.dtype.kind not in "iuf" or not (np.isfinite(times) & (times >= 0)).all():
        raise InputError("The second field of y must be a time, finite and not negative.")
    if not events.any():
        raise InputError("No row has an event, so there is no hazard to model.")
    target = np.empty(len(given), SURVIVAL)
    target["event"], target["time"] = events, times
    return target


class Baseline(NamedTuple):
    """The cumulative hazard of a row whose output is 0, as a step function."""

    times: np.ndarray  # of the events
    log_hazards: np.ndarray  # as logarithms, since outputs may all lie far from 0

    def survival(self, z: np.ndarray, times: ArrayLike) -> np.ndarray:
        """(rows, times): the chance of no event up to and at each time."""
        steps = np.searchsorted(self.times, np.atleast_1d(times), side="right")
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(z[:, None] + np.r_[-np.inf, self.log_hazards][steps]))


class Cox(Likelihood):
    """y is a `SURVIVAL` array, and z the log relative hazard.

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
        self._fractions = (np.arange(len(events)) - self._firsts[self._step]) / ties[self._step]
        self._weights = (self._by_step(self.shares[self._events]) / ties)[self._step]
        self._latest_first = np.argsort(-y["time"], kind="stable")
        self._n_at_risk = np.searchsorted(-y["time"][self._latest_first], -self._times, "right")
        self._steps_survived = np.searchsorted(self._times, y["time"], side="right")

    def value(self, z: np.ndarray) -> float:
        faced = np.log(self._faced(self._risks(z)) * self.counts.sum()) + z.max()
        return float(self._weights @ faced - self.shares[self._events] @ z[self._events])

    def gradient(self, z: np.ndarray) -> np.ndarray:
        return self.curvature(z) - self.shares * self.y["event"]

    def curvature(self, z: np.ndarray) -> np.ndarray:
        """Each row's expected events, times its share."""
        risks = self._risks(z)
        jumps = self._weights / self._faced(risks)
        hazards = np.r_[0, self._by_step(jumps).cumsum()][self._steps_survived]
        hazards[self._events] -= self._by_step(jumps * self._fractions)[self._step]
        return risks * hazards

    def best_constant(self) -> float:
        return 0.0

    def information(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        risks = self._risks(z)
        means = self._faced(design.T * risks) / self._faced(risks)
        return super().information(z, design) - (means * self._weights) @ means.T

    def row_gradients(self, z: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Lin and Wei's score residuals: a row also moves the mean of each risk set it is in."""
        risks = self._risks(z)
        faced = self._faced(risks)
        means = self._faced(design.T * risks) / faced
        jumps = means * self._weights / faced
        passed = np.c_[np.zeros(len(means)), self._by_step(jumps).cumsum(axis=1)]
        passed = passed[:, self._steps_survived]
        passed[:, self._events] -= self._by_step(jumps * self._fractions)[:, self._step]
        gradients = design.T * self.gradient(z) - risks * passed
        at_event_time = (self._by_step(means) / np.bincount(self._step))[:, self._step]
        gradients[:, self._events] += self.shares[self._events] * at_event_time
        return gradients.T

    def baseline(self, z: np.ndarray) -> Baseline:
        jumps = self._by_step(self._weights / self._faced(self._risks(z)))
        return Baseline(self._times, np.log(jumps.cumsum()) - z.max())

    def baseline_shares(self, z: np.ndarray, time: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's share in the baseline by this time: through its event, and its risk sets.

        The second is also minus the derivative of the baseline's logarithm in the row's z.
        """
        risks = self._risks(z)
        faced = self._faced(risks)
        jumps = self._weights / faced * (self._times[self._step] <= (time or np.inf))
        added, jumps = np.zeros(len(z)), jumps / (jumps.sum() or 1)
        added[self._events] = jumps
        passed = np.r_[0, self._by_step(jumps / faced).cumsum()][self._steps_survived]
        passed[self._events] -= self._by_step(jumps / faced * self._fractions)[self._step]
        return added, risks * passed

    def _risks(self, z: np.ndarray) -> np.ndarray:
        return self.shares * np.exp(np.maximum(z - z.max(), _LOWEST_LOG_RISK))

    def _faced(self, values: np.ndarray) -> np.ndarray:
        """For each event, the sum of `values` (…, rows) over the risk set that it faces."""
        at_risk = values[..., self._latest_first].cumsum(axis=-1)[..., self._n_at_risk - 1]
        tied = self._by_step(values[..., self._events])
        return at_risk[..., self._step] - self._fractions * tied[..., self._step]

    def _by_step(self, of_events: np.ndarray) -> np.ndarray:
        return np.add.reduceat(of_events, self._firsts, axis=-1)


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
