"""One method's runs → an estimate of each score on new rows, with its 95% interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpq.service._records import Json
from gpq.service.outcomes._intervals import Interval
from gpq.service.outcomes._outcome import Metric, Outcome
from gpq.service.reports.statistics._out_of_fold import WITHIN_FOLD, OutOfFold
from gpq.service.reports.statistics._pooling import pool
from gpq.service.reports.statistics._significance import t_quantile
from gpq.service.reports.statistics._summary import Summary, summarise
from gpq.service.splits._split import Split

Basis = Literal["mean", "corrected", "out-of-bag", "pooled", "out-of-fold", "external"]

# The out-of-bag score is a little pessimistic, since a sample has 63% of the distinct rows. The
# correction is not trusted where it is better than that by more than either of these.
_MOST_GAP = 0.04  # for a score between 0 and 1; it keeps pure noise within 0.05 of chance
_MOST_ERROR_SHARE = 0.2  # of the out-of-bag error; a linear model gets there at 5 rows a column
_ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """NaN stands for no value, or for no valid interval. A non-finite score is infinitely bad."""

    metric: Metric
    basis: Basis
    value: float
    low: float
    high: float
    n: int  # the runs that have the score
    # Of the bootstrap. `value` is one of the last two.
    apparent: float | None = None
    corrected: float | None = None
    out_of_bag: Interval | None = None
    # Of leave-group-out.
    groups: Mapping[str, Interval] | None = None
    over_groups: Interval | None = None  # their scores, pooled by random effects
    new_group: Interval | None = None  # where the true score of a further group is expected


def estimate_scores(
    split: Split,
    overlap: float,
    outcome: Outcome,
    runs: Sequence[Json],
    summaries: Mapping[str, Summary],
    out_of_fold: Mapping[str, OutOfFold],
) -> dict[str, Estimate]:
    """By metric, from the metrics of the finished runs and the summaries of their test scores."""
    tested = [own for own in runs if own.get("n_test")]
    final = next((own for own in runs if not own.get("n_test")), None)
    estimates = {}
    for metric in (own for own in outcome.metrics if own.name in summaries):
        if split.combining == "fixed":
            found = _external(metric, tested[0])
        elif split.combining == "pooled":
            found = _pooled(metric, tested, metric == outcome.headline)
        else:
            found = _mean(metric, summaries[metric.name], overlap, tested)
        if split.combining == "optimism":
            found = _corrected(found, final, tested, metric == outcome.headline)
        if together := out_of_fold.get(metric.name):
            found = replace(
                found, basis="out-of-fold", n=together.n_runs, **vars(together.interval)
            )
        estimates[metric.name] = found
    if split.combining == "optimism" and estimates and memorises(estimates[outcome.headline.name]):
        estimates = {name: _out_of_bag(own) for name, own in estimates.items()}
    has_many_classes = bool(runs) and "n_classes" in runs[0]
    return {name: _bounded(own, has_many_classes) for name, own in estimates.items()}


def memorises(headline: Estimate) -> bool:
    """Whether the model fits the rows that it has seen so closely that the correction flatters.

    The correction scores each sample's model on all rows, of which it has seen 63%.
    """
    metric, corrected, left_out = headline.metric, headline.corrected, headline.out_of_bag
    if corrected is None or left_out is None or not math.isfinite(left_out.value):
        return False
    gap = metric.sign * (corrected - left_out.value)
    error = abs(metric.bounds[metric.higher_is_better] - left_out.value)
    is_wide = metric.bounds == (0, 1) and gap > _MOST_GAP
    return is_wide or gap > max(_MOST_ERROR_SHARE * error, _ROUNDING)


def _mean(metric: Metric, scores: Summary, overlap: float, runs: Sequence[Json]) -> Estimate:
    """Nadeau and Bengio's interval, widened for the mix of classes that stratifying holds fixed."""
    error = math.sqrt(1 / scores.n + overlap) * scores.sd if scores.n else math.nan
    if metric.follows_mix:
        mix = [own for run in runs if (own := run.get(f"test_{metric.name}_mix_se"))]
        error = math.hypot(error, sum(mix) / len(mix) if mix else 0)
    margin = t_quantile(scores.n - 1) * error if math.isfinite(error) else math.nan
    low, high = scores.mean - margin, scores.mean + margin
    return Estimate(metric=metric, basis="mean", value=scores.mean, low=low, high=high, n=scores.n)


def _corrected(
    left_out: Estimate, final: Json | None, samples: Sequence[Json], is_headline: bool
) -> Estimate:
    """Harrell's correction. The optimism's spread over the samples is that of its error."""
    metric, out_of_bag = left_out.metric, Interval(left_out.value, left_out.low, left_out.high)
    so_far = replace(left_out, basis="out-of-bag", out_of_bag=out_of_bag)
    on_sample, on_all = (_scores(metric, samples, p, is_headline) for p in ("train", "all_rows"))
    with np.errstate(invalid="ignore"):
        optimism = summarise((on_sample - on_all).tolist())
    if final is None or not math.isfinite(apparent := metric.of(final, "train")):
        return so_far
    if optimism is None:
        return replace(so_far, apparent=apparent)
    value = apparent - optimism.mean
    # Near a perfect apparent score the optimism hardly varies, though the truth is as uncertain.
    spread = t_quantile(optimism.n - 1) * math.sqrt(1 + 1 / optimism.n) * optimism.sd
    margin = float(np.maximum(spread, left_out.high - left_out.value))
    return replace(
        so_far,
        basis="corrected",
        value=value,
        low=value - margin,
        high=value + margin,
        apparent=apparent,
        corrected=value,
    )


def _out_of_bag(found: Estimate) -> Estimate:
    assert found.out_of_bag
    return replace(found, basis="out-of-bag", **vars(found.out_of_bag))


def _pooled(metric: Metric, runs: Sequence[Json], is_headline: bool) -> Estimate:
    runs = [_within_group(run) for run in runs]
    scores = _scores(metric, runs, "test", is_headline)
    groups = {
        run["group"]: replace(_own_interval(metric, run), value=score)
        for run, score in zip(runs, scores.tolist(), strict=True)
    }
    errors = np.array([run.get(f"test_{metric.name}_se") for run in runs], dtype=float)
    sizes, scored = np.array([run["n_test"] for run in runs]), ~np.isnan(scores)
    mean = new_group = Interval(math.nan, math.nan, math.nan)
    if scored.any():
        mean, new_group = pool(scores[scored], errors[scored], sizes[scored])
    return Estimate(
        metric=metric,
        basis="pooled",
        **vars(mean),
        n=int(scored.sum()),
        groups=groups,
        over_groups=mean,
        new_group=new_group,
    )


def _within_group(run: Json) -> Json:
    """With the R² of the group alone. A group whose target does not vary has none."""
    if WITHIN_FOLD not in run:
        return run
    is_untestable = run[WITHIN_FOLD] is None and run["test_r2"] is not None
    return {**run, "test_r2": math.nan if is_untestable else run[WITHIN_FOLD]}


def _external(metric: Metric, run: Json) -> Estimate:
    return Estimate(metric=metric, basis="external", **vars(_own_interval(metric, run)), n=1)


def _own_interval(metric: Metric, run: Json) -> Interval:
    ends = np.array([run.get(f"test_{metric.name}_{end}") for end in ("low", "high")], dtype=float)
    return Interval(metric.of(run, "test"), *ends.tolist())


def _scores(metric: Metric, runs: Sequence[Json], part: str, is_headline: bool) -> np.ndarray:
    """The score that ranks methods counts as the worst where it is lacking. Others are NaN."""
    if is_headline:
        return np.array([metric.of(run, part) for run in runs])
    return np.array([run.get(f"{part}_{metric.name}") for run in runs], dtype=float)


def _bounded(found: Estimate, has_many_classes: bool) -> Estimate:
    lowest, highest = found.metric.bounds
    highest = (has_many_classes and found.metric.most_of_many_classes) or highest

    def inside(number: float) -> float:
        return float(min(max(number, lowest), highest)) if math.isfinite(number) else number

    def all_inside(own: Interval) -> Interval:
        return Interval(inside(own.value), inside(own.low), inside(own.high))

    return replace(
        found,
        **vars(all_inside(Interval(found.value, found.low, found.high))),
        corrected=found.corrected and inside(found.corrected),
        out_of_bag=found.out_of_bag and all_inside(found.out_of_bag),
        over_groups=found.over_groups and all_inside(found.over_groups),
        new_group=found.new_group and all_inside(found.new_group),
    )
