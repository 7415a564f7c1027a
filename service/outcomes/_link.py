"""Links: how a model's output becomes a prediction. A model is stored with its link."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gpq.service._records import Json
from gpq.service.outcomes._metric import Forecast


@dataclass(frozen=True)
class Link(ABC):
    latex: ClassVar[str]  # what stands left of a formula's equals sign

    @property
    def gives_probability(self) -> bool:
        return False

    @property
    def probability_of(self) -> str:
        """What its one probability is that of, as in "the probability of 'died'"."""
        return ""

    @property
    def exposure(self) -> str | None:
        """The column by which a new row's prediction is multiplied."""
        return None

    @property
    def outputs(self) -> list[tuple[str, str]]:
        """The `meaning` and the `latex` of each of a model's formulas."""
        return [(self.meaning, self.latex)]

    @property
    def usage(self) -> str:
        """A sentence on how to get from the formula to a prediction, where that takes more."""
        return ""

    def for_front(self) -> Json:
        """The keys of `to_json` that differ between the models of one front."""
        return {}

    def forecast(self, output: np.ndarray) -> Forecast:
        return Forecast(output)

    @abstractmethod
    def prediction(self, output: np.ndarray) -> np.ndarray:
        """A value or a label for each row."""

    @property
    @abstractmethod
    def meaning(self) -> str:
        """What a formula gives, to follow a caption. Empty if it gives the target itself."""

    @abstractmethod
    def python(self) -> str:
        """The source of `predict`, and of `probability` if there is one, over `_output`."""

    @abstractmethod
    def to_json(self) -> Json:
        """The keys that it adds to a stored model."""
