"""The few drafts, of all that the searches hold, that are worth refining at the end."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine.expression._program import Program, run
from gpq.engine.symbolic._least_squares_search import LeastSquaresSearch
from gpq.engine.symbolic.laws._constants import ROUNDING
from gpq.engine.symbolic.laws._lanes import TransformedSearch
from gpq.engine.symbolic.laws._measurements import Measurements
from gpq.engine.symbolic.laws._referee import NEGLIGIBLE
from gpq.engine.symbolic.laws._refinement import tidied

_NATS_PER_NODE = 2.5  # about what the referee charges
_FEWEST, _MOST, _EVALUATIONS_FOR_EACH = 3, 16, 300_000
_DRAFTS_PER_FINALIST, _DRAFTS_PER_SEARCH = 2, 2
_LONGEST = 45  # nodes; a longer formula is an approximation, which refining does not improve
# Refining is slow, and lowers the error to beat only so many times; more for a law-like draft.
_REACH, _SHORT_REACH = 1.1, 4.0
LAW_LIKE = 32  # nodes, at most
_SECONDS_FOR_EACH = 0.04


def count_finalists(budget: Budget) -> int:
    return min(_FEWEST + budget.evaluations // _EVALUATIONS_FOR_EACH, _MOST)


def seconds_for_finalists(budget: Budget) -> float:
    return count_finalists(budget) * _SECONDS_FOR_EACH


def finalists(
    plain: LeastSquaresSearch,
    lanes: Sequence[TransformedSearch],
    measurements: Measurements,
    budget: Budget,
    to_beat: float,
) -> Iterator[Program]:
    """Those that promise the shortest descriptions first, each shape once, while there is time."""
    n_rows, X, count = measurements.independent_rows, measurements.sample.X, count_finalists(budget)

    def promising(log_errors: np.ndarray) -> list[tuple[float, int]]:
        nats = n_rows / 2 * log_errors + _NATS_PER_NODE * np.arange(len(log_errors))
        sizes = np.argsort(nats[:_LONGEST], kind="stable")[:_DRAFTS_PER_SEARCH]
        return [(float(nats[size]), int(size)) for size in sizes]

    own = np.log(plain.evolution.archive["error"].clip(ROUNDING))
    drafts = [plain.draft(size) for _, size in promising(own)]
    offers = [(*offer, lane) for lane in lanes for offer in promising(lane.log_errors())]
    offers.sort(key=lambda offer: offer[0])
    drafts += [lane.formula(size) for _, size, lane in offers[: _DRAFTS_PER_FINALIST * count]]

    shapes: dict[Program, tuple[float, Program]] = {}
    for draft in drafts:
        if shapes and budget.seconds > budget.max_seconds:
            break
        reach = _SHORT_REACH * to_beat + NEGLIGIBLE if len(draft) <= LAW_LIKE else _REACH * to_beat
        if not measurements.sample_misfit.error(run(draft, X)) <= reach:
            continue
        tidy = tidied(draft, X)
        error = max(measurements.sample_misfit.error(run(tidy, X)), ROUNDING)
        nats = n_rows / 2 * math.log(error) + _NATS_PER_NODE * len(tidy)
        shapes.setdefault(tuple(0.0 if isinstance(n, float) else n for n in tidy), (nats, tidy))
    for number, (_, tidy) in enumerate(sorted(shapes.values(), key=lambda own: own[0])[:count]):
        if number and budget.seconds > budget.max_seconds:
            return
        yield tidy
