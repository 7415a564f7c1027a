"""One method's runs on one dataset, reduced to statistics.

Within a small fold the target hardly varies, so the mean of the folds' R² is far too low, and that
of their calibration slopes too high. Both are taken from all of a repeat's predictions together.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import groupby
from operator import attrgetter
from typing import get_args

import numpy as np

from gpq.engine._errors import GpqError
from gpq.engine._scores import standardise
from gpq.engine.expression._formula import Formula
from gpq.service._records import Facts, RunRow, Status, StoredRun, strict
from gpq.service._splits import Split
from gpq.service.models._reading import features_of, formulas_of, meaning_of
from gpq.service.outcomes._outcome import Forecast, Metric, Outcome
from gpq.service.reports._estimates import (
    WITHIN_FOLD,
    OutOfFold,
    ScoreEstimate,
    Summary,
    estimate_scores,
    summarise,
)
from gpq.service.reports._significance import around, t_quantile
from gpq.service.runs._fitting import pooling_facts
from gpq.service.runs._restoring import PredictionReader, Predictions, sides_of
from gpq.service.study._dataset import Observed

_MOST_BLOCKS = 10  # of the jackknife; further folds are left out together


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What the methods of one dataset share."""

    outcome: Outcome
    split: Split  # one of the splits, which stands for the scheme
    overlap: float
    predictions: PredictionReader
    most_read: int  # the runs of a method whose predictions may be read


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
    formulas: Sequence[Formula] = field(repr=False)
    run: StoredRun = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class MethodReport:
    name: str
    algorithm: str
    runs: Counter[str]  # by status
    non_finite: int  # finished runs with a non-finite train or test score
    train: Summary | None
    test: Summary | None
    size: Summary | None
    not_converged: int
    formula_gives: str | None  # such as "log-odds of 'died'"; None for the target itself
    median_run: MedianRun | None
    final_run: MedianRun | None  # the bootstrap's fit on all rows
    score: Metric = field(repr=False)  # what methods are compared by
    rows: Sequence[RunRow] = field(repr=False)  # one for each split: of a chain, its last run
    iterations: Sequence[RunRow] = field(repr=False)  # all its runs
    companions: Mapping[str, Summary] = field(repr=False)  # of further test scores
    estimates: Mapping[str, ScoreEstimate] = field(repr=False)  # by metric, `score` first

    @property
    def estimate(self) -> ScoreEstimate | None:
        return next(iter(self.estimates.values()), None)

    @property
    def n_features(self) -> int | None:
        """None unless the method constructs features."""
        return self.rows[0].iteration

    @property
    def done(self) -> list[RunRow]:
        return [row for row in self.rows if row.status == "done"]

    @cached_property
    def tested(self) -> list[RunRow]:
        """The finished runs that have test rows."""
        return [row for row in self.rows if row.facts.n_test]

    @property
    def rank_key(self) -> tuple[bool, float, float]:
        """Methods rank by their mean. The median only orders those whose means are not finite."""
        if summary := self.test or self.train:
            return True, self.score.sign * summary.mean, self.score.sign * summary.median
        return False, 0, 0


def ranked(methods: Iterable[MethodReport]) -> list[MethodReport]:
    """The best first."""
    return sorted(methods, key=attrgetter("rank_key"), reverse=True)


def count_statuses(rows: Iterable[RunRow]) -> Counter[str]:
    """With every status, even if no run has it."""
    return Counter(dict.fromkeys(get_args(Status), 0) | Counter(row.status for row in rows))


def method_report(iterations: Sequence[RunRow], scoring: Scoring) -> MethodReport:
    outcome, split, score = scoring.outcome, scoring.split, scoring.outcome.headline
    rows = _last_iterations(iterations)
    done = [row for row in rows if row.status == "done"]
    train, test = ([score.of(row, part) for row in done] for part in ("train", "test"))
    found = {score.name: summarise(test)}
    for metric in outcome.metrics[1:]:
        values = (row.scores.get(f"test_{metric.name}") for row in done)
        found[metric.name] = summarise([value for value in values if value is not None])
    summaries = {name: summary for name, summary in found.items() if summary}

    out_of_fold, folds = {}, done if split.tests_every_row else []
    if r2 := _pooled_r2(folds, scoring):
        out_of_fold["r2"] = r2
        summaries["r2"] = replace(summaries["r2"], mean=r2.interval.value)
    for metric in outcome.metrics:
        if metric.of_folds and folds and f"test_{metric.name}" in folds[0].scores:
            slope = _pooled_slope(metric, folds, scoring)
            if slope.of_repeats or metric.name in summaries:
                out_of_fold[metric.name] = slope
                summaries[metric.name] = summarise(slope.of_repeats) or Summary()

    size = summarise([row.size for row in done if row.size is not None])
    median_run = _median_run(done, "test", scoring) or _median_run(done, "train", scoring)
    final = [row for row in done if row.facts.n_test == 0 and split.combining == "optimism"]
    return MethodReport(
        name=rows[0].method,
        algorithm=rows[0].algorithm,
        runs=count_statuses(rows),
        non_finite=sum(any(map(math.isinf, pair)) for pair in zip(train, test, strict=True)),
        train=summarise(train),
        test=summaries.get(score.name),
        size=size and replace(size, outliers_rule=False),
        not_converged=sum(row.facts.converged is False for row in done),
        formula_gives=(meaning_of(median_run.run).removeprefix(", ") if median_run else "") or None,
        median_run=median_run,
        final_run=_median_run(final[:1], "train", scoring),
        score=score,
        rows=rows,
        iterations=iterations,
        companions={name: summaries[name] for name in list(found)[1:] if name in summaries},
        estimates=estimate_scores(split, scoring.overlap, outcome, done, summaries, out_of_fold)
        if score.name in summaries
        else {},
    )


def _last_iterations(rows: Sequence[RunRow]) -> Sequence[RunRow]:
    """The runs that stand for a method in tables, each with the size and the time of its chain."""
    if (last := rows[-1].iteration) is None:
        return rows
    repeats = [row.repeat for row in rows]
    sizes = np.bincount(repeats, [row.size or 0 for row in rows])
    seconds = np.bincount(repeats, [row.seconds or 0 for row in rows])
    ends = (row for row in rows if row.iteration == last)
    return [replace(r, size=int(sizes[r.repeat]), seconds=seconds[r.repeat]) for r in ends]


def _median_run(rows: Sequence[RunRow], part: str, scoring: Scoring) -> MedianRun | None:
    metric = scoring.outcome.headline
    scores = [metric.of(row, part) for row in rows]
    scored = [(metric.sign * score, at) for at, score in enumerate(scores) if not math.isnan(score)]
    if not scored:
        return None
    _, index = statistics.median_low(scored)
    row = rows[index]
    run = scoring.predictions.run(row.id)
    formulas = features_of(run)[:1] or formulas_of(run)
    if row.iteration:
        row = replace(row, size=formulas[0].size, formula=str(formulas[0]))
    return MedianRun(
        id=row.id,
        part=part,
        score=scores[index],
        size=row.size,
        formula=row.formula,
        rounded_formula=formulas[0].text() if len(formulas) == 1 else row.formula,
        aliases=aliases_of(formulas),
        formulas=formulas,
        run=run,
    )


def aliases_of(formulas: Iterable[Formula]) -> dict[str, str]:
    return {alias: column for formula in formulas for alias, column in formula.aliases.items()}


def against_the_table(rows: Sequence[RunRow], predictions: PredictionReader) -> Sequence[RunRow]:
    """One dataset's rows, with each fold's test R² taken over the variance of the whole table.

    They stay as they are if they have not recorded that variance, and the data are not there.
    """
    tested = {row.repeat: row.id for row in rows if "test_rmse" in row.scores}

    @cache
    def from_the_data(repeat: int) -> Facts:
        run = predictions.run(tested[repeat])
        table = predictions.dataset(run)
        return pooling_facts(table.observed, sides_of(run, table)[1])

    def rescored(row: RunRow) -> RunRow:
        is_recorded = row.facts.n_test_share is not None
        facts = row.facts if is_recorded else row.facts | from_the_data(row.repeat)
        if not (spread := facts.target_sd):
            return replace(row, facts=facts)
        rmse = row.scores["test_rmse"]
        r2 = None if rmse is None else strict(1 - (rmse / spread) * (rmse / spread))
        scores = {**row.scores, "test_r2": r2, WITHIN_FOLD: row.scores["test_r2"]}
        return replace(row, scores=scores, facts=facts._replace(untestable=None))

    try:
        return [rescored(row) if "test_rmse" in row.scores else row for row in rows]
    except GpqError:
        return rows


def _pooled_r2(done: Sequence[RunRow], scoring: Scoring) -> OutOfFold | None:
    """Of rows from `against_the_table`. The interval is Nadeau and Bengio's."""
    if not (done and all(WITHIN_FOLD in row.scores for row in done)):
        return None
    scores = np.array([row.scores["test_r2"] for row in done], dtype=float)
    scores[np.isnan(scores)] = -math.inf
    shares = np.array([row.facts.n_test_share for row in done])
    positions = [scoring.split.position(row.repeat)[0] for row in done]
    repeats = np.unique(positions, return_inverse=True)[1]
    of_repeats = np.bincount(repeats, shares * scores) / np.bincount(repeats, shares)
    return _with_interval(of_repeats.tolist(), scores, scoring.overlap, len(done))


def _pooled_slope(metric: Metric, done: Sequence[RunRow], scoring: Scoring) -> OutOfFold:
    """From as many repeats as `most_read` allows. NaN if the predictions cannot be read.

    The interval is Nadeau and Bengio's, on the pseudo-values of a jackknife over the folds.
    """
    of_repeats, pseudo_values, n_runs, n_blocks = [], [], 0, 0
    for _, repeat in groupby(done, lambda row: scoring.split.position(row.repeat)[0]):
        n_wanted = n_runs + len(runs := list(repeat))
        if n_wanted > scoring.most_read or not (folds := _read(runs, scoring.predictions)):
            break
        n_runs = n_wanted
        slope, of_blocks = _jackknife(metric, folds)
        if not math.isnan(slope):
            of_repeats.append(slope)
            pseudo_values += of_blocks
            n_blocks = max(n_blocks, len(of_blocks))
    overlap = 1 / (n_blocks - 1) if n_blocks > 1 else math.nan
    return _with_interval(of_repeats, np.array(pseudo_values), overlap, n_runs)


def _read(runs: Sequence[RunRow], predictions: PredictionReader) -> list[Predictions]:
    with suppress(GpqError):  # an export without data has no rows
        if predictions.has_predictions(runs[0].id):
            return predictions.tested(row.id for row in runs)
    return []


def _jackknife(metric: Metric, folds: Sequence[Predictions]) -> tuple[float, list[float]]:
    """The slope and its pseudo-values. A constant has none, though it differs between folds."""
    assert metric.of_folds
    said = Forecast.joined(fold.forecast for fold in folds)
    varies = any(np.ptp(fold.forecast.output, axis=0).any() for fold in folds)
    if not (np.isfinite(said.output).all() and (varies or len(said.output) == len(folds))):
        return math.nan, []
    parts = zip(*(fold.data.observed for fold in folds), strict=True)
    seen = Observed._make(
        np.concatenate(p) if isinstance(p[0], np.ndarray) else p[0] for p in parts
    )
    labels = np.repeat(np.arange(len(folds)), [len(fold.rows) for fold in folds])
    slope, n_blocks = metric.of_folds(seen, said, labels), min(len(folds), _MOST_BLOCKS)
    kept = (labels % n_blocks != block for block in range(n_blocks * (n_blocks > 1)))
    others = [metric.of_folds(seen.take(k), said.take(k), labels[k]) for k in kept]
    return slope, [n_blocks * slope - (n_blocks - 1) * other for other in others]


def _with_interval(
    of_repeats: Sequence[float], of_folds: np.ndarray, overlap: float, n_runs: int
) -> OutOfFold:
    value = sum(score / len(of_repeats) for score in of_repeats) if of_repeats else math.nan
    count, margin = len(of_folds), math.nan
    if count > 1 and np.isfinite(of_folds).all():
        spread = standardise(of_folds).spread * math.sqrt(count / (count - 1))
        margin = t_quantile(count - 1) * math.sqrt(1 / count + overlap) * spread
    return OutOfFold(of_repeats, around(value, margin), n_runs)
