"""The doubt that a risk owes to the baseline hazards, as a shift of each cause's log hazard."""

from collections.abc import Iterator

import numpy as np

from gpq.service.outcomes._hazards import CauseHazards, LogHazard
from gpq.service.outcomes._survival import cause_likelihoods, path_of
from gpq.service.study._dataset import Dataset

_DISTINCT = 0.01  # causes whose shifts move the rows more alike than this are shifted together


def baseline_shares(training: Dataset, output: np.ndarray) -> Iterator[np.ndarray]:
    """For each cause, `Cox.baseline_shares` in the risk: (2, rows).

    Late steps of a baseline are the least certain, but few are left to whom they apply.
    """
    times, path = path_of(training, np.c_[output])
    worth = path.worth(output) if output.ndim > 1 else np.ones((len(times), 1))
    for loss, z, own in zip(cause_likelihoods(training), np.c_[output].T, worth.T, strict=True):
        yield np.array(loss.baseline_shares(z, times, own)) if loss else np.zeros((2, len(z)))


def baseline_shift(link: LogHazard, other: LogHazard, output: np.ndarray) -> np.ndarray:
    """What to add to another run's output, so that under `link` it gives that run's risks."""
    if not (isinstance(link, CauseHazards) and isinstance(other, CauseHazards)):
        return np.r_[other.baseline_at(other.horizon or 0) - link.baseline_at(link.horizon or 0)]
    shift, output = other.path.levels - link.path.levels, output[np.isfinite(output).all(axis=1)]
    for _ in range(2):  # steps of Gauss and Newton's
        gap = other.path.log_log(output) - link.path.log_log(output + shift)
        shift += np.linalg.lstsq(link.path.gradient(output + shift), gap, rcond=_DISTINCT)[0]
    return shift
