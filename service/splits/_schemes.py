"""The ways to validate. A new one is a class here, and an entry in `SPLITS`."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpq.engine._errors import GpqError, InputError
from gpq.engine._splits import first_of_each, hashed_order
from gpq.service._records import Facts, Json
from gpq.service.outcomes._intervals import FEWEST_UNITS
from gpq.service.outcomes._table import outcome_of
from gpq.service.splits._split import (
    MIN_A_SIDE,
    AllRows,
    HoldOut,
    Split,
    SplitDesign,
    check_sides,
    check_training,
    derive_seed,
    strata_of_rows,
    unit_name,
    unit_strata,
)
from gpq.service.study._dataset import Dataset

_FEWEST_SAMPLED = 5  # units; samples of fewer are too often all alike or leave nothing out
_MOST_DRAWS = 1000  # a class with two rows is missed by one sample in seven
_MOST_GROUPS = 1000


@dataclass(frozen=True, kw_only=True)
class Resplit(HoldOut):
    """Random resplits. Each holds out so many units of each stratum."""

    validation = "resplit"
    schemes = ("holdout", "groups")

    n_test: Sequence[int]  # of each stratum; or one count, for a split without strata
    seed: int

    @classmethod
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence[Self]:
        scheme, n_test = cls.schemes[design.by_groups], _test_counts(dataset, design)
        splits = [
            cls(scheme=scheme, n_test=n_test, seed=derive_seed("split", design.seed, repeat))
            for repeat in range(design.repeats)
        ]
        if design.by_groups:
            check_sides(splits, dataset, "Add rows or change `test_fraction`.")
        return splits

    def kept_strata(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
        return strata_of_rows(dataset, self.by_groups) if self.n_test[1:] else None

    def held_out(self, dataset: Dataset) -> np.ndarray:
        strata = unit_strata(dataset, self.by_groups) * (len(self.n_test) > 1)
        return first_of_each(hashed_order(self.seed, len(strata)), strata, self.n_test)


def _test_counts(dataset: Dataset, design: SplitDesign) -> list[int]:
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


@dataclass(frozen=True, kw_only=True)
class Fold(HoldOut):
    """Repeated k-fold cross-validation. Within a repeat, each unit is tested in one fold."""

    validation = "k-fold"
    schemes = ("folds", "folds of groups")
    keys = ("folds", "repeats")
    usual_repeats = 1
    tests_every_row = True

    folds: int
    fold: int
    seed: int

    @classmethod
    def count(cls, design: SplitDesign) -> int:
        return design.repeats * design.folds

    @classmethod
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence[Self]:
        _check_folds(dataset, design)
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

    def kept_strata(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return strata_of_rows(dataset, self.by_groups)

    def overlap(self, runs: Sequence[Facts]) -> float:
        return 1 / (self.folds - 1)

    def position(self, index: int) -> tuple[int, int | None]:
        return divmod(index, self.folds)

    def held_out(self, dataset: Dataset) -> np.ndarray:
        """Units are shuffled, sorted by stratum, and given to the folds in turn."""
        strata = unit_strata(dataset, self.by_groups)
        order = hashed_order(self.seed, len(strata))
        is_held_out = np.zeros(len(strata), dtype=bool)
        is_held_out[order[strata[order].argsort(kind="stable")][self.fold :: self.folds]] = True
        return is_held_out


def most_folds(dataset: Dataset, by_groups: bool) -> int:
    """The largest number of folds that all have a score."""
    counts = np.bincount(unit_strata(dataset, by_groups))
    if by_groups:
        return min(int(counts.sum()), len(dataset) // MIN_A_SIDE)
    # Of more than two classes, a fold may lack the rare ones.
    return int(np.sort(counts)[-2]) if counts[1:].any() else len(dataset) // MIN_A_SIDE


def _check_folds(dataset: Dataset, design: SplitDesign) -> None:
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


@dataclass(frozen=True, kw_only=True)
class BootstrapSample(Split):
    """A sample drawn with replacement, which is tested on the rows that it did not draw."""

    validation = "bootstrap"
    schemes = ("bootstrap", "bootstrap of groups")
    combining = "optimism"
    keys = ("repeats",)
    usual_repeats = 200

    seed: int

    @classmethod
    def count(cls, design: SplitDesign) -> int:
        return design.repeats + 1

    @classmethod
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence[Split]:
        """The fit on all rows comes first. It gives the apparent score, and is the final model."""
        _refuse_pairs(dataset, cls.validation)
        samples = [
            cls(scheme=cls.schemes[design.by_groups], seed=derive_seed("sample", design.seed, n))
            for n in range(design.repeats)
        ]
        if (n_units := samples[0]._units(dataset).max() + 1) < _FEWEST_SAMPLED:
            other = ', or set `validation` to "leave-group-out"' * design.by_groups
            unit = unit_name(dataset, design.by_groups)
            raise InputError(
                f"the bootstrap needs at least {_FEWEST_SAMPLED} {unit}, and there are {n_units}. "
                f"Add {unit}{other}."
            )
        samples[0].rows(dataset)  # refuses a table that has no usable sample
        return [AllRows(), *samples]

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        draws = self._draws(dataset)[self._units(dataset)]
        return np.arange(len(dataset)).repeat(draws), np.flatnonzero(draws == 0)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return self._draws(dataset) == 0 if self.by_groups else None

    def overlap(self, runs: Sequence[Facts]) -> float:
        """The units that are left out against the distinct ones that are drawn: 1/e to 1 − 1/e."""
        return 1 / (np.e - 1)

    def _units(self, dataset: Dataset) -> np.ndarray:
        by_rows = dataset.groups is None or not self.by_groups
        return np.arange(len(dataset)) if by_rows else np.asarray(dataset.groups)[:, 0]

    def _draws(self, dataset: Dataset) -> np.ndarray:
        """How often each unit is drawn. A sample that cannot train or be tested is drawn again."""
        units, strata = self._units(dataset), outcome_of(dataset).strata(dataset).codes
        n_units, is_present = int(units.max()) + 1, np.bincount(strata) > 0
        for attempt in range(_MOST_DRAWS):
            stream = hashlib.shake_128(f"{self.seed} {attempt}".encode()).digest(8 * n_units)
            drawn = np.frombuffer(stream, "<u8") % np.uint64(n_units)
            draws = np.bincount(drawn.astype(np.intp), minlength=n_units)
            has_strata = (np.bincount(strata, draws[units])[is_present] >= MIN_A_SIDE).all()
            if has_strata and np.count_nonzero(draws[units] == 0) >= MIN_A_SIDE:
                return draws
        raise InputError(
            f"no bootstrap sample has {MIN_A_SIDE} rows of every class, and leaves as many rows "
            "out. Add rows, or merge rare classes."
        )


@dataclass(frozen=True, kw_only=True)
class GroupLeftOut(HoldOut):
    """Each group, such as a centre, is tested in turn."""

    validation = "leave-group-out"
    schemes = ("group",)
    combining = "pooled"
    tests_every_row = True
    keys = ()
    by_groups = True

    group: int
    label: str

    @classmethod
    def count(cls, design: SplitDesign) -> int:
        return max(len(design.group_labels), 1)

    @classmethod
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence[Self]:
        _refuse_pairs(dataset, cls.validation)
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

    def held_out(self, dataset: Dataset) -> np.ndarray:
        return np.arange(np.asarray(dataset.groups).max() + 1) == self.group

    def position(self, index: int) -> tuple[int, int | None]:
        return 0, index

    @property
    def facts(self) -> Facts:
        return Facts(group=self.label)


@dataclass(frozen=True, kw_only=True)
class External(Split):
    """The dataset is the training file's rows, and then those of the `test` file."""

    validation = "external"
    schemes = ("external",)
    combining = "fixed"

    scheme: str = "external"
    n_train: int

    @classmethod
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence[Self]:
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


def _refuse_pairs(dataset: Dataset, validation: str) -> None:
    if dataset.pairing:
        raise InputError(
            f'pairs share patients, so "{validation}" gives no valid interval for them. '
            'Set `validation` to "resplit" or "k-fold".'
        )


SPLITS: dict[str, type[Split]] = {
    kind.validation: kind for kind in (Resplit, Fold, BootstrapSample, GroupLeftOut)
}


def read_split(stored: Json | None) -> Split:
    if stored is None:
        return AllRows()
    kinds: list[type[Split]] = [*SPLITS.values(), External]
    for kind in kinds:
        if stored["scheme"] in kind.schemes:
            try:
                return kind(**stored)
            except TypeError:
                break  # it has a field that this gpq does not know
    raise GpqError(f"The split {stored['scheme']!r} needs a newer gpq.")
