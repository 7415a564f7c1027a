"""An experiment's runs, reduced to the statistics that every format shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

import numpy as np

from gpq.engine._errors import GpqError, InputError
from gpq.service._records import RunRow
from gpq.service.outcomes._intervals import resampled_scores
from gpq.service.outcomes._outcome import Metric, Outcome
from gpq.service.outcomes._regression import as_judged
from gpq.service.outcomes._table import OUTCOMES
from gpq.service.reports._choices import CORRECTIONS, TESTS
from gpq.service.reports.statistics._across import Across, compare_across
from gpq.service.reports.statistics._chains import last_iterations
from gpq.service.reports.statistics._comparison import Comparison, compare, compare_fixed
from gpq.service.reports.statistics._constant import constant_scores
from gpq.service.reports.statistics._method import MethodReport, method_report
from gpq.service.reports.statistics._out_of_fold import against_the_table
from gpq.service.reports.statistics._runs import RunLoader, select_runs
from gpq.service.runs._restoring import PredictionReader
from gpq.service.splits._split import Split
from gpq.service.splits._table import read_split
from gpq.service.store._store import Store

Failures = Mapping[str, Sequence[int]]  # cause → ids of runs

# The splits on which a constant is scored, in a whole report and at least for each dataset.
_SPLITS_OF_CONSTANTS, _FEWEST_SPLITS = 100, 5
# The runs whose predictions a report reads for the slopes of pooled folds, at about 2 ms each.
# Up to the second number of methods, each has one repeat read, however many folds that has.
_MOST_READ, _MOST_METHODS_READ = 2000, 300
_MANY_DATASETS = 5  # nobody reads that many in full


@dataclass(frozen=True, kw_only=True)
class DatasetReport:
    name: str
    outcome: Outcome
    methods: Sequence[MethodReport]
    comparison: Comparison | None  # of test scores
    best_on_train: str | None
    failures: Failures
    splits_pairs: bool
    split: Split  # one of its splits, which stands for the scheme
    n_splits: int  # that have test rows
    constant: Mapping[str, float]  # by metric, what a model without predictors scores

    @property
    def score(self) -> Metric:
        """What the methods are compared by."""
        return self.outcome.headline

    @property
    def pools_score(self) -> bool:
        """Whether that score is of each repeat's predictions together."""
        return any(m.estimate and m.estimate.basis == "out-of-fold" for m in self.methods)

    @property
    def companions(self) -> list[Metric]:
        """The further metrics that some method has."""
        return [
            m for m in self.outcome.metrics if any(m.name in x.companions for x in self.methods)
        ]


@dataclass(frozen=True, kw_only=True)
class UnscoredReport:
    """Runs that are not compared by a test score: the plans of a case, or image distances."""

    name: str
    kind: str
    rows: Sequence[RunRow]
    failures: Failures


@dataclass(frozen=True, kw_only=True)
class Report:
    name: str
    test: str
    correction: str
    statuses: Counter[str]
    datasets: Sequence[DatasetReport]
    unscored: Sequence[UnscoredReport]
    across: Sequence[Across]  # for each score that several datasets share
    load_run: RunLoader
    predictions: PredictionReader | None
    metrics: Sequence[str] = ()  # that the tables across datasets show, if not the usual ones

    @property
    def has_many_datasets(self) -> bool:
        return len(self.datasets) >= _MANY_DATASETS


def load_report(
    store: Store,
    name: str | None,
    datasets: Sequence[str] = (),
    methods: Sequence[str] = (),
    **options: str,
) -> Report:
    name = store.experiment_name(name)
    rows = select_runs(store.runs(name), datasets, methods)
    return build_report(name, rows, store.run, PredictionReader(store), **options)


def build_report(
    name: str,
    rows: Sequence[RunRow],
    load_run: RunLoader,
    predictions: PredictionReader | None = None,
    *,
    test: str = TESTS[0],
    correction: str = "holm",
) -> Report:
    """Summarise and compare the methods within each dataset, in the order of `rows`."""
    for option, value, valid in (("test", test, TESTS), ("correction", correction, CORRECTIONS)):
        if value not in valid:
            raise InputError(f"Unknown {option} {value!r}: use {' or '.join(valid)}.")
    grouped: dict[str, dict[str, list[RunRow]]] = defaultdict(lambda: defaultdict(list))
    are_distances = rows and load_run(rows[0].id).spec.kind == "distance"  # a dataset for each pair
    for row in map(_without_patients, rows) if are_distances else rows:
        grouped[row.dataset][row.method].append(row)
    datasets, unscored = [], []
    most_splits = max(_SPLITS_OF_CONSTANTS // (len(grouped) or 1), _FEWEST_SPLITS)
    n_methods = sum(map(len, grouped.values()))
    for dataset, by_method in grouped.items():
        own = [row for runs in by_method.values() for row in runs]
        kind = load_run(own[0].id).spec.kind
        if kind in OUTCOMES:
            outcome = as_judged(OUTCOMES[kind], [r.metrics for r in own if r.status == "done"])
            part = _dataset_report(
                dataset, by_method, load_run, predictions, outcome, test, correction, n_methods
            )
            datasets.append(_with_constant(part, load_run, predictions, most_splits))
        else:
            unscored.append(
                UnscoredReport(name=dataset, kind=kind, rows=own, failures=_failures(own))
            )
    headlines = {dataset.score.name: dataset.score for dataset in datasets}.values()
    across = (compare_across(score, _medians(datasets, score), correction) for score in headlines)
    return Report(
        name=name,
        test=test,
        correction=correction,
        statuses=Counter(row.status for row in rows),
        datasets=datasets,
        unscored=unscored,
        across=list(filter(None, across)),
        load_run=load_run,
        predictions=predictions,
    )


def _without_patients(row: RunRow) -> RunRow:
    """A pair is named by its patients' ids, and the cause of a failure by their files."""
    return replace(row, dataset=row.method, error=row.error and "see `gpq status` for the cause")


def _medians(datasets: Sequence[DatasetReport], score: Metric) -> dict[str, dict[str, float]]:
    return {
        dataset.name: {
            method.name: typical
            for method in dataset.methods
            if (typical := method.typical(score.name)) is not None
        }
        for dataset in datasets
        if dataset.score == score and dataset.comparison
    }


def _failures(rows: Sequence[RunRow]) -> Failures:
    failures = defaultdict(list)
    for row in rows:
        if row.status == "failed":
            cause = " ".join((row.error or "").split())
            failures[cause or "no cause recorded"].append(row.id)
    return dict(failures)


def _dataset_report(
    name: str,
    by_method: Mapping[str, Sequence[RunRow]],
    load_run: RunLoader,
    predictions: PredictionReader | None,
    outcome: Outcome,
    test: str,
    correction: str,
    n_methods: int,
) -> DatasetReport:
    """`n_methods` counts those of all datasets, which share the time for reading predictions."""
    rows = [row for runs in by_method.values() for row in runs]
    score, split = outcome.headline, read_split(load_run(rows[-1].id).spec.split)
    most_read = _MOST_READ // n_methods
    if split.tests_every_row:
        n_folds = sum(split.position(index)[0] == 0 for index in range(rows[-1].repeat + 1))
        most_read = max(most_read, n_folds * (n_methods <= _MOST_METHODS_READ))
        rescored = against_the_table(rows, load_run, predictions)
        by_method = {method: [*runs] for method, runs in groupby(rescored, attrgetter("method"))}
    tabled = {method: last_iterations(runs) for method, runs in by_method.items()}
    overlap = split.overlap([row.metrics for row in rows])
    # The rank-sum test is kept for the paper's resplits. It is valid for no scheme.
    is_resplit = split.validation in ("resplit", "none")
    test = test if is_resplit else "paired"

    def comparison(part: str) -> Comparison | None:
        if split.combining == "fixed":
            return _on_one_cohort(tabled, outcome, predictions, correction)
        return compare(
            list(by_method),
            score.compared(_scores_by_repeat(tabled, score, part)),
            test=test,
            correction=correction,
            floor=score.floor,
            sign=score.sign,
            test_to_train=overlap,
            with_rank_sum=is_resplit,
        )

    # The paper marks the best training score too. The corrected t-test is about unseen rows,
    # so where it decides, no training score is marked.
    on_train = comparison("train") if test == "rank-sum" else None
    return DatasetReport(
        name=name,
        outcome=outcome,
        methods=[
            method_report(
                tabled[method], runs, load_run, outcome, split, overlap, predictions, most_read
            )
            for method, runs in by_method.items()
        ],
        comparison=comparison("test"),
        best_on_train=on_train.best if on_train else None,
        failures=_failures(rows),
        splits_pairs=any(row.metrics.get("split") == "pairs" for row in rows),
        split=split,
        n_splits=rows[-1].repeat + (split.combining != "optimism"),
        constant={},
    )


def _on_one_cohort(
    by_method: Mapping[str, Sequence[RunRow]],
    outcome: Outcome,
    predictions: PredictionReader | None,
    correction: str,
) -> Comparison | None:
    score = outcome.headline
    done = {name: run for name, (run,) in by_method.items() if run.status == "done"}
    scores = {name: score.of(run.metrics, "test") for name, run in done.items()}
    resampled = {
        name: samples
        for name, run in done.items()
        if predictions and not math.isnan(scores[name])
        if (samples := _resampled(run.id, outcome, predictions)) is not None
    }
    if len(resampled) < 2:
        return None
    return compare_fixed(
        list(resampled),
        score.compared(np.array([scores[name] for name in resampled])),
        score.compared(np.array(list(resampled.values()))),
        n_units=next(iter(done.values())).metrics["n_resampled"],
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


def _with_constant(
    dataset: DatasetReport, load_run: RunLoader, predictions: PredictionReader | None, most: int
) -> DatasetReport:
    method = next((own for own in dataset.methods if own.estimates), None)
    if predictions is None or method is None:
        return dataset
    # The bootstrap's estimate is of the fit on all rows, which is its first run.
    ids = [row.id for row in method.iterations if row.iteration in (None, 1)]
    runs = [load_run(id) for id in ids[: 1 if dataset.split.combining == "optimism" else most]]
    splits = [read_split(run.spec.split) for run in runs]
    try:
        table = predictions.dataset(runs[0])
    except GpqError:  # damaged data cost the report this row, and not the runs' scores
        return dataset
    return replace(dataset, constant=constant_scores(dataset.outcome, table, splits))


def _scores_by_repeat(
    by_method: Mapping[str, Sequence[RunRow]], score: Metric, part: str
) -> np.ndarray:
    repeats = 1 + max(row.repeat for runs in by_method.values() for row in runs)
    scores = np.full((len(by_method), repeats), np.nan)
    for method_scores, runs in zip(scores, by_method.values(), strict=True):
        done = [row for row in runs if row.status == "done"]
        method_scores[[row.repeat for row in done]] = [score.of(row.metrics, part) for row in done]
    return scores
