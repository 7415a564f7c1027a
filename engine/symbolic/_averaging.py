"""On a small table: the chosen sum, averaged with ridge regression and made short again.

Few rows cannot tell which of several related columns matter, so any one choice among them predicts
worse than their average. The average has every column. It is projected onto the chosen terms and
onto the few columns that carry most of the rest.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gpq.engine._curve_fit import Rival
from gpq.engine._front import FrontPoint, Scaling, front_through
from gpq.engine.expression._program import Program, Variable, is_column, run, summands, unweighted
from gpq.engine.symbolic._criterion import MOST_RIVALS
from gpq.engine.symbolic._least_squares_rows import LeastSquaresRows
from gpq.engine.symbolic._search import SearchOptions
from gpq.engine.symbolic._sum_rivals import Finalist, written
from gpq.engine.symbolic._terms import SMALLEST_TERM

# Ridge's share is its posterior probability, with a start, as the criterion flatters a searched
# sum, and tempered. On 47 small real tables that gained 0.015 of R², and a sharper one 0.010.
_START_NATS, _TEMPERATURE = 2.0, 7.0
_LEAST_GAIN = 0.005  # of the error, for a column; with less, noise came in and R² did not rise
_MOST_ROWS, _MOST_CELLS = 500, 250_000  # beyond these a column cannot gain that, or costs time
_PENALTIES = np.logspace(-4, 3.5, 60)[:, None]  # on standardised columns
_MOST_OF_TWO_ROWS = 0.6  # of the squares of a column, or of what is new in it
_MOST_COOKS_DISTANCE = 2.0
_COLLINEAR = 1e-6


class Averaged(NamedTuple):
    front: list[FrontPoint]
    chosen: FrontPoint
    rivals: Sequence[Rival]


def averaged(
    finalist: Finalist[FrontPoint],
    front: list[FrontPoint],
    rivals: Sequence[Rival],
    rows: LeastSquaresRows,
    options: SearchOptions,
) -> Averaged:
    """If the average has further terms, the sum without them becomes its first rival."""
    if not (program := _projected_average(finalist, rows, options)):
        return Averaged(front, finalist.point, rivals)
    chosen = rows.data.scored(program)
    rivals = [Rival(expression=finalist.point.expression, nats=0.0), *rivals]
    rivals = [rival for rival in rivals if written(rival.expression) != written(chosen.expression)]
    front = front_through(front, chosen, attrgetter("size_and_loss"))
    return Averaged(front, chosen, rivals[:MOST_RIVALS])


def _projected_average(
    finalist: Finalist[FrontPoint], rows: LeastSquaresRows, options: SearchOptions
) -> Program | None:
    """None if it would change little, or break one of the limits on a formula."""
    data, known, program = rows.data, options.knowledge, finalist.point.expression._program
    terms = [unweighted(part) for part in summands(program) if any(map(is_column, part))]
    is_small = rows.effective_rows <= _MOST_ROWS and data.X.size <= _MOST_CELLS
    if not (terms and is_small and rows.grammar.is_preferred) or known.gap_shares:
        return None
    counts = np.ones(len(data.y)) if data.weights is None else data.weights
    roots = np.sqrt(counts * (rows.effective_rows / counts.sum()))
    columns = Scaling(data.X).apply(data.X)
    columns -= np.average(columns, axis=0, weights=counts)
    columns *= _rests_on_many_rows(columns * roots[:, None])
    weights, evidence = _ridge(columns * roots[:, None], data.z.values * roots, rows.effective_rows)
    share = expit((evidence + finalist.nats + _START_NATS) / _TEMPERATURE)
    own = (run(program, data.X) - data.z.mean) / data.z.spread
    shift = share * (columns @ weights - own)

    design = np.array([np.ones(len(own)), *(run(term, data.X) for term in terms)]).T
    added, gain = _carriers(
        design * roots[:, None],
        columns * roots[:, None],
        shift * roots,
        least := _LEAST_GAIN * float((((data.z.values - own - shift) * roots) ** 2).sum()),
        room=(options.max_size - len(program)) // SMALLEST_TERM,
    )
    if not gain > least:
        return None
    average = data.z.mean + data.z.spread * (own + shift)
    if known.is_positive:
        average = average.clip(data.y.min())
    terms += [(Variable(column),) for column in added]
    point, _ = LeastSquaresRows(replace(data, y=average), options).finalist(terms, 0.0)
    result = point.expression._program
    turns_negative = len(rows.negative_rows(result)) and not len(rows.negative_rows(program))
    return None if turns_negative or len(result) > options.max_size else result


def _ridge(columns: np.ndarray, target: np.ndarray, n_rows: float) -> tuple[np.ndarray, float]:
    """The weights under the likeliest penalty, and the nats of evidence beside a constant.

    There is none if one row decides the weights.
    """
    left, singular, right = np.linalg.svd(columns, full_matrices=False)
    parts, squares = left.T @ target, singular**2
    kept = squares / (squares + _PENALTIES)
    missed = 1 - kept @ parts**2 / (target @ target)
    evidence = -((n_rows - 1) * np.log(missed) + np.log1p(squares / _PENALTIES).sum(axis=1)) / 2
    best = evidence.argmax()
    weights = right.T @ (parts * singular / (squares + _PENALTIES[best]))
    residuals, leverages = target - columns @ weights, left**2 @ kept[best]
    influences = residuals**2 / np.mean(residuals**2) * leverages / (1 - leverages) ** 2
    is_sound = influences.max() <= _MOST_COOKS_DISTANCE * (1 + leverages.sum())
    return weights, float(evidence[best]) if is_sound else -np.inf


def _carriers(
    design: np.ndarray, columns: np.ndarray, shift: np.ndarray, least: float, room: int
) -> tuple[list[int], float]:
    """The columns that each take `least` more of the shift, and the squares that all terms take."""
    axes = np.linalg.qr(design / np.abs(design).max(axis=0)).Q
    new, floor = columns - axes @ (axes.T @ columns), _COLLINEAR * (columns**2).sum(axis=0)
    added, taken = list[int](), float(((axes.T @ shift) ** 2).sum())
    while len(added) < room:
        sums = (new**2).sum(axis=0)
        is_sound = (sums > floor) & _rests_on_many_rows(new)
        gains = np.where(is_sound, (shift @ new) ** 2 / sums, 0)
        if not gains[best := int(gains.argmax())] > least:
            break
        added.append(best)
        taken += gains[best]
        new = new - np.outer(new[:, best], new[:, best] @ new / sums[best])
    return added, taken


def _rests_on_many_rows(columns: np.ndarray) -> np.ndarray:
    squares = np.sort(columns**2, axis=0)
    return squares[-2:].sum(axis=0) < _MOST_OF_TWO_ROWS * squares.sum(axis=0)
