"""Random resplits. Each holds out so many units of each stratum: rows, or groups of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpq.engine._errors import InputError
from gpq.engine._splits import first_of_each, hashed_order
from gpq.service.outcomes._table import outcome_of
from gpq.service.splits._split import Design, Split, derive_seed
from gpq.service.splits._units import (
    MIN_A_SIDE,
    check_sides,
    rows_of,
    strata_of_rows,
    unit_name,
    unit_strata,
)
from gpq.service.study._dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class Resplit(Split):
    validation = "resplit"
    schemes = ("holdout", "groups")

    n_test: Sequence[int]  # of each stratum; or one count, for a split without strata
    seed: int

    @classmethod
    def plan(cls, dataset: Dataset, design: Design) -> Sequence[Self]:
        scheme, n_test = cls.schemes[design.by_groups], _test_counts(dataset, design)
        splits = [
            cls(scheme=scheme, n_test=n_test, seed=derive_seed("split", design.seed, repeat))
            for repeat in range(design.repeats)
        ]
        if design.by_groups:
            check_sides(splits, dataset, "Add rows or change `test_fraction`.")
        return splits

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return rows_of(self._held_out(dataset), dataset, self._by_groups)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return self._held_out(dataset) if self._by_groups else None

    def kept_strata(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
        return strata_of_rows(dataset, self._by_groups) if self.n_test[1:] else None

    @property
    def _by_groups(self) -> bool:
        return self.scheme == "groups"

    def _held_out(self, dataset: Dataset) -> np.ndarray:
        strata = unit_strata(dataset, self._by_groups) * (len(self.n_test) > 1)
        return first_of_each(hashed_order(self.seed, len(strata)), strata, self.n_test)


def _test_counts(dataset: Dataset, design: Design) -> list[int]:
    def n_held_out(count: int) -> int:
        return math.ceil(round(count * design.test_fraction, 6))

    def is_too_few(count: int) -> bool:
        return min(n_held_out(count), count - n_held_out(count)) < MIN_A_SIDE

    counts = np.bincount(unit_strata(dataset, design.by_groups)).tolist()
    if design.by_groups and any(map(is_too_few, counts)):
        counts = [sum(counts)]  # as when nearly every group has both classes
    names = outcome_of(dataset).strata(dataset).names if counts[1:] else ["the dataset"]
    unit = unit_name(dataset, design.by_groups)
    for name, count in zip(names, counts, strict=False):
        if is_too_few(count):
            raise InputError(
                f"{name} is too small to split: {count - n_held_out(count)} training and "
                f"{n_held_out(count)} test {unit}, where each side needs {MIN_A_SIDE}. "
                f"Add {unit}{', merge classes' * (len(counts) > 2)} or change `test_fraction`."
            )
    return list(map(n_held_out, counts))
