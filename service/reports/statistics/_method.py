"""One method's runs on one dataset, reduced to statistics."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gpq.engine.expression._formula import Formula
from gpq.service._records import TUNED, Json, RunRow, StoredRun
from gpq.service.models._reading import (
    features_of,
    formula_of,
    formulas_of,
    meaning_of,
    patterns_of,
)
from gpq.service.outcomes._outcome import Outcome
from gpq.service.reports.statistics._chains import Step, steps_of
from gpq.service.reports.statistics._estimates import Estimate, estimate_scores
from gpq.service.reports.statistics._matching import matching_of
from gpq.service.reports.statistics._out_of_fold import pooled_r2, pooled_slope
from gpq.service.reports.statistics._runs import RunLoader
from gpq.service.reports.statistics._summary import NO_SUMMARY, Summary, summarise
from gpq.service.reports.statistics._use import PatternUse, pattern_use, variable_use
from gpq.service.runs._restoring import PredictionReader
from gpq.service.splits._split import Split


@dataclass(frozen=True, kw_only=True)
class MedianRun:
    """The run with a method's middle score; of two middle runs, the worse.

    The formula and size of a chain of constructed features are those of its first feature.
    """

    id: int
    part: str  # "test", or "train" when the runs have no test rows
    score: float
    size: int | None
    formula: str | None
    rounded_formula: str | None
    aliases: Mapping[str, str]
    expression: Formula | None
    run: StoredRun

    @property
    def formula_gives(self) -> str | None:
        """Such as "log-odds of 'died'". None for the target itself."""
        return meaning_of(self.run).removeprefix(", ") or None


@dataclass(frozen=True, kw_only=True)
class MethodReport:
    name: str
    algorithm: str
    statuses: Counter[str]
    sign: int  # −1 where lower scores are better
    non_finite: int  # finished runs with a non-finite train or test score
    train: Summary | None
    test: Summary | None
    size: Summary | None
    median_run: MedianRun | None
    steps: Sequence[Step]  # empty unless the method constructs features
    n_features: int | None
    test_scores: Sequence[float]
    companions: Mapping[str, Summary]  # of further test scores
    not_converged: int
    matching: Mapping[str, float]  # empty unless patients are held out of pairs
    patterns: Sequence[PatternUse] | None
    iterations: Sequence[RunRow]
    estimates: Mapping[str, Estimate]  # by metric; the one that methods are compared by comes first
    final_run: MedianRun | None  # the bootstrap's fit on all rows
    n_tested: int  # finished runs that have test rows

    @property
    def estimate(self) -> Estimate | None:
        return next(iter(self.estimates.values()), None)

    @property
    def standing(self) -> tuple[bool, float, float]:
        """Methods rank by their mean. The median only orders those whose means are not finite."""
        if summary := self.test or self.train:
            return True, self.sign * summary.mean, self.sign * summary.median
        return False, 0, 0

    def typical(self, metric: str) -> float | None:
        """Its one test score among datasets: that of the pooled predictions, or else the median."""
        if (found := self.estimates.get(metric)) and found.basis == "out-of-fold":
            return None if math.isnan(found.value) else found.value
        is_headline = self.estimate and self.estimate.metric.name == metric
        summary = self.test if is_headline else self.companions.get(metric)
        return summary.median if summary else None

    @cached_property
    def choices(self) -> list[Json]:
        """For each finished run of a tuned method, the parameters that it chose."""
        if not (self.median_run and (names := self.median_run.run.spec.tune)):
            return []
        done = (row for row in self.iterations if row.status == "done")
        return [{name: row.metrics[TUNED + name] for name in names} for row in done]

    @cached_property
    def variables(self) -> Mapping[str, float]:
        return variable_use(self.iterations) if self.patterns is None else {}


def method_report(
    rows: Sequence[RunRow],
    iterations: Sequence[RunRow],
    load_run: RunLoader,
    outcome: Outcome,
    split: Split,
    overlap: float,
    predictions: PredictionReader | None,
    most_read: int,
) -> MethodReport:
    """`most_read` is the number of runs whose predictions it may read."""
    score = outcome.headline
    done = [row for row in rows if row.status == "done"]
    train = [score.of(row.metrics, "train") for row in done]
    test = [score.of(row.metrics, "test") for row in done]
    median_run = _median_run(done, test, score.sign, "test", load_run)
    median_run = median_run or _median_run(done, train, score.sign, "train", load_run)
    has_patterns = median_run is not None and patterns_of(median_run.run) is not None
    companions = {
        name: summarise(
            [value for row in done if (value := row.metrics.get(f"test_{name}")) is not None]
        )
        for name in (metric.name for metric in outcome.metrics[1:])
    }
    found = {score.name: summarise(test), **companions}
    summaries = {name: summary for name, summary in found.items() if summary}
    out_of_fold = {}
    if split.tests_every_row and (r2 := pooled_r2(done, split, overlap)):
        out_of_fold["r2"] = r2
        summaries["r2"] = replace(summaries["r2"], mean=r2.interval.value)
    for metric in (metric for metric in outcome.metrics if metric.of_folds):
        if split.tests_every_row and done and f"test_{metric.name}" in done[0].metrics:
            slope = pooled_slope(metric, done, split, predictions, most_read)
            if slope.of_repeats or metric.name in summaries:
                out_of_fold[metric.name] = slope
                summaries[metric.name] = summarise(slope.of_repeats) or NO_SUMMARY
    tested = summaries.get(score.name)
    metrics = [row.metrics for row in done]
    final = [index for index, own in enumerate(metrics) if own.get("n_test") == 0]
    final_run = None
    if final and split.combining == "optimism":
        final_run = _median_run([done[final[0]]], [train[final[0]]], score.sign, "train", load_run)
    return MethodReport(
        name=rows[0].method,
        algorithm=rows[0].algorithm,
        statuses=Counter(row.status for row in rows),
        sign=score.sign,
        non_finite=sum(any(map(math.isinf, pair)) for pair in zip(train, test, strict=True)),
        train=summarise(train),
        test=tested,
        size=summarise([row.size for row in done if row.size is not None], watch_outliers=False),
        median_run=median_run,
        steps=steps_of(iterations, score),
        n_features=rows[0].iteration,
        test_scores=[value for value in test if not math.isnan(value)],
        companions={name: summaries[name] for name in companions if name in summaries},
        not_converged=sum(row.metrics.get("converged") is False for row in done),
        matching=matching_of(done),
        patterns=pattern_use(done, load_run) if has_patterns else None,
        iterations=iterations,
        estimates=estimate_scores(split, overlap, outcome, metrics, summaries, out_of_fold)
        if tested
        else {},
        final_run=final_run,
        n_tested=len(done) - len(final),
    )


def _median_run(
    rows: Sequence[RunRow], scores: Sequence[float], sign: int, part: str, load_run: RunLoader
) -> MedianRun | None:
    ranked = [(sign * score, index) for index, score in enumerate(scores) if not math.isnan(score)]
    if not ranked:
        return None
    _, index = statistics.median_low(ranked)
    row = rows[index]
    run = load_run(row.id)
    formula = formula_of(run) if row.formula else None
    if row.iteration:
        formula = features_of(run)[0]
        row = replace(row, size=formula.size, formula=str(formula))
    return MedianRun(
        id=row.id,
        part=part,
        score=scores[index],
        size=row.size,
        formula=row.formula,
        rounded_formula=formula.text() if formula else row.formula,
        aliases={
            a: c for f in ([formula] if formula else formulas_of(run)) for a, c in f.aliases.items()
        },
        expression=formula,
        run=run,
    )
