"""How a model with constants for each group knows its groups, without storing a subject's id."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gpq.engine._curve_fit import CurveFit
from gpq.service._records import Source
from gpq.service.study._dataset import Dataset
from gpq.service.tables._cells import as_label, read_labels
from gpq.service.tables._names import find_cells, shown_labels

_DIGEST_BYTES = 8  # a million groups then have one chance in 30 million of two alike


def with_groups(source: Source, labels: Sequence[str]) -> Source:
    """`labels` are in the order of the groups' numbers."""
    names = shown_labels(source.group or "", labels)
    return replace(
        source,
        group_names=names if names == list(labels) else (),
        group_digests=[_digest(label) for label in labels],
    )


def own_values(curve: CurveFit, X: np.ndarray, training: Dataset) -> np.ndarray:
    """The fit to the training rows. It is NaN in a group that does not determine its constants."""
    values = np.full(len(X), np.nan)
    for rows, own in curve.by_group(np.asarray(training.groups)[:, 0].tolist()):
        values[rows] = own.values(X[rows])
    return values


def known_groups(source: Source | None, table: pd.DataFrame) -> list[int | None]:
    """For each row, the number of the dataset's group that has its label, if one has."""
    if not (source and source.group):
        return []
    found = find_cells(table, [source.group], table.attrs.get("file", "The table"))
    if not found:
        return []
    codes, labels = read_labels(found[source.group])
    numbers: dict[str, int | None] = {}
    for number, digest in enumerate(source.group_digests):
        numbers[digest] = None if digest in numbers else number  # such as 07 beside 7
    of_labels = [numbers.get(_digest(label)) for label in labels]
    return [None if np.isnan(code) else of_labels[int(code)] for code in codes]


def _digest(label: str) -> str:
    return hashlib.blake2b(as_label(label).encode(), digest_size=_DIGEST_BYTES).hexdigest()
