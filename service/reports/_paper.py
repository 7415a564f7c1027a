"""The document of one final model: all that a paper needs of it."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpq.engine._errors import GpqError
from gpq.engine.expression._formula import Formula
from gpq.service._own_tasks import task_of_run
from gpq.service._records import Result, StoredRun
from gpq.service._splits import SingleSplit, read_split
from gpq.service._text import counted, some
from gpq.service.models._model import ReadableModel, StoredFormula, StoredPoints, curve_per_group
from gpq.service.models._reading import patterns_of, required_model
from gpq.service.models._terms import split_terms
from gpq.service.models._uncertainty import Uncertainty
from gpq.service.outcomes._classification import LogOdds
from gpq.service.reports._analysed import characteristics, cohort_cautions, facts_of, settings_of
from gpq.service.reports._analysis import DatasetAnalysis
from gpq.service.reports._cautions import GAPS, parent_text, run_cautions, settings_text
from gpq.service.reports._coefficients import Coefficients, coefficients_of
from gpq.service.reports._constants import constant_blocks, constants_of, lettered_form
from gpq.service.reports._curves import curve_figures, risk_curves_name
from gpq.service.reports._document import Block, Equation, Note, Section, Table, section
from gpq.service.reports._effects import (
    Profile,
    effect_blocks,
    outcome_name,
    prediction_label,
    worked_example,
)
from gpq.service.reports._estimates import interval_text, score_text
from gpq.service.reports._experiment import build_report
from gpq.service.reports._fit import (
    FittedRows,
    fit_figures,
    fitted_rows,
    noise_notes,
    outlier_score_note,
)
from gpq.service.reports._formulas import pattern_blocks, reading_notes, setting_notes
from gpq.service.reports._group_figures import group_figures
from gpq.service.reports._groups import GROUPS, SUBGROUPS
from gpq.service.reports._intervals import uncertainty_of
from gpq.service.reports._method import MethodReport
from gpq.service.reports._nomogram import nomogram_blocks
from gpq.service.reports._paragraph import data_sentences, software_sentence, validation_sentences
from gpq.service.reports._proportional_hazards import hazards_section
from gpq.service.reports._rivals import close_rivals_note, rival_blocks
from gpq.service.reports._run import basis_of, run_section
from gpq.service.reports._scores import score_notes
from gpq.service.reports._stability import final_stability, shapes_of, stability_of
from gpq.service.reports._terms import full_model
from gpq.service.reports._thresholds import threshold_blocks
from gpq.service.reports._validation import Validation, validation_of
from gpq.service.runs._algorithm import is_as_given
from gpq.service.runs._restoring import PredictionReader, restore_model, sides_of
from gpq.service.store._store import Store
from gpq.service.study._encoding import Feature

_NO_ROWS = "the database lacks the rows, which `gpq export --no-data` leaves out"
_ALGORITHMS = {
    "lr": "a linear regression by least squares",
    "logistic": "a logistic regression",
    "cox": "a Cox regression, with Efron's treatment of ties",
    "poisson": "a Poisson regression",
    "points": (
        "an integer score by stepwise selection, with the number of its items and the shrinkage of "
        "its risks set by an inner cross-validation"
    ),
    "symbolic": "a formula whose predictors and form were chosen by symbolic regression",
    "formula": "a calibration line to a given formula",
    "rf": "a random forest",
    "boosting": "gradient-boosted trees",
}
_PARTS_OF_A_FIT = "Summary", "The model", "The fit", "Rivals", "Performance"
# By the last word of a figure's name.
_CAPTIONS = {
    "calibration": "Calibration on the {} rows",
    "roc": "ROC curve on the {} rows",
    "decisions": "Decision curve on the {} rows: the net benefit of treating above a risk",
    "predictions": "{curves} of the {} rows, by thirds of the predicted risk",
    "residuals": "Residuals of the {} rows",
}


@dataclass(frozen=True)
class _Paper:
    run: StoredRun
    result: Result
    validation: Validation
    analysis: DatasetAnalysis  # of the run's method alone

    @property
    def method(self) -> MethodReport:
        return self.analysis.dataset.methods[0]

    @property
    def is_split(self) -> bool:
        """Whether the run is one of a validation's, and so no final model."""
        return read_split(self.run.spec.split).is_of_a_validation

    @property
    def is_single(self) -> bool:
        return isinstance(self.analysis.dataset.split, SingleSplit)

    @cached_property
    def coefficients(self) -> Coefficients | None:
        return coefficients_of(self.run, self.analysis.predictions.store)

    @cached_property
    def doubt(self) -> Uncertainty | str:
        return uncertainty_of(self.run, self.analysis.predictions)

    @cached_property
    def profile(self) -> Profile | None:
        """None for a black box that cannot be fitted again."""
        reader, training = self.analysis.predictions, None
        with suppress(GpqError):
            if self.analysis.has_rows:
                training = (whole := reader.dataset(self.run)).take(sides_of(self.run, whole)[0])
            model = restore_model(self.run, reader.store.snapshot)
            return Profile(model._stored, model._predictor, training)
        return None

    @cached_property
    def rows(self) -> FittedRows | None:
        return fitted_rows(self.run, self.analysis.predictions, self.profile)


def model_document(store: Store, id: int, *, of_fit: bool = False) -> Section:
    """With `of_fit`, that of a number has only the model, its figures and its scores."""
    if task_of_run(run := store.run(id)):
        return run_section(store, run, exact=False)
    model = required_model(run)
    assert run.result
    validation = validation_of(store, run)
    report = build_report(validation.experiment, validation.rows, PredictionReader(store))
    paper = _Paper(run, run.result, validation, DatasetAnalysis(report, report.datasets[0]))
    doubt = None if isinstance(paper.doubt, str) else paper.doubt
    is_drawn = of_fit or model.extrapolates
    parts = {
        "Summary": _summary(paper),
        "The cohort": _cohort(paper),
        "What was left out": _left_out(paper),
        "The model": _model(paper),
        "The fit": _figures(paper, paper.rows) if is_drawn and paper.rows else (),
        "Rivals": _rivals(paper),
        "A worked example": worked_example(paper.profile, doubt) if paper.profile else (),
        "Each predictor's effect": _effects(paper, doubt),
        "Nomogram": nomogram_blocks(paper.profile) if paper.profile else (),
        "Performance": _performance(paper),
        "Stability": _stability(paper),
        "Methods": _methods(paper),
    }
    title = f"A prediction model for {outcome_name(model.frame)} in {paper.analysis.dataset.name}"
    if of_fit and paper.rows:
        parts = {name: parts[name] for name in _PARTS_OF_A_FIT}
        title = f"The fit of {model.frame.target} in {paper.analysis.dataset.name}"
    sections = [found for name, blocks in parts.items() for found in section(name, blocks)]
    return Section(title, sections)


def _summary(paper: _Paper) -> Iterator[Block]:
    run, facts, found = paper.run, paper.result.facts, paper.method.estimate
    model = required_model(run)
    names = [feature.name for feature in model.used_features]
    used = f"{counted(len(names), 'predictor')}: {some(names, ' and', 15)}" if names else "nothing"
    events = f" with {counted(facts.n_train_events or 0, 'event')}" * bool(facts.n_train_events)
    use = "applied as given to" if is_as_given(run.spec) else "fitted on"
    text = (
        f"The model gives the {prediction_label(model.frame)} from {used}. It is "
        f"run {run.id} ({run.spec.algorithm}), and was {use} {facts.n_train:,} rows{events}."
    )
    if found:
        scope = "In the external cohort its" if found.basis == "external" else "The validated"
        scope = "On the test rows of its one split, its" if paper.is_single else scope
        text += f" {scope} {found.metric.label} is {interval_text(found.metric, found)}."
    yield Note(text)
    if paper.is_split and not paper.is_single:
        yield Note(
            "Warning: this run is one split of a validation, and is not the model to publish. Fit "
            f"that with `gpq fit GRID --method {shlex.quote(paper.method.name)}`. The cohort and "
            "the validated scores below are those of the method on all rows."
        )
    if not found:
        yield Note("Warning: the model has not been validated, so its performance is unknown.")
    if run.spec.resumes:
        yield Note(f"It searched on from {parent_text(run)}.")
    yield from run_cautions(facts)


def _cohort(paper: _Paper) -> Iterator[Block]:
    if not (analysis := paper.analysis).has_rows:
        yield Note(f"The cohort, the effects and the curves are not shown, because {_NO_ROWS}.")
        return
    apart = "columns left out", "validation", "computing", f"method {paper.method.name}"
    facts = ((name, text) for name, text in facts_of(analysis) if text and name not in apart)
    yield Table(
        [], [["candidates" if name == "predictors" else name, text] for name, text in facts]
    )
    yield from cohort_cautions(analysis)
    if not analysis.table.pairing:
        table, *notes = characteristics(analysis)
        assert isinstance(table, Table)
        yield from [replace(table, caption="Characteristics of the cohort"), *notes]


def _left_out(paper: _Paper) -> Iterator[Block]:
    model, source, reasons = required_model(paper.run), paper.analysis.source, defaultdict(list)
    if source:
        for name in source.dropped:
            given = "an id" if name == source.id else "the authors' choice"
            reasons[source.reasons.get(name) or given].append(name)
    inputs = model.frame.encoding.inputs
    if unused := [f.name for at, f in enumerate(inputs) if at not in model.used_inputs]:
        reasons["a candidate that the fit did not use"] = unused
    if reasons:
        rows = [[some(names, most=40), reason] for reason, names in reasons.items()]
        yield Table(["columns", "reason"], rows, caption="Columns that are not in the model")
    if "predictors" in settings_of(paper.analysis)[paper.method.name]:
        yield Note("The method was given only the candidates above, of all the dataset's columns.")
    if source is None:
        yield Note("The database does not record which of the file's rows and columns were used.")
    elif source.n_lost:
        yield Note(f"Of the file's {source.n_rows:,} rows, {source.n_lost:,} were left out.")
    else:
        yield Note("No row of the file was left out.")


def _model(paper: _Paper) -> Iterator[Block]:
    run, model = paper.run, required_model(paper.run)
    if not isinstance(model, ReadableModel):
        yield Note(
            "This model is a black box. It has no equation, worked example or nomogram, so a "
            f"reader cannot apply it without the database: gpq predict {run.id} FILE"
        )
        return
    if patterns := patterns_of(run):
        yield from pattern_blocks(patterns)
    elif not isinstance(model, StoredPoints):
        for (meaning, _), formula in zip(model.frame.link.outputs, model.formulas, strict=True):
            yield from _equation(f"Formula{meaning}:", formula, model.frame.left)
        if isinstance(model, StoredFormula):
            yield from lettered_form(model)
            yield from close_rivals_note(model)
            yield from noise_notes(model, paper.result.facts, paper.rows)
        if any(model.frame.encoding.origin(at).level is not None for at in model.variables):
            yield Note("A name made of a column and a category is 1 in that category, and else 0.")
        if isinstance(model.frame.link, LogOdds):
            yield Note(f"The {prediction_label(model.frame)} is 1/(1 + exp(-formula)).")
        yield from [*setting_notes(run), *reading_notes(model.frame, model.formulas)]
    if (constants := constants_of(run)) is not None:
        blocks = constant_blocks(run, constants, paper.result.facts, paper.analysis.source)
        yield from section("Constants", blocks)
    encoding = model.frame.encoding
    rounded = replace(encoding, features=tuple(map(_rounded, encoding.features)))
    shown = replace(model, frame=replace(model.frame, encoding=rounded))
    yield from full_model(shown, run.spec.kind, paper.coefficients)
    yield from hazards_section(run, paper.analysis.predictions)


def _figures(paper: _Paper, rows: FittedRows) -> Iterator[Block]:
    if curve := curve_per_group(rows.profile.model):
        return group_figures(rows, curve, paper.analysis.source)
    return fit_figures(rows, paper.doubt)


def _rivals(paper: _Paper) -> Iterator[Block]:
    if isinstance(model := required_model(paper.run), StoredFormula):
        yield from rival_blocks(model, paper.rows)


def _rounded(feature: Feature) -> Feature:
    """An exact age, such as the lowest or the median, would be one patient's date of birth."""
    if not (feature.span and (width := feature.span[1] - feature.span[0])):
        return feature
    digits = 4 + int(np.log10(max(np.abs(feature.span).max() / width, 1)))
    typical, *span = (float(f"{x:.{digits}g}") for x in (feature.typical, *feature.span))
    return replace(feature, typical=typical, span=span)


def _equation(caption: str, formula: Formula, left: Formula | None) -> Iterator[Block]:
    parts = split_terms(formula)
    if not any(term.primes for term in parts.terms):
        yield Equation(caption, formula.text(), formula.aliases, formula=formula, left=left)
        return
    digits = formula._digits
    terms = "".join(f" + {term.coefficient:.{digits}g}*{term.name}" for term in parts.terms)
    text = f"{parts.intercept or 0:.{digits}g}{terms}".removeprefix("0 + ").replace("+ -", "- ")
    yield Equation(caption, text, formula.aliases, left=left)
    yield Note(
        "For a column x with the knots k1 to kn, the term with j primes is (c(kj) - c(km)*(kn - "
        "kj)/(kn - km) + c(kn)*(km - kj)/(kn - km))/(kn - k1)², where c(k) = max(x - k, 0)³ and km "
        "is the last knot but one."
    )


def _effects(paper: _Paper, doubt: Uncertainty | None) -> Iterator[Block]:
    if blocks := list(effect_blocks(paper.profile, doubt)) if paper.profile else []:
        lack = f"There are no bands, because {paper.doubt}."
        yield from [*blocks, Note(f"The bands come from {doubt.source}." if doubt else lack)]


def _performance(paper: _Paper) -> Iterator[Block]:
    analysis, method, dataset = paper.analysis, paper.method, paper.analysis.dataset
    metrics = [m for m in dataset.outcome.metrics if f"train_{m.name}" in paper.result.scores]
    columns = {"score": [metric.label for metric in metrics]}
    if method.estimate:
        found = [method.estimates.get(metric.name) for metric in metrics]
        title = "test" if paper.is_single else "validated [95%]"
        columns[title] = [interval_text(e.metric, e) if e else "-" for e in found]
    own = np.array([paper.result.scores[f"train_{metric.name}"] for metric in metrics], float)
    columns["apparent"] = list(map(score_text, metrics, own))
    if dataset.constant:
        columns["no predictors"] = [score_text(m, dataset.constant[m.name]) for m in metrics]
    yield replace(Table.of_columns(columns, "<>"), caption="Scores")
    yield from outlier_score_note(paper.rows)
    basis = "" if paper.is_single else basis_of(method)
    apparent = "Apparent scores are on the training rows, and flatter."
    yield Note(" ".join(filter(None, [basis, apparent, *(m.meaning for m in metrics)])))
    if not method.estimate:
        yield Note(
            "No rows were held out for this method on these data, so there are no validated "
            "scores or curves. To get them, submit a grid with the same "
            "settings, and then run `gpq fit GRID --method NAME`. `gpq init` writes a grid."
        )
        return
    yield from [*score_notes(dataset), *GAPS.blocks(analysis)]
    if not (analysis.has_rows and (tested := analysis.tested.get(method.name))):
        why = (
            "the held-out predictions are lacking or not finite" if analysis.has_rows else _NO_ROWS
        )
        yield Note(f"There are no curves or thresholds, because {why}.")
        return
    rows = {"optimism": "out-of-bag", "fixed": "external"}.get(dataset.split.combining, "held-out")
    figures = {figure.name.split()[-1]: figure for figure in curve_figures(analysis)}
    for kind in (kind for kind in _CAPTIONS if kind in figures):
        caption = _CAPTIONS[kind].format(rows, curves=risk_curves_name(tested.observed))
        yield replace(figures[kind], name=kind, caption=caption, inches=(4.2, 3.4))
    if dataset.split.combining == "optimism" and method.estimate.basis == "corrected":
        yield Note("The curves are of out-of-bag rows, so they can differ from the scores.")
    yield from threshold_blocks(analysis.table, tested, rows)
    if analysis.table.task == "survival" and not (
        analysis.table.horizon or paper.result.facts.start_stop
    ):
        yield Note("Calibration, the decision curve and thresholds need the dataset's `horizon`.")
    yield from [*GROUPS.blocks(analysis), *SUBGROUPS.blocks(analysis)]


def _stability(paper: _Paper) -> Iterator[Block]:
    analysis, method = paper.analysis, paper.method
    if analysis.has_rows and (found := stability_of(method, analysis.predictions)):
        terms = shapes_of(required_model(paper.run))
        yield from final_stability(method.name, found, analysis.dataset.split.combining, terms)
    else:
        why = "it takes the fits of several samples of the rows" if analysis.has_rows else _NO_ROWS
        yield Note(f"The stability is unknown, because {why}.")


def _methods(paper: _Paper) -> Iterator[Block]:
    analysis, sentences = paper.analysis, list(_fitting(paper))
    if analysis.has_rows:
        sentences = [*data_sentences(analysis), *sentences, *validation_sentences(analysis)]
    if others := paper.validation.others:
        sentences.append(
            f"We also tried {some(others, ' and', 10)}, and the scores do not allow for the choice "
            "among these methods."
        )
    if not isinstance(paper.doubt, str):
        sentences.append(f"Intervals of predictions come from {paper.doubt.source}.")
    yield Note(" ".join([*sentences, software_sentence(analysis)]))
    yield Note(
        "Still yours to write are the source of the data, who was eligible, how the outcome and "
        "the predictors were measured, and any analyses that you tried before this one."
    )


def _fitting(paper: _Paper) -> Iterator[str]:
    spec, facts, model = paper.run.spec, paper.result.facts, required_model(paper.run)
    kind = _ALGORITHMS.get(spec.algorithm, "a model") if not spec.package else "an outside model"
    if form := spec.algorithm == "symbolic" and spec.params.get("form"):
        kind = f"the constants of the given form {form}"
    elif spec.algorithm == "logistic" and facts.n_classes:
        kind = "a multinomial logistic regression"
    scope = "the training rows of one split" if paper.is_split else f"all {facts.n_train:,} rows"
    settings = settings_of(paper.analysis)[paper.method.name]
    if is_as_given(spec):
        yield f"We applied a given formula as it stands (gpq's algorithm {settings})."
        return
    yield f"On {scope}, we fitted {kind} (gpq's algorithm {settings})."
    if spec.resumes:
        yield "That search went on from the end of an earlier one, which had a budget of its own."
    if facts.stopped_early:
        yield f"We stopped the search early, after {paper.result.seconds:,.0f} s."
    if curve_per_group(model):
        yield (
            "Constants that differ between groups were fitted to each group as fixed effects, "
            "jointly with any shared ones, and a new group gets their means."
        )
    if facts.tuned:
        yield f"Cross-validation within the training rows chose {settings_text(facts.tuned)}."
    formulas: Sequence[Formula] = model.formulas if isinstance(model, ReadableModel) else ()
    terms = [term for formula in formulas for term in split_terms(formula).terms]
    if bent := [term.name.rstrip("'") for term in terms if term.primes == 1]:
        yield f"Restricted cubic splines modelled {some([*dict.fromkeys(bent)], ' and', 20)}."
    if paper.coefficients and paper.coefficients.is_refitted:
        yield "The coefficients are shrunk or rounded, and are not those of maximum likelihood."
    if facts.separated:
        yield "The predictors separated the outcomes, so the coefficients are Firth's estimates."
    if isinstance(model, StoredFormula) and model.curve:
        yield f"The noise was {'found' if facts.loss_used else 'taken'} to be {model.curve.noise}."
        if model.curve.noise.outliers and facts.loss_used:
            yield "Outliers were identified by likelihood, and left out of the fit."
    elif facts.loss_used not in (None, "squared"):
        yield f"The fit minimised the {facts.loss_used} loss."
    if len(model.used_inputs) < len(model.frame.encoding.inputs):
        yield f"The model uses {len(model.used_inputs):,} of the candidates."
