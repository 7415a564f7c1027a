"""One method's runs → an estimate of each score on new rows, with its 95% interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gpq.service._records import Result, RunRow
from gpq.service._splits import Split
from gpq.service._text import number
from gpq.service.outcomes._outcome import Metric, Outcome
from gpq.service.outcomes._resampling import Interval
from gpq.service.reports._significance import around, t_quantile

Basis = Literal["mean", "corrected", "out-of-bag", "pooled", "out-of-fold", "external"]
# The out-of-bag score is a little pessimistic, since a sample has 63% of the distinct rows. The
# correction is not trusted where it is better than that by more than either of these.
_MOST_GAP = 0.04  # for a score between 0 and 1; it keeps pure noise within 0.05 of chance
_MOST_ERROR_SHARE = 0.2  # of the out-of-bag error; a linear model gets there at 5 rows a column
_ROUNDING = 1e-6
# A mean this close to the median tells the same story, however tight the other scores are.
_NEGLIGIBLE_SHIFT = 0.05
_LARGEST = 1e100  # beyond it, squares overflow
_LEAST_VARIANCE = 1e-24  # as a share of the squared scores
WITHIN_FOLD = "test_r2_within"  # a fold's R² against its own variance, which a group is shown by
NO_INTERVAL = Interval(math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Summary:
    n: int = 0
    non_finite: int = 0
    mean: float = math.nan
    sd: float = math.nan  # also for a single value
    median: float = math.nan
    outliers_rule: bool = False  # a few extreme values set the mean far from the median


def summarise(values: Sequence[float]) -> Summary | None:
    """Summarise the values that are not NaN, if there are any. ±inf counts, as the worst."""
    ordered = np.sort(np.array(values, dtype=float))
    ordered = ordered[~np.isnan(ordered)]
    if not len(ordered):
        return None
    n, median, infinite = len(ordered), _middle(ordered), ordered[np.isinf(ordered)].tolist()
    if infinite:
        mean, sd, outliers_rule = infinite[0], math.inf, True
    else:
        # Neither step squares or sums the raw values, which may be near the largest float.
        with np.errstate(over="ignore"):
            offsets = ordered - median
            mean = median + math.fsum((offsets / n).tolist())
            scale = math.sqrt(n - 1) if n > 1 else math.nan
            sd = math.hypot(*((ordered - mean) / scale).tolist())
        typical_distance = _middle(np.sort(np.abs(offsets)))
        outliers_rule = abs(mean - median) > max(_NEGLIGIBLE_SHIFT, typical_distance)
    return Summary(n, len(infinite), mean, sd, median, outliers_rule)


def _middle(ordered: np.ndarray) -> float:
    return ordered.item((len(ordered) - 1) // 2) / 2 + ordered.item(len(ordered) // 2) / 2


@dataclass(frozen=True)
class ScoreEstimate:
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


@dataclass(frozen=True)
class OutOfFold:
    """A score of each repeat's test predictions together."""

    of_repeats: Sequence[float]
    interval: Interval  # around their mean
    n_runs: int


def estimate_scores(
    split: Split,
    overlap: float,
    outcome: Outcome,
    runs: Sequence[RunRow],
    summaries: Mapping[str, Summary],
    out_of_fold: Mapping[str, OutOfFold],
) -> dict[str, ScoreEstimate]:
    """By metric, from the finished runs and the summaries of their test scores."""
    tested = [run for run in runs if run.facts.n_test]
    final = next((run for run in runs if not run.facts.n_test), None)
    estimates = {}
    for metric in (metric for metric in outcome.metrics if metric.name in summaries):
        if split.combining == "fixed":
            interval = stored_interval(metric, tested[0])
            found = ScoreEstimate(metric=metric, basis="external", **vars(interval), n=1)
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
        estimates = {
            name: replace(found, basis="out-of-bag", **vars(found.out_of_bag))
            for name, found in estimates.items()
        }
    has_many_classes = bool(runs and runs[0].facts.n_classes)
    return {name: _bounded(found, has_many_classes) for name, found in estimates.items()}


def memorises(headline: ScoreEstimate) -> bool:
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


def _mean(metric: Metric, scores: Summary, overlap: float, runs: Sequence[RunRow]) -> ScoreEstimate:
    """Nadeau and Bengio's interval, widened for the mix of classes that stratifying holds fixed."""
    error = math.sqrt(1 / scores.n + overlap) * scores.sd if scores.n else math.nan
    if metric.follows_mix:
        mix = [se for run in runs if (se := run.scores.get(f"test_{metric.name}_mix_se"))]
        error = math.hypot(error, sum(mix) / len(mix) if mix else 0)
    margin = t_quantile(scores.n - 1) * error if math.isfinite(error) else math.nan
    return ScoreEstimate(metric, "mean", **vars(around(scores.mean, margin)), n=scores.n)


def _corrected(
    left_out: ScoreEstimate, final: RunRow | None, samples: Sequence[RunRow], is_headline: bool
) -> ScoreEstimate:
    """Harrell's correction. The optimism's spread over the samples is that of its error."""
    metric, out_of_bag = left_out.metric, Interval(left_out.value, left_out.low, left_out.high)
    so_far = replace(
        left_out, basis="out-of-bag", out_of_bag=out_of_bag, apparent=math.nan, corrected=math.nan
    )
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
    ends = vars(around(value, margin))
    return replace(so_far, basis="corrected", **ends, apparent=apparent, corrected=value)


def _pooled(metric: Metric, runs: Sequence[RunRow], is_headline: bool) -> ScoreEstimate:
    runs = [_within_group(run) for run in runs]
    scores = _scores(metric, runs, "test", is_headline)
    groups = {
        str(run.facts.group): replace(stored_interval(metric, run), value=score)
        for run, score in zip(runs, scores.tolist(), strict=True)
    }
    errors = np.array([run.scores.get(f"test_{metric.name}_se") for run in runs], dtype=float)
    sizes, scored = np.array([run.facts.n_test for run in runs]), ~np.isnan(scores)
    mean = new_group = NO_INTERVAL
    if scored.any():
        mean, new_group = _random_effects(scores[scored], errors[scored], sizes[scored])
    found = ScoreEstimate(metric, "pooled", **vars(mean), n=int(scored.sum()))
    return replace(found, groups=groups, over_groups=mean, new_group=new_group)


def _within_group(run: RunRow) -> RunRow:
    """With the R² of the group alone. A group whose target does not vary has none."""
    if WITHIN_FOLD not in run.scores:
        return run
    within = run.scores[WITHIN_FOLD]
    is_untestable = within is None and run.scores["test_r2"] is not None
    return replace(run, scores={**run.scores, "test_r2": math.nan if is_untestable else within})


def stored_interval(metric: Metric, run: RunRow | Result) -> Interval:
    """The test score of a fixed model, with the interval from resampling its test rows."""
    ends = [run.scores.get(f"test_{metric.name}_{end}") for end in ("low", "high")]
    return Interval(metric.of(run, "test"), *np.array(ends, dtype=float).tolist())


def _scores(metric: Metric, runs: Sequence[RunRow], part: str, is_headline: bool) -> np.ndarray:
    """The score that ranks methods counts as the worst where it is lacking. Others are NaN."""
    if is_headline:
        return np.array([metric.of(run, part) for run in runs])
    return np.array([run.scores.get(f"{part}_{metric.name}") for run in runs], dtype=float)


def _bounded(found: ScoreEstimate, has_many_classes: bool) -> ScoreEstimate:
    lowest, highest = found.metric.bounds
    highest = (has_many_classes and found.metric.most_of_many_classes) or highest

    def inside(value: float) -> float:
        return float(min(max(value, lowest), highest)) if math.isfinite(value) else value

    def all_inside(ends: Interval | ScoreEstimate) -> Interval:
        return Interval(inside(ends.value), inside(ends.low), inside(ends.high))

    changes: dict[str, Any] = vars(all_inside(found))
    changes |= {name: all_inside(v) for name, v in vars(found).items() if isinstance(v, Interval)}
    return replace(found, **changes, corrected=found.corrected and inside(found.corrected))


def _random_effects(
    scores: np.ndarray, errors: np.ndarray, sizes: np.ndarray
) -> tuple[Interval, Interval]:
    """The mean over groups such as these, and the range of a further group's true score.

    The variance between groups is DerSimonian and Laird's. The interval is Hartung and Knapp's,
    but never narrower than the weights imply. `errors` may have NaN.
    """
    count, largest = len(scores), np.abs(scores).max()
    if count < 2 or largest > _LARGEST:
        alone = Interval(float((scores / count).sum()), math.nan, math.nan)
        return alone, alone
    within = _variances(errors, sizes) + _LEAST_VARIANCE * (largest**2 or 1)
    weights = 1 / within
    excess = weights @ (scores - np.average(scores, weights=weights)) ** 2 - (count - 1)
    between = max(excess / (weights.sum() - np.average(weights, weights=weights)), 0)

    weights = 1 / (within + between)
    mean = float(np.average(scores, weights=weights))
    variance = max(weights @ (scores - mean) ** 2 / (count - 1), 1) / weights.sum()
    margin = t_quantile(count - 1) * math.sqrt(variance)
    reach = t_quantile(count - 2) * math.sqrt(variance + between)
    return around(mean, margin), around(mean, reach)


def _variances(errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One variance for a row, over each group's size.

    A group's own standard error shrinks as its score nears perfection. As a weight it would
    favour the lucky groups, and give an AUC of 1 all the weight.
    """
    known = errors < _LARGEST
    if not known.any():
        return np.zeros(len(sizes))
    return np.average((errors**2 * sizes)[known], weights=sizes[known]) / sizes


def score_text(metric: Metric, value: float) -> str:
    if metric.is_ratio and math.isfinite(value):
        return f"{value:z.3g}"
    return f"{value:z.4g}" if metric.has_unit and math.isfinite(value) else number(value)


def interval_text(metric: Metric, found: ScoreEstimate | Interval) -> str:
    value, low, high = (score_text(metric, end) for end in (found.value, found.low, found.high))
    return f"{value} [{low}, {high}]" if math.isfinite(found.low) else value


def pooled_labels(estimates: Mapping[str, ScoreEstimate]) -> str:
    """Of the scores that come from pooled predictions. Empty if none does."""
    labels = [found.metric.label for found in estimates.values() if found.basis == "out-of-fold"]
    return " and ".join(label if label == "R²" else f"the {label}" for label in labels)


def range_text(metric: Metric, found: Interval | None) -> str:
    if found is None or math.isnan(found.low):
        return "-"
    return f"{score_text(metric, found.low)} to {score_text(metric, found.high)}"
