"""The sums that the data cannot tell from the chosen one, among those that a search has scored."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from typing import Any, Generic, NamedTuple

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._curve_fit import Rival
from gpq.engine.expression._program import Program, summands
from gpq.engine.symbolic._criterion import MOST_RIVALS, RIVAL_NATS
from gpq.engine.symbolic._search import Point, SearchOptions
from gpq.engine.symbolic._stepwise import Stepwise, Terms
from gpq.engine.symbolic._sum_rows import Selection, SumRows

_FITTED = 8  # sums, on the sample; a few prove unsound, or the same as another
# Each rival is fitted on all rows. On a large table they get these shares of the front's formulas
# and of `max_seconds`, which keep them to about 2% of a default fit.
_FRONT_SHARE, _TIME_SHARE = 1 / 8, 0.05
_COLLINEAR = 1e-9  # a variance of standardised terms that is only rounding
_SAME_LOSS = 0.01  # relative; the prior on weights sets two spellings of one sum a little apart


class Finalist(NamedTuple, Generic[Point]):
    """A sum with its formula, and its length by the criterion."""

    point: Point
    selection: Selection
    nats: float


def sum_rivals(
    chosen: Finalist[Point],
    offers: Iterable[Terms],
    finalist: Callable[[Selection], Finalist[Point]],
    rows: SumRows[Point],
    options: SearchOptions,
) -> list[Rival]:
    """The nearest first. The `offers` come in the order of their promise."""
    budget, seen, rivals = options.budget, [chosen], list[Rival]()
    count = int(min(MOST_RIVALS, _FRONT_SHARE * budget.max_front_points))
    if not count or not rows.error(chosen.selection.loss):
        return []
    deadline = budget.clock() + _TIME_SHARE * budget.max_seconds
    # With a budget of its own, as a search may go on after it has finished once.
    stepwise = Stepwise(rows, replace(options, budget=Budget(None, None, None)))
    fits = []
    for terms in islice(_other_shapes(offers, chosen.selection), _FITTED):
        if budget.clock() < deadline:
            fits.append(stepwise.fit(terms, chosen.selection))
    for selection in sorted(fits, key=stepwise.nats):
        is_late = budget.clock() + rows.seconds_for(chosen.point.size) > deadline
        if is_late or len(rivals) == count or stepwise.nats(selection) > chosen.nats + RIVAL_NATS:
            break
        is_known = any(_has_same_span(selection, other.selection) for other in seen)
        if is_known or not stepwise.is_sound(selection):
            continue
        entry = finalist(selection)
        # The search takes no step for a very small gain, so a rival may be ahead by as much.
        nats = max(entry.nats - chosen.nats, 0.0)
        if nats <= RIVAL_NATS and written(entry.point.expression) not in [
            written(other.point.expression) for other in seen
        ]:
            seen.append(entry)
            rivals.append(Rival(expression=entry.point.expression, nats=nats))
    return sorted(rivals, key=attrgetter("nats"))


def _other_shapes(offers: Iterable[Terms], chosen: Selection) -> Iterator[Terms]:
    """Of those that differ only in their numbers, such as a hinge's knot, the first."""
    seen = [Counter(map(_shape, chosen.programs))]
    for terms in offers:
        if (shapes := Counter(_shape(term.program) for term in terms)) not in seen:
            seen.append(shapes)
            yield terms


def _shape(program: Program) -> Program:
    """Beside its bare column, a hinge that bends the other way is the same."""
    return tuple(0.0 if isinstance(n, float) else "max" if n == "min" else n for n in program)


def written(expression: Any) -> Counter[Program]:
    """The shapes of its terms as printed, where some may have been dropped."""
    first = expression[0] if isinstance(expression, tuple) else expression
    return Counter(map(_shape, summands(first._program)))


def _has_same_span(a: Selection, b: Selection) -> bool:
    """As when another category is the reference."""

    def rank(columns: np.ndarray) -> int:
        variances = np.linalg.eigvalsh(columns @ columns.T) / columns.shape[1]
        return int((variances > _COLLINEAR).sum())

    if not math.isclose(a.loss, b.loss, rel_tol=_SAME_LOSS):
        return False
    return rank(a.columns) == rank(b.columns) == rank(np.vstack([a.columns, b.columns]))
