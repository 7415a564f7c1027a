"""Repeated k-fold cross-validation. Within a repeat, each unit is tested in one fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine._splits import hashed_order
from gpq.service._records import Json
from gpq.service.outcomes._table import outcome_of
from gpq.service.splits._split import Design, Split, derive_seed
from gpq.service.splits._units import (
    MIN_A_SIDE,
    check_training,
    rows_of,
    strata_of_rows,
    unit_name,
    unit_strata,
)
from gpq.service.study._dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class Fold(Split):
    validation = "k-fold"
    schemes = ("folds", "folds of groups")
    keys = ("folds", "repeats")
    usual_repeats = 1
    tests_every_row = True

    folds: int
    fold: int
    seed: int

    @classmethod
    def count(cls, design: Design) -> int:
        return design.repeats * design.folds

    @classmethod
    def plan(cls, dataset: Dataset, design: Design) -> Sequence[Self]:
        _check_counts(dataset, design)
        scheme = cls.schemes[design.by_groups]
        seeds = (derive_seed("folds", design.seed, repeat) for repeat in range(design.repeats))
        splits = [
            cls(scheme=scheme, folds=design.folds, fold=fold, seed=seed)
            for seed in seeds
            for fold in range(design.folds)
        ]
        if design.by_groups:
            check_training(splits, dataset, "Add rows, or merge classes.")
        return splits

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return rows_of(self._held_out(dataset), dataset, self._by_groups)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return self._held_out(dataset) if self._by_groups else None

    def kept_strata(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return strata_of_rows(dataset, self._by_groups)

    def overlap(self, counts: Sequence[Json]) -> float:
        return 1 / (self.folds - 1)

    def position(self, index: int) -> tuple[int, int | None]:
        return divmod(index, self.folds)

    @property
    def _by_groups(self) -> bool:
        return self.scheme == self.schemes[True]

    def _held_out(self, dataset: Dataset) -> np.ndarray:
        """Units are shuffled, sorted by stratum, and dealt like cards."""
        strata = unit_strata(dataset, self._by_groups)
        order = hashed_order(self.seed, len(strata))
        is_held_out = np.zeros(len(strata), dtype=bool)
        is_held_out[order[strata[order].argsort(kind="stable")][self.fold :: self.folds]] = True
        return is_held_out


def most_folds(dataset: Dataset, by_groups: bool) -> int:
    """With more, some fold would have no score."""
    counts = np.bincount(unit_strata(dataset, by_groups))
    if by_groups:
        return min(int(counts.sum()), len(dataset) // MIN_A_SIDE)
    # Of more than two classes, a fold may lack the rare ones.
    return int(np.sort(counts)[-2]) if counts[1:].any() else len(dataset) // MIN_A_SIDE


def _check_counts(dataset: Dataset, design: Design) -> None:
    strata = outcome_of(dataset).strata(dataset)
    counts = np.bincount(strata.codes)
    if counts.min() <= MIN_A_SIDE:
        rarest = strata.names[int(counts.argmin())]
        raise InputError(
            f"{rarest} is too small to split: it has {counts.min()} of the "
            f"rows, and training needs {MIN_A_SIDE} beside those that are tested. "
            f"Add rows{' or merge classes' * (len(counts) > 2)}."
        )
    if design.folds > (most := most_folds(dataset, design.by_groups)):
        if design.by_groups:
            found = f"{len(unit_strata(dataset, True)):,} {unit_name(dataset, True)}"
        else:
            scarce = int(counts.argsort()[-2:][0])
            found = f"{counts[scarce]:,} rows in {strata.names[scarce]}"
        fix = f"Set `folds` to at most {most}." if most > 1 else "Add rows."
        raise InputError(f"{design.folds:,} folds cannot all be scored with {found}. {fix}")
