"""Each method's typical model: its formula, its patterns, or the features that it constructed."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from gpq.engine.expression._formula import Formula
from gpq.engine.sparse._pattern_model import PatternModel
from gpq.service._records import Json
from gpq.service.models._model import ModelFrame
from gpq.service.models._reading import formulas_of, meaning_of, patterns_of, required_model
from gpq.service.reports._analysis import DatasetAnalysis, Part
from gpq.service.reports._coefficients import constants_of, constants_table, unit_note
from gpq.service.reports._document import (
    Block,
    Equation,
    Figure,
    Note,
    Table,
    counted,
    number,
    section,
)
from gpq.service.reports._drawing import draw_boxes
from gpq.service.reports._estimates import score_text
from gpq.service.reports._method import MedianRun, MethodReport

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_PATTERNS = 15
_METHODS_A_TABLE = 3


@dataclass(frozen=True, kw_only=True)
class PatternUse:
    pattern: str
    runs: int
    median_odds_ratio: float


@dataclass(frozen=True, kw_only=True)
class FeatureStep:
    """The test scores with so many constructed features. A non-finite one is −inf."""

    n_features: int
    test: Sequence[float]


def _pattern_use(analysis: DatasetAnalysis, method: MethodReport) -> list[PatternUse] | None:
    """None unless the method's models are patterns."""
    if method.median_run is None or patterns_of(method.median_run.run) is None:
        return None
    ratios = defaultdict(list)
    for model in filter(None, (patterns_of(analysis.report.load_run(r.id)) for r in method.done)):
        # Steps at several cutpoints of one column add up to its whole effect.
        for key in dict.fromkeys(pattern.key for pattern in model.patterns):
            ratios[key].append(math.prod(p.odds_ratio for p in model.patterns if p.key == key))
    uses = [
        PatternUse(pattern=key, runs=len(found), median_odds_ratio=statistics.median(found))
        for key, found in ratios.items()
    ]
    return sorted(uses, key=lambda use: -use.runs)


def _steps(method: MethodReport) -> list[FeatureStep]:
    """Empty unless the method constructs features."""
    scores = defaultdict(list)
    for row in method.iterations:
        if row.iteration and row.facts.n_test:
            scores[row.iteration].append(method.score.of(row, "test"))
            if row.iteration == 1:
                scores[0].append(method.score.of(row, "plain_test"))
    return [FeatureStep(n_features=count, test=scores[count]) for count in sorted(scores)]


def _records(analysis: DatasetAnalysis, method: MethodReport) -> Json:
    return {"patterns": _pattern_use(analysis, method), "by_features": _steps(method)}


def _blocks(analysis: DatasetAnalysis) -> Iterator[Block]:
    dataset, methods = analysis.dataset, analysis.leaders
    label, combining = dataset.score.label, dataset.split.combining
    is_final = combining == "fixed" or all(m.final_run for m in methods if m.median_run)
    title = "Formulas fitted on all rows" if is_final else "Median formulas"
    yield from section(title, _formulas(analysis, [m for m in methods if not m.n_features]))
    yield from section("How often each pattern was chosen", _pattern_counts(analysis))
    if steps := {method.name: found for method in methods if (found := _steps(method))}:
        title = f"Test {label} by number of constructed features"
        yield from section(title, _step_blocks(dataset.name, label, steps))
    title = f"First feature of the {'fit on all rows' if combining == 'optimism' else 'median run'}"
    yield from section(title, _formulas(analysis, [m for m in methods if m.n_features]))


def _formulas(analysis: DatasetAnalysis, methods: Sequence[MethodReport]) -> Iterator[Block]:
    for method in methods:
        if (run := method.final_run or method.median_run) and run.rounded_formula:
            is_featured = method.name in analysis.featured
            yield from (replace(block, on_screen=is_featured) for block in _formula(method, run))
            if constants := constants_of(run.run):
                yield constants_table(run.run, constants)


def _formula(method: MethodReport, shown: MedianRun) -> Iterator[Note | Table | Equation]:
    run, metric = shown.run, method.score
    # The score as `gpq runs` lists it. Folds are ranked by an R² over the whole table's variance.
    stored = run.result.scores if run.result and not method.n_features else {}
    value = stored.get(f"{shown.part}_{metric.name}") or shown.score
    caption = (
        f"{method.name}: run {run.id}, {shown.part} {metric.label} {score_text(metric, value)}"
    )
    if method.n_features:
        caption += f" with {counted(method.n_features, 'feature')}"
    else:
        caption += f", size {shown.size}"
    if patterns := patterns_of(run):
        yield Note(caption + meaning_of(run))
        yield from pattern_blocks(patterns)
        return
    frame = required_model(run).frame
    formulas = [shown.expression] if shown.expression else formulas_of(run)
    if formulas[1:]:
        yield Note(f"{caption} in all")
        caption = method.name
    for (meaning, _), formula in zip(frame.link.outputs, formulas, strict=True):
        text, left = formula.text(), None if method.n_features else frame.left
        yield Equation(caption + meaning, text, formula.aliases, formula=formula, left=left)
    yield from unit_note(run)
    yield from reading_notes(frame, formulas)


def reading_notes(frame: ModelFrame, formulas: Sequence[Formula]) -> Iterator[Note | Table]:
    """What a reader needs beside the formulas to apply them."""
    if frame.link.usage:
        yield Note(frame.link.usage)
    used = frame.encoding.inputs_of(column for formula in formulas for column in formula._variables)
    features = (frame.encoding.inputs[position] for position in sorted(used))
    if references := [f"{f.reference!r} for {f.name!r}" for f in features if f.reference]:
        yield Note(f"The reference category is {', '.join(references)}.")


def pattern_blocks(model: PatternModel) -> Iterator[Note | Table]:
    """As the model was fitted, with its counts on the training rows."""
    rows = [[f"intercept: {model.intercept:+.2f}", "", "", ""]]
    rows += [
        [
            f"{p.label}: {p.coefficient:+.2f}",
            number(p.odds_ratio, 2),
            f"{p.n_rows:,}",
            f"{p.n_events:,}",
        ]
        for p in model.patterns
    ]
    yield Table(["log-odds", "odds ratio", "rows", "positive"], rows, "<>>>")
    if model.separated:
        yield Note("The patterns separate the classes, so these are Firth's estimates.")


def _pattern_counts(analysis: DatasetAnalysis) -> Iterator[Block]:
    for method in analysis.leaders:
        if (uses := _pattern_use(analysis, method)) is None:
            continue
        n_runs = method.runs["done"]
        if not uses:
            yield Note(f"{method.name} chose no pattern in {counted(n_runs, 'split')}.")
            continue
        rows = [
            [use.pattern, f"{use.runs}/{n_runs}", number(use.median_odds_ratio, 2)]
            for use in uses[:_MOST_PATTERNS]
        ]
        yield Table([method.name, "splits", "median odds ratio"], rows, "<>>")
        if rest := len(uses[_MOST_PATTERNS:]):
            yield Note(f"And {counted(rest, 'rarer pattern')}; --format json lists them.")


def _step_blocks(
    dataset: str, label: str, steps: Mapping[str, Sequence[FeatureStep]]
) -> Iterator[Block]:
    """The paper's Figure 2 and Table 5."""
    names = list(steps)
    for start in range(0, len(names), _METHODS_A_TABLE):
        shown = names[start : start + _METHODS_A_TABLE]
        cells = [{step.n_features: _quartiles(step) for step in steps[name]} for name in shown]
        counts = sorted(set().union(*cells))
        rows = [[str(count), *(column.get(count, "-") for column in cells)] for count in counts]
        yield Table(["features", *shown], rows, ">" + "<" * len(shown))
    yield Note(f"Median test {label}, with its quartiles. For boxplots: gpq report --format html")
    for name in names:
        caption = f"{name} on {dataset}: test {label} by number of constructed features"
        yield Figure(
            f"{dataset} {name} features", caption, partial(_draw_steps, steps[name], label)
        )


def _quartiles(step: FeatureStep) -> str:
    with np.errstate(invalid="ignore"):
        quartiles = np.quantile(step.test, [0.25, 0.5, 0.75])
    lower, median, upper = map(number, np.where(np.isnan(quartiles), -math.inf, quartiles))
    return f"{median} [{lower}, {upper}]"


def _draw_steps(steps: Sequence[FeatureStep], label: str, axes: "Axes") -> None:
    draw_boxes(axes, {str(step.n_features): step.test for step in steps})
    axes.set(xlabel="constructed features", ylabel=f"test {label}")


FORMULAS = Part(_blocks, method_records=_records)
