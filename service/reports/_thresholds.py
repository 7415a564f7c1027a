"""How held-out predictions sort the rows: at thresholds of risk, or by the likeliest class."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from gpq.service.reports._analysis import PooledPredictions
from gpq.service.reports._calibration import Paired, calibration_curve, paired, wilson
from gpq.service.reports._document import Block, Figure, Note, Table
from gpq.service.reports._drawing import GUIDE, Axes, legend
from gpq.service.study._dataset import Dataset

_THRESHOLDS = (
    np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, *range(10, 100, 10), 95, 99]) / 100
)
_MOST = 6
_HEADER = "rows flagged", "sensitivity", "specificity", "PPV", "NPV"


def threshold_blocks(table: Dataset, tested: PooledPredictions, rows: str) -> Iterator[Block]:
    """`rows` names those that were tested."""
    pairs, chances = paired(table.task, tested), tested.forecast.probability
    if pairs and pairs.is_risk:
        first, caption = "risk of at least", f"Flagging the {rows} rows by their predicted risk"
        cases = {f"{100 * t:g}%": (pairs, pairs.predicted >= t) for t in _thresholds(pairs)}
    elif chances is not None and chances.ndim == 2:
        first, caption = "class", f"Flagging the {rows} rows by their likeliest class"
        seen, likeliest = tested.observed, chances.argmax(axis=1)
        cases = {
            label: (
                Paired(chances[:, k], 1.0 * (seen.values == k), seen.counts, True),
                likeliest == k,
            )
            for k, label in enumerate(table.target.levels)
        }
        draw = partial(_calibration, {label: case[0] for label, case in cases.items()}, tested)
        yield Figure(
            "calibration", f"Calibration of each class on the {rows} rows", draw, (5.0, 3.4)
        )
    else:
        return
    cells = [[label, *_cells(*case, tested)] for label, case in cases.items()]
    yield Table([first, *_HEADER], cells, "<>", f"{caption}, in % [95% interval]")
    yield Note(
        "PPV and NPV are the positive and the negative predictive value, and hold only where the "
        "outcome is as common as here. The intervals are Wilson's, and count a row or a group once."
        + " The risk by the horizon is estimated apart among the rows that are flagged and among "
        "the others. A dash stands where none of them was followed that long."
        * (table.task == "survival")
    )


def _thresholds(pairs: Paired) -> np.ndarray:
    """Round ones that split the rows, the nearest in rank to the share of events."""
    low, high = np.quantile(pairs.predicted, [0.02, 0.98])
    middle = np.abs(_THRESHOLDS - pairs.observed()).argmin()
    inside = np.union1d(np.flatnonzero((low < _THRESHOLDS) & (high > _THRESHOLDS)), middle)
    return _THRESHOLDS[np.sort(inside[np.abs(inside - middle).argsort(kind="stable")[:_MOST]])]


def _cells(pairs: Paired, flagged: np.ndarray, tested: PooledPredictions) -> Iterator[str]:
    yield f"{100 * pairs.mean(flagged):.1f}"
    happened, known = pairs.happened == 1, np.zeros(len(flagged))
    for side in flagged, ~flagged:
        known[side] = part * pairs.shares(side)[side] if (part := pairs.mean(side)) else 0
    # Sensitivity and specificity need an estimate on both sides, and a predictive value on its own.
    by_outcome = known * happened, known * ~happened
    for weights in *by_outcome, np.where(flagged, known, 0), np.where(flagged, 0, known):
        if not weights.sum() > 0:
            yield "-"
            continue
        share = weights @ (flagged == happened) / weights.sum()
        # Kish's number, but no more than the rows that one pass over the table would have.
        n_units = weights.sum() ** 2 / (np.bincount(tested.units, weights) ** 2).sum()
        low, high = wilson(share, min(n_units, tested.shares @ (weights > 0)))
        yield f"{100 * share:.1f} [{100 * low:z.1f}, {100 * high:.1f}]"


def _calibration(classes: dict[str, Paired], tested: PooledPredictions, axes: Axes) -> None:
    curves = {label: calibration_curve(pairs, tested) for label, pairs in classes.items()}
    legend(axes, {k: axes.plot(c.predicted, c.observed)[0] for k, c in curves.items()}, beside=True)
    axes.axline((0, 0), slope=1, **GUIDE)
    axes.set(xlabel="predicted probability", ylabel="observed share, smoothed")
