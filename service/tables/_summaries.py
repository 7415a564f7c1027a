"""Rows of totals or means at either end of a table, which would pass for subjects.

They are known by their values, so the language of their labels does not matter. A row is a summary
if its numbers equal statistics of the other rows more closely than chance would have it.
"""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpq.engine._errors import InputError
from gpq.service._text import rows
from gpq.service.tables._cells import holds_numbers

SUMMARY_LABEL = re.compile(
    r"\W*((grand )?totals?|sum|mean|average|avg|median|sd|std)\b", re.IGNORECASE
)
_END_ROWS = 12  # room for the usual statistics and a few lines of notes
_FEWEST_SUMMARISED = 4
_MOST_COLUMNS = 30
_MOST_CELLS = 3_000_000  # keeps long tables quick
_SAMPLED_ROWS = 5000
# A row of data may match by chance this often, and a clean file is then refused.
_CHANCE = 1e-4
# The chance of each sign that a row is unlike the others: a label, a gap or further decimals.
_ODDITY = 0.01
_NO_EVIDENCE = 0.2  # a cell that matches this easily, as a 0 among 0s and 1s, says nothing


class _Body(NamedTuple):
    """The rows that may have been summarised."""

    sample: np.ndarray
    statistics: dict[str, np.ndarray]


def check_no_summary(table: pd.DataFrame, where: str) -> None:
    if len(table) <= _FEWEST_SUMMARISED:
        return
    numbers, texts = _split(table)
    for step in (1, -1) if numbers.size else ():
        with np.errstate(all="ignore"):
            found = _last_summaries(numbers[::step], texts.iloc[::step])
        if at := sorted(table.index[::step][found]):
            raise InputError(
                f"{where}: {rows(at)} {'holds' if len(at) == 1 else 'hold'} totals or means of "
                "the other rows. Delete such rows and any notes under them. If it is data after "
                "all, move it to the middle of the table."
            )


def _split(table: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """The columns of numbers, in which a label or note is NaN, and the columns that have text."""
    numbers: list[np.ndarray] = []
    texts = []
    for position in range(table.shape[1]):
        if len(numbers) >= min(_MOST_COLUMNS, max(4, _MOST_CELLS // len(table))):
            break
        cells = table.iloc[:, position]
        if not holds_numbers(cells):
            texts.append(position)
            first = pd.to_numeric(cells.iloc[:100].astype(str), errors="coerce")
            if first.notna().mean() < 0.5:
                continue
            cells = pd.to_numeric(cells.astype(str), errors="coerce")
        numbers.append(cells.to_numpy(np.float64, na_value=np.nan))
    matrix = np.array(numbers).T
    return np.where(np.isfinite(matrix), matrix, np.nan), table.iloc[:, texts[:_MOST_COLUMNS]]


def _last_summaries(numbers: np.ndarray, texts: pd.DataFrame) -> list[int]:
    first = max(len(numbers) - _END_ROWS, _FEWEST_SUMMARISED)
    head = pd.DataFrame(numbers[:first])
    centre = head.mean().fillna(0).to_numpy()
    squares = ((head - centre) ** 2).sum().to_numpy()
    count, total, low, high = (f().to_numpy() for f in (head.count, head.sum, head.min, head.max))
    for start in range(first, len(numbers)):
        sample = numbers[: start : 1 + start // _SAMPLED_ROWS]
        spread = squares - count * (total / count - centre) ** 2
        statistics = {
            "sum": total,
            "mean": total / count,
            "median": _medians(sample),
            "sd": np.sqrt(spread / (count - 1)),
            "population sd": np.sqrt(spread / count),
            "se": np.sqrt(spread / (count - 1) / count),
            "count": count,
            "min": low,
            "max": high,
        }
        if found := _summaries_from(start, numbers, texts, _Body(sample, statistics)):
            return found
        row = numbers[start]
        count, total = count + ~np.isnan(row), total + np.nan_to_num(row)
        squares = squares + np.nan_to_num(row - centre) ** 2
        low, high = np.fmin(low, row), np.fmax(high, row)
    return []


def _medians(sample: np.ndarray) -> np.ndarray:
    """Of each column, without its gaps. On short tables `nanmedian` is many times slower."""
    counts = np.count_nonzero(~np.isnan(sample), axis=0)
    middle = np.array([(counts - 1) // 2, counts // 2])
    return np.take_along_axis(np.sort(sample, axis=0), middle, axis=0).mean(axis=0)


def _summaries_from(start: int, numbers: np.ndarray, texts: pd.DataFrame, body: _Body) -> list[int]:
    """The run of rows from `start` that look like statistics, if one of them surely is."""
    found, least = [], 1.0
    for position in range(start, len(numbers)):
        row = numbers[position]
        if not (n_filled := np.count_nonzero(~np.isnan(row))):
            continue
        rounding = np.maximum(0.5001 * 10.0 ** -_decimals(row), 1e-9 * np.abs(row))
        equals = {name: np.abs(row - value) <= rounding for name, value in body.statistics.items()}
        if 2 * np.any([*equals.values()], axis=0).sum() > n_filled:
            found.append(position)
            if (chance := _chance(row, rounding, equals, body)) < 1:
                least = min(least, chance * _oddity(position, start, row, texts, body))
        elif not found:
            break
        elif _oddity(position, start, row, texts, body) == 1:
            # What looks like data seldom follows a summary, so this one has to be surer.
            return found if least < _CHANCE**3 else []
    return found if least < _CHANCE else []


def _chance(
    row: np.ndarray, rounding: np.ndarray, equals: dict[str, np.ndarray], body: _Body
) -> float:
    """Roughly, that of a row of data coming as close to the statistics."""
    sample, of = body
    as_close = (np.abs(sample - row) <= rounding).mean(axis=0)
    chances = np.maximum(as_close, rounding / of["sd"])
    # The centre of an experiment's design is the mean of its other points on purpose.
    is_designed = np.isclose(of["mean"], (of["min"] + of["max"]) / 2) & ~equals["sum"]
    is_median = equals["median"] & (as_close * len(sample) <= 2)
    is_match = equals["sum"] | equals["mean"] | equals["sd"] | equals["population sd"] | is_median
    # A total lies beyond every row, which keeps a lone 1 among 0s from matching.
    is_total = equals["sum"] & (np.abs(row) > 1.5 * np.fmax(-of["min"], of["max"]))
    is_total &= (np.nan_to_num(sample) != 0).sum(axis=0) > 2
    chances = np.where(is_total, np.fmin(chances, _ODDITY / 2), chances)
    chances[equals["mean"] & (_decimals(row) > _decimals(sample[:100]).max(axis=0))] *= _ODDITY
    columns = np.flatnonzero(is_match & (is_total | ~is_designed) & (chances < _NO_EVIDENCE))
    if not len(columns):
        return 1.0
    columns = columns[np.argsort(chances[columns])]
    # Where one column follows another, a row near the mean of one is near that of both.
    shared = np.tril(pd.DataFrame(sample[:, columns]).corr().fillna(0) ** 2, -1).max(axis=1)
    return float(np.prod(chances[columns] ** np.where(is_total[columns], 1, 1 - shared)))


def _oddity(position: int, start: int, row: np.ndarray, texts: pd.DataFrame, body: _Body) -> float:
    """The chance of a row of data having such labels and gaps."""
    is_odd = (np.isnan(row) & ~np.isnan(body.sample).any(axis=0)).any()
    for _, cells in texts.items():
        label, others = cells.iloc[position], cells.iloc[:start].tail(_SAMPLED_ROWS)
        if pd.isna(label):
            is_odd |= others.notna().all()
        elif not (others == label).any():
            if SUMMARY_LABEL.match(str(label)):
                return _ODDITY**2
            # A label that several rows share is that of a last subject or group.
            shapes, is_alone = set(map(_shape, others)), (cells.iloc[start:] == label).sum() == 1
            is_odd |= is_alone and 2 * len(shapes) <= len(others) and _shape(label) not in shapes
    return _ODDITY if is_odd else 1.0


def _shape(label: object) -> str:
    """The codes WI-1 and WY-12 are alike."""
    return re.sub(r"[A-Z]*\W?\d+", "0", str(label))


def _decimals(values: np.ndarray) -> np.ndarray:
    """How many places each number has after its point."""
    places = [len(np.format_float_positional(value).partition(".")[2]) for value in values.flat]
    return np.reshape(places, values.shape)
