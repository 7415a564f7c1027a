"""What gpq has to know about a way to hold out rows, and the units that it holds out."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, Self

import numpy as np

from gpq.engine._errors import InputError
from gpq.service._records import Facts, Json
from gpq.service.outcomes._outcome import Strata
from gpq.service.outcomes._table import outcome_of
from gpq.service.study._dataset import Dataset

MIN_A_SIDE = 2  # no score means anything on one row
_CHECKED_SPLITS = 200  # drawing more would slow a submission
# How the scores of a method's runs become one estimate: as the mean of overlapping splits, as a
# correction of the apparent score, pooled over groups, or as the one score of a fixed model.
Combining = Literal["mean", "optimism", "pooled", "fixed"]


def derive_seed(purpose: str, grid_seed: int, repeat: int) -> int:
    """31 bits, which every generator and database takes. No library's version can change a hash."""
    digest = hashlib.sha256(f"{purpose} {grid_seed} {repeat}".encode()).digest()
    return int.from_bytes(digest[:4], "big") >> 1


@dataclass(frozen=True, kw_only=True)
class SplitDesign:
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
    def count(cls, design: SplitDesign) -> int:
        """How many splits `plan` gives."""
        return design.repeats

    @classmethod
    @abstractmethod
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence["Split"]:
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
    def facts(self) -> Facts:
        """What its runs record of it."""
        return Facts()

    @property
    def by_groups(self) -> bool:
        """Whether its units are groups. A split that can do both lists that scheme second."""
        return self.scheme in self.schemes[1:]

    def overlap(self, runs: Sequence[Facts]) -> float:
        """How scores combine: their mean's variance is (1/J + overlap) × the variance of J scores.

        Splits that share training rows give Nadeau and Bengio's n_test/n_train, of the units that
        are held out: rows of one patient or group are no separate evidence.
        """
        ratios = [
            (run.n_test_groups or run.n_test) / (run.n_train_groups or run.n_train)
            for run in runs
            if run.n_test and run.n_train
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
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence[Self]:
        return [cls()]

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(dataset)), np.arange(0)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return None if dataset.groups is None else np.zeros(dataset.groups.max() + 1, dtype=bool)

    def to_json(self) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class HoldOut(Split):
    """Tests some of the units, which are rows or groups of rows, and trains on the others."""

    @abstractmethod
    def held_out(self, dataset: Dataset) -> np.ndarray:
        """For each unit, whether it is tested."""

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        is_test = self.held_out(dataset)
        if self.by_groups:  # a pair is tested if either of its patients is held out
            is_test = np.asarray(is_test[dataset.groups].any(axis=1))
        return np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return self.held_out(dataset) if self.by_groups else None


def unit_name(dataset: Dataset, by_groups: bool) -> str:
    return ("patients" if dataset.pairing else "groups") if by_groups else "rows"


def unit_strata(dataset: Dataset, by_groups: bool) -> np.ndarray:
    """Each unit's stratum. A group is of the rarest one that any of its rows is."""
    codes = outcome_of(dataset).strata(dataset).codes
    if not by_groups or dataset.groups is None:
        return codes
    strata = np.zeros(dataset.groups.max() + 1, np.intp)
    for code in np.bincount(codes).argsort(kind="stable")[::-1]:
        strata[dataset.groups[codes == code]] = code
    return strata


def strata_of_rows(dataset: Dataset, by_groups: bool) -> tuple[np.ndarray, np.ndarray]:
    """The stratum of each row's unit, and how many units each stratum has."""
    strata = unit_strata(dataset, by_groups)
    of_rows = strata[dataset.groups[:, 0]] if by_groups and dataset.groups is not None else strata
    return of_rows, np.bincount(strata)


def check_sides(splits: Sequence[Split], dataset: Dataset, fix: str) -> None:
    """Groups differ in size and make-up, so only drawing them shows whether a side is usable."""
    strata = outcome_of(dataset).strata(dataset)
    for repeat, split in enumerate(splits[:_CHECKED_SPLITS]):
        for rows in split.rows(dataset):
            if (flaw := _flaw(rows, strata)) is not None:
                raise InputError(
                    f"holding out {unit_name(dataset, True)} leaves one side of repeat {repeat} "
                    f"with {len(rows)} rows{flaw}. {fix}"
                )


def check_training(splits: Sequence[Split], dataset: Dataset, fix: str) -> None:
    """For splits whose test rows may lack a class, which only leaves them without a score."""
    strata = outcome_of(dataset).strata(dataset)
    for index, split in enumerate(splits[:_CHECKED_SPLITS]):
        if (flaw := _flaw(rows := split.rows(dataset)[0], strata)) is not None:
            label, fold = split.facts.group, split.position(index)[1]
            raise InputError(
                f"holding out {f'the group {label!r}' if label else f'fold {fold}'} leaves "
                f"{len(rows):,} training rows{flaw}. {fix}"
            )


def _flaw(rows: np.ndarray, strata: Strata) -> str | None:
    """None if the rows are usable. Otherwise words on the stratum that they lack, if any."""
    lacking = np.setdiff1d(strata.codes, strata.codes[rows])
    if len(lacking) and len(rows):
        return f", none of {strata.names[lacking[0]]}"
    return "" if len(rows) < MIN_A_SIDE else None
