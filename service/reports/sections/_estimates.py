"""How a dataset was validated, and each method's scores with their 95% intervals."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from gpq.service._records import Json
from gpq.service.outcomes._intervals import FEWEST_UNITS, Interval
from gpq.service.outcomes._outcome import Metric
from gpq.service.reports._document import Block, Note, Table, counted, number, some
from gpq.service.reports.statistics._chains import last_iterations
from gpq.service.reports.statistics._estimates import Estimate, memorises
from gpq.service.reports.statistics._method import MethodReport
from gpq.service.reports.statistics._report import DatasetReport

_METRICS_A_TABLE = 3  # more do not fit a terminal
_FEW_SAMPLES = 50
_FEW_TEST_ROWS = 20  # with fewer, the R² of a constant is below −0.2


def score_text(metric: Metric, value: float) -> str:
    if metric.is_ratio and math.isfinite(value):
        return f"{value:z.3g}"
    return f"{value:z.4g}" if metric.has_unit and math.isfinite(value) else number(value)


def interval_text(metric: Metric, found: Estimate | Interval) -> str:
    value, low, high = (score_text(metric, own) for own in (found.value, found.low, found.high))
    return f"{value} [{low}, {high}]" if math.isfinite(found.low) else value


def pooled_labels(estimates: Mapping[str, Estimate]) -> str:
    """Of the scores that come from pooled predictions. Empty if none does."""
    labels = [found.metric.label for found in estimates.values() if found.basis == "out-of-fold"]
    return " and ".join(label if label == "R²" else f"the {label}" for label in labels)


def estimate_blocks(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[Block]:
    if not (methods := [method for method in methods if method.estimates]):
        return
    pooled = pooled_labels({k: found for m in methods for k, found in m.estimates.items()})
    exception = f" For {pooled}, the test predictions of each repeat are scored together instead."
    yield Note(_scheme(dataset, methods[0]) + exception * bool(pooled))
    metrics = [dataset.score, *dataset.companions]
    width = math.ceil(len(metrics) / math.ceil(len(metrics) / _METRICS_A_TABLE))
    for start in range(0, len(metrics), width):
        shown = metrics[start : start + width]
        rows = [[_name(m), *(_cell(m, metric) for metric in shown)] for m in methods]
        if constant := dataset.constant:
            rows.append(["(a constant)", *(score_text(m, constant[m.name]) for m in shown)])
        header = ["method", *(f"test {metric.label} [95%]" for metric in shown)]
        yield Table(header, rows, "<" * len(header))
    yield from map(Note, _limits(dataset, methods))


def _name(method: MethodReport) -> str:
    is_left_out = method.estimate and method.estimate.basis == "out-of-bag"
    return method.name + " (out-of-bag)" * bool(is_left_out)


def _cell(method: MethodReport, metric: Metric) -> str:
    if (found := method.estimates.get(metric.name)) is None or math.isnan(found.value):
        return "-"
    text = interval_text(metric, found)
    return text + f" in {found.n} of {method.n_tested}" * (found.n < method.n_tested)


def _scheme(dataset: DatasetReport, method: MethodReport) -> str:
    split, count, facts = dataset.split, dataset.n_splits, _facts(method)[0]
    units = "groups" if "n_test_groups" in facts else "rows"
    units = "patients" if facts.get("split") == "patients" else units
    if split.combining == "fixed":
        drawn = "rows" if facts["n_resampled"] == facts["n_test"] else "groups"
        return (
            f"Each method was fitted on {facts['n_train']:,} rows, and tested on the "
            f"{facts['n_test']:,} of an external cohort. The intervals come from resampling its "
            f"{drawn}, and hold for these fitted models in that population."
        )
    if split.combining == "pooled":
        return (
            f"Each of {count:,} groups was tested in turn, by a model fitted on the others. Below, "
            "their scores are pooled by random effects."
        )
    if split.combining == "optimism":
        return (
            f"Every step was repeated on {counted(count, 'bootstrap sample')} of the {units}. "
            "Below is the score of the fit on all rows, corrected for its optimism."
        )
    last_repeat, last_fold = split.position(count - 1)
    if last_fold is None:
        return f"Below is the mean test score over {counted(count, 'random split')} of the {units}."
    return (
        f"Below is the mean test score in {last_fold + 1}-fold cross-validation of the {units}"
        + f", repeated {last_repeat + 1:,} times" * bool(last_repeat)
        + "."
    )


def _facts(method: MethodReport) -> list[Json]:
    return [row.metrics for row in last_iterations(method.iterations) if row.metrics.get("n_test")]


def _limits(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[str]:
    """Where an interval is lacking, or a score is not what it seems."""
    label, combining = dataset.score.label, dataset.split.combining
    leading = {method.name: method.estimate for method in methods if method.estimate}
    if names := [name for name, own in leading.items() if memorises(own)]:
        yield (
            f"Warning: the correction cannot be trusted for {some(names, ' and')}. A model that "
            "memorises or overfits rows is still flattered by it. The out-of-bag score is "
            "given in its place, and is a little pessimistic."
        )
    if names := [n for n, own in leading.items() if own.out_of_bag and own.apparent is None]:
        yield f"The correction needs the fit on all rows, which {some(names, ' and')} lacks."
    if combining == "optimism" and dataset.n_splits < _FEW_SAMPLES:
        yield "So few samples give an unsteady correction. For a paper, set `repeats` to 200."
    estimates = [found for method in methods for found in method.estimates.values()]
    if any(found.basis == "out-of-fold" and not found.n for found in estimates):
        yield (
            "The calibration slope needs the test predictions. An export without data lacks them, "
            "and a report of hundreds of methods does not read them: name some with --method."
        )
    if any(math.isnan(found.low) and not math.isnan(found.value) for found in estimates):
        needs = f"{FEWEST_UNITS} test rows" if combining == "fixed" else "two splits"
        needs += ", and scores that are finite"
        yield f"A score without brackets has no valid interval. That takes {needs}."
    if names := [name for name, own in leading.items() if own.low == own.high]:
        yield (
            f"The test {label} of {some(names, ' and')} never varied, so its interval has no "
            "width. Unless the model is a constant or an exact law, that overstates the certainty."
        )
    facts = _facts(methods[0])
    if count := sum(math.isnan(dataset.score.of(own, "test")) for own in facts):
        yield (
            f"{count:,} of the splits give no model a test {label}, since the outcome does not "
            "vary among their test rows. They are left out."
        )
    typical = statistics.median(own["n_test"] for own in facts)
    is_of_splits = dataset.score.name == "r2" and combining != "fixed" and not dataset.pools_score
    if is_of_splits and typical < _FEW_TEST_ROWS:
        yield (
            f"A split has about {typical:.0f} test rows, and on so few R² comes out too low, even "
            "for a constant. k-fold validation pools the test rows, and has no such bias."
        )
