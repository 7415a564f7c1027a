"""Which rows belong together, and the subgroups by which test scores are broken down."""

import base64
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._records import Json
from gpq.service._text import rows, unknown
from gpq.service.study._dataset import Dataset
from gpq.service.tables._cells import as_number, read_labels, read_numbers, recode
from gpq.service.tables._names import find_columns, shown_labels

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


_MOST_LABELS = 30
_MOST_NUMBERS = 10  # more values are a measurement, which is cut into thirds
_IN_NONE = 255
_FEWEST_ROWS = 5  # the mean outcome of fewer tells too much of one person, whom the label may name


@dataclass(frozen=True, eq=False)
class Subgroups:
    labels: Sequence[str]
    codes: np.ndarray  # for each row of the dataset, a position in `labels` or beyond them

    def to_json(self) -> Json:
        packed = zlib.compress(self.codes.astype(np.uint8).tobytes())
        return {"labels": list(self.labels), "codes": base64.b64encode(packed).decode()}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        codes = zlib.decompress(base64.b64decode(data["codes"]))
        return cls(data["labels"], np.frombuffer(codes, np.uint8))


def read_subgroups(
    table: pd.DataFrame,
    names: Sequence[str],
    dataset: Dataset,
    where: str,
    names_people: Callable[[pd.Series], bool],
    n_before: int = 0,
) -> dict[str, Json]:
    """By column. The `n_before` training rows that precede an external cohort are in none."""
    where, found = f"{where}: `subgroups`", {}
    event = dataset.roles.get("event")
    for name, positions in find_columns(names, table.columns).items():
        if not positions:
            raise InputError(f"{where}: {unknown('column', name, filter(None, table))}")
        cells = table.iloc[:, positions[0]].loc[dataset.file_rows]
        if {name, cells.name} & {dataset.target.name, event and event.name}:
            raise InputError(
                f"{where}: {name!r} is the outcome, and a score among rows that were chosen by "
                "their outcome means nothing. Remove it."
            )
        codes, labels = _read(cells, where)
        if names_people(cells) or _marks_groups(codes, dataset):
            labels = tuple(shown_labels(name, labels))
        codes, labels = _pooled(codes, labels)
        if np.isnan(codes).any():
            codes, labels = np.nan_to_num(codes, nan=len(labels)), (*labels, "(missing)")
        found[name] = Subgroups(labels, np.r_[np.full(n_before, _IN_NONE), codes]).to_json()
    return found


def _read(cells: pd.Series, where: str) -> tuple[np.ndarray, tuple[str, ...]]:
    codes, labels = read_labels(cells)
    if len(labels) > _MOST_NUMBERS and all(as_number(label) is not None for label in labels):
        return _thirds(read_numbers(cells, where))
    if len(labels) > _MOST_LABELS:
        raise InputError(
            f"{where}: column {cells.name!r} has {len(labels):,} categories, and the limit is "
            f"{_MOST_LABELS}. Merge some in a new column."
        )
    return codes, labels


def _marks_groups(codes: np.ndarray, dataset: Dataset) -> bool:
    """Whether most categories hold a single one of the dataset's groups, as subjects' names do."""
    if dataset.groups is None:
        return False
    return bool(pd.Series(dataset.groups[:, 0]).groupby(codes).nunique().median() == 1)


def _pooled(codes: np.ndarray, labels: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(labels))
    if not (is_rare := (counts > 0) & (counts < _FEWEST_ROWS)).any():
        return codes, labels
    kept = [label for label, rare in zip(labels, is_rare, strict=True) if not rare]
    return recode(codes, np.where(is_rare, len(kept), np.cumsum(~is_rare) - 1)), (*kept, "(rare)")


def _thirds(values: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    cuts = np.unique(np.nanquantile(values, [1 / 3, 2 / 3], method="lower"))
    ends = [f"{cut:.10g}" for cut in cuts]
    middle = [f"over {ends[0]}, up to {ends[-1]}"] * (len(cuts) > 1)
    codes = np.where(np.isnan(values), np.nan, np.searchsorted(cuts, values))
    return codes, (f"up to {ends[0]}", *middle, f"over {ends[-1]}")
