"""What a score is, and what it is computed from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpq.service._records import Json
from gpq.service.datasets._dataset import Observed

_ROUNDING = 1e-10  # smaller relative errors do not tell exact formulas apart


class Forecast(NamedTuple):
    """What a model says of some rows."""

    # On the scale of its link, such as the log-odds. With k > 2 classes it has k − 1 columns,
    # and `probability` has k.
    output: np.ndarray
    probability: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Forecast":
        return Forecast._make(None if own is None else own[rows] for own in self)


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str  # runs store it as train_NAME and test_NAME
    label: str
    function: Callable[[Observed, Forecast], float]  # of at least one row, with finite output
    # If folds are scored together: the same, also given the fold of each row.
    of_folds: Callable[[Observed, Forecast, np.ndarray], float] | None = None
    higher_is_better: bool = True
    # Stands in for worse and non-finite scores in the t-test. None takes the worst finite score.
    floor: float | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)  # that no score passes, nor any interval
    most_of_many_classes: float | None = None  # the upper bound with more than two, if it differs
    follows_mix: bool = False  # whether it changes with the share of each class, or of events
    needs_probability: bool = False
    ideal: float | None = None  # if set, neither higher nor lower is better
    has_unit: bool = False  # that of the target, so that no number of decimals suits it
    is_ratio: bool = False  # an error that may span decades, so tests take its logarithm
    applies: Callable[[Observed], bool] = lambda _: True  # to a whole dataset
    on_front: bool = True  # False if it costs too much to compute for every size
    meaning: str = ""  # for a report's legend

    @property
    def sign(self) -> int:
        """Times a score, it gives a number of which more is better."""
        return 1 if self.higher_is_better else -1

    @property
    def compared_label(self) -> str:
        return f"log10 {self.label}" if self.is_ratio else self.label

    def compared(self, scores: np.ndarray) -> np.ndarray:
        """On the scale on which methods are compared."""
        return np.log10(np.maximum(scores, _ROUNDING)) if self.is_ratio else scores

    def score(self, observed: Observed, forecast: Forecast) -> float:
        """NaN if there are no rows, or the model is undefined on one of them."""
        if not (len(forecast.output) and np.isfinite(forecast.output).all()):
            return math.nan
        with np.errstate(over="ignore", invalid="ignore"):
            return float(self.function(observed, forecast))

    def of(self, metrics: Json, part: str) -> float:
        """A run's score on "train" or "test" rows: infinitely bad if not finite, NaN if no rows.

        It is NaN too if the rows give no model a score, as those of one class give no AUC.
        """
        value = metrics.get(f"{part}_{self.name}", math.nan)
        if value is not None:
            return value
        is_unscored = metrics.get(f"n_{part}") == 0 or (part == "test" and "untestable" in metrics)
        return math.nan if is_unscored else -self.sign * math.inf
