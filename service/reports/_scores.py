"""The finding on one dataset, each method's scores with their intervals, and their limits."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from gpq.service._records import Facts, Json, batches
from gpq.service._splits import SingleSplit
from gpq.service._text import counted, number, some
from gpq.service.outcomes._outcome import Metric
from gpq.service.outcomes._regression import RELATIVE_ERROR
from gpq.service.outcomes._resampling import FEWEST_UNITS
from gpq.service.outcomes._survival_scores import scoring_sentences
from gpq.service.reports._analysis import MOST_IN_DETAIL, DatasetAnalysis, Part
from gpq.service.reports._cautions import PAIRS_FLATTER, method_cautions
from gpq.service.reports._document import Answer, Block, Caution, Note, Strong, Table, section
from gpq.service.reports._estimates import (
    Summary,
    interval_text,
    memorises,
    pooled_labels,
    score_text,
)
from gpq.service.reports._experiment import DatasetReport
from gpq.service.reports._method import MethodReport, ranked
from gpq.service.reports._significance import Comparison

_LEADING_SCORES = {"optimism": "mean out-of-bag", "fixed": "external test"}
_ESTIMATES = {"corrected": "Corrected for optimism", "pooled": "Pooled over the groups"}
_METRICS_A_TABLE = 3  # more do not fit a terminal
_FEW_SAMPLES = 50
_FEW_TEST_ROWS = 20  # with fewer, the R² of a constant is below −0.2
_ROWS_ON_SCREEN = 10


def _headline(dataset: DatasetReport) -> str:
    comparison, label = dataset.comparison, dataset.score.label
    if not any(method.runs["done"] for method in dataset.methods):
        return "No run is done, so there are no scores."
    top = max((m for m in dataset.methods if m.test), key=lambda m: m.rank_key, default=None)
    if top is None or top.test is None:
        return (
            f"These runs have no test rows. Training {label} overstates how well a model "
            "predicts new rows: submit a grid to measure that."
        )
    mean = score_text(dataset.score, top.test.mean)
    score = f"{_LEADING_SCORES.get(dataset.split.combining, 'mean test')} {label}"
    score = f"test {label}" if isinstance(dataset.split, SingleSplit) else score
    score = f"pooled test {label}" if dataset.pools_score else score
    if comparison is None:
        return (
            f"The {score} of {top.name} is {mean}.{_certainty(dataset, top)} Only one method has "
            "test scores, so there is nothing to compare."
        )
    lead = f"{top.name} has the best {score}, {mean}."
    if top.test.non_finite:
        lead = f"Every method has a split on which its test {label} is not finite."
    scope = "" if len(comparison.methods) == len(dataset.methods) else " that has scores"
    return f"{lead} {_verdict(comparison, top.name, scope)}{_certainty(dataset, top, top.name)}"


def _certainty(dataset: DatasetReport, top: MethodReport, name: str = "it") -> str:
    found = top.estimate
    if found is None or not math.isfinite(found.value):
        return ""
    spell = partial(score_text, dataset.score)
    value, low, high = map(spell, (found.value, found.low, found.high))
    has_interval, text = math.isfinite(found.low), ""
    if found.basis in _ESTIMATES:
        text = f" {_ESTIMATES[found.basis]}, {name} scores {value}"
        text += f", with a 95% interval of {low} to {high}" * has_interval + "."
    elif has_interval:
        text = f" The 95% interval of its score is {low} to {high}."
    if dataset.constant:
        text += f" A constant scores {spell(dataset.constant[dataset.score.name])}."
    return text


def _verdict(comparison: Comparison, leader: str, scope: str) -> str:
    if comparison.repeats_needed:
        return (
            "Too few repeats for any difference to be significant: comparing "
            f"{len(comparison.methods):,} methods takes at least {comparison.repeats_needed}."
        )
    if comparison.best == leader:
        return f"It is significantly better than every other method{scope}."
    if comparison.best is not None:
        return (
            f"Extreme splits decide that mean: in the tests, {comparison.best} is significantly "
            f"better than every other method{scope}."
        )
    rivals = comparison.level_with(leader)
    if not rivals:
        return "Extreme splits decide that mean, and the tests do not agree with it."
    if len(rivals) == len(comparison.methods) - 1 > 1:
        return f"These data cannot tell it apart from any other method{scope}."
    return f"These data cannot tell it apart from {some(rivals, ' or')}."


def _scores(analysis: DatasetAnalysis) -> Iterator[Block]:
    dataset, methods = analysis.dataset, analysis.methods
    if dataset.splits_pairs:
        yield PAIRS_FLATTER
    if len(methods) > MOST_IN_DETAIL:
        yield Note(
            f"The {len(methods):,} methods are sorted by mean score. The matrix and the formulas "
            f"show the first {MOST_IN_DETAIL}; the tests cover all, and --format json lists them."
        )
    yield _over_splits(dataset, methods)
    if unstable := [m.name for m in methods if m.test and m.test.n > 1 and m.test.outliers_rule]:
        yield Caution(
            f"A few extreme splits set the mean of {some(unstable, ' and')} far from the median. "
            "A method that fails on some splits can fail on new data too."
        )
    yield from _estimates(dataset, methods)
    yield from _conditions(dataset.score, methods)
    yield from method_cautions({method.name: method.iterations for method in methods})
    if stuck := [f"{m.name} ({m.not_converged})" for m in methods if m.not_converged]:
        yield Caution(
            f"The solver did not converge in some runs, which still count: {some(stuck)}."
        )


def score_notes(dataset: DatasetReport) -> Iterator[Note]:
    """For a dataset with one method, which has estimates: how they were made, and their limits."""
    yield from map(Caution, _limits(dataset, dataset.methods))
    yield from _conditions(dataset.score, dataset.methods)


def _over_splits(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Table:
    best = dataset.comparison.best if dataset.comparison else None
    label, spell = dataset.score.label, partial(score_text, dataset.score)
    combining = dataset.split.combining
    columns = {
        "method": [m.name for m in methods],
        "done": [f"{m.runs['done']}/{m.runs.total()}" for m in methods],
    }
    tested = [_mean_and_sd(m.test, spell, m.name == best) for m in methods]
    if combining == "optimism":
        for title, key in (f"apparent (train) {label}", "apparent"), ("corrected", "corrected"):
            columns[title] = [spell(getattr(m.estimate, key, math.nan)) for m in methods]
        columns["out-of-bag (test)"] = tested
    else:
        columns[f"train {label}"] = [
            _mean_and_sd(m.train, spell, m.name == dataset.best_on_train) for m in methods
        ]
        columns[f"test {label}"] = tested
    align = "<>".ljust(len(columns), "<") + ">"
    if combining in ("mean", "pooled"):
        columns["test median"] = [spell(m.test.median) if m.test else "-" for m in methods]
    columns["size"] = [_mean_and_sd(m.size, partial(number, decimals=1)) for m in methods]
    table = Table.of_columns(columns, align)
    has_estimates = any(method.estimates for method in methods)
    return table if has_estimates else replace(table, abridged=table.head(_ROWS_ON_SCREEN))


def _mean_and_sd(summary: Summary | None, spell: Callable[[float], str], best: bool = False) -> str:
    if summary is None:
        return "-"
    text = spell(summary.mean)
    if summary.n > 1 and math.isfinite(summary.sd):
        text += f" ({spell(summary.sd)})"
    return Strong(f"{text} best") if best else text


def _estimates(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[Block]:
    if not (methods := [method for method in methods if method.estimates]):
        return
    pooled = pooled_labels({k: found for m in methods for k, found in m.estimates.items()})
    exception = f" For {pooled}, the test predictions of each repeat are scored together instead."
    yield Note(_scheme(dataset, methods[0]) + exception * bool(pooled), on_screen=True)
    metrics = dataset.metrics
    width = math.ceil(len(metrics) / math.ceil(len(metrics) / _METRICS_A_TABLE))
    first, *others = (_estimate_table(dataset, methods, part) for part in batches(metrics, width))
    # An outcome lists its measures of calibration last, and they say what the first score cannot.
    few = methods if len(methods) <= _ROWS_ON_SCREEN else ranked(methods)
    screen = _estimate_table(dataset, few, [metrics[0], *metrics[1:][-2:]])
    yield from [replace(first, abridged=screen.head(_ROWS_ON_SCREEN)), *others]
    yield from map(Caution, _limits(dataset, methods))


def _estimate_table(
    dataset: DatasetReport, methods: Sequence[MethodReport], metrics: Sequence[Metric]
) -> Table:
    rows = [[_name(m), *(_estimate(m, metric) for metric in metrics)] for m in methods]
    if constant := dataset.constant:
        rows.append(["(a constant)", *(score_text(m, constant[m.name]) for m in metrics)])
    return Table(["method", *(f"test {metric.label} [95%]" for metric in metrics)], rows)


def _name(method: MethodReport) -> str:
    is_left_out = method.estimate and method.estimate.basis == "out-of-bag"
    return method.name + " (out-of-bag)" * bool(is_left_out)


def _estimate(method: MethodReport, metric: Metric) -> str:
    if (found := method.estimates.get(metric.name)) is None or math.isnan(found.value):
        return "-"
    n_tested = len(method.tested)
    return interval_text(metric, found) + f" in {found.n} of {n_tested}" * (found.n < n_tested)


def _scheme(dataset: DatasetReport, method: MethodReport) -> str:
    split, count, facts = dataset.split, dataset.n_splits, method.tested[0].facts
    units = "groups" if facts.n_test_groups else "rows"
    units = "patients" if facts.split == "patients" else units
    if split.combining == "fixed":
        drawn = "rows" if facts.n_resampled == facts.n_test else "groups"
        return (
            f"Each method was fitted on {facts.n_train:,} rows, and tested on the "
            f"{facts.n_test:,} of an external cohort. The intervals come from resampling its "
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
    if isinstance(split, SingleSplit):
        return f"Below is the score on the {facts.n_test:,} test rows of one split."
    last_repeat, last_fold = split.position(count - 1)
    if last_fold is None:
        return f"Below is the mean test score over {counted(count, 'random split')} of the {units}."
    return (
        f"Below is the mean test score in {last_fold + 1}-fold cross-validation of the {units}"
        + f", repeated {last_repeat + 1:,} times" * bool(last_repeat)
        + "."
    )


def _limits(dataset: DatasetReport, methods: Sequence[MethodReport]) -> Iterator[str]:
    """Where an interval is lacking, or a score is not what it seems."""
    label, combining = dataset.score.label, dataset.split.combining
    leading = {method.name: method.estimate for method in methods if method.estimate}
    if names := [name for name, found in leading.items() if memorises(found)]:
        yield (
            f"Warning: the correction cannot be trusted for {some(names, ' and')}. A model that "
            "memorises or overfits rows is still flattered by it. The out-of-bag score is "
            "given in its place, and is a little pessimistic."
        )
    if names := [name for name, found in leading.items() if math.isnan(found.apparent or 0)]:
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
    if names := [name for name, found in leading.items() if found.low == found.high]:
        yield (
            f"The test {label} of {some(names, ' and')} never varied, so its interval has no "
            "width. Unless the model is a constant or an exact law, that overstates the certainty."
        )
    tested = methods[0].tested
    if count := sum(math.isnan(dataset.score.of(row, "test")) for row in tested):
        yield (
            f"{count:,} of the splits give no model a test {label}, since the outcome does not "
            "vary among their test rows. They are left out."
        )
    typical = statistics.median(row.facts.n_test or 0 for row in tested)
    is_of_splits = dataset.score.name == "r2" and combining != "fixed" and not dataset.pools_score
    if is_of_splits and typical < _FEW_TEST_ROWS:
        yield (
            f"A split has about {typical:.0f} test rows, and on so few R² comes out too low, even "
            "for a constant. k-fold validation pools the test rows, and has no such bias."
        )


def _conditions(score: Metric, methods: Sequence[MethodReport]) -> Iterator[Note]:
    """What the scores depend on, beside the data and the split."""
    done = {m.name: [row for row in m.iterations if row.status == "done"] for m in methods}
    by_method = {name: rows[0].facts for name, rows in done.items() if rows}
    facts = reduce(Facts.__or__, by_method.values(), Facts())
    if facts.weights:
        yield Note(f"Fits and scores are weighted by the column {facts.weights!r}.", on_screen=True)
    if text := " ".join(scoring_sentences(facts)):
        yield Note(text, on_screen=True)
    if facts.n_classes:
        yield Note(
            f"The AUC and the calibration slope are means over the {facts.n_classes} classes, "
            "each against the rest."
        )
    largest = "R², RMSE, MAE and the slope are decided by the largest values"
    if facts.sigma:
        yield Note(
            f"Fits and χ² use the error bars in {facts.sigma!r}. The other scores do not, so a "
            "model that follows the imprecise rows can do better on them."
        )
        if names := [name for name, found in by_method.items() if found.ignores_sigma]:
            yield Caution(
                f"{some(names, ' and')} cannot use error bars, and ignored them in the fit."
            )
    elif score is RELATIVE_ERROR:
        others = [name for name, found in by_method.items() if not found.judged_by]
        yield Caution(
            f"Methods are compared by the relative error. {largest}, and say little of the others."
            + (f" {some(others, ' and')} did not fit relative errors." if others else "")
        )
    elif facts.judged_by:
        why = "the target reaches 0 or changes sign"
        if any("train_relative_error" in row.scores for method in methods for row in method.rows):
            why = "some runs are older than that score"
        yield Caution(
            f"Warning: methods are compared by R², and not by the relative error, since {why}. "
            f'{largest}, so they understate a fit with loss = "relative".'
        )
    elif facts.decades:
        yield Caution(
            f"The target spans {facts.decades:.0f} decades, so {largest}. The relative error "
            'counts all rows alike, and a method with loss = "relative" has all compared by it.'
        )
    for method in methods:
        used = [row.facts.loss_used for row in method.iterations if row.facts.loss_used]
        if count := used.count("relative"):
            yield Note(
                f"{method.name} found a law with relative noise in {count:,} of "
                f"{counted(len(used), 'run')}."
            )


def _choices(_analysis: DatasetAnalysis, method: MethodReport) -> Json:
    choices = [row.facts.tuned for row in method.iterations if row.facts.tuned]
    return {"tuned": choices} if choices else {}


FINDING = Part(lambda analysis: [Answer(_headline(analysis.dataset))])
SCORES = Part(lambda analysis: section("Scores", _scores(analysis)), method_records=_choices)
