"""Scores that suit only some numeric targets: the relative error, and χ² under error bars."""

import math

import numpy as np

from gpq.service.datasets._dataset import Observed
from gpq.service.outcomes._metric import Forecast, Metric


def has_one_sign(values: np.ndarray) -> bool:
    return bool(values.min() > 0 or values.max() < 0)


def _chi2(seen: Observed, said: Forecast) -> float:
    if seen.sigma is None:
        return math.nan
    return seen.mean(((seen.values - said.output) / seen.sigma) ** 2)


RELATIVE_ERROR = Metric(
    name="relative_error",
    label="relative error",
    meaning="The relative error is the mean of |predicted − observed|/|observed|: 0.05 is 5%.",
    higher_is_better=False,
    is_ratio=True,
    bounds=(0, math.inf),
    applies=lambda seen: has_one_sign(seen.values),
    function=lambda seen, said: seen.mean(np.abs(said.output / seen.values - 1)),
)

CHI2 = Metric(
    name="chi2",
    label="χ²/n",
    meaning=(
        "χ²/n is the mean of ((observed − predicted)/error bar)². Nothing is fitted to test rows, "
        "so there it is χ² per degree of freedom, and is near 1 if the model and the error bars "
        "are right."
    ),
    higher_is_better=False,
    is_ratio=True,
    bounds=(0, math.inf),
    applies=lambda seen: seen.sigma is not None,
    function=_chi2,
)
