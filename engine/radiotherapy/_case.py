"""What a plan is made from: doses, structures, beams and goals; and a structure's DVH and EUD."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse


class Goal(NamedTuple):
    """A soft bound on a structure's EUD. `n` is the steepness of its logistic penalty."""

    structure: str
    bound: Literal["min", "max"]
    a: float
    eud: float
    n: float

    @property
    def steepness(self) -> float:
        """`n`, negative where more dose is better."""
        return self.n if self.bound == "max" else -self.n


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    matrix: sparse.csc_array  # (voxels, beamlets) of doubles: dose for a unit weight
    structures: Mapping[str, np.ndarray]  # each one's rows, which others may share
    volumes: np.ndarray  # (voxels,)
    beams: np.ndarray  # (beamlets,) each one's beam, from 0
    gantry: np.ndarray  # (beams,) degrees
    couch: np.ndarray  # (beams,) degrees

    def beamlets_of(self, beams: np.ndarray) -> np.ndarray:
        """These beams' columns, beam by beam."""
        columns = np.flatnonzero(np.isin(self.beams, beams))
        return columns[np.argsort(self.beams[columns], kind="stable")]


def dose_at_volume(dose: np.ndarray, volumes: np.ndarray, percents: ArrayLike) -> np.ndarray:
    """Dx for each x: the highest dose that at least x% of the volume receives.

    It is always some voxel's dose. D0 is the maximum and D100 the minimum.
    """
    hottest_first = np.argsort(-dose, kind="stable")
    covered = volumes[hottest_first].cumsum()
    # Rounding in the sum must not pass over the voxel that completes exactly x%.
    wanted = np.asarray(percents) / 100 * covered[-1] * (1 - 1e-10)
    return dose[hottest_first[np.searchsorted(covered, wanted)]]


def equivalent_uniform_dose(dose: np.ndarray, volumes: np.ndarray, a: float) -> float:
    """(Σ vᵢ·dᵢᵃ)^(1/a), with volume fractions v. For a < 0, one voxel without dose makes it 0."""
    extreme = dose.max() if a > 0 else dose.min()
    if extreme == 0:
        return 0.0
    return float(extreme * np.average((dose / extreme) ** a, weights=volumes) ** (1 / a))
