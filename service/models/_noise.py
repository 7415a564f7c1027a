"""Noise whose size follows the prediction: a location-scale model of a new measurement."""

from typing import NamedTuple

import numpy as np

# In standard deviations. Further out, few rows tell of the scale and a power could explode.
REACH = 2.5


class UnevenNoise(NamedTuple):
    """Its lines are in asinh(prediction / `knee`): a logarithm that carries on through 0.

    Every number sums up all training rows, so a calculator may hold them.
    """

    knee: float
    standard: tuple[float, float]  # the mean and standard deviation of that asinh
    slope: float  # of the logarithm of the scale
    margins: tuple[float, float]  # below and above the location, at the mean
    location: tuple[float, float] | None = None  # of log(value + shift); None is the prediction
    shift: float = 0.0
    floor: float | None = None  # 0 if no training value is negative

    def describe(self) -> str:
        how = "its size and skew are fitted to the training errors"
        if self.location:
            how = (
                "its centre, size and skew are fitted to the logarithms of the training values, so "
                "an interval is not symmetric, and leaves out a prediction that is far off"
            )
        return f"change with the prediction, as the training errors do: {how}"

    def ends(self, output: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        """(2, rows). `doubt` is the margin of the prediction itself."""
        sides = np.c_[[-1, 1]]
        places = np.arcsinh(np.vstack([output, output + sides * doubt]) / self.knee)
        places = (places - self.standard[0]) / self.standard[1]
        noise = np.c_[list(self.margins)] * np.exp(self.slope * places[0].clip(-REACH, REACH))
        if self.location is None:
            ends = output + sides * np.hypot(noise, doubt)
        else:
            centres = self.location[0] + self.location[1] * places
            steps = sides * np.hypot(noise, centres[1:] - centres[0])
            ends = np.exp(centres[0] + steps) - self.shift
        return ends if self.floor is None else np.maximum(ends, self.floor)
