"""Splits of rows into those that are fitted and those that judge the fit.

Experiments and estimators all draw their splits here, so they respect groups and pairs alike.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from gpq.engine._errors import InputError

_HELD_OUT = 0.3


def hashed_order(seed: int, count: int) -> np.ndarray:
    """A random order that no library's version can change, for splits that are stored."""
    stream = hashlib.shake_128(str(seed).encode()).digest(8 * count)
    return np.argsort(np.frombuffer(stream, "<u8"), kind="stable")


def first_of_each(order: np.ndarray, strata: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """A mask of the first `counts[s]` units of each stratum s, taken in this order."""
    is_taken = np.zeros(len(strata), dtype=bool)
    for stratum, count in enumerate(counts):
        is_taken[order[strata[order] == stratum][:count]] = True
    return is_taken


def validation_split(
    n_rows: int, rng: np.random.Generator, groups: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Training rows and validation rows, 70/30, each in ascending order.

    `groups` has a label for each row, or two for rows that are pairs. Then 30% of the labels are
    held out, and a row that has any of them validates. Fewer are held out if no row would be left
    to train on, and rows are split if no label divides them. Only a lone row has no validation.
    """
    if groups is not None:
        labels = label_numbers(groups, n_rows)
        counts = np.bincount(np.r_[labels[:, 0], labels[labels[:, 0] != labels[:, -1], -1]])
        if (counts < n_rows).any():
            # A label that every row has comes last: holding it out would leave nothing.
            turns = rng.permutation(len(counts)) + len(counts) * (counts == n_rows)
            return _hold_out(turns.argsort().argsort()[labels].min(axis=1), len(counts))
    return _hold_out(rng.permutation(n_rows), n_rows)


def cross_validation_folds(
    n_rows: int,
    n_folds: int,
    rng: np.random.RandomState,
    groups: ArrayLike | None = None,
    events: np.ndarray | None = None,
    fix: str = "Set 'tau' or 'n_terms'.",
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Masks of the training rows and the validation rows of each fold.

    Labels are dealt to the folds in order of their share of `events`, which stratifies them. A
    row validates if all its labels are in the fold and trains if none is, so a pair that
    straddles the fold does neither. A fold that cannot train or validate is left out.
    """
    labels = np.arange(n_rows)[:, None] if groups is None else label_numbers(groups, n_rows)
    counts, width = np.bincount(labels.ravel()), labels.shape[1]
    order = rng.permutation(len(counts))
    if events is not None:
        shares = np.bincount(labels.ravel(), events.repeat(width)) / counts
        order = order[shares[order].argsort(kind="stable")]
    n_folds = max(min(n_folds, len(counts) // width), 1)
    fold_of = (order.argsort() % n_folds)[labels]
    folds = []
    for fold in range(n_folds):
        training, validation = (fold_of != fold).all(axis=1), (fold_of == fold).all(axis=1)
        if validation.any() and training.any() and (events is None or np.ptp(events[training])):
            folds.append((training, validation))
    if not folds:
        found = f"{n_rows:,} sample(s)" if groups is None else f"{len(counts):,} label(s) of rows"
        raise InputError(f"No cross-validation split of {found} exists. {fix}")
    return folds


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of equal rows, and each row's set. Quicker than `unique` by axis."""
    table = np.ascontiguousarray(table)
    as_bytes = table.view(f"V{table.shape[1] * table.itemsize}").ravel()
    return np.unique(as_bytes, return_index=True, return_inverse=True)[1:]


def count_groups(groups: ArrayLike, n_rows: int) -> int:
    return int(label_numbers(groups, n_rows).max()) + 1


def _hold_out(turns: np.ndarray, n_turns: int) -> tuple[np.ndarray, np.ndarray]:
    """Validate on the rows whose turn is among the first 30%."""
    held_out = turns < min(max(round(_HELD_OUT * n_turns), 1), turns.max(initial=0))
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def label_numbers(groups: ArrayLike, n_rows: int) -> np.ndarray:
    """The labels numbered from 0, in one or two columns."""
    labels = np.asarray(groups)
    if labels.shape not in [(n_rows,), (n_rows, 1), (n_rows, 2)]:
        raise InputError(
            f"'groups' has shape {labels.shape}. Give one label for each of the {n_rows:,} rows, "
            "or two for rows that are pairs."
        )
    try:
        return np.unique(labels.ravel(), return_inverse=True)[1].reshape(n_rows, -1)
    except TypeError as error:
        raise InputError("'groups' must be all text or all numbers, with none missing.") from error
