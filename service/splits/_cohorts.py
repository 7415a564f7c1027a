"""Splits that are given and not drawn: each group in turn, or an external cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpq.engine._errors import InputError
from gpq.service._records import Json
from gpq.service.outcomes._intervals import FEWEST_UNITS
from gpq.service.splits._split import Design, Split
from gpq.service.splits._units import check_training, refuse_pairs, rows_of
from gpq.service.study._dataset import Dataset

_MOST_GROUPS = 1000


@dataclass(frozen=True, kw_only=True)
class GroupLeftOut(Split):
    validation = "leave-group-out"
    schemes = ("group",)
    combining = "pooled"
    tests_every_row = True
    keys = ()

    group: int
    label: str

    @classmethod
    def count(cls, design: Design) -> int:
        return max(len(design.group_labels), 1)

    @classmethod
    def plan(cls, dataset: Dataset, design: Design) -> Sequence[Self]:
        refuse_pairs(dataset, cls.validation)
        if not design.by_groups:
            raise InputError(
                "leave-group-out needs `group`, the column that names each row's centre or study."
            )
        if not 2 <= (count := len(design.group_labels)) <= _MOST_GROUPS:
            raise InputError(
                f"leave-group-out takes 2 to {_MOST_GROUPS:,} groups, and `group` has {count:,}. "
                'For many small groups, such as subjects, set `validation` to "k-fold".'
            )
        splits = [
            cls(scheme="group", group=group, label=label)
            for group, label in enumerate(design.group_labels)
        ]
        check_training(splits, dataset, "Merge groups or classes.")
        return splits

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return rows_of(self.held_out_groups(dataset), dataset, by_groups=True)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray:
        return np.arange(np.asarray(dataset.groups).max() + 1) == self.group

    def position(self, index: int) -> tuple[int, int | None]:
        return 0, index

    @property
    def facts(self) -> Json:
        return {"group": self.label}


@dataclass(frozen=True, kw_only=True)
class External(Split):
    """The dataset is the training file's rows, and then those of the `test` file."""

    validation = "external"
    schemes = ("external",)
    combining = "fixed"

    scheme: str = "external"
    n_train: int

    @classmethod
    def plan(cls, dataset: Dataset, design: Design) -> Sequence[Self]:
        raise InputError("An external cohort is given by a dataset's `test`.")

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(self.n_train), np.arange(self.n_train, len(dataset))

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        if dataset.groups is None:
            return None
        return np.arange(dataset.groups.max() + 1) > dataset.groups[: self.n_train].max()

    def test_clusters(self, dataset: Dataset) -> np.ndarray | None:
        """A cohort of a few centres says nothing of other centres, so there rows are drawn."""
        groups = None if dataset.groups is None else dataset.groups[self.n_train :]
        return groups if groups is not None and len(np.unique(groups)) >= FEWEST_UNITS else None

    def to_json(self) -> Json:
        return {"scheme": self.scheme, "n_train": self.n_train}
