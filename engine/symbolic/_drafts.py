"""Which formulas of the evolving searches are worth refining, which is slow."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np

from gpq.engine._budget import Budget
from gpq.engine._front import FrontPoint
from gpq.engine.expression._program import Program, run, shape_of, simplified
from gpq.engine.likelihoods._families import ROUNDING
from gpq.engine.symbolic._criterion import LAW_LIKE, Candidate
from gpq.engine.symbolic._measurements import Measurements
from gpq.engine.symbolic._refining import tidied
from gpq.engine.symbolic._selection import CandidateMaker
from gpq.engine.symbolic._sum_search import LeastSquaresSearch
from gpq.engine.symbolic._transforms import LONGEST_LAW, TransformedSearch

_NATS_PER_NODE = 2.5  # of a rough criterion
_FEWEST_FINALISTS, _MOST_FINALISTS, _EVALUATIONS_FOR_EACH = 3, 16, 300_000
_DRAFTS_PER_SEARCH = 2
# Refining lowers an error at most this many times; more for a law-like draft.
_REACH, _SHORT_REACH = 1.1, 4.0
_NEGLIGIBLE = 5e-4  # in R²


def count_finalists(budget: Budget) -> int:
    return min(_FEWEST_FINALISTS + budget.evaluations // _EVALUATIONS_FOR_EACH, _MOST_FINALISTS)


def promising_drafts(
    plain: LeastSquaresSearch, searches: Sequence[TransformedSearch], n_rows: float, count: int
) -> list[Program]:
    """Those of the plain search, and so many of all transforms together."""

    def promising(log_errors: np.ndarray) -> list[tuple[float, int]]:
        nats = n_rows / 2 * log_errors + _NATS_PER_NODE * np.arange(len(log_errors))
        sizes = np.argsort(nats[:LONGEST_LAW], kind="stable")[:_DRAFTS_PER_SEARCH]
        return [(float(nats[size]), int(size)) for size in sizes]

    of_plain = np.log(plain.evolution.archive["error"].clip(ROUNDING))
    drafts = [plain.draft(size) for _, size in promising(of_plain)]
    started = (search for search in searches if search.has_started)
    offers = [(*best, search) for search in started for best in promising(search.log_errors())]
    offers.sort(key=itemgetter(0))
    return drafts + [search.formula(size) for _, size, search in offers[:count]]


def tidy_finalists(
    drafts: Sequence[Program], whole: Measurements, budget: Budget, to_beat: float
) -> Iterator[Program]:
    """Of those that could beat this error, the most promising first, and each shape once."""
    loss, X = whole.rows.loss, whole.sample.X
    shapes: dict[Program, tuple[float, Program]] = {}
    for draft in budget.while_in_time(drafts):
        is_short = len(draft) <= LAW_LIKE
        reach = _SHORT_REACH * to_beat + _NEGLIGIBLE if is_short else _REACH * to_beat
        if loss.error(run(draft, X)) <= reach:
            tidy = tidied(draft, X)
            nats = whole.independent_rows * loss.value(run(tidy, X)) + _NATS_PER_NODE * len(tidy)
            shapes.setdefault(shape_of(tidy), (nats, tidy))
    best = sorted(shapes.values(), key=itemgetter(0))[: count_finalists(budget)]
    return budget.while_in_time(tidy for _, tidy in best)


def logarithm_candidates(
    search: TransformedSearch, maker: CandidateMaker
) -> tuple[list[Candidate], list[Candidate]]:
    """Of the search of the target's logarithm: those for the front, and those to choose from."""
    front, finalists = search.inner.finalists()

    def vetted(point: FrontPoint, risk: float = 0.0) -> Candidate | None:
        program = search.transformed.formula(point.expression._program)
        return maker.vetted(simplified(program, may_square=False), risk)

    contenders = []
    for point, risk in finalists:
        if (best := vetted(point, risk)) and len(best.program) <= LAW_LIKE:
            contenders += [best, maker.refined(best.program, risk)]
        elif best:  # at least its factor and the intercept in its exponent merge
            program = tidied(best.program, maker.measurements.sample.X, is_hasty=True)
            tidy = maker.vetted(program, risk)
            contenders.append(tidy if tidy and tidy.is_proven else best)
    return list(filter(None, map(vetted, front))), list(filter(None, contenders))
