"""Which methods beat which on one dataset: two-sided tests between all pairs at once.

Scores are a methods × repeats array: higher is better, −inf is a non-finite score and NaN is a
repeat with no score. Results have one entry a pair, in the order of `np.triu_indices(methods, 1)`.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import binom, stdtr, stdtrit

from gpq.service.outcomes._resampling import FEWEST_UNITS, Interval

ALPHA = 0.05
SIGNS = {2: ">>", 1: ">", 0: "", -1: "<", -2: "<<"}
# R² of 1 and of 0.9999999999999998 differ by rounding alone, however often it repeats.
TIE_DECIMALS = 12
_LEAST_LEAD = 1e-12  # a smaller difference is rounding
_LEAST_SPREAD = 1e-9  # differences that vary less have no interval
_LARGEST_EXACT_SAMPLE = 8  # as in scipy.stats.mannwhitneyu
_PAIRS_AT_ONCE = 10_000  # bounds the memory of the rank-sum test in a large sweep


class PairTests(NamedTuple):
    direction: np.ndarray  # +1 where the pair's first method is ahead, −1 where the second is
    p: np.ndarray  # NaN where the pair cannot be tested
    effect: np.ndarray  # the chance that the first wins, or the mean difference


def rank_sum(scores: np.ndarray) -> PairTests:
    """The unpaired Wilcoxon (Mann-Whitney) test. Every method needs at least one score."""
    from scipy.stats import mannwhitneyu

    ordered, counts = np.sort(scores, axis=1), np.count_nonzero(~np.isnan(scores), axis=1)
    first, second = np.triu_indices(len(scores), 1)
    n1, n2 = counts[first], counts[second]
    wins, p = np.empty((2, len(first)))
    # One call for each pair would take minutes for a sweep of hundreds of methods.
    for a, b in set(zip(n1.tolist(), n2.tolist(), strict=True)):
        alike = np.flatnonzero((n1 == a) & (n2 == b))
        for pairs in np.array_split(alike, 1 + len(alike) // _PAIRS_AT_ONCE):
            x, y = ordered[first[pairs], :a], ordered[second[pairs], :b]
            # SciPy would choose one way for the whole batch, so each pair's is chosen here.
            both = np.sort(np.c_[x, y], axis=1)
            exact = (both[:, 1:] != both[:, :-1]).all(axis=1) & (min(a, b) <= _LARGEST_EXACT_SAMPLE)
            for way, at in ("exact", exact), ("asymptotic", ~exact):
                if at.any():
                    wins[pairs[at]], p[pairs[at]] = mannwhitneyu(x[at], y[at], axis=1, method=way)
    lead = wins - n1 * n2 / 2
    # With few, tied scores the normal approximation can go below what any ordering could give.
    p = np.where(lead == 0, 1, np.clip(p, 2 / binom(n1 + n2, n1), 1))
    return PairTests(np.sign(lead), p, 0.5 + lead / (n1 * n2))


def _smallest_rank_sum_p(n1: int, n2: int) -> float:
    """The p-value when all n1 scores of one method exceed all n2 of another."""
    scores = np.full((2, max(n1, n2)), np.nan)
    scores[0, :n1], scores[1, :n2] = np.arange(n1) + n2, np.arange(n2)
    return float(rank_sum(scores).p[0])


def corrected_t(scores: np.ndarray, test_to_train: float) -> PairTests:
    """Nadeau and Bengio's test, on the J repeats that both methods have. Scores must be finite.

    t = mean(d) / √((1/J + n_test/n_train)·var(d)), with J − 1 degrees of freedom.
    """
    statistics, freedoms, means = [np.empty(0)], [np.empty(0)], [np.empty(0)]
    with np.errstate(divide="ignore", invalid="ignore"):
        for method in range(len(scores) - 1):
            differences = scores[method] - scores[method + 1 :]
            unpaired = np.isnan(differences)
            shared = scores.shape[1] - np.count_nonzero(unpaired, axis=1)
            differences[unpaired] = 0
            mean = differences.sum(axis=1) / shared
            differences -= mean[:, None]
            differences[unpaired] = 0
            variance = np.einsum("ij,ij->i", differences, differences) / (shared - 1)
            t = mean / np.sqrt((1 / shared + test_to_train) * variance)
            means.append(mean)
            statistics.append(np.where(mean == 0, 0, t))
            freedoms.append(np.where(shared > 1, shared - 1, np.nan))
    t = np.concatenate(statistics)
    p = 2 * stdtr(np.concatenate(freedoms), -np.abs(t))
    return PairTests(np.sign(t), p, np.concatenate(means))


@cache
def t_quantile(freedom: int) -> float:
    """The number of standard errors in half a 95% interval. NaN without a degree of freedom."""
    return float(stdtrit(freedom, 1 - ALPHA / 2))


def around(value: float, margin: float) -> Interval:
    return Interval(value, value - margin, value + margin)


def corrected(p: np.ndarray, correction: str) -> np.ndarray:
    """Holm's adjusted p-values, if asked for. A NaN stays NaN and is no part of the family."""
    if correction != "holm":
        return p
    family = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:family]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(family, 0, -1)), 1)
    return adjusted


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    methods: Sequence[str]
    tests: Mapping[str, PairTests]  # by name; the rank-sum test, if it has a say, comes first
    correction: str
    scores: np.ndarray  # methods × repeats, times `sign`
    sign: int  # −1 where lower scores are better
    floor: float = -math.inf  # to which the t-test raises lower `scores`
    test_to_train: float = math.nan
    margins: np.ndarray | None = None  # methods × methods, if they come from no spread over splits

    @cached_property
    def adjusted(self) -> dict[str, np.ndarray]:
        """By test, the p-values after the correction."""
        return {name: corrected(test.p, self.correction) for name, test in self.tests.items()}

    @property
    def decisive(self) -> int:
        """The verdict that counts towards being the best."""
        return 1 if list(self.tests) == ["rank_sum"] else 2

    @cached_property
    def verdicts(self) -> np.ndarray:
        """Methods × methods, keys of SIGNS: the row against the column."""
        first, *others = (
            np.where(self.adjusted[name] < ALPHA, test.direction, 0)
            for name, test in self.tests.items()
        )
        # After the rank-sum test, a paired one only strengthens its finding, in the same direction.
        strength = 1 + (others[0] == first) if others else self.decisive
        verdicts = np.zeros((len(self.methods),) * 2, dtype=np.int8)
        verdicts[np.triu_indices(len(self.methods), 1)] = first * strength
        return verdicts - verdicts.T

    @property
    def floored(self) -> int:
        """How many scores the t-test raised to the floor."""
        return int((self.scores < self.floor).sum())

    @cached_property
    def repeats_needed(self) -> int | None:
        """None unless there are too few for the rank-sum test to tell any pair apart."""
        if "rank_sum" not in self.tests or self.verdicts.any():
            return None
        level = ALPHA / (math.comb(len(self.methods), 2) if self.correction == "holm" else 1)
        runner_up, most = sorted((~np.isnan(self.scores)).sum(axis=1).tolist())[-2:]
        if _smallest_rank_sum_p(runner_up, most) < level:
            return None
        return next(n for n in itertools.count(runner_up + 1) if _smallest_rank_sum_p(n, n) < level)

    @property
    def best(self) -> str | None:
        """The method that beats every other one, if there is one."""
        wins = (self.verdicts == self.decisive).sum(axis=1)
        return self.methods[wins.argmax()] if wins.max() == len(self.methods) - 1 else None

    def pair(self, first: int, second: int) -> int:
        """Where two methods stand in the results of a test, in either order."""
        first, second = sorted((first, second))
        return first * (2 * len(self.methods) - first - 1) // 2 + second - first - 1

    def difference(self, first: int, second: int) -> Interval:
        """The first method's score minus the second's, with the paired test's 95% interval."""
        with np.errstate(invalid="ignore"):
            a, b = np.maximum(self.scores[[first, second]], self.floor)
            differences = self.sign * (a - b)
        differences, margin = differences[~np.isnan(differences)], math.nan
        if not len(differences):
            return Interval(math.nan, math.nan, math.nan)
        if self.margins is not None:
            margin = float(self.margins[first, second])
        elif np.ptp(differences) > _LEAST_SPREAD and "corrected_t" in self.tests:
            variance = (1 / len(differences) + self.test_to_train) * differences.var(ddof=1)
            margin = t_quantile(len(differences) - 1) * math.sqrt(variance)
        return around(float(differences.mean()), margin)

    def level_with(self, method: str) -> list[str]:
        """The other methods that are not shown to be better or worse than this one."""
        undecided = np.abs(self.verdicts[self.methods.index(method)]) < self.decisive
        return [other for other in itertools.compress(self.methods, undecided) if other != method]


def compare(
    methods: Sequence[str],
    scores: np.ndarray,
    *,
    test: str,
    correction: str,
    floor: float | None,
    sign: int = 1,
    test_to_train: float,
) -> Comparison | None:
    """Compare the methods that have scores (methods × repeats), if at least two do.

    `sign` is −1 where lower scores are better. A `floor` of None is the worst finite score.
    `test` is "rank-sum", "paired" for the corrected t-test alone, or "both".
    """
    scored = ~np.isnan(scores).all(axis=1)
    if scored.sum() < 2:
        return None
    scores = sign * scores[scored]
    ordinary = np.abs(scores) <= 1
    scores[ordinary] = scores[ordinary].round(TIE_DECIMALS)
    finite = scores[np.isfinite(scores)]
    floor = sign * floor if floor is not None else finite.min() if len(finite) else 0.0

    tested = {} if test == "paired" else {"rank_sum": rank_sum(scores)}
    if test != "rank-sum":
        tested["corrected_t"] = corrected_t(np.maximum(scores, floor), test_to_train)
    return Comparison(
        methods=list(itertools.compress(methods, scored)),
        tests=tested,
        correction=correction,
        scores=scores,
        sign=sign,
        floor=floor,
        test_to_train=test_to_train,
    )


def compare_fixed(
    methods: Sequence[str],
    scores: np.ndarray,
    resampled: np.ndarray,
    *,
    n_units: int,
    correction: str,
    sign: int,
) -> Comparison:
    """Compare fitted models by their scores on the same resamples of `n_units` rows or groups."""
    scores = sign * scores
    usable = np.isfinite(resampled[np.isfinite(scores)]).all(axis=0)
    errors = np.full((len(scores), len(scores)), np.nan)
    first, second = np.triu_indices(len(scores), 1)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if n_units >= FEWEST_UNITS and usable.sum() > 1:
            kept = resampled[:, usable]
            spreads = [(kept - samples).std(axis=1) for samples in kept]
            errors = np.array(spreads) * math.sqrt(n_units / (n_units - 1))
        lead = scores[first] - scores[second]
        t = np.where(np.abs(lead) < _LEAST_LEAD, 0, lead / errors[first, second])
    p = 2 * stdtr(n_units - 1, -np.abs(t))
    return Comparison(
        methods=methods,
        tests={"resampled_t": PairTests(np.sign(t), p, lead)},
        correction=correction,
        scores=scores[:, None],
        sign=sign,
        margins=t_quantile(n_units - 1) * errors,
    )
