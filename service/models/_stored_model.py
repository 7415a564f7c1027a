"""What every stored model has: how it reads columns, and what its output means."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gpq.engine.expression._formula import Formula
from gpq.engine.expression._program import Column as Variable
from gpq.service._records import Json
from gpq.service.datasets._dataset import Column
from gpq.service.datasets._encoding import Encoding, Feature
from gpq.service.outcomes._link import Link

MODEL_FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Frame:
    """All that surrounds a model's arithmetic."""

    target: str
    encoding: Encoding
    link: Link
    features: Sequence[Formula] = ()  # constructed from the encoded columns
    # For a distance between patients: the training patients' lowest and highest encoded features.
    cohort_ranges: Sequence[Sequence[float]] | None = None

    @property
    def left(self) -> Formula | None:
        """The target as the left side of an equation, if a formula gives the target itself."""
        return None if self.link.meaning else Formula((Variable(0),), (self.target,))

    def formula(self, data: Json) -> Formula:
        """The first release stored no number of digits, so a typical row has to tell it."""
        formula = Formula.from_json(data)
        if "digits" in data:
            return formula
        typical = [Column(f.name, "number", np.full(1, np.nan)) for f in self.encoding.inputs]
        return formula._rounded_for(self.encoding.apply(typical))


@dataclass(frozen=True, kw_only=True)
class StoredModel(ABC):
    key: ClassVar[str]  # the JSON of this kind of model, and of no other, has it

    frame: Frame

    @property
    def extrapolates(self) -> bool:
        """Whether it claims to hold far outside its training rows, as a law does."""
        return False

    @property
    def used_inputs(self) -> set[int]:
        """The positions of the encoding's inputs that the model needs."""
        return set(range(len(self.frame.encoding.inputs)))

    @property
    def used_features(self) -> list[Feature]:
        inputs = self.frame.encoding.inputs
        return [inputs[position] for position in sorted(self.used_inputs)]

    @classmethod
    @abstractmethod
    def from_json(cls, frame: Frame, data: Json) -> "StoredModel":
        """Reads every format that a release has written."""

    @abstractmethod
    def _own_json(self) -> Json: ...

    def to_json(self) -> Json:
        frame = self.frame
        data: dict[str, Any] = {
            "format": MODEL_FORMAT,
            "target": frame.target,
            "encoding": frame.encoding.to_json(),
            **frame.link.to_json(),
        }
        if frame.cohort_ranges is not None:
            data["ranges"] = frame.cohort_ranges
        if frame.features:
            data["features"] = [feature.to_json() for feature in frame.features]
        return data | dict(self._own_json())


@dataclass(frozen=True, kw_only=True)
class ReadableModel(StoredModel):
    """A model that is stored whole, so that it needs no refit."""

    @abstractmethod
    def output(self, X: np.ndarray) -> np.ndarray:
        """For the encoded rows, on the scale of the link."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def text(self) -> str:
        """The exact model."""

    @property
    @abstractmethod
    def variables(self) -> dict[int, str]:
        """The encoded columns that it uses: each one's position, and its name in `python`."""

    @abstractmethod
    def python(self) -> list[str]:
        """A Python expression for each column of the output."""

    @property
    def used_inputs(self) -> set[int]:
        return self.frame.encoding.inputs_of(self.variables)

    @property
    def formulas(self) -> tuple[Formula, ...]:
        """One for each of the link's `outputs`, or none if the model is of another kind."""
        return ()

    def doubtful_rows(self, X: np.ndarray) -> np.ndarray:
        """Those on which the model is not known to be defined."""
        return np.zeros(len(X), dtype=bool)
