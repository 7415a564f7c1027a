"""Candidates ranked by their predicted distance to each query patient."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import listing, rows
from gpq.service.radiotherapy._matching import read_ids
from gpq.service.runs._restoring import Model
from gpq.service.study._new_rows import read_new_rows
from gpq.service.tables._files import check_shape

_MOST_WARNINGS = 10
_NEGATIVE = "Some predicted distances are below 0, so the model does not fit those patients well."


class Match(NamedTuple):
    query: str
    rank: int  # from 1
    candidate: str
    predicted_distance: float


def rank_candidates(
    model: Model, queries: pd.DataFrame, candidates: pd.DataFrame, top: int | None
) -> Iterator[Match]:
    """The query is side a of each pair. A candidate without a finite distance comes last."""
    encoding = model._stored.frame.encoding
    if not encoding.pairing:
        raise InputError(
            "This run's model is no distance between patients. Choose a run on a dataset that "
            "has `patients` and `distances`."
        )
    check_shape("The ranking", len(queries) * min(top or len(candidates), len(candidates)), 1)
    query_ids, query_rows = _patients(model, queries)
    candidate_ids, candidate_rows = _patients(model, candidates)
    for query, row in zip(query_ids, query_rows, strict=True):
        distances = model._predictor(encoding.paired(row[None], candidate_rows))
        if (undefined := ~np.isfinite(distances)).any():
            strangers = listing(np.array(candidate_ids, dtype=object)[undefined])
            warnings.warn(f"The distance from {query!r} to {strangers} is undefined.", stacklevel=2)
        order = np.argsort(np.where(undefined, np.inf, distances), kind="stable")[:top]
        if distances[order[0]] < 0:
            warnings.warn(_NEGATIVE, stacklevel=2)
        for rank, index in enumerate(order, 1):
            yield Match(query, rank, candidate_ids[index], float(distances[index]))


def _patients(model: Model, table: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """Their ids and encoded features, with a warning for those outside the cohort's ranges."""
    where, encoding = table.attrs["file"], model._stored.frame.encoding.of_one_patient
    ids = read_ids(table, where) if "id" in table else [f"row {row}" for row in table.index]
    features, new = read_new_rows(encoding, table, where)
    # A ranking has no place for a patient without a distance.
    if refused := replace(new, extrapolates=True).refused():
        positions, reason = refused[0]
        raise InputError(f"{where}, {rows(table.index[positions])}: {reason}. Correct the cell.")
    for name, positions in new.gaps():
        found = rows(table.index[positions])
        warnings.warn(f"{where}: column {name!r} is imputed in {found}.", stacklevel=2)
    if (ranges := model._stored.frame.cohort_ranges) is None:  # an export left them out
        return ids, features
    low, high = np.array(ranges).T
    outside = (features < low) | (features > high)
    strangers = np.flatnonzero(outside.any(axis=1))
    for patient in strangers[:_MOST_WARNINGS]:
        details = "; ".join(
            f"{encoding.names[j]} is {features[patient, j]:g}, not {low[j]:g} to {high[j]:g}"
            for j in np.flatnonzero(outside[patient])[:_MOST_WARNINGS]
        )
        warnings.warn(
            f"{where}: {ids[patient]!r} is outside the range of the training cohort: {details}.",
            stacklevel=2,
        )
    if len(strangers) > _MOST_WARNINGS:
        warnings.warn(f"{where}: so are {len(strangers) - _MOST_WARNINGS:,} more.", stacklevel=2)
    return ids, features
