"""What gpq has to know about a way to hold out rows."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, Self

import numpy as np

from gpq.service._records import Json
from gpq.service.study._dataset import Dataset

# How the scores of a method's runs become one estimate: as the mean of overlapping splits, as a
# correction of the apparent score, pooled over groups, or as the one score of a fixed model.
Combining = Literal["mean", "optimism", "pooled", "fixed"]


def derive_seed(purpose: str, grid_seed: int, repeat: int) -> int:
    """31 bits, which every generator and database takes. No library's version can change a hash."""
    digest = hashlib.sha256(f"{purpose} {grid_seed} {repeat}".encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1


@dataclass(frozen=True, kw_only=True)
class Design:
    """What a grid asks of one dataset's splits."""

    repeats: int
    test_fraction: float
    seed: int
    by_groups: bool  # whether the rows of a group, or the pairs of a patient, stay together
    folds: int = 10
    group_labels: Sequence[str] = ()  # by the groups' numbers


@dataclass(frozen=True, kw_only=True)
class Split(ABC):
    """One division of a dataset. Its fields are part of a run's identity.

    A field that is added later needs the default that gives the old behaviour, and is then left
    out of that identity while it has that value.
    """

    validation: ClassVar[str]  # its name in a grid
    schemes: ClassVar[Sequence[str]]  # the values of `scheme` that it stores
    combining: ClassVar[Combining] = "mean"
    keys: ClassVar[Sequence[str]] = ("repeats", "test_fraction")  # of a grid, that it heeds
    usual_repeats: ClassVar[int] = 30
    tests_every_row: ClassVar[bool] = False  # in each repeat, so that predictions can be pooled

    scheme: str

    @classmethod
    def count(cls, design: Design) -> int:
        """How many splits `plan` gives."""
        return design.repeats

    @classmethod
    @abstractmethod
    def plan(cls, dataset: Dataset, design: Design) -> Sequence["Split"]:
        """One split for each run of a method. Raises `InputError` if the data do not allow it."""

    @abstractmethod
    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """The training rows and the test rows, each in the table's order.

        Together they are all rows. A row may train more than once.
        """

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        """For each group, whether it is tested. None if the split takes no heed of groups."""
        return None

    def kept_strata(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
        """If it keeps strata in proportion: that of each row's unit, and the units in each."""
        return None

    def test_clusters(self, dataset: Dataset) -> np.ndarray | None:
        """For the test rows, labels by which they are resampled together."""
        return None

    def position(self, index: int) -> tuple[int, int | None]:
        """The repeat and the fold of the split that `plan` gave at this index."""
        return index, None

    @property
    def facts(self) -> Json:
        """What its runs' metrics say of it."""
        return {}

    def overlap(self, counts: Sequence[Json]) -> float:
        """How scores combine: their mean's variance is (1/J + overlap) × the variance of J scores.

        Splits that share training rows give Nadeau and Bengio's n_test/n_train, of the units that
        are held out: rows of one patient or group are no separate evidence.
        """
        ratios = [
            own.get("n_test_groups", own["n_test"]) / own.get("n_train_groups", own["n_train"])
            for own in counts
            if own.get("n_test")
        ]
        return float(np.mean(ratios)) if ratios else np.nan

    def to_json(self) -> Json | None:
        defaults = {field.name: field.default for field in fields(self)}
        return {name: value for name, value in vars(self).items() if value != defaults[name]}


@dataclass(frozen=True, kw_only=True)
class AllRows(Split):
    """A final fit, which tests nothing. It is stored as no split at all."""

    validation = "none"

    scheme: str = "none"

    @classmethod
    def plan(cls, dataset: Dataset, design: Design) -> Sequence[Self]:
        return [cls()]

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(dataset)), np.arange(0)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return None if dataset.groups is None else np.zeros(dataset.groups.max() + 1, dtype=bool)

    def to_json(self) -> None:
        return None
