"""An experiment's runs, reduced to the statistics that all parts of a report build on."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from gpq.engine._errors import GpqError, InputError
from gpq.engine._scores import standardise
from gpq.service._records import RunRow
from gpq.service._splits import Split, read_split
from gpq.service._text import unknown
from gpq.service.outcomes import OUTCOMES
from gpq.service.outcomes._outcome import Forecast, Metric, Outcome
from gpq.service.outcomes._regression import as_judged
from gpq.service.outcomes._resampling import resampled_scores
from gpq.service.reports._document import CORRECTIONS, TESTS
from gpq.service.reports._estimates import Summary, summarise
from gpq.service.reports._method import (
    MethodReport,
    Scoring,
    against_the_table,
    count_statuses,
    method_report,
)
from gpq.service.reports._significance import Comparison, compare, compare_fixed
from gpq.service.runs._restoring import PredictionReader, sides_of
from gpq.service.store._store import Store
from gpq.service.study._dataset import Dataset

COSTS = ("size", "seconds")  # the measures that are no scores

# The splits on which a constant is scored, in a whole report and at least for each dataset.
_SPLITS_OF_CONSTANTS, _FEWEST_SPLITS = 100, 5
# The runs whose predictions a report reads for the slopes of pooled folds, at about 2 ms each.
# Up to the second number of methods, each has one repeat read, however many folds that has.
_MOST_READ, _MOST_METHODS_READ = 2000, 300
_MANY_DATASETS = 5  # nobody reads that many in full
_ROWS_OF_CONSTANTS = 2_000_000  # over all splits; a constant's score hardly varies on a large table


@dataclass(frozen=True)
class FailedRuns:
    cause: str
    runs: Sequence[int]


@dataclass(frozen=True, kw_only=True)
class DatasetReport:
    name: str
    score: Metric  # what the methods are compared by
    validation: str
    best_on_train: str | None
    failures: Sequence[FailedRuns]
    splits_pairs: bool
    methods: Sequence[MethodReport] = field(repr=False)
    comparison: Comparison | None = field(repr=False)  # of test scores
    outcome: Outcome = field(repr=False)
    split: Split = field(repr=False)  # one of its splits, which stands for the scheme
    n_splits: int = field(repr=False)  # that have test rows
    constant: Mapping[str, float] = field(repr=False)  # by metric, the score without predictors

    @property
    def pools_score(self) -> bool:
        """Whether `score` is of each repeat's predictions together."""
        return any(m.estimate and m.estimate.basis == "out-of-fold" for m in self.methods)

    @property
    def metrics(self) -> list[Metric]:
        """`score`, and the further metrics that some method has."""
        names = {name for method in self.methods for name in method.companions}
        return [self.score, *(metric for metric in self.outcome.metrics if metric.name in names)]


@dataclass(frozen=True)
class UnscoredReport:
    """Runs that are of no `Outcome`: plans, image distances, or those of an `OwnTask`."""

    experiment: str
    name: str
    kind: str
    rows: Sequence[RunRow]
    failures: Sequence[FailedRuns]
    predictions: PredictionReader


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    test: str
    correction: str
    runs: Counter[str]  # by status
    datasets: Sequence[DatasetReport]
    unscored: Sequence[UnscoredReport]
    predictions: PredictionReader
    measures: Sequence[str]  # that the tables across datasets show, if not the usual ones

    @property
    def has_many_datasets(self) -> bool:
        return len(self.datasets) >= _MANY_DATASETS


def load_report(
    store: Store,
    name: str | None,
    dataset: Sequence[str] = (),
    method: Sequence[str] = (),
    **options: Any,
) -> Report:
    """Of these datasets and methods, or of all. `options` are those of `build_report`."""
    name = store.experiment_name(name)
    rows = _selected(_selected(store.runs(name), "dataset", dataset), "method", method)
    return build_report(name, rows, PredictionReader(store), **options)


def _selected(rows: Sequence[RunRow], key: str, wanted: Sequence[str]) -> Sequence[RunRow]:
    """A sweep's name stands for its methods, a table's for its targets, a target's for its own."""
    if not wanted:
        return rows
    names, kept = dict.fromkeys(getattr(row, key) for row in rows), set[str]()
    for name in wanted:
        swept = [other for other in names if other.startswith(f"{name} (")]
        swept = swept or [n for n in names if key == "dataset" and n.endswith(f" ({name})")]
        if not (matches := [name] if name in names else swept):
            raise InputError(f"--{key}: {unknown(key, name, names)}")
        kept.update(matches)
    return [row for row in rows if getattr(row, key) in kept]


def build_report(
    name: str,
    rows: Sequence[RunRow],
    predictions: PredictionReader,
    *,
    test: str = TESTS[0],
    correction: str = CORRECTIONS[0],
    metric: Sequence[str] = (),
) -> Report:
    """Summarise and compare the methods within each dataset, in the order of `rows`."""
    load_run = predictions.store.run
    grouped: dict[str, dict[str, list[RunRow]]] = defaultdict(lambda: defaultdict(list))
    are_distances = rows and load_run(rows[0].id).spec.kind == "distance"  # a dataset for each pair
    for row in map(_without_patients, rows) if are_distances else rows:
        grouped[row.dataset][row.method].append(row)
    datasets, unscored = [], []
    most_splits = max(_SPLITS_OF_CONSTANTS // (len(grouped) or 1), _FEWEST_SPLITS)
    n_methods = sum(map(len, grouped.values()))
    for dataset, by_method in grouped.items():
        runs = [row for runs in by_method.values() for row in runs]
        if (kind := load_run(runs[0].id).spec.kind) in OUTCOMES:
            scoring = _scoring(OUTCOMES[kind], runs, predictions, n_methods)
            datasets.append(_dataset_report(runs, scoring, test, correction, most_splits))
        else:
            unscored.append(UnscoredReport(name, dataset, kind, runs, _failures(runs), predictions))
    known = [*(score.name for dataset in datasets for score in dataset.outcome.metrics), *COSTS]
    if stray := [measure for measure in metric if measure not in known]:
        if unscored and not datasets:
            raise InputError(
                f"--metric does not apply to runs of {unscored[0].kind!r}, whose report has all "
                "its scores. Remove it, and add --full."
            )
        raise InputError(f"--metric: {unknown('metric', stray[0], known)}")
    return Report(
        name=name,
        test=test,
        correction=correction,
        runs=count_statuses(rows),
        datasets=datasets,
        unscored=unscored,
        predictions=predictions,
        measures=metric,
    )


def _without_patients(row: RunRow) -> RunRow:
    """A pair is named by its patients' ids, and the cause of a failure by their files."""
    return replace(row, dataset=row.method, error=row.error and "see `gpq status` for the cause")


def _failures(rows: Sequence[RunRow]) -> list[FailedRuns]:
    failures = defaultdict(list)
    for row in rows:
        if row.status == "failed":
            cause = " ".join((row.error or "").split())
            failures[cause or "no cause recorded"].append(row.id)
    return [FailedRuns(cause, ids) for cause, ids in failures.items()]


def _scoring(
    outcome: Outcome, rows: Sequence[RunRow], predictions: PredictionReader, n_methods: int
) -> Scoring:
    """`n_methods` counts those of all datasets, which share the time for reading predictions."""
    split, most_read = read_split(predictions.run(rows[-1].id).spec.split), _MOST_READ // n_methods
    if split.tests_every_row and n_methods <= _MOST_METHODS_READ:
        n_folds = sum(split.position(index)[0] == 0 for index in range(rows[-1].repeat + 1))
        most_read = max(most_read, n_folds)
    return Scoring(
        outcome=as_judged(outcome, [row for row in rows if row.status == "done"]),
        split=split,
        overlap=split.overlap([row.facts for row in rows]),
        predictions=predictions,
        most_read=most_read,
    )


def _dataset_report(
    rows: Sequence[RunRow], scoring: Scoring, test: str, correction: str, most_splits: int
) -> DatasetReport:
    split, score = scoring.split, scoring.outcome.headline
    if split.tests_every_row:
        rows = against_the_table(rows, scoring.predictions)
    methods = [method_report([*runs], scoring) for _, runs in groupby(rows, attrgetter("method"))]
    test = test if allows_rank_sum(split) else "paired"
    on = partial(compare_methods, methods, score, scoring.overlap, correction, test)
    # The paper marks the best training score too. The corrected t-test is about unseen rows.
    # Where it decides, no training score is marked.
    on_train = on("train") if test == "rank-sum" else None
    is_fixed = split.combining == "fixed"
    return DatasetReport(
        name=rows[0].dataset,
        score=score,
        validation=split.validation,
        best_on_train=on_train.best if on_train else None,
        failures=_failures(rows),
        splits_pairs=any(row.facts.split == "pairs" for row in rows),
        methods=methods,
        comparison=_on_one_cohort(methods, scoring, correction) if is_fixed else on("test"),
        outcome=scoring.outcome,
        split=split,
        n_splits=rows[-1].repeat + (split.combining != "optimism"),
        constant=_constant(methods, scoring, most_splits),
    )


def allows_rank_sum(split: Split) -> bool:
    """That test is valid for no scheme, and is offered only for the paper's resplits."""
    return split.validation in ("resplit", "none")


def compare_methods(
    methods: Sequence[MethodReport],
    metric: Metric,
    overlap: float,
    correction: str,
    test: str = "paired",
    part: str = "test",
) -> Comparison | None:
    n_splits = 1 + max(row.repeat for method in methods for row in method.rows)
    scores = np.full((len(methods), n_splits), np.nan)
    for of_method, done in zip(scores, (method.done for method in methods), strict=True):
        of_method[[row.repeat for row in done]] = [metric.of(row, part) for row in done]
    return compare(
        [method.name for method in methods],
        metric.compared(scores),
        test=test,
        correction=correction,
        floor=metric.floor,
        sign=metric.sign,
        test_to_train=overlap,
    )


def _on_one_cohort(
    methods: Sequence[MethodReport], scoring: Scoring, correction: str
) -> Comparison | None:
    outcome, predictions, score = scoring.outcome, scoring.predictions, scoring.outcome.headline
    done = {method.name: run for method in methods for run in method.done}
    scores = {name: score.of(run, "test") for name, run in done.items()}
    resampled = {
        name: samples
        for name, run in done.items()
        if not math.isnan(scores[name])
        if (samples := _resampled(run.id, outcome, predictions)) is not None
    }
    if len(resampled) < 2:
        return None
    return compare_fixed(
        list(resampled),
        score.compared(np.array([scores[name] for name in resampled])),
        score.compared(np.array(list(resampled.values()))),
        n_units=next(iter(done.values())).facts.n_resampled or 0,
        correction=correction,
        sign=score.sign,
    )


def _resampled(id: int, outcome: Outcome, predictions: PredictionReader) -> np.ndarray | None:
    """A run stores only the resamples of its task's usual score."""
    score = outcome.headline
    if score == OUTCOMES[outcome.task].headline:
        return outputs.resampled if (outputs := predictions.outputs(id)) else None
    try:
        (found,) = predictions.tested([id])
        clusters = read_split(found.run.spec.split).test_clusters(predictions.dataset(found.run))
    except (GpqError, ValueError):  # an export without data has no rows
        return None
    alone = replace(outcome, metrics=[score])
    return resampled_scores(alone, found.data.observed, found.forecast, clusters)[score.name]


def _constant(methods: Sequence[MethodReport], scoring: Scoring, most: int) -> dict[str, float]:
    """By metric, the mean test score of the best constant, on at most so many splits.

    A fit on all rows is scored on those. The R² of folds is that of their pooled predictions.
    Empty if the data cannot be read.
    """
    if (method := next((method for method in methods if method.estimates), None)) is None:
        return {}
    # The bootstrap's estimate is of the fit on all rows, which is its first run.
    ids = [row.id for row in method.iterations if row.iteration in (None, 1)]
    ids = ids[: 1 if scoring.split.combining == "optimism" else most]
    outcome, reader, scores = scoring.outcome, scoring.predictions, defaultdict(list)
    try:
        dataset = replace(reader.dataset(reader.run(ids[0])), features=())
    except GpqError:
        return {}
    is_pooled = scoring.split.tests_every_row and dataset.task == "regression"
    whole = standardise(dataset.target.values, dataset.observed.weights)
    counts, gains, weights = dataset.observed.counts, [], []
    for id in ids[: 1 + _ROWS_OF_CONSTANTS // len(dataset)]:
        train, test = sides_of(reader.run(id), dataset)
        tested = dataset.take(test if len(test) else train)
        forecast = constant_forecast(outcome, dataset.take(train), len(tested))
        for name, score in outcome.scores(tested.observed, forecast).items():
            scores[name].append(score)
        if is_pooled and whole.spread:
            # The gain is over the table's mean, whose R² is 0, so a few of the folds suffice.
            y, offset = whole.values[test], (forecast.output[0] - whole.mean) / whole.spread
            gains.append(counts[test] @ (y**2 - (y - offset) ** 2))
            weights.append(counts[test].sum())
    if gains:
        scores["r2"] = [float(sum(gains) / sum(weights))]
    return {name: (summarise(values) or Summary()).mean for name, values in scores.items()}


def constant_forecast(outcome: Outcome, training: Dataset, n_rows: int) -> Forecast:
    """That of the best model without predictors."""
    best = outcome.constant(training)
    trained, new = (np.full((n, *np.shape(best)), best) for n in (len(training), n_rows))
    return outcome.link(training, trained, True).forecast(new)
