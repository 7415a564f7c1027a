"""The bootstrap: samples drawn with replacement, each tested on the rows that it did not draw."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpq.engine._errors import InputError
from gpq.service._records import Json
from gpq.service.outcomes._table import outcome_of
from gpq.service.splits._split import AllRows, Design, Split, derive_seed
from gpq.service.splits._units import MIN_A_SIDE, refuse_pairs, unit_name
from gpq.service.study._dataset import Dataset

_FEWEST_UNITS = 5  # of fewer, the samples are too often all alike or leave nothing out
_MOST_DRAWS = 1000  # a class with two rows is missed by one sample in seven


@dataclass(frozen=True, kw_only=True)
class BootstrapSample(Split):
    validation = "bootstrap"
    schemes = ("bootstrap", "bootstrap of groups")
    combining = "optimism"
    keys = ("repeats",)
    usual_repeats = 200

    seed: int

    @classmethod
    def count(cls, design: Design) -> int:
        return design.repeats + 1

    @classmethod
    def plan(cls, dataset: Dataset, design: Design) -> Sequence[Split]:
        """The fit on all rows comes first. It gives the apparent score, and is the final model."""
        refuse_pairs(dataset, cls.validation)
        samples = [
            cls(scheme=cls.schemes[design.by_groups], seed=derive_seed("sample", design.seed, n))
            for n in range(design.repeats)
        ]
        if (n_units := samples[0]._units(dataset).max() + 1) < _FEWEST_UNITS:
            other = ', or set `validation` to "leave-group-out"' * design.by_groups
            unit = unit_name(dataset, design.by_groups)
            raise InputError(
                f"the bootstrap needs at least {_FEWEST_UNITS} {unit}, and there are {n_units}. "
                f"Add {unit}{other}."
            )
        samples[0].rows(dataset)  # refuses a table that has no usable sample
        return [AllRows(), *samples]

    def rows(self, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        draws = self._draws(dataset)[self._units(dataset)]
        return np.arange(len(dataset)).repeat(draws), np.flatnonzero(draws == 0)

    def held_out_groups(self, dataset: Dataset) -> np.ndarray | None:
        return self._draws(dataset) == 0 if self._by_groups else None

    def overlap(self, counts: Sequence[Json]) -> float:
        """The units that are left out against the distinct ones that are drawn: 1/e to 1 − 1/e."""
        return 1 / (np.e - 1)

    @property
    def _by_groups(self) -> bool:
        return self.scheme == self.schemes[True]

    def _units(self, dataset: Dataset) -> np.ndarray:
        by_rows = dataset.groups is None or not self._by_groups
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
