"""The words that tell how to read a report."""

from collections.abc import Iterator

from gpq.service.outcomes._regression import CHI2
from gpq.service.reports.sections._laws import constants_of
from gpq.service.reports.statistics._report import Report
from gpq.service.reports.statistics._significance import ALPHA


def legend(report: Report) -> Iterator[str]:
    methods = [method for dataset in report.datasets for method in dataset.methods]
    yield (
        "Cells give the mean (standard deviation) over repeats, and methods are ranked by the "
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
            "tests are of those, and their mean is weighted by the splits' sizes."
        )
    if any(dataset.split.combining == "optimism" for dataset in report.datasets):
        yield (
            "The apparent score is that of the fit on all rows, on those rows. The optimism is how "
            "much better a sample's model scores on its sample than on all rows, and its mean is "
            "taken off. Out-of-bag rows are those that a sample did not draw; methods are compared "
            "on them."
        )
    metrics = (m for dataset in report.datasets for m in (dataset.score, *dataset.companions))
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
            "that run's training rows, and take the formula as given. For those to publish: "
            "gpq fit GRID --method NAME"
        )
    if any(method.n_features for method in methods):
        yield (
            "A method that constructs features is scored by its last iteration, and its size is "
            "that of all its features together."
        )
    tests = {key for own in report.datasets if own.comparison for key in own.comparison.p_values}
    if tests and "rank_sum_p" not in tests:
        yield (
            ">> means that the row beats the column in a paired test, and << the reverse. Only a "
            f'method with >> against every other is marked "best". {_blank(report)}'
        )
        yield "A difference is the mean over shared splits, ± its 95% margin for that pair alone."
    if "resampled_t_p" in tests:
        yield "On an external cohort, methods are paired by resampling the same test rows for each."
    if "rank_sum_p" in tests:
        yield from _matrix_legend(report)
        margin = ", ± the corrected t-test's 95% margin for that pair alone" * (
            report.test == "both"
        )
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
