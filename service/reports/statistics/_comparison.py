"""Which methods beat which on one dataset."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpq.service.outcomes._intervals import Interval
from gpq.service.reports.statistics._significance import (
    ALPHA,
    Finding,
    corrected_margin,
    corrected_t,
    holm,
    rank_sum,
    resampled_t,
    smallest_rank_sum_p,
)

SIGNS = {2: ">>", 1: ">", 0: "", -1: "<", -2: "<<"}
# R² of 1 and of 0.9999999999999998 differ by rounding alone, however often it repeats.
_DECIMALS = 12
_EFFECTS = {
    "rank_sum": "superiority",
    "corrected_t": "mean_difference",
    "resampled_t": "mean_difference",
}
_ROUNDING = 1e-9  # differences that vary less have no interval


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    methods: Sequence[str]
    verdicts: np.ndarray  # methods × methods, keys of SIGNS: the row against the column
    decisive: int  # the verdict that counts towards being the best
    p_values: dict[str, np.ndarray]  # by test, one a pair in np.triu_indices order
    effects: dict[str, np.ndarray]  # likewise
    scores: np.ndarray  # methods × repeats, times `sign`, and no worse than the floor
    sign: int  # −1 where lower scores are better
    floor: float
    test_to_train: float
    floored: int  # scores that the t-test raised to the floor
    repeats_needed: int | None  # set when there are too few for any pair to differ
    margins: np.ndarray | None = None  # methods × methods, if they come from no spread over splits
    # The rank-sum test's numbers where it has no say in the verdicts. Only JSON has them.
    unheeded: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def best(self) -> str | None:
        """The method that beats every other one, if there is one."""
        wins = (self.verdicts == self.decisive).sum(axis=1)
        return self.methods[wins.argmax()] if wins.max() == len(self.methods) - 1 else None

    def pair(self, first: int, second: int) -> int:
        """Where two methods stand in `p_values` and `effects`, in either order."""
        first, second = sorted((first, second))
        return first * (2 * len(self.methods) - first - 1) // 2 + second - first - 1

    def difference(self, first: int, second: int) -> Interval:
        """The first method's score minus the second's, with the paired test's 95% interval."""
        with np.errstate(invalid="ignore"):
            differences = self.sign * (self.scores[first] - self.scores[second])
        differences, margin = differences[~np.isnan(differences)], math.nan
        if not len(differences):
            return Interval(math.nan, math.nan, math.nan)
        if self.margins is not None:
            margin = float(self.margins[first, second])
        elif np.ptp(differences) > _ROUNDING and "corrected_t_p" in self.p_values:
            margin = corrected_margin(differences, self.test_to_train)
        mean = float(differences.mean())
        return Interval(mean, mean - margin, mean + margin)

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
    with_rank_sum: bool = False,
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
    scores[ordinary] = scores[ordinary].round(_DECIMALS)
    finite = scores[np.isfinite(scores)]
    floor = sign * floor if floor is not None else finite.min() if len(finite) else 0.0

    tested = {} if test == "paired" else {"rank_sum": rank_sum(scores)}
    if test != "rank-sum":
        tested["corrected_t"] = corrected_t(np.maximum(scores, floor), test_to_train)
    verdicts, p_values = _verdicts(tested, len(scores), correction)
    unheeded = {}
    if with_rank_sum and test == "paired":
        ranked = rank_sum(scores)
        unheeded = _verdicts({"rank_sum": ranked}, len(scores), correction)[1]
        unheeded[_EFFECTS["rank_sum"]] = ranked.effect
    family = math.comb(len(scores), 2) if correction == "holm" else 1
    may_lack_repeats = test != "paired" and not verdicts.any()
    return Comparison(
        methods=list(itertools.compress(methods, scored)),
        verdicts=verdicts,
        decisive=1 if test == "rank-sum" else 2,
        p_values=p_values,
        effects={_EFFECTS[name]: found.effect for name, found in tested.items()},
        scores=np.maximum(scores, floor),
        sign=sign,
        floor=sign * floor,
        test_to_train=test_to_train,
        floored=int((scores < floor).sum()),
        repeats_needed=_repeats_needed(scores, ALPHA / family) if may_lack_repeats else None,
        unheeded=unheeded,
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
    """Compare fitted models by their scores on one cohort, and on the same resamples of it."""
    found, margins = resampled_t(sign * scores, sign * resampled, n_units)
    verdicts, p_values = _verdicts({"resampled_t": found}, len(scores), correction)
    return Comparison(
        methods=methods,
        verdicts=verdicts,
        decisive=2,
        p_values=p_values,
        effects={_EFFECTS["resampled_t"]: found.effect},
        scores=sign * scores[:, None],
        sign=sign,
        floor=math.nan,
        test_to_train=math.nan,
        floored=0,
        repeats_needed=None,
        margins=margins,
    )


def _verdicts(
    tested: dict[str, Finding], n_methods: int, correction: str
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    p_values: dict[str, np.ndarray] = {}
    findings = []
    for name, (direction, p, _) in tested.items():
        adjusted = holm(p) if correction == "holm" else p
        p_values |= {f"{name}_p": p, f"{name}_p_adjusted": adjusted}
        findings.append(np.where(adjusted < ALPHA, direction, 0))
    # After the rank-sum test, a paired one only strengthens its finding, in the same direction.
    strength = sum(own == findings[0] for own in findings) if "rank_sum" in tested else 2
    verdicts = np.zeros((n_methods, n_methods), dtype=np.int8)
    verdicts[np.triu_indices(n_methods, 1)] = findings[0] * strength
    return verdicts - verdicts.T, p_values


def _repeats_needed(scores: np.ndarray, threshold: float) -> int | None:
    runner_up, most = sorted((~np.isnan(scores)).sum(axis=1).tolist())[-2:]
    if smallest_rank_sum_p(runner_up, most) < threshold:
        return None
    return next(n for n in itertools.count(runner_up + 1) if smallest_rank_sum_p(n, n) < threshold)
