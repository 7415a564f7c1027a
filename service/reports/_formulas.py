"""Each method's typical model: its formula and constants, its patterns, or its features."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gpq.engine.expression._formula import Formula
from gpq.engine.sparse._pattern_model import PatternModel
from gpq.service._records import Facts, Json, StoredRun, batches
from gpq.service._text import counted, number, some
from gpq.service.models._model import ModelFrame, StoredFormula, StoredPoints, curve_per_group
from gpq.service.models._reading import meaning_of, model_of, patterns_of, required_model
from gpq.service.outcomes._hazards import LogHazard
from gpq.service.reports._analysis import DatasetAnalysis, Part
from gpq.service.reports._constants import constants_of, constants_table
from gpq.service.reports._document import Block, Equation, Figure, Note, Table, section
from gpq.service.reports._drawing import Axes, draw_boxes
from gpq.service.reports._estimates import score_text
from gpq.service.reports._method import MedianRun, MethodReport
from gpq.service.reports._points import points_blocks, points_table
from gpq.service.runs._algorithm import is_as_given

_MOST_PATTERNS = 15
_METHODS_A_TABLE = 3
_PURE = (None, "", "1", "-")


@dataclass(frozen=True)
class PatternUse:
    pattern: str
    runs: int
    median_odds_ratio: float


@dataclass(frozen=True)
class FeatureStep:
    """The test scores with so many constructed features. A non-finite one is −inf."""

    n_features: int
    test: Sequence[float]


def _pattern_use(analysis: DatasetAnalysis, method: MethodReport) -> list[PatternUse] | None:
    """None unless the method's models are patterns."""
    if method.median_run is None or patterns_of(method.median_run.run) is None:
        return None
    ratios = defaultdict(list)
    for model in filter(None, (patterns_of(analysis.predictions.run(r.id)) for r in method.done)):
        # Steps at several cutpoints of one column add up to its whole effect.
        for key in dict.fromkeys(pattern.key for pattern in model.patterns):
            ratios[key].append(math.prod(p.odds_ratio for p in model.patterns if p.key == key))
    uses = [PatternUse(key, len(found), statistics.median(found)) for key, found in ratios.items()]
    return sorted(uses, key=lambda use: -use.runs)


def _steps(method: MethodReport) -> list[FeatureStep]:
    """Empty unless the method constructs features."""
    scores = defaultdict(list)
    for row in method.iterations:
        if row.iteration and row.facts.n_test:
            scores[row.iteration].append(method.score.of(row, "test"))
            if row.iteration == 1:
                scores[0].append(method.score.of(row, "plain_test"))
    return [FeatureStep(count, scores[count]) for count in sorted(scores)]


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
    caption = f"{method.name}: run {run.id}"
    # One fold's R² is far below the pooled one that the tables show.
    if not (method.estimate and method.estimate.basis == "out-of-fold"):
        caption += f", {shown.part} {metric.label} {score_text(metric, shown.score)}"
    if method.n_features:
        caption += f" with {counted(method.n_features, 'feature')}"
    else:
        caption += f", size {shown.size}"
    if patterns := patterns_of(run):
        yield Note(caption + meaning_of(run))
        yield from pattern_blocks(patterns)
        return
    if isinstance(model := required_model(run), StoredPoints):
        yield Note(caption)
        yield from points_blocks(points_table(model))
        return
    frame, formulas = model.frame, shown.formulas
    if formulas[1:]:
        yield Note(f"{caption} in all")
        caption = method.name
    for (meaning, _), formula in zip(frame.link.outputs, formulas, strict=True):
        text, left = formula.text(), None if method.n_features else frame.left
        yield Equation(caption + meaning, text, formula.aliases, formula=formula, left=left)
    yield from setting_notes(run)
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
    for pattern in model.patterns:
        term, ratio = f"{pattern.label}: {pattern.coefficient:+.2f}", number(pattern.odds_ratio, 2)
        rows.append([term, ratio, f"{pattern.n_rows:,}", f"{pattern.n_events:,}"])
    yield Table(["log-odds", "odds ratio", "rows", "positive"], rows, "<>")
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
        yield Table([method.name, "splits", "median odds ratio"], rows, "<>")
        if rest := len(uses[_MOST_PATTERNS:]):
            yield Note(f"And {counted(rest, 'rarer pattern')}; --format json lists them.")


def _step_blocks(
    dataset: str, label: str, steps: Mapping[str, Sequence[FeatureStep]]
) -> Iterator[Block]:
    """The paper's Figure 2 and Table 5."""
    for shown in batches(list(steps), _METHODS_A_TABLE):
        cells = [{step.n_features: _quartiles(step) for step in steps[name]} for name in shown]
        counts = sorted(set().union(*cells))
        rows = [[str(count), *(column.get(count, "-") for column in cells)] for count in counts]
        yield Table(["features", *shown], rows, "><")
    yield Note(f"Median test {label}, with its quartiles. For boxplots: gpq report --format html")
    for name, found in steps.items():
        caption = f"{name} on {dataset}: test {label} by number of constructed features"
        yield Figure(f"{dataset} {name} features", caption, partial(_draw_steps, found, label))


def _quartiles(step: FeatureStep) -> str:
    with np.errstate(invalid="ignore"):
        quartiles = np.quantile(step.test, [0.25, 0.5, 0.75])
    lower, median, upper = map(number, np.where(np.isnan(quartiles), -math.inf, quartiles))
    return f"{median} [{lower}, {upper}]"


def _draw_steps(steps: Sequence[FeatureStep], label: str, axes: Axes) -> None:
    draw_boxes(axes, {str(step.n_features): step.test for step in steps})
    axes.set(xlabel="constructed features", ylabel=f"test {label}")


def setting_notes(run: StoredRun) -> Iterator[Note]:
    """What a reader of the formula must know of the run: its units, and what its risks rest on."""
    model, params = model_of(run), run.spec.params
    link = model.frame.link if model and is_as_given(run.spec) else None
    if isinstance(link, LogHazard) and link.horizon and not link.is_given:
        yield Note(
            "The formula is as given, but the baseline hazard is that of these training rows, so "
            "the mean risk is right by construction. To test the published risks, set "
            "`baseline_survival`."
        )
    facts = run.result.facts if run.result else Facts()
    if isinstance(link, LogHazard) and link.is_given and facts.competing:
        yield Note(
            "The formula is taken for Fine and Gray's, so its hazard is that of the "
            "subdistribution, and its risk is the cumulative incidence."
        )
    if (curve := curve_per_group(model)) and curve.per_group and curve.per_group.positions:
        names = some([curve.constants[k].name for k in curve.per_group.positions], " and", 20)
        yield Note(
            f"Each group has its own {names}. The formula has the mean constants, which are what a "
            "new group gets. Its scores use them too, unless they are marked as own."
            + " Test rows are of new groups."
            * bool(facts.n_test)
        )
    if facts.start_stop and facts.horizon:
        yield Note(
            "A risk is from time 0, for values that stay as they are in the row. It is no forecast "
            "for a subject whose values may still change."
        )
    if isinstance(model, StoredFormula) and not run.spec.package:
        used = {model.formulas[0].columns[position] for position in model.variables}
        units = {name: unit for name, unit in (params.get("units") or {}).items() if name in used}
        units = {model.frame.target: params.get("target_units"), **units}
        if named := [f"{name} is in {unit}" for name, unit in units.items() if unit not in _PURE]:
            yield Note(f"Units: {some(named, ' and', 20)}.")


FORMULAS = Part(_blocks, method_records=_records)
