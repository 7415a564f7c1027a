"""The units that a split holds out: rows, or groups of rows."""

from collections.abc import Sequence

import numpy as np

from gpq.engine._errors import InputError
from gpq.service.outcomes._table import outcome_of
from gpq.service.splits._split import Split
from gpq.service.study._dataset import Dataset

MIN_A_SIDE = 2  # no score means anything on one row
_CHECKED_SPLITS = 200  # drawing more would slow a submission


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


def rows_of(
    is_held_out: np.ndarray, dataset: Dataset, by_groups: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The training and test rows. A pair is tested if either of its patients is held out."""
    is_test = np.asarray(is_held_out[dataset.groups].any(axis=1)) if by_groups else is_held_out
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def check_sides(splits: Sequence[Split], dataset: Dataset, fix: str) -> None:
    """Groups differ in size and make-up, so only drawing them shows whether a side is usable."""
    strata = outcome_of(dataset).strata(dataset)
    for repeat, split in enumerate(splits[:_CHECKED_SPLITS]):
        for rows in split.rows(dataset):
            lacking = np.setdiff1d(strata.codes, strata.codes[rows])
            if len(rows) < MIN_A_SIDE or len(lacking):
                none = f", none of {strata.names[lacking[0]]}" if len(lacking) and len(rows) else ""
                raise InputError(
                    f"holding out {unit_name(dataset, True)} leaves one side of repeat {repeat} "
                    f"with {len(rows)} rows{none}. {fix}"
                )


def check_training(splits: Sequence[Split], dataset: Dataset, fix: str) -> None:
    """For splits whose test rows may lack a class, which only leaves them without a score."""
    strata = outcome_of(dataset).strata(dataset)
    for index, split in enumerate(splits[:_CHECKED_SPLITS]):
        rows = split.rows(dataset)[0]
        lacking = np.setdiff1d(strata.codes, strata.codes[rows])
        if len(rows) < MIN_A_SIDE or len(lacking):
            label, fold = split.facts.get("group"), split.position(index)[1]
            none = f", none of {strata.names[lacking[0]]}" if len(lacking) and len(rows) else ""
            raise InputError(
                f"holding out {f'the group {label!r}' if label else f'fold {fold}'} leaves "
                f"{len(rows):,} training rows{none}. {fix}"
            )


def refuse_pairs(dataset: Dataset, validation: str) -> None:
    if dataset.pairing:
        raise InputError(
            f'pairs share patients, so "{validation}" gives no valid interval for them. '
            'Set `validation` to "resplit" or "k-fold".'
        )
