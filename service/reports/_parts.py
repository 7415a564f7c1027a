"""The list of a report's parts, and how they make a document with its legend."""

import shlex
from collections.abc import Iterator, Sequence

from gpq.service._own_tasks import own_task
from gpq.service._text import counted
from gpq.service.outcomes._regression import CHI2
from gpq.service.radiotherapy._report import DISTANCES, MATCHING, PLANS
from gpq.service.reports._across import across_sections
from gpq.service.reports._analysed import ANALYSED
from gpq.service.reports._analysis import DatasetAnalysis, Part, UnscoredPart
from gpq.service.reports._cautions import GAPS, cautions_of_all, failure_notes
from gpq.service.reports._document import Block, Note, Section, one_screen, section
from gpq.service.reports._experiment import DatasetReport, Report
from gpq.service.reports._figures import FIGURES
from gpq.service.reports._formulas import FORMULAS, constants_of
from gpq.service.reports._groups import GROUPS, SUBGROUPS
from gpq.service.reports._nested import NESTED
from gpq.service.reports._pairs import PAIRS
from gpq.service.reports._paragraph import METHODS_PARAGRAPH
from gpq.service.reports._proportional_hazards import PROPORTIONAL_HAZARDS
from gpq.service.reports._scores import FINDING, SCORES
from gpq.service.reports._significance import ALPHA
from gpq.service.reports._stability import STABILITY

# Of each dataset, in the order of the page.
PARTS: list[Part] = [
    FINDING,
    ANALYSED,
    SCORES,
    GAPS,
    GROUPS,
    PAIRS,
    NESTED,
    MATCHING,
    SUBGROUPS,
    FORMULAS,
    PROPORTIONAL_HAZARDS,
    STABILITY,
    FIGURES,
    METHODS_PARAGRAPH,
]
# By kind of run, for those that have no test score.
_UNSCORED_PARTS = {"plan": PLANS, "distance": DISTANCES}


def unscored_part(kind: str) -> UnscoredPart | None:
    return task.report if (task := own_task(kind)) else _UNSCORED_PARTS.get(kind)


def lay_out(report: Report) -> Section:
    many, across = report.has_many_datasets, list(across_sections(report))
    each = [*(_dataset(report, dataset) for dataset in report.datasets), *_unscored(report)]
    blocks: list[Block] = [*across, *each] if many or report.measures else [*each, *across]
    if report.runs["done"] and report.datasets:
        blocks += section("How to read this", map(Note, _legend(report)), folded=True)
    return _titled(report, blocks)


def lay_out_screen(report: Report) -> Section:
    """Few datasets get their findings, and many get only the tables across them."""
    name, many = shlex.quote(report.name), report.has_many_datasets
    blocks: list[Block] = list(across_sections(report)) if many or report.measures else []
    more = f"The whole report: `gpq report {name} -o report.html`, or --full."
    if many:
        blocks += cautions_of_all(report)
        first = shlex.quote(report.datasets[0].name)
        more += f" One dataset: `gpq report {name} --dataset {first}`. Other scores: --metric."
    else:
        blocks += [_dataset(report, dataset) for dataset in report.datasets]
        methods = (m for d in report.datasets if d.split.combining != "fixed" for m in d.methods)
        if any(method.size and method.test and not method.final_run for method in methods):
            more += " A formula above is the median run's. To publish: gpq fit GRID --method NAME"
    return one_screen(_titled(report, [*blocks, *_unscored(report)]), more)


def _titled(report: Report, blocks: Sequence[Block]) -> Section:
    statuses, order = report.runs, ("done", "failed", "cancelled", "running", "queued")
    counts = ", ".join(f"{statuses[status]:,} {status}" for status in order if statuses[status])
    state = f": {counts}. Scores and tests cover only the runs that are done."
    state = ", all done." if statuses["done"] == statuses.total() else state
    progress = Note(counted(statuses.total(), "run") + state, on_screen=True)
    return Section(f"Experiment {report.name}", [progress, *blocks])


def _dataset(report: Report, dataset: DatasetReport) -> Section:
    analysis = DatasetAnalysis(report, dataset)
    parts = (part for part in PARTS if analysis.has_rows or not part.needs_rows)
    blocks = [block for part in parts for block in part.blocks(analysis)]
    return Section(dataset.name, blocks, folded=report.has_many_datasets)


def _unscored(report: Report) -> Iterator[Section]:
    for runs in report.unscored:
        blocks = part.blocks(runs) if (part := unscored_part(runs.kind)) else ()
        yield Section(runs.name, [*blocks, *failure_notes(runs.failures)])


def _legend(report: Report) -> Iterator[str]:
    methods = [method for dataset in report.datasets for method in dataset.methods]
    yield (
        "Cells give the mean (standard deviation) over splits, and methods are ranked by the "
        "mean. One extreme split can dominate a mean, so the median is shown beside it. Size "
        "counts a formula's nodes: its variables, constants and operators."
    )
    if any(method.estimates for method in methods):
        yield (
            "Brackets hold a 95% interval for the score on new rows. Training scores flatter and "
            "estimate nothing, so they have none. A constant uses no predictor: it is the training "
            "rows' mean, rate or share of each class, or one hazard for all."
            + " Error bars weight that mean."
            * any(d.score is CHI2 for d in report.datasets)
        )
    if any(dataset.pools_score for dataset in report.datasets):
        yield (
            "Under folds or left-out groups, a split's test R² is 1 less its mean squared error "
            "over the variance of the whole table. The standard deviation, the median and the "
            "tests are of those. Their mean is weighted by the splits' sizes, but a difference "
            "between methods is not."
        )
    if any(dataset.split.combining == "optimism" for dataset in report.datasets):
        yield (
            "The apparent score is that of the fit on all rows, on those rows. The optimism is how "
            "much better a sample's model scores on its sample than on all rows, and its mean is "
            "taken off. Out-of-bag rows are those that a sample did not draw; methods are compared "
            "on them."
        )
    metrics = (m for dataset in report.datasets for m in dataset.metrics)
    if meanings := dict.fromkeys(metric.meaning for metric in metrics if metric.meaning):
        yield " ".join(meanings)
    if any(dataset.score.is_ratio for dataset in report.datasets):
        yield (
            "Methods are tested on the logarithm of a relative error or of χ², so a difference of "
            "-1 is a tenth of the error."
        )
    if any(constants_of(m.median_run.run) for m in methods if m.median_run):
        yield (
            "The table under a formula has its fitted constants. Their standard errors are from "
            "that run's training rows, and take its form as given, but not the numbers in it that "
            "were fitted and then rounded. For those to publish: gpq fit GRID --method NAME"
        )
    if any(method.n_features for method in methods):
        yield (
            "A method that constructs features is scored by its last iteration, and its size is "
            "that of all its features together."
        )
    tests = {key for d in report.datasets if d.comparison for key in d.comparison.tests}
    if tests and "rank_sum" not in tests:
        yield (
            ">> means that the row beats the column in a paired test, and << the reverse. Only a "
            f'method with >> against every other is marked "best". {_blank(report)}'
        )
        yield "A difference is the mean over shared splits, ± its 95% margin for that pair alone."
    if "resampled_t" in tests:
        yield "On an external cohort, methods are paired by resampling the same test rows for each."
    if "rank_sum" in tests:
        yield from _matrix_legend(report)
        margin = ", ± the corrected t-test's 95% margin for that pair alone"
        margin *= report.test == "both"
        yield (
            f"A difference is the mean over shared splits{margin}. Wins is how often a score of "
            "the first method exceeds one of the other, ties counting half."
        )
    if any(method.median_run and method.median_run.formula for method in methods):
        yield (
            "A median formula is that of the run with the median score. Formulas are rounded as "
            "far as their values allow. For the exact model: gpq show RUN"
        )


def _matrix_legend(report: Report) -> Iterator[str]:
    yield "> means that the row beats the column on resplits of this table (rank-sum test)."
    if report.test == "both":
        yield (
            ">> means that the corrected t-test agrees, so the lead is expected to hold on new "
            'data. Only a method with >> against every other is marked "best".'
        )
    else:
        yield (
            'A method with > against every other is marked "best". Resplits share rows, so such '
            "a lead often fails to hold on new data; the default, --test paired, allows for that."
        )
    reverse = "< and << mean" if report.test == "both" else "< means"
    yield f"{reverse} that the column is better. {_blank(report)}"


def _blank(report: Report) -> str:
    correction = (
        "with Holm's correction over the pairs of each dataset"
        if report.correction == "holm"
        else "with no correction for multiple comparisons"
    )
    return (
        "A blank means that no difference was shown, not that there is none. Tests are two-sided, "
        f"at p < {ALPHA}, {correction}."
    )
