"""Columns that give the target away."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import gammaln

from gpq.service._text import listing
from gpq.service.study._columns import Profile, ranked, vocabulary
from gpq.service.study._dataset import Column, Dataset
from gpq.service.study._labels import harm

_SAMPLED_ROWS = 1000  # enough to tell 0.95 from 0.9, and quick on any table
_FEWEST_ROWS = 20
# The share of the variance of the target's ranks. Measured predictors seldom reach it.
_ALMOST_ALL = 0.95
# Two classes reach less, since every row on the wrong side is wholly wrong.
_ALMOST_ALL_OF_CLASSES = 0.85
_STANDARD_ERRORS = 3.5  # of a correlation, which chance seldom reaches in any of a few columns
_MOST_BANDS = 10
_ONE_OUTCOME = 0.97  # of the rows that are filled in; the rest are slips
_WITHIN_FOLLOW_UP = 0.3  # a rank correlation; an age is below a time in days too, but unrelated
_SAME_TIME = 0.99  # a rank correlation that only rounding keeps below 1
_ENDING_TOGETHER = 0.1  # a share of the rows; whole months agree by chance in about 0.02
_CHANCE = 1e-5  # of such a column being an accident
_ABOUT_A_DEATH = re.compile(
    r"(cause|date|place|manner|mode|year|age) (of |at )?death|death (cause|date|place|year)"
    r"|todes(ursache|datum)|autopsy"
)
_NOTHING = re.compile(
    r"0|[-–—.]+|none|nil|no|n\.?/?a\.?|not .*|no .*|alive|living|survived|censored", re.IGNORECASE
)
_DERIVED = vocabulary("high low cat group band bin level tertile quartile quintile")
_ERROR_WORDS = vocabulary(
    "sigma sig σ err error errors sd se sem std stdev stddev stderr unc uncert uncertainty ± "
    "fehler erreur"
)
_ERROR_FILLERS = vocabulary("standard dev deviation bar of in abs stat sys")
_ERROR_PREFIXES = vocabulary("d e s u δ delta")  # which mean other things too


def filled_in_later(column: Profile, outcome: Profile | None) -> str | None:
    """Why the column can be known only once the outcome, a class or an event, is."""
    if _ABOUT_A_DEATH.fullmatch(column.phrase):
        return "known only after a death"
    if outcome is None:
        return None
    classes = outcome.codes
    # Filled in for one outcome alone, or left empty for most rows of one and for no others.
    if column.gaps.any() and (
        _of_one_outcome(~column.gaps, classes, 0) or _of_one_outcome(column.gaps, classes, 0.5)
    ):
        return f"filled in according to {outcome.name!r}"
    return None


def restates(column: Profile, outcome: Profile, is_event: bool) -> bool:
    """Whether the column's values each belong to one of two outcomes, and only spell it out.

    A predictor can be that good too, as a mushroom's odour is. So the column has to be a plain
    copy, or to have a value such as "none" or "Expired", or to describe an event.
    """
    known = (outcome.codes >= 0) & ~column.gaps
    if len(outcome.counts) != 2 or known.sum() < _FEWEST_ROWS:
        return False
    classes = outcome.codes[known]
    cells = (column.codes if column.numbers is None else column.numbers)[known]
    first = pd.DataFrame({"cell": cells[:_SAMPLED_ROWS], "outcome": classes[:_SAMPLED_ROWS]})
    if first.drop_duplicates().cell.duplicated().any():
        return False
    sides = [np.unique(column.codes[known][classes == code]) for code in range(2)]
    if len(np.intersect1d(sides[0], sides[1])) or not _is_no_accident(classes == 1, classes):
        return False
    if len(column.counts) == 2 or (is_event and column.is_text and column.has_at_most(_MOST_BANDS)):
        return True
    lone = [column.labels[side[0]] for side in sides if len(side) == 1]
    return any(_NOTHING.fullmatch(label) or harm(label) == 2 for label in lone)


def follows_up(column: Profile, time: Profile, columns: Sequence[Profile]) -> list[Profile]:
    """The column if it is another time of the same follow-up, and then the flags of its event.

    Such a time is the target's in another unit, or ends with it unless its event comes first.
    """
    if column.numbers is None or time.numbers is None or column.has_at_most(_MOST_BANDS):
        return []
    rows = np.flatnonzero(~column.gaps & ~time.gaps)
    rows = rows[:: 1 + len(rows) // _SAMPLED_ROWS]
    other, times = column.numbers[rows], time.numbers[rows]
    if len(rows) < _FEWEST_ROWS or not (np.ptp(other) and np.ptp(times)):
        return []
    agreement = np.corrcoef(ranked(other), ranked(times))[0, 1]
    is_within = (other <= times).mean() >= _ONE_OUTCOME and agreement > _WITHIN_FOLLOW_UP
    if not (agreement >= _SAME_TIME or (is_within and (other == times).mean() > _ENDING_TOGETHER)):
        return []
    is_earlier = other < times
    flags = [c for c in columns if c.has_at_most(2) and len(c.counts) == 2 and c is not column]
    return [
        column,
        *(c for c in flags if set(c.words) >= set(column.words)),
        *(c for c in flags if _of_one_outcome(is_earlier, c.codes[rows], 0.5)),
    ]


def _of_one_outcome(rows: np.ndarray, classes: np.ndarray, coverage: float) -> bool:
    counts = np.bincount(classes[rows & (classes >= 0)], minlength=1)
    top = counts.argmax()
    is_pure = counts[top] >= max(_ONE_OUTCOME * counts.sum(), coverage * np.sum(classes == top), 1)
    return bool(is_pure) and _is_no_accident(rows, classes)


def _is_no_accident(rows: np.ndarray, classes: np.ndarray) -> bool:
    """By the hypergeometric tail, summed here because `scipy.stats` is slow to import."""
    known = classes >= 0
    counts = np.bincount(classes[rows & known])
    in_class = np.sum(classes == counts.argmax())
    total, drawn = known.sum(), counts.sum()
    hits = np.arange(counts.max(), min(in_class, drawn) + 1)
    ways = _log_choices(in_class, hits) + _log_choices(total - in_class, drawn - hits)
    return bool(np.exp(ways - _log_choices(total, drawn)).sum() < _CHANCE)


def _log_choices(n: ArrayLike, k: ArrayLike) -> np.ndarray:
    return gammaln(np.add(n, 1)) - gammaln(np.add(k, 1)) - gammaln(np.subtract(n, k) + 1)


def names_bands(column: Profile, amount: Profile) -> bool:
    """As `low` or `bmi_group` may be those of a weight or of `bmi`."""
    return column.has_word(_DERIVED | set(amount.words))


def is_cut_from(column: Profile, target: Profile) -> bool:
    """Whether the column's few values are bands of the target, such as low and normal."""
    if target.numbers is None or not (names_bands(column, target) or column.numbers is None):
        return False
    if not column.has_at_most(_MOST_BANDS) or target.has_at_most(_FEWEST_ROWS):
        return False
    known = ~column.gaps & ~target.gaps
    bands = [
        np.sort(target.numbers[known & (column.codes == c)]) for c in range(len(column.counts))
    ]
    bands = sorted((band for band in bands if len(band)), key=lambda band: (band[0], band[-1]))
    pairs = list(pairwise(bands))
    # A rounded target can have the value of a cut on both sides of it.
    if not pairs or any(low[-1] > high[0] for low, high in pairs):
        return False
    return all(_are_adjacent(low, high) for low, high in pairs) and sorted(map(len, bands))[-2] > 4


def _are_adjacent(low: np.ndarray, high: np.ndarray) -> bool:
    """A cut runs through dense rows. A strong factor leaves the rows between its levels sparse."""
    k = max(min(len(low), len(high)) // 4, 1)

    def middle_width(band: np.ndarray) -> float:
        middle = len(band) // 2
        return band[min(middle + k, len(band) - 1)] - band[max(middle - k, 0)]

    return bool(high[k - 1] - low[-k] <= 1.5 * max(middle_width(low), middle_width(high)))


def error_bars(columns: Sequence[Profile], target: Profile) -> dict[Profile, Profile]:
    """Each column that is the uncertainty of another, or of the target → that one."""
    by_words = {"".join(column.words): column for column in (*columns, target)}
    found = {}
    for column in columns:
        words = column.words
        rest = "".join(word for word in words if word not in _ERROR_WORDS | _ERROR_FILLERS)
        is_named = column.has_word(_ERROR_WORDS) or words == ["standard", "deviation"]
        if is_named and rest:
            measured = by_words.get(rest)
        else:
            whole, name = "".join(words), "".join(target.words)
            is_named |= whole in {prefix + name for prefix in _ERROR_PREFIXES | _ERROR_WORDS}
            is_named |= whole in {name + suffix for suffix in _ERROR_WORDS}
            measured = target if is_named and _is_noise_of(column, target, columns) else None
        if not measured or measured.numbers is None or column.numbers is None:
            continue
        if not (column.numbers < 0).any() and not column.gaps.all():
            found[column] = measured
    return found


def _is_noise_of(column: Profile, target: Profile, columns: Sequence[Profile]) -> bool:
    """A bare `sigma` or `dx` may be a variable of a law, such as a stress or a step.

    Such a variable is set apart from the other columns, and the target follows it given them.
    """
    if column.numbers is None or target.numbers is None or column.gaps.all() or target.gaps.all():
        return False
    if np.nanmedian(column.numbers) >= np.nanmedian(np.abs(target.numbers)) / 2:
        return False
    others = [c.numbers for c in columns if c is not column and c.numbers is not None]
    table = np.c_[target.numbers, column.numbers, *others[:_FEWEST_ROWS]]
    table = table[~np.isnan(table).any(axis=1)]
    if len(table) < _FEWEST_ROWS + len(others) or not others or not np.ptp(table[:, 1]):
        return True
    ranks = ranked(table[:: 1 + len(table) // _SAMPLED_ROWS])
    ranks -= ranks.mean(axis=0)
    both, rest = ranks[:, :2], ranks[:, 2:]
    residuals = both - rest @ np.linalg.lstsq(rest, both)[0]
    n_rows, is_apart = len(ranks), residuals[:, 1].var() > 0.8 * both[:, 1].var()
    with np.errstate(all="ignore"):
        partial, plain = (abs(np.corrcoef(pair.T)[0, 1]) for pair in (residuals, both))
    return not (is_apart and partial > _STANDARD_ERRORS / np.sqrt(n_rows) and plain < _ALMOST_ALL)


def lone_predictor_notes(dataset: Dataset) -> Iterator[str]:
    """A strong predictor and a leak look alike here, so only the user can tell."""
    enough = _ALMOST_ALL_OF_CLASSES if dataset.target.levels else _ALMOST_ALL
    lone = [c.name for c, x, y in _sampled(dataset) if _explained(c, x, y) >= enough]
    others_predict = (
        abs(np.corrcoef(ranked(x), y)[0, 1]) > _STANDARD_ERRORS / np.sqrt(len(x))
        for column, x, y in _sampled(dataset)
        if column.name not in lone
    )
    # A number that depends on nothing else follows a law in that column.
    if 0 < len(lone) < len(dataset.features) and (dataset.target.levels or any(others_predict)):
        yield (
            f"column {listing(lone)} predicts the target {dataset.target.name!r} almost alone; if "
            "it is known only once the target is, it leaks the answer: `drop` it"
        )


def _sampled(dataset: Dataset) -> Iterator[tuple[Column, np.ndarray, np.ndarray]]:
    """Each column with its values and the target's ranks, shuffled so that order says nothing."""
    size = min(len(dataset), _SAMPLED_ROWS)
    rows = np.random.default_rng(0).choice(len(dataset), size, replace=False)
    ranks = ranked(dataset.target.values[rows])
    for column in dataset.features:
        present = ~np.isnan(values := column.values[rows])
        x, y = values[present], ranks[present]
        if len(x) >= max(_FEWEST_ROWS, size / 2) and x.min() < x.max() and y.min() < y.max():
            yield column, x, y


def _explained(column: Column, x: np.ndarray, y: np.ndarray) -> float:
    """Rows that are neighbours in x differ in y only by what x leaves unexplained."""
    y = y[np.argsort(x, kind="stable")]
    steps = np.diff(y)
    if column.kind == "one_hot":  # whose categories are in no order
        steps = steps[np.diff(np.sort(x)) == 0]
    if len(steps) < _FEWEST_ROWS / 2:
        return 0.0
    return float(1 - np.mean(steps**2) / (2 * y.var()))
