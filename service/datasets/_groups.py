"""Which rows belong together, also where some lack their subject's id."""

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._wording import rows
from gpq.service.datasets._cells import read_labels

_MOST_TRAITS = 50  # columns that are tried; a few suffice to tell subjects apart
_MOST_ALIKE = 0.1  # a share of the subjects
_MOST_UNTRACED = 0.02  # a share of the rows; so few cannot lift a score by much


def read_groups(table: pd.DataFrame, name: str, where: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's group, as a position among the groups' labels.

    A row without an id joins the subject whose traits it has: the values, such as a height, that
    never change within a subject. If ids stand only in each subject's first row, they carry on.
    """
    codes, labels = read_labels(table[name])
    if not (gaps := np.isnan(codes)).any():
        return codes.astype(np.intp), labels
    if not gaps[0] and len(labels) == np.count_nonzero(~gaps) < len(codes) / 2:
        return pd.Series(codes).ffill().to_numpy(np.intp), labels
    traits = _traits(table.loc[:, table.columns != name], codes)
    subjects = pd.Series(codes).groupby(traits)
    n_alike = subjects.transform("nunique").to_numpy()
    # Subjects that a row could each belong to become one group, unless that takes in too many.
    is_traced = pd.Series(gaps).groupby(traits).transform("any").to_numpy()
    is_traced = is_traced & (n_alike <= max(1, _MOST_ALIKE * len(labels)))
    untraced = gaps & ~is_traced
    codes = np.where(is_traced, subjects.transform("first"), codes)
    if not labels or untraced.sum() > max(1, _MOST_UNTRACED * len(codes)):
        raise InputError(
            f"{where}: the `group` column {name!r} is empty in {rows(table.index[gaps])}, so a "
            "subject's rows could fall on both sides of a split. Fill the cells, or set "
            "`group = false` if no subject has several rows."
        )
    unknown = np.isnan(codes)
    distinct, codes[unknown] = np.unique(traits[unknown], return_inverse=True)
    codes[unknown] += len(labels)
    return codes.astype(np.intp), (*labels, *(f"(empty {n + 1})" for n in range(len(distinct))))


def _traits(table: pd.DataFrame, codes: np.ndarray) -> np.ndarray:
    """A number for each row, which is equal where the columns that no subject changes are."""
    known = ~np.isnan(codes)
    columns = [pd.factorize(cells)[0] for _, cells in table.iloc[:, :_MOST_TRAITS].items()]
    steady = [
        column
        for column in columns
        if (pd.Series(column[known]).groupby(codes[known]).nunique() == 1).all()
    ]
    return np.unique(np.c_[np.zeros(len(codes)), *steady], axis=0, return_inverse=True)[1].ravel()
