"""Which rows train a model, and which test it. A new way is a class and an entry in `SPLITS`."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, Self

import numpy as np

from gpq.engine._errors import GpqError, InputError
from gpq.engine._splits import first_of_each, hashed_order
from gpq.service._records import Facts, Json
from gpq.service.outcomes import outcome_of
from gpq.service.outcomes._outcome import Strata
from gpq.service.outcomes._resampling import FEWEST_UNITS
from gpq.service.study._dataset import Dataset

MIN_A_SIDE = 2  # no score means anything on one row
_CHECKED_SPLITS = 200  # drawing more would slow a submission
_FEWEST_SAMPLED = 5  # units; samples of fewer are too often all alike or leave nothing out
_MOST_DRAWS = 1000  # a class with two rows is missed by one sample in seven
_MOST_GROUPS = 1000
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
    def plan(cls, dataset: Dataset, design: SplitDesign) -> Sequence["Split"]:
        """One split for each run of a method. Raises `InputError` if the data do not allow it."""
        raise NotImplementedError  # only those in `SPLITS` are planned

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

    @property
    def is_of_a_validation(self) -> bool:
        """Whether it holds out rows of the table itself, so that its model is no final one."""
        return self.combining != "fixed" and not isinstance(self, AllRows)

    @property
    def has_copies(self) -> bool:
        """Whether a row may train more than once."""
        return self.combining == "optimism"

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


def _unit_name(dataset: Dataset, by_groups: bool) -> str:
    return ("patients" if dataset.pairing else "groups") if by_groups else "rows"


def _unit_strata(dataset: Dataset, by_groups: bool) -> np.ndarray:
    """Each unit's stratum. A group is of the rarest one that any of its rows is."""
    codes = outcome_of(dataset).strata(dataset).codes
    if not by_groups or dataset.groups is None:
        return codes
    strata = np.zeros(dataset.groups.max() + 1, np.intp)
    for code in np.bincount(codes).argsort(kind="stable")[::-1]:
        strata[dataset.groups[codes == code]] = code
    return strata


def _strata_of_rows(dataset: Dataset, by_groups: bool) -> tuple[np.ndarray, np.ndarray]:
    """The stratum of each row's unit, and how many units each stratum has."""
    strata = _unit_strata(dataset, by_groups)
    of_rows = strata[dataset.groups[:, 0]] if by_groups and dataset.groups is not None else strata
    return of_rows, np.bincount(strata)


def _check_sides(splits: Sequence[Split], dataset: Dataset, fix: str) -> None:
    """Groups differ in size and make-up, so only drawing them shows whether a side is usable."""
    strata = outcome_of(dataset).strata(dataset)
    for repeat, split in enumerate(splits[:_CHECKED_SPLITS]):
        for rows in split.rows(dataset):
            if (flaw := _flaw(rows, strata)) is not None:
                raise InputError(
                    f"holding out {_unit_name(dataset, True)} leaves one side of repeat {repeat} "
                    f"with {len(rows)} rows{flaw}. {fix}"
                )


def _check_training(splits: Sequence[Split], dataset: Dataset, fix: str) -> None:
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
            _check_sides(splits, dataset, "Add rows or change `test_fraction`.")
        return splits

    def kept_strata(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray] | None:
        return _strata_of_rows(dataset, self.by_groups) if self.n_test[1:] else None

    def held_out(self, dataset: Dataset) -> np.ndarray:
        strata = _unit_strata(dataset, self.by_groups) * (len(self.n_test) > 1)
        return first_of_each(hashed_order(self.seed, len(strata)), strata, self.n_test)


def _test_counts(dataset: Dataset, design: SplitDesign) -> list[int]:
    def n_held_out(count: int) -> int:
        return math.ceil(round(count * design.test_fraction, 6))

    def is_too_few(count: int) -> bool:
        return min(n_held_out(count), count - n_held_out(count)) < MIN_A_SIDE

    counts = np.bincount(_unit_strata(dataset, design.by_groups)).tolist()
    if design.by_groups and any(map(is_too_few, counts)):
        counts = [sum(counts)]  # as when nearly every group has both classes
    names = outcome_of(dataset).strata(dataset).names if counts[1:] else ["the dataset"]
    unit = _unit_name(dataset, design.by_groups)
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
            _check_training(splits, dataset, "Add rows, or merge classes.")
        return splits

    def kept_strata(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return _strata_of_rows(dataset, self.by_groups)

    def overlap(self, runs: Sequence[Facts]) -> float:
        return 1 / (self.folds - 1)

    def position(self, index: int) -> tuple[int, int | None]:
        return divmod(index, self.folds)

    def held_out(self, dataset: Dataset) -> np.ndarray:
        """Units are shuffled, sorted by stratum, and given to the folds in turn."""
        strata = _unit_strata(dataset, self.by_groups)
        order = hashed_order(self.seed, len(strata))
        is_held_out = np.zeros(len(strata), dtype=bool)
        is_held_out[order[strata[order].argsort(kind="stable")][self.fold :: self.folds]] = True
        return is_held_out


def most_folds(dataset: Dataset, by_groups: bool) -> int:
    """The largest number of folds that all have a score."""
    counts = np.bincount(_unit_strata(dataset, by_groups))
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
            found = f"{len(_unit_strata(dataset, True)):,} {_unit_name(dataset, True)}"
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
            unit = _unit_name(dataset, design.by_groups)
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
        _check_training(splits, dataset, "Merge groups or classes.")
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

    n_train: int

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


@dataclass(frozen=True, kw_only=True)
class SingleSplit(Split):
    """One split of a validation, for a resumed run. Alone, it is no validation of that kind."""

    validation = "single split"
    schemes = ("single",)

    of: Json

    @classmethod
    def stored_for(cls, parent: Json | None) -> Json | None:
        if parent is None or isinstance(read_split(parent), External | SingleSplit):
            return parent
        unnamed = {"label": ""} if "label" in parent else {}  # it could name a person
        return cls(scheme="single", of={**parent, **unnamed}).to_json()

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        return read_split(self.of).rows(dataset)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return read_split(self.of).held_out_groups(dataset)

    @property
    def has_copies(self) -> bool:
        return read_split(self.of).has_copies


@dataclass(frozen=True, kw_only=True)
class GroupsLeftOut(HoldOut):
    """The groups that are listed, such as whole trajectories."""

    validation = "trajectories left out"
    schemes = ("listed",)
    by_groups = True

    tested: Sequence[int]
    folds: int = 0  # in a repeat, if it is one of folds

    def held_out(self, dataset: Dataset) -> np.ndarray:
        return np.isin(np.arange(np.asarray(dataset.groups).max() + 1), self.tested)

    def position(self, index: int) -> tuple[int, int | None]:
        return divmod(index, self.folds) if self.folds else (index, None)


@dataclass(frozen=True, kw_only=True)
class EndLeftOut(HoldOut):
    """The later rows of a dataset whose target is a clock."""

    validation = "end left out"
    schemes = ("end",)

    n_times: int  # the distinct ones that train

    def held_out(self, dataset: Dataset) -> np.ndarray:
        return np.unique(dataset.target.values, return_inverse=True)[1] >= self.n_times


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
    kinds: list[type[Split]] = [*SPLITS.values(), External, SingleSplit, GroupsLeftOut, EndLeftOut]
    for kind in kinds:
        if stored["scheme"] in kind.schemes:
            try:
                return kind(**stored)
            except TypeError:
                break  # it has a field that this gpq does not know
    raise GpqError(f"The split {stored['scheme']!r} needs a newer gpq.")
