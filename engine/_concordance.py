"""Concordance: of the pairs of rows whose order of events is known, the share that risks get right.

A pair is an event and a row that was at risk then and outlived it. A row that is censored at an
event's time has outlived it. Tied risks count half, and events at one time are no pair.
"""

import math

import numpy as np

from gpq.engine.likelihoods._cox import entries_of


def harrell_c(y: np.ndarray, risks: np.ndarray, weights: np.ndarray | None = None) -> float:
    """For a `survival_array`. A pair counts by the product of its rows' weights. NaN if none."""
    weights = np.ones(len(y)) if weights is None else weights
    ordered, pairs = pairs_as_first(y, risks, weights) @ weights
    return float(ordered / pairs) if pairs > 0 else math.nan


def pairs_as_first(y: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, rows): the weight of the rows that outlive each event: with a lower risk, and in all."""
    places, rows, signs = _places(y)
    ranks, events = np.unique(risks, return_inverse=True)[1], np.flatnonzero(y["event"])
    found = np.zeros((2, len(y)))
    found[:, events] = _sums_before(
        -places, ranks[rows], signs * weights[rows], -places[events], ranks[events]
    )
    # Entries are taken off again, which leaves rounding errors where nobody is at risk.
    return found * (found[1] > 1e-12 * weights.sum())


def pairs_as_second(y: np.ndarray, risks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(2, rows): the weight of the events that each row outlives: with a higher risk, and all."""
    places, rows, signs = _places(y)
    ranks, events = np.unique(-risks, return_inverse=True)[1], np.flatnonzero(y["event"])
    sums = _sums_before(places[events], ranks[events], weights[events], places, ranks[rows])
    return np.array([np.bincount(rows, signs * part) for part in sums])


def _places(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The exits and then any entries: each one's place in time, its row, and 1 or -1.

    An entry counts as a censored row of negative weight, which cancels the pairs before it.
    """
    entries = entries_of(y)
    times = y["time"] if entries is None else np.r_[y["time"], entries]
    places, index = 2 * np.unique(times, return_inverse=True)[1] + 1, np.arange(len(times))
    places[: len(y)] -= y["event"]
    return places, index % max(len(y), 1), np.where(index < len(y), 1.0, -1.0)


def _sums_before(
    places: np.ndarray,
    ranks: np.ndarray,
    weights: np.ndarray,
    asked_places: np.ndarray,
    asked_ranks: np.ndarray,
) -> np.ndarray:
    """(2, asked): the weight at earlier places: of lower ranks and half of equal ones, and of all.

    This is a wavelet matrix. Each bit of the ranks, from the highest, moves the items that lack it
    to the front, and narrows each question's range to the items that agree with its rank so far.
    """
    order = np.argsort(places)
    ranks, weights = ranks[order], weights[order]
    ends = np.zeros((2, len(asked_places)), np.intp)
    ends[1] = np.searchsorted(places[order], asked_places)
    sums, n_low = np.zeros(len(ranks) + 1), np.zeros(len(ranks) + 1, np.intp)

    def in_ranges(of_items: np.ndarray) -> np.ndarray:
        of_items.cumsum(out=sums[1:])
        return sums[ends[1]] - sums[ends[0]]

    in_all, lower = in_ranges(weights), 0.0
    highest = int(max(ranks.max(initial=0), asked_ranks.max(initial=0)))
    for bit in reversed(range(highest.bit_length())):
        is_low, asks_high = ranks & 1 << bit == 0, asked_ranks & 1 << bit > 0
        lower += asks_high * in_ranges(weights * is_low)
        is_low.cumsum(out=n_low[1:])
        moved = n_low[ends]
        ends = np.where(asks_high, n_low[-1] + ends - moved, moved)
        order = np.argsort(~is_low, kind="stable")
        ranks, weights = ranks[order], weights[order]
    return np.array([lower + in_ranges(weights) / 2, in_all])
